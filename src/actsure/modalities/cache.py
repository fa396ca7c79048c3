"""The feature cache: content-addressed entries, and least-recently-used eviction with leases.

A job reads its entries long after it has looked them up. So each process lists its entries in a
lease file, which it keeps locked until it exits, and eviction skips the entries of live leases.
"""

import atexit
import hashlib
import json
import math
import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from actsure.core.features import FeatureRecipe, Features
from actsure.errors import InputError
from actsure.io.files import check_file, write_text
from actsure.runtime.options import get_cache_directory
from actsure.storage.features import FEATURE_RECIPE_SCHEMA, read_array

_DEFAULT_LIMIT_GB = 20
# File locks may not work across hosts, so another host's lease expires by age.
_REMOTE_LEASE_TIMEOUT_SECONDS = 30 * 24 * 3600
# Only files with these names are ever deleted.
_ENTRY_NAME = re.compile(r"([0-9a-f]{32})\.(npz|\d+\.part)")
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
_LEASE_DIRECTORY = ".leases"
_MIN_MEMOISED_FILE_BYTES = 32 * 1024**2

_lease_paths: dict[Path, Path] = {}  # This process's lease for each cache directory.


def get_size_limit() -> float:
    """Return ``ACTSURE_CACHE_LIMIT_GB`` in bytes."""
    value = os.environ.get("ACTSURE_CACHE_LIMIT_GB") or _DEFAULT_LIMIT_GB
    try:
        gigabytes = float(value)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"ACTSURE_CACHE_LIMIT_GB is '{value}'. Set it to a number, such as 20.")
    return gigabytes * 1e9


def lease_entry(entry: Path) -> None:
    """Protect ``entry`` from eviction until this process exits, and mark it as recently used."""
    get_size_limit()  # An invalid value is reported before any work.
    with suppress(OSError):  # The entry may not exist yet, and the cache may be read-only.
        directory = entry.parent.absolute()
        if directory not in _lease_paths or not _lease_paths[directory].exists():
            _lease_paths[directory] = _acquire_lease(directory)
        with _lease_paths[directory].open("a", encoding="ascii") as stream:
            stream.write(f"{entry.stem}\n")
    with suppress(OSError):
        os.utime(entry)


def evict_entries(directory: Path) -> None:
    """Delete the least recently used entries that have no lease, down to the size limit."""
    files = []
    for path in directory.glob("*"):
        with suppress(OSError):
            if name_match := _ENTRY_NAME.fullmatch(path.name):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path, name_match))
    excess_bytes = sum(size for _, size, _, _ in files) - get_size_limit()
    leased_keys = _read_leased_keys(directory / _LEASE_DIRECTORY)
    for last_used, size, path, name_match in sorted(files, key=lambda file: file[0]):
        if excess_bytes <= 0:
            break
        with suppress(OSError):
            # A changed time means that a job leased the entry after the leases were read.
            if name_match[1] not in leased_keys and path.stat().st_mtime == last_used:
                path.unlink()
                excess_bytes -= size


def _acquire_lease(directory: Path) -> Path:
    lease_path = directory / _LEASE_DIRECTORY / f"{_HOST_ID}-{uuid.uuid4().hex}.lease"
    lock = _create_lock(lease_path)
    lock.acquire()
    atexit.register(_release_lease, lease_path, lock, os.getpid())
    return lease_path


def _release_lease(lease_path: Path, lock: FileLock, owner_pid: int) -> None:
    """Evict first, so that a data set larger than the limit stays cached for the next command."""
    if os.getpid() == owner_pid:
        with suppress(OSError, InputError):
            evict_entries(lease_path.parent.parent)
        lock.release()
        _delete_lease(lease_path)


def _read_leased_keys(lease_directory: Path) -> set[str]:
    """Return the keys in live leases, and delete the leases of processes that were killed."""
    keys: set[str] = set()
    for lease_path in lease_directory.glob("*.lease"):
        with suppress(FileNotFoundError):
            if _is_lease_live(lease_path):
                keys.update(lease_path.read_text("ascii", "replace").split())
            else:
                _delete_lease(lease_path)
    return keys


def _is_lease_live(lease_path: Path) -> bool:
    if not lease_path.name.startswith(_HOST_ID):
        return time.time() - lease_path.stat().st_mtime < _REMOTE_LEASE_TIMEOUT_SECONDS
    with suppress(OSError), _create_lock(lease_path):
        return False
    return True


def _create_lock(lease_path: Path) -> FileLock:
    return FileLock(lease_path.with_suffix(".lock"), timeout=0, thread_local=False)


def _delete_lease(lease_path: Path) -> None:
    with suppress(OSError):
        lease_path.unlink()
        lease_path.with_suffix(".lock").unlink()


def compute_file_hash(path: Path) -> str:
    """Return the file's SHA-256. That of a large file is memoised until the file changes."""
    check_file(path)
    status = path.stat()
    if status.st_size < _MIN_MEMOISED_FILE_BYTES:
        return _hash_file(path)
    state = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return memoise_text("hashes", state, "[0-9a-f]{64}", partial(_hash_file, path))


def memoise_text(category: str, key: object, pattern: str, compute: Callable[[], str]) -> str:
    """Return ``compute()``, cached on disk. A value not matching ``pattern`` is recomputed."""
    path = get_cache_directory() / category / hash_json(key)
    with suppress(OSError):
        if re.fullmatch(pattern, text := path.read_text("ascii", "replace")):
            return text
    text = compute()
    with suppress(OSError):
        write_text(path, text)
    return text


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def get_feature_entry(file_hash: str, recipe: FeatureRecipe, conditions: object) -> Path:
    """Return the entry for a file's features, which also depend on ``conditions``."""
    return get_entry_path([file_hash, FEATURE_RECIPE_SCHEMA.encode(recipe), conditions])


def read_cached_features(entry: Path) -> Features:
    features = read_array(entry)
    if not isinstance(features, Features):
        raise InputError(f"The cache entry {entry} has no timestamps. Delete it, and run again.")
    return features


def get_entry_path(key: object) -> Path:
    """Return the cache entry for ``key``. It is not evicted while this process runs."""
    entry = get_cache_directory() / "features" / f"{hash_json(key)[:32]}.npz"
    lease_entry(entry)
    return entry


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the file.") from error
