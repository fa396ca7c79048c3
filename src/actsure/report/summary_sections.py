"""The sections of the report that show a study's summary.

They fill marked slots of a finished page. So adding them reads no frames, and the report of a
cross-validation keeps its ground truth, which its directory does not store.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from actsure.errors import format_count
from actsure.report.charts.summary import OUTCOME_TITLES, CoursePoint, LabelKey, SummaryCharts
from actsure.report.figures import SummaryFigures, can_start_v8
from actsure.report.formatting import (
    TextTable,
    format_clock,
    format_interval,
    format_number,
    format_percent,
)
from actsure.report.templating import build_chart_options, get_template
from actsure.study.results import ComparisonRow, MeanRow, Summary

# Users' text is escaped, so it cannot form a marker. Raise the number, here and in macros.html,
# when the sections no longer work with the scripts of an earlier page.
_SLOT_PATTERN = re.compile(r"(<!--summary 1 (\w+)-->).*?(<!--/summary-->)", re.DOTALL)
_MAX_DETAIL_ROWS = 500
_MAX_NOTEBOOK_FIGURES = 6


def has_summary_slots(page: str) -> bool:
    return bool(_SLOT_PATTERN.search(page))


def insert_summary(page: str, summary: Summary) -> str:
    """Return ``page`` with the sections of ``summary`` in place of any earlier ones."""
    charts = SummaryCharts(summary)
    context = _build_context(charts) | {
        "courses": [_build_course_group(charts, title) for title in charts.courses]
    }
    sections = get_template("summary.html").make_module(context)
    return _SLOT_PATTERN.sub(
        lambda match: f"{match[1]}{getattr(sections, f'render_{match[2]}')()}{match[3]}", page
    )


def render_summary_html(summary: Summary) -> str:
    """Return the first outcome's figures and every outcome's table, without scripts."""
    charts, images = SummaryCharts(summary), []
    outcome, rows_by_label = next(iter(charts.rows_by_outcome.items()), ("", {}))
    for track, label in list(rows_by_label)[:_MAX_NOTEBOOK_FIGURES] if can_start_v8() else ():
        figure = SummaryFigures(summary).comparison(label or None, track or None, of=outcome)
        images.append(figure.to_data_url())
    return get_template("summary_notebook.html").render(_build_context(charts), images=images)


def _build_context(charts: SummaryCharts) -> dict[str, Any]:
    summary, audit = charts.summary, charts.summary.audit
    subjects = format_count(len(charts.subject_names), "subject")
    return {
        "heading": f"Comparison by {summary.factor}" if summary.factor else "Summary",
        "introduction": f"{subjects} in {format_count(len(summary.design_cells), 'recording')}.",
        "audit_minutes": f"{audit.answered_minutes:,.1f}" if audit and audit.is_applied else "",
        "level": format_percent(summary.level),
        "notes": summary.notes,
        "methods": summary.methods,
        "groups": [_build_outcome_group(charts, outcome) for outcome in charts.rows_by_outcome],
    }


def _build_outcome_group(charts: SummaryCharts, outcome: str) -> dict[str, Any]:
    rows_by_label, title = charts.rows_by_outcome[outcome], OUTCOME_TITLES.get(outcome, outcome)
    order = {key: index for index, key in enumerate(rows_by_label)}
    comparisons = sorted(
        (row for row in charts.summary.comparisons if row.outcome == outcome),
        key=lambda row: order[row.track, row.label],
    )
    means = [row for rows, _ in rows_by_label.values() for row in rows]
    row_notes = filter(None, [row.note for row in comparisons] + [row.note for row in means])
    footnotes = {note: number for number, note in enumerate(dict.fromkeys(row_notes), 1)}
    return {
        "title": title,
        "is_main": outcome in ("score", "seconds", "percent_time")
        or charts.rows_by_outcome[outcome].keys()
        - charts.rows_by_outcome.get("seconds", {}).keys(),
        "spec": charts.build_comparison_chart(outcome),
        "charts": [
            build_chart_options(
                charts.get_label_title(key),
                charts.build_comparison_data(outcome, key),
                10 * len(subjects),
            )
            for key, (_, subjects) in rows_by_label.items()
            if subjects
        ],
        "tables": [
            _tabulate_estimates(charts, rows, footnotes) for rows in (comparisons, means) if rows
        ],
        "footnotes": list(footnotes),
        "details": _limit_rows(_tabulate_subjects(charts, outcome), "subjects.csv"),
    }


def _tabulate_estimates(
    charts: SummaryCharts, rows: Sequence[ComparisonRow | MeanRow], footnotes: Mapping[str, int]
) -> TextTable:
    """Return the differences or the means of one outcome."""
    decimals, cells = charts.get_decimals(rows[0].outcome), []
    for row in rows:
        if isinstance(row, ComparisonRow):
            level = f"{row.factor_level} \N{MINUS SIGN} {row.reference_level}"
            value = format_number(row.difference, decimals, signed=True)
            is_paired = row.paired_subjects == row.subjects == row.reference_subjects
            subjects = (
                f"{row.subjects} paired"
                if is_paired
                else f"{row.subjects}, {row.reference_subjects}"
            )
        else:
            level, subjects = row.factor_level, str(row.subjects)
            value = format_number(row.mean, decimals)
        cells.append(
            [
                charts.get_label_title((row.track, row.label)),
                level if charts.summary.factor else None,
                value,
                format_interval(row.population_low, row.population_high, decimals) or "\N{EN DASH}",
                format_interval(row.sample_low, row.sample_high, decimals) or "\N{EN DASH}",
                subjects,
                "yes" if row.audit_adjusted else None,
                footnotes.get(row.note),
            ]
        )
    value_title = "Difference" if isinstance(rows[0], ComparisonRow) else "Mean"
    header = ["Label", charts.summary.factor, value_title, "Population interval", "Sample interval"]
    return TextTable([*header, "Subjects", "Audited", "Note"], cells).drop_empty_columns()


def _tabulate_subjects(charts: SummaryCharts, outcome: str) -> TextTable:
    decimals = charts.get_decimals(outcome)
    rows = [row for _, subjects in charts.rows_by_outcome[outcome].values() for row in subjects]
    cells = [
        [
            charts.get_label_title((row.track, row.label)),
            row.subject + (" (unfamiliar)" if row.unfamiliar else ""),
            row.factor_level if charts.summary.factor else None,
            format_number(row.value, decimals),
            format_interval(row.low, row.high, decimals),
            format_number(row.change, decimals, signed=True),
            format_interval(row.change_low, row.change_high, decimals),
        ]
        for row in rows[: _MAX_DETAIL_ROWS + 1]
    ]
    header = "Label", "Subject", charts.summary.factor, "Value", "Interval", "Change", "Interval"
    return TextTable(header, cells).drop_empty_columns()


def _limit_rows(table: TextTable, file_name: str) -> tuple[TextTable, str]:
    """Return the first rows of ``table``, and a caption that says where any others are."""
    caption = f"These are the first {_MAX_DETAIL_ROWS} rows. {file_name} has all the data."
    is_truncated = len(table.rows) > _MAX_DETAIL_ROWS
    return TextTable(table.header, table.rows[:_MAX_DETAIL_ROWS]), caption if is_truncated else ""


def _build_course_group(charts: SummaryCharts, title: str) -> dict[str, Any]:
    courses = charts.courses[title]
    return {
        "spec": charts.build_course_chart(title),
        "charts": [
            build_chart_options(
                charts.get_label_title(key), charts.build_course_data(points), len(points)
            )
            for key, points in courses.items()
        ],
        "details": _limit_rows(_tabulate_courses(charts, title, courses), "summary.csv"),
    }


def _tabulate_courses(
    charts: SummaryCharts, title: str, courses: Mapping[LabelKey, Sequence[CoursePoint]]
) -> TextTable:
    summary, rows = charts.summary, []
    for key, points in courses.items():
        means = {(point.bin_index, point.level_index): point.mean for point in points}
        rows += [
            [
                charts.get_label_title(key),
                format_clock(bin_index * (summary.bin_seconds or 0)),
                *(
                    format_number(means.get((bin_index, level_index)), 1)
                    for level_index in range(len(summary.factor_levels))
                ),
            ]
            for bin_index in sorted({point.bin_index for point in points})
        ]
    return TextTable([title, "From", *summary.factor_levels], rows)
