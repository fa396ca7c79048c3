"""Small generated data sets that several tests share."""

import os

import numpy as np

from actsure import Features

LABELS = ("background", "cut", "mix")
SMALL_OPTIONS = {"stages": 2, "layers": 3, "width": 16, "members": 1, "threads": 1}
SMALL_FLAGS = [part for name, value in SMALL_OPTIONS.items() for part in (f"--{name}", value)]


def make_recording(frame_count, seed, channel_count=5):
    """Features (time, channel) in which each label raises its own channel, and the labels."""
    rng = np.random.default_rng(seed)
    class_indices = (np.arange(frame_count) + 7 * seed) // 20 % len(LABELS)
    values = rng.normal(0, 0.3, (frame_count, channel_count)).astype(np.float32)
    values[np.arange(frame_count), class_indices] += 2
    return values, [LABELS[class_index] for class_index in class_indices]


def make_arrays(*names, frame_count=100):
    return {name: Features(make_recording(frame_count, 0)[0], 10) for name in names}


class DirectoryCreatingPayload:
    """Unpickling it creates a directory, which shows that code from a file was run."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def write_lines(path, lines):
    return write_file(path, "".join(f"{line}\n" for line in lines))


def write_array(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)
    return path


def write_layout(directory, recording_count=4, split_count=2):
    """The MS-TCN layout. Split k tests on recordings whose index is k modulo ``split_count``."""
    for index in range(recording_count):
        values, labels = make_recording(100 + 10 * index, index)
        write_array(directory / f"features/r{index}.npy", values.T)
        write_lines(directory / f"groundTruth/r{index}.txt", labels)
    write_lines(directory / "mapping.txt", (f"{index} {name}" for index, name in enumerate(LABELS)))
    for split in range(split_count):
        for partition in ("train", "test"):
            indices = [
                n
                for n in range(recording_count)
                if (n % max(split_count, 2) == split) == (partition == "test")
            ]
            write_lines(
                directory / f"splits/{partition}.split{split + 1}.bundle",
                (f"r{n}.txt" for n in indices),
            )
    return directory


def get_frame_labels(dataset, name, track=0):
    """Return a recording's label for each frame; ``None`` where it is unlabelled."""
    recording = dataset[name]
    names = [*dataset.tracks[track].labels, None]
    return [
        names[class_index]
        for class_index in recording.labels[track].to_grid(recording.grid).to_frames()
    ]
