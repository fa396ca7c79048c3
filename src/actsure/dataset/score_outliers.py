"""Typos and missing-value codes among scores, marks and difficulties."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from actsure.errors import InputError, format_names
from actsure.io.scores import ScoreRow

_MISSING_CODES = [-1, -9, *(sign * (10**digits - 1) for digits in range(2, 9) for sign in (1, -1))]
_MIN_INLIER_COUNT = 7
_MIN_RANGE_RATIO = 5


def check_score_range(score_range: Sequence[float] | None) -> None:
    """Raise `InputError` unless ``score_range`` is ``None`` or two ascending numbers."""
    if score_range is None:
        return
    bounds = np.asarray(score_range)
    if bounds.shape != (2,) or bounds.dtype.kind not in "iuf" or not bounds[0] < bounds[1]:
        raise InputError(f"--score-range is {score_range}. Give two numbers, LOW less than HIGH.")


def find_outlier_problems(
    rows: Sequence[ScoreRow], score_range: Sequence[float] | None
) -> list[str]:
    """Return one message for each column of each task that has implausible values."""
    columns: dict[tuple[str | None, str], list[tuple[ScoreRow, float]]] = defaultdict(list)
    for row in rows:
        score = row.score
        cells = {"score": score.score, "difficulty": score.difficulty}
        cells |= {f"mark of judge {index}": mark for index, mark in enumerate(score.marks, 1)}
        for name, value in cells.items():
            if value is not None:
                columns[score.task, name].append((row, value))
    problems = []
    for (_, name), column in columns.items():
        values = np.array([value for _, value in column], float)
        low, high = (np.inf, -np.inf) if score_range is None else score_range
        in_range = (low <= values) & (values <= high)
        if name == "score" and score_range is not None:
            outlier_mask = ~in_range
            reason = f"is outside --score-range {low:g} {high:g}. Correct it, or widen the range."
        else:
            outlier_mask = _find_missing_codes(values)
            other_indices = np.flatnonzero(~outlier_mask)
            outlier_mask[other_indices] = (
                _find_typos(values[other_indices]) & ~in_range[other_indices]
            )
            inliers = values[~outlier_mask]
            reason = (
                f"looks like a typo or a missing-value code, as the others are {inliers.min():g} "
                f"to {inliers.max():g}. Correct it, or remove the row."
            )
            if name == "score" or not np.isin(values[outlier_mask], _MISSING_CODES).any():
                reason += " If it is right, give a --score-range LOW HIGH that includes it."
        if outliers := [column[index] for index in np.flatnonzero(outlier_mask)]:
            names = format_names((f"{row.score.title} ({value:g})" for row, value in outliers), 4)
            problems.append(f"{outliers[0][0].location}: the {name} of {names} {reason}")
    return problems


def _find_missing_codes(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mask conventional codes such as -999 and 999 that are separated from all other values."""
    is_code = np.isin(values, _MISSING_CODES)
    unique_values = np.unique(values[~is_code])
    if len(unique_values) < 2:
        return np.zeros_like(is_code)
    low, high = unique_values[[0, -1]]
    gaps = np.maximum(values - high, low - values)
    # -1 and -9 also occur on small bipolar scales, so those need more evidence.
    is_small = (values < 0) & (values > -99)
    is_only_negative = (values < 0) & (low >= 0)
    is_separated = np.where(
        is_small,
        is_only_negative & (gaps > 2 * np.diff(unique_values).max()) & (len(unique_values) >= 5),
        is_only_negative | (gaps > high - low),
    )
    return is_code & is_separated


def _find_typos(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mask a few values that are an order of magnitude away from all other values."""
    too_high, too_low = _find_upper_outliers(values), _find_upper_outliers(-values)
    inliers = values[~(too_high | too_low)]
    # A failed attempt can be far below a narrow range of scores, down to 0, and still be valid.
    magnitude_ratio = np.abs(values) / max(float(np.median(np.abs(inliers))), 1e-300)
    has_other_magnitude = (magnitude_ratio > _MIN_RANGE_RATIO) | (
        magnitude_ratio < 1 / _MIN_RANGE_RATIO
    )
    has_other_sign = values * np.median(inliers) < 0
    return (too_high | too_low) & (has_other_magnitude | has_other_sign) & (values != 0)


def _find_upper_outliers(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mask up to an eighth of the values, if they would multiply the range of the others."""
    sorted_values = np.sort(values)
    counts = np.arange(max(_MIN_INLIER_COUNT, len(values) - len(values) // 8 - 1), len(values))
    offsets = sorted_values - sorted_values[0]
    for count in counts[offsets[counts] > _MIN_RANGE_RATIO * offsets[counts - 1]]:
        unique_values = np.unique(offsets[:count])
        # The longer the upper tail of the inliers, the larger the gap that is still plausible.
        if (
            len(unique_values) > 1
            and offsets[count] / unique_values[-1]
            > (unique_values[-1] / np.median(unique_values)) ** 2
        ):
            return values >= sorted_values[count]
    return np.zeros(len(values), bool)
