"""Conversion of the authors' checkpoints to model files."""

import json

import numpy as np
import plain
import pytest
import torch
from support.synthetic_datasets import DirectoryCreatingPayload, write_array, write_lines

import actsure


@pytest.fixture
def mapping(tmp_path):
    return write_lines(tmp_path / "mapping.txt", ["0 cut", "1 SIL", "2 mix"])


@pytest.mark.parametrize("name", ["mstcn", "mstcn2", "asformer"])
def test_converted_checkpoint_matches_reference_predictions(tmp_path, run_cli, mapping, name):
    torch.manual_seed(1)
    network = plain.NETWORKS[name](6, 3, width=8, layers=4).eval()
    x = torch.randn(6, 81)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(15):  # Untrained, it would give one class throughout.
        optimiser.zero_grad()
        plain.compute_loss(network, x[None, :, ::2], torch.arange(41) // 14).backward()
        optimiser.step()
    torch.save(network.state_dict(), tmp_path / "epoch-9.model")
    features = write_array(tmp_path / "v.npy", x.numpy())
    run_cli(
        "convert",
        tmp_path / "epoch-9.model",
        "--mapping",
        mapping,
        "--fps",
        30,
        "--rate",
        15,
        "-o",
        tmp_path / "m",
    )
    run_cli(
        "predict",
        tmp_path / "m",
        features,
        "-o",
        tmp_path / "out",
        "--to",
        "mstcn",
        "--precision",
        "float32",
    )

    classes = network(x[None, :, ::2])[-1][0].argmax(0).repeat_interleave(2)[:81]
    assert len(classes.unique()) > 1
    lines = (tmp_path / "out/mstcn/v").read_text().split("\n")
    assert lines[:2] == [
        "### Frame level recognition: ###",
        " ".join(np.array(["cut", "SIL", "mix"])[classes]),
    ]


def test_import_reads_nested_asrf_state_dict(tmp_path, mapping):
    state = plain.ASRF(6, 3, width=8, layers=4).state_dict()
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "checkpoint.pth")
    header = actsure.import_checkpoint(
        tmp_path / "checkpoint.pth", mapping, background="SIL"
    ).header
    assert (header.architecture.backbone, header.architecture.dilations) == (
        "asrf",
        ((1, 2, 4, 8),) * 4,
    )
    assert header.tracks[0].background == "SIL"


@pytest.mark.parametrize(
    ("defect", "expected_message"),
    [
        ("other", "not a checkpoint of MS-TCN"),
        ("extra", "also holds stage1.norm.weight"),
        ("missing", "lacks 'stages.1.layers.2.conv_1x1.bias'"),
        ("kernel", "other shapes"),
        ("classes", "has 5 classes"),
        ("damaged", "damaged"),
        ("code", "code"),
    ],
)
def test_convert_rejects_invalid_checkpoint(tmp_path, run_cli, mapping, defect, expected_message):
    state, path = (
        plain.MSTCN(6, 5 if defect == "classes" else 3, 8, 4).state_dict(),
        tmp_path / "bad.model",
    )
    invalid_states = {
        "other": torch.nn.GRU(3, 3).state_dict(),
        "extra": state | {"stage1.norm.weight": torch.ones(8)},
        "missing": {k: v for k, v in state.items() if k != "stages.1.layers.2.conv_1x1.bias"},
        "kernel": state | {"stage1.layers.0.conv_dilated.weight": torch.ones(8, 8, 5)},
        "code": state | {"hook": DirectoryCreatingPayload(tmp_path / "ran")},
    }
    torch.save(invalid_states.get(defect, state), path)
    if defect == "damaged":
        path.write_bytes(path.read_bytes()[:5000])
    assert expected_message in run_cli(
        "convert", path, "--mapping", mapping, "-o", tmp_path / "m", status=2
    ).err.replace(str(path), "")
    assert not (tmp_path / "m").exists() and not (tmp_path / "ran").exists()


def test_released_checkpoint_converts_and_predicts(shared, tmp_path, run_cli):
    release = shared / "data/gtea_release"
    checkpoint = release / "checkpoint/epoch-60.model"
    run_cli(
        "convert",
        checkpoint,
        "--mapping",
        release / "mapping.txt",
        "--fps",
        15,
        "-o",
        tmp_path / "m",
    )
    assert (
        json.loads(run_cli("inspect", tmp_path / "m", "--json").out)["model"]["parameters"]
        == 796_780
    )
    network = plain.MSTCN(2048, 11).eval()
    network.load_state_dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
    x = torch.randn(2048, 10, generator=torch.Generator().manual_seed(0)).repeat_interleave(30, 1)
    predicted = actsure.load_model(tmp_path / "m").predict(x.numpy(), precision="float32")[0]
    expected = network(x[None])[-1][0].t().softmax(1).detach()
    assert predicted.probabilities["actions"] == pytest.approx(expected.numpy(), abs=1e-3)
