"""Minimum Bayes risk decoding of segments from posterior samples.

A segment's reward is the fraction of samples in which a bout of its class overlaps it with an IoU
of at least 0.5, plus the weighted probabilities of its frames, minus a fixed cost. The total is
maximised exactly over candidate boundaries: those of the argmax and of the first few samples.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.run_length import RunLengthLabels
from actsure.runtime.jit import jit_compile
from actsure.uncertainty.sampling import SAMPLE_COUNT, PosteriorSamples

_PROPOSAL_SAMPLE_COUNT = 8
# A sampled bout matches only segments whose ends are within this many candidate boundaries of
# its ends. This keeps the run time linear if one bout lasts for hours.
_MAX_EDGE_DISTANCE = 64


def decode_segments(
    probabilities: NDArray[np.float32],
    samples: PosteriorSamples,
    costs: NDArray[np.float64],
    background: int | None,
    frame_reward: float,
) -> RunLengthLabels:
    """Return the segments, in time steps, with the highest total reward.

    Parameters
    ----------
    probabilities
        Shape (time, class).
    costs
        Shape (class,): the cost of one segment.
    background
        The class index that gets no reward for matches.
    frame_reward
        The weight of each time step's probability.
    """
    argmax_edges = RunLengthLabels.from_frames(probabilities.argmax(1)).edges
    proposed_edges = samples.starts[samples.sample_indices < _PROPOSAL_SAMPLE_COUNT]
    edges = np.union1d(argmax_edges, proposed_edges)
    cumulative = np.zeros((len(edges), probabilities.shape[1]))
    np.cumsum(np.add.reduceat(probabilities, edges[:-1]), 0, np.float64, cumulative[1:])
    bout_mask = samples.class_indices != background
    starts, ends = samples.starts[bout_mask], samples.ends[bout_mask]
    # The index of the first edge at which a segment that matches the bout can end.
    first_edges = np.maximum(
        np.searchsorted(edges, (starts + ends) / 2),
        np.searchsorted(edges, ends) - _MAX_EDGE_DISTANCE,
    )
    edge_indices = np.searchsorted(edges, [starts, ends])
    bouts = np.stack(
        [first_edges, starts, ends, samples.class_indices[bout_mask], *edge_indices], 1
    )
    bouts = bouts[np.argsort(first_edges, kind="stable")]
    path = _find_best_path(edges, cumulative * frame_reward, bouts, costs)
    return RunLengthLabels.from_edges(edges, path)


@jit_compile()
def _find_best_path(edges: Any, frame_rewards: Any, bouts: Any, costs: Any) -> Any:
    """Return the class index between consecutive ``edges``, by dynamic programming.

    ``frame_rewards`` (edge, class) are cumulative. ``bouts`` are sorted by their first column.
    """
    edge_count, class_count = shape = frame_rewards.shape
    # For a segment that starts at an edge: the best total before it, minus ``frame_rewards``.
    prefix_totals, previous_classes = np.zeros(shape), np.zeros(shape, np.int64)
    best_starts, unmatched_starts = np.zeros(shape, np.int64), np.zeros(class_count, np.int64)
    match_rates, totals = np.zeros(shape), np.zeros(class_count)
    active_bouts, active_count, next_bout = np.zeros(len(bouts), np.int64), 0, 0
    # A segment of class c runs from edge i to edge j.
    for j in range(1, edge_count):
        while next_bout < len(bouts) and bouts[next_bout, 0] <= j:
            active_bouts[active_count] = next_bout
            active_count, next_bout = active_count + 1, next_bout + 1
        for c in range(class_count):
            if prefix_totals[j - 1, c] > prefix_totals[unmatched_starts[c], c]:
                unmatched_starts[c] = j - 1
            best_starts[j, c] = unmatched_starts[c]
            totals[c] = prefix_totals[unmatched_starts[c], c]

        remaining_count, min_start = 0, j
        for index in range(active_count):
            _, start, end, c, start_edge, end_edge = bouts[active_bouts[index]]
            if edges[j] > 2 * end - start or j > end_edge + _MAX_EDGE_DISTANCE:
                continue
            active_bouts[remaining_count] = active_bouts[index]
            remaining_count += 1
            overlap_end, union_end = min(end, edges[j]), max(end, edges[j])
            for step in (-1, 1):
                i = start_edge if step == 1 else start_edge - 1
                while 0 <= i < j and abs(i - start_edge) <= _MAX_EDGE_DISTANCE:
                    if 2 * (overlap_end - max(start, edges[i])) < union_end - min(start, edges[i]):
                        break
                    match_rates[i, c] += 1 / SAMPLE_COUNT
                    min_start = min(min_start, i)
                    if prefix_totals[i, c] + match_rates[i, c] > totals[c]:
                        best_starts[j, c], totals[c] = i, prefix_totals[i, c] + match_rates[i, c]
                    i += step
        active_count = remaining_count
        match_rates[min_start:j] = 0

        best_class, second_class = -1, -1
        for c in range(class_count):
            totals[c] += frame_rewards[j, c] - costs[c]
            if best_class < 0 or totals[c] > totals[best_class]:
                best_class, second_class = c, best_class
            elif second_class < 0 or totals[c] > totals[second_class]:
                second_class = c
        for c in range(class_count):
            # Adjacent segments of one class would merge, so they must not be rewarded twice.
            previous = second_class if c == best_class else best_class
            previous_classes[j, c] = previous
            previous_total = totals[previous] if previous >= 0 else -np.inf
            prefix_totals[j, c] = previous_total - frame_rewards[j, c]

    path, j, c = np.zeros(edge_count - 1, np.int64), edge_count - 1, int(totals.argmax())
    while j:
        i = best_starts[j, c]
        path[i:j] = c
        j, c = i, previous_classes[i, c]
    return path
