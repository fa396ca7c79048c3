"""Tables with a column for each coordinate: plain ones, Anipose's, MediaPipe's and SLEAP's."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from actsure.core.options import ReadOptions
from actsure.core.pose import Pose, check_size
from actsure.errors import InputError, format_names
from actsure.io.pose import mediapipe
from actsure.io.pose.columns import (
    check_frame_order,
    get_metres_per_unit,
    parse_frame_indices,
    unify_spellings,
)
from actsure.io.pose.detections import (
    Detections,
    TrackColumns,
    build_pose,
    link_detections,
    split_detections,
)
from actsure.io.pose.header import LIKELIHOOD_FIELDS, PoseHeader, parse_pose_header
from actsure.io.sensor.columns import get_declared_unit
from actsure.io.sensor.times import read_row_times
from actsure.io.tables.roles import match_columns
from actsure.io.tables.table import Table, normalise_column_name
from actsure.io.tables.times import TimeOptions

FRAME_COLUMN = re.compile(r"fnum|frames?(no|nr|num|number|id|idx|index|count)?")
_INDIVIDUAL_COLUMNS = ("track", "individual", "identity", "person", "animal", "subject", "id")
_VIDEO_COLUMNS = ("video", "video path", "video index", "video idx", "recording")
# Anipose's coordinate transform, and SLEAP's columns that belong to no keypoint.
_AUXILIARY_COLUMN = re.compile(r"m[0-2]{2}|center[0-2]|.*(track|score)|video.*|unnamed0|index|")


def is_sleap_header(names: list[str]) -> bool:
    keys = set(map(normalise_column_name, names))
    return "frameidx" in keys and any(
        key.endswith(("track", "trackscore", "instancescore")) for key in keys
    )


def read_plain_table(table: Table, options: ReadOptions) -> Pose:
    """Read a table with a row for each frame, each individual in a frame, or each point."""
    header, is_sleap = parse_pose_header(table.header), is_sleap_header(table.header)
    if header is None:
        raise InputError(
            f"{table.source} has no columns such as nose_x and nose_y, or nose.x and nose.y, and "
            "is no other pose format that actsure reads. Give the file as the tracker wrote it."
        )
    header.validate(table.source)
    keys = table.keys
    frame_column = next((i for i, key in enumerate(keys) if FRAME_COLUMN.fullmatch(key)), None)
    if frame_column is not None:
        table = table.select_rows(table.compute_nonempty_mask())
    if not len(table):
        raise InputError(f"{table.source} has a header but no instances. Run inference again.")

    def has_groups(column: int) -> bool:
        """Return whether the column is neither constant nor a row counter."""
        return bool(1 < table.get_column(column).nunique() <= len(table) / 2)

    for column in filter(has_groups, match_columns(table, _VIDEO_COLUMNS)):
        raise InputError(
            f"{table.source} has several recordings in column {table.header[column]}. Save "
            "each in its own file."
        )
    candidates = (c for name in _INDIVIDUAL_COLUMNS for c in match_columns(table, [name]))
    track_column = next((column for column in candidates if is_sleap or has_groups(column)), None)
    has_repeats = track_column is not None or header.keypoint_column is not None
    table, frames, timing, time_columns = _read_frames(table, frame_column, has_repeats, options)
    if frame_column is not None and frames.min() == 1 and not is_sleap:
        table.record_decision("first frame", "1", "no row has frame 0")
        frames = frames - 1
    all_frames = np.arange(frames.max() + 1) if is_sleap else np.unique(frames)

    detections, metres_per_unit = _read_detections(table, header, frames)
    if track_column is not None and (is_sleap or len(all_frames) < len(frames)):
        track_indices, track_names = table.factorise_column(track_column)
        detections = replace(detections, track_indices=track_indices, track_names=track_names)
    if (score_column := table.find_column("instance score", "score")) is not None and is_sleap:
        # A manually corrected instance has no score, and takes precedence over a prediction.
        scores = np.nan_to_num(table.parse_array(score_column), nan=np.inf)
        detections = replace(detections, scores=scores)
    if header.keypoint_column is not None:
        detections = _gather_points(detections, table, header.keypoint_column)
    elif not is_sleap and detections.track_indices is None:
        check_frame_order(frames, table.format_location, allow_repeats=True)
    if detections.track_indices is None and header.keypoint_column is None:
        detections = split_detections(detections, partial(_get_instance_columns, table))
    is_mediapipe = mediapipe.has_signature(detections.parts, header)
    if is_mediapipe:
        detections = replace(detections, parts=mediapipe.name_landmarks(detections.parts))
    if not is_sleap and detections.track_indices is None:
        detections = link_detections(detections, table.source)
    is_fragmented = is_sleap or (track_column is not None and len(detections.track_names) > 1)
    pose = build_pose(detections, all_frames, table.source, fragmented=is_fragmented)

    used = {*header.columns, *time_columns, header.keypoint_column, frame_column, track_column}
    used |= {column for column, key in enumerate(keys) if _AUXILIARY_COLUMN.fullmatch(key)}
    unused_names = format_names(name for i, name in enumerate(table.header) if i not in used)
    unused_notes = [f"Not used as keypoints: {unused_names}."] if unused_names else []
    return replace(
        pose,
        **timing,
        vertical_axis=mediapipe.VERTICAL_AXIS if is_mediapipe else None,
        metres_per_unit=metres_per_unit,
        notes=(*table.notes, *pose.notes, *unused_notes),
        decisions=tuple(table.decisions),
    )


def _read_frames(
    table: Table, frame_column: int | None, has_repeats: bool, options: ReadOptions
) -> tuple[Table, NDArray[np.int64], dict[str, Any], list[int]]:
    """Return the rows that are frames, their numbers, the pose's timing, and the time columns."""
    if frame_column is None:
        frames, first_mask = np.arange(len(table)), np.ones(len(table), bool)
    else:
        frames = parse_frame_indices(table.parse_array(frame_column), table.format_location)
        first_mask = ~pd.Index(frames).duplicated()
    date_options = options.date_format, options.time_zone
    time_options = TimeOptions(
        options.sensor_time_unit, *date_options, "--sensor-time-unit", may_count_frames=True
    )
    first_rows = table.select_rows(first_mask)
    times = read_row_times(first_rows, options.time_column, time_options, options.fps)
    if times is None:
        if has_repeats and frame_column is None:
            raise InputError(
                f"{table.source} has several rows for each frame, but no column 'frame' or "
                "'time'. Add one."
            )
        return table, frames, {}, []
    elapsed = times.elapsed
    if frame_column is None:
        table, elapsed = table.select_rows(np.isfinite(elapsed)), elapsed[np.isfinite(elapsed)]
        frames = np.arange(len(table))
        if has_repeats:
            elapsed, frames = np.unique(elapsed, return_inverse=True)
    else:
        numbers, timed_mask = frames[first_mask], np.isfinite(elapsed)
        check_frame_order(numbers, first_rows.format_location)
        elapsed = np.interp(numbers, numbers[timed_mask], elapsed[timed_mask])
    timing = {"epoch": times.epoch, "time_zone": times.time_zone}
    return table, frames, {"timestamps": times.start + elapsed, **timing}, times.columns


def _read_detections(
    table: Table, header: PoseHeader, frames: NDArray[np.int64]
) -> tuple[Detections, float | None]:
    """Return a detection for each row, in the first declared length unit, and that unit."""
    axes = "xyz" if header.is_3d else "xy"
    check_size(len(table) * len(header.keypoints), table.source)
    coordinates = np.empty((len(table), len(header.keypoints), len(axes)))
    likelihood = np.full(coordinates.shape[:2], np.nan)
    first_unit = None
    for index, fields in enumerate(header.keypoints.values()):
        for axis, column in enumerate(fields[name] for name in axes):
            unit = get_metres_per_unit(get_declared_unit(table, column))
            first_unit = first_unit or unit
            factor = unit / first_unit if unit and first_unit else 1
            coordinates[:, index, axis] = table.parse_array(column) * factor
        if field := next((name for name in LIKELIHOOD_FIELDS if name in fields), None):
            likelihood[:, index] = table.parse_array(fields[field])
    parts = [name or "centre" for name in header.keypoints]
    return Detections(frames, parts, coordinates, likelihood), first_unit


def _gather_points(points: Detections, table: Table, keypoint_column: int) -> Detections:
    """Convert rows that are single points. A repeated point belongs to a further instance."""
    spelling_indices, spellings = table.factorise_column(keypoint_column)
    key_indices, parts = pd.Index(unify_spellings(spellings)).factorize()
    part_indices = key_indices[spelling_indices]
    tracks = np.zeros_like(part_indices) if points.track_indices is None else points.track_indices
    keys = pd.DataFrame({"frame": points.frames, "track": tracks, "part": part_indices})
    keys["repeat"] = keys.groupby(["frame", "track", "part"]).cumcount()
    instances = keys.groupby(["frame", "track", "repeat"]).ngroup().to_numpy()
    first_rows = np.unique(instances, return_index=True)[1]
    check_size(len(first_rows) * len(parts), table.source)
    coordinates = np.full((len(first_rows), len(parts), points.coordinates.shape[2]), np.nan)
    likelihood = np.full(coordinates.shape[:2], np.nan)
    coordinates[instances, part_indices] = points.coordinates[:, 0]
    likelihood[instances, part_indices] = points.likelihood[:, 0]
    return Detections(
        points.frames[first_rows],
        list(parts),
        coordinates,
        likelihood,
        None if points.track_indices is None else tracks[first_rows],
        points.track_names,
        None if points.scores is None else points.scores[first_rows],
    )


def _get_instance_columns(table: Table, name: str) -> TrackColumns:
    """Return the tracks and scores of an individual, which SLEAP stores as in ``inst0.track``."""
    track_column, score_column = (table.find_column(f"{name} {key}") for key in ("track", "score"))
    tracks = np.zeros(len(table), np.intp), [name]
    if track_column is not None:
        tracks = table.factorise_column(track_column)
    scores = np.zeros(len(table)) if score_column is None else table.parse_array(score_column)
    return *tracks, np.nan_to_num(scores, nan=np.inf)
