"""Device and precision selection, on mocked hardware."""

import os
import time
from types import SimpleNamespace

import pytest
import torch

from actsure import InputError
from actsure.runtime import devices
from actsure.runtime.devices import ComputeContext, allocate_gpu_slots, choose_device
from actsure.runtime.options import Runtime
from actsure.runtime.workers import run_tasks

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def install_gpus(monkeypatch):
    """A function that mocks GPUs, each as (compute capability, free GiB)."""

    def install_mocks(*gpus, architectures=ARCHITECTURES):
        def get_properties(index):
            major, minor = divmod(gpus[index][0], 10)
            return SimpleNamespace(major=major, minor=minor, name=f"Model {index}")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "get_device_properties", get_properties)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (gpus[index][1] * 2**30, 0))
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)

    yield install_mocks
    devices._select_emptiest_gpu.cache_clear()


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


def test_auto_device_skips_apple_gpu(install_gpus, monkeypatch):
    install_gpus()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device("auto") == torch.device("cpu")


def test_sliced_product_check_detects_lost_write(monkeypatch):
    devices._check_sliced_products(torch.device("cpu"))
    implementations = iter([torch.mm, lambda *_, out: None])
    monkeypatch.setattr(torch, "mm", lambda *args, out: next(implementations)(*args, out=out))
    with pytest.raises(InputError, match="wrong matrix products"):
        devices._check_sliced_products(torch.device("cpu"))


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        (61, ARCHITECTURES, "cpu"),
        (70, ARCHITECTURES, "cpu"),
        (89, ARCHITECTURES, "cuda:0"),
        (103, ARCHITECTURES, "cuda:0"),
        (130, ARCHITECTURES, "cpu"),
        (130, [*ARCHITECTURES, "compute_120"], "cuda:0"),
    ],
)
def test_auto_device_requires_kernels(install_gpus, caplog, capability, architectures, expected):
    install_gpus((capability, 16), architectures=architectures)
    assert choose_device("auto") == torch.device(expected)
    assert ("no kernels" in caplog.text) == (expected == "cpu")


def test_explicit_device_must_exist_and_have_kernels(install_gpus):
    install_gpus((61, 40), (90, 8), (90, 20))
    assert choose_device("auto") == choose_device("cuda") == torch.device("cuda:2")
    assert choose_device("cuda:1") == torch.device("cuda:1")
    with pytest.raises(InputError, match="no kernels for the GPU Model 0"):
        choose_device("cuda:0")
    with pytest.raises(InputError, match="not on this machine"):
        choose_device("cuda:3")


@pytest.mark.parametrize(
    ("free_gib", "device", "jobs", "expected"),
    [
        ([80], "auto", None, [0, 0, 0, 0]),
        ([7, 80], "auto", None, [1, 0, 1, 0, 1, 1]),
        ([1, 2], "auto", None, [1]),
        ([80, 80], "cuda:1", None, [1, 1, 1, 1]),
        ([4, 4], "cuda", 5, [0, 1, 0, 1, 0]),
        ([80], "cpu", None, []),
    ],
)
def test_gpu_slots_follow_count_and_free_memory(install_gpus, free_gib, device, jobs, expected):
    install_gpus(*((90, size) for size in free_gib))
    assert allocate_gpu_slots(device, jobs) == expected


def test_each_process_takes_one_gpu_slot(install_gpus, monkeypatch, tmp_path):
    def get_assigned_gpu(report):
        from actsure.runtime import devices

        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 120
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        if os.getpid() == caller_pid:
            return caller_pid, devices.choose_device("auto").index
        return os.getpid(), devices._assigned_gpu_index

    caller_pid = os.getpid()
    install_gpus((90, 4), (90, 4))
    monkeypatch.setattr("loky.cpu_count", lambda **_: 16)
    results = run_tasks([get_assigned_gpu] * 16, Runtime(threads=1), "", uses_device=True)
    assert sorted(gpu_index for _, gpu_index in set(results)) == [0, 1]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_auto_precision_is_bfloat16_only_for_large_products(install_gpus, bfloat16_cpu, device):
    install_gpus((90, 80))
    assert ComputeContext.from_runtime(Runtime(device)).dtype == torch.float32
    assert ComputeContext.from_runtime(Runtime(device), large_products=True).dtype == torch.bfloat16
    assert ComputeContext.from_runtime(Runtime(device, "bfloat16")).dtype == torch.bfloat16
    assert (
        ComputeContext.from_runtime(Runtime(device, "float32"), large_products=True).dtype
        == torch.float32
    )
