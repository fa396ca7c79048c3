import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_datasets import get_frame_labels

from actsure import Features, InputError, extract_features, load_dataset
from actsure.core.options import ReadOptions
from actsure.dataset.loading import write_extracted_features
from actsure.errors import Diagnostics
from actsure.io.tables.reader import format_csv
from actsure.runtime.options import Runtime

FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 200, 3))
LABELS = np.repeat(["rest", "walk"], 100)
TABLE = pd.DataFrame({"time": np.arange(200) / 10, "acc": FIRST[:, 0]})


@pytest.mark.parametrize("fill_value", [-999, np.nan])
def test_mask_marks_missing_rows_and_extract_keeps_them(fill_value, tmp_path):
    mask = np.zeros(FIRST.shape, bool)
    mask[50:100, 1] = True
    values = np.ma.array(np.where(mask, fill_value, FIRST), mask=mask)
    (path,) = write_extracted_features(
        {"a": values.T},
        tmp_path,
        ReadOptions(fps=10, channel_axis=0),
        Runtime(),
        overwrite=False,
        diagnostics=Diagnostics(),
    )
    for features in (extract_features(path)["a"], Features(values, 10)):
        assert np.flatnonzero(features.missing).tolist() == list(range(50, 100))
        assert features.values.min() >= FIRST.min() - 1e-6


@given(st.lists(st.booleans(), min_size=1, max_size=60), st.sampled_from([1, 2.5, 3, 10, 25]))
def test_resample_pools_missing_mask_like_values(mask, rate):
    features = Features(np.array(mask, float)[:, None], 10, missing=np.array(mask)).resample(rate)
    assert features.missing.tolist() == (features.values[:, 0] >= 0.5).tolist()


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_bytes_labels_are_text(convert):
    dataset = load_dataset(FIRST, convert(LABELS.astype("S")), fps=10)
    assert dataset.tracks[0].labels == ("rest", "walk")


@pytest.mark.parametrize(
    "groups",
    [
        [7, 8],
        np.array([7, 8]),
        np.array([b"7", b"8"]),
        pd.Series([7, 8], [5, 3]),
        pd.Series({"0": 8, "1": 7}),
    ],
)
def test_groups_and_labels_pair_with_listed_files_by_position(groups, tmp_path):
    paths = [tmp_path / "1.npy", tmp_path / "0.npy"]
    for path, values in zip(paths, (FIRST, SECOND), strict=True):
        np.save(path, values)
    dataset = load_dataset(paths, [LABELS, LABELS[::-1]], groups=groups, fps=10)
    assert (dataset["1"].group, dataset["0"].group) == ("7", "8")
    assert get_frame_labels(dataset, "1") == LABELS.tolist()


def test_groups_of_wrong_length_are_rejected():
    with pytest.raises(InputError, match="3 values for 2 recordings"):
        load_dataset([FIRST, SECOND], [LABELS] * 2, groups=[1, 2, 3], fps=10)


def test_label_named_unlabelled_is_unlabelled_time():
    labels = np.repeat(["rest", "walk", "Unlabeled", "rest"], 50)
    assert get_frame_labels(load_dataset(FIRST, labels, fps=10), "0")[100:150] == [None] * 50


@pytest.mark.parametrize(
    ("data", "options", "expected_message"),
    [
        (FIRST, {"fps": 10, "channel_axis": 1, "time_column": "t"}, "--time-column is for"),
        (Features(FIRST, 10), {"sensor_time_unit": "ms"}, "--sensor-time-unit is for"),
        (Features(FIRST, 10), {"fps": 25}, "--fps is 25, but"),
        (TABLE, {"fps": 25}, "--fps is 25, but"),
        (TABLE, {"channel_axis": 0}, "--channel-axis is for"),
        (TABLE, {"close_up": True}, "--close-up is for"),
        (TABLE[["acc"]], {"fps": 10, "sensor_time_unit": "ms"}, "cannot apply"),
    ],
)
def test_inapplicable_read_option_is_rejected(data, options, expected_message):
    labels = pd.DataFrame({"label": ["walk"], "start": [1], "end": [19]})
    with pytest.raises(InputError, match=expected_message):
        extract_features(data, **options)
    with pytest.raises(InputError, match=expected_message):
        load_dataset(data, labels, **options)


def test_label_option_without_annotation_file_is_rejected():
    with pytest.raises(InputError, match="--time-unit cannot apply"):
        load_dataset(TABLE, LABELS, time_unit="ms")


def test_fps_may_agree_with_file_or_apply_to_frame_labels():
    assert extract_features(TABLE, fps=10)["0"].rate == 10
    assert get_frame_labels(load_dataset(TABLE, LABELS[::2], fps=5), "0") == LABELS.tolist()


def test_booleans_are_written_as_true_and_false():
    assert format_csv(["a", "b", "c"], [[True, np.False_, None]]) == "a,b,c\nTrue,False,\n"
