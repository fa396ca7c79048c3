"""The spans of ``audit.csv``, and the answers that were given to them in ``actsure review``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from actsure.core.points import NO_POINTS
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.dataset.labels.checked import merge_unlabelled_runs
from actsure.dataset.labels.corrections import Corrections
from actsure.errors import InputError
from actsure.io.tables.reader import read_table
from actsure.storage.corrections import Selection, read_decisions
from actsure.storage.results import AUDIT_FILE, CORRECTIONS_FILE, Run, read_segmentation_run

_COLUMNS = ("recording", "start", "end", "inclusion_probability")


@dataclass(frozen=True)
class AuditSpan:
    """The row ``row_index`` of ``audit.csv``, counted from 0 after the header."""

    row_index: int
    recording: str
    selection: Selection


@dataclass(frozen=True)
class AuditAnswer:
    """An audit span that was answered on every track.

    Attributes
    ----------
    tracks
        The model's tracks, followed by any labels that the answers add.
    labels
        By track name, clipped to the span. ``IGNORE_INDEX`` where the rater could not tell.
    """

    span: AuditSpan
    tracks: tuple[Track, ...]
    labels: Mapping[str, RunLengthLabels]


def read_audit_spans(directory: Path, run: Run) -> list[AuditSpan]:
    """Return the rows of ``audit.csv`` in order. Empty if there is no such file."""
    path = directory / AUDIT_FILE
    if not path.is_file():
        return []
    table, advice = read_table(path, _COLUMNS), "Run `actsure audit` again, or move the file away."
    columns = [index for name in _COLUMNS if (index := table.find_column(name)) is not None]
    if len(columns) < len(_COLUMNS):
        raise InputError(f"{path} needs the columns {', '.join(_COLUMNS)}. {advice}")
    spans = []
    rows = zip(table.get_cells(columns[0]), *table.parse_numbers(*columns[1:]), strict=True)
    for index, (name, start, end, probability) in enumerate(rows):
        recording = run.recordings.get(name)
        if (
            not recording
            or start is None
            or end is None
            or not (max(start, recording.grid.start) < min(end, recording.grid.end))
        ):
            raise InputError(
                f"{table.format_location(index)} is not a span of a predicted recording. {advice}"
            )
        spans.append(AuditSpan(index, name, Selection(start, end, "random", probability)))
    return spans


def list_unanswered_tracks(span: AuditSpan, answers: Corrections) -> Sequence[str]:
    """Return the names of the tracks on which ``span`` has not been answered as a whole."""
    bounds = span.selection.start, span.selection.end
    return [
        track.name
        for track in answers.tracks
        if not any(
            decision.selection and (decision.selection.start, decision.selection.end) == bounds
            for decision in answers.decisions.get((span.recording, track.name), ())
        )
    ]


def read_audit_answers(directory: Path) -> list[AuditAnswer]:
    """Return the answered spans of an output directory's ``audit.csv``, in that file's order."""
    run = read_segmentation_run(directory)
    answers = Corrections.from_decisions(
        read_decisions(directory / CORRECTIONS_FILE), run.tracks, run.recordings, is_audit=True
    )

    def get_labels(span: AuditSpan, track: Track) -> RunLengthLabels:
        grid = run.recordings[span.recording].grid
        runs = merge_unlabelled_runs(answers.get_decided_labels(span.recording, track, grid))
        runs = runs.with_points(answers.overlay_points(NO_POINTS, span.recording, track))
        return runs.clip(span.selection.start, span.selection.end)

    return [
        AuditAnswer(
            span, answers.tracks, {track.name: get_labels(span, track) for track in answers.tracks}
        )
        for span in read_audit_spans(directory, run)
        if not list_unanswered_tracks(span, answers)
    ]
