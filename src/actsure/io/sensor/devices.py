"""Declarations of device exports, which have a header block above their table."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from actsure.io.files import read_text
from actsure.io.tables.reader import HEADER_SEARCH_ROWS
from actsure.io.tables.sheets import detect_container, read_sheets
from actsure.io.tables.table import Table

VICON_TITLES = ("devices", "events", "joints", "model outputs", "segments", "trajectories")
_VICON_TITLE = "|".join(VICON_TITLES)
_NUMBER = r"\d{1,9}(?:[.,]\d+)?(?:e[+-]?\d+)?"
RATE_FIELD = (
    r"\b(?:(?:sampl(?:e|ing)|update|output|measurement|frame)[ _]?(?:rate|freq(?:uency)?)|fs|fps)"
    r'(?: ?[(\[](?P<kilo_key>k)?hz[)\]])?[":=, ]+'
    rf"(?P<rate>{_NUMBER}) ?(?P<kilo>khz)?(?![\d.]| ?[a-gi-z]\w*$)"
)


@dataclass(frozen=True)
class Device:
    """An export format. Patterns ignore case, and see each row's cells joined by commas.

    Attributes
    ----------
    header_block
        The signature. The table starts on the first row after its match.
    fields
        Patterns for the header block, with the groups ``rate`` (Hz), ``period`` (HH:MM:SS),
        ``date``, ``time``, ``date_format``, ``time_zone``, ``unit`` and ``columns``.
    layout
        The meaning of each of the table's header rows: ``group``, ``name``, ``unit``, ``rate`` or
        ``other``. ``None`` to detect them.
    columns
        The column names of a table that has no header.
    unit, unit_columns
        A unit, or a unit for each value of the field ``unit``, and the columns that have it.
    ignored_columns
        Columns that are neither times nor channels.
    tick_column, tick_rate
        A 32-bit device clock, and its ticks per second.
    time_columns
        Columns with the seconds of the channels to their right, whose rates may differ.
    """

    name: str
    header_block: str
    fields: tuple[str, ...] = (RATE_FIELD,)
    layout: tuple[str, ...] | None = None
    columns: tuple[str, ...] = ()
    unit: str | dict[str, str] = ""
    unit_columns: str = "(?!)"
    ignored_columns: str = "(?!)"
    tick_column: str = ""
    tick_rate: float = 1.0
    time_columns: str = "(?!)"


_XSENS_METADATA = r"sampletime\w*|status\w*|utc_\w+|year|month|day|second|rssi"
DEVICES = (
    Device(
        "ActiGraph",
        r"\A-+ ?Data (?:Table )?File Created By ActiGraph.*\n(?:.*\n){1,12}?'?-{20,}\n",
        fields=(
            rf" at (?P<rate>{_NUMBER}) Hz",
            r"^Epoch Period \S+ (?!00:00:00)(?P<period>\d+:\d+:\d+)",
            r"date format (?P<date_format>\S+)",
            r"^Start Time[ ,](?P<time>.+)\nStart Date[ ,](?P<date>.+)",
        ),
        columns=("Accelerometer X", "Accelerometer Y", "Accelerometer Z"),
        unit="g",
        unit_columns="accelerometer [xyz]",
    ),
    Device(
        "GENEActiv",
        r"\ADevice Type,GENEActiv.*\n(?:.*\n)*?(?=time ?stamp,|\d+[-/.]\d+[-/.]\d+ )",
        fields=(r"^Time Zone,GMT ?(?P<time_zone>[+-]\d\d?(?::\d\d)?)$",),
        columns=("timestamp", "x", "y", "z", "lux", "button", "temperature"),
        unit="g",
        unit_columns="[xyz]",
    ),
    Device(
        "Xsens MT Manager",
        r"\A(?://.*\n)+(?=(?:Packet)?Counter,)",
        ignored_columns=_XSENS_METADATA,
        tick_column="SampleTimeFine",
        tick_rate=1e4,
    ),
    Device(
        "Xsens DOT",
        r"^(?=PacketCounter,SampleTimeFine,)",
        ignored_columns=_XSENS_METADATA,
        tick_column="SampleTimeFine",
        tick_rate=1e6,
    ),
    Device(
        "Vicon Nexus",
        rf"^(?:{_VICON_TITLE})\n{_NUMBER}\n(?=.*\nFrame,Sub Frame,)",
        fields=(rf"^(?P<rate>{_NUMBER})\n\Z",),
        layout=("group", "name", "unit"),
    ),
    Device(
        "OpenSim",
        r"^endheader\n",
        fields=(r"^inDegrees ?= ?(?P<unit>yes|no)",),
        unit={"yes": "deg", "no": "rad"},
        unit_columns=r"\w+_(?:tilt|list|rot(?:ation)?|flex(?:ion)?|add(?:uction)?|angle|extension"
        r"|bending|sup|dev)(?:_[rl])?",
    ),
    Device(
        "Delsys Trigno Discover",
        r"\AApplication:,Trigno Discover.*\n.*\nCollection Length.*\n",
        layout=("group", "other", "name", "rate", "other"),
        ignored_columns="",
        time_columns=r".* Time Series \(s\)",
    ),
    Device(
        "Delsys EMGworks",
        r"^(?=X ?\[s\],)",
        fields=(),
        time_columns=r"X ?\[s\](?:[ .]\d+)?",
    ),
    Device(
        "Empatica E4",
        r"\A(1\d{9}(?:\.\d+)?|\d{4}-\d\d-\d\d [\d:]+)(?:,\1)*\n([1-9]\d?(?:\.0*)?)(?:,\2)*\n",
        fields=(r"\A(?P<date>[^,\n]+).*\n(?P<rate>[\d.]+)",),
        layout=(),
    ),
    Device(
        "OpenSignals",
        r"\A# OpenSignals Text File Format.*\n.*\n# EndOfHeader\n",
        fields=(RATE_FIELD, r'"column"?[:, ]+\[(?P<columns>[^\]]+)'),
        layout=(),
        ignored_columns="nSeq",
    ),
)
GENERIC_DEVICE = Device("table", "")
_MAX_ROW_CHARACTERS = 4000


def join_rows(rows: list[list[str]]) -> str:
    lines = (",".join(row)[:_MAX_ROW_CHARACTERS].replace("\n", " ").rstrip(",") for row in rows)
    return "".join(f"{line}\n" for line in lines)


def detect_device(sheet: Table) -> tuple[Device, int]:
    """Return the device whose signature ``sheet`` has, and the row count of its header block."""
    text = join_rows(sheet.rows[:HEADER_SEARCH_ROWS])
    for device in DEVICES:
        if match := re.search(device.header_block, text, re.I | re.M):
            return device, text.count("\n", 0, match.end())
    return GENERIC_DEVICE, 0


def parse_fields(device: Device, rows: list[list[str]]) -> dict[str, str]:
    matches = (re.search(pattern, join_rows(rows), re.I | re.M) for pattern in device.fields)
    groups = (group for match in matches if match for group in match.groupdict().items())
    return {name: value for name, value in groups if value}


def read_vicon_sections(path: Path, sheet: Table) -> dict[str, Table]:
    """Return the sections with samples by title. ``sheet`` has the leading rows of ``path``."""
    if len(list_vicon_titles(path)) > 1:
        # Without a separator, a body is taken from the rows and not read from the file again.
        sheet = replace(max(read_sheets(path), key=len), separator=None)
    starts = [i for i, row in enumerate(sheet.rows) if row[0].casefold() in VICON_TITLES]
    return {
        title: replace(
            sheet, rows=sheet.rows[start:end], line_numbers=sheet.line_numbers[start:end]
        )
        for start, end in pairwise([*starts, len(sheet.rows)])
        if (title := sheet.rows[start][0].casefold()) != "events"
    }


def list_vicon_titles(source: object) -> list[str]:
    if not isinstance(source, Path):
        return []
    is_text = detect_container(source) == "text"
    text = read_text(source) if is_text else join_rows(max(read_sheets(source), key=len).rows)
    return re.findall(rf'[\r\n][" ]*+({_VICON_TITLE})[" ]*+[,;|\t\r\n]', f"\n{text.casefold()}")
