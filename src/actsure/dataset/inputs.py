"""Finding the inputs in the user's files, directories and objects, and their modalities."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from actsure.core.dataset import InputFormat, get_natural_sort_key
from actsure.core.options import ReadOptions
from actsure.dataset.arguments import index_by_name, is_path, list_paths
from actsure.dataset.directories import detect_directory_modality, list_recordings
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.files import check_file
from actsure.io.media import get_recording_name, is_tracker_by_product
from actsure.modalities.base import Input, Modality, detect_modality, iterate_modalities
from actsure.modalities.streams import list_stream_recipes

CHECKPOINT_SUFFIXES = (".model", ".prm", ".pt", ".pth", ".ckpt", ".opt")


def get_preferred_modality(options: ReadOptions, model_format: InputFormat | None) -> str | None:
    """Return the name of the modality to read from a directory that contains several."""
    if model_format:
        return list_stream_recipes(model_format.recipe)[0].kind
    if options.encoder and not options.stream:
        return next(m.name for m in iterate_modalities() if "encoder" in m.option_names)
    return None


def expand_patterns(data: Any) -> Any:
    """Replace a pattern such as ``data/*_gyro.csv``, which no shell expanded, by its matches."""
    if not (is_path(data) and "*" in str(data)) or Path(data).exists():
        return data
    return sorted(glob.glob(os.fspath(data))) or data  # noqa: PTH207 - It may be absolute.


def find_inputs(
    data: Any,
    diagnostics: Diagnostics,
    *,
    preferred_modality: str | None = None,
    excluded_paths: Collection[Path] = (),
    used_modalities: Collection[Modality] = (),
) -> list[Input]:
    """Return the inputs in ``data``, sorted by name. ``excluded_paths`` must be resolved."""
    inputs = []
    for position, (name, value) in enumerate(index_by_name(data)):
        with diagnostics.catch_errors():
            if not is_path(value):
                inputs.append(replace(_create_memory_input(name, value), position=position))
            elif (path := Path(value)).is_dir() and not detect_directory_modality(path):
                modality, paths = list_recordings(
                    path, preferred_modality, used_modalities, excluded_paths, diagnostics
                )
                inputs += [Input(_get_name(file), modality, file) for file in paths]
            elif path.resolve() not in excluded_paths:
                name = name if isinstance(data, Mapping) else _get_name(path)
                inputs.append(Input(name, _require_modality(path), path, position))
    if not (inputs or diagnostics.problems):
        raise InputError("No recordings were given. Name a file or a directory.")
    if not isinstance(data, Mapping):
        inputs = _qualify_names(_select_tracker_files(inputs, diagnostics), list_paths(data))
    return _deduplicate_names(inputs, diagnostics)


def get_ordered_names(inputs: Sequence[Input]) -> list[str] | None:
    """Return the names in the caller's order, or None if a directory's files are among them."""
    names = {item.position: item.name for item in inputs if item.position is not None}
    return [names[position] for position in sorted(names)] if len(names) == len(inputs) else None


def _create_memory_input(name: str, value: Any) -> Input:
    """An object that no modality matches, such as a list or a tensor, is converted to an array."""
    modality = next((m for m in iterate_modalities() if m.matches_value(value)), None)
    if modality is None:
        return _create_memory_input(name, np.asarray(value))
    return Input(name, modality, value)


def _get_name(path: Path) -> str:
    is_unnamed_frame = re.fullmatch(r"\d{12}_keypoints", path.stem)  # Of OpenPose.
    if is_unnamed_frame or path.is_dir():
        return get_recording_name((path.parent if is_unnamed_frame else path).resolve().name)
    return get_recording_name(path.stem)


def _require_modality(path: Path) -> Modality:
    if path.is_dir() and (modality := detect_directory_modality(path)):
        return modality
    check_file(path)
    if modality := detect_modality(path):
        return modality
    if path.suffix.casefold() in CHECKPOINT_SUFFIXES:
        raise InputError(
            f"{path} is neither a recording nor an actsure model. If it is a checkpoint of the "
            "authors' programs, convert it to a model with `actsure convert --mapping`."
        )
    raise InputError(
        f"{path} is not a kind of recording that actsure reads. Give a video, a pose file, "
        "a sensor table, or features as .npy or .npz."
    )


def _select_tracker_files(inputs: list[Input], diagnostics: Diagnostics) -> list[Input]:
    """Drop the files that DeepLabCut writes beside the one that is read for a recording."""
    paths = {item: item.content for item in inputs if isinstance(item.content, Path)}
    originals = {item.name for item, path in paths.items() if not is_tracker_by_product(path)}
    filtered_stems = {
        (path.parent, path.stem.removesuffix("_filtered"))
        for item, path in paths.items()
        if item.modality.is_tracker_output
        and path.stem.endswith("_filtered")
        and item.name != path.stem
    }
    unfiltered = {
        item for item, path in paths.items() if (path.parent, path.stem) in filtered_stems
    }
    if names := dict.fromkeys(item.name for item in inputs if item in unfiltered):
        diagnostics.notes.append(
            f"Reading DeepLabCut's _filtered files of {format_names(names, 4)}. To read the "
            "unfiltered ones, name those files."
        )
    return [
        item
        for item in inputs
        if item not in unfiltered
        and not (item in paths and item.name in originals and is_tracker_by_product(paths[item]))
    ]


def _qualify_names(inputs: list[Input], roots: Sequence[Path]) -> list[Input]:
    """Set ``directories``. If a file name repeats, prefix every name with them: ``s1/trial1``."""

    def get_parts(path: Path) -> tuple[str, ...]:
        return Path(os.path.abspath(path)).parts  # noqa: PTH100 - Unlike resolve, it keeps links.

    files = {item.content for item in inputs if isinstance(item.content, Path)}
    parents = {root.parent if root in files or root.is_file() else root for root in roots}
    levels = zip(*map(get_parts, parents), strict=False)
    depth = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
    inputs = [
        replace(item, directories=get_parts(item.content)[max(depth, 1) : -1])
        if isinstance(item.content, Path)
        else item
        for item in inputs
    ]
    inputs_by_key = defaultdict(list)
    for item in inputs:
        inputs_by_key[_get_name_key(item)].append(item)
    if not any(
        first.directories != other.directories and not _is_same_recording(first, other)
        for first, *others in inputs_by_key.values()
        for other in others
    ):
        return inputs
    return [replace(item, name="/".join([*item.directories, item.name])) for item in inputs]


def _get_name_key(item: Input) -> str:
    """Output files are named after recordings, and Windows and macOS ignore letter case."""
    return unicodedata.normalize("NFC", item.name).casefold()


def _deduplicate_names(inputs: list[Input], diagnostics: Diagnostics) -> list[Input]:
    """Drop all distinct inputs that share a name, since their results would be ambiguous."""
    inputs_by_key: dict[str, Input] = {}
    conflicting_keys = set()
    for item in inputs:
        key = _get_name_key(item)
        first = inputs_by_key.setdefault(key, item)
        if not _is_same_recording(first, item):
            conflicting_keys.add(key)
            diagnostics.problems.append(
                f"{first.location} and {item.location} are both recording '{item.name}'. "
                "Rename one, or name the files to use."
            )
    unique_inputs = (item for key, item in inputs_by_key.items() if key not in conflicting_keys)
    return sorted(unique_inputs, key=lambda item: get_natural_sort_key(item.name))


def _is_same_recording(first: Input, second: Input) -> bool:
    if first is second or not (is_path(first.content) and is_path(second.content)):
        return first is second
    if first.modality is second.modality:
        return first.modality.is_same_recording(first.content, second.content)
    return bool(first.content.samefile(second.content))
