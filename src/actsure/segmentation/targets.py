"""Training targets: weighted, hard or soft, and stored apart from the features."""

import shlex
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Dataset, Recording
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.timebase import Grid
from actsure.errors import InputError, format_names
from actsure.segmentation.checkpoint import update_checksum
from actsure.segmentation.feature_store import FeatureStore

NO_LABELS_MESSAGE = "No time step of the training recordings has a label. Check the labels."

# Two targets for each row, so that a boundary inside a row can be learnt.
_TARGET_OFFSETS = (0.25, 0.75)


@dataclass(frozen=True, eq=False)
class Targets:
    """Class targets for the rows of a `FeatureStore`.

    Create them with `from_dataset`, `from_probabilities` and `apply_weights`, which ensure that a
    target is unlabelled in all three arrays or in none.

    Attributes
    ----------
    class_counts
        The number of classes of each track.
    class_indices
        Shape (target, track): the most probable class, or ``IGNORE_INDEX`` if unlabelled.
    probabilities
        Soft targets, shape (target, class), with the tracks' classes concatenated. ``None`` means
        that ``class_indices`` are hard targets.
    weights
        Shape (target, track). ``None`` means 1.
    resolution
        The number of targets for each row.
    """

    class_counts: tuple[int, ...]
    class_indices: NDArray[np.int16]
    probabilities: NDArray[np.float32] | None = None
    weights: NDArray[np.float32] | None = None
    resolution: int = 1

    @classmethod
    def from_dataset(cls, dataset: Dataset, store: FeatureStore) -> Targets:
        """Return the labels of the recordings in ``store`` without reading a feature.

        The targets are hard, unless several raters labelled a recording.
        """
        if any(recording.rater_labels for recording in dataset):
            return cls._from_raters(dataset, store)
        blocks = [
            np.hstack(
                [sample_class_indices(recording, grid, offset) for offset in _TARGET_OFFSETS]
            ).astype(np.int16)
            for recording, grid in zip(dataset, store.grids, strict=True)
        ]
        class_indices = np.concatenate(blocks)
        class_indices[~store.valid_mask] = IGNORE_INDEX
        if (class_indices == IGNORE_INDEX).all():
            raise InputError(NO_LABELS_MESSAGE)
        return cls(
            get_class_counts(dataset),
            class_indices.reshape(-1, len(dataset.tracks)),
            resolution=len(_TARGET_OFFSETS),
        )

    @classmethod
    def _from_raters(cls, dataset: Dataset, store: FeatureStore) -> Targets:
        """Return each class's fraction of the raters who labelled a time step."""
        class_counts = get_class_counts(dataset)
        first_columns = np.cumsum([0, *class_counts[:-1]])
        shape = len(store.valid_mask), len(_TARGET_OFFSETS), sum(class_counts)
        votes = np.zeros(shape, np.float32)
        for index, (recording, grid) in enumerate(zip(dataset, store.grids, strict=True)):
            all_labels = recording.rater_labels.values() or [recording.labels]
            for labels, (position, offset) in product(all_labels, enumerate(_TARGET_OFFSETS)):
                indices = sample_class_indices(replace(recording, labels=labels), grid, offset)
                rows, tracks = np.nonzero(indices != IGNORE_INDEX)
                columns = first_columns[tracks] + indices[rows, tracks]
                votes[store.get_slice(index)][rows, position, columns] += 1
        votes[~store.valid_mask] = 0
        if not votes.any():
            raise InputError(NO_LABELS_MESSAGE)
        probabilities = votes.reshape(-1, shape[2])
        totals = np.add.reduceat(probabilities, first_columns, 1)
        probabilities /= totals.clip(1).repeat(class_counts, 1)
        return cls.from_probabilities(probabilities, class_counts, len(_TARGET_OFFSETS))

    @classmethod
    def from_probabilities(
        cls, probabilities: NDArray[Any], class_counts: tuple[int, ...], resolution: int = 1
    ) -> Targets:
        """Return soft targets. Each track's probabilities sum to 1, or to 0 if unlabelled."""
        probabilities = np.asarray(probabilities, np.float32)
        if probabilities.shape[1:] != (sum(class_counts),):
            raise ValueError(f"probabilities has shape {probabilities.shape}, but {class_counts=}.")
        tracks = np.split(probabilities, np.cumsum(class_counts)[:-1], axis=1)
        totals = np.stack([track.sum(1) for track in tracks], axis=1)
        if (probabilities < 0).any() or not ((totals == 0) | (np.abs(totals - 1) < 1e-3)).all():
            raise ValueError("probabilities must be non-negative, and sum to 0 or 1 on each track.")
        class_indices = np.stack([track.argmax(1) for track in tracks], axis=1).astype(np.int16)
        class_indices[totals == 0] = IGNORE_INDEX
        return cls(class_counts, class_indices, probabilities, resolution=resolution)

    def apply_weights(self, weights: NDArray[Any]) -> Targets:
        """Return a copy whose weights are multiplied by ``weights``. Weight 0 is unlabelled."""
        if weights.shape != self.class_indices.shape:
            raise ValueError(f"weights has shape {weights.shape}, not {self.class_indices.shape}.")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("weights must be finite and non-negative.")
        weights = (weights if self.weights is None else weights * self.weights).astype(np.float32)
        class_indices = np.where(weights > 0, self.class_indices, np.int16(IGNORE_INDEX))
        is_labelled = class_indices != IGNORE_INDEX
        probabilities = self.probabilities
        if probabilities is not None:
            probabilities = probabilities * is_labelled.repeat(self.class_counts, axis=1)
        return replace(
            self,
            class_indices=class_indices,
            probabilities=probabilities,
            weights=weights * is_labelled,
        )

    @property
    def rows(self) -> Targets:
        """A view with one target for each row: the one at its centre."""
        return self._select_steps(slice(self.resolution // 2, None, self.resolution))

    @property
    def labelled_mask(self) -> NDArray[np.bool_]:
        """Shape (target, track)."""
        return self.class_indices != IGNORE_INDEX

    def select_rows(self, index: slice | NDArray[Any]) -> Targets:
        return self.rows._select_steps(index)

    def sample(self, positions: NDArray[np.float64]) -> Targets:
        """Return the targets at fractional row ``positions``."""
        return self._select_steps((self.resolution * positions).astype(np.int64))

    def get_track(self, track_index: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the probabilities and weights of one track's labelled targets."""
        is_labelled = self.labelled_mask[:, track_index]
        class_count = self.class_counts[track_index]
        if self.probabilities is None:
            class_indices = self.class_indices[is_labelled, track_index]
            probabilities = np.eye(class_count, dtype=np.float32)[class_indices]
        else:
            start = sum(self.class_counts[:track_index])
            probabilities = self.probabilities[is_labelled, start : start + class_count]
        if self.weights is None:
            return probabilities, np.ones(len(probabilities), np.float32)
        return probabilities, self.weights[is_labelled, track_index]

    def count_classes(self) -> NDArray[np.int64]:
        """Return the expected number of targets of each class, unweighted and rounded up."""
        if self.probabilities is not None:
            return np.ceil(self.probabilities.sum(0, np.float64)).astype(np.int64)
        tracks = zip(self.class_indices.T, self.class_counts, strict=True)
        return np.concatenate(
            [np.bincount(track[track != IGNORE_INDEX], minlength=count) for track, count in tracks]
        )

    def compute_checksum(self) -> int:
        arrays = self.class_indices, self.probabilities, self.weights
        return update_checksum((array for array in arrays if array is not None), 0)

    def _select_steps(self, index: slice | NDArray[Any]) -> Targets:
        return Targets(
            self.class_counts,
            self.class_indices[index],
            None if self.probabilities is None else self.probabilities[index],
            None if self.weights is None else self.weights[index],
        )


def check_single_rater(dataset: Dataset) -> None:
    """Raise if several raters labelled a recording, for a recipe that takes only hard targets."""
    if raters := sorted({rater for recording in dataset for rater in recording.rater_labels}):
        raise InputError(
            f"--recipe paper learns one rater's labels, but there are {format_names(raters)}. "
            f"Choose one, as with --rater {shlex.quote(raters[0])}, or leave out --recipe paper."
        )


def get_class_counts(dataset: Dataset) -> tuple[int, ...]:
    return tuple(len(track.labels) for track in dataset.tracks)


def sample_class_indices(recording: Recording, grid: Grid, offset: float) -> NDArray[np.int64]:
    """Return class indices, shape (row, track), at ``offset`` (0 to 1) in each row of ``grid``."""
    frame_grid = recording.grid
    frame_indices = frame_grid.get_indices(grid.to_seconds(np.arange(grid.length) + offset))
    return np.stack(
        [runs.to_grid(frame_grid).get_classes_at(frame_indices) for runs in recording.labels],
        axis=1,
    )
