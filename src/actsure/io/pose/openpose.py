"""OpenPose's ``--write_json`` output: a file for each frame, with people in no stable order."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import Pose
from actsure.errors import InputError
from actsure.io.files import decode_json, read_text, reject_malformed
from actsure.io.pose.columns import parse_frame_indices
from actsure.io.pose.detections import Detections, build_pose, link_detections

_FRAME_FILE = re.compile(r"(?!\.)(?P<video>.*?)_?(?P<frame>(?<!\d)\d{1,12})_keypoints\.json", re.I)
_ARMS = ("RShoulder", "RElbow", "RWrist", "LShoulder", "LElbow", "LWrist")
_LEGS = ("RHip", "RKnee", "RAnkle", "LHip", "LKnee", "LAnkle")
_FACE = ("REye", "LEye", "REar", "LEar")
_FEET = ("LBigToe", "LSmallToe", "LHeel", "RBigToe", "RSmallToe", "RHeel")
# The models BODY_25, COCO and MPI, by their number of keypoints.
_BODY_PARTS = {
    25: ("Nose", "Neck", *_ARMS, "MidHip", *_LEGS, *_FACE, *_FEET),
    18: ("Nose", "Neck", *_ARMS, *_LEGS, *_FACE),
    15: ("Head", "Neck", *_ARMS, *_LEGS, "Chest"),
}


def get_video_name(path: Path) -> str | None:
    """Return the name of the video that a frame's file belongs to, or None for any other file."""
    match = _FRAME_FILE.fullmatch(path.name)
    return match["video"] if match else None


def list_frame_files(directory: Path) -> dict[str, dict[int, str]]:
    """Return the file names by video name and frame number."""
    videos: dict[str, dict[int, str]] = {}
    for match in filter(None, map(_FRAME_FILE.fullmatch, os.listdir(directory))):  # noqa: PTH208
        videos.setdefault(match["video"], {})[int(match["frame"])] = match[0]
    return videos


def read_openpose(path: Path) -> Pose:
    """Read a directory with one video's frames, or all frames of the video of one frame's file."""
    directory = path if path.is_dir() else path.parent
    videos = list_frame_files(directory)
    video_name = next(iter(videos), None) if path.is_dir() else get_video_name(path)
    if video_name not in videos:
        raise InputError(f"{path} has no files named as OpenPose's, <frame>_keypoints.json.")
    numbers, names = zip(*sorted(videos[video_name].items()), strict=True)
    frames = parse_frame_indices(np.array(numbers, float), lambda i: str(directory / names[i]))
    people = [_read_people(directory / name) for name in names]
    rows = [person for frame_people in people for person in frame_people]
    if len({person.shape for person in rows}) != 1:
        problem = "people with different numbers of keypoints" if rows else "no person in any frame"
        raise InputError(f"{path} has {problem}. Run OpenPose again, into an empty directory.")
    values = np.array(rows)
    parts = _BODY_PARTS.get(values.shape[1]) or [f"point{i}" for i in range(values.shape[1])]
    row_frames = frames.repeat([len(frame_people) for frame_people in people])
    detections = Detections(row_frames, parts, values[..., :-1], values[..., -1])
    pose = build_pose(link_detections(detections, path), frames, path, fragmented=True)
    # The axes of 3D keypoints are those of the cameras' calibration.
    return pose if pose.is_3d else replace(pose, vertical_axis="-y")


def _read_people(path: Path) -> list[NDArray[np.float64]]:
    """Return each person's body keypoints, as rows of the coordinates and the confidence."""
    problem, people = f"{path} has no list 'people' with 'pose_keypoints_2d'", []
    with reject_malformed(problem, "Give the files as OpenPose wrote them."):
        for person in decode_json(read_text(path), path)["people"]:
            # Before version 1.2 of the format, the key had no suffix.
            values_3d = person.get("pose_keypoints_3d")
            values = values_3d or person.get("pose_keypoints") or person["pose_keypoints_2d"]
            people.append(np.array(values, np.float64).reshape(-1, 4 if values_3d else 3))
    return [person for person in people if person[:, -1].any()]
