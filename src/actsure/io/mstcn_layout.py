"""The MS-TCN directory layout: ``features/``, ``groundTruth/``, ``mapping.txt``, ``splits/``."""

import os
import re
from pathlib import Path

from actsure.core.dataset import Split
from actsure.errors import InputError
from actsure.io.files import list_files, read_lines


def find_entry(directory: Path, name: str) -> Path | None:
    """Return the entry of ``directory`` that matches ``name`` case-insensitively."""
    # os.listdir avoids constructing a Path per entry.
    names = os.listdir(directory) if directory.is_dir() else ()  # noqa: PTH208
    matches = (entry for entry in names if entry.casefold() == name.casefold())
    return next((directory / entry for entry in matches), None)


def is_layout_features(path: Path) -> bool:
    """Return whether an array is in this layout, where its shape is (channel, time)."""
    directory = path.absolute().parent
    return directory.name.casefold() == "features" and (directory.parent / "mapping.txt").exists()


def read_mapping(path: Path) -> tuple[str, ...]:
    """Return the labels in class index order, from lines of ``index name``."""
    names: dict[int, str] = {}
    for location, line in read_lines(path):
        if not (match := re.fullmatch(r"(\d{1,9})[\s,;]+(\S.*)", line)):
            raise InputError(f"{location}: expected an index and a name, as in '0 cut'.")
        if int(match[1]) in names or match[2] in names.values():
            raise InputError(f"{location}: '{line}' repeats an index or a name.")
        names[int(match[1])] = match[2]
    if not names or sorted(names) != list(range(len(names))):
        raise InputError(f"{path}: the indices must run from 0 without gaps. Renumber them.")
    return tuple(names[index] for index in range(len(names)))


def read_splits(directory: Path) -> dict[str, Split]:
    """Read the splits listed in ``train.split<k>.bundle`` and ``test.split<k>.bundle``."""
    splits: dict[int, dict[str, tuple[str, ...]]] = {}
    for path in list_files(directory):
        if match := re.fullmatch(r"(train|test)\.split(\d+)\.(bundle|txt)", path.name.casefold()):
            names = (re.sub(r"^.*[/\\]|\.(txt|npy)$", "", line) for _, line in read_lines(path))
            splits.setdefault(int(match[2]), {})[match[1]] = tuple(dict.fromkeys(names))
    for split_number, partitions in splits.items():
        for partition in {"train", "test"} - partitions.keys():
            raise InputError(f"{directory} lacks {partition}.split{split_number}.bundle. Add it.")
        for name in sorted(set(partitions["train"]) & set(partitions["test"])):
            raise InputError(
                f"{directory}: split {split_number} both trains and tests on {name}. "
                "Remove it from one list."
            )
    return {str(split_number): Split(**splits[split_number]) for split_number in sorted(splits)}
