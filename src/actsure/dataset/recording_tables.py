"""Tables with a row for each recording: loading them, and finding the column of names."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from actsure.core.annotation import Annotation
from actsure.dataset.arguments import is_data_frame
from actsure.dataset.labels.pairing import pair_annotations
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.media import is_file_name
from actsure.io.scores import FILE_COLUMNS, IDENTIFIER_COLUMNS
from actsure.io.tables.reader import build_table, read_table
from actsure.io.tables.roles import find_role_column, match_columns
from actsure.io.tables.sheets import convert_frame_to_sheet
from actsure.io.tables.table import Table

_MAX_UNNAMED_CANDIDATES = 20


def load_table(source: Any, expected_names: Collection[str]) -> Table:
    """Return the table in a file or a data frame. ``expected_names`` identify its header."""
    if is_data_frame(source):
        return build_table(convert_frame_to_sheet(source), 0)
    return read_table(Path(source), [*FILE_COLUMNS, *IDENTIFIER_COLUMNS, *expected_names])


def pair_names(
    names: Sequence[str],
    keys: Sequence[str],
    media: Sequence[tuple[str, ...]] = (),
) -> dict[str, list[int]]:
    """Return the indices of the ``keys`` that refer to each of the recording ``names``.

    ``media`` are each key's alternative names. Numbers pair by value, as 001 and 1 do.
    """
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    annotations = [
        Annotation(key, "", media=media[indices[0]] if media else ())
        for key, indices in indices_by_key.items()
        if key
    ]
    pairing = pair_annotations(names, annotations, Diagnostics())
    pairs = {name: list(matches) for name, matches in pairing.pairs.items()}
    for name, annotation in pairing.find_near_matches():
        if (name + annotation.recording).isdecimal():
            pairs.setdefault(name, []).append(annotation)
    return {
        name: [index for match in pairs[name] for index in indices_by_key[match.recording]]
        for name in names
        if name in pairs
    }


def select_recording_column(
    table: Table, requested: str | None, names: Sequence[str], excluded: Collection[int | None] = ()
) -> int:
    """Return the column that names the recordings, by its heading and by matching ``names``."""
    column = find_role_column(table, "recording", requested=requested)
    if column is not None:
        return column
    columns = [c for c in range(len(table.header)) if c not in excluded]
    explicit, specific, generic = (
        match_columns(table, aliases)
        for aliases in (["recording"], FILE_COLUMNS, IDENTIFIER_COLUMNS)
    )
    named = [c for c in columns if c in specific or c in generic]
    candidates = list(dict.fromkeys([*named, *columns[:_MAX_UNNAMED_CANDIDATES]]))
    cells = {c: table.get_cells(c) for c in candidates}
    has_files = {c: table.matches_majority(c, is_file_name) for c in candidates}
    # A row counter matches numbered files too, so headings and suffixes outrank matches.
    tiers = {c: (c in explicit, has_files[c], c in specific) for c in candidates}
    counts, matching = dict.fromkeys(candidates, 0), list[int]()
    for c in sorted(candidates, key=tiers.__getitem__, reverse=True) if names else ():
        if matching and tiers[c] < tiers[matching[0]]:
            break
        is_exact = set(cells[c]).issuperset(names)  # Pairing is slow, and the caller repeats it.
        counts[c] = len(set(names) if is_exact else pair_names(names, cells[c]))
        if counts[c] and (c in named or 2 * counts[c] > len(names)):
            matching.append(c)
    candidates = (
        matching
        or [c for c in candidates if c in named or has_files[c]]
        or [c for c in candidates if counts[c]]
        or [c for c in columns if c == 0]
    )
    if not candidates:
        raise InputError(
            f"{table.source} names no recordings. Add a column 'recording', or give "
            "--recording-column."
        )

    ranks = {
        c: (tiers[c], counts[c], len(set(names).intersection(cells[c])), bool(table.header[c]))
        for c in candidates
    }
    column, *others = [c for c in candidates if ranks[c] == max(ranks.values())]
    if rivals := [c for c in others if _have_other_names(cells[column], cells[c], names)]:
        raise InputError(
            f"{table.source}: the recordings could be named in the columns "
            f"{format_names(map(table.get_column_name, [column, *rivals]))}. Give "
            "--recording-column."
        )
    evidence = "its name" if column in named else "its position"
    if counts[column]:
        evidence = f"it names {counts[column]} of the {len(names)} recordings"
    table.record_decision("recording column", table.get_column_name(column), evidence)
    return column


def _have_other_names(first: list[str], second: list[str], names: Sequence[str]) -> bool:
    return first != second and not (names and pair_names(names, first) == pair_names(names, second))
