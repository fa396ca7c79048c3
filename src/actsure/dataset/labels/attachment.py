"""Giving recordings their labels: alignment, raters and tracks, in that order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.dataset import Recording
from actsure.core.options import DataOptions
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.dataset.labels.alignment import align_annotation
from actsure.dataset.labels.gaps import Span, describe_long_gaps, find_long_gaps
from actsure.dataset.labels.loader import LoadedLabels
from actsure.dataset.labels.normalisation import (
    find_missing_columns,
    group_labels_by_track,
    merge_subject_tracks,
    unify_spellings,
)
from actsure.dataset.labels.overlay import ResolvedTracks, find_labelled_time
from actsure.dataset.labels.raters import RaterMerger
from actsure.dataset.labels.timing import Timebase
from actsure.dataset.labels.tracks import (
    AlignedAnnotation,
    check_label_semantics,
    describe_unknown_labels,
    resolve_tracks,
)
from actsure.errors import Diagnostics, format_names

_MIN_REFERENCE_FRACTION = 0.9


def align_labels(
    recordings: Sequence[Recording],
    pairs: Mapping[str, Sequence[Annotation]],
    options: DataOptions,
    diagnostics: Diagnostics,
) -> list[Annotation]:
    """Return one annotation for each labelled recording and rater, in the recording's seconds."""
    merger = RaterMerger([*chain.from_iterable(pairs.values())])
    annotations = []
    for recording in (r for r in recordings if r.name in pairs):
        stream = recording.stream
        fps, recipe = options.read_options.fps, stream.input_format.recipe
        if stream.modality.is_deferred:  # Its recipe is resolved later.
            recipe = replace(recipe, kind=stream.modality.name)
        timebase = Timebase(stream.location, stream.grid, stream.clock, fps, recipe)
        with diagnostics.catch_errors():
            parts = [
                align_annotation(annotation, timebase, options.label_options, diagnostics)
                for annotation in pairs[recording.name]
            ]
            annotations += merger.merge(recording.name, parts, stream.grid)
    diagnostics.problems += find_missing_columns(annotations)
    return annotations


def attach_labels(
    recordings: Sequence[Recording],
    annotations: list[Annotation],
    loaded_labels: LoadedLabels,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> tuple[list[Recording], tuple[Track, ...]]:
    """Resolve the tracks of `align_labels`' result, and give each recording its labels."""
    semantics, mapping = options.semantics, loaded_labels.mapping
    annotations = unify_spellings(annotations, mapping, diagnostics)
    if not semantics.track:
        annotations = merge_subject_tracks(annotations, diagnostics)
    by_name = {recording.name: recording for recording in recordings}
    aligned = [AlignedAnnotation.from_grid(a, by_name[a.recording].grid) for a in annotations]
    if semantics.gaps is None:
        # The features are read again only for a recording that has a long gap.
        diagnostics.problems += describe_long_gaps(
            [
                (item, gap)
                for item in aligned
                if find_long_gaps(item)
                for gap in find_long_gaps(item, _list_missing(by_name[item.annotation.recording]))
            ]
        )
    by_track = group_labels_by_track(loaded_labels.annotations + annotations)
    check_label_semantics(semantics, {name: {*by_track[name], *mapping} for name in by_track})
    resolved = resolve_tracks(aligned, semantics, diagnostics, mapping, record_spans=True)
    diagnostics.notes += describe_unknown_labels(resolved.tracks)
    reference_counts = Counter[tuple[int, str]]()
    for name, indices in groupby(range(len(annotations)), lambda i: annotations[i].recording):
        raters = {annotations[index].rater or "": index for index in indices}
        by_name[name] = _set_labels(by_name[name], raters, resolved, reference_counts)
    diagnostics.notes += _describe_raters([*by_name.values()])
    return [*by_name.values()], resolved.tracks


def _list_missing(recording: Recording) -> list[Span]:
    if recording.modality.is_deferred or (features := recording.features).missing is None:
        return []
    runs = RunLengthLabels.from_frames(np.where(features.missing, 0, IGNORE_INDEX))
    return [(a, b) for a, b in features.grid.to_seconds(find_labelled_time(runs)).tolist()]


def _set_labels(
    recording: Recording,
    indices_by_rater: Mapping[str, int],
    resolved: ResolvedTracks,
    reference_counts: Counter[tuple[int, str]],
) -> Recording:
    """With several raters, ``labels`` rotates among them, so that calibration favours none.

    A consensus would be smoother than any person's labels, and the intervals too narrow for them.
    """
    by_rater = {rater: resolved.labels[index] for rater, index in indices_by_rater.items()}
    spans = tuple(s for index in indices_by_rater.values() for s in resolved.labelled_spans[index])
    if len(by_rater) == 1:
        return replace(recording, labels=by_rater.popitem()[1], labelled_spans=spans)
    labels = []
    for track_index in range(len(resolved.tracks)):
        seconds = {
            rater: np.diff(find_labelled_time(runs[track_index])).sum()
            for rater, runs in by_rater.items()
        }
        min_seconds = _MIN_REFERENCE_FRACTION * max(seconds.values())
        keys = [(track_index, rater) for rater in by_rater if seconds[rater] >= min_seconds]
        key = min(keys, key=reference_counts.__getitem__)
        reference_counts[key] += 1
        labels.append(by_rater[key[1]][track_index])
    spans = tuple(dict.fromkeys(spans))  # A review corrects every rater's labels.
    return replace(recording, labels=tuple(labels), rater_labels=by_rater, labelled_spans=spans)


def _describe_raters(recordings: Sequence[Recording]) -> list[str]:
    raters = dict.fromkeys(rater for recording in recordings for rater in recording.rater_labels)
    if not raters:
        return []
    return [
        f"{len(raters)} raters ({format_names(raters)}) label the same recordings. Training uses "
        "all of them as soft targets, each where they labelled. Calibration takes one rater of "
        "each recording in turn, so intervals refer to a single rater's labels. --rater NAME "
        "selects one, and `actsure agreement` compares them."
    ]
