"""Metrics of held-out predictions of a data set: from cross-validation, and from training."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Dataset
from actsure.core.prediction import Prediction
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import Grid
from actsure.metrics.event_evaluation import add_event_metrics, compute_event_metrics
from actsure.metrics.events import resolve_event_tolerance
from actsure.metrics.raters import compute_rater_metrics
from actsure.metrics.reliability import add_reliability
from actsure.metrics.segments import (
    METRIC_CONVENTIONS,
    Counts,
    compute_f1,
    count_matches,
    mask_missing_time,
)
from actsure.metrics.summary import (
    LabelPair,
    SegmentEvaluation,
    add_input_status,
    average_metrics,
    select_event_metrics,
)
from actsure.metrics.timeline import build_timelines

# Landis and Koch call agreement below this "slight".
_MIN_KAPPA = 0.2


class HeldOutPair(NamedTuple):
    """One recording's true and predicted labels on one track, in seconds, and its frames."""

    truth: RunLengthLabels
    predicted: RunLengthLabels
    grid: Grid


def evaluate_held_out(
    predictions: Sequence[Prediction],
    dataset: Dataset,
    scorer: str,
    event_tolerance: float | None = None,
) -> SegmentEvaluation:
    """Evaluate at the recordings' frame rate, regardless of the network's feature rate."""
    timelines = [
        timeline
        for prediction, _, _, truth in _pair_with_raters(predictions, dataset)
        for timeline in build_timelines(prediction, truth)
    ]
    evaluation = add_reliability(_compute_segment_metrics(predictions, dataset, scorer), timelines)
    tolerance = resolve_event_tolerance(event_tolerance, dataset.min_frame_rate)
    evaluation = add_event_metrics(evaluation, tolerance)
    return add_input_status(evaluation, (p.recording for p in predictions if p.in_training))


def evaluate_folds(
    by_fold: Mapping[str, Sequence[Prediction]],
    dataset: Dataset,
    scorer: str,
    event_tolerance: float | None = None,
) -> SegmentEvaluation:
    """Average the five main metrics over folds, as the papers do, and pool all others."""
    evaluations = {
        name: _compute_segment_metrics(fold, dataset, scorer) for name, fold in by_fold.items()
    }
    predictions = [prediction for fold in by_fold.values() for prediction in fold]
    pooled = evaluate_held_out(predictions, dataset, scorer, event_tolerance)
    tracks = {
        name: {
            **metrics,
            **average_metrics(
                [fold.tracks[name] for fold in evaluations.values() if name in fold.tracks]
            ),
        }
        for name, metrics in pooled.tracks.items()
    }
    folds = {
        name: {**fold.metrics, "test": [p.recording for p in by_fold[name]]}
        for name, fold in evaluations.items()
    }
    return replace(
        pooled, metrics=average_metrics(list(folds.values())), tracks=tracks, folds=folds
    )


def _compute_segment_metrics(
    predictions: Sequence[Prediction], dataset: Dataset, scorer: str
) -> SegmentEvaluation:
    label_pairs, keys = [], []
    for prediction, grid, rater, truth in _pair_with_raters(predictions, dataset):
        true_runs, predicted_runs = (
            [runs.to_grid(grid) for runs in side] for side in (truth, prediction.labels)
        )
        label_pairs.append(LabelPair(true_runs, predicted_runs))
        keys.append((prediction.recording, rater))
    return compute_rater_metrics(label_pairs, keys, dataset.tracks, scorer, dataset.semantics)


def _pair_with_raters(
    predictions: Sequence[Prediction], dataset: Dataset
) -> Iterator[tuple[Prediction, Grid, str | None, Sequence[RunLengthLabels]]]:
    """Yield each prediction with its recording's frames, and each rater's name and labels."""
    recordings = dataset.subset(prediction.recording for prediction in predictions)
    for prediction, recording in zip(predictions, recordings, strict=True):
        for rater, labels in recording.rater_labels.items() or [(None, recording.labels)]:
            yield prediction, recording.grid, rater, mask_missing_time(labels, prediction.labels)


def compute_out_of_fold_metrics(
    tracks: Sequence[Track],
    pairs_by_track: Sequence[Sequence[HeldOutPair]],
    event_tolerance: float,
) -> dict[str, Any] | None:
    """Return track means and a constant baseline, then the metrics of any point events."""
    metrics, baselines, not_learnt = [], [], []
    for track, pairs in zip(tracks, pairs_by_track, strict=True):
        frame_pairs = [
            (truth, pair.predicted.to_grid(pair.grid))
            for pair in pairs
            if (truth := pair.truth.to_grid(pair.grid)).class_indices.max() != IGNORE_INDEX
        ]
        if not (frame_pairs and track.has_segments):
            continue
        truths, predictions = zip(*frame_pairs, strict=True)
        counts = _count_track_matches(truths, predictions, track)
        majority = counts.confusion.sum(1).argmax(keepdims=True)
        constants = [RunLengthLabels(truth.edges[[0, -1]], majority) for truth in truths]
        metrics.append(_compute_main_metrics(counts))
        baselines.append(_compute_main_metrics(_count_track_matches(truths, constants, track)))
        # Bouts are the independent observations, so chance reaches about 2 / sqrt(bout count).
        threshold = min(0.5, max(_MIN_KAPPA, 2 / math.sqrt(counts.bouts[0].sum())))
        prefix = f"{track.name}:" if len(tracks) > 1 else ""
        kappas = compute_kappas(counts.confusion)
        not_learnt += [prefix + track.labels[i] for i in np.flatnonzero(kappas < threshold)]
    summary: dict[str, Any] = {
        "metrics": _average_main_metrics(metrics),
        "baseline": _average_main_metrics(baselines),
        "not_learnt": not_learnt,
    }
    track_pairs = (
        (track, pair.truth, pair.predicted)
        for track, pairs in zip(tracks, pairs_by_track, strict=True)
        for pair in pairs
    )
    if events := compute_event_metrics(track_pairs, event_tolerance):
        summary["events"] = events
        summary["metrics"] = {**summary["metrics"], **select_event_metrics(events)}
        not_learnt += [
            f"{name}:{label}" if len(tracks) > 1 else label
            for name, by_label in events["tracks"].items()
            for label, values in by_label.items()
            if values["true_count"] and _is_at_chance(values)
        ]
    return summary if summary["metrics"] else None


def _is_at_chance(event_metrics: Mapping[str, Any]) -> bool:
    """Return whether F1 exceeds its value by chance as little as a slight kappa does."""
    f1, chance_f1 = event_metrics["f1"], event_metrics["chance_f1"]
    return bool(f1 - chance_f1 < _MIN_KAPPA * (100 - chance_f1))


def _average_main_metrics(rows: Sequence[tuple[float, float, float]]) -> dict[str, float]:
    names = "f1@50", "edit", "accuracy"
    return dict(zip(names, np.mean(rows, 0).round(2).tolist(), strict=True)) if rows else {}


def compute_kappas(confusion: NDArray[Any]) -> NDArray[np.float64]:
    """Return Cohen's kappa of each class against the rest; NaN where neither side varies.

    >>> compute_kappas(np.array([[3, 1], [1, 3]])).tolist()
    [0.5, 0.5]
    """
    joint = confusion / confusion.sum()
    true, predicted = joint.sum(1), joint.sum(0)
    with np.errstate(invalid="ignore"):
        return 2 * (joint.diagonal() - true * predicted) / (true + predicted - 2 * true * predicted)


def _count_track_matches(
    truths: Sequence[RunLengthLabels], predictions: Sequence[RunLengthLabels], track: Track
) -> Counts:
    conventions = METRIC_CONVENTIONS["mstcn_2020"]
    class_count = len(track.labels)
    return count_matches(
        truths, predictions, class_count, track.background_index, conventions, False
    )


def _compute_main_metrics(counts: Counts) -> tuple[float, float, float]:
    accuracy = 100 * counts.confusion.trace() / counts.confusion.sum()
    return float(compute_f1(counts.matches.sum(0))[-1]), float(counts.edit.mean()), float(accuracy)
