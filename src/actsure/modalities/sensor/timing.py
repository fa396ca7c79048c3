"""The regular grid of a sensor file, and the position of each of its samples on that grid."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from actsure.core.timebase import Grid, round_to_edge
from actsure.errors import InputError, format_names
from actsure.io.sensor.columns import is_counter_name
from actsure.io.sensor.reader import SensorFile
from actsure.io.sensor.times import RowTimes, read_counter, read_row_times
from actsure.io.tables.numeric import MAX_CELLS
from actsure.io.tables.roles import get_named_column
from actsure.io.tables.table import Table
from actsure.io.tables.times import TimeOptions, parse_seconds
from actsure.modalities.frame_rate import (
    DeclaredRate,
    MissingFrameRateError,
    resolve_frame_rate,
    select_sensor_rates,
)
from actsure.modalities.sensor.sampling import estimate_nominal_rate, spread_repeated_times

# Filling gaps may grow a table by this factor, or to this many cells, whichever is larger.
_MAX_GROWTH = 10
_MIN_CELL_LIMIT = 1_000_000
_MAX_SKIPPED_FRAMES = 5


@dataclass(frozen=True, eq=False)
class Timing:
    """``positions`` are the rows' indices on ``grid``; ``column_positions`` override them."""

    grid: Grid
    positions: NDArray[np.float64]
    column_positions: dict[int, NDArray[np.float64]] = field(default_factory=dict)


def add_header_options(file: SensorFile, options: TimeOptions) -> TimeOptions:
    """Prefer the date format and the time zone that the header block declares."""
    date_format = file.fields.get("date_format", "")
    for letter, code in (("d", "%d"), ("M", "%m"), ("y", "%Y")):
        date_format = re.sub(f"{letter}+", code, date_format)
    return replace(
        options,
        date_format=date_format or options.date_format,
        time_zone=file.fields.get("time_zone", options.time_zone),
    )


def read_times(
    file: SensorFile, name: str | None, options: TimeOptions, fps: float | None
) -> RowTimes | None:
    """Return the rows' times, or ``None`` if only their order or a counter is known."""
    table, device = file.table, file.device
    if options.unit is None and name is not None and is_counter_name(name):
        counter = read_counter(table)
        if counter and counter[0] == get_named_column(table, name, "--time-column"):
            return None
    if columns := file.match_columns(device.time_columns):
        column = max(columns, key=lambda column: table.get_column(column).nunique())
        seconds = _read_channel_seconds(table, column)
        start = float(np.nanmin(seconds, initial=np.inf))
        return RowTimes([column, *columns], seconds - start, start)
    columns = file.match_columns(device.tick_column or "(?!)")
    if (
        columns
        and options.unit is None
        and (name or "").lower() in ("", device.tick_column.lower())
    ):
        steps = np.diff(table.parse_array(columns[0])) % 2**32 / device.tick_rate
        # Some devices leave the clock empty, and then only the counter has the timing.
        if not (steps.size and (steps > 0).all()):
            return None
        if file.rate and not math.isclose(np.median(steps) * file.rate, 1, rel_tol=0.1):
            return None
        table.record_decision("time column", device.tick_column, f"the {device.name} format")
        return RowTimes(columns, np.append(0, steps.cumsum()), 0.0)
    return read_row_times(table, name, options, file.rate or fps)


def _read_channel_seconds(table: Table, column: int) -> NDArray[np.float64]:
    """Return a channel's times, without the zeros that pad a slower channel."""
    seconds = table.parse_array(column)
    seconds[(seconds == 0) & (np.fmax.accumulate(seconds) > 0)] = np.nan
    if (
        not (np.diff(seconds[~np.isnan(seconds)]) > 0).all()
        or np.isnan(seconds[:2]).sum()
        or len(seconds) < 2
    ):
        raise InputError(
            f"{table.source}: the times in column {column + 1} do not increase. Export it again."
        )
    return seconds


def read_start_date(file: SensorFile, options: TimeOptions) -> tuple[float | None, str | None]:
    """Return the Unix time of the first row according to the header block, and its time zone."""
    if "date" not in file.fields:
        return None, "UTC"
    text = f"{file.fields['date']} {file.fields.get('time', '')}".strip()
    table = Table(file.table.source, ["start"], [[text]], [1], decisions=file.table.decisions)
    times = parse_seconds(table, [0], replace(options, unit=None), are_segments=True)
    table.record_decision("start", text, "the header block")
    return float(times.seconds[0, 0]), times.time_zone


def build_timed_grid(
    file: SensorFile, times: RowTimes, channels: Sequence[int], fps: float | None, is_named: bool
) -> Timing:
    table = file.table
    _check_wide_format(table, times, channels)
    grid, positions = _build_grid(table, times, channels)
    table.record_decision("rate", f"{grid.rate:g} Hz", "the time column")
    for source, rate in (("--fps", fps), ("the header's rate of", file.rate)):
        if rate is not None and not math.isclose(rate, grid.rate, rel_tol=0.01):
            table.notes.append(
                f"The time column gives {grid.rate:g} Hz, which overrules {source} {rate:g}."
            )
    counter = None if is_named else read_counter(table)
    if counter and table.header[counter[0]].casefold().startswith("frame"):
        steps = np.diff(counter[1])
        skips = steps > np.median(steps) * (1 + max(_MAX_SKIPPED_FRAMES, grid.rate / 2))
        if (skips := skips & (np.diff(positions) < 1.5)).any():
            raise InputError(
                f"{table.format_location(int(skips.argmax()) + 1, counter[0])}: frames are "
                "skipped, but the time is continuous. Give --time-column the column that is "
                "right, with --fps if it is the frames."
            )
    time_columns = file.match_columns(file.device.time_columns)
    time_column_by_channel = {
        i: max((t for t in time_columns if t < i), default=None) for i in channels
    }
    return Timing(
        grid,
        positions,
        {
            column: (_read_channel_seconds(table, time_column) - grid.start) * grid.rate
            for column, time_column in time_column_by_channel.items()
            if time_column is not None and time_column != times.columns[0]
        },
    )


def build_counted_grid(
    file: SensorFile, fps: float | None, video_rates: Sequence[DeclaredRate], is_named: bool
) -> Timing:
    """Place the rows by a counter column, or else in order. ``is_named``: by ``--time-column``."""
    table = file.table
    column, counts = read_counter(table) or (None, np.arange(len(table), dtype=np.float64))
    rows = np.flatnonzero(~np.isnan(counts))
    if file.rate and fps and not math.isclose(fps, file.rate, rel_tol=0.005):
        raise InputError(
            f"{table.source}: --fps is {fps:g}, but its header declares {file.rate:g} Hz. Leave "
            "--fps out, or correct the header."
        )
    videos = [] if file.rate else select_sensor_rates(video_rates, int(counts[rows[-1]]) + 1)
    if not (file.rate or videos or fps):
        raise MissingFrameRateError(
            f"{table.source} has no time column, so it states no rate. Give the sampling rate "
            "with --fps, or name the column of times with --time-column."
        )
    rate = file.rate or resolve_frame_rate(table.source, fps, videos)
    evidence = "the header block" if file.rate else videos[0].path if videos else "--fps"
    table.record_decision("rate", f"{rate:g} Hz", evidence)
    start, step = counts[rows[0]] / rate, 1.0
    if column is not None:
        name, step = table.get_column_name(column), float(np.diff(counts[rows]).min())
        if step > 1 and (is_named or (videos and name.casefold().startswith("frame"))):
            rate /= step
        elif step > 1 and name.casefold().startswith("frame"):
            raise InputError(
                f"{table.source}: column {name} rises by {step:g} per row, so --fps could count "
                f"frames or rows. Give --time-column '{name}' if it counts frames, or else "
                "remove the column."
            )
        table.record_decision("row positions", name, "a counter, whose skipped values are gaps")
    positions = (counts - counts[rows[0]]) / step
    _check_growth(table, column or 0, rows, positions[rows], rate)
    return Timing(
        Grid(rate, round(positions[rows[-1]]) + 1, float(start)),
        positions,
        {
            i: positions * rate / column_rate
            for i, column_rate in file.column_rates.items()
            if column_rate != rate
        },
    )


def _check_growth(
    table: Table, column: int, rows: NDArray[np.intp], positions: NDArray[np.float64], rate: float
) -> None:
    width = max(len(table.header) - 1, 1)
    if positions[-1] > min(
        max(_MAX_GROWTH * len(rows), _MIN_CELL_LIMIT / width), MAX_CELLS / width
    ):
        steps = np.diff(positions) / rate
        raise InputError(
            f"{table.format_location(int(rows[steps.argmax() + 1]), column)}: time jumps by "
            f"{steps.max():,.6g} s, in a table sampled at {rate:g} Hz. Correct the value, or "
            "split the file there."
        )


def _check_wide_format(table: Table, times: RowTimes, channels: Sequence[int]) -> None:
    """Reject a long-format table, in which the rows of one time belong to different sensors."""
    repeats = np.flatnonzero(np.diff(times.elapsed) == 0)
    if 4 * len(repeats) < len(table):
        return
    for column in sorted(set(range(len(table.header))) - {*channels, *times.columns}):
        value_indices, names = table.factorise_column(column)
        if (
            2 * len(names) <= len(table)
            and (value_indices[repeats] != value_indices[repeats + 1]).mean() > 0.9
        ):
            raise InputError(
                f"{table.format_location(int(repeats[0]) + 1)}: rows share a time and differ in "
                f"{table.get_column_name(column)} ({format_names(names)}). Give one row for "
                "each time, with a column for each channel, or a file for each recording."
            )


def _build_grid(
    table: Table, times: RowTimes, channels: Sequence[int]
) -> tuple[Grid, NDArray[np.float64]]:
    """Return the grid, and each row's fractional index on it (NaN without a time)."""
    notes = table.notes
    timestamped_rows = np.flatnonzero(~np.isnan(times.elapsed))
    elapsed = times.elapsed[timestamped_rows]
    if repeats := np.count_nonzero(np.diff(elapsed) == 0):
        notes.append(f"Rows that repeat a time ({repeats:,}) were spaced out up to the next.")
    rows = np.flatnonzero(table.compute_nonempty_mask())
    if untimed_count := len(rows) - len(timestamped_rows):
        notes.append(
            f"Rows without a time ({untimed_count:,}) were placed between their neighbours, "
            "or left out at either end."
        )
        elapsed = np.interp(rows, timestamped_rows, elapsed, left=np.nan, right=np.nan)
        rows, elapsed = rows[~np.isnan(elapsed)], elapsed[~np.isnan(elapsed)]
    has_value = np.zeros(len(table), bool)
    for column in channels:
        has_value |= table.get_column(column).notna().to_numpy(bool)
    measured = np.flatnonzero(has_value[rows])
    if len(measured) > 2 and np.median(np.diff(measured)) >= 2 and np.ptp(elapsed[measured]):
        # Most rows have only a time, so the rate is that of the rows with values.
        rows, elapsed = rows[measured], elapsed[measured]
    timestamps, elapsed = elapsed, spread_repeated_times(elapsed)
    steps = np.diff(elapsed)
    if np.median(steps) < 1e-7:
        raise InputError(
            f"{table.source}: its rows are under 0.1 microseconds apart. Check --time-column "
            "and --sensor-time-unit."
        )
    rate = estimate_nominal_rate(timestamps)
    row_positions = elapsed * rate
    _check_growth(table, times.columns[0], rows, row_positions, rate)
    nearest = round_to_edge(row_positions)
    if np.abs(row_positions - nearest).max() < 0.35 and (np.diff(nearest) > 0).all():
        # The timestamps are merely rounded, so the values need no interpolation.
        row_positions = nearest.astype(np.float64)
    else:
        notes.append(f"Uneven times were resampled to {rate:g} Hz.")
    positions = np.full(len(table), np.nan)
    positions[rows] = row_positions
    return Grid(rate, int(nearest[-1]) + 1, times.start), positions
