"""The scorer's novelty detectors, which implement `actsure.uncertainty.novelty.NoveltyDetector`.

The thresholds of `ClipDetector` lie above the distances of training clips from the other folds, so
they adapt to how much the clips of new subjects differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import InputFormat
from actsure.core.headers import ScorerHeader
from actsure.modalities import get_modality
from actsure.scoring.clips import Clip, Floats
from actsure.scoring.pooling import get_block_sizes

MAX_REFERENCE_CLIPS = 256

_NEIGHBOUR_COUNT = 5
_AMPLITUDE_FLOOR = 0.05  # Relative to the channel's typical amplitude; keeps its logarithm finite.
_ROUGHNESS_FLOOR = 1e-3
_FULL_WEIGHT_CHANNEL_COUNT = 25
_END_FRACTION = 1 / 8
_THRESHOLD_QUANTILE = 0.9

_MAX_DISTANCE_RATIO = 2
_POOLED_ANOMALY = "its values differ from the training clips' (check the units and the action)"

_DURATION_MARGIN_RANGE = 1.5, 3  # As a factor beyond the shortest and longest training clip.
_MIN_RATE_RATIO = 0.6
_MAX_EXTRA_MISSING_FRACTION = 0.1


class _Check(NamedTuple):
    """``margin`` multiplies the distance from the median to the quantile of held-out distances."""

    message: str
    min_threshold: float
    margin: float


_CHECKS = (
    _Check("{channel} is constant for longer than in any training clip (check for a dead or stuck "
           "channel, or repeated frames)", 0.3, 3),
    _Check("its values vary much more or much less than in any training clip (check the units, and "
           "that it shows the action)", np.log(1.5), 3),
    _Check("{channel} varies much more or much less than in any training clip (check its units and "
           "its sensor)", np.log(2.5), 3),
    _Check("the level of {channel} is far outside its training range (check its units and offset)",
           3, 3),
    _Check("it changes much faster or much more slowly than any training clip (check the frame "
           "rate and the action)", np.log(1.5), 3),
    _Check("its start and end differ from those of the training clips (check that it shows the "
           "complete action)", 0.5, 2),
    _Check("its movement differs from that of the training clips (check the action, the units and "
           "the camera or sensor placement)", 0.2, 1.5),
)  # fmt: skip


def compute_channel_statistics(frames: Floats) -> NDArray[np.float32]:
    """Return shape (5, channel).

    The rows are the median, the amplitude, the change from start to end, the mean change between
    frames, and the fraction of frames that repeat the previous one.
    """
    end_length = max(1, round(len(frames) * _END_FRACTION))
    start, end = (part.mean(0, np.float64) for part in (frames[:end_length], frames[-end_length:]))
    # Offsets from the first frame make the amplitude of a constant exactly 0.
    offsets = frames - frames[0].astype(np.float64)
    steps, step_count = np.abs(np.diff(offsets, axis=0)), max(1, len(frames) - 1)
    statistics = [np.median(frames, 0), offsets.std(0), np.abs(end - start)]
    statistics += [steps.sum(0) / step_count, (steps == 0).sum(0) / step_count]
    return np.array(statistics, np.float32)


class _Profile(NamedTuple):
    """Channel statistics normalised by a reference set, of shape (clip, channel) or (clip, 1)."""

    level: Floats
    log_amplitude: Floats
    end_change: Floats
    log_roughness: Floats
    repeated_fraction: Floats


class _Reference:
    """Computes each check's distance from a set of clips."""

    def __init__(self, statistics: Floats) -> None:
        medians, amplitudes = statistics[:, :2].astype(np.float64).swapaxes(0, 1)
        typical_amplitude = np.maximum(np.median(amplitudes, 0), amplitudes.mean(0) / 4)
        typical_amplitude += 0.01 * medians.std(0)
        self.centre = np.median(medians, 0)
        # The heads ignore a channel that was constant in training.
        self.channels = np.flatnonzero(typical_amplitude > 1e-6 * np.abs(self.centre))
        self.amplitude = typical_amplitude[self.channels]
        level_deviation = np.median(np.abs(medians - self.centre), 0)
        self.level_scale = level_deviation[self.channels] + self.amplitude
        self.profile = self._normalise_statistics(statistics)

    def _normalise_statistics(self, statistics: Floats) -> _Profile:
        columns = statistics[..., self.channels].swapaxes(0, 1)
        median, amplitude, end_change, step, repeated_fraction = columns
        amplitude = amplitude + _AMPLITUDE_FLOOR * self.amplitude
        return _Profile(
            (median - self.centre[self.channels]) / self.level_scale,
            np.log(amplitude / self.amplitude),
            end_change / amplitude,
            np.log(step / amplitude + _ROUGHNESS_FLOOR).mean(1, keepdims=True),
            repeated_fraction,
        )

    def compute_distances(self, statistics: Floats) -> tuple[Floats, NDArray[np.int64]]:
        """Return the distance and the most deviant channel, each of shape (check, clip)."""
        if not len(self.channels):
            shape = len(_CHECKS), len(statistics)
            return np.zeros(shape), np.zeros(shape, np.int64)
        new, reference = self._normalise_statistics(statistics), self.profile
        overall = (profile.log_amplitude.mean(1, keepdims=True) for profile in (new, reference))
        patterns = (
            np.hstack([np.arcsinh(profile.level), profile.log_amplitude])
            for profile in (new, reference)
        )
        # With few channels, one extreme channel of an ordinary clip would dominate the mean.
        pattern_weight = np.sqrt(min(1, len(self.channels) / _FULL_WEIGHT_CHANNEL_COUNT))
        distances = [
            (new.repeated_fraction - reference.repeated_fraction.max(0)).clip(0),
            _compute_excess(*overall),
            _compute_excess(new.log_amplitude, reference.log_amplitude),
            _compute_excess(new.level, reference.level) / (np.ptp(reference.level, axis=0) + 1),
            _compute_excess(new.log_roughness, reference.log_roughness),
            _compute_neighbour_distance(new.end_change, reference.end_change),
            _compute_neighbour_distance(*patterns) * pattern_weight,
        ]
        channel_indices = self.channels[np.array([part.argmax(1) for part in distances])]
        return np.array([part.max(1) for part in distances]), channel_indices


def _compute_excess(values: Floats, reference: Floats) -> Floats:
    """Return how far each value is outside the range of its column in ``reference``."""
    return np.maximum(values - reference.max(0), reference.min(0) - values).clip(0)


def _compute_neighbour_distance(values: Floats, reference: Floats) -> Floats:
    """Return the mean RMS distance to the nearest rows of ``reference``, shape (clip, 1)."""
    squares = (values**2).sum(1, keepdims=True) + (reference**2).sum(1) - 2 * values @ reference.T
    nearest = np.sort(squares.clip(0), axis=1)[:, :_NEIGHBOUR_COUNT]
    return np.sqrt(nearest / values.shape[1]).mean(1, keepdims=True)


@dataclass(frozen=True, eq=False)
class ClipDetector:
    """Compares a clip's channel statistics with those of training clips.

    Attributes
    ----------
    reference_statistics
        Shape (clip, 5, channel), from `compute_channel_statistics`.
    thresholds
        Shape (check,).
    """

    reference_statistics: Floats
    thresholds: Floats

    @classmethod
    def fit(cls, statistics: Floats, folds: NDArray[np.int64]) -> ClipDetector:
        """Set the thresholds from the distances of each of ``folds`` from the other folds."""
        if len(np.unique(folds)) < 2:
            folds = np.arange(len(folds)) % 2
        fold_distances = [
            _Reference(statistics[folds != fold]).compute_distances(statistics[folds == fold])[0]
            for fold in np.unique(folds)
        ]
        median, quantile = np.quantile(np.hstack(fold_distances), [0.5, _THRESHOLD_QUANTILE], 1)
        # A quantile of few clips is noisy, so their margin is wider.
        margins = np.array([check.margin for check in _CHECKS]) * (1 + 20 / len(statistics))
        min_thresholds = np.array([check.min_threshold for check in _CHECKS])
        thresholds = median + np.maximum(margins * (quantile - median), min_thresholds)
        return cls(statistics, thresholds)

    @cached_property
    def _reference(self) -> _Reference:
        return _Reference(self.reference_statistics)

    def find_anomaly(self, sample: Floats, channel_names: Sequence[str]) -> str | None:
        """Describe the first check that ``sample`` (time, channel) fails."""
        statistics = compute_channel_statistics(sample)[None]
        distances, channel_indices = self._reference.compute_distances(statistics)
        failed_mask = distances[:, 0] > self.thresholds
        if not failed_mask.any():
            return None
        index = int(failed_mask.argmax())
        return _CHECKS[index].message.format(channel=channel_names[channel_indices[index, 0]])


@dataclass(frozen=True, eq=False)
class PooledDetector:
    """Compares a clip's pooled features with those of the training clips.

    Attributes
    ----------
    mean, std
        Shape (feature,). A tenth of the mean standard deviation is added to ``std``.
    max_distance
        Shape (1,): the largest root mean square z-score of a training clip.
    """

    mean: Floats
    std: Floats
    max_distance: Floats

    @classmethod
    def fit(cls, features: Floats) -> PooledDetector:
        """Fit to the pooled ``features`` (clip, feature)."""
        std = features.std(0)
        detector = cls(features.mean(0), std + 0.1 * std.mean() + 1e-12, np.empty(0))
        max_distance = max(map(detector._compute_distance, features))
        return replace(detector, max_distance=np.array([max_distance]))

    def find_anomaly(self, sample: Floats, channel_names: Sequence[str]) -> str | None:
        """Describe ``sample`` (feature,) if it is much farther from the mean than in training."""
        is_inlier = self._compute_distance(sample) <= _MAX_DISTANCE_RATIO * self.max_distance[0]
        return None if is_inlier else _POOLED_ANOMALY

    def _compute_distance(self, sample: Floats) -> float:
        return float(np.sqrt(np.mean(np.square((sample - self.mean) / self.std, dtype=float))))


@dataclass(frozen=True, eq=False)
class ActivityDetector:
    """Detects dead channels and other units for a stored scorer that has no `ClipDetector`."""

    statistics: PooledDetector
    input_format: InputFormat

    def find_anomaly(self, sample: Floats, channel_names: Sequence[str]) -> str | None:
        """Compare the block ``changes`` of ``sample``, from `PhasePooler`, with its mean."""
        channel_count, mean, std = (
            self.input_format.channels,
            self.statistics.mean,
            self.statistics.std,
        )
        block_sizes = get_block_sizes(channel_count)
        start = sum(list(block_sizes.values())[: list(block_sizes).index("changes")])
        indices = start + np.flatnonzero(mean[start : start + channel_count] > 1e-6)
        if not len(indices):
            return None
        std = (std - std.mean() / 11).clip(0)  # Removes the term that `PooledDetector.fit` adds.
        ratios, relative_stds = sample[indices] / mean[indices], std[indices] / mean[indices]
        # A channel of a video encoder can be inactive throughout an ordinary clip.
        is_encoded = get_modality(self.input_format.recipe.kind).is_encoded
        if not is_encoded and ((ratios < 1e-3) & (relative_stds < 0.5)).any():
            return _POOLED_ANOMALY
        # The changes are modelled as log-normal, and as perfectly correlated between channels.
        log_stds = np.sqrt(np.log1p(relative_stds**2))
        log_ratio = np.mean(np.log(ratios + 0.01) + log_stds**2 / 2)
        return None if abs(log_ratio) <= max(3.5 * log_stds.mean(), np.log(2)) else _POOLED_ANOMALY


def find_timing_anomaly(header: ScorerHeader, clip: Clip, frame_rate: float) -> str | None:
    """Describe a ``frame_rate``, missing fraction or duration far from those in training."""
    if frame_rate < _MIN_RATE_RATIO * header.rate:
        return (
            f"its frame rate is {frame_rate:.4g} Hz, but the scorer works at {header.rate:.4g} Hz "
            f"(train with a --rate of at most {frame_rate:.4g})"
        )
    if clip.missing_fraction > header.missing_fraction + _MAX_EXTRA_MISSING_FRACTION:
        return f"it has no data for {clip.missing_fraction:.0%} of the time to be scored"
    shortest, longest = header.duration_range
    margin = np.clip(np.sqrt(longest / shortest), *_DURATION_MARGIN_RANGE)
    if shortest / margin <= clip.duration <= longest * margin:
        return None
    advice = " (to score each action in it, give --each)" if clip.duration > longest else ""
    return (
        f"it lasts {clip.duration:.3g} s, but the training clips last {shortest:.3g} to "
        f"{longest:.3g} s{advice}"
    )
