"""Time and peak memory on generated data of a whole lab's size, with one epoch.

    python benchmarks/scale.py [arrays] [tables] [breakfast]

arrays: ten recordings of 600,000 rows by 64 columns are learnt, then 24 hours at 30 Hz predicted.
tables: the same, as CSV files.
breakfast: 1,712 recordings of 2048 channels, 3.6 million frames in all, as links to 20 files.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import measure_command
from studies import (
    FPS,
    build_label_table,
    generate_classes,
    generate_signals,
    write_sensor,
    write_study,
)


def generate_long_commands(modality, directory):
    data, labels, _ = write_study(directory, modality, 10, 600_000 // FPS)
    yield "train", data, "--labels", labels, "--fps", FPS, "--epochs", 1, "-o", directory / "model"
    random = np.random.default_rng(1)
    save, name = (np.save, "day.npy") if modality == "array" else (write_sensor, "day.csv")
    save(directory / name, generate_signals(random, generate_classes(random, 24 * 3600 * FPS), 64))
    yield "predict", directory / "model", directory / name, "-o", directory / "results"


def generate_breakfast_commands(directory):
    random, tables = np.random.default_rng(0), []
    class_indices = [
        generate_classes(random, frames, 48, (30, 600)) for frames in range(210, 4100, 200)
    ]
    for index, targets in enumerate(class_indices):
        np.save(directory / f"{index}.npy", generate_signals(random, targets, 2048).T.copy())
    (data := directory / "data").mkdir()
    for index in range(1712):
        os.link(directory / f"{index % 20}.npy", data / f"r{index}.npy")
        tables.append(build_label_table(f"r{index}", class_indices[index % 20], 15))
    pd.concat(tables).to_csv(labels := directory / "labels.csv", index=False)
    yield "train", data, "--labels", labels, "--fps", 15, "--epochs", 1, "-o", directory / "model"
    yield "predict", directory / "model", data, "-o", directory / "results"
    yield "evaluate", directory / "results", "--labels", labels


def main():
    trials = {
        "arrays": partial(generate_long_commands, "array"),
        "tables": partial(generate_long_commands, "sensor"),
        "breakfast": generate_breakfast_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trials", nargs="*", help="Default: all.")
    for name in parser.parse_args().trials or trials:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["ACTSURE_CACHE"] = str(Path(directory, "cache"))
            for arguments in trials[name](Path(directory)):
                cost = measure_command(*arguments)
                print(
                    f"{name} {arguments[0]}: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
