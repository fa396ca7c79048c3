"""Motion capture markers: C3D, TRC, and the trajectories that Vicon Nexus exports."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import Pose, SignedAxis, check_size
from actsure.errors import InputError, format_names
from actsure.io.files import reject_malformed
from actsure.io.pose.columns import check_frame_order, get_metres_per_unit, parse_frame_indices
from actsure.io.pose.detections import Detections, build_pose, split_detections
from actsure.io.sensor.devices import read_vicon_sections
from actsure.io.tables.cells import parse_positive_number
from actsure.io.tables.numeric import read_table_body
from actsure.io.tables.table import Table, normalise_column_name

# Trajectories that the capture software could not assign to a marker.
_UNLABELLED_MARKER = re.compile(r"(.*:)?(\*\d+|unlabell?ed.*|)", re.I)
# Vicon stores model outputs as points, and lists their labels in these parameters.
_MODEL_OUTPUT_PARAMETERS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")


def read_trc(sheet: Table, title_index: int) -> Pose:
    """The title is followed by rows of keys, their values, marker names and axis names."""
    keys, values, names, _ = _get_header_rows(sheet, title_index)
    metadata = dict(zip(map(normalise_column_name, keys), values, strict=False))
    frame_rate = _parse_rate(metadata.get("datarate", ""), sheet)
    markers = [name for name in names[2:] if name]
    markers_by_column = {2 + 3 * index: name for index, name in enumerate(markers)}
    table, frames, coordinates = _read_marker_rows(sheet, title_index + 5, markers_by_column)
    times = table.parse_array(1)
    timestamps = times[0] + (frames - frames[0]) / frame_rate
    # Times are rounded, often to milliseconds.
    mismatch_mask = ~(np.abs(times - timestamps) <= 0.006 + 1e-3 * (timestamps - times[0]))
    if mismatch_mask.any():
        raise InputError(
            f"{table.format_location(int(mismatch_mask.argmax()))}: the time does not fit the "
            f"frame number at the DataRate of {frame_rate:g} Hz. Correct it, or export again."
        )
    pose = _build_marker_pose(frames, markers, coordinates, sheet.source)
    unit = get_metres_per_unit(metadata.get("units", ""))
    return replace(pose, frame_rate=frame_rate, timestamps=timestamps, metres_per_unit=unit)


def read_vicon_trajectories(path: Path, sheet: Table) -> Pose:
    """The section's title is followed by rows of the rate, marker names, axis names and units."""
    sections = read_vicon_sections(path, sheet)
    rate_row, names, axes, units = _get_header_rows(sheet := sections.pop("trajectories"), 0)
    # Velocities and accelerations may follow each marker's position.
    markers = {i: name for i, name in enumerate(names) if axes[i : i + 1] in (["X"], ["x"])}
    _, frames, coordinates = _read_marker_rows(sheet, 5, markers, len(axes))
    pose = _build_marker_pose((frames - 1).clip(0), [*markers.values()], coordinates, sheet.source)
    note = f"Not read: the sections {format_names(sections)}. --channels reads any as sensors."
    return replace(
        pose,
        frame_rate=_parse_rate(rate_row[0], sheet),
        vertical_axis="+z",
        metres_per_unit=get_metres_per_unit(next(filter(None, units), "")),
        notes=(*pose.notes, note) if sections else pose.notes,
    )


def _get_header_rows(sheet: Table, title_index: int) -> list[list[str]]:
    if len(sheet.rows) < title_index + 6:
        raise InputError(f"{sheet.source} has no frames below its header. Export it again.")
    return sheet.rows[title_index + 1 : title_index + 5]


def _parse_rate(cell: str, sheet: Table) -> float:
    if (rate := parse_positive_number(cell)) is None:
        raise InputError(f"{sheet.source} has no frame rate in its header. Export it again.")
    return rate


def _read_marker_rows(
    sheet: Table, first_index: int, markers: dict[int, str], width: int = 0
) -> tuple[Table, NDArray[np.int64], NDArray[np.float64]]:
    """Return the table, its frames and (row, marker, 3) values. ``markers`` are by x column."""
    if not markers:
        raise InputError(f"{sheet.source} names no markers. Export it again.")
    names = {i + k: f"{name} {axis}" for i, name in markers.items() for k, axis in enumerate("XYZ")}
    header = [names.get(column, "") for column in range(max(width, max(names) + 1))]
    table = read_table_body(sheet, header, first_index)
    if not len(table := table.select_rows(table.compute_nonempty_mask())):
        raise InputError(f"{sheet.source} has no frames below its header. Export it again.")
    frames = parse_frame_indices(table.parse_array(0), table.format_location)
    check_frame_order(frames, table.format_location)
    columns = [table.parse_array(column + axis) for column in markers for axis in range(3)]
    return table, frames, np.column_stack(columns).reshape(len(table), -1, 3)


def read_c3d(path: Path) -> Pose:
    """Read the markers. Analog channels and model outputs are left out."""
    import c3d

    guard = reject_malformed(f"{path} is damaged or not C3D", "Copy it again.", Exception)
    with guard, path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        reader = c3d.Reader(stream)
        first_frame, marker_count = int(reader.first_frame), int(reader.point_used)
        frame_count = int(reader.last_frame) - first_frame + 1
        check_size(frame_count * max(marker_count, 1), path)
        rows = [row for _, row, _ in reader.read_frames(analog_transform=False)]
        labels = _get_strings(reader, "LABELS") + _get_strings(reader, "LABELS2")
        outputs = {n for key in _MODEL_OUTPUT_PARAMETERS for n in _get_strings(reader, key)}
        screen_axes = _get_strings(reader, "X_SCREEN") + _get_strings(reader, "Y_SCREEN")
        unit, frame_rate = "".join(_get_strings(reader, "UNITS")), float(reader.point_rate)
    if not rows or len(rows) < frame_count:
        raise InputError(
            f"{path} ends after {len(rows):,} of {frame_count:,} frames. Copy it again."
        )
    values = np.array(rows)
    coordinates = np.where(values[..., 3:4] < 0, np.nan, values[..., :3]).astype(np.float64)
    markers = ["" if label in outputs else label for label in labels[:marker_count]]
    frames = max(first_frame - 1, 0) + np.arange(len(rows))
    pose = _build_marker_pose(frames, markers, coordinates, path)
    # Writers store +X and +Y if they were told nothing, so +Y is no evidence.
    vertical_axis: Any = "".join(screen_axes[-1:]).lower()
    is_stated = vertical_axis in get_args(SignedAxis) and vertical_axis != "+y"
    return replace(
        pose,
        frame_rate=float(f"{frame_rate:.7g}"),
        vertical_axis=vertical_axis if is_stated else None,
        metres_per_unit=get_metres_per_unit(unit),
    )


def _get_strings(reader: Any, name: str) -> list[str]:
    parameter = reader.get(f"POINT:{name}")
    if parameter is None or not parameter.bytes:
        return []
    texts = parameter.string_array if len(parameter.dimensions) > 1 else [parameter.string_value]
    return [str(text).strip(" \0") for text in texts]


def _build_marker_pose(
    frames: NDArray[np.int64],
    markers: Sequence[str],
    coordinates: NDArray[np.float64],
    location: object,
) -> Pose:
    indices = [i for i, name in enumerate(markers) if not _UNLABELLED_MARKER.fullmatch(name)]
    if not indices:
        raise InputError(f"{location} has no labelled markers. Label them, and export again.")
    names = [markers[index] for index in indices]
    if len(set(names)) < len(names):
        raise InputError(f"{location} has two markers of one name. Rename or remove one.")
    likelihood = np.ones((len(frames), len(names)))
    detections = split_detections(Detections(frames, names, coordinates[:, indices], likelihood))
    return build_pose(detections, frames, location)
