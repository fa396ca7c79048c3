"""Model format 2: the stored fixture, the migration, and content that must be rejected."""

import json
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import actsure
from actsure.storage.migration import migrate_format1

FIXTURE_DIRECTORY = Path(__file__).parent / "format2"
MODEL_PATH = FIXTURE_DIRECTORY / "model"
RUNTIME = {"threads": 1, "jobs": 1, "precision": "float32", "device": "cpu"}
DECODER_PATH = ("segmenter", "calibration", "tracks", 0, "decoder")


def read_model(path):
    with safetensors.safe_open(path, "numpy") as stored:
        return json.loads(stored.metadata()["actsure"]), safetensors.numpy.load_file(path)


def load_edited_model(directory, header, tensors):
    safetensors.numpy.save_file(tensors, directory / "edited", {"actsure": json.dumps(header)})
    return actsure.load_model(directory / "edited")


def predict_fixture(model):
    return model.predict(FIXTURE_DIRECTORY / "input.npy", **RUNTIME)


def list_key_paths(document, parent=()):
    """List the path of every key that belongs to the header's schema."""
    if isinstance(document, list):
        return list_key_paths(document[0], (*parent, 0)) if document else []
    if not isinstance(document, dict) or parent[-1:] in [("training",), ("novelty_limits",)]:
        return []
    return [
        path
        for key, value in document.items()
        for path in [(*parent, key), *list_key_paths(value, (*parent, key))]
    ]


def test_model_predicts_the_stored_outputs():
    result = predict_fixture(actsure.load_model(MODEL_PATH))
    expected_probabilities = np.load(FIXTURE_DIRECTORY / "probabilities.npy")
    np.testing.assert_allclose(
        result[0].probabilities["actions"], expected_probabilities, atol=1e-3
    )
    tables = {
        "segments": result.to_frame(),
        "totals": result.totals(),
        "scores": result.score_frame(),
    }
    for name, actual in tables.items():
        expected = pd.read_csv(FIXTURE_DIRECTORY / f"{name}.csv")
        # Rounding on another CPU can change a few of the posterior samples.
        pd.testing.assert_frame_equal(
            actual[expected.columns], expected, check_dtype=False, atol=0.03, rtol=0
        )


def test_kernel_model_predicts_the_stored_probabilities(tmp_path):
    directory = FIXTURE_DIRECTORY.with_name("format2_kernel")
    header, tensors = read_model(directory / "model")
    expected = np.load(directory / "probabilities.npy")

    def measure_max_error(model):
        (prediction,) = model.predict(directory / "input.npy", **RUNTIME)
        return np.abs(prediction.probabilities["actions"] - expected).max()

    assert measure_max_error(actsure.load_model(directory / "model")) < 1e-3
    other_tensors = {name: array for name, array in tensors.items() if "kernel." not in name}
    assert measure_max_error(load_edited_model(tmp_path, header, other_tensors)) > 0.01
    del tensors["kernel.1.0.priors"]
    with pytest.raises(actsure.InputError, match="damaged"):
        load_edited_model(tmp_path, header, tensors)


def test_saving_a_loaded_model_reproduces_the_file(tmp_path):
    actsure.load_model(MODEL_PATH).save(tmp_path / "model")
    np.testing.assert_equal(read_model(tmp_path / "model"), read_model(MODEL_PATH))


def test_every_header_key_is_required(tmp_path):
    header, tensors = read_model(MODEL_PATH)
    key_paths = [path for path in list_key_paths(header) if len(path) > 1]
    assert len(key_paths) > 90
    for *parent, key in key_paths:
        edited_header = deepcopy(header)
        del reduce(getitem, parent, edited_header)[key]
        with pytest.raises(actsure.InputError, match=f"damaged.*'{key}'"):
            load_edited_model(tmp_path, edited_header, tensors)


@pytest.mark.parametrize(
    "name",
    [
        "trees.1.0.leaf_values",
        "stream.0.scaling.std",
        "novelty.envelope",
        "scorer.nonconformity",
        "scorer.novelty.thresholds",
    ],
)
def test_missing_tensor_is_rejected(tmp_path, name):
    header, tensors = read_model(MODEL_PATH)
    del tensors[name]
    with pytest.raises(actsure.InputError, match="damaged"):
        load_edited_model(tmp_path, header, tensors)


@pytest.mark.parametrize(
    ("parent", "key", "value"),
    [
        (("segmenter", "tracks", 0), "task", "point_events"),
        (("segmenter", "streams", 0), "offset", 1.5),
        (("segmenter",), "fine_tuned_layers", ["layer4"]),
        (("scorer",), "fine_tuned_layers", ["layer4"]),
        (DECODER_PATH, "transition_cost", 1.0),
        ((), "detector", {}),
    ],
)
def test_unsupported_header_content_is_rejected(tmp_path, parent, key, value):
    header, tensors = read_model(MODEL_PATH)
    reduce(getitem, parent, header)[key] = value
    with pytest.raises(actsure.InputError, match=f"{key}.*Upgrade actsure"):
        load_edited_model(tmp_path, header, tensors)


@pytest.mark.parametrize("part", ["segmenter", "scorer"])
def test_second_stream_without_its_keys_is_rejected(tmp_path, part):
    header, tensors = read_model(MODEL_PATH)
    header[part]["streams"].append(header[part]["streams"][0] | {"name": "gyroscope"})
    with pytest.raises(actsure.InputError, match=r"damaged.*combined_rate"):
        load_edited_model(tmp_path, header, tensors)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("encoder.0.weight", "fine-tuned"), ("stream.1.scaling.mean", "stream.1.scaling.mean")],
)
def test_unsupported_tensor_is_rejected(tmp_path, name, expected_message):
    header, tensors = read_model(MODEL_PATH)
    with pytest.raises(actsure.InputError, match=expected_message):
        load_edited_model(tmp_path, header, tensors | {name: np.zeros(4)})


@pytest.mark.parametrize(
    ("key", "value"),
    [("noise_span", 20), ("frame_reward", 0), ("segment_cost", 50), ("background_cost", 50)],
)
def test_decoder_uses_the_stored_parameter(tmp_path, key, value):
    header, tensors = read_model(MODEL_PATH)
    original = predict_fixture(actsure.load_model(MODEL_PATH)).to_frame()
    reduce(getitem, DECODER_PATH, header)[key] = value
    actual = predict_fixture(load_edited_model(tmp_path, header, tensors)).to_frame()
    assert not actual.equals(original)


def test_out_of_range_decoder_parameter_is_rejected(tmp_path):
    header, tensors = read_model(MODEL_PATH)
    reduce(getitem, DECODER_PATH, header)["noise_span"] = 0
    with pytest.raises(actsure.InputError, match=r"damaged.*noise_span"):
        load_edited_model(tmp_path, header, tensors)


def test_migration_keeps_the_optional_fields_of_format1(run_cli):
    """``inspect`` prints format 1's keys, the optional ones included."""
    expected_header, expected_tensors = read_model(MODEL_PATH)
    description = json.loads(run_cli("inspect", MODEL_PATH, "--json").out)["model"]
    header = {"format_version": 1, "scorer": description.pop("scorer"), "segmenter": description}
    calibration = description["calibration"]
    assert calibration["novelty_limits"] and calibration["tracks"][0]["class_weights"]
    assert calibration["tracks"][0]["time_misses_by_label"] and description["training_hashes"]
    del calibration["tracks"][0]["decoder"]
    names = {
        "scorer.reference_statistics": "scorer.novelty.reference_statistics",
        "scorer.novelty_thresholds": "scorer.novelty.thresholds",
        "novelty.envelope": "novelty.envelope",
    }
    assert set(names.values()) < expected_tensors.keys()
    actual_header, actual_names = migrate_format1(header, names)
    assert actual_header == expected_header
    assert actual_names == {name: name for name in names.values()}


def test_migration_rejects_a_missing_key_of_format1(tmp_path):
    header, tensors = read_model(FIXTURE_DIRECTORY.parent / "format1/array/model")
    del header["segmenter"]["rows"]["centring"]
    with pytest.raises(actsure.InputError, match=r"damaged.*'centring'"):
        load_edited_model(tmp_path, header, tensors)
