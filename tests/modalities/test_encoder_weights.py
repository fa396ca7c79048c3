"""Loading, pinning, relocating and caching the weights of video encoders."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from modalities.test_encoders import (
    AUTO_RUNTIME,
    FLOAT32_RUNTIME,
    RESNET_CONFIG,
    TRANSFORMER_CONFIG,
    drop_detail,
    generate_clips,
    load_encoder_from,
    save_model,
)
from safetensors.torch import load_file, save_file
from support import synthetic_datasets

import actsure
from actsure.core.dataset import InputFormat
from actsure.core.features import FeatureRecipe
from actsure.errors import InputError
from actsure.io.video import write_video
from actsure.modalities.video import i3d, quantisation
from actsure.modalities.video.features import cache_video_features, resolve_video_recipe
from actsure.modalities.video.networks import InferenceContext, choose_precision
from actsure.modalities.video.weights import is_same_recipe, locate_encoder, relocate_encoder
from actsure.runtime import devices
from actsure.storage.features import read_array


@pytest.fixture
def video_path(tmp_path):
    write_video(tmp_path / "a.mp4", generate_clips(1, 6)[0], 3)
    return tmp_path / "a.mp4"


def test_local_encoder_is_pinned_by_hash_and_cached_per_precision(tmp_path, video_path):
    save_model(directory := tmp_path / "model", "ResNetModel", **RESNET_CONFIG)
    recipe = resolve_video_recipe(str(directory), 2)
    (file,) = cache_video_features([video_path], recipe, FLOAT32_RUNTIME)
    assert read_array(file).grid.length == 4
    save_model(directory, "ResNetModel", **{**RESNET_CONFIG, "depths": [1, 1]})
    assert cache_video_features([video_path], recipe, FLOAT32_RUNTIME) == [file]
    with pytest.raises(InputError, match="has changed since"):
        cache_video_features([video_path], recipe, replace(FLOAT32_RUNTIME, precision="bfloat16"))


def test_hub_encoder_stays_at_pinned_revision(tmp_path, video_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, recipes = tmp_path / "models--some--net", []
    (repository / "refs").mkdir(parents=True)
    for revision, width in (("a" * 40, 32), ("b" * 40, 48)):
        settings = {**RESNET_CONFIG, "hidden_sizes": [16, width]}
        save_model(repository / "snapshots" / revision, "ResNetModel", **settings)
        (repository / "refs" / "main").write_text(revision)
        recipes.append(resolve_video_recipe("some/net", 2))
        assert recipes[-1].details["revision"] == revision
    old, new = (
        read_array(cache_video_features([video_path], recipe, FLOAT32_RUNTIME)[0])
        for recipe in recipes
    )
    assert new.channels - old.channels == 2 * 16
    (repository / "snapshots" / ("a" * 40) / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=f"hf download some/net --revision {'a' * 40}"):
        cache_video_features(
            [video_path], recipes[0], replace(FLOAT32_RUNTIME, precision="bfloat16")
        )


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        (
            {"model_type": "local", "auto_map": {"AutoConfig": "local.A", "AutoModel": "local.B"}},
            "alone",
        ),
        ({"attn_implementation": "some/kernel"}, "from elsewhere"),
        ({"transformers_weights": "other.safetensors"}, "from elsewhere"),
        ({"num_hidden_layers": 2}, "no weights for"),
        ({"hidden_size": 48}, "cannot be loaded"),
    ],
)
def test_model_with_remote_code_or_mismatched_weights_is_rejected(
    tmp_path, monkeypatch, changes, expected_message
):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    save_model(tmp_path, "ViTModel", **TRANSFORMER_CONFIG)
    (tmp_path / "local.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(InputError, match=expected_message):
        load_encoder_from(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_text_model_and_pickled_weights_are_rejected(tmp_path):
    save_model(tmp_path, "BertModel", **TRANSFORMER_CONFIG, vocab_size=9)
    with pytest.raises(InputError, match="cannot encode images"):
        load_encoder_from(tmp_path)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match="pickled"):
        load_encoder_from(tmp_path)


@pytest.fixture(scope="module")
def i3d_weights():
    torch.manual_seed(0)
    weights = {"logits.conv3d.weight": torch.zeros(157, 1024, 1, 1, 1)}
    for name, (outputs, inputs, size) in i3d._iterate_unit_shapes():
        kernel = torch.empty(outputs, inputs, size, size, size)
        weights[f"{name}.conv3d.weight"] = torch.nn.init.kaiming_normal_(kernel)
        for tensor_name, minimum in {
            "weight": 0.7,
            "bias": -0.2,
            "running_mean": -0.2,
            "running_var": 0.7,
        }.items():
            weights[f"{name}.bn.{tensor_name}"] = minimum + torch.rand(outputs) / 2
    return weights


def test_i3d_parameter_count_matches_paper(i3d_weights):
    encoder_weights = {name: value for name, value in i3d_weights.items() if "logits" not in name}
    assert len(encoder_weights) == 285
    assert (
        sum(value.numel() for name, value in encoder_weights.items() if "running" not in name)
        == 12_287_264
    )


def test_i3d_features_match_across_weight_layouts(tmp_path, i3d_weights):
    def convert_name(name):
        units = {"b0": "0", "b1a": "1.0", "b1b": "1.1", "b2a": "2.0", "b2b": "2.1", "b3b": "3.1"}
        for unit, branch in units.items():
            name = name.replace(f".{unit}.", f".branch_{branch}.")
        return "module." + name.lower().replace(".bn.", ".batch3d.")

    save_file(i3d_weights, tmp_path / "first.safetensors")
    torch.save(
        {convert_name(name): value for name, value in i3d_weights.items()}, tmp_path / "second.pth"
    )
    first, second = (
        load_encoder_from(path).encode(generate_clips(1, 16)) for path in sorted(tmp_path.iterdir())
    )
    assert first.shape == (1, 1024)
    assert first.std() > 0
    np.testing.assert_array_equal(first, second)


def test_i3d_padding_matches_tensorflow():
    row = torch.arange(1.0, 7).reshape(1, 1, 1, 1, 6)
    assert i3d._max_pool(row, (1, 1, 3), (1, 1, 2)).flatten().tolist() == [3, 5, 6]
    assert i3d._pad_same(row, (1, 1, 7), (1, 1, 2)).flatten().tolist() == [
        0,
        0,
        *range(1, 7),
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("Conv3d_1a_7x7.conv3d.weight", torch.zeros(64, 2, 7, 7, 7), "optical flow"),
        ("Mixed_4b.b1b.bn.weight", None, "lacks I3D's Mixed_4b.b1b.bn.weight"),
        ("Mixed_5c.b0.bn.bias", torch.zeros(3), "shape of Mixed_5c.b0.bn.bias"),
    ],
)
def test_invalid_i3d_weights_are_rejected(i3d_weights, name, value, expected_message):
    weights = {
        key: tensor for key, tensor in (i3d_weights | {name: value}).items() if tensor is not None
    }
    with pytest.raises(InputError, match=expected_message):
        i3d.I3D(weights, "a.pt", InferenceContext.create(FLOAT32_RUNTIME, "float32"))


def test_cache_key_includes_resolved_precision(tmp_path, video_path, monkeypatch):
    def extract_entry(directory, precision):
        recipe = resolve_video_recipe(str(directory), 2)
        return cache_video_features(
            [video_path], recipe, replace(FLOAT32_RUNTIME, precision=precision)
        )

    save_model(directory := tmp_path / "model", "ResNetModel", **RESNET_CONFIG)
    entries = {name: extract_entry(directory, name) for name in ("float32", "bfloat16")}
    assert entries["float32"] != entries["bfloat16"]
    monkeypatch.setattr(devices, "has_bfloat16", lambda _: True)
    assert extract_entry(directory, "auto") == entries["bfloat16"]
    monkeypatch.setattr(devices, "has_bfloat16", lambda _: False)
    uses_int8 = choose_precision(AUTO_RUNTIME) == "int8"
    assert (extract_entry(directory, "auto") not in entries.values()) == uses_int8
    monkeypatch.setattr(quantisation, "_MIN_SIMILARITY", 2)
    inaccurate_copy = shutil.copytree(directory, tmp_path / "copy")
    assert extract_entry(inaccurate_copy, "auto") == extract_entry(inaccurate_copy, "float32")


def test_relocate_encoder_accepts_only_identical_files(tmp_path, video_path):
    save_model(tmp_path / "original", "ResNetModel", **RESNET_CONFIG)
    input_format = InputFormat(1, resolve_video_recipe(str(tmp_path / "original"), 2))
    expected = read_array(
        cache_video_features([video_path], input_format.recipe, FLOAT32_RUNTIME)[0]
    )
    moved = (tmp_path / "original").rename(tmp_path / "moved")
    recipe = relocate_encoder(input_format, moved).recipe
    actual = read_array(cache_video_features([video_path], recipe, FLOAT32_RUNTIME)[0])
    np.testing.assert_array_equal(actual.values, expected.values)
    assert is_same_recipe(recipe, input_format.recipe)
    assert not is_same_recipe(resolve_video_recipe(str(moved), 3), input_format.recipe)
    save_model(moved, "ResNetModel", **{**RESNET_CONFIG, "depths": [1, 1]})
    assert not is_same_recipe(resolve_video_recipe(str(moved), 2), input_format.recipe)
    with pytest.raises(InputError, match="has SHA-256"):
        relocate_encoder(input_format, moved)
    with pytest.raises(InputError, match="does not exist"):
        relocate_encoder(input_format, tmp_path / "absent")
    for other_recipe in (resolve_video_recipe("quick", 2), FeatureRecipe("array")):
        with pytest.raises(InputError, match="does not apply"):
            relocate_encoder(InputFormat(1, other_recipe), moved)


def test_relocate_encoder_accepts_offline_copy_of_hub_model(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    snapshot = tmp_path / "models--some--net" / "snapshots" / ("a" * 40)
    save_model(snapshot, "ResNetModel", **RESNET_CONFIG)
    recipe = resolve_video_recipe(f"some/net@{'a' * 40}", 2)
    assert is_same_recipe(recipe, drop_detail(recipe, "snapshot_sha256"))
    copy = snapshot.rename(tmp_path / "copy")
    assert (
        locate_encoder(relocate_encoder(InputFormat(1, recipe), copy).recipe.details).path == copy
    )


def test_predict_follows_moved_encoder_and_rejects_slower_video(tmp_path, run_cli):
    save_model(tmp_path / "original", "ResNetModel", **RESNET_CONFIG)
    images = generate_clips(1, 30)[0]
    write_video(tmp_path / "a.mp4", images, 15)
    write_video(tmp_path / "slow.mp4", images[::3], 5)
    dataset = actsure.load_dataset(
        tmp_path / "a.mp4",
        ["rest"] * 15 + ["walk"] * 15,
        encoder=str(tmp_path / "original"),
        precision="float32",
    )
    model = actsure.train(
        dataset, epochs=1, rate=5, precision="float32", **synthetic_datasets.SMALL_OPTIONS
    )
    model.save(tmp_path / "m")
    (expected,) = model.predict(tmp_path / "a.mp4", precision="float32")
    with pytest.raises(InputError, match=r"slow\.mp4 has a frame rate of 5 Hz"):
        model.predict(tmp_path / "slow.mp4")
    moved = (tmp_path / "original").rename(tmp_path / "moved")
    command = ("predict", tmp_path / "m", tmp_path / "a.mp4", "-o", tmp_path / "results")
    assert "--encoder PATH" in " ".join(
        run_cli(*command, "--precision", "bfloat16", status=2).err.split()
    )
    (actual,) = model.predict(tmp_path / "a.mp4", encoder=moved, precision="float32")
    assert actual.segmentation == expected.segmentation


def test_quantised_weights_are_cached_and_regenerated_if_damaged(tmp_path, monkeypatch):
    if choose_precision(AUTO_RUNTIME) != "int8":
        pytest.skip("this CPU does not use int8")
    monkeypatch.setenv("ACTSURE_CACHE", str(tmp_path / "cache"))
    save_model(directory := tmp_path / "model", "ResNetModel", **RESNET_CONFIG)
    load_encoder_from(directory, AUTO_RUNTIME)
    (entry,) = tmp_path.rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:1000])
    expected = load_encoder_from(directory, AUTO_RUNTIME).encode(generate_clips(2, 2))
    monkeypatch.delattr(quantisation, "quantise_resnet")
    np.testing.assert_array_equal(
        load_encoder_from(directory, AUTO_RUNTIME).encode(generate_clips(2, 2)), expected
    )
