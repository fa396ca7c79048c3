"""Poses as skeletons for the review page."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import minimum_spanning_tree

from actsure.core.features import Features
from actsure.core.options import ReadOptions
from actsure.core.pose import Tracklet
from actsure.core.timebase import Grid
from actsure.io.pose.reader import read_pose
from actsure.modalities.pose.layout import Layout
from actsure.modalities.pose.timing import regularise_frames
from actsure.modalities.pose.vertical import orient_pose
from actsure.modalities.preview import sample_rows, select_frames

_MAX_FRAMES = 1200
_VIEW_AZIMUTH, _VIEW_ELEVATION = np.radians([30, 25])
# A fragmented file may have thousands of tracklets. Above this count, only visible ones are sent.
_MAX_UNFILTERED_TRACKLETS = 4


@dataclass(frozen=True)
class PoseDrawing:
    """A pose file's tracklets. ``arena`` has the top left and bottom right of their extent."""

    grid: Grid
    tracklets: list[Tracklet]
    landmarks: list[Tracklet]
    front_index: int
    bones: list[tuple[int, int]]
    arena: NDArray[np.float64]
    time_offset: float

    @classmethod
    def from_file(
        cls, path: Path, grid: Grid, read_features: Callable[[], Features]
    ) -> PoseDrawing:
        pose = read_pose(path, ReadOptions(fps=grid.rate))
        pose, _, time_offset = regularise_frames(pose, grid.rate, (), path)
        if pose.is_3d:
            axis = pose.vertical_axis or read_features().recipe.details.get("vertical_axis")
            pose = orient_pose(pose, axis).map_tracklets(_project_tracklet)
        tracklets = [tracklet for tracklet in pose.tracklets if len(tracklet.frames)]
        points = sample_rows(np.concatenate([tracklet.points for tracklet in pose.tracklets]))
        landmarks = [pose.scene] if pose.scene and len(pose.scene.frames) else []
        front_index = pose.parts.index(Layout.from_pose(pose, grid.rate).front)
        bones, arena = _infer_bones(points), _compute_bounding_box(points)
        return cls(grid, tracklets, landmarks, front_index, bones, arena, time_offset)

    def render_span(self, start: float, end: float) -> dict[str, Any]:
        times = self.grid.to_seconds(select_frames(self.grid, start, end, _MAX_FRAMES))
        frames = np.round((times - self.time_offset) * self.grid.rate).astype(np.int64)
        return {
            "pose": {
                "time": times.tolist(),
                "front": self.front_index,
                "bones": self.bones,
                "arena": self.arena.ravel().tolist(),
                "box": self._compute_viewport(frames),
                "animals": _render_tracklets(self.tracklets, frames),
                "scene": _render_tracklets(self.landmarks, frames),
            }
        }

    def _compute_viewport(self, frames: NDArray[np.int64]) -> list[float]:
        """Return the animals' bounding box in ``frames``, at least a third of the arena's size."""
        points = np.concatenate(
            [
                tracklet.points[slice(*tracklet.frames.searchsorted(frames[[0, -1]]))]
                for tracklet in self.tracklets
            ]
        )
        box = _compute_bounding_box(points) if np.isfinite(points).any() else self.arena
        half_size = np.maximum(np.ptp(box, axis=0), np.ptp(self.arena, axis=0) / 3) / 2
        return (box.mean(axis=0) + np.array([-half_size, half_size])).ravel().tolist()


def _project_tracklet(tracklet: Tracklet) -> Tracklet:
    """Project a 3D tracklet whose z points up onto an image, as seen obliquely from above."""
    assert tracklet.z is not None
    rotated = tracklet.points * np.exp(1j * _VIEW_AZIMUTH)
    upward = rotated.imag * np.sin(_VIEW_ELEVATION) + tracklet.z * np.cos(_VIEW_ELEVATION)
    return replace(tracklet, points=rotated.real - 1j * upward, z=None)


def _compute_bounding_box(points: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Return two corners, from quantiles that exclude tracking outliers."""
    visible = points[np.isfinite(points)]
    return np.quantile([visible.real, visible.imag], [0.002, 0.998], axis=1)


def _infer_bones(points: NDArray[np.complex128]) -> list[tuple[int, int]]:
    """Return the minimum spanning tree of median keypoint distances, as files have no skeleton."""
    median_distances = np.zeros((points.shape[1], points.shape[1]))
    for keypoint in range(points.shape[1]):
        distances = np.ma.masked_invalid(np.abs(points - points[:, [keypoint]]))
        median_distances[keypoint] = np.ma.filled(np.ma.median(distances, axis=0), 0)
    tree = minimum_spanning_tree(median_distances).tocoo()
    return list(zip(tree.row.tolist(), tree.col.tolist(), strict=True))


def _render_tracklets(tracklets: list[Tracklet], frames: NDArray[np.int64]) -> list[dict[str, Any]]:
    return [
        {"name": tracklet.name, "index": index, "points": _render_points(tracklet, frames)}
        for index, tracklet in enumerate(tracklets)
        if len(tracklets) <= _MAX_UNFILTERED_TRACKLETS
        or (tracklet.frames[0] <= frames[-1] and tracklet.frames[-1] >= frames[0])
    ]


def _render_points(tracklet: Tracklet, frames: NDArray[np.int64]) -> list[Any]:
    """Return x, y and likelihood, shape (frame, keypoint, 3). Missing points have likelihood 0."""
    rows = np.searchsorted(tracklet.frames, frames).clip(max=len(tracklet.frames) - 1)
    points = tracklet.points[rows]
    likelihood = tracklet.likelihood[rows] * (tracklet.frames[rows] == frames)[:, None]
    stacked = np.stack([points.real, points.imag, likelihood], axis=-1)
    return np.nan_to_num(stacked).round(3).tolist()
