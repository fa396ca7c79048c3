"""Unit conversion between sensor tables, and which gaps count as missing data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from actsure import InputError, extract_features
from actsure.modalities.sensor.features import extract_sensor_features

TIMES = np.arange(300) / 10
SIGNAL = np.random.default_rng(0).normal(size=300)


def write_sensor_file(path, unit, factor=1, *, in_name=False):
    header = f"time,acc [{unit}]" if in_name else f"time,acc\ns,{unit}" if unit else "time,acc"
    np.savetxt(
        path,
        np.column_stack([TIMES, SIGNAL * factor]),
        "%.8g",
        ",",
        header=header,
        comments="",
        encoding="utf-8",
    )
    return path


@pytest.mark.parametrize("in_name", [False, True])
@pytest.mark.parametrize(
    ("training_unit", "unit", "factor"),
    [
        ("g", "mg", 1000),
        ("g", "m/s\u00b2", 9.80665),
        ("m s^-2", "m/s/s", 1),
        ("rad/s", "\u00b0/s", 180 / np.pi),
        ("dps", "deg/sec", 1),
    ],
)
def test_declared_unit_is_converted_to_training_unit(
    tmp_path, training_unit, unit, factor, in_name
):
    recipe = extract_sensor_features(
        write_sensor_file(tmp_path / "a.csv", training_unit), fps=None
    ).recipe
    path = write_sensor_file(tmp_path / "b.csv", unit, factor, in_name=in_name)
    assert_allclose(
        extract_sensor_features(path, fps=None, recipe=recipe).values[:, 0], SIGNAL, 1e-5
    )


def test_first_file_that_declares_unit_sets_it(tmp_path):
    for name, unit, factor in (("a", "", 1), ("b", "g", 1), ("c", "mg", 1000)):
        write_sensor_file(tmp_path / f"{name}.csv", unit, factor)
    for features in extract_features(tmp_path).values():
        assert_allclose(features.values[:, 0], SIGNAL, 1e-5)


def test_units_without_conversion_are_rejected(tmp_path):
    write_sensor_file(tmp_path / "a.csv", "g")
    write_sensor_file(tmp_path / "b.csv", "counts")
    with pytest.raises(InputError, match=r"b\.csv: column 'acc' is in counts, but in g"):
        extract_features(tmp_path)


def test_extracted_features_in_different_units_are_rejected(tmp_path):
    paths = write_sensor_file(tmp_path / "a.csv", "g"), write_sensor_file(tmp_path / "b.csv", "mg")
    with pytest.raises(InputError, match="made in another way"):
        extract_features([extract_sensor_features(path, fps=None) for path in paths])


@pytest.mark.parametrize(
    ("empty_rows", "columns", "expected_rows"),
    [
        (range(100, 110), ["u", "v"], range(100, 110)),
        (range(100, 150), ["v"], range(100, 150)),
        (range(250, 300), ["v"], range(250, 300)),
        (range(100, 110), ["v"], ()),
        ([100], ["u", "v"], ()),
        ([row for row in range(300) if row % 50], ["v"], ()),
    ],
    ids=["empty rows", "channel gap", "channel stops", "short gap", "one sample", "slow channel"],
)
def test_only_long_gaps_are_missing(empty_rows, columns, expected_rows):
    table = pd.DataFrame({"time": TIMES, "u": SIGNAL, "v": -SIGNAL})
    table.loc[list(empty_rows), columns] = np.nan
    missing = extract_sensor_features(table, fps=None).missing
    assert ([] if missing is None else np.flatnonzero(missing).tolist()) == list(expected_rows)


def test_jitter_and_dropped_sample_are_not_missing():
    table = pd.DataFrame({"time": TIMES + SIGNAL.clip(-2, 2) / 50, "u": SIGNAL}).drop(100)
    assert extract_sensor_features(table, fps=None).missing is None
