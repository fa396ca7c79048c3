"""Pose features: each animal's signals, frame by frame, under a layout."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from actsure.core.features import FeatureRecipe, Features
from actsure.core.options import ReadOptions
from actsure.core.pose import Pose, Tracklet, check_size
from actsure.errors import Decision, InputError, format_names
from actsure.io.pose.keypoint_map import read_keypoint_map, rename_keypoints
from actsure.io.pose.reader import read_pose
from actsure.modalities.frame_rate import DeclaredRate
from actsure.modalities.matching import match_names
from actsure.modalities.pose import kinematics, vertical
from actsure.modalities.pose.individuals import match_animals
from actsure.modalities.pose.kinematics import (
    MIN_LIKELIHOOD,
    Animal,
    Points,
    Signals,
    Values,
    estimate_mean_shape,
    has_body_length,
    measure_body_length,
)
from actsure.modalities.pose.layout import Layout, find_stationary_keypoints
from actsure.modalities.pose.timing import regularise_frames

# Runs of up to this many skipped frames are interpolated, so that they do not split a segment.
_MAX_INTERPOLATED_FRAMES = 2
_MIN_TRACKED_FRACTION = 0.6
# Larger groups get only each animal's movement, and the largest only statistics over all animals.
MAX_DETAILED_ANIMALS = 3
MAX_SEPARATE_ANIMALS = 16
# A side view has no heading to measure these from.
_HEADING_SIGNALS = {"forward speed", "sideways speed", "turn", "turn speed"}


def extract_pose_features(
    source: Path | pd.DataFrame,
    *,
    fps: float | None,
    recipe: FeatureRecipe | None = None,
    declared_rates: Sequence[DeclaredRate] = (),
    options: ReadOptions | None = None,
    other_paths: Sequence[Path] = (),
) -> Features:
    """Describe the animals or people of a pose file, frame by frame.

    Parameters
    ----------
    fps
        The frame rate, for a file that states none.
    recipe
        That of the training files. Animals and keypoints are matched to it by name.
    declared_rates
        Those of the video and metadata beside the file.
    options
        The vertical axis, the keypoint map, and how to read a table's times.
    other_paths
        Further training files, in which a keypoint must also be stationary to be a landmark.
    """
    options = replace(options or ReadOptions(), fps=fps)
    location = source if isinstance(source, Path) else "The data frame"
    layout = None if recipe is None else Layout.from_recipe(recipe, location)
    pose, fps, time_offset = regularise_frames(
        _read_with_layout(source, options, layout), fps, declared_rates, location
    )
    keypoint_map = read_keypoint_map(options.keypoint_map) if options.keypoint_map else None
    if layout and not keypoint_map and not set(layout.parts) <= set(pose.parts):
        pose = rename_keypoints(pose, layout.keypoint_map or {}, location, is_required=False)
    pose = rename_keypoints(pose, keypoint_map or {}, location)

    axis, axis_decision = vertical.resolve_vertical_axis(pose, options, layout, location)
    is_side_view = bool(axis) and not pose.is_3d
    pose = vertical.orient_pose(pose, axis)
    if layout is None:
        other_poses = _read_other_poses(other_paths, options, keypoint_map or {})
        layout = replace(
            Layout.from_pose(pose, fps, find_stationary_keypoints(pose, other_poses), axis),
            is_side_view=is_side_view or None,
            keypoint_map=keypoint_map,
        )
        if options.time_column or options.sensor_time_unit:
            time_column = next(
                (d.value for d in pose.decisions if d.subject == "time column"), None
            )
            layout = replace(layout, time_column=time_column, time_unit=options.sensor_time_unit)
    features = describe_pose(pose, layout, fps, location)
    decisions = [*pose.decisions, axis_decision]
    if layout.stationary:
        evidence = "they do not move in the training files"
        names = format_names(layout.stationary)
        decisions.append(Decision(str(location), "landmarks", names, evidence))
    return replace(
        features,
        start=features.start + time_offset,
        epoch=pose.epoch,
        time_zone=pose.time_zone,
        decisions=tuple(decisions),
    )


def _read_with_layout(
    source: Path | pd.DataFrame, options: ReadOptions, layout: Layout | None
) -> Pose:
    """Use the training files' time column and unit, unless the file lacks or contradicts them."""
    if layout and layout.time_column and not options.time_column:
        unit = options.sensor_time_unit or layout.time_unit
        with suppress(InputError):
            return read_pose(
                source, replace(options, time_column=layout.time_column, sensor_time_unit=unit)
            )
    return read_pose(source, options)


def _read_other_poses(
    paths: Sequence[Path], options: ReadOptions, keypoint_map: Mapping[str, str]
) -> Iterator[Pose]:
    for path in paths:
        with suppress(InputError):  # Extracting that file reports it.
            yield rename_keypoints(read_pose(path, options), keypoint_map, path)


def describe_pose(pose: Pose, layout: Layout, fps: float, location: object) -> Features:
    """Return the features of a pose that has regular frames, and whose z points up."""
    stationary = layout.stationary or []
    indices, part_notes = _match_keypoints([*layout.parts, *stationary], pose.parts, location)
    parts, stationary_indices = indices[: len(layout.parts)], indices[len(layout.parts) :]
    landmarks, landmark_notes = match_names(layout.landmarks, pose.landmarks, "landmark", location)
    tracklets, animal_notes = match_animals(pose, layout.animals, location)
    check_size(len(pose.span) * (len(tracklets) * len(indices) + len(landmarks)), location)
    interpolated, skipped = _classify_skipped_frames(pose, fps, location)
    expanded = [_expand_to_frames(t.select_keypoints(parts), pose.span) for t in tracklets]
    for tracklet in expanded:
        for values in (tracklet.points, tracklet.likelihood, tracklet.z):
            if values is not None:
                _interpolate_frames(values, interpolated)
    undetected_notes = _describe_undetected(layout, [tracklet.points for tracklet in expanded])
    animals, scale, floor = _build_animals(expanded, layout, pose.metres_per_unit, fps, location)
    del expanded  # Lowers the peak memory.

    scenes = [pose.scene.select_keypoints(landmarks)] if pose.scene else []
    scenes += [
        max((t.select_keypoints([index]) for t in tracklets), key=lambda t: t.likelihood.sum())
        for index in stationary_indices
    ]
    scenes = [_expand_to_frames(scene, pose.span) for scene in scenes]
    # An occluded landmark has not moved.
    positions = [_interpolate_gaps(p / scale, np.nan) for s in scenes for p in s.points.T]
    heights = [
        _interpolate_gaps((z - floor) / scale, np.nan)
        for scene in scenes
        if scene.z is not None
        for z in scene.z.T
    ]

    columns = _compute_channels(animals, layout, positions, heights, fps)
    del animals
    skipped_notes = [f"{location}: frames without a row ({skipped.sum():,}) are unlabelled."]
    return Features(
        np.array(list(columns.values())).T,
        fps,
        start=pose.span.start / fps,
        columns=tuple(columns),
        recipe=layout.recipe,
        missing=skipped if skipped.any() else None,
        notes=(
            *pose.notes,
            *part_notes,
            *landmark_notes,
            *animal_notes,
            *undetected_notes,
            *(skipped_notes if skipped.any() else ()),
        ),
    )


def _match_keypoints(
    expected_names: Sequence[str], actual_names: Sequence[str], location: object
) -> tuple[list[int], list[str]]:
    try:
        return match_names(expected_names, actual_names, "body part", location)
    except InputError as error:
        raise InputError(
            f"{error} If the keypoints have other names, give --keypoint-map TABLE, with the "
            "columns input and model."
        ) from None


def _classify_skipped_frames(
    pose: Pose, fps: float, location: object
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return two masks of frames without a row: those in short gaps, and those in long ones."""
    steps = np.diff(pose.frames)
    if len(steps) > 1 and (median_step := np.median(steps)) * _MIN_TRACKED_FRACTION > 1:
        raise InputError(
            f"{location} has a row for only one in {median_step:g} frames, so speeds at "
            f"{fps:g} Hz cannot be measured. Track every frame, or number the rows consecutively "
            f"and give --fps {fps / median_step:g}."
        )
    skipped = ~np.isin(pose.span, pose.frames)
    is_short = np.append(np.repeat(steps <= _MAX_INTERPOLATED_FRAMES + 1, steps), False)
    return skipped & is_short, skipped & ~is_short


def _interpolate_frames(values: Values, frame_mask: NDArray[np.bool_]) -> None:
    """Replace the masked rows by linear interpolation between the nearest other rows."""
    frames, others = np.flatnonzero(frame_mask), np.flatnonzero(~frame_mask)
    positions = np.searchsorted(others, frames)
    before, after = others[positions - 1], others[positions]
    weights = ((frames - before) / (after - before))[:, None]
    values[frames] = values[before] + weights * (values[after] - values[before])


def _build_animals(
    tracklets: Sequence[Tracklet],
    layout: Layout,
    metres_per_unit: float | None,
    fps: float,
    location: object,
) -> tuple[list[Animal], float, float]:
    """Return the animals in units of body length, that length, and the height of the floor."""
    all_points = np.concatenate([tracklet.points for tracklet in tracklets])
    z_arrays = [tracklet.z for tracklet in tracklets if tracklet.z is not None]
    all_z = np.concatenate(z_arrays) if z_arrays else None
    if np.isnan(all_points).all():
        raise InputError(
            f"{location} has no point with a likelihood of {MIN_LIKELIHOOD} or more. "
            "Track the video again."
        )
    skeleton = layout.skeleton
    if not layout.unit_length and len(layout.parts) > 1 and not has_body_length(all_points, all_z):
        raise InputError(
            f"{location} shows no two keypoints of an animal apart in one frame, so the body "
            "length, which the recipe uses as its unit, cannot be measured. Track the video again."
        )
    scale = layout.unit_length or measure_body_length(
        all_points, skeleton.front, skeleton.rear, all_z
    )
    if layout.metres_per_unit and metres_per_unit:
        scale *= layout.metres_per_unit / metres_per_unit
    floor = 0.0 if all_z is None else vertical.estimate_floor(all_z)
    shape = estimate_mean_shape(all_points / scale, skeleton)
    del all_points, all_z
    animals = []
    for tracklet in tracklets:
        heights = None if tracklet.z is None else (tracklet.z - floor) / scale
        points = tracklet.points / scale
        animals.append(Animal.from_points(points, tracklet.likelihood, heights, shape, fps))
    return animals, scale, floor


def _expand_to_frames(tracklet: Tracklet, span: range) -> Tracklet:
    """Return a tracklet with a row for every frame. Points of low likelihood become NaN."""
    points = np.full((len(span), tracklet.points.shape[1]), np.nan, np.complex128)
    likelihood = np.zeros(points.shape, np.float32)
    rows, likely_mask = tracklet.frames - span.start, tracklet.likelihood >= MIN_LIKELIHOOD
    points[rows] = np.where(likely_mask, tracklet.points, np.nan)
    likelihood[rows] = tracklet.likelihood
    z = None
    if tracklet.z is not None:
        z = np.full(points.shape, np.nan)
        z[rows] = np.where(likely_mask, tracklet.z, np.nan)
    return Tracklet(tracklet.name, np.arange(span.start, span.stop), points, likelihood, z)


def _describe_undetected(layout: Layout, points: Sequence[Points]) -> list[str]:
    undetected = []
    for animal, animal_points in zip(layout.animals, points, strict=True):
        undetected_mask = np.isnan(animal_points).all(axis=0)
        parts = [f"{animal} {layout.parts[part]}" for part in np.flatnonzero(undetected_mask)]
        undetected += [animal] if undetected_mask.all() else parts
    return [f"Never seen: {format_names(undetected)}."] if undetected else []


def _compute_channels(
    animals: Sequence[Animal],
    layout: Layout,
    landmark_positions: Sequence[Points],
    landmark_heights: Sequence[Values],
    fps: float,
) -> dict[str, NDArray[np.float32]]:
    """Return each animal's signals, and their extremes, which are invariant to identity swaps."""
    skeleton = layout.skeleton
    landmarks = [*layout.landmarks, *(layout.stationary or ())]
    describe_posture = (
        vertical.describe_side_view if layout.is_side_view else kinematics.describe_posture
    )
    is_detailed = len(animals) <= MAX_DETAILED_ANIMALS
    columns: dict[str, NDArray[np.float32]] = {}
    for name, animal in zip(layout.animals, animals, strict=True):
        movement_signals = dict(kinematics.describe_movement(animal, fps))
        groups: list[Signals] = [
            iter(movement_signals.items()),
            describe_posture(animal, skeleton, fps),
            vertical.describe_heights(
                animal, skeleton, fps, is_side_view=bool(layout.is_side_view)
            ),
            kinematics.describe_landmarks(
                animal, skeleton, landmarks, landmark_positions, landmark_heights
            ),
        ]
        if others := [other for other in animals if other is not animal]:
            neighbour = kinematics.select_nearest_neighbour(animal, others)
            groups.append(kinematics.describe_relation(animal, neighbour, skeleton))
        for signal, measured in chain(*groups):
            if layout.is_side_view and signal in _HEADING_SIGNALS:
                continue
            values = _interpolate_gaps(measured.astype(np.float32), 0)
            if is_detailed or (signal in movement_signals and len(animals) <= MAX_SEPARATE_ANIMALS):
                columns[f"{name}: {signal}"] = values
            if others:
                _accumulate_channel(columns, f"lowest: {signal}", np.minimum, values)
                _accumulate_channel(columns, f"highest: {signal}", np.maximum, values)
            if not is_detailed:
                _accumulate_channel(
                    columns, f"mean: {signal}", np.add, values / np.float32(len(animals))
                )
    return columns


def _accumulate_channel(
    columns: dict[str, Values], name: str, combine: np.ufunc, values: Values
) -> None:
    columns[name] = combine(columns[name], values) if name in columns else values


def _interpolate_gaps(values: Values, default: float) -> Values:
    """Interpolate NaNs linearly, holding the end values. Without any value, use ``default``."""
    valid_indices = np.flatnonzero(np.isfinite(values))
    if len(valid_indices) in (0, len(values)):
        return values if len(valid_indices) else np.full_like(values, default)
    return np.interp(np.arange(len(values)), valid_indices, values[valid_indices]).astype(
        values.dtype
    )
