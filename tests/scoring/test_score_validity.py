"""Typos, leaks, pairing and pooled metrics, each of which can bias a score evaluation."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_scores import FAST_OPTIONS, RATE, add_judges, make_clips, write_clips

import actsure
from actsure import Features, InputError
from actsure.core.options import ScoreOptions
from actsure.core.score import Score
from actsure.dataset.scores import load_score_rows
from actsure.metrics.scores import (
    average_spearman,
    compute_fold_offsets,
    compute_score_metrics,
    compute_spearman,
)

FEATURES, _, TABLE = make_clips(30)
MARK_TABLE = add_judges(TABLE)


def replace_cell(table, column, value):
    return table.assign(**{column: table[column].mask(table.index == 7, value)})


@pytest.mark.parametrize(
    ("column", "value"),
    [("score", 1527), ("score", -1), ("judge_2", 65), ("difficulty", 32)]
    + [(column, code) for column in ("score", "judge_2", "difficulty") for code in (999, -999)],
)
def test_typo_or_missing_code_is_rejected(column, value):
    with pytest.raises(InputError, match=rf"of 008 \({value}\)"):
        actsure.load_dataset(FEATURES, scores=replace_cell(MARK_TABLE, column, value))


def test_score_range_accepts_and_limits_scores(tmp_path, run_cli):
    replace_cell(TABLE, "score", 1527).to_csv(tmp_path / "scores.csv", index=False)
    directory = write_clips(tmp_path / "clips", FEATURES)
    command = "inspect", directory, "--scores", tmp_path / "scores.csv", "--json"
    assert "--score-range LOW HIGH" in json.loads(run_cli(*command, status=2).out)["problems"][0]
    assert not json.loads(run_cli(*command, "--score-range", -5, 2000).out)["problems"]
    assert "008 (1527) is outside" in run_cli(*command, "--score-range", 0, 100, status=2).out
    with pytest.raises(InputError, match="LOW less than HIGH"):
        actsure.load_dataset(FEATURES, scores=TABLE, score_range=(5, 1))
    with pytest.raises(InputError, match=r"008 \(1527\)"):
        actsure.evaluate(TABLE, scores=tmp_path / "scores.csv")


def test_frequent_missing_code_is_rejected():
    with pytest.raises(InputError, match="missing-value code"):
        load_score_rows([0, 1, 999] * 10, ScoreOptions())


@pytest.mark.parametrize(
    "values",
    [
        [0] * 29 + [1],
        [0] * 29 + [100],
        [-1, 0, 1] * 10,
        [-1, 1] * 10,
        [0] * 20 + [1, 1, 1, 2, 2, 3, 5, 8, 13, 40],
        [0, *np.linspace(13, 15, 20)],
        [3, *np.linspace(8.5, 9.5, 20)],
        [99, *range(40, 90)],
        2.0 ** np.arange(20),
        np.random.default_rng(0).lognormal(0, 1.5, 200),
    ],
)
def test_skewed_and_discrete_scores_are_accepted(values):
    assert [row.score.score for row in load_score_rows(values, ScoreOptions())] == list(values)


def add_constant_column(values):
    return {
        name: features.to_frame().add_prefix("x").assign(extra=value).reset_index()
        for (name, features), value in zip(FEATURES.items(), values, strict=True)
    }


@pytest.mark.parametrize(
    "values",
    [
        MARK_TABLE.score,
        3 - MARK_TABLE.score / 100,
        MARK_TABLE.score.round(-1),
        (MARK_TABLE.score > MARK_TABLE.score.median()).astype(int),
        MARK_TABLE.judge_3,
        MARK_TABLE.score / MARK_TABLE.difficulty,
    ],
)
def test_column_that_repeats_target_is_no_feature(values):
    dataset = actsure.load_dataset(add_constant_column(values), scores=MARK_TABLE)
    assert "extra" not in dataset.input_format.columns


def test_covariate_and_task_code_stay_features():
    task_codes = np.arange(30) % 2
    table = TABLE.assign(task=task_codes, score=TABLE.score + 500 * task_codes)
    body_mass = TABLE.score + np.random.default_rng(1).normal(0, 10, 30)
    for values in (task_codes, body_mass):
        dataset = actsure.load_dataset(add_constant_column(values), scores=table)
        assert "extra" in dataset.input_format.columns


def test_lists_pair_by_position_or_are_rejected(tmp_path):
    directory = write_clips(tmp_path / "clips", FEATURES)
    table = TABLE.sort_values("score")
    paths = [directory / f"{name}.npz" for name in table.recording]
    expected = dict(zip(table.recording, table.score, strict=True))

    def load_scores(data, scores):
        return {r.name: r.scores[0].score for r in actsure.load_dataset(data, scores=scores)}

    named_series = TABLE.astype({"recording": int}).set_index("recording").score
    for scores in (table.score, table.score.tolist(), table.score.to_numpy(), named_series):
        assert load_scores(paths, scores) == expected
    features = [FEATURES[name] for name in table.recording]
    assert load_scores(features, table.score) == {str(n): v for n, v in enumerate(table.score)}
    for data, scores, message in [
        (directory, table.score.tolist(), "cannot be paired by position"),
        (paths, table.score.tolist()[1:], "29 values for 30 recordings"),
        (features, table, "numbered from 0 to 29"),
    ]:
        with pytest.raises(InputError, match=message):
            load_scores(data, scores)


def test_score_column_without_table_is_rejected():
    dataset = actsure.load_dataset(FEATURES, scores=TABLE)
    with pytest.raises(InputError, match="only to a table"):
        actsure.evaluate(TABLE, scores=dataset, score_column="total")


def test_leave_one_out_spearman_has_no_bias_from_fold_means():
    """Each fold's model predicts its training mean, plus a small multiple of a noise feature."""
    random = np.random.default_rng(0)
    truth, noise = random.normal(size=(2, 200))
    true_scores = [Score(str(index), value) for index, value in enumerate(truth)]

    def compute_metrics(outputs):
        by_fold = ((truth.sum() - truth) / 199)[:, None] + outputs
        offsets = compute_fold_offsets([([None] * 200, row) for row in by_fold])
        pairs = zip(by_fold.diagonal(), offsets, strict=True)
        predicted = [Score("", value, fold_offset=offset[None]) for value, offset in pairs]
        return compute_spearman(by_fold.diagonal(), truth), compute_score_metrics(
            predicted, true_scores
        )

    uncorrected, metrics = compute_metrics(noise / 1000)
    assert uncorrected < -0.9 and abs(metrics["spearman"]) < 0.15
    assert metrics["spearman_low"] < 0 < metrics["spearman_high"]
    assert compute_metrics(0 * noise)[1]["spearman"] is None
    assert compute_metrics(truth)[1]["spearman"] > 0.999


def test_cross_validation_removes_and_saves_fold_offsets(tmp_path):
    """Two subjects differ in their mean score, which the features do not show."""
    random = np.random.default_rng(0)
    features = [Features(random.normal(size=(4, 3)), RATE) for _ in range(40)]
    groups = np.arange(40) % 2
    truth = 3 * groups + random.normal(size=40)
    result = actsure.cross_validate(
        features, scores=truth, groups=groups, learning_rate=0.00123, **FAST_OPTIONS
    )
    predicted = {int(score.recording): score.score for score in result.predictions.scores}
    assert compute_spearman([predicted[index] for index in range(40)], truth) < -0.6
    assert abs(result["spearman"]) < 0.35
    result.save(tmp_path / "out")
    assert actsure.evaluate(tmp_path / "out", scores=truth)["spearman"] == result["spearman"]
    settings = result.predictions.settings["scorer"]
    assert (settings["learning_rate"], settings["epochs"]) == (0.00123, 60)
    assert (settings["loss"], settings["difficulty"]) == ("gaussian", False)


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=6))
def test_fold_offsets_recover_each_task_shift(shifts):
    tasks, signs = ["a", None, "a", None], np.array([1, -1, 1, -1])
    offsets = compute_fold_offsets([(tasks, np.arange(4) + signs * shift) for shift in shifts])
    expected = np.array(shifts) - np.mean(shifts)
    assert [fold["a"] for fold in offsets] == pytest.approx(expected, abs=1e-9)
    assert [fold[None] for fold in offsets] == pytest.approx(-expected, abs=1e-9)


def test_small_folds_do_not_dominate_mean_correlation():
    assert average_spearman([(1.0, 2)] * 6 + [(-1.0, 2)] * 4) == pytest.approx(0.2)
    assert average_spearman([(0.5, 20), (0.9, 20), (None, 1)]) == pytest.approx(0.766, abs=1e-3)


def test_duplicates_stay_in_one_calibration_fold():
    random = np.random.default_rng(0)
    features = 2 * [Features(random.normal(size=(20, 10)), RATE) for _ in range(25)]
    model = actsure.train(features, scores=np.tile(random.normal(size=25), 2), **FAST_OPTIONS)
    out_of_fold = model.scorer.header.training["out_of_fold"]
    assert out_of_fold["not_learnt"] == ["score"]
    assert out_of_fold["metrics"]["mean_error"] > 0.8 * out_of_fold["baseline"]["mean_error"]


@pytest.mark.parametrize("method", ["dae", "svr"])
def test_training_reports_whether_it_learnt(method, caplog):
    random = np.random.default_rng(0)
    features = [Features(random.normal(score, 3, (8, 2)), RATE) for score in TABLE.score]
    for scores, expected in ((TABLE.score, []), (random.permutation(TABLE.score), ["score"])):
        model = actsure.train(features, scores=scores, method=method, **FAST_OPTIONS)
        out_of_fold = model.scorer.header.training["out_of_fold"]
        assert out_of_fold["not_learnt"] == expected
        assert ("learnt nothing" in caplog.text) == bool(expected)
        assert (out_of_fold["metrics"]["spearman"] > 0.5) != bool(expected)
        assert out_of_fold["baseline"]["mean_error"] == pytest.approx(
            np.abs(scores - scores.mean()).mean(), rel=0.1
        )
