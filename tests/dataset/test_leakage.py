"""Detection of channels that repeat a label or a score."""

import numpy as np
import pandas as pd
import pytest

from actsure import InputError, load_dataset
from actsure.core.options import ReadOptions
from actsure.dataset.loading import open_recordings
from actsure.runtime.options import Runtime

CLASS_INDICES = np.arange(600) // 50 % 3
LABELS = np.array(["rest", "walk", "run"])[CLASS_INDICES]
RANDOM = np.random.default_rng(0)


def generate_table(seed, **columns):
    signal = np.random.default_rng(seed).normal(size=600)
    return pd.DataFrame({"time": np.arange(600) / 10, "acc": signal, **columns})


def load_tables(**columns):
    return load_dataset([generate_table(seed, **columns) for seed in range(3)], [LABELS] * 3)


@pytest.mark.parametrize(
    "column",
    [
        CLASS_INDICES == 1,
        (CLASS_INDICES != 0).astype(int),
        np.array([7.5, -1, 100])[CLASS_INDICES],
        np.roll(CLASS_INDICES, 2),
        np.array([np.nan, 1, 2])[CLASS_INDICES],
    ],
    ids=["one label", "two labels", "codes", "shifted codes", "empty for one label"],
)
def test_column_that_repeats_labels_is_dropped(column, caplog):
    dataset = load_tables(aux=column)
    assert dataset.input_format.columns == ("acc",)
    assert dataset[0].features.missing is None
    assert "'aux' repeats the labels" in caplog.text


@pytest.mark.parametrize(
    "column",
    [
        CLASS_INDICES + RANDOM.normal(0, 0.01, 600),
        (CLASS_INDICES == 1) ^ (RANDOM.random(600) < 0.05),
        (CLASS_INDICES == 1) * RANDOM.integers(1, 9, 600),
        np.ones(600),
    ],
    ids=["accurate sensor", "imperfect switch", "activity counts", "constant"],
)
def test_informative_channel_is_kept(column):
    assert load_tables(aux=column).input_format.columns == ("acc", "aux")


def test_prediction_reads_files_with_or_without_dropped_column():
    dataset = load_tables(aux=CLASS_INDICES)
    tables = [generate_table(0, aux=CLASS_INDICES), generate_table(0)]
    recordings, _ = open_recordings(tables, ReadOptions(), Runtime(), dataset.input_format)
    assert [r.content_hash for r in recordings] == [dataset[0].content_hash] * 2


def test_array_channel_that_repeats_labels_is_refused():
    values = np.column_stack([RANDOM.normal(size=600), CLASS_INDICES == 2])
    with pytest.raises(InputError, match=r"channel 1 \(counted from 0\) repeats the labels"):
        load_dataset(values, LABELS, fps=10)


def test_column_that_repeats_score_is_dropped():
    scores = np.random.default_rng(1).uniform(0, 10, 12).round(1)
    tables = [generate_table(i, rating=10 * s, load=i % 5) for i, s in enumerate(scores)]
    assert load_dataset(tables, scores=scores).input_format.columns == ("acc", "load")
