"""The layers that backbones share: dilated convolutions as matrix products, with custom backward.

Activations have shape (row, channel), as `RowLayout` describes, so a shift in time is a slice and
nothing is copied. ``taps`` has shape (tap, in, out): tap 0 is the kernel's centre, and tap ``k``
reads the input ``offsets[k - 1]`` time steps later. Layers compute in the dtype of their input, on
float32 master weights. A stage's weights are stacked over its layers, so the optimiser has few
tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from actsure.nn.layout import SINGLE_SEQUENCE, RowLayout

Offsets = Sequence[int]
# The index of an off-centre tap, its first output row, its first input row, and its row count.
TapRange = tuple[int, int, int, int]

# The offset between the dropout masks of successive layers. It is prime, and so coprime with the
# width: no two layers drop the same pattern in one channel.
_MASK_STRIDE = 1031


def _list_tap_ranges(row_count: int, offsets: Offsets, layout: RowLayout) -> list[TapRange]:
    """Return the rows of each off-centre tap, omitting taps that reach beyond all of them."""
    ranges = []
    for tap, offset in enumerate(offsets, start=1):
        shift = abs(offset) * layout.batch_size
        count = (row_count - shift) // layout.row_multiple * layout.row_multiple
        if count > 0:
            ranges.append((tap, 0, shift, count) if offset > 0 else (tap, shift, 0, count))
    return ranges


def _unbind_taps(taps: Tensor) -> list[Sequence[Tensor]]:
    """Split (layer, tap, in, out) into matrices. Indexing each costs as much as a small product."""
    matrices, tap_count = taps.flatten(0, 1).unbind(), taps.shape[1]
    return [matrices[start : start + tap_count] for start in range(0, len(matrices), tap_count)]


def _compute_conv_relu(
    x: Tensor, taps: Sequence[Tensor], bias: Tensor, ranges: Sequence[TapRange], out: Tensor | None
) -> Tensor:
    out = torch.addmm(bias, x, taps[0], out=out)
    for tap, output_start, input_start, count in ranges:
        out.narrow(0, output_start, count).addmm_(x.narrow(0, input_start, count), taps[tap])
    return out.relu_()


def _compute_conv_relu_gradients(
    grad: Tensor,
    x: Tensor,
    out: Tensor,
    transposed_taps: Sequence[Tensor],
    ranges: Sequence[TapRange],
    grad_buffers: tuple[Tensor, Sequence[Tensor], Tensor],
) -> None:
    """Add to the gradient of ``x``, and write those of taps and bias. Overwrites ``grad``."""
    grad_x, grad_taps, grad_bias = grad_buffers
    torch.ops.aten.threshold_backward.grad_input(grad, out, 0, grad_input=grad)
    torch.sum(grad, 0, out=grad_bias)
    # First the products with x, then those with grad_x, so that fewer matrices share the cache.
    x, grad_slices = x.t(), [grad.narrow(0, start, count) for _, start, _, count in ranges]
    torch.mm(x, grad, out=grad_taps[0])
    for (tap, _, input_start, count), grad_slice in zip(ranges, grad_slices, strict=True):
        torch.mm(x.narrow(1, input_start, count), grad_slice, out=grad_taps[tap])
    grad_x.addmm_(grad, transposed_taps[0])
    for (tap, _, input_start, count), grad_slice in zip(ranges, grad_slices, strict=True):
        grad_x.narrow(0, input_start, count).addmm_(grad_slice, transposed_taps[tap])


class _ConvReluFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, taps: Tensor, bias: Tensor, ranges: Sequence[TapRange]
    ) -> Tensor:
        out = _compute_conv_relu(x, taps.unbind(), bias, ranges, None)
        ctx.save_for_backward(x, out, taps)
        ctx.ranges = ranges
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out, taps = ctx.saved_tensors
        grad_x, grad_taps = torch.zeros_like(x), torch.zeros_like(taps)
        grad_buffers = grad_x, grad_taps.unbind(), x.new_empty(x.shape[1])
        _compute_conv_relu_gradients(
            grad.clone(), x, out, taps.mT.unbind(), ctx.ranges, grad_buffers
        )
        return grad_x, grad_taps, grad_buffers[2], None


def apply_conv_relu(
    x: Tensor, taps: Tensor, bias: Tensor, offsets: Offsets, layout: RowLayout
) -> Tensor:
    """Apply one dilated convolution and ReLU to ``x``, which must be 0 at padding."""
    return _ConvReluFunction.apply(x, taps, bias, _list_tap_ranges(len(x), offsets, layout))


def _zero_padding(rows: Tensor, valid_mask: Tensor | None) -> Tensor:
    """Multiply the last rows by ``valid_mask`` in place."""
    if valid_mask is not None:
        rows.narrow(0, -valid_mask.shape[0], valid_mask.shape[0]).mul_(valid_mask)
    return rows


class _ResidualLayersFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        taps: Tensor,
        bias: Tensor,
        mix: Tensor | None,
        mix_bias: Tensor | None,
        ranges: Sequence[Sequence[TapRange]],
        masks: Sequence[Tensor] | None,
        valid_mask: Tensor | None,
        needs_grad: bool,
    ) -> Tensor:
        hidden = _zero_padding(hidden.clone(memory_format=torch.contiguous_format), valid_mask)
        mixes = [] if mix is None or mix_bias is None else list(zip(mix, mix_bias, strict=True))
        saved, activation = [], None
        for layer, (layer_taps, layer_bias) in enumerate(
            zip(_unbind_taps(taps), bias, strict=True)
        ):
            # Without a backward pass, all layers reuse two buffers.
            activation = _compute_conv_relu(
                hidden, layer_taps, layer_bias, ranges[layer], None if needs_grad else activation
            )
            update, output = activation, None if needs_grad else hidden
            if needs_grad:
                saved += [hidden, activation]
            if mixes and (needs_grad or masks):
                update = output = torch.addmm(mixes[layer][1], activation, mixes[layer][0])
            elif mixes:
                hidden.addmm_(activation, mixes[layer][0])
                update = mixes[layer][1]
            if masks:
                hidden = torch.addcmul(hidden, update, masks[layer], out=output)
            else:
                hidden = torch.add(hidden, update, out=output)
            _zero_padding(hidden, valid_mask)
        ctx.save_for_backward(taps, mix, *saved)
        ctx.ranges, ctx.masks, ctx.valid_mask = ranges, masks, valid_mask
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        taps, mix, *saved = ctx.saved_tensors
        grad = _zero_padding(grad.clone(memory_format=torch.contiguous_format), ctx.valid_mask)
        grad_update, grad_mixed = torch.empty_like(grad), torch.empty_like(grad)
        grad_taps, grad_bias = torch.zeros_like(taps), grad.new_empty(len(taps), grad.shape[1])
        grad_mix, grad_mix_bias = torch.empty_like(taps[:, 0]), torch.empty_like(grad_bias)
        # MKL multiplies by a contiguous matrix faster than by a transposed one.
        transposed_taps = _unbind_taps(taps.mT.contiguous())
        conv_grads = list(zip(_unbind_taps(grad_taps), grad_bias, strict=True))
        mixes = []
        if mix is not None:
            mixes = list(zip(mix.mT.contiguous(), grad_mix, grad_mix_bias, strict=True))
        for layer in reversed(range(len(conv_grads))):
            hidden, activation = saved[2 * layer : 2 * layer + 2]
            grad_activation = torch.mul(grad, ctx.masks[layer] if ctx.masks else 1, out=grad_update)
            if mixes:
                transposed_mix, grad_layer_mix, grad_layer_bias = mixes[layer]
                torch.sum(grad_update, 0, out=grad_layer_bias)
                torch.mm(activation.t(), grad_update, out=grad_layer_mix)
                grad_activation = torch.mm(grad_update, transposed_mix, out=grad_mixed)
            _compute_conv_relu_gradients(
                grad_activation,
                hidden,
                activation,
                transposed_taps[layer],
                ctx.ranges[layer],
                (grad, *conv_grads[layer]),
            )
            _zero_padding(grad, ctx.valid_mask)
        mix_grads = (None, None) if mix is None else (grad_mix, grad_mix_bias)
        return grad, grad_taps, grad_bias, *mix_grads, None, None, None, None


def apply_residual_layers(
    hidden: Tensor,
    weights: Sequence[Tensor],
    offsets: Sequence[Offsets],
    masks: Sequence[Tensor] | None,
    layout: RowLayout = SINGLE_SEQUENCE,
) -> Tensor:
    """Apply ``hidden += mask * mix(relu(convolve(hidden)))`` for each layer, as one autograd node.

    ``weights`` are the taps and their bias, then optionally the mix and its bias, each stacked
    over the layers. They are cast to the dtype of ``hidden``. The result is 0 at padding.
    """
    needs_grad = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (hidden, *weights)
    )
    return _ResidualLayersFunction.apply(
        hidden,
        *(weight.to(hidden.dtype) for weight in weights),
        *[None] * (4 - len(weights)),
        [_list_tap_ranges(hidden.shape[0], layer_offsets, layout) for layer_offsets in offsets],
        masks,
        layout.create_valid_mask(hidden, layout.padding_start),
        needs_grad,
    )


def create_parameter(*shape: int, fan_in: int) -> nn.Parameter:
    """Create a weight or bias with the initialisation of ``nn.Conv1d``."""
    bound = fan_in**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def draw_dropout_masks(reference: Tensor, layer_count: int, rate: float) -> list[Tensor] | None:
    """Return a scaled dropout mask for each layer, as offset views of one random draw.

    Separate draws would take a third of a training step. ``rate`` is rounded to 1/256.
    """
    threshold = min(round(rate * 256), 255)
    if threshold == 0:
        return None
    size = reference.numel()
    words = torch.empty(
        (size + layer_count * _MASK_STRIDE) // 8 + 1, dtype=torch.int64, device=reference.device
    )
    if reference.device.type == "mps":  # MPS randomises only 32 bits of an int64.
        words.view(torch.uint8).random_(0, 256)
    else:
        words.random_(-(2**63), None)
    keep_mask = words.view(torch.uint8).ge_(threshold)
    pool = keep_mask.to(reference.dtype).mul_(256 / (256 - threshold))
    strides = _MASK_STRIDE, reference.shape[1], 1
    return list(pool.as_strided((layer_count, *reference.shape), strides).unbind())


class Pointwise(nn.Linear):
    """A convolution of kernel size 1, in the dtype of its input."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.addmm(self.bias.to(input.dtype), input, self.weight.to(input.dtype).t())


class ResidualLayers(nn.Module):
    """A stage's residual layers, one for each dilation."""

    def __init__(self, dilations: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.dilations = tuple(dilations)
        self.dropout = dropout

    def draw_masks(self, reference: Tensor) -> list[Tensor] | None:
        return draw_dropout_masks(
            reference, len(self.dilations), self.dropout if self.training else 0
        )

    def get_matrix_shapes(self) -> dict[Tensor, tuple[int, int, int]]:
        """Return each convolution's weight with its shape as (convolution, input, output)."""
        return {}

    def extra_repr(self) -> str:
        return f"dilations={self.dilations}, dropout={self.dropout}"


class DilatedLayers(ResidualLayers):
    """The layers of MS-TCN: a dilated convolution, ReLU, then a pointwise one."""

    def __init__(self, width: int, dilations: Sequence[int], dropout: float = 0.5) -> None:
        super().__init__(dilations, dropout)
        layer_count = len(dilations)
        self.taps = create_parameter(layer_count, 3, width, width, fan_in=3 * width)
        self.taps_bias = create_parameter(layer_count, width, fan_in=3 * width)
        self.mix = create_parameter(layer_count, width, width, fan_in=width)
        self.mix_bias = create_parameter(layer_count, width, fan_in=width)

    def get_matrix_shapes(self) -> dict[Tensor, tuple[int, int, int]]:
        width = self.mix.shape[-1]
        return {self.taps: (-1, 3 * width, width), self.mix: (-1, width, width)}

    def forward(self, hidden: Tensor, layout: RowLayout = SINGLE_SEQUENCE) -> Tensor:
        weights = self.taps, self.taps_bias, self.mix, self.mix_bias
        offsets = [(-dilation, dilation) for dilation in self.dilations]
        return apply_residual_layers(hidden, weights, offsets, self.draw_masks(hidden), layout)


class DualDilatedLayers(ResidualLayers):
    """The first stage of MS-TCN++: one dilation decreases with depth, the other increases."""

    def __init__(self, width: int, dilations: Sequence[int], dropout: float = 0.5) -> None:
        super().__init__(dilations, dropout)
        layer_count = len(dilations)
        self.taps = create_parameter(layer_count, 2, 3, width, width, fan_in=3 * width)
        self.taps_bias = create_parameter(layer_count, 2, width, fan_in=3 * width)
        self.fusion = create_parameter(layer_count, 2, width, width, fan_in=2 * width)
        self.fusion_bias = create_parameter(layer_count, width, fan_in=2 * width)

    def get_matrix_shapes(self) -> dict[Tensor, tuple[int, int, int]]:
        width = self.fusion.shape[-1]
        return {self.taps: (-1, 3 * width, width), self.fusion: (-1, 2 * width, width)}

    def forward(self, hidden: Tensor, layout: RowLayout = SINGLE_SEQUENCE) -> Tensor:
        # Both convolutions and their fusion are linear, so eight products fuse into five.
        fused = (self.taps.flatten(2, 3) @ self.fusion).unflatten(2, (3, -1))
        centre_taps, outer_taps = fused.split([1, 2], dim=2)
        taps = torch.cat([centre_taps.sum(1), outer_taps.flatten(1, 2)], dim=1)
        bias = self.fusion_bias + (self.taps_bias.unsqueeze(2) @ self.fusion).sum((1, 2))
        pairs = zip(reversed(self.dilations), self.dilations, strict=True)
        offsets = [
            (-decreasing, decreasing, -increasing, increasing) for decreasing, increasing in pairs
        ]
        return apply_residual_layers(hidden, (taps, bias), offsets, self.draw_masks(hidden), layout)


class Stage(nn.Module):
    """A pointwise projection to ``width`` channels, then residual layers."""

    casts_weights = True  # So Backbone does not run it under autocast.

    def __init__(self, channels: int, width: int, layers: ResidualLayers) -> None:
        super().__init__()
        self.project = Pointwise(channels, width)
        self.layers = layers

    def forward(self, x: Tensor, *context: RowLayout | Tensor) -> Tensor:
        return self.layers(self.project(x), *context)
