"""The commands that train. Each imports torch only after its options are parsed."""

from pathlib import Path
from typing import Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.prediction import exit_if_report_is_missing
from actsure.cli.printing import (
    print_json,
    print_message,
    print_metrics,
    print_out_of_fold,
    print_result,
)
from actsure.core.defaults import DEFAULT_FOLD_COUNT, DEFAULT_METRIC_CONVENTION, DEFAULT_SEED


def run_demo(
    output: options.OutputDirectory = Path("actsure-demo"),
    seed: Annotated[
        int, typer.Option(metavar="N", description="Seed of the videos and of the training.")
    ] = DEFAULT_SEED,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Generate videos, train, predict, and write a report and a video. Works offline."""
    from actsure.api import demo

    result = demo.run_demo(output, seed, overwrite)
    if not as_json:
        print_metrics(result.evaluation, result.score_evaluation)
    message = f"Open {output / 'report.html'}, and the video in {output / demo.VIDEO_DIRECTORY}"
    print_result(as_json, message, **result.to_dict(), output=output)
    exit_if_report_is_missing(output)


def train_model(
    data: options.Data,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="MODEL", description="The model file.")
    ],
    labels: options.Labels = None,
    scores: options.Scores = None,
    fps: options.Fps = None,
    groups: options.Groups = None,
    split: options.Split = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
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
    rate: options.Rate = None,
    encoder: options.Encoder = None,
    close_up: options.CloseUp = None,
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
    event_tolerance: options.EventTolerance = None,
    score_column: options.ScoreColumn = None,
    score_range: options.ScoreRange = None,
    task: options.Task = None,
    method: options.Method = None,
    loss: options.Loss = None,
    difficulty: options.Difficulty = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    uarl: options.Uarl = None,
    members: options.Members = None,
    learning_rate: options.LearningRate = None,
    samples: options.Samples = None,
    loss_weight: options.LossWeight = None,
    stages: options.Stages = None,
    layers: options.Layers = None,
    width: options.Width = None,
    dilations: options.Dilations = None,
    attention: options.Attention = None,
    channel_masking: options.ChannelMasking = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = None,
) -> None:
    """Train a segmenter, a scorer or both. After an interruption, the same command resumes."""
    keywords = parse_keywords(locals())
    from actsure.api.training import train

    model = train(**keywords)
    document = {"model": output, "method": model.description, **model.header.training}
    for name, part in (("segmenter", model.segmenter), ("scorer", model.scorer)):
        if part and not as_json:
            print_out_of_fold(name, part.header.training)
    if model.segmenter and model.scorer:
        document["scores"] = model.scorer.header.training
    print_result(as_json, f"Wrote {output}: {model.description}.", **document)


def run_cross_validation(
    data: options.Data,
    output: options.OutputDirectory,
    labels: options.Labels = None,
    scores: options.Scores = None,
    fps: options.Fps = None,
    groups: options.Groups = None,
    folds: Annotated[
        int | None,
        create_option(
            "N", f"Number of folds. Default: the predefined splits, else {DEFAULT_FOLD_COUNT}."
        ),
    ] = None,
    split: options.Split = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    scorer: options.Scorer = None,
    to: options.To = None,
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
    rate: options.Rate = None,
    encoder: options.Encoder = None,
    close_up: options.CloseUp = None,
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
    event_tolerance: options.EventTolerance = None,
    score_column: options.ScoreColumn = None,
    score_range: options.ScoreRange = None,
    task: options.Task = None,
    method: options.Method = None,
    loss: options.Loss = None,
    difficulty: options.Difficulty = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    uarl: options.Uarl = None,
    members: options.Members = None,
    learning_rate: options.LearningRate = None,
    samples: options.Samples = None,
    loss_weight: options.LossWeight = None,
    stages: options.Stages = None,
    layers: options.Layers = None,
    width: options.Width = None,
    dilations: options.Dilations = None,
    attention: options.Attention = None,
    channel_masking: options.ChannelMasking = None,
    level: options.Level = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = None,
) -> None:
    """Train and test fold by fold, and write the out-of-fold predictions and their metrics."""
    keywords = parse_keywords(locals())
    from actsure.api.cross_validation import cross_validate

    result = cross_validate(**keywords)
    if as_json:
        print_json(result.to_dict())
    else:
        print_metrics(result.evaluation, result.score_evaluation)
        print_message("\n".join([*result.predictions.notes, f"Wrote {output}."]))
    exit_if_report_is_missing(output)


def run_benchmark(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...",
            description="An MS-TCN data directory, or one per fold; for --scores, of videos.",
        ),
    ],
    output: options.OutputDirectory,
    scores: Annotated[
        list[Path] | None,
        create_option("FILE", "MTL-AQA's annotations, or each JIGSAWS meta file."),
    ] = None,
    backbone: Annotated[
        list[str] | None, create_option("NAME", "May be repeated. Default: all four.")
    ] = None,
    table: Annotated[
        list[str] | None,
        create_option("NAME", "backbones, terms, rec or samples. Default: all four."),
    ] = None,
    seeds: Annotated[int, typer.Option(ge=1, metavar="N", description="Runs of each setting.")] = 3,
    fps: options.Fps = None,
    epochs: options.Epochs = None,
    scorer: options.Scorer = None,
    as_json: options.Json = False,
    background: options.Background = None,
    unlabelled: options.Unlabelled = None,
    gaps: options.Gaps = None,
    track: options.Track = None,
    trim: options.Trim = None,
    format: options.Format = None,
    time_unit: options.TimeUnit = None,
    label_column: options.LabelColumn = None,
    rate: options.Rate = None,
    encoder: options.Encoder = None,
    close_up: options.CloseUp = None,
    channel_axis: options.ChannelAxis = None,
    time_column: options.TimeColumn = None,
    sensor_time_unit: options.SensorTimeUnit = None,
    channels: options.Channels = None,
    vertical_axis: options.VerticalAxis = None,
    recipe: options.Recipe = None,
    members: options.Members = None,
    learning_rate: options.LearningRate = None,
    samples: options.Samples = None,
    loss_weight: options.LossWeight = None,
    stages: options.Stages = None,
    layers: options.Layers = None,
    width: options.Width = None,
    dilations: options.Dilations = None,
    attention: options.Attention = None,
    channel_masking: options.ChannelMasking = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = None,
) -> None:
    """Build the UARL paper's tables, or with --scores DAE's. Finished runs are not repeated."""
    keywords = parse_keywords(
        locals(), exclude=("data", "output", "scores", "backbone", "table", "seeds", "scorer")
    )
    scorer = DEFAULT_METRIC_CONVENTION if scorer is None else scorer
    if scores:
        from actsure.papers import dae

        if backbone or table or recipe or scorer != DEFAULT_METRIC_CONVENTION:
            raise typer.BadParameter(
                "Leave out --backbone, --table, --recipe and --scorer.", param_hint="--scores"
            )
        result = dae.run_benchmark(data, scores, output, seeds, keywords)
        print_result(as_json, dae.format_markdown(result), **result)
    else:
        from actsure.papers import uarl

        tables = uarl.run_benchmark(data, output, backbone, table, seeds, scorer, keywords)
        print_result(as_json, uarl.format_markdown(tables), **tables)
