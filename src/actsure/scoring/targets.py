"""The targets of a scoring head: scores, scores divided by difficulty, or judges' marks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from actsure.core.config import ScoreSettings
from actsure.core.headers import ScoreTarget
from actsure.core.score import MarkRule, Score
from actsure.dataset.scores import check_difficulties
from actsure.errors import InputError, format_names, log_note
from actsure.scoring.clips import Floats

TRANSFORM_PARAMETER_COUNT = 7

_MAX_EXTRAPOLATION = 0.25  # Beyond the training targets, as a fraction of their range.
_MARK_RULE_TOLERANCE = 0.0501  # Scores are often rounded to one decimal.
_MIN_MARK_RULE_AGREEMENT = 0.8


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A head's training data.

    Attributes
    ----------
    features
        Shape (clip, feature): the pooled features.
    groups, folds
        Shape (clip,): the group index and the fold index.
    """

    features: Floats
    scores: Sequence[Score]
    groups: NDArray[np.int64]
    folds: NDArray[np.int64]

    @property
    def difficulties(self) -> Floats:
        return get_difficulties(self.scores)

    def compute_targets(self, target: ScoreTarget) -> Floats:
        """Return shape (clip, output)."""
        if target.mark_rule:
            return np.array([score.marks for score in self.scores])
        values = np.array([score.score for score in self.scores], float)
        return (values / self.difficulties if target.multiplies_by_difficulty else values)[:, None]


def get_difficulties(scores: Sequence[Score]) -> Floats:
    """Return each score's difficulty, or 1 if it has none."""
    return np.array([1.0 if score.difficulty is None else score.difficulty for score in scores])


def convert_to_scores(target: ScoreTarget, outputs: Floats, difficulties: Floats) -> Floats:
    """Convert ``outputs`` (clip, output) to scores (clip,).

    It also converts standard deviations: judges' errors are correlated, so they add like marks.
    """
    values = target.mark_rule(outputs) if target.mark_rule else outputs[:, 0]
    return values * difficulties if target.multiplies_by_difficulty else values


def choose_target(scores: Sequence[Score], settings: ScoreSettings) -> ScoreTarget:
    """Choose the target for ``settings.method``.

    By default the difficulty is used if ``scores`` have one, except under the paper recipe for a
    method that was published without it.
    """
    method, uses_difficulty = settings.method, settings.difficulty
    is_multitask = method in ("dae-mt", "musdl")
    if uses_difficulty is None:
        has_difficulty = any(score.difficulty is not None for score in scores)
        uses_difficulty = has_difficulty and (is_multitask or settings.recipe == "default")
    if uses_difficulty:
        check_difficulties(scores)
    if is_multitask and any(score.marks for score in scores):
        return _infer_mark_target(scores, method, uses_difficulty)
    if method == "musdl" or (is_multitask and not uses_difficulty):
        alternative = ", or 'difficulty'" if settings.is_dae else ""
        raise InputError(
            f"--method {method} needs the columns judge_1, judge_2 and so on{alternative}. "
            "Add them, or use --method dae."
        )
    return ScoreTarget(uses_difficulty, multiplies_by_difficulty=uses_difficulty)


def _infer_mark_target(scores: Sequence[Score], method: str, uses_difficulty: bool) -> ScoreTarget:
    """Return the target whose mark rule reproduces the most scores."""
    mark_count = max(len(score.marks) for score in scores)
    if incomplete := [score.title for score in scores if len(score.marks) != mark_count]:
        raise InputError(
            f"--method {method} needs all {mark_count} marks, and some of "
            f"{format_names(incomplete, 4)} are missing. Fill them in, or use --method dae."
        )
    marks, values = np.array([s.marks for s in scores]), np.array([s.score for s in scores])
    mismatch_masks = {}
    for multiplies in (False, True) if uses_difficulty else (False,):
        for trim in range((mark_count + 1) // 2):
            sums = MarkRule(trim)(marks) * (get_difficulties(scores) if multiplies else 1)
            ratio = np.median(values[sums != 0] / sums[sums != 0]) if sums.any() else 1
            rule = MarkRule(trim, round(float(ratio), 6))
            candidate = ScoreTarget(multiplies, multiplies, rule, mark_count)
            mismatch_masks[candidate] = abs(sums * ratio - values) > _MARK_RULE_TOLERANCE
    target = min(mismatch_masks, key=lambda candidate: mismatch_masks[candidate].sum())
    if mismatch_masks[target].mean() > 1 - _MIN_MARK_RULE_AGREEMENT:
        suffix = " and times the difficulty" if uses_difficulty else ""
        raise InputError(
            "The scores are no sum or mean of the marks, with or without the lowest and highest"
            f"{suffix}. Check the columns, or use --method dae."
        )
    if titles := [scores[index].title for index in np.flatnonzero(mismatch_masks[target]).tolist()]:
        log_note(
            f"Scores that do not follow from their marks: {len(titles)} "
            f"({format_names(titles, 4)})."
        )
    return target


def compute_scale(values: Floats) -> Floats:
    """Return the standard deviation of each column of ``values``, or 1 if it is constant."""
    std = values.std(0)
    return np.where(std > 1e-9 * np.abs(values).max(0), std, 1)


def transform_targets(targets: Floats) -> tuple[Floats, Floats]:
    """Reduce the skew of ``targets`` (clip, output) with Manly's exponential transform.

    A few failed attempts would otherwise outweigh all differences between the good ones.

    Returns
    -------
    The transformed, standardised targets, and the parameters (parameter, output) for
    `invert_transform`.
    """
    mean, std = targets.mean(0), compute_scale(targets)
    z_scores = (targets - mean) / std
    exponent = np.array([_fit_exponent(column) for column in z_scores.T])
    transformed = np.expm1(exponent * z_scores) / exponent
    margin = _MAX_EXTRAPOLATION * np.ptp(z_scores, axis=0)
    limits = z_scores.min(0) - margin, z_scores.max(0) + margin
    low, high = (np.expm1(exponent * limit) / exponent for limit in limits)
    # The inverse diverges towards the long tail, so it does not extrapolate in that direction.
    low = np.where(exponent > 0.01, transformed.min(0), low)
    high = np.where(exponent < -0.01, transformed.max(0), high)
    centre, scale = transformed.mean(0), compute_scale(transformed)
    return (transformed - centre) / scale, np.array([mean, std, exponent, centre, scale, low, high])


def invert_transform(values: Floats, parameters: Floats) -> Floats:
    """Invert `transform_targets`, clipping ``values`` to its extrapolation limits."""
    mean, std, exponent, centre, scale, low, high = parameters
    transformed = (values * scale + centre).clip(low, high)
    return mean + std * np.log1p((exponent * transformed).clip(1e-6 - 1)) / exponent


def _compute_skew(values: Floats) -> float:
    return float(np.mean(((values - values.mean()) / compute_scale(values)) ** 3))


def _fit_exponent(z_scores: Floats) -> float:
    """Return the non-zero exponent that reduces the skew to one standard error."""
    skew, standard_error = _compute_skew(z_scores), np.sqrt(6 / len(z_scores))
    if abs(skew) <= standard_error:
        return 1e-3
    sign = -np.sign(skew)

    def compute_excess_skew(magnitude: float) -> float:
        transformed = sign * np.exp(sign * magnitude * z_scores)
        return float(abs(_compute_skew(transformed) + sign * standard_error))

    solution = minimize_scalar(compute_excess_skew, bounds=(1e-3, 0.7), method="bounded")
    return float(sign * solution.x)
