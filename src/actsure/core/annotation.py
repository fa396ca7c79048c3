"""A recording's labels as a file states them, and the provenance of labelled time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from actsure.core.segmentation import DEFAULT_TRACK, Segment, Track
from actsure.core.segmentation import PointEvent as PointEvent
from actsure.errors import Diagnostics, InputError

type SelectionMethod = Literal["exhaustive", "model", "random", "manual"]


@dataclass(frozen=True, slots=True)
class LabelledSpan:
    """A labelled time range of one track, with its rater and how it was selected for labelling.

    Spans overlap where a review has checked time that an annotation file also labels.

    Attributes
    ----------
    start, end
        In seconds; ``end`` is excluded.
    rater
        ``None`` unless the input names the person.
    selection_method
        ``exhaustive`` for the labelled time of an annotation file; ``model`` for time that was
        checked in review, where the model's uncertainty determines what is shown; ``random``
        for a span sampled with a known probability; ``manual`` for one that the user chose.
    inclusion_probability
        The probability that the span was selected, or ``None`` if it is unknown.
    """

    start: float
    end: float
    track: str = DEFAULT_TRACK
    rater: str | None = None
    selection_method: SelectionMethod = "exhaustive"
    inclusion_probability: float | None = 1.0


@dataclass(frozen=True)
class Annotation:
    """One file's labels for one recording by one rater, unvalidated.

    Segments may overlap and be unsorted. Two of one label that touch are repetitions.

    Attributes
    ----------
    recording
        The name that the file gives the recording, else the file's stem.
    source
        The file, as messages should name it.
    unit
        The unit of all times. Frames count from 0 and, like seconds, exclude the end.
        Dates with times are seconds since 1970.
    rate
        The frame rate that the file states.
    duration
        The recording's length, if the file states it.
    per_frame
        Whether the file accounts for every frame up to ``duration``, so that the recording must
        be as long, and a frame without a label is background.
    unlabelled
        Spans that the file itself marks as not yet labelled.
    columns
        The label columns of a one-hot table, which all tables of a data set must share.
    media
        Names of the media files, in the order in which they play end to end.
    media_durations
        Their lengths in seconds, if the file states them.
    split
        ``train``, ``test`` or any other partition name in the file.
    rater
        The person who labelled, if the file names one. Each rater has a separate annotation.
    raters
        The rater's name by track, after annotations of different tracks are merged.
    open_segments
        The starts of segments that last until the recording ends, as a log's last phase does.
        One without a label starts unlabelled time.
    time_zone
        The zone of times that are dates. ``None`` if they state none, and are stored as if UTC.
    has_clock_times
        Whether the times are written as ``HH:MM:SS``, which may be elapsed time or time of day.
    viewed_spans
        From ``--labelled-spans``, in the recording's seconds and never shifted. Gaps inside them
        are background, and all other time is unlabelled.
    label_columns
        The columns of labels, if the source is a table with a row for each frame or sample.
    labelled_spans
        The provenance of the labelled time, in seconds, if the source states it.
    subjects
        The people or animals that the file names. Each is a track, or the recording's group.
    frame_indices
        Pairs of a time in seconds and its frame index from 0, sorted, if the file states both.
        They locate the labels in a stream that has frames but no timestamps.
    diagnostics
        The reader's notes, and problems that affect only this recording, such as a state that
        never stops. The code that uses the recording must raise them.
    unfamiliar
        Whether the model flagged the recording. ``None`` unless actsure predicted the segments.
    ignored_options
        The read options that were set but do not apply to the file's format.
    reviewed
        The model's tracks, if the labels come only from a review. Unchecked time is unlabelled.
    corrections
        Annotations from reviews. They override the other labels after tracks are resolved.
    """

    recording: str
    source: str
    segments: tuple[Segment, ...] = ()
    points: tuple[PointEvent, ...] = ()
    unit: Literal["seconds", "frames"] = "seconds"
    rate: float | None = None
    duration: float | None = None
    per_frame: bool = False
    unlabelled: tuple[Segment, ...] = ()
    columns: tuple[str, ...] = ()
    media: tuple[str, ...] = ()
    media_durations: tuple[float, ...] = ()
    split: str | None = None
    group: str | None = None
    raters: Mapping[str, str] = field(default_factory=dict, hash=False)
    diagnostics: Diagnostics = field(default_factory=Diagnostics, hash=False)
    reviewed: tuple[Track, ...] = ()
    corrections: tuple[Annotation, ...] = ()
    unfamiliar: bool | None = None
    ignored_options: tuple[str, ...] = ()
    rater: str | None = None
    open_segments: tuple[PointEvent, ...] = ()
    frame_indices: tuple[tuple[float, int], ...] = ()
    time_zone: str | None = "UTC"
    viewed_spans: tuple[LabelledSpan, ...] | None = None
    subjects: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    labelled_spans: tuple[LabelledSpan, ...] = ()
    has_clock_times: bool = False

    def to_seconds(self, fps: float | None = None) -> Annotation:
        """Convert frames to seconds, at ``self.rate`` or else at ``fps``."""
        if self.unit == "seconds":
            return self
        rate = self.rate or fps
        if rate is None:
            raise InputError(f"{self.source} counts in frames and states no rate. Give --fps.")
        return replace(self.shift_times(rate=rate), unit="seconds", rate=rate)

    def shift_times(self, *, rate: float = 1.0, shift: float = 0.0) -> Annotation:
        """Divide every time by ``rate``, then add ``shift``."""
        if rate == 1 and not shift:
            return self

        def shift_spans(spans: tuple[Segment, ...]) -> tuple[Segment, ...]:
            return tuple(
                Segment(s.label, s.start / rate + shift, s.end / rate + shift, s.track)
                for s in spans
            )

        def shift_points(points: tuple[PointEvent, ...]) -> tuple[PointEvent, ...]:
            return tuple(PointEvent(p.label, p.time / rate + shift, p.track) for p in points)

        return replace(
            self,
            segments=shift_spans(self.segments),
            unlabelled=shift_spans(self.unlabelled),
            points=shift_points(self.points),
            open_segments=shift_points(self.open_segments),
            frame_indices=tuple((time / rate + shift, i) for time, i in self.frame_indices),
            duration=None if self.duration is None else self.duration / rate,
        )
