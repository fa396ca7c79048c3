"""The compiled loops that fit boosted trees: binning, and one boosting round."""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from actsure.runtime.jit import jit_compile

TREE_DEPTH = 5
BIN_COUNT = 32
CANDIDATE_FEATURE_COUNT = 48
_MAX_QUANTILE_SAMPLES = 2000
_BINNING_BLOCK_SIZE = 64
_L2_PENALTY = 5.0
_MIN_CHILD_WEIGHT = 3.0
_VECTOR_SIZE = 4
# Histograms filled in one pass. Adjacent samples often share a bin, so one alone would stall.
_HISTOGRAM_COUNT = 4


def bin_features(features: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Return the quantile bins' upper edges, (feature, bin), and bin indices, (feature, sample)."""
    subsample = np.sort(features[:: 1 + len(features) // _MAX_QUANTILE_SAMPLES], axis=0)
    if not len(subsample):
        subsample = np.zeros((1, features.shape[1]), np.float32)
    bin_edges = subsample[np.arange(1, BIN_COUNT + 1) * (len(subsample) - 1) // BIN_COUNT]
    bin_edges[-1] = np.inf
    bin_edges = np.ascontiguousarray(bin_edges.T)
    return bin_edges, _assign_bins(features, bin_edges)


@jit_compile()
def _assign_bins(features: Any, bin_edges: Any) -> Any:
    sample_count, feature_count = features.shape
    binned = np.empty((feature_count, sample_count), np.uint8)
    column = np.zeros(_BINNING_BLOCK_SIZE, np.float32)
    counts = np.empty(_BINNING_BLOCK_SIZE, np.int32)
    for start in range(0, sample_count, _BINNING_BLOCK_SIZE):
        block = features[start : start + _BINNING_BLOCK_SIZE]
        for feature in range(feature_count):
            for i in range(len(block)):
                column[i] = block[i, feature]
            counts[:] = 0
            # Unlike a binary search, counting the lower edges is vectorised.
            for edge in bin_edges[feature]:
                for i in range(len(column)):
                    counts[i] += column[i] > edge
            bins = binned[feature, start:]
            for i in range(len(block)):
                bins[i] = counts[i]
    return binned


def _define_add_vector(
    _: Any, target: Any, target_index: Any, source: Any, source_index: Any
) -> Any:
    """Add four values of one flat float32 array to another, which Numba would not vectorise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer_type = ir.VectorType(ir.FloatType(), _VECTOR_SIZE).as_pointer()
        pointers = []
        for position in (0, 2):
            array_type = context.make_array(signature.args[position])
            data = array_type(context, builder, arguments[position]).data
            element = builder.gep(data, [arguments[position + 1]])
            pointers.append(builder.bitcast(element, pointer_type))
        total = builder.fadd(*(builder.load(pointer, align=4) for pointer in pointers))
        builder.store(total, pointers[0], align=4)

    return types.void(target, types.intp, source, types.intp), generate


_add_vector: Any = intrinsic(_define_add_vector)


@jit_compile(fastmath=True, error_model="numpy")
def grow_tree(binned: Any, subset: Any, residuals: Any, hessians: Any, candidates: Any) -> Any:
    """Grow one tree by levels, on the samples in ``subset``.

    ``residuals`` and ``hessians`` are (class, sample of ``subset``), and ``candidates`` has each
    level's features. Returns each node's feature and bin, each leaf's Newton step, and the leaf of
    every sample of ``binned``.
    """
    class_count, subset_size = residuals.shape
    split_features = np.zeros(2**TREE_DEPTH - 1, np.int32)
    split_bins = np.full(2**TREE_DEPTH - 1, BIN_COUNT - 1)
    # Each sample's residual for each class, followed by twice the trace of its Hessian.
    width = (class_count // _VECTOR_SIZE + 1) * _VECTOR_SIZE
    statistics = np.zeros((subset_size, width), np.float32)
    for i in range(subset_size):
        for c in range(class_count):
            statistics[i, c] = residuals[c, i]
            statistics[i, class_count] += 2 * hessians[c, i]
    flat_statistics, subset = statistics.reshape(-1), subset.astype(np.uint32)
    nodes = np.zeros(binned.shape[1], np.uint32)
    for level in range(TREE_DEPTH):
        node_count = 2**level
        best_gains = np.zeros(node_count, np.float32)
        sums = np.empty((_HISTOGRAM_COUNT, node_count, BIN_COUNT, width), np.float32)
        flat_sums, size = sums.reshape(-1), sums[0].size
        for features in candidates[level].reshape(-1, _HISTOGRAM_COUNT):
            flat_sums[:] = 0
            bins0, bins1 = binned[features[0]], binned[features[1]]
            bins2, bins3 = binned[features[2]], binned[features[3]]
            for i in range(subset_size):
                sample = subset[i]
                start = np.intp(nodes[sample]) * BIN_COUNT * width
                offset0 = start + bins0[sample] * width
                offset1 = start + bins1[sample] * width + size
                offset2 = start + bins2[sample] * width + 2 * size
                offset3 = start + bins3[sample] * width + 3 * size
                for c in range(0, width, _VECTOR_SIZE):
                    _add_vector(flat_sums, offset0 + c, flat_statistics, i * width + c)
                    _add_vector(flat_sums, offset1 + c, flat_statistics, i * width + c)
                    _add_vector(flat_sums, offset2 + c, flat_statistics, i * width + c)
                    _add_vector(flat_sums, offset3 + c, flat_statistics, i * width + c)
            for j in range(_HISTOGRAM_COUNT):
                for k in range(node_count):
                    start = j * size + k * BIN_COUNT * width
                    for index in range(start + width, start + BIN_COUNT * width, _VECTOR_SIZE):
                        _add_vector(flat_sums, index, flat_sums, index - width)
                    for b in range(BIN_COUNT - 1):
                        left = sums[j, k, b, class_count]
                        right = sums[j, k, BIN_COUNT - 1, class_count] - left
                        if min(left, right) < _MIN_CHILD_WEIGHT:
                            continue
                        left_squares = right_squares = np.float32(0)
                        for c in range(class_count):
                            left_squares += sums[j, k, b, c] ** 2
                            right_squares += (sums[j, k, BIN_COUNT - 1, c] - sums[j, k, b, c]) ** 2
                        gain = np.float32(
                            left_squares / (left + _L2_PENALTY)
                            + right_squares / (right + _L2_PENALTY)
                        )
                        if gain > best_gains[k]:
                            best_gains[k] = gain
                            split_features[node_count - 1 + k] = features[j]
                            split_bins[node_count - 1 + k] = b
        for i in range(len(nodes)):
            k = node_count - 1 + nodes[i]
            nodes[i] = 2 * nodes[i] + (binned[split_features[k], i] > split_bins[k])
    residual_sums = np.zeros((2**TREE_DEPTH, class_count))
    hessian_sums = np.zeros((2**TREE_DEPTH, class_count))
    for i in range(subset_size):
        for c in range(class_count):
            residual_sums[nodes[subset[i]], c] += residuals[c, i]
            hessian_sums[nodes[subset[i]], c] += hessians[c, i]
    return split_features, split_bins, residual_sums / (hessian_sums + _L2_PENALTY), nodes
