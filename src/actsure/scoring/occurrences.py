"""Selection of the spans to score in new recordings, and of their difficulties."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from actsure.core.dataset import Dataset, Recording
from actsure.core.options import ScoreOptions
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Score
from actsure.core.segmentation import Track
from actsure.dataset.occurrences import find_occurrences, resolve_each_labels
from actsure.dataset.scores import check_difficulties, load_score_rows, pair_scores
from actsure.errors import Diagnostics, format_names
from actsure.metrics.score_evaluation import match_occurrences
from actsure.scoring.scorer import PhaseLabels

TrackSegments = tuple[Sequence[Track], Mapping[str, Sequence[RunLengthLabels]]]
"""The tracks and, by recording name, the segments on each track."""


def infer_scored_labels(training: Dataset) -> tuple[str, ...]:
    """Return the labels that lie mostly inside scored spans, in their order within a span.

    They are from the track that covers the most scored time. Without scored spans there are none.
    """
    # By track index and class index: each segment's overlap, length and relative position.
    statistics: dict[tuple[int, int], list[tuple[float, float, float]]] = defaultdict(list)
    for recording in training:
        spans = [(s.start, s.end) for s in recording.scores if s.start is not None and s.end]
        for track_index, runs in enumerate(recording.labels):
            for start, end in spans:
                overlaps = np.diff(runs.edges.clip(start, end))
                for index in np.flatnonzero((overlaps > 0) & (runs.class_indices != IGNORE_INDEX)):
                    position = (runs.edges[index] + runs.edges[index + 1] - 2 * start) / (
                        end - start
                    )
                    key = track_index, int(runs.class_indices[index])
                    statistics[key].append((overlaps[index], runs.lengths[index], position))
    labels_by_track, scored_seconds = defaultdict(list), defaultdict[int, float](float)
    for (track_index, class_index), rows in statistics.items():
        track, (overlap, length, position) = training.tracks[track_index], np.mean(rows, 0)
        label = track.labels[class_index]
        if overlap > length / 2 and label != track.background:
            name = f"{track.name}:{label}" if len(training.tracks) > 1 else label
            labels_by_track[track_index].append((position, name))
            scored_seconds[track_index] += overlap * len(rows)
    best_index = max(scored_seconds, key=scored_seconds.__getitem__, default=0)
    return tuple(name for _, name in sorted(labels_by_track[best_index]))


def load_difficulties(difficulty: Any, names: Sequence[str]) -> dict[str, list[Score]]:
    """Return the difficulty rows of each of ``names``, from a table or from one number for all."""
    if isinstance(difficulty, Real):
        difficulty = dict.fromkeys(names, difficulty)
    diagnostics = Diagnostics()
    rows = load_score_rows(difficulty, ScoreOptions(), difficulties=True, names=names)
    paired = pair_scores(names, rows, diagnostics)[0]
    diagnostics.raise_or_log()
    scores_by_name = {
        name: [row.score for row in paired.get(name, ())] or [Score(name, 0)] for name in names
    }
    all_scores = [score for scores in scores_by_name.values() for score in scores]
    check_difficulties(all_scores, "Add it to --difficulty.")
    return scores_by_name


def _match_difficulties(spans: Sequence[Score], rows: Sequence[Score]) -> dict[int, float | None]:
    """Map indices of ``spans`` to difficulties. A single row without a span applies to all."""
    if len(rows) == 1 and rows[0].start is None:
        return dict.fromkeys(range(len(spans)), rows[0].difficulty)
    matches = match_occurrences(spans, rows)
    return {span_index: rows[row_index].difficulty for span_index, row_index in matches.items()}


def select_spans_to_score(
    recordings: Sequence[Recording],
    segments: TrackSegments | None,
    each: Sequence[str],
    difficulties: Mapping[str, Sequence[Score]] | None,
) -> tuple[list[Recording], list[str]]:
    """Return ``recordings`` with a placeholder score for each span, and notes on skipped ones."""
    selected, empty_names, unmatched_titles = [], [], []
    for recording in recordings:
        name, spans = recording.name, [Score(recording.name, 0.0)]
        if each and segments:
            tracks, labels_by_name = segments
            track_index, class_indices = resolve_each_labels(each, tracks)
            labels = labels_by_name.get(name)
            spans = find_occurrences(name, labels[track_index], class_indices) if labels else []
            if not spans:
                empty_names.append(name)
        elif difficulties and all(row.start is not None for row in difficulties[name]):
            spans = list(difficulties[name])
        if difficulties:
            matches = _match_difficulties(spans, difficulties[name])
            unmatched_titles += [s.title for index, s in enumerate(spans) if index not in matches]
            spans = [replace(spans[index], difficulty=value) for index, value in matches.items()]
        selected.append(replace(recording, scores=tuple(spans)))
    notes = []
    if empty_names:
        notes.append(f"No {format_names(each)} was found in {format_names(empty_names)}.")
    if unmatched_titles:
        titles = format_names(unmatched_titles)
        notes.append(f"Not scored, as --difficulty has no row there: {titles}.")
    return selected, notes


def get_phase_labels(
    segments: TrackSegments | None, each: Sequence[str] = ()
) -> dict[str, PhaseLabels]:
    """Return each recording's labels to attribute scores to.

    They are those of the first track, or of the second if the first only locates the occurrences.
    """
    if not segments:
        return {}
    tracks, labels_by_name = segments
    index = int(len(each) == 1 and len(tracks) > 1 and resolve_each_labels(each, tracks)[0] == 0)
    return {name: (tracks[index].labels, labels[index]) for name, labels in labels_by_name.items()}
