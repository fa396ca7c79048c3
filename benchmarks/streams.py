"""The cost of combining streams, and what a narrow stream contributes beside a wide one."""

import logging
import time
import tracemalloc
from unittest.mock import patch

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.stats import spearmanr

import actsure
from actsure import Features
from actsure.core.streams import StreamLayout

WIDTH = 384
RUNTIME = {"threads": 1, "jobs": 1}
rng = np.random.default_rng(0)
MIXING, DIRECTION = rng.normal(size=(40, WIDTH)) / 6, rng.normal(size=WIDTH)


def measure_combination(minutes):
    """Return the CPU seconds and peak megabytes for 60 channels at 30 Hz and 6 at 200 Hz."""
    first, second = (
        Features(rng.standard_normal((60 * minutes * rate, width), np.float32), rate)
        for rate, width in ((30, 60), (200, 6))
    )
    dataset = actsure.load_dataset(first, scores=[1], stream=[second], stream_offset=0.3)
    tracemalloc.start()
    start = time.process_time()
    for _ in range(5):
        assert dataset[0].features.channels
    seconds, peak_bytes = (time.process_time() - start) / 5, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak_bytes / 1e6


def make_streams(wide_signal, narrow_signal):
    """Return an embedding with correlated noise, and three noisy axes."""
    length = len(wide_signal)
    latent = 4 * gaussian_filter1d(rng.normal(size=(length, 40)), 5, axis=0) + rng.normal(size=40)
    wide = latent @ MIXING + np.outer(wide_signal, DIRECTION) + rng.normal(0, 0.5, (length, WIDTH))
    narrow = rng.normal(size=(length, 3)) + np.outer(narrow_signal, [1, 0, 0])
    return Features(wide, 5), Features(narrow, 5)


def split_streams(streams):
    wide, narrow = map(list, zip(*streams, strict=True))
    return {"data": wide, "stream": [narrow], **RUNTIME}


def measure_segmenter(labels, streams):
    """Return the accuracy on four labels, of which each stream separates two pairs."""
    sizes = {"members": 2, "width": 32, "stages": 2, "rate": 5}
    model = actsure.train(labels=labels[:6], **split_streams(streams[:6]), **sizes)
    predictions = model.predict(**split_streams(streams[6:]))
    predicted = [item.probabilities["actions"].argmax(1) for item in predictions.items]
    return 100 * np.mean(np.equal(predicted, labels[6:]))


def measure_scorer(scores, streams):
    """Return Spearman's correlation for a score that is the sum of one term from each stream."""
    model = actsure.train(scores=scores[:60], **split_streams(streams[:60]))
    predictions = model.predict(**split_streams(streams[60:]))
    return spearmanr([item.score for item in predictions.scores], scores[60:])[0]


def main():
    logging.disable(logging.WARNING)
    for minutes in (10, 100):
        print("{} minutes: {:.3f} s, {:.0f} MB".format(minutes, *measure_combination(minutes)))
    labels = [np.repeat(rng.integers(0, 4, 50), rng.integers(10, 30, 50))[:500] for _ in range(12)]
    recordings = [make_streams(0.7 * (item // 2), item % 2) for item in labels]
    terms = rng.normal(size=(160, 2))
    clips = [make_streams(np.full(20, wide / 2), np.full(20, narrow)) for wide, narrow in terms]
    variants = {"repeated": StreamLayout.balance_widths, "not repeated": lambda layout: layout}
    for name, balance_widths in variants.items():
        with patch.object(StreamLayout, "balance_widths", balance_widths):
            accuracy = measure_segmenter(labels, recordings)
            correlation = measure_scorer(terms.sum(1), clips)
        print(f"Narrow stream {name}: accuracy {accuracy:.1f}, Spearman {correlation:.2f}")


if __name__ == "__main__":
    main()
