"""Telling repetitions that touch from one bout that a file cuts into fixed windows."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from actsure.core.segmentation import Segment

_MIN_WINDOW_COUNT = 4
_MIN_SINGLE_LABEL_BOUTS = 3
_TIME_TOLERANCE = 0.0015  # Tables round times to milliseconds.


def find_touching_edges(segments: Iterable[Segment], tolerance: float) -> NDArray[np.float64]:
    """Return the start of each segment that follows one of its label, within ``tolerance``."""
    edges, ends = [], dict[str, float]()
    for segment in sorted(segments, key=attrgetter("start")):
        if segment.duration <= tolerance:
            continue
        previous_end = ends.get(segment.label, -np.inf)
        if abs(segment.start - previous_end) <= tolerance:
            edges.append(segment.start)
        ends[segment.label] = max(previous_end, segment.end)
    return np.array(edges, np.float64)


def find_window_length(segments: Sequence[Segment]) -> float | None:
    """Return the common length of ``segments`` if they are windows on a lattice, as sleep stages.

    A single label needs several separate bouts, since evenly timed repetitions look the same.
    """
    ordered = sorted(segments, key=attrgetter("start"))
    if len(ordered) < _MIN_WINDOW_COUNT or not has_window_length(ordered, ordered[1].duration):
        return None
    length = ordered[1].duration
    steps = np.diff([segment.start for segment in ordered[1:]])
    strides = np.round(steps / length)
    # Inclusive ends leave a small gap after each window, which accumulates over skipped windows.
    if (np.abs(steps - strides * length) > 2 * _TIME_TOLERANCE * np.maximum(strides, 1)).any():
        return None
    bout_count = 1 + sum(b.start - a.end > length / 2 for a, b in pairwise(ordered))
    has_several_labels = len({segment.label for segment in ordered}) > 1
    return length if has_several_labels or bout_count >= _MIN_SINGLE_LABEL_BOUTS else None


def has_window_length(segments: Sequence[Segment], length: float) -> bool:
    """Return whether all ``segments`` last ``length``. The first and last may be clipped."""
    ordered = sorted(segments, key=attrgetter("start"))
    return all(s.duration < length + _TIME_TOLERANCE for s in ordered) and all(
        s.duration > length - _TIME_TOLERANCE for s in ordered[1:-1] or ordered[:1]
    )
