"""Prequential metrics: a span is tested by a classifier of only the spans accepted before it.

Only randomly sampled spans are tested, as the others were selected for being difficult.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from actsure.active.classifier import LabelledSteps, TrackClassifier, predict_steps
from actsure.active.feature_index import FeatureIndex
from actsure.active.interface import LabelPerformance, Performance, SuggestedSpan
from actsure.core.segmentation import Track

# A checkpoint is a number of leading spans. Each is this factor larger than the previous one.
_FIRST_CHECKPOINT, _CHECKPOINT_GROWTH, _MAX_CHECKPOINT_COUNT = 4, math.sqrt(2), 6
_MAX_TESTED_STEPS = 1500
_MIN_SPANS_PER_LABEL, _MIN_SPANS_PER_POINT, _MIN_SPANS_FOR_TREND = 2, 4, 10
_MIN_IMPROVEMENT = 0.01


@dataclass(frozen=True, eq=False)
class _TrackTest:
    """The tested steps of one track.

    Attributes
    ----------
    span_indices, truth
        Shape (step,).
    predictions
        Shape (checkpoint, step): class indices, valid for the spans after that checkpoint.
    step_seconds
        The time that one tested step represents.
    """

    span_indices: NDArray[np.int64]
    truth: NDArray[np.int64]
    predictions: NDArray[np.int64]
    step_seconds: float


class PrequentialEvaluator:
    """Keeps the checkpoints' classifiers, which change only if their spans' labels do."""

    def __init__(self, index: FeatureIndex, seed: int) -> None:
        self._index, self._seed = index, seed
        self._classifiers: dict[bytes, TrackClassifier | None] = {}

    def evaluate(
        self,
        tracks: Sequence[Track],
        labelled: Sequence[LabelledSteps],
        spans: Sequence[SuggestedSpan],
    ) -> Performance:
        """``labelled`` has one item for each track. ``spans`` are in order of acceptance."""
        checkpoints = _list_checkpoints(len(spans))
        previous, self._classifiers = self._classifiers, {}
        tests = {
            track: self._test_track(track, steps, spans, checkpoints, previous)
            for track, steps in zip(tracks, labelled, strict=True)
            if track.has_segments
        }
        elapsed = np.cumsum([span.end - span.start for span in spans])
        curve = []
        # All points are measured on the same spans, so that they differ only in the training set.
        if test_start := _find_test_start(spans, checkpoints):
            for position, checkpoint in enumerate(checkpoints[checkpoints <= test_start]):
                correct_masks = [
                    (test.predictions[position] == test.truth)[test.span_indices >= test_start]
                    for test in tests.values()
                ]
                if len(is_correct := np.concatenate([np.empty(0), *correct_masks])):
                    curve.append((float(elapsed[checkpoint - 1]), float(is_correct.mean())))
        labels = tuple(
            _summarise_label(track, class_index, test, checkpoints)
            for track, test in tests.items()
            for class_index in range(len(track.labels))
        )
        trends = [label.is_improving for label in labels if label.is_improving is not None]
        return Performance(labels, any(trends) if trends else None, tuple(curve))

    def _test_track(
        self,
        track: Track,
        labelled: LabelledSteps,
        spans: Sequence[SuggestedSpan],
        checkpoints: NDArray[np.int64],
        cache: dict[bytes, TrackClassifier | None],
    ) -> _TrackTest:
        # A step belongs to the last span that contains it. One outside all spans is in no prefix.
        span_indices = np.full(len(labelled), len(spans))
        for span_index, span in enumerate(spans):
            bounds = np.searchsorted(labelled.steps, self._index.get_step_range(span))
            span_indices[slice(*bounds)] = span_index
        is_random = np.array([*(span.selection_method == "random" for span in spans), False])
        first_checkpoint = checkpoints.min(initial=len(spans))
        positions = np.flatnonzero(is_random[span_indices] & (span_indices >= first_checkpoint))
        stride = 1 + len(positions) // _MAX_TESTED_STEPS
        tested = labelled.select(positions[::stride])
        predictions, classifiers = np.zeros((len(checkpoints), len(tested)), np.int64), {}
        for position, checkpoint in enumerate(checkpoints):
            training = labelled.select(span_indices < checkpoint)
            arrays = training.steps, training.class_indices, [len(track.labels)]
            key = hashlib.sha256(np.concatenate(arrays).tobytes()).digest()
            if key not in cache:
                cache[key] = TrackClassifier.fit(
                    self._index, training, len(track.labels), self._seed
                )
            self._classifiers[key] = classifier = cache[key]
            if classifier:
                classifiers[position] = classifier
            else:
                predictions[position] = training.class_indices.max(initial=-1)
        outputs = predict_steps(self._index, list(classifiers.values()), tested.steps)
        for position, probabilities in zip(classifiers, outputs, strict=True):
            predictions[position] = probabilities.argmax(1)
        return _TrackTest(
            span_indices[positions[::stride]],
            tested.class_indices,
            predictions,
            stride / self._index.rate,
        )


def _list_checkpoints(span_count: int) -> NDArray[np.int64]:
    checkpoints = np.round(_FIRST_CHECKPOINT * _CHECKPOINT_GROWTH ** np.arange(64)).astype(np.int64)
    return checkpoints[checkpoints < span_count][-_MAX_CHECKPOINT_COUNT:]


def _find_test_start(spans: Sequence[SuggestedSpan], checkpoints: NDArray[np.int64]) -> int:
    """Return the last checkpoint that enough random spans follow, or 0."""
    indices = [index for index, span in enumerate(spans) if span.selection_method == "random"]
    required_count = max(_MIN_SPANS_PER_POINT, len(indices) // 4)
    if len(indices) < required_count:
        return 0
    return int(checkpoints[checkpoints <= indices[-required_count]].max(initial=0))


def _summarise_label(
    track: Track, class_index: int, test: _TrackTest, checkpoints: NDArray[np.int64]
) -> LabelPerformance:
    """Test the spans after the third last checkpoint, and compare with half the training set."""
    positions = np.searchsorted(checkpoints, test.span_indices, "right") - 1
    is_true = test.truth == class_index

    def compute_f1(mask: NDArray[np.bool_], lag: int, min_span_count: int) -> float | None:
        if len(np.unique(test.span_indices[mask & is_true])) < min_span_count:
            return None
        is_predicted = test.predictions[positions[mask] - lag, mask.nonzero()[0]] == class_index
        match_count = np.count_nonzero(is_predicted & is_true[mask])
        return float(2 * match_count / (is_predicted.sum() + is_true[mask].sum()))

    is_recent = positions >= len(checkpoints) - 3
    is_paired, is_improving = is_recent & (positions >= 2), None
    if len(np.unique(test.span_indices[is_paired])) >= _MIN_SPANS_FOR_TREND:
        current, earlier = (compute_f1(is_paired, lag, 2 * _MIN_SPANS_PER_LABEL) for lag in (0, 2))
        if current is not None and earlier is not None:
            is_improving = current - earlier > _MIN_IMPROVEMENT
    return LabelPerformance(
        track.name,
        track.labels[class_index],
        compute_f1(is_recent, 0, _MIN_SPANS_PER_LABEL),
        float(np.count_nonzero(is_recent & is_true) * test.step_seconds),
        is_improving,
    )
