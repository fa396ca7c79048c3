"""Conversion between seconds and frames. No other module rounds time."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actsure.errors import InputError

SECONDS_PER_DAY = 86_400

FRAME_TOLERANCE = 2
"""The standard benchmarks' labels and features differ in length by up to this many frames."""

TIME_TOLERANCE = 1e-7
"""The floating-point error, in seconds, within which two times are equal."""

# Times arrive as decimals, so a product that should be an integer can have a rounding error.
_ROUNDING_TOLERANCE = 1e-6


def check_rate(rate: float, option: str) -> None:
    if not 1e-5 <= rate <= 1e6:
        raise InputError(
            f"{option} is {rate}. Give a positive rate in Hz, from 0.00001 to a million."
        )


def check_event_tolerance(seconds: float | None) -> None:
    if seconds is not None and not 1e-4 <= seconds <= 3600:
        raise InputError(f"--event-tolerance is {seconds}. Give seconds, from 0.0001 to 3600.")


def check_working_rate(rate: float | None, frame_rate: float) -> None:
    if rate and rate > 10 * frame_rate:
        raise InputError(
            f"--rate is {rate:g}, but the data's frame rate is {frame_rate:g}. Lower it."
        )


def is_same_rate(first: float, second: float) -> bool:
    """Return whether two rates are equal, with a tolerance that separates 30 from 29.97."""
    return math.isclose(first, second, rel_tol=1e-5)


def round_to_edge(positions: ArrayLike) -> NDArray[np.int64]:
    """Round frame positions so that a frame belongs to the span that contains its centre."""
    return np.ceil(np.asarray(positions, np.float64) - 0.5 - _ROUNDING_TOLERANCE).astype(np.int64)


def parse_time_zone(name: str) -> tzinfo:
    """Parse an IANA name such as ``Europe/Paris``, or an offset such as ``+02:00``."""
    try:
        if match := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?", name, re.I):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
            return timezone(-offset if match[1] == "-" else offset)
        return ZoneInfo("UTC" if name.upper() in ("UTC", "Z") else name)
    except ValueError, KeyError, OSError:
        raise InputError(
            f"'{name}' is not a time zone. Give --time-zone a name such as Europe/Paris, an offset "
            "such as +02:00, or UTC."
        ) from None


def convert_local_times(
    seconds: ArrayLike, time_zone: str, location: object, *, is_ordered: bool = False
) -> NDArray[np.float64]:
    """Convert local times, stored as if they were UTC, to Unix time.

    The hour that repeats when daylight saving time ends is resolved only if ``is_ordered``.
    """
    local, zone = np.asarray(seconds, np.float64), parse_time_zone(time_zone)
    quarters, indices = np.unique(np.nan_to_num(local).ravel() // 900, return_inverse=True)
    dates = [datetime(1970, 1, 1, tzinfo=zone) + timedelta(minutes=15 * q) for q in quarters]
    first, second = (
        np.array([(d.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for d in dates])
        for fold in (0, 1)
    )
    if not is_ordered and (first > second).any():
        raise InputError(
            f"{location}: {dates[(first > second).argmax()]:%Y-%m-%d %H:%M} occurs twice in "
            f"{time_zone}. Write the dates with their UTC offsets, as in 02:30:00+01:00."
        )
    has_repeated = np.cumsum(np.diff(local.ravel(), prepend=-np.inf) < 0) > 0
    offsets = np.where(has_repeated & is_ordered, second[indices], first[indices])
    return local - offsets.reshape(local.shape)


@dataclass(frozen=True)
class Grid:
    """Evenly spaced frames or time steps: index ``i`` starts at ``start + i / rate`` seconds."""

    rate: float
    length: int
    start: float = 0.0

    def __post_init__(self) -> None:
        check_rate(self.rate, "The rate")

    @classmethod
    def from_duration(cls, duration: float, rate: float, start: float = 0.0) -> Grid:
        """Return the shortest grid that covers ``duration``; the last frame may extend past it."""
        return cls(rate, max(1, math.ceil(duration * rate - _ROUNDING_TOLERANCE)), start)

    @property
    def duration(self) -> float:
        return self.length / self.rate

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def times(self) -> NDArray[np.float64]:
        """The start of each frame, in seconds."""
        return self.to_seconds(np.arange(self.length))

    def to_seconds(self, positions: ArrayLike) -> NDArray[np.float64]:
        """Convert frame positions, which may be fractional, to seconds."""
        return self.start + np.asarray(positions, np.float64) / self.rate

    def to_edges(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """Return the frame edge, from 0 to ``length``, nearest to each time."""
        positions = (np.asarray(seconds, np.float64) - self.start) * self.rate
        return round_to_edge(np.minimum(np.maximum(positions, 0), self.length))

    def get_indices(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """Return the index of the frame that contains each time."""
        positions = (np.asarray(seconds, np.float64) - self.start) * self.rate
        return np.clip(np.floor(positions + _ROUNDING_TOLERANCE), 0, self.length - 1).astype(
            np.int64
        )

    def resample(self, rate: float) -> Grid:
        """Return a grid over the same span at ``rate``."""
        return (
            self
            if is_same_rate(rate, self.rate)
            else self.from_duration(self.duration, rate, self.start)
        )


@dataclass(frozen=True)
class Clock:
    """The mapping from frame numbers and dates in label files to a recording's seconds.

    Attributes
    ----------
    frame_rate
        The original file's frame rate, or ``None`` if it is unknown.
    epoch
        Seconds since 1970 at time 0, if the file has dates.
    frame_edges
        For a variable-rate video, the start time of each frame and the end time of the last.
    time_zone
        That of the file's dates. ``None`` for local dates, which are stored as if they were UTC.
    """

    frame_rate: float | None = None
    epoch: float | None = None
    frame_edges: Sequence[float] = ()
    time_zone: str | None = "UTC"

    def convert_dates(
        self,
        seconds: ArrayLike,
        time_zone: str | None,
        option: str | None,
        location: object,
        sides: Sequence[str] = ("the labels", "the recording"),
    ) -> NDArray[np.float64]:
        """Convert Unix times in ``time_zone`` to the recording's seconds.

        If only one side has a zone, the other's local dates are in ``option``, the value of
        ``--time-zone``, or else in that zone. UTC is no evidence of the local zone.
        """
        dates, epoch = np.asarray(seconds, np.float64), self.epoch or 0.0
        if (time_zone is None) != (self.time_zone is None):
            zone = option or time_zone or self.time_zone or ""
            if not option and zone == "UTC":
                sides = sides[:: 1 if time_zone is None else -1]
                raise InputError(
                    f"{location}: the dates of {sides[0]} have no time zone, and those of "
                    f"{sides[1]} are in UTC. Give --time-zone, such as Europe/Paris or UTC."
                )
            if time_zone is None:
                dates = convert_local_times(dates, zone, location)
            else:
                epoch = float(convert_local_times(epoch, zone, location))
        if dates.size and _has_swapped_date(float(np.nanmin(dates)), epoch):
            raise InputError(
                f"{location}: the dates of {sides[0]} and of {sides[1]} agree only if day and "
                "month are swapped in one. Give --date-format %d/%m/%Y or --date-format %m/%d/%Y."
            )
        return dates - epoch

    @classmethod
    def from_video(cls, grid: Grid, timestamps: NDArray[np.float64]) -> Clock:
        if np.array_equal(grid.to_edges(timestamps), np.arange(grid.length)):
            return cls(grid.rate)
        return cls(grid.rate, frame_edges=(*timestamps.clip(max=grid.end).tolist(), grid.end))


def _has_swapped_date(first_seconds: float, second_seconds: float) -> bool:
    if not 20 < abs(first_seconds - second_seconds) / SECONDS_PER_DAY < 366:
        return False
    first, second = (datetime.fromtimestamp(t, UTC) for t in (first_seconds, second_seconds))
    return (first.day, first.month) == (second.month, second.day)
