"""A Dask cluster as an executor. Its workers must share the caller's file system."""

import asyncio
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from actsure import __version__
from actsure.core.defaults import DEFAULT_WORKER_TIMEOUT_SECONDS
from actsure.errors import InputError, log_note
from actsure.runtime.options import get_cache_directory

_CONNECT_TIMEOUT_SECONDS = 10
# Torch's seed and thread count, and the working directory, are process-wide.
_TASK_LOCK = threading.Lock()


class ClusterExecutor(Executor):
    """Sends tasks and results as bytes, so that Dask neither traverses nor rebuilds them."""

    def __init__(self, client: Any, address: str, worker_timeout: float) -> None:
        self._client, self._address, self._worker_timeout = client, address, worker_timeout
        self._no_workers_since: float | None = None

    def check_workers(self) -> None:
        """Call while tasks are pending: an adaptive cluster requests workers only for those."""
        if self._client.nthreads():
            self._no_workers_since = None
        elif self._no_workers_since is None:
            self._no_workers_since = time.monotonic()
            log_note(
                f"The cluster at {self._address} has no workers. Waiting up to "
                f"{self._worker_timeout:g} s for one to join."
            )
        elif time.monotonic() - self._no_workers_since > self._worker_timeout:
            raise TimeoutError(
                f"The cluster at {self._address} has had no workers for {self._worker_timeout:g} "
                f"s. Start one with `dask worker {self._address}`, or raise --worker-timeout if "
                "its jobs are queued. The same command resumes from what was finished."
            )

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        import cloudpickle

        task = cloudpickle.dumps(partial(fn, *args, **kwargs))
        environment = str(Path.cwd()), str(get_cache_directory().absolute()), __version__
        dask_future = self._client.submit(
            _run_in_caller_environment, task, *environment, pure=False
        )
        return asyncio.run_coroutine_threadsafe(
            self._fetch_result(dask_future), self._client.loop.asyncio_loop
        )

    async def _fetch_result(self, dask_future: Any) -> Any:
        """Dask's executor hangs if a finished result is lost and its recomputation fails."""
        return pickle.loads(await self._client.gather(dask_future, asynchronous=True))


def _run_in_caller_environment(
    task: bytes, working_directory: str, cache_directory: str, version: str
) -> bytes:
    import cloudpickle

    if version != __version__:
        raise InputError(
            f"A worker has actsure {__version__}, not {version}. Install that version."
        )
    for directory in (working_directory, cache_directory):
        if not Path(directory).is_dir():
            raise InputError(
                f"A worker cannot see {directory}. Run from a directory that all workers share, "
                "and set ACTSURE_CACHE to one."
            )
    with _TASK_LOCK, chdir(working_directory):
        os.environ["ACTSURE_CACHE"] = cache_directory
        return bytes(cloudpickle.dumps(pickle.loads(task)()))


@contextmanager
def connect_cluster(address: str, worker_timeout: float | None) -> Iterator[ClusterExecutor]:
    """Connect to a scheduler. Dask reruns a lost worker's tasks; exiting cancels pending ones."""
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError:
        raise InputError("--scheduler needs Dask. Install actsure's extra: `.[dask]`.") from None
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one, and give its address as "
            "tcp://HOST:PORT."
        ) from error
    with client:
        try:
            yield ClusterExecutor(client, address, worker_timeout or DEFAULT_WORKER_TIMEOUT_SECONDS)
        except (KilledWorker, CancelledError, CommClosedError) as error:
            raise OSError(
                f"The cluster at {address} stopped, or its workers died repeatedly, most likely "
                "for lack of memory. The same command resumes from what was finished."
            ) from error
