"""Output directories for the tests of ``summary`` and ``audit``, built without a network."""

import uuid
from dataclasses import replace

import numpy as np
import pandas as pd

from actsure.core.prediction import TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.storage.corrections import CheckedSpan, CorrectionsFile, Decision, Selection
from actsure.storage.results import read_run
from support.synthetic_predictions import TRACK, build_prediction

RATE = 10


def make_prediction(name, runs, error_probability=0.0, track=TRACK, is_calibrated=True, **fields):
    """Every time step has ``error_probability``, and every bin's conformal quantile is 2."""
    step_count, class_count = round(runs.edges[-1] * RATE), len(track.labels)
    if is_calibrated and "unfamiliar" not in fields:
        fields["uncertainties"] = {
            track.name: replace(
                TrackUncertainty.make_empty(len(runs.class_indices), class_count),
                bin_quantiles=np.array([[30.0] + [2] * class_count]),
            )
        }
    errors = np.full(step_count, error_probability)
    prediction = build_prediction(name, [runs], errors, (track,), RATE, **fields)
    missing_mask = runs.get_nearest_classes(prediction.midpoints) == IGNORE_INDEX
    prediction.probabilities[track.name][missing_mask] = np.nan
    return prediction


def generate_truth(random, seconds=120, frequencies=(0.55, 0.4, 0.05)):
    """Return runs whose edges are frame edges, with classes of the given ``frequencies``."""
    frames = random.choice(3, seconds, p=frequencies).repeat(random.integers(10, 40, seconds))
    return RunLengthLabels.from_edges(
        np.arange(seconds * RATE + 1) / RATE, frames[: seconds * RATE]
    )


def miss_bouts(random, truth, fraction):
    """Return ``truth`` with ``fraction`` of its bouts replaced by background."""
    keep_mask = random.random(len(truth.class_indices)) >= fraction
    return RunLengthLabels.from_edges(truth.edges, truth.class_indices * keep_mask)


def tabulate_labels(truths, spans=None, first_class=1):
    """Return the label table of ``truths`` by name, clipped to the rows of ``spans`` if given."""
    parts = (
        truths.items()
        if spans is None
        else [
            (row.recording, truths[row.recording].clip(row.start, row.end))
            for row in spans.itertuples()
        ]
    )
    rows = [
        (name, TRACK.labels[index], start, end)
        for name, runs in parts
        for index, start, end in zip(runs.class_indices, runs.edges, runs.edges[1:], strict=False)
        if index >= first_class
    ]
    return pd.DataFrame(rows, columns=["recording", "label", "start", "end"])


def add_decisions(directory, truths, spans, is_audit):
    """Log that each of ``spans`` (recording, start, end) has the labels of ``truths``."""
    run, log = read_run(directory), CorrectionsFile(directory / "corrections.jsonl")
    for name, start, end in spans:
        info, runs = run.recordings[name], truths[name].clip(start, end)
        edges = runs.edges.tolist()
        checked = tuple(
            CheckedSpan(TRACK.labels[index], *edges[position : position + 2])
            for position, index in enumerate(runs.class_indices)
        )
        location = name, info.fingerprint, info.grid, TRACK.name, TRACK.background, (start, end)
        selection = Selection(start, end, "random") if is_audit else None
        log.read_updates()
        log.add(
            Decision(
                uuid.uuid4().hex, "", "", *location, checked, selection=selection, is_audit=is_audit
            )
        )


def select_row(summary, table, **cells):
    """Return the only row of ``table`` that has these ``cells``."""
    (row,) = [
        r for r in getattr(summary, table) if all(getattr(r, k) == v for k, v in cells.items())
    ]
    return row
