import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_datasets import (
    get_frame_labels,
    make_arrays,
    make_recording,
    write_array,
    write_file,
    write_lines,
)

from actsure import InputError, Segment, Segmentation, evaluate, load_dataset


def write_pair(directory, frame_count, label_count):
    """Write a feature array and a per-frame label file; return their paths and the labels."""
    values, names = make_recording(max(frame_count, label_count), 0)
    return (
        write_array(directory / "m1.npy", values[:frame_count]),
        write_lines(directory / "m1.txt", names[:label_count]),
        names,
    )


def test_length_mismatch_error_names_files_counts_and_option(tmp_path):
    features, labels, names = write_pair(tmp_path, 100, 108)
    with pytest.raises(
        InputError, match=r"m1\.txt has 108 labels, but .*m1\.npy has 100 rows.*--trim"
    ):
        load_dataset(features, labels, fps=10)
    assert get_frame_labels(load_dataset(features, labels, fps=10, trim="end"), "m1") == names[:100]
    assert get_frame_labels(load_dataset(features, labels, fps=10, trim="start"), "m1") == names[8:]


@pytest.mark.parametrize("label_count", [98, 102])
def test_two_frame_mismatch_is_trimmed_with_note(tmp_path, caplog, label_count):
    features, labels, names = write_pair(tmp_path, 100, label_count)
    assert (
        get_frame_labels(load_dataset(features, labels, fps=10), "m1")
        == [*names[:label_count], None, None][:100]
    )
    assert "trimmed at the end" in caplog.text


def test_time_axis_is_inferred_from_labels():
    values, labels = make_recording(200, 0, channel_count=16)
    dataset = load_dataset({"a": values, "b": values.T}, {"a": labels, "b": labels}, fps=10)
    assert np.array_equal(dataset["a"].features.values, values)
    assert np.array_equal(dataset["b"].features.values, values)


def test_square_array_requires_channel_axis_outside_mstcn_layout(tmp_path):
    values, labels = make_recording(200, 0, channel_count=200)
    with pytest.raises(InputError, match="--channel-axis"):
        load_dataset(values, labels, fps=10)
    assert np.array_equal(
        load_dataset(values, labels, fps=10, channel_axis=1)[0].features.values, values
    )
    write_array(tmp_path / "features/m.npy", values.T)
    write_lines(tmp_path / "groundTruth/m.txt", labels)
    write_file(tmp_path / "mapping.txt", "0 cut\n1 mix\n2 background")
    dataset = load_dataset(tmp_path, fps=10)
    assert np.array_equal(dataset["m"].features.values, values)
    assert dataset.tracks[0].labels == ("cut", "mix", "background")


@pytest.mark.parametrize(
    "transform", [str.rstrip, lambda s: s.replace("\n", "\r\n"), lambda s: "\ufeff" + s]
)
def test_label_files_accept_line_ending_and_bom_variants(layout, transform):
    expected = load_dataset(layout, fps=10)
    for path in (*layout.glob("groundTruth/*"), *layout.glob("splits/*"), layout / "mapping.txt"):
        write_file(path, transform(path.read_text()))
    actual = load_dataset(layout, fps=10)
    assert (actual.segmentations(), actual.splits, actual.tracks) == (
        expected.segmentations(),
        expected.splits,
        expected.tracks,
    )


def test_frame_rate_is_required_unless_file_has_times(layout, tmp_path):
    with pytest.raises(InputError, match="--fps"):
        load_dataset(layout)
    values, labels = make_recording(50, 0)
    np.savez(tmp_path / "m.npz", values=values, time=3 + np.arange(50) / 25)
    dataset = load_dataset(tmp_path / "m.npz", labels)
    assert dataset.segmentations()[0].segments[1] == Segment("cut", 3.8, 4.6)


def test_long_trailing_gap_requires_gaps_option():
    labels = pd.DataFrame({"label": ["cut", "mix"], "start": [0, 6], "end": [5, 10]})
    data = make_arrays("m", frame_count=200)
    with pytest.raises(InputError, match=r"last 10\.0 s of m.*--gaps"):
        load_dataset(data, labels)
    for gaps, gap in (("unlabelled", None), ("background", "background")):
        expected = ["cut"] * 50 + [gap] * 10 + ["mix"] * 40 + [gap] * 100
        assert get_frame_labels(load_dataset(data, labels, gaps=gaps), "m") == expected


def test_trailing_gap_no_longer_than_inner_gap_is_background():
    labels = pd.DataFrame({"label": "cut", "start": [0, 6], "end": [2, 7]})
    assert get_frame_labels(load_dataset(make_arrays("m"), labels), "m")[70:] == ["background"] * 30


@pytest.mark.parametrize(("end", "is_accepted"), [(10.004, True), (12, False)])
def test_segment_end_is_clipped_only_within_tolerance(end, is_accepted):
    labels = Segmentation("m", (Segment("cut", 0, 5), Segment("mix", 5, end)))
    if is_accepted:
        assert load_dataset(make_arrays("m"), labels).segmentations()[0].segments[-1].end == 10
    else:
        with pytest.raises(InputError, match="'mix', from 5 to 12 s"):
            load_dataset(make_arrays("m"), labels)


def test_subjects_and_overlapping_labels_become_tracks():
    for tracks, names in ((("r1", "r2"), ["r1", "r2"]), (("t", "t"), ["actions", "actions-2"])):
        labels = Segmentation(
            "m", (Segment("groom", 1, 3, tracks[0]), Segment("sniff", 2, 4, tracks[1]))
        )
        dataset = load_dataset(make_arrays("m", frame_count=40), labels, gaps="background")
        assert [track.name for track in dataset.tracks] == names
        assert (
            get_frame_labels(dataset, "m", 0)
            == ["background"] * 10 + ["groom"] * 20 + ["background"] * 10
        )
        assert get_frame_labels(dataset, "m", 1) == ["background"] * 20 + ["sniff"] * 20


@given(
    st.lists(st.tuples(st.sampled_from("pqrs"), st.integers(0, 30), st.integers(1, 10)), min_size=1)
)
def test_overlapping_labels_preserve_every_labelled_frame(bouts):
    segments = tuple(
        Segment(label, start / 10, (start + length) / 10) for label, start, length in bouts
    )
    dataset = load_dataset(
        make_arrays("m", frame_count=50), Segmentation("m", segments), gaps="background"
    )
    tracks = [get_frame_labels(dataset, "m", track) for track in range(len(dataset.tracks))]
    actual = {
        (label, index)
        for track in tracks
        for index, label in enumerate(track)
        if label != "background"
    }
    assert actual == {
        (label, index) for label, start, length in bouts for index in range(start, start + length)
    }


def test_label_semantics_apply_to_named_track():
    spans = [
        ("base", 0, 5, "S1"),
        ("social", 5, 7, "S1"),
        ("alone", 7, 10, "S1"),
        ("base", 0, 8, "S2"),
        ("bite", 8, 10, "S2"),
    ]
    labels = Segmentation("m", tuple(Segment(*span) for span in spans))
    dataset = load_dataset(make_arrays("m"), labels, unlabelled="S1:base", background="S2:base")
    assert [(t.labels, t.background) for t in dataset.tracks] == [
        (("alone", "social"), None),
        (("base", "bite"), "base"),
    ]
    assert get_frame_labels(dataset, "m")[48:52] == [None, None, "social", "social"]
    assert [t.name for t in load_dataset(make_arrays("m"), labels, track="S2").tracks] == [
        "actions"
    ]
    with pytest.raises(InputError, match="S1:bite: there is no such label"):
        load_dataset(make_arrays("m"), labels, background="S1:bite")


def test_label_spelling_variants_share_one_class(caplog):
    spellings = {"a": "Groom", "b": "groom ", "c": "groom", "d": "groom"}
    dataset = load_dataset(
        make_arrays(*spellings), {n: [s] * 50 + ["rear"] * 50 for n, s in spellings.items()}
    )
    assert dataset.tracks[0].labels == ("groom", "rear")
    assert "'Groom', 'groom '" in caplog.text


def test_one_hot_table_with_missing_column_is_rejected(tmp_path):
    for name in "abcd":
        rows = ["walk,rear,groom", *["1,0,0", "0,1,0", "0,0,1", "0,0,0"] * 25]
        write_lines(tmp_path / f"{name}.csv", (index.rsplit(",", name == "d")[0] for index in rows))
    with pytest.raises(InputError, match=r"d\.csv lacks the column 'groom'"):
        load_dataset(make_arrays(*"abcd"), tmp_path)


@pytest.mark.parametrize(
    ("recordings", "labels"),
    [
        (
            ["1DLC_resnet50_ratshuffle1_500", "12DLC_resnet50_ratshuffle1_500"],
            ["1_annot", "12_annot"],
        ),
        (["001_cam", "002_cam"], ["001", "002"]),
        (["Mouse A", "Mouse B"], ["mouse a", "mouse b"]),
        (["day.1", "day.2"], ["day.1.labels", "day.2.labels"]),
        (["p.v001.000_a.analysis", "p.v001.001_b.analysis"], ["a", "b"]),
    ],
)
def test_name_variants_pair_with_recordings(tmp_path, recordings, labels):
    for index, (name, label_name) in enumerate(zip(recordings, labels, strict=True)):
        write_array(tmp_path / f"{name}.npy", make_recording(60, index)[0])
        write_lines(tmp_path / f"{label_name}.txt", make_recording(60, index)[1])
    dataset = load_dataset(tmp_path, tmp_path, fps=10)
    assert [get_frame_labels(dataset, index) for index in (0, 1)] == [
        make_recording(60, n)[1] for n in (0, 1)
    ]


def test_labels_of_another_recording_are_rejected():
    with pytest.raises(InputError, match="named like the labels"):
        load_dataset(make_arrays("m1"), Segmentation("m7", (Segment("cut", 0, 9),)))


def test_dated_sensor_table_and_labels_load_from_one_directory(tmp_path):
    timestamps = pd.date_range("2024-05-17 09:00", periods=100, freq="100ms")
    pd.DataFrame({"time": timestamps, "x": np.sin(np.arange(100))}).to_csv(
        tmp_path / "day1.csv", index=False
    )
    rows = [
        f"day1,walk,{timestamps[0]},{timestamps[40]}",
        f"day1,sit,{timestamps[40]},2024-05-17 09:00:10",
    ]
    write_lines(tmp_path / "labels.csv", ["recording,label,start,end", *rows])
    assert (
        get_frame_labels(load_dataset(tmp_path, tmp_path), "day1") == ["walk"] * 40 + ["sit"] * 60
    )


def test_single_subject_tracks_merge_and_named_pairs_are_rejected():
    def make_segmentation(name, *animals):
        return Segmentation(name, tuple(Segment("groom", 0, 9.5, animal) for animal in animals))

    single_subjects = [make_segmentation("a", "m1"), make_segmentation("b", "m2")]
    dataset = load_dataset(make_arrays("a", "b"), single_subjects)
    assert [track.name for track in dataset.tracks] == ["actions"]
    assert evaluate(dataset.segmentations(), single_subjects)["accuracy"] == 100
    with pytest.raises(InputError, match="differ from recording to recording"):
        load_dataset(
            make_arrays("a", "b"),
            [make_segmentation("a", "m1", "m2"), make_segmentation("b", "m3", "m4")],
        )
