"""Window features, boosted trees and the linear probe."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from actsure.estimators import models
from actsure.estimators.models import (
    BoostedTrees,
    LinearProbe,
    compute_window_features,
    count_window_features,
)
from actsure.segmentation.preprocessing import ScaledRows


def encode_one_hot(class_indices, class_count):
    return np.eye(class_count, dtype=np.float32)[class_indices]


@given(st.integers(1, 60), st.sampled_from([2, 40, 130]), st.integers(1, 9), st.integers(0, 99))
def test_window_features_match_direct_computation(row_count, channel_count, length, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, channel_count)).astype(np.float32)
    centres = np.unique(rng.integers(row_count, size=10))

    def compute_moments(start):
        window = values[np.clip(start, 0, row_count - 1) : max(1, start + length)]
        return np.append(window.mean(0), window.std(0) if channel_count <= 128 else [])

    def compute_expected(start):
        if channel_count > 32:
            return compute_moments(start)
        before, after = (compute_moments(start + sign * ((length + 1) // 2)) for sign in (-1, 1))
        return np.concatenate([compute_moments(start), before, after, after - before])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "_BLOCK_VALUE_COUNT", 1)
        blocks = list(compute_window_features(ScaledRows(values), centres, [length]))
    actual = np.concatenate(blocks)
    assert actual.shape == (len(centres), count_window_features(channel_count, [length]))
    expected = [compute_expected(centre - length // 2) for centre in centres]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("target_type", ["hard", "soft", "weighted"])
def test_trees_learn_probabilities_that_are_not_linearly_separable(target_type):
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (12_000, 5)).astype(np.float32)
    is_xor = (features[:, 0] > 0) ^ (features[:, 1] > 0.3)
    expected = np.where(is_xor[:, None], [0.8, 0.15, 0.05], [0.1, 0.3, 0.6]).astype(np.float32)
    targets, weights = expected, np.ones(len(features), np.float32)
    if target_type == "hard":
        targets = encode_one_hot((np.log(expected) + rng.gumbel(size=expected.shape)).argmax(1), 3)
    elif target_type == "weighted":
        # The classes are uniform, so only the weights carry the probabilities.
        targets = encode_one_hot(rng.integers(3, size=len(features)), 3)
        weights = 3 * (targets * expected).sum(1)
    trees = BoostedTrees.fit(features[:10_000], targets[:10_000], weights[:10_000], rng)
    actual = softmax(trees.predict_logits(features[10_000:]), axis=1)
    assert np.abs(actual - expected[10_000:]).mean() < 0.08
    assert trees.is_valid(5, 3) and not trees.is_valid(4, 3) and not trees.is_valid(5, 2)


def test_probe_on_weighted_soft_targets_equals_probe_on_repeated_hard_targets():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 4)).astype(np.float32)
    counts = rng.multinomial(rng.integers(1, 5, 60), softmax(2 * features[:, :3].astype(float), 1))
    weights = counts.sum(1).astype(np.float32)
    actual = LinearProbe.fit(features, (counts / weights[:, None]).astype(np.float32), weights)
    row_indices, class_indices = np.divmod(np.arange(counts.size).repeat(counts.ravel()), 3)
    expected = LinearProbe.fit(
        features[row_indices], encode_one_hot(class_indices, 3), np.ones(counts.sum(), np.float32)
    )
    np.testing.assert_allclose(actual.weights, expected.weights, atol=1e-4)
    np.testing.assert_allclose(actual.biases, expected.biases, atol=1e-4)
