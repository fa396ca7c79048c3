"""The table type that every reader of delimited text, workbooks and Parquet files works on."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from actsure.errors import Decision, InputError
from actsure.io.tables.cells import LocationFormatter, is_missing, is_number, parse_numbers

if TYPE_CHECKING:
    import pandas as pd

Column = list[float | None]

_SAMPLE_CELLS = 200
_SPECIAL_VALUES = {"true": "1", "false": "0", "inf": "", "-inf": "", "+inf": ""}


@lru_cache(1024)
def normalise_column_name(name: str) -> str:
    """Remove case, spacing and punctuation from a name: ``Start (s)`` becomes ``starts``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True, eq=False)
class Table:
    """Cells and their line numbers. A sheet is a table whose header is not chosen yet.

    Attributes
    ----------
    rows, line_numbers
        The non-empty rows as stripped text, and the 1-based line on which each starts.
    separator, name
        The separator of delimited text; the sheet name in a workbook.
    preamble, units
        The rows above the header; the cells of the units row.
    decisions, notes
        Shared by a sheet and all tables derived from it.
    frame, locate_row
        Typed columns that replace ``rows`` in a table of measurements, and a function from a row
        index to its location.
    number_example
        A cell that shows the table's number format, which disambiguates ``1.234`` in any column.
    encoding
        That of the text file ``source``, if ``rows`` are only its leading rows.
    """

    source: str
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    decimal: str = "."
    separator: str | None = None
    name: str = ""
    preamble: Sequence[list[str]] = ()
    units: Sequence[str] = ()
    decisions: list[Decision] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    frame: pd.DataFrame | None = None
    locate_row: LocationFormatter | None = None
    number_example: str = ""
    encoding: str | None = None

    def __len__(self) -> int:
        return len(self.rows if self.frame is None else self.frame)

    @cached_property
    def keys(self) -> list[str]:
        """The normalised column names."""
        return list(map(normalise_column_name, self.header))

    def record_decision(self, subject: str, value: str, evidence: str) -> None:
        if (decision := Decision(self.source, subject, value, evidence)) not in self.decisions:
            self.decisions.append(decision)

    def get_metadata(self, *keys: str) -> str | None:
        """Return the value of the first of ``keys`` in the preamble."""
        values: dict[str, str] = {}
        for row in self.preamble:
            key, *cells = re.split("[:=]", row[0], maxsplit=1) + row[1:]
            values.setdefault(normalise_column_name(key), next(filter(None, cells), "").strip())
        return next(filter(None, map(values.get, map(normalise_column_name, keys))), None)

    def find_column(self, *aliases: str) -> int | None:
        """Return the column index of the first alias present, comparing normalised names."""
        for key in map(normalise_column_name, aliases):
            matches = [column for column, other in enumerate(self.keys) if other == key]
            if any(self.get_cells(column) != self.get_cells(matches[0]) for column in matches[1:]):
                raise InputError(
                    f"{self.source} has {len(matches)} columns named '{self.header[matches[0]]}'. "
                    "Rename or remove all but one."
                )
            if matches:
                return matches[0]
        return None

    def get_column_name(self, column: int) -> str:
        return self.header[column] or f"column {column + 1}"

    def get_unit(self, column: int) -> str:
        return self.units[column] if column < len(self.units) else ""

    def get_cells(self, column: int | None) -> list[str]:
        """Return the text of a column, or empty strings if ``column`` is ``None``."""
        if column is None:
            return [""] * len(self)
        if self.frame is None:
            return [row[column] for row in self.rows]
        value_indices, texts = self.factorise_column(column)
        return [texts[index] for index in value_indices.tolist()]

    def format_location(self, row: int, column: int | None = None) -> str:
        line = self.locate_row(row) if self.locate_row else f"line {self.line_numbers[row]}"
        suffix = "" if column is None else f", column {self.header[column] or column + 1}"
        return f"{self.source}, {line}{suffix}"

    def select_rows(self, row_mask: Sequence[bool] | NDArray[np.bool_]) -> Table:
        indices = np.flatnonzero(row_mask)
        if len(indices) == len(self):
            return self
        if self.frame is None or (locate_row := self.locate_row) is None:
            rows = [self.rows[row] for row in indices]
            return replace(self, rows=rows, line_numbers=[self.line_numbers[i] for i in indices])
        return replace(
            self, frame=self.frame.iloc[indices], locate_row=lambda row: locate_row(indices[row])
        )

    def parse_numbers(self, *columns: int) -> list[Column]:
        """Return one list of numbers per column, with ``None`` for missing values."""
        parser = partial(parse_numbers, decimal=self.decimal)
        values = self.parse_cells(columns, parser).tolist()
        return [[None if value != value else value for value in column] for column in values]

    def parse_column(self, column: int | None) -> Column:
        """Return the numbers of one column, which are all missing if ``column`` is ``None``."""
        return [None] * len(self) if column is None else self.parse_numbers(column)[0]

    def parse_array(self, column: int) -> NDArray[np.float64]:
        """Return a column, with NaN for empty or infinite cells. Text raises ``InputError``."""

        def parse_texts(cells: list[str], locate: LocationFormatter) -> Column:
            cells = [_SPECIAL_VALUES.get(cell.casefold(), cell) for cell in cells]
            example = self.number_example or ("0,5" if self.decimal == "," else "")
            return parse_numbers([*cells, example], locate, self.decimal)[:-1]

        if self.frame is None or self.get_column(column).dtype.kind not in "biuf":
            return self.parse_cells([column], parse_texts).reshape(-1)
        values = self.get_column(column).to_numpy(np.float64, copy=True, na_value=np.nan)
        values[np.isinf(values)] = np.nan
        return values

    def parse_cells(
        self, columns: Sequence[int], parser: Callable[[list[str], LocationFormatter], Any]
    ) -> NDArray[np.float64]:
        """Parse the unique cells of ``columns`` as one group. Return shape (column, row)."""
        texts: list[str] = []
        indices = np.empty((len(columns), len(self)), np.intp)
        for position, column in enumerate(columns):
            value_indices, column_texts = self.factorise_column(column)
            indices[position] = value_indices + len(texts)
            texts += column_texts

        def locate(index: int) -> str:
            position, row = np.argwhere(indices == index)[0]
            return self.format_location(int(row), columns[position])

        return np.array(parser(texts, locate), np.float64)[indices]

    def factorise_column(self, column: int) -> tuple[NDArray[np.intp], list[str]]:
        """Return each row's index into the column's unique values, and those values as text."""
        if self.frame is None:
            known: dict[str, int] = {}
            indices = [known.setdefault(row[column], len(known)) for row in self.rows]
            return np.array(indices, np.intp), list(known)
        import pandas as pd

        value_indices, values = self.get_column(column).factorize(use_na_sentinel=False)
        pairs = zip(values.tolist(), np.asarray(pd.isna(values)).tolist(), strict=True)
        return value_indices, ["" if is_na else _format_value(value) for value, is_na in pairs]

    @cached_property
    def _columns(self) -> list[pd.Series[Any]]:
        assert self.frame is not None
        return [cells for _, cells in self.frame.items()]

    def get_column(self, column: int) -> pd.Series[Any]:
        return self._columns[column]

    def release_column(self, column: int) -> None:
        """Free the memory of a typed column, whose values are then missing."""
        import pandas as pd

        assert self.frame is not None
        empty: Any = pd.Series(np.broadcast_to(np.nan, len(self)), self.frame.index, copy=False)
        self.frame.isetitem(column, empty)
        self._columns[column] = empty

    def compute_nonempty_mask(self) -> NDArray[np.bool_]:
        """Return a mask, shape (row,), of the rows with at least one value."""
        mask = np.full(len(self), self.frame is None)
        for column in range(len(self.header)):
            if not mask.all():
                mask |= self.get_column(column).notna().to_numpy(bool)
        return mask

    def matches_majority(self, column: int, predicate: Callable[[str], bool]) -> bool:
        """Return whether over half of a sample of the non-empty cells satisfy ``predicate``."""
        cells = self.get_cells(column) if self.frame is None else self.get_column(column).dropna()
        sample = map(_format_value, cells[:: len(cells) // _SAMPLE_CELLS + 1])
        results = [predicate(cell) for cell in sample if not is_missing(cell)]
        return 2 * sum(results) > len(results)

    def is_numeric(self, column: int) -> bool:
        if self.frame is not None and self.get_column(column).dtype.kind in "biuf":
            return bool(self.get_column(column).notna().any())
        return self.matches_majority(
            column, lambda cell: is_number(cell) or cell.casefold() in _SPECIAL_VALUES
        )


def _format_value(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
