"""Labelling without a model in Chromium."""

import signal

import numpy as np
import pytest
from support import reviews, synthetic_datasets
from support.page_actions import (
    accept_span,
    click_at,
    drag_fingers,
    drag_mouse,
    expect,
    get_position,
    open_page,
    press_keys,
    wait_until,
    wait_until_viewed,
)
from support.reviews import read_segments, serve_command

import actsure
from actsure.api.labelling import open_labelling
from actsure.core.options import ReadOptions
from actsure.review.definitions import DefinitionEdit
from actsure.review.server import PageServer


def create_defined_labelling(tmp_path):
    """Return a directory with the keys 1 for cut, 2 for mix and 3 for the point event tap."""
    labelling = reviews.create_labelling(tmp_path)
    for name in ("cut", "mix", "tap"):
        edit = DefinitionEdit(name, "add_label", "actions", name=name, is_point=name == "tap")
        labelling.edit_definition(edit)
    return labelling


def test_empty_directory_leads_to_a_trained_model_across_a_crash(page, tmp_path, run_cli):
    for seed in range(2):
        values = synthetic_datasets.make_recording(600, seed)[0]
        synthetic_datasets.write_array(tmp_path / f"data/r{seed}.npy", values)
    command = "label", tmp_path / "data", "-o", tmp_path / "labels", "--channel-axis", 1
    with serve_command(*command, "--fps", 10, stop_signal=signal.SIGKILL) as url:
        page.goto(url)
        page.get_by_label("Actions with a duration").fill("cut, mix")
        page.get_by_label("Your name").fill("Ada")
        page.keyboard.press("Enter")
        wait_until_viewed(page)
        page.evaluate("location.hash = 'recording=r0&track=actions&start=0&end=12'")
        expect(page.locator("#time-range")).to_contain_text("0:00.0 to 0:12.0")
        for start, key in [(2, "1"), (4, "2"), (8, "1"), (10, "2")]:
            click_at(page, start + 0.05, "ruler")
            page.keyboard.press("i")
            click_at(page, start + 1.95, "ruler")
            press_keys(page, f"o {key}", "Saved")
        accept_span(page)

    labelling = open_labelling(tmp_path / "data", tmp_path / "labels", ReadOptions())
    labelling.trainer.start = lambda: None
    labelling.trainer.wait_for_learner(0)
    with PageServer(labelling).serve_in_background() as url:
        page.goto(f"{url}#recording=r1&track=actions&start=0&end=6")
        expect(page.get_by_label("Your name")).to_have_value("Ada")
        page.keyboard.press("Enter")
        expect(page.locator("#progress")).to_have_text("12 s of 2 min labelled")
    labels = ["background", "cut", "mix"] * 2
    assert read_segments(tmp_path / "labels/segments.csv") == [
        *((label, 2 * index, 2 * index + 2) for index, label in enumerate(labels)),
        ("", 12, 60),
    ]
    options = "--fps", 10, "--epochs", 30, *synthetic_datasets.SMALL_FLAGS, "-o", tmp_path / "model"
    run_cli("train", tmp_path / "data", "--labels", tmp_path / "labels", *options)
    (prediction,) = actsure.load_model(tmp_path / "model").predict(tmp_path / "data/r1.npy")
    class_indices = prediction.labels[0].to_grid(prediction.grid).to_frames()
    actual = np.array(prediction.tracks[0].labels)[class_indices]
    assert (actual == synthetic_datasets.make_recording(600, 1)[1]).mean() > 0.8


def test_keys_do_not_wait_for_training_and_suggestions_follow_it(page, tmp_path):
    labelling = create_defined_labelling(tmp_path)
    with PageServer(labelling, rater="Ada").serve_in_background() as url:
        open_page(page, url)
        learner = labelling.trainer.learner
        learner.can_fit.clear()
        drag_mouse(page, 1, 2)
        press_keys(page, "2", "Saved: mix")
        drag_mouse(page, 3, 2)
        press_keys(page, "2", "Saved: mix")
        click_at(page, 4.05, "ruler")
        press_keys(page, "3", "Saved: tap at 0:04.00")
        drag_mouse(page, 4, 4.5, "points")
        expect(page.locator("#status")).to_contain_text("tap at 0:04.50")
        press_keys(page, "ArrowLeft 3", "Saved: tap at 0:04.40")
        click_at(page, 4.38, "points")
        press_keys(page, "Delete", "tap deleted")
        accept_span(page)
        expect(page.locator("#model-status")).to_have_text("Training…")
        expect(page.locator(".segment.suggested")).to_have_count(0)

        learner.can_fit.set()
        expect(page.locator(".segment.suggested")).to_have_text("mix")
        expect(page.locator("#performance tr").nth(3)).to_have_text("mix2 s75%rising")
        expect(page.locator("#advice")).to_have_text("More labelling still helps.")

        page.get_by_role("button", name="Edit").click()
        page.get_by_role("button", name="Rename “mix”").click()
        page.get_by_label("Name", exact=True).fill("<b>stir</b>")
        page.keyboard.press("Enter")
        expect(page.locator("#labels .row")).to_have_text(
            ["0background", "1cut", "2<b>stir</b>", "3tap"]
        )
        page.keyboard.press("f")
        page.locator("#choices .row").first.click()
        expect(page.locator("#time-range")).to_contain_text("0:15.0 to 0:20.0")
    # The suggestions for the second and third span were never accepted.
    assert read_segments(tmp_path / "labels/segments.csv") == [
        ("background", 0, 1),
        ("<b>stir</b>", 1, 2),
        ("<b>stir</b>", 2, 3),
        ("background", 3, 5),
        ("tap", 4.5, 4.5),
        ("", 5, 20),
    ]
    assert not read_segments(tmp_path / "labels/segments.csv", "r1")


def test_touch_marks_drags_zooms_and_accepts_on_a_phone(chromium, tmp_path):
    labelling = create_defined_labelling(tmp_path)
    phone = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
    with (
        PageServer(labelling, rater="Ada").serve_in_background() as url,
        chromium.new_context(**phone) as context,
    ):
        page = context.new_page()
        open_page(page, url)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for name in ("Accept", "Undo", "cut", "Next frame"):
            expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
        drag_fingers(page, [get_position(page, 1), get_position(page, 3)])
        expect(page.locator("#selected")).to_contain_text("0:01.00 to 0:03.00")
        page.get_by_role("button", name="cut").tap()
        expect(page.locator("#status")).to_contain_text("Saved: cut")
        drag_fingers(page, [get_position(page, 3), get_position(page, 4)])
        expect(page.locator("#status")).to_contain_text("boundary at 0:04.00")
        first, second, third, fourth = (get_position(page, time) for time in (1, 2, 3, 4))
        drag_fingers(page, [second, first], [third, fourth])
        assert get_position(page, 3)[0] == pytest.approx(fourth[0], abs=20)
        page.get_by_role("button", name="Accept").tap()
        expect(page.locator("#status")).to_contain_text("accepted")
    assert read_segments(tmp_path / "labels/segments.csv")[:3] == [
        ("background", 0, 1),
        ("cut", 1, 4),
        ("background", 4, 5),
    ]


def test_tab_key_reaches_every_control_in_reading_order(page, tmp_path):
    with PageServer(create_defined_labelling(tmp_path), rater="Ada").serve_in_background() as url:
        open_page(page, url)
        controls = page.locator("button:visible, a:visible, input:visible")
        assert controls.count() > 20
        get_index = "nodes => nodes.indexOf(document.activeElement)"
        indices = []
        for _ in range(controls.count()):
            page.keyboard.press("Tab")
            indices.append(controls.evaluate_all(get_index))
        assert indices == list(range(controls.count()))
        page.get_by_role("button", name="1 cut").focus()
        press_keys(page, "Enter", "Saved: cut")
        expect(page.get_by_role("button", name="1 cut")).to_be_focused()


def test_sound_follows_playback_and_a_held_key_labels_it(page, tmp_path):
    reviews.write_video_with_tone(tmp_path / "clip.mov")
    labelling = open_labelling(tmp_path / "clip.mov", tmp_path / "labels", ReadOptions())
    labelling.trainer.start = lambda: None  # The page must work while videos are being encoded.
    labelling.trainer.wait_for_learner(0)
    labelling.edit_definition(DefinitionEdit("a", "add_label", "actions", name="call"))
    page.add_init_script(
        "window.sounds = []; const Original = Audio;"
        "window.Audio = function () { sounds.push(new Original()); return sounds.at(-1); }"
    )
    with PageServer(labelling, rater="Ada").serve_in_background() as url:
        open_page(page, url)
        click_at(page, 1.05, "ruler")
        page.get_by_label("Speed", exact=True).last.fill("0.9")
        page.get_by_role("button", name="Play", exact=True).click()
        page.keyboard.down("1")
        wait_until(
            lambda: page.evaluate("sounds.some(s => s.currentTime > 2 && s.playbackRate === 0.9)")
        )
        page.keyboard.up("1")
        expect(page.locator("#status")).to_contain_text("Saved: call")
        page.keyboard.press(" ")
        wait_until(lambda: page.evaluate("sounds.every(sound => sound.paused)"))
    ((_, start, end),) = (
        row for row in read_segments(tmp_path / "labels/segments.csv", "clip") if row[0]
    )
    assert start >= 1 and end > 1.8
