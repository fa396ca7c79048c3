"""MediaPipe landmarks. The library has no file format, so users dump its results themselves."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np

from actsure.core.pose import Pose, check_size
from actsure.errors import InputError
from actsure.io.files import decode_json, read_text, reject_malformed
from actsure.io.pose.columns import parse_frame_indices
from actsure.io.pose.detections import Detections, build_pose, link_detections
from actsure.io.pose.header import PoseHeader
from actsure.io.tables.table import normalise_column_name

VERTICAL_AXIS: Final = "-y"
POSE_LANDMARKS = (
    "nose",
    *(f"{side}_eye{end}" for side in ("left", "right") for end in ("_inner", "", "_outer")),
    *("left_ear", "right_ear", "mouth_left", "mouth_right"),
    *(
        f"{side}_{joint}"
        for joint in (
            *("shoulder", "elbow", "wrist", "pinky", "index", "thumb"),
            *("hip", "knee", "ankle", "heel", "foot_index"),
        )
        for side in ("left", "right")
    ),
)
_LANDMARK_KEYS = frozenset(map(normalise_column_name, POSE_LANDMARKS))
_FIELDS = ("x", "y", "z", "visibility")
# Where a frame's landmarks may be, in order of preference. Image coordinates show travel.
_LANDMARK_MEMBERS = (
    *("poselandmarks", "landmarks", "landmark", "keypoints", "pose", "poses"),
    *("poseworldlandmarks", "worldlandmarks"),
)
_FRAME_MEMBERS = ("frame", "frameindex", "frameidx", "framenumber", "frameid")
_SECONDS_BY_TIME_MEMBER = {"timestampms": 1e-3, "timems": 1e-3, "times": 1.0, "timesec": 1.0}
_MAX_DEPTH = 5


def has_signature(parts: Sequence[str], header: PoseHeader) -> bool:
    """Return whether a table has the 33 landmarks by name, or a visibility beside some of them."""
    keys = set(map(normalise_column_name, name_landmarks(parts)))
    has_names = keys == set(map(normalise_column_name, parts))
    has_visibility = bool(header.fields & {"visibility", "vis", "v"})
    return keys <= _LANDMARK_KEYS and (has_visibility or (has_names and keys == _LANDMARK_KEYS))


def name_landmarks(parts: Sequence[str]) -> Sequence[str]:
    """Replace 33 consecutive numbers, as in ``landmark_0``, by the landmarks' names."""
    matches = [re.fullmatch(r"\D*(\d{1,2})", part) for part in parts]
    numbers = [int(match[1]) for match in matches if match]
    first = min(numbers, default=0)
    if len(parts) == len(numbers) and sorted(numbers) == [*range(first, first + 33)]:
        return [POSE_LANDMARKS[number - first] for number in numbers]
    return parts


def has_json_signature(prefix: str) -> bool:
    return all(re.search(rf'"{field}"\s*:', prefix, re.I) for field in ("x", "y", "visibility"))


def read_mediapipe_json(path: Path) -> Pose:
    """Read a list of frames, an object keyed by frame number, or a frame on each line."""
    text = read_text(path)
    if path.suffix.casefold() == ".jsonl":
        text = f"[{','.join(filter(str.strip, text.splitlines()))}]"
    document = decode_json(text, path)
    del text
    problem = f"{path} is not a list of frames, each with landmarks of x, y, z and visibility"
    with reject_malformed(problem, "Save it in that form, or as a table."):
        return _parse_document(document, path)


def _parse_document(document: Any, path: Path) -> Pose:
    metadata = _index_members(document)
    entries = metadata.get("frames", document)
    if isinstance(entries, dict):
        numbers = [int(re.sub(r"^\D*", "", key)) for key in entries]
        entries = list(entries.values())
    else:
        numbers = list(range(len(entries)))
    rows, row_entries, timestamps = list[Any](), [], []
    parts: list[str] = []
    for index, entry in enumerate(entries):
        members = _index_members(entry)
        numbers[index] = next((members[k] for k in _FRAME_MEMBERS if k in members), numbers[index])
        if key := next((key for key in _SECONDS_BY_TIME_MEMBER if key in members), None):
            timestamps.append(members[key] * _SECONDS_BY_TIME_MEMBER[key])
        for landmarks in _iterate_people(entry, _MAX_DEPTH):
            parts = parts or list(landmarks)
            check_size(len(rows) * len(parts), path)
            rows.append([[landmarks.get(part, {}).get(f) for f in _FIELDS] for part in parts])
            row_entries.append(index)
    if not rows:
        raise ValueError("no landmarks")
    frames = parse_frame_indices(np.array(numbers, float), lambda i: f"{path}, entry {i + 1}")
    values = np.array(rows, np.float64)
    coordinates = values[..., : 3 if np.isfinite(values[..., 2]).any() else 2]
    detections = Detections(frames[row_entries], name_landmarks(parts), coordinates, values[..., 3])
    all_frames, first_entries = np.unique(frames, return_index=True)
    pose = build_pose(link_detections(detections, path), all_frames, path, fragmented=True)
    frame_rate = metadata.get("fps") or metadata.get("framerate")
    times = np.array(timestamps)[first_entries] if len(timestamps) == len(frames) else None
    if times is not None and (np.diff(times) < 0).any():
        raise InputError(f"{path}: time goes backwards. Keep one recording in a file.")
    frame_rate = float(frame_rate) if frame_rate and times is None else None
    return replace(pose, vertical_axis=VERTICAL_AXIS, frame_rate=frame_rate, timestamps=times)


def _index_members(value: Any) -> dict[str, Any]:
    items = value.items() if isinstance(value, dict) else ()
    return {key.casefold().replace("_", ""): member for key, member in items}


def _iterate_people(value: Any, max_depth: int) -> Iterator[dict[str, dict[str, Any]]]:
    """Yield each person's landmarks in a frame, keyed by name or number."""
    if not (value and max_depth and isinstance(value, list | dict)):
        return
    items = list(value.items() if isinstance(value, dict) else enumerate(value))
    if points := {
        str(point.get("name", point.get("id", key))): point
        for key, point in items
        if isinstance(point, dict) and "x" in point
    }:
        yield points
        return
    members = _index_members(value)
    preferred = [members[key] for key in _LANDMARK_MEMBERS if key in members][:1]
    for child in preferred or [child for _, child in items]:
        yield from _iterate_people(child, max_depth - 1)
