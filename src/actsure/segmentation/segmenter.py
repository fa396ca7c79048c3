"""A trained segmenter, and predicting with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from actsure.core.dataset import Recording
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.features import Features
from actsure.core.headers import SegmenterHeader
from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import RunLengthLabels
from actsure.core.timebase import Grid
from actsure.errors import Diagnostics, InputError, format_names, log_note
from actsure.nn import relabel_between_boundaries
from actsure.runtime.devices import ComputeContext, limit_task_threads
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback, make_subtask_callback
from actsure.runtime.workers import allocate_cores, run_tasks
from actsure.segmentation.inference import (
    MAX_BATCH_LENGTH,
    EnsembleOutput,
    run_batched_inference,
    split_by_track,
)
from actsure.segmentation.member import Member
from actsure.segmentation.preprocessing import Moments, ScaledRows, preprocess_features
from actsure.storage.model_file import NOVELTY_PREFIX, SCALING_PREFIX
from actsure.storage.schema import ArraySchema
from actsure.uncertainty.calibration import describe_missing_calibration
from actsure.uncertainty.events import predict_points
from actsure.uncertainty.novelty import (
    RecordingSummary,
    StatisticsDetector,
    WindowDetector,
    flag_low_frame_rate,
    flag_novelty,
)
from actsure.uncertainty.posterior import (
    AuxiliaryOutput,
    TrackPosterior,
    compute_missing_mask,
    convert_to_seconds,
    find_missing_spans,
    get_valid_mask,
    mask_runs,
    upsample,
)

# Each task that runs in a worker process receives a copy of the model.
_MAX_TASK_COUNT = 32
_MAX_CONCURRENT_CHUNKS = 4

_SCALING = ArraySchema(Moments, mean="mean", std="std")
_WINDOW_DETECTOR = ArraySchema(
    WindowDetector,
    window_length="window_length",
    scaling="scaling",
    envelope="envelope",
    constant_lengths="constant_lengths",
    references="references",
    descriptor_std="descriptor_std",
    limits=None,
)


class _Input(NamedTuple):
    """A preprocessed recording. ``missing_spans`` are at the input's frame rate."""

    recording: Recording
    rows: Features
    scaled_rows: ScaledRows
    moments: Moments | None
    missing_spans: NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Segmenter:
    """A trained segmentation model. ``members[0].network`` is an ordinary PyTorch module."""

    header: SegmenterHeader
    members: tuple[Member, ...]
    scaling: Moments | None = None
    detector: WindowDetector | None = None

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        tensors = _SCALING.encode(self.scaling, SCALING_PREFIX.format(0)) if self.scaling else {}
        for member_index, member in enumerate(self.members):
            tensors |= member.to_tensors(member_index)
        if self.detector:
            tensors |= _WINDOW_DETECTOR.encode(self.detector, NOVELTY_PREFIX)
        return tensors

    @classmethod
    def from_tensors(
        cls,
        header: SegmenterHeader,
        tensors: Mapping[str, NDArray[Any]],
        backbone: type | None = None,
        location: object = "The model",
    ) -> Segmenter:
        """Build a segmenter from a model file's content.

        Parameters
        ----------
        tensors
            All tensors of the file. Those of a scorer are ignored.
        backbone
            The class of a custom backbone, for which the file stores only a name and a config.
        location
            The file's name in error messages.
        """
        architecture = header.architecture.bind_backbone_class(backbone, location)
        return cls._decode_tensors(replace(header, architecture=architecture), tensors)

    @classmethod
    def _decode_tensors(
        cls, header: SegmenterHeader, tensors: Mapping[str, NDArray[Any]]
    ) -> Segmenter:
        members = tuple(
            Member.from_tensors(header, tensors, index) for index in range(header.member_count)
        )
        if not header.calibration:
            return cls(header, members)
        scaling, detector = _SCALING.decode(tensors, SCALING_PREFIX.format(0)), None
        if limits := header.calibration.novelty_limits:
            detector = replace(_WINDOW_DETECTOR.decode(tensors, NOVELTY_PREFIX), limits=limits)
        return cls(header, members, scaling, detector)

    def with_samples(self, sample_count: int) -> Segmenter:
        """Return a segmenter with the same weights that draws ``sample_count`` UARL samples."""
        if not self.header.architecture.uarl:
            raise InputError("--samples is for models trained with UARL. Omit it.")
        architecture = replace(self.header.architecture, samples=sample_count)
        return self._decode_tensors(
            replace(self.header, architecture=architecture), self.to_tensors()
        )

    def list_warnings(self, level: float) -> list[str]:
        """Explain each confidence or interval that cannot be given at confidence ``level``."""
        return describe_missing_calibration(self.header, level)

    def predict(
        self,
        recordings: Sequence[Recording],
        runtime: Runtime,
        level: float = DEFAULT_LEVEL,
        diagnostics: Diagnostics | None = None,
    ) -> list[Prediction]:
        """Segment ``recordings`` in parallel.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        diagnostics
            With ``keep_going``, it collects the error message of each recording that fails, and
            an error is raised only if all fail.
        """
        # Only one large network on one recording is faster with threads than with processes.
        if self.header.calibration or len(recordings) > 1:
            runtime = replace(runtime, threads=runtime.threads or 1)
        concurrency = _choose_chunk_concurrency(len(recordings), runtime)
        batches = _group_short_recordings(recordings, self.header.rate)
        tasks = [
            partial(self._predict_batches, task_batches, runtime, concurrency, level)
            for task_batches in batched(
                batches, max(1, math.ceil(len(batches) / _MAX_TASK_COUNT)), strict=False
            )
        ]
        predictions, errors = [], []
        for batch_predictions, batch_errors in run_tasks(
            tasks, runtime, "Predicting", uses_device=True
        ):
            predictions += batch_predictions
            errors += batch_errors
        (diagnostics or Diagnostics()).report_failures(errors, has_results=bool(predictions))
        if names := [prediction.recording for prediction in predictions if prediction.unfamiliar]:
            log_note(
                "Unlike the training data, and so without confidence or intervals: "
                f"{format_names(names, 4)}. The report gives the reasons."
            )
        return predictions

    def _predict_batches(
        self,
        batches: Sequence[Sequence[Recording]],
        runtime: Runtime,
        chunk_concurrency: int,
        level: float,
        report_progress: ProgressCallback,
    ) -> tuple[list[Prediction], list[str]]:
        """Return the predictions, and the error messages of the recordings that have none."""
        context = ComputeContext.from_runtime(runtime, chunk_concurrency)
        predict = self._predict_calibrated if self.header.calibration else self._predict_argmax
        predictions, diagnostics = [], Diagnostics()
        with limit_task_threads(runtime.threads):
            for index, recordings in enumerate(batches):
                inputs = []
                for recording in recordings:
                    with diagnostics.catch_errors():
                        inputs.append(self._read_input(recording))
                outputs = run_batched_inference(
                    self.members,
                    [item.scaled_rows for item in inputs],
                    self.header,
                    context,
                    make_subtask_callback(report_progress, index, len(batches)),
                )
                while inputs:  # Popped, so that a long recording's rows can be freed early.
                    with diagnostics.catch_errors():
                        predictions.append(predict(inputs.pop(0), outputs.pop(0), level))
        return predictions, diagnostics.problems

    def _read_input(self, recording: Recording) -> _Input:
        features, preprocessing = recording.features, self.header.preprocessing
        rows = preprocess_features(features, preprocessing)
        if not get_valid_mask(rows).any():
            raise InputError(
                f"{recording.source} has no data for most of every time step. Check its time "
                "column and its empty cells."
            )
        moments = scaling = None
        if self.scaling:
            moments = Moments.from_values(rows.values, rows.missing)
            scaling = self.scaling.shift_mean(moments.mean, preprocessing.centring_fraction)
        scaled_rows = ScaledRows(rows.values, scaling)
        return _Input(recording, rows, scaled_rows, moments, find_missing_spans(features))

    def _predict_argmax(self, item: _Input, output: EnsembleOutput, level: float) -> Prediction:
        """Decode as published: by argmax, or by majority between predicted boundaries."""
        header, (recording, rows, _, _, missing_spans) = self.header, item
        _check_finite(output, recording)
        track_probabilities, labels = split_by_track(output.probabilities[0], header), []
        missing_mask = compute_missing_mask(missing_spans, rows.grid)
        for track_index, probabilities in enumerate(track_probabilities):
            if output.boundary_logits.size:
                class_indices = relabel_between_boundaries(
                    torch.from_numpy(probabilities).log(),
                    torch.from_numpy(output.boundary_logits[:, track_index]),
                ).numpy()
            else:
                class_indices = probabilities.argmax(1)
            runs = mask_runs(RunLengthLabels.from_frames(class_indices), missing_mask)
            labels.append(convert_to_seconds(runs, rows.grid, recording.grid.end))
            probabilities[missing_mask] = np.nan
        output.spread[missing_mask] = np.nan
        return self._build_prediction(
            recording, labels, rows.grid, track_probabilities, output.spread, level
        )

    def _predict_calibrated(self, item: _Input, output: EnsembleOutput, level: float) -> Prediction:
        header, scaling = self.header, self.scaling
        recording, rows, scaled_rows, moments, missing_spans = item
        assert header.calibration and scaling and moments
        _check_finite(output, recording)
        input_format = header.input_format
        channel_names = rows.columns or [
            f"channel {index % input_format.channels}" for index in range(rows.channels)
        ]
        training_rate = input_format.min_frame_rate or input_format.fps
        novelty = flag_low_frame_rate(recording.clock.frame_rate, training_rate, rows.rate)
        novelty = novelty or flag_novelty(self.detector, rows, channel_names)
        del item, rows, scaled_rows

        posteriors = build_posteriors(output, recording, header, missing_spans)
        moments = moments.standardise(scaling)
        novelty = novelty or flag_novelty(
            StatisticsDetector(header.calibration.statistic_limits),
            RecordingSummary(moments.mean, moments.std, posteriors, output.disagreement_rate),
            channel_names,
        )
        labels, track_probabilities, uncertainties = [], [], dict[str, TrackUncertainty]()
        point_count_bounds = {}
        for track, posterior in zip(header.tracks, posteriors, strict=True):
            runs = posterior.decode()
            labels.append(posterior.convert_to_seconds(runs))
            if track.point_labels:
                labels[-1], point_count_bounds[track.name] = predict_points(
                    posterior, labels[-1], len(track.point_labels), None if novelty else level
                )
            if posterior.calibration.calibration_bout_count and not novelty:
                uncertainties[track.name] = posterior.compute_uncertainty(runs, level)
            track_probabilities.append(posterior.calibrated_probabilities)
        grid = posteriors[0].grid
        spread = upsample(output.spread, posteriors[0].network_grid, grid)
        spread[posteriors[0].missing_mask] = np.nan
        return replace(
            self._build_prediction(recording, labels, grid, track_probabilities, spread, level),
            uncertainties=uncertainties,
            unfamiliar=novelty,
            point_count_bounds=point_count_bounds,
        )

    def _build_prediction(
        self,
        recording: Recording,
        labels: Sequence[RunLengthLabels],
        grid: Grid,
        track_probabilities: Sequence[NDArray[np.float32]],
        spread: NDArray[np.float32],
        level: float,
    ) -> Prediction:
        tracks = self.header.tracks
        return Prediction(
            recording.name,
            recording.source,
            recording.grid,
            tracks,
            tuple(labels),
            grid.times,
            dict(zip((track.name for track in tracks), track_probabilities, strict=True)),
            spread,
            recording.clock,
            level=level,
            in_training=recording.content_hash in self.header.training_hashes,
        )


def build_posteriors(
    output: EnsembleOutput,
    recording: Recording,
    header: SegmenterHeader,
    missing_spans: NDArray[np.float64],
) -> list[TrackPosterior]:
    """Return each track's posterior under the calibration in ``header``."""
    assert header.calibration and header.rate
    frame_grid = recording.grid
    network_grid = Grid(header.rate, output.probabilities.shape[1], frame_grid.start)
    output_grid = frame_grid.resample(header.rate * header.upsampling_factor)
    by_track = split_by_track(output.compute_log_probabilities(), header)
    auxiliary_outputs = list(
        map(
            AuxiliaryOutput,
            header.calibration.auxiliary_tracks,
            by_track[len(header.tracks) :],
            strict=True,
        )
    )
    return [
        TrackPosterior(
            by_track[index],
            network_grid,
            output_grid,
            frame_grid.end,
            track.background_index,
            header.calibration.tracks[index],
            missing_spans,
            tuple(item for item in auxiliary_outputs if item.track.track_index == index),
        )
        for index, track in enumerate(header.tracks)
    ]


def _choose_chunk_concurrency(recording_count: int, runtime: Runtime) -> int:
    """Return how many chunks of one recording run at once, on cores that would otherwise idle."""
    if runtime.scheduler or not runtime.threads:
        return 1
    job_count = allocate_cores(runtime, _MAX_TASK_COUNT)[0]
    return min(_MAX_CONCURRENT_CHUNKS, max(1, job_count // max(1, recording_count)))


def _group_short_recordings(
    recordings: Sequence[Recording], rate: float | None
) -> list[list[Recording]]:
    """Split ``recordings``, in order, into batches whose networks run in one or a few passes."""
    batches: list[list[Recording]] = []
    total_step_count = math.inf
    for recording in recordings:
        step_count = recording.grid.duration * (rate or recording.grid.rate)
        total_step_count += step_count
        if total_step_count > MAX_BATCH_LENGTH:
            batches.append([])
            total_step_count = step_count
        batches[-1].append(recording)
    return batches


def _check_finite(output: EnsembleOutput, recording: Recording) -> None:
    if not np.isfinite(output.probabilities).all():
        raise InputError(
            f"{recording.source} has values so large that the network overflows. "
            "Check that its units are those of the training files."
        )
