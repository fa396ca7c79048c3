"""Reading of checkpoints and pickles without executing code."""

import pickle
import struct
from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from support.synthetic_datasets import DirectoryCreatingPayload

from actsure.errors import InputError
from actsure.io.checkpoints import read_weights
from actsure.io.safe_pickle import read_plain_pickle

WEIGHTS = {"layer.weight": torch.arange(600.0).reshape(20, 30), "module_two.bias": torch.ones(2)}
DATA_PARALLEL_WEIGHTS = {f"module.{name}": value for name, value in WEIGHTS.items()}

WRITERS = {
    "plain": lambda path: torch.save(WEIGHTS, path),
    "wrapped": lambda path: torch.save({"epoch": 3, "state_dict": DATA_PARALLEL_WEIGHTS}, path),
    "legacy": lambda path: torch.save(WEIGHTS, path, _use_new_zipfile_serialization=False),
    "safetensors": lambda path: save_file(DATA_PARALLEL_WEIGHTS, path),
}


@pytest.mark.parametrize("format_name", WRITERS)
def test_checkpoint_format_is_detected_from_content(tmp_path, format_name):
    WRITERS[format_name](tmp_path / "epoch-50.model")
    torch.testing.assert_close(read_weights(tmp_path / "epoch-50.model"), WEIGHTS)


@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.99])
@pytest.mark.parametrize("format_name", WRITERS)
def test_truncated_checkpoint_is_reported_as_damaged(tmp_path, format_name, fraction):
    WRITERS[format_name](path := tmp_path / "a.pt")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match="damaged"):
        read_weights(path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_code_is_rejected_and_not_executed(tmp_path, is_zip):
    for content in (DirectoryCreatingPayload(tmp_path / "ran"), torch.nn.Linear(1, 1)):
        torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(InputError, match="could run code"):
            read_weights(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [{"epoch": 3}, [1, 2], torch.ones(2), {"state_dict": {}}])
def test_checkpoint_without_weights_is_rejected(tmp_path, content):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(InputError, match="no named weights"):
        read_weights(tmp_path / "a.pt")


def save_legacy_checkpoint(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_legacy_checkpoint_loads_state_dict_beside_training_state(tmp_path):
    network = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.BatchNorm1d(3))
    checkpoint = {
        "state_dict": network.state_dict(keep_vars=True),
        "optimizer": torch.optim.Adam(network.parameters()).state_dict(),
        "best_accuracy": np.float64(0.7),
    }
    actual = read_weights(save_legacy_checkpoint(checkpoint, tmp_path / "a.pth.tar"))
    torch.testing.assert_close(actual, dict(network.state_dict()), rtol=0, atol=0)


@given(
    dtype=st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.bool]),
    start=st.integers(0, 6),
    step=st.integers(1, 3),
)
def test_legacy_checkpoint_preserves_dtype_offset_and_strides(tmp_path_factory, dtype, start, step):
    base = torch.arange(24).reshape(4, 6).to(dtype)
    expected = {"view": base.T[start::step], "scalar": base[1, 2], "empty": torch.ones(0)}
    path = save_legacy_checkpoint(expected, tmp_path_factory.getbasetemp() / "views.pt")
    torch.testing.assert_close(read_weights(path), expected, rtol=0, atol=0)


def write_pytorch_03_checkpoint(path, element_count=6):
    """Write a CUDA tensor on a storage view, as PyTorch 0.3 did under Python 2."""
    storage = (
        b"(U\x07storagectorch.cuda\nFloatStorage\nU\x011U\x06cuda:0"
        + f"L{element_count}L\n".encode()
        + b"(U\x012K\x01K\x05ttQ"
    )
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x01(K\x02K\x02t(K\x02K\x01ttR"
    state_dict = b"\x80\x02ccollections\nOrderedDict\n]](U\x06weight" + tensor + b"ea\x85R."
    header = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    path.write_bytes(
        header + state_dict + pickle.dumps(["1"], 2) + struct.pack("<q6f", 6, *range(6))
    )
    return path


def test_legacy_checkpoint_loads_python2_cuda_storage_view(tmp_path):
    actual = read_weights(write_pytorch_03_checkpoint(tmp_path / "a.pt"))
    assert actual["weight"].tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize("element_count", [3, 7, 10**15])
def test_legacy_checkpoint_rejects_incorrect_storage_size(tmp_path, element_count):
    with pytest.raises(InputError, match="damaged"):
        read_weights(write_pytorch_03_checkpoint(tmp_path / "a.pt", element_count))


def test_read_plain_pickle_skips_objects_without_running_them(tmp_path):
    content = {
        "fps": np.float64(30),
        "code": DirectoryCreatingPayload(tmp_path / "ran"),
        "path": tmp_path,
    }
    (path := tmp_path / "a.pickle").write_bytes(pickle.dumps(content | {"map": OrderedDict(a=1)}))
    assert read_plain_pickle(path, skip_objects=True)["fps"] == 30
    assert not (tmp_path / "ran").exists()
