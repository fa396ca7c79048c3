"""Converting an annotation's frames, dates and seconds to the seconds of its recording."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from actsure.core.annotation import Annotation, PointEvent
from actsure.core.features import FeatureRecipe
from actsure.core.options import LabelOptions
from actsure.core.segmentation import Segment
from actsure.core.timebase import FRAME_TOLERANCE, Clock, Grid, is_same_rate
from actsure.errors import Decision, Diagnostics, InputError

EARLIEST_DATE = 1e8
"""Times above this are seconds since 1970."""
SECONDS_TOLERANCE = 0.1
# Trackers and users round frame rates: 29.97 becomes 30.
_RATE_TOLERANCE = 0.005

type TimeMapping = Callable[[NDArray[np.float64]], NDArray[np.float64]]


@dataclass(frozen=True)
class Timebase:
    """The frames and clock of the recording that annotations are aligned to.

    Attributes
    ----------
    location
        Names the recording in messages.
    fps
        The value of ``--fps``.
    recipe
        How the recording was read. It is unknown for another program's predictions.
    """

    location: str
    grid: Grid
    clock: Clock
    fps: float | None = None
    recipe: FeatureRecipe | None = None

    @property
    def is_pose(self) -> bool:
        return self.recipe is not None and self.recipe.kind == "pose"

    @property
    def has_timestamps(self) -> bool:
        """Whether the recording states its own times, rather than frames at a given rate."""
        recipe = self.recipe
        is_timed = recipe is not None and (recipe.kind == "video" or recipe.details.get("timed"))
        return bool(is_timed or self.clock.frame_edges)

    @property
    def tolerance(self) -> float:
        """The seconds by which a segment may extend past the recording."""
        return max(SECONDS_TOLERANCE, FRAME_TOLERANCE / self.grid.rate)

    def compute_length_tolerance(self, label_rate: float) -> float:
        """Return the seconds by which per-frame labels and the recording may differ in length."""
        return max(FRAME_TOLERANCE / label_rate, 1 / self.grid.rate) + 1e-6

    def has_length(self, label_count: float, label_rate: float) -> bool:
        difference = label_count / label_rate - self.grid.duration
        return abs(difference) <= self.compute_length_tolerance(label_rate)


def map_times(annotation: Annotation, mapping: TimeMapping) -> Annotation:
    """Apply the non-decreasing ``mapping`` to every time. Spans that become empty are dropped."""

    def map_spans(spans: tuple[Segment, ...]) -> tuple[Segment, ...]:
        if not spans:
            return spans
        times = mapping(np.array([(s.start, s.end) for s in spans], float).ravel()).reshape(-1, 2)
        pairs = zip(spans, times.tolist(), strict=True)
        return tuple(replace(span, start=a, end=b) for span, (a, b) in pairs if a < b)

    def map_points(points: tuple[PointEvent, ...]) -> tuple[PointEvent, ...]:
        times = mapping(np.array([p.time for p in points], float)).tolist() if points else []
        return tuple(replace(point, time=time) for point, time in zip(points, times, strict=True))

    return replace(
        annotation,
        segments=map_spans(annotation.segments),
        unlabelled=map_spans(annotation.unlabelled),
        points=map_points(annotation.points),
        open_segments=map_points(annotation.open_segments),
        frame_indices=(),
    )


def list_times(annotation: Annotation) -> NDArray[np.float64]:
    """Return the distinct times that `map_times` would map, in increasing order."""
    spans = (*annotation.segments, *annotation.unlabelled)
    return np.unique(
        [time for span in spans for time in (span.start, span.end)]
        + [point.time for point in (*annotation.points, *annotation.open_segments)]
    )


def has_dates(annotation: Annotation) -> bool:
    times = [span.start for span in (*annotation.segments[:1], *annotation.unlabelled[:1])]
    times += [point.time for point in (*annotation.points[:1], *annotation.open_segments[:1])]
    return annotation.unit == "seconds" and max(times, default=0) > EARLIEST_DATE


def convert_dates(
    annotation: Annotation, timebase: Timebase, options: LabelOptions, diagnostics: Diagnostics
) -> Annotation:
    """Convert the dates of ``annotation`` to the recording's seconds."""
    clock = timebase.clock
    if clock.epoch is None:
        if timebase.grid.end > EARLIEST_DATE:
            return annotation
        raise InputError(
            f"{annotation.source} gives dates, but {timebase.location} does not state when it "
            "starts. Give the labels in seconds from the start of the recording."
        )
    origin = f"the dates of {timebase.location}"
    evidence = "both have dates"
    if (annotation.time_zone is None) != (clock.time_zone is None):
        zone = options.time_zone or annotation.time_zone or clock.time_zone
        evidence += f"; those without a zone are in {zone}"
    diagnostics.decisions.append(Decision(annotation.source, "time origin", origin, evidence))
    # All dates are converted in one call, so that the same checks apply to all.
    dates = list_times(annotation)
    zone, location = annotation.time_zone, annotation.source
    seconds = clock.convert_dates(dates, zone, options.time_zone, location)
    return map_times(annotation, lambda times: seconds[np.searchsorted(dates, times)])


def convert_frames(
    annotation: Annotation, timebase: Timebase, diagnostics: Diagnostics
) -> tuple[Annotation, Grid]:
    """Convert frames to seconds. Also return the frames that per-frame labels must cover."""
    grid, location = timebase.grid, timebase.location
    # A pose file's rate agrees with --fps, and is more exact if it comes from the video.
    candidates = [
        (None if timebase.is_pose else timebase.fps, "--fps"),
        (timebase.clock.frame_rate, f"the rate of {location}"),
        (timebase.fps, "--fps"),
    ]
    rates = [(rate, evidence) for rate, evidence in candidates if rate]
    if annotation.rate:
        rates = [(annotation.rate, "the file or --label-fps")]
    elif annotation.per_frame:
        rates = [
            (rate, evidence)
            for rate, evidence in (*rates, (grid.rate, f"one label for each row of {location}"))
            if timebase.has_length(annotation.duration or 0, rate)
        ] or rates
    if not rates:
        raise InputError(
            f"{annotation.source} counts in frames and states no rate. Give --label-fps or --fps."
        )
    rate, evidence = rates[0]
    annotation = annotation.to_seconds(rate)
    diagnostics.decisions.append(
        Decision(annotation.source, "label rate", f"{rate:.6g} Hz", evidence)
    )
    if not grid.start:
        return annotation, grid
    # A file whose times come from frame numbers lacks the video's first frames.
    is_numbered = timebase.is_pose or (
        timebase.recipe is not None and timebase.recipe.details.get("timed") is False
    )
    is_row_list = annotation.per_frame and (annotation.duration or 0) < grid.end - grid.start / 2
    if is_numbered and not is_row_list:
        origin, evidence = "frame 0 of the video", f"{location} numbers its frames"
        grid = Grid(grid.rate, round(grid.end * grid.rate))
    else:
        origin = f"the first row of {location}, at {grid.start:g} s"
        evidence = "one label for each row" if is_row_list else "its rows have no frame numbers"
    diagnostics.decisions.append(Decision(annotation.source, "frame origin", origin, evidence))
    return annotation.shift_times(shift=grid.start), grid


def check_declared_rate(annotation: Annotation, timebase: Timebase, options: LabelOptions) -> None:
    """Raise if the recording has the frames of the labelled video, but is read at another rate."""
    grid, rate = timebase.grid, annotation.rate
    if not rate or options.label_fps or annotation.per_frame or timebase.has_timestamps:
        return
    if is_same_rate(rate, grid.rate) or not timebase.clock.frame_rate:
        return
    is_rate_from_option = timebase.fps is not None and math.isclose(
        timebase.fps, grid.rate, rel_tol=1e-4
    )
    seconds_at_rate = grid.end * grid.rate / rate
    tolerance = timebase.tolerance
    if annotation.duration and abs(annotation.duration - grid.end) <= tolerance:
        return  # The recording was made from a copy of the video at another rate.
    has_same_frames = (
        annotation.duration and abs(annotation.duration - seconds_at_rate) <= tolerance
    )
    exceeds_tolerance = not math.isclose(rate, grid.rate, rel_tol=_RATE_TOLERANCE)
    if not (has_same_frames or (exceeds_tolerance and is_rate_from_option and timebase.is_pose)):
        return
    remedy = f"Give --fps {rate:.6g}" if is_rate_from_option else f"Read it at {rate:.6g} Hz"
    raise InputError(
        f"{annotation.source} states {rate:.6g} frames per second for {annotation.recording}, but "
        f"{timebase.location} is read at {grid.rate:.6g}. {remedy} if it has the frames of the "
        f"labelled video. If both rates are right, confirm that with --label-fps {rate:.6g}."
    )


def apply_frame_indices(
    annotation: Annotation, timebase: Timebase, diagnostics: Diagnostics
) -> Annotation:
    """Move the labels of a variable-rate video to their frames, in a recording of its frames."""
    grid, rate = timebase.grid, annotation.rate
    if timebase.has_timestamps or not annotation.frame_indices:
        return annotation
    if not (math.isclose(rate, grid.rate, rel_tol=_RATE_TOLERANCE) if rate else timebase.is_pose):
        return annotation
    times, frames = np.array(annotation.frame_indices, float).T
    offsets = frames / grid.rate - times
    if np.abs(offsets).max() <= FRAME_TOLERANCE / grid.rate + 1e-3:
        return annotation
    if (np.diff(frames) < -FRAME_TOLERANCE).any():
        raise InputError(
            f"{annotation.source}: the frame indices of {annotation.recording} decrease where its "
            "times increase. Export it again, or remove the columns of frame indices."
        )
    evidence = (
        f"its times differ from frames at {grid.rate:.6g} Hz by up to {np.abs(offsets).max():.2f} s"
    )
    diagnostics.decisions.append(Decision(annotation.source, "times", "frame indices", evidence))
    diagnostics.notes.append(
        f"{annotation.source}: the video of {annotation.recording} has a variable frame rate, so "
        f"the labels are placed by their frame indices, and seconds are frames / {grid.rate:.6g}."
    )
    frame_times = np.maximum.accumulate(frames) / grid.rate
    if times[0] > 0:
        times, frame_times = np.append(0, times), np.append(0, frame_times)
    end = max(annotation.duration or 0, times[-1] + max(grid.end - frame_times[-1], 0))
    if end > times[-1]:
        times, frame_times = (
            np.append(times, end),
            np.append(frame_times, max(grid.end, frame_times[-1])),
        )
    return map_times(annotation, lambda values: np.interp(values, times, frame_times))
