"""Reading an output directory back, and rewriting its report."""

import os
from pathlib import Path

from actsure.dataset.checked_scores import correct_scores
from actsure.dataset.labels.corrections import Corrections
from actsure.io.files import write_text
from actsure.report.output_directory import METRICS_FILE, REPORT_FILE
from actsure.report.predictions import Predictions, render_report
from actsure.report.summary_sections import has_summary_slots, insert_summary
from actsure.storage.results import Run, read_predictions, read_run, read_segmentation_run
from actsure.storage.scores import read_saved_scores
from actsure.study.results import Summary

_REVIEWED_REPORT_FILE = "report_reviewed.html"


def load_predictions(folder: str | os.PathLike[str], *, corrected: bool = True) -> Predictions:
    """Read back what ``predict`` or ``crossval`` wrote.

    Parameters
    ----------
    folder
        The output directory.
    corrected
        Whether to apply what was decided in ``actsure review``. Each prediction's ``checked``
        then gives the time that a person has checked.
    """
    directory = Path(folder)
    run = read_run(directory) or read_segmentation_run(directory)
    corrections = (
        Corrections.from_directory(directory, run) if corrected else Corrections(run.tracks, {})
    )
    return read_corrected_predictions(directory, run, corrections)


def read_corrected_predictions(directory: Path, run: Run, corrections: Corrections) -> Predictions:
    predictions = {item.recording: item for item in read_predictions(directory, run)}
    rows = correct_scores(read_saved_scores(directory), run, corrections, predictions.__getitem__)
    return Predictions(
        list(map(corrections.apply_to, predictions.values())),
        run.semantics,
        run.method,
        run.notes,
        [score for row in rows if (score := row.score)],
        level=run.level,
        input_format=run.input_format,
        read_options=run.read_options,
        settings=run.settings,
        model_hash=run.model_hash,
        scored_recordings={} if run.tracks else run.recordings,
    )


def get_report_name(run: Run) -> str:
    """Return the corrected report's file name. A cross-validation keeps its original report."""
    return _REVIEWED_REPORT_FILE if METRICS_FILE in run.files else REPORT_FILE


def write_summary_report(
    directory: Path, run: Run, summary: Summary, staging_directory: Path
) -> None:
    """Stage the report of ``directory`` with ``summary``. The caller must hold the run's lock."""
    path = directory / (get_report_name(run) if run.reviewed else REPORT_FILE)
    page = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    if not has_summary_slots(page):
        path = directory / get_report_name(run)
        corrections = Corrections.from_directory(directory, run)
        page = render_report(read_corrected_predictions(directory, run, corrections))
    write_text(staging_directory / path.name, insert_summary(page, summary))
