"""Inferring a sensor's sampling rate and data gaps from rounded, delayed or missing timestamps."""

import math

import numpy as np
from numpy.typing import NDArray

from actsure.core.timebase import Grid

_VIDEO_RATES = [frames * 1000 / 1001 for frames in (24, 30, 60, 120, 240)]
# The maximum relative clock drift for rounding a rate to each number of significant digits.
_DRIFT_BY_DIGITS = {1: 1e-2, 2: 3e-3, 3: 3e-4}
_MIN_GAP_STEPS = 10
# Shorter gaps are interpolated, and longer ones are missing data.
_MAX_GAP_SECONDS, _MAX_GAP_SAMPLES = 0.5, 5
# Longer for one channel, so that a blink or an occluded marker does not discard the others.
_MAX_CHANNEL_GAP_SECONDS = 2.0


def estimate_nominal_rate(times: NDArray[np.float64]) -> float:
    """Return the roundest rate in Hz consistent with non-decreasing ``times``: 50, not 49.987."""
    is_coarse = np.mean(np.diff(times) == 0) > 0.1
    rate, relative_error = _measure_rate(
        np.diff(np.unique(spread_repeated_times(times))), bool(is_coarse)
    )
    for video_rate in _VIDEO_RATES:
        if abs(video_rate / rate - 1) < 1e-5 + relative_error < 5e-4:
            return video_rate
    for digits, drift in _DRIFT_BY_DIGITS.items():
        if abs(_round_significant(rate, digits) / rate - 1) <= drift + relative_error:
            return _round_significant(rate, digits)
        # Some devices are configured by period, such as 30 ms or a minute.
        period = _round_significant(1 / rate, min(digits, 2))
        if abs(period * rate - 1) <= 1e-4:
            return float(f"{1 / period:.12g}")
    return _round_significant(rate, 4)


def _round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _measure_rate(steps: NDArray[np.float64], is_coarse: bool) -> tuple[float, float]:
    """Return the sampling rate in Hz outside gaps, and its relative uncertainty."""
    median_step = np.quantile(steps, 0.5, method="lower")
    recurring_mask = steps <= 2 * np.quantile(steps, 0.995, method="lower")
    short_mask = steps <= _MIN_GAP_STEPS * median_step
    # Samples timestamped on arrival come in packets, with nearly all the time between packets.
    in_packets = steps[short_mask].sum() < 0.05 * steps[recurring_mask].sum()
    steps = steps[recurring_mask if in_packets else short_mask]
    periods = steps / steps[np.abs(steps / median_step - 1) < 0.55].mean()
    counts = periods.round()
    # Steps of an integer number of periods are dropped samples, not a slower clock.
    regular_mask = (np.abs(periods - counts) < 0.3) & (counts >= 1)
    if is_coarse or in_packets or regular_mask.mean() < 0.9:
        counts = np.ones(len(steps))
    rate = counts.sum() / steps.sum()
    max_drift = np.abs(np.cumsum(steps - counts / rate)).max()
    return float(rate), float(min(2 * max_drift / steps.sum(), 0.1))


def spread_repeated_times(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Evenly space the rows that share a timestamp, from a coarse clock or from one packet."""
    if np.diff(times).all():
        return times
    unique_times, first_indices, counts = np.unique(times, return_index=True, return_counts=True)
    ticks = np.diff(unique_times)
    complete_ticks = slice(1, None) if len(ticks) > 1 else slice(None)
    median_step = np.median((ticks / counts[:-1])[complete_ticks])
    before_gap = ticks > 2.5 * np.median(ticks)
    steps = ticks / counts[:-1]
    steps = np.append(np.where(before_gap, np.minimum(steps, median_step), steps), median_step)
    if counts[0] < np.median(counts) and steps[0] > median_step and not before_gap[0]:
        # The recording began partway through the first tick.
        steps[0], unique_times[0] = median_step, unique_times[1] - counts[0] * median_step
    tick_offsets = np.arange(len(times)) - np.repeat(first_indices, counts)
    return np.repeat(unique_times, counts) + tick_offsets * np.repeat(steps, counts)


def find_row_gaps(positions: NDArray[np.float64], grid: Grid) -> NDArray[np.bool_]:
    """Return the rows in long gaps between ``positions``, at which any channel has a value."""
    return _mark_gaps(positions, grid, max(_MAX_GAP_SAMPLES, _MAX_GAP_SECONDS * grid.rate))


def find_channel_gaps(positions: NDArray[np.float64], grid: Grid) -> NDArray[np.bool_]:
    """Return the rows in one channel's long gaps. The limit scales with its sampling interval."""
    interval = float(np.median(np.diff(positions)))
    max_rows = max(_MAX_GAP_SAMPLES * max(interval, 1), _MAX_CHANNEL_GAP_SECONDS * grid.rate)
    return _mark_gaps(positions, grid, max_rows)


def _mark_gaps(positions: NDArray[np.float64], grid: Grid, max_rows: float) -> NDArray[np.bool_]:
    missing = np.zeros(grid.length, bool)
    edges = np.concatenate([[-1], positions, [grid.length]])
    for gap in np.flatnonzero(np.diff(edges) > max_rows + 1):
        missing[math.ceil(edges[gap] + 0.5) : math.floor(edges[gap + 1] - 0.5) + 1] = True
    return missing
