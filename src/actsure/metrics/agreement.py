"""Agreement between raters, and of a model with them, over the time that both labelled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, combinations, permutations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import get_natural_sort_key
from actsure.core.points import Points
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.metrics.events import match_events
from actsure.metrics.held_out import compute_kappas
from actsure.metrics.segments import (
    intersect_partitions,
    mask_unlabelled,
    match_segments,
)
from actsure.metrics.summary import SegmentEvaluation

if TYPE_CHECKING:
    import pandas as pd

type LabelsByRecording = Mapping[str, Sequence[RunLengthLabels]]
type Row = dict[str, Any]

MODEL = "model"
PAIR_COLUMNS = ("rater_a", "rater_b", "track", "label", "kappa", "f1", "f1@50", "type")


@dataclass(frozen=True)
class Agreement:
    """The result of ``compute_agreement``. ``result["pairs"]`` reads a key of `to_dict`.

    An undefined value is ``None``. The predictions are the rater ``model``.

    Attributes
    ----------
    pairs
        A row for each pair of raters, track and label. ``kappa`` is Cohen's, of the label against
        the rest. ``f1``, from 0 to 1, compares the label's time, or its point events. ``f1@50``
        compares segments, in percent, as in ``evaluate``.
    tracks
        A row for each pair and track: ``kappa`` over all labels, ``f1`` as the mean over the
        labels other than background, and the compared ``duration`` and ``recordings``.
    ranking
        For each track, the model's ``rank`` among itself and the raters, and in ``raters`` each
        rater's mean ``metric`` with the other raters, beside the model's with the same ones.
    rules
        The unit of ``duration``, the event tolerance, and a statement of the method.
    """

    raters: Sequence[str]
    pairs: Sequence[Row]
    tracks: Sequence[Row]
    ranking: Sequence[Row] = ()
    rules: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, Any]:
        """Return the document that ``actsure agreement --json`` prints."""
        rows = {
            name: list(getattr(self, name)) for name in ("raters", "pairs", "tracks", "ranking")
        }
        return {**rows, "rules": dict(self.rules)}

    def to_frame(self) -> pd.DataFrame:
        """Return ``pairs`` as a data frame."""
        import pandas as pd

        return pd.DataFrame(list(self.pairs), columns=list(PAIR_COLUMNS))

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.2f}".format, index=False)


def compare_raters(
    tracks: Sequence[Track],
    true_labels: Sequence[tuple[str, str | None, Sequence[RunLengthLabels]]],
    predicted: LabelsByRecording,
    event_tolerance: float,
    unit: str = "seconds",
) -> Agreement:
    """Compare the raters in ``true_labels``, and ``predicted`` unless it is empty.

    ``true_labels`` has (recording, rater, labels) items. All labels use the same class indices.
    """
    labels_by_rater: dict[str, dict[str, Sequence[RunLengthLabels]]] = {}
    for recording, rater, labels in true_labels:
        if rater:
            labels_by_rater.setdefault(rater, {})[recording] = labels
    raters = sorted(labels_by_rater, key=get_natural_sort_key)
    model = MODEL if MODEL not in raters else f"{MODEL} (predictions)"
    sources = {name: labels_by_rater[name] for name in raters} | (
        {model: predicted} if predicted else {}
    )
    spans = {
        name: runs[0].edges[[0, -1]] for item in sources.values() for name, runs in item.items()
    }
    # The recordings are laid end to end, too far apart for their events to match.
    lengths = [end - start + 1 + 2 * event_tolerance for start, end in spans.values()]
    offsets = dict(zip(spans, np.cumsum([0, *lengths]).tolist(), strict=False))
    pairs, summaries, ranking = [], [], []
    for index, track in enumerate(tracks):
        timelines = {
            name: _concatenate(
                {key: runs[index] for key, runs in item.items()}, offsets, sum(lengths)
            )
            for name, item in sources.items()
        }
        for first, second in combinations(timelines, 2):
            comparison = _Comparison(track, timelines[first], timelines[second], event_tolerance)
            if not comparison.confusion.any():
                continue
            key = {"rater_a": first, "rater_b": second, "track": track.name}
            rows = list(comparison.iterate_labels())
            pairs += [key | row for row in rows]
            starts = comparison.first.edges[:-1][comparison.first.class_indices != IGNORE_INDEX]
            summary = {
                "kappa": comparison.compute_kappa(),
                "f1": _compute_mean(
                    [row["f1"] for row in rows if row["label"] != track.background]
                ),
                "duration": round(float(comparison.confusion.sum()), 6),
                "recordings": len(np.unique(np.searchsorted([*offsets.values()], starts, "right"))),
            }
            summaries.append(key | summary)
        if predicted:
            ranking += _rank_model(track, timelines.pop(model), timelines, event_tolerance)
    statement = (
        "Each pair is compared over the time that both labelled, pooled over recordings. Kappa is "
        "Cohen's; F1 compares each label's time, from 0 to 1; F1@50 compares segments, in percent."
    )
    rules: dict[str, Any] = {"unit": unit}
    if any(track.point_labels for track in tracks):
        rules["event_tolerance"] = event_tolerance
        statement += (
            f" Point events match one to one within {event_tolerance:g} s, and have no kappa."
        )
    if ranking:
        statement += (
            " For the rank, the model stands in for one rater at a time: both are compared with "
            "the other raters over the same time."
        )
    return Agreement(raters, pairs, summaries, ranking, rules | {"statement": statement})


def _concatenate(
    labels: Mapping[str, RunLengthLabels], offsets: Mapping[str, float], end: float
) -> RunLengthLabels:
    """Start each recording at its offset. All other time, up to ``end``, is unlabelled."""
    edges, class_indices = [np.zeros(1)], [np.array([IGNORE_INDEX])]
    times, label_indices = [np.empty(0)], [np.empty(0, np.int64)]
    for name in (name for name in offsets if name in labels):
        runs = labels[name]
        edges.append(runs.edges - runs.edges[0] + offsets[name])
        class_indices.append(np.append(runs.class_indices, IGNORE_INDEX))
        times.append(runs.points.times - runs.edges[0] + offsets[name])
        label_indices.append(runs.points.label_indices)
    all_edges = np.concatenate([*edges, [end]])
    runs = RunLengthLabels.from_edges(all_edges, np.concatenate(class_indices), all_edges[:-1])
    return runs.with_points(Points.from_times(np.concatenate(times), np.concatenate(label_indices)))


class _Comparison:
    """Two label sequences of one track, each unlabelled wherever the other is."""

    def __init__(
        self, track: Track, first: RunLengthLabels, second: RunLengthLabels, event_tolerance: float
    ) -> None:
        self.track, self.event_tolerance = track, event_tolerance
        self.first, self.second = mask_unlabelled(first, second), mask_unlabelled(second, first)
        edges, (first_indices, second_indices) = intersect_partitions(first.edges, second.edges)
        rows, columns = first.class_indices[first_indices], second.class_indices[second_indices]
        mask, size = (rows != IGNORE_INDEX) & (columns != IGNORE_INDEX), len(track.labels)
        cells = np.bincount((rows * size + columns)[mask], np.diff(edges)[mask], size * size)
        self.confusion = cells.reshape(size, size)

    def compute_kappa(self) -> float | None:
        joint = self.confusion / self.confusion.sum()
        chance = joint.sum(0) @ joint.sum(1)
        return _divide(joint.trace() - chance, 1 - chance)

    def count_events(self) -> NDArray[np.int64]:
        """Return, for each point label, twice the matches and the events of both sides."""
        counts = np.zeros((len(self.track.point_labels), 2), np.int64)
        for index in range(len(counts)):
            first, second = (runs.points.get_times(index) for runs in (self.first, self.second))
            matches = match_events(first, second, self.event_tolerance)
            counts[index] = 2 * np.count_nonzero(matches >= 0), len(first) + len(second)
        return counts

    def compute_score(self) -> float | None:
        """Return kappa or, on a track of point events alone, their pooled F1."""
        if not self.confusion.any():
            return None
        return (
            self.compute_kappa()
            if self.track.has_segments
            else _divide(*self.count_events().sum(0).tolist())
        )

    def iterate_labels(self) -> Iterator[Row]:
        track, confusion, size = self.track, self.confusion, len(self.track.labels)
        kappas, durations = compute_kappas(confusion), confusion.sum(0) + confusion.sum(1)
        true_indices = match_segments(self.first, self.second).true_indices
        matched_classes = self.first.class_indices[np.unique(true_indices[true_indices >= 0])]
        match_counts = np.bincount(matched_classes, minlength=size)
        bout_counts = self.first.compute_totals(size)[1] + self.second.compute_totals(size)[1]
        for index, label in enumerate(track.labels if track.has_segments else ()):
            segment_f1 = _divide(200 * match_counts[index], bout_counts[index])
            yield {
                "label": label,
                "kappa": float(kappas[index]) if np.isfinite(kappas[index]) else None,
                "f1": _divide(2 * confusion[index, index], durations[index]),
                "f1@50": None if label == track.background else segment_f1,
                "type": "segments",
            }
        for label, counts in zip(track.point_labels, self.count_events().tolist(), strict=True):
            yield {
                "label": label,
                "kappa": None,
                "f1": _divide(*counts),
                "f1@50": None,
                "type": "points",
            }


def _divide(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 1e-12 else None


def _compute_mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def _rank_model(
    track: Track,
    predicted: RunLengthLabels,
    timelines: Mapping[str, RunLengthLabels],
    event_tolerance: float,
) -> list[Row]:
    """Return the track's row of ``Agreement.ranking``, if two raters labelled predicted time.

    Comparing the model with all raters, or with their consensus, would favour it: a rater is never
    compared with their own labels.
    """
    scores: dict[str, list[tuple[float, float]]] = {}
    masked = {name: mask_unlabelled(runs, predicted) for name, runs in timelines.items()}
    for rater, other in permutations(masked, 2):
        reference = mask_unlabelled(masked[other], masked[rater])
        rater_score, model_score = (
            _Comparison(track, reference, runs, event_tolerance).compute_score()
            for runs in (masked[rater], predicted)
        )
        if rater_score is not None and model_score is not None:
            scores.setdefault(rater, []).append((rater_score, model_score))
    means = {rater: np.mean(items, 0).tolist() for rater, items in scores.items()}
    rows = [{"rater": name, "rater_score": a, "model_score": b} for name, (a, b) in means.items()]
    rank = 1 + sum(rater_score > model_score + 1e-9 for rater_score, model_score in means.values())
    metric = "kappa" if track.has_segments else "f1"
    ranking = {"track": track.name, "metric": metric, "rank": rank, "of": len(rows) + 1}
    return [ranking | {"raters": rows}] if rows else []


def compute_evaluation_agreement(evaluation: SegmentEvaluation) -> Agreement:
    """Compare the raters and predictions of an evaluation against several raters."""
    track_count = len(evaluation.timelines) // len(evaluation.rater_keys)
    groups = list(batched(evaluation.timelines, track_count, strict=True))
    true_labels = [
        (recording, rater, [timeline.truth for timeline in timelines if timeline.truth])
        for (recording, rater), timelines in zip(evaluation.rater_keys, groups, strict=True)
    ]
    return compare_raters(
        [timeline.track for timeline in groups[0]],
        true_labels,
        {group[0].recording: [timeline.predicted for timeline in group] for group in groups},
        evaluation.rules.get("event_tolerance", 0.0),
        "seconds" if groups[0][0].has_frame_rate else "frames",
    )
