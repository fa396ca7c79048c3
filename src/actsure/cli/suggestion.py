"""The ``suggest`` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_result


def suggest_spans(
    data: options.Data,
    budget_minutes: Annotated[float, create_option("M", "The total duration of the spans.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", description="The CSV file of spans.")
    ],
    labels: options.Labels = None,
    span_seconds: Annotated[
        float | None, create_option("S", "The duration of each span. Default: 3.")
    ] = None,
    fps: options.Fps = None,
    split: options.Split = None,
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
    encoder: Annotated[
        str | None, create_option("NAME", "Video encoder. Default: quick.", "Recordings")
    ] = None,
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
    """Select the spans most worth labelling next, for labelling in another tool."""
    keywords = parse_keywords(locals())
    from actsure.api import suggestion

    spans = suggestion.suggest_spans(**keywords)
    seconds, is_random = spans.end - spans.start, spans.selection_method == "random"
    minutes, random_minutes = float(seconds.sum() / 60), float(seconds[is_random].sum() / 60)
    span_files = [*(labelled_spans or ()), output]
    flags = " ".join(f"--labelled-spans {shlex.quote(str(path))}" for path in span_files)
    print_result(
        as_json,
        f"Wrote {output}: {len(spans)} spans, {minutes:.3g} minutes, of which {random_minutes:.3g} "
        f"are sampled at random. Label each span from start to end, then train with {flags}",
        output=output,
        span_count=len(spans),
        minutes=minutes,
        random_minutes=random_minutes,
    )
