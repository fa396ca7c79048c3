"""``label_recordings``, and opening a directory in the local page."""

import threading
import webbrowser
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from actsure.active.interface import Learner
from actsure.core.dataset import Recording
from actsure.core.defaults import DEFAULT_SEED
from actsure.core.options import Axis, ReadOptions, build_config
from actsure.dataset.encoding import encode_recordings, get_default_recipe
from actsure.dataset.loading import (
    DataInput,
    Names,
    PathInput,
    StreamOffsetInput,
    open_recordings,
)
from actsure.errors import InputError, log_note
from actsure.io.annotations.writer import check_format
from actsure.io.files import check_writable
from actsure.modalities.video.weights import QUICK
from actsure.review.labelling import Labelling, prepare_directory, read_labelling_run
from actsure.review.server import PageServer
from actsure.review.state import Review
from actsure.review.workspace import Workspace
from actsure.runtime.options import Runtime


def label_recordings(
    data: DataInput,
    output: PathInput,
    *,
    rater: str | None = None,
    to: Names | None = None,
    media: Sequence[PathInput] | PathInput | None = None,
    port: int = 0,
    browser: bool = True,
    seed: int = DEFAULT_SEED,
    # Recordings
    fps: float | None = None,
    encoder: PathInput | None = None,
    close_up: bool | None = None,
    channel_axis: int | None = None,
    time_column: str | None = None,
    sensor_time_unit: str | None = None,
    channels: Names | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    vertical_axis: Axis | None = None,
    stream: Sequence[DataInput] | PathInput | None = None,
    stream_offset: StreamOffsetInput | None = None,
) -> Path:
    """Label recordings in a local page, which suggests spans and pre-fills them as it learns.

    It prints the page's address, and returns ``output`` when interrupted. That directory then
    serves as ``labels``. The keywords that are not described here are as for ``train``.

    Parameters
    ----------
    data
        As for ``load_dataset``.
    output
        The directory of labels. An earlier one is resumed.
    rater
        The name that is saved with each decision. By default the page asks for it.
    to
        Export formats to keep up to date, such as ``"boris"`` or ``"elan"``.
    media
        Files or directories with the videos of poses or sensors, unless they are beside them.
    port, browser
        The port on 127.0.0.1, by default any free one, and whether to open the browser.
    encoder
        The video encoder of the suggestions. Default: ``"quick"``.
    """
    read_options = build_config(ReadOptions, locals())
    formats = [to] if isinstance(to, str) else to or ()
    paths = media if isinstance(media, Sequence) and not isinstance(media, str) else [media]
    labelling = open_labelling(data, Path(output), read_options, formats, seed)
    server = PageServer(labelling, [Path(path) for path in paths if path], rater)
    serve_page(server, port, browser, lambda url: print(f"Label at {url}", flush=True))
    for message in server.update_outputs():
        log_note(message)
    return Path(output)


def open_labelling(
    data: DataInput,
    directory: Path,
    read_options: ReadOptions,
    export_formats: Sequence[str] = (),
    seed: int = DEFAULT_SEED,
) -> Labelling:
    """Open ``data``, and create or resume ``directory``, whose read options are the defaults."""
    for name in export_formats:
        check_format(name)
    check_writable(directory)
    if (run := read_labelling_run(directory)) and read_options == ReadOptions():
        read_options = run.read_options
    runtime = Runtime()
    recordings, _ = open_recordings(data, read_options, runtime)
    encoder_options = replace(read_options, encoder=read_options.encoder or QUICK)
    recipe = get_default_recipe(recordings, encoder_options)
    prepare_directory(directory, recordings, read_options.to_storable(), export_formats)
    return Labelling(
        directory,
        recordings,
        partial(create_learner, seed=seed),
        # One core stays free for the page.
        partial(encode_recordings, recipe=recipe, runtime=replace(runtime, jobs=1, threads=1)),
    )


def create_learner(recordings: Sequence[Recording], seed: int) -> Learner:
    """Import the learner only now, in the background, so that the page opens without delay."""
    from actsure.active.learner import ActiveLearner

    return ActiveLearner(recordings, seed)


def open_directory(directory: Path, media_paths: Sequence[Path] = ()) -> Workspace:
    """Open a directory of predictions, or resume one of labels on its stored recordings."""
    if (run := read_labelling_run(directory)) is None:
        return Review(directory, media_paths)
    sources = {name: Path(run.resolve_source(name, directory)) for name in run.recordings}
    if not all(path.is_absolute() and path.exists() for path in sources.values()):
        raise InputError(
            f"The recordings of {directory} are not where they were. Name them: "
            f"`actsure label DATA -o {directory}`."
        )
    return open_labelling(sources, directory, run.read_options)


def serve_page(
    server: PageServer, port: int, browser: bool, on_listening: Callable[[str], None]
) -> None:
    """Serve until interrupted. ``on_listening`` receives the URL."""

    def announce_url(url: str) -> None:
        on_listening(url)
        if browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    server.run(port, announce_url)
