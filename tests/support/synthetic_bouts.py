"""Long recordings of noisy bouts, and the labels of a few spans of them."""

import numpy as np

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.metrics.segments import mask_unlabelled

RATE = 10
LABELS = ("rest", "walk", "jump")


def make_bouts(seed, seconds=120, fractions=(0.5, 0.4, 0.1), noise=1.0, channel_count=4):
    """Return the values and each frame's class index. Class ``i`` raises channel ``i``."""
    rng = np.random.default_rng(seed)
    class_indices = rng.choice(len(fractions), seconds, p=fractions)
    class_indices = class_indices.repeat(rng.integers(15, 50, seconds))[: seconds * RATE]
    values = rng.normal(0, noise, (len(class_indices), channel_count))
    values[np.arange(len(values)), class_indices] += 2
    return values.astype(np.float32), class_indices


def reveal_labels(dataset, spans):
    """Return the labels of ``dataset`` within ``spans``, by recording name."""
    labels = {}
    for name in {span.recording for span in spans}:
        grid = dataset[name].grid
        mask = np.full(grid.length, IGNORE_INDEX)
        for span in spans:
            if span.recording == name:
                mask[slice(*grid.to_edges([span.start, span.end]))] = 0
        runs = RunLengthLabels.from_frames(mask)
        viewed = RunLengthLabels(grid.to_seconds(runs.edges), runs.class_indices)
        labels[name] = [mask_unlabelled(truth, viewed) for truth in dataset[name].labels]
    return labels
