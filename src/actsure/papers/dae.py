"""DAE, DAE-MT, USDL and MUSDL on MTL-AQA or JIGSAWS, for someone who has the videos."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from actsure import __version__
from actsure.api.cross_validation import cross_validate
from actsure.core.dataset import Dataset, Split
from actsure.core.options import ReadOptions, ScoreOptions, build_config, get_field_names
from actsure.dataset.loading import load_dataset
from actsure.dataset.scores import load_score_rows
from actsure.errors import InputError, format_names, log_note
from actsure.io.files import check_writable, escape_file_name, read_text, write_text
from actsure.io.media import VIDEO_SUFFIXES
from actsure.io.scores import ScoreRow
from actsure.io.video import probe_video, read_video_frames, write_video
from actsure.metrics.scores import compute_fisher_mean
from actsure.modalities.cache import hash_json
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback
from actsure.runtime.workers import run_tasks

# The papers' input: ten clips of 16 frames from each dive or trial, concatenated.
_CLIP_COUNT, _FRAMES_PER_CLIP = 10, 16
_FPS = 25  # I3D's frame rate, so that each of its time steps is exactly one clip.
_CLIP_RATE = _FPS / _FRAMES_PER_CLIP
_WIDTH, _HEIGHT, _CROP_SIZE = 455, 256, 224
_METHODS: dict[str, dict[str, Any]] = {
    "DAE": {"method": "dae", "recipe": "paper"},
    "DAE-MT": {"method": "dae-mt", "recipe": "paper"},
    "USDL": {"method": "usdl", "recipe": "paper"},
    "MUSDL": {"method": "musdl", "recipe": "paper"},
    "Default DAE": {},
}


# A broadcast is hours long and holds many dives, so it is probed once.
_probe_video_cached = lru_cache(maxsize=1)(probe_video)


def _find_videos(directories: Sequence[Path], rows: Sequence[ScoreRow]) -> dict[str, Path]:
    """Find each dive's broadcast, such as ``01.mp4``, or each trial's left camera video."""
    if not all(row.frames or row.media for row in rows):
        raise InputError(
            "The benchmark takes MTL-AQA's annotations or JIGSAWS's meta files. For other scores, "
            "use `actsure crossval --recipe paper --method NAME`."
        )
    paths = (path for root in directories for path in (root, *sorted(root.rglob("*"))))
    videos = {
        p.stem.casefold().lstrip("0"): p for p in paths if p.suffix.casefold() in VIDEO_SUFFIXES
    }
    expected_stems = {
        row.score.recording: row.media[0] if row.media else row.score.recording.partition("_")[0]
        for row in rows
    }
    matches = {
        name: path
        for name, stem in expected_stems.items()
        if (path := videos.get(stem.casefold().lstrip("0")))
    }
    missing_stems = [stem for name, stem in expected_stems.items() if name not in matches]
    missing_names = format_names(dict.fromkeys(missing_stems), 4)
    if not matches:
        raise InputError(
            f"{format_names(directories)} has no video named {missing_names}. Give the directory "
            "of the videos."
        )
    if missing_stems:
        log_note(
            f"{len(missing_stems)} scores are left out, as there is no video named {missing_names}."
        )
    return matches


def select_clip_frames(frame_count: int, dive: tuple[int, int] | None) -> NDArray[np.intp]:
    """A dive's clips are consecutive frames. A trial's are spread over ``frame_count``."""
    if dive is None:
        return np.linspace(0, frame_count - 1, _CLIP_COUNT * _FRAMES_PER_CLIP).astype(np.intp)
    first, last = dive
    starts = (
        np.linspace(first, max(first, last + 1 - _FRAMES_PER_CLIP), _CLIP_COUNT)
        .round()
        .astype(np.intp)
    )
    return (starts[:, None] + np.arange(_FRAMES_PER_CLIP)).ravel().clip(max=last)


def _cut_clip(source: Path, row: ScoreRow, path: Path, _report: ProgressCallback) -> None:
    video = _probe_video_cached(source)
    if row.frames and not 0 <= row.frames[0] <= row.frames[1] < len(video.timestamps):
        raise InputError(
            f"{row.location} lies in frames {row.frames[0]} to {row.frames[1]}, but {source} has "
            f"{len(video.timestamps)}. Use the uncut broadcast, at its original frame rate."
        )
    frames, order = np.unique(
        select_clip_frames(len(video.timestamps), row.frames), return_inverse=True
    )
    left, top = (_WIDTH - _CROP_SIZE) // 2, (_HEIGHT - _CROP_SIZE) // 2
    resized_images = (
        Image.fromarray(image).resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR)
        for image, _ in read_video_frames(video, frames, _WIDTH)
    )
    images = [
        np.asarray(image.crop((left, top, left + _CROP_SIZE, top + _CROP_SIZE)))
        for image in resized_images
    ]
    write_video(path, (images[index] for index in order), _FPS)


def run_benchmark(
    videos: Sequence[Path],
    annotations: Sequence[Path],
    output_directory: Path,
    seeds: int,
    keywords: dict[str, Any],
) -> dict[str, Any]:
    """Return Spearman by method and task. Clips, features and finished runs are reused."""
    check_writable(output_directory)
    if keywords.get("rate", _CLIP_RATE) != _CLIP_RATE:
        raise InputError(f"The clips are cut at --rate {_CLIP_RATE:g}. Leave --rate out.")
    read_keywords = {name: keywords.pop(name, None) for name in get_field_names(ReadOptions)}
    runtime = build_config(Runtime, keywords)
    rows = [row for path in annotations for row in load_score_rows(path, ScoreOptions())]
    sources = _find_videos(videos, rows)
    clips = {name: output_directory / "clips" / f"{escape_file_name(name)}.mp4" for name in sources}
    by_task = defaultdict(list)
    cutting_tasks = []
    for row in rows:
        if (name := row.score.recording) in sources:
            by_task[row.score.task or "MTL-AQA"].append(row)
            if not clips[name].exists():
                cutting_tasks.append(partial(_cut_clip, sources[name], row, clips[name]))
    run_tasks(cutting_tasks, runtime, "Cutting clips")
    read_keywords |= {"rate": _CLIP_RATE, "close_up": bool(read_keywords["close_up"])}
    datasets = {
        task: _load_task_dataset(task_rows, clips, read_keywords)
        for task, task_rows in by_task.items()
    }
    methods = {}
    for title, method in _METHODS.items():
        if title == "MUSDL" and not all(row.score.marks for row in rows):
            log_note("MUSDL is left out, as the annotations have no marks.")
            continue
        runs = [
            {
                task: _run_cached_cross_validation(
                    dataset, keywords | method | {"seed": seed}, output_directory
                )
                for task, dataset in datasets.items()
            }
            for seed in range(seeds)
        ]
        methods[title] = _summarise_runs(runs)
    result = {
        "encoder": next(iter(datasets.values())).input_format.recipe.details["encoder"],
        "seeds": seeds,
        "methods": methods,
    }
    write_text(output_directory / "scoring.json", json.dumps(result, indent=2) + "\n")
    write_text(output_directory / "scoring.md", format_markdown(result) + "\n")
    return result


def _load_task_dataset(
    rows: Sequence[ScoreRow], clips: Mapping[str, Path], read_keywords: dict[str, Any]
) -> Dataset:
    """Load MTL-AQA with its predefined split, or JIGSAWS with one fold per surgeon."""
    names = [row.score.recording for row in rows]
    groups = {row.score.recording: row.group for row in rows if row.group}
    dataset = load_dataset(
        [clips[name] for name in names],
        scores=[row.score for row in rows],
        groups=groups or None,
        **read_keywords,
    )
    test_names_by_fold = defaultdict(list)
    for row in rows:
        if row.group or row.split == "test":
            test_names_by_fold[row.group or "1"].append(row.score.recording)
    if not test_names_by_fold:
        raise InputError("No dive is marked as test. Put test_split_0.pkl beside the annotations.")
    splits = {
        fold: Split(tuple(name for name in names if name not in test), tuple(test))
        for fold, test in test_names_by_fold.items()
    }
    return replace(dataset, splits=splits)


def _run_cached_cross_validation(
    dataset: Dataset, keywords: dict[str, Any], output_directory: Path
) -> dict[str, Any]:
    scores = [(score.score, score.difficulty, score.marks) for r in dataset for score in r.scores]
    cache_key = [
        repr(dataset.splits),
        scores,
        dataset.input_format.recipe.details,
        keywords,
        __version__,
    ]
    path = output_directory / "runs" / f"{hash_json(cache_key)[:16]}.json"
    if not path.exists():
        write_text(path, json.dumps(cross_validate(dataset, **keywords).to_dict(), indent=2) + "\n")
    return dict(json.loads(read_text(path)))


def _summarise_runs(runs: Sequence[Mapping[str, Mapping[str, Any]]]) -> dict[str, Any]:
    by_seed = [compute_fisher_mean(task["spearman"] for task in run.values()) for run in runs]
    valid_values = [value for value in by_seed if value is not None]
    return {
        "difficulty": any(task["rules"]["difficulty_used"] for task in runs[0].values()),
        "tasks": {
            task: compute_fisher_mean(run[task]["spearman"] for run in runs) for task in runs[0]
        },
        "spearman": compute_fisher_mean(valid_values),
        "deviation": float(np.std(valid_values, ddof=1)) if len(valid_values) > 1 else None,
    }


def format_markdown(result: Mapping[str, Any]) -> str:
    tasks = list(next(iter(result["methods"].values()))["tasks"])
    table = [["Method", "Difficulty", *tasks, "Mean", "Deviation over seeds"]]
    table.append(["---"] * len(table[0]))
    for title, summary in result["methods"].items():
        values = (*summary["tasks"].values(), summary["spearman"], summary["deviation"])
        cells = ("-" if value is None else f"{value:.3f}" for value in values)
        table.append([title, "used" if summary["difficulty"] else "not used", *cells])
    heading = (
        f"Spearman on frozen features of {result['encoder']}, at the last epoch. Means over tasks "
        f"and over {result['seeds']} seeds are on Fisher's z."
    )
    return "\n".join([heading, "", *(f"| {' | '.join(row)} |" for row in table)])
