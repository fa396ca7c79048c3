"""Normalising ``data`` and ``labels`` arguments: one path or object, a list, or a mapping."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actsure.errors import InputError

GROUPS_FILE = "groups.csv"


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_data_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def decode_text(value: object) -> str:
    """Return ``value`` as text. Bytes, as HDF5 files and NumPy's ``S`` arrays store, are UTF-8."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def index_by_name(values: Any) -> list[tuple[str, Any]]:
    """Return (name, value) pairs. List items are named by index, and a single value ``0``."""
    if isinstance(values, Mapping):
        return [(str(name), value) for name, value in values.items()]
    items = values if isinstance(values, list | tuple) else [values]
    return [(str(index), value) for index, value in enumerate(items)]


def has_row_number_index(values: Any) -> bool:
    """Return whether ``values`` is a Series with an unnamed integer index, even a shuffled one."""
    index: Any = getattr(values, "index", None)
    return hasattr(index, "dtype") and index.dtype.kind in "iu" and index.name is None


def pair_by_position[Value](
    values: Sequence[Value], ordered_names: Sequence[str] | None, description: str
) -> dict[str, Value]:
    """Key ``values`` by the recordings at the same indices. ``description`` names the list."""
    if ordered_names is None:
        raise InputError(
            f"{description} has no recording names, and the files of a directory have no order, "
            "so they cannot be paired by position. Give a mapping from recording name to value, "
            "or list the files."
        )
    if len(values) != len(ordered_names):
        raise InputError(
            f"{description} has {len(values)} values for {len(ordered_names)} recordings. "
            "Give one for each, in the same order, or a mapping from recording name to value."
        )
    return dict(zip(ordered_names, values, strict=True))


def list_paths(values: Any) -> list[Path]:
    """Return the items of ``values`` that are paths."""
    return [Path(value) for _, value in index_by_name(values) if is_path(value)]
