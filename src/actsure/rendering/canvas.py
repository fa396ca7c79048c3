"""Colours and text for RGB images. Text is rasterised once, and then only copied."""

import io
import re
from functools import lru_cache
from xml.sax.saxutils import escape

import numpy as np
import vl_convert
from numpy.typing import NDArray
from PIL import Image

from actsure.io.video import RGBFrame

type Colour = tuple[int, int, int]

SURFACE, SHADE, TEXT, MUTED = (22, 26, 31), (46, 53, 62), (240, 242, 245), (165, 175, 186)
_MAX_TEXT_LENGTH = 200
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def parse_colour(hex_colour: str) -> Colour:
    red, green, blue = bytes.fromhex(hex_colour[1:])
    return red, green, blue


@lru_cache(1024)
def rasterise_text(text: str, height: int) -> NDArray[np.float32]:
    """Return the coverage of one line of ``text``, from 0 to 1, with shape (height, width, 1).

    vl-convert's SVG renderer bundles a font, takes missing glyphs from the system's fonts, and
    shapes any script. It does not start V8.
    """
    text = _INVALID_XML_CHARACTERS.sub("\ufffd", text[:_MAX_TEXT_LENGTH])
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{height * (len(text) + 1)}" '
        f'height="{height}"><text y="{0.75 * height}" font-size="{0.7 * height}" '
        f'font-family="Liberation Sans">{escape(text)}</text></svg>'
    )
    alpha = Image.open(io.BytesIO(vl_convert.svg_to_png(svg))).getchannel("A")
    _, _, width, _ = alpha.getbbox() or (0, 0, 0, 0)
    return np.asarray(alpha, np.float32)[:, :width, None] / np.float32(255)


def draw_text(row: RGBFrame, text: str, colour: Colour = TEXT) -> int:
    """Draw ``text`` at the left of ``row`` and at its height, and return the width used.

    A text that is too wide loses its middle, as names mostly differ at their ends.
    """
    height, width = row.shape[:2]
    coverage, length = rasterise_text(text, height), len(text)
    while coverage.shape[1] > width and length > 2:
        length = min(length - 1, length * width // coverage.shape[1])
        elided = f"{text[: length // 3]}…{text[len(text) - (length - length // 3) :]}"
        coverage = rasterise_text(elided, height)
    coverage = coverage[:, :width]
    region = row[:, : coverage.shape[1]]
    region[:] = region * (1 - coverage) + coverage * colour
    return coverage.shape[1]


def create_image(height: int, width: int, colour: Colour = SURFACE) -> RGBFrame:
    return np.full((height, width, 3), colour, np.uint8)
