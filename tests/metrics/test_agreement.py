"""Agreement between raters, and the model's rank among them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, f1_score
from support.reviews import submit_decision, write_output_directory
from support.synthetic_datasets import write_file

from actsure import InputError, compute_agreement, evaluate
from actsure.cli.main import main
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Track
from actsure.metrics.agreement import compare_raters
from actsure.review.state import Review

CLASS_PAIRS = st.tuples(st.integers(IGNORE_INDEX, 2), st.integers(IGNORE_INDEX, 2))


def make_table(*rows):
    return pd.DataFrame(rows, columns=["recording", "rater", "label", "start", "end"])


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.lists(CLASS_PAIRS, min_size=1), max_size=3))
def test_kappa_and_f1_equal_scikit_learn_on_common_time(recordings):
    recordings = [np.array(frames) for frames in ([(0, 0), (1, 2), (2, 1)], *recordings)]
    true_labels = [
        (str(index), rater, [RunLengthLabels.from_frames(frames[:, column])])
        for index, frames in enumerate(recordings)
        for column, rater in enumerate("AB")
    ]
    result = compare_raters([Track("t", ("a", "b", "c"))], true_labels, {}, 0.2)
    frames = np.concatenate(recordings)
    first, second = frames[(frames != IGNORE_INDEX).all(1)].T
    assert result.tracks[0]["kappa"] == pytest.approx(cohen_kappa_score(first, second))
    assert result.tracks[0]["duration"] == len(first)
    for index, row in enumerate(result.pairs):
        assert row["kappa"] == pytest.approx(cohen_kappa_score(first == index, second == index))
        assert row["f1"] == pytest.approx(f1_score(first == index, second == index))


def test_only_recordings_that_both_labelled_are_compared():
    table = make_table(("m", "A", "sit", 0, 4), ("m", "B", "sit", 2, 8), ("n", "A", "sit", 0, 50))
    result = compute_agreement(table)
    assert (result.tracks[0]["duration"], result.tracks[0]["recordings"]) == (8, 1)
    assert result.to_frame().set_index("label").loc["sit", "f1"] == pytest.approx(0.4)


@pytest.mark.parametrize(("tolerance", "expected_f1"), [(None, 0.4), (0.5, 0.8)])
def test_point_events_match_within_tolerance(tolerance, expected_f1):
    times = {"A": [1, 5, 9], "B": [1.1, 5.4]}
    table = make_table(*(("m", rater, "peck", t, t) for rater in times for t in times[rater]))
    (row,) = compute_agreement(table, event_tolerance=tolerance).pairs
    assert (row["label"], row["kappa"], row["f1"]) == ("peck", None, pytest.approx(expected_f1))


def test_rater_who_stopped_early_needs_gaps():
    rows = [("m", "A", "sit", t, t + 2 + t / 100) for t in range(0, 40, 4)]
    table = make_table(*rows, *(("m", "B", *row[2:]) for row in rows[:4]))
    with pytest.raises(InputError, match=r"of m \(rater B\).*--gaps"):
        compute_agreement(table)
    assert compute_agreement(table, gaps="unlabelled").tracks[0]["f1"] == 1


def test_model_that_copies_a_rater_ties_with_that_rater():
    starts = {"A": 2, "B": 3, "C": 6}
    table = make_table(*(("m", rater, "sit", t, t + 5) for rater, t in starts.items()))
    frames = {name: np.isin(np.arange(14), range(t, t + 5)) for name, t in starts.items()}
    result = compute_agreement(table, {"m": np.where(frames["A"], "sit", "background")}, fps=1)
    (ranking,) = result.ranking
    expected = np.mean([cohen_kappa_score(frames["A"], frames[other]) for other in "BC"])
    assert ranking["raters"][0] == pytest.approx(
        {"rater": "A", "rater_score": expected, "model_score": expected}
    )
    assert (ranking["rank"], ranking["of"]) == (1, 4)
    worst = compute_agreement(table, {"m": np.where(frames["B"], "background", "sit")}, fps=1)
    assert worst.ranking[0]["rank"] == 4


def test_command_prints_json_and_writes_escaped_report(tmp_path, capsys):
    labels = write_file(tmp_path / "l.csv", "rater,label,start,end\n<b>,sit,0,4\nB,sit,2,8\n")
    with pytest.raises(SystemExit, match="0"):
        main(["agreement", "--labels", str(labels), "--json", "-o", str(tmp_path / "out")])
    document = json.loads(capsys.readouterr().out)
    assert document == json.loads((tmp_path / "out/agreement.json").read_text(encoding="utf-8"))
    assert document["pairs"][1]["f1"] == pytest.approx(0.4)
    assert "&lt;b&gt;" in (tmp_path / "out/agreement.html").read_text(encoding="utf-8")


def test_single_rater_is_rejected():
    with pytest.raises(InputError, match="one rater, A"):
        compute_agreement(make_table(("m", "A", "sit", 0, 4)))


def test_raters_of_a_review_are_compared_where_both_checked(tmp_path):
    output_directory = write_output_directory(tmp_path)
    review = Review(output_directory)
    for rater, boundary, end in (("A", 4, 12), ("B", 6, 10)):
        submit_decision(review, "cut", 0, boundary, rater=rater)
        submit_decision(review, "mix", boundary, end, rater=rater)
    result = compute_agreement(output_directory)
    assert result.tracks[0]["duration"] == 10
    assert result.to_frame().set_index("label").loc["cut", "f1"] == pytest.approx(0.8)


def test_incomplete_row_excludes_only_that_raters_recording(caplog):
    rows = [(name, rater, "sit", 1.5, 4) for name in ("m1", "m2") for rater in "AB"]
    result = compute_agreement(make_table(*rows, ("m2", "B", None, 5, None)))
    assert (result["tracks"][0]["recordings"], result["tracks"][0]["kappa"]) == (1, 1)
    assert "labels of B for m2 are not compared" in caplog.text
    with pytest.raises(InputError, match="remove it"):
        compute_agreement(make_table(*rows[:2], ("m1", "B", "sit", 5, None)))


def test_evaluation_counts_are_means_over_each_recordings_raters():
    bouts = [("sit", 0, 2), ("walk", 2, 4), ("sit", 4, 6), ("peck", 1, 1)]
    rows = [("m1", rater, *bout) for rater in "AB" for bout in bouts]
    truth = make_table(*rows, *[("m1", "C", "sit", 0, 6), ("m1", "C", "peck", 1, 1)])
    truth = pd.concat([truth, make_table(*[("m2", "A", *bout) for bout in bouts])])
    result = evaluate(truth[truth.rater == "A"].drop(columns="rater"), truth)
    counts = result["tracks"]["actions"]["labels"]["sit"]
    assert (counts["true_bouts"], counts["predicted_bouts"]) == (round(5 / 3 + 2, 2), 4)
    assert (result["events"]["true_count"], result["events"]["predicted_count"]) == (2, 2)
