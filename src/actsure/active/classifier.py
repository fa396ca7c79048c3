"""One track's classifier: the mean of boosted trees and of kernel ridge regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from actsure.active.feature_index import FeatureIndex
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.estimators.kernel import KernelRidge, Matrix, subsample_classes
from actsure.estimators.models import BoostedTrees

_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT, _STEPS_PER_SAMPLE = 200, 3000, 2
_BLOCK_LENGTH = 2048


@dataclass(frozen=True, eq=False)
class LabelledSteps:
    """The ascending steps of a `FeatureIndex` that are labelled on one track, and their classes."""

    steps: NDArray[np.int64]
    class_indices: NDArray[np.int64]

    @classmethod
    def from_labels(
        cls, index: FeatureIndex, labels: Mapping[str, Sequence[RunLengthLabels]], track_index: int
    ) -> LabelledSteps:
        steps, class_indices = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for position, recording in enumerate(index.recordings):
            if recording.name in labels:
                runs = labels[recording.name][track_index].to_grid(index.grids[position])
                for run in np.flatnonzero(runs.class_indices != IGNORE_INDEX):
                    steps.append(index.offsets[position] + np.arange(*runs.edges[run : run + 2]))
                    class_indices.append(np.full(len(steps[-1]), runs.class_indices[run]))
        return cls(np.concatenate(steps), np.concatenate(class_indices))

    def __len__(self) -> int:
        return len(self.steps)

    def select(self, selection: NDArray[np.bool_] | NDArray[np.int64] | slice) -> LabelledSteps:
        return LabelledSteps(self.steps[selection], self.class_indices[selection])

    def estimate_bout_steps(self) -> float:
        """Return the labelled time per label change, which holds although spans truncate bouts."""
        is_change = (np.diff(self.steps) == 1) & (np.diff(self.class_indices) != 0)
        return len(self) / (1 + np.count_nonzero(is_change))


@dataclass(frozen=True, eq=False)
class TrackClassifier:
    """``class_fractions`` are of the labelled time. A class without any is never predicted."""

    trees: BoostedTrees
    kernel: KernelRidge
    class_fractions: Matrix
    bout_steps: float

    @classmethod
    def fit(
        cls, index: FeatureIndex, labelled: LabelledSteps, class_count: int, seed: int
    ) -> TrackClassifier | None:
        """Return ``None`` unless two classes are labelled."""
        counts = np.bincount(labelled.class_indices, minlength=class_count)
        if np.count_nonzero(counts) < 2:
            return None
        # Adjacent steps have nearly equal window statistics.
        sample_count = min(
            _MAX_SAMPLE_COUNT, max(_MIN_SAMPLE_COUNT, len(labelled) // _STEPS_PER_SAMPLE)
        )
        sample = labelled.select(subsample_classes(labelled.class_indices, sample_count))
        tree_input, kernel_input = index.compute_features(sample.steps)
        targets = np.eye(class_count, dtype=np.float32)[sample.class_indices]
        weights = (counts / targets.sum(0).clip(1))[sample.class_indices].astype(np.float32)
        trees = BoostedTrees.fit(
            tree_input, targets, weights / weights.mean(), np.random.default_rng(seed)
        )
        kernel = KernelRidge.fit(kernel_input, targets, index.component_count)
        fractions = (counts / len(labelled)).astype(np.float32)
        return cls(trees, kernel, fractions, labelled.estimate_bout_steps())

    def predict_probabilities(self, tree_input: Matrix, kernel_input: Matrix) -> Matrix:
        """Return probabilities, shape (sample, class), for `FeatureIndex.compute_features`."""
        probabilities = softmax(self.trees.predict_logits(tree_input), axis=1)
        probabilities += self.kernel.predict_probabilities(kernel_input)
        probabilities *= self.class_fractions > 0
        return np.asarray(probabilities / probabilities.sum(1, keepdims=True), np.float32)


def predict_steps(
    index: FeatureIndex, classifiers: Sequence[TrackClassifier], steps: NDArray[np.int64]
) -> list[Matrix]:
    """Return each classifier's probabilities at ascending ``steps``, in bounded memory."""
    results = [np.empty((len(steps), len(c.class_fractions)), np.float32) for c in classifiers]
    for start in range(0, len(steps) if classifiers else 0, _BLOCK_LENGTH):
        block = slice(start, start + _BLOCK_LENGTH)
        features = index.compute_features(steps[block])
        for classifier, result in zip(classifiers, results, strict=True):
            result[block] = classifier.predict_probabilities(*features)
    return results
