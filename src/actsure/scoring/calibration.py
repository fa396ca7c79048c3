"""A scorer's conformal calibration and its out-of-fold metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from actsure.core.score import Score
from actsure.metrics.score_evaluation import compare_scores
from actsure.metrics.scores import compute_fold_offsets
from actsure.scoring.clips import Floats
from actsure.scoring.targets import get_difficulties
from actsure.uncertainty.conformal import compute_conformal_quantile

_QUANTILE_COUNT = 99
_METRIC_NAMES = ("spearman", "relative_l2", "mean_error")
_MIN_Z_SCORE = 2.5
# With two or three subjects, a near-perfect correlation must still count as learnt.
_MIN_EFFECTIVE_SAMPLE_SIZE = 10


@dataclass(frozen=True, eq=False)
class ScoreCalibration:
    """The distribution of a scorer's errors, in units of its predicted standard deviation.

    Attributes
    ----------
    nonconformity_scores
        The absolute out-of-fold errors, sorted.
    effective_sample_size
        The equivalent number of independent clips.
    """

    nonconformity_scores: Floats
    effective_sample_size: float

    @classmethod
    def fit(cls, errors: Floats, groups: NDArray[np.int64]) -> ScoreCalibration:
        """Fit to signed, standardised ``errors`` and their group indices, each of shape (clip,)."""
        sample_size = _estimate_effective_sample_size(errors, groups)
        return cls(np.sort(np.abs(errors)).astype(np.float32), sample_size)

    def compute_half_width(self, level: float) -> float | None:
        """Return the half-width at ``level``, or ``None`` if there are too few clips for it."""
        quantile = compute_conformal_quantile(self.nonconformity_scores, level)
        return None if np.isnan(quantile) else float(quantile * self._compute_inflation(level))

    @cached_property
    def std(self) -> float:
        return float(np.sqrt(np.mean(self.nonconformity_scores**2)))

    @cached_property
    def quantiles(self) -> NDArray[np.float64]:
        """Equally probable errors in ascending order, symmetric about 0 like the intervals."""
        levels = 2 * np.arange(1, _QUANTILE_COUNT // 2 + 1) / _QUANTILE_COUNT
        upper = np.quantile(self.nonconformity_scores, levels, method="weibull")
        upper = upper * self._compute_inflation(levels)
        return np.concatenate([-upper[::-1], [0], upper])

    def _compute_inflation(self, level: Any) -> Any:
        """Return the ratio of Student's t quantiles at the effective and the actual sample size."""
        sizes = self.effective_sample_size, len(self.nonconformity_scores)
        effective, actual = (stdtrit(max(size, 2), (1 + level) / 2) for size in sizes)
        return effective / actual


def _estimate_effective_sample_size(errors: Floats, groups: NDArray[np.int64]) -> float:
    """Divide the sample size by the design effect of the correlation within ``groups``."""
    sizes = np.bincount(groups)
    sums, squares = np.bincount(groups, errors), np.bincount(groups, errors**2)
    pair_count, variance = (sizes * (sizes - 1)).sum(), np.mean(errors**2)
    normaliser = pair_count * variance
    correlation = (sums**2 - squares).sum() / normaliser if normaliser else 0
    return float(len(errors) / (1 + np.clip(correlation, 0, 1) * pair_count / len(errors)))


def summarise_out_of_fold(
    scores: Sequence[Score], fold_predictions: Floats, folds: Floats, groups: Floats
) -> dict[str, Any]:
    """Return the value of ``header.training["out_of_fold"]``, with the same keys as a segmenter's.

    ``fold_predictions`` has shape (fold, clip): every clip's score by the model that was trained
    without that fold. ``folds`` and ``groups`` give each clip's fold and group index.
    """
    tasks = [score.task for score in scores]
    fold_offsets = compute_fold_offsets([(tasks, row) for row in fold_predictions])
    offsets = np.array([fold_offsets[fold][task] for fold, task in zip(folds, tasks, strict=True)])
    predicted = fold_predictions[folds, np.arange(len(scores))]
    truth = np.array([score.score for score in scores], float)
    task_indices = np.unique([task or "" for task in tasks], return_inverse=True)[1]
    metrics = _compute_metrics(scores, predicted, offsets)
    constants = _predict_task_means(truth, task_indices, folds)
    # A constant has no rank correlation; 0 is the value expected by chance.
    baseline = _compute_metrics(scores, constants, 0 * offsets) | {"spearman": 0.0}
    # Imported here, since it would add 1.5 s to every command that loads a model.
    from scipy.stats import rankdata

    # The task and the difficulty predict a score without the recording, so they do not count.
    covariates = np.column_stack(
        [task_indices[:, None] == np.unique(task_indices), rankdata(get_difficulties(scores))]
    )
    ranks = np.column_stack([rankdata(predicted - offsets), rankdata(truth)])
    residuals = ranks - covariates @ np.linalg.lstsq(covariates, ranks)[0]
    products = residuals.T @ residuals + 1e-9 * np.eye(2)
    correlation = products[0, 1] / np.sqrt(products[0, 0] * products[1, 1])
    # Correlation of the true scores within a group reduces the sample size.
    sample_size = _estimate_effective_sample_size(residuals[:, 1], groups)
    # Folds train on one another's test clips, which doubles the variance under the null hypothesis.
    standard_error = np.sqrt(2 / (max(sample_size, _MIN_EFFECTIVE_SAMPLE_SIZE) - 3))
    z_score = np.arctanh(np.clip(correlation, 0, 1 - 1e-9)) / standard_error
    is_learnt = z_score > _MIN_Z_SCORE and metrics["mean_error"] < baseline["mean_error"]
    return {"metrics": metrics, "baseline": baseline, "not_learnt": [] if is_learnt else ["score"]}


def _compute_metrics(scores: Sequence[Score], predicted: Floats, offsets: Floats) -> dict[str, Any]:
    pairs = [
        (Score(score.recording, value, fold_offset=offset), score)
        for score, value, offset in zip(scores, predicted.tolist(), offsets.tolist(), strict=True)
    ]
    metrics = compare_scores(pairs, {}, None).metrics
    return {name: metrics[name] for name in _METRIC_NAMES}


def _predict_task_means(truth: Floats, task_indices: Floats, folds: Floats) -> Floats:
    """Predict each clip by its task's mean in the other folds, or else by their overall mean."""
    means = np.empty_like(truth)
    for fold in np.unique(folds):
        test_mask = folds == fold
        for task in np.unique(task_indices[test_mask]):
            task_mask = task_indices == task
            training_mask = ~test_mask & task_mask
            training_scores = truth[training_mask if training_mask.any() else ~test_mask]
            means[test_mask & task_mask] = training_scores.mean()
    return means
