"""The demo: generate videos, train on some, segment and score the rest, and render one."""

import filecmp
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from actsure.api.rendering import render_videos
from actsure.api.synthetic import write_synthetic_videos
from actsure.api.training import train
from actsure.core.options import ScoreOptions
from actsure.dataset.loading import load_dataset
from actsure.io.files import check_output, create_staging_directory, replace_file
from actsure.metrics.evaluation import evaluate_segments
from actsure.metrics.score_evaluation import evaluate_scores
from actsure.report.output_directory import check_outputs, check_scores_output
from actsure.report.predictions import CrossValidation

VIDEO_DIRECTORY = "rendered"


def run_demo(directory: Path, seed: int, overwrite: bool) -> CrossValidation:
    check_outputs(directory, None, overwrite, scored=True)
    data_directory = directory / "demo-data"
    check_scores_output(directory, overwrite, data_directory / "scores.csv")
    with _stage_files(data_directory, overwrite) as staging_directory:
        write_synthetic_videos(staging_directory, train=8, test=2, seed=seed)
    dataset = load_dataset(
        data_directory / "videos",
        data_directory / "labels.csv",
        scores=data_directory / "scores.csv",
        encoder="quick",
    )
    model = train(dataset, epochs=25, seed=seed, threads=1, jobs=1)
    with _stage_files(directory, overwrite) as staging_directory:
        model.save(staging_directory / "demo.model")
    test = dataset.subset(dataset.splits["1"].test)
    predictions = model.predict([recording.source for recording in test], threads=1, jobs=1)
    result = CrossValidation(
        evaluate_segments(predictions, test),
        predictions,
        test,
        evaluate_scores(predictions, test, None, ScoreOptions()),
    )
    result.save(directory, overwrite=overwrite)
    video_directory = directory / VIDEO_DIRECTORY
    render_videos(directory, video_directory, recording=test.names[0], overwrite=overwrite, jobs=1)
    return result


@contextmanager
def _stage_files(directory: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory. The demo is deterministic, so only a changed file conflicts."""
    with create_staging_directory(directory) as staging_directory:
        yield staging_directory
        staged_paths = {
            directory / p.relative_to(staging_directory): p
            for p in staging_directory.rglob("*")
            if p.is_file()
        }
        for path, staged_path in staged_paths.items():
            if not (path.is_file() and filecmp.cmp(path, staged_path, shallow=False)):
                check_output(path, overwrite)
        for path, staged_path in staged_paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(staged_path, path)
