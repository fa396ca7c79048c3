"""``--labelled-spans``: the time that was viewed, outside which nothing counts as labelled."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from actsure.core.annotation import Annotation, LabelledSpan
from actsure.core.segmentation import Segment
from actsure.core.timebase import Grid
from actsure.dataset.labels.pairing import pair_annotations
from actsure.dataset.labels.timing import Timebase
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.spans import read_span_table


def apply_viewed_spans(
    annotations: Sequence[Annotation], paths: Sequence[str], diagnostics: Diagnostics
) -> list[Annotation]:
    """Set ``viewed_spans`` from the span tables in ``paths``.

    A listed recording without annotations gets an empty one. Unlisted recordings are dropped.
    """
    spans: dict[str, list[LabelledSpan]] = {}
    for path in paths:
        for name, items in read_span_table(Path(path)).items():
            spans.setdefault(name, []).extend(items)
    files = [annotation for annotation in annotations if not annotation.reviewed]
    pairing = pair_annotations(list(spans), files, diagnostics)
    for name, annotation in pairing.find_near_matches():
        raise InputError(
            f"{paths[0]} lists '{name}', and {annotation.source} labels '{annotation.recording}'. "
            "If these are one recording, give both the same name."
        )
    unused_names = list(dict.fromkeys(annotation.recording for annotation in pairing.unused))
    if unused_names and not pairing.pairs:
        raise InputError(
            f"None of the recordings in {paths[0]} ({format_names(spans, 3)}) is named like the "
            f"labels ({format_names(unused_names, 3)}). Check --labelled-spans."
        )
    if unused_names:
        diagnostics.notes.append(
            "Left out, as --labelled-spans lists no span of them: the labels of "
            f"{format_names(unused_names)}."
        )
    if pairing.unlabelled:
        diagnostics.notes.append(
            f"No annotation names {format_names(pairing.unlabelled)}, so all of the listed spans "
            "are background there."
        )
    return [
        *(
            replace(annotation, recording=name, viewed_spans=tuple(dict.fromkeys(items)))
            for name, items in spans.items()
            for annotation in pairing.pairs.get(name) or [Annotation(name, str(paths[0]))]
        ),
        *(annotation for annotation in annotations if annotation.reviewed),
    ]


def join_divided_segments(annotation: Annotation, grid: Grid) -> Annotation:
    """Join segments of one label that touch where two viewed spans do: they are no repetitions."""
    if not annotation.viewed_spans:
        return annotation
    starts, ends = grid.to_edges([(span.start, span.end) for span in annotation.viewed_spans]).T
    shared_edges = set(starts.tolist()) & set(ends.tolist())
    segments: list[Segment] = []
    indices_by_end: dict[tuple[str, str, int], int] = {}
    for segment in sorted(annotation.segments, key=lambda segment: segment.start):
        start, end = grid.to_edges([segment.start, segment.end]).tolist()
        index = indices_by_end.pop((segment.track, segment.label, start), len(segments))
        if index < len(segments):
            segments[index] = replace(segments[index], end=max(segments[index].end, segment.end))
        else:
            segments.append(segment)
        if end in shared_edges:
            indices_by_end[segment.track, segment.label, end] = index
    if len(segments) == len(annotation.segments):
        return annotation
    return replace(annotation, segments=tuple(segments))


def clip_viewed_spans(
    annotation: Annotation, timebase: Timebase, diagnostics: Diagnostics
) -> tuple[LabelledSpan, ...] | None:
    """Return the viewed spans within the recording, and note the segments that lie outside them."""
    if (spans := annotation.viewed_spans) is None:
        return None
    location, grid, tolerance = timebase.location, timebase.grid, timebase.tolerance
    for span in spans:
        if span.start < grid.start - tolerance or span.end > grid.end + tolerance:
            raise InputError(
                f"--labelled-spans has a span of {annotation.recording} from {span.start:g} to "
                f"{span.end:g} s, but {location} runs from {grid.start:g} to {grid.end:g} s. "
                "Check the frame rate, or correct the span."
            )
    ordered = sorted(spans, key=lambda span: span.start)
    starts = [span.start for span in ordered]
    max_ends = [-math.inf, *accumulate((span.end for span in ordered), max)]
    outside = [s for s in annotation.segments if max_ends[bisect_left(starts, s.end)] <= s.start]
    if outside:
        diagnostics.notes.append(
            f"{annotation.source}: {len(outside)} of the segments of {annotation.recording} lie "
            "outside --labelled-spans, and do not count."
        )
    return tuple(
        replace(span, start=max(span.start, grid.start), end=min(span.end, grid.end))
        for span in ordered
        if span.start < grid.end and span.end > grid.start
    )
