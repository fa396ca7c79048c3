"""One predicted track of one recording, from any source, as it is evaluated and plotted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actsure.core.prediction import Prediction
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Score
from actsure.core.segmentation import PointEvent, Segment, Track
from actsure.core.timebase import Grid
from actsure.metrics.segments import intersect_partitions, mask_unlabelled

Bounds = NDArray[np.float64]
"""Low and high on the last axis, NaN where there is no interval."""

_get_uncertainty = attrgetter("confidence", "start_low", "start_high", "end_low", "end_high")
_NO_UNCERTAINTY = (None,) * 5


@dataclass(frozen=True, eq=False)
class StepUncertainty:
    """The error probability and UARL's spread of each time step; ``edges`` are in seconds."""

    edges: NDArray[np.float64]
    error_probability: NDArray[np.float32]
    spread: NDArray[np.float32]
    calibrated: bool


@dataclass(frozen=True, eq=False)
class Totals:
    """Each label's predicted total seconds and bouts.

    Attributes
    ----------
    estimates, bounds
        Shapes (2, label) and (2, label, 2): seconds, then bouts.
    estimate_seconds, compute_bounds
        Compute the seconds, and the bounds, over the time that their argument labels.
    """

    estimates: NDArray[np.float64]
    bounds: Bounds
    estimate_seconds: Callable[[RunLengthLabels], NDArray[np.float64]]
    compute_bounds: Callable[[RunLengthLabels], Bounds] | None = None


@dataclass(frozen=True, eq=False)
class Timeline:
    """A track's prediction, ground truth and uncertainty, in seconds. Unknown fields are ``None``.

    Attributes
    ----------
    grid
        The recording's frames.
    confidence, edge_bounds
        For each predicted run, its confidence, and the bounds of its start and end (run, 2, 2).
    checked
        Shape (span, 2): the time that a person has checked in review.
    has_frame_rate
        If false, times count frames.
    point_count_bounds
        Shape (point label, 2).
    """

    recording: str
    track: Track
    grid: Grid
    predicted: RunLengthLabels
    truth: RunLengthLabels | None = None
    confidence: NDArray[np.float64] | None = None
    edge_bounds: Bounds | None = None
    step_uncertainty: StepUncertainty | None = None
    totals: Totals | None = None
    level: float | None = None
    unfamiliar: str | None = None
    checked: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))
    has_frame_rate: bool = True
    point_count_bounds: Bounds | None = None

    @cached_property
    def error_runs(self) -> RunLengthLabels:
        """Class 0 where the prediction differs from the ground truth, else ``IGNORE_INDEX``."""
        assert self.truth
        truth, predicted = self.truth.to_grid(self.grid), self.predicted.to_grid(self.grid)
        edges, (true_indices, predicted_indices) = intersect_partitions(
            truth.edges, predicted.edges
        )
        true_classes = truth.class_indices[true_indices]
        error_mask = true_classes != predicted.class_indices[predicted_indices]
        error_mask &= true_classes != IGNORE_INDEX
        return RunLengthLabels.from_edges(
            self.grid.to_seconds(edges), np.where(error_mask, 0, IGNORE_INDEX)
        )

    @cached_property
    def comparable_totals(self) -> tuple[NDArray[np.float64], Bounds, NDArray[np.float64]]:
        """Predicted seconds and bouts (2, label), their bounds, and the true values or NaN.

        With ground truth, all three cover only its labelled time.
        """
        class_count, truth, totals = len(self.track.labels), self.truth, self.totals
        runs = mask_unlabelled(self.predicted, truth) if truth else self.predicted
        estimates = np.array(runs.compute_totals(class_count))
        bounds = np.full((2, class_count, 2), np.nan)
        if totals:
            seconds = totals.estimate_seconds(runs)
            estimates[0] = np.where(np.isnan(seconds), estimates[0], seconds)
        if totals and totals.compute_bounds and truth and IGNORE_INDEX in truth.class_indices:
            bounds = totals.compute_bounds(
                RunLengthLabels.from_edges(truth.edges, np.minimum(truth.class_indices, 0))
            )
        elif totals:
            bounds = (totals.bounds + (estimates - totals.estimates)[..., None]).clip(min=0)
        true_totals = np.array(truth.compute_totals(class_count)) if truth else estimates * np.nan
        return estimates, bounds, true_totals

    @cached_property
    def point_totals(self) -> NDArray[np.float64]:
        """Shape (point label, 4): the predicted count, its bounds, and the true count or NaN.

        With ground truth, all cover only its labelled time.
        """
        label_count, points = len(self.track.point_labels), self.predicted.points
        totals = np.full((label_count, 4), np.nan)
        if not label_count:
            return totals
        totals[:, 0] = all_counts = points.count_labels(label_count)
        if self.truth:
            totals[:, 0] = self.truth.with_points(points).points.count_labels(label_count)
            totals[:, 3] = self.truth.points.count_labels(label_count)
        if self.point_count_bounds is not None:
            shifts = totals[:, 0] - all_counts
            totals[:, 1:3] = (self.point_count_bounds + shifts[:, None]).clip(min=0)
        return totals

    def with_point_events(self, events: Iterable[PointEvent]) -> Timeline:
        """Return a copy with the confidence and bounds of the ``events`` that equal a point."""
        by_key = {(e.label, e.time): (e.confidence, e.time_low, e.time_high) for e in events}
        if not by_key:
            return self
        points = self.predicted.points
        labels = (self.track.point_labels[index] for index in points.label_indices.tolist())
        keys = zip(labels, points.times.tolist(), strict=True)
        table = np.array([by_key.get(key, (None,) * 3) for key in keys], np.float64).reshape(-1, 3)
        points = replace(points, confidence=table[:, 0], bounds=table[:, 1:])
        return replace(self, predicted=replace(self.predicted, points=points))

    def with_segments(self, segments: Iterable[Segment]) -> Timeline:
        """Return a copy with the confidence and bounds of the ``segments`` that equal a run."""
        uncertainty_by_run = {
            (segment.label, *self.grid.to_edges([segment.start, segment.end]).tolist()): values
            for segment in segments
            if (values := _get_uncertainty(segment)) != _NO_UNCERTAINTY
        }
        if not uncertainty_by_run:
            return self
        labels = (self.track.labels[index] for index in self.predicted.class_indices.tolist())
        edges = self.grid.to_edges(self.predicted.edges).tolist()
        keys = zip(labels, edges, edges[1:], strict=False)
        table = np.array([uncertainty_by_run.get(key, _NO_UNCERTAINTY) for key in keys], np.float64)
        return replace(self, confidence=table[:, 0], edge_bounds=table[:, 1:].reshape(-1, 2, 2))

    def with_prediction(self, prediction: Prediction, index: int) -> Timeline:
        """Return a copy with the time step uncertainty and totals of track ``index``."""
        track, runs = prediction.tracks[index], prediction.labels[index]
        labels, uncertainty, totals = track.labels, prediction.uncertainties.get(track.name), None
        edges = np.append(prediction.time, max(runs.edges[-1], prediction.time[-1]))
        step_uncertainty = StepUncertainty(
            edges,
            prediction.compute_error_probabilities(track.name),
            np.asarray(prediction.spread),
            uncertainty is not None,
        )
        if uncertainty:
            order = [labels.index(label) if label in labels else -1 for label in self.track.labels]
            estimate = partial(prediction.estimate_seconds, track.name)
            totals = Totals(
                _reorder_classes([estimate(), runs.compute_totals(len(labels))[1]], order),
                _reorder_classes([uncertainty.seconds, uncertainty.bouts], order),
                partial(_estimate_reordered, estimate, order),
                uncertainty.compute_total_bounds
                and partial(_compute_reordered_bounds, uncertainty.compute_total_bounds, order),
            )
        count_bounds = dict(
            zip(track.point_labels, prediction.get_point_count_bounds(track), strict=True)
        )
        point_count_bounds = np.reshape(
            [count_bounds.get(label, (np.nan, np.nan)) for label in self.track.point_labels],
            (-1, 2),
        )
        bounds = [runs.points.bounds, point_count_bounds]
        if uncertainty:
            bounds += [uncertainty.edges[1:-1], uncertainty.seconds, uncertainty.bouts]
        level = prediction.level if any(np.isfinite(values).any() for values in bounds) else None
        return replace(
            self,
            step_uncertainty=step_uncertainty if track.has_segments else None,
            point_count_bounds=point_count_bounds,
            totals=totals,
            level=level,
            unfamiliar=prediction.unfamiliar,
        )


def _reorder_classes(rows: Sequence[ArrayLike], order: list[int]) -> Bounds:
    """Reorder the class axis by ``order``. A label that the model lacks (-1) gets NaN."""
    table = np.array(rows, np.float64)[:, order]
    table[:, np.less(order, 0)] = np.nan
    return table


def _estimate_reordered(
    estimate: Callable[[RunLengthLabels], NDArray[np.float64]],
    order: list[int],
    mask: RunLengthLabels,
) -> NDArray[np.float64]:
    return _reorder_classes([estimate(mask)], order)[0]


def _compute_reordered_bounds(
    compute_bounds: Callable[[RunLengthLabels], Sequence[Bounds]],
    order: list[int],
    mask: RunLengthLabels,
) -> Bounds:
    return _reorder_classes(compute_bounds(mask), order)


def build_timelines(
    prediction: Prediction, truth: Sequence[RunLengthLabels] = ()
) -> list[Timeline]:
    """Return a timeline for each track. ``truth`` must have the same tracks and class indices."""
    timelines = []
    for index, (track, runs) in enumerate(zip(prediction.tracks, prediction.labels, strict=True)):
        true_runs = truth[index] if truth else None
        timeline = Timeline(prediction.recording, track, prediction.grid, runs, true_runs)
        if uncertainty := prediction.uncertainties.get(track.name):
            edges = np.stack([uncertainty.edges[:-1], uncertainty.edges[1:]], axis=1)
            timeline = replace(timeline, confidence=uncertainty.confidence, edge_bounds=edges)
        timeline = replace(timeline, checked=prediction.checked.get(track.name, timeline.checked))
        timelines.append(timeline.with_prediction(prediction, index))
    return timelines


def get_unfamiliar_reasons(results: Iterable[Score | Timeline | Prediction]) -> dict[str, str]:
    """Return the reason by flagged recording. If several results flag one, the last wins."""
    return {
        result.recording: f"The score at {result.start:g} s: {result.unfamiliar}"
        if isinstance(result, Score) and result.start is not None
        else result.unfamiliar
        for result in results
        if result.unfamiliar
    }
