"""Incremental construction of an ``Annotation``, with validation of each value and interval."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from actsure.core.annotation import Annotation, PointEvent
from actsure.core.segmentation import DEFAULT_TRACK, Segment
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.tables.times import Times

# Above this value, float64 cannot represent every integer.
_MAX_TIME = 2.0**53
_FRAME_INDEX_TOLERANCE = 2
_TERMINATORS = ("", "end", "stop", "finish", "eof")

type Action = Literal["start", "stop", "toggle", "point"]


def parse_number(value: object, location: str) -> float:
    """Parse a time from JSON or XML, where it may be a string."""
    try:
        return float(value if type(value) is float else str(value))
    except ValueError:
        raise InputError(
            f"{location}: the time {str(value)[:60]!r} is not a number. Correct it."
        ) from None


def group_by[K, V](get_key: Callable[[V], K], values: Iterable[V]) -> dict[K, list[V]]:
    groups = defaultdict(list)
    for value in values:
        groups[get_key(value)].append(value)
    return groups


def parse_label(value: object, location: str) -> str:
    """Parse a label from JSON, where it may be a number."""
    if isinstance(value, str) and value.isascii():
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{location}: the label {str(value)[:60]!r} is not text. Correct it.")
    return str(value).encode(errors="replace").decode()


class Event(NamedTuple):
    """A row of an event log. A ``toggle`` alternately starts and stops its state."""

    location: str
    time: float
    track: str
    label: str
    modifiers: str = ""
    action: Action = "point"


@dataclass
class AnnotationBuilder:
    """Collects one recording's intervals and diagnostics, and other ``Annotation`` ``fields``."""

    recording: str
    source: str
    segments: list[Segment] = field(default_factory=list)
    points: list[PointEvent] = field(default_factory=list)
    unlabelled: list[Segment] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    fields: dict[str, Any] = field(default_factory=dict)
    frame_indices: Sequence[tuple[float | None, float | None]] = ()

    def add_note(self, message: str) -> None:
        self.diagnostics.notes.append(f"{self.source}: {message}")

    def set_clock(self, times: Times) -> None:
        unit = "frames" if times.unit == "frames" else "seconds"
        self.fields.update(unit=unit, time_zone=times.time_zone)

    def add_interval(
        self,
        location: str,
        label: str,
        start: float,
        end: float | None,
        track: str = "",
        **uncertainty: Any,
    ) -> None:
        """Add a segment, a point event if ``end == start``, or an unlabelled span if no label."""
        label, track = label.strip(), track.strip() or DEFAULT_TRACK
        if not (abs(start) < _MAX_TIME and abs(end or 0) < _MAX_TIME):
            raise InputError(
                f"{location}: '{label}' runs from {start} to {end}. Give finite times."
            )
        if end is None or end < start:
            subject = f"'{label}'" if track == DEFAULT_TRACK else f"'{label}' of {track}"
            problem = "and never stops. Add its stop, or remove it"
            if end is not None:
                problem = f"but ends earlier, at {end:.12g}. Correct its times"
            elif label in ("", "NA"):
                subject, problem = "the row that", "has no label and no end. Complete or remove it"
            self.diagnostics.problems.append(
                f"{location}: {subject} starts at {start:.12g} {problem}."
            )
        elif end == start:
            bounds = (uncertainty.get(key) for key in ("confidence", "start_low", "start_high"))
            self.points.append(PointEvent(label, start, track, *bounds))
        elif label:
            self.segments.append(Segment(label, start, end, track, **uncertainty))
        else:
            self.unlabelled.append(Segment("", start, end, track))

    def add_events(self, events: Iterable[Event]) -> None:
        """Pair starts with stops by track, label and modifiers."""
        open_states: dict[tuple[str, str, str], list[Event]] = defaultdict(list)
        for event in sorted(events, key=attrgetter("time")):
            _, time, track, label, modifiers, action = event
            starts = open_states[track, label, modifiers.replace(" ", "")]
            if action == "point":
                self._add_state(event, time)
            elif action == "start" or (action == "toggle" and not starts):
                starts.append(event)
            elif starts:
                # A repetition's start may be listed before the previous one's simultaneous stop.
                is_repetition = len(starts) > 1 and starts[-1].time == time
                self._add_state(starts.pop(-2 if is_repetition else -1), time)
                while len(starts) > is_repetition:
                    self._add_state(starts.pop(-1 - is_repetition), None)
            else:
                self.diagnostics.problems.append(
                    f"{event.location}: '{event.label}' stops at {event.time:.12g} but never "
                    "started. Add its start, or remove it."
                )
        for start in (start for starts in open_states.values() for start in starts):
            self._add_state(start, None)

    def add_starts(self, events: Sequence[Event]) -> None:
        """Add one track's phases, each of which lasts until the next starts."""
        for event, next_event in pairwise(events):
            self._add_state(event, next_event.time)
        if (last := events[-1]).label.casefold() not in _TERMINATORS:
            start = PointEvent(last.label, last.time, last.track.strip() or DEFAULT_TRACK)
            self.fields["open_segments"] = (*self.fields.get("open_segments", ()), start)
            self.add_note(f"'{last.label}' of {self.recording} lasts until the recording ends.")

    def _add_state(self, start: Event, end: float | None) -> None:
        self.add_interval(start.location, start.label, start.time, end, start.track)

    def restrict_to(
        self, start: float, end: float | None, duration: float | None = None, offset: float = 0
    ) -> None:
        """Mark the time before ``start`` and after ``end`` as unlabelled on every track."""
        tracks = dict.fromkeys([s.track for s in self.segments] + [p.track for p in self.points])
        spans = [(offset, start + offset), ((end or math.inf) + offset, (duration or 0) + offset)]
        for track in tracks or [DEFAULT_TRACK]:
            self.unlabelled += [Segment("", *span, track) for span in spans if span[0] < span[1]]
            if end and not duration:
                tail = PointEvent("", end + offset, track)
                self.fields["open_segments"] = (*self.fields.get("open_segments", ()), tail)

    def _check_frame_indices(self, offset: float) -> None:
        """Keep the (seconds, frame index) pairs if they contradict a constant frame rate."""
        pairs = {t - offset: int(i) for t, i in self.frame_indices if t is not None and i and i > 0}
        # Frame indices restart in each media file.
        if max(pairs, default=0) > 0 and len(self.fields.get("media", ())) < 2:
            rate = self.fields.get("rate") or pairs[max(pairs)] / max(pairs)
            if any(abs(t * rate - index) > _FRAME_INDEX_TOLERANCE for t, index in pairs.items()):
                self.fields["frame_indices"] = tuple((t + offset, pairs[t]) for t in sorted(pairs))
                self.add_note(
                    f"the times and frame indices of {self.recording} do not fit {rate:.4g} frames "
                    "a second, so the frame rate varies."
                )

    def label_valueless_tracks(self) -> None:
        """Use the track name as the label in each track that has only unlabelled spans."""
        tracks = dict.fromkeys(span.track for span in self.unlabelled)
        for segment in self.segments:
            tracks.pop(segment.track, None)
        self.segments += [replace(s, label=s.track) for s in self.unlabelled if s.track in tracks]
        self.unlabelled = [span for span in self.unlabelled if span.track not in tracks]
        if tracks:
            self.add_note(
                f"where a tier has no values, its name is the label: {format_names(tracks)}."
            )

    def build(self, offset: float = 0, **fields: Any) -> Annotation:
        """Return the annotation, with ``offset`` subtracted. ``fields`` go to ``Annotation``."""
        self._check_frame_indices(offset)
        if offset:
            self.add_note(
                f"the time offset of {self.recording}, {offset:g} s, is subtracted, so that times "
                "count from the start of its media."
            )
        if count := len(self.unlabelled):
            self.add_note(
                f"spans without a label count as unlabelled time ({count} in {self.recording})."
            )
        return Annotation(
            self.recording,
            self.source,
            tuple(self.segments),
            tuple(self.points),
            unlabelled=tuple(self.unlabelled),
            diagnostics=self.diagnostics,
            **self.fields | fields,
        ).shift_times(shift=-offset)
