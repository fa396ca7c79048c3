"""The subject of each recording: from a table, a list, the labels or the directory names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.options import ScoreOptions
from actsure.dataset.arguments import (
    decode_text,
    has_row_number_index,
    is_data_frame,
    is_path,
    pair_by_position,
)
from actsure.dataset.labels.normalisation import normalise_name
from actsure.dataset.labels.pairing import RecordingNames
from actsure.dataset.recording_tables import load_table, pair_names, select_recording_column
from actsure.errors import Decision, Diagnostics, InputError, format_names
from actsure.io.scores import find_split_column
from actsure.io.subjects import SUBJECT_NAMES, find_group_column, is_subject_directory
from actsure.io.tables.reader import parse_split_name
from actsure.io.tables.table import Table, normalise_column_name
from actsure.modalities import Input

GROUP_KEYWORDS = ("directory", "stem", "none")
"""The values of ``--group-column`` that name no column."""

_MISSING_GROUP_NAMES = {"", "na", "n/a", "nan", "none", "-", "<na>"}
_MAX_TREATMENT_COUNT = 3
_TREATMENT_NAME = re.compile(
    r"controls?|ctrl|sham|veh(icle)?|saline|placebo|wt|wild.?type|untreated|healthy|baseline"
    r"|.*dose|.*\d ?[mu\u03bc]g(/kg)?"
)


def find_groups(
    groups: Any,
    annotations: Sequence[Annotation],
    diagnostics: Diagnostics,
    ordered_names: Sequence[str] | None = None,
    *,
    recording_column: str | None = None,
    group_column: str | None = None,
) -> dict[str, str]:
    """Return the group of each annotated recording.

    Parameters
    ----------
    groups
        A table, mapping or list. If ``None``, the groups are those of ``annotations``.
    ordered_names
        The recordings that a list pairs with by position. ``None`` if the data has no order.
    recording_column, group_column
        Used if the table has such a column.
    """
    names = [annotation.recording for annotation in annotations]
    rows: Iterable[tuple[Any, Any]]
    if groups is None:
        source = annotations[0].source
        rows = [(a.recording, a.group) for a in annotations if a.group]
        if not rows:
            return {}
    elif is_path(groups) or is_data_frame(groups):
        requested = recording_column, group_column
        table = _load_group_table(groups, *requested)
        source, rows = table.source, _parse_group_table(table, names, *requested)
        diagnostics.decisions += table.decisions
        diagnostics.notes += table.notes
    else:
        source, rows = "The list of groups", _pair_groups(groups, ordered_names)

    lookup = RecordingNames(names)
    group_by_name: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for recording, cell in rows:
        name = lookup.find_name(decode_text(recording).strip())
        key = normalise_name(decode_text(cell))
        group = spellings.setdefault(key, decode_text(cell).strip())
        if not name or key in _MISSING_GROUP_NAMES:
            continue
        if (first_group := group_by_name.setdefault(name, group)) != group:
            raise InputError(f"{source} puts {name} in both {first_group} and {group}. Keep one.")
    if missing := [name for name in names if name not in group_by_name]:
        raise InputError(f"{source} gives no group for {format_names(missing)}. Add one for each.")
    return group_by_name


def find_test_names(
    groups: Any, names: Sequence[str], options: ScoreOptions, diagnostics: Diagnostics
) -> set[str]:
    """Return those of ``names`` that a table ``groups`` marks as test data."""
    if not (is_path(groups) or is_data_frame(groups)):
        return set()
    table = _load_group_table(groups, options.recording_column, options.group_column)
    split_column = find_split_column(table, _keep_if_present(table, options.split_column))
    if split_column is None:
        return set()
    diagnostics.decisions += [d for d in table.decisions if d.subject == "split column"]
    group_column = find_group_column(table, _keep_if_present(table, options.group_column))
    name_column = select_recording_column(
        table,
        _keep_if_present(table, options.recording_column),
        names,
        [group_column, split_column],
    )
    cells = table.get_cells(split_column)
    return {
        name
        for name, rows in pair_names(names, table.get_cells(name_column)).items()
        if any(parse_split_name(cells[row]) == "test" for row in rows)
    }


def _load_group_table(groups: Any, *requested_columns: str | None) -> Table:
    return load_table(groups, [*SUBJECT_NAMES, "group", *filter(None, requested_columns)])


def _keep_if_present(table: Table, column_name: str | None) -> str | None:
    """A column option may be meant for the label or score table instead."""
    return column_name if column_name and table.find_column(column_name) is not None else None


def _pair_groups(groups: Any, ordered_names: Sequence[str] | None) -> Iterable[tuple[Any, Any]]:
    if hasattr(groups, "items") and not has_row_number_index(groups):
        return list(groups.items())
    if np.ndim(groups) != 1:
        raise InputError("groups must be a table, a mapping by name, or a one-dimensional list.")
    return pair_by_position(list(groups), ordered_names, "The list of groups").items()


def _parse_group_table(
    table: Table, names: Sequence[str], recording_column: str | None, group_column: str | None
) -> list[tuple[str, str]]:
    """Return (recording, group) pairs."""
    recording_column = _keep_if_present(table, recording_column)
    column = find_group_column(table, _keep_if_present(table, group_column))
    name_column = select_recording_column(table, recording_column, names, [column])
    other_columns = [c for c, title in enumerate(table.header) if title and c != name_column]
    if column is None and len(other_columns) != 1:
        raise InputError(
            f"{table.source} has the columns {format_names(table.header)}. Name that of the "
            "subjects with --group-column."
        )
    column = other_columns[0] if column is None else column
    if len(other_columns) > 1:
        table.notes.append(f"{table.source}: recordings are grouped by '{table.header[column]}'.")
    # The header is parsed as a row too, because the table may have none.
    keys, cells = ([table.header[c], *table.get_cells(c)] for c in (name_column, column))
    return [(name, cells[row]) for name, rows in pair_names(names, keys).items() for row in rows]


def check_groups_are_subjects(
    groups: Mapping[str, str], decisions: Iterable[Decision], *, is_group_table: bool
) -> None:
    """Ask about a column ``group`` whose values are too few for subjects, or name a control."""
    values = sorted(set(groups.values()))
    has_control = any(_TREATMENT_NAME.fullmatch(value.casefold()) for value in values)
    has_few = 1 < len(values) <= min(_MAX_TREATMENT_COUNT, len(groups) - 1) and not is_group_table
    decisions = [decision for decision in decisions if decision.subject == "group column"]
    if (has_control or has_few) and all(
        "group" in normalise_column_name(d.value) and d.evidence != "--group-column"
        for d in decisions
    ):
        for decision in decisions[-1:]:
            raise InputError(
                f"{decision.file}: the column '{decision.value}' has {len(values)} values "
                f"({format_names(values)}), which may be treatments rather than subjects. If they "
                f"are subjects, give --group-column '{decision.value}'. Otherwise add a column "
                "'subject', or give --group-column none."
            )


def find_path_groups(
    inputs: Sequence[Input], keyword: str | None, diagnostics: Diagnostics
) -> dict[str, str]:
    """Return the subjects that the subdirectories or file names state, or that ``keyword`` says."""
    directories = {
        item.name: [d for d in item.directories if parse_split_name(d) not in ("train", "test")]
        for item in inputs
    }
    stems = {name: name.rpartition("/")[2] for name in directories}
    levels = [
        dict(zip(directories, level, strict=True))
        for level in zip(*directories.values(), strict=False)
    ]
    is_repeated = len(set(stems.values())) < len(stems)
    if keyword == "directory" and not levels:
        raise InputError(
            "--group-column directory needs every recording in a subdirectory. Leave it out."
        )
    if keyword:
        groups, evidence = levels[0] if keyword == "directory" else stems, "--group-column"
    else:
        candidates = (
            level
            for level in [*levels, *([stems] if is_repeated else [])]
            if len(set(level.values())) > 1 and all(map(is_subject_directory, level.values()))
        )
        groups = next(candidates, {})
        evidence = f"names such as {format_names(dict.fromkeys(groups.values()), 2)}"
    if groups:
        value = "file names" if groups is stems else "subdirectories"
        diagnostics.decisions += [Decision(i.location, "subjects", value, evidence) for i in inputs]
        diagnostics.notes.append(f"Each of the {value} is one subject ({evidence}).")
        return groups
    if levels and 1 < len(set(levels[0].values())) < len(inputs):
        message = (
            f"The subdirectories ({format_names(dict.fromkeys(levels[0].values()), 3)}) may be "
            "subjects, which must stay on one side of every split. If so, give --group-column "
            "directory"
        )
        if is_repeated:
            raise InputError(
                f"{message}; if the file names are the subjects, --group-column stem; if neither, "
                "--groups TABLE or --group-column none."
            )
        diagnostics.notes.append(f"{message}.")
    return {}
