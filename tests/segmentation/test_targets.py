"""Weighted and soft targets, trained on one feature store that is never rewritten."""

from dataclasses import replace

import numpy as np
import pytest

import actsure
from actsure import Features
from actsure.core.config import TrainSettings
from actsure.core.run_length import IGNORE_INDEX
from actsure.runtime.options import Runtime
from actsure.segmentation.ensemble import EnsembleTraining
from actsure.segmentation.targets import Targets
from actsure.segmentation.training import prepare_ensemble

SETTINGS = TrainSettings(stages=2, layers=2, width=4, epochs=2, members=2)
# The default recipe has trees, the robust one has linear probes, and ASRF has a different loss.
SETTINGS_VARIANTS = {
    "default": SETTINGS,
    "robust": replace(SETTINGS, recipe="robust"),
    "asrf": replace(SETTINGS, backbone="asrf", uarl=False),
}


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    rng, class_indices = np.random.default_rng(0), np.arange(240) // 20 % 3
    data = [Features(rng.normal(size=(240, 3)) + np.eye(3)[class_indices], 10) for _ in range(4)]
    dataset = actsure.load_dataset(data, [np.array(["a", "b", "c"])[class_indices]] * 4)
    return prepare_ensemble(dataset, SETTINGS, tmp_path_factory.mktemp("store") / "features")


@pytest.fixture(params=SETTINGS_VARIANTS)
def train_member(request, ensemble):
    """A function from targets to the first member's tensors."""

    def train(targets):
        settings = SETTINGS_VARIANTS[request.param]
        training = EnsembleTraining(ensemble.training_set, settings, ensemble.store, targets)
        result = training.create_tasks(Runtime("cpu", threads=1))[0](lambda _: None)
        result.checkpoint.discard()
        return result.member.to_tensors(0)

    return train


def convert_to_soft(targets, smoothing=0.0):
    probabilities = (1 - smoothing) * np.eye(3)[targets.class_indices[:, 0]] + smoothing / 3
    return Targets.from_probabilities(probabilities, targets.class_counts, targets.resolution)


def list_changed_estimators(actual, expected):
    return {
        name.split(".")[0]
        for name in expected
        if not np.allclose(actual[name], expected[name], rtol=0, atol=1e-4)
    }


def test_zero_weight_equals_unlabelled(ensemble, train_member):
    targets = ensemble.targets
    keep_mask = np.arange(len(targets.class_indices))[:, None] % 100 < 60
    class_indices = np.where(keep_mask, targets.class_indices, np.int16(IGNORE_INDEX))
    expected = train_member(replace(targets, class_indices=class_indices))
    for variant in (targets, convert_to_soft(targets)):
        assert not list_changed_estimators(train_member(variant.apply_weights(keep_mask)), expected)


def test_one_hot_soft_targets_equal_hard_targets(ensemble, train_member):
    actual = train_member(convert_to_soft(ensemble.targets))
    assert not list_changed_estimators(actual, train_member(ensemble.targets))


def test_weights_and_soft_targets_reach_every_estimator(ensemble, train_member):
    targets = ensemble.targets
    baseline = train_member(targets)
    expected = {name.split(".")[0] for name in baseline}
    assert len(expected) == 2
    weighted = targets.apply_weights(np.where(targets.class_indices == 0, 0.1, 1))
    for variant in (weighted, convert_to_soft(targets, smoothing=0.5)):
        assert list_changed_estimators(train_member(variant), baseline) == expected


def test_soft_targets_are_split_by_track():
    probabilities = [[0.2, 0.8, 0, 0, 0], [1, 0, 0.5, 0.25, 0.25], [0, 1, 0, 0, 1]]
    targets = Targets.from_probabilities(probabilities, (2, 3))
    targets = targets.apply_weights(np.array([[1, 1], [0, 2], [1, 3]]))
    assert targets.class_indices.tolist() == [[1, IGNORE_INDEX], [IGNORE_INDEX, 0], [1, 2]]
    assert targets.count_classes().tolist() == [1, 2, 1, 1, 2]
    probabilities, weights = targets.get_track(1)
    assert (probabilities.tolist(), weights.tolist()) == ([[0.5, 0.25, 0.25], [0, 0, 1]], [2, 3])


@pytest.mark.parametrize(
    ("probabilities", "weights", "expected_message"),
    [
        ([[0.5, 0.2]], [[1]], "sum to 0 or 1"),
        ([[1, 0, 0]], [[1]], "probabilities has shape"),
        ([[1, 0]], [1], "weights has shape"),
        ([[1, 0]], [[-1]], "non-negative"),
    ],
)
def test_invalid_targets_are_rejected(probabilities, weights, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Targets.from_probabilities(probabilities, (2,)).apply_weights(np.array(weights))
