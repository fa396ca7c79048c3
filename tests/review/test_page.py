"""The review in Chromium."""

import json
import re
import signal
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from support import reviews, synthetic_datasets, synthetic_predictions
from support.page_actions import (
    accept_span,
    click_at,
    drag_mouse,
    expect,
    open_page,
    press_keys,
    wait_until,
    wait_until_viewed,
)
from support.reviews import read_rows, read_segments, serve_command

import actsure
from actsure.core.segmentation import Track
from actsure.dataset.labels.audit import read_audit_answers
from actsure.io.video import write_video
from actsure.report.predictions import Predictions
from actsure.review.server import PageServer
from actsure.review.state import Review
from actsure.storage.corrections import read_decisions


@contextmanager
def serve_review(directory, *media):
    server = PageServer(Review(directory, media), media, "Ada")
    del server.writers[1:]  # The report is slow to write, and has separate tests.
    with server.serve_in_background() as url:
        yield url


def count_decisions(directory):
    return len(read_decisions(directory / "corrections.jsonl"))


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="POSIX signals")
def test_corrections_survive_a_crash_and_reach_the_export_on_hang_up(page, tmp_path):
    directory = reviews.write_output_directory(tmp_path, to="elan")
    server = PageServer(Review(directory))
    server.writers.clear()  # As after a crash, the log alone has the decisions.
    with server.serve_in_background() as url:
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        open_page(page, url)
        expect(page.locator("#progress")).to_have_text("0% of the expected error checked")
        expect(page.locator(".segment.selected")).to_have_text("mix")
        press_keys(page, "r", "Saved: cut")
        press_keys(page, "Enter", "accepted 4 s")
        assert all(requested_url.startswith(url) for requested_url in requested_urls)
    expect(page.locator("#notices")).to_contain_text("actsure has stopped")

    with serve_command("review", directory, stop_signal=signal.SIGHUP) as url:
        open_page(page, url)
        expect(page.locator("#progress")).to_have_text("54% of the expected error checked")
        expect(page.locator("#progress-detail")).to_have_text("1.5 s of error left")
        press_keys(page, "2", "Saved: cut")
    assert read_segments(directory / "segments.csv")[1] == ("cut", 4, 11)
    assert ">mix<" not in (directory / "elan/r1.eaf").read_text()


def test_double_click_and_repeated_key_save_one_decision(real_time_page, tmp_path):
    page = real_time_page
    directory = reviews.write_output_directory(tmp_path, ("r0", "r1", "r2"))
    with serve_review(directory) as url:
        open_page(page, url)
        # The second input arrives as soon as the next span is displayed, whatever the load.
        page.evaluate(
            """new MutationObserver((_, observer) => {
                if (document.getElementById("recording").textContent === "r0") return;
                observer.disconnect();
                document.querySelector("[data-action=accept]").click();
                const event = new KeyboardEvent("keydown", {key: "x", bubbles: true});
                document.body.dispatchEvent(event);
            }).observe(document.getElementById("recording"), {childList: true})"""
        )
        page.get_by_role("button", name="Accept and go on").dblclick(delay=75)
        expect(page.locator("#status")).to_contain_text("This is a new span")
        wait_until_viewed(page)
        assert count_decisions(directory) == 1
        accept_span(page)
        assert count_decisions(directory) == 2


def test_tab_undoes_only_its_own_decisions_unless_confirmed(page, tmp_path):
    directory = reviews.write_output_directory(tmp_path)
    with serve_review(directory) as url:
        other = page.context.new_page()
        open_page(page, url)
        open_page(other, f"{url}#recording=r1&track=actions&start=8&end=11")
        press_keys(page, "2", "Saved: cut")
        press_keys(other, "1", "Saved: background")
        page.reload()
        wait_until_viewed(page)
        press_keys(page, "u", "Undone")
        assert Review(directory).corrections.decisions.keys() == {("r1", "actions")}
        page.keyboard.press("u")
        expect(page.locator("#prompt")).to_contain_text("by Ada on r1")
        page.get_by_role("button", name="Undo it").click()
        expect(other.locator(".segment")).to_have_text(["mix"])
        expect(other.locator("#status")).to_contain_text("Another tab")

        # A hidden tab does not poll, so it displays a stale version.
        expect(page.locator("#recording")).to_have_text("r1")
        other.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
        press_keys(page, "2", "Saved: cut")
        wait_until_viewed(other)
        other.keyboard.press("Enter")
        expect(other.locator("#notices")).to_contain_text("Another page")
        expect(other.locator(".segment")).to_have_text(["cut"])


def test_boundaries_splits_and_new_labels_are_saved(page, tmp_path):
    directory = reviews.write_output_directory(tmp_path, calibrated=False)
    with serve_review(directory) as url:
        open_page(page, url)
        expect(page.locator("#progress-detail")).to_contain_text("not calibrated")
        click_at(page, 8.55, "ruler")
        press_keys(page, "b", "boundary at 0:08.50")
        press_keys(page, "Shift+ArrowLeft Shift+ArrowLeft", "boundary at 0:08.30")
        press_keys(page, "u", "Undone")
        click_at(page, 9.95)
        press_keys(page, "ArrowRight s", "Split")
        page.reload()
        expect(page.locator(".segment")).to_have_text(["cut", "mix", "mix", "background"])
        click_at(page, 10.5)
        page.keyboard.press("l")
        page.locator("#search").fill("ground")
        press_keys(page, "Enter", "Saved: ground")
        drag_mouse(page, 11, 11.3)
        expect(page.locator("#status")).to_contain_text("boundary at 0:11.30")
        press_keys(page, "x", "passed over")
        press_keys(page, "u", "Undone")
        expect(page.locator("#time-range")).to_contain_text("0:07.5 to 0:11.5")

        # The bout starts at 4 s, before the span.
        click_at(page, 7.8)
        expect(page.locator("#selected")).to_contain_text("0:04.00 to 0:08.40 · reaches past")
        press_keys(page, "4", "Saved: ground")
        click_at(page, 9.05)
        press_keys(page, "s", "Split")
        accept_span(page)
    assert read_segments(directory / "segments.csv")[1:6] == [
        ("ground", 4, 8.4),
        ("mix", 8.4, 9),
        ("mix", 9, 10),
        ("ground", 10, 11.3),
        ("background", 11.3, 16),
    ]


def test_selection_and_keys_are_stable(page, tmp_path):
    track = Track("actions", ("background", *(f"label{n}" for n in range(1, 12))), "background")
    runs = synthetic_predictions.make_runs([0, 5, 10, 10.1, 15, 20], [0, 1, 2, 3, 0])
    prediction = synthetic_predictions.build_prediction("r0", [runs], np.full(200, 0.2), [track])
    Predictions([prediction]).save(tmp_path / "out")
    with serve_review(tmp_path / "out") as url:
        open_page(page, f"{url}#recording=r0&track=actions&start=5&end=14")
        click_at(page, 10.05)  # About 8 pixels wide.
        for key in (" ", " ", "w", "ArrowRight", "z", "n"):
            page.keyboard.press(key)
            wait_until_viewed(page)
        expect(page.locator("#selected")).to_contain_text("0:10.00 to 0:10.10")
        press_keys(page, "Shift+B", "Saved: label11")
        press_keys(page, "ArrowDown 0", "Saved: label9")
        press_keys(page, "2", "Saved: label1")
    assert read_segments(tmp_path / "out/segments.csv")[2:4] == [
        ("label11", 10, 10.1),
        ("label1", 10.1, 15),
    ]


def test_recording_is_checked_from_start_to_end(page, tmp_path):
    directory = reviews.write_output_directory(tmp_path)
    with serve_review(directory) as url:
        open_page(page, url)
        page.get_by_role("button", name="Start to end").click()
        expect(page.locator("#time-range")).to_contain_text("0:00.0 to 0:20.0")
        page.keyboard.press("n")
        expect(page.locator("#time-range")).to_contain_text("0:00.0 to 0:10.0")
        accept_span(page)
        expect(page.locator("#time-range")).to_contain_text("0:10.0 to 0:20.0")
        expect(page.locator("#progress")).to_have_text("50% of this recording checked")
        accept_span(page)
        expect(page.locator("#finished")).to_contain_text("This recording is done")
    assert read_segments(directory / "checked.csv") == read_segments(directory / "segments.csv")


def test_exact_video_frame_is_displayed_and_names_are_escaped(page, tmp_path):
    track = Track("<i>t</i>", ("background", "=1+1", "<b>x</b>"), "background")
    name, source = "=2+2 <img src=x onerror=alert(1)> & #1", tmp_path / "=2+2 & #1.avi"
    frames = (np.full((16, 32, 3), (index % 10 * 25, 0, 0), np.uint8) for index in range(3000))
    write_video(source, frames, 10)
    runs = synthetic_predictions.make_runs([0, 100, 200, 300], [0, 2, 0])
    prediction = synthetic_predictions.build_prediction(name, [runs], np.zeros(3000), [track])
    Predictions([replace(prediction, source=str(source))]).save(tmp_path / "out")

    def get_red_value():
        return page.locator("#video").evaluate(
            "c => c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data[0]"
        )

    with serve_review(tmp_path / "out") as url:
        open_page(page, url)
        expect(page.locator("#recording")).to_have_text(name)
        page.evaluate(
            "recording => location.hash = new URLSearchParams("
            "{recording, track: '<i>t</i>', start: 0, end: 300})",
            name,
        )
        expect(page.locator("#time-range")).to_contain_text("5 min")
        click_at(page, 170)
        for _ in range(3):
            page.get_by_role("button", name="Next frame").click()
            clock = page.locator("#clock")
            wait_until(lambda: abs(get_red_value() - 25 * int(clock.inner_text()[-2])) < 8)  # noqa: B023
        press_keys(page, "2", "Saved: =1+1")
        page.keyboard.press("g")
        expect(page.locator("#choices .name")).to_have_text([name])
        assert page.locator("img, i, main b, dialog b").count() == 0
    for table in ("segments.csv", "totals.csv", "checked.csv"):
        assert not re.search(r'(^|[,\n])"?=', (tmp_path / "out" / table).read_text())
    dataset = actsure.load_dataset(
        {name: np.zeros((3000, 2)), "more": np.ones((200, 2))},
        [
            tmp_path / "out",
            actsure.Segmentation("more", (actsure.Segment("x", 0, 20, track.name),)),
        ],
        fps=10,
    )
    assert [(s.label, s.start) for s in dataset.segmentations()[0]] == [("=1+1", 100)]


def test_audit_is_served_first_in_order_and_blind(page, tmp_path):
    directory = reviews.write_output_directory(tmp_path, ("drug1", "saline2"))
    synthetic_datasets.write_file(
        directory / "audit.csv",
        "recording,start,end,inclusion_probability,treatment\n"
        "saline2,7,12,0.25,saline\ndrug1,2,6,0.5,drug\n",
    )
    (tmp_path / "data/drug1.npy").unlink()  # The message about it must not name the file.
    before, responses = (directory / "segments.csv").read_text(), []
    with serve_review(directory) as url:
        page.on("response", lambda response: "/api/" in response.url and responses.append(response))
        open_page(page, url)
        expect(page.locator("#time-range")).to_contain_text("0:07.0 to 0:12.0")
        expect(page.locator(".segment")).to_have_text(re.compile("Drag over an action"))
        drag_mouse(page, 8, 10)
        press_keys(page, "2", "Saved: cut")
        assert read_audit_answers(directory) == []
        accept_span(page)
        expect(page.locator("#progress")).to_have_text("1 of 2 spans answered")
        wait_until_viewed(page)
        text = "".join(response.url + response.text() for response in responses) + page.content()
        assert not re.search(r'drug|saline|"(confidence|probabilities|curves|upcoming)":', text)
        assert not re.search(r'inclusion_probability(":|%22%3A)0', text + page.url)
        spans = [json.loads(r.text()) for r in responses if "/api/span" in r.url]
        assert {s["label"] for view in spans for s in view["lanes"][0]["segments"]} == {None, "cut"}
        press_keys(page, "x", "passed over")
        page.get_by_role("button", name="Review the predictions").click()
        expect(page.locator("#recording")).to_have_text("drug1")
    first, second = read_audit_answers(directory)
    assert (first.span.recording, first.span.selection.inclusion_probability) == ("saline2", 0.25)
    assert first.labels["actions"].edges.tolist() == [7, 8, 10, 12]
    assert first.labels["actions"].class_indices.tolist() == [0, 1, 0]
    assert second.labels["actions"].class_indices.tolist() == [-1]
    assert (directory / "segments.csv").read_text() == before


def test_scores_alone_are_corrected_beside_their_clips(page, tmp_path):
    directory = reviews.write_score_directory(tmp_path)
    with serve_review(directory) as url:
        open_page(page, url)
        expect(page.locator("#recording")).to_have_text("c2")
        expect(page.locator("#signal")).to_be_visible()
        expect(page.locator("#score-detail")).to_have_text("predicted 7.25 (4.25 to 10.3)")
        page.keyboard.press("e")
        expect(page.locator("#score-value")).to_be_focused()
        page.keyboard.type("8,5")
        press_keys(page, "Enter", "Saved: score 8.5")
        accept_span(page, "Saved: score 6.25")
        expect(page.locator("#progress")).to_have_text("2 of 3 scores checked")
    rows = [read_rows(directory / "scores.csv", name)[0] for name in ("c0", "c1", "c2")]
    assert [(row["score"], row["low"], row["checked"]) for row in rows] == [
        ("5.25", "4.25", "False"),
        ("6.25", "", "True"),
        ("8.5", "", "True"),
    ]
