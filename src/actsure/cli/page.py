"""The commands that open the local page: labelling and review."""

import os
import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_message, print_result
from actsure.core.defaults import DEFAULT_SEED

if TYPE_CHECKING:
    from actsure.review.server import PageServer
    from actsure.review.workspace import Workspace

_MAX_LISTED_FILES = 4

_Rater = Annotated[
    str | None,
    create_option("NAME", "Your name, which is saved with each decision. The page can set it too."),
]
_Media = Annotated[
    list[Path] | None,
    create_option("PATH", "The current location of the recordings, or of their videos."),
]
_Port = Annotated[int, typer.Option(metavar="N", description="Default: any free port.")]
_Browser = Annotated[bool, typer.Option(description="Open the page in your browser.")]


def label_recordings(
    data: options.Data,
    output: options.OutputDirectory,
    fps: options.Fps = None,
    rater: _Rater = None,
    to: Annotated[
        list[str] | None,
        create_option("FORMAT", "Keep an export up to date, such as boris or elan. Repeatable."),
    ] = None,
    media: _Media = None,
    port: _Port = 0,
    browser: _Browser = True,
    seed: options.Seed = None,
    as_json: options.Json = False,
    encoder: Annotated[
        str | None,
        create_option("NAME", "Video encoder of the suggestions. Default: quick.", "Recordings"),
    ] = None,
    close_up: options.CloseUp = None,
    channel_axis: options.ChannelAxis = None,
    time_column: options.TimeColumn = None,
    sensor_time_unit: options.SensorTimeUnit = None,
    channels: options.Channels = None,
    date_format: options.DateFormat = None,
    time_zone: options.TimeZone = None,
    vertical_axis: options.VerticalAxis = None,
    stream: options.Stream = None,
    stream_offset: options.StreamOffset = None,
) -> None:
    """Label recordings in a local page, which suggests spans and learns as you go."""
    keywords = parse_keywords(locals())
    from actsure.api.labelling import open_labelling
    from actsure.core.options import ReadOptions, build_config
    from actsure.review.server import PageServer

    read_options = build_config(ReadOptions, keywords)
    labelling = open_labelling(
        data, output, read_options, to or (), keywords.get("seed", DEFAULT_SEED)
    )
    server = PageServer(labelling, media or (), rater)
    _serve_page(server, "Label", port, browser, as_json)
    _finish_session(server)


def review_predictions(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", description="The output of predict or crossval.")
    ],
    rater: _Rater = None,
    media: _Media = None,
    port: _Port = 0,
    browser: _Browser = True,
    update: Annotated[
        bool,
        typer.Option(
            "--update", description="Only apply the corrections to the outputs, and stop."
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check predictions in a local page, most uncertain first. Corrections are saved as labels."""
    from actsure.api.labelling import open_directory
    from actsure.io.files import check_writable
    from actsure.review.server import PageServer
    from actsure.review.state import Review

    workspace = open_directory(directory, media or ())
    server = PageServer(workspace, media or (), rater)
    check_writable(directory)
    if isinstance(workspace, Review) and not workspace.calibrated:
        print_message(
            "Note: These predictions are not calibrated. Their uncertainty still orders the "
            "review, but does not estimate how much time is wrong.",
            error=True,
        )
    if not update:
        _serve_page(server, "Review", port, browser, as_json)
    _finish_session(server, is_result=update, as_json=as_json)


def _serve_page(server: PageServer, verb: str, port: int, browser: bool, as_json: bool) -> None:
    from actsure.api.labelling import serve_page

    def print_url(url: str) -> None:
        message = f"{verb} at {url}\nEvery decision is saved. Stop with Ctrl-C."
        print_result(as_json, message, url=url)
        sys.stdout.flush()

    serve_page(server, port, browser, print_url)


def _finish_session(server: PageServer, *, is_result: bool = False, as_json: bool = False) -> None:
    from actsure.review.state import Review
    from actsure.review.views import build_state_view

    errors, workspace = server.update_outputs(), server.workspace
    progress: dict[str, Any] = (
        asdict(workspace.compute_progress())
        if isinstance(workspace, Review)
        else build_state_view(workspace)["progress"]
    )
    lines = []
    if progress["total"]:
        lines.append(f"{progress['checked']:,.1f} of {progress['total']:,.1f} s are checked.")
    if isinstance(workspace, Review) and workspace.scores:
        checked_count = sum(row.checked_value is not None for row in workspace.scores)
        lines.append(f"{checked_count} of {len(workspace.scores)} scores are checked.")
    message = "\n".join([" ".join(lines), *_describe_training(workspace)])
    if is_result:
        print_result(as_json, message, **progress)
    else:
        print_message(message, error=True)
    for error in errors:
        print_message(f"Error: {error}", error=True)
    raise typer.Exit(1 if errors else 0)


def _describe_training(workspace: Workspace) -> list[str]:
    """Return the advice on how to learn from the decisions, with commands that run as printed."""
    from actsure.core.options import format_flag
    from actsure.report.output_directory import METRICS_FILE
    from actsure.review.labelling import Labelling

    directory, run, corrections = workspace.directory, workspace.run, workspace.corrections
    targets = ["--labels", directory] if corrections.decisions else []
    if not (targets or corrections.score_decisions):
        return []
    sources = {name: Path(run.resolve_source(name, directory)) for name in run.recordings}
    # A name such as sub-01/t1 is relative to the directory that was given.
    paths = dict.fromkeys(
        Path(*path.parts[: -1 - name.count("/")])
        if len(sources) > _MAX_LISTED_FILES or "/" in name
        else path
        for name, path in sources.items()
    )
    data = [p.relative_to(Path.cwd()) if p.is_relative_to(Path.cwd()) else p for p in paths]
    flags = [
        argument
        for name, value in asdict(run.read_options).items()
        for item in (value if isinstance(value, tuple | list) else [value])
        if item is not None and not isinstance(item, bool | dict)
        for argument in (format_flag(name), item)
    ]
    if isinstance(workspace, Labelling):
        return [
            "To train on them, and predict all of the recordings:",
            _format_command(
                "train", *data, *targets, *flags, "-o", f"{directory.resolve().name}.model"
            ),
            _format_command(
                "predict", f"{directory.resolve().name}.model", *data, *flags, "-o", "results"
            ),
        ]
    lines = []
    if targets:
        # A cross-validation predicts what the data marks as test, which training would leave out.
        split = ["--split", "all"] if METRICS_FILE in run.files else []
        lines += [
            "To learn from them, add the reviewed recordings to the data of `actsure train`, and:",
            "  " + _join_arguments(*targets, *split),
            "Then predict with the new model, which keeps the corrections:",
            _format_command("predict", "MODEL", *data, *flags, "-o", directory),
        ]
    if corrections.score_decisions:
        lines.append(
            f"To train on the checked scores, give {_join_arguments('--scores', directory)}."
        )
    return lines


def _join_arguments(*arguments: object) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, arguments)))


def _format_command(*arguments: object) -> str:
    return "  " + _join_arguments("actsure", *arguments)
