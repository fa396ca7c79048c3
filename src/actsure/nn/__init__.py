"""The backbones, the UARL plug-in, the scoring heads and the losses, as PyTorch modules.

A backbone takes one sequence of shape (time, channel), or a ``Batch`` through ``forward_batch``.
A scoring head takes a batch of clips.
"""

from actsure.core.architecture import BackboneSpec
from actsure.core.config import UARLWeights
from actsure.nn.asformer import ASFormer
from actsure.nn.asrf import ASRF, ASRFLoss, relabel_between_boundaries
from actsure.nn.backbone import Backbone, Distribution, Output
from actsure.nn.batch import Batch
from actsure.nn.losses import SegmentationLoss
from actsure.nn.mstcn import MSTCN, MSTCN2
from actsure.nn.scoring_heads import (
    DAE,
    DAEMT,
    MUSDL,
    USDL,
    DAELoss,
    Gaussian,
    IncrementalLoss,
    ScoreLSTM,
    USDLLoss,
    combine_marks,
)
from actsure.nn.uarl import UARL

__all__ = [
    "ASRF",
    "DAE",
    "DAEMT",
    "MSTCN",
    "MSTCN2",
    "MUSDL",
    "UARL",
    "USDL",
    "ASFormer",
    "ASRFLoss",
    "Backbone",
    "BackboneSpec",
    "Batch",
    "DAELoss",
    "Distribution",
    "Gaussian",
    "IncrementalLoss",
    "Output",
    "ScoreLSTM",
    "SegmentationLoss",
    "UARLWeights",
    "USDLLoss",
    "combine_marks",
    "relabel_between_boundaries",
]
