"""ASFormer's exact windowed attention in linear memory, and its instance normalisation.

The authors' attention mask is soft: a masked key keeps 1e-6 of its weight in the softmax, and is
then excluded from the sum. To reproduce that with ``scaled_dot_product_attention``, each masked
key gets an extra column with a zero value and a bias of log(1e-6). Short chunks are grouped into
tiles, with a bias of -inf between chunks.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from actsure.core.architecture import MAX_LAYERS
from actsure.nn.layout import SINGLE_SEQUENCE, RowLayout

_SOFT_MASK_BIAS = math.log(1e-6 / (1 + 1e-6))
_MIN_TILE_SIZE = 32
_MAX_BIAS_SIZE = 2**22
_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class _Tiles:
    """Tiles of ``tile_size`` queries each, and the rows that they attend to.

    ``query_bias`` has shape (query, column), and the others (tile, sequence, column). An index
    equal to the row count selects zeros.
    """

    tile_size: int
    query_bias: Tensor
    key_indices: Tensor
    value_indices: Tensor
    edge_bias: Tensor


@lru_cache(maxsize=MAX_LAYERS)
@torch.inference_mode(False)
def _build_tile_columns(
    tile_size: int, window: int, sliding: bool, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each column's key offset, whether it has a value, and the (query, column) bias."""
    margin = window // 2
    queries = torch.arange(tile_size if sliding or tile_size > window else 1)[:, None]
    offsets = torch.arange(-margin, tile_size + margin)
    chunk_offsets = offsets - (queries // window * window - margin)
    candidate_mask = (chunk_offsets >= 0) & (chunk_offsets < window + 2 * margin)
    if sliding:
        visible_mask = (offsets >= queries - margin) & (offsets < queries - margin + window)
    else:
        visible_mask = candidate_mask & (chunk_offsets < 2 * window - 1)
    visible_bias = torch.where(visible_mask, 0.0, -math.inf)
    masked_bias = torch.where(candidate_mask & ~visible_mask, _SOFT_MASK_BIAS, -math.inf)
    bias = torch.cat([visible_bias, masked_bias], 1)
    used_mask = bias.isfinite().any(0)
    has_value = torch.arange(bias.shape[1]) < len(offsets)
    offsets, has_value = offsets.repeat(2)[used_mask], has_value[used_mask]
    return offsets.to(device), has_value.to(device), bias[:, used_mask].to(device)


@lru_cache(maxsize=16)  # The stages of one pass share their windows and their layout.
@torch.inference_mode(False)
def _build_tiles(
    row_count: int, window: int, sliding: bool, layout: RowLayout, device: torch.device
) -> _Tiles:
    tile_size, batch_size = window * math.ceil(_MIN_TILE_SIZE / window), layout.batch_size
    offsets, has_value, query_bias = _build_tile_columns(tile_size, window, sliding, device)
    starts = torch.arange(0, row_count, tile_size * batch_size, device=device)[:, None]
    indices = (starts + torch.arange(batch_size, device=device))[:, :, None] + offsets * batch_size
    is_outside = (indices < 0) | (indices >= row_count)
    if layout.padding_mask is not None:
        is_outside |= layout.padding_mask[indices.clamp(0, row_count - 1)]
    return _Tiles(
        tile_size,
        query_bias,
        indices.masked_fill(is_outside, row_count),
        indices.masked_fill(is_outside | ~has_value, row_count),
        (is_outside & has_value) * _SOFT_MASK_BIAS,
    )


def apply_windowed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    window: int,
    sliding: bool = False,
    layout: RowLayout = SINGLE_SEQUENCE,
) -> Tensor:
    """Attend within chunks of ``window`` time steps, extended by ``window // 2`` on each side.

    The three inputs and the result have shape (row, channel). Sequences take the place of heads.
    """
    if window == 1:
        return value
    (row_count, channels), batch_size = query.shape, layout.batch_size
    tiles = _build_tiles(row_count, window, sliding, layout, query.device)
    query = functional.pad(query, (0, 0, 0, -row_count % (tiles.tile_size * batch_size)))
    tiled = query.view(-1, tiles.tile_size, batch_size, channels).transpose(1, 2)
    key, value = functional.pad(key, (0, 0, 0, 1)), functional.pad(value, (0, 0, 0, 1))
    group_size = max(1, _MAX_BIAS_SIZE // (tiles.query_bias.numel() * batch_size))
    by_tile = tiled, tiles.key_indices, tiles.value_indices, tiles.edge_bias
    outputs = []
    for queries, key_indices, value_indices, edge_bias in zip(
        *(tensor.split(group_size) for tensor in by_tile), strict=True
    ):
        output = functional.scaled_dot_product_attention(
            queries,
            key.index_select(0, key_indices.flatten()).view(*key_indices.shape, -1),
            value.index_select(0, value_indices.flatten()).view(*key_indices.shape, -1),
            (tiles.query_bias + edge_bias[:, :, None]).to(query.dtype),
        )
        outputs.append(output.transpose(1, 2))
    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return output.reshape(-1, channels)[:row_count]


class InstanceNorm(torch.autograd.Function):
    """Standardise ``x``, shape (time, column), over the time steps at which ``valid_mask`` is 1.

    ``valid_mask`` is ``None`` without padding. The gradient must be 0 at padding.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, valid_mask: Tensor | None, counts: Tensor | int) -> Tensor:
        if valid_mask is None:
            centred = x - x.mean(0)
        else:
            centred = x * valid_mask
            centred.addcmul_(valid_mask, (centred.sum(0) / counts).to(x.dtype), value=-1)
        scale = (centred.square().sum(0) / counts + _NORM_EPSILON).rsqrt_().to(x.dtype)
        ctx.save_for_backward(centred.mul_(scale), scale, valid_mask)
        ctx.counts = counts
        return centred

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        output, scale, valid_mask = ctx.saved_tensors
        grad_x = grad * output
        slope, mean = ((values.sum(0) / ctx.counts).to(grad.dtype) for values in (grad_x, grad))
        torch.addcmul(grad, output, slope, value=-1, out=grad_x)
        if valid_mask is None:
            grad_x -= mean
        else:
            grad_x.addcmul_(valid_mask, mean, value=-1)
        return grad_x.mul_(scale), None, None
