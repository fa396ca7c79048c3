"""Pose: the tracked keypoints of each animal, frame by frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from actsure.errors import Decision, InputError

SignedAxis = Literal["+x", "-x", "+y", "-y", "+z", "-z"]

MAX_POINTS = 50_000_000
"""Frames times animals times keypoints: 15 hours of two animals with 15 keypoints at 30 Hz."""


def check_size(point_count: int, location: object) -> None:
    if point_count > MAX_POINTS:
        raise InputError(
            f"{location} spans {point_count:,} points (frames x animals x body parts), over the "
            f"limit of {MAX_POINTS:,}. Split the recording."
        )


@dataclass(frozen=True, eq=False)
class Tracklet:
    """The detections that a tracker assigned to one animal. Frames without any have no row.

    Attributes
    ----------
    frames
        Shape (row,): ascending frame numbers.
    points
        Shape (row, keypoint), as ``x + iy``, so that a rotation is a product. NaN where missing.
    likelihood
        Shape (row, keypoint), from 0 to 1, and 0 where the point is missing.
    z
        Shape (row, keypoint): the third coordinate of a 3D pose. NaN where the point is missing.
    """

    name: str
    frames: NDArray[np.int64]
    points: NDArray[np.complex128]
    likelihood: NDArray[np.float32]
    z: NDArray[np.float64] | None = None

    @classmethod
    def from_coordinates(
        cls,
        name: str,
        frames: NDArray[np.int64],
        x: NDArray[np.float64],
        y: NDArray[np.float64],
        likelihood: NDArray[np.float64],
        z: NDArray[np.float64] | None = None,
    ) -> Tracklet:
        """Create a tracklet, converting each tracker's markers for missing points to NaN."""
        max_value = np.finfo(np.float32).max
        placeholder_mask = (x == y) & ((x == 0) | (x == -1)) & (likelihood <= 0)
        visible_mask = (np.abs(x) < max_value) & (np.abs(y) < max_value) & ~placeholder_mask
        if z is not None:
            # Motion capture systems write an occluded marker at the origin.
            visible_mask &= (np.abs(z) < max_value) & ((x != 0) | (y != 0) | (z != 0))
            z = np.where(visible_mask, z, np.nan)
        points = np.where(visible_mask, x, np.nan) + 1j * np.where(visible_mask, y, np.nan)
        # A point that a person placed or corrected has no score.
        clipped_likelihood = np.where(
            visible_mask, np.nan_to_num(likelihood, nan=1.0).clip(0, 1), 0
        ).astype(np.float32)
        return cls(name, frames, points, clipped_likelihood, z).select_rows(
            visible_mask.any(axis=1)
        )

    @property
    def coordinates(self) -> NDArray[np.float64]:
        """Shape (row, keypoint, 2 or 3)."""
        planar = [self.points.real, self.points.imag]
        return np.stack(planar if self.z is None else [*planar, self.z], axis=-1)

    def select_rows(self, rows: Any) -> Tracklet:
        z = None if self.z is None else self.z[rows]
        return Tracklet(self.name, self.frames[rows], self.points[rows], self.likelihood[rows], z)

    def select_keypoints(self, indices: list[int]) -> Tracklet:
        z = None if self.z is None else self.z[:, indices]
        return Tracklet(
            self.name, self.frames, self.points[:, indices], self.likelihood[:, indices], z
        )


@dataclass(frozen=True, eq=False)
class Pose:
    """One recording's tracklets.

    Attributes
    ----------
    frames
        The ascending numbers of the frames that the tracker processed.
    parts
        The keypoint names.
    fragmented
        Whether the tracker starts a new tracklet when it loses an animal, as SLEAP does.
    landmarks, scene
        The names and the tracklet of keypoints that belong to no animal, such as a feeder.
    frame_rate
        The rate in Hz that the file states, if any.
    timestamps, epoch, time_zone
        The time in seconds of each of ``frames``, if the file has times; and the seconds since
        1970 at time 0, and their zone, if it has dates.
    vertical_axis
        The axis that points up, if the format states it.
    metres_per_unit
        The length unit that the file declares, if any.
    """

    frames: NDArray[np.int64]
    parts: tuple[str, ...]
    tracklets: tuple[Tracklet, ...]
    fragmented: bool = False
    landmarks: tuple[str, ...] = ()
    scene: Tracklet | None = None
    notes: tuple[str, ...] = ()
    frame_rate: float | None = None
    timestamps: NDArray[np.float64] | None = None
    epoch: float | None = None
    time_zone: str | None = "UTC"
    vertical_axis: SignedAxis | None = None
    metres_per_unit: float | None = None
    decisions: tuple[Decision, ...] = ()

    @property
    def is_3d(self) -> bool:
        return self.tracklets[0].z is not None

    @property
    def span(self) -> range:
        return range(int(self.frames[0]), int(self.frames[-1]) + 1)

    def map_tracklets(self, transform: Callable[[Tracklet], Tracklet]) -> Pose:
        """Apply ``transform`` to every animal's tracklet and to the scene."""
        scene = self.scene and transform(self.scene)
        return replace(self, tracklets=tuple(map(transform, self.tracklets)), scene=scene)
