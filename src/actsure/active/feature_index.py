"""The features of all recordings on one axis of time steps, divided into candidate spans."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.active.interface import SuggestedSpan
from actsure.core.dataset import Recording
from actsure.core.features import Features
from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.estimators.kernel import Matrix, compress_stds
from actsure.estimators.models import compute_window_features, count_window_features
from actsure.uncertainty.posterior import compute_missing_mask, find_missing_spans

_MAX_FEATURE_RATE = 10.0
_SPAN_SECONDS, _MIN_SPAN_STEPS = 3.0, 6
_MAX_STANDARD_SCORE = 5.0
_MAX_CHANNELS, _COMPONENT_COUNT = 256, 16
_SAMPLED_RECORDING_COUNT, _SAMPLED_ROW_COUNT = 12, 400
_BLOCK_VALUE_COUNT = 2**22
# In time steps. Few channels say little about an instant, so they get more context.
_CHANNEL_WINDOW_LENGTHS = (3, 10, 30, 100)
_COMPONENT_WINDOW_LENGTHS = (3, 10, 25, 60, 150, 400)


class FeatureIndex:
    """Standardised features in a temporary file, and the spans that can be suggested.

    A *step* is an index into the concatenated time steps of all recordings. The *components* are
    the leading principal components, or the channels themselves if these are few.

    Attributes
    ----------
    grids, offsets
        Recording ``i`` has the time steps of ``grids[i]``, from step ``offsets[i]``.
    span_recordings, span_times, span_steps
        Of the candidate spans, which are disjoint, sorted, and have no missing time: the index of
        the recording, and the start and end, shape (span, 2), in seconds and in steps.
    embeddings
        Shape (span, value): a description of each candidate, to be compared by distance.
    """

    def __init__(self, recordings: Sequence[Recording], span_seconds: float | None = None) -> None:
        self.recordings = tuple(recordings)
        self.recording_indices = {r.name: index for index, r in enumerate(recordings)}
        input_rate = recordings[0].features.rate
        self.rate = min(_MAX_FEATURE_RATE, input_rate)
        self._needs_activity = (
            recordings[0].modality.has_raw_signals and input_rate >= 2 * self.rate
        )
        self.span_seconds = span_seconds or max(_SPAN_SECONDS, _MIN_SPAN_STEPS / self.rate)
        if self.span_seconds * self.rate < 1:
            raise InputError(
                f"--span-seconds is {self.span_seconds:g}, less than one time step "
                f"({1 / self.rate:g} s). Raise it."
            )
        self._fit_projections()
        self.grids: list[Grid] = []
        with tempfile.TemporaryFile() as channel_file, tempfile.TemporaryFile() as component_file:
            candidates = [
                self._write_recording(r, channel_file, component_file) for r in recordings
            ]
            self.offsets = np.cumsum([0, *(grid.length for grid in self.grids)])
            self._channels, self._components = (
                np.asarray(np.memmap(file, np.float32, "r")).reshape(self.offsets[-1], -1)
                for file in (channel_file, component_file)
            )
        times, steps, embeddings = zip(*candidates, strict=True)
        self.span_recordings = np.repeat(np.arange(len(times)), [len(item) for item in times])
        self.span_times = np.concatenate(times)
        self.span_steps = np.concatenate(steps) + self.offsets[self.span_recordings, None]
        self.embeddings = np.concatenate(embeddings)

    @property
    def component_count(self) -> int:
        return int(self._components.shape[1])

    def get_span(self, span_index: int) -> SuggestedSpan:
        name = self.recordings[self.span_recordings[span_index]].name
        return SuggestedSpan(name, *self.span_times[span_index].tolist())

    def get_step_range(self, span: SuggestedSpan) -> tuple[int, int]:
        """Return the first step of ``span`` and the exclusive last, at least one apart."""
        index = self.recording_indices[span.recording]
        grid, offset = self.grids[index], int(self.offsets[index])
        start, end = grid.to_edges([span.start, span.end]).tolist()
        start = min(start, grid.length - 1)
        return offset + start, offset + max(end, start + 1)

    def find_overlapping(self, spans: Sequence[SuggestedSpan]) -> NDArray[np.bool_]:
        """Return a mask of the candidates that overlap any of ``spans``."""
        mask = np.zeros(len(self.span_times), bool)
        bounds = np.searchsorted(self.span_recordings, np.arange(len(self.recordings) + 1))
        starts, ends = self.span_times.T.copy()
        for span in spans:
            if (index := self.recording_indices.get(span.recording)) is not None:
                low, high = bounds[index : index + 2]
                # Times that were written to a table are rounded.
                margin = min(1e-3, 0.1 / self.recordings[index].grid.rate)
                first = ends[low:high].searchsorted(span.start + margin, "right")
                last = starts[low:high].searchsorted(span.end - margin)
                mask[low + first : low + last] = True
        return mask

    def embed_span(self, span: SuggestedSpan) -> Matrix:
        """Return the embedding of any ``span``, comparable with ``embeddings``."""
        components = self._components[slice(*self.get_step_range(span))]
        return _embed_rows(components, np.array([0]))[0]

    def compute_features(self, steps: NDArray[np.int64]) -> tuple[Matrix, Matrix]:
        """Return the input of the trees and that of the kernel, for ascending ``steps``."""
        component_features = self._compute_windows(
            self._components, steps, _COMPONENT_WINDOW_LENGTHS
        )
        if self._component_weights is None:
            return component_features, component_features
        channel_features = self._compute_windows(self._channels, steps, _CHANNEL_WINDOW_LENGTHS)
        return channel_features, component_features

    def _compute_windows(
        self, rows: Matrix, steps: NDArray[np.int64], window_lengths: Sequence[int]
    ) -> Matrix:
        feature_count = count_window_features(rows.shape[1], window_lengths)
        features, position = np.empty((len(steps), feature_count), np.float32), 0
        bounds = np.searchsorted(steps, self.offsets)
        for index in np.flatnonzero(np.diff(bounds)):
            start, end = self.offsets[index : index + 2]
            centres = steps[bounds[index] : bounds[index + 1]] - start
            for block in compute_window_features(rows[start:end], centres, window_lengths):
                features[position : position + len(block)] = block
                position += len(block)
        return features

    def _resample(self, features: Features) -> Features:
        """Return ``features`` at the index's rate, with the activity that averaging removes."""
        rows = features.resample(self.rate)
        if not self._needs_activity:
            return rows
        differences = np.abs(np.diff(features.values, axis=0, prepend=features.values[:1] * 1.0))
        activity = replace(features, values=differences).resample(self.rate)
        return replace(rows, values=np.hstack([rows.values, activity.values]), columns=None)

    def _fit_projections(self) -> None:
        samples = []
        for recording in self.recordings[:: 1 + len(self.recordings) // _SAMPLED_RECORDING_COUNT]:
            values = self._resample(recording.features).values
            samples.append(values[:: 1 + len(values) // _SAMPLED_ROW_COUNT].astype(np.float64))
        sample = np.concatenate(samples)
        self._mean, self._std = sample.mean(0), sample.std(0)
        self._std[self._std <= 1e-6 * np.abs(self._mean) + 1e-30] = 1
        self._channel_weights: Matrix | None = None
        self._component_weights: Matrix | None = None
        if sample.shape[1] > _COMPONENT_COUNT:
            axes, stds = _compute_principal_axes(self._standardise(sample))
            # A typical component has unit variance, as a channel has.
            weights = axes[:, :_COMPONENT_COUNT] / (np.median(stds[:_COMPONENT_COUNT]) or 1)
            self._component_weights = weights.astype(np.float32)
            if sample.shape[1] > _MAX_CHANNELS:
                self._channel_weights = axes

    def _standardise(self, values: NDArray[Any]) -> Matrix:
        scores = ((values - self._mean) / self._std).astype(np.float32)
        return scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE, out=scores)

    def _project_blocks(self, values: NDArray[Any]) -> Iterator[tuple[Matrix, Matrix]]:
        for block in np.array_split(values, 1 + values.size // _BLOCK_VALUE_COUNT):
            scores = self._standardise(block)
            channels, components = (
                np.ascontiguousarray(scores if weights is None else scores @ weights)
                for weights in (self._channel_weights, self._component_weights)
            )
            yield channels, components

    def _write_recording(
        self, recording: Recording, channel_file: Any, component_file: Any
    ) -> tuple[NDArray[np.float64], NDArray[np.int64], Matrix]:
        """Append the rows to both files. Return the candidates' times, steps and embeddings."""
        features, frames = recording.features, recording.grid
        rows, missing_spans = self._resample(features), find_missing_spans(features)
        self.grids.append(rows.grid)
        blocks = []
        for channels, components in self._project_blocks(rows.values):
            channel_file.write(channels.data)
            component_file.write(components.data)
            blocks.append(components)
        channel_file.flush()
        component_file.flush()

        # The last span takes the remainder, so that none is much shorter than the others.
        span_frames = max(1, round(self.span_seconds * frames.rate))
        span_count = max(1, math.floor(frames.length / span_frames + 0.5))
        frame_edges = np.append(span_frames * np.arange(span_count), frames.length)
        is_valid = ~np.logical_or.reduceat(
            compute_missing_mask(missing_spans, frames), frame_edges[:-1]
        )
        edges = frames.to_seconds(frame_edges)
        starts = rows.grid.to_edges(edges[:-1]).clip(max=rows.grid.length - 1)
        ends = np.maximum(rows.grid.to_edges(edges[1:]), starts + 1)
        return (
            np.column_stack([edges[:-1], edges[1:]])[is_valid],
            np.column_stack([starts, ends])[is_valid],
            _embed_rows(np.concatenate(blocks), starts)[is_valid],
        )


def _compute_principal_axes(scores: Matrix) -> tuple[Matrix, Matrix]:
    """Return the leading axes, shape (channel, axis), and the deviation along each."""
    # A randomised range finder keeps the time linear in the number of channels.
    basis = np.random.default_rng(0).standard_normal((scores.shape[1], _MAX_CHANNELS // 2))
    for _ in range(2):
        basis = np.linalg.qr(scores.T @ (scores @ basis.astype(np.float32))).Q
    projected = scores @ basis
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(scores))
    return (basis @ rotation[:, ::-1]).astype(np.float32), np.sqrt(variances[::-1].clip(0))


def _embed_rows(rows: Matrix, starts: NDArray[np.int64]) -> Matrix:
    """Return the means and compressed deviations of the rows from each start to the next."""
    counts = np.diff(starts, append=len(rows)).clip(1)[:, None]
    means, mean_squares = (
        np.add.reduceat(values, starts, dtype=np.float64) / counts for values in (rows, rows**2)
    )
    stds = np.sqrt((mean_squares - means**2).clip(0)).astype(np.float32)
    return np.hstack([means, compress_stds(stds)], dtype=np.float32)
