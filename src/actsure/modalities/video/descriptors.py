"""The ``quick`` encoder: colour, edge, shape and motion descriptors of small images, in NumPy."""

from functools import cache

import numpy as np

from actsure.modalities.video.encoder import Clips, Floats

IMAGE_SIZE = 64
"""The side length in pixels of the images that are described."""

MOTION_LAG_SECONDS = 1 / 15
"""Seconds between the two frames that motion is measured from, at any feature rate."""

NOISE_THRESHOLD = 0.02  # Smaller brightness changes are sensor and compression noise.
_DAMPING = 2e-5  # Regularises the flow to zero where the image has no texture.
_ANGLES = np.arange(8) * np.pi / 4
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_POSITIONS = np.linspace(-1, 1, IMAGE_SIZE, dtype=np.float32)
_BANDS = np.linspace(-1.6, 1.6, 5, dtype=np.float32)  # In standard deviations from the centre.
_ORIENTATION_COUNT = 6
_LEVELS_PER_COLOUR = 3  # Histogram bins for each of red, green and blue.
_MIN_COLOUR_CONTRAST = 0.1  # Colours this close to the image's median colour are background.


def compute_cell_means(maps: Floats, cell_count: int) -> Floats:
    """Average the last two axes, which have equal length, over a grid of cells."""
    weights = _compute_cell_weights(maps.shape[-1], cell_count)
    return weights @ maps @ weights.T


def concatenate_channels(*arrays: Floats) -> Floats:
    """Flatten each array to (time, channel), and concatenate them along the channels."""
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], 1, dtype=np.float32)


def compute_weighted_mean(maps: Floats, weights: Floats) -> Floats:
    """Reduce (time, channel, y, x) to (time, channel), with ``weights`` of shape (time, y, x)."""
    return np.einsum("ncyx,nyx->nc", maps, weights / weights.sum((1, 2), keepdims=True))


@cache
def _compute_cell_weights(length: int, cell_count: int) -> Floats:
    """Return overlapping triangular windows, so that a subject moves between cells smoothly."""
    positions = (np.arange(length) + 0.5) * cell_count / length - 0.5
    weights = np.maximum(1 - np.abs(positions - np.arange(cell_count)[:, None]), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def convert_to_greyscale(images: Clips) -> Floats:
    """Return the luminance, from 0 to 1."""
    return images.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32) / 255


def compute_frame_difference(previous: Floats, current: Floats) -> Floats:
    """Return each pixel's absolute change in excess of the noise threshold."""
    return np.maximum(np.abs(current - previous) - NOISE_THRESHOLD, 0)


def describe_region(weights: Floats) -> Floats:
    """Return the mass, centroid, extent and shape of a (time, height, width) weight map.

    The shape is sampled relative to the centroid and extent, so it is invariant to translation.
    """
    total = weights.sum((1, 2))
    normalised = weights / (total[:, None, None] + 1e-3)
    profiles = np.stack([normalised.sum(1), normalised.sum(2)], 1)
    centre = profiles @ _POSITIONS
    offsets = _POSITIONS - centre[..., None]
    spread = np.sqrt((profiles * offsets**2).sum(-1) + 1e-4)
    correlation = (offsets[:, 1, None] @ normalised @ offsets[:, 0, :, None])[:, 0] / spread.prod(
        1, keepdims=True
    )
    scaled_offsets = offsets / np.sqrt((spread**2).mean(1))[:, None, None]
    bands = np.maximum(1 - np.abs(scaled_offsets[:, :, None] - _BANDS[:, None]) / 0.8, 0)
    shape = bands[:, 1] @ normalised @ bands[:, 0].swapaxes(1, 2)
    return concatenate_channels(np.log1p(total) / 4, centre, spread, correlation, np.sqrt(shape))


def describe_motion(previous: Floats, current: Floats) -> Floats:
    """Return the camera motion, the residual optical flow and the location of changes."""
    flow = _compute_optical_flow(previous, current)
    camera_flow = np.median(flow, axis=(1, 2), keepdims=True)
    residual_flow = flow - camera_flow
    direction_magnitudes = np.maximum(residual_flow @ _DIRECTIONS, 0).transpose(0, 3, 1, 2)
    difference = compute_frame_difference(previous, current)
    weights = compute_cell_means(difference, flow.shape[1])
    weights /= weights.sum((1, 2), keepdims=True) + 1e-4
    coordinates = np.stack(
        np.meshgrid(*[np.linspace(-1, 1, flow.shape[1], dtype=np.float32)] * 2), -1
    )
    return concatenate_channels(
        np.arcsinh(camera_flow),
        np.arcsinh(np.einsum("nyx,nyxd->nd", weights, flow)),
        np.arcsinh(np.einsum("nyx,nyxd,yxe->nde", weights, residual_flow, coordinates)),
        np.sqrt(np.einsum("nyx,ndyx->nd", weights, direction_magnitudes)),
        np.sqrt(compute_cell_means(direction_magnitudes, 2)),
        np.sqrt(compute_cell_means(difference, 4)),
        describe_region(difference),
    )


def _compute_optical_flow(previous: Floats, current: Floats) -> Floats:
    """Return the Lucas-Kanade flow in 8 x 8 cells, shape (time, y, x, 2): pixels right, down."""
    # At half the size, the linear model holds for movements twice as large.
    previous, current = (
        compute_cell_means(previous, IMAGE_SIZE // 2),
        compute_cell_means(current, IMAGE_SIZE // 2),
    )
    dy, dx = np.gradient((previous + current) / 2, axis=(1, 2))
    dt = current - previous
    xx, xy, yy, xt, yt = compute_cell_means(
        np.stack([dx * dx, dx * dy, dy * dy, dx * dt, dy * dt]), 8
    )
    xx, yy = xx + _DAMPING, yy + _DAMPING
    return 2 * np.stack([xy * yt - yy * xt, xy * xt - xx * yt], -1) / (xx * yy - xy**2)[..., None]


class QuickEncoder:
    """Describes the full frame on a grid, and the subject independently of its position.

    There is no detector: the subject is the region with motion or colour contrast.
    """

    size = IMAGE_SIZE
    offsets: tuple[float, ...] = (-4 * MOTION_LAG_SECONDS, -MOTION_LAG_SECONDS, 0.0)
    batch_size = 16

    def encode(self, clips: Clips) -> Floats:
        earlier, previous, current = convert_to_greyscale(clips).swapaxes(0, 1)
        colour = clips[:, -1].transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255
        edges = _compute_oriented_edges(current)
        contrast = compute_colour_contrast(colour)
        # Differencing against both earlier frames excludes the subject's previous positions.
        long_difference = compute_frame_difference(earlier, current)
        motion_weights = np.minimum(long_difference, compute_frame_difference(previous, current))
        return concatenate_channels(
            compute_cell_means(current, 6),
            compute_cell_means(colour[:, ::2] - current[:, None], 3),
            np.sqrt(_compute_colour_histogram(clips[:, -1, ::2, ::2])),
            np.sqrt(compute_cell_means(edges, 3)),
            *(_describe_appearance(region, colour, edges) for region in (contrast, motion_weights)),
            *(describe_region(region) for region in (contrast, motion_weights, long_difference)),
            describe_motion(previous, current),
        )


def compute_colour_contrast(colour: Floats) -> Floats:
    """Return each pixel's distance from its image's median. The input is (time, colour, y, x)."""
    median_colour = np.median(colour[:, :, ::4, ::4], axis=(2, 3), keepdims=True)
    return np.maximum(np.abs(colour - median_colour).max(1) - _MIN_COLOUR_CONTRAST, 0)


def _compute_oriented_edges(grey: Floats) -> Floats:
    """Return gradient magnitudes in soft orientation bins, shape (time, orientation, y, x)."""
    dy, dx = (np.asarray(gradient) for gradient in np.gradient(grey, axis=(1, 2)))
    magnitude = np.sqrt(dx**2 + dy**2)[:, None]
    angles = (
        np.arange(_ORIENTATION_COUNT, dtype=np.float32)[:, None, None] * np.pi / _ORIENTATION_COUNT
    )
    projections = np.abs(dx[:, None] * np.cos(angles) + dy[:, None] * np.sin(angles))
    return np.maximum(projections - 0.8 * magnitude, 0) * 5


def _compute_colour_histogram(images: Clips) -> Floats:
    levels = images.reshape(len(images), -1, 3).astype(np.int32) * _LEVELS_PER_COLOUR >> 8
    bins = (levels[..., 0] * _LEVELS_PER_COLOUR + levels[..., 1]) * _LEVELS_PER_COLOUR + levels[
        ..., 2
    ]
    counts = [np.bincount(image_bins, minlength=_LEVELS_PER_COLOUR**3) for image_bins in bins]
    return np.array(counts, np.float32) / bins.shape[1]


def _describe_appearance(region: Floats, colour: Floats, edges: Floats) -> Floats:
    """Return the mean colour and edge magnitudes inside a region."""
    normalised = region / (region.sum((1, 2), keepdims=True) + 1e-3)
    mean_colour, mean_edges = (
        np.einsum("nyx,ncyx->nc", normalised, maps) for maps in (colour, edges)
    )
    return concatenate_channels(mean_colour, np.sqrt(mean_edges))
