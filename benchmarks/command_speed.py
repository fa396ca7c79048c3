"""Every command and its Python call, for each modality, at a typical size and ten times that.

    python benchmarks/command_speed.py [--kinds array sensor pose video]

Training takes one epoch. No run finds features in the cache, but compiled code is kept from a
first, untimed demo. A Python call is timed in a process that has done its imports, and its
memory is that whole process's.
"""

import argparse
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from measurement import measure_command, measure_cost
from studies import write_study

import actsure
from actsure.runtime.options import get_cache_directory

RECORDINGS = 6
SECONDS = {"array": 300, "sensor": 300, "pose": 300, "video": 15}


def clear_cache():
    shutil.rmtree(get_cache_directory() / "features", ignore_errors=True)


def measure_commands(directory, data, labels, options):
    flags = [
        part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)
    ]
    read_flags = flags if "fps" in options else []
    training_arguments = [data, "--labels", labels, *flags, "--epochs", 1]
    for arguments in (
        ["inspect", data, "--labels", labels, *read_flags],
        ["extract", data, "-o", directory / "features", *flags],
        ["train", *training_arguments, "-o", directory / "model"],
        [
            "predict",
            directory / "model",
            data,
            "-o",
            directory / "results",
            *(["--fps", options["fps"]] if "fps" in options else []),
        ],
        ["evaluate", directory / "results", "--labels", labels],
        ["crossval", *training_arguments, "--folds", 2, "-o", directory / "checked"],
        ["convert", labels, "-o", directory / "elan", "--to", "elan"],
    ):
        clear_cache()
        yield arguments[0], measure_command(*arguments)


def measure_calls(directory, data, labels, options):
    """``load_dataset`` is Python's ``inspect``, and ``convert`` has no public call."""
    train, cross_validate, costs = actsure.train, actsure.cross_validate, []
    results = directory / "results"
    for name, call in {
        "inspect": lambda: actsure.load_dataset(data, labels, **options),
        "extract": lambda: actsure.extract_features(data, **options),
        "train": lambda: train(data, labels, epochs=1, **options),
        "predict": lambda: (
            actsure.load_model(directory / "model")
            .predict(data, fps=options.get("fps"))
            .save(results)
        ),
        "evaluate": lambda: actsure.evaluate(results, labels),
        "crossval": lambda: cross_validate(data, labels, folds=2, epochs=1, **options),
    }.items():
        clear_cache()
        with measure_cost() as cost:
            call()
        costs.append((name, cost))
    return costs


def measure_study(modality, scale):
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        study = (
            directory,
            *write_study(
                directory,
                modality,
                RECORDINGS,
                SECONDS[modality] * scale,
                6 if modality == "sensor" else 64,
            ),
        )
        costs = {"command": list(measure_commands(*study))}
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            return costs | {"Python": executor.submit(measure_calls, *study).result()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=SECONDS, default=list(SECONDS))
    kinds = parser.parse_args().kinds
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ACTSURE_CACHE"] = cache
        demo = [measure_command("demo", "-o", Path(cache, f"demo{n}")) for n in range(2)][1]
        print(f"--help: {min(measure_command('--help').seconds for _ in range(5)):.2f} s")
        print(f"demo: {demo.seconds:.1f} s, {demo.megabytes:.0f} MB")
        for modality in kinds:
            rows = {}
            for scale in (1, 10):
                for interface, costs in measure_study(modality, scale).items():
                    for name, cost in costs:
                        metrics = {f"{scale}x s": cost.seconds, f"{scale}x MB": cost.megabytes}
                        rows.setdefault((modality, name, interface), {}).update(metrics)
            table = pd.DataFrame(rows).T
            table["ratio"] = table["10x s"] / table["1x s"]
            print(table.round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
