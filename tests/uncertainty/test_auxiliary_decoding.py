"""Decoding and calibration of repetitions and point events, from simulated probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax

from actsure.core.auxiliary import derive_auxiliary_labels
from actsure.core.calibration import AuxiliaryTrack, TrackCalibration
from actsure.core.points import Points
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.timebase import Grid
from actsure.metrics.events import match_events
from actsure.uncertainty.auxiliary_calibration import calibrate_auxiliary_track
from actsure.uncertainty.calibration import CalibrationCase, sample_targets
from actsure.uncertainty.events import predict_points
from actsure.uncertainty.posterior import AuxiliaryOutput, TrackPosterior

RATE = 20
PHASES = AuxiliaryTrack.create("phase", 0, {1: 1.0})
EVENTS = AuxiliaryTrack.create("event", 0, {0: 0.2}, 0.2)


def simulate_log_probabilities(runs, class_count, grid, rng, noise_std):
    logits = 5 * np.eye(class_count)[sample_targets(runs, grid)]
    logits += noise_std * gaussian_filter1d(rng.normal(size=logits.shape), 2, axis=0) / 0.376
    return log_softmax(logits, axis=1)[None].astype(np.float32)


def build_posterior(runs, track, rng, noise_std):
    grid = Grid.from_duration(runs.edges[-1], RATE)
    labels = derive_auxiliary_labels(track, runs)
    output = simulate_log_probabilities(labels, track.class_count, grid, rng, noise_std)
    return TrackPosterior(
        simulate_log_probabilities(runs, 2, grid, rng, 0),
        grid,
        grid,
        grid.end,
        0,
        TrackCalibration(2.0, (1.0,), (0.0, 0.0)),
        auxiliary_outputs=(AuxiliaryOutput(track, output),),
    )


def generate_set(count, rng):
    edges = np.cumsum([0, 2, *rng.uniform(0.8, 4, count).round(1), 2])
    return RunLengthLabels(edges, np.array([0, *[1] * count, 0]))


@pytest.mark.parametrize("count", [1, 2, 7, 30])
def test_repetitions_of_uneven_length_are_counted_despite_noise(count):
    rng = np.random.default_rng(count)
    truth = generate_set(count, rng)
    posterior = build_posterior(truth, PHASES, rng, 1.5)
    runs = posterior.decode()
    np.testing.assert_allclose(posterior.convert_to_seconds(runs).edges, truth.edges, atol=0.25)
    match_logits = posterior.compute_statistics(runs).confidence_features[1:-1, 0]
    assert np.median(match_logits) > 1  # The samples consist of repetitions too.


def test_missing_data_is_never_split():
    rng = np.random.default_rng(0)
    truth = RunLengthLabels(np.arange(0.0, 14, 2), np.ones(6, np.int64))
    posterior = replace(build_posterior(truth, PHASES, rng, 0), missing_spans=np.array([[4.0, 8]]))
    assert posterior.decode().class_indices.tolist() == [1, 1, IGNORE_INDEX, 1, 1]


def test_calibration_stops_splitting_where_the_phases_are_wrong():
    rng, cases = np.random.default_rng(0), []
    for index in range(12):
        runs = generate_set(9, rng)
        truth = RunLengthLabels(runs.edges[[0, 1, 2, -2, -1]], np.array([0, 1, 1, 0]))
        cases.append(CalibrationCase(build_posterior(runs, PHASES, rng, 0), truth, str(index)))
    track = calibrate_auxiliary_track(cases, 0)
    output = replace(cases[0].posterior.auxiliary_outputs[0], track=track)
    runs = replace(cases[0].posterior, auxiliary_outputs=(output,)).decode()
    assert runs.compute_totals(2)[1][1] <= 2


def generate_events(rng):
    times = np.cumsum(0.4 + rng.exponential(1.5, 15))
    runs = RunLengthLabels(np.array([0, np.ceil(times[-1] + 1)]), np.array([0]))
    return runs.with_points(Points.from_times(times, 0))


def test_clear_events_are_located_within_half_a_time_step():
    rng = np.random.default_rng(0)
    truth = generate_events(rng)
    runs, count_bounds = predict_points(build_posterior(truth, EVENTS, rng, 0), truth, 1, 0.9)
    np.testing.assert_allclose(runs.points.times, truth.points.times, atol=0.55 / RATE)
    assert np.isnan([*runs.points.confidence, *count_bounds[0]]).all()


def test_confidence_and_intervals_of_events_hold_on_new_recordings():
    rng = np.random.default_rng(0)
    truths = [generate_events(rng) for _ in range(200)]
    cases = [
        CalibrationCase(build_posterior(truth, EVENTS, rng, 2.5), truth, str(index))
        for index, truth in enumerate(truths[:100])
    ]
    track = calibrate_auxiliary_track(cases, 0)
    confidence, is_correct, is_time_covered, is_count_covered = [], [], [], []
    for truth in truths[100:]:
        runs, bounds = predict_points(build_posterior(truth, track, rng, 2.5), truth, 1, 0.9)
        indices = match_events(truth.points.times, runs.points.times, 0.2)
        true_times, (low, high) = truth.points.times[indices], runs.points.bounds.T
        confidence.extend(runs.points.confidence)
        is_correct.extend(indices >= 0)
        is_time_covered.extend(((low <= true_times) & (true_times <= high))[indices >= 0])
        is_count_covered.append(bounds[0, 0] <= len(truth.points) <= bounds[0, 1])
    confidence, is_correct = np.array(confidence), np.array(is_correct)
    is_low = confidence < np.quantile(confidence, 0.3)
    assert is_correct[is_low].mean() < is_correct[~is_low].mean() - 0.15
    for mask in (is_low, ~is_low):
        assert confidence[mask].mean() == pytest.approx(is_correct[mask].mean(), abs=0.06)
    assert np.mean(is_time_covered) == pytest.approx(0.9, abs=0.04)
    assert 0.82 <= np.mean(is_count_covered) <= 0.98


@pytest.mark.parametrize(("switch_cost", "expected_classes"), [(0, [1, 2, 1]), (4, [1, 1, 1])])
def test_label_changes_only_between_repetitions(switch_cost, expected_classes):
    rng, grid = np.random.default_rng(0), Grid(RATE, 6 * RATE)
    truth = RunLengthLabels(np.array([0.0, 2, 4, 6]), np.ones(3, np.int64))
    track = replace(AuxiliaryTrack.create("phase", 0, {1: 2, 2: 2}), switch_cost=switch_cost)
    confused = RunLengthLabels(np.array([0, 2.2, 4.5, 6]), np.array([1, 2, 1]))
    posterior = replace(
        build_posterior(truth, track, rng, 0),
        log_probabilities=simulate_log_probabilities(confused, 3, grid, rng, 0),
        calibration=TrackCalibration(2.0, (1.0,), (0.0,) * 3),
    )
    runs = posterior.decode()
    assert runs.class_indices.tolist() == expected_classes
    np.testing.assert_allclose(runs.edges / RATE, truth.edges, atol=0.55)
