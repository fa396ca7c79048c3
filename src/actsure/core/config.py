"""Training settings as the user specifies them, and the preprocessing of features."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from actsure.core.architecture import (
    BACKBONE_OPTIONS,
    Architecture,
    Attention,
    Dilations,
    create_architecture,
    get_backbone_spec,
)
from actsure.core.dataset import Dataset
from actsure.core.defaults import (
    DEFAULT_BACKBONE,
    DEFAULT_DAE_LOSS,
    DEFAULT_METHOD,
    DEFAULT_RECIPE,
    DEFAULT_SEED,
)
from actsure.core.options import check_choice, check_range
from actsure.core.timebase import check_event_tolerance, check_rate, check_working_rate
from actsure.errors import InputError

Recipe = Literal["default", "paper", "robust"]
Method = Literal["dae", "dae-mt", "usdl", "musdl", "svr", "lstm"]
Loss = Literal["gaussian", "sampled", "combined", "weighted"]

UARL_ONLY_TERMS = ("rec", "s_unc", "reg")
MAX_UPSAMPLING_FACTOR = 4

_MAX_MEMBER_COUNT = 32
_SCORING_VIDEO_RATES = (1, 2, 5, 10, 15)
_MIN_TIME_STEPS_PER_CLIP = 64


@dataclass(frozen=True)
class UARLWeights:
    """The weights of UARL's five loss terms. The defaults are those of the paper's equation 12.

    Without UARL, ``pre`` and ``s_pre`` weight the cross-entropy and smoothing of every stage.

    Attributes
    ----------
    pre
        L_pre: the samples' cross-entropy.
    rec
        L_rec: the samples' distance from the features.
    s_pre
        L_s-pre: the samples' smoothing. ``None`` is the backbone's default weight.
    s_unc
        L_s-unc: the change of the variance from frame to frame.
    reg
        L_reg: the divergence from a standard normal.
    """

    pre: float = 1.0
    rec: float = 0.01
    s_pre: float | None = None
    s_unc: float = 0.15
    reg: float = 1e-4

    def __post_init__(self) -> None:
        for name, weight in asdict(self).items():
            check_range(f"The loss weight {name}", weight or 0, 0, 1e6)


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """The settings that segmenters and scorers share. ``None`` selects the recipe's value."""

    recipe: Recipe = DEFAULT_RECIPE
    epochs: int | None = None
    learning_rate: float | None = None
    seed: int = DEFAULT_SEED

    def __post_init__(self) -> None:
        check_choice("--recipe", self.recipe, get_args(Recipe))
        check_range("--seed", self.seed, 0, 2**32 - 1)
        if self.epochs is not None:
            check_range("--epochs", self.epochs, 1, 100_000)
        if self.learning_rate is not None:
            check_range("--learning-rate", self.learning_rate, 1e-8, 1)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(FitSettings):
    """The user's settings for a segmenter. ``None`` selects the recipe's value.

    ``rate`` is only recorded in ``overrides``. Training reads ``Dataset.rate``.
    """

    backbone: str | type = DEFAULT_BACKBONE
    backbone_config: Mapping[str, Any] | None = None
    uarl: bool = True
    samples: int | None = None
    loss_weight: Mapping[str, float] = field(default_factory=dict)
    stages: int | None = None
    layers: int | None = None
    width: int | None = None
    dilations: Dilations | None = None
    attention: Attention | None = None
    channel_masking: float | None = None
    rate: float | None = None
    members: int | None = None
    event_tolerance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._move_backbone_options()
        check_choice("--attention", self.attention, get_args(Attention))
        for name in self.loss_weight:
            check_choice("The name in --loss-weight", name, list(asdict(UARLWeights())))
        UARLWeights(**self.loss_weight)
        if self.channel_masking is not None:
            check_range("--channel-masking", self.channel_masking, 0, 0.99)
        if self.members is not None:
            check_range("--members", self.members, 1, _MAX_MEMBER_COUNT)
        if self.rate is not None:
            check_rate(self.rate, "--rate")
        check_event_tolerance(self.event_tolerance)
        self.build_architecture(channels=1, classes=(2,))
        self._check_applicable()

    def _move_backbone_options(self) -> None:
        """Move the options that the backbone's spec declares from ``backbone_config`` to fields.

        They then override the recipe, and determine the architecture and its receptive field.
        """
        if isinstance(self.backbone, str) or not isinstance(self.backbone_config, Mapping):
            return
        config, spec = dict(self.backbone_config), get_backbone_spec(self.backbone)
        for name in BACKBONE_OPTIONS:
            if name not in spec.options or (value := config.pop(name, None)) is None:
                continue
            if getattr(self, name) not in (None, value):
                raise InputError(
                    f"{name} is {getattr(self, name)}, but backbone_config sets it to {value}. "
                    "Leave one of the two out."
                )
            object.__setattr__(self, name, value)
        object.__setattr__(self, "backbone_config", config)

    def _check_applicable(self) -> None:
        """Reject an option that the other settings leave without effect."""
        if self.recipe == "paper" and self.members not in (None, 1):
            raise InputError(
                f"--members is {self.members}, but --recipe paper trains one network. Leave one "
                "of the two out."
            )
        if self.recipe == "paper" and self.event_tolerance is not None:
            raise InputError(
                "--event-tolerance has no effect with --recipe paper, which cannot learn point "
                "events. Leave one of the two out."
            )
        get_backbone_spec(self.backbone).check_options(self.overrides)
        if self.uarl:
            return
        # A value of 0 agrees with the absence of UARL.
        uarl_options = {
            f"--loss-weight {term}": self.loss_weight.get(term) for term in UARL_ONLY_TERMS
        }
        for option, value in {"--samples": self.samples, **uarl_options}.items():
            if value:
                raise InputError(
                    f"{option} applies only to UARL, which --no-uarl switches off. Leave one of "
                    "the two out."
                )
        if self.loss_weight.get("pre") == 0:
            raise InputError(
                "--loss-weight pre=0 with --no-uarl leaves no loss that uses the labels. Give a "
                "positive weight."
            )

    @property
    def overrides(self) -> dict[str, Any]:
        """The options that override the recipe's values."""
        options = {
            "samples": self.samples,
            "loss_weight": self.loss_weight,
            "stages": self.stages,
            "layers": self.layers,
            "width": self.width,
            "dilations": self.dilations,
            "attention": self.attention,
            "channel_masking": self.channel_masking,
            "rate": self.rate,
            "epochs": self.epochs,
            "learning_rate": self.learning_rate,
            "members": self.members,
        }
        return {name: value for name, value in options.items() if value not in (None, {})}

    def build_architecture(self, channels: int, classes: tuple[int, ...]) -> Architecture:
        return create_architecture(
            self.backbone,
            channels,
            classes,
            backbone_config=self.backbone_config,
            stages=self.stages,
            layers=self.layers,
            dilations=self.dilations,
            width=self.width,
            attention=self.attention,
            uarl=self.uarl,
            samples=self.samples,
        )


@dataclass(frozen=True)
class Preprocessing:
    """How a recording's features are converted to a network's time steps.

    Attributes
    ----------
    rate
        Time steps per second. ``None`` keeps every frame of the input.
    average
        Whether downsampling averages frames. Otherwise it selects them.
    stack_size
        The number of rows concatenated into each time step, which preserves fast signals.
    activity_rate
        The rate at which each channel's mean absolute difference is added as a further channel,
        for the same reason. ``None`` adds none.
    centring_fraction
        The fraction of the recording's mean that is subtracted.
    """

    rate: float | None
    average: bool = False
    stack_size: int = 1
    activity_rate: float | None = None
    centring_fraction: float = 0.0

    def __post_init__(self) -> None:
        check_range("The number of stacked time steps", self.stack_size, 1, 4096)


@dataclass(frozen=True)
class ScoreSettings(FitSettings):
    """The user's settings for a scorer. ``None`` selects the recipe's value."""

    method: Method = DEFAULT_METHOD
    loss: Loss | None = None
    difficulty: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("--method", self.method, get_args(Method))
        check_choice("--loss", self.loss, get_args(Loss))
        if self.loss and not self.is_dae:
            raise InputError(f"--loss is for dae and dae-mt, not {self.method}. Leave it out.")
        if not isinstance(self.difficulty, bool | None):
            raise InputError(
                "In training, difficulty is True or False. Put the difficulties themselves in a "
                "column 'difficulty' of the scores."
            )

    @property
    def is_dae(self) -> bool:
        return self.method in ("dae", "dae-mt")

    @property
    def dae_loss(self) -> Loss:
        return self.loss or ("combined" if self.recipe == "paper" else DEFAULT_DAE_LOSS)


def choose_scoring_rate(training: Dataset) -> float:
    """Return a scorer's feature rate. Videos get a lower one, as each time step is encoded."""
    frame_rate = training.min_frame_rate
    check_working_rate(training.rate, frame_rate)
    if training.rate or not training.recordings[0].modality.is_deferred:
        return training.rate or frame_rate
    median_duration = np.median(
        [score.seconds or r.grid.duration for r in training for score in r.scores]
    )
    sufficient_rates = (
        rate for rate in _SCORING_VIDEO_RATES if rate * median_duration >= _MIN_TIME_STEPS_PER_CLIP
    )
    return min(frame_rate, next(sufficient_rates, _SCORING_VIDEO_RATES[-1]))
