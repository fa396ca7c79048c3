"""The files of a summary in an output directory, and whether they are still current."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import msgspec

from actsure.io.files import write_text
from actsure.io.tables.reader import write_table
from actsure.storage.results import AUDIT_FILE, CORRECTIONS_FILE, Run
from actsure.study.results import Summary

_JSON_FILE = "summary.json"
_TABLE_NAMES = ("summary", "comparison", "means", "subjects", "transitions")
SUMMARY_FILES = (*(f"{name}.csv" for name in _TABLE_NAMES), _JSON_FILE)


@dataclass(frozen=True)
class _SavedSummary:
    """A cache for the report. One that cannot be decoded counts as stale."""

    input_digest: str
    summary: Summary


def compute_input_digest(directory: Path, run: Run) -> str:
    """Identify the predictions, corrections and audit from which a summary is computed."""
    checksums = {
        name: checksum
        for name, checksum in run.files.items()
        if name.startswith("frames/") or name == "scores.json"
    }
    digest = hashlib.sha256(json.dumps(checksums, sort_keys=True).encode())
    for path in (directory / CORRECTIONS_FILE, directory / AUDIT_FILE):
        digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()


def write_summary(directory: Path, summary: Summary, input_digest: str) -> None:
    """Write the tables, and the copy that `read_current_summary` reads."""
    for name, (header, rows) in summary.get_tables().items():
        write_table(directory / f"{name}.csv", header, rows)
    content = msgspec.json.encode(_SavedSummary(input_digest, summary))
    write_text(directory / _JSON_FILE, content.decode())


def read_current_summary(directory: Path, run: Run) -> Summary | None:
    """Return the saved summary, or ``None`` if there is none or its inputs have changed."""
    try:
        saved = msgspec.json.decode((directory / _JSON_FILE).read_bytes(), type=_SavedSummary)
    except FileNotFoundError, msgspec.DecodeError:
        return None
    return saved.summary if saved.input_digest == compute_input_digest(directory, run) else None


def list_stale_files(directory: Path, run: Run) -> tuple[str, ...]:
    """Return `SUMMARY_FILES` if a summary was saved and is no longer current."""
    is_stale = (directory / _JSON_FILE).exists() and not read_current_summary(directory, run)
    return SUMMARY_FILES if is_stale else ()
