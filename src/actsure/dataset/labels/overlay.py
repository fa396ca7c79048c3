"""Overlaying labelled spans, later over earlier, and reviews over the labels from files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from actsure.core.annotation import Annotation, LabelledSpan, PointEvent
from actsure.core.dataset import get_natural_sort_key
from actsure.core.options import LabelSemantics
from actsure.core.points import NO_POINTS, Points
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import BACKGROUND, Track
from actsure.core.timebase import TIME_TOLERANCE
from actsure.dataset.labels.normalisation import normalise_name, select_named_labels
from actsure.dataset.labels.repetitions import find_touching_edges
from actsure.errors import Diagnostics, InputError, format_names

_RELATIVE_DURATION_TOLERANCE = 0.01


@dataclass(frozen=True)
class ResolvedTracks:
    """Tracks of mutually exclusive labels.

    Attributes
    ----------
    labels
        For each recording, the runs of each track, in seconds.
    labelled_spans
        For each recording, the labelled time of all tracks, with its provenance.
    """

    tracks: tuple[Track, ...]
    labels: list[tuple[RunLengthLabels, ...]]
    labelled_spans: list[tuple[LabelledSpan, ...]]


def rasterise_spans(
    start: float, end: float, spans: Sequence[tuple[float, float, int]], fill_index: int
) -> RunLengthLabels:
    """Overlay (start, end, class index) ``spans`` in order. Other time gets ``fill_index``."""
    starts, ends, class_indices = zip(*spans, strict=True) if spans else ((), (), ())
    if (*starts, end) == (start, *ends):  # Contiguous, as per-frame labels are.
        return RunLengthLabels.from_edges((*starts, end), class_indices)
    edges = sorted({start, end, *starts, *ends})
    edge_indices = {time: index for index, time in enumerate(edges)}
    run_classes = np.full(len(edges) - 1, fill_index)
    for span_start, span_end, class_index in spans:
        run_classes[edge_indices[span_start] : edge_indices[span_end]] = class_index
    return RunLengthLabels.from_edges(edges, run_classes)


def overlay_labels(base: RunLengthLabels, overlay: RunLengthLabels) -> RunLengthLabels:
    """Return ``base``, overwritten wherever ``overlay`` has a class. Both are in seconds.

    That includes the point events and the boundaries between repetitions.
    """
    edges = np.union1d(base.edges, overlay.edges.clip(base.edges[0], base.edges[-1]))
    edges = np.append(edges[:-1][np.diff(edges) > TIME_TOLERANCE], edges[-1])
    edges[0] = base.edges[0]
    midpoints = (edges[:-1] + edges[1:]) / 2
    class_indices = overlay.get_classes_at(
        midpoints.clip(overlay.edges[0], overlay.edges[-1] - TIME_TOLERANCE)
    )
    runs = RunLengthLabels.from_edges(
        edges, np.where(class_indices >= 0, class_indices, base.get_classes_at(midpoints))
    )
    covered = find_labelled_time(overlay).ravel()

    def is_covered(times: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.searchsorted(covered, times, side="right") % 2 == 1

    touching = base.touching_edges
    is_replaced = is_covered(touching - TIME_TOLERANCE) & is_covered(touching + TIME_TOLERANCE)
    touching = np.append(touching[~is_replaced], overlay.touching_edges)
    # Use the nearest edge, since a time that differs by a rounding error would add a run.
    indices = np.searchsorted(edges, touching - TIME_TOLERANCE).clip(max=len(edges) - 1)
    points = base.points.select(~is_covered(base.points.times)).merge(overlay.points)
    return runs.split_at(edges[indices]).with_points(points)


def find_labelled_time(runs: RunLengthLabels) -> NDArray[np.float64]:
    """Return the start and end, shape (span, 2), of each maximal span that has a class."""
    if runs.class_indices.min() >= 0:
        return runs.edges[None, [0, -1]]
    mask = RunLengthLabels.from_edges(runs.edges, runs.class_indices >= 0)
    return np.column_stack([mask.edges[:-1], mask.edges[1:]])[mask.class_indices == 1]


def apply_reviews(
    resolved: ResolvedTracks,
    reviews: Sequence[Sequence[Annotation]],
    source_indices: Mapping[str, int],
    semantics: LabelSemantics,
    diagnostics: Diagnostics,
) -> ResolvedTracks:
    """Overlay each recording's ``reviews`` in order, adding the labels that they introduce.

    ``source_indices`` maps each normalised track name in the files to its first resolved track.
    """
    tracks = list(resolved.tracks)
    track_indices = {**source_indices, **{normalise_name(t.name): i for i, t in enumerate(tracks)}}

    @cache
    def get_class_index(index: int, label: str, model_track: Track) -> int:
        tracks[index], class_index = _add_label(tracks[index], label, model_track, semantics)
        return class_index

    labels = [list(track_runs) for track_runs in resolved.labels]
    labelled_spans = [list(spans) for spans in resolved.labelled_spans]
    checked_seconds = {}
    for position, review in ((i, review) for i, items in enumerate(reviews) for review in items):
        track_runs = labels[position]
        start, end = track_runs[0].edges[[0, -1]].tolist()
        _check_duration(review, start, end)
        for track in review.reviewed:
            segments = [segment for segment in review.segments if segment.track == track.name]
            index = track_indices.get(normalise_name(track.name))
            if segments and index is not None:
                spans = [(s.start, s.end, get_class_index(index, s.label, track)) for s in segments]
                actions = (s for s in segments if s.label != track.background)
                checked = rasterise_spans(start, end, spans, IGNORE_INDEX)
                checked = checked.split_at(find_touching_edges(actions, TIME_TOLERANCE))
                points = [point for point in review.points if point.track == track.name]
                tracks[index], indexed_points = index_points(tracks[index], points, semantics)
                track_runs[index] = overlay_labels(
                    track_runs[index], checked.with_points(indexed_points)
                )
                provenance = [s for s in review.labelled_spans if s.track == track.name] or [
                    LabelledSpan(a, b, track.name, review.rater, "model", None)
                    for a, b in find_labelled_time(checked).tolist()
                ]
                labelled_spans[position] += [
                    replace(s, track=tracks[index].name) for s in provenance
                ]
                key = review.recording, review.source, review.rater, track.name
                checked_seconds[key] = sum(segment.duration for segment in segments)
            elif segments and not semantics.track:
                raise InputError(
                    f"{review.source} corrects the track '{track.name}', but the other labels "
                    f"have {format_names(t.name for t in tracks)}. Give the labels and the --track "
                    "that the model was trained with."
                )
    diagnostics.notes.append(
        f"{sum(checked_seconds.values()):,.1f} s that were checked in review count as labels, in "
        f"{len({key[0] for key in checked_seconds})} of the recordings, and override any "
        "others there. Time that was only predicted does not count."
    )
    return ResolvedTracks(tuple(tracks), [*map(tuple, labels)], [*map(tuple, labelled_spans)])


def index_points(
    track: Track, points: Sequence[PointEvent], semantics: LabelSemantics
) -> tuple[Track, Points]:
    """Return ``track`` with any new point labels, and the distinct ``points`` as arrays.

    Points whose label is declared background or unlabelled are dropped.
    """
    labels = {point.label for point in points}
    specs = [*semantics.background, *semantics.unlabelled]
    labels -= select_named_labels(specs, points[0].track if points else "", labels)
    new_labels = sorted(labels - set(track.point_labels), key=get_natural_sort_key)
    track = replace(track, point_labels=(*track.point_labels, *new_labels))
    indices = {label: index for index, label in enumerate(track.point_labels)}
    events = sorted({(p.time, indices[p.label]) for p in points if p.label in labels})
    return track, Points.from_times(*zip(*events, strict=True)) if events else NO_POINTS


def _check_duration(review: Annotation, start: float, end: float) -> None:
    # Features at a lower rate than their video end up to one time step later.
    tolerance = max(1.0, _RELATIVE_DURATION_TOLERANCE * (end - start))
    if abs((review.duration or end) - end) > tolerance:
        raise InputError(
            f"{review.source}: {review.recording} ended at {review.duration:.1f} s when it was "
            f"reviewed, and now ends at {end:.1f} s. Give the same file, and the same --fps."
        )


def _add_label(
    track: Track, label: str, model_track: Track, semantics: LabelSemantics
) -> tuple[Track, int]:
    """Return ``track``, extended if the reviewed ``label`` is new, and the label's class index."""
    if select_named_labels(semantics.unlabelled, model_track.name, [label]):
        return track, IGNORE_INDEX
    is_background = label == model_track.background or bool(
        select_named_labels([*semantics.background, BACKGROUND], model_track.name, [label])
    )
    variants = [
        variant
        for variant in track.labels
        if normalise_name(variant) == normalise_name(label) and len(label) > 1
    ]
    for candidate in (label, *variants, track.background if is_background else None):
        if candidate in track.labels:
            return track, track.labels.index(candidate)
    background = label if is_background else track.background
    return replace(track, labels=(*track.labels, label), background=background), len(track.labels)
