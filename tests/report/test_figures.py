import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.synthetic_predictions import TRACK, build_prediction, make_runs

from actsure import InputError, evaluate
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.score import Score
from actsure.core.segmentation import Track
from actsure.report.charts.theme import assign_label_colours
from actsure.report.predictions import Predictions, figures
from actsure.report.text import compute_error_rates, describe_recordings, tabulate_calibration


def find_elements(figure, tag):
    return ElementTree.fromstring(figure.to_svg()).findall(f".//{{*}}{tag}")


def list_texts(figure):
    return ["".join(element.itertext()) for element in find_elements(figure, "text")]


def test_timeline_positions_segments_and_uncertainty():
    error_probability = np.zeros(100_000)
    error_probability[60_500] = 0.5
    prediction = build_prediction("m", [make_runs([0, 6_025, 10_000], [1, 2])], error_probability)
    figure = figures(prediction).timeline(start=6_000, end=6_100)
    paths = {
        (path.get("fill"), path.get("stroke")): path.get("d")
        for path in find_elements(figure, "path")[::-1]
    }
    cut, mix = (assign_label_colours([TRACK])["actions"][label] for label in ("cut", "mix"))
    first, second = (
        float(re.search(r"h([\d.]+)", paths[colour, None])[1]) for colour in (cut, mix)
    )
    assert second == pytest.approx(3 * first)
    # Zoomed in, one uncertain time step of 100,000 is drawn at its full height: half of 42 pixels.
    x, y = np.array(re.findall(r"([\d.]+),([\d.]+)", paths[None, "#1d232a"]), float).T
    assert (x[y.argmin()], np.ptp(y)) == pytest.approx((0.5005 * (first + second), 21), abs=0.1)
    assert {"1:40:30", "Uncertaintyraw, 0 to 1"} <= set(list_texts(figure))


def test_missing_time_is_masked_and_excluded_from_totals():
    prediction = build_prediction(
        "m", [make_runs([0, 20, 34, 40], [1, IGNORE_INDEX, 2])], np.full(40, 0.25)
    )
    prediction.probabilities["actions"][20:34] = np.nan
    result_figures = figures(prediction)
    assert list_texts(result_figures.timeline()).count("no data") == 2
    assert [row[0] for row in result_figures.totals().spec["datasets"]["totals"][0]["seconds"]] == [
        0,
        20,
        6,
    ]
    assert (
        describe_recordings(result_figures.results)
        == "1 recording (26.0 s, and 14.0 s without data)"
    )
    assert compute_error_rates(result_figures.results.timelines) == {"expected": 0.25}


def test_unfamiliar_recording_is_marked_and_has_no_uncertainty(crossval):
    result_figures = figures(crossval())
    timeline = result_figures.timeline("r1")
    assert {"r1 (unfamiliar)", "not given: unfamiliar recording"} < set(list_texts(timeline))
    assert not timeline.spec["datasets"]["curves"]
    assert not any("%" in text for text in list_texts(timeline))
    totals = result_figures.totals(label="cut")
    assert {"r0", "(!) r1"} < set(list_texts(totals))
    lows = [row["seconds"][1][1] for row in totals.spec["datasets"]["totals"]]
    assert lows[0] > 0 and lows[1] is None


def test_spread_is_drawn_only_on_request(crossval):
    result = crossval()
    result_figures = figures(result)
    assert "Spread" not in result_figures.timeline("r0").to_svg()
    assert "Spread" in result_figures.timeline("r0", spread=True).to_svg()
    assert "spread" not in result_figures.review().to_svg() + str(
        tabulate_calibration(result.evaluation)
    )
    assert result["reliability"]["review"]["by_spread"]["auroc"] > 0.5


def test_axis_shows_frames_without_a_frame_rate():
    result_figures = figures(evaluate(["a"] * 10, ["a"] * 8 + ["b"] * 2))
    assert "Frame" in list_texts(result_figures.timeline()) and "Frames" in list_texts(
        result_figures.totals()
    )
    assert list_texts(result_figures.confusion()).count("100") == 2


def test_timeline_shows_each_scored_occurrence():
    prediction = build_prediction("m", [make_runs([0, 2, 4, 6], [1, 0, 1])], [0.1])
    scores = [Score("m", 7.25, start=0, end=2), Score("m", 3.75, start=4, end=6)]
    assert {"7.25", "3.75"} < set(
        list_texts(figures(Predictions([prediction], scores=scores)).timeline())
    )


def test_control_character_in_label_is_replaced():
    track = Track("a", ("x\x07y", "<b>\\b</b>"))
    result_figures = figures(build_prediction("m", [make_runs([0, 1, 2], [0, 1])], [0.1], [track]))
    assert {"x\ufffdy", "<b>\\b</b>"} < set(list_texts(result_figures.timeline()))


def test_every_figure_is_saved_as_svg_and_png(crossval, tmp_path):
    result_figures = figures(crossval(has_scores=True))
    expected = {
        "cut · 99%": result_figures.timeline("r0", end=30),
        "Time budget: r0": result_figures.totals("r0"),
        "r0": result_figures.totals(label="cut", of="bouts"),
        "F1@50": result_figures.folds(),
        "mix": result_figures.confusion(),
        "Segments": result_figures.reliability(),
        "Errors detected": result_figures.review(),
        "True score": result_figures.scores(),
        "Distribution: r0": result_figures.distribution("r0"),
        "+8.0": result_figures.shares("r1"),
    }
    for text, figure in expected.items():
        assert text in list_texts(figure)
    figure.save(tmp_path / "a.png")
    figure.save(tmp_path / "a.SVG")
    assert Image.open(tmp_path / "a.png").width == 3 * 560
    assert (tmp_path / "a.SVG").read_text(encoding="utf-8").startswith("<svg")


def test_unavailable_figure_raises_input_error(crossval):
    result_figures = figures(crossval().predictions)
    for message, draw in {
        "Name the recording: r0": result_figures.timeline,
        "no label 'cat'": lambda: result_figures.totals(label="cat"),
        "in that order": lambda: result_figures.timeline("r0", start=5, end=4),
        "needs true labels": result_figures.confusion,
        "no scores": result_figures.scores,
        ".svg or .png": lambda: result_figures.totals("r0").save("a.doc"),
    }.items():
        with pytest.raises(InputError, match=message):
            draw()


def test_notebook_summary_has_tables_and_first_timelines(crossval):
    html = crossval(7)._repr_html_()
    assert html.count("<img") == 6 and "<script" not in html
    assert "Check r6 by eye.</b> It is darker." in html and "deviation over folds" in html


def test_palette_has_48_distinct_colours_shared_across_tracks():
    track = Track("a", ("rest", *map(str, range(48))), "rest")
    colours = assign_label_colours([track, replace(track, name="b", labels=track.labels[::-1])])
    assert len(set(colours["a"].values())) == 49 and colours["a"] == colours["b"]
