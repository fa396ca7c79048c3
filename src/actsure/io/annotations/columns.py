"""Annotation table columns: their roles by name, time units and frame numbering conventions."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from actsure.errors import InputError, format_names, raise_problems
from actsure.io.annotations.source import AnnotationFile
from actsure.io.tables.cells import is_time
from actsure.io.tables.roles import get_named_column, match_columns
from actsure.io.tables.table import Table, normalise_column_name
from actsure.io.tables.times import TimeOptions, Times, parse_seconds, parse_time_unit

RECORDING_NAMES = (
    *(("recording",), ("video", "video file", "movie", "film"), ("observation",)),
    *(("file", "media file"), ("clip", "session", "trial")),
)
RATER_NAMES = (
    *("rater", "annotator", "observer", "coder", "scorer", "labeller", "labeler"),
    *("scored by", "coded by", "annotated by", "reviewer", "initials", "experimenter"),
)
PHASE_NAMES = ("phase", "stage", "state", "step")

# These have equal priority: a table with two of them needs --label-column.
_LABEL_NAMES = (
    *("behavior", "behaviour", "behaviors", "behaviours", "action", "activity", "class", "phase"),
    *("stage", "state", "event", "gesture", "annotation", "trial type", "prediction"),
)
_FALLBACK_LABEL_NAMES = ("verb", "step", "code", "category", "type", "value", "name", "text")
_LABEL_KEYS = frozenset(map(normalise_column_name, ("label", "labels", *_LABEL_NAMES)))

_FRAMES = "frames?(?:idx|index|id|no|nr|num|number)?"
_CLOCK_FORMATS = "ssmsec|h{1,2}mmss(?:ms|mmm|f+|s+)?|mmss"
_ROLE_PATTERNS = {
    role: re.compile(rf"(?:t|time|{_FRAMES})??(?:{words})(?:time|timestamp)??(?:in)?(\w*?)(?:utc)?")
    for role, words in (
        ("start", "start|begin|onset|from|first"),
        ("end", "end|stop|offset|finish|to|until|last"),
        ("duration", "duration|dur|runlengths?|length"),
        ("time", "timestamp|time|t|elapsed|datetime"),
    )
}

type TimeSpan = tuple[float, float | None]


@lru_cache(4096)
def classify_column(name: str) -> tuple[str | None, str | None]:
    """Return the role (``start``, ``end``, ``duration`` or ``time``) and unit in a column name."""
    key = normalise_column_name(name)
    role, suffix = "time" if len(key) > 2 else None, key
    for candidate, pattern in _ROLE_PATTERNS.items():
        if match := pattern.fullmatch(key):
            role, suffix = candidate, re.sub("^(timestamp|time)?(in(?!dex))?", "", match[1])
            suffix = re.sub("^(samples?|rows?)?(idx|(in)?dex)?$(?<=.)", "frames", suffix)
            break
    if re.fullmatch(_FRAMES, suffix) or (not suffix and key.startswith("frame")):
        return role, "frames"
    unit = "seconds" if re.fullmatch(_CLOCK_FORMATS, suffix) else parse_time_unit(suffix)
    return (role, unit) if key and (unit or not suffix) else (None, None)


def get_declared_unit(table: Table, column: int) -> str | None:
    names = table.header[column], f"time {table.get_unit(column)}"
    if re.search(r"\bm(in)?:s", " ".join(names), re.I):
        return "seconds"
    is_prefixed = not classify_column(names[0])[0] and "frame" in names[0].casefold()
    return "frames" if is_prefixed else classify_column(names[0])[1] or classify_column(names[1])[1]


def find_time_columns(header: Sequence[str], role: str) -> list[int]:
    """Return the columns with ``role``. Those in frames are last, as they need a frame rate."""
    matches = [column for column, name in enumerate(header) if classify_column(name)[0] == role]
    return sorted(matches, key=lambda column: classify_column(header[column])[1] == "frames")


def find_span_columns(header: Sequence[str]) -> list[tuple[int, int]]:
    """Return pairs of a start column and an end or duration column, the preferred one first."""
    others = [*find_time_columns(header, "end"), *find_time_columns(header, "duration")]
    is_frames = [classify_column(name)[1] == "frames" for name in header]
    if pairs := [
        (start, other)
        for start in find_time_columns(header, "start")
        for other in sorted(others, key=lambda i: is_frames[i] != is_frames[start])
    ]:
        return pairs
    # Names such as bout_start and bout_end differ only in the role's word.
    keys = list(map(normalise_column_name, header))
    return [
        (start, keys.index(end_key))
        for start, key in enumerate(keys)
        if (match := re.search("start|begin|onset", key))
        for word in ("end", "stop", "offset", "finish")
        if (end_key := key[: match.start()] + word + key[match.end() :]) in keys
    ]


def find_last_column(table: Table, names: Sequence[str]) -> int | None:
    """Find a tool's own column. A user's variable of that name is earlier, or in another case."""
    indices = {key: column for column, key in enumerate(table.keys)}
    indices |= {table.keys[i]: i for i, name in enumerate(table.header) if name in names}
    return next((indices[key] for key in map(normalise_column_name, names) if key in indices), None)


def is_label_heading(name: str) -> bool:
    return normalise_column_name(name) in _LABEL_KEYS


def get_requested_columns(table: Table, source: AnnotationFile) -> list[int]:
    """Return the columns in ``--label-column``, which separates several names with commas."""
    requested = source.use_option("label_column")
    names = [requested] if requested in table.header else (requested or "").split(",")
    return [get_named_column(table, name.strip(), "--label-column") for name in names if name]


def find_label_column(table: Table, excluded: Collection[int | None]) -> int:
    """Return the label column: by its name, or as the only text column without a role."""
    label_columns = [table.find_column("label", "labels", "label name")]
    named_columns = {table.find_column(n, f"{n} label", f"{n} name") for n in _LABEL_NAMES}
    text_columns = (
        column
        for column, name in enumerate(table.header)
        if name
        and not re.search(r"(^|[\W_])id$|note|comment|remark|runner", name, re.I)
        and any(cell and not is_time(cell) for cell in table.get_cells(column))
    )
    fallback_columns = [table.find_column(*_FALLBACK_LABEL_NAMES)]
    for matches in (label_columns, named_columns, fallback_columns, text_columns):
        candidates = sorted(i for i in matches if i is not None and i not in excluded)
        names = format_names(table.header[column] for column in candidates)
        if len(candidates) > 1:
            raise InputError(
                f"{table.source}: the labels could be in {names}. Give --label-column."
            )
        if candidates:
            evidence = "the only other text column" if matches is text_columns else "its name"
            table.record_decision("label column", names, evidence)
            return candidates[0]
    advice = " If the file's name is the label, give --format thumos."
    raise InputError(
        f"{table.source} has no label column among {format_names(filter(None, table.header), 20)}. "
        "Add one named 'label', or name it with --label-column."
        f"{advice if match_columns(table, chain(*RECORDING_NAMES)) else ''}"
    )


def read_times(
    table: Table,
    columns: Sequence[int],
    source: AnnotationFile,
    unit: str | None = None,
    *,
    are_segments: bool = True,
) -> Times:
    """Parse ``columns`` as seconds, or as frames if the result's unit says so.

    ``unit`` is that of the file's format. A column's name overrides it, and both ``--time-unit``.
    """
    units = {get_declared_unit(table, column) for column in columns} - {None}
    if len(units) > 1:
        raise InputError(
            f"{table.source} gives starts and ends in different units. Use one for both."
        )
    unit = units.pop() if units else unit
    option = None if unit else source.use_option("time_unit")
    if (unit or option) == "frames":
        table.record_decision("time unit", "frames", "the columns" if unit else "--time-unit")
        return Times(np.array(table.parse_numbers(*columns), np.float64), "frames")
    if unit == source.options.time_unit:
        source.use_option("time_unit")
    options = TimeOptions(option, source.options.date_format, source.options.time_zone)
    times = parse_seconds(table, columns, options, declared_unit=unit, are_segments=are_segments)
    source.used_options.update(("date_format", "time_zone") if times.is_date else ())
    return times


def require_times(table: Table, column: int, times: NDArray[np.float64]) -> list[float]:
    """Return ``times``, or raise an ``InputError`` that lists the rows without one."""
    locations = (table.format_location(i, column) for i in np.flatnonzero(np.isnan(times)).tolist())
    raise_problems([f"{location} has no time. Fill it in." for location in locations])
    return list(times.tolist())


def compute_gaps(spans: Sequence[TimeSpan], row_groups: Sequence[Sequence[int]]) -> list[float]:
    """Return the gap from each span's end to the next start in the same group of rows."""
    return [
        next_span[0] - span[1]
        for rows in row_groups
        for span, next_span in pairwise(sorted((spans[row] for row in rows), key=lambda s: s[0]))
        if span[1] is not None
    ]


def convert_to_half_open(
    table: Table, spans: list[TimeSpan], row_groups: Sequence[Sequence[int]]
) -> list[TimeSpan]:
    """Number frame ranges from 0, with the end excluded."""
    gaps = compute_gaps(spans, row_groups)
    is_end_inclusive = gaps.count(1) > gaps.count(0)
    first_frame = int(is_end_inclusive and min(start for start, _ in spans) == 1)
    table.notes.append(
        f"{table.source}: frames are assumed to count from {first_frame}, with each row's end "
        f"{'included' if is_end_inclusive else 'excluded'}."
    )
    return [
        (start - first_frame, None if end is None else end - first_frame + is_end_inclusive)
        for start, end in spans
    ]
