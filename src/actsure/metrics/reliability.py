"""Calibration error, interval coverage and error detection, for frames, segments and totals.

Fractions are from 0 to 1. A metric without data is ``None``.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actsure.core.run_length import IGNORE_INDEX
from actsure.metrics.segments import ROUNDING_TOLERANCE, intersect_partitions, match_segments
from actsure.metrics.summary import SegmentEvaluation
from actsure.metrics.timeline import Timeline

REVIEW_FRACTIONS = np.arange(101) / 100
_FRAME_BINS, SEGMENT_BINS = 15, 10
_INTERVAL_KINDS = ("seconds", "bouts", "boundaries")
_RESAMPLE_COUNT = 2000
_MIN_BOOTSTRAP_RECORDINGS = 5

type _Columns = tuple[NDArray[Any], ...]


def compute_calibration_error(
    probability: ArrayLike,
    correct_mask: ArrayLike,
    bin_count: int,
    weights: ArrayLike | None = None,
) -> dict[str, Any] | None:
    """Return the expected calibration error over equal-width bins, and the non-empty bins.

    >>> round(compute_calibration_error([0.9, 0.9], [True, False], bin_count=10)["error"], 3)
    0.4
    """
    probabilities = np.asarray(probability, np.float64)
    if not probabilities.size:
        return None
    weight = np.ones(len(probabilities)) if weights is None else np.asarray(weights, np.float64)
    bin_indices = (probabilities * bin_count).astype(np.int64).clip(0, bin_count - 1)
    bin_weights, probability_sums, correct_sums = (
        np.bincount(bin_indices, weight * values, bin_count)
        for values in (1, probabilities, np.asarray(correct_mask))
    )
    return {
        "error": float(np.abs(probability_sums - correct_sums).sum() / bin_weights.sum()),
        "bins": [
            {
                "low": index / bin_count,
                "high": (index + 1) / bin_count,
                "share": float(bin_weights[index] / bin_weights.sum()),
                "stated": float(probability_sums[index] / bin_weights[index]),
                "right": float(correct_sums[index] / bin_weights[index]),
            }
            for index in np.flatnonzero(bin_weights).tolist()
        ],
    }


def compute_coverage(
    true_values: ArrayLike, predicted: ArrayLike, bounds: ArrayLike, recording_indices: ArrayLike
) -> dict[str, Any] | None:
    """Return the fraction of ``true_values`` within ``bounds`` (value, 2), ends included.

    Values with a NaN are excluded. ``coverage_low`` and ``coverage_high`` are a 95% bootstrap
    interval over ``recording_indices``, given at least five recordings. ``constant_width`` is the
    smallest fixed width around ``predicted`` that has the same coverage.
    """
    table = np.column_stack([true_values, predicted, np.reshape(bounds, (-1, 2))]).astype(
        np.float64
    )
    valid_mask = ~np.isnan(table).any(axis=1)
    if not valid_mask.any():
        return None
    value, estimate, low, high = table[valid_mask].T
    covered_mask = (low - ROUNDING_TOLERANCE <= value) & (value <= high + ROUNDING_TOLERANCE)
    sorted_errors = np.append(0, np.sort(np.abs(value - estimate)))
    coverage_low, coverage_high = _bootstrap_coverage(
        covered_mask, np.asarray(recording_indices)[valid_mask]
    )
    return {
        "coverage": float(covered_mask.mean()),
        "coverage_low": coverage_low,
        "coverage_high": coverage_high,
        "width": float((high - low).mean()),
        "constant_width": float(2 * sorted_errors[covered_mask.sum()]),
        "count": len(value),
    }


def _bootstrap_coverage(
    covered_mask: NDArray[np.bool_], recording_indices: NDArray[Any]
) -> list[Any]:
    _, inverse, counts = np.unique(recording_indices, return_inverse=True, return_counts=True)
    if len(counts) < _MIN_BOOTSTRAP_RECORDINGS:
        return [None, None]
    covered_counts = np.bincount(inverse, covered_mask)
    samples = np.random.default_rng(0).integers(len(counts), size=(_RESAMPLE_COUNT, len(counts)))
    coverages = covered_counts[samples].sum(1) / counts[samples].sum(1)
    return np.quantile(coverages, [0.025, 0.975]).tolist()


def compute_error_detection(
    uncertainty: ArrayLike, error_mask: ArrayLike, weights: ArrayLike | None = None
) -> dict[str, Any] | None:
    """Measure the errors in the most uncertain time. Ties in ``uncertainty`` are interpolated.

    ``curve`` has the fraction of the errors in the most uncertain 0, 1, ... 100% of the time.
    ``auroc`` is the probability that an incorrect frame is more uncertain than a correct one.

    >>> compute_error_detection([0.9, 0.2, 0.3, 0.1], [True, False, False, False])["caught@20"]
    0.8
    """
    uncertainties, errors = np.asarray(uncertainty), np.asarray(error_mask, bool)
    if not errors.any():
        return None
    weight = np.ones(len(errors)) if weights is None else np.asarray(weights, np.float64)
    order = np.argsort(-uncertainties)
    tie_ends = np.append(np.diff(uncertainties[order]) != 0, True)
    reviewed, detected = (
        np.append(0, values[order].cumsum()[tie_ends]) for values in (weight, weight * errors)
    )
    false_alarms = reviewed - detected
    curve = np.interp(REVIEW_FRACTIONS, reviewed / reviewed[-1], detected / detected[-1])
    curve_values = curve.round(6).tolist()
    area = np.diff(false_alarms) @ (detected[1:] + detected[:-1]) / 2
    return {
        "caught@10": curve_values[10],
        "caught@20": curve_values[20],
        "auroc": None if errors.all() else float(area / (detected[-1] * false_alarms[-1])),
        "wrong": float(detected[-1] / reviewed[-1]),
        "curve": curve_values,
    }


def add_reliability(
    evaluation: SegmentEvaluation, timelines: Sequence[Timeline]
) -> SegmentEvaluation:
    """Add the uncertainty metrics, pooled over recordings: by track, and over all tracks."""
    names = dict.fromkeys(timeline.recording for timeline in timelines)
    indices = {name: index for index, name in enumerate(names)}
    observations = [
        (t, dict(_collect_columns(t, indices[t.recording])))
        for t in timelines
        if t.track.has_segments
    ]
    by_track = {
        name: _compute_reliability([pair for pair in observations if pair[0].track.name == name])
        for name in evaluation.tracks
    }
    overall = (
        next(iter(by_track.values())) if len(by_track) == 1 else _compute_reliability(observations)
    )
    return replace(
        evaluation,
        tracks={
            name: {**evaluation.tracks[name], "reliability": metrics}
            for name, metrics in by_track.items()
        },
        reliability=overall,
        unfamiliar={t.recording: t.unfamiliar for t in timelines if t.unfamiliar},
        rules={**evaluation.rules, "reliability": _describe_rules(overall, timelines)},
        timelines=timelines,
    )


def _collect_columns(timeline: Timeline, recording_index: int) -> Iterator[tuple[str, _Columns]]:
    """Yield each kind of uncertainty in ``timeline``, with the arrays that it is measured on."""
    truth, predicted, grid = timeline.truth, timeline.predicted, timeline.grid
    assert truth is not None
    if uncertainty := timeline.step_uncertainty:
        true_runs, predicted_runs = truth.to_grid(grid), predicted.to_grid(grid)
        edges, (true_indices, predicted_indices, step_indices) = intersect_partitions(
            true_runs.edges, predicted_runs.edges, grid.to_edges(uncertainty.edges)
        )
        true_classes = true_runs.class_indices[true_indices]
        columns = (
            uncertainty.error_probability[step_indices],
            uncertainty.spread[step_indices],
            true_classes != predicted_runs.class_indices[predicted_indices],
            np.diff(edges) / grid.rate,
        )
        labelled_mask = true_classes != IGNORE_INDEX
        yield "frames", tuple(column[labelled_mask] for column in columns)
    if timeline.confidence is not None and timeline.edge_bounds is not None:
        matches = match_segments(truth, predicted, timeline.track.background_index)
        mask = matches.evaluated_mask & ~np.isnan(timeline.confidence)
        yield "segments", (timeline.confidence[mask], matches.correct_mask[mask])
        times, bounds = np.repeat(predicted.edges, 2)[1:-1], timeline.edge_bounds.reshape(-1, 2)
        indices = np.full(len(times), recording_index)
        yield "boundaries", (matches.edges.ravel(), times, bounds, indices)
    if timeline.totals:
        estimates, bounds, true_totals = timeline.comparable_totals
        mask = true_totals[1] > 0
        indices = np.full(mask.sum(), recording_index)
        for kind, *arrays in zip(("seconds", "bouts"), true_totals, estimates, bounds, strict=True):
            yield kind, (*(array[mask] for array in arrays), indices)


def _compute_reliability(
    observations: Sequence[tuple[Timeline, Mapping[str, _Columns]]],
) -> dict[str, Any]:
    timelines = [timeline for timeline, _ in observations]
    by_kind = defaultdict(list)
    for _, columns_by_kind in observations:
        for kind, columns in columns_by_kind.items():
            by_kind[kind].append(columns)
    pooled = {
        kind: [*map(np.concatenate, zip(*parts, strict=True))] for kind, parts in by_kind.items()
    }
    metrics: dict[str, Any] = dict.fromkeys(["frames", "segments", *_INTERVAL_KINDS, "review"])
    if "frames" in pooled:
        error_probability, spread, error_mask, seconds = pooled["frames"]
        frames = compute_calibration_error(1 - error_probability, ~error_mask, _FRAME_BINS, seconds)
        metrics["frames"] = frames and {"calibrated": _is_calibrated(timelines), **frames}
        detection = compute_error_detection(error_probability, error_mask, seconds)
        by_spread = (
            None if np.isnan(spread).any() else compute_error_detection(spread, error_mask, seconds)
        )
        metrics["review"] = detection and detection | {"by_spread": by_spread}
    if "segments" in pooled:
        confidence, correct_mask = pooled["segments"]
        segments = compute_calibration_error(confidence, correct_mask, SEGMENT_BINS)
        metrics["segments"] = segments and {"count": len(correct_mask), **segments}
    metrics |= {k: compute_coverage(*pooled[k]) for k in _INTERVAL_KINDS if k in pooled}
    for kind, count in _count_observations(observations).items():
        if metrics[kind]:
            metrics[kind]["count"] = round(count)
    return {"level": next((t.level for t in timelines if t.level), None), **metrics}


def _count_observations(
    observations: Sequence[tuple[Timeline, Mapping[str, _Columns]]],
) -> dict[str, float]:
    """Return the number of evaluated segments and intervals, as means over each track's raters."""
    counts: dict[str, float] = defaultdict(float)
    weights = compute_rater_weights([timeline for timeline, _ in observations])
    for weight, (_, columns_by_kind) in zip(weights, observations, strict=True):
        for kind in columns_by_kind.keys() - {"frames"}:
            valid_mask = np.isfinite(np.column_stack(columns_by_kind[kind])).all(1)
            counts[kind] += weight * int(valid_mask.sum())
    return counts


def compute_rater_weights(timelines: Sequence[Timeline]) -> list[float]:
    """Return for each timeline 1 / the number of raters who labelled its recording and track."""
    rater_counts = Counter(
        (t.recording, t.track.name)
        for t in timelines
        if t.truth and t.truth.class_indices.max() != IGNORE_INDEX
    )
    return [1 / (rater_counts[t.recording, t.track.name] or 1) for t in timelines]


def _is_calibrated(timelines: Sequence[Timeline]) -> bool:
    """Return whether any timeline is calibrated, and all others are unfamiliar recordings."""
    flags = [(t.step_uncertainty.calibrated, t.unfamiliar) for t in timelines if t.step_uncertainty]
    return any(calibrated for calibrated, _ in flags) and all(map(any, flags))


def _describe_rules(metrics: Mapping[str, Any], timelines: Sequence[Timeline]) -> str:
    sentences = []
    if frames := metrics["frames"]:
        sentences.append(
            f"The calibration error of frames is over {_FRAME_BINS} equal bins of the predicted "
            f"label's {'calibrated' if frames['calibrated'] else 'raw'} probability."
        )
    if metrics["segments"]:
        sentences.append(
            f"The calibration error of segments is over {SEGMENT_BINS} bins of confidence, "
            "excluding background. A segment is correct if its labelled part has an IoU of at "
            "least 0.5 with a true segment of its label."
        )
    if metrics["boundaries"]:
        sentences.append(
            "Boundaries are the starts and ends of correct segments, except those at unlabelled "
            "time or an end of the recording."
        )
    if any(timeline.unfamiliar for timeline in timelines):
        sentences.append("Flagged recordings have no confidence or intervals to evaluate.")
    if metrics["seconds"] or metrics["bouts"]:
        sentences.append("Totals are over labelled time, for the labels that occur in a recording.")
        partial_totals = [
            t.totals
            for t in timelines
            if t.totals and t.truth and IGNORE_INDEX in t.truth.class_indices
        ]
        if partial_totals:
            method = (
                "were recomputed for the labelled time"
                if all(totals.compute_bounds for totals in partial_totals)
                else "cover all time, and were shifted by the predictions in unlabelled time"
            )
            sentences.append(f"Where a recording is partly unlabelled, the intervals {method}.")
    return " ".join(sentences)
