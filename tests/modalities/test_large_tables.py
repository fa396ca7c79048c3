"""Long tables are read in chunks, and large studies through the cache, with the same results."""

import errno
import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pose_files import make_random_walk, write_deeplabcut

import actsure
from actsure import InputError
from actsure.dataset import sources
from actsure.io.annotations.reader import contains_measurements
from actsure.io.files import read_prefix
from actsure.io.tables import numeric, sheets
from actsure.modalities import base, get_modality
from actsure.modalities.sensor.features import extract_sensor_features
from actsure.runtime.options import get_cache_directory

ROW_COUNT = 400
TIME_COLUMNS = {
    "time": 1711411199 + np.arange(ROW_COUNT) / 50,
    "time_ns": 1711411199 * 10**9 + np.arange(ROW_COUNT) * 20_000_000,
    "when": pd.Timestamp("2024-03-25 23:59:59") + pd.to_timedelta(np.arange(ROW_COUNT) * 20, "ms"),
}


def make_table(seed=0, time_column="time"):
    generator = np.random.default_rng(seed)
    columns = {
        time_column: TIME_COLUMNS[time_column],
        "noise": generator.normal(size=ROW_COUNT),
        "counts": generator.integers(-500, 500, ROW_COUNT),
        "stepwise": 0.1 * (np.arange(ROW_COUNT) // 150),
        "sparse": np.where(
            generator.random(ROW_COUNT) < 0.2, np.nan, generator.normal(size=ROW_COUNT)
        ),
        "remark": np.where(np.arange(ROW_COUNT) == ROW_COUNT - 90, "bump", None),
    }
    return pd.DataFrame(columns)


def extract_in_chunks(path, chunk_length=64):
    with (
        mock.patch.object(numeric, "get_chunk_length", lambda _: chunk_length),
        mock.patch.object(sheets, "_MAX_LINE_BYTES", 100),
    ):
        return extract_sensor_features(path, fps=50)


@given(st.integers(0, 9), st.sampled_from(list(TIME_COLUMNS)), st.integers(30, 399), st.booleans())
def test_chunked_features_match_unchunked(
    tmp_path_factory, seed, time_column, chunk_length, as_text
):
    path = tmp_path_factory.getbasetemp() / ("long.csv" if as_text else "long.parquet")
    (make_table(seed, time_column).to_csv if as_text else make_table(seed, time_column).to_parquet)(
        path, index=False
    )
    unchunked, chunked = (
        extract_sensor_features(path, fps=50),
        extract_in_chunks(path, chunk_length),
    )
    assert chunked.columns == ("noise", "counts", "stepwise", "sparse")
    assert (chunked.grid, chunked.epoch, chunked.notes) == (
        unchunked.grid,
        1711411199,
        unchunked.notes,
    )
    assert np.allclose(chunked.values, unchunked.values, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("column", "value", "expected_message"),
    [
        ("noise", "oops", "line 392, column noise: 'oops'"),
        ("noise", 1e300, "line 392, column noise: 1e.300 is too large"),
        ("time", TIME_COLUMNS["time"][388], "line 392, column time: time goes backwards"),
        ("remark", "\0\0", "bytes that are not text"),
    ],
)
def test_error_in_late_chunk_names_its_line(tmp_path, column, value, expected_message):
    damaged = make_table().astype(object)
    damaged.loc[390, column] = value
    damaged.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=expected_message):
        extract_in_chunks(tmp_path / "a.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("header", [True, False])
def test_later_chunks_use_encoding_of_prefix(tmp_path, encoding, header):
    values = make_table()[["noise", "counts"]].set_axis(["\xb5V", "n"], axis=1)
    values.to_csv(tmp_path / "a.csv", index=False, header=header, encoding=encoding)
    features = extract_in_chunks(tmp_path / "a.csv")
    assert np.array_equal(features.values, values.to_numpy(np.float32))
    assert features.columns[0] == ("\xb5V" if header else "column 1")


def test_utf8_prefix_may_end_inside_character(tmp_path):
    (tmp_path / "a").write_text("\xb5V,\xb0C", encoding="utf-8")
    assert read_prefix(tmp_path / "a", 5)[0] == "\xb5V,"


def test_utf16_prefix_may_end_inside_character(tmp_path):
    (tmp_path / "a").write_text("1,\uac77\uae30,2", encoding="utf-16")
    assert read_prefix(tmp_path / "a", 8)[0] == "1,\uac77"


def test_unsorted_times_error_omits_rounded_values(tmp_path):
    make_table().assign(time=1.7e9 + np.random.default_rng(0).uniform(0, 9999, ROW_COUNT)).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(InputError, match=r"line 3, column time: time goes backwards\. Sort"):
        extract_in_chunks(tmp_path / "a.csv")


def test_nullable_column_is_interpolated():
    frame = pd.DataFrame({"x": pd.array([1, None, 5], "Int64")})
    assert extract_sensor_features(frame, fps=1).values.ravel().tolist() == [1, 3, 5]


def test_oversized_text_is_rejected_before_parsing(tmp_path, monkeypatch):
    make_table().to_csv(tmp_path / "a.csv")
    monkeypatch.setattr(numeric, "MAX_CHARACTERS", 1000)
    monkeypatch.setattr(pd, "read_csv", None)
    with pytest.raises(InputError, match="over the limit"):
        extract_sensor_features(tmp_path / "a.csv", fps=None)


def test_input_data_frame_is_not_modified():
    frame = make_table()
    extract_sensor_features(frame, fps=None)
    assert frame.equals(make_table())


def test_contains_measurements_classifies_long_table_by_prefix(tmp_path):
    long_table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(20_000, 4)), columns=list("abcd")
    )
    long_table.insert(0, "time", np.arange(len(long_table)) / 50)
    long_table.to_csv(tmp_path / "plain.csv", index=False)
    long_table.assign(did="walk").to_csv(tmp_path / "labelled.csv", index=False)
    assert contains_measurements(tmp_path / "plain.csv", None)
    assert not contains_measurements(tmp_path / "labelled.csv", "did")


@pytest.fixture(params=["sensor", "pose"])
def study(request, tmp_path, monkeypatch):
    """A directory of three files with caching enabled, and their uncached features."""
    (directory := tmp_path / "data").mkdir()
    for index in range(3):
        if request.param == "sensor":
            make_table(index).drop(range(100, 160)).to_csv(directory / f"r{index}.csv", index=False)
        else:
            write_deeplabcut(directory / f"r{index}.csv", {"rat": make_random_walk(index, 60)})
    monkeypatch.setenv("ACTSURE_CACHE", str(tmp_path / "cache"))
    expected = actsure.extract_features(directory, fps=50)
    assert not get_cache_directory().exists()
    monkeypatch.setattr(sources, "MIN_CACHED_STUDY_BYTES", 0)
    return directory, expected


def are_features_equal(actual, expected):
    return actual.keys() == expected.keys() and all(
        np.array_equal(value, getattr(actual[name], attribute))
        for name, features in expected.items()
        for attribute, value in vars(features).items()
    )


def test_large_study_is_extracted_in_parallel_and_cached(study, monkeypatch):
    directory, expected = study
    assert are_features_equal(actsure.extract_features(directory, fps=50, jobs=2), expected)
    entries = list((get_cache_directory() / "features").glob("*.npz"))
    assert len(entries) == 3
    with monkeypatch.context() as patch:
        for name in ("sensor", "pose"):
            patch.setattr(type(get_modality(name)), "extract", None)
        assert are_features_equal(actsure.extract_features(directory, fps=50), expected)
    os.truncate(entries[0], 100)
    assert are_features_equal(actsure.extract_features(directory, fps=50), expected)


def test_changed_file_is_extracted_again_and_invalid_file_is_reported(study, tmp_path, run_cli):
    directory, expected = study
    actsure.extract_features(directory, fps=50)
    text = (directory / "r2.csv").read_text()
    (directory / "r1.csv").write_text(text)
    (directory / "r2.csv").write_text(f"{text}{'1,' * 99}1\n")
    result = run_cli(
        "extract", directory, "-o", tmp_path / "out", "--fps", 50, "--jobs", 2, status=2
    )
    assert "r2.csv" in result.err and not (tmp_path / "out/r2.npz").exists()
    assert np.array_equal(np.load(tmp_path / "out/r1.npz")["values"], expected["r2"].values)


def test_features_stay_in_memory_if_cache_is_full(study, monkeypatch):
    monkeypatch.setattr(base, "write_features", mock.Mock(side_effect=OSError(errno.ENOSPC, "")))
    assert are_features_equal(actsure.extract_features(study[0], fps=50), study[1])
