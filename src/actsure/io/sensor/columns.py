"""Sensor table columns: declared units, and classification as time, channel or metadata."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from actsure.errors import InputError, format_names
from actsure.io.tables.cells import is_clock, is_date
from actsure.io.tables.table import Table, normalise_column_name
from actsure.io.tables.times import TIME_UNIT_PATTERN

_STANDARD_GRAVITY = 9.80665
# Scale factors of each quantity's units, keyed by the output of `_normalise_unit`.
_UNIT_SCALES: tuple[dict[str, float], ...] = (
    {"g": _STANDARD_GRAVITY, "mg": _STANDARD_GRAVITY / 1000}
    | {"m/s2": 1, "cm/s2": 1e-2, "mm/s2": 1e-3, "ft/s2": 0.3048},
    {"deg/s": 1, "mdeg/s": 1e-3, "rad/s": 180 / math.pi, "mrad/s": 0.18 / math.pi, "rpm": 6},
    {"deg": 1, "rad": 180 / math.pi},
    {"m": 1, "cm": 1e-2, "mm": 1e-3, "km": 1e3, "ft": 0.3048, "inch": 0.0254},
    {"m/s": 1, "cm/s": 1e-2, "mm/s": 1e-3, "km/h": 1 / 3.6, "mph": 0.44704},
    {"v": 1, "mv": 1e-3, "uv": 1e-6},
    {"mt": 1e-3, "ut": 1e-6, "nt": 1e-9, "gauss": 1e-4, "mgauss": 1e-7},
    {"n": 1, "kn": 1e3, "lbf": 4.4482216},
    {"pa": 1, "hpa": 1e2, "kpa": 1e3, "mbar": 1e2, "bar": 1e5, "mmhg": 133.322, "psi": 6894.757},
)
_UNIT_REPLACEMENTS = (
    (r"[\s^*\u00b7\u22c5.()]", ""),
    (r"\u03bc", "u"),
    (r"\u00b0|degrees?", "deg"),
    (r"radians?", "rad"),
    (r"sec(onds?)?", "s"),
    (r"dps$", "deg/s"),
    (r"/s/s$|/?s[-\u2212]2$", "/s2"),
    (r"/?s[-\u2212]1$", "/s"),
)
# The base name cannot end inside a run of spaces, which keeps matching linear in its length.
_BRACKETED_UNIT = re.compile(r"(.(?:.*?[^\s_])??)[\s_]*+[(\[]([^()\[\]]+)[)\]]")

_TIME_NAME = re.compile(
    r"(?:unix|utc|local|system|device|sensor|sample|recording|relative|rel|abs|absolute|"
    r"seconds|elapsed|epoch|date){0,8}"
    r"(?:timestamps?|times?|elapsed|unix|zeit|temps|tiempo|ts|t)"
    rf"(?:elapsed|utc|unix|epoch|sincestart|in)*(?:{TIME_UNIT_PATTERN})?"
    r"|epoch(?:[mun]?s|sec(?:ond)?s?|millis)|secs?|(?:milli|micro|nano)?seconds|ms|millis|micros"
)
_AMBIGUOUS_TIME_NAMES = ("ms", "ts", "th", "tmin", "temps", "tss", "thr")
_COUNTER_NAME = re.compile(
    r"unnamed\d+|level0|index|idx|epoch|(?:row|(?:sub)?frame|sample|packet|sequence|seq)s?"
    r"(?:no|nr|num|number|id|idx|index|count|counter)?|counter|time(?:in)?(?:frame|sample)s?"
)
_IDENTITY_NAME = re.compile(
    r"id|(?:subject|participant|user|person|patient|animal|session|trial|recording|experiment|"
    r"device|group|split|fold)(?:id|no|nr|number|name)?|sensorid"
)
_LABEL_NAME = re.compile(r"(?:label|annotation|behaviou?r)s?|groundtruth|ytrue|gt|target|truth")
# Measurements use these names too, so they denote labels only if the values are class indices.
_AMBIGUOUS_LABEL_NAME = re.compile(
    r"(?:true|target|sleep)?(?:class|activity|action|category|gesture|state|stage|phase|event|"
    r"posture|exercise|target|marker|outcome)(?:e?s|id|code|type|no|num|number|index|idx)?"
    r"|.*(?:label|annotation|groundtruth|ytrue|behaviou?r).*"
)
_MAX_CLASS_COUNT = 50


def _normalise_unit(text: str) -> str:
    unit = unicodedata.normalize("NFKC", text).casefold()
    for pattern, replacement in _UNIT_REPLACEMENTS:
        unit = re.sub(pattern, replacement, unit)
    return unit


def is_supported_unit(text: str) -> bool:
    unit = _normalise_unit(text)
    return any(unit in scales for scales in _UNIT_SCALES)


def split_unit(name: str) -> tuple[str, str]:
    """Split a column name into its base name and a trailing supported unit in brackets, if any.

    >>> split_unit("acc_x [m/s^2]"), split_unit("force (left)")
    (('acc_x', 'm/s^2'), ('force (left)', ''))
    """
    match = _BRACKETED_UNIT.fullmatch(name)
    return (match[1], match[2]) if match and is_supported_unit(match[2]) else (name, "")


def get_declared_unit(table: Table, column: int) -> str:
    """Return a column's unit from the row of units or from its name; empty if there is none."""
    return table.get_unit(column) or split_unit(table.header[column])[1]


def get_conversion_factor(source_unit: str, target_unit: str) -> float | None:
    """Return the factor from ``source_unit`` to ``target_unit``, or None if none is known.

    >>> get_conversion_factor("g", "m/s2"), get_conversion_factor("counts", "g")
    (9.80665, None)
    """
    source, target = _normalise_unit(source_unit), _normalise_unit(target_unit)
    factors = (s[source] / s[target] for s in _UNIT_SCALES if source in s and target in s)
    return 1.0 if source == target else next(factors, None)


def is_counter_name(name: str) -> bool:
    return bool(_COUNTER_NAME.fullmatch(normalise_column_name(name)))


def find_time_columns(table: Table) -> list[int]:
    return [column for column in range(len(table.header)) if _is_time_column(table, column)]


def contains_clock_or_date(table: Table, column: int) -> bool:
    if (kind := table.get_column(column).dtype.kind) != "O":
        return kind in "mM"
    return table.matches_majority(column, lambda cell: is_clock(cell) or is_date(cell))


def _is_time_column(table: Table, column: int) -> bool:
    if contains_clock_or_date(table, column):
        return True
    key = table.keys[column]
    has_time_name = bool(_TIME_NAME.fullmatch(key))
    # These names may denote temperatures, and "reaction time" is a measurement, so check the
    # values.
    is_ambiguous = table.header[column] == "T" or key in _AMBIGUOUS_TIME_NAMES
    is_ambiguous |= key == "t" and any("time" in other for other in table.keys)
    if has_time_name and not is_ambiguous:
        return bool(table.get_column(column).notna().any())
    has_time_word = re.search("time|clock", key) and not _COUNTER_NAME.fullmatch(key)
    is_candidate = (has_time_name or has_time_word) and table.is_numeric(column)
    return bool(
        is_candidate and (np.diff(table.parse_array(column)) > 0).sum() > 0.9 * (len(table) - 1)
    )


def select_channels(table: Table, excluded_columns: Collection[int]) -> tuple[list[int], list[str]]:
    """Return the feature columns, and notes on the unused ones outside ``excluded_columns``."""
    columns_by_reason = defaultdict(list)
    for column, name in enumerate(table.header):
        if column not in excluded_columns and (name or table.get_column(column).notna().any()):
            columns_by_reason[_get_exclusion_reason(table, column)].append(column)
    channels = columns_by_reason.pop(None, [])
    reasons = "; ".join(
        f"{format_names(map(table.get_column_name, columns))} ({reason})"
        for reason, columns in columns_by_reason.items()
    )
    if not channels:
        raise InputError(
            f"{table.source} has no column of measurements{reasons and ': it has only '}{reasons}. "
            "Add one, or name the columns to use with --channels."
        )
    notes = [f"Not used as features: {reasons}. --channels changes that."] if reasons else []
    if linear := [column for column in channels if _increases_linearly(table.parse_array(column))]:
        notes.append(
            "Used as features, though they increase at a constant rate: "
            f"{format_names(map(table.get_column_name, linear))}. Leave them out with --channels, "
            "or give --time-column."
        )
    return channels, notes


def _get_exclusion_reason(table: Table, column: int) -> str | None:
    key = table.keys[column]
    if table.get_column(column).isna().all():
        return "empty"
    if _is_time_column(table, column):
        return "times"
    if _LABEL_NAME.fullmatch(key):
        return "labels"
    if not table.is_numeric(column):
        return "text"
    if _IDENTITY_NAME.fullmatch(key):
        return "identifiers"
    if _AMBIGUOUS_LABEL_NAME.fullmatch(key) or (key == "y" and "x" not in "".join(table.keys)):
        values = np.unique(table.parse_array(column))
        if np.isfinite(values).sum() <= _MAX_CLASS_COUNT and not (values % 1 > 0).any():
            return "labels"
    is_first, is_unnamed = column == 0 and len(table.header) > 1, not key and any(table.header)
    is_index = is_unnamed and (is_first or (np.diff(table.parse_array(column)) > 0).all())
    is_linear = is_first and _increases_linearly(table.parse_array(column))
    return "counters" if _COUNTER_NAME.fullmatch(key) or is_index or is_linear else None


def _increases_linearly(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values)
    return len(values) >= 20 and bool(0 < steps.max() <= 1.5 * steps.min())
