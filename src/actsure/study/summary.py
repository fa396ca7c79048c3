"""Computing a `Summary` from predictions, corrections, a design and an audit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from actsure.dataset.labels.corrections import Corrections
from actsure.errors import InputError
from actsure.study import text
from actsure.study.audit_adjustment import (
    AppliedAudit,
    adjust_recordings,
    apply_audit,
    depends_on_sample,
)
from actsure.study.audit_answers import TrackAnswers, measure_errors
from actsure.study.audit_estimation import SpanErrors, rescale_to_total
from actsure.study.audit_sampling import AuditSample
from actsure.study.comparison import Analysis, Measurements, convert_to_cells
from actsure.study.design import group_indices
from actsure.study.inputs import Study
from actsure.study.measurements import (
    build_label_measurements,
    build_score_measurements,
    compute_window_scales,
)
from actsure.study.outcomes import (
    MIN_SECONDS,
    Floats,
    LabelKey,
    Outcomes,
    iterate_transitions,
    list_label_keys,
    make_bins,
    measure_outcomes,
)
from actsure.study.results import BinRow, Summary, TransitionRow
from actsure.study.subjects import SubjectLayout

MAX_ROW_COUNT = 5_000_000


@dataclass(frozen=True, eq=False)
class AnsweredAudit:
    """A ``sample``, and by recording the ``strata`` of all and the ``answers`` so far."""

    sample: AuditSample
    strata: Mapping[str, int]
    answers: Mapping[str, TrackAnswers]


@dataclass(frozen=True, eq=False)
class _Recordings:
    """``values`` has, for each recording, the `Outcomes` of its window and then of its ``bins``."""

    bins: list[Floats]
    values: list[Floats]
    transitions: list[TransitionRow]
    audit: AppliedAudit | None

    @property
    def windows(self) -> Outcomes:
        return Outcomes(*np.stack([values[:, 0] for values in self.values], axis=1))


def summarise_study(
    study: Study, bin_seconds: float | None, audit: AnsweredAudit | None, notes: Sequence[str]
) -> Summary:
    """Return the summary, whose notes start with ``notes``."""
    design, run, notes = study.design, study.run, [*study.design.notes, *notes]
    layout, parts = SubjectLayout.from_design(design), []
    unfamiliar = {s.recording: s.unfamiliar for s in study.scores if s.unfamiliar}
    unfamiliar |= {
        name: info.unfamiliar for name, info in run.recordings.items() if info.unfamiliar
    }
    bins: list[BinRow] = []
    recordings = _Recordings([], [], [], None)
    if run.tracks:
        recordings = _measure_recordings(study, bin_seconds, audit)
        if recordings.audit and depends_on_sample(recordings.audit.estimator, recordings.windows):
            uncorrected = replace(study, corrections=Corrections(study.corrections.tracks, {}))
            alternative = _measure_recordings(uncorrected, bin_seconds, audit)
            if alternative.audit and alternative.audit.status.is_applied:
                study, recordings = uncorrected, alternative
                notes.append(text.DEPENDENT_CORRECTIONS)
        measurements, bins = _summarise_labels(study, layout, recordings)
        parts.append(measurements)
        notes += text.describe_windows(design, recordings.windows)
    if study.scores:
        parts.append(build_score_measurements(design, study.scores))
    applied = recordings.audit
    estimator = applied.estimator if applied else None
    analysis = Analysis(design, layout, Measurements.concatenate(parts), estimator, run.level)
    summary = Summary(
        run.level,
        design.factor,
        layout.levels,
        bin_seconds,
        design.columns,
        dict(zip(design.recordings, design.cells, strict=True)),
        dict(zip(design.recordings, design.levels, strict=True)),
        bins,
        recordings.transitions,
        list(analysis.iterate_subjects()),
        analysis.list_means(),
        analysis.list_comparisons(),
        {name: unfamiliar[name] for name in design.recordings if name in unfamiliar},
        applied.status if applied else None,
    )
    notes += [*(applied.notes if applied else ()), *text.list_notes(study, summary)]
    return replace(summary, notes=notes, methods=text.describe_methods(study, summary))


def _measure_recordings(
    study: Study, bin_seconds: float | None, audit: AnsweredAudit | None
) -> _Recordings:
    design, label_count = study.design, len(list_label_keys(study.corrections.tracks))
    if bin_seconds and np.diff(design.windows).sum() / bin_seconds * label_count > MAX_ROW_COUNT:
        raise InputError(
            f"--bin-seconds {bin_seconds:g} gives over {MAX_ROW_COUNT:,} rows. Give longer bins."
        )
    rows_by_name = group_indices(audit.sample.recordings) if audit else {}
    errors = np.zeros((len(SpanErrors._fields), len(audit.sample) if audit else 0, 2 * label_count))
    bins, values, transitions = [], [], []
    for name, window, views in zip(
        design.recordings, design.windows, study.iterate_views(), strict=True
    ):
        bins.append(make_bins(window, bin_seconds))
        values.append(measure_outcomes(views, np.vstack([window, bins[-1]])))
        transitions += [row for view in views for row in iterate_transitions(view, window)]
        if audit and (rows := rows_by_name.get(name)) is not None:
            spans = audit.sample.spans[rows].clip(*window)
            errors[:, rows] = measure_errors(views, audit.answers.get(name, {}), spans, window[0])
    applied = (
        apply_audit(design, audit.sample, audit.strata, SpanErrors(*errors)) if audit else None
    )
    return _Recordings(bins, values, transitions, applied)


def _summarise_labels(
    study: Study, layout: SubjectLayout, recordings: _Recordings
) -> tuple[Measurements, list[BinRow]]:
    design, run, audit, outcomes = study.design, study.run, recordings.audit, recordings.windows
    keys = list_label_keys(study.corrections.tracks)
    flagged_mask = np.array([bool(run.recordings[name].unfamiliar) for name in design.recordings])
    adjusted, audit_mask = None, np.zeros(2 * len(keys), bool)
    if audit and audit.status.is_applied:
        scales, audit_mask = compute_window_scales(design, outcomes), audit.column_mask
        adjusted = adjust_recordings(audit, layout, outcomes, scales, run.level)
    seconds_mask = audit_mask[: len(keys)] & [not key.is_point for key in keys]
    rows: list[BinRow] = []
    for index, name in enumerate(design.recordings):
        bins = Outcomes(*recordings.values[index][:, 1:])
        if adjusted is not None:
            bins = _adjust_bins(bins, adjusted[:3, index, : len(keys)], seconds_mask)
        flags = bool(flagged_mask[index]), seconds_mask.tolist()
        rows += _iterate_bin_rows(name, keys, recordings.bins[index], bins, *flags)
    return build_label_measurements(
        design, keys, outcomes, flagged_mask, adjusted, audit_mask
    ), rows


def _adjust_bins(bins: Outcomes, adjusted: Floats, label_mask: NDArray[np.bool_]) -> Outcomes:
    """Spread a window's ``adjusted`` seconds and their two distances (3, label) over its bins."""
    seconds, below, above = adjusted[:, None]
    if len(bins.seconds) > 1:
        checked, durations = np.nan_to_num(bins.checked_seconds), bins.unchecked_seconds
        predicted = np.nan_to_num(bins.seconds) - checked
        totals = np.nan_to_num(adjusted[0]) - checked.sum(0)
        values = rescale_to_total(predicted, durations, np.ones_like(durations), totals)
        # The audit says little about one bin, so its interval includes the model's own.
        fractions, changes = durations / durations.sum(0).clip(MIN_SECONDS), values - predicted
        below = np.hypot(bins.seconds_below, fractions * below) + changes.clip(0)
        above = np.hypot(bins.seconds_above, fractions * above) - changes.clip(max=0)
        below, above = np.minimum(below, values), np.minimum(above, durations - values)
        seconds = bins.seconds + changes
    seconds, below, above = np.where(label_mask, [seconds, below, above], bins[:3])
    return bins._replace(seconds=seconds, seconds_below=below, seconds_above=above)


def _iterate_bin_rows(
    name: str,
    keys: Sequence[LabelKey],
    spans: Floats,
    bins: Outcomes,
    is_flagged: bool,
    adjusted_flags: Sequence[bool],
) -> Iterator[BinRow]:
    numbers = np.broadcast_arrays(
        *spans.T[..., None],
        bins.seconds,
        (bins.seconds - bins.seconds_below).clip(0),
        bins.seconds + bins.seconds_above,
        bins.bouts,
        bins.latency_seconds,
        bins.mean_bout_seconds,
        (np.diff(spans) - bins.data_seconds).clip(0),
    )
    for key, rows, is_adjusted in zip(
        keys, convert_to_cells(np.array(numbers).T), adjusted_flags, strict=True
    ):
        for row in rows:
            row[5] = row[5] if row[5] is None else int(row[5])
            yield BinRow._make((name, key.track, key.label, *row, is_flagged, is_adjusted))
