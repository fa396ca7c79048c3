"""Evaluation of point events and of touching repetitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import actsure
from actsure.metrics.events import match_events

TIMES = st.lists(st.integers(0, 30), max_size=8).map(lambda times: np.sort(times).astype(float))


def build_table(segments=(), **times_by_label):
    rows = [(label, time, time) for label, times in times_by_label.items() for time in times]
    return pd.DataFrame([*segments, *rows], columns=["label", "start", "end"]).assign(recording="a")


@given(TIMES, TIMES, st.integers(0, 6))
def test_matching_has_the_most_pairs_and_then_the_least_distance(true, predicted, tolerance):
    distances = np.abs(true[:, None] - predicted)
    expected = distances[linear_sum_assignment(np.where(distances <= tolerance, distances, 1e6))]
    expected = expected[expected <= tolerance]
    indices = match_events(true, predicted, tolerance)
    actual = np.abs(true[indices[indices >= 0]] - predicted[indices >= 0])
    assert len(set(indices[indices >= 0])) == len(actual) == len(expected)
    assert actual.sum() == expected.sum()


def test_event_metrics_have_known_values():
    truth = build_table(peck=[1, 2, 3, 4], call=[5])
    predicted = build_table(peck=[1.1, 1.15, 1.8, 3.5, 5])
    result = actsure.evaluate(predicted, truth, gaps="background")
    assert result.metrics == pytest.approx(
        {"event_f1": 40, "event_precision": 40, "event_recall": 40, "event_timing_error": 0.15}
    )
    assert result["rules"]["event_tolerance"] == 0.2
    by_label = result["events"]["tracks"]["actions"]
    assert (by_label["peck"]["recall"], by_label["call"]["recall"]) == (50, 0)
    assert by_label["call"]["precision"] is None
    result = actsure.evaluate(predicted, truth, gaps="background", event_tolerance=0.5)
    assert (result["event_f1"], result["events"]["tolerance"]) == (60, 0.5)


def test_events_in_unlabelled_time_are_not_evaluated():
    truth = build_table([("walk", 0, 4), ("unlabelled", 4, 8)], step=[1, 3])
    predicted = build_table([("walk", 0, 8)], step=[1, 3, 5, 7])
    result = actsure.evaluate(predicted, truth)
    assert (result["event_f1"], result["f1@50"]) == (100, 100)


def test_confidence_in_a_table_is_evaluated():
    predicted = build_table(peck=[1, 2]).assign(confidence=0.9)
    result = actsure.evaluate(predicted, build_table(peck=[1, 3]), gaps="background")
    assert result["events"]["reliability"]["confidence"]["error"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("tolerance", "expected_message"), [(0.5, "has no effect"), (-1, "Give seconds")]
)
def test_unusable_tolerance_is_rejected(tolerance, expected_message):
    table = build_table([("walk", 0, 4)])
    with pytest.raises(actsure.InputError, match=expected_message):
        actsure.evaluate(table, table, event_tolerance=tolerance)


def test_touching_repetitions_are_not_merged_on_either_side():
    repetitions = build_table([("squat", 0, 2), ("squat", 2, 4.5), ("squat", 4.5, 6)])
    merged = build_table([("squat", 0, 6)])
    assert actsure.evaluate(repetitions, repetitions)["f1@50"] == 100
    for predicted, truth, expected in (
        (merged, repetitions, (3, 1)),
        (repetitions, merged, (1, 3)),
    ):
        result = actsure.evaluate(predicted, truth)
        counts = result["tracks"]["actions"]["labels"]["squat"]
        assert (counts["true_bouts"], counts["predicted_bouts"]) == expected
        assert (result["f1@50"], result["accuracy"]) == (0, 100)
