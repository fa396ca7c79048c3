"""Sections, padding and time encodings in the files of loggers and motion capture systems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import pose_formats

import actsure
from actsure import InputError
from actsure.core.options import ReadOptions
from actsure.io.pose.reader import read_pose
from actsure.io.spans import read_span_table
from actsure.modalities.sensor.features import extract_sensor_features

DEVICES = "Devices\n500\n,,EMG\nFrame,Sub Frame,EMG1\n,,V\n\n" + "".join(
    f"{row // 10 + 1},{row % 10},{row % 7}\n" for row in range(400)
)
MODEL_OUTPUTS = "Model Outputs\n50\n,,Knee\nFrame,Sub Frame,Flexion\n,,deg\n\n" + "".join(
    f"{frame + 1},0,{frame**2}\n" for frame in range(40)
)
EVENTS = "Events\n50\nSubject,Context,Name,Time (s),Description\nS1,Left,Foot Strike,0.2,\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_text(text, encoding=encoding)
        return tmp_path / "a.csv"

    return write_text


def format_log(name, get_time):
    return f"{name},x\n" + "".join(f"{get_time(row)},{row % 7}\n" for row in range(100))


@pytest.mark.parametrize("sections", [(DEVICES, MODEL_OUTPUTS), (EVENTS, MODEL_OUTPUTS, DEVICES)])
def test_vicon_sections_are_joined_at_their_own_rates(write_file, sections):
    features = extract_sensor_features(write_file("\n".join(sections)), fps=None)
    assert (features.rate, features.columns) == (500, ("EMG1", "Flexion"))
    assert_allclose(features.values[:, 0], np.arange(400) % 7)
    assert_allclose(features.values[::10, 1], np.arange(40) ** 2, atol=1e-3)


def test_vicon_trajectories_are_found_after_devices(write_file, tmp_path):
    path = pose_formats.write_vicon(tmp_path, pose_formats.make_body_points())
    expected = read_pose(path).tracklets[0].coordinates
    path = write_file(f"{DEVICES}\n{path.read_text().partition('Devices')[0]}")
    assert_allclose(read_pose(path).tracklets[0].coordinates, expected)
    (pose,) = actsure.extract_features(path).values()
    assert pose.recipe.kind == "pose" and any("sections devices" in note for note in pose.notes)
    (sensor,) = actsure.extract_features(path, channels=["EMG1"]).values()
    assert_allclose(sensor.values[:, 0], np.arange(400) % 7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("partial_line", ["", "2.0,1"])
def test_log_with_nul_padding_is_read_to_last_complete_line(write_file, partial_line, encoding):
    text = format_log("time", lambda row: row / 50) + partial_line + "\0" * 300
    features = extract_sensor_features(write_file(text, encoding), fps=None)
    assert_allclose(features.values[:, 0], np.arange(100) % 7)
    assert any("NUL bytes" in note for note in features.notes)


@pytest.mark.parametrize(
    ("name", "get_time", "message"),
    [
        ("time", lambda row: 20240305093000 + row // 60 * 100 + row % 60, "--date-format"),
        ("time", lambda row: 93000 + row // 60 * 100 + row % 60, "HHMMSS"),
        ("time", lambda row: 638400000000000000 + row * 200000, "ticks"),
        ("time", lambda row: f"{2460000.5 + row / 1440:.6f}", "count of days"),
        ("Time (% gait cycle)", int, "no known unit"),
        ("Time (frames)", int, "--fps"),
    ],
)
def test_other_time_encoding_is_not_read_as_seconds(write_file, name, get_time, message):
    with pytest.raises(InputError, match=message):
        extract_sensor_features(write_file(format_log(name, get_time)), fps=None)


@pytest.mark.parametrize(
    ("text", "options", "expected_rate"),
    [
        (format_log("time (samples)", int), {"fps": 30}, 30),
        ("# Sampling frequency (kHz): 2\n" + format_log("sample", int), {"fps": None}, 2000),
        (
            format_log("time", lambda row: 20240305093000 + row // 60 * 100 + row % 60),
            {"fps": None, "date_format": "%Y%m%d%H%M%S"},
            1,
        ),
    ],
)
def test_rate_follows_declaration(write_file, text, options, expected_rate):
    features = extract_sensor_features(write_file(text), **options)
    assert (features.rate, features.values.shape) == (expected_rate, (100, 1))


def test_pose_times_that_rise_by_one_need_unit(write_file):
    path = write_file("time,nose_x,nose_y\n" + "".join(f"{i},{i % 7},2\n" for i in range(30)))
    with pytest.raises(InputError, match="name it 'frame'"):
        read_pose(path)
    assert read_pose(path, ReadOptions(sensor_time_unit="seconds")).timestamps[-1] == 29


def test_total_row_of_span_table_is_no_recording(write_file):
    spans = read_span_table(write_file("recording,start,end\na,0,10\na,20,30\nTotal,20,40\n"))
    assert list(spans) == ["a"]
