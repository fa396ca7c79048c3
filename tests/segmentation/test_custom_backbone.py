"""A recurrent backbone, defined only in this file, is trained, saved, loaded and calibrated."""

import json

import numpy as np
import pandas as pd
import pytest
from torch import nn

import actsure
from actsure import Features, InputError
from actsure.nn import Backbone

LABELS = np.array(["background", "cut", "mix"])
OPTIONS = {"jobs": 1, "device": "cpu"}


class RecurrentExtractor(nn.Module):
    def __init__(self, channel_count, hidden_size):
        super().__init__()
        self.normalisation = nn.BatchNorm1d(channel_count)
        self.gru = nn.GRU(channel_count, hidden_size, bidirectional=True)

    def forward(self, features):
        return self.gru(self.normalisation(features))[0]


class RecurrentBackbone(Backbone):
    def __init__(self, channels, classes, hidden_size=4):
        super().__init__(RecurrentExtractor(channels, hidden_size), 2 * hidden_size, classes)


class OtherBackbone(RecurrentBackbone):
    pass


def generate_recordings(seeds):
    data, labels = {}, {}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        class_indices = (rng.integers(1, 3, 8).cumsum() % 3).repeat(rng.integers(10, 30, 8))
        values = rng.normal(size=(len(class_indices), 4)) + 1.5 * np.eye(4)[class_indices]
        data[f"r{seed}"], labels[f"r{seed}"] = Features(values, 10), LABELS[class_indices]
    return data, labels


@pytest.fixture(scope="module")
def trained_model():
    return actsure.train(
        *generate_recordings(range(16)),
        backbone=RecurrentBackbone,
        backbone_config={"hidden_size": 6},
        members=2,
        epochs=8,
        learning_rate=0.03,
        **OPTIONS,
    )


@pytest.fixture(scope="module")
def model_path(trained_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "model"
    trained_model.save(path)
    return path


def test_loaded_model_predicts_the_same_with_calibrated_intervals(trained_model, model_path):
    data, labels = generate_recordings(range(100, 130))
    model = actsure.load_model(model_path, backbone=RecurrentBackbone)
    actual, expected = model.predict(data, **OPTIONS), trained_model.predict(data, **OPTIONS)
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
    pd.testing.assert_frame_equal(actual.totals(), expected.totals())
    evaluation = actsure.evaluate(actual, labels)
    assert evaluation["accuracy"] > 85 and len(evaluation["unfamiliar"]) <= 3
    assert evaluation["reliability"]["frames"]["error"] < 0.05
    assert 0.8 < evaluation["reliability"]["seconds"]["coverage"] < 1
    assert 0.8 < evaluation["reliability"]["boundaries"]["coverage"] < 1
    # The trees alone would also be accurate, so check that the networks are used.
    assert model.header.calibration.tracks[0].weights[0] > 0.1
    assert "RecurrentBackbone" in model.description


def test_number_of_uarl_samples_can_be_changed(trained_model):
    (prediction,) = trained_model.predict(generate_recordings([200])[0], samples=0, **OPTIONS)
    assert len(prediction.segmentation.segments) > 1


def test_long_recording_is_not_split_into_chunks(model_path):
    model, input_lengths = actsure.load_model(model_path, backbone=RecurrentBackbone), []
    for module in model.segmenter.members[0].network.modules():
        if isinstance(module, nn.GRU):
            module.register_forward_pre_hook(lambda _, args: input_lengths.append(len(args[0])))
    values = generate_recordings([200])[0]["r200"].values
    frame_count = round(9000 * 10 / model.header.rate)
    model.predict(Features(np.resize(values, (frame_count, 4)), 10), **OPTIONS)
    assert input_lengths == [9000]


@pytest.mark.parametrize("backbone", [None, OtherBackbone])
def test_loading_requires_the_trained_class(model_path, backbone):
    with pytest.raises(InputError, match="RecurrentBackbone"):
        actsure.load_model(model_path, backbone=backbone)


def test_inspect_needs_no_class(model_path, run_cli):
    architecture = json.loads(run_cli("inspect", model_path, "--json").out)["model"]["architecture"]
    expected = {"name": "RecurrentBackbone", "config": {"hidden_size": 6}}
    assert architecture["custom_backbone"] == expected


def test_settings_omit_options_that_the_backbone_does_not_take(trained_model):
    settings = trained_model.settings["segmenter"]
    assert not settings.keys() & {"width", "attention", "dilations", "boundary_stages", "dropout"}
    assert settings["custom_backbone"]["config"] == {"hidden_size": 6}


def test_backbone_config_sets_the_sizes_of_a_built_in_class(tmp_path):
    data, labels = generate_recordings(range(2))
    backbone, config = actsure.nn.MSTCN, {"width": 8, "layers": 2, "stages": 2}
    options = {"backbone": backbone, "backbone_config": config, "epochs": 1, "members": 1}
    actsure.train(data, labels, output=tmp_path / "model", **options, **OPTIONS)
    settings = actsure.load_model(tmp_path / "model", backbone=backbone).settings["segmenter"]
    assert (settings["width"], settings["dilations"]) == (8, [[1, 2], [1, 2]])
    with pytest.raises(InputError, match="width is 16, but backbone_config sets it to 8"):
        actsure.train(data, labels, width=16, **options, **OPTIONS)
