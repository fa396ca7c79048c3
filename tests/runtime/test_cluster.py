"""A real Dask scheduler and two worker processes, on loopback."""

import json
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from support.synthetic_datasets import SMALL_FLAGS, SMALL_OPTIONS, write_layout

import actsure
from actsure import InputError
from actsure.api.synthetic import write_synthetic_videos
from actsure.io.video import write_video
from actsure.modalities.sensor import SensorModality
from actsure.modalities.video import features
from actsure.modalities.video.weights import EncoderFiles
from actsure.runtime import cluster as cluster_module
from actsure.runtime.options import Runtime, get_cache_directory
from actsure.runtime.workers import run_tasks


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler address, and workers with two threads and another working directory."""
    directory = tmp_path_factory.mktemp("cluster")
    common_arguments = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    common_arguments += ["--scheduler-file", "scheduler.json"]

    def start_dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *common_arguments]
        return subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)

    scheduler = start_dask("scheduler", "--port", "0")
    workers = [start_dask("worker", "--nthreads", "2", "--no-nanny") for _ in range(2)]
    try:
        with Client(scheduler_file=directory / "scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((directory / "scheduler.json").read_text())["address"], workers
    finally:
        for process in (*workers, scheduler):
            process.kill()
            process.wait()


def test_extraction_training_and_prediction_equal_local_ones(
    cluster, tmp_path, monkeypatch, run_cli
):
    monkeypatch.chdir(tmp_path)
    write_synthetic_videos(Path(), train=3, test=1, seconds=20)
    options = ["--encoder", "quick", "--epochs", 2, *SMALL_FLAGS, "--members", 3]
    for name, runtime_flags in (("local", ["--jobs", 1]), ("remote", ["--scheduler", cluster[0]])):
        monkeypatch.setenv("ACTSURE_CACHE", f"cache {name}")
        run_cli(
            "train",
            "videos",
            "--labels",
            "labels.csv",
            "-o",
            f"{name}.model",
            *options,
            *runtime_flags,
        )
        run_cli("predict", f"{name}.model", "videos", "-o", name, *runtime_flags)
        assert len(list(Path(f"cache {name}/features").glob("*.npz"))) == 4
    assert Path("local.model").read_bytes() == Path("remote.model").read_bytes()
    assert Path("local/segments.csv").read_text() == Path("remote/segments.csv").read_text()


def test_tables_are_read_on_workers(cluster, tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(f"time,x\n0,1\n0.5,{ord(name)}\n1,3\n")
    local_names, extract = [], SensorModality.extract

    def record_extraction(modality, item, context):
        local_names.append(item.name)
        return extract(modality, item, context)

    monkeypatch.setattr(SensorModality, "extract", record_extraction)
    by_name = actsure.extract_features(tmp_path, scheduler=cluster[0])
    assert [recording.values[1, 0] for recording in by_name.values()] == [97, 98, 99]
    assert local_names == ["a"]


def test_remote_tasks_return_results_notes_and_errors(cluster, caplog):
    def get_process_id(report):
        import os

        from actsure.errors import log_note

        log_note("Remote note.")
        return os.getpid()

    def raise_input_error(report):
        raise InputError("Invalid input.")

    runtime = Runtime(scheduler=cluster[0])
    assert set(run_tasks([get_process_id] * 8, runtime, "")) <= {
        worker.pid for worker in cluster[1]
    }
    assert caplog.text.count("Remote note.") == 1
    with pytest.raises(InputError, match="Invalid input"):
        run_tasks([get_process_id, raise_input_error], runtime, "")


def test_running_tasks_stop_on_ctrl_c(cluster, tmp_path, monkeypatch):
    def run_forever(report):
        (tmp_path / "started").touch()
        try:
            while True:
                report(0)
                time.sleep(0.02)
        finally:
            (tmp_path / "ended").touch()

    def raise_interrupt(*_, **__):
        wait_until((tmp_path / "started").exists)
        raise KeyboardInterrupt

    monkeypatch.setattr("actsure.runtime.workers.wait", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_tasks([run_forever], Runtime(scheduler=cluster[0]), "")
    wait_until((tmp_path / "ended").exists)


def test_failed_result_transfer_raises(cluster, monkeypatch):
    async def raise_connection_error(*_):
        raise ConnectionResetError("Connection lost.")

    monkeypatch.setattr(Client, "_gather_remote", raise_connection_error)
    with pytest.raises(OSError, match="Connection lost"):
        run_tasks([lambda report: 1], Runtime(scheduler=cluster[0]), "")


def test_worker_reports_missing_encoder(cluster, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", np.zeros((3, 16, 16, 3), np.uint8), 3)
    monkeypatch.setattr(
        features, "locate_encoder", lambda _: EncoderFiles("i3d", "", tmp_path / "missing")
    )
    recipe, runtime = features.resolve_video_recipe("quick", 3), Runtime(scheduler=cluster[0])
    with pytest.raises(InputError, match="A worker cannot see the encoder"):
        features.cache_video_features([tmp_path / "a.mp4"], recipe, runtime)


def test_killed_worker_does_not_change_results(cluster, tmp_path):
    address, workers = cluster
    options = SMALL_OPTIONS | {"fps": 10, "members": 2, "epochs": 150}
    layout = write_layout(tmp_path / "data", recording_count=8)
    local = actsure.cross_validate(layout, jobs=1, **options)

    def kill_worker_during_training():
        wait_until(lambda: len(list(get_cache_directory().glob("training/[!.]*.state"))) >= 2)
        workers[0].kill()

    killer = threading.Thread(target=kill_worker_during_training)
    killer.start()
    remote = actsure.cross_validate(layout, scheduler=address, **options)
    assert workers[0].poll() is not None and remote.to_dict() == local.to_dict()
    killer.join()


def create_empty_cluster(**options):
    return LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )


def test_cluster_without_workers_is_reported_and_times_out(caplog):
    with create_empty_cluster() as empty, pytest.raises(TimeoutError, match="--worker-timeout"):
        run_tasks([print], Runtime(scheduler=empty.scheduler_address, worker_timeout=0.1), "")
    assert "has no workers" in caplog.text


def test_jobs_limits_concurrent_tasks_on_cluster(cluster, tmp_path):
    def run_exclusively(report):
        (tmp_path / "running").mkdir()
        time.sleep(0.2)
        (tmp_path / "running").rmdir()
        return 1

    assert run_tasks([run_exclusively] * 4, Runtime(scheduler=cluster[0], jobs=1), "") == [1] * 4


def test_adaptive_cluster_repeats_task_of_retired_worker(tmp_path):
    def retire_first_worker(report):
        from distributed import get_worker

        marker = tmp_path / "first"
        if marker.exists():
            return marker.read_text() != get_worker().address
        worker = get_worker()
        marker.write_text(worker.address)
        worker.loop.add_callback(worker.close_gracefully)  # What the end of --lifetime calls.
        while worker.status.name not in ("closing", "closed"):
            time.sleep(0.02)
        return False

    config = {"deploy.lost-worker-timeout": "100ms", "scheduler.allowed-failures": 0}
    with (
        dask.config.set({f"distributed.{key}": value for key, value in config.items()}),
        create_empty_cluster() as adaptive,
    ):
        adaptive.adapt(maximum=1, interval="100ms")
        runtime = Runtime(scheduler=adaptive.scheduler_address)
        assert run_tasks([retire_first_worker], runtime, "") == [True]


def test_address_without_scheduler_is_rejected(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 0.5)
    with (
        socket.socket() as unused_socket,
        pytest.raises(InputError, match="No Dask scheduler answers"),
    ):
        unused_socket.bind(("127.0.0.1", 0))
        run_tasks(
            [print], Runtime(scheduler=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"), ""
        )
