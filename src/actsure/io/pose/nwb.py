"""NWB files with the ndx-pose extension: a time series for each keypoint of each individual."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import h5py
import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import Pose, check_size
from actsure.errors import InputError, format_names
from actsure.io.pose.columns import get_metres_per_unit, parse_frame_indices
from actsure.io.pose.detections import Detections, build_pose
from actsure.io.pose.hdf5 import decode_attribute, get_dataset, read_dataset


def list_pose_series(file: h5py.File) -> list[h5py.Group]:
    """Return the keypoints' series. Visiting follows neither soft nor external links."""
    series: list[h5py.Group] = []

    def add_series(_: str, node: h5py.HLObject) -> None:
        node_type = decode_attribute(node.attrs.get("neurodata_type"))
        if isinstance(node, h5py.Group) and node_type == "PoseEstimationSeries":
            series.append(node)

    file.visititems(add_series)
    return series


def read_nwb(file: h5py.File, path: Path) -> Pose:
    """Read each ``PoseEstimation`` as an individual. 3D estimates supersede their 2D views."""
    all_series = list_pose_series(file)
    if not all_series:
        raise InputError(
            f"{path} is an NWB file without a PoseEstimationSeries (ndx-pose). Export any other "
            "time series in it as a table."
        )
    axis_count = max(get_dataset(series, "data").shape[1] for series in all_series)
    all_series = [s for s in all_series if get_dataset(s, "data").shape[1] == axis_count]
    if axis_count not in (2, 3):
        raise ValueError(f"the keypoints have {axis_count} coordinates")
    paths = [PurePosixPath(series.name) for series in all_series]
    parts = list(dict.fromkeys(series_path.name for series_path in paths))
    groups = list(dict.fromkeys(series_path.parent for series_path in paths))
    if len(modules := {group.parent.name for group in groups}) > 1:
        raise InputError(
            f"{path} has poses in several modules ({format_names(sorted(modules))}), which may be "
            "different videos. Save each in its own file."
        )
    check_size(sum(len(get_dataset(series, "data")) for series in all_series), path)
    series_times = [_read_times(series) for series in all_series]
    timestamps = np.unique(np.concatenate(series_times))
    check_size(len(timestamps) * len(groups) * len(parts), path)
    coordinates = np.full((len(groups), len(timestamps), len(parts), axis_count), np.nan)
    likelihood = np.full(coordinates.shape[:3], np.nan)
    for series, series_path, times in zip(all_series, paths, series_times, strict=True):
        rows = timestamps.searchsorted(times)
        index = groups.index(series_path.parent), rows, parts.index(series_path.name)
        attributes = get_dataset(series, "data").attrs
        coordinates[index] = read_dataset(series, "data") * float(attributes.get("conversion", 1))
        if "confidence" in series:
            likelihood[index] = read_dataset(series, "confidence")
    frames = np.arange(len(timestamps))
    detections = Detections(
        np.tile(frames, len(groups)),
        parts,
        coordinates.reshape(-1, len(parts), axis_count),
        likelihood.reshape(-1, len(parts)),
        np.arange(len(groups)).repeat(len(frames)),
        [group.name.removeprefix("track=") for group in groups],
    )
    is_sleap = groups[0].name.startswith("track=")
    pose = build_pose(detections, frames, path, fragmented=is_sleap)
    unit = get_metres_per_unit(decode_attribute(attributes.get("unit", "")))
    pose = replace(pose, metres_per_unit=unit)
    # sleap-io writes frame numbers as timestamps unless it is given a rate.
    if (timestamps == timestamps.round()).all() and np.diff(timestamps).min(initial=2) == 1:
        numbers = parse_frame_indices(timestamps, lambda row: f"{path}, row {row}")
        pose = pose.map_tracklets(lambda t: replace(t, frames=numbers[t.frames]))
        return replace(pose, frames=np.arange(numbers[-1] + 1) if is_sleap else numbers)
    return replace(pose, timestamps=timestamps)


def _read_times(series: h5py.Group) -> NDArray[np.float64]:
    """Series may share their timestamps through a soft link within the file."""
    if isinstance(link := series.get("timestamps", getlink=True), h5py.SoftLink):
        times = read_dataset(series.file, link.path)
    elif link is not None:
        times = read_dataset(series, "timestamps")
    else:
        start = get_dataset(series, "starting_time")
        rate = float(f"{start.attrs['rate']:.7g}")
        times = start[()] + np.arange(len(get_dataset(series, "data"))) / (rate or np.nan)
    if not (len(times) and np.isfinite(times).all()):
        raise ValueError("a series has no valid timestamps")
    return np.asarray(times, np.float64).round(9)
