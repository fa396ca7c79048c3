"""The files in ``format1/`` were written by commit 2d98a06. Every later release must open them.

Each file is loaded and written again. A stored field that the loader no longer knows, as after a
rename, then lacks its key or has a default in place of its value.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import actsure
from actsure.storage.corrections import CorrectionsFile, read_decisions
from actsure.storage.migration import migrate_format1
from actsure.storage.results import read_run, write_run

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"
MODEL_NAMES = sorted(path.parent.name for path in FIXTURE_DIRECTORY.glob("*/model"))
# That release flagged this input as unfamiliar, and still gave it confidence and intervals.
FLAGGED_MODEL_NAMES = {"video"}
RUNTIME = {"threads": 1, "jobs": 1, "precision": "float32", "device": "cpu"}


def assert_contains(actual, expected, location=""):
    """Assert that every value of the JSON document ``expected`` is in ``actual``, at its key."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location}/{key} was not loaded"
            assert_contains(actual[key], value, f"{location}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}/{index}")
    else:
        np.testing.assert_equal(actual, expected, location)


def assert_same_arrays(actual, expected):
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, name)


def assert_matches_table(actual, expected_path, tolerance, is_flagged=False):
    expected = pd.read_csv(expected_path)
    # That release's totals had only the sum of the decoded segments, under the name ``seconds``.
    if "seconds_low" in expected:
        expected = expected.rename(columns={"seconds": "seconds_in_segments"})
    if is_flagged:
        expected = expected.drop(columns="runner_up", errors="ignore")
        expected[expected.filter(regex="confidence|_low|_high").columns] = np.nan
    # A CSV round trip makes None and NaN, and the types of empty columns, alike on both sides.
    actual = pd.read_csv(io.StringIO(actual[expected.columns].to_csv(index=False)))
    if "track" in expected and "start" in expected:
        # That release listed unlabelled rows last.
        expected = expected.sort_values(["track", "start"], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=tolerance, rtol=0)


def read_header(path):
    with safetensors.safe_open(path, "numpy") as stored:
        return json.loads(stored.metadata()["actsure"])


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def reviewed_directory(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / "reviewed", tmp_path / "study") / "results"


def test_fixtures_are_present():
    assert len(MODEL_NAMES) == 12


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_keeps_every_header_field_and_tensor(tmp_path, name):
    stored_path, saved_path = FIXTURE_DIRECTORY / name / "model", tmp_path / "model"
    actsure.load_model(stored_path).save(saved_path)
    header, tensors = migrate_format1(
        read_header(stored_path), safetensors.numpy.load_file(stored_path)
    )
    saved_tensors = safetensors.numpy.load_file(saved_path)
    assert read_header(saved_path) == header
    assert saved_tensors.keys() == tensors.keys()
    assert_same_arrays(saved_tensors, tensors)
    hashes = {actsure.load_model(path).compute_hash() for path in (stored_path, saved_path)}
    assert len(hashes) == 1


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_inspect_prints_every_format1_key(run_cli, name):
    path = FIXTURE_DIRECTORY / name / "model"
    actual, header = json.loads(run_cli("inspect", path, "--json").out)["model"], read_header(path)
    assert_contains(actual, header.get("segmenter", {}))
    assert_contains(actual.get("scorer", {}), header.get("scorer", {}))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_predicts_the_stored_outputs(name):
    directory = FIXTURE_DIRECTORY / name
    model = actsure.load_model(directory / "model")
    options = json.loads((directory / "options.json").read_text())
    predictions = model.predict(sorted(directory.glob("input*")), **options, **RUNTIME)
    if model.segmenter:
        for track, expected in np.load(directory / "probabilities.npz").items():
            np.testing.assert_allclose(predictions[0].probabilities[track], expected, atol=1e-3)
        # Rounding on another CPU can change a few of the posterior samples.
        is_flagged = name in FLAGGED_MODEL_NAMES
        assert (predictions[0].unfamiliar is not None) == is_flagged
        assert_matches_table(predictions.to_frame(), directory / "segments.csv", 0.03, is_flagged)
        assert_matches_table(predictions.totals(), directory / "totals.csv", 0.03, is_flagged)
    if model.scorer:
        assert_matches_table(predictions.score_frame(), directory / "scores.csv", 0.01)


def test_run_file_keeps_every_field(tmp_path, reviewed_directory):
    write_run(tmp_path, read_run(reviewed_directory))
    paths = tmp_path / "run.json", reviewed_directory / "run.json"
    assert_contains(*(json.loads(path.read_text()) for path in paths))


def test_corrections_keep_every_field(tmp_path, reviewed_directory):
    stored_path = reviewed_directory / "corrections.jsonl"
    copy = CorrectionsFile(tmp_path / "corrections.jsonl")
    for decision in read_decisions(stored_path):
        copy.read_updates()
        copy.add(decision)
    expected = [line | {"format_version": 2} for line in read_json_lines(stored_path)]
    assert_contains(read_json_lines(copy.path), expected)


def test_frames_and_scores_keep_every_field(tmp_path, reviewed_directory):
    actsure.load_predictions(reviewed_directory, corrected=False).save(tmp_path / "saved")
    directories = tmp_path / "saved", reviewed_directory
    assert_same_arrays(*(np.load(path / "frames/actions/arena9.npz") for path in directories))
    assert_contains(*(json.loads((path / "scores.json").read_text()) for path in directories))


def test_review_reproduces_the_corrected_tables(run_cli, reviewed_directory):
    run_cli("review", reviewed_directory, "--update")
    for name in ("segments.csv", "totals.csv", "checked.csv", "scores.csv"):
        actual = pd.read_csv(reviewed_directory / name)
        assert_matches_table(actual, FIXTURE_DIRECTORY / "reviewed/results" / name, 1e-6)


def test_reviewed_directory_serves_as_labels(reviewed_directory):
    video = reviewed_directory.parent / "arena9.mp4"
    (labels,) = actsure.load_dataset(video, reviewed_directory, encoder="quick").segmentations()
    actual = [(segment.label, segment.start, segment.end) for segment in labels]
    assert actual == [("groom", 1, 3), ("rear", 5, 6)]


def test_joint_model_of_the_first_release_predicts_the_stored_outputs():
    directory = FIXTURE_DIRECTORY.parent
    model = actsure.load_model(directory / "format1.model")
    predictions = model.predict(directory / "format1_input.npy", **RUNTIME)
    assert_matches_table(predictions.to_frame(), directory / "format1_segments.csv", 0.03)
    assert_matches_table(predictions.totals(), directory / "format1_totals.csv", 0.03)
    assert_matches_table(predictions.score_frame(), directory / "format1_scores.csv", 0.03)
    expected = np.load(directory / "format1_probabilities.npy")
    np.testing.assert_allclose(predictions[0].probabilities["actions"], expected, atol=1e-3)
