"""Pairing predicted scores, from any source, with true scores, and evaluating them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from actsure.core.options import ScoreOptions
from actsure.core.score import Score
from actsure.dataset.arguments import is_path
from actsure.dataset.groups import find_groups
from actsure.dataset.scores import (
    convert_to_annotation,
    describe_unpaired_scores,
    load_score_rows,
    pair_scores,
)
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.scores import ScoreRow
from actsure.metrics.scores import ScoreEvaluation, average_spearman, compute_score_metrics
from actsure.storage.results import read_run
from actsure.storage.scores import SCORES_FILE, read_saved_scores

_MIN_IOU = 0.5
_SAVED_DETAILS = ("unfamiliar", "in_training", "fold_offset", "fold_scale")


def evaluate_scores(
    predictions: Any, scores: Any, groups: Any, options: ScoreOptions
) -> ScoreEvaluation:
    """Evaluate ``predictions`` against the true ``scores``; ``groups`` are bootstrap units."""
    diagnostics = Diagnostics()
    predicted_rows = _add_saved_details(
        load_score_rows(predictions, ScoreOptions(), is_prediction=True), predictions
    )
    names = list(dict.fromkeys(row.score.recording for row in predicted_rows))
    predicted_by_name = pair_scores(names, predicted_rows, diagnostics)[0]
    rows = load_score_rows(scores, options, names=names)
    truth_by_name, not_predicted = pair_scores(names, rows, diagnostics)
    if not truth_by_name:
        diagnostics.problems.append(describe_unpaired_scores(names, rows))
    elif unscored_names := [name for name in names if name not in truth_by_name]:
        diagnostics.notes.append(
            f"Left out, as they have no true score: {format_names(unscored_names)}."
        )
    diagnostics.raise_or_log()
    pairs, unmatched_count = [], 0
    for name, true_rows in truth_by_name.items():
        predicted = [row.score for row in predicted_by_name[name]]
        truth = [row.score for row in true_rows]
        matches = match_occurrences(predicted, truth)
        pairs += [(predicted[index], truth[true_index]) for index, true_index in matches.items()]
        unmatched_count += len(predicted) - len(matches)
        missed_indices = set(range(len(truth))) - set(matches.values())
        not_predicted += [truth[index].title for index in sorted(missed_indices)]
    if not pairs:
        raise InputError(
            "No predicted occurrence overlaps a true one by half. Give both sides a 'start' and "
            "an 'end' in seconds, or one row for each recording."
        )
    groups_by_name = find_groups(
        groups, [convert_to_annotation(*item) for item in truth_by_name.items()], diagnostics
    )
    diagnostics.raise_or_log()
    result = compare_scores(pairs, groups_by_name, _get_confidence_level(predictions))
    if unmatched_count:
        statement = (
            f"{result.rules['statement']} Predicted occurrences that match no true one: "
            f"{unmatched_count}."
        )
        result = replace(
            result, rules={**result.rules, "unmatched": unmatched_count, "statement": statement}
        )
    return replace(result, not_predicted=not_predicted)


def _add_saved_details(rows: list[ScoreRow], predictions: Any) -> list[ScoreRow]:
    """Add what only ``scores.json`` holds to the unchanged rows of a saved ``scores.csv``."""
    if not is_path(predictions):
        return rows
    path = Path(predictions)
    saved_scores = read_saved_scores(path.parent if path.name == SCORES_FILE else path)
    saved_by_key = {(score.recording, score.start, score.score): score for score in saved_scores}
    detailed_rows = []
    for row in rows:
        score = row.score
        if saved := saved_by_key.get((score.recording, score.start, score.score)):
            score = replace(score, **{name: getattr(saved, name) for name in _SAVED_DETAILS})
        detailed_rows.append(replace(row, score=score))
    return detailed_rows


def _get_confidence_level(predictions: Any) -> float | None:
    run = read_run(Path(predictions)) if is_path(predictions) else predictions
    return getattr(run, "level", None)


def match_occurrences(predicted: Sequence[Score], truth: Sequence[Score]) -> dict[int, int]:
    """Map predicted to true indices of one recording's scores whose spans have IoU >= 0.5."""
    if len(predicted) == len(truth) == 1 and None in (predicted[0].start, truth[0].start):
        return {0: 0}
    spans = np.array([(score.start, score.end) for score in truth], float).reshape(-1, 2)
    matches: dict[int, int] = {}
    for index, score in enumerate(predicted):
        if score.start is not None and score.end is not None:
            intersection = np.minimum(spans[:, 1], score.end) - np.maximum(spans[:, 0], score.start)
            union = np.maximum(spans[:, 1], score.end) - np.minimum(spans[:, 0], score.start)
            iou = np.nan_to_num(intersection / union)
            if iou.max(initial=0) >= _MIN_IOU:
                matches[index] = int(iou.argmax())
                spans[matches[index]] = np.nan
    return matches


def compare_scores(
    pairs: Sequence[tuple[Score, Score]],
    groups: Mapping[str, str],
    level: float | None,
    folds: Mapping[str, Sequence[str]] | None = None,
) -> ScoreEvaluation:
    """Evaluate (predicted, true) ``pairs``. ``folds`` lists each fold's test recordings."""

    def compute_pair_metrics(part: Sequence[tuple[Score, Score]]) -> dict[str, Any]:
        predicted, truth = zip(*part, strict=True)
        return compute_score_metrics(
            predicted, truth, [groups.get(s.recording, s.recording) for s in truth]
        )

    metrics = compute_pair_metrics(pairs)
    by_task = defaultdict(list)
    for pair in pairs:
        by_task[pair[1].task or "(none)"].append(pair)
    tasks = (
        {name: compute_pair_metrics(part) for name, part in by_task.items()}
        if len(by_task) > 1
        else {}
    )
    fold_pairs = {
        name: [pair for pair in pairs if pair[1].recording in test_set]
        for name, test_names in (folds or {}).items()
        for test_set in [set(test_names)]
    }
    by_fold: dict[str, dict[str, Any]] = {
        name: compute_pair_metrics(
            [(replace(p, fold_offset=None), true) for p, true in fold_pairs[name]]
        )
        | {"test": list(test_names)}
        for name, test_names in (folds or {}).items()
        if fold_pairs[name]
    }
    uses_difficulty = any(predicted.difficulty is not None for predicted, _ in pairs)
    statement = f"Spearman is over all {len(pairs)} scores"
    if metrics["spearman_low"] is not None:
        units = "groups" if groups else "recordings"
        statement += f", with the bootstrap's 95% interval over {units}"
    statement += ". Relative L2 uses the range of the true scores."
    if tasks:  # Differences between the scales of tasks would alone produce a correlation.
        l2 = [task["relative_l2"] for task in tasks.values() if task["relative_l2"] is not None]
        metrics["spearman"] = average_spearman(
            (tasks[name]["spearman"], len(by_task[name])) for name in tasks
        )
        metrics["relative_l2"] = float(np.mean(l2)) if l2 else None
        metrics["spearman_low"] = metrics["spearman_high"] = None
        statement = "Spearman and relative L2 are means over tasks."
    if len(by_fold) > 1:
        metrics["spearman_over_folds"] = average_spearman(
            (by_fold[name]["spearman"], len(fold_pairs[name])) for name in by_fold
        )
    if any(predicted.fold_offset is not None for predicted, _ in pairs):
        statement += " Each fold's mean prediction is removed before the folds are ranked together."
    if unfamiliar_count := sum(predicted.unfamiliar is not None for predicted, _ in pairs):
        statement += f" Unfamiliar scores, which count in no interval metric: {unfamiliar_count}."
    statement += f" The predictions {'used the' if uses_difficulty else 'state no'} difficulty."
    predicted, truth = zip(*pairs, strict=True)
    rules = {"difficulty_used": uses_difficulty, "statement": statement}
    return ScoreEvaluation(metrics, predicted, truth, rules, level, (), by_fold, tasks)
