"""The tables of totals and scores. ``tables.js`` builds those of single recordings."""

from collections.abc import Sequence

import numpy as np

from actsure.metrics.timeline import Timeline
from actsure.report.charts.scores import ScorePair, choose_score_decimals, get_score_name
from actsure.report.charts.theme import list_chart_labels
from actsure.report.charts.totals import SECONDS_DECIMALS, build_totals_array, get_unit
from actsure.report.formatting import TextTable, format_interval, format_number


def tabulate_mean_totals(timelines: Sequence[Timeline]) -> TextTable:
    """Return each label's mean and range over ``timelines``, which are of one track."""
    values = np.stack([build_totals_array(timeline) for timeline in timelines])
    rows = []
    for class_index, label in enumerate(list_chart_labels(timelines[0].track)):
        cells = []
        for type_index in range(2):
            estimates, _, _, truths = values[:, type_index, class_index].T
            is_defined, true_values = np.isfinite(estimates).all(), truths[np.isfinite(truths)]
            decimals = 0 if type_index else SECONDS_DECIMALS
            cells += [
                format_number(estimates.mean() if is_defined else None, SECONDS_DECIMALS),
                format_interval(estimates.min(), estimates.max(), decimals) if is_defined else None,
                format_number(true_values.mean() if len(true_values) else None, SECONDS_DECIMALS),
            ]
        rows.append([label, *cells])
    unit = get_unit("seconds", timelines).lower()
    header = ["Label", f"Mean {unit}", "Range", "True mean", "Mean bouts", "Range", "True mean"]
    return TextTable(header, rows).drop_empty_columns()


def tabulate_totals(timelines: Sequence[Timeline]) -> TextTable:
    """Return one row per timeline and label, over labelled time if there is ground truth."""
    rows = []
    for timeline in timelines:
        values = build_totals_array(timeline)
        seconds, bouts = np.where(np.isnan(values), np.array(None), values).tolist()
        for label, (total, low, high, _), (count, *_) in zip(
            list_chart_labels(timeline.track), seconds, bouts, strict=True
        ):
            names = timeline.recording, timeline.track.name, label
            interval = format_interval(low, high, SECONDS_DECIMALS)
            cells = format_number(total, SECONDS_DECIMALS), interval, format_number(count, 0)
            rows.append([*names, *cells, "yes" if timeline.unfamiliar else "no"])
    return TextTable(
        ["Recording", "Track", "Label", "Total", "Interval", "Bouts", "Unfamiliar"], rows
    )


def tabulate_scores(scores: Sequence[ScorePair]) -> TextTable:
    """Return every score, with the points of its phases."""
    decimals, rows = choose_score_decimals(scores), []
    for score, truth in scores:
        phases = ", ".join(
            f"{attribution.label} {format_number(attribution.points, decimals, signed=True)}"
            for attribution in score.shares
        )
        rows.append(
            [
                get_score_name(score) + (" (unfamiliar)" if score.unfamiliar else ""),
                format_number(score.score, decimals),
                format_interval(score.low, score.high, decimals),
                format_number(truth.score if truth else None, decimals),
                format_number(score.baseline if phases else None, decimals),
                phases or None,
            ]
        )
    header = "Recording", "Score", "Interval", "True", "Baseline", "Points by phase"
    return TextTable(header, rows).drop_empty_columns()
