"""Tables with a row for each interval, and logs with a row for each start and stop."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.segmentation import SEGMENT_COLUMNS
from actsure.errors import InputError, format_names
from actsure.io.annotations import columns
from actsure.io.annotations.builder import Action, Event
from actsure.io.annotations.columns import TimeSpan, read_times, require_times
from actsure.io.annotations.label_table import LabelTable
from actsure.io.annotations.layouts import THUMOS, Layout
from actsure.io.annotations.overlaps import check_overlaps
from actsure.io.annotations.source import AnnotationFile
from actsure.io.tables.cells import is_missing, is_number
from actsure.io.tables.reader import parse_split_name
from actsure.io.tables.table import Table
from actsure.io.tables.times import Times

CLASS_FILE_STEM = re.compile(r"(.+?)(?:_(train|val|test))?$", re.I)

_STATUS = re.compile(
    r"(?:state )?(?:(start|begin|onset|on)|(stop|end|offset|off)|point(?: event)?)", re.I
)
_PACKED_CELL = re.compile(r"(?:[^\s;]+ [\d.]+ [\d.]+(?:; ?|$))+")
_get_identity = attrgetter("track", "label", "start", "end")
_ACTIONS: tuple[Action, ...] = ("point", "start", "stop")
_FRAME_INDEX_NAMES = ("Image index", "Image index start", "Image index stop")


def read_intervals(
    table: Table, layout: Layout, source: AnnotationFile, pairs: Sequence[tuple[int, int]]
) -> list[Annotation]:
    """Read the times in the first of ``pairs``: a start column, and an end or duration column."""
    if len(pairs) > 1 and not columns.classify_column(table.header[pairs[0][0]])[0]:
        raise InputError(
            f"{table.source} has several starts: {format_names(table.header[i] for i, _ in pairs)}."
            " Rename the labels' columns to 'start' and 'end'."
        )
    labelled = LabelTable(table, layout, source, [column for pair in pairs for column in pair])
    labels_by_track = _read_labels(labelled)
    spans, times = _read_spans(labelled, *pairs[0])
    if len(labels_by_track) == 1 and not layout.signature:
        check_overlaps(labelled, next(iter(labels_by_track.values())), spans)
    uncertainty = _parse_uncertainty_columns(table) if times.unit != "frames" else {}
    frame_columns = [
        pair for pair in pairs if {columns.get_declared_unit(table, i) for i in pair} == {"frames"}
    ]
    indices = _read_frame_indices(table, frame_columns[0] if frame_columns else ())
    may_repeat = layout.name == "table" and not labelled.is_native
    for builder, rows in labelled.parts:
        for track, labels in labels_by_track.items():
            for row in (row for row in rows if labels[row] or not track):
                builder.add_interval(
                    table.format_location(row),
                    labels[row],
                    *spans[row],
                    f"{labelled.tracks[row]} {track}",
                    **{field: values[row] for field, values in uncertainty.items()},
                )
        # Raven, for example, lists each selection once for each view.
        if may_repeat and len({*map(_get_identity, builder.segments)}) < len(builder.segments):
            builder.segments = list({_get_identity(s): s for s in builder.segments}.values())
            builder.add_note(f"identical rows of {builder.recording} count once.")
        if indices and times.unit != "frames":
            edges = enumerate(indices[:2])
            builder.frame_indices = [(spans[r][e], index[r]) for e, index in edges for r in rows]
    return labelled.build_annotations(times)


def _read_labels(labelled: LabelTable) -> dict[str, list[str]]:
    """Return each label column's cells by its track, which is empty for a single column."""
    table = labelled.table
    if labelled.layout is THUMOS:
        label, split = CLASS_FILE_STEM.findall(labelled.source.stem)[0]
        table.record_decision("label", label, "the file's name")
        for builder, _ in labelled.parts:
            builder.fields["split"] = builder.fields.get("split") or parse_split_name(split)
        # THUMOS lists the spans that its annotators could not decide as a class of their own.
        return {"": ["" if label == "Ambiguous" else label] * len(table)}
    label_columns = labelled.find_label_columns()
    if len(label_columns) != 1 or labelled.has_track_columns:
        return {table.header[column]: table.get_cells(column) for column in label_columns}
    labels = table.get_cells(label_columns[0])
    if labels and not (any(labels) or labelled.flag_column or labelled.layout.name == "elan"):
        raise InputError(
            f"{table.source}: the column '{table.header[label_columns[0]]}' is empty. "
            "Fill it in, or name another with --label-column."
        )
    return {"": labels}


def _read_spans(labelled: LabelTable, start: int, end: int) -> tuple[list[TimeSpan], Times]:
    table, source, unit = labelled.table, labelled.source, labelled.layout.unit
    for column in (start, end) if not labelled.layout.signature else ():
        table.find_column(table.header[column])  # Raises on duplicate column names.
    unit = unit or columns.get_declared_unit(table, start) or columns.get_declared_unit(table, end)
    has_durations = columns.classify_column(table.header[end])[0] == "duration" or (
        end == columns.find_last_column(table, labelled.layout.duration)
    )
    times = labelled.read_times([start] if has_durations else [start, end], unit)
    starts, ends = times.seconds[0], times.seconds[-1]
    if has_durations:
        durations = read_times(table, [end], source, times.unit)
        if (durations.unit == "frames") != (times.unit == "frames"):
            raise InputError(f"{table.source} mixes frames and times. Use one for both columns.")
        # Round, so that 0.1 + 0.2 equals a following start of 0.3.
        ends = np.array([round(time, 9) for time in (starts + durations.seconds[0]).tolist()])
    statuses = table.get_cells(columns.find_last_column(table, labelled.layout.status))
    if labelled.layout.name == "packed":  # A row without intervals only declares its recording.
        labelled.parts = [(b, [i for i in rows if starts[i] >= 0]) for b, rows in labelled.parts]
    else:
        require_times(table, start, starts)
    cells = zip(starts.tolist(), ends.tolist(), statuses, strict=True)
    spans = [(a, a if s.casefold() == "point" else None if b != b else b) for a, b, s in cells]
    row_groups = [rows for _, rows in labelled.parts]
    fractional_rows = np.flatnonzero((starts % 1 > 0) | (ends % 1 > 0)).tolist()
    if times.unit == "frames" and fractional_rows:
        raise InputError(
            f"{table.format_location(fractional_rows[0])}: the times are not integer frames. "
            "Correct them, or check --time-unit."
        )
    if times.unit == "frames" and not has_durations:
        spans = columns.convert_to_half_open(table, spans, row_groups)
    is_declared = unit or source.options.time_unit or times.is_date
    is_plain = times.unit and not (is_declared or fractional_rows)
    gaps = columns.compute_gaps(spans, row_groups) if is_plain else []
    if len(gaps) > 1 and set(gaps) == {1} and (ends - starts > 2).any():
        raise InputError(
            f"{table.source}: each row starts 1 after the previous one ends, as ranges of frames "
            "do. Give --time-unit frames, or --time-unit seconds."
        )
    return spans, times


def _read_frame_indices(table: Table, frame_columns: Sequence[int]) -> list[list[float | None]]:
    matches = (columns.find_last_column(table, [name]) for name in _FRAME_INDEX_NAMES)
    frame_columns = frame_columns or [column for column in matches if column is not None]
    with suppress(InputError):  # The indices are optional, so text in them is no error.
        return table.parse_numbers(*frame_columns) if frame_columns else []
    return []


def _parse_uncertainty_columns(table: Table) -> dict[str, Sequence[Any]]:
    values_by_field: dict[str, Sequence[Any]] = {}
    for field in SEGMENT_COLUMNS[SEGMENT_COLUMNS.index("confidence") :]:
        if (column := table.find_column(field)) is None:
            continue
        cells = table.get_cells(column)
        if field == "runner_up":
            values_by_field[field] = [cell or None for cell in cells]
        # A rater's confidence column may contain "high" or 1 to 5, which are not probabilities.
        elif field != "confidence" or all(is_missing(cell) or is_number(cell) for cell in cells):
            values = table.parse_numbers(column)[0]
            if field != "confidence" or all(0 <= (value or 0) <= 1 for value in values):
                values_by_field[field] = values
    return values_by_field


def unpack_intervals(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """Give a row to each interval in cells such as ``sit 1 4;walk 5 7.5``, as in Charades."""
    for column, sample in enumerate(zip(*table.rows[:200], strict=True)):
        if any(sample) and all(map(_PACKED_CELL.fullmatch, filter(None, sample))):
            rows, line_numbers = [], []
            for row, line_number in zip(table.rows, table.line_numbers, strict=True):
                for item in row[column].strip("; ").split(";"):
                    label, start, end = item.split() or ["", "", ""]
                    rows.append([*row[:column], label, *row[column + 1 :], start, end])
                    line_numbers.append(line_number)
            header, names = [*table.header, "start", "end"], ("id",) if "id" in table.header else ()
            layout = replace(layout, name="packed", label=(header[column],), recording=names)
            return replace(table, header=header, rows=rows, line_numbers=line_numbers), layout
    return table, layout


def find_status_column(table: Table, layout: Layout) -> int | None:
    """Return the column that says whether each row is a start or a stop."""
    if layout.signature:
        return columns.find_last_column(table, layout.status)
    for column, cells in enumerate(zip(*table.rows[:200], strict=True)):
        matches = list(map(_STATUS.fullmatch, set(cells)))
        # Under another name, 'on' and 'off' are labels.
        is_status = table.keys[column] == "status" or "on" not in map(str.casefold, cells)
        if is_status and all(matches) and {1, 2} <= {match.lastindex for match in matches if match}:
            table.record_decision("status column", table.header[column], "its starts and stops")
            return column
    return None


def read_events(
    table: Table, layout: Layout, source: AnnotationFile, time_column: int, status_column: int
) -> list[Annotation]:
    if layout.name == "observer":  # It lists comments as rows without a status.
        table = table.select_rows([bool(row[status_column]) for row in table.rows])
    matches = {cell: _STATUS.fullmatch(cell) for cell in set(table.get_cells(status_column))}
    duration_column = columns.find_last_column(table, layout.duration)
    if duration_column is not None and not any(match and match[2] for match in matches.values()):
        return read_intervals(table, layout, source, [(time_column, duration_column)])
    labelled = LabelTable(table, layout, source, [time_column, status_column])
    times = labelled.read_times([time_column], layout.unit)
    seconds = require_times(table, time_column, times.seconds[0])
    statuses, indices = table.get_cells(status_column), _read_frame_indices(table, ())
    if invalid := [cell for cell, match in matches.items() if not match]:
        location = table.format_location(row := min(map(statuses.index, invalid)))
        raise InputError(f"{location}: the status is '{statuses[row]}', not START, STOP or POINT.")
    actions = [_ACTIONS[m.lastindex or 0] for m in map(matches.__getitem__, statuses) if m]
    locations = list(map(table.format_location, range(len(table))))
    modifiers = [
        table.get_cells(i) for i, key in enumerate(table.keys) if key.startswith("modifier")
    ]
    keys = list(map("|".join, zip(*modifiers or [table.get_cells(None)], strict=True)))
    for track, labels in _read_labels(labelled).items():
        tracks = [f"{name} {track}" for name in labelled.tracks] if track else labelled.tracks
        events = list(map(Event, locations, seconds, tracks, labels, keys, actions, strict=True))
        for builder, rows in labelled.parts:
            builder.add_events(events[row] for row in rows)
            builder.frame_indices = [(seconds[row], i[row]) for i in indices[:1] for row in rows]
    return labelled.build_annotations(times)
