"""Sensor features: a table's channels in the training units, resampled to a regular grid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from actsure.core.features import FeatureRecipe, Features
from actsure.core.timebase import check_rate
from actsure.errors import InputError, format_names
from actsure.io.sensor.columns import (
    get_conversion_factor,
    get_declared_unit,
    select_channels,
    split_unit,
)
from actsure.io.sensor.reader import read_sensor_file
from actsure.io.tables.roles import get_named_column
from actsure.io.tables.table import Table, normalise_column_name
from actsure.io.tables.times import TimeOptions, parse_time_unit
from actsure.modalities.frame_rate import DeclaredRate
from actsure.modalities.matching import get_recipe_details, match_names
from actsure.modalities.sensor.sampling import find_channel_gaps, find_row_gaps
from actsure.modalities.sensor.timing import (
    Timing,
    add_header_options,
    build_counted_grid,
    build_timed_grid,
    read_start_date,
    read_times,
)

_RECIPE_VERSION = 1
_MAX_VALUE = np.finfo(np.float32).max


def match_units(
    names: Sequence[str],
    declared_units: Sequence[str],
    expected_units: Sequence[str],
    location: object,
) -> tuple[list[float], list[str]]:
    """Return each channel's conversion factor, and a note. An empty unit is undeclared."""
    factors, conversions = [], []
    for name, declared, expected in zip(names, declared_units, expected_units, strict=True):
        factor = get_conversion_factor(declared, expected) if declared and expected else 1.0
        if factor is None:
            raise InputError(
                f"{location}: column '{name}' is in {declared}, but in {expected} in the training "
                f"files, and no conversion between them is known. Convert it to {expected}."
            )
        factors.append(factor)
        if factor != 1:
            conversions.append(f"{name} from {declared} to {expected}")
    return factors, [f"{location}: converted {format_names(conversions)}."] if conversions else []


def extract_sensor_features(
    source: Path | pd.DataFrame,
    *,
    fps: float | None,
    recipe: FeatureRecipe | None = None,
    time_column: str | None = None,
    time_unit: str | None = None,
    channel_names: Sequence[str] = (),
    has_other_streams: bool = False,
    date_format: str | None = None,
    time_zone: str | None = None,
    declared_rates: Sequence[DeclaredRate] = (),
    training_fps: float | None = None,
    excluded_columns: Sequence[str] = (),
) -> Features:
    """Read a table with a row for each sample and a column for each channel.

    Parameters
    ----------
    fps
        The sampling rate in Hz, for a table without a time column.
    recipe
        That of the training files. Columns are matched to it by name and converted to its units.
        It is returned with any units that only this table declares.
    time_column, time_unit, date_format, time_zone
        For a table in which they are ambiguous.
    channel_names
        The columns to use. An item may contain several names, separated by commas.
    has_other_streams
        Whether ``channel_names`` may also name the columns of other files.
    declared_rates
        Those of the videos beside the file.
    training_fps
        Identifies the unit of a time column that states none. It is never taken as the rate.
    excluded_columns
        Without a ``recipe``, the names of columns that are not to become channels.

    Examples
    --------
    >>> table = pd.DataFrame({"time": [0.0, 0.5, 1.0, 2.0], "force": [0, 1, 2, 4]})
    >>> features = extract_sensor_features(table, fps=None)
    >>> features.rate, features.values.ravel().tolist()
    (2.0, [0.0, 1.0, 2.0, 3.0, 4.0])
    """
    if fps is not None:
        check_rate(fps, "--fps")
    file = read_sensor_file(source)
    table, notes = file.table, file.table.notes
    details = (
        None
        if recipe is None
        else get_recipe_details(recipe, "sensor", _RECIPE_VERSION, table.source)
    )
    if details is not None:
        time_column, time_unit = _resolve_time_options(table, details, time_column, time_unit)
    options = TimeOptions(time_unit, date_format, time_zone, "--sensor-time-unit")
    options = add_header_options(file, options)
    times = read_times(file, time_column, options, fps or training_fps)
    if details is not None:
        excluded_columns = details.get("excluded_columns", ())
    excluded = [
        column
        for column in range(len(table.header))
        if table.get_column_name(column) in excluded_columns
    ]
    reserved_columns = [*(times.columns if times else ()), *excluded]
    channel_names = _split_channel_names(table, channel_names, has_other_streams)
    if details is None and channel_names:
        channels = _get_named_channels(table, channel_names, reserved_columns)
    else:
        if details is None:
            reserved_columns += file.match_columns(file.device.ignored_columns)
        channels, channel_notes = _select_channels(table, reserved_columns, details)
        _check_named_channels(table, channel_names, channels)
        notes += [] if channel_names else channel_notes
    names = (
        list(details["columns"])
        if details
        else [table.get_column_name(column) for column in channels]
    )
    evidence = "the training files" if details else "their names and values"
    table.record_decision(
        "channels", format_names(names), "--channels" if channel_names else evidence
    )
    declared_units = [get_declared_unit(table, column) for column in channels]
    expected_units = (details or {}).get("units") or [split_unit(name)[1] for name in names]
    units = [
        expected or declared
        for expected, declared in zip(expected_units, declared_units, strict=True)
    ]
    factors, unit_notes = match_units(names, declared_units, units, table.source)

    if times is None and time_unit is not None:
        raise InputError(
            f"{table.source} has no time column, so --sensor-time-unit cannot apply. Name the "
            "column with --time-column, or leave the option out."
        )
    if times is None:
        timing = build_counted_grid(file, fps, declared_rates, time_column is not None)
    else:
        timing = build_timed_grid(file, times, channels, fps, time_column is not None)
    if times and times.epoch is not None:
        epoch: float | None = times.epoch
        zone = times.time_zone
    else:
        epoch, zone = read_start_date(file, options)
    values, missing, fill_notes = _resample_channels(table, channels, factors, timing)
    if recipe is None:
        time_details = {
            "timed": times is not None or file.rate is not None,
            "time_column": table.get_column_name(times.columns[0]) if times else time_column,
            "time_unit": time_unit if times else None,
        }
        recipe = FeatureRecipe(
            "sensor", {"version": _RECIPE_VERSION, "columns": names, **time_details}
        )
    optional = {"units": units, "excluded_columns": list(excluded_columns)}
    present_details = {key: value for key, value in optional.items() if any(value)}
    recipe = FeatureRecipe("sensor", {**recipe.details, **present_details})
    return Features(
        values,
        timing.grid.rate,
        timing.grid.start,
        columns=tuple(names),
        recipe=recipe,
        missing=missing if missing.any() else None,
        epoch=epoch,
        time_zone=zone,
        decisions=tuple(table.decisions),
        notes=(*notes, *unit_notes, *fill_notes),
    )


def _resolve_time_options(
    table: Table, details: Mapping[str, Any], name: str | None, unit: str | None
) -> tuple[str | None, str | None]:
    """Return the time column and unit: those of training, if the table has that column."""
    key = normalise_column_name(details["time_column"] or "")
    keys = [normalise_column_name(table.get_column_name(i)) for i in range(len(table.header))]
    if name is not None or not key or key not in keys:
        return name, unit
    column = keys.index(key)
    has_unit = parse_time_unit(f"{table.header[column]} {table.get_unit(column)}")
    return table.get_column_name(column), unit or (None if has_unit else details["time_unit"])


def _split_channel_names(table: Table, items: Sequence[str], allow_absent: bool) -> list[str]:
    """Return the names in ``--channels``, completed by their units in brackets."""
    groups = ([item] if item in table.header else item.split(",") for item in items)
    names = _rename_other_units([name.strip() for group in groups for name in group], table.header)
    return [name for name in names if not allow_absent or table.find_column(name) is not None]


def _get_named_channels(
    table: Table, names: Sequence[str], reserved_columns: Sequence[int] = ()
) -> list[int]:
    columns = sorted({get_named_column(table, name, "--channels") for name in names})
    if reserved := [table.get_column_name(i) for i in columns if i in reserved_columns]:
        raise InputError(
            f"{table.source}: {format_names(reserved)} has the times, or repeats the labels or "
            "scores, so it cannot be a channel. Remove it from --channels."
        )
    return columns


def _check_named_channels(table: Table, items: Sequence[str], channels: Sequence[int]) -> None:
    if items and _get_named_channels(table, items) != sorted(channels):
        raise InputError(
            f"{table.source}: --channels differs from the channels in training "
            f"({format_names(map(table.get_column_name, channels))}). Leave it out."
        )


def _select_channels(
    table: Table, reserved_columns: Sequence[int], details: Mapping[str, Any] | None
) -> tuple[list[int], list[str]]:
    if details is None:
        columns, notes = select_channels(table, reserved_columns)
        return _deduplicate_columns(table, columns), notes
    is_used = [
        bool(name) or table.get_column(column).notna().any()
        for column, name in enumerate(table.header)
    ]
    columns = [
        column
        for column, has_content in enumerate(is_used)
        if has_content and column not in reserved_columns
    ]
    columns = _deduplicate_columns(table, columns, details["columns"])
    names = _rename_other_units(
        [table.get_column_name(column) for column in columns], details["columns"]
    )
    positions, notes = match_names(details["columns"], names, "column", table.source)
    return [columns[position] for position in positions], notes


def _rename_other_units(names: Sequence[str], expected_names: Sequence[str]) -> list[str]:
    """Give ``acc (mg)`` the expected name ``acc (g)``, where only one column can be meant."""

    def index_by_base(all_names: Sequence[str]) -> dict[str, str]:
        bases = [normalise_column_name(split_unit(name)[0]) for name in all_names]
        counts = Counter(bases)
        return {
            base: name for base, name in zip(bases, all_names, strict=True) if counts[base] == 1
        }

    expected = index_by_base(expected_names)
    renames = {name: expected.get(base, name) for base, name in index_by_base(names).items()}
    return [renames.get(name, name) for name in names]


def _deduplicate_columns(
    table: Table, columns: list[int], required_names: Sequence[str] | None = None
) -> list[int]:
    first_columns: dict[str, int] = {}
    for column in columns:
        name = table.get_column_name(column)
        first_column = first_columns.setdefault(name, column)
        is_conflict = first_column != column and (required_names is None or name in required_names)
        if is_conflict and not table.get_column(first_column).equals(table.get_column(column)):
            raise InputError(f"{table.source} has two columns named '{name}'. Rename one.")
    return list(first_columns.values())


def _resample_channels(
    table: Table,
    channels: Sequence[int],
    factors: Sequence[float],
    timing: Timing,
) -> tuple[NDArray[np.float32], NDArray[np.bool_], list[str]]:
    """Return the linearly interpolated values, the mask of long gaps, and notes."""
    grid, positions = timing.grid, timing.positions
    values = np.empty((grid.length, len(channels)), np.float32, "F")
    targets, positioned_mask = np.arange(grid.length), ~np.isnan(positions)
    measured = np.zeros(len(table), bool)
    missing, gap_columns = np.zeros(grid.length, bool), []
    gap_descriptions, is_on_grid = [], np.array_equal(positions, targets)
    for channel, column in enumerate(channels):
        numbers = table.parse_array(column)
        numbers *= factors[channel]
        if column in timing.column_positions and not np.isnan(numbers).all():
            # The channel has its own rate, so its rows are not simultaneous with the others.
            channel_positions = timing.column_positions[column]
            sample_mask = ~np.isnan(channel_positions + numbers)
            numbers = np.interp(positions, channel_positions[sample_mask], numbers[sample_mask])
        valid_mask = positioned_mask & ~np.isnan(numbers)
        if not valid_mask.any():
            raise InputError(
                f"{table.source}: column {table.get_column_name(column)} has no values. "
                "Fill it in, or train without it."
            )
        if (overflow_mask := (numbers > _MAX_VALUE) | (numbers < -_MAX_VALUE)).any():
            raise InputError(
                f"{table.format_location(int(overflow_mask.argmax()), column)}: "
                f"{numbers[overflow_mask][0]:g} is too large for a measurement. Correct it, or "
                "leave the cell empty."
            )
        is_complete = is_on_grid and valid_mask.all()
        values[:, channel] = (
            numbers
            if is_complete
            else np.interp(targets, positions[valid_mask], numbers[valid_mask])
        )
        # Release the column, so that a long table is not in memory twice.
        table.release_column(column)
        measured |= valid_mask
        if count := positioned_mask.sum() - valid_mask.sum():
            gap_descriptions.append(
                f"{table.get_column_name(column)} ({count:,} of {positioned_mask.sum():,})"
            )
            # A column with one value, such as an event marker, is the same however it is filled.
            if (
                np.ptp(numbers[valid_mask])
                and (gaps := find_channel_gaps(positions[valid_mask], grid)).any()
            ):
                missing |= gaps
                gap_columns.append(table.get_column_name(column))
    notes = (
        [f"Missing values were interpolated in {format_names(gap_descriptions)}."]
        if gap_descriptions
        else []
    )

    row_gaps = find_row_gaps(positions[measured], grid)
    scope = f" in {format_names(gap_columns)}" if (missing & ~row_gaps).any() else ""
    missing |= row_gaps
    if missing.all():
        raise InputError(
            f"{table.source}: at no time do all channels have data, as there are long gaps"
            f"{scope}. Fill them in, or train without those columns."
        )
    if missing.any():
        notes.append(
            f"{table.source}: {missing.sum() / grid.rate:,.6g} s have no data{scope}, first at "
            f"{grid.to_seconds(missing.argmax()):.3f} s. That time is unlabelled."
        )
    return values, missing, notes
