"""Conversion of the checkpoints of the authors' programs to models."""

from pathlib import Path
from typing import get_args

from actsure.api.model import Model
from actsure.core.architecture import Attention, Dilations
from actsure.core.config import Preprocessing
from actsure.core.dataset import InputFormat
from actsure.core.defaults import DEFAULT_ATTENTION
from actsure.core.headers import SegmenterHeader
from actsure.core.options import LabelSemantics, ReadOptions, build_config, check_choice
from actsure.core.segmentation import BACKGROUND, DEFAULT_TRACK, Track
from actsure.dataset.labels.normalisation import select_named_labels
from actsure.dataset.labels.tracks import check_label_semantics
from actsure.dataset.loading import Names, PathInput
from actsure.errors import InputError
from actsure.io.checkpoints import read_weights
from actsure.io.mstcn_layout import read_mapping
from actsure.nn.checkpoints import import_network
from actsure.segmentation.member import Member
from actsure.segmentation.segmenter import Segmenter


def import_checkpoint(
    checkpoint: PathInput,
    mapping: PathInput,
    *,
    fps: float | None = None,
    rate: float | None = None,
    background: Names | None = None,
    attention: Attention = DEFAULT_ATTENTION,
    dilations: Dilations | None = None,
) -> Model:
    """Convert a checkpoint of MS-TCN, MS-TCN++, ASRF or ASFormer. No code is unpickled.

    Parameters
    ----------
    mapping
        The ``mapping.txt`` that the network was trained with.
    fps
        The frame rate of its feature files. Without it, prediction requires one.
    rate
        The network's time steps per second, if it skipped frames: 15 for 50Salads at 30.
    background, attention, dilations
        The values that it was trained with, which a checkpoint does not record.
    """
    keywords = locals()
    read_options, semantics = (
        build_config(ReadOptions, keywords),
        build_config(LabelSemantics, keywords),
    )
    check_choice("--attention", attention, get_args(Attention))
    architecture, network = import_network(
        read_weights(Path(checkpoint)), checkpoint, attention=attention, dilations=dilations
    )
    labels = read_mapping(Path(mapping))
    if (len(labels),) != architecture.classes:
        raise InputError(
            f"{checkpoint} has {architecture.classes[0]} classes, but {mapping} lists "
            f"{len(labels)}. Give the mapping that it was trained with."
        )
    check_label_semantics(semantics, {DEFAULT_TRACK: labels})
    background_labels = select_named_labels(
        semantics.background or [BACKGROUND], DEFAULT_TRACK, labels
    )
    if len(background_labels) > 1:
        raise InputError("A checkpoint's classes cannot be merged, so give --background only once.")
    header = SegmenterHeader(
        architecture,
        (Track(DEFAULT_TRACK, labels, min(background_labels, default=None)),),
        InputFormat(architecture.channels, fps=read_options.fps, channel_axis=0),
        Preprocessing(read_options.rate or read_options.fps),
        semantics=semantics,
        training={"imported": Path(checkpoint).name},
    )
    return Model(Segmenter(header, (Member(network),)))
