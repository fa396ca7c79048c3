"""Accuracy, coverage and components of the scorers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_scores import FAST_OPTIONS, RATE, add_judges, make_action, make_clips

import actsure
from actsure import Features, InputError
from actsure.core.config import ScoreSettings
from actsure.core.score import MarkRule, Score
from actsure.scoring.calibration import ScoreCalibration
from actsure.scoring.clips import Clip
from actsure.scoring.pooling import PhasePooler, WindowPooler, compute_contribution, pool_terms
from actsure.scoring.ridge import Ridge
from actsure.scoring.targets import choose_target, invert_transform, transform_targets

FEATURES, _, TABLE = make_clips(60)
TEST_FEATURES, _, TEST_TABLE = make_clips(150, seed=1)


def train_and_evaluate(features, table, test_features, truth, **options):
    model = actsure.train(features, scores=table, **FAST_OPTIONS, **options)
    difficulty = truth if model.scorer.header.target.difficulty else None
    predictions = model.predict(test_features, difficulty=difficulty)
    return model, predictions, actsure.evaluate(predictions, scores=truth)


@pytest.fixture(scope="module")
def default_results():
    return train_and_evaluate(FEATURES, TABLE, TEST_FEATURES, TEST_TABLE)


def test_default_scorer_learns_score_from_one_phase(default_results):
    _, predictions, result = default_results
    assert result["spearman"] > 0.95 and result["mean_error"] < 2.5
    assert 80 <= result["coverage"] <= 99
    assert "without difficulty" in predictions.method


def test_scores_are_independent_of_reloading_retraining_and_batch(default_results, tmp_path):
    model, predictions, _ = default_results
    model.save(tmp_path / "model")
    reloaded, subset = actsure.load_model(tmp_path / "model"), dict(list(TEST_FEATURES.items())[:3])
    for _ in range(2):
        assert reloaded.predict(subset).scores == predictions.scores[:3]
    assert (
        actsure.train(FEATURES, scores=TABLE, **FAST_OPTIONS).predict(subset).scores
        == reloaded.predict(subset).scores
    )


def test_intervals_are_nested_and_match_samples(default_results):
    model, predictions, _ = default_results
    wide, clips = predictions["001"], {"001": TEST_FEATURES["001"]}
    narrow = model.predict(clips, level=0.5)["001"]
    assert wide.low < narrow.low < wide.score == narrow.score < narrow.high < wide.high
    samples = wide.sample(20_000, seed=0)
    assert np.mean((wide.low <= samples) & (samples <= wide.high)) == pytest.approx(0.9, abs=0.025)
    result = model.predict(clips, level=0.99)
    assert result["001"].low is None and "too few" in result.notes[0]


def test_padding_is_ignored_and_anomalous_clips_are_flagged(default_results):
    model, predictions, _ = default_results
    values = TEST_FEATURES["001"].values
    padded = model.predict({"001": Features(np.pad(values, ((20, 7), (0, 0))), RATE)})
    assert padded.scores == predictions.scores[:1]
    assert "--each" in model.predict(Features(np.tile(values, (20, 1)), RATE)).notes[0]
    assert "Unlike" in model.predict(Features(values * 100, RATE)).notes[0]
    assert predictions.score_frame().unfamiliar.mean() <= 0.02


@pytest.mark.parametrize("signal_type", ["tremor", "ideal", "time"])
def test_scorer_learns_smoothness_optimum_and_duration(signal_type):
    random = np.random.default_rng(0)
    factors = random.uniform(-1, 1, 100)
    features = {}
    for name, factor in enumerate(factors):
        values = make_action(
            random, 2 * factor * (signal_type == "ideal"), (1 + factor) * (signal_type == "tremor")
        )[0]
        indices = np.linspace(0, len(values) - 1, round(40 + 25 * factor)).astype(int)
        features[str(name)] = Features(values[indices] if signal_type == "time" else values, RATE)
    scores = dict(zip(features, -abs(factors) if signal_type == "ideal" else factors, strict=True))
    training_features, test_features = (
        dict(list(features.items())[:60]),
        dict(list(features.items())[60:]),
    )
    assert train_and_evaluate(training_features, scores, test_features, scores)[2]["spearman"] > 0.8


def test_intervals_are_wider_where_scores_are_noisier():
    def make_heteroscedastic_clips(count, seed):
        features, _, table = make_clips(count, seed, noise=0)
        noise = np.random.default_rng(seed + 9).normal(size=count)
        return features, table.assign(
            score=table.score + noise * np.exp((50 - table.score) / 12) * 2
        )

    assert (
        train_and_evaluate(
            *make_heteroscedastic_clips(150, 2), *make_heteroscedastic_clips(150, 3)
        )[2]["width_error_spearman"]
        > 0.3
    )


def test_calibration_holds_out_complete_groups():
    """A subject's offset can be learnt from their other clips, but not for a new subject."""
    random = np.random.default_rng(0)
    subjects = np.arange(180) // 6
    subject_features, offsets = random.normal(size=(30, 40)), random.normal(0, 5, 30)
    features = {
        str(n): Features(subject_features[subject] + random.normal(0, 0.1, (4, 40)), RATE)
        for n, subject in enumerate(subjects)
    }
    table = pd.DataFrame(
        {"recording": list(features), "score": offsets[subjects] + random.normal(0, 0.5, 180)}
    )
    training_features, test_features = (
        dict(list(features.items())[:90]),
        dict(list(features.items())[90:]),
    )
    assert len(
        train_and_evaluate(training_features, table, test_features, table)[2]["unfamiliar"]
    ) == len(test_features)
    assert (
        train_and_evaluate(training_features, table.assign(group=subjects), test_features, table)[
            2
        ]["coverage"]
        > 75
    )


@pytest.mark.parametrize("factor", [True, False])
def test_multiplicative_or_additive_difficulty_is_inferred(factor):
    def add_difficulty(table):
        difficulty = np.random.default_rng(5).uniform(1, 4, len(table))
        score = table.score * difficulty if factor else table.score + 12 * difficulty
        return table.assign(score=score, difficulty=difficulty)

    model, _, result = train_and_evaluate(
        FEATURES, add_difficulty(TABLE), TEST_FEATURES, add_difficulty(TEST_TABLE)
    )
    assert model.scorer.header.target.multiplies_by_difficulty == factor
    assert result["spearman"] > 0.97 and result["rules"]["difficulty_used"]


@pytest.mark.parametrize(
    ("method", "recipe"),
    [(method, "default") for method in ("dae-mt", "usdl", "musdl", "svr", "lstm")]
    + [(method, "paper") for method in ("dae", "dae-mt", "usdl", "musdl", "svr", "lstm")],
)
def test_every_method_learns_and_reloads(method, recipe, tmp_path):
    random = np.random.default_rng(0)
    table = add_judges(make_clips(60)[2])
    levels = (table.score / table.difficulty - 19) / 4
    features = {
        name: Features(random.normal([level, 1, difficulty - 3], 0.05, (3, 3)), RATE)
        for name, level, difficulty in zip(table.recording, levels, table.difficulty, strict=True)
    }
    training_features, test_features = (
        dict(list(features.items())[:40]),
        dict(list(features.items())[40:]),
    )
    options = {"method": method, "recipe": recipe}
    options |= {} if method == "svr" else {"epochs": 12, "learning_rate": 0.01}
    model, predictions, result = train_and_evaluate(
        training_features, table, test_features, table, **options
    )
    assert result["spearman"] > 0.8
    assert (result["coverage"] is None) == (recipe == "paper")
    first = predictions.scores[0]
    assert (first.difficulty is not None) == (recipe == "default" or method in ("dae-mt", "musdl"))
    if method in ("dae-mt", "musdl"):
        assert first.score == pytest.approx(sum(sorted(first.marks)[2:5]) * first.difficulty, 1e-5)
    model.save(tmp_path / "model")
    difficulty = table if first.difficulty else None
    assert (
        actsure.load_model(tmp_path / "model").predict(test_features, difficulty=difficulty).scores
        == predictions.scores
    )


@pytest.mark.parametrize(
    ("rule", "factor"), [(MarkRule(2), True), (MarkRule(0), False), (MarkRule(1, 0.2), False)]
)
def test_mark_rule_is_inferred_from_scores(rule, factor, caplog):
    marks = np.random.default_rng(0).integers(0, 21, (30, 7)) / 2
    totals = rule(marks) * (2 + np.arange(30) / 10) ** factor + 9 * (np.arange(30) == 4)
    scores = [
        Score(str(n), total, difficulty=2 + n / 10, marks=tuple(marks[n]))
        for n, total in enumerate(totals)
    ]
    target = choose_target(scores, ScoreSettings("dae-mt"))
    assert (target.mark_rule, target.multiplies_by_difficulty, target.output_count) == (
        rule,
        factor,
        7,
    )
    assert "do not follow from their marks: 1 (4)" in caplog.text
    with pytest.raises(InputError, match="no sum or mean"):
        choose_target(
            [Score(s.recording, s.score**2, marks=s.marks) for s in scores], ScoreSettings("musdl")
        )


def test_multitask_heads_learn_real_marks_from_generated_features(shared):
    table = pd.read_csv(shared / "data/mtl_aqa/annotations.csv").iloc[::4]
    random = np.random.default_rng(0)
    marks = table.filter(like="judge_").mean(axis=1)
    features = {
        name: Features(mark + random.normal(0, 0.8, (2, 2)), RATE)
        for name, mark in zip(table.video, marks, strict=True)
    }
    result = actsure.cross_validate(features, scores=table, method="dae-mt", **FAST_OPTIONS)
    assert result["spearman"] > 0.9 and 80 < result["coverage"] < 99
    assert len(result.predictions.scores[0].marks) == 7


@pytest.mark.parametrize("count", [30, 420])
def test_ridge_recovers_coefficients_without_leaking_held_out_targets(count):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(count, 6)).astype(np.float32) / 3**0.5
    targets = inputs[:, :1].astype(float) + random.normal(0, 0.1, (count, 1))
    ridge, folds = Ridge(inputs, [3, 3], np.arange(count)), np.arange(count) % 3
    fit = ridge.fit(targets, folds)
    assert fit.coefficients[:, 0] == pytest.approx([1, 0, 0, 0, 0, 0], abs=0.12)
    assert fit.block_weights[0] > 0.8
    perturbed_mask = (folds == 0) & (
        (count < 400) | ~np.isin(np.arange(count), ridge.tuning_indices)
    )
    perturbed_fit = ridge.fit(targets + 5 * perturbed_mask[:, None], folds)
    assert perturbed_fit.out_of_fold[folds == 0] == pytest.approx(fit.out_of_fold[folds == 0])


@given(st.lists(st.integers(-1000, 1000), min_size=10, max_size=40))
def test_target_transform_is_invertible(values):
    targets = np.array(values, float)[:, None]
    assert invert_transform(*transform_targets(targets)) == pytest.approx(targets, abs=1e-4)


@given(st.integers(1, 150), st.booleans())
def test_contributions_sum_to_pooled_features(step_count, uses_phases):
    random = np.random.default_rng(step_count)
    values = random.normal(size=(step_count, 3)).astype(np.float32)
    clip = Clip(Score("a", 0), values, np.arange(step_count), 1)
    terms = (PhasePooler.fit([clip], 1) if uses_phases else WindowPooler()).compute_terms(clip)
    expected, step_mask = pool_terms(terms), random.random(step_count) < 0.4
    baseline = random.normal(size=len(expected))
    contributions = [
        compute_contribution(terms, mask, baseline) for mask in (step_mask, ~step_mask)
    ]
    assert baseline + sum(contributions) == pytest.approx(expected, abs=1e-4)


def test_window_pooler_matches_published_sampling():
    values = np.arange(103, dtype=np.float32)[:, None]
    means = pool_terms(WindowPooler().compute_terms(Clip(Score("a", 0), values, values[:, 0], 25)))
    assert means == pytest.approx(np.linspace(0, 87, 10) + 7.5, abs=1e-3)


def test_conformal_intervals_have_nominal_coverage():
    covered = [
        abs(errors[0]) <= ScoreCalibration.fit(errors[1:], np.arange(19)).compute_half_width(0.9)
        for errors in np.random.default_rng(0).standard_t(3, (3000, 20))
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    grouped = ScoreCalibration.fit(np.repeat([-1.0, 1, -1, 1], 5), np.arange(20) // 5)
    assert grouped.effective_sample_size == 4
    assert grouped.compute_half_width(0.9) == pytest.approx(2.132 / 1.725, abs=1e-3)
