"""The options that several commands share, each declared once. The library validates the values.

An option's name is that of the parameter, which is also the keyword of the Python function.
``None`` means that the option was not given. docs/api.md takes its option table from here.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from actsure.core import defaults


def create_option(metavar: str | None, description: str, panel: str | None = None) -> Any:
    return typer.Option(
        metavar=metavar, description=description, rich_help_panel=panel, show_default=False
    )


_recordings_option = partial(create_option, panel="Recordings")
_labels_option = partial(create_option, panel="Labels")
_scores_option = partial(create_option, panel="Scores")
_method_option = partial(create_option, panel="Method")
_machine_option = partial(create_option, panel="Machine")

# The most used options have no panel, so --help lists them first.
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", description="Files or directories.")]
Inputs = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", description="Files or directories.")
]
OutputDirectory = Annotated[
    Path, typer.Option("-o", "--output", metavar="DIR", description="The output directory.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", description="Replace existing files.")]
Json = Annotated[
    bool, typer.Option("--json", description="Print one JSON document and nothing else.")
]
Labels = Annotated[
    list[Path] | None, create_option("PATH", "An annotation file or directory. May be repeated.")
]
Scores = Annotated[Path | None, create_option("TABLE", "The score of each recording.")]
Fps = Annotated[float | None, create_option("HZ", "Frame rate of files that do not state one.")]
Groups = Annotated[
    Path | None,
    create_option("TABLE", "The subject of each recording. Default: groups.csv in DATA."),
]
Split = Annotated[
    str | None, create_option("K", "Use only this one of the data's predefined splits, or all.")
]
Epochs = Annotated[int | None, create_option("N", "Training epochs. Default: the recipe's.")]
Seed = Annotated[
    int | None,
    create_option("N", f"The same seed gives the same result. Default: {defaults.DEFAULT_SEED}."),
]
To = Annotated[
    str | None,
    create_option(
        "FORMAT", "Export as table, boris, elan, labelstudio, audacity, frames, onehot or mstcn."
    ),
]
Scorer = Annotated[
    str | None,
    create_option(
        "NAME",
        "Metric convention: mstcn, mstcn_2020, lea or asrf. Default: "
        f"{defaults.DEFAULT_METRIC_CONVENTION}.",
    ),
]

ChannelAxis = Annotated[
    int | None, _recordings_option("0|1", "Channel axis of bare arrays, if it cannot be inferred.")
]
TimeColumn = Annotated[
    str | None, _recordings_option("NAME", "Time column of sensor tables, if it is not recognised.")
]
SensorTimeUnit = Annotated[
    str | None,
    _recordings_option(
        "UNIT", "Unit of the time column: seconds, ms, us, ns, minutes, hours, days."
    ),
]
Channels = Annotated[
    list[str] | None,
    _recordings_option("A,B,C", "The sensor columns to learn from. Default: every measurement."),
]
DateFormat = Annotated[
    str | None, _recordings_option("FORMAT", "Format of ambiguous dates, such as %d/%m/%Y.")
]
TimeZone = Annotated[
    str | None,
    _recordings_option("ZONE", "Time zone of dates that state none, such as Europe/Berlin."),
]
VerticalAxis = Annotated[
    str | None, _recordings_option("x|y|z", "Vertical axis of 3D poses that do not state it.")
]
KeypointMap = Annotated[
    Path | None, _recordings_option("TABLE", "The model's name for each keypoint of the input.")
]
Stream = Annotated[
    list[Path] | None,
    _recordings_option(
        "PATH", "A further stream of the same recordings, paired by name. May be repeated."
    ),
]
StreamOffset = Annotated[
    list[str] | None,
    _recordings_option(
        "SECONDS",
        "Each further stream's start on the first one's clock, or a table of them by recording.",
    ),
]
Rate = Annotated[
    float | None,
    _recordings_option(
        "HZ", "Time steps per second in the network. Default: chosen from the data."
    ),
]
Encoder = Annotated[
    str | None,
    _recordings_option(
        "NAME", "Video encoder: quick, a Hugging Face name or directory, or I3D weights."
    ),
]
CloseUp = Annotated[
    bool | None,
    _recordings_option(None, "Crop videos to follow the subject. On by default with --scores."),
]

Background = Annotated[
    list[str] | None,
    _labels_option("LABEL", "A label that means background. TRACK:LABEL for one track."),
]
Unlabelled = Annotated[
    list[str] | None,
    _labels_option("LABEL", "A label that means unlabelled: it counts in no loss and no metric."),
]
Gaps = Annotated[
    str | None, _labels_option("MEANING", "The time between intervals: background or unlabelled.")
]
Track = Annotated[list[str] | None, _labels_option("NAME", "Use only this track. May be repeated.")]
Trim = Annotated[
    str | None,
    _labels_option("start|end", "Where to cut if labels and recording differ in length."),
]
Format = Annotated[
    str | None, _labels_option("KIND", "Format of the annotation files, if it is not recognised.")
]
TimeUnit = Annotated[
    str | None,
    _labels_option(
        "UNIT", "Unit of label times: frames, seconds, ms, us, ns, minutes, hours, days."
    ),
]
LabelColumn = Annotated[
    str | None, _labels_option("NAME", "The table column of labels, or several with commas.")
]
LabelFps = Annotated[
    float | None,
    _labels_option("HZ", "Frame rate of the labels, if it is not that of the recordings."),
]
EventTolerance = Annotated[
    float | None,
    _labels_option(
        "SECONDS",
        "How far a predicted point event may lie from the true one. Default: "
        f"{defaults.DEFAULT_EVENT_TOLERANCE}, or one frame if that is longer.",
    ),
]
RecordingColumn = Annotated[
    str | None, _labels_option("NAME", "The label or score column that names the recording.")
]
GroupColumn = Annotated[
    str | None, _labels_option("NAME", "The label, score or group column that names the subject.")
]
SplitColumn = Annotated[
    str | None, _labels_option("NAME", "The label, score or group column that says train or test.")
]
RaterColumn = Annotated[str | None, _labels_option("NAME", "The column that names the rater.")]
Rater = Annotated[str | None, _labels_option("NAME", "Use only this rater's labels.")]
LabelSets = Annotated[
    str | None,
    _labels_option(
        "raters|tracks|recordings",
        "What several files, subdirectories or tiers for one recording name are.",
    ),
]
LabelledSpans = Annotated[
    list[Path] | None,
    _labels_option(
        "FILE", "A file from `suggest`. Only time in its spans is labelled. May be repeated."
    ),
]

ScoreColumn = Annotated[
    str | None, _scores_option("NAME", "The table column that holds the scores.")
]
ScoreRange = Annotated[
    tuple[float, float] | None,
    _scores_option("LOW HIGH", "The valid range of scores. Outliers within it are accepted."),
]
Task = Annotated[str | None, _scores_option("NAME", "Use only this sport or task.")]
Method = Annotated[
    str | None,
    _scores_option(
        "NAME", f"dae, dae-mt, usdl, musdl, svr or lstm. Default: {defaults.DEFAULT_METHOD}."
    ),
]
Loss = Annotated[
    str | None,
    _scores_option(
        "NAME",
        f"DAE's loss: {defaults.DEFAULT_DAE_LOSS} (the default), or as published: sampled, "
        "combined, weighted.",
    ),
]
Difficulty = Annotated[
    bool | None,
    _scores_option(None, "Use the difficulty column. On by default if the table has one."),
]

Recipe = Annotated[
    str | None,
    _method_option(
        "NAME",
        "default; paper, as published; or robust, for features whose extractor was trained on"
        " these recordings.",
    ),
]
Backbone = Annotated[
    str | None,
    _method_option(
        "NAME", f"mstcn, mstcn2, asrf or asformer. Default: {defaults.DEFAULT_BACKBONE}."
    ),
]
Uarl = Annotated[bool | None, _method_option(None, "The UARL plug-in. On by default.")]
Members = Annotated[
    int | None,
    _method_option(
        "N",
        "Ensemble members. With 1, nothing is calibrated. Default: "
        f"{defaults.DEFAULT_MEMBER_COUNT}.",
    ),
]
LearningRate = Annotated[
    float | None, _method_option("RATE", "The optimiser's learning rate. Default: the recipe's.")
]
Samples = Annotated[
    int | None,
    _method_option(
        "N",
        f"UARL's samples per time step. Default: {defaults.DEFAULT_SAMPLE_COUNT}, or the "
        "paper's or the model's.",
    ),
]
LossWeight = Annotated[
    list[str] | None,
    _method_option(
        "TERM=W", "Weight of a loss term: pre or s_pre; with UARL also rec, s_unc or reg."
    ),
]
Stages = Annotated[
    int | None,
    _method_option(
        "N", f"Network stages. Default: {defaults.DEFAULT_STAGE_COUNT}, or the paper's."
    ),
]
Layers = Annotated[
    int | None,
    _method_option(
        "N", "Layers per stage. Default: chosen from the segment lengths, or the paper's."
    ),
]
Width = Annotated[
    int | None,
    _method_option(
        "N", f"Hidden channels. Default: from the data, up to {defaults.DEFAULT_WIDTH}."
    ),
]
Dilations = Annotated[
    str | None,
    _method_option("1,2,4", "Dilation of each layer. Separate stages that differ with a slash."),
]
Attention = Annotated[
    str | None,
    _method_option(
        "WINDOW",
        "ASFormer's window: shared (as released) or sliding. Default: "
        f"{defaults.DEFAULT_ATTENTION}.",
    ),
]
ChannelMasking = Annotated[
    float | None,
    _method_option(
        "FRACTION",
        f"ASFormer's dropout of input channels. Default: {defaults.DEFAULT_CHANNEL_MASKING}.",
    ),
]
Level = Annotated[
    float | None,
    _method_option(
        "FRACTION", f"Confidence level of prediction intervals. Default: {defaults.DEFAULT_LEVEL}."
    ),
]

Device = Annotated[str | None, _machine_option("NAME", "auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[
    str | None, _machine_option("FORMAT", "auto, float32 or bfloat16. auto selects the faster.")
]
Threads = Annotated[int | None, _machine_option("N", "Threads per job.")]
Jobs = Annotated[
    int | None, _machine_option("N", "Networks, folds or recordings to process in parallel.")
]
Scheduler = Annotated[
    str | None, _machine_option("ADDRESS", "Address of a Dask cluster that runs the jobs.")
]
WorkerTimeout = Annotated[
    float | None,
    _machine_option(
        "SECONDS",
        "Stop if the cluster has no workers for this long. Default: "
        f"{defaults.DEFAULT_WORKER_TIMEOUT_SECONDS}.",
    ),
]


def parse_keywords(
    parameters: Mapping[str, Any], *, exclude: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Convert a command's ``locals()`` to the library's keywords, without absent options."""
    keywords = {
        name: value
        for name, value in parameters.items()
        if value is not None and name not in ("as_json", *exclude)
    }
    if "dilations" in keywords:
        keywords["dilations"] = _parse_dilations(keywords["dilations"])
    if "loss_weight" in keywords:
        keywords["loss_weight"] = _parse_loss_weights(keywords["loss_weight"])
    return keywords


def _parse_dilations(text: str) -> list[int] | list[list[int]]:
    try:
        stages = [list(map(int, stage.split(","))) for stage in text.split("/")]
    except ValueError:
        raise typer.BadParameter(
            "Write it as 1,2,4 or 1,2,4/1,3,9.", param_hint="--dilations"
        ) from None
    return stages if len(stages) > 1 else stages[0]


def _parse_loss_weights(arguments: list[str]) -> dict[str, float]:
    pairs = [pair.split("=") for argument in arguments for pair in argument.split(",")]
    try:
        weights = {term.strip().replace("-", "_"): float(weight) for term, weight in pairs}
    except ValueError:
        raise typer.BadParameter("Write it as rec=0.01.", param_hint="--loss-weight") from None
    if len(weights) < len(pairs):
        raise typer.BadParameter("Give each term once.", param_hint="--loss-weight")
    return weights
