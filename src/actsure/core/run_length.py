"""Run-length encoded labels, from which metrics and training targets are computed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actsure.core.points import NO_POINTS, Points
from actsure.core.timebase import Grid

IGNORE_INDEX = -1
"""The class index of unlabelled time."""


@dataclass(frozen=True, eq=False)
class RunLengthLabels:
    """Run ``i`` has class ``class_indices[i]`` from ``edges[i]`` to ``edges[i + 1]``.

    Edges are frames or seconds. No run is empty. Adjacent runs of one class are repetitions that
    touch; unlabelled runs are never adjacent. Only labels in seconds have ``points``.
    """

    edges: NDArray[Any]
    class_indices: NDArray[np.int64]
    points: Points = NO_POINTS

    @classmethod
    def from_edges(
        cls, edges: ArrayLike, class_indices: ArrayLike, run_ids: ArrayLike | None = None
    ) -> RunLengthLabels:
        """Drop empty runs, and merge adjacent runs of one class unless their ``run_ids`` differ.

        >>> RunLengthLabels.from_edges([0, 1, 2, 3], [5, 5, 5], [0, 0, 1]).edges.tolist()
        [0, 2, 3]
        """
        edges, class_indices = np.asarray(edges), np.asarray(class_indices, np.int64)
        nonempty_mask = edges[1:] > edges[:-1]
        if np.count_nonzero(nonempty_mask) < len(class_indices):
            edges, class_indices = (
                np.append(edges[:-1][nonempty_mask], edges[-1]),
                class_indices[nonempty_mask],
            )
        keep_mask = np.empty(len(edges), bool)
        keep_mask[0] = keep_mask[-1] = True
        keep_mask[1:-1] = class_indices[1:] != class_indices[:-1]
        if run_ids is not None:
            ids = np.asarray(run_ids)[nonempty_mask]
            keep_mask[1:-1] |= (ids[1:] != ids[:-1]) & (class_indices[1:] >= 0)
        return cls(edges[keep_mask], class_indices[keep_mask[:-1]])

    @classmethod
    def from_frames(cls, class_indices: ArrayLike) -> RunLengthLabels:
        class_indices = np.asarray(class_indices)
        return cls.from_edges(np.arange(len(class_indices) + 1), class_indices)

    @property
    def lengths(self) -> NDArray[Any]:
        return self.edges[1:] - self.edges[:-1]

    @property
    def touching_mask(self) -> NDArray[np.bool_]:
        """Shape (run - 1,): whether each inner edge lies between two runs of one class."""
        return np.equal(self.class_indices[1:], self.class_indices[:-1])

    @property
    def touching_edges(self) -> NDArray[Any]:
        """The edges between two runs of one class."""
        return self.edges[1:-1][self.touching_mask]

    def split_at(self, positions: NDArray[Any]) -> RunLengthLabels:
        """Return a copy in which each of ``positions`` inside a labelled run is an edge."""
        edges = np.union1d(self.edges, positions.clip(self.edges[0], self.edges[-1]))
        runs = self.from_edges(edges, self.get_classes_at(edges[:-1]), edges[:-1])
        return RunLengthLabels(runs.edges, runs.class_indices, self.points)

    def move_edges(self, edges: NDArray[Any]) -> RunLengthLabels:
        """Return the same runs between ``edges``, without empty runs and without points."""
        runs = self.from_edges(edges, self.class_indices)
        touching_mask = self.touching_mask
        return runs.split_at(edges[1:-1][touching_mask]) if touching_mask.any() else runs

    def with_points(self, points: Points) -> RunLengthLabels:
        """Return a copy that has those of ``points`` that lie in labelled time, ends included."""
        if len(points):
            points = points.select(self.is_labelled_at(points.times))
        return RunLengthLabels(self.edges, self.class_indices, points)

    def is_labelled_at(self, positions: NDArray[Any]) -> NDArray[np.bool_]:
        """Return whether each position lies in a labelled run, or on an edge of one."""
        labelled_mask = np.pad(self.class_indices != IGNORE_INDEX, 1)
        before, after = (np.searchsorted(self.edges, positions, side) for side in ("left", "right"))
        return labelled_mask[before] | labelled_mask[after]

    def to_frames(self) -> NDArray[np.int64]:
        return np.repeat(self.class_indices, self.lengths)

    def clip(self, start: float, end: float) -> RunLengthLabels:
        return self.move_edges(np.clip(self.edges, start, end)).with_points(self.points)

    def to_grid(self, grid: Grid) -> RunLengthLabels:
        """Convert the edges from seconds to frames of ``grid``."""
        return self.move_edges(grid.to_edges(self.edges))

    def compute_totals(self, class_count: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return the total length and the run count of each class."""
        labelled_mask = self.class_indices != IGNORE_INDEX
        class_indices = self.class_indices[labelled_mask]
        total_lengths = np.bincount(class_indices, self.lengths[labelled_mask], class_count)
        return total_lengths, np.bincount(class_indices, None, class_count)

    def get_classes_at(self, positions: NDArray[Any]) -> NDArray[np.int64]:
        """Return the class index at each of ``positions``, which must lie inside the runs."""
        return self.class_indices[np.searchsorted(self.edges, positions, side="right") - 1]

    def get_nearest_classes(self, positions: NDArray[Any]) -> NDArray[np.int64]:
        """As `get_classes_at`, but a position outside gets the class of the first or last run."""
        return self.class_indices[np.searchsorted(self.edges[1:-1], positions, side="right")]


def iterate_runs(values: Iterable[Any]) -> Iterator[tuple[Any, int, int]]:
    """Yield the value, start index and exclusive end index of each run of equal ``values``."""
    start = 0
    for value, run in groupby(values):
        end = start + len(list(run))
        yield value, start, end
        start = end
