"""Deciding whether labels such as ``08:00:00`` are times of day or elapsed time."""

from dataclasses import replace
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from actsure.core.annotation import Annotation
from actsure.core.options import LabelOptions
from actsure.core.timebase import SECONDS_PER_DAY, parse_time_zone
from actsure.dataset.labels.timing import Timebase, list_times, map_times
from actsure.errors import Decision, Diagnostics, InputError


def resolve_clock_times(
    annotation: Annotation, timebase: Timebase, options: LabelOptions, diagnostics: Diagnostics
) -> Annotation:
    """Return ``annotation`` with local dates if its clock times are times of day.

    The reading under which more of them lie within the recording is taken.
    """
    grid, clock, tolerance = timebase.grid, timebase.clock, timebase.tolerance
    if not annotation.has_clock_times or clock.epoch is None or options.time_unit == "seconds":
        return annotation
    zone = parse_time_zone(options.time_zone or clock.time_zone or "UTC")
    first_date = datetime.fromtimestamp(clock.epoch + grid.start, zone)
    offset = first_date.utcoffset() if clock.time_zone else None
    local_start = clock.epoch + grid.start + (offset.total_seconds() if offset else 0)
    midnight, times = local_start - local_start % SECONDS_PER_DAY, list_times(annotation)
    if not times.size or times[-1] > SECONDS_PER_DAY or local_start - midnight == grid.start:
        return annotation
    local_end = local_start + grid.duration + tolerance

    def convert_to_dates(values: NDArray[np.float64]) -> NDArray[np.float64]:
        dates = midnight + values
        is_next_day = (dates < local_start - tolerance) & (dates + SECONDS_PER_DAY <= local_end)
        return dates + SECONDS_PER_DAY * is_next_day

    dates = convert_to_dates(times)
    dated_count = np.count_nonzero((dates >= local_start - tolerance) & (dates <= local_end))
    elapsed_count = np.count_nonzero(times <= grid.end + tolerance)
    # UTC is no evidence of the local zone, so converting the dates asks for it.
    needs_zone = clock.time_zone == "UTC" and not elapsed_count
    is_elapsed = dated_count < elapsed_count or not (dated_count and times[0])
    if is_elapsed and not (needs_zone or (options.time_zone and dated_count == len(times))):
        return annotation
    dated = replace(map_times(annotation, convert_to_dates), time_zone=None)
    prefix = (
        f"{annotation.source}: the clock times of {annotation.recording} could be times of day, "
        f"or count from the first row of {timebase.location}. For the latter, give --time-unit "
        "seconds. For times of day,"
    )
    if grid.duration > SECONDS_PER_DAY or len(dated.segments) < len(annotation.segments):
        raise InputError(f"{prefix} write each with its date, as in 2024-06-01 08:00:00.")
    if dated_count == elapsed_count and not (options.time_zone or needs_zone):
        raise InputError(f"{prefix} give their --time-zone, such as Europe/Paris.")
    evidence = "--time-zone" if options.time_zone else f"the dates of {timebase.location}"
    diagnostics.decisions.append(
        Decision(annotation.source, "clock times", "times of day", evidence)
    )
    return dated
