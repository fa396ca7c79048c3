"""The estimate of totals: unbiased for a rare label, with intervals that cover it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax
from support.synthetic_predictions import TRACK, build_prediction, make_runs

from actsure.core.calibration import TrackCalibration
from actsure.core.prediction import TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.timebase import Grid
from actsure.uncertainty.calibration import CalibrationCase, calibrate_track
from actsure.uncertainty.posterior import TrackPosterior

UNCALIBRATED = TrackCalibration.make_uncalibrated(TRACK, median_bout_seconds=3, estimator_count=1)
RARE_INDEX = 2


def simulate_rare_label(seed):
    """The rare label has weak evidence, and a prevalence that differs between recordings."""
    random = np.random.default_rng(seed)
    prevalence = random.uniform(0, 0.16)
    priors = [(1 - prevalence) / 2, (1 - prevalence) / 2, prevalence]
    targets = random.choice(3, 40, p=priors).repeat(random.integers(10, 50, 40))
    noise = 1.5 * gaussian_filter1d(random.normal(size=(len(targets), 3)), 8, axis=0)
    signal = np.eye(3)[targets] * [1, 1, 0] + np.outer(targets == RARE_INDEX, [0.5, 0.5, 0.4])
    log_probabilities = log_softmax(4 * (signal + noise), axis=1).astype(np.float32)
    grid, truth = Grid(10, len(targets)), RunLengthLabels.from_frames(targets)
    posterior = TrackPosterior(log_probabilities[None], grid, grid, grid.end, 0, UNCALIBRATED)
    return CalibrationCase(posterior, replace(truth, edges=truth.edges / 10), str(seed))


def test_rare_label_total_is_unbiased_and_covered_although_decoding_erases_it():
    calibration, _ = calibrate_track(
        [simulate_rare_label(seed) for seed in range(120)], UNCALIBRATED
    )
    rows = []
    for case in map(simulate_rare_label, range(1000, 1150)):
        posterior = replace(case.posterior, calibration=calibration)
        decoded = posterior.decode()
        totals = posterior.get_totals(decoded)
        estimates = totals.compute_estimates(None)[0][0] / 10
        bounds = totals.compute_bounds(0.9)[0].T
        rows.append(
            [case.truth.compute_totals(3)[0], decoded.compute_totals(3)[0] / 10, estimates, *bounds]
        )
    expected, decoded, estimates, low, high = np.moveaxis(rows, 1, 0)
    assert decoded[:, RARE_INDEX].sum() < 0.7 * expected[:, RARE_INDEX].sum()
    assert estimates.sum(0) == pytest.approx(expected.sum(0), rel=0.12)
    assert np.abs(estimates - expected).mean() < np.abs(decoded - expected).mean()
    assert ((low <= expected) & (expected <= high)).mean(0) == pytest.approx([0.9] * 3, abs=0.07)


def make_prediction(class_weights, error_probabilities=(0.2, 0.2, 0.4, 0.4)):
    uncertainty = replace(TrackUncertainty.make_empty(2, 3), class_weights=np.array(class_weights))
    labels = [make_runs([0, 4, 8], [1, 2])]
    return build_prediction(
        "r", labels, error_probabilities, uncertainties={TRACK.name: uncertainty}
    )


def test_totals_match_manual_calculation():
    # Time steps of 2 s with probabilities (0.1, 0.8, 0.1) twice, then (0.2, 0.2, 0.6) twice.
    totals = make_prediction([]).totals()
    assert [total.seconds for total in totals] == pytest.approx([1.2, 4.0, 2.8], abs=1e-5)
    assert [total.seconds_in_segments for total in totals] == [0, 4, 4]
    expected = 4 * np.array([2, 64, 1]) / 67 + 4 * np.array([8, 4, 36]) / 48
    assert make_prediction([2, 1, 1]).estimate_seconds(TRACK.name) == pytest.approx(expected)


def test_checked_time_counts_as_decoded_and_masked_time_is_excluded():
    checked = replace(make_prediction([]), checked={TRACK.name: np.array([[0, 5.0]])})
    assert checked.estimate_seconds(TRACK.name) == pytest.approx([0.6, 4.6, 2.8])
    mask = make_runs([0, 3, 7, 8], [0, IGNORE_INDEX, 0])
    assert checked.estimate_seconds(TRACK.name, mask) == pytest.approx([0.2, 3.2, 0.6])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9), st.floats(0.01, 7.99))
def test_estimates_are_additive_over_time(error_probabilities, split_time):
    predicted = make_prediction([3, 1, 0.5], error_probabilities)
    masks = make_runs([0, split_time], [0]), make_runs([split_time, 8], [0])
    first, second = (predicted.estimate_seconds(TRACK.name, mask) for mask in masks)
    assert first + second == pytest.approx(predicted.estimate_seconds(TRACK.name))
    assert first.sum() == pytest.approx(split_time)
