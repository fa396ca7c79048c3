"""From video files to cached features.

A video is split into chunks with a fixed number of time steps, which single-threaded processes
decode and encode. So one long video uses every core, an interrupted run keeps its finished
chunks, and no result depends on which other videos are extracted.
"""

import zipfile
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import InputFormat
from actsure.core.features import FeatureRecipe, Features
from actsure.core.timebase import Grid, check_rate
from actsure.errors import Diagnostics, InputError, log_note
from actsure.io.video import RGBFrame, VideoInfo, probe_video, read_video_frames
from actsure.modalities.cache import compute_file_hash, evict_entries, get_feature_entry
from actsure.modalities.matching import get_recipe_details
from actsure.modalities.video import descriptors
from actsure.modalities.video.encoder import Encoder, ResolvedPrecision
from actsure.modalities.video.loading import load_encoder, resolve_precision
from actsure.modalities.video.weights import (
    QUICK,
    EncoderFiles,
    identify_encoder,
    is_image_network,
    locate_encoder,
)
from actsure.runtime.options import Runtime, get_cache_directory
from actsure.runtime.progress import ProgressCallback, show_progress
from actsure.runtime.workers import run_tasks
from actsure.storage.features import read_array, write_arrays, write_features

DEFAULT_ENCODER = "microsoft/resnet-18"
RECIPE_VERSION = 1
"""Increment when an encoder's features change, so that older models are rejected."""

_CHUNK_STEPS = 1024
_CACHE_VERSION = 3  # Increment to invalidate cache entries while stored models stay valid.
_MIN_FRAME_RATE_RATIO = 0.9


def resolve_video_recipe(encoder: str | None, rate: float, close_up: bool = False) -> FeatureRecipe:
    """Return the recipe that pins an encoder's files, downloading them if necessary.

    Parameters
    ----------
    encoder
        ``quick``, a Hugging Face name or directory, an I3D weights file, or None for the default.
    rate
        Time steps per second.
    close_up
        Whether an image network encodes a crop around the moving subject.
    """
    check_rate(rate, "--rate")
    identity = identify_encoder(DEFAULT_ENCODER if encoder is None else encoder)
    files = locate_encoder(identity)
    close_up_details = {"close_up": True} if close_up and is_image_network(files) else {}
    details = {**identity, **close_up_details, "rate": float(rate), "version": RECIPE_VERSION}
    if files.kind == "transformers":
        from actsure.modalities.video.pixels import measure_pixel_overrides

        if overrides := measure_pixel_overrides(files.path):
            details["pixel_overrides"] = overrides
    return FeatureRecipe("video", details)


def check_video_frame_rate(path: Path, frame_rate: float, model_format: InputFormat) -> None:
    """Reject a video whose motion features would differ from those of the training videos.

    They compare frames ``MOTION_LAG_SECONDS`` apart, so all rates above its inverse are equivalent.
    """
    # Older models lack min_frame_rate. Their feature rate is a lower bound on it.
    training_rate = model_format.min_frame_rate or model_format.recipe.details.get("rate")
    if not isinstance(training_rate, int | float):
        return
    required_rate = min(training_rate, 1 / descriptors.MOTION_LAG_SECONDS)
    if frame_rate < _MIN_FRAME_RATE_RATIO * required_rate:
        raise InputError(
            f"{path} has a frame rate of {frame_rate:.4g} Hz, but the model learnt motion from "
            f"videos of at least {required_rate:.4g} Hz. Give a recording of that frame rate, or "
            f"train on videos of {frame_rate:.4g} Hz."
        )


def cache_video_features(
    paths: Sequence[Path],
    recipe: FeatureRecipe,
    runtime: Runtime,
    diagnostics: Diagnostics | None = None,
) -> list[Path | None]:
    """Return the ``.npz`` cache entry of each video, extracting those that are absent.

    With ``diagnostics.keep_going``, an invalid video is reported there and its entry is None.
    """
    diagnostics = diagnostics or Diagnostics()
    _check_recipe(recipe)
    precision = _select_precision(recipe, runtime)
    entries, problems = {}, []
    videos: dict[Path, _VideoJob] = {}
    with show_progress("Checking videos") as report_progress:
        for completed_count, path in enumerate(paths, 1):
            try:
                entry = get_feature_entry(
                    compute_file_hash(path), recipe, [precision, _CACHE_VERSION]
                )
                if entry not in videos and not _is_entry_valid(entry, recipe):
                    info = probe_video(path)
                    videos[entry] = _VideoJob(
                        info, info.grid.resample(recipe.details["rate"]), entry
                    )
                entries[path] = entry
            except InputError as error:
                problems.append(str(error))
            report_progress(completed_count / len(paths))
    diagnostics.report_failures(problems, has_results=bool(entries))
    failures = _extract_videos(list(videos.values()), recipe, runtime, precision) if videos else {}
    entries = {path: entry for path, entry in entries.items() if entry not in failures}
    diagnostics.report_failures(list(dict.fromkeys(failures.values())), has_results=bool(entries))
    return [entries.get(path) for path in paths]


@dataclass(frozen=True)
class _VideoJob:
    info: VideoInfo
    grid: Grid
    entry: Path

    @property
    def chunks(self) -> dict[Path, range]:
        """The time steps of each chunk, by the path of its temporary file."""
        steps = range(self.grid.length)
        return {
            self.entry.with_suffix(f".{start}.part"): steps[start : start + _CHUNK_STEPS]
            for start in steps[::_CHUNK_STEPS]
        }


def _check_recipe(recipe: FeatureRecipe) -> None:
    details = get_recipe_details(recipe, "video", RECIPE_VERSION, "The video")
    if not (
        isinstance(details.get("encoder"), str) and isinstance(details.get("rate"), int | float)
    ):
        raise InputError("The model does not say how its video features were made. Train it again.")


def _select_precision(recipe: FeatureRecipe, runtime: Runtime) -> ResolvedPrecision:
    """Resolve ``auto`` once, on a worker if there is a cluster, so that all tasks use the same."""
    if recipe.details["encoder"] == QUICK:
        return "float32"
    if runtime.scheduler and runtime.precision != "auto":
        return runtime.precision
    task = partial(_run_precision_task, recipe, replace(runtime, threads=runtime.threads or 1))
    return run_tasks([task], runtime, "Checking the encoder")[0]


def _run_precision_task(
    recipe: FeatureRecipe, runtime: Runtime, _: ProgressCallback
) -> ResolvedPrecision:
    return resolve_precision(recipe.details, runtime)


def _is_entry_valid(entry: Path, recipe: FeatureRecipe) -> bool:
    """Read the entire entry, which verifies its checksums."""
    with suppress(InputError):
        features = zipfile.is_zipfile(entry) and read_array(entry)
        return isinstance(features, Features) and features.recipe == recipe
    return False


def _is_chunk_valid(chunk_path: Path) -> bool:
    # A damaged archive can raise nearly any exception.
    with suppress(Exception), zipfile.ZipFile(chunk_path) as archive:
        return archive.namelist() == ["values.npy", "missing.npy"] and archive.testzip() is None
    return False


def _extract_videos(
    videos: list[_VideoJob], recipe: FeatureRecipe, runtime: Runtime, precision: ResolvedPrecision
) -> dict[Path, str]:
    """Fill the cache, and return the error message of each entry that failed."""
    files = locate_encoder(recipe.details)
    runtime = replace(runtime, threads=runtime.threads or 1)
    chunks = [
        (video, chunk_path, steps)
        for video in videos
        for chunk_path, steps in video.chunks.items()
        if len(steps) == video.grid.length or not _is_chunk_valid(chunk_path)
    ]
    tasks = [
        partial(_run_chunk_task, *chunk, recipe, files, runtime, precision) for chunk in chunks
    ]
    try:
        videos[0].entry.parent.mkdir(parents=True, exist_ok=True)
        evict_entries(videos[0].entry.parent)
        errors = run_tasks(tasks, runtime, "Extracting features", uses_device=files.kind != "quick")
        failures = {
            video.entry: error for (video, _, _), error in zip(chunks, errors, strict=True) if error
        }
        for video in videos:
            try:
                if len(video.chunks) > 1 and video.entry not in failures:
                    _merge_chunks(video, recipe)
            except InputError as error:
                failures[video.entry] = str(error)
        return failures
    except OSError as error:
        is_cache_error = str(error.filename or get_cache_directory()).startswith(
            str(get_cache_directory())
        )
        if not (is_cache_error and error.errno):  # The error for a killed worker has no errno.
            raise
        raise InputError(
            f"Features cannot be written to {get_cache_directory()}: {error.strerror}. "
            "Free disk space there, or set ACTSURE_CACHE to another directory."
        ) from error


_load_cached_encoder = lru_cache(maxsize=1)(load_encoder)


def _run_chunk_task(
    video: _VideoJob,
    chunk_path: Path,
    steps: range,
    recipe: FeatureRecipe,
    files: EncoderFiles,
    runtime: Runtime,
    precision: ResolvedPrecision,
    report_progress: ProgressCallback,
) -> str | None:
    """Return an invalid video's error message instead of raising, so that other tasks finish."""
    if not files.path.exists():
        raise InputError(
            f"A worker cannot see the encoder at {files.path}. Put it on a disk that all workers "
            "share; for a Hugging Face name, set HF_HOME to a directory there."
        )
    encoder = _load_cached_encoder(files, runtime, precision, bool(recipe.details.get("close_up")))
    try:
        _extract_chunk(video, chunk_path, steps, recipe, encoder, report_progress)
    except InputError as error:
        return str(error)
    return None


def _extract_chunk(
    video: _VideoJob,
    chunk_path: Path,
    steps: range,
    recipe: FeatureRecipe,
    encoder: Encoder,
    report_progress: ProgressCallback,
) -> None:
    midpoints = video.grid.to_seconds(np.asarray(steps) + 0.5)
    blocks: list[NDArray[np.float32]] = []
    complete_flags: list[bool] = []
    with closing(_read_clips(video.info, midpoints, encoder)) as clips:
        while batch := list(islice(clips, encoder.batch_size)):
            blocks.append(encoder.encode(np.array([images for images, _ in batch])))
            complete_flags += [is_complete for _, is_complete in batch]
            report_progress(len(complete_flags) / len(steps))
    values, missing = np.concatenate(blocks), ~np.array(complete_flags)
    if not np.isfinite(values).all():
        raise InputError(
            f"The encoder {recipe.details['encoder']} gives NaN or infinite values for "
            f"{video.info.path}. Check its weights, or try --precision float32."
        )
    if len(steps) == video.grid.length:
        _write_entry(video, recipe, values, missing)
    else:
        write_arrays({"values": values, "missing": missing}, chunk_path)


def _read_clips(
    video: VideoInfo, times: NDArray[np.float64], encoder: Encoder
) -> Generator[tuple[list[RGBFrame], bool]]:
    """Yield the images around each time, and whether none is missing. Each is decoded once."""
    clips = video.get_frame_indices(times[:, None] + np.asarray(encoder.offsets))
    frames, gap_mask = np.unique(clips), video.compute_gap_mask()
    frame_buffer: dict[int, tuple[RGBFrame, bool]] = {}
    with closing(read_video_frames(video, frames, encoder.size)) as images:
        indexed_frames = zip(frames.tolist(), images, strict=True)
        for clip in clips.tolist():
            frame_buffer = {
                frame_index: frame
                for frame_index, frame in frame_buffer.items()
                if frame_index >= clip[0]
            }
            while clip[-1] not in frame_buffer:
                frame_buffer.update([next(indexed_frames)])
            is_complete = (
                all(frame_buffer[frame_index][1] for frame_index in clip)
                and not gap_mask[clip].any()
            )
            yield [frame_buffer[frame_index][0] for frame_index in clip], is_complete


def _merge_chunks(video: _VideoJob, recipe: FeatureRecipe) -> None:
    values, missing = None, np.empty(video.grid.length, bool)
    for chunk_path, steps in video.chunks.items():
        try:
            with np.load(chunk_path) as archive:
                block, missing[steps.start : steps.stop] = archive["values"], archive["missing"]
        except FileNotFoundError:
            if zipfile.is_zipfile(video.entry):  # A concurrent run has merged the chunks.
                break
            raise
        if values is None:
            values = np.empty((video.grid.length, block.shape[1]), np.float32)
        values[steps.start : steps.stop] = block
    else:
        assert values is not None
        _write_entry(video, recipe, values, missing)
    for chunk_path in video.chunks:
        with suppress(OSError):  # Another run has removed it or, on Windows, is reading it.
            chunk_path.unlink()


def _write_entry(
    video: _VideoJob, recipe: FeatureRecipe, values: NDArray[np.float32], missing: NDArray[np.bool_]
) -> None:
    rate = video.grid.rate
    if missing.all():
        raise InputError(f"{video.info.path} cannot be decoded. Copy or export it again.")
    if missing.any():
        log_note(
            f"{missing.sum() / rate:.1f} s of {video.info.path} has no decodable frames, first at "
            f"{missing.argmax() / rate:.1f} s. That time is marked as missing, and gets no label."
        )
    missing_mask = missing if missing.any() else None
    write_features(Features(values, rate, recipe=recipe, missing=missing_mask), video.entry)
