"""The speed of `render_videos` at 640 by 480 and 30 frames per second, on one core.

    python benchmarks/render_speed.py [SECONDS]

It prints multiples of real time, from CPU time. The baseline decodes and encodes the same video
with the same settings, and draws nothing.
"""

import sys
import tempfile
import time
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from studies import FPS, write_sensor

from actsure.api.rendering import render_videos
from actsure.io.video import iterate_video_frames, probe_video, write_video
from actsure.rendering.encoding import write_mp4
from actsure.report.predictions import Predictions

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.pose_files import make_random_walk, write_deeplabcut
from support.synthetic_predictions import make_jittered_prediction


def generate_frames(frame_count):
    """Yield a textured arena with sensor noise, across which a dark square moves."""
    random = np.random.default_rng(0)
    arena = gaussian_filter(random.normal(140, 200, (480, 640, 3)), (4, 4, 1))
    backgrounds = (arena + random.normal(0, 2, (7, 480, 640, 1))).clip(0, 255).astype(np.uint8)
    for index in range(frame_count):
        image = backgrounds[index % 7].copy()
        image[index % 400 :][:80, 3 * index % 560 :][:, :80] = 40
        yield image


def measure_speed(name, duration, function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    print(f"{name}: {duration / (time.process_time() - start):.1f} times real time")


def main(seconds=30):
    prediction, _ = make_jittered_prediction("a", 0, bouts=max(4, int(seconds) // 6), rate=FPS)
    duration, frame_count = prediction.grid.duration, prediction.grid.length
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        sources = {
            "video": root / "video/a.mp4",
            "poses": root / "poses/a.csv",
            "poses over video": root / "video/a.csv",
            "sensor, 6 channels": root / "sensor/a.csv",
        }
        for source in sources.values():
            source.parent.mkdir(exist_ok=True)
        write_video(sources["video"], generate_frames(frame_count), FPS)
        walks = [make_random_walk(seed, frame_count) for seed in range(2)]
        centres = 320 + 240j + 150 * np.exp(1j * np.arange(frame_count)[:, None] / (70, -90))
        animals = {f"rat{n}": w - w[:, :1] + centres[:, [n]] for n, w in enumerate(walks)}
        write_deeplabcut(sources["poses"], animals)
        write_deeplabcut(sources["poses over video"], animals)
        signals = np.random.default_rng(0).normal(size=(frame_count, 6)).cumsum(axis=0)
        write_sensor(sources["sensor, 6 channels"], signals)
        video = probe_video(sources["video"])
        frames = (frame for frame, _ in iterate_video_frames(video, np.arange(frame_count)))
        arguments = root / "copy.mp4", frames, Fraction(FPS), duration, ""
        measure_speed("baseline", duration, write_mp4, *arguments)
        for title, source in sources.items():
            Predictions([replace(prediction, source=str(source))]).save(root / f"{title} results")
            paths = root / f"{title} results", root / f"{title} videos"
            measure_speed(title, duration, render_videos, *paths, jobs=1)


if __name__ == "__main__":
    main(*sys.argv[1:2])
