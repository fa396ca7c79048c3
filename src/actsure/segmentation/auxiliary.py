"""Auxiliary tracks, through which ordinary networks learn touching repetitions and point events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from actsure.core.auxiliary import derive_auxiliary_labels
from actsure.core.calibration import AuxiliaryTrack
from actsure.core.config import TrainSettings
from actsure.core.dataset import Dataset
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.errors import InputError, format_names, log_note
from actsure.metrics.events import resolve_event_tolerance
from actsure.segmentation.dataset_statistics import find_representative_recordings

# Below these, segments of one label that touch are taken for accidents of annotation.
_MIN_TOUCHING_COUNT, _MIN_TOUCHING_FRACTION = 3, 0.1
# Fewer events cannot be learnt, and must not raise the feature rate.
MIN_EVENT_COUNT = 5
# Two certain repetitions outweigh the two switches around them, even if training had no switch.
_MAX_SWITCH_COST = 4.0
_SHORT_QUANTILE = 0.1


def choose_auxiliary_tracks(
    training_set: Dataset, settings: TrainSettings
) -> tuple[AuxiliaryTrack, ...]:
    """Return a phase track for each track with repetitions, and one for each point label."""
    frame_rate = training_set.min_frame_rate
    tolerance = resolve_event_tolerance(settings.event_tolerance, frame_rate)
    auxiliary_tracks = []
    for track_index, track in enumerate(training_set.tracks):
        if durations := _measure_repetitions(training_set, track_index):
            phases = AuxiliaryTrack.create("phase", track_index, durations)
            switch_cost = _estimate_switch_cost(training_set, phases)
            auxiliary_tracks.append(replace(phases, switch_cost=switch_cost))
        for label_index in range(len(track.point_labels)):
            times = [r.labels[track_index].points.get_times(label_index) for r in training_set]
            if sum(map(len, times)) < MIN_EVENT_COUNT:
                continue
            intervals = np.concatenate([np.diff(recording_times) for recording_times in times])
            # The windows of consecutive events should rarely overlap.
            window = np.quantile(intervals, _SHORT_QUANTILE) / 2 if len(intervals) else tolerance
            window = max(
                min(float(window), tolerance), 1 / (training_set.rate or np.inf), 1 / frame_rate
            )
            auxiliary_tracks.append(
                AuxiliaryTrack.create("event", track_index, {label_index: window}, tolerance)
            )
    return tuple(auxiliary_tracks)


def _measure_repetitions(training_set: Dataset, track_index: int) -> dict[int, float]:
    """Return the seconds of a short repetition, by the index of each class whose runs touch."""
    if not any(r.labels[track_index].touching_mask.any() for r in training_set):
        return {}
    recordings = compress(training_set, find_representative_recordings(training_set))
    labels = [recording.labels[track_index] for recording in recordings]
    class_indices = np.concatenate([runs.class_indices for runs in labels])
    lengths = np.concatenate([runs.lengths for runs in labels])
    touching_mask = np.concatenate([np.append(runs.touching_mask, False) for runs in labels])
    durations = {}
    for class_index, touching_count in enumerate(np.bincount(class_indices[touching_mask])):
        class_lengths = lengths[class_indices == class_index]
        if touching_count >= max(_MIN_TOUCHING_COUNT, _MIN_TOUCHING_FRACTION * len(class_lengths)):
            durations[class_index] = float(np.quantile(class_lengths, _SHORT_QUANTILE))
    return durations


def _estimate_switch_cost(training_set: Dataset, phases: AuxiliaryTrack) -> float:
    """Return the log-odds that a repetition has the label of the one before it."""
    counts = np.ones(2)
    for recording in training_set:
        class_indices = recording.labels[phases.track_index].class_indices
        repeated = class_indices[np.isin(class_indices, phases.label_indices)]
        counts += np.bincount(repeated[1:] == repeated[:-1], minlength=2)
    return float(np.log(counts[1] / counts[0]).clip(0, _MAX_SWITCH_COST))


def add_auxiliary_labels(dataset: Dataset, auxiliary_tracks: Sequence[AuxiliaryTrack]) -> Dataset:
    """Return ``dataset`` with ``auxiliary_tracks`` after its own tracks, to compute targets."""
    if not auxiliary_tracks:
        return dataset

    def extend_labels(labels: tuple[RunLengthLabels, ...]) -> tuple[RunLengthLabels, ...]:
        derived = (derive_auxiliary_labels(a, labels[a.track_index]) for a in auxiliary_tracks)
        return *labels, *derived

    tracks = (
        Track(f"{auxiliary.kind} {index}", tuple(map(str, range(auxiliary.class_count))))
        for index, auxiliary in enumerate(auxiliary_tracks)
    )
    recordings = (
        replace(
            recording,
            labels=extend_labels(recording.labels),
            rater_labels={name: extend_labels(r) for name, r in recording.rater_labels.items()},
        )
        for recording in dataset
    )
    return replace(dataset, tracks=(*dataset.tracks, *tracks), recordings=tuple(recordings))


def check_auxiliary_tracks(training_set: Dataset, settings: TrainSettings) -> None:
    """Log how repetitions and point events are learnt, and raise if nothing can be learnt."""
    tracks = training_set.tracks
    auxiliary_tracks = choose_auxiliary_tracks(training_set, settings)

    def iterate_labels(kind: str) -> Iterator[str]:
        for auxiliary in auxiliary_tracks:
            if auxiliary.kind == kind:
                yield from auxiliary.get_labels(tracks)

    repeated_labels, point_labels = list(iterate_labels("phase")), list(iterate_labels("event"))
    all_point_labels = [label for track in tracks for label in track.point_labels]
    has_segments = any(track.has_segments for track in tracks)
    if settings.recipe != "paper":
        if repeated_labels:
            log_note(
                f"Segments of {format_names(repeated_labels)} touch, so they are learnt and "
                "counted as separate repetitions."
            )
        if rare_labels := [label for label in all_point_labels if label not in point_labels]:
            message = (
                f"The training recordings have fewer than {MIN_EVENT_COUNT} point events of "
                f"{format_names(rare_labels)}, too few to learn"
            )
            if not (has_segments or point_labels):
                raise InputError(f"{message}, and no segments. Label more events.")
            log_note(f"{message}, so none is predicted.")
        return
    if all_point_labels:
        message = f"--recipe paper cannot learn point events ({format_names(all_point_labels)})"
        if not has_segments:
            raise InputError(f"{message}, and there are no segments. Omit --recipe paper.")
        log_note(f"{message}, so it predicts none. Omit --recipe paper to learn them.")
    if repeated_labels:
        log_note(
            f"--recipe paper cannot separate touching repetitions of "
            f"{format_names(repeated_labels)}, so it predicts one segment for each set. Omit "
            "--recipe paper to count them."
        )
