"""Applying the decisions of a page to predictions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actsure.core.points import Points
from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import BACKGROUND, Track
from actsure.core.timebase import TIME_TOLERANCE, Grid
from actsure.dataset.labels.overlay import find_labelled_time, overlay_labels, rasterise_spans
from actsure.errors import format_names, log_note
from actsure.storage.corrections import Decision, read_decisions
from actsure.storage.results import CORRECTIONS_FILE, RecordingInfo, Run

UNCLEAR = -2
"""The class index of time that the rater could not label. It stays unchecked."""


def filter_active_decisions(decisions: Sequence[Decision]) -> list[Decision]:
    """Return the decisions that neither undo another nor have been undone."""
    undone_ids = {decision.undoes for decision in decisions}
    return [d for d in decisions if d.undoes is None and d.id not in undone_ids]


def matches_recording(decision: Decision, recording: RecordingInfo | Decision) -> bool:
    """Return whether ``decision`` was made on the same file, read at the same frame rate."""
    return (decision.fingerprint, decision.grid) == (recording.fingerprint, recording.grid)


@dataclass(frozen=True)
class Corrections:
    """The active decisions that apply to a set of recordings.

    Attributes
    ----------
    tracks
        The model's tracks, with the labels that the decisions add.
    decisions
        By recording and track, in order.
    stale_recordings
        Recordings whose decisions were made on another file of that name, or on other tracks.
    score_decisions
        The decisions on scores, in order.
    """

    tracks: tuple[Track, ...]
    decisions: Mapping[tuple[str, str], Sequence[Decision]]
    stale_recordings: tuple[str, ...] = ()
    score_decisions: Sequence[Decision] = ()

    @classmethod
    def from_decisions(
        cls,
        decisions: Sequence[Decision],
        tracks: Sequence[Track],
        recordings: Mapping[str, RecordingInfo | Decision],
        *,
        is_audit: bool = False,
    ) -> Corrections:
        """Group the active ``decisions`` that match ``recordings``, ``tracks`` and ``is_audit``."""
        by_name = {track.name: track for track in tracks}
        grouped, stale_recordings, score_decisions = defaultdict(list), [], []
        for decision in filter_active_decisions(decisions):
            recording = recordings.get(decision.recording)
            # A directory of scores from an earlier release does not list its recordings.
            if decision.score and (not recording or matches_recording(decision, recording)):
                score_decisions.append(decision)
            elif not recording or decision.is_audit != is_audit:
                continue
            elif decision.track in by_name and matches_recording(decision, recording):
                grouped[decision.recording, decision.track].append(decision)
                by_name[decision.track] = _add_decided_labels(decision, by_name[decision.track])
            else:
                stale_recordings.append(decision.recording)
        stale_names = tuple(dict.fromkeys(stale_recordings))
        return cls(tuple(by_name.values()), dict(grouped), stale_names, score_decisions)

    @classmethod
    def from_directory(cls, directory: Path, run: Run) -> Corrections:
        """Read the decisions in an output directory, and log those that no longer apply."""
        corrections = cls.from_decisions(
            read_decisions(directory / CORRECTIONS_FILE), run.tracks, run.recordings
        )
        if corrections.stale_recordings:
            log_note(
                f"The corrections of {format_names(corrections.stale_recordings)} were made on "
                "other files, rates or tracks than these. They stay in "
                f"{directory / CORRECTIONS_FILE}, and are not applied."
            )
        return corrections

    def select_rater(self, rater: str | None) -> Corrections:
        """Return the corrections that ``rater`` made."""
        decisions = {
            key: rater_decisions
            for key, items in self.decisions.items()
            if (rater_decisions := [decision for decision in items if decision.rater == rater])
        }
        return replace(self, decisions=decisions)

    def overlay_points(self, points: Points, recording: str, track: Track) -> Points:
        """Return ``points``, replaced wherever the point events have been decided."""
        for decision in self.decisions.get((recording, track.name), ()):
            if decision.point_span and (len(points) or decision.points):
                start, end = np.subtract(decision.point_span, TIME_TOLERANCE).tolist()
                added = Points.from_times(
                    [point.time for point in decision.points],
                    [track.point_labels.index(point.label) for point in decision.points],
                )
                points = points.select((points.times < start) | (points.times >= end)).merge(added)
        return points

    def _list_splits(self, recording: str, track_name: str) -> list[float]:
        splits: list[float] = []
        for decision in self.decisions.get((recording, track_name), ()):
            for span in decision.spans if splits else ():
                if span.label:
                    splits = [time for time in splits if not span.start <= time <= span.end]
            splits += decision.splits
        return splits

    def overlay_track(
        self, base: RunLengthLabels, recording: str, track: Track, grid: Grid
    ) -> tuple[RunLengthLabels, RunLengthLabels]:
        """Return ``base`` under the decided labels, and those labels where ``base`` has data."""
        decided = self.get_decided_labels(recording, track, grid)
        decided = _exclude_missing_time(decided, base, len(track.labels))
        spans = find_labelled_time(decided)
        points = self.overlay_points(base.points, recording, track)
        if not len(spans):
            return replace(base, points=points), decided
        base_splits = base.touching_edges
        checked_edges = (spans + np.array([-TIME_TOLERANCE, TIME_TOLERANCE])).ravel()
        is_unchecked = np.searchsorted(checked_edges, base_splits) % 2 == 0
        splits = [*base_splits[is_unchecked], *self._list_splits(recording, track.name)]
        merged = overlay_labels(base, decided)
        merged = RunLengthLabels.from_edges(merged.edges, merged.class_indices)
        return replace(_split_runs(merged, splits, track), points=points), decided

    def get_decided_labels(self, recording: str, track: Track, grid: Grid) -> RunLengthLabels:
        """Return the decided classes: ``IGNORE_INDEX`` if not reviewed, or ``UNCLEAR``."""
        spans = [
            (
                max(span.start, grid.start),
                min(span.end, grid.end),
                _get_class_index(span.label, decision, track),
            )
            for decision in self.decisions.get((recording, track.name), ())
            for span in decision.spans
            if span.start < grid.end and span.end > grid.start
        ]
        # An unclear span never overwrites a label.
        spans.sort(key=lambda span: span[2] != UNCLEAR)
        runs = rasterise_spans(grid.start, grid.end, spans, IGNORE_INDEX)
        merged = RunLengthLabels.from_edges(runs.edges, runs.class_indices)
        return _split_runs(merged, self._list_splits(recording, track.name), track)

    def apply_to(self, prediction: Prediction) -> Prediction:
        """Return ``prediction`` with the checked labels, and without invalidated uncertainty."""
        if not self.decisions:
            return prediction
        labels, checked = list(prediction.labels), {}
        count_bounds = dict(prediction.point_count_bounds)
        probabilities, uncertainties = (
            dict(prediction.probabilities),
            dict(prediction.uncertainties),
        )
        for index, track in enumerate(self.tracks):
            labels[index], decided = self.overlay_track(
                labels[index], prediction.recording, track, prediction.grid
            )
            spans = find_labelled_time(decided)
            if any(
                d.point_span for d in self.decisions.get((prediction.recording, track.name), ())
            ):
                count_bounds.pop(track.name, None)
            elif track.name in count_bounds:
                added_count = len(track.point_labels) - len(count_bounds[track.name])
                padding = np.full((added_count, 2), np.nan)
                count_bounds[track.name] = np.vstack([count_bounds[track.name], padding])
            if not len(spans) and track == prediction.tracks[index]:
                continue
            if len(spans):
                checked[track.name] = spans
            if track.name in probabilities:
                class_indices = decided.get_classes_at(prediction.midpoints)
                probabilities[track.name] = _set_one_hot(
                    probabilities[track.name], class_indices, track
                )
            if track.name in uncertainties:
                uncertainties[track.name] = _filter_uncertainty(
                    uncertainties[track.name], prediction.labels[index], labels[index], spans, track
                )
        return replace(
            prediction,
            tracks=self.tracks,
            labels=tuple(labels),
            probabilities=probabilities,
            uncertainties=uncertainties,
            checked=checked,
            point_count_bounds=count_bounds,
        )


def _split_runs(runs: RunLengthLabels, times: Sequence[float], track: Track) -> RunLengthLabels:
    """Divide the runs at ``times``, except those of background or without a label."""
    if not times:
        return runs
    splits = np.unique(times)
    class_indices = runs.get_nearest_classes(splits)
    is_inside = runs.edges.searchsorted(splits - TIME_TOLERANCE) == runs.edges.searchsorted(
        splits + TIME_TOLERANCE
    )
    keep_mask = is_inside & (class_indices != track.background_index)
    return runs.split_at(splits[keep_mask])


def _exclude_missing_time(
    decided: RunLengthLabels, predicted: RunLengthLabels, class_count: int
) -> RunLengthLabels:
    """Return ``decided``, undecided wherever ``predicted`` has no input data."""
    if IGNORE_INDEX not in predicted.class_indices:
        return decided
    missing = RunLengthLabels.from_edges(
        predicted.edges,
        np.where(predicted.class_indices == IGNORE_INDEX, class_count, IGNORE_INDEX),
    )
    runs = overlay_labels(decided, missing)
    return RunLengthLabels.from_edges(
        runs.edges, np.where(runs.class_indices == class_count, IGNORE_INDEX, runs.class_indices)
    )


def _resolve_label(label: str, decision: Decision, track: Track) -> str:
    """Map a background label to that of ``track``, as a later model may have renamed it."""
    is_background = label not in track.labels and label in (decision.background, BACKGROUND)
    return (is_background and track.background) or label


def _get_class_index(label: str | None, decision: Decision, track: Track) -> int:
    return UNCLEAR if label is None else track.labels.index(_resolve_label(label, decision, track))


def _add_decided_labels(decision: Decision, track: Track) -> Track:
    for label in (span.label for span in decision.spans if span.label):
        if _resolve_label(label, decision, track) not in track.labels:
            background = label if label in (decision.background, BACKGROUND) else track.background
            track = replace(track, labels=(*track.labels, label), background=background)
    point_labels = dict.fromkeys([*track.point_labels, *(point.label for point in decision.points)])
    return replace(track, point_labels=tuple(point_labels))


def compute_checked_seconds(
    runs: RunLengthLabels, spans: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the seconds of each run that lie within ``spans``, shape (span, 2)."""
    if not len(spans):
        return np.zeros(len(runs.class_indices))
    cumulative_seconds = np.cumsum(
        np.column_stack([np.zeros(len(spans)), spans[:, 1] - spans[:, 0]])
    )
    return np.diff(np.interp(runs.edges, spans.ravel(), cumulative_seconds))


def _set_one_hot(
    probabilities: NDArray[np.float32], class_indices: NDArray[np.int64], track: Track
) -> NDArray[np.float32]:
    probabilities = np.pad(probabilities, [(0, 0), (0, len(track.labels) - probabilities.shape[1])])
    step_indices = np.flatnonzero(class_indices >= 0)
    probabilities[step_indices] = 0
    probabilities[step_indices, class_indices[step_indices]] = 1
    return probabilities


def _filter_uncertainty(
    uncertainty: TrackUncertainty,
    before: RunLengthLabels,
    after: RunLengthLabels,
    spans: NDArray[np.float64],
    track: Track,
) -> TrackUncertainty:
    """Keep the uncertainty of runs, edges and totals that are unchanged and not fully checked."""
    class_count = len(track.labels)
    result = TrackUncertainty.make_empty(len(after.class_indices), class_count)
    old_indices = np.searchsorted(before.edges, after.edges - TIME_TOLERANCE).clip(
        max=len(before.class_indices)
    )
    unmoved_mask = np.abs(before.edges[old_indices] - after.edges) <= TIME_TOLERANCE
    old_classes, new_classes = (
        np.pad(runs.class_indices, 1, constant_values=IGNORE_INDEX) for runs in (before, after)
    )
    same_edge_mask = (
        unmoved_mask
        & (old_classes[old_indices] == new_classes[:-1])
        & (old_classes[old_indices + 1] == new_classes[1:])
    )
    same_run_mask = (
        unmoved_mask[:-1]
        & unmoved_mask[1:]
        & (np.diff(old_indices) == 1)
        & (old_classes[old_indices[1:]] == after.class_indices)
    )
    same_run_mask &= after.class_indices != IGNORE_INDEX
    unchecked_mask = after.lengths - compute_checked_seconds(after, spans) > 1e-6

    keep_mask = same_run_mask & unchecked_mask
    result.confidence[keep_mask] = uncertainty.confidence[old_indices[:-1][keep_mask]]
    result.runner_up[keep_mask] = uncertainty.runner_up[old_indices[:-1][keep_mask]]
    checked_edge_mask = (
        np.searchsorted(spans.ravel(), after.edges + np.array([[-1e-6], [1e-6]])) % 2
    )
    same_edge_mask &= ~checked_edge_mask.any(axis=0)
    result.edges[same_edge_mask] = uncertainty.edges[old_indices[same_edge_mask]]

    same_run_counts = np.bincount(after.class_indices[same_run_mask], minlength=class_count)
    same_total_mask = (same_run_counts == before.compute_totals(class_count)[1]) & (
        same_run_counts == after.compute_totals(class_count)[1]
    )
    labels = np.flatnonzero(same_total_mask[: len(uncertainty.seconds)] & unchecked_mask.any())
    result.seconds[labels] = uncertainty.seconds[labels]
    result.bouts[labels] = uncertainty.bouts[labels]
    if not len(weights := uncertainty.class_weights):
        return result
    return replace(result, class_weights=np.append(weights, np.ones(class_count - len(weights))))
