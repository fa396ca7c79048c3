"""Updating a directory's tables, export and report with its corrections."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from actsure.dataset.checked_scores import correct_scores
from actsure.dataset.conversion import prepare_export
from actsure.dataset.labels.checked import build_rater_annotations
from actsure.dataset.labels.corrections import Corrections
from actsure.errors import InputError, format_names
from actsure.io.annotations.writer import write_annotations
from actsure.io.files import create_staging_directory, lock_file, write_text
from actsure.report.loading import get_report_name, read_corrected_predictions
from actsure.report.output_directory import (
    CHECKED_FILE,
    replace_outputs,
    write_export,
    write_score_tables,
    write_tables,
)
from actsure.report.predictions import render_report
from actsure.report.summary_sections import insert_summary
from actsure.review.labelling import Labelling
from actsure.review.state import Review
from actsure.review.workspace import Workspace
from actsure.storage.results import (
    RUN_FILE,
    SEGMENTS_FILE,
    Run,
)
from actsure.storage.scores import SCORES_FILE
from actsure.study.files import list_stale_files, read_current_summary

# The pause after an update, as a multiple of its duration, keeps large directories responsive.
_BACKOFF_FACTOR = 4


@contextmanager
def _stage_update(review: Review) -> Iterator[tuple[Path, Run, Corrections]]:
    """Lock the run against other processes; yield a staging directory and the latest state."""
    with (
        lock_file(review.directory / RUN_FILE),
        create_staging_directory(review.directory) as staging_directory,
    ):
        with review.synchronise_state():
            run, corrections = review.run, review.corrections
        yield staging_directory, run, corrections


def update_tables(review: Review) -> list[str]:
    """Rewrite the tables and exports. Return the names of files skipped as edited by the user."""
    with _stage_update(review) as (staging_directory, run, corrections):
        predictions = review.segment_predictions
        if corrected := list(map(corrections.apply_to, predictions.values())):
            write_tables(staging_directory, corrected, run, corrections)
            write_export(staging_directory, corrected, run)
        rows = correct_scores(review.predicted_scores, run, corrections, predictions.__getitem__)
        if rows or review.predicted_scores:
            write_score_tables(staging_directory, rows)
        run = replace(run, reviewed=bool(corrections.decisions or corrections.score_decisions))
        stale_names = list_stale_files(review.directory, run)
        edited_names = replace_outputs(
            review.directory, staging_directory, run, [CHECKED_FILE, *stale_names]
        )
    has_same_scores = [row.score for row in rows] == review.predicted_scores
    ignored_names = {*stale_names, *([SCORES_FILE] if has_same_scores else [])}
    return [name for name in edited_names if name not in ignored_names]


def update_report(review: Review) -> list[str]:
    """Rewrite the report. Return its name if it was skipped."""
    with _stage_update(review) as (staging_directory, run, corrections):
        page = render_report(read_corrected_predictions(review.directory, run, corrections))
        if summary := read_current_summary(review.directory, run):
            page = insert_summary(page, summary)
        write_text(staging_directory / get_report_name(run), page)
        return replace_outputs(review.directory, staging_directory, run)


def update_labels(labelling: Labelling) -> list[str]:
    """Rewrite the segment table and the exports of a directory of labels."""
    directory = labelling.directory
    with lock_file(directory / RUN_FILE), create_staging_directory(directory) as staging_directory:
        with labelling.synchronise_state():
            run, corrections = labelling.read_current_run(), labelling.corrections
        annotations = build_rater_annotations(corrections, run.recordings, SEGMENTS_FILE, "manual")
        if annotations:
            write_annotations(annotations, staging_directory / SEGMENTS_FILE, "table")
        for name in run.export_formats if annotations else ():
            exported = [prepare_export(a, run.recordings[a.recording], name) for a in annotations]
            write_annotations(exported, staging_directory / name, name)
        return replace_outputs(directory, staging_directory, run, obsolete_names=run.files)


class BackgroundWriter[State: Workspace]:
    """Calls ``update`` once a new version has been stable for ``debounce_seconds``.

    ``error_messages`` describes what the last update could not write.
    """

    def __init__(
        self, workspace: State, update: Callable[[State], list[str]], debounce_seconds: float
    ) -> None:
        self._workspace, self._update, self._debounce_seconds = workspace, update, debounce_seconds
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll_version, daemon=True)
        self.error_messages: list[str] = []
        # After a crash, the outputs of a directory with decisions may be out of date.
        is_unreviewed = not (workspace.log.decisions or workspace.run.reviewed)
        self._written_version = workspace.version if is_unreviewed else None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        self.run()

    def run(self) -> None:
        with self._lock:
            if (version := self._workspace.version) == self._written_version:
                return
            try:
                edited_names = self._update(self._workspace)
            except (InputError, OSError) as error:
                self.error_messages = [
                    f"Decisions are saved, but the outputs are out of date: {error}. If a file is "
                    "open in another program, close it."
                ]
                return
            self._written_version = version
            message = (
                f"{format_names(edited_names, 3)} has been edited by hand, so the corrections are "
                "not applied to it. Move it elsewhere and restart the page to regenerate it."
            )
            self.error_messages = [message] if edited_names else []

    def _poll_version(self) -> None:
        version, backoff_seconds = None, 0.0
        while not self._stopped.wait(max(self._debounce_seconds, backoff_seconds)):
            start_time = time.monotonic()
            previous_version, version = version, self._workspace.version
            if version == previous_version:
                self.run()
            backoff_seconds = _BACKOFF_FACTOR * (time.monotonic() - start_time)
