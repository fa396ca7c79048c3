"""Rows of text cells from delimited text, workbooks, Parquet files and data frames."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from actsure.errors import InputError
from actsure.io.files import MAX_TEXT_BYTES, check_file, read_prefix, read_text, reject_malformed
from actsure.io.tables.cells import is_number
from actsure.io.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

Container = Literal["text", "workbook", "parquet"]

_CONTAINERS: dict[bytes, Container] = {
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PAR1": "parquet",
}
MAX_TEXT_CELLS = 100_000_000
"""Cell limit for a table stored as text. A table of measurements has a separate limit."""

# In order of preference: tab- and semicolon-separated cells often contain commas.
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_LINES = 100
_MAX_LINE_BYTES = 1 << 16
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.I)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_SPACED_NUMBERS = re.compile(r" *(?:[-+\d.eE]{1,40} +)+[-+\d.eE]{1,40} *")
_FORMULA = re.compile(r"'*[=+\-@]")

# A spreadsheet starts a new cell after each separator, and strips the cell's opening quotes.
_INNER_CELL = r"""([,;\t]"*|^"+)"""
_FORMULA_LOOKAHEAD = r"(?='*[=+\-@])"


def check_cell_count(cell_count: int, source: object, max_count: int = MAX_TEXT_CELLS) -> None:
    if cell_count > max_count:
        raise InputError(
            f"{source} is over the limit of {max_count:,} cells. Split it, or remove cells "
            "outside the data range."
        )


def detect_container(path: Path) -> Container:
    """Detect the container format from the magic bytes, ignoring the suffix."""
    check_file(path)
    try:
        with path.open("rb", buffering=0) as stream:
            return _CONTAINERS.get(stream.read(4), "text")
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened: {error.strerror}. Check its permissions."
        ) from None


def read_sheets(path: Path, limit: int | None = None) -> list[Table]:
    """Read the non-empty sheets of a file, each truncated to ``limit`` rows."""
    container = detect_container(path)
    if container == "text" and limit:
        prefix, encoding = read_prefix(path, max(limit, 64) * _MAX_LINE_BYTES)
        sheets = [replace(parse_delimited_text(prefix, str(path), limit), encoding=encoding)]
    elif container == "text":
        sheets = [parse_delimited_text(read_text(path), str(path))]
    elif container == "parquet":
        sheets = [_convert_values(str(path), _iterate_parquet_rows(path, limit), limit)]
    else:
        sheets = _read_workbook(path, limit)
    if not any(sheet.rows for sheet in sheets):
        raise InputError(f"{path} is empty. Export or copy it again.")
    return [sheet for sheet in sheets if sheet.rows]


def sniff_separator(text: str) -> str:
    """Return the separator that splits the most leading lines into a consistent cell count."""
    sample = re.sub(r'"[^"\n]*"', "_", text[:_SAMPLE_CHARACTERS])
    lines = sample.splitlines()[:_SAMPLE_LINES]
    lines = [
        _DECIMAL_COMMA.sub(".", line) if ";" in line or "\t" in line else line for line in lines
    ]

    def score_separator(separator: str) -> int:
        count_frequencies = Counter(line.count(separator) for line in lines if separator in line)
        return count_frequencies.total() + max(count_frequencies.values(), default=0)

    best = max(_SEPARATORS, key=score_separator)
    spaced_count = sum(bool(_SPACED_NUMBERS.fullmatch(line)) for line in lines)
    if spaced_count > max(1, score_separator(best)) and 2 * spaced_count > len(lines):
        return " "
    return best if score_separator(best) else ","


def parse_delimited_text(text: str, source: str, limit: int | None = None) -> Table:
    """Parse delimited text, stopping after ``limit`` non-empty rows."""
    declaration = _SEPARATOR_LINE.match(text)
    separator = declaration[1] if declaration else sniff_separator(text)
    text = text[declaration.end() :] if declaration else text
    try:
        sheet = _build_sheet(source, _iterate_delimited_rows(text, source, separator, '"'), limit)
    except InputError:
        if separator != "\t":
            raise
        # TSV writers rarely quote cells, so treat an unbalanced quote as literal text.
        sheet = _build_sheet(source, _iterate_delimited_rows(text, source, separator, None), limit)
    rows = sheet.rows
    if separator == "\t" and len(rows) > 1 and 1 < len(rows[0]) < len(rows[1]):
        # A handwritten header may be aligned with spaces in place of some tabs.
        names = " ".join(rows[0]).split()
        rows[0] = names if len(names) == len(rows[1]) else rows[0]
    # Except after semicolons, 1,234 alone is no evidence of a decimal comma.
    number = r"\d*,\d+" if separator == ";" else r"0,\d+|\d*,(?!\d{3}$)\d+"
    pattern = re.compile(rf"[+-]?({number})([eE][+-]?\d+)?")
    cells = (cell for row in rows[:_SAMPLE_LINES] for cell in row)
    decimal = "," if separator != "," and any(map(pattern.fullmatch, cells)) else "."
    return replace(sheet, decimal=decimal, separator=separator)


def _iterate_delimited_rows(
    text: str, source: str, separator: str, quote: str | None
) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    rows = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    line_number, clean_cell = 1, _format_cell if "'" in text else str.strip
    try:
        for row in rows:
            yield line_number, list(map(clean_cell, row))
            line_number = rows.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {line_number}: the row cannot be split into cells ({error}). "
            "Check its quotation marks, and that the file is not truncated."
        ) from None


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. The readers remove it."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def escape_label(label: str) -> str:
    """Insert an apostrophe wherever a cell could start with a formula.

    Plain text formats have no quoting. A number is unchanged: it is not a formula, and other
    programs read ``-1`` as a class.

    >>> print(escape_label("=1+1"), escape_label("a,=1+1"), escape_label("-1"))
    '=1+1 a,'=1+1 -1
    """
    if is_number(label):
        return label
    return escape_formula(re.sub(_INNER_CELL + _FORMULA_LOOKAHEAD, r"\1'", label))


def unescape_inner_cells(text: str) -> str:
    """Invert ``escape_label`` for a table's cell, whose leading apostrophe is already removed."""
    return re.sub(f"{_INNER_CELL}'{_FORMULA_LOOKAHEAD}", r"\1", text) if "'" in text else text


def unescape_label(text: str) -> str:
    """Invert ``escape_label``."""
    return _unescape_formula(unescape_inner_cells(text))


def _format_cell(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, timedelta):
        minutes, remainder = divmod(abs(value), timedelta(minutes=1))
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{remainder.total_seconds():09.6f}"
    return _unescape_formula(str(value).strip())


def _build_sheet(
    source: str, numbered_rows: Iterable[tuple[int, list[str]]], limit: int | None
) -> Table:
    rows = dict(islice(((number, row) for number, row in numbered_rows if any(row)), limit))
    return Table(source, [], list(rows.values()), list(rows))


def _convert_values(source: str, rows: Iterable[Iterable[object]], limit: int | None) -> Table:
    return _build_sheet(source, enumerate((list(map(_format_cell, r)) for r in rows), 1), limit)


def convert_frame_to_sheet(frame: pd.DataFrame, source: str = "The data frame") -> Table:
    """Convert a data frame's header and rows. A named index becomes a column."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    with reject_malformed(f"{source} has arrays in its cells", "Use scalar values."):
        return _convert_values(source, [list(frame.columns), *values], None)


def iterate_parquet_batches(
    path: Path, batch_length: int, max_cells: int, max_rows: int | None = None
) -> Iterator[Any]:
    """Yield Arrow tables with the index of pandas first, even if only the metadata stores it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    problem = f"{path} is a damaged or truncated Parquet file"
    with (
        reject_malformed(problem, "Copy it again.", pa.ArrowException, OSError),
        pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file,
    ):
        row_count, offset = file.metadata.num_rows, 0
        cell_count = min(row_count, max_rows or row_count) * file.metadata.num_columns
        check_cell_count(cell_count, path, max_cells)
        indices = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        batches = file.iter_batches(batch_length, use_threads=False)
        for batch in batches if row_count else [file.read()]:
            columns = list(zip(batch.schema.names, batch.columns, strict=True))
            columns.sort(key=lambda column: column[0] not in indices)
            for index in (index for index in indices if isinstance(index, dict)):
                if index["name"] or (index["start"], index["step"]) != (0, 1):
                    values = index["start"] + index["step"] * (offset + np.arange(len(batch)))
                    columns.insert(0, (str(index["name"] or ""), pa.array(values)))
            offset += len(batch)
            names = [re.sub(r"^__index_level_\d+__$", "", name) for name, _ in columns]
            yield pa.table([values for _, values in columns], names)
    pa.default_memory_pool().release_unused()


def _iterate_parquet_rows(path: Path, limit: int | None) -> Iterator[Sequence[object]]:
    batches = iterate_parquet_batches(path, limit or 2**16, MAX_TEXT_CELLS, limit)
    for index, batch in enumerate(islice(batches, 1 if limit else None)):
        yield from [] if index else [batch.column_names]
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _read_workbook(path: Path, limit: int | None) -> list[Table]:
    import python_calamine as calamine

    problem = f"{path} is not a workbook that can be read: it is damaged, locked or too large"
    # A Rust panic does not derive from Exception.
    with reject_malformed(problem, "Save it again as XLSX or CSV.", BaseException):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_TEXT_BYTES:
                    raise InputError(f"{path} unpacks to over the limit of 2 GiB. Split it.")
        with path.open("rb") as stream:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
        visible = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
        names = [s.name for s in workbook.sheets_metadata if (s.visible, s.typ) == visible]
        sheets = []
        for name in names:
            source = f"{path}, sheet '{name}'" if len(names) > 1 else str(path)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            check_cell_count(sheet.total_height * sheet.total_width, source)
            values = sheet.to_python(skip_empty_area=False)
            sheets.append(replace(_convert_values(source, values, limit), name=name))
        return sheets
