"""Precision, recall, F1, timing error and reliability of predicted point events."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.points import Points
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.metrics.events import match_events
from actsure.metrics.reliability import (
    SEGMENT_BINS,
    compute_calibration_error,
    compute_coverage,
    compute_rater_weights,
)
from actsure.metrics.summary import SegmentEvaluation
from actsure.metrics.timeline import Timeline

type TrackPair = tuple[Track, RunLengthLabels, RunLengthLabels]
"""A track, and one recording's true and predicted labels on it, in seconds."""


@dataclass(frozen=True, eq=False)
class EventMatches:
    """One label's events in the labelled time of one recording.

    ``true_times`` has the time of each predicted event's true event, or NaN without a match.
    ``chance_count`` is the expected number of matches of as many predictions at random times.
    ``weight`` is 1 / the number of the recording's raters, and scales the reported counts.
    """

    predicted: Points
    true_times: NDArray[np.float64]
    true_count: int
    chance_count: float
    weight: float = 1.0

    @classmethod
    def from_labels(
        cls, truth: RunLengthLabels, predicted: RunLengthLabels, label_index: int, tolerance: float
    ) -> EventMatches:
        points = truth.with_points(predicted.points).points
        points = points.select(points.label_indices == label_index)
        times = truth.points.get_times(label_index)
        true_indices = match_events(times, points.times, tolerance)
        seconds = float(truth.lengths[truth.class_indices != IGNORE_INDEX].sum())
        fewer, more = sorted([len(times), len(points)])
        chance_count = fewer and -fewer * math.expm1(-2 * tolerance * more / seconds)
        return cls(points, np.append(times, np.nan)[true_indices], len(times), chance_count)

    @property
    def correct_mask(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.true_times)


def compute_event_metrics(
    pairs: Iterable[TrackPair], tolerance: float, weights: Iterable[float] = ()
) -> dict[str, Any]:
    """Return the pooled metrics and, under ``tracks``, each label's. Empty without point labels."""
    by_track: dict[str, dict[str, list[EventMatches]]] = defaultdict(lambda: defaultdict(list))
    for (track, truth, predicted), weight in zip_longest(pairs, weights):
        for index, label in enumerate(track.point_labels):
            matches = EventMatches.from_labels(truth, predicted, index, tolerance)
            by_track[track.name][label].append(replace(matches, weight=weight or 1.0))
    if not by_track:
        return {}
    pooled = [m for by_label in by_track.values() for items in by_label.values() for m in items]
    tracks = {
        name: {label: _summarise_matches(matches) for label, matches in by_label.items()}
        for name, by_label in by_track.items()
    }
    return {"tolerance": tolerance, **_summarise_matches(pooled), "tracks": tracks}


def add_event_metrics(evaluation: SegmentEvaluation, tolerance: float) -> SegmentEvaluation:
    """Fill ``events`` from the timelines of ``evaluation``, if any track has point labels."""
    timelines = evaluation.timelines
    pairs = [(t.track, t.truth, t.predicted) for t in timelines if t.truth]
    weights = compute_rater_weights([t for t in timelines if t.truth])
    if not (events := compute_event_metrics(pairs, tolerance, weights)):
        return evaluation
    statement = (
        f"Point events are matched one to one within {tolerance:g} s (--event-tolerance), and "
        "pooled over recordings and labels; the timing error is the mean distance of the matches."
    )
    rules = {**evaluation.rules, "event_tolerance": tolerance}
    rules["statement"] = f"{rules['statement']} {statement}".lstrip()
    events["reliability"] = _compute_reliability(timelines, tolerance)
    return replace(evaluation, events=events, rules=rules)


def _compute_reliability(timelines: Sequence[Timeline], tolerance: float) -> dict[str, Any]:
    """Return the calibration error of confidence, and the coverage of times and of counts."""
    recording_indices: dict[str, int] = {}
    event_columns, count_rows = [], []
    for timeline in timelines:
        assert timeline.truth
        recording_index = recording_indices.setdefault(timeline.recording, len(recording_indices))
        for index, (count, low, high, true_count) in enumerate(timeline.point_totals.tolist()):
            matches = EventMatches.from_labels(timeline.truth, timeline.predicted, index, tolerance)
            points, indices = matches.predicted, np.full(len(matches.predicted), recording_index)
            event_columns.append(
                (points.confidence, matches.true_times, points.times, points.bounds, indices)
            )
            if true_count:
                count_rows.append((true_count, count, low, high, recording_index))
    confidence, true_times, *other_columns = map(np.concatenate, zip(*event_columns, strict=True))
    mask, counts = ~np.isnan(confidence), np.reshape(count_rows, (-1, 5))
    return {
        "confidence": compute_calibration_error(
            confidence[mask], ~np.isnan(true_times[mask]), SEGMENT_BINS
        ),
        "times": compute_coverage(true_times, *other_columns),
        "counts": compute_coverage(counts[:, 0], counts[:, 1], counts[:, 2:4], counts[:, 4]),
    }


def _summarise_matches(matches: Sequence[EventMatches]) -> dict[str, Any]:
    """Return rates in percent and times in seconds. A metric without data is ``None``."""
    errors = np.concatenate([(m.predicted.times - m.true_times)[m.correct_mask] for m in matches])
    true_count = sum(m.true_count for m in matches)
    predicted_count = sum(len(m.predicted) for m in matches)

    mean_count = (true_count + predicted_count) / 2

    def compute_percent(total: float, part: float = len(errors)) -> float | None:
        return 100 * part / total if total else None

    return {
        "f1": compute_percent(mean_count),
        "precision": compute_percent(predicted_count),
        "recall": compute_percent(true_count),
        "timing_error": float(np.abs(errors).mean()) if len(errors) else None,
        "timing_bias": float(errors.mean()) if len(errors) else None,
        "chance_f1": compute_percent(mean_count, sum(m.chance_count for m in matches)),
        "true_count": round(sum(m.weight * m.true_count for m in matches)),
        "predicted_count": round(sum(m.weight * len(m.predicted) for m in matches)),
    }
