"""Running independent tasks in parallel: in this process, in local workers or on a Dask cluster.

Tasks run in single-threaded processes, since torch's thread pool slows down severely when
another process occupies a core.
"""

import atexit
import logging
import multiprocessing
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import loky
import numpy as np
from filelock import FileLock, Timeout

from actsure.errors import InputError, deduplicate_notes, log_note, logger
from actsure.runtime.options import Runtime, configure_dedicated_process, release_freed_memory
from actsure.runtime.progress import ProgressCallback, make_subtask_callback, show_progress
from actsure.runtime.scratch import create_scratch_directory

type Task[Result] = Callable[[ProgressCallback], Result]

_MIN_ELAPSED_SECONDS = 1.0
_MIN_REMAINING_SECONDS = 2.0
_POLL_INTERVAL_SECONDS = 0.2
# A float32 array: the progress of each task, then a flag that lets workers claim tasks.
_STATUS_FILE_NAME = "status"


def allocate_cores(runtime: Runtime, task_count: int) -> tuple[int, int]:
    """Return the job count and the threads per job. Threads, and so results, ignore ``jobs``."""
    core_count = loky.cpu_count(only_physical_cores=True)
    default_threads = 1 if runtime.scheduler else max(1, core_count // max(1, task_count))
    threads = runtime.threads or default_threads
    return min(task_count, runtime.jobs or max(1, core_count // threads)), threads


def run_tasks[Result](
    tasks: Sequence[Task[Result]],
    runtime: Runtime,
    description: str,
    *,
    max_jobs: int | None = None,
    uses_device: bool = False,
) -> list[Result]:
    """Run picklable tasks under one progress bar, and return their results in order.

    With ``runtime.jobs`` or ``runtime.scheduler``, all tasks go to workers. Otherwise this process
    runs them in order, and local workers join it after one second, unless the measured progress
    predicts less than two more seconds. So a task must give the same result in any process.

    Parameters
    ----------
    max_jobs
        Limits the local processes, and so the memory, unless ``runtime.jobs`` is set.
    uses_device
        Whether the tasks compute on ``runtime.device``, whose GPUs then limit the processes.
    """
    job_count = allocate_cores(runtime, len(tasks))[0]
    if max_jobs and not runtime.jobs:
        job_count = min(job_count, max_jobs)
    gpu_slots: list[int] = []
    if uses_device and job_count > 1 and not runtime.scheduler:
        from actsure.runtime.devices import allocate_gpu_slots

        gpu_slots = allocate_gpu_slots(runtime.device, runtime.jobs)
        job_count = min(job_count, len(gpu_slots) or job_count)
    with show_progress(description) as report:
        if not tasks or (job_count == 1 and not runtime.scheduler):
            return [
                task(make_subtask_callback(report, index, len(tasks)))
                for index, task in enumerate(tasks)
            ]
        with create_scratch_directory(runtime) as directory, deduplicate_notes():
            dispatcher = _Dispatcher(tasks, directory, report, is_local=not runtime.scheduler)
            start_pool = partial(_start_pool, description, directory)
            if runtime.scheduler:
                from actsure.runtime.cluster import connect_cluster

                with connect_cluster(runtime.scheduler, runtime.worker_timeout) as cluster:
                    dispatcher.dispatch_tasks(
                        cluster, runtime.jobs or len(tasks), cluster.check_workers
                    )
            elif runtime.jobs:
                release_freed_memory()
                with start_pool(job_count, gpu_slots) as pool:
                    dispatcher.dispatch_tasks(pool, len(tasks))
            else:
                # This process has the first GPU slot. Each worker has a second task queued.
                pool_context = start_pool(job_count - 1, gpu_slots[1:])
                dispatcher.run_in_caller(pool_context, 2 * (job_count - 1))
            return [dispatcher.results[index] for index in range(len(tasks))]


class _DispatchError(BaseException):
    """Unwinds the caller's task when a worker has failed. Tasks do not catch ``BaseException``."""


class _Dispatcher[Result]:
    """Submits tasks to workers and collects their results.

    A local process claims a task just before running it. A worker that is still importing
    modules therefore never delays a task that the caller is ready to run.
    """

    def __init__(
        self,
        tasks: Sequence[Task[Result]],
        directory: Path,
        report: ProgressCallback,
        is_local: bool,
    ) -> None:
        self.results: dict[int, Result] = {}
        self._tasks, self._directory, self._report = tasks, directory, report
        self._is_local = is_local
        self._status = np.zeros(len(tasks) + 1, np.float32)
        if is_local:
            # Write the file first: mapping a sparse file causes SIGBUS on a full disk.
            (directory / _STATUS_FILE_NAME).write_bytes(self._status.data)
            self._status = np.memmap(directory / _STATUS_FILE_NAME, np.float32, "r+")
        self._caller_index = -1
        self._caller_exit: Future[None] = Future()
        self._needs_workers = True
        self._baseline_time, self._baseline_progress = time.monotonic(), 0.0

    def run_in_caller(
        self, pool_context: AbstractContextManager[Executor], max_pending: int
    ) -> None:
        """Run tasks in this thread, while another thread starts workers if they are needed."""

        def report_progress(index: int, fraction: float) -> None:
            self._status[index] = fraction
            if supervisor.done() and supervisor.exception():
                raise _DispatchError

        self._needs_workers = False
        with ThreadPoolExecutor(1) as thread:
            supervisor = thread.submit(self._supervise_workers, pool_context, max_pending)
            try:
                with suppress(_DispatchError):
                    for index, task in enumerate(self._tasks):
                        self._caller_index = index
                        if _claim_task(self._directory, index):
                            self.results[index] = task(partial(report_progress, index))
                            report_progress(index, 1)
                    if len(self.results) < len(self._tasks):
                        supervisor.result()
            finally:
                self._caller_exit.set_result(None)
            if len(self.results) < len(self._tasks):
                supervisor.result()

    def _supervise_workers(
        self, pool_context: AbstractContextManager[Executor], max_pending: int
    ) -> None:
        start_time = time.monotonic()
        while not wait([self._caller_exit], _POLL_INTERVAL_SECONDS).done:
            if (
                self._update_progress()
                and time.monotonic() - start_time >= _MIN_ELAPSED_SECONDS
                and self._caller_index + 1 < len(self._tasks)
            ):
                with pool_context as pool:
                    self.dispatch_tasks(pool, max_pending)
                return

    def _update_progress(self) -> bool:
        """Report the progress, and return whether workers should take tasks.

        The rate is measured from the first progress on, which excludes imports and compilation.
        """
        now, progress = time.monotonic(), float(self._status[:-1].mean())
        self._report(progress)
        if self._baseline_progress == 0:
            self._baseline_time, self._baseline_progress = now, progress
        gain, elapsed = progress - self._baseline_progress, now - self._baseline_time
        is_long = (1 - progress) * elapsed >= _MIN_REMAINING_SECONDS * gain
        self._status[-1] = use_workers = self._needs_workers or is_long
        return use_workers

    def dispatch_tasks(
        self, executor: Executor, max_pending: int, check_workers: Callable[[], None] = lambda: None
    ) -> None:
        """Keep ``max_pending`` tasks submitted, until all have results or the caller exits."""
        queued_indices = deque(range(len(self._tasks)))
        pending: dict[Future[Any], int] = {}
        while len(self.results) < len(self._tasks) and not self._caller_exit.done():
            use_workers = self._update_progress()
            while use_workers and queued_indices and len(pending) < max_pending:
                if (index := queued_indices.popleft()) > self._caller_index:
                    arguments = self._tasks[index], index, self._directory, self._is_local
                    pending[executor.submit(_run_task, *arguments)] = index
            completed = wait([*pending, self._caller_exit], _POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
            for future in completed.done & pending.keys():
                index = pending.pop(future)
                if (
                    isinstance(future.exception(), pickle.PicklingError)
                    and self._caller_index >= 0
                    and not _get_claim_path(self._directory, index).exists()
                ):
                    continue  # The task cannot be sent, so the caller runs it.
                if (outcome := future.result()) is None:
                    queued_indices.appendleft(index)
                    continue
                self.results[index], notes = outcome
                self._status[index] = 1
                self._needs_workers = True  # Their start-up cost is paid.
                for note in notes:
                    log_note(note)
            if pending and not completed.done:
                check_workers()


def _get_claim_path(directory: Path, index: int) -> Path:
    return directory / f"claim-{index}"


def _claim_task(directory: Path, index: int) -> bool:
    """Return ``True`` in exactly one of the processes that call this for ``index``."""
    try:
        _get_claim_path(directory, index).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@contextmanager
def _start_pool(
    description: str, directory: Path, worker_count: int, gpu_slots: Sequence[int]
) -> Iterator[Executor]:
    arguments = os.getpid(), directory, gpu_slots
    pool = loky.ProcessPoolExecutor(
        worker_count, initializer=_initialise_worker, initargs=arguments
    )
    try:
        yield pool
    except BrokenExecutor as error:
        raise OSError(
            f"A worker process was killed while {description.lower()} with {worker_count} "
            "workers, most likely for lack of memory. Run the same command with fewer --jobs: "
            "it resumes from what was finished."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _initialise_worker(parent_pid: int, directory: Path, gpu_slots: Sequence[int]) -> None:
    def exit_with_parent() -> None:
        """A parent that is killed cannot stop its workers."""
        if os.name == "nt" and (parent := multiprocessing.parent_process()):
            parent.join()  # On Windows, getppid() does not change when the parent exits.
        else:
            while os.getppid() == parent_pid:
                time.sleep(1)
        os._exit(1)

    configure_dedicated_process()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    if gpu_slots:
        _claim_gpu_slot(directory, gpu_slots)


def _claim_gpu_slot(directory: Path, gpu_slots: Sequence[int]) -> None:
    """Lock the first free slot until exit, so that a replacement worker inherits its GPU."""
    from actsure.runtime.devices import assign_gpu

    for slot_index, gpu_index in enumerate(gpu_slots):
        lock = FileLock(directory / f"gpu-slot-{slot_index}.lock", timeout=0)
        with suppress(Timeout):
            lock.acquire()
            atexit.register(lock.release)
            assign_gpu(gpu_index)
            return


def _run_task(
    task: Task[Any], index: int, directory: Path, is_local: bool
) -> tuple[Any, list[str]] | None:
    """In a worker: return the result and the notes to log, or ``None`` if not claimed."""
    notes: list[str] = []

    def capture_note(record: logging.LogRecord) -> bool:
        notes.append(record.getMessage())
        return False

    def check_directory(_: float) -> None:
        """Dask cannot cancel a running task, but a run removes its directory when it ends."""
        if not directory.is_dir():
            raise InputError(
                f"A worker cannot see {directory}. Set ACTSURE_CACHE to a directory that all "
                "workers share."
            )

    check_directory(0)
    report: ProgressCallback = check_directory
    if is_local:
        status = np.memmap(directory / _STATUS_FILE_NAME, np.float32, "r+")
        if not (status[-1] and _claim_task(directory, index)):
            return None
        report = partial(status.__setitem__, index)
    logger.addFilter(capture_note)
    try:
        return task(report), notes
    finally:
        logger.removeFilter(capture_note)
