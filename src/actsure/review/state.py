"""A directory of predictions under review: its ranked spans, its scores and its progress."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from actsure.core.prediction import Prediction
from actsure.core.run_length import RunLengthLabels
from actsure.dataset.checked_scores import ReviewedScore, correct_scores
from actsure.dataset.labels.audit import read_audit_spans
from actsure.dataset.labels.corrections import Corrections
from actsure.errors import InputError
from actsure.review.media_paths import locate_scored_recordings
from actsure.review.span_ranking import (
    ReviewSpan,
    TimeScale,
    TrackStatus,
    add_margins,
    compute_track_status,
)
from actsure.review.workspace import EditConflictError, Workspace
from actsure.storage.corrections import CheckedScore
from actsure.storage.results import (
    AUDIT_FILE,
    RUN_FILE,
    Run,
    read_predictions,
    read_run,
    read_segmentation_run,
)
from actsure.storage.scores import read_saved_scores

_TIME_SCALE_SAMPLE_SIZE = 20
_PREDICTION_CACHE_SIZE = 4


@dataclass(frozen=True)
class Progress:
    """Seconds summed over tracks. The field names are the keys of ``review --json``.

    Attributes
    ----------
    total, checked
        The time that has input data, and the part of it that was checked.
    expected, left
        The expected mislabelled time before the review, and now.
    covered
        The part of ``expected`` that lies in checked time.
    """

    total: float
    checked: float
    expected: float
    left: float
    covered: float


class Review(Workspace):
    """The output directory of ``predict`` or ``crossval``.

    ``load_prediction`` caches a few complete predictions. ``segment_predictions`` has those of all
    recordings, without their per-step arrays. ``media_paths`` are searched for scored clips that
    ``run.json`` does not list.
    """

    def __init__(self, directory: Path, media_paths: Sequence[Path] = ()) -> None:
        super().__init__(directory)
        self._media_paths = media_paths
        self._file_signatures: object = None
        self.run = self._read_run()
        self._reset_predictions()
        self._reload_changes()

    def _read_run(self) -> Run:
        run = read_run(self.directory)
        if run and not run.tracks and read_saved_scores(self.directory):
            return run
        return read_segmentation_run(self.directory)

    def _reset_predictions(self) -> None:
        run, names = self.run, list(self.run.recordings) if self.run.tracks else []
        self.load_prediction = lru_cache(_PREDICTION_CACHE_SIZE)(
            lambda name: read_predictions(self.directory, run, [name])[0]
        )
        sample = [
            self.load_prediction(name)
            for name in names[:: max(1, math.ceil(len(names) / _TIME_SCALE_SAMPLE_SIZE))]
        ]
        self.time_scales = [
            TimeScale.from_predictions(sample, track_index)
            for track_index in range(len(run.tracks))
        ]
        self.predicted_scores = read_saved_scores(self.directory)
        self.recordings = locate_scored_recordings(run, self.predicted_scores, self._media_paths)
        self.corrections = Corrections(run.tracks, {})
        self.scores: list[ReviewedScore] = []
        self.segment_predictions: dict[str, Prediction] = {}
        self.track_statuses: dict[tuple[str, str], TrackStatus] = {}
        self._applied_corrections: Corrections | None = None
        self._frames_checksum = _compute_frames_checksum(run)

    def _reload_changes(self) -> None:
        signatures = [
            (status.st_mtime_ns, status.st_ino, status.st_size)
            for name in (RUN_FILE, AUDIT_FILE)
            if (self.directory / name).exists() and (status := (self.directory / name).stat())
        ]
        if signatures != self._file_signatures:
            self.run = self._read_run()
            if _compute_frames_checksum(self.run) != self._frames_checksum:
                self._reset_predictions()
            self.audit_spans = read_audit_spans(self.directory, self.run)
            self._file_signatures = signatures
        if self.log.read_updates() or self._applied_corrections is None:
            self._update_statuses()

    def _update_statuses(self) -> None:
        run, previous, self._applied_corrections = self.run, self._applied_corrections, None
        self.corrections = corrections = Corrections.from_decisions(
            self.log.decisions, run.tracks, run.recordings
        )
        for name in run.recordings:
            for track_index, track in enumerate(run.tracks):
                key = name, track.name
                if previous is None or previous.decisions.get(key) != corrections.decisions.get(
                    key
                ):
                    prediction = self.load_prediction(name)
                    decided_labels = self.get_decided_labels(name, track_index)
                    self.track_statuses[key] = compute_track_status(
                        prediction, track_index, decided_labels, self.time_scales[track_index]
                    )
                    self.segment_predictions[name] = _drop_step_arrays(prediction, corrections)
        self.scores = correct_scores(
            self.predicted_scores, run, corrections, self.segment_predictions.__getitem__
        )
        self._applied_corrections = corrections

    def get_base_labels(self, recording: str, track_index: int) -> RunLengthLabels:
        return self.segment_predictions[recording].labels[track_index]

    def get_margin(self, recording: str, track: str) -> float:
        if not track:
            return super().get_margin(recording, track)
        return self.time_scales[self.get_track_index(recording, track)].margin

    def expand_instant(self, span: ReviewSpan) -> tuple[float, float]:
        """Return the segment at the instant, with its margins."""
        if not span.track:
            grid = self.recordings[span.recording].grid
            return grid.start, grid.end
        track_index = self.get_track_index(span.recording, span.track)
        corrected = self.corrections.apply_to(self.segment_predictions[span.recording])
        time_scale, edges = self.time_scales[track_index], corrected.labels[track_index].edges
        edge_index = np.searchsorted(edges, span.start, "right").clip(1, len(edges) - 1)
        max_extent = time_scale.max_span_length / 4
        start = max(edges[edge_index - 1], span.start - max_extent)
        end = min(edges[edge_index], span.start + max_extent)
        return add_margins(corrected, track_index, start, end, time_scale)

    def check_score(self, recording: str, score: CheckedScore) -> None:
        if not abs(score.value) <= 1e15:
            raise InputError(f"The score {score.value} is outside [-1e15, 1e15]. Correct it.")
        clip = recording, score.start, score.end
        if all((row.recording, row.start, row.end) != clip for row in self.scores):
            raise EditConflictError("That clip has just been changed. Check it again.")

    def rank_spans(self, count: int) -> list[ReviewSpan]:
        """Return the ``count`` spans with the highest priority."""
        spans = (span for status in self.track_statuses.values() for span in status.best_spans)
        return heapq.nlargest(count, spans, key=lambda span: span.priority)

    def compute_progress(self) -> Progress:
        statuses = self.track_statuses.values()
        return Progress(
            sum(status.total_seconds for status in statuses),
            sum(status.checked_seconds for status in statuses),
            sum(status.initial_error for status in statuses),
            sum(status.remaining_error for status in statuses),
            sum(status.covered_error for status in statuses),
        )

    @property
    def calibrated(self) -> bool:
        return all(
            track.name in prediction.uncertainties or not track.has_segments
            for prediction in self.segment_predictions.values()
            if prediction.unfamiliar is None
            for track in prediction.tracks
        )


def _drop_step_arrays(prediction: Prediction, corrections: Corrections) -> Prediction:
    """Drop the per-step arrays, and keep the corrected totals that need them."""
    corrected = corrections.apply_to(prediction)
    return replace(
        prediction,
        time=np.empty(0),
        probabilities={},
        spread=np.empty(0, np.float32),
        cached_estimates={
            track.name: corrected.estimate_seconds(track.name) for track in prediction.tracks
        },
    )


def _compute_frames_checksum(run: Run) -> int:
    # ``--to frames`` exports text files into the same directory, and a review rewrites those.
    return sum(
        checksum for name, checksum in run.files.items() if name.endswith((".npz", "scores.json"))
    )
