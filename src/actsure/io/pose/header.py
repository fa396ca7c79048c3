"""The keypoints in the header of a table with a column for each coordinate."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from actsure.errors import InputError
from actsure.io.pose.columns import unify_spellings
from actsure.io.pose.names import is_body_part
from actsure.io.sensor.columns import split_unit
from actsure.io.tables.table import normalise_column_name

type FieldColumns = dict[str, int]
"""One keypoint's column indices, keyed by ``x``, ``y``, ``z`` or the name of another field."""

LIKELIHOOD_FIELDS = (
    *("likelihood", "visibility", "confidence", "score", "probability", "conf", "prob", "vis"),
    *("presence", "p", "c", "v"),
)
_WORDS = "|".join(["x", "y", "z", "error", "ncams", *LIKELIHOOD_FIELDS[:-3]])
_SEPARATORS = " _.:/-"
_FIELD_LAST = re.compile(rf"(?P<name>.*?)(?P<field>{_WORDS}|(?<=[\W_\d])[pcv])", re.I)
_FIELD_FIRST = re.compile(rf"(?P<field>{_WORDS}|[pcv])(?P<name>[\W_\d].*)", re.I)
_POSITION_WORD = re.compile(r"(?<=.)[\W_](pos|position|coord)$", re.I)
_MAX_NAME_LENGTH = 200
_KEYPOINT_COLUMN = re.compile(
    r"(node|keypoint|landmark|bodypart|part|joint|marker)s?(name|id|index|idx)?"
)
_INDIVIDUAL_WORDS = "mouse|rat|fly|fish|animal|person|individual|subject|track|inst|m|p"
# Ways to write an individual and a keypoint in one name, and the fewest keypoints that prove it.
_INDIVIDUAL_PATTERNS = (
    (r"(?P<individual>[^:]+):(?P<part>.+)", 1),
    (r"(?P<individual>(?!(l|r|left|right)\.)[^.]+)\.(?P<part>.+)", 2),
    (
        rf"(?P<individual>({_INDIVIDUAL_WORDS})_?\d+|resident|intruder|(fe)?male)[\W_](?P<part>.+)",
        1,
    ),
    (r"(?P<part>.+)_(?P<individual>\d)", 4),
)


@dataclass(frozen=True)
class PoseHeader:
    """The keypoints that have both x and y.

    Attributes
    ----------
    keypoint_column
        In a table with a row for each point, the column that names it. The only key of
        ``keypoints`` is then the empty string.
    """

    keypoints: dict[str, FieldColumns]
    keypoint_column: int | None = None
    duplicate_name: str | None = None

    @property
    def is_3d(self) -> bool:
        return any("z" in fields for fields in self.keypoints.values())

    @property
    def fields(self) -> set[str]:
        return {field for fields in self.keypoints.values() for field in fields}

    @property
    def columns(self) -> list[int]:
        return [column for fields in self.keypoints.values() for column in fields.values()]

    def validate(self, location: object) -> None:
        if self.duplicate_name:
            raise InputError(f"{location} has two columns '{self.duplicate_name}'. Remove one.")
        flat_names = [name for name, fields in self.keypoints.items() if "z" not in fields]
        if self.is_3d and flat_names:
            raise InputError(
                f"{location} has 3D keypoints, but no z column for '{flat_names[0]}'. Add it, or "
                "remove that keypoint."
            )


def parse_pose_header(names: Sequence[str]) -> PoseHeader | None:
    """Find columns such as ``nose_x``, ``nose.x``, ``NoseX``, ``x_nose`` or ``x0``.

    >>> parse_pose_header(["index", "Nose X (mm)", "nose_y", "nose_conf"]).keypoints
    {'Nose': {'x': 1, 'y': 2, 'conf': 3}}
    """
    headers = [_match_columns(names, pattern) for pattern in (_FIELD_LAST, _FIELD_FIRST)]
    header = max(headers, key=lambda header: len(header.keypoints))
    if list(header.keypoints) == [""]:
        keys = [normalise_column_name(name) for name in names]
        columns = [column for column, key in enumerate(keys) if _KEYPOINT_COLUMN.fullmatch(key)]
        columns.sort(key=lambda column: not keys[column].endswith("name"))
        return PoseHeader(header.keypoints, columns[0] if columns else None, header.duplicate_name)
    return header if header.keypoints else None


def _match_columns(names: Sequence[str], pattern: re.Pattern[str]) -> PoseHeader:
    keypoints: dict[str, FieldColumns] = {}
    texts = (split_unit(text)[0] if len(text) <= _MAX_NAME_LENGTH else "" for text in names)
    matches = {i: match for i, text in enumerate(texts) if (match := pattern.fullmatch(text))}
    parts = [_POSITION_WORD.sub("", match["name"].strip(_SEPARATORS)) for match in matches.values()]
    duplicate_name = None
    for part, (column, match) in zip(unify_spellings(parts), matches.items(), strict=True):
        if keypoints.setdefault(part, {}).setdefault(match["field"].lower(), column) != column:
            duplicate_name = names[column]
    complete = {name: fields for name, fields in keypoints.items() if {"x", "y"} <= fields.keys()}
    return PoseHeader(complete, duplicate_name=duplicate_name)


def split_individuals(names: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return the index of each individual's keypoints, if all individuals have the same ones.

    >>> split_individuals(["S1:HEEL", "S2:HEEL"]), split_individuals(["left_hip", "right_hip"])
    ({'S1': {'HEEL': 0}, 'S2': {'HEEL': 1}}, {'': {'left_hip': 0, 'right_hip': 1}})
    """
    for pattern, min_part_count in _INDIVIDUAL_PATTERNS:
        individuals: dict[str, dict[str, int]] = {}
        for index, name in enumerate(names):
            if match := re.fullmatch(pattern, name, re.I):
                individuals.setdefault(match["individual"], {})[match["part"]] = index
        part_sets = {frozenset(parts) for parts in individuals.values()}
        if (
            len(part_sets) == 1
            and sum(map(len, individuals.values())) == len(names)
            and len(*part_sets) >= min_part_count
            and not any(map(is_body_part, individuals))
        ):
            return individuals
    return {"": {name: index for index, name in enumerate(names)}}
