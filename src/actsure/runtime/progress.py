"""Progress bars with the remaining time, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from actsure.errors import explain_out_of_memory

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of the work, from 0 to 1."""

_LOG_INTERVAL_SECONDS = 30


def make_subtask_callback(
    report_progress: ProgressCallback, index: int, count: int
) -> ProgressCallback:
    """Return the callback for part ``index`` of ``count`` equal parts of the work."""
    return lambda fraction: report_progress((index + fraction) / count)


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Show a bar on a terminal. Without a terminal, print a line every 30 seconds."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=120,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task_id = bar.add_task(description, total=1.0)
    last_log_time = time.monotonic()

    def report_progress(fraction: float) -> None:
        nonlocal last_log_time
        bar.update(task_id, completed=fraction)
        if bar.disable and time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            remaining_seconds = bar.tasks[0].time_remaining
            estimate = (
                "" if remaining_seconds is None else f", about {remaining_seconds:.0f} s left"
            )
            console.out(f"{description}: {fraction:.0%}{estimate}", highlight=False)

    with bar, explain_out_of_memory(description.lower()):
        yield report_progress
