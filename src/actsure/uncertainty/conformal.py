"""Split conformal prediction, for boundaries, totals and scores.

A nonconformity score is an out-of-fold error divided by an uncalibrated half-width. A prediction
interval is the half-width times the conformal quantile of those scores.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

type HalfWidths = NDArray[np.float64]
"""Uncalibrated half-widths. The last axis holds the lower and the upper one."""

_MAX_STORED_SCORES = 1000


def compute_conformal_quantile(
    sorted_scores: Sequence[float] | NDArray[np.floating], level: float, min_count: int = 0
) -> float:
    """Return the bound that a new nonconformity score stays within with probability ``level``.

    It is NaN if ``sorted_scores`` are too few for ``level``, or fewer than ``min_count``.

    >>> compute_conformal_quantile(range(1, 20), 0.9), compute_conformal_quantile(range(8), 0.9)
    (18.0, nan)
    """
    rank = math.ceil((len(sorted_scores) + 1) * level - 1e-9)
    if len(sorted_scores) < max(rank, min_count):
        return math.nan
    return float(sorted_scores[rank - 1])


def compute_min_calibration_size(level: float) -> int:
    """Return the smallest sample size whose quantile at ``level`` is not its maximum."""
    return math.ceil(2 / (1 - level) - 1e-9) - 1


def compute_nonconformity(
    estimates: NDArray[np.float64], truth: NDArray[np.float64], half_widths: HalfWidths
) -> list[float]:
    """Return each absolute error, divided by the half-width in its direction."""
    lower, upper = half_widths[..., 0], half_widths[..., 1]
    return np.maximum((estimates - truth) / lower, (truth - estimates) / upper).tolist()


def subsample_sorted(
    scores: Sequence[float] | NDArray[np.float64], max_count: int = _MAX_STORED_SCORES
) -> tuple[float, ...]:
    """Return ``scores`` sorted, and reduced to evenly spaced ranks that a model file can store."""
    count = min(len(scores), max_count)
    ranks = np.linspace(0, len(scores) - 1, count).round().astype(int)
    return tuple(np.sort(scores)[ranks].round(5).tolist())


def compute_interval(
    estimates: NDArray[np.float64],
    half_widths: HalfWidths,
    sorted_scores: Sequence[float],
    level: float,
) -> NDArray[np.float64]:
    """Return lower and upper bounds on a new last axis; NaN with too few ``sorted_scores``.

    >>> compute_interval(np.array(10.0), np.array([1, 2]), range(1, 20), 0.9).tolist()
    [-8.0, 46.0]
    """
    quantile = compute_conformal_quantile(sorted_scores, level, compute_min_calibration_size(level))
    return estimates[..., None] + quantile * half_widths * (-1, 1)


def compute_label_quantiles(
    pooled_scores: Sequence[float], scores_by_label: Sequence[Sequence[float]], level: float
) -> NDArray[np.float64]:
    """Return each label's conformal quantile of its sorted nonconformity scores.

    A label with too few scores takes the larger of its maximum and the pooled quantile. A quantile
    of few scores is noisy, so one below the pooled quantile moves halfway up to it. With too few
    ``pooled_scores``, all are NaN.

    >>> compute_label_quantiles(range(1, 20), [range(1, 11), [30], [2], []], 0.9).tolist()
    [14.0, 30.0, 18.0, 18.0]
    """
    pooled = compute_conformal_quantile(pooled_scores, level, compute_min_calibration_size(level))
    quantiles = np.array([compute_conformal_quantile(scores, level) for scores in scores_by_label])
    for index in np.flatnonzero(np.isnan(quantiles)).tolist():
        quantiles[index] = max([pooled, *scores_by_label[index]])
    return np.maximum(quantiles, (quantiles + pooled) / 2)
