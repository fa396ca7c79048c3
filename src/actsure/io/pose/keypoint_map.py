"""``--keypoint-map``: the model's name for each keypoint of the input."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from actsure.core.pose import Pose
from actsure.errors import InputError, format_names
from actsure.io.tables.sheets import read_sheets
from actsure.io.tables.table import normalise_column_name

_INPUT_HEADERS = ("input", "keypoint", "from", "source", "old", "file", "bodypart")
_MODEL_HEADERS = ("model", "to", "target", "new")


def read_keypoint_map(source: str | Path | Mapping[str, str]) -> dict[str, str]:
    """Read two columns: the input's name, then the model's, unless a header reverses them."""
    if isinstance(source, Mapping):
        return {str(name): str(model_name) for name, model_name in source.items()}
    cells = ([cell for cell in row if cell] for row in read_sheets(Path(source))[0].rows)
    rows = [row for row in cells if len(row) > 1]
    if not rows or any(len(row) > 2 for row in rows):
        raise InputError(
            f"{source} is not a keypoint map. Give a table with the two columns input and model, "
            "and a row for each keypoint."
        )
    first, second = (normalise_column_name(cell) for cell in rows[0])
    if second.startswith(_MODEL_HEADERS) and first.startswith(_INPUT_HEADERS):
        rows = rows[1:]
    elif first.startswith(_MODEL_HEADERS) and second.startswith(_INPUT_HEADERS):
        rows = [row[::-1] for row in rows[1:]]
    keypoint_map: dict[str, str] = {}
    for name, model_name in rows:
        if keypoint_map.setdefault(name, model_name) != model_name:
            raise InputError(
                f"{source} maps '{name}' to both '{keypoint_map[name]}' and '{model_name}'. "
                "Remove one row."
            )
    return keypoint_map


def rename_keypoints(
    pose: Pose, keypoint_map: Mapping[str, str], location: object, *, is_required: bool = True
) -> Pose:
    """Rename keypoints and landmarks. Those that ``keypoint_map`` lacks keep their names."""
    targets = {normalise_column_name(name): target for name, target in keypoint_map.items()}
    names = [*pose.parts, *pose.landmarks]
    keys = [normalise_column_name(name) for name in names]
    target_counts = Counter(normalise_column_name(targets[key]) for key in keys if key in targets)
    if not target_counts:
        has_targets = any(normalise_column_name(target) in keys for target in targets.values())
        if targets and is_required and not has_targets:
            raise InputError(
                f"--keypoint-map names none of the keypoints of {location}: {format_names(names)}. "
                "Put those in its column input, and the model's names in its column model."
            )
        return pose
    if duplicates := [target for target, count in target_counts.items() if count > 1]:
        raise InputError(
            f"--keypoint-map gives several keypoints of {location} the name '{duplicates[0]}'. "
            "Keep one of those rows."
        )
    renamed = [
        targets.get(key) or (f"{name} (not mapped)" if key in target_counts else name)
        for name, key in zip(names, keys, strict=True)
    ]
    part_count = len(pose.parts)
    return replace(pose, parts=tuple(renamed[:part_count]), landmarks=tuple(renamed[part_count:]))
