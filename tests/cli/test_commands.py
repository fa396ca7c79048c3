"""The commands, end to end, on generated feature arrays."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import (
    SMALL_FLAGS,
    SMALL_OPTIONS,
    make_recording,
    write_array,
    write_file,
    write_layout,
)

import actsure

TRAIN_FLAGS = ["--fps", 10, "--split", 1, "--epochs", 1, *SMALL_FLAGS]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    actsure.train(
        write_layout(directory), fps=10, rate=10, split=1, epochs=120, **SMALL_OPTIONS
    ).save(directory / "model")
    return directory / "model"


def test_demo_learns_and_keeps_edited_files(tmp_path, run_cli):
    metrics = json.loads(run_cli("demo", "-o", tmp_path, "--json").out)
    assert metrics["accuracy"] > 90 and metrics["recordings"] == 2
    assert metrics["spearman"] > 0.8 and (tmp_path / "scores.csv").exists()
    assert "arena10" in (tmp_path / "report.html").read_text(encoding="utf-8")
    edited_path = tmp_path / "demo-data/labels.csv"
    edited_path.write_text("label,start,end\n")
    assert "labels.csv exists already" in run_cli("demo", "-o", tmp_path, status=2).err
    assert edited_path.read_text() == "label,start,end\n"


def test_predict_writes_the_contract_files(model, layout, tmp_path, run_cli):
    output = tmp_path / "out"
    assert (
        "read at 10 Hz" in run_cli("predict", model, layout / "features/r0.npy", "-o", output).err
    )
    assert "read at 10 Hz" in (output / "report.html").read_text(encoding="utf-8")
    assert (output / "segments.csv").read_text().splitlines()[:2] == [
        "recording,track,label,start,end,confidence,runner_up,start_low,start_high,end_low,"
        "end_high,unfamiliar",
        "r0,actions,background,0.0,2.0,,,,,,,False",
    ]
    header, first_row = (output / "totals.csv").read_text().splitlines()[:2]
    assert header == (
        "recording,track,label,seconds,seconds_low,seconds_high,bouts,bouts_low,bouts_high,"
        "seconds_in_segments,unfamiliar"
    )
    cells = first_row.split(",")
    assert float(cells.pop(3)) == pytest.approx(4, abs=0.2)
    assert ",".join(cells) == "r0,actions,background,,,2,,,4.0,False"
    with np.load(output / "frames/actions/r0.npz", allow_pickle=False) as frames:
        assert (
            frames["labels"][frames["probabilities"].argmax(1)].tolist()
            == make_recording(100, 0)[1]
        )
        assert frames["time"] == pytest.approx(np.arange(100) / 10)
        assert frames["spread"].shape == (100,) and not frames["calibrated"]
    metrics = json.loads(run_cli("evaluate", output, "--labels", layout, "--json").out)
    assert (metrics["accuracy"], metrics["not_predicted"]) == (100, ["r1", "r2", "r3"])


def test_evaluate_reproduces_crossval_metrics(layout, tmp_path, run_cli):
    options = [*TRAIN_FLAGS, "--epochs", 4, "--rate", 4, "--background", "mix", "--json"]
    printed = json.loads(run_cli("crossval", layout, "-o", tmp_path / "out", *options).out)
    assert printed == json.loads((tmp_path / "out/metrics.json").read_text())
    reevaluated = json.loads(
        run_cli("evaluate", tmp_path / "out", "--labels", layout, "--json").out
    )
    assert (reevaluated["tracks"], reevaluated["rules"]) == (printed["tracks"], printed["rules"])


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:300])


def insert_nan(path):
    values = np.load(path)
    values[2, 7] = np.nan
    np.save(path, values)


@pytest.mark.parametrize(
    ("file", "corrupt", "expected_message"),
    [
        (
            "features/r1.npy",
            lambda path: path.unlink(),
            "lists r1, whose features or labels are missing",
        ),
        ("features/r1.npy", lambda path: path.write_bytes(b""), "r1.npy is empty"),
        ("features/r1.npy", truncate_file, "r1.npy is truncated"),
        (
            "features/r1.npy",
            insert_nan,
            "r1.npy: 1 values are NaN or infinite, the first in row 7, channel 2",
        ),
        (
            "features/r1.npy",
            lambda path: np.save(path, np.zeros((6, 110))),
            "r1.npy has 6 channels",
        ),
        (
            "features/r1.npy",
            lambda path: np.save(path, np.array([{}])),
            "not a NumPy array of numbers",
        ),
        ("groundTruth/r1.txt", lambda path: path.write_text(""), "r1.txt is empty"),
        ("groundTruth/r1.txt", lambda path: path.write_text("cut\n" * 60), "r1.txt has 60 labels"),
        ("groundTruth/r1.txt", lambda path: path.write_text("cutt\n" * 110), "Did you mean 'cut'?"),
        ("mapping.txt", lambda path: path.write_text("0 cut\nmix"), "mapping.txt, line 2"),
        (".", shutil.rmtree, "does not exist"),
    ],
)
@pytest.mark.parametrize("command", ["train", "crossval"])
def test_invalid_data_is_rejected_without_output(
    layout, tmp_path, run_cli, command, file, corrupt, expected_message
):
    corrupt(layout / file)
    printed = run_cli(command, layout, "-o", tmp_path / "out", *TRAIN_FLAGS, "--json", status=2)
    assert expected_message in printed.err and not printed.out
    assert {path.name for path in tmp_path.iterdir()} <= {"data"}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--background", "cutt"], "Did you mean 'cut'?"),
        (["--backbone", "lstm"], "mstcn, mstcn2, asrf, asformer"),
        (["--fps", 0], "positive rate"),
        (["--epochs", 0], "--epochs is 0"),
        (["--device", "tpu"], "not on this machine"),
        (["--loss-weight", "kl=1"], "pre, rec, s_pre, s_unc, reg"),
        (["--dilations", "1,2"], "disagrees"),
    ],
)
def test_invalid_option_is_rejected(layout, tmp_path, run_cli, options, expected_message):
    assert (
        expected_message
        in run_cli("train", layout, "-o", tmp_path / "m", *TRAIN_FLAGS, *options, status=2).err
    )


def test_invalid_predict_input_leaves_no_output(model, tmp_path, run_cli):
    valid_path = write_array(tmp_path / "good.npy", make_recording(50, 0)[0])
    wide_path = write_array(tmp_path / "wide.npy", np.zeros((50, 6)))
    error = run_cli("predict", model, wide_path, "-o", tmp_path / "out", status=2).err
    assert "wide.npy has shape (50, 6), but the model takes 5 channels" in error
    truncate_file(shutil.copy(model, tmp_path / "model"))
    assert (
        "truncated"
        in run_cli("predict", tmp_path / "model", valid_path, "-o", tmp_path / "out", status=2).err
    )
    assert not (tmp_path / "out").exists()


def test_model_is_replaced_only_with_overwrite(layout, tmp_path, run_cli):
    path = write_file(tmp_path / "model", "existing")
    assert "--overwrite" in run_cli("train", layout, "-o", path, *TRAIN_FLAGS, status=2).err
    assert path.read_text() == "existing"
    run_cli(
        "train",
        layout,
        "-o",
        path,
        *TRAIN_FLAGS,
        "--overwrite",
        "--no-uarl",
        "--loss-weight",
        "pre=0.5",
    )
    header = actsure.load_model(path).header
    assert (header.architecture.uarl, header.training["loss_weights"]["pre"]) == (False, 0.5)


def test_predict_keeps_earlier_results_and_edited_tables(model, layout, tmp_path, run_cli):
    output = tmp_path / "out"
    notes = write_file(output / "notes.txt", "user notes")
    for name in ("r0", "r1"):
        run_cli("predict", model, layout / f"features/{name}.npy", "-o", output)
    assert sorted(path.name for path in (output / "frames/actions").iterdir()) == [
        "r0.npz",
        "r1.npz",
    ]
    corrected = (output / "segments.csv").read_text().replace("cut", "mix")
    write_file(output / "segments.csv", corrected)
    assert "edited" in run_cli("predict", model, layout, "-o", output, status=2).err
    assert ((output / "segments.csv").read_text(), notes.read_text()) == (corrected, "user notes")


@pytest.mark.parametrize(
    "to", ["boris", "elan", "labelstudio", "audacity", "frames", "onehot", "mstcn"]
)
def test_exports_equal_the_prediction(model, layout, tmp_path, run_cli, to):
    run_cli("predict", model, layout, "-o", tmp_path / "out", "--to", to)
    assert actsure.evaluate(tmp_path / "out", tmp_path / "out" / to)["accuracy"] == 100


def test_markup_and_path_characters_in_names_are_escaped(tmp_path, run_cli):
    values, labels = make_recording(120, 0)
    names = {"background": "<b>x</b>", "cut": "=1+1", "mix": "[red]"}
    rows = [
        ("001", track, names[label], t / 10, (t + 1) / 10)
        for track in ("../up", "a/b")
        for t, label in enumerate(labels)
    ]
    table = pd.DataFrame(rows, columns=["recording", "track", "label", "start", "end"])
    predictions = actsure.train(
        {"001": values}, table, fps=10, epochs=100, **SMALL_OPTIONS
    ).predict({"001": values})
    predictions.save(tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>x" not in page
    assert ",=1+1" not in (tmp_path / "out/totals.csv").read_text()
    assert len(list(tmp_path.glob("out/frames/*/001.npz"))) == 2
    printed = run_cli("evaluate", tmp_path / "out", "--labels", tmp_path / "out/segments.csv").out
    assert all(name in printed for name in names.values())
