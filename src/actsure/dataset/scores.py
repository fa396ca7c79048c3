"""Loading scores from files or memory, and pairing them with recordings."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.dataset import Dataset, Recording
from actsure.core.options import ScoreOptions, format_flag
from actsure.core.prediction import Prediction
from actsure.core.score import Score
from actsure.dataset.arguments import (
    has_row_number_index,
    index_by_name,
    is_data_frame,
    is_path,
    pair_by_position,
)
from actsure.dataset.checked_scores import read_directory_scores
from actsure.dataset.labels.normalisation import normalise_name
from actsure.dataset.recording_tables import load_table, pair_names, select_recording_column
from actsure.dataset.score_outliers import check_score_range, find_outlier_problems
from actsure.errors import Diagnostics, InputError, format_names, raise_problems, suggest_name
from actsure.io.score_benchmarks import is_jigsaws_meta, read_aqa7, read_jigsaws_meta, read_mtl_aqa
from actsure.io.scores import (
    DIFFICULTY_COLUMNS,
    SCORE_COLUMNS,
    ScoreRow,
    find_split_column,
    find_value_column,
    is_score_sheet,
    parse_score_rows,
)
from actsure.io.subjects import find_group_column
from actsure.io.tables.reader import HEADER_SEARCH_ROWS, TABLE_SUFFIXES
from actsure.io.tables.sheets import read_sheets
from actsure.io.tables.table import Table
from actsure.storage.scores import SCORES_FILE

COLUMN_OPTIONS = ("recording_column", "group_column", "split_column")
_MIN_CLIP_COUNT = 10  # With fewer, no 90% prediction interval can be calibrated.
_MAX_CLIP_COUNT = 10_000
_MAX_SCORE = 1e15
_SPAN_TOLERANCE = 0.5  # Seconds by which a span may extend beyond its recording.


def load_score_rows(
    scores: Any,
    options: ScoreOptions,
    *,
    difficulties: bool = False,
    is_prediction: bool = False,
    names: Sequence[str] = (),
    diagnostics: Diagnostics | None = None,
) -> list[ScoreRow]:
    """Read ``scores`` from a path, data frame, sequence, mapping, dataset or result.

    Parameters
    ----------
    difficulties
        Whether bare numbers are difficulties. A table then needs no score column.
    is_prediction
        Skips the check for typos and missing-value codes, which is for ground truth.
    names
        Those of the recordings, which are evidence for the column that names them.
    diagnostics
        Receives the decisions. The caller then checks that the column options were used, since
        they may be meant for another table.
    """
    check_score_range(options.score_range)
    path = Path(scores) if is_path(scores) else None
    if (
        path
        and path.is_dir()
        and not difficulties
        and (saved := read_directory_scores(path, is_prediction))
    ):
        scores, path = saved, None
    path = path / SCORES_FILE if path and path.is_dir() else path
    reader = _get_benchmark_reader(path) if path else None
    if is_data_frame(scores) or (path and not reader):
        quantity = "difficulty" if difficulties else "score"
        rows = _read_table_rows(path or scores, options, quantity, names, diagnostics)
    else:
        for name in ("score_column", *(() if diagnostics else COLUMN_OPTIONS)):
            if value := getattr(options, name):
                raise InputError(f"{format_flag(name)} {value} applies only to a table. Omit it.")
        rows = reader(path) if path and reader else _convert_values(scores, difficulties)
    if not rows:
        raise InputError("No scores were given. Give a table of recording and score.")
    tasks = sorted({row.score.task for row in rows if row.score.task})
    if options.task:
        rows = [
            row
            for row in rows
            if normalise_name(row.score.task or "") == normalise_name(options.task)
        ]
        if not rows:
            hint = f"They have {format_names(tasks)}." if tasks else "Omit the option."
            raise InputError(f"--task {options.task}: the scores have no such task. {hint}")
    elif len({(r.score.task, r.score.recording) for r in rows}) > len(
        _list_recording_names(rows)
    ) and not any(row.score.start is not None for row in rows):
        # Each task has a separate numbering, so recording names need the task as a prefix.
        rows = [_rename_row(row, f"{row.score.task}_{row.score.recording}") for row in rows]
    # A Dataset was checked when it was loaded, with the score range that was given then.
    is_checked = isinstance(scores, Dataset) and options.score_range is None
    if not (difficulties or is_prediction or is_checked):
        raise_problems(find_outlier_problems(rows, options.score_range))
    return rows


def _list_recording_names(rows: Iterable[ScoreRow]) -> list[str]:
    return list(dict.fromkeys(row.score.recording for row in rows))


def _rename_row(row: ScoreRow, name: str) -> ScoreRow:
    return replace(row, score=replace(row.score, recording=name))


def _get_benchmark_reader(path: Path) -> Callable[[Path], list[ScoreRow]] | None:
    by_suffix = {".pkl": read_mtl_aqa, ".mat": read_aqa7}
    return read_jigsaws_meta if is_jigsaws_meta(path) else by_suffix.get(path.suffix.casefold())


def is_score_file(path: Path) -> bool:
    """Return whether ``path`` is a score table or the annotation file of a public benchmark."""
    if path.suffix.casefold() in TABLE_SUFFIXES and not _get_benchmark_reader(path):
        with Diagnostics().catch_errors():
            return any(map(is_score_sheet, read_sheets(path, HEADER_SEARCH_ROWS)))
    return bool(_get_benchmark_reader(path))


def _read_table_rows(
    source: Any,
    options: ScoreOptions,
    quantity: str,
    names: Sequence[str],
    diagnostics: Diagnostics | None,
) -> list[ScoreRow]:
    requested = [getattr(options, name) for name in COLUMN_OPTIONS]
    headings = [*SCORE_COLUMNS, *DIFFICULTY_COLUMNS, options.score_column, *requested]
    table = load_table(source, [*filter(None, headings)])
    table, value_column = find_value_column(table, quantity, options.score_column)
    recording_column, group_column, split_column = (
        name if name and not (diagnostics and table.find_column(name) is None) else None
        for name in requested
    )
    excluded = [
        value_column,
        table.find_column(*SCORE_COLUMNS),
        table.find_column(*DIFFICULTY_COLUMNS),
    ]
    columns: dict[str, int | None] = {
        quantity: value_column,
        "recording": select_recording_column(table, recording_column, names, excluded),
    }
    if quantity == "score":
        columns["group"] = (
            None if group_column == "none" else find_group_column(table, group_column)
        )
        columns["split"] = find_split_column(table, split_column)
    rows = parse_score_rows(table, columns)
    if diagnostics:
        diagnostics.decisions += table.decisions
        diagnostics.notes += table.notes
    return rows


def _convert_values(scores: Any, difficulties: bool) -> list[ScoreRow]:
    """Convert numbers or ``Score`` objects: a sequence, mapping, Series, data set or result."""
    if isinstance(scores, Dataset):
        return [ScoreRow(s, "The data set", group=r.group) for r in scores for s in r.scores]
    values = getattr(scores, "predictions", scores)  # Of a cross-validation.
    values = getattr(values, "scores", values)
    if isinstance(values, list | tuple) and all(isinstance(item, Prediction) for item in values):
        values = [score for prediction in values for score in prediction.scores]
    if isinstance(values, np.ndarray) or has_row_number_index(values):
        values = values.tolist()
    is_positional = not hasattr(values, "items")
    # A Series can repeat a name, which a dict would hide.
    items = index_by_name(values) if is_positional else [(str(k), v) for k, v in values.items()]
    if all(isinstance(value, Score) for _, value in items):
        return [ScoreRow(value, f"Score {index}") for index, value in items]
    column = "difficulty" if difficulties else "score"
    # In exponent notation, no number can be mistaken for one with a thousands separator.
    cells = [
        [name, f"{value:.17e}" if isinstance(value, float | np.floating) else str(value)]
        for name, value in items
    ]
    table = Table(f"The {column} list", ["recording", column], cells, [*range(1, len(cells) + 1)])
    rows = parse_score_rows(table, {"recording": 0, column: 1})
    return [replace(row, is_positional=is_positional) for row in rows]


def _is_index_sequence(names: Collection[str]) -> bool:
    return set(names) == set(map(str, range(len(names))))


def _name_by_position(
    names: Sequence[str], rows: Sequence[ScoreRow], is_ordered: bool
) -> list[ScoreRow]:
    """Give each row of a list the name of the recording at its index."""
    if not is_ordered and set(names) <= set(_list_recording_names(rows)):
        return list(rows)
    source = rows[0].location.partition(", line ")[0]
    paired = pair_by_position(rows, names if is_ordered else None, source)
    return [_rename_row(row, name) for name, row in paired.items()]


def pair_scores(
    names: Sequence[str],
    rows: Sequence[ScoreRow],
    diagnostics: Diagnostics,
    *,
    is_ordered: bool = False,
) -> tuple[dict[str, list[ScoreRow]], list[str]]:
    """Return the rows of each of ``names``, sorted by start time, and the unpaired row names.

    If ``is_ordered``, ``names`` are in the caller's order, and a list of values pairs by position.
    """
    if names and rows[0].is_positional:
        rows = _name_by_position(names, rows, is_ordered)
    indices = pair_names(names, [row.score.recording for row in rows], [row.media for row in rows])
    paired = {}
    for name, row_indices in indices.items():
        matches = [_rename_row(rows[index], name) for index in row_indices]
        paired[name] = sorted(matches, key=lambda row: row.score.start or 0)
        diagnostics.problems += _find_duplicate_spans(name, paired[name])
    used = {index for row_indices in indices.values() for index in row_indices}
    unused = _list_recording_names(row for index, row in enumerate(rows) if index not in used)
    if paired and unused and "0" not in paired and _is_index_sequence(names):
        diagnostics.problems.append(
            f"The recordings are numbered from 0 to {len(names) - 1}, as those of a list are, but "
            f"the scores have no recording 0 and name {format_names(unused, 3)}. Give the "
            "recordings as a mapping by name, or the scores as a list in the same order."
        )
    return paired, unused


def _find_duplicate_spans(name: str, rows: Sequence[ScoreRow]) -> list[str]:
    rows_by_span: dict[tuple[float | None, float | None], ScoreRow] = {}
    for row in rows:
        first = rows_by_span.setdefault((row.score.start, row.score.end), row)
        if first is not row:
            return [
                f"{name} is listed twice: in {first.location} and in {row.location}. Keep one "
                "row, or if they are different spans of the recording, add 'start' and 'end'. "
                "If another column names the files, give --recording-column. If they are several "
                "raters' scores, give their mean as 'score', and each in a column judge_1, judge_2."
            ]
    return []


def pair_training_scores(
    names: Sequence[str],
    rows: Sequence[ScoreRow],
    diagnostics: Diagnostics,
    *,
    is_ordered: bool = False,
) -> dict[str, list[ScoreRow]]:
    """Call `pair_scores`, and report unpaired recordings and scores to ``diagnostics``."""
    paired, unused = pair_scores(names, rows, diagnostics, is_ordered=is_ordered)
    unscored = [name for name in names if name not in paired]
    if names and not paired:
        diagnostics.problems.append(describe_unpaired_scores(names, rows))
    elif unscored:
        diagnostics.notes.append(
            f"No score is given for {len(unscored)} of the recordings ({format_names(unscored)}), "
            f"so the scorer leaves them out.{suggest_name(unscored[0], unused)}"
        )
    if paired and unused:
        diagnostics.notes.append(
            f"Scores that have no recording: {len(unused)} ({format_names(unused)})."
        )
    return paired


def describe_unpaired_scores(names: Collection[str], rows: Sequence[ScoreRow]) -> str:
    """Return the error message for when no row matches any of ``names``."""
    tasks = sorted({row.score.task for row in rows if row.score.task})
    hint = f", or choose one of {format_names(tasks)} with --task" if len(tasks) > 1 else ""
    return (
        f"None of the recordings ({format_names(names, 3)}) is named like the scores "
        f"({format_names(_list_recording_names(rows), 3)}). Put each file's name in a column "
        f"'recording', or name that column with --recording-column{hint}."
    )


def convert_to_annotation(name: str, rows: Sequence[ScoreRow]) -> Annotation:
    """Return an annotation that holds only the split and the group of the recording ``name``."""
    for row in rows:
        if (row.split, row.group) != (rows[0].split, rows[0].group):
            raise InputError(
                f"{rows[0].location} and {row.location} put {name} in different splits or groups. "
                "Give the recording one split and one group, or cut it into separate files."
            )
    source = rows[0].location.partition(", line ")[0]
    return Annotation(name, source, split=rows[0].split, group=rows[0].group)


def find_span_problems(
    recordings: Iterable[Recording], paired: Mapping[str, list[ScoreRow]]
) -> list[str]:
    """Return one message for each scored span that is outside its recording."""
    return [
        f"{row.location}: {start:g} to {end:g} s is not within {recording.name}, which runs from "
        f"{grid.start:g} to {grid.end:g} s. Give seconds, or remove the columns 'start' and 'end'."
        for recording in recordings
        for row in paired.get(recording.name, ())
        for grid, start, end in [(recording.grid, row.score.start, row.score.end)]
        if start is not None and end is not None
        if not (
            grid.start - _SPAN_TOLERANCE <= start < grid.end and end <= grid.end + _SPAN_TOLERANCE
        )
    ]


def check_difficulties(
    scores: Sequence[Score],
    advice: str = "Fill in the column 'difficulty', or train with --no-difficulty.",
) -> None:
    """Raise `InputError`, ending in ``advice``, unless every difficulty is positive."""
    if invalid := [s for s in scores if s.difficulty is None or s.difficulty <= 0]:
        problem = "is missing" if invalid[0].difficulty is None else "is not above 0"
        raise InputError(
            f"The difficulty of {format_names((s.title for s in invalid), 4)} {problem}. {advice}"
        )


def check_training_scores(scores: Sequence[Score]) -> None:
    """Raise `InputError` if ``scores`` are too few, too many, too large or constant."""
    if len(scores) < _MIN_CLIP_COUNT:
        raise InputError(
            f"There are {len(scores)} scored clips to train on, and a scorer needs at least "
            f"{_MIN_CLIP_COUNT}. Score more: a few dozen are a useful start."
        )
    if len(scores) > _MAX_CLIP_COUNT:
        raise InputError(
            f"There are {len(scores):,} scored clips to train on, and the limit is "
            f"{_MAX_CLIP_COUNT:,}. Train on a part of them, or on one task at a time."
        )
    if too_large := [score.title for score in scores if abs(score.score) > _MAX_SCORE]:
        raise InputError(
            f"The score of {format_names(too_large, 4)} is over the limit of 1e15. Check it."
        )
    if len({score.score for score in scores}) == 1:
        raise InputError(
            f"Every score to train on is {scores[0].score:g}, so there is nothing to learn. "
            "Check the column, or add clips with other scores."
        )
