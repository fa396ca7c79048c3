"""Generated clips whose scores are known."""

import numpy as np
import pandas as pd

from actsure import Features

RATE = 10
STAGES = ("run", "jump", "land")
FAST_OPTIONS = {"threads": 1, "jobs": 1}


def make_action(random, quality, tremor=0.0):
    """Three stages of uneven lengths. Only the landing shows the quality, on channel 3."""
    class_indices = np.repeat(np.arange(3), random.integers(5, 14, 3))
    values = random.normal(0, 0.1, (len(class_indices), 5))
    values[np.arange(len(class_indices)), class_indices] += 2
    values[:, 3] += np.where(class_indices == 2, quality, random.normal(0, 1, 3)[class_indices])
    values[:, 4] += tremor * (-1) ** np.arange(len(class_indices))
    return values.astype(np.float32), [STAGES[class_index] for class_index in class_indices]


def make_clips(count, seed=0, noise=1.0):
    """Features and labels by name, and a table in which the score is 50 + 10 x quality."""
    random = np.random.default_rng(seed)
    quality = random.normal(size=count)
    actions = {f"{n + 1:03d}": make_action(random, value) for n, value in enumerate(quality)}
    scores = 50 + 10 * quality + noise * random.normal(size=count)
    table = pd.DataFrame({"recording": list(actions), "score": scores})
    features = {name: Features(values, RATE) for name, (values, _) in actions.items()}
    return features, {name: labels for name, (_, labels) in actions.items()}, table


def add_judges(table, seed=0):
    """The same clips as dives: seven marks in half points, and a difficulty."""
    random = np.random.default_rng(seed)
    marks = table[["score"]].to_numpy() / 8 + random.normal(0, 0.3, (len(table), 7))
    marks = ((2 * marks).round() / 2).clip(0, 10)
    difficulty = random.integers(15, 40, len(table)) / 10
    judges = {f"judge_{n + 1}": marks[:, n] for n in range(7)}
    score = np.sort(marks)[:, 2:5].sum(1) * difficulty
    return table.assign(score=score, difficulty=difficulty, **judges)


def make_session(seed, count):
    """Actions with rests between them: features, labels, and each (start, end, score)."""
    random = np.random.default_rng(seed)
    values, labels, spans = [], [], []
    for quality in random.normal(size=count):
        rest = int(random.integers(8, 20))
        action_values, stages = make_action(random, quality)
        start = len(labels) + rest
        values += [random.normal(0, 0.1, (rest, 5)), action_values]
        labels += ["background"] * rest + stages
        spans.append((start / RATE, len(labels) / RATE, 50 + 10 * quality))
    return Features(np.concatenate(values), RATE), labels, spans


def write_clips(directory, features):
    directory.mkdir(parents=True, exist_ok=True)
    for name, clip in features.items():
        np.savez(directory / f"{name}.npz", values=clip.values, time=clip.grid.times)
    return directory
