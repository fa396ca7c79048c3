"""Worker processes, scratch directories and the Numba cache on one machine."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial

import loky
import numpy as np
import pytest
from numba.core import caching

from actsure import InputError
from actsure.errors import log_note
from actsure.io.files import create_staging_directory, write_text
from actsure.io.video import write_video
from actsure.modalities.video import features
from actsure.runtime.jit import jit_compile
from actsure.runtime.options import Runtime, retain_freed_memory
from actsure.runtime.scratch import create_scratch_directory
from actsure.runtime.workers import run_tasks


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda **_: 2)


@pytest.fixture
def rendezvous(tmp_path):
    """A task that returns its process id once two processes have started it."""

    def wait_for_second_process(report):
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 120
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        log_note("One note.")
        return os.getpid()

    return wait_for_second_process


def test_short_tasks_start_no_process(two_cores, monkeypatch):
    monkeypatch.delattr(loky, "ProcessPoolExecutor")
    assert run_tasks([lambda report: os.getpid()] * 20, Runtime(), "") == [os.getpid()] * 20


def test_nearly_finished_tasks_start_no_process(two_cores, monkeypatch):
    def sleep_briefly(report):
        time.sleep(0.05)

    pools = []
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda *args, **_: pools.append(args))
    monkeypatch.setattr("actsure.runtime.workers._MIN_REMAINING_SECONDS", 60)
    run_tasks([sleep_briefly] * 30, Runtime(), "")
    assert not pools


def test_worker_joins_caller_on_long_tasks(two_cores, rendezvous, caplog):
    def run_numbered(index, report):
        return index, rendezvous(report)

    results = run_tasks([partial(run_numbered, index) for index in range(9)], Runtime(), "")
    indices, process_ids = zip(*results, strict=True)
    assert indices == tuple(range(9))
    assert process_ids[0] == os.getpid() and len(set(process_ids)) == 2
    assert caplog.text.count("One note.") == 1


def test_caller_runs_task_that_cannot_be_pickled(two_cores, rendezvous):
    lock = threading.Lock()
    results = run_tasks([rendezvous, lambda report: lock.locked(), rendezvous], Runtime(), "")
    assert results[1] is False and results[0] != results[2]


def test_caller_does_not_wait_for_starting_worker(two_cores, tmp_path):
    marker = tmp_path / "unpickling"

    def unpickle_slowly():
        marker.touch()
        time.sleep(120)

    class SlowToUnpickle:
        def __reduce__(self):
            return unpickle_slowly, ()

        def __call__(self, report):
            deadline = time.monotonic() + 120
            while not marker.exists() and time.monotonic() < deadline:
                time.sleep(0.02)
            return os.getpid()

    large_task = partial(lambda payload, report: os.getpid(), bytes(2**22))
    start_time = time.monotonic()
    results = run_tasks([SlowToUnpickle(), SlowToUnpickle(), large_task], Runtime(), "")
    assert results == [os.getpid()] * 3
    assert time.monotonic() - start_time < 120


def test_worker_error_interrupts_callers_task(two_cores):
    def report_until_interrupted(report):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            report(0)
            time.sleep(0.02)
        pytest.fail("The task was not interrupted.")

    def raise_input_error(report):
        raise InputError("Invalid input.")

    with pytest.raises(InputError, match="Invalid input"):
        run_tasks([report_until_interrupted, raise_input_error], Runtime(), "")


def test_allocator_of_callers_process_is_unchanged(monkeypatch):
    libraries = []
    monkeypatch.setattr("ctypes.CDLL", libraries.append)
    with retain_freed_memory():
        pass
    assert not libraries


def test_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "from actsure.runtime.options import Runtime\n"
        "from actsure.runtime.workers import run_tasks\n"
        "print(run_tasks([lambda report: report(0.5) or 7] * 2, Runtime(jobs=2), ''))\n"
    )
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("[7, 7]\n", "")


def test_killed_worker_is_not_reported_as_full_cache(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", np.zeros((4, 16, 16, 3), np.uint8), 2)
    monkeypatch.setattr(features, "_CHUNK_STEPS", 2)
    monkeypatch.setattr(features, "_run_chunk_task", lambda *_: os._exit(1))
    recipe = features.resolve_video_recipe("quick", 2)
    with pytest.raises(OSError, match="A worker process was killed"):
        features.cache_video_features([tmp_path / "a.mp4"], recipe, Runtime(jobs=2))


def test_scratch_cleanup_removes_stale_directory_and_keeps_active_one(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with (
        monkeypatch.context() as windows_patch,
        create_scratch_directory(Runtime()) as stale_directory,
    ):
        (stale_directory / "mapped").touch()
        windows_patch.setattr(shutil, "rmtree", lambda *_, **__: None)
    assert list(tmp_path.iterdir()) == [stale_directory]
    with (
        create_scratch_directory(Runtime()) as active_directory,
        create_scratch_directory(Runtime()),
    ):
        assert active_directory.is_dir() and not stale_directory.exists()
    assert not list(tmp_path.iterdir())


def test_staging_removes_directory_of_killed_run_only(tmp_path):
    program = (
        "import pathlib, sys; from actsure.io.files import create_staging_directory as staging\n"
        "with staging(pathlib.Path(sys.argv[1])) as stage: print(stage, flush=True); input()"
    )
    output_directory = tmp_path / "results"
    (user_directory := tmp_path / ".actsure-notes").mkdir()
    command = [sys.executable, "-c", program, output_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        other_stage = tmp_path / os.fsdecode(process.stdout.readline().strip())
        with create_staging_directory(output_directory):
            assert other_stage.is_dir()
        process.kill()
    output_directory.mkdir()
    with create_staging_directory(output_directory):
        pass
    assert set(tmp_path.rglob("*")) == {output_directory, user_directory}


def test_directory_of_other_host_and_draft_are_removed_only_after_expiry(tmp_path):
    expired = [tmp_path / ".actsure-aaaaaaaa-00000000", tmp_path / ".actsure-draft-a.csv"]
    recent = [tmp_path / ".actsure-bbbbbbbb-00000000", tmp_path / ".actsure-draft-b.csv"]
    for directory, temporary_file in (expired, recent):
        directory.mkdir()
        temporary_file.touch()
    for path in expired:
        os.utime(path, (0, 0))
    with create_staging_directory(tmp_path):
        write_text(tmp_path / "a.csv", "a")
    assert set(tmp_path.iterdir()) == {*recent, tmp_path / "a.csv"}


def double_value(x):
    return 2 * x


@pytest.mark.parametrize(
    ("owner", "method_name"),
    [(caching._CacheLocator, "ensure_cache_path"), (caching.IndexDataCacheFile, "save")],
)
def test_jit_function_runs_without_writable_cache(monkeypatch, owner, method_name):
    failed_calls = []

    def raise_read_only_error(*_):
        failed_calls.append(method_name)
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(owner, method_name, raise_read_only_error)
    assert jit_compile()(double_value)(21) == 42 and failed_calls


def test_jit_caches_each_signature(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    assert [jit_compile()(double_value)(x) for x in (3, 0.25, 4)] == [6, 0.5, 8]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    write_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    assert jit_compile()(double_value)(5) == 10
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")} == write_times


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.checksum"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-300] + bytes(100) + content[-200:],
    ],
)
def test_corrupt_numba_cache_is_rebuilt(tmp_path, monkeypatch, pattern, corrupt):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    jit_compile()(double_value)(3)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(corrupt_content := corrupt(path.read_bytes()))
    assert jit_compile()(double_value)(21) == 42
    assert path.read_bytes() != corrupt_content
