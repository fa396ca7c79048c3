"""Measure the metrics in docs/scoring-figures.md.

python benchmarks/scoring_figures.py DATA [PART...]

DATA holds unlv_dive/ (videos/ and scores.csv), ui_prmd/ and mtl_aqa/annotations.csv.
"""

import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import actsure
from actsure.core.dataset import Split
from actsure.core.score import Score
from actsure.dataset.encoding import encode_dataset
from actsure.metrics.scores import compute_score_metrics
from actsure.runtime.options import Runtime

SINGLE_THREAD_OPTIONS = {"threads": 1, "jobs": 1}
FOLD_SEED = 2027


def print_metrics(title, metrics):
    cells = (f"{name} {value:.3f}" for name, value in metrics.items() if value is not None)
    print(f"{title}: {', '.join(cells)}", flush=True)


def load_dives(data_directory):
    dataset = actsure.load_dataset(
        data_directory / "unlv_dive/videos", scores=data_directory / "unlv_dive/scores.csv"
    )
    return encode_dataset(dataset, 15, Runtime())


def make_random_folds(dataset, count):
    """Return the training dives, with ``count`` random folds as their splits."""
    names = np.array(dataset.splits["1"].train)
    folds = np.random.default_rng(FOLD_SEED).permutation(len(names)) % count
    splits = {
        str(n): Split(tuple(names[folds != n]), tuple(names[folds == n])) for n in range(count)
    }
    return replace(dataset.subset(names.tolist()), splits=splits)


def report_cross_validation(dataset, title, **options):
    result = actsure.cross_validate(dataset, **SINGLE_THREAD_OPTIONS, **options)
    flagged = {"unfamiliar %": 100 * result.predictions.score_frame().unfamiliar.mean()}
    print_metrics(f"{title} {options}", {**result.score_evaluation.metrics, **flagged})


def measure_default(data_directory):
    dataset = make_random_folds(load_dives(data_directory), 10)
    for difficulty in (False, True):
        report_cross_validation(dataset, "10 folds", difficulty=difficulty)


def measure_test_set(data_directory):
    dataset = load_dives(data_directory)
    for difficulty in (False, True):
        report_cross_validation(dataset, "Test dives", difficulty=difficulty)


def measure_small_training_sets(data_directory):
    """Five random training sets of each size, each tested on 100 other training dives."""
    dataset = load_dives(data_directory)
    for size in (12, 30, 100):
        results = []
        for seed in range(5):
            names = np.random.default_rng(seed).permutation(dataset.splits["1"].train).tolist()
            resplit = replace(
                dataset, splits={"1": Split(tuple(names[:size]), tuple(names[-100:]))}
            )
            results.append(
                actsure.cross_validate(
                    resplit, difficulty=False, **SINGLE_THREAD_OPTIONS
                ).to_frame()
            )
        print_metrics(f"{size} dives", pd.concat(results).mean())


def compare_methods(data_directory):
    dataset = make_random_folds(load_dives(data_directory), 3)
    for method in ("dae", "usdl", "svr", "lstm"):
        report_cross_validation(dataset, "3 folds", method=method, difficulty=False)
    for method in ("usdl", "svr", "lstm"):
        report_cross_validation(dataset, "3 folds", method=method, recipe="paper")
    for recipe in ("default", "paper"):
        report_cross_validation(dataset, "3 folds", method="dae-mt", recipe=recipe)


def compare_losses(data_directory):
    """The published DAE's uncalibrated 90% intervals, for each loss."""
    dataset = make_random_folds(load_dives(data_directory), 3)
    for loss in ("sampled", "combined", "weighted", "gaussian"):
        predicted, truth = [], []
        for split in dataset.splits.values():
            model = actsure.train(
                dataset.subset(split.train), recipe="paper", loss=loss, **SINGLE_THREAD_OPTIONS
            )
            held_out = dataset.subset(split.test)
            truth += [recording.scores[0] for recording in held_out]
            for mean, std in zip(*model.scorer.predict_uncalibrated(held_out), strict=True):
                predicted.append(Score("", mean, mean - 1.645 * std, mean + 1.645 * std))
        print_metrics(f"Loss {loss}", compute_score_metrics(predicted, truth))


def measure_multitask_heads(data_directory):
    """Real marks, and features that are generated from their mean."""
    table = pd.read_csv(data_directory / "mtl_aqa/annotations.csv")
    random = np.random.default_rng(0)
    noisy_marks = table.filter(like="judge_").mean(axis=1) + random.normal(0, 0.7, len(table))
    mixture = random.normal(size=32)
    features = {
        name: actsure.Features(random.normal(mark * mixture, 3, (10, 32)), 10)
        for name, mark in zip(table.video, noisy_marks, strict=True)
    }
    dataset = actsure.load_dataset(features, scores=table)
    for method in ("dae", "dae-mt", "usdl", "musdl"):
        report_cross_validation(dataset, "Generated features", method=method)


def measure_novelty(data_directory):
    """Percentage of held-out subjects' repetitions flagged, with one scorer for each exercise."""
    table = pd.read_csv(data_directory / "ui_prmd/scores.csv")
    features = actsure.extract_features(data_directory / "ui_prmd/features")
    arrays = {name: features[name].values.astype(np.float32) for name in table.recording}
    random = np.random.default_rng(0)

    def zero_one_channel(values):
        channel = random.choice(np.flatnonzero(values.std(0) > 0))
        return values * (np.arange(values.shape[1]) != channel)

    variants = {
        "ordinary": lambda values: values,
        "half": lambda values: values[: len(values) // 2],
        "still": lambda values: values[random.integers(0, 4, len(values))],
        "radians": lambda values: values * np.repeat([1, np.pi / 180], 66),
        "dead channel": zero_one_channel,
    }
    flags = defaultdict(list)
    for (task, fold), held_out in table.groupby(["task", "fold"]):
        training = table[(table.task == task) & (table.fold != fold)].drop(columns="fold")
        training_features = {name: features[name] for name in training.recording}
        model = actsure.train(training_features, scores=training, **SINGLE_THREAD_OPTIONS)
        inputs = {
            variant: [transform(arrays[name]) for name in held_out.recording]
            for variant, transform in variants.items()
        }
        other_exercises = table[(table.task != task) & (table.fold == fold)]
        inputs["other exercise"] = [arrays[name] for name in other_exercises.recording]
        for variant, clips in inputs.items():
            predictions = model.predict([actsure.Features(values, 30) for values in clips])
            flags[variant] += [score.unfamiliar is not None for score in predictions.scores]
    print_metrics(
        "Unfamiliar %", {variant: 100 * np.mean(values) for variant, values in flags.items()}
    )


def measure_speed(_data_directory):
    """CPU time against the number of clips, on random features of shape (50, 512)."""
    random = np.random.default_rng(0)
    for count in (30, 300, 3000):
        values = random.standard_normal((count, 50, 512), np.float32)
        dataset = actsure.load_dataset(
            [actsure.Features(clip, 10) for clip in values], scores=values[:, :, :50].mean((1, 2))
        )
        start = time.process_time()
        actsure.train(dataset, **SINGLE_THREAD_OPTIONS)
        print_metrics(f"{count} clips", {"seconds": time.process_time() - start})


if __name__ == "__main__":
    parts = {
        "default": measure_default,
        "test": measure_test_set,
        "few": measure_small_training_sets,
        "methods": compare_methods,
        "losses": compare_losses,
        "judges": measure_multitask_heads,
        "speed": measure_speed,
        "novelty": measure_novelty,
    }
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
