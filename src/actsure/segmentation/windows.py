"""Where training windows lie, and how they are grouped into batches. All positions are in rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.core.architecture import Architecture
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.targets import Targets

# The unlabelled context beside labels, in multiples of the largest dilation. With less, the widest
# taps would read only padding in training, and their weights would stay random.
_CONTEXT_SCALE = 1.5
_CONTEXT_DILATION_WITHOUT_DILATIONS = 64


def find_labelled_regions(
    store: FeatureStore,
    targets: Targets,
    recording_indices: Iterable[int],
    architecture: Architecture,
) -> NDArray[np.int64]:
    """Return the first and the end row of each labelled span with its context, shape (region, 2).

    Regions that overlap are merged, so a densely labelled recording is one region.
    """
    dilation = max(map(max, architecture.dilations), default=_CONTEXT_DILATION_WITHOUT_DILATIONS)
    margin = round(_CONTEXT_SCALE * dilation) * store.preprocessing.stack_size
    regions = [np.empty((0, 2), np.int64)]
    for rows in map(store.get_slice, recording_indices):
        indices = rows.start + np.flatnonzero(targets.select_rows(rows).labelled_mask.any(1))
        if len(indices):
            is_gap = np.diff(indices) > 2 * margin
            starts, ends = indices[np.append(True, is_gap)], indices[np.append(is_gap, True)] + 1
            regions.append(
                np.stack([starts - margin, ends + margin], 1).clip(rows.start, rows.stop)
            )
    return np.concatenate(regions)


class Windows(NamedTuple):
    """Window ``i`` reads ``step_counts[i]`` time steps from ``starts[i]``, inside ``regions[i]``.

    It advances by ``speeds[i]`` rows for each row of the network's input.
    """

    starts: NDArray[np.float64]
    speeds: NDArray[np.float64]
    step_counts: NDArray[np.int64]
    regions: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class WindowPlan:
    """The windows of an epoch, before their random shifts.

    Attributes
    ----------
    centres, regions
        Each window's centre, and the region that contains it, shape (window, 2).
    window_length
        A window in a shorter region is that whole region.
    batch_sizes
        The window count of each batch, in ascending order of the windows' lengths.
    """

    centres: NDArray[np.float64]
    regions: NDArray[np.int64]
    window_length: int
    batch_sizes: tuple[int, ...]

    def sample(
        self, rng: np.random.Generator, max_log_speed: float, stack_size: int
    ) -> Iterator[Windows]:
        """Yield each batch's windows. Those of one batch have similar lengths, to save padding."""
        count, (region_starts, region_ends) = len(self.centres), self.regions.T
        speeds = np.exp(rng.uniform(-max_log_speed, max_log_speed, count))
        lengths = np.minimum(self.window_length * speeds, region_ends - region_starts)
        starts = self.centres + lengths * rng.uniform(-1, 0, count)
        starts = starts.clip(region_starts, region_ends - lengths)
        starts += stack_size * rng.uniform(-0.5, 0.5, count)
        step_counts = np.rint(lengths / speeds / stack_size).astype(np.int64).clip(min=1)
        order = np.lexsort((rng.random(count), step_counts))
        batches = np.split(order, np.cumsum(self.batch_sizes)[:-1])
        for batch_index in rng.permutation(len(batches)):
            indices = batches[batch_index]
            yield Windows(
                starts[indices], speeds[indices], step_counts[indices], self.regions[indices]
            )


def count_windows(regions: NDArray[np.int64], window_length: int) -> NDArray[np.int64]:
    """Return the number of windows that an epoch takes from each region."""
    return np.rint(np.diff(regions)[:, 0] / window_length).astype(np.int64).clip(min=1)


def plan_windows(regions: NDArray[np.int64], window_length: int, batch_length: int) -> WindowPlan:
    """Cover ``regions`` with windows, and fill each batch with about ``batch_length`` rows."""
    region_lengths = regions[:, 1] - regions[:, 0]
    counts = count_windows(regions, window_length)
    positions = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts) + 0.5
    centres = regions[:, 0].repeat(counts) + positions * (region_lengths / counts).repeat(counts)
    lengths = np.sort(region_lengths.clip(max=window_length).repeat(counts))
    # Divide the cumulative length evenly, so that no batch is a small remainder.
    batch_count = max(1, round(lengths.sum() / batch_length))
    batch_indices = (lengths.cumsum() - lengths / 2) * batch_count // max(1, lengths.sum())
    batch_sizes = np.unique(batch_indices, return_counts=True)[1]
    return WindowPlan(
        centres, regions.repeat(counts, 0), window_length, tuple(batch_sizes.tolist())
    )
