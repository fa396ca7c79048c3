"""Text formats in frames: one label per line, MS-TCN predictions, and frame ranges.

The range formats (Breakfast, GTEA, JIGSAWS, Caltech) count from 1, with inclusive ends.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from actsure.core.annotation import Annotation
from actsure.core.segmentation import Segment
from actsure.errors import InputError
from actsure.io.annotations.builder import AnnotationBuilder
from actsure.io.annotations.columns import is_label_heading
from actsure.io.annotations.source import AnnotationFile
from actsure.io.files import read_lines
from actsure.io.tables.cells import is_number
from actsure.io.tables.sheets import escape_label, unescape_inner_cells, unescape_label

MSTCN_HEADING = "### Frame level recognition: ###"
MSTCN_SIGNATURE = r"\A\s*#+ *frame level"

_RANGE = r"(?P<start>\d+) *[-\u2013] *(?P<end>\d+)"
_RANGE_LINES = (
    re.compile(rf"{_RANGE}[\s,;]+(?P<label>[^\s,;].*)"),  # Breakfast
    re.compile(rf"<(?P<label>[^>]+)>\s*(?:<[^>]*>)?\s*\({_RANGE}\).*"),  # GTEA
    re.compile(r"(?P<start>\d+) +(?P<end>\d+) +(?P<label>G\d{1,2})"),  # JIGSAWS
)
_CALTECH_HEADING = re.compile(r"(\S+?):[\s,;]*start[\s,;]+end[\s,;]+type", re.I)
_CALTECH_LINE = re.compile(r"(?P<start>\d+)[\s,;]+(?P<end>\d+)[\s,;]+(?P<label>.+)")

type _Range = tuple[str, re.Match[str], str]  # The location, the line and the track.


def read_mstcn(source: AnnotationFile) -> list[Annotation]:
    text = re.sub(rf"{MSTCN_SIGNATURE}[^\r\n]*", "", source.text, count=1, flags=re.I)
    # MS-TCN predictions have no suffix, so text after a dot is part of the name.
    name = source.path.name if source.path and source.suffix != ".txt" else source.stem
    return [_build_from_runs(name, source, _find_runs(r"\S+\s", text))]


def read_frame_labels(source: AnnotationFile) -> list[Annotation]:
    if source.is_text and source.suffix not in (".csv", ".tsv"):
        text = source.text
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    else:
        text = "\n".join(line.replace("\n", " ") for line in _read_label_lines(source))
    if has_heading := _has_heading(runs := _find_runs(r".*\n", text)):
        source.add_note(f"'{runs[0][0]}' on line 1 is a heading, not a frame.")
    return [_build_from_runs(source.stem, source, runs[has_heading:], 1 + has_heading)]


def _find_runs(pattern: str, text: str) -> list[tuple[str, int]]:
    """Return each token with its consecutive repeat count, without a string per repeat."""
    matches = re.finditer(rf"({pattern})\1*+", text.rstrip() + "\n")
    return [
        (label, sum((match.end() - match.start()) // len(match[1]) for match in group))
        for label, group in groupby(matches, lambda match: match[1].strip())
    ]


def _has_heading(runs: list[tuple[str, int]]) -> bool:
    """Return whether line 1 is unique, and is a name such as 'label' or text above numbers."""
    if len(runs) < 2 or runs[0][1] > 1 or not runs[0][0]:
        return False
    first_label, other_labels = runs[0][0], {label for label, _ in runs[1:]}
    precedes_numbers = not is_number(first_label) and all(map(is_number, other_labels))
    return first_label not in other_labels and (is_label_heading(first_label) or precedes_numbers)


def _read_label_lines(source: AnnotationFile) -> list[str]:
    sheet = source.sheets[0]
    if source.is_text and (not source.is_delimited or any(any(row[1:]) for row in sheet.rows)):
        return [re.sub(r'^\s*"(.*)"\s*$', r"\1", line) for line in source.text.splitlines()]
    cells = [""] * max(sheet.line_numbers, default=0)
    for line, row in zip(sheet.line_numbers, sheet.rows, strict=True):
        if any(row[1:]):
            raise InputError(f"{sheet.source}, line {line} has several cells. Give one label.")
        # Restore the escape that the sheet removed: ``_build_from_runs`` unescapes all labels.
        cells[line - 1] = escape_label(unescape_inner_cells(row[0]))
    # The first row of a data frame is always its column name.
    return cells if source.path else cells[1:]


def _build_from_runs(
    name: str, source: AnnotationFile, runs: list[tuple[str, int]], first_line: int = 1
) -> Annotation:
    if not runs:
        raise InputError(f"{source} contains no labels. Export or copy it again.")
    segments = []
    start = 0
    for label, length in runs:
        if not label:
            raise InputError(
                f"{source}, line {start + first_line} is empty, in a file with one label for "
                "each frame. Give that frame a label, or remove the line if it is not a frame."
            )
        segments.append(Segment(unescape_label(label), start, start + length))
        start += length
    return AnnotationBuilder(name, str(source), segments).build(
        unit="frames", duration=start, per_frame=True
    )


def _match_range(line: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(line) for pattern in _RANGE_LINES)), None)


def is_frame_ranges(source: AnnotationFile) -> bool:
    # Repeated lines are per-frame labels that match the range pattern.
    ranges = [line for line in source.first_lines[:5] if _match_range(line)]
    return bool(ranges) and len(set(ranges)) == len(ranges)


def is_caltech(source: AnnotationFile) -> bool:
    prefix = source.text[:4096].casefold() if source.is_text else ""
    return "caltech behavior annotator" in prefix or (
        "start" in prefix and any(map(_CALTECH_HEADING.fullmatch, source.first_lines))
    )


def read_frame_ranges(source: AnnotationFile) -> list[Annotation]:
    ranges: list[_Range] = []
    for location, line in read_lines(source, source.text):
        if match := _match_range(line):
            ranges.append((location, match, ""))
        elif ranges or line[0].isdigit():
            raise InputError(f"{location}: '{line[:60]}' does not match '1-30 label'. Correct it.")
    return [_build_from_ranges(ranges, source)]


def read_caltech(source: AnnotationFile) -> list[Annotation]:
    ranges, stream = [], None
    for location, line in read_lines(source, source.text):
        if heading := _CALTECH_HEADING.fullmatch(line):
            stream = heading[1]
        elif stream and (match := _CALTECH_LINE.fullmatch(line)):
            ranges.append((location, match, stream))
        elif stream and line.strip("-"):
            raise InputError(f"{location}: '{line[:60]}' is not start, end and label. Correct it.")
    return [_build_from_ranges(ranges, source)]


def _build_from_ranges(ranges: Sequence[_Range], source: AnnotationFile) -> Annotation:
    if not ranges:
        raise InputError(f"{source} contains no frame ranges. Export it again.")
    builder = AnnotationBuilder(source.stem, str(source))
    if is_zero_based := any(float(match["start"]) == 0 for _, match, _ in ranges):
        builder.diagnostics.notes.append(
            f"{source} has a frame 0, so its frames count from 0, not 1."
        )
    for location, match, track in ranges:
        start, end = (float(match[edge]) + is_zero_based for edge in ("start", "end"))
        if end < start:
            problem = f"the range {match['start']}-{match['end']} runs backwards. Correct it."
            builder.diagnostics.problems.append(f"{location}: {problem}")
        else:
            builder.add_interval(location, match["label"], start - 1, end, track)
    track_ends: dict[str, float] = {}
    for segment in sorted(builder.segments, key=lambda segment: segment.start):
        is_adjacent = segment.start == track_ends.get(segment.track, 0)
        track_ends[segment.track] = segment.end if is_adjacent else -1
    # Contiguous ranges determine the recording duration, as per-frame labels do.
    if len(ends := set(track_ends.values())) == 1 and -1 not in ends:
        builder.fields.update(per_frame=True, duration=ends.pop())
    return builder.build(unit="frames")
