"""Metrics of predicted scores: rank correlation, error, and prediction interval coverage."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actsure.core.score import Score

if TYPE_CHECKING:
    import pandas as pd

SCORE_METRICS = {
    "spearman": "Spearman",
    "spearman_low": "from",
    "spearman_high": "to",
    "relative_l2": "Relative L2 x100",
    "mean_error": "Mean error",
    "coverage": "Coverage %",
    "width": "Mean width",
    "width_error_spearman": "Width with error",
}

_RESAMPLE_COUNT = 1000
_MIN_FISHER_SIZE = 10
_MIN_BOOTSTRAP_GROUPS = 5
_MAX_BLOCK_ELEMENTS = 2_000_000


def _compute_weighted_spearman(
    first: ArrayLike, second: ArrayLike, counts: NDArray[Any]
) -> NDArray[Any]:
    """Return Spearman's rho, or NaN, for each row of ``counts``: the multiplicity of each pair."""

    def compute_centred_ranks(values: ArrayLike) -> NDArray[Any]:
        _, inverse, tie_counts = np.unique(values, return_inverse=True, return_counts=True)
        order = np.argsort(inverse, kind="stable")
        tie_weights = np.add.reduceat(counts[:, order], tie_counts.cumsum() - tie_counts, axis=1)
        return (tie_weights.cumsum(1) - (tie_weights + counts.sum(1, keepdims=True)) / 2)[
            :, inverse
        ]

    x, y = compute_centred_ranks(first), compute_centred_ranks(second)
    scale = np.sqrt((counts * x * x).sum(1) * (counts * y * y).sum(1))
    return (counts * x * y).sum(1) / np.where(scale > 0, scale, np.nan)


def compute_spearman(first: ArrayLike, second: ArrayLike) -> float | None:
    """Return Spearman's rho with mean ranks for ties, or ``None`` if an argument is constant.

    >>> round(compute_spearman([1, 2, 2, 4], [1, 3, 2, 4]), 6)
    0.948683
    """
    value = _compute_weighted_spearman(first, second, np.ones((1, np.size(first))))[0]
    return None if np.isnan(value) else float(value)


def bootstrap_spearman(
    first: ArrayLike, second: ArrayLike, groups: Sequence[str] | None = None
) -> tuple[float, float] | tuple[None, None]:
    """Return the 95% bootstrap interval of Spearman's rho, resampling entire ``groups``."""
    size = np.size(first)
    group_indices = np.arange(size) if groups is None else np.unique(groups, return_inverse=True)[1]
    group_count = int(group_indices.max()) + 1
    if group_count < _MIN_BOOTSTRAP_GROUPS or compute_spearman(first, second) is None:
        return None, None
    generator, block_size = (
        np.random.default_rng(0),
        max(1, min(_RESAMPLE_COUNT, _MAX_BLOCK_ELEMENTS // size)),
    )
    values = [
        _compute_weighted_spearman(
            first,
            second,
            generator.multinomial(group_count, np.full(group_count, 1 / group_count), block_size)[
                :, group_indices
            ],
        )
        for _ in range(0, _RESAMPLE_COUNT, block_size)
    ]
    low, high = np.nanquantile(np.concatenate(values), [0.025, 0.975]).tolist()
    return low, high


def _widen_interval(correlation: float, low: float, high: float) -> tuple[float, float]:
    """Widen a bootstrap interval of pooled folds, which are trained on one another's test clips.

    That dependence doubles the variance if the models fit only noise, and vanishes as they agree.
    """
    factor = np.sqrt(2 - max(correlation, 0) ** 2)
    centre, *bounds = np.arctanh(np.clip([correlation, low, high], -1 + 1e-12, 1 - 1e-12))
    low, high = np.tanh(centre + factor * (np.array(bounds) - centre)).round(9).tolist()
    return low, high


def compute_fisher_mean(correlations: Iterable[float | None]) -> float | None:
    """Return the Fisher-z mean of ``correlations``, excluding those that are ``None``.

    >>> round(compute_fisher_mean([0.8099, 0.7570, 0.6538, 0.7109, 0.9166, 0.8878]), 4)
    0.8102
    """
    defined = np.clip([value for value in correlations if value is not None], -1 + 1e-7, 1 - 1e-7)
    return float(np.tanh(np.arctanh(defined).mean())) if len(defined) else None


def average_spearman(parts: Iterable[tuple[float | None, int]]) -> float | None:
    """Average the correlations of folds or tasks, each given with its number of scores.

    A small part often has a correlation of 1 or -1 by chance, which would dominate a Fisher-z
    mean. If there is such a part, the mean is weighted by size instead.
    """
    defined = [(value, size) for value, size in parts if value is not None]
    if all(size >= _MIN_FISHER_SIZE for _, size in defined):
        return compute_fisher_mean(value for value, _ in defined)
    values, sizes = np.array(defined).T
    return float(np.average(values, weights=sizes - 1))


def compute_fold_offsets(
    folds: Sequence[tuple[Sequence[str | None], ArrayLike]],
) -> list[dict[str | None, float]]:
    """Return, for each fold and task, its model's mean prediction minus that of all the models.

    Each fold gives the tasks and predictions of the same clips, training and test. Holding out
    high scores lowers a model's mean, so pooled predictions correlate negatively with the truth
    unless this offset is subtracted. No true score enters it.
    """
    means = []
    for tasks, predictions in folds:
        task_array, values = np.array(tasks, object), np.asarray(predictions)
        means.append({task: float(values[task_array == task].mean()) for task in set(tasks)})
    overall_means = {
        task: fmean(fold_means[task] for fold_means in means if task in fold_means)
        for task in set().union(*means)
    }
    return [{task: mean - overall_means[task] for task, mean in m.items()} for m in means]


def compute_score_metrics(
    predicted: Sequence[Score], truth: Sequence[Score], groups: Sequence[str] | None = None
) -> dict[str, float | None]:
    """Return all of ``SCORE_METRICS``. Interval metrics use only scores that have an interval."""
    predicted_values, true_values = (
        np.array([score.score for score in scores]) for scores in (predicted, truth)
    )
    errors, score_range = np.abs(predicted_values - true_values), np.ptp(true_values)
    metrics: dict[str, float | None] = dict.fromkeys(SCORE_METRICS)
    is_pooled = any(score.fold_offset is not None for score in predicted)
    centred = predicted_values
    if is_pooled and score_range:
        offsets = np.array([score.fold_offset or 0 for score in predicted])
        # Rounding keeps constant predictions tied.
        centred = predicted_values - offsets
        centred = np.round((centred - np.median(centred)) / score_range, 5)
    metrics["spearman"] = correlation = compute_spearman(centred, true_values)
    low, high = bootstrap_spearman(centred, true_values, groups)
    if is_pooled and correlation is not None and low is not None and high is not None:
        low, high = _widen_interval(correlation, low, high)
    metrics["spearman_low"], metrics["spearman_high"] = low, high
    metrics["relative_l2"] = (
        float(100 * np.mean((errors / score_range) ** 2)) if score_range else None
    )
    metrics["mean_error"] = float(errors.mean())
    lows, highs = np.array([(score.low, score.high) for score in predicted], float).T
    if (interval_mask := ~np.isnan(lows + highs)).any():
        widths = (highs - lows)[interval_mask]
        metrics["coverage"] = float(
            100 * np.mean(((lows <= true_values) & (true_values <= highs))[interval_mask])
        )
        metrics["width"] = float(widths.mean())
        widths /= np.array([score.fold_scale or 1 for score in predicted])[interval_mask]
        # Widths that differ only by the rounding of their bounds are equal.
        has_varying_width = np.ptp(widths) > 1e-3 * widths.mean()
        metrics["width_error_spearman"] = (
            compute_spearman(widths, errors[interval_mask]) if has_varying_width else None
        )
    return metrics


@dataclass(frozen=True, eq=False)
class ScoreEvaluation:
    """The metrics of predicted scores. An undefined metric is ``None``.

    Attributes
    ----------
    predicted, truth
        The scores that were compared, in the same order.
    level
        The confidence level of the prediction intervals, if it is known.
    folds, tasks
        The metrics of each fold of a cross-validation, and of each sport or task.
    """

    metrics: Mapping[str, float | None]
    predicted: Sequence[Score] = field(repr=False)
    truth: Sequence[Score] = field(repr=False)
    rules: Mapping[str, Any] = field(repr=False)
    level: float | None = None
    not_predicted: Sequence[str] = field(default=(), repr=False)
    folds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    tasks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    @property
    def in_training(self) -> list[str]:
        """The recordings that the model was trained on, whose errors are too small."""
        return list(dict.fromkeys(s.recording for s in self.predicted if s.in_training))

    @property
    def unfamiliar(self) -> list[str]:
        """The recordings with a score that is out of distribution, and so has no interval."""
        return list(dict.fromkeys(s.recording for s in self.predicted if s.unfamiliar))

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``metrics.json``."""
        parts = {"folds": self.folds, "tasks": self.tasks}
        return {
            **self.metrics,
            "level": self.level,
            **{name: part for name, part in parts.items() if part},
            "recordings": len({score.recording for score in self.predicted}),
            "not_predicted": list(self.not_predicted),
            "in_training": self.in_training,
            "unfamiliar": self.unfamiliar,
            "rules": self.rules,
        }

    def tabulate_metrics(self) -> dict[str, Mapping[str, float | None]]:
        """Return the metrics by fold and by task, where there are several, and overall."""
        rows = {
            f"{kind} {name}": metrics
            for kind, parts in (("fold", self.folds), ("task", self.tasks))
            for name, metrics in parts.items()
            if len(parts) > 1
        }
        rows["all"] = self.metrics
        return {name: {key: row[key] for key in SCORE_METRICS} for name, row in rows.items()}

    def to_frame(self) -> pd.DataFrame:
        """Return `tabulate_metrics` as a data frame, with a column for each metric."""
        import pandas as pd

        return pd.DataFrame(self.tabulate_metrics(), dtype=float).T

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.3f}".format)
