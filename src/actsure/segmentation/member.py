"""One ensemble member: fitting its trees and probes, and its tensors in a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actsure.core.headers import SegmenterHeader
from actsure.estimators.kernel import KernelRidge
from actsure.estimators.models import (
    MAX_PROBE_SAMPLES,
    BoostedTrees,
    LinearProbe,
    compute_window_features,
    count_window_features,
)
from actsure.nn.registry import Network, load_network
from actsure.segmentation.config import TrainingConfig
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.preprocessing import get_centre_rows
from actsure.segmentation.targets import Targets
from actsure.storage.model_file import (
    LINEAR_PROBE_PREFIX,
    NETWORK_PREFIX,
    TREES_PREFIX,
)
from actsure.storage.schema import ArraySchema, select_by_prefix

_KERNEL_PREFIX = "kernel.{}.{}."  # Member index, track index
_MAX_TREE_SAMPLES = 20_000
_MAX_TREE_INPUT_VALUES = 2**25

_TREES = ArraySchema(
    BoostedTrees,
    feature_indices="feature_indices",
    thresholds="thresholds",
    leaf_values="leaf_values",
)
_KERNEL = ArraySchema(
    KernelRidge,
    samples="samples",
    length_scale="length_scale",
    coefficients="coefficients",
    priors="priors",
)
_LINEAR_PROBE = ArraySchema(LinearProbe, weights="weights", biases="biases")


@dataclass(frozen=True, eq=False)
class Member:
    """A network, and optional trees, linear probes and kernels for each track, of the same data."""

    network: Network
    trees: tuple[BoostedTrees, ...] = ()
    probes: tuple[LinearProbe, ...] = ()
    kernels: tuple[KernelRidge, ...] = ()

    def to_tensors(self, member_index: int) -> dict[str, NDArray[Any]]:
        tensors = {
            NETWORK_PREFIX.format(member_index) + name: weight.cpu().contiguous().numpy()
            for name, weight in self.network.state_dict().items()
        }
        for track_index, trees in enumerate(self.trees):
            tensors |= _TREES.encode(trees, TREES_PREFIX.format(member_index, track_index))
        for track_index, probe in enumerate(self.probes):
            prefix = LINEAR_PROBE_PREFIX.format(member_index, track_index)
            tensors |= _LINEAR_PROBE.encode(probe, prefix)
        for track_index, kernel in enumerate(self.kernels):
            tensors |= _KERNEL.encode(kernel, _KERNEL_PREFIX.format(member_index, track_index))
        return tensors

    @classmethod
    def from_tensors(
        cls, header: SegmenterHeader, tensors: Mapping[str, NDArray[Any]], member_index: int
    ) -> Member:
        architecture = header.architecture

        def decode_estimators(
            schema: ArraySchema[Any], prefix_template: str, feature_count: int
        ) -> tuple[Any, ...]:
            estimators = []
            for track_index, class_count in enumerate(architecture.classes):
                prefix = prefix_template.format(member_index, track_index)
                estimators.append(schema.decode(tensors, prefix))
                if not estimators[-1].is_valid(feature_count, class_count):
                    raise ValueError(f"The tensors {prefix}* do not match the header.")
            return tuple(estimators)

        channel_count = architecture.channels // header.preprocessing.stack_size
        trees = probes = kernels = tuple[Any, ...]()
        if header.tree_window_lengths:
            feature_count = count_window_features(channel_count, header.tree_window_lengths)
            trees = decode_estimators(_TREES, TREES_PREFIX, feature_count)
            if select_by_prefix(tensors, _KERNEL_PREFIX.format(member_index, 0)):
                kernels = decode_estimators(_KERNEL, _KERNEL_PREFIX, feature_count)
        if select_by_prefix(tensors, LINEAR_PROBE_PREFIX.format(member_index, 0)):
            probes = decode_estimators(_LINEAR_PROBE, LINEAR_PROBE_PREFIX, channel_count)
        # A custom backbone may have integer buffers, such as BatchNorm's counter.
        dtype = None if architecture.custom_backbone else torch.float32
        arrays = select_by_prefix(tensors, NETWORK_PREFIX.format(member_index))
        weights = {name: torch.tensor(array, dtype=dtype) for name, array in arrays.items()}
        seed = derive_member_seed(header.seed, member_index)
        return cls(load_network(architecture, weights, seed), trees, probes, kernels)


def derive_member_seed(seed: int, member_index: int) -> int:
    """Return ``seed`` for member 0. The stride keeps runs with nearby seeds from sharing one."""
    return (seed + member_index * 0x9E3779B1) % 2**32


def fit_window_estimators(
    store: FeatureStore,
    targets: Targets,
    recording_indices: Sequence[int],
    config: TrainingConfig,
    has_kernel: bool = False,
) -> tuple[tuple[BoostedTrees, ...], tuple[KernelRidge, ...]]:
    """Fit each track's trees, and any kernel, to a random sample of the labelled time steps."""
    rng, window_lengths = np.random.default_rng(config.seed), config.tree_window_lengths
    candidates = {}
    for index in recording_indices:
        is_labelled = targets.select_rows(store.get_slice(index)).labelled_mask.any(1)
        centres = get_centre_rows(len(is_labelled), config.preprocessing.stack_size)
        candidates[index] = centres[is_labelled[centres]]
    feature_count = count_window_features(store.channel_count, window_lengths)
    max_sample_count = min(_MAX_TREE_SAMPLES, _MAX_TREE_INPUT_VALUES // feature_count)
    candidate_count = sum(map(len, candidates.values()))
    # Adjacent time steps have nearly equal window statistics, so half of them are sufficient.
    fraction = min(max_sample_count, max(candidate_count / 2, 2000)) / max(1, candidate_count)
    samples = {index: rows[rng.random(len(rows)) < fraction] for index, rows in candidates.items()}
    row_indices = np.concatenate([store.offsets[index] + rows for index, rows in samples.items()])
    features, offset = np.empty((len(row_indices), feature_count), np.float32), 0
    for index, rows in samples.items():
        if len(rows):
            for block in compute_window_features(store.open_recording(index), rows, window_lengths):
                features[offset : offset + len(block)] = block
                offset += len(block)
    sampled_targets = targets.sample(row_indices + rng.random(len(row_indices)))
    trees, kernels = [], []
    for track_index, is_labelled in enumerate(sampled_targets.labelled_mask.T):
        inputs = features if is_labelled.all() else features[is_labelled]
        probabilities, weights = sampled_targets.get_track(track_index)
        trees.append(BoostedTrees.fit(inputs, probabilities, weights, rng))
        if has_kernel:
            kernels.append(KernelRidge.fit(inputs, probabilities, store.channel_count))
    return tuple(trees), tuple(kernels)


def fit_probes(
    store: FeatureStore, targets: Targets, recording_indices: Sequence[int]
) -> tuple[LinearProbe, ...]:
    """Fit each track's linear probe to evenly spaced labelled rows."""
    training_rows = np.concatenate(
        [np.arange(*store.offsets[index : index + 2]) for index in recording_indices]
    )
    probes = []
    for track_index, is_labelled in enumerate(targets.rows.labelled_mask.T):
        row_indices = training_rows[is_labelled[training_rows]]
        row_indices = row_indices[:: 1 + len(row_indices) // MAX_PROBE_SAMPLES]
        probabilities, weights = targets.select_rows(row_indices).get_track(track_index)
        features = store.read_scattered_rows(row_indices)
        probes.append(LinearProbe.fit(features, probabilities, weights))
    return tuple(probes)
