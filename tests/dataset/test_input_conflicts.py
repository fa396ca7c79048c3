"""Inputs that could silently confuse labels, tracks or test data."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import (
    SMALL_OPTIONS,
    make_arrays,
    make_recording,
    write_array,
    write_file,
    write_layout,
    write_lines,
)

import actsure
from actsure import Features, InputError, Segment, Segmentation, evaluate, load_dataset
from actsure.dataset.splits import select_training_set

HEADER = "recording,track,label,start,end\n"
FRAMES = make_recording(100, 0)[1]


def test_predictions_in_label_directory_are_not_ground_truth(tmp_path):
    write_array(tmp_path / "a.npy", make_recording(100, 0)[0])
    write_lines(tmp_path / "a.txt", FRAMES)
    predictions = actsure.train(tmp_path, tmp_path, fps=10, epochs=1, **SMALL_OPTIONS).predict(
        tmp_path
    )
    predictions.save(tmp_path)
    assert (
        evaluate(tmp_path, tmp_path)["accuracy"] == evaluate(predictions, FRAMES)["accuracy"] < 100
    )


@pytest.mark.parametrize(
    ("recordings", "labels"),
    [
        (["m1_day1", "m2_day1"], ["m1_day2", "m2_day2"]),
        (["rat1_day2"], ["rat1", "rat2"]),
        (["m1", "m2"], ["m1.retest", "m2.again"]),
    ],
)
def test_distinct_names_do_not_pair(recordings, labels):
    with pytest.raises(InputError, match="named like the labels"):
        load_dataset(make_arrays(*recordings), dict.fromkeys(labels, FRAMES))


def test_selected_track_is_never_substituted(tmp_path):
    truth = write_file(
        tmp_path / "truth.csv", HEADER + "a,r1,groom,0,4\na,r2,groom,0,4\nc,r2,groom,0,4\n"
    )
    predicted = write_file(tmp_path / "one.csv", HEADER + "c,actions,groom,0,4\n")
    assert evaluate(predicted, truth, track="r1")["accuracy"] == 0
    both = write_file(tmp_path / "both.csv", HEADER + "a,r1,groom,0,1\na,r2,groom,0,4\n")
    assert evaluate(both, truth, track="r1")["accuracy"] == 25


def test_per_subject_tracks_are_evaluated_once(tmp_path):
    truth = write_file(tmp_path / "truth.csv", HEADER + "a,m1,groom,0,4\nb,m2,groom,0,4\n")
    predicted = write_file(tmp_path / "predicted.csv", HEADER + "a,m1,groom,0,2\nb,m2,groom,0,2\n")
    assert evaluate(predicted, truth)["accuracy"] == 50


def test_overlapping_predictions_are_rejected():
    truth, predicted = (
        Segmentation("m", (Segment("x", 0, end), Segment("y", 5, 10))) for end in (5, 5.2)
    )
    with pytest.raises(InputError, match="y overlaps"):
        evaluate(predicted, truth)


def test_time_offset_adds_no_background(tmp_path):
    truth = write_file(tmp_path / "truth.csv", HEADER + "m,a,x,100,105\nm,a,y,105,110\n")
    assert (
        evaluate(write_file(tmp_path / "late.csv", HEADER + "m,a,x,100,110\n"), truth)["accuracy"]
        == 50
    )
    dated = write_file(
        tmp_path / "dated.csv", HEADER + "m,a,x,2024-05-17 09:00:00,2024-05-17 09:00:10\n"
    )
    with pytest.raises(InputError, match="one counts in dates"):
        evaluate(truth, dated)


def test_mstcn_layout_excludes_test_split_for_any_input_path(tmp_path):
    layout = write_layout(tmp_path / "layout", split_count=1)
    features_copy = shutil.copytree(layout / "features", tmp_path / "copy")
    for data, labels in (
        (features_copy, layout),
        (features_copy, layout / "groundTruth"),
        (sorted(layout.glob("features/*"))[:3], None),
    ):
        assert set(select_training_set(load_dataset(data, labels, fps=10)).names) <= {"r1", "r3"}
    write_file(layout / "splits/train.split1.bundle", "\n")
    with pytest.raises(InputError, match="no recording to train on"):
        select_training_set(load_dataset(layout, fps=10))


@pytest.mark.parametrize("column", ["split", "set"])
def test_split_column_values_select_training_set(column, caplog):
    splits = {"recording": list("abcd"), column: ["train", "Val", "hold-out", "Testing"]}
    data = {name: Features(make_recording(100, seed)[0], 10) for seed, name in enumerate("abcd")}
    dataset = load_dataset(data, pd.DataFrame(splits).assign(label="x", start=0, end=9.5))
    assert select_training_set(dataset).names == ("a", "b")
    assert "marked 'val' are trained on" in caplog.text


@pytest.mark.parametrize(
    "table",
    [
        ",recording,pup\n0,a,m1\n1,b,m1\n",
        "recording,date,mouse\na,May,m1\nb,June,m1\n",
        "recording,animal,group\na,m1,before\nb,m1,after\n",
    ],
)
def test_group_column_is_detected(tmp_path, table):
    dataset = load_dataset(
        make_arrays("a", "b"),
        {"a": FRAMES, "b": FRAMES},
        groups=write_file(tmp_path / "g.csv", table),
    )
    assert [recording.group for recording in dataset] == ["m1", "m1"]


def test_ambiguous_group_column_is_rejected():
    groups = pd.DataFrame({"recording": ["a"], "date": ["May"], "pup": ["m1"]})
    with pytest.raises(InputError, match="subjects with --group-column"):
        load_dataset(make_arrays("a"), {"a": FRAMES}, groups=groups)


def test_class_indices_match_across_dtypes(tmp_path):
    truth = np.repeat([0, 1, 0], 10)
    np.savetxt(tmp_path / "m.txt", truth)
    for predicted in (truth.astype(float), list(truth), tmp_path / "m.txt"):
        assert evaluate(predicted, truth)["accuracy"] == 100
    assert evaluate(np.zeros(30, int), truth, background=0)["edit"] == 0


def test_numpy_options_can_be_saved(tmp_path):
    options = {"fps": np.float32(10), "seed": np.int64(1), "epochs": np.int64(1), **SMALL_OPTIONS}
    actsure.train(*make_recording(50, 0), output=tmp_path / "model", **options)
    assert actsure.load_model(tmp_path / "model").header.seed == 1


@pytest.mark.parametrize("to", ["frames", "onehot", "mstcn", "audacity"])
def test_two_track_export_with_time_offset_round_trips(tmp_path, to):
    data = {"s.v1": Features(make_recording(100, 0)[0], 10, start=100)}
    labels = Segmentation("s.v1", (Segment("x", 100, 104, "left"), Segment("y", 102, 110, "right")))
    predictions = actsure.train(
        data, labels, gaps="background", epochs=200, **SMALL_OPTIONS
    ).predict(data)
    predictions.save(tmp_path, to=to)
    expected = replace(predictions[0].segmentation, unfamiliar=None)  # These formats have no flag.
    assert load_dataset(data, tmp_path / to).segmentations() == [expected]


def test_cross_validation_resumes_after_failed_export_and_is_not_overwritten(
    layout, tmp_path, run_cli, caplog
):
    options = {"fps": 10, "epochs": 2, "jobs": 1, "output": tmp_path / "out", **SMALL_OPTIONS}
    for path in (layout / "mapping.txt", *layout.glob("groundTruth/*")):
        write_file(
            path,
            path.read_text()
            .replace("cut", "cut up")
            .replace("mix", "mix in")
            .replace("background", "sit still"),
        )
    with pytest.raises(InputError, match="holds a space"):
        actsure.cross_validate(layout, to="mstcn", **options)
    result = actsure.cross_validate(layout, **options)
    assert caplog.text.count("after epoch 2 of 2") == 2
    with pytest.raises(InputError, match="holds a cross-validation"):
        result.predictions.save(tmp_path / "out")


def test_inspect_describes_array_without_frame_rate(tmp_path, run_cli):
    description = json.loads(
        run_cli("inspect", write_array(tmp_path / "a.npy", np.zeros((4, 100))), "--json").out
    )
    assert [description["recordings"][0][key] for key in ("rows", "channels", "fps")] == [
        100,
        4,
        None,
    ]


def test_label_column_in_sensor_table_is_excluded():
    table = pd.DataFrame({"x": np.sin(np.arange(100)), "Cut": np.equal(FRAMES, "cut").astype(int)})
    assert load_dataset(table, FRAMES, fps=10).input_format.columns == ("x",)
    assert load_dataset(table.assign(Cut=table["x"]), FRAMES, fps=10).input_format.channels == 2


def test_track_names_differing_only_in_case_are_rejected():
    rows = [("A", "run", 0, 1), ("A", "sit", 1, 2), ("a", "eat", 0, 1), ("a", "nap", 1, 2)]
    labels = pd.DataFrame(rows, columns=["track", "label", "start", "end"])
    with pytest.raises(InputError, match="ignoring letter case"):
        load_dataset(np.zeros((20, 3)), labels, fps=10)
