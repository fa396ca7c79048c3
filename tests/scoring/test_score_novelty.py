"""Out-of-distribution clips, missing time, padding and implausible difficulties."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_scores import FAST_OPTIONS

import actsure
from actsure import Features, InputError
from actsure.scoring.novelty import ClipDetector, compute_channel_statistics

FRAME_RATE = 25


def generate_repetitions(count, seed):
    """Return (time, 6) arrays in which channels 0 to 2 rise and fall, and their depths."""
    random = np.random.default_rng(seed)
    depths = random.uniform(1, 2, count)
    arrays = []
    for depth in depths:
        phase = np.linspace(0, np.pi, random.integers(40, 90))[:, None]
        signal = depth * np.sin(phase) ** 2 * [1, 1, 1, 0, 0, 0]
        arrays.append(1 + signal + random.normal(0, 0.05, signal.shape))
    return arrays, depths


def convert_to_features(arrays, frame_rate=FRAME_RATE):
    return [Features(values, frame_rate) for values in arrays]


def freeze_channel(values, start):
    frozen = values.copy()
    frozen[start:, 4] = values[start, 4]
    return frozen


TRAINING_ARRAYS, TRAINING_SCORES = generate_repetitions(40, seed=0)
TEST_ARRAYS, TEST_SCORES = generate_repetitions(60, seed=1)
CORRUPTIONS = {
    "smaller units": lambda values: values / 9.81,
    "larger units": lambda values: values * 2.54,
    "units of one channel": lambda values: values * [1, 1, 1, 1, 1, 0.1],
    "dead channel": lambda values: values * [1, 1, 1, 1, 0, 1],
    "standing still": lambda values: values[:, [3, 4, 5, 3, 4, 5]],
    "stuck channel": lambda values: freeze_channel(values, len(values) // 2),
    "repeated frames": lambda values: np.repeat(values[::3], 3, axis=0),
    "interpolated frames": lambda values: np.column_stack(
        [np.interp(np.arange(len(values)), np.arange(len(values))[::8], c[::8]) for c in values.T]
    ),
    "half a repetition": lambda values: values[: len(values) // 2],
    "another exercise": lambda values: values[:, ::-1],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("novelty") / "model"
    features = convert_to_features(TRAINING_ARRAYS)
    actsure.train(features, scores=TRAINING_SCORES, output=path, **FAST_OPTIONS)
    return actsure.load_model(path)


def test_ordinary_clips_are_not_flagged(model):
    scores = model.predict(convert_to_features(TEST_ARRAYS)).scores
    assert np.mean([score.unfamiliar is not None for score in scores]) <= 0.05


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupted_clips_are_flagged_and_have_no_uncertainty(model, corruption):
    arrays = map(CORRUPTIONS[corruption], TEST_ARRAYS[:10])
    for score in model.predict(convert_to_features(arrays)).scores:
        assert score.unfamiliar.startswith("Unlike the training data: ")
        assert (score.low, score.high, score.spread, score.distribution) == (None, None, None, ())


def test_low_frame_rate_is_flagged(model):
    assert "5 Hz" in model.predict(Features(TEST_ARRAYS[0][::5], 5)).scores[0].unfamiliar


def test_scorer_without_clip_detector_flags_from_pooled_statistics(model):
    stored_model = replace(model, scorer=replace(model.scorer, clip_detector=None))
    assert not any(s.unfamiliar for s in stored_model.predict(convert_to_features(TEST_ARRAYS)))
    for corruption in ("smaller units", "dead channel"):
        arrays = map(CORRUPTIONS[corruption], TEST_ARRAYS[:10])
        assert all(s.unfamiliar for s in stored_model.predict(convert_to_features(arrays)))


def test_flag_is_written_and_read_back(model, tmp_path):
    features = convert_to_features([TEST_ARRAYS[0], TEST_ARRAYS[1] / 10, TRAINING_ARRAYS[0]])
    predictions = model.predict(features)
    assert predictions.score_frame().unfamiliar.tolist() == [False, True, False]
    predictions.save(tmp_path / "out")
    lines = (tmp_path / "out/scores.csv").read_text().splitlines()
    assert [line.split(",")[-1] for line in lines] == ["unfamiliar", "False", "True", "False"]
    truth = [*TEST_SCORES[:2], TRAINING_SCORES[0]]
    for source in (predictions, tmp_path / "out", tmp_path / "out/scores.csv"):
        result = actsure.evaluate(source, scores=truth)
        assert (result["unfamiliar"], result["in_training"]) == (["1"], ["2"])
    assert actsure.evaluate(predictions.score_frame(), scores=truth)["unfamiliar"] == ["1"]
    assert len(actsure.load_dataset(features, scores=tmp_path / "out/scores.csv")) == 3


def test_missing_frames_are_not_scored(model):
    values = TEST_ARRAYS[0]
    indices = np.arange(len(values))

    def predict_with_gap(length, fill_value):
        missing = (indices >= 10) & (indices < 10 + length)
        filled = np.where(missing[:, None], fill_value, values)
        return model.predict(Features(filled, FRAME_RATE, missing=missing)).scores[0]

    assert predict_with_gap(2, 0) == predict_with_gap(2, 50)
    assert predict_with_gap(2, 0).low is not None
    assert "no data" in predict_with_gap(len(values) // 3, 0).unfamiliar


def test_training_rejects_clip_that_is_mostly_missing():
    features = convert_to_features(TRAINING_ARRAYS[:12])
    features[3] = replace(features[3], missing=np.arange(len(TRAINING_ARRAYS[3])) > 9)
    with pytest.raises(InputError, match=r"no data in 3 \("):
        actsure.train(features, scores=TRAINING_SCORES[:12], **FAST_OPTIONS)


@pytest.mark.parametrize("input_type", ["table", "array"])
def test_leading_zeros_that_carry_the_score_are_data(input_type):
    random = np.random.default_rng(0)
    onsets = random.integers(5, 40, 30)
    times = np.arange(75) / FRAME_RATE
    recordings = []
    for onset in onsets:
        force = np.zeros(75)
        force[onset : onset + 25] = random.normal(5, 0.3, 25)
        table = pd.DataFrame({"time": times, "force": force})
        recordings.append(table if input_type == "table" else Features(force[:, None], FRAME_RATE))
    result = actsure.cross_validate(recordings, scores=onsets / FRAME_RATE, folds=2, **FAST_OPTIONS)
    assert result["spearman"] > 0.9


def test_difficulty_outside_training_range_is_rejected():
    difficulties = np.linspace(2, 3.6, 40)
    table = pd.DataFrame({"recording": range(40), "score": TRAINING_SCORES * difficulties})
    table["difficulty"] = difficulties
    model = actsure.train(convert_to_features(TRAINING_ARRAYS), scores=table, **FAST_OPTIONS)
    header = replace(model.scorer.header, difficulty_range=None)
    stored_model = replace(model, scorer=replace(model.scorer, header=header))
    features = Features(TEST_ARRAYS[0], FRAME_RATE)
    for difficulty in (32, 0.32):
        with pytest.raises(InputError, match=r"training had 2\.0 to 3\.6"):
            model.predict(features, difficulty=difficulty)
        with pytest.raises(InputError, match="training had about"):
            stored_model.predict(features, difficulty=difficulty)
    assert model.predict(features, difficulty=3.8).scores[0].low is not None


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 100))
def test_detector_thresholds_are_finite_and_independent_of_units(frame_count, channel_count, seed):
    arrays = np.random.default_rng(seed).normal(size=(12, frame_count, channel_count))
    arrays[..., 1:2] = 7
    thresholds = [
        ClipDetector.fit(
            np.array([compute_channel_statistics(values * scale) for values in arrays]),
            np.arange(12) % 4,
        ).thresholds
        for scale in (1, 1024)
    ]
    assert np.isfinite(thresholds).all()
    assert thresholds[0] == pytest.approx(thresholds[1])
