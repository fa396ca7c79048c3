"""Static int8 quantisation of a ResNet, with uint8 activations from the image to the last layer.

It calls oneDNN's operators on plain uint8 tensors, since torch's quantised tensors are deprecated.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from actsure.modalities.cache import get_entry_path
from actsure.modalities.video.networks import ImageNetwork
from actsure.modalities.video.pixels import PixelFormat
from actsure.modalities.video.resnet import Block, Convolution, ResNet, max_pool
from actsure.runtime.options import compute_code_checksum
from actsure.storage.features import write_arrays

# AVX2 adds pairs of byte products in 16 bits, which weights beyond 7 bits would overflow.
_MAX_WEIGHT = 63
_MIN_SIMILARITY = 0.99
# The fraction of its calibration range that the stem keeps. Clipping the strongest edges loses less
# than quantising away the low-contrast texture that makes up most of a real image.
_STEM_RANGE_FRACTION = 0.55
_TENSOR_FIELDS = ("kernel", "kernel_scales", "bias")


def round_weights(kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Return a convolution's kernel as int8, and the scale of each output channel."""
    scales = kernel.abs().amax((1, 2, 3)).clamp(min=1e-12) / _MAX_WEIGHT
    rounded = torch.empty(kernel.shape, dtype=torch.int8)
    # A few filters at a time fit in the CPU cache.
    for filters, scale, result in zip(
        *(t.split(16) for t in (kernel, scales, rounded)), strict=True
    ):
        scaled = filters.permute(0, 2, 3, 1).flatten(1, 2) / scale[:, None, None]
        integers = scaled.round()
        # Neighbouring pixels are correlated, so a filter's rounding errors are made to cancel:
        # while they add up to half a step or more, the worst tap is rounded the other way.
        for _ in range(kernel.shape[-1] - 1):
            errors = scaled - integers
            step = errors.sum(1, keepdim=True).round_().clamp_(-1, 1)
            errors *= step
            integers.addcmul_(errors.eq_(errors.amax(1, keepdim=True)), step)
        result.flatten(2).copy_(integers.clamp_(-_MAX_WEIGHT, _MAX_WEIGHT).transpose(1, 2))
    return rounded, scales


def generate_calibration_images(count: int, size: int, seed: int) -> Tensor:
    """Return dead-leaves images, whose statistics resemble those of photographs.

    Calibrating on these keeps each recording's features independent of the other recordings.
    """
    generator = np.random.RandomState(seed)  # Unlike Generator, stable across NumPy versions.
    images = []
    for index in range(count):
        image = Image.new("RGB", (size, size), "grey")
        draw = ImageDraw.Draw(image)
        for radius in size * np.geomspace(0.6, 0.01, 30 * 3 ** (index % 3)):
            colour = generator.uniform(0, 255) + generator.normal(0, 20 + 30 * (index % 2), 3)
            fill = tuple(colour.clip(0, 255).astype(int).tolist())
            corners = generator.uniform(0, size, 2) + generator.uniform(-radius, radius, (4, 2))
            box = (*corners.min(0), *corners.max(0))
            if generator.rand() < 0.4:
                draw.polygon(corners.ravel().tolist(), fill)
            else:
                (draw.ellipse if generator.rand() < 0.6 else draw.rectangle)(box, fill)
        images.append(image.filter(ImageFilter.GaussianBlur(0.4 + 0.6 * (index % 2))))
    return torch.from_numpy(np.array(images))


def is_quantisation_accurate(
    quantise: Callable[[], ImageNetwork], float_network: ImageNetwork, size: int
) -> bool:
    """Return whether torch can run the int8 network, and it agrees with ``float_network``."""
    images = generate_calibration_images(2, size, seed=1)
    images[0] = images[0] // 3 + 64  # Low contrast is the worst case.
    try:
        similarity = torch.cosine_similarity(quantise()(images)[0], float_network(images)[0]).min()
    except AttributeError, NotImplementedError, RuntimeError:  # The operators are not public.
        return False
    return bool(similarity >= _MIN_SIMILARITY)


@dataclass(frozen=True)
class _Activations:
    """A layer's output on the calibration images. uint8 q represents ``scale * (q - zero)``."""

    maps: Tensor
    scale: float
    zero: int = 0


@dataclass(frozen=True)
class QuantisedLayer:
    """The calibrated parameters of one convolution. ``kernel`` is int8."""

    kernel: Tensor
    kernel_scales: Tensor
    bias: Tensor
    input_shape: tuple[int, ...]
    input_scale: float
    output_scale: float
    output_zero: int
    residual_scale_and_zero: tuple[float, int] | None


class _QuantisedConvolution:
    def __init__(self, layer: Convolution, quantised: QuantisedLayer, padded: bool = False) -> None:
        self.bias = quantised.bias
        scales, input_scale = quantised.kernel_scales, quantised.input_scale
        geometry = ([layer.stride] * 2, [0 if padded else layer.padding] * 2, [1, 1], 1)
        packed = torch.ops.onednn.qconv_prepack(
            quantised.kernel, scales, input_scale, 0, *geometry, [1, *quantised.input_shape]
        )
        self.weights = (input_scale, 0, packed, scales, torch.zeros(len(scales), dtype=torch.long))
        self.settings: tuple[object, ...] = geometry
        self.settings += (quantised.output_scale, quantised.output_zero, None)
        if quantised.residual_scale_and_zero:
            self.settings += (*quantised.residual_scale_and_zero, "sum", 1.0)
        self.settings += ("relu" if layer.relu else "none", [], "")

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        convolve = torch.ops.onednn.qconv2d_pointwise
        if residual is None:
            return convolve(maps, *self.weights, self.bias, *self.settings)
        return convolve.binary(maps, *self.weights, residual, self.bias, *self.settings)


class QuantisedResNet:
    """Activation ranges are static, so an image's features do not depend on its batch."""

    def __init__(self, float_network: ResNet, layers: Sequence[QuantisedLayer]) -> None:
        self.pixels, self.padding = float_network.pixels, float_network.stem.padding
        self.scale = layers[-1].output_scale
        remaining = iter(layers)
        self.stem = _QuantisedConvolution(float_network.stem, next(remaining), padded=True)
        self.blocks = []
        for block in float_network.blocks:
            shortcut = (
                _QuantisedConvolution(block.shortcut, next(remaining)) if block.shortcut else None
            )
            convolutions = tuple(
                _QuantisedConvolution(layer, next(remaining)) for layer in block.layers
            )
            self.blocks.append(Block(convolutions, shortcut))

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = max_pool(self.stem(_pad_images(images, self.pixels, self.padding)))
        for block in self.blocks:
            maps = block(maps)
        maps = maps * self.scale
        return maps.mean((2, 3)), maps


def quantise_resnet(float_network: ResNet) -> list[QuantisedLayer]:
    """Calibrate the stem, then each block's shortcut and layers, on generated images."""
    pixels, stem = float_network.pixels, float_network.stem
    images = generate_calibration_images(6, pixels.size, seed=0)
    activations = _calibrate_activations(stem(pixels.standardise(images)), _STEM_RANGE_FRACTION)

    # The stem takes raw uint8 pixels, so it absorbs the standardisation.
    kernel = stem.kernel / torch.tensor(pixels.deviation)[:, None, None]
    bias = stem.bias - kernel.sum((2, 3)) @ torch.tensor(pixels.mean)
    source = _Activations(_pad_images(images, pixels, stem.padding).float(), 1.0)
    layers = [_quantise_layer(Convolution(kernel, bias, stem.stride), source, activations)]

    activations = _Activations(max_pool(activations.maps), activations.scale)
    for block in float_network.blocks:
        residual = activations
        if block.shortcut is not None:
            residual = _calibrate_activations(block.shortcut(activations.maps))
            layers.append(_quantise_layer(block.shortcut, activations, residual))
        for layer in block.layers:
            added = residual if layer is block.layers[-1] else None
            output = _calibrate_activations(layer(activations.maps, added.maps if added else None))
            layers.append(_quantise_layer(layer, activations, output, added))
            activations = output
    return layers


def _quantise_layer(
    layer: Convolution,
    source: _Activations,
    output: _Activations,
    residual: _Activations | None = None,
) -> QuantisedLayer:
    kernel, scales = round_weights(layer.kernel)
    error = layer.kernel.sum((2, 3)) - kernel.sum((2, 3), dtype=torch.int16) * scales[:, None]
    return QuantisedLayer(
        kernel,
        scales,
        layer.bias + error @ source.maps.mean((0, 2, 3)),
        tuple(source.maps.shape[1:]),
        source.scale,
        output.scale,
        output.zero,
        (residual.scale, residual.zero) if residual else None,
    )


def _pad_images(images: Tensor, pixels: PixelFormat, padding: int) -> Tensor:
    """Pad images with the colour that standardises to zero, and move the channels first."""
    side_length = pixels.size + 2 * padding
    row = torch.tensor(pixels.mean).round().to(torch.uint8).repeat(side_length, 1)
    padded = row.repeat(len(images), side_length, 1, 1)
    padded[:, padding:-padding, padding:-padding] = images
    return padded.permute(0, 3, 1, 2)


def _calibrate_activations(maps: Tensor, range_fraction: float = 1.0) -> _Activations:
    low, high = (
        float(extreme) * range_fraction for extreme in (maps.min().clamp(max=0), maps.max())
    )
    scale = max(max(high, 0) - low, 1e-6) / 255
    return _Activations(maps, scale, round(-low / scale))


def load_quantised_resnet(float_network: ResNet, fingerprint: str) -> QuantisedResNet:
    """Return the int8 version of ``float_network``, whose files ``fingerprint`` identifies.

    It is cached, because calibration takes longer than int8 saves on a short video.
    """
    environment = [
        compute_code_checksum(),
        torch.__version__,
        torch.backends.cpu.get_cpu_capability(),
    ]
    path = get_entry_path(
        [fingerprint, asdict(float_network.pixels), len(float_network.blocks), environment]
    )
    with suppress(Exception):  # An absent or damaged archive can raise nearly any exception.
        return QuantisedResNet(float_network, _read_layers(path))
    layers = quantise_resnet(float_network)
    with suppress(OSError):
        _write_layers(layers, path)
    return QuantisedResNet(float_network, layers)


def _write_layers(layers: list[QuantisedLayer], path: Path) -> None:
    records = [dict(vars(layer)) for layer in layers]
    arrays = {
        f"{index}.{name}": record.pop(name).numpy()
        for index, record in enumerate(records)
        for name in _TENSOR_FIELDS
    }
    write_arrays({**arrays, "records": json.dumps(records)}, path)


def _read_layers(path: Path) -> list[QuantisedLayer]:
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        return [
            QuantisedLayer(
                **record
                | {name: torch.from_numpy(archive[f"{index}.{name}"]) for name in _TENSOR_FIELDS}
            )
            for index, record in enumerate(json.loads(str(archive["records"])))
        ]
