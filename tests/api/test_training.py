"""Training, prediction and cross-validation of segmenters through the Python functions."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from support.synthetic_datasets import SMALL_OPTIONS, make_recording, write_layout, write_lines

import actsure
from actsure import Features, InputError

FAST_OPTIONS = {"fps": 10, "split": 1, "epochs": 3, **SMALL_OPTIONS}


def get_weights(model):
    return torch.cat(
        [weights.flatten() for weights in model.segmenter.members[0].network.parameters()]
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return actsure.train(
        write_layout(tmp_path_factory.mktemp("data")), **FAST_OPTIONS | {"epochs": 60}
    )


@pytest.mark.parametrize("uarl", [True, False])
@pytest.mark.parametrize("backbone", ["mstcn", "mstcn2", "asrf", "asformer"])
def test_every_backbone_learns_and_reloads_unchanged(layout, tmp_path, backbone, uarl):
    trained_model = actsure.train(
        layout, backbone=backbone, uarl=uarl, learning_rate=0.01, **FAST_OPTIONS | {"epochs": 50}
    )
    trained_model.save(tmp_path / "model")
    values, labels = make_recording(150, 9)
    before, after = (
        m.predict(values) for m in (trained_model, actsure.load_model(tmp_path / "model"))
    )
    assert actsure.evaluate(after, labels)["accuracy"] > 90
    assert np.array_equal(before[0].probabilities["actions"], after[0].probabilities["actions"])
    assert np.isfinite(after[0].spread).all() == uarl


@pytest.mark.parametrize("backbone", ["mstcn2", "asrf"])
def test_one_model_learns_two_tracks(backbone):
    values, labels = make_recording(400, 0)
    values[:, 4] += 2 * (np.arange(400) // 50 % 2)
    frame_segments = [
        actsure.Segment(label, t / 10, (t + 1) / 10, "hands") for t, label in enumerate(labels)
    ]
    voice_segments = [
        actsure.Segment("talk", start, start + 5, "voice") for start in (5, 15, 25, 35)
    ]
    truth = actsure.Segmentation("0", (*frame_segments, *voice_segments))
    options = {"backbone": backbone, "epochs": 250, "learning_rate": 0.01, **SMALL_OPTIONS}
    predictions = actsure.train(Features(values, 10), truth, **options).predict(
        Features(values, 10)
    )
    tracks = actsure.evaluate(predictions, truth)["tracks"]
    assert [track["accuracy"] > 90 for track in tracks.values()] == [True, True]
    for table in predictions[0].probabilities.values():
        assert table.sum(1) == pytest.approx(1, abs=1e-5)


def test_seed_determines_weights_and_preserves_callers_rng_state(layout):
    state = torch.get_rng_state()
    first, repeated, other = (
        get_weights(actsure.train(layout, seed=s, **FAST_OPTIONS)) for s in (1, 1, 2)
    )
    assert torch.equal(first, repeated) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_test_recordings_do_not_affect_training(layout):
    before = actsure.train(layout, **FAST_OPTIONS)
    np.save(layout / "features/r0.npy", 50 * make_recording(100, 5)[0].T)
    write_lines(layout / "groundTruth/r0.txt", ["cut", "mix"] * 50)
    after = actsure.train(layout, **FAST_OPTIONS)
    assert torch.equal(get_weights(before), get_weights(after))
    assert np.array_equal(before.segmenter.scaling.mean, after.segmenter.scaling.mean)


def test_cross_validation_metrics_are_independent_of_job_count(layout):
    serial, parallel = (
        actsure.cross_validate(layout, fps=10, epochs=5, jobs=jobs, **SMALL_OPTIONS)
        for jobs in (1, 2)
    )
    assert serial.to_dict() == parallel.to_dict()
    by_fold = [fold["accuracy"] for fold in serial["folds"].values()]
    assert [fold["test"] for fold in serial["folds"].values()] == [["r0", "r2"], ["r1", "r3"]]
    assert (serial["accuracy"], serial["spread"]["accuracy"]) == pytest.approx(
        (np.mean(by_fold), np.std(by_fold, ddof=1))
    )


@pytest.mark.parametrize("backbone", ["mstcn2", "asformer"])
def test_prediction_is_independent_of_other_recordings(layout, backbone):
    trained_model = actsure.train(layout, backbone=backbone, **FAST_OPTIONS)
    data = {str(length): make_recording(length, 1)[0] for length in (1, 50, 5000)}
    batch_predictions = trained_model.predict(data)
    for name, values in data.items():
        single_prediction = trained_model.predict({name: values})[name]
        # Short recordings share matrix products, whose rounding depends on their shape.
        np.testing.assert_allclose(
            single_prediction.probabilities["actions"],
            batch_predictions[name].probabilities["actions"],
            rtol=0,
            atol=1e-6,
        )
        assert single_prediction.segmentation == batch_predictions[name].segmentation
        assert single_prediction.segmentation.segments[-1].end == len(values) / 10


def test_input_at_another_rate_gives_the_same_times(model, caplog):
    values = make_recording(100, 3)[0]
    expected = model.predict(values)
    assert "read at 10 Hz" in caplog.text
    assert model.predict(values.repeat(3, 0), fps=30)[0].segmentation == expected[0].segmentation


def test_mixed_training_frame_rates_require_fps_in_prediction():
    values, labels = make_recording(60, 0)
    trained_model = actsure.train(
        [Features(values, 10), Features(values, 20)], [labels, labels], epochs=1, **SMALL_OPTIONS
    )
    with pytest.raises(InputError, match="--fps"):
        trained_model.predict(values)


def test_totals_have_a_row_for_every_label(model):
    totals = model.predict(make_recording(15, 0)[0]).totals()
    assert totals[["label", "seconds", "bouts"]].to_numpy().tolist() == [
        ["background", 1.5, 1],
        ["cut", 0, 0],
        ["mix", 0, 0],
    ]
    assert totals["seconds_low"].isna().all()


def test_load_model_rejects_newer_format_version(model, tmp_path):
    model.save(tmp_path / "model")
    with safetensors.safe_open(tmp_path / "model", "numpy") as stored:
        header = json.loads(stored.metadata()["actsure"])
    assert header["format_version"] == 2
    safetensors.numpy.save_file(
        {}, tmp_path / "newer", {"actsure": json.dumps(header | {"format_version": 3})}
    )
    with pytest.raises(InputError, match="Upgrade actsure"):
        actsure.load_model(tmp_path / "newer")


def test_train_rejects_misspelt_keyword(layout):
    with pytest.raises(TypeError, match="Did you mean 'epochs'"):
        actsure.train(layout, epoch=3)
