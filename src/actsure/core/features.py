"""Features: a time series with its rate, its recipe and the traits of its modality."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.timebase import Grid, check_rate
from actsure.errors import Decision, InputError

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_VALUE_COUNT = 2**19
_TRANSPOSE_BLOCK_CHANNELS = 256


class ModalityTraits:
    """The part of `actsure.modalities.Modality` that validation and training query.

    Attributes
    ----------
    name
        Identifies the modality in messages, feature recipes and model files.
    option_names
        The fields of ``ReadOptions`` that only this modality uses.
    is_deferred
        Extraction is costly, so it waits until training has chosen the feature rate.
    is_external
        The features were extracted elsewhere, possibly by a model fitted to the same labels.
        Such files may replace those of any other modality.
    is_encoded
        The features come from an encoder of frames: clips are padded with a repeated frame
        rather than with zeros, and a channel may be inactive throughout a clip.
    has_raw_signals
        Channels may be raw measurements, which can oscillate within a time step or copy a target.
    is_generic_table
        Any table matches, so a matching file may contain annotations. Columns can be excluded.
    is_tracker_output
        The file is derived from a video, and has that video's frame numbers and frame rate.
    sample_offset
        The position within a time step (0 to 1) that its features describe.
    """

    name: str
    option_names: tuple[str, ...] = ()
    is_deferred: bool = False
    is_external: bool = False
    is_encoded: bool = False
    has_raw_signals: bool = False
    is_generic_table: bool = False
    is_tracker_output: bool = False
    sample_offset: float = 0.0

    def uses_network(self, recipe: FeatureRecipe) -> bool:
        """Return whether extraction under ``recipe`` uses ``--device`` and ``--precision``."""
        return False


@dataclass(frozen=True)
class FeatureRecipe:
    """The parameters that reproduce the same features from another file.

    Attributes
    ----------
    kind
        The name of the modality that extracts them.
    details
        JSON values only (lists, never tuples), because model files store them.
    """

    kind: str = "array"
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Features:
    """One stream as a regularly sampled multichannel time series.

    Attributes
    ----------
    values
        Shape (time, channel), all finite.
    rate
        Time steps per second.
    start
        The time of the first time step, in seconds.
    columns
        The channel names, if any.
    recipe
        How the values were extracted.
    missing
        Shape (time,): time steps without input data, including those with a masked cell in
        ``values``. They are interpolated, and are unlabelled in training and prediction.
    epoch
        Seconds since 1970 at time 0, if the file has dates.
    notes
        Messages about data that was excluded or interpolated.
    time_zone
        The zone of the file's dates. None if they state none: ``epoch`` is then the wall clock.
    decisions
        How the reader interpreted the file, with the evidence.

    Examples
    --------
    >>> Features(np.zeros((30, 4)), rate=10).grid.duration
    3.0
    """

    values: NDArray[Any]
    rate: float
    start: float = 0.0
    columns: tuple[str, ...] | None = None
    recipe: FeatureRecipe = field(default_factory=FeatureRecipe)
    missing: NDArray[np.bool_] | None = None
    epoch: float | None = None
    notes: tuple[str, ...] = ()
    time_zone: str | None = "UTC"
    decisions: tuple[Decision, ...] = ()

    def __post_init__(self) -> None:
        cell_mask: Any = (
            np.ma.getmask(self.values) if np.ma.isMaskedArray(self.values) else np.False_
        )
        values = np.ma.filled(self.values, 0) if cell_mask.any() else self.values
        object.__setattr__(self, "values", np.asarray(values))
        for name in ("rate", "start"):
            object.__setattr__(self, name, float(getattr(self, name)))
        check_rate(self.rate, "The rate")
        check_values(self.values, "The features")
        if self.columns is not None and len(self.columns) != self.channels:
            raise InputError(
                f"columns has {len(self.columns)} names for {self.channels} channels. "
                "Give one name for each channel."
            )
        missing = None if self.missing is None else np.asarray(self.missing, bool)
        if missing is not None and missing.shape != self.values.shape[:1]:
            raise InputError(
                f"missing has shape {missing.shape}, but values has {len(self.values)} rows. "
                "Give one boolean for each row."
            )
        if cell_mask.any():
            object.__setattr__(self, "values", _interpolate_masked(self.values, cell_mask))
            missing = cell_mask.any(axis=1) | (False if missing is None else missing)
        object.__setattr__(self, "missing", missing)

    @property
    def channels(self) -> int:
        return int(self.values.shape[1])

    @property
    def grid(self) -> Grid:
        return Grid(self.rate, len(self.values), self.start)

    def resample(self, rate: float, *, average: bool = True) -> Features:
        """Return the features at ``rate`` Hz.

        Each new time step is the mean of those it spans, or the first unless ``average`` is set.
        """
        grid = self.grid.resample(rate)
        if grid == self.grid:
            return self
        starts = self.grid.get_indices(grid.times)
        if average and rate < self.rate:
            values = compute_group_means(self.values, starts)
            missing = pool_missing(self.missing, starts)
        else:
            values = self.values[starts]
            missing = None if self.missing is None else self.missing[starts]
        return replace(self, values=values, rate=rate, missing=missing)

    def to_frame(self) -> pd.DataFrame:
        """Return the values, indexed by the start of each time step in seconds."""
        import pandas as pd

        columns = None if self.columns is None else list(self.columns)
        return pd.DataFrame(self.values, pd.Index(self.grid.times, name="time"), columns)


def to_row_major(values: NDArray[Any]) -> NDArray[np.float32]:
    """Return C-contiguous float32. Column-major input is copied in blocks, which is faster."""
    if values.strides[0] >= values.strides[1]:
        return np.ascontiguousarray(values, np.float32)
    row_major = np.empty(values.shape, np.float32)
    for start in range(0, values.shape[1], _TRANSPOSE_BLOCK_CHANNELS):
        channels = slice(start, start + _TRANSPOSE_BLOCK_CHANNELS)
        row_major[:, channels] = values[:, channels]
    return row_major


def compute_group_means(values: NDArray[Any], starts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Average the rows from each of ``starts`` to the next. An empty group takes its start row."""
    counts = np.diff(starts, append=len(values)).clip(1)
    means = np.empty((len(starts), values.shape[1]), np.float32)
    groups_per_block = max(1, _BLOCK_VALUE_COUNT * len(starts) // values.size)
    # Looping over offsets within groups beats np.add.reduceat, which loops over every channel.
    for first_group in range(0, len(starts), groups_per_block):
        groups = slice(first_group, first_group + groups_per_block)
        rows, row_counts = starts[groups], counts[groups]
        block = to_row_major(values[rows[0] : rows[-1] + row_counts[-1]])
        rows, min_count = rows - rows[0], row_counts.min()
        sums = block.take(rows, 0, means[groups], "clip")
        for offset in range(1, row_counts.max()):
            selection = slice(None) if offset < min_count else row_counts > offset
            sums[selection] += block.take(rows[selection] + offset, 0)
        sums /= row_counts.astype(np.float32)[:, None]
    return means


def pool_missing(
    missing: NDArray[np.bool_] | None, starts: NDArray[np.int64]
) -> NDArray[np.bool_] | None:
    """Pool a mask as `compute_group_means` does. A group is missing if half of its rows are.

    >>> pool_missing(np.array([0, 1, 1, 1, 0, 0], bool), np.array([0, 3])).tolist()
    [True, False]
    """
    if missing is None:
        return None
    row_counts = np.diff(starts, append=len(missing)).clip(1)
    return 2 * np.add.reduceat(missing, starts, dtype=np.int64) >= row_counts


def _interpolate_masked(values: NDArray[Any], cell_mask: Any) -> NDArray[np.float32]:
    interpolated = values.astype(np.float32)
    for channel in np.flatnonzero(cell_mask.any(axis=0) & ~cell_mask.all(axis=0)):
        masked, valid = (np.flatnonzero(cell_mask[:, channel] == state) for state in (True, False))
        interpolated[masked, channel] = np.interp(masked, valid, interpolated[valid, channel])
    return interpolated


def check_values(values: NDArray[Any], location: str) -> None:
    """Raise unless ``values`` is a non-empty (time, channel) array that is finite in float32."""
    if values.ndim != 2 or 0 in values.shape:
        raise InputError(
            f"{location}: the shape is {values.shape}. Give a table of time by channel, "
            "with at least one of each."
        )
    if values.dtype.kind not in "biuf":
        raise InputError(f"{location}: the values are of type {values.dtype}. Give real numbers.")
    if values.dtype.kind != "f":
        return
    max_value = np.finfo(np.float32).max
    # Checking the extremes avoids a copy. NaN fails both comparisons.
    if not (-max_value <= values.min() and values.max() <= max_value):
        valid_mask = np.abs(values) <= max_value
        row, channel = np.unravel_index(valid_mask.argmin(), valid_mask.shape)
        raise InputError(
            f"{location}: {valid_mask.size - valid_mask.sum():,} values are NaN or infinite, "
            f"the first in row {row}, channel {channel} (counted from 0). Fill them in or remove "
            "them."
        )
