"""Drawing the spans of an audit, by sequential Poisson sampling (Ohlsson, 1998) in strata.

Every window is tiled with spans. Each span gets a uniform random number divided by its weight,
and a stratum's spans are taken in the order of those keys. The first n of them are therefore a
sample with probabilities proportional to the weights, for every n.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from actsure.core.timebase import Grid
from actsure.study.design import Design, encode_values
from actsure.study.outcomes import MIN_SECONDS, TrackView
from actsure.uncertainty.bins import integrate_steps

# The fraction of the sampling weight that ignores the model, which may be confidently wrong.
_UNIFORM_FRACTION = 0.45
_MAX_STRATUM_COUNT = 8


@dataclass(frozen=True, eq=False)
class SamplingFrame:
    """Every span that an audit can draw, as parallel arrays.

    Attributes
    ----------
    data_seconds
        The part of each span that has input data.
    deviations
        Shape (span, label): the standard deviation of each total, according to the model.
    is_trusted
        Whether the probabilities behind ``deviations`` are calibrated for the recording.
    """

    recording_indices: NDArray[np.int64]
    spans: NDArray[np.float64]
    data_seconds: NDArray[np.float64]
    deviations: NDArray[np.float64]
    is_trusted: NDArray[np.bool_]

    @classmethod
    def concatenate(cls, frames: Sequence[SamplingFrame]) -> SamplingFrame:
        columns = zip(*(vars(frame).values() for frame in frames), strict=True)
        return cls(*map(np.concatenate, columns))

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """Neyman's allocation, mixed with a uniform one."""
        rates = np.linalg.norm(self.deviations, axis=1) / self.data_seconds
        rates = (rates + 1e-9) / np.average(rates + 1e-9, weights=self.data_seconds)
        rates = np.where(self.is_trusted, rates, np.maximum(rates, 1))
        return self.data_seconds * (_UNIFORM_FRACTION + (1 - _UNIFORM_FRACTION) * rates)


@dataclass(frozen=True, eq=False)
class AuditSample:
    """Sampled spans in the order in which they are to be labelled, as parallel arrays.

    Attributes
    ----------
    draw_indices
        Each span's position among those of its stratum.
    draw_probabilities
        Each span's fraction of the sampling weight of its stratum.
    """

    recordings: Sequence[str]
    spans: NDArray[np.float64]
    strata: NDArray[np.int64]
    draw_indices: NDArray[np.int64]
    draw_probabilities: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.spans)

    def select(self, index: NDArray[np.int64] | NDArray[np.bool_]) -> AuditSample:
        recordings = np.array(self.recordings, object)[index].tolist()
        return AuditSample(recordings, *(array[index] for array in list(vars(self).values())[1:]))

    def compute_inclusion_probabilities(self) -> NDArray[np.float64]:
        """Return each span's probability of being in a sample of this size.

        A span whose probability would exceed 1 is certain, and the others share the remainder.
        """
        probabilities = np.ones(len(self))
        for stratum in np.unique(self.strata):
            indices = np.flatnonzero(self.strata == stratum)
            indices = indices[np.argsort(-self.draw_probabilities[indices])]
            weights = self.draw_probabilities[indices]
            remaining_weights = (1 - np.cumsum(weights) + weights).clip(1e-300)
            scales = np.arange(len(weights), 0, -1) / remaining_weights
            if (uncertain := np.flatnonzero(scales * weights < 1 - 1e-6)).size:
                first = uncertain[0]
                probabilities[indices[first:]] = scales[first] * weights[first:]
        return probabilities


def tile_window(
    window: NDArray[np.float64], grid: Grid, span_seconds: float, random: np.random.Generator
) -> NDArray[np.float64]:
    """Divide ``window`` into spans (span, 2) whose inner edges are frame edges.

    The phase is random, so that a bout is no more likely to start on an edge than elsewhere.
    """
    frame_count = max(2, round(span_seconds * grid.rate))
    first, last = grid.to_edges(window).tolist()
    margin = (frame_count + 1) // 2
    edges = np.arange(first + margin + random.integers(frame_count), last - margin + 1, frame_count)
    times = np.concatenate([window[:1], grid.to_seconds(edges), window[1:]]).round(6)
    return np.column_stack([times[:-1], times[1:]])


def build_sampling_frame(
    recording_index: int, views: Sequence[TrackView], spans: NDArray[np.float64]
) -> SamplingFrame:
    """Return those of one recording's ``spans`` that have input data."""
    by_track = np.array([view.integrate_decoded(view.runs, spans).sum(1) for view in views])
    data_seconds: NDArray[np.float64] = by_track.max(0)
    deviations = []
    for view in views:
        probabilities = np.fmax(view.probabilities, 0).clip(max=1)
        # Within a short span, the errors of all time steps are taken to be one error.
        step_deviations = np.sqrt(probabilities * (1 - probabilities))
        deviations.append(integrate_steps(step_deviations, view.step_edges, view.runs, spans))
    keep_mask = data_seconds > MIN_SECONDS
    count = int(keep_mask.sum())
    return SamplingFrame(
        np.full(count, recording_index),
        spans[keep_mask],
        data_seconds[keep_mask],
        np.hstack(deviations)[keep_mask],
        np.full(count, any(view.uncertainty for view in views)),
    )


def assign_strata(design: Design) -> tuple[NDArray[np.int64], list[str]]:
    """Return each recording's stratum, and the factors that define the strata.

    These are the compared factor, or else those with the fewest levels, while groups stay few.
    """
    if design.factor:
        return encode_values(design.levels)[1], [design.factor]
    strata = np.zeros(len(design.recordings), np.int64)
    names: list[str] = []
    for name, cells in sorted(design.factors.items(), key=lambda item: len(set(item[1]))):
        keys, indices = encode_values(list(zip(strata.tolist(), cells, strict=True)))
        if strata.max() + 1 < len(keys) <= _MAX_STRATUM_COUNT:
            strata, names = indices, [*names, name]
    return strata, names


def draw_sequence(
    frame: SamplingFrame, recording_strata: NDArray[np.int64], random: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Return the order of all spans; and by span, its draw index and its draw probability."""
    strata, weights = recording_strata[frame.recording_indices], frame.weights
    stratum_weights = np.bincount(strata, weights, recording_strata.max() + 1)
    order = np.lexsort([random.random(len(weights)) / weights, strata])
    draw_indices = np.empty(len(order), np.int64)
    draw_indices[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    # The mean of each stratum counts equally in a comparison, whatever its recording count.
    allocation = stratum_weights / np.bincount(recording_strata).clip(1)
    positions = (draw_indices + 0.5) / allocation[strata]
    return np.argsort(positions, kind="stable"), draw_indices, weights / stratum_weights[strata]
