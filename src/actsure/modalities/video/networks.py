"""Encoders that wrap a frozen network, and the device and precision that it runs with."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from actsure.modalities.video import descriptors
from actsure.modalities.video.descriptors import (
    QuickEncoder,
    compute_cell_means,
    compute_colour_contrast,
    compute_weighted_mean,
    concatenate_channels,
)
from actsure.modalities.video.encoder import Clips, Floats, ResolvedPrecision
from actsure.runtime.devices import (
    ComputeContext,
    choose_device,
    limit_torch_threads,
    use_default_torch_state,
)
from actsure.runtime.options import Runtime

ImageNetwork = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps uint8 RGB images to embeddings (image, channel) and feature maps (image, channel, y, x)."""

_MOTION_MAP_SIZE = descriptors.IMAGE_SIZE
_CONTRAST_WEIGHT = 0.03  # Small, so that colour selects the crop only if almost nothing moves.


def choose_precision(runtime: Runtime) -> ResolvedPrecision:
    """Return the fastest precision that ``runtime`` and the hardware allow, for any network."""
    compute_context = ComputeContext.from_runtime(runtime, large_products=True)
    if compute_context.dtype == torch.bfloat16:
        return "bfloat16"
    supports_int8 = (
        compute_context.device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )
    return "int8" if runtime.precision == "auto" and supports_int8 else "float32"


@dataclass(frozen=True)
class InferenceContext:
    """A network's device and precision. With ``int8``, a ResNet is quantised from float32."""

    device: torch.device
    dtype: torch.dtype
    int8: bool
    threads: int | None

    @classmethod
    def create(cls, runtime: Runtime, precision: ResolvedPrecision) -> InferenceContext:
        device = choose_device("cpu" if precision == "int8" else runtime.device)
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        return cls(device, dtype, precision == "int8", runtime.threads)

    @contextmanager
    def activate(self) -> Iterator[None]:
        with (
            use_default_torch_state(),
            torch.no_grad(),
            limit_torch_threads(self.threads),
            _use_exact_backends(),
        ):
            yield


@contextmanager
def _use_exact_backends() -> Iterator[None]:
    """Select deterministic IEEE float32 kernels, then restore the caller's settings.

    cuDNN defaults to TF32, and a caller may have chosen TF32 or bfloat16 for any backend.
    """
    backends: Any = torch.backends
    # Parents come first. A setting that inherits is then not written, so it still inherits later.
    precision_scopes = (
        *(backends, backends.cudnn, backends.cudnn.conv),
        *(backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul),
    )
    settings = [
        *((scope, "fp32_precision", "ieee") for scope in precision_scopes),
        (backends.cudnn, "deterministic", True),
        (backends.cudnn, "benchmark", False),
    ]
    with ExitStack() as stack:
        for scope, name, value in settings:
            if (previous_value := getattr(scope, name)) != value:
                stack.callback(setattr, scope, name, previous_value)
                setattr(scope, name, value)
        yield


@dataclass
class ImageEncoder:
    """An image network, which runs on one frame of each clip, combined with motion descriptors.

    The channels are its embedding, its feature map pooled over moving regions, and the descriptors.
    """

    network: ImageNetwork
    size: int
    context: InferenceContext
    offsets: tuple[float, ...] = (-descriptors.MOTION_LAG_SECONDS, 0.0)
    batch_size: int = 8

    def run_network(self, images: Clips) -> tuple[Floats, Floats]:
        """Return the embedding and the feature map of each image."""
        # Skip repeated images: static scenes, blank frames, or a feature rate above the frame rate.
        is_new = np.array([True, *(not np.array_equal(*pair) for pair in pairwise(images))])
        with self.context.activate():
            outputs = self.network(torch.from_numpy(images[is_new]).to(self.context.device))
            embeddings, maps = (
                output.float().cpu().numpy()[is_new.cumsum() - 1] for output in outputs
            )
        return embeddings, maps

    def encode(self, clips: Clips) -> Floats:
        embeddings, maps = self.run_network(clips[:, 1])
        with self.context.activate():
            previous, current = descriptors.convert_to_greyscale(
                _resize_images(clips, descriptors.IMAGE_SIZE)
            ).swapaxes(0, 1)
        # The floor makes this the unweighted mean where nothing moves.
        weights = (
            compute_cell_means(
                descriptors.compute_frame_difference(previous, current), maps.shape[-1]
            )
            + 1e-4
        )
        motion = compute_weighted_mean(maps, weights)
        return concatenate_channels(
            embeddings, motion, descriptors.describe_motion(previous, current)
        )


@dataclass
class ClipEncoder:
    """A video network, which maps uint8 RGB (clip, frame, height, width, 3) to (clip, channel)."""

    network: Callable[[Tensor], Tensor]
    size: int
    context: InferenceContext
    offsets: tuple[float, ...]
    batch_size: int = 1

    def encode(self, clips: Clips) -> Floats:
        with self.context.activate():
            outputs = self.network(torch.from_numpy(clips).to(self.context.device))
            return outputs.float().cpu().numpy()


def compute_centred_offsets(frame_count: int, rate: float) -> tuple[float, ...]:
    """Return a clip's frame times in seconds, relative to its middle frame."""
    return tuple((index - frame_count // 2) / rate for index in range(frame_count))


def _resize_images(images: Clips, side_length: int) -> Clips:
    """Resize (..., height, width, 3) to a square."""
    flattened = torch.from_numpy(images).flatten(0, -4).permute(0, 3, 1, 2)
    scaled = functional.interpolate(flattened, side_length, mode="bilinear", antialias=True)
    return scaled.permute(0, 2, 3, 1).unflatten(0, images.shape[:-3]).numpy()


@dataclass
class CloseUpEncoder:
    """An encoder for scoring, as the quality of an action shows in a small part of the frame.

    A crop of half the frame's width and height follows the subject. It gives the embedding, and the
    feature map pooled around the centre and over moving regions. The full frame gives the last of
    those, and the ``quick`` features.
    """

    image_encoder: ImageEncoder
    offsets: tuple[float, ...] = QuickEncoder.offsets
    batch_size: int = 8

    def __post_init__(self) -> None:
        self.size = 2 * self.image_encoder.size

    def encode(self, clips: Clips) -> Floats:
        side_length, images = self.image_encoder.size, clips[:, -1]
        with self.image_encoder.context.activate():
            thumbnails, half_size_images = (
                _resize_images(clips, _MOTION_MAP_SIZE),
                _resize_images(images, side_length),
            )
        previous, current = (
            thumbnails[:, -2:].transpose(1, 0, 4, 2, 3).astype(np.float32, order="C") / 255
        )
        motion = compute_residual_motion(previous, current)
        corners = locate_crop_corners(motion + _CONTRAST_WEIGHT * compute_colour_contrast(current))
        embeddings, maps = self.image_encoder.run_network(
            _crop_images(images, corners, side_length)
        )
        cell_count = maps.shape[-1]
        centre_weights = _create_gaussian_window(cell_count, 0.4)
        crop_weights = (
            compute_cell_means(_crop_images(motion, corners, _MOTION_MAP_SIZE // 2), cell_count)
            + 1e-3 * centre_weights
        )
        return concatenate_channels(
            embeddings,
            compute_weighted_mean(maps, np.broadcast_to(centre_weights, crop_weights.shape)),
            compute_weighted_mean(maps, crop_weights),
            compute_weighted_mean(
                self.image_encoder.run_network(half_size_images)[1],
                compute_cell_means(motion, cell_count) + 1e-4,
            ),
            descriptors.describe_region(motion),
            QuickEncoder().encode(thumbnails),
        )


def compute_residual_motion(previous: Floats, current: Floats) -> Floats:
    """Return each pixel's change after pan compensation. The inputs are (time, colour, y, x)."""
    from scipy import ndimage

    window = np.sqrt(np.outer(*[np.hanning(_MOTION_MAP_SIZE)] * 2))
    first, second = (
        np.fft.rfft2((colour.mean(1) - colour.mean((1, 2, 3))[:, None, None]) * window)
        for colour in (previous, current)
    )
    # Phase correlation, which peaks at the dominant translation.
    cross_spectrum = second * first.conj()
    peaks = (
        np.fft.irfft2(cross_spectrum / (np.abs(cross_spectrum) + 1e-6) ** 0.7)
        .reshape(len(current), -1)
        .argmax(1)
    )
    shifts = (
        np.column_stack(np.divmod(peaks, _MOTION_MAP_SIZE)) + _MOTION_MAP_SIZE // 2
    ) % _MOTION_MAP_SIZE - _MOTION_MAP_SIZE // 2
    # Pixels that have just entered the frame are compared with themselves.
    compensated = current.copy()
    for target, source, shift in zip(compensated, previous, shifts.tolist(), strict=True):
        rows, columns = (slice(max(step, 0), _MOTION_MAP_SIZE + min(step, 0)) for step in shift)
        target[:, rows, columns] = np.roll(source, shift, (1, 2))[:, rows, columns]
    # A pixel may match any neighbour, as the shift is an integer and the background has parallax.
    above = current - ndimage.maximum_filter(compensated, (1, 1, 3, 3))
    below = ndimage.minimum_filter(compensated, (1, 1, 3, 3)) - current
    return np.maximum(np.maximum(above, below).max(1) - descriptors.NOISE_THRESHOLD, 0)


def locate_crop_corners(saliency: Floats) -> Floats:
    """Return each crop's top left corner (y, x), as a fraction of its possible range."""
    from scipy import ndimage

    centre_weights = _create_gaussian_window(_MOTION_MAP_SIZE, 0.45)
    # Cubing selects the strongest blob rather than the midpoint of several.
    weights = (
        ndimage.gaussian_filter(saliency * centre_weights, (0, 4, 4)) ** 3 + 1e-10 * centre_weights
    )
    coordinates = np.stack(np.meshgrid(*[np.linspace(-1, 1, _MOTION_MAP_SIZE)] * 2, indexing="ij"))
    centres = compute_weighted_mean(
        np.broadcast_to(coordinates, (len(weights), *coordinates.shape)), weights
    )
    return (centres + 0.5).clip(0, 1)


def _crop_images(images: np.ndarray, corners: Floats, side_length: int) -> np.ndarray:
    starts = (corners * side_length).round().astype(int).tolist()
    return np.array(
        [
            image[y : y + side_length, x : x + side_length]
            for image, (y, x) in zip(images, starts, strict=True)
        ]
    )


def _create_gaussian_window(side_length: int, width: float) -> Floats:
    profile = np.exp(-0.5 * (np.linspace(-1, 1, side_length, dtype=np.float32) / width) ** 2)
    return np.outer(profile, profile)
