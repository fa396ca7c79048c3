"""A generated study for the tutorial: DeepLabCut files of mice, in two treatment groups."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actsure.errors import InputError
from actsure.io.files import check_writable
from actsure.io.tables.reader import write_table

FPS = 15
_LABELS = ("background", "walk", "groom")
_MEAN_BOUT_SECONDS = {"saline": (4.0, 4.0, 2.5), "drug": (4.0, 4.0, 6.0)}
_SCORER = "DLC_resnet50_openfieldJan8shuffle1_100000"
# In pixels, with the mouse facing along the real axis.
_KEYPOINTS = {"nose": 34, "left_ear": 20 - 9j, "right_ear": 20 + 9j, "back": 0, "tail_base": -32}
_HEAD_KEYPOINT_COUNT = 3
_ARENA_CENTRE, _ARENA_RADIUS = 320 + 240j, 130


def write_example_study(
    directory: str | os.PathLike[str], *, subjects: int = 12, seconds: int = 120, seed: int = 0
) -> None:
    """Write a generated study to try actsure on, in which a drug prolongs grooming.

    ``poses/`` has a DeepLabCut file for each mouse, at 15 frames per second. ``design.csv`` gives
    each one's treatment, and ``true_labels.csv`` what a careful person would label.

    Parameters
    ----------
    directory
        A new or empty directory.
    subjects, seconds
        The number of mice, and the length of each recording.
    """
    directory = Path(directory)
    check_writable(directory)
    if any(directory.glob("*")):
        raise InputError(f"{directory} is not empty. Choose a new directory.")
    if subjects < 2 or seconds < 1:
        raise InputError(f"subjects={subjects} must be 2 or more, and seconds={seconds} 1 or more.")
    rng, design_rows, label_rows = np.random.default_rng(seed), [], []
    for index in range(subjects):
        name, treatment = f"mouse{index + 1:02}", list(_MEAN_BOUT_SECONDS)[index % 2]
        class_indices = _generate_classes(rng, _MEAN_BOUT_SECONDS[treatment], seconds * FPS)
        points = _generate_points(rng, class_indices)
        _write_deeplabcut(directory / "poses" / f"{name}{_SCORER}.csv", points, rng)
        edges = np.flatnonzero(np.diff(class_indices, prepend=-1, append=-1)).tolist()
        label_rows += [
            (name, _LABELS[class_indices[start]], round(start / FPS, 4), round(end / FPS, 4))
            for start, end in pairwise(edges)
        ]
        design_rows.append((name, name, treatment))
    write_table(directory / "design.csv", ("recording", "subject", "treatment"), design_rows)
    write_table(directory / "true_labels.csv", ("recording", "label", "start", "end"), label_rows)


def _generate_classes(
    rng: np.random.Generator, mean_seconds: tuple[float, ...], frame_count: int
) -> NDArray[np.int64]:
    """Return each frame's class. Mice differ a little in their mean bout lengths."""
    means = FPS * np.array(mean_seconds) * rng.lognormal(0, 0.1, len(_LABELS))
    classes = rng.integers(1, len(_LABELS), frame_count // FPS + 1).cumsum() % len(_LABELS)
    lengths = rng.gamma(6, means[classes] / 6).astype(np.int64).clip(min=FPS)
    return classes.repeat(lengths)[:frame_count]


def _generate_points(
    rng: np.random.Generator, class_indices: NDArray[np.int64]
) -> NDArray[np.complex128]:
    """Return the tracked keypoints as ``x + iy``, with shape (frame, keypoint)."""
    position, heading = _ARENA_CENTRE, rng.uniform(0, 2 * np.pi)
    body = np.array(list(_KEYPOINTS.values()), complex) * rng.uniform(0.9, 1.1)
    points = np.empty((len(class_indices), len(body)), complex)
    for frame, class_index in enumerate(class_indices.tolist()):
        shape = body.copy()
        if _LABELS[class_index] == "walk":
            is_near_wall = abs(position - _ARENA_CENTRE) > _ARENA_RADIUS
            angle_to_centre = np.angle((_ARENA_CENTRE - position) * np.exp(-1j * heading))
            heading += rng.normal(0, 0.08) + 0.12 * angle_to_centre * is_near_wall
            position += 5 * np.exp(1j * heading)
        elif _LABELS[class_index] == "groom":
            shape[:_HEAD_KEYPOINT_COUNT] *= 0.9 * np.exp(0.2j * np.sin(1.7 * frame))
        points[frame] = position + shape * np.exp(1j * heading)
    points += rng.normal(0, 1.5, (*points.shape, 2)) @ [1, 1j]
    return points


def _write_deeplabcut(path: Path, points: NDArray[np.complex128], rng: np.random.Generator) -> None:
    likelihood = rng.uniform(0.9, 1, points.shape)
    values = np.stack([points.real, points.imag, likelihood], axis=-1).reshape(len(points), -1)
    rows: list[Sequence[object]] = [
        ["bodyparts", *(name for name in _KEYPOINTS for _ in range(3))],
        ["coords", *("x", "y", "likelihood") * len(_KEYPOINTS)],
        *([frame, *row] for frame, row in enumerate(values.round(3).tolist())),
    ]
    write_table(path, ["scorer", *[_SCORER] * values.shape[1]], rows)
