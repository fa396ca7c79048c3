"""Placing a further stream on the first one's clock: by ``--stream-offset``, or by both clocks."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from actsure.core.dataset import Stream
from actsure.core.timebase import is_same_rate
from actsure.dataset.arguments import is_data_frame, is_path
from actsure.dataset.recording_tables import load_table, pair_names, select_recording_column
from actsure.errors import Decision, Diagnostics, InputError, format_names
from actsure.io.tables.cells import is_number
from actsure.io.tables.roles import match_columns
from actsure.io.tables.table import Table
from actsure.io.tables.times import TimeOptions, parse_seconds, parse_time_unit

type Offsets = float | dict[str, float] | Literal["clock"] | None
"""One start for all recordings, a start by recording name, or else the clocks are compared."""

_OFFSET_COLUMNS = ("offset", "stream offset", "start", "delay")
# Streams without a common clock cover the same span if their ends differ by less than this.
_SPAN_TOLERANCE_SECONDS = 0.25
_SPAN_TOLERANCE_FRAMES = 2


def load_offsets(values: Sequence[Any], stream_count: int, names: Sequence[str]) -> list[Offsets]:
    """Return the offsets of each further stream, from the ``values`` of ``--stream-offset``."""
    if not values:
        return [None] * stream_count
    if not stream_count:
        raise InputError(
            "--stream-offset has no effect without --stream. Add that, or leave it out."
        )
    column_count = stream_count if len(values) == 1 else 1
    offsets = [item for value in values for item in _parse_offsets(value, column_count, names)]
    if len(offsets) != stream_count:
        raise InputError(
            f"There are {stream_count} --stream and {len(offsets)} --stream-offset. Give one "
            "offset for each stream, in the same order; 'clock' aligns by timestamps."
        )
    return offsets


def _parse_offsets(value: Any, column_count: int, names: Sequence[str]) -> list[Offsets]:
    if isinstance(value, Mapping):
        keys, columns = list(map(str, value)), [list(map(_parse_seconds, value.values()))]
    elif is_data_frame(value) or (is_path(value) and Path(value).is_file()):
        keys, columns = _read_offset_table(load_table(value, _OFFSET_COLUMNS), column_count, names)
    else:
        return ["clock" if value in (None, "clock") else _parse_seconds(value)]
    indices = pair_names(names, keys)
    if repeated := [name for name, rows in indices.items() if len(rows) > 1]:
        raise InputError(f"--stream-offset lists {format_names(repeated)} twice. Keep one row.")
    return [
        {name: column[row] for name, (row,) in indices.items() if math.isfinite(column[row])}
        for column in columns
    ]


def _parse_seconds(value: Any) -> float:
    if isinstance(value, str) and is_number(value):
        value = float(value.replace(",", "."))
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(
            f"--stream-offset is '{value}', which is neither a number of seconds nor a file. Give "
            "seconds, or a table with the columns 'recording' and 'offset'."
        )
    return float(value)


def _read_offset_table(
    table: Table, column_count: int, names: Sequence[str]
) -> tuple[list[str], list[list[float]]]:
    """Return the recording names, and ``column_count`` columns of seconds."""
    name_column = select_recording_column(table, None, names)
    columns = [c for c, title in enumerate(table.header) if title and c != name_column]
    if len(columns) != column_count:
        columns = match_columns(table, _OFFSET_COLUMNS)
    if len(columns) != column_count:
        raise InputError(
            f"{table.source} has the columns {format_names(table.header)}. Give 'recording', then "
            f"one column of seconds for each --stream, in the same order ({column_count} in all)."
        )
    units = [parse_time_unit(table.header[column]) or "seconds" for column in columns]
    seconds = [
        parse_seconds(table, [column], TimeOptions(), declared_unit=unit).seconds[0]
        for column, unit in zip(columns, units, strict=True)
    ]
    return table.get_cells(name_column), [column.tolist() for column in seconds]


def resolve_offset(
    first: Stream,
    other: Stream,
    start: float | None,
    time_zone: str | None,
    diagnostics: Diagnostics,
) -> float:
    """Return the seconds to add to the times of ``other``, which begins at ``start`` if given."""
    # A tracker's file begins with its video, even if the first frames have no row.
    timestamp_start = other.grid.start if other.is_timed else 0.0
    if start is not None:
        offset, evidence = start - timestamp_start, "--stream-offset"
    else:
        offset, evidence = _compare_clocks(first, other, time_zone)
    begin, end = other.grid.start + offset, other.grid.end + offset
    overlap = min(end, first.grid.end) - max(begin, first.grid.start)
    if overlap <= 0:
        raise InputError(
            f"{other.location} runs from {begin:,.6g} to {end:,.6g} s on the clock of "
            f"{first.location}, which runs from {first.grid.start:,.6g} to {first.grid.end:,.6g} "
            "s, so they do not overlap. Give its start on that clock with --stream-offset."
        )
    if first.grid.duration - overlap > _get_span_tolerance(first, other):
        diagnostics.notes.append(
            f"{other.location} covers only {overlap:,.6g} of the {first.grid.duration:,.6g} s of "
            f"{first.location}. The rest is missing data."
        )
    value = f"{timestamp_start + offset:.6g} s"
    diagnostics.decisions.append(Decision(other.location, "stream start", value, evidence))
    return offset


def _compare_clocks(first: Stream, other: Stream, time_zone: str | None) -> tuple[float, str]:
    """Return the offset and its evidence, or raise if the clocks have no common origin."""
    streams = first, other
    if first.clock.epoch is not None and other.clock.epoch is not None:
        dates = np.array([other.clock.epoch])
        seconds = first.clock.convert_dates(
            dates,
            other.clock.time_zone,
            time_zone,
            other.location,
            sides=("this stream", first.location),
        )
        return float(seconds[0]), "both streams have dates"
    if all(stream.clock.epoch is None for stream in streams):
        differences = first.grid.start - other.grid.start, first.grid.end - other.grid.end
        if all(stream.is_timed for stream in streams):
            return 0.0, "both streams have timestamps"
        if max(map(abs, differences)) <= _get_span_tolerance(first, other):
            return 0.0, "both streams cover the same span"
        if is_same_rate(first.grid.rate, other.grid.rate) and any(
            pose.modality.is_tracker_output and video.modality.is_encoded
            for pose, video in (streams, streams[::-1])
        ):
            return 0.0, "the poses have the video's frame numbers"
    raise InputError(
        f"{_describe_clock(first)}, but {_describe_clock(other)}, so they have no common origin. "
        "Give the second one's start on the first one's clock with --stream-offset: "
        f"{first.grid.start:g} if they started together."
    )


def _get_span_tolerance(first: Stream, other: Stream) -> float:
    frame_seconds = 1 / min(first.grid.rate, other.grid.rate)
    return max(_SPAN_TOLERANCE_SECONDS, _SPAN_TOLERANCE_FRAMES * frame_seconds)


def _describe_clock(stream: Stream) -> str:
    grid = stream.grid
    if stream.clock.epoch is not None:
        return f"{stream.location} has dates"
    if stream.is_timed:
        return f"{stream.location} has timestamps from {grid.start:g} to {grid.end:g} s"
    return f"{stream.location} counts frames ({grid.duration:g} s at {grid.rate:.5g} Hz)"
