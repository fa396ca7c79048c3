"""Several streams of one recording: pairing, alignment, the model file and joint accuracy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actsure
from actsure import Features, InputError
from actsure.dataset.inspection import inspect_path
from actsure.io.video import write_video

TINY = {"epochs": 2, "members": 2, "width": 8, "layers": 2, "stages": 1, "threads": 1, "jobs": 1}
LABELS = pd.DataFrame({"label": ["low", "high"], "start": [0, 5], "end": [5, 10]})


def write_step(path, rate, start=0.0, duration=10.0, date=None, column="x"):
    """Write a channel that rises from 0 to 1 at 5 s of true time, with the file's own clock."""
    elapsed = np.arange(round(duration * rate)) / rate
    times = pd.Timestamp(date) + pd.to_timedelta(start + elapsed, "s") if date else elapsed
    path.parent.mkdir(exist_ok=True)
    values = (start + elapsed >= 5) + 1e-3 * np.sin(7 * elapsed)
    pd.DataFrame({"time": times, column: values}).to_csv(path, index=False)
    return path


def get_rise_time(features, column):
    return features.grid.times[np.argmax(features.to_frame()[column] > 0.5)]


@pytest.mark.parametrize("rate", [4, 10, 50])
def test_dated_streams_align_by_clock_and_uncovered_time_is_missing(tmp_path, rate):
    write_step(tmp_path / "acc/a_acc.csv", 10, date="2024-05-20 10:00")
    write_step(tmp_path / "gyro/a_gyro.csv", rate, 2, 6, date="2024-05-20 10:00")
    (features,) = actsure.extract_features(tmp_path / "acc", stream=tmp_path / "gyro").values()
    assert get_rise_time(features, "stream 1: x") == get_rise_time(features, "stream 2: x") == 5
    covered_times = features.grid.times[~features.missing]
    assert covered_times[[0, -1]] == pytest.approx([2, 7.9], abs=1 / rate + 0.06)


def test_offset_is_a_number_or_a_table_by_recording(tmp_path):
    for name, start in (("a", 2), ("b", -1.5)):
        write_step(tmp_path / f"acc/{name}.csv", 10)
        write_step(tmp_path / f"gyro/{name}.csv", 20, start)
    table = tmp_path / "offsets.csv"
    table.write_text("Recording;Offset (ms)\nb.csv;-1500\na.csv;2000\n")
    for offset, expected in ((table, [5, 5]), ({"a": 2, "b": -1.5}, [5, 5]), ("2", [5, 8.5])):
        by_name = actsure.extract_features(
            tmp_path / "acc", stream=tmp_path / "gyro", stream_offset=offset
        )
        assert [get_rise_time(f, "stream 2: x") for f in by_name.values()] == expected


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from([3, 10, 25, 64]), st.floats(-3, 3))
def test_a_ramp_keeps_its_time_at_any_rate_and_offset(rate, offset):
    ramp = Features(offset + (np.arange(10 * rate)[:, None] + 0.5) / rate, rate)
    first = Features(np.zeros((100, 1)), 10)
    features = actsure.extract_features(first, stream=[ramp], stream_offset=offset)["0"]
    centres = features.grid.times + 0.05
    inside = (centres > offset + 0.1) & (centres < offset + 9.9)
    assert features.values[inside, 1] == pytest.approx(centres[inside], abs=0.51 / rate)
    assert features.missing is None or not features.missing[inside].any()


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ({"date": "2024-05-20"}, {}, "has dates, so they have no common origin"),
        ({}, {"stream_offset": 100}, "do not overlap"),
        ({}, {"stream_offset": [1, 2]}, "1 --stream and 2 --stream-offset"),
        ({}, {"stream_offset": "soon"}, "neither a number of seconds nor a file"),
        ({}, {"stream_offset": {"b": 1}}, "no value for a"),
        ({}, {"stream": None, "stream_offset": 1}, "no effect without --stream"),
    ],
)
def test_undetermined_alignment_is_rejected(tmp_path, second, options, message):
    first, other = write_step(tmp_path / "a.csv", 10), tmp_path / "gyro/a.csv"
    write_step(other, 10, **second)
    with pytest.raises(InputError, match=message):
        actsure.extract_features(first, **{"stream": other.parent, **options})


def test_frame_counts_of_different_spans_need_an_offset():
    with pytest.raises(InputError, match=r"counts frames.*no common origin"):
        actsure.extract_features(
            np.ones((100, 2)), stream=[np.ones((200, 2))], fps=10, channel_axis=1
        )


def test_recording_without_a_stream_is_named(tmp_path):
    for name in ("acc/a", "acc/b", "gyro/a"):
        write_step(tmp_path / f"{name}.csv", 10)
    with pytest.raises(InputError, match="gyro has no file for b"):
        actsure.extract_features(tmp_path / "acc", stream=tmp_path / "gyro")


def test_streams_in_one_directory_are_selected_by_pattern(tmp_path):
    for name in ("a_acc", "b_acc", "a_gyro", "b_gyro"):
        write_step(tmp_path / f"{name}.csv", 10, column=name[2:])
    by_name = actsure.extract_features(tmp_path, stream=tmp_path / "*_gyro.csv")
    assert list(by_name) == ["a_acc", "b_acc"]
    assert by_name["b_acc"].columns == ("stream 1: acc", "stream 2: gyro")


def make_study(directory, names, seed=0):
    """The level of acc gives one letter of a label, and the vibration of gyro the other."""
    rng, rows = np.random.default_rng(seed), []
    for name in names:
        classes = np.concatenate([rng.permutation(4) for _ in range(3)])
        rows += [
            (name, "ab"[c // 2] + "ab"[c % 2], 2 * i, 2 * i + 2) for i, c in enumerate(classes)
        ]
        for stream, rate in (("acc", 10), ("gyro", 40)):
            states = np.repeat(classes, 2 * rate)
            signal = states // 2 if stream == "acc" else states % 2 * (-1) ** np.arange(len(states))
            table = {"time": np.arange(len(states)) / rate, "x": rng.normal(signal, 0.1)}
            (directory / stream).mkdir(parents=True, exist_ok=True)
            pd.DataFrame(table).to_csv(directory / stream / f"{name}.csv", index=False)
    return pd.DataFrame(rows, columns=["recording", "label", "start", "end"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("streams")
    labels, truth = make_study(root / "old", "abcd"), make_study(root / "new", "ef", seed=1)
    actsure.train(root / "old/acc", labels, stream=root / "old/gyro", output=root / "m", **TINY)
    return root, labels, truth, actsure.load_model(root / "m")


def test_two_streams_give_what_neither_gives_alone(study):
    root, labels, truth, model = study
    both = model.predict(root / "new/acc", stream=root / "new/gyro")
    assert actsure.evaluate(both, truth).to_dict()["accuracy"] > 90
    for stream in ("acc", "gyro"):
        alone = actsure.train(root / "old" / stream, labels, **TINY).predict(root / "new" / stream)
        assert actsure.evaluate(alone, truth).to_dict()["accuracy"] < 70


def test_prediction_rejects_missing_and_swapped_streams(study):
    root, *_, model = study
    with pytest.raises(InputError, match=r"takes 2 streams.*--stream with the sensor files.*gyro"):
        model.predict(root / "new/acc")
    with pytest.raises(InputError, match="another order than in training"):
        model.predict(root / "new/gyro", stream=root / "new/acc")


def test_swapped_streams_are_recognised_by_their_rates(study):
    root, *_, model = study
    acc, gyro = (actsure.extract_features(root / "new" / name) for name in ("acc", "gyro"))
    with pytest.raises(InputError, match="another order than in training"):
        model.predict(gyro, stream=acc)


def test_files_extracted_features_and_data_set_give_one_prediction(study, tmp_path):
    root, _, truth, model = study
    data, stream = root / "new/acc", root / "new/gyro"
    expected = model.predict(data, stream=stream)
    expected.save(tmp_path / "results")
    assert actsure.load_predictions(tmp_path / "results").to_frame().equals(expected.to_frame())
    for inputs in (
        actsure.extract_features(data, stream=stream),
        actsure.load_dataset(data, truth, stream=stream),
    ):
        assert model.predict(inputs).to_frame().equals(expected.to_frame())
    recipe = inspect_path(root / "m")["model"]["input_format"]["recipe"]
    assert [item["frame_rate"] for item in recipe["details"]["streams"]] == [10, 40]


def test_video_is_encoded_beside_a_sensor(tmp_path):
    for name in "abc":
        write_step(tmp_path / f"data/{name}.csv", 20)
        frames = np.random.default_rng(ord(name)).integers(0, 255, (50, 16, 16, 3), np.uint8)
        write_video(tmp_path / f"data/{name}.mp4", frames, 5)
    data = tmp_path / "data"
    labels = dict.fromkeys("abc", LABELS)
    actsure.train(data, labels, stream=data, encoder="quick", output=tmp_path / "m", **TINY)
    model = actsure.load_model(tmp_path / "m")
    assert "2 streams (quick + sensor)" in model.description
    predictions = model.predict(data / "a.mp4", stream=data)
    assert actsure.evaluate(predictions, {"a": LABELS}).to_dict()["accuracy"] > 90


def test_label_column_in_a_further_stream_is_no_feature(tmp_path):
    for name in "ab":
        write_step(tmp_path / f"acc/{name}.csv", 10)
        table = pd.read_csv(write_step(tmp_path / f"gyro/{name}.csv", 10))
        table.assign(flag=(table.time >= 5) * 1).to_csv(tmp_path / f"gyro/{name}.csv", index=False)
    labels = dict.fromkeys("ab", LABELS)
    dataset = actsure.load_dataset(tmp_path / "acc", labels, stream=tmp_path / "gyro")
    assert dataset.input_format.columns == ("stream 1: x", "stream 2: x")


def test_narrow_stream_is_repeated_to_half_the_width_of_a_wide_one():
    wide, narrow = (Features(np.random.default_rng(0).normal(size=(20, n)), 5) for n in (120, 3))
    features = actsure.extract_features(wide, stream=[narrow])["0"]
    assert features.channels == 180
    assert features.values[:, 174:177] == pytest.approx(narrow.values)
