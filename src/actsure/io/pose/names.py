"""What a keypoint's name says about it: whether it is on a body, and at which end or side."""

import re
from collections.abc import Sequence

from actsure.io.tables.table import normalise_column_name

# Patterns for the two ends of a body, in order of preference.
FRONT_PATTERNS = ("nose|snout|beak|rostrum", "head|face|mouth", "neck")
REAR_PATTERNS = (
    "tail(base|root|start)|(base|root)(of)?tail|^tti$",
    "^tail[01]?$",
    "abdomen|pelvis|rump|sacrum|midhip|^hips?$",
    "anus|spinebase|hipcent|waist|^sacr$",
    "hip|[lr][ap]si$",
)
FOOT_PATTERN = re.compile("foot|feet|ankle|heel|toe|paw|hoof|knee|[lr](ank|hee|kne)$")
MINOR_PATTERN = re.compile(
    r"face|eye|^ear|^(l|r|left|right)ear$|mouth|lip|finger|thumb|pinky|hand\D*\d"
)
_BODY_PATTERN = re.compile(
    "|".join([*FRONT_PATTERNS, *REAR_PATTERNS, FOOT_PATTERN.pattern, MINOR_PATTERN.pattern])
    + "|tail|body|spine|chest|thora|trunk|torso|shoulder|elbow|wrist|hand|thigh|shank|shin|limb"
    + "|leg|(fore|upper|^l|^r|left|right)arm|wing|jaw|tongue|whisker|antenna|femur|tibia|tars"
    + "|centroid|[lr](sho|elb|wr[ab]|fhd|bhd|thi|tib|fin)$"
)
# Objects whose names contain a body part's.
_OBJECT_PATTERN = re.compile("surface|handle|clip|chip|swing|overhead")
_SIDE_PATTERN = re.compile(r"left|^l|l$")


def is_body_part(name: str) -> bool:
    return bool(_BODY_PATTERN.search(_OBJECT_PATTERN.sub("", normalise_column_name(name))))


def find_keypoint(names: Sequence[str], patterns: Sequence[str]) -> str | None:
    """Return the shortest name that matches the first of ``patterns`` that any name matches."""
    for pattern in patterns:
        if matches := [name for name in names if re.search(pattern, normalise_column_name(name))]:
            return min(matches, key=lambda name: (len(key := normalise_column_name(name)), key))
    return None


def find_lateral_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (left, right) pairs of names.

    >>> find_lateral_pairs(["LHip", "RHip", "nose", "ear_left", "ear_right", "tail"])
    [('LHip', 'RHip'), ('ear_left', 'ear_right')]
    """
    names_by_key = {normalise_column_name(name): name for name in names}
    pairs = []
    for key, name in names_by_key.items():
        mirrored_keys = (
            key[: side.start()] + ("right" if side[0] == "left" else "r") + key[side.end() :]
            for side in _SIDE_PATTERN.finditer(key)
        )
        if mirrored := next((key for key in mirrored_keys if key in names_by_key), None):
            pairs.append((name, names_by_key[mirrored]))
    return pairs
