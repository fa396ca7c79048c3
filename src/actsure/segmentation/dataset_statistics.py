"""The statistics of a training set from which the recipes derive their settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from actsure.core.calibration import AuxiliaryTrack
from actsure.core.dataset import Dataset, Recording
from actsure.core.run_length import IGNORE_INDEX
from actsure.dataset.labels.overlay import find_labelled_time
from actsure.estimators.models import MAX_PROBE_SAMPLES, LinearProbe
from actsure.metrics.unbiased_labels import get_labelled_seconds, measure_labelled_seconds
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.targets import Targets

_MIN_SEGMENTS_PER_LABEL = 5
_MIN_RELATIVE_LABELLED_FRACTION = 0.4
# The 10th, 50th and 90th percentile of segment durations, divided by their mean. Measured: 0.16
# to 0.25, 0.6 to 0.9 and 1.8 to 2.2 on two sets of poses and one of sensors.
_QUANTILE_TO_MEAN_RATIOS = (0.2, 0.7, 2.1)
_MAX_SEGMENTS_PER_SHORT_SPAN = 5
_SAMPLED_RECORDING_COUNT = 5
_SAMPLED_WINDOW_COUNT = 500

_MIN_LEAKAGE_SKILL_SCORE = 0.65
# Measured: 0.6 to 1.3 on five sets of pose data, and 2.8 to 3.2 on the four folds of GTEA.
_MIN_LEAKAGE_VARIANCE_RATIO = 2.0


@dataclass(frozen=True)
class SegmentDurations:
    """Statistics of the segments other than background, in seconds.

    Attributes
    ----------
    short
        The lowest of the tracks' 10th percentiles and the medians of the frequent labels.
    medians
        Each track's median.
    long
        The highest of the tracks' 90th percentiles.
    is_extrapolated
        Whether the labels are short spans, so that the quantiles follow from a mean duration.
    """

    short: float
    medians: tuple[float, ...]
    long: float
    is_extrapolated: bool = False


def find_dense_recordings(dataset: Dataset) -> NDArray[np.bool_]:
    """Return a mask of the recordings that have labels, and not far fewer than the others."""
    labelled_seconds = np.array(measure_labelled_seconds(dataset))
    fractions = labelled_seconds / [recording.grid.duration for recording in dataset]
    # Compare with the mean fraction, weighted by labelled time.
    min_product = _MIN_RELATIVE_LABELLED_FRACTION * (fractions @ labelled_seconds)
    return (fractions * labelled_seconds.sum() >= min_product) & (labelled_seconds > 0)


def find_representative_recordings(dataset: Dataset) -> NDArray[np.bool_]:
    """Return a mask of the densely labelled recordings, the exhaustive ones if there are any.

    Short spans, as from a review, truncate segments and were selected for being difficult.
    """
    is_dense = find_dense_recordings(dataset)
    is_representative = is_dense & [*map(_is_exhaustive, dataset)]
    return is_representative if is_representative.any() else is_dense


def _is_exhaustive(recording: Recording) -> bool:
    methods = {span.selection_method for span in recording.labelled_spans}
    return not methods or "exhaustive" in methods


def measure_segment_durations(
    dataset: Dataset, auxiliary_tracks: Sequence[AuxiliaryTrack] = ()
) -> SegmentDurations:
    short = min((track.short_run_seconds for track in auxiliary_tracks), default=math.inf)
    medians, long = [], short if auxiliary_tracks else 0.0
    recordings = list(compress(dataset, find_representative_recordings(dataset)))
    is_exhaustive, is_extrapolated = any(map(_is_exhaustive, recordings)), False
    for track_index, track in enumerate(dataset.tracks):
        track_labels = [recording.labels[track_index] for recording in recordings]
        durations = np.concatenate([runs.lengths for runs in track_labels])
        class_indices = np.concatenate([runs.class_indices for runs in track_labels])
        is_action = (class_indices != IGNORE_INDEX) & (class_indices != track.background_index)
        action_durations = durations[is_action] if is_action.any() else durations
        low, median, high = np.quantile(action_durations, [0.1, 0.5, 0.9]).tolist()
        segment_counts = np.bincount(class_indices[is_action])
        label_medians = (
            float(np.median(durations[class_indices == class_index]))
            for class_index in np.flatnonzero(segment_counts >= _MIN_SEGMENTS_PER_LABEL)
        )
        low = min([low, *label_medians])
        if mean := not is_exhaustive and _estimate_mean_duration(dataset, track_index):
            low, median, high = (mean * ratio for ratio in _QUANTILE_TO_MEAN_RATIOS)
            is_extrapolated = True
        if track.has_segments or not auxiliary_tracks:
            short, long = min(short, low), max(long, high)
        medians.append(median)
    return SegmentDurations(short, tuple(medians), long, is_extrapolated)


def _estimate_mean_duration(dataset: Dataset, track_index: int) -> float | None:
    """Return the labelled time per observed end of a segment, if the labels are in short spans.

    Such spans truncate segments, whose labelled durations then say little about the true ones.
    """
    seconds, end_count, span_count = 0.0, 0, 0
    for recording in dataset:
        runs = recording.labels[track_index]
        is_labelled = runs.class_indices != IGNORE_INDEX
        seconds += get_labelled_seconds(runs)
        end_count += int((is_labelled[:-1] & is_labelled[1:]).sum())
        span_count += len(find_labelled_time(runs))
    return (
        seconds / max(1, end_count)
        if _MAX_SEGMENTS_PER_SHORT_SPAN * span_count > end_count
        else None
    )


def has_boundaries_within_steps(dataset: Dataset, feature_rate: float) -> bool:
    """Return whether any label changes more than 0.1 time steps from the start of a time step."""
    return any(
        (np.abs((runs.edges[1:-1] - recording.grid.start) * feature_rate % 1 - 0.5) < 0.4).any()
        for recording in dataset
        for runs in recording.labels
    )


def measure_variance_loss(dataset: Dataset, row_rate: float) -> float:
    """Return the fraction of the median channel's variance that averaging to ``row_rate`` loses."""
    within_variances, total_variances = [], []
    for recording in dataset.recordings[:: 1 + len(dataset) // _SAMPLED_RECORDING_COUNT]:
        features = recording.features
        length = min(round(features.rate / row_rate), len(features.values))
        if length < 2:
            return 0.0
        starts = np.linspace(0, len(features.values) - length, _SAMPLED_WINDOW_COUNT)
        indices = starts.astype(np.int64)[:, None] + np.arange(0, length, 1 + length // 16)
        windows = features.values[indices].astype(float)
        within_variances.append(windows.var(1).mean(0))
        total_variances.append(windows.var((0, 1)))
    fractions = np.sum(within_variances, 0) / np.maximum(np.sum(total_variances, 0), 1e-300)
    return float(np.median(fractions))


def detect_label_leakage(store: FeatureStore, targets: Targets) -> bool:
    """Return whether the features look as if their extractor was trained on these labels.

    Such features are linearly separable row by row, and map a class to nearly the same point in
    every recording. Postures can be as separable, but vary between subjects and sessions.
    """
    row_indices = np.flatnonzero(targets.rows.labelled_mask.any(1))
    row_indices = row_indices[:: 1 + len(row_indices) // MAX_PROBE_SAMPLES]
    all_features, sample = store.read_scattered_rows(row_indices), targets.select_rows(row_indices)
    recording_indices = store.find_recordings(row_indices)
    skill_scores, variances = [], np.zeros(2)
    for track_index, is_labelled in enumerate(sample.labelled_mask.T):
        class_indices = sample.class_indices[is_labelled, track_index]
        if len(np.unique(class_indices)) > 1:
            features = all_features[is_labelled]
            skill_scores.append(_measure_skill_score(features, *sample.get_track(track_index)))
            variances += _decompose_variance(
                features, class_indices, recording_indices[is_labelled]
            )
    class_variance, recording_variance = variances
    return bool(
        np.mean(skill_scores or 0) >= _MIN_LEAKAGE_SKILL_SCORE
        and class_variance >= _MIN_LEAKAGE_VARIANCE_RATIO * recording_variance
    )


def _measure_skill_score(
    features: NDArray[np.float32], probabilities: NDArray[np.float32], weights: NDArray[np.float32]
) -> float:
    """Return a probe's two-fold accuracy, scaled so that the majority class is 0 and all is 1."""
    class_indices, correct_count = probabilities.argmax(1), 0
    folds = slice(len(features) // 2), slice(len(features) // 2, None)
    for train, test in (folds, folds[::-1]):
        probe = LinearProbe.fit(features[train], probabilities[train], weights[train])
        correct_count += (probe.predict_classes(features[test]) == class_indices[test]).sum()
    majority_count = np.bincount(class_indices).max()
    return float((correct_count - majority_count) / (len(features) - majority_count))


def _decompose_variance(
    features: NDArray[np.float32],
    class_indices: NDArray[np.int16],
    recording_indices: NDArray[np.int64],
) -> tuple[float, float]:
    """Return the variance between classes, and that between recordings within a class.

    This is a nested analysis of variance, summed over the channels. Both terms are corrected for
    the sampling noise of the group means.
    """

    def compute_explained_squares(group_ids: NDArray[np.integer]) -> tuple[float, int]:
        groups = np.unique(group_ids)
        blocks = (features[group_ids == group] for group in groups)
        squares = (len(block) * np.square(block.mean(0, np.float64)).sum() for block in blocks)
        return float(sum(squares)), len(groups)

    cell_ids = recording_indices * (int(class_indices.max()) + 1) + class_indices
    mean_squares, _ = compute_explained_squares(np.zeros_like(class_indices))
    class_squares, class_count = compute_explained_squares(class_indices)
    cell_squares, cell_count = compute_explained_squares(cell_ids)
    total_squares = float(np.einsum("tc,tc->t", features, features).sum(dtype=np.float64))
    noise = (total_squares - cell_squares) / max(1, len(features) - cell_count)
    return (
        (class_squares - mean_squares - (class_count - 1) * noise) / len(features),
        (cell_squares - class_squares - (cell_count - class_count) * noise) / len(features),
    )
