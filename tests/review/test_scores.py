"""Scores in a review: corrections, their agreement with the segments, and training on them."""

from pathlib import Path

import pytest
from support import reviews
from support.reviews import read_rows, submit_decision

import actsure
from actsure import InputError, Score
from actsure.core.options import ScoreOptions
from actsure.dataset.scores import load_score_rows
from actsure.report.predictions import Predictions
from actsure.review.outputs import update_tables
from actsure.review.state import Review
from actsure.storage.corrections import CheckedScore

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def submit_score(review, recording, *score):
    submit_decision(review, "x", 0, 1, recording, spans=(), score=CheckedScore(*score))


def list_scores(directory, recording="r0"):
    rows = read_rows(directory / "scores.csv", recording)
    return [(float(row["start"]), float(row["end"]), row["score"]) for row in rows]


def test_scores_follow_corrected_segments(tmp_path):
    directory = tmp_path / "out"
    scores = [Score("r0", 3.5, start=4.0, end=8.0), Score("r0", 6.5, start=16.0, end=20.0)]
    items = [reviews.make_reviewable_prediction(tmp_path / "data")]
    Predictions(items, scores=scores, settings={"scorer": {"each": ["cut"]}}).save(directory)
    review, original = Review(directory), (directory / "scores.csv").read_text()
    submit_decision(review, "mix", 4, 8)
    submit_decision(review, "cut", 12, 14)
    submit_decision(review, "cut", 15.5, 16)
    update_tables(review)
    assert list_scores(directory) == [(12, 14, ""), (15.5, 20, "6.5")]
    submit_score(review, "r0", 9, 12, 14)
    update_tables(review)
    assert list_scores(directory) == [(12, 14, "9.0"), (15.5, 20, "6.5")]
    assert [score.score for score in actsure.load_predictions(directory).scores] == [9, 6.5]
    for index in range(4):
        review.undo_decision(str(index), "one")
    update_tables(review)
    assert (directory / "scores.csv").read_text() == original


def test_only_scores_that_a_person_set_are_trained_on(tmp_path):
    directory = reviews.write_score_directory(tmp_path)
    with pytest.raises(InputError, match="nobody has checked"):
        load_score_rows(directory, ScoreOptions())
    review = Review(directory)
    submit_score(review, "c2", 8.5)
    update_tables(review)
    path = directory / "scores.csv"
    # A spreadsheet has rounded c0, and a person has changed c1.
    path.write_text(path.read_text().replace("c0,5.25", "c0,5.2").replace("c1,6.25", "c1,2"))
    rows = load_score_rows(directory, ScoreOptions())
    assert {row.score.recording: row.score.score for row in rows} == {"c1": 2, "c2": 8.5}
    rows = load_score_rows(directory, ScoreOptions(), is_prediction=True)
    assert [row.score.score for row in rows] == [5.25, 6.25, 7.25]


def test_clips_of_an_earlier_release_are_found_under_media(tmp_path):
    directory = reviews.write_score_directory(tmp_path, lists_recordings=False)
    assert Review(directory).recordings["c0"].source == ""
    review = Review(directory, [tmp_path / "clips"])
    assert review.recordings["c0"].grid.duration == 5
    submit_score(review, "c0", 1)
    assert Review(directory).scores[0].checked_value == 1


def test_predicting_again_scores_a_new_occurrence(tmp_path, run_cli):
    fixture, directory = STORED_DIRECTORY / "format1/joint", tmp_path / "out"
    command = "predict", fixture / "model", fixture / "input0.mp4", "-o", directory, "--jobs", 1
    run_cli(*command)
    review = Review(directory)
    end = review.recordings["input0"].grid.end
    submit_decision(review, "walk", 0, end, "input0")
    submit_decision(review, "spin", 1, 3, "input0")
    run_cli(*command)
    ((start, end, score),) = list_scores(directory, "input0")
    assert (start, end) == (1, 3) and 0 < abs(float(score)) < 100
