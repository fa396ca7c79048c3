"""The labels of an `AuxiliaryTrack`, derived from those of the user's track."""

import numpy as np

from actsure.core.calibration import PHASE_COUNT, AuxiliaryTrack
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels

BEFORE_EVENT, AFTER_EVENT = 1, 2
"""The class indices of an event track."""


def derive_auxiliary_labels(auxiliary: AuxiliaryTrack, runs: RunLengthLabels) -> RunLengthLabels:
    """Return the classes of ``auxiliary``, in seconds. Unlabelled time stays unlabelled."""
    if auxiliary.kind == "phase":
        return _derive_phases(runs, auxiliary.label_indices)
    return _derive_event_windows(runs, auxiliary.label_indices[0], auxiliary.durations[0])


def _derive_phases(runs: RunLengthLabels, repeated_classes: tuple[int, ...]) -> RunLengthLabels:
    """Divide each run of ``repeated_classes`` into equal phases, with class indices from 1."""
    phases = np.arange(PHASE_COUNT)
    starts = runs.edges[:-1, None] + runs.lengths[:, None] * phases / PHASE_COUNT
    classes = runs.class_indices[:, None]
    class_indices = np.where(np.isin(classes, repeated_classes), phases + 1, classes.clip(max=0))
    return RunLengthLabels.from_edges(np.append(starts, runs.edges[-1]), class_indices.ravel())


def _derive_event_windows(
    runs: RunLengthLabels, label_index: int, window_seconds: float
) -> RunLengthLabels:
    """Mark the time before and after the nearest event, up to a distance of ``window_seconds``."""
    times = runs.points.get_times(label_index)
    window_edges = times - window_seconds, times, times + window_seconds
    edges = np.concatenate([runs.edges, *window_edges, (times[1:] + times[:-1]) / 2])
    edges = np.unique(edges.clip(runs.edges[0], runs.edges[-1]))
    midpoints = (edges[:-1] + edges[1:]) / 2
    padded_times, indices = np.r_[-np.inf, times, np.inf], np.searchsorted(times, midpoints)
    since_previous, until_next = (
        midpoints - padded_times[indices],
        padded_times[indices + 1] - midpoints,
    )
    class_indices = np.where(until_next < since_previous, BEFORE_EVENT, AFTER_EVENT)
    class_indices[np.minimum(since_previous, until_next) > window_seconds] = 0
    class_indices[runs.get_nearest_classes(midpoints) == IGNORE_INDEX] = IGNORE_INDEX
    return RunLengthLabels.from_edges(edges, class_indices)
