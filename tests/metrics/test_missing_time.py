"""Missing time, unfamiliar recordings and training recordings, from tables to metrics."""

import json
import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import synthetic_datasets, synthetic_predictions
from support.reviews import MISSING_SPAN, make_prediction_with_missing_time

import actsure
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.io.annotations.reader import read_annotations
from actsure.io.annotations.writer import WRITERS
from actsure.metrics.held_out import evaluate_folds
from actsure.metrics.segments import mask_missing_time
from actsure.metrics.summary import METRICS
from actsure.report.predictions import Predictions

TRUTH = "recording,label,start,end\nr0,cut,4,8\nr0,mix,8,11\nr0,cut,16,20\n"
PERFECT = dict.fromkeys(METRICS, pytest.approx(100))


@pytest.fixture
def truth_path(tmp_path):
    return synthetic_datasets.write_file(tmp_path / "truth.csv", TRUTH)


def save_prediction(tmp_path, to=None, **fields):
    predictions = Predictions([make_prediction_with_missing_time(tmp_path / "data", **fields)])
    predictions.save(tmp_path / "out", to=to)
    return predictions


def test_segment_table_has_no_bout_in_missing_time(tmp_path):
    predictions = save_prediction(tmp_path)
    for table in (pd.read_csv(tmp_path / "out/segments.csv"), predictions.to_frame()):
        assert table.start.tolist() == [0, 4, 8, 11, 16]
        seconds = (table.end - table.start).groupby(table.label).sum()
        assert seconds.to_dict() == {"background": 9, "cut": 8}
        assert table.loc[2, "confidence":"end_high"].isna().all()
        assert table.unfamiliar.tolist() == [False] * 5


def test_segment_table_reads_back_as_labels_with_unlabelled_time(tmp_path):
    predictions = save_prediction(tmp_path, unfamiliar="Channel 2 is constant.")
    for labels in (tmp_path / "out/segments.csv", predictions.to_frame()):
        dataset = actsure.load_dataset(tmp_path / "data", labels, fps=10)
        assert synthetic_datasets.get_frame_labels(dataset, "r0")[79:111] == [
            "cut",
            *[None] * 30,
            "background",
        ]


def test_convert_keeps_missing_time_and_unfamiliar_flag(tmp_path, run_cli):
    save_prediction(tmp_path, unfamiliar="Channel 2 is constant.")
    run_cli("convert", tmp_path / "out", "-o", tmp_path / "copy.csv")
    table = pd.read_csv(tmp_path / "copy.csv")
    assert table.unfamiliar.tolist() == [True] * 5
    assert table.start[table.label.isna()].tolist() == [8]


@pytest.mark.parametrize("export_format", [name for name in WRITERS if name != "table"])
def test_export_never_writes_missing_time_as_background(tmp_path, run_cli, export_format):
    save_prediction(tmp_path, to=export_format)
    run_cli("convert", tmp_path / "out", "-o", tmp_path / "converted", "--to", export_format)
    for directory in (tmp_path / "out" / export_format, tmp_path / "converted"):
        (path,) = (path for path in directory.iterdir() if path.is_file() and path.suffix != ".xml")
        annotation = read_annotations(path)[0].to_seconds(10)
        placeholders = [span for span in annotation.segments if span.label == "unlabelled"]
        spans = placeholders if export_format in ("frames", "mstcn") else annotation.unlabelled
        assert [(span.start, span.end) for span in spans] == [MISSING_SPAN]
        others = [span for span in annotation.segments if span not in spans]
        assert all(span.end <= 8 or span.start >= 11 for span in others)


def test_evaluate_excludes_and_reports_missing_time(tmp_path, truth_path):
    predictions = save_prediction(tmp_path)
    table_copy = shutil.copy(tmp_path / "out/segments.csv", tmp_path / "copy.csv")
    for source in (predictions, tmp_path / "out", table_copy, predictions.to_frame()):
        evaluation = actsure.evaluate(source, truth_path)
        assert evaluation.segments.metrics == PERFECT
        assert evaluation["missing_seconds"] == {"r0": 3}
        assert "without input data: 3 s" in evaluation["rules"]["statement"]
        json.dumps(evaluation.to_dict(), allow_nan=False)


def test_cross_validation_excludes_and_reports_missing_time(tmp_path):
    prediction = make_prediction_with_missing_time(tmp_path)
    truth = synthetic_predictions.make_runs([0, 4, 8, 11, 16, 20], [0, 1, 2, 0, 1])
    dataset = synthetic_predictions.make_dataset([prediction], [[truth]])
    evaluation = evaluate_folds({"1": [prediction]}, dataset, "mstcn")
    assert evaluation.metrics == PERFECT
    assert evaluation["missing_seconds"] == {"r0": 3}
    json.dumps(evaluation.to_dict(), allow_nan=False)


@pytest.mark.parametrize("blank_row", ["", "r0,,8,11\n", "r0,unlabelled,8,11\n"])
@pytest.mark.parametrize("gaps", [None, "background"])
def test_third_party_gains_nothing_by_omitting_time(tmp_path, truth_path, blank_row, gaps):
    path = synthetic_datasets.write_file(
        tmp_path / "other.csv", TRUTH.replace("r0,mix,8,11\n", blank_row)
    )
    evaluation = actsure.evaluate(path, truth_path, gaps=gaps)
    assert evaluation["accuracy"] == pytest.approx(85)
    assert evaluation["missing_seconds"] == {}


def test_evaluate_names_unfamiliar_recordings_of_a_copied_table(tmp_path, truth_path):
    table = save_prediction(tmp_path, unfamiliar="Channel 2 is constant.").to_frame()
    assert list(actsure.evaluate(table, truth_path)["unfamiliar"]) == ["r0"]


def test_evaluate_names_training_recordings(tmp_path):
    flags = {"r0": True, "r1": False, "unscored": True}
    predictions = Predictions(
        [
            make_prediction_with_missing_time(tmp_path / "data", name, in_training=flag)
            for name, flag in flags.items()
        ]
    )
    predictions.save(tmp_path / "out")
    truth_path = synthetic_datasets.write_file(tmp_path / "truth.csv", TRUTH + "r1,cut,0,20\n")
    for source in (predictions, tmp_path / "out", tmp_path / "out/segments.csv"):
        assert actsure.evaluate(source, truth_path)["in_training"] == ["r0"]


@given(st.lists(st.tuples(st.integers(IGNORE_INDEX, 2), st.integers(IGNORE_INDEX, 2)), min_size=1))
def test_mask_missing_time_changes_only_frames_without_data(frames):
    truth, predicted = (
        RunLengthLabels.from_frames(class_indices) for class_indices in zip(*frames, strict=True)
    )
    (masked,) = mask_missing_time([truth], [predicted])
    expected = [
        IGNORE_INDEX if predicted_index == IGNORE_INDEX else true_index
        for true_index, predicted_index in frames
    ]
    assert masked.to_frames().tolist() == expected


@pytest.mark.parametrize("export_format", ["frames", "mstcn", "elan"])
def test_exported_missing_time_is_scored_as_background_with_a_note(
    tmp_path, truth_path, caplog, export_format
):
    save_prediction(tmp_path, to=export_format)
    evaluation = actsure.evaluate(tmp_path / "out" / export_format, truth_path, fps=10)
    assert evaluation["accuracy"] == pytest.approx(85)
    assert "unlabelled" not in evaluation["tracks"]["actions"]["labels"]
    assert "r0 have spans without a label, which are scored as background" in caplog.text
