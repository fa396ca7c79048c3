"""Tables with one time for each row: frames or samples, the starts of phases, or point events.

Labels are in columns of text (Cholec80, Solomon Coder), or in a 0/1 column each (DeepEthogram).
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from actsure.core.annotation import Annotation
from actsure.core.run_length import iterate_runs
from actsure.errors import InputError, format_names
from actsure.io.annotations import columns
from actsure.io.annotations.builder import AnnotationBuilder, Event
from actsure.io.annotations.label_table import LabelTable
from actsure.io.annotations.layouts import Layout
from actsure.io.annotations.source import AnnotationFile
from actsure.io.subjects import SUBJECT_NAMES
from actsure.io.tables.cells import is_missing, is_number
from actsure.io.tables.roles import match_columns
from actsure.io.tables.table import Table, normalise_column_name
from actsure.io.tables.times import Times

_BOOLEAN_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_UNLABELLED_FLAG = -1
_SAMPLE_ROWS = 200
ROW_FORMATS = ("starts", "points", "samples", "cholec80", "solomon")
_INDEX_NAMES = ("", "index", "idx", "unnamed0")
_ROLE_NAMES = (*chain(*columns.RECORDING_NAMES), *columns.RATER_NAMES, *SUBJECT_NAMES, "split")
# Samples that are closer than this, in seconds, may have jitter. Events are further apart.
_MAX_JITTERED_STEP = 0.25

# Each row's start, and the exclusive last row and end time of each sequence of adjacent rows.
type _Edges = tuple[list[float], list[tuple[int, float]]]


def parse_flag(cell: str) -> int | None:
    """Parse a one-hot cell as 0, 1 or -1. Return ``None`` for any other value."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return _BOOLEAN_WORDS.get(cell.casefold())
    return int(value) if value in (0, 1, _UNLABELLED_FLAG) else None


def _is_flag_column(table: Table, column: int) -> bool:
    """Return whether most sampled cells are flags. Parsing the column reports the others."""
    sample = table.rows[:: len(table) // _SAMPLE_ROWS + 1]
    cells = [row[column] for row in sample if not is_missing(row[column])]
    other_values = {cell for cell in set(cells) if parse_flag(cell) is None}
    if not cells:
        return any(parse_flag(cell) is not None for cell in set(table.get_cells(column)))
    return len(other_values) < 3 and 4 * sum(cell in other_values for cell in cells) <= len(cells)


def find_index_column(table: Table, layout: Layout) -> int | None:
    """Return the time or frame column, preferring times, which need no frame rate."""
    if layout.time:
        return columns.find_last_column(table, layout.time)
    for role in ("time", "start"):
        for column in columns.find_time_columns(table.header, role):
            if len(table) < 3 or any(parse_flag(row[column]) is None for row in table.rows):
                return column
    # An unnamed index is the last choice: it may only number the rows of a subset.
    cells = enumerate(zip(table.keys, *table.rows[:1], strict=False))
    return next((i for i, row in cells if row[0] in _INDEX_NAMES and is_number(row[-1])), None)


def find_flag_columns(table: Table, layout: Layout, source: AnnotationFile) -> list[int] | None:
    """Return the 0/1 label columns: none for labels as text, and ``None`` without any labels."""
    if requested := columns.get_requested_columns(table, source):
        # A column of class indices may have only a few values other than 0 and 1.
        has_indices = any(c.isdigit() and int(c) > 1 for c in set(table.get_cells(requested[0])))
        are_flags = not has_indices and all(_is_flag_column(table, i) for i in requested)
        return requested if are_flags else []
    index_column, format_name = find_index_column(table, layout), source.options.format
    others = [i for i, name in enumerate(table.header) if name and i != index_column]
    flags = [column for column in others if _is_flag_column(table, column)]
    names = (table.header[i] for i in others if i not in flags or len(flags) == 1)
    is_declared = columns.find_last_column(table, layout.label) is not None
    if any(map(columns.is_label_heading, names)) or is_declared or format_name in ROW_FORMATS:
        return []
    known = {*flags, *match_columns(table, _ROLE_NAMES)}
    known |= {i for i in others if columns.classify_column(table.header[i])[0]}
    is_plain = index_column is None and not layout.signature
    if measurements := [i for i in others if i not in known and (is_plain or table.is_numeric(i))]:
        if layout.non_labels is None and format_name != "onehot":
            return None
        # SimBA appends its labels to the features, and its predictions each to a probability.
        keys, pattern = table.keys, layout.non_labels or ""
        last = [i for i in flags if i > measurements[-1] and not re.fullmatch(pattern, keys[i])]
        flags = [i for i in flags if f"probability{keys[i]}" in keys] or last
    # If the column names are flags, they are data and the table has no header.
    return flags if any(parse_flag(table.header[column]) is None for column in flags) else None


def read_frame_table(table: Table, layout: Layout, source: AnnotationFile) -> list[Annotation]:
    if (flag_columns := find_flag_columns(table, layout, source)) is None:
        raise InputError(
            f"{table.source} is not recognised as annotations: it has no columns for start and end "
            f"or for labels among {format_names(filter(None, table.header), 20)}. Give it a header "
            "with label, start and end or, if each row is a frame, give --label-column."
        )
    index_column = find_index_column(table, layout)
    labelled = LabelTable(table, layout, source, [index_column, *flag_columns])
    label_columns = flag_columns or labelled.find_label_columns()
    cells = {table.header[column]: table.get_cells(column) for column in label_columns}
    flags = _parse_flags(table, label_columns) if flag_columns else None
    times, shape = _read_row_times(labelled, index_column, {} if flag_columns else cells)
    others = {*range(len(table.header))} - labelled.reserved - {*label_columns}
    has_measurements = flags is None and any(map(table.is_numeric, others))
    for builder, track, rows in labelled.iterate_tracks():
        starts = np.arange(float(len(rows))) if index_column is None else times.seconds[0, rows]
        if shape == "samples":
            builder.fields["label_columns"] = tuple(cells)
            edges = _compute_edges(table, builder, rows, starts, times.unit == "frames")
        if flags is not None:
            _add_flags(builder, [*cells], flags[rows], edges, track)
            continue
        for name, labels in cells.items():
            name = f"{track} {name}" if len(cells) > 1 or labelled.has_track_columns else track
            if shape != "samples":
                pairs = zip(rows, starts.tolist(), strict=True)
                events = [Event(table.format_location(i), t, name, labels[i]) for i, t in pairs]
                (builder.add_starts if shape == "starts" else builder.add_events)(events)
                continue
            for label, start, end in _iterate_spans([labels[row] for row in rows], edges):
                if label or not labelled.has_track_columns:
                    builder.add_interval(table.source, label, start, end, name)
        if builder.unlabelled and shape == "samples" and not has_measurements:
            source.add_note("if an empty cell means that nothing happens, give --format solomon.")
    return labelled.build_annotations(times)


def _read_row_times(
    labelled: LabelTable, column: int | None, labels_by_name: dict[str, list[str]]
) -> tuple[Times, str]:
    """Return the times, and what the rows are: ``samples``, ``starts`` of phases, or ``points``."""
    table, requested = labelled.table, labelled.source.options.format
    name, labels = next(iter(labels_by_name.items()), ("", []))
    groups = [rows for *_, rows in labelled.iterate_tracks()] if labels else []
    repeat_count = sum(labels[a] == labels[b] for rows in groups for a, b in pairwise(rows))
    if labels and not any(map(any, labels_by_name.values())):
        raise InputError(f"{table.source}: the label column is empty. Fill it in.")
    # Counts differ from class indices in having many values that seldom repeat.
    is_count = len(set(labels)) > 12 and 2 * repeat_count < len(labels) and not labelled.requested
    if are_measurements(set(labels) - {""}, is_count):
        raise InputError(f"{table.source}: '{name}' has measurements. Give another --label-column.")
    is_log = requested in ("starts", "points") or (len(labels) > 1 and not repeat_count)
    if column is None:
        if requested in ("starts", "points") or len(set(labels)) == len(labels) > 3:
            raise InputError(f"{table.source} has no times for '{name}'. Add starts and ends.")
        _reject_empty_rows(table)
        return Times(np.empty(0), "frames"), "samples"
    time_name = table.header[column]
    unit = "frames" if normalise_column_name(time_name) in _INDEX_NAMES else labelled.layout.unit
    times = labelled.read_times([column], unit, are_segments=is_log)
    columns.require_times(table, column, times.seconds[0])
    if not labels or requested in ROW_FORMATS or labelled.layout.signature:
        return times, requested if requested in ("starts", "points") else "samples"
    # Other numbers are measurements, or an end whose name is not known.
    others = {*range(len(table.header))} - labelled.reserved - {table.header.index(name)}
    has_numbers = any(map(table.is_numeric, others))
    steps = np.concatenate([np.diff(times.seconds[0, rows]) for rows in groups])
    step = np.median(steps) if len(steps) else 0
    has_jitter = has_numbers or step < _MAX_JITTERED_STEP
    is_regular = step > 0 and np.mean(abs(steps - step) <= step / (2 if has_jitter else 100)) > 0.6
    if (is_regular and repeat_count) or (times.unit == "frames" and step == 1):
        return times, "samples"
    is_start = re.search("start|begin|from", time_name, re.I)
    if (is_start or match_columns(table, columns.PHASE_NAMES)) and is_log and not has_numbers:
        table.record_decision("rows", "starts of phases", f"the columns {time_name} and {name}")
        return times, "starts"
    raise InputError(
        f"{table.source} has one time for each row, and labels that are not evenly spaced. "
        "Add a column 'end', or give --format starts if each label lasts until the next, --format "
        "points if each is an instant, or --format samples if each row is a sample."
    )


def are_measurements(labels: set[str], is_count: bool = False) -> bool:
    has_fractions = any(re.search(r"[.,]\d*[1-9]", label) for label in labels)
    return (has_fractions or is_count) and all(map(is_number, labels))


def _iterate_spans[T](values: Sequence[T], edges: _Edges) -> Iterator[tuple[T, float, float]]:
    """Yield each run of equal ``values`` with its times. A run ends where rows are missing."""
    starts, breaks = edges
    for (first, _), (last, end_time) in pairwise([(0, 0.0), *breaks]):
        for value, start, end in iterate_runs(values[first:last]):
            stop = end_time if first + end == last else starts[first + end]
            if stop > starts[first + start]:
                yield value, starts[first + start], stop


def _add_flags(
    builder: AnnotationBuilder, names: list[str], flags: NDArray[np.int8], edges: _Edges, track: str
) -> None:
    unlabelled_mask = (flags == _UNLABELLED_FLAG).any(axis=1)
    labelled_mask = (flags == 1).any(axis=1)
    masks = [*(flags == 1).T, unlabelled_mask & ~labelled_mask]
    for name, mask in zip([*names, ""], masks, strict=True):
        for is_set, start, end in _iterate_spans(mask.tolist(), edges):
            if is_set:
                builder.add_interval(builder.source, name, start, end, track)
    builder.segments.sort(key=lambda segment: segment.start)
    builder.fields["columns"] = tuple(names)
    if conflict_count := int((unlabelled_mask & labelled_mask).sum()):
        builder.add_note(
            f"{conflict_count} rows have both a 1 and a -1 or an empty cell, which is read as 0."
        )


def _parse_flags(table: Table, label_columns: Sequence[int]) -> NDArray[np.int8]:
    """Return the flags of ``label_columns``, shape (row, label)."""
    names = [table.header[column] for column in label_columns]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table.source} has two columns named {duplicates[0]}. Rename one.")
    table.record_decision("label columns", format_names(names), "values of 0 and 1")
    cells = [table.get_cells(column) for column in label_columns]
    flags_by_cell = {cell: parse_flag(cell) for column in cells for cell in set(column)}
    # In a table without any 0, an empty cell means 0.
    empty_flag = _UNLABELLED_FLAG if 0 in flags_by_cell.values() else 0
    flags_by_cell |= dict.fromkeys(filter(is_missing, flags_by_cell), empty_flag)
    flags = [[flags_by_cell[cell] for cell in column] for column in cells]
    for column, values in zip(label_columns, flags, strict=True):
        if None in values:
            row = values.index(None)
            raise InputError(
                f"{table.format_location(row, column)}: '{table.rows[row][column][:60]}' is not 0, "
                "1 or -1. Correct it, or name the label columns with --label-column."
            )
    return np.array(flags, np.int8).T


def _reject_empty_rows(table: Table) -> None:
    for row, line_number in enumerate(table.line_numbers):
        if line_number != table.line_numbers[0] + row:
            raise InputError(
                f"{table.source}, line {line_number - 1} is empty, in a table with a row for each "
                "frame. Fill it in, or remove it if it is not a frame."
            )


def _compute_edges(
    table: Table,
    builder: AnnotationBuilder,
    rows: list[int],
    starts: NDArray[np.float64],
    in_frames: bool,
) -> _Edges:
    """A row lasts until the next starts. The last before a gap lasts for the median step."""
    steps = np.diff(starts)
    if not (len(steps) or in_frames):
        raise InputError(f"{table.format_location(rows[0])} has no end. Add a column 'end'.")
    median_step = float(np.median(steps)) if len(steps) else 1.0
    # Timestamps may have jitter, repeats and gaps; frame numbers must be evenly spaced.
    invalid_mask = (steps != median_step if in_frames else steps < 0) | (median_step <= 0)
    if invalid_mask.any():
        index = int(invalid_mask.argmax())
        raise InputError(
            f"{table.format_location(rows[index + 1])}: {starts[index + 1]:.12g} follows "
            f"{starts[index]:.12g}, so the rows are not evenly spaced. Give a row for every frame, "
            "in order, or a table with label, start and end."
        )
    if in_frames and starts[0] == 1:
        builder.diagnostics.notes.append(f"{table.source}: frames are assumed to count from 1.")
        starts = starts - 1
    if in_frames and starts[0] == 0 and median_step == 1:
        builder.fields.update(per_frame=True, duration=len(rows))
    last_rows = [*np.flatnonzero(steps > 10 * median_step).tolist(), len(steps)]
    breaks = [(row + 1, round(float(starts[row]) + median_step, 9)) for row in last_rows]
    return starts.tolist(), breaks
