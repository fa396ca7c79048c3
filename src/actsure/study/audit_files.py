"""``audit.csv``, which lists the sampled spans, and ``audit.json``, which describes the draw."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from actsure.dataset.labels.audit import read_audit_spans
from actsure.errors import InputError, log_note
from actsure.io.tables.reader import read_table, write_table
from actsure.storage.results import AUDIT_FILE, AUDIT_PLAN_FILE, Run
from actsure.storage.schema import DocumentFormat, Schema
from actsure.study.audit_sampling import AuditSample

_ESTIMATOR_COLUMNS = ("stratum", "draw_index", "draw_probability")
AUDIT_COLUMNS = ("recording", "start", "end", "inclusion_probability", *_ESTIMATOR_COLUMNS)
_REMEDY = "Restore the file, or draw again with `actsure audit --overwrite`."


@dataclass(frozen=True)
class AuditPlan:
    """What was sampled. ``windows`` and ``strata`` are by recording."""

    seed: int
    span_seconds: float
    windows: Mapping[str, tuple[float, float]]
    strata: Mapping[str, int]


_PLAN_FORMAT = DocumentFormat(
    Schema(AuditPlan, seed="seed", span_seconds="span_seconds", windows="windows", strata="strata"),
    version=1,
)


def list_audit_rows(sample: AuditSample) -> list[tuple[object, ...]]:
    """Return the rows of ``audit.csv``. They name no treatment, so that a rater stays blind."""
    columns = (
        *sample.spans.T,
        sample.compute_inclusion_probabilities(),
        sample.strata,
        sample.draw_indices,
        sample.draw_probabilities,
    )
    return list(zip(sample.recordings, *(column.tolist() for column in columns), strict=True))


def write_audit(directory: Path, sample: AuditSample, plan: AuditPlan) -> None:
    _PLAN_FORMAT.write(directory / AUDIT_PLAN_FILE, plan)
    write_table(directory / AUDIT_FILE, AUDIT_COLUMNS, list_audit_rows(sample))


def list_archived_audits(directory: Path) -> list[Path]:
    """Return the directories that `archive_audit` wrote."""
    return sorted(directory.glob("previous/audit-*"))


def archive_audit(directory: Path) -> None:
    """Copy the audit to the first free ``previous/audit-<n>``, since labels may refer to it."""
    candidates = (directory / "previous" / f"audit-{index}" for index in count(1))
    archive = next(path for path in candidates if not path.exists())
    archive.mkdir(parents=True)
    for path in filter(Path.exists, (directory / AUDIT_FILE, directory / AUDIT_PLAN_FILE)):
        shutil.copyfile(path, archive / path.name)
    log_note(f"The earlier audit is kept in {archive}.")


def read_audit_plan(directory: Path) -> AuditPlan:
    path = directory / AUDIT_PLAN_FILE
    if not path.is_file():
        raise InputError(f"{path}, which describes {AUDIT_FILE}, is missing. {_REMEDY}")
    return _PLAN_FORMAT.read(path)


def read_audit_sample(directory: Path, run: Run) -> AuditSample | None:
    """Return the rows of ``audit.csv`` in the file's order, or ``None`` if it has none."""
    if not (spans := read_audit_spans(directory, run)):
        return None
    path = directory / AUDIT_FILE
    table = read_table(path, AUDIT_COLUMNS)
    columns = [c for name in _ESTIMATOR_COLUMNS if (c := table.find_column(name)) is not None]
    if len(columns) < len(_ESTIMATOR_COLUMNS):
        raise InputError(f"{path} needs the columns {', '.join(AUDIT_COLUMNS)}. {_REMEDY}")
    strata, draw_indices, probabilities = values = np.array(table.parse_numbers(*columns), float)
    first_rows = np.unique(values[:2], axis=1, return_index=True)[1]
    is_valid = (
        ((values[:2] >= 0) & (values[:2] < 2**31) & (values[:2] % 1 == 0)).all(0)
        & (probabilities > 0)
        & (probabilities <= 1)
        & np.isin(np.arange(len(spans)), first_rows)
    )
    if not is_valid.all():
        raise InputError(
            f"{table.format_location(int(is_valid.argmin()))} repeats a row, or has an invalid "
            f"value in {', '.join(_ESTIMATOR_COLUMNS)}. {_REMEDY}"
        )
    sample = AuditSample(
        [span.recording for span in spans],
        np.array([(span.selection.start, span.selection.end) for span in spans]),
        strata.astype(np.int64),
        draw_indices.astype(np.int64),
        probabilities,
    )
    row_counts = np.unique(sample.strata, return_counts=True)
    for stratum, row_count in zip(*row_counts, strict=True):
        if sample.draw_indices[sample.strata == stratum].max() >= row_count:
            raise InputError(
                f"{path} lacks rows of stratum {stratum} that precede others, so the rest is not "
                f"a random sample. Only the last rows may be removed. {_REMEDY}"
            )
    return sample
