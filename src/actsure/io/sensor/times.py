"""The timing of a sensor table's rows: from time columns, a device clock or a counter."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from actsure.core.timebase import SECONDS_PER_DAY
from actsure.errors import InputError
from actsure.io.sensor.columns import find_time_columns, is_counter_name
from actsure.io.tables.cells import is_clock, is_day
from actsure.io.tables.roles import get_named_column
from actsure.io.tables.table import Table
from actsure.io.tables.times import TimeOptions, Times, apply_time_zone, parse_seconds

_ELAPSED_NAME = re.compile("elapsed|since|relative", re.I)
_SAMPLE_ROWS = 50


@dataclass(frozen=True, eq=False)
class RowTimes:
    """The timing of a table's rows.

    Attributes
    ----------
    columns
        The time column, followed by the date column if that is separate.
    elapsed
        Non-decreasing seconds since the first timestamp, shape (row,). NaN where missing.
    start
        The first timestamp in seconds, or 0 if the timestamps are dates.
    epoch, time_zone
        The Unix time of second 0, if a column has dates, and their zone as in ``Times``.
    """

    columns: list[int]
    elapsed: NDArray[np.float64]
    start: float
    epoch: float | None = None
    time_zone: str | None = "UTC"


def read_row_times(
    table: Table, name: str | None, options: TimeOptions, fps: float | None
) -> RowTimes | None:
    """Read the column ``name``, or else the detected time column. Return ``None`` without one."""
    candidates = find_time_columns(table)
    dates = [column for column in candidates if table.matches_majority(column, is_day)]
    if name is None and not candidates:
        return None
    if name is not None:
        column = get_named_column(table, name, "--time-column")
    elif len(choices := [i for i in candidates if i not in dates] or dates) == 1:
        column = choices[0]
    else:
        column = max(choices, key=lambda i: round(table.get_column(i).nunique() / len(table), 1))
    times = _read_column(table, column, dates, options, fps)
    for other in (other for other in candidates if other not in (*times.columns, *dates)):
        times = _cross_check(table, times, other, options, fps, is_named=name is not None)
    evidence = "its name or its values" if name is None else "--time-column, or the training files"
    table.record_decision("time column", table.get_column_name(times.columns[0]), evidence)
    return times


def _read_column(
    table: Table, column: int, date_columns: list[int], options: TimeOptions, fps: float | None
) -> RowTimes:
    kind = table.get_column(column).dtype.kind
    has_clock = kind == "O" and table.matches_majority(column, is_clock)
    columns = [column, *date_columns[:1]] if has_clock else [column]
    if kind in "iuf":  # Unsorted numbers have no meaningful step.
        _check_timestamps(table, column, table.parse_array(column))
    if len(columns) == 2:
        local = replace(options, unit=None, time_zone=None)
        days = parse_seconds(table, columns[1:], local)
        seconds = (
            days.seconds + parse_seconds(table, [column], local, declared_unit="hours").seconds
        )
        times = apply_time_zone(table, seconds, days.time_zone, options, are_segments=False)
    else:
        times = parse_seconds(table, columns, options, rate=fps)
    seconds = times.seconds[0]
    rows = np.flatnonzero(~np.isnan(seconds))
    if has_clock and not times.is_date:
        steps = np.diff(seconds[rows], prepend=seconds[rows[:1]]) + SECONDS_PER_DAY
        seconds[rows] += np.cumsum((steps > 0) & (steps < 3600)) * SECONDS_PER_DAY
    _check_timestamps(table, column, seconds)
    first = float(seconds[rows[0]])
    if times.is_date:
        return RowTimes(columns, seconds - first, 0.0, first, times.time_zone)
    return RowTimes(columns, seconds - first, first)


def _cross_check(
    table: Table,
    times: RowTimes,
    column: int,
    options: TimeOptions,
    fps: float | None,
    *,
    is_named: bool,
) -> RowTimes:
    """Compare ``times`` with another time column, which may add its dates or its origin."""
    is_numeric = table.is_numeric(column)
    cells = table.parse_array(column) if is_numeric else table.get_column(column)
    rows = np.flatnonzero(~np.isnan(times.elapsed) & np.asarray(pd.notna(cells)))
    rows = np.union1d(rows[:_SAMPLE_ROWS], rows[-_SAMPLE_ROWS:])
    sample = replace(table.select_rows(np.isin(np.arange(len(table)), rows)), decisions=[])
    other = Times(np.zeros((1, 0)))
    with suppress(InputError):  # A column in an unknown unit is no evidence.
        other = parse_seconds(sample, [column], replace(options, unit=None))
    seconds, elapsed = other.seconds[0], times.elapsed[rows]
    steps = np.diff(seconds)
    if not steps.any() or not (steps >= 0).all() or (other.unit and np.median(steps) == 1):
        return times
    name, other_name = table.get_column_name(times.columns[0]), table.get_column_name(column)
    duration, first = elapsed[-1] - elapsed[0], float(seconds[0] - elapsed[0])
    conflict = ""
    if abs(np.ptp(seconds) - duration) > 0.05 * duration + min(steps.max(), 60):
        conflict = f"span {duration:,.6g} s and {np.ptp(seconds):,.6g} s"
    elif other.is_date and times.epoch is None:
        return replace(times, epoch=first - times.start, time_zone=other.time_zone)
    elif other.is_date or is_named:
        return times
    elif times.epoch is not None and _ELAPSED_NAME.search(other_name) and abs(first) < duration:
        chosen = _read_column(table, column, [], replace(options, unit=None), fps)
        return replace(chosen, epoch=times.epoch + times.start - first, time_zone=times.time_zone)
    elif max(0.1, 2 * np.median(steps)) < abs(first - times.start) < duration:
        # With origins further apart, labels on the other clock lie outside the recording.
        conflict = f"put the first row at {times.start:g} s and {first:g} s"
    if conflict and not is_named:
        raise InputError(
            f"{table.source}: the time columns {name} and {other_name} {conflict}. Give "
            "--time-column the one that the labels refer to."
        )
    return times


def _check_timestamps(table: Table, column: int, seconds: NDArray[np.float64]) -> None:
    rows = np.flatnonzero(~np.isnan(seconds))
    decreases = np.flatnonzero(seconds[rows[1:]] < seconds[rows[:-1]])
    if decreases.size:
        previous_row, row = rows[decreases[0] : decreases[0] + 2]
        previous_value, value = table.get_column(column).iloc[[previous_row, row]]
        # A large non-monotonic column is stored as float32, so its values are not the file's.
        is_exact = table.get_column(column).dtype != np.float32
        detail = f", from {previous_value} to {value}" if is_exact else ""
        raise InputError(
            f"{table.format_location(row, column)}: time goes backwards{detail}. Sort the rows by "
            "time or correct the value; if a new recording starts here, split the file."
        )
    if not rows.size or seconds[rows[0]] == seconds[rows[-1]]:
        raise InputError(
            f"{table.source}: column {table.get_column_name(column)} has fewer than two different "
            "times, so it gives no rate. Name another with --time-column, or remove it and give "
            "--fps."
        )
    if max(-seconds[rows[0]], seconds[rows[-1]]) > 1e20:
        row = int(np.nanargmax(np.abs(seconds)))
        raise InputError(
            f"{table.format_location(row, column)}: timestamp {seconds[row]:g} is outside "
            "[-1e20, 1e20]. Correct the value."
        )


def read_counter(table: Table) -> tuple[int, NDArray[np.float64]] | None:
    """Return the first counter column that increases in integers, and its values.

    Wrap-around at a power of two is undone. Frame numbers count from 0; others from the first row.
    """
    keys = table.keys
    for column in sorted(range(len(keys)), key=lambda i: not keys[i].startswith("frame")):
        is_index = column == 0 and not keys[0] and any(keys)
        if not (is_index or is_counter_name(keys[column])) or not table.is_numeric(column):
            continue
        values = table.parse_array(column)
        rows = np.flatnonzero(~np.isnan(values))
        if is_frame := keys[column].startswith("frame"):
            values -= "subframe" in keys or values[rows[0]] == 1
        if is_frame and "subframe" in keys:
            subframes = table.parse_array(keys.index("subframe"))
            values = values * (np.nanmax(subframes) + 1) + subframes
        steps, modulus = np.diff(values[rows]), 2 ** int(np.nanmax(values, initial=1)).bit_length()
        if not is_frame and (modulus == 2**16 or (steps[steps < 0] == 1 - modulus).all()):
            steps %= modulus
        if len(steps) and (steps > 0).all() and not (steps % 1).any():
            values[rows] = np.append(0, steps.cumsum()) + (values[rows[0]] if is_frame else 0)
            return column, values
    return None
