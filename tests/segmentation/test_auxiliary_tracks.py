"""Touching repetitions and point events, from training to the output directory."""

import json

import numpy as np
import pandas as pd
import pytest

import actsure
from actsure.core.config import TrainSettings
from actsure.segmentation.auxiliary import choose_auxiliary_tracks
from actsure.segmentation.rater_events import fill_rater_events
from actsure.segmentation.recipes import choose_feature_rate

RATE = 20
RUNTIME = {"threads": 1, "jobs": 1}
TINY = {"stages": 1, "layers": 4, "width": 16, "members": 2, "uarl": False} | RUNTIME


def generate_sets(names, seed):
    """Return features by name, and a table of each squat and of the instant at its bottom."""
    rng, features, rows = np.random.default_rng(seed), {}, []
    for name in names:
        edges = np.cumsum([30, *rng.integers(24, 50, rng.integers(4, 9))])
        cycles = np.interp(np.arange(edges[-1] + 30), edges, np.arange(len(edges)))
        is_moving = (cycles > 0) & (cycles < len(edges) - 1)
        angles = 2 * np.pi * cycles
        values = np.column_stack([np.cos(angles), np.sin(angles)]) * is_moving[:, None]
        features[name] = actsure.Features(values + rng.normal(0, 0.05, values.shape), RATE)
        for start, end in zip(edges / RATE, edges[1:] / RATE, strict=False):
            rows += [(name, "squat", start, end), (name, "bottom", *[(start + end) / 2] * 2)]
    return features, pd.DataFrame(rows, columns=["recording", "label", "start", "end"])


@pytest.fixture(scope="module")
def training_data():
    return generate_sets([f"set{index}" for index in range(10)], 0)


@pytest.fixture(scope="module")
def test_data():
    return generate_sets(["new0", "new1", "new2"], 1)


@pytest.fixture(scope="module")
def model(training_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    options = TINY | {"epochs": 20, "learning_rate": 0.01}
    actsure.train(*training_data, gaps="background", output=path, **options)
    return actsure.load_model(path)


def test_each_repetition_and_event_is_counted(model, test_data):
    features, labels = test_data
    predictions = model.predict(features, **RUNTIME)
    totals = predictions.totals().query("label != 'background'").set_index(["recording", "label"])
    assert totals.bouts.to_dict() == labels.groupby(["recording", "label"]).size().to_dict()
    assert ((totals.bouts_low <= totals.bouts) & (totals.bouts <= totals.bouts_high)).all()
    assert totals.seconds.isna().tolist() == [False, True] * 3
    assert (predictions.to_frame().query("label != 'background'").confidence > 0.7).all()
    result = actsure.evaluate(predictions, labels)
    assert (result["f1@50"], result["event_f1"]) == (100, 100)
    assert result["event_timing_error"] < 0.06
    assert list(predictions[0].probabilities) == ["actions"]
    out_of_fold = model.header.training["out_of_fold"]
    assert out_of_fold["metrics"]["event_f1"] > 95
    assert out_of_fold["events"]["tolerance"] == 0.2


def test_output_directory_keeps_repetitions_and_events(model, test_data, tmp_path, run_cli):
    features, labels = test_data
    predictions = model.predict(features, **RUNTIME)
    predictions.save(tmp_path / "results", to="boris")
    loaded = actsure.load_predictions(tmp_path / "results")
    pd.testing.assert_frame_equal(loaded.to_frame(), predictions.to_frame())
    pd.testing.assert_frame_equal(loaded.totals(), predictions.totals())
    assert '"lane":"Events"' in (tmp_path / "results/report.html").read_text()
    labels.to_csv(tmp_path / "labels.csv", index=False)
    options = "--labels", tmp_path / "labels.csv", "--gaps", "background", "--json"
    for source in ("results/boris", "results"):
        output = run_cli("evaluate", tmp_path / source, *options, "--event-tolerance", 0.3)
        result = json.loads(output.out)
        assert (result["f1@50"], result["event_f1"]) == (100, 100)
    assert result["rules"]["event_tolerance"] == 0.3
    assert result["events"]["reliability"]["confidence"]["error"] < 0.2


def test_events_of_a_flagged_recording_have_no_uncertainty(model, test_data):
    values = test_data[0]["new0"].values
    values = np.vstack([values, np.full((100, 2), 40.0)])
    (prediction,) = model.predict({"a": actsure.Features(values, RATE)}, **RUNTIME)
    assert prediction.unfamiliar
    assert {(p.confidence, p.time_low) for p in prediction.segmentation.points} == {(None, None)}
    assert prediction.totals()[-1].bouts_low is None


def test_point_events_alone_are_cross_validated(training_data, tmp_path):
    features, labels = training_data
    options = TINY | {"members": 1, "epochs": 20, "learning_rate": 0.01, "gaps": "background"}
    result = actsure.cross_validate(
        features, labels[labels.label == "bottom"], folds=2, output=tmp_path, **options
    )
    assert result["event_f1"] > 95
    assert "f1@50" not in result.to_dict()
    assert list(result.to_frame().index) == ["point events"]
    assert "Event F1" in (tmp_path / "report.html").read_text()
    assert result.predictions.to_frame().confidence.isna().all()


def test_sets_without_any_background_are_counted(training_data, test_data):
    def trim_sets(features, labels):
        squats = labels[labels.label == "squat"]
        trimmed = {name: actsure.Features(f.values[30:-30], RATE) for name, f in features.items()}
        return trimmed, squats.assign(start=squats.start - 30 / RATE, end=squats.end - 30 / RATE)

    model = actsure.train(*trim_sets(*training_data), epochs=10, learning_rate=0.01, **TINY)
    features, labels = trim_sets(*test_data)
    totals = model.predict(features, **RUNTIME).totals()
    assert totals.bouts.tolist() == labels.groupby("recording").size().tolist()


def test_only_labels_that_touch_raise_the_feature_rate(training_data):
    features, labels = training_data
    squats, settings = labels[labels.label == "squat"], TrainSettings()
    touching = actsure.load_dataset(features, squats, gaps="background")
    gaps = np.where(np.arange(len(squats)) == 0, 0, 0.2)
    separate = actsure.load_dataset(
        features, squats.assign(end=squats.end - gaps), gaps="background"
    )
    assert [track.kind for track in choose_auxiliary_tracks(touching, settings)] == ["phase"]
    assert choose_auxiliary_tracks(separate, settings) == ()
    assert choose_feature_rate(settings, touching) > choose_feature_rate(settings, separate)


def test_paper_recipe_states_what_it_cannot_learn(training_data, caplog):
    features, labels = training_data
    options = TINY | {"members": 1, "epochs": 1, "recipe": "paper", "gaps": "background"}
    model = actsure.train(features, labels, **options)
    assert "cannot learn point events (bottom)" in caplog.text
    assert "cannot separate touching repetitions of squat" in caplog.text
    assert "bottom" not in set(model.predict(features, **RUNTIME).totals().label)
    with pytest.raises(actsure.InputError, match="there are no segments"):
        actsure.train(features, labels[labels.label == "bottom"], **options)


def test_rater_who_codes_only_segments_does_not_suppress_events(training_data, test_data, caplog):
    features, labels = training_data
    segments = labels[labels.label == "squat"]
    labels = pd.concat([labels.assign(rater="ann"), segments.assign(rater="bob")])
    model = actsure.train(features, labels, gaps="background", epochs=10, **TINY)
    assert "labels of bob have no point event 'bottom'" in caplog.text
    assert model.header.training["out_of_fold"]["metrics"]["event_f1"] > 95
    assert actsure.evaluate(model.predict(test_data[0], **RUNTIME), test_data[1])["event_f1"] > 95


def test_raters_who_both_code_events_keep_their_own(training_data):
    features, labels = training_data
    subset = labels[(labels.label == "squat") | (labels.recording == "set0")]
    labels = pd.concat([labels.assign(rater="ann"), subset.assign(rater="bob")])
    dataset = actsure.load_dataset(features, labels, gaps="background")
    assert fill_rater_events(dataset) is dataset
