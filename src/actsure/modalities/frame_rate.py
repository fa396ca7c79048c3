"""The frame rate of a file that states none: from the video or metadata beside it, or ``--fps``."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from actsure.core.timebase import FRAME_TOLERANCE, check_rate
from actsure.errors import InputError
from actsure.io.media import VIDEO_SUFFIXES, get_recording_name, get_video_stems
from actsure.io.safe_pickle import read_plain_pickle

_METADATA_SUFFIX = re.compile(r"(_meta|includingmetadata)\.pickle$")
# Trackers and users round frame rates: 29.97 becomes 30.
_RATE_TOLERANCE = 0.005


class MissingFrameRateError(InputError):
    """A file has no frame rate, and ``--fps`` was not given."""


@dataclass(frozen=True)
class DeclaredRate:
    """The frame rate in a video or metadata file. Only a video has a ``frame_count``.

    With ``is_other_stream``, the video may come from another camera than the tracked one.
    """

    path: str
    frame_rate: float
    frame_count: int | None = None
    is_other_stream: bool = False


class RateFinder:
    """Finds the rates stated beside pose files and sensor tables, listing each directory once."""

    def __init__(self) -> None:
        self._indices: dict[Path, dict[str, list[Path]]] = {}

    def find_rates(
        self, path: Path, *, is_pose: bool, video_path: Path | None = None
    ) -> tuple[DeclaredRate, ...]:
        """Return the rates in the readable files named like ``path``, those of videos first."""
        if path.parent not in self._indices:
            self._indices[path.parent] = _index_directory(path.parent)
        index = self._indices[path.parent]
        stems = get_video_stems(path.stem) if is_pose else [path.stem]
        rates: list[DeclaredRate] = []
        for companion in next((index[stem] for stem in stems if stem in index), ()):
            try:
                if companion.suffix != ".pickle":
                    rates.insert(0, _read_video_rate(companion))
                elif is_pose:
                    rates.append(_read_metadata_rate(companion))
            except InputError:  # A damaged file states no rate; --fps then applies.
                continue
        if video_path and not rates:
            with suppress(InputError):
                rates.append(replace(_read_video_rate(video_path), is_other_stream=True))
        return tuple(rates)


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in sorted(directory.glob("*")):
        if path.suffix.casefold() in VIDEO_SUFFIXES:
            index[path.stem].append(path)
        elif match := _METADATA_SUFFIX.search(path.name):
            index[get_recording_name(path.name[: match.start()])].append(path)
    return index


def _read_video_rate(path: Path) -> DeclaredRate:
    from actsure.io.video import probe_video

    video = probe_video(path)
    return DeclaredRate(str(path), video.grid.rate, len(video.timestamps))


def _read_metadata_rate(path: Path) -> DeclaredRate:
    """DeepLabCut nests its metadata under ``data``."""
    metadata = read_plain_pickle(path, skip_objects=True)
    if isinstance(metadata, dict):
        metadata = metadata.get("data", metadata)
    frame_rate = metadata.get("fps") if isinstance(metadata, dict) else None
    if not isinstance(frame_rate, int | float):
        raise InputError(f"{path} has no number under 'fps'.")
    check_rate(frame_rate, f"fps in {path}")
    return DeclaredRate(str(path), float(frame_rate))


def select_pose_rates(rates: Sequence[DeclaredRate], frame_count: int) -> list[DeclaredRate]:
    """Drop videos with fewer frames than were tracked: the tracker did not read those."""
    min_count = 0.99 * frame_count - FRAME_TOLERANCE
    return [
        rate
        for rate in rates
        if (rate.frame_count is None or rate.frame_count >= min_count)
        and (not rate.is_other_stream or select_sensor_rates([rate], frame_count))
    ]


def select_sensor_rates(rates: Sequence[DeclaredRate], row_count: int) -> list[DeclaredRate]:
    """Keep videos with one frame for each row. Otherwise the sensor's rate is independent."""
    return [
        rate
        for rate in rates
        if rate.frame_count and abs(rate.frame_count - row_count) <= FRAME_TOLERANCE
    ]


def resolve_frame_rate(location: object, fps: float | None, rates: Sequence[DeclaredRate]) -> float:
    """Return the frame rate of the file at ``location``, on which ``fps`` and ``rates`` agree."""
    if fps is not None:
        check_rate(fps, "--fps")
    elif not rates:
        raise MissingFrameRateError(f"No frame rate is stated in {location}. Give it with --fps.")
    expected = fps or rates[0].frame_rate
    agreeing = [
        rate for rate in rates if math.isclose(rate.frame_rate, expected, rel_tol=_RATE_TOLERANCE)
    ]
    statements = " and ".join(f"{rate.path} states {rate.frame_rate:.5g} Hz" for rate in rates)
    if rates and not agreeing:
        raise InputError(
            f"{location}: --fps is {fps:g}, but {statements}. Leave --fps out, or move that file "
            "away if it belongs to another recording or its rate is wrong."
        )
    if fps is None and len(agreeing) < len(rates):
        raise InputError(f"{location}: {statements}. Give the tracked video's rate with --fps.")
    # A video's rate is exact; the other two may be rounded.
    return next((rate.frame_rate for rate in agreeing if rate.frame_count), expected)
