"""DeepLabCut tables: one column per scorer, optional individual, keypoint and coordinate."""

from collections.abc import Callable, Sequence
from itertools import chain, product
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import Pose, Tracklet, check_size
from actsure.errors import InputError, format_names
from actsure.io.pose.columns import check_frame_order, parse_frame_indices, unify_spellings
from actsure.io.pose.hdf5 import ColumnKey, list_tables, read_stored_table
from actsure.io.tables.numeric import read_table_body
from actsure.io.tables.reader import fill_merged_cells
from actsure.io.tables.table import Table, normalise_column_name

_LANDMARK_INDIVIDUAL = "single"
_COORDINATES = ("x", "y", "z", "likelihood")


def is_coordinate_row(row: list[str]) -> bool:
    """Return whether ``row`` is the last header row, which starts with ``coords``."""
    keys = [cell.casefold() for cell in row]
    return {"coords", "x"} <= set(keys) or keys.count("likelihood") > 1


def read_deeplabcut_table(sheet: Table, header_index: int) -> Pose:
    coordinates = sheet.rows[header_index]
    keys = [normalise_column_name(cell) for cell in coordinates]
    if "coords" not in keys:
        raise InputError(
            f"{sheet.source} lacks the first column, with the header's names and the frame "
            "numbers. Give the file as DeepLabCut wrote it."
        )
    index_column = keys.index("coords")
    rows = (fill_merged_cells(r, len(keys)) for r in sheet.rows[:header_index][-3:])
    levels = {normalise_column_name(row[index_column]).removesuffix("s"): row for row in rows}
    if "bodypart" not in levels:
        raise InputError(
            f"{sheet.source} has no 'bodyparts' row above line {sheet.line_numbers[header_index]}. "
            "Give the file as DeepLabCut wrote it."
        )
    individuals = levels.get("individual", [""] * len(keys))
    column_keys = list(zip(individuals, levels["bodypart"], coordinates, strict=True))
    names = ["" if i == index_column else " ".join(k).strip() for i, k in enumerate(column_keys)]
    # pandas writes the index name, if any, on a separate row.
    cells = [cell for row in sheet.rows[header_index + 1 :][:1] for cell in row if cell]
    has_index_name = len(cells) == 1 and normalise_column_name(cells[0]).isalpha()
    table = read_table_body(sheet, names, header_index + 1 + has_index_name)
    table = table.select_rows(table.compute_nonempty_mask())
    if len(table) and not table.is_numeric(index_column):
        raise _make_training_labels_error(sheet.source)
    frames = table.parse_array(index_column)
    return _build_pose(column_keys, frames, table.parse_array, sheet.source, table.format_location)


def read_deeplabcut_hdf5(file: h5py.File, path: Path) -> Pose:
    groups = list_tables(file)
    default_groups = [group for group in groups if group.name in ("/df_with_missing", "/tracks")]
    if len(default_groups or groups) != 1:
        raise InputError(
            f"{path} contains several tables ({format_names(group.name for group in groups)}). "
            "Save the tracks in a separate file."
        )
    keys, index, columns = read_stored_table((default_groups or groups)[0])
    if set(map(len, keys)) not in ({3}, {4}):
        raise InputError(
            f"{path} contains a table, but not DeepLabCut's, whose columns are named by scorer, "
            "body part and coordinate. If these are sensor data, save them as CSV or Parquet."
        )
    if index is None or index.dtype.kind not in "iuf":
        raise _make_training_labels_error(path)
    keys, frames = [("", *key[1:])[-3:] for key in keys], index.astype(np.float64)
    return _build_pose(keys, frames, columns.__getitem__, path, lambda row: f"{path}, row {row}")


def _make_training_labels_error(path: object) -> InputError:
    return InputError(
        f"{path} contains hand-labelled images for training DeepLabCut, not tracks: its rows are "
        "named after images instead of frames. Give the file that analyze_videos writes."
    )


def _build_pose(
    column_keys: Sequence[ColumnKey],
    frame_values: NDArray[np.float64],
    get_column: Callable[[int], NDArray[np.float64]],
    path: object,
    locate: Callable[[int], str],
) -> Pose:
    """Build a pose from columns keyed by (individual, keypoint, coordinate)."""
    if not len(frame_values):
        raise InputError(f"{path} has a header but no frames. Analyse the video again.")
    frames = parse_frame_indices(frame_values, locate)
    check_frame_order(frames, locate)
    individuals: dict[str, dict[str, dict[str, int]]] = {}
    levels = map(unify_spellings, zip(*column_keys, strict=True))
    for column, (name, part, coordinate) in enumerate(zip(*levels, strict=True)):
        if (coordinate := normalise_column_name(coordinate)) in _COORDINATES:
            columns = individuals.setdefault(name, {}).setdefault(part, {})
            if columns.setdefault(coordinate, column) != column:
                raise InputError(
                    f"{path} has two columns for '{' '.join(column_keys[column]).strip()}'. Keep "
                    "one scorer's columns, and give each animal and body part a unique name."
                )
    if not individuals:
        raise InputError(f"{path} has no x and y columns. Export the tracks again.")
    axes = "xyz" if any(key[-1].casefold() == "z" for key in column_keys) else "xy"
    nan_column = np.full(len(frames), np.nan)

    def build_tracklet(
        name: str, keypoints: dict[str, dict[str, int]], parts: Sequence[str]
    ) -> Tracklet:
        """A keypoint without columns is missing in every frame."""
        for part, axis in product(keypoints, axes):
            if axis not in keypoints[part]:
                problem = f"has no {axis} column for '{f'{name} {part}'.strip()}'"
                raise InputError(f"{path} {problem}. Export the tracks again.")
        fields = ("x", "y", "likelihood", *axes[2:])
        indices = ([keypoints.get(part, {}).get(field) for part in parts] for field in fields)
        arrays = ([nan_column if i is None else get_column(i) for i in row] for row in indices)
        return Tracklet.from_coordinates(name, frames, *map(np.column_stack, arrays))

    keys = (name for name in individuals if normalise_column_name(name) == _LANDMARK_INDIVIDUAL)
    landmarks = individuals.pop(key) if (key := next(keys, "")) and len(individuals) > 1 else {}
    parts = tuple(dict.fromkeys(chain(*individuals.values())))
    check_size(len(frames) * len(individuals) * len(parts), path)
    tracklets = tuple(build_tracklet(*individual, parts) for individual in individuals.items())
    scene = build_tracklet(_LANDMARK_INDIVIDUAL, landmarks, [*landmarks]) if landmarks else None
    return Pose(frames, parts, tracklets, landmarks=tuple(landmarks), scene=scene)
