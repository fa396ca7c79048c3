"""Listing the recordings in a directory, in its subdirectories, or in a DeepLabCut project."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from actsure.dataset.arguments import GROUPS_FILE
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.media import is_tracker_by_product
from actsure.io.mstcn_layout import find_entry
from actsure.io.tables.cells import is_missing, is_number, is_time
from actsure.io.tables.reader import HEADER_SEARCH_ROWS
from actsure.io.tables.sheets import read_sheets
from actsure.modalities.base import Modality, detect_modality, iterate_modalities
from actsure.storage.results import RUN_FILE, list_user_files

MAX_DIRECTORY_DEPTH = 4
MAX_DIRECTORY_COUNT = 20_000

type Listing = dict[Modality | None, list[Path]]


def detect_directory_modality(directory: Path) -> Modality | None:
    """Return the modality of a directory that is one recording, such as a file for each frame."""
    return next((m for m in iterate_modalities() if m.matches_directory(directory)), None)


def list_recordings(
    directory: Path,
    preferred_modality: str | None,
    used_modalities: Collection[Modality],
    excluded_paths: Collection[Path],
    diagnostics: Diagnostics,
) -> tuple[Modality, list[Path]]:
    """Return the files of one modality: the preferred one, or that with the highest priority.

    ``used_modalities`` are those that other streams take from ``directory``. Subdirectories are
    searched unless it has recordings of its own.
    """
    is_project = (directory / "config.yaml").is_file() and (directory / "labeled-data").is_dir()
    directory = find_entry(directory, "videos" if is_project else "features") or directory
    listing = _classify_files(directory, excluded_paths, diagnostics)
    if not _contains_recordings(listing):
        nested: Listing = defaultdict(list)
        for subdirectory, modality in _walk_subdirectories(directory):
            directory_listing = {modality: [subdirectory]} if modality else {}
            for key, paths in (
                directory_listing or _classify_files(subdirectory, excluded_paths, diagnostics)
            ).items():
                nested[key] += paths
        if _contains_recordings(nested) or not any(listing):
            nested[None] += [path for paths in listing.values() for path in paths]
            listing = nested
    candidates = [modality for modality in listing if modality]
    if not candidates:
        unknown_names = format_names((path.name for path in listing[None]), 4)
        raise InputError(
            f"{directory} holds no recordings"
            f"{f' in a format that actsure reads, only {unknown_names}' if unknown_names else ''}. "
            "Name a directory of videos, pose files, sensor tables or feature arrays, or of "
            f"subdirectories that contain them, at most {MAX_DIRECTORY_DEPTH} levels down."
        )
    modality = max(
        candidates,
        key=lambda m: (m.name == preferred_modality, m not in used_modalities, m.priority),
    )
    selected_paths = listing.pop(modality)
    if ignored_names := [path.name for paths in listing.values() for path in paths]:
        diagnostics.notes.append(
            f"Reading the {modality.name} files in {directory}, and not "
            f"{format_names(ignored_names, 4)}."
        )
    return modality, selected_paths


def _classify_files(
    directory: Path, excluded_paths: Collection[Path], diagnostics: Diagnostics
) -> Listing:
    listing: Listing = defaultdict(list)
    for path in list_user_files(directory):
        if path.name.casefold() != GROUPS_FILE and path.resolve() not in excluded_paths:
            with diagnostics.catch_errors():
                listing[None if is_tracker_by_product(path) else detect_modality(path)].append(path)
    return listing


def _contains_recordings(listing: Listing) -> bool:
    """One or two tables may be metadata, such as a list of the subjects."""
    return any(
        not modality.is_generic_table or len(paths) > 2 or any(map(_is_time_series, paths))
        for modality, paths in listing.items()
        if modality
    )


def _is_time_series(path: Path) -> bool:
    """Return whether a table's rows start with a time or a number, and are mostly numeric."""
    with suppress(InputError):
        for sheet in read_sheets(path, HEADER_SEARCH_ROWS):
            for row in sheet.rows[-1:]:
                cells = [cell for cell in row if not is_missing(cell)]
                starts_with_time = any(map(is_time, cells[:1]))
                return starts_with_time and 2 * (1 + sum(map(is_number, cells[1:]))) > len(cells)
    return False


def _walk_subdirectories(root: Path) -> Iterator[tuple[Path, Modality | None]]:
    """Yield each subdirectory once, with its modality if it is a recording. Outputs are skipped."""
    visited, pending = {root.resolve()}, [(root, 1)]
    for directory, depth in pending:
        for path in sorted(directory.iterdir()):
            if path.name.startswith((".", "__MACOSX")) or not path.is_dir():
                continue
            if path.resolve() in visited or (path / RUN_FILE).is_file():
                continue
            visited.add(path.resolve())
            if len(visited) > MAX_DIRECTORY_COUNT:
                raise InputError(
                    f"{root} has over the limit of {MAX_DIRECTORY_COUNT:,} subdirectories. Name "
                    "the directories that contain the recordings."
                )
            modality = detect_directory_modality(path)
            yield path, modality
            if depth < MAX_DIRECTORY_DEPTH and not modality:
                pending.append((path, depth + 1))
