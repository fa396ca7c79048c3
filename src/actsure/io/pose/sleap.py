"""SLEAP's HDF5 files: projects and analysis files."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import MAX_POINTS, Pose, Tracklet, check_size
from actsure.errors import InputError, format_names
from actsure.io.pose.columns import parse_frame_indices
from actsure.io.pose.detections import Detections, build_pose
from actsure.io.pose.hdf5 import decode_attribute, get_dataset, read_dataset

_MAX_TRACKS = 100_000
_PREDICTED_INSTANCE = 1


def read_sleap_project(file: h5py.File, path: Path) -> Pose:
    """Read the instances of one video. Those that a person corrected supersede the predictions."""
    frame_rows, instances = read_dataset(file, "frames"), read_dataset(file, "instances")
    if not len(instances):
        raise InputError(f"{path} has no instances. Run inference, and give its output.")
    videos = [json.loads(video) for video in read_dataset(file, "videos_json")]
    video_indices = np.unique(frame_rows["video"])
    skeleton_indices = np.unique(instances["skeleton"])
    if len(video_indices) > 1 or len(skeleton_indices) > 1:
        names = format_names((videos[index].get("filename") for index in video_indices), 3)
        raise InputError(
            f"{path} has several videos or skeletons ({names}). Give a file for each video: the "
            "output of sleap-track, or of Export Analysis HDF5."
        )
    metadata = json.loads(file["metadata"].attrs["json"])
    skeleton = metadata["skeletons"][skeleton_indices[0]]
    nodes = skeleton.get("nx_graph", skeleton)["nodes"]
    parts = [str(metadata["nodes"][node["id"]]["name"]).strip() for node in nodes]
    check_size(len(instances) * len(parts), path)

    coordinates = np.empty((len(instances), len(parts), 2))
    likelihood = np.full(coordinates.shape[:2], np.nan)
    predicted_mask = instances["instance_type"] == _PREDICTED_INSTANCE
    for name, row_mask in (("points", ~predicted_mask), ("pred_points", predicted_mask)):
        starts = instances["point_id_start"][row_mask].astype(np.int64)
        points = read_dataset(file, name)[starts[:, None] + np.arange(len(parts))]
        values = np.stack([points["x"], points["y"]], -1)
        coordinates[row_mask] = np.where(points["visible"][..., None], values, np.nan)
        if name == "pred_points":
            likelihood[row_mask] = points["score"]
    frame_numbers = parse_frame_indices(
        frame_rows["frame_idx"].astype(np.float64), lambda row: f"{path}, frame row {row}"
    )
    counts = (frame_rows["instance_id_end"] - frame_rows["instance_id_start"]).astype(np.int64)
    if counts.sum() != len(instances):
        raise ValueError("the frames do not list every instance once")
    order = np.argsort(frame_rows["instance_id_start"], kind="stable")
    track_names = [str(json.loads(track)[1]).strip() for track in read_dataset(file, "tracks_json")]
    detections = Detections(
        frame_numbers[order].repeat(counts[order]),
        parts,
        coordinates,
        likelihood,
        instances["track"].astype(np.intp) + 1,
        ["", *track_names],
        np.where(predicted_mask, np.nan_to_num(instances["score"]), np.inf),
    )
    pose = build_pose(detections, np.arange(frame_numbers.max() + 1), path, fragmented=True)
    frame_rate = videos[video_indices[0]].get("backend", {}).get("fps")
    return replace(pose, frame_rate=float(frame_rate) if frame_rate else None)


def read_sleap_hdf5(file: h5py.File, path: Path) -> Pose:
    parts, names = (
        [decode_attribute(name).strip() for name in read_dataset(file, key)]
        for key in ("node_names", "track_names")
    )
    names = names or [""]
    sizes, read_points = _open_tracks(file, "tracks", ["track", "xy", "node", "frame"])
    frame_count = sizes.get("frame", 0)
    expected_sizes = {"track": len(names), "xy": 2, "node": len(parts), "frame": frame_count}
    if sizes != expected_sizes or not all(sizes.values()):
        raise InputError(
            f"{path}: 'tracks' has shape {tuple(sizes.values())}, which is not {len(names)} tracks "
            f"by x and y by {len(parts)} nodes by frames. Export it again with Export Analysis "
            "HDF5."
        )
    check_size(frame_count * len(parts), path)
    # Read one track at a time: with fragmented tracks, the full array is mostly NaN.
    if len(names) > _MAX_TRACKS or math.prod(sizes.values()) > 100 * MAX_POINTS:
        raise InputError(
            f"{path} has {len(names):,} tracks of {frame_count:,} frames, which exceeds "
            "the size limit. Track again with a limit on the number of animals."
        )
    read_scores = None
    if "point_scores" in file:
        score_sizes, read_scores = _open_tracks(file, "point_scores", ["track", "node", "frame"])
        if score_sizes | {"xy": 2} != sizes:
            raise ValueError("point_scores and tracks have different shapes")
    frames, tracklets, point_count = np.arange(frame_count), [], 0
    for index, name in enumerate(names):
        x, y = read_points(index)
        scores = read_scores(index) if read_scores else np.full(x.shape, np.nan)
        tracklets.append(Tracklet.from_coordinates(name, frames, x, y, scores))
        check_size(point_count := point_count + tracklets[-1].points.size, path)
    return Pose(frames, tuple(parts), tuple(tracklets), fragmented=True)


def _open_tracks(
    file: h5py.File, name: str, axes: list[str]
) -> tuple[dict[str, int], Callable[[int], NDArray[np.float64]]]:
    """Return an array's sizes by axis, and a function that reads a track as ([xy,] frame, node)."""
    if (dataset := get_dataset(file, name)).dtype.kind not in "fiu":
        raise ValueError("the points are not numbers")
    # sleap-io stores the axes' names if their order is not the default.
    axes = list(json.loads(dataset.attrs["dims"])) if "dims" in dataset.attrs else axes
    other_axes = [axis for axis in axes if axis != "track"]
    order = [other_axes.index(axis) for axis in ("xy", "frame", "node") if axis in axes]

    def read_track(index: int) -> NDArray[np.float64]:
        track = dataset[tuple(index if axis == "track" else slice(None) for axis in axes)]
        return np.asarray(track, np.float64).transpose(order)

    return dict(zip(axes, dataset.shape, strict=False)), read_track
