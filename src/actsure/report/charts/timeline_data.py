"""The lane layout of a timeline, and its data at several zoom levels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.dataset.labels.timing import EARLIEST_DATE
from actsure.metrics.timeline import StepUncertainty, Timeline
from actsure.report.charts.scores import ScorePair, choose_score_decimals
from actsure.report.charts.theme import Spec, round_for_json
from actsure.report.formatting import format_number

# Each lane's height, and the gap above it, in pixels.
_LANE_SIZES = {
    "Score": (16, 0),
    "Predicted": (26, 3),
    "Bounds": (9, 1),
    "Events": (21, 3),
    "Checked": (5, 4),
    "Wrong": (5, 4),
    "True": (26, 4),
    "True events": (21, 4),
    "Uncertainty": (42, 10),
    "Spread": (30, 8),
}
_MAX_VISIBLE_POINTS = 1200
_DOWNSAMPLING_FACTOR = 4
_MAX_POINT_ROWS = 3


@dataclass(frozen=True)
class LaneLayout:
    """The layout that all timelines of one track share, so that they are comparable.

    Attributes
    ----------
    lanes
        The top and bottom of each visible lane, in pixels.
    spread_range
        The values at the bottom and top of the spread lane.
    has_seconds
        Whether the time axis is in seconds. Otherwise it is in frames.
    """

    lanes: Mapping[str, tuple[int, int]]
    is_calibrated: bool
    spread_range: tuple[float, float]
    has_seconds: bool
    score_decimals: int

    @classmethod
    def from_timelines(
        cls, timelines: Sequence[Timeline], scores: Sequence[ScorePair], show_spread: bool = False
    ) -> LaneLayout:
        uncertainties = [
            t.step_uncertainty for t in timelines if t.step_uncertainty and not t.unfamiliar
        ]
        spread_samples = (steps.spread[:: 1 + len(steps.spread) // 5000] for steps in uncertainties)
        spread = np.concatenate([[], *spread_samples])
        spread = spread[np.isfinite(spread)]
        has_truth = any(timeline.truth for timeline in timelines)
        has_segments, has_points = (
            timelines[0].track.has_segments,
            bool(timelines[0].track.point_labels),
        )
        is_visible = {
            "Score": any(score.start is not None for score, _ in scores),
            "Predicted": has_segments,
            "Events": has_points,
            "Bounds": any(
                t.edge_bounds is not None and np.isfinite(t.edge_bounds).any() for t in timelines
            ),
            "Checked": any(len(timeline.checked) for timeline in timelines),
            "Wrong": has_truth and has_segments,
            "True": has_truth and has_segments,
            "True events": has_truth and has_points,
            "Uncertainty": bool(uncertainties),
            "Spread": show_spread and bool(len(spread)),
        }
        lanes, bottom = {}, 0
        for name, (height, gap) in _LANE_SIZES.items():
            if is_visible[name]:
                top = bottom + gap
                bottom = top + height
                lanes[name] = top, bottom
        low, high = np.quantile(spread, [0.001, 0.999]).tolist() if len(spread) else (0, 1)
        is_calibrated = all(steps.calibrated for steps in uncertainties)
        spread_range, has_seconds = (low, max(high, low + 1e-6)), timelines[0].has_frame_rate
        return cls(lanes, is_calibrated, spread_range, has_seconds, choose_score_decimals(scores))


def get_time_origin(timeline: Timeline) -> float:
    """Return the start of a recording with Unix timestamps, otherwise 0."""
    return timeline.grid.start if timeline.grid.start > EARLIEST_DATE else 0.0


def get_full_span(timeline: Timeline) -> list[float]:
    """Return the start and end of the recording on the chart's time axis."""
    return round_for_json(
        np.array([timeline.grid.start, timeline.grid.end]) - get_time_origin(timeline), 3
    )


def build_timeline_data(
    timeline: Timeline,
    layout: LaneLayout,
    scores: Iterable[ScorePair],
    max_point_count: float = np.inf,
) -> Spec:
    """Return the data sets of ``build_timeline_chart``, in columns to keep the JSON small."""
    origin = get_time_origin(timeline)

    def build_band(lane: str, runs: RunLengthLabels) -> Spec:
        return {
            "lane": lane,
            "edges": round_for_json(runs.edges - origin, 3),
            "classes": runs.class_indices.tolist(),
        }

    bands = [build_band("Predicted", timeline.predicted)]
    if (
        not timeline.unfamiliar
        and timeline.confidence is not None
        and timeline.edge_bounds is not None
    ):
        padding = np.full((1, 2), np.nan)
        starts = np.concatenate([timeline.edge_bounds[:, 0], padding])
        ends = np.concatenate([padding, timeline.edge_bounds[:, 1]])
        low, high = round_for_json(np.where(np.isnan(starts), ends, starts).T - origin, 3)
        bands[0] |= {
            "confidences": round_for_json(timeline.confidence, 4),
            "lows": low,
            "highs": high,
        }
    if timeline.truth:
        bands += [build_band("True", timeline.truth), build_band("Wrong", timeline.error_runs)]
    if len(timeline.checked):
        bands.append(build_band("Checked", _encode_spans(timeline.checked)))
    if timed_scores := [score for score, _ in scores if score.start is not None]:
        spans = _encode_spans(np.array([(score.start, score.end) for score in timed_scores]))
        texts = [format_number(score.score, layout.score_decimals) for score in timed_scores]
        bands.append(build_band("Score", spans) | {"texts": texts})
    uncertainty = None if timeline.unfamiliar else timeline.step_uncertainty
    curves = _build_curves(uncertainty, origin, layout, max_point_count) if uncertainty else []
    return {
        "bands": [band for band in bands if band["lane"] in layout.lanes],
        "points": _build_points(timeline, origin),
        "curves": curves,
        "masks": _build_masks(timeline, layout, origin),
    }


def _build_points(timeline: Timeline, origin: float) -> list[Spec]:
    """Return the predicted and the true point events. Their labels take turns in a lane's rows."""
    track = timeline.track
    return [
        {
            "lane": lane,
            "rowCount": min(len(track.point_labels), _MAX_POINT_ROWS),
            "time": round_for_json(runs.points.times - origin, 3),
            "classIndex": (runs.points.label_indices + len(track.labels)).tolist(),
            "confidence": round_for_json(runs.points.confidence, 3),
        }
        for lane, runs in (("Events", timeline.predicted), ("True events", timeline.truth))
        if runs and track.point_labels
    ]


def _build_masks(timeline: Timeline, layout: LaneLayout, origin: float) -> list[Spec]:
    """Return the spans in which a lane has no value, which must not look like zero uncertainty."""
    edges = timeline.predicted.edges - origin
    is_missing = timeline.predicted.class_indices == IGNORE_INDEX
    missing_spans = np.column_stack([edges[:-1], edges[1:]])[is_missing]
    masks = []
    for lane in ("Predicted", "Events", "Uncertainty", "Spread"):
        spans, text = missing_spans, "no data"
        if timeline.unfamiliar and lane in ("Uncertainty", "Spread"):
            spans, text = np.array([get_full_span(timeline)]), "not given: unfamiliar recording"
        if lane in layout.lanes and len(spans):
            starts, ends = round_for_json(spans.T, 3)
            masks.append({"lane": lane, "text": text, "starts": starts, "ends": ends})
    return masks


def _encode_spans(bounds: ArrayLike) -> RunLengthLabels:
    """Encode (start, end) pairs as runs of class 0, separated by ``IGNORE_INDEX``."""
    edges = np.ravel(bounds)
    return RunLengthLabels(edges, np.resize([0, IGNORE_INDEX], len(edges) - 1))


def _build_curves(
    uncertainty: StepUncertainty, origin: float, layout: LaneLayout, max_point_count: float
) -> list[Spec]:
    """Return one mean-pooled curve per lane and zoom level, in percent of the lane's height.

    A curve is drawn while the visible duration is in (``minDuration``, ``maxDuration``].
    """
    low, high = layout.spread_range
    heights: dict[str, NDArray[Any]] = {"Uncertainty": uncertainty.error_probability}
    if "Spread" in layout.lanes:
        heights["Spread"] = ((uncertainty.spread - low) / (high - low)).clip(0, 1)
    step_count = len(uncertainty.error_probability)
    step_seconds = float(uncertainty.edges[1] - uncertainty.edges[0])
    pool_size = max(
        1,
        int(np.ceil(step_count / max(max_point_count, _MAX_VISIBLE_POINTS / _DOWNSAMPLING_FACTOR))),
    )
    curves, min_duration = [], 0.0
    while min_duration < step_count * step_seconds:
        starts = np.arange(0, step_count, pool_size)
        max_duration = _MAX_VISIBLE_POINTS * pool_size * step_seconds
        is_last = max_duration >= step_count * step_seconds
        level_fields = {
            "start": float(uncertainty.edges[0] - origin),
            "step": pool_size * step_seconds,
        }
        level_fields |= {
            "minDuration": min_duration,
            "maxDuration": 2 * max_duration if is_last else max_duration,
        }
        for lane, values in heights.items():
            valid_counts = np.add.reduceat(np.isfinite(values), starts, dtype=np.int64)
            means = np.add.reduceat(np.nan_to_num(values), starts) / valid_counts.clip(min=1)
            percents = (100 * means).round().astype(int).tolist()
            curves.append({"lane": lane, **level_fields, "percents": percents})
        pool_size, min_duration = pool_size * _DOWNSAMPLING_FACTOR, max_duration
    return curves
