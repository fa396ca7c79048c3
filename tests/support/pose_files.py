"""Small DeepLabCut and SLEAP files, laid out as the trackers write them."""

import pickle

import h5py
import numpy as np
import pandas as pd

PARTS = ("nose", "neck", "tail")


def make_random_walk(seed=0, frames=60, parts=3):
    """(frame, part) points, as x + iy, of an animal about 40 pixels long."""
    random = np.random.default_rng(seed)
    heading = np.exp(1j * np.cumsum(random.normal(0, 0.2, frames)))
    centre = 300 + 200j + 60 * seed + np.cumsum(3 * heading)
    noise = random.normal(0, 1.5, (frames, parts, 2)) @ [1, 1j]
    return centre[:, None] + heading[:, None] * (np.linspace(20, -20, parts) + noise)


def make_deeplabcut_frame(animals, parts=PARTS, likelihood=0.9, landmarks=None):
    """``animals`` maps names to points; the name None gives the single-animal layout."""
    columns = {}
    for animal, points in animals.items():
        for part, point in zip(parts, points.T, strict=True):
            columns |= _build_columns(animal, part, point, likelihood)
    for part, point in (landmarks or {}).items():
        columns |= _build_columns("single", part, point, likelihood)
    frame = pd.DataFrame(columns)
    frame.columns.names = [
        "scorer",
        *["individuals"] * (None not in animals),
        "bodyparts",
        "coords",
    ]
    return frame


def _build_columns(animal, part, point, likelihood):
    prefix = ("DLC_net", part) if animal is None else ("DLC_net", animal, part)
    values = {"x": point.real, "y": point.imag, "likelihood": np.full(len(point), likelihood)}
    return {(*prefix, coordinate): column for coordinate, column in values.items()}


def write_deeplabcut(path, animals, **options):
    make_deeplabcut_frame(animals, **options).to_csv(path)
    return path


def write_fixed_store(path, frame):
    with h5py.File(path, "w") as file:
        group = file.create_group("tracks")
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=1)
        for axis in ("axis0", "block0_items"):
            group.attrs[f"{axis}_nlevels"] = frame.columns.nlevels
            for level, names in enumerate(frame.columns.levels):
                group[f"{axis}_level{level}"] = np.array([name.encode() for name in names])
                group[f"{axis}_label{level}"] = frame.columns.codes[level]
        group["axis1"], group["block0_values"] = frame.index.to_numpy(), frame.to_numpy()
    return path


def write_table_store(path, frame, names=None):
    names = list(frame.columns) if names is None else names
    table = np.empty(len(frame), [("index", "i8"), ("values_block_0", "f8", frame.shape[1:])])
    table["index"], table["values_block_0"] = frame.index, frame
    with h5py.File(path, "w") as file:
        group = file.create_group("df_with_missing")
        group.attrs["pandas_type"] = np.bytes_("frame_table")
        group.attrs["non_index_axes"] = np.bytes_(pickle.dumps([(1, names)], 0))
        group["table"] = table
        group["table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(names, 0))
    return path


def write_sleap_hdf5(path, tracks, parts=PARTS):
    points = np.array(list(tracks.values())).transpose(0, 2, 1)
    with h5py.File(path, "w") as file:
        file["tracks"] = np.stack([points.real, points.imag], axis=1)
        file["point_scores"] = np.full(points.shape, 0.9)
        file["node_names"] = np.array([part.encode() for part in parts])
        file["track_names"] = [name.encode() for name in tracks if name]
    return path


def write_sleap_csv(path, tracks, parts=PARTS):
    rows = []
    for name, points in tracks.items():
        for frame in np.flatnonzero(np.isfinite(points).any(axis=1)):
            row = {"track": name, "frame_idx": frame, "instance.score": 2.5}
            for part, point in zip(parts, points[frame], strict=True):
                row |= {f"{part}.x": point.real, f"{part}.y": point.imag, f"{part}.score": 0.9}
            rows.append(row)
    pd.DataFrame(rows).sort_values("frame_idx", kind="stable").to_csv(path, index=False)
    return path


def limit_visibility(points, start, end):
    """Return ``points`` with NaN outside the frames from ``start`` to ``end``."""
    visible_points = np.full_like(points, np.nan)
    visible_points[start:end] = points[start:end]
    return visible_points
