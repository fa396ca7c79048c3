"""Posterior sampling, decoding and segment statistics, against brute-force references."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.metrics.segments import mask_unlabelled, match_segments
from actsure.uncertainty.decoding import decode_segments
from actsure.uncertainty.sampling import (
    SAMPLE_COUNT,
    compute_segment_statistics,
    compute_total_statistics,
    sample_labellings,
)

SEEDS = st.integers(0, 10_000)


def generate_probabilities(seed, step_count, class_count):
    return np.random.default_rng(seed).dirichlet([0.6] * class_count, step_count).astype(np.float32)


def list_segments(runs):
    return list(zip(runs.class_indices, runs.edges, runs.edges[1:], strict=False))


def get_sample(samples, index):
    mask = samples.sample_indices == index
    return RunLengthLabels(
        np.append(samples.starts[mask], samples.ends[mask][-1]), samples.class_indices[mask]
    )


def compute_match_rate(samples, class_index, start, end):
    overlap = np.minimum(end, samples.ends) - np.maximum(start, samples.starts)
    union = np.maximum(end, samples.ends) - np.minimum(start, samples.starts)
    return ((samples.class_indices == class_index) & (2 * overlap >= union)).sum() / SAMPLE_COUNT


def test_sampled_class_frequencies_match_probabilities():
    probabilities = np.tile(np.float32([0.7, 0.25, 0.05]), (20_000, 1))
    samples = sample_labellings(probabilities, noise_span=5)
    frequencies = np.bincount(samples.class_indices, samples.ends - samples.starts) / (
        SAMPLE_COUNT * 20_000
    )
    assert frequencies == pytest.approx([0.7, 0.25, 0.05], abs=0.02)


def test_bout_count_is_inversely_proportional_to_noise_span():
    probabilities = np.full((5000, 2), 0.5, np.float32)
    fast_count, slow_count = (
        len(sample_labellings(probabilities, span).class_indices) for span in (4, 16)
    )
    assert fast_count / slow_count == pytest.approx(4, rel=0.15)


@given(SEEDS, st.integers(1, 7), st.integers(1, 3), st.sampled_from([None, 0]))
def test_decoding_matches_exhaustive_search(seed, step_count, class_count, background):
    probabilities = generate_probabilities(seed, step_count, class_count)
    samples, costs = sample_labellings(probabilities, 1), np.array([0.1, 0.5, 0.3])[:class_count]
    candidate_edges = {
        *samples.starts[samples.sample_indices < 8],
        *RunLengthLabels.from_frames(probabilities.argmax(1)).edges,
    }

    def compute_reward(runs):
        return sum(
            compute_match_rate(samples, class_index, start, end) * (class_index != background)
            + 0.4 * probabilities[start:end, class_index].sum()
            - costs[class_index]
            for class_index, start, end in list_segments(runs)
        )

    candidates = (
        RunLengthLabels.from_frames(class_indices)
        for class_indices in product(range(class_count), repeat=step_count)
    )
    max_reward = max(
        compute_reward(runs) for runs in candidates if set(runs.edges) <= candidate_edges
    )
    assert compute_reward(
        decode_segments(probabilities, samples, costs, background, 0.4)
    ) == pytest.approx(max_reward, 1e-5)


def test_decoding_drops_uncertain_short_bout_and_keeps_confident_one():
    probabilities = np.tile(np.float32([0.99, 0.01]), (300, 1))
    probabilities[90:110], probabilities[100:102] = (0.65, 0.35), (0.49, 0.51)
    probabilities[200:204] = 0.01, 0.99
    runs = decode_segments(
        probabilities, sample_labellings(probabilities, 20), np.array([0.02, 0.5]), 0, 0.06
    )
    assert (
        list_segments(runs)[-2:] == [(1, 200, 204), (0, 204, 300)] and len(runs.class_indices) == 3
    )


def test_one_segment_can_span_many_candidate_boundaries():
    probabilities = np.tile(np.float32([0.999, 0.001]), (40_000, 1))
    probabilities[50::100] = 0.45, 0.55
    samples = sample_labellings(probabilities, 2)
    assert list_segments(
        decode_segments(probabilities, samples, np.array([0.02, 0.9]), 0, 0.01)
    ) == [(0, 0, 40_000)]


@settings(max_examples=10)
@given(SEEDS)
def test_statistics_match_per_sample_computation(seed):
    probabilities = generate_probabilities(seed, 40, 3).repeat(3, 0)
    samples, runs = (
        sample_labellings(probabilities, 6),
        RunLengthLabels.from_frames(probabilities.argmax(1)),
    )
    labellings = [get_sample(samples, n) for n in range(SAMPLE_COUNT)]
    mask = RunLengthLabels.from_frames(
        np.random.default_rng(seed).integers(IGNORE_INDEX, 1, 8).repeat(15)
    )
    totals, half_widths = compute_total_statistics(runs, samples, 3, mask)
    assert np.array_equal(totals, mask_unlabelled(runs, mask).compute_totals(3))
    errors = (
        np.array(
            [mask_unlabelled(labelling, mask).compute_totals(3)[1] for labelling in labellings]
        )
        - totals[1]
    )
    expected = np.sqrt(1.3 * (errors**2).mean(0) + 2 * 0.35**2)
    assert np.hypot(*half_widths[1].T) == pytest.approx(expected)

    statistics = compute_segment_statistics(runs, probabilities, samples, None, 3)
    match_counts = sum(match_segments(labelling, runs).correct_mask for labelling in labellings)
    match_rates = 1 / (1 + np.exp(-statistics.confidence_features[:, 0]))
    assert match_rates == pytest.approx((match_counts + 1) / (SAMPLE_COUNT + 2))
    means = [probabilities[start:end].mean(0) for _, start, end in list_segments(runs)]
    assert statistics.runner_up.tolist() == [np.argsort(mean)[-2] for mean in means]
