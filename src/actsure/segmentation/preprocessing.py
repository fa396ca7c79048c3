"""Resampling, scaling and stacking features into a network's input.

`preprocess_features` gives *rows*. ``stack_size`` consecutive rows are concatenated into one *time
step* of the network.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actsure.core.config import Preprocessing
from actsure.core.features import Features, compute_group_means, pool_missing, to_row_major
from actsure.estimators.models import RowSource

_BLOCK_VALUE_COUNT = 2**20


def preprocess_features(features: Features, preprocessing: Preprocessing) -> Features:
    """Resample ``features`` to the row rate, and append the activity channels if configured."""
    row_rate = (preprocessing.rate or features.rate) * preprocessing.stack_size
    if preprocessing.activity_rate:
        return _resample_with_activity(features, row_rate, preprocessing.activity_rate)
    return features.resample(row_rate, average=preprocessing.average)


def _resample_with_activity(features: Features, row_rate: float, activity_rate: float) -> Features:
    """Return each channel's mean within each row, then its mean absolute difference."""
    # Differences are taken at the training rate. Those of a slower file are scaled to that rate.
    source = features.resample(min(activity_rate, features.rate))
    grid = features.grid.resample(row_rate)
    row_edges = np.append(source.grid.get_indices(grid.times), len(source.values))
    values = np.empty((grid.length, 2, source.channels), np.float32)
    block_length = max(1, _BLOCK_VALUE_COUNT * grid.length // source.values.size)
    for start in range(0, grid.length, block_length):
        edges = row_edges[start : start + block_length + 1]
        block = to_row_major(source.values[edges[0] : max(edges[-1], edges[-2] + 1)])
        previous_frame = source.values[max(0, edges[0] - 1)].astype(np.float32)
        differences = np.empty_like(block)
        np.subtract(block[0], previous_frame, out=differences[0])
        np.subtract(block[1:], block[:-1], out=differences[1:])
        np.abs(differences, out=differences)
        differences *= source.rate / activity_rate
        output = values[start : start + block_length]
        output[:, 0] = compute_group_means(block, edges[:-1] - edges[0])
        output[:, 1] = compute_group_means(differences, edges[:-1] - edges[0])
    names = features.columns
    return replace(
        features,
        values=values.reshape(grid.length, -1),
        rate=row_rate,
        columns=names and (*names, *(f"{name} (activity)" for name in names)),
        missing=pool_missing(features.missing, features.grid.get_indices(grid.times)),
    )


def get_centre_rows(
    row_count: int, stack_size: int, time_steps: slice = slice(None)
) -> NDArray[np.int64]:
    """Return the index of the central row of each of ``time_steps``."""
    starts = range(0, row_count, stack_size)[time_steps]
    centres = np.arange(starts.start, starts.stop, stack_size) + stack_size // 2
    return centres.clip(max=row_count - 1)


@dataclass(frozen=True, eq=False)
class Moments:
    """Each channel's mean and standard deviation, shape (channel,) or (recording, channel)."""

    mean: NDArray[Any]
    std: NDArray[Any]

    @classmethod
    def from_values(cls, values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> Moments:
        if missing is not None and not missing.all():
            values = values[~missing]
        # Sum relative to the first row, to avoid cancellation when the mean is large.
        origin = values[0].astype(np.float64)
        sums, square_sums = np.zeros((2, len(origin)))
        for block in np.array_split(values, 1 + values.size // _BLOCK_VALUE_COUNT):
            centred = block - origin
            sums += centred.sum(0)
            square_sums += np.einsum("tc,tc->c", centred, centred)
        offset = sums / len(values)
        return cls(origin + offset, np.sqrt(np.maximum(square_sums / len(values) - offset**2, 0)))

    def pool_recordings(self, row_counts: NDArray[np.int64]) -> Moments:
        """Combine per-recording moments, weighted by ``row_counts``, into one scaling."""
        mean = np.average(self.mean, 0, row_counts)
        std = np.sqrt(np.average(self.std**2 + (self.mean - mean) ** 2, 0, row_counts))
        # Do not amplify a channel that varies only by rounding error.
        std[std <= 1e-6 * np.abs(mean) + 1e-30] = 1
        return Moments(mean.astype(np.float32), std.astype(np.float32))

    def standardise(self, scaling: Moments) -> Moments:
        """Return the moments that the same values have after ``scaling``."""
        return Moments((self.mean - scaling.mean) / scaling.std, self.std / scaling.std)

    def shift_mean(self, target_mean: NDArray[Any], fraction: float) -> Moments:
        """Move the mean ``fraction`` of the way to ``target_mean``."""
        mean = self.mean + fraction * (target_mean - self.mean)
        return Moments(mean.astype(np.float32), self.std)


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """A view that scales rows as they are read, so that a long recording is never copied."""

    values: RowSource
    scaling: Moments | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, index: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        block = np.array(self.values[index], np.float32)
        if self.scaling:
            block -= self.scaling.mean
            block /= self.scaling.std
        return block

    def read_time_steps(self, start: int, end: int, stack_size: int, dtype: torch.dtype) -> Tensor:
        """Return the network's input, shape (``end - start``, ``stack_size`` x channel).

        torch allocates it, because the rounding of matrix products depends on memory alignment.
        """
        shape = end - start, stack_size * self.values.shape[1]
        # Keep column-major input column-major: a matrix product reads either order equally fast.
        strides = self.values[:].strides
        if stack_size == 1 and strides[0] < strides[1]:
            output = torch.empty(shape[::-1], dtype=dtype).t()
        else:
            output = torch.empty(shape, dtype=dtype)
        block_length = max(1, _BLOCK_VALUE_COUNT // shape[1])
        for block_start in range(start, end, block_length):
            block_end = min(block_start + block_length, end)
            block = self[block_start * stack_size : block_end * stack_size]
            if padding := -len(block) % stack_size:
                block = np.pad(block, ((0, padding), (0, 0)), "edge")
            output[block_start - start : block_end - start] = torch.from_numpy(
                block.reshape(-1, shape[1])
            )
        return output
