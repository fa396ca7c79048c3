"""``compute_summary`` and ``sample_audit_spans``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from actsure.core.defaults import DEFAULT_AUDIT_SPAN_SECONDS, DEFAULT_SEED
from actsure.core.options import (
    DataOptions,
    Gaps,
    Trim,
    check_range,
    check_unused_options,
)
from actsure.dataset.arguments import is_path
from actsure.dataset.labels.audit import read_audit_answers
from actsure.dataset.labels.corrections import Corrections
from actsure.dataset.loading import LabelInput, Names, PathInput
from actsure.errors import InputError, format_names, log_note
from actsure.io.files import check_writable, create_staging_directory, lock_file
from actsure.report.loading import write_summary_report
from actsure.report.output_directory import check_replaceable_outputs, replace_outputs
from actsure.storage.results import AUDIT_FILE, RUN_FILE, Run, read_run, read_segmentation_run
from actsure.study.audit_adjustment import MIN_SPAN_COUNT, list_unsampled_recordings
from actsure.study.audit_answers import load_page_answers
from actsure.study.audit_files import (
    AuditPlan,
    archive_audit,
    read_audit_plan,
    read_audit_sample,
    write_audit,
)
from actsure.study.audit_labels import load_label_answers
from actsure.study.audit_planning import Audit, AuditSequence
from actsure.study.audit_sampling import AuditSample, assign_strata
from actsure.study.files import SUMMARY_FILES, compute_input_digest, write_summary
from actsure.study.inputs import Study, load_study
from actsure.study.results import Summary
from actsure.study.summary import AnsweredAudit, summarise_study

if TYPE_CHECKING:
    import pandas as pd

type DesignInput = PathInput | pd.DataFrame


def compute_summary(
    directory: PathInput,
    *,
    design: DesignInput | None = None,
    bin_seconds: float | None = None,
    compare_by: str | None = None,
    audit_labels: LabelInput | None = None,
    skip_unlisted: bool = False,
    overwrite: bool = False,
    # Audit labels
    background: Names | None = None,
    unlabelled: Names | None = None,
    gaps: Gaps | None = None,
    track: Names | None = None,
    trim: Trim | None = None,
    format: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    label_fps: float | None = None,
    recording_column: str | None = None,
    rater_column: str | None = None,
    rater: str | None = None,
    label_sets: str | None = None,
    labelled_spans: Sequence[PathInput] | PathInput | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
) -> Summary:
    """Compute a study's totals and comparisons, and write them and the report into ``directory``.

    The keywords that are not described here say how to read ``audit_labels``.

    Parameters
    ----------
    directory
        The output directory of ``predict`` or ``crossval``, with any corrections and audit.
    design
        A table with the column ``recording``, and optionally ``subject``, ``start``, ``end`` and
        factors.
    bin_seconds
        The length of the time bins. By default each recording's window is one bin.
    compare_by
        The column of ``design`` whose levels are each compared with its first.
    audit_labels
        The answers to ``audit.csv``, instead of those given in ``actsure review``.
    skip_unlisted
        Leave out the recordings that ``design`` does not list.
    overwrite
        Replace tables that were edited since they were written.
    """
    options, directory = DataOptions.from_keywords(locals()), Path(directory)
    if audit_labels is None:
        check_unused_options(options.specified_names, "--audit-labels")
    if bin_seconds is not None:
        check_range("--bin-seconds", bin_seconds, 0.001, 1e9)
    with _lock_run(directory) as run:
        # A review page appends decisions at any time, so identify the inputs before reading them.
        input_digest = compute_input_digest(directory, run)
        study = load_study(directory, run, design, compare_by, skip_unlisted)
        if not study.run.tracks and (bin_seconds or audit_labels is not None):
            option = "--bin-seconds" if bin_seconds else "--audit-labels"
            raise InputError(f"{option} needs segments, and {directory} has only scores. Omit it.")
        outputs = {(directory / name).resolve() for name in SUMMARY_FILES}
        if is_path(design) and Path(str(design)).resolve() in outputs:
            raise InputError(f"The summary would replace {design}, which is an input. Rename it.")
        check_replaceable_outputs(directory, SUMMARY_FILES, overwrite)
        audit, notes = _load_audit(study, audit_labels, options)
        summary = summarise_study(study, bin_seconds and float(bin_seconds), audit, notes)
        for note in summary.notes:
            log_note(note)
        _save_summary(study, summary, input_digest, overwrite)
    return summary


@contextmanager
def _lock_run(directory: Path) -> Iterator[Run]:
    """Lock the run against other processes, and yield it."""
    if not (directory / RUN_FILE).is_file():
        read_segmentation_run(directory)  # Raises the error that names the remedy.
    check_writable(directory)
    with lock_file(directory / RUN_FILE):
        yield read_run(directory) or read_segmentation_run(directory)


def _load_audit(
    study: Study, labels: Any, options: DataOptions
) -> tuple[AnsweredAudit | None, list[str]]:
    directory, tracks = study.directory, study.corrections.tracks
    sample = read_audit_sample(directory, study.run) if tracks else None
    if sample is None:
        if labels is not None:
            raise InputError(
                f"--audit-labels answers the spans of {directory / AUDIT_FILE}, which has none. "
                "Run `actsure audit` first."
            )
        return None, []
    plan = read_audit_plan(directory)
    if names := list_unsampled_recordings(study.design, plan):
        message = (
            f"The audit cannot adjust these results: it did not sample all analysed time of "
            f"{format_names(names, 3)}. Give the design that it was drawn with, or run "
            "`actsure audit` with this one."
        )
        if labels is not None:
            raise InputError(message)
        return None, [message]
    if labels is None:
        return AnsweredAudit(sample, plan.strata, load_page_answers(directory, tracks)), []
    answers, notes = load_label_answers(labels, options, study, sample)
    return AnsweredAudit(sample, plan.strata, answers), notes


def _save_summary(study: Study, summary: Summary, input_digest: str, overwrite: bool) -> None:
    directory, run = study.directory, study.run
    with create_staging_directory(directory) as staging_directory:
        write_summary(staging_directory, summary, input_digest)
        write_summary_report(directory, run, summary, staging_directory)
        for path in staging_directory.iterdir() if overwrite else ():
            (directory / path.name).unlink(missing_ok=True)
        if edited_names := replace_outputs(directory, staging_directory, run):
            log_note(
                f"{format_names(edited_names)} was edited, so it does not show this summary. Give "
                "--overwrite to replace it."
            )


def sample_audit_spans(
    directory: PathInput,
    *,
    budget_minutes: float | None = None,
    design: DesignInput | None = None,
    seed: int | None = None,
    compare_by: str | None = None,
    target_width: float | None = None,
    span_seconds: float | None = None,
    skip_unlisted: bool = False,
    overwrite: bool = False,
) -> Audit:
    """Sample spans to label blind, and write them to ``audit.csv`` in ``directory``.

    A repeated call with a larger budget extends the audit, and keeps its answers.

    Parameters
    ----------
    directory, design, skip_unlisted
        As for ``compute_summary``.
    budget_minutes
        The total duration of the spans. Without it, nothing is written.
    seed, span_seconds
        The seed of the draw and the duration of a span. They default to those of an existing audit.
    compare_by
        The factor to stratify by. By default, those with the fewest levels, for up to 8 strata.
    target_width
        Also report the minutes that an interval of this total width, in seconds, needs.
    overwrite
        Draw another sample although the existing one has answers, which stay in their file.
    """
    directory = Path(directory)
    if budget_minutes is None and target_width is None:
        raise InputError("Give --budget-minutes, or --target-width to see what a width would need.")
    for option, value in (
        ("--budget-minutes", budget_minutes),
        ("--target-width", target_width),
        ("--span-seconds", span_seconds),
    ):
        check_range(option, 1 if value is None else value, 0.001, 1e9)
    check_range("--seed", seed or 0, 0, 2**32 - 1)
    with _lock_run(directory) as run:
        study = load_study(directory, run, design, compare_by, skip_unlisted)
        if not study.run.tracks:
            raise InputError(
                f"An audit labels segments, and {directory} has only scores. Check them with "
                "`actsure review`."
            )
        earlier = (
            read_audit_plan(directory)
            if (directory / AUDIT_FILE).exists() and not overwrite
            else None
        )
        strata, factors = assign_strata(study.design)
        names = study.design.recordings
        plan = AuditPlan(
            int(seed) if seed is not None else earlier.seed if earlier else DEFAULT_SEED,
            float(
                span_seconds or (earlier.span_seconds if earlier else DEFAULT_AUDIT_SPAN_SECONDS)
            ),
            dict(zip(names, map(tuple, study.design.windows.tolist()), strict=True)),
            dict(zip(names, strata.tolist(), strict=True)),
        )
        # Corrections must not change the sequence, so that it can be extended later.
        uncorrected = replace(study, corrections=Corrections(study.run.tracks, {}))
        sequence = AuditSequence.draw(uncorrected, plan)
        span_count = 0
        if budget_minutes is not None:
            span_count = _save_audit(sequence, plan, budget_minutes, overwrite)
        return sequence.describe(span_count, factors, target_width)


def _save_audit(sequence: AuditSequence, plan: AuditPlan, minutes: float, overwrite: bool) -> int:
    """Write the spans that fit into ``minutes``, and return their count."""
    directory, sample = sequence.study.directory, sequence.sample
    span_count = sequence.count_spans(minutes)
    min_count = int(np.flatnonzero(sample.draw_indices < MIN_SPAN_COUNT)[-1]) + 1
    if span_count < min_count:
        required_minutes = np.ceil(100 * sequence.cumulative_minutes[min_count - 1]) / 100
        raise InputError(
            f"--budget-minutes {minutes:g} gives a group fewer than {MIN_SPAN_COUNT} spans. Give "
            f"{required_minutes:g} or more, or stratify by one factor with --compare-by."
        )
    if (directory / AUDIT_FILE).exists():
        earlier = None if overwrite else read_audit_sample(directory, sequence.study.run)
        is_extension = earlier is not None and _is_prefix(earlier, sample)
        has_answers = not overwrite and bool(read_audit_answers(directory))
        if earlier and is_extension and has_answers and len(earlier) > span_count:
            log_note(f"The audit keeps its {len(earlier)} spans, which exceed this budget.")
            span_count = len(earlier)
        if has_answers and not is_extension:
            raise InputError(
                f"{directory / AUDIT_FILE} has answers, and this seed, design or model would give "
                "other spans. Repeat its options with a larger --budget-minutes to extend it, or "
                "give --overwrite to start another audit."
            )
        if not (earlier and is_extension and len(earlier) <= span_count):
            archive_audit(directory)
    write_audit(directory, sample.select(np.arange(span_count)), plan)
    return span_count


def _is_prefix(earlier: AuditSample, sequence: AuditSample) -> bool:
    count = len(earlier)
    return list(earlier.recordings) == sequence.recordings[:count] and np.allclose(
        np.column_stack([earlier.spans, earlier.draw_probabilities]),
        np.column_stack([sequence.spans, sequence.draw_probabilities])[:count],
    )
