"""The resolved settings of one training, and their record in a model's header."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from actsure import __version__
from actsure.core.architecture import Architecture
from actsure.core.config import UARL_ONLY_TERMS, Preprocessing, Recipe, UARLWeights
from actsure.core.dataset import Dataset
from actsure.core.headers import SegmenterHeader
from actsure.core.run_length import IGNORE_INDEX
from actsure.storage.model_file import describe_architecture, describe_preprocessing
from actsure.storage.schema import Converter, Key, Schema


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The random transformations of each training window, whose channels are standardised.

    Attributes
    ----------
    max_log_speed
        Time warping: the maximum absolute logarithm of the speed factor.
    log_gain_std, offset_std
        The standard deviations of the logarithm of each channel's gain, and of its offset.
    channel_dropout
        The probability that a channel is set to its mean.
    cutmix_fraction, cutmix_length
        The mean fraction of rows that are overlaid with random spans of the training set, and the
        mean length of those spans in rows. The targets are not changed.
    max_mixup_weight
        The maximum weight of a random span that is mixed into the entire window.
    """

    max_log_speed: float = 0.0
    log_gain_std: float = 0.0
    offset_std: float = 0.0
    channel_dropout: float = 0.0
    cutmix_fraction: float = 0.0
    cutmix_length: float = 1.0
    max_mixup_weight: float = 0.0


@dataclass(frozen=True)
class TrainingConfig:
    """Every setting of one training, as resolved by a recipe.

    Attributes
    ----------
    schedule
        The learning rate is constant, is halved on a plateau, or has a linear warm-up and decay.
    optimiser
        Muon updates the residual layers, and leaves the other parameters to AdamW.
    window_length
        The nominal length of a training window in time steps. ``None`` is an entire recording.
    batch_length
        The nominal number of time steps in a batch, over all its windows.
    dropout
        ``None`` is the backbone's default.
    tree_window_lengths
        The lengths, in rows before stacking, of the windows whose statistics are the input of
        the boosted trees. If empty, no trees are trained.
    has_linear_probe
        Whether each member fits one, to detect features that are less separable than in training.
    upsampling_factor
        The number of output time steps for each time step of the network.
    overrides
        The options that replaced the recipe's values, as the user specified them.
    is_recipe_inferred
        Whether ``recipe`` was selected from the data, in place of the default recipe.
    """

    recipe: Recipe
    architecture: Architecture
    preprocessing: Preprocessing
    epochs: int
    learning_rate: float
    schedule: Literal["constant", "plateau", "linear"] = "constant"
    weight_decay: float = 0.0
    optimiser: Literal["Adam", "AdamW", "Muon"] = "Adam"
    channel_masking: float = 0.0
    loss_weights: UARLWeights = field(default_factory=UARLWeights)
    seed: int = 0
    member_count: int = 1
    window_length: int | None = None
    batch_length: int = 1
    dropout: float | None = None
    augmentation: Augmentation = field(default_factory=Augmentation)
    tree_window_lengths: tuple[int, ...] = ()
    has_linear_probe: bool = False
    upsampling_factor: int = 1
    overrides: Mapping[str, Any] = field(default_factory=dict)
    is_recipe_inferred: bool = False


# The keys and values under ``training`` in a model's header, which ``inspect --json`` prints.
_LOSS_WEIGHTS = Schema(UARLWeights, pre="pre", rec="rec", s_pre="s_pre", s_unc="s_unc", reg="reg")
_AUGMENTATION = Schema(
    Augmentation,
    max_log_speed="warp",
    log_gain_std="gain",
    offset_std="offset",
    channel_dropout="hidden",
    cutmix_fraction="swapped",
    cutmix_length="swap_rows",
    max_mixup_weight="mixed",
)
_SCHEDULE = Converter(
    lambda name: "rise and fall" if name == "linear" else name,
    lambda name: "linear" if name == "rise and fall" else name,
)
_TRAINING_CONFIG = Schema(
    TrainingConfig,
    recipe="recipe",
    architecture="architecture",
    preprocessing="rows",
    epochs="epochs",
    learning_rate="learning_rate",
    schedule=Key("schedule", _SCHEDULE),
    weight_decay="weight_decay",
    optimiser="optimiser",
    channel_masking="channel_masking",
    loss_weights=Key("loss_weights", _LOSS_WEIGHTS),
    seed="seed",
    member_count="members",
    window_length="window",
    batch_length="batch_length",
    dropout="dropout",
    augmentation=Key("augmentation", _AUGMENTATION),
    tree_window_lengths="summaries",
    has_linear_probe="linear_rule",
    upsampling_factor="detail",
    overrides="overrides",
    is_recipe_inferred="is_recipe_inferred",
)


def build_header(config: TrainingConfig, training_set: Dataset) -> SegmenterHeader:
    """Return the header of an uncalibrated model with one member."""
    labelled_seconds = sum(
        max(float(runs.lengths[runs.class_indices != IGNORE_INDEX].sum()) for runs in r.labels)
        for r in training_set
        if r.labels
    )
    provenance = {
        "recordings": list(training_set.names),
        "labelled_seconds": round(labelled_seconds, 1),
        "raters": sorted({name for r in training_set for name in r.rater_labels if name}),
        "actsure": __version__,
    }
    return SegmenterHeader(
        config.architecture,
        training_set.tracks,
        training_set.input_format,
        config.preprocessing,
        training_set.semantics,
        config.seed,
        _describe_config(config) | provenance,
        tree_window_lengths=config.tree_window_lengths,
        upsampling_factor=config.upsampling_factor,
        training_hashes=tuple(
            recording.content_hash for recording in training_set if recording.content_hash
        ),
    )


def record_precision(header: SegmenterHeader, dtype: torch.dtype) -> SegmenterHeader:
    """Add the training precision, which a worker resolves from its hardware."""
    precision = str(dtype).removeprefix("torch.")
    return replace(header, training={**header.training, "precision": precision})


def _describe_config(config: TrainingConfig) -> dict[str, Any]:
    """Return every setting as JSON values, with the backbone's defaults filled in."""
    architecture, spec = config.architecture, config.architecture.spec
    document = _TRAINING_CONFIG.encode(config)
    document["architecture"] = describe_architecture(architecture)
    document["rows"] = describe_preprocessing(config.preprocessing)
    loss_weights = document["loss_weights"]
    if loss_weights["s_pre"] is None:
        loss_weights["s_pre"] = spec.smoothing
    if not architecture.uarl:
        loss_weights |= dict.fromkeys(UARL_ONLY_TERMS, 0.0)
    elif architecture.samples is None:
        document["architecture"]["samples"] = spec.uarl_samples
    for option in {"attention", "dilations", "width"}.difference(spec.options):
        del document["architecture"][option]
    if "dropout" not in spec.options:
        del document["dropout"]
    elif config.dropout is None:
        document["dropout"] = spec.paper_dropout
    document["rate"] = config.preprocessing.rate
    return json.loads(json.dumps(document))  # Tuples become lists, as in a loaded model.
