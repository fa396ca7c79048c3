"""The default, robust and paper recipes, which resolve the user's settings to a `TrainingConfig`.

docs/training.md gives the reason for each rule.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from actsure.core.architecture import Architecture, get_backbone_spec
from actsure.core.config import MAX_UPSAMPLING_FACTOR, Preprocessing, TrainSettings, UARLWeights
from actsure.core.dataset import Dataset
from actsure.core.defaults import DEFAULT_MEMBER_COUNT, DEFAULT_SAMPLE_COUNT, DEFAULT_STAGE_COUNT
from actsure.core.timebase import check_working_rate
from actsure.estimators.kernel import MAX_KERNEL_CHANNELS
from actsure.estimators.models import MAX_PROBE_CHANNELS
from actsure.modalities import get_modality
from actsure.segmentation.auxiliary import choose_auxiliary_tracks
from actsure.segmentation.config import Augmentation, TrainingConfig
from actsure.segmentation.dataset_statistics import (
    SegmentDurations,
    detect_label_leakage,
    has_boundaries_within_steps,
    measure_segment_durations,
    measure_variance_loss,
)
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.targets import Targets, get_class_counts
from actsure.segmentation.windows import count_windows, find_labelled_regions

_PAPER_UARL_EPOCHS = 200

# Maps a video's feature rate to the number of time steps that a short segment needs at that rate.
_MIN_STEPS_BY_VIDEO_RATE = {2: 8, 5: 6, 10: 6, 15: 4}
_MAX_VIDEO_RATE = 30
_MAX_STACKED_CHANNELS = 128
_MAX_VARIANCE_LOSS = 0.35
_MIN_WIDE_CHANNELS = 64
_MIN_WINDOW_LENGTH, _MAX_WINDOW_LENGTH = 1024, 4096
_MIN_BATCH_COUNT = 200
# Maps a total class count to the width that is sufficient up to it, on small training sets.
_WIDTH_BY_CLASS_COUNT = {16: 32, 24: 48}
_MIN_ROBUST_WIDTH = 48
_MAX_SMALL_STEP_COUNT = 250_000
# In multiples of a short segment's length.
_TREE_WINDOW_SCALES = (0.33, 1, 3.3, 11)
_KERNEL_WINDOW_SCALES = (0.17, 0.5, 1.4, 3.3, 8, 22)


class _TrainingBudget(NamedTuple):
    """An optimiser's epochs on narrow, wide and robust inputs, and its other settings."""

    epochs: int
    wide_epochs: int
    robust_epochs: int
    min_epochs: int
    max_batch_count: int
    weight_decay: float


_MUON_BUDGET = _TrainingBudget(28, 10, 28, min_epochs=4, max_batch_count=1100, weight_decay=0.1)
_ADAMW_BUDGET = _TrainingBudget(50, 24, 50, min_epochs=8, max_batch_count=3000, weight_decay=0.05)


def choose_feature_rate(settings: TrainSettings, training_set: Dataset) -> float:
    """Return the network's time steps per second: by default, enough to resolve short segments."""
    return _choose_rate_and_stack_size(settings, training_set)[0]


def choose_preprocessing(settings: TrainSettings, training_set: Dataset) -> Preprocessing:
    """Return the preprocessing of the default and robust recipes, without centring."""
    rate, stack_size = _choose_rate_and_stack_size(settings, training_set)
    needs_activity = (
        get_modality(training_set.input_format.recipe.kind).has_raw_signals
        and measure_variance_loss(training_set, rate * stack_size) > _MAX_VARIANCE_LOSS
    )
    activity_rate = training_set.min_frame_rate if needs_activity else None
    return Preprocessing(rate, average=True, stack_size=stack_size, activity_rate=activity_rate)


def configure_paper_recipe(settings: TrainSettings, training_set: Dataset) -> TrainingConfig:
    spec = get_backbone_spec(settings.backbone)
    return TrainingConfig(
        "paper",
        settings.build_architecture(
            training_set.input_format.channels, get_class_counts(training_set)
        ),
        Preprocessing(choose_feature_rate(settings, training_set)),
        epochs=settings.epochs or (_PAPER_UARL_EPOCHS if settings.uarl else spec.paper_epochs),
        learning_rate=settings.learning_rate or spec.paper_learning_rate,
        schedule=spec.paper_schedule,
        weight_decay=spec.paper_weight_decay,
        channel_masking=_resolve_channel_masking(settings),
        loss_weights=UARLWeights(**settings.loss_weight),
        seed=settings.seed,
        overrides=settings.overrides,
    )


def configure_ensemble_recipe(
    settings: TrainSettings,
    training_set: Dataset,
    store: FeatureStore,
    targets: Targets,
    durations: SegmentDurations,
) -> TrainingConfig:
    """Resolve the default or robust recipe. The default selects robust on label leakage."""
    preprocessing, spec = store.preprocessing, get_backbone_spec(settings.backbone)
    rate, stack_size = preprocessing.rate, preprocessing.stack_size
    assert rate
    is_wide = training_set.input_format.channels >= _MIN_WIDE_CHANNELS
    can_fit_probe = store.channel_count <= MAX_PROBE_CHANNELS
    # Only an external extractor can have been trained on these labels.
    is_robust = settings.recipe == "robust" or (
        is_wide
        and can_fit_probe
        and get_modality(training_set.input_format.recipe.kind).is_external
        and detect_label_leakage(store, targets)
    )

    # Correcting unreliable features takes a wider context.
    layer_count = math.ceil(math.log2(durations.long * rate + 1)) + (3 if is_robust else 0)
    architecture = _resolve_architecture(
        settings,
        store.channel_count * stack_size,
        targets.class_counts,
        # The context around short spans takes most of the time, so they get half as much.
        min(10, max(6, layer_count)) - durations.is_extrapolated,
        _choose_width(targets, stack_size, is_robust) if spec.uses_muon else None,
    )
    max_dilation = max(architecture.dilations[-1]) if architecture.dilations else 0
    window_length = min(_MAX_WINDOW_LENGTH, max(_MIN_WINDOW_LENGTH, 8 * max_dilation))
    regions = find_labelled_regions(store, targets, range(len(training_set)), architecture)
    window_count = int(count_windows(regions, window_length * stack_size).sum())
    epoch_length = int(np.diff(regions).sum()) / stack_size
    budget = _MUON_BUDGET if spec.uses_muon else _ADAMW_BUDGET
    epochs = settings.epochs or _choose_epochs(
        budget,
        budget.robust_epochs if is_robust else budget.wide_epochs if is_wide else budget.epochs,
        epoch_length / window_length if spec.uses_muon else window_count,
        window_count,
    )
    batch_length = min(window_length, math.ceil(epochs * epoch_length / _MIN_BATCH_COUNT))
    short_row_count = durations.short * rate * stack_size
    has_kernel = needs_kernel(store, durations)
    window_scales = _KERNEL_WINDOW_SCALES if has_kernel else _TREE_WINDOW_SCALES
    config = TrainingConfig(
        "default",
        architecture,
        preprocessing,
        epochs=epochs,
        learning_rate=settings.learning_rate or spec.learning_rate,
        schedule="linear",
        weight_decay=budget.weight_decay,
        optimiser="Muon" if spec.uses_muon else "AdamW",
        channel_masking=_resolve_channel_masking(settings),
        loss_weights=UARLWeights(**settings.loss_weight),
        seed=settings.seed,
        member_count=settings.members or DEFAULT_MEMBER_COUNT,
        window_length=window_length,
        batch_length=batch_length if spec.uses_muon else 1,
        dropout=spec.dropout,
        augmentation=Augmentation(
            max_log_speed=0.2,
            log_gain_std=0.15,
            offset_std=0.15,
            channel_dropout=0.3 if is_wide else 0.0,
        ),
        tree_window_lengths=tuple(
            max(1, round(scale * short_row_count)) for scale in window_scales
        ),
        upsampling_factor=_choose_upsampling_factor(training_set, rate),
        overrides=settings.overrides,
    )
    if not is_robust:
        return config
    return replace(
        config,
        recipe="robust",
        is_recipe_inferred=settings.recipe != "robust",
        preprocessing=replace(preprocessing, centring_fraction=0.5),
        learning_rate=settings.learning_rate or spec.robust_learning_rate,
        dropout=spec.dropout if spec.uses_muon else None,
        augmentation=Augmentation(
            max_log_speed=0.2,
            offset_std=0.3,
            channel_dropout=0.3,
            cutmix_fraction=0.5,
            cutmix_length=max(1.0, 1.5 * short_row_count),
            max_mixup_weight=0.4,
        ),
        tree_window_lengths=(),
        has_linear_probe=can_fit_probe,
    )


def needs_kernel(store: FeatureStore, durations: SegmentDurations) -> bool:
    """Return whether kernel regression joins the trees: for short spans of few channels."""
    return durations.is_extrapolated and store.channel_count <= MAX_KERNEL_CHANNELS


def _choose_width(targets: Targets, stack_size: int, is_robust: bool) -> int | None:
    """Return a width below the backbone's default, or ``None`` for many classes or many labels."""
    if targets.rows.labelled_mask.any(1).sum() > _MAX_SMALL_STEP_COUNT * stack_size:
        return None
    class_count = sum(targets.class_counts)
    for max_class_count, width in _WIDTH_BY_CLASS_COUNT.items():
        if class_count <= max_class_count:
            return max(width, _MIN_ROBUST_WIDTH) if is_robust else width
    return None


def _choose_epochs(
    budget: _TrainingBudget, nominal_epochs: int, min_batch_count: float, max_batch_count: int
) -> int:
    """Bound the batches of a training, given the fewest and the most that an epoch can have."""
    max_epochs = max(budget.min_epochs, int(budget.max_batch_count / min_batch_count))
    return max(min(nominal_epochs, max_epochs), math.ceil(_MIN_BATCH_COUNT / max_batch_count))


def _choose_rate_and_stack_size(
    settings: TrainSettings, training_set: Dataset
) -> tuple[float, int]:
    frame_rate, requested_rate = training_set.min_frame_rate, training_set.rate
    is_deferred = training_set.recordings[0].modality.is_deferred
    check_working_rate(requested_rate, frame_rate)
    if settings.recipe == "paper" or (is_deferred and requested_rate):
        return requested_rate or frame_rate, 1
    auxiliary_tracks = choose_auxiliary_tracks(training_set, settings)
    short_duration = measure_segment_durations(training_set, auxiliary_tracks).short
    if is_deferred:
        # Extraction time is proportional to the rate, so take the lowest that is sufficient.
        sufficient_rates = (
            rate
            for rate, min_step_count in _MIN_STEPS_BY_VIDEO_RATE.items()
            if round(rate * short_duration) >= min_step_count
        )
        return min(frame_rate, next(sufficient_rates, _MAX_VIDEO_RATE)), 1
    if requested_rate:
        frames_per_step = frame_rate / requested_rate
    else:
        # A short segment of n frames becomes about sqrt(n) time steps of sqrt(n) frames each.
        frames_per_step = 0.9 * math.sqrt(short_duration * frame_rate)
    stride = max(1, int(1e-6 + frames_per_step))
    stack_size = min(stride, max(1, _MAX_STACKED_CHANNELS // training_set.input_format.channels))
    return requested_rate or frame_rate / (stride - stride % stack_size), stack_size


def _resolve_architecture(
    settings: TrainSettings,
    channel_count: int,
    class_counts: tuple[int, ...],
    layer_count: int,
    width: int | None,
) -> Architecture:
    """Fill in the sizes that the backbone accepts and the user did not specify."""
    options = get_backbone_spec(settings.backbone).options
    if "layers" in options and settings.layers is None and settings.dilations is None:
        settings = replace(settings, layers=layer_count)
    if "width" in options and settings.width is None:
        settings = replace(settings, width=width)
    has_stage_dilations = any(isinstance(item, Sequence) for item in settings.dilations or ())
    if "stages" in options and settings.stages is None and not has_stage_dilations:
        settings = replace(settings, stages=DEFAULT_STAGE_COUNT)
    if settings.uarl and settings.samples is None:
        settings = replace(settings, samples=DEFAULT_SAMPLE_COUNT)
    return settings.build_architecture(channel_count, class_counts)


def _resolve_channel_masking(settings: TrainSettings) -> float:
    if settings.channel_masking is None:
        return get_backbone_spec(settings.backbone).channel_masking
    return settings.channel_masking


def _choose_upsampling_factor(training_set: Dataset, feature_rate: float) -> int:
    if not has_boundaries_within_steps(training_set, feature_rate):
        return 1
    frames_per_step = int(training_set.min_frame_rate / feature_rate + 1e-6)
    return min(MAX_UPSAMPLING_FACTOR, max(1, frames_per_step))
