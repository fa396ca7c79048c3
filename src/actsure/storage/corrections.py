"""``corrections.jsonl``: the append-only log of the decisions and label definitions of a page."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actsure.core.annotation import SelectionMethod
from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.io.files import MAX_TEXT_BYTES
from actsure.storage.results import GRID_SCHEMA
from actsure.storage.schema import Converter, DocumentFormat, Key, Schema, make_list_codec


@dataclass(frozen=True)
class CheckedSpan:
    """A reviewed span, in seconds. ``label`` is ``None`` if the rater could not decide."""

    label: str | None
    start: float
    end: float

    def __post_init__(self) -> None:
        if not self.start < self.end or self.label == "":
            raise InputError("A span must end after it starts, and its label cannot be empty.")


@dataclass(frozen=True)
class CheckedPoint:
    """A point event that a rater set or accepted, at ``time`` seconds."""

    label: str
    time: float


@dataclass(frozen=True)
class CheckedScore:
    """A score that a rater set or accepted. Without ``start`` and ``end`` it is the recording's."""

    value: float
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Selection:
    """The span that the page offered, in seconds, and how it was selected."""

    start: float
    end: float
    method: SelectionMethod
    inclusion_probability: float | None = None

    def __post_init__(self) -> None:
        probability = self.inclusion_probability
        if not self.start < self.end or not (probability is None or 0 < probability <= 1):
            raise InputError(
                "A selection must end after it starts, with an inclusion_probability in (0, 1]."
            )


@dataclass(frozen=True)
class Decision:
    """A rater's decision on one track of one recording. It does not depend on the model.

    Attributes
    ----------
    timestamp, tab
        When it was made, and in which browser tab.
    fingerprint, grid
        Distinguish the recording from another with the same name.
    background
        The track's background label at that time.
    displayed_span
        The start and end of the span that was on screen.
    undoes
        The ``id`` of an earlier decision that this one reverts.
    selection
        Set if the rater answered an offered span as a whole, and not by a single edit.
    splits
        The boundaries between touching segments of one label. They replace all earlier ones
        within ``spans``, ends included.
    point_span, points
        ``points`` replace the earlier point events in ``point_span``, whose end is excluded.
    score
        Set in a decision on a score, which has no ``track``.
    is_audit
        Whether it answers a span of ``audit.csv``, and so changes no prediction or training label.
    """

    id: str
    timestamp: str
    tab: str
    recording: str
    fingerprint: str
    grid: Grid
    track: str
    background: str | None
    displayed_span: tuple[float, float]
    spans: tuple[CheckedSpan, ...] = ()
    undoes: str | None = None
    rater: str | None = None
    selection: Selection | None = None
    splits: tuple[float, ...] = ()
    point_span: tuple[float, float] | None = None
    points: tuple[CheckedPoint, ...] = ()
    score: CheckedScore | None = None
    is_audit: bool = False


@dataclass(frozen=True)
class LabelDefinition:
    """A label and its keyboard key, which is empty if all keys are taken."""

    name: str
    key: str
    is_point: bool = False


@dataclass(frozen=True)
class TrackDefinition:
    """All labels of a track. It replaces the track's earlier definition.

    Attributes
    ----------
    previous_name, renamed_labels
        The track's former name, and the new label for each former one. They apply to all earlier
        decisions.
    """

    id: str
    timestamp: str
    name: str
    labels: tuple[LabelDefinition, ...]
    previous_name: str | None = None
    renamed_labels: Mapping[str, str] = field(default_factory=dict)

    def rename_decision(self, decision: Decision) -> Decision:
        if decision.track != (self.previous_name or self.name):
            return decision
        names = self.renamed_labels
        return replace(
            decision,
            track=self.name,
            spans=tuple(
                replace(span, label=span.label and names.get(span.label, span.label))
                for span in decision.spans
            ),
            points=tuple(replace(p, label=names.get(p.label, p.label)) for p in decision.points),
        )


_SPAN = Schema(CheckedSpan, label="label", start="start", end="end")
_POINT = Schema(CheckedPoint, label="label", time="time")
_SCORE = Schema(CheckedScore, value="value", start="start", end="end")
_SELECTION = Schema(
    Selection,
    start="start",
    end="end",
    method="method",
    inclusion_probability="inclusion_probability",
)
_DECISION = Schema(
    Decision,
    id="id",
    timestamp="at",
    tab="tab",
    recording="recording",
    fingerprint="fingerprint",
    grid=Key("grid", GRID_SCHEMA),
    track="track",
    background="background",
    displayed_span="stretch",
    spans=Key("spans", make_list_codec(_SPAN)),
    undoes="undoes",
    rater=Key("rater", default=None, omit_default=True),
    selection=Key("selection", _SELECTION, default=None, omit_default=True),
    splits=Key("splits", default=(), omit_default=True),
    point_span=Key("point_span", default=None, omit_default=True),
    points=Key("points", make_list_codec(_POINT), default=[], omit_default=True),
    score=Key("score", _SCORE, default=None, omit_default=True),
    is_audit=Key("is_audit", default=False, omit_default=True),
)
_LABEL = Schema(LabelDefinition, name="name", key="key", is_point="is_point")
_DEFINITION = Schema(
    TrackDefinition,
    id="id",
    timestamp="at",
    name="track",
    labels=Key("labels", make_list_codec(_LABEL)),
    previous_name="previous_track",
    renamed_labels="renamed_labels",
)

type LogEntry = Decision | TrackDefinition


def _encode_entry(entry: LogEntry) -> dict[str, Any]:
    return _DECISION.encode(entry) if isinstance(entry, Decision) else _DEFINITION.encode(entry)


def _decode_entry(document: Mapping[str, Any]) -> LogEntry:
    return _DEFINITION.decode(document) if "labels" in document else _DECISION.decode(document)


_LINE_FORMAT = DocumentFormat(Converter(_encode_entry, _decode_entry), version=2)


class CorrectionsFile:
    """Reads the log incrementally. Several processes may share the file.

    Attributes
    ----------
    decisions
        In order, with the current names of their tracks and labels.
    definitions
        The latest definition of each track, in order of creation.
    entry_ids
        The ``id`` of every line.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode: int | None = None
        self._clear_entries()

    def _clear_entries(self) -> None:
        self.decisions: list[Decision] = []
        self.definitions: dict[str, TrackDefinition] = {}
        self.entry_ids: list[str] = []
        self._offset = 0

    def read_updates(self) -> bool:
        """Read the appended lines, and return whether the entries changed."""
        status = self.path.stat() if self.path.is_file() else None
        size, inode = (status.st_size, status.st_ino) if status else (0, None)
        if size > MAX_TEXT_BYTES:
            raise InputError(f"{self.path} is over the limit of 2 GiB. Move it away.")
        is_replaced = bool(self._offset) and (inode != self._inode or size < self._offset)
        if is_replaced:
            self._clear_entries()
        self._inode = inode
        if size == self._offset:
            return is_replaced
        with self.path.open("rb") as stream:
            stream.seek(self._offset)
            *lines, unterminated_line = re.split(b"[\r\n]", stream.read())
        new_entries = [
            self._parse_line(line, decision_number)
            for decision_number, line in enumerate(
                filter(bytes.strip, lines), start=len(self.entry_ids) + 1
            )
        ]
        self._offset += sum(len(line) + 1 for line in lines)
        # An unterminated line was truncated by a crash, or saved by an editor and is complete.
        with suppress(InputError):
            new_entries.append(self._parse_line(unterminated_line, 0))
            self._offset += len(unterminated_line)
        for entry in new_entries:
            self._apply_entry(entry)
        return is_replaced or bool(new_entries)

    def _apply_entry(self, entry: LogEntry) -> None:
        self.entry_ids.append(entry.id)
        if isinstance(entry, Decision):
            self.decisions.append(entry)
            return
        if entry.previous_name or entry.renamed_labels:
            self.decisions = list(map(entry.rename_decision, self.decisions))
        self.definitions = {
            entry.name if name == entry.previous_name else name: definition
            for name, definition in self.definitions.items()
        } | {entry.name: entry}

    def _parse_line(self, line: bytes, decision_number: int) -> LogEntry:
        text = line.decode("utf-8-sig", errors="replace")
        return _LINE_FORMAT.parse(text, f"{self.path}, decision {decision_number},")

    def add(self, entry: LogEntry) -> None:
        """Append and fsync. The caller must hold the file lock and call `read_updates` first."""
        line = _LINE_FORMAT.serialise(entry).encode() + b"\n"
        with self.path.open("a+b") as stream:
            stream.truncate(self._offset)
            stream.seek(max(0, self._offset - 1))
            stream.write(line if stream.read(1) in (b"", b"\n") else b"\n" + line)
            stream.flush()
            os.fsync(stream.fileno())


def read_decisions(path: Path) -> list[Decision]:
    corrections_file = CorrectionsFile(path)
    corrections_file.read_updates()
    return corrections_file.decisions
