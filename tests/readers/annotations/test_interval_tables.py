"""Reading of tables with one row per interval."""

import openpyxl
import pandas as pd
import pytest

from actsure.errors import InputError
from actsure.io.annotations.reader import read_annotations

WALK_REAR = [("walk", 0.1, 0.3), ("rear", 0.3, 62.5)]


@pytest.mark.parametrize(
    "content",
    [
        "label,start,end\nwalk,0.1,0.3\nrear,0.3,62.5\n",
        "Scored in May\n\nStop (s);Behaviour;START (s)\n0,3;walk;0,1\n62,5;rear;0,3\n",
        "action,start_ms,end_ms\nwalk,100,300\nrear,300,62500\n",
        "label,start,end\n,ms,ms\nwalk,100,300\nrear,300,62500\n",
        "onset\tduration\ttrial_type\n0.1\t0.2\twalk\n0.3\t62.2\trear\n",
        "label,from,to\nwalk,0:00.1,0:00.3\nrear,00:00:00.3,00:01:02.5\nTotal,0.4,62.8\n",
        "start_frame,stop_frame,start_time,stop_time,verb\n3,9,.1,.3,walk\n9,99,.3,62.5,rear\n",
        "0.1\t0.3\twalk\n\\\t100.0\t200.0\n0.3\t62.5\trear\n",
        "walk,0.1,0.3\nrear,0.3,62.5\n",
        "0.1 0.3 walk\n0.3 62.5 rear\n",
        "start end label\n0.1 0.3 walk\n0.3 62.5 rear\n",
    ],
)
def test_read_interval_table_variants(read_content, list_segments, content):
    (annotation,) = read_content(content)
    assert (annotation.recording, annotation.unit, list_segments(annotation)) == (
        "m1",
        "seconds",
        WALK_REAR,
    )


def test_read_interval_data_frame(list_segments):
    ends = pd.to_timedelta([300, 62500], unit="ms")
    frame = pd.DataFrame({"label": ["walk", "rear"], "start": [0.1, 0.3], "end": ends})
    assert list_segments(read_annotations(frame)[0]) == WALK_REAR


def test_read_recording_track_split_and_group_columns(read_content, list_segments):
    first, second = read_content(
        "video,subject,label,start,end,split,group\n"
        "001.mp4,r1,groom,1,3,Train,a\n002,r1,groom,0,1,test,b\n001.mp4,r2,sniff,2,4,Train,a\n"
    )
    assert list_segments(first, True) == [("groom", 1, 3, "r1"), ("sniff", 2, 4, "r2")]
    assert (first.recording, first.media, first.split) == ("001", ("001.mp4",), "train")
    assert (second.recording, second.split, second.group) == ("002", "test", "b")


def test_sheets_are_recordings(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    for name in ("m1", "m2"):
        sheet = workbook.create_sheet(name)
        sheet.append(["label", "start", "end"])
        sheet.append(["walk", 1, 2])
    workbook.save(tmp_path / "all.xlsx")
    assert [annotation.recording for annotation in read_annotations(tmp_path / "all.xlsx")] == [
        "m1",
        "m2",
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("label,start_frame,end_frame\na,1,10\nb,11,20\nc,21,30\n", {}),
        ("label,start_frame,end_frame\na,0,9\nb,10,19\nc,20,29\n", {}),
        ("label,start,end\na,0,10\nb,10,20\nc,20,30\n", {"time_unit": "frames"}),
        ("1,10,a,0\n11,20,b,1\n21,30,c,2\n", {}),
    ],
)
def test_frame_numbering_is_inferred_from_rows(read_content, list_segments, content, options):
    (annotation,) = read_content(content, **options)
    assert (annotation.unit, list_segments(annotation)) == (
        "frames",
        [("a", 0, 10), ("b", 10, 20), ("c", 20, 30)],
    )
    assert "count from" in annotation.diagnostics.notes[-1]


def test_options_resolve_ambiguous_label_column_and_time_unit(read_content, list_segments):
    content = "action,phase,start,end\ncut,early,01:30,02:00\n"
    with pytest.raises(InputError, match="--label-column"):
        read_content(content)
    with pytest.raises(InputError, match="--time-unit"):
        read_content(content, label_column="Phase")
    (annotation,) = read_content(content, label_column="Phase", time_unit="seconds")
    assert list_segments(annotation) == [("early", 90, 120)]


def test_invalid_row_affects_only_its_recording(read_content):
    invalid, valid = read_content(
        "recording,label,start,end\na,groom,4.5,\na,rear,3,2\nb,walk,0,1\n"
    )
    assert "line 2: 'groom' starts at 4.5 and never stops" in invalid.diagnostics.problems[0]
    assert "line 3" in invalid.diagnostics.problems[1]
    assert not valid.diagnostics.problems


def test_point_events_and_unlabelled_spans_are_preserved(read_content):
    (annotation,) = read_content("label,start,end\nwalk,0,1\nbite,2,2\n,3,4\n")
    assert [(point.label, point.time) for point in annotation.points] == [("bite", 2)]
    assert [(span.start, span.end) for span in annotation.unlabelled] == [(3, 4)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("label,start,end\nwalk,0,1\nrear,x,2\n", {}, "line 3, column start"),
        ("label,start,end\nwalk,,1\n", {}, "line 2, column start has no time"),
        ("label,start,end\nwalk,0,1,5\n", {}, "line 2 has 4 cells"),
        ("video,label,start,end\nm1,a,0,1\n,b,1,2\n", {}, "line 3, column video is empty"),
        ("label,start,end\n", {}, "no rows"),
        ("video_id,start,end\nm1,0,1\n", {}, "no label column"),
        ("time\tx\n0.1\t0.2\n0.2\t0.7\n", {}, "no columns for start and end"),
        ("label,start,end\na,0.5,1\n", {"time_unit": "frames"}, "not integer frames"),
        ("10,20,walk\n40,90,rear\n", {}, "--time-unit"),
        ("53704269 268768513 cut\n272435707 379117707 mix\n", {}, "no known origin"),
        ("a\n", {"format": "borris"}, "Did you mean 'boris'"),
        ("a\n", {"time_unit": "weeks"}, "--time-unit"),
        ("label,start,end\na,0,1\n", {"label_column": "lable"}, "Did you mean 'label'"),
    ],
)
def test_invalid_interval_table_error_names_cause(read_content, content, options, message):
    with pytest.raises(InputError, match=message):
        read_content(content, **options)


def test_label_named_total_is_not_removed_as_totals_row(read_content, list_segments):
    assert list_segments(read_content("label,start,end\na,0,1\ntotal,2,3\n")[0]) == [
        ("a", 0, 1),
        ("total", 2, 3),
    ]


def test_first_row_without_start_is_not_skipped_as_title(read_content):
    with pytest.raises(InputError):
        read_content("\t0.5\twalk\n0.5\t1.5\trear\n")


@pytest.mark.parametrize(
    "content",
    [
        "label,start,end\nwalk,45376.41666667,45376.41701389\nsit,45376.41701389,45376.41805556\n",
        "label,start,end\nwalk,0.0000115741,0.000347222\nsit,0.000347222,0.001388889\n",
        "label,start,duration\nwalk,45376.41666667,0.000347\nsit,45376.41701389,0.001041\n",
        "time,label\n45376.41666667,walk\n45376.41667824,walk\n45376.41668981,sit\n",
    ],
)
def test_spreadsheet_serial_dates_are_days(read_content, content):
    (annotation,) = read_content(content, time_unit="days" if "duration" in content else None)
    assert 1.9 < annotation.segments[0].duration < 30.1
    assert read_content(content, time_unit="seconds")[0].segments[0].duration < 0.001


def test_seconds_in_serial_date_range_are_accepted(read_content, list_segments):
    for start, end in [(36000.033333, 36004.5), (0.033333, 0.5)]:
        assert list_segments(read_content(f"label,start,end\na,{start},{end}\n")[0]) == [
            ("a", start, end)
        ]


def test_unfamiliar_column_is_a_flag_in_any_position_and_spelling(read_content):
    (annotation,) = read_content("Unfamiliar,end,start,kind of move\nTRUE,2.5,1.5,walk\n", "m1.csv")
    assert (annotation.unfamiliar, annotation.segments[0].label) == (True, "walk")
