"""Resolving annotations into tracks: background, unlabelled time and overlapping labels.

A source track is a track as the files name it. If its labels overlap, it is split into layers,
each of which becomes a track.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, count, pairwise, takewhile

import numpy as np

from actsure.core.annotation import Annotation, LabelledSpan
from actsure.core.dataset import get_natural_sort_key
from actsure.core.options import LabelSemantics
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import (
    BACKGROUND,
    DEFAULT_TRACK,
    UNLABELLED_SPELLINGS,
    Segment,
    Track,
)
from actsure.core.timebase import Grid
from actsure.dataset.labels.layers import assign_layers, find_overlapping_labels
from actsure.dataset.labels.normalisation import (
    group_labels_by_track,
    normalise_name,
    select_named_labels,
)
from actsure.dataset.labels.overlay import (
    ResolvedTracks,
    apply_reviews,
    find_labelled_time,
    index_points,
    rasterise_spans,
)
from actsure.dataset.labels.repetitions import (
    find_touching_edges,
    find_window_length,
    has_window_length,
)
from actsure.errors import Decision, Diagnostics, InputError, format_names, suggest_name

_GAP = -2  # The class index of time that no segment covers, until the semantics resolve it.


@dataclass(frozen=True)
class AlignedAnnotation:
    """An annotation in recording time. Gaps and overlaps up to ``tolerance`` are ignored."""

    annotation: Annotation
    start: float
    end: float
    tolerance: float

    @classmethod
    def from_grid(cls, annotation: Annotation, grid: Grid) -> AlignedAnnotation:
        return cls(annotation, grid.start, grid.end, 0.5 / grid.rate)

    def list_unviewed_time(self) -> list[tuple[float, float]]:
        """Return the time outside the sorted ``viewed_spans``, if the annotation has them."""
        if (spans := self.annotation.viewed_spans) is None:
            return []
        starts = accumulate((span.end for span in spans), max, initial=self.start)
        pairs = zip(starts, [*(span.start for span in spans), self.end], strict=True)
        return [(start, end) for start, end in pairs if end - start > self.tolerance]

    def list_labelled_spans(
        self, runs: RunLengthLabels, source: str, track: str
    ) -> list[LabelledSpan]:
        """Return the labelled time of ``runs``, split into the viewed spans if there are any."""
        annotation, times = self.annotation, find_labelled_time(runs)
        rater = annotation.raters.get(source, annotation.rater)
        viewed_spans = annotation.viewed_spans or [LabelledSpan(self.start, self.end)]
        return [
            replace(span, start=start, end=end, track=track, rater=rater)
            for span in viewed_spans
            for start, end in times[(times[:, 0] < span.end) & (times[:, 1] > span.start)]
            .clip(span.start, span.end)
            .tolist()
        ]


def check_label_semantics(
    semantics: LabelSemantics, labels_by_track: Mapping[str, Collection[str]]
) -> None:
    """Raise if ``semantics`` names a label or track that is not in ``labels_by_track``."""
    all_labels = sorted({label for labels in labels_by_track.values() for label in labels})
    options = {"background": semantics.background, "unlabelled": semantics.unlabelled}
    for option, specs in options.items():
        for spec in specs:
            if spec != BACKGROUND and not any(
                select_named_labels([spec], *item) for item in labels_by_track.items()
            ):
                raise InputError(
                    f"--{option} {spec}: there is no such label.{suggest_name(spec, all_labels)} "
                    f"The labels are {format_names(all_labels, 20)}, on "
                    f"{format_names(labels_by_track)}."
                )
    for name in semantics.track:
        if normalise_name(name) not in map(normalise_name, labels_by_track):
            raise InputError(
                f"--track {name}: there is no such track. Use {format_names(labels_by_track, 20)}."
            )


def format_layer_name(track: str, layer: int) -> str:
    """Return the name of layer ``layer`` (from 0) of ``track``: ``actions``, ``actions-2``, ..."""
    return track if layer == 0 else f"{track}-{layer + 1}"


def resolve_tracks(
    recordings: Sequence[AlignedAnnotation],
    semantics: LabelSemantics,
    diagnostics: Diagnostics,
    label_order: Sequence[str] = (),
    reference_tracks: Mapping[str, Collection[str]] | None = None,
    required_tracks: Collection[str] = (),
    *,
    record_spans: bool = False,
) -> ResolvedTracks:
    """Convert annotations to tracks of mutually exclusive labels, and apply their reviews.

    Parameters
    ----------
    label_order
        The labels of ``mapping.txt``, which fix the class indices.
    reference_tracks
        Labels by track, of a model or predictions. Overlapping labels are assigned to layers as
        they are there.
    required_tracks
        Tracks to create even if they have no segments.
    record_spans
        Whether to list the files' labelled time in ``labelled_spans``, which evaluation skips.
    """
    reference_tracks = reference_tracks or {}
    sources = _select_source_tracks(recordings, semantics, len(reference_tracks), required_tracks)
    tracks: list[Track] = []
    runs_by_track, source_indices = [], {}
    labelled_spans: list[list[LabelledSpan]] = [[] for _ in recordings]
    for source, labels in sources.items():
        source_indices[normalise_name(source)] = first_index = len(tracks)
        annotations = [recording.annotation for recording in recordings]
        point_labels = {p.label for a in annotations for p in a.points if p.track == source}
        if point_labels:
            labels = {s.label for a in annotations for s in a.segments if s.track == source}
        if len(sources) == 1:
            labels |= set(label_order) - point_labels
        keeps_name = len(sources) > 1 or (len(reference_tracks) > 1 and source in reference_tracks)
        name = source if keeps_name else DEFAULT_TRACK
        available = reference_tracks.keys() - (sources.keys() - {source})
        reference_names = takewhile(
            available.__contains__, (format_layer_name(name, index) for index in count())
        )
        source_track = _SourceTrack(source, labels, semantics)
        source_track.find_windows(recordings, diagnostics)
        layers = source_track.split_layers(
            recordings, [reference_tracks[n] for n in reference_names]
        )
        for index, layer in enumerate(layers):
            layer_name = format_layer_name(name, index)
            track, track_runs = source_track.build_track(layer_name, layer, recordings, label_order)
            if point_labels and index == 0:
                track, track_runs = source_track.add_points(track, track_runs, recordings)
            tracks.append(track)
            runs_by_track.append(track_runs)
            if not record_spans:
                continue
            for spans, recording, runs in zip(labelled_spans, recordings, track_runs, strict=True):
                spans += recording.list_labelled_spans(runs, source, layer_name)
        if len(layers) > 1:
            descriptions = (
                f"{track.name} ({format_names(sorted(layer), 4)})"
                for track, layer in zip(tracks[first_index:], layers, strict=True)
            )
            diagnostics.notes.append(
                f"Some labels overlap, so they lie on tracks {format_names(descriptions)}."
            )
    # Track names become directory names, which are case-insensitive on Windows and macOS.
    if len({normalise_name(track.name) for track in tracks}) < len(tracks):
        raise InputError(
            f"Two of the tracks {format_names(t.name for t in tracks)} share a name, ignoring "
            "letter case. Rename one."
        )
    resolved = ResolvedTracks(
        tuple(tracks), list(zip(*runs_by_track, strict=True)), [*map(tuple, labelled_spans)]
    )
    reviews = [recording.annotation.corrections for recording in recordings]
    if any(reviews):
        return apply_reviews(resolved, reviews, source_indices, semantics, diagnostics)
    return resolved


def _select_source_tracks(
    recordings: Sequence[AlignedAnnotation],
    semantics: LabelSemantics,
    reference_count: int,
    required_tracks: Collection[str],
) -> dict[str, set[str]]:
    """Return the labels of each source track to resolve, including required empty tracks."""
    annotations = [recording.annotation for recording in recordings]
    sources = group_labels_by_track(annotations)
    if all(annotation.reviewed for annotation in annotations):
        reviews = chain.from_iterable(annotation.corrections for annotation in annotations)
        required_tracks = {*required_tracks, *group_labels_by_track(reviews)}
    # A review uses the model's track names, which may be layers of a source track.
    layer_names = {
        normalise_name(format_layer_name(name, index))
        for name in sources
        for index in range(reference_count + 1)
    }
    sources |= {
        name: set()
        for name in (*sorted(required_tracks), *semantics.track)
        if normalise_name(name) not in layer_names
    }
    if selected := set(map(normalise_name, semantics.track)):
        sources = {name: sources[name] for name in sources if normalise_name(name) in selected}
    return sources or {DEFAULT_TRACK: set()}


class _SourceTrack:
    """Converts the segments of one source track to run-length labels."""

    def __init__(self, name: str, labels: set[str], semantics: LabelSemantics) -> None:
        self.name, self.semantics = name, semantics
        self.window_lengths: set[float] = set()
        self.ignored = select_named_labels(semantics.unlabelled, name, labels) | (
            select_named_labels(UNLABELLED_SPELLINGS, name, labels)
            - select_named_labels(semantics.background, name, labels)
        )
        self.background = (
            select_named_labels([*semantics.background, BACKGROUND], name, labels) - self.ignored
        )
        self.actions = labels - self.ignored - self.background
        self.ignores_gaps = semantics.gaps == "unlabelled"
        self.ignores_background = BACKGROUND in map(normalise_name, self.ignored)

    def find_windows(
        self, recordings: Sequence[AlignedAnnotation], diagnostics: Diagnostics
    ) -> None:
        """Find the lengths of fixed windows, whose boundaries do not separate repetitions."""
        for annotation in (r.annotation for r in recordings if not r.annotation.per_frame):
            length = find_window_length(self._select_spans(annotation.segments))
            if length and round(length, 6) not in self.window_lengths:
                self.window_lengths.add(round(length, 6))
                evidence = f"all last {length:.6g} s, at multiples of that"
                diagnostics.decisions.append(
                    Decision(
                        annotation.source, "touching segments", "windows of one bout", evidence
                    )
                )

    def add_points(
        self,
        track: Track,
        track_runs: Sequence[RunLengthLabels],
        recordings: Sequence[AlignedAnnotation],
    ) -> tuple[Track, list[RunLengthLabels]]:
        """Return ``track`` with its point labels, and each recording's runs with their points."""
        points = [[p for p in r.annotation.points if p.track == self.name] for r in recordings]
        track, _ = index_points(track, [*chain.from_iterable(points)], self.semantics)
        if track.point_labels and not track.labels:
            raise InputError(
                f"Track '{self.name}' has only point events, so --gaps unlabelled would leave no "
                "labelled time. Give --gaps background, or list the annotated time in "
                "--labelled-spans."
            )
        return track, [
            runs.with_points(index_points(track, events, self.semantics)[1])
            for runs, events in zip(track_runs, points, strict=True)
        ]

    def split_layers(
        self, recordings: Sequence[AlignedAnnotation], reference_layers: Sequence[Collection[str]]
    ) -> list[set[str]]:
        """Partition the action labels so that no two labels of a layer overlap."""
        durations: dict[str, float] = dict.fromkeys(self.actions, 0.0)
        overlaps = set()
        for recording in recordings:
            segments = self._select_spans(recording.annotation.segments)
            segments = [segment for segment in segments if segment.label in self.actions]
            overlaps |= find_overlapping_labels(segments, recording.tolerance)
            for segment in segments:
                durations[segment.label] += segment.duration
        layers = assign_layers(durations, overlaps, reference_layers)
        layer_count = max([len(reference_layers), 1, *(layer + 1 for layer in layers.values())])
        return [{label for label in layers if layers[label] == i} for i in range(layer_count)]

    def build_track(
        self,
        name: str,
        actions: set[str],
        recordings: Sequence[AlignedAnnotation],
        label_order: Sequence[str],
    ) -> tuple[Track, list[RunLengthLabels]]:
        """Return the track of the layer ``actions``, and each recording's runs on it."""
        # A single background label keeps its name, which other evaluation scripts expect.
        background = next(iter(self.background)) if len(self.background) == 1 else BACKGROUND
        positions = {label: index for index, label in enumerate(label_order)}
        labels = sorted(
            [background, *actions],
            key=lambda label: (
                positions.get(label, -1),
                label != background,
                get_natural_sort_key(label),
                label,
            ),
        )
        background_index = labels.index(background)
        class_indices = {label: index for index, label in enumerate(labels)}
        class_indices |= dict.fromkeys(self.ignored, IGNORE_INDEX)
        track_runs = [
            self._split_repetitions(
                self._rasterise_annotation(r, class_indices, background_index), r, actions
            )
            for r in recordings
        ]
        if self.background or any(background_index in runs.class_indices for runs in track_runs):
            return Track(name, tuple(labels), background), track_runs
        labels.remove(background)
        return Track(name, tuple(labels)), [
            replace(
                runs, class_indices=runs.class_indices - (runs.class_indices > background_index)
            )
            for runs in track_runs
        ]

    def _select_spans(self, spans: Iterable[Segment]) -> list[Segment]:
        return [span for span in spans if span.track == self.name]

    def _split_repetitions(
        self, runs: RunLengthLabels, recording: AlignedAnnotation, actions: Collection[str]
    ) -> RunLengthLabels:
        """Restore the boundaries between touching segments of one of ``actions``."""
        if recording.annotation.per_frame:
            return runs
        segments = self._select_spans(recording.annotation.segments)
        edges = find_touching_edges(
            (s for s in segments if s.label in actions), recording.tolerance
        )
        if not len(edges) or any(has_window_length(segments, n) for n in self.window_lengths):
            return runs
        return runs.split_at(edges)

    def _rasterise_annotation(
        self, recording: AlignedAnnotation, class_indices: Mapping[str, int], background_index: int
    ) -> RunLengthLabels:
        """Overlay background, then actions, then unlabelled time, and fill the gaps."""
        annotation = recording.annotation
        spans = [
            (s.start, s.end, class_indices.get(s.label, background_index))
            for s in self._select_spans(annotation.segments)
        ]
        spans += [(s.start, s.end, IGNORE_INDEX) for s in self._select_spans(annotation.unlabelled)]
        spans += [(start, end, IGNORE_INDEX) for start, end in recording.list_unviewed_time()]
        if any(before[1] > after[0] for before, after in pairwise(spans)):
            spans.sort(
                key=lambda span: (span[2] == IGNORE_INDEX, span[2] != background_index, span)
            )
        fill_index = IGNORE_INDEX if annotation.reviewed else _GAP
        runs = rasterise_spans(recording.start, recording.end, spans, fill_index)
        if runs.class_indices.min() != _GAP:
            return runs
        gap_mask = runs.class_indices == _GAP
        keep_mask = ~gap_mask | (runs.lengths > recording.tolerance) | (len(gap_mask) == 1)
        ignores_gaps = self.ignores_gaps and annotation.viewed_spans is None
        is_ignored = self.ignores_background if annotation.per_frame else ignores_gaps
        gap_index = IGNORE_INDEX if is_ignored else background_index
        return RunLengthLabels.from_edges(
            [recording.start, *runs.edges[:-1][keep_mask][1:], recording.end],
            np.where(gap_mask, gap_index, runs.class_indices)[keep_mask],
        )


def describe_unknown_labels(tracks: Iterable[Track]) -> list[str]:
    """Return notes on labels that probably mark unlabelled time but were not declared so."""
    return [
        f"'{label}' is learnt as a class. If it marks unlabelled time, give --unlabelled {label}."
        for track in tracks
        for label in track.labels
        if label != track.background and label == "-1"
    ]
