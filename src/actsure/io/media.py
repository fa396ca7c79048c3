"""Media file names: suffixes, names in URLs and paths, and the stems that pose trackers derive."""

import re
from pathlib import PurePath, PurePosixPath
from urllib.parse import unquote

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".ogv", ".mxf", ".dv"}
)
AUDIO_SUFFIXES = frozenset({".flac", ".m4a", ".mp3", ".ogg", ".wav"})
_DATA_SUFFIXES = frozenset({".csv", ".h5", ".npy", ".npz", ".parquet", ".tsv", ".txt", ".xlsx"})
_TRACKER_SUFFIX = re.compile(r"(?<=.)(DLC|DeepCut|_superanimal)_.+")
# OpenPose numbers a file for each frame, and SLEAP names predictions after their video.
_POSE_SUFFIX = re.compile(r"(?<=.)(_\d{12}_keypoints|(\.\w{3,4})?\.predictions)$")


def get_media_name(location: str) -> str:
    """Return the file name from a URL, a POSIX path or a Windows path."""
    if re.match(r"[a-z][a-z0-9]+:/", location, re.I):
        location = unquote(re.sub(r"[?#].*", "", location))
    return re.split(r"[/\\]", location.strip())[-1]


def get_suffix(location: str) -> str:
    return PurePosixPath(get_media_name(location)).suffix.lower()


def is_playable(location: str) -> bool:
    return get_suffix(location) in VIDEO_SUFFIXES | AUDIO_SUFFIXES


def is_file_name(text: str) -> bool:
    """Return whether ``text`` has a media or data suffix, unlike ``trial.2``."""
    return is_playable(text) or get_suffix(text) in _DATA_SUFFIXES


def get_media_stem(location: str) -> str:
    return PurePosixPath(get_media_name(location)).stem


def get_recording_name(stem: str) -> str:
    """Return a file's stem without the suffix that a pose tracker appends to its video's name."""
    return _POSE_SUFFIX.sub("", _TRACKER_SUFFIX.sub("", stem))


def is_tracker_by_product(path: PurePath) -> bool:
    """Return whether DeepLabCut derived the file from poses: a skeleton or an annotated video."""
    return bool(_TRACKER_SUFFIX.search(path.stem)) and (
        path.stem.endswith("_skeleton") or path.suffix.casefold() in VIDEO_SUFFIXES
    )


def get_video_stems(stem: str) -> list[str]:
    """Return the stems that a pose file's video may have, the most specific first.

    >>> get_video_stems("labels.v001.000_day1.analysis")[-1]
    'day1'
    >>> get_video_stems("day1.mp4.predictions.analysis")[-1]
    'day1'
    """
    stems = [stem, get_recording_name(stem)]
    if stem.endswith(".analysis"):
        # SLEAP writes <video>.analysis, or <project>.<video index>_<video>.analysis.
        stems.append(re.sub(r"((\.\w{3,4})?\.predictions)?(\.slp)?\.analysis$", "", stem))
        stems.append(re.sub(r"^.+?\.\d{3}_", "", stems[-1]))
    return list(dict.fromkeys(stems))
