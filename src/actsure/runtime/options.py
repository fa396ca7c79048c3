"""The options for where work runs, the cache directory, and process-wide settings."""

import atexit
import ctypes
import gc
import os
import platform
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from actsure.errors import InputError

Precision = Literal["auto", "float32", "bfloat16"]

# glibc's mallopt parameters, and the limit up to which it raises the second by itself.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_MMAP_THRESHOLD = 2**25

_is_dedicated_process = False


@dataclass(frozen=True)
class Runtime:
    """Where and how tasks run.

    Attributes
    ----------
    threads, jobs
        The threads per process, and the process count. ``None`` derives them from the core count.
    scheduler, worker_timeout
        The address of a Dask scheduler, and how many seconds its cluster may have no workers.
    """

    device: str = "auto"
    precision: Precision = "auto"
    threads: int | None = None
    jobs: int | None = None
    scheduler: str | None = None
    worker_timeout: float | None = None

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise InputError(f"--precision is '{self.precision}'. Use auto, float32 or bfloat16.")
        for option, value in (("--threads", self.threads), ("--jobs", self.jobs)):
            if value is not None and value < 1:
                raise InputError(f"{option} is {value}. Give 1 or more.")
        if self.worker_timeout is not None:
            if not self.scheduler:
                raise InputError("--worker-timeout needs --scheduler. Add that, or leave it out.")
            if not self.worker_timeout > 0:
                raise InputError(
                    f"--worker-timeout is {self.worker_timeout}. Give a positive number of seconds."
                )

    def check_network_options(self, has_network: bool) -> None:
        """Without a network, reject any ``device`` but the CPU and any precision but float32."""
        for option, value, actual in (
            ("--device", self.device, "cpu"),
            ("--precision", self.precision, "float32"),
        ):
            if not has_network and value not in ("auto", actual):
                raise InputError(
                    f"{option} {value} applies only to segmenters and to neural video encoders, "
                    f"and this command runs neither: it uses {actual}. Leave the option out."
                )


def get_cache_directory() -> Path:
    """Return ``ACTSURE_CACHE``, or the platform's user cache directory."""
    import platformdirs

    return Path(os.environ.get("ACTSURE_CACHE") or platformdirs.user_cache_path("actsure"))


@cache
def compute_code_checksum() -> int:
    """Checksum actsure's source, for cache keys that must change with the code."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return zlib.crc32(b"".join(map(Path.read_bytes, sources)))


def configure_dedicated_process() -> None:
    """Enable process-wide tuning, for the command line and workers only."""
    global _is_dedicated_process
    _is_dedicated_process = True
    # Scanning torch's objects for reference cycles would take a second.
    gc.set_threshold(20_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # torch.optim imports Triton where it is installed, which prints a leak report if it is frozen.
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """In a dedicated process, stop glibc from unmapping tensors that the next step reallocates."""
    if not _is_dedicated_process or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    mallopt(_M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)
        release_freed_memory()


def release_freed_memory() -> None:
    """Return glibc's free heap pages to the operating system. This changes no setting."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
