"""The image size and pixel normalisation that a Hugging Face network was trained with.

An image processor's class supplies defaults and ignores some stored settings, so its effect is
measured as well as read from its files.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actsure.errors import InputError
from actsure.modalities.video.weights import PROCESSOR_FILES, read_json_object

_PROBE_COLOURS = np.array([(0, 0, 0), (255, 255, 255), (200, 100, 50)], np.uint8)
_PROBE_SIZE = 64
_IMAGENET: dict[str, Any] = {
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


@dataclass(frozen=True)
class PixelFormat:
    """``mean`` and ``deviation`` are for each channel, on the scale from 0 to 255."""

    size: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    blue_first: bool = False

    def standardise(self, images: Tensor) -> Tensor:
        """Convert uint8 (..., height, width, 3) to float32 (..., 3, height, width)."""
        pixels = (images.flip(-1) if self.blue_first else images).float()
        pixels -= pixels.new_tensor(self.mean)
        pixels /= pixels.new_tensor(self.deviation)
        return torch.movedim(pixels, -1, -3)


def measure_pixel_overrides(directory: Path) -> dict[str, Any]:
    """Return the ``PixelFormat`` fields of the processor's class, if the files declare others."""
    declared = read_pixel_format(directory)
    settings = read_processor_settings(directory)
    model_type = read_json_object(directory / "config.json").get("model_type")
    if settings is None or _is_fully_declared(model_type, settings):
        return {}
    outputs = _run_processor(model_type, settings)
    if outputs is None:
        return {}
    deviation = 255 / (outputs[1] - outputs[0])
    mean = -outputs[0] * deviation
    colours = torch.from_numpy(_PROBE_COLOURS)[:, None, None]
    scaling = {"mean": _round_values(mean), "deviation": _round_values(deviation)}
    candidates: list[dict[str, Any]] = [{}]
    candidates += [{**scaling, "blue_first": blue_first} for blue_first in (False, True)]
    for overrides in candidates:
        actual = replace(declared, **overrides).standardise(colours).flatten(1).cpu().numpy()
        if np.allclose(actual, outputs, rtol=1e-3, atol=1e-3):
            return overrides
    return {}


def _is_fully_declared(model_type: object, settings: Mapping[str, Any]) -> bool:
    """Return whether the files suffice, which spares the default encoder a transformers import."""
    processor_type = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    return (
        model_type == "resnet"
        and (processor_type or "ConvNext").startswith("ConvNext")
        and {"image_mean", "image_std"} <= settings.keys()
    )


def _run_processor(model_type: object, settings: Mapping[str, Any]) -> NDArray[np.float64] | None:
    """Return the output for each probe colour, shape (colour, channel).

    Returns None for a class that needs torchvision or remote code, or does not output images.
    """
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    # AutoImageProcessor resolves a class only from files, and does not read a video processor's.
    with tempfile.TemporaryDirectory() as directory, suppress_transformers_logging():
        Path(directory, "config.json").write_text(json.dumps({"model_type": model_type}))
        Path(directory, "preprocessor_config.json").write_text(json.dumps(settings))
        try:
            processor = AutoImageProcessor.from_pretrained(
                directory, backend="pil", local_files_only=True, trust_remote_code=False
            )
            images = np.tile(_PROBE_COLOURS[:, None, None], (1, _PROBE_SIZE, _PROBE_SIZE, 1))
            outputs = processor(list(images), return_tensors="np")["pixel_values"]
            height, width = outputs.shape[-2:]
            return outputs[..., height // 2, width // 2].reshape(3, 3).astype(np.float64)
        except ImportError, KeyError, OSError, TypeError, ValueError:
            return None


def _round_values(values: NDArray[np.float64]) -> list[float]:
    """Drop float32 rounding noise, so that every machine stores the same recipe."""
    return [float(f"{value:.5g}") + 0.0 for value in values]


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Hide transformers' progress bars and its reports on unused weights and backends."""
    from transformers.utils import logging

    verbosity, has_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bars:
            logging.enable_progress_bar()


def read_processor_settings(directory: Path) -> dict[str, Any] | None:
    """Return the stored settings of the model's video or image processor, if it has one."""
    for name in PROCESSOR_FILES:
        if (directory / name).is_file():
            settings = read_json_object(directory / name)
            return settings.get("video_processor") or settings.get("image_processor") or settings
    return None


def read_pixel_format(directory: Path) -> PixelFormat:
    """Return the format that the processor's files declare.

    Stored recipes depend on this rule: their ``pixel_overrides`` hold only the differences.
    """
    settings = read_processor_settings(directory)
    settings = _IMAGENET if settings is None else settings
    config = read_json_object(directory / "config.json")
    sizes = [
        settings.get("crop_size") if settings.get("do_center_crop") is not False else None,
        settings.get("size"),
        (config.get("vision_config") or config).get("image_size"),
        config.get("crop_size"),
        224,
    ]
    try:
        size = next(filter(None, sizes))
        if isinstance(size, dict):
            size = size.get("height") or size["shortest_edge"]
        normalised = settings.get("do_normalize") is not False and settings.get("image_mean")
        mean, deviation = (settings["image_mean"], settings["image_std"]) if normalised else (0, 1)
        if settings.get("include_top"):  # EfficientNet then divides a second time.
            deviation = np.multiply(deviation, settings["image_std"])
        factor = settings.get("rescale_factor") or 1 / 255
        factor = factor if settings.get("do_rescale", True) else 1
        shift = bool(settings.get("offset") or settings.get("rescale_offset"))
        return PixelFormat(
            int(np.min(size)),
            tuple(((np.broadcast_to(mean, 3) + shift) / factor).tolist()),
            tuple((np.broadcast_to(deviation, 3) / factor).tolist()),
            bool(settings.get("do_flip_channel_order") or settings.get("do_flip_channels")),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{directory} does not state a valid image size, mean and deviation ({error}). "
            "Save the model's image processor there again."
        ) from error
