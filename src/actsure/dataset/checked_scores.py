"""The scores of an output directory after a review, and those among them that a person set."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actsure.core.prediction import Prediction
from actsure.core.score import Score
from actsure.dataset.labels.corrections import Corrections
from actsure.dataset.occurrences import find_occurrences, resolve_each_labels
from actsure.errors import InputError, log_note
from actsure.io.tables.reader import read_table
from actsure.storage.corrections import CheckedScore
from actsure.storage.results import Run, read_predictions, read_run
from actsure.storage.scores import SCORES_FILE, read_saved_scores

CHECKED_COLUMN = "checked"


@dataclass(frozen=True)
class ReviewedScore:
    """A recording, or an occurrence from ``start`` to ``end``, with its scores.

    Attributes
    ----------
    predicted
        ``None`` for an occurrence that a correction added after the model had scored.
    checked_value
        The score that a person set or accepted.
    """

    recording: str
    start: float | None
    end: float | None
    predicted: Score | None = None
    checked_value: float | None = None

    @property
    def score(self) -> Score | None:
        """The person's score, else the model's."""
        if self.checked_value is None:
            return self.predicted and replace(self.predicted, start=self.start, end=self.end)
        score = Score(self.recording, self.checked_value, start=self.start, end=self.end)
        predicted = self.predicted or score
        return replace(score, difficulty=predicted.difficulty, task=predicted.task)


type Clip = ReviewedScore | Score | CheckedScore


def _is_same_clip(first: Clip, second: Clip) -> bool:
    """Return whether both are entire recordings, or overlap with an IoU above 0.5."""
    if first.start is None or first.end is None or second.start is None or second.end is None:
        return first.start is None and second.start is None
    overlap = min(first.end, second.end) - max(first.start, second.start)
    return 2 * overlap > max(first.end, second.end) - min(first.start, second.start)


def correct_scores(
    scores: Sequence[Score],
    run: Run,
    corrections: Corrections,
    load_prediction: Callable[[str], Prediction],
) -> list[ReviewedScore]:
    """Apply the decisions on scores, and make the scored occurrences follow corrected segments.

    ``load_prediction`` returns a recording's uncorrected prediction.
    """
    rows: dict[str, list[ReviewedScore]] = defaultdict(list, {name: [] for name in run.recordings})
    for score in scores:
        rows[score.recording].append(ReviewedScore(score.recording, score.start, score.end, score))
    each = run.settings.get("scorer", {}).get("each") if run.tracks else None
    for name in {name for name, _ in corrections.decisions} if each else ():
        track_index, class_indices = resolve_each_labels(each or (), corrections.tracks)
        runs = corrections.apply_to(load_prediction(name)).labels[track_index]
        rows[name] = [
            replace(
                next((row for row in rows[name] if _is_same_clip(row, clip)), None)
                or ReviewedScore(name, None, None),
                start=clip.start,
                end=clip.end,
            )
            for clip in find_occurrences(name, runs, class_indices)
        ]
    for decision in corrections.score_decisions:
        rows[decision.recording] = [
            replace(row, checked_value=checked.value)
            if (checked := decision.score) and _is_same_clip(row, checked)
            else row
            for row in rows[decision.recording]
        ]
    return [row for recording_rows in rows.values() for row in recording_rows]


def read_directory_scores(directory: Path, is_prediction: bool) -> list[Score] | None:
    """Return the scores that a person set in the page or typed into ``scores.csv``.

    With ``is_prediction``, return the model's scores instead. ``None`` means that ``scores.csv``
    is to be read as it is, since no model wrote it or no review changed it.
    """
    run, predicted = read_run(directory), read_saved_scores(directory)
    if not (run and predicted):
        return None
    if is_prediction:
        return predicted if run.reviewed else None
    rows = correct_scores(
        predicted,
        run,
        Corrections.from_directory(directory, run),
        lambda name: read_predictions(directory, run, [name])[0],
    )
    checked = [row for row in rows if row.checked_value is not None]
    edited = list(_iterate_edited_rows(directory / SCORES_FILE, rows))
    by_clip = {(row.recording, row.start): row.score for row in (*checked, *edited)}
    if not by_clip:
        raise InputError(
            f"{directory} holds predicted scores that nobody has checked. Check some with "
            f"`actsure review`, or name {directory / SCORES_FILE} to take them all."
        )
    log_note(
        f"{len(by_clip)} scores in {directory} were set by a person and count. Those that were "
        "only predicted do not."
    )
    return [score for score in by_clip.values() if score]


def _iterate_edited_rows(path: Path, rows: Sequence[ReviewedScore]) -> Iterator[ReviewedScore]:
    """Yield the table's rows whose score is neither the model's nor that set in the page."""
    if not path.is_file():
        return
    table = read_table(path, ("recording", "score"))
    if table.find_column("recording") is None or table.find_column("score") is None:
        raise InputError(f"{path} needs the columns recording and score. Restore its header.")
    values, starts, ends = (
        [None] * len(table.rows) if column is None else table.parse_numbers(column)[0]
        for column in map(table.find_column, ("score", "start", "end"))
    )
    # Spreadsheets turn 001 into 1.
    rows_by_name = defaultdict(list)
    for row in rows:
        rows_by_name[row.recording.lstrip("0")].append(row)
    names = table.get_cells(table.find_column("recording"))
    for name, value, start, end in zip(names, values, starts, ends, strict=True):
        clip = ReviewedScore(name, start, end)
        row = next((r for r in rows_by_name[name.lstrip("0")] if _is_same_clip(r, clip)), clip)
        known_values = [row.checked_value, row.predicted.score if row.predicted else None]
        if value is not None and not any(_is_rounded(value, known) for known in known_values):
            yield replace(row, checked_value=value)


def _is_rounded(value: float, original: float | None) -> bool:
    """Return whether a spreadsheet may have saved ``original`` as ``value``."""
    return original is not None and any(
        abs(round(original, digits) - value) < 1e-9 for digits in range(1, 16)
    )
