"""Calibration of a phase track or an event track on out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actsure.core.auxiliary import derive_auxiliary_labels
from actsure.core.calibration import AuxiliaryTrack
from actsure.core.run_length import IGNORE_INDEX
from actsure.metrics.events import match_events
from actsure.metrics.segments import match_segments
from actsure.uncertainty.calibration import (
    MIN_BOUT_COUNT,
    CalibrationCase,
    fit_blend,
    fit_confidence,
    has_groups_for_totals,
    sample_targets,
)
from actsure.uncertainty.conformal import subsample_sorted
from actsure.uncertainty.events import EventCandidates
from actsure.uncertainty.posterior import AuxiliaryOutput
from actsure.uncertainty.repetitions import DISABLED_COST

_REPETITION_COSTS = (0.0, 0.3, 1.0, DISABLED_COST)
_EVENT_THRESHOLDS = np.arange(1, 16) / 20
# Another cost replaces the default only if it saves more than this many errors.
_MIN_ERROR_REDUCTION = 2


def calibrate_auxiliary_track(cases: Sequence[CalibrationCase], index: int) -> AuxiliaryTrack:
    """Fit the track of ``auxiliary_outputs[index]``. ``cases`` are those of the user's track."""
    track = cases[0].posterior.auxiliary_outputs[index].track
    cases = [case for case in cases if case.truth.class_indices.max() != IGNORE_INDEX]
    true_labels = (
        case.truth.class_indices if track.kind == "phase" else case.truth.points.label_indices
        for case in cases
    )
    true_count = sum(int(np.isin(labels, track.label_indices).sum()) for labels in true_labels)
    if true_count < MIN_BOUT_COUNT:
        return track
    outputs = [case.posterior.auxiliary_outputs[index] for case in cases]
    targets = [
        sample_targets(derive_auxiliary_labels(track, case.truth), case.posterior.network_grid)
        for case in cases
    ]
    log_probabilities = np.concatenate([output.log_probabilities for output in outputs], axis=1)
    weights, biases = fit_blend(log_probabilities, np.concatenate(targets), true_count)
    calibration = replace(
        track.calibration, weights=weights, biases=biases, calibration_bout_count=true_count
    )
    outputs = [replace(output, track=replace(track, calibration=calibration)) for output in outputs]
    return (_calibrate_phases if track.kind == "phase" else _calibrate_events)(cases, outputs)


def _calibrate_phases(
    cases: Sequence[CalibrationCase], outputs: Sequence[AuxiliaryOutput]
) -> AuxiliaryTrack:
    """Choose the cost of a repetition that gives the fewest false and missed segments."""
    tracks = [outputs[0].track]
    tracks += [replace(tracks[0], threshold=cost) for cost in _REPETITION_COSTS]
    error_counts = np.zeros(len(tracks))
    for case, output in zip(cases, outputs, strict=True):
        posterior = replace(case.posterior)  # A copy, so that its cached samples are freed.
        bouts, decoder = posterior.decode_bouts(), posterior.build_repetition_decoder(output)
        for index, track in enumerate(tracks):
            is_disabled = track.threshold >= DISABLED_COST
            runs = bouts if is_disabled else replace(decoder, track=track).split_runs(bouts)
            predicted = posterior.convert_to_seconds(runs)
            matches = match_segments(case.truth, predicted, posterior.background)
            error_counts[index] += matches.evaluated_mask.sum() - 2 * matches.correct_mask.sum()
    error_counts[0] -= _MIN_ERROR_REDUCTION
    return tracks[error_counts.argmin()]


def _calibrate_events(
    cases: Sequence[CalibrationCase], outputs: Sequence[AuxiliaryOutput]
) -> AuxiliaryTrack:
    track = outputs[0].track
    true_times = [case.truth.points.get_times(track.label_indices[0]) for case in cases]
    all_candidates = [
        EventCandidates.detect(case.posterior, output, case.truth)
        for case, output in zip(cases, outputs, strict=True)
    ]

    def compute_f1(threshold: float) -> float:
        # Twice the tolerance, so that imprecise timing does not lower the counts.
        tolerance = 2 * max(track.event_tolerance, track.durations[0])
        match_count, total_count = 0, 0
        for times, candidates in zip(true_times, all_candidates, strict=True):
            predicted_times = candidates.apply_threshold(threshold).times
            match_count += int((match_events(times, predicted_times, tolerance) >= 0).sum())
            total_count += len(times) + len(predicted_times)
        return 2 * match_count / total_count

    # The middle of the thresholds that are within one error of the best generalises best.
    f1_scores = np.array([compute_f1(threshold) for threshold in _EVENT_THRESHOLDS])
    margin = 0.5 / track.calibration.calibration_bout_count
    threshold = float(np.median(_EVENT_THRESHOLDS[f1_scores >= f1_scores.max() - margin]))

    features, correct_masks, time_errors, count_scores = [], [], [], []
    for times, candidates in zip(true_times, all_candidates, strict=True):
        events = candidates.apply_threshold(threshold)
        true_indices = match_events(times, events.times, track.event_tolerance)
        correct_mask = true_indices >= 0
        features.append(events.confidence_features)
        correct_masks.append(correct_mask)
        time_errors.append(np.abs(events.times[correct_mask] - times[true_indices[correct_mask]]))
        # An absent label that is predicted as absent would make the other intervals too narrow.
        if len(times) or len(events.times):
            count_scores.append(abs(len(events.times) - len(times)) / candidates.count_half_width)
    calibration = replace(
        track.calibration,
        confidence=fit_confidence(np.concatenate(features), np.concatenate(correct_masks)),
        boundary_scores=subsample_sorted(np.concatenate(time_errors)),
        bout_scores=subsample_sorted(count_scores) if has_groups_for_totals(cases) else (),
    )
    return replace(track, threshold=threshold, calibration=calibration)
