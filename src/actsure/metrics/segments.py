"""Segment matching, and accuracy, Edit and F1, computed on runs for all recordings at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels

ROUNDING_TOLERANCE = 1e-5
"""Times closer than this many seconds are equal: tables round them to a microsecond."""

THRESHOLDS = (0.1, 0.25, 0.5)
"""The IoU thresholds of F1."""

_SEPARATOR = -2  # The class index between concatenated recordings.


@dataclass(frozen=True, eq=False)
class Matches:
    """The matching of predicted to true runs, with one entry for each predicted run.

    Attributes
    ----------
    evaluated_mask
        Whether the run is not background and has a labelled part.
    true_indices
        The true run of its class that has an IoU of at least 0.5 with its labelled part, or -1.
    edges
        Shape (run, 2): that true run's start and end. NaN without a match, and where either
        run's edge touches unlabelled time or an end of the recording, which is no known boundary.
    """

    evaluated_mask: NDArray[np.bool_]
    true_indices: NDArray[np.int64]
    edges: NDArray[np.float64]

    @property
    def correct_mask(self) -> NDArray[np.bool_]:
        return self.true_indices >= 0


def intersect_partitions(*partitions: NDArray[Any]) -> tuple[NDArray[Any], list[NDArray[np.int64]]]:
    """Split the common span of several edge arrays at all of their edges.

    Returns the combined edges and, for each partition, the index of its run that contains each
    resulting span.
    """
    start, end = max(edges[0] for edges in partitions), min(edges[-1] for edges in partitions)
    combined = np.unique(np.concatenate(partitions).clip(start, end))
    return combined, [_find_run_indices(edges, combined[:-1]) for edges in partitions]


def _find_run_indices(edges: NDArray[Any], times: NDArray[Any]) -> NDArray[np.int64]:
    return np.searchsorted(edges, times, side="right") - 1


def mask_unlabelled(runs: RunLengthLabels, truth: RunLengthLabels) -> RunLengthLabels:
    """Return ``runs`` with ``IGNORE_INDEX`` wherever ``truth`` has it."""
    edges, (run_indices, true_indices) = intersect_partitions(runs.edges, truth.edges)
    class_indices = np.where(
        truth.class_indices[true_indices] == IGNORE_INDEX,
        IGNORE_INDEX,
        runs.class_indices[run_indices],
    )
    # Rounding leaves very short runs beside unlabelled time, which would count as bouts.
    keep_mask = np.diff(edges) > ROUNDING_TOLERANCE
    return RunLengthLabels.from_edges(
        np.append(edges[:-1][keep_mask], edges[-1]),
        class_indices[keep_mask],
        run_indices[keep_mask],
    ).with_points(runs.points)


def mask_missing_time(
    truth: Sequence[RunLengthLabels], predicted: Sequence[RunLengthLabels]
) -> tuple[RunLengthLabels, ...]:
    """Return each track of ``truth``, unlabelled wherever the model had no input data."""
    return tuple(
        mask_unlabelled(true_runs, predicted_runs)
        if IGNORE_INDEX in predicted_runs.class_indices
        else true_runs
        for true_runs, predicted_runs in zip(truth, predicted, strict=True)
    )


def match_segments(
    truth: RunLengthLabels, predicted: RunLengthLabels, background: int | None = None
) -> Matches:
    """Match runs of the same class whose intersection over union is at least 0.5.

    >>> truth = RunLengthLabels.from_frames([1, 1, 1, 2])
    >>> match_segments(truth, RunLengthLabels.from_frames([1, 1, 3, 3])).correct_mask.tolist()
    [True, False]
    """
    # Two runs intersect in at most one span, so each span is a pair's entire intersection.
    edges, (predicted_indices, true_indices) = intersect_partitions(predicted.edges, truth.edges)
    intersection = np.diff(edges) * (truth.class_indices[true_indices] != IGNORE_INDEX)
    labelled_lengths = np.bincount(predicted_indices, intersection, len(predicted.class_indices))
    evaluated_mask = labelled_lengths > ROUNDING_TOLERANCE
    evaluated_mask &= predicted.class_indices != background
    union = labelled_lengths[predicted_indices] + truth.lengths[true_indices] - intersection
    same_class_mask = (
        predicted.class_indices[predicted_indices] == truth.class_indices[true_indices]
    )
    match_mask = (
        evaluated_mask[predicted_indices]
        & same_class_mask
        & (2 * intersection >= union - ROUNDING_TOLERANCE)
    )
    matched_indices = np.full(len(predicted.class_indices), -1)
    matched_indices[predicted_indices[match_mask]] = true_indices[match_mask]

    true_edges = np.column_stack([truth.edges[matched_indices], truth.edges[matched_indices + 1]])
    predicted_edges = np.column_stack([predicted.edges[:-1], predicted.edges[1:]])
    boundary_mask = _is_inside_labelled_time(true_edges, truth)
    boundary_mask &= _is_inside_labelled_time(predicted_edges, truth)
    return Matches(
        evaluated_mask,
        matched_indices,
        np.where(boundary_mask & (matched_indices >= 0)[:, None], true_edges, np.nan),
    )


def _is_inside_labelled_time(times: NDArray[Any], truth: RunLengthLabels) -> NDArray[np.bool_]:
    labelled = np.concatenate([[False], truth.class_indices != IGNORE_INDEX, [False]])
    before, after = (
        np.searchsorted(truth.edges, times + step)
        for step in (-ROUNDING_TOLERANCE, ROUNDING_TOLERANCE)
    )
    return labelled[before] & labelled[after]


@dataclass(frozen=True)
class Conventions:
    """The conventions in which the published evaluation scripts differ.

    Attributes
    ----------
    source
        The publications that use these conventions.
    short_last_end
        Whether a recording's last segment ends one frame early.
    pooled
        Whether accuracy and F1 are pooled over recordings, rather than averaged.
    counts_extra_frames
        Whether predicted frames beyond the end of the ground truth count in Edit and F1.
    f1_epsilon
        Added to the denominator of F1.
    """

    source: str
    short_last_end: bool
    pooled: bool
    counts_extra_frames: bool = False
    f1_epsilon: float = 0.0


METRIC_CONVENTIONS = {
    "mstcn": Conventions(
        "MS-TCN 2019, MS-TCN++ and ASFormer", True, True, counts_extra_frames=True
    ),
    "mstcn_2020": Conventions("MS-TCN since July 2020", False, True, counts_extra_frames=True),
    "lea": Conventions("Lea et al. 2017", False, False),
    "asrf": Conventions("ASRF", True, True, f1_epsilon=1e-7),
}


@dataclass(frozen=True)
class Counts:
    """The counts from which one track's metrics are computed.

    Attributes
    ----------
    confusion
        The time of each true class (rows) under each predicted one.
    bouts
        Shape (2, class): the true and the predicted number of runs.
    accuracy, edit
        For each recording, in percent.
    matches
        Shape (recording, threshold, 3): true positives, false positives and false negatives.
    """

    confusion: NDArray[Any]
    bouts: NDArray[np.int64]
    accuracy: NDArray[np.float64]
    edit: NDArray[np.float64]
    matches: NDArray[np.int64]


def count_matches(
    truths: Sequence[RunLengthLabels],
    predictions: Sequence[RunLengthLabels],
    class_count: int,
    background: int | None,
    conventions: Conventions,
    shorten_last: bool,
) -> Counts:
    """Compare each recording's runs, which have integer edges from 0 and some labelled time.

    Unlabelled time is ignored, and splits true and predicted segments alike. With
    ``shorten_last``, each recording's last run ends one step early.
    """
    ends = [max(a.edges[-1], b.edges[-1]) + 1 for a, b in zip(truths, predictions, strict=True)]
    starts = np.cumsum([0, *ends])
    truth, predicted = _concatenate_runs(truths, starts), _concatenate_runs(predictions, starts)
    edges, (true_indices, predicted_indices) = intersect_partitions(truth.edges, predicted.edges)
    true_classes = truth.class_indices[true_indices]
    predicted_classes = predicted.class_indices[predicted_indices]
    surplus_mask = (
        (true_classes == _SEPARATOR)
        & (truth.class_indices[true_indices - 1] != IGNORE_INDEX)
        & conventions.counts_extra_frames
    )
    predicted = RunLengthLabels.from_edges(
        edges,
        np.where((true_classes >= 0) | surplus_mask, predicted_classes, IGNORE_INDEX),
        predicted_indices,
    )

    evaluated_mask = (true_classes >= 0) & (predicted_classes >= 0)
    lengths = np.diff(edges)[evaluated_mask]
    recording_indices = _find_run_indices(starts, edges[:-1][evaluated_mask])
    cell_indices = (true_classes * class_count + predicted_classes)[evaluated_mask]
    confusion = np.bincount(cell_indices, lengths, class_count * class_count)
    correct_mask = (true_classes == predicted_classes)[evaluated_mask]
    correct_lengths = np.bincount(recording_indices, lengths * correct_mask)
    true_segments = _Segments.from_runs(truth, starts, background, shorten_last)
    predicted_segments = _Segments.from_runs(predicted, starts, background, shorten_last)
    sequence_pairs = zip(
        true_segments.list_class_sequences(), predicted_segments.list_class_sequences(), strict=True
    )
    return Counts(
        confusion.reshape(class_count, class_count),
        np.stack(
            [
                np.bincount(r.class_indices[r.class_indices >= 0], None, class_count)
                for r in (truth, predicted)
            ]
        ),
        100 * correct_lengths / np.bincount(recording_indices, lengths),
        100 * np.array([Levenshtein.normalized_similarity(*pair) for pair in sequence_pairs]),
        _count_segment_matches(true_segments, predicted_segments),
    )


def _concatenate_runs(
    recordings: Sequence[RunLengthLabels], starts: NDArray[np.int64]
) -> RunLengthLabels:
    sizes = np.array([len(runs.class_indices) for runs in recordings])
    edges = np.concatenate([runs.edges for runs in recordings]) + starts[:-1].repeat(sizes + 1)
    class_indices = np.concatenate([runs.class_indices for runs in recordings])
    return RunLengthLabels(
        np.append(edges, starts[-1]), np.insert(class_indices, sizes.cumsum(), _SEPARATOR)
    )


@dataclass(frozen=True)
class _Segments:
    """Concatenated runs. ``segment_mask`` marks segments; ``counts`` has each recording's total."""

    runs: RunLengthLabels
    ends: NDArray[np.int64]
    recording_indices: NDArray[np.int64]
    segment_mask: NDArray[np.bool_]
    counts: NDArray[np.int64]

    @classmethod
    def from_runs(
        cls,
        runs: RunLengthLabels,
        starts: NDArray[np.int64],
        background: int | None,
        shorten_last: bool,
    ) -> _Segments:
        recording_indices, ends = _find_run_indices(starts, runs.edges[:-1]), runs.edges[1:].copy()
        labelled = np.flatnonzero(runs.class_indices >= 0)
        ends[labelled[np.diff(recording_indices[labelled], append=-1) != 0]] -= shorten_last
        segment_mask = (runs.class_indices >= 0) & (runs.class_indices != background)
        counts = np.bincount(recording_indices[segment_mask], None, len(starts) - 1)
        return cls(runs, ends, recording_indices, segment_mask, counts)

    def list_class_sequences(self) -> list[list[int]]:
        class_indices = self.runs.class_indices[self.segment_mask].tolist()
        return [class_indices[a:b] for a, b in pairwise([0, *self.counts.cumsum().tolist()])]


def _count_segment_matches(truth: _Segments, predicted: _Segments) -> NDArray[np.int64]:
    """Match each prediction only to its best true segment, which is counted at most once."""
    _, (true_indices, predicted_indices) = intersect_partitions(
        truth.runs.edges, predicted.runs.edges
    )
    same_class_mask = predicted.segment_mask[predicted_indices] & (
        truth.runs.class_indices[true_indices] == predicted.runs.class_indices[predicted_indices]
    )
    true_indices = true_indices[same_class_mask]
    predicted_indices = predicted_indices[same_class_mask]
    starts = np.sort(
        [truth.runs.edges[true_indices], predicted.runs.edges[predicted_indices]], axis=0
    )
    ends = np.sort([truth.ends[true_indices], predicted.ends[predicted_indices]], axis=0)
    iou = (ends[0] - starts[1]) / np.maximum(ends[1] - starts[0], 1)
    order = np.lexsort([-iou, predicted_indices])
    best_pairs = order[np.diff(predicted_indices[order], prepend=-1) != 0]
    best_iou = np.zeros(len(truth.ends))
    np.maximum.at(best_iou, true_indices[best_pairs], iou[best_pairs])
    matched_recordings = (
        truth.recording_indices[best_iou >= threshold] for threshold in THRESHOLDS
    )
    true_positives = np.array(
        [np.bincount(indices, None, len(truth.counts)) for indices in matched_recordings]
    )
    return np.stack(
        [true_positives, predicted.counts - true_positives, truth.counts - true_positives]
    ).T


def compute_f1(matches: NDArray[Any], epsilon: float = 0.0) -> NDArray[np.float64]:
    """Return F1 in percent from counts whose last axis is as in ``Counts.matches``."""
    true_positives, false_positives, false_negatives = np.moveaxis(matches, -1, 0)
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    recall = true_positives / np.maximum(true_positives + false_negatives, 1)
    return 200 * precision * recall / np.maximum(precision + recall + epsilon, 1e-300)
