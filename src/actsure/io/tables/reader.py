"""Text tables with a header row: header detection, column lookup and CSV output."""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from actsure.errors import InputError, log_note
from actsure.io.files import write_text
from actsure.io.tables.cells import is_time, parse_time_or_nan
from actsure.io.tables.sheets import check_cell_count, escape_formula, read_sheets
from actsure.io.tables.table import Table, normalise_column_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
HEADER_SEARCH_ROWS = 200


def read_table(path: Path, expected_names: Collection[str] = ()) -> Table:
    """Read delimited text, a workbook or a Parquet file.

    ``expected_names`` are likely column names. They distinguish the header from title rows of the
    same width, and select the sheet of a workbook.
    """
    sheets, keys = read_sheets(path), set(map(normalise_column_name, expected_names))
    for sheet in sheets:
        rows = sheet.rows[:HEADER_SEARCH_ROWS] if keys else []
        if any(counts := [len(keys & set(map(normalise_column_name, row))) for row in rows]):
            header_index = counts.index(max(counts))
            break
    else:
        sheet, header_index = sheets[0], find_header_row(sheets[0])
    if len(sheets) > 1:
        log_note(f"Read {sheet.source}, and none of the other {len(sheets) - 1} sheets.")
    is_last = header_index == len(sheet) - 1
    return build_table(sheet if is_last else remove_total_row(sheet), header_index)


def find_header_row(sheet: Table) -> int:
    """Return the first row that is as wide as the data."""
    # An index column has an empty name, so always count the first cell.
    cell_counts = [1 + sum(map(bool, row[1:])) for row in sheet.rows[:HEADER_SEARCH_ROWS]]
    median_count = statistics.median_high(cell_counts[len(cell_counts) // 2 :])
    return next(index for index, count in enumerate(cell_counts) if count >= median_count)


def remove_total_row(sheet: Table) -> Table:
    """Remove a last row 'Total' that has a column's sum, or lacks the first number of a row."""
    *rows, last = sheet.rows
    if len(rows) < 2 or normalise_column_name(last[0]) not in ("total", "totals", "grandtotal"):
        return sheet
    totals = {i: parse_time_or_nan(cell) for i, cell in enumerate(last) if i and cell}
    sums = {i: np.nansum([parse_time_or_nan(row[i]) for row in rows if row[i:]]) for i in totals}
    first_number = next(
        (i for i, cell in enumerate(rows[-1]) if i and is_time(cell)), min(totals, default=0)
    )
    has_sum = any(total and abs(total - sums[i]) < 0.01 for i, total in totals.items())
    if first_number in totals and not has_sum:
        return sheet
    sheet.notes.append(f"{sheet.format_location(len(rows))} is a row of totals, and is skipped.")
    return sheet.select_rows([True] * len(rows) + [False])


def fill_merged_cells(row: list[str], width: int) -> list[str]:
    """Fill empty cells from the left: merged header cells store their name only once."""
    name = ""
    return [name := cell or name for cell in (row + [""] * width)[:width]]


def make_wide_row_error(location: str, cell_count: int | None = None) -> InputError:
    problem = f"{cell_count} cells, which is more" if cell_count else "more cells"
    return InputError(
        f"{location} has {problem} than the header. Name every column, and quote cells "
        "that contain the separator."
    )


def build_table(sheet: Table, header_index: int | None, has_units: bool = False) -> Table:
    """Build the table whose header is at ``header_index``. With ``None``, names are empty."""
    first_index = 0 if header_index is None else header_index + 1 + has_units
    rows, line_numbers = sheet.rows[first_index:], sheet.line_numbers[first_index:]
    if header_index is None:
        names = [""] * max(map(len, rows), default=0)
    else:
        names = sheet.rows[header_index]
    width = len(names)
    check_cell_count(width * len(rows), sheet.source)
    for index, row in enumerate(rows):
        if len(row) != width:
            if any(row[width:]):
                raise make_wide_row_error(sheet.format_location(first_index + index), len(row))
            rows[index] = (row + [""] * width)[:width]
    table = replace(sheet, header=list(names), rows=rows, line_numbers=line_numbers)
    units = sheet.rows[first_index - 1] if has_units else ()
    return replace(table, preamble=sheet.rows[: header_index or 0], units=units)


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV, with ``None`` as an empty cell and formulas escaped."""

    def escape_cell(cell: object) -> object:
        return escape_formula(re.sub(r"\r\n?", "\n", cell)) if isinstance(cell, str) else cell

    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_cell, header))
    writer.writerows(map(escape_cell, row) for row in rows)
    return stream.getvalue()


def convert_to_tsv(text: str) -> str:
    """Convert CSV text to tab-separated text."""
    stream = io.StringIO()
    csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(csv.reader(io.StringIO(text)))
    return stream.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV atomically. Pass numbers as numbers: the string ``-1`` is escaped as a formula."""
    write_text(path, format_csv(header, rows))


def parse_split_name(name: object) -> str | None:
    """Normalise a split name to ``train`` or ``test`` where possible.

    Validation sets keep their name, because benchmarks use them for either purpose.
    """
    text = str(name or "").strip().casefold()
    match = re.fullmatch(r"(train|test|h[eo]ld[ _-]?out)(ing)?[ _-]?(set)?", text)
    return (text or None) if match is None else "train" if match[1] == "train" else "test"
