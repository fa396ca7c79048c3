"""Parsing of numbers, clock times and dates from cell text.

Cells are parsed as a group, because one cell often disambiguates another. A value that remains
ambiguous raises ``InputError``. ``locate`` maps a cell index to its location for error messages.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce

from actsure.errors import InputError

LocationFormatter = Callable[[int], str]

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})

_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_GROUPED_NUMBER = re.compile(
    r"([+-]?[1-9]\d{0,2}([., '\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
# Milliseconds may follow a third colon. Two digits there are a video timecode, which has no rate.
CLOCK = re.compile(
    r"(-?)(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:[.,]\d+|:\d{3})?)(?: ?([ap])\.?m\.?)?", re.I
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    rf"(?P<date>\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}"
    rf"|\d{{1,4}}[-/. ]{{0,2}}{_MONTH}[-/., ]{{0,2}}\d{{1,4}}"
    rf"|{_MONTH}\.? \d\d?,? \d{{4}})"
    r"(?:(?:T|_|,? +)(?P<clock>\d\d?:[\d:.,]+(?: ?[ap]\.?m\b\.?)?) ?(?P<zone>[-+\[(a-z].{0,60})?)?",
    re.I,
)


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING_VALUES


def parse_time_or_nan(cell: str) -> float:
    """Parse a number or a clock time without validation, for detecting a table's layout."""
    try:
        fields = map(float, cell.replace(",", ".").split(":"))
        return reduce(lambda total, field: 60 * total + field, fields)
    except ValueError:
        return math.nan


def normalise_cell(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")


def is_number(cell: str) -> bool:
    cell = normalise_cell(cell)
    return bool(_PLAIN_NUMBER.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell))


def is_clock(cell: str) -> bool:
    return bool(CLOCK.fullmatch(normalise_cell(cell)))


def is_date(cell: str) -> bool:
    parts = None if _PLAIN_NUMBER.fullmatch(cell) else DATE_TIME.fullmatch(normalise_cell(cell))
    # Without a time or a full year, 1.2.3 is a version number.
    return bool(parts and (parts["clock"] or re.search(r"\d{4}|[a-zA-Z]", parts["date"])))


def is_day(cell: str) -> bool:
    """Return whether ``cell`` is a date without a time. Workbooks and pandas append midnight."""
    return is_date(cell) and ":" not in cell.removesuffix(" 00:00:00")


def is_time(cell: str) -> bool:
    """Return whether ``cell`` is a number, a clock time or a date."""
    return is_number(cell) or is_clock(cell) or is_date(cell)


def parse_positive_number(value: object) -> float | None:
    """Parse a frame rate or duration. Return ``None`` for 0, NA and other missing values."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None


def parse_numbers(
    cells: Sequence[str], locate: LocationFormatter, decimal: str = "."
) -> list[float | None]:
    """Parse finite numbers, with ``None`` for missing values.

    The other cells determine whether the comma in ``1,234`` is a decimal mark or a thousands
    separator. If they do not, the value is accepted only if ``decimal`` is a comma.
    """
    if decimal == "." and not "".join(cells).strip("-.0123456789"):
        with suppress(ValueError):  # The fast path, for cells in which nothing can be ambiguous.
            if max(map(len, cells), default=0) < 300:
                return [float(cell) if cell else None for cell in cells]
    numbers: list[float | None] = [None] * len(cells)
    decimal_marks: set[str] = set()
    group_marks: set[str] = set()
    ambiguous_cells = []
    for index, cell in enumerate(map(normalise_cell, cells)):
        if is_missing(cell):
            continue
        if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(cell):
            ambiguous_cells.append((index, cell, ambiguous[1]))
            continue
        number = math.nan
        if _PLAIN_NUMBER.fullmatch(cell):
            if not cell.isdigit():
                decimal_marks.add("," if "," in cell else "." if "." in cell else "")
            number = float(cell.replace(",", "."))
        elif grouped := _GROUPED_NUMBER.fullmatch(cell):
            group_marks.add(grouped[2])
            if grouped[3]:
                decimal_marks.add(cell[grouped.end(1)])
            number = float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
        if not math.isfinite(number):
            raise InputError(f"{locate(index)}: '{cell[:60]}' is not a number. Correct it.")
        numbers[index] = number
    decimal_marks = decimal_marks - {""} or {".", decimal}
    for index, cell, mark in ambiguous_cells:
        as_integer, as_decimal = cell.replace(mark, ""), cell.replace(mark, ".")
        if (mark in decimal_marks) == (mark in group_marks):
            raise InputError(
                f"{locate(index)}: '{cell}' could be {as_decimal} or {as_integer}. "
                "Write all numbers with a decimal point and no thousands separator."
            )
        numbers[index] = float(as_decimal if mark in decimal_marks else as_integer)
    return numbers
