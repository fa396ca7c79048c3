"""The calibration of totals in time bins."""

import numpy as np
import pytest

from actsure.core.calibration import TrackCalibration
from actsure.core.run_length import RunLengthLabels
from actsure.uncertainty.bins import (
    BinCase,
    calibrate_bins,
    compute_bin_half_widths,
    compute_bin_quantiles,
    compute_expected_seconds,
    integrate_runs,
    interpolate_bin_quantiles,
)

CALIBRATION = TrackCalibration(4.0, (1.0,), (0.0, 0.0), class_weights=(1.0, 1.0))


def generate_case(random):
    """Return 400 s in which the model errs for 4 s at a time, and is biased in each recording."""
    logits = random.normal(0, 2, 100)
    classes = random.random(100) < 1 / (1 + np.exp(-logits - random.normal(0, 0.5)))
    positive = (1 / (1 + np.exp(-logits))).repeat(4)
    truth = RunLengthLabels.from_edges(np.arange(101) * 4.0, classes)
    return BinCase(np.float32([1 - positive, positive]).T, np.arange(401.0), truth)


@pytest.mark.parametrize("length", [10, 50, 200])
def test_bin_intervals_cover_new_recordings(length):
    random = np.random.default_rng(0)
    calibrations = calibrate_bins([generate_case(random) for _ in range(60)], CALIBRATION)
    spans = np.arange(0.0, 400, length)[:, None] + [0, length]
    lengths, coverage = np.full(len(spans), float(length)), []
    quantiles = interpolate_bin_quantiles(compute_bin_quantiles(calibrations, 0.9), lengths)
    for probabilities, edges, truth in (generate_case(random) for _ in range(150)):
        expected = compute_expected_seconds(probabilities, (1, 1), edges, truth, spans)
        errors = integrate_runs(truth, 2, truth, spans) - expected.estimate
        half_widths = compute_bin_half_widths(expected, lengths, 4) * quantiles[..., None]
        coverage.append((-half_widths[..., 0] <= errors) & (errors <= half_widths[..., 1]))
    assert 0.87 < np.mean(coverage) < 0.96


def test_lengths_without_enough_scores_have_no_quantile():
    random = np.random.default_rng(0)
    calibrations = calibrate_bins([generate_case(random)], CALIBRATION)
    quantiles = interpolate_bin_quantiles(
        compute_bin_quantiles(calibrations, 0.9), np.array([5, 400])
    )
    assert np.isfinite(quantiles[0]).all() and np.isnan(quantiles[1]).all()
