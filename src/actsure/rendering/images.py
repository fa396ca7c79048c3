"""The images of a recording: its video, its skeletons and its signals."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.io.video import RGBFrame, VideoInfo, iterate_video_frames, orient_image
from actsure.modalities.pose.preview import PoseDrawing
from actsure.modalities.preview import Preview, SignalDrawing
from actsure.rendering.canvas import (
    MUTED,
    SHADE,
    SURFACE,
    TEXT,
    Colour,
    create_image,
    draw_text,
    parse_colour,
)
from actsure.rendering.panel import compute_pixels_per_second
from actsure.rendering.planes import PlaneConverter, Planes, convert_colour, create_planes
from actsure.report.charts.theme import PALETTE

type Times = NDArray[np.float64]

MIN_WIDTH = 480
"""The minimum width of a video, which fits the panel's text."""

_DEFAULT_WIDTH, _DEFAULT_HEIGHT = 640, 480
_MAX_SIDE_LENGTH = 1920
_MAX_LINE_CHANNELS = 12  # More channels are drawn as a heat map.
_MAX_CHANNEL_HEIGHT, _CHANNEL_NAME_HEIGHT = 120, 16
_MIN_LIKELIHOOD = 0.1
# Coordinates that span less than this are fractions of the image, or metres.
_MIN_PIXEL_EXTENT = 8
_COLOURS = [parse_colour(PALETTE[index]) for index in (4, 1, 2, 3, 6, 5)]


def iterate_images(preview: Preview, grid: Grid, times: Times) -> Iterator[tuple[Planes, ...]]:
    """Yield the images to stack at each of ``times``. Their shapes are the same every time."""
    drawing, width, height = preview.drawing, _DEFAULT_WIDTH, _DEFAULT_HEIGHT
    streams: list[Iterator[Planes]] = []
    if preview.video:
        video_times = (times - preview.video_offset) * preview.time_scale
        frames, size, scale = _open_video(preview.video, video_times)
        if isinstance(drawing, PoseDrawing) and _is_inside_frame(drawing, scale, size):
            frames, drawing = _draw_poses(drawing, times, frames, scale, 0j), None
        streams.append(frames)
        width, height = max(MIN_WIDTH, size[0]), height // 2
    if isinstance(drawing, PoseDrawing):
        backgrounds = repeat(create_planes(height, width, SHADE), len(times))
        scale, offset = _fit_arena(drawing, width, height)
        streams.append(_draw_poses(drawing, times, backgrounds, scale, offset))
    elif isinstance(drawing, SignalDrawing):
        images = _iterate_signals(drawing, grid, times, width, height)
        streams.append(map(PlaneConverter().convert_image, images))
    return zip(*streams, strict=True)


def _open_video(
    video: VideoInfo, seconds: Times
) -> tuple[Iterator[Planes], tuple[int, int], complex]:
    """Return upright frames, their even size, and their scale from the video's, as ``x + iy``."""
    frames = (frame for frame, _ in iterate_video_frames(video, video.get_frame_indices(seconds)))
    first_frame, converter = next(frames), PlaneConverter()
    if first_frame is None:
        raise InputError(f"No frame of {video.path} can be decoded. Copy or export it again.")
    stored_size = np.array([first_frame.width, first_frame.height])
    display_size = stored_size * (video.pixel_aspect, 1)
    zoom = np.clip(display_size.max(), _DEFAULT_WIDTH, _MAX_SIDE_LENGTH) / display_size.max()
    size = 2 * np.ceil(display_size * zoom / 2 - 1e-6).astype(int)
    order = slice(None, None, -1 if round(first_frame.rotation / 90) % 2 else 1)
    images = (
        [orient_image(plane, frame) for plane in converter.convert_frame(frame, *size.tolist())]
        for frame in filter(None, chain([first_frame], frames))
    )
    width, height = size[order].tolist()
    return images, (width, height), complex(*(size / stored_size)[order])


def _is_inside_frame(drawing: PoseDrawing, scale: complex, size: tuple[int, int]) -> bool:
    """Return whether the poses are in the video's pixels, allowing for points just outside it."""
    fractions = drawing.arena * (scale.real, scale.imag) / size
    is_inside = fractions.min() > -0.25 and fractions.max() < 1.25
    return bool(is_inside and np.ptp(drawing.arena, axis=0).max() >= _MIN_PIXEL_EXTENT)


def _fit_arena(drawing: PoseDrawing, width: int, height: int) -> tuple[complex, complex]:
    """Return the scale and offset that centre the arena in an image."""
    scale = 0.88 / max((np.ptp(drawing.arena, axis=0) / (width, height)).max(), 1e-12)
    offset = complex(width, height) / 2 - scale * complex(*drawing.arena.mean(axis=0))
    return complex(scale, scale), offset


def _draw_poses(
    drawing: PoseDrawing,
    times: Times,
    backgrounds: Iterator[Planes],
    scale: complex,
    offset: complex,
) -> Iterator[Planes]:
    tracklets = [*drawing.tracklets, *drawing.landmarks]
    first_frames, last_frames = np.array([tracklet.frames[[0, -1]] for tracklet in tracklets]).T
    frame_numbers = np.round((times - drawing.time_offset) * drawing.grid.rate).astype(np.int64)
    for frame_number, planes in zip(frame_numbers.tolist(), backgrounds, strict=True):
        images = [Image.fromarray(plane).copy() for plane in planes]
        is_present = (first_frames <= frame_number) & (frame_number <= last_frames)
        for index in np.flatnonzero(is_present).tolist():
            tracklet = tracklets[index]
            row = tracklet.frames.searchsorted(frame_number)
            if tracklet.frames[row] != frame_number:
                continue
            points = tracklet.points[row]
            positions = points.real * scale.real + 1j * points.imag * scale.imag + offset
            is_visible = tracklet.likelihood[row] >= _MIN_LIKELIHOOD
            is_visible &= np.abs(positions) < 4 * _MAX_SIDE_LENGTH
            visible = {k: complex(positions[k]) for k in np.flatnonzero(is_visible).tolist()}
            if index < len(drawing.tracklets):
                colour = _COLOURS[index % len(_COLOURS)]
                _draw_skeleton(images, visible, colour, drawing.bones, drawing.front_index)
            else:
                _draw_skeleton(images, visible, MUTED, [], None)
        yield [*map(np.asarray, images)]


def _draw_skeleton(
    images: Sequence[Image.Image],
    positions: Mapping[int, complex],
    colour: Colour,
    bones: Sequence[tuple[int, int]],
    front_index: int | None,
) -> None:
    """Draw on the image of each plane. ``positions`` are by keypoint, in the luma's pixels."""
    luma_radius = max(2, round(max(images[0].size) / 220))
    for image, value, front_value, scale in zip(
        images, convert_colour(colour), convert_colour(TEXT), (1, 0.5, 0.5), strict=True
    ):
        canvas, radius = ImageDraw.Draw(image), luma_radius * scale
        points = {k: (scale * point.real, scale * point.imag) for k, point in positions.items()}
        for first, second in bones:
            if first in points and second in points:
                canvas.line([points[first], points[second]], value, max(1, round(0.7 * radius)))
        for keypoint, point in points.items():
            canvas.circle(point, radius, front_value if keypoint == front_index else value)


def _iterate_signals(
    drawing: SignalDrawing, grid: Grid, times: Times, width: int, max_height: int
) -> Iterator[RGBFrame]:
    """Yield a view that scrolls over tiles, each of which is drawn once."""
    features, channel_count = drawing.features, len(drawing.channel_indices)
    channel_height = min(_MAX_CHANNEL_HEIGHT, max_height // channel_count // 2 * 2)
    pixels_per_second = compute_pixels_per_second(grid, width)
    get_tile = lru_cache(2)(
        partial(_draw_tile, drawing, grid.start, pixels_per_second, width, channel_height)
    )
    image = create_image(channel_height * channel_count, width)
    names = features.columns or [f"channel {index}" for index in range(features.channels)]
    titles = [
        f"{names[index]}, {low:.3g} to {high:.3g}"
        for index, low, high in zip(drawing.channel_indices, *drawing.ranges, strict=True)
    ]
    if channel_count > _MAX_LINE_CHANNELS:
        titles = [f"{channel_count} of {features.channels} channels"]
    captions = []
    for title in titles:
        caption = create_image(_CHANNEL_NAME_HEIGHT, width // 3)
        captions.append(caption[:, : 8 + draw_text(caption[:, 4:], title, MUTED)])
    for time in times.tolist():
        index, left = divmod(round((time - grid.start) * pixels_per_second) - width // 2, width)
        image[:, : width - left] = get_tile(index)[:, left:]
        image[:, width - left :] = get_tile(index + 1)[:, :left]
        image[:, width // 2] = TEXT
        for row, caption in enumerate(captions):
            image[row * channel_height :][: len(caption), : caption.shape[1]] = caption
        yield image


def _draw_tile(
    drawing: SignalDrawing,
    origin: float,
    pixels_per_second: float,
    width: int,
    channel_height: int,
    tile_index: int,
) -> RGBFrame:
    """Draw each column's minimum to its maximum, so that no peak is lost."""
    features, (low, high) = drawing.features, drawing.ranges
    edges = origin + (tile_index * width + np.arange(width + 1)) / pixels_per_second
    rows = features.grid.get_indices(edges)
    values = features.values[rows[0] : rows[-1] + 1, drawing.channel_indices].astype(np.float64)
    fractions = np.divide(values - low, high - low, np.full_like(values, 0.5), where=high > low)
    fractions, starts = fractions.clip(0, 1), rows - rows[0]
    # The next column's first value joins the trace.
    minima = np.minimum(np.minimum.reduceat(fractions, starts)[:-1], fractions[starts[1:]]).T
    maxima = np.maximum(np.maximum.reduceat(fractions, starts)[:-1], fractions[starts[1:]]).T
    channels = create_image(len(minima) * channel_height, width).reshape(
        -1, channel_height, width, 3
    )
    if len(channels) > _MAX_LINE_CHANNELS:
        weights = ((minima + maxima) / 2)[:, None, :, None]
        channels[:] = (1 - weights) * SURFACE + weights * _COLOURS[0]
    else:
        heights = np.arange(channel_height)[::-1, None] - 2
        channels[:, -1] = SHADE
        for index, channel in enumerate(channels):
            bottom, top = (
                np.round(bound[index] * (channel_height - 6)) for bound in (minima, maxima)
            )
            channel[(bottom <= heights) & (heights <= top + 1)] = _COLOURS[index % len(_COLOURS)]
    is_empty = (edges[:-1] < features.grid.start) | (edges[:-1] >= features.grid.end)
    if features.missing is not None:
        is_empty |= features.missing[rows[:-1]]
    channels[:, :, is_empty] = SURFACE
    return channels.reshape(-1, width, 3)
