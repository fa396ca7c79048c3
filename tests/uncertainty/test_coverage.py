"""Calibration error and coverage on simulated test recordings."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax
from support.synthetic_predictions import TRACK, make_dataset

from actsure.core.calibration import TrackCalibration
from actsure.core.prediction import Prediction
from actsure.core.run_length import RunLengthLabels
from actsure.core.timebase import Clock, Grid
from actsure.metrics.held_out import evaluate_held_out
from actsure.uncertainty.calibration import CalibrationCase, calibrate_track, fit_blend
from actsure.uncertainty.conformal import compute_interval, compute_min_calibration_size
from actsure.uncertainty.posterior import TrackPosterior

UNCALIBRATED = TrackCalibration.make_uncalibrated(TRACK, median_bout_seconds=3, estimator_count=1)


def simulate_case(seed, bout_count=20, logit_scale=6):
    """Simulate an overconfident estimator with autocorrelated errors and a per-recording bias."""
    random = np.random.default_rng(seed)
    class_indices = random.integers(1, 3, bout_count).cumsum() % 3
    targets = class_indices.repeat(random.integers(10, 60, bout_count))
    noise = 2.2 * gaussian_filter1d(random.normal(size=(len(targets), 3)), 8, axis=0)
    signal = gaussian_filter1d(np.eye(3)[targets], 3, axis=0) + random.normal(0, 0.1, 3)
    log_probabilities = log_softmax(logit_scale * (signal + noise), axis=1).astype(np.float32)
    grid, truth = Grid(10, len(targets)), RunLengthLabels.from_frames(targets)
    posterior = TrackPosterior(log_probabilities[None], grid, grid, grid.end, 0, UNCALIBRATED)
    return CalibrationCase(posterior, replace(truth, edges=truth.edges / 10), str(seed))


def compute_reliability(calibration, cases, level=0.9):
    predictions = []
    for case in cases:
        posterior = replace(case.posterior, calibration=calibration)
        runs, grid = posterior.decode(), posterior.grid
        step_fields = (
            grid.times,
            {TRACK.name: posterior.calibrated_probabilities},
            np.zeros(grid.length, np.float32),
        )
        uncertainties = {TRACK.name: posterior.compute_uncertainty(runs, level)}
        labels = (posterior.convert_to_seconds(runs),)
        leading_fields = case.group, case.group, grid, (TRACK,), labels
        predictions.append(
            Prediction(*leading_fields, *step_fields, Clock(10), uncertainties, level)
        )
    truth = make_dataset(predictions, [[case.truth] for case in cases])
    return evaluate_held_out(predictions, truth, "mstcn").reliability


@pytest.fixture(scope="module")
def calibration():
    return calibrate_track(
        [simulate_case(seed, logit_scale=15) for seed in range(150)], UNCALIBRATED
    )[0]


@pytest.fixture(scope="module")
def new_cases():
    return [simulate_case(seed, logit_scale=15) for seed in range(1000, 1200)]


def test_probabilities_and_confidence_are_calibrated(calibration, new_cases):
    reliability = compute_reliability(calibration, new_cases)
    assert compute_reliability(UNCALIBRATED, new_cases[:50])["frames"]["error"] > 0.08
    assert reliability["frames"]["error"] < 0.02 and reliability["segments"]["error"] < 0.04


@pytest.mark.parametrize("level", [0.7, 0.9])
def test_intervals_have_nominal_coverage(calibration, new_cases, level):
    reliability = compute_reliability(calibration, new_cases, level)
    for quantity in ("seconds", "bouts", "boundaries"):
        assert reliability[quantity]["count"] >= 600
        assert reliability[quantity]["coverage"] == pytest.approx(level, abs=0.05), quantity


def test_totals_keep_coverage_on_recordings_ten_times_as_long(calibration):
    long_cases = [simulate_case(seed, bout_count=200, logit_scale=15) for seed in range(2000, 2040)]
    assert compute_reliability(calibration, long_cases)["seconds"]["coverage"] > 0.85


def test_fit_blend_recovers_true_weights_and_biases():
    random = np.random.default_rng(0)
    log_probabilities = log_softmax(random.normal(0, 2, (2, 40_000, 3)), axis=2).astype(np.float32)
    logits = 0.8 * log_probabilities[0] + 0.1 * log_probabilities[1] + [0.5, 0, -0.5]
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    weights, biases = fit_blend(log_probabilities, labels, bout_count=40_000)
    assert (*weights, *biases) == pytest.approx((0.8, 0.1, 0.5, 0, -0.5), abs=0.03)


def test_insufficient_data_leaves_calibration_empty():
    assert calibrate_track([simulate_case(0, bout_count=19)], UNCALIBRATED)[0] == UNCALIBRATED
    from_two_groups = calibrate_track(
        [simulate_case(seed, bout_count=100) for seed in (0, 1)], UNCALIBRATED
    )[0]
    assert (
        from_two_groups.confidence
        and from_two_groups.boundary_scores
        and not from_two_groups.duration_scores
    )
    assert [compute_min_calibration_size(level) for level in (0.5, 0.9, 0.99)] == [3, 19, 199]
    assert np.isnan(compute_interval(np.zeros(1), np.ones((1, 2)), range(18), 0.9)).all()
