"""The tables of ``actsure benchmark``."""

import json

import numpy as np
import pytest
from support.synthetic_datasets import SMALL_FLAGS, SMALL_OPTIONS, write_lines

import actsure


def test_tables_equal_crossval_and_runs_resume(layout, tmp_path, run_cli):
    output = tmp_path / "tables"
    command = [
        "benchmark",
        layout,
        "-o",
        output,
        "--fps",
        10,
        "--epochs",
        2,
        "--seeds",
        2,
        "--jobs",
        1,
    ]
    command += [
        "--backbone",
        "mstcn2",
        "--channel-masking",
        0.5,
        "--learning-rate",
        0.02,
        *SMALL_FLAGS,
        "--json",
    ]
    tables = json.loads(run_cli(*command).out)
    assert [len(rows) for rows in tables.values()] == [2, 4, 2, 6]
    options = {
        "fps": 10,
        "recipe": "paper",
        "epochs": 2,
        "learning_rate": 0.02,
        "jobs": 1,
        **SMALL_OPTIONS,
    }
    accuracies = [
        actsure.cross_validate(layout, seed=s, loss_weight={"rec": 0}, **options)["accuracy"]
        for s in (0, 1)
    ]
    row = tables["L_rec off and on"]["MS-TCN++ + UARL, no L_rec"]
    assert (row["mean"]["accuracy"], row["deviation"]["accuracy"]) == pytest.approx(
        (np.mean(accuracies), np.std(accuracies, ddof=1))
    )
    assert f"| {np.mean(accuracies):.1f} ± " in (output / "tables.md").read_text(encoding="utf-8")

    next((output / "runs").iterdir()).unlink()
    resumed = run_cli(*command)
    assert "23 of the 24 runs are done" in resumed.err and json.loads(resumed.out) == tables
    assert "other epochs" in run_cli(*command, "--epochs", 3, status=2).err
    write_lines(layout / "groundTruth/r0.txt", ["cut"] * 100)
    assert "other data" in run_cli(*command, status=2).err
