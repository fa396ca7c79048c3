"""The JSON document that describes one span to the page: its segments, curves and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Segment, Track
from actsure.core.timebase import Grid
from actsure.dataset.labels.corrections import UNCLEAR, Corrections
from actsure.errors import InputError
from actsure.review.labelling import Labelling
from actsure.review.span_ranking import ReviewSpan
from actsure.review.state import Review
from actsure.review.views import compute_checked_fraction
from actsure.review.workspace import DEFAULT_VIEWER, EMPTY, Viewer, Workspace

_CURVE_POINTS = 400
_OVERVIEW_POINTS = 800

type TimeRange = tuple[float, float]


@dataclass(frozen=True)
class DisplayOptions:
    """The time range on screen, and the model whose suggestion the page is displaying."""

    window_start: float | None = None
    window_end: float | None = None
    model_version: int | None = None


_DEFAULT_DISPLAY = DisplayOptions()


def build_span_view(
    workspace: Workspace,
    request: ReviewSpan,
    viewer: Viewer = DEFAULT_VIEWER,
    display: DisplayOptions = _DEFAULT_DISPLAY,
) -> dict[str, Any]:
    """Return what the page draws of a span. An empty span selects some time around it."""
    name = workspace.resolve_recording(request.recording, viewer)
    grid = workspace.get_recording(name).grid
    span = _resolve_span(workspace, replace(request, recording=name), grid)
    window = _resolve_window(workspace, span, display, grid)
    extent = min(window[0], span.start), max(window[1], span.end)
    view: dict[str, Any] = {
        "recording": request.recording,
        "track": span.track,
        "start": span.start,
        "end": span.end,
        "version": workspace.version,
        "window": window,
        "grid": asdict(grid),
        "lanes": [],
        "scores": [],
    }
    review = workspace if isinstance(workspace, Review) and not viewer.is_blind else None
    if review:
        view["unfamiliar"] = review.recordings[name].unfamiliar
        view["scores"] = _serialise_scores(review, name, extent)
    corrections = workspace.get_visible_corrections(viewer)
    if not corrections.tracks:
        return view
    track_index = workspace.get_track_index(name, span.track)
    bases = [workspace.get_base_labels(name, index) for index in range(len(corrections.tracks))]
    uncertainties: Mapping[str, TrackUncertainty] = {}
    if review:
        prediction = review.load_prediction(name)
        view |= _build_curves(prediction, track_index, window, review)
        if prediction.unfamiliar is None:
            uncertainties = corrections.apply_to(review.segment_predictions[name]).uncertainties
    elif isinstance(workspace, Labelling) and not viewer.is_blind:
        view["modelVersion"], suggestion = workspace.get_suggestion(
            name, span.start, span.end, display.model_version
        )
        view["hasSuggestion"] = bool(suggestion.get(span.track))
        bases = [
            _insert_suggestion(base, span, track, suggestion.get(track.name, ()))
            for base, track in zip(bases, corrections.tracks, strict=True)
        ]
    else:
        bases = [
            RunLengthLabels.from_edges(
                base.edges, np.where(base.class_indices == IGNORE_INDEX, IGNORE_INDEX, EMPTY)
            )
            for base in bases
        ]
    for index, (base, track) in enumerate(zip(bases, corrections.tracks, strict=True)):
        runs, decided = corrections.overlay_track(base, name, track, grid)
        view["lanes"].append(
            {
                "segments": _serialise_segments(runs, track, extent, uncertainties.get(track.name)),
                "points": _serialise_points(runs, track, extent),
            }
        )
        if index == track_index:
            view["predicted"] = _serialise_segments(base, track, extent)
            view["decided"] = _serialise_decided_time(corrections, name, track, grid, extent)
            view["overview"] = _build_overview(runs if review else decided, decided, track, grid)
    if not viewer.is_audit:
        view["checkedFraction"] = compute_checked_fraction(workspace, corrections, name)
    return view


def _resolve_span(workspace: Workspace, request: ReviewSpan, grid: Grid) -> ReviewSpan:
    if not (np.isfinite([request.start, request.end]).all() and request.start <= request.end):
        raise InputError("A span must end after it starts.")
    start, end = np.clip([request.start, request.end], grid.start, grid.end).tolist()
    if start == end:
        start, end = workspace.expand_instant(replace(request, start=start, end=end))
    return ReviewSpan(request.recording, request.track, start, end)


def _resolve_window(
    workspace: Workspace, span: ReviewSpan, display: DisplayOptions, grid: Grid
) -> TimeRange:
    margin = workspace.get_margin(span.recording, span.track)
    padding = max(2 * margin, (span.end - span.start) / 10)
    bounds = [span.start - padding, span.end + padding]
    if display.window_start is not None and display.window_end is not None:
        bounds = [display.window_start, display.window_end]
    first, stop = grid.to_edges(np.nan_to_num(bounds)).tolist()
    first = min(first, grid.length - 1)
    start, end = grid.to_seconds([first, max(stop, first + 1)]).tolist()
    return start, end


def _insert_suggestion(
    base: RunLengthLabels, span: ReviewSpan, track: Track, segments: Sequence[Segment]
) -> RunLengthLabels:
    """Return ``base`` with the suggested segments inside ``span``, wherever it has data."""
    # The model may predate a renaming, an undo or the removal of a label.
    known = sorted(
        (segment for segment in segments if segment.label in track.labels), key=lambda s: s.start
    )
    if not known:
        return base
    bounds = np.clip([(segment.start, segment.end) for segment in known], span.start, span.end)
    edges = np.union1d(base.edges, bounds)
    midpoints = (edges[:-1] + edges[1:]) / 2
    indices = np.searchsorted(bounds[:, 0], midpoints, "right") - 1
    base_classes = base.get_classes_at(midpoints)
    is_suggested = (indices >= 0) & (midpoints < bounds[indices, 1]) & (base_classes == EMPTY)
    classes = np.array([track.labels.index(segment.label) for segment in known])[indices]
    return RunLengthLabels.from_edges(edges, np.where(is_suggested, classes, base_classes), indices)


def _serialise_segments(
    runs: RunLengthLabels,
    track: Track,
    extent: TimeRange,
    uncertainty: TrackUncertainty | None = None,
) -> list[dict[str, Any]]:
    """Return the unclipped segments that touch ``extent``. Empty time has the label ``None``."""
    first = max(0, int(runs.edges.searchsorted(extent[0])) - 1)
    stop = min(len(runs.class_indices), int(runs.edges.searchsorted(extent[1], "right")))
    segments = []
    for index in range(first, stop):
        class_index = int(runs.class_indices[index])
        segment = {
            "label": track.labels[class_index] if class_index >= 0 else None,
            "isMissing": class_index == IGNORE_INDEX,
            "start": float(runs.edges[index]),
            "end": float(runs.edges[index + 1]),
        }
        if uncertainty is not None:
            confidence, runner_up = uncertainty.confidence[index], uncertainty.runner_up[index]
            segment["confidence"] = float(confidence) if np.isfinite(confidence) else None
            segment["runnerUp"] = track.labels[runner_up] if runner_up >= 0 else None
        segments.append(segment)
    return segments


def _serialise_points(
    runs: RunLengthLabels, track: Track, extent: TimeRange
) -> list[dict[str, Any]]:
    points = runs.points
    points = points.select((points.times >= extent[0] - 1e-6) & (points.times <= extent[1]))
    return [
        {"label": track.point_labels[index], "time": time}
        for index, time in zip(points.label_indices.tolist(), points.times.tolist(), strict=True)
    ]


def _serialise_decided_time(
    corrections: Corrections, recording: str, track: Track, grid: Grid, extent: TimeRange
) -> list[dict[str, Any]]:
    decided = corrections.get_decided_labels(recording, track, grid)
    runs = RunLengthLabels.from_edges(decided.edges, decided.class_indices.clip(max=0))
    edges = runs.edges.tolist()
    return [
        {"isUnclear": class_index == UNCLEAR, "start": start, "end": end}
        for class_index, start, end in zip(
            runs.class_indices.tolist(), edges, edges[1:], strict=False
        )
        if class_index != IGNORE_INDEX and start < extent[1] and end > extent[0]
    ]


def _serialise_scores(review: Review, recording: str, extent: TimeRange) -> list[dict[str, Any]]:
    return [
        {"start": row.start, "end": row.end, "checked": row.checked_value}
        | {
            name: getattr(row.predicted, name, None)
            for name in ("score", "low", "high", "difficulty", "unfamiliar")
        }
        for row in review.scores
        if row.recording == recording
        and (row.end is None or (row.end > extent[0] and (row.start or 0) < extent[1]))
    ]


def _build_curves(
    prediction: Prediction, track_index: int, window: TimeRange, review: Review
) -> dict[str, Any]:
    """Return the model's probabilities in ``window``, and its uncertainty over the recording."""
    track, midpoints = prediction.tracks[track_index], prediction.midpoints
    error_probability = np.nan_to_num(prediction.compute_error_probabilities(track.name))
    first, last = np.searchsorted(midpoints, window).tolist()
    steps = slice(min(first, len(midpoints) - 1), max(last, first + 1))
    decided = review.get_decided_labels(prediction.recording, track_index)
    unchecked_error = error_probability * (decided.get_classes_at(midpoints) < 0)
    probabilities = prediction.probabilities[track.name][steps]
    return {
        "curves": {
            "labels": track.labels,
            "time": _downsample_rows(midpoints[steps], _CURVE_POINTS, 6),
            "uncertainty": _downsample_rows(error_probability[steps], _CURVE_POINTS),
            "probabilities": _downsample_rows(probabilities, _CURVE_POINTS, 4),
            "overview": _downsample_rows(unchecked_error, _OVERVIEW_POINTS),
        }
    }


def _build_overview(
    runs: RunLengthLabels, decided: RunLengthLabels, track: Track, grid: Grid
) -> dict[str, Any]:
    times = np.linspace(grid.start, grid.end, 2 * _OVERVIEW_POINTS + 1)[1::2]
    return {
        "labels": track.labels,
        "classes": runs.get_classes_at(times).tolist(),
        "checked": (decided.get_classes_at(times) >= 0).tolist(),
    }


def _downsample_rows(values: NDArray[Any], max_count: int, digits: int = 3) -> list[Any]:
    """Mean-pool ``values`` along the first axis to at most ``max_count`` rows."""
    starts = np.linspace(0, len(values), min(max_count, len(values)), endpoint=False).astype(int)
    sums = np.add.reduceat(np.nan_to_num(values), starts, dtype=np.float64)
    return (sums.T / np.diff(starts, append=len(values))).T.round(digits).tolist()
