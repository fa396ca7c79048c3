"""The size of reports on ten hours of generated predictions, and the time to write and open them.

    python benchmarks/report_speed.py

It needs Chromium. Opening is timed until the first timeline is drawn, and until all charts are.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from actsure import write_report
from actsure.core.segmentation import Track
from actsure.metrics.evaluation import Evaluation
from actsure.metrics.held_out import evaluate_held_out

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import synthetic_predictions

# Recordings, bouts of 6 s in each, labels and tracks, all at 30 time steps per second.
SCENARIOS = [(1, 6000, 5, 2), (10, 600, 5, 2), (1000, 6, 48, 1)]
MILESTONES = {
    "first timeline": "document.querySelector('#cards .marks')",
    "all": "![...document.querySelectorAll('[aria-busy=true]')].some(e => e.checkVisibility())",
}


def measure_opening(browser, path):
    page = browser.new_page()
    session = browser.new_browser_cdp_session()

    def read_clocks():
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return np.array([time.perf_counter(), sum(process["cpuTime"] for process in processes)])

    page.wait_for_timeout(3000)  # Until the browser has finished starting.
    start = read_clocks()
    page.goto(path.as_uri())
    for milestone, condition in MILESTONES.items():
        page.wait_for_function(f"() => {condition}")
        wall, cpu = read_clocks() - start
        yield f"{milestone} {wall:.2f} s ({cpu:.2f} s of CPU in all the browser's processes)"
    page.close()


def main():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        path = Path(directory) / "report.html"
        for recording_count, bout_count, label_count, track_count in SCENARIOS:
            names = tuple(f"label {index}" for index in range(label_count))
            tracks = [Track(f"track {index}", names) for index in range(track_count)]
            study = synthetic_predictions.make_study(
                recording_count, bouts=bout_count, rate=30, tracks=tracks
            )
            evaluation = Evaluation(evaluate_held_out(*study, "mstcn"))
            start = time.process_time()
            write_report(evaluation, path)
            size, seconds = path.stat().st_size / 1e6, time.process_time() - start
            print(
                f"{recording_count} recordings, {label_count} labels, "
                f"{track_count} tracks: {size:.1f} MB"
            )
            print(f"  written in {seconds:.2f} s", *measure_opening(browser, path), sep="; ")


if __name__ == "__main__":
    main()
