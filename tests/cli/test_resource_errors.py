"""Messages for exhausted memory, a full disk and a truncated file."""

import errno
import os

import numpy as np
import pytest
import torch

from actsure.errors import DiskFullError
from actsure.io.files import create_staging_directory, write_atomically
from actsure.segmentation.trainer import Trainer


def raise_error(error):
    raise error


@pytest.fixture
def run_failing_training(layout, tmp_path, monkeypatch, run_cli):
    def run_training(fail):
        monkeypatch.setattr(Trainer, "step", lambda *_: fail())
        options = ["--fps", 10, "--split", 1, "--recipe", "paper", "--layers", 1]
        return run_cli("train", layout, "-o", tmp_path / "model", *options, status=1).err

    return run_training


@pytest.mark.parametrize(
    ("fail", "expected_message"),
    [
        (lambda: np.empty(2**57), "Out of memory while training (1.00 EiB more"),
        (lambda: torch.empty(2**58), f"Out of memory while training ({2**60} bytes more"),
        (lambda: raise_error(OSError(errno.ENOMEM, "mmap")), "Out of memory while training."),
        (
            lambda: raise_error(
                torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
            ),
            "Out of GPU memory while training (2.00 GiB more",
        ),
        (lambda: raise_error(EOFError("Ran out of input")), "A file ended unexpectedly"),
        (lambda: raise_error(OSError(errno.ENOSPC, "Full", "a/b")), "Cannot write to a/b: Full"),
    ],
)
def test_resource_error_is_explained_without_traceback(
    run_failing_training, fail, expected_message
):
    stderr = run_failing_training(fail)
    assert f"Error: {expected_message}" in stderr and "Aborted" not in stderr


def test_unrelated_runtime_error_keeps_its_traceback(run_failing_training):
    with pytest.raises(RuntimeError, match="shape mismatch"):
        run_failing_training(lambda: raise_error(RuntimeError("shape mismatch")))


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)),
        Exception(f"Error while serializing: I/O error: {os.strerror(errno.ENOSPC)} (os error 28)"),
    ],
)
def test_full_disk_error_names_output_directory(tmp_path, error):
    with (
        pytest.raises(DiskFullError) as error_info,
        create_staging_directory(tmp_path) as staging_directory,
        write_atomically(staging_directory / "frames" / "a.npz"),
    ):
        raise error
    assert str(error_info.value).startswith(f"Cannot write in {tmp_path}: ")
    assert not list(tmp_path.iterdir())


def test_full_cache_error_names_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTSURE_CACHE", str(tmp_path))
    with (
        pytest.raises(DiskFullError, match="set ACTSURE_CACHE"),
        write_atomically(tmp_path / "a" / "b"),
    ):
        raise OSError(errno.ENOSPC, "Full")
