"""Tables of time spans by recording, as ``suggest`` and ``audit`` write them."""

from pathlib import Path
from typing import Any, get_args

from actsure.core.annotation import LabelledSpan, SelectionMethod
from actsure.errors import InputError, format_names, raise_problems
from actsure.io.tables.reader import read_table
from actsure.io.tables.times import TimeOptions, parse_seconds

SPAN_COLUMNS = ("recording", "start", "end", "selection_method", "inclusion_probability")
_SELECTION_METHODS = get_args(SelectionMethod.__value__)


def read_span_table(path: Path) -> dict[str, list[LabelledSpan]]:
    """Return the spans in seconds by recording, in the table's order.

    The first three of ``SPAN_COLUMNS`` are required, and other columns are ignored. A span
    without ``selection_method`` is ``random`` if it has a probability, else ``manual``.
    """
    table = read_table(path, SPAN_COLUMNS)
    name_column, start_column, end_column, method_column, probability_column = (
        table.find_column(name, f"{name} (s)") for name in SPAN_COLUMNS
    )
    if name_column is None or start_column is None or end_column is None:
        raise InputError(
            f"{path} has the columns {format_names(table.header)}. A table of spans needs "
            "recording, start and end, in seconds."
        )
    if not table.rows:
        raise InputError(f"{path} lists no spans. Add a row for each span.")
    times = parse_seconds(table, [start_column, end_column], TimeOptions(), declared_unit="seconds")
    starts, ends = times.seconds.tolist()
    probabilities = table.parse_column(probability_column)
    names, methods = table.get_cells(name_column), table.get_cells(method_column)
    spans: dict[str, list[LabelledSpan]] = {}
    problems = []
    for row, (start, end, probability) in enumerate(zip(starts, ends, probabilities, strict=True)):
        location = table.format_location(row)
        method: Any = methods[row].casefold() or ("manual" if probability is None else "random")
        if not names[row] or not start < end:
            problem = "a span needs a recording, a start and a later end. Correct the row"
        elif method not in _SELECTION_METHODS:
            problem = f"selection_method is '{method}'. Use {format_names(_SELECTION_METHODS)}"
        elif probability is not None and not 0 < probability <= 1:
            problem = f"inclusion_probability is {probability:g}. Give a value in (0, 1], or none"
        else:
            span = LabelledSpan(
                start, end, selection_method=method, inclusion_probability=probability
            )
            spans.setdefault(names[row], []).append(span)
            continue
        problems.append(f"{location}: {problem}.")
    raise_problems(problems)
    return spans
