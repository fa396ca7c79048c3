"""Units, dates and roles in label tables are taken on evidence."""

import pytest

from actsure import InputError


@pytest.mark.parametrize("suffix", ["_sample", " (samples)", "_idx", "_index", "_row"])
def test_sample_indices_are_frames(read_content, list_segments, suffix):
    (annotation,) = read_content(f"label,start{suffix},end{suffix}\nwalk,0,500\nsit,500,1200")
    assert annotation.unit == "frames"
    assert list_segments(annotation) == [("walk", 0, 500), ("sit", 500, 1200)]


@pytest.mark.parametrize("suffix", [" (%)", " (cs)", "_epoch", " [beats]"])
def test_unknown_unit_needs_option(read_content, list_segments, suffix):
    text = f"label,start{suffix},end{suffix}\na,1,4\nb,4,9"
    with pytest.raises(InputError, match=r"no known unit.*--time-unit"):
        read_content(text)
    assert list_segments(read_content(text, time_unit="minutes")[0])[0] == ("a", 60, 240)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("label,start (min.sec),end (min.sec)\na,1.30,2.05", {}, "Write 1.30 as 1:30"),
        ("label,start,end\na,1.5 s,2 s\nb,3,4", {}, "line 2.*'1.5 s' is not a number"),
        ("0 a\n523 b\n900 end", {"format": "starts"}, "--time-unit seconds, ms or frames"),
        ("start,end\n1,2.5", {}, r"with --label-column\.$"),
        ("File: a\nBox: b\nMSN: c\nA:\n0: 10.000 12.500", {}, "m1.txt"),
        ("1\n0:01,0 --> 0:03,5\ngroom\n\n2", {"name": "m1.srt"}, "not recognised as annotations"),
        ("label,start,end\na,1,2\nb,3,1\0\0\0", {}, "not text"),
    ],
)
def test_ambiguous_table_is_rejected(read_content, text, options, message):
    with pytest.raises(InputError, match=message):
        read_content(text, **options)


@pytest.mark.parametrize(
    "text",
    [
        "label,start [min:s],end [min:s]\na,1:30,2:05",
        "label,start,end\na,90,125\nTotal,,35",
        "label,start,end\na,90,125\n\0\0\0\0",
        "View,Begin Time (s),End Time (s),Annotation\nWave,90,125,a\nSpectrum,90,125,a",
        "Behavior,Time,Status\na,90,on\na,125,off",
        "label,Start time (frames),Run lengths\na,90,35",
        "look.ordinal,look.onset,look.offset,look.kind\n1,00:01:30:000,00:02:05:000,a",
        "Time_Relative_hms,Behavior,Event_Type\n00:01:30,a,State start\n00:02:05,a,State stop",
    ],
)
def test_table_has_one_segment(read_content, list_segments, text):
    assert list_segments(read_content(text)[0]) == [("a", 90, 125)]


def test_date_column_dates_clock_times(read_content, list_segments):
    text = "label,date,start,end\na,2024-06-01,23:50:00,00:10:00\nb,2024-06-02,08:00:00,09:00:00"
    (annotation,) = read_content(text, time_zone="UTC")
    midnight = 1_717_286_400
    assert list_segments(annotation) == [
        ("a", midnight - 600, midnight + 600),
        ("b", midnight + 8 * 3600, midnight + 9 * 3600),
    ]
    assert not annotation.has_clock_times and not annotation.ignored_options


def test_date_of_each_recording_leaves_clock_times_undated(read_content):
    rows = "m1,2024-06-01,a,00:01:00,00:02:00\nm2,2024-06-02,a,00:01:00,00:02:00"
    annotations = read_content(f"movie,date,label,start,end\n{rows}")
    actual = [(a.recording, a.segments[0].start, a.has_clock_times) for a in annotations]
    assert actual == [("m1", 60, True), ("m2", 60, True)]


def test_packed_row_without_actions_is_recording_without_segments(read_content):
    annotations = read_content("id,actions\nA1,sit 1 4;walk 5 7.5\nB2,\n")
    actual = [(a.recording, len(a.segments), a.points, a.diagnostics.problems) for a in annotations]
    assert actual == [("A1", 2, (), []), ("B2", 0, (), [])]
