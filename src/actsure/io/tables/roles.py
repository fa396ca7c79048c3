"""Finding the column that has a role, such as recording, group or rater, by its name."""

import re
from collections.abc import Collection, Iterable

from actsure.errors import InputError, format_names, suggest_name
from actsure.io.tables.table import Table, normalise_column_name

_IDENTIFIER = "(?:ids?|names?|no|nr|num|number|code|identifier)"


def match_columns(table: Table, names: Iterable[str]) -> list[int]:
    """Return the columns named by one of ``names``, also as in ``Subjects`` or ``subject_id``."""
    keys = "|".join(re.escape(normalise_column_name(name)) for name in names)
    pattern = re.compile(f"(?:id)?(?:{keys})s?{_IDENTIFIER}?")
    return [column for column, key in enumerate(table.keys) if keys and pattern.fullmatch(key)]


def get_named_column(table: Table, name: str, option: str) -> int:
    """Return the index of the column ``name``, which is the value of ``option``."""
    names = [table.get_column_name(column) for column in range(len(table.header))]
    column = names.index(name) if names.count(name) == 1 else table.find_column(name)
    if column is None:
        raise InputError(
            f"{table.source} has no column '{name}'.{suggest_name(name, names)} "
            f"Give {option} one of {format_names(names, 20)}."
        )
    return column


def find_role_column(
    table: Table,
    role: str,
    *name_groups: Iterable[str],
    requested: str | None = None,
    excluded: Collection[int | None] = (),
) -> int | None:
    """Return the column ``requested``, or else the match of the first name group that has one.

    Several matches with different cells raise an ``InputError`` that names the role's option.
    """
    option = f"--{role}-column"
    if requested is not None:
        column = get_named_column(table, requested, option)
        table.record_decision(f"{role} column", table.get_column_name(column), option)
        return column
    for names in name_groups:
        matches = [column for column in match_columns(table, names) if column not in excluded]
        if any(table.get_cells(column) != table.get_cells(matches[0]) for column in matches[1:]):
            raise InputError(
                f"{table.source}: the {role} could be in the columns "
                f"{format_names(table.header[column] for column in matches)}. Give {option}."
            )
        if matches:
            table.record_decision(f"{role} column", table.header[matches[0]], "its name")
            return matches[0]
    return None
