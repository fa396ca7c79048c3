"""``evaluate`` on generated labels of Breakfast's size, beside another evaluation script.

    python benchmarks/evaluate_speed.py [--against "python /path/to/eval.py --dataset synthetic"]

The other command runs in a directory that is laid out as MS-TCN's programs expect. Each time is the
minimum of five interleaved runs.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from studies import generate_classes

import actsure
from actsure.core.run_length import RunLengthLabels
from actsure.io.annotations.frame_lists import MSTCN_HEADING
from actsure.metrics.segments import METRIC_CONVENTIONS, count_matches

RECORDING_COUNT, CLASS_COUNT, ERROR_COUNT = 1712, 48, 6
CLASS_NAMES = np.array([f"action_{class_index}" for class_index in range(CLASS_COUNT)])


def generate_labels():
    rng, truths, predictions = np.random.default_rng(0), {}, {}
    for name in (f"P{index}" for index in range(RECORDING_COUNT)):
        truths[name] = truth = generate_classes(
            rng, rng.integers(200, 4000), CLASS_COUNT, (50, 550)
        )
        predictions[name] = truth.copy()
        for start in rng.integers(len(truth), size=ERROR_COUNT):
            predictions[name][start : start + 60] = rng.integers(CLASS_COUNT)
    return truths, predictions


def write_layout(directory, truths, predictions):
    data, results = directory / "data/synthetic", directory / "results/synthetic/split_1"
    for subdirectory in (data / "groundTruth", data / "splits", results):
        subdirectory.mkdir(parents=True)
    for name, truth in truths.items():
        (data / f"groundTruth/{name}.txt").write_text("\n".join(CLASS_NAMES[truth]) + "\n")
        (results / name).write_text(f"{MSTCN_HEADING}\n{' '.join(CLASS_NAMES[predictions[name]])}")
    (data / "splits/test.split1.bundle").write_text("".join(f"{name}.txt\n" for name in truths))
    return results, data


def compute_metrics_only(truths, predictions):
    runs = (
        [*map(RunLengthLabels.from_frames, labels.values())] for labels in (truths, predictions)
    )
    count_matches(*runs, CLASS_COUNT, None, METRIC_CONVENTIONS["mstcn"], shorten_last=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=shlex.split, metavar="COMMAND")
    reference_command, (truths, predictions) = parser.parse_args().against, generate_labels()
    with tempfile.TemporaryDirectory() as directory:
        results, data = write_layout(Path(directory), truths, predictions)
        run = partial(subprocess.run, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        command = [sys.executable, "-m", "actsure", "evaluate", results, "--labels", data]
        candidates = (
            {"the other script": partial(run, reference_command)} if reference_command else {}
        )
        candidates |= {
            "the command": partial(run, command),
            "Python, from files": partial(actsure.evaluate, results, data),
            "Python, from arrays": partial(actsure.evaluate, predictions, truths),
            "the metrics alone, from arrays": partial(compute_metrics_only, truths, predictions),
        }
        seconds = dict.fromkeys(candidates, np.inf)
        for name, candidate in 5 * list(candidates.items()):
            start = time.perf_counter()
            candidate()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    for name, duration in seconds.items():
        print(f"{name}: {duration:.2f} s ({next(iter(seconds.values())) / duration:.1f}x)")


if __name__ == "__main__":
    main()
