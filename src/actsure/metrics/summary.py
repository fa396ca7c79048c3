"""The segment metrics of a set of recordings, and the rules by which they are computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from actsure.core.annotation import LabelledSpan
from actsure.core.options import LabelSemantics
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.errors import InputError, format_names
from actsure.metrics.segments import (
    METRIC_CONVENTIONS,
    Conventions,
    Counts,
    compute_f1,
    count_matches,
)
from actsure.metrics.timeline import Timeline

if TYPE_CHECKING:
    import pandas as pd

METRICS = {"f1@10": "F1@10", "f1@25": "F1@25", "f1@50": "F1@50", "edit": "Edit", "accuracy": "Acc"}
EVENT_METRICS = {
    "event_f1": "Event F1",
    "event_precision": "Event precision",
    "event_recall": "Event recall",
    "event_timing_error": "Timing error, s",
}
FINE_RATE = 1e6
"""The rate in Hz at which times are compared if no frame rate is known."""


@dataclass(frozen=True)
class LabelPair:
    """One recording's true and predicted runs for each track, and the truth's provenance."""

    truth: Sequence[RunLengthLabels]
    predicted: Sequence[RunLengthLabels]
    labelled_spans: tuple[LabelledSpan, ...] = ()


@dataclass(frozen=True)
class SegmentEvaluation:
    """Segment metrics in percent. With several tracks, ``metrics`` holds their mean.

    A track of point events alone has no segment metrics.

    Attributes
    ----------
    tracks
        By track name: its five metrics and ``reliability``; under ``labels``, each label's recall,
        precision, percentage of the time and bouts; in ``confusion``, the time of each true label
        (rows) under each predicted one.
    rules
        The metric conventions, and the labels that were skipped.
    folds
        After cross-validation, each fold's metrics. ``metrics`` is then their mean.
    reliability
        Calibration and coverage over all tracks and folds, as fractions from 0 to 1.
    unfamiliar
        The recordings that were flagged as unlike the training data, with the reasons.
    in_training
        The evaluated recordings that the model was trained on, which inflate every metric.
    missing_seconds
        By recording, the time without input data. It counts in no metric.
    events
        The metrics of point events, pooled and by track and label. Empty if there are none.
    raters
        If several raters labelled a recording, the metrics against each rater alone.
    rater_keys
        With ``raters``: the recording and rater of each set of ``timelines``, one for each track.
    timelines, method
        For the report: the compared tracks, and the description of the actsure model, if any.
    """

    metrics: Mapping[str, float]
    tracks: Mapping[str, Mapping[str, Any]]
    rules: Mapping[str, Any]
    recordings: int
    not_predicted: Sequence[str] = ()
    folds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    reliability: Mapping[str, Any] = field(default_factory=dict)
    unfamiliar: Mapping[str, str] = field(default_factory=dict)
    timelines: Sequence[Timeline] = field(default=(), repr=False, compare=False)
    method: str = ""
    in_training: Sequence[str] = ()
    missing_seconds: Mapping[str, float] = field(default_factory=dict)
    events: Mapping[str, Any] = field(default_factory=dict)
    raters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    rater_keys: Sequence[tuple[str, str | None]] = field(default=(), repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    @property
    def event_metrics(self) -> dict[str, float | None]:
        """The values of ``EVENT_METRICS``. Empty without point events."""
        return select_event_metrics(self.events)

    @property
    def spread(self) -> dict[str, float] | None:
        """Each metric's standard deviation over folds, if there are several."""
        if len(self.folds) < 2:
            return None
        folds = self.folds.values()
        return {key: float(np.std([fold[key] for fold in folds], ddof=1)) for key in self.metrics}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``metrics.json``."""
        folds = {"folds": self.folds, "spread": self.spread} if self.folds else {}
        return {
            **self.metrics,
            **self.event_metrics,
            **folds,
            **({"raters": self.raters} if self.raters else {}),
            "recordings": self.recordings,
            "not_predicted": list(self.not_predicted),
            "unfamiliar": self.unfamiliar,
            "in_training": list(self.in_training),
            "missing_seconds": self.missing_seconds,
            "reliability": self.reliability,
            "tracks": self.tracks,
            **({"events": self.events} if self.events else {}),
            "rules": self.rules,
        }

    def tabulate_metrics(self) -> dict[str, Mapping[str, float]]:
        """Return the five metrics by fold and by track, where there are several, and overall."""
        if not self.metrics:
            return {}
        folds = {f"fold {name}": fold for name, fold in self.folds.items()}
        tracks = {f"track {name}": track for name, track in self.tracks.items()}
        rows = {**(folds if len(folds) > 1 else {}), **(tracks if len(tracks) > 1 else {})}
        total_name = "mean" if rows else "all"
        rows |= {
            f"rater {name}": metrics
            for name, metrics in self.raters.items()
            if self.metrics.keys() <= metrics.keys()
        }
        rows[total_name] = self.metrics
        if self.spread:
            rows["deviation over folds"] = self.spread
        return {name: {key: row[key] for key in self.metrics} for name, row in rows.items()}

    def to_frame(self) -> pd.DataFrame:
        """Return `tabulate_metrics` as a data frame, with a column for each metric."""
        import pandas as pd

        event_rows = {"point events": self.event_metrics} if self.events else {}
        return pd.DataFrame.from_dict({**self.tabulate_metrics(), **event_rows}, orient="index")

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.2f}".format)


def compute_metrics(
    recordings: Sequence[LabelPair],
    tracks: Sequence[Track],
    scorer: str,
    semantics: LabelSemantics,
    in_frames: bool = True,
) -> SegmentEvaluation:
    """Compute the metrics of runs in frames or, unless ``in_frames``, in steps of ``FINE_RATE``."""
    by_track, conventions, has_labels = {}, METRIC_CONVENTIONS[scorer], False
    for index, track in enumerate(tracks):
        labelled_pairs = [
            pair for pair in recordings if pair.truth[index].class_indices.max() != IGNORE_INDEX
        ]
        has_labels |= bool(labelled_pairs)
        if labelled_pairs and track.has_segments:
            counts = count_matches(
                [pair.truth[index] for pair in labelled_pairs],
                [pair.predicted[index] for pair in labelled_pairs],
                len(track.labels),
                track.background_index,
                conventions,
                shorten_last=conventions.short_last_end and in_frames,
            )
            confusion = counts.confusion / (1 if in_frames else FINE_RATE)
            by_track[track.name] = _compute_track_metrics(counts, conventions) | {
                "labels": _compute_label_metrics(counts, track),
                "confusion": confusion.tolist(),
            }
    if not has_labels:
        raise InputError(
            "All of the predicted time is unlabelled or has no input data. Check --unlabelled."
        )
    return SegmentEvaluation(
        average_metrics(list(by_track.values())),
        by_track,
        describe_rules(scorer, tracks, semantics, in_frames),
        len(recordings),
    )


def add_input_status(
    evaluation: SegmentEvaluation, training_names: Iterable[str]
) -> SegmentEvaluation:
    """Fill ``in_training``, and ``missing_seconds`` from the evaluation's timelines."""
    missing_seconds = {}
    for timeline in evaluation.timelines:
        runs = timeline.predicted
        if seconds := round(float(runs.lengths[runs.class_indices == IGNORE_INDEX].sum()), 6):
            missing_seconds[timeline.recording] = seconds
    rules = dict(evaluation.rules)
    if missing_seconds:
        rules["statement"] += (
            f" Left out as time without input data: {sum(missing_seconds.values()):,g} s "
            f"(in {format_names(missing_seconds, 3)})."
        )
    in_training = tuple(dict.fromkeys(training_names))
    return replace(
        evaluation, rules=rules, missing_seconds=missing_seconds, in_training=in_training
    )


def average_metrics(parts: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return the mean of each of ``METRICS`` over ``parts``, which are tracks or folds.

    Parts without segment metrics are skipped. If all are, the result is empty.
    """
    parts = [part for part in parts if METRICS.keys() <= part.keys()]
    return {key: float(np.mean([part[key] for part in parts])) for key in METRICS if parts}


def select_event_metrics(events: Mapping[str, Any]) -> dict[str, float | None]:
    """Return the values of ``EVENT_METRICS`` in the result of ``compute_event_metrics``."""
    return {key: events[key.removeprefix("event_")] for key in EVENT_METRICS if events}


def _compute_track_metrics(counts: Counts, conventions: Conventions) -> dict[str, Any]:
    if conventions.pooled:
        f1_scores = compute_f1(counts.matches.sum(0), conventions.f1_epsilon)
        accuracy = 100 * (counts.confusion.trace() / counts.confusion.sum())
    else:
        f1_scores, accuracy = compute_f1(counts.matches).mean(0), counts.accuracy.mean()
    return dict(zip(METRICS, map(float, (*f1_scores, counts.edit.mean(), accuracy)), strict=True))


def _compute_label_metrics(counts: Counts, track: Track) -> dict[str, dict[str, Any]]:
    confusion, bouts = counts.confusion, counts.bouts.tolist()
    correct, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)

    def compute_percent(part: float, total: float) -> float | None:
        return float(100 * part / total) if total else None

    return {
        label: {
            "recall": compute_percent(correct[class_index], true[class_index]),
            "precision": compute_percent(correct[class_index], predicted[class_index]),
            "share": compute_percent(true[class_index], true.sum()),
            "true_bouts": bouts[0][class_index],
            "predicted_bouts": bouts[1][class_index],
        }
        for class_index, label in enumerate(track.labels)
    }


def describe_rules(
    name: str, tracks: Sequence[Track], semantics: LabelSemantics, in_frames: bool
) -> dict[str, Any]:
    conventions = METRIC_CONVENTIONS[name]
    skipped = [
        track.background if len(tracks) == 1 else f"{track.name}:{track.background}"
        for track in tracks
        if track.background and track.has_segments
    ]
    unlabelled = list(semantics.unlabelled)
    if semantics.gaps == "unlabelled":
        unlabelled.append("the gaps")
    is_shortened = conventions.short_last_end and in_frames
    statement = (
        f"Scored as by {conventions.source} (--scorer {name}), on "
        f"{'frames' if in_frames else 'exact times, as no frame rate is known'}: "
        f"{'the last segment ends a frame early; ' if is_shortened else ''}Acc and F1 are "
        f"{'pooled over recordings' if conventions.pooled else 'averaged over recordings'}. "
        f"Edit and F1 skip {', '.join(skipped) or 'no label'}; Acc counts all labelled time."
    )
    if not any(track.has_segments for track in tracks):
        statement = ""
    if unlabelled:
        statement += f" Left out as unlabelled: {', '.join(unlabelled)}."
    return {
        "scorer": name,
        "unit": "frames" if in_frames else "seconds",
        "last_end": "length - 1" if is_shortened else "length",
        "over_recordings": "pooled" if conventions.pooled else "averaged",
        "skipped": skipped,
        "unlabelled": unlabelled,
        "statement": statement,
    }
