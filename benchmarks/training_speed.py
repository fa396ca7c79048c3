"""Processor time and peak memory of the default `actsure train`, from start to end.

    python benchmarks/training_speed.py DATA_DIRECTORY gtea hapt rats --against OTHER_SOURCE

Each command runs in one process, with an empty feature cache. `--against` is the `PYTHONPATH` of
another version of actsure, which then runs the same commands.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ARGUMENTS = {
    "gtea": "gtea/fold1 --fps 15",
    "hapt": "hapt --fps 10 --background unlabelled",
    "rats": "rats/poses --labels rats/behaviour.csv --fps 30 --gaps unlabelled",
}


def measure_training(data_directory, name, python_path):
    """Return the processor seconds and the peak megabytes."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"ACTSURE_CACHE": directory}
        if python_path:
            environment["PYTHONPATH"] = python_path
        options = [*ARGUMENTS[name].split(), "--jobs", "1", "-o", f"{directory}/model"]
        command = [sys.executable, "-m", "actsure", "train", *options]
        process = subprocess.Popen(command, cwd=data_directory, env=environment, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_unit / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=ARGUMENTS)
    parser.add_argument("--against", metavar="PYTHONPATH", help="Absolute paths.")
    arguments = parser.parse_args()
    for name in arguments.sets:
        seconds, megabytes = measure_training(arguments.data, name, None)
        line = f"{name}: {seconds:.0f} s, {megabytes:.0f} MB"
        if arguments.against:
            other_seconds, other_megabytes = measure_training(
                arguments.data, name, arguments.against
            )
            line += f"; against {other_seconds:.0f} s, {other_megabytes:.0f} MB"
            line += f": {other_seconds / seconds:.1f}x as fast"
            line += f", {megabytes / other_megabytes:.2f}x the memory"
        print(line, flush=True)


if __name__ == "__main__":
    main()
