"""Clock times in labels are times of day or elapsed time, by evidence or by an option."""

import numpy as np
import pandas as pd
import pytest

from actsure import InputError, load_dataset

HOUR = 3600


def load_walk(first_date, hour_count, start, end, **options):
    dates = pd.date_range(first_date, periods=6 * hour_count, freq="10min")
    values = np.random.default_rng(0).normal(size=len(dates))
    data = pd.DataFrame({"timestamp": dates, "activity": values})
    labels = pd.DataFrame({"label": ["walk"], "start": [start], "end": [end]})
    segments = load_dataset(data, labels, gaps="background", **options).segmentations()[0]
    return next((s.start / HOUR, s.end / HOUR) for s in segments if s.label == "walk")


@pytest.mark.parametrize(
    ("first_date", "hour_count", "start", "end", "expected"),
    [
        ("2024-06-01 06:00", 5, "08:00:00", "09:00:00", (2, 3)),
        ("2024-06-01 06:00+02:00", 5, "08:00:00", "09:00:00", (2, 3)),
        ("2024-06-01 22:00", 5, "23:00:00", "23:30:00", (1, 1.5)),
        ("2024-06-01 06:00", 5, "01:00:00", "02:00:00", (1, 2)),
        ("2024-06-01 06:00Z", 5, "01:00:00", "02:00:00", (1, 2)),
        ("2024-06-01 00:00", 12, "08:00:00", "09:00:00", (8, 9)),
        ("2024-06-01 06:00", 30, "08:00:00", "25:00:00", (8, 25)),
    ],
)
def test_only_reading_within_recording_is_taken(first_date, hour_count, start, end, expected):
    assert load_walk(first_date, hour_count, start, end) == expected


@pytest.mark.parametrize(
    ("first_date", "expected"), [("2024-06-01 06:00", (2, 3)), ("2024-05-31 22:00", (10, 11))]
)
def test_two_readings_are_settled_by_either_option(first_date, expected):
    arguments = first_date, 12, "08:00:00", "09:00:00"
    with pytest.raises(InputError, match=r"--time-unit seconds.*--time-zone"):
        load_walk(*arguments)
    assert load_walk(*arguments, time_unit="seconds") == (8, 9)
    assert load_walk(*arguments, time_zone="Europe/Paris") == expected


def test_times_of_day_beside_utc_need_the_local_zone():
    arguments = "2024-06-01 05:00Z", 4, "08:00:00", "09:00:00"
    with pytest.raises(InputError, match="--time-zone"):
        load_walk(*arguments)
    assert load_walk(*arguments, time_zone="Europe/Paris") == (1, 2)


def test_times_of_day_in_several_days_need_dates():
    with pytest.raises(InputError, match="with its date"):
        load_walk("2024-06-01 06:00", 48, "08:00:00", "09:00:00")
