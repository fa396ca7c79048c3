"""The interface of a video encoder."""

from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Clips = NDArray[np.uint8]
"""RGB, with shape (time, offset, height, width, 3)."""

Floats = NDArray[np.floating]

ResolvedPrecision = Literal["float32", "bfloat16", "int8"]


class Encoder(Protocol):
    """A stateless feature extractor: a time step depends only on its clip.

    Attributes
    ----------
    size
        The side length in pixels of the square that frames are resized to, without cropping.
    offsets
        The ascending times of a clip's frames, in seconds from the time step's midpoint.
    batch_size
        The maximum number of clips in one call.
    """

    size: int
    offsets: tuple[float, ...]
    batch_size: int

    def encode(self, clips: Clips) -> Floats:
        """Return the features, shape (time, channel)."""
