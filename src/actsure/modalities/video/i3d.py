"""I3D (Carreira and Zisserman, 2017), from a weights file in either of the two common layouts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from actsure.errors import InputError, format_names
from actsure.io.checkpoints import read_weights
from actsure.modalities.video.networks import ClipEncoder, InferenceContext, compute_centred_offsets
from actsure.modalities.video.pixels import PixelFormat
from actsure.modalities.video.resnet import BATCH_NORM_TENSORS, fold_batch_norm
from actsure.modalities.video.weights import EncoderFiles

_PIXELS = PixelFormat(224, (127.5,) * 3, (127.5,) * 3)
_CLIP_FRAMES, _CLIP_RATE = 16, 25

# The units of a mixed block, as piergiaj/pytorch-i3d and hassony2/kinetics_i3d_pytorch name them.
_BRANCHES = {
    "b0": "branch_0",
    "b1a": "branch_1.0",
    "b1b": "branch_1.1",
    "b2a": "branch_2.0",
    "b2b": "branch_2.1",
    "b3b": "branch_3.1",
}
_WIDTHS = {
    "Mixed_3b": (64, 96, 128, 16, 32, 32),
    "Mixed_3c": (128, 128, 192, 32, 96, 64),
    "Mixed_4b": (192, 96, 208, 16, 48, 64),
    "Mixed_4c": (160, 112, 224, 24, 64, 64),
    "Mixed_4d": (128, 128, 256, 24, 64, 64),
    "Mixed_4e": (112, 144, 288, 32, 64, 64),
    "Mixed_4f": (256, 160, 320, 32, 128, 128),
    "Mixed_5b": (256, 160, 320, 32, 128, 128),
    "Mixed_5c": (384, 192, 384, 48, 128, 128),
}
_POOL_BEFORE = {
    "Mixed_3b": ((1, 3, 3), (1, 2, 2)),
    "Mixed_4b": ((3, 3, 3), (2, 2, 2)),
    "Mixed_5b": ((2, 2, 2), (2, 2, 2)),
}
_STEM = "Conv3d_1a_7x7"


def load_i3d(files: EncoderFiles, context: InferenceContext) -> ClipEncoder:
    network = I3D(read_weights(files.path), files.path, context)
    return ClipEncoder(
        network, _PIXELS.size, context, compute_centred_offsets(_CLIP_FRAMES, _CLIP_RATE)
    )


class I3D:
    """Maps uint8 RGB (clip, frame, height, width, 3) to 1024 features per clip."""

    def __init__(
        self, weights: Mapping[str, Tensor], path: Path, context: InferenceContext
    ) -> None:
        weights = {_normalise_weight_name(name): value for name, value in weights.items()}
        _check_weights(weights, path)
        self.dtype = context.dtype
        self.units = {}
        for name, _ in _iterate_unit_shapes():
            kernel, bias = fold_batch_norm(weights, f"{name}.conv3d", f"{name}.bn", epsilon=1e-3)
            self.units[name] = (
                kernel.to(context.device, self.dtype),
                bias.to(context.device, self.dtype),
            )

    def __call__(self, clips: Tensor) -> Tensor:
        maps = _PIXELS.standardise(clips).transpose(1, 2).to(self.dtype)
        maps = _max_pool(self._apply_unit(_STEM, maps, stride=2), (1, 3, 3), (1, 2, 2))
        maps = self._apply_unit("Conv3d_2c_3x3", self._apply_unit("Conv3d_2b_1x1", maps))
        for block in _WIDTHS:
            if block in _POOL_BEFORE:
                maps = _max_pool(maps, *_POOL_BEFORE[block])
            branches = [
                self._apply_unit(f"{block}.b0", maps),
                self._apply_unit(f"{block}.b1b", self._apply_unit(f"{block}.b1a", maps)),
                self._apply_unit(f"{block}.b2b", self._apply_unit(f"{block}.b2a", maps)),
                self._apply_unit(f"{block}.b3b", _max_pool(maps, (3, 3, 3), (1, 1, 1))),
            ]
            maps = torch.cat(branches, 1)
        return maps.float().mean((2, 3, 4))

    def _apply_unit(self, name: str, maps: Tensor, stride: int = 1) -> Tensor:
        kernel, bias = self.units[name]
        if stride == 1:
            return functional.conv3d(maps, kernel, bias, padding=kernel.shape[-1] // 2).relu_()
        padded = _pad_same(maps, kernel.shape[2:], (stride,) * 3)
        return functional.conv3d(padded, kernel, bias, stride).relu_()


def _max_pool(maps: Tensor, kernel: Sequence[int], stride: Sequence[int]) -> Tensor:
    """Pool one axis at a time, which takes a third of the comparisons and stores no indices."""
    maps = _pad_same(maps, kernel, stride)
    for axis, (size, step) in enumerate(zip(kernel, stride, strict=True), 2):
        maps = reduce(torch.maximum, maps.unfold(axis, size, step).unbind(-1))
    return maps


def _pad_same(maps: Tensor, kernel: Sequence[int], stride: Sequence[int]) -> Tensor:
    """Apply TensorFlow's SAME padding, as in training: an odd amount is larger at the end."""
    padding: list[int] = []
    for length, size, step in zip(maps.shape[2:], kernel, stride, strict=True):
        total = max(size - (length % step or step), 0)
        padding = [total // 2, total - total // 2, *padding]
    return functional.pad(maps, padding)


def _iterate_unit_shapes() -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Yield each unit's name with its output channels, input channels and kernel size."""
    yield from {
        _STEM: (64, 3, 7),
        "Conv3d_2b_1x1": (64, 64, 1),
        "Conv3d_2c_3x3": (192, 64, 3),
    }.items()
    channels = 192
    for block, widths in _WIDTHS.items():
        inputs = (channels, channels, widths[1], channels, widths[3], channels)
        shapes = zip(widths, inputs, (1, 1, 3, 1, 3, 1), strict=True)
        yield from zip((f"{block}.{branch}" for branch in _BRANCHES), shapes, strict=True)
        channels = widths[0] + widths[2] + widths[4] + widths[5]


def _normalise_weight_name(name: str) -> str:
    for canonical_name, alternative_name in {**_BRANCHES, "bn": "batch3d"}.items():
        name = name.replace(f".{alternative_name}.", f".{canonical_name}.")
    return name[:1].upper() + name[1:]


def _check_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    expected: dict[str, tuple[int, ...]] = {}
    for name, (outputs, inputs, size) in _iterate_unit_shapes():
        expected[f"{name}.conv3d.weight"] = (outputs, inputs, size, size, size)
        expected |= {f"{name}.bn.{tensor_name}": (outputs,) for tensor_name in BATCH_NORM_TENSORS}
    advice = "Give I3D's RGB weights, such as rgb_imagenet.pt or model_rgb.pth."
    missing_names = [name for name in expected if name not in weights]
    if len(missing_names) == len(expected):
        raise InputError(
            f"{path} does not hold I3D weights: it has {format_names(weights, 3)}. {advice} "
            "For a Hugging Face model, name its directory."
        )
    if missing_names:
        raise InputError(f"{path} lacks I3D's {format_names(missing_names, 3)}. {advice}")
    if weights[f"{_STEM}.conv3d.weight"].shape[1:2] == (2,):
        raise InputError(f"{path} holds I3D weights for optical flow. {advice}")
    if mismatched_names := [
        name for name, shape in expected.items() if weights[name].shape != shape
    ]:
        raise InputError(
            f"In {path}, the shape of {format_names(mismatched_names, 3)} is not I3D's. {advice}"
        )
