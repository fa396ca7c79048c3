"""Feature arrays: bare ``.npy`` files, and ``.npz`` files with timestamps and metadata."""

import json
import tokenize
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from actsure.core.features import FeatureRecipe, Features
from actsure.errors import Decision, InputError, format_names
from actsure.io.files import check_file, write_atomically
from actsure.storage.schema import Key, Schema, make_list_codec

ARRAY_SUFFIXES = (".npy", ".npz")
MAX_UNPACKED_BYTES = 8 * 1024**3
_MAX_TIMESTAMP_SECONDS = 1e12
# NumPy parses an array's header as Python source, and zipfile raises many exception types.
_CORRUPTION_ERRORS = (
    *(ValueError, TypeError, EOFError, OSError, OverflowError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


@dataclass(frozen=True)
class _Metadata:
    """The JSON document ``about``. The defaults apply to an archive that has none."""

    rate: float | None = None
    columns: tuple[str, ...] | None = None
    recipe: FeatureRecipe = field(default_factory=FeatureRecipe)
    epoch: float | None = None
    notes: tuple[str, ...] = ()
    time_zone: str | None = "UTC"
    decisions: tuple[Decision, ...] = ()


FEATURE_RECIPE_SCHEMA = Schema(FeatureRecipe, kind="kind", details="details")
_DECISION = Schema(Decision, file="file", subject="subject", value="value", evidence="evidence")
_METADATA = Schema(
    _Metadata,
    rate="rate",
    columns="columns",
    recipe=Key("recipe", FEATURE_RECIPE_SCHEMA),
    epoch="epoch",
    notes="notes",
    time_zone=Key("time_zone", default="UTC"),
    decisions=Key("decisions", make_list_codec(_DECISION), default=[]),
)


@dataclass(frozen=True, eq=False)
class BareArray:
    """A two-dimensional array whose time axis and frame rate are unknown."""

    values: NDArray[Any]


def read_array(path: Path) -> Features | BareArray:
    """Read an array file. An ``.npy`` is memory-mapped, so its shape is known without reading."""
    check_file(path)
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return make_bare_array(loaded, path)
        with loaded:
            compressed = [member for member in loaded.zip.infolist() if member.compress_type]
            if sum(member.file_size for member in compressed) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over the limit of 8 GiB. Save it as .npy.")
            arrays = {key: np.asarray(array) for key, array in loaded.items()}
        return _decode_archive(arrays, path)
    except InputError, PermissionError:
        raise
    except MemoryError:
        raise InputError(
            f"{path} states a size that does not fit in memory. If it is not damaged, save it as "
            ".npy, which is read from disk as needed."
        ) from None
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{path} is truncated, damaged or not a NumPy array of numbers. "
            "Copy it again, or save it with numpy.save."
        ) from error


def make_bare_array(values: NDArray[Any], location: object) -> BareArray:
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(
            f"{location} has shape {values.shape}. Give a table of time by channel, "
            "with at least one of each."
        )
    return BareArray(values.reshape(len(values), -1))


def _decode_archive(arrays: dict[str, NDArray[Any]], path: Path) -> Features | BareArray:
    matrix_keys = [key for key, array in arrays.items() if array.ndim == 2]
    if "values" not in arrays and len(matrix_keys) != 1:
        raise InputError(f"{path} holds {format_names(arrays)}. Save the features as 'values'.")
    values_key = "values" if "values" in arrays else matrix_keys[0]
    values = make_bare_array(arrays[values_key], path).values
    if "time" not in arrays or (len(arrays["time"]) < 2 and "about" not in arrays):
        return BareArray(values)
    timestamps, missing_mask = arrays["time"], arrays.get("missing")
    if timestamps.shape != values.shape[:1]:
        raise InputError(
            f"{path} has {timestamps.size} times for {len(values)} rows. Save 'values' as time by "
            "channel, with one entry of 'time' for each row."
        )
    if (
        timestamps.dtype.kind not in "fiu"
        or not (np.abs(timestamps.astype(np.float64)) < _MAX_TIMESTAMP_SECONDS).all()
    ):
        raise InputError(f"{path}: 'time' holds something other than seconds. Correct it.")
    if missing_mask is not None and (
        missing_mask.shape != timestamps.shape or missing_mask.dtype.kind not in "biu"
    ):
        raise InputError(f"{path}: 'missing' must be true or false for each row. Correct it.")
    metadata = _Metadata()
    if "about" in arrays:
        metadata = _METADATA.decode(msgspec.json.decode(str(arrays["about"])))
    rate = metadata.rate or _infer_rate(timestamps.astype(np.float64), path)
    try:
        return Features(
            values,
            rate,
            float(timestamps[0]),
            columns=metadata.columns or None,
            recipe=metadata.recipe,
            missing=None if missing_mask is None else missing_mask.astype(bool),
            epoch=metadata.epoch,
            notes=metadata.notes,
            time_zone=metadata.time_zone,
            decisions=metadata.decisions,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _infer_rate(timestamps: NDArray[np.float64], path: Path) -> float:
    step = (timestamps[-1] - timestamps[0]) / max(1, len(timestamps) - 1)
    drift = np.abs(timestamps - (timestamps[0] + step * np.arange(len(timestamps))))
    if not (step > 0 and drift.max() < step / 2):
        raise InputError(
            f"{path}: 'time' does not rise evenly. Resample the rows, or save them as a table "
            "with a time column, which is resampled on reading."
        )
    return float(f"{1 / step:.7g}")


def write_features(features: Features, path: Path) -> None:
    """Write ``values``, ``time``, any ``missing`` mask, and the metadata as JSON in ``about``."""
    metadata = _Metadata(
        features.rate,
        features.columns,
        features.recipe,
        features.epoch,
        features.notes,
        features.time_zone,
        features.decisions,
    )
    arrays: dict[str, Any] = {"values": features.values, "time": features.grid.times}
    if features.missing is not None:
        arrays["missing"] = features.missing
    write_arrays({**arrays, "about": json.dumps(_METADATA.encode(metadata))}, path)


def contains_features(path: Path, features: Features) -> bool:
    """Return whether ``path`` already stores ``features``, disregarding their notes."""
    try:
        stored = read_array(path)
    except InputError:
        return False
    return isinstance(stored, Features) and all(
        map(np.array_equal, _get_content(stored), _get_content(features), strict=True)
    )


def _get_content(features: Features) -> tuple[Any, ...]:
    metadata = features.rate, features.start, features.columns, features.recipe, features.epoch
    return *metadata, features.time_zone, features.missing, features.values


def write_arrays(arrays: dict[str, Any], path: Path) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        np.savez(stream, **arrays)
