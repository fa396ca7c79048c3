"""Naming the columns of tables without a header: ELAN exports, Audacity labels and THUMOS."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

import numpy as np

from actsure.errors import InputError
from actsure.io.annotations.intervals import CLASS_FILE_STEM
from actsure.io.annotations.layouts import ELAN, ELAN_MEDIA_LINE, TABLE, THUMOS, Layout
from actsure.io.annotations.source import AnnotationFile
from actsure.io.media import is_file_name
from actsure.io.tables.cells import is_number, is_time, parse_time_or_nan
from actsure.io.tables.reader import build_table
from actsure.io.tables.sheets import unescape_inner_cells
from actsure.io.tables.table import Table

_GROUPED_INTEGER = re.compile(r"0|[1-9]\d{0,2}(?:[.,]\d{3})*")
_SAMPLE_ROWS = 20
_MAX_TITLE_ROWS = 3
_MIN_MILLISECONDS = 40
# A first label that starts later than this is a device timestamp, not an offset.
_MIN_DEVICE_TIMESTAMP = 1e6


def build_headerless_table(sheet: Table, source: AnnotationFile) -> tuple[Table, Layout] | None:
    """Return the rows below any titles under a header, or ``None`` if their layout is unknown."""
    rows, requested = sheet.rows, source.options.format
    if rows[1:] and all(len(row) == 2 and is_time(row[0]) for row in rows[:200]):
        numbers = [row[0] for row in rows[:200]]
        is_numbered = numbers == [str(i + (numbers[0] == "1")) for i in range(len(numbers))]
        if is_numbered and len({row[-1] for row in rows}) == len(rows):
            raise InputError(f"{source} lists classes by number. Give the labels of a recording.")
        if requested == "starts" and not source.options.time_unit and "".join(numbers).isdigit():
            raise _make_unit_error(sheet)
        if is_numbered or not is_time(rows[0][1]):
            names = ["frame" if is_numbered else "time", "label"]
            return replace(build_table(sheet, None), header=names), TABLE
    first = next((i for i, row in enumerate(rows[:200]) if sum(map(is_time, row)) > 1), 0)
    while first and not _is_title(rows[first - 1], rows[first]):
        first -= 1
    if sum(map(is_time, rows[first])) < 2:
        return None
    # Audacity gives a label's frequency range in a row that starts with a backslash.
    body = sheet.select_rows([i >= first and row[0] != "\\" for i, row in enumerate(rows)])
    table = replace(build_table(body, None), preamble=rows[:first])
    may_be_elan = requested in (None, "elan") and bool(table.rows) and not is_time(rows[first][0])
    if may_be_elan and (named := _name_elan_columns(table, source)):
        return named
    # More rows than a title has are the header block of another format, such as Med-PC's.
    return _name_span_columns(table, source) if requested or first <= _MAX_TITLE_ROWS else None


def _name_span_columns(table: Table, source: AnnotationFile) -> tuple[Table, Layout] | None:
    """Recognise start, end and label, or a label or recording and then start and end."""
    first_row, is_requested = next(iter(table.rows), []), source.options.format == "audacity"
    mask = [is_time(cell) for cell in first_row]
    start = int(mask[:1] != [True])
    if mask[start : start + 2] != [True, True] or (any(mask[2:3]) and any(first_row[3:])):
        return None
    labels = table.get_cells(0 if start else 2 if first_row[2:] else None)
    spans = [row[start : start + 2] for row in table.rows]
    is_audacity = is_requested or (table.separator == "\t" and not start)
    # Without text, rows are measurements unless they run forwards and labels are class indices.
    if not is_requested and all(is_time(label) or not label for label in labels):
        is_forward = all(parse_time_or_nan(a) <= parse_time_or_nan(b) for a, b in spans)
        has_indices = all(label.isdigit() or (is_audacity and not label) for label in labels)
        if not (is_forward and has_indices) or {*chain(*table.rows)} <= {"0", "1", ""}:
            return None
    if first_row[3:]:
        source.add_note("the columns after the third are not read.")
    if not any(labels):
        source.add_note("no labels are named, so each span is called 'region'.")
        labels = ["region"] * len(labels)
    rows = [[unescape_inner_cells(label), *span] for label, span in zip(labels, spans, strict=True)]
    if start and _is_class_file(labels, source):
        return replace(table, header=["video", "start", "end"], rows=rows), THUMOS
    table = replace(table, header=["label", "start", "end"], rows=rows)
    unit = None if is_requested else _infer_unit(table, is_audacity, source)
    return table, replace(TABLE, unit=unit)


def _is_title(row: list[str], next_row: list[str]) -> bool:
    """Return whether ``row`` is narrower than a header or a data row with a missing time."""
    is_narrow = not (is_time(row[0]) or any(row[2 if any(next_row[2:]) else 1 :]))
    return is_narrow or bool(ELAN_MEDIA_LINE.match(row[0]))


def _is_class_file(names: list[str], source: AnnotationFile) -> bool:
    """Return whether ``names`` are recordings, in a file that is named after their label."""
    if source.options.format or not all(re.search(r"\d", name) for name in set(names)):
        return source.options.format == "thumos"
    has_split_suffix = bool(CLASS_FILE_STEM.findall(source.stem)[0][1])
    if not has_split_suffix and all(len(name) > 5 or is_file_name(name) for name in names):
        raise InputError(
            f"{source}: names such as '{names[0]}' could be recordings or labels. Give --format "
            "thumos if they are recordings and the file's name is the label, or --format table."
        )
    return has_split_suffix


def _infer_unit(table: Table, is_audacity: bool, source: AnnotationFile) -> str | None:
    """Return ``frames``, or ``None`` for the default unit. Raise if integers are ambiguous."""
    cells = [cell for row in table.rows for cell in row[1:]]
    if source.options.time_unit or not all(map(is_number, cells)):
        return None
    times = np.array(table.parse_numbers(1, 2), np.float64)
    has_decimal_marks = all(re.search(r"[.,]\d+$", cell) for cell in cells)
    if (times % 1).any() or (has_decimal_marks and is_audacity):
        return None if (times % 1).any() else "seconds"
    starts, ends = np.sort(times)
    if starts[0] <= 1 and len(starts) > 2 and (starts[1:] - ends[:-1] == 1).all():
        return "frames"
    if starts[0] > _MIN_DEVICE_TIMESTAMP:
        raise InputError(
            f"{table.source}: the times start at {starts[0]:.0f}, so they are device timestamps "
            "with no known origin, as in 50 Salads' original files. Use per-frame labels, or "
            "subtract the first frame's timestamp and give --time-unit."
        )
    if not (has_decimal_marks or is_audacity):
        raise _make_unit_error(table)
    return None


def _make_unit_error(table: Table) -> InputError:
    return InputError(
        f"{table.source} has no header, and its integers could be seconds, milliseconds or "
        "frames. Give --time-unit seconds, ms or frames."
    )


def _name_elan_columns(table: Table, source: AnnotationFile) -> tuple[Table, Layout] | None:
    """ELAN's user selects the columns. Seconds have three decimals, and milliseconds none."""

    def remove_separators(cell: str) -> str:
        return re.sub("[.,]", "", cell) if _GROUPED_INTEGER.fullmatch(cell) else cell

    sample = table.rows[:_SAMPLE_ROWS]
    ungrouped = [list(map(remove_separators, row)) for row in sample]
    if not (candidates := [*_iterate_elan_columns(sample), *_iterate_elan_columns(ungrouped)]):
        return None
    begin, end, value, has_duration = max(candidates, key=lambda candidate: candidate[3])
    has_value = value < len(table.header) and (begin == 2 or end > begin + 1)
    if not (has_duration or has_value or source.options.format):
        return None
    files = [i for i, cell in enumerate(sample[0]) if i > value and cell.endswith(".eaf")][:1]
    selected = [0, begin, end, value if value < len(table.header) else None, *files]
    tiers, starts, ends, *others = map(table.get_cells, selected)
    # 1.120 is in milliseconds if 630 occurs too.
    cells = [cell for row in table.rows for cell in row[begin:value]]
    if all(map(_GROUPED_INTEGER.fullmatch, cells)) and not all(4 < len(c) < 8 for c in cells):
        starts, ends = list(map(remove_separators, starts)), list(map(remove_separators, ends))
    rows = list(map(list, zip(tiers, starts, ends, *others, strict=True)))
    names = ["tier", "start", "end", "label", "file"]
    table = replace(table, header=names[: len(selected)], rows=rows)
    has_decimals = all(re.search(r"[.,]\d{3}$", cell) for cell in starts + ends)
    if source.options.time_unit or ":" in starts[0] or has_decimals:
        return table, ELAN
    times = np.nan_to_num(np.array(table.parse_numbers(1, 2), np.float64))
    if not (times % 1).any() and (times[1] - times[0]).max() < _MIN_MILLISECONDS:
        raise InputError(
            f"{table.source}: the spans are too short for ELAN's milliseconds. "
            "Give --time-unit seconds, ms or frames."
        )
    return table, replace(ELAN, unit=None if (times % 1).any() else "ms")


def _iterate_elan_columns(rows: list[list[str]]) -> Iterator[tuple[int, int, int, bool]]:
    """Yield possible begin, end and value columns, and whether a duration column confirms them.

    Begin, end and duration each have one column for each time format that the user selected.
    """
    times, notations = {}, {}
    for column, cells in enumerate(zip(*(row[1:16] for row in rows), strict=True), 1):
        # Tolerate some invalid cells here. Parsing the column reports them later.
        if 3 * sum(map(is_time, cells)) >= 2 * len(rows) and is_time(cells[0]):
            times[column] = np.array([parse_time_or_nan(cell) for cell in cells])
            notations[column] = (":" in cells[0], any(re.search("[.,]", cell) for cell in cells))
    for begin, count in product(times, range(1, 5)):
        if (end := begin + count) in times:
            with np.errstate(all="ignore"):
                durations = times[end] - times[begin]
                errors = abs(durations - times.get(end + count, np.nan))
            has_duration = bool(np.mean(errors < 0.0015) > 0.5)
            is_forward = np.mean(durations > 0) > 0.5
            if has_duration or (is_forward and notations[begin] == notations[end]):
                yield begin, end, end + count * (1 + has_duration), has_duration
