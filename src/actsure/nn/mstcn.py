"""MS-TCN (Abu Farha and Gall, CVPR 2019) and MS-TCN++ (Li et al., TPAMI 2020)."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from actsure.core.architecture import (
    BACKBONES,
    DEFAULT_DROPOUT,
    DEFAULT_WIDTH,
    Dilations,
    resolve_dilations,
)
from actsure.nn.backbone import Backbone, Classes, normalise_class_counts
from actsure.nn.layers import DilatedLayers, DualDilatedLayers, Pointwise, Stage
from actsure.nn.layout import RowLayout


class RefinementStage(nn.Sequential):
    """Maps probabilities to logits, both of shape (time, channel)."""

    casts_weights = True

    def __init__(self, channels: int, width: int, dilations: Sequence[int], dropout: float) -> None:
        stage = Stage(channels, width, DilatedLayers(width, dilations, dropout))
        super().__init__(stage, Pointwise(width, channels))

    def forward(self, input: Tensor, *layout: RowLayout) -> Tensor:
        stage, classifier = self
        return classifier(stage(input, *layout))


class MSTCN(Backbone):
    """Stages of dilated residual layers. Each stage refines the previous one's probabilities.

    Parameters
    ----------
    channels
        The channel count of the input, which has shape (time, channel).
    classes
        The class count, or the class count of each track.
    width
        The channel count of the hidden layers.
    stages, layers, dilations
        By default 4 stages of 10 layers, with dilations 1, 2, 4 and so on. ``dilations`` is one
        sequence for all stages, or one sequence for each stage.
    dropout
        The dropout rate of each residual layer.

    Examples
    --------
    >>> sum(parameter.numel() for parameter in MSTCN(2048, 11).parameters())
    796780
    """

    spec = BACKBONES["mstcn"]
    supports_batches = True
    first_stage_layers: ClassVar[type[DilatedLayers | DualDilatedLayers]] = DilatedLayers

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
    ) -> None:
        by_stage = resolve_dilations(self.spec, stages, layers, dilations)
        class_count = sum(normalise_class_counts(classes))
        extractor = Stage(channels, width, self.first_stage_layers(width, by_stage[0], dropout))
        refiners = [RefinementStage(class_count, width, stage, dropout) for stage in by_stage[1:]]
        super().__init__(extractor, width, classes, refiners)
        self.dilations = by_stage
        self.dropout = dropout


class MSTCN2(MSTCN):
    """MS-TCN++: :class:`MSTCN` whose first stage has an extra layer and two dilations per layer."""

    spec = BACKBONES["mstcn2"]
    supports_batches = True
    first_stage_layers = DualDilatedLayers
