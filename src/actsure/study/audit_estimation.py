"""Prediction-powered estimates: the model's total plus the weighted errors in audited spans."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from actsure.study.outcomes import MIN_SECONDS, Floats

# One hypothetical error in each direction: its fraction of a span, and its weight in the skewness.
_PSEUDO_ERROR_FRACTION, _PSEUDO_SKEW_WEIGHT = 0.75, 0.5
# The recordings' errors are heavy-tailed, and their variance rests on few pairs of spans.
_MAX_RECORDING_DEGREES = 6


class SpanErrors(NamedTuple):
    """The comparison of the model with an audit's answers. Each array has shape (span, column).

    Attributes
    ----------
    errors
        The true value less the predicted one, in the answered and unchecked time. Predicted
        seconds are integrals of the probabilities.
    answered_seconds, unanswered_seconds, checked_seconds
        The parts of a span's time with data. Checked time is exact, and has no error.
    max_above, max_below
        How far the true value can lie from the predicted one in the answered time.
    unanswered_above, unanswered_below
        The same for the time that was skipped, or in which the rater could not tell.
    edge_variances
        The variance of a bout count that is due to unseen starts on the span's first frame.
    """

    errors: Floats
    answered_seconds: Floats
    unanswered_seconds: Floats
    checked_seconds: Floats
    max_above: Floats
    max_below: Floats
    unanswered_above: Floats
    unanswered_below: Floats
    edge_variances: Floats


class Adjustment(NamedTuple):
    """What an audit adds to weighted sums of predicted values. Each array has shape (column,).

    Attributes
    ----------
    below, above
        The distances to the bounds that sampling causes.
    bias_below, bias_above
        The further distances if unanswered time is as unfavourable as it can be.
    """

    value: Floats
    variance: Floats
    below: Floats
    above: Floats
    bias_below: Floats
    bias_above: Floats


@dataclass(frozen=True, eq=False)
class AuditEstimator:
    """A stratified sample of spans with known inclusion ``probabilities``, and its ``errors``."""

    recording_indices: NDArray[np.int64]
    strata: NDArray[np.int64]
    probabilities: Floats
    errors: SpanErrors

    @classmethod
    def create(
        cls,
        recording_indices: NDArray[np.int64],
        strata: NDArray[np.int64],
        probabilities: Floats,
        errors: SpanErrors,
    ) -> AuditEstimator:
        """Impute the errors of unanswered time, at the rate of the stratum's answered time."""
        imputed = np.zeros_like(errors.errors)
        for stratum in np.unique(strata):
            mask = strata == stratum
            weights = 1 / probabilities[mask]
            answered = (weights @ errors.answered_seconds[mask]).clip(MIN_SECONDS)
            imputed[mask] = errors.unanswered_seconds[mask] * (
                weights @ errors.errors[mask] / answered
            )
        errors = errors._replace(
            errors=errors.errors + imputed,
            unanswered_above=(errors.unanswered_above - imputed).clip(0),
            unanswered_below=(errors.unanswered_below + imputed).clip(0),
        )
        return cls(recording_indices, strata, probabilities, errors)

    def select_columns(self, indices: NDArray[np.int64]) -> AuditEstimator:
        errors = SpanErrors(*(array[:, indices] for array in self.errors))
        return AuditEstimator(self.recording_indices, self.strata, self.probabilities, errors)

    def compute_adjustment(self, coefficients: Floats, level: float) -> Adjustment:
        """Estimate the sum of the recordings' errors times ``coefficients`` (recording, column).

        The interval is a score interval: the variance grows with the distance from the estimate,
        as it would if that distance consisted of errors like those seen. One hypothetical error
        in each direction keeps the interval open when few or none were seen.
        """
        errors, complements = self.errors, 1 - self.probabilities
        weights = coefficients[self.recording_indices] / self.probabilities[:, None]
        terms = weights * errors.errors
        variance, third_moment = np.zeros((2, terms.shape[1]))
        stratum_variances, stratum_degrees = [], []
        for stratum in np.unique(self.strata[complements > 0]):
            mask = (self.strata == stratum) & (complements > 0)
            factors, degrees = complements[mask], max(1, int(mask.sum()) - 1)
            deviations = terms[mask] - (mask.sum() > 1) * np.average(terms[mask], 0, factors)
            stratum_variances.append(mask.sum() / degrees * factors @ deviations**2)
            stratum_degrees.append(degrees)
            variance += stratum_variances[-1]
            third_moment += factors * (2 * factors - 1) @ deviations**3
        # Satterthwaite's approximation.
        denominator = sum(v**2 / d for v, d in zip(stratum_variances, stratum_degrees, strict=True))
        degrees_of_freedom = np.where(
            variance > 0, variance**2 / np.maximum(denominator, 1e-300), len(terms) - 1
        )
        # The factor `complements` has removed this part, which labelling more spans does not.
        variance += self.probabilities @ (weights**2 * errors.edge_variances)
        quantile = stdtrit(degrees_of_freedom.clip(1), (1 + level) / 2)

        distances, biases = [], []
        for sign in (-1, 1):
            signed = sign * weights
            potentials = np.maximum(signed * errors.max_above, -signed * errors.max_below)
            potentials *= np.sqrt(complements)[:, None]
            max_error = (potentials**2).sum(0) / potentials.sum(0).clip(1e-300)
            distances.append(
                compute_bound_distance(variance, sign * third_moment, max_error, quantile)
            )
            unanswered = signed * errors.unanswered_above, -signed * errors.unanswered_below
            biases.append(np.maximum(*unanswered).sum(0))
        return Adjustment(terms.sum(0), variance, *distances, *biases)

    def estimate_recordings(
        self,
        coefficients: Floats,
        durations: Floats,
        prior_errors: Floats,
        min_variances: Floats,
        level: float,
    ) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Divide the error of one group among its recordings, as Fay and Herriot (1979) do.

        A recording has few audited spans or none, so its own estimate is shrunk towards the
        group's error rate.

        Parameters
        ----------
        coefficients
            Shape (recording, column), like the other arrays: positive in the group, else 0.
        durations
            The unchecked seconds.
        prior_errors, min_variances
            The mean and the variance of each recording's error, according to the model.

        Returns
        -------
        The unshrunk errors, the shrunk errors, the distances to the bounds of the latter, and
        the weighted sum (column,) of the group's errors.
        """
        indices, probabilities = self.recording_indices, self.probabilities[:, None]
        in_group = coefficients > 0
        durations, weights = durations * in_group, in_group[indices] / probabilities
        span_seconds = self.errors.answered_seconds + self.errors.unanswered_seconds
        sample_rate = (weights * self.errors.errors).sum(0) / (weights * span_seconds).sum(0).clip(
            MIN_SECONDS
        )
        terms = weights * (self.errors.errors - sample_rate * span_seconds)
        sums, variances, audited = np.zeros((3, *durations.shape))
        np.add.at(sums, indices, terms)
        np.add.at(variances, indices, (1 - probabilities) * terms**2)
        np.add.at(audited, indices, span_seconds * in_group[indices])
        unaudited = (durations - audited).clip(0)
        sampling_variances = unaudited * variances.sum(0) / unaudited.sum(0).clip(MIN_SECONDS)
        # An unbiased estimate of the squared errors, raised by its own standard error.
        squares = sums**2 - variances
        rate_variance = (squares.sum(0).clip(0) + np.linalg.norm(squares, axis=0)) / (
            (durations**2).sum(0).clip(MIN_SECONDS)
        )
        prior_variances = np.fmax(rate_variance * durations**2, min_variances * in_group)
        shrinkage = 1 - sampling_variances / (prior_variances + sampling_variances).clip(1e-300)

        adjustment = self.compute_adjustment(coefficients, level)
        fractions = durations / (coefficients * durations).sum(0).clip(1e-300)
        shared = fractions * adjustment.value
        quantile = stdtrit(np.clip(len(indices) - 1, 1, _MAX_RECORDING_DEGREES), (1 + level) / 2)
        recording_variances = (
            shrinkage * sampling_variances * (1 - coefficients * fractions).clip(0)
        )
        below, above = (
            np.sqrt(quantile**2 * recording_variances + (fractions * distance) ** 2)
            + fractions * bias
            for distance, bias in zip(adjustment[2:4], adjustment[4:], strict=True)
        )
        priors = prior_errors - fractions * (coefficients * prior_errors).sum(0)
        return (
            shared + sums,
            shared + priors + shrinkage * (sums - priors),
            below,
            above,
            adjustment.value,
        )


def compute_bound_distance(
    variance: Floats, third_moment: Floats | float, max_error: Floats, quantile: Floats | float
) -> Floats:
    """Return the distance from an estimate to the upper bound of its score interval.

    ``max_error`` is what one entirely wrong span would typically add to the estimate.
    """
    size = _PSEUDO_ERROR_FRACTION * max_error
    slope = (third_moment + _PSEUDO_SKEW_WEIGHT * size**3) / (
        variance + _PSEUDO_SKEW_WEIGHT * size**2
    ).clip(1e-300)
    shift = quantile**2 * slope.clip(0) / 2
    return shift + np.sqrt(shift**2 + quantile**2 * variance)


def rescale_to_total(
    values: Floats, capacities: Floats, coefficients: Floats, totals: Floats
) -> Floats:
    """Return ``values`` (row, column) in [0, ``capacities``], with weighted sums of ``totals``.

    A decrease scales the values, and an increase scales the remainder up to ``capacities``.

    >>> ones = np.ones((2, 1))
    >>> rescale_to_total(np.array([[0.0], [8]]), 10 * ones, ones, np.array([14.0])).tolist()
    [[5.0], [9.0]]
    """
    values = values.clip(0, capacities)
    changes = totals - (coefficients * values).sum(0)
    margins = np.where(changes < 0, values, capacities - values)
    return values + margins * (changes / (coefficients * margins).sum(0).clip(1e-300)).clip(-1, 1)
