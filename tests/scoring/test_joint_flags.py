"""The flags of a joint model's scores: unfamiliar recordings, and occurrences cut by a gap."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_OPTIONS
from support.synthetic_scores import FAST_OPTIONS, RATE, make_session, write_clips

import actsure
from actsure.segmentation.segmenter import Segmenter

REASON = "Channel 2 is constant."
FEATURES, LABELS, SPANS = (
    dict(zip("abcd", values, strict=True))
    for values in zip(*(make_session(seed, 12) for seed in range(4)), strict=True)
)
TABLE = pd.DataFrame(
    [(name, *span) for name, spans in SPANS.items() for span in spans],
    columns=["recording", "start", "end", "score"],
)
OPTIONS = {**SMALL_OPTIONS, "members": 1}


@pytest.fixture(scope="module")
def model():
    return actsure.train(FEATURES, LABELS, scores=TABLE, **{**OPTIONS, "epochs": 100})


@pytest.fixture
def flag_recording_a(monkeypatch):
    """Make the segmenter, but not the scorer, flag the recording ``a``."""
    predict = Segmenter.predict

    def predict_with_flag(*args, **kwargs):
        items = predict(*args, **kwargs)
        return [replace(p, unfamiliar=REASON) if p.recording == "a" else p for p in items]

    monkeypatch.setattr(Segmenter, "predict", predict_with_flag)


def assert_flagged(scores):
    assert scores
    for score in scores:
        assert score.unfamiliar
        assert (score.low, score.high, score.spread, score.distribution) == (None, None, None, ())


def mask_second_occurrence(step_count):
    """Return recording ``a`` with a gap in the middle of its second occurrence."""
    start, end, _ = SPANS["a"][1]
    missing = np.zeros(len(LABELS["a"]), bool)
    first_index = round((start + end) / 2 * RATE)
    missing[first_index : first_index + step_count] = True
    return replace(FEATURES["a"], missing=missing)


@pytest.mark.usefixtures("flag_recording_a")
def test_every_score_of_a_flagged_recording_is_flagged(model):
    result = actsure.cross_validate(
        FEATURES, LABELS, scores=TABLE, folds=4, **{**OPTIONS, "epochs": 1}
    )
    for predictions in (model.predict(FEATURES, **FAST_OPTIONS), result.predictions):
        assert_flagged(predictions["a"].scores)
        assert any(score.low is not None for score in predictions["b"].scores)
        assert actsure.evaluate(predictions, LABELS, scores=TABLE).unfamiliar["a"] == REASON


@pytest.mark.parametrize(("labels", "expected_count"), [(None, 2), ({"a": LABELS["a"]}, 1)])
def test_occurrence_that_touches_a_gap_is_flagged(model, labels, expected_count):
    (prediction,) = model.predict({"a": mask_second_occurrence(1)}, labels=labels, **FAST_OPTIONS)
    start, end, _ = SPANS["a"][1]
    fragments = [s for s in prediction.scores if start < (s.start + s.end) / 2 < end]
    assert len(fragments) >= expected_count
    assert_flagged(fragments)
    assert prediction.unfamiliar is None
    assert sum(score.low is not None for score in prediction.scores) >= 6


def test_command_separates_flagged_scores_from_flagged_recordings(model, tmp_path, run_cli):
    features = mask_second_occurrence(3)
    directory = write_clips(tmp_path / "data", {})
    np.savez(
        directory / "a.npz",
        values=features.values,
        time=features.grid.times,
        missing=features.missing,
    )
    model.save(tmp_path / "model")
    arguments = "predict", tmp_path / "model", directory, "--jobs", 1, "-o", tmp_path / "out"
    printed = run_cli(*arguments).out
    assert "Unfamiliar scores" in printed and "without confidence" not in printed
    document = json.loads(run_cli(*arguments, "--json").out)
    assert document["unfamiliar"] == {} and document["unfamiliar_scores"]
    for name, expected in {
        "totals": {"False"},
        "scores": {"True", "False"},
        "shares": {"True", "False"},
    }.items():
        assert set(pd.read_csv(tmp_path / f"out/{name}.csv", dtype=str).unfamiliar) == expected
