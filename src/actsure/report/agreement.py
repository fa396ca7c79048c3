"""The tables of rater agreement, for the terminal and the report."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from actsure.metrics.agreement import Agreement
from actsure.report.formatting import TextTable

_METRICS = ("kappa", "f1", "f1@50")


def tabulate_pairs(agreement: Agreement) -> TextTable:
    """Return each pair's agreement on each track, over all labels."""
    header = "rater", "with", "track", "kappa", "mean F1", agreement.rules["unit"], "recordings"
    keys = "rater_a", "rater_b", "track", "kappa", "f1", "duration", "recordings"
    return TextTable(header, [[row[key] for key in keys] for row in agreement.tracks])


def tabulate_pair_labels(agreement: Agreement) -> TextTable:
    """Return each pair's agreement on each label that either of them used."""
    rows = [
        [row["rater_a"], row["rater_b"], row["track"], _format_label(row), *map(row.get, _METRICS)]
        for row in agreement.pairs
        if row["f1"] is not None
    ]
    return TextTable(("rater", "with", "track", "label", "kappa", "F1", "F1@50"), rows)


def tabulate_label_means(agreement: Agreement) -> TextTable:
    """Return each label's means over the pairs of raters, and over the model's pairs."""
    groups = defaultdict(list)
    for row in agreement.pairs:
        pair_type = "raters" if row["rater_b"] in agreement.raters else "model and raters"
        groups[row["track"], _format_label(row), pair_type].append(row)
    rows = []
    for key, items in groups.items():
        values = ([row[name] for row in items if row[name] is not None] for name in _METRICS)
        rows.append([*key, *(fmean(defined) if defined else None for defined in values)])
    return TextTable(("track", "label", "mean of", "kappa", "F1", "F1@50"), rows)


def tabulate_ranking(agreement: Agreement) -> TextTable:
    rows = [
        [track["track"], row["rater"], track["metric"], row["rater_score"], row["model_score"]]
        for track in agreement.ranking
        for row in track["raters"]
    ]
    header = "track", "rater", "metric", "rater with the others", "model with the same"
    return TextTable(header, rows)


def describe_ranks(agreement: Agreement) -> str:
    return " ".join(
        f"On track '{row['track']}', the model ranks {row['rank']} of {row['of']} "
        f"(itself and {row['of'] - 1} raters) by {row['metric']}."
        for row in agreement.ranking
    )


def build_agreement_section(agreement: Agreement) -> dict[str, Any]:
    """Return the input of the template ``agreement.html``."""
    return {
        "ranks": describe_ranks(agreement),
        "tables": [
            tabulate_ranking(agreement),
            tabulate_label_means(agreement),
            tabulate_pairs(agreement),
        ],
        "details": tabulate_pair_labels(agreement),
        "statement": agreement.rules["statement"],
    }


def _format_label(row: dict[str, Any]) -> str:
    return f"{row['label']} (points)" if row["type"] == "points" else row["label"]
