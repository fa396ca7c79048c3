"""One moving body, written in each pose format that can hold it."""

import json
import warnings

import c3d
import h5py
import numpy as np
import pandas as pd

from actsure.io.pose.mediapipe import POSE_LANDMARKS

FRAME_RATE = 50
# Forward, left and up, in millimetres.
BODY = {
    "head": (30, 0, 1700),
    "pelvis": (0, 0, 1000),
    "left_hand": (100, 300, 900),
    "right_hand": (100, -300, 900),
    "left_foot": (0, 120, 50),
    "right_foot": (0, -120, 50),
}


def make_body_points(frame_count=40, keypoint_count=6, seed=0):
    """Return (frame, keypoint, xyz) of a person who walks and turns, with z up."""
    random = np.random.default_rng(seed)
    body = np.resize(list(BODY.values()), (keypoint_count, 3)).astype(float)
    body[len(BODY) :] += random.normal(0, 100, body[len(BODY) :].shape)
    posture = body + random.normal(0, 4, (frame_count, keypoint_count, 3))
    heading = np.exp(1j * np.cumsum(random.normal(0.02, 0.05, frame_count)))[:, None]
    ground = 3000 + np.cumsum(20 * heading, axis=0) + heading * (posture[..., :2] @ [1, 1j])
    return np.stack([ground.real, ground.imag, posture[..., 2]], axis=-1).round(2)


def make_wide_frame(points, names=BODY, pattern="{name}_{field}", **constants):
    columns = {}
    for index, name in enumerate(names):
        fields = dict(zip("xyz", points[:, index].T, strict=False)) | constants
        columns |= {pattern.format(name=name, field=f): v for f, v in fields.items()}
    return pd.DataFrame(columns)


def write_plain(directory, points):
    frame = make_wide_frame(points)
    frame.insert(0, "time", np.arange(len(points)) / FRAME_RATE)
    frame.to_csv(directory / "plain.csv", index=False)
    return directory / "plain.csv"


def write_long(directory, points):
    index = pd.MultiIndex.from_product([range(len(points)), BODY], names=["frame", "keypoint"])
    pd.DataFrame(points.reshape(-1, 3), index, list("xyz")).to_csv(directory / "long.csv")
    return directory / "long.csv"


def write_anipose(directory, points):
    frame = make_wide_frame(points, error=0.5, ncams=3, score=1.0)
    transform = {f"M_{i}{j}": int(i == j) for i in range(3) for j in range(3)}
    frame = frame.assign(**transform, center_0=0, center_1=0, center_2=0, fnum=frame.index)
    frame.to_csv(directory / "anipose.csv", index=False)
    return directory / "anipose.csv"


def _format_marker_rows(points, first_cells, separator):
    frame = pd.DataFrame(points.reshape(len(points), -1), np.arange(len(points)) + 1)
    frame.insert(0, "second", first_cells)
    return frame.to_csv(sep=separator, header=False, lineterminator="\n")


def write_trc(directory, points):
    header = [
        "PathFileType\t4\t(X/Y/Z)\tmarkers.trc",
        "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits",
        f"{FRAME_RATE}\t{FRAME_RATE}\t{len(points)}\t{len(BODY)}\tmm",
        "Frame#\tTime\t" + "".join(f"{name}\t\t\t" for name in BODY),
        "\t\t" + "\t".join(f"{axis}{i + 1}" for i in range(len(BODY)) for axis in "XYZ"),
        "",
        _format_marker_rows(points, np.arange(len(points)) / FRAME_RATE, "\t"),
    ]
    (directory / "markers.trc").write_text("\n".join(header))
    return directory / "markers.trc"


def write_vicon(directory, points):
    lines = [
        *("Trajectories", str(FRAME_RATE), ",," + "".join(f"S1:{name},,," for name in BODY)),
        *("Frame,Sub Frame" + ",X,Y,Z" * len(BODY), "," + ",mm" * 3 * len(BODY)),
        _format_marker_rows(points, 0, ","),
        *("Devices", "1000", ",,EMG", "Frame,Sub Frame,EMG1", ",,V", "1,0,0.5\n"),
    ]
    (directory / "vicon.csv").write_text("\n".join(lines))
    return directory / "vicon.csv"


def write_c3d(directory, points, vertical_axis="+Z"):
    """A NaN is written as an invalid point. An unlabelled trajectory follows the markers."""
    values = np.zeros((len(points), len(BODY) + 1, 5), np.float32)
    values[:, :-1, :3] = np.nan_to_num(points, nan=7)
    values[:, :-1, 3] = np.where(np.isnan(points[..., 0]), -1, 0)
    writer = c3d.Writer(point_rate=FRAME_RATE)
    frames = np.empty((len(points), 2), object)
    for index, row in enumerate(values):
        frames[index] = row, np.zeros((0, 0))
    writer.add_frames(frames)
    writer.set_point_labels([*BODY, "*6"])
    writer.set_screen_axis("+X", vertical_axis)
    with (directory / "markers.c3d").open("wb") as stream, warnings.catch_warnings(action="ignore"):
        writer.write(stream)
    return directory / "markers.c3d"


def write_nwb(directory, points):
    with h5py.File(directory / "session.nwb", "w") as file:
        file.attrs["nwb_version"] = "2.9.0"
        for index, name in enumerate(BODY):
            series = file.create_group(f"processing/behavior/PoseEstimation/{name}")
            series.attrs["neurodata_type"] = "PoseEstimationSeries"
            series["data"], series["confidence"] = points[:, index], np.ones(len(points))
            series["data"].attrs.update(unit="meters", conversion=0.001)
            series["timestamps"] = (
                h5py.SoftLink("/processing/behavior/PoseEstimation/head/timestamps")
                if index
                else np.arange(len(points)) / FRAME_RATE
            )
    return directory / "session.nwb"


def write_sleap_project(directory, points, corrected_frame=None):
    """Write one track. The nodes are stored in the reverse of the skeleton's order."""
    frame_count, node_count = points.shape[:2]
    frames = np.arange(frame_count)
    rows = {"frame": frames, "type": np.ones(frame_count, int), "start": frames * node_count}
    if corrected_frame is not None:
        extra = {"frame": corrected_frame, "type": 0, "start": 0}
        rows = {key: np.insert(rows[key], corrected_frame + 1, extra[key]) for key in rows}
    count = len(rows["frame"])

    def make_records(**fields):
        return np.rec.fromarrays(np.broadcast_arrays(*fields.values()), names=list(fields))

    with h5py.File(directory / "project.slp", "w") as file:
        x, y = points[..., 0].ravel(), points[..., 1].ravel()
        file["pred_points"] = make_records(x=x, y=y, visible=True, score=1.0)
        file["points"] = make_records(x=np.arange(node_count) + 1.0, y=9.0, visible=True)
        file["instances"] = make_records(
            instance_type=rows["type"],
            skeleton=np.zeros(count, int),
            track=0,
            score=0.8,
            point_id_start=rows["start"],
        )
        file["frames"] = make_records(
            video=0,
            frame_idx=frames,
            instance_id_start=rows["frame"].searchsorted(frames),
            instance_id_end=rows["frame"].searchsorted(frames, "right"),
        )
        file["tracks_json"] = [b'[0,"resident"]']
        file["videos_json"] = [json.dumps({"backend": {"fps": FRAME_RATE}}).encode()]
        skeleton = {"nodes": [{"id": index} for index in range(node_count)][::-1]}
        metadata = {"nodes": [{"name": name} for name in BODY][::-1], "skeletons": [skeleton]}
        file.create_group("metadata").attrs["json"] = np.bytes_(json.dumps(metadata))
    return directory / "project.slp"


def write_openpose(directory, *people, seed=0):
    """Each person has 25 keypoints. Their order is random, and one who is NaN is absent."""
    random, directory = np.random.default_rng(seed), directory / "trial"
    directory.mkdir(exist_ok=True)
    for frame in range(len(people[0])):
        entries = [
            {"pose_keypoints_2d": np.c_[points[frame, :, :2], np.ones(25)].ravel().tolist()}
            for points in (people[index] for index in random.permutation(len(people)))
            if np.isfinite(points[frame]).all()
        ]
        document = {"version": 1.3, "people": entries}
        (directory / f"trial_{frame:012d}_keypoints.json").write_text(json.dumps(document))
    return directory


def write_mediapipe_table(directory, points):
    make_wide_frame(points, POSE_LANDMARKS, visibility=1.0).to_csv(
        directory / "mediapipe.csv", index_label="frame"
    )
    return directory / "mediapipe.csv"


def make_mediapipe_landmarks(points):
    return [
        [{"x": x, "y": y, "z": z, "visibility": 1.0} for x, y, z in row] for row in points.tolist()
    ]


def write_mediapipe_json(directory, points):
    rows = make_mediapipe_landmarks(points)
    frames = [{"frame": index, "pose_landmarks": [row]} for index, row in enumerate(rows)]
    (directory / "mediapipe.json").write_text(json.dumps(frames))
    return directory / "mediapipe.json"


# Each format's writer, which takes a directory and points, and its number of keypoints.
POSE_WRITERS = {
    "plain": (write_plain, 6),
    "long": (write_long, 6),
    "anipose": (write_anipose, 6),
    "trc": (write_trc, 6),
    "vicon": (write_vicon, 6),
    "c3d": (write_c3d, 6),
    "nwb": (write_nwb, 6),
    "sleap project": (write_sleap_project, 6),
    "openpose": (write_openpose, 25),
    "mediapipe table": (write_mediapipe_table, 33),
    "mediapipe json": (write_mediapipe_json, 33),
}
