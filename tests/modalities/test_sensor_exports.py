"""Device exports, counters, several time columns and the choice of channels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from actsure.errors import InputError
from actsure.modalities import get_modality
from actsure.modalities.sensor.features import extract_sensor_features

SIGNAL = np.random.default_rng(0).normal(size=100).round(3)
ROWS = np.arange(100)
EPOCH = 1709631000  # 2024-03-05 09:30:00 UTC
ACTIGRAPH_HEADER = (
    "------------ Data File Created By ActiGraph GT3X+ ActiLife v6 date format {} at 50 Hz "
    "Filter Normal -----------\nSerial Number: X\nStart Time 09:30:00\nStart Date {}\n"
    "Epoch Period (hh:mm:ss) {}\nDownload Time 11:00:00\nDownload Date 1/1/2025\n"
    f"Current Memory Address: 0\nCurrent Battery Voltage: 3.9 Mode = 12\n{'-' * 50}\n"
)
ACCELEROMETER = [f"Accelerometer {axis}" for axis in "XYZ"]


def format_rows(template, rows=ROWS):
    return "".join(
        template.format(i=i, v=SIGNAL[i], t=i / 50, ms=i * 20, s=i // 50, f=i % 50 * 20) + "\n"
        for i in rows
    )


@pytest.fixture
def text_extractor(tmp_path):
    def extract(text, fps=None, **options):
        (tmp_path / "a.txt").write_text(text, encoding="utf-8")
        return extract_sensor_features(tmp_path / "a.txt", fps=fps, **options)

    return extract


EXPORTS = {
    "ActiGraph": (
        ACTIGRAPH_HEADER.format("M/d/yyyy", "3/5/2024", "00:00:00") + format_rows("{v},0,1"),
        ACCELEROMETER,
        EPOCH,
    ),
    "ActiGraph with timestamps": (
        ACTIGRAPH_HEADER.format("dd/MM/yyyy", "05/03/2024", "00:00:00")
        + "Timestamp,Accelerometer X\n"
        + format_rows("05/03/2024 09:30:0{t:.3f},{v}"),
        ACCELEROMETER[:1],
        EPOCH,
    ),
    "GENEActiv": (
        "Device Type,GENEActiv   \n\nMeasurement Frequency,50 Hz\nTime Zone,GMT +01:00\n"
        + "Sensor type,MEMS\nUnits,g\n\n" * 30
        + format_rows("2024-03-05 10:30:0{s}:{f:03},{v},0,1,5,0,21"),
        ["x", "y", "z", "lux", "button", "temperature"],
        EPOCH,
    ),
    "Axivity": (format_rows("2024-03-05 09:30:0{t:.3f},{v}"), ["column 2"], EPOCH),
    "Xsens MT Manager": (
        "// Start Time: Unknown\n// Update Rate: 50.0Hz\n"
        "PacketCounter\tSampleTimeFine\tYear\tAcc_X\n"
        + "".join(f"{(65500 + i) % 2**16:05}\t\t\t{SIGNAL[i]}\n" for i in ROWS),
        ["Acc_X"],
        None,
    ),
    "Xsens DOT": (
        "sep=,\nDeviceTag:,DOT\nPacketCounter,SampleTimeFine,Acc_X,Status\n"
        + "".join(f"{i}, {(i - 30) * 20_000 % 2**32}, {SIGNAL[i]}, 0,\n" for i in ROWS),
        ["Acc_X"],
        None,
    ),
    "Vicon": (
        "Devices\n50\n,,Plate 1,Plate 2\nFrame,Sub Frame,Fz,Fz\n,,N,N\n\n"
        + "".join(f"{i // 5 + 1},{i % 5},{SIGNAL[i]},0\n" for i in ROWS),
        ["Plate 1 Fz", "Plate 2 Fz"],
        None,
    ),
    "OpenSim": (
        "Coordinates\ninDegrees=yes\nendheader\ntime\tknee_angle_r\tmtp_angle_r\n"
        + format_rows("   {t}\t   {v}\t   0.0"),
        ["knee_angle_r", "mtp_angle_r"],
        None,
    ),
    "Empatica": (f"{EPOCH}.000000\n50.000000\n" + format_rows("{v}"), ["column 1"], EPOCH),
    "Shimmer": (
        '"sep=\t"\nS_TimestampSync_Unix_CAL\tS_Accel_X_CAL\t\nms\tm/(s^2)\t\n'
        + format_rows(f"{EPOCH // 10}{{ms:04}}\t{{v}}\t"),
        ["S_Accel_X_CAL"],
        EPOCH,
    ),
    "EMGworks": (
        "Label: A: EMG 1 Sampling frequency: 5e+001\nX[s],A: EMG 1\n" + format_rows("{t},{v}"),
        ["A: EMG 1"],
        None,
    ),
    "OpenSignals": (
        '# OpenSignals Text File Format\n# {"a": {"column": ["nSeq", "A1"], "sampling rate": 50}}\n'
        "# EndOfHeader\n" + "".join(f"{i % 16}\t{SIGNAL[i]}\t\n" for i in ROWS),
        ["A1"],
        None,
    ),
    "phyphox": ('"Time (s)";"x (m/s^2)"\n' + format_rows("{t:E};{v:E}"), ["x (m/s^2)"], None),
    "Physics Toolbox": ("# note\ntime,gFx\n" + format_rows("0:00:0{s}:{f:03},{v}"), ["gFx"], None),
    "other header block": ("Sampling rate (Hz): 50\na,b\n" + format_rows("{v},1"), "ab", None),
    "spaces": ("time  a\n" + format_rows("  {t}   {v}"), "a", None),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_gives_rate_start_and_channels(text_extractor, tmp_path, name):
    text, columns, epoch = EXPORTS[name]
    features = text_extractor(text)
    assert (features.rate, features.start, features.epoch) == (50, 0, epoch)
    assert features.columns == tuple(columns)
    assert_allclose(features.values[:, 0], SIGNAL, atol=1e-6)
    assert get_modality("sensor").matches_file(tmp_path / "a.txt")


@pytest.mark.parametrize("text", ["Notes\non 2 mice\n", format_rows("{i}\t{i}.5\twalk"), "\0\1"])
def test_other_text_files_are_not_sensor_tables(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert not get_modality("sensor").matches_file(tmp_path / "a.txt")


def test_actigraph_epoch_period_sets_rate(text_extractor):
    header = ACTIGRAPH_HEADER.format("M/d/yyyy", "3/5/2024", "00:00:10")
    assert text_extractor(header + format_rows("{v},3,4")).rate == 0.1


@pytest.mark.parametrize("has_times", [True, False])
def test_delsys_channels_keep_their_own_rates(text_extractor, has_times):
    rows = [
        ["EMG Time Series (s)", "EMG (mV)", "ACC Time Series (s)", "ACC (G)"],
        ["", "50 Hz", "", "10 Hz"],
        ["", "0.02 s", "", "0.1 s"],
        *([i / 50, SIGNAL[i], *([i / 10, i * i] if i < 20 else ["", ""])] for i in ROWS),
    ]
    lines = (", ".join(map(str, row if has_times else row[1::2])) for row in rows)
    header = "Application:, Trigno Discover\nDate/Time:, x\nCollection Length (seconds):, 2\nA\nB\n"
    features = text_extractor(header + "\n".join(lines))
    assert (features.rate, features.columns) == (50, ("EMG (mV)", "ACC (G)"))
    assert_allclose(features.values[::5, 1], np.arange(20) ** 2, atol=1e-4)


def test_opensim_radians_are_converted_to_training_unit(text_extractor):
    text = EXPORTS["OpenSim"][0]
    features = text_extractor(text.replace("=yes", "=no"), recipe=text_extractor(text).recipe)
    assert_allclose(features.values[:, 0], np.degrees(SIGNAL), 1e-5)


def test_header_rate_is_checked_against_fps(text_extractor):
    assert text_extractor(EXPORTS["Vicon"][0], fps=50).rate == 50
    with pytest.raises(InputError, match="--fps is 10, but its header declares 50 Hz"):
        text_extractor(EXPORTS["Vicon"][0], fps=10)


@pytest.mark.parametrize("name", ["frame", "Sample No", "PacketCounter", ""])
def test_skipped_counter_values_are_missing(text_extractor, name):
    rows = np.delete(ROWS, range(20, 30))
    features = text_extractor(f"{name},a\n" + format_rows("{i},{v}", rows), fps=10)
    assert np.flatnonzero(features.missing).tolist() == list(range(20, 30))
    assert_allclose(features.values[rows, 0], SIGNAL[rows], atol=1e-6)


def test_strided_frames_need_time_column_option(text_extractor):
    text = "frame,a\n" + format_rows("{i},{v}", ROWS[10::5])
    with pytest.raises(InputError, match="--time-column 'frame'"):
        text_extractor(text, fps=50)
    features = text_extractor(text, fps=50, time_column="frame")
    assert (features.rate, features.start) == (10, 0.2)
    assert text_extractor(text, fps=50, recipe=features.recipe).rate == 10


@pytest.mark.parametrize(
    ("name", "times", "period", "start"),
    [
        ("Time (hr)", ROWS / 60, 60, 0),
        ("time", 45376 + ROWS / 2880, 30, 0),
        ("time", (36_000 + ROWS) / 86_400, 1, 36_000),
        ("time", 36_000 + ROWS / 30, 1 / 30, 36_000),
    ],
)
def test_hours_and_day_counts_are_recognised(name, times, period, start):
    features = extract_sensor_features(pd.DataFrame({name: times, "a": SIGNAL}), fps=None)
    assert (1 / features.rate, features.start) == pytest.approx((period, start))


def test_elapsed_column_sets_origin():
    elapsed = ROWS / 10 - 3.5
    table = pd.DataFrame({"time": (EPOCH + elapsed) * 1e9, "seconds_elapsed": elapsed, "a": SIGNAL})
    features = extract_sensor_features(table, fps=None)
    assert (features.start, features.epoch) == pytest.approx((-3.5, EPOCH), abs=1e-5, rel=0)


@pytest.mark.parametrize(
    "other",
    [{"time_ms": ROWS * 100 + 3500}, {"time_ms": ROWS * 200}, {"frame": ROWS + ROWS // 50 * 30}],
)
def test_disagreeing_time_columns_need_option(other):
    table = pd.DataFrame({"time": ROWS / 10, **other, "a": SIGNAL})
    with pytest.raises(InputError, match="--time-column"):
        extract_sensor_features(table, fps=None)
    assert len(extract_sensor_features(table, fps=None, time_column="time").values) == 100


def test_time_zone_resolves_repeated_hour(text_extractor):
    dates = pd.date_range("2024-10-27", periods=100, freq="5min", tz="Europe/Paris")
    text = pd.DataFrame({"time": dates.tz_localize(None), "a": SIGNAL}).to_csv(index=False)
    features = text_extractor(text, time_zone="Europe/Paris")
    assert (len(features.values), features.epoch) == (100, dates[0].timestamp())


@pytest.mark.parametrize("tail", ["2", "2\n", "2.0,0."])
def test_incomplete_last_line_is_dropped(text_extractor, tail):
    features = text_extractor("time,a,b\n" + format_rows("1{t},{v},0") + tail)
    assert len(features.values) == 100
    assert "last line is incomplete" in features.notes[0]


def test_truncated_last_timestamp_is_dropped(text_extractor):
    assert len(text_extractor("a,time\n" + format_rows("{v},1{t}") + "0.5,1").values) == 100


def test_channels_are_selected_by_values_or_option():
    columns = {"behaviour_speed": SIGNAL, "behaviour_id": ROWS // 40, "acc (g)": -SIGNAL}
    table = pd.DataFrame(columns)
    trained = extract_sensor_features(table, fps=1)
    assert trained.columns == ("behaviour_speed", "acc (g)")
    named = extract_sensor_features(table, fps=1, channel_names=["acc, Behaviour_ID"])
    assert named.columns == ("behaviour_id", "acc (g)")
    for options in ({"recipe": trained.recipe}, {"excluded_columns": ["behaviour_id"]}):
        with pytest.raises(InputError, match="--channels"):
            extract_sensor_features(table, fps=1, channel_names=["behaviour_id"], **options)
