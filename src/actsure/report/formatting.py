"""The formats of numbers, times and names, which tables, charts and videos share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from actsure.errors import format_count

MAX_DISPLAYED_CONFIDENCE = 0.99
"""A higher confidence is displayed as this, so that rounding never shows certainty."""

_MAX_NAME_LENGTH = 26
_NAME_HEAD_LENGTH = 8
_NAME_CONTEXT_LENGTH = 4


class TextTable(NamedTuple):
    """A table whose first column is text. A cell is ``None`` if its metric is undefined."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def transpose(self) -> TextTable:
        header, *rows = zip(self.header, *self.rows, strict=True)
        return TextTable(header, rows)

    def drop_empty_columns(self) -> TextTable:
        """Return the table without the columns in which every cell is ``None``."""
        indices = [
            index
            for index in range(len(self.header))
            if any(row[index] is not None for row in self.rows)
        ]
        header, *rows = ([row[index] for index in indices] for row in (self.header, *self.rows))
        return TextTable(header, rows)


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def format_confidence(confidence: float) -> str:
    return f"{min(confidence, MAX_DISPLAYED_CONFIDENCE):.0%}"


def format_number(value: float | None, decimals: int, *, signed: bool = False) -> str | None:
    """Format ``value`` with thousands separators. A value that rounds to zero has no minus sign."""
    return None if value is None else f"{value:{'+' * signed}z,.{decimals}f}"


def format_interval(low: float | None, high: float | None, decimals: int) -> str | None:
    if low is None or high is None:
        return None
    return f"{format_number(low, decimals)} to {format_number(high, decimals)}"


def choose_decimals(values: Iterable[float | None]) -> int:
    """Return the decimals that give the largest of ``values`` about three significant digits.

    >>> choose_decimals([9.68, None]), choose_decimals([72.5]), choose_decimals([0.031])
    (2, 1, 4)
    """
    magnitude = max((abs(value) for value in values if value), default=1)
    return next((decimals for decimals in range(1, 9) if magnitude * 10**decimals >= 200), 9)


def format_clock(seconds: float, decimals: int = 2) -> str:
    """Format a position in a recording. ``build_clock_expression`` is the same for charts.

    >>> format_clock(59.999), format_clock(3725.5, 1), format_clock(-3, 0)
    ('1:00.00', '1:02:05.5', '-0:03')
    """
    minutes, remainder = divmod(round(abs(seconds), decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    prefix = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{'-' * (seconds < 0)}{prefix}:{remainder:0{2 + decimals + bool(decimals)}.{decimals}f}"


def format_duration(seconds: float, has_seconds: bool = True) -> str:
    if not has_seconds:
        return format_count(round(seconds), "frame")
    unit_seconds, unit = (
        (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    )
    return f"{seconds / unit_seconds:.1f} {unit}"


def shorten_names(names: Iterable[str]) -> list[str]:
    """Return a short form of each name, which keeps the part that distinguishes it from the others.

    >>> shorten_names(["cohort A, open field, camera 1, mouse 07", "short"])
    ['cohort A…amera 1, mouse 07', 'short']
    """
    names = list(names)
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[_elide_middle(name)].append(name)
    short_names = {}
    for short_name, group in groups.items():
        start = max(0, _count_common_characters(group) - _NAME_CONTEXT_LENGTH)
        suffix_length = _count_common_characters([name[::-1] for name in group])
        for name in group:
            core = name[start : len(name) - suffix_length + _NAME_CONTEXT_LENGTH]
            distinct_name = _elide_middle(f"{name[:_NAME_HEAD_LENGTH]}…{core}") + "…"
            short_names[name] = short_name if len(group) == 1 else distinct_name
    counts, numbers = Counter(short_names.values()), Counter[str]()
    for name, short_name in short_names.items():
        if counts[short_name] > 1:
            numbers[short_name] += 1
            short_names[name] = f"{short_name} ({numbers[short_name]})"
    return [short_names[name] for name in names]


def _count_common_characters(names: Sequence[str]) -> int:
    """Return the length of the prefix that all ``names`` share."""
    is_common = [len(set(characters)) == 1 for characters in zip(*names, strict=False)]
    return [*is_common, False].index(False)


def _elide_middle(name: str) -> str:
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:_NAME_HEAD_LENGTH]}…{name[_NAME_HEAD_LENGTH + 1 - _MAX_NAME_LENGTH :]}"
