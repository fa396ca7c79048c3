"""The device, precision, threads and global state with which torch computes."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from operator import call

import torch
from threadpoolctl import threadpool_limits

from actsure.errors import InputError, log_note
from actsure.runtime.options import Precision, Runtime
from actsure.runtime.progress import ProgressCallback

# A process holds a CUDA context, a copy of the network and one step's activations.
_GPU_BYTES_PER_PROCESS = 3 * 2**30
# A GPU is time-sliced between processes, so more of them add memory use but no throughput.
_MAX_PROCESSES_PER_GPU = 4

_assigned_gpu_index: int | None = None


def choose_device(name: str) -> torch.device:
    """Resolve ``--device``. ``auto`` is a CUDA GPU that PyTorch supports, or else the CPU."""
    if name == "cpu":
        return torch.device(name)
    if name == "mps" and torch.backends.mps.is_available():
        _check_sliced_products(torch.device(name))
        return torch.device(name)
    if not (gpu_indices := _find_gpu_indices(name)):
        return torch.device("cpu")
    if _assigned_gpu_index in gpu_indices:
        return torch.device("cuda", _assigned_gpu_index)
    if len(gpu_indices) == 1:
        return torch.device("cuda", gpu_indices[0])
    return torch.device("cuda", _select_emptiest_gpu(gpu_indices))


def allocate_gpu_slots(name: str, requested_jobs: int | None) -> list[int]:
    """Return the GPU index of each process that ``--device name`` allows; empty for the CPU.

    GPUs alternate, in descending order of free memory, until each is at its capacity.
    ``requested_jobs`` overrides the total capacity.
    """
    if choose_device(name).type != "cuda":
        return []
    free_bytes = {index: _measure_free_bytes(index) for index in _find_gpu_indices(name)}
    ranked_indices = sorted(free_bytes, key=free_bytes.__getitem__, reverse=True)
    slots = [
        index
        for process_count in range(1, _MAX_PROCESSES_PER_GPU + 1)
        for index in ranked_indices
        if free_bytes[index] >= process_count * _GPU_BYTES_PER_PROCESS
    ] or ranked_indices[:1]
    return [slots[job % len(slots)] for job in range(requested_jobs or len(slots))]


def assign_gpu(index: int) -> None:
    """Make ``auto`` and ``cuda`` resolve to GPU ``index`` in this worker process."""
    global _assigned_gpu_index
    _assigned_gpu_index = index


def _find_gpu_indices(name: str) -> tuple[int, ...]:
    """Return the supported GPUs that ``name`` selects. Only ``auto`` may select none."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    by_name = {f"cuda:{index}": [index] for index in range(gpu_count)}
    by_name["auto"] = list(range(gpu_count))
    if gpu_count:
        by_name["cuda"] = by_name["auto"]
    if name not in by_name:
        available = ", ".join(sorted([*by_name, "cpu"]))
        raise InputError(f"--device {name} is not on this machine. Use {available}.")
    supported_indices = tuple(filter(_has_kernels, by_name[name]))
    if by_name[name] and not supported_indices:
        problem = (
            f"PyTorch {torch.__version__} has no kernels for the GPU "
            f"{torch.cuda.get_device_properties(by_name[name][0]).name}; it was built for "
            f"{', '.join(torch.cuda.get_arch_list())}."
        )
        if name != "auto":
            raise InputError(f"{problem} Use --device cpu, or install a PyTorch build for it.")
        log_note(f"{problem} The CPU is used instead.")
    return supported_indices


def _has_kernels(gpu_index: int) -> bool:
    """Binary code (sm) runs on later minor versions; PTX (compute) on every later version."""
    properties = torch.cuda.get_device_properties(gpu_index)
    architectures = torch.cuda.get_arch_list()
    if torch.version.hip:
        return properties.gcnArchName.partition(":")[0] in architectures
    capability = properties.major, properties.minor
    for code_type, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (
            code_type == "compute" or int(major) == properties.major
        ):
            return True
    return False


@cache
def _select_emptiest_gpu(gpu_indices: tuple[int, ...]) -> int:
    """Cached, since this process's own allocations would otherwise move it to another GPU."""
    return max(gpu_indices, key=_measure_free_bytes)


def _measure_free_bytes(gpu_index: int) -> int:
    try:
        return torch.cuda.mem_get_info(gpu_index)[0]
    except RuntimeError:  # The GPU is full, or another process has exclusive use of it.
        return 0


def _check_sliced_products(device: torch.device) -> None:
    """The convolutions write products into slices, which some macOS versions silently drop."""
    results = []
    for test_device in (torch.device("cpu"), device):
        values = (torch.arange(256.0 * 64).reshape(256, 64) % 7).to(test_device)
        output = torch.ones(3, 256, 64, device=test_device)
        output[1, 3:].addmm_(values[:-3], values[:64])
        torch.mm(values.t(), values, out=output[2, :64])
        results.append(output.cpu())
    if not torch.equal(*results):
        raise InputError(
            f"--device {device} computes wrong matrix products with PyTorch {torch.__version__} "
            "on this system. Use --device cpu."
        )


def has_bfloat16(device: torch.device) -> bool:
    """Whether matrix products in bfloat16 run in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))


def choose_dtype(precision: Precision, device: torch.device, large_products: bool) -> torch.dtype:
    """Resolve ``--precision``. ``large_products`` is as in ``ComputeContext.from_runtime``."""
    if precision == "auto":
        return torch.bfloat16 if large_products and has_bfloat16(device) else torch.float32
    if precision == "bfloat16" and not has_bfloat16(device):
        log_note("This device has no bfloat16 in hardware, so --precision bfloat16 will be slow.")
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


@contextmanager
def use_default_torch_state() -> Iterator[None]:
    """Suspend the caller's grad mode, autocast, default dtype and default device."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":  # A device context slows every operation.
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def limit_torch_threads(threads: int | None) -> Iterator[None]:
    """Set torch's thread count, and restore it on exit. ``None`` keeps the current count."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(threads or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def limit_task_threads(threads: int | None) -> Iterator[None]:
    """Also limit BLAS threads, which would spin on other tasks' cores. Too slow for inner loops."""
    with limit_torch_threads(threads), threadpool_limits(threads, "blas"):
        yield


@dataclass(frozen=True)
class ComputeContext:
    """The device and dtype of one task, and how many of its chunks may run concurrently."""

    device: torch.device
    dtype: torch.dtype
    concurrency: int = 1

    @classmethod
    def from_runtime(
        cls, runtime: Runtime, concurrency: int = 1, *, large_products: bool = False
    ) -> ComputeContext:
        """Resolve ``--device`` and ``--precision``.

        ``auto`` selects bfloat16 only with ``large_products``, when the work repeats large matrix
        products of few distinct shapes. A CPU compiles and caches a bfloat16 kernel for each
        shape, and on a GPU the casts outweigh the gain on small products.
        """
        device = choose_device(runtime.device)
        dtype = choose_dtype(runtime.precision, device, large_products)
        return cls(device, dtype, concurrency if device.type == "cpu" else 1)

    def run_in_threads(
        self, functions: Sequence[Callable[[], None]], report: ProgressCallback
    ) -> None:
        """Call ``functions`` in a thread pool. Each thread has the caller's torch thread count."""
        initargs = (torch.get_num_threads(),)
        with ThreadPoolExecutor(self.concurrency, "", torch.set_num_threads, initargs) as pool:
            map_function = pool.map if min(self.concurrency, len(functions)) > 1 else map
            for completed_count, _ in enumerate(map_function(call, functions), 1):
                report(completed_count / len(functions))
