"""A model's prediction for one recording, and the totals estimated from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Attribution, Score, build_score_frame
from actsure.core.segmentation import Segment, Segmentation, Track, list_points
from actsure.core.timebase import TIME_TOLERANCE, Clock, Grid
from actsure.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_LENGTH = 2**16


class Total(NamedTuple):
    """A label's duration and bout count in one recording. Bounds are ``None`` unless calibrated.

    ``seconds`` estimates the true total. ``seconds_in_segments`` sums the decoded segments.
    For a label of point events, ``bouts`` counts them and all durations are ``None``.
    """

    recording: str
    track: str
    label: str
    seconds: float | None
    seconds_low: float | None
    seconds_high: float | None
    bouts: int
    bouts_low: int | None
    bouts_high: int | None
    seconds_in_segments: float | None
    unfamiliar: bool


TOTAL_COLUMNS = Total._fields


@dataclass(frozen=True, eq=False)
class TrackUncertainty:
    """The uncertainty of one track's segments. A value that could not be calibrated is NaN.

    Attributes
    ----------
    confidence
        Shape (segment,): the probability that a true segment of the same label has an IoU of at
        least 0.5 with it.
    runner_up
        Shape (segment,): the second most probable class index, or -1.
    edges
        Shape (segment + 1, 2): the prediction interval of each boundary, in seconds.
    seconds, bouts
        Shape (class, 2): the prediction intervals of each label's totals.
    compute_total_bounds
        Recomputes ``seconds`` and ``bouts`` over the labelled time of a mask, for evaluating a
        partly labelled recording. The mask's only class index is 0, so it leaks no labels.
    class_weights
        For `estimate_totals`. Empty if the model has none.
    bin_quantiles, bout_seconds
        For the intervals of totals in time bins: a row for each calibrated bin length, with its
        seconds and then each class's conformal quantile; and the median duration of a bout.
    """

    confidence: NDArray[np.float64]
    runner_up: NDArray[np.int64]
    edges: NDArray[np.float64]
    seconds: NDArray[np.float64]
    bouts: NDArray[np.float64]
    compute_total_bounds: Callable[[RunLengthLabels], Sequence[NDArray[np.float64]]] | None = None
    class_weights: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    bin_quantiles: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    bout_seconds: float = 1.0

    @classmethod
    def make_empty(cls, segment_count: int, class_count: int) -> TrackUncertainty:
        """Return the uncertainty of an uncalibrated track."""
        shapes = (segment_count + 1, 2), (class_count, 2), (class_count, 2)
        edges, seconds, bouts = (np.full(shape, np.nan) for shape in shapes)
        return cls(
            np.full(segment_count, np.nan), np.full(segment_count, -1), edges, seconds, bouts
        )


class _ScoreField[Value]:
    """A read-only attribute of `Prediction`: the field of the same name of its only score."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, prediction: Prediction | None, owner: type) -> Value:
        value = self if prediction is None else getattr(prediction._get_only_score(), self._name)
        return cast("Value", value)


@dataclass(frozen=True, eq=False)
class Prediction:
    """The result for one recording: its segments, frame probabilities and scores.

    For a model that only scores, there are no tracks and no time steps.

    Attributes
    ----------
    grid
        The frames of the input.
    labels
        Each track's predicted classes, in seconds. ``IGNORE_INDEX`` where the input has no data.
    time
        Shape (time,): the start of each time step, in seconds.
    probabilities
        By track name, shape (time, class). Unless calibrated, they are usually overconfident.
        NaN where the input has no data.
    spread
        Shape (time,): UARL's root mean square standard deviation; NaN without UARL. For a model
        that only scores, the standard deviation of the score, or ``None`` if there are several.
    uncertainties
        By track name, for the calibrated tracks.
    level
        The confidence level of the prediction intervals.
    unfamiliar
        If the recording is out of distribution, a sentence that says why. It then has no
        confidence or intervals. For a model that only scores, set if every score is flagged.
    checked
        By track name, shape (span, 2): the seconds that a person has checked in a review.
    in_training
        Whether the model was trained on this recording's content.
    cached_estimates
        By track name, the result of `estimate_seconds`, for a copy that drops ``probabilities``.
    scores
        From a model that scores: one for the recording, or one for each occurrence in it.
    point_count_bounds
        By track name, shape (point label, 2): the prediction interval of each count, or NaN.
    score, low, high, distribution, shares, baseline, difficulty, marks, start, end
        The fields of the only `Score`. They raise ``InputError`` unless there is exactly one.
    """

    recording: str
    source: str
    grid: Grid
    tracks: tuple[Track, ...]
    labels: tuple[RunLengthLabels, ...]
    time: NDArray[np.float64]
    probabilities: dict[str, NDArray[np.float32]]
    spread: NDArray[np.float32] | float | None
    clock: Clock
    uncertainties: Mapping[str, TrackUncertainty] = field(default_factory=dict)
    level: float = DEFAULT_LEVEL
    unfamiliar: str | None = None
    checked: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    in_training: bool = False
    cached_estimates: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    scores: tuple[Score, ...] = ()
    point_count_bounds: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)

    score = _ScoreField[float]()
    low = _ScoreField[float | None]()
    high = _ScoreField[float | None]()
    distribution = _ScoreField[tuple[float, ...]]()
    shares = _ScoreField[tuple[Attribution, ...]]()
    baseline = _ScoreField[float | None]()
    difficulty = _ScoreField[float | None]()
    marks = _ScoreField[tuple[float, ...]]()
    start = _ScoreField[float | None]()
    end = _ScoreField[float | None]()

    @classmethod
    def from_scores(cls, scores: Sequence[Score], level: float = DEFAULT_LEVEL) -> Prediction:
        """Return a prediction without tracks, from one or more ``scores`` of one recording."""
        return cls(
            recording=scores[0].recording,
            source=scores[0].recording,
            grid=Grid(1, 1),
            tracks=(),
            labels=(),
            time=np.empty(0),
            probabilities={},
            spread=scores[0].spread if len(scores) == 1 else None,
            clock=Clock(None),
            level=level,
            unfamiliar=scores[0].unfamiliar if all(score.unfamiliar for score in scores) else None,
            in_training=any(score.in_training for score in scores),
            scores=tuple(scores),
        )

    def sample(self, count: int = 1000, *, seed: int | None = None) -> NDArray[np.float64]:
        """Return ``count`` samples from the only score's calibrated distribution."""
        return self._get_only_score().sample(count, seed=seed)

    def _get_only_score(self) -> Score:
        if len(self.scores) != 1:
            raise InputError(
                f"The prediction for {self.recording} has {len(self.scores)} scores, not one. "
                "Use its .scores."
            )
        return self.scores[0]

    @cached_property
    def segmentation(self) -> Segmentation:
        """The predicted segments of all tracks, with their confidence and intervals."""
        segments, unlabelled = [], []
        for track, runs, uncertainty in self._iterate_tracks():
            # Rounding must not move a bound past its boundary.
            low, high = uncertainty.edges.round(6).T
            bounds = _convert_to_list(
                np.column_stack([np.minimum(low, runs.edges), np.maximum(high, runs.edges)])
            )
            edges, runner_ups = runs.edges.tolist(), uncertainty.runner_up.tolist()
            confidences = _convert_to_list(uncertainty.confidence.round(4))
            for index, class_index in enumerate(runs.class_indices.tolist()):
                location = edges[index], edges[index + 1], track.name
                if class_index == IGNORE_INDEX:
                    unlabelled.append(Segment("", *location))
                    continue
                runner_up = track.labels[runner_ups[index]] if runner_ups[index] >= 0 else None
                details = confidences[index], runner_up, *bounds[index], *bounds[index + 1]
                segments.append(Segment(track.labels[class_index], *location, *details))
        points = list_points(self.tracks, self.labels)
        return Segmentation(
            self.recording, tuple(segments), tuple(unlabelled), bool(self.unfamiliar), points
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the table of segments or, for a model that only scores, that of the scores."""
        return self.segmentation.to_frame() if self.tracks else build_score_frame(self.scores)

    def totals(self) -> list[Total]:
        """Return the totals of every label of every track, including labels not predicted."""
        totals, is_unfamiliar = [], self.unfamiliar is not None
        for track, runs, uncertainty in self._iterate_tracks():
            decoded, bouts = runs.compute_totals(len(track.labels))
            estimates = self.estimate_seconds(track.name)
            low, high = uncertainty.seconds.T
            columns = estimates, np.minimum(low, estimates), np.maximum(high, estimates), decoded
            duration_rows = _convert_to_list(np.column_stack(columns).round(6))
            bout_rows = _convert_to_list(np.column_stack([bouts, uncertainty.bouts]).round(), int)
            for label, durations, counts in zip(
                track.labels, duration_rows, bout_rows, strict=True
            ):
                values = *durations[:3], *counts, durations[3], is_unfamiliar
                totals.append(Total._make((self.recording, track.name, label, *values)))
            point_counts = runs.points.count_labels(len(track.point_labels))
            point_rows = np.column_stack([point_counts, self.get_point_count_bounds(track)])
            for label, counts in zip(
                track.point_labels, _convert_to_list(point_rows, int), strict=True
            ):
                values = None, None, None, *counts, None, is_unfamiliar
                totals.append(Total._make((self.recording, track.name, label, *values)))
        return totals

    def get_point_count_bounds(self, track: Track) -> NDArray[np.float64]:
        """Return the prediction interval of each point label's count, or NaN, shape (label, 2)."""
        bounds = np.full((len(track.point_labels), 2), np.nan)
        known_bounds = self.point_count_bounds.get(track.name, bounds)
        bounds[: len(known_bounds)] = known_bounds  # A review may add labels.
        return bounds

    def estimate_seconds(
        self, track_name: str, mask: RunLengthLabels | None = None
    ) -> NDArray[np.float64]:
        """Return each label's estimated total over the labelled time of ``mask``, or all time.

        Time that a person checked, and all time of an uncalibrated track, counts as decoded.
        """
        index = self._get_track_index(track_name)
        runs, class_count = self.labels[index], len(self.tracks[index].labels)
        if mask is None and (cached := self.cached_estimates.get(track_name)) is not None:
            return np.pad(cached, (0, class_count - len(cached)))  # A review may add labels.
        checked_edges = self.checked.get(track_name, np.empty(0)).ravel()
        mask = mask or runs
        edges = np.unique(np.concatenate([runs.edges, checked_edges, mask.edges]))
        midpoints = (edges[:-1] + edges[1:]) / 2
        is_counted = (compute_labelled_durations(edges, mask) > 0) & (
            compute_labelled_durations(edges, runs) > 0
        )
        uncertainty = self.uncertainties.get(track_name)
        is_decoded = (np.searchsorted(checked_edges, midpoints) % 2 == 1) | (uncertainty is None)
        is_exact = is_counted & is_decoded
        class_indices, lengths = (
            runs.get_nearest_classes(midpoints)[is_exact],
            np.diff(edges)[is_exact],
        )
        totals = np.bincount(class_indices, lengths, class_count).astype(np.float64)
        if uncertainty is None:
            return totals
        estimated_mask = RunLengthLabels.from_edges(
            edges, np.where(is_counted & ~is_decoded, 0, IGNORE_INDEX)
        )
        durations = compute_labelled_durations(np.append(self.time, edges[-1]), estimated_mask)
        probabilities = self.probabilities[track_name]
        return totals + estimate_totals(probabilities, durations, uncertainty.class_weights)

    @property
    def midpoints(self) -> NDArray[np.float64]:
        """The midpoint of each time step, in seconds, clipped to the recording."""
        midpoints = (self.time + np.append(self.time[1:], self.grid.end)) / 2
        return midpoints.clip(self.grid.start, self.grid.end - TIME_TOLERANCE)

    def compute_error_probabilities(self, track_name: str) -> NDArray[np.float32]:
        """Return the probability that each time step's predicted label is wrong."""
        class_indices = self.labels[self._get_track_index(track_name)].get_nearest_classes(
            self.midpoints
        )
        return 1 - self.probabilities[track_name][np.arange(len(self.time)), class_indices]

    def _get_track_index(self, track_name: str) -> int:
        return [track.name for track in self.tracks].index(track_name)

    def _iterate_tracks(self) -> Iterator[tuple[Track, RunLengthLabels, TrackUncertainty]]:
        for track, runs in zip(self.tracks, self.labels, strict=True):
            uncertainty = self.uncertainties.get(track.name) or TrackUncertainty.make_empty(
                len(runs.class_indices), len(track.labels)
            )
            yield track, runs, uncertainty

    def __repr__(self) -> str:
        parts = [repr(self.recording)]
        if self.tracks:
            parts.append(f"{len(self.segmentation)} segments")
        if any(track.point_labels for track in self.tracks):
            parts.append(f"{len(self.segmentation.points)} point events")
        if self.scores:
            count = len(self.scores)
            parts.append(f"score {self.score:g}" if count == 1 else f"{count} scores")
        return f"Prediction({', '.join(parts)})"


def estimate_totals(
    probabilities: NDArray[np.float32],
    durations: NDArray[np.float64],
    class_weights: Sequence[float] | NDArray[np.float64],
) -> NDArray[np.float64]:
    """Distribute ``durations`` (time,) over the classes of ``probabilities`` (time, class).

    Decoding erases rare labels, and a sum of probabilities shrinks every recording towards the
    mean. Squared probabilities times ``class_weights`` avoid both. If ``class_weights`` is empty,
    the probabilities are used unchanged.

    >>> estimate_totals(np.float32([[0.5, 0.5], [1, 0]]), np.array([4.0, 1.0]), [1, 3]).tolist()
    [2.0, 3.0]
    """
    totals = np.zeros(probabilities.shape[1])
    for start in range(0, len(durations), _CHUNK_LENGTH):
        chunk = slice(start, start + _CHUNK_LENGTH)
        totals += durations[chunk] @ compute_label_fractions(probabilities[chunk], class_weights)
    return totals


def compute_label_fractions(
    probabilities: NDArray[np.float32], class_weights: Sequence[float] | NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return how `estimate_totals` divides each time step, shape (time, class); 0 without data."""
    fractions = np.fmax(probabilities, 0, dtype=np.float64)
    if len(class_weights):
        fractions *= fractions * class_weights
    fractions /= (fractions @ np.ones(fractions.shape[1])).clip(1e-300)[:, None]
    return fractions


def compute_labelled_durations(
    edges: NDArray[np.float64], mask: RunLengthLabels
) -> NDArray[np.float64]:
    """Return the time between consecutive ``edges`` that ``mask`` covers and labels."""
    cumulative = np.append(0, np.cumsum(mask.lengths * (mask.class_indices != IGNORE_INDEX)))
    return np.diff(np.interp(edges, mask.edges, cumulative))


def _convert_to_list(values: NDArray[np.float64], dtype: type = float) -> list[Any]:
    """Return nested lists of Python numbers, with ``None`` for NaN."""
    numbers = np.nan_to_num(values).astype(dtype).astype(object)
    return np.where(np.isnan(values), np.array(None), numbers).tolist()
