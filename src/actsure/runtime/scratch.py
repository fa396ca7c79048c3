"""Temporary directories of one run, and the removal of stale ones left by a killed run."""

import re
import shutil
import socket
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from actsure.errors import explain_full_disk
from actsure.runtime.options import Runtime, get_cache_directory

# File locks may not work across hosts, so another host's directory must also be this old.
_OTHER_HOST_EXPIRY_SECONDS = 30 * 24 * 3600


@contextmanager
def create_scratch_directory(runtime: Runtime) -> Iterator[Path]:
    """Yield a private directory that every worker can access."""
    if runtime.scheduler:
        parent = get_cache_directory().absolute()
        prefix, variable = "actsure-cluster-", "ACTSURE_CACHE"
    else:
        parent, prefix, variable = Path(tempfile.gettempdir()), "actsure-run-", "TMPDIR"
    with create_run_directory(parent, prefix, 0o700, f"set {variable} to another disk") as scratch:
        yield scratch


@contextmanager
def create_run_directory(parent: Path, prefix: str, mode: int, remedy: str) -> Iterator[Path]:
    """Yield a new directory, locked until it is removed. Stale ones are removed first.

    ``remedy`` completes the error message for a full disk.
    """
    remove_stale_directories(parent, prefix)
    directory = parent / f"{prefix}{uuid.uuid4().hex[:12]}-{_get_host_id()}"
    with explain_full_disk(parent, remedy, within=directory), ExitStack() as stack:
        with suppress(OSError):  # On a disk without locks, no other run can lock and remove it.
            stack.enter_context(_lock_directory(directory))
        directory.mkdir(mode, parents=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)  # Windows keeps files that are mapped.


def remove_stale_directories(parent: Path, prefix: str) -> None:
    """Remove the run directories in ``parent`` whose lock no process holds."""
    pattern = re.compile(re.escape(prefix) + r"[0-9a-f]{8,}(?:-(?P<host_id>[0-9a-f]{8}))?")
    for directory in parent.glob(f"{prefix}*"):
        if match := pattern.fullmatch(directory.name):
            with suppress(OSError):
                age_seconds = time.time() - directory.stat().st_mtime
                is_local = match["host_id"] in (None, _get_host_id())
                if is_local or age_seconds > _OTHER_HOST_EXPIRY_SECONDS:
                    with _lock_directory(directory):
                        shutil.rmtree(directory)


def _get_host_id() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Raises ``OSError`` if a live run holds the lock, which is taken before ``mkdir``."""
    path = directory.with_name(f"{directory.name}.lock")
    lock = FileLock(path, timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            path.unlink()
