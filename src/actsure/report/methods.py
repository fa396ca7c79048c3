"""The methods paragraph, in which each sentence is derived from what the run recorded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import actsure
from actsure.errors import format_count, format_names
from actsure.metrics.scores import ScoreEvaluation
from actsure.metrics.summary import METRICS, SegmentEvaluation
from actsure.metrics.timeline import Timeline
from actsure.report import text
from actsure.report.formatting import format_duration, format_percent
from actsure.report.results import PROVENANCE_KEY, Results, list_fold_values

_MAX_LISTED_LABELS = 20
_INPUT_NOUNS = {
    "video": "video",
    "pose": "pose tracks",
    "sensor": "sensor data",
    "array": "feature arrays",
    "streams": "several synchronised streams",
}
# A model's description is its segmenter's, then its scorer's.
_SCORER_DESCRIPTION = re.compile(r"(?:^|; )(?=[\w-]+ scorer\b)")


def build_method_statement(results: Results) -> str:
    """Return a paragraph for a paper's methods section."""
    sentences = [
        *_describe_predictions(results),
        describe_intervals(results),
        *_describe_flags(results),
        text.describe_checked_time(results),
        *(_describe_segment_metrics(results.evaluation) if results.evaluation else ()),
        *(_describe_score_metrics(results.score_evaluation) if results.score_evaluation else ()),
    ]
    return " ".join(filter(None, sentences))


def describe_intervals(results: Results) -> str:
    """State which outputs have prediction intervals, counted from the outputs themselves."""
    names_by_output: dict[str, set[str]] = {}
    for timeline in results.timelines:
        for output, bounds in _get_bounds(timeline).items():
            names = names_by_output.setdefault(output, set())
            if not timeline.unfamiliar and bounds is not None and np.isfinite(bounds).any():
                names.add(timeline.recording)
    recording_count = len({timeline.recording for timeline in results.timelines})
    counts = {
        output: (len(names), recording_count, "recordings")
        for output, names in names_by_output.items()
    }
    levels = [timeline.level for timeline in results.timelines]
    if results.scores:
        bounded_count = sum(score.low is not None for score, _ in results.scores)
        counts["scores"] = bounded_count, len(results.scores), "scores"
        levels.append(results.level)
    present = [
        output if count == total else f"{output} ({count:,} of {total:,} {noun})"
        for output, (count, total, noun) in counts.items()
        if count
    ]
    if not present:
        return "The predictions have no intervals."
    level = next(filter(None, levels), None)
    name = f"{format_percent(level)} prediction intervals" if level else "Prediction intervals"
    absent = [output for output, (count, _, _) in counts.items() if not count]
    suffix = f", but not for {_join_words(absent, 'or')}" if absent else ""
    return f"{name} are given for {_join_words(present)}{suffix}."


def _get_bounds(timeline: Timeline) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    if timeline.track.has_segments:
        seconds, bouts = timeline.totals.bounds if timeline.totals else (None, None)
        # The ends of a recording are exact, even without calibration.
        edges = None if timeline.edge_bounds is None else timeline.edge_bounds[1:, 0]
        bounds |= {"total times": seconds, "bout counts": bouts, "boundaries": edges}
    if timeline.track.point_labels:
        bounds["event counts"] = timeline.point_count_bounds
    return bounds


def _join_words(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _describe_predictions(results: Results) -> Iterator[str]:
    program, recordings = f"actsure {actsure.__version__}", text.describe_recordings(results)
    if not results.method:
        yield f"Predictions for {recordings} were evaluated with {program}."
        return
    segmenter, *scorers = _SCORER_DESCRIPTION.split(results.method, maxsplit=1)
    verb = "was" if len(results.by_recording) == 1 else "were"
    yield f"{recordings}{_describe_input(results)} {verb} analysed with {program}."
    if results.timelines:
        yield _describe_labels(results)
        yield f"The segmenter was: {segmenter}."
        yield _describe_training(results.settings.get("segmenter", {}))
    if results.scores:
        yield f"The scorer was: {scorers[0] if scorers else segmenter}."
        yield _describe_training(results.settings.get("scorer", {}))


def _describe_input(results: Results) -> str:
    features = next(iter(results.settings.values()), {}).get("features", {})
    noun = _INPUT_NOUNS.get(list_fold_values(features)[0].get("kind"))
    rates = {f"{timeline.grid.rate:.4g}" for timeline in results.timelines}
    suffix = f" at {format_names(sorted(rates, key=float), 4)} frames per second" if rates else ""
    return f" of {noun}{suffix}" if noun else ""


def _describe_labels(results: Results) -> str:
    parts = []
    for name, timelines in results.timelines_by_track.items():
        track = timelines[0].track
        labels = [label for label in track.labels if label != track.background]
        groups = {"label": labels, "point event label": track.point_labels}
        descriptions = [
            f"{format_count(len(names), noun)} ({format_names(names, _MAX_LISTED_LABELS)})"
            for noun, names in groups.items()
            if names
        ]
        suffix = f" on the track {name}" if len(results.timelines_by_track) > 1 else ""
        parts += [" and ".join(descriptions) + suffix] if descriptions else []
    return f"There were {'; '.join(parts)}.".replace("were 1 ", "was 1 ", 1) if parts else ""


def _describe_training(settings: Mapping[str, Any]) -> str:
    """Describe a model part's training data. A run of an earlier release does not record it."""
    if PROVENANCE_KEY not in settings:
        return ""
    counts = [item["recording_count"] for item in list_fold_values(settings[PROVENANCE_KEY])]
    if not all(counts):
        return ""
    recordings = format_count(max(counts), "recording")
    if min(counts) < max(counts):
        recordings = f"{min(counts):,} to {recordings}"
    details = []
    if all(durations := list_fold_values(settings.get("labelled_seconds"))):
        prefix = "on average " if len(durations) > 1 else ""
        details.append(f"{prefix}{format_duration(float(np.mean(durations)))} labelled")
    raters = {name for names in list_fold_values(settings.get("raters") or ()) for name in names}
    if raters:
        details.append(f"labels of {format_count(len(raters), 'rater')}")
    return f"It was trained on {recordings}{f' ({", ".join(details)})' if details else ''}."


def _describe_flags(results: Results) -> Iterator[str]:
    if unfamiliar_count := len(results.unfamiliar):
        verb = "was" if unfamiliar_count == 1 else "were"
        recordings = format_count(unfamiliar_count, "recording")
        yield f"{recordings} {verb} flagged as unlike the training data."
    if results.in_training:
        yield text.describe_training_overlap(results.in_training)


def _describe_segment_metrics(evaluation: SegmentEvaluation) -> Iterator[str]:
    spread = evaluation.spread
    metrics_text = ", ".join(
        f"{title} {evaluation.metrics[key]:.1f}" + (f" (SD {spread[key]:.1f})" if spread else "")
        for key, title in METRICS.items()
        if key in evaluation.metrics
    )
    introduction = "Against the true labels"
    if spread:
        introduction = (
            f"One such model was trained for each of {len(evaluation.folds)} folds, and tested on "
            "that fold's held-out recordings. As means over the folds"
        )
    if metrics_text:
        yield f"{introduction}, the metrics in percent were {metrics_text}."
    if (events := evaluation.events).get("f1") is not None:
        yield f"F1 was {events['f1']:.1f} on {format_count(events['true_count'], 'point event')}."
    yield evaluation.rules["statement"]
    reliability = evaluation.reliability
    if frames := reliability["frames"]:
        kind = "frame" if frames["calibrated"] else "raw frame"
        yield f"The expected calibration error of {kind} probabilities was {frames['error']:.3f}."
    titles = {"seconds": "total times", "bouts": "bout counts", "boundaries": "boundaries"}
    if coverages := [
        f"{metrics['coverage']:.0%} of {metrics['count']:,} {title}"
        for kind, title in titles.items()
        if (metrics := reliability[kind])
    ]:
        yield f"Where they were given, the intervals covered {_join_words(coverages)}."


def _describe_score_metrics(evaluation: ScoreEvaluation) -> Iterator[str]:
    metrics = evaluation.metrics
    if (spearman := metrics["spearman"]) is not None:
        low, high = metrics["spearman_low"], metrics["spearman_high"]
        bounds = "" if low is None else f" (95% interval {low:.3f} to {high:.3f})"
        yield f"Spearman's correlation with the true scores was {spearman:.3f}{bounds}."
    if metrics["coverage"] is not None:
        yield f"The intervals covered {metrics['coverage']:.0f}% of the true scores."
    yield evaluation.rules["statement"]
