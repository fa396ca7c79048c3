"""Restricted HDF5 access, and a reader of the data frames that pandas stores in HDF5.

No code from the file is executed, and no external link is followed.
"""

import pickle
import pickletools
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from actsure.errors import InputError
from actsure.io.files import reject_malformed

MAX_ARRAY_BYTES = 2 * 1024**3
_HARD_LINK_TYPE = 0  # H5L_TYPE_HARD
_PANDAS_TYPES = ("frame", "frame_table")
_MEMO_OPCODES = {"PUT", "BINPUT", "LONG_BINPUT"}
_ALLOWED_OPCODES = _MEMO_OPCODES | {
    *("PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "GET", "BINGET", "LONG_BINGET"),
    *("LIST", "EMPTY_LIST", "APPEND", "APPENDS", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE"),
    *("INT", "BININT", "BININT1", "BININT2", "LONG"),
}

ColumnKey = tuple[str, ...]


@contextmanager
def open_hdf5(path: Path) -> Generator[h5py.File]:
    """Open a file for reading. Errors from corrupt content in the block become ``InputError``."""
    problem = f"{path} is truncated, damaged, or compressed with something other than zlib"
    remedy = "Copy it again, or export the tracks as CSV."
    with (
        reject_malformed(problem, remedy, OSError, RuntimeError, pickle.UnpicklingError),
        h5py.File(path, "r", locking=False) as file,
    ):
        yield file


def get_dataset(group: h5py.Group, name: str) -> h5py.Dataset:
    dataset = group[name] if _is_hard_link(group, name) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise InputError(
            f"{group.file.filename} has no array '{name}', or only an external link to it. "
            "Export it again."
        )
    return dataset


def read_dataset(group: h5py.Group, name: str) -> NDArray[Any]:
    dataset = get_dataset(group, name)
    if dataset.nbytes > MAX_ARRAY_BYTES:
        raise InputError(
            f"{group.file.filename}: '{name}' is over the limit of 2 GiB. Split the recording."
        )
    # A damaged record type can have overlapping fields, on which HDF5 corrupts the heap.
    fields = sorted((f[1], f[0].itemsize) for f in (dataset.dtype.fields or {}).values())
    if any(start + size > next_start for (start, size), (next_start, _) in pairwise(fields)):
        raise ValueError(f"the fields of '{name}' overlap")
    return dataset[...]


def decode_attribute(value: object) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def _read_pickled_attribute(node: h5py.HLObject, name: str) -> list[Any]:
    """Unpickle a list of names, rejecting opcodes that could build any other type."""
    pickled = bytes(memoryview(node.attrs[name]))
    for opcode, argument, _ in pickletools.genops(pickled):
        # The unpickler allocates its memo table up to the largest index in the pickle.
        is_memo_too_large = opcode.name in _MEMO_OPCODES and int(argument or 0) > len(pickled)
        if is_memo_too_large or opcode.name not in _ALLOWED_OPCODES:
            raise InputError(
                f"{node.file.filename} stores its column names as Python objects, which are not "
                "loaded because that can run code. Export the tracks as CSV."
            )
    return list(pickle.loads(pickled, encoding="utf-8"))


def _is_hard_link(group: h5py.Group, name: str) -> bool:
    links, key = group.id.links, name.encode()  # Faster than group.get(name, getlink=True).
    return bool(links.exists(key) and links.get_info(key).type == _HARD_LINK_TYPE)


def list_tables(file: h5py.File) -> list[h5py.Group]:
    members = (file[name] for name in file if _is_hard_link(file, name))
    groups = (member for member in members if isinstance(member, h5py.Group))
    return [g for g in groups if decode_attribute(g.attrs.get("pandas_type")) in _PANDAS_TYPES]


def read_stored_table(
    group: h5py.Group,
) -> tuple[list[ColumnKey], NDArray[Any] | None, list[NDArray[np.float64]]]:
    """Return the column keys, the index unless it has several levels, and the columns."""
    if "nblocks" in group.attrs:
        names = [f"block{index}" for index in range(min(int(group.attrs["nblocks"]), len(group)))]
        block_keys = [key for name in names for key in _read_fixed_keys(group, f"{name}_items")]
        blocks = [read_dataset(group, f"{name}_values") for name in names]
        keys = _read_fixed_keys(group, "axis0")
        index = read_dataset(group, "axis1") if "axis1" in group else None
    else:
        table = read_dataset(group, "table")
        names = list(table.dtype.names or ())[1:]
        kinds = (_read_pickled_attribute(group["table"], f"{name}_kind") for name in names)
        block_keys, blocks = _decode_keys(chain(*kinds)), [table[name] for name in names]
        keys = _decode_keys(_read_pickled_attribute(group, "non_index_axes")[0][1])
        index = table["index"]
    if any(block.dtype.kind not in "fiu" for block in blocks):
        raise ValueError("some columns are not numbers")
    values = np.column_stack(blocks).astype(np.float64, copy=False)
    if index is not None and index.shape != values.shape[:1]:
        raise ValueError("the index does not match the shape of the values")
    # pandas stores columns in blocks grouped by dtype, so restore their order.
    columns: dict[ColumnKey, Any] = dict(zip(block_keys, values.T, strict=True))
    return keys, index, [columns[key] for key in keys]


def _read_fixed_keys(group: h5py.Group, axis: str) -> list[ColumnKey]:
    if axis in group:
        return [(decode_attribute(name),) for name in read_dataset(group, axis)]
    levels = [
        read_dataset(group, f"{axis}_level{level}")[read_dataset(group, f"{axis}_label{level}")]
        for level in range(int(group.attrs[f"{axis}_nlevels"]))
    ]
    return _decode_keys(zip(*levels, strict=True))


def _decode_keys(stored_keys: Iterable[Any]) -> list[ColumnKey]:
    keys = [key if isinstance(key, tuple) else (key,) for key in stored_keys]
    if any(isinstance(name, list | tuple) for key in keys for name in key):
        raise ValueError("a column name is not text")
    return [tuple(map(decode_attribute, key)) for key in keys]
