"""The outcomes that are compared: those of the labels in each window, and the scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from actsure.core.score import Score
from actsure.study.comparison import Measurements, OutcomeKey
from actsure.study.design import Design, group_indices
from actsure.study.outcomes import MIN_SECONDS, Floats, LabelKey, Outcomes

_MIN_LABEL_SLOPE, _MIN_SCORE_SLOPE = 0.25, 0.5
_MAX_WINDOW_RATIO = 1.01


def has_unequal_windows(design: Design) -> bool:
    lengths = np.diff(design.windows)
    return bool(lengths.max() > _MAX_WINDOW_RATIO * lengths.min())


def compute_window_scales(design: Design, outcomes: Outcomes) -> Floats:
    """Return the factors that extend totals over unlabelled time, which is not absence."""
    data_seconds = outcomes.data_seconds
    return np.diff(design.windows) / np.where(data_seconds > MIN_SECONDS, data_seconds, np.nan)


def _estimate_slopes(outcomes: Outcomes) -> Floats:
    """Return each label's sensitivity less its false positive rate, as the model expects them.

    A change in a label's true seconds changes its predicted seconds by this factor.
    """
    positive, false_positive, false_negative, data_seconds = (
        np.nansum(values, 0)
        for values in (
            outcomes.expectation,
            outcomes.false_positive,
            outcomes.false_negative,
            outcomes.data_seconds,
        )
    )
    negative = data_seconds - positive
    slopes = (
        1
        - false_negative / positive.clip(MIN_SECONDS)
        - false_positive / negative.clip(MIN_SECONDS)
    )
    return slopes.clip(_MIN_LABEL_SLOPE, 1)


def build_label_measurements(
    design: Design,
    keys: Sequence[LabelKey],
    outcomes: Outcomes,
    flagged_mask: NDArray[np.bool_],
    adjusted: Floats | None,
    audit_mask: NDArray[np.bool_],
) -> Measurements:
    """Return every outcome of every label, ordered by label.

    Parameters
    ----------
    outcomes, flagged_mask
        Those of each recording's window.
    adjusted, audit_mask
        The result of `adjust_recordings`, and the mask of its columns that count.
    """
    slopes, label_count = _estimate_slopes(outcomes), len(keys)
    unfamiliar = flagged_mask[:, None] & (outcomes.unchecked_seconds > MIN_SECONDS)
    window_scales, window_seconds = compute_window_scales(design, outcomes), np.diff(design.windows)
    totals = [("seconds", 0, window_scales), ("bouts", 1, window_scales)]
    if has_unequal_windows(design):
        totals.append(("percent_time", 0, window_scales * 100 / window_seconds))
        totals.append(("bouts_per_minute", 1, window_scales * 60 / window_seconds))

    def make_keys(outcome: str) -> list[OutcomeKey]:
        return [OutcomeKey(key.track, key.label, outcome) for key in keys]

    parts = []
    for outcome, position, scales in totals:
        values, *distances = (array * scales for array in outcomes[3 * position : 3 * position + 3])
        part = Measurements.from_predictions(
            make_keys(outcome), values, distances, unfamiliar, slopes
        )
        if adjusted is not None:
            columns = position * label_count + np.arange(label_count)
            values, below, above, unshrunk = np.where(
                audit_mask[columns], adjusted[..., columns] * scales, [values, *distances, values]
            )
            baseline = (outcomes.expectation, outcomes.bouts)[position] * scales
            part = replace(part, predicted=np.where(audit_mask[columns], baseline, part.predicted))
            part = replace(part, values=values, below=below, above=above, unshrunk=unshrunk)
            part = replace(
                part, scales=scales, audit_columns=np.where(audit_mask[columns], columns, -1)
            )
        parts.append(part)
    exact_distances = [np.where(outcomes.unchecked_seconds > MIN_SECONDS, np.nan, 0)] * 2
    parts += [
        Measurements.from_predictions(
            make_keys(name), getattr(outcomes, name), exact_distances, unfamiliar, slopes
        )
        for name in ("latency_seconds", "mean_bout_seconds")
    ]
    measurements = Measurements.concatenate(parts)
    order = np.arange(len(measurements.keys)).reshape(len(parts), label_count).T.ravel()
    # Point events have no duration.
    is_count = [key.outcome.startswith(("bouts", "latency")) for key in measurements.keys]
    is_defined = np.array(is_count) | np.tile([not key.is_point for key in keys], len(parts))
    return measurements.select(order[is_defined[order]])


def build_score_measurements(design: Design, scores: Sequence[Score]) -> Measurements:
    """Return each recording's mean over the scores whose midpoint is in its window, by task."""
    indices = {name: index for index, name in enumerate(design.recordings)}
    counted = [
        score
        for score in scores
        if score.recording in indices
        and (
            score.start is None
            or score.end is None
            or np.searchsorted(
                design.windows[indices[score.recording]], (score.start + score.end) / 2, "right"
            )
            == 1
        )
    ]
    by_task = group_indices([score.task or "" for score in counted])
    sums, slopes = np.zeros((5, len(indices), len(by_task))), np.ones(len(by_task))
    for column, positions in enumerate(by_task.values()):
        items = [counted[position] for position in positions]
        values, lows, highs, spreads = np.array(
            [(score.score, score.low, score.high, score.spread) for score in items], float
        ).T
        terms = values, values - lows, highs - values, [bool(s.unfamiliar) for s in items], 1
        rows = np.array([indices[score.recording] for score in items])
        for index, term in enumerate(terms):
            np.add.at(sums[index, :, column], rows, term)
        # A regression's predictions vary by this fraction of the variance of the true scores.
        if error_variance := np.nansum(spreads**2) / len(items):
            slopes[column] = max(_MIN_SCORE_SLOPE, values.var() / (values.var() + error_variance))
    values, below, above, flagged_fractions = sums[:4] / np.where(sums[4], sums[4], np.nan)
    keys = [OutcomeKey("", task, "score") for task in by_task]
    return Measurements.from_predictions(
        keys, values, [below, above], flagged_fractions > 0, slopes
    )
