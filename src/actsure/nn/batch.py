"""The input of one training step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class BatchItem(NamedTuple):
    """One sequence of a ``Batch``, without its batch axis and its padding."""

    features: Tensor
    targets: Tensor
    weights: Tensor | None
    boundaries: Tensor | None


@dataclass(frozen=True, eq=False)
class Batch:
    """Sequences with their targets, padded to one length.

    Padding affects no output, loss or gradient, whatever its values.

    Attributes
    ----------
    features
        Shape (batch, time, channel).
    targets
        Class indices, shape (batch, time, track), with -1 where unlabelled. Or floating-point
        class probabilities, shape (batch, time, class), with the tracks concatenated and all
        zeros where unlabelled.
    weights
        Non-negative, shape (batch, time, track). ``None`` is 1; 0 is the same as unlabelled.
    padding_mask
        Boolean, shape (batch, time), true after the end of a sequence. ``None`` is no padding.
    boundaries
        Boundary targets for ASRF, shape (batch, time, track). ``None`` derives them from
        ``targets``.

    Examples
    --------
    >>> short = Batch.from_sequence(torch.zeros(3, 6), torch.tensor([0, 0, 1]))
    >>> long = Batch.from_sequence(torch.zeros(4, 6), torch.tensor([1, 1, 1, -1]))
    >>> Batch.collate([short, long]).padding_mask.tolist()
    [[False, False, False, True], [False, False, False, False]]
    """

    features: Tensor
    targets: Tensor
    weights: Tensor | None = None
    padding_mask: Tensor | None = None
    boundaries: Tensor | None = None

    def __post_init__(self) -> None:
        expected = tuple(self.features.shape[:2])
        for name, tensor in vars(self).items():
            axis_count = 2 if name == "padding_mask" else 3
            if tensor is not None and (tensor.ndim, tensor.shape[:2]) != (axis_count, expected):
                raise ValueError(
                    f"Batch.{name} has shape {tuple(tensor.shape)}. Expected {axis_count} axes, "
                    f"starting with (batch, time) = {expected}."
                )
        mask = self.padding_mask
        if mask is None or not mask.is_cpu:  # Reading the values would synchronise a GPU.
            return
        if mask[:, 0].any() or (mask[:, :-1] & ~mask[:, 1:]).any():
            raise ValueError(
                "Batch.padding_mask must be true only at the end of a sequence, after at least "
                "one time step of data."
            )

    @classmethod
    def from_sequence(
        cls,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        boundaries: Tensor | None = None,
    ) -> Batch:
        """Create a batch of one, without copying. A single track needs no track axis."""

        def add_batch_axis(tensor: Tensor) -> Tensor:
            return tensor.reshape(1, len(tensor), -1)

        return cls(
            features[None],
            add_batch_axis(targets),
            None if weights is None else add_batch_axis(weights),
            boundaries=None if boundaries is None else add_batch_axis(boundaries),
        )

    @classmethod
    def from_features(cls, sequences: Sequence[Tensor]) -> Batch:
        """Create a batch with no tracks of targets, for prediction. One sequence is not copied."""
        batches = [
            cls(features[None], features.new_empty(1, len(features), 0)) for features in sequences
        ]
        return batches[0] if len(batches) == 1 else cls.collate(batches)

    @classmethod
    def collate(cls, batches: Sequence[Batch]) -> Batch:
        """Concatenate batches, padding with zeros to the longest sequence."""
        items = [item for batch in batches for item in batch.unbind()]
        padded = {}
        for name, tensors in zip(BatchItem._fields, zip(*items, strict=True), strict=True):
            signatures = {None if item is None else item.is_floating_point() for item in tensors}
            if len(signatures) > 1:
                raise ValueError(f"Batch.{name} must be None in all batches, or of one dtype.")
            if tensors[0] is not None:
                padded[name] = pad_sequence(list(tensors), batch_first=True)
        masks = [item.features.new_zeros(len(item.features), dtype=torch.bool) for item in items]
        return cls(**padded, padding_mask=pad_sequence(masks, batch_first=True, padding_value=1))

    def to(self, device: torch.device, dtype: torch.dtype | None = None) -> Batch:
        """Move all tensors to ``device``, and cast ``features`` to ``dtype``."""
        tensors = {
            name: tensor.to(device, dtype if name == "features" else None)
            for name, tensor in vars(self).items()
            if tensor is not None
        }
        return replace(self, **tensors)

    def get_lengths(self) -> list[int]:
        """Return the number of time steps of each sequence, without its padding."""
        batch_size, max_length = self.features.shape[:2]
        mask = self.padding_mask
        return [max_length] * batch_size if mask is None else (~mask).sum(1).tolist()

    def unbind(self) -> list[BatchItem]:
        """Return views of the sequences, without their padding."""
        return [
            BatchItem(
                self.features[index, :length],
                self.targets[index, :length],
                None if self.weights is None else self.weights[index, :length],
                None if self.boundaries is None else self.boundaries[index, :length],
            )
            for index, length in enumerate(self.get_lengths())
        ]
