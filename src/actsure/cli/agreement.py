"""The ``agreement`` command."""

from pathlib import Path
from typing import Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_json, print_message, print_table
from actsure.errors import InputError

_MAX_LABEL_ROWS = 60


def compare_raters(
    labels: options.Labels = None,
    predictions: Annotated[
        Path | None, create_option("DIR", "Also compare these predictions, and rank the model.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="DIR",
            description="Write agreement.json and agreement.html, or one .html file.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    fps: options.Fps = None,
    event_tolerance: options.EventTolerance = None,
    background: options.Background = None,
    unlabelled: options.Unlabelled = None,
    gaps: options.Gaps = None,
    track: options.Track = None,
    trim: options.Trim = None,
    format: options.Format = None,
    time_unit: options.TimeUnit = None,
    label_column: options.LabelColumn = None,
    label_fps: options.LabelFps = None,
    recording_column: options.RecordingColumn = None,
    rater_column: options.RaterColumn = None,
    label_sets: options.LabelSets = None,
    labelled_spans: options.LabelledSpans = None,
    date_format: options.DateFormat = None,
    time_zone: options.TimeZone = None,
) -> None:
    """Compute kappa and F1 between raters, and rank a model among them."""
    keywords = parse_keywords(locals(), exclude=("output", "overwrite"))
    if not labels:
        raise InputError("There is nothing to compare. Give the raters' labels with --labels.")
    from actsure.api.agreement import compute_agreement
    from actsure.api.evaluation import save_evaluation
    from actsure.report import agreement as tables

    result = compute_agreement(**keywords)
    report_path = output and save_evaluation(result, output, overwrite)
    if as_json:
        print_json(result.to_dict())
        return
    print_table(*tables.tabulate_pairs(result), text_column_count=3)
    by_label = tables.tabulate_pair_labels(result)
    if len(by_label.rows) <= _MAX_LABEL_ROWS:
        print_table(*by_label, text_column_count=4)
    else:
        print_table(*tables.tabulate_label_means(result), text_column_count=3)
        print_message("--json and -o give each label for every pair.")
    if result.ranking:
        print_table(*tables.tabulate_ranking(result), text_column_count=3)
        print_message(tables.describe_ranks(result))
    print_message(result.rules["statement"])
    if report_path:
        print_message(f"Wrote {report_path}.")
