"""Which labels an ensemble is calibrated on, and which of them each member holds out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Dataset
from actsure.dataset.splits import assign_folds
from actsure.metrics.unbiased_labels import UnbiasedLabels, measure_labelled_seconds
from actsure.segmentation.dataset_statistics import find_dense_recordings
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.inference import EnsembleOutput
from actsure.segmentation.targets import Targets
from actsure.uncertainty.calibration import (
    MIN_GROUP_COUNT_FOR_TOTALS,
    MIN_RANDOM_SECONDS,
    MIN_RANDOM_SPAN_COUNT,
)

# Longer blocks keep the neighbours of a held-out span out of training. More spread each fold.
_BLOCKS_PER_FOLD = 3


@dataclass(frozen=True, eq=False)
class Folds:
    """The held-out data of each member.

    Attributes
    ----------
    reference
        The training set with only the labels that are calibrated on.
    is_sampled
        Whether those are random spans, rather than exhaustive labels.
    calibration_mask
        Shape (recording,): those that are calibrated on.
    recording_indices
        For each member, the recordings that it predicts.
    row_members
        Shape (row,): the member that holds out each row of the store, if the folds are blocks of
        time. If ``None``, each member holds out the whole of its recordings.
    """

    reference: Dataset
    is_sampled: bool
    calibration_mask: NDArray[np.bool_]
    recording_indices: list[list[int]]
    row_members: NDArray[np.int16] | None = None

    @classmethod
    def assign(
        cls, dataset: Dataset, store: FeatureStore, class_totals: NDArray[Any], member_count: int
    ) -> Folds:
        """Hold out groups, or blocks of time if the random spans lie in too few groups.

        ``class_totals`` has shape (recording, class).
        """
        groups, labels = dataset.get_split_groups(), UnbiasedLabels.from_dataset(dataset)
        reference, mask = labels.exhaustive, find_dense_recordings(labels.exhaustive)
        random_seconds = np.array(measure_labelled_seconds(labels.random))
        has_enough_groups = len({*compress(groups, mask)}) >= MIN_GROUP_COUNT_FOR_TOTALS
        is_sampled = not mask.any() or (
            not has_enough_groups and round(random_seconds.sum()) >= MIN_RANDOM_SECONDS
        )
        if is_sampled:
            reference, mask = labels.random, random_seconds > 0
        group_count = len({*compress(groups, mask)})
        span_count = len({(r.name, s.start) for r in labels.random for s in r.labelled_spans})
        can_divide = is_sampled and member_count > 1 and span_count >= MIN_RANDOM_SPAN_COUNT
        if can_divide and group_count < MIN_GROUP_COUNT_FOR_TOTALS:
            indices = [np.flatnonzero(mask).tolist()] * member_count
            return cls(reference, True, mask, indices, _assign_blocks(dataset, store, member_count))
        indices = assign_folds(groups, member_count, class_totals * mask[:, None])
        return cls(reference, is_sampled, mask, indices)

    def select_training_data(
        self, member_index: int, targets: Targets
    ) -> tuple[list[int], Targets]:
        """Return the indices of a member's training recordings, and its targets."""
        indices = range(len(self.calibration_mask))
        if self.row_members is None:
            return sorted({*indices} - {*self.recording_indices[member_index]}), targets
        weights = (self.row_members != member_index).repeat(targets.resolution)[:, None]
        return [*indices], targets.apply_weights(weights.repeat(len(targets.class_counts), 1))

    def merge_outputs(
        self, member_outputs: Sequence[dict[int, EnsembleOutput]], store: FeatureStore
    ) -> dict[int, EnsembleOutput]:
        """Return each recording's output, at each time step from the member that held it out."""
        merged: dict[int, EnsembleOutput] = {}
        for member_index, outputs in enumerate(member_outputs):
            for index, output in outputs.items():
                target = merged.setdefault(index, output)
                if self.row_members is not None:
                    members = self.row_members[store.get_slice(index)]
                    mask = members[:: store.preprocessing.stack_size] == member_index
                    target.probabilities[:, mask] = output.probabilities[:, mask]
                    target.boundary_logits[mask] = output.boundary_logits[mask]
        return merged

    def describe_sample(self) -> dict[str, Any]:
        """Return the entries of ``header.training`` that tell what the calibration holds for."""
        if not self.is_sampled:
            return {}
        seconds = round(sum(measure_labelled_seconds(self.reference)), 1)
        held_out = "recordings" if self.row_members is None else "spans"
        return {"random_sample": {"seconds": seconds, "held_out": held_out}}


def _assign_blocks(dataset: Dataset, store: FeatureStore, member_count: int) -> NDArray[np.int16]:
    """Divide the rows into blocks of equally many labelled spans, and cycle through the members."""
    boundaries = []
    for recording, grid, offset in zip(dataset, store.grids, store.offsets, strict=False):
        spans = np.array(sorted({(s.start, s.end) for s in recording.labelled_spans})).reshape(
            -1, 2
        )
        ends = np.maximum.accumulate(spans[:, 1])
        midpoints = ((ends[:-1] + spans[1:, 0]) / 2)[ends[:-1] <= spans[1:, 0]]
        # A boundary lies between two time steps of the network.
        stack_size = store.preprocessing.stack_size
        boundaries += [offset, *(offset + grid.to_edges(midpoints) // stack_size * stack_size)]
    block_count = min(len(boundaries), _BLOCKS_PER_FOLD * member_count)
    starts = np.array(boundaries)[np.arange(block_count) * len(boundaries) // block_count]
    members = np.arange(block_count, dtype=np.int16) % member_count
    return members.repeat(np.diff(starts, append=store.offsets[-1]))
