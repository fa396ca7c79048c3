"""The batches of a training epoch: augmented windows, or entire recordings as in the papers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actsure.core.config import Preprocessing
from actsure.core.dataset import Dataset, Recording
from actsure.core.features import Features
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.modalities import get_modality
from actsure.nn import Batch
from actsure.runtime.devices import ComputeContext
from actsure.segmentation.checkpoint import update_checksum
from actsure.segmentation.config import TrainingConfig
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.preprocessing import ScaledRows, preprocess_features
from actsure.segmentation.targets import NO_LABELS_MESSAGE, Targets, sample_class_indices
from actsure.segmentation.windows import find_labelled_regions, plan_windows

_MAX_CACHED_BYTES = 2 * 1024**3


class BatchSampler(Protocol):
    """The training data of one network."""

    @property
    def cache_key(self) -> object:
        """A value that changes whenever the features or targets change."""

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""

    def sample_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield one epoch."""

    def iterate_labels(self) -> Iterator[Sequence[RunLengthLabels]]:
        """Yield each recording's tracks, from which a loss may compute class weights."""


class WindowSampler:
    """Batches of augmented windows, which together cover the labelled regions about once."""

    def __init__(
        self,
        store: FeatureStore,
        targets: Targets,
        recording_indices: Sequence[int],
        config: TrainingConfig,
    ) -> None:
        assert config.window_length
        self._store, self._targets, self._recording_indices = store, targets, recording_indices
        self._stack_size, self._augmentation = config.preprocessing.stack_size, config.augmentation
        self.cache_key = (
            store.checksum,
            store.offsets.tolist(),
            targets.compute_checksum(),
            tuple(recording_indices),
        )
        regions = find_labelled_regions(store, targets, recording_indices, config.architecture)
        self._plan = plan_windows(
            regions, config.window_length * self._stack_size, config.batch_length * self._stack_size
        )
        # CutMix and mixup draw from the concatenation of these recordings, never a held-out one.
        self._store_offsets = store.offsets[list(recording_indices)]
        self._pool_offsets = np.append(0, np.cumsum(store.row_counts[list(recording_indices)]))

    def __len__(self) -> int:
        return len(self._plan.batch_sizes)

    def iterate_labels(self) -> Iterator[Sequence[RunLengthLabels]]:
        for recording_slice in map(self._store.get_slice, self._recording_indices):
            class_indices = self._targets.rows.class_indices[recording_slice][:: self._stack_size]
            yield [RunLengthLabels.from_frames(track) for track in class_indices.T]

    def sample_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        stack_size = self._stack_size
        for windows in self._plan.sample(rng, self._augmentation.max_log_speed, stack_size):
            batch_size, length = len(windows.starts), int(windows.step_counts.max())
            # Arrays are built as (time, batch, ...), the order in which the networks read them.
            row_offsets = np.arange(length * stack_size).reshape(length, 1, stack_size) + 0.5
            positions = windows.starts[:, None] + row_offsets * windows.speeds[:, None]
            positions = positions.clip(windows.regions[:, :1], windows.regions[:, 1:] - 0.25)
            values = self._store.read_rows(positions.astype(np.int64).ravel())
            # Copy, since the rounding of matrix products depends on memory alignment.
            features = torch.from_numpy(values).view(*positions.shape, -1).clone()
            self._augment_features(features, rng)
            targets = self._targets.sample(positions.mean(2).T)
            padding_mask = np.arange(length) >= windows.step_counts[:, None]
            yield Batch(
                features.view(length, batch_size, -1).transpose(0, 1),
                torch.from_numpy(targets.class_indices).long()
                if targets.probabilities is None
                else torch.from_numpy(targets.probabilities),
                None if targets.weights is None else torch.from_numpy(targets.weights),
                torch.from_numpy(padding_mask) if padding_mask.any() else None,
            )

    def _augment_features(self, features: Tensor, rng: np.random.Generator) -> None:
        """Transform each window of ``features``, shape (time, batch, stacked row, channel)."""
        augmentation = self._augmentation
        length, batch_size, stack_size, channel_count = features.shape
        row_offsets = np.arange(length * stack_size).reshape(length, 1, stack_size)
        if augmentation.cutmix_fraction:
            shape = batch_size, length, stack_size
            shifts, weights = self._sample_cutmix(batch_size, length * stack_size, rng)
            overlay = self._read_pool_rows(shifts.reshape(shape).swapaxes(0, 1) + row_offsets)
            features.lerp_(overlay, torch.from_numpy(weights).view(*shape, 1).transpose(0, 1))
        if augmentation.max_mixup_weight:
            pool_starts = rng.integers(self._pool_offsets[-1], size=(batch_size, 1))
            mixup_weights = rng.uniform(0, augmentation.max_mixup_weight, (batch_size, 1, 1))
            overlay = self._read_pool_rows(pool_starts + row_offsets)
            features.lerp_(overlay, torch.from_numpy(mixup_weights).float())
        shape, dropout = (batch_size, 1, channel_count), augmentation.channel_dropout
        channel_mask = (rng.random(shape) >= dropout) / (1 - dropout)
        gains = np.exp(rng.normal(0, augmentation.log_gain_std, shape))
        transform = channel_mask * np.array([gains, rng.normal(0, augmentation.offset_std, shape)])
        # With one value for each stacked row, the inner loop spans a whole time step.
        gain, offset = torch.from_numpy(transform.repeat(stack_size, 2)).float()
        torch.addcmul(offset, features, gain, out=features)

    def _sample_cutmix(
        self, batch_size: int, row_count: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return the shift into the pool and the weight of each row's overlay, (batch, row).

        The targets stay, so the network learns to use context instead.
        """
        mean_length = self._augmentation.cutmix_length
        shifts = np.zeros((batch_size, row_count), np.int64)
        weights = np.zeros(shifts.shape, np.float32)
        fractions = self._augmentation.cutmix_fraction * rng.uniform(0, 2, batch_size)
        indices = np.arange(batch_size).repeat(rng.poisson(fractions * row_count / mean_length))
        for index, start, length, source_start, weight in zip(
            indices.tolist(),
            rng.integers(row_count, size=len(indices)).tolist(),
            rng.geometric(1 / mean_length, len(indices)).tolist(),
            rng.integers(self._pool_offsets[-1], size=len(indices)).tolist(),
            rng.uniform(0.5, 1, len(indices)).tolist(),
            strict=True,
        ):
            shifts[index, start : start + length] = source_start - start
            weights[index, start : start + length] = weight
        return shifts, weights

    def _read_pool_rows(self, pool_indices: NDArray[np.int64]) -> Tensor:
        pool_indices = pool_indices % self._pool_offsets[-1]
        recordings = np.searchsorted(self._pool_offsets, pool_indices, side="right") - 1
        shifts = self._store_offsets[recordings] - self._pool_offsets[recordings]
        values = self._store.read_rows((pool_indices + shifts).ravel())
        return torch.from_numpy(values).view(*pool_indices.shape, -1)


class _Example(NamedTuple):
    recording: Recording
    cached_features: Tensor | None
    class_indices: Tensor
    boundaries: Tensor


class RecordingSampler:
    """One unscaled, unaugmented recording for each batch. Up to 2 GiB of features are cached."""

    def __init__(
        self, dataset: Dataset, preprocessing: Preprocessing, context: ComputeContext
    ) -> None:
        self._dataset, self._preprocessing, self._context = dataset, preprocessing, context
        self.cache_key = 0
        self._examples: list[_Example] = []
        total_bytes = 0
        for recording in dataset:
            rows = preprocess_features(recording.features, preprocessing)
            offset = get_modality(rows.recipe.kind).sample_offset
            class_indices = sample_class_indices(recording, rows.grid, offset)
            if rows.missing is not None:
                class_indices[rows.missing] = IGNORE_INDEX
            self.cache_key = update_checksum((rows.values, class_indices), self.cache_key)
            if (class_indices == IGNORE_INDEX).all():
                continue
            total_bytes += rows.values.size * context.dtype.itemsize
            features = self._convert_to_tensor(rows) if total_bytes <= _MAX_CACHED_BYTES else None
            boundaries = _mark_boundaries(recording, rows.grid, is_centred=offset > 0)
            self._examples.append(
                _Example(recording, features, torch.from_numpy(class_indices), boundaries)
            )
        if not self._examples:
            raise InputError(NO_LABELS_MESSAGE)

    def __len__(self) -> int:
        return len(self._examples)

    def iterate_labels(self) -> Iterator[Sequence[RunLengthLabels]]:
        """Count in frames, as the authors do, whatever the feature rate."""
        for recording in self._dataset:
            yield [runs.to_grid(recording.grid) for runs in recording.labels]

    def sample_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        for index in rng.permutation(len(self)):
            recording, features, class_indices, boundaries = self._examples[index]
            if features is None:
                rows = preprocess_features(recording.features, self._preprocessing)
                features = self._convert_to_tensor(rows)
                del rows
            yield Batch.from_sequence(features, class_indices, boundaries=boundaries)

    def _convert_to_tensor(self, rows: Features) -> Tensor:
        dtype, device = self._context.dtype, self._context.device
        return ScaledRows(rows.values).read_time_steps(0, len(rows.values), 1, dtype).to(device)


def _mark_boundaries(recording: Recording, grid: Grid, is_centred: bool) -> Tensor:
    """Return 1 where a segment starts, shape (time, track)."""
    boundaries = torch.zeros(grid.length, len(recording.labels))
    for track_index, runs in enumerate(recording.labels):
        start_times = recording.grid.to_seconds(runs.to_grid(recording.grid).edges[:-1])
        if is_centred:
            step_indices = grid.to_edges(start_times).clip(max=grid.length - 1)
        else:
            step_indices = grid.get_indices(start_times)
        boundaries[step_indices, track_index] = 1
    return boundaries
