"""The outcomes of one recording's prediction in its window and in time bins."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import TIME_TOLERANCE
from actsure.study.results import TransitionRow
from actsure.uncertainty.bins import (
    ExpectedSeconds,
    compute_bin_half_widths,
    compute_expected_seconds,
    integrate_runs,
    interpolate_bin_quantiles,
)

type Floats = NDArray[np.float64]

MIN_SECONDS = 1e-5
"""Shorter durations are rounding errors."""


class LabelKey(NamedTuple):
    """A label of a track: one column of `Outcomes`."""

    track: str
    label: str
    is_point: bool


class Outcomes(NamedTuple):
    """Arrays of shape (span, label), in the order of `list_label_keys`. NaN means undefined.

    Attributes
    ----------
    seconds_below, seconds_above, bouts_below, bouts_above
        The distances to the bounds of the calibrated intervals.
    data_seconds, unchecked_seconds
        The time with input data, and the part of it that no review has checked.
    checked_seconds
        The part of ``seconds`` that a review has checked.
    false_positive, false_negative, expectation
        As in `ExpectedSeconds`. The last includes ``checked_seconds``.
    """

    seconds: NDArray[np.float64]
    seconds_below: NDArray[np.float64]
    seconds_above: NDArray[np.float64]
    bouts: NDArray[np.float64]
    bouts_below: NDArray[np.float64]
    bouts_above: NDArray[np.float64]
    latency_seconds: NDArray[np.float64]
    mean_bout_seconds: NDArray[np.float64]
    data_seconds: NDArray[np.float64]
    unchecked_seconds: NDArray[np.float64]
    checked_seconds: NDArray[np.float64]
    false_positive: NDArray[np.float64]
    false_negative: NDArray[np.float64]
    expectation: NDArray[np.float64]


def list_label_keys(tracks: Sequence[Track]) -> list[LabelKey]:
    """Return each track's segment labels, followed by its point labels."""
    return [
        LabelKey(track.name, label, is_point)
        for track in tracks
        for is_point, labels in ((False, track.labels), (True, track.point_labels))
        for label in labels
    ]


def make_bins(window: NDArray[np.float64], bin_seconds: float | None) -> NDArray[np.float64]:
    """Return spans (bin, 2) from the start of ``window``. The last one may be shorter.

    >>> make_bins(np.array([5.0, 30]), 10).tolist()
    [[5.0, 15.0], [15.0, 25.0], [25.0, 30.0]]
    """
    start, end = window.tolist()
    length = bin_seconds or end - start
    starts = start + length * np.arange(max(1, np.ceil((end - start - MIN_SECONDS) / length)))
    return np.column_stack([starts, np.append(starts[1:], end)])


def intersect_masks(first: RunLengthLabels, second: RunLengthLabels) -> RunLengthLabels:
    """Return a mask over ``first`` with class index 0 where both are labelled."""
    edges = np.union1d(first.edges, second.edges.clip(first.edges[0], first.edges[-1]))
    midpoints = (edges[:-1] + edges[1:]) / 2
    classes = np.minimum(*(runs.get_nearest_classes(midpoints) for runs in (first, second)))
    return RunLengthLabels.from_edges(edges, np.minimum(classes, 0))


def count_in_spans(
    times: NDArray[np.float64],
    indices: NDArray[np.int64],
    label_count: int,
    spans: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Count the sorted ``times`` of each label index in each of ``spans``, shape (span, label)."""
    cumulative = np.zeros((len(times) + 1, label_count))
    np.cumsum(indices[:, None] == np.arange(label_count), axis=0, out=cumulative[1:])
    starts, ends = np.searchsorted(times, spans.T)
    return cumulative[ends] - cumulative[starts]


@dataclass(frozen=True, eq=False)
class TrackView:
    """One track of a ``corrected`` prediction. ``uncertainty`` is that of the uncorrected one."""

    corrected: Prediction
    track: Track
    runs: RunLengthLabels
    uncertainty: TrackUncertainty | None

    @cached_property
    def unchecked_mask(self) -> RunLengthLabels:
        """Labelled where there is input data that no review has checked."""
        checked = self.corrected.checked.get(self.track.name)
        if checked is None:
            return self.runs
        edges = np.concatenate([[-np.inf], checked.ravel(), [np.inf]])
        classes = np.where(np.arange(len(edges) - 1) % 2, IGNORE_INDEX, 0)
        return intersect_masks(self.runs, RunLengthLabels.from_edges(edges, classes))

    @property
    def step_edges(self) -> NDArray[np.float64]:
        return np.append(self.corrected.time, self.runs.edges[-1])

    @property
    def probabilities(self) -> NDArray[np.float32]:
        return self.corrected.probabilities[self.track.name]

    def integrate_decoded(
        self, mask: RunLengthLabels, spans: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        return integrate_runs(self.runs, len(self.track.labels), mask, spans)

    def estimate_seconds(
        self, mask: RunLengthLabels, spans: NDArray[np.float64]
    ) -> ExpectedSeconds:
        """Return the model's totals in unchecked ``mask``, as ``totals.csv`` computes them."""
        uncertainty = self.corrected.uncertainties.get(self.track.name)
        class_weights = uncertainty.class_weights if uncertainty else ()
        expected = compute_expected_seconds(
            self.probabilities, class_weights, self.step_edges, mask, spans
        )
        if uncertainty:
            return expected
        return expected._replace(estimate=self.integrate_decoded(mask, spans))

    def list_bouts(
        self, window: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
        """Return the starts, durations and class indices of the runs, clipped to ``window``."""
        edges = self.runs.edges.clip(*window)
        durations = np.diff(edges)
        # A window whose times were rounded includes a fraction of a frame of its neighbours.
        min_durations = np.minimum(0.5 / self.corrected.grid.rate, self.runs.lengths / 2)
        keep_mask = durations > min_durations
        return edges[:-1][keep_mask], durations[keep_mask], self.runs.class_indices[keep_mask]


def build_views(raw: Prediction, corrected: Prediction) -> list[TrackView]:
    return [
        TrackView(corrected, track, runs, raw.uncertainties.get(track.name))
        for track, runs in zip(corrected.tracks, corrected.labels, strict=True)
    ]


def measure_outcomes(views: Sequence[TrackView], spans: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the fields of `Outcomes`, shape (field, span, label). ``spans[0]`` is the window."""
    return np.concatenate([_measure_track(view, spans) for view in views], axis=2)


def _measure_track(view: TrackView, spans: NDArray[np.float64]) -> NDArray[np.float64]:
    track, runs = view.track, view.runs
    class_count = len(track.labels)
    values = np.full(
        (len(Outcomes._fields), len(spans), class_count + len(track.point_labels)), np.nan
    )
    all_labels, segments = Outcomes(*values), Outcomes(*values[..., :class_count])
    decoded = view.integrate_decoded(runs, spans)
    is_reviewed = view.unchecked_mask is not runs
    unchecked = view.integrate_decoded(view.unchecked_mask, spans) if is_reviewed else decoded
    expected = view.estimate_seconds(view.unchecked_mask, spans)
    all_labels.data_seconds[:] = decoded.sum(1, keepdims=True)
    all_labels.unchecked_seconds[:] = unchecked.sum(1, keepdims=True)
    segments.checked_seconds[:] = decoded - unchecked
    segments.seconds[:] = segments.checked_seconds + expected.estimate
    segments.false_positive[:], segments.false_negative[:] = expected[1:3]
    segments.expectation[:] = segments.checked_seconds + expected.expectation

    starts, durations, class_indices = view.list_bouts(spans[0])
    _measure_bouts(segments, starts, durations, class_indices, spans)
    if track.point_labels:
        points, point_outcomes = runs.points, Outcomes(*values[..., class_count:])
        point_durations = np.full(len(points), np.nan)
        # An event at the very end of the recording belongs to its last bin.
        times = points.times.clip(max=runs.edges[-1] - MIN_SECONDS)
        _measure_bouts(point_outcomes, times, point_durations, points.label_indices, spans)
    if IGNORE_INDEX in runs.class_indices:
        _remove_unobserved_latencies(all_labels.latency_seconds, runs, spans)

    _add_intervals(view, expected, spans, values)
    _join_interrupted_bouts(segments, class_indices)
    no_data_mask = all_labels.data_seconds < MIN_SECONDS
    values[: Outcomes._fields.index("data_seconds"), no_data_mask] = np.nan
    all_labels.expectation[no_data_mask] = np.nan
    return values


def _measure_bouts(
    outcomes: Outcomes,
    starts: NDArray[np.float64],
    durations: NDArray[np.float64],
    label_indices: NDArray[np.int64],
    spans: NDArray[np.float64],
) -> None:
    """Fill in the bout counts, latencies and mean durations. A bout counts where it starts."""
    for index in range(outcomes.bouts.shape[1]):
        mask = label_indices == index
        label_starts = starts[mask]
        first, last = np.searchsorted(label_starts, spans.T - TIME_TOLERANCE)
        outcomes.bouts[:, index] = last - first
        if (rows := np.flatnonzero(last > first)).size:
            first, last = first[rows], last[rows]
            cumulative = np.append(0, np.cumsum(durations[mask]))
            total_durations = cumulative[last] - cumulative[first]
            outcomes.latency_seconds[rows, index] = (label_starts[first] - spans[rows, 0]).clip(0)
            outcomes.mean_bout_seconds[rows, index] = total_durations / (last - first)


def _join_interrupted_bouts(outcomes: Outcomes, class_indices: NDArray[np.int64]) -> None:
    """Count a label on both sides of unlabelled time as one bout, in the window's row.

    Comparisons use that row, in which more dropouts must not look like more and shorter bouts.
    """
    before, between, after = class_indices[:-2], class_indices[1:-1], class_indices[2:]
    resumed = after[(between == IGNORE_INDEX) & (before == after) & (after != IGNORE_INDEX)]
    counts = outcomes.bouts[0] - np.bincount(resumed, minlength=outcomes.bouts.shape[1])
    outcomes.mean_bout_seconds[0] *= outcomes.bouts[0] / counts.clip(1)
    outcomes.bouts[0] = counts


def _remove_unobserved_latencies(
    latencies: NDArray[np.float64], runs: RunLengthLabels, spans: NDArray[np.float64]
) -> None:
    """Set a latency to NaN if most of it is unlabelled time, which may hide an earlier bout."""
    missing = np.append(0, np.cumsum(runs.lengths * (runs.class_indices == IGNORE_INDEX)))
    before, after = (
        np.interp(spans[:, :1] + offsets, runs.edges, missing) for offsets in (0, latencies)
    )
    latencies[after - before > latencies / 2 + MIN_SECONDS] = np.nan


def _add_intervals(
    view: TrackView,
    expected: ExpectedSeconds,
    spans: NDArray[np.float64],
    values: NDArray[np.float64],
) -> None:
    """Fill in the distances to the bounds, in ``values`` (field, span, label)."""
    uncertainty, runs, class_count = view.uncertainty, view.runs, len(view.track.labels)
    all_labels, segments = Outcomes(*values), Outcomes(*values[..., :class_count])
    unchecked_seconds = all_labels.unchecked_seconds[:, 0]
    if uncertainty and len(uncertainty.bin_quantiles):
        lengths = unchecked_seconds.clip(MIN_SECONDS)
        quantiles = interpolate_bin_quantiles(uncertainty.bin_quantiles, lengths)
        half_widths = compute_bin_half_widths(expected, lengths, float(uncertainty.bout_seconds))
        count = quantiles.shape[1]  # A label that a review added has no calibration.
        below, above = np.moveaxis(half_widths[:, :count] * quantiles[..., None], -1, 0)
        segments.seconds_below[:, :count] = np.minimum(below, expected.estimate[:, :count])
        segments.seconds_above[:, :count] = np.minimum(
            above, (unchecked_seconds[:, None] - expected.estimate[:, :count]).clip(0)
        )

    # The whole recording keeps the intervals of totals.csv, where a review has left them valid.
    is_entire = (np.abs(spans - runs.edges[[0, -1]]) < MIN_SECONDS).all(1)
    if (totals := view.corrected.uncertainties.get(view.track.name)) and is_entire.any():
        counts = np.vstack([totals.bouts, view.corrected.get_point_count_bounds(view.track)])
        for estimates, below, above, bounds in (
            (segments.seconds, segments.seconds_below, segments.seconds_above, totals.seconds),
            (all_labels.bouts, all_labels.bouts_below, all_labels.bouts_above, counts),
        ):
            mask = is_entire[:, None] & np.isfinite(bounds).all(1)
            below[mask] = (estimates - bounds[:, 0]).clip(0)[mask]
            above[mask] = (bounds[:, 1] - estimates).clip(0)[mask]

    is_checked = unchecked_seconds < MIN_SECONDS
    for distances in (
        segments.seconds_below,
        segments.seconds_above,
        all_labels.bouts_below,
        all_labels.bouts_above,
    ):
        distances[is_checked] = 0


def iterate_transitions(view: TrackView, window: NDArray[np.float64]) -> Iterator[TransitionRow]:
    """Yield each pair of labels that follow each other. Unlabelled time separates them."""
    class_indices = view.list_bouts(window)[2].tolist()
    pairs = Counter(zip(class_indices, class_indices[1:], strict=False))  # noqa: RUF007
    pairs = Counter({pair: count for pair, count in pairs.items() if IGNORE_INDEX not in pair})
    totals = Counter(source for source, _ in pairs.elements())
    prediction, labels = view.corrected, view.track.labels
    for (source, target), count in sorted(pairs.items()):
        yield TransitionRow(
            prediction.recording,
            view.track.name,
            labels[source],
            labels[target],
            count,
            round(count / totals[source], 6),
            prediction.unfamiliar is not None,
        )
