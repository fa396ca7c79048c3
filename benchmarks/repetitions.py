"""How often is the count of touching repetitions exact, in sets that the model has not seen?

    python benchmarks/repetitions.py [--ui-prmd DIRECTORY]

Generated sets have 1 to 15 repetitions, whose tempo, depth and shape vary within and between sets.
With ``--ui-prmd``, sets are instead joined from the single repetitions of Vakanski et al. (2018),
with cross-fades, and the people of ``--test-folds`` are held out from training. All options
of ``train`` are the defaults.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd

import actsure

FRAME_RATE = 30
FADE_FRAMES = 8
ANGLE_CHANNELS = slice(66, None)


def generate_set(rng):
    """Return the values (time, channel) of one set, and the frame edges of its repetitions."""
    count = rng.integers(1, 16)
    fatigue = np.linspace(0, rng.uniform(-0.2, 0.4), count)
    seconds = rng.uniform(1.0, 3.0) * np.exp(fatigue + rng.normal(0, 0.2, count))
    lengths = (seconds * FRAME_RATE).round().astype(int)
    depths = []
    for length in lengths:
        # The deepest point may come early or late, and a hesitation may add a second dip.
        phase = (np.arange(length) / length) ** np.exp(rng.normal(0, 0.2))
        hesitation = rng.uniform(0, 0.4) * np.exp(-(((phase - rng.uniform(0.3, 0.7)) / 0.08) ** 2))
        depths.append(rng.uniform(0.6, 1.2) * np.sin(np.pi * phase) ** 2 * (1 - hesitation))
    before, after = rng.integers(FRAME_RATE, 4 * FRAME_RATE, 2)
    depth = np.concatenate([np.zeros(before), *depths, np.zeros(after)])
    values = np.column_stack([depth, depth**2, np.zeros(len(depth))]) * rng.uniform(0.8, 1.2, 3)
    values += rng.normal(0, 0.1, 3) + rng.normal(0, 0.08, values.shape)
    return values, before + np.append(0, lengths.cumsum())


def join_repetitions(clips, rng):
    """Return ``clips`` cross-faded between two spans of rest, and their frame edges."""
    rest_lengths = rng.integers(FRAME_RATE, 3 * FRAME_RATE, 2)
    # A rest plays the outermost frames forwards and backwards, so that it has the sensor's noise.
    before = np.pad(clips[0][:4], ((rest_lengths[0], 0), (0, 0)), "reflect")
    after = np.pad(clips[-1][-4:], ((0, rest_lengths[1]), (0, 0)), "reflect")
    values, edges = before, []
    weights = np.linspace(0, 1, FADE_FRAMES + 2)[1:-1, None]
    for clip in (*clips, after):
        edges.append(len(values) - FADE_FRAMES // 2)
        difference = clip[:FADE_FRAMES] - values[-FADE_FRAMES:]
        difference[:, ANGLE_CHANNELS] = (difference[:, ANGLE_CHANNELS] + 180) % 360 - 180
        faded = values[-FADE_FRAMES:] + weights * difference
        faded[:, ANGLE_CHANNELS] = (faded[:, ANGLE_CHANNELS] + 180) % 360 - 180
        values = np.vstack([values[:-FADE_FRAMES], faded, clip[FADE_FRAMES:]])
    return values, np.array(edges)


def join_sets(directory, rng):
    """Return sets of 3 to 12 repetitions by name, using each once, and a table of them."""
    sets, rows = {}, []
    table = pd.read_csv(directory / "scores.csv")
    for (person, task, fold), group in table.groupby(["person", "task", "fold"]):
        names = list(rng.permutation(group.recording))
        while names:
            count = rng.integers(3, 11)
            count = count if len(names) - count >= 3 else len(names)
            paths = (directory / "features" / f"{name}.npz" for name in names[:count])
            clips = [np.load(path)["values"].astype(np.float32) for path in paths]
            sets[f"set{len(rows)}"], names = join_repetitions(clips, rng), names[count:]
            rows.append({"person": person, "label": task, "fold": fold})
    return sets, pd.DataFrame(rows, index=list(sets))


def count_repetitions(sets, table, test_mask, seed):
    """Train on the other sets, and return the counts of those in ``test_mask``."""
    features = {name: actsure.Features(values, FRAME_RATE) for name, (values, _) in sets.items()}
    rows = [
        (name, table.label[name], start / FRAME_RATE, end / FRAME_RATE)
        for name, (_, edges) in sets.items()
        for start, end in itertools.pairwise(edges)
    ]
    labels = pd.DataFrame(rows, columns=["recording", "label", "start", "end"])
    training = table[~test_mask]
    model = actsure.train(
        {name: features[name] for name in training.index},
        labels[labels.recording.isin(training.index)],
        groups=training.person.to_dict(),
        gaps="background",
        seed=seed,
        jobs=1,
    )
    predictions = model.predict({name: features[name] for name in table.index[test_mask]}, jobs=1)
    totals = predictions.totals().query("label != 'background'").set_index("recording")
    own_totals = totals[totals.label == table.label[totals.index].to_numpy()]
    return own_totals[["bouts", "bouts_low", "bouts_high", "unfamiliar"]].assign(
        true=labels.recording.value_counts(), all_labels=totals.groupby("recording").bouts.sum()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ui-prmd", type=Path)
    parser.add_argument("--test-folds", type=int, nargs="+", default=[4, 5])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, start = np.random.default_rng(arguments.seed), time.process_time()
    if arguments.ui_prmd:
        sets, table = join_sets(arguments.ui_prmd, rng)
        test_mask = table.fold.isin(arguments.test_folds)
    else:
        sets = {f"set{index}": generate_set(rng) for index in range(212)}
        table = pd.DataFrame({"person": list(sets), "label": "squat"}, index=list(sets))
        test_mask = np.arange(len(sets)) >= 12
    counts = count_repetitions(sets, table, test_mask, arguments.seed)
    is_exact = (counts.bouts == counts.true) & (counts.all_labels == counts.true)
    print(counts[~is_exact].join(table).to_string())
    bounded = counts.dropna()
    is_covered = bounded.true.between(bounded.bouts_low, bounded.bouts_high)
    print(
        f"{len(counts)} sets, {counts.true.sum()} repetitions.",
        f"CPU time: {time.process_time() - start:.0f} s.",
        f"Exact count, all with the right label: {is_exact.mean():.1%}.",
        f"Exact count, of any label: {(counts.all_labels == counts.true).mean():.1%}.",
        f"Flagged as unfamiliar: {counts.unfamiliar.sum()}.",
        f"Inside the 90% interval: {is_covered.sum()} of {len(bounded)}.",
        sep="\n",
    )


if __name__ == "__main__":
    main()
