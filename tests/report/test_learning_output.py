"""What ``train``, ``predict``, ``crossval`` and ``evaluate`` print and record."""

import json

import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_OPTIONS, write_layout

import actsure
from actsure.cli.printing import print_out_of_fold


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A data set, and two models that differ only in their weights."""
    directory = tmp_path_factory.mktemp("trained")
    layout = write_layout(directory / "data")
    for name, learning_rate in (("first", 0.00123), ("second", 0.002)):
        options = {"fps": 10, "epochs": 2, "learning_rate": learning_rate, **SMALL_OPTIONS}
        actsure.train(layout, split="all", output=directory / name, **options)
    return directory


def test_second_predict_adds_its_recording(directory, tmp_path, run_cli, monkeypatch):
    features = directory / "data/features"
    for name in ("r0", "r1", "r0"):
        printed = run_cli(
            "predict", directory / "first", features / f"{name}.npy", "-o", tmp_path, "--json"
        )
    assert json.loads(printed.out)["unfamiliar"] == {}
    assert pd.read_csv(tmp_path / "totals.csv")["recording"].unique().tolist() == ["r0", "r1"]
    assert "<h1>2 recordings" in (tmp_path / "report.html").read_text(encoding="utf-8")
    # A conflict is rejected before any prediction.
    monkeypatch.delattr("actsure.api.model.Model.predict")
    error = run_cli("predict", directory / "second", features, "-o", tmp_path, status=2).err
    assert "another model" in error and "--overwrite" in error


def test_evaluate_names_training_recordings(directory, tmp_path, run_cli):
    actsure.load_model(directory / "first").predict(directory / "data").save(tmp_path / "out")
    arguments = tmp_path / "out", "--labels", directory / "data", "-o", tmp_path / "scored.html"
    expected = "trained on 4 of the evaluated recordings"
    assert expected in run_cli("evaluate", *arguments).out
    assert expected in (tmp_path / "scored.html").read_text(encoding="utf-8")


def test_predict_exits_with_1_if_only_the_report_fails(directory, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr("actsure.report.predictions.render_page", lambda _: 1 / 0)
    printed = run_cli("predict", directory / "first", directory / "data", "-o", tmp_path, status=1)
    assert "The results are saved" in printed.err
    assert len(actsure.load_predictions(tmp_path)) == 4


def test_cross_validation_records_its_settings(directory, tmp_path):
    options = {"fps": 10, "epochs": 1, "learning_rate": 0.00123, "jobs": 1, **SMALL_OPTIONS}
    actsure.cross_validate(directory / "data", output=tmp_path, **options)
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]["segmenter"]
    assert (settings["learning_rate"], settings["epochs"]) == (0.00123, 1)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "learning_rate</th><td>0.00123</td>" in report


@pytest.mark.parametrize("names", [[], ["cut", "mix"]])
def test_out_of_fold_metrics_are_printed_beside_the_baseline(capsys, names):
    metrics = {"metrics": {"accuracy": 71.5}, "baseline": {"accuracy": 40.0}, "not_learnt": names}
    print_out_of_fold("segmenter", {"out_of_fold": metrics})
    printed = capsys.readouterr().out
    rows = [line.split() for line in printed.splitlines()]
    assert ["model", "71.5"] in rows and ["constant", "baseline", "40"] in rows
    assert ("Not learnt by the segmenter: cut, mix." in printed) == bool(names)
