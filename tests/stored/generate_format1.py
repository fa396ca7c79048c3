"""Write the fixtures in ``format1/``. It runs on the release at commit 2d98a06, and on no other.

    git worktree add ../release 2d98a06
    cd ../release && make .venv/installed && .venv/bin/python PATH/generate_format1.py DIRECTORY

The fixtures record what that release wrote. Never regenerate them with later code, and leave this
script out of renames: it calls that release's internals.
"""

import json
import shutil
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from actsure.formats.results.corrections_file import CheckedSpan
from actsure.learning.arena import write_arena

import actsure
from actsure.review.outputs import update_tables
from actsure.review.state import Proposal, Review

LABELS = ("background", "cut", "mix")
FRAME_RATE = 10
RUNTIME = {"threads": 1, "jobs": 1, "precision": "float32", "device": "cpu"}
NETWORK = {"stages": 2, "layers": 3, "width": 8, "epochs": 40, "learning_rate": 0.01}
ENSEMBLE = {**NETWORK, "members": 2}


def generate_classes(rng, segment_count=12):
    classes = np.cumsum(rng.integers(1, 3, segment_count)) % len(LABELS)
    return np.repeat(classes, rng.integers(12, 30, segment_count))


def write_array(path, rng, classes, channel_count=5, noise=0.9):
    values = rng.normal(0, noise, (len(classes), channel_count))
    values += 1.5 * (np.arange(channel_count) % 3 == classes[:, None])
    np.save(path.with_suffix(".npy"), values.astype(np.float32))


def write_wide_array(path, rng, classes):
    """Single frames of 64 channels predict the label, which selects the linear rule."""
    write_array(path, rng, classes, channel_count=64, noise=2.5)


def write_sensor(path, rng, classes):
    time = np.arange(5 * len(classes)) / (5 * FRAME_RATE)
    amplitude = classes.repeat(5)
    channels = {
        "acc_x": 0.3 * amplitude * np.sin(20 * time),
        "acc_y": 0.2 * (amplitude == 1) * np.cos(9 * time),
        "acc_z": np.ones(len(time)),
    }
    noisy = {name: values + rng.normal(0, 0.15, len(time)) for name, values in channels.items()}
    pd.DataFrame({"time": time, **noisy}).round(2).to_csv(path.with_suffix(".csv"), index=False)


def write_pose(path, rng, classes, animals=("a", "b"), keypoints=("nose", "neck", "tail")):
    """DeepLabCut's CSV. Class 1 walks and class 2 turns."""
    columns = {}
    for index, animal in enumerate(animals):
        heading = np.exp(1j * np.cumsum(rng.normal(0, 0.1, len(classes)) + 0.7 * (classes == 2)))
        speed = np.array([0.3, 5, 2])[classes] / (1 + index)
        centre = 300 + 200j + 80 * index + np.cumsum(speed * heading)
        for keypoint, offset in zip(keypoints, (20, 0, -20), strict=False):
            position = centre + heading * offset + rng.normal(0, 0.7, (len(classes), 2)) @ [1, 1j]
            prefix = ("DLC_net", animal, keypoint) if animal else ("DLC_net", keypoint)
            columns[*prefix, "x"], columns[*prefix, "y"] = position.real, position.imag
            columns[*prefix, "likelihood"] = np.full(len(classes), 0.9)
    table = pd.DataFrame(columns).round(1)
    table.columns.names = ["scorer", *["individuals"] * all(animals), "bodyparts", "coords"]
    table.to_csv(path.with_suffix(".csv"))


def write_single_keypoint(path, rng, classes):
    write_pose(path, rng, classes, animals=("",), keypoints=("centre",))


def write_dataset(directory, write_recording):
    """Write eight recordings and their labels. Return the path of a ninth, without labels."""
    rng, rows = np.random.default_rng(0), []
    (directory / "data").mkdir(parents=True)
    for index in range(8):
        classes = generate_classes(rng)
        write_recording(directory / "data" / f"r{index}", rng, classes)
        edges = np.flatnonzero(np.diff(classes, prepend=-1, append=-1))
        rows += [
            (f"r{index}", LABELS[classes[start]], start / FRAME_RATE, end / FRAME_RATE)
            for start, end in pairwise(edges)
        ]
    labels = pd.DataFrame(rows, columns=["recording", "label", "start", "end"])
    labels.to_csv(directory / "labels.csv", index=False)
    write_recording(directory / "input", rng, generate_classes(rng, 7))
    return next(directory.glob("input.*"))


def write_clips(directory):
    """Write 40 dives with marks and difficulties. Return the paths of three further clips."""
    rng, rows = np.random.default_rng(1), []
    (directory / "data").mkdir(parents=True)
    for index in range(43):
        quality, classes = rng.normal(), np.repeat(np.arange(3), rng.integers(5, 14, 3))
        values = rng.normal(0, 0.1, (len(classes), 5))
        values[np.arange(len(classes)), classes] += 2
        values[:, 3] += quality * (classes == 2)
        name = f"data/c{index}.npy" if index < 40 else f"input{index - 40}.npy"
        np.save(directory / name, values.astype(np.float32))
        marks = (2 * (6 + quality + rng.normal(0, 0.3, 7))).round().clip(0, 20) / 2
        difficulty = rng.integers(20, 36) / 10
        rows.append((f"c{index}", np.sort(marks)[2:5].sum() * difficulty, difficulty, *marks))
    columns = ["recording", "score", "difficulty", *(f"judge_{n}" for n in range(1, 8))]
    pd.DataFrame(rows[:40], columns=columns).to_csv(directory / "scores.csv", index=False)
    return sorted(directory.glob("input*.npy"))


def store_fixture(directory, model, inputs, **options):
    """Write the model, its inputs, the options of ``predict`` and its outputs."""
    directory.mkdir(parents=True)
    model.save(directory / "model")
    inputs = [
        shutil.copy(path, directory / f"input{n}{path.suffix}") for n, path in enumerate(inputs)
    ]
    predictions = actsure.load_model(directory / "model").predict(inputs, **options, **RUNTIME)
    (directory / "options.json").write_text(json.dumps(options) + "\n")
    if predictions.items:
        predictions.to_frame().to_csv(directory / "segments.csv", index=False)
        predictions.totals().to_csv(directory / "totals.csv", index=False)
        np.savez_compressed(directory / "probabilities.npz", **predictions[0].probabilities)
    if predictions.scores:
        predictions.score_frame().to_csv(directory / "scores.csv", index=False)
    print(directory.name, model.description, flush=True)


def store_segmenters(scratch, output):
    rate = {"fps": FRAME_RATE}
    cases = {
        "array": (write_array, rate, ENSEMBLE),
        "array_linear_rule": (write_wide_array, rate, ENSEMBLE),
        "array_paper": (write_array, rate, {**NETWORK, "recipe": "paper"}),
        "sensor": (write_sensor, {}, ENSEMBLE),
        "pose_two_animals": (write_pose, rate, ENSEMBLE),
        "pose_single_keypoint": (write_single_keypoint, rate, ENSEMBLE),
    }
    for name, (write_recording, options, settings) in cases.items():
        directory = scratch / name
        path = write_dataset(directory, write_recording)
        data = directory / "data", directory / "labels.csv"
        model = actsure.train(*data, **options, **settings, **RUNTIME)
        store_fixture(output / name, model, [path], **options)


def store_scorers(scratch, output):
    inputs = write_clips(scratch / "clips")
    data = scratch / "clips/data"
    options = {"scores": scratch / "clips/scores.csv", "fps": FRAME_RATE, **RUNTIME}
    for method in ("dae", "dae-mt", "usdl", "svr"):
        settings = {} if method == "svr" else {"epochs": 10}
        model = actsure.train(data, method=method, **settings, **options)
        store_fixture(output / f"scorer_{method}", model, inputs, difficulty=2.8, fps=FRAME_RATE)


def store_video_models(scratch, output):
    """Write a segmenter, a joint model, and a reviewed output directory of the latter."""
    directory = scratch / "arena"
    write_arena(directory, train=8, test=1, seconds=24)
    data, inputs = (
        (directory / "videos", directory / "labels.csv"),
        [directory / "videos/arena9.mp4"],
    )
    options = {"encoder": "quick", **ENSEMBLE, **RUNTIME}
    store_fixture(output / "video", actsure.train(*data, **options), inputs)
    model = actsure.train(*data, scores=directory / "scores.csv", **options)
    store_fixture(output / "joint", model, inputs)
    store_review(scratch / "study", output / "reviewed", model, inputs[0])


def store_review(study, output, model, video):
    study.mkdir()
    model.predict(shutil.copy(video, study), **RUNTIME).save(study / "results", to="elan")
    review = Review(study / "results")
    for index, (label, start, end) in enumerate(
        [("groom", 1.0, 3.0), ("rear", 5.0, 6.0), (None, 8.0, 9.0), ("walk", 11.0, 12.0)]
    ):
        location = video.stem, "actions", (start, end)
        spans = (CheckedSpan(label, start, end),)
        review.decide(Proposal(f"decision{index}", "tab", review.version, *location, spans))
    review.undo("undo0", "tab", 0)
    update_tables(review)
    shutil.copytree(study, output, ignore=shutil.ignore_patterns("*.html", "elan", "*.lock"))
    # As if the study had been moved here from /study. run.json has no checksum of its own.
    run_path = output / "results/run.json"
    run_path.write_text(run_path.read_text().replace(str(study), "/study"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        for store in (store_segmenters, store_scorers, store_video_models):
            store(Path(scratch_directory), Path(sys.argv[1]))
