"""Accuracy on unseen recordings by labelled minutes, as in docs/labelling.md.

    python benchmarks/active_learning.py DATA_DIRECTORY rats hapt subtle --seeds 0 1 2

The true labels stand in for the user. A span counts against the budget even where they are absent.
The strategies are:

    label     as `actsure label`, with the learner retrained after every minute of labels
    suggest   as `actsure suggest`, in one batch for each budget, given the labels so far
    random    spans of the same length, sampled uniformly
    order     the recordings from start to end, in a random order
    all       every label of the training recordings

`--model learner` tests the labelling page's model, and `--model train` that of `actsure train`.
Prints one line of JSON for each result, then the means over seeds.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import actsure
from actsure.active.interface import SuggestedSpan
from actsure.active.learner import ActiveLearner
from actsure.core.annotation import LabelledSpan
from actsure.core.dataset import Split
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.metrics.held_out import HeldOutPair, compute_out_of_fold_metrics, evaluate_held_out
from actsure.metrics.segments import mask_unlabelled

STRATEGIES = "label", "suggest", "random", "order", "all"
REFIT_SECONDS, SPAN_SECONDS = 60, 3


def load_rats(data):
    directories = data / "rats", data / "rats_more"
    poses, labels = ([path / name for path in directories] for name in ("poses", "behaviour.csv"))
    return actsure.load_dataset(poses, labels, fps=30, gaps="unlabelled", jobs=1)


def load_hapt(data):
    return actsure.load_dataset(data / "hapt", fps=10, background="unlabelled", jobs=1)


def load_subtle(data):
    poses, labels, groups = (data / "subtle" / n for n in ("poses_3d", "labels.csv", "groups.csv"))
    return actsure.load_dataset(poses, labels, groups=groups, vertical_axis="z", jobs=1)


def split_dataset(dataset):
    """Return the training and test sets: the data's own, or else with every third group as test."""
    split = next(iter(dataset.splits.values()), None)
    if split is None:
        groups = dict(zip(dataset.names, dataset.get_split_groups(), strict=True))
        test_groups = list(dict.fromkeys(groups.values()))[2::3]
        test = tuple(name for name in dataset.names if groups[name] in test_groups)
        split = Split(tuple(name for name in dataset.names if name not in test), test)
    return dataset.subset(split.train), dataset.subset(split.test)


def reveal_labels(dataset, spans):
    """Return the recordings that have ``spans``, with their labels inside these only."""
    recordings = []
    for recording in dataset:
        grid, mask = recording.grid, np.full(recording.grid.length, IGNORE_INDEX)
        selected = [span for span in spans if span.recording == recording.name]
        for span in selected:
            mask[slice(*grid.to_edges([span.start, span.end]))] = 0
        runs = RunLengthLabels.from_frames(mask)
        viewed = RunLengthLabels(grid.to_seconds(runs.edges), runs.class_indices)
        labels = tuple(mask_unlabelled(truth, viewed) for truth in recording.labels)
        provenance = tuple(
            LabelledSpan(
                s.start, s.end, "actions", None, s.selection_method, s.inclusion_probability
            )
            for s in selected
        )
        if labels[0].class_indices.max() != IGNORE_INDEX:
            recordings.append(replace(recording, labels=labels, labelled_spans=provenance))
    return replace(dataset, recordings=tuple(recordings))


def fit_learner(learner, dataset, spans):
    learner.fit(dataset.tracks, {r.name: r.labels for r in reveal_labels(dataset, spans)})


def select_spans(strategy, dataset, budgets, seed):
    """Yield each budget in minutes, with the spans that are labelled by then."""
    rng = np.random.default_rng(seed)
    if strategy == "all":
        spans = [SuggestedSpan(r.name, r.grid.start, r.grid.end, "exhaustive") for r in dataset]
        yield round(sum(r.grid.duration for r in dataset) / 60), spans
    elif strategy in ("random", "order"):
        method = "random" if strategy == "random" else "exhaustive"
        spans = [
            SuggestedSpan(dataset[index].name, start, start + SPAN_SECONDS, method)
            for index in rng.permutation(len(dataset))
            for start in np.arange(0, dataset[index].grid.end - SPAN_SECONDS, SPAN_SECONDS).tolist()
        ]
        if strategy == "random":
            rng.shuffle(spans)
        for minutes in budgets:
            yield minutes, spans[: round(60 * minutes / SPAN_SECONDS)]
    else:
        learner, spans = ActiveLearner(dataset.recordings, seed), []
        for minutes in budgets:
            while (remaining := 60 * minutes - sum(s.end - s.start for s in spans)) > 0:
                seconds = min(remaining, REFIT_SECONDS) if strategy == "label" else remaining
                if not (batch := learner.select_spans(spans, seconds)):
                    break
                spans = spans + batch
                fit_learner(learner, dataset, spans)
            yield minutes, spans


def measure_learner(learner, training_set, test_set, spans):
    """``learner`` has the features of both sets, and gets labels of the training set only."""
    fit_learner(learner, training_set, spans)
    (track,), pairs = test_set.tracks, []
    for recording in test_set:
        grid = recording.grid
        segments = learner.predict_span(recording.name, grid.start, grid.end)[track.name]
        edges = np.array([grid.start, *(segment.end for segment in segments)])
        runs = RunLengthLabels(edges, np.array([track.labels.index(s.label) for s in segments]))
        pairs.append(HeldOutPair(recording.labels[0], runs, grid))
    return compute_out_of_fold_metrics([track], [pairs], 0)["metrics"]


def measure_trained_model(training_set, test_set, spans, seed):
    start = time.process_time()
    model = actsure.train(reveal_labels(training_set, spans), seed=seed, jobs=1, threads=1)
    row = {"training CPU seconds": time.process_time() - start}
    predictions = model.predict({r.name: r.features for r in test_set}, jobs=1)
    evaluation = evaluate_held_out(list(predictions), test_set, "mstcn_2020")
    row |= {name: evaluation.metrics[name] for name in ("f1@50", "edit", "accuracy")}
    for part in ("seconds", "bouts", "boundaries"):
        row |= {f"{part} {k}": v for k, v in (evaluation.reliability.get(part) or {}).items()}
    return row


def main():
    loaders = {"rats": load_rats, "hapt": load_hapt, "subtle": load_subtle}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=loaders)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", nargs="+", type=float, default=[2, 5, 10])
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--model", choices=["learner", "train"], default="learner")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.sets:
        dataset = loaders[name](arguments.data)
        training_set, test_set = split_dataset(dataset)
        learner = ActiveLearner(dataset.recordings) if arguments.model == "learner" else None
        for strategy in arguments.strategies:
            for seed in arguments.seeds:
                for minutes, spans in select_spans(strategy, training_set, arguments.minutes, seed):
                    metrics = (
                        measure_learner(learner, training_set, test_set, spans)
                        if learner
                        else measure_trained_model(training_set, test_set, spans, seed)
                    )
                    rows.append({"data": name, "strategy": strategy, "minutes": minutes} | metrics)
                    print(json.dumps({"seed": seed} | rows[-1]), flush=True)
    print(pd.DataFrame(rows).groupby(["data", "strategy", "minutes"]).mean().round(2).to_string())


if __name__ == "__main__":
    main()
