"""Calibration of one track on out-of-fold predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from actsure.core.calibration import TrackCalibration
from actsure.core.headers import SegmenterHeader
from actsure.core.prediction import compute_labelled_durations, estimate_totals
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.timebase import Grid
from actsure.metrics.segments import mask_unlabelled, match_segments
from actsure.uncertainty.bins import BinCase, calibrate_bins
from actsure.uncertainty.conformal import (
    compute_conformal_quantile,
    compute_min_calibration_size,
    compute_nonconformity,
    subsample_sorted,
)
from actsure.uncertainty.posterior import TrackPosterior, blend_probabilities, convert_to_seconds

MIN_BOUT_COUNT = 20
_MIN_SEGMENT_COUNT = 30
MIN_GROUP_COUNT_FOR_TOTALS = 3
MIN_RANDOM_SECONDS, MIN_RANDOM_SPAN_COUNT = 60, 5
# Shorter spans, in median bouts, rarely show whether a segment has an IoU of 0.5.
MIN_SPAN_BOUTS_FOR_CONFIDENCE = 5
_MIN_LABELLED_FRACTION = 0.5

_MAX_BLEND_VALUES = 2**21
_BLEND_WEIGHT_BOUNDS, _BLEND_BIAS_BOUNDS = (0.0, 3.0), (-5.0, 5.0)

_MAX_CLASS_WEIGHT_VALUES, _CLASS_WEIGHT_ITERATIONS, _MAX_LOG_CLASS_WEIGHT = 2**20, 40, 4.0
# A label in fewer groups is mostly absent from the training set of the member that predicts it.
_MIN_GROUP_COUNT_FOR_CLASS_WEIGHT = 3


@dataclass(frozen=True, eq=False)
class CalibrationCase:
    """An uncalibrated out-of-fold posterior, with its ground truth in seconds and its group."""

    posterior: TrackPosterior
    truth: RunLengthLabels
    group: str


def make_calibration_case(
    posterior: TrackPosterior, truth: RunLengthLabels, group: str
) -> CalibrationCase:
    """Pair ``posterior`` with ``truth``, which becomes unlabelled where there is no data."""
    if posterior.missing_mask.any():
        valid = RunLengthLabels.from_frames(np.where(posterior.missing_mask, IGNORE_INDEX, 0))
        truth = mask_unlabelled(truth, posterior.convert_to_seconds(valid))
    return CalibrationCase(posterior, truth, group)


def has_groups_for_totals(cases: Sequence[CalibrationCase]) -> bool:
    return len({case.group for case in cases}) >= MIN_GROUP_COUNT_FOR_TOTALS


def calibrate_track(
    cases: Sequence[CalibrationCase], uncalibrated: TrackCalibration
) -> tuple[TrackCalibration, list[RunLengthLabels]]:
    """Fit those fields of ``uncalibrated`` that ``cases`` have enough data for.

    Returns
    -------
    The calibration, and each case's decoded labels in seconds.
    """
    usable_cases = [case for case in cases if _has_complete_bouts(case)]
    bout_count = sum(int((case.truth.class_indices != IGNORE_INDEX).sum()) for case in usable_cases)
    if bout_count < MIN_BOUT_COUNT:
        posteriors = (case.posterior for case in cases)
        return uncalibrated, [p.convert_to_seconds(p.decode()) for p in posteriors]
    calibration = calibrate_frames(usable_cases, uncalibrated, bout_count)
    class_count = len(calibration.biases)

    features, correct_masks, boundary_scores, total_scores, present_masks = [], [], [], [], []
    predictions, bin_cases, usable_set = [], [], set(usable_cases)
    for case in cases:
        posterior, truth = replace(case.posterior, calibration=calibration), case.truth
        runs, rate = posterior.decode(), posterior.grid.rate
        prediction = posterior.convert_to_seconds(runs)
        predictions.append(prediction)
        if case not in usable_set:
            continue
        statistics, matches = posterior.compute_statistics(runs), match_segments(truth, prediction)
        features.append(statistics.confidence_features[matches.evaluated_mask])
        correct_masks.append(matches.correct_mask[matches.evaluated_mask])
        # An offset is 0 for a segment's start and 1 for its end.
        segment_indices, offsets = np.nonzero(
            np.isfinite(matches.edges) & (runs.class_indices != posterior.background)[:, None]
        )
        edge_indices = segment_indices + offsets
        boundary_scores += compute_nonconformity(
            prediction.edges[edge_indices],
            matches.edges[segment_indices, offsets],
            statistics.half_widths[edge_indices] / rate,
        )

        mask = RunLengthLabels.from_edges(truth.edges, np.minimum(truth.class_indices, 0))
        estimates, half_widths = posterior.get_totals(runs).compute_estimates(mask)
        true_totals = np.array(truth.compute_totals(class_count)) * [[rate], [1]]
        total_scores.append(compute_nonconformity(estimates, true_totals, half_widths))
        present_masks.append((true_totals[1] > 0) | (estimates[1] > 0))
        step_edges = np.append(posterior.grid.times, posterior.end)
        bin_cases.append(BinCase(posterior.calibrated_probabilities, step_edges, truth))
    # Absent labels that are predicted as absent would make the other intervals too narrow.
    has_enough_groups = has_groups_for_totals(usable_cases)
    score_mask = np.array(present_masks) & has_enough_groups
    duration_scores, bout_scores = np.moveaxis(np.array(total_scores), 1, 0)
    calibration = replace(
        calibration,
        confidence=fit_confidence(np.concatenate(features), np.concatenate(correct_masks)),
        boundary_scores=subsample_sorted(boundary_scores),
        duration_scores=subsample_sorted(duration_scores[score_mask]),
        bout_scores=subsample_sorted(bout_scores[score_mask]),
        duration_scores_by_label=_split_by_label(duration_scores, score_mask),
        bout_scores_by_label=_split_by_label(bout_scores, score_mask),
        bins=calibrate_bins(bin_cases, calibration) if has_enough_groups else (),
    )
    return calibration, predictions


def _has_complete_bouts(case: CalibrationCase) -> bool:
    """Return whether the labelled spans cover most of the predicted bouts that they overlap.

    Labels on single frames or short spans determine neither boundaries nor totals.
    """
    labelled_mask = case.truth.class_indices != IGNORE_INDEX
    if not labelled_mask.any() or labelled_mask.all():
        return bool(labelled_mask.any())
    posterior = case.posterior
    runs = RunLengthLabels.from_frames(posterior.log_probabilities.sum(0).argmax(1))
    edges = convert_to_seconds(runs, posterior.network_grid, posterior.end).edges
    fractions = compute_labelled_durations(edges, case.truth) / np.diff(edges)
    return bool(fractions[fractions > 0].mean() >= _MIN_LABELLED_FRACTION)


def calibrate_frames(
    cases: Sequence[CalibrationCase], uncalibrated: TrackCalibration, bout_count: int
) -> TrackCalibration:
    """Fit the blend of the estimators, then the class weights of the totals."""
    log_probabilities = np.concatenate([case.posterior.log_probabilities for case in cases], axis=1)
    targets = np.concatenate([sample_targets(c.truth, c.posterior.network_grid) for c in cases])
    weights, biases = fit_blend(log_probabilities, targets, bout_count)
    calibration = replace(
        uncalibrated, weights=weights, biases=biases, calibration_bout_count=bout_count
    )
    pairs = {(case.group, index) for case in cases for index in case.truth.class_indices.tolist()}
    group_counts = np.bincount([index for _, index in pairs if index >= 0], minlength=len(biases))
    probabilities = blend_probabilities(log_probabilities, calibration)
    return replace(
        calibration, class_weights=_fit_class_weights(probabilities, targets, group_counts)
    )


def sample_targets(truth: RunLengthLabels, grid: Grid) -> NDArray[np.int64]:
    """Return the class index at the midpoint of each time step of ``grid``."""
    return truth.get_nearest_classes(grid.to_seconds(np.arange(grid.length) + 0.5))


def fit_blend(
    log_probabilities: NDArray[np.float32], targets: NDArray[np.int64], bout_count: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the estimator weights and class biases that maximise the likelihood of ``targets``.

    Parameters
    ----------
    log_probabilities, targets
        Shapes (estimator, time, class) and (time,).
    bout_count
        Divides the penalty towards equal weights and zero biases, because the time steps of one
        bout are nearly a single observation.
    """
    estimator_count, _, class_count = log_probabilities.shape
    indices = np.flatnonzero(targets != IGNORE_INDEX)
    indices = indices[:: 1 + len(indices) * class_count // _MAX_BLEND_VALUES]
    inputs = log_probabilities[:, indices].astype(np.float64)
    one_hot = np.eye(class_count)[targets[indices]]
    prior = np.append(np.full(estimator_count, 1 / estimator_count), np.zeros(class_count))
    penalties = np.append(np.full(estimator_count, 4.0), np.full(class_count, 16.0)) / bout_count

    def compute_loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights, biases = np.split(parameters, [estimator_count])
        blended = log_softmax(np.tensordot(weights, inputs, 1) + biases, axis=1)
        errors = (np.exp(blended) - one_hot) / len(indices)
        gradient = np.append(np.tensordot(inputs, errors, 2), errors.sum(0))
        loss = penalties @ (parameters - prior) ** 2 / 2 - np.vdot(blended, one_hot) / len(indices)
        return loss, gradient + penalties * (parameters - prior)

    bounds = [_BLEND_WEIGHT_BOUNDS] * estimator_count + [_BLEND_BIAS_BOUNDS] * class_count
    solution = minimize(compute_loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
    return tuple(solution[:estimator_count]), tuple(solution[estimator_count:])


def _fit_class_weights(
    probabilities: NDArray[np.float32], targets: NDArray[np.int64], group_counts: NDArray[np.int64]
) -> tuple[float, ...]:
    """Return the weights under which `estimate_totals` gives each class its count in ``targets``.

    ``group_counts`` is the number of groups in which each class occurs.
    """
    class_count = probabilities.shape[1]
    indices = np.flatnonzero(targets != IGNORE_INDEX)
    expected = np.bincount(targets[indices], minlength=class_count) / len(indices)
    indices = indices[:: 1 + len(indices) * class_count // _MAX_CLASS_WEIGHT_VALUES]
    sample, durations = probabilities[indices], np.full(len(indices), 1 / len(indices))
    is_fitted = group_counts >= _MIN_GROUP_COUNT_FOR_CLASS_WEIGHT
    log_weights = np.zeros(class_count)
    if is_fitted.any():
        for _ in range(_CLASS_WEIGHT_ITERATIONS):
            actual = estimate_totals(sample, durations, np.exp(log_weights)).clip(1e-12)
            log_weights[is_fitted] += 1.5 * np.log(expected[is_fitted] / actual[is_fitted])
            log_weights[is_fitted] -= np.average(log_weights[is_fitted], None, expected[is_fitted])
            log_weights = log_weights.clip(-_MAX_LOG_CLASS_WEIGHT, _MAX_LOG_CLASS_WEIGHT)
    return tuple(np.exp(log_weights).round(5).tolist())


def fit_confidence(
    features: NDArray[np.float64], correct_mask: NDArray[np.bool_]
) -> tuple[float, ...]:
    """Fit a logistic regression, penalised towards the uncalibrated log-odds (feature 0)."""
    if len(correct_mask) < _MIN_SEGMENT_COUNT:
        return ()
    prior = np.eye(features.shape[1])[0]

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits, offsets = features @ weights, weights - prior
        loss = np.logaddexp(0, logits).sum() - logits @ correct_mask + offsets @ offsets
        return loss, (expit(logits) - correct_mask) @ features + 2 * offsets

    return tuple(minimize(compute_loss, prior, jac=True, method="L-BFGS-B").x.tolist())


def _split_by_label(
    scores: NDArray[np.float64], mask: NDArray[np.bool_]
) -> tuple[tuple[float, ...], ...]:
    """Return each label's sorted ``scores`` (recording, label), where ``mask`` is set."""
    return tuple(
        subsample_sorted(column[rows]) for column, rows in zip(scores.T, mask.T, strict=True)
    )


def describe_missing_calibration(header: SegmenterHeader, level: float) -> list[str]:
    """Return one warning for each output that had too little data for calibration at ``level``."""
    calibration = header.calibration
    consequence = "probabilities are raw, and confidence and intervals are empty"
    if calibration is None:
        return [f"The paper recipe and imported checkpoints are not calibrated, so {consequence}."]
    units = "groups" if calibration.grouped else "recordings"
    sample = header.training.get("random_sample")
    if (
        sample
        and header.member_count > 1
        and not any(t.duration_scores for t in calibration.tracks)
    ):
        return [
            f"Calibration needs wholly labelled {units}, or {MIN_RANDOM_SECONDS} s of labels in "
            f"{MIN_RANDOM_SPAN_COUNT} or more randomly sampled spans. There are "
            f"{sample['seconds']:g} s, so {consequence}. Spans that a model or a person selected "
            "are trained on, but are not a fair sample. `actsure label` and `actsure suggest` "
            "sample every third span at random."
        ]
    if not calibration.calibration_recording_count:
        requirement = (
            "--members 2 or more"
            if header.member_count == 1
            else f"two wholly labelled {units} or more"
        )
        return [f"Calibration needs {requirement}, so {consequence}."]
    min_count, warnings = compute_min_calibration_size(level), []
    if sample and sample["held_out"] == "spans":
        warnings.append(
            f"The random spans lie in fewer than {MIN_GROUP_COUNT_FOR_TOTALS} {units}, so spans "
            f"were held out: the accuracy and intervals hold for other time in these {units}. "
            f"For new ones, label spans of more {units}."
        )
    for track, fitted in zip(header.tracks, calibration.tracks, strict=True):
        if not track.has_segments:
            continue
        suffix = f" of track {track.name}" if len(header.tracks) > 1 else ""
        if not fitted.calibration_bout_count:
            requirement = (
                f"{MIN_RANDOM_SECONDS} s of random spans{suffix}"
                if sample
                else f"{MIN_BOUT_COUNT} bouts{suffix} that are labelled from start to end"
            )
            warnings.append(f"Calibration needs {requirement}, so {consequence}.")
            continue
        if not fitted.confidence:
            location = (
                f"random spans that are {MIN_SPAN_BOUTS_FOR_CONFIDENCE} times as long as a bout, "
                f"or in {MIN_GROUP_COUNT_FOR_TOTALS} wholly labelled {units}"
                if sample
                else "the training recordings"
            )
            warnings.append(
                f"The confidence{suffix} is empty: it needs {_MIN_SEGMENT_COUNT} segments in "
                f"{location}."
            )
        if len(fitted.boundary_scores) < min_count:
            warnings.append(
                f"The boundaries{suffix} have no {level:.0%} intervals: these need {min_count} "
                "starts and ends that were detected in training, and there were "
                f"{len(fitted.boundary_scores)}."
            )
        if len(fitted.duration_scores) < min_count:
            warnings.append(
                f"The totals{suffix} have no {level:.0%} intervals: these need {min_count} totals "
                f"(one label in one training recording) from {MIN_GROUP_COUNT_FOR_TOTALS} {units} "
                "or more."
            )
    for auxiliary in calibration.auxiliary_tracks:
        if auxiliary.kind == "event":
            label = auxiliary.get_labels(header.tracks)[0]
            warnings += _describe_missing_event_calibration(
                label, auxiliary.calibration, level, units
            )
    return warnings


def _describe_missing_event_calibration(
    label: str, fitted: TrackCalibration, level: float, units: str
) -> Iterator[str]:
    min_count = compute_min_calibration_size(level)
    if not fitted.confidence:
        yield (
            f"The confidence of the point event {label} is empty: it needs {_MIN_SEGMENT_COUNT} "
            "events that were detected in training."
        )
    if len(fitted.boundary_scores) < min_count:
        yield (
            f"The times of {label} have no {level:.0%} intervals: these need "
            f"{max(min_count, MIN_BOUT_COUNT)} events that were detected in training."
        )
    if np.isnan(compute_conformal_quantile(fitted.bout_scores, level)):
        groups = f" from {MIN_GROUP_COUNT_FOR_TOTALS} groups or more" if units == "groups" else ""
        yield (
            f"The counts of {label} have no {level:.0%} intervals: these need {MIN_BOUT_COUNT} "
            f"events, in {max(min_count // 2, MIN_GROUP_COUNT_FOR_TOTALS)} training recordings"
            f"{groups}."
        )
