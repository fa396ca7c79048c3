"""The vertical axis of a pose, and the signals of a body whose keypoints have heights."""

from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from actsure.core.options import ReadOptions
from actsure.core.pose import Pose, SignedAxis, Tracklet
from actsure.errors import Decision, InputError
from actsure.io.pose.names import (
    FOOT_PATTERN,
    FRONT_PATTERNS,
    find_keypoint,
    is_body_part,
)
from actsure.io.tables.table import normalise_column_name
from actsure.modalities.pose.kinematics import (
    Animal,
    Signals,
    Skeleton,
    Values,
    compress_length,
    compress_rate,
    compute_derivative,
    compute_finite_mean,
    measure_distance,
)
from actsure.modalities.pose.layout import Layout, sample_coordinates

# The floor is this quantile of the lowest keypoint's height, which excludes tracking outliers.
_FLOOR_QUANTILE = 0.05
# Evidence of a floor: the body is on one side of the feet in this fraction of the frames, and
# the feet travel this many times further along the floor than across it.
_MIN_UPRIGHT_FRACTION, _MIN_TRAVEL_RATIO = 0.95, 4
_MIN_UPRIGHT_COSINE = 0.9
_MIN_EVIDENCE_ROWS = 50


class MissingVerticalAxisError(InputError):
    """A 3D file does not state its vertical axis, and ``--vertical-axis`` was not given."""


def resolve_vertical_axis(
    pose: Pose, options: ReadOptions, layout: Layout | None, location: object
) -> tuple[SignedAxis | None, Decision]:
    """Return the axis that points up, or None for a 2D pose that is seen from above."""
    requested_axis = options.vertical_axis
    if layout:
        _check_dimensions(pose, requested_axis, layout, location)
    training_axis = layout.vertical_axis if layout else None
    declared_axis = pose.vertical_axis if training_axis or not layout else None
    axis: str | None = requested_axis or declared_axis or training_axis
    evidence = (
        "--vertical-axis" if requested_axis else "the format" if declared_axis else "training"
    )
    inferred_axis = None if requested_axis or declared_axis else _infer_vertical_axis(pose)
    if inferred_axis and training_axis and inferred_axis[-1] != training_axis[-1]:
        raise InputError(
            f"{location}: the feet stay level in {inferred_axis[-1]}, but the vertical axis of the "
            f"training files is {training_axis[-1]}. Give this file's --vertical-axis."
        )
    if inferred_axis and not training_axis:
        axis, evidence = inferred_axis, "the feet travel on a level floor, with the body above them"
    if axis is None and pose.is_3d:
        # Naming the directory gives one message for all its files.
        scope = f" in {location.absolute().parent}" if isinstance(location, Path) else ""
        raise MissingVerticalAxisError(
            f"The 3D poses{scope} do not state which axis is vertical. Give --vertical-axis x, y "
            "or z. If they are tables of sensor channels, name those with --channels."
        )
    if axis is None or (axis[-1] == "z" and not pose.is_3d):
        evidence = "the pose is 2D; for a side view, train with --vertical-axis y"
        return None, Decision(str(location), "vertical axis", "none, seen from above", evidence)
    if len(axis) == 1:
        signed_axes = [
            signed for signed in (declared_axis, training_axis) if signed and axis in signed
        ]
        sign, sign_evidence = _infer_sign(pose, axis)
        axis = signed_axes[0] if signed_axes else sign + axis
        evidence += "" if signed_axes else f"; the sign {sign_evidence}"
    return cast("SignedAxis", axis), Decision(str(location), "vertical axis", axis, evidence)


def _check_dimensions(
    pose: Pose, requested_axis: str | None, layout: Layout, location: object
) -> None:
    is_3d = bool(layout.vertical_axis) and not layout.is_side_view
    if pose.is_3d != is_3d:
        raise InputError(
            f"{location} has {2 + pose.is_3d}D keypoints, but the training files have "
            f"{2 + is_3d}D keypoints. Give {2 + is_3d}D poses, or train on files like this one."
        )
    if requested_axis and not is_3d and ("z" in requested_axis) == bool(layout.is_side_view):
        raise InputError(
            f"--vertical-axis is {requested_axis}, but the training files were read as seen from "
            f"{'the side' if layout.is_side_view else 'above'}. Leave it out, or train with it."
        )


def _find_feet(pose: Pose) -> NDArray[np.bool_]:
    return np.array([bool(FOOT_PATTERN.search(normalise_column_name(p))) for p in pose.parts])


def _infer_vertical_axis(pose: Pose) -> str | None:
    """Return the only signed axis that is normal to a floor on which named feet travel.

    Posture alone is no evidence, because a person may lie down throughout.
    """
    foot_mask = _find_feet(pose)
    body_mask = np.array(list(map(is_body_part, pose.parts))) & ~foot_mask
    if not (pose.is_3d and foot_mask.any() and body_mask.any()):
        return None
    coordinates = sample_coordinates(pose)
    feet, body = (compute_finite_mean(coordinates[:, mask], 1) for mask in (foot_mask, body_mask))
    visible_mask = np.isfinite(body - feet).all(1)
    feet, offsets = feet[visible_mask], (body - feet)[visible_mask]
    if len(feet) < _MIN_EVIDENCE_ROWS:
        return None
    ranges = np.ptp(np.quantile(feet, [0.05, 0.95], axis=0), axis=0)
    body_size = np.median(np.linalg.norm(offsets, axis=1))
    candidates = []
    for index, rise in enumerate(np.median(offsets, axis=0)):
        # An upright body may walk along one line; any other must travel in both directions.
        is_upright = abs(rise) > _MIN_UPRIGHT_COSINE * body_size
        travel = np.sort(np.delete(ranges, index))[int(is_upright)]
        is_one_sided = (offsets[:, index] * rise > 0).mean() >= _MIN_UPRIGHT_FRACTION
        if is_one_sided and travel > max(_MIN_TRAVEL_RATIO * ranges[index], 2 * body_size):
            candidates.append(("+" if rise > 0 else "-") + "xyz"[index])
    return candidates[0] if len(candidates) == 1 else None


def _infer_sign(pose: Pose, axis: str) -> tuple[str, str]:
    """Return the sign and its evidence. Up is from the feet to the head, if those have names."""
    head = find_keypoint(pose.parts, FRONT_PATTERNS)
    foot_mask = _find_feet(pose)
    longest = max(pose.tracklets, key=lambda tracklet: len(tracklet.frames))
    if head and foot_mask.any():
        values = longest.coordinates[..., "xyz".index(axis)]
        rise = values[:, pose.parts.index(head)] - compute_finite_mean(values[:, foot_mask], 1)
        above_count, below_count = (rise > 0).sum(), (rise < 0).sum()
        if max(above_count, below_count) > 4 * min(above_count, below_count):
            return "+" if above_count > below_count else "-", f"puts {head} above the feet"
    return ("+", "is as given") if pose.is_3d else ("-", "is that of an image")


def orient_pose(pose: Pose, vertical_axis: str | None) -> Pose:
    """Rotate ``pose`` so that z points up. A 2D side view gets heights, and no depth."""
    if vertical_axis is None or vertical_axis == "+z":
        return pose
    return pose.map_tracklets(partial(_orient_tracklet, vertical_axis=vertical_axis))


def _orient_tracklet(tracklet: Tracklet, vertical_axis: str) -> Tracklet:
    sign, axis = float(f"{vertical_axis[0]}1"), "xyz".index(vertical_axis[1])
    coordinates = np.moveaxis(tracklet.coordinates, -1, 0)
    if tracklet.z is None:
        points = coordinates[1 - axis].astype(np.complex128)
    else:  # A cyclic permutation and two sign changes keep the handedness.
        points = coordinates[(axis + 1) % 3] + 1j * sign * coordinates[(axis + 2) % 3]
    return replace(tracklet, points=points, z=sign * coordinates[axis])


def estimate_floor(heights: Values) -> float:
    """Return the floor's height, so that features do not depend on the coordinates' origin."""
    return float(np.nanquantile(np.fmin.reduce(heights, axis=1), _FLOOR_QUANTILE))


def describe_heights(
    animal: Animal, skeleton: Skeleton, fps: float, *, is_side_view: bool
) -> Signals:
    """Yield the heights of the body and its keypoints, and their movement in space."""
    if animal.heights is None:
        return
    height = compute_finite_mean(animal.heights, axis=1)
    vertical_velocities = compute_derivative(animal.heights, fps)
    yield "height", height
    yield "vertical velocity", compress_rate(compute_finite_mean(vertical_velocities, axis=1))
    if len(skeleton.parts) < 2:
        return
    lowest = np.fmin.reduce(animal.heights, axis=1)
    yield "lowest height", lowest
    yield "vertical extent", np.fmax.reduce(animal.heights, axis=1) - lowest
    for keypoint in skeleton.detailed_keypoints:
        name = skeleton.parts[keypoint]
        above = animal.heights[:, keypoint] - height
        yield f"{name} above", above
        yield f"{name} vertical velocity", compress_rate(vertical_velocities[:, keypoint])
        offset = animal.points[:, keypoint] - animal.centre
        # Movement relative to the body separates a limb's action from travel.
        velocity = compute_derivative(offset, fps)
        relative_speed = np.hypot(np.abs(velocity), compute_derivative(above, fps))
        yield f"{name} relative speed", compress_rate(relative_speed)
        extension = compute_derivative(np.hypot(np.abs(offset), above), fps)
        yield f"{name} extension", compress_rate(extension)
        if not is_side_view:
            egocentric = compute_derivative(offset * animal.heading.conj(), fps)
            yield f"{name} forward velocity", compress_rate(egocentric.real)
            yield f"{name} sideways velocity", compress_rate(egocentric.imag)
    for first, second in combinations(skeleton.distance_keypoints, 2):
        rise = animal.heights[:, first] - animal.heights[:, second]
        distance = measure_distance(animal, first, animal, second)
        name = f"{skeleton.parts[first]} to {skeleton.parts[second]} slope"
        yield name, rise / np.where(distance > 0, distance, np.nan)


def describe_side_view(animal: Animal, skeleton: Skeleton, fps: float) -> Signals:
    """Yield a posture seen from the side. It has no heading, and mirroring it changes nothing."""
    if len(skeleton.parts) < 2:
        return
    for keypoint in skeleton.detailed_keypoints:
        name, point = skeleton.parts[keypoint], animal.points[:, keypoint]
        yield f"{name} likelihood", animal.likelihood[:, keypoint]
        yield f"{name} offset", np.arcsinh(np.abs(point - animal.centre))
        yield f"{name} speed", compress_rate(np.abs(compute_derivative(point, fps)))
    for first, second in combinations(skeleton.distance_keypoints, 2):
        distance = measure_distance(animal, first, animal, second)
        yield f"{skeleton.parts[first]} to {skeleton.parts[second]}", compress_length(distance)
