"""Generated videos of a cartoon animal in an arena, with their ground-truth labels and scores."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actsure.io.tables.reader import write_table
from actsure.io.video import write_video

FPS = 15
BEHAVIOURS = ("background", "walk", "spin", "groom")
_HEIGHT, _WIDTH = 72, 96


def _generate_segments(rng: np.random.Generator, frame_count: int) -> list[tuple[str, int, int]]:
    segments, start, class_index = [], 0, 0
    while start < frame_count:
        class_index = (class_index + int(rng.integers(1, len(BEHAVIOURS)))) % len(BEHAVIOURS)
        end = start + int(rng.uniform(1.5, 4.5) * FPS)
        end = frame_count if frame_count - end < FPS else end
        segments.append((BEHAVIOURS[class_index], start, end))
        start = end
    return segments


def _render_frames(
    rng: np.random.Generator, segments: list[tuple[str, int, int]], scores: list[float]
) -> Iterator[NDArray[np.uint8]]:
    rows, columns = np.mgrid[:_HEIGHT, :_WIDTH]
    pixels = columns + 1j * rows
    background = rng.uniform(170, 200) + rng.normal(0, 3, (_HEIGHT, _WIDTH, 1))
    centre = position = complex(_WIDTH, _HEIGHT) / 2
    heading = rng.uniform(0, 2 * np.pi)
    for (label, start, end), score in zip(segments, scores, strict=True):
        for frame in range(start, end):
            if label == "walk":
                angle_to_centre = np.angle((centre - position) * np.exp(-1j * heading))
                steering = 0.15 * angle_to_centre if abs(position - centre) > 18 else 0
                heading += rng.normal(0, 0.05) + steering
                position += 1.5 * np.exp(1j * heading)
            elif label == "spin":
                heading += 0.2 + 0.05 * score
            head_offset = 4 * np.sin(1.6 * frame) if label == "groom" else 0
            body_coordinates = (pixels - position) * np.exp(-1j * heading)
            body_mask = (body_coordinates.real / 12) ** 2 + (body_coordinates.imag / 6) ** 2 < 1
            head_mask = np.abs(body_coordinates - complex(13, head_offset)) < 4
            image = np.where(
                head_mask[..., None], (200, 60, 50), np.where(body_mask[..., None], 60, background)
            )
            yield image.clip(0, 255).astype(np.uint8)


def write_synthetic_videos(
    directory: Path, *, train: int, test: int, seconds: int = 30, seed: int = 0
) -> None:
    """Write ``videos/``, ``labels.csv`` and ``scores.csv``. The last ``test`` are marked as test.

    Each spin scores from 0 to 10, by its speed.
    """
    rng = np.random.default_rng(seed)
    (directory / "videos").mkdir(parents=True, exist_ok=True)
    label_rows, score_rows = [], []
    for video_number in range(1, train + test + 1):
        name, split = f"arena{video_number}", "train" if video_number <= train else "test"
        segments = _generate_segments(rng, seconds * FPS)
        scores = rng.uniform(0, 10, len(segments)).round(1).tolist()
        write_video(
            directory / "videos" / f"{name}.mp4", _render_frames(rng, segments, scores), FPS
        )
        for (label, start, end), score in zip(segments, scores, strict=True):
            span = round(start / FPS, 4), round(end / FPS, 4)
            label_rows.append((name, label, *span, split))
            if label == "spin":
                score_rows.append((name, score, *span, split))
    write_table(
        directory / "scores.csv", ("recording", "score", "start", "end", "split"), score_rows
    )
    write_table(
        directory / "labels.csv", ("recording", "label", "start", "end", "split"), label_rows
    )
