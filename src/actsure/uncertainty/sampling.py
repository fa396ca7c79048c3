"""Posterior samples of a track's labels, and uncalibrated statistics of a decoding under them.

A sample takes the argmax of log-probabilities plus Gumbel noise, which selects each class with its
probability. The noise is correlated in time, like a network's errors, so samples consist of bouts.
One component is constant over the recording, like the errors specific to a subject or a camera.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_ndtr, logit

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.runtime.jit import jit_compile
from actsure.uncertainty.conformal import HalfWidths

SAMPLE_COUNT = 96

_CONSTANT_VARIANCE_FRACTION = 0.1
_NOISE_LENGTH, _NOISE_KERNEL_STD = 2**18, 48
_LOOKUP_SIZE, _LOOKUP_MAX_Z = 4096, 6.0
# A class this far below the maximum log-probability would be selected once in 3,000 samples.
_PRUNING_MARGIN = 8.0
# Floors on the half-width of a boundary and of a bout count, for when all samples agree.
_MIN_HALF_WIDTH_STEPS, _MIN_HALF_WIDTH_BOUTS = 0.5, 0.35


@dataclass(frozen=True, eq=False)
class PosteriorSamples:
    """The segments of all samples as parallel arrays, sorted by ``ends``, in time steps."""

    sample_indices: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    class_indices: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class SegmentStatistics:
    """Uncalibrated statistics of decoded segments.

    Attributes
    ----------
    confidence_features
        Shape (segment, feature): the inputs of the confidence regression.
    runner_up
        Shape (segment,): the second most probable class index, or -1.
    half_widths
        Shape (segment + 1, 2): of each boundary, in time steps.
    """

    confidence_features: NDArray[np.float64]
    runner_up: NDArray[np.int64]
    half_widths: HalfWidths


def sample_labellings(probabilities: NDArray[np.float32], noise_span: float) -> PosteriorSamples:
    """Sample from ``probabilities`` (time, class), always with the same noise.

    ``noise_span`` is the standard deviation, in time steps, of the kernel that smooths the noise.
    """
    noise, gumbel_lookup = _generate_noise()
    constant_offsets, varying_offsets = np.random.RandomState(1).randint(
        _NOISE_LENGTH, size=(2, probabilities.shape[1], SAMPLE_COUNT)
    )
    constant_noise = np.float32(_CONSTANT_VARIANCE_FRACTION**0.5) * noise[constant_offsets]
    constant_noise += np.float32(_LOOKUP_SIZE / 2)
    varying_noise = np.float32((1 - _CONSTANT_VARIANCE_FRACTION) ** 0.5) * noise
    log_probabilities = np.maximum(probabilities, 1e-12, dtype=np.float32)
    np.log(log_probabilities, out=log_probabilities)
    segments = _sample_segments(
        log_probabilities,
        varying_noise,
        constant_noise,
        varying_offsets.astype(np.int64),
        gumbel_lookup,
        _NOISE_KERNEL_STD / noise_span,
    )
    return PosteriorSamples(*segments)


def iterate_gumbel_noise(
    step_count: int, class_count: int, noise_span: float
) -> Iterator[NDArray[np.float32]]:
    """Yield noise (time, class) for each sample, independent of that of `sample_labellings`."""
    noise, gumbel_lookup = _generate_noise()
    gumbel_noise = gumbel_lookup.take((noise + _LOOKUP_SIZE / 2).astype(np.int64), mode="clip")
    shifts = (np.arange(step_count)[:, None] * _NOISE_KERNEL_STD / noise_span).astype(np.int64)
    for offsets in np.random.RandomState(2).randint(
        _NOISE_LENGTH, size=(SAMPLE_COUNT, class_count)
    ):
        yield gumbel_noise[(shifts + offsets) & (_NOISE_LENGTH - 1)]


@cache
def _generate_noise() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return smooth normal noise in lookup indices, and the lookup from normal to Gumbel values."""
    # NumPy guarantees that RandomState's stream never changes, so predictions are reproducible.
    white_noise = np.random.RandomState(0).standard_normal(_NOISE_LENGTH)
    noise = gaussian_filter1d(white_noise, _NOISE_KERNEL_STD, mode="wrap")
    noise = (noise - noise.mean()) / noise.std() * _LOOKUP_SIZE / (2 * _LOOKUP_MAX_Z)
    z_values = ((np.arange(_LOOKUP_SIZE) + 0.5) / _LOOKUP_SIZE * 2 - 1) * _LOOKUP_MAX_Z
    return noise.astype(np.float32), -np.log(-log_ndtr(z_values)).astype(np.float32)


@jit_compile()
def _sample_segments(
    log_probabilities: Any,
    varying_noise: Any,
    constant_noise: Any,
    noise_offsets: Any,
    gumbel_lookup: Any,
    noise_step: float,
) -> Any:
    """Return the fields of `PosteriorSamples`, shape (4, segment)."""
    step_count, class_count = log_probabilities.shape
    segments, segment_count = np.empty((4, 16 * SAMPLE_COUNT), np.int32), 0
    starts, current_classes = np.zeros(SAMPLE_COUNT, np.int64), np.zeros(SAMPLE_COUNT, np.int64)
    maxima, next_classes = np.empty(SAMPLE_COUNT, np.float32), np.zeros(SAMPLE_COUNT, np.int64)
    # The indices are t for the time step, c for the class and s for the sample.
    for t in range(step_count + 1):
        if t == step_count:
            next_classes[:] = -1
        else:
            threshold, shift = log_probabilities[t].max() - _PRUNING_MARGIN, int(t * noise_step)
            maxima[:] = -np.inf
            for c in range(class_count):
                if log_probabilities[t, c] >= threshold:
                    for s in range(SAMPLE_COUNT):
                        noise = varying_noise[(noise_offsets[c, s] + shift) & (_NOISE_LENGTH - 1)]
                        index = min(max(int(noise + constant_noise[c, s]), 0), _LOOKUP_SIZE - 1)
                        perturbed = log_probabilities[t, c] + gumbel_lookup[index]
                        if perturbed > maxima[s]:
                            maxima[s], next_classes[s] = perturbed, c
        if segment_count + SAMPLE_COUNT > segments.shape[1]:
            old_segments, segments = segments, np.empty((4, 2 * segments.shape[1]), np.int32)
            for field in range(4):
                for segment in range(segment_count):
                    segments[field, segment] = old_segments[field, segment]
        for s in range(SAMPLE_COUNT):
            if next_classes[s] != current_classes[s]:
                if t:
                    for field, value in enumerate((s, starts[s], t, current_classes[s])):
                        segments[field, segment_count] = value
                    segment_count += 1
                starts[s], current_classes[s] = t, next_classes[s]
    return segments[:, :segment_count]


def compute_segment_statistics(
    runs: RunLengthLabels,
    probabilities: NDArray[np.float32],
    samples: PosteriorSamples,
    background: int | None,
    class_count: int,
) -> SegmentStatistics:
    """Compare the decoded ``runs`` with ``samples``.

    The class index ``class_count`` is time without data, which is never a runner-up.
    """
    segment_count = len(runs.class_indices)
    # A sampled bout can only have an IoU of 0.5 with the segment that contains its midpoint.
    midpoints = (samples.starts + samples.ends) / 2
    before, after = (np.searchsorted(runs.edges, midpoints + step) - 1 for step in (-0.25, 0.25))
    candidates = np.where(runs.class_indices[before] == samples.class_indices, before, after)
    starts, ends = runs.edges[candidates], runs.edges[candidates + 1]
    overlap = np.minimum(ends, samples.ends) - np.maximum(starts, samples.starts)
    union = np.maximum(ends, samples.ends) - np.minimum(starts, samples.starts)
    is_match = (runs.class_indices[candidates] == samples.class_indices) & (2 * overlap >= union)
    # Two touching repetitions of one sample both match a segment that they halve exactly.
    match_counts = np.bincount(candidates[is_match], minlength=segment_count).clip(max=SAMPLE_COUNT)

    means = np.add.reduceat(probabilities, runs.edges[:-1]) / runs.lengths[:, None]
    decoded_cells = np.arange(segment_count), runs.class_indices
    features = (
        logit((match_counts + 1) / (SAMPLE_COUNT + 2)),
        logit(means[decoded_cells].clip(1e-3, 1 - 1e-3)),
        runs.class_indices == background,
        np.ones(segment_count),
    )
    means[decoded_cells] = means[:, class_count:] = -1

    edge_indices = np.concatenate([candidates[is_match], candidates[is_match] + 1])
    errors = np.concatenate([(samples.starts - starts)[is_match], (samples.ends - ends)[is_match]])
    error_counts = np.bincount(edge_indices, minlength=segment_count + 1).clip(1)
    mean_squares = [
        np.bincount(edge_indices, part**2, segment_count + 1) / error_counts
        for part in _split_by_sign(errors)
    ]
    return SegmentStatistics(
        np.column_stack(features),
        np.where(means.max(1) >= 0, means.argmax(1), -1),
        _compute_half_widths(np.column_stack(mean_squares), _MIN_HALF_WIDTH_STEPS),
    )


def compute_total_statistics(
    runs: RunLengthLabels,
    samples: PosteriorSamples,
    class_count: int,
    mask: RunLengthLabels | None = None,
    duration_estimates: NDArray[np.float64] | None = None,
) -> tuple[NDArray[np.float64], HalfWidths]:
    """Return each class's time steps and bouts, shape (2, class), and their half-widths.

    Only the labelled time of ``mask`` counts. ``duration_estimates`` (class,), in time steps,
    replace the durations of the decoded ``runs``.
    """
    # Time without data is counted under one more class index, then dropped.
    size, starts, ends = class_count + 1, runs.edges[:-1], runs.edges[1:]
    totals = _sum_by_key(starts, ends, runs.class_indices % size, size, mask)[:, :-1]
    sample_keys = samples.sample_indices * size + samples.class_indices
    sampled = _sum_by_key(samples.starts, samples.ends, sample_keys, SAMPLE_COUNT * size, mask)
    sampled = sampled.reshape(2, SAMPLE_COUNT, size)[..., :-1]
    errors = _split_by_sign(sampled - totals[:, None])
    mean_squares = np.stack([(part**2).mean(1) for part in errors], axis=-1)
    floors = [
        _MIN_HALF_WIDTH_STEPS * np.sqrt(2 * totals[1] + 2),
        np.full(class_count, _MIN_HALF_WIDTH_BOUTS),
    ]
    half_widths = _compute_half_widths(mean_squares, np.array(floors)[..., None])
    if duration_estimates is not None:
        totals[0] = duration_estimates
        half_widths[0] = np.hypot(sampled[0].std(0), floors[0])[:, None]
    return totals, half_widths


def _sum_by_key(
    starts: NDArray[np.integer],
    ends: NDArray[np.integer],
    keys: NDArray[np.integer],
    key_count: int,
    mask: RunLengthLabels | None,
) -> NDArray[np.float64]:
    """Return time steps and bouts, shape (2, key). Unlabelled time in ``mask`` splits a bout."""
    lengths, bout_counts = ends - starts, np.ones(len(keys), np.int64)
    if mask is not None:
        is_labelled = mask.class_indices != IGNORE_INDEX
        elapsed = np.append(0, np.cumsum(mask.lengths * is_labelled))
        lengths = np.interp(ends, mask.edges, elapsed) - np.interp(starts, mask.edges, elapsed)
        started_counts = np.searchsorted(mask.edges[:-1][is_labelled], ends)
        ended_counts = np.searchsorted(mask.edges[1:][is_labelled], starts, side="right")
        bout_counts = started_counts - ended_counts
    sums = [np.bincount(keys, values, key_count) for values in (lengths, bout_counts)]
    return np.array(sums, np.float64)


def _split_by_sign(errors: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.minimum(errors, 0), np.maximum(errors, 0)


def _compute_half_widths(
    mean_squares: NDArray[np.float64], floor: float | NDArray[np.float64]
) -> HalfWidths:
    # Each direction includes part of the other, because the samples may be skewed the wrong way.
    return np.sqrt(mean_squares + 0.3 * mean_squares[..., ::-1] + floor**2)
