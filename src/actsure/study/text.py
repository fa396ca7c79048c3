"""The notes and the methods paragraph of a summary."""

from collections.abc import Iterator

import numpy as np

from actsure.errors import format_count, format_names
from actsure.study.design import Design
from actsure.study.inputs import Study
from actsure.study.measurements import has_unequal_windows
from actsure.study.outcomes import Outcomes
from actsure.study.results import Summary

DEPENDENT_CORRECTIONS = (
    "The corrections of the review are not applied: they are concentrated in the audited spans, "
    "which would then understate the model's errors. The audit adjusts the uncorrected predictions."
)
_MAX_LISTED_NAMES = 50


def describe_windows(design: Design, outcomes: Outcomes) -> Iterator[str]:
    """Yield notes on unlabelled time and on unequal windows."""
    lengths, names = np.diff(design.windows)[:, 0], np.array(design.recordings)
    missing_seconds = lengths - outcomes.data_seconds.min(1)
    if (missing_mask := missing_seconds > 1e-3).any():
        yield (
            f"{missing_seconds.sum():.4g} s of {format_names(names[missing_mask])} have no input "
            "data (unlabelled_seconds). In means and comparisons, the seconds and bouts of a "
            "recording are scaled up to its whole window, and a window without data is left out."
        )
    if has_unequal_windows(design):
        yield (
            f"The windows last from {lengths.min():.4g} to {lengths.max():.4g} s, so their seconds "
            "and bouts are not comparable. Use percent_time and bouts_per_minute, or give the "
            "design equal windows."
        )


def list_notes(study: Study, summary: Summary) -> Iterator[str]:
    """Yield what a reader of ``summary`` must know about all of its rows."""
    run, design = study.run, study.design
    is_audited = bool(summary.audit and summary.audit.is_applied)
    if summary.unfamiliar:
        remedy = "Review them"
        if run.tracks:
            remedy = "The audit covers their seconds and bouts" if is_audited else "Run an audit"
        yield (
            "Unlike the training data, and included: "
            f"{format_names(summary.unfamiliar, _MAX_LISTED_NAMES)}. An unaudited result that "
            f"includes one has no interval. {remedy}."
        )
    training_names = {name for name, info in run.recordings.items() if info.in_training}
    training_names |= {score.recording for score in study.scores if score.in_training}
    if names := [name for name in design.recordings if name in training_names]:
        yield (
            f"The model was trained on {format_names(names)}, so it errs less there than on the "
            "other recordings."
        )
    if run.failed:
        yield f"{len(run.failed)} recordings could not be predicted, and are in no result."
    if names := list(
        dict.fromkeys(
            row.recording
            for row in summary.bins
            if row.seconds is not None and row.seconds_low is None and not row.unfamiliar
        )
    ):
        yield (
            f"Some seconds of {format_names(names, 3)} have no interval, as the model has no "
            "calibration for that label and bin length. Train it again, on at least three "
            "recordings that are labelled for that long, and predict again."
        )
    unaudited_rows = [row for row in summary.means if not row.audit_adjusted]
    if is_audited and (
        tracks := dict.fromkeys(row.track for row in unaudited_rows if row.outcome == "bouts")
    ):
        yield f"The audit has too few answers on {format_names(tracks)}, which it does not adjust."
    if any(row.sample_low != row.sample_high for row in unaudited_rows):
        yield (
            "Unaudited intervals assume that the model errs here as it did out of fold, and alike "
            "in every group." + (" `actsure audit` removes that assumption." if run.tracks else "")
        )
    if len(set(design.subjects)) == 1:
        yield (
            "There is a single subject, so the population intervals are empty: they need the "
            "variation between subjects. The sample intervals hold for these recordings."
        )
    if len(summary.factor_levels) > 2:
        yield (
            f"Each level is compared with {summary.factor_levels[0]}, and no interval is adjusted "
            "for the number of comparisons."
        )


def describe_methods(study: Study, summary: Summary) -> str:
    """Return a paragraph that states what was done, and nothing else."""
    design, audit = study.design, summary.audit
    subject_count = len(set(design.subjects))
    sentences = [
        f"{format_count(len(design.recordings), 'recording')} of "
        f"{format_count(subject_count, 'subject')} were analysed"
    ]
    if study.run.tracks:
        lengths = dict.fromkeys(f"{x:.4g}" for x in np.sort(np.diff(design.windows)[:, 0])[[0, -1]])
        sentences[0] += f", in windows of {' to '.join(lengths)} s"
    if summary.bin_seconds:
        sentences[0] += f" and in bins of {summary.bin_seconds:g} s"
    if study.corrections.decisions or study.corrections.score_decisions:
        sentences.append("Corrections made in review replaced the predictions")
    if any(row.unlabelled_seconds > 1e-3 for row in summary.bins):
        sentences.append(
            "In means, seconds and bouts were scaled up over time without input data, and a label "
            "on both sides of such time counted as one bout"
        )
    if summary.unfamiliar:
        count = format_count(len(summary.unfamiliar), "recording")
        sentences.append(f"The results include {count} flagged as unlike the training data")
    if len(design.recordings) > len(set(zip(design.subjects, design.levels, strict=True))):
        sentences.append("Repeated recordings of a subject under one condition were averaged")
    if audit and audit.is_applied:
        strata = f", in {audit.stratum_count} strata" * (audit.stratum_count > 1)
        sentences.append(
            f"{format_count(audit.answered_count, 'span')} ({audit.answered_minutes:.3g} min) "
            f"were sampled with known probabilities{strata} and labelled. Seconds and bouts were "
            "adjusted by the model's errors in them, weighted by the inverse probabilities "
            "(prediction-powered inference), with skew-adjusted t intervals"
        )
    rows = summary.comparisons or summary.means
    if any(not row.audit_adjusted and row.sample_low != row.sample_high for row in rows):
        sentences.append(
            "Unaudited sample intervals combine the conformal intervals of the recordings, and "
            "assume that the model errs alike in all groups"
        )
    if any(row.population_low is not None for row in rows):
        sentences.append(
            "Population intervals add the variation between subjects, by "
            + _describe_tests(summary)
        )
    if summary.comparisons:
        sentences.append(
            f"Differences in {summary.factor} are relative to {summary.factor_levels[0]}, without "
            "adjustment for multiple comparisons"
        )
    sentences.append(f"The confidence level is {100 * summary.level:g}%")
    return ". ".join(sentences) + "."


def _describe_tests(summary: Summary) -> str:
    names = {
        "Welch's t interval"
        if not row.paired_subjects
        else "the paired t interval"
        if row.paired_subjects == row.subjects == row.reference_subjects
        else "the t interval for partially overlapping samples"
        for row in summary.comparisons
        if row.population_low is not None
    }
    return " or ".join(sorted(names)) or "Student's t interval"
