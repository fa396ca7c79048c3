"""``cross_validate``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from actsure.api.model import Model, get_segments
from actsure.api.training import TrainingOptions, load_training_dataset, train_splits
from actsure.core.architecture import Attention, Dilations
from actsure.core.config import Loss, Method, Recipe
from actsure.core.dataset import Dataset
from actsure.core.defaults import DEFAULT_LEVEL, DEFAULT_METRIC_CONVENTION
from actsure.core.options import Axis, Gaps, Trim, check_choice, check_level
from actsure.core.prediction import Prediction
from actsure.core.score import Score
from actsure.dataset.labels.loader import check_labels_not_overwritten
from actsure.dataset.loading import (
    DataInput,
    GroupInput,
    KeypointMapInput,
    LabelInput,
    Names,
    PathInput,
    ScoreInput,
    StreamOffsetInput,
)
from actsure.dataset.splits import make_cross_validation_splits
from actsure.errors import InputError
from actsure.metrics.held_out import evaluate_folds
from actsure.metrics.score_evaluation import compare_scores
from actsure.metrics.scores import compute_fold_offsets
from actsure.metrics.segments import METRIC_CONVENTIONS
from actsure.metrics.unbiased_labels import omit_segment_metrics, select_test_labels
from actsure.nn.backbone import Backbone
from actsure.report.output_directory import check_outputs, check_scores_output
from actsure.report.predictions import CrossValidation, Predictions, describe_recordings
from actsure.report.results import merge_fold_descriptions, merge_fold_notes, merge_fold_settings
from actsure.runtime.devices import use_default_torch_state
from actsure.runtime.options import Precision
from actsure.scoring.occurrences import get_phase_labels
from actsure.scoring.scorer import Scorer


@use_default_torch_state()
def cross_validate(
    data: DataInput | Dataset,
    labels: LabelInput | None = None,
    *,
    scores: ScoreInput | None = None,
    groups: GroupInput | None = None,
    folds: int | None = None,
    split: int | str | None = None,
    scorer: str = DEFAULT_METRIC_CONVENTION,
    level: float = DEFAULT_LEVEL,
    output: PathInput | None = None,
    to: str | None = None,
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
) -> CrossValidation:
    """Train and test on the data's predefined splits, or else on folds of its recordings.

    Folds run in parallel, and the metrics do not depend on ``jobs``. The last epoch is tested,
    so test data selects nothing. The keywords that are not described here are as for ``train``
    and ``actsure crossval``.

    Parameters
    ----------
    folds
        Divide the training recordings into this many folds, each group in one fold.
    output, to, overwrite
        As for ``CrossValidation.save``. If saving fails, the same call does not train again.
    """
    options = TrainingOptions.from_keywords(locals())
    check_choice("--scorer", scorer, list(METRIC_CONVENTIONS))
    check_level(level)
    if to and not output:
        raise InputError(f"to={to!r} has no effect without output. Add that, or leave it out.")
    if output:
        check_labels_not_overwritten(labels, Path(output), overwrite)
        check_outputs(Path(output), to, overwrite, scored=True)
        check_scores_output(Path(output), overwrite, scores)
    dataset = load_training_dataset(data, labels, scores, groups, options)
    if to and not dataset.tracks:
        raise InputError("--to exports segments, and there are only scores. Leave it out.")
    if scorer != DEFAULT_METRIC_CONVENTION and not dataset.tracks:
        raise InputError("--scorer selects segment metrics, and there are no labels. Leave it out.")
    is_calibrated = recipe != "paper" and (dataset.scored or members != 1)
    if level != DEFAULT_LEVEL and not is_calibrated:
        raise InputError(f"--level {level} has no effect: nothing is calibrated. Omit it.")
    splits = make_cross_validation_splits(dataset, split, folds)
    with train_splits(dataset, list(splits.values()), options, "Cross-validating") as trained_folds:
        folds_by_name = dict(zip(splits, trained_folds, strict=True))
        result = _test_folds(dataset, folds_by_name, scorer, level, options)
        if output:
            result.save(output, to=to, overwrite=overwrite)
    return result


def _test_folds(
    dataset: Dataset,
    folds: Mapping[str, tuple[Model, Dataset]],
    metric_convention: str,
    level: float,
    options: TrainingOptions,
) -> CrossValidation:
    """Predict each fold's test set with that fold's model, and evaluate the predictions."""
    items: list[Prediction] = []
    dataset, is_sampled, sample_notes = select_test_labels(dataset)
    labelled_by_fold, labelled_names = {}, set(dataset.labelled.names)
    notes_by_fold: dict[str, list[str]] = {name: [] for name in folds}
    fold_pairs: list[list[tuple[Score, Score]]] = []
    for fold_name, (model, test) in folds.items():
        fold_items = []
        if model.segmenter:
            fold_items = model.segmenter.predict(test.recordings, options.runtime, level=level)
            items += fold_items
            notes_by_fold[fold_name] += model.segmenter.list_warnings(level)
            if labelled := [item for item in fold_items if item.recording in labelled_names]:
                labelled_by_fold[fold_name] = labelled
        if model.scorer:
            phase_labels = get_phase_labels(get_segments(fold_items), model.scorer.header.each)
            scores, warnings = model.scorer.predict(
                test.recordings,
                level,
                phase_labels,
                segmenter_predictions=fold_items,
                check_difficulty=False,
            )
            true_scores = (score for recording in test for score in recording.scores)
            fold_pairs.append(list(zip(scores, true_scores, strict=True)))
            notes_by_fold[fold_name] += warnings
    scorers = [model.scorer for model, _ in folds.values() if model.scorer]
    score_pairs, notes = _pool_folds(scorers, fold_pairs), merge_fold_notes(notes_by_fold)
    notes += sample_notes
    if not any(recording.group for recording in dataset):
        notes.append(
            "No groups were given, so unless the splits keep subjects apart, these metrics hold "
            "for new recordings of the same subjects."
        )
    elif len({recording.group for recording in dataset}) == 1:
        notes.append("All recordings are of one subject, so these metrics hold only for it.")
    if any(truth.start is not None for _, truth in score_pairs):
        notes.append("Each occurrence was scored between its true start and end.")
    test_names = {name: test.names for name, (_, test) in folds.items()}
    predictions = Predictions(
        items,
        dataset.semantics,
        merge_fold_descriptions([model.description for model, _ in folds.values()]),
        notes,
        [score for score, _ in score_pairs],
        level,
        test.input_format,
        settings=merge_fold_settings({name: model.settings for name, (model, _) in folds.items()}),
        scored_recordings=describe_recordings(
            r for _, fold_test in folds.values() for r in fold_test if not items
        ),
    )
    evaluation = None
    if labelled_by_fold:
        tolerance = options.segmenter.event_tolerance
        evaluation = evaluate_folds(labelled_by_fold, dataset, metric_convention, tolerance)
    return CrossValidation(
        omit_segment_metrics(evaluation) if evaluation and is_sampled else evaluation,
        predictions,
        dataset.subset(name for names in test_names.values() for name in names),
        compare_scores(score_pairs, _get_bootstrap_groups(dataset), level, test_names)
        if score_pairs
        else None,
    )


def _get_bootstrap_groups(dataset: Dataset) -> dict[str, str]:
    """Return the split group of each recording that has a subject or a duplicate."""
    pairs = zip(dataset, dataset.get_split_groups(), strict=True)
    return {r.name: group for r, group in pairs if r.group or r.duplicate_group}


def _pool_folds(
    scorers: Sequence[Scorer], fold_pairs: Sequence[Sequence[tuple[Score, Score]]]
) -> list[tuple[Score, Score]]:
    """Concatenate (predicted, true) pairs, with ``fold_offset`` and ``fold_scale`` set."""
    if len(fold_pairs) < 2:
        return [pair for pairs in fold_pairs for pair in pairs]
    fold_scores = [
        [*scorer.fitted_scores, *(replace(score, task=truth.task) for score, truth in pairs)]
        for scorer, pairs in zip(scorers, fold_pairs, strict=True)
    ]
    offsets = compute_fold_offsets(
        [([s.task for s in scores], [s.score for s in scores]) for scores in fold_scores]
    )
    spreads = [fmean(s.spread for s in scores if s.spread is not None) for scores in fold_scores]
    scales = [spread / (fmean(spreads) or 1) for spread in spreads]
    return [
        (replace(score, fold_offset=task_offsets[truth.task], fold_scale=scale), truth)
        for pairs, task_offsets, scale in zip(fold_pairs, offsets, scales, strict=True)
        for score, truth in pairs
    ]
