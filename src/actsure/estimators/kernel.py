"""Kernel ridge regression on the window statistics of few channels.

With a few minutes of labels it generalises better than trees, whose splits then see few bouts.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

type Matrix = NDArray[np.float32]

MAX_KERNEL_SAMPLES, MAX_KERNEL_CHANNELS = 1500, 32
_RIDGE_PENALTY = 0.3
_STD_FLOOR = np.float32(0.02)


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """Regression of class probabilities, with an exponential kernel of the Euclidean distance.

    Its input is that of `compute_window_features`, for up to `MAX_KERNEL_CHANNELS` channels.

    Attributes
    ----------
    samples
        Shape (sample, window length, window, statistic, channel), with compressed deviations.
    length_scale, coefficients, priors
        Shapes (1,), (sample, class) and (class,).
    """

    samples: Matrix
    length_scale: Matrix
    coefficients: Matrix
    priors: Matrix

    @classmethod
    def fit(cls, features: Matrix, probabilities: Matrix, channel_count: int) -> KernelRidge:
        """Fit to at most about `MAX_KERNEL_SAMPLES` of the samples."""
        rows = subsample_classes(probabilities.argmax(1), MAX_KERNEL_SAMPLES)
        shape = features.shape[1] // (8 * channel_count), 4, 2, channel_count
        samples, targets = _compress_windows(features[rows], shape), probabilities[rows]
        distances = np.sqrt(compute_squared_distances(samples, samples))
        median = np.median(distances[:: 1 + len(rows) // 200]) if len(rows) else 0
        length_scale = np.array([median or 1], np.float32)
        kernel = np.exp(distances / -length_scale, dtype=np.float64)
        kernel[np.diag_indices_from(kernel)] = 1 + _RIDGE_PENALTY
        priors = (targets.sum(0) + np.float32(1e-9)) / (len(rows) or 1)
        coefficients = cho_solve(cho_factor(kernel.T, overwrite_a=True), targets - priors)
        weights = np.ascontiguousarray(coefficients, np.float32)
        return cls(samples.reshape(len(rows), *shape), length_scale, weights, priors)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        shape = self.samples.shape
        return (
            (len(shape), shape[2:4], math.prod(shape[1:])) == (5, (4, 2), feature_count)
            and (self.coefficients.shape, self.priors.shape)
            == ((shape[0], class_count), (class_count,))
            and self.length_scale.shape == (1,)
            and bool(self.length_scale[0] > 0)
        )

    def predict_probabilities(self, features: Matrix) -> Matrix:
        inputs = _compress_windows(features, self.samples.shape[1:])
        kernel = compute_squared_distances(inputs, self.samples.reshape(-1, inputs.shape[1]))
        np.sqrt(kernel, out=kernel)
        kernel /= -self.length_scale
        scores = (np.exp(kernel, out=kernel) @ self.coefficients + self.priors).clip(1e-9)
        return scores / scores.sum(1, keepdims=True)


def compute_squared_distances(first: Matrix, second: Matrix) -> Matrix:
    """Return the squared Euclidean distance of each row of ``first`` to each of ``second``."""
    distances = (-2 * first) @ second.T
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    distances += np.einsum("ij,ij->i", second, second)
    return np.maximum(distances, 0, out=distances)


def compress_stds(stds: Matrix) -> Matrix:
    """Take logarithms, so that rest differs from slight movement as much as that from vigorous."""
    return np.float32(0.5) * np.log(stds + _STD_FLOOR)


def subsample_classes(class_indices: NDArray[np.int64], max_count: int) -> NDArray[np.int64]:
    """Return at most about ``max_count`` ascending positions, more densely of the rare classes."""
    if len(class_indices) <= max_count:
        return np.arange(len(class_indices))
    counts = np.bincount(class_indices)
    weights = np.sqrt(counts * counts.astype(float).clip(max=max_count))
    quotas = np.ceil(np.minimum(counts, max_count * weights / weights.sum())).astype(np.int64)
    positions = [
        np.flatnonzero(class_indices == index)[(2 * np.arange(quota) + 1) * count // (2 * quota)]
        for index, (count, quota) in enumerate(zip(counts, quotas, strict=True))
        if quota
    ]
    return np.sort(np.concatenate(positions))


def _compress_windows(features: Matrix, shape: tuple[int, ...]) -> Matrix:
    """Compress the deviations of the first three windows. The fourth is a difference of two."""
    compressed = features.copy()
    stds = compressed.reshape(len(features), *shape)[:, :, :, 1]
    stds[:, :, :3] = compress_stds(stds[:, :, :3])
    stds[:, :, 3] = stds[:, :, 2] - stds[:, :, 1]
    return compressed
