"""Which spans of an audit were viewed, when a label file lists only what occurred in them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, xlogy

from actsure.core.annotation import Annotation
from actsure.dataset.labels.audit import read_audit_spans
from actsure.errors import InputError
from actsure.storage.results import AUDIT_FILE, AUDIT_PLAN_FILE, read_predictions
from actsure.study.audit_files import list_archived_audits
from actsure.study.audit_sampling import AuditSample
from actsure.study.design import group_indices
from actsure.study.inputs import Study
from actsure.study.outcomes import Floats

type Mask = NDArray[np.bool_]

# Spans without labels count as unanswered if chance would leave them all empty more rarely.
_MAX_TRAILING_P_VALUE, _MAX_RECORDING_P_VALUE = 0.01, 0.001
_MAX_SCATTERED_P_VALUE = 1e-7  # Far lower, as recordings differ in their rates of labels.
_MIN_CHANGE_LOG_LIKELIHOOD = 8.0
_MIN_OVERLAP_SECONDS = 0.01
_MIN_INSIDE_FRACTION = 0.9


def _measure_overlap(spans: Floats, others: Floats) -> Floats:
    """Return the seconds that each of ``spans`` shares with ``others``, summed over the latter."""
    if not len(others):
        return np.zeros(len(spans))
    order = np.argsort(others, axis=None)
    times, depths = others.ravel()[order], np.cumsum(np.where(order % 2, -1, 1))
    elapsed = np.interp(spans, times, np.append(0, np.cumsum(depths[:-1] * np.diff(times))))
    return elapsed[:, 1] - elapsed[:, 0]


def _get_bounds(annotation: Annotation) -> Floats:
    return np.reshape([(s.start, s.end) for s in annotation.segments], (-1, 2)).astype(float)


def _mask_occupied(spans: Floats, bounds: Floats, point_times: Floats) -> Mask:
    """Return which ``spans`` overlap one of ``bounds`` or contain one of ``point_times``."""
    first, last = np.searchsorted(np.sort(point_times), spans.T)
    return (_measure_overlap(spans, bounds) > _MIN_OVERLAP_SECONDS) | (last > first)


def _compute_inside_fraction(inner: Mapping[str, Floats], outer: Mapping[str, Floats]) -> float:
    """Return the fraction of the time of ``inner`` that lies in ``outer``, by recording."""
    inside = sum(_measure_overlap(inner[name], outer[name]).sum() for name in inner.keys() & outer)
    return float(inside / max(sum(np.diff(spans).sum() for spans in inner.values()), 1e-300))


def _group_spans(recordings: Sequence[str], spans: Floats) -> dict[str, Floats]:
    return {name: spans[rows] for name, rows in group_indices(recordings).items()}


def check_current_draw(
    study: Study, sample: AuditSample, annotations: Sequence[Annotation]
) -> None:
    """Raise if ``annotations`` answer an archived audit, since this one would look empty."""
    labelled = {annotation.recording: _get_bounds(annotation) for annotation in annotations}
    current = _group_spans(sample.recordings, sample.spans)
    if _compute_inside_fraction(labelled, current) > 0.5:
        return
    for archive in list_archived_audits(study.directory):
        rows = []
        with suppress(InputError):  # Its recordings may be those of other predictions.
            rows = read_audit_spans(archive, study.run)
        spans = np.array([(row.selection.start, row.selection.end) for row in rows])
        archived = _group_spans([row.recording for row in rows], spans)
        if (
            _compute_inside_fraction(labelled, archived)
            > _MIN_INSIDE_FRACTION
            > _compute_inside_fraction(current, archived)
        ):
            raise InputError(
                f"--audit-labels answers the earlier audit in {archive}, and not the current one. "
                f"Copy its {AUDIT_FILE} and {AUDIT_PLAN_FILE} into {study.directory}, or label the "
                "current spans."
            )


def infer_answered_spans(
    study: Study, sample: AuditSample, annotations: Sequence[Annotation], marks_background: bool
) -> tuple[Mask, list[str]]:
    """Return a mask of the spans that were viewed, and notes."""
    rows_by_name = group_indices(sample.recordings)
    labelled_mask, named_mask = np.zeros((2, len(sample)), bool)
    inside_flags: list[bool] = []
    for annotation in annotations:
        rows, bounds = rows_by_name[annotation.recording], _get_bounds(annotation)
        spans, times = sample.spans[rows], np.array([point.time for point in annotation.points])
        labelled_mask[rows] = annotation.per_frame | _mask_occupied(spans, bounds, times)
        named_mask[rows] = bool(annotation.source)
        inside_flags += (_measure_overlap(bounds, spans) > 0).tolist()

    if marks_background:
        answered_mask, reason = labelled_mask, "the file labels background elsewhere"
    else:
        # A file that labels entire recordings says nothing about the others.
        is_exhaustive = 2 * sum(inside_flags) < len(inside_flags)
        answered_mask = named_mask | (not is_exhaustive)
        reason = "other spans have labels far more often"
        predicted_mask = _mask_predicted(study, sample)
        # Spans of probability 1 come early and have more labels, which would mimic a stop.
        uncertain_mask = sample.compute_inclusion_probabilities() < 1
        stopping_rows = [
            rows[position]
            for rows in map(np.flatnonzero, answered_mask & [uncertain_mask, predicted_mask])
            if (position := _find_last_viewed(labelled_mask[rows])) is not None
        ]
        # The last viewed span was found by its label, so counting it would bias the result.
        answered_mask[max(stopping_rows, default=len(sample)) :] = False
        rows = np.flatnonzero(answered_mask)
        answered_mask[rows] = ~_mask_skipped_recordings(
            np.unique(sample.recordings, return_inverse=True)[1][rows],
            *(mask[rows] for mask in (labelled_mask, named_mask, predicted_mask)),
        )
    notes = []
    if count := int((~answered_mask & ~labelled_mask).sum()):
        notes.append(
            f"{count} of the audit's {len(sample)} spans count as unanswered: --audit-labels has "
            f"no label in them, and {reason}. If they were viewed, give --gaps background."
        )
    if count := int((answered_mask & ~labelled_mask).sum()):
        notes.append(
            f"{count} spans of the audit have no label in --audit-labels, and count as background. "
            "If some were not viewed, give --labelled-spans a copy of audit.csv without them."
        )
    return answered_mask, notes


def _mask_predicted(study: Study, sample: AuditSample) -> Mask:
    """Return the spans in which the model finds anything but background."""
    mask = np.zeros(len(sample), bool)
    for name, rows in group_indices(sample.recordings).items():
        (prediction,) = read_predictions(study.directory, study.run, [name])
        for track, runs in zip(prediction.tracks, prediction.labels, strict=True):
            if track.background:
                bounds = np.column_stack([runs.edges[:-1], runs.edges[1:]])
                indices = runs.class_indices
                bounds = bounds[(indices >= 0) & (indices != track.background_index)]
                mask[rows] |= _mask_occupied(sample.spans[rows], bounds, runs.points.times)
    return mask


def _mask_skipped_recordings(
    recording_indices: NDArray[np.int64],
    labelled_mask: Mask,
    named_mask: Mask,
    predicted_mask: Mask,
) -> Mask:
    """Return the spans of those recordings whose absence from the file chance does not explain.

    ``recording_indices`` are in the order of the names.
    """
    # Another label in its recording confirms that a span was viewed, whatever its own content.
    label_counts = np.bincount(recording_indices, labelled_mask)[recording_indices]
    confirmed_mask = label_counts > labelled_mask
    empty_rate = ((confirmed_mask & ~labelled_mask).sum() + 1) / (confirmed_mask.sum() + 2)
    p_values = empty_rate ** np.bincount(recording_indices)[recording_indices]
    # Recordings with few spans can only be tested together, where the model expects a label.
    # Those after the last labelled one are the likeliest, as a rater goes through them by name.
    trailing_mask = recording_indices > recording_indices[labelled_mask].max(initial=-1)
    scattered_p_value, trailing_p_value = (
        _compute_fisher_p_value(mask[predicted_mask], labelled_mask[predicted_mask])
        for mask in (confirmed_mask, ~trailing_mask)
    )
    return ~named_mask & (
        (p_values < _MAX_RECORDING_P_VALUE)
        | (scattered_p_value < _MAX_SCATTERED_P_VALUE)
        | (trailing_mask & (trailing_p_value < _MAX_TRAILING_P_VALUE))
    )


def _compute_fisher_p_value(first: Mask, second: Mask) -> float:
    """Return the one-sided p-value of Fisher's test that two masks coincide more than by chance.

    Importing ``scipy.stats`` for it would take longer than a summary.

    >>> round(_compute_fisher_p_value(np.arange(6) < 3, np.arange(6) < 3), 3)
    0.05
    """
    total, first_count, second_count = len(first), first.sum(), second.sum()
    counts = np.arange((first & second).sum(), min(first_count, second_count) + 1)

    def compute_log_binomial(n: Any, k: Any) -> Any:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    logs = compute_log_binomial(first_count, counts) - compute_log_binomial(total, second_count)
    logs += compute_log_binomial(total - first_count, second_count - counts)
    return float(np.exp(logs).sum())


def _find_last_viewed(labelled_mask: Mask) -> int | None:
    """Return the index of the label after which labels become implausibly rare, if they do.

    >>> _find_last_viewed(np.arange(40) % 2 == 0), _find_last_viewed(np.arange(40) < 10)
    (None, 9)
    """
    row_count, label_count = len(labelled_mask), int(labelled_mask.sum())
    if not label_count:
        return None

    def compute_log_likelihood(successes: Any, trials: Any) -> Any:
        rate = successes / np.maximum(trials, 1)
        return xlogy(successes, rate) + xlogy(trials - successes, 1 - rate)

    trials, successes = np.arange(1, row_count + 1), np.cumsum(labelled_mask)
    # Labels that reach into later spans keep the rate above 0, but it must fall by half at least.
    is_lower = successes * (row_count - trials) > 2 * (label_count - successes) * trials
    gains = is_lower * (
        compute_log_likelihood(successes, trials)
        + compute_log_likelihood(label_count - successes, row_count - trials)
        - compute_log_likelihood(label_count, row_count)
    )
    if gains.max() > _MIN_CHANGE_LOG_LIKELIHOOD:
        return int(gains.argmax())
    last = int(np.flatnonzero(labelled_mask)[-1])
    p_value = _compute_fisher_p_value(labelled_mask, trials <= last + 1)
    return last if p_value < _MAX_TRAILING_P_VALUE else None
