"""The report, in real Chromium. Most tests share one page, as loading it dominates their cost."""

import re
import unicodedata
from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from actsure import write_report
from actsure.api.study import compute_summary
from actsure.core.segmentation import Track
from actsure.report.predictions import Predictions

TIMEOUT_MILLISECONDS = 60_000
expect.set_options(timeout=TIMEOUT_MILLISECONDS)
# It runs before the page's own listener, and so sees what was printed.
PRINT_RECORDER = """addEventListener("afterprint", () => {
  const list = (selector) => [...document.querySelectorAll(selector)];
  window.printed = {
    names: list("#printed-cards h3").map((element) => element.textContent),
    widths: list("#printed-cards .timelines svg").map((svg) => svg.width.baseVal.value),
    tableCount: list("#printed-cards details[open] table").length,
    emptyCount: list(".chart:not(.screen-only *, :has(svg.marks))").length,
  };
})"""

NAMES = [f"2026-03-01_cohortA_openfield_camera1_mouse{n}" for n in range(6)]
NAMES.append(unicodedata.normalize("NFD", "Müller"))
DESKTOP, PHONE = {"width": 1200, "height": 900}, {"width": 360, "height": 700}


@contextmanager
def open_page(chromium, path):
    """Yield a tab that shows ``path``. An uncaught error or a network request fails the test."""
    errors, urls = [], set()
    with chromium.new_context(viewport=DESKTOP) as context:
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("request", lambda request: urls.add(request.url))
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        context.add_init_script(PRINT_RECORDER)
        page = context.new_page()
        page.goto(path.as_uri())
        wait_for_charts(page)
        yield page
    assert not errors and {url for url in urls if not url.startswith("blob:")} == {path.as_uri()}


def wait_for_charts(page):
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
    expect(page.locator(".chart[aria-busy=true]:visible")).to_have_count(0)


def list_rows(locator):
    return [row.split("\t") for row in locator.locator("tbody tr").all_inner_texts()]


@pytest.fixture(scope="module")
def study(crossval, tmp_path_factory):
    """A summarised cross-validation. Only its first recording has scores: two occurrences."""
    directory, result = tmp_path_factory.mktemp("study"), crossval(names=NAMES, has_scores=True)
    first, second = result.predictions.scores[:2]
    scores = [
        replace(first, start=0.0, end=8.0),
        replace(second, recording=first.recording, start=20.0, end=30.0),
    ]
    predictions = replace(result.predictions, scores=scores)
    replace(result, predictions=predictions, score_evaluation=None).save(directory)
    design = pd.DataFrame({"recording": NAMES[:6], "treatment": ["saline", "drug"] * 3})
    options = {"compare_by": "treatment", "bin_seconds": 30, "skip_unlisted": True}
    return directory, result, compute_summary(directory, design=design, **options)


@pytest.fixture(scope="module")
def report(chromium, study):
    with open_page(chromium, study[0] / "report.html") as page:
        yield page


def test_report_opens_with_the_comparison_and_keeps_the_accuracy(report, study):
    _, result, summary = study
    sections = report.locator("main > section").evaluate_all("(all) => all.map((s) => s.id)")
    assert sections == [
        *("summary", "totals", "scores", "time-courses", "recordings"),
        *("reliability", "accuracy", "uncertainty", "method"),
    ]
    outcome = report.locator("#summary .outcome", has_text="Total time")
    row = next(r for r in summary.comparisons if (r.label, r.outcome) == ("cut", "seconds"))
    interval = f"{row.population_low:.1f} to {row.population_high:.1f}"
    assert list_rows(outcome)[0][:4] == [
        *("cut", "drug \N{MINUS SIGN} saline", f"{row.difference:+.1f}", interval)
    ]
    # Six subjects and two means.
    expect(outcome.locator(".chart").first.locator(".role-mark.mark-symbol path")).to_have_count(8)
    statement = report.inner_text("#statement")
    assert f"Acc {result['accuracy']:.1f} (SD" in statement and statement.endswith(summary.methods)
    expect(report.locator("#unfamiliar")).to_contain_text(f"check {NAMES[-1]} by eye")


def test_timeline_supports_zoom_pan_tooltips_and_highlighting(report):
    card = report.locator("#cards article").first
    ticks = card.locator(".timelines .role-axis-label text")
    card.get_by_label("Zoom in").click()
    expect(ticks.get_by_text("0:00")).to_have_count(0)
    box = card.locator(".timelines").bounding_box()
    report.mouse.move(box["x"] + 100, box["y"] + 110)
    report.mouse.down()
    report.mouse.move(box["x"] + 900, box["y"] + 110)
    report.mouse.up()
    expect(ticks.get_by_text("0:00")).to_have_count(1)
    report.mouse.move(box["x"] + 100, box["y"] + 30)
    tooltip = report.locator("#vg-tooltip-element")
    expect(tooltip).to_contain_text("0:08.00 (0:07.55 to 0:08.45)")
    expect(tooltip).to_contain_text("99%")
    card.get_by_text("All", exact=True).click()
    report.locator(".legend").get_by_text("cut").click()
    expect(card.locator("path[fill='#e69f00']").first).to_have_attribute("opacity", "0.12")
    expect(card.locator("path[fill='#0072b2']").first).not_to_have_attribute("opacity", "0.12")
    report.locator(".legend").get_by_text("cut").click()


def test_keyboard_zooms_reads_totals_and_keeps_the_browser_keys(report, study):
    card = report.locator("#cards article").nth(1)
    card.locator(".timelines").focus()
    report.keyboard.press("+")
    report.keyboard.press("ArrowRight")
    expect(card.locator(".role-axis-label").get_by_text("0:20")).to_have_count(0)
    expect(card.locator(".role-axis-label").get_by_text("1:05")).to_have_count(1)
    prevented_keys = card.locator(".timelines").evaluate(
        """(element) => [["Tab"], ["PageDown"], ["F5"], ["f", true], ["-", true], ["-"]].filter(
          ([key, ctrlKey]) =>
            !element.dispatchEvent(new KeyboardEvent("keydown", { key, ctrlKey, cancelable: true }))
        )"""
    )
    assert prevented_keys == [["-"]]
    for key in ("Tab", "Tab", "Tab", "Enter"):
        report.keyboard.press(key)
    total = study[1].predictions[1].totals()[1]
    assert list_rows(card)[1][:2] == ["cut", f"{total.seconds:.1f}"]
    report.keyboard.press("Enter")


def test_clicking_a_score_selects_its_occurrence_and_hides_no_recording(report):
    report.locator("#scores .role-mark.mark-symbol path").last.click()
    card = report.locator("#cards article:focus")
    expect(card.locator("option:checked")).to_have_text(re.compile(r"Score 51\.0 .* 0:20\.00 to"))
    expect(report.locator("#cards article")).to_have_count(6)
    shares = card.get_by_role("figure", name="Each phase's share")
    expect(shares).to_contain_text("Baseline 45.0 + these points = 51.0")
    gain, loss = shares.locator(".mark-rect path").all()
    assert gain.bounding_box()["width"] == pytest.approx(4 * loss.bounding_box()["width"], abs=1)
    assert gain.get_attribute("fill") != loss.get_attribute("fill")


def test_saved_charts_stand_alone(report):
    def save_chart(chart, file_type):
        with report.expect_download() as event:
            chart.get_by_label(f"Save as {file_type}").click()
        return event.value.path()

    def list_saved_texts(selector):
        root = ElementTree.parse(save_chart(report.locator(selector).first, "SVG"))
        return ["".join(element.itertext()) for element in root.findall(".//{*}text")]

    texts = list_saved_texts(".timelines .chart")
    assert texts[-4:] == ["background", "cut", "mix", NAMES[0]]
    texts = list_saved_texts("#by-recording .chart")
    assert "Time budget: cut" in texts
    assert [text[-6:] for text in texts if "…" in text] == [f"mouse{n}" for n in range(6)]
    assert Image.open(save_chart(report.locator("#summary .chart").first, "PNG")).width == 3 * 560


def test_a4_print_has_every_recording_whole(report):
    pdf = report.pdf(format="A4", outline=True, tagged=True)
    printed = report.wait_for_function("window.printed").json_value()
    assert (printed["names"], printed["tableCount"], printed["emptyCount"]) == (NAMES, 7, 0)
    printable_width = (210 - 2 * 12) / 25.4 * 96
    assert all(0.9 < width / printable_width < 1 for width in printed["widths"])
    # The last heading is on paper, so the pages were counted with all cards in place.
    assert b"/Title (Method)" in pdf
    expect(report.locator("#printed-cards article")).to_have_count(0)


def test_phone_in_dark_mode_shows_all_of_every_chart(report):
    report.get_by_label("Find a recording").fill("MÜLLER")
    expect(report.locator("#cards h3")).to_have_text(NAMES[-1:])
    report.set_viewport_size(PHONE)
    report.emulate_media(color_scheme="dark")
    wait_for_charts(report)
    assert report.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    rights = report.locator("svg.marks:visible").evaluate_all(
        "(all) => all.map((svg) => svg.getBoundingClientRect().right)"
    )
    assert len(rights) > 10 and max(rights) <= PHONE["width"]
    expect(report.locator("body")).to_have_css("background-color", "rgb(18, 22, 26)")
    title = report.locator("#accuracy text", has_text="Confusion")
    expect(title).to_have_attribute("fill", "#e6e9ed")
    report.emulate_media(color_scheme="light")
    report.set_viewport_size(DESKTOP)
    report.get_by_label("Find a recording").clear()


def test_large_report_supports_paging_sorting_and_search(chromium, crossval, tmp_path):
    track = Track("actions", tuple(f"step {n}" for n in range(48)))
    predictions = crossval(1, tracks=[track], bouts=6).predictions
    items = [replace(predictions[0], recording=f"r{n}", unfamiliar=None) for n in range(999)]
    write_report([*items, replace(predictions[0], recording="r999")], tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 10e6
    with open_page(chromium, tmp_path / "report.html") as page:
        titles = page.locator("#cards h3")
        page.get_by_label("Next page").first.click()
        expect(titles).to_have_text([f"r{n}" for n in range(6, 12)])
        page.get_by_label("Order").select_option("Unfamiliar first")
        expect(titles.first).to_have_text("r999")
        page.get_by_label("Find a recording").fill("R512")
        expect(titles).to_have_text(["r512"])
        expect(page.locator("#totals canvas")).to_have_count(4)


def test_user_names_stay_text(chromium, crossval, tmp_path):
    names = ["</script><b>'\"\\{{7*7}}", "<img src=x onerror=a()>", "__proto__"]
    tracks = [Track(name, tuple(names)) for name in names[:2]]
    result = crossval(names=names[1:], tracks=tracks, bouts=4)
    write_report(Predictions(result.predictions.items, notes=names), tmp_path / "report.html")
    with open_page(chromium, tmp_path / "report.html") as page:
        page.locator("#by-recording .mark-rect path").first.dispatch_event("pointermove")
        expect(page.locator("#vg-tooltip-element h2")).to_contain_text(f": {names[0]}")
        assert sorted(page.locator("#cards h3").all_inner_texts()) == names[1:]
        assert page.locator(".legend button").all_inner_texts() == names
        assert page.locator(".timelines h4").all_inner_texts() == names[:2] * 2
        assert set(names) < set(page.locator("#totals svg text").all_text_contents())
        assert page.locator("img, #totals b, #reliability b").count() == 0
