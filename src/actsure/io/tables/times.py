"""Time columns in seconds. The unit, origin and time zone are taken on evidence, or asked for."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import numpy as np
from numpy.typing import NDArray

from actsure.core.options import check_choice
from actsure.core.timebase import SECONDS_PER_DAY, convert_local_times, parse_time_zone
from actsure.errors import InputError
from actsure.io.tables.cells import (
    CLOCK,
    DATE_TIME,
    LocationFormatter,
    is_clock,
    is_date,
    is_missing,
    normalise_cell,
    parse_numbers,
)
from actsure.io.tables.table import Column, Table

# Each unit's length in seconds as a fraction, since x / 1000 is correctly rounded and x * 0.001 is
# not, and its spellings.
_UNITS = {
    "seconds": (1, 1, "ss?|secs?|seconds?"),
    "ms": (1, 10**3, "ms|msecs?|millis|millisec(?:ond)?s?"),
    "us": (1, 10**6, "[u\u03bc]s(?:ecs?)?|micros|microsec(?:ond)?s?"),
    "ns": (1, 10**9, "ns|nsecs?|nanos|nanosec(?:ond)?s?"),
    "minutes": (60, 1, "mins?|minutes?"),
    "hours": (3600, 1, "h|hrs?|hours?"),
    "days": (SECONDS_PER_DAY, 1, "days"),
}
TIME_UNITS = tuple(_UNITS)
TIME_UNIT_PATTERN = "|".join(f"(?P<{unit}>{names})" for unit, (*_, names) in _UNITS.items())
# The years 1990 to 2100, in seconds since 1970.
_UNIX_TIME_RANGE = (6.3e8, 4.1e9)
# The day number of 1970-01-01 in spreadsheets, in MATLAB and as a Julian date.
_DAY_ORIGINS = (25_569, 719_529, 2_440_587.5)
# The end of a column name that may be a unit: anything in brackets but an origin, or a count.
_OTHER_UNIT = re.compile(
    r"[(\[](?!rel|abs|elapsed|local|utc|video)[^()\[\]]+[)\]]$"
    r"|(?<![a-z])(epochs?|cs|ticks?|bins?|beats?|percent|pct|%)$",
    re.I,
)
_UNIX_EVIDENCE = "the magnitude of Unix time"
_MAX_SAMPLE_COUNT = 100_000
_ZONE_NAME = re.compile(r"[A-Z]\w+(?:/[\w+-]+)+")
_UTC_OFFSET = re.compile(
    r"(?<![\w/])(?:UTC|GMT)?([+-])([01]?\d):?([0-5]\d)?\b|^(?:Z|UTC|GMT)$", re.I
)


@dataclass(frozen=True)
class TimeOptions:
    """The user's options. ``unit_option`` is the name of the option that gives ``unit``.

    With ``may_count_frames``, values that rise by 1 per row are not assumed to be seconds.
    """

    unit: str | None = None
    date_format: str | None = None
    time_zone: str | None = None
    unit_option: str = "--time-unit"
    may_count_frames: bool = False


@dataclass(frozen=True, eq=False)
class Times:
    """Parsed time columns.

    Attributes
    ----------
    seconds
        Shape (column, row), with NaN for empty cells. Unix time if ``is_date``.
    unit
        That of the columns' numbers. ``None`` for clock times and dates.
    time_zone
        ``None`` for local dates without a zone, which are stored as if they were UTC.
    """

    seconds: NDArray[np.float64]
    unit: str | None = None
    is_date: bool = False
    time_zone: str | None = "UTC"


def parse_time_unit(text: str) -> str | None:
    """Return the unit that a column name declares.

    >>> [parse_time_unit(name) for name in ("timeMs", "Time (hr)", "start hh:mm", "time of day")]
    ['ms', 'hours', 'hours', None]
    """
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", text)).casefold()
    text = re.sub(r"\bhh?:(?:mm|min)\b(?!:)", "h", text).replace("(d)", " days")
    matches = (re.fullmatch(TIME_UNIT_PATTERN, word) for word in re.findall(r"[^\W\d_]+", text))
    return next((match.lastgroup for match in reversed(list(matches)) if match), None)


def parse_seconds(
    table: Table,
    columns: Sequence[int],
    options: TimeOptions,
    *,
    declared_unit: str | None = None,
    rate: float | None = None,
    are_segments: bool = False,
) -> Times:
    """Convert ``columns``, which share one format, to seconds.

    Parameters
    ----------
    declared_unit
        The unit that the file format prescribes.
    rate
        The expected rows per second, which is evidence for the unit.
    are_segments
        Whether the times are the boundaries of labels, rather than those of successive samples.
    """
    check_choice(options.unit_option, options.unit, TIME_UNITS)
    name = table.get_column_name(columns[0])
    header_units = (parse_time_unit(f"{table.header[i]} {table.get_unit(i)}") for i in columns)
    evidence = "the file format" if declared_unit else f"the heading of {name}"
    declared_unit = declared_unit or next(filter(None, header_units), None)
    if table.frame is not None and (cells := table.get_column(columns[0])).dtype.kind in "mM":
        if cells.dtype.kind == "m":
            return Times(cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)[None])
        dates = (cells.dt.tz_convert(None) if cells.dt.tz else cells).to_numpy()
        seconds = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        zone = str(cells.dt.tz) if cells.dt.tz else None
        return apply_time_zone(table, seconds[None], zone, options, are_segments)
    unit, has_clock = declared_unit or options.unit, np.zeros((1, 1), bool)
    is_typed = table.frame is not None and cells.dtype.kind in "iuf"

    def has_date(cell: str) -> bool:
        return is_date(cell) or bool(
            _parse_formatted(cell, options.date_format) and not is_clock(cell)
        )

    may_have_dates = options.date_format or not is_typed
    if may_have_dates and any(table.matches_majority(column, has_date) for column in columns):
        return _parse_date_columns(table, columns, options, are_segments)
    if is_typed:
        values = np.stack([table.parse_array(column) for column in columns])
    else:
        values = table.parse_cells(columns, partial(_parse_clocks, table, unit, options))
        if any(":" in "".join(table.get_cells(column)) for column in columns):
            has_clock = table.parse_cells(columns, lambda cells, _: [":" in c for c in cells]) > 0
    numbers = values[~(has_clock | np.isnan(values))]
    if not numbers.size:
        return Times(values)
    if declared_unit and options.unit not in (None, declared_unit):
        raise InputError(
            f"{table.source}: {options.unit_option} is {options.unit}, but {evidence} gives "
            f"{declared_unit}. Leave the option out, or correct the file."
        )
    if re.search(r"\b(min|mm?|hh?)\.(s|mm|min)", heading := f"{name} {table.get_unit(columns[0])}"):
        raise InputError(f"{table.source}: {heading.strip()} is no decimal. Write 1.30 as 1:30.")
    if unit is None:
        unit, evidence = _infer_unit(numbers, rate, are_segments, options.may_count_frames)
        if unit and evidence != _UNIX_EVIDENCE and (other := _OTHER_UNIT.search(name)):
            unit, evidence = None, f"'{other[0]}' is no known unit of time"
    elif declared_unit is None:
        evidence = options.unit_option
    if unit is None:
        raise InputError(
            f"{table.source}: column {name} declares no unit, and {evidence}. Give "
            f"{options.unit_option} {'|'.join(TIME_UNITS)}, or put the unit in its name, as in "
            f"{name}_ms."
        )
    table.record_decision("time unit", unit, evidence)
    multiplier, divisor, _ = _UNITS[unit]
    day_origin = _find_day_origin(numbers.min()) if unit == "days" else 0
    seconds = np.where(has_clock, values, (values - day_origin) * multiplier / divisor)
    if multiplier > 1:  # Remove the rounding error of a decimal fraction of an hour or a day.
        seconds = seconds.round(4)
    if day_origin:
        return apply_time_zone(table, seconds, None, options, are_segments)
    if is_unix_time := _is_unix_time(np.nanmin(seconds)):
        table.record_decision("time origin", "1970-01-01 UTC", "the magnitude of the values")
    return Times(seconds, unit, is_unix_time)


def _is_unix_time(seconds: float) -> bool:
    return bool(_UNIX_TIME_RANGE[0] <= seconds <= _UNIX_TIME_RANGE[1])


def _find_day_origin(days: float) -> float:
    return next((day for day in _DAY_ORIGINS if _is_unix_time((days - day) * SECONDS_PER_DAY)), 0)


def _infer_unit(
    numbers: NDArray[np.float64], rate: float | None, are_segments: bool, may_count_frames: bool
) -> tuple[str | None, str]:
    """Return the unit and its evidence, or ``None`` and the reason why it is ambiguous."""
    values = np.unique(numbers if are_segments else numbers[:_MAX_SAMPLE_COUNT])
    step = float(np.median(np.diff(values))) if len(values) > 1 else 0.0
    if 1.99e13 < values[0] < 2.1e13:
        return None, "its digits could be dates, which --date-format %Y%m%d%H%M%S reads"
    skips_at_60 = (values % 100 < 60).all() and (np.diff(values) == 40 + step).any()
    if skips_at_60 and step <= 30 and not are_segments:
        return None, "its digits could be HHMMSS, which must be written as HH:MM:SS"
    if 6.2e17 < values[0] < 6.6e17:
        return None, "its values could be .NET ticks, which must be multiplied by 100 to give ns"
    scales = {unit: 1 / _UNITS[unit][1] for unit in TIME_UNITS[:4]}
    for unit, scale in scales.items():
        if rate and math.isclose(step * scale * rate, 1, rel_tol=0.1):
            return unit, f"a step of {step:g} at {rate:g} Hz"
    for unit, scale in scales.items():
        if _is_unix_time(values[0] * scale) and (are_segments or step * scale <= 60):
            return unit, _UNIX_EVIDENCE

    # Days are plausible if the values are periodic decimals as seconds, but round as days.
    is_serial, period = bool(_find_day_origin(values[0])), step * SECONDS_PER_DAY
    if step and (is_serial or 0 <= values[0] < 1) and np.abs(values - values.round(4)).max() > 1e-9:
        seconds = values * SECONDS_PER_DAY
        if are_segments:
            is_round = np.abs(seconds - seconds.round()).max() < 0.01
            is_certain = is_round and (step < 0.1 if is_serial else step < 0.02 and values[-1] < 2)
            is_possible = step < 0.1 if is_serial else values[-1] < 1 and (is_round or step < 0.01)
        else:
            is_round = round(period, 2) in (1, 2, 5, 10, 15, 30, 60)
            is_certain = is_serial and step < 1e-4
            is_certain |= is_round and (values[0] > step * 1.5 or period < 20)
            is_possible = is_round or step < (1e-3 if is_serial else 5e-6)
            is_possible |= is_serial and round(period, 1) in (120, 300, 600, 900, 1800, 3600)
        if is_certain:
            return "days", f"a step of {step:g}, which is {period:.4g} s as a fraction of a day"
        if is_possible:
            return None, f"values such as {values[-1]} could be a spreadsheet's count of days"
    if are_segments:
        is_coarse = not (values % 30).any() and (values % 1000).any()
        if step >= 1000 and not (values % 1).any() and not is_coarse:
            return None, f"its integers are {step:g} apart, as milliseconds would be"
        return "seconds", "the default for labels"
    if may_count_frames and step == 1:
        return None, "it rises by 1 per row. If it counts frames, name it 'frame'"
    if step < 0.99 or (step < 1.5 and rate is None):
        return "seconds", f"a step of {step:g} per row"
    return None, f"it rises by {step:g} per row"


def _parse_clocks(
    table: Table,
    unit: str | None,
    options: TimeOptions,
    cells: list[str],
    locate: LocationFormatter,
) -> Column:
    """Parse clock times as seconds, and numbers unchanged."""
    clocks = {i: CLOCK.fullmatch(normalise_cell(c)) for i, c in enumerate(cells) if ":" in c}
    numbers = ["" if index in clocks else cell for index, cell in enumerate(cells)]
    values = parse_numbers([*numbers, table.number_example], locate, table.decimal)[:-1]
    has_seconds = unit == "seconds" or any(
        clock and (clock[2] or int(clock[3]) > 24 or not clock[4].isdigit())
        for clock in clocks.values()
    )
    for index, clock in clocks.items():
        if clock is None:
            raise InputError(
                f"{locate(index)}: '{cells[index][:60]}' is not a time. Write seconds or "
                "HH:MM:SS.mmm."
            )
        has_hours = bool(clock[5]) or "hours" in (unit, options.unit)
        if not (has_seconds or has_hours or options.unit == "seconds"):
            raise InputError(
                f"{locate(index)}: '{clock[0]}' could be minutes and seconds, or hours and "
                f"minutes. Give {options.unit_option} seconds for MM:SS, or hours for HH:MM."
            )
        values[index] = _convert_clock(clock, has_hours)
    return values


def _convert_clock(clock: re.Match[str], has_hours: bool) -> float:
    sign, hour_field, minute_field, second_field, meridiem = clock.groups()
    integer_part, _, fraction = second_field.replace(",", ".").replace(":", ".").partition(".")
    hours, minutes, seconds = int(hour_field or 0), int(minute_field), int(integer_part)
    if has_hours and hour_field is None:
        hours, minutes, seconds = minutes, seconds, 0
    if meridiem:
        hours = hours % 12 + 12 * (meridiem.lower() == "p")
    # Parse a decimal string, so that the float equals that of the same time written in seconds.
    return float(f"{sign}{hours * 3600 + minutes * 60 + seconds}.{fraction or 0}")


def _parse_formatted(cell: str, date_format: str | None) -> datetime | None:
    with suppress(ValueError, re.PatternError):
        return datetime.strptime(cell, date_format) if date_format else None
    return None


def _parse_date_columns(
    table: Table, columns: Sequence[int], options: TimeOptions, are_segments: bool
) -> Times:
    """Split each cell into a date, a clock time and a zone, and parse each unique date once."""
    zones: dict[str, float | None] = {}

    def parse_dates(cells: list[str], locate: LocationFormatter) -> NDArray[np.float64]:
        seconds, date_indices = np.full(len(cells), np.nan), np.zeros(len(cells), np.intp)
        first_cells: dict[str, int] = {}
        for index, cell in enumerate(cells):
            parts = DATE_TIME.fullmatch(cell) or DATE_TIME.fullmatch(normalise_cell(cell))
            if not parts and (parsed := _parse_formatted(cell, options.date_format)):
                parts = DATE_TIME.fullmatch(parsed.isoformat())
            if parts and (clock := CLOCK.fullmatch(parts["clock"] or "0:00")):
                if (zone := parts["zone"] or "") not in zones:
                    zones[zone] = _parse_utc_offset(zone)
                seconds[index] = _convert_clock(clock, True) - (zones[zone] or 0)
                date_indices[index] = first_cells.setdefault(parts["date"], index)
            elif not is_missing(cell):
                raise InputError(
                    f"{locate(index)}: '{cell[:60]}' is not a valid date, in a column of dates. "
                    "Correct it, or give --date-format."
                )
        midnights = np.zeros(len(cells))
        midnights[list(first_cells.values())] = _parse_days(first_cells, locate, table, options)
        return seconds + midnights[date_indices]

    seconds = table.parse_cells(columns, parse_dates)
    offsets = set(zones.values())
    names = {match[0] for zone in zones if (match := _ZONE_NAME.search(zone))}
    if None in offsets and len(zones) > 1 and (len(offsets) > 1 or not options.time_zone):
        raise InputError(
            f"{table.source}: its dates have different kinds of time zone ({sorted(zones)[:4]}). "
            "Write a UTC offset after every date, or after none and give --time-zone."
        )
    zone = names.pop() if len(names) == 1 else None
    if None in offsets and zone:
        seconds = convert_local_times(seconds, zone, table.source, is_ordered=not are_segments)
    elif None not in offsets and not zone:
        offset = offsets.pop() if len(offsets) == 1 else None
        zone = str(timezone(timedelta(seconds=offset))).removeprefix("UTC") if offset else "UTC"
    return apply_time_zone(table, seconds, zone, options, are_segments)


def _parse_utc_offset(zone: str) -> float | None:
    if not (match := _UTC_OFFSET.search(zone)):
        return None
    return (-60 if match[1] == "-" else 60) * (int(match[2] or 0) * 60 + int(match[3] or 0))


def apply_time_zone(
    table: Table,
    seconds: NDArray[np.float64],
    zone: str | None,
    options: TimeOptions,
    are_segments: bool,
) -> Times:
    """Convert local times to Unix time with ``--time-zone``, unless the file gives its ``zone``."""
    if zone is None and options.time_zone:
        zone = options.time_zone
        seconds = convert_local_times(seconds, zone, table.source, is_ordered=not are_segments)
        table.record_decision("time zone", str(parse_time_zone(zone)), "--time-zone")
    else:
        table.record_decision("time zone", zone or "local time", "the notation of the dates")
    return Times(seconds, None, True, zone)


def _parse_days(
    first_cells: dict[str, int], locate: LocationFormatter, table: Table, options: TimeOptions
) -> list[float]:
    """Return each date's midnight. Day and month may be ambiguous if no interval depends on it."""
    orders, evidence = {"day first": "%d %m", "month first": "%m %d"}, "the only valid reading"
    if fields := re.findall("%-?([dmyY])", options.date_format or ""):
        order = " ".join(f"%{field}" for field in fields if field in "dm")
        orders = {options.date_format or "": f"%y {order}" if fields[0] in "yY" else order}
        evidence = "the date format"
    elif all("." in date for date in first_cells):
        del orders["month first"]
    readings = {
        name: [_parse_day(date, order) for date in first_cells] for name, order in orders.items()
    }
    valid = {name: days for name, days in readings.items() if not np.isnan(days).any()}
    if not valid:
        days = min(readings.values(), key=lambda days: np.isnan(days).sum())
        date, index = list(first_cells.items())[np.isnan(days).argmax()]
        raise InputError(
            f"{locate(index)}: '{date}' is not a valid date ({' or '.join(orders)}). Correct it, "
            "or --date-format."
        )
    (name, days), *others = valid.items()
    date, index = next(iter(first_cells.items()))
    if others and np.ptp(np.subtract(days, others[0][1])):
        raise InputError(
            f"{locate(index)}: '{date}' could have the day or the month first. Give --date-format "
            "%d/%m/%Y or --date-format %m/%d/%Y."
        )
    if re.match(r"\d\d?\W\d", date):
        table.record_decision(
            "date order", name, "no interval depends on it" if others else evidence
        )
    return days


def _parse_day(date: str, order: str) -> float:
    """Return the Unix time of a date's midnight, or NaN. ``order`` is that of day and month."""
    text = " ".join(re.findall(r"\d+|(?<![a-z])[a-z]{3}", date.casefold()))
    formats = ("%Y %m %d", f"{order} %Y", f"{order} %y", order, "%d %b %Y", "%d %b %y", "%b %d %Y")
    parsed = (_parse_formatted(text, f) for f in (*formats, "%Y %b %d") if f.count("%") == 3)
    day = next(filter(None, parsed), None)
    return day.replace(tzinfo=UTC).timestamp() if day else math.nan
