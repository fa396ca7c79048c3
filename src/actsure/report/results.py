"""The data that reports and figures are built from, and the provenance of its model."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.architecture import CONSTRUCTOR_OPTIONS
from actsure.core.headers import ScorerHeader, SegmenterHeader
from actsure.core.score import Score
from actsure.metrics.scores import ScoreEvaluation
from actsure.metrics.summary import SegmentEvaluation
from actsure.metrics.timeline import Timeline, get_unfamiliar_reasons
from actsure.report.charts.scores import ScorePair
from actsure.report.charts.theme import assign_label_colours
from actsure.storage.model_file import describe_header

Settings = Mapping[str, Mapping[str, Any]]
"""JSON values by model part (``segmenter`` or ``scorer``) and setting name."""

PROVENANCE_KEY = "provenance"
"""The key in a part's settings of its training set's size and its out-of-fold metrics."""

_BY_FOLD_KEY = "by_fold"
# These keys of ``header.training`` describe the training data or the outcome.
_NON_SETTING_KEYS = {
    "recordings",
    "training_hashes",
    "out_of_fold",
    "random_sample",
    "held_out_error",
}


@dataclass(frozen=True, eq=False)
class Results:
    """The input of a report or figure, from any command.

    Attributes
    ----------
    level
        The confidence level of the scores' prediction intervals.
    method
        A description of the model. Empty for another tool's predictions.
    """

    timelines: Sequence[Timeline] = ()
    scores: Sequence[ScorePair] = ()
    evaluation: SegmentEvaluation | None = None
    score_evaluation: ScoreEvaluation | None = None
    level: float | None = None
    method: str = ""
    notes: Sequence[str] = ()
    settings: Settings = field(default_factory=dict)

    @cached_property
    def timelines_by_track(self) -> dict[str, list[Timeline]]:
        grouped = defaultdict(list)
        for timeline in self.timelines:
            grouped[timeline.track.name].append(timeline)
        return dict(grouped)

    @cached_property
    def by_recording(self) -> dict[str, tuple[list[Timeline], list[ScorePair]]]:
        """The timelines and scores of each recording."""
        grouped: dict[str, tuple[list[Timeline], list[ScorePair]]] = defaultdict(lambda: ([], []))
        for timeline in self.timelines:
            grouped[timeline.recording][0].append(timeline)
        for pair in self.scores:
            grouped[pair[0].recording][1].append(pair)
        return dict(grouped)

    @cached_property
    def colours_by_track(self) -> dict[str, dict[str, str]]:
        """The colour of each label, by track name."""
        return assign_label_colours(
            timelines[0].track for timelines in self.timelines_by_track.values()
        )

    @property
    def label_colours(self) -> dict[str, str]:
        return {
            label: colour
            for colours in self.colours_by_track.values()
            for label, colour in colours.items()
        }

    @property
    def unfamiliar(self) -> dict[str, str]:
        return get_unfamiliar_reasons([*(score for score, _ in self.scores), *self.timelines])

    @property
    def in_training(self) -> list[str]:
        """The evaluated recordings that the model was trained on."""
        evaluations = (self.evaluation, self.score_evaluation)
        return list(
            dict.fromkeys(
                name for evaluation in evaluations if evaluation for name in evaluation.in_training
            )
        )


def pair_with_truth(scores: Sequence[Score], evaluation: ScoreEvaluation | None) -> list[ScorePair]:
    """Return the evaluated scores with their ground truth, then the others with ``None``."""
    evaluated_pairs: list[ScorePair] = []
    if evaluation:
        evaluated_pairs += zip(evaluation.predicted, evaluation.truth, strict=True)
    evaluated_keys = {(score.recording, score.start) for score, _ in evaluated_pairs}
    return evaluated_pairs + [
        (score, None) for score in scores if (score.recording, score.start) not in evaluated_keys
    ]


def compute_model_hash(tensors: Mapping[str, NDArray[Any]]) -> str:
    """Hash the tensors only, so that a header field added by a release keeps the hash."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return digest.hexdigest()


def get_model_settings(headers: Iterable[SegmenterHeader | ScorerHeader]) -> Settings:
    """Return the resolved settings of each model part, as ``run.json`` stores them."""
    settings = {}
    for header in headers:
        description = describe_header(header)
        if isinstance(header, ScorerHeader):
            part = "scorer"
            values = description["settings"] | {
                key: description[key] for key in ("target", "bins", "each")
            }
        else:
            part = "segmenter"
            values = description["architecture"] | {"rows": description["rows"]}
            values |= description["meanings"]
        values |= {"rate": header.rate, "features": description["input_format"]["recipe"]}
        values |= {
            key: value for key, value in header.training.items() if key not in _NON_SETTING_KEYS
        }
        if isinstance(header, SegmenterHeader) and header.architecture.custom_backbone:
            unused_names = set(CONSTRUCTOR_OPTIONS).difference(header.architecture.spec.options)
            values = {key: value for key, value in values.items() if key not in unused_names}
        out_of_fold = header.training.get("out_of_fold") or {}
        values[PROVENANCE_KEY] = {
            "recording_count": len(header.training.get("recordings", ())),
            "out_of_fold": {key: value for key, value in out_of_fold.items() if key != "events"},
        }
        settings[part] = values
    # The round trip turns tuples into lists, as reading run.json does.
    return json.loads(json.dumps(settings))


def merge_fold_settings(settings_by_fold: Mapping[str, Settings]) -> Settings:
    """Return one value for each setting, or ``{"by_fold": {fold: value}}`` where folds differ.

    >>> merge_fold_settings({"1": {"scorer": {"seed": 0, "rate": 5}},
    ...                      "2": {"scorer": {"seed": 0, "rate": 10}}})
    {'scorer': {'seed': 0, 'rate': {'by_fold': {'1': 5, '2': 10}}}}
    """
    merged: dict[str, dict[str, Any]] = {}
    for settings in settings_by_fold.values():
        for part, values in settings.items():
            merged.setdefault(part, {}).update(values)
    for part, values in merged.items():
        for name, last_value in values.items():
            by_fold = {fold: s.get(part, {}).get(name) for fold, s in settings_by_fold.items()}
            if any(value != last_value for value in by_fold.values()):
                values[name] = {_BY_FOLD_KEY: by_fold}
    return merged


def list_fold_values(value: Any) -> list[Any]:
    """Return each fold's value of a merged setting, or its only value."""
    is_by_fold = isinstance(value, Mapping) and _BY_FOLD_KEY in value
    return list(value[_BY_FOLD_KEY].values()) if is_by_fold else [value]


def merge_fold_descriptions(descriptions: Sequence[str]) -> str:
    """Return one description of the folds' models, with the alternatives where they differ.

    >>> merge_fold_descriptions(["MS-TCN, 5 epochs; SVR scorer", "MS-TCN, 9 epochs; SVR scorer"])
    'MS-TCN, 5 epochs or 9 epochs (by fold); SVR scorer'
    """
    merged_parts = []
    for parts in zip(*(description.split("; ") for description in descriptions), strict=False):
        clauses = []
        for alternatives in zip_longest(*(part.split(", ") for part in parts), fillvalue="not"):
            distinct = dict.fromkeys(alternatives)
            clauses.append(" or ".join(distinct) + " (by fold)" * (len(distinct) > 1))
        merged_parts.append(", ".join(clauses))
    return "; ".join(merged_parts)


def merge_fold_notes(notes_by_fold: Mapping[str, Sequence[str]]) -> list[str]:
    """Return each note once, and name its folds unless it holds for all.

    >>> merge_fold_notes({"1": ["A.", "B."], "2": ["A."]})
    ['A.', 'Only for the recordings tested in fold 1: B.']
    """
    folds_by_note = defaultdict(list)
    for fold, notes in notes_by_fold.items():
        for note in dict.fromkeys(notes):
            folds_by_note[note].append(fold)
    return [
        note
        if len(folds) == len(notes_by_fold)
        else f"Only for the recordings tested in fold {' or '.join(folds)}: {note}"
        for note, folds in folds_by_note.items()
    ]
