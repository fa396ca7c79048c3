"""Network weights from PyTorch checkpoints and safetensors files, without executing any code."""

import os
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from actsure.errors import InputError, is_out_of_memory
from actsure.io.files import check_file
from actsure.io.safe_pickle import ForbiddenGlobalError, PlainUnpickler

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_FORMAT_VERSION = 1001
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model")
_RESAVE_HINT = "Save only the weights, with torch.save(network.state_dict(), path)."


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """Return CPU tensors by name, without a ``state_dict`` wrapper or ``module.`` prefix."""
    content = _load_checkpoint(path)
    while isinstance(content, Mapping):
        nested = [content[key] for key in _WRAPPER_KEYS if isinstance(content.get(key), Mapping)]
        if not nested:
            break
        content = nested[0]
    weights = {
        name.removeprefix("module."): value.detach()
        for name, value in (content.items() if isinstance(content, Mapping) else ())
        if isinstance(name, str) and isinstance(value, torch.Tensor)
    }
    if not weights:
        raise InputError(f"{path} contains no named weights. {_RESAVE_HINT}")
    return weights


def _load_checkpoint(path: Path) -> object:
    check_file(path)
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            signature = stream.read(9)
            stream.seek(0)
            if signature[8:] == b"{":
                return safetensors.torch.load_file(path)
            if signature.startswith(b"PK"):
                return torch.load(stream, map_location="cpu", weights_only=True)
            return _read_legacy_checkpoint(stream)
    except PermissionError as error:
        raise InputError(f"{path} is not readable. Check its permissions.") from error
    except Exception as error:  # A damaged pickle can raise nearly any exception.
        if is_out_of_memory(error):
            raise
        if object_name := _find_forbidden_object(path, error):
            raise InputError(
                f"{path} contains Python objects ({object_name}), and loading them could run code. "
                f"{_RESAVE_HINT}"
            ) from error
        raise InputError(
            f"{path} is truncated, damaged, or neither a PyTorch checkpoint nor a safetensors "
            "file. Download or copy it again."
        ) from error


def _find_forbidden_object(path: Path, error: Exception) -> str | None:
    """Return the name of the object that the unpickler rejected, if that caused ``error``."""
    if isinstance(error, ForbiddenGlobalError):
        return error.qualified_name
    if isinstance(error, pickle.UnpicklingError):
        match = re.search(r"GLOBAL ([\w.]+)", str(error))
        return match[1] if match else None
    return "TorchScript" if "TorchScript" in str(error) and zipfile.is_zipfile(path) else None


def _read_legacy_checkpoint(stream: BufferedReader) -> object:
    """Load the format of PyTorch before 1.6, which ``weights_only=True`` does not support.

    The file contains five pickles: a magic number, a version, system information, the saved object
    and a list of storage keys. Each storage follows, as an int64 element count and little-endian
    data.
    """
    if [PlainUnpickler(stream).load() for _ in range(3)][:2] != [_MAGIC_NUMBER, _FORMAT_VERSION]:
        raise ValueError("Unknown magic number or format version.")
    unpickler = _CheckpointUnpickler(stream)
    checkpoint = unpickler.load()
    storage_keys = PlainUnpickler(stream).load()
    if sorted(storage_keys) != sorted(unpickler.storages):
        raise ValueError("The storage keys differ from those that the tensors reference.")
    for key in storage_keys:
        storage = unpickler.storages[key]
        element_count = int.from_bytes(stream.read(8), "little")
        byte_count = stream.readinto(storage.view(torch.uint8).numpy().data)
        if (element_count, byte_count) != (len(storage), storage.nbytes):
            raise ValueError(f"Storage {key} is truncated.")
    return checkpoint


class _CheckpointUnpickler(PlainUnpickler):
    """Builds tensors as views of ``storages``, which the caller then fills."""

    def __init__(self, stream: BufferedReader) -> None:
        super().__init__(stream)
        self.storages: dict[str, torch.Tensor] = {}
        self._unallocated_bytes = os.fstat(stream.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                # Return a new function per call: a pickle can set attributes on the object.
                return lambda storage, offset, shape, strides, *_: storage.as_strided(
                    shape, strides, storage.storage_offset() + offset
                )
            case ("torch._utils", "_rebuild_parameter") | ("torch.nn.parameter", "Parameter"):
                return lambda tensor, *_: tensor
        return super().find_class(module, name)

    def persistent_load(self, identifier: Any) -> torch.Tensor:
        _, dtype, key, _device, element_count, view = identifier
        if key not in self.storages:
            self._unallocated_bytes -= element_count * dtype.itemsize
            if self._unallocated_bytes < 0:
                raise ValueError(f"Storage {key} exceeds the file size.")
            self.storages[key] = torch.empty(element_count, dtype=dtype, device="cpu")
        _, view_offset, view_length = view or (None, 0, element_count)
        return self.storages[key][view_offset : view_offset + view_length]
