"""Readers of sensor tables, with header detection, and of JIGSAWS kinematics files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from actsure.core.features import Features
from actsure.core.timebase import check_rate
from actsure.errors import InputError
from actsure.io.files import read_text, reject_malformed
from actsure.io.sensor.columns import is_supported_unit
from actsure.io.sensor.devices import (
    DEVICES,
    GENERIC_DEVICE,
    Device,
    detect_device,
    parse_fields,
    read_vicon_sections,
)
from actsure.io.tables.cells import is_missing, is_number, is_time
from actsure.io.tables.numeric import (
    convert_frame_to_table,
    read_leading_sheets,
    read_parquet_table,
    read_table_body,
)
from actsure.io.tables.reader import HEADER_SEARCH_ROWS, fill_merged_cells
from actsure.io.tables.sheets import detect_container
from actsure.io.tables.table import Table
from actsure.io.tables.times import parse_time_unit

# JIGSAWS kinematics: 76 values per line at 30 Hz, with no header.
_KINEMATICS_FRAME_RATE = 30
_KINEMATICS_ARMS = ("surgeon left", "surgeon right", "patient left", "patient right")
_KINEMATICS_VARIABLES = (
    *(f"position {axis}" for axis in "xyz"),
    *(f"rotation {number}" for number in range(1, 10)),
    *(f"{quantity} {axis}" for quantity in ("velocity", "angular velocity") for axis in "xyz"),
    "gripper angle",
)
_KINEMATICS_COLUMNS = tuple(
    f"{arm} {variable}" for arm in _KINEMATICS_ARMS for variable in _KINEMATICS_VARIABLES
)
_KINEMATICS_FILE_NAME = re.compile(
    r"(Suturing|Needle_Passing|Knot_Tying)_[A-Z]\d{3}\.txt", re.IGNORECASE
)

SENSOR_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
# Label files and notes have these suffixes too, so the content decides.
TEXT_SUFFIXES = (".txt", ".dat", ".mot", ".sto", ".log")

_PLAIN_NUMBER = re.compile(r"-?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?")
_UNIT_CELL = re.compile(
    r"[(\[].*[)\]]|[mun\u00b5\u03bc]?(s|sec|g|v)|[mun\u00b5\u03bc]t|nm?|kg|"
    r"(milli)?seconds|min|deg|rad|hz|bpm|[kh]?pa|[cm]m|"
    r"\u00b0[cf]?|%|(m|deg|rad|\u00b0)/s\S*|dps|a\.?u\.?|-|",
    re.I,
)


@dataclass(frozen=True)
class SensorFile:
    """A table, its format, and its header block's ``fields`` and ``column_rates`` in Hz."""

    table: Table
    device: Device = GENERIC_DEVICE
    fields: dict[str, str] = field(default_factory=dict)
    column_rates: dict[int, float] = field(default_factory=dict)

    @property
    def rate(self) -> float | None:
        """The rows per second that the header block declares."""
        if self.column_rates:
            return max(self.column_rates.values())
        if period := self.fields.get("period"):
            return 1 / max(pd.Timedelta(period).total_seconds(), 1)
        rate = float(self.fields.get("rate", "0").replace(",", "."))
        if rate := rate * (1000 if self.fields.keys() & {"kilo", "kilo_key"} else 1):
            check_rate(rate, f"The rate in the header of {self.table.source}")
        return rate or None

    def match_columns(self, pattern: str) -> list[int]:
        return [i for i, name in enumerate(self.table.header) if re.fullmatch(pattern, name, re.I)]


def read_sensor_file(source: Path | pd.DataFrame) -> SensorFile:
    if isinstance(source, pd.DataFrame):
        file = SensorFile(convert_frame_to_table(source, "The data frame"))
    elif detect_container(source) == "parquet":
        file = SensorFile(read_parquet_table(source))
    else:
        sheets = read_leading_sheets(source)
        sheet = max(sheets, key=lambda sheet: len(sheet.rows))
        if len(sheets) > 1:
            sheet.notes.append(f"Read {sheet.source}, the longest of {len(sheets)} sheets.")
        is_vicon = detect_device(sheet)[0].name == "Vicon Nexus"
        sections = read_vicon_sections(source, sheet).values() if is_vicon else ()
        file = _join_sections([_parse_sheet(section) for section in sections or [sheet]])
    if not (len(file.table) and file.table.header):
        raise _make_no_numbers_error(file.table)
    return file


def _join_sections(files: list[SensorFile]) -> SensorFile:
    """Append the channels of slower sections, each at its own rate, to those of the fastest."""
    file, *others = sorted(files, key=lambda file: -len(file.table))
    for other in (other for other in others if len(other.table)):
        table, added = (f.table.select_rows(f.table.compute_nonempty_mask()) for f in (file, other))
        if not (file.rate and other.rate and (table.parse_array(0)[0] == added.parse_array(0)[0])):
            raise InputError(
                f"{table.source}: its sections start at different frames. Export it again."
            )
        assert table.frame is not None and added.frame is not None
        parts = (part.reset_index(drop=True) for part in (table.frame, added.frame.iloc[:, 2:]))
        header, units = table.header + added.header[2:], [*table.units, *added.units[2:]]
        rates = dict.fromkeys(range(len(table.header), len(header)), other.rate)
        table = replace(table, frame=pd.concat(parts, axis=1), header=header, units=units)
        file = replace(file, table=table, column_rates={0: file.rate} | file.column_rates | rates)
    return file


def contains_samples(path: Path) -> bool:
    """Return whether a text file is a device export, or has a fluctuating column of numbers."""
    try:
        sheet = read_leading_sheets(path)[0]
        if detect_device(sheet)[0] in DEVICES:
            return True
        header_indices, first_index = _find_header(sheet, 0)
    except InputError:
        return False
    names = " ".join(cell for index in header_indices.values() for cell in sheet.rows[index])
    columns = [
        [float(cell.replace(",", ".")) for cell in cells if _PLAIN_NUMBER.fullmatch(cell)]
        for cells in zip(*sheet.rows[first_index:-1], strict=False)
    ]
    return not re.search("score|duration|start|onset", names, re.I) and any(
        len(set(values)) >= 20 and (np.diff(values) < 0).mean() > 0.1 and len(columns) > 1
        for values in columns
    )


def _make_no_numbers_error(table: Table) -> InputError:
    return InputError(
        f"{table.source} has no rows of numbers, and is no known device export. Give a table with "
        "a row for each sample and a column for each channel."
    )


def _parse_sheet(sheet: Table) -> SensorFile:
    device, block_end = detect_device(sheet)
    if device.layout is None:
        indices, first_index = _find_header(sheet, block_end)
    else:
        indices = {role: block_end + offset for offset, role in enumerate(device.layout)}
        first_index = block_end + len(device.layout)
    if first_index >= len(sheet.rows):
        raise _make_no_numbers_error(sheet)
    rows = {role: sheet.rows[index] for role, index in indices.items()}
    preamble = sheet.rows[: min(indices.values(), default=first_index)]
    fields = parse_fields(device, preamble)
    if names := rows.get("name"):
        names = [names[0].lstrip("# ") or names[0], *names[1:]]
        if "group" in rows and len(set(filter(None, names))) < sum(map(bool, names)):
            groups = fill_merged_cells(rows["group"], len(names))
            names = [" ".join(pair).strip() for pair in zip(groups, names, strict=True)]
        names += [""] * (len(rows.get("other", ())) - len(names))
    else:
        names = [""] * len(sheet.rows[first_index])
        defaults = re.findall(r"\w+", fields.get("columns", "")) or device.columns
        if len(defaults) == sum(map(bool, sheet.rows[first_index])) and "period" not in fields:
            names[: len(defaults)] = defaults
    units = [re.sub(r"^[(\[](.*)[)\]]$|^-$", r"\1", unit) for unit in rows.get("unit", ())]
    units = (units + [""] * len(names))[: len(names)]
    table = read_table_body(sheet, names, first_index)
    rates = enumerate(re.fullmatch(r"(\d+\.?\d*) ?Hz", cell) for cell in rows.get("rate", ()))
    column_rates = {column: float(rate[1]) for column, rate in rates if rate and float(rate[1])}
    file = SensorFile(replace(table, preamble=preamble, units=units), device, fields, column_rates)
    unit = device.unit
    for column in file.match_columns(device.unit_columns):
        units[column] = unit if isinstance(unit, str) else unit.get(fields.get("unit", ""), "")
    if device in DEVICES:
        table.record_decision("format", device.name, "its header")
    return file


def _find_header(sheet: Table, offset: int) -> tuple[dict[str, int], int]:
    """Return the indices of the name and unit rows from ``offset`` on, and the first data row's."""
    rows = sheet.rows[offset : offset + HEADER_SEARCH_ROWS] or [[""]]
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    nonempty_mask = np.array([[not is_missing(cell) for cell in row] for row in rows])
    numeric_mask = np.array([[bool(cell) and is_time(cell) for cell in row] for row in rows])
    second_half = slice(len(rows) // 2, None)
    numeric_column_mask = 2 * numeric_mask[second_half].sum(axis=0) >= np.maximum(
        nonempty_mask[second_half].sum(axis=0), 1
    )
    text_counts = (nonempty_mask & ~numeric_mask)[:, numeric_column_mask].sum(axis=1)
    is_data = (text_counts == 0) & numeric_mask.any(axis=1)
    if not is_data.any():
        raise _make_no_numbers_error(sheet)
    # Require three consecutive data rows, because a title row can contain a number or a date.
    starts_data_run = [is_data[row : row + 3].all() for row in range(len(rows))]
    data_start = starts_data_run.index(True) if any(starts_data_run) else int(is_data.argmax())
    if _is_default_header(rows[data_start]) and not text_counts[:data_start].any():
        return {"name": offset + data_start}, offset + data_start + 1

    # An index column has an empty name, so always count the first cell.
    cell_counts = 1 + nonempty_mask[:, 1:].sum(axis=1)
    is_named = (text_counts > 0) & (2 * cell_counts > cell_counts[data_start])
    candidates = [
        row
        for row in np.flatnonzero(is_named[:data_start]).tolist()
        if not (row and is_named[row - 1] and _is_units_row(rows, row))
    ]
    if not candidates:
        return {}, offset + data_start
    widths = cell_counts.clip(max=cell_counts[second_half].max())
    header_index = max(candidates, key=lambda row: (widths[row], text_counts[row], row))
    indices = {"name": offset + header_index}
    if header_index + 1 < data_start and _is_units_row(rows, header_index + 1):
        indices["unit"] = offset + header_index + 1
    return indices, offset + header_index + len(indices)


def _is_default_header(row: list[str]) -> bool:
    """Return whether ``row`` is the default header of pandas: 0, 1, 2 and so on."""
    names = row[1:] if not row[0] else row
    return len(names) > 1 and names == [str(index) for index in range(len(names))]


def _is_units_row(rows: list[list[str]], row: int) -> bool:
    """Return whether ``rows[row]`` contains the units of the column names in the previous row."""
    unit_matches = [
        bool(_UNIT_CELL.fullmatch(cell)) or is_supported_unit(cell) for cell in rows[row] if cell
    ]
    has_time_unit = any(
        "time" in name.casefold() and len(cell.split()) == 1 and parse_time_unit(cell)
        for name, cell in zip(rows[row - 1], rows[row], strict=True)
    )
    return (has_time_unit or 2 * sum(unit_matches) > len(unit_matches)) and not any(
        map(is_time, rows[row])
    )


def is_kinematics(path: Path) -> bool:
    """Return whether both the file name and the column count match JIGSAWS kinematics.

    Gesture files have the same names, and other files of 76 columns may have another frame rate.
    """
    if not _KINEMATICS_FILE_NAME.fullmatch(path.name):
        return False
    with path.open("rb") as stream:
        first_row = stream.read(4096).decode("latin-1").strip().partition("\n")[0].split()
    return len(first_row) == len(_KINEMATICS_COLUMNS) and is_number(first_row[-1])


def read_kinematics(path: Path) -> Features:
    problem = f"{path} does not have {len(_KINEMATICS_COLUMNS)} finite numbers on every line"
    with reject_malformed(problem, "Copy it again."):
        values = np.loadtxt(read_text(path).splitlines(), np.float32, ndmin=2)
        if values.shape[1] != len(_KINEMATICS_COLUMNS) or not np.isfinite(values).all():
            raise ValueError("a value is missing")
    return Features(values, _KINEMATICS_FRAME_RATE, columns=_KINEMATICS_COLUMNS)
