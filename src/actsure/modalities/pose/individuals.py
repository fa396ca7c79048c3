"""Assigning a pose file's tracklets to a model's animals."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import get_natural_sort_key
from actsure.core.pose import Pose, Tracklet
from actsure.core.run_length import RunLengthLabels
from actsure.errors import InputError, format_names
from actsure.io.tables.table import normalise_column_name
from actsure.modalities.pose.kinematics import compute_finite_mean, measure_body_length

# Extra detections count as an animal if they cover this fraction of frames, or last this long.
_MIN_PRESENT_FRACTION = 0.2
_MIN_PRESENT_SECONDS = 10.0
# A tracklet that starts further than this from every lost animal is a new animal.
_REJOIN_BODY_LENGTHS = 3.0


def get_animal_names(pose: Pose, fps: float) -> list[str]:
    """Return the animals' names, or animal1, animal2, ... if the tracker only numbered them."""
    names = [tracklet.name for tracklet in pose.tracklets]
    if not _are_generic_names(names):
        if pose.fragmented:  # Beside named animals, numbered tracklets are unassigned fragments.
            names = [
                name
                for name in names
                if not re.fullmatch(r"(track)?\d*", normalise_column_name(name))
            ]
        return sorted(names or [tracklet.name for tracklet in pose.tracklets], key=_get_sort_key)
    # Trackers pad their output to a fixed number of individuals, with empty or spurious tracks.
    animal_count = _count_simultaneous_animals(pose, fps)
    if not pose.fragmented:
        min_rows = min(_MIN_PRESENT_FRACTION * len(pose.frames), _MIN_PRESENT_SECONDS * fps)
        present_count = sum(len(tracklet.frames) >= min_rows for tracklet in pose.tracklets)
        animal_count = max(animal_count, present_count)
    return [f"animal{index + 1}" for index in range(animal_count)]


def match_animals(
    pose: Pose, expected_names: Sequence[str], location: object
) -> tuple[list[Tracklet], list[str]]:
    """Return a tracklet for each expected name, and notes on merged or excluded tracklets."""
    tracklets = sorted(pose.tracklets, key=lambda tracklet: _get_sort_key(tracklet.name))
    names = [tracklet.name for tracklet in tracklets]
    if len(tracklets) == len(expected_names) == 1:
        return tracklets, []
    if _are_generic_names(expected_names) and _are_generic_names(names):
        if len(tracklets) < len(expected_names):
            raise InputError(
                f"{location} tracks only {len(tracklets)} of the {len(expected_names)} animals of "
                f"the training files ({format_names(name or 'unnamed' for name in names)}). Track "
                "them all, or train on recordings with as many animals."
            )
        if pose.fragmented and len(tracklets) > len(expected_names):
            return _merge_tracklets(tracklets, len(expected_names), len(pose.parts))
        longest_tracklets = sorted(tracklets, key=lambda tracklet: -len(tracklet.frames))[
            : len(expected_names)
        ]
        selected = [tracklet for tracklet in tracklets if tracklet in longest_tracklets]
    else:
        tracklets_by_name = {
            normalise_column_name(tracklet.name): tracklet for tracklet in tracklets
        }
        if missing_names := [
            name for name in expected_names if normalise_column_name(name) not in tracklets_by_name
        ]:
            raise InputError(
                f"{location} has no animal called {format_names(missing_names)}; it has "
                f"{format_names(names)}. Use the same animal names in all files, or only number "
                "them (animal1, animal2)."
            )
        selected = [tracklets_by_name[normalise_column_name(name)] for name in expected_names]
    extra_names = [
        tracklet.name or "unnamed"
        for tracklet in tracklets
        if tracklet not in selected and len(tracklet.frames)
    ]
    return selected, [
        f"Left out the surplus tracks: {format_names(extra_names)}."
    ] if extra_names else []


def _are_generic_names(names: Sequence[str]) -> bool:
    """Return whether the names differ only by a number, which is no identity across files."""
    return len({re.sub(r"\d+", "", normalise_column_name(name)) for name in names if name}) <= 1


def _get_sort_key(name: str) -> list[tuple[int, str]]:
    return get_natural_sort_key(normalise_column_name(name))


def _count_simultaneous_animals(pose: Pose, fps: float) -> int:
    detection_counts = np.bincount(np.concatenate([tracklet.frames for tracklet in pose.tracklets]))
    animal_count = 1
    while (excess_mask := detection_counts > animal_count).any():
        runs = RunLengthLabels.from_frames(excess_mask)
        is_sustained = runs.lengths[runs.class_indices == 1].max() >= _MIN_PRESENT_SECONDS * fps
        if not is_sustained and excess_mask.sum() < _MIN_PRESENT_FRACTION * np.count_nonzero(
            detection_counts
        ):
            break
        animal_count += 1
    return animal_count


def _merge_tracklets(
    tracklets: list[Tracklet], animal_count: int, keypoint_count: int
) -> tuple[list[Tracklet], list[str]]:
    """Assign tracklets in order of start time to the animal with least overlap, then distance."""
    if not any(len(tracklet.frames) for tracklet in tracklets):
        return tracklets[:animal_count], []
    tracklets = [tracklet for tracklet in tracklets if len(tracklet.frames)]
    longest = max(tracklets, key=lambda tracklet: len(tracklet.frames))
    max_distance = _REJOIN_BODY_LENGTHS * measure_body_length(longest.points, 0, keypoint_count - 1)
    sizes = np.array([*(len(tracklet.frames) for tracklet in tracklets), 0])
    length = max(tracklet.frames[-1] for tracklet in tracklets) + 1
    assignments = np.full((animal_count, length), -1)
    positions = np.full((animal_count, length), np.nan, np.complex128)
    for index in sorted(
        range(len(tracklets)), key=lambda index: (tracklets[index].frames[0], -sizes[index])
    ):
        frames, centres = (
            tracklets[index].frames,
            compute_finite_mean(tracklets[index].points, axis=1),
        )
        assigned_sizes = sizes[assignments[:, frames]]
        overlap = (assigned_sizes > 0).mean(axis=1).round(1)
        distance = [
            _measure_displacement(row[: frames[0] + 1], centres[0], max_distance)
            for row in positions
        ]
        animal = np.lexsort(np.array([distance, overlap]))[0]
        # If two tracklets overlap in a frame, the longer one is more likely the animal.
        assigned_mask = assigned_sizes[animal] < sizes[index]
        assignments[animal, frames[assigned_mask]] = index
        positions[animal, frames[assigned_mask]] = centres[assigned_mask]
    merged = [_assemble_tracklet(tracklets, row) for row in assignments]
    merged.sort(key=lambda tracklet: (not len(tracklet.frames), _get_sort_key(tracklet.name)))
    note = f"Joined {len(tracklets)} tracks into {animal_count} by time and position"
    if dropped_count := sizes.sum() - (assignments >= 0).sum():
        note += f", and left out {dropped_count:,} surplus detections of {sizes.sum():,}"
    return merged, [f"{note}. Proofread the tracks if it matters which animal is which."]


def _measure_displacement(
    history: NDArray[np.complex128], position: complex, default: float
) -> float:
    visible_mask = np.isfinite(history[::-1])
    return (
        float(abs(history[-1 - visible_mask.argmax()] - position))
        if visible_mask.any()
        else default
    )


def _assemble_tracklet(tracklets: list[Tracklet], assignments: NDArray[np.int64]) -> Tracklet:
    """Return the frames assigned to one animal, under the name of its first tracklet."""
    frames = np.flatnonzero(assignments >= 0)
    points = np.empty((len(frames), tracklets[0].points.shape[1]), np.complex128)
    likelihood = np.empty(points.shape, np.float32)
    z = None if tracklets[0].z is None else np.empty(points.shape)
    indices = np.unique(assignments[frames])
    for index in indices:
        tracklet = tracklets[index]
        assigned_mask = assignments[tracklet.frames] == index
        rows = np.searchsorted(frames, tracklet.frames[assigned_mask])
        points[rows], likelihood[rows] = (
            tracklet.points[assigned_mask],
            tracklet.likelihood[assigned_mask],
        )
        if z is not None and tracklet.z is not None:
            z[rows] = tracklet.z[assigned_mask]
    name = tracklets[indices[0]].name if len(indices) else ""
    return Tracklet(name, frames, points, likelihood, z)
