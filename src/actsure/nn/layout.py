"""How a batch of sequences is laid out as the rows of one matrix.

Time step ``t`` of sequence ``b`` is row ``t * batch_size + b``. A shift in time is then a shift of
all rows, so one matrix product serves the whole batch, and no sequence reads another's rows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_MIN_ROW_MULTIPLE = 64


@dataclass(frozen=True, eq=False)
class RowLayout:
    """The sequence count and the padding of a matrix of shape (row, channel).

    Attributes
    ----------
    padding_mask
        Boolean, shape (row,), true after the end of a sequence. ``None`` is no padding.
    padding_start
        No earlier row is padding.
    row_multiple
        The last ``row_multiple`` rows are padding unless it is 1, so a product may round its row
        count down to a multiple of it.
    """

    batch_size: int = 1
    padding_mask: Tensor | None = None
    padding_start: int = 0
    row_multiple: int = 1

    def create_valid_mask(self, reference: Tensor, start: int = 0) -> Tensor | None:
        """Return 0 at padding and 1 elsewhere, in the shape and dtype of ``reference[start:]``."""
        if self.padding_mask is None:
            return None
        valid_mask = (~self.padding_mask[start:, None]).to(reference.dtype)
        # A product with a broadcast column takes twice as long.
        return valid_mask.expand(-1, reference.shape[1]).contiguous()


SINGLE_SEQUENCE = RowLayout()


def interleave_sequences(
    values: Tensor, padding_mask: Tensor | None, fill_value: int = 0
) -> Tensor:
    """Turn (batch, time, channel) into (row, channel), with ``fill_value`` at padding."""
    values = values.transpose(0, 1)
    if padding_mask is not None:
        values = values.masked_fill(padding_mask.t()[:, :, None], fill_value)
    return values.flatten(0, 1)


def pack_rows(features: Tensor, padding_mask: Tensor | None) -> tuple[Tensor, RowLayout]:
    """Return a network's input for ``features``, shape (batch, time, channel), and its layout.

    With `needs_few_shapes`, padding is appended, so that all products have round row counts.
    """
    batch_size, length = features.shape[:2]
    rows, row_mask, min_length = interleave_sequences(features, padding_mask), None, length
    if padding_mask is not None:
        row_mask = padding_mask.t().flatten()
        # Reading the lengths would synchronise a GPU.
        min_length = length - int(padding_mask.any(0).sum()) if padding_mask.is_cpu else 0
    if not needs_few_shapes(features):
        return rows, RowLayout(batch_size, row_mask, min_length * batch_size)
    multiple = choose_length_multiple(length, batch_size)
    extra_row_count = (multiple + -length % multiple) * batch_size
    if row_mask is None:
        row_mask = rows.new_zeros(len(rows), dtype=torch.bool)
    row_mask = functional.pad(row_mask, (0, extra_row_count), value=True)
    if rows.stride(0) < rows.stride(1):  # Column-major input stays so: transposing it is slow.
        rows = torch.cat([rows.t(), rows.new_zeros(rows.shape[1], extra_row_count)], 1).t()
    else:
        rows = torch.cat([rows, rows.new_zeros(extra_row_count, rows.shape[1])])
    return rows, RowLayout(batch_size, row_mask, min_length * batch_size, multiple * batch_size)


def needs_few_shapes(features: Tensor) -> bool:
    """In bfloat16 on a CPU, oneDNN compiles and caches a kernel for every shape of a product."""
    return features.is_cpu and features.dtype == torch.bfloat16


def choose_length_multiple(length: int, batch_size: int) -> int:
    """Allow at most 16 padded lengths per octave, at least 64 rows apart."""
    return max(-(-_MIN_ROW_MULTIPLE // batch_size), 1 << max(0, length.bit_length() - 5))
