"""Detection and reading of pose files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import h5py
import pandas as pd

from actsure.core.options import ReadOptions
from actsure.core.pose import Pose
from actsure.errors import InputError
from actsure.io.files import check_file, read_prefix
from actsure.io.pose import deeplabcut, markers, mediapipe, nwb, openpose, plain, sleap
from actsure.io.pose.evidence import Verdict, judge_names, judge_values
from actsure.io.pose.hdf5 import list_tables, open_hdf5
from actsure.io.pose.header import PoseHeader, parse_pose_header
from actsure.io.sensor.devices import VICON_TITLES, list_vicon_titles
from actsure.io.sensor.reader import read_sensor_file
from actsure.io.tables.cells import is_number
from actsure.io.tables.numeric import read_leading_sheets, read_table_body
from actsure.io.tables.reader import HEADER_SEARCH_ROWS, TABLE_SUFFIXES
from actsure.io.tables.sheets import (
    convert_frame_to_sheet,
    detect_container,
    parse_delimited_text,
    read_sheets,
)
from actsure.io.tables.table import Table

type TableFormat = Literal["deeplabcut", "sleap", "trc", "vicon", "plain"]

_HDF5_SUFFIXES = (".h5", ".hdf5", ".slp", ".nwb")
_JSON_SUFFIXES = (".json", ".jsonl")
_PREFIX_BYTES = 1 << 18


@dataclass(frozen=True, eq=False)
class TableSignature:
    """A table's format, and the row of ``sheet`` that shows it. A plain table has a ``header``."""

    format: TableFormat
    sheet: Table
    row_index: int
    header: PoseHeader | None = None

    def judge(self, *, use_values: bool) -> Verdict:
        """Return whether the table is a pose. Without ``use_values``, it may be undecided."""
        if self.header is None:
            return Verdict("pose", f"the header of the format '{self.format}'")
        if verdict := judge_names(self.sheet.rows[self.row_index], self.header):
            return verdict
        if use_values:
            return judge_values(self.sheet, self.row_index, self.header)
        return Verdict(None, "the names are ambiguous")


def detect_table_signature(source: Path | pd.DataFrame) -> TableSignature | None:
    """Return the signature in a table's leading rows, or None for anything else."""
    try:
        if isinstance(source, pd.DataFrame):
            sheets = [convert_frame_to_sheet(source.head(HEADER_SEARCH_ROWS))]
        elif source.suffix.casefold() not in (*TABLE_SUFFIXES, ".trc"):
            return None
        elif detect_container(source) == "text":
            prefix, _ = read_prefix(source, _PREFIX_BYTES)
            # Drop the last line, which may be truncated inside a quoted cell.
            complete_lines = prefix[: max(prefix.rfind("\n"), prefix.rfind("\r"))]
            sheets = [parse_delimited_text(complete_lines, str(source), HEADER_SEARCH_ROWS)]
        else:
            sheets = read_sheets(source, HEADER_SEARCH_ROWS)
        return next(filter(None, (_find_signature(sheet, source) for sheet in sheets)), None)
    except InputError:
        return None


def _find_signature(sheet: Table, source: Path | pd.DataFrame) -> TableSignature | None:
    numeric_row_count = 0
    for index, row in enumerate(sheet.rows[:HEADER_SEARCH_ROWS]):
        if row[0].casefold().startswith("pathfiletype"):
            return TableSignature("trc", sheet, index)
        if row[0].casefold() in VICON_TITLES and "trajectories" in list_vicon_titles(source):
            return TableSignature("vicon", sheet, index)
        if index and deeplabcut.is_coordinate_row(row):
            return TableSignature("deeplabcut", sheet, index)
        if plain.is_sleap_header(row):
            return TableSignature("sleap", sheet, index)
        if header := parse_pose_header(row):
            return TableSignature("plain", sheet, index, header)
        numeric_row_count += len(row) > 2 and all(is_number(cell) for cell in row[1:4])
        if numeric_row_count > 5:  # The header has ended.
            break
    return None


def is_pose_file(path: Path) -> bool:
    """Return whether ``path`` has a pose format's signature. ``read_pose`` may still reject it.

    Values are not consulted, so that all tables with one header have the same modality.
    """
    suffix = path.suffix.casefold()
    if suffix in (".c3d", ".trc", ".slp") or openpose.get_video_name(path) is not None:
        return True
    try:
        if suffix in _JSON_SUFFIXES:
            return mediapipe.has_json_signature(read_prefix(path, _PREFIX_BYTES)[0])
        if suffix in _HDF5_SUFFIXES:
            with open_hdf5(path) as file:
                return _find_hdf5_reader(file) is not None
    except InputError:
        return suffix in _HDF5_SUFFIXES  # Reading it reports the damage.
    signature = detect_table_signature(path)
    return signature is not None and signature.judge(use_values=False).modality == "pose"


def read_pose(source: Path | pd.DataFrame, options: ReadOptions | None = None) -> Pose:
    """Read a pose in any format. ``options`` say how to read a table's times."""
    options = options or ReadOptions()
    if isinstance(source, pd.DataFrame):
        return plain.read_plain_table(read_sensor_file(source).table, options)
    if source.is_dir() or openpose.get_video_name(source) is not None:
        return openpose.read_openpose(source)
    if source.suffix.casefold() == ".c3d":
        return markers.read_c3d(source)
    if source.suffix.casefold() in _JSON_SUFFIXES:
        return mediapipe.read_mediapipe_json(source)
    check_file(source)
    if source.suffix.casefold() in _HDF5_SUFFIXES or h5py.is_hdf5(source):
        with open_hdf5(source) as file:
            if read_file := _find_hdf5_reader(file):
                return read_file(file, source)
        raise InputError(
            f"{source} is neither a DeepLabCut file nor a SLEAP or NWB file. "
            "If it contains sensor data, save them as CSV or Parquet."
        )
    sheets = [] if detect_container(source) == "parquet" else read_leading_sheets(source)
    match next(filter(None, (_find_signature(sheet, source) for sheet in sheets)), None):
        case TableSignature("deeplabcut", sheet, index):
            return deeplabcut.read_deeplabcut_table(sheet, index)
        case TableSignature("trc", sheet, index):
            return markers.read_trc(sheet, index)
        case TableSignature("vicon", sheet):
            return markers.read_vicon_trajectories(source, sheet)
        case TableSignature("sleap", sheet, index):
            table = read_table_body(sheet, sheet.rows[index], index + 1)
            return plain.read_plain_table(table, options)
    return plain.read_plain_table(read_sensor_file(source).table, options)


def _find_hdf5_reader(file: h5py.File) -> Callable[[h5py.File, Path], Pose] | None:
    if "node_names" in file:
        return sleap.read_sleap_hdf5
    if "tracks_json" in file:
        return sleap.read_sleap_project
    if "nwb_version" in file.attrs:
        return nwb.read_nwb
    return deeplabcut.read_deeplabcut_hdf5 if list_tables(file) else None
