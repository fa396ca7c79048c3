"""Labels land at the right time, or the error names a remedy that puts them there."""

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import write_file

from actsure import InputError, evaluate, load_dataset

BORIS_HEADER = (
    "Observation id,Media file,Total length,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s)"
)


def make_array(length, seed=0):
    return np.random.default_rng(seed).normal(size=(length, 3)).astype(np.float32)


def write_pose(path, frames, seed=0):
    header = "scorer" + ",net" * 6 + "\nbodyparts" + ",nose" * 3 + ",tail" * 3
    values = np.random.default_rng(seed).uniform(0, 100, (len(frames), 4)).round(1)
    rows = [f"{i},{a},{b},1,{c},{d},1" for i, (a, b, c, d) in zip(frames, values, strict=True)]
    return write_file(path, "\n".join([header, "coords" + ",x,y,likelihood" * 2, *rows]) + "\n")


def list_segments(dataset, index=0):
    segments = dataset.segmentations()[index]
    return [
        (s.label, round(s.start, 3), round(s.end, 3)) for s in segments if s.label != "background"
    ]


def make_table(*rows):
    return pd.DataFrame(rows, columns=["label", "start", "end"])


def test_frame_numbers_count_from_video_start_for_late_pose(tmp_path):
    pose = write_pose(tmp_path / "m.csv", range(100, 200))
    labels = write_file(tmp_path / "l.csv", "label,start_frame,end_frame\na,0,120\nb,150,170\n")
    dataset = load_dataset(pose, labels, fps=10, gaps="background")
    assert list_segments(dataset) == [("a", 10, 12), ("b", 15, 17)]


@pytest.mark.parametrize("untracked_count", [0, 100])
def test_frame_labels_cover_either_pose_rows_or_video(tmp_path, untracked_count):
    pose = write_pose(tmp_path / "m.csv", range(100, 200))
    labels = {"m": ["a"] * (untracked_count + 30) + ["b"] * 70}
    assert list_segments(load_dataset(pose, labels, fps=10)) == [("a", 10, 13), ("b", 13, 20)]


@pytest.mark.parametrize(("suffix", "options"), [("+02:00", {}), ("Z", {"time_zone": "UTC"})])
def test_local_label_dates_follow_sensor_time_zone(tmp_path, suffix, options):
    rows = [f"2024-06-01T{i // 6:02}:{i % 6}0:00{suffix},{i % 7}" for i in range(144)]
    data = write_file(tmp_path / "day.csv", "\n".join(["timestamp,count", *rows]))
    labels = make_table(("walk", "2024-06-01 08:00:00", "2024-06-01 09:00:00"))
    dataset = load_dataset(data, labels, gaps="background", **options)
    assert list_segments(dataset) == [("walk", 8 * 3600, 9 * 3600)]
    if options:
        with pytest.raises(InputError, match="--time-zone"):
            load_dataset(data, labels, gaps="background")


def test_fps_that_contradicts_export_is_rejected(tmp_path):
    pose = write_pose(tmp_path / "m.csv", range(120))
    labels = write_file(tmp_path / "b.csv", f"{BORIS_HEADER}\nm,m.mp4,4.0,30.0,,a,STATE,1,3\n")
    with pytest.raises(InputError, match=r"states 30 .* Give --fps 30"):
        load_dataset(pose, labels, fps=25, gaps="background")
    for options in ({"fps": 30}, {"fps": 25, "label_fps": 30}):
        dataset = load_dataset(pose, labels, gaps="background", **options)
        assert list_segments(dataset) == [("a", 1, 3)]
    resampled = write_pose(tmp_path / "half/m.csv", range(60))
    assert list_segments(load_dataset(resampled, labels, fps=15, gaps="background")) == [
        ("a", 1, 3)
    ]


def test_variable_rate_labels_follow_frame_indices(tmp_path):
    header = f"{BORIS_HEADER},Image index start,Image index stop"
    rows = "m,m.mp4,5.0,20.0,,a,STATE,0.5,1.5,15,45\nm,m.mp4,5.0,20.0,,a,STATE,3,4.5,70,95\n"
    labels = write_file(tmp_path / "b.csv", f"{header}\n{rows}")
    frames = np.full(100, "background")
    frames[15:45] = frames[70:95] = "a"
    assert evaluate({"m": frames}, labels, fps=20, gaps="background")["accuracy"] == 100
    dataset = load_dataset(write_pose(tmp_path / "m.csv", range(100)), labels, fps=20)
    assert list_segments(dataset) == [("a", 0.75, 2.25), ("a", 3.5, 4.75)]


def test_labels_at_other_rate_ask_for_label_fps():
    data, labels = {"m": make_array(60)}, {"m": ["a"] * 500 + ["b"] * 1000}
    with pytest.raises(InputError, match="--label-fps 25") as error:
        load_dataset(data, labels, fps=1)
    assert "--trim" not in str(error.value)
    with pytest.raises(InputError, match="--trim would discard"):
        load_dataset(data, labels, fps=1, trim="end")
    assert list_segments(load_dataset(data, labels, fps=1, label_fps=25)) == [
        ("a", 0, 20),
        ("b", 20, 60),
    ]


@pytest.mark.parametrize(
    ("starts", "is_asked"),
    [
        ([0, 2, 4, 24, 26, 28], True),
        ([0, 2, 4, 13, 15, 17, 24, 26, 28], True),
        ([0, 5, 12, 20, 28], False),
        ([0, 28], False),
    ],
)
def test_long_inner_gap_asks_for_gaps(starts, is_asked):
    data = {"m": make_array(300)}
    labels = make_table(*((f"l{i % 2}", start, start + 2) for i, start in enumerate(starts)))
    if is_asked:
        with pytest.raises(InputError, match=r"from 6\.0 to .*--gaps unlabelled"):
            load_dataset(data, labels, fps=10)
    dataset = load_dataset(data, labels, fps=10, gaps="background" if is_asked else None)
    assert len(list_segments(dataset)) == len(starts)


def test_time_without_data_needs_no_labels(tmp_path):
    times = [*np.arange(0, 6, 0.1), *np.arange(24, 30, 0.1)]
    rows = (f"{time:.1f},{index % 7}" for index, time in enumerate(times))
    data = write_file(tmp_path / "m.csv", "\n".join(["time,x", *rows]))
    labels = make_table(*((f"l{i % 2}", t, t + 2) for i, t in enumerate([0, 2, 4, 24, 26, 28])))
    assert len(list_segments(load_dataset(data, labels))) == 6


def test_export_that_links_other_media_pairs_by_file_name(tmp_path):
    for index, name in enumerate("xy"):
        row = f"obs{index},{name}_reencode{index}.avi,10,10,,a,STATE,{index},9"
        write_file(tmp_path / f"labels/{name}.csv", f"{BORIS_HEADER}\n{row}\n")
    dataset = load_dataset(
        {"x": make_array(100), "y": make_array(100, 1)}, tmp_path / "labels", fps=10
    )
    assert [list_segments(dataset, index) for index in (0, 1)] == [[("a", 0, 9)], [("a", 1, 9)]]


@pytest.mark.parametrize("file_name", ["trial.csv", "trial_annot.csv"])
def test_subdirectories_of_subjects_pair_by_path(tmp_path, file_name):
    for index, directory in enumerate(["s1/day1", "s1/day2", "s2/day1"]):
        (tmp_path / "data" / directory).mkdir(parents=True)
        np.save(tmp_path / "data" / directory / "trial.npy", make_array(100, index))
        write_file(tmp_path / "labels" / directory / file_name, f"label,start,end\na,{index},9\n")
    dataset = load_dataset(tmp_path / "data", tmp_path / "labels", fps=10, gaps="background")
    assert dataset.names == ("s1/day1/trial", "s1/day2/trial", "s2/day1/trial")
    assert [list_segments(dataset, i) for i in range(3)] == [[("a", i, 9)] for i in range(3)]


@pytest.mark.parametrize(
    ("rows", "expected_count"),
    [
        ([("a", 1, 3), ("a", 3, 4.5), ("a", 4.501, 7)], 3),
        ([("a", 2, 4), ("a", 4, 6), ("a", 6, 8), ("a", 8, 10)], 4),
        ([("a", 1, 4), ("a", 3, 7), ("a", 3, 7)], 1),
        ([(label, 2 * i, 2 * i + 2) for i, label in enumerate("aaabb")], 2),
    ],
    ids=["uneven", "even", "overlapping", "windows"],
)
def test_touching_segments_are_repetitions_unless_they_are_windows(rows, expected_count):
    dataset = load_dataset({"m": make_array(100)}, make_table(*rows), fps=10, gaps="background")
    assert len(list_segments(dataset)) == expected_count


def test_point_events_reach_recording_from_their_own_file(tmp_path):
    segments = write_file(tmp_path / "a/m.csv", "label,start,end\nwalk,0,9\n")
    points = write_file(tmp_path / "b/m.csv", "label,start,end\npeck,3,3\npeck,2,2\nPeck,3,3\n")
    dataset = load_dataset({"m": make_array(100)}, [segments, points], fps=10)
    assert dataset.tracks[0].point_labels == ("peck",)
    assert dataset["m"].labels[0].points.times.tolist() == [2, 3]
    with pytest.raises(InputError, match="only point events"):
        load_dataset({"m": make_array(100)}, points, fps=10, channel_axis=1, gaps="unlabelled")
    with pytest.raises(InputError, match="past the end"):
        load_dataset({"m": make_array(20)}, points, fps=10, channel_axis=1, gaps="background")


def test_labels_at_a_lower_rate_do_not_transpose_the_array():
    values = np.random.default_rng(0).normal(size=(300, 16))
    labels = {"m": ["a"] * 10 + ["b"] * 10}
    with pytest.raises(InputError, match="--channel-axis"):
        load_dataset({"m": values}, labels, fps=15)
    dataset = load_dataset({"m": values}, labels, fps=15, label_fps=1)
    assert list_segments(dataset) == [("a", 0, 10), ("b", 10, 20)]


def test_fps_applies_to_a_counter_of_every_second_frame():
    table = pd.DataFrame(make_array(100), columns=list("abc")).assign(frame=range(0, 200, 2))
    labels = make_table(("a", 0, 12.5), ("b", 12.5, 20))
    assert load_dataset(table, labels, fps=10, time_column="frame").recordings[0].grid.rate == 5


def test_exported_predictions_pair_with_recordings_in_subdirectories(tmp_path):
    for name, label in [("s1%2Ft", "a"), ("s2%2Ft", "b")]:
        write_file(tmp_path / "predictions" / f"{name}.txt", f"{label}\n" * 5 + "c\n" * 5)
    labels = {"s1/t": ["a"] * 5 + ["c"] * 5, "s2/t": ["b"] * 5 + ["c"] * 5}
    assert evaluate(tmp_path / "predictions", labels)["accuracy"] == 100


def test_triangulated_deeplabcut_file_pairs_by_its_video_name(tmp_path):
    pose = write_pose(tmp_path / "m_DLC_3D.csv", range(100))
    labels = {"m": make_table(("a", 0, 4), ("b", 4, 10))}
    assert list_segments(load_dataset(pose, labels, fps=10)) == [("a", 0, 4), ("b", 4, 10)]


def test_raters_in_a_column_of_unknown_name_are_not_merged():
    labels = make_table(("a", 0, 4), ("a", 1, 5), ("a", 7, 9), ("a", 7.5, 9.5))
    arguments = {"m": make_array(100)}, {"m": labels.assign(who=["X", "Y", "X", "Y"])}
    with pytest.raises(InputError, match="--rater-column 'who'"):
        load_dataset(*arguments, fps=10)
    dataset = load_dataset(*arguments, fps=10, rater_column="who", rater="Y", gaps="background")
    assert list_segments(dataset) == [("a", 1, 5), ("a", 7.5, 9.5)]
