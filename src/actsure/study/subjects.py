"""Means over subjects, and their standard errors. The subject is the unit of every comparison."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from actsure.study.design import Design, encode_values
from actsure.study.outcomes import Floats


@dataclass(frozen=True, eq=False)
class SubjectLayout:
    """A cell is one subject at one factor level. Arrays of values have a column for each outcome.

    Attributes
    ----------
    cell_indices
        The cell of each recording.
    cell_levels, cell_subjects
        Each cell's indices into ``levels`` and ``subjects``.
    """

    levels: tuple[str, ...]
    subjects: tuple[str, ...]
    cell_indices: NDArray[np.int64]
    cell_levels: NDArray[np.int64]
    cell_subjects: NDArray[np.int64]

    @classmethod
    def from_design(cls, design: Design) -> SubjectLayout:
        levels, level_indices = encode_values(design.levels)
        subjects, subject_indices = encode_values(design.subjects)
        cells, cell_indices = encode_values(list(zip(level_indices, subject_indices, strict=True)))
        return cls(levels, subjects, cell_indices, *np.array(cells).T)

    @cached_property
    def recording_levels(self) -> NDArray[np.int64]:
        return self.cell_levels[self.cell_indices]

    def sum_cells(self, values: NDArray[np.number] | NDArray[np.bool_]) -> Floats:
        """Sum ``values`` (recording, column) over each cell's recordings."""
        sums = np.zeros((len(self.cell_levels), values.shape[1]))
        np.add.at(sums, self.cell_indices, values)
        return sums

    def average_cells(self, values: Floats, valid_mask: NDArray[np.bool_]) -> Floats:
        """Return each cell's mean over its recordings in ``valid_mask``; NaN if it has none."""
        counts = self.sum_cells(valid_mask)
        return self.sum_cells(np.where(valid_mask, values, 0)) / np.where(counts, counts, np.nan)

    def compute_coefficients(self, valid_mask: NDArray[np.bool_]) -> Floats:
        """Return each recording's weight in the mean over the subjects of its level."""
        counts = self.sum_cells(valid_mask)
        subject_counts = np.zeros((len(self.levels), valid_mask.shape[1]))
        np.add.at(subject_counts, self.cell_levels, counts > 0)
        return valid_mask / (counts * subject_counts[self.cell_levels])[self.cell_indices].clip(1)

    def get_subject_values(self, cell_values: Floats, level_index: int) -> Floats:
        """Return shape (subject, column), with NaN for subjects that lack that level."""
        values = np.full((len(self.subjects), cell_values.shape[1]), np.nan)
        mask = self.cell_levels == level_index
        values[self.cell_subjects[mask]] = cell_values[mask]
        return values


def _centre_values(values: Floats) -> tuple[Floats, Floats]:
    """Return the deviations from each column's mean, with 0 for NaN, and the counts."""
    counts = np.isfinite(values).sum(0).astype(np.float64)
    return np.nan_to_num(values - np.nansum(values, 0) / counts.clip(1)), counts


def compute_mean_variance(values: Floats) -> tuple[Floats, Floats]:
    """Return the variance of the mean of ``values`` (subject, column), and its degrees of freedom.

    NaN values are omitted, and the variance is NaN with fewer than two values.
    """
    deviations, counts = _centre_values(values)
    degrees = np.where(counts > 1, counts - 1, np.nan)
    return (deviations**2).sum(0) / (counts * degrees), degrees


def compute_difference_variance(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """As `compute_mean_variance`, for the difference of two means over the same rows of subjects.

    This is the test for partially overlapping samples of Derrick, Toher and White (2017). It is
    Welch's test if no subject has both values, and the paired test if all have.
    """
    (first_variance, first_degrees), (second_variance, second_degrees) = map(
        compute_mean_variance, (first, second)
    )
    paired_mask = np.isfinite(first + second)
    (x, pair_counts), (y, _) = (
        _centre_values(np.where(paired_mask, values, np.nan)) for values in (first, second)
    )
    first_counts, second_counts = first_degrees + 1, second_degrees + 1
    unpaired_counts = first_counts + second_counts - 2 * pair_counts
    correlation = (x * y).sum(0) / np.sqrt((x**2).sum(0) * (y**2).sum(0)).clip(1e-300)
    # Two pairs always correlate perfectly, which says nothing about the unpaired subjects.
    correlation *= (pair_counts > 2) | (unpaired_counts == 0)
    overlap = pair_counts / np.sqrt(first_counts * second_counts)
    total = first_variance + second_variance
    variance = total - 2 * correlation * overlap * np.sqrt(first_variance * second_variance)
    welch_degrees = total**2 / (
        first_variance**2 / first_degrees + second_variance**2 / second_degrees
    ).clip(1e-300)
    unpaired_fraction = unpaired_counts / (first_counts + second_counts)
    degrees = pair_counts - 1 + (welch_degrees - pair_counts + 1) * unpaired_fraction
    return variance.clip(0), degrees.clip(1)
