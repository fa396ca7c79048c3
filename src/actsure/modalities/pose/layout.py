"""The layout of animals, keypoints and landmarks that a pose recipe stores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from actsure.core.features import FeatureRecipe
from actsure.core.pose import Pose, SignedAxis
from actsure.errors import InputError
from actsure.io.pose.names import (
    FRONT_PATTERNS,
    MINOR_PATTERN,
    REAR_PATTERNS,
    find_keypoint,
    find_lateral_pairs,
    is_body_part,
)
from actsure.io.tables.table import normalise_column_name
from actsure.modalities.matching import get_recipe_details
from actsure.modalities.pose.individuals import get_animal_names
from actsure.modalities.pose.kinematics import (
    MIN_LIKELIHOOD,
    Skeleton,
    compute_finite_mean,
    has_body_length,
)
from actsure.storage.schema import Key, Schema

_RECIPE_VERSION = 2
_VERSION_1_KEYS = {"animals", "parts", "landmarks", "front", "rear", "unit_length"}
_MAX_DISTANCE_KEYPOINTS = 6
_MAX_DETAILED_KEYPOINTS = 40
_MAX_SAMPLED_ROWS = 3000
# A keypoint is stationary if its range is under this fraction of the largest keypoint's range.
_MAX_STATIONARY_RANGE = 0.1


@dataclass(frozen=True)
class Layout:
    """The names of the animals, keypoints and landmarks that a model's channels describe.

    Attributes
    ----------
    unit_length, metres_per_unit
        For poses without a measurable body length: the unit of length in the training files'
        coordinates, and the unit that those files declare.
    stationary
        Keypoints that the tracker assigns to an animal, but that are landmarks.
    vertical_axis, is_side_view
        The axis that points up in the training files, and whether those are 2D.
    lateral_pairs
        The (left, right) keypoints that give the heading of an upright body.
    detailed_parts
        The keypoints that have their own channels, if not all do.
    keypoint_map
        The map that the training files were read with.
    time_column, time_unit
        The training files' time column and its unit, if an option named either.
    """

    animals: list[str]
    parts: list[str]
    landmarks: list[str]
    front: str
    rear: str
    unit_length: float | None = None
    metres_per_unit: float | None = None
    stationary: list[str] | None = None
    vertical_axis: SignedAxis | None = None
    is_side_view: bool | None = None
    lateral_pairs: list[list[str]] | None = None
    detailed_parts: list[str] | None = None
    keypoint_map: dict[str, str] | None = None
    time_column: str | None = None
    time_unit: str | None = None

    @classmethod
    def from_pose(
        cls,
        pose: Pose,
        fps: float,
        stationary: Sequence[str] = (),
        vertical_axis: SignedAxis | None = None,
    ) -> Layout:
        """Describe a pose whose z points up. Ends without a known name are the first and last."""
        names = [part for part in pose.parts if part not in stationary]
        front = find_keypoint(names, FRONT_PATTERNS)
        rear = find_keypoint([part for part in names if part != front], REAR_PATTERNS)
        front = front or next((part for part in names if part != rear), names[0])
        rear = rear or next((part for part in names[::-1] if part != front), front)
        parts = sorted(names, key=normalise_column_name)
        coordinates = sample_coordinates(pose)[:, [pose.parts.index(part) for part in parts]]
        points = coordinates[..., 0] + 1j * coordinates[..., 1]
        layout = cls(
            get_animal_names(pose, fps),
            parts,
            sorted(pose.landmarks, key=normalise_column_name),
            front,
            rear,
            stationary=sorted(stationary, key=normalise_column_name) or None,
            vertical_axis=vertical_axis,
            detailed_parts=_select_detailed_parts(parts),
        )
        if not has_body_length(points, coordinates[..., 2] if pose.is_3d else None):
            return replace(layout, unit_length=1.0, metres_per_unit=pose.metres_per_unit)
        if pose.is_3d and points.imag[np.isfinite(points)].any():
            return replace(layout, lateral_pairs=_select_lateral_pairs(layout, coordinates))
        return layout

    @classmethod
    def from_recipe(cls, recipe: FeatureRecipe, location: object) -> Layout:
        version = 1 if recipe.details.get("version") == 1 else _RECIPE_VERSION
        details = get_recipe_details(recipe, "pose", version, location)
        try:
            layout = _LAYOUT_SCHEMA.decode(details)
            _ = layout.skeleton  # Fails if a role names an unknown keypoint.
        except ValueError as error:
            raise InputError(
                f"{location}: the model's pose recipe is damaged ({error}). Copy the model again."
            ) from error
        return layout

    @property
    def recipe(self) -> FeatureRecipe:
        """The recipe in the lowest version that expresses it, so that equal features are equal."""
        details = {
            name: value for name, value in _LAYOUT_SCHEMA.encode(self).items() if value is not None
        }
        version = 1 if details.keys() <= _VERSION_1_KEYS else _RECIPE_VERSION
        return FeatureRecipe("pose", {"version": version, **details})

    @property
    def skeleton(self) -> Skeleton:
        get_index = self.parts.index
        ends = [get_index(self.front), get_index(self.rear)]
        detailed = [get_index(part) for part in self.detailed_parts or self.parts]
        others = [part for part in detailed if part not in ends]
        if self.vertical_axis:
            others = [i for i in others if not _is_minor(self.parts[i])] or others
        distance_keypoints = sorted({*ends, *_select_evenly(others, _MAX_DISTANCE_KEYPOINTS - 2)})
        pairs = self.lateral_pairs or []
        left, right = [get_index(a) for a, _ in pairs], [get_index(b) for _, b in pairs]
        return Skeleton(self.parts, ends[0], ends[1], distance_keypoints, detailed, left, right)


_LAYOUT_SCHEMA = Schema(
    Layout,
    animals="animals",
    parts="parts",
    landmarks="landmarks",
    front="front",
    rear="rear",
    unit_length=Key("unit_length", default=None),
    metres_per_unit=Key("metres_per_unit", default=None),
    stationary=Key("stationary", default=None),
    vertical_axis=Key("vertical_axis", default=None),
    is_side_view=Key("is_side_view", default=None),
    lateral_pairs=Key("lateral_pairs", default=None),
    detailed_parts=Key("detailed_parts", default=None),
    keypoint_map=Key("keypoint_map", default=None),
    time_column=Key("time_column", default=None),
    time_unit=Key("time_unit", default=None),
)


def find_stationary_keypoints(pose: Pose, other_poses: Iterable[Pose] = ()) -> list[str]:
    """Return the keypoints that move in none of the poses, except those named as body parts.

    ``other_poses`` are consumed only if ``pose`` has a candidate, as its animal may be asleep.
    """
    candidates = [part for part in pose.parts if not is_body_part(part)]
    if not candidates:
        return []
    ranges, extent = _measure_ranges(pose)
    if not any(ranges[part] < extent / 4 for part in candidates):
        return []
    for other_pose in other_poses:
        other_ranges = _measure_ranges(other_pose)[0]
        ranges = {part: np.fmax(ranges[part], other_ranges.get(part, np.nan)) for part in ranges}
    max_range = _MAX_STATIONARY_RANGE * np.fmax.reduce(list(ranges.values()))
    return [part for part in candidates if ranges[part] < max_range]


def _measure_ranges(pose: Pose) -> tuple[dict[str, float], float]:
    """Return each keypoint's range of movement, and the radius of all keypoints' positions."""
    coordinates = sample_coordinates(pose)
    ranges, positions = dict.fromkeys(pose.parts, np.nan), []
    for index, part in enumerate(pose.parts):
        values = coordinates[:, index]
        if len(visible := values[np.isfinite(values[:, 0])]):
            positions.append(np.median(visible, axis=0))
            ranges[part] = float(np.quantile(np.linalg.norm(visible - positions[-1], axis=1), 0.9))
    return ranges, float(np.linalg.norm(np.std(positions, axis=0))) if positions else 0.0


def sample_coordinates(pose: Pose) -> NDArray[np.float64]:
    """Return rows of all tracklets, shape (row, keypoint, axis), NaN where likelihood is low."""
    step = sum(len(tracklet.frames) for tracklet in pose.tracklets) // _MAX_SAMPLED_ROWS + 1
    samples = [tracklet.select_rows(slice(None, None, step)) for tracklet in pose.tracklets]
    return np.concatenate(
        [
            np.where(s.likelihood[..., None] >= MIN_LIKELIHOOD, s.coordinates, np.nan)
            for s in samples
        ]
    )


def _select_lateral_pairs(
    layout: Layout, coordinates: NDArray[np.float64]
) -> list[list[str]] | None:
    """Return the named pairs; without any, the widest pair if the body is upright."""
    if pairs := find_lateral_pairs(layout.parts):
        return [list(pair) for pair in pairs]
    skeleton = layout.skeleton
    axis = np.abs(coordinates[:, skeleton.front] - coordinates[:, skeleton.rear])
    if 2 * (axis[:, 2] > np.hypot(axis[:, 0], axis[:, 1])).sum() <= np.isfinite(axis[:, 2]).sum():
        return None
    names = [layout.parts[index] for index in skeleton.detailed_keypoints]
    points = coordinates[:, skeleton.detailed_keypoints, :2] @ np.array([1, 1j])
    distances = np.abs(points[:, :, None] - points[:, None])
    mean = compute_finite_mean(distances, axis=0)
    # Subtracting the variation prefers the shoulders to the hands.
    widths = np.nan_to_num(mean - 2 * compute_finite_mean(np.abs(distances - mean), axis=0))
    return [[names[index] for index in sorted(divmod(int(widths.argmax()), len(names)))]]


def _select_detailed_parts(parts: list[str]) -> list[str] | None:
    """Limit the channel count. Keypoints of the face and fingers are the first to be left out."""
    if len(parts) <= _MAX_DETAILED_KEYPOINTS:
        return None
    major = _select_evenly([p for p in parts if not _is_minor(p)], _MAX_DETAILED_KEYPOINTS)
    minor = _select_evenly([p for p in parts if _is_minor(p)], _MAX_DETAILED_KEYPOINTS - len(major))
    return sorted([*major, *minor], key=normalise_column_name)


def _is_minor(part: str) -> bool:
    return bool(MINOR_PATTERN.search(normalise_column_name(part)))


def _select_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    positions = np.linspace(0, len(items) - 1, min(len(items), max_count)).round()
    return [items[int(position)] for position in positions]
