"""The labelled time that is a fair sample, and so may be calibrated on and reported."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from actsure.core.annotation import LabelledSpan
from actsure.core.dataset import Dataset, Recording
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import Grid
from actsure.dataset.labels.overlay import rasterise_spans
from actsure.metrics.segments import mask_unlabelled
from actsure.metrics.summary import METRICS, SegmentEvaluation

_MIN_COMPLETE_FRACTION = 0.95
_MAX_PROBABILITY_RATIO = 2.0


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The labels of a `Recording` whose features are not available."""

    grid: Grid
    labels: tuple[RunLengthLabels, ...]
    labelled_spans: tuple[LabelledSpan, ...]
    rater_labels: Mapping[str, tuple[RunLengthLabels, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class UnbiasedLabels:
    """Copies of a data set, with only its exhaustively labelled or its randomly sampled time."""

    exhaustive: Dataset
    random: Dataset

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> UnbiasedLabels:
        exhaustive, random = _split_by_selection(dataset.recordings, dataset.tracks)
        return cls(replace(dataset, recordings=exhaustive), replace(dataset, recordings=random))


def _split_by_selection[T: (Recording, GroundTruth)](
    recordings: Sequence[T], tracks: Sequence[Track]
) -> tuple[tuple[T, ...], tuple[T, ...]]:
    """Return ``recordings`` with their exhaustive labels only, and with their random spans only."""
    probabilities = _find_uniform_probabilities(recordings)

    def is_random(span: LabelledSpan) -> bool:
        return span.selection_method == "random" and span.inclusion_probability in probabilities

    def is_exhaustive(span: LabelledSpan) -> bool:
        return span.selection_method == "exhaustive"

    # Without a fair sample, completely checked recordings are the nearest to one.
    has_sample = any(is_exhaustive(s) or is_random(s) for r in recordings for s in r.labelled_spans)
    exhaustive = tuple(
        recording
        if all(map(is_exhaustive, recording.labelled_spans))
        or (not has_sample and _is_complete(recording))
        else _keep_spans(recording, tracks, is_exhaustive)
        for recording in recordings
    )
    return exhaustive, tuple(_keep_spans(recording, tracks, is_random) for recording in recordings)


def select_unbiased_labels[T: (Recording, GroundTruth)](
    recordings: Sequence[T], tracks: Sequence[Track]
) -> tuple[tuple[T, ...], bool, list[str]]:
    """Return the labels that metrics may use, whether they are random spans, and any note.

    A recording without such labels has empty ``labels``.
    """
    exhaustive, random = _split_by_selection(recordings, tracks)
    is_sampled = not any(measure_labelled_seconds(exhaustive))
    selected = random if is_sampled else exhaustive
    seconds = measure_labelled_seconds(selected)
    if not is_sampled and seconds == measure_labelled_seconds(recordings):
        return tuple(recordings), False, []
    if not any(seconds):
        note = (
            "There are no segment metrics: a model or a person selected all labelled spans, which "
            "are not a fair sample. Label random spans, or whole recordings."
        )
    elif is_sampled:
        note = (
            f"The metrics use only the {sum(seconds):.0f} s of randomly sampled spans. Spans "
            "truncate segments, so F1 and Edit are empty, and totals are those of the spans."
        )
    else:
        note = (
            "The metrics use only the exhaustively labelled time, and not the spans that were "
            "selected for labelling."
        )
    return (
        tuple(r if s else replace(r, labels=()) for r, s in zip(selected, seconds, strict=True)),
        is_sampled,
        [note] * bool(tracks),
    )


def select_test_labels(dataset: Dataset) -> tuple[Dataset, bool, list[str]]:
    """As `select_unbiased_labels`, for a data set."""
    recordings, is_sampled, notes = select_unbiased_labels(dataset.recordings, dataset.tracks)
    return replace(dataset, recordings=recordings), is_sampled, notes


def omit_segment_metrics(evaluation: SegmentEvaluation) -> SegmentEvaluation:
    """Return ``evaluation`` without F1 and Edit, which short spans would inflate."""

    def filter_row(row: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in row.items() if key == "accuracy" or key not in METRICS}

    def filter_rows(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
        return {name: filter_row(row) for name, row in rows.items()}

    return replace(
        evaluation,
        metrics=filter_row(evaluation.metrics),
        tracks=filter_rows(evaluation.tracks),
        folds=filter_rows(evaluation.folds),
        raters=filter_rows(evaluation.raters),
    )


def get_labelled_seconds(runs: RunLengthLabels) -> float:
    return float(runs.lengths[runs.class_indices != IGNORE_INDEX].sum())


def measure_labelled_seconds(recordings: Iterable[Recording | GroundTruth]) -> list[float]:
    """Return each recording's labelled time, on the track that has most."""
    return [max(map(get_labelled_seconds, r.labels), default=0.0) for r in recordings]


def _is_complete(recording: Recording | GroundTruth) -> bool:
    min_seconds = _MIN_COMPLETE_FRACTION * recording.grid.duration
    return all(get_labelled_seconds(runs) >= min_seconds for runs in recording.labels)


def _find_uniform_probabilities(recordings: Sequence[Recording | GroundTruth]) -> set[float | None]:
    """Return the inclusion probabilities of the random spans that need no weights.

    Unequal probabilities are either those of several uniform samples, each of which represents
    all time, or those of strata, each of which represents a part and would bias a plain mean.
    """
    seconds = defaultdict[float, float](float)
    for recording in recordings:
        spans = (s for s in recording.labelled_spans if s.selection_method == "random")
        for start, end, probability in {(s.start, s.end, s.inclusion_probability) for s in spans}:
            if probability:
                seconds[probability] += end - start
    if not seconds or max(seconds) <= _MAX_PROBABILITY_RATIO * min(seconds):
        return {None, *seconds}
    min_seconds = sum(recording.grid.duration for recording in recordings) / 2
    return {None, *(p for p, sampled in seconds.items() if sampled / p >= min_seconds)}


def _keep_spans[T: (Recording, GroundTruth)](
    recording: T, tracks: Sequence[Track], predicate: Callable[[LabelledSpan], bool]
) -> T:
    """Return a copy that is unlabelled outside the spans for which ``predicate`` holds."""
    spans, grid = tuple(filter(predicate, recording.labelled_spans)), recording.grid
    masks = [
        rasterise_spans(
            grid.start,
            grid.end,
            [(span.start, span.end, 0) for span in spans if span.track == track.name],
            IGNORE_INDEX,
        )
        for track in tracks
    ]

    def mask_labels(labels: Sequence[RunLengthLabels]) -> tuple[RunLengthLabels, ...]:
        return tuple(map(mask_unlabelled, labels, masks, strict=False))  # Empty if only scored.

    return replace(
        recording,
        labels=mask_labels(recording.labels),
        rater_labels={name: mask_labels(item) for name, item in recording.rater_labels.items()},
        labelled_spans=spans,
    )
