"""Crash-safe writing of an output directory, which never replaces files that the user edited.

``run.json`` records a checksum for each output file. A file that matches it is unmodified.
"""

import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from actsure.core.prediction import TOTAL_COLUMNS, Prediction
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.score import ATTRIBUTION_COLUMNS, Score, list_attribution_rows, tabulate_scores
from actsure.core.segmentation import SEGMENT_COLUMNS, UNFAMILIAR_COLUMN
from actsure.dataset.arguments import is_path
from actsure.dataset.checked_scores import CHECKED_COLUMN, ReviewedScore
from actsure.dataset.conversion import prepare_export
from actsure.dataset.labels.checked import build_checked_annotations
from actsure.dataset.labels.corrections import Corrections, compute_checked_seconds
from actsure.dataset.labels.loader import convert_segmentation
from actsure.errors import InputError, format_names, log_note
from actsure.io.annotations.writer import check_format, write_annotations
from actsure.io.files import check_writable, create_staging_directory, lock_file, replace_file
from actsure.io.tables.reader import write_table
from actsure.storage.corrections import read_decisions
from actsure.storage.results import (
    CORRECTIONS_FILE,
    RUN_FILE,
    SEGMENTS_FILE,
    Run,
    read_run,
    write_run,
)
from actsure.storage.scores import SCORES_FILE, SHARES_FILE

TOTALS_FILE = "totals.csv"
CHECKED_FILE = "checked.csv"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
_ARCHIVE_DIRECTORY = "previous"

_Row = Sequence[object]


def _compute_checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _find_unmodified_outputs(directory: Path, names: Collection[str] | None = None) -> set[Path]:
    """Return the earlier run's files (optionally only ``names``) whose checksum still matches."""
    run = read_run(directory)
    if run is None:
        return set()
    recorded_names = {*run.files, *run.replaced}
    paths = {name: directory / name for name in recorded_names if names is None or name in names}
    return {
        path
        for name, path in paths.items()
        if path.resolve().is_relative_to(directory.resolve())
        and path.is_file()
        and _compute_checksum(path) in (run.files.get(name), run.replaced.get(name))
    }


def _check_replaceable_files(
    directory: Path, overwrite: bool, names: Iterable[str], unmodified_paths: set[Path]
) -> None:
    conflicting_paths = {
        directory / name for name in names if (directory / name).exists()
    } - unmodified_paths
    if conflicting_paths and not overwrite:
        raise InputError(
            f"{format_names(sorted(conflicting_paths), 3)} would be replaced, and actsure "
            "did not write it or it has been edited since. Move it away, choose another output "
            "directory, or give --overwrite."
        )


def check_replaceable_outputs(directory: Path, names: Collection[str], overwrite: bool) -> None:
    """Raise ``InputError`` if one of ``names`` is a user's file. The caller must hold the lock."""
    unmodified_paths = _find_unmodified_outputs(directory, names)
    _check_replaceable_files(directory, overwrite, names, unmodified_paths)


def check_outputs(directory: Path, to: str | None, overwrite: bool, *, scored: bool) -> None:
    """Raise ``InputError``, before any long computation, if saving would replace user files.

    ``to`` is the export format, and ``scored`` is whether a cross-validation will be saved.
    """
    check_format(to)
    check_writable(directory)
    if not overwrite and directory.is_dir():
        with lock_file(directory / RUN_FILE):
            check_existing_outputs(directory, is_cross_validation=scored)


def check_existing_outputs(directory: Path, *, is_cross_validation: bool) -> None:
    """Reject edited tables, and mixing predictions with a cross-validation.

    The caller must hold the lock on ``run.json``.
    """
    names = [SEGMENTS_FILE, TOTALS_FILE, REPORT_FILE]
    if is_cross_validation:
        names.append(METRICS_FILE)
    _check_replaceable_files(directory, False, names, _find_unmodified_outputs(directory, names))
    run = read_run(directory)
    # After a review, the retrained model's predictions may follow a cross-validation.
    is_retraining = not is_cross_validation and read_decisions(directory / CORRECTIONS_FILE)
    if (
        run
        and run.files
        and not is_retraining
        and (METRICS_FILE in run.files) != is_cross_validation
    ):
        content = "predictions" if is_cross_validation else "a cross-validation"
        raise InputError(
            f"{directory} holds {content}. Choose another output directory, or give --overwrite "
            "to replace its results."
        )


def check_scores_output(directory: Path, overwrite: bool, scores_input: object) -> None:
    """Raise ``InputError`` if ``scores.csv`` would replace ``scores_input`` or an edited file.

    ``scores_input`` is the run's table of scores or difficulties, or ``None``.
    """
    if scores_input is None:
        return
    if (
        is_path(scores_input)
        and Path(str(scores_input)).resolve() == (directory / SCORES_FILE).resolve()
    ):
        raise InputError(
            f"The results would replace {scores_input}, which is an input. Choose another output "
            "directory."
        )
    if directory.is_dir():
        with lock_file(directory / RUN_FILE):
            _check_replaceable_files(
                directory,
                overwrite,
                [SCORES_FILE],
                _find_unmodified_outputs(directory, [SCORES_FILE]),
            )


def _compute_checksums(staging_directory: Path) -> dict[str, int]:
    return {
        path.relative_to(staging_directory).as_posix(): _compute_checksum(path)
        for path in staging_directory.rglob("*")
        if path.is_file()
    }


def _move_files(staging_directory: Path, directory: Path, names: Iterable[str]) -> None:
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(staging_directory / name, directory / name)


def commit_outputs(
    directory: Path,
    staging_directory: Path,
    run: Run,
    *,
    overwrite: bool,
    extends_earlier_run: bool,
) -> Run:
    """Move the staged files into ``directory``, and return ``run`` with their checksums.

    The caller must hold the lock on ``run.json``. ``run.files`` names the earlier files to retain;
    the earlier run's other files are deleted, except the corrections file. After a crash at any
    step, ``run.json`` accounts for every file, so the same command can be repeated.
    """
    checksums, earlier_run = _compute_checksums(staging_directory), read_run(directory)
    earlier_paths = _find_unmodified_outputs(directory)
    # The user's edits of a retained recording's export stay.
    checksums = {
        name: checksum
        for name, checksum in checksums.items()
        if name not in run.files
        or directory / name in earlier_paths
        or not (directory / name).exists()
    }
    _check_replaceable_files(directory, overwrite, checksums, earlier_paths)
    if earlier_run and extends_earlier_run:
        # The files on disk may be those of an interrupted commit.
        current_checksums = {
            name: _compute_checksum(directory / name)
            for name in earlier_run.replaced
            if directory / name in earlier_paths
        }
        interim_run = replace(earlier_run, files={**earlier_run.files, **current_checksums})
        obsolete_paths = earlier_paths - {directory / name for name in (*run.files, *checksums)}
    else:
        if earlier_run and not overwrite and _has_other_results(earlier_run, checksums):
            _archive_outputs(directory, earlier_paths)
        interim_run, obsolete_paths = replace(run, recordings={}, files={}), earlier_paths
    for path in obsolete_paths:
        path.unlink()
    write_run(directory, replace(interim_run, replaced=checksums))
    _move_files(staging_directory, directory, checksums)
    run = replace(run, files={**run.files, **checksums})
    write_run(directory, run)
    return run


def _has_other_results(earlier_run: Run, checksums: dict[str, int]) -> bool:
    return any(
        checksums.get(name) != checksum
        for name, checksum in earlier_run.files.items()
        if not name.endswith(".html")
    )


def _archive_outputs(directory: Path, paths: Iterable[Path]) -> None:
    """Copy a run to the first free ``previous/<n>``, which is a complete output directory."""
    candidates = (directory / _ARCHIVE_DIRECTORY / str(index) for index in count(1))
    archive = next(path for path in candidates if not path.exists())
    with create_staging_directory(directory) as staging_directory:
        for path in filter(
            Path.exists, (*paths, directory / RUN_FILE, directory / CORRECTIONS_FILE)
        ):
            target = staging_directory / "archive" / path.relative_to(directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        archive.parent.mkdir(exist_ok=True)
        replace_file(staging_directory / "archive", archive)
    log_note(f"The earlier results are kept in {archive}.")


def replace_outputs(
    directory: Path, staging_directory: Path, run: Run, obsolete_names: Collection[str] = ()
) -> list[str]:
    """Replace some of a run's files with staged ones, and delete ``obsolete_names``.

    The caller must hold the lock on ``run.json``. Returns the names of the files that were skipped
    because the user has edited them.
    """
    checksums = _compute_checksums(staging_directory)
    names = {*checksums, *obsolete_names}
    unmodified_paths = _find_unmodified_outputs(directory, names)
    edited_names = sorted(
        name
        for name in names
        if (directory / name).exists() and directory / name not in unmodified_paths
    )
    checksums = {name: checksum for name, checksum in checksums.items() if name not in edited_names}
    old_checksums = {
        name: _compute_checksum(directory / name)
        for name in names
        if directory / name in unmodified_paths
    }
    run = replace(run, files={**run.files, **checksums}, replaced={**run.replaced, **old_checksums})
    write_run(directory, run)
    _move_files(
        staging_directory,
        directory,
        (name for name, checksum in checksums.items() if checksum != old_checksums.get(name)),
    )
    for name in old_checksums.keys() - checksums.keys():
        (directory / name).unlink()
    return [name for name in edited_names if name in run.files or name not in obsolete_names]


def write_tables(
    directory: Path, corrected: Sequence[Prediction], run: Run, corrections: Corrections
) -> None:
    """Write ``segments.csv`` and ``totals.csv``.

    If any time was checked in review, add ``seconds_checked`` to both, and write ``checked.csv``.
    """
    checked_annotations = [
        replace(annotation, unfamiliar=run.recordings[annotation.recording].unfamiliar is not None)
        for annotation in build_checked_annotations(corrections, run.recordings, CHECKED_FILE)
    ]
    for name, header, list_rows in (
        (SEGMENTS_FILE, (*SEGMENT_COLUMNS, UNFAMILIAR_COLUMN), _list_segment_rows),
        (TOTALS_FILE, TOTAL_COLUMNS, _list_total_rows),
    ):
        columns = [*header, "seconds_checked"] if checked_annotations else header
        write_table(
            directory / name,
            columns,
            (row[: len(columns)] for prediction in corrected for row in list_rows(prediction)),
        )
    if checked_annotations:
        write_annotations(checked_annotations, directory / CHECKED_FILE, "table")


def write_score_tables(directory: Path, rows: Sequence[ReviewedScore]) -> None:
    """Write ``scores.csv`` and ``shares.csv`` as corrected. An unscored clip has an empty score."""
    scores = [row.score or Score(row.recording, 0, start=row.start, end=row.end) for row in rows]
    header, table = tabulate_scores(scores)
    has_checked_scores = any(row.checked_value is not None for row in rows)
    for row, cells in zip(rows, table, strict=True):
        if row.score is None:
            cells[header.index("score")] = None
        cells += [row.checked_value is not None] if has_checked_scores else []
    write_table(directory / SCORES_FILE, header + [CHECKED_COLUMN] * has_checked_scores, table)
    if any(row.predicted and row.predicted.shares for row in rows):
        write_table(directory / SHARES_FILE, ATTRIBUTION_COLUMNS, list_attribution_rows(scores))


def write_export(directory: Path, corrected: Sequence[Prediction], run: Run) -> None:
    """Write the segments in each of ``run.export_formats``, one subdirectory per format."""
    for export_format in run.export_formats:
        annotations = [
            prepare_export(
                replace(convert_segmentation(prediction.segmentation), source=prediction.source),
                replace(run.recordings[prediction.recording], source=prediction.source),
                export_format,
            )
            for prediction in corrected
        ]
        write_annotations(annotations, directory / export_format, export_format)


def _compute_checked_by_segment(prediction: Prediction) -> list[np.ndarray]:
    return [
        compute_checked_seconds(runs, prediction.checked.get(track.name, np.empty((0, 2))))
        for track, runs in zip(prediction.tracks, prediction.labels, strict=True)
    ]


def _list_segment_rows(prediction: Prediction) -> Iterator[_Row]:
    seconds = iter(np.concatenate(_compute_checked_by_segment(prediction)).round(6).tolist())
    for row in prediction.segmentation.list_rows():
        is_point = row[SEGMENT_COLUMNS.index("start")] == row[SEGMENT_COLUMNS.index("end")]
        yield *row, prediction.unfamiliar is not None, None if is_point else next(seconds)


def _list_total_rows(prediction: Prediction) -> Iterator[_Row]:
    by_label = []
    for track, runs, run_seconds in zip(
        prediction.tracks, prediction.labels, _compute_checked_by_segment(prediction), strict=True
    ):
        has_data = runs.class_indices != IGNORE_INDEX
        by_label.append(
            np.bincount(runs.class_indices[has_data], run_seconds[has_data], len(track.labels))
        )
    seconds = iter(np.concatenate(by_label).round(6).tolist())
    for total in prediction.totals():
        yield *total, None if total.seconds is None else next(seconds)
