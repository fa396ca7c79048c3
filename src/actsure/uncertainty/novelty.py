"""Novelty (out-of-distribution) detection: the interface, and the segmenter's detectors.

`WindowDetector` compares short windows with training windows, so a recording is not flagged for
having more or less of a trained behaviour. `StatisticsDetector` checks statistics of the complete
recording. All limits come from training recordings that are scored without their group.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from actsure.core.calibration import RecordingStatistics
from actsure.core.features import Features
from actsure.uncertainty.posterior import (
    TrackPosterior,
    compute_missing_mask,
    get_valid_mask,
)

_MIN_WINDOW_LENGTH, _MAX_WINDOW_LENGTH = 8, 64
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT, _MAX_DESCRIPTOR_VALUES = 64, 1024, 2**18
# In channel standard deviations. It keeps the logarithm of a constant window finite.
_STD_FLOOR = 1e-3
# An anomaly must cover this fraction of the recording.
_MIN_FRACTION = 0.05
# A training recording is an outlier, which must not raise the limits, if a score exceeds both
# this value and a multiple of the median recording's.
_OUTLIER_SCORES, _OUTLIER_MEDIAN_RATIO = {"offset": 10.0, "scale": math.log(5)}, 5
_MIN_GROUP_COUNT = 4


_STATISTIC_MARGINS = RecordingStatistics(
    distance=1.5, inverse_std=1.5, error_probability=1.25, disagreement_rate=1.25
)
_MIN_STATISTIC_LIMITS = RecordingStatistics(
    distance=5.0, inverse_std=4.0, error_probability=0.08, disagreement_rate=0.15
)
# A statistic's limit is also at least this many standard deviations above the held-out median.
_MIN_STATISTIC_Z_SCORE = 3.5
_MIN_RATE_RATIO, _SUFFICIENT_FRAMES_PER_STEP = 0.6, 4


class _Rule(NamedTuple):
    """The limit is ``margin`` times a high held-out score, and at least ``min_limit``."""

    margin: float
    min_limit: float
    message: str


_RULES = {
    "constant": _Rule(3.0, 3.0, "{} is constant for far longer than in any training recording"),
    "range": _Rule(1.5, 0.4, "{} is outside its training range for part of the recording"),
    "scale": _Rule(1.5, math.log(2.2), "{} varies far more or far less than in training"),
    "offset": _Rule(2.5, 2.0, "{} is offset from its training values"),
    "distance": _Rule(1.5, 0.0, "part of it resembles no training window"),
}


class NoveltyDetector[Sample](Protocol):
    """Tests whether a sample is outside the training distribution."""

    def find_anomaly(self, sample: Sample, channel_names: Sequence[str]) -> str | None:
        """Return a lower-case clause that describes the first failed check, if any."""


def flag_novelty[Sample](
    detector: NoveltyDetector[Sample] | None, sample: Sample, channel_names: Sequence[str]
) -> str | None:
    """Return the value of ``unfamiliar`` for ``sample``: ``None`` if it has no anomaly."""
    return format_novelty_flag(detector.find_anomaly(sample, channel_names) if detector else None)


def flag_low_frame_rate(
    frame_rate: float | None, training_rate: float | None, feature_rate: float
) -> str | None:
    """Return the value of ``unfamiliar`` if ``frame_rate`` is too low for the trained features."""
    if not (frame_rate and training_rate) or frame_rate >= min(
        _MIN_RATE_RATIO * training_rate, _SUFFICIENT_FRAMES_PER_STEP * feature_rate
    ):
        return None
    return format_novelty_flag(
        f"its frame rate is {frame_rate:.4g} Hz, against {training_rate:.4g} Hz in training"
    )


def format_novelty_flag(anomaly: str | None) -> str | None:
    """Return the text that a prediction or a score has in ``unfamiliar`` for ``anomaly``."""
    return anomaly and f"Unlike the training data: {anomaly}. It has no confidence or intervals."


@dataclass(frozen=True, eq=False)
class WindowDetector:
    """Compares window descriptors: the channel means, then the log standard deviations.

    Attributes
    ----------
    window_length
        In time steps, as a scalar array.
    scaling
        (2, channel): the mean and standard deviation by which features are standardised.
    envelope
        (2, descriptor): the range of the training recordings' 1% and 99% quantiles.
    constant_lengths
        (channel,): the longest constant span in training, in time steps.
    references, descriptor_std
        (window, descriptor) sampled from training, and the unit of distances between them.
    limits
        The upper limit of each rule's score. A model file stores these in its header.
    """

    window_length: NDArray[np.int64]
    scaling: NDArray[np.float32]
    envelope: NDArray[np.float32]
    constant_lengths: NDArray[np.float32]
    references: NDArray[np.float32]
    descriptor_std: NDArray[np.float32]
    limits: Mapping[str, float] = field(default_factory=dict)

    def find_anomaly(self, sample: Features, channel_names: Sequence[str]) -> str | None:
        """Describe the first score of ``sample`` that exceeds its limit."""
        valid_indices = np.flatnonzero(get_valid_mask(sample))
        window_length = int(self.window_length)
        windows = describe_windows(sample.values, valid_indices, window_length, self.scaling)
        for name, scores in self.compute_scores(windows).items():
            if scores.max() > self.limits.get(name, np.inf):
                channel_name = channel_names[int(scores.argmax()) % len(channel_names)]
                return _RULES[name].message.format(channel_name)
        return None

    def compute_scores(self, windows: WindowDescriptors) -> dict[str, NDArray[Any]]:
        """Return each rule's scores, by channel or by descriptor where the rule names one."""
        descriptors, (low, high) = windows.descriptors, self.envelope
        lowest, highest = np.quantile(descriptors, [_MIN_FRACTION, 1 - _MIN_FRACTION], axis=0)
        queries, keys = descriptors / self.descriptor_std, self.references / self.descriptor_std
        residuals = queries - keys[((keys**2).sum(1) - 2 * queries @ keys.T).argmin(1)]
        # Minus two standard errors, since a few windows differ from their neighbours by chance.
        bias = np.abs(residuals.mean(0)) - 2 * residuals.std(0) / math.sqrt(len(residuals))
        channel_count = len(self.constant_lengths)
        is_long = windows.constant_lengths >= _MIN_FRACTION * windows.step_count
        training_lengths = self.constant_lengths + 2 * self.window_length
        return {
            "constant": is_long * windows.constant_lengths / training_lengths,
            "range": np.maximum(low - lowest, highest - high) / np.maximum(high - low, 0.1),
            "scale": (bias * self.descriptor_std)[channel_count:],
            "offset": bias[:channel_count],
            "distance": np.quantile(np.sqrt((residuals**2).mean(1)), [1 - 2 * _MIN_FRACTION]),
        }


@dataclass(frozen=True, eq=False)
class WindowDescriptors:
    """Evenly spaced windows of one recording that has ``step_count`` time steps with data."""

    descriptors: NDArray[np.float32]
    centre_indices: NDArray[np.int64]
    constant_lengths: NDArray[np.float32]
    step_count: int


def choose_window_length(short_bout_steps: float) -> int:
    """Return a window length, in time steps, of about one short bout."""
    return min(max(round(short_bout_steps), _MIN_WINDOW_LENGTH), _MAX_WINDOW_LENGTH)


def get_max_window_count(channel_count: int) -> int:
    """Return how many windows a recording or the reference set may have."""
    count = _MAX_DESCRIPTOR_VALUES // (2 * channel_count)
    return min(max(count, _MIN_WINDOW_COUNT), _MAX_WINDOW_COUNT)


def describe_windows(
    values: Any, valid_indices: NDArray[np.int64], window_length: int, scaling: NDArray[np.float32]
) -> WindowDescriptors:
    """Describe the time steps ``valid_indices`` of ``values``, an array or a lazy view of one."""
    step_count, (mean, std) = len(valid_indices), scaling
    window_length = min(window_length, step_count)
    window_count = min(step_count // window_length, get_max_window_count(len(mean)))
    starts = np.linspace(0, step_count - window_length, window_count).astype(np.int64)
    indices = valid_indices[starts[:, None] + np.arange(window_length)]
    windows = np.asarray(values[indices.ravel()], np.float32).reshape(*indices.shape, -1)
    # Relative to the first time step, so that a constant window has a deviation of exactly 0.
    window_std = ((windows - windows[:, :1]) / std).std(1, np.float64)
    descriptors = np.hstack([(windows.mean(1) - mean) / std, np.log(window_std + _STD_FLOOR)])
    is_constant = window_std < 1e-6
    counts = is_constant.cumsum(0)
    run_lengths = (counts - np.maximum.accumulate(counts * ~is_constant)).max(0)
    return WindowDescriptors(
        descriptors.clip(-1e9, 1e9).astype(np.float32),
        indices[:, window_length // 2],
        (run_lengths * step_count / window_count).astype(np.float32),
        step_count,
    )


def _compute_limit(scores: Sequence[float], margin: float, min_limit: float) -> float:
    """Return a bound that few ordinary scores exceed. The margin is wider for few ``scores``."""
    margin *= 1 if len(scores) >= _MIN_GROUP_COUNT else 2
    return max(min_limit, margin * float(np.quantile(scores, 0.98, method="higher")))


def _find_outliers(held_out: Mapping[int, Mapping[str, float]]) -> list[int]:
    outliers: set[int] = set()
    for name, min_score in _OUTLIER_SCORES.items():
        median = np.median([scores[name] for scores in held_out.values()] or 0)
        threshold = max(min_score, _OUTLIER_MEDIAN_RATIO * float(median))
        outliers |= {index for index, scores in held_out.items() if scores[name] > threshold}
    return sorted(outliers)


def fit_window_detector(
    recordings: Sequence[WindowDescriptors],
    window_classes: Sequence[NDArray[np.integer]],
    groups: Sequence[str],
    window_length: int,
    scaling: NDArray[np.float32],
) -> tuple[WindowDetector, list[int]]:
    """Return the detector, and the indices of the outlier ``recordings`` that it excludes."""
    descriptors = np.concatenate([windows.descriptors for windows in recordings])
    recording_indices = np.repeat(
        np.arange(len(recordings)), [len(classes) for classes in window_classes]
    )
    _, class_indices, class_sizes = np.unique(
        np.concatenate(window_classes), return_inverse=True, return_counts=True
    )
    # Rare classes are oversampled, so that a recording dominated by one has neighbours.
    weights = class_sizes[class_indices] ** -0.5
    sample_size = min(len(descriptors), get_max_window_count(scaling.shape[1]))
    sample = np.random.default_rng(0).choice(
        len(descriptors), sample_size, replace=False, p=weights / weights.sum()
    )
    references, recording_indices = descriptors[sample], recording_indices[sample]
    del descriptors
    envelopes = np.array([np.quantile(r.descriptors, [0.01, 0.99], axis=0) for r in recordings])
    constant_lengths = np.array([windows.constant_lengths for windows in recordings])
    group_keys = np.array(groups)

    def build_detector(mask: NDArray[np.bool_]) -> WindowDetector:
        selected = references[mask[recording_indices]]
        return WindowDetector(
            np.array(window_length),
            scaling,
            np.array([envelopes[mask, 0].min(0), envelopes[mask, 1].max(0)], np.float32),
            constant_lengths[mask].max(0),
            selected,
            selected.std(0).clip(0.05),
        )

    def score_held_out(mask: NDArray[np.bool_]) -> dict[int, dict[str, float]]:
        held_out = {}
        for group in dict.fromkeys(group_keys[mask]):
            if (training_mask := mask & (group_keys != group))[recording_indices].any():
                detector = build_detector(training_mask)
                for index in np.flatnonzero(mask & (group_keys == group)).tolist():
                    scores = detector.compute_scores(recordings[index])
                    held_out[index] = {name: float(score.max()) for name, score in scores.items()}
        return held_out

    inlier_mask = np.ones(len(recordings), bool)
    held_out = score_held_out(inlier_mask)
    outliers = _find_outliers(held_out)
    if 0 < len(outliers) <= len(set(groups)) / _MIN_GROUP_COUNT:
        inlier_mask[outliers] = False
        held_out = score_held_out(inlier_mask)
    limits = {
        name: _compute_limit(
            [scores[name] for scores in held_out.values()], rule.margin, rule.min_limit
        )
        if held_out
        else 2 * rule.min_limit
        for name, rule in _RULES.items()
        if held_out or rule.min_limit
    }
    return replace(build_detector(inlier_mask), limits=limits), np.flatnonzero(
        ~inlier_mask
    ).tolist()


class RecordingSummary(NamedTuple):
    """The input of `StatisticsDetector`.

    Attributes
    ----------
    means, stds
        Shape (channel,), after standardisation with the training data's scaling.
    posteriors
        One for each track. Empty for a training recording that has no out-of-fold prediction.
    disagreement_rate
        See `RecordingStatistics`.
    """

    means: NDArray[np.float64]
    stds: NDArray[np.float64]
    posteriors: Sequence[TrackPosterior]
    disagreement_rate: float

    def compute_statistics(self) -> RecordingStatistics:
        return RecordingStatistics(
            float(np.hypot(self.means, self.stds).max()),
            float(1 / max(np.median(self.stds), 1e-6)),
            max(map(_compute_error_probability, self.posteriors), default=np.nan),
            self.disagreement_rate,
        )


def _compute_error_probability(posterior: TrackPosterior) -> float:
    valid_mask = ~compute_missing_mask(posterior.missing_spans, posterior.network_grid)
    maxima = posterior.network_probabilities.max(1)
    return 1 - float(maxima[valid_mask].mean()) if valid_mask.any() else np.nan


@dataclass(frozen=True)
class StatisticsDetector:
    """Compares the statistics of a complete recording with their upper ``limits``."""

    limits: RecordingStatistics

    @classmethod
    def fit(cls, summaries: Iterable[RecordingSummary]) -> StatisticsDetector:
        """Set the limits from the out-of-fold ``summaries`` of the training recordings."""
        statistics = (summary.compute_statistics() for summary in summaries)
        rows = map(astuple, (_STATISTIC_MARGINS, _MIN_STATISTIC_LIMITS, *statistics))
        limits = []
        for margin, min_limit, *column in zip(*rows, strict=True):
            values = np.array(column)
            values = values[np.isfinite(values)] if np.isfinite(values).any() else np.ones(1)
            median, high = np.quantile(values, [0.5, 0.98], method="higher")
            z_score_limit = float(median + _MIN_STATISTIC_Z_SCORE * values.clip(max=high).std())
            limits.append(max(z_score_limit, _compute_limit(values.tolist(), margin, min_limit)))
        return cls(RecordingStatistics(*limits))

    def find_anomaly(self, sample: RecordingSummary, channel_names: Sequence[str]) -> str | None:
        """Describe the first statistic of ``sample`` that exceeds its limit."""
        statistics, limits = sample.compute_statistics(), self.limits
        if statistics.distance > limits.distance:
            name = channel_names[int(np.hypot(sample.means, sample.stds).argmax())]
            return f"{name} lies {statistics.distance:.3g} deviations from its training mean"
        if statistics.inverse_std > limits.inverse_std:
            return "its values vary far less than in any training recording"
        if statistics.disagreement_rate > limits.disagreement_rate:
            return "its features tell the labels apart far less clearly than they did in training"
        if statistics.error_probability > limits.error_probability:
            return "the model is far less sure of it than of any held-out training recording"
        return None
