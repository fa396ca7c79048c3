"""``load_dataset`` and ``extract_features``, and the types of the inputs that users give."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from actsure.core.dataset import Dataset, InputFormat, Recording
from actsure.core.features import Features
from actsure.core.options import (
    Axis,
    DataOptions,
    Gaps,
    LabelSemantics,
    ReadOptions,
    Trim,
    build_config,
)
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Score
from actsure.core.segmentation import Segmentation, Track
from actsure.dataset.encoding import encode_on_demand, encode_recordings, get_default_recipe
from actsure.dataset.labels.loader import resolve_segments_paths
from actsure.dataset.option_checks import check_date_options, find_unused_read_options
from actsure.dataset.sources import merge_stream_formats
from actsure.dataset.streams import find_streams, open_streams
from actsure.dataset.validation import validate_dataset
from actsure.errors import Diagnostics, InputError, format_names, raise_problems
from actsure.io.files import check_output, check_writable
from actsure.modalities import get_modality
from actsure.runtime.options import Precision, Runtime
from actsure.storage.features import contains_features, write_features

if TYPE_CHECKING:
    import pandas as pd

type OneOrMany[Item] = Item | Sequence[Item] | Mapping[str, Item]
type PathInput = str | os.PathLike[str]
type Names = str | Sequence[str]
type DataInput = OneOrMany[PathInput | Features | pd.DataFrame | ArrayLike]
type LabelInput = OneOrMany[PathInput | Segmentation | pd.DataFrame | ArrayLike]
type ScoreInput = PathInput | pd.DataFrame | ArrayLike | OneOrMany[float | Score]
type GroupInput = PathInput | pd.DataFrame | ArrayLike | Mapping[str, str | int]
type KeypointMapInput = PathInput | Mapping[str, str]
type StreamOffsetInput = Sequence[float | PathInput] | float | PathInput


def load_dataset(
    data: DataInput,
    labels: LabelInput | None = None,
    *,
    scores: ScoreInput | None = None,
    groups: GroupInput | None = None,
    # Recordings
    fps: float | None = None,
    rate: float | None = None,
    encoder: PathInput | None = None,
    close_up: bool | None = None,
    channel_axis: int | None = None,
    time_column: str | None = None,
    sensor_time_unit: str | None = None,
    channels: Names | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    vertical_axis: Axis | None = None,
    keypoint_map: KeypointMapInput | None = None,
    stream: Sequence[DataInput] | PathInput | None = None,
    stream_offset: StreamOffsetInput | None = None,
    # Labels
    background: Names | None = None,
    unlabelled: Names | None = None,
    gaps: Gaps | None = None,
    track: Names | None = None,
    trim: Trim | None = None,
    format: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    label_fps: float | None = None,
    recording_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    rater_column: str | None = None,
    rater: str | None = None,
    label_sets: str | None = None,
    labelled_spans: Sequence[PathInput] | PathInput | None = None,
    # Scores
    score_column: str | None = None,
    score_range: Sequence[float] | None = None,
    task: str | None = None,
    # Machine
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    worker_timeout: float | None = None,
) -> Dataset:
    """Pair recordings with their labels or scores, and validate them.

    The keywords that are not described here are as for ``train``.

    Parameters
    ----------
    data
        Files or directories; or arrays, data frames or ``Features``: one, a list, or a mapping
        from recording names.
    labels
        Annotation files or directories, or a segment table as a data frame; or, in a list or by
        name, each recording's ``Segmentation``, table, or label for every frame. A directory in
        the MS-TCN layout needs none.
    scores
        A table, as a file or a data frame; or numbers or ``Score`` objects, in a list or by name.
    groups
        A table or mapping from recording to subject, or a list, array or Series with one subject
        for each item of ``data``. By default ``groups.csv`` in ``data``.

    Raises
    ------
    InputError
        With every problem that was detected.
    """
    keywords = locals()
    options, runtime = DataOptions.from_keywords(keywords), build_config(Runtime, keywords)
    return build_dataset(data, labels, scores, groups, options, runtime)


def build_dataset(
    data: DataInput,
    labels: LabelInput | None,
    scores: ScoreInput | None,
    groups: GroupInput | None,
    options: DataOptions,
    runtime: Runtime,
) -> Dataset:
    """As ``load_dataset``, with resolved options."""
    read_options = options.read_options
    validation = validate_dataset(
        data, labels, scores=scores, groups=groups, options=options, runtime=runtime
    )
    if validation.pairing is None and scores is None and validation.inputs:
        raise InputError("There are no labels. Name them with --labels, or scores with --scores.")
    validation.diagnostics.raise_or_log()
    if validation.pairing:
        _check_tracks(validation.tracks, [r for r in validation.recordings if r.labels])
    recordings = list(validation.recordings)
    input_format = merge_stream_formats([r.combined_stream or r.stream for r in recordings])
    if recipe := get_default_recipe(recordings, read_options, default_close_up=scores is not None):
        if not all(recording.modality.is_deferred for recording in recordings):
            raise InputError("Some recordings are videos and some are features. Train on one kind.")
        recordings = [encode_on_demand(recording, recipe, runtime) for recording in recordings]
        input_format = replace(input_format, recipe=recipe)
    return Dataset(
        tuple(recordings),
        validation.tracks,
        input_format,
        validation.splits,
        options.semantics,
        read_options.rate,
    )


def _check_tracks(tracks: Sequence[Track], recordings: Sequence[Recording]) -> None:
    if not tracks:
        raise InputError("The annotation files hold no recordings. Check --labels.")
    for index, track in enumerate(tracks):
        if all((r.labels[index].class_indices == IGNORE_INDEX).all() for r in recordings):
            raise InputError(f"Nothing is labelled on '{track.name}'. Choose tracks with --track.")
    has_repetitions = any(runs.touching_mask.any() for r in recordings for runs in r.labels)
    if not has_repetitions and all(len(t.labels) + len(t.point_labels) < 2 for t in tracks):
        only_labels = format_names(track.labels[0] for track in tracks)
        raise InputError(
            f"{only_labels} is all that is labelled, so there is nothing to tell apart. Label at "
            "least two classes on a track."
        )


def load_segments(
    data: DataInput,
    labels: LabelInput,
    read_options: ReadOptions,
    model_format: InputFormat,
    reported_problems: Sequence[str],
) -> tuple[Sequence[Track], Mapping[str, Sequence[RunLengthLabels]]]:
    """Return the tracks, and the labels by recording name, of the inputs of a prediction."""
    options = DataOptions(read_options, semantics=LabelSemantics(gaps="background"))
    validation = validate_dataset(
        data,
        resolve_segments_paths(labels),
        options=options,
        runtime=Runtime(),
        model_format=model_format,
    )
    diagnostics = validation.diagnostics
    diagnostics.problems = [p for p in diagnostics.problems if p not in reported_problems]
    diagnostics.raise_or_log()
    return validation.tracks, {r.name: r.labels for r in validation.recordings if r.labels}


def open_recordings(
    data: DataInput,
    read_options: ReadOptions,
    runtime: Runtime,
    model_format: InputFormat | None = None,
    excluded_paths: Sequence[Path] = (),
    diagnostics: Diagnostics | None = None,
    *,
    has_labels: bool = False,
) -> tuple[list[Recording], list[str]]:
    """Return validated, unlabelled recordings and the notes about them. No video is encoded.

    With ``diagnostics.keep_going``, invalid files are reported to it, unless no file is valid.
    ``has_labels`` means that annotations will be read too, which may need ``read_options.fps``.
    """
    input_diagnostics = Diagnostics()
    excluded = {path.resolve() for path in excluded_paths}
    inputs = find_streams(data, read_options, input_diagnostics, model_format, excluded)
    recordings = open_streams(
        inputs, read_options, runtime, input_diagnostics, model_format=model_format
    )
    notes = input_diagnostics.log_notes()
    diagnostics = diagnostics or Diagnostics()
    diagnostics.report_failures(input_diagnostics.problems, has_results=bool(recordings))
    raise_problems(find_unused_read_options(recordings, read_options, labels_use_fps=has_labels))
    if not has_labels:
        date_diagnostics = Diagnostics(decisions=input_diagnostics.decisions)
        check_date_options(recordings, read_options, date_diagnostics)
        raise_problems(date_diagnostics.problems)
    return recordings, notes


def extract_features(
    data: DataInput,
    *,
    # Recordings
    fps: float | None = None,
    rate: float | None = None,
    encoder: PathInput | None = None,
    close_up: bool | None = None,
    channel_axis: int | None = None,
    time_column: str | None = None,
    sensor_time_unit: str | None = None,
    channels: Names | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    vertical_axis: Axis | None = None,
    keypoint_map: KeypointMapInput | None = None,
    stream: Sequence[DataInput] | PathInput | None = None,
    stream_offset: StreamOffsetInput | None = None,
    # Machine
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    worker_timeout: float | None = None,
) -> dict[str, Features]:
    """Extract features from videos, pose files or sensor tables, by recording name.

    Training and prediction do this as needed. ``data`` is as for ``load_dataset``, and the
    keywords are the options of ``actsure extract``.
    """
    keywords = locals()
    read_options, runtime = build_config(ReadOptions, keywords), build_config(Runtime, keywords)
    recordings = _open_and_encode_recordings(data, read_options, runtime)
    return {r.name: _read_features(r, read_options.rate) for r in recordings}


def write_extracted_features(
    data: DataInput,
    output_directory: Path,
    read_options: ReadOptions,
    runtime: Runtime,
    *,
    overwrite: bool,
    diagnostics: Diagnostics,
) -> list[Path]:
    """Write each recording's features to ``<recording>.npz``, with one in memory at a time."""
    check_writable(output_directory)
    recordings = _open_and_encode_recordings(data, read_options, runtime, diagnostics)
    paths = [output_directory / f"{recording.name}.npz" for recording in recordings]
    rate = read_options.rate
    # An identical file, such as an interrupted run leaves, is kept and is not a conflict.
    pending = [
        (recording, path)
        for recording, path in zip(recordings, paths, strict=True)
        if not (path.is_file() and contains_features(path, _read_features(recording, rate)))
    ]
    for _, path in pending:
        check_output(path, overwrite)
    for recording, path in pending:
        write_features(replace(_read_features(recording, rate), notes=(), decisions=()), path)
    return paths


def _open_and_encode_recordings(
    data: DataInput,
    read_options: ReadOptions,
    runtime: Runtime,
    diagnostics: Diagnostics | None = None,
) -> list[Recording]:
    recordings, _ = open_recordings(data, read_options, runtime, diagnostics=diagnostics)
    recipe = get_default_recipe(recordings, read_options)
    runtime.check_network_options(
        recipe is not None and get_modality(recipe.kind).uses_network(recipe)
    )
    return encode_recordings(recordings, recipe, runtime, diagnostics)


def _read_features(recording: Recording, rate: float | None) -> Features:
    features = recording.features
    return features.resample(rate or features.rate)
