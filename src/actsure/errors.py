"""Exception types, and the collection and formatting of problems and notes for the user."""

import difflib
import errno
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

logger = logging.getLogger("actsure")

_MAX_LISTED_PROBLEMS = 20
_MAX_LOGGED_NOTES = 12
_FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# PyTorch, oneDNN and CUDA's libraries report a failed allocation as a RuntimeError.
_ALLOCATION_FAILURE = re.compile(
    "out of memory|not enough memory|can(no|')t allocate memory|bad.alloc|ALLOC(ATION)?_FAILED",
    re.IGNORECASE,
)


class InputError(ValueError):
    """Invalid input or usage. The message states the location, the problem and the remedy."""


class OutOfMemoryError(MemoryError):
    """A failed allocation. The message names the processing step and the remedy."""


class DiskFullError(OSError):
    """Takes ``errno``, a complete message and the directory, as ``OSError`` does."""

    def __str__(self) -> str:
        return str(self.strerror)


@dataclass(frozen=True)
class Decision:
    """How a reader interpreted ``file``: the ``value`` of a ``subject`` such as "time unit"."""

    file: str
    subject: str
    value: str
    evidence: str


@dataclass
class Diagnostics:
    """Problems and notes, collected so that the user sees all of them at once.

    Attributes
    ----------
    problems
        Messages about invalid input. They are raised together as one ``InputError``.
    notes
        Messages about assumptions and omissions. They are logged.
    keep_going
        Whether `report_failures` collects the problems of a partly successful batch.
    decisions
        The readers' interpretations, which ``inspect`` shows.
    """

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    keep_going: bool = False
    decisions: list[Decision] = field(default_factory=list)

    def extend(self, other: Diagnostics) -> None:
        """Append the problems, notes and decisions of ``other``."""
        self.problems += other.problems
        self.notes += other.notes
        self.decisions += other.decisions

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Record an ``InputError`` as a problem, and continue after the block."""
        try:
            yield
        except InputError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def report_failures(self, problems: Sequence[str], *, has_results: bool) -> None:
        """Collect the ``problems`` of a batch if ``keep_going`` and ``has_results``; else raise."""
        if self.keep_going and has_results:
            self.problems += problems
        elif problems:
            raise_problems([*self.problems, *problems])

    def log_notes(self) -> list[str]:
        """Log the notes, remove them, and return them without duplicates."""
        notes = list(dict.fromkeys(self.notes))
        self.notes.clear()
        for message in notes[:_MAX_LOGGED_NOTES]:
            log_note(message)
        if len(notes) > _MAX_LOGGED_NOTES:
            log_note(f"`actsure inspect` lists {len(notes) - _MAX_LOGGED_NOTES} more notes.")
        return notes

    def raise_or_log(self) -> None:
        """Log the notes, then raise the problems as one ``InputError``."""
        self.log_notes()
        raise_problems(self.problems)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    is_allocator_error = isinstance(error, RuntimeError) and _ALLOCATION_FAILURE.search(str(error))
    return isinstance(error, MemoryError) or bool(is_allocator_error)


def is_disk_full(error: BaseException) -> bool:
    return _find_full_disk_errno(error) is not None


def _find_full_disk_errno(error: BaseException) -> int | None:
    """Also match the text (safetensors) and the exception's context (``torch.save``)."""
    for error_number in _FULL_DISK_ERRNOS:
        for candidate in (error, error.__context__):
            if getattr(candidate, "errno", None) == error_number or os.strerror(
                error_number
            ) in str(candidate):
                return error_number
    return None


@contextmanager
def explain_out_of_memory(activity: str) -> Iterator[None]:
    """Turn a failed allocation into an ``OutOfMemoryError``. The innermost ``activity`` wins."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemoryError) or not is_out_of_memory(error):
            raise
        size = re.search(r"allocate ([\d.]+ (bytes|[KMGTPE]iB))", str(error))
        request = f" ({size[1]} more were needed)" if size else ""
        if re.search("CUDA|CUBLAS|CUDNN|HIP|MPS", str(error)):
            memory, remedy = "GPU memory", "use --device cpu"
        else:
            memory, remedy = "memory", "use a machine or job with more memory"
        raise OutOfMemoryError(
            f"Out of {memory} while {activity}{request}. Give --jobs 1, split long recordings, "
            f"train at a lower --rate, or {remedy}. Finished features and epochs are kept."
        ) from error


@contextmanager
def explain_full_disk(
    directory: Path, remedy: str = "write to another disk", within: Path | None = None
) -> Iterator[None]:
    """Turn a full disk, quota or file size limit into a ``DiskFullError`` that names ``directory``.

    An inner block's error is re-raised, unless its path is inside the directory ``within``.
    """
    try:
        yield
    except Exception as error:
        error_number = _find_full_disk_errno(error)
        is_explained = isinstance(error, InputError) or (
            isinstance(error, DiskFullError)
            and not (within and Path(error.filename).is_relative_to(within.absolute()))
        )
        if error_number is None or is_explained:
            raise
        directory = directory.absolute()
        raise DiskFullError(
            error_number,
            f"Cannot write in {directory}: {os.strerror(error_number).lower()}. Free space "
            f"there, or {remedy}; then run the same command again.",
            str(directory),
        ) from error


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one ``InputError`` that lists ``problems``, unless it is empty."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        items = "".join(f"\n- {problem}" for problem in problems[:_MAX_LISTED_PROBLEMS])
        is_truncated = len(problems) > _MAX_LISTED_PROBLEMS
        hint = "\n`actsure inspect` lists them all." if is_truncated else ""
        raise InputError(f"{len(problems)} problems:{items}{hint}")


def log_note(message: str) -> None:
    """Log ``message`` as a warning on the ``actsure`` logger."""
    logger.warning("%s", message)


@contextmanager
def record_notes() -> Iterator[list[str]]:
    """Yield a list that receives each distinct note logged in the block. They are still logged."""
    notes: list[str] = []

    def record_note(record: logging.LogRecord) -> bool:
        if (message := record.getMessage()) not in notes:
            notes.append(message)
        return True

    logger.addFilter(record_note)
    try:
        yield notes
    finally:
        logger.removeFilter(record_note)


@contextmanager
def deduplicate_notes() -> Iterator[None]:
    """Log each distinct message only once in the block."""
    logged_messages: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_duplicate = record.getMessage() in logged_messages
        logged_messages.add(record.getMessage())
        return not is_duplicate

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Join ``names`` with commas, truncating after ``max_count`` items."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of ``candidates``, or an empty string."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_casefold, n=1)
    return f" Did you mean '{by_casefold[matches[0]]}'?" if matches else ""
