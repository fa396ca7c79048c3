"""Point labels that only some raters use.

A rater who codes only segments is no evidence against another's events. As soft targets, such
events would have a probability of a half, at which the count depends on the detection threshold.
"""

from dataclasses import replace

from actsure.core.dataset import Dataset, Recording
from actsure.core.points import Points
from actsure.errors import format_names, log_note
from actsure.segmentation.auxiliary import MIN_EVENT_COUNT


def fill_rater_events(dataset: Dataset) -> Dataset:
    """Give each rater who never uses a point label the events of a rater who does."""
    for track_index, track in enumerate(dataset.tracks):
        for label_index, label in enumerate(track.point_labels):
            event_counts = _count_events(dataset, track_index, label_index)
            if not (raters := [rater for rater, count in event_counts.items() if not count]):
                continue
            recordings = (_copy_events(r, track_index, label_index, raters) for r in dataset)
            filled = replace(dataset, recordings=tuple(recordings))
            filled_counts = _count_events(filled, track_index, label_index)
            # Fewer missed events may be an ordinary disagreement.
            if max(filled_counts[rater] for rater in raters) >= MIN_EVENT_COUNT:
                dataset = filled
                log_note(
                    f"The labels of {format_names(raters)} have no point event '{label}', so "
                    "training and calibration take those events from the other raters."
                )
    return dataset


def _count_events(dataset: Dataset, track_index: int, label_index: int) -> dict[str, int]:
    counts: dict[str, int] = {}
    for recording in dataset:
        for rater, labels in recording.rater_labels.items():
            times = labels[track_index].points.get_times(label_index)
            counts[rater] = counts.get(rater, 0) + len(times)
    return counts


def _copy_events(
    recording: Recording, track_index: int, label_index: int, raters: list[str]
) -> Recording:
    """Copy the first other rater's events to ``raters``, and to their reference labels."""
    source_times = [
        labels[track_index].points.get_times(label_index)
        for rater, labels in recording.rater_labels.items()
        if rater not in raters
    ]
    if not source_times:
        return recording
    points = Points.from_times(source_times[0], label_index)
    reference, rater_labels = list(recording.labels), dict(recording.rater_labels)
    for rater in rater_labels.keys() & raters:
        labels = list(rater_labels[rater])
        runs = labels[track_index]
        labels[track_index] = runs.with_points(runs.points.merge(points))
        rater_labels[rater] = tuple(labels)
        if reference[track_index] is runs:
            reference[track_index] = labels[track_index]
    return replace(recording, labels=tuple(reference), rater_labels=rater_labels)
