"""The part of the ground truth that ``evaluate`` scores, given how its time was selected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from actsure.core.dataset import Dataset
from actsure.core.segmentation import Track
from actsure.dataset.labels.checked import is_labelling_log
from actsure.metrics.alignment import AlignedPair
from actsure.metrics.summary import LabelPair, SegmentEvaluation
from actsure.metrics.unbiased_labels import (
    GroundTruth,
    omit_segment_metrics,
    select_unbiased_labels,
)

_REVIEW_NOTE = (
    "Only the time that was checked in review is scored. It is mostly uncertain time, so "
    "entire recordings would score higher."
)


@dataclass(frozen=True, eq=False)
class EvaluationSample:
    """The pairs to score. ``is_sampled`` means that their ground truth is random spans."""

    pairs: list[AlignedPair]
    label_pairs: list[LabelPair]
    is_sampled: bool
    notes: list[str]

    def qualify_metrics(self, evaluation: SegmentEvaluation) -> SegmentEvaluation:
        """Add ``notes`` to the stated rules, and omit the metrics that spans do not determine."""
        statement = " ".join([evaluation.rules["statement"], *self.notes])
        evaluation = replace(evaluation, rules={**evaluation.rules, "statement": statement})
        return omit_segment_metrics(evaluation) if self.is_sampled else evaluation


def select_evaluation_sample(
    pairs: list[AlignedPair], label_pairs: list[LabelPair], tracks: Sequence[Track], labels: Any
) -> EvaluationSample:
    """Keep only the fair sample, except of a review: that is scored whole, with a note.

    ``labels`` is the argument of ``evaluate``.
    """
    if isinstance(labels, Dataset):
        spans_by_name = {recording.name: recording.labelled_spans for recording in labels}
        spans = [spans_by_name.get(pair.truth.recording, ()) for pair in pairs]
        # A data set does not record its sources. Reviews have no other selection methods.
        methods = {span.selection_method for items in spans for span in items}
        has_selected_spans, is_review = bool(methods - {"exhaustive", "model"}), "model" in methods
    else:
        spans = [label_pair.labelled_spans for label_pair in label_pairs]
        logs = {Path(review.source) for pair in pairs for review in pair.truth.corrections}
        has_viewed_spans = any(pair.truth.viewed_spans is not None for pair in pairs)
        has_selected_spans = has_viewed_spans or any(map(is_labelling_log, logs))
        is_review = any(pair.truth.reviewed for pair in pairs)
    if not has_selected_spans:
        return EvaluationSample(pairs, label_pairs, False, [_REVIEW_NOTE] * is_review)
    truths = [
        GroundTruth(pair.grid, tuple(label_pair.truth), items)
        for pair, label_pair, items in zip(pairs, label_pairs, spans, strict=True)
    ]
    selected, is_sampled, notes = select_unbiased_labels(truths, tracks)
    indices = [index for index, truth in enumerate(selected) if truth.labels]
    return EvaluationSample(
        [pairs[index] for index in indices],
        [replace(label_pairs[index], truth=selected[index].labels) for index in indices],
        is_sampled,
        notes,
    )
