"""The calibration and decoder parameters that a segmenter's model file stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

import numpy as np

from actsure.core.options import check_range
from actsure.core.segmentation import Track

PHASE_COUNT = 3
"""The number of phases of a repetition."""

_AUXILIARY_CLASS_COUNTS = {"phase": 1 + PHASE_COUNT, "event": 3}
_DEFAULT_THRESHOLDS = {"phase": 0.1, "event": 0.35}


@dataclass(frozen=True)
class DecoderParameters:
    """A model stores these, so a change of the defaults affects only new models.

    Attributes
    ----------
    noise_span
        The correlation time of the posterior samples' noise, in median segment durations.
    frame_reward
        The total reward for the frames of a correct segment of median duration.
    segment_cost, background_cost
        The cost of each decoded segment. A segment raises F1 if its probability of being correct
        exceeds half of F1, which is about the default ``segment_cost``.
    """

    noise_span: float = 0.4
    frame_reward: float = 1.6
    segment_cost: float = 0.35
    background_cost: float = 0.02

    def __post_init__(self) -> None:
        check_range("The decoder's noise_span", self.noise_span, 1e-3, 100)
        check_range("The decoder's frame_reward", self.frame_reward, 0, 1000)
        check_range("The decoder's segment_cost", self.segment_cost, 0, 1000)
        check_range("The decoder's background_cost", self.background_cost, 0, 1000)


@dataclass(frozen=True)
class BinCalibration:
    """Sorted nonconformity scores of total durations in time bins of about ``seconds``."""

    seconds: float
    scores: tuple[float, ...]
    scores_by_label: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        check_range("The seconds of a bin calibration", self.seconds, 1e-9, 1e12)


@dataclass(frozen=True)
class TrackCalibration:
    """The decoder and calibration of one track. A field is empty if there was too little data.

    Attributes
    ----------
    median_bout_seconds
        The median duration of the training bouts.
    weights, biases
        Of the blend of log-probabilities: one weight per estimator type, one bias per class.
    calibration_bout_count
        The number of ground-truth bouts in the calibration set. If 0, the track is uncalibrated.
    confidence
        The coefficients of the logistic regression that gives a segment's confidence.
    boundary_scores, duration_scores, bout_scores
        Sorted nonconformity scores of boundaries, total durations and bout counts.
    class_weights
        For `estimate_totals`. Without them, ``duration_scores`` are those of the decoded totals.
    duration_scores_by_label, bout_scores_by_label
        The same nonconformity scores, separately for each label.
    bins
        For totals over parts of a recording, in order of bin length.
    """

    median_bout_seconds: float
    weights: tuple[float, ...]
    biases: tuple[float, ...]
    calibration_bout_count: int = 0
    confidence: tuple[float, ...] = ()
    boundary_scores: tuple[float, ...] = ()
    duration_scores: tuple[float, ...] = ()
    bout_scores: tuple[float, ...] = ()
    class_weights: tuple[float, ...] = ()
    duration_scores_by_label: tuple[tuple[float, ...], ...] = ()
    bout_scores_by_label: tuple[tuple[float, ...], ...] = ()
    decoder: DecoderParameters = field(default_factory=DecoderParameters)
    bins: tuple[BinCalibration, ...] = ()

    def __post_init__(self) -> None:
        by_label = self.duration_scores_by_label, self.bout_scores_by_label
        lengths = {len(values) for values in (self.class_weights, *by_label)}
        lengths |= {len(item.scores_by_label) or -1 for item in self.bins}
        if lengths - {0, len(self.biases)}:
            raise ValueError(
                f"A calibration needs one entry for each of {len(self.biases)} labels."
            )
        values: list[Any] = [self.median_bout_seconds, self.weights, self.biases, self.confidence]
        values += [self.boundary_scores, self.duration_scores, self.bout_scores, self.class_weights]
        if not np.isfinite(np.hstack([*values, *chain(*by_label)]).astype(np.float32)).all():
            raise ValueError("A calibration must contain finite numbers only.")

    @classmethod
    def make_uncalibrated(
        cls, track: Track, median_bout_seconds: float, estimator_count: int
    ) -> TrackCalibration:
        """Return equal estimator weights, zero biases and no nonconformity scores."""
        weights = (1 / estimator_count,) * estimator_count
        return cls(median_bout_seconds, weights, (0.0,) * len(track.labels))


@dataclass(frozen=True)
class AuxiliaryTrack:
    """A track that the networks predict in addition to the user's, and that no output shows.

    Class 0 is all other time. A ``phase`` track has the phases of a repetition as its other
    classes; an ``event`` track has the windows before and after the point events of one label.

    Attributes
    ----------
    track_index
        The user's track that it is derived from.
    label_indices
        That track's repeated classes, or the index of one of its ``point_labels``.
    durations
        In seconds, for each of ``label_indices``: a short repetition, or one window.
    event_tolerance
        The tolerance in seconds that the confidence of an event refers to. 0 for phases.
    threshold
        The log-probability per time step of a short repetition that one more repetition costs, or
        the least detection score of an event.
    switch_cost
        The further cost, in the same unit, of a repetition whose label differs from the last one's.
    """

    kind: Literal["phase", "event"]
    track_index: int
    label_indices: tuple[int, ...]
    durations: tuple[float, ...]
    event_tolerance: float
    threshold: float
    calibration: TrackCalibration
    switch_cost: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < len(self.durations) == len(self.label_indices):
            raise ValueError("An auxiliary track needs one duration for each label.")
        for duration in self.durations:
            check_range("The duration of an auxiliary track", duration, 1e-9, 1e9)
        check_range("The event_tolerance of an auxiliary track", self.event_tolerance, 0, 1e9)
        check_range("The threshold of an auxiliary track", self.threshold, 0, 1e9)
        check_range("The switch_cost of an auxiliary track", self.switch_cost, 0, 1e9)

    @classmethod
    def create(
        cls,
        kind: Literal["phase", "event"],
        track_index: int,
        durations_by_label: Mapping[int, float],
        event_tolerance: float = 0.0,
    ) -> AuxiliaryTrack:
        """Return an uncalibrated track, for one estimator."""
        indices, durations = tuple(durations_by_label), tuple(durations_by_label.values())
        biases = (0.0,) * _AUXILIARY_CLASS_COUNTS[kind]
        calibration = TrackCalibration(min(durations), (1.0,), biases)
        threshold = _DEFAULT_THRESHOLDS[kind]
        return cls(kind, track_index, indices, durations, event_tolerance, threshold, calibration)

    @property
    def class_count(self) -> int:
        return _AUXILIARY_CLASS_COUNTS[self.kind]

    @property
    def short_run_seconds(self) -> float:
        """The duration that the networks must resolve: a short phase, or a window."""
        return min(self.durations) / (PHASE_COUNT if self.kind == "phase" else 1)

    def get_labels(self, tracks: Sequence[Track]) -> list[str]:
        """Return the names of ``label_indices``, given the user's ``tracks``."""
        track = tracks[self.track_index]
        labels = track.labels if self.kind == "phase" else track.point_labels
        return [labels[index] for index in self.label_indices]


@dataclass(frozen=True)
class RecordingStatistics:
    """Statistics that increase with a recording's distance from the training distribution.

    Attributes
    ----------
    distance
        The largest root mean square of any standardised channel.
    inverse_std
        The reciprocal of the median standard deviation of the standardised channels.
    error_probability
        The mean probability that the most probable label is wrong, on the worst track.
    disagreement_rate
        The fraction of time steps at which the linear probe, if any, contradicts the networks.
    """

    distance: float
    inverse_std: float
    error_probability: float
    disagreement_rate: float


@dataclass(frozen=True)
class Calibration:
    """The calibration of a segmenter.

    Attributes
    ----------
    statistic_limits
        The limits of the model's `StatisticsDetector`.
    grouped
        Whether the folds held out subjects, and not only recordings.
    novelty_limits
        The limits of the model's `WindowDetector`. Empty if it has none.
    auxiliary_tracks
        In the networks' outputs, they follow the user's tracks.
    """

    tracks: tuple[TrackCalibration, ...]
    statistic_limits: RecordingStatistics
    calibration_recording_count: int
    grouped: bool
    novelty_limits: Mapping[str, float] = field(default_factory=dict)
    auxiliary_tracks: tuple[AuxiliaryTrack, ...] = ()

    @property
    def all_tracks(self) -> tuple[TrackCalibration, ...]:
        """One calibration for each track of the networks' outputs."""
        return *self.tracks, *(track.calibration for track in self.auxiliary_tracks)

    def check_auxiliary_tracks(self, tracks: Sequence[Track]) -> None:
        """Raise ``ValueError`` if an auxiliary track refers to a label that ``tracks`` lack."""
        for auxiliary in self.auxiliary_tracks:
            if not 0 <= auxiliary.track_index < len(tracks):
                raise ValueError(f"track_index={auxiliary.track_index} is out of range")
            track = tracks[auxiliary.track_index]
            labels = track.labels if auxiliary.kind == "phase" else track.point_labels
            if not set(auxiliary.label_indices) <= set(range(len(labels))):
                raise ValueError(f"label_indices={auxiliary.label_indices} is out of range")
