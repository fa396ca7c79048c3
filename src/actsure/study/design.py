"""The design table: each recording's subject, window and factors."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.timebase import Grid
from actsure.dataset.arguments import is_data_frame, is_path
from actsure.dataset.recording_tables import load_table, pair_names
from actsure.errors import InputError, format_names, raise_problems, suggest_name
from actsure.io.scores import FILE_COLUMNS
from actsure.io.subjects import SUBJECT_NAMES
from actsure.io.tables.cells import is_missing, is_number
from actsure.io.tables.roles import get_named_column, match_columns
from actsure.io.tables.table import Table, normalise_column_name
from actsure.io.tables.times import TimeOptions, parse_seconds, parse_time_unit
from actsure.study.results import ALL_LEVELS, BinRow, TransitionRow

_WINDOW_ALIASES = {"start": ("start", "begin"), "end": ("end", "stop")}
_SHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:REF|VALUE|NUM|NULL|DIV/0)!)", re.IGNORECASE)
_UNIT_SUFFIXES = ("", "s", "sec", "secs", "seconds", "ms", "min", "mins", "minutes", "h", "hours")


@dataclass(frozen=True, eq=False)
class Design:
    """One entry for each analysed recording, in the table's order.

    Attributes
    ----------
    windows
        Shape (recording, 2), in seconds. Infinite for a scored clip of unknown duration.
    factors
        The cells of each column that is neither the recording, the subject nor the window.
    factor, levels
        The compared column and its cells. Without one, ``""`` and ``all``.
    columns, cells
        What the output tables repeat.
    """

    recordings: tuple[str, ...]
    subjects: tuple[str, ...]
    windows: NDArray[np.float64]
    factors: Mapping[str, Sequence[str]]
    factor: str
    levels: tuple[str, ...]
    columns: tuple[str, ...] = ()
    cells: Sequence[tuple[str | float | None, ...]] = ()
    notes: Sequence[str] = ()


def encode_values(values: Sequence[Any]) -> tuple[tuple[Any, ...], NDArray[np.int64]]:
    """Return the distinct ``values`` in order of appearance, and each value's index in them."""
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return tuple(indices), np.array([indices[value] for value in values], np.int64)


def group_indices[Key](values: Sequence[Key]) -> dict[Key, NDArray[np.int64]]:
    """Return the indices at which each distinct one of ``values`` occurs."""
    indices = defaultdict(list)
    for index, value in enumerate(values):
        indices[value].append(index)
    return {value: np.array(items, np.int64) for value, items in indices.items()}


def load_design(
    source: Any, grids: Mapping[str, Grid | None], compare_by: str | None, skip_unlisted: bool
) -> Design:
    """Read and check a table or data frame. ``grids`` has the predicted recordings by name."""
    if source is None:
        if compare_by is not None or skip_unlisted:
            option = "--skip-unlisted" if compare_by is None else "--compare-by"
            raise InputError(f"{option} needs --design: a table with a row for each recording.")
        names = tuple(grids)
        windows = np.array([_get_extent(grid) for grid in grids.values()])
        return Design(
            names, names, windows, {}, "", (ALL_LEVELS,) * len(names), (), [()] * len(names)
        )
    if not (is_path(source) or is_data_frame(source)):
        raise InputError(f"design is a {type(source).__name__}. Give a path or a data frame.")
    table = load_table(source, ["recording", "subject", "start", "end"])
    name_column = table.find_column("recording", *FILE_COLUMNS)
    if name_column is None:
        raise InputError(
            f"{table.source} has the columns {format_names(table.header)}. Name the one that "
            "lists the recordings 'recording'."
        )
    names, notes = _match_recordings(table, name_column, list(grids), skip_unlisted)
    window_columns = [_find_window_column(table, name) for name in _WINDOW_ALIASES]
    if window_columns[0] is not None and window_columns[1] is None:
        _check_no_duration(table)
    windows = _parse_windows(table, window_columns, [grids[name] for name in names])
    subject_column = _find_subject_column(table, name_column)
    if subject_column is None and len(names) > 1:
        notes.append(
            f"{table.source} has no column 'subject', so each recording counts as a subject of its "
            "own. If an animal or person recurs, add that column."
        )
    columns = [c for c, name in enumerate(table.header) if name and c != name_column]
    factor_column = None
    if compare_by is not None:
        factor_column = get_named_column(table, compare_by, "--compare-by")
    levels = _read_categories(table, factor_column, [ALL_LEVELS] * len(names))
    if compare_by is not None and len(set(levels)) < 2:
        raise InputError(
            f"{table.source}: every recording has {compare_by} '{levels[0]}', so there is nothing "
            "to compare. Give --compare-by a column with two values or more."
        )
    output_cells = [
        [
            time if np.isfinite(time) else None
            for time in windows[:, window_columns.index(c)].tolist()
        ]
        if c in window_columns
        else list(map(_convert_cell, table.get_cells(c)))
        for c in columns
    ]
    return Design(
        names,
        _read_categories(table, subject_column, names),
        windows,
        {
            table.header[c]: table.get_cells(c)
            for c in columns
            if c not in (subject_column, *window_columns)
        },
        "" if factor_column is None else table.get_column_name(factor_column),
        levels,
        tuple(
            _get_output_name(list(_WINDOW_ALIASES)[window_columns.index(c)])
            if c in window_columns
            else _get_output_name(table.header[c])
            for c in columns
        ),
        list(zip(*output_cells, strict=True)) or [()] * len(names),
        notes,
    )


def _get_extent(grid: Grid | None) -> tuple[float, float]:
    return (grid.start, grid.end) if grid else (-np.inf, np.inf)


def _get_output_name(name: str) -> str:
    return f"design_{name}" if name in (*BinRow._fields, *TransitionRow._fields) else name


def _convert_cell(cell: str) -> str | float:
    """Return a negative number as a float, since as text it would be escaped as a formula."""
    is_plain = cell[1:].replace(".", "", 1).isdecimal()
    return float(cell) if cell.startswith("-") and is_plain and is_number(cell) else cell


def _match_recordings(
    table: Table, column: int, predicted: Sequence[str], skip_unlisted: bool
) -> tuple[tuple[str, ...], list[str]]:
    """Return each row's recording, and notes."""
    cells, predicted_set = table.get_cells(column), set(predicted)
    names = {row: cell for row, cell in enumerate(cells) if cell in predicted_set}
    if len(names) < len(cells):
        other_cells = ["" if row in names else cell for row, cell in enumerate(cells)]
        other_names = sorted(predicted_set - set(cells))
        for name, rows in pair_names(other_names, other_cells).items():
            names |= dict.fromkeys(rows, name)
    listed = set(names.values())
    unlisted = [name for name in predicted if name not in listed]
    problems: list[str] = []
    first_rows: dict[str, int] = {}
    for row, cell in enumerate(cells):
        location = table.format_location(row)
        if row not in names:
            hint = suggest_name(cell, unlisted) if len(problems) < 20 else ""
            problems.append(
                f"{location}: no recording named '{cell}' was predicted.{hint} Correct the name, "
                "predict that recording, or remove the row."
            )
        elif first_rows.setdefault(names[row], row) != row:
            problems.append(
                f"{location} lists {names[row]} again. Give each recording one row; --bin-seconds "
                "divides its window."
            )
    if not cells:
        problems.append(f"{table.source} has no rows. Add one for each recording.")
    elif unlisted and not skip_unlisted:
        problems.append(
            f"{table.source} has no row for {format_names(unlisted)}. Add one for each predicted "
            "recording, or give --skip-unlisted to leave these out."
        )
    raise_problems(problems)
    notes = [f"Left out, as the design has no row for them: {format_names(unlisted, 50)}."]
    return tuple(names[row] for row in range(len(cells))), notes if unlisted else []


def _find_subject_column(table: Table, name_column: int) -> int | None:
    """Unlike in ``groups.csv``, a column named ``group`` is a factor."""
    columns = match_columns(table, ["subject"]) or match_columns(table, SUBJECT_NAMES)
    columns = [column for column in columns if column != name_column]
    if len(columns) > 1:
        raise InputError(
            f"{table.source}: the subject could be in the columns "
            f"{format_names(table.header[c] for c in columns)}. Name exactly one 'subject'."
        )
    for column in () if columns else match_columns(table, ["id", "name", "code"]):
        if column != name_column and len(set(table.get_cells(column))) < len(table.rows):
            raise InputError(
                f"{table.source}: the column {table.header[column]} repeats values, and may name "
                "the subjects. Name it 'subject' if it does, or else after its factor."
            )
    return columns[0] if columns else None


def _check_no_duration(table: Table) -> None:
    """Raise for a duration beside a start, which would otherwise be a factor."""
    if columns := match_columns(table, [f"duration{unit}" for unit in _UNIT_SUFFIXES]):
        raise InputError(
            f"{table.source} has a start and the column {table.header[columns[0]]}, but no end. "
            "Add the column 'end'. An empty cell there is the end of the recording."
        )


def _find_window_column(table: Table, name: str) -> int | None:
    aliases = [
        f"{prefix}{alias}{infix}{unit}"
        for alias in _WINDOW_ALIASES[name]
        for prefix, infix in (("", ""), ("", "time"), ("window", ""), ("analysis", ""))
        for unit in _UNIT_SUFFIXES
    ]
    column = table.find_column(*aliases)
    for index, heading in enumerate(table.header if column is None else ()):
        if normalise_column_name(heading) in (f"{name}frame", f"{name}frames"):
            raise InputError(
                f"{table.source}, column {table.header[index]}: a window is in seconds. Convert "
                f"it, and name the column '{name}'."
            )
    return column


def _parse_windows(
    table: Table, columns: Sequence[int | None], grids: Sequence[Grid | None]
) -> NDArray[np.float64]:
    """Return shape (row, 2). An empty cell means the recording's own start or end."""
    extents = np.array([_get_extent(grid) for grid in grids])
    windows = extents.copy()
    for side, column in enumerate(columns):
        if column is not None and not all(map(is_missing, table.get_cells(column))):
            unit = parse_time_unit(table.header[column]) or "seconds"
            times = parse_seconds(table, [column], TimeOptions(), declared_unit=unit).seconds[0]
            windows[:, side] = np.where(np.isnan(times), extents[:, side], times)
    problems = []
    for row, (grid, (start, end)) in enumerate(zip(grids, windows.tolist(), strict=True)):
        first, last = _get_extent(grid)
        frame_seconds = 1 / grid.rate if grid else 0
        is_inside = first - frame_seconds <= start < last and first < end <= last + frame_seconds
        prefix = f"{table.format_location(row)}: the window from {start:g} to {end:g} s"
        if not is_inside:
            problems.append(
                f"{prefix} is outside the recording, which runs from {first:g} to {last:g} s. "
                "Give start and end in seconds within it."
            )
        elif end - start <= frame_seconds / 2:
            problems.append(f"{prefix} is empty. Give an end after the start.")
    raise_problems(problems)
    return windows.clip(extents[:, :1], extents[:, 1:])


def _normalise_category(cell: str) -> str:
    """Return a key that is equal for ``WT`` and ``wt``, and for ``1``, ``01`` and ``1.0``."""
    if match := re.fullmatch(r"0*(\d+)(?:[.,]0{1,2})?", cell):
        return match[1]
    # Case alone distinguishes genotypes such as Aa and aa.
    is_genotype = len(cell) == 2 and cell[0].casefold() == cell[1].casefold()
    return cell if is_genotype else "".join(cell.casefold().split())


def _read_categories(table: Table, column: int | None, default: Sequence[str]) -> tuple[str, ...]:
    """Return a column's cells, which must be filled in and spelt consistently."""
    if column is None:
        return tuple(default)
    cells, problems = table.get_cells(column), []
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    for row, cell in enumerate(cells):
        if cell.casefold() in ("", "n/a", "nan") or cell == "NA" or _SHEET_ERROR.fullmatch(cell):
            problems.append(f"{table.format_location(row, column)} has no value. Fill it in.")
        spellings[_normalise_category(cell)][cell] = None
    problems += [
        f"{table.source}, column {table.get_column_name(column)} has "
        f"{' and '.join(map(repr, variants))}. Spell them alike, or give them distinct names."
        for variants in spellings.values()
        if len(variants) > 1
    ]
    raise_problems(problems)
    return tuple(cells)
