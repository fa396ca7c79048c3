"""The preprocessed training features, in one memory-mapped file that worker processes share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.config import Preprocessing
from actsure.core.dataset import Dataset
from actsure.core.features import to_row_major
from actsure.core.timebase import Grid
from actsure.segmentation.checkpoint import update_checksum
from actsure.segmentation.preprocessing import Moments, ScaledRows, preprocess_features
from actsure.uncertainty.posterior import find_missing_spans, get_valid_mask

_WRITE_BLOCK_VALUE_COUNT = 2**22
_MAX_MAPPED_VALUE_COUNT = 2**23


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """The concatenated rows of all training recordings. It holds no labels: see `Targets`.

    Attributes
    ----------
    path
        A file of unscaled float32 values, shape (row, channel).
    preprocessing
        How the rows were computed. Its ``centring_fraction`` is applied when they are read.
    grids
        The time grid of each recording's rows.
    offsets
        Recording ``i`` has the rows from ``offsets[i]`` to ``offsets[i + 1]``.
    moments, scaling
        The moments of each recording, and those of all rows.
    valid_mask, missing_spans
        The rows that have input data, and each recording's spans without it, in seconds.
    """

    path: Path
    preprocessing: Preprocessing
    grids: tuple[Grid, ...]
    offsets: NDArray[np.int64]
    moments: Moments
    scaling: Moments
    valid_mask: NDArray[np.bool_]
    missing_spans: tuple[NDArray[np.float64], ...]
    checksum: int

    @classmethod
    def write(cls, path: Path, dataset: Dataset, preprocessing: Preprocessing) -> FeatureStore:
        """Preprocess one recording at a time, and write its rows to ``path``."""
        grids, recording_moments, missing_spans, valid_masks, checksum = [], [], [], [], 0
        with path.open("wb") as stream:
            for recording in dataset:
                features = recording.features
                rows = preprocess_features(features, preprocessing)
                grids.append(rows.grid)
                recording_moments.append(Moments.from_values(rows.values, rows.missing))
                missing_spans.append(find_missing_spans(features))
                valid_masks.append(get_valid_mask(rows))
                block_count = 1 + rows.values.size // _WRITE_BLOCK_VALUE_COUNT
                for block in map(to_row_major, np.array_split(rows.values, block_count)):
                    checksum = update_checksum([block], checksum)
                    stream.write(block.data)
        row_counts = np.array([grid.length for grid in grids])
        moments = Moments(
            np.array([item.mean for item in recording_moments]),
            np.array([item.std for item in recording_moments]),
        )
        return cls(
            path,
            preprocessing,
            tuple(grids),
            offsets=np.append(0, np.cumsum(row_counts)),
            moments=moments,
            scaling=moments.pool_recordings(row_counts),
            valid_mask=np.concatenate(valid_masks),
            missing_spans=tuple(missing_spans),
            checksum=checksum,
        )

    @property
    def channel_count(self) -> int:
        return len(self.scaling.mean)

    @property
    def row_counts(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    @cached_property
    def _recording_scalings(self) -> Moments:
        return self.scaling.shift_mean(self.moments.mean, self.preprocessing.centring_fraction)

    def map_file(self) -> NDArray[np.float32]:
        """Create a new mapping. A lasting one would keep every page it has read resident."""
        return np.memmap(self.path, np.float32, "r", shape=(self.offsets[-1], self.channel_count))

    def get_slice(self, recording_index: int) -> slice:
        return slice(self.offsets[recording_index], self.offsets[recording_index + 1])

    def find_recordings(self, row_indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self.offsets, row_indices, side="right") - 1

    def open_recording(self, recording_index: int) -> ScaledRows:
        scaling = Moments(self._recording_scalings.mean[recording_index], self.scaling.std)
        return ScaledRows(_StoredRows(self, self.get_slice(recording_index)), scaling)

    def read_rows(self, row_indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the scaled rows, shape (row, channel)."""
        values = np.asarray(self.map_file()).take(row_indices, 0)
        if self.preprocessing.centring_fraction:
            values -= self._recording_scalings.mean.take(self.find_recordings(row_indices), 0)
        else:
            values -= self.scaling.mean
        values /= self.scaling.std
        return values

    def read_scattered_rows(self, row_indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """As `read_rows`, for ascending indices, mapping one region of the file at a time."""
        regions = row_indices * self.channel_count // _MAX_MAPPED_VALUE_COUNT
        index_blocks = np.split(row_indices, np.flatnonzero(np.diff(regions)) + 1)
        return np.concatenate([self.read_rows(block) for block in index_blocks])


@dataclass(frozen=True, eq=False)
class _StoredRows:
    store: FeatureStore
    row_slice: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_slice.stop - self.row_slice.start, self.store.channel_count

    def __getitem__(self, index: Any) -> NDArray[np.float32]:
        return self.store.map_file()[self.row_slice][index]
