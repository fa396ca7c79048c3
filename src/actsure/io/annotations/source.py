"""An annotation file with its read options, and its lazily parsed text, table, JSON or XML."""

import gzip
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actsure.core.options import LabelOptions
from actsure.errors import Decision, Diagnostics, InputError
from actsure.io.files import check_file, decode_bytes, decode_json, read_text, reject_malformed
from actsure.io.tables.cells import is_time
from actsure.io.tables.sheets import detect_container, parse_delimited_text, read_sheets
from actsure.io.tables.table import Table

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_DOCUMENT_SIZE = 512 * 1024**2


@dataclass
class AnnotationFile:
    """The input of an annotation reader. Each representation is parsed once, on first use.

    Attributes
    ----------
    path
        ``None`` for a data frame, which has only ``sheets``.
    diagnostics
        Notes and decisions that apply to the file rather than to one recording.
    used_options
        The names of the options that apply to the file's format, from `use_option`.
    """

    path: Path | None
    options: LabelOptions
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    used_options: set[str] = field(default_factory=set)

    def use_option(self, name: str) -> Any:
        """Return the value of the option ``name``, and record that it applies."""
        self.used_options.add(name)
        return getattr(self.options, name)

    def add_note(self, message: str) -> None:
        self.diagnostics.notes.append(f"{self}: {message}")

    def record_decision(self, subject: str, value: str, evidence: str) -> None:
        self.diagnostics.decisions.append(Decision(str(self), subject, value, evidence))

    def __str__(self) -> str:
        return "The data frame" if self.path is None else str(self.path)

    @property
    def stem(self) -> str:
        return "recording" if self.path is None else self.path.stem

    @property
    def suffix(self) -> str:
        return "" if self.path is None else self.path.suffix.lower()

    @cached_property
    def is_text(self) -> bool:
        return self.path is not None and detect_container(self.path) == "text"

    @cached_property
    def text(self) -> str:
        if self.path is None or not self.is_text:
            raise InputError(f"{self} is a table, not a text file. Leave out --format.")
        if self.suffix in (".json", ".boris", ".xml", ".eaf"):
            self.check_size(check_file(self.path))
        if self.suffix != ".gz":
            return read_text(self.path)
        problem = f"{self} is a damaged or truncated archive"
        with (
            reject_malformed(problem, "Copy it again.", OSError, EOFError, zlib.error),
            gzip.open(self.path) as stream,
        ):
            self.check_size(len(content := stream.read(MAX_DOCUMENT_SIZE + 1)))
        return decode_bytes(content, self)

    @cached_property
    def first_lines(self) -> list[str]:
        lines = self.text[:4096].splitlines()[:30] if self.is_text else []
        return list(filter(None, map(str.strip, lines)))

    @cached_property
    def is_delimited(self) -> bool:
        return not self.is_text or any(separator in self.text for separator in "\t;,|")

    @cached_property
    def sheets(self) -> list[Table]:
        if self.path is not None and not self.is_text:
            return read_sheets(self.path)
        if self.is_delimited:
            return [parse_delimited_text(self.text, str(self))]
        lines = {n: line for n, line in enumerate(self.text.splitlines(), 1) if line.strip()}
        return [
            Table(str(self), [], [*map(_split_at_times, lines.values())], [*lines], separator=" ")
        ]

    @cached_property
    def json(self) -> Any:
        self.check_size(len(self.text))
        return decode_json(self.text, self, object_pairs_hook=self._reject_duplicate_keys)

    @cached_property
    def xml(self) -> Element:
        from defusedxml import DefusedXmlException, ElementTree

        self.check_size(len(self.text))
        problem = f"{self}: the XML is malformed or truncated"
        with reject_malformed(problem, "Export it again.", ElementTree.ParseError):
            try:
                root = ElementTree.fromstring(self.text.lstrip())
            except DefusedXmlException:
                raise InputError(
                    f"{self} defines XML entities, which are never expanded. Remove its DOCTYPE."
                ) from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root

    def check_size(self, size: int) -> None:
        if size > MAX_DOCUMENT_SIZE:
            raise InputError(f"{self} is over the limit of 512 MiB for its format. Split it.")

    def _reject_duplicate_keys(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if members.setdefault(key, value) != value and members[key] is not value:
                raise InputError(f"{self} has the key '{key}' twice in one object. Remove one.")
        return members


def _split_at_times(line: str) -> list[str]:
    """Split at whitespace, but keep a multi-word label in one cell if the line contains times."""
    if not any(map(is_time, words := line.split())):
        return words
    groups = (g if has_times else [" ".join(g)] for has_times, g in groupby(words, is_time))
    return list(chain.from_iterable(groups))
