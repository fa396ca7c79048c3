"""The registry of annotation formats, and reading a file in the format whose signature it has."""

import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from actsure.core.annotation import Annotation
from actsure.core.options import LabelOptions, check_choice
from actsure.errors import Decision, Diagnostics, InputError
from actsure.io.annotations import coding_tools, frame_lists, via
from actsure.io.annotations.activitynet import is_activitynet, read_activitynet
from actsure.io.annotations.boris import read_boris_project
from actsure.io.annotations.cvat import read_cvat
from actsure.io.annotations.elan import read_elan
from actsure.io.annotations.frame_tables import ROW_FORMATS
from actsure.io.annotations.label_studio import is_label_studio, read_label_studio
from actsure.io.annotations.layouts import LAYOUTS
from actsure.io.annotations.sheets import find_table, is_annotation_table, read_tables
from actsure.io.annotations.source import AnnotationFile
from actsure.io.files import reject_malformed
from actsure.io.tables.cells import is_time
from actsure.io.tables.reader import HEADER_SEARCH_ROWS, TABLE_SUFFIXES
from actsure.io.tables.sheets import convert_frame_to_sheet, read_sheets
from actsure.io.tables.times import TIME_UNITS

if TYPE_CHECKING:
    import pandas as pd

type Signature = Callable[[AnnotationFile], object]
type Reader = Callable[[AnnotationFile], list[Annotation]]

# MS-TCN predictions have no suffix, and are also read.
_DOCUMENT_SUFFIXES = (".boris", ".gz", ".eaf", ".json", ".xml", ".annot", ".dat", ".opf")
ANNOTATION_SUFFIXES = (*TABLE_SUFFIXES, *_DOCUMENT_SUFFIXES, ".textgrid")

_READER_OPTIONS = (
    *("time_unit", "label_column", "label_fps", "rater_column", "recording_column"),
    *("group_column", "split_column", "date_format", "time_zone"),
)
_LARGE_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_LARGE_TABLE_BYTES = 2**20
_CONTENT = re.compile(r'[^\s,;"|]')
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')
_XML_START = re.compile(r"\s*<(\?xml|!|ANNOTATION_DOCUMENT|annotations|View)")
_PRAAT_START = r'\A\s*File type *= *"ooTextFile.*\s+.*"TextGrid"'


def _is_json(source: AnnotationFile) -> bool:
    has_suffix = source.suffix in (".json", ".boris")
    return source.is_text and (has_suffix or bool(_JSON_START.match(source.text)))


def _is_xml(source: AnnotationFile) -> bool:
    has_suffix = source.suffix in (".xml", ".eaf")
    return source.is_text and (has_suffix or bool(_XML_START.match(source.text)))


def _match_keys(*keys: str) -> Signature:
    return lambda s: _is_json(s) and isinstance(s.json, dict) and s.json.keys() >= set(keys)


def _match_xml(root_tag: str) -> Signature:
    return lambda source: _is_xml(source) and source.xml.tag == root_tag


def _match_text(pattern: str) -> Signature:
    return lambda source: source.is_text and re.search(pattern, source.text[:65536], re.I)


# Formats other than tables, in the order in which they are tried. Tables are in ``LAYOUTS``.
_FORMATS: tuple[tuple[str, Signature, Reader], ...] = (
    ("boris", _match_keys("observations"), read_boris_project),
    ("via", _match_keys("metadata", "attribute", "file"), via.read_via_project),
    ("activitynet", lambda s: _is_json(s) and is_activitynet(s.json), read_activitynet),
    ("labelstudio", lambda s: _is_json(s) and is_label_studio(s.json), read_label_studio),
    ("elan", _match_xml("ANNOTATION_DOCUMENT"), read_elan),
    ("cvat", _match_xml("annotations"), read_cvat),
    ("datavyu", coding_tools.is_datavyu_project, coding_tools.read_datavyu_project),
    ("praat", _match_text(_PRAAT_START), coding_tools.read_textgrid),
    ("bento", _match_text(r"\A\W*Bento annotation file"), coding_tools.read_bento),
    ("jwatcher", _match_text(r"\A\W*FirstLineOfData"), coding_tools.read_jwatcher),
    ("mstcn", _match_text(frame_lists.MSTCN_SIGNATURE), frame_lists.read_mstcn),
    ("caltech", frame_lists.is_caltech, frame_lists.read_caltech),
    ("via", _match_text("# *CSV_HEADER"), via.read_via_export),
    ("breakfast", frame_lists.is_frame_ranges, frame_lists.read_frame_ranges),
    ("frames", lambda _: False, frame_lists.read_frame_labels),
)
_TABLE_FORMATS = ("table", "audacity", "epic", "onehot", *ROW_FORMATS, *(x.name for x in LAYOUTS))
FORMAT_NAMES = sorted({*_TABLE_FORMATS, *(name for name, _, _ in _FORMATS)})


def _select_reader(source: AnnotationFile) -> Reader:
    requested = source.options.format
    for name, has_signature, reader in _FORMATS:
        is_key_log = name == "jwatcher" and requested in ("starts", "points")
        if (requested in (None, name) or is_key_log) and has_signature(source):
            source.record_decision("format", name, "its signature")
            return reader
    if requested not in (None, *_TABLE_FORMATS):
        return {name: reader for name, _, reader in _FORMATS}[str(requested)]
    if _is_json(source) or _is_xml(source):
        raise InputError(
            f"{source} contains no annotations as BORIS, ELAN, Label Studio, VIA 3, CVAT or "
            "ActivityNet write them. Save the labels as a table with label, start and end."
        )
    is_known = requested or source.suffix in ("", *ANNOTATION_SUFFIXES)
    return read_tables if is_known else _read_unknown_file


def read_annotations(
    source: Path | pd.DataFrame, options: LabelOptions | None = None
) -> list[Annotation]:
    """Read a file or data frame, and return one annotation for each recording and rater."""
    options = options or LabelOptions()
    check_choice("--format", options.format, FORMAT_NAMES)
    check_choice("--time-unit", options.time_unit, (*TIME_UNITS, "frames"))
    if isinstance(source, str | os.PathLike):
        file = AnnotationFile(Path(source), options)
    else:
        file = AnnotationFile(None, options)
        file.sheets = [convert_frame_to_sheet(source)]
    problem = f"{file} cannot be read, or does not have the structure of its format"
    with reject_malformed(problem, "Export it again, or check --format.", OSError):
        if not (_CONTENT.search(file.text) if file.is_text else file.path or file.sheets[0].rows):
            raise InputError(f"{file} is empty. Export or copy it again.")
        annotations = _select_reader(file)(file)
    if not annotations:
        raise InputError(f"{file} contains no annotations. Export it again, or check --format.")
    diagnostics = annotations[0].diagnostics
    diagnostics.notes[:0] = dict.fromkeys(file.diagnostics.notes)
    diagnostics.decisions[:0] = dict.fromkeys(file.diagnostics.decisions)
    return [_apply_options(annotation, file) for annotation in annotations]


def _apply_options(annotation: Annotation, source: AnnotationFile) -> Annotation:
    """Apply ``--label-fps``, and list the options that neither apply nor agree with the file."""
    options, rate = source.options, annotation.rate
    if options.label_fps and rate and not math.isclose(rate, options.label_fps, rel_tol=2e-3):
        raise InputError(f"{source} states {rate:g} frames a second. Omit --label-fps.")
    if rate or annotation.unit == "frames":
        rate = source.use_option("label_fps") or rate
    ignored_options = tuple(
        f"--{name.replace('_', '-')}"
        for name in _READER_OPTIONS
        if getattr(options, name) not in (None, annotation.unit) and name not in source.used_options
    )
    return replace(annotation, rate=rate, ignored_options=ignored_options)


def resolve_subjects(
    annotations: Sequence[Annotation], diagnostics: Diagnostics
) -> list[Annotation]:
    """Make subjects the groups, if they differ between recordings and none has several."""
    subjects = {annotation.subjects for annotation in annotations} - {()}
    if len(subjects) < 2 or max(map(len, subjects)) > 1:
        return list(annotations)
    diagnostics.decisions.append(
        Decision(annotations[0].source, "groups", "the subjects", "each recording has one")
    )
    return [replace(a, group=a.group or next(iter(a.subjects), None)) for a in annotations]


def list_ignored_option_problems(annotations: Sequence[Annotation]) -> list[str]:
    """Return a problem for each read option that applies to none of ``annotations``."""
    return [
        f"{option} does not apply to the format of {first.source}. Omit it, or check --format."
        for first in annotations[:1]
        for option in first.ignored_options
        if all(option in annotation.ignored_options for annotation in annotations)
    ]


def contains_measurements(path: Path, label_column: str | None) -> bool:
    """Return whether a large table's leading rows are numeric data rather than annotations."""
    is_large = (
        path.suffix.casefold() in _LARGE_TABLE_SUFFIXES and path.stat().st_size > _LARGE_TABLE_BYTES
    )
    with suppress(InputError):
        for sheet in read_sheets(path, HEADER_SEARCH_ROWS) if is_large else ():
            source = AnnotationFile(path, LabelOptions(label_column=label_column))
            cells = sheet.rows[-1]
            is_numeric = len(cells) > 1 and 2 * sum(map(is_time, cells)) > len(cells)
            return is_numeric and not is_annotation_table(*find_table(sheet, source), source)
    return False


def _read_unknown_file(source: AnnotationFile) -> list[Annotation]:
    try:
        return read_tables(source)
    except InputError as error:
        raise InputError(
            f"{source} is not recognised as annotations. As a table: {error}"
        ) from None
