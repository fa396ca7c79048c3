"""Write the fixture in ``format2/``: ``python generate_format2.py DIRECTORY``.

The fixture records what the first version with model format 2 wrote. Never regenerate it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import actsure

LABELS = np.array(["background", "cut", "mix"])
OPTIONS = {"fps": 10, "threads": 1, "jobs": 1, "precision": "float32", "device": "cpu"}
NETWORK = {"stages": 2, "layers": 3, "width": 8, "members": 2, "epochs": 20, "learning_rate": 0.02}


def generate_recording(rng):
    """Return the features, the frame labels and a score."""
    classes = np.repeat(np.cumsum(rng.integers(1, 3, 8)) % 3, rng.integers(12, 30, 8))
    values = rng.normal(0, 0.9, (len(classes), 4)) + 1.5 * (np.arange(4) == classes[:, None])
    return values.astype(np.float32), LABELS[classes].tolist(), 10 * np.mean(classes == 1)


def write_fixture(directory):
    rng, names = np.random.default_rng(0), [f"r{index}" for index in range(14)]
    data, labels, scores = (
        dict(zip(names, column, strict=True))
        for column in zip(*(generate_recording(rng) for _ in names), strict=True)
    )
    score_table = pd.DataFrame(scores.items(), columns=["recording", "score"])
    directory.mkdir(parents=True)
    actsure.train(data, labels, scores=score_table, **NETWORK, **OPTIONS).save(directory / "model")
    np.save(directory / "input.npy", generate_recording(rng)[0])
    result = actsure.load_model(directory / "model").predict(directory / "input.npy", **OPTIONS)
    result.to_frame().to_csv(directory / "segments.csv", index=False)
    result.totals().to_csv(directory / "totals.csv", index=False)
    result.score_frame().to_csv(directory / "scores.csv", index=False)
    np.save(directory / "probabilities.npy", result[0].probabilities["actions"])


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]))
