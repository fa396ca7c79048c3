"""Numba compilation on first call, with a disk cache that is locked and verified."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock

Function = Callable[..., Any]


@contextmanager
def _verify_cache(directory: Path, function: Function) -> Iterator[None]:
    """Lock Numba's files for ``function``, and delete them unless they match their checksum."""
    name = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}"
    name = name.replace("<", "").replace(">", "")  # As Numba names its files.
    checksum_path = directory / f"{name}.checksum"

    def list_files() -> list[Path]:
        return sorted(directory.glob(f"{name}-*.nb[ic]"))

    def compute_checksum() -> bytes:
        return repr([zlib.crc32(path.read_bytes()) for path in list_files()]).encode()

    with FileLock(directory / f"{name}.lock"):
        expected_checksum = checksum_path.read_bytes() if checksum_path.exists() else None
        if compute_checksum() != expected_checksum:
            for path in list_files():
                path.unlink()
        yield
        if (checksum := compute_checksum()) != expected_checksum:
            checksum_path.write_bytes(checksum)


def jit_compile(**options: Any) -> Callable[[Function], Function]:
    """Like ``numba.njit(cache=True, nogil=True, **options)``, for functions called from Python.

    Numba's cache fails at import on a read-only or full disk. Two processes that compile
    concurrently, for different types or CPUs, can each load the other's machine code. It also
    loads a corrupt cache file unchecked, which raises an arbitrary error or crashes the process.
    """

    def decorate(function: Function) -> Function:
        @cache
        def compile_for_types(*types: Any) -> Any:
            try:
                dispatcher = numba.njit(cache=True, nogil=True, **options)(function)
                with _verify_cache(Path(dispatcher.stats.cache_path), function):
                    dispatcher.compile(types)
            except OSError, RuntimeError:
                return numba.njit(nogil=True, **options)(function)
            return dispatcher

        @wraps(function)
        def call_compiled(*arguments: Any) -> Any:
            return compile_for_types(*map(numba.typeof, arguments))(*arguments)

        return call_compiled

    return decorate
