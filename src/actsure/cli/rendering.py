"""The ``render`` command."""

from pathlib import Path
from typing import Annotated

import typer

from actsure.cli import options
from actsure.cli.options import create_option, parse_keywords
from actsure.cli.printing import print_result
from actsure.errors import format_count


def render_recordings(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", description="The output of predict or crossval.")
    ],
    output: options.OutputDirectory,
    recording: Annotated[
        list[str] | None, create_option("NAME", "Render only this recording. May be repeated.")
    ] = None,
    media: Annotated[
        list[Path] | None,
        create_option("PATH", "The current location of the recordings, or of their videos."),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
) -> None:
    """Write each recording as an MP4, with its labels, confidence and timeline drawn on."""
    keywords = parse_keywords(locals())
    from actsure.api.rendering import render_videos

    paths = render_videos(**keywords)
    message = f"Wrote {format_count(len(paths), 'video')} to {output}."
    print_result(as_json, message, output=output, videos=[*map(str, paths)])
