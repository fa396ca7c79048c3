"""The commands that make, evaluate and review predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_json, print_message, print_metrics, print_result
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.errors import Diagnostics, InputError, format_names, raise_problems

if TYPE_CHECKING:
    from actsure.api.model import Model
    from actsure.report.predictions import Predictions


def predict_recordings(
    model_path: Annotated[Path, typer.Argument(metavar="MODEL", description="A model file.")],
    data: options.Inputs,
    output: options.OutputDirectory,
    fps: options.Fps = None,
    to: options.To = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    difficulty: Annotated[
        str | None,
        create_option("TABLE", "Each recording's difficulty, or one number for all.", "Scores"),
    ] = None,
    each: Annotated[
        list[str] | None,
        create_option(
            "LABEL", "Score each occurrence. Repeat it for an action's phases.", "Scores"
        ),
    ] = None,
    labels: Annotated[
        list[Path] | None,
        create_option("PATH", "Annotations that give the scorer its segments.", "Scores"),
    ] = None,
    encoder: Annotated[
        str | None,
        create_option(
            "PATH", "A copy of the model's video encoder. Its SHA-256 must match.", "Recordings"
        ),
    ] = None,
    channel_axis: options.ChannelAxis = None,
    time_column: options.TimeColumn = None,
    sensor_time_unit: options.SensorTimeUnit = None,
    channels: options.Channels = None,
    date_format: options.DateFormat = None,
    time_zone: options.TimeZone = None,
    vertical_axis: options.VerticalAxis = None,
    keypoint_map: options.KeypointMap = None,
    stream: options.Stream = None,
    stream_offset: options.StreamOffset = None,
    level: options.Level = None,
    samples: options.Samples = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = None,
) -> None:
    """Segment or score recordings, and write the tables and a report."""
    keywords = parse_keywords(locals(), exclude=("model_path", "output", "to", "overwrite"))
    from actsure.api.model import load_model
    from actsure.dataset.labels.loader import check_labels_not_overwritten, resolve_segments_paths
    from actsure.io.tables.cells import is_number
    from actsure.report.output_directory import check_outputs, check_scores_output

    check_outputs(output, to, overwrite, scored=False)
    check_labels_not_overwritten(resolve_segments_paths(labels), output, overwrite)
    model = load_model(model_path)
    if to and not model.segmenter:
        raise InputError("--to exports segments, and this model only scores. Leave it out.")
    check_scores_output(output, overwrite, difficulty or model.scorer)
    if difficulty and is_number(difficulty):
        keywords["difficulty"] = float(difficulty.replace(",", "."))
    if not overwrite:
        _check_existing_results(output, model, data, DEFAULT_LEVEL if level is None else level)
    predictions = model.predict(**keywords, reviewed=output, keep_going=True)
    predictions.save(output, to=to, overwrite=overwrite)
    _print_predictions(predictions, model, output, as_json)
    raise_problems(predictions.failed)
    exit_if_report_is_missing(output)


def _check_existing_results(
    output_directory: Path, model: Model, paths: Sequence[Path], level: float
) -> None:
    """Reject a conflict with the results in ``output_directory`` before any recording is read."""
    from actsure.core.options import ReadOptions
    from actsure.dataset.inputs import find_inputs, get_preferred_modality
    from actsure.report.merging import check_mergeable
    from actsure.storage.results import RUN_FILE

    if (output_directory / RUN_FILE).is_file():
        modality_name = get_preferred_modality(ReadOptions(), model.header.input_format)
        inputs = find_inputs(paths, Diagnostics(), preferred_modality=modality_name)
        check_mergeable(
            output_directory,
            {item.name: str(item.content.absolute()) for item in inputs},
            model_hash=model.compute_hash(),
            method=model.description,
            level=level,
        )


def _print_predictions(
    predictions: Predictions, model: Model, output_directory: Path, as_json: bool
) -> None:
    from actsure.metrics.timeline import get_unfamiliar_reasons

    segment_count = sum(len(prediction.segmentation) for prediction in predictions.items)
    counts = [f"{segment_count} segments"] if model.segmenter else []
    if point_count := sum(len(prediction.segmentation.points) for prediction in predictions.items):
        counts.append(f"{point_count} point events")
    if model.scorer:
        preposition = "with" if model.scorer.header.target.difficulty else "without"
        counts.append(f"{len(predictions.scores)} scores ({preposition} difficulty)")
    message = (
        f"Wrote {' and '.join(counts)} of {len(predictions)} recordings to {output_directory}."
    )
    if unfamiliar := get_unfamiliar_reasons(predictions):
        message += (
            f"\nUnfamiliar, so without confidence or intervals: {len(unfamiliar)} "
            f"({format_names(unfamiliar, 4)})."
        )
    unfamiliar_scores = {
        score.title: score.unfamiliar
        for score in predictions.scores
        if score.unfamiliar and score.recording not in unfamiliar
    }
    if unfamiliar_scores:
        message += (
            f"\nUnfamiliar scores, which have no interval: {len(unfamiliar_scores)} "
            f"({format_names(unfamiliar_scores, 4)})."
        )
    print_result(
        as_json,
        message,
        unfamiliar=unfamiliar,
        unfamiliar_scores=unfamiliar_scores,
        output=output_directory,
        recordings=predictions.names,
        segments=segment_count,
        scores=len(predictions.scores),
        notes=predictions.notes,
        failed=predictions.failed,
    )


def exit_if_report_is_missing(output_directory: Path) -> None:
    """Exit with status 1. Saving has already kept the results and logged the report's error."""
    from actsure.report.output_directory import REPORT_FILE

    if not (output_directory / REPORT_FILE).is_file():
        raise typer.Exit(1)


def evaluate_predictions(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", description="A file or directory.")
    ],
    labels: options.Labels = None,
    scores: options.Scores = None,
    fps: options.Fps = None,
    groups: options.Groups = None,
    scorer: options.Scorer = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="DIR",
            description="Write metrics.json and a report, or only the report if it ends in .html.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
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
    group_column: options.GroupColumn = None,
    split_column: options.SplitColumn = None,
    rater_column: options.RaterColumn = None,
    rater: options.Rater = None,
    label_sets: options.LabelSets = None,
    labelled_spans: options.LabelledSpans = None,
    date_format: options.DateFormat = None,
    time_zone: options.TimeZone = None,
    event_tolerance: options.EventTolerance = None,
    score_column: options.ScoreColumn = None,
    score_range: options.ScoreRange = None,
    task: options.Task = None,
) -> None:
    """Compute the metrics of any program's predictions, over the predicted recordings."""
    keywords = parse_keywords(locals(), exclude=("output", "overwrite"))
    from actsure.api.evaluation import evaluate, save_evaluation

    result = evaluate(**keywords)
    report_path = output and save_evaluation(result, output, overwrite)
    if as_json:
        print_json(result.to_dict())
        return
    print_metrics(result.segments, result.scores)
    if report_path:
        print_message(f"Wrote {report_path}.")
