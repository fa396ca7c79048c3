"""Each level's mean and each difference between levels, with both of their intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from actsure.errors import format_names
from actsure.study.audit_estimation import AuditEstimator
from actsure.study.design import Design
from actsure.study.outcomes import Floats
from actsure.study.results import ComparisonRow, MeanRow, SubjectRow
from actsure.study.subjects import (
    SubjectLayout,
    compute_difference_variance,
    compute_mean_variance,
)

SHARED_VARIANCE_FRACTION = 0.1
"""Without an audit: the fraction of the variance of the model's error that all recordings share."""

_MIN_VARIANCE = 1e-10  # Smaller ones are rounding errors.


class OutcomeKey(NamedTuple):
    track: str
    label: str
    outcome: str


@dataclass(frozen=True, eq=False)
class Measurements:
    """Outcomes by recording. The arrays have shape (recording, column), and NaN where undefined.

    Attributes
    ----------
    predicted
        The model's values with a review's corrections, to which an audit adds its errors.
    values, below, above
        The best estimates, and the distances to the bounds of their intervals.
    unshrunk
        Estimates whose spread includes the variation between the true values.
    unfamiliar
        Whether a value rests on a flagged prediction.
    scales
        The factor by which each value was derived from its column of the audit.
    audit_columns, slopes
        Shape (column,): that column or -1, and the factor by which the model shrinks a difference.
    """

    keys: Sequence[OutcomeKey]
    predicted: Floats
    values: Floats
    below: Floats
    above: Floats
    unshrunk: Floats
    unfamiliar: NDArray[np.bool_]
    scales: Floats
    audit_columns: NDArray[np.int64]
    slopes: Floats

    @classmethod
    def from_predictions(
        cls,
        keys: Sequence[OutcomeKey],
        values: Floats,
        distances: Sequence[Floats],
        unfamiliar: NDArray[np.bool_],
        slopes: Floats,
    ) -> Measurements:
        """Return measurements that no audit adjusts. ``distances`` are below and above."""
        scales, columns = np.ones_like(values), np.full(len(keys), -1)
        below, above = distances
        return cls(keys, values, values, below, above, values, unfamiliar, scales, columns, slopes)

    @classmethod
    def concatenate(cls, parts: Sequence[Measurements]) -> Measurements:
        keys, *arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls([key for part in keys for key in part], *(np.concatenate(a, -1) for a in arrays))

    def select(self, indices: NDArray[np.int64]) -> Measurements:
        keys, *arrays = vars(self).values()
        return Measurements([keys[i] for i in indices], *(a[..., indices] for a in arrays))


class _Estimate(NamedTuple):
    """``bounds`` has shape (4, column): those of the sample, then those of the population."""

    value: Floats
    bounds: Floats
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Analysis:
    """The rows of ``subjects.csv``, ``means.csv`` and ``comparison.csv``."""

    design: Design
    layout: SubjectLayout
    measurements: Measurements
    estimator: AuditEstimator | None
    level: float

    @cached_property
    def _valid_mask(self) -> NDArray[np.bool_]:
        return np.isfinite(self.measurements.predicted)

    @cached_property
    def _is_adjusted(self) -> NDArray[np.bool_]:
        return self.measurements.audit_columns >= 0

    @cached_property
    def _coefficients(self) -> Floats:
        return self.layout.compute_coefficients(self._valid_mask)

    def _get_level_coefficients(self, level_index: int) -> Floats:
        return self._coefficients * (self.layout.recording_levels == level_index)[:, None]

    def _get_subject_values(self, level_index: int) -> Floats:
        cell_values = self.layout.average_cells(self.measurements.unshrunk, self._valid_mask)
        return self.layout.get_subject_values(cell_values, level_index)

    def _compute_expansions(self, differences: Floats) -> Floats:
        """Return how far below and above ``differences`` they would lie without shrinkage."""
        changes = differences * np.where(self._is_adjusted, 0, 1 / self.measurements.slopes - 1)
        return np.array([-changes, changes]).clip(0)

    def iterate_subjects(self) -> Iterator[SubjectRow]:
        """Yield each cell's mean. Its interval holds however its recordings' errors correlate."""
        layout, data, valid_mask = self.layout, self.measurements, self._valid_mask
        values, below, above = (
            layout.average_cells(array, valid_mask)
            for array in (data.values, data.below, data.above)
        )
        references = np.array(
            [layout.get_subject_values(a, 0)[layout.cell_subjects] for a in (values, below, above)]
        )
        references[:, layout.cell_levels == 0] = np.nan
        changes = values - references[0]
        change_distances = np.hypot([below, above], references[:0:-1])
        change_distances += self._compute_expansions(changes)
        numbers = np.stack(
            [
                *(values, values - below, values + above),
                *(changes, changes - change_distances[0], changes + change_distances[1]),
            ]
        )
        counts = layout.sum_cells(valid_mask).astype(int).T.tolist()
        flags = (layout.sum_cells(data.unfamiliar & valid_mask) > 0).T.tolist()
        names = [
            (self.design.factor, layout.levels[level], layout.subjects[subject])
            for level, subject in zip(layout.cell_levels, layout.cell_subjects, strict=True)
        ]
        columns = convert_to_cells(numbers.T), counts, flags, self._is_adjusted.tolist()
        for key, *by_cell, is_adjusted in zip(data.keys, *columns, strict=True):
            for name, cells, count, flag in zip(names, *by_cell, strict=True):
                if count:
                    row = *key, *name, *cells[:3], count, flag, is_adjusted, *cells[3:]
                    yield SubjectRow._make(row)

    def list_means(self) -> list[MeanRow]:
        """Return the rows by outcome, then by level."""
        keys, by_level = self.measurements.keys, []
        minimums = np.array([-np.inf if key.outcome == "score" else 0 for key in keys])
        for index, name in enumerate(self.layout.levels):
            subject_values = self._get_subject_values(index)
            counts = np.isfinite(subject_values).sum(0)
            variances = compute_mean_variance(subject_values)
            estimate = self._estimate([index], *variances, counts)
            numbers = np.maximum(np.vstack([estimate.value, estimate.bounds]), minimums)
            columns = convert_to_cells(numbers.T), self._is_adjusted.tolist(), counts.tolist()
            by_level.append(
                [
                    MeanRow._make((*key, self.design.factor, name, *cells, *details))
                    for key, cells, *details in zip(keys, *columns, estimate.notes, strict=True)
                ]
            )
        return [row for rows in zip(*by_level, strict=True) for row in rows]

    def list_comparisons(self) -> list[ComparisonRow]:
        """Return the rows by outcome, then by level. Each level is compared with the first."""
        keys, by_level = self.measurements.keys, []
        reference_name, reference_values = self.layout.levels[0], self._get_subject_values(0)
        for index, name in enumerate(self.layout.levels[1:], 1):
            values = self._get_subject_values(index)
            counts = np.isfinite([values, reference_values, values + reference_values]).sum(1)
            variances = compute_difference_variance(values, reference_values)
            estimate = self._estimate([index, 0], *variances, counts[:2].min(0))
            columns = (
                convert_to_cells(np.vstack([estimate.value, estimate.bounds]).T),
                self._is_adjusted.tolist(),
                *counts.tolist(),
                estimate.notes,
            )
            names = self.design.factor, name, reference_name
            by_level.append(
                [
                    ComparisonRow._make((*key, *names, *cells, *details))
                    for key, cells, *details in zip(keys, *columns, strict=True)
                ]
            )
        return [row for rows in zip(*by_level, strict=True) for row in rows]

    def _estimate(
        self,
        level_indices: Sequence[int],
        variances: Floats,
        degrees_of_freedom: Floats,
        subject_counts: NDArray[np.int64],
    ) -> _Estimate:
        """Estimate one level's mean, or that of the first of two less that of the second."""
        data, is_adjusted = self.measurements, self._is_adjusted
        coefficients = self._get_level_coefficients(level_indices[0])
        if is_difference := len(level_indices) > 1:
            coefficients = coefficients - self._get_level_coefficients(level_indices[1])
        value = (coefficients * np.nan_to_num(data.predicted)).sum(0)
        quantiles = stdtrit(degrees_of_freedom, (1 + self.level) / 2)

        sample, shared = self._combine_model_errors(coefficients)
        has_interval = np.isfinite(sample).all(0)
        # The spread between subjects already includes the errors that they do not share.
        population = np.hypot(quantiles * np.sqrt(variances), np.nan_to_num(shared))
        population = np.maximum(population, np.nan_to_num(sample))
        margins = self._compute_expansions(value * is_difference * has_interval)
        if self.estimator and is_adjusted.any():
            estimator = self.estimator.select_columns(data.audit_columns[is_adjusted])
            weights = np.nan_to_num(coefficients * data.scales)[:, is_adjusted]
            adjustment = estimator.compute_adjustment(weights, self.level)
            value[is_adjusted] += adjustment.value
            sample[:, is_adjusted] = adjustment.below, adjustment.above
            margins[:, is_adjusted] = adjustment.bias_below, adjustment.bias_above
            true_variances = (variances[is_adjusted] - adjustment.variance).clip(0)
            between = quantiles[is_adjusted] * np.sqrt(true_variances)
            population[:, is_adjusted] = np.hypot(between, sample[:, is_adjusted])

        # Subjects with equal values do not show that the population has no variation.
        is_constant = variances < _MIN_VARIANCE
        population[:, is_constant & ~(population**2 > _MIN_VARIANCE).any(0)] = np.nan
        signs = np.array([[-1], [1]])
        bounds = value + np.vstack([signs * (part + margins) for part in (sample, population)])
        flagged_mask = data.unfamiliar & (coefficients != 0) & ~is_adjusted
        value[subject_counts == 0] = np.nan
        bounds[:, (subject_counts == 0) | flagged_mask.any(0)] = np.nan
        undefined_mask = ~self._valid_mask[np.isin(self.layout.recording_levels, level_indices)]
        notes = [
            self._explain_estimate(*arguments)
            for arguments in zip(
                bounds.T, subject_counts, flagged_mask.T, undefined_mask.sum(0), strict=True
            )
        ]
        return _Estimate(value, bounds, notes)

    def _combine_model_errors(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the distances (2, column) to the bounds of a weighted sum, and their shared part.

        The errors within a cell are taken to be perfectly correlated. The shared part is equal in
        all cells, and so mostly cancels in a difference.
        """
        data, weights = self.measurements, np.abs(coefficients)
        below, above = (np.where(weights > 0, weights * d, 0) for d in (data.below, data.above))
        shared = np.abs((np.sign(coefficients) * (below + above) / 2).sum(0))
        distances = []
        for first, second in ((below, above), (above, below)):
            terms = np.where(coefficients > 0, first, second)
            independent = (self.layout.sum_cells(terms) ** 2).sum(0)
            common = (np.sign(coefficients) * terms).sum(0) ** 2
            distances.append(independent + SHARED_VARIANCE_FRACTION * (common - independent))
        return np.sqrt(distances), SHARED_VARIANCE_FRACTION**0.5 * shared

    def _explain_estimate(
        self,
        bounds: Floats,
        subject_count: int,
        flagged_mask: NDArray[np.bool_],
        omitted_count: int,
    ) -> str:
        if not subject_count:
            return "A level has no recording in which this outcome is defined."
        notes = []
        if omitted_count:
            notes.append(f"Undefined in {omitted_count} of the recordings, which do not count.")
        if flagged_mask.any():
            names = format_names(np.array(self.design.recordings)[flagged_mask], 3)
            return " ".join([*notes, f"No interval, as it includes flagged recordings: {names}."])
        if np.isnan(bounds[0]):
            notes.append("No sample interval, as the model's error in it is not calibrated.")
        if subject_count < 2:
            notes.append("No population interval: a single subject shows no variation of subjects.")
        elif np.isnan(bounds[2]):
            notes.append("No population interval, as all subjects have the same value or change.")
        elif np.isnan(bounds[0]):
            notes.append("The population interval assumes that the model has no bias.")
        return " ".join(notes)


def convert_to_cells(values: Floats) -> list[Any]:
    """Return nested lists of rounded numbers, with ``None`` for NaN."""
    cells = (values.round(6) + 0.0).astype(object)  # Adding 0.0 turns -0.0 into 0.0.
    cells[np.isnan(values)] = None
    return cells.tolist()
