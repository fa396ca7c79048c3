"""Training and predicting with an ensemble, end to end."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from support.synthetic_datasets import LABELS, SMALL_OPTIONS

import actsure
from actsure import Features, InputError
from actsure.segmentation import ensemble, inference

OPTIONS = SMALL_OPTIONS | {"members": 4, "epochs": 8, "learning_rate": 0.01, "jobs": 1}
UNCERTAINTY_COLUMNS = ["confidence", "start_low", "start_high", "end_low", "end_high"]


def generate_recordings(seeds, segment_count=14, signal=1.0, channel_count=4):
    data, labels = {}, {}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        class_indices = (rng.integers(1, 3, segment_count).cumsum() % 3).repeat(
            rng.integers(10, 50, segment_count)
        )
        values = (
            rng.normal(size=(len(class_indices), channel_count))
            + signal * np.eye(channel_count)[class_indices]
        )
        data[f"r{seed}"], labels[f"r{seed}"] = Features(values, 10), np.array(LABELS)[class_indices]
    return data, labels


@pytest.fixture(scope="module")
def model():
    return actsure.train(*generate_recordings(range(24)), **OPTIONS)


def test_uncertainty_is_calibrated_on_new_recordings(model):
    data, labels = generate_recordings(range(100, 160))
    result = actsure.evaluate(model.predict(data), labels)
    reliability = result["reliability"]
    assert result["accuracy"] > 85 and len(result["unfamiliar"]) <= 2
    assert reliability["frames"]["error"] < 0.04 and reliability["segments"]["error"] < 0.08
    assert 0.85 < reliability["seconds"]["coverage"] < 0.99
    assert 0.85 < reliability["boundaries"]["coverage"] < 0.97


def test_loaded_model_predicts_the_same_and_intervals_contain_the_estimates(model, tmp_path):
    model.save(tmp_path / "model")
    data, _ = generate_recordings([200, 201])
    expected, actual = model.predict(data), actsure.load_model(tmp_path / "model").predict(data)
    segments, totals = actual.to_frame(), actual.totals()
    pd.testing.assert_frame_equal(expected.to_frame(), segments)
    pd.testing.assert_frame_equal(expected.totals(), totals)
    assert segments.notna().all().all() and (segments.label != segments.runner_up).all()
    for table, name in (
        (segments, "start"),
        (segments, "end"),
        (totals, "seconds"),
        (totals, "bouts"),
    ):
        assert table[name].between(table[f"{name}_low"], table[f"{name}_high"]).all()
    narrow = model.predict(data, level=0.5).totals()
    assert (
        narrow.seconds_high - narrow.seconds_low < totals.seconds_high - totals.seconds_low
    ).all()


def freeze_channel(values):
    values = values.copy()
    values[len(values) * 2 // 3 :, 1] = values[len(values) * 2 // 3, 1]
    return values


def add_unseen_behaviour(values):
    values = values.copy()
    values[100:160, 3] += 3
    return values


@pytest.mark.parametrize(
    ("transform", "expected_cause"),
    [
        (lambda values: values * [0, 1, 1, 1], "channel 0 is constant"),
        (freeze_channel, "channel 1 is"),
        (lambda values: values * [1, 1, 10, 1], "channel 2 is outside"),
        (lambda values: values * [1, 1, 1, 0.1], "channel 3"),
        (lambda values: values / 10, "channel"),
        (add_unseen_behaviour, "channel 3 is outside"),
        (lambda values: np.random.default_rng(0).permutation(values), "far less sure"),
    ],
)
def test_out_of_distribution_recording_has_no_uncertainty(model, caplog, transform, expected_cause):
    features = generate_recordings([300])[0]["r300"]
    predictions = model.predict(
        {"ordinary": features, "changed": replace(features, values=transform(features.values))}
    )
    assert predictions["ordinary"].unfamiliar is None
    assert expected_cause in predictions["changed"].unfamiliar
    assert "without confidence or intervals: changed." in caplog.text
    intervals = ["seconds_low", "seconds_high", "bouts_low", "bouts_high"]
    for table, columns in (
        (predictions.to_frame(), UNCERTAINTY_COLUMNS),
        (predictions.totals(), intervals),
    ):
        is_changed = table.recording == "changed"
        assert table.unfamiliar.tolist() == is_changed.tolist()
        assert table[columns][is_changed].isna().all().all()
        assert table[columns][~is_changed].notna().all().all()


def test_much_lower_frame_rate_is_flagged(model):
    values = generate_recordings([300])[0]["r300"].values
    (prediction,) = model.predict(Features(values[::3], 10 / 3))
    assert "3.333 Hz, against 10 Hz" in prediction.unfamiliar


def test_other_label_prevalence_is_not_flagged(model):
    class_indices = np.tile(np.repeat([1, 0, 1, 2], [50, 10, 50, 10]), 4)
    noise = np.random.default_rng(0).normal(size=(len(class_indices), 4))
    assert model.predict(Features(noise + np.eye(4)[class_indices], 10))[0].unfamiliar is None


def test_training_outlier_is_reported_and_excluded_from_the_novelty_limits(caplog):
    data, labels = generate_recordings(range(8))
    data["r3"] = replace(data["r3"], values=data["r3"].values * 1000)
    trained = actsure.train(data, labels, **OPTIONS | {"epochs": 1})
    assert "dead channel: r3." in caplog.text
    values = generate_recordings([300])[0]["r300"].values
    ordinary, rescaled = trained.predict([Features(values, 10), Features(values * 9.81, 10)])
    assert ordinary.unfamiliar is None and rescaled.unfamiliar


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_time_without_data_is_unlabelled(model, recipe):
    if recipe == "paper":
        model = actsure.train(
            *generate_recordings(range(2)), **SMALL_OPTIONS, recipe="paper", epochs=1
        )
    values = generate_recordings([300])[0]["r300"].values[:300]
    filled = np.concatenate([values[:150], values[150:151].repeat(3000, 0), values[150:]])
    missing = (np.arange(3300) >= 150) & (np.arange(3300) < 3150)
    predictions = model.predict(Features(filled, 10, missing=missing))
    segments, totals = predictions[0].segmentation, predictions.totals()
    assert [(span.start, span.end) for span in segments.unlabelled] == [(15, 315)]
    assert all(segment.end <= 15 or segment.start >= 315 for segment in segments)
    assert totals.seconds.sum() == pytest.approx(30, abs=1e-3)
    assert totals.seconds_in_segments.sum() == pytest.approx(30)
    is_missing = (predictions[0].time >= 15) & (predictions[0].time < 315)
    assert np.array_equal(np.isnan(predictions[0].probabilities["actions"]).any(1), is_missing)
    if recipe == "default":
        assert predictions[0].unfamiliar is None and (totals.seconds_high <= 30).all()
        assert all(segment.end_high <= 15 or segment.start_low >= 315 for segment in segments)


def test_out_of_fold_metrics_distinguish_learnable_from_shuffled_labels(model, caplog):
    learnable = model.header.training["out_of_fold"]
    assert learnable["metrics"]["accuracy"] > 85 and learnable["not_learnt"] == []
    _data, labels = generate_recordings(range(24))
    all_labels = np.concatenate(list(labels.values()))
    majority = max(np.mean(all_labels == label) for label in LABELS)
    assert learnable["baseline"]["accuracy"] == pytest.approx(100 * majority, abs=0.01)
    shuffled = actsure.train(*generate_recordings(range(12), signal=0), **OPTIONS | {"epochs": 4})
    assert shuffled.header.training["out_of_fold"]["not_learnt"] == list(LABELS)
    assert "learnt nothing" in caplog.text


def test_training_recording_is_recognised_under_another_name(model):
    data, _ = generate_recordings([0, 300])
    predictions = model.predict({"copy": data["r0"], "new": data["r300"]})
    assert [prediction.in_training for prediction in predictions] == [True, False]


def test_one_labelled_frame_per_segment_gives_no_calibration(caplog):
    data, labels = generate_recordings(range(8), signal=2)
    rows = []
    for name, frame_labels in labels.items():
        edges = np.flatnonzero(np.r_[True, frame_labels[1:] != frame_labels[:-1], True])
        midpoints = (edges[:-1] + edges[1:]) // 2
        rows += [(name, frame_labels[index], index / 10, (index + 1) / 10) for index in midpoints]
    table = pd.DataFrame(rows, columns=["recording", "label", "start", "end"])
    predictions = actsure.train(data, table, gaps="unlabelled", **OPTIONS).predict(
        generate_recordings([50])[0]
    )
    assert "labelled from start to end" in caplog.text
    assert predictions.to_frame()[UNCERTAINTY_COLUMNS].isna().all().all()
    assert predictions.totals().seconds_low.isna().all()


def test_features_less_separable_than_in_training_are_flagged(tmp_path):
    wide = {"signal": 6, "channel_count": 130}
    actsure.train(
        *generate_recordings(range(8), **wide),
        output=tmp_path / "model",
        **OPTIONS | {"epochs": 25},
    )
    data, _ = generate_recordings([20, 21], **wide)
    # Simulate an extractor that was trained on the other recordings: corrupt a third of the frames.
    values, rng = data["r21"].values, np.random.default_rng(0)
    for start in range(0, len(values) - 4, 12):
        values[start : start + 4] = values[rng.integers(len(values), size=4)]
    loaded = actsure.load_model(tmp_path / "model")
    assert loaded.predict(data)["r21"].unfamiliar
    # The linear probe also detects it, without the window detector, which takes precedence.
    clean, corrupted = replace(loaded, segmenter=replace(loaded.segmenter, detector=None)).predict(
        data
    )
    assert clean.unfamiliar is None and "far less clearly" in corrupted.unfamiliar


def test_short_recordings_predicted_together_equal_those_predicted_alone(model):
    data = {}
    for seed, segment_count in enumerate([3, 9, 5, 40, 14]):
        data |= generate_recordings([500 + seed], segment_count)[0]
    for actual, features in zip(model.predict(data), data.values(), strict=True):
        (expected,) = model.predict(features)
        assert np.allclose(
            actual.probabilities["actions"], expected.probabilities["actions"], atol=1e-5
        )
        assert np.allclose(actual.spread, expected.spread, atol=1e-5)


def test_chunked_inference_equals_unchunked_inference(model, monkeypatch):
    data, _ = generate_recordings([400], segment_count=150)
    (expected,) = model.predict(data)
    monkeypatch.setattr(inference, "MIN_CHUNK_LENGTH", 1)
    (actual,) = model.predict(data)
    assert np.allclose(
        expected.probabilities["actions"], actual.probabilities["actions"], atol=1e-5
    )
    assert np.allclose(expected.spread, actual.spread, atol=1e-5)
    serial, parallel = (
        model.predict(data, jobs=jobs)[0].probabilities["actions"] for jobs in (1, 3)
    )
    assert np.array_equal(serial, parallel)


@pytest.mark.parametrize(
    ("recording_count", "groups", "expected_note", "empty_columns"),
    [
        (1, None, "two wholly labelled recordings or more", UNCERTAINTY_COLUMNS),
        (3, "aaa", "two wholly labelled groups or more", UNCERTAINTY_COLUMNS),
        (3, None, "totals have no 90% intervals", []),
    ],
)
def test_insufficient_data_leaves_uncertainty_empty_with_a_note(
    caplog, recording_count, groups, expected_note, empty_columns
):
    data, labels = generate_recordings(range(recording_count), segment_count=30, signal=3)
    groups = groups and dict(zip(data, groups, strict=True))
    trained = actsure.train(data, labels, groups=groups, **OPTIONS | {"epochs": 20})
    assert expected_note in caplog.text
    test_data, test_labels = generate_recordings([50], signal=3)
    predictions = trained.predict(test_data)
    assert actsure.evaluate(predictions, test_labels)["accuracy"] > 90
    assert [
        name for name in UNCERTAINTY_COLUMNS if predictions.to_frame()[name].isna().all()
    ] == empty_columns
    assert predictions.totals().seconds_low.isna().all()


def test_held_out_step_limit_keeps_enough_recordings_for_totals(monkeypatch):
    monkeypatch.setattr(ensemble, "_SUFFICIENT_HELD_OUT_STEPS", 1)
    trained = actsure.train(*generate_recordings(range(8)), **OPTIONS | {"epochs": 1})
    assert len(trained.header.calibration.tracks[0].duration_scores) == 8 * 3


def test_label_of_one_recording_is_not_suppressed_by_the_member_that_held_it_out():
    data, labels = generate_recordings(range(4), signal=3)
    values = data["r0"].values.copy()
    labels["r0"] = labels["r0"].astype(object)
    for start in (50, 150, 250):
        values[start : start + 30], labels["r0"][start : start + 30] = [0, 0, 0, 6], "drink"
    trained = actsure.train(data | {"r0": Features(values, 10)}, labels, **OPTIONS | {"epochs": 30})
    assert sum(map(bool, trained.header.unseen_classes)) == 1
    (prediction,) = trained.predict(Features(values, 10))
    assert [segment.label for segment in prediction.segmentation].count("drink") == 3


def test_result_is_the_same_with_one_and_two_jobs():
    data, labels = generate_recordings(range(4))
    serial, parallel = (
        actsure.train(data, labels, **OPTIONS | {"epochs": 2, "jobs": jobs}) for jobs in (1, 2)
    )
    assert serial.header == parallel.header and serial.header.calibration.tracks[0].confidence


@pytest.mark.parametrize("damage", ["feature_indices", "class_biases", "estimator_weights"])
def test_damaged_model_is_rejected_before_compiled_code_reads_it(model, tmp_path, damage):
    model.save(path := tmp_path / "model")
    tensors = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as stored:
        header = json.loads(stored.metadata()["actsure"])
    track = header["segmenter"]["calibration"]["tracks"][0]
    if damage == "feature_indices":
        tensors["trees.0.0.feature_indices"][0, 0] = 10**6
    else:
        track[damage] = {"class_biases": [0.5], "estimator_weights": [np.nan, 1]}[damage]
    safetensors.numpy.save_file(tensors, tmp_path / "damaged", {"actsure": json.dumps(header)})
    with pytest.raises(InputError, match="damaged"):
        actsure.load_model(tmp_path / "damaged")
