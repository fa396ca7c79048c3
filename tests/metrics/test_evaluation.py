import json

import pandas as pd
import pytest
from support.synthetic_datasets import write_file, write_lines

from actsure import InputError, evaluate

HEADER = "recording,track,label,start,end\n"


def test_rules_list_skipped_labels():
    truth, predicted = ["SIL"] * 10 + ["cut"] * 10 + ["SIL"] * 10, ["SIL"] * 30
    counted, skipped = evaluate(predicted, truth), evaluate(predicted, truth, background="SIL")
    assert (counted["edit"], skipped["edit"]) == (pytest.approx(100 / 3), 0)
    assert (counted["rules"]["skipped"], skipped["rules"]["skipped"]) == ([], ["SIL"])
    assert "skip no label" in counted["rules"]["statement"]
    assert "skip SIL" in skipped["rules"]["statement"]


def test_segments_and_scores_give_one_result():
    labels = {name: ["cut"] * 10 + ["mix"] * 10 for name in "abc"}
    table = pd.DataFrame(
        {"recording": list("abc"), "label": "cut", "start": 0, "end": 1, "score": [1, 3, 2]}
    )
    scores = {"a": 1, "b": 2, "c": 3}
    segments_only, scores_only = evaluate(labels, labels), evaluate(scores, scores=scores)
    both = evaluate(table, table, scores=table.assign(score=[1, 2, 3]))
    assert type(both) is type(segments_only) is type(scores_only)
    assert segments_only.scores is None and scores_only.segments is None
    assert (both["accuracy"], both["spearman"]) == (100, pytest.approx(0.5))
    assert both.to_dict()["scores"]["recordings"] == 3
    assert both.to_frame().loc["all", ["accuracy", "spearman"]].tolist() == pytest.approx(
        [100, 0.5]
    )


def test_missed_rare_label_is_reported_with_accuracy(tmp_path, run_cli):
    truth = write_lines(
        tmp_path / "truth/m.txt", ["background"] * 500 + ["drink"] * 8 + ["background"] * 492
    )
    predicted = write_file(
        tmp_path / "m", "### Frame level recognition: ###\n" + "background " * 1000
    )
    metrics = json.loads(run_cli("evaluate", predicted, "--labels", truth, "--json").out)
    assert metrics["accuracy"] == pytest.approx(99.2)
    drink = metrics["tracks"]["actions"]["labels"]["drink"]
    assert (drink["recall"], drink["precision"], drink["true_bouts"], drink["predicted_bouts"]) == (
        0,
        None,
        1,
        0,
    )
    lines = [
        line.split() for line in run_cli("evaluate", predicted, "--labels", truth).out.splitlines()
    ]
    assert ["drink", "0.00", "-", "0.80", "1", "0"] in lines


def test_seconds_against_seconds_require_no_frame_rate(tmp_path):
    truth = write_file(tmp_path / "truth.csv", HEADER + "m,a,cut,0,1\nm,a,mix,1,4\n")
    predicted = write_file(tmp_path / "predicted.csv", HEADER + "m,a,cut,0,2.5\nm,a,mix,2.5,4\n")
    result = evaluate(predicted, truth)
    assert list(result.segments.metrics.values()) == pytest.approx([100, 100, 50, 100, 62.5])
    assert result["rules"]["unit"] == "seconds"


def test_seconds_against_frames_require_frame_rate(tmp_path):
    truth = write_lines(tmp_path / "m.txt", ["cut"] * 10 + ["mix"] * 30)
    predicted = write_file(tmp_path / "predicted.csv", HEADER + "m,a,cut,0,2\nm,a,mix,2,4\n")
    with pytest.raises(InputError, match="--fps"):
        evaluate(predicted, truth)
    assert evaluate(predicted, truth, fps=10)["accuracy"] == 75
    with pytest.raises(InputError, match="past the end"):
        evaluate(predicted, truth, fps=30)


def test_unlabelled_trailing_gap_is_excluded_from_metrics(tmp_path):
    truth = write_file(tmp_path / "truth.csv", HEADER + "m,a,cut,0,5\nm,a,mix,5,10\n")
    predicted = write_file(
        tmp_path / "predicted.csv", HEADER + "m,a,cut,0,5\nm,a,mix,5,12\nm,a,cut,12,20\n"
    )
    assert set(evaluate(predicted, truth, gaps="unlabelled").segments.metrics.values()) == {100}
    assert evaluate(predicted, truth, gaps="background")["accuracy"] == 50
    with pytest.raises(InputError, match=r"the last 10\.0 s of m.*--gaps"):
        evaluate(predicted, truth)


def test_tracks_are_evaluated_separately_when_one_is_empty(tmp_path):
    truth = write_file(tmp_path / "truth.csv", HEADER + "m,r1,groom,0,4\nn,r2,sniff,0,4\n")
    predicted = write_file(tmp_path / "predicted.csv", HEADER + "m,r1,groom,0,4\nm,r2,sniff,0,1\n")
    result = evaluate(predicted, truth)
    assert {name: track["accuracy"] for name, track in result["tracks"].items()} == {
        "r1": 100,
        "r2": 75,
    }
    assert (result["accuracy"], result["not_predicted"]) == (87.5, ["n"])


def test_overlapping_truth_uses_layers_of_predictions(tmp_path):
    truth = write_file(tmp_path / "m.csv", "label,start,end\nwalk,0,8\nsniff,2,4\n")
    predicted = write_file(
        tmp_path / "predicted.csv", HEADER + "m,actions,sniff,2,4\nm,actions-2,walk,0,8\n"
    )
    assert set(evaluate(predicted, truth).segments.metrics.values()) == {100}


@pytest.mark.parametrize(
    ("surplus", "expected_accuracy"), [(-2, 100), (2, 100), (-8, None), (8, None)]
)
def test_length_mismatch_is_trimmed_or_rejected(surplus, expected_accuracy):
    truth = ["cut"] * 20 + ["mix"] * 20
    predicted = (truth + ["mix"] * 10)[: 40 + surplus]
    if expected_accuracy:
        assert evaluate(predicted, truth)["accuracy"] == expected_accuracy
    else:
        with pytest.raises(InputError, match=f"40 labels.* {40 + surplus} rows"):
            evaluate(predicted, truth)
        assert evaluate(predicted, truth, trim="end")["accuracy"] == 100


def test_label_missing_from_mapping_is_rejected(layout):
    with pytest.raises(InputError, match="'stir', which mapping"):
        evaluate({"r0": ["stir"] * 100}, layout)


@pytest.mark.parametrize("names", [("rat1", "rat2"), ("actions", "actions"), ("x", "y")])
def test_track_names_are_ignored_with_one_track_per_recording(tmp_path, names):
    truth = write_file(tmp_path / "truth.csv", HEADER + "m,rat1,groom,0,4\nn,rat2,sniff,0,4\n")
    rows = "m,{0},groom,0,4\nn,{1},sniff,0,2\nn,{1},groom,2,4\n".format(*names)
    result = evaluate(write_file(tmp_path / "predicted.csv", HEADER + rows), truth)
    assert (list(result["tracks"]), result["accuracy"]) == (["actions"], 75)
