"""A pose's frame rate, and resampling of a pose whose frames have timestamps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from actsure.core.pose import Pose, Tracklet, check_size
from actsure.core.timebase import Grid, check_rate
from actsure.errors import InputError
from actsure.modalities.frame_rate import DeclaredRate, resolve_frame_rate, select_pose_rates
from actsure.modalities.sensor.sampling import (
    estimate_nominal_rate,
    find_row_gaps,
    spread_repeated_times,
)

# A timestamp within this fraction of a frame from a regular one was only rounded.
_MAX_ROUNDING_FRAMES = 0.25
# Gaps may make a recording this many times longer than its rows, or this many frames long.
_MAX_GROWTH, _MIN_FRAME_LIMIT = 100, 100_000


def regularise_frames(
    pose: Pose, fps: float | None, declared_rates: Sequence[DeclaredRate], location: object
) -> tuple[Pose, float, float]:
    """Return ``pose`` on regular frames, their rate in Hz, and the time of frame 0 in seconds."""
    if pose.frame_rate is not None:
        check_rate(pose.frame_rate, f"The frame rate in {location}")
        if fps and not math.isclose(fps, pose.frame_rate, rel_tol=0.005):
            raise InputError(
                f"{location} states {pose.frame_rate:.5g} Hz, but --fps is {fps:g}. Leave --fps "
                "out, or correct the file."
            )
    if pose.timestamps is None or (pose.frame_rate is None and np.ptp(pose.timestamps) == 0):
        rates = select_pose_rates(declared_rates, pose.span.stop)
        return pose, pose.frame_rate or resolve_frame_rate(location, fps, rates), 0.0

    rate = pose.frame_rate or estimate_nominal_rate(pose.timestamps)
    times = spread_repeated_times(pose.timestamps)
    positions = (times - times[0]) * rate
    if positions[-1] > _MIN_FRAME_LIMIT + _MAX_GROWTH * len(times):
        raise InputError(
            f"{location} spans {times[-1] - times[0]:g} s at {rate:g} Hz, but has only "
            f"{len(times):,} frames. Correct the times, or split the recording at its gaps."
        )
    check_size(round(positions[-1]) * len(pose.parts), location)
    frames = positions.round().astype(np.int64)
    if np.abs(positions - frames).max() < _MAX_ROUNDING_FRAMES and np.diff(frames).all():
        positions = frames.astype(np.float64)
    grid = Grid(rate, int(frames[-1]) + 1)
    frames = np.flatnonzero(~find_row_gaps(positions, grid))
    resample = partial(_resample_tracklet, pose.frames, positions, frames)
    return replace(pose.map_tracklets(resample), frames=frames), rate, float(times[0])


def _resample_tracklet(
    source_frames: NDArray[np.int64],
    positions: NDArray[np.float64],
    frames: NDArray[np.int64],
    tracklet: Tracklet,
) -> Tracklet:
    """Interpolate at ``frames``, given the fractional frame ``positions`` of ``source_frames``."""
    if not len(tracklet.frames):
        return tracklet
    tracklet_positions = positions[source_frames.searchsorted(tracklet.frames)]
    first, last = frames.searchsorted([tracklet_positions[0] - 0.5, tracklet_positions[-1] + 0.5])
    frames = frames[first:last]
    fractional_rows = np.interp(frames, tracklet_positions, np.arange(len(tracklet_positions)))
    before, after = np.floor(fractional_rows).astype(int), np.ceil(fractional_rows).astype(int)
    # Interpolating across a frame in which the animal was lost would hide that loss.
    source_rows = source_frames.searchsorted(tracklet.frames)
    is_adjacent = source_rows[after] - source_rows[before] <= 1
    weights = (fractional_rows - before)[:, None]
    first_rows, second_rows = tracklet.select_rows(before), tracklet.select_rows(after)
    z = None
    if first_rows.z is not None and second_rows.z is not None:
        z = first_rows.z + weights * (second_rows.z - first_rows.z)
    points = first_rows.points + weights * (second_rows.points - first_rows.points)
    likelihood = np.minimum(first_rows.likelihood, second_rows.likelihood)
    return Tracklet(tracklet.name, frames, points, likelihood, z).select_rows(is_adjacent)
