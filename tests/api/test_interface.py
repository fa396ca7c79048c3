"""The public signatures agree with the commands, and the result types behave uniformly."""

import inspect
from dataclasses import replace

import pytest
from support.synthetic_datasets import SMALL_OPTIONS, make_recording

import actsure
from actsure import InputError, Prediction, Predictions, Score
from actsure.cli.main import COMMANDS
from actsure.core.config import ScoreSettings, TrainSettings
from actsure.core.options import (
    LabelOptions,
    LabelSemantics,
    ReadOptions,
    ScoreOptions,
    get_field_names,
)
from actsure.runtime.options import Runtime

SCORES = [Score("a", 1, start=0, end=1), Score("a", 2, start=1, end=2), Score("b", 3, 2, 4, 0.5)]


def get_parameter_names(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("command", "function", "command_only", "python_only"),
    [
        ("train", actsure.train, set(), {"backbone_config"}),
        ("crossval", actsure.cross_validate, set(), {"backbone_config"}),
        ("evaluate", actsure.evaluate, {"output", "overwrite"}, set()),
        ("extract", actsure.extract_features, {"output", "overwrite"}, set()),
        (
            "predict",
            actsure.Model.predict,
            {"model_path", "output", "to", "overwrite"},
            {"self", "reviewed", "keep_going"},
        ),
        ("render", actsure.render_videos, set(), set()),
        ("label", actsure.label_recordings, set(), set()),
        ("suggest", actsure.suggest_spans, set(), set()),
    ],
)
def test_command_options_match_python_keywords(command, function, command_only, python_only):
    option_names = get_parameter_names(COMMANDS[command]) - {"as_json"}
    keyword_names = get_parameter_names(function)
    assert option_names - keyword_names == command_only
    assert keyword_names - option_names == python_only


def test_every_config_field_is_a_keyword():
    loading_names = get_field_names(
        ReadOptions, LabelOptions, LabelSemantics, ScoreOptions, Runtime
    ) | {"data", "labels", "scores", "groups"}
    training_names = get_field_names(TrainSettings, ScoreSettings) | {
        "split",
        "output",
        "overwrite",
    }
    assert get_parameter_names(actsure.load_dataset) == loading_names
    assert get_parameter_names(actsure.train) == loading_names | training_names


def test_predictions_hold_one_result_per_recording():
    predictions = Predictions([], scores=SCORES)
    assert (len(predictions), repr(predictions)) == (2, "Predictions(2 recordings)")
    assert "a" in predictions and "c" not in predictions and predictions[1] in predictions
    assert [type(prediction) for prediction in predictions] == [Prediction, Prediction]
    assert predictions["a"].scores == tuple(SCORES[:2])
    single = predictions["b"]
    assert (single.score, single.low, single.high, single.spread) == (3, 2, 4, 0.5)
    with pytest.raises(InputError, match="scores"):
        _ = predictions["a"].score
    with pytest.raises(InputError, match="no segments"):
        actsure.evaluate(predictions, {"a": ["walk"]})


def test_joint_results_hold_segments_and_scores():
    values, labels = make_recording(60, 0)
    data = {"a": values}
    model = actsure.train(data, {"a": labels}, fps=10, epochs=1, **SMALL_OPTIONS)
    predictions = replace(model.predict(data), scores=SCORES[:2])
    (prediction,) = predictions
    assert len(prediction.segmentation) and prediction.scores == tuple(SCORES[:2])

    evaluation = actsure.evaluate(predictions, {"a": labels}, scores=SCORES[:2])
    assert isinstance(evaluation, actsure.Evaluation)
    assert {"accuracy", "spearman"} <= evaluation.to_dict().keys()
    expected_width = sum(
        part.to_frame().shape[1] for part in (evaluation.segments, evaluation.scores)
    )
    assert evaluation.to_frame().shape[1] == expected_width
    assert evaluation.metrics == {**evaluation.segments.metrics, **evaluation.scores.metrics}
    assert evaluation.unfamiliar == {}


def test_prediction_forwards_the_fields_of_its_only_score():
    fields = {"start": 1, "end": 2, "difficulty": 3, "marks": (4,), "baseline": 5}
    fields |= {"shares": (("run", 1, 2),), "distribution": (6, 8), "unfamiliar": "It is darker."}
    (prediction,) = Predictions([], scores=[Score("a", 7, **fields)])
    assert {name: getattr(prediction, name) for name in fields} == fields


def test_public_classes_have_explicit_keywords():
    for module in (actsure, actsure.nn):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) and inspect.isfunction(vars(value).get("__init__")):
                assert not value.__init__.__code__.co_flags & inspect.CO_VARKEYWORDS, name
