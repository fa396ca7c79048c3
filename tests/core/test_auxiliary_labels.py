"""Touching runs, point events, and the auxiliary labels that are derived from them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actsure.core.auxiliary import derive_auxiliary_labels
from actsure.core.calibration import AuxiliaryTrack
from actsure.core.points import Points
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.timebase import Grid


def build_runs(edges, class_indices):
    return RunLengthLabels.from_edges(edges, class_indices, np.arange(len(class_indices)))


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(1, 4)), min_size=1, max_size=12))
def test_conversions_keep_every_labelled_run(rows):
    class_indices, lengths = np.array(rows).T
    runs = build_runs(np.append(0, lengths.cumsum()) / 10, class_indices)
    expected = np.bincount(class_indices[class_indices >= 0], minlength=2).tolist()
    merged = RunLengthLabels.from_edges(runs.edges, runs.class_indices)
    for converted in (
        runs.to_grid(Grid(10, int(lengths.sum()))),
        runs.clip(0.05, runs.edges[-1]),
        merged.split_at(runs.touching_edges),
    ):
        assert converted.compute_totals(2)[1].tolist() == expected
        assert IGNORE_INDEX not in converted.class_indices[1:][converted.touching_mask]


def test_points_outside_labelled_time_are_dropped():
    runs = build_runs([0.0, 2, 4, 6], [0, IGNORE_INDEX, 0])
    runs = runs.with_points(Points.from_times([7, 6, 3, 2, 0], 0))
    assert runs.points.times.tolist() == [0, 2, 6]
    assert runs.clip(1, 5).points.times.tolist() == [2]


def test_repeated_classes_are_divided_into_thirds():
    runs = build_runs([0.0, 1, 4, 10, 11, 12], [0, 2, 2, 1, IGNORE_INDEX])
    phases = derive_auxiliary_labels(AuxiliaryTrack.create("phase", 0, {2: 3.0}), runs)
    assert phases.edges.tolist() == [0, 1, 2, 3, 4, 6, 8, 10, 11, 12]
    assert phases.class_indices.tolist() == [0, 1, 2, 3, 1, 2, 3, 0, IGNORE_INDEX]


def test_windows_of_close_events_meet_halfway():
    runs = build_runs([0.0, 8, 10], [0, IGNORE_INDEX])
    runs = runs.with_points(Points.from_times([2, 3, 5, 7.5], [1, 1, 0, 1]))
    windows = derive_auxiliary_labels(AuxiliaryTrack.create("event", 0, {1: 1.0}, 1), runs)
    assert windows.edges.tolist() == [0, 1, 2, 2.5, 3, 4, 6.5, 7.5, 8, 10]
    assert windows.class_indices.tolist() == [0, 1, 2, 1, 2, 0, 1, 2, IGNORE_INDEX]
