"""Predictions whose uncertainty is calibrated by construction, built without a network."""

import numpy as np

from actsure.core.dataset import Dataset, InputFormat, Recording, Stream
from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import Clock, Grid
from actsure.modalities import get_modality

TRACK = Track("actions", ("background", "cut", "mix"), "background")


def make_runs(edges, class_indices):
    return RunLengthLabels(np.array(edges, float), np.array(class_indices))


def build_prediction(name, labels, error_probabilities, tracks=(TRACK,), rate=10, **fields):
    """``labels`` has each track's runs. ``error_probabilities`` are evenly spaced."""
    duration = labels[0].edges[-1]
    time = np.arange(len(error_probabilities)) * duration / len(error_probabilities)
    probabilities = {}
    for track, runs in zip(tracks, labels, strict=True):
        other_class_count = len(track.labels) - 1
        table = np.repeat(
            np.float32(error_probabilities)[:, None] / other_class_count,
            other_class_count + 1,
            axis=1,
        )
        table[np.arange(len(time)), runs.get_classes_at(time + duration / len(time) / 2)] = (
            1 - np.array(error_probabilities)
        )
        probabilities[track.name] = table
    fields = {"spread": np.float32(error_probabilities), "clock": Clock(rate)} | fields
    grid = Grid(rate, round(duration * rate))
    return Prediction(name, name, grid, tuple(tracks), tuple(labels), time, probabilities, **fields)


def make_dataset(predictions, truths):
    recordings = (
        Recording(
            p.recording,
            {"main": Stream(get_modality("array"), p.source, p.grid, p.clock)},
            labels=tuple(truth),
        )
        for p, truth in zip(predictions, truths, strict=True)
    )
    return Dataset(tuple(recordings), predictions[0].tracks, InputFormat(1))


def make_jittered_prediction(name, seed, tracks=(TRACK,), bouts=12, rate=10, **fields):
    """A prediction and its truth, in which each boundary is off by up to half a second."""
    random = np.random.default_rng(seed)
    edges = np.append(0, random.integers(4, 9, bouts).cumsum()).astype(float)
    shifts = np.pad(random.uniform(-0.5, 0.5, bouts - 1), 1)
    half_widths = np.pad(np.full(bouts - 1, 0.45), 1)[:, None] * [-1, 1]
    midpoints = (np.arange(edges[-1] * rate) + 0.5) / rate
    after = np.searchsorted(edges[1:-1], midpoints).clip(1, bouts - 2)
    nearest = np.abs(midpoints - edges[[after, after + 1]]).min(axis=0)
    labels, truth, uncertainties = [], [], {}
    for track in tracks:
        class_count = len(track.labels)
        class_indices = random.integers(1, class_count, bouts).cumsum() % class_count
        labels.append(RunLengthLabels(edges, class_indices))
        truth.append(RunLengthLabels(edges + shifts, class_indices))
        seconds, counts = labels[-1].compute_totals(class_count)
        samples = random.uniform(-0.5, 0.5, (400, bouts + 1)) * (half_widths[:, 1] > 0)
        errors = np.diff(samples) @ np.eye(class_count)[class_indices]
        uncertainties[track.name] = TrackUncertainty(
            np.full(bouts, 0.99),
            (class_indices + 1) % class_count,
            edges[:, None] + half_widths,
            seconds[:, None] + np.quantile(errors, [0.05, 0.95], axis=0).T,
            np.column_stack([counts, counts + 1.0]),
        )
    error_probabilities = (0.5 - nearest).clip(min=0)
    return build_prediction(
        name, labels, error_probabilities, tracks, rate, uncertainties=uncertainties, **fields
    ), truth


def make_study(count, names=None, **options):
    """Predictions of several recordings, and the data set of their truths."""
    pairs = [
        make_jittered_prediction(name, n, **options)
        for n, name in enumerate(names or map("r{}".format, range(count)))
    ]
    predictions, truths = zip(*pairs, strict=True)
    return list(predictions), make_dataset(predictions, truths)
