"""A small output directory to review, and functions that review it."""

import csv
import json
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from dataclasses import replace

import av
import numpy as np

from actsure.api.labelling import open_labelling
from actsure.core.options import ReadOptions
from actsure.core.prediction import TrackUncertainty
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.score import Score
from actsure.dataset.loading import open_recordings
from actsure.report.predictions import Predictions, describe_recordings
from actsure.review.labelling import Labelling
from actsure.review.workspace import Proposal, Viewer
from actsure.runtime.options import Runtime
from actsure.storage.corrections import CheckedSpan
from support import synthetic_datasets, synthetic_predictions
from support.fake_learner import FakeLearner


def make_reviewable_prediction(
    data, name="r0", seed=0, track=synthetic_predictions.TRACK, calibrated=True
):
    """20 s: background, cut from 4 s, uncertain mix from 8, background from 11, cut from 16."""
    source = synthetic_datasets.write_array(
        data / f"{name}.npy", synthetic_datasets.make_recording(200, seed)[0]
    )
    labels = synthetic_predictions.make_runs([0, 4, 8, 11, 16, 20], [0, 1, 2, 0, 1])
    error_probabilities = np.zeros(200)
    error_probabilities[80:110] = 0.6 - seed / 10
    seconds, bouts = (
        np.column_stack([total - 1.0, total + 1.0]) for total in labels.compute_totals(3)
    )
    uncertainty = TrackUncertainty(
        np.array([0.9, 0.8, 0.4, 0.7, 0.6]),
        np.array([1, 0, 1, 1, 0]),
        labels.edges[:, None] + [-0.5, 0.5],
        seconds,
        bouts,
    )
    uncertainties = {track.name: uncertainty} if calibrated else {}
    prediction = synthetic_predictions.build_prediction(
        name, [labels], error_probabilities, [track], uncertainties=uncertainties
    )
    return replace(prediction, source=str(source))


def write_output_directory(directory, names=("r0", "r1"), to=None, **options):
    items = [
        make_reviewable_prediction(directory / "data", name, n, **options)
        for n, name in enumerate(names)
    ]
    Predictions(items).save(directory / "out", to=to)
    return directory / "out"


def submit_decision(
    review,
    label,
    start,
    end,
    recording="r0",
    track="actions",
    rater=None,
    mode="suggested",
    **fields,
):
    fields = {"id": uuid.uuid4().hex, "tab": "one", "base_version": review.version} | fields
    location = {"recording": recording, "track": track, "displayed_span": (start, end)}
    fields = {"spans": (CheckedSpan(label, start, end),)} | fields
    review.save_decision(Proposal(**location, **fields), Viewer(rater, mode))


def create_labelling(directory, names=("r0", "r1"), export_formats=()):
    """Return a directory of labels for recordings of 20 s, with the fake learner."""
    for seed, name in enumerate(names):
        values = synthetic_datasets.make_recording(200, seed)[0]
        synthetic_datasets.write_array(directory / f"data/{name}.npy", values)
    opened = open_labelling(
        directory / "data",
        directory / "labels",
        ReadOptions(fps=10, channel_axis=1),
        export_formats,
    )
    return Labelling(opened.directory, list(opened.opened_recordings.values()), FakeLearner)


def read_rows(path, recording="r0"):
    with path.open(encoding="utf-8", newline="") as stream:
        return [row for row in csv.DictReader(stream) if row["recording"] == recording]


def read_segments(path, recording="r0"):
    return [
        (row["label"], round(float(row["start"]), 6), round(float(row["end"]), 6))
        for row in read_rows(path, recording)
    ]


@contextmanager
def serve_command(*arguments, stop_signal=signal.SIGTERM):
    """Run a command that serves the page, with torch blocked, and yield its URL."""
    program = (
        "import signal, sys; sys.modules['torch'] = None;"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"  # The tests may run under nohup.
        "from actsure.cli.main import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        program,
        *map(str, arguments),
        "--no-browser",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield json.loads("".join(process.stdout.readline() for _ in range(3)))["url"]
            process.send_signal(stop_signal)
            process.wait(60)
        finally:
            process.kill()


MISSING_SPAN = (8, 11)


def make_prediction_with_missing_time(data_directory, name="r0", **fields):
    """20 s: background, cut from 4 s, missing from 8 s, background from 11 s, cut from 16 s."""
    complete = make_reviewable_prediction(data_directory, name)
    probabilities, spread = complete.probabilities["actions"].copy(), complete.spread.copy()
    probabilities[80:110] = spread[80:110] = np.nan
    probabilities[60:80] = [0.3, 0.6, 0.1]
    labels = synthetic_predictions.make_runs([0, 4, 8, 11, 16, 20], [0, 1, IGNORE_INDEX, 0, 1])
    fields = {"probabilities": {"actions": probabilities}, "spread": spread} | fields
    return replace(complete, labels=(labels,), **fields)


def write_score_directory(directory, lists_recordings=True):
    """Save the scores 5.25, 6.25 and 7.25 of the clips c0 to c2, with spreads 1 to 3."""
    scores = []
    for index in range(3):
        values = synthetic_datasets.make_recording(50, index)[0]
        synthetic_datasets.write_array(directory / f"clips/c{index}.npy", values)
        scores.append(Score(f"c{index}", 5.25 + index, 4.25, 6.25 + 2 * index, 1 + index))
    read_options = ReadOptions(fps=10, channel_axis=1)
    clips = open_recordings(directory / "clips", read_options, Runtime())[0]
    recordings = describe_recordings(clips if lists_recordings else ())
    predictions = Predictions(
        [], scores=scores, read_options=read_options, scored_recordings=recordings
    )
    predictions.save(directory / "out")
    return directory / "out"


def write_video_with_tone(path):
    """Write 4 s at 10 Hz, with a tone of 440 Hz from 2 to 3 s."""
    times = np.arange(4 * 16_000) / 16_000
    samples = np.sin(2 * np.pi * 440 * times) * (times // 1 == 2) / 2
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 10, width=32, height=32)
        audio = container.add_stream("pcm_s16le", 16_000, layout="mono")
        image = np.zeros((32, 32, 3), np.uint8)
        sound = av.AudioFrame.from_ndarray(np.float32(samples[None]), "fltp", "mono")
        sound.sample_rate, sound.pts = 16_000, 0
        for _ in range(40):
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    return path
