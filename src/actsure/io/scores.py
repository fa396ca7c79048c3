"""Score and difficulty tables."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actsure.core.score import Score
from actsure.errors import InputError, format_names, suggest_name
from actsure.io.tables.cells import is_missing, is_number
from actsure.io.tables.reader import parse_split_name
from actsure.io.tables.roles import find_role_column, match_columns
from actsure.io.tables.table import Column, Table
from actsure.io.tables.times import TimeOptions, parse_seconds

FILE_COLUMNS = ("recording", "video", "movie", "clip", "file", "video file", "path", "file path")
IDENTIFIER_COLUMNS = ("trial", "sample", "name", "id", "number")
_EXPLICIT_SCORE_COLUMNS = ("score", "final score", "total score", "scores")
SCORE_COLUMNS = (*_EXPLICIT_SCORE_COLUMNS, "prediction", "predicted", "rating")
DIFFICULTY_COLUMNS = ("difficulty", "degree of difficulty", "dd")
_MARK_COLUMN = re.compile(r"(?:judge|rater|item|j)(\d+)")
_LABEL_COLUMNS = ("label", "behavior", "behaviour", "action", "class")


@dataclass(frozen=True)
class ScoreRow:
    """A score and the metadata from its file.

    Attributes
    ----------
    location
        The file and line, for messages.
    media
        Alternative names of the recording.
    frames
        The first and last frame within a longer video, whose frame rate the file omits.
    is_positional
        Whether the score comes from a list, so that the recording name is only an index.
    """

    score: Score
    location: str
    split: str | None = None
    group: str | None = None
    media: tuple[str, ...] = ()
    frames: tuple[int, int] | None = None
    is_positional: bool = False


def is_score_sheet(sheet: Table) -> bool:
    """Return whether a row has name and score columns, and no label column as detections do."""
    return any(
        match_columns(table, (*FILE_COLUMNS, *IDENTIFIER_COLUMNS))
        and match_columns(table, _EXPLICIT_SCORE_COLUMNS)
        and not match_columns(table, _LABEL_COLUMNS)
        for table in (replace(sheet, header=row) for row in sheet.rows)
    )


def find_value_column(table: Table, quantity: str, requested: str | None) -> tuple[Table, int]:
    """Return ``table``, with a header if it had none, and its score or difficulty column."""
    aliases = SCORE_COLUMNS if quantity == "score" else DIFFICULTY_COLUMNS
    if (column := table.find_column(*([requested] if requested else aliases))) is not None:
        evidence = "--score-column" if requested else "its name"
        table.record_decision(f"{quantity} column", table.header[column], evidence)
        return table, column
    if not requested and len(table.header) == 2 and is_number(table.header[1]):
        header, rows = ["recording", quantity], [table.header, *table.rows]
        line_numbers = [max(1, min(table.line_numbers, default=2) - 1), *table.line_numbers]
        return replace(table, header=header, rows=rows, line_numbers=line_numbers), 1
    option_hint = ", or give --score-column" if quantity == "score" and not requested else ""
    raise InputError(
        f"{table.source} has no column '{requested or quantity}', only "
        f"{format_names(filter(None, table.header))}."
        f"{suggest_name(requested or quantity, table.header)} Add or rename one{option_hint}."
    )


def find_split_column(table: Table, requested: str | None) -> int | None:
    """Return the column that is named like a split, or else whose values include train and test."""
    headings = [
        heading
        for column, heading in enumerate(table.header)
        if {"train", "test"} <= set(map(parse_split_name, set(table.get_cells(column))))
    ]
    return find_role_column(table, "split", ["split"], ["subset"], headings, requested=requested)


def parse_score_rows(table: Table, columns: dict[str, int | None]) -> list[ScoreRow]:
    """Parse one score per row. Without a ``score`` among the ``columns`` by role, scores are 0."""
    quantity = "score" if "score" in columns else "difficulty"
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Give each recording's {quantity}.")
    names, value_column = table.get_cells(columns["recording"]), columns[quantity]
    values = table.parse_column(value_column)
    if empty_rows := [row for row, value in enumerate(values) if value is None]:
        raise InputError(
            f"{table.format_location(empty_rows[0], value_column)}: the {quantity} of "
            f"{format_names((names[row] or '(no name)' for row in empty_rows), 4)} is missing. "
            "Fill it in, or remove the row."
        )
    if "" in names:
        location = table.format_location(names.index(""))
        raise InputError(f"{location} has no recording name. Add it, or remove the row.")
    fields: dict[str, list[Any]] = {"score": [0.0] * len(names), quantity: values}
    fields["start"], fields["end"] = _parse_spans(table)
    fields["task"], splits, groups = (
        [None if is_missing(cell) else cell for cell in table.get_cells(column)]
        for column in (table.find_column("task", "sport"), *map(columns.get, ("split", "group")))
    )
    if quantity == "score":
        fields["difficulty"] = table.parse_column(table.find_column(*DIFFICULTY_COLUMNS))
        fields |= {n: table.parse_column(table.find_column(n)) for n in ("low", "high", "spread")}
        flag = f"It is marked as unfamiliar in {table.source}."
        cells = table.get_cells(table.find_column("unfamiliar"))
        fields["unfamiliar"] = [flag if c.lower() in ("true", "1", "yes") else None for c in cells]
        matches = (_MARK_COLUMN.fullmatch(key) for key in table.keys)
        judge_numbers = {column: int(match[1]) for column, match in enumerate(matches) if match}
        if marks := table.parse_numbers(*sorted(judge_numbers, key=judge_numbers.__getitem__)):
            fields["marks"] = [() if None in row else row for row in zip(*marks, strict=True)]
    return [
        ScoreRow(
            Score(name, **{key: column[row] for key, column in fields.items()}),
            table.format_location(row),
            parse_split_name(splits[row]),
            groups[row],
        )
        for row, name in enumerate(names)
    ]


def _parse_spans(table: Table) -> list[Column]:
    start_column, end_column = (
        table.find_column(name, f"{name} (s)", f"{name} time") for name in ("start", "end")
    )
    if start_column is None or end_column is None:
        return [[None] * len(table.rows)] * 2
    # The format prescribes seconds. Clock times are accepted too.
    columns = [start_column, end_column]
    spans = parse_seconds(table, columns, TimeOptions(), declared_unit="seconds").seconds
    for row in np.flatnonzero(~(np.isnan(spans).all(0) | (spans[0] < spans[1])))[:1].tolist():
        raise InputError(
            f"{table.format_location(row)}: give a start and a later end in seconds, or leave "
            "both empty."
        )
    return [[None if np.isnan(time) else time for time in times] for times in spans.tolist()]
