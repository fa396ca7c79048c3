"""Images in the encoder's format: BT.601 YUV 4:2:0. A video then needs no round trip via RGB."""

from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from actsure.io.video import RGBFrame, get_source_colour_space
from actsure.rendering.canvas import Colour, create_image

type Planes = list[NDArray[np.uint8]]
"""Luma with shape (height, width), both even, then two chroma planes of half that shape."""


class PlaneConverter:
    """Converts a sequence of images. It keeps the scaler, whose setup is slow."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()

    def convert_frame(self, frame: av.VideoFrame, width: int, height: int) -> Planes:
        is_scaled = (width, height) != (frame.width, frame.height)
        converted = self._scaler.reformat(
            frame,
            width,
            height,
            "yuv420p",
            get_source_colour_space(frame),
            Colorspace.ITU601,
            "BILINEAR" if is_scaled else "FAST_BILINEAR",
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        return get_planes(converted)

    def convert_image(self, image: RGBFrame) -> Planes:
        frame = av.VideoFrame.from_numpy_buffer(image, "rgb24")
        return self.convert_frame(frame, frame.width, frame.height)


def get_planes(frame: av.VideoFrame) -> Planes:
    """Return views of the planes of ``frame``, without the padding of their rows."""
    return [
        np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
        for plane in frame.planes
    ]


@cache
def convert_colour(colour: Colour) -> list[int]:
    """Return the value of ``colour`` in each plane."""
    planes = PlaneConverter().convert_image(create_image(16, 16, colour))
    return [int(plane[0, 0]) for plane in planes]


def create_planes(height: int, width: int, colour: Colour) -> Planes:
    shapes = (height, width), *[(height // 2, width // 2)] * 2
    pairs = zip(shapes, convert_colour(colour), strict=True)
    return [np.full(shape, value, np.uint8) for shape, value in pairs]


def stack_planes(images: list[Planes], width: int, background: Colour) -> av.VideoFrame:
    """Return a frame with ``images`` centred, one below another."""
    frame = av.VideoFrame(width, sum(len(image[0]) for image in images), "yuv420p")
    for index, target in enumerate(get_planes(frame)):
        top = 0
        for image in images:
            plane, margin = image[index], (width - image[0].shape[1]) // 4
            left, rows = margin if index else 2 * margin, target[top : top + len(plane)]
            if plane.shape[1] < rows.shape[1]:
                rows[:] = convert_colour(background)[index]
            rows[:, left : left + plane.shape[1]] = plane
            top += len(plane)
    return frame
