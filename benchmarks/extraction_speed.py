"""Video extraction against a plain PyAV and transformers loop, and its memory on a long video.

    python benchmarks/extraction_speed.py [VIDEO ...] [--encoder NAME] [--cores N]

Every measurement runs in a new process with an empty cache. Without videos, one is generated for
each core. Those have no repeated frames, so skipping duplicates gains nothing.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
from measurement import get_peak_megabytes
from PIL import Image

from actsure.io.video import probe_video, write_video
from actsure.modalities.video.features import (
    DEFAULT_ENCODER,
    cache_video_features,
    resolve_video_recipe,
)
from actsure.modalities.video.weights import locate_encoder
from actsure.runtime.options import Runtime
from actsure.storage.features import read_array


def generate_frames(seed, frame_count, width=320, height=240):
    """Yield a pan over multi-scale noise, with a moving ball."""
    generator = np.random.default_rng(seed)
    size = (width + frame_count, height)
    background = np.full((height, size[0], 3), 128.0)
    for noise_scale in (2, 5, 12, 30, 80):
        shape = (height // noise_scale + 1, size[0] // noise_scale + 1)
        noise = generator.integers(0, 170, (*shape, 1)) + generator.integers(0, 86, (*shape, 3))
        layer = Image.fromarray(noise.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
        background += (np.asarray(layer) - 128.0) * noise_scale**0.4 / 8
    background = background.clip(0, 255).astype(np.uint8)
    y, x = np.ogrid[:height, :width]
    for frame_index in range(frame_count):
        image = background[:, frame_index : frame_index + width].copy()
        x_offset, y_offset = x / width - 0.5 - np.sin(frame_index / 20) / 3, y / height - 0.5
        image[np.hypot(x_offset, y_offset - np.cos(frame_index / 13) / 3) < 0.1] = (230, 60, 40)
        yield image


def extract_with_baseline(videos, recipe, cores, batch):
    """Extract with PyAV and transformers directly, from the same uncropped square frames."""
    import torch
    from transformers import AutoImageProcessor, AutoModel, logging

    from actsure.modalities.video.pixels import read_pixel_format

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(cores)
    directory = locate_encoder(recipe.details).path
    model = AutoModel.from_pretrained(directory, dtype=torch.float32)
    processor = AutoImageProcessor.from_pretrained(directory)
    side_length = read_pixel_format(directory).size
    outputs = []
    for path in videos:
        video = probe_video(path)
        grid = video.grid.resample(recipe.details["rate"])
        frame_indices = video.get_frame_indices(grid.times + 0.5 / grid.rate)
        with av.open(path) as container:
            images = [
                decoded.to_image().resize((side_length, side_length), Image.Resampling.BICUBIC)
                for index, decoded in enumerate(container.decode(video=0))
                for _ in range(np.count_nonzero(frame_indices == index))
            ]
        for start in range(0, len(images), batch):
            chunk = images[start : start + batch]
            inputs = processor(chunk, do_resize=False, do_center_crop=False, return_tensors="pt")
            with torch.inference_mode():
                states = model(**inputs).last_hidden_state
            outputs.append(states.mean((2, 3)) if states.ndim == 4 else states[:, 0])
    return torch.cat(outputs).numpy()


def extract_with_actsure(videos, recipe, cores, precision):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ACTSURE_CACHE"] = cache
        files = cache_video_features(videos, recipe, Runtime("cpu", precision, jobs=cores))
        return np.concatenate([read_array(file).values for file in files])


def measure_time(function, *arguments):
    """Return the result, the wall-clock seconds, and the CPU seconds of all processes."""
    cpu_start, start = sum(os.times()[:4]), time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start, sum(os.times()[:4]) - cpu_start


def measure_peak_memory(video, rate, cache):
    """Return the peak memory of extraction and the size of its features, in MB."""
    os.environ["ACTSURE_CACHE"] = str(cache)
    (file,) = cache_video_features([video], resolve_video_recipe("quick", rate), Runtime(jobs=1))
    return get_peak_megabytes(), file.stat().st_size / 1e6


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_long_video(path, minutes):
    """Repeat the packets of ten seconds at 30 frames a second, which is quicker than encoding."""
    clip_path = path.with_stem("ten_seconds")
    write_video(clip_path, generate_frames(0, 300, 96, 64), 30)
    with av.open(clip_path) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for repeat in range(minutes * 6):
            source.seek(0)
            for packet in source.demux():
                if packet.size:
                    shift = int(repeat * 10 / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    target.mux(packet)


def compare_speed(options, directory):
    videos = options.videos or [directory / f"scene{seed}.mp4" for seed in range(options.cores)]
    for seed, path in enumerate(() if options.videos else videos):
        write_video(path, generate_frames(seed, options.seconds * 30 // options.cores), 30)
    job = (videos, resolve_video_recipe(options.encoder, options.rate), options.cores)
    baseline, baseline_wall, baseline_cpu = run_in_new_process(
        measure_time, extract_with_baseline, *job, options.batch
    )
    actual, wall, cpu = run_in_new_process(
        measure_time, extract_with_actsure, *job, options.precision
    )
    actual = actual[:, : baseline.shape[1]]
    cosine = (
        (actual * baseline).sum(1)
        / np.linalg.norm(actual, axis=1)
        / np.linalg.norm(baseline, axis=1)
    )
    print(
        f"{options.encoder}, {len(baseline)} time steps, {options.cores} core(s), loading included"
    )
    print(f"  plain loop  {baseline_wall:6.1f} s, {baseline_cpu:6.1f} CPU s")
    print(f"  actsure     {wall:6.1f} s, {cpu:6.1f} CPU s")
    print(f"  speed-up    {baseline_wall / wall:6.2f} x, {baseline_cpu / cpu:6.2f} x in CPU time")
    print(f"  cosine similarity: mean {cosine.mean():.4f}, minimum {cosine.min():.4f}")


def compare_memory(options, directory):
    print(f"quick encoder, {options.memory_rate:g} Hz")
    overheads = []
    for minutes in (2, 120):
        write_long_video(path := directory / f"{minutes}.mp4", minutes)
        peak, features = run_in_new_process(
            measure_peak_memory, path, options.memory_rate, directory / "cache"
        )
        overheads.append(peak - features)
        print(f"  {minutes:3} minutes: peak {peak:.0f} MB, of which features {features:.0f} MB")
    print(f"  ratio, excluding features: {overheads[1] / overheads[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("videos", nargs="*", type=Path)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, help="an image model")
    parser.add_argument("--rate", type=float, default=15)
    parser.add_argument("--seconds", type=int, default=50, help="of generated video, in total")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--batch", type=int, default=1, help="of the plain loop")
    parser.add_argument("--memory-rate", type=float, default=2)
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.only != "memory":
            compare_speed(options, Path(directory))
        if options.only != "speed":
            compare_memory(options, Path(directory))


if __name__ == "__main__":
    main()
