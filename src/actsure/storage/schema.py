"""Explicit mappings between stored keys and attributes, and versioned JSON documents.

A schema is declared as ``attribute="stored key"``. Renaming the attribute changes the keyword and
leaves the file unchanged. A keyword that is not an attribute, or an attribute without a keyword,
raises ``TypeError`` when the declaring module is imported.
"""

import json
import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from actsure.errors import InputError
from actsure.io.files import read_text, write_text


class UnsupportedContentError(ValueError):
    """A file is well formed, but needs a feature that this version lacks."""


class Converter(NamedTuple):
    """Functions from a value to its stored form, and back."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


type Codec = Converter | KeyMap | Schema[Any]


class Key(NamedTuple):
    """A stored key. ``None`` bypasses ``codec``.

    ``default`` is a stored value. Give one only if a released version did not write the key.
    With ``omit_default``, that value is not written, so earlier releases still open the file.
    """

    name: str
    codec: Codec | None = None
    default: Any = MISSING
    omit_default: bool = False


def make_list_codec(codec: Codec) -> Converter:
    return Converter(
        lambda items: [codec.encode(item) for item in items],
        lambda items: [codec.decode(item) for item in msgspec.convert(items, list)],
    )


def make_dict_codec(codec: Codec) -> Converter:
    return Converter(
        lambda items: {name: codec.encode(item) for name, item in items.items()},
        lambda items: {
            name: codec.decode(item) for name, item in msgspec.convert(items, dict).items()
        },
    )


class KeyMap:
    """Renames the keys of a dictionary. ``keys`` maps each decoded name to its stored key."""

    def __init__(self, keys: Mapping[str, str | Key]) -> None:
        self.keys = {name: Key(key) if isinstance(key, str) else key for name, key in keys.items()}
        self.stored_names = {key.name for key in self.keys.values()}
        if len(self.stored_names) != len(self.keys):
            raise TypeError(f"Two of {sorted(keys)} have the same stored key.")

    def encode(self, values: Mapping[str, Any]) -> dict[str, Any]:
        document = {}
        for name, key in self.keys.items():
            value = values[name]
            stored = value if key.codec is None or value is None else key.codec.encode(value)
            if not (key.omit_default and stored == key.default):
                document[key.name] = stored
        return document

    def decode(self, document: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(document, Mapping):
            raise ValueError(f"expected an object, got {type(document).__name__}")
        values = {}
        for name, key in self.keys.items():
            if key.name in document:
                value = document[key.name]
            elif key.default is MISSING:
                raise ValueError(f"the key '{key.name}' is missing")
            else:
                value = deepcopy(key.default)
            values[name] = value if key.codec is None or value is None else key.codec.decode(value)
        return values


class Schema[Record]:
    """Converts a dataclass to a JSON object and back, checking values against its annotations.

    An attribute whose key is ``None`` is not stored. Unknown stored keys are ignored.

    >>> from actsure.core.timebase import Grid
    >>> schema = Schema(Grid, rate="hertz", length="count", start=Key("start", default=0))
    >>> schema.encode(schema.decode({"hertz": 10, "count": 5}))
    {'hertz': 10.0, 'count': 5, 'start': 0.0}
    """

    def __init__(self, record_type: type[Record], /, **keys: str | Key | None) -> None:
        attribute_names = {field.name for field in fields(record_type)}  # type: ignore[arg-type]
        if mismatches := attribute_names ^ keys.keys():
            raise TypeError(
                f"The schema and the fields of {record_type.__name__} differ in "
                f"{sorted(mismatches)}. Update the keywords, and keep the stored keys."
            )
        self.record_type = record_type
        self.key_map = KeyMap({name: key for name, key in keys.items() if key is not None})

    def encode(self, record: Record) -> dict[str, Any]:
        return self.key_map.encode({name: getattr(record, name) for name in self.key_map.keys})

    def decode(self, document: Mapping[str, Any]) -> Record:
        return msgspec.convert(self.key_map.decode(document), self.record_type)


class HeaderSchema[Record](Schema[Record]):
    """Refuses unknown keys, since ignoring one could change the predictions."""

    _constants: Mapping[str, Any] = {}

    def add_constants(self, constants: Mapping[str, Any]) -> Self:
        """Declare the keys for which this version supports only one value."""
        self._constants = constants
        return self

    def encode(self, record: Record) -> dict[str, Any]:
        return {**super().encode(record), **self._constants}

    def decode(self, document: Mapping[str, Any]) -> Record:
        document = msgspec.convert(document, dict)
        for name, supported_value in self._constants.items():
            if document[name] != supported_value:
                raise UnsupportedContentError(
                    f"{name}={json.dumps(document[name])} (supported: "
                    f"{json.dumps(supported_value)})"
                )
        check_known_keys(document, self.key_map.stored_names | self._constants.keys())
        # Options are stored as the caller gave them, such as 1 for True.
        return msgspec.convert(self.key_map.decode(document), self.record_type, strict=False)


def check_known_keys(document: Mapping[str, Any], known_names: set[str]) -> None:
    if unknown_names := document.keys() - known_names:
        raise UnsupportedContentError(f"the header key '{min(unknown_names)}'")


class ArraySchema[Record](Schema[Record]):
    """Converts a dataclass of arrays to named arrays, whose names start with ``prefix``."""

    def encode(self, record: Record, prefix: str = "") -> dict[str, Any]:
        return {prefix + name: array for name, array in super().encode(record).items()}

    def decode(self, document: Mapping[str, Any], prefix: str = "") -> Record:
        return self.record_type(**self.key_map.decode(select_by_prefix(document, prefix)))


def select_by_prefix(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the arrays whose names start with ``prefix``, with the prefix removed."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


class DocumentFormat(NamedTuple):
    """A JSON object with a ``format_version``. ``version`` is written, and is the highest read."""

    codec: Codec
    version: int

    def serialise(self, record: Any) -> str:
        return json.dumps({"format_version": self.version, **self.codec.encode(record)})

    def parse(self, text: str, location: object) -> Any:
        try:
            document = json.loads(text, parse_float=_parse_finite, parse_constant=_parse_finite)
            check_version(document["format_version"], self.version, location)
            return self.codec.decode(document)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
            raise InputError(
                f"{location} is damaged, or not actsure's ({error}). Restore it, or move it away."
            ) from error

    def write(self, path: Path, record: Any) -> None:
        write_text(path, self.serialise(record))

    def read(self, path: Path) -> Any:
        return self.parse(read_text(path), path)


def check_version(version: int, max_version: int, location: object) -> None:
    if version > max_version:
        raise InputError(
            f"{location} has format {version}, and this actsure reads up to {max_version}. "
            "Upgrade actsure."
        )


def _parse_finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return value
