"""The backbone registry, and the description of a segmentation network in a model file.

To add a backbone, write a subclass of ``actsure.nn.Backbone`` and add an entry to ``BACKBONES``.
Entries name their classes as strings, so that this module does not import torch.
"""

import json
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from actsure.core.defaults import DEFAULT_ATTENTION, DEFAULT_CHANNEL_MASKING, DEFAULT_WIDTH
from actsure.core.options import check_choice, check_range
from actsure.errors import InputError

Attention = Literal["shared", "sliding"]
Dilations = Sequence[int] | Sequence[Sequence[int]]

CUSTOM_BACKBONE = "custom"
BACKBONE_OPTIONS = ("width", "stages", "layers", "dilations", "attention", "channel_masking")
CONSTRUCTOR_OPTIONS = (*BACKBONE_OPTIONS, "dropout", "boundary_stages")

DEFAULT_DROPOUT = 0.5
MAX_WIDTH = 2048
MAX_STAGES = 32
MAX_LAYERS = 64
MAX_SAMPLES = 1000


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone's defaults, loss and receptive field. Set it as the ``spec`` of a subclass.

    Attributes
    ----------
    title
        The name in reports and in ``inspect``.
    backbone_class, loss_class
        A class, or ``"module:name"``. Only registry entries need ``backbone_class``.
    options
        The keywords that the constructor takes from the training settings: any of ``width``,
        ``dilations``, ``attention``, ``channel_masking``, ``dropout`` and ``boundary_stages``.
        With ``dilations``, also list ``stages`` and ``layers``, which are resolved into it.
    receptive_field
        Maps an ``Architecture`` to an upper bound on the time steps, on each side, that affect
        one output. With ``None``, inference is not chunked and takes the whole recording.
    has_boundaries
        Whether the output has boundary logits.
    prefers_bfloat16
        Whether CPU training on long, wide input is faster in bfloat16.
    extra_first_stage_layers, max_dilation
        The first stage's layers beyond ``layers``, and the largest valid dilation.
    learning_rate, robust_learning_rate, dropout
        For the default and robust recipes. ``dropout=None`` is the constructor's default.
    uses_muon
        Whether those recipes update the built-in residual layers with Muon, and so use fewer
        epochs, batches of several short windows, and a width chosen from the data.
    paper_epochs, paper_learning_rate, paper_schedule, paper_weight_decay, paper_dropout
        For the paper recipe. ``paper_dropout`` is the constructor's default.
    channel_masking, smoothing, uarl_samples
        The defaults of ``--channel-masking``, ``--loss-weight s_pre`` and ``--samples``.
    """

    title: str
    backbone_class: str | type | None = None
    loss_class: str | type = "actsure.nn.losses:SegmentationLoss"
    options: tuple[str, ...] = ()
    receptive_field: Callable[[Architecture], int] | None = None
    has_boundaries: bool = False
    prefers_bfloat16: bool = False
    extra_first_stage_layers: int = 0
    max_dilation: int = 2**24
    learning_rate: float = 5e-3
    robust_learning_rate: float = 3e-3
    dropout: float | None = None
    uses_muon: bool = False
    paper_epochs: int = 50
    paper_learning_rate: float = 5e-4
    paper_schedule: Literal["constant", "plateau"] = "constant"
    paper_weight_decay: float = 0.0
    paper_dropout: float = DEFAULT_DROPOUT
    channel_masking: float = 0.0
    smoothing: float = 0.15
    uarl_samples: int = 50

    def check_options(self, values: Mapping[str, object]) -> None:
        """Raise ``InputError`` if ``values`` sets a backbone option that does not apply."""
        for option in BACKBONE_OPTIONS:
            if values.get(option) is not None and option not in self.options:
                names = [name for name, spec in BACKBONES.items() if option in spec.options]
                name = next((name for name, spec in BACKBONES.items() if spec is self), self.title)
                raise InputError(
                    f"--{option.replace('_', '-')} applies only to --backbone {', '.join(names)}, "
                    f"not {name}. Change the backbone, or omit the option."
                )


def _compute_dilated_receptive_field(architecture: Architecture) -> int:
    """Add up all stages, and the largest again for dual dilations and each boundary stage."""
    stage_fields = [sum(dilations) for dilations in architecture.dilations]
    return sum(stage_fields) + max(stage_fields) * (1 + (architecture.boundary_stages or 0))


_DILATED_OPTIONS = ("width", "stages", "layers", "dilations", "dropout")
_MSTCN = BackboneSpec(
    "MS-TCN",
    "actsure.nn.mstcn:MSTCN",
    options=_DILATED_OPTIONS,
    receptive_field=_compute_dilated_receptive_field,
    prefers_bfloat16=True,
    learning_rate=1e-2,
    robust_learning_rate=1e-2,
    dropout=0.3,
    uses_muon=True,
)

BACKBONES: dict[str, BackboneSpec] = {
    "mstcn": _MSTCN,
    "mstcn2": replace(
        _MSTCN,
        title="MS-TCN++",
        backbone_class="actsure.nn.mstcn:MSTCN2",
        extra_first_stage_layers=1,
        paper_epochs=100,
    ),
    "asrf": replace(
        _MSTCN,
        title="ASRF",
        backbone_class="actsure.nn.asrf:ASRF",
        loss_class="actsure.nn.asrf:ASRFLoss",
        options=(*_DILATED_OPTIONS, "boundary_stages"),
        has_boundaries=True,
        smoothing=1.0,
        # With Muon and fewer epochs, one run on GTEA was less accurate.
        learning_rate=BackboneSpec.learning_rate,
        robust_learning_rate=BackboneSpec.robust_learning_rate,
        uses_muon=False,
    ),
    "asformer": BackboneSpec(
        "ASFormer",
        "actsure.nn.asformer:ASFormer",
        options=(*_DILATED_OPTIONS, "attention", "channel_masking"),
        receptive_field=None,  # Instance normalisation spans the whole recording.
        max_dilation=2**13,  # A dilation is also the length of an attention window.
        learning_rate=2e-3,
        robust_learning_rate=2e-3,
        paper_epochs=120,
        paper_schedule="plateau",
        paper_weight_decay=1e-5,
        channel_masking=DEFAULT_CHANNEL_MASKING,
        uarl_samples=10,
    ),
}


def import_class(reference: str | type) -> Any:
    """Resolve a class reference of a ``BackboneSpec``."""
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


def get_backbone_spec(backbone: str | type) -> BackboneSpec:
    """Return the spec of a registered name, or of a subclass of ``actsure.nn.Backbone``."""
    if isinstance(backbone, str):
        check_choice("--backbone", backbone, list(BACKBONES))
        return BACKBONES[backbone]
    spec = getattr(backbone, "spec", None)
    if not isinstance(backbone, type) or not isinstance(spec, BackboneSpec):
        description = getattr(backbone, "__name__", f"an instance of {type(backbone).__name__}")
        raise InputError(
            f"backbone is {description}. Pass one of {', '.join(BACKBONES)}, or a subclass of "
            "actsure.nn.Backbone (the class, not an instance)."
        )
    if "spec" not in vars(backbone):
        # A subclass may add layers, so it does not inherit a finite receptive field.
        spec = replace(spec, title=backbone.__name__, receptive_field=None)
    return replace(spec, backbone_class=backbone)


@dataclass(frozen=True)
class CustomBackbone:
    """A user's backbone. A model file stores ``name`` and ``config``, never ``backbone_class``."""

    name: str
    config: dict[str, Any]
    backbone_class: Any = None


@dataclass(frozen=True)
class Architecture:
    """Everything that determines a segmentation network, except its weights.

    Attributes
    ----------
    backbone
        A key of ``BACKBONES``, or ``CUSTOM_BACKBONE`` if ``custom_backbone`` is set.
    channels, classes
        The input channel count, and the class count of each track.
    dilations
        The dilation of each layer of each stage. Empty for a backbone without dilations.
    samples
        UARL's samples per time step. ``None`` is the backbone's default.
    """

    backbone: str
    channels: int
    classes: tuple[int, ...]
    dilations: tuple[tuple[int, ...], ...] = ()
    width: int = DEFAULT_WIDTH
    attention: Attention = DEFAULT_ATTENTION
    boundary_stages: int | None = None
    uarl: bool = False
    samples: int | None = None
    custom_backbone: CustomBackbone | None = None

    def __post_init__(self) -> None:
        check_range("--width", self.width, 2, MAX_WIDTH)
        if "dilations" in self.spec.options:
            resolve_dilations(self.spec, dilations=self.dilations)
        check_range("--samples", self.samples or 0, 0, MAX_SAMPLES)
        check_range("The number of boundary stages", self.boundary_stages or 1, 1, MAX_STAGES)

    @property
    def spec(self) -> BackboneSpec:
        custom = self.custom_backbone
        if custom and custom.backbone_class is None:
            return BackboneSpec(custom.name)
        return get_backbone_spec(custom.backbone_class if custom else self.backbone)

    @property
    def receptive_field(self) -> int | None:
        """The time steps on each side that can affect an output, or ``None`` if unbounded."""
        compute_field = self.spec.receptive_field
        return compute_field(self) if compute_field else None

    def bind_backbone_class(self, backbone_class: type | None, location: object) -> Architecture:
        """Attach the caller's class to an architecture that was read from ``location``."""
        custom = self.custom_backbone
        if custom is None:
            if backbone_class is not None:
                raise InputError(
                    f"{location} uses the built-in backbone {self.backbone}. Omit backbone=."
                )
            return self
        remedy = f"In Python, call actsure.load_model(path, backbone={custom.name})."
        if backbone_class is None:
            raise InputError(
                f"{location} uses the custom backbone {custom.name}, and a model file contains "
                f"no code. {remedy}"
            )
        title = get_backbone_spec(backbone_class).title
        if (name := getattr(backbone_class, "__name__", title)) != custom.name:
            raise InputError(
                f"{location} uses the custom backbone {custom.name}, not {name}. {remedy}"
            )
        return replace(self, custom_backbone=replace(custom, backbone_class=backbone_class))


def create_architecture(
    backbone: str | type,
    channels: int,
    classes: tuple[int, ...],
    *,
    backbone_config: Mapping[str, Any] | None = None,
    stages: int | None = None,
    layers: int | None = None,
    dilations: Dilations | None = None,
    width: int | None = None,
    attention: Attention | None = None,
    uarl: bool = False,
    samples: int | None = None,
) -> Architecture:
    """Resolve training options. Sizes that do not apply to ``backbone`` have no effect."""
    spec = get_backbone_spec(backbone)
    if isinstance(backbone, str):
        if backbone_config is not None:
            raise InputError(
                f"backbone_config applies only to a backbone class, not to '{backbone}'. Omit it."
            )
        name, custom = backbone, None
    else:
        config = _normalise_backbone_config({} if backbone_config is None else backbone_config)
        name, custom = CUSTOM_BACKBONE, CustomBackbone(backbone.__name__, config, backbone)
    return Architecture(
        name,
        channels,
        classes,
        resolve_dilations(spec, stages, layers, dilations) if "dilations" in spec.options else (),
        DEFAULT_WIDTH if width is None else width,
        attention or DEFAULT_ATTENTION,
        uarl=uarl,
        samples=samples,
        custom_backbone=custom,
    )


def _normalise_backbone_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Round-trip through JSON, so that training and loading pass the class equal arguments."""
    try:
        return dict(json.loads(json.dumps({**config}, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"backbone_config cannot be stored as a JSON object ({error}). Pass a mapping of "
            "numbers, strings, booleans, None, lists and mappings."
        ) from error


def resolve_dilations(
    spec: BackboneSpec,
    stages: int | None = None,
    layers: int | None = None,
    dilations: Dilations | None = None,
) -> tuple[tuple[int, ...], ...]:
    """Return the dilation of each layer of each stage: by default 4 stages of 1, 2, 4 ... 512.

    ``dilations`` is either one sequence for all stages, or one sequence for each stage.
    """
    stage_count = 4 if stages is None else stages
    check_range("--stages", stage_count, 1, MAX_STAGES)
    if dilations is None:
        layer_count = 10 if layers is None else layers
        check_range("--layers", layer_count, 1, 24)
        depths = [layer_count + spec.extra_first_stage_layers] + [layer_count] * (stage_count - 1)
        by_stage = [tuple(2**layer for layer in range(depth)) for depth in depths]
    else:
        by_stage = [tuple(item) for item in dilations if isinstance(item, Sequence)]
        if not by_stage:
            shared = tuple(int(item) for item in dilations if not isinstance(item, Sequence))
            by_stage = [shared] * stage_count
        if stages not in (None, len(by_stage)) or layers not in (None, len(by_stage[-1])):
            raise InputError("--dilations disagrees with --stages or --layers. Pass it alone.")
    check_range("The number of stages", len(by_stage), 1, MAX_STAGES)
    for stage_dilations in by_stage:
        check_range("The number of layers", len(stage_dilations), 1, MAX_LAYERS)
        for dilation in stage_dilations:
            check_range(f"A dilation of {spec.title}", dilation, 1, spec.max_dilation)
    return tuple(by_stage)
