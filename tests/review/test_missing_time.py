"""Time without input data and unfamiliar recordings in the review."""

import json

import pytest
from support import reviews
from support.page_actions import expect, press_keys, wait_until_viewed
from support.reviews import make_prediction_with_missing_time

from actsure.errors import InputError
from actsure.io.annotations.reader import read_annotations
from actsure.report.predictions import Predictions
from actsure.review.outputs import update_tables
from actsure.review.server import PageServer
from actsure.review.span_ranking import ReviewSpan
from actsure.review.span_view import build_span_view
from actsure.review.state import Review
from actsure.review.views import build_recordings_view, build_state_view

REASON = "Channel 2 is constant."


def save_directory(tmp_path, **fields):
    Predictions([make_prediction_with_missing_time(tmp_path / "data", **fields)]).save(
        tmp_path / "out"
    )
    return tmp_path / "out"


def test_missing_time_is_not_ranked_or_counted(tmp_path):
    review = Review(save_directory(tmp_path))
    progress = review.compute_progress()
    assert (progress.total, progress.expected) == (17, pytest.approx(0.8))
    first = review.rank_spans(1)[0]
    assert (first.start, first.end) == (5.5, 8.5)
    reviews.submit_decision(review, "cut", 0, 8)
    reviews.submit_decision(review, "cut", 11, 20)
    assert review.rank_spans(1) == []
    views = build_state_view(review), build_recordings_view(review)
    json.dumps(
        [*views, build_span_view(review, ReviewSpan("r0", "actions", 7, 12))], allow_nan=False
    )


def test_missing_time_takes_no_label(tmp_path):
    review = Review(save_directory(tmp_path))
    with pytest.raises(InputError, match="no frame with data"):
        reviews.submit_decision(review, "mix", 9, 10)
    reviews.submit_decision(review, "mix", 7, 12)
    update_tables(review)
    expected = [("cut", 4, 7), ("mix", 7, 8), ("", 8, 11), ("mix", 11, 12)]
    assert reviews.read_segments(tmp_path / "out/segments.csv")[1:5] == expected
    checked = [row["seconds_checked"] for row in reviews.read_rows(tmp_path / "out/totals.csv")]
    assert list(map(float, checked)) == [0, 0, 2]


def test_unfamiliar_recording_is_marked_and_has_no_confidence(tmp_path):
    review = Review(save_directory(tmp_path, unfamiliar=REASON))
    view = build_span_view(review, ReviewSpan("r0", "actions", 2, 7))
    assert not any("confidence" in segment for segment in view["lanes"][0]["segments"])
    assert build_state_view(review)["unfamiliar"] == ["r0"]
    assert review.compute_progress().expected == 0
    reviews.submit_decision(review, "mix", 1, 2)
    update_tables(review)
    for name in ("segments.csv", "totals.csv", "checked.csv"):
        assert {row["unfamiliar"] for row in reviews.read_rows(tmp_path / "out" / name)} == {"True"}
    (annotation,) = read_annotations(tmp_path / "out/checked.csv")
    assert [(span.label, span.start, span.end) for span in annotation.segments] == [("mix", 1, 2)]


def test_page_shows_missing_time_and_unfamiliar_flag(page, tmp_path):
    directory = save_directory(tmp_path, unfamiliar=REASON)
    with PageServer(Review(directory)).serve_in_background() as url:
        page.goto(f"{url}#recording=r0&track=actions&start=9&end=10")
        expect(page.locator("#selected")).to_contain_text("no data")
        page.keyboard.press("1")
        wait_until_viewed(page)
        page.keyboard.press("Enter")
        expect(page.locator(".segment")).to_have_text(["cut"])
        expect(page.locator(".main .block").get_by_text("No data")).to_be_visible()
        expect(page.locator("#unfamiliar")).to_be_visible()
        expect(page.locator("#notices")).to_have_text(REASON)
        expect(page.locator(".lane.uncertainty")).to_be_hidden()
        assert "%" not in page.locator("body").inner_text()
        wait_until_viewed(page)
        press_keys(page, "Enter", "accepted")
    (annotation,) = read_annotations(directory / "checked.csv")
    assert [(span.start, span.end) for span in annotation.segments] == [(5.5, 8)]
