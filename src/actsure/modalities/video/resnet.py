"""Hugging Face ResNets, run directly from their weights.

This avoids the import of transformers, which takes seconds in every process, and gives one fused
convolution per layer, from which the int8 version is built.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

from actsure.modalities.video.pixels import PixelFormat

BATCH_NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")


def fold_batch_norm(
    weights: Mapping[str, Tensor], convolution: str, norm: str, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Return the kernel and bias of the layers named ``convolution`` and ``norm``, fused."""
    mean, variance, scale, shift = (
        weights[f"{norm}.{tensor_name}"].float() for tensor_name in BATCH_NORM_TENSORS
    )
    kernel = weights[f"{convolution}.weight"].float()
    kernel, bias = fuse_conv_bn_weights(kernel, None, mean, variance, epsilon, scale, shift)
    return kernel.detach(), bias.detach()


@dataclass(frozen=True, eq=False)
class Convolution:
    kernel: Tensor
    bias: Tensor
    stride: int
    relu: bool = True

    @property
    def padding(self) -> int:
        return self.kernel.shape[-1] // 2

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        maps = functional.conv2d(maps, self.kernel, self.bias, self.stride, self.padding)
        if residual is not None:
            maps += residual
        return maps.relu_() if self.relu else maps


@dataclass(frozen=True)
class Block[Layer: Callable[..., Any]]:
    layers: tuple[Layer, ...]
    shortcut: Layer | None

    def __call__(self, maps: Tensor) -> Tensor:
        residual = maps if self.shortcut is None else self.shortcut(maps)
        for layer in self.layers[:-1]:
            maps = layer(maps)
        return self.layers[-1](maps, residual)


@dataclass(frozen=True)
class ResNet:
    pixels: PixelFormat
    stem: Convolution
    blocks: tuple[Block[Convolution], ...]

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = max_pool(self.stem(self.pixels.standardise(images).to(self.stem.kernel.dtype)))
        for block in self.blocks:
            maps = block(maps)
        return maps.float().mean((2, 3)), maps


def build_resnet(
    config: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    pixels: PixelFormat,
    device: torch.device,
    dtype: torch.dtype,
) -> ResNet:
    """Build the network. Raises ``KeyError`` if ``weights`` do not fit ``config``."""
    weights = {name.removeprefix("resnet."): value for name, value in weights.items()}

    def build_layer(name: str, stride: int) -> Convolution:
        kernel, bias = fold_batch_norm(
            weights, f"{name}.convolution", f"{name}.normalization", 1e-5
        )
        kernel = kernel.to(device, dtype, memory_format=torch.channels_last)
        return Convolution(kernel, bias.to(device, dtype), stride)

    def build_block(name: str, stride: int) -> Block[Convolution]:
        if config["layer_type"] == "basic":
            strides = [stride, 1]
        else:
            strides = [stride, 1, 1] if config.get("downsample_in_bottleneck") else [1, stride, 1]
        layers = tuple(
            build_layer(f"{name}.layer.{index}", step) for index, step in enumerate(strides)
        )
        if stride == 1 and layers[0].kernel.shape[1] == layers[-1].kernel.shape[0]:
            return Block(layers, None)
        return Block(layers, replace(build_layer(f"{name}.shortcut", stride), relu=False))

    blocks = tuple(
        build_block(
            f"encoder.stages.{stage}.layers.{index}",
            2 if index == 0 and (stage > 0 or config.get("downsample_in_first_stage")) else 1,
        )
        for stage, depth in enumerate(config["depths"])
        for index in range(depth)
    )
    return ResNet(pixels, build_layer("embedder.embedder", 2), blocks)


def max_pool(maps: Tensor) -> Tensor:
    """Pool 3 x 3 with stride 2. On CPU, max_pool2d is slower and rejects large uint8 maps."""
    if maps.device.type != "cpu":  # On MPS, clamp_ silently gives wrong results on slices.
        return functional.max_pool2d(maps, 3, 2, 1)
    for _ in range(2):
        even, odd = maps[:, :, ::2].clone(), maps[:, :, 1::2]
        even[:, :, : odd.shape[2]].clamp_(min=odd)
        even[:, :, 1:].clamp_(min=odd[:, :, : even.shape[2] - 1])
        maps = even.transpose(2, 3)
    return maps.contiguous(memory_format=torch.channels_last)
