"""Ranking of spans for review, by expected error seconds per second of review time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.prediction import Prediction
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.dataset.labels.overlay import find_labelled_time

_MAX_MARGIN_SECONDS = 0.5
_DECISION_SECONDS = 2.0  # The assumed review time of a span, in addition to its duration.
_MAX_LENGTH_IN_OVERHEADS = 15
_COARSE_LENGTH_COUNT = 12
_DECAY_IN_SEGMENTS = 1.0  # The range of a checked label's influence, in median segment lengths.
_SPANS_PER_TRACK = 4
# A floor, so that time predicted with probability 1 is still ranked, last.
_MIN_ERROR_PROBABILITY = 1e-4


@dataclass(frozen=True)
class TimeScale:
    """The time scale of a track, in seconds.

    Attributes
    ----------
    median_length
        The median length of a predicted segment.
    margin
        The context that is displayed before and after a ranked span.
    """

    median_length: float
    margin: float

    @classmethod
    def from_predictions(cls, predictions: Sequence[Prediction], track_index: int) -> TimeScale:
        labels = [prediction.labels[track_index] for prediction in predictions]
        lengths = np.concatenate(
            [runs.lengths[runs.class_indices != IGNORE_INDEX] for runs in labels]
        )
        median_length = float(np.median(lengths)) if len(lengths) else _DECISION_SECONDS
        step_seconds = float(np.median([p.grid.duration / len(p.time) for p in predictions]))
        margin = max(2 * step_seconds, min(median_length / 2, _MAX_MARGIN_SECONDS))
        return cls(median_length, margin)

    @property
    def overhead(self) -> float:
        """The review time of a span in addition to its duration."""
        return max(_DECISION_SECONDS, 4 * self.margin)

    @property
    def max_span_length(self) -> float:
        return _MAX_LENGTH_IN_OVERHEADS * self.overhead


@dataclass(frozen=True)
class ReviewSpan:
    """A span with its margins. ``priority`` is expected error seconds per second of review."""

    recording: str
    track: str
    start: float
    end: float
    priority: float = 0.0


@dataclass(frozen=True)
class TrackStatus:
    """The review status of one track of one recording, in seconds.

    Attributes
    ----------
    total_seconds
        The time that has input data.
    initial_error, remaining_error
        The expected mislabelled time before the review, and in the time that is still unchecked.
        Both are 0 for an unfamiliar recording, whose probabilities are unreliable.
    covered_error
        The part of ``initial_error`` that lies in checked time.
    """

    total_seconds: float
    initial_error: float
    remaining_error: float
    covered_error: float
    checked_seconds: float
    best_spans: list[ReviewSpan]


def compute_track_status(
    prediction: Prediction, track_index: int, decided_labels: RunLengthLabels, time_scale: TimeScale
) -> TrackStatus:
    """Rank the undecided spans of one track. ``prediction`` must be uncorrected."""
    name, midpoints = prediction.tracks[track_index].name, prediction.midpoints
    edges = np.append(prediction.time, prediction.grid.end)
    runs, class_indices = prediction.labels[track_index], decided_labels.get_classes_at(midpoints)
    error_probability = prediction.compute_error_probabilities(name)
    has_data = (runs.get_classes_at(midpoints) != IGNORE_INDEX) & ~np.isnan(error_probability)
    error_probability, seconds = np.where(has_data, error_probability, 0), np.diff(edges) * has_data
    unchecked_steps = np.flatnonzero((class_indices == IGNORE_INDEX) & has_data)
    updated_probability = error_probability.astype(np.float64)
    _update_from_neighbours(
        updated_probability, unchecked_steps, prediction, track_index, decided_labels, time_scale
    )
    is_undecided = class_indices == IGNORE_INDEX
    gain = np.maximum(updated_probability, _MIN_ERROR_PROBABILITY) * seconds * is_undecided
    # The Bayesian update is unstable for overconfident probabilities, so it needs calibration.
    is_calibrated = name in prediction.uncertainties
    remaining_probability = updated_probability if is_calibrated else error_probability
    remaining_error = float((remaining_probability * seconds)[class_indices < 0].sum())
    initial_error = float((error_probability * seconds).sum())
    covered_error = float((error_probability * seconds)[class_indices >= 0].sum())
    best_spans = [
        ReviewSpan(
            prediction.recording,
            name,
            *add_margins(prediction, track_index, start, end, time_scale),
            priority,
        )
        for start, end, priority in _find_best_spans(gain, edges, time_scale)
    ]
    checked_seconds = float(np.diff(find_labelled_time(decided_labels)).sum())
    total_seconds = float(runs.lengths[runs.class_indices != IGNORE_INDEX].sum())
    if prediction.unfamiliar is not None:
        initial_error = remaining_error = covered_error = 0.0
    errors = initial_error, remaining_error, covered_error
    return TrackStatus(total_seconds, *errors, checked_seconds, best_spans)


def _update_from_neighbours(
    error_probability: NDArray[np.float64],
    unchecked_steps: NDArray[np.intp],
    prediction: Prediction,
    track_index: int,
    decided_labels: RunLengthLabels,
    time_scale: TimeScale,
) -> None:
    """Update ``error_probability`` in place, given the adjacent checked labels.

    This applies Bayes' rule, assuming that the model repeats its error at the checked edge with a
    probability that decays exponentially with distance, and errs independently otherwise.
    """
    probabilities = prediction.probabilities[prediction.tracks[track_index].name]
    decay_seconds = _DECAY_IN_SEGMENTS * time_scale.median_length
    if (decided_labels.class_indices < 0).all():
        return
    midpoints = prediction.midpoints
    run_indices = np.searchsorted(decided_labels.edges, midpoints[unchecked_steps], "right") - 1
    # A label that is not among the model's classes gives no evidence about them.
    padded_classes = np.pad(decided_labels.class_indices, 1, constant_values=IGNORE_INDEX)
    padded_classes[padded_classes >= probabilities.shape[1]] = IGNORE_INDEX
    neighbours = [
        (padded_classes[run_indices], decided_labels.edges[run_indices]),
        (padded_classes[run_indices + 2], decided_labels.edges[run_indices + 1]),
    ]
    distances = [
        np.where(classes >= 0, np.abs(midpoints[unchecked_steps] - edge), np.inf)
        for classes, edge in neighbours
    ]
    nearby = np.flatnonzero(np.minimum(*distances) < 4 * decay_seconds)
    posterior = probabilities[unchecked_steps[nearby]] + np.float64(_MIN_ERROR_PROBABILITY)
    row_indices = np.arange(len(nearby))
    for (classes, edge), distance, step_offset in zip(neighbours, distances, (-1, 0), strict=True):
        neighbour_classes = classes[nearby].clip(0)
        correlation = np.exp(-distance[nearby] / decay_seconds)
        checked_steps = midpoints.searchsorted(edge[nearby]) + step_offset
        checked_steps = checked_steps.clip(0, len(midpoints) - 1)
        edge_probability = np.nan_to_num(probabilities[checked_steps, neighbour_classes], nan=1)
        repeat_odds = correlation / (1 - correlation + _MIN_ERROR_PROBABILITY)
        likelihood_ratio = 1 + repeat_odds / (edge_probability + _MIN_ERROR_PROBABILITY)
        posterior[row_indices, neighbour_classes] *= likelihood_ratio
    predicted = prediction.labels[track_index].get_classes_at(midpoints[unchecked_steps[nearby]])
    correct_probability = posterior[row_indices, predicted] / posterior.sum(axis=1)
    error_probability[unchecked_steps[nearby]] = 1 - correct_probability


def _find_best_spans(
    gain: NDArray[np.float64], edges: NDArray[np.float64], time_scale: TimeScale
) -> list[tuple[float, float, float]]:
    """Return the start, end and priority of the best non-overlapping spans."""
    stride = max(1, round(time_scale.margin / 2 * len(gain) / (edges[-1] - edges[0])))
    step_indices = np.append(np.arange(0, len(gain), stride), len(gain))
    times, cumulative_gain = edges[step_indices], np.append(0, np.cumsum(gain))[step_indices]
    edge_count = len(step_indices)
    margin, stride_seconds = time_scale.margin, times[1] - times[0]
    max_length = int(min(edge_count - 1, max(1, time_scale.max_span_length / stride_seconds)))

    def compute_priority(first: Any, last: Any) -> NDArray[np.float64]:
        review_seconds = times[last] - times[first] + time_scale.overhead
        return (cumulative_gain[last] - cumulative_gain[first]) / review_seconds

    # Coarse search: a few lengths from every start. The best spans are then refined exactly.
    priority, ends = np.zeros(edge_count), times.copy()
    coarse_lengths = np.geomspace(1, max_length, _COARSE_LENGTH_COUNT).round().astype(int)
    for length in np.unique(coarse_lengths).tolist():
        candidate_priority = compute_priority(slice(-length), slice(length, None))
        improved = np.flatnonzero(candidate_priority > priority[:-length])
        priority[improved], ends[improved] = candidate_priority[improved], times[improved + length]
    spans: list[tuple[float, float, float]] = []
    while len(spans) < _SPANS_PER_TRACK and priority[coarse_start := int(priority.argmax())] > 0:
        end_indices = slice(coarse_start + 1, coarse_start + 1 + max_length)
        last = coarse_start + 1 + int(compute_priority(coarse_start, end_indices).argmax())
        earliest = max(0, last - max_length)
        first = earliest + int(compute_priority(slice(earliest, last), last).argmax())
        if any(times[first] < end and times[last] > start for start, end, _ in spans):
            first, last = coarse_start, int(times.searchsorted(ends[coarse_start]))
        span_priority = float(compute_priority(first, last))
        spans.append((float(times[first]), float(times[last]), span_priority))
        priority[(times < times[last] + margin) & (ends > times[first] - margin)] = 0
        priority[coarse_start] = 0
    return spans


def add_margins(
    prediction: Prediction, track_index: int, start: float, end: float, time_scale: TimeScale
) -> tuple[float, float]:
    """Extend a span by the margin, and on to a segment boundary within one further margin."""
    grid, edges = prediction.grid, prediction.labels[track_index].edges
    start, end = start - time_scale.margin, end + time_scale.margin
    segment_start = edges[max(0, int(edges.searchsorted(start, "right")) - 1)]
    segment_end = edges[min(len(edges) - 1, int(edges.searchsorted(end)))]
    frame_times = grid.to_seconds(grid.to_edges([start, end])).tolist()
    return (
        float(segment_start) if start - segment_start < time_scale.margin else frame_times[0],
        float(segment_end) if segment_end - end < time_scale.margin else frame_times[1],
    )
