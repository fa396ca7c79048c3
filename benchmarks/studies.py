"""Generated recordings of every modality, with their labels, at any size."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from actsure.api.synthetic import write_synthetic_videos

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.pose_files import make_random_walk, write_deeplabcut

FPS = 30
OPTIONS = {
    "array": {"fps": FPS, "channel_axis": 1},
    "sensor": {},
    "pose": {"fps": FPS},
    "video": {"encoder": "quick"},
}


def generate_classes(random, frames, labels=4, lengths=(20, 200)):
    """Return a class index for each frame."""
    count = frames // lengths[0] + 1
    class_indices = random.integers(1, labels, count).cumsum() % labels
    return class_indices.repeat(random.integers(*lengths, count))[:frames]


def generate_signals(random, class_indices, channels):
    values = random.standard_normal((len(class_indices), channels), np.float32)
    values[np.arange(len(class_indices)), class_indices % channels] += 1
    return values


def build_label_table(name, class_indices, fps=FPS):
    edges = np.flatnonzero(np.diff(class_indices, prepend=-1, append=-1))
    labels = [f"act{class_index}" for class_index in class_indices[edges[:-1]]]
    times = {"start": edges[:-1] / fps, "end": edges[1:] / fps}
    return pd.DataFrame({"recording": name, "label": labels, **times})


def write_sensor(path, values):
    columns = {
        "time": np.arange(len(values)) / FPS,
        **{f"c{n}": column for n, column in enumerate(values.T)},
    }
    csv.write_csv(
        pa.table({name: column.astype(float).round(4) for name, column in columns.items()}), path
    )


def write_study(directory, modality, recordings, seconds, channels=64):
    """Return the directory of recordings, the label table and the options that read them."""
    if modality == "video":
        write_synthetic_videos(directory, train=recordings, test=0, seconds=seconds)
        return directory / "videos", directory / "labels.csv", OPTIONS[modality]
    (data := directory / "data").mkdir(parents=True)
    random, frames, tables = np.random.default_rng(0), seconds * FPS, []
    for name in (f"r{index}" for index in range(recordings)):
        class_indices = generate_classes(random, frames)
        tables.append(build_label_table(name, class_indices))
        if modality == "array":
            np.save(data / f"{name}.npy", generate_signals(random, class_indices, channels))
        elif modality == "sensor":
            write_sensor(data / f"{name}.csv", generate_signals(random, class_indices, channels))
        else:
            seeds = random.integers(9, size=2)
            pair = {
                f"rat{n}": make_random_walk(seed + n, frames) + 9 * n * class_indices[:, None]
                for n, seed in enumerate(seeds)
            }
            write_deeplabcut(data / f"{name}.csv", pair)
    pd.concat(tables).to_csv(directory / "labels.csv", index=False)
    return data, directory / "labels.csv", OPTIONS[modality]
