"""The time and peak memory of work, with that of the processes it starts."""

import resource
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Cost:
    """``megabytes`` is the peak sum of resident memory, which counts shared libraries in each."""

    seconds: float = 0.0
    megabytes: float = 0.0


def get_peak_megabytes():
    """Return this process's peak resident memory, which polling could miss."""
    if sys.platform == "linux":  # There ru_maxrss starts from the parent's.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


@contextmanager
def measure_cost(pid=None):
    cost, finished, process = Cost(), threading.Event(), psutil.Process(pid)

    def poll_memory():
        while not finished.wait(0.05 if cost.megabytes else 0):
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                size = sum(member.memory_info().rss for member in processes) / 1e6
                cost.megabytes = max(cost.megabytes, size)

    poller, start = threading.Thread(target=poll_memory), time.perf_counter()
    poller.start()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - start
        finished.set()
        poller.join()


def measure_command(*arguments):
    command = [sys.executable, "-m", "actsure", *map(str, arguments)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process, measure_cost(process.pid) as cost:
        stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    return cost
