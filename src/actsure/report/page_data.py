"""The input of the page's scripts: each chart once, and each recording's data sets."""

from collections.abc import Mapping, Sequence
from typing import Any

from actsure.core.score import Score
from actsure.metrics.timeline import Timeline
from actsure.report import text
from actsure.report.charts import scores, totals
from actsure.report.charts.scores import ScorePair
from actsure.report.charts.theme import DARK_COLOURS, Spec, build_legend_layer
from actsure.report.charts.timeline import build_timeline_chart
from actsure.report.charts.timeline_data import LaneLayout, build_timeline_data, get_full_span
from actsure.report.formatting import format_clock, format_interval, format_number
from actsure.report.results import Results
from actsure.report.templating import choose_renderer

# The limit for the full-resolution curves of all timelines together: about 4 MB of JSON.
_MAX_CURVE_POINTS = 500_000


def build_page_data(results: Results) -> dict[str, Any]:
    layouts = {
        name: LaneLayout.from_timelines(timelines, results.scores)
        for name, timelines in results.timelines_by_track.items()
    }
    points_per_step = _MAX_CURVE_POINTS / max(1, sum(map(_count_steps, results.timelines)))
    unfamiliar_reasons, decimals = results.unfamiliar, scores.choose_score_decimals(results.scores)
    recordings = [
        {
            "name": name,
            **_summarise_recording(timelines, pairs, unfamiliar_reasons.get(name)),
            "tracks": [
                {
                    "span": get_full_span(timeline),
                    "renderer": choose_renderer(2 * len(timeline.predicted.class_indices)),
                    "datasets": build_timeline_data(
                        timeline,
                        layouts[timeline.track.name],
                        pairs,
                        points_per_step * _count_steps(timeline),
                    ),
                }
                for timeline in timelines
            ],
            "scores": [
                {
                    "title": _format_score_title(*pair, decimals),
                    "name": scores.get_score_name(pair[0]),
                    "datasets": scores.build_score_data(*pair, decimals),
                }
                for pair in pairs
            ],
        }
        for name, (timelines, pairs) in results.by_recording.items()
    ]
    score_charts = {}
    if any(score.distribution for score, _ in results.scores):
        score_charts["distribution"] = scores.build_distribution_chart(
            results.scores, results.level, decimals
        )
    if any(score.shares for score, _ in results.scores):
        score_charts["shares"] = scores.build_attribution_chart(results.scores)
    return {
        "recordings": recordings,
        "tracks": [
            _build_track(timelines, results.colours_by_track[name], layouts[name])
            for name, timelines in results.timelines_by_track.items()
        ],
        "scoreCharts": score_charts,
        "darkColours": DARK_COLOURS,
        "secondsDecimals": totals.SECONDS_DECIMALS,
    }


def _count_steps(timeline: Timeline) -> int:
    return len(timeline.step_uncertainty.error_probability) if timeline.step_uncertainty else 0


def _build_track(
    timelines: Sequence[Timeline], colours: Mapping[str, str], layout: LaneLayout
) -> Spec:
    total_types = totals.list_total_types(timelines[0].track)
    return {
        "name": timelines[0].track.name,
        "labels": list(colours),
        "unit": totals.get_unit("seconds", timelines),
        "totals": totals.build_totals_rows(timelines),
        "totalsRenderer": choose_renderer(5 * len(timelines)),
        "timeline": build_timeline_chart(colours, layout, get_full_span(timelines[0])),
        "legend": build_legend_layer(colours),
        "overview": [totals.build_overview_chart(t, colours, timelines) for t in total_types],
        "byLabel": [totals.build_label_chart(t, colours, timelines) for t in total_types],
        "byRecording": [
            totals.build_recording_chart(t, colours, timelines, 0) for t in total_types
        ],
    }


def _format_score_title(score: Score, truth: Score | None, decimals: int) -> str:
    title = f"Score {format_number(score.score, decimals)}"
    if score.unfamiliar:
        title += " (unfamiliar)"
    elif interval := format_interval(score.low, score.high, decimals):
        title += f" ({interval})"
    if truth:
        title += f", true {format_number(truth.score, decimals)}"
    if score.start is not None and score.end is not None:
        title += f", from {format_clock(score.start)} to {format_clock(score.end)}"
    return title


def _summarise_recording(
    timelines: Sequence[Timeline], pairs: Sequence[ScorePair], unfamiliar_reason: str | None
) -> dict[str, Any]:
    """Return the captions of a recording's card, and its descending sort key for each order."""
    captions, sort_keys = [], {}
    error_rates = text.compute_error_rates(timelines)
    if unfamiliar_reason:
        sort_keys["Unfamiliar first"] = 1.0
        if any(timeline.step_uncertainty for timeline in timelines):
            sort_keys["Most uncertain first"] = 1.0
    if timelines:
        captions.append(text.describe_duration(timelines[:1]))
    if "expected" in error_rates:
        sort_keys.setdefault("Most uncertain first", error_rates["expected"])
        if all(
            timeline.step_uncertainty and timeline.step_uncertainty.calibrated
            for timeline in timelines
        ):
            captions.append(f"{error_rates['expected']:.1%} expected wrong")
    if "actual" in error_rates:
        sort_keys["Least accurate first"] = error_rates["actual"]
        captions.append(f"{error_rates['actual']:.1%} wrong")
    if pairs:
        sort_keys["Highest score first"] = max(score.score for score, _ in pairs)
        sort_keys["Lowest score first"] = -min(score.score for score, _ in pairs)
    if score_errors := [abs(score.score - truth.score) for score, truth in pairs if truth]:
        sort_keys["Largest score error first"] = max(score_errors)
    sort_keys = {title: round(value, 5) for title, value in sort_keys.items()}
    return {"captions": captions, "sortKeys": sort_keys, "unfamiliar": unfamiliar_reason}
