"""The entry points for training segmenters, with any recipe."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch

from actsure.core.config import TrainSettings
from actsure.core.dataset import Dataset, Split
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.run_length import IGNORE_INDEX
from actsure.dataset.encoding import encode_dataset
from actsure.errors import InputError, format_names, log_note
from actsure.runtime.devices import ComputeContext, choose_device, limit_task_threads
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback
from actsure.runtime.scratch import create_scratch_directory
from actsure.runtime.workers import allocate_cores, run_tasks
from actsure.segmentation.auxiliary import (
    add_auxiliary_labels,
    check_auxiliary_tracks,
    choose_auxiliary_tracks,
)
from actsure.segmentation.checkpoint import Checkpoint
from actsure.segmentation.config import TrainingConfig, build_header, record_precision
from actsure.segmentation.ensemble import EnsembleTraining
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.member import Member
from actsure.segmentation.rater_events import fill_rater_events
from actsure.segmentation.recipes import (
    choose_feature_rate,
    choose_preprocessing,
    configure_paper_recipe,
)
from actsure.segmentation.samplers import RecordingSampler
from actsure.segmentation.segmenter import Segmenter
from actsure.segmentation.targets import Targets
from actsure.segmentation.trainer import train_network

# On a CPU, bfloat16 halves the time of a convolutional network on this many time steps.
_MIN_STEPS_FOR_BFLOAT16 = 4096
# Its cached kernels take up to 1 GiB, which smaller inputs would not offset by being halved.
_MIN_INPUT_BYTES_FOR_BFLOAT16 = 2 * 1024**3


def encode_splits(
    dataset: Dataset, splits: Iterable[Split], settings: TrainSettings, runtime: Runtime
) -> list[tuple[Dataset, Dataset]]:
    """Return each split's training and test set, with videos encoded at the training set's rate."""
    partitions = []
    for split in splits:
        subset = dataset.subset([*split.train, *split.test])
        if subset.recordings[0].modality.is_deferred:
            feature_rate = choose_feature_rate(settings, subset.subset(split.train))
            subset = encode_dataset(subset, feature_rate, runtime)
        partitions.append((subset.subset(split.train), subset.subset(split.test)))
    return partitions


def train_segmenters(
    training_sets: Sequence[Dataset], settings: TrainSettings, runtime: Runtime, description: str
) -> tuple[list[Segmenter], list[Checkpoint]]:
    """Train one segmenter on each set. Discard the checkpoints once the results are saved."""
    training_sets = list(map(fill_rater_events, training_sets))
    for training_set in training_sets:
        _check_labels(training_set)
        check_auxiliary_tracks(training_set, settings)
    if settings.recipe != "paper":
        return _train_ensembles(training_sets, settings, runtime, description)
    task_runtime = replace(runtime, threads=allocate_cores(runtime, len(training_sets))[1])
    tasks = [
        partial(train_paper_segmenter, training_set, settings, task_runtime)
        for training_set in training_sets
    ]
    results = run_tasks(tasks, runtime, description, uses_device=True)
    return [segmenter for segmenter, _ in results], [checkpoint for _, checkpoint in results]


def train_paper_segmenter(
    training_set: Dataset,
    settings: TrainSettings,
    runtime: Runtime,
    report_progress: ProgressCallback,
) -> tuple[Segmenter, Checkpoint]:
    """Train one uncalibrated network on all of ``training_set``, with the paper recipe."""
    config = configure_paper_recipe(settings, training_set)
    large_products = benefits_from_bfloat16(config, training_set, runtime)
    context = ComputeContext.from_runtime(runtime, large_products=large_products)
    with limit_task_threads(runtime.threads):
        sampler = RecordingSampler(training_set, config.preprocessing, context)
        network, checkpoint = train_network(config, sampler, context, report_progress)
    header = record_precision(build_header(config, training_set), context.dtype)
    header = replace(header, tracks=tuple(replace(t, point_labels=()) for t in header.tracks))
    return Segmenter(header, (Member(network.cpu()),)), checkpoint


def benefits_from_bfloat16(config: TrainingConfig, training_set: Dataset, runtime: Runtime) -> bool:
    """Return whether the paper recipe runs on a CPU, on sufficiently long and wide recordings."""
    step_counts = [
        recording.grid.duration * (config.preprocessing.rate or recording.grid.rate)
        for recording in training_set
    ]
    input_bytes = sum(step_counts) * config.architecture.channels * torch.float32.itemsize
    return (
        config.architecture.spec.prefers_bfloat16
        and choose_device(runtime.device).type == "cpu"
        and statistics.median(step_counts) >= _MIN_STEPS_FOR_BFLOAT16
        and input_bytes >= _MIN_INPUT_BYTES_FOR_BFLOAT16
    )


def prepare_ensemble(
    training_set: Dataset, settings: TrainSettings, store_path: Path
) -> EnsembleTraining:
    """Write the features to ``store_path``, and configure an ensemble on the set's labels."""
    preprocessing = choose_preprocessing(settings, training_set)
    store = FeatureStore.write(store_path, training_set, preprocessing)
    auxiliary_tracks = choose_auxiliary_tracks(training_set, settings)
    targets = Targets.from_dataset(add_auxiliary_labels(training_set, auxiliary_tracks), store)
    return EnsembleTraining(training_set, settings, store, targets)


def _train_ensembles(
    training_sets: Sequence[Dataset], settings: TrainSettings, runtime: Runtime, description: str
) -> tuple[list[Segmenter], list[Checkpoint]]:
    with create_scratch_directory(runtime) as scratch_directory:
        ensembles = [
            prepare_ensemble(training_set, settings, scratch_directory / str(index))
            for index, training_set in enumerate(training_sets)
        ]
        if any(ensemble.config.is_recipe_inferred for ensemble in ensembles):
            log_note(
                "Selected --recipe robust: single frames predict the labels as well as if the "
                "feature extractor had been trained on these recordings."
            )
        # These networks are too small to gain from a second thread.
        runtime = replace(runtime, threads=runtime.threads or 1)
        tasks = [task for ensemble in ensembles for task in ensemble.create_tasks(runtime)]
        results = run_tasks(tasks, runtime, description, uses_device=True)
        remaining_results = iter(results)
        segmenters = [
            ensemble.build_segmenter(list(islice(remaining_results, ensemble.config.member_count)))
            for ensemble in ensembles
        ]
    warnings = (text for segmenter in segmenters for text in segmenter.list_warnings(DEFAULT_LEVEL))
    for warning in dict.fromkeys(warnings):
        log_note(warning)
    for segmenter in segmenters:
        _log_unlearnt_labels(segmenter)
    return segmenters, [result.checkpoint for result in results]


def _log_unlearnt_labels(segmenter: Segmenter) -> None:
    header = segmenter.header
    labels = header.training.get("out_of_fold", {}).get("not_learnt", ())
    counts = (len(t.labels) * t.has_segments + len(t.point_labels) for t in header.tracks)
    if len(labels) == sum(counts):
        log_note(
            "The model learnt nothing: its out-of-fold predictions are at chance for every label. "
            "Check that the labels belong to these recordings, and that their times align."
        )
    elif labels:
        log_note(
            f"The model did not learn {format_names(labels)}: its out-of-fold predictions are near "
            "chance. Label more examples."
        )


def _check_labels(training_set: Dataset) -> None:
    for track_index, track in enumerate(training_set.tracks):
        observed_classes = {
            class_index
            for recording in training_set
            for class_index in recording.labels[track_index].class_indices.tolist()
        }
        if observed_classes == {IGNORE_INDEX}:
            raise InputError(
                f"No training recording has labels on track '{track.name}'. Choose tracks with "
                "--track, or other folds."
            )
        absent_labels = [
            label for index, label in enumerate(track.labels) if index not in observed_classes
        ]
        if absent_labels:
            log_note(
                f"No training recording has {format_names(absent_labels)}, so that cannot be "
                "learnt."
            )
