"""Time without data in decoding and calibration."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from support.synthetic_predictions import TRACK, make_runs

from actsure import Features
from actsure.core.calibration import TrackCalibration
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.timebase import Grid
from actsure.uncertainty.calibration import make_calibration_case
from actsure.uncertainty.posterior import TrackPosterior, compute_missing_mask, find_missing_spans

MASKS = st.lists(st.booleans(), min_size=2, max_size=40).map(np.array)


def make_posterior(missing, seed=0):
    grid = Grid(10, len(missing))
    logits = np.random.default_rng(seed).normal(0, 2, (1, len(missing), 3))
    spans = find_missing_spans(Features(np.zeros((len(missing), 1)), 10, missing=missing))
    log_probabilities = log_softmax(logits, axis=2).astype(np.float32)
    return TrackPosterior(
        log_probabilities,
        grid,
        grid,
        grid.end,
        0,
        TrackCalibration.make_uncalibrated(TRACK, 0.5, 1),
        spans,
    )


@given(MASKS, st.integers(1, 5))
def test_time_step_is_missing_if_any_of_its_frames_is(missing, stride):
    features = Features(np.zeros((len(missing), 1)), 30, start=2.0, missing=missing)
    actual = compute_missing_mask(find_missing_spans(features), features.grid.resample(30 / stride))
    expected = [missing[start : start + stride].any() for start in range(0, len(missing), stride)]
    assert actual.tolist() == expected


@given(MASKS, st.integers(0, 100))
def test_decoding_labels_exactly_the_time_with_data(missing, seed):
    posterior = make_posterior(missing, seed)
    decoded = posterior.decode()
    assert np.array_equal(decoded.to_frames() == IGNORE_INDEX, missing)
    assert (
        decoded.class_indices.max() < 3
        and posterior.compute_statistics(decoded).runner_up.max() < 3
    )


def test_ground_truth_without_data_does_not_calibrate():
    posterior = make_posterior(np.arange(30) // 10 == 1)
    truth = make_calibration_case(posterior, make_runs([0, 1.5, 3], [1, 2]), "subject").truth
    assert (truth.edges.tolist(), truth.class_indices.tolist()) == (
        [0, 1, 2, 3],
        [1, IGNORE_INDEX, 2],
    )
