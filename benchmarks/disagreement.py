"""Does the uncertainty of a model of one rater find the frames on which twelve raters disagree?

    python benchmarks/disagreement.py DATA_DIRECTORY

Uses the eye fixations of Hooge et al. (2018). Each seed trains on another rater, in order of
name, and every recording is predicted out of fold.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import actsure


def get_frame_classes(recording):
    return recording.labels[0].to_grid(recording.grid).to_frames()


def compute_uncertainty_measures(prediction):
    """Return three uncertainty measures for each frame."""
    midpoints = prediction.grid.times + 0.5 / prediction.grid.rate
    rows = np.searchsorted(prediction.time, midpoints) - 1
    boundaries = prediction.labels[0].edges[1:-1]
    distance = np.abs(midpoints[:, None] - boundaries).min(axis=1, initial=prediction.grid.duration)
    return {
        "UARL's spread": prediction.spread[rows],
        "calibrated probability": prediction.compute_error_probabilities("actions")[rows],
        "nearness to a boundary": -distance,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    gaze = arguments.data / "gaze"
    directories = sorted((gaze / "coders").iterdir())
    raters = [
        actsure.load_dataset(gaze / "features", directory, fps=300) for directory in directories
    ]
    assert len({rater.tracks for rater in raters}) == 1
    rows = {}
    for seed in range(arguments.seeds):
        predictions = actsure.cross_validate(raters[seed], folds=2, seed=seed).predictions
        rater_classes = np.hstack(
            [[get_frame_classes(rater[p.recording]) for rater in raters] for p in predictions]
        )
        disagreement_mask = (rater_classes != rater_classes[0]).any(axis=0)
        table = pd.concat([pd.DataFrame(compute_uncertainty_measures(p)) for p in predictions])
        rows[directories[seed].name] = {
            name: roc_auc_score(disagreement_mask, table[name]) for name in table
        }
    print(f"Raters disagree on {disagreement_mask.mean():.1%} of frames. AUROC by training rater:")
    table = pd.DataFrame(rows)
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
