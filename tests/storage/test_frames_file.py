"""Reading predictions back from an output directory."""

import json

import numpy as np
import pytest

from actsure import InputError
from actsure.core.prediction import Prediction, TrackUncertainty
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.core.timebase import Clock, Grid
from actsure.report.predictions import Predictions
from actsure.storage.results import read_predictions

TRACKS = (Track("a/b", ("rest", "walk"), "rest"), Track("voice", ("no", "yes")))


def save_prediction(directory, source="m1"):
    grid = Grid(3.0, 6, 1.0)
    runs = RunLengthLabels(grid.to_seconds([0, 2, 6]), np.array([0, 1]))
    probabilities = np.float32([[0.9, 0.1]] * 2 + [[0.3, 0.7]] * 4)
    bounds = np.array([[0.1, 1.0], [0.5, 2.0]])
    edges = np.array([[np.nan, np.nan], [1.5, 2.0], [np.nan, np.nan]])
    uncertainty = TrackUncertainty(
        np.array([0.8, np.nan]), np.array([1, -1]), edges, bounds, bounds * 10
    )
    prediction = Prediction(
        "001",
        str(source),
        grid,
        TRACKS,
        (runs, runs),
        grid.times,
        {track.name: probabilities for track in TRACKS},
        np.arange(6, dtype=np.float32),
        Clock(3.0),
        {"a/b": uncertainty},
        0.8,
        "It is darker.",
    )
    Predictions([prediction], level=0.8).save(directory)
    return prediction


def test_prediction_survives_a_round_trip(tmp_path):
    expected = save_prediction(tmp_path)
    (actual,) = read_predictions(tmp_path)
    assert actual.segmentation == expected.segmentation and actual.totals() == expected.totals()
    assert (actual.level, actual.unfamiliar, list(actual.uncertainties)) == (
        0.8,
        "It is darker.",
        ["a/b"],
    )
    assert (actual.grid, actual.tracks) == (expected.grid, TRACKS)
    assert actual.spread.tolist() == [0, 1, 2, 3, 4, 5]
    assert actual.compute_error_probabilities("voice") == pytest.approx([0.1] * 2 + [0.3] * 4)


def test_source_moved_with_the_output_directory_is_resolved(tmp_path):
    source = tmp_path / "study/data/m1.npy"
    source.parent.mkdir(parents=True)
    source.touch()
    save_prediction(tmp_path / "study/out", source)
    (tmp_path / "study").rename(tmp_path / "moved")
    assert read_predictions(tmp_path / "moved/out")[0].source == str(tmp_path / "moved/data/m1.npy")


@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04cut"])
def test_damaged_frames_file_is_named_in_the_error(tmp_path, content):
    save_prediction(tmp_path)
    path = tmp_path / "frames/voice/001.npz"
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"001\.npz is missing, damaged"):
        read_predictions(tmp_path)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [({"format_version": 2}, "Upgrade"), ({"tracks": [3]}, "damaged")],
)
def test_unreadable_run_file_is_rejected(tmp_path, change, expected_message):
    save_prediction(tmp_path)
    path = tmp_path / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=expected_message):
        read_predictions(tmp_path)
