"""Training an ensemble: each member holds out one fold, to which calibration is then fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from actsure.core.calibration import Calibration, RecordingStatistics, TrackCalibration
from actsure.core.config import TrainSettings
from actsure.core.dataset import Dataset
from actsure.core.headers import SegmenterHeader
from actsure.errors import format_names, log_note
from actsure.runtime.devices import ComputeContext, limit_task_threads
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback
from actsure.segmentation.auxiliary import choose_auxiliary_tracks
from actsure.segmentation.calibration import calibrate_tracks
from actsure.segmentation.checkpoint import Checkpoint
from actsure.segmentation.config import TrainingConfig, build_header, record_precision
from actsure.segmentation.dataset_statistics import (
    measure_segment_durations,
)
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.folds import Folds
from actsure.segmentation.inference import EnsembleOutput, run_inference
from actsure.segmentation.member import (
    Member,
    derive_member_seed,
    fit_probes,
    fit_window_estimators,
)
from actsure.segmentation.preprocessing import Moments
from actsure.segmentation.recipes import configure_ensemble_recipe, needs_kernel
from actsure.segmentation.samplers import WindowSampler
from actsure.segmentation.segmenter import Segmenter, build_posteriors
from actsure.segmentation.targets import Targets
from actsure.segmentation.trainer import train_network
from actsure.uncertainty.novelty import (
    RecordingSummary,
    StatisticsDetector,
    WindowDetector,
    choose_window_length,
    describe_windows,
    fit_window_detector,
    get_max_window_count,
)

# A member stops predicting its fold once both are reached: more would add time but little
# precision. Frame and segment calibration need time steps; that of totals needs recordings.
_SUFFICIENT_HELD_OUT_STEPS = 250_000
_SUFFICIENT_HELD_OUT_RECORDINGS = 10

_MAX_NOVELTY_DESCRIPTOR_VALUES = 2**24
_MAX_NOVELTY_RECORDINGS = 400


@dataclass(frozen=True, eq=False)
class MemberResult:
    """A trained member, with its out-of-fold outputs by recording index."""

    member: Member
    held_out_outputs: dict[int, EnsembleOutput]
    checkpoint: Checkpoint
    dtype: torch.dtype


class EnsembleTraining:
    """The config and folds of one ensemble.

    Run the tasks from `create_tasks` in any process, and pass their results to `build_segmenter`.
    The members learn ``targets``; calibration uses the labels of ``training_set``. ``store`` is
    only read, so it can serve again with other targets.
    """

    def __init__(
        self, training_set: Dataset, settings: TrainSettings, store: FeatureStore, targets: Targets
    ) -> None:
        self.training_set, self.targets = training_set, targets
        self.auxiliary_tracks = choose_auxiliary_tracks(training_set, settings)
        self.durations = measure_segment_durations(training_set, self.auxiliary_tracks)
        self.config = configure_ensemble_recipe(
            settings, training_set, store, targets, self.durations
        )
        self.store = replace(store, preprocessing=self.config.preprocessing)
        self.groups = training_set.get_split_groups()
        # Shape (recording, class).
        class_totals = np.array(
            [
                targets.select_rows(store.get_slice(index)).count_classes()
                for index in range(len(training_set))
            ]
        )
        self.folds = Folds.assign(training_set, store, class_totals, self.config.member_count)
        self.header = self._build_uncalibrated_header()

    def create_tasks(self, runtime: Runtime) -> list[Callable[[ProgressCallback], MemberResult]]:
        return [
            partial(
                _train_member,
                self.store,
                *self.folds.select_training_data(member_index, self.targets),
                [index for index in fold if self.folds.calibration_mask[index]],
                self.folds.is_sampled,
                needs_kernel(self.store, self.durations),
                replace(self.config, seed=derive_member_seed(self.config.seed, member_index)),
                self.header,
                runtime,
            )
            for member_index, fold in enumerate(self.folds.recording_indices)
        ]

    def build_segmenter(self, results: Sequence[MemberResult]) -> Segmenter:
        """Fit calibration and novelty detection to the members' out-of-fold outputs."""
        header, training_set = record_precision(self.header, results[0].dtype), self.training_set
        outputs = self.folds.merge_outputs([r.held_out_outputs for r in results], self.store)
        missing_spans = self.store.missing_spans
        header = calibrate_tracks(
            header, self.folds.reference, outputs, missing_spans, self.folds.is_sampled
        )
        assert header.calibration
        detector, outlier_indices = self._fit_window_detector()
        if outlier_indices:
            outlier_names = format_names(training_set.names[index] for index in outlier_indices)
            log_note(
                "Far from the other training recordings, as if in other units or with a dead "
                f"channel: {outlier_names}. Correct or remove them, and train again."
            )
        summaries = (
            RecordingSummary(
                moments.mean,
                moments.std,
                build_posteriors(outputs[index], training_set[index], header, missing_spans[index])
                if index in outputs
                else (),
                outputs[index].disagreement_rate if index in outputs else np.nan,
            )
            for index, moments in enumerate(self._compute_out_of_fold_moments())
            if index not in outlier_indices
        )
        calibration = replace(
            header.calibration,
            statistic_limits=StatisticsDetector.fit(summaries).limits,
            calibration_recording_count=len(outputs),
            novelty_limits=detector.limits,
        )
        header = replace(header, calibration=calibration)
        members = tuple(result.member for result in results)
        return Segmenter(header, members, self.store.scaling, detector)

    def _build_uncalibrated_header(self) -> SegmenterHeader:
        estimator_count = 2 if self.config.tree_window_lengths else 1
        tracks = tuple(
            TrackCalibration.make_uncalibrated(track, median, estimator_count)
            for track, median in zip(self.training_set.tracks, self.durations.medians, strict=True)
        )
        auxiliary_tracks = tuple(
            replace(track, calibration=replace(track.calibration, weights=tracks[0].weights))
            for track in self.auxiliary_tracks
        )
        is_grouped = any(recording.group for recording in self.training_set)
        header = build_header(self.config, self.training_set)
        return replace(
            header,
            training={**header.training, **self.folds.describe_sample()},
            unseen_classes=tuple(map(self._find_unseen_classes, range(self.config.member_count))),
            calibration=Calibration(
                tracks, RecordingStatistics(1, 1, 1, 1), 0, is_grouped, {}, auxiliary_tracks
            ),
        )

    def _find_unseen_classes(self, member_index: int) -> tuple[int, ...]:
        indices, targets = self.folds.select_training_data(member_index, self.targets)
        counts = (targets.select_rows(self.store.get_slice(i)).count_classes() for i in indices)
        return tuple(np.flatnonzero(sum(counts) == 0).tolist())

    def _fit_window_detector(self) -> tuple[WindowDetector, list[int]]:
        """Return the detector and the outlying recordings. A large training set is subsampled."""
        store, preprocessing = self.store, self.config.preprocessing
        assert preprocessing.rate
        window_length = choose_window_length(
            self.durations.short * preprocessing.rate * preprocessing.stack_size
        )
        max_window_count = get_max_window_count(store.channel_count)
        window_count = int((store.row_counts // window_length).clip(1, max_window_count).sum())
        stride = 1 + max(
            2 * store.channel_count * window_count // _MAX_NOVELTY_DESCRIPTOR_VALUES,
            len(self.groups) // _MAX_NOVELTY_RECORDINGS,
        )
        recording_indices = [
            index
            for index in range(len(self.groups))
            if store.valid_mask[store.get_slice(index)].any()
        ][::stride]
        # Use medians, so that one recording in other units does not determine the scale.
        std = np.median(store.moments.std, 0)
        std = np.where(std > 1e-6 * store.scaling.std, std, store.scaling.std)
        scaling = np.array([np.median(store.moments.mean, 0), std], np.float32)
        descriptors, window_classes = [], []
        for rows in map(store.get_slice, recording_indices):
            valid_indices = np.flatnonzero(store.valid_mask[rows])
            windows = describe_windows(
                store.map_file()[rows], valid_indices, window_length, scaling
            )
            descriptors.append(windows)
            window_classes.append(self.targets.rows.class_indices[rows][windows.centre_indices, 0])
        groups = [self.groups[index] for index in recording_indices]
        detector, outliers = fit_window_detector(
            descriptors, window_classes, groups, window_length, scaling
        )
        return detector, [recording_indices[position] for position in outliers]

    def _compute_out_of_fold_moments(self) -> list[Moments]:
        """Return each recording's moments, standardised by the recordings outside its fold."""
        moments, row_counts = self.store.moments, self.store.row_counts
        scalings = [self.store.scaling] * len(row_counts)
        folds = self.folds.recording_indices if self.folds.row_members is None else ()
        for fold in filter(None, folds):
            scaling = moments.pool_recordings(
                row_counts * ~np.isin(np.arange(len(row_counts)), fold)
            )
            for index in fold:
                scalings[index] = scaling
        return [
            Moments(mean, std).standardise(scaling)
            for mean, std, scaling in zip(moments.mean, moments.std, scalings, strict=True)
        ]


def _train_member(
    store: FeatureStore,
    training_indices: Sequence[int],
    targets: Targets,
    held_out_indices: Sequence[int],
    is_sampled: bool,
    has_kernel: bool,
    config: TrainingConfig,
    header: SegmenterHeader,
    runtime: Runtime,
    report_progress: ProgressCallback,
) -> MemberResult:
    """Train, then predict the held-out recordings: all if their labels are random spans."""
    context = ComputeContext.from_runtime(runtime)
    with limit_task_threads(runtime.threads):
        sampler = WindowSampler(store, targets, training_indices, config)
        network, checkpoint = train_network(config, sampler, context, report_progress)
        trees, kernels = (
            fit_window_estimators(store, targets, training_indices, config, has_kernel)
            if config.tree_window_lengths
            else ((), ())
        )
        probes = fit_probes(store, targets, training_indices) if config.has_linear_probe else ()
        member = Member(network, trees, probes, kernels)
        outputs, step_count = dict[int, EnsembleOutput](), 0
        order = np.random.default_rng(config.seed).permutation(np.array(held_out_indices, int))
        for index in order.tolist():
            if (
                not is_sampled
                and step_count >= _SUFFICIENT_HELD_OUT_STEPS
                and len(outputs) >= _SUFFICIENT_HELD_OUT_RECORDINGS
            ):
                break
            outputs[index] = run_inference([member], store.open_recording(index), header, context)
            step_count += len(outputs[index].spread)
    network.cpu()
    return MemberResult(member, outputs, checkpoint, context.dtype)
