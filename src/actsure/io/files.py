"""File access: text decoding, atomic writes, portable names and output path checks."""

import json
import os
import re
import stat
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from itertools import filterfalse
from operator import attrgetter
from pathlib import Path
from typing import Any

from actsure.errors import InputError, explain_full_disk, log_note
from actsure.runtime.options import get_cache_directory
from actsure.runtime.scratch import create_run_directory, remove_stale_directories

MAX_TEXT_BYTES = 2 * 1024**3
NUL_PADDING_NOTE = "ends in NUL bytes, and is read up to its last complete line."
_MAX_NAME_BYTES = 240
_NON_ASCII_BYTES = bytes(range(128, 256))
# Windows reserves device names, regardless of the suffix.
_HIDDEN_OR_DEVICE_NAME = re.compile(
    r"\.|(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d\xb9\xb2\xb3]) *(\.|$)", re.I
)
_RETRY_DELAY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0)
_TEMPORARY_PREFIX = ".actsure-draft-"
_TEMPORARY_EXPIRY_SECONDS = 24 * 3600

_STAGING_PREFIX = ".actsure-"
# What a parser raises on content with an unexpected structure.
_STRUCTURE_ERRORS = (
    *(LookupError, TypeError, AttributeError, ValueError),
    *(ArithmeticError, RecursionError, StopIteration),
)


@contextmanager
def reject_malformed(
    problem: str, remedy: str, *error_types: type[BaseException]
) -> Generator[None]:
    """Raise ``InputError`` if the block fails on a file's structure, or with ``error_types``."""
    rejected_types: tuple[type[BaseException], ...] = (*_STRUCTURE_ERRORS, *error_types)
    try:
        yield
    except InputError, PermissionError, KeyboardInterrupt, SystemExit:
        raise
    except rejected_types as error:
        is_internal = isinstance(error, TypeError | AttributeError | IndexError | StopIteration)
        cause = "a value is invalid" if is_internal else str(error).strip()[:200]
        suffix = " is missing" if isinstance(error, KeyError) else ""
        raise InputError(f"{problem} ({cause}{suffix}). {remedy}") from error


def check_file(path: Path) -> int:
    """Check that ``path`` is a non-empty file, and return its size in bytes."""
    try:
        status = path.stat()
    except PermissionError:
        raise
    except OSError, ValueError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a directory. Specify a file.")
    if status.st_size == 0:
        raise InputError(f"{path} is empty. Export or copy it again.")
    return status.st_size


def _decode_with_encoding(
    content: bytes, source: object, *, is_prefix: bool = False
) -> tuple[str, str | None]:
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    # A logger that allocates its file in advance leaves NUL bytes after the last line.
    if (text := decoded.unicode_markup) and text.endswith("\0"):
        lines, _, partial_line = text.rstrip("\0").rpartition("\n")
        text = f"{lines}\n" if lines and (is_prefix or not partial_line) else text
    return validate_text(text, source), decoded.original_encoding


def validate_text(text: str | None, source: object) -> str:
    if text is None or "\0" in text:
        raise InputError(
            f"{source} contains bytes that are not text: it is damaged, or has a binary format "
            "that is not supported. Export it again, as CSV or other UTF-8 text."
        )
    return text


def decode_bytes(content: bytes, source: object) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252 bytes, removing the byte order mark."""
    return _decode_with_encoding(content, source)[0]


def decode_json(text: str, location: object, **options: Any) -> Any:
    problem = f"{location} is not valid JSON: it is malformed, truncated or nested too deeply"
    with reject_malformed(problem, "Export it again."):
        return json.loads(text, **options)


def read_prefix(path: Path, size: int) -> tuple[str, str | None]:
    """Return the first ``size`` bytes as text, and their encoding."""
    with path.open("rb") as stream:
        content = stream.read(size)
    if len(content) == size and b"\0" not in content:  # UTF-16 splits at a code unit.
        content = content.rstrip(_NON_ASCII_BYTES)  # A partial character breaks encoding detection.
    return _decode_with_encoding(content, path, is_prefix=True)


def read_text(path: Path) -> str:
    if check_file(path) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of 2 GiB for a text file. Split it.")
    text = decode_bytes(content := path.read_bytes(), path)
    if content.endswith(b"\0\0"):
        log_note(f"{path} {NUL_PADDING_NOTE}")
    return text


def read_lines(source: object, text: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield the location and content of each non-empty line of ``text``, or else of the file."""
    lines = (read_text(Path(str(source))) if text is None else text).splitlines()
    for line_number, line in enumerate(lines, 1):
        if content := line.strip().strip(",;").strip():  # Spreadsheets pad rows with separators.
            yield f"{source}, line {line_number}", content


def list_files(directory: Path) -> list[Path]:
    """List a directory's files by name, excluding hidden files and Office lock files."""
    paths = (path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    return sorted(filterfalse(Path.is_dir, paths), key=attrgetter("name"))


@contextmanager
def write_atomically(path: Path) -> Generator[Path]:
    """Yield a temporary path that replaces ``path`` when the block succeeds."""
    is_cached = path.is_relative_to(get_cache_directory())
    remedy = "set ACTSURE_CACHE to another disk" if is_cached else "choose another output"
    with explain_full_disk(path.parent, remedy):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_expired_temporary_files(path.parent)
        temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex}{path.suffix}")
        try:
            yield temporary_path
            with temporary_path.open("rb+") as stream:
                os.fsync(stream.fileno())
            replace_file(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


@cache
def _remove_expired_temporary_files(directory: Path) -> None:
    """Remove files left by killed processes. Cached, to list each directory once per process."""
    for temporary_path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            if time.time() - temporary_path.stat().st_mtime > _TEMPORARY_EXPIRY_SECONDS:
                temporary_path.unlink()


def replace_file(new_path: Path, path: Path) -> None:
    """Replace ``path``, with retries: on Windows this fails while either file is open elsewhere."""
    for delay in _RETRY_DELAY_SECONDS:
        with suppress(PermissionError):
            new_path.replace(path)
            return
        time.sleep(delay)
    new_path.replace(path)


def lock_file(path: Path) -> AbstractContextManager[object]:
    """Return an exclusive lock on ``path`` across processes and threads, released on a crash."""
    from filelock import FileLock

    return FileLock(path.with_name(f".{path.name}.lock"))


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def escape_file_name(text: str) -> str:
    """Percent-encode a track or recording name as a portable path component."""
    name = re.sub(r'[<>:"/\\|?*%\0-\x1f]', lambda match: f"%{ord(match[0]):02X}", text)
    if len(name.encode(errors="replace")) > _MAX_NAME_BYTES:
        raise InputError(f"'{text[:60]}...' is too long for a file name. Shorten it.")
    if _HIDDEN_OR_DEVICE_NAME.match(name):
        return f"%{ord(name[0]):02X}{name[1:]}"
    return name or "%00"


def escape_directory_name(text: str) -> str:
    """Like ``escape_file_name``, but also encode a trailing dot or space, which Windows drops."""
    name = escape_file_name(text)
    return f"{name[:-1]}%{ord(name[-1]):02X}" if name[-1] in ". " else name


def check_writable(directory: Path) -> Path:
    """Check that ``directory`` or its nearest existing ancestor is writable, and return that."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, not a directory. Choose another output.")
    # Create a directory: on Windows, os.access always succeeds and tempfile retries indefinitely.
    probe_directory = existing / f".{uuid.uuid4().hex}"
    try:
        probe_directory.mkdir()
    except OSError as error:
        raise InputError(
            f"{existing} cannot be written to ({error.strerror}). Choose another output."
        ) from error
    probe_directory.rmdir()
    return existing


def check_output(path: Path, overwrite: bool) -> None:
    """Check that the file ``path`` can be written, and is new unless ``overwrite`` is set."""
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Specify an output file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists already. Choose another name, or give --overwrite.")


@contextmanager
def create_staging_directory(directory: Path) -> Generator[Path]:
    """Yield a hidden directory from which complete files can be moved to ``directory``.

    ``tempfile`` is not used: on Windows, its files stay inaccessible to other users after a move.
    """
    parent = check_writable(directory)
    # A killed run staged in a parent directory if the output directory did not exist yet.
    remove_stale_directories(parent.absolute().parent, _STAGING_PREFIX)
    with create_run_directory(parent, _STAGING_PREFIX, 0o777, "choose another output") as staging:
        yield staging
