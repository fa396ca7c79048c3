"""Segments, tracks, and the segmentation of a recording."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_TRACK = "actions"
BACKGROUND = "background"
UNLABELLED = "unlabelled"
UNLABELLED_SPELLINGS = (UNLABELLED, "unlabeled")

SEGMENT_COLUMNS = (
    "recording",
    "track",
    "label",
    "start",
    "end",
    "confidence",
    "runner_up",
    "start_low",
    "start_high",
    "end_low",
    "end_high",
)
UNFAMILIAR_COLUMN = "unfamiliar"
_get_segment_cells = attrgetter(*SEGMENT_COLUMNS[1:])


@dataclass(frozen=True, slots=True)
class Segment:
    """A labelled span from ``start`` (included) to ``end`` (excluded), in seconds.

    The fields from ``confidence`` on are ``None`` unless they have been calibrated.
    """

    label: str
    start: float
    end: float
    track: str = DEFAULT_TRACK
    confidence: float | None = None
    runner_up: str | None = None
    start_low: float | None = None
    start_high: float | None = None
    end_low: float | None = None
    end_high: float | None = None

    def __post_init__(self) -> None:
        if not (math.isfinite(self.start) and math.isfinite(self.end) and self.start < self.end):
            raise InputError(
                f"'{self.label}' runs from {self.start} to {self.end}. "
                "A segment must end after it starts."
            )

    @property
    def duration(self) -> float:
        return self.end - self.start


@dataclass(frozen=True, slots=True)
class PointEvent:
    """An event with no duration, at ``time`` seconds.

    The fields from ``confidence`` on are ``None`` unless they have been calibrated.
    """

    label: str
    time: float
    track: str = DEFAULT_TRACK
    confidence: float | None = None
    time_low: float | None = None
    time_high: float | None = None


@dataclass(frozen=True)
class Track:
    """A set of mutually exclusive labels over time, of which one may be the background class.

    ``point_labels`` are the labels of its point events, which may occur during any segment.
    """

    name: str
    labels: tuple[str, ...]
    background: str | None = None
    point_labels: tuple[str, ...] = ()

    @property
    def has_segments(self) -> bool:
        """False for a track of point events alone, whose only class is the background."""
        return not self.point_labels or self.labels != (self.background,)

    @property
    def background_index(self) -> int | None:
        return self.labels.index(self.background) if self.background else None


@dataclass(frozen=True)
class Segmentation:
    """One recording's segments, labelled by a person or predicted.

    Time that no segment covers is background, except for the spans in ``unlabelled``, which
    count in no loss or metric. Only their track and times are used.
    ``unfamiliar`` is whether the model flagged the recording; ``None`` for ground truth.
    ``points`` are the point events, which iteration and ``len`` exclude.

    >>> walk = Segmentation("m1", (Segment("walk", 2.0, 4.0),))
    >>> walk.tracks
    ('actions',)
    """

    recording: str
    segments: tuple[Segment, ...]
    unlabelled: tuple[Segment, ...] = ()
    unfamiliar: bool | None = None
    points: tuple[PointEvent, ...] = ()

    @classmethod
    def from_runs(
        cls, recording: str, tracks: Sequence[Track], labels: Sequence[RunLengthLabels]
    ) -> Segmentation:
        """Convert run-length labels in seconds, one for each of ``tracks``."""
        segments, unlabelled = [], []
        for track, runs in zip(tracks, labels, strict=True):
            edges = runs.edges.tolist()
            for class_index, start, end in zip(
                runs.class_indices.tolist(), edges, edges[1:], strict=False
            ):
                if class_index == IGNORE_INDEX:
                    unlabelled.append(Segment("", start, end, track.name))
                else:
                    segments.append(Segment(track.labels[class_index], start, end, track.name))
        return cls(recording, tuple(segments), tuple(unlabelled), None, list_points(tracks, labels))

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.segments)

    def __len__(self) -> int:
        return len(self.segments)

    @property
    def tracks(self) -> tuple[str, ...]:
        names = [span.track for span in (*self.segments, *self.unlabelled)]
        return tuple(dict.fromkeys(names + [point.track for point in self.points]))

    def list_rows(self) -> list[tuple[Any, ...]]:
        """Return the values of ``SEGMENT_COLUMNS``, ordered by track and start.

        An unlabelled span is a row whose label is ``None``, so that no sum by label includes it
        and no reader takes it for background. A point event is a row whose start equals its end.
        """
        rows = [(self.recording, *_get_segment_cells(segment)) for segment in self.segments]
        if not (self.unlabelled or self.points):
            return rows
        for point in self.points:
            bounds = point.time_low, point.time_high
            cells = point.time, point.time, point.confidence, None, *bounds, *bounds
            rows.append((self.recording, point.track, point.label, *cells))
        empty_cells = (None,) * (len(SEGMENT_COLUMNS) - 5)
        rows += [
            (self.recording, span.track, None, span.start, span.end, *empty_cells)
            for span in self.unlabelled
        ]
        track_indices = {track: index for index, track in enumerate(self.tracks)}
        return sorted(rows, key=lambda row: (track_indices[row[1]], row[3]))

    def to_frame(self) -> pd.DataFrame:
        """Return the segments with the columns of ``segments.csv``."""
        return build_segment_frame([self])


def list_points(
    tracks: Sequence[Track], labels: Sequence[RunLengthLabels]
) -> tuple[PointEvent, ...]:
    """Return the point events of ``labels``, one for each of ``tracks``."""
    events = []
    for track, runs in zip(tracks, labels, strict=True):
        points = runs.points
        columns = points.label_indices, points.times, points.confidence, *points.bounds.T
        for index, time, *details in zip(*(column.tolist() for column in columns), strict=True):
            values = (None if math.isnan(value) else value for value in details)
            events.append(PointEvent(track.point_labels[index], time, track.name, *values))
    return tuple(events)


def build_segment_frame(segmentations: Iterable[Segmentation]) -> pd.DataFrame:
    """Return the rows of all ``segmentations`` with the columns of ``segments.csv``."""
    import pandas as pd

    rows = [
        (*row, segmentation.unfamiliar)
        for segmentation in segmentations
        for row in segmentation.list_rows()
    ]
    return pd.DataFrame(rows, columns=[*SEGMENT_COLUMNS, UNFAMILIAR_COLUMN])
