"""The estimators beside a member's network: boosted trees on window statistics, and a linear probe.

Both take class probabilities, shape (sample, class), and positive weights, shape (sample,).
Each boosting round grows one tree with a vector in each leaf. XGBoost's experimental equivalent
took 3 (4 classes) to 15 times (19 classes) as long.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from actsure.core.features import to_row_major
from actsure.estimators.boosting import (
    CANDIDATE_FEATURE_COUNT,
    TREE_DEPTH,
    bin_features,
    grow_tree,
)
from actsure.runtime.jit import jit_compile

MAX_PROBE_SAMPLES = 6000
MAX_PROBE_CHANNELS = 4096
_COVARIANCE_SHRINKAGE = 0.2

# Inputs with fewer channels get more statistics for each channel.
_MAX_CHANNELS_WITH_STD = 128
_MAX_CHANNELS_WITH_ADJACENT_WINDOWS = 32
_BLOCK_VALUE_COUNT = 2**20

_MIN_ROUNDS, _MAX_ROUNDS, _SAMPLES_PER_ROUND = 40, 200, 20
_LEARNING_RATE = 0.08
_TRAVERSAL_BATCH_SIZE = 16


class RowSource(Protocol):
    """An array of shape (row, channel), or an object that reads rows of one on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class LinearProbe:
    """Linear discriminant analysis of single scaled rows. ``weights`` has shape (channel, class).

    It takes no part in the prediction, and only measures how separable the features are.
    """

    weights: NDArray[np.float32]
    biases: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        features: NDArray[np.float32],
        probabilities: NDArray[np.float32],
        sample_weights: NDArray[np.float32],
    ) -> LinearProbe:
        memberships = probabilities * sample_weights[:, None]
        class_totals = memberships.sum(0)
        divisors = np.where(class_totals > 0, class_totals, 1)
        means = memberships.T @ features / divisors[:, None]
        residuals = probabilities @ means
        np.subtract(features, residuals, out=residuals)
        residuals *= np.sqrt(sample_weights)[:, None]
        covariance = residuals.T @ residuals
        if np.count_nonzero(probabilities) > len(probabilities):
            # Add the scatter of the class means about each soft target's expected mean.
            covariance += means.T @ (np.diag(class_totals) - memberships.T @ probabilities) @ means
        covariance /= sample_weights.sum() or 1
        covariance[np.diag_indices_from(covariance)] += _COVARIANCE_SHRINKAGE
        weights: NDArray[Any] = np.ascontiguousarray(
            cho_solve(cho_factor(covariance.T, overwrite_a=True), means.T)
        )
        log_priors: NDArray[Any] = np.where(class_totals > 0, np.log(divisors), np.float32(-1e30))
        return cls(weights, log_priors - (means * weights.T).sum(1) / 2)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        expected_shapes = (feature_count, class_count), (class_count,)
        return (self.weights.shape, self.biases.shape) == expected_shapes

    def predict_classes(self, features: NDArray[np.float32]) -> NDArray[np.int64]:
        return (features @ self.weights + self.biases).argmax(1)


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """Perfect binary trees. Node ``k`` leads to ``2k + 2`` above its threshold, else to ``2k + 1``.

    Attributes
    ----------
    feature_indices, thresholds
        Shape (tree, node).
    leaf_values
        Shape (tree, leaf, class).
    """

    feature_indices: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    leaf_values: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        features: NDArray[np.float32],
        probabilities: NDArray[np.float32],
        sample_weights: NDArray[np.float32],
        rng: np.random.Generator,
    ) -> BoostedTrees:
        """Take Newton steps on the weighted cross-entropy, each on a random half of the samples."""
        sample_count, class_count = probabilities.shape
        bin_edges, binned = bin_features(features)
        round_count = min(_MAX_ROUNDS, max(_MIN_ROUNDS, sample_count // _SAMPLES_PER_ROUND))
        feature_indices = np.zeros((round_count, 2**TREE_DEPTH - 1), np.int32)
        thresholds = np.zeros(feature_indices.shape, np.float32)
        leaf_values = np.zeros((round_count, 2**TREE_DEPTH, class_count), np.float32)
        class_totals = (probabilities * sample_weights[:, None]).sum(0, np.float64)
        log_priors = np.log(class_totals + 0.1).astype(np.float32)
        logits = np.tile(log_priors, (sample_count, 1))
        targets, is_weighted = np.ascontiguousarray(probabilities.T), (sample_weights != 1).any()
        for index in range(round_count):
            subset = np.flatnonzero(rng.random(sample_count) < 0.5)
            # With the classes first, NumPy's reductions over them are vectorised.
            predicted = softmax(np.ascontiguousarray(logits.take(subset, 0).T), axis=0)
            residuals = targets.take(subset, 1) - predicted  # The negative gradient.
            hessians = predicted * (1 - predicted)
            if is_weighted:
                residuals *= sample_weights[subset]
                hessians *= sample_weights[subset]
            candidates = rng.integers(len(binned), size=(TREE_DEPTH, CANDIDATE_FEATURE_COUNT))
            feature_indices[index], split_bins, newton_steps, leaves = grow_tree(
                binned, subset, residuals, hessians, candidates
            )
            thresholds[index] = bin_edges[feature_indices[index], split_bins]
            leaf_values[index] = _LEARNING_RATE * newton_steps.clip(-4, 4)
            logits += leaf_values[index].take(leaves, 0)
        leaf_values[0] += log_priors
        return cls(feature_indices, thresholds, leaf_values)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        """Check stored trees, because the compiled code does not check bounds."""
        tree_count, node_count = self.feature_indices.shape
        dtypes = [self.feature_indices.dtype, self.thresholds.dtype, self.leaf_values.dtype]
        return (
            dtypes == [np.int32, np.float32, np.float32]
            and self.thresholds.shape == (tree_count, node_count)
            and self.leaf_values.shape == (tree_count, node_count + 1, class_count)
            and (node_count + 1).bit_count() == 1
            and bool(0 <= self.feature_indices.min() <= self.feature_indices.max() < feature_count)
        )

    def predict_logits(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return _sum_leaves(features, self.feature_indices, self.thresholds, self.leaf_values)


def count_window_features(channel_count: int, window_lengths: Sequence[int]) -> int:
    return math.prod(_get_window_feature_shape(channel_count, window_lengths))


def compute_window_features(
    rows: RowSource, centres: NDArray[np.int64], window_lengths: Sequence[int]
) -> Iterator[NDArray[np.float32]]:
    """Yield the trees' input for ascending row indices ``centres``, in (sample, feature) blocks.

    Windows are truncated at the ends of the recording.
    """
    shape = _get_window_feature_shape(rows.shape[1], window_lengths)
    margin = max(window_lengths) + 1
    block_length = max(4 * margin, _BLOCK_VALUE_COUNT // math.prod(shape))
    for block in np.split(centres, np.flatnonzero(np.diff(centres // block_length)) + 1):
        start = max(0, block[0] - margin)
        values = to_row_major(rows[start : block[-1] + margin])
        output = np.empty((len(block), *shape), np.float32)
        _fill_window_features(values, block - start, np.array(window_lengths), output)
        yield output.reshape(len(block), -1)


def _get_window_feature_shape(
    channel_count: int, window_lengths: Sequence[int]
) -> tuple[int, int, int]:
    window_count = 4 if channel_count <= _MAX_CHANNELS_WITH_ADJACENT_WINDOWS else 1
    moment_count = 2 if channel_count <= _MAX_CHANNELS_WITH_STD else 1
    return len(window_lengths), window_count, channel_count * moment_count


@jit_compile(error_model="numpy")
def _fill_window_features(values: Any, centres: Any, window_lengths: Any, output: Any) -> None:
    """Fill ``output``, whose shape (centre, length, window, statistic) selects what is computed.

    The windows are the centred, the preceding and the following one, and the difference of the
    last two. The statistics are each channel's mean, then each channel's standard deviation.
    """
    (row_count, channel_count), (window_count, statistic_count) = values.shape, output.shape[2:]
    std_count = statistic_count - channel_count
    sums, means = np.zeros((row_count + 1, statistic_count)), np.empty(statistic_count)
    for row in range(row_count):
        for c in range(channel_count):
            sums[row + 1, c] = sums[row, c] + values[row, c]
        for c in range(std_count):
            square = np.float64(values[row, c]) ** 2
            sums[row + 1, channel_count + c] = sums[row, channel_count + c] + square
    for i in range(len(centres)):
        for j in range(len(window_lengths)):
            length = window_lengths[j]
            for window in range(min(window_count, 3)):
                start = centres[i] - length // 2 + (0, -1, 1)[window] * ((length + 1) // 2)
                low, high = (
                    min(max(start, 0), row_count - 1),
                    min(max(start + length, 1), row_count),
                )
                low_sums, high_sums, statistics = sums[low], sums[high], output[i, j, window]
                for c in range(statistic_count):
                    means[c] = (high_sums[c] - low_sums[c]) / (high - low)
                for c in range(channel_count):
                    statistics[c] = means[c]
                mean_squares, stds = means[channel_count:], statistics[channel_count:]
                for c in range(std_count):
                    stds[c] = np.sqrt(max(mean_squares[c] - means[c] ** 2, 0.0))
            for c in range(statistic_count if window_count > 1 else 0):
                output[i, j, 3, c] = output[i, j, 2, c] - output[i, j, 1, c]


@jit_compile()
def _sum_leaves(features: Any, feature_indices: Any, thresholds: Any, leaf_values: Any) -> Any:
    tree_count, node_count = feature_indices.shape
    logits = np.zeros((len(features), leaf_values.shape[2]), np.float32)
    # Interleave the traversals of several samples, to hide the latency of dependent loads.
    nodes = np.empty(_TRAVERSAL_BATCH_SIZE, np.uint32)
    for start in range(0, len(features), _TRAVERSAL_BATCH_SIZE):
        batch = features[start : start + _TRAVERSAL_BATCH_SIZE]
        batch_logits = logits[start : start + _TRAVERSAL_BATCH_SIZE]
        for tree in range(tree_count):
            nodes[:], level_start = 0, 0
            while level_start < node_count:
                for i in range(len(batch)):
                    k = nodes[i]
                    value = batch[i, np.uint32(feature_indices[tree, k])]
                    nodes[i] = 2 * k + 1 + (value > thresholds[tree, k])
                level_start = 2 * level_start + 1
            for i in range(len(batch)):
                leaf = np.uint32(nodes[i] - node_count)
                for c in range(leaf_values.shape[2]):
                    batch_logits[i, c] += leaf_values[tree, leaf, c]
    return logits
