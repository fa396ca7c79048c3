"""ASFormer (Yi, Wen and Jiang, BMVC 2021)."""

import math
from collections.abc import Callable, Sequence
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from actsure.core.architecture import (
    BACKBONES,
    DEFAULT_DROPOUT,
    Attention,
    Dilations,
    resolve_dilations,
)
from actsure.core.defaults import DEFAULT_ATTENTION, DEFAULT_CHANNEL_MASKING, DEFAULT_WIDTH
from actsure.core.options import check_choice
from actsure.nn.attention import InstanceNorm, apply_windowed_attention
from actsure.nn.backbone import (
    Backbone,
    Classes,
    Output,
    apply_track_softmax,
    normalise_class_counts,
)
from actsure.nn.layers import (
    DilatedLayers,
    Pointwise,
    ResidualLayers,
    Stage,
    apply_conv_relu,
    create_parameter,
)
from actsure.nn.layout import SINGLE_SEQUENCE, RowLayout


class AttentionLayers(DilatedLayers):
    """MS-TCN's layers with attention, weighted by ``alpha``, between their two convolutions."""

    def __init__(
        self, width: int, dilations: Sequence[int], dropout: float, alpha: float, sliding: bool
    ) -> None:
        super().__init__(width, dilations, dropout)
        self.alpha = alpha
        self.sliding = sliding
        layer_count, inner_width = len(dilations), width // 2
        self.query_key = create_parameter(layer_count, width, 2 * inner_width, fan_in=width)
        self.query_key_bias = create_parameter(layer_count, 2 * inner_width, fan_in=width)
        self.value = create_parameter(layer_count, width, inner_width, fan_in=width)
        self.value_bias = create_parameter(layer_count, inner_width, fan_in=width)
        self.widen = create_parameter(layer_count, inner_width, width, fan_in=inner_width)
        self.widen_bias = create_parameter(layer_count, width, fan_in=inner_width)

    def forward(
        self, hidden: Tensor, layout: RowLayout = SINGLE_SEQUENCE, memory: Tensor | None = None
    ) -> Tensor:
        masks, valid_mask = self.draw_masks(hidden), layout.create_valid_mask(hidden)
        length = len(hidden) // layout.batch_size
        time_mask = None
        counts: Tensor | int = length
        if valid_mask is not None:
            hidden, time_mask = hidden * valid_mask, valid_mask.view(length, -1)
            counts = time_mask.sum(0, dtype=torch.float32)

        def normalise(rows: Tensor) -> Tensor:
            return InstanceNorm.apply(rows.view(length, -1), time_mask, counts).view_as(rows)

        # The attention's output projection and the pointwise convolution fuse into one product.
        widen = self.alpha * (self.widen @ self.mix)
        mix_bias = self.mix_bias + self.alpha * (self.widen_bias[:, None] @ self.mix)[:, 0]
        stacked = (
            *(self.taps, self.taps_bias, self.query_key, self.query_key_bias),
            *(self.value, self.value_bias, widen, self.mix, mix_bias),
        )
        by_layer = zip(*(weights.to(hidden.dtype).unbind() for weights in stacked), strict=True)
        for index, (window, weights) in enumerate(zip(self.dilations, by_layer, strict=True)):
            update = self._compute_update(hidden, memory, window, weights, layout, normalise)
            if valid_mask is not None:
                update.mul_(valid_mask)
            hidden = torch.addcmul(hidden, update, masks[index]) if masks else update.add_(hidden)
        return hidden

    def _compute_update(
        self,
        hidden: Tensor,
        memory: Tensor | None,
        window: int,
        weights: Sequence[Tensor],
        layout: RowLayout,
        normalise: Callable[[Tensor], Tensor],
    ) -> Tensor:
        taps, taps_bias, query_key, query_key_bias, value, value_bias, widen, mix, bias = weights
        activation = apply_conv_relu(hidden, taps, taps_bias, (-window, window), layout)
        normalised = normalise(activation)
        queries, keys = torch.addmm(query_key_bias, normalised, query_key).chunk(2, dim=1)
        values = torch.addmm(value_bias, normalised if memory is None else memory, value)
        attended = apply_windowed_attention(queries, keys, values, window, self.sliding, layout)
        return torch.addmm(bias, activation, mix).addmm_(attended.relu(), widen)


class _Encoder(Stage):
    def __init__(
        self, channels: int, width: int, layers: ResidualLayers, channel_masking: float
    ) -> None:
        super().__init__(channels, width, layers)
        self.channel_masking = channel_masking

    def forward(self, x: Tensor, *context: RowLayout | Tensor) -> Tensor:
        # Masking a channel's weights equals masking the channel, and avoids a copy of the input.
        weight, bias = self.project.weight, self.project.bias
        mask = functional.dropout(torch.ones_like(weight[0]), self.channel_masking, self.training)
        hidden = functional.linear(x, (weight * mask).to(x.dtype), bias.to(x.dtype))
        return self.layers(hidden, *context)


class ASFormer(Backbone):
    """An encoder and decoders of dilated convolutions with windowed attention.

    Parameters
    ----------
    channels, classes, width, stages, layers, dilations, dropout
        As for :class:`MSTCN`. A layer's dilation is also its attention window.
    attention
        ``shared`` is what the authors released and trained with: all queries of a chunk attend
        to the same window. ``sliding`` is their later correction.
    channel_masking
        The probability that training drops an input channel for a whole batch.
    """

    spec = BACKBONES["asformer"]
    supports_batches = True

    def __init__(
        self,
        channels: int,
        classes: Classes,
        *,
        width: int = DEFAULT_WIDTH,
        stages: int | None = None,
        layers: int | None = None,
        dilations: Dilations | None = None,
        dropout: float = DEFAULT_DROPOUT,
        attention: Attention = DEFAULT_ATTENTION,
        channel_masking: float = DEFAULT_CHANNEL_MASKING,
    ) -> None:
        def create_layers(stage_dilations: Sequence[int], alpha: float) -> AttentionLayers:
            return AttentionLayers(width, stage_dilations, dropout, alpha, attention == "sliding")

        check_choice("attention", attention, get_args(Attention))
        by_stage = resolve_dilations(self.spec, stages, layers, dilations)
        class_count = sum(normalise_class_counts(classes))
        decoders = []
        for index, stage_dilations in enumerate(by_stage[1:]):
            stage = Stage(class_count, width, create_layers(stage_dilations, math.exp(-3 * index)))
            decoders.append(nn.ModuleList([stage, Pointwise(width, class_count)]))
        encoder = _Encoder(channels, width, create_layers(by_stage[0], 1.0), channel_masking)
        super().__init__(encoder, width, classes, decoders)

    def refine(self, logits: Tensor, features: Tensor, *layout: RowLayout) -> Output:
        stages, row_layout = [logits], layout[0] if layout else SINGLE_SEQUENCE
        for decoder in self.refiners:
            stage, classifier = decoder.children()
            probabilities = apply_track_softmax(stages[-1], self.classes).to(features.dtype)
            features = stage(probabilities, row_layout, features)
            stages.append(classifier(features).float())
        return Output(stages, self.classes)
