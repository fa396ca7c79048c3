"""Evaluation against several raters: each rater's labels are a separate ground truth."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from actsure.core.dataset import get_natural_sort_key
from actsure.core.options import LabelSemantics
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.segmentation import Track
from actsure.errors import format_names
from actsure.metrics.segments import METRIC_CONVENTIONS, count_matches
from actsure.metrics.summary import LabelPair, SegmentEvaluation, compute_metrics


def compute_rater_metrics(
    pairs: Sequence[LabelPair],
    keys: Sequence[tuple[str, str | None]],
    tracks: Sequence[Track],
    scorer: str,
    semantics: LabelSemantics,
    in_frames: bool = True,
) -> SegmentEvaluation:
    """As `compute_metrics`, for ``pairs`` whose recording and rater are in ``keys``.

    If a recording has several raters, the result states that, and has each rater's metrics.
    """
    evaluation = compute_metrics(pairs, tracks, scorer, semantics, in_frames)
    if len(set(keys)) == len({name for name, _ in keys}):
        return evaluation
    by_rater: dict[str, list[LabelPair]] = {}
    for pair, (_, rater) in zip(pairs, keys, strict=True):
        if rater and any(runs.class_indices.max() != IGNORE_INDEX for runs in pair.truth):
            by_rater.setdefault(rater, []).append(pair)
    raters = {
        rater: {
            **compute_metrics(by_rater[rater], tracks, scorer, semantics, in_frames).metrics,
            "recordings": len(by_rater[rater]),
        }
        for rater in sorted(by_rater, key=get_natural_sort_key)
    }
    statement = (
        f"{evaluation.rules['statement']} The ground truth is each of {len(raters)} raters "
        f"({format_names(raters)}) in turn, not their consensus: a recording counts once for each "
        "of its raters, counts are means over them, and a timeline shows its last rater."
    )
    rules = {**evaluation.rules, "ground_truth": "each rater", "statement": statement}
    return replace(
        evaluation,
        tracks=_average_bouts(evaluation, pairs, [name for name, _ in keys], tracks, scorer),
        raters=raters,
        rater_keys=keys,
        rules=rules,
        recordings=len({n for n, _ in keys}),
    )


def _average_bouts(
    evaluation: SegmentEvaluation,
    pairs: Sequence[LabelPair],
    names: Sequence[str],
    tracks: Sequence[Track],
    scorer: str,
) -> dict[str, Mapping[str, Any]]:
    """Return ``evaluation.tracks`` with each recording's bouts averaged over its raters."""
    by_track = dict(evaluation.tracks)
    for index, track in ((i, t) for i, t in enumerate(tracks) if t.name in by_track):
        labelled = [
            (name, pair)
            for name, pair in zip(names, pairs, strict=True)
            if pair.truth[index].class_indices.max() != IGNORE_INDEX
        ]
        rater_counts = Counter(name for name, _ in labelled)
        bouts = np.zeros((2, len(track.labels)))
        for rater_count in set(rater_counts.values()):
            group = [pair for name, pair in labelled if rater_counts[name] == rater_count]
            counts = count_matches(
                [pair.truth[index] for pair in group],
                [pair.predicted[index] for pair in group],
                len(track.labels),
                track.background_index,
                METRIC_CONVENTIONS[scorer],
                shorten_last=False,
            )
            bouts += counts.bouts / rater_count
        rows = zip(by_track[track.name]["labels"].items(), *bouts.round(2).tolist(), strict=True)
        labels = {
            label: {**row, "true_bouts": true_count, "predicted_bouts": predicted_count}
            for (label, row), true_count, predicted_count in rows
        }
        by_track[track.name] = {**by_track[track.name], "labels": labels}
    return by_track
