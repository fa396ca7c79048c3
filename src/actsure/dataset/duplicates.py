"""Recordings with the same content: exact, rounded and trimmed copies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Fingerprint, Recording, merge_groups
from actsure.dataset.fingerprints import sample_indices

_QUERY_ANCHORS = 12
_NEIGHBOURS = 6
_MAX_DESCRIPTOR_DISTANCE = 0.25  # Root mean square, in standard deviations.
_MIN_VOTES = 2
_MAX_CANDIDATES = 3
_MIN_OVERLAP_FRAMES, _MIN_OVERLAP_FRACTION = 16, 0.5
_COMPARED_FRAMES, _COMPARED_CHANNELS = 1024, 32
# Pose features depend on the whole recording, so only some channels of a trimmed copy match.
_MIN_MATCHING_FRACTION, _SUFFICIENT_MATCHING_CHANNELS = 0.8, 12
_MIN_VARYING_WINDOWS = 16
_MIN_NOISE_SAMPLES = 100  # With fewer, independent noise can agree by chance.
_FLOAT_TOLERANCE = 1e-5


def find_duplicates(recordings: Sequence[Recording]) -> list[list[str]]:
    """Return the names in each set of two or more recordings that share their content."""
    keys: list[list[object]] = [[recording.content_hash] for recording in recordings]
    index_by_hash = {recording.content_hash: index for index, recording in enumerate(recordings)}
    fingerprints = {
        index: fingerprint
        for index in index_by_hash.values()
        if (fingerprint := recordings[index].fingerprint)
    }

    @lru_cache(maxsize=2)
    def read_values(index: int) -> NDArray[Any]:
        return recordings[index].features.values

    for first, second, offset in _find_candidates(fingerprints):
        if _is_copy(read_values(first), read_values(second), offset):
            keys[first].append((first, second))
            keys[second].append((first, second))
    names_by_group = defaultdict(list)
    for recording, group_index in zip(recordings, merge_groups(keys), strict=True):
        names_by_group[group_index].append(recording.name)
    return [names for names in names_by_group.values() if len(names) > 1]


def _find_candidates(fingerprints: dict[int, Fingerprint]) -> Iterator[tuple[int, int, int]]:
    """Yield two recording indices and a frame offset at which several of their anchors match."""
    if len(fingerprints) < 2:
        return
    from scipy.spatial import KDTree

    anchor_counts = [len(fingerprint.anchors) for fingerprint in fingerprints.values()]
    recording_indices = np.repeat(list(fingerprints), anchor_counts).tolist()
    anchors = np.concatenate([f.anchors for f in fingerprints.values()]).tolist()
    points = np.concatenate([f.descriptors for f in fingerprints.values()], dtype=np.float64)
    deviations = points.std(axis=0)
    points /= np.where(deviations > 0, deviations, 1) * np.sqrt(points.shape[1])
    # Many identical points, as flat signals give, would make the search quadratic.
    _, inverse, counts = np.unique(
        points @ np.sqrt(np.arange(2, points.shape[1] + 2)), return_inverse=True, return_counts=True
    )
    is_distinctive = counts[inverse] <= 4 * _NEIGHBOURS
    is_query = np.concatenate([np.arange(count) < _QUERY_ANCHORS for count in anchor_counts])
    indexed, queries = np.flatnonzero(is_distinctive), np.flatnonzero(is_distinctive & is_query)
    distances, neighbours = KDTree(points[indexed]).query(
        points[queries], _NEIGHBOURS, eps=9, distance_upper_bound=_MAX_DESCRIPTOR_DISTANCE
    )
    query_rows, ranks = np.nonzero(np.isfinite(distances))
    matches = zip(
        queries[query_rows].tolist(), indexed[neighbours[query_rows, ranks]].tolist(), strict=True
    )
    votes: dict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
    for query, match in matches:
        first, second = recording_indices[query], recording_indices[match]
        if first != second:
            votes[first][second, anchors[match] - anchors[query]] += 1
    for first, counter in votes.items():
        for (second, offset), vote_count in counter.most_common(_MAX_CANDIDATES):
            if vote_count >= _MIN_VOTES:
                yield first, second, offset


def _is_copy(first: NDArray[Any], second: NDArray[Any], offset: int) -> bool:
    """Return whether ``first[i]`` repeats ``second[i + offset]`` over half of the shorter one."""
    start, end = max(0, -offset), min(len(first), len(second) - offset)
    min_overlap = max(_MIN_OVERLAP_FRAMES, _MIN_OVERLAP_FRACTION * min(len(first), len(second)))
    if end - start < min_overlap:
        return False
    # Shape (window, frame, channel): five successive frames give a fourth difference.
    frames = start + sample_indices(end - start - 4, _COMPARED_FRAMES)[:, None] + np.arange(5)
    channels = sample_indices(first.shape[1], _COMPARED_CHANNELS)
    pair = np.array(
        [first[frames[..., None], channels], second[frames[..., None] + offset, channels]],
        np.float64,
    )
    # Flat spans are equal in unrelated recordings too, so they are no evidence.
    is_varying = np.ptp(pair, axis=2).any(axis=0)
    varying_channel_mask = is_varying.sum(axis=0) >= _MIN_VARYING_WINDOWS
    pair, is_varying = pair[..., varying_channel_mask], is_varying[:, varying_channel_mask]
    if not pair.size:
        return False
    matching = _differ_by_rounding(pair)
    if is_varying.sum() >= _MIN_NOISE_SAMPLES:
        matching |= _has_same_noise(pair, is_varying)
    return bool(
        matching.mean() >= _MIN_MATCHING_FRACTION or matching.sum() >= _SUFFICIENT_MATCHING_CHANNELS
    )


def _differ_by_rounding(pair: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each channel, whether the error is within half of the coarser quantisation step."""
    values = pair.reshape(2, pair.shape[1] * pair.shape[2], -1)
    gaps = np.diff(np.sort(values, axis=1), axis=1)
    steps = np.where(gaps > 0, gaps, np.inf).min(axis=1)
    step = np.where(np.isfinite(steps), steps, 0).max(axis=0)
    # The gap between a few distinct levels is no quantisation step.
    step *= (gaps > 0).sum(axis=1).min(axis=0) >= 4
    tolerance = 0.51 * step + _FLOAT_TOLERANCE * np.ptp(values, axis=(0, 1))
    return np.asarray(np.abs(values[0] - values[1]).max(axis=0) <= tolerance)


def _has_same_noise(pair: NDArray[np.float64], is_varying: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each channel, whether the values are close and their measurement noise is the same.

    This finds rounding that preceded resampling or pose features. Two takes of one movement can
    be close too, but their noise, which the fourth difference isolates, is independent.
    """
    error = pair[0] - pair[1]

    def compute_roughness(values: NDArray[np.float64], order: int) -> NDArray[np.float64]:
        """Return the median absolute difference of that order over the varying windows."""
        sizes = np.where(is_varying, np.abs(np.diff(values, order, axis=1)[:, 0]), np.inf)
        return np.sort(sizes, axis=0)[is_varying.sum(axis=0) // 2, np.arange(sizes.shape[1])]

    noise = compute_roughness(pair[0], 4)
    return np.asarray(
        (noise > compute_roughness(pair[0], 2))
        & (compute_roughness(error, 4) < 0.5 * noise)
        & (compute_roughness(error, 0) < 0.2 * pair[0].std(axis=(0, 1)))
    )
