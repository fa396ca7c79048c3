"""Tables of measurements, which pandas reads in chunks into typed columns.

Cells that pandas leaves as text are parsed by the ``cells`` module.
"""

import csv
import io
import mmap
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from actsure.errors import InputError
from actsure.io.files import NUL_PADDING_NOTE, read_prefix, validate_text
from actsure.io.tables.cells import MISSING_VALUES, is_time
from actsure.io.tables.reader import HEADER_SEARCH_ROWS, make_wide_row_error
from actsure.io.tables.sheets import (
    check_cell_count,
    detect_container,
    iterate_parquet_batches,
    read_sheets,
)
from actsure.io.tables.table import Table

MAX_CELLS = 250_000_000
MAX_COLUMNS = 20_000
MAX_CHARACTERS = 8 * 1024**3
_CHUNK_CELLS = 2**20
_MIN_CHUNK_ROWS = 2**13
_FOOTER_ROWS = 50
_NA_VALUES = sorted(
    {case(word) for word in MISSING_VALUES for case in (str.lower, str.upper)} | {"NaN"}
)
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_SUMMARY_HEADING = re.compile(r"(?:grand )?(?:total|sum|mean|average)s?:?", re.I)


def get_chunk_length(width: int) -> int:
    return max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // max(1, width))


def _concatenate_chunks(chunks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate chunks. With several chunks, store measurements as float32, like features."""
    first_chunks = list(islice(chunks := iter(chunks), 2))
    if len(first_chunks) < 2:
        return first_chunks[0] if first_chunks else pd.DataFrame()
    parts = defaultdict(list)
    while (chunk := first_chunks.pop(0) if first_chunks else next(chunks, None)) is not None:
        names = chunk.columns
        for column, (_, cells) in enumerate(chunk.items()):
            parts[column].append(_compact_cells(cells))
    columns = {i: _join_cells(parts.pop(i)) for i in range(len(names))}
    return pd.DataFrame(columns, copy=False).set_axis(names, axis=1)


def _compact_cells(cells: pd.Series[Any]) -> pd.Series[Any]:
    """Use float32 if it is exact, or the values decrease too often to be timestamps."""
    values = cells.to_numpy()
    if (
        values.size
        and values.dtype.kind in "iuf"
        and not (np.abs(values) > np.finfo(np.float32).max).any()
    ):
        rounded = values.astype(np.float32)
        is_non_monotonic = np.count_nonzero(rounded[1:] < rounded[:-1]) > len(values) / 10
        if is_non_monotonic or np.array_equal(rounded, values, equal_nan=True):
            return _join_cells([pd.Series(rounded, copy=False)])
    return cells.copy()


def _join_cells(parts: list[pd.Series[Any]]) -> pd.Series[Any]:
    """Store float32 in an anonymous mapping, whose memory returns to the OS when it is freed."""
    if any(part.dtype != np.float32 for part in parts):
        return pd.concat(parts, ignore_index=True)
    buffer = np.frombuffer(mmap.mmap(-1, 4 * sum(map(len, parts))), np.float32)
    return pd.Series(np.concatenate(parts, out=buffer), copy=False)


def read_leading_sheets(path: Path) -> list[Table]:
    """Read sheets for ``read_table_body``: all rows of a workbook, else only the leading rows."""
    sheets = read_sheets(path, None if detect_container(path) == "workbook" else HEADER_SEARCH_ROWS)
    if any(len(row) > MAX_COLUMNS for sheet in sheets for row in sheet.rows):
        raise InputError(
            f"{path} is over the limit of {MAX_COLUMNS:,} columns. Give a row for each sample."
        )
    return sheets


def read_table_body(sheet: Table, header: Sequence[str], first_index: int) -> Table:
    """Read the rows of ``sheet`` from ``first_index`` on, without footer comments and totals."""
    lines = sheet.line_numbers
    skipped_count = lines[first_index - 1] if first_index else lines[0] - 1
    width = max(len(header), *map(len, sheet.rows[first_index:]), 0)
    leading_cells = (cell for row in sheet.rows[first_index:HEADER_SEARCH_ROWS] for cell in row)
    # If the table uses thousands separators, pandas must not parse 1.234 as a decimal.
    example = next(filter(_GROUPED_NUMBER.fullmatch, leading_cells), "")
    table = replace(sheet, header=list(header), rows=[], line_numbers=[], number_example=example)
    if sheet.separator is None:
        rows = [row + [""] * (width - len(row)) for row in sheet.rows[first_index:]]
        frame = pd.DataFrame(rows, lines[first_index:], dtype=object)
        frame = frame.reindex(range(skipped_count + 1, lines[-1] + 1), columns=range(width))
        frame = frame.mask(frame.isin(_NA_VALUES))
        for column in () if example else range(width):
            with suppress(ValueError, OverflowError):
                frame[column] = pd.to_numeric(frame[column])
        table = replace(table, frame=frame, locate_row=lambda i: f"line {skipped_count + 1 + i}")
    else:
        table = _read_text_body(table, sheet.separator, skipped_count, width)
    assert table.frame is not None
    overflow_mask = table.frame.iloc[:, len(header) :].notna().to_numpy(bool).any(axis=1)
    if overflow_mask.any():
        raise make_wide_row_error(table.format_location(int(overflow_mask.argmax())))
    return replace(table, frame=table.frame.iloc[: _find_footer(table), : len(header)])


def _read_text_body(table: Table, separator: str, skipped_count: int, width: int) -> Table:
    path = Path(table.source)
    if (size := path.stat().st_size) > MAX_CHARACTERS:
        raise InputError(f"{path} is over the limit of 8 GiB. Split it.")
    with path.open("rb") as file:
        file.seek(max(size - 2, 0))
        if unpadded_text := read_prefix(path, size)[0] if file.read() == b"\0\0" else "":
            table.notes.append(f"{path} {NUL_PADDING_NOTE}")

    def open_body() -> TextIO:
        stream: TextIO = (
            io.StringIO(unpadded_text, newline=None)
            if unpadded_text
            else path.open(encoding=table.encoding, errors="replace")
        )
        for _ in range(skipped_count):
            stream.readline()
        return stream

    def iterate_rows() -> Iterator[tuple[str, list[str]]]:
        with open_body() as stream, suppress(csv.Error):
            reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
            line_number = skipped_count + 1
            for row in reader:
                if width == 1 or len(row) > 1 or "".join(row).strip():
                    yield f"line {line_number}", row
                line_number = skipped_count + reader.line_num + 1

    def locate_row(row: int) -> str:
        return next(islice(iterate_rows(), row, None), (f"row {row + 1} below the header", []))[0]

    line_count, tail = 0, ""
    with open_body() as stream:
        while block := validate_text(stream.read(2**20), table.source):
            line_count, tail = line_count + block.count("\n"), tail[-(2**19) :] + block
            check_cell_count(line_count * width, table.source, MAX_CELLS)
    try:
        with open_body() as stream:
            chunks = pd.read_csv(
                stream,
                sep=separator,
                names=range(width + 1),  # The extra column detects rows wider than the header.
                index_col=False,
                dtype=object if table.number_example else None,
                decimal=table.decimal,
                na_values=_NA_VALUES,
                skipinitialspace=True,
                skip_blank_lines=width > 1,  # In a single column, an empty line is a missing value.
                chunksize=get_chunk_length(width),
                low_memory=False,
            )
            frame = _concatenate_chunks(chunks)
    except (ValueError, OverflowError) as error:
        if line := next((line for line, row in iterate_rows() if len(row) > width + 1), None):
            raise make_wide_row_error(f"{table.source}, {line}") from None
        raise InputError(
            f"{table.source} cannot be split into cells ({str(error).strip()}). "
            "Check its quotation marks, and that the file is not truncated."
        ) from None
    *_, previous, last = ["", "", *tail.rstrip("\n").rsplit("\n", 2)]
    max_count = 1 if tail.endswith("\n") else previous.count(separator)
    is_short = last.count(separator) < min(max_count, previous.count(separator))
    if tail[-1:].isdigit() and len(frame) > 20 and frame[width - 1].dtype.kind in "if":
        # A truncated timestamp in the last column is smaller than its predecessor.
        steps = np.diff(frame[width - 1].to_numpy())
        is_short = is_short or bool(steps[-1] < 0 and (steps[:-1] > 0).all())
    if is_short and separator != " " and re.match(r'\s*"?-?\d', last):
        frame = frame.iloc[:-1]
        table.notes.append(f"{table.source}: the last line is incomplete, and is left out.")
    frame = frame.reindex(columns=range(width + 1)) if frame.empty else frame
    return replace(table, frame=frame, locate_row=locate_row)


def _find_footer(table: Table) -> int:
    """Return the index of the first of the trailing comments, totals and empty rows."""
    assert table.frame is not None
    nonempty_indices = np.flatnonzero(table.compute_nonempty_mask())
    for row in nonempty_indices[::-1][:_FOOTER_ROWS]:
        first_cell, *other_cells = table.frame.iloc[row]
        text = "" if pd.isna(first_cell) else str(first_cell).strip()
        is_comment = len(table.header) > 1 and pd.isna(other_cells).all() and not is_time(text)
        if not (is_comment or _SUMMARY_HEADING.fullmatch(text)):
            return int(row) + 1
    return int(nonempty_indices[-1]) + 1 if len(nonempty_indices) > _FOOTER_ROWS else 0


def convert_frame_to_table(frame: pd.DataFrame, source: str) -> Table:
    """Convert a data frame. Its index becomes a column if it is named or contains times."""
    has_name = any(name is not None and name not in frame.columns for name in frame.index.names)
    is_data = has_name or frame.index.dtype.kind in "mM"
    frame = frame.reset_index(allow_duplicates=True, drop=not is_data)
    names = [name if isinstance(name, tuple) else [name] for name in frame.columns]
    header = [" ".join(map(str, name)).strip() for name in names]
    # Python objects become text, so that a list in a cell is rejected as non-numeric.
    columns = {
        column: cells if cells.dtype.kind in "biufmM" else cells.astype(object).map(str, "ignore")
        for column, (_, cells) in enumerate(frame.items())
    }
    frame, locate_row = pd.DataFrame(columns, copy=False), "row {} (counted from 0)".format
    return Table(source, header, [], [], frame=frame, locate_row=locate_row)


def read_parquet_table(path: Path) -> Table:
    batches = iterate_parquet_batches(path, get_chunk_length(16), MAX_CELLS)
    frame = _concatenate_chunks(batch.to_pandas() for batch in batches)
    return convert_frame_to_table(frame, str(path))
