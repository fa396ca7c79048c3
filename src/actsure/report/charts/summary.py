"""The charts of a study's summary: each subject's value by factor level, and time courses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from statistics import fmean
from typing import NamedTuple

from actsure.core.segmentation import BACKGROUND
from actsure.report.charts.theme import (
    AXIS_COLOUR,
    LEGEND_SEPARATOR,
    ORANGE,
    PALETTE,
    SURFACE_COLOUR,
    TEXT_COLOUR,
    Spec,
    build_calculations,
    build_chart,
    build_clock_expression,
    build_layer,
    build_legend_layer,
    build_name_parameters,
    build_parameters,
    build_value_fields,
    encode_named,
    encode_quantitative,
)
from actsure.report.charts.timeline import build_time_axis
from actsure.report.charts.totals import SECONDS_DECIMALS
from actsure.report.formatting import choose_decimals, format_percent
from actsure.study.results import MeanRow, SubjectRow, Summary

OUTCOME_TITLES = {
    "score": "Score",
    "percent_time": "Percent of time",
    "seconds": "Total time, s",
    "bouts_per_minute": "Bouts per minute",
    "bouts": "Bouts",
    "latency_seconds": "Latency to the first bout, s",
    "mean_bout_seconds": "Mean bout length, s",
}
_MAX_SUBJECT_LINES = 40
_MAX_HORIZONTAL_LEVELS = 3

type LabelKey = tuple[str, str]
"""A track and one of its labels."""


class CoursePoint(NamedTuple):
    """The mean over the subjects at one factor level in one time bin, and each one's value."""

    level_index: int
    bin_index: int
    mean: float
    values_by_subject: dict[str, float]


@dataclass(frozen=True)
class SummaryCharts:
    """A summary's rows, grouped as the charts and tables need them."""

    summary: Summary

    @cached_property
    def rows_by_outcome(self) -> dict[str, dict[LabelKey, tuple[list[MeanRow], list[SubjectRow]]]]:
        """The means and subjects of each outcome and label. Background comes last."""
        order = list(dict.fromkeys([*OUTCOME_TITLES, *(row.outcome for row in self.summary.means)]))
        grouped: dict[str, dict[LabelKey, tuple[list[MeanRow], list[SubjectRow]]]] = {}
        for row in sorted(
            self.summary.means, key=lambda row: (order.index(row.outcome), row.label == BACKGROUND)
        ):
            by_label = grouped.setdefault(row.outcome, {})
            by_label.setdefault((row.track, row.label), ([], []))[0].append(row)
        for subject_row in self.summary.subjects:
            grouped[subject_row.outcome][subject_row.track, subject_row.label][1].append(
                subject_row
            )
        return grouped

    @cached_property
    def _has_several_tracks(self) -> bool:
        return len({row.track for row in self.summary.means} - {""}) > 1

    @cached_property
    def subject_names(self) -> dict[str, int]:
        """The index of each subject."""
        names = dict.fromkeys(row.subject for row in self.summary.subjects)
        return {name: index for index, name in enumerate(names)}

    @property
    def level_colours(self) -> dict[str, str]:
        return dict(zip(self.summary.factor_levels, cycle(PALETTE)))

    def get_label_title(self, key: LabelKey) -> str:
        track, label = key
        return f"{track}: {label}" if track and self._has_several_tracks else label or "score"

    def get_decimals(self, outcome: str) -> int:
        if outcome == "score":
            rows = self.rows_by_outcome[outcome].values()
            return choose_decimals(row.value for _, subjects in rows for row in subjects)
        return 2 if outcome in ("bouts_per_minute", "mean_bout_seconds") else SECONDS_DECIMALS

    def build_comparison_data(self, outcome: str, key: LabelKey) -> Spec:
        """Return the data sets of `build_comparison_chart`, with the subjects in columns."""
        means, subjects = self.rows_by_outcome[outcome][key]
        levels, digits = self.summary.factor_levels, self.get_decimals(outcome) + 2
        columns = {
            "subject": [self.subject_names[row.subject] for row in subjects],
            "level": [levels.index(row.factor_level) for row in subjects],
            "value": [round(row.value, digits) for row in subjects],
            "unfamiliar": [int(row.unfamiliar) for row in subjects],
        }
        mean_rows = [
            {"level": levels.index(row.factor_level), "value": row.mean}
            | dict(zip(("low", "high"), self._get_bounds(row), strict=True))
            for row in means
            if row.mean is not None
        ]
        return {"subjects": [columns], "means": mean_rows}

    @cached_property
    def _has_population_bounds(self) -> bool:
        return any(row.population_low is not None for row in self.summary.means)

    def _get_bounds(self, row: MeanRow) -> tuple[float | None, float | None]:
        if self._has_population_bounds:
            return row.population_low, row.population_high
        return row.sample_low, row.sample_high

    def build_comparison_chart(self, outcome: str) -> Spec:
        """Return each subject's point by factor level, joined if paired, beside the mean."""
        summary, levels = self.summary, self.summary.factor_levels
        is_sparse = len(self.subject_names) <= _MAX_SUBJECT_LINES
        angle = 0 if len(levels) <= _MAX_HORIZONTAL_LEVELS and sum(map(len, levels)) < 30 else -35
        axis = encode_named("level", labelAngle=angle, grid=False)["axis"]
        x = encode_quantitative(
            "position",
            summary.factor or None,
            scale={"domain": [-0.5, len(levels) - 0.5], "nice": False, "zero": False},
            axis=axis | {"values": list(range(len(levels))), "labelFlush": False},
        )
        title = OUTCOME_TITLES.get(outcome, outcome)
        y = encode_quantitative(
            "value", title, scale={"zero": outcome != "score"}, axis={"tickCount": 5}
        )
        number_format = f"',.{self.get_decimals(outcome)}f'"
        subject_title = "subjectNames[datum.subject] + (datum.unfamiliar ? ' (unfamiliar)' : '')"
        fields = build_value_fields("Value", "datum.value", number_format)
        points = build_layer(
            "point",
            {"x": x, "y": y},
            fill={"expr": f"datum.unfamiliar ? '{SURFACE_COLOUR}' : colours[datum.level]"},
            stroke={"expr": f"datum.unfamiliar ? '{ORANGE}' : null"},
            size=55 if is_sparse else 14,
            opacity=0.85 if is_sparse else 0.5,
            tooltip={"expr": f"{{title: {subject_title}, {fields}}}"},
        )
        pair_lines = build_layer(
            "line",
            {"x": x, "y": y, "detail": {"field": "subject"}},
            color=AXIS_COLOUR,
            strokeWidth=1 if is_sparse else 0.4,
        )
        is_paired = any(row.paired_subjects for row in summary.comparisons)
        subject_layers = {
            "data": {"name": "subjects"},
            "transform": [
                {"flatten": ["subject", "level", "value", "unfamiliar"]},
                *build_calculations(
                    position="datum.level - 0.22 + 0.26 * (datum.subject * 0.618 % 1)"
                ),
            ],
            "layer": [pair_lines, points] if is_paired else [points],
        }
        fields = build_value_fields("Mean", "datum.value", number_format)
        style: Spec = {"color": TEXT_COLOUR, "opacity": 1}
        style |= {"tooltip": {"expr": f"{{title: names[datum.level], {fields}}}"}}
        interval = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}}
        mean_layers = {
            "data": {"name": "means"},
            "transform": build_calculations(position="datum.level + 0.2"),
            "layer": [
                build_layer("rule", interval, strokeWidth=1.5, **style),
                build_layer("square", {"x": x, "y": y}, size=60, **style),
            ],
        }
        colours = list(self.level_colours.values())
        return build_chart(
            title,
            subject_layers,
            mean_layers,
            subtitle=self._describe_marks(outcome),
            height=200,
            params=build_name_parameters(levels)
            + build_parameters(colours=colours, subjectNames=list(self.subject_names)),
        )

    def _describe_marks(self, outcome: str) -> str:
        rows = self.rows_by_outcome[outcome].values()
        entries = ["• subject", "▪ mean"]
        if any(self._get_bounds(row)[0] is not None for means, _ in rows for row in means):
            kind = "population" if self._has_population_bounds else "sample"
            entries[1] += f", {format_percent(self.summary.level)} {kind} interval"
        if any(row.unfamiliar for _, subjects in rows for row in subjects):
            entries.append("○ unfamiliar")
        return LEGEND_SEPARATOR.join(entries)

    @cached_property
    def courses(self) -> dict[str, dict[LabelKey, list[CoursePoint]]]:
        """The time courses by axis title and label. Bins are counted from each window's start.

        Values are rates, because a bin may be short or partly without data.
        """
        summary = self.summary
        if not summary.bin_seconds:
            return {}
        starts: dict[str, float] = {}
        for row in summary.bins:
            starts.setdefault(row.recording, row.bin_start)
        subjects = {name: self._get_subject(name) for name in starts}
        levels = {
            name: summary.factor_levels.index(summary.recording_levels[name]) for name in starts
        }
        values: dict[tuple[str, LabelKey], dict[tuple[int, int], dict[str, list[float]]]]
        values = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        for row in summary.bins:
            duration = row.bin_end - row.bin_start - row.unlabelled_seconds
            if duration <= 0 or row.bouts is None:
                continue
            title, value = (
                ("Events per minute", 60 * row.bouts / duration)
                if row.seconds is None
                else ("Percent of time", 100 * row.seconds / duration)
            )
            bin_index = round((row.bin_start - starts[row.recording]) / summary.bin_seconds)
            by_bin = values[title, (row.track, row.label)]
            by_bin[levels[row.recording], bin_index][subjects[row.recording]].append(value)
        courses: dict[str, dict[LabelKey, list[CoursePoint]]] = defaultdict(dict)
        for title, key in sorted(values, key=lambda item: item[1][1] == BACKGROUND):
            courses[title][key] = [*_average_bins(sorted(values[title, key].items()))]
        return dict(courses)

    def _get_subject(self, recording: str) -> str:
        cells = zip(self.summary.design_columns, self.summary.design_cells[recording], strict=True)
        return str(dict(cells).get("subject") or recording)

    def build_course_data(self, points: Sequence[CoursePoint]) -> Spec:
        """Return the data set of `build_course_chart`. A line without a subject is a mean."""
        lines: dict[tuple[int, str | None], list[tuple[int, float]]] = defaultdict(list)
        for point in points:
            lines[point.level_index, None].append((point.bin_index, point.mean))
            if len(self.subject_names) <= _MAX_SUBJECT_LINES:
                for subject, value in point.values_by_subject.items():
                    lines[point.level_index, subject].append((point.bin_index, value))
        rows = [
            {"line": index, "level": level, "isMean": subject is None}
            | {"bin": [bin_index for bin_index, _ in line], "value": [round(v, 2) for _, v in line]}
            for index, ((level, subject), line) in enumerate(lines.items())
        ]
        return {"lines": rows}

    def build_course_chart(self, title: str) -> Spec:
        """Return each factor level's mean over time, above each subject's if there are few."""
        bin_seconds = self.summary.bin_seconds or 0
        bin_count = 1 + max(p.bin_index for points in self.courses[title].values() for p in points)
        scale = {"domain": {"expr": "span"}, "nice": False, "zero": False}
        encoding = {
            "x": encode_quantitative(
                "time", scale=scale, axis=build_time_axis() | {"title": "Time"}
            ),
            "y": encode_quantitative("value", title, axis={"tickCount": 5}),
            "detail": {"field": "line"},
        }
        colour = {"expr": "colours[datum.level]"}
        start = build_clock_expression(f"(datum.bin * {bin_seconds})")
        tooltip = f"{{title: names[datum.level], From: {start}, Mean: format(datum.value, ',.1f')}}"
        is_mean, is_subject = {"filter": "datum.isMean"}, {"filter": "!datum.isMean"}
        lines = {
            "data": {"name": "lines"},
            "transform": [
                {"flatten": ["bin", "value"]},
                *build_calculations(time=f"(datum.bin + 0.5) * {bin_seconds}"),
            ],
            "layer": [
                build_layer("line", encoding, is_subject, color=colour, strokeWidth=1, opacity=0.3),
                build_layer("line", encoding, is_mean, color=colour, strokeWidth=2.5),
                build_layer(
                    "circle",
                    encoding,
                    is_mean,
                    color=colour,
                    opacity=1 if bin_count <= 60 else 0,
                    tooltip={"expr": tooltip},
                ),
            ],
        }
        subtitle = "Thick lines: means"
        if len(self.subject_names) <= _MAX_SUBJECT_LINES:
            subtitle += ". Thin lines: subjects"
        colours = self.level_colours
        return build_chart(
            title,
            lines,
            *([build_legend_layer(colours, 2)] if self.summary.factor else []),
            subtitle=subtitle,
            height=180,
            params=build_name_parameters(colours)
            + build_parameters(colours=list(colours.values()), span=[0, bin_count * bin_seconds]),
        )


def _average_bins(
    bins: Iterable[tuple[tuple[int, int], dict[str, list[float]]]],
) -> Iterable[CoursePoint]:
    """Average each subject's recordings first, as the subject is the unit."""
    for (level_index, bin_index), by_subject in bins:
        means = {subject: sum(values) / len(values) for subject, values in by_subject.items()}
        yield CoursePoint(level_index, bin_index, fmean(means.values()), means)
