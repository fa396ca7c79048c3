"""``train``, and the steps that it shares with ``cross_validate``."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from actsure.api.model import Model, check_device
from actsure.core.architecture import Attention, Dilations
from actsure.core.config import (
    FitSettings,
    Loss,
    Method,
    Recipe,
    ScoreSettings,
    TrainSettings,
    choose_scoring_rate,
)
from actsure.core.dataset import Dataset, Split
from actsure.core.options import (
    LABEL_ONLY_NAMES,
    SCORE_ONLY_NAMES,
    Axis,
    DataOptions,
    Gaps,
    Keywords,
    LabelOptions,
    LabelSemantics,
    ReadOptions,
    ScoreOptions,
    Trim,
    build_config,
    check_unused_options,
    format_flag,
    get_field_names,
    get_specified_names,
)
from actsure.dataset.loading import (
    DataInput,
    GroupInput,
    KeypointMapInput,
    LabelInput,
    Names,
    PathInput,
    ScoreInput,
    StreamOffsetInput,
    build_dataset,
)
from actsure.dataset.splits import select_training_set
from actsure.errors import InputError, format_names
from actsure.io.files import check_output
from actsure.modalities import get_modality
from actsure.nn.backbone import Backbone
from actsure.runtime.devices import use_default_torch_state
from actsure.runtime.options import Precision, Runtime
from actsure.scoring.training import resolve_target, train_scorers
from actsure.segmentation.recipes import choose_feature_rate
from actsure.segmentation.targets import check_single_rater
from actsure.segmentation.training import encode_splits, train_segmenters

_COMMON_KEYWORDS = get_field_names(FitSettings) | {"rate"}
_SEGMENTER_KEYWORDS = (get_field_names(TrainSettings) | LABEL_ONLY_NAMES) - _COMMON_KEYWORDS
_SCORER_KEYWORDS = (get_field_names(ScoreSettings) | SCORE_ONLY_NAMES) - _COMMON_KEYWORDS
_LOADING_KEYWORDS = {"labels", "scores", "groups"} | (
    get_field_names(ReadOptions, LabelOptions, LabelSemantics, ScoreOptions) - _COMMON_KEYWORDS
)


@use_default_torch_state()
def train(
    data: DataInput | Dataset,
    labels: LabelInput | None = None,
    *,
    scores: ScoreInput | None = None,
    groups: GroupInput | None = None,
    split: int | str | None = None,
    output: PathInput | None = None,
    overwrite: bool = False,
    # Recordings
    fps: float | None = None,
    rate: float | None = None,
    encoder: PathInput | None = None,
    close_up: bool | None = None,
    channel_axis: int | None = None,
    time_column: str | None = None,
    sensor_time_unit: str | None = None,
    channels: Names | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    vertical_axis: Axis | None = None,
    keypoint_map: KeypointMapInput | None = None,
    stream: Sequence[DataInput] | PathInput | None = None,
    stream_offset: StreamOffsetInput | None = None,
    # Labels
    background: Names | None = None,
    unlabelled: Names | None = None,
    gaps: Gaps | None = None,
    track: Names | None = None,
    trim: Trim | None = None,
    format: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    label_fps: float | None = None,
    recording_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    rater_column: str | None = None,
    rater: str | None = None,
    label_sets: str | None = None,
    labelled_spans: Sequence[PathInput] | PathInput | None = None,
    event_tolerance: float | None = None,
    # Scores
    score_column: str | None = None,
    score_range: Sequence[float] | None = None,
    task: str | None = None,
    method: Method | None = None,
    loss: Loss | None = None,
    difficulty: bool | None = None,
    # Method
    recipe: Recipe | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    backbone: str | type[Backbone] | None = None,
    backbone_config: Mapping[str, object] | None = None,
    uarl: bool | None = None,
    members: int | None = None,
    learning_rate: float | None = None,
    samples: int | None = None,
    loss_weight: Mapping[str, float] | None = None,
    stages: int | None = None,
    layers: int | None = None,
    width: int | None = None,
    dilations: Dilations | None = None,
    attention: Attention | None = None,
    channel_masking: float | None = None,
    # Machine
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    worker_timeout: float | None = None,
) -> Model:
    """Train a segmenter on labels, a scorer on scores, or on both a model that does both.

    Recordings that the data marks as test are excluded. The same seed gives the same model. After
    an interruption, the same call resumes from its last checkpoint.

    The keywords that are not described here are the options of ``actsure train``. ``None``
    selects an option's default. An option that cannot apply raises ``InputError``.

    Parameters
    ----------
    data, labels, scores, groups
        As for ``load_dataset``; or ``data`` is a ``Dataset``.
    output
        The path at which to save the model. An existing file is replaced only with ``overwrite``.
    backbone
        The name of a built-in backbone, or a subclass of ``actsure.nn.Backbone``.
    backbone_config
        Keywords for that subclass, which is built as ``backbone(channels, classes,
        **backbone_config)``. The model file stores them, so they must be JSON values.
    loss_weight
        Weights by loss term, such as ``{"rec": 0}``.
    dilations
        One list for all stages, or a list for each stage.
    """
    options = TrainingOptions.from_keywords(locals())
    if output:
        check_output(Path(output), overwrite)
    dataset = load_training_dataset(data, labels, scores, groups, options)
    training_split = Split(select_training_set(dataset, split).names, ())
    with train_splits(dataset, [training_split], options, "Training") as ((model, _),):
        if output:
            model.save(output, overwrite=overwrite)
    return model


@dataclass(frozen=True)
class TrainingOptions:
    """The validated options of one call. ``specified_names`` are the keywords that were given."""

    segmenter: TrainSettings
    scorer: ScoreSettings
    data: DataOptions
    runtime: Runtime
    specified_names: frozenset[str]

    @classmethod
    def from_keywords(cls, keywords: Keywords) -> TrainingOptions:
        segmenter = build_config(TrainSettings, keywords)
        scorer = build_config(ScoreSettings, keywords)
        if scorer.recipe == "robust":  # Only segmenters have this recipe.
            scorer = replace(scorer, recipe="default")
        data, runtime = DataOptions.from_keywords(keywords), build_config(Runtime, keywords)
        if segmenter.recipe == "paper":
            read_options = replace(data.read_options, close_up=bool(data.read_options.close_up))
            data = replace(data, read_options=read_options)
        check_device(runtime)
        return cls(segmenter, scorer, data, runtime, frozenset(get_specified_names(keywords)))


def load_training_dataset(
    data: DataInput | Dataset,
    labels: LabelInput | None,
    scores: ScoreInput | None,
    groups: GroupInput | None,
    options: TrainingOptions,
) -> Dataset:
    """Load ``data`` unless it is a ``Dataset``, and check that every option applies to it."""
    if not isinstance(data, Dataset):
        dataset = build_dataset(data, labels, scores, groups, options.data, options.runtime)
    elif loading_names := sorted(options.specified_names & _LOADING_KEYWORDS):
        raise InputError(
            f"The data set is loaded already. Give {format_names(loading_names)} to load_dataset."
        )
    else:
        dataset = replace(data, rate=options.data.read_options.rate or data.rate)
    _check_options_apply(dataset, options)
    return dataset


def _check_options_apply(dataset: Dataset, options: TrainingOptions) -> None:
    """Reject a specified option that no part of this training uses."""
    names = options.specified_names
    if not dataset.scored:
        check_unused_options(names & _SCORER_KEYWORDS, "--scores")
    if not dataset.tracks:
        check_unused_options(names & _SEGMENTER_KEYWORDS, "--labels")
        if options.segmenter.recipe == "robust":
            raise InputError(
                "--recipe robust has no effect without --labels. Add that, or leave it out."
            )
        gradient_names = names & {"epochs", "learning_rate"}
        if gradient_names and options.scorer.method == "svr":
            raise InputError(
                f"{format_flag(min(gradient_names))} has no effect on --method svr, which is not "
                "trained by gradient descent. Leave it out."
            )
    if "event_tolerance" in names and not any(track.point_labels for track in dataset.tracks):
        raise InputError(
            "--event-tolerance has no effect: the labels have no point events. Omit it."
        )
    recipe = dataset.input_format.recipe
    is_deferred = dataset.recordings[0].modality.is_deferred
    has_encoder_network = is_deferred and get_modality(recipe.kind).uses_network(recipe)
    options.runtime.check_network_options(bool(dataset.tracks) or has_encoder_network)


@contextmanager
def train_splits(
    dataset: Dataset, splits: Sequence[Split], options: TrainingOptions, description: str
) -> Iterator[Sequence[tuple[Model, Dataset]]]:
    """Yield each split's model and test set. The checkpoints are kept if the block raises."""
    settings, runtime = options.segmenter, options.runtime
    if settings.recipe == "paper":
        check_single_rater(dataset)
    if not dataset.scored:
        partitions, scorers = encode_splits(dataset, splits, settings, runtime), []
    else:
        targets = [resolve_target(dataset.subset(split.train), options.scorer) for split in splits]
        partitions = [
            encode_splits(_set_joint_rate(dataset, split, settings), [split], settings, runtime)[0]
            for split in splits
        ]
        scored_sets = [training.scored for training, _ in partitions]
        scorers = train_scorers(scored_sets, targets, options.scorer, runtime)
    labelled_sets = [training.labelled for training, _ in partitions]
    segmenters, checkpoints = (
        train_segmenters(labelled_sets, settings, runtime, description)
        if dataset.tracks
        else ([], [])
    )
    yield [
        (
            Model(segmenters[index] if segmenters else None, scorers[index] if scorers else None),
            test,
        )
        for index, (_, test) in enumerate(partitions)
    ]
    for checkpoint in checkpoints:
        checkpoint.discard()


def _set_joint_rate(dataset: Dataset, split: Split, settings: TrainSettings) -> Dataset:
    """Return ``dataset`` with one rate for the scorer and any segmenter, to encode videos once."""
    training = dataset.subset(split.train)
    if dataset.tracks and not training.labelled:
        raise InputError("No recording to train on has labels. Label some, or leave --labels out.")
    if not dataset.recordings[0].modality.is_deferred:
        return dataset
    segmenter_rate = choose_feature_rate(settings, training.labelled) if dataset.tracks else 0
    return replace(dataset, rate=max(choose_scoring_rate(training.scored), segmenter_rate))
