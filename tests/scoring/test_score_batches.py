"""Batch prediction with invalid recordings, and scoring of spans from annotations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_OPTIONS, write_file
from support.synthetic_scores import FAST_OPTIONS, make_clips, write_clips

import actsure
from actsure import Features, InputError
from actsure.dataset.labels.loader import resolve_segments_paths

FEATURES, LABELS, TABLE = make_clips(12)
VALID_CLIP = FEATURES["001"]
MISSING_CLIP = replace(VALID_CLIP, missing=np.ones(len(VALID_CLIP.values), bool))


@pytest.fixture(scope="module")
def scorer():
    return actsure.train(FEATURES, scores=TABLE, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def joint_model():
    return actsure.train(
        FEATURES, LABELS, scores=TABLE.assign(difficulty=2), epochs=1, **SMALL_OPTIONS
    )


def test_keep_going_skips_clip_without_data(scorer):
    batch = {"blank": MISSING_CLIP, "good": VALID_CLIP}
    result = scorer.predict(batch, keep_going=True)
    assert result.scores == scorer.predict({"good": VALID_CLIP}).scores
    assert len(result.failed) == 1 and "blank has no data" in result.failed[0]
    for data, keep_going in ((batch, False), ({"blank": MISSING_CLIP}, True)):
        with pytest.raises(InputError, match="blank has no data"):
            scorer.predict(data, keep_going=keep_going)


def test_missing_span_fails_only_its_occurrence(scorer):
    step_count = len(VALID_CLIP.values)
    features = Features(
        np.tile(VALID_CLIP.values, (2, 1)), 10, missing=np.arange(2 * step_count) < step_count
    )
    labels = {"r": 2 * (["go"] * (step_count - 1) + ["rest"])}
    result = scorer.predict({"r": features}, labels=labels, each="go", keep_going=True)
    assert [score.start for score in result.scores] == [step_count / 10] and len(result.failed) == 1


def test_joint_model_keeps_segments_when_scoring_fails(joint_model):
    result = joint_model.predict({"a": VALID_CLIP}, difficulty=32, keep_going=True)
    assert (len(result.items), len(result.scores), len(result.failed)) == (1, 0, 1)


@pytest.mark.parametrize("name", "aA")
def test_directories_distinguish_files_with_the_same_name(scorer, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    first = write_clips(tmp_path / "first", {"a": VALID_CLIP, "b": VALID_CLIP})
    second = write_clips(tmp_path / "second", {name: FEATURES["002"]})
    result = scorer.predict([first, second, "first/b.npz"], keep_going=True)
    assert result.names == ("first/a", "first/b", f"second/{name}")
    assert not result.failed


@pytest.mark.parametrize("name", "aA")
def test_files_with_same_recording_name_both_fail(scorer, tmp_path, name):
    directory = write_clips(tmp_path / "clips", {"a": VALID_CLIP, "b": VALID_CLIP})
    np.save(directory / f"{name}.npy", VALID_CLIP.values)
    result = scorer.predict(directory, keep_going=True)
    assert [score.recording for score in result.scores] == ["b"]
    assert len(result.failed) == 1 and "both recording 'a'" in result.failed[0].lower()


def test_predict_reads_labels_at_input_frame_rate_and_ignores_groups(scorer, tmp_path):
    directory = write_clips(
        tmp_path / "new", {"a": Features(np.tile(VALID_CLIP.values, (3, 1)), 20)}
    )
    write_file(directory / "cut.npz", "PK")
    write_file(tmp_path / "groups.csv", "recording,person\n001,p\n")
    labels = write_file(
        tmp_path / "labels.csv", "recording,label,start_frame,end_frame\na,go,10,30\ncut,go,0,5\n"
    )
    result = scorer.predict(directory, labels=labels, each="go", keep_going=True)
    assert [(score.start, score.end) for score in result.scores] == [(0.5, 1.5)]
    assert len(result.failed) == 1


def test_label_table_in_input_directory_is_not_a_recording(tmp_path):
    tables = {name: features.to_frame().add_prefix("x") for name, features in FEATURES.items()}
    tables["001"].to_csv(tmp_path / "a.csv")
    labels = write_file(tmp_path / "labels.csv", "recording,label,start,end\na,go,0,1\n")
    scorer = actsure.train(tables, scores=TABLE, **FAST_OPTIONS)
    assert scorer.predict(tmp_path, labels=[labels], each="go")["a"].scores[0].end == 1


def test_output_does_not_overwrite_predictions_used_as_labels(
    joint_model, scorer, tmp_path, run_cli
):
    directory, output_directory = write_clips(tmp_path / "clips", FEATURES), tmp_path / "output"
    joint_model.predict(directory, difficulty=2).save(output_directory)
    scorer.save(tmp_path / "model")
    table = output_directory / "segments.csv"
    original_bytes = table.read_bytes()
    assert resolve_segments_paths([output_directory]) == [table]
    for command in (
        ("predict", tmp_path / "model", directory, "--labels", output_directory),
        ("crossval", directory, "--labels", table),
    ):
        assert "given as labels" in run_cli(*command, "-o", output_directory, status=2).err
    assert table.read_bytes() == original_bytes
    run_cli(
        "predict",
        tmp_path / "model",
        directory,
        "--labels",
        output_directory,
        "-o",
        tmp_path / "scored",
    )
    shares, segments = pd.read_csv(tmp_path / "scored/shares.csv"), pd.read_csv(table)
    assert set(shares.label) == {"(baseline)", *segments.label}


def test_scorer_without_encoder_rejects_device(scorer):
    with pytest.raises(InputError, match="applies only to segmenters"):
        scorer.predict({"a": VALID_CLIP}, device="cuda:99")


def test_evaluate_reproduces_cross_validation_metrics():
    features, _, table = make_clips(20)
    table = table.assign(mouse=np.arange(20) // 5)
    result = actsure.cross_validate(features, scores=table, folds=2, **FAST_OPTIONS)
    assert {recording.group for recording in result.truth} == set("0123")
    assert actsure.evaluate(result, scores=table)["spearman"] == result["spearman"]
