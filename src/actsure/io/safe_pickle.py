"""Restricted unpickling of built-in containers and NumPy numbers, without executing any code."""

import codecs
import pickle
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from actsure.errors import InputError
from actsure.io.files import check_file, reject_malformed

_MAX_PICKLE_BYTES = 64 * 1024**2


class _DtypeSubstitute:
    """Substitute for ``numpy.dtype``."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code

    def decode_values(self, content: bytes | str) -> list[Any]:
        # Python 2 wrote bytes as text.
        raw = content.encode("latin-1") if isinstance(content, str) else content
        return list(np.frombuffer(raw, np.dtype(self.code)).tolist())


class _ArraySubstitute(list[Any]):
    """Substitute for ``numpy.ndarray``: a flat list of its values."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.extend(state[2].decode_values(state[4]))


_NUMPY_SUBSTITUTES = {
    "dtype": _DtypeSubstitute,
    "ndarray": _ArraySubstitute,
    "_reconstruct": lambda *_: _ArraySubstitute(),
    "_frombuffer": lambda content, dtype, *_: dtype.decode_values(content),
    "scalar": lambda dtype, content: dtype.decode_values(content)[0],
}


class ForbiddenGlobalError(pickle.UnpicklingError):
    """A pickle references a class or function that is not on the allowlist."""

    def __init__(self, qualified_name: str) -> None:
        super().__init__(f"it references {qualified_name}, which could run code")
        self.qualified_name = qualified_name


class PlainUnpickler(pickle.Unpickler):
    """Imports nothing. NumPy scalars load as Python numbers, and arrays as flat lists."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream, encoding="latin-1")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: codecs.encode(text, "latin-1")
        if module.partition(".")[0] == "numpy" and name in _NUMPY_SUBSTITUTES:
            return _NUMPY_SUBSTITUTES[name]
        raise ForbiddenGlobalError(f"{module}.{name}")


class _Placeholder:
    """Replaces an instance of an unknown class, and discards its arguments and state."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = __init__


class _SkippingUnpickler(PlainUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except ForbiddenGlobalError:
            return type("Placeholder", (_Placeholder,), {})


def read_plain_pickle(path: Path, *, skip_objects: bool = False) -> Any:
    """Read a pickle of plain data. With ``skip_objects``, other classes load as placeholders."""
    check_file(path)
    if path.stat().st_size > _MAX_PICKLE_BYTES:
        raise InputError(f"{path} is over the limit of 64 MiB for a pickle. Give a table instead.")
    problem, remedy = f"{path} cannot be read as plain data", "Copy it again, or give a table."
    # A damaged pickle can raise nearly any exception.
    with reject_malformed(problem, remedy, Exception), path.open("rb") as stream:
        return (_SkippingUnpickler if skip_objects else PlainUnpickler)(stream).load()
