from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actsure import Features, InputError, Segment
from actsure.core.features import compute_group_means
from actsure.core.run_length import RunLengthLabels
from actsure.core.timebase import Grid

RATES = st.sampled_from([1, 7.5, 15, 25, 30000 / 1001, 300, 1000])


@given(st.lists(st.integers(-1, 3), min_size=1), RATES, st.sampled_from([0, 0.1, 86_400.5]))
def test_frames_round_trip_through_seconds(class_indices, rate, start):
    grid, runs = Grid(rate, len(class_indices), start), RunLengthLabels.from_frames(class_indices)
    in_seconds = RunLengthLabels(grid.to_seconds(runs.edges), runs.class_indices)
    assert in_seconds.to_grid(grid).to_frames().tolist() == class_indices


def test_frame_belongs_to_span_containing_its_centre():
    assert Grid(5, 50).to_edges([2.0, 4.0, 2.09, 2.11, -1, 99]).tolist() == [10, 20, 10, 11, 0, 50]


@given(st.integers(1, 40), st.integers(1, 7), RATES)
def test_resample_averages_or_selects_frames(length, stride, rate):
    features = Features(np.arange(length, dtype=float)[:, None], rate)
    blocks = [list(range(length))[start : start + stride] for start in range(0, length, stride)]
    assert features.resample(rate / stride).values[:, 0] == pytest.approx(
        [np.mean(b) for b in blocks]
    )
    assert features.resample(rate / stride, average=False).values[:, 0].tolist() == [
        b[0] for b in blocks
    ]


@pytest.mark.parametrize(
    ("construct", "expected_message"),
    [
        (lambda: Segment("cut", 2, 2), "must end after"),
        (lambda: Features(np.zeros((3, 2)), 0), "positive rate"),
        (lambda: Features(np.zeros((0, 2)), 10), "at least one"),
        (lambda: Features(np.array([[0, 1], [1e300, 2]]), 10), "row 1, channel 0"),
        (lambda: Features(np.array([["a"]]), 10), "real numbers"),
    ],
)
def test_constructors_validate_arguments(construct, expected_message):
    with pytest.raises(InputError, match=expected_message):
        construct()


@given(st.lists(st.integers(0, 29), min_size=1).map(sorted), st.sampled_from("CF"))
def test_group_means_are_correct_across_blocks(starts, order):
    values = np.asarray(np.random.default_rng(0).normal(size=(30, 3)), order=order)
    ends = [*starts[1:], 30]
    expected = [values[a : max(b, a + 1)].mean(0) for a, b in zip(starts, ends, strict=True)]
    with mock.patch("actsure.core.features._BLOCK_VALUE_COUNT", 20):
        assert np.allclose(compute_group_means(values, np.array(starts)), expected, atol=1e-6)
