"""What the report states, checked without a browser."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reviews
from support.synthetic_predictions import TRACK

import actsure
from actsure.api.study import compute_summary
from actsure.report.formatting import shorten_names
from actsure.report.predictions import Predictions, render_report
from actsure.report.results import merge_fold_settings


def get_text(page, element_id):
    content = re.search(rf'<(\w+)[^>]* id="{element_id}"[^>]*>(.*?)</\1>', page, re.DOTALL)[2]
    return " ".join(html.unescape(re.sub(r"<.*?>", " ", content)).split())


@given(st.lists(st.tuples(st.integers(0, 60), st.sampled_from("abc")), max_size=8))
def test_short_names_are_distinct_wherever_the_names_differ(changes):
    names = ["x" * index + letter + "x" * (60 - index) for index, letter in changes]
    short_names = shorten_names(names)
    assert len(set(short_names)) == len(set(names))
    assert all(len(name) <= 31 for name in short_names)


def test_methods_state_only_what_was_done(crossval):
    result = crossval(3)
    items = [replace(result.predictions[0], uncertainties={}), *result.predictions[1:]]
    provenance = {"recording_count": 8, "out_of_fold": {}}
    settings = {"features": {"kind": "pose"}, "provenance": provenance, "labelled_seconds": 600}
    predictions = Predictions(
        items,
        method="MS-TCN; DAE scorer, with difficulty",
        settings={"segmenter": settings | {"raters": ["anna", "ben"]}},
    )
    statement = get_text(render_report(predictions), "statement")
    for expected in (
        "of pose tracks at 10 frames per second",
        "There were 2 labels (cut, mix).",
        "trained on 8 recordings (10.0 min labelled, labels of 2 raters).",
        "90% prediction intervals are given for total times (1 of 3 recordings),",
    ):
        assert expected in statement
    assert "scorer" not in statement
    assert "have no intervals" in get_text(render_report(items[0]), "statement")


def test_settings_training_overlap_and_flagged_scores_are_shown(crossval):
    result = crossval(has_scores=True)
    first, second = result.predictions.scores
    scores = [replace(first, low=None, high=None, unfamiliar="It is louder."), second]
    fold_settings = {"1": {"rate": 5, "step": 0.00123}, "2": {"rate": 10, "step": 0.00123}}
    settings = merge_fold_settings({k: {"segmenter": v} for k, v in fold_settings.items()})
    predictions = replace(result.predictions, scores=scores, settings=settings)
    evaluation = replace(result.evaluation, in_training=["r0"])
    page = render_report(
        replace(result, predictions=predictions, evaluation=evaluation, score_evaluation=None)
    )
    assert "trained on 1 of the evaluated" in get_text(page, "in-training")
    assert "r0, r1" in get_text(page, "unfamiliar")
    assert "Score 50.0 (unfamiliar)" in page and page.count("expected wrong") == 1
    assert "mean over 2 folds" in get_text(page, "reliability")
    assert get_text(page, "settings").endswith("rate.by_fold.1 5 rate.by_fold.2 10 step 0.00123")


def test_checked_time_is_shown(crossval):
    checked = replace(
        crossval().predictions[0], checked={"actions": np.array([(0, 4.0), (10, 12)])}
    )
    page = render_report(Predictions([checked], method="a small network"))
    assert "A person checked 6.0 s of" in get_text(page, "statement") and '"Checked"' in page


def test_evaluation_report_has_the_notes_of_the_terminal(tmp_path, run_cli):
    directory, labels = reviews.write_output_directory(tmp_path), tmp_path / "labels.csv"
    labels.write_text("recording,label,start,end\nr0,cut,0,20\n")
    printed = run_cli("evaluate", directory, "--labels", labels, "-o", tmp_path / "scored.html")
    note = "Not scored, as they have no labels: r1."
    assert note in printed.err
    assert note in get_text((tmp_path / "scored.html").read_text(encoding="utf-8"), "reliability")


def test_ten_hours_at_30_hz_on_two_tracks_are_under_10_mb(crossval):
    result = crossval(1, bouts=6100, rate=30, tracks=[replace(TRACK, name=name) for name in "ab"])
    page = render_report(result)
    assert len(page.encode()) < 10e6 and page.count('"renderer":"canvas"') == 2
    assert "<h1>1 recording (10.2 h)</h1>" in page


def test_summary_replaces_the_earlier_one_and_draws_itself(tmp_path):
    directory = reviews.write_output_directory(tmp_path, calibrated=False)
    (directory / "report.html").unlink()
    design = pd.DataFrame({"recording": ["r0", "r1"], "dose": ["<b>low", "high"], "end": [20, 12]})
    compute_summary(directory)
    summary = compute_summary(directory, design=design, compare_by="dose", bin_seconds=8)
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert page.count('<section id="summary">') == 1 and "<b>low" not in page
    assert "Comparison by dose" in get_text(page, "summary")
    figures = actsure.figures(summary)
    lines = figures.time_course("cut").spec["datasets"]["lines"]
    # The last bins last 4 s: cut fills that of r0, and is absent from that of r1.
    assert [line["value"] for line in lines if line["isMean"]] == [[50, 0, 100], [50, 0]]
    assert figures.comparison("cut").spec["datasets"]["subjects"][0]["value"] == [8, 4]
    with pytest.raises(actsure.InputError, match="no label 'cat'"):
        figures.comparison("cat")
    assert summary._repr_html_().count("<img") == 3
    assert "Comparison by dose" in get_text(render_report(summary), "summary")
