"""Terminal output. Names and labels from user files are never interpreted as markup."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from actsure.errors import format_names

if TYPE_CHECKING:
    from actsure.metrics.scores import ScoreEvaluation
    from actsure.metrics.summary import SegmentEvaluation

_MAX_INSPECTION_ROWS = 40
_MAX_DECISION_ROWS = 4
_TEXT_COLUMN_COUNTS = {"recordings": 3, "annotations": 2, "labels": 2, "scores": 1, "splits": 1}


def _escape_control_characters(value: object) -> str:
    """Control characters from a file must not be sent to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def print_message(message: str, *, error: bool = False) -> None:
    from rich.console import Console

    Console(stderr=error).out(_escape_control_characters(message), highlight=False)


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=2, default=str))


def print_result(as_json: bool, message: str, **document: object) -> None:
    if as_json:
        print_json(document)
    else:
        print_message(message)


def print_table(
    header: Sequence[str], rows: Iterable[Iterable[object]], text_column_count: int = 1
) -> None:
    """Print a table whose first ``text_column_count`` columns are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(
            _escape_control_characters(title),
            justify="left" if index < text_column_count else "right",
            overflow="fold",
        )
        for index, title in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table, "")


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else _escape_control_characters(value)


def print_inspection(description: Mapping[str, Any]) -> None:
    """Print the result of ``inspect_path``."""
    if model := description.get("model"):
        _print_model(model)
        return
    for section, text_column_count in _TEXT_COLUMN_COUNTS.items():
        if rows := description.get(section):
            printed_rows = rows if section == "labels" else rows[:_MAX_INSPECTION_ROWS]
            keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
            print_table(
                keys, ([row[key] for key in keys] for row in printed_rows), text_column_count
            )
            if len(printed_rows) < len(rows):
                print_message(f"... {len(rows)} {section} in all. --json lists every one.\n")
    _print_decisions(description.get("decisions", ()))
    for note in description["notes"]:
        print_message(f"Note: {note}")
    for problem in description["problems"]:
        print_message(f"Problem: {problem}")
    if not description["problems"]:
        print_message("No problems found.")


def _print_decisions(decisions: Sequence[Mapping[str, Any]]) -> None:
    """Print the most common decisions on each subject, so that the length does not grow."""
    by_subject = defaultdict(list)
    for decision in decisions:
        by_subject[decision["subject"]].append(decision)
    rows = []
    for subject, items in by_subject.items():
        items.sort(key=lambda item: -len(item["files"]))
        rows += [
            (subject, item["value"], item["evidence"], format_names(item["files"], 1))
            for item in items[:_MAX_DECISION_ROWS]
        ]
        if omitted_count := len(items[_MAX_DECISION_ROWS:]):
            rows.append((subject, f"{omitted_count} more", "--json lists every one", ""))
    if rows:
        print_table(("decision", "value", "evidence", "files"), rows, 4)


def _print_model(model: Mapping[str, Any]) -> None:
    input_format = model["input_format"]
    rate = f" at {input_format['fps']:g} Hz" if input_format["fps"] else ""
    print_message(f"{model['description']}; {model['parameters']:,} parameters.")
    if streams := input_format["recipe"]["details"].get("streams"):
        for number, stream in enumerate(streams, start=1):
            origin = f", from {stream['name']}" if stream["name"] else ""
            print_message(
                f"Stream {number}: {stream['feature_recipe']['modality']} files{origin}, as "
                f"{stream['channel_count']} channels."
            )
    else:
        print_message(
            f"Takes {input_format['recipe']['kind']} files, as {input_format['channels']} "
            f"channels{rate}."
        )
    for track in model.get("tracks", ()):
        print_message(f"Track {track['name']}: {', '.join(track['labels'])}")
        if point_labels := track.get("point_labels"):
            print_message(f"Point events of track {track['name']}: {', '.join(point_labels)}")


def print_metrics(segments: SegmentEvaluation | None, scores: ScoreEvaluation | None) -> None:
    if segments:
        _print_segment_metrics(segments)
    if scores:
        _print_score_metrics(scores)


def _print_segment_metrics(evaluation: SegmentEvaluation) -> None:
    from actsure.report import text

    for table in (
        text.tabulate_accuracy(evaluation),
        *(text.tabulate_labels(evaluation, track_name) for track_name in evaluation.tracks),
        text.tabulate_events(evaluation.events),
        text.tabulate_calibration(evaluation),
        text.tabulate_intervals(evaluation),
    ):
        if table.rows:
            print_table(*table)
    print_message(f"Recordings scored: {evaluation.recordings}. {evaluation.rules['statement']}")
    if reliability_rules := evaluation.rules["reliability"]:
        print_message(reliability_rules)
    _print_names("Flagged as unlike the training data", evaluation.unfamiliar)
    _print_names("Labelled recordings with no prediction", evaluation.not_predicted)
    if evaluation.in_training:
        print_message(text.describe_training_overlap(evaluation.in_training))


def _print_score_metrics(evaluation: ScoreEvaluation) -> None:
    from actsure.report import text

    print_table(*text.tabulate_score_metrics(evaluation))
    print_message(f"Scores compared: {len(evaluation.predicted)}. {evaluation.rules['statement']}")
    flagged_names = dict.fromkeys(s.recording for s in evaluation.predicted if s.unfamiliar)
    _print_names("Flagged as unlike the training data", flagged_names)
    _print_names("Scored recordings with no prediction", evaluation.not_predicted)
    if evaluation.in_training:
        print_message(text.describe_training_overlap(evaluation.in_training))


def print_out_of_fold(part_name: str, training: Mapping[str, Any]) -> None:
    """Print a model part's out-of-fold metrics, and name the targets that it did not learn."""
    from actsure.report.text import tabulate_out_of_fold

    if not (out_of_fold := training.get("out_of_fold")):
        subject = "No fair sample" if "random_sample" in training else "Nothing"
        print_message(f"{subject} was held out, so the {part_name}'s accuracy is unknown.")
        return
    print_table(*tabulate_out_of_fold(out_of_fold))
    if sample := training.get("random_sample"):
        print_message(f"Measured on the {sample['seconds']:g} s of randomly sampled spans only.")
    if events := out_of_fold.get("events"):
        print_message(f"Point events are matched within {events['tolerance']:g} s.")
    if names := out_of_fold["not_learnt"]:
        print_message(f"Not learnt by the {part_name}: {', '.join(names)}.")


def _print_names(title: str, names: Collection[str]) -> None:
    if names:
        print_message(f"{title}: {len(names)} ({format_names(names, 4)}).")
