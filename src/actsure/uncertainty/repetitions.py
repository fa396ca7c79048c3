"""Viterbi decoding of repetitions, as cycles of phases.

A repetition has one label, and passes through every phase in order, each for a minimum duration. A
brief error in the probabilities therefore neither adds nor removes one, whatever the tempo.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.calibration import PHASE_COUNT, AuxiliaryTrack
from actsure.core.run_length import RunLengthLabels
from actsure.runtime.jit import jit_compile
from actsure.uncertainty.sampling import PosteriorSamples, iterate_gumbel_noise

DISABLED_COST = 1e4
"""The ``threshold`` of a phase track that predicts too badly to be decoded."""

# It bounds the evidence of one time step.
_PROBABILITY_FLOOR = np.float32(0.01)
_MISSING_LOG_PROBABILITY = -1e4
# The shortest decodable repetition, as a fraction of a short one in training.
_MIN_DURATION_FRACTION = 0.35


@dataclass(frozen=True, eq=False)
class RepetitionDecoder:
    """Replaces the bouts of the repeated classes of ``track``. All times are time steps.

    Attributes
    ----------
    log_probabilities
        Shape (time, column). The columns are the classes of the phase track, then the sum of the
        classes that do not repeat, then each repeated class.
    fill_classes
        Shape (time,): the class of a repeated bout's time that no repetition covers.
    rate
        Time steps per second.
    """

    track: AuxiliaryTrack
    log_probabilities: NDArray[np.float32]
    fill_classes: NDArray[np.int64]
    rate: float

    @classmethod
    def from_probabilities(
        cls,
        track: AuxiliaryTrack,
        phase_probabilities: NDArray[np.float32],
        class_probabilities: NDArray[np.float32],
        background: int | None,
        rate: float,
    ) -> RepetitionDecoder:
        """``class_probabilities`` are those of the user's track, NaN where there is no data."""
        missing_mask = np.isnan(class_probabilities[:, 0])
        probabilities = np.nan_to_num(class_probabilities)
        repeated = probabilities[:, track.label_indices]
        columns = np.column_stack([phase_probabilities, 1 - repeated.sum(1), repeated])
        log_probabilities = np.log(columns + _PROBABILITY_FLOOR)
        log_probabilities[missing_mask, 1 : 1 + PHASE_COUNT] = _MISSING_LOG_PROBABILITY
        probabilities[:, track.label_indices] -= 1
        if background is not None:
            probabilities[:, background] = np.inf
        return cls(track, log_probabilities, probabilities.argmax(1), rate)

    def split_runs(
        self, runs: RunLengthLabels, noise: NDArray[np.float32] | None = None
    ) -> RunLengthLabels:
        """Return ``runs`` with a run for each repetition, after adding any ``noise``."""
        track, step_counts = self.track, np.multiply(self.track.durations, self.rate)
        min_lengths = (_MIN_DURATION_FRACTION * step_counts / PHASE_COUNT).round().clip(1)
        label_indices, repetition_ids = _decode_cycles(
            self.log_probabilities if noise is None else self.log_probabilities + noise,
            min_lengths.astype(np.int64),
            track.threshold * step_counts,
            track.switch_cost * step_counts,
        )
        is_repeated = np.isin(runs.class_indices, track.label_indices).repeat(runs.lengths)
        class_indices = np.where(is_repeated, self.fill_classes, runs.to_frames())
        repeated_classes = np.take(track.label_indices, label_indices)
        class_indices = np.where(repetition_ids > 0, repeated_classes, class_indices)
        edges = np.arange(len(class_indices) + 1)
        return RunLengthLabels.from_edges(edges, class_indices, repetition_ids)

    def split_samples(self, samples: PosteriorSamples, noise_span: float) -> PosteriorSamples:
        """Split the bouts of each sample, under its own noise of correlation ``noise_span``."""
        order = np.argsort(samples.sample_indices, kind="stable")
        by_sample = np.split(order, np.bincount(samples.sample_indices).cumsum()[:-1])
        step_count, column_count = self.log_probabilities.shape
        noises = iterate_gumbel_noise(step_count, column_count, noise_span)
        blocks = []
        for sample_index, (rows, noise) in enumerate(zip(by_sample, noises, strict=True)):
            edges, class_indices = np.append(0, samples.ends[rows]), samples.class_indices[rows]
            runs = self.split_runs(RunLengthLabels(edges, class_indices.astype(np.int64)), noise)
            indices = np.full(len(runs.class_indices), sample_index)
            blocks.append([indices, runs.edges[:-1], runs.edges[1:], runs.class_indices])
        table = np.hstack(blocks).astype(np.int32)
        return PosteriorSamples(*table[:, np.argsort(table[2], kind="stable")])


@jit_compile()
def _decode_cycles(log_probabilities: Any, min_lengths: Any, costs: Any, switch_costs: Any) -> Any:
    """Return each time step's repeated label, and an id of its repetition that is 0 outside any.

    State (c, k) is phase k of label c; k = 0 is the time after a repetition of c. The other
    arguments have, for each label, the least length of a phase, the cost of a repetition, and the
    further cost of one that follows another label's.
    """
    step_count, label_count, size = len(log_probabilities), len(costs), PHASE_COUNT + 1
    # Ring buffers over time: each state's best score, and its cumulative log-probability.
    ring_size = min_lengths.max() + 1
    scores = np.full((ring_size, label_count, size), -np.inf)
    cumulative = np.zeros((ring_size, label_count, size))
    best_exits = np.zeros(ring_size, np.int64)  # The best state in which a repetition may start.
    # The state from which the best path entered, as c * size + k, or -1 if it stayed.
    sources = np.full((step_count + 1, label_count, size), -1, np.int16)
    scores[0, :, 0] = 0
    for t in range(1, step_count + 1):
        now, previous, best_exit_score = t % ring_size, (t - 1) % ring_size, -np.inf
        for c in range(label_count):
            for k in range(size):
                column = size + (c + 1 if k else 0)
                value = log_probabilities[t - 1, k] + log_probabilities[t - 1, column]
                cumulative[now, c, k] = cumulative[previous, c, k] + value
                scores[now, c, k] = scores[previous, c, k] + value
                length = min_lengths[c] if k else 1
                if t >= length:
                    entry, source = (t - length) % ring_size, c * size + (k - 1) % size
                    if k == 1 and scores[entry, c, -1] > scores[entry, c, 0]:
                        source = c * size + PHASE_COUNT
                    score = scores[entry, c, source % size]
                    if k == 1:
                        other = best_exits[entry]
                        switched = scores[entry, other // size, other % size] - switch_costs[c]
                        if switched > score:
                            score, source = switched, other
                        score -= costs[c]
                    score += cumulative[now, c, k] - cumulative[entry, c, k]
                    if score > scores[now, c, k]:
                        scores[now, c, k], sources[t, c, k] = score, source
                if k % PHASE_COUNT == 0 and scores[now, c, k] > best_exit_score:
                    best_exit_score, best_exits[now] = scores[now, c, k], c * size + k

    label_indices, repetition_ids = np.zeros(step_count, np.int64), np.zeros(step_count, np.int64)
    t, state, repetition_id = step_count, best_exits[step_count % ring_size], 1
    while t:
        c, k = state // size, state % size
        source = sources[t, c, k]
        start = t - (min_lengths[c] if k and source >= 0 else 1)
        if k:
            label_indices[start:t], repetition_ids[start:t] = c, repetition_id
        if source >= 0:
            state, repetition_id = source, repetition_id + (k == 1)
        t = start
    return label_indices, repetition_ids
