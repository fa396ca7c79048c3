"""Saving, undoing and ranking decisions, and updating the outputs with them."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reviews, synthetic_predictions
from support.reviews import read_rows, read_segments, submit_decision

import actsure
from actsure import InputError
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.segmentation import Track
from actsure.dataset.labels.corrections import Corrections
from actsure.report.loading import load_predictions
from actsure.report.predictions import Predictions
from actsure.review.outputs import update_report, update_tables
from actsure.review.span_ranking import TimeScale, compute_track_status
from actsure.review.state import Review
from actsure.review.workspace import EditConflictError
from actsure.storage.corrections import CheckedSpan, CorrectionsFile, Decision, read_decisions
from actsure.storage.results import build_run, read_run

CORRECTED = [("background", 0, 4), ("cut", 4, 11), ("background", 11, 16), ("cut", 16, 20)]


@pytest.fixture
def directory(tmp_path):
    return reviews.write_output_directory(tmp_path, to="audacity")


def test_update_applies_corrections_and_clears_stale_intervals(directory, run_cli):
    submit_decision(Review(directory), "cut", 8, 11)
    assert json.loads(run_cli("review", directory, "--update", "--json").out)["checked"] == 3
    assert read_segments(directory / "segments.csv") == CORRECTED
    columns = ("confidence", "start_low", "end_low", "seconds_checked")
    assert [[row[key] for key in columns] for row in read_rows(directory / "segments.csv")] == [
        ["0.9", "-0.5", "3.5", "0.0"],
        ["", "3.5", "", "3.0"],
        ["0.7", "", "15.5", "0.0"],
        ["0.6", "15.5", "19.5", "0.0"],
    ]
    columns = ("seconds_in_segments", "seconds_low", "bouts", "bouts_high", "seconds_checked")
    assert [[row[key] for key in columns] for row in read_rows(directory / "totals.csv")] == [
        ["9.0", "8.0", "2", "3", "0.0"],
        ["11.0", "", "2", "", "3.0"],
        ["0.0", "", "0", "", "0.0"],
    ]
    assert all(row["seconds_low"] for row in read_rows(directory / "totals.csv", "r1"))
    assert read_segments(directory / "checked.csv") == [("", 0, 8), ("cut", 8, 11), ("", 11, 20)]
    assert "mix" not in (directory / "audacity/r0.txt").read_text()
    run_cli("convert", directory, "-o", directory.parent / "copy.csv")
    assert read_segments(directory.parent / "copy.csv") == CORRECTED


def test_uncorrected_predictions_remain_available(directory, run_cli):
    truth = [prediction.segmentation for prediction in load_predictions(directory)]
    submit_decision(Review(directory), "cut", 8, 11)
    run_cli("review", directory, "--update")
    assert actsure.evaluate(directory, truth)["accuracy"] == 100
    assert actsure.evaluate(directory, directory)["accuracy"] == 0
    assert load_predictions(directory, corrected=False)[0].segmentation == truth[0]
    corrected = load_predictions(directory)["r0"]
    assert corrected.checked["actions"].tolist() == [[8, 11]]
    assert not corrected.compute_error_probabilities("actions").any()
    with pytest.raises(InputError, match="hold corrections"):
        load_predictions(directory).save(directory, overwrite=True)


def test_undoing_all_decisions_restores_tables(directory):
    before = [(directory / name).read_bytes() for name in ("segments.csv", "totals.csv")]
    review = Review(directory)
    submit_decision(review, "stir", 1, 9)
    update_tables(review)
    assert [row["label"] for row in read_rows(directory / "totals.csv", "r1")][-1] == "stir"
    assert review.undo_decision("u", "one").spans == (CheckedSpan("stir", 1, 9),)
    assert review.undo_decision("v", "one") is None
    update_tables(review)
    assert [(directory / name).read_bytes() for name in ("segments.csv", "totals.csv")] == before
    assert not (directory / "checked.csv").exists() and not read_run(directory).reviewed


def test_edited_table_is_not_replaced(directory, run_cli):
    (directory / "totals.csv").write_text("edited")
    submit_decision(Review(directory), "cut", 8, 11)
    assert "totals.csv has been edited" in run_cli("review", directory, "--update", status=1).err
    assert (directory / "totals.csv").read_text() == "edited"
    assert read_segments(directory / "segments.csv") == CORRECTED


def test_interrupted_update_is_completed(directory, monkeypatch):
    review = Review(directory)
    submit_decision(review, "background", 8, 11)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("actsure.report.output_directory._move_files", lambda *_: 1 / 0)
        update_tables(review)
    submit_decision(review, "cut", 8, 11)
    assert update_tables(Review(directory)) == []
    assert read_segments(directory / "segments.csv") == CORRECTED


@pytest.mark.parametrize(
    ("truncated_bytes", "expected_labels"), [(1, ["cut", "mix"]), (30, ["cut"])]
)
def test_truncated_last_line_is_recovered(directory, truncated_bytes, expected_labels):
    review, path = Review(directory), directory / "corrections.jsonl"
    submit_decision(review, "cut", 0, 1)
    submit_decision(review, "mix", 1, 2)
    path.write_bytes(path.read_bytes()[:-truncated_bytes])
    submit_decision(Review(directory), "stir", 2, 3)
    assert [decision.spans[0].label for decision in read_decisions(path)] == [
        *expected_labels,
        "stir",
    ]


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"\n\n"])
def test_other_line_endings_are_read(directory, ending):
    review, path = Review(directory), directory / "corrections.jsonl"
    submit_decision(review, "cut", 0, 1)
    submit_decision(review, "mix", 1, 2)
    path.write_bytes(path.read_bytes().replace(b"\n", ending))
    submit_decision(Review(directory), "stir", 2, 3)
    assert len(read_decisions(path)) == 3


def test_newer_or_corrupt_log_is_rejected_and_unchanged(directory):
    submit_decision(Review(directory), "cut", 0, 1)
    path = directory / "corrections.jsonl"
    line = path.read_text()
    for text, message in [(line.replace(": 2,", ": 3,", 1), "Upgrade"), ("x\n", "decision 2")]:
        path.write_text(line + text)
        with pytest.raises(InputError, match=message):
            Review(directory)
        assert path.read_text() == line + text


def test_format_1_corrections_are_read(tmp_path):
    (tmp_path / "corrections.jsonl").write_text(
        '{"format_version": 1, "id": "a", "at": "2027-01-02T10:00:00+00:00", "tab": "t", '
        '"recording": "m1", "fingerprint": "", "grid": {"rate": 10, "length": 50, "start": 0}, '
        '"track": "actions", "background": null, "stretch": [0, 3], "undoes": null, "spans": '
        '[{"label": "a", "start": 0, "end": 1}, {"label": "b", "start": 1, "end": 3}]}\n'
    )
    dataset = actsure.load_dataset({"m1": np.zeros((50, 2))}, tmp_path, fps=10)
    assert [(s.label, s.end) for s in dataset.segmentations()[0]] == [("a", 1), ("b", 3)]


def test_two_reviews_share_a_directory(directory):
    first, second = Review(directory), Review(directory)
    base_version = second.version
    submit_decision(first, "cut", 8, 11)
    with pytest.raises(EditConflictError):
        submit_decision(second, "mix", 7, 12, tab="two", base_version=base_version)
    submit_decision(second, "mix", 0, 2, tab="two", base_version=base_version, id="once")
    submit_decision(second, "mix", 0, 2, tab="two", base_version=base_version, id="once")
    assert first.undo_decision("u", "one").spans[0].label == "cut"

    def submit_decisions(review, name):
        for index in range(10):
            submit_decision(review, "cut", 10 + index, 11 + index, name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(submit_decisions, [first, second], ["r0", "r1"]))
    assert len(read_decisions(directory / "corrections.jsonl")) == 23
    assert Review(directory).compute_progress().checked == 22


def test_predicting_again_keeps_and_applies_the_corrections(directory, tmp_path, caplog):
    review = Review(directory)
    base_version = review.version
    submit_decision(review, "cut", 8, 11)
    submit_decision(review, "background", 0, 20, "r1")
    update_tables(review)
    update_report(review)
    log = (directory / "corrections.jsonl").read_bytes()
    renamed = Track("actions", ("idle", "cut", "mix"), "idle")
    reviews.write_output_directory(tmp_path, track=renamed)
    assert read_segments(directory / "segments.csv")[1] == ("cut", 4, 11)
    assert read_segments(directory / "segments.csv", "r1") == [("idle", 0, 20)]
    with pytest.raises(EditConflictError, match="predicted again"):
        submit_decision(review, "cut", 0, 1, base_version=base_version)

    other_file = reviews.make_reviewable_prediction(tmp_path / "another_day", "r0", seed=3)
    Predictions([other_file]).save(directory, overwrite=True)
    assert ("mix", 8, 11) in read_segments(directory / "segments.csv")
    assert "corrections of r0 were made on other files" in caplog.text
    assert (directory / "corrections.jsonl").read_bytes() == log


def test_spans_are_ranked_by_priority_until_all_are_decided(directory):
    review = Review(directory)
    first = review.rank_spans(1)[0]
    assert (first.recording, first.start, first.end) == ("r0", 7.5, 11.5)
    assert review.compute_progress().left == pytest.approx(3 * 0.6 + 3 * 0.5)
    submit_decision(review, "mix", 8, 11)
    submit_decision(review, "cut", 7.5, 8)
    submit_decision(review, "background", 11, 11.5)
    assert review.compute_progress().left == pytest.approx(3 * 0.5, abs=0.01)
    submit_decision(review, None, 0, 20, "r1")
    assert (review.compute_progress().left, review.compute_progress().checked) == (
        pytest.approx(1.5, abs=0.01),
        4,
    )
    for _ in range(20):
        for span in review.rank_spans(1):
            submit_decision(review, "cut", span.start, span.end, span.recording)
    assert not review.rank_spans(1) and review.compute_progress().checked == 20


@given(st.integers(0, 1000))
def test_ranked_spans_are_disjoint_and_near_optimal(seed):
    error_probability = np.random.default_rng(seed).random(30).repeat(4) ** 4
    prediction = synthetic_predictions.build_prediction(
        "r", [synthetic_predictions.make_runs([0, 12], [0])], error_probability
    )
    unchecked = synthetic_predictions.make_runs([0, 12], [IGNORE_INDEX])
    best_spans = compute_track_status(prediction, 0, unchecked, TimeScale(12, 0.2)).best_spans
    spans = sorted((span.start, span.end) for span in best_spans)
    assert all(first[1] - second[0] < 0.81 for first, second in pairwise(spans))
    cumulative_error = np.append(0, error_probability.cumsum() / 10)
    max_priority = max(
        (cumulative_error[b] - cumulative_error[a]) / ((b - a) / 10 + 2)
        for b in range(121)
        for a in range(b)
    )
    assert 0.85 * max_priority < best_spans[0].priority < max_priority + 1e-3


def test_correction_raises_priority_of_adjacent_time(directory):
    review = Review(directory)
    submit_decision(review, "mix", 8, 11)
    submit_decision(review, "mix", 8, 11, "r1")
    submit_decision(review, "cut", 0, 1, "r1")
    follow_up = review.rank_spans(1)[0]
    assert follow_up.recording == "r1" and follow_up.start < 1 < follow_up.end
    assert review.compute_progress().left > 1


@pytest.mark.parametrize("name", ["missing", "data"])
def test_directory_without_predictions_is_rejected(directory, run_cli, name):
    assert "actsure predict" in run_cli("review", directory.parent / name, status=2).err


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 59), st.integers(1, 30)), max_size=6))
def test_decisions_match_frame_by_frame_reference(edits):
    prediction = synthetic_predictions.make_jittered_prediction("r", 1, bouts=4)[0]
    grid, names = prediction.grid, [*synthetic_predictions.TRACK.labels, None]
    expected, checked = prediction.labels[0].to_grid(grid).to_frames(), np.zeros(grid.length, bool)
    decisions = []
    for index, (class_index, start, length) in enumerate(edits):
        spans = (CheckedSpan(names[class_index], start / 10, (start + length) / 10),)
        decisions.append(
            Decision(str(index), "", "", "r", "", grid, "actions", None, (0, 1), spans)
        )
        if names[class_index]:
            expected[start : start + length], checked[start : start + length] = class_index, True
    run = build_run([prediction], None)
    corrected = Corrections.from_decisions(decisions, run.tracks, run.recordings).apply_to(
        prediction
    )
    assert (corrected.labels[0].to_grid(grid).to_frames() == expected).all()
    assert np.diff(corrected.checked.get("actions", [[0, 0]])).sum() == pytest.approx(
        checked.sum() / 10
    )
    confident_segments = {(s.label, s.start, s.end) for s in corrected.segmentation if s.confidence}
    assert confident_segments <= {(s.label, s.start, s.end) for s in prediction.segmentation}
    for total, before in zip(corrected.totals(), prediction.totals(), strict=True):
        assert total.seconds_low is None or total._replace(seconds=before.seconds) == before


def test_updating_frames_export_keeps_prediction_checksum(tmp_path):
    review = Review(reviews.write_output_directory(tmp_path, to="frames"))
    checksum = review.version[0]
    submit_decision(review, "cut", 8, 11)
    update_tables(review)
    with review.synchronise_state():
        assert review.version[0] == checksum


def test_format_2_lines_are_read_and_written_unchanged(tmp_path):
    lines = [
        '{"format_version": 2, "id": "a", "at": "", "track": "t", "labels": [{"name": "tap", '
        '"key": "1", "is_point": true}], "previous_track": "s", "renamed_labels": {"x": "tap"}}',
        '{"format_version": 2, "id": "b", "at": "", "tab": "", "recording": "m1", '
        '"fingerprint": "", "grid": {"rate": 10, "length": 50, "start": 0}, "track": "t", '
        '"background": null, "stretch": [0, 3], "spans": [], "undoes": null, "rater": "Ada", '
        '"selection": {"start": 0, "end": 3, "method": "random", "inclusion_probability": 0.5}, '
        '"splits": [1], "point_span": [0, 3], "points": [{"label": "tap", "time": 2}], '
        '"score": {"value": 7, "start": 0, "end": 3}, "is_audit": true}',
    ]
    stored, copy = CorrectionsFile(tmp_path / "stored"), CorrectionsFile(tmp_path / "copy")
    stored.path.write_text("\n".join(lines))
    stored.read_updates()
    for entry in (*stored.definitions.values(), *stored.decisions):
        copy.read_updates()
        copy.add(entry)
    assert list(map(json.loads, copy.path.read_text().splitlines())) == list(map(json.loads, lines))
