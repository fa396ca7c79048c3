"""The run.json and frames/ of an output directory."""

import io
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import InputFormat
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.options import LabelSemantics, ReadOptions
from actsure.core.points import NO_POINTS, Points
from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import Clock, Grid
from actsure.errors import InputError
from actsure.io.files import escape_directory_name, escape_file_name, list_files
from actsure.storage.features import FEATURE_RECIPE_SCHEMA, write_arrays
from actsure.storage.schema import (
    ArraySchema,
    DocumentFormat,
    Key,
    Schema,
    make_dict_codec,
    make_list_codec,
)

RUN_FILE = "run.json"
SEGMENTS_FILE = "segments.csv"
CORRECTIONS_FILE = "corrections.jsonl"
AUDIT_FILE, AUDIT_PLAN_FILE = "audit.csv", "audit.json"
_FINGERPRINT_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class RecordingInfo:
    """One recording of a run. ``read_options`` is ``None`` if those of the run apply."""

    source: str
    grid: Grid
    clock: Clock
    unfamiliar: str | None = None
    fingerprint: str = ""
    in_training: bool = False
    read_options: ReadOptions | None = None


@dataclass(frozen=True)
class Run:
    """The metadata that the predictions in one output directory share.

    Attributes
    ----------
    files
        The checksum of each file that the run wrote, by its relative path.
    input_format, read_options
        How the recordings were read.
    export
        The format that ``--to`` requested.
    directory
        Where the run was written, to resolve recordings that were moved together with it.
    reviewed
        Whether the tables include corrections. ``frames/`` never does.
    replaced
        A second valid checksum for each file of an update, which a crash may have interrupted.
    model_hash
        Identifies the model. Empty if it is unknown, or if each fold had a different model.
    settings
        The resolved settings, by model part and name.
    earlier_exports
        The other formats that earlier runs into this directory exported.
    failed
        The error messages of the recordings that the latest run skipped.
    """

    recordings: Mapping[str, RecordingInfo]
    tracks: tuple[Track, ...]
    semantics: LabelSemantics
    files: Mapping[str, int]
    level: float = DEFAULT_LEVEL
    method: str = ""
    notes: Sequence[str] = ()
    input_format: InputFormat | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    export: str | None = None
    directory: str = ""
    reviewed: bool = False
    replaced: Mapping[str, int] = field(default_factory=dict)
    model_hash: str = ""
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    earlier_exports: tuple[str, ...] = ()
    failed: Sequence[str] = ()

    @property
    def export_formats(self) -> list[str]:
        """Every format that is kept up to date in addition to ``segments.csv``."""
        return [name for name in (*self.earlier_exports, self.export) if name and name != "table"]

    def get_read_options(self, recording: str) -> ReadOptions:
        return self.recordings[recording].read_options or self.read_options

    def resolve_source(self, recording: str, current_directory: Path) -> str:
        """Return the path of a recording's file, given that the run is in ``current_directory``."""
        source = self.recordings[recording].source
        if (
            Path(source).exists()
            or not self.directory
            or Path(source).drive != Path(self.directory).drive
        ):
            return source
        relative_path = os.path.relpath(source, self.directory)
        moved_path = Path(os.path.normpath(current_directory.absolute() / relative_path))
        return str(moved_path) if moved_path.is_file() else source


GRID_SCHEMA = Schema(Grid, rate="rate", length="length", start="start")
_CLOCK = Schema(
    Clock,
    frame_rate="frame_rate",
    epoch="epoch",
    frame_edges="frame_edges",
    time_zone=Key("time_zone", default="UTC", omit_default=True),
)
_TRACK = Schema(
    Track,
    name="name",
    labels="labels",
    background="background",
    point_labels=Key("point_labels", default=(), omit_default=True),
)
_LABEL_SEMANTICS = Schema(
    LabelSemantics, background="background", unlabelled="unlabelled", gaps="gaps", track="track"
)
_READ_OPTIONS = Schema(
    ReadOptions,
    fps="fps",
    rate="rate",
    channel_axis="channel_axis",
    encoder="encoder",
    time_column="time_column",
    sensor_time_unit="sensor_time_unit",
    close_up="close_up",
    channels=Key("channels", default=[]),
    date_format=Key("date_format", default=None),
    time_zone=Key("time_zone", default=None),
    vertical_axis=Key("vertical_axis", default=None),
    keypoint_map=Key("keypoint_map", default=None),
    stream=Key("stream", default=[]),
    stream_offset=Key("stream_offset", default=[]),
)
_INPUT_FORMAT = Schema(
    InputFormat,
    channels="channels",
    recipe=Key("recipe", FEATURE_RECIPE_SCHEMA),
    columns="columns",
    fps="fps",
    channel_axis="channel_axis",
    min_frame_rate=Key("min_frame_rate", default=None),
)
_RECORDING = Schema(
    RecordingInfo,
    source="source",
    grid=Key("grid", GRID_SCHEMA),
    clock=Key("clock", _CLOCK),
    unfamiliar="unfamiliar",
    fingerprint="fingerprint",
    in_training=Key("in_training", default=False),
    read_options=Key("reading", _READ_OPTIONS, default=None),
)
_RUN = Schema(
    Run,
    recordings=Key("recordings", make_dict_codec(_RECORDING)),
    tracks=Key("tracks", make_list_codec(_TRACK)),
    semantics=Key("meanings", _LABEL_SEMANTICS),
    files="files",
    level="level",
    method="method",
    notes="notes",
    input_format=Key("input_format", _INPUT_FORMAT),
    read_options=Key("reading", _READ_OPTIONS),
    export="export",
    directory="folder",
    reviewed="reviewed",
    replaced="replaced",
    model_hash=Key("model_hash", default=""),
    settings=Key("settings", default={}),
    earlier_exports=Key("earlier_exports", default=[]),
    failed=Key("failed", default=[]),
)
_RUN_FORMAT = DocumentFormat(_RUN, version=1)
_UNCERTAINTY = ArraySchema(
    TrackUncertainty,
    confidence="confidence",
    runner_up="runner_up",
    edges="edge_bounds",
    seconds="seconds_bounds",
    bouts="bouts_bounds",
    compute_total_bounds=None,
    class_weights=Key("class_weights", default=np.empty(0)),
    bin_quantiles=Key("bin_quantiles", default=np.empty(0)),
    bout_seconds=Key("bout_seconds", default=1.0),
)
_POINTS = ArraySchema(
    Points,
    times="point_times",
    label_indices="point_classes",
    confidence="point_confidence",
    bounds="point_bounds",
)


def compute_fingerprint(source: str) -> str:
    """Identify a file by its size and a checksum of three samples. Empty if there is no file."""
    if not (Path(source).is_absolute() and Path(source).is_file()):
        return ""
    size, checksum = Path(source).stat().st_size, 0
    with Path(source).open("rb") as stream:
        for offset in (0, size // 2, max(0, size - _FINGERPRINT_SAMPLE_BYTES)):
            stream.seek(offset)
            checksum = zlib.crc32(stream.read(_FINGERPRINT_SAMPLE_BYTES), checksum)
    return f"{size}-{checksum:08x}"


def build_run(predictions: Sequence[Prediction], label_semantics: LabelSemantics) -> Run:
    recordings = {
        prediction.recording: RecordingInfo(
            prediction.source,
            prediction.grid,
            prediction.clock,
            prediction.unfamiliar,
            compute_fingerprint(prediction.source),
            prediction.in_training,
        )
        for prediction in predictions
    }
    return Run(recordings, predictions[0].tracks, label_semantics, {}, predictions[0].level)


def write_run(directory: Path, run: Run) -> None:
    _RUN_FORMAT.write(directory / RUN_FILE, run)


def read_run(directory: Path) -> Run | None:
    path = directory / RUN_FILE
    return _RUN_FORMAT.read(path) if path.is_file() else None


def read_segmentation_run(directory: Path) -> Run:
    """Read the run of a directory that must contain segments."""
    run = read_run(directory)
    if run is None:
        raise InputError(
            f"{directory} has no {RUN_FILE}. Name a directory that `actsure predict` or "
            "`actsure crossval` wrote."
        )
    if not (run.tracks and run.recordings):
        raise InputError(f"{directory} holds no segments. They come from a model that has labels.")
    return run


def list_user_files(directory: Path) -> list[Path]:
    """List the files in ``directory``, except those that a run wrote."""
    run = read_run(directory)
    own_names = RUN_FILE, CORRECTIONS_FILE, AUDIT_FILE, AUDIT_PLAN_FILE
    output_names = {*own_names, *run.files, *run.replaced} if run else set()
    return [path for path in list_files(directory) if path.name not in output_names]


def _get_frames_path(track_name: str, recording: str) -> str:
    return f"frames/{escape_directory_name(track_name)}/{escape_file_name(recording)}.npz"


def write_frames(directory: Path, prediction: Prediction) -> None:
    """Write the model's uncorrected prediction, one file for each track."""
    for track, runs in zip(prediction.tracks, prediction.labels, strict=True):
        uncertainty = prediction.uncertainties.get(track.name)
        arrays = {
            "time": prediction.time,
            "labels": track.labels,
            "probabilities": prediction.probabilities[track.name],
            "spread": prediction.spread,
            "calibrated": uncertainty is not None,
            "edges": runs.edges,
            "classes": runs.class_indices,
        }
        if uncertainty is not None:
            arrays |= _UNCERTAINTY.encode(uncertainty)
        if track.point_labels:
            arrays |= _POINTS.encode(runs.points)
            arrays["point_labels"] = track.point_labels
            arrays["point_count_bounds"] = prediction.get_point_count_bounds(track)
        write_arrays(arrays, directory / _get_frames_path(track.name, prediction.recording))


def read_predictions(
    directory: Path, run: Run | None = None, names: Iterable[str] | None = None
) -> list[Prediction]:
    """Read the uncorrected predictions of the recordings in ``names``, by default of all."""
    run = run or read_segmentation_run(directory)
    if not run.tracks:
        return []
    names = run.recordings if names is None else names
    return [_read_prediction(directory, run, name) for name in names]


def _read_prediction(directory: Path, run: Run, name: str) -> Prediction:
    recording = run.recordings[name]
    by_track = {track.name: _read_frames(directory, run, track, name) for track in run.tracks}
    first_track = by_track[run.tracks[0].name]
    uncertainties = {
        track_name: _UNCERTAINTY.decode(arrays)
        for track_name, arrays in by_track.items()
        if arrays["calibrated"]
    }
    with_points = {key: arrays for key, arrays in by_track.items() if "point_labels" in arrays}
    points = {track_name: _POINTS.decode(arrays) for track_name, arrays in with_points.items()}
    return Prediction(
        name,
        run.resolve_source(name, directory),
        recording.grid,
        run.tracks,
        tuple(
            RunLengthLabels(arrays["edges"], arrays["classes"], points.get(track_name, NO_POINTS))
            for track_name, arrays in by_track.items()
        ),
        first_track["time"],
        {track_name: arrays["probabilities"] for track_name, arrays in by_track.items()},
        first_track["spread"],
        recording.clock,
        uncertainties,
        run.level,
        recording.unfamiliar,
        in_training=recording.in_training,
        point_count_bounds={
            track_name: arrays["point_count_bounds"] for track_name, arrays in with_points.items()
        },
    )


def _read_frames(directory: Path, run: Run, track: Track, name: str) -> dict[str, NDArray[Any]]:
    relative_path, grid = _get_frames_path(track.name, name), run.recordings[name].grid
    path = directory / relative_path
    content = path.read_bytes() if path.is_file() else b""
    if content and zlib.crc32(content) == run.files.get(relative_path):
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        time_range = arrays.get("edges", np.full(2, np.nan))[[0, -1]]
        frame_errors = np.abs(time_range - [grid.start, grid.end]) * grid.rate
        if len(arrays["labels"]) == len(track.labels) and (frame_errors <= 1).all():
            return arrays
    raise InputError(f"{path} is missing, damaged or from another run. Predict again.")
