"""How many wrong frames a review removes for the time watched, against going in time order.

    python benchmarks/review_yield.py CROSSVAL_DIR --labels LABELS

A simulated reviewer takes the spans that the page offers, and answers from the true labels.
Each span costs its full duration, including margins and repeated time. The baseline reviewer in
time order plays everything once, without a break. Unlabelled time is offered to neither.
"""

import argparse
import shutil
import tempfile
import uuid
from pathlib import Path

import numpy as np

import actsure
from actsure.core.run_length import IGNORE_INDEX
from actsure.review.state import Review
from actsure.review.workspace import Proposal
from actsure.storage.corrections import CheckedSpan

TIME_FRACTIONS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def load_truth(review, labels):
    """Return the label names and the true runs, by recording and track."""
    run = review.run
    sources = {name: run.resolve_source(name, review.directory) for name in run.recordings}
    rate = next(iter(run.recordings.values())).grid.rate
    dataset = actsure.load_dataset(sources, labels, fps=rate, **vars(run.semantics))
    return {
        (recording.name, track.name): ([*track.labels, None], runs)
        for recording in dataset
        for track, runs in zip(dataset.tracks, recording.labels, strict=True)
    }


def submit_true_labels(review, key, names, runs, predicate=lambda class_index: True):
    edges = runs.edges.tolist()
    segments = zip(runs.class_indices.tolist(), edges, edges[1:], strict=False)
    if spans := tuple(
        CheckedSpan(names[class_index], start, end)
        for class_index, start, end in segments
        if predicate(class_index)
    ):
        span = edges[0], edges[-1]
        recording, track = key
        review.save_decision(
            Proposal(uuid.uuid4().hex, "", review.version, recording, track, span, spans)
        )


def compute_error_mask(review, key, names, runs):
    """Return whether the corrected label is wrong, for each labelled frame."""
    corrected = review.corrections.apply_to(review.segment_predictions[key[0]])
    index = review.get_track_index(*key)
    true_classes, predicted_classes = (
        labels.to_grid(corrected.grid).to_frames() for labels in (runs, corrected.labels[index])
    )
    differs = (
        np.array(names)[true_classes] != np.array(corrected.tracks[index].labels)[predicted_classes]
    )
    return differs[true_classes != IGNORE_INDEX]


def compute_unlabelled_error(review, truth):
    """Return the expected error seconds in unlabelled time, which is never reviewed."""
    seconds = 0.0
    for (recording, track), (_, runs) in truth.items():
        prediction = review.load_prediction(recording)
        error_seconds = prediction.compute_error_probabilities(track) * np.diff(
            prediction.time, append=prediction.grid.end
        )
        seconds += error_seconds[runs.get_classes_at(prediction.midpoints) == IGNORE_INDEX].sum()
    return seconds


def simulate_review(review, truth, max_fraction=TIME_FRACTIONS[-1]):
    """Return rows of (seconds reviewed, span count, wrong frames, expected error seconds)."""
    for key, (names, runs) in truth.items():
        submit_true_labels(
            review, key, names, runs, predicate=lambda class_index: class_index == IGNORE_INDEX
        )
    error_masks = {key: compute_error_mask(review, key, *labels) for key, labels in truth.items()}
    sequential_errors = np.concatenate(list(error_masks.values()))
    total = sum(
        runs.lengths[runs.class_indices != IGNORE_INDEX].sum() for _, runs in truth.values()
    )
    error_counts = {key: mask.sum() for key, mask in error_masks.items()}
    steps = [(0.0, 0, sum(error_counts.values()), review.compute_progress().left)]
    while steps[-1][0] < max_fraction * total and (ranked_spans := review.rank_spans(1)):
        span = ranked_spans[0]
        key = span.recording, span.track
        names, runs = truth[key]
        submit_true_labels(review, key, names, runs.clip(span.start, span.end))
        error_counts[key] = compute_error_mask(review, key, names, runs).sum()
        review_seconds = steps[-1][0] + span.end - span.start
        steps.append(
            (review_seconds, len(steps), sum(error_counts.values()), review.compute_progress().left)
        )
    return np.array(steps), sequential_errors, total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--labels", required=True, type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary) / "run"
        shutil.copytree(
            arguments.directory, copy, ignore=shutil.ignore_patterns("corrections.jsonl")
        )
        review = Review(copy)
        truth = load_truth(review, arguments.labels)
        steps, sequential_errors, total = simulate_review(review, truth)
        review_seconds, span_counts, error_counts, expected = steps.T
        expected -= compute_unlabelled_error(review, truth)
    print(f"{total / 60:.1f} labelled minutes, {sequential_errors.mean():.1%} of the frames wrong.")
    print("Time        Spans      Removed     In order   2 s per span   Wrong s left, expected")
    for fraction in TIME_FRACTIONS:
        # Only spans that were finished within the time count.
        step_index = np.searchsorted(review_seconds, fraction * total, "right") - 1
        step_index_with_overhead = (
            np.searchsorted(review_seconds + 2 * span_counts, fraction * total, "right") - 1
        )
        fractions = (
            1 - error_counts[step_index] / error_counts[0],
            sequential_errors[: round(fraction * len(sequential_errors))].sum()
            / sequential_errors.sum(),
            1 - error_counts[step_index_with_overhead] / error_counts[0],
        )
        error_seconds = error_counts[step_index] * total / len(sequential_errors)
        seconds = f"{error_seconds:16.0f} {expected[step_index]:9.0f}"
        print(
            f"{fraction:4.0%} {step_index:12}", *(f"{value:12.1%}" for value in fractions), seconds
        )


if __name__ == "__main__":
    main()
