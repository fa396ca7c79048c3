"""The manual's commands, run on the demo's kind of data with one epoch and small networks."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import plain
import pytest
import torch
from studies import write_study
from support.synthetic_datasets import SMALL_FLAGS, write_layout
from support.synthetic_predictions import make_study

from actsure import Predictions
from actsure.api.synthetic import write_synthetic_videos

ROOT = Path(__file__).parents[1]
# These need a server, a cluster or licensed files, and have separate tests.
SKIPPED_FRAGMENTS = ("actsure review", "--labels results", "--scheduler", "rgb_imagenet.pt")
COMMANDS_BY_PAGE = {
    page.name: commands
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page.name != "tutorial.md"  # test_tutorial.py runs it.
    if (
        commands := [
            shlex.split(line, comments=True)[1:]
            for block in re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
            # What follows it needs a person's labels: see tests/review and test_tutorial.py.
            if "actsure label " not in block
            for line in block.splitlines()
            if line.startswith("actsure ")
            and not any(fragment in line for fragment in SKIPPED_FRAGMENTS)
        ]
    )
}


def add_fast_options(command):
    """Add the options that make ``command`` fast, and an encoder that needs no download."""
    name, source = command[:2]
    options = []
    if source in ("videos/", "dives/", "DATA") and name != "inspect":
        options += ["--encoder", "quick"]
    if name in ("train", "crossval", "benchmark"):
        options += ["--epochs", 1, "--jobs", 1]
        if "--labels" in command or "--scores" not in command:
            options += SMALL_FLAGS
    if name == "benchmark":
        options += ["--seeds", 1, "--table", "samples"]
    if name in ("train", "predict"):
        options.append("--overwrite")
    return [*command, *options]


def write_videos(run_cli):
    write_synthetic_videos(Path(), train=4, test=0, seconds=8)
    for name in ("new", "DATA"):
        shutil.copytree("videos", name)
    shutil.copy("videos/arena1.mp4", "new.mp4")
    for name in ("truth", "LABELS"):
        Path(name).mkdir()
        shutil.copy("labels.csv", name)
    run_cli("convert", "labels.csv", "-o", "project.boris", "--to", "boris")


def write_results(run_cli):
    write_videos(run_cli)
    run_cli(*add_fast_options(["train", "videos/", "--labels", "labels.csv", "-o", "model"]))
    run_cli("predict", "model", "new", "-o", "results", "--jobs", 1)


def write_study_results(run_cli):
    predictions, dataset = make_study(4)
    Predictions(predictions).save("results")
    dataset.to_frame().to_csv("audited.csv", index=False)
    design = {"recording": dataset.names, "treatment": ["vehicle", "drug"] * 2}
    pd.DataFrame(design).to_csv("design.csv", index=False)


def write_dives(run_cli):
    write_synthetic_videos(Path(), train=12, test=0, seconds=5)
    for name in ("dives", "new"):
        shutil.copytree("videos", name)
    shutil.copy("videos/arena1.mp4", "practice.mp4")
    labels = pd.read_csv("labels.csv").drop(columns="split")
    labels.replace({"walk": "dive", "spin": "dive"}).to_csv("stages.csv", index=False)
    scores = pd.DataFrame({"video": labels.recording.unique(), "score": np.arange(40, 52)})
    for name in ("scores.csv", "true.csv"):
        scores.assign(difficulty=np.linspace(2, 3, 12)).to_csv(name, index=False)
    scores.assign(difficulty=2.5).drop(columns="score").to_csv("new.csv", index=False)


def write_tables(modality, *directory_names):
    for name in directory_names:
        shutil.copytree(write_study(Path(f"{name} study"), modality, 3, 20)[0], name)
    shutil.copy(f"{directory_names[0]} study/labels.csv", ".")


def write_poses(run_cli):
    write_tables("pose", "poses", "new_poses")


def write_sensors(run_cli):
    write_tables("sensor", "sensors", "new_sensors")
    Path("untimed").mkdir()
    for path in Path("sensors").glob("*.csv"):
        table = pd.read_csv(path).drop(columns="time")
        # The page reads these at 50 Hz, and they were generated at 30.
        table.iloc[[index * 30 // 50 for index in range(len(table) * 50 // 30)]].to_csv(
            Path("untimed", path.name), index=False
        )


def write_streams(run_cli):
    write_tables("sensor", "acc", "new_acc")
    for name in ("gyro", "new_gyro"):
        shutil.copytree("acc", name)


def write_arrays(run_cli):
    for name in ("gtea", "data/gtea", "data/50salads", "data/breakfast"):
        write_layout(Path(name), split_count=1)
    shutil.copytree("gtea/features", "features")
    shutil.copytree("gtea/groundTruth", "labels")
    shutil.copy("gtea/mapping.txt", ".")
    torch.save(plain.NETWORKS["mstcn"](5, 3).state_dict(), "epoch-50.model")


INPUT_WRITERS = {
    "arrays.md": write_arrays,
    "papers.md": write_arrays,
    "pose.md": write_poses,
    "sensors.md": write_sensors,
    "streams.md": write_streams,
    "report.md": write_results,
    "results.md": write_results,
    "scoring.md": write_dives,
    "studies.md": write_study_results,
}


@pytest.mark.parametrize("page", COMMANDS_BY_PAGE)
def test_documented_commands_run_in_order(page, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    INPUT_WRITERS.get(page, write_videos)(run_cli)
    for command in COMMANDS_BY_PAGE[page]:
        run_cli(*add_fast_options(command))
        assert "-o" not in command or Path(command[command.index("-o") + 1]).exists()
