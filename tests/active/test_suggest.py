"""``actsure suggest``, and training on the spans that it selects."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support.synthetic_bouts import LABELS, RATE, make_bouts

import actsure
from actsure import InputError
from actsure.core.run_length import RunLengthLabels

NAMES = "001", "002", "003", "004"
QUICK = {"fps": RATE, "epochs": 2, "members": 2, "jobs": 1, "uarl": False, "stages": 1}


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for seed, name in enumerate(NAMES):
        np.savetxt(
            tmp_path / f"data/{name}.csv",
            make_bouts(seed, 300)[0],
            "%.3f",
            ",",
            header="a,b,c,d",
            comments="",
        )
    return tmp_path / "data"


def write_labels(path, spans):
    """Write the segments other than rest inside ``spans``."""
    rows = []
    for span in spans.itertuples():
        runs = RunLengthLabels.from_frames(make_bouts(NAMES.index(span.recording), 300)[1])
        runs = RunLengthLabels(runs.edges / RATE, runs.class_indices).clip(span.start, span.end)
        for class_index, start, end in zip(
            runs.class_indices, runs.edges, runs.edges[1:], strict=False
        ):
            if class_index:
                rows.append((span.recording, LABELS[class_index], start, end))
    pd.DataFrame(rows, columns=["recording", "label", "start", "end"]).to_csv(path, index=False)
    return path


def assert_disjoint(spans):
    for _, rows in spans.groupby("recording"):
        for first, second in combinations(rows.itertuples(), 2):
            assert min(first.end, second.end) <= max(first.start, second.start)


def test_second_round_avoids_the_viewed_time(data, tmp_path, run_cli):
    first_path, second_path = tmp_path / "first.csv", tmp_path / "second.csv"
    first = actsure.suggest_spans(data, fps=RATE, budget_minutes=1.5, output=first_path)
    labels = write_labels(tmp_path / "labels.csv", first)
    output = run_cli(
        "suggest",
        data,
        "--fps",
        RATE,
        "--labels",
        labels,
        "--labelled-spans",
        first_path,
        "--budget-minutes",
        3,
        "-o",
        second_path,
        "--json",
    )
    assert json.loads(output.out)["random_minutes"] == pytest.approx(1)
    second = pd.read_csv(second_path, dtype={"recording": str})
    assert list(second) == [
        "recording",
        "start",
        "end",
        "selection_method",
        "inclusion_probability",
    ]
    assert (second.end - second.start).sum() == pytest.approx(180)
    assert second.inclusion_probability.dropna().tolist() == pytest.approx([20 / 370] * 20)
    assert_disjoint(pd.concat([first, second]))


def test_bout_across_adjacent_spans_is_one_segment(data, tmp_path):
    spans = pd.DataFrame({"recording": "001", "start": [3, 6, 9], "end": [6, 9, 12]})
    spans.to_csv(tmp_path / "spans.csv", index=False)
    labels = pd.DataFrame(
        {"recording": "001", "label": "walk", "start": [4, 6, 9, 10], "end": [6, 9, 10, 11]}
    )
    dataset = actsure.load_dataset(data, labels, fps=RATE, labelled_spans=tmp_path / "spans.csv")
    assert dataset["001"].labels[0].edges.tolist() == [0, 3, 4, 10, 11, 12, 300]


def test_time_outside_rows_of_labels_is_unlabelled(data):
    labels = pd.DataFrame(
        {"recording": "001", "label": ["walk", "jump"], "start": [0, 200], "end": [100, 290]}
    )
    spans = actsure.suggest_spans(data, labels, fps=RATE, budget_minutes=100)
    assert_disjoint(pd.concat([labels, spans]))
    assert (spans.end - spans.start).sum() == pytest.approx(900 + 96 + 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget_minutes": 0}, "--budget-minutes is 0"),
        ({"budget_minutes": float("nan")}, "--budget-minutes is nan"),
        ({"budget_minutes": 0.01}, "shorter than a span of 3 s"),
        ({"span_seconds": 0.01}, "less than one time step"),
        ({"gaps": "background"}, "--gaps has no effect"),
        ({"output": "spans.xlsx"}, "End its name in .csv"),
        ({"output": "a.csv", "labelled_spans": "a.csv", "overwrite": True}, "would replace a.csv"),
    ],
)
def test_invalid_option_is_rejected(data, options, message):
    with pytest.raises(InputError, match=message):
        actsure.suggest_spans(data, **{"fps": RATE, "budget_minutes": 1} | options)


@pytest.mark.parametrize(("recording_count", "held_out"), [(4, "recordings"), (1, "spans")])
def test_training_on_spans_gives_intervals_for_whole_recordings(
    data, tmp_path, recording_count, held_out
):
    paths, span_path = sorted(data.iterdir())[:recording_count], tmp_path / "spans.csv"
    spans = actsure.suggest_spans(paths, fps=RATE, budget_minutes=3.5, output=span_path)
    labels = write_labels(tmp_path / "labels.csv", spans)
    trained = actsure.train(
        paths, labels, labelled_spans=span_path, output=tmp_path / "model", **QUICK
    )
    model = actsure.load_model(tmp_path / "model")
    kernels = [item.segmenter.members[0].kernels[0].coefficients for item in (trained, model)]
    np.testing.assert_array_equal(*kernels)
    training = model.segmenter.header.training
    assert training["random_sample"] == {"seconds": 69, "held_out": held_out}
    assert list(training["out_of_fold"]["metrics"]) == ["accuracy"]
    assert training["out_of_fold"]["metrics"]["accuracy"] > 80

    bouts = {f"new{seed}": make_bouts(seed, 300) for seed in range(10, 16)}
    tables = {
        name: pd.DataFrame(values, columns=list("abcd")) for name, (values, _) in bouts.items()
    }
    totals = model.predict(tables, fps=RATE, jobs=1).totals()
    class_indices = totals.label.replace("background", "rest").map(LABELS.index)
    truth = [
        np.sum(bouts[name][1] == index) / RATE
        for name, index in zip(totals.recording, class_indices, strict=True)
    ]
    assert ((totals.seconds_low <= truth) & (truth <= totals.seconds_high)).mean() >= 0.85
    assert (totals.seconds_high - totals.seconds_low).mean() < 300 / 2


def test_model_selected_spans_give_no_metrics_or_intervals(data, tmp_path):
    spans = actsure.suggest_spans(data, fps=RATE, budget_minutes=3)
    labels = write_labels(tmp_path / "labels.csv", spans)
    spans.assign(selection_method="model").to_csv(tmp_path / "spans.csv", index=False)
    options = {"labelled_spans": tmp_path / "spans.csv", **QUICK}
    model = actsure.train(data, labels, **options)
    assert "out_of_fold" not in model.segmenter.header.training
    assert "not a fair sample" in model.segmenter.list_warnings(0.9)[0]
    assert model.predict(data / "001.csv", fps=RATE).totals().seconds_low.isna().all()
    result = actsure.cross_validate(data, labels, folds=2, output=tmp_path / "results", **options)
    assert result.evaluation is None
    assert any("There are no segment metrics" in note for note in result["notes"])


def test_cross_validation_measures_random_spans_only(data, tmp_path):
    spans = actsure.suggest_spans(data, fps=RATE, budget_minutes=3, output=tmp_path / "spans.csv")
    labels = write_labels(tmp_path / "labels.csv", spans)
    result = actsure.cross_validate(
        data,
        labels,
        labelled_spans=tmp_path / "spans.csv",
        folds=2,
        output=tmp_path / "results",
        **QUICK,
    )
    runs = [recording.labels[0] for recording in result.truth]
    assert sum(item.lengths[item.class_indices >= 0].sum() for item in runs) == pytest.approx(60)
    assert result["accuracy"] > 60
    assert "f1@50" not in result.to_dict()
    assert "60 s of randomly sampled" in (tmp_path / "results/report.html").read_text("utf-8")
