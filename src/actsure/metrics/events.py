"""One-to-one matching of point events within a tolerance, and the metrics that follow from it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.defaults import DEFAULT_EVENT_TOLERANCE
from actsure.metrics.segments import ROUNDING_TOLERANCE


def resolve_event_tolerance(tolerance: float | None, frame_rate: float | None) -> float:
    """Return ``tolerance`` in seconds, or else the default, which is at least one frame.

    >>> resolve_event_tolerance(None, 30), resolve_event_tolerance(None, 2)
    (0.2, 0.5)
    """
    if tolerance is not None:
        return tolerance
    return max(DEFAULT_EVENT_TOLERANCE, 1 / frame_rate if frame_rate else 0)


def match_events(
    true_times: NDArray[np.float64], predicted_times: NDArray[np.float64], tolerance: float
) -> NDArray[np.int64]:
    """Return, for each predicted time, the index of its true time, or -1. Both must be sorted.

    The matching is one-to-one and has the most pairs within ``tolerance``. Among such matchings,
    it has the least total distance.

    >>> match_events(np.array([1.0, 2.0]), np.array([0.9, 1.05, 3.0]), 0.2).tolist()
    [-1, 0, -1]
    """
    tolerance += ROUNDING_TOLERANCE
    starts = np.searchsorted(predicted_times, true_times - tolerance).tolist()
    ends = np.searchsorted(predicted_times, true_times + tolerance, side="right").tolist()
    times = predicted_times.tolist()
    # On a line, an optimal matching preserves order. best[j] is the best one that uses only the
    # first j predictions: (pair count, negative distance), and its pairs as a linked list.
    best: list[tuple[tuple[int, float], Any]] = [((0, 0.0), None)]
    for i, (time, start, end) in enumerate(zip(true_times.tolist(), starts, ends, strict=True)):
        best += [best[-1]] * (end + 1 - len(best))
        previous = best[start]
        for j in range(start, end):
            (pair_count, negative_distance), pairs = previous
            extended = (pair_count + 1, negative_distance - abs(times[j] - time)), (i, j, pairs)
            previous = best[j + 1]
            best[j + 1] = max(previous, best[j], extended, key=lambda matching: matching[0])
    true_indices, pairs = np.full(len(times), -1), best[-1][1]
    while pairs:
        i, j, pairs = pairs
        true_indices[j] = i
    return true_indices
