"""The bias, coverage and cost of audited results over many draws, as in docs/studies.md.

    python benchmarks/audit.py predict DATA_DIRECTORY cohort runs/cohort
    python benchmarks/audit.py audit DATA_DIRECTORY cohort runs/cohort --minutes 10
    python benchmarks/audit.py bins DATA_DIRECTORY cohort runs/cohort
    python benchmarks/audit.py speed

The directory holds out-of-fold predictions, and the true labels answer every audit. Each draw
assigns the subjects to two groups at random, so the population has no effect.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import load_cohort, load_hapt
from scipy.special import ndtri
from studies import generate_classes

import actsure
from actsure.core.defaults import DEFAULT_AUDIT_SPAN_SECONDS
from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import Clock, Grid
from actsure.dataset.labels.overlay import find_labelled_time
from actsure.storage.results import read_predictions
from actsure.study.audit_adjustment import adjust_recordings, apply_audit
from actsure.study.audit_answers import convert_labels, measure_errors
from actsure.study.audit_estimation import SpanErrors
from actsure.study.audit_sampling import (
    AuditSample,
    SamplingFrame,
    build_sampling_frame,
    draw_sequence,
    tile_window,
)
from actsure.study.comparison import Analysis
from actsure.study.design import Design, encode_values
from actsure.study.measurements import build_label_measurements, compute_window_scales
from actsure.study.outcomes import (
    Outcomes,
    build_views,
    list_label_keys,
    make_bins,
    measure_outcomes,
)
from actsure.study.subjects import SubjectLayout

LEVEL = 0.9


def load_pairs(dataset, directory):
    """Return each recording's prediction, true labels, window and subject."""
    recordings = {recording.name: recording for recording in dataset}
    pairs = []
    for prediction in read_predictions(directory):
        recording = recordings[prediction.recording]
        truth = convert_labels(recording.labels[0], dataset.tracks[0], prediction.tracks[0])
        spans = find_labelled_time(truth)
        window = spans[np.diff(spans).argmax()].round(6)
        pairs.append((prediction, truth, window, recording.group or recording.name))
    return pairs


def degrade(prediction, random):
    """Swap the labels cyclically in 30% of the 5 s blocks, with undiminished confidence."""
    (track,), (runs,) = prediction.tracks, prediction.labels
    blocks = ((prediction.time - prediction.time[0]) // 5).astype(int)
    mask = (random.random(blocks[-1] + 1) < 0.3)[blocks]
    probabilities = prediction.probabilities[track.name].copy()
    probabilities[mask] = np.roll(probabilities[mask], 1, axis=1)
    classes = (runs.get_nearest_classes(prediction.midpoints) + mask) % len(track.labels)
    runs = RunLengthLabels.from_edges(np.append(prediction.time, runs.edges[-1]), classes)
    return replace(
        prediction, labels=(runs,), probabilities={track.name: probabilities}, uncertainties={}
    )


def measure_population(predictions, truths, windows, span_seconds, seed):
    """Return the sampling frame, the errors in all of its spans, and the windows' outcomes."""
    random, frames, errors, outcomes = np.random.default_rng(seed), [], [], []
    for index, (prediction, truth, window) in enumerate(
        zip(predictions, truths, windows, strict=True)
    ):
        views = build_views(prediction, prediction)
        spans = tile_window(window, prediction.grid, span_seconds, random)
        frames.append(build_sampling_frame(index, views, spans))
        errors.append(
            measure_errors(views, {views[0].track.name: truth}, frames[-1].spans, window[0])
        )
        outcomes.append(measure_outcomes(views, window[None])[:, 0])
    return SamplingFrame.concatenate(frames), np.hstack(errors), np.stack(outcomes, axis=1)


def run_draw(design, keys, population, minutes, random):
    """Audit ``population`` once, as `actsure audit` and `actsure summary` do."""
    frame, errors, outcomes = population
    outcomes, strata = Outcomes(*outcomes), encode_values(design.levels)[1]
    order, draw_indices, probabilities = draw_sequence(frame, strata, random)
    rows = order[np.cumsum(np.diff(frame.spans)[order]) <= 60 * minutes]
    indices = frame.recording_indices[rows]
    names = [design.recordings[index] for index in indices]
    sample = AuditSample(
        names, frame.spans[rows], strata[indices], draw_indices[rows], probabilities[rows]
    )
    by_name = dict(zip(design.recordings, strata, strict=True))
    audit = apply_audit(design, sample, by_name, SpanErrors(*errors[:, rows]))
    layout, scales = SubjectLayout.from_design(design), compute_window_scales(design, outcomes)
    adjusted = adjust_recordings(audit, layout, outcomes, scales, LEVEL)
    flags = np.zeros(len(strata), bool)
    analyses = [
        Analysis(
            design,
            layout,
            build_label_measurements(design, keys, outcomes, flags, values, audit.column_mask),
            audit.estimator,
            LEVEL,
        )
        for values in (adjusted, None)
    ]
    return *analyses, adjusted


def score_rows(rows, outcome, true_values):
    """Return each label's error, sample interval width, coverage and rejection of zero."""
    value, low, high, population_low, population_high = np.array(
        [row[row._fields.index("sample_low") - 1 :][:5] for row in rows if row.outcome == outcome],
        float,
    ).T
    is_covered = np.where(np.isnan(low), np.nan, (low <= true_values) & (true_values <= high))
    return value - true_values, high - low, is_covered, population_low * population_high > 0


def measure_audits(pairs, is_degraded, arguments):
    predictions, truths, windows, subjects = zip(*pairs, strict=True)
    names, windows = tuple(item.recording for item in predictions), np.array(windows)
    keys, random = list_label_keys(predictions[0].tracks), np.random.default_rng(0)
    clipped = [truth.clip(*window) for truth, window in zip(truths, windows, strict=True)]
    true_totals = np.array([runs.compute_totals(len(keys)) for runs in clipped], float)
    subject_indices = encode_values(subjects)[1]
    degraded = [degrade(item, random) for item in predictions] if is_degraded else None
    results = {}
    for draw in range(arguments.draws):
        if draw % 100 == 0:  # The tiling is random too, and slow to measure.
            options = truths, windows, arguments.span_seconds, draw
            original = measure_population(predictions, *options)
            other = measure_population(degraded, *options) if degraded else original
            span_seconds = original[1][0] + original[1][SpanErrors._fields.index("max_below")]
        is_treated = random.permutation(subject_indices.max() + 1)[subject_indices] % 2 == 1
        is_treated ^= is_treated[0]
        span_mask = is_treated[original[0].recording_indices]
        frame = replace(
            original[0],
            deviations=np.where(span_mask[:, None], other[0].deviations, original[0].deviations),
        )
        population = (
            frame,
            np.where(span_mask[:, None], other[1], original[1]),
            np.where(is_treated[:, None], other[2], original[2]),
        )
        levels = tuple("ab"[int(flag)] for flag in is_treated)
        design = Design(names, subjects, windows, {}, "group", levels)
        audited, unaudited, adjusted = run_draw(design, keys, population, arguments.minutes, random)
        weights = audited.layout.compute_coefficients(np.ones((len(names), 1), bool))[:, 0]
        contrast = weights * (2 * is_treated - 1)
        comparisons = audited.list_comparisons()
        means = [row for row in audited.list_means() if row.factor_level == "b"]
        for name, rows, outcome, coefficients in (
            ("difference", comparisons, "seconds", contrast),
            ("mean", means, "seconds", weights * is_treated),
            ("bouts", comparisons, "bouts", contrast),
            ("unaudited", unaudited.list_comparisons(), "seconds", contrast),
        ):
            true_values = coefficients @ true_totals[:, int(outcome == "bouts")]
            results.setdefault(name, []).append(score_rows(rows, outcome, true_values))
        errors = (true_totals[:, 0] - adjusted[0, :, : len(keys)]).round(4)
        below, above = adjusted[1:3, :, : len(keys)]
        results.setdefault("recording", []).append(((-below <= errors) & (errors <= above)).mean(0))
        # Stratified simple random sampling of the same spans, with no model.
        span_count = 60 * arguments.minutes / np.diff(frame.spans).mean()
        terms = contrast[frame.recording_indices, None] * span_seconds[:, : len(keys)]
        variance = sum(
            mask.sum() * (mask.sum() / (span_count / 2) - 1) * terms[mask].var(0, ddof=1)
            for mask in (span_mask, ~span_mask)
        )
        results.setdefault("baseline", []).append(variance)
    return tabulate_results(results, [key.label for key in keys], true_totals[:, 0].mean(0))


def tabulate_results(results, labels, true_means):
    baseline = np.mean(results.pop("baseline"), 0)
    columns = {
        "true mean s": true_means,
        "recording coverage": np.mean(results.pop("recording"), 0),
    }
    for name, draws in results.items():
        errors, widths, coverage, rejections = np.moveaxis(draws, 1, 0)
        columns[f"{name} bias"] = errors.mean(0)
        columns[f"{name} bias / se"] = errors.mean(0) / errors.std(0) * len(errors) ** 0.5
        columns[f"{name} coverage"] = pd.DataFrame(coverage).mean().to_numpy()
        if name != "mean":
            columns[f"{name} excludes 0"] = rejections.mean(0)
        if name == "difference":
            baseline_widths = 2 * ndtri((1 + LEVEL) / 2) * np.sqrt(baseline)
            columns["width s"] = widths.mean(0)
            columns["saving by width"] = (baseline_widths / widths.mean(0)) ** 2
            columns["saving by variance"] = baseline / errors.var(0)
    return pd.DataFrame(columns, [label[:12] for label in labels]).T


def measure_bins(pairs):
    """Return the coverage of each bin length, where a label is present or predicted."""
    table = {}
    for length in (1, 5, 20, 60, 180):
        covered, counted, all_covered = [], [], []
        for prediction, truth, window, _ in pairs:
            (view,), spans = build_views(prediction, prediction), make_bins(window, length)
            bins = Outcomes(*measure_outcomes([view], np.vstack([window, spans]))[:, 1:])
            true_seconds = replace(view, runs=truth).integrate_decoded(truth, spans)
            errors = (true_seconds - bins.seconds).round(4)
            has_interval = np.isfinite(bins.seconds_below)
            is_covered = (-bins.seconds_below - 1e-4 <= errors) & (
                errors <= bins.seconds_above + 1e-4
            )
            counted.append(has_interval & (np.maximum(true_seconds, bins.seconds) > 0.5))
            covered.append(is_covered & counted[-1])
            all_covered.append(is_covered[has_interval])
        covered, counted = np.vstack(covered), np.vstack(counted)
        table[length] = [
            *(covered.sum(0) / counted.sum(0)),
            covered.sum() / counted.sum(),
            np.concatenate(all_covered).mean(),
        ]
    return pd.DataFrame(table, [*view.track.labels, "(present labels)", "(all rows)"])


def measure_speed(recording_count=1000, seconds=300, rate=10.0):
    """Print the processor seconds of `summary` and `audit` on generated predictions."""
    random, grid = np.random.default_rng(0), Grid(rate, int(seconds * rate))
    track, predictions = Track("actions", ("a", "b", "c", "d")), []
    for index in range(recording_count):
        classes = generate_classes(random, grid.length)
        runs = RunLengthLabels.from_edges(np.arange(grid.length + 1) / rate, classes)
        uncertainty = replace(
            TrackUncertainty.make_empty(len(runs.class_indices), 4),
            class_weights=np.ones(4),
            bin_quantiles=np.array([[60.0, 2, 2, 2, 2], [300, 2, 2, 2, 2]]),
        )
        probabilities = {track.name: np.float32(np.eye(4)[classes] * 0.8 + 0.05)}
        arrays = grid.times, probabilities, np.zeros(grid.length, np.float32)
        details = Clock(rate), {track.name: uncertainty}
        predictions.append(Prediction(f"r{index}", "", grid, (track,), (runs,), *arrays, *details))
    names = [prediction.recording for prediction in predictions]
    design = pd.DataFrame({"recording": names, "subject": np.arange(recording_count) // 2})
    design["treatment"] = np.where(design.subject % 2, "drug", "vehicle")
    labels = {prediction.recording: prediction.segmentation for prediction in predictions}
    with tempfile.TemporaryDirectory() as directory:
        actsure.Predictions(predictions).save(directory)
        options = {"design": design, "compare_by": "treatment"}
        for name, function, keywords in (
            ("summary", actsure.compute_summary, {"bin_seconds": 60}),
            ("audit", actsure.sample_audit_spans, {"budget_minutes": 20}),
            ("audited", actsure.compute_summary, {"bin_seconds": 60, "audit_labels": labels}),
        ):
            start = time.process_time()
            function(directory, **options, **keywords)
            print(f"{name}, {recording_count} recordings: {time.process_time() - start:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurement", choices=["predict", "audit", "bins", "speed"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("name", choices=["cohort", "hapt"], nargs="?")
    parser.add_argument("predictions", type=Path, nargs="?")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--span-seconds", type=float, default=DEFAULT_AUDIT_SPAN_SECONDS)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    logging.getLogger("actsure").setLevel(logging.ERROR)
    if arguments.measurement == "speed":
        measure_speed()
        return
    load, epochs = {"cohort": (load_cohort, 6), "hapt": (load_hapt, 20)}[arguments.name]
    dataset = replace(load(arguments.data)[0][0], splits={})
    if arguments.measurement == "predict":
        options = {"width": 32, "members": 2, "uarl": False, "epochs": epochs}
        actsure.cross_validate(dataset, folds=3, **options).save(arguments.predictions)
        return
    pairs = load_pairs(dataset, arguments.predictions)
    if arguments.measurement == "bins":
        print(measure_bins(pairs).round(3).to_string())
        return
    for is_degraded in (False, True):
        print("With a worse model in one group" if is_degraded else "With the model as it is")
        print(measure_audits(pairs, is_degraded, arguments).round(3).to_string())


if __name__ == "__main__":
    main()
