"""The answers to an audit, from the review page or a label file, and the model's errors in them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actsure.core.points import Points
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import TIME_TOLERANCE
from actsure.dataset.labels.audit import read_audit_answers
from actsure.study.audit_estimation import SpanErrors
from actsure.study.outcomes import TrackView, count_in_spans, intersect_masks

type TrackAnswers = Mapping[str, RunLengthLabels]
"""One recording's true labels by track name, with the class indices of the prediction."""


def convert_labels(runs: RunLengthLabels, source: Track, target: Track) -> RunLengthLabels:
    """Give ``runs`` the indices of ``target``. Labels that it lacks get one further class index."""
    names = [target.background if name == source.background else name for name in source.labels]
    indices = [target.labels.index(n) if n in target.labels else len(target.labels) for n in names]
    point_indices = [
        target.point_labels.index(name) if name in target.point_labels else IGNORE_INDEX
        for name in source.point_labels
    ]
    # The last entry maps IGNORE_INDEX, which is -1, to itself.
    class_indices = np.array([*indices, IGNORE_INDEX])[runs.class_indices]
    return RunLengthLabels(runs.edges, class_indices, runs.points.map_labels(point_indices))


def load_page_answers(directory: Path, tracks: Sequence[Track]) -> dict[str, TrackAnswers]:
    """Return the answers given in ``actsure review``, by recording."""
    parts = defaultdict(list)
    for answer in read_audit_answers(directory):
        for source, target in zip(answer.tracks, tracks, strict=True):
            runs = convert_labels(answer.labels[source.name], source, target)
            parts[answer.span.recording, target.name].append(runs)
    answers: dict[str, dict[str, RunLengthLabels]] = defaultdict(dict)
    for (recording, track_name), items in parts.items():
        answers[recording][track_name] = _join_spans(items)
    return dict(answers)


def _join_spans(parts: Sequence[RunLengthLabels]) -> RunLengthLabels:
    """Join the labels of disjoint spans, with unlabelled time before, between and after them."""
    parts = sorted(parts, key=lambda runs: runs.edges[0])
    edges = np.concatenate([runs.edges for runs in parts])
    edges = np.maximum.accumulate([edges[0] - 1, *edges, edges[-1] + 1])
    class_indices = np.concatenate(
        [[IGNORE_INDEX], *(np.append(runs.class_indices, IGNORE_INDEX) for runs in parts)]
    )
    joined = RunLengthLabels.from_edges(edges, class_indices, np.arange(len(class_indices)))
    # Each span has the events on both of its ends, so two that touch may both have one.
    points = reduce(Points.merge, (runs.points for runs in parts))
    is_new = (np.diff(points.times, prepend=-np.inf) > 0) | (
        np.diff(points.label_indices, prepend=-2) != 0
    )
    return replace(joined, points=points.select(is_new))


def measure_errors(
    views: Sequence[TrackView],
    answers: TrackAnswers,
    spans: NDArray[np.float64],
    window_start: float,
) -> NDArray[np.float64]:
    """Return the fields of `SpanErrors`, shape (field, span, column), for one recording.

    The columns are the seconds of each of `list_label_keys`, followed by their bouts.
    """
    parts = [
        _measure_track(view, answers.get(view.track.name), spans, window_start) for view in views
    ]
    values = np.concatenate(parts, axis=3)
    return values.reshape(*values.shape[:2], -1)


def _measure_track(
    view: TrackView, truth: RunLengthLabels | None, spans: NDArray[np.float64], window_start: float
) -> NDArray[np.float64]:
    """Return shape (field, span, outcome, label), where the outcomes are seconds and bouts."""
    track, unchecked_mask = view.track, view.unchecked_mask
    class_count = len(track.labels)
    label_count = class_count + len(track.point_labels)
    truth = truth or RunLengthLabels.from_edges(view.runs.edges[[0, -1]], [IGNORE_INDEX])
    answered_mask = intersect_masks(unchecked_mask, truth)
    data, unchecked, answered = (
        view.integrate_decoded(mask, spans).sum(1)[:, None, None]
        for mask in (view.runs, unchecked_mask, answered_mask)
    )
    true, predicted, predicted_unchecked = np.zeros((3, len(spans), 2, label_count))
    truth_view = replace(view, runs=truth)
    true[:, 0, :class_count] = truth_view.integrate_decoded(answered_mask, spans)
    true[:, 1] = _count_onsets(truth_view, answered_mask, spans, window_start)
    for values, mask in ((predicted, answered_mask), (predicted_unchecked, unchecked_mask)):
        values[:, 0, :class_count] = view.estimate_seconds(mask, spans).expectation
        values[:, 1] = _count_onsets(view, mask, spans, window_start)

    unanswered, predicted_unanswered = unchecked - answered, predicted_unchecked - predicted
    lengths = np.diff(spans).clip(TIME_TOLERANCE)[..., None]

    def compute_max_above(
        seconds: NDArray[np.float64], values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """A span can be filled with a label, and is taken to hide at most one more bout of it."""
        return np.where(np.array([[True], [False]]), seconds - values, seconds / lengths).clip(0)

    is_bout_count = np.outer([False, True], np.arange(label_count) < class_count)
    fields = SpanErrors(
        true - predicted,
        answered,
        unanswered.clip(0),
        data - unchecked,
        compute_max_above(answered, predicted),
        predicted,
        compute_max_above(unanswered, predicted_unanswered),
        predicted_unanswered.clip(0),
        (true + predicted) * is_bout_count / (lengths * view.corrected.grid.rate).clip(1),
    )
    return np.array(np.broadcast_arrays(*fields))


def _count_onsets(
    view: TrackView, mask: RunLengthLabels, spans: NDArray[np.float64], window_start: float
) -> NDArray[np.float64]:
    """Return the bouts and point events (span, label) that start in the labelled ``mask``.

    A rater cannot see whether a bout starts on the first frame of a span. Only the inner frame
    edges count, and are scaled up to all of them.
    """
    runs, track, frame_seconds = view.runs, view.track, 1 / view.corrected.grid.rate
    half_frame = frame_seconds / 2
    starts = runs.edges[:-1]
    is_counted = (mask.get_nearest_classes(starts - half_frame) != IGNORE_INDEX) & (
        mask.get_nearest_classes(starts + half_frame) != IGNORE_INDEX
    )
    inner_spans = spans + np.array([half_frame, -half_frame])
    inner_lengths = np.diff(inner_spans)
    bouts = count_in_spans(
        starts[is_counted], runs.class_indices[is_counted], len(track.labels), inner_spans
    )
    bouts *= (inner_lengths > half_frame) * np.diff(spans) / inner_lengths.clip(half_frame)
    # The bout that the window starts in counts too.
    first_time = np.array([window_start + half_frame])
    first_class = runs.get_nearest_classes(first_time)[0]
    if mask.get_nearest_classes(first_time)[0] != IGNORE_INDEX and first_class < len(track.labels):
        bouts[(spans[:, 0] < first_time) & (first_time < spans[:, 1]), first_class] += 1
    points = runs.points.select(mask.get_nearest_classes(runs.points.times) != IGNORE_INDEX)
    events = count_in_spans(
        points.times, points.label_indices, len(track.point_labels), spans - TIME_TOLERANCE
    )
    return np.hstack([bouts, events])
