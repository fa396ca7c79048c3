import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from support.synthetic_datasets import write_file
from support.synthetic_predictions import (
    TRACK,
    build_prediction,
    make_dataset,
    make_runs,
    make_study,
)

from actsure import evaluate
from actsure.core.prediction import TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.metrics.held_out import evaluate_folds, evaluate_held_out
from actsure.metrics.reliability import (
    compute_calibration_error,
    compute_coverage,
    compute_error_detection,
)
from actsure.metrics.segments import match_segments
from actsure.report.predictions import Predictions


def test_calibration_error_matches_manual_calculation():
    actual = compute_calibration_error(
        [0.95, 1.0, 0.55, 0.55], [1, 0, 1, 0], 10, weights=[3, 1, 2, 2]
    )
    assert actual["error"] == pytest.approx((abs(3.85 - 3) + abs(2.2 - 2)) / 8)
    assert [list(entry.values()) for entry in actual["bins"]] == [
        pytest.approx([0.5, 0.6, 0.5, 0.55, 0.5]),
        pytest.approx([0.9, 1.0, 0.5, 0.9625, 0.75]),
    ]


def test_coverage_matches_manual_calculation():
    bounds = [(9, 11), (8, 12), (10, 11), (np.nan, np.nan), (0, 13)]
    actual = compute_coverage([11, 10, 14, 1, 13], [10] * 5, bounds, list("aabbb"))
    assert actual == {
        "coverage": 0.75,
        "coverage_low": None,
        "coverage_high": None,
        "width": 5,
        "constant_width": 6,
        "count": 4,
    }


def test_bootstrap_resamples_entire_recordings():
    # Each of 100 recordings is entirely covered or not, as in 100 Bernoulli trials.
    actual = compute_coverage(
        np.arange(1000) // 500, np.zeros(1000), [(0, 0)] * 1000, np.arange(1000) // 10
    )
    assert (actual["coverage_low"], actual["coverage_high"]) == pytest.approx((0.4, 0.6), abs=0.011)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(1, 3)), max_size=20))
def test_auroc_matches_scikit_learn(rows):
    uncertainty, error_mask, weights = np.array([*rows, (2, True, 1), (2, False, 1)]).T
    actual = compute_error_detection(uncertainty, error_mask, weights)
    assert actual["auroc"] == pytest.approx(
        roc_auc_score(error_mask, uncertainty, sample_weight=weights)
    )
    assert actual == compute_error_detection(
        uncertainty.repeat(weights), error_mask.repeat(weights)
    )


def test_constant_uncertainty_detects_errors_at_chance_rate():
    assert compute_error_detection([0.1] * 10, [True] * 2 + [False] * 8)[
        "caught@20"
    ] == pytest.approx(0.2)


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 2), st.integers(1, 4)), min_size=1))
def test_segment_matching_agrees_with_frame_sets(rows):
    true_classes, class_indices, lengths = np.array(rows).T
    truth, predicted = (
        RunLengthLabels.from_frames(classes.repeat(lengths))
        for classes in (true_classes, class_indices)
    )
    labelled_frames = set(np.flatnonzero(truth.to_frames() != IGNORE_INDEX))
    matches = match_segments(truth, predicted, background=0)
    for run_index, class_index in enumerate(predicted.class_indices):
        run_frames = set(range(*predicted.edges[run_index : run_index + 2])) & labelled_frames
        true_runs = [
            set(range(*truth.edges[true_index : true_index + 2]))
            for true_index in np.flatnonzero(truth.class_indices == class_index)
        ]
        assert matches.evaluated_mask[run_index] == bool(run_frames and class_index)
        assert matches.correct_mask[run_index] == bool(
            class_index and any(2 * len(run_frames & t) >= len(run_frames | t) for t in true_runs)
        )


def make_partly_labelled_case(**fields):
    """Return a prediction with 2 s time steps, and ground truth unlabelled from 6 to 8 s."""
    uncertainty = TrackUncertainty(
        np.array([0.9, 0.5, 0.8, 0.1, 0.3]),
        np.full(5, -1),
        np.array([(0, 0), (1.5, 3), (3.9, 4.1), (6, 7), (7, 8), (10, 10)]),
        np.array([(1, 3), (4.5, 6), (3.5, 4)]),
        np.array([(1, 1), (1, 2), (3, 3)]),
        **fields,
    )
    labels = [make_runs([0, 2, 4, 6.5, 7.5, 10], [1, 0, 2, 1, 2])]
    prediction = build_prediction(
        "m", labels, [0.1, 0.5, 0.1, 0.9, 0.3], uncertainties={"actions": uncertainty}
    )
    return prediction, make_dataset(
        [prediction], [[make_runs([0, 3, 4.5, 6, 8, 10], [1, 0, 2, IGNORE_INDEX, 1])]]
    )


def evaluate_in_memory(prediction, truth, _):
    return evaluate(prediction, truth).segments


def evaluate_directory(prediction, truth, directory):
    Predictions([prediction]).save(directory)
    return evaluate(directory, truth).segments


def evaluate_out_of_fold(prediction, truth, _):
    return evaluate_held_out([prediction], truth, "mstcn")


@pytest.mark.parametrize(
    "run_evaluation", [evaluate_out_of_fold, evaluate_in_memory, evaluate_directory]
)
def test_partly_labelled_recording_matches_manual_calculation(run_evaluation, tmp_path):
    result = run_evaluation(*make_partly_labelled_case(), tmp_path)
    actual = result.reliability
    # Probability 0.9 for 4 s with 3.5 s correct, 0.5 for 2 s with 1 s, 0.7 for 2 s with none.
    assert actual["frames"]["error"] == pytest.approx((0.1 + 0 + 1.4) / 8)
    assert actual["review"]["caught@20"] == pytest.approx(0.8 / 3.5, abs=1e-6)
    # Background, and the segment that lies in unlabelled time, are not evaluated.
    assert actual["segments"]["count"] == 3
    assert actual["segments"]["error"] == pytest.approx((0.1 + 0.2 + 0.3) / 3)
    # The first segment's end is covered, and the third's start is not.
    assert [actual["boundaries"][key] for key in ("count", "coverage")] == [2, 0.5]
    assert actual["boundaries"]["width"] == pytest.approx(0.85)
    # Shifted, the intervals are 1-3, 3.5-5 and 2.5-3 s, for 1.5, 5 and 1.5 s.
    assert actual["seconds"]["coverage"] == pytest.approx(2 / 3)
    assert actual["bouts"]["coverage"] == pytest.approx(1 / 3)
    assert "shifted" in result.rules["reliability"]
    assert result.tracks["actions"]["confusion"] == [[10, 0, 5], [10, 20, 20], [0, 0, 15]]


@pytest.mark.parametrize("run_evaluation", [evaluate_out_of_fold, evaluate_in_memory])
def test_total_bounds_are_recomputed_for_labelled_time(run_evaluation):
    def compute_bounds(mask):
        assert (mask.edges.tolist(), mask.class_indices.tolist()) == (
            [0, 6, 8, 10],
            [0, IGNORE_INDEX, 0],
        )
        return np.array([(1, 2), (5, 6), (1, 2)]), np.zeros((3, 2))

    result = run_evaluation(*make_partly_labelled_case(compute_total_bounds=compute_bounds), None)
    assert [result.reliability[kind]["coverage"] for kind in ("seconds", "bouts")] == [1, 0]
    assert "recomputed" in result.rules["reliability"]


def test_calibrated_predictions_reach_nominal_coverage_over_folds_and_tracks():
    tracks = [replace(TRACK, name=name) for name in "ab"]
    predictions, truth = make_study(80, tracks=tracks)
    predictions[3] = replace(predictions[3], unfamiliar="It is darker.")
    result = evaluate_folds({"1": predictions[:30], "2": predictions[30:]}, truth, "mstcn")
    actual = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert actual["unfamiliar"] == {"r3": "It is darker."}
    assert actual["reliability"]["frames"]["error"] < 0.01
    for kind in ("seconds", "boundaries"):
        pooled, by_track = (
            actual["reliability"][kind],
            (t["reliability"] for t in actual["tracks"].values()),
        )
        assert pooled["coverage"] == pytest.approx(0.9, abs=0.05)
        assert 0.02 < pooled["coverage_high"] - pooled["coverage_low"] < 0.1
        assert pooled["count"] == sum(track[kind]["count"] for track in by_track)
    single_track = evaluate(predictions, truth, track="b")["reliability"]
    assert single_track == actual["tracks"]["b"]["reliability"]


def test_uncalibrated_probabilities_are_reported_as_raw():
    prediction, truth = make_partly_labelled_case()
    result = evaluate(
        replace(prediction, uncertainties={}, spread=np.full(5, np.nan)), truth
    ).segments
    actual = result.reliability
    assert (actual["frames"]["calibrated"], actual["review"]["by_spread"]) == (False, None)
    assert [actual[kind] for kind in ("level", "segments", "seconds", "boundaries")] == [None] * 4
    assert "raw probability" in result.rules["reliability"]


def test_third_party_table_is_evaluated_on_available_columns(tmp_path, run_cli):
    truth = write_file(tmp_path / "truth/m.csv", "label,start,end\ncut,0,4\nmix,4,10\n")
    table = (
        "label,start,end,confidence,end_low,end_high\nCut,0,3,0.8,2,4\nmix,3,9,,,\ncut,9,10,0.4,,"
    )
    output = run_cli("evaluate", write_file(tmp_path / "m.csv", table), "--labels", truth).out
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "Calibration error of segments 0.300" in lines
    assert "Boundaries, s 100.0% - 2.00 2.00 1" in lines
    assert "of frames" not in output
