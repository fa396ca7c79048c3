"""Time columns in seconds, time zones, and columns found by role."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actsure.core.timebase import Clock
from actsure.errors import InputError
from actsure.io.tables.reader import build_table, fill_merged_cells, read_table
from actsure.io.tables.roles import find_role_column
from actsure.io.tables.sheets import parse_delimited_text
from actsure.io.tables.table import Table
from actsure.io.tables.times import TimeOptions, parse_seconds

MARCH_5 = datetime(2024, 3, 5, tzinfo=UTC).timestamp()


def parse_cells(cells, name="start", **options):
    table = Table("t", [name], [[str(cell)] for cell in cells], list(range(2, len(cells) + 2)))
    return parse_seconds(table, [0], TimeOptions(**options), are_segments=True)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["00:01:02.5", "1:00:00", "3"], {}, [62.5, 3600, 3]),
        (["01:30", "45:00"], {}, [90, 2700]),
        (["01:30"], {"unit": "seconds"}, [90]),
        (["01:30"], {"unit": "hours"}, [5400]),
        (["01:30"], {"name": "start (hh:mm)"}, [5400]),
        (["1:30 PM", "12:00:01 am", "00:00:02:250"], {}, [48600, 1, 2.25]),
        ([0.5, 1.25], {"name": "Start (hr)"}, [1800, 4500]),
        ([2100, 6100], {"unit": "ms"}, [2.1, 6.1]),
        ([0, 1800, 5400], {}, [0, 1800, 5400]),
        ([0.4, 0.4138888888888889, 0.4277777777777778], {}, [34560, 35760, 36960]),
        *[([17 * 10**power], {}, [1.7e9]) for power in (8, 11, 14, 17)],
        ([45356, 45356.013888888889], {}, [MARCH_5, MARCH_5 + 1200]),
        (["1970-01-02T00:00:00+01:00", "1970-01-01 00:00:01.25Z"], {}, [82800, 1.25]),
        (["02/01/1970 00:00", "13/01/1970 00:00"], {}, [86400, 12 * 86400]),
        (["05/03/2024 00:00", "05/03/2024 1:00 AM"], {}, [MARCH_5, MARCH_5 + 3600]),
        (["03/05/2024", "03/06/2024"], {"date_format": "%m/%d/%Y"}, [MARCH_5, MARCH_5 + 86400]),
        (["20240305_000001"], {"date_format": "%Y%m%d_%H%M%S"}, [MARCH_5 + 1]),
        (["5 March 2024", "05-Mar-24 00:00", "Tue, Mar 5, 2024 12:00 AM"], {}, [MARCH_5] * 3),
        (["2024-03-05 01:00:00 Europe/Paris"], {}, [MARCH_5]),
        (["2024-03-05 01:00:00 CET"], {"time_zone": "Europe/Paris"}, [MARCH_5]),
        (["2024-03-04 19:00:00"], {"time_zone": "-05:00"}, [MARCH_5]),
    ],
)
def test_cells_are_converted_to_seconds(cells, options, expected):
    assert parse_cells(cells, **options).seconds.tolist() == [expected]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["01:30"], {}, "hours and minutes. Give --time-unit"),
        (["01/02/2024 10:00", "02/02/2024 10:00"], {}, "day or the month.*--date-format"),
        (["00:00:01:12"], {}, "line 2, column start: '00:00:01:12' is not a time"),
        (["2024-03-05", "2024-13-40"], {}, "line 3.*not a valid date"),
        (["2024-03-05 10:00", "2024-03-05 11:00Z"], {}, "different kinds of time zone"),
        (["2024-10-27 02:30"], {"time_zone": "Europe/Paris"}, "occurs twice"),
        (["2024-03-05"], {"time_zone": "Mars"}, "not a time zone"),
        ([2100, 6100, 9350], {}, "milliseconds.*--time-unit"),
        ([0.375, 0.4583333333333333], {}, "count of days.*--time-unit"),
        ([1, 2], {"name": "start_ms", "unit": "seconds"}, "--time-unit is seconds, but"),
    ],
)
def test_ambiguous_or_invalid_times_are_rejected(cells, options, message):
    with pytest.raises(InputError, match=message):
        parse_cells(cells, **options)


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%Y-%m-%dT", "%d.%m.%Y ", "%d/%m/%Y ", "%m/%d/%y ", "%d %B %Y, "]),
)
def test_date_spellings_give_same_time(start, date_format):
    dates = [start + timedelta(days=9 * index) for index in range(4)]
    cells = [date.strftime(f"{date_format}%H:%M:%S.%f") for date in dates]
    expected = [date.replace(tzinfo=UTC).timestamp() for date in dates]
    assert parse_cells(cells).seconds[0].tolist() == pytest.approx(expected, abs=1e-6, rel=0)


def test_local_dates_are_in_zone_of_other_side():
    assert Clock(1, MARCH_5 - 7200, (), "+02:00").convert_dates([MARCH_5], None, None, "") == [0]
    assert Clock(1, MARCH_5, (), None).convert_dates([MARCH_5], "+02:00", None, "") == [7200]
    assert Clock(1, MARCH_5).convert_dates([MARCH_5 + 3600], None, "Europe/Paris", "") == [0]
    with pytest.raises(InputError, match="--time-zone"):
        Clock(1, MARCH_5).convert_dates([MARCH_5], None, None, "")
    with pytest.raises(InputError, match="--date-format"):
        Clock(1, MARCH_5).convert_dates([MARCH_5 + 59 * 86400], "UTC", None, "")


def test_role_column_is_found_by_spelling_or_option():
    table = Table("t", ["Subject_ID", "animal", "score"], [["a", "b", "1"]], [2])
    assert find_role_column(table, "group", ["subject"], ["animal"]) == 0
    assert (table.decisions[0].subject, table.decisions[0].value) == ("group column", "Subject_ID")
    with pytest.raises(InputError, match=r"Subject_ID, animal\. Give --group-column"):
        find_role_column(table, "group", ["subject", "animal"])
    assert find_role_column(table, "group", requested="Animal") == 1


def test_header_block_and_header_rows_are_available():
    sheet = parse_delimited_text("Rate: 30\nfile,a.mp4\nnose,,tail\nx,y,x\nmm,mm,cm\n1,2,3", "t")
    table = build_table(sheet, 3, has_units=True)
    assert (table.header, table.units) == (["x", "y", "x"], ["mm", "mm", "cm"])
    assert fill_merged_cells(table.preamble[-1], 3) == ["nose", "nose", "tail"]
    assert (table.get_metadata("fps", "rate"), table.get_metadata("file")) == ("30", "a.mp4")


def test_parquet_index_in_metadata_becomes_column(tmp_path):
    index = pd.RangeIndex(30, 50, 10, name="time")
    pd.DataFrame({"label": ["sit", "walk"]}, index).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert (table.header, table.rows) == (["time", "label"], [["30", "sit"], ["40", "walk"]])
