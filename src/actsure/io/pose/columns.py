"""Frame indices, units and names, shared by the pose readers."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import MAX_POINTS
from actsure.errors import InputError
from actsure.io.sensor.columns import get_conversion_factor
from actsure.io.tables.table import normalise_column_name

# The largest accepted frame index is _FRAME_ALLOWANCE + _MAX_FRAMES_PER_ROW * row count.
_FRAME_ALLOWANCE = 100_000
_MAX_FRAMES_PER_ROW = 100


def parse_frame_indices(
    values: NDArray[np.float64], locate: Callable[[int], str]
) -> NDArray[np.int64]:
    """Convert to non-negative integers, rejecting indices far beyond the row count."""
    valid_mask = (values >= 0) & (values == np.floor(values))
    if not valid_mask.all():
        row = int(valid_mask.argmin())
        value_text = "empty" if np.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(
            f"{locate(row)}: the frame number is {value_text}. Give integers from 0, "
            "as the tracker wrote them."
        )
    max_row = int(values.argmax())
    if values[max_row] > min(MAX_POINTS, _FRAME_ALLOWANCE + _MAX_FRAMES_PER_ROW * len(values)):
        raise InputError(
            f"{locate(max_row)}: frame {values[max_row]:,.0f} is far beyond the file's "
            f"{len(values):,} rows. Correct the number, or track every frame of the video."
        )
    return values.astype(np.int64)


def check_frame_order(
    frames: NDArray[np.int64], locate: Callable[[int], str], *, allow_repeats: bool = False
) -> None:
    if (rows := 1 + np.flatnonzero(np.diff(frames) < (0 if allow_repeats else 1))).size:
        raise InputError(
            f"{locate(int(rows[0]))}: frame {frames[rows[0]]} follows frame {frames[rows[0] - 1]}. "
            "Sort the rows by frame, and keep one recording in a file."
        )


def get_metres_per_unit(unit: str) -> float | None:
    """Return the size of a unit of length, or None for any other text.

    >>> get_metres_per_unit("mm"), get_metres_per_unit("Centimeters"), get_metres_per_unit("pixels")
    (0.001, 0.01, None)
    """
    symbol = re.sub("met(er|re)s?$", "m", unit.casefold())
    return get_conversion_factor(symbol.replace("milli", "m").replace("centi", "c"), "m")


def unify_spellings(names: Sequence[str]) -> list[str]:
    """Replace names that differ only in case or punctuation by the first of them."""
    keys = {name: normalise_column_name(name) for name in dict.fromkeys(names)}
    first_spellings = {key: name.strip() for name, key in reversed(keys.items())}
    return [first_spellings[keys[name]] for name in names]
