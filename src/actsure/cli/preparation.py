"""The commands that prepare data: inspection, feature extraction and format conversion."""

from pathlib import Path
from typing import Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_inspection, print_json, print_result
from actsure.errors import Diagnostics, InputError, raise_problems


def inspect_data(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", description="A data set, any one file, or a model.")
    ],
    labels: options.Labels = None,
    scores: options.Scores = None,
    fps: options.Fps = None,
    groups: options.Groups = None,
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
    score_column: options.ScoreColumn = None,
    score_range: options.ScoreRange = None,
    task: options.Task = None,
) -> None:
    """Describe the files and how they pair up, and list every problem at once."""
    keywords = parse_keywords(locals())
    from actsure.core.options import DataOptions
    from actsure.dataset.inspection import inspect_path

    description = inspect_path(
        path, labels, scores=scores, groups=groups, options=DataOptions.from_keywords(keywords)
    )
    if as_json:
        print_json(description)
    else:
        print_inspection(description)
    raise typer.Exit(2 if description["problems"] else 0)


def extract_features(
    data: options.Inputs,
    output: options.OutputDirectory,
    fps: options.Fps = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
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
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = None,
) -> None:
    """Write each recording's features. Optional: train and predict extract them as needed."""
    keywords = parse_keywords(locals())
    from actsure.core.options import ReadOptions, build_config
    from actsure.dataset.loading import write_extracted_features
    from actsure.runtime.options import Runtime

    read_options, runtime = build_config(ReadOptions, keywords), build_config(Runtime, keywords)
    diagnostics = Diagnostics(keep_going=True)
    paths = write_extracted_features(
        data, output, read_options, runtime, overwrite=overwrite, diagnostics=diagnostics
    )
    message = f"Wrote the features of {len(paths)} recordings to {output}."
    print_result(as_json, message, files=paths, failed=diagnostics.problems)
    raise_problems(diagnostics.problems)


def convert_file(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", description="Annotations or a checkpoint.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="OUTPUT", description="A file or directory.")
    ],
    to: options.To = None,
    mapping: Annotated[
        Path | None, create_option("FILE", "The mapping.txt of a checkpoint.")
    ] = None,
    fps: options.Fps = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    background: options.Background = None,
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
    date_format: options.DateFormat = None,
    time_zone: options.TimeZone = None,
    rate: options.Rate = None,
    attention: options.Attention = None,
    dilations: options.Dilations = None,
) -> None:
    """Convert annotations to another format, or an author's checkpoint to a model file."""
    keywords = parse_keywords(locals(), exclude=("source", "output", "to", "mapping", "overwrite"))
    from actsure.core.options import (
        LabelOptions,
        ReadOptions,
        build_config,
        format_flag,
        get_field_names,
    )
    from actsure.dataset.inputs import CHECKPOINT_SUFFIXES

    if mapping is None and source.suffix.casefold() in CHECKPOINT_SUFFIXES:
        raise InputError(f"{source} does not hold its labels. Give its mapping.txt with --mapping.")
    annotation_names = keywords.keys() & get_field_names(LabelOptions)
    checkpoint_names = keywords.keys() - annotation_names - {"fps"}
    if unused_names := annotation_names if mapping else checkpoint_names:
        input_type = "a checkpoint" if mapping else "annotations"
        raise InputError(
            f"{format_flag(min(unused_names))} does not apply to {input_type}. Leave it out."
        )
    if mapping:
        from actsure.api.checkpoint_import import import_checkpoint

        model = import_checkpoint(source, mapping, **keywords)
        model.save(output, overwrite=overwrite)
        print_result(as_json, f"Wrote {output}: {model.header.description}.", files=[output])
    else:
        from actsure.dataset.conversion import convert_annotations

        label_options = build_config(LabelOptions, keywords)
        paths = convert_annotations(
            source, output, to, ReadOptions(fps).fps, label_options, overwrite
        )
        summary = str(paths[0]) if len(paths) == 1 else f"{len(paths)} files"
        print_result(as_json, f"Wrote {summary}.", files=paths)
