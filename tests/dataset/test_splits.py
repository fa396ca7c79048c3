"""Predefined splits, groups and fold assignment."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_datasets import make_recording, write_file, write_layout

from actsure import InputError, load_dataset
from actsure.dataset.splits import assign_folds, make_cross_validation_splits, select_training_set


def make_grouped_dataset(groups):
    _, labels = make_recording(40, 0)
    names = [str(index) for index in range(len(groups))]
    return load_dataset(
        {name: make_recording(40, int(name))[0] for name in names},
        dict.fromkeys(names, labels),
        fps=10,
        groups=dict(zip(names, groups, strict=True)),
    )


def test_select_training_set_excludes_test_recordings_of_requested_split(layout, caplog):
    dataset = load_dataset(layout, fps=10)
    with pytest.raises(InputError, match="--split K"):
        select_training_set(dataset)
    assert select_training_set(dataset, 2).names == ("r0", "r2")
    assert "leaving out 2" in caplog.text
    assert len(select_training_set(dataset, "all")) == 4
    with pytest.raises(InputError, match="no such split"):
        select_training_set(dataset, 3)


def test_explicit_folds_partition_training_recordings(tmp_path):
    dataset = load_dataset(write_layout(tmp_path, recording_count=8, split_count=1), fps=10)
    folds = make_cross_validation_splits(dataset, folds=2)
    assert [(fold.train, fold.test) for fold in folds.values()] == [
        (("r3", "r7"), ("r1", "r5")),
        (("r1", "r5"), ("r3", "r7")),
    ]


@given(
    st.lists(st.sampled_from("abcdef"), min_size=3, max_size=14).filter(lambda g: len(set(g)) > 2)
)
def test_folds_test_each_recording_once_and_keep_groups_together(groups):
    dataset = make_grouped_dataset(groups)
    folds = make_cross_validation_splits(dataset, folds=3).values()
    assert sorted(name for fold in folds for name in fold.test) == sorted(dataset.names)
    for fold in folds:
        assert fold.test and sorted(fold.train + fold.test) == sorted(dataset.names)
        assert not {groups[int(n)] for n in fold.train} & {groups[int(n)] for n in fold.test}


def test_assign_folds_balances_sizes_or_class_counts():
    assert assign_folds(list("abcd"), 2) == [[0, 2], [1, 3]]
    class_counts = np.array([[5, 0], [0, 5], [5, 0], [0, 5], [0, 0]])
    assert assign_folds(list("abcde"), 2, class_counts) == [[0, 3], [1, 2]]


def test_assign_folds_leaves_folds_without_a_group_empty():
    assert assign_folds(list("abb"), 3) == [[1, 2], [0], []]
    assert assign_folds(list("aa"), 2) == [[], []]


def test_groups_are_read_from_data_directory(layout):
    write_file(layout / "groups.csv", "Recording;Animal\nr0;A\nr1;a\nr2;B\nr3;B\n")
    dataset = load_dataset(layout, fps=10)
    assert [recording.group for recording in dataset] == ["A", "A", "B", "B"]
    with pytest.raises(InputError, match="A, B in both training and test"):
        make_cross_validation_splits(dataset)
    write_file(layout / "groups.csv", "r0,A\nr1,A\nr2,B\n")
    with pytest.raises(InputError, match=r"no group for r3\."):
        load_dataset(layout, fps=10)


def test_split_and_group_are_taken_from_any_label_file(tmp_path):
    header = "recording,track,label,start,end"
    write_file(tmp_path / "a.csv", f"{header}\nr0,A,x,0,2\nr1,A,y,0,2\n")
    write_file(tmp_path / "b.csv", f"{header},split,group\nr0,B,x,0,2,train,p\nr1,B,y,0,2,test,q\n")
    dataset = load_dataset(
        {f"r{seed}": make_recording(20, seed)[0] for seed in range(2)}, tmp_path, fps=10
    )
    assert select_training_set(dataset).names == ("r0",) and dataset["r1"].group == "q"
