"""The accuracy and calibration of a recipe on public data, as in docs/figures.md.

    python benchmarks/accuracy.py DATA_DIRECTORY gtea hapt rats cohort dives --seeds 0 1 2

Prints one line of JSON for each data set and seed, then the means over seeds. Each label's
totals go to standard error.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import actsure
from actsure.core.dataset import Split
from actsure.metrics.segments import mask_unlabelled


def load_gtea(data):
    return [(actsure.load_dataset(data / f"gtea/fold{k}", fps=15), None) for k in range(1, 5)]


def load_hapt(data):
    return [(actsure.load_dataset(data / "hapt", fps=10, background="unlabelled"), None)]


def load_rats(data):
    files = data / "rats/poses", data / "rats/behaviour.csv"
    return [(actsure.load_dataset(*files, fps=30, gaps="unlabelled"), 3)]


def load_cohort(data):
    """All 35 rat pairs, among which aggression is rare."""
    directories = data / "rats", data / "rats_more"
    poses, labels = ([path / name for path in directories] for name in ("poses", "behaviour.csv"))
    return [(actsure.load_dataset(poses, labels, fps=30, gaps="unlabelled"), 3)]


def load_dives(data):
    dataset = actsure.load_dataset(data / "unlv_dive/videos", data / "unlv_dive/stages.csv")
    table = pd.read_csv(data / "unlv_dive/scores.csv", dtype=str)
    split = Split(
        *(tuple(table.video[table.split == partition]) for partition in ("train", "test"))
    )
    return [(replace(dataset, splits={"1": split}), None)]


def collect_metrics(evaluation):
    reliability = evaluation.reliability
    row = dict(evaluation.metrics)
    row |= {
        f"{part} error": (reliability.get(part) or {}).get("error")
        for part in ("frames", "segments")
    }
    for part in ("seconds", "bouts", "boundaries"):
        row |= {f"{part} {name}": value for name, value in (reliability.get(part) or {}).items()}
    row |= {name: reliability["review"][name] for name in ("caught@20", "auroc")}
    row["auroc of spread"] = (reliability["review"].get("by_spread") or {}).get("auroc")
    return row | {"flagged": len(evaluation.unfamiliar) / evaluation.recordings}


def tabulate_totals(evaluation):
    """Return each label's summed seconds, mean absolute errors and coverage, over labelled time."""
    tables = []
    for timeline in evaluation.timelines:
        (estimate, _), (bounds, _), (true, _) = timeline.comparable_totals
        decoded = mask_unlabelled(timeline.predicted, timeline.truth).compute_totals(len(true))[0]
        low, high = bounds.T
        columns = {
            "true": true,
            "estimate": estimate,
            "decoded": decoded,
            "estimate error": abs(estimate - true),
            "decoded error": abs(decoded - true),
            "coverage": np.where(np.isnan(low), np.nan, (low <= true) & (true <= high)),
        }
        tables.append(pd.DataFrame(columns, timeline.track.labels))
    aggregations = dict.fromkeys(columns, "mean") | dict.fromkeys(list(columns)[:3], "sum")
    return pd.concat(tables).groupby(level=0).agg(aggregations)


def measure_accuracy(parts, output, **options):
    """Return the mean over a data set's parts: GTEA has other features for each fold."""
    rows = []
    for dataset, folds in parts:
        start = time.perf_counter()
        result = actsure.cross_validate(dataset, folds=folds, **options)
        seconds = (time.perf_counter() - start) / len(result.evaluation.folds)
        rows.append(collect_metrics(result.evaluation) | {"seconds a fold": seconds})
        print(tabulate_totals(result.evaluation).round(3).to_string(), file=sys.stderr)
        if output:
            result.save(output, overwrite=True)
    return pd.DataFrame(rows, dtype=float).mean().round(4).to_dict()


def main():
    loaders = {
        loader.__name__.removeprefix("load_"): loader
        for loader in (load_gtea, load_hapt, load_rats, load_cohort, load_dives)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=loaders)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--options", type=json.loads, default={}, help="Of train, as JSON.")
    parser.add_argument("--output", type=Path, help="Keeps each set's last results.")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.sets:
        parts, output = loaders[name](arguments.data), arguments.output and arguments.output / name
        for seed in arguments.seeds:
            rows.append(
                {"data": name} | measure_accuracy(parts, output, seed=seed, **arguments.options)
            )
            print(json.dumps({"seed": seed} | rows[-1]), flush=True)
    print(pd.DataFrame(rows).groupby("data").mean().T.round(3).to_string())


if __name__ == "__main__":
    main()
