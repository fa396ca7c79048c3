"""Calibration of one track on short spans that were sampled uniformly at random.

The spans show a small part of each recording's error. What a recording's spans share does not
average out over its length, so the error of a whole total is extrapolated with a random-effects
model. In each recording, the mean residual per second is the sum of

- a bias of the label, common to all recordings;
- a normal effect of the recording, with a deviation of *scale* times its uncalibrated half-width;
- the sampling noise of its spans.

The nonconformity scores are drawn from the posterior predictive distribution of the first two.
Fewer spans leave the bias and the scale less certain, and the intervals wider.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from actsure.core.calibration import AuxiliaryTrack, TrackCalibration
from actsure.core.prediction import estimate_totals
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.dataset.labels.overlay import find_labelled_time
from actsure.metrics.segments import match_segments
from actsure.uncertainty.calibration import (
    MIN_RANDOM_SECONDS,
    MIN_RANDOM_SPAN_COUNT,
    MIN_SPAN_BOUTS_FOR_CONFIDENCE,
    CalibrationCase,
    calibrate_frames,
    fit_confidence,
    has_groups_for_totals,
)
from actsure.uncertainty.conformal import HalfWidths, compute_nonconformity, subsample_sorted
from actsure.uncertainty.events import EventCandidates
from actsure.uncertainty.posterior import TrackPosterior

# The logarithm of the scale has a Student's t prior with 2 degrees of freedom. Its heavy tail
# lets a few spans overrule it. Measured scales: 0.2 to 0.3 on sensors, 0.8 to 0.9 on poses.
_SCALE_MEDIAN, _SCALE_LOG_STD = 1.3, 0.5
_SCALES = np.geomspace(0.2, 50, 120)
# The labels' residuals sum to 0 and are far from normal, so their likelihood overstates the
# evidence. With a weight of 1 - 1 / label count, up to 23% of simulated samples of spans gave 90%
# intervals a coverage below 85%; with this weight, up to 10%.
_LIKELIHOOD_WEIGHT = 1 / 3
_DRAW_COUNT, _STORED_SCORE_COUNT = 4000, 199


@dataclass(frozen=True, eq=False)
class SpanResiduals:
    """One recording's errors of one type of total, such as seconds.

    Attributes
    ----------
    errors
        Shape (span, label): the true total minus the estimate.
    span_seconds
        Shape (span,).
    half_widths
        Shape (label,): the uncalibrated half-width of the whole recording's total, per second.
    """

    errors: NDArray[np.float64]
    span_seconds: NDArray[np.float64]
    half_widths: NDArray[np.float64]


def calibrate_track_on_spans(
    cases: Sequence[CalibrationCase], uncalibrated: TrackCalibration
) -> tuple[TrackCalibration, list[RunLengthLabels]]:
    """As `calibrate_track`, for ground truth that is labelled in random spans only."""
    spans = [find_labelled_time(case.truth) for case in cases]
    span_seconds = np.diff(np.concatenate(spans))
    if not _has_enough_spans(cases):
        posteriors = (replace(case.posterior) for case in cases)
        return uncalibrated, [p.convert_to_seconds(p.decode()) for p in posteriors]
    bout_count = sum(int((case.truth.class_indices != IGNORE_INDEX).sum()) for case in cases)
    calibration = calibrate_frames(cases, uncalibrated, bout_count)
    predictions, durations, bouts, boundary_scores, features, correct_masks = [], [], [], [], [], []
    for case, case_spans in zip(cases, spans, strict=True):
        posterior, truth = replace(case.posterior, calibration=calibration), case.truth
        runs = posterior.decode()
        predictions.append(prediction := posterior.convert_to_seconds(runs))
        if not len(case_spans):
            continue
        statistics, matches = posterior.compute_statistics(runs), match_segments(truth, prediction)
        features.append(statistics.confidence_features[matches.evaluated_mask])
        correct_masks.append(matches.correct_mask[matches.evaluated_mask])
        half_widths = statistics.half_widths / posterior.grid.rate
        boundary_scores += _score_boundaries(truth, prediction, half_widths, posterior.background)
        duration_residuals, bout_residuals = _measure_residuals(posterior, runs, truth, case_spans)
        durations.append(duration_residuals)
        bouts.append(bout_residuals)
    has_groups = has_groups_for_totals(cases)
    duration_scores, bout_scores = (extrapolate_scores(r, has_groups) for r in (durations, bouts))
    if span_seconds.mean() >= MIN_SPAN_BOUTS_FOR_CONFIDENCE * calibration.median_bout_seconds:
        confidence = fit_confidence(np.concatenate(features), np.concatenate(correct_masks))
        calibration = replace(calibration, confidence=confidence)
    calibration = replace(
        calibration,
        boundary_scores=subsample_sorted(boundary_scores),
        duration_scores=subsample_sorted(duration_scores.ravel()),
        bout_scores=subsample_sorted(bout_scores.ravel()),
        duration_scores_by_label=tuple(map(subsample_sorted, duration_scores.T)),
        bout_scores_by_label=tuple(map(subsample_sorted, bout_scores.T)),
    )
    return calibration, predictions


def calibrate_event_counts_on_spans(cases: Sequence[CalibrationCase], index: int) -> AuxiliaryTrack:
    """Return the track of ``auxiliary_outputs[index]``, with any count scores extrapolated."""
    track, residuals = cases[0].posterior.auxiliary_outputs[index].track, []
    if track.kind != "event":
        return track
    if not _has_enough_spans(cases):
        return replace(track, calibration=replace(track.calibration, bout_scores=()))
    for case in cases:
        posterior, spans = case.posterior, find_labelled_time(case.truth)
        if len(spans):
            all_time = RunLengthLabels.from_edges(case.truth.edges[[0, -1]], [0])
            candidates = EventCandidates.detect(
                posterior, posterior.auxiliary_outputs[index], all_time
            )
            events = candidates.apply_threshold(track.threshold)
            true_times = np.sort(case.truth.points.get_times(track.label_indices[0]))
            errors = np.diff(true_times.searchsorted(spans) - events.times.searchsorted(spans))
            half_widths = np.array([candidates.count_half_width / posterior.grid.duration])
            residuals.append(SpanResiduals(errors * 1.0, np.diff(spans)[:, 0], half_widths))
    scores = subsample_sorted(extrapolate_scores(residuals, has_groups_for_totals(cases)).ravel())
    return replace(track, calibration=replace(track.calibration, bout_scores=scores))


def _has_enough_spans(cases: Sequence[CalibrationCase]) -> bool:
    seconds = np.diff(np.concatenate([find_labelled_time(case.truth) for case in cases]))
    return len(seconds) >= MIN_RANDOM_SPAN_COUNT and round(seconds.sum()) >= MIN_RANDOM_SECONDS


def extrapolate_scores(
    residuals: Sequence[SpanResiduals], has_enough_groups: bool
) -> NDArray[np.float64]:
    """Return quantiles of the nonconformity of a new recording's totals, (quantile, label).

    Without enough groups, the spans cannot show that recordings are alike, so they may raise the
    scale above its prior, but not lower it.
    """
    errors = np.concatenate([item.errors for item in residuals])
    seconds = np.concatenate([item.span_seconds for item in residuals])[:, None]
    bias = errors.sum(0) / seconds.sum()
    variance = np.square(errors - bias * seconds).sum(0) / np.square(seconds).sum()
    # Shapes (recording, label), and (recording, 1) for the inverse of the effective span count.
    means = np.array([item.errors.sum(0) / item.span_seconds.sum() for item in residuals])
    half_widths = np.array([item.half_widths for item in residuals])
    recording_seconds = np.array([item.span_seconds.sum() for item in residuals])[:, None]
    noise_factors = np.array([np.square(item.span_seconds).sum() for item in residuals])[:, None]
    noise_factors /= recording_seconds**2

    effect_variances = np.square(_SCALES[:, None, None] * half_widths)
    # The variance between recordings is part of that between spans, so cannot exceed it.
    excess = effect_variances.mean(1, keepdims=True) / variance.clip(1e-12)
    variances = noise_factors * variance + (1 - noise_factors) * effect_variances / excess.clip(1)
    variances = variances.clip(1e-12)
    log_likelihoods = -0.5 * (np.log(variances) + (means - bias) ** 2 / variances).sum((1, 2))
    log_prior = -1.5 * np.log1p((np.log(_SCALES / _SCALE_MEDIAN) / _SCALE_LOG_STD) ** 2 / 2)
    posterior = softmax(log_prior + _LIKELIHOOD_WEIGHT * log_likelihoods)
    cumulative = posterior.cumsum()
    if not has_enough_groups:
        cumulative = np.minimum(cumulative, softmax(log_prior).cumsum())

    rng = np.random.default_rng(0)
    scales = _SCALES[cumulative[:-1].searchsorted(rng.random(_DRAW_COUNT))][:, None]
    bias_std = np.sqrt(variance * np.square(seconds).sum()) / seconds.sum()
    effects = rng.standard_normal((_DRAW_COUNT, len(bias)))
    bias_errors = rng.standard_t(len(seconds) - 1, effects.shape)
    scores = scales * effects + (bias + bias_std * bias_errors) / half_widths.mean(0)
    levels = np.arange(1, _STORED_SCORE_COUNT + 1) / (_STORED_SCORE_COUNT + 1)
    return np.quantile(np.abs(scores), levels, axis=0)


def _measure_residuals(
    posterior: TrackPosterior,
    runs: RunLengthLabels,
    truth: RunLengthLabels,
    spans: NDArray[np.float64],
) -> tuple[SpanResiduals, SpanResiduals]:
    """Return the residuals of the seconds, and of the bouts, which are counted by their starts."""
    grid, class_count = posterior.grid, posterior.class_count
    probabilities, prediction = (
        posterior.calibrated_probabilities,
        posterior.convert_to_seconds(runs),
    )
    errors = np.zeros((2, len(spans), class_count))
    for index, (start, end) in enumerate(spans.tolist()):
        first, last = grid.get_indices([start, end]).tolist()
        durations = np.diff(grid.to_seconds(np.arange(first, last + 2)).clip(start, end))
        true_runs, predicted_runs = truth.clip(start, end), prediction.clip(start, end)
        errors[0, index] = true_runs.compute_totals(class_count)[0] - estimate_totals(
            probabilities[first : last + 1], durations, posterior.calibration.class_weights
        )
        for sign, started in (
            (1, true_runs.class_indices[1:]),
            (-1, predicted_runs.class_indices[1:]),
        ):
            errors[1, index] += sign * np.bincount(started[started >= 0], minlength=class_count)
    half_widths = posterior.get_totals(runs).compute_estimates(None)[1].mean(-1)
    half_widths /= np.array([[grid.rate], [1]]) * grid.duration
    span_seconds = np.diff(spans)[:, 0]
    return (
        SpanResiduals(errors[0], span_seconds, half_widths[0]),
        SpanResiduals(errors[1], span_seconds, half_widths[1]),
    )


def _score_boundaries(
    truth: RunLengthLabels,
    prediction: RunLengthLabels,
    half_widths: HalfWidths,
    background: int | None,
) -> list[float]:
    """Score each observed start and end against the predicted segment that may match its bout.

    The other end of the bout is often unobserved. Such a pair counts if an IoU of 0.5 is possible,
    which adds pairs that do not match, and so errs towards wider intervals.
    """
    is_labelled = np.pad(truth.class_indices != IGNORE_INDEX, 1)
    edge_indices, true_edges = [], []
    for run in np.flatnonzero(is_labelled[1:-1] & (truth.class_indices != background)):
        edges, is_observed = truth.edges[run : run + 2], is_labelled[[run, run + 2]]
        overlaps = np.diff(prediction.edges.clip(*edges))
        overlaps *= prediction.class_indices == truth.class_indices[run]
        if not (is_observed.any() and overlaps.any()):
            continue
        match = overlaps.argmax()
        predicted = prediction.edges[match : match + 2]
        union = np.array([min(edges[0], predicted[0]), max(edges[1], predicted[1])])
        extended = np.where(is_observed, edges, union)
        if 2 * np.diff(extended.clip(*predicted)) >= np.diff(union):
            edge_indices += (match + np.flatnonzero(is_observed)).tolist()
            true_edges += edges[is_observed].tolist()
    indices = np.array(edge_indices, np.int64)
    return compute_nonconformity(
        prediction.edges[indices], np.array(true_edges), half_widths[indices]
    )
