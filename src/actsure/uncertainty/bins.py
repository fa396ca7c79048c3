"""Totals over any span of a recording, and their calibration for each span length.

Everything here derives from the frame probabilities that an output directory stores, so the bins
can be chosen after prediction.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.core.calibration import BinCalibration, TrackCalibration
from actsure.core.prediction import compute_label_fractions
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.uncertainty.conformal import (
    HalfWidths,
    compute_label_quantiles,
    compute_nonconformity,
    subsample_sorted,
)

_LENGTH_RATIO = 4
_MIN_LABELLED_FRACTION = 0.9
_MAX_STORED_SCORES, _MAX_STORED_LABEL_SCORES = 399, 99
# The standard deviation of the part of the expected error that is constant over a recording.
_CONSTANT_ERROR_FRACTION = 0.3
_MIN_HALF_WIDTH_FRACTION = 0.02


class ExpectedSeconds(NamedTuple):
    """Integrals over time, each of shape (span, class).

    Attributes
    ----------
    estimate
        The seconds that `estimate_totals` gives.
    false_positive, false_negative
        The expected seconds that ``estimate`` includes wrongly, and those that it omits.
    expectation
        The integral of the probabilities. It is shrunk towards the mean, but errs least.
    """

    estimate: NDArray[np.float64]
    false_positive: NDArray[np.float64]
    false_negative: NDArray[np.float64]
    expectation: NDArray[np.float64]


class BinCase(NamedTuple):
    """Calibrated out-of-fold ``probabilities`` between ``step_edges``, and the ground truth."""

    probabilities: NDArray[np.float32]
    step_edges: NDArray[np.float64]
    truth: RunLengthLabels


def integrate_steps(
    values: NDArray[np.floating],
    step_edges: NDArray[np.float64],
    mask: RunLengthLabels,
    spans: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Integrate ``values`` (step, column) over the labelled time of ``mask`` in each of ``spans``.

    ``spans`` has shape (span, 2), and the result (span, column).

    >>> mask = RunLengthLabels.from_edges([0, 3, 4], [0, IGNORE_INDEX])
    >>> integrate_steps(np.eye(2), np.array([0.0, 2, 4]), mask, np.array([[1.0, 4]])).tolist()
    [[1.0, 1.0]]
    """
    elapsed = np.append(0, np.cumsum(mask.lengths * (mask.class_indices != IGNORE_INDEX)))
    step_times = np.interp(step_edges, mask.edges, elapsed)
    cumulative = np.cumsum(values * np.diff(step_times)[:, None], axis=0)
    indices = np.searchsorted(step_edges[1:-1], spans, side="right")
    times = np.interp(spans, mask.edges, elapsed).clip(step_times[0], step_times[-1])
    bounds = cumulative[indices] - values[indices] * (step_times[indices + 1] - times)[..., None]
    return (bounds[:, 1] - bounds[:, 0]).clip(0)


def integrate_runs(
    runs: RunLengthLabels, class_count: int, mask: RunLengthLabels, spans: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each class's seconds (span, class) in ``runs``, where ``mask`` is labelled."""
    one_hot = (runs.class_indices[:, None] == np.arange(class_count)).astype(np.float32)
    return integrate_steps(one_hot, runs.edges, mask, spans)


def compute_expected_seconds(
    probabilities: NDArray[np.float32],
    class_weights: Sequence[float] | NDArray[np.float64],
    step_edges: NDArray[np.float64],
    mask: RunLengthLabels,
    spans: NDArray[np.float64],
) -> ExpectedSeconds:
    """Integrate ``probabilities`` (step, class) as `integrate_steps` does."""
    fractions = compute_label_fractions(probabilities, class_weights)
    probabilities = np.fmax(probabilities, 0)
    estimate, correct, expected = (
        integrate_steps(values, step_edges, mask, spans)
        for values in (fractions, fractions * probabilities, probabilities)
    )
    return ExpectedSeconds(
        estimate, (estimate - correct).clip(0), (expected - correct).clip(0), expected
    )


def compute_bin_half_widths(
    expected: ExpectedSeconds, lengths: NDArray[np.float64], bout_seconds: float
) -> HalfWidths:
    """Return uncalibrated half-widths (span, class, 2) for spans of ``lengths`` seconds.

    Errors last about one bout, so their variance is their expected sum times that duration.
    """
    durations = np.minimum(lengths, bout_seconds)[:, None, None]
    errors = np.stack([expected.false_positive, expected.false_negative], axis=-1)
    # Each direction includes part of the other, because the probabilities may be biased.
    errors = errors + 0.3 * errors[..., ::-1]
    return np.sqrt(
        errors * durations
        + (_CONSTANT_ERROR_FRACTION * errors) ** 2
        + (_MIN_HALF_WIDTH_FRACTION * durations) ** 2
    )


def calibrate_bins(
    cases: Sequence[BinCase], calibration: TrackCalibration
) -> tuple[BinCalibration, ...]:
    """Return nonconformity scores for bin lengths from a quarter bout to the longest recording."""
    class_weights, bout_seconds = calibration.class_weights, calibration.median_bout_seconds
    longest = max(case.step_edges[-1] - case.step_edges[0] for case in cases)
    shortest = min(bout_seconds / _LENGTH_RATIO, longest)
    count = 1 + int(np.ceil(np.log(longest / shortest) / np.log(_LENGTH_RATIO)))
    lengths = np.geomspace(shortest, longest, count).tolist()
    by_case = [list(_score_bins(case, lengths, class_weights, bout_seconds)) for case in cases]
    calibrations = []
    for length, parts in zip(lengths, zip(*by_case, strict=True), strict=True):
        scores = np.concatenate(parts)
        by_label = tuple(
            subsample_sorted(column[np.isfinite(column)], _MAX_STORED_LABEL_SCORES)
            for column in scores.T
        )
        pooled = subsample_sorted(scores[np.isfinite(scores)], _MAX_STORED_SCORES)
        calibrations.append(BinCalibration(round(length, 5), pooled, by_label))
    return tuple(calibrations)


def _score_bins(
    case: BinCase, lengths: Sequence[float], class_weights: Sequence[float], bout_seconds: float
) -> Iterable[NDArray[np.float64]]:
    """Yield the scores (bin, class) for each of ``lengths``; NaN where a bin does not count."""
    truth, class_count = case.truth, case.probabilities.shape[1]
    labelled_mask = truth.class_indices != IGNORE_INDEX
    start, end = truth.edges[:-1][labelled_mask][0], truth.edges[1:][labelled_mask][-1]
    edges = [np.linspace(start, end, 1 + round((end - start) / length)) for length in lengths]
    spans = np.concatenate([np.column_stack([part[:-1], part[1:]]) for part in edges])
    expected = compute_expected_seconds(
        case.probabilities, class_weights, case.step_edges, truth, spans
    )
    true_seconds = integrate_runs(truth, class_count, truth, spans)
    span_lengths = spans[:, 1] - spans[:, 0]
    half_widths = compute_bin_half_widths(expected, span_lengths, bout_seconds)
    scores = np.reshape(
        compute_nonconformity(expected.estimate, true_seconds, half_widths), true_seconds.shape
    )
    # Absent labels that are predicted as absent would make the other intervals too narrow.
    min_seconds = 0.1 * np.minimum(span_lengths, bout_seconds)[:, None]
    is_present = np.maximum(true_seconds, expected.estimate) > min_seconds
    is_labelled = true_seconds.sum(1) >= _MIN_LABELLED_FRACTION * span_lengths
    scores[~(is_present & is_labelled[:, None])] = np.nan
    return np.split(scores, np.cumsum([len(part) - 1 for part in edges])[:-1])


def compute_bin_quantiles(
    calibrations: Sequence[BinCalibration], level: float
) -> NDArray[np.float64]:
    """Return a row for each length with enough scores: its seconds, then each class's quantile."""
    rows = np.array(
        [
            [item.seconds, *compute_label_quantiles(item.scores, item.scores_by_label, level)]
            for item in calibrations
        ]
    )
    return rows[np.isfinite(rows).all(1)] if calibrations else rows


def interpolate_bin_quantiles(
    bin_quantiles: NDArray[np.float64], lengths: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return quantiles (span, class) for ``lengths``; NaN far above the calibrated lengths."""
    calibrated_lengths, *columns = bin_quantiles.T
    positions = np.log(lengths), np.log(calibrated_lengths)
    quantiles = np.column_stack([np.interp(*positions, column) for column in columns])
    quantiles[lengths > _LENGTH_RATIO * calibrated_lengths[-1]] = np.nan
    return quantiles
