"""Kinematic signals of animals and their relations, invariant to position, heading and scale.

Lengths are in body lengths and times in seconds. A signal is NaN where it cannot be measured.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

Points = NDArray[np.complex128]
Values = NDArray[Any]
Signals = Iterator[tuple[str, Values]]

MIN_LIKELIHOOD = 0.1
_MAX_FITTING_FRAMES = 3000
_FITTING_ITERATIONS = 8
_SMOOTHING_SECONDS = 0.1
_TRAVEL_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Shape:
    """A recording's mean posture, centred on 0 and facing along x, in body lengths.

    ``keypoint_weights`` are inverse variances: a tail tip predicts heading worse than a shoulder.
    """

    points: Points
    keypoint_weights: Values


def has_body_length(points: Points, heights: Values | None = None) -> bool:
    """Return whether the (frame, keypoint) points show two keypoints apart in one frame."""
    rows = _sample_rows(points)
    arrays = [points] if heights is None else [points, heights]
    return any(_compute_radius(values[rows]) > 0 for values in arrays)


def measure_body_length(
    points: Points, front: int, rear: int, heights: Values | None = None
) -> float:
    """Return the median distance from keypoint ``front`` to ``rear``, in the file's units."""
    rows = _sample_rows(points)
    sample = points[rows]
    distances = np.abs(sample - sample[:, [front]])
    if heights is not None:
        distances = np.hypot(distances, heights[rows] - heights[rows][:, [front]])
    visible_counts = np.isfinite(distances).sum(axis=0)
    median_distances = np.zeros(points.shape[1])
    frequent_mask = visible_counts > visible_counts.max(initial=0) / 20
    median_distances[frequent_mask] = np.nanmedian(distances[:, frequent_mask], axis=0)
    # The second term applies if the front and rear keypoints are adjacent.
    length = max(median_distances[rear], median_distances.max() / 3)
    # A single keypoint has no size, so the extent of its trajectory is used.
    return float(length or _compute_radius(sample) or _compute_radius(points.reshape(1, -1)) or 1.0)


def estimate_mean_shape(points: Points, skeleton: Skeleton) -> Shape:
    """Run generalised Procrustes analysis, without scaling, on points that may be NaN."""
    sample = points[_sample_rows(points)]
    keypoint_weights = np.ones(points.shape[1])
    if not len(sample):
        return Shape(np.zeros(points.shape[1], np.complex128), keypoint_weights)
    most_complete_frame = sample[np.isfinite(sample).sum(axis=1).argmax()]
    shape = Shape(
        np.nan_to_num(most_complete_frame - np.nanmean(most_complete_frame)), keypoint_weights
    )
    for _ in range(_FITTING_ITERATIONS):
        centre, heading = _fit_centre_and_heading(sample, shape)
        aligned = (sample - centre[:, None]) * heading.conj()[:, None]
        mean = np.nan_to_num(compute_finite_mean(aligned, axis=0))
        variance = compute_finite_mean(np.abs(aligned - mean) ** 2, axis=0)
        keypoint_weights = 1 / (np.nan_to_num(variance, nan=1.0) + 0.05)
        mean -= np.average(mean, weights=keypoint_weights)
        direction = mean[skeleton.front] - mean[skeleton.rear]
        if skeleton.left:
            direction = -1j * (mean[skeleton.left] - mean[skeleton.right]).sum()
        forward = np.nan_to_num(_normalise_vectors(direction), nan=1.0)
        shape = Shape(mean * forward.conj(), keypoint_weights)
    return shape


def _fit_centre_and_heading(points: Points, shape: Shape) -> tuple[Points, Points]:
    """Return each frame's centre and unit heading, which need one and two visible keypoints."""
    weights = np.isfinite(points) * shape.keypoint_weights
    total = weights.sum(axis=1, keepdims=True)
    weights /= np.where(total > 0, total, 1)
    zero_filled = np.nan_to_num(points)
    centroid, shape_centroid = (weights * zero_filled).sum(axis=1), weights @ shape.points
    offsets = (zero_filled - centroid[:, None]) * (shape.points - shape_centroid[:, None]).conj()
    heading = _normalise_vectors((weights * offsets).sum(axis=1))
    centre = centroid - np.nan_to_num(heading) * shape_centroid
    return np.where(total[:, 0] > 0, centre, np.nan), heading


def _normalise_vectors(vectors: Points) -> Points:
    """Return unit vectors, NaN where a vector is too short to have a direction."""
    length = np.abs(vectors)
    return vectors * (1 / np.where(length > 1e-7, length, np.nan))


def compute_finite_mean(values: Values, axis: int) -> Values:
    count = np.isfinite(values).sum(axis=axis)
    return np.nansum(values, axis=axis) * (1 / np.where(count > 0, count, np.nan))


def _sample_rows(points: Points) -> NDArray[np.intp]:
    rows = np.flatnonzero(np.isfinite(points).sum(axis=1) > 1)
    return rows[:: len(rows) // _MAX_FITTING_FRAMES + 1]


def _compute_radius(points: Points) -> float:
    """Return the root mean square distance of points from their frame's centroid."""
    squares = np.abs(points - compute_finite_mean(points, axis=1)[:, None]) ** 2
    radius = np.sqrt(np.nan_to_num(compute_finite_mean(squares.ravel(), axis=0)))
    rounding = 1e-9 * np.nanmax(np.abs(points), initial=0)
    return float(radius) if radius > rounding else 0.0


@dataclass(frozen=True)
class Skeleton:
    """The keypoint names, and the indices of those with a special role.

    Attributes
    ----------
    detailed_keypoints
        Those that have their own channels.
    left, right
        Pairs of keypoints that give the heading of an upright body, whose ends are above each
        other. Empty for any other body.
    """

    parts: Sequence[str]
    front: int
    rear: int
    distance_keypoints: Sequence[int]
    detailed_keypoints: Sequence[int]
    left: list[int]
    right: list[int]


@dataclass(frozen=True, eq=False)
class Animal:
    """Arrays over frames; ``points``, ``likelihood`` and ``heights`` are (frame, keypoint).

    If there are ``heights`` above the floor, the other attributes describe the horizontal plane.
    """

    points: Points
    likelihood: Values
    centre: Points
    heading: Points
    velocity: Points
    heights: Values | None

    @classmethod
    def from_points(
        cls, points: Points, likelihood: Values, heights: Values | None, shape: Shape, fps: float
    ) -> Animal:
        centre, heading = _fit_centre_and_heading(points, shape)
        # Average the keypoints' velocities: the centre jumps when a keypoint becomes occluded.
        velocity = compute_finite_mean(compute_derivative(points, fps), axis=1)
        return cls(points, likelihood, centre, heading, velocity, heights)


def measure_distance(first: Animal, first_index: Any, second: Animal, second_index: Any) -> Values:
    """Return the distance between keypoints in each frame, including any difference in height."""
    distance = np.abs(first.points[:, first_index] - second.points[:, second_index])
    if first.heights is None or second.heights is None:
        return distance
    return np.hypot(distance, first.heights[:, first_index] - second.heights[:, second_index])


def compute_derivative(values: Values, fps: float) -> Values:
    """Return the derivative per second along the first axis, smoothed against tracking jitter."""
    steps = np.diff(values, axis=0, prepend=np.nan) * fps
    return compute_moving_mean(steps, _SMOOTHING_SECONDS * fps)


def compute_moving_mean(values: Values, window_frames: float) -> Values:
    window = np.ones(2 * int(min(window_frames, len(values)) / 2) + 1)
    visible_mask = np.isfinite(values)
    count = convolve1d(visible_mask.astype(np.float64), window, axis=0, mode="constant")
    total = convolve1d(np.where(visible_mask, values, 0), window, axis=0, mode="constant")
    return total * (1 / np.where(count > 0, count, np.nan))


def describe_movement(animal: Animal, fps: float) -> Signals:
    """Yield the signals of the entire body, by channel name."""
    visible_mask = np.isfinite(animal.points)
    yield "seen", visible_mask.max(axis=1)
    yield "parts seen", visible_mask.mean(axis=1)
    yield "likelihood", animal.likelihood.mean(axis=1)
    yield "flicker", np.diff(visible_mask, axis=0, prepend=visible_mask[:1]).mean(axis=1)
    yield "speed", compress_rate(np.abs(animal.velocity))
    yield (
        "travel",
        compress_rate(np.abs(compute_moving_mean(animal.velocity, _TRAVEL_SECONDS * fps))),
    )
    yield "acceleration", compress_rate(np.abs(compute_derivative(animal.velocity, fps)))
    if animal.points.shape[1] < 2:
        return
    egocentric_velocity = animal.velocity * animal.heading.conj()
    yield "forward speed", compress_rate(egocentric_velocity.real)
    yield "sideways speed", compress_rate(np.abs(egocentric_velocity.imag))
    turning = (compute_derivative(animal.heading, fps) * animal.heading.conj()).imag
    yield "turn", compress_rate(turning)
    yield "turn speed", compress_rate(np.abs(turning))
    offsets = np.abs(animal.points - animal.centre[:, None])
    yield (
        "spread",
        compress_length(
            np.where(np.isnan(animal.heading), np.nan, compute_finite_mean(offsets, 1))
        ),
    )


def describe_posture(animal: Animal, skeleton: Skeleton, fps: float) -> Signals:
    """Yield each keypoint's signals in egocentric coordinates, and distances between keypoints."""
    if len(skeleton.parts) < 2:
        return
    for keypoint in skeleton.detailed_keypoints:
        name, point = skeleton.parts[keypoint], animal.points[:, keypoint]
        egocentric = (point - animal.centre) * animal.heading.conj()
        yield f"{name} likelihood", animal.likelihood[:, keypoint]
        yield f"{name} ahead", np.arcsinh(egocentric.real)
        yield f"{name} aside", np.arcsinh(egocentric.imag)
        yield f"{name} speed", compress_rate(np.abs(compute_derivative(point, fps)))
    for first, second in combinations(skeleton.distance_keypoints, 2):
        distance = measure_distance(animal, first, animal, second)
        yield f"{skeleton.parts[first]} to {skeleton.parts[second]}", compress_length(distance)


def select_nearest_neighbour(animal: Animal, others: Sequence[Animal]) -> Animal:
    """Return an animal whose every frame is that of the closest of ``others``."""
    if len(others) == 1:
        return others[0]
    distances = np.array([np.abs(other.centre - animal.centre) for other in others])
    nearest = np.nan_to_num(distances, nan=np.inf).argmin(axis=0)
    merged = {
        name: np.empty_like(values) for name, values in vars(animal).items() if values is not None
    }
    for index, other in enumerate(others):
        rows = nearest == index
        for name, values in merged.items():
            values[rows] = getattr(other, name)[rows]
    return replace(animal, **merged)


def describe_relation(animal: Animal, other: Animal, skeleton: Skeleton) -> Signals:
    """Yield the position and motion of ``other`` relative to ``animal``."""
    offset = other.centre - animal.centre
    inverse_bearing = _normalise_vectors(offset).conj()
    yield "neighbour distance", compress_length(np.abs(offset))
    yield "neighbour approach", compress_rate((animal.velocity * inverse_bearing).real)
    yield (
        "neighbour closing",
        compress_rate(((animal.velocity - other.velocity) * inverse_bearing).real),
    )
    yield "neighbour relative speed", compress_rate(np.abs(animal.velocity - other.velocity))
    yield "neighbour same course", compress_rate((animal.velocity * other.velocity.conj()).real)
    if len(skeleton.parts) < 2:
        return
    yield "neighbour facing", (animal.heading * inverse_bearing).real
    yield "neighbour same heading", (animal.heading * other.heading.conj()).real
    min_distance = np.full(len(offset), np.nan)
    for keypoint in skeleton.distance_keypoints:
        distances = measure_distance(other, skeleton.distance_keypoints, animal, [keypoint])
        min_distance = np.fmin(min_distance, np.fmin.reduce(distances, axis=1))
    yield "neighbour gap", compress_length(min_distance)
    ends = dict.fromkeys((skeleton.front, skeleton.rear))
    for end in ends:
        for keypoint in skeleton.distance_keypoints:
            distance = measure_distance(other, keypoint, animal, end)
            yield (
                f"{skeleton.parts[end]} to neighbour {skeleton.parts[keypoint]}",
                compress_length(distance),
            )


def describe_landmarks(
    animal: Animal,
    skeleton: Skeleton,
    landmarks: Sequence[str],
    landmark_positions: Sequence[Points],
    landmark_heights: Sequence[Values],
) -> Signals:
    """Yield the animal's distance and orientation to each landmark."""
    for index, (name, position) in enumerate(zip(landmarks, landmark_positions, strict=True)):
        offset = position - animal.centre
        yield f"landmark {name} distance", compress_length(np.abs(offset))
        if len(skeleton.parts) > 1:
            reach = np.abs(position - animal.points[:, skeleton.front])
            if animal.heights is not None:
                reach = np.hypot(reach, landmark_heights[index] - animal.heights[:, skeleton.front])
            yield f"landmark {name} reach", compress_length(reach)
            yield (
                f"landmark {name} facing",
                (animal.heading * _normalise_vectors(offset).conj()).real,
            )


def compress_length(body_lengths: Values) -> Values:
    """Apply a log scale, which resolves short distances and limits outliers."""
    return np.log(body_lengths + 0.1)


def compress_rate(per_second: Values) -> Values:
    """Apply a scale that is linear below one body length (or radian) per second, and log above."""
    return np.arcsinh(per_second)
