"""Building the network and the loss that an ``Architecture`` describes."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actsure.core.architecture import Architecture, import_class
from actsure.core.config import UARLWeights
from actsure.core.run_length import RunLengthLabels
from actsure.errors import InputError
from actsure.nn.backbone import Backbone, Network
from actsure.nn.losses import SegmentationLoss
from actsure.nn.uarl import UARL


def build_network(
    architecture: Architecture,
    *,
    seed: int = 0,
    channel_masking: float | None = None,
    dropout: float | None = None,
) -> Network:
    """Create a network with random weights.

    Parameters
    ----------
    seed
        The seed of UARL's noise in evaluation mode.
    channel_masking, dropout
        ``None`` is the backbone's default. Ignored by a backbone without that option.
    """
    spec, custom = architecture.spec, architecture.custom_backbone
    if spec.backbone_class is None:
        raise InputError(f"The class of the backbone {spec.title} is missing. Pass backbone=.")
    backbone_class = import_class(spec.backbone_class)
    settings = {
        "width": architecture.width,
        "dilations": architecture.dilations,
        "attention": architecture.attention,
        "boundary_stages": architecture.boundary_stages,
        "channel_masking": channel_masking,
        "dropout": dropout,
    }
    options = {
        name: value
        for name, value in settings.items()
        if name in spec.options and value is not None
    }
    if custom:
        options |= custom.config
        _check_custom_backbone(backbone_class, architecture, options)
    backbone = backbone_class(architecture.channels, architecture.classes, **options)
    if backbone.classes != architecture.classes:
        raise InputError(
            f"{spec.title} was constructed with classes={architecture.classes}, but predicts "
            f"{backbone.classes}. Pass its classes argument on to Backbone.__init__."
        )
    if not architecture.uarl:
        return backbone
    if backbone.spec.uarl_samples != spec.uarl_samples:
        backbone.spec = spec  # A registered class need not repeat its entry.
    return UARL(backbone, architecture.samples, seed)


def _check_custom_backbone(
    backbone_class: type[Backbone], architecture: Architecture, options: Mapping[str, Any]
) -> None:
    name = backbone_class.__name__
    try:
        inspect.signature(backbone_class).bind(
            architecture.channels, architecture.classes, **options
        )
    except TypeError as error:
        raise InputError(
            f"{name}(channels, classes, **{options}) is not a valid call: {error}. Make the "
            "constructor and backbone_config agree."
        ) from error
    if architecture.uarl and backbone_class.forward is not Backbone.forward:
        raise InputError(
            f"{name} overrides forward, which UARL does not call. Move that code into the "
            "extractor or the refiners, or pass uarl=False."
        )


def build_loss(
    architecture: Architecture,
    loss_weights: UARLWeights | None,
    labels: Iterable[Sequence[RunLengthLabels]],
) -> SegmentationLoss:
    """Create the backbone's loss. ``labels`` yields the tracks of each training recording."""
    spec = architecture.spec
    loss_class: type[SegmentationLoss] = import_class(spec.loss_class)
    return loss_class.from_labels(labels, architecture.classes, spec.smoothing, loss_weights)


class _SkipRandomInitialisation(TorchFunctionMode):
    """Random draws on the meta device import SymPy, which would slow the loading of a model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.uniform_, nn.init.uniform_, nn.init.kaiming_uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


@contextmanager
def skip_weight_allocation() -> Iterator[None]:
    """Build modules without storage, to be filled by ``load_state_dict(assign=True)``."""
    with torch.device("meta"), _SkipRandomInitialisation():
        yield


def load_network(
    architecture: Architecture, weights: Mapping[str, Tensor], seed: int = 0
) -> Network:
    """Create a network in evaluation mode from its ``state_dict``."""
    custom = architecture.custom_backbone
    if custom is None:
        with skip_weight_allocation():
            network = build_network(architecture, seed=seed)
        network.load_state_dict(weights, assign=True)
        return network.eval()
    # A user's module may hold tensors outside its state_dict, so it needs real storage.
    with torch.random.fork_rng([]):
        network = build_network(architecture, seed=seed)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        mismatch = str(error).splitlines()[1].strip()
        raise InputError(
            f"The class {custom.name} does not match the model's weights. {mismatch} Pass the "
            "class as it was defined for training."
        ) from error
    return network.eval()
