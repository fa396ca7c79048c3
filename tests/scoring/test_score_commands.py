"""Scoring from the command line, alone and joined with segmentation."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_OPTIONS, write_file
from support.synthetic_scores import (
    FAST_OPTIONS,
    STAGES,
    add_judges,
    make_clips,
    make_session,
    write_clips,
)

import actsure
from actsure import InputError
from actsure.core.run_length import RunLengthLabels
from actsure.io.video import probe_video, read_video_frames, write_video
from actsure.papers.dae import select_clip_frames
from actsure.scoring.occurrences import find_occurrences
from actsure.storage.scores import read_saved_scores

SINGLE_THREAD_ARGUMENTS = ("--threads", 1, "--jobs", 1)
FEATURES, LABELS, SCORE_ONLY_TABLE = make_clips(30)
TABLE = add_judges(SCORE_ONLY_TABLE).assign(split=["train"] * 22 + ["test"] * 8)


@pytest.fixture
def data_arguments(tmp_path):
    TABLE.to_csv(tmp_path / "scores.csv", index=False)
    return write_clips(tmp_path / "clips", FEATURES), "--scores", tmp_path / "scores.csv"


def test_train_predict_evaluate_and_crossval(data_arguments, tmp_path, run_cli):
    directory, _, table = data_arguments
    model, output_directory = tmp_path / "model", tmp_path / "out"
    training_info = json.loads(
        run_cli("train", *data_arguments, "-o", model, "--json", *SINGLE_THREAD_ARGUMENTS).out
    )
    assert training_info["clips"] == 22 and "with difficulty" in training_info["method"]
    assert "DAE scorer" in run_cli("inspect", model).out
    assert (
        "--difficulty" in run_cli("predict", model, directory, "-o", output_directory, status=2).err
    )
    run_cli(
        "predict", model, directory, "-o", output_directory, "--difficulty", table, "--level", 0.8
    )
    score_table = pd.read_csv(output_directory / "scores.csv", dtype={"recording": str})
    assert list(score_table) == [
        "recording",
        "score",
        "low",
        "high",
        "spread",
        "difficulty",
        "unfamiliar",
    ]
    assert (
        list(score_table.recording) == list(FEATURES)
        and not (output_directory / "segments.csv").exists()
    )
    metrics = json.loads(run_cli("evaluate", output_directory, "--scores", table, "--json").out)
    assert metrics["spearman"] == pytest.approx(score_table.score.corr(TABLE.score, "spearman"))
    assert metrics["spearman"] > 0.9 and metrics["level"] == 0.8
    assert [score.score for score in read_saved_scores(output_directory)] == list(score_table.score)

    run_cli(
        "predict",
        model,
        directory / "001.npz",
        "-o",
        tmp_path / "one",
        "--difficulty",
        TABLE.difficulty[0],
    )
    assert pd.read_csv(tmp_path / "one/scores.csv").score.tolist() == [score_table.score[0]]
    options = ("--difficulty", table, "--overwrite")
    assert (
        "is an input"
        in run_cli("predict", model, directory, "-o", tmp_path, *options, status=2).err
    )

    crossval_metrics = json.loads(
        run_cli(
            "crossval", *data_arguments, "-o", tmp_path / "cv", "--json", *SINGLE_THREAD_ARGUMENTS
        ).out
    )
    assert crossval_metrics == json.loads((tmp_path / "cv/metrics.json").read_text())
    assert crossval_metrics["mean_error"] == pytest.approx(
        (score_table.score - TABLE.score)[22:].abs().mean()
    )
    result = actsure.cross_validate(
        directory, scores=table, folds=2, difficulty=False, **FAST_OPTIONS
    )
    assert len(result.predictions) == 22 and not result["rules"]["difficulty_used"]


def replace_cell(column, value):
    table = TABLE.astype(object)
    table.loc[3, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "options", "expected_message"),
    [
        (replace_cell("score", ""), (), "line 5, column score: the score of 004 is missing"),
        (replace_cell("score", "good"), (), "line 5, column score: 'good' is not a number"),
        (replace_cell("recording", "001"), (), "001 is listed twice"),
        (replace_cell("difficulty", ""), (), "The difficulty of 004 is missing"),
        (replace_cell("difficulty", 0), (), "The difficulty of 004 is not above 0"),
        (replace_cell("judge_2", ""), ("--method", "musdl"), "some of 004 are missing"),
        (TABLE.assign(score=7), (), "Every score to train on is 7"),
        (TABLE[:9], (), "There are 9 scored clips"),
        (TABLE.drop(columns="score"), (), "has no column 'score'"),
        (TABLE.assign(recording="x" + TABLE.recording), (), "None of the recordings"),
        (TABLE.assign(start=0, end=900), (), "0 to 900 s is not within 001"),
        (SCORE_ONLY_TABLE, ("--method", "musdl"), "needs the columns judge_1"),
        (SCORE_ONLY_TABLE, ("--difficulty",), "is missing"),
        (SCORE_ONLY_TABLE, ("--backbone", "asrf"), "--backbone has no effect without --labels"),
        (SCORE_ONLY_TABLE, ("--method", "svr", "--loss", "sampled"), "--loss is for dae"),
    ],
)
def test_train_rejects_invalid_scores(
    data_arguments, tmp_path, run_cli, table, options, expected_message
):
    table.to_csv(data_arguments[2], index=False)
    assert (
        expected_message
        in run_cli("train", *data_arguments, "-o", tmp_path / "model", *options, status=2).err
    )
    assert not (tmp_path / "model").exists()


def test_inspect_describes_scores_and_lists_their_problems(data_arguments, run_cli):
    description = json.loads(run_cli("inspect", *data_arguments, "--json").out)
    assert description["scores"][0]["highest"] == pytest.approx(TABLE.score.max())
    assert description["splits"] == [{"split": "1", "train": 22, "test": 8}]
    replace_cell("difficulty", "")[:5].to_csv(data_arguments[2], index=False)
    assert (
        len(json.loads(run_cli("inspect", data_arguments[2], "--json", status=2).out)["problems"])
        == 2
    )


def test_joint_model_attributes_score_to_informative_phase(tmp_path):
    features, labels, table = make_clips(50)
    label_subset = dict(list(labels.items())[:12])
    options = {**SMALL_OPTIONS, "members": 1, "epochs": 40}
    actsure.train(features, label_subset, scores=table, output=tmp_path / "model", **options)
    test_features, true_labels, truth = make_clips(15, seed=1)
    predictions = actsure.load_model(tmp_path / "model").predict(test_features)
    result = actsure.evaluate(predictions, true_labels, scores=truth)
    assert result["accuracy"] > 90 and result["spearman"] > 0.9
    for score in predictions.scores:
        assert score.baseline + sum(s.points for s in score.shares) == pytest.approx(score.score)
    predictions.save(tmp_path / "out")
    point_stds = pd.read_csv(tmp_path / "out/shares.csv").groupby("label").points.std()
    assert point_stds["land"] > 3 * max(point_stds["run"], point_stds["jump"])


def test_each_occurrence_in_a_long_recording_is_scored():
    features, labels, rows = {}, {}, []
    for seed, name in enumerate("abcd"):
        features[name], labels[name], spans = make_session(seed, 12)
        rows += [(name, *span) for span in spans]
    table = pd.DataFrame(rows, columns=["recording", "start", "end", "score"])
    test_features = {"d": features.pop("d")}
    model = actsure.train(
        features, labels, scores=table, **{**SMALL_OPTIONS, "members": 1, "epochs": 100}
    )
    assert model.scorer.header.each == STAGES
    predictions = model.predict(test_features)
    assert list(predictions.score_frame())[-3:] == ["start", "end", "unfamiliar"]
    result = actsure.evaluate(predictions, scores=table)
    assert len(result.scores.predicted) == 12 and result["spearman"] > 0.85
    with pytest.raises(InputError, match="Did you mean 'jump'"):
        model.predict(test_features, each="jmup")

    scorer = actsure.train(FEATURES, scores=TABLE, **FAST_OPTIONS)
    with pytest.raises(InputError, match="--each needs segments"):
        scorer.predict(test_features, each="run", difficulty=2)
    difficulties = table[table.recording == "d"][1:].assign(difficulty=np.linspace(1.5, 4, 11))
    predictions = scorer.predict(
        test_features, each=STAGES, labels={"d": labels["d"]}, difficulty=difficulties
    )
    assert [(s.start, s.difficulty) for s in predictions.scores] == list(
        zip(difficulties.start, difficulties.difficulty, strict=True)
    )
    assert "--difficulty has no row there" in predictions.notes[0]


def test_find_occurrences_separates_adjacent_repetitions():
    runs = RunLengthLabels.from_frames([0, 1, 2, 1, 2, 2, 0, 2])
    assert [(s.start, s.end) for s in find_occurrences("a", runs, [1, 2])] == [
        (1, 3),
        (3, 6),
        (7, 8),
    ]


def test_benchmark_samples_published_frame_indices():
    assert select_clip_frames(999, (100, 202))[[0, 15, 16, 144, 159]].tolist() == [
        100,
        115,
        110,
        187,
        202,
    ]
    assert select_clip_frames(319, None).tolist() == list(range(0, 319, 2))


def make_grey_frames(levels):
    return (np.full((16, 16, 3), level, np.uint8) for level in levels)


@pytest.fixture
def small_clips(monkeypatch):
    for name, size in (("_WIDTH", 24), ("_HEIGHT", 16), ("_CROP_SIZE", 16)):
        monkeypatch.setattr(f"actsure.papers.dae.{name}", size)


BENCHMARK_ARGUMENTS = (
    "--encoder",
    "quick",
    "--seeds",
    1,
    "--epochs",
    2,
    "--json",
    *SINGLE_THREAD_ARGUMENTS,
)


def test_benchmark_extracts_dives_from_broadcast(tmp_path, run_cli, small_clips):
    marks = np.random.default_rng(0).permutation(16) / 2 + 1
    write_video(tmp_path / "videos/01.mp4", make_grey_frames(np.repeat(25 * marks, 20)), 25)
    dives = {
        (1, n): {
            "start_frame": 20 * n,
            "end_frame": 20 * n + 19,
            "difficulty": 2 + n % 2,
            "final_score": 3 * mark * (2 + n % 2),
            "judge_scores": np.full(7, mark),
        }
        for n, mark in enumerate(marks)
    }
    (tmp_path / "dives.pkl").write_bytes(pickle.dumps(dives))
    (tmp_path / "test_split_0.pkl").write_bytes(pickle.dumps(list(dives)[11:]))
    command = (
        "benchmark",
        tmp_path / "videos",
        "--scores",
        tmp_path / "dives.pkl",
        "-o",
        tmp_path / "out",
    )
    methods = json.loads(run_cli(*command, *BENCHMARK_ARGUMENTS).out)["methods"]
    assert {name: metrics["difficulty"] for name, metrics in methods.items()} == {
        "DAE": False,
        "DAE-MT": True,
        "USDL": False,
        "MUSDL": True,
        "Default DAE": True,
    }
    assert methods["Default DAE"]["spearman"] > 0.85
    clip = probe_video(tmp_path / "out/clips/01_03.mp4")
    brightness = [frame.mean() for frame, _ in read_video_frames(clip, np.array([0, 159]), 8)]
    assert brightness == pytest.approx([25 * marks[3]] * 2, abs=5)
    assert json.loads(run_cli(*command, *BENCHMARK_ARGUMENTS).out)["methods"] == methods


def test_benchmark_holds_out_each_surgeon(tmp_path, run_cli, small_clips):
    lines = []
    for n in range(15):
        trial, items = f"Suturing_{'BCD'[n // 5]}00{n % 5 + 1}", [n % 5 + 1] * 6
        lines.append(f"{trial}\t\tN\t{sum(items)}\t" + "\t".join(map(str, items)))
        write_video(
            tmp_path / f"Suturing/video/{trial}_capture1.avi",
            make_grey_frames([40 * items[0] + 3 * (n // 5)] * 5),
            30,
        )
    meta = write_file(tmp_path / "Suturing/meta_file_Suturing.txt", "\n".join(lines))
    result = run_cli(
        "benchmark",
        tmp_path / "Suturing",
        "--scores",
        meta,
        "-o",
        tmp_path / "out",
        *BENCHMARK_ARGUMENTS,
    )
    assert json.loads(result.out)["methods"]["Default DAE"]["tasks"]["Suturing"] > 0.85
    folds = json.loads(next(tmp_path.glob("out/runs/*")).read_text())["folds"]
    assert folds["C"]["test"] == [f"Suturing_C00{n}" for n in range(1, 6)]
