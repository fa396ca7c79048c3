"""The point events of one track of one recording, as arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Points:
    """Point events, sorted by time. Create them with `from_times`.

    Attributes
    ----------
    times
        In seconds.
    label_indices
        Indices into the track's ``point_labels``.
    confidence
        The probability that a true event of the same label lies within the event tolerance.
        NaN for ground truth, and unless calibrated.
    bounds
        Shape (event, 2): the prediction interval of each time, or NaN.
    """

    times: NDArray[np.float64]
    label_indices: NDArray[np.int64]
    confidence: NDArray[np.float64]
    bounds: NDArray[np.float64]

    @classmethod
    def from_times(cls, times: ArrayLike, label_indices: ArrayLike) -> Points:
        """Return events without uncertainty. ``label_indices`` may be one index for all."""
        times = np.asarray(times, np.float64)
        indices = np.broadcast_to(np.asarray(label_indices, np.int64), times.shape)
        points = cls(times, indices, np.full(len(times), np.nan), np.full((len(times), 2), np.nan))
        return points.select(np.lexsort([indices, times]))

    def __len__(self) -> int:
        return len(self.times)

    def select(self, index: NDArray[Any]) -> Points:
        """Return the events at ``index``: a Boolean mask or integer indices."""
        return Points(
            self.times[index], self.label_indices[index], self.confidence[index], self.bounds[index]
        )

    def merge(self, other: Points) -> Points:
        """Return the events of both, which must use the same label indices."""
        merged = Points(
            np.append(self.times, other.times),
            np.append(self.label_indices, other.label_indices),
            np.append(self.confidence, other.confidence),
            np.vstack([self.bounds, other.bounds]),
        )
        return merged.select(np.lexsort([merged.label_indices, merged.times]))

    def map_labels(self, new_indices: ArrayLike) -> Points:
        """Return a copy in which label ``i`` has the index ``new_indices[i]``."""
        return replace(self, label_indices=np.asarray(new_indices, np.int64)[self.label_indices])

    def get_times(self, label_index: int) -> NDArray[np.float64]:
        return self.times[self.label_indices == label_index]

    def count_labels(self, label_count: int) -> NDArray[np.int64]:
        return np.bincount(self.label_indices, minlength=label_count)


NO_POINTS = Points.from_times([], [])
