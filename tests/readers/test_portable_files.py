"""File handling under Windows constraints, simulated on any platform."""

import ntpath
import os
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given
from hypothesis import strategies as st

from actsure.errors import InputError
from actsure.io.files import (
    check_file,
    check_writable,
    escape_directory_name,
    list_files,
    write_text,
)
from actsure.storage.model_file import write_model_file

DEVICE_NAMES = {"CON", "CONIN$", "NUL", "COM1", "LPT\xb2"}


@given(st.text("aC. %/\\:", min_size=1, max_size=6) | st.sampled_from(sorted(DEVICE_NAMES)))
@example("misc.")
@example("nul .txt")
@example("..")
def test_escaped_directory_name_is_valid_on_windows(text):
    name = escape_directory_name(text)
    assert unquote(name) == text and ntpath.basename(name).rstrip(". ") == name
    assert name.partition(".")[0].rstrip().upper() not in DEVICE_NAMES


def test_write_retries_after_permission_error(tmp_path, monkeypatch):
    errors, original_replace = [PermissionError(), PermissionError()], Path.replace

    def replace_or_raise(new_path, path):
        if errors:
            raise errors.pop()
        original_replace(new_path, path)

    monkeypatch.setattr(Path, "replace", replace_or_raise)
    write_text(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_check_writable_probes_by_creating_directory(tmp_path, monkeypatch):
    assert check_writable(tmp_path / "new") == tmp_path and not list(tmp_path.iterdir())

    def raise_permission_error(_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "mkdir", raise_permission_error)
    with pytest.raises(InputError, match="Access is denied"):
        check_writable(tmp_path)


def test_model_file_preserves_transposed_array(tmp_path):
    values = np.arange(6.0).reshape(2, 3).T
    write_model_file(tmp_path / "model", [], {"values": values})
    assert np.array_equal(safetensors.numpy.load_file(tmp_path / "model")["values"], values)


@pytest.mark.skipif(os.name == "nt", reason="symlinks require privileges on Windows")
def test_symlink_loop_is_reported_as_missing_file(tmp_path):
    (tmp_path / "a").symlink_to("a")
    assert list_files(tmp_path) == [tmp_path / "a"]
    with pytest.raises(InputError, match="does not exist"):
        check_file(tmp_path / "a")
