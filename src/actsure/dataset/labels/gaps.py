"""Finding gaps between segments that are so long that they may never have been annotated."""

from collections.abc import Iterable, Sequence

from actsure.core.annotation import Annotation
from actsure.core.segmentation import Segment
from actsure.dataset.labels.normalisation import get_track_names
from actsure.dataset.labels.tracks import AlignedAnnotation
from actsure.errors import format_names

type Span = tuple[float, float]

_MIN_DURATION_FRACTION = 0.1
_MIN_INNER_GAP_RATIO = 4
# Among few gaps, one is often much longer than the others by chance.
_MIN_INNER_GAPS_PER_LONG_GAP = 3


def list_gaps(recording: AlignedAnnotation, missing_spans: Iterable[Span] = ()) -> list[Span]:
    """Return the time before each annotated span, which may be empty, and after the last."""
    annotation = recording.annotation
    spans = [(s.start, s.end) for s in (*annotation.segments, *_list_unlabelled(annotation))]
    spans += [(point.time, point.time) for point in annotation.points]
    gaps, max_end = [], recording.start
    for start, end in sorted([*spans, *missing_spans]):
        gaps.append((max_end, max(start, max_end)))
        max_end = max(max_end, end)
    return [*gaps, (max_end, recording.end)]


def _list_unlabelled(annotation: Annotation) -> list[Segment]:
    """A track that is entirely unlabelled says nothing about the gaps of the other tracks."""
    tracks = get_track_names(annotation)
    return [span for span in annotation.unlabelled if span.track in tracks or not tracks]


def find_long_gaps(recording: AlignedAnnotation, missing_spans: Iterable[Span] = ()) -> list[Span]:
    """Return the gaps over a tenth of the recording that stand out from its other gaps.

    A leading or trailing gap must exceed every inner gap, and inner gaps must be four times as
    long as all others. ``missing_spans`` have no input data, so they need no labels.
    """
    annotation = recording.annotation
    if annotation.per_frame or annotation.reviewed or annotation.viewed_spans is not None:
        return []
    gaps = list_gaps(recording, missing_spans)
    min_length = _MIN_DURATION_FRACTION * (recording.end - recording.start)
    outer_gap = max(gaps[0], gaps[-1], key=_get_length)
    if _get_length(outer_gap) > max([min_length, *map(_get_length, gaps[1:-1])]) + 1e-6:
        return [outer_gap]
    if _list_unlabelled(annotation):  # The file itself states which time was not annotated.
        return []
    gaps.sort(key=_get_length, reverse=True)
    for count in range(1, (len(gaps) - 2) // _MIN_INNER_GAPS_PER_LONG_GAP + 1):
        threshold = max(min_length, _MIN_INNER_GAP_RATIO * _get_length(gaps[count]))
        if _get_length(gaps[count - 1]) > threshold + 1e-6:
            return gaps[:count]
    return []


def _get_length(span: Span) -> float:
    return span[1] - span[0]


def describe_long_gaps(gaps: Sequence[tuple[AlignedAnnotation, Span]]) -> list[str]:
    """Return the problem that asks what ``gaps`` mean, if there are any."""
    descriptions = []
    for recording, (start, end) in gaps:
        annotation = recording.annotation
        if end == recording.end or start == recording.start:
            text = f"the {'last' if end == recording.end else 'first'} {end - start:.1f} s"
        else:
            text = f"the {end - start:.1f} s from {start:.1f} to {end:.1f} s"
        rater = f" (rater {annotation.rater})" if annotation.rater else ""
        descriptions.append(f"{text} of {annotation.recording}{rater}")
    if not descriptions:
        return []
    return [
        f"Nothing is labelled in {format_names(descriptions, 3)}. If nothing happened there, give "
        "--gaps background; if that time was not annotated, give --gaps unlabelled."
    ]
