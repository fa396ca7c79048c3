"""Converting an annotation to its recording's time, and checking that it fits the recording."""

import math
from dataclasses import replace

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.options import LabelOptions
from actsure.core.segmentation import DEFAULT_TRACK, Segment
from actsure.core.timebase import Clock, Grid
from actsure.dataset.labels.clock_times import resolve_clock_times
from actsure.dataset.labels.normalisation import get_track_names
from actsure.dataset.labels.pairing import clip_spans, close_open_segments
from actsure.dataset.labels.timing import (
    Timebase,
    apply_frame_indices,
    check_declared_rate,
    convert_dates,
    convert_frames,
    has_dates,
    map_times,
)
from actsure.dataset.labels.viewed_spans import clip_viewed_spans, join_divided_segments
from actsure.errors import Diagnostics, InputError, raise_problems

_VIDEO_RATES = (25, 30, 50, 60, 24, 15, 10, 20, 30000 / 1001, 60000 / 1001, 24000 / 1001)
# Beyond this ratio of lengths, another rate or unit explains a mismatch, and extra frames do not.
_MAX_TRIM_RATIO = 1.5
_MAX_EXPLICIT_TRIM_RATIO = 3


def align_annotation(
    annotation: Annotation, timebase: Timebase, options: LabelOptions, diagnostics: Diagnostics
) -> Annotation:
    """Return ``annotation`` in the recording's seconds, clipped to it. Its problems are raised."""
    raise_problems(annotation.diagnostics.problems)
    diagnostics.extend(annotation.diagnostics)
    grid, edges = timebase.grid, timebase.clock.frame_edges
    if annotation.unit == "frames" and edges and not (annotation.rate or timebase.fps):
        # Frames of a variable-rate video are aligned by count, then moved to their timestamps.
        frames = replace(timebase, grid=Grid(grid.rate, len(edges) - 1), clock=Clock(grid.rate))
        annotation = _align_times(annotation, frames, options, diagnostics)
        annotation = map_times(
            annotation, lambda times: np.take(edges, frames.grid.to_edges(times))
        )
    else:
        annotation = _align_times(annotation, timebase, options, diagnostics)
    spans = clip_viewed_spans(annotation, timebase, diagnostics)
    return join_divided_segments(replace(annotation, viewed_spans=spans), timebase.grid)


def _align_times(
    annotation: Annotation, timebase: Timebase, options: LabelOptions, diagnostics: Diagnostics
) -> Annotation:
    grid = label_grid = timebase.grid
    original = annotation
    check_declared_rate(annotation, timebase, options)
    annotation = resolve_clock_times(annotation, timebase, options, diagnostics)
    if annotation.unit == "frames":
        annotation, label_grid = convert_frames(annotation, timebase, diagnostics)
    elif has_dates(annotation):
        annotation = convert_dates(annotation, timebase, options, diagnostics)
    else:
        annotation = apply_frame_indices(annotation, timebase, diagnostics)
    if annotation.per_frame:
        label_timebase = replace(timebase, grid=label_grid)
        annotation = _trim_to_length(annotation, original, label_timebase, options, diagnostics)
    else:
        # Frames that were labelled but not tracked are no error.
        is_video_time = timebase.is_pose or label_grid is not grid
        start = min(0, grid.start) if is_video_time else grid.start
        _check_bounds(annotation, original, start, timebase, options, diagnostics)
    annotation, tolerance = close_open_segments(annotation, grid.end), timebase.tolerance
    return replace(
        annotation,
        segments=clip_spans(annotation.segments, grid.start, grid.end),
        unlabelled=clip_spans(annotation.unlabelled, grid.start, grid.end),
        points=tuple(
            replace(point, time=min(max(point.time, grid.start), grid.end))
            for point in annotation.points
            if grid.start - tolerance <= point.time <= grid.end + tolerance
        ),
    )


def _find_matching_rate(label_count: float, timebase: Timebase) -> float | None:
    """Return a usual frame rate at which ``label_count`` frames are as long as the recording."""
    grid = timebase.grid
    exact_rate = label_count / grid.duration
    multiples = (
        round(exact_rate / grid.rate) * grid.rate,
        grid.rate / max(1, round(grid.rate / exact_rate)),
    )
    candidates = [*_VIDEO_RATES, *multiples, round(exact_rate)]
    return next((r for r in candidates if r and timebase.has_length(label_count, r)), None)


def _trim_to_length(
    annotation: Annotation,
    original: Annotation,
    timebase: Timebase,
    options: LabelOptions,
    diagnostics: Diagnostics,
) -> Annotation:
    grid = timebase.grid
    duration, rate = annotation.duration or 0.0, annotation.rate or grid.rate
    surplus = duration - grid.duration
    if abs(surplus) < 0.5 / max(rate, grid.rate):
        return annotation
    message = (
        f"{annotation.source} has {round(duration * rate)} labels, but {timebase.location} has "
        f"{grid.length} rows"
    )
    if rate != grid.rate:
        message += f" ({duration:.2f} s against {grid.duration:.2f} s)"
    if abs(surplus) > timebase.compute_length_tolerance(rate):
        is_rate_assumed = original.unit == "frames" and not original.rate and duration > 0
        other_rate = _find_matching_rate(duration * rate, timebase) if is_rate_assumed else None
        ratio = duration / grid.duration
        remedy = "Check that both cover the same span at the same rate."
        if other_rate:
            remedy = f"If they are at {other_rate:.6g} Hz, give --label-fps {other_rate:.6g}."
        elif is_rate_assumed:
            remedy += " If the labels have another rate, give it with --label-fps."
        elif not timebase.has_timestamps:
            remedy += " The rate of the rows is given with --fps."
        if options.trim and other_rate and ratio > _MAX_EXPLICIT_TRIM_RATIO:
            raise InputError(
                f"{message}, so --trim would discard most of them. {remedy} To trim them "
                f"nevertheless, confirm their rate with --label-fps {rate:.6g}."
            )
        if not options.trim:
            is_near = 1 / _MAX_EXPLICIT_TRIM_RATIO < ratio < _MAX_TRIM_RATIO
            if is_near or (not other_rate and ratio < _MAX_EXPLICIT_TRIM_RATIO):
                remedy += " If one only has extra frames, give --trim end or --trim start."
            raise InputError(f"{message}. {remedy}")
    diagnostics.notes.append(f"{message}: the longer was trimmed at the {options.trim or 'end'}.")
    if options.trim == "start":
        annotation = annotation.shift_times(shift=-surplus)
    if surplus > 0:
        return annotation
    start = grid.start if options.trim == "start" else grid.end + surplus
    tracks = sorted(get_track_names(annotation)) or [DEFAULT_TRACK]
    padding = tuple(Segment("", start, start - surplus, track) for track in tracks)
    return replace(annotation, unlabelled=annotation.unlabelled + padding)


def _check_bounds(
    annotation: Annotation,
    original: Annotation,
    start: float,
    timebase: Timebase,
    options: LabelOptions,
    diagnostics: Diagnostics,
) -> None:
    grid, tolerance = timebase.grid, timebase.tolerance
    spans = [(s.label, s.start, s.end) for s in annotation.segments]
    spans += [
        (p.label, p.time, p.time)
        for p in (*annotation.points, *annotation.open_segments)
        if p.label
    ]
    early = [span for span in spans if span[1] < start - tolerance]
    late = [span for span in spans if span[2] > grid.end + tolerance]
    for boundary, outside in (("start", early), ("end", late)):
        if not outside:
            continue
        label, first_start, first_end = outside[0]
        message = (
            f"{annotation.source}: {len(outside)} of the segments of {annotation.recording} extend "
            f"past the {boundary} of {timebase.location}, which runs from {grid.start:g} to "
            f"{grid.end:g} s. The first is '{label}', from {first_start:g} to {first_end:g} s"
        )
        if options.trim == boundary:
            diagnostics.notes.append(f"{message}. They were cut off.")
            continue
        remedy = "Check the frame rate, and that both use the same clock and unit."
        if has_dates(original):
            remedy = "Check that both use the same clock and time zone."
        elif original.unit == "frames" and not original.rate:
            remedy = f"If its frames are not at {annotation.rate:.6g} Hz, give --label-fps."
        extent = max(span[2] for span in spans) - grid.start
        has_overlap = any(span[1] < grid.end and span[2] > grid.start for span in spans)
        # Dates leave no doubt about the unit, so a diary may be much longer than the recording.
        max_ratio = math.inf if has_dates(original) else _MAX_EXPLICIT_TRIM_RATIO
        if has_overlap and extent < max_ratio * grid.duration:
            remedy += f" If the labels only cover more time, cut them off with --trim {boundary}."
        raise InputError(f"{message}. {remedy}")
