"""The native files of Praat, BENTO, JWatcher and Datavyu, and Datavyu's wide exports."""

import csv
import math
import re
import zipfile
from collections.abc import Iterable, Iterator

from actsure.core.annotation import Annotation
from actsure.errors import InputError, format_names
from actsure.io.annotations.builder import AnnotationBuilder, Event, parse_number
from actsure.io.annotations.source import AnnotationFile
from actsure.io.files import decode_bytes, read_lines, reject_malformed
from actsure.io.media import get_media_name, is_playable
from actsure.io.tables.cells import parse_positive_number
from actsure.io.tables.table import Table
from actsure.io.tables.times import TimeOptions, parse_seconds

# Praat reads only free-standing strings and numbers, so both text forms have the same tokens.
_PRAAT_TOKEN = re.compile(r'("(?:[^"]++|"")*+"|(?<![^\s=])[-+]?\.?\d[\d.eE+-]*)|!.*')
_BENTO_FIELD = re.compile(r"annotation (start|stop|framerate) ?(frame|time)?: *([^\s,;]*)", re.I)
_DATAVYU_COLUMN = re.compile(r"(.+?) \([A-Z]+\b.*?\)(?:-(.*))?")
_DATAVYU_CELL = re.compile(r"((?:\d+:){3}\d+),((?:\d+:){3}\d+),(?:\((.*)\)|(.*))")

# The location, onset and offset in seconds, and each code's value by track name.
type _DatavyuCell = tuple[str, float, float, dict[str, str]]


def read_textgrid(source: AnnotationFile) -> list[Annotation]:
    """Each tier is a track. Intervals without text are the gaps between labels."""
    tokens = filter(None, _PRAAT_TOKEN.findall(source.text))

    def read_string() -> str:
        return re.findall(r'(?s)^"(.*)"$', next(tokens))[0].replace('""', '"')

    def read_numbers(count: int) -> list[float]:
        return [parse_number(next(tokens), str(source)) for _ in range(count)]

    for _ in ("file type", "object class"):
        read_string()
    start, end, tier_count = read_numbers(3)
    builder = AnnotationBuilder(source.stem, str(source))
    for _ in range(int(tier_count)):
        is_interval_tier, tier = read_string() == "IntervalTier", read_string()
        for index in range(int(read_numbers(3)[2])):
            times, text = read_numbers(1 + is_interval_tier), read_string()
            if label := text.strip() or ("" if is_interval_tier else tier):
                location = f"{source}, tier '{tier}', item {index + 1}"
                builder.add_interval(location, label, times[0], times[-1], tier)
    builder.restrict_to(start, None)
    return [builder.build(duration=end)]


def read_bento(source: AnnotationFile) -> list[Annotation]:
    """Frames count from 1, with inclusive ends. A file with decimals has frame / rate instead."""
    header = source.text.partition("----------")[0]
    fields = {m[1].casefold(): parse_positive_number(m[3]) for m in _BENTO_FIELD.finditer(header)}
    rate = fields.get("framerate") or source.use_option("label_fps")
    rows, channel, label = [], None, ""
    for location, line in read_lines(source, source.text):
        if line.endswith("----------"):
            channel = line.removesuffix("----------")
        elif channel is not None and line.startswith(">"):
            label = line[1:]
        elif channel is not None and not line.casefold().startswith("start"):
            cells = [*re.split(r"[\s;]+" if "\t" in line or ";" in line else r"[\s,]+", line), ""]
            times = [parse_number(cell.replace(",", "."), location) for cell in cells[:2]]
            rows.append((location, label, times, channel, "." in line))
    is_in_seconds = any(has_point or any(t % 1 for t in times) for *_, times, _, has_point in rows)
    if is_in_seconds and rate is None:
        raise InputError(f"{source} states no frame rate, which its times need. Give --label-fps.")
    unit, evidence = ("seconds", "decimals") if is_in_seconds else ("frames", "integers only")
    source.record_decision("time unit", unit, f"{evidence}, which is BENTO's rule")
    builder = AnnotationBuilder(source.stem, str(source))
    for location, label, times, channel, _ in rows:
        start, stop = (round(time * rate) if is_in_seconds else time for time in times)
        builder.add_interval(location, label, max(start - 1, 0), stop, channel)
    first, last = fields.get("start") or 0, fields.get("stop") or 0
    if rate and (re.search("stop time", header, re.I) or last % 1):
        first, last = round(first * rate), round(last * rate)
    builder.restrict_to(first - 1, last)
    media = tuple(get_media_name(word) for word in header.split() if is_playable(word))
    return [builder.build(unit="frames", rate=rate, duration=last or None, media=media[:1])]


def read_jwatcher(source: AnnotationFile) -> list[Annotation]:
    """Each line is a key press in milliseconds. The file does not say which keys are states."""
    events = []
    for location, line in read_lines(source, source.text):
        if match := re.fullmatch(r"(\d+)\s*[,;\t]\s*(.+)", line):
            events.append(Event(location, int(match[1]) / 1000, "", match[2]))
        elif events and not line.startswith("#"):
            raise InputError(f"{location}: '{line[:60]}' is not a time and a key. Correct it.")
    if not events:
        raise InputError(f"{source} has no key presses. Check that it is not truncated.")
    builder = AnnotationBuilder(source.stem, str(source))
    if source.options.format == "starts":
        builder.add_starts(events)
    else:
        builder.add_events(event for event in events if event.label != "EOF")
        source.add_note(
            "key presses are points. If each lasts until the next, give --format starts."
        )
    return [builder.build(duration=events[-1].time if events[-1].label == "EOF" else None)]


def is_datavyu_project(source: AnnotationFile) -> bool:
    path = None if source.is_text else source.path
    return bool(path and zipfile.is_zipfile(path) and zipfile.Path(path, "db").exists())


def read_datavyu_project(source: AnnotationFile) -> list[Annotation]:
    problem = f"{source} is not an intact Datavyu project"
    with (
        reject_malformed(problem, "Copy it again.", Exception),
        zipfile.ZipFile(str(source.path)) as archive,
    ):
        source.check_size(archive.getinfo("db").file_size)
        text = decode_bytes(archive.read("db"), source)
    return [_build_datavyu(_iterate_project_cells(text, source), source)]


def _iterate_project_cells(text: str, source: AnnotationFile) -> Iterator[_DatavyuCell]:
    def parse_timestamp(timestamp: str) -> float:
        hours, minutes, seconds, milliseconds = map(int, timestamp.split(":"))
        return (((hours * 60 + minutes) * 60 + seconds) * 1000 + milliseconds) / 1000

    tracks: list[str] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        location = f"{source}, line {line_number} of db"
        if cell := _DATAVYU_CELL.fullmatch(line):
            values = csv.reader([cell[3] or cell[4] or ""], escapechar="\\", quotechar=None)
            onset, offset = map(parse_timestamp, cell.group(1, 2))
            yield location, onset, offset, dict(zip(tracks, [*next(values), ""], strict=False))
        elif column := _DATAVYU_COLUMN.fullmatch(line):
            codes = [code.partition("|")[0] for code in (column[2] or "value").split(",")]
            tracks = [f"{column[1]}.{code}" for code in codes]
        elif line.strip() and not line.startswith("#"):
            raise InputError(f"{location} is no column or cell. Save the project again.")


def read_datavyu_export(table: Table, source: AnnotationFile) -> list[Annotation]:
    """Each column has a block: ordinal, onset, offset, codes. An export by frame repeats cells."""
    cells: list[_DatavyuCell] = []
    keys = [name.casefold() for name in table.header]
    for prefix in (key.removesuffix("onset") for key in keys if key.endswith("onset")):
        times = [keys.index(prefix + name) for name in ("onset", "offset")]
        block = [i for i, key in enumerate(keys) if key.startswith(prefix)]
        codes = [i for i in block if i not in times and not keys[i].endswith("ordinal")]
        starts, ends = parse_seconds(
            table, times, TimeOptions(), declared_unit="ms"
        ).seconds.tolist()
        for row in {tuple(r[i] for i in block): n for n, r in enumerate(table.rows)}.values():
            if not math.isnan(start := starts[row]):
                values = {table.header[code]: table.rows[row][code] for code in codes}
                end = 0 if math.isnan(ends[row]) else ends[row]
                cells.append((table.format_location(row), start, end, values))
    return [_build_datavyu(cells, source)]


def _build_datavyu(cells: Iterable[_DatavyuCell], source: AnnotationFile) -> Annotation:
    """Each code is a track named ``column.code``. An unset code is empty, or ``<code>``."""
    requested = source.use_option("label_column")
    names = {name.strip().casefold() for name in (requested or "").split(",") if name}
    builder = AnnotationBuilder(source.stem, str(source))
    spellings: dict[str, set[str]] = {}
    for location, onset, offset, values in cells:
        for track, value in values.items():
            if track not in spellings:
                key = track.casefold()
                spellings[track] = {key, *re.split("[.]|_(?!.*[.])", key, maxsplit=1)}
            if not names or names & spellings[track]:
                label = re.sub(r"^<.*>$", "", value.strip())
                builder.add_interval(location, label, onset, offset, track)
    if unknown_names := names.difference(*spellings.values()):
        raise InputError(
            f"{source} has no column or code {format_names(unknown_names)}. "
            f"Give --label-column one of {format_names(spellings, 20)}."
        )
    builder.label_valueless_tracks()
    return builder.build()
