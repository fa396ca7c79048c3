"""Interruptions, full disks and invalid files corrupt nothing, and the same command resumes."""

import errno
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_FLAGS, write_layout

from actsure.api.synthetic import write_synthetic_videos
from actsure.cli.main import main
from actsure.modalities.video import features

FAST_FLAGS = ["--encoder", "quick", "--jobs", 1]
COMMANDS = {
    "extract": ["extract", "videos", "-o", "out", *FAST_FLAGS],
    "train": ["train", "videos", "--labels", "labels.csv", "-o", "out/model", "--epochs", 1],
    "predict": ["predict", "model", "videos", "-o", "out", "--jobs", 1],
}
COMMANDS["train"] += [*FAST_FLAGS, *SMALL_FLAGS]


@pytest.fixture
def videos_and_model(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACTSURE_CACHE", "cache")
    write_synthetic_videos(Path(), train=2, test=0, seconds=6)
    run_cli(*COMMANDS["train"])
    Path("out/model").rename("model")


def read_outputs(directory):
    """Return file contents by path. Archives are read as arrays, as zip files hold a timestamp."""
    return {
        path.relative_to(directory): (
            {name: values.tobytes() for name, values in np.load(path).items()}
            if path.suffix == ".npz"
            else path.read_bytes()
        )
        for path in Path(directory).rglob("[!.]*")
        if path.is_file() and path.name != "run.json"
    }


@pytest.mark.parametrize(
    ("fault", "status"), [(OSError(errno.ENOSPC, "No space"), 1), (KeyboardInterrupt(), 130)]
)
@pytest.mark.parametrize("command", COMMANDS)
def test_failure_in_any_write_corrupts_no_output(
    videos_and_model, monkeypatch, run_cli, command, fault, status
):
    monkeypatch.setattr(features, "_CHUNK_STEPS", 60)
    run_cli(*COMMANDS[command])
    expected, fsync, exit_statuses = read_outputs("out"), os.fsync, set()
    for failing_index in itertools.count():
        Path("out").rename(f"out {failing_index}")
        monkeypatch.setenv("ACTSURE_CACHE", f"cache {failing_index}")
        write_counter = itertools.count()

        def fail_fsync(descriptor, write_counter=write_counter, failing_index=failing_index):
            if next(write_counter) == failing_index:
                os.ftruncate(descriptor, 10)
                raise fault
            fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(os, "fsync", fail_fsync)
            main([str(part) for part in COMMANDS[command]])
        assert all(expected[name] == content for name, content in read_outputs("out").items())
        if exit_info.value.code:
            exit_statuses.add(exit_info.value.code)
            run_cli(*COMMANDS[command])
        assert read_outputs("out") == expected
        if next(write_counter) <= failing_index:
            break
    assert status in exit_statuses and failing_index > 3


def start_process(*arguments, **environment):
    command = [sys.executable, "-m", "actsure", *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


def test_killed_training_resumes_and_concurrent_runs_share_cache(tmp_path, monkeypatch, run_cli):
    monkeypatch.setenv("ACTSURE_CACHE", str(cache := tmp_path / "cache"))
    (scratch := tmp_path / "scratch").mkdir()
    train = ["train", write_layout(tmp_path / "data"), "--fps", 10, "--split", 1, *SMALL_FLAGS]
    train += ["--epochs", 100, "-o"]
    run_cli(*train, tmp_path / "unbroken")
    with start_process(*train, tmp_path / "first", TMPDIR=str(scratch)) as killed:
        while not list(cache.glob("training/[!.]*.state")):
            assert killed.poll() is None
            time.sleep(0.01)
        killed.kill()
    assert list(scratch.glob("actsure-*")) and not (tmp_path / "first").exists()
    processes = [
        start_process(*train, tmp_path / name, TMPDIR=str(scratch)) for name in ("first", "second")
    ]
    assert "Resuming" in "".join(process.communicate()[1] for process in processes)
    models = {(tmp_path / name).read_bytes() for name in ("unbroken", "first", "second")}
    assert len(models) == 1 and not list(scratch.glob("actsure-*"))


@pytest.mark.parametrize("command", ["extract", "predict"])
def test_batch_reports_invalid_files_and_processes_valid_ones(videos_and_model, run_cli, command):
    video_bytes = Path("videos/arena1.mp4").read_bytes()
    Path("videos/cut.mp4").write_bytes(video_bytes[:200])
    Path("videos/empty.mp4").touch()
    # The container index is intact, so the error occurs only in decoding.
    data_start, data_end = video_bytes.index(b"mdat") + 4, max(video_bytes.rindex(b"moov") - 4, 0)
    data_end = data_end if data_end > data_start else len(video_bytes)
    Path("videos/blank.mp4").write_bytes(
        video_bytes[:data_start] + bytes(data_end - data_start) + video_bytes[data_end:]
    )
    output = run_cli(*COMMANDS[command], "--json", status=2)
    assert len(json.loads(output.out)["failed"]) == 3
    assert all(f"{name}.mp4" in output.err for name in ("cut", "empty", "blank"))
    written_names = (
        {path.stem for path in Path("out").iterdir()}
        if command == "extract"
        else set(pd.read_csv("out/segments.csv").recording)
    )
    assert written_names == {"arena1", "arena2"}
