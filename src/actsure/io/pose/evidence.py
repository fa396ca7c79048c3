"""Whether a table's x, y and z columns are keypoints or the axes of sensors."""

import re
import warnings
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.errors import format_names
from actsure.io.pose import mediapipe
from actsure.io.pose.columns import get_metres_per_unit
from actsure.io.pose.header import PoseHeader
from actsure.io.pose.names import is_body_part
from actsure.io.sensor.columns import split_unit
from actsure.io.tables.cells import parse_time_or_nan
from actsure.io.tables.table import Table, normalise_column_name

_SENSOR_NAME = re.compile(
    r"acc|gyr|mag|imu|quat|grav|orient|euler|rotat|force|torque|moment|veloc|angular|angle|gaze"
    r"|emg|sensor|compass|attitude|joystick|^(a|g|m|w|q|f|b|v|lin)\d?$|^(vel|ang|rot|cop|grf|ori)"
    r"|(vel|ang|rot|cop|grf|ori)$"
)
_EYE_NAME = re.compile("eye|pupil")
_METADATA = re.compile(
    "time|date|frame|fnum|sec|index|unnamed|label|behavio|class|activity|track|person|animal"
    "|subject|individual|video|^(t|id|)$"
)
_TRACKER_FIELDS = {"likelihood", "visibility", "confidence", "conf", "score", "ncams", "vis"}
# Standard gravity in g, m/s2 and mg: the typical magnitude of an accelerometer's vector.
_GRAVITIES = (1.0, 9.81, 1000.0)
_GRAVITY_TOLERANCE = 0.12
# Keypoints are linked if their distance's interquartile range is under this fraction of its median.
_MAX_LINK_VARIATION = 0.3
# A few triaxial sensors may be named after the body parts that they are worn on.
_MAX_WORN_SENSORS = 6
_MAX_COMPARED_KEYPOINTS = 40


class Verdict(NamedTuple):
    """The modality of a table, or None if the ``evidence`` is ambiguous."""

    modality: Literal["pose", "sensor"] | None
    evidence: str


def judge_names(names: list[str], header: PoseHeader) -> Verdict | None:
    """Return the verdict of the column names alone, or None if it depends on the values."""
    keys = [normalise_column_name(name) for name in names]
    # In a sensor table, a column "marker" or "part" holds events.
    if (column := header.keypoint_column) is not None and keys[column] not in ("marker", "part"):
        return Verdict("pose", f"column {names[column]} names each point")
    keypoints = list(header.keypoints)
    if mediapipe.has_signature(keypoints, header):
        return Verdict("pose", "the keypoints are MediaPipe's landmarks")
    units = {name: split_unit(names[fields["x"]])[1] for name, fields in header.keypoints.items()}
    sensors = [
        name
        for name, unit in units.items()
        if _SENSOR_NAME.search(normalise_column_name(name))
        or (unit and not get_metres_per_unit(unit))
    ]
    body_parts = [name for name in keypoints if name not in sensors and is_body_part(name)]
    if sensors and len(body_parts) > 1:
        sensor_names, part_names = format_names(sensors, 3), format_names(body_parts, 3)
        return Verdict(None, f"it has both sensors ({sensor_names}) and body parts ({part_names})")
    if sensors:
        return Verdict("sensor", f"{format_names(sensors, 3)} is a sensor's name or has its unit")
    if keypoints == [""]:
        return Verdict("sensor", "the axes belong to no named keypoint")
    if fields := header.fields & _TRACKER_FIELDS:
        return Verdict("pose", f"the keypoints have the field {min(fields)}")
    if all(_EYE_NAME.search(normalise_column_name(name)) for name in keypoints):
        return Verdict("sensor", "the points are those of an eye tracker")
    columns = set(header.columns)
    others = [n for i, n in enumerate(names) if i not in columns and not _METADATA.search(keys[i])]
    if len(others) > len(columns):
        return Verdict("sensor", "most of its columns are not coordinates")
    if 2 * len(others) >= len(columns):
        return Verdict(None, f"a pose would leave out {format_names(others, 3)}")
    if all(units.values()):
        return Verdict("pose", "the coordinates have a unit of length")
    is_body = 2 * len(body_parts) >= len(keypoints)
    if len(body_parts) > _MAX_WORN_SENSORS or (is_body and not header.is_3d):
        return Verdict("pose", f"{format_names(body_parts, 3)} are body parts")
    return None


def judge_values(sheet: Table, header_index: int, header: PoseHeader) -> Verdict:
    """Judge by the leading rows: accelerometers measure gravity, and keypoints are linked."""
    keypoints = list(header.keypoints.items())[:_MAX_COMPARED_KEYPOINTS]
    axes = "xyz" if all("z" in fields for _, fields in keypoints) else "xy"
    columns = [fields[axis] for _, fields in keypoints for axis in axes]
    cells = (row[i] if row[i:] else "" for row in sheet.rows[header_index + 1 :] for i in columns)
    values = np.reshape(list(map(parse_time_or_nan, cells)), (-1, len(keypoints), len(axes)))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
        magnitudes = np.nanmedian(np.linalg.norm(values, axis=2), axis=0)
        is_linked = len(values) > 0 and _are_linked(values)
    if len(axes) == 3 and any(
        (np.abs(magnitudes / gravity - 1) < _GRAVITY_TOLERANCE).all() for gravity in _GRAVITIES
    ):
        return Verdict("sensor", "every vector has the magnitude of gravity")
    has_body_parts = 2 * sum(is_body_part(name) for name, _ in keypoints) >= len(keypoints)
    if is_linked and (has_body_parts or len(keypoints) > 2):
        return Verdict("pose", "the points keep their distances, as on a body")
    if has_body_parts:
        return Verdict(None, "they are named as body parts, but keep no constant distances")
    if is_linked:
        return Verdict(None, "they keep a constant distance, but are not named as body parts")
    return Verdict("sensor", "they are not named as body parts, and keep no constant distances")


def _are_linked(values: NDArray[np.float64]) -> bool:
    """Return whether most keypoints stay at a constant distance from another."""
    distances = np.linalg.norm(values[:, :, None] - values[:, None], axis=3)
    low, median, high = np.nanquantile(distances, [0.25, 0.5, 0.75], axis=0)
    return bool((high - low < _MAX_LINK_VARIATION * median).any(axis=1).mean() > 0.5)
