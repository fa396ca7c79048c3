"""Recognising the table in each sheet, and choosing the reader for its shape."""

import re
from contextlib import suppress
from dataclasses import replace

from actsure.core.annotation import Annotation
from actsure.errors import InputError
from actsure.io.annotations import columns, frame_tables
from actsure.io.annotations.coding_tools import read_datavyu_export
from actsure.io.annotations.frame_lists import read_frame_labels
from actsure.io.annotations.headerless import build_headerless_table
from actsure.io.annotations.intervals import (
    find_status_column,
    read_events,
    read_intervals,
    unpack_intervals,
)
from actsure.io.annotations.layouts import LAYOUTS, TABLE, Layout
from actsure.io.annotations.source import AnnotationFile
from actsure.io.tables.cells import is_number, is_time
from actsure.io.tables.reader import (
    HEADER_SEARCH_ROWS,
    build_table,
    find_header_row,
    remove_total_row,
)
from actsure.io.tables.table import Table, normalise_column_name

_DIVIDER_ROW = re.compile(r"-+|```\w*")


def read_tables(source: AnnotationFile) -> list[Annotation]:
    """Read every sheet with annotations. With several, sheet names are default recording names."""
    if source.options.format is None and _is_single_column(source):
        return _read_single_column(source)
    tables = [find_table(sheet, source) for sheet in source.sheets]
    if len(tables) > 1:
        tables = [table for table in tables if is_annotation_table(*table, source)] or tables[:1]
    if skipped_count := len(source.sheets) - len(tables):
        source.add_note(f"{skipped_count} sheets contain no annotations.")
    annotations = []
    for table, layout in tables:
        if layout.signature:
            table.record_decision("format", layout.name, "its columns")
        for result in _read_table(table, layout, source):
            is_unnamed = len(tables) > 1 and result.recording == source.stem
            annotations.append(replace(result, recording=table.name) if is_unnamed else result)
        source.diagnostics.decisions += table.decisions
        source.diagnostics.notes += table.notes
    return annotations


def _find_span_columns(table: Table, layout: Layout) -> list[tuple[int, int]]:
    if layout.time:
        start, end = (columns.find_last_column(table, n) for n in (layout.start, layout.end))
        return [] if start is None or end is None else [(start, end)]
    # The labels of a one-hot table may be named 'start' and 'end'.
    cells = (cell for row in table.rows[:HEADER_SEARCH_ROWS] for cell in row[1:])
    may_be_onehot = (
        table.keys[0] in ("", "frame") and len(table) > 2 and "label" not in table.header
    )
    is_onehot = may_be_onehot and None not in map(frame_tables.parse_flag, cells)
    return [] if is_onehot else columns.find_span_columns(table.header)


def is_annotation_table(table: Table, layout: Layout, source: AnnotationFile) -> bool:
    with suppress(InputError):
        has_spans = bool(_find_span_columns(table, layout))
        return has_spans or frame_tables.find_flag_columns(table, layout, source) is not None
    return False


def _read_table(table: Table, layout: Layout, source: AnnotationFile) -> list[Annotation]:
    if not (table.rows or (layout.signature and table.preamble)):
        raise InputError(f"{table.source} has a header but no rows. Export it again.")
    if layout.name == "datavyu" and not layout.track:
        return read_datavyu_export(table, source)
    is_per_row = source.options.format in ("onehot", *frame_tables.ROW_FORMATS)
    if not is_per_row and (pairs := _find_span_columns(table, layout)):
        return read_intervals(table, layout, source, pairs)
    time, status = frame_tables.find_index_column(table, layout), find_status_column(table, layout)
    if is_per_row or time is None or status is None or len(table.header) < 3:
        return frame_tables.read_frame_table(table, layout, source)
    return read_events(table, layout, source, time, status)


def find_table(sheet: Table, source: AnnotationFile) -> tuple[Table, Layout]:
    """Return the table below the first row that has a tool's signature, or a start and an end."""
    # Remove dashed divider rows and Markdown code fences.
    mask = [r[0][:1] not in "-`" or not _DIVIDER_ROW.fullmatch("".join(r)) for r in sheet.rows]
    sheet = remove_total_row(sheet.select_rows(mask) if any(mask) else sheet)
    rows, format_name = sheet.rows[:HEADER_SEARCH_ROWS], source.options.format
    layouts = [layout for layout in LAYOUTS if format_name in (None, layout.name)]
    default = layouts[0] if format_name and layouts else TABLE
    for index, row in enumerate(rows):
        if 2 * sum(map(is_number, row[:8])) > len(row[:8]):
            continue
        keys = "\n".join(map(normalise_column_name, row))
        for layout in (layout for layout in layouts if layout.signature):
            if all(re.search(f"^(?:{pattern})$", keys, re.M) for pattern in layout.signature):
                return _build_table(sheet, index), layout
        if not default.signature and columns.find_span_columns(row):
            return _build_table(sheet, index), default
    if headerless := build_headerless_table(sheet, source):
        return headerless
    if default.signature:
        raise InputError(f"{sheet.source} lacks the columns of {format_name}. Omit --format.")
    # The header is the row before the first row that contains a number or a time.
    first = next((index for index, row in enumerate(rows) if any(map(is_time, row))), 0)
    # Add 1, because an index column has an empty name.
    if not first or sum(map(bool, rows[first - 1])) + 1 < sum(map(bool, rows[first])):
        return unpack_intervals(_build_table(sheet, find_header_row(sheet)), default)
    has_units = first > 1 and _is_units_row(rows[first - 2], rows[first - 1])
    return unpack_intervals(_build_table(sheet, first - 1 - has_units), default)


def _is_units_row(header: list[str], row: list[str]) -> bool:
    pairs = zip(header, row, strict=False)
    units = (cell for name, cell in pairs if re.search("time|start|begin|onset|from", name, re.I))
    # A cell with a digit, such as '1.5 s', is a value.
    has_unit = any(
        columns.classify_column(f"time {u}")[1] and not re.search(r"\d", u) for u in units
    )
    return has_unit and not any(map(is_time, row))


def _build_table(sheet: Table, index: int) -> Table:
    rows = sheet.rows[index : index + 2]
    return build_table(sheet, index, has_units=len(rows) == 2 and _is_units_row(*rows))


def _read_single_column(source: AnnotationFile) -> list[Annotation]:
    """Read per-frame labels or one 0/1 column. Reject measurements and prose."""
    annotations = read_frame_labels(source)
    labels = {segment.label for segment in annotations[0].segments}
    if labels <= {"0", "1"}:
        sheet = source.sheets[0]
        if not (columns.is_label_heading(sheet.rows[0][0]) or is_number(sheet.rows[0][0])):
            source.diagnostics.notes.clear()
            return frame_tables.read_frame_table(build_table(sheet, 0), TABLE, source)
    is_measurement = frame_tables.are_measurements(labels)
    is_prose = len(labels) == annotations[0].duration and any(x.count(" ") > 4 for x in labels)
    if is_measurement or is_prose:
        raise InputError(
            f"{source} looks like {'measurements' if is_measurement else 'prose'}, not "
            "annotations. If each line is a frame's label, give --format frames."
        )
    return annotations


def _is_single_column(source: AnnotationFile) -> bool:
    """Return whether there is one column, or repeated lines of labels that contain commas."""
    if source.is_text and not source.is_delimited:
        # Spaces may separate columns, unless lines repeat, as per-frame labels do.
        lines = source.first_lines
        time_masks = ([*map(is_time, line.split())] for line in lines)
        if len(set(lines)) < len(lines) or not any(m[1:] and m[0] + sum(m) > 1 for m in time_masks):
            return True
    rows = source.sheets[0].rows
    if len(source.sheets) > 1 or not any(any(row[1:]) for row in rows):
        return len(source.sheets) == 1
    repeat_count = sum(map(list.__eq__, rows, rows[1:], strict=False))
    has_repeats = 2 * repeat_count >= len(rows) and rows[0] in rows[1:]
    return source.is_text and has_repeats and not (len(rows[0]) > 1 and any(map(is_time, rows[0])))
