"""Training and calibration of scorers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from actsure import __version__
from actsure.core.config import ScoreSettings, choose_scoring_rate
from actsure.core.dataset import Dataset
from actsure.core.headers import ScorerHeader, ScoreTarget
from actsure.core.score import Score
from actsure.dataset.scores import check_training_scores
from actsure.dataset.splits import assign_folds
from actsure.errors import InputError, format_names, log_note
from actsure.modalities import get_modality
from actsure.runtime.devices import limit_task_threads
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback
from actsure.runtime.workers import run_tasks
from actsure.scoring.calibration import ScoreCalibration, summarise_out_of_fold
from actsure.scoring.clips import Clip, Floats, iterate_clips
from actsure.scoring.novelty import (
    MAX_REFERENCE_CLIPS,
    ClipDetector,
    PooledDetector,
    compute_channel_statistics,
)
from actsure.scoring.occurrences import infer_scored_labels
from actsure.scoring.pooling import PhasePooler, WindowPooler, pool_terms
from actsure.scoring.published_heads import (
    PublishedHead,
    choose_bins,
    fit_published_head,
    resolve_optimiser_settings,
)
from actsure.scoring.ridge import RidgeDAE, fit_ridge_dae
from actsure.scoring.scorer import Scorer
from actsure.scoring.targets import TrainingSet, choose_target, convert_to_scores

_FOLD_COUNT = 10
_PUBLISHED_HEAD_FOLD_COUNT = 5
_MAX_MISSING_FRACTION = 0.5


class _PooledClips(NamedTuple):
    """The results of one pass over the clips. Only reference clips have channel statistics."""

    features: Floats
    durations: list[float]
    missing_fractions: list[float]
    reference_statistics: Floats


def resolve_target(training: Dataset, settings: ScoreSettings) -> ScoreTarget:
    """Validate the scores of ``training`` and choose the target, without loading features."""
    scores = [score for recording in training for score in recording.scores]
    check_training_scores(scores)
    return choose_target(scores, settings)


def train_scorers(
    datasets: Sequence[Dataset],
    targets: Sequence[ScoreTarget],
    settings: ScoreSettings,
    runtime: Runtime,
) -> list[Scorer]:
    """Train one scorer for each of ``datasets``, with the corresponding entry of ``targets``."""
    # The matrices are small, and several threads are much slower if another process uses a core.
    thread_count = runtime.threads or 1
    tasks = [
        partial(_train_scorer, dataset, target, settings, thread_count)
        for dataset, target in zip(datasets, targets, strict=True)
    ]
    scorers = run_tasks(tasks, replace(runtime, threads=thread_count), "Training the scorer")
    if all(scorer.header.training.get("out_of_fold", {}).get("not_learnt") for scorer in scorers):
        log_note(
            "The scorer learnt nothing from the recordings: out of fold, it predicts the score no "
            "better than chance. Check that the scores belong to these recordings, or score more."
        )
    return scorers


def _train_scorer(
    dataset: Dataset,
    target: ScoreTarget,
    settings: ScoreSettings,
    thread_count: int,
    report_progress: ProgressCallback,
) -> Scorer:
    candidates = []
    with limit_task_threads(thread_count), torch.random.fork_rng(devices=[]):
        for trims_zeros in _list_padding_options(dataset, settings):
            torch.manual_seed(settings.seed)
            candidates.append(_fit_scorer(dataset, target, settings, trims_zeros, report_progress))
    return min(candidates, key=lambda scorer: scorer.header.training.get("held_out_error", 0))


def _list_padding_options(dataset: Dataset, settings: ScoreSettings) -> list[bool]:
    """Return the values of ``trims_zeros`` to compare by their out-of-fold error.

    Zeros in a table are measurements. At the ends of an array they may be either that or padding.
    """
    if not get_modality(dataset.input_format.recipe.kind).is_external:
        return [False]
    if settings.recipe == "paper":
        return [True]
    clips = iterate_clips(dataset, choose_scoring_rate(dataset), trims_zeros=False)
    has_zero_end = any(not (clip.values[:2].any() and clip.values[-2:].any()) for clip in clips)
    return [True, False] if has_zero_end else [True]


def _fit_scorer(
    dataset: Dataset,
    target: ScoreTarget,
    settings: ScoreSettings,
    trims_zeros: bool,
    report_progress: ProgressCallback,
) -> Scorer:
    rate = choose_scoring_rate(dataset)
    header = ScorerHeader(settings, target, dataset.input_format, rate, (0, 0))
    scores = [
        score if target.difficulty else replace(score, difficulty=None)
        for recording in dataset
        for score in recording.scores
    ]
    load_clips = partial(iterate_clips, dataset, rate, trims_zeros)
    pooler = (
        PhasePooler.fit(load_clips(), len(scores)) if header.uses_ridge_head else WindowPooler()
    )
    report_progress(0.2)
    reference_mask = np.random.default_rng(0).permutation(len(scores)) < MAX_REFERENCE_CLIPS
    pooled = _pool_clips(load_clips(), pooler, reference_mask)
    _check_missing_fractions(scores, pooled.missing_fractions)
    report_progress(0.4)

    groups, group_type = _get_calibration_groups(dataset)
    folds = _assign_clip_folds(groups, settings.seed)
    training = TrainingSet(pooled.features, scores, groups, folds)
    head: RidgeDAE | PublishedHead
    fold_outputs: tuple[Floats, Floats] | None = None
    if header.uses_ridge_head:
        channel_count = dataset.input_format.channels
        head, target, fold_outputs, config = fit_ridge_dae(
            training, channel_count, target, settings
        )
    else:
        head = fit_published_head(
            pooled.features, training.compute_targets(target), folds, settings
        )
        config = resolve_optimiser_settings(settings, len(scores))
        folds = folds % _PUBLISHED_HEAD_FOLD_COUNT
        if settings.recipe != "paper":
            fold_outputs = _predict_by_fold(training, folds, target, settings, report_progress)

    calibration, difficulties = None, training.difficulties
    if fold_outputs:
        means, stds = (
            np.array([convert_to_scores(target, outputs, difficulties) for outputs in by_fold])
            for by_fold in fold_outputs
        )
        out_of_fold = folds, np.arange(len(scores))
        errors = np.array([score.score for score in scores]) - means[out_of_fold]
        calibration = ScoreCalibration.fit(errors / abs(stds[out_of_fold]), groups)
        config |= {
            "calibration_folds": len(means),
            "held_out_by": group_type,
            "held_out_error": float(np.abs(errors).mean()),
            "out_of_fold": summarise_out_of_fold(scores, means, folds, groups),
        }
    difficulty_range = float(difficulties.min()), float(difficulties.max())
    header = replace(
        header,
        target=target,
        duration_range=(min(pooled.durations), max(pooled.durations)),
        bin_count=choose_bins(training.compute_targets(target), settings)[0],
        effective_sample_size=calibration.effective_sample_size if calibration else 0.0,
        each=infer_scored_labels(dataset),
        training={
            "clips": len(scores),
            "head": settings.method,
            "recipe": settings.recipe,
            "loss": settings.dae_loss if settings.is_dae else None,
            "difficulty": target.difficulty,
            "seed": settings.seed,
            "rate": rate,
            "trims_zeros": trims_zeros,
            **config,
            "recordings": [recording.name for recording in dataset if recording.scores],
            "actsure": __version__,
        },
        trims_zeros=trims_zeros,
        difficulty_range=difficulty_range if target.difficulty else None,
        missing_fraction=float(np.quantile(pooled.missing_fractions, 0.9, method="lower")),
        training_hashes=tuple(sorted({r.content_hash for r in dataset if r.scores} - {""})),
    )
    return Scorer(
        header,
        pooler,
        PooledDetector.fit(pooled.features),
        head,
        calibration,
        ClipDetector.fit(pooled.reference_statistics, training.folds[reference_mask]),
        _predict_training_scores(head, training, target, calibration),
    )


def _pool_clips(
    clips: Iterable[Clip], pooler: PhasePooler | WindowPooler, reference_mask: NDArray[np.bool_]
) -> _PooledClips:
    features, durations, missing_fractions, statistics = np.empty(0), [], [], []
    for index, clip in enumerate(clips):
        vector = pool_terms(pooler.compute_terms(clip))
        if not index:
            features = np.empty((len(reference_mask), len(vector)), np.float32)
        features[index] = vector
        durations.append(clip.duration)
        missing_fractions.append(clip.missing_fraction)
        if reference_mask[index]:
            statistics.append(compute_channel_statistics(clip.values))
    return _PooledClips(features, durations, missing_fractions, np.array(statistics))


def _check_missing_fractions(scores: Sequence[Score], missing_fractions: Sequence[float]) -> None:
    titles = [
        f"{score.title} ({fraction:.0%})"
        for score, fraction in zip(scores, missing_fractions, strict=True)
        if fraction > _MAX_MISSING_FRACTION
    ]
    if titles:
        raise InputError(
            f"More than {_MAX_MISSING_FRACTION:.0%} of the time has no data in "
            f"{format_names(titles, 4)}, so the recording does not show what was scored. Remove "
            "its row from the scores."
        )


def _get_calibration_groups(dataset: Dataset) -> tuple[NDArray[np.int64], str]:
    """Return each clip's group index and the type of group: the coarsest that gives several."""
    has_groups = any(recording.group for recording in dataset)
    partitions = [
        ("group" if has_groups else "recording", dataset.get_split_groups()),
        ("recording", [recording.duplicate_group or recording.name for recording in dataset]),
    ]
    clip_counts = [len(recording.scores) for recording in dataset]
    for group_type, keys in partitions:
        names, indices = np.unique(np.repeat(keys, clip_counts), return_inverse=True)
        if len(names) > 1:
            return indices, group_type
    return np.arange(sum(clip_counts)), "clip"


def _assign_clip_folds(groups: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Return each clip's fold index. ``seed`` shuffles groups of equal size."""
    permutation = np.random.default_rng(seed).permutation(len(groups))
    folds = np.empty_like(groups)
    for fold, indices in enumerate(assign_folds(groups[permutation].tolist(), _FOLD_COUNT)):
        folds[permutation[indices]] = fold
    return folds


def _predict_by_fold(
    training: TrainingSet,
    folds: NDArray[np.int64],
    target: ScoreTarget,
    settings: ScoreSettings,
    report_progress: ProgressCallback,
) -> tuple[Floats, Floats]:
    """Return means and deviations, shape (fold, clip, output), by heads trained without a fold."""
    targets, features = training.compute_targets(target), training.features
    means, stds = np.empty((2, folds.max() + 1, *targets.shape))
    for fold in range(len(means)):
        report_progress(0.5 + fold / _PUBLISHED_HEAD_FOLD_COUNT / 2)
        mask = folds != fold
        head = fit_published_head(features[mask], targets[mask], training.folds[mask], settings)
        with torch.no_grad():
            outputs = head(torch.from_numpy(features), torch.ones(1))
        means[fold], stds[fold] = (output.numpy() for output in outputs)
    return means, stds


def _predict_training_scores(
    head: RidgeDAE | PublishedHead,
    training: TrainingSet,
    target: ScoreTarget,
    calibration: ScoreCalibration | None,
) -> list[Score]:
    difficulties = training.difficulties
    with torch.no_grad():
        outputs = head(torch.from_numpy(training.features), torch.from_numpy(difficulties).float())
    means, stds = (convert_to_scores(target, o.double().numpy(), difficulties) for o in outputs)
    spreads = abs(stds) * (calibration.std if calibration else 1)
    return [
        Score(score.recording, mean, spread=spread, task=score.task)
        for score, mean, spread in zip(
            training.scores, means.tolist(), spreads.tolist(), strict=True
        )
    ]
