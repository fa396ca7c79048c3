"""What labelling and review share: a directory's log, and saving and undoing decisions."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.dataset.labels.audit import AuditSpan
from actsure.dataset.labels.corrections import (
    Corrections,
    filter_active_decisions,
    matches_recording,
)
from actsure.errors import InputError
from actsure.io.files import lock_file
from actsure.review.definitions import DefinitionEdit, apply_edit, clean_name, complete_definition
from actsure.review.span_ranking import ReviewSpan
from actsure.storage.corrections import (
    CheckedPoint,
    CheckedScore,
    CheckedSpan,
    CorrectionsFile,
    Decision,
    Selection,
    TrackDefinition,
)
from actsure.storage.results import CORRECTIONS_FILE, RecordingInfo, Run

EMPTY = -3
"""The class index of time that has data, but neither a prediction nor a label."""

type Mode = Literal["suggested", "recording", "second_opinion", "scores", "audit"]
type Version = tuple[int, int, int]


class EditConflictError(InputError):
    """A decision was based on a version that another page has since changed."""


@dataclass(frozen=True)
class Viewer:
    """Who is looking at the page, and which spans they are going through."""

    rater: str | None = None
    mode: Mode = "suggested"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rater", clean_name(self.rater, "rater") if self.rater else None)

    @property
    def is_audit(self) -> bool:
        return self.mode == "audit"

    @property
    def is_blind(self) -> bool:
        """Whether predictions and the decisions of other raters are withheld."""
        return self.mode in ("audit", "second_opinion")


DEFAULT_VIEWER = Viewer()


@dataclass(frozen=True)
class Proposal:
    """A decision as the page sends it. `Decision` describes the fields that they share.

    Attributes
    ----------
    id, tab
        Unique identifiers of the decision and of the browser tab.
    base_version
        The ``Workspace.version`` that the page was displaying.
    """

    id: str
    tab: str
    base_version: Version
    recording: str
    track: str
    displayed_span: tuple[float, float]
    spans: tuple[CheckedSpan, ...] = ()
    selection: Selection | None = None
    splits: tuple[float, ...] = ()
    point_span: tuple[float, float] | None = None
    points: tuple[CheckedPoint, ...] = ()
    score: CheckedScore | None = None


class Workspace(ABC):
    """A directory that is open in the page. All state is on disk, so processes can share it.

    Attributes
    ----------
    recordings
        Those that the page offers.
    corrections
        The active decisions of all raters, without audit answers.
    """

    run: Run
    recordings: Mapping[str, RecordingInfo]
    corrections: Corrections
    audit_spans: Sequence[AuditSpan] = ()

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.log = CorrectionsFile(directory / CORRECTIONS_FILE)
        self._lock = threading.RLock()
        self._frames_checksum = 0

    @abstractmethod
    def _reload_changes(self) -> None:
        """Read what has changed on disk, and update ``corrections``."""

    @abstractmethod
    def get_base_labels(self, recording: str, track_index: int) -> RunLengthLabels:
        """Return the labels under all decisions. ``IGNORE_INDEX`` marks time without data."""

    @property
    def version(self) -> Version:
        """The checksum of the predictions, and the numbers of decisions and of definitions."""
        decision_count = len(self.log.decisions)
        return self._frames_checksum, decision_count, len(self.log.entry_ids) - decision_count

    @contextmanager
    def synchronise_state(self) -> Iterator[Self]:
        """Lock out other threads, and load the changes that other processes have made."""
        with self._lock:
            self._reload_changes()
            yield self

    def get_stored_definition(self, track_name: str) -> TrackDefinition | None:
        return self.log.definitions.get(track_name)

    def list_definitions(self) -> list[TrackDefinition]:
        return [
            complete_definition(self.get_stored_definition(track.name), track)
            for track in self.corrections.tracks
        ]

    def get_visible_corrections(self, viewer: Viewer) -> Corrections:
        if viewer.is_audit:
            return Corrections.from_decisions(
                self.log.decisions, self.corrections.tracks, self.recordings, is_audit=True
            )
        return self.corrections.select_rater(viewer.rater) if viewer.is_blind else self.corrections

    def get_decided_labels(self, recording: str, track_index: int) -> RunLengthLabels:
        track, grid = self.corrections.tracks[track_index], self.recordings[recording].grid
        return self.corrections.get_decided_labels(recording, track, grid)

    def get_recording(self, name: str) -> RecordingInfo:
        if name not in self.recordings:
            raise InputError(f"There is no recording '{name}' here. Reload the page.")
        return self.recordings[name]

    def get_track_index(self, recording: str, track: str) -> int:
        """Return the index of ``track``, after validating it and ``recording``."""
        self.get_recording(recording)
        names = [candidate.name for candidate in self.corrections.tracks]
        if track not in names:
            raise InputError(f"There is no track '{track}' here. Reload the page.")
        return names.index(track)

    def resolve_recording(self, name: str, viewer: Viewer) -> str:
        """Return the recording that the page calls ``name``: in an audit, a row index."""
        if not viewer.is_audit:
            return name
        if not (name.isdecimal() and int(name) < len(self.audit_spans)):
            raise InputError("That span is not in the audit. Reload the page.")
        return self.audit_spans[int(name)].recording

    def get_margin(self, recording: str, track: str) -> float:
        """Return the seconds of context that a span needs on either side."""
        return max(0.5, 2 / self.recordings[recording].grid.rate)

    def get_span_length(self, recording: str) -> float:
        """Return the default length of a span that no model has selected, in seconds."""
        return max(20.0, 100 / self.recordings[recording].grid.rate)

    def expand_instant(self, span: ReviewSpan) -> tuple[float, float]:
        """Return the start and end of the span to display for the instant ``span.start``."""
        grid, radius = (
            self.recordings[span.recording].grid,
            self.get_span_length(span.recording) / 4,
        )
        start, end = grid.to_seconds(grid.to_edges([span.start - radius, span.start + radius]))
        return float(start), float(end)

    def list_undecided_spans(
        self, recording: str, track: Track, corrections: Corrections
    ) -> list[tuple[float, float]]:
        """Return the time that has data and on which ``corrections`` has no decision."""
        base = self.get_base_labels(recording, corrections.tracks.index(track))
        decided = corrections.get_decided_labels(recording, track, self.recordings[recording].grid)
        return [
            span
            for index in np.flatnonzero(decided.class_indices == IGNORE_INDEX)
            for span in _list_spans_with_data(base, *decided.edges[index : index + 2])
            if span[1] - span[0] > 1e-6
        ]

    def save_decision(self, proposal: Proposal, viewer: Viewer = DEFAULT_VIEWER) -> None:
        """Save a decision. Idempotent for a repeated ``proposal.id``."""
        with lock_file(self.log.path), self.synchronise_state():
            if proposal.id in self.log.entry_ids:
                return
            if proposal.base_version[0] != self.version[0]:
                raise EditConflictError(
                    "The directory was predicted again in the meantime. Check the span again."
                )
            name = self.resolve_recording(proposal.recording, viewer)
            recording = self.get_recording(name)
            decision = Decision(
                proposal.id,
                _format_current_time(),
                proposal.tab,
                name,
                recording.fingerprint,
                recording.grid,
                "",
                None,
                proposal.displayed_span,
                rater=viewer.rater,
            )
            if proposal.score:
                self.check_score(name, proposal.score)
                decision = replace(decision, score=proposal.score)
            else:
                decision = self._add_labels(replace(decision, is_audit=viewer.is_audit), proposal)
            self._check_conflicts(decision, proposal.base_version, viewer)
            self.log.add(decision)
            self._reload_changes()

    def check_score(self, recording: str, score: CheckedScore) -> None:
        """Raise ``InputError`` unless ``recording`` has a clip that ``score`` can apply to."""
        raise InputError("This directory has no scores. They come from a model that scores.")

    def _add_labels(self, decision: Decision, proposal: Proposal) -> Decision:
        """Validate labels, and snap times to a boundary within half a frame, else to a frame."""
        track_index, grid = self.get_track_index(decision.recording, proposal.track), decision.grid
        track, selection = self.corrections.tracks[track_index], proposal.selection
        base = self.get_base_labels(decision.recording, track_index)
        if decision.is_audit:
            answered = self.audit_spans[int(proposal.recording)].selection
            selection, boundaries = selection and answered, np.array([answered.start, answered.end])
        else:
            decided = self.get_decided_labels(decision.recording, track_index)
            boundaries = np.union1d(base.edges, decided.edges)
        if selection and selection.method == "exhaustive":
            selection = _include_missing_time(selection, base)
        defined = {x.name: x.is_point for x in self.list_definitions()[track_index].labels}

        def snap_time(time: float) -> float:
            nearest = boundaries[np.abs(boundaries - time).argmin()]
            is_close = abs(nearest - time) < 0.5 / grid.rate
            return float(nearest if is_close else grid.to_seconds(grid.to_edges(time)))

        def check_label(label: str, is_point: bool) -> str:
            if label not in defined and proposal.base_version[2] != self.version[2]:
                raise EditConflictError("Another page has just changed the labels. Check again.")
            if defined.get(label, is_point) != is_point:
                raise InputError(f"'{label}' cannot be both a segment and a point event.")
            return label if label in defined else clean_name(label, "label")

        spans = tuple(
            CheckedSpan(span.label and check_label(span.label, False), start, end)
            for span in proposal.spans
            for start, end in _list_spans_with_data(
                base, snap_time(span.start), snap_time(span.end)
            )
        )
        if not spans and (proposal.spans or not proposal.point_span):
            raise InputError("That span holds no frame with data, so nothing was saved.")
        low, high = np.subtract(proposal.point_span or (0, 0), 1e-6)
        if not all(
            low <= point.time < high and _list_spans_with_data(base, point.time, point.time + 1e-6)
            for point in proposal.points
        ):
            raise InputError("A point event must lie on a frame with data, within point_span.")
        return replace(
            decision,
            track=track.name,
            background=track.background,
            spans=spans,
            selection=selection,
            splits=tuple(map(snap_time, proposal.splits)),
            point_span=proposal.point_span,
            points=tuple(replace(p, label=check_label(p.label, True)) for p in proposal.points),
        )

    def _check_conflicts(self, decision: Decision, base_version: Version, viewer: Viewer) -> None:
        """Reject a decision that would overwrite a newer one from another page."""
        start, end = _get_extent(decision)
        for other in self.log.decisions[base_version[1] :]:
            other_start, other_end = _get_extent(other)
            if (
                (other.recording, other.track) == (decision.recording, decision.track)
                and other.tab != decision.tab
                and other_start < end
                and other_end > start
                and self.is_visible(other, viewer)
            ):
                raise EditConflictError("Another page has just changed this span. Check it again.")

    def is_visible(self, decision: Decision, viewer: Viewer) -> bool:
        """Return whether ``viewer`` is shown the effect of ``decision``."""
        if viewer.is_audit or decision.is_audit:
            return viewer.is_audit and decision.is_audit
        return not viewer.is_blind or decision.rater == viewer.rater

    def list_undoable_decisions(self, viewer: Viewer) -> list[Decision]:
        """Return the active decisions that ``viewer`` can see, in order."""
        track_names = {"", *(track.name for track in self.corrections.tracks)}
        return [
            decision
            for decision in filter_active_decisions(self.log.decisions)
            if decision.recording in self.recordings
            and decision.track in track_names
            and matches_recording(decision, self.recordings[decision.recording])
            and self.is_visible(decision, viewer)
        ]

    def undo_decision(
        self, entry_id: str, tab: str, viewer: Viewer = DEFAULT_VIEWER, target_id: str | None = None
    ) -> Decision | None:
        """Undo and return the decision ``target_id``, by default the last one made in ``tab``."""
        with lock_file(self.log.path), self.synchronise_state():
            if duplicates := [
                decision for decision in self.log.decisions if decision.id == entry_id
            ]:
                return duplicates[0]
            candidates = [
                decision
                for decision in self.list_undoable_decisions(viewer)
                if (decision.id == target_id if target_id else decision.tab == tab)
            ]
            if not candidates:
                return None
            last = candidates[-1]
            self.log.add(
                replace(
                    last,
                    id=entry_id,
                    timestamp=_format_current_time(),
                    tab=tab,
                    rater=viewer.rater,
                    undoes=last.id,
                    spans=(),
                    splits=(),
                    points=(),
                )
            )
            self._reload_changes()
        return last

    def list_fixed_labels(self, track_name: str) -> list[str]:
        """Return the labels that cannot be renamed or removed: the model's and the background."""
        tracks = (track for track in self.run.tracks if track.name == track_name)
        names = [name for track in tracks for name in (*track.labels, *track.point_labels)]
        return names + [t.background for t in self.corrections.tracks if t.background]

    def edit_definition(self, edit: DefinitionEdit) -> None:
        """Add, rename or remove a label or track. Idempotent for a repeated ``edit.id``."""
        with lock_file(self.log.path), self.synchronise_state():
            if edit.id in self.log.entry_ids:
                return
            if self.run.tracks and edit.action.endswith("_track"):
                raise InputError("The tracks are the model's. Label others with `actsure label`.")
            used_labels = {
                label
                for decision in filter_active_decisions(self.log.decisions)
                if decision.track == edit.track
                for label in (
                    *(s.label for s in decision.spans),
                    *(p.label for p in decision.points),
                )
                if label
            }
            definition = apply_edit(
                edit, self.list_definitions(), self.list_fixed_labels(edit.track), used_labels
            )
            self.log.add(replace(definition, id=edit.id, timestamp=_format_current_time()))
            self._reload_changes()


def _include_missing_time(selection: Selection, base: RunLengthLabels) -> Selection:
    """Extend ``selection`` over adjacent time without data, which a pass in time order skips."""
    times = np.array([selection.start - 1e-6, selection.end + 1e-6])
    indices = base.edges[1:-1].searchsorted(times)
    is_missing = base.class_indices[indices] == IGNORE_INDEX
    start, end = np.where(
        is_missing, base.edges[indices + np.arange(2)], [selection.start, selection.end]
    )
    return replace(selection, start=float(start), end=float(end))


def _get_extent(decision: Decision) -> tuple[float, float]:
    """Return the time range that ``decision`` changes."""
    if score := decision.score:
        return (-math.inf, math.inf) if score.end is None else (score.start or 0, score.end)
    times = [time for span in decision.spans for time in (span.start, span.end)]
    times = [*times, *(decision.point_span or ())] or list(decision.displayed_span)
    return min(times), max(times)


def _list_spans_with_data(
    base: RunLengthLabels, start: float, end: float
) -> list[tuple[float, float]]:
    """Return the parts of ``[start, end)`` in which the recording has input data."""
    coverage = RunLengthLabels.from_edges(base.edges, base.class_indices != IGNORE_INDEX)
    bounds = np.column_stack([coverage.edges[:-1], coverage.edges[1:]])[coverage.class_indices == 1]
    return [(low, high) for low, high in bounds.clip(start, end).tolist() if low < high]


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
