"""``compute_agreement``: loading several raters' labels, and predictions, to compare them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actsure.api.evaluation import PredictionInput, unwrap_predictions
from actsure.core.annotation import Annotation
from actsure.core.dataset import Dataset
from actsure.core.options import DataOptions, Gaps, LabelSemantics, Trim
from actsure.core.run_length import RunLengthLabels
from actsure.core.timebase import Clock, check_event_tolerance
from actsure.dataset.arguments import is_path
from actsure.dataset.labels.alignment import align_annotation
from actsure.dataset.labels.gaps import describe_long_gaps, find_long_gaps
from actsure.dataset.labels.label_sets import LabelContext
from actsure.dataset.labels.loader import LoadedLabels, load_labels
from actsure.dataset.labels.normalisation import (
    group_labels_by_track,
    normalise_name,
    unify_spellings,
)
from actsure.dataset.labels.pairing import get_recording_key, split_by_media
from actsure.dataset.labels.raters import RaterMerger, list_raters
from actsure.dataset.labels.timing import Timebase
from actsure.dataset.labels.tracks import check_label_semantics, resolve_tracks
from actsure.dataset.loading import LabelInput, Names, PathInput
from actsure.errors import Diagnostics, InputError, format_names
from actsure.metrics.agreement import Agreement, compare_raters
from actsure.metrics.alignment import AlignedPair, align_tracks, infer_grid, remove_subject_names
from actsure.metrics.evaluation import (
    LoadedPredictions,
    align_with_truth,
    load_predicted_segments,
    resolve_semantics,
)
from actsure.metrics.events import resolve_event_tolerance

_MIN_EVENTS_IN_GAP = 3


def compute_agreement(
    labels: LabelInput | Dataset,
    predictions: PredictionInput | None = None,
    *,
    event_tolerance: float | None = None,
    fps: float | None = None,
    background: Names | None = None,
    unlabelled: Names | None = None,
    gaps: Gaps | None = None,
    track: Names | None = None,
    trim: Trim | None = None,
    format: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    label_fps: float | None = None,
    recording_column: str | None = None,
    rater_column: str | None = None,
    label_sets: str | None = None,
    labelled_spans: Sequence[PathInput] | PathInput | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
) -> Agreement:
    """Compute kappa and F1 for every pair of raters, track and label. No recording is read.

    The keywords that are not described here are the options of ``actsure agreement``.

    Parameters
    ----------
    labels
        As for ``load_dataset``, with at least two raters, or a ``Dataset``.
    predictions
        As for ``evaluate``. The model is then compared with each rater, and ranked among them.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"rater": ["A", "B"], "label": "sit", "start": [0, 2], "end": 6})
    >>> round(compute_agreement(table)["tracks"][0]["f1"], 2)
    0.8
    """
    options = DataOptions.from_keywords(locals())
    check_event_tolerance(event_tolerance)
    diagnostics = Diagnostics()
    loaded_predictions, context = LoadedPredictions({}), LabelContext((), options.semantics.track)
    if predictions is not None:
        if not is_path(predictions):
            predictions = unwrap_predictions(predictions, needs_segments=True)
        loaded_predictions = load_predicted_segments(predictions, diagnostics)
        context = loaded_predictions.get_label_context(options.semantics)
    context = replace(context, expects_raters=True)
    loaded = load_labels(labels, options.label_options, diagnostics, context=context)
    diagnostics.raise_or_log()
    if len(raters := list_raters(loaded.annotations)) < 2:
        raise InputError(
            f"The labels name {f'one rater, {raters[0]}' if raters else 'no rater'}, and agreement "
            "needs two. Give a table with a column of raters (--rater-column), a directory or file "
            "for each rater, or ELAN tiers by different annotators."
        )

    loaded.annotations = _exclude_invalid_annotations(loaded.annotations, diagnostics)
    run = loaded_predictions.run
    semantics = resolve_semantics(options.semantics, labels, loaded, run)
    pairs, is_assumed = _align_recordings(loaded, loaded_predictions, options, diagnostics)
    if not semantics.track:
        pairs = remove_subject_names(pairs, loaded.annotations)
    _check_gaps(pairs, semantics, diagnostics)
    true_labels: Sequence[Sequence[RunLengthLabels]]
    if predictions is None:
        truths = [pair.aligned_annotations[0] for pair in pairs]
        resolved = resolve_tracks(truths, semantics, diagnostics, loaded.mapping)
        tracks, true_labels, predicted = list(resolved.tracks), resolved.labels, {}
    else:
        tracks, label_pairs = align_tracks(pairs, loaded, run.tracks, semantics, diagnostics)
        true_labels = [label_pair.truth for label_pair in label_pairs]
        predicted = {
            pair.truth.recording: label_pair.predicted
            for pair, label_pair in zip(pairs, label_pairs, strict=True)
            if pair.truth.recording in loaded_predictions.annotations
        }
    diagnostics.raise_or_log()

    has_points = any(track.point_labels for track in tracks)
    has_seconds = all(pair.has_frame_rate for pair in pairs)
    if has_points and not has_seconds:
        raise InputError(
            "Point events are matched in seconds, but the labels count in frames. Give --fps."
        )
    if event_tolerance is not None and not has_points:
        raise InputError("--event-tolerance has no effect: there are no point events. Omit it.")
    agreement = compare_raters(
        tracks,
        [
            (p.truth.recording, p.truth.rater, runs)
            for p, runs in zip(pairs, true_labels, strict=True)
        ],
        predicted,
        resolve_event_tolerance(event_tolerance, min(pair.grid.rate for pair in pairs)),
        "seconds" if has_seconds else "frames",
    )
    if not any(row["rater_b"] in agreement.raters for row in agreement.tracks):
        raise InputError(
            f"No two of the raters ({format_names(raters)}) label the same time of a recording on "
            "one track. Check that they use the same recording and track names."
        )
    statement = agreement.rules["statement"]
    if semantics.gaps != "unlabelled":
        statement += " Gaps between segments are background (--gaps)."
        if is_assumed:
            statement += (
                " Where no file states a recording's length, it ends at its last label, which "
                "affects kappa; --labelled-spans states the time that was viewed."
            )
    return replace(agreement, rules={**agreement.rules, "statement": statement})


def _exclude_invalid_annotations(
    annotations: list[Annotation], diagnostics: Diagnostics
) -> list[Annotation]:
    """Exclude each rater's recording that has invalid rows, if the rater has a valid one."""
    valid = [annotation for annotation in annotations if not annotation.diagnostics.problems]
    invalid = {(a.recording, a.rater) for a in annotations if a.diagnostics.problems}
    valid = [a for a in valid if (a.recording, a.rater) not in invalid]
    if list_raters(valid) != list_raters(annotations):
        return annotations
    diagnostics.notes += [
        f"{problem} Until then, the labels of {a.rater} for {a.recording} are not compared."
        for a in annotations
        for problem in a.diagnostics.problems
    ]
    return valid


def _align_recordings(
    loaded: LoadedLabels,
    loaded_predictions: LoadedPredictions,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> tuple[list[AlignedPair], bool]:
    """Return a pair for each recording and rater, and whether any length had to be assumed.

    A recording without a prediction is paired with an empty one.
    """
    fps, label_options = options.read_options.fps, options.label_options
    pairs, remaining = list[AlignedPair](), loaded.annotations
    if loaded_predictions.annotations:
        pairs, remaining = align_with_truth(
            loaded_predictions, loaded, fps, label_options, options.semantics, diagnostics
        )
    by_recording = defaultdict(list)
    for annotation in remaining:
        with diagnostics.catch_errors():
            for part in split_by_media(annotation):
                by_recording[normalise_name(get_recording_key(part))].append(part)
    merger, is_assumed = RaterMerger(loaded.annotations), False
    for parts in by_recording.values():
        name = get_recording_key(parts[0])
        declared_rate = fps or next((part.rate for part in parts if part.rate), None)
        # Frames compare with frames at any rate.
        rate = declared_rate or (1.0 if all(part.unit == "frames" for part in parts) else None)
        is_assumed |= not any(part.duration or part.viewed_spans for part in parts)
        with diagnostics.catch_errors():
            empty = Annotation(name, parts[0].source)
            grid = infer_grid([empty, *(part.to_seconds(rate) for part in parts)], rate)
            timebase = Timebase(f"the labelling in {parts[0].source}", grid, Clock(rate), fps)
            aligned = [align_annotation(a, timebase, label_options, diagnostics) for a in parts]
            pairs += [
                AlignedPair(grid, truth, empty, has_frame_rate=rate == declared_rate)
                for truth in merger.merge(name, aligned, grid)
            ]
    diagnostics.raise_or_log()
    run_labels = (label for track in loaded_predictions.run.tracks for label in track.labels)
    fixed_names = {*loaded.mapping, *run_labels}
    annotations = [annotation for pair in pairs for annotation in (pair.truth, pair.predicted)]
    annotations = unify_spellings(annotations, fixed_names, diagnostics)
    by_track = group_labels_by_track(annotations)
    check_label_semantics(options.semantics, {n: by_track[n] | fixed_names for n in by_track})
    return [
        replace(pair, truth=truth, predicted=predicted)
        for pair, truth, predicted in zip(pairs, annotations[::2], annotations[1::2], strict=True)
    ], is_assumed


def _check_gaps(
    pairs: Sequence[AlignedPair], semantics: LabelSemantics, diagnostics: Diagnostics
) -> None:
    """Ask about a rater's long gap if another rater has several segments or events in it."""
    truths = [pair.aligned_annotations[0] for pair in pairs] if semantics.gaps is None else []
    starts = defaultdict(list)
    for annotation in (truth.annotation for truth in truths):
        times = [s.start for s in annotation.segments] + [p.time for p in annotation.points]
        starts[annotation.recording].append(np.array(times))
    diagnostics.problems += describe_long_gaps(
        [
            (truth, (start, end))
            for truth in truths
            for start, end in find_long_gaps(truth)
            if any(
                np.count_nonzero((start < times) & (times < end)) >= _MIN_EVENTS_IN_GAP
                for times in starts[truth.annotation.recording]
            )
        ]
    )
