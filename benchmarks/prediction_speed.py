"""Processor time of `Model.predict` on many short recordings and on one long one, from HAPT.

    python benchmarks/prediction_speed.py DATA_DIRECTORY MODEL...

Each model must have been trained on HAPT, as in training_speed.py.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import actsure
from actsure import Features
from actsure.runtime.options import configure_dedicated_process


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    configure_dedicated_process()
    paths = sorted((arguments.data / "hapt/features").glob("*.npy"))
    values = np.concatenate([np.load(path).T for path in paths])
    inputs = {
        "100 recordings of 30 to 40 s": [
            Features(values[400 * index :][: 300 + index], 10) for index in range(100)
        ],
        f"one of {len(values) / 36000:.1f} hours": [Features(values, 10)],
    }
    for path in arguments.models:
        model = actsure.load_model(path)
        model.predict(Features(values[:400], 10), jobs=1)  # Loads the compiled code.
        for description, recordings in inputs.items():
            start_time = time.process_time()
            model.predict(recordings, jobs=1)
            print(f"{path.name}, {description}: {time.process_time() - start_time:.2f} s")


if __name__ == "__main__":
    main()
