"""Target leakage: channels that repeat a label or a score."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from actsure.core.dataset import Recording
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Score
from actsure.core.segmentation import Track
from actsure.dataset.fingerprints import sample_indices
from actsure.dataset.labels.normalisation import normalise_name
from actsure.modalities import get_modality

_SAMPLED_FRAME_COUNT = 2000
# A column and an annotation may round the same boundary differently.
_BOUNDARY_MARGIN_FRAMES = 2
_MAX_ERROR_FRACTION = 0.03
_MAX_DISTINCT_VALUES = 1000

_MAX_VARYING_FRACTION = 0.1
_MIN_CORRELATION = 0.98
_MAX_FALSE_POSITIVE_RATE = 1e-3

# The number of sampled frames for each class index and channel value.
type ValueCounts = dict[int, Counter[float]]


def find_leaks(recordings: Sequence[Recording], tracks: Sequence[Track]) -> dict[int, str]:
    """Return, by channel index, the target that each leaking channel repeats."""
    fractions = [
        r.fingerprint.constant_fraction
        for r in recordings
        if r.fingerprint and get_modality(r.stream.input_format.recipe.kind).has_raw_signals
    ]
    if not fractions or len(fractions) < len(recordings):
        return {}
    # A target changes rarely, so most data sets have no candidate and are not read again.
    channels = np.flatnonzero(np.mean(fractions, axis=0) > 0.5).tolist()
    if not channels:
        return {}
    labelled = [recording for recording in recordings if recording.labels]
    columns = recordings[0].stream.input_format.columns
    return find_label_leaks(labelled, tracks, channels, columns) | find_score_leaks(recordings)


def find_label_leaks(
    recordings: Sequence[Recording],
    tracks: Sequence[Track],
    channels: Sequence[int],
    columns: Sequence[str] | None,
) -> dict[int, str]:
    """Return those ``channels`` whose value follows from the label, with what each repeats.

    A 0/1 column for one label or several, and a column of class codes, have one value for each
    label. A measurement varies within a label, however well it predicts it. A 0/1 channel that
    ``columns`` names like a label is that label even where the annotation disagrees.
    """
    counts: dict[tuple[int, int], ValueCounts] = {
        (channel, track_index): defaultdict(Counter)
        for channel in channels
        for track_index in range(len(tracks))
    }
    for recording in recordings:
        if not counts:
            break
        for key, class_index, values in _sample_values(recording, list(counts)):
            counts[key][class_index].update(values.tolist())
        counts = {
            key: by_class
            for key, by_class in counts.items()
            if all(len(counter) <= _MAX_DISTINCT_VALUES for counter in by_class.values())
        }
    leaks = {}
    for (channel, track_index), by_class in counts.items():
        track = tracks[track_index]
        total = sum(by_class.values(), Counter[float]())
        is_named = columns and normalise_name(columns[channel]) in map(normalise_name, track.labels)
        is_binary = total[0] + total[1] > 0.9 * total.total()
        if (is_named and is_binary) or _is_function_of_class(by_class, total):
            leaks[channel] = "the labels" if len(tracks) == 1 else f"the labels of '{track.name}'"
    return leaks


def _sample_values(
    recording: Recording, keys: Sequence[tuple[int, int]]
) -> Iterator[tuple[tuple[int, int], int, NDArray[Any]]]:
    """Yield a (channel, track index) key, a class index, and channel values in that class."""
    features = recording.features
    for track_index, runs in enumerate(recording.labels):
        frame_runs = runs.to_grid(features.grid)
        frames = _sample_interior_frames(frame_runs)
        if features.missing is not None:
            frames = frames[~features.missing[frames]]
        class_indices = frame_runs.get_classes_at(frames)
        for class_index in set(class_indices.tolist()) - {IGNORE_INDEX}:
            class_frames = frames[class_indices == class_index]
            for key in keys:
                if key[1] == track_index:
                    yield key, class_index, features.values[class_frames, key[0]]


def _sample_interior_frames(runs: RunLengthLabels) -> NDArray[np.int64]:
    """Return evenly spaced frames away from boundaries, and midpoints to cover rare labels."""
    frames = sample_indices(int(runs.edges[-1]), _SAMPLED_FRAME_COUNT)
    run_indices = np.searchsorted(runs.edges, frames, "right") - 1
    margins = np.minimum(frames - runs.edges[run_indices], runs.edges[run_indices + 1] - 1 - frames)
    midpoints = runs.edges[:-1] + runs.lengths // 2
    midpoints = midpoints[sample_indices(len(midpoints), _SAMPLED_FRAME_COUNT)]
    return np.union1d(frames[margins >= _BOUNDARY_MARGIN_FRAMES], midpoints)


def _is_function_of_class(by_class: ValueCounts, total: Counter[float]) -> bool:
    """Return whether knowing the class removes nearly all errors in predicting the value."""

    def count_errors(counter: Counter[float]) -> int:
        return counter.total() - max(counter.values(), default=0)

    baseline_errors = count_errors(total)
    errors = sum(map(count_errors, by_class.values()))
    return baseline_errors > 0 and errors <= _MAX_ERROR_FRACTION * baseline_errors


def find_score_leaks(recordings: Iterable[Recording]) -> dict[int, str]:
    """Map the index of each channel that repeats a target to a description of that target.

    Such a channel is constant within each scored span. Across spans it is a monotonic function of
    the target (scaled, shifted, rounded or thresholded), or correlates almost perfectly with it.
    """
    scored = [
        recording
        for recording in recordings
        if recording.scores and not recording.modality.is_deferred
    ]
    scores = [score for recording in scored for score in recording.scores]
    if not scores or (constants := _collect_constants(scored, len(scores))) is None:
        return {}
    channels, values, has_time_axis = constants
    groups = [r.group or r.name + str(score.start) for r in scored for score in r.scores]
    group_indices = np.unique(groups, return_inverse=True)[1]
    task_indices = np.unique([score.task or "" for score in scores], return_inverse=True)[1]
    targets = dict(_list_targets(scores))
    max_log_p_value = np.log(_MAX_FALSE_POSITIVE_RATE / (len(channels) * len(targets)))
    leaks: dict[int, str] = {}
    for channel, column in zip(channels.tolist(), values.T, strict=True):
        for description, target in targets.items():
            table = np.column_stack([column, target, task_indices, group_indices])
            # Equal rows of one subject are a single observation.
            table = np.unique(table[np.isfinite(table).all(1)], axis=0)
            # Tasks have separate scales, so a channel that only identifies the task is no leak.
            task_tables = (table[table[:, 2] == task] for task in np.unique(task_indices))
            if any(
                _compute_log_p_value(rows[:, 0], rows[:, 1], has_time_axis) < max_log_p_value
                for rows in task_tables
            ):
                leaks[channel] = description
                break
    return leaks


def _collect_constants(
    recordings: Sequence[Recording], score_count: int
) -> tuple[NDArray[np.int64], NDArray[np.float64], bool] | None:
    """Return the channels that are constant in nearly every span, or ``None`` if there are none.

    Also returns their values, shape (score, channel) and NaN where they vary, and whether any span
    has several frames.
    """
    constants, has_time_axis = [], False
    varying_counts: Any = 0
    for recording in recordings:
        features = recording.features
        for score in recording.scores:
            indices = np.arange(len(features.values))
            if score.start is not None and score.end is not None:
                first, last = features.grid.to_edges([score.start, score.end]).tolist()
                # Rounding may assign a boundary frame to the neighbouring span.
                indices = indices[first + 1 : last - 1] if last - first > 3 else indices[first:last]
            if features.missing is not None:
                indices = indices[~features.missing[indices]]
            constant = np.full(features.channels, np.nan)
            if len(indices):
                frames = features.values[indices]
                is_constant = np.isclose(frames.min(0), frames.max(0), 1e-6, 0)
                constant[is_constant] = frames[0, is_constant]
            has_time_axis |= len(indices) > 1
            constants.append(constant)
            varying_counts += np.isnan(constant)
        if varying_counts.min() > _MAX_VARYING_FRACTION * score_count:
            return None
    channels = np.flatnonzero(varying_counts <= _MAX_VARYING_FRACTION * score_count)
    return channels, np.array([constant[channels] for constant in constants]), has_time_axis


def _list_targets(scores: Sequence[Score]) -> Iterator[tuple[str, NDArray[np.float64]]]:
    totals = np.array([score.score for score in scores], float)
    yield "the score", totals
    difficulties = np.array([score.difficulty or np.nan for score in scores], float)
    if np.isfinite(difficulties).any():
        yield "the score divided by the difficulty", totals / difficulties
        yield "the score minus the difficulty", totals - difficulties
    for index in range(max(len(score.marks) for score in scores)):
        marks = [score.marks[index] if score.marks[index:] else np.nan for score in scores]
        yield f"the mark of judge {index + 1}", np.array(marks, float)


def _compute_log_p_value(
    values: NDArray[np.float64], target: NDArray[np.float64], allow_inexact: bool
) -> float:
    """Return the log probability that shuffled ``values`` repeat ``target``; 0 if these do not."""
    if len(values) < 3 or not (np.ptp(values) and np.ptp(target)):
        return 0.0
    steps = np.diff(values[np.argsort(target, kind="stable")])
    is_function = not steps[np.diff(np.sort(target)) == 0].any()
    is_monotonic = is_function and ((steps >= 0).all() or (steps <= 0).all())
    # A pooled feature of a one-frame clip may legitimately correlate this strongly.
    is_correlated = allow_inexact and abs(np.corrcoef(values, target)[0, 1]) >= _MIN_CORRELATION
    if not (is_monotonic or is_correlated):
        return 0.0
    # Two of the distinct permutations of the values are sorted like the target.
    counts = np.unique(values, return_counts=True)[1]
    return float(np.log(2) + gammaln(counts + 1).sum() - gammaln(len(values) + 1))
