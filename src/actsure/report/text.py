"""The tables and sentences of the report, some of which the commands also print."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from actsure.core.run_length import IGNORE_INDEX
from actsure.errors import format_count, format_names
from actsure.metrics.scores import SCORE_METRICS, ScoreEvaluation
from actsure.metrics.summary import EVENT_METRICS, METRICS, SegmentEvaluation
from actsure.metrics.timeline import Timeline
from actsure.report.formatting import TextTable, format_duration, format_percent
from actsure.report.results import PROVENANCE_KEY, Results


def tabulate_accuracy(evaluation: SegmentEvaluation) -> TextTable:
    """Return the segmentation metrics by fold, by track and overall."""
    rows = [[name, *row.values()] for name, row in evaluation.tabulate_metrics().items()]
    return TextTable(["", *(METRICS[key] for key in evaluation.metrics)], rows)


def tabulate_events(events: Mapping[str, Any]) -> TextTable:
    """Return the metrics of each point label and, if there are several, of all together."""
    tracks = events.get("tracks", {})
    by_label = {
        f"{name}: {label}" if len(tracks) > 1 else label: metrics
        for name, track_metrics in tracks.items()
        for label, metrics in track_metrics.items()
    }
    pooled = [("all", events)] if len(by_label) > 1 else []
    rows = [
        [
            title,
            *(metrics[key] for key in ("f1", "chance_f1", "precision", "recall")),
            _format_cell(metrics, "{:.3f}", "timing_error"),
            metrics["true_count"],
            metrics["predicted_count"],
        ]
        for title, metrics in (*by_label.items(), *pooled)
    ]
    header = ["F1", "F1 by chance", "Precision", "Recall", "Timing error, s", "True", "Predicted"]
    return TextTable(["Point events", *header], rows)


def tabulate_score_metrics(evaluation: ScoreEvaluation) -> TextTable:
    """Return the score metrics, omitting those that are undefined in every row."""
    metrics_by_row = evaluation.tabulate_metrics()
    keys = [
        key for key in SCORE_METRICS if any(row[key] is not None for row in metrics_by_row.values())
    ]
    rows = [
        [
            name,
            *(_format_cell(row, "{:.3f}" if "spearman" in key else "{:.2f}", key) for key in keys),
        ]
        for name, row in metrics_by_row.items()
    ]
    return TextTable(["", *(SCORE_METRICS[key] for key in keys)], rows)


def tabulate_labels(evaluation: SegmentEvaluation, track: str) -> TextTable:
    """Return the metrics of each label of ``track``."""
    header = [track, "Recall", "Precision", "% of time", "True bouts", "Predicted bouts"]
    by_label = evaluation.tracks[track]["labels"]
    return TextTable(header, [[label, *metrics.values()] for label, metrics in by_label.items()])


def _get_reliability_by_track(evaluation: SegmentEvaluation) -> dict[str, Mapping[str, Any]]:
    """Return the calibration metrics by track, if there are several, then overall."""
    tracks = {
        f"track {name}": metrics["reliability"] for name, metrics in evaluation.tracks.items()
    }
    return {**(tracks if len(tracks) > 1 else {}), "all": evaluation.reliability}


def tabulate_calibration(evaluation: SegmentEvaluation) -> TextTable:
    """Return the calibration errors and the error detection metrics."""
    columns = _get_reliability_by_track(evaluation)
    raw_suffix = "" if (evaluation.reliability["frames"] or {}).get("calibrated") else " (raw)"
    row_definitions = [
        (f"Calibration error of frames{raw_suffix}", "{:.3f}", "frames", "error"),
        ("Calibration error of segments", "{:.3f}", "segments", "error"),
        ("Errors in the least confident 10% of the time", "{:.1%}", "review", "caught@10"),
        ("Errors in the least confident 20% of the time", "{:.1%}", "review", "caught@20"),
        ("AUROC for errors, of uncertainty", "{:.3f}", "review", "auroc"),
    ]
    rows = [
        [title, *(_format_cell(metrics, *cell_arguments) for metrics in columns.values())]
        for title, *cell_arguments in row_definitions
    ]
    event_error = _format_cell(
        evaluation.events or None, "{:.3f}", "reliability", "confidence", "error"
    )
    rows.append(["Calibration error of point events", *[None] * (len(columns) - 1), event_error])
    return TextTable(["Uncertainty", *columns], [row for row in rows if any(row[1:])])


def _format_cell(value: Any, template: str, *keys: str) -> str | None:
    """Format the nested value at ``keys``, or return ``None`` if it is undefined."""
    for key in keys:
        value = value and value[key]
    return None if value is None else template.format(value)


def tabulate_intervals(evaluation: SegmentEvaluation) -> TextTable:
    """Return the coverage and width of the prediction intervals."""
    metrics_by_track, level = _get_reliability_by_track(evaluation), evaluation.reliability["level"]
    titles = {"seconds": "Total time, s", "bouts": "Bouts", "boundaries": "Boundaries, s"}
    rows = [
        [
            f"{title} ({name})" if len(metrics_by_track) > 1 else title,
            *_format_coverage_cells(metrics[key]),
        ]
        for key, title in titles.items()
        for name, metrics in metrics_by_track.items()
        if metrics[key]
    ]
    event_reliability = evaluation.events.get("reliability", {})
    rows += [
        [title, *_format_coverage_cells(metrics)]
        for key, title in (("counts", "Event counts"), ("times", "Event times, s"))
        if (metrics := event_reliability.get(key))
    ]
    level = level or next(
        (timeline.level for timeline in evaluation.timelines if timeline.level), None
    )
    header = ["Coverage", "95% range", "Mean width", "Constant width", "Count"]
    return TextTable(
        [f"{format_percent(level)} intervals" if level else "Intervals", *header], rows
    )


def _format_coverage_cells(metrics: Mapping[str, Any]) -> list[Any]:
    low, high = metrics["coverage_low"], metrics["coverage_high"]
    coverage_range = None if low is None else f"{low:.0%} to {high:.0%}"
    return [
        f"{metrics['coverage']:.1%}",
        coverage_range,
        metrics["width"],
        metrics["constant_width"],
        metrics["count"],
    ]


def tabulate_settings(part: str, settings: Mapping[str, Any]) -> TextTable:
    """Return one model part's settings, as JSON text so that no value is rounded."""
    rows = [
        [name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for name, value in _flatten_settings(settings)
        if not name.startswith(PROVENANCE_KEY)
    ]
    return TextTable([part.capitalize(), "Value"], rows)


def _flatten_settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf value with its dotted name.

    >>> list(_flatten_settings({"loss_weights": {"rec": 0.5}, "epochs": 3}))
    [('loss_weights.rec', 0.5), ('epochs', 3)]
    """
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def tabulate_out_of_fold(out_of_fold: Mapping[str, Any]) -> TextTable:
    """Return a model part's out-of-fold metrics and those of a constant baseline."""
    titles, names = METRICS | EVENT_METRICS | SCORE_METRICS, list(out_of_fold["metrics"])
    rows = [
        [
            title,
            *(None if (value := values.get(name)) is None else f"{value:.4g}" for name in names),
        ]
        for title, values in (
            ("model", out_of_fold["metrics"]),
            ("constant baseline", out_of_fold["baseline"]),
        )
        if values
    ]
    return TextTable(["Out of fold", *(titles.get(name, name) for name in names)], rows)


def describe_recordings(results: Results) -> str:
    """Return the number of recordings and their total duration."""
    text = format_count(len(results.by_recording), "recording")
    if first_timelines := [
        timelines[0] for timelines, _ in results.by_recording.values() if timelines
    ]:
        text += f" ({describe_duration(first_timelines)})"
    return text


def describe_duration(timelines: Sequence[Timeline]) -> str:
    """Return the duration with data, and the duration without if there is any."""
    missing_seconds, has_seconds = _sum_missing_seconds(timelines), timelines[0].has_frame_rate
    text = format_duration(
        max(0, sum(timeline.grid.duration for timeline in timelines) - missing_seconds), has_seconds
    )
    return (
        f"{text}, and {format_duration(missing_seconds, has_seconds)} without data"
        if missing_seconds
        else text
    )


def _sum_missing_seconds(timelines: Sequence[Timeline]) -> float:
    return sum(
        float(timeline.predicted.lengths[timeline.predicted.class_indices == IGNORE_INDEX].sum())
        for timeline in timelines
    )


def describe_training_overlap(names: Sequence[str]) -> str:
    return (
        f"The model was trained on {len(names):,} of the evaluated recordings "
        f"({format_names(names, 4)}), so these metrics overstate its accuracy on new ones."
    )


def describe_checked_time(results: Results) -> str:
    """Return how much time was checked in review, or an empty string if none was."""
    timelines = results.timelines
    checked_seconds = sum(float(np.diff(t.checked).sum()) for t in timelines if len(t.checked))
    if not checked_seconds:
        return ""
    total_seconds = sum(t.grid.duration for t in timelines) - _sum_missing_seconds(timelines)
    track_count = len(results.timelines_by_track)
    suffix = f", counting each of the {track_count} tracks" if track_count > 1 else ""
    return (
        f"A person checked {format_duration(checked_seconds)} of "
        f"{format_duration(total_seconds)}{suffix}, and corrected what was wrong."
    )


def _describe_average(evaluation: SegmentEvaluation) -> str:
    """Return what the main metrics are a mean over, or an empty string if they are pooled."""
    counts = {"folds": len(evaluation.folds), "tracks": len(evaluation.tracks)}
    if evaluation.rules["over_recordings"] == "averaged":
        counts["recordings"] = evaluation.recordings
    counts["raters"] = len(evaluation.raters)
    parts = [f"{count} {noun}" for noun, count in counts.items() if count > 1]
    return f"mean over {' and '.join(parts)}" if parts else ""


def list_headlines(results: Results) -> Iterator[tuple[str, str, str]]:
    """Yield the title, value and caption of each headline metric."""
    if evaluation := results.evaluation:
        reliability = evaluation.reliability
        if evaluation.metrics:
            caption = _describe_average(evaluation) or "of labelled time is right"
            yield "Accuracy", f"{evaluation.metrics['accuracy']:.1f}%", caption
        if "f1@50" in evaluation.metrics:
            caption = _describe_average(evaluation) or "for segments that overlap by half"
            yield "F1@50", f"{evaluation.metrics['f1@50']:.1f}", caption
        if (events := evaluation.events).get("f1") is not None:
            caption = f"for point events within {events['tolerance']:g} s"
            yield "Event F1", f"{events['f1']:.1f}", caption
        if frames := reliability["frames"]:
            kind = "frame" if frames["calibrated"] else "raw frame"
            yield "Calibration error", f"{frames['error']:.3f}", f"of {kind} probabilities"
        if seconds := reliability["seconds"]:
            level = format_percent(reliability["level"])
            caption = f"of the {seconds['count']:,} that have a {level} interval"
            yield "True totals covered", f"{seconds['coverage']:.0%}", caption
        if review := reliability["review"]:
            yield (
                "Errors caught",
                f"{review['caught@20']:.0%}",
                "in the least confident 20% of the time",
            )
    if score_evaluation := results.score_evaluation:
        metrics = score_evaluation.metrics
        if metrics["spearman"] is not None:
            yield "Spearman", f"{metrics['spearman']:.3f}", "of predicted with true scores"
        yield "Mean error", f"{metrics['mean_error']:.3g}", "in points of the score"
        if metrics["coverage"] is not None:
            level = f" {format_percent(score_evaluation.level)}" if score_evaluation.level else ""
            caption = f"of those that have a{level or 'n'} interval"
            yield "True scores covered", f"{metrics['coverage']:.0f}%", caption


def compute_error_rates(timelines: Sequence[Timeline]) -> dict[str, float]:
    """Return a recording's ``expected`` and ``actual`` error rate, each if it is defined."""
    error_rates = {}
    uncertainties = [
        t.step_uncertainty for t in timelines if t.step_uncertainty and not t.unfamiliar
    ]
    error_probabilities = np.concatenate(
        [[], *(steps.error_probability for steps in uncertainties)]
    )
    if np.isfinite(error_probabilities).any():
        error_rates["expected"] = float(np.nanmean(error_probabilities))
    evaluated = [
        (timeline.truth, timeline.error_runs)
        for timeline in timelines
        if timeline.truth and timeline.track.has_segments
    ]
    labelled_seconds = sum(
        truth.lengths[truth.class_indices != IGNORE_INDEX].sum() for truth, _ in evaluated
    )
    if labelled_seconds:
        error_seconds = sum(errors.compute_totals(1)[0][0] for _, errors in evaluated)
        error_rates["actual"] = float(error_seconds / labelled_seconds)
    return error_rates
