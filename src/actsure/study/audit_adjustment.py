"""Applying an audit to a study: which answers count, and each recording's adjusted totals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from actsure.errors import format_names
from actsure.study.audit_estimation import AuditEstimator, SpanErrors, rescale_to_total
from actsure.study.audit_files import AuditPlan
from actsure.study.audit_sampling import AuditSample
from actsure.study.design import Design, group_indices
from actsure.study.outcomes import MIN_SECONDS, Floats, Outcomes
from actsure.study.results import AuditStatus
from actsure.study.subjects import SubjectLayout

MIN_SPAN_COUNT = 5
"""The answers that each stratum and each compared level needs."""

# The audit is taken to have stopped where fewer of the following spans than this are answered.
_MIN_ANSWERED_FRACTION = 0.3
_MAX_CHECKED_Z_SCORE = 4.0


@dataclass(frozen=True, eq=False)
class AppliedAudit:
    """The ``estimator`` from the answered spans, and the mask of the columns that it adjusts."""

    estimator: AuditEstimator
    column_mask: NDArray[np.bool_]
    recording_strata: NDArray[np.int64]
    status: AuditStatus
    notes: list[str]


def list_unsampled_recordings(design: Design, plan: AuditPlan) -> list[str]:
    """Return the recordings with analysed time that the audit could not have drawn."""
    return [
        name
        for name, (start, end) in zip(design.recordings, design.windows.tolist(), strict=True)
        if name not in plan.windows
        or start < plan.windows[name][0] - MIN_SECONDS
        or end > plan.windows[name][1] + MIN_SECONDS
    ]


def _find_answered_prefixes(sample: AuditSample, errors: SpanErrors) -> NDArray[np.bool_]:
    """Return a mask of each stratum's spans up to the point at which the rater stopped."""
    answered, unanswered = errors.answered_seconds.max(1), errors.unanswered_seconds.min(1)
    gains = answered - _MIN_ANSWERED_FRACTION * (answered + unanswered)
    mask = np.zeros(len(sample), bool)
    for rows in group_indices(sample.strata.tolist()).values():
        ordered_rows = rows[np.argsort(sample.draw_indices[rows])]
        totals = np.append(0, np.cumsum(gains[ordered_rows])).round(6)
        mask[ordered_rows[: len(rows) - totals[::-1].argmax()]] = True
    return mask


def apply_audit(
    design: Design, sample: AuditSample, strata: Mapping[str, int], errors: SpanErrors
) -> AppliedAudit:
    """Select the valid part of ``sample``. ``errors`` are 0 for spans outside the design."""
    indices = {name: index for index, name in enumerate(design.recordings)}
    recording_strata = np.array([strata[name] for name in design.recordings])
    # The spans of other strata have no bearing on these recordings.
    used_mask = _find_answered_prefixes(sample, errors) & np.isin(sample.strata, recording_strata)
    answered_seconds = errors.answered_seconds.max(1)
    unused_count = int(
        (answered_seconds[~used_mask] > np.diff(sample.spans[~used_mask])[:, 0] / 2).sum()
    )
    used, errors = sample.select(used_mask), SpanErrors(*(array[used_mask] for array in errors))
    recording_indices = np.array([indices.get(name, 0) for name in used.recordings], np.int64)
    probabilities = used.compute_inclusion_probabilities()

    answered_mask = errors.answered_seconds > MIN_SECONDS
    informative_mask = answered_mask | (errors.checked_seconds > MIN_SECONDS)
    levels = np.array(design.levels)
    groups = [used.strata == stratum for stratum in np.unique(recording_strata)]
    groups += [levels[recording_indices] == level for level in dict.fromkeys(design.levels)]
    column_mask = answered_mask.any(0)
    for group in groups:
        is_census = group.any() and (probabilities[group] == 1).all()
        column_mask &= informative_mask[group].sum(0) >= (1 if is_census else MIN_SPAN_COUNT)

    answered_count, notes = int(answered_mask.any(1).sum()), []
    status = AuditStatus(
        len(sample),
        answered_count,
        round(float(answered_seconds[used_mask].sum()) / 60, 3),
        len(np.unique(recording_strata)),
        bool(column_mask.any()),
    )
    if not status.is_applied:
        notes.append(
            f"The audit adjusts nothing yet: {answered_count} of its {len(sample)} spans are "
            f"answered in order, and each group needs {MIN_SPAN_COUNT}. Answer them from the top "
            "in `actsure review`, or give --audit-labels."
        )
    elif np.isin(sample.strata[~used_mask], recording_strata).any():
        notes.append(
            f"The audit is unfinished. Its first {len(used)} of {len(sample)} spans count, and "
            "they are a valid random sample too."
        )
    if unused_count:
        notes.append(
            f"{unused_count} answers do not count yet, as most spans before them in audit.csv are "
            "unanswered."
        )
    unanswered_seconds = errors.unanswered_seconds[:, column_mask].max(1, initial=0)
    if len(rows := np.flatnonzero(unanswered_seconds > 0.05 * np.diff(used.spans)[:, 0])):
        lines = format_names(np.flatnonzero(used_mask)[rows] + 2)
        notes.append(
            f"{unanswered_seconds.sum():.0f} s of the audit were skipped or left unlabelled "
            f"(audit.csv, lines {lines}). The intervals allow for any labels there, so labelling "
            "that time, or excluding it with the design's windows, narrows them."
        )
    estimator = AuditEstimator.create(recording_indices, used.strata, probabilities, errors)
    return AppliedAudit(estimator, column_mask, recording_strata, status, notes)


def depends_on_sample(estimator: AuditEstimator, outcomes: Outcomes) -> bool:
    """Return whether a review corrected audited spans far more often than chance would have.

    Those spans would then show smaller errors than the rest. ``outcomes`` are those of the windows.
    """
    checked_seconds = np.tile((outcomes.data_seconds - outcomes.unchecked_seconds).sum(0), 2)
    terms = estimator.errors.checked_seconds / estimator.probabilities[:, None]
    estimates = terms.sum(0)
    term_sizes = (1 - estimator.probabilities) @ terms**2 / estimates.clip(MIN_SECONDS)
    margins = _MAX_CHECKED_Z_SCORE * np.sqrt(checked_seconds * term_sizes) + 1.5 * term_sizes
    return bool((estimates - checked_seconds > margins + 1e-3).any())


def adjust_recordings(
    audit: AppliedAudit, layout: SubjectLayout, outcomes: Outcomes, scales: Floats, level: float
) -> Floats:
    """Return each recording's adjusted seconds and bouts, shape (4, recording, audit column).

    The four are the estimates, the distances below and above them, and the unshrunk estimates.
    The estimates times ``scales`` average to each level's adjusted mean, unless it is negative.
    """
    predicted = np.hstack([outcomes.expectation, outcomes.bouts])
    prior_errors = np.nan_to_num(np.hstack([outcomes.seconds, outcomes.bouts]) - predicted)
    valid_mask, predicted = np.isfinite(predicted), np.nan_to_num(predicted)
    durations = np.tile(outcomes.unchecked_seconds, 2)
    # A checked recording keeps its bouts. Otherwise they are only bounded by 0 and by one a second.
    fixed = np.hstack(
        [outcomes.checked_seconds, outcomes.bouts * (outcomes.unchecked_seconds < MIN_SECONDS)]
    )
    fixed = np.nan_to_num(fixed)
    capacities = np.maximum(durations, predicted - fixed)
    half_widths = np.hstack(
        [
            outcomes.seconds_below + outcomes.seconds_above,
            outcomes.bouts_below + outcomes.bouts_above,
        ]
    )
    model_variances = (half_widths / 2 / ndtri((1 + level) / 2)) ** 2
    coefficients = layout.compute_coefficients(valid_mask) * np.nan_to_num(np.tile(scales, 2))
    results = np.zeros((4, *predicted.shape))
    groups = list(
        zip(layout.recording_levels.tolist(), audit.recording_strata.tolist(), strict=True)
    )
    for rows in group_indices(groups).values():
        weights = np.zeros_like(coefficients)
        weights[rows] = coefficients[rows]
        unshrunk, shrunk, below, above, total_errors = audit.estimator.estimate_recordings(
            weights, durations, prior_errors, model_variances, level
        )
        free = predicted - fixed
        totals = (weights * free).sum(0) + total_errors
        values = rescale_to_total(free + shrunk, capacities, weights, totals)
        # The interval surrounds the estimate both before and after it was rescaled.
        lows = (np.minimum(values, free + shrunk) - below).clip(0)
        highs = np.minimum(np.maximum(values, free + shrunk) + above, capacities)
        results[:, rows] = np.array(
            [fixed + values, values - lows, highs - values, predicted + unshrunk]
        )[:, rows]
    return np.where(valid_mask, results, np.nan)
