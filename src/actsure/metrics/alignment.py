"""Aligning ground truth and prediction: a common clock, common tracks and class indices."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.features import FeatureRecipe
from actsure.core.options import LabelOptions, LabelSemantics
from actsure.core.prediction import Prediction
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import DEFAULT_TRACK, UNLABELLED_SPELLINGS, Track
from actsure.core.timebase import FRAME_TOLERANCE, Clock, Grid
from actsure.dataset.labels.alignment import align_annotation
from actsure.dataset.labels.loader import LoadedLabels
from actsure.dataset.labels.normalisation import (
    get_track_names,
    group_labels_by_track,
    move_to_track,
)
from actsure.dataset.labels.pairing import merge_annotations
from actsure.dataset.labels.raters import RaterMerger
from actsure.dataset.labels.timing import EARLIEST_DATE, Timebase
from actsure.dataset.labels.tracks import (
    AlignedAnnotation,
    ResolvedTracks,
    format_layer_name,
    resolve_tracks,
)
from actsure.errors import Diagnostics, InputError, format_names, raise_problems
from actsure.metrics.segments import mask_missing_time
from actsure.metrics.summary import FINE_RATE, LabelPair
from actsure.metrics.timeline import Timeline
from actsure.storage.results import RecordingInfo

# Without a frame rate, a gap of one millisecond (as BORIS writes between states) is ignored.
_GAP_TOLERANCE = 0.0015


@dataclass(frozen=True)
class AlignedPair:
    """One recording's ground truth and prediction in seconds, and their evaluation grid."""

    grid: Grid
    truth: Annotation
    predicted: Annotation
    has_frame_rate: bool

    @cached_property
    def aligned_annotations(self) -> tuple[AlignedAnnotation, AlignedAnnotation]:
        """The ground truth and the prediction, each with its time range."""
        grid, predicted = self.grid, self.predicted
        tolerance = _GAP_TOLERANCE if grid.rate == FINE_RATE else 0.5 / grid.rate
        end = grid.start + (predicted.duration or 0) if predicted.per_frame else grid.end
        return (
            AlignedAnnotation(self.truth, grid.start, grid.end, tolerance),
            AlignedAnnotation(predicted, grid.start, end, tolerance),
        )

    def convert_to_frames(self, labels: LabelPair, in_frames: bool) -> LabelPair:
        """Convert ``labels`` from seconds to frames, keeping a prediction's surplus frames."""
        grid = Grid(self.grid.rate, self.grid.length + FRAME_TOLERANCE, self.grid.start)
        grid = grid if in_frames else grid.resample(FINE_RATE)
        return LabelPair(
            [runs.to_grid(grid) for runs in labels.truth],
            [runs.to_grid(grid) for runs in labels.predicted],
        )

    def build_timelines(
        self, name: str, tracks: Sequence[Track], labels: LabelPair, prediction: Prediction | None
    ) -> Iterator[Timeline]:
        """Yield each evaluated track, with the uncertainty that the prediction provides."""
        segments, points = self.predicted.segments, self.predicted.points
        track_names = {segment.track for segment in segments} | {point.track for point in points}
        for track, truth, runs in zip(tracks, labels.truth, labels.predicted, strict=True):
            timeline = (
                Timeline(name, track, self.grid, runs, truth, has_frame_rate=self.has_frame_rate)
                .with_segments(
                    s for s in segments if s.track == track.name or track.name not in track_names
                )
                .with_point_events(
                    p for p in points if p.track == track.name or track.name not in track_names
                )
            )
            if prediction and (index := _find_track_index(timeline, prediction)) is not None:
                timeline = timeline.with_prediction(prediction, index)
            yield timeline


def _find_track_index(timeline: Timeline, prediction: Prediction) -> int | None:
    """Return the prediction's track index, or ``None`` if the track was edited or merged."""
    names = [track.name for track in prediction.tracks]
    edges = timeline.predicted.to_grid(prediction.grid).edges
    for index, runs in enumerate(prediction.labels):
        is_candidate = names[index] == timeline.track.name or timeline.track.name not in names
        if is_candidate and np.array_equal(runs.to_grid(prediction.grid).edges, edges):
            return index
    return None


def align_clocks(
    name: str,
    truths: Sequence[Annotation],
    predictions: Sequence[Annotation],
    recording: RecordingInfo | None,
    fps: float | None,
    options: LabelOptions,
    diagnostics: Diagnostics,
    *,
    recipe: FeatureRecipe | None,
    merger: RaterMerger,
) -> list[AlignedPair]:
    """Convert both sides to seconds, and return a pair for each rater.

    ``recording`` and ``recipe`` are known for actsure's predictions.
    """
    raise_problems([problem for a in predictions for problem in a.diagnostics.problems])
    annotations = [*truths, *predictions]
    rates = [recording.grid.rate if recording else None, fps, *(a.rate for a in annotations)]
    declared_rate = next(filter(None, rates), None)
    # Frames compare with frames at any rate.
    rate = declared_rate or (1.0 if all(a.unit == "frames" for a in annotations) else None)
    predicted = merge_annotations(name, [annotation.to_seconds(rate) for annotation in predictions])
    if recording:
        grid = recording.grid
    else:
        grid = infer_grid(
            [predicted, *(annotation.to_seconds(rate) for annotation in truths)], rate
        )
    clock = recording.clock if recording else Clock(rate)
    timebase = Timebase(f"the prediction in {predicted.source}", grid, clock, fps, recipe)
    parts = [align_annotation(annotation, timebase, options, diagnostics) for annotation in truths]
    if not predicted.per_frame:
        timebase = replace(timebase, location=truths[0].source)
        predicted = align_annotation(replace(predicted, rate=None), timebase, options, diagnostics)
    return [
        AlignedPair(grid, truth, predicted, has_frame_rate=rate == declared_rate)
        for truth in merger.merge(name, parts, grid)
    ]


def infer_grid(annotations: Sequence[Annotation], rate: float | None) -> Grid:
    """Return a grid as long as the first per-frame annotation, or else as the longest one."""
    spans = [span for a in annotations for span in (*a.segments, *a.unlabelled)]
    point_times = [point.time for a in annotations for point in (*a.points, *a.open_segments)]
    # The end is excluded, so the grid extends one frame past the last point event.
    ends = [*(span.end for span in spans), *(time + 1 / (rate or 1000) for time in point_times)]
    ends += [span.end for a in annotations for span in a.viewed_spans or ()]
    end = max([_GAP_TOLERANCE, *ends, *(a.duration or 0 for a in annotations)])
    per_frame_durations = [a.duration for a in annotations if a.per_frame and a.duration]
    start = min([*(span.start for span in spans), *point_times], default=0.0)
    # Clocks start at 0, unless these are dates, or a prediction without gaps starts far from it.
    predicted_duration = sum(segment.duration for segment in annotations[0].segments)
    if per_frame_durations or not (
        start > EARLIEST_DATE or start > predicted_duration >= end - start - _GAP_TOLERANCE
    ):
        start = min(start, 0.0)
    if start < EARLIEST_DATE < end:
        raise InputError(
            f"Of {annotations[0].source} and {annotations[1].source}, one counts in dates and one "
            "from the recording's start. Give the output directory of `predict`."
        )
    if per_frame_durations:
        # Upsampling leaves a prediction a small surplus, which some conventions count.
        surplus = (per_frame_durations[0] - per_frame_durations[-1]) * (rate or 0)
        end = (
            per_frame_durations[-1]
            if 0 < surplus < FRAME_TOLERANCE + 0.5
            else per_frame_durations[0]
        )
    rate = rate or FINE_RATE
    return Grid(rate, max(1, round((end - start) * rate)), start)


def remove_subject_names(
    pairs: Sequence[AlignedPair], truths: Sequence[Annotation]
) -> list[AlignedPair]:
    """Rename tracks to the default if each recording has only one, named after its subject."""
    predicted = [pair.predicted for pair in pairs]
    if any(
        len(_get_track_names([a])) > 1 for a in (*truths, *predicted, *(p.truth for p in pairs))
    ):
        return list(pairs)
    if len(_get_track_names(truths)) > 1:
        pairs = [replace(pair, truth=move_to_track(pair.truth)) for pair in pairs]
    if len(_get_track_names(predicted)) > 1:
        pairs = [replace(pair, predicted=move_to_track(pair.predicted)) for pair in pairs]
    return list(pairs)


def _get_track_names(annotations: Sequence[Annotation]) -> set[str]:
    """Return the track names, without the extra layers of a single default track."""
    names = set[str]().union(*map(get_track_names, annotations))
    return names - {format_layer_name(DEFAULT_TRACK, n) for n in range(1, len(names))}


def align_tracks(
    pairs: Sequence[AlignedPair],
    loaded_labels: LoadedLabels,
    model_tracks: Sequence[Track],
    semantics: LabelSemantics,
    diagnostics: Diagnostics,
) -> tuple[list[Track], list[LabelPair]]:
    """Resolve the ground truth with the predictions' tracks, then the reverse, in seconds."""
    truths, predictions = zip(*(pair.aligned_annotations for pair in pairs), strict=True)
    predicted_labels = group_labels_by_track(pair.predicted for pair in pairs)
    reference = _get_labels_by_track(model_tracks) or predicted_labels
    # A track that only other recordings use consists of gaps in these recordings.
    required = group_labels_by_track(loaded_labels.annotations).keys() & reference.keys()
    truth = resolve_tracks(
        truths,
        semantics,
        diagnostics,
        loaded_labels.mapping,
        reference,
        required,
        record_spans=any(p.truth.viewed_spans is not None or p.truth.corrections for p in pairs),
    )
    reference = _get_labels_by_track(truth.tracks)
    # A prediction must not exclude time from the metrics by calling it "unlabelled".
    predicted_semantics = LabelSemantics((*semantics.background, *UNLABELLED_SPELLINGS))
    predicted = resolve_tracks(
        predictions, predicted_semantics, Diagnostics(), (), reference, required
    )
    expected_names = {DEFAULT_TRACK, *predicted_labels, *reference}
    extra_tracks = [track for track in predicted.tracks if track.name not in expected_names]
    if overlapping := [label for t in extra_tracks for label in t.labels if label != t.background]:
        raise InputError(
            f"In the predictions, {format_names(overlapping)} overlaps another label of its "
            "track, as it never does in the ground truth. Give each frame one label."
        )
    return _match_tracks(truth, predicted, diagnostics)


def _get_labels_by_track(tracks: Sequence[Track]) -> Mapping[str, Collection[str]]:
    return {track.name: track.labels for track in tracks}


def _match_tracks(
    truth: ResolvedTracks, predicted: ResolvedTracks, diagnostics: Diagnostics
) -> tuple[list[Track], list[LabelPair]]:
    """Match tracks by name, and give ground truth and prediction the same class indices."""
    predicted_indices = {track.name: index for index, track in enumerate(predicted.tracks)}
    common_tracks = {
        index: track for index, track in enumerate(truth.tracks) if track.name in predicted_indices
    }
    if len(common_tracks) < max(len(truth.tracks), len(predicted_indices)):
        message = (
            f"The labels have tracks {format_names(track.name for track in truth.tracks)}; "
            f"the predictions have {format_names(predicted_indices)}."
        )
        if not common_tracks:
            raise InputError(f"{message} Give them the same names, or choose one with --track.")
        diagnostics.notes.append(f"{message} Only the common tracks are evaluated.")
    tracks, true_runs, predicted_runs = [], [], []
    for index, track in common_tracks.items():
        other_track = predicted.tracks[predicted_indices[track.name]]
        background = track.background or other_track.background
        predicted_labels = [
            background or label if label == other_track.background else label
            for label in other_track.labels
        ]
        if not track.has_segments and other_track.labels != (other_track.background,):
            diagnostics.notes.append(
                f"The labels of track {track.name} are point events alone, so its predicted "
                "segments are not evaluated."
            )
            predicted_labels = [track.labels[0]] * len(predicted_labels)
        labels = tuple(dict.fromkeys([*track.labels, *predicted_labels]))
        point_labels = tuple(dict.fromkeys([*track.point_labels, *other_track.point_labels]))
        point_indices = [point_labels.index(label) for label in other_track.point_labels]
        # The last entry maps IGNORE_INDEX, which is -1, to itself.
        class_indices = np.array(
            [*(labels.index(label) for label in predicted_labels), IGNORE_INDEX]
        )
        tracks.append(Track(track.name, labels, background, point_labels))
        true_runs.append([labels_by_track[index] for labels_by_track in truth.labels])
        predicted_track = (
            labels_by_track[predicted_indices[track.name]] for labels_by_track in predicted.labels
        )
        predicted_runs.append(
            [
                RunLengthLabels(
                    runs.edges,
                    class_indices[runs.class_indices],
                    runs.points.map_labels(point_indices),
                )
                for runs in predicted_track
            ]
        )
    return tracks, [
        LabelPair(mask_missing_time(true_tracks, predicted_tracks), predicted_tracks, spans)
        for true_tracks, predicted_tracks, spans in zip(
            zip(*true_runs, strict=True),
            zip(*predicted_runs, strict=True),
            truth.labelled_spans,
            strict=True,
        )
    ]
