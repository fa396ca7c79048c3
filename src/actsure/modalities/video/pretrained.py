"""Hugging Face image and video models. No pickles or remote code are loaded."""

import inspect
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from actsure.errors import InputError, format_names, is_out_of_memory
from actsure.io.checkpoints import read_weights
from actsure.modalities.video.encoder import Encoder
from actsure.modalities.video.networks import (
    ClipEncoder,
    CloseUpEncoder,
    ImageEncoder,
    ImageNetwork,
    InferenceContext,
    compute_centred_offsets,
)
from actsure.modalities.video.pixels import (
    PixelFormat,
    read_pixel_format,
    suppress_transformers_logging,
)
from actsure.modalities.video.quantisation import is_quantisation_accurate, load_quantised_resnet
from actsure.modalities.video.resnet import ResNet, build_resnet
from actsure.modalities.video.weights import EncoderFiles, get_clip_length, read_json_object

_CLIP_SECONDS = 2.0  # The typical training clip of video models, at any frame count.
_CLOSE_UP_STAGES, _CLOSE_UP_SIZE = 3, 160
_UNUSED_WEIGHT_NAME = re.compile(r"pooler|mask_token|num_batches_tracked")
# Settings that make transformers fetch a kernel, or read other weights than those that were hashed.
_REMOTE_SETTING = re.compile(r'_implementation\w*": (\{[^}]*|"[^"]*)/|"transformers_weights": "')
_ADVICE = "Choose an image or video model such as facebook/dinov2-small, or `--encoder quick`."


def is_int8_accurate(files: EncoderFiles, context: InferenceContext, close_up: bool) -> bool:
    """Return whether the encoder is a ResNet whose int8 features match its float32 features."""
    float_network = _load_resnet(files, context, close_up) if files.kind == "transformers" else None
    if float_network is None:
        return False
    quantise = partial(load_quantised_resnet, float_network, files.fingerprint)
    return is_quantisation_accurate(quantise, float_network, float_network.pixels.size)


def load_pretrained(
    files: EncoderFiles, context: InferenceContext, close_up: bool = False
) -> Encoder:
    if resnet := _load_resnet(files, context, close_up):
        image_network: ImageNetwork = (
            load_quantised_resnet(resnet, files.fingerprint) if context.int8 else resnet
        )
        image_encoder = ImageEncoder(image_network, resnet.pixels.size, context)
        return CloseUpEncoder(image_encoder) if close_up else image_encoder
    pixels = _load_pixel_format(files)
    network = _Network(_load_model(files).to(context.device), pixels, context)
    frame_count = get_clip_length(network.model.config.to_dict())
    encoder: Encoder
    if frame_count:
        offsets = compute_centred_offsets(frame_count, frame_count / _CLIP_SECONDS)
        encoder = ClipEncoder(network.encode_clips, pixels.size, context, offsets)
    else:
        encoder = ImageEncoder(network.encode_images, pixels.size, context)
    with _convert_errors(files, "cannot encode images without other inputs"):
        encoder.encode(np.zeros((1, len(encoder.offsets), pixels.size, pixels.size, 3), np.uint8))
    return CloseUpEncoder(encoder) if close_up and isinstance(encoder, ImageEncoder) else encoder


def _load_pixel_format(files: EncoderFiles) -> PixelFormat:
    declared = read_pixel_format(files.path)
    try:
        return msgspec.convert(asdict(declared) | json.loads(files.pixel_overrides), PixelFormat)
    except (TypeError, msgspec.ValidationError) as error:
        raise InputError(
            f"The model's pixel_overrides are invalid ({error}). Copy or train it again."
        ) from error


def _load_resnet(files: EncoderFiles, context: InferenceContext, close_up: bool) -> ResNet | None:
    config, path = read_json_object(files.path / "config.json"), files.path / "model.safetensors"
    architecture = (config.get("model_type"), config.get("hidden_act"), config.get("num_channels"))
    if architecture == ("resnet", "relu", 3) and path.exists():
        with suppress(KeyError):  # transformers then reads it, or reports what is missing.
            weights, pixels = read_weights(path), _load_pixel_format(files)
            if close_up:  # The last stage encodes object identity and discards posture.
                config["depths"] = config["depths"][:_CLOSE_UP_STAGES]
                pixels = replace(pixels, size=min(pixels.size, _CLOSE_UP_SIZE))
            return build_resnet(config, weights, pixels, context.device, context.dtype)
    return None


def _load_model(files: EncoderFiles) -> Any:
    from transformers import AutoModel

    config = json.dumps(read_json_object(files.path / "config.json"))
    if _REMOTE_SETTING.search(config) or (files.path / "adapter_config.json").exists():
        raise InputError(
            f"The encoder {files.name} asks for code or weights from elsewhere, which are never "
            f"loaded. {_ADVICE}"
        )
    with (
        _convert_errors(files, "cannot be loaded by transformers alone"),
        suppress_transformers_logging(),
    ):
        model, loading_info = AutoModel.from_pretrained(
            files.path,
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    # Randomly initialised weights would differ in every process. Poolers are not used.
    missing_names = sorted(
        key for key in loading_info["missing_keys"] if not _UNUSED_WEIGHT_NAME.search(key)
    )
    if missing_names:
        raise InputError(
            f"The encoder {files.name} has no weights for {format_names(missing_names, 3)}. "
            f"{_ADVICE}"
        )
    if not hasattr(model, "get_video_features") or not get_clip_length(model.config.to_dict()):
        model = getattr(model, "vision_model", model)
    return model.eval()


@dataclass(frozen=True)
class _Network:
    model: Any
    pixels: PixelFormat
    context: InferenceContext

    def encode_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        states = self._run_forward(self.model, images).last_hidden_state.float()
        if states.ndim == 4:
            maps = states if states.shape[2] == states.shape[3] else states.permute(0, 3, 1, 2)
            return maps.mean((2, 3)), maps
        # The patches form a square. Any tokens before them are the class token and registers.
        side_length = math.isqrt(states.shape[1])
        maps = (
            states[:, -(side_length**2) :].transpose(1, 2).unflatten(2, (side_length, side_length))
        )
        class_token = [states[:, 0]] if states.shape[1] > side_length**2 else []
        return torch.cat([*class_token, maps.mean((2, 3))], 1), maps

    def encode_clips(self, clips: Tensor) -> Tensor:
        if hasattr(self.model, "get_video_features"):
            output = self._run_forward(self.model.get_video_features, clips)
            return getattr(output, "pooler_output", output)
        return self._run_forward(self.model, clips).last_hidden_state.float().flatten(1, -2).mean(1)

    def _run_forward(self, forward: Any, images: Tensor) -> Any:
        parameter_names = inspect.signature(self.model.forward).parameters
        name = "pixel_values_videos" if "pixel_values_videos" in parameter_names else "pixel_values"
        inputs: dict[str, Any] = {name: self.pixels.standardise(images)}
        if "skip_predictor" in parameter_names:
            inputs["skip_predictor"] = True
        if (
            "noise" in parameter_names
        ):  # A masked autoencoder would hide and shuffle patches at random.
            self.model.config.mask_ratio = 0.0
            patch_count = (self.pixels.size // self.model.config.patch_size) ** 2
            inputs["noise"] = torch.arange(patch_count, device=images.device).expand(
                len(images), -1
            )
        dtype = self.context.dtype
        if dtype == torch.float32:
            return forward(**inputs)
        with torch.autocast(self.context.device.type, dtype):
            return forward(**inputs)


@contextmanager
def _convert_errors(files: EncoderFiles, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Hundreds of architectures raise different exception types.
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(f"The encoder {files.name} {failure} ({cause}). {_ADVICE}") from error
