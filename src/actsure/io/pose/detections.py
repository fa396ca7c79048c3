"""Grouping detections, one individual in one frame each, into tracklets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import Pose, Tracklet, check_size
from actsure.errors import InputError
from actsure.io.pose.columns import unify_spellings
from actsure.io.pose.header import split_individuals
from actsure.io.tables.table import normalise_column_name

type TrackColumns = tuple[NDArray[np.intp], list[str], NDArray[np.float64]]
"""Each row's track index, the track names, and each row's score."""

# Up to this fraction of frames, extra untracked instances are treated as false detections.
_MAX_DUPLICATE_FRACTION = 0.2
_MAX_LINKED_INDIVIDUALS = 100


@dataclass(frozen=True, eq=False)
class Detections:
    """Rows in any order.

    Attributes
    ----------
    coordinates, likelihood
        Shapes (row, keypoint, 2 or 3) and (row, keypoint). A likelihood may be NaN.
    track_indices
        Each row's index into ``track_names``, if the tracker assigned identities.
    scores
        Of several rows for one track and frame, that with the highest score is kept.
    """

    frames: NDArray[np.int64]
    parts: Sequence[str]
    coordinates: NDArray[np.float64]
    likelihood: NDArray[np.float64]
    track_indices: NDArray[np.intp] | None = None
    track_names: Sequence[str] = ("",)
    scores: NDArray[np.float64] | None = None


def build_pose(
    detections: Detections, frames: NDArray[np.int64], location: object, *, fragmented: bool = False
) -> Pose:
    """Return the pose with a tracklet for each track. ``frames`` are those that were processed."""
    check_size(detections.likelihood.size, location)
    if not detections.likelihood.size:
        raise InputError(f"{location} has no instances. Track the video again.")
    if len(set(map(normalise_column_name, detections.parts))) < len(detections.parts):
        raise InputError(f"{location} has two keypoints of one name. Rename or remove one.")
    spellings = unify_spellings(detections.track_names)
    names, row_frames = sorted(set(spellings)), detections.frames
    tracks = np.zeros(len(row_frames), np.intp)
    if detections.track_indices is not None:
        tracks = np.searchsorted(names, spellings)[detections.track_indices]
    scores = np.zeros(len(tracks)) if detections.scores is None else detections.scores
    order = np.lexsort((-scores, row_frames, tracks))
    is_first = np.diff([row_frames[order], tracks[order]], prepend=-1).any(axis=0)
    best_rows, duplicate_frames = order[is_first], np.unique(row_frames[order[~is_first]])
    is_untracked = not any(names[track] for track in np.unique(tracks))
    if is_untracked and len(duplicate_frames) > _MAX_DUPLICATE_FRACTION * len(best_rows):
        raise InputError(
            f"{location}: frame {duplicate_frames[0]} has several instances and no tracks to "
            "distinguish them. Run SLEAP's tracker and export again, or add a column 'track'."
        )
    tracklets = []
    for rows in np.split(best_rows, np.flatnonzero(np.diff(tracks[best_rows])) + 1):
        x, y, *z = np.moveaxis(detections.coordinates[rows], -1, 0)
        name, likelihood = names[tracks[rows[0]]], detections.likelihood[rows]
        tracklets.append(Tracklet.from_coordinates(name, row_frames[rows], x, y, likelihood, *z))
    note = f"Kept the best of several instances of one track in {len(duplicate_frames):,} frames."
    notes = (note,) if len(duplicate_frames) else ()
    return Pose(frames, tuple(detections.parts), tuple(tracklets), fragmented, notes=notes)


def split_detections(
    detections: Detections, get_tracks: Callable[[str], TrackColumns] | None = None
) -> Detections:
    """Give each individual its own rows, if keypoints are named as ``mouse1_nose``."""
    individuals = split_individuals(detections.parts)
    if "" in individuals:
        return detections
    parts = list(next(iter(individuals.values())))
    indices = np.array([[members[part] for part in parts] for members in individuals.values()])
    zeros = np.zeros(len(detections.frames), np.intp)
    names: list[str] = []
    track_indices, scores = [], []
    for name in individuals:
        tracks, track_names, row_scores = get_tracks(name) if get_tracks else (zeros, [name], zeros)
        track_indices.append(tracks + len(names))
        scores.append(row_scores)
        names += track_names
    row_mask = np.isfinite(detections.coordinates[:, indices, 0]).any(axis=2)
    return Detections(
        detections.frames.repeat(len(individuals))[row_mask.ravel()],
        parts,
        detections.coordinates[:, indices][row_mask],
        detections.likelihood[:, indices][row_mask],
        np.column_stack(track_indices)[row_mask],
        names,
        np.column_stack(scores)[row_mask].astype(np.float64),
    )


def link_detections(detections: Detections, location: object) -> Detections:
    """Assign tracks by proximity to each track's last pose, for trackers that keep no identities.

    The result does not depend on the order within a frame. New tracks are numbered along x.
    """
    if len(np.unique(detections.frames)) == len(detections.frames):
        return detections
    from scipy.optimize import linear_sum_assignment

    points = detections.coordinates[..., :2] @ np.array([1, 1j])
    visible_mask = np.isfinite(points) & ~(detections.likelihood <= 0)
    points = np.where(visible_mask, points, 0)
    centres = points.sum(axis=1) / visible_mask.sum(axis=1).clip(1)
    order = np.lexsort((centres.imag, centres.real, detections.frames))
    tracks, last_rows = np.zeros(len(order), np.intp), np.empty(0, np.intp)
    for rows in np.split(order, np.flatnonzero(np.diff(detections.frames[order])) + 1):
        if len(rows) > _MAX_LINKED_INDIVIDUALS:
            raise InputError(
                f"{location}: frame {detections.frames[rows[0]]} has {len(rows):,} individuals, "
                f"over the limit of {_MAX_LINKED_INDIVIDUALS}. Limit their number when tracking."
            )
        shared_mask = visible_mask[rows, None] & visible_mask[last_rows]
        distances = np.abs(points[rows, None] - points[last_rows]) * shared_mask
        # The centres' distance counts as one keypoint, for poses that share none.
        costs = distances.sum(axis=2) + np.abs(centres[rows, None] - centres[last_rows])
        matched, matched_tracks = linear_sum_assignment(costs / (shared_mask.sum(axis=2) + 1))
        tracks[rows[matched]], last_rows[matched_tracks] = matched_tracks, rows[matched]
        if len(matched) < len(rows):
            new_rows = np.delete(rows, matched)
            tracks[new_rows] = len(last_rows) + np.arange(len(new_rows))
            last_rows = np.append(last_rows, new_rows)
    names = [f"person{index + 1}" for index in range(len(last_rows))]
    return replace(detections, track_indices=tracks, track_names=names)
