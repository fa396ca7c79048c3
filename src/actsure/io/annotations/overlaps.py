"""Detecting a column of raters or recordings whose name does not state that role."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

from actsure.errors import InputError
from actsure.io.annotations.builder import group_by
from actsure.io.annotations.columns import TimeSpan
from actsure.io.annotations.label_table import LabelTable

_MIN_OVERLAP_FRACTION = 0.25
_MAX_REMAINING_FRACTION = 0.1


def check_overlaps(labelled: LabelTable, labels: Sequence[str], spans: Sequence[TimeSpan]) -> None:
    """Raise if many rows of one label overlap, and a column without a role separates them."""

    def count_overlaps(groups: Iterable[list[int]], keys: Sequence[Hashable]) -> int:
        return sum(
            second[0] < first[1] and first != second
            for group in groups
            for rows in group_by(keys.__getitem__, group).values()
            for first, second in pairwise(sorted((spans[i][0], spans[i][1] or 0) for i in rows))
        )

    table, groups = labelled.table, [rows for *_, rows in labelled.iterate_tracks()]
    overlap_count = count_overlaps(groups, labels)
    if overlap_count < max(1, _MIN_OVERLAP_FRACTION * len(table)):
        return
    for column in sorted(set(range(len(table.header))) - labelled.reserved):
        cells, name = table.get_cells(column), table.get_column_name(column)
        # A row counter or a measurement separates any rows.
        is_category = "" not in cells and 2 * len(set(cells)) <= len(cells)
        keys = list(zip(labels, cells, strict=True))
        if is_category and count_overlaps(groups, keys) <= _MAX_REMAINING_FRACTION * overlap_count:
            raise InputError(
                f"{table.source}: {overlap_count} rows overlap a row of the same label that "
                f"differs in '{name}'. Give --rater-column '{name}' or --recording-column "
                f"'{name}'. Otherwise rename that column 'track', or remove it to merge the rows."
            )
