"""Helpers for annotation writers: time quantisation, placeholder labels, linked media and XML."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, indent, tostring

from actsure.core.annotation import Annotation
from actsure.core.segmentation import DEFAULT_TRACK, UNLABELLED, UNLABELLED_SPELLINGS, Segment
from actsure.core.timebase import check_rate, round_to_edge
from actsure.errors import InputError, format_names, log_note
from actsure.io.media import is_playable

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def list_tracks(annotation: Annotation) -> list[str]:
    tracks = [s.track for s in list_spans(annotation)] + [p.track for p in annotation.points]
    return list(dict.fromkeys(tracks)) or [DEFAULT_TRACK]


def add_rater(name: str, annotation: Annotation, annotations: Sequence[Annotation]) -> str:
    """Append the rater to ``name``, if ``annotations`` have several raters."""
    has_others = annotation.rater and any(other.rater != annotation.rater for other in annotations)
    return f"{name} ({annotation.rater})" if has_others else name


def select_track(annotation: Annotation, track: str) -> Annotation:
    return replace(
        annotation,
        segments=tuple(span for span in annotation.segments if span.track == track),
        unlabelled=tuple(span for span in annotation.unlabelled if span.track == track),
        points=tuple(point for point in annotation.points if point.track == track),
    )


def convert_to_frames(annotation: Annotation, fps: float | None) -> Annotation:
    """Convert to integer frames, from seconds at ``fps`` or else at ``annotation.rate``."""
    if annotation.unit == "frames":
        return replace(convert_to_ticks(annotation, 1, "a frame"), rate=annotation.rate or fps)
    if (rate := fps or annotation.rate) is None:
        raise InputError(
            f"{annotation.source} counts in seconds, and this format in frames. Give --fps."
        )
    check_rate(rate, "--fps")
    return replace(convert_to_ticks(annotation, rate, "a frame"), unit="frames", rate=rate)


def convert_to_ticks(annotation: Annotation, rate: float, tick_name: str) -> Annotation:
    """Round all times to non-negative integer ticks at ``rate`` per second, and log any loss."""

    def round_to_tick(time: float) -> int:
        return max(0, int(round_to_edge(min(time * rate, 2.0**62))))

    def round_spans(spans: Iterable[Segment]) -> tuple[Segment, ...]:
        edges = ((span, round_to_tick(span.start), round_to_tick(span.end)) for span in spans)
        return tuple(
            Segment(s.label, start, end, s.track) for s, start, end in edges if start < end
        )

    segments = round_spans(annotation.segments)
    if any(s.start < 0 for s in annotation.segments) or any(p.time < 0 for p in annotation.points):
        log_note(f"{annotation.recording}: this format has no negative times, so they are clipped.")
    if dropped_count := len(annotation.segments) - len(segments):
        log_note(
            f"{annotation.recording}: {dropped_count} segments cover less than {tick_name}, "
            "and are omitted."
        )
    return replace(
        annotation,
        segments=segments,
        unlabelled=round_spans(annotation.unlabelled),
        points=tuple(replace(point, time=round_to_tick(point.time)) for point in annotation.points),
        duration=None if annotation.duration is None else round_to_tick(annotation.duration),
    )


def log_dropped_points(annotation: Annotation, format_name: str) -> None:
    if annotation.points:
        labels = format_names(dict.fromkeys(point.label for point in annotation.points))
        log_note(
            f"{annotation.recording}: {format_name} cannot store point events, so "
            f"{len(annotation.points)} are omitted ({labels}). --to table keeps them."
        )


def name_unlabelled_spans(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Assign one placeholder label to all unlabelled spans, for formats that require a label.

    The placeholder is ``unlabelled``, with underscores appended until it differs from all labels.
    """
    labels = {segment.label.casefold() for a in annotations for segment in a.segments}
    labels |= {point.label.casefold() for a in annotations for point in a.points}
    label = make_unique(UNLABELLED, "_", labels)
    return [
        replace(a, unlabelled=tuple(replace(s, label=label) for s in a.unlabelled))
        for a in annotations
    ]


def make_unique(name: str, suffix: str, used_names: Collection[str]) -> str:
    while name in used_names:
        name += suffix
    return name


def is_placeholder(label: str) -> bool:
    """Return whether ``label`` stands for unlabelled time, as from ``name_unlabelled_spans``."""
    return label.casefold().rstrip("_") in UNLABELLED_SPELLINGS


def log_placeholder(annotations: Sequence[Annotation], format_name: str) -> str | None:
    """Log and return the label from ``name_unlabelled_spans``, unless all time is labelled."""
    labels = {a.recording: a.unlabelled[0].label for a in annotations if a.unlabelled}
    if placeholder := min(labels.values(), default=None):
        log_note(
            f"{format_names(labels, 3)}: {format_name} cannot "
            f"mark time as unlabelled, so that time has the label '{placeholder}'. It is "
            "neither a behaviour nor background: exclude it from any analysis."
        )
    return placeholder


def locate_media(annotation: Annotation) -> list[str]:
    """Return each playable file's absolute path, or its declared name if it is not found.

    A relative name is resolved against the directory of the annotation file.
    """
    directory = Path(annotation.source).parent
    return [
        str(path.absolute()) if (path := directory / name).is_file() else name
        for name in annotation.media
        if is_playable(name)
    ]


def format_xml(root: Element) -> str:
    indent(root)
    text = tostring(root, encoding="unicode")
    if match := _INVALID_XML_CHARACTER.search(text):
        raise InputError(
            f"A label or track contains the control character {match[0]!r}, which is invalid "
            "in XML. Rename it, or use --to table."
        )
    return text + "\n"


def list_spans(annotation: Annotation) -> tuple[Segment, ...]:
    return annotation.segments + annotation.unlabelled
