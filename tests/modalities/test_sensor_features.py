"""Sensor features: time columns, sampling rates, gaps and channel selection."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from actsure.errors import InputError
from actsure.modalities.sensor.features import extract_sensor_features
from actsure.modalities.sensor.sampling import estimate_nominal_rate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROW_INDICES = np.arange(100)
SIGNALS = pd.DataFrame(
    {"acc x": np.sin(ROW_INDICES).round(4), "acc y": np.cos(ROW_INDICES).round(4)}
)
TABLE = SIGNALS.assign(time=ROW_INDICES / 50)[["time", *SIGNALS]]
DATETIMES = pd.Timestamp("2024-03-25 23:59:59") + pd.to_timedelta(ROW_INDICES * 20, "ms")
EPOCH = 1711411199


@pytest.fixture
def csv_extractor(tmp_path):
    def extract(content, fps=None, **options):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "a.csv").write_text(text, newline="")
        return extract_sensor_features(tmp_path / "a.csv", fps=fps, **options)

    return extract


WRITERS = {
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
    "indexed.csv": TABLE.to_csv,
    "a.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "german.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", index=False),
    "mac.csv": lambda path: TABLE.to_csv(path, lineterminator="\r", index=False),
    "titled.csv": lambda path: path.write_text(
        f"Device,Acme\nRate,50\n2024-01-01\n\n{TABLE.to_csv(index=False)}\nEnd of export\n"
    ),
    "a.xlsx": lambda path: TABLE.to_excel(path, startrow=2, startcol=1, index=False),
    "a.parquet": TABLE.set_index("time").to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_features_match_across_file_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    features = extract_sensor_features(tmp_path / name, fps=None)
    assert (features.rate, features.start, features.epoch) == (50, 0, None)
    assert features.columns == tuple(SIGNALS)
    assert_array_equal(features.values, SIGNALS.to_numpy(np.float32))
    assert features.recipe == extract_sensor_features(TABLE, fps=None).recipe
    assert json.loads(json.dumps(features.recipe.details))["timed"] is True


@pytest.mark.parametrize(
    ("times", "start", "epoch"),
    [
        ({"Time (s)": 12.5 + ROW_INDICES / 50}, 12.5, None),
        ({"t": ROW_INDICES / 50 - 1}, -1, None),
        ({"timeMs": 700 + ROW_INDICES * 20}, 0.7, None),
        ({"Time [\u00b5s]": ROW_INDICES * 20_000}, 0, None),
        ({"timestamp": EPOCH + ROW_INDICES / 50}, 0, EPOCH),
        ({"timestamp": EPOCH * 1000 + ROW_INDICES * 20}, 0, EPOCH),
        (
            {"time": EPOCH * 10**9 + ROW_INDICES * 20_000_000, "seconds_elapsed": ROW_INDICES / 50},
            0,
            EPOCH,
        ),
        ({"when": DATETIMES}, 0, EPOCH),
        ({"when": DATETIMES.tz_localize("Etc/GMT-1")}, 0, EPOCH - 3600),
        ({"Date": DATETIMES.strftime("%d/%m/%Y"), "Time": DATETIMES.time}, 0, EPOCH),
        ({"clock": DATETIMES.time}, 86_399, None),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet", None])
def test_time_column_formats_give_rate_start_and_epoch(tmp_path, times, start, epoch, suffix):
    source = table = SIGNALS.assign(**times)
    if suffix:
        source = tmp_path / f"a{suffix}"
        getattr(table, f"to_{suffix[1:]}")(source, index=False)
    features = extract_sensor_features(source, fps=None)
    assert (features.rate, features.start, features.epoch) == (50, start, epoch)
    assert_array_equal(features.values, SIGNALS.to_numpy(np.float32))


@pytest.mark.parametrize(("index", "epoch"), [(DATETIMES, EPOCH), (DATETIMES - DATETIMES[0], None)])
def test_time_index_gives_rate_and_epoch(index, epoch):
    features = extract_sensor_features(SIGNALS.set_index(index), fps=None)
    assert (features.rate, features.epoch, features.channels) == (50, epoch, 2)


def test_units_row_gives_time_unit(csv_extractor):
    features = csv_extractor("time,force\nms,N\n0,1\n20,2\n40,4\n")
    assert (features.rate, features.columns) == (50, ("force",))


def test_ambiguous_time_unit_is_required_and_stored_in_recipe(csv_extractor):
    table = SIGNALS.assign(tick=ROW_INDICES * 20)
    with pytest.raises(InputError, match="--sensor-time-unit"):
        csv_extractor(table, time_column="tick")
    trained = csv_extractor(table, time_column="Tick", time_unit="ms")
    assert trained.rate == csv_extractor(table, recipe=trained.recipe).rate == 50


def test_rate_comes_from_time_column_or_fps(csv_extractor):
    assert csv_extractor(TABLE, fps=30).rate == 50
    untimed = csv_extractor(SIGNALS, fps=30)
    assert (untimed.rate, untimed.recipe.details["timed"]) == (30, False)
    with pytest.raises(InputError, match="--fps"):
        csv_extractor(SIGNALS)


@pytest.mark.parametrize("rate", [1 / 60, 1, 12.5, 30000 / 1001, 30, 100 / 3, 51.2, 128, 256])
def test_rounded_timestamps_give_exact_rate(rate):
    assert estimate_nominal_rate((np.arange(3000) / rate).round(3)) == pytest.approx(rate, rel=1e-9)


@given(seed=st.integers(0, 999), drift=st.floats(-0.002, 0.002), dropped_fraction=st.floats(0, 0.2))
def test_nominal_rate_tolerates_drift_jitter_and_dropped_samples(seed, drift, dropped_fraction):
    generator = np.random.default_rng(seed)
    times = np.arange(1000) / 50 * (1 + drift) + generator.uniform(-0.002, 0.002, 1000)
    assert estimate_nominal_rate(times[generator.random(1000) >= dropped_fraction]) == 50


@given(st.lists(st.floats(0.01, 0.05), min_size=2, max_size=60))
def test_uneven_times_are_resampled(steps):
    times = np.cumsum(steps)
    features = extract_sensor_features(pd.DataFrame({"time": times, "ramp": times}), fps=None)
    assert features.start == times[0]
    assert_allclose(features.values[:, 0], features.grid.times, atol=0.51 / features.rate)


def test_uneven_rows_are_interpolated_linearly(csv_extractor):
    features = csv_extractor("time,a\n0,0\n0.5,5\n0.75,7.5\n1.5,15\n2,20\n")
    assert features.rate == 2
    assert features.values.ravel().tolist() == [0, 5, 10, 15, 20]


@pytest.mark.parametrize("packet_size", [10, 100])
def test_nominal_rate_handles_packet_timestamps(packet_size):
    rows = np.arange(2000)
    assert (
        estimate_nominal_rate(rows // packet_size * packet_size / 50 + rows % packet_size * 1e-4)
        == 50
    )


def test_repeated_timestamps_are_spread_evenly(csv_extractor):
    rows = np.arange(4, 47)
    features = csv_extractor(
        pd.DataFrame({"time": [f"00:00:{index // 10:02}" for index in rows], "a": rows})
    )
    assert features.rate == 10
    assert_allclose(features.values[4:, 0], rows)


def test_only_long_gaps_are_marked_missing(csv_extractor):
    table = TABLE.drop([5, 6, *range(20, 60)])
    table.loc[70, "acc x"] = np.nan
    features = csv_extractor(table)
    assert (features.rate, len(features.values)) == (50, 100)
    assert np.flatnonzero(features.missing).tolist() == list(range(20, 60))
    assert features.values[70, 0] == pytest.approx(SIGNALS["acc x"][[69, 71]].mean())
    assert "acc x (1 of 58)" in features.notes[0]


def test_empty_rows_are_interpolated_without_time_column(csv_extractor):
    assert csv_extractor("a,b\n5,1\n,\n\n1,3\n,\n", fps=1).values.tolist() == [
        [5, 1],
        [3, 2],
        [1, 3],
    ]
    assert csv_extractor("a\n5\n\n1\n\n", fps=1).values.ravel().tolist() == [5, 3, 1]


def test_label_and_metadata_columns_are_excluded(csv_extractor):
    class_indices = ROW_INDICES // 40
    extra_columns = {
        "Label": class_indices,
        "activity_id": class_indices,
        "subject": 7,
        "note": "ok",
        "sample": ROW_INDICES,
    }
    features = csv_extractor(
        TABLE.assign(**extra_columns, walk=class_indices == 1, activity=np.sin(ROW_INDICES) ** 2)
    )
    assert features.columns == ("acc x", "acc y", "walk", "activity")
    assert features.notes[0] == (
        "Not used as features: Label, activity_id (labels); subject (identifiers); note (text); "
        "sample (counters). --channels changes that."
    )


def test_columns_match_by_name(csv_extractor):
    trained = csv_extractor(TABLE)
    other = TABLE.iloc[:, ::-1].rename(columns={"acc x": "ACC_X"}).assign(gyro=1.5)
    matched = csv_extractor(other, recipe=trained.recipe)
    assert_array_equal(matched.values, trained.values)
    assert matched.columns == trained.columns
    assert matched.notes == ("Left out columns that the training files lack: gyro.",)
    with pytest.raises(InputError, match="lacks the column 'acc y'"):
        csv_extractor(TABLE.drop(columns="acc y"), recipe=trained.recipe)


@pytest.mark.parametrize("header", ["", "0,1\n"])
def test_headerless_table_keeps_first_row(csv_extractor, header):
    features = csv_extractor(header + SIGNALS.to_csv(index=False, header=False), fps=50)
    assert_array_equal(features.values, SIGNALS.to_numpy(np.float32))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("time,a\n0,1\n0.5,2\n1.0,3\n0,4\n0,5\n", "line 5, column time: time goes backwards"),
        ('Title\n\ntime,a,b\n0,1,"x\ny"\n\n0.5,2,z\n0.2,3,z\n', "line 8, column time: time goes"),
        ("time,a\n0,1\n0.1,2\n0.2,3\n1700000000,4\n", "line 5, column time: time jumps"),
        ("time,a\n0,1\n0.1,oops\n0.2,3\n0.3,4\n0.4,1\n", "line 3, column a: 'oops'"),
        ("time,a\n0,1\n0.1,2,3\n", "line 3 has more cells"),
        ("time,a\n0,1\n0.1,1e300\n", "line 3, column a: 1e\\+300 is too large"),
        ("time,a,a\n0,1,2\n0.1,2,3\n", "two columns named 'a'"),
        ("time,sensor,a\n0,acc,1\n0,gyro,2\n0.1,acc,3\n0.1,gyro,4\n", "differ in sensor"),
        ("time,label\n0,1\n0.1,2\n", "no column of measurements"),
        ("time,a\n0,1\n", "fewer than two different times"),
        ("time,a\n", "no rows of numbers"),
        ("", "empty"),
    ],
)
def test_invalid_table_error_names_location_and_cause(csv_extractor, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        csv_extractor(text)


CELLS = ["", "0", "1", "0.5", "-3", "1e400", "1e-320", "1e19", "x", '"', "time", "0:01.5", "NaN"]


@given(st.lists(st.lists(st.sampled_from([*CELLS, "2024-01-01"]), max_size=3), max_size=6))
def test_arbitrary_table_is_read_or_raises_input_error(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(",".join(row) for row in [["time", "a"], *rows]))
    try:
        assert extract_sensor_features(path, fps=None).channels
    except InputError as error:
        assert "any.csv" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        'time,force,steps\n0,"2.524,5",900\n"0,5","7,25",1.137\n',
        "time;force;steps\n0;2.524,5;900\n0,5;7,25;1.137\n",
        'time,force,steps\n0,"2,524.5",900\n0.5,7.25,"1,137"\nTotal,2531.75,2037\n',
    ],
)
def test_thousands_separator_is_inferred_across_columns(csv_extractor, text):
    assert csv_extractor(text).values.tolist() == [[2524.5, 900], [7.25, 1137]]


def test_only_increasing_columns_are_treated_as_time(csv_extractor):
    wave = np.sin(ROW_INDICES)
    extra_columns = {
        "t": wave,
        "T_min": wave,
        "stride time": wave,
        "SampleTimeFine": ROW_INDICES * 9,
        "n": ROW_INDICES,
    }
    features = csv_extractor(TABLE.assign(**extra_columns))
    assert (features.rate, features.columns[2:]) == (50, ("t", "T_min", "stride time", "n"))
    assert "SampleTimeFine (times)" in features.notes[0]
    assert "increase at a constant rate: n." in features.notes[1]


def test_nominal_rate_ignores_pauses_between_bursts():
    assert (
        estimate_nominal_rate(
            np.concatenate([np.arange(40) / 50 + 3 * index for index in range(30)])
        )
        == 50
    )


def test_nominal_rate_exceeds_timestamp_resolution():
    assert estimate_nominal_rate((np.arange(3000) / 2000).round(3)) == 2000
