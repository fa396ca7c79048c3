"""Neural video encoders, with small random weights."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from actsure.modalities.video import pretrained, quantisation, resnet
from actsure.modalities.video.features import resolve_video_recipe
from actsure.modalities.video.loading import load_encoder, resolve_precision
from actsure.modalities.video.networks import choose_precision
from actsure.modalities.video.pixels import PixelFormat, read_pixel_format
from actsure.modalities.video.quantisation import QuantisedResNet
from actsure.modalities.video.weights import locate_encoder
from actsure.runtime.options import Runtime

FLOAT32_RUNTIME = Runtime("cpu", "float32", threads=1, jobs=1)
AUTO_RUNTIME = replace(FLOAT32_RUNTIME, precision="auto")
PROCESSOR_CONFIG = {
    "size": 32,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.3, 0.4],
    "rescale_factor": 1 / 255,
    "offset": False,
}
TRANSFORMER_CONFIG = {
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": 32,
    "patch_size": 8,
}
RESNET_CONFIG = {
    "embedding_size": 16,
    "hidden_sizes": [16, 32],
    "depths": [2, 1],
    "layer_type": "basic",
}


def save_model(directory, architecture, **settings):
    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**settings)).eval()
    for name, statistic in model.named_buffers():
        if "running" in name:
            statistic += torch.rand_like(statistic) / 4
    model.save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps(PROCESSOR_CONFIG))
    return model.base_model.requires_grad_(False)


def load_encoder_from(path, runtime=FLOAT32_RUNTIME):
    details = resolve_video_recipe(str(path), 1).details
    return load_encoder(locate_encoder(details), runtime, resolve_precision(details, runtime))


def generate_clips(clip_count, frame_count):
    return (
        quantisation.generate_calibration_images(clip_count * frame_count, 32, seed=5)
        .unflatten(0, (clip_count, frame_count))
        .numpy()
    )


def standardise_images(images):
    scaled = (images / 255 - PROCESSOR_CONFIG["image_mean"]) / PROCESSOR_CONFIG["image_std"]
    return torch.tensor(scaled, dtype=torch.float32).movedim(-1, -3)


def compute_min_similarity(first, second):
    return torch.cosine_similarity(torch.tensor(first), torch.tensor(second)).min()


def pool_tokens(states):
    return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("ResNetForImageClassification", RESNET_CONFIG),
        ("ResNetModel", {**RESNET_CONFIG, "layer_type": "bottleneck", "hidden_sizes": [32, 64]}),
        (
            "ResNetModel",
            {**RESNET_CONFIG, "layer_type": "bottleneck", "downsample_in_bottleneck": True},
        ),
        ("ResNetModel", {**RESNET_CONFIG, "downsample_in_first_stage": True}),
        ("ConvNextModel", {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}),
        ("ViTForImageClassification", TRANSFORMER_CONFIG),
        ("Dinov2Model", TRANSFORMER_CONFIG),
        (
            "CLIPModel",
            {
                "vision_config": TRANSFORMER_CONFIG,
                "text_config": {**TRANSFORMER_CONFIG, "vocab_size": 9},
            },
        ),
    ],
)
def test_image_encoder_matches_transformers(tmp_path, architecture, settings):
    model = save_model(tmp_path, architecture, **settings)
    frame_pairs = generate_clips(4, 2)
    frame_pairs[2] = frame_pairs[1]
    states = getattr(model, "vision_model", model)(
        standardise_images(frame_pairs[:, 1])
    ).last_hidden_state
    expected = states.mean((2, 3)) if states.ndim == 4 else pool_tokens(states)
    encoder = load_encoder_from(tmp_path)
    np.testing.assert_allclose(
        encoder.encode(frame_pairs)[:, : expected.shape[1]], expected, atol=2e-5
    )
    assert isinstance(encoder.network, resnet.ResNet) == architecture.startswith("ResNet")
    for runtime in (AUTO_RUNTIME, replace(FLOAT32_RUNTIME, precision="bfloat16")):
        assert (
            compute_min_similarity(
                load_encoder_from(tmp_path, runtime).encode(frame_pairs),
                encoder.encode(frame_pairs),
            )
            > 0.99
        )


def test_masked_autoencoder_is_deterministic(tmp_path):
    save_model(tmp_path, "ViTMAEModel", **TRANSFORMER_CONFIG)
    encoder = load_encoder_from(tmp_path)
    np.testing.assert_array_equal(
        encoder.encode(generate_clips(1, 2)), encoder.encode(generate_clips(1, 2))
    )


def test_image_encoder_channels_respond_to_motion(tmp_path):
    save_model(tmp_path, "ResNetModel", **RESNET_CONFIG)
    frame_pairs = generate_clips(1, 1).repeat(2, 0).repeat(2, 1)
    frame_pairs[1, 0, :8, :8] = 255 - frame_pairs[1, 0, :8, :8]
    features = load_encoder_from(tmp_path).encode(frame_pairs)
    embeddings, motion_pooled, descriptors = np.split(features, [32, 64], 1)
    np.testing.assert_array_equal(embeddings[0], embeddings[1])
    np.testing.assert_allclose(motion_pooled[0], embeddings[0], atol=1e-5)
    assert not np.allclose(motion_pooled[1], embeddings[1], atol=1e-2)
    assert not np.allclose(descriptors[0], descriptors[1], atol=1e-2)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("VideoMAEModel", {"num_frames": 4}),
        ("TimesformerForVideoClassification", {"num_frames": 4}),
        ("VivitForVideoClassification", {"num_frames": 4, "tubelet_size": [2, 8, 8]}),
        (
            "VJEPA2Model",
            {
                "frames_per_clip": 4,
                "crop_size": 32,
                "pred_hidden_size": 24,
                "pred_num_attention_heads": 2,
                "pred_num_hidden_layers": 1,
            },
        ),
    ],
)
def test_clip_encoder_matches_transformers(tmp_path, architecture, settings):
    model = save_model(tmp_path, architecture, **TRANSFORMER_CONFIG, **settings)
    encoder = load_encoder_from(tmp_path)
    assert encoder.offsets == (-1, -0.5, 0, 0.5)
    expected = model(standardise_images(generate_clips(2, 4))).last_hidden_state.mean(1)
    np.testing.assert_allclose(encoder.encode(generate_clips(2, 4)), expected, atol=2e-5)


def test_recipe_records_close_up_only_for_image_network(tmp_path):
    (tmp_path / "i3d.pt").write_bytes(b"weights")
    for name, config in (("still", "{}"), ("clips", '{"vision_config": {"num_frames": 8}}')):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(config)
        (tmp_path / name / "model.safetensors").write_bytes(b"weights")
    recipes = (
        resolve_video_recipe(str(tmp_path / name), 5, close_up=True)
        for name in ("still", "clips", "i3d.pt")
    )
    assert ["close_up" in recipe.details for recipe in recipes] == [True, False, False]


def test_video_text_model_returns_video_embedding(tmp_path):
    vision = {
        **TRANSFORMER_CONFIG,
        "num_frames": 4,
        "mit_hidden_size": 16,
        "mit_intermediate_size": 16,
    }
    text = {**TRANSFORMER_CONFIG, "vocab_size": 9}
    save_model(tmp_path, "XCLIPModel", vision_config=vision, text_config=text, projection_dim=16)
    assert load_encoder_from(tmp_path).encode(generate_clips(2, 4)).shape == (2, 16)


def test_int8_features_do_not_depend_on_batch(tmp_path):
    if choose_precision(AUTO_RUNTIME) != "int8":
        pytest.skip("this CPU does not use int8")
    save_model(tmp_path, "ResNetModel", **RESNET_CONFIG)
    encoder = load_encoder_from(tmp_path, AUTO_RUNTIME)
    assert isinstance(encoder.network, QuantisedResNet)
    batch_features = encoder.encode(generate_clips(3, 2))
    np.testing.assert_array_equal(
        encoder.encode(generate_clips(3, 2)[2:])[0, :32], batch_features[2, :32]
    )


def test_quantisation_check_rejects_inaccurate_or_unsupported_network():
    def run_float_network(images):
        return (images.flatten(1).float(),)

    def raise_unsupported():
        raise RuntimeError("no such operator")

    assert quantisation.is_quantisation_accurate(lambda: run_float_network, run_float_network, 32)
    assert not quantisation.is_quantisation_accurate(
        lambda: lambda images: run_float_network(~images), run_float_network, 32
    )
    assert not quantisation.is_quantisation_accurate(raise_unsupported, run_float_network, 32)


@pytest.mark.parametrize("side_length", [6, 7])
def test_max_pool_matches_torch(side_length):
    maps = torch.randn(2, 3, side_length, side_length)
    assert torch.equal(resnet.max_pool(maps), functional.max_pool2d(maps, 3, 2, 1))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": {"shortest_edge": 256}, "crop_size": {"height": 96}}, (96, 0, 255, False)),
        ({"size": 64, "image_mean": 0.5, "image_std": 0.25}, (64, 127.5, 63.75, False)),
        ({"offset": True, "rescale_factor": 1 / 127.5}, (48, 127.5, 127.5, False)),
        ({"image_mean": 0.5, "image_std": 0.5, "include_top": True}, (48, 127.5, 63.75, False)),
        ({"do_flip_channel_order": True}, (48, 0, 255, True)),
        ({"image_processor": {"size": 40}}, (40, 0, 255, False)),
    ],
)
def test_read_pixel_format_follows_processor_config(tmp_path, settings, expected):
    (tmp_path / "config.json").write_text('{"image_size": 48}')
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    size, mean, deviation, blue_first = expected
    assert read_pixel_format(tmp_path) == PixelFormat(
        size, (mean,) * 3, (deviation,) * 3, blue_first
    )


def test_missing_processor_config_uses_imagenet_normalisation_with_note(tmp_path, caplog):
    save_model(tmp_path, "VideoMAEModel", **TRANSFORMER_CONFIG, num_frames=4)
    (tmp_path / "preprocessor_config.json").unlink()
    assert load_encoder_from(tmp_path).size == 32
    assert read_pixel_format(tmp_path).mean[0] == pytest.approx(0.485 * 255)
    assert "ImageNet" in caplog.text


def drop_detail(recipe, dropped_key):
    details = {key: value for key, value in recipe.details.items() if key != dropped_key}
    return replace(recipe, details=details)


@pytest.mark.parametrize(
    ("model_type", "settings", "expected"),
    [
        ("mobilevit", {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}, [0, 0.2, 1]),
        (
            "mobilevit",
            {**PROCESSOR_CONFIG, "do_normalize": True, "do_flip_channel_order": False},
            [1, 0.2, 0],
        ),
        ("vit", {"size": 32}, [1, -0.6, -1]),
        ("vit", {"do_normalize": False, "image_mean": 0.5, "image_std": 0.5}, [1, 0.2, 0]),
        ("vit", {"do_rescale": False}, [509, 101, -1]),
        ("resnet", {"size": 32}, [1, -0.6, -1]),
        ("vivit", {"do_normalize": False, "rescale_factor": 1 / 127.5}, [1, -0.6, -1]),
        ("vjepa2", {"image_mean": 0.5, "image_std": 0.5}, [1, -0.6, -1]),
    ],
)
def test_pixel_format_follows_processor_class(tmp_path, model_type, settings, expected):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    pixels = pretrained._load_pixel_format(
        locate_encoder(resolve_video_recipe(str(tmp_path), 1).details)
    )
    actual = pixels.standardise(torch.tensor([[[255, 51, 0]]], dtype=torch.uint8))
    np.testing.assert_allclose(actual.flatten(), expected, atol=1e-4)


def test_recipe_without_pixel_overrides_keeps_its_original_scaling(tmp_path, monkeypatch):
    sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1}
    save_model(tmp_path, "MobileViTModel", **sizes)
    recipe, frame_pairs, network_inputs = (
        resolve_video_recipe(str(tmp_path), 1),
        generate_clips(1, 2),
        [],
    )
    forward = transformers.MobileViTModel.forward

    def record_input(self, pixel_values):
        network_inputs.append(pixel_values)
        return forward(self, pixel_values)

    monkeypatch.setattr(transformers.MobileViTModel, "forward", record_input)
    unit_range_bgr = (
        torch.tensor(frame_pairs[:, 1] / 255, dtype=torch.float32).flip(-1).movedim(-1, -3)
    )
    for details, expected in (
        (recipe.details, unit_range_bgr),
        (drop_detail(recipe, "pixel_overrides").details, standardise_images(frame_pairs[:, 1])),
    ):
        load_encoder(locate_encoder(details), FLOAT32_RUNTIME, "float32").encode(frame_pairs)
        torch.testing.assert_close(network_inputs[-1], expected)


@pytest.mark.parametrize(
    ("scope", "precision"),
    [
        (torch.backends, "ieee"),
        (torch.backends, "tf32"),
        (torch.backends, "bf16"),
        (torch.backends.cudnn, "ieee"),
        (torch.backends.mkldnn.conv, "bf16"),
    ],
)
def test_encoder_ignores_and_preserves_callers_fp32_precision(tmp_path, scope, precision):
    save_model(tmp_path, "ResNetModel", **RESNET_CONFIG)
    expected = load_encoder_from(tmp_path).encode(generate_clips(1, 2))
    initial_state = torch.backends._get_fp32_precision_state()
    scope.fp32_precision = precision
    try:
        caller_state = torch.backends._get_fp32_precision_state()
        encoder = load_encoder_from(tmp_path)
        np.testing.assert_array_equal(encoder.encode(generate_clips(1, 2)), expected)
        with encoder.context.activate():
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
            assert torch.backends.mkldnn.conv.fp32_precision == "ieee"
        assert torch.backends._get_fp32_precision_state() == caller_state
        assert not torch.backends.cudnn.deterministic
    finally:
        torch.backends._set_fp32_precision_state(initial_state)
