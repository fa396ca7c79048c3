"""Write the fixture in ``format2_kernel/``: ``python generate_kernel.py DIRECTORY``.

It records the first version's model from short spans, with ``kernel`` tensors. Never regenerate it.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import actsure

LABELS = np.array(["background", "cut"])
OPTIONS = {"fps": 5, "threads": 1, "jobs": 1, "precision": "float32", "device": "cpu"}
NETWORK = {"stages": 1, "layers": 2, "width": 4, "members": 2, "epochs": 10, "uarl": False}


def generate_recording(rng, frame_count):
    """Return the features and the frame labels."""
    classes = np.repeat(np.arange(frame_count) % 2, rng.integers(8, 20, frame_count))[:frame_count]
    values = rng.normal(0, 0.9, (frame_count, 2)) + 1.5 * (np.arange(2) == classes[:, None])
    return values.astype(np.float32), LABELS[classes].tolist()


def write_fixture(directory):
    rng, data, labels = np.random.default_rng(0), {}, {}
    for name in ("r0", "r1", "r2"):
        data[name], labels[name] = generate_recording(rng, 500)
    rows = [(name, start, start + 2, "random") for name in data for start in range(0, 100, 10)]
    spans = pd.DataFrame(rows, columns=["recording", "start", "end", "selection_method"])
    directory.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        spans.to_csv(path := Path(temporary_directory, "spans.csv"), index=False)
        model = actsure.train(data, labels, labelled_spans=path, **NETWORK, **OPTIONS)
    model.save(directory / "model")
    np.save(directory / "input.npy", generate_recording(rng, 100)[0])
    result = actsure.load_model(directory / "model").predict(directory / "input.npy", **OPTIONS)
    np.save(directory / "probabilities.npy", result[0].probabilities["actions"])


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]))
