"""Detection of point events in the probabilities of an event track, and their uncertainty."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.special import expit, logit

from actsure.core.auxiliary import AFTER_EVENT, BEFORE_EVENT
from actsure.core.calibration import AuxiliaryTrack
from actsure.core.points import NO_POINTS, Points
from actsure.core.run_length import RunLengthLabels
from actsure.uncertainty.conformal import compute_conformal_quantile, compute_interval
from actsure.uncertainty.posterior import AuxiliaryOutput, TrackPosterior

_POSITIONS_PER_STEP = 4
_MIN_CANDIDATE_SCORE = 0.05
# In windows: the time on each side that a score averages, and the least distance between events.
_SCORE_SPAN, _SUPPRESSION_RADIUS = 0.5, 0.75
_MIN_COUNT_HALF_WIDTH = 0.35


@dataclass(frozen=True, eq=False)
class EventCandidates:
    """The local maxima of one label's detection score, sorted by time.

    Attributes
    ----------
    scores
        The mean probability of the class that should precede the time and of the one that should
        follow it.
    masses
        The probability of both classes over the two windows, which an uncertain time lowers less.
    """

    times: NDArray[np.float64]
    scores: NDArray[np.float64]
    masses: NDArray[np.float64]

    @classmethod
    def detect(
        cls, posterior: TrackPosterior, output: AuxiliaryOutput, mask: RunLengthLabels
    ) -> EventCandidates:
        """Return the candidates in the labelled time of ``mask``."""
        network_grid = posterior.network_grid
        grid = network_grid.resample(_POSITIONS_PER_STEP * network_grid.rate)
        probabilities = output.compute_probabilities(network_grid, grid)
        cumulative = np.zeros((grid.length + 1, probabilities.shape[1]))
        np.cumsum(probabilities, 0, np.float64, cumulative[1:])
        before, after = cumulative[:, BEFORE_EVENT], cumulative[:, AFTER_EVENT]
        window_length = min(output.track.durations[0] * grid.rate, grid.length)

        def get_bounds(positions: NDArray[np.int64], span: float) -> NDArray[np.int64]:
            radius = max(1, round(span * window_length))
            return np.add.outer([-radius, radius], positions).clip(0, grid.length)

        starts, ends = get_bounds(np.arange(grid.length + 1), _SCORE_SPAN)
        scores = (before - before[starts] + after[ends] - after) / (ends - starts)
        radius = max(1, round(_SUPPRESSION_RADIUS * window_length))
        is_peak = scores == maximum_filter1d(scores, 2 * radius + 1)
        peaks = np.flatnonzero(is_peak & (scores >= _MIN_CANDIDATE_SCORE))
        peaks = peaks[np.diff(peaks, prepend=-np.inf) > radius]  # The first of equal maxima.
        starts, ends = get_bounds(peaks, 1)
        masses = (before[ends] - before[starts] + after[ends] - after[starts]) / (ends - starts)
        # The end of a recording is excluded, so the latest time is the start of its last step.
        times = grid.to_seconds(peaks).clip(max=min(posterior.grid.times[-1], posterior.end))
        candidates = cls(times.round(6).clip(grid.start), scores[peaks], masses)
        return candidates.select(mask.is_labelled_at(candidates.times))

    def select(self, mask: NDArray[np.bool_]) -> EventCandidates:
        return EventCandidates(self.times[mask], self.scores[mask], self.masses[mask])

    def apply_threshold(self, threshold: float) -> EventCandidates:
        return self.select(self.scores >= threshold)

    @property
    def confidence_features(self) -> NDArray[np.float64]:
        """Shape (candidate, feature): the inputs of the confidence regression."""
        logits = logit(np.clip([self.scores, self.masses], 0.01, 0.99))
        return np.column_stack([*logits, np.ones(len(self.times))])

    @property
    def count_half_width(self) -> float:
        """The uncalibrated standard deviation of the number of events."""
        variance = self.scores @ (1 - self.scores).clip(0)
        return float(np.sqrt(variance + _MIN_COUNT_HALF_WIDTH**2))


def predict_points(
    posterior: TrackPosterior, runs: RunLengthLabels, label_count: int, level: float | None
) -> tuple[RunLengthLabels, NDArray[np.float64]]:
    """Return the decoded ``runs``, in seconds, with point events, and the bounds of their counts.

    The bounds have shape (``label_count``, 2). If ``level`` is ``None``, they are NaN, as are the
    events' confidence and bounds.
    """
    all_points, count_bounds = NO_POINTS, np.full((label_count, 2), np.nan)
    for output in posterior.auxiliary_outputs:
        track = output.track
        if track.kind != "event":
            continue
        candidates = EventCandidates.detect(posterior, output, runs)
        events = candidates.apply_threshold(track.threshold)
        points = Points.from_times(events.times, track.label_indices[0])
        if level is not None:
            points = _add_uncertainty(points, events, track, level)
            points = replace(points, bounds=points.bounds.clip(*runs.edges[[0, -1]]))
            quantile = compute_conformal_quantile(track.calibration.bout_scores, level)
            margin = np.floor(quantile * candidates.count_half_width + 1e-4)
            count_bounds[track.label_indices[0]] = (len(points) + margin * np.r_[-1, 1]).clip(0)
        all_points = all_points.merge(points)
    return runs.with_points(all_points), count_bounds


def _add_uncertainty(
    points: Points, events: EventCandidates, track: AuxiliaryTrack, level: float
) -> Points:
    calibration = track.calibration
    if calibration.confidence:
        confidence = expit(events.confidence_features @ calibration.confidence)
        points = replace(points, confidence=confidence.round(4))
    # The nonconformity scores are absolute errors in seconds, so every half-width is 1.
    bounds = compute_interval(points.times, np.ones(2), calibration.boundary_scores, level)
    return replace(points, bounds=bounds.round(6))
