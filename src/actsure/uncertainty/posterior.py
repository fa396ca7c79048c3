"""The posterior of one track: from log-probabilities to segments and their uncertainty."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from actsure.core.calibration import AuxiliaryTrack, TrackCalibration
from actsure.core.features import Features
from actsure.core.prediction import TrackUncertainty, compute_labelled_durations, estimate_totals
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.timebase import TIME_TOLERANCE, Grid
from actsure.uncertainty.bins import compute_bin_quantiles
from actsure.uncertainty.conformal import HalfWidths, compute_interval, compute_label_quantiles
from actsure.uncertainty.decoding import decode_segments
from actsure.uncertainty.repetitions import DISABLED_COST, RepetitionDecoder
from actsure.uncertainty.sampling import (
    PosteriorSamples,
    SegmentStatistics,
    compute_segment_statistics,
    compute_total_statistics,
    sample_labellings,
)

_CHUNK_LENGTH = 2**13


@dataclass(frozen=True, eq=False)
class AuxiliaryOutput:
    """The log-probabilities of an auxiliary track, shape (estimator, time, class)."""

    track: AuxiliaryTrack
    log_probabilities: NDArray[np.float32]

    def compute_probabilities(self, network_grid: Grid, grid: Grid) -> NDArray[np.float32]:
        """Return the calibrated probabilities (time, class) on ``grid``."""
        probabilities = blend_probabilities(self.log_probabilities, self.track.calibration)
        return upsample(probabilities, network_grid, grid)


@dataclass(frozen=True, eq=False)
class TrackPosterior:
    """The class probabilities of one track of one recording.

    Attributes
    ----------
    log_probabilities
        Shape (estimator, time, class), on ``network_grid``. All results are on ``grid``.
    end
        The end of the recording, in seconds.
    background
        The class index of the background, if the track has one.
    missing_spans
        Shape (span, 2): the seconds without data. In sampling and decoding they are one more
        class, so that they end every bout. Results have ``IGNORE_INDEX`` there.
    auxiliary_outputs
        Those of the auxiliary tracks that are derived from this track.
    """

    log_probabilities: NDArray[np.float32]
    network_grid: Grid
    grid: Grid
    end: float
    background: int | None
    calibration: TrackCalibration
    missing_spans: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))
    auxiliary_outputs: tuple[AuxiliaryOutput, ...] = ()

    @property
    def class_count(self) -> int:
        return self.log_probabilities.shape[2]

    @cached_property
    def missing_mask(self) -> NDArray[np.bool_]:
        return compute_missing_mask(self.missing_spans, self.grid)

    @cached_property
    def network_probabilities(self) -> NDArray[np.float32]:
        """The calibrated probabilities on ``network_grid``, also where there is no data."""
        return _compute_softmax(self._logits)

    @cached_property
    def calibrated_probabilities(self) -> NDArray[np.float32]:
        """Shape (time, class); NaN where there is no data."""
        probabilities = upsample(self.network_probabilities, self.network_grid, self.grid)
        probabilities[self.missing_mask] = np.nan
        return probabilities

    @cached_property
    def samples(self) -> PosteriorSamples:
        """Posterior samples in which each repetition is one segment."""
        samples, decoder = self._bout_samples, self._repetition_decoder
        return decoder.split_samples(samples, self._noise_span) if decoder else samples

    @cached_property
    def _bout_samples(self) -> PosteriorSamples:
        return sample_labellings(self._decoding_probabilities, self._noise_span)

    @cached_property
    def _logits(self) -> NDArray[np.float32]:
        return _blend_logits(self.log_probabilities, self.calibration)

    @cached_property
    def _decoding_probabilities(self) -> NDArray[np.float32]:
        # Weights that sum to at most 1 are more robust to recordings harder than in calibration.
        temperature = max(1, sum(self.calibration.weights))
        blended = _compute_softmax(self._logits / temperature)
        probabilities = upsample(blended, self.network_grid, self.grid)
        if not self.missing_mask.any():
            return probabilities
        probabilities[self.missing_mask] = 0
        return np.column_stack([probabilities, self.missing_mask])

    @cached_property
    def _repetition_decoder(self) -> RepetitionDecoder | None:
        for output in self.auxiliary_outputs:
            if output.track.kind == "phase" and output.track.threshold < DISABLED_COST:
                return self.build_repetition_decoder(output)
        return None

    @property
    def _median_bout_steps(self) -> float:
        return max(1.0, self.calibration.median_bout_seconds * self.grid.rate)

    @property
    def _noise_span(self) -> float:
        return self.calibration.decoder.noise_span * self._median_bout_steps

    def build_repetition_decoder(self, output: AuxiliaryOutput) -> RepetitionDecoder:
        return RepetitionDecoder.from_probabilities(
            output.track,
            output.compute_probabilities(self.network_grid, self.grid),
            self.calibrated_probabilities,
            self.background,
            self.grid.rate,
        )

    def decode(self) -> RunLengthLabels:
        """Return the predicted segments, in time steps of ``grid``."""
        runs, decoder = self.decode_bouts(), self._repetition_decoder
        return decoder.split_runs(runs) if decoder else runs

    def decode_bouts(self) -> RunLengthLabels:
        """As `decode`, but with touching repetitions as one run."""
        probabilities, decoder = self._decoding_probabilities, self.calibration.decoder
        is_background = np.arange(probabilities.shape[1]) == self.background
        costs = np.where(is_background, decoder.background_cost, decoder.segment_cost)
        frame_reward = decoder.frame_reward / self._median_bout_steps
        runs = decode_segments(
            probabilities, self._bout_samples, costs, self.background, frame_reward
        )
        if not self.missing_mask.any():
            return runs
        # The decoder may assign a few time steps with data to the class for missing data.
        class_indices = runs.to_frames()
        is_missing_class = class_indices == self.class_count
        class_indices[is_missing_class] = probabilities[is_missing_class].argmax(1)
        return mask_runs(RunLengthLabels.from_frames(class_indices), self.missing_mask)

    def convert_to_seconds(self, runs: RunLengthLabels) -> RunLengthLabels:
        """Convert the result of `decode` to seconds."""
        return convert_to_seconds(runs, self.grid, self.end)

    def compute_statistics(self, runs: RunLengthLabels) -> SegmentStatistics:
        """Return the uncalibrated statistics of the result of `decode`."""
        is_missing = runs.class_indices == IGNORE_INDEX
        return compute_segment_statistics(
            RunLengthLabels(runs.edges, np.where(is_missing, self.class_count, runs.class_indices)),
            self._decoding_probabilities,
            self.samples,
            self.background,
            self.class_count,
        )

    def get_totals(self, runs: RunLengthLabels) -> TotalsPosterior:
        """Return the posterior of the totals for the result of `decode`."""
        return TotalsPosterior(
            runs, self.samples, self.calibrated_probabilities, self.grid, self.end, self.calibration
        )

    def compute_uncertainty(self, runs: RunLengthLabels, level: float) -> TrackUncertainty:
        """Return confidences and prediction intervals at ``level`` for the result of `decode`."""
        calibration, statistics = self.calibration, self.compute_statistics(runs)
        confidence = np.full(len(runs.class_indices), np.nan)
        if calibration.confidence:
            confidence = expit(statistics.confidence_features @ calibration.confidence)
        confidence[runs.class_indices == IGNORE_INDEX] = np.nan
        edges = self.convert_to_seconds(runs).edges
        half_widths = statistics.half_widths / self.grid.rate
        edge_bounds = compute_interval(edges, half_widths, calibration.boundary_scores, level)
        compute_total_bounds = partial(self.get_totals(runs).compute_bounds, level)
        return TrackUncertainty(
            confidence,
            statistics.runner_up,
            _clip_to_data(edge_bounds, edges, runs),
            *compute_total_bounds(),
            compute_total_bounds,
            np.array(calibration.class_weights),
            compute_bin_quantiles(calibration.bins, level),
            calibration.median_bout_seconds,
        )


@dataclass(frozen=True, eq=False)
class TotalsPosterior:
    """Each label's duration and bout count, over all time or over the labelled time of a mask."""

    runs: RunLengthLabels
    samples: PosteriorSamples
    probabilities: NDArray[np.float32]
    grid: Grid
    end: float
    calibration: TrackCalibration

    def compute_estimates(
        self, mask: RunLengthLabels | None
    ) -> tuple[NDArray[np.float64], HalfWidths]:
        """Return the estimated time steps and bouts, shape (2, class), and their half-widths."""
        class_weights, estimates = self.calibration.class_weights, None
        step_mask = mask and mask.to_grid(self.grid)
        if class_weights:
            edges = np.append(self.grid.times, self.end)
            durations = compute_labelled_durations(edges, mask) if mask else np.diff(edges)
            seconds = estimate_totals(self.probabilities, durations, class_weights)
            estimates = self.grid.rate * seconds
        class_count = self.probabilities.shape[1]
        return compute_total_statistics(self.runs, self.samples, class_count, step_mask, estimates)

    def compute_bounds(
        self, level: float, mask: RunLengthLabels | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the prediction intervals of the seconds and of the bouts, each (class, 2)."""
        calibration, rate = self.calibration, self.grid.rate
        estimates, half_widths = self.compute_estimates(mask)
        empty_scores = ((),) * estimates.shape[1]
        quantiles = np.array(
            [
                compute_label_quantiles(pooled, by_label or empty_scores, level)
                for pooled, by_label in (
                    (calibration.duration_scores, calibration.duration_scores_by_label),
                    (calibration.bout_scores, calibration.bout_scores_by_label),
                )
            ]
        )
        steps, bouts = estimates[..., None] + quantiles[..., None] * half_widths * (-1, 1)
        seconds = (steps / rate).clip(0, min(estimates[0].sum() / rate, self.end - self.grid.start))
        # Counts are integers, so their bounds are rounded inwards.
        counts = np.column_stack([np.ceil(bouts[:, 0] - 1e-4), np.floor(bouts[:, 1] + 1e-4)])
        return seconds, counts.clip(0)


def blend_probabilities(
    log_probabilities: NDArray[np.float32], calibration: TrackCalibration
) -> NDArray[np.float32]:
    """Combine ``log_probabilities`` (estimator, time, class) into probabilities (time, class)."""
    return _compute_softmax(_blend_logits(log_probabilities, calibration))


def _blend_logits(
    log_probabilities: NDArray[np.float32], calibration: TrackCalibration
) -> NDArray[np.float32]:
    logits = np.tensordot(np.array(calibration.weights, np.float32), log_probabilities, 1)
    logits += np.array(calibration.biases, np.float32)
    return logits


def _compute_softmax(logits: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.asarray(softmax(logits, axis=1), np.float32)


def upsample(values: NDArray[np.float32], source: Grid, target: Grid) -> NDArray[np.float32]:
    """Interpolate ``values`` (time, ...) linearly between the midpoints of ``source``."""
    result = np.empty((target.length, *values.shape[1:]), np.float32)
    for start in range(0, target.length, _CHUNK_LENGTH):
        chunk = result[start : start + _CHUNK_LENGTH]
        positions = (np.arange(start, start + len(chunk)) + 0.5) * (source.rate / target.rate) - 0.5
        positions = positions.clip(0, source.length - 1)
        indices = positions.astype(np.int64)
        weights = (positions - indices).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
        next_values = values.take(np.minimum(indices + 1, source.length - 1), 0)
        chunk[:] = values.take(indices, 0) * (1 - weights) + next_values * weights
    return result


def convert_to_seconds(runs: RunLengthLabels, grid: Grid, end: float) -> RunLengthLabels:
    """Convert ``runs`` from time steps of ``grid`` to seconds. The last one ends at ``end``."""
    edges = np.append(grid.to_seconds(runs.edges[:-1]), np.inf).clip(max=end)
    return runs.move_edges(edges)


def find_missing_spans(features: Features) -> NDArray[np.float64]:
    """Return the start and end, in seconds, of each span without data, shape (span, 2)."""
    if features.missing is None:
        return np.empty((0, 2))
    edges = np.flatnonzero(np.diff(features.missing, prepend=False, append=False))
    return features.grid.to_seconds(edges).reshape(-1, 2)


def get_valid_mask(features: Features) -> NDArray[np.bool_]:
    """Return whether each time step has data."""
    return np.ones(len(features.values), bool) if features.missing is None else ~features.missing


def compute_missing_mask(spans: NDArray[np.float64], grid: Grid) -> NDArray[np.bool_]:
    """Return whether each time step of ``grid`` overlaps any of ``spans``."""
    changes = np.zeros(grid.length + 1, np.int64)
    margin = 100 * TIME_TOLERANCE
    np.add.at(changes, grid.get_indices(spans[:, 0] + margin), 1)
    np.add.at(changes, grid.get_indices(spans[:, 1] - margin) + 1, -1)
    return changes[:-1].cumsum() > 0


def mask_runs(runs: RunLengthLabels, missing_mask: NDArray[np.bool_]) -> RunLengthLabels:
    """Set the masked time steps of ``runs`` to ``IGNORE_INDEX``."""
    if not missing_mask.any():
        return runs
    return RunLengthLabels.from_frames(np.where(missing_mask, IGNORE_INDEX, runs.to_frames()))


def _clip_to_data(
    bounds: NDArray[np.float64], edges: NDArray[np.float64], runs: RunLengthLabels
) -> NDArray[np.float64]:
    """Clip each boundary's interval to its span of data. One that ends a span has no width."""
    has_data = np.pad(runs.class_indices != IGNORE_INDEX, 1)
    is_span_end = ~(has_data[:-1] & has_data[1:])
    low = np.maximum.accumulate(np.where(is_span_end, edges, -np.inf))
    high = np.minimum.accumulate(np.where(is_span_end, edges, np.inf)[::-1])[::-1]
    return bounds.clip(low[:, None], high[:, None])
