"""The ``summary`` and ``audit`` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_json, print_message, print_table
from actsure.core.defaults import DEFAULT_AUDIT_SPAN_SECONDS

if TYPE_CHECKING:
    from actsure.study.results import ComparisonRow, MeanRow, Summary

_MAX_PRINTED_ROWS = 60

_Directory = Annotated[
    Path, typer.Argument(metavar="DIR", description="The output of predict or crossval.")
]
_Design = Annotated[
    Path | None,
    create_option("TABLE", "Columns: recording, then optionally subject, start, end and factors."),
]
_SkipUnlisted = Annotated[
    bool,
    typer.Option("--skip-unlisted", description="Leave out recordings that the design lacks."),
]


def summarise_study(
    directory: _Directory,
    design: _Design = None,
    bin_seconds: Annotated[
        float | None, create_option("S", "The length of the time bins. Default: the window.")
    ] = None,
    compare_by: Annotated[
        str | None, create_option("FACTOR", "Compare this column's levels with its first.")
    ] = None,
    audit_labels: Annotated[
        list[Path] | None, create_option("L", "Answer the spans of audit.csv from these labels.")
    ] = None,
    skip_unlisted: _SkipUnlisted = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    background: options.Background = None,
    unlabelled: options.Unlabelled = None,
    gaps: options.Gaps = None,
    track: options.Track = None,
    trim: options.Trim = None,
    format: options.Format = None,
    time_unit: options.TimeUnit = None,
    label_column: options.LabelColumn = None,
    label_fps: options.LabelFps = None,
    recording_column: options.RecordingColumn = None,
    rater_column: options.RaterColumn = None,
    rater: options.Rater = None,
    label_sets: options.LabelSets = None,
    labelled_spans: options.LabelledSpans = None,
    date_format: options.DateFormat = None,
    time_zone: options.TimeZone = None,
) -> None:
    """Compute totals by time bin, and compare groups or visits."""
    keywords = parse_keywords(locals())
    from actsure.api.study import compute_summary

    summary = compute_summary(**keywords)
    if as_json:
        print_json(summary.to_dict())
        return
    _print_estimates(summary)
    print_message(f"Wrote summary.csv, comparison.csv, other tables and the report in {directory}.")


def _print_estimates(summary: Summary) -> None:
    """Print the differences, or else the means, of the main outcomes."""

    def format_interval(low: float | None, high: float | None) -> str | None:
        return None if low is None else f"{low:.2f} to {high:.2f}"

    has_tracks = len({row.track for row in summary.means} - {""}) > 1
    timed_labels = {row[:2] for row in summary.means if row.outcome == "seconds"}
    estimates: list[tuple[ComparisonRow | MeanRow, str, float | None]] = [
        (row, f"{row.factor_level} - {row.reference_level}", row.difference)
        for row in summary.comparisons
    ]
    rows = [
        (
            f"{row.track}:{row.label}" if has_tracks and row.track else row.label,
            row.outcome,
            levels,
            value,
            format_interval(row.sample_low, row.sample_high),
            format_interval(row.population_low, row.population_high),
        )
        for row, levels, value in estimates or [(row, "all", row.mean) for row in summary.means]
        if row.outcome in ("seconds", "percent_time", "score")
        or (row.outcome == "bouts" and row[:2] not in timed_labels)
    ]
    level = f"{100 * summary.level:g}%"
    header = "label", "outcome", summary.factor, "difference" if estimates else "mean"
    print_table(
        [*header, f"sample {level}", f"population {level}"],
        rows[:_MAX_PRINTED_ROWS],
        text_column_count=3,
    )
    if len(rows) > _MAX_PRINTED_ROWS:
        print_message(f"The tables have {len(rows) - _MAX_PRINTED_ROWS} more of these rows.")
    if (audit := summary.audit) and audit.is_applied:
        print_message(
            f"Adjusted by {audit.answered_count} audited spans ({audit.answered_minutes:.3g} min)."
        )


def sample_audit(
    directory: _Directory,
    budget_minutes: Annotated[
        float | None, create_option("M", "The total duration of the spans to label.")
    ] = None,
    design: _Design = None,
    seed: options.Seed = None,
    compare_by: Annotated[
        str | None,
        create_option("FACTOR", "Stratify by this column. Default: those with few values."),
    ] = None,
    target_width: Annotated[
        float | None,
        create_option("SECONDS", "Report the minutes that an interval of this width needs."),
    ] = None,
    span_seconds: Annotated[
        float | None,
        create_option("S", f"The duration of a span. Default: {DEFAULT_AUDIT_SPAN_SECONDS:g}."),
    ] = None,
    skip_unlisted: _SkipUnlisted = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", description="Start again although there are answers.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Sample spans to label blind, with which summary corrects the model's bias."""
    keywords = parse_keywords(locals())
    from actsure.api.study import sample_audit_spans

    audit = sample_audit_spans(**keywords)
    if as_json:
        print_json(audit.to_dict())
        return
    header = ["track", "label", f"width in seconds at {audit.minutes:.3g} min"]
    header.append(f"minutes for a width of {target_width or 0:g} s")
    columns = [0, 1, *[2] * bool(audit.rows), *[3] * bool(target_width)]
    print_message(f"The sample interval of {audit.quantity}, if the model errs as it expects to:")
    print_table(
        [header[c] for c in columns],
        [[row[c] for c in columns] for row in audit.expected_widths],
        text_column_count=2,
    )
    if not target_width:
        print_message("Half the width needs about four times the minutes; --target-width tells.")
    if audit.rows:
        strata = f", stratified by {' and '.join(audit.factors)}," * bool(audit.factors)
        print_message(
            f"Wrote {len(audit.rows)} spans{strata} to {directory / 'audit.csv'}. Label them from "
            "the top with `actsure review`, or in another tool for `summary --audit-labels`."
        )
