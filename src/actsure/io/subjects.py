"""The names by which tables and directories refer to subjects."""

import re

from actsure.io.tables.roles import find_role_column
from actsure.io.tables.table import Table

SUBJECT_NAMES = (
    *("subject", "subj", "sub", "person", "participant", "individual", "patient", "volunteer"),
    *("user", "athlete", "player", "performer", "diver", "skater", "gymnast", "surgeon", "student"),
    *("child", "infant", "animal", "mouse", "rat", "cow", "dog", "horse", "pig", "sheep", "goat"),
    *(
        "bird",
        "fish",
        "fly",
        "monkey",
        "pid",
        "proband",
        "speaker",
        "signer",
        "driver",
        "pt",
        "dyad",
    ),
)
_SUBJECT_DIRECTORY = re.compile(rf"(?:{'|'.join(SUBJECT_NAMES)}|p|s)[ _-]?[a-z]?\d+", re.IGNORECASE)


def find_group_column(table: Table, requested: str | None = None) -> int | None:
    """Return the subjects' column. Beside such a column, ``group`` is a treatment."""
    return find_role_column(table, "group", SUBJECT_NAMES, ["group"], requested=requested)


def is_subject_directory(name: str) -> bool:
    """Return whether a directory is named after one subject, as ``sub-01`` and ``Mouse3`` are."""
    return bool(_SUBJECT_DIRECTORY.fullmatch(name))
