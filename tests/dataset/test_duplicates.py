import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pose_files import make_random_walk, write_deeplabcut

from actsure import load_dataset
from actsure.core.options import DataOptions
from actsure.dataset.fingerprints import hash_values
from actsure.dataset.inspection import inspect_path
from actsure.dataset.splits import make_cross_validation_splits, select_training_set
from actsure.io.video import write_video


def generate_values(seed, frame_count=300, channel_count=3):
    return np.random.default_rng(seed).normal(size=(frame_count, channel_count))


def load_arrays(arrays, **options):
    labels = {name: np.arange(len(values)) // 10 % 2 for name, values in arrays.items()}
    return load_dataset(arrays, labels, fps=10, channel_axis=1, **options)


def test_hash_ignores_dtype_and_memory_order_but_not_content():
    values = generate_values(0, channel_count=40)
    assert hash_values(values) == hash_values(np.asfortranarray(values, np.float32))
    assert hash_values(values) != hash_values(generate_values(1, channel_count=40))


def test_hash_is_stable_across_releases():
    assert hash_values(np.arange(12).reshape(4, 3)) == "975ded3ef14f71c9f6cb3f1d14f63bc1"


@given(
    seed=st.integers(0, 999),
    channel_count=st.sampled_from([1, 3, 50]),
    start=st.integers(0, 100),
    length=st.integers(100, 200),
    decimals=st.integers(1, 6),
)
def test_rounded_and_trimmed_copy_shares_split_group(seed, channel_count, start, length, decimals):
    values = generate_values(seed, channel_count=channel_count)
    dataset = load_arrays(
        {
            "a": values,
            "b": generate_values(seed + 1, channel_count=channel_count),
            "c": values[start : start + length].round(decimals),
        }
    )
    assert dataset.get_split_groups() == ["a", "b", "a"]


@pytest.mark.parametrize("noise", [0, 0.01])
def test_similar_takes_of_one_movement_are_not_duplicates(noise):
    wave = np.sin(np.arange(300)[:, None] / [5, 7, 9])
    arrays = {f"r{i}": (1 + i / 50) * wave + noise * generate_values(i) for i in range(6)}
    assert load_arrays(arrays).get_split_groups() == list(arrays)


def test_shared_flat_spans_are_not_duplicates():
    pulse = 100 * np.sin(np.linspace(0, np.pi, 25))[:, None]
    arrays = {
        f"r{i}": np.pad(pulse + generate_values(i, 25, 1), [(5 + i, 45 - i), (0, 0)])
        for i in range(30)
    }
    assert load_arrays(arrays).get_split_groups() == list(arrays)


def test_duplicates_connect_subjects_in_folds():
    arrays = {
        name: generate_values(seed) for name, seed in zip("abcde", (0, 1, 1, 2, 3), strict=True)
    }
    dataset = load_arrays(arrays, groups=["p", "p", "q", "q", "r"])
    folds = make_cross_validation_splits(dataset)
    assert [fold.test for fold in folds.values()] == [("a", "b", "c", "d"), ("e",)]


def test_duplicate_of_test_recording_is_not_trained_on(caplog):
    arrays = {"a": generate_values(0), "b": generate_values(1), "c": generate_values(0).round(2)}
    labels = pd.DataFrame(
        {
            "recording": list(arrays),
            "label": "x",
            "start": 0,
            "end": 29,
            "split": ["train", "train", "test"],
        }
    )
    dataset = load_dataset(arrays, labels, fps=10, channel_axis=1)
    assert (
        select_training_set(dataset).names
        == make_cross_validation_splits(dataset)["1"].train
        == ("b",)
    )
    assert "duplicates of its test recordings: a" in caplog.text


def test_inspect_names_table_saved_in_another_format(tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        table = pd.DataFrame(generate_values(seed).round(3), columns=["u", "v", "w"])
        table.insert(0, "time", np.arange(300) / 10)
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    table.to_parquet(tmp_path / "c.parquet")
    assert inspect_path(tmp_path)["duplicates"] == [["b", "c"]]


def test_inspect_names_rounded_and_trimmed_pose(tmp_path):
    points = make_random_walk(0, frames=600)
    write_deeplabcut(tmp_path / "a.csv", {None: points})
    write_deeplabcut(tmp_path / "b.csv", {None: make_random_walk(1, frames=600)})
    write_deeplabcut(tmp_path / "c.csv", {None: points[100:500].round(1)})
    assert inspect_path(tmp_path, options=DataOptions.from_keywords({"fps": 30}))["duplicates"] == [
        ["a", "c"]
    ]


def test_inspect_names_copied_video(tmp_path):
    for name, brightness in (("a", 50), ("b", 200)):
        write_video(tmp_path / f"{name}.mp4", np.full((5, 16, 16, 3), brightness, np.uint8), 10)
    shutil.copy(tmp_path / "a.mp4", tmp_path / "c.mp4")
    assert inspect_path(tmp_path)["duplicates"] == [["a", "c"]]
