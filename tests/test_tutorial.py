"""The commands of docs/tutorial.md find the generated study's true effect."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_FLAGS

from actsure.io.video import probe_video

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")
# A small network in one process keeps the test quick.
EXTRA_OPTIONS = {
    "train": [*SMALL_FLAGS, "--epochs", 3, "--members", 2, "--jobs", 1],
    "predict": ["--jobs", 1],
}


def test_tutorial_finds_the_true_difference(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    for line in "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)).splitlines():
        match shlex.split(line):
            case ["python", "-c", program]:
                exec(program)
            case ["cd", directory]:
                monkeypatch.chdir(directory)
            case [_, command, *arguments]:
                run_cli(command, *arguments, *EXTRA_OPTIONS.get(command, ()))
    truth = (
        pd.read_csv("true_labels.csv").query("label == 'groom'").merge(pd.read_csv("design.csv"))
    )
    totals = (truth.end - truth.start).groupby(truth.treatment).sum() / 6
    true_difference = totals["drug"] - totals["saline"]
    comparisons = pd.read_csv("results/comparison.csv").set_index(["label", "outcome"])
    row = comparisons.loc["groom", "seconds"]
    assert row.audit_adjusted and row.difference == pytest.approx(true_difference, abs=4)
    assert 0 < row.population_low < true_difference < row.population_high
    assert f"between these mice is {true_difference:.1f} s" in TUTORIAL
    assert f"<td>{row.difference:+.1f}</td>" in Path("results/report.html").read_text("utf-8")
    assert probe_video(Path("videos/mouse02.mp4")).grid.duration == pytest.approx(120)
