"""``render_videos``: each recording of an output directory as an MP4 with its predictions."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from actsure.core.prediction import Prediction
from actsure.errors import InputError, format_names, raise_problems, suggest_name
from actsure.io.files import check_writable, escape_file_name
from actsure.rendering.panel import PanelContent, TrackContent
from actsure.rendering.tasks import RenderTask
from actsure.report.charts.theme import assign_label_colours
from actsure.report.formatting import choose_decimals
from actsure.report.loading import load_predictions
from actsure.runtime.options import Runtime
from actsure.runtime.workers import run_tasks
from actsure.storage.results import Run, read_run, read_segmentation_run

type _Path = str | os.PathLike[str]


def render_videos(
    directory: _Path,
    output: _Path,
    *,
    recording: Sequence[str] | str | None = None,
    media: Sequence[_Path] | _Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
) -> list[Path]:
    """Write each recording as ``<output>/<recording>.mp4``, and return the paths.

    Each video shows the labels, with any corrections, and their confidence and timeline. A video
    that is up to date is kept. A recording that fails raises ``InputError`` after all the others
    have been written.

    Parameters
    ----------
    directory
        The output of ``predict`` or ``crossval``.
    recording
        Render only these. Default: all.
    media
        The current location of the recordings, or of the videos of poses and sensors.
    overwrite
        Whether to replace other files of the same names. An input is never replaced.
    jobs
        The number of recordings to render in parallel. Default: chosen from the core count.
    """
    directory, output, runtime = Path(directory), Path(output), Runtime(jobs=jobs)
    run = read_run(directory) or read_segmentation_run(directory)
    media_paths = [*map(Path, [media] if isinstance(media, str | os.PathLike) else media or ())]
    if missing_paths := [path for path in media_paths if not path.exists()]:
        raise InputError(f"--media {missing_paths[0]} does not exist. Check the path.")
    names = _select_names(run, directory, [recording] if isinstance(recording, str) else recording)
    _check_output_directory(output, run, directory)
    predictions = load_predictions(directory)
    colours = assign_label_colours(predictions.items[0].tracks if predictions.items else ())
    decimals = choose_decimals(score.score for score in predictions.scores)
    tasks = [
        RenderTask(
            directory,
            replace(run, recordings={name: run.recordings[name]}, files={}),
            media_paths,
            PanelContent(
                name,
                run.recordings[name].grid,
                _list_tracks(predictions[name], colours),
                predictions[name].scores,
                decimals,
                predictions[name].unfamiliar is not None,
            ),
            output / f"{escape_file_name(name)}.mp4",
            overwrite,
        )
        for name in names
    ]
    raise_problems([problem for problem in run_tasks(tasks, runtime, "Rendering") if problem])
    return [task.path for task in tasks]


def _select_names(run: Run, directory: Path, requested_names: Sequence[str] | None) -> list[str]:
    has_frames = any(name.startswith("frames/") for name in run.files)
    if not run.recordings or (run.tracks and not has_frames):
        raise InputError(
            f"{directory} holds no predictions whose recordings are known. Run `actsure predict`, "
            "and render its output directory."
        )
    names = {unicodedata.normalize("NFC", name): name for name in run.recordings}
    keys = [unicodedata.normalize("NFC", name) for name in requested_names or names]
    for key in keys:
        if key not in names:
            raise InputError(
                f"{directory} has no recording '{key}'.{suggest_name(key, names)} "
                f"Give --recording one of {format_names(names)}."
            )
    return [names[key] for key in dict.fromkeys(keys)]


def _check_output_directory(output: Path, run: Run, directory: Path) -> None:
    """Keep the videos apart from the inputs, which they would replace or be mistaken for."""
    check_writable(output)
    sources = (Path(run.resolve_source(name, directory)) for name in run.recordings)
    if output.resolve() in {source.parent.resolve() for source in sources if source.is_absolute()}:
        raise InputError(f"{output} holds the recordings. Choose another output directory.")


def _list_tracks(
    prediction: Prediction, colours: Mapping[str, Mapping[str, str]]
) -> list[TrackContent]:
    contents = []
    for track, runs in zip(prediction.tracks, prediction.labels, strict=True):
        uncertainty = None if prediction.unfamiliar else prediction.uncertainties.get(track.name)
        confidence = uncertainty.confidence if uncertainty else np.full(len(runs.lengths), np.nan)
        checked = prediction.checked.get(track.name, np.empty((0, 2)))
        contents.append(TrackContent(track, runs, confidence, checked, colours[track.name]))
    return contents
