"""Reading of coding tools' files, and the evidence for each column's role, unit and origin."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tool_files import EXPORTS, make_bento, make_boris_project, make_ethovision_log

from actsure.core.annotation import Annotation, PointEvent
from actsure.core.segmentation import Segment
from actsure.errors import Diagnostics, InputError
from actsure.io.annotations.reader import read_annotations, resolve_subjects
from actsure.io.annotations.writer import write_annotations

JWATCHER = "FirstLineOfData=4\n# Name: a\n#BEGIN DATA\n0, w\n4000, r\n9500, w\n20000, EOF\n"
BORIS_HEADER = "Observation id,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s)"


def list_points(annotation):
    return [(point.label, point.time) for point in annotation.points]


def list_unlabelled(annotation):
    return [(span.start, span.end) for span in annotation.unlabelled]


@pytest.mark.parametrize("format_name", EXPORTS)
def test_export_is_read_without_options(read_content, list_segments, format_name):
    name, make_content = EXPORTS[format_name]
    (annotation,) = read_content(make_content(3), name)
    assert (annotation.recording, annotation.diagnostics.problems) == ("m1", [])
    assert list_segments(annotation.to_seconds(10)) == [("groom", t, t + 2) for t in (1, 5, 9)]


def test_ethovision_header_names_video_and_animal(read_content):
    content = make_ethovision_log(1) + "3.5;3.5;Subject 1;peck;point event\n"
    (annotation,) = read_content(content.encode("utf-16"))
    assert (annotation.media, annotation.subjects) == (("m1.mp4",), ("R7",))
    assert list_points(annotation) == [("peck", 3.5)]
    assert ("format", "ethovision") in {
        (d.subject, d.value) for d in annotation.diagnostics.decisions
    }


def test_ethovision_raw_export_requires_label_column(read_content, list_segments):
    content = "Number of header lines:,3\nTrial time,Recording time,X center,Rear\ns,s,cm,\n"
    content += "2,0,1.5,0\n2.5,0.5,-,1\n3,1,1.7,1\n"
    with pytest.raises(InputError, match="--label-column"):
        read_content(content)
    assert list_segments(read_content(content, label_column="Rear")[0]) == [("Rear", 2.5, 3.5)]


def test_bento_integers_are_frames_and_time_outside_its_range_is_unlabelled(
    read_content, list_segments
):
    content = make_bento(1).replace("1.1\t3\t2", "11\t30\t20").replace("frame: 1\n", "frame: 6\n")
    (annotation,) = read_content(content)
    assert (list_segments(annotation), annotation.rate) == ([("groom", 10, 30)], 10)
    assert list_unlabelled(annotation) == [(0, 5)]
    assert annotation.open_segments == (PointEvent("", 40, "Ch1"),)
    with pytest.raises(InputError, match="states 10 frames"):
        read_content(content, label_fps=25)


def test_jwatcher_key_presses_are_points_or_starts(read_content, list_segments):
    assert list_points(read_content(JWATCHER)[0]) == [("w", 0), ("r", 4), ("w", 9.5)]
    (annotation,) = read_content(JWATCHER, format="starts")
    assert list_segments(annotation) == [("w", 0, 4), ("r", 4, 9.5), ("w", 9.5, 20)]


def test_short_textgrid_with_point_tier(read_content, list_segments):
    (annotation,) = read_content(
        'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n6\n<exists>\n2 ! 3 tiers\n'
        '"IntervalTier"\n"calls"\n0\n6\n3\n0\n1\n""\n1\n4\n"a ""b"" 1!"\n4\n6\n"a ""b"" 1!"\n'
        '"TextTier"\n"bell"\n0\n6\n2\n0.9\n"ding"\n1.3\n""\n'
    )
    assert list_segments(annotation) == [('a "b" 1!', 1, 4), ('a "b" 1!', 4, 6)]
    assert (list_points(annotation), annotation.unlabelled) == ([("ding", 0.9), ("bell", 1.3)], ())


def test_datavyu_codes_are_tracks_and_export_by_frame_repeats_cells(read_content, list_segments):
    content = "nFrame,time,a.ordinal,a.onset,a.offset,a.hand,a.toy,\n"
    content += "1,0,,,,,,\n2,500,1,500,1500,left,cup,\n3,1000,1,500,1500,left,cup,\n"
    expected = [("cup", 0.5, 1.5, "a.toy"), ("left", 0.5, 1.5, "a.hand")]
    assert list_segments(read_content(content)[0], True) == expected
    assert list_segments(read_content(content, label_column="toy")[0], True) == expected[:1]


def test_label_columns_are_tracks(read_content, list_segments):
    content = "Time,Zone,Behaviour\n0,near,\n0.2,near,walk\n0.4,far,walk\n"
    expected = [
        ("near", 0, 0.4, "Zone"),
        ("walk", 0.2, 0.6, "Behaviour"),
        ("far", 0.4, 0.6, "Zone"),
    ]
    (annotation,) = read_content(content, label_column="Zone,Behaviour")
    assert (list_segments(annotation, True), list_unlabelled(annotation)) == (expected, [(0, 0.2)])
    (annotation,) = read_content(content, format="solomon")
    assert (list_segments(annotation, True), annotation.unlabelled) == (expected, ())


def test_moseq_syllables_take_label_fps(read_content, list_segments):
    content = "syllable,centroid x,centroid y\n3,1.5,2.5\n3,1.6,2.4\n0,1.7,2.3\n"
    (annotation,) = read_content(content, label_fps=2)
    assert list_segments(annotation.to_seconds(30)) == [("3", 0, 1), ("0", 1, 1.5)]


def test_labels_in_sensor_table_end_at_gap_in_time(read_content, list_segments):
    rows = "".join(f"{time},0.5,graze\n" for time in (0, 0.5, 1, 30, 30.5))
    (annotation,) = read_content("time,acc_x,label\n" + rows)
    assert list_segments(annotation) == [("graze", 0, 1.5), ("graze", 30, 31)]
    assert annotation.label_columns == ("label",)


@pytest.mark.parametrize("header", ["start,label", "time,phase"])
def test_last_phase_of_a_log_is_open(read_content, list_segments, tmp_path, header):
    content = f"{header}\n0,cut\n12.5,clip\n40,close\n"
    (annotation,) = read_content(content)
    assert list_segments(annotation) == [("cut", 0, 12.5), ("clip", 12.5, 40)]
    assert annotation.open_segments == (PointEvent("close", 40),)
    with pytest.raises(InputError, match="label 'end'"):
        write_annotations([annotation], tmp_path / "out.csv", "table")
    (annotation,) = read_content(content + "55,end\n")
    assert (list_segments(annotation)[-1], annotation.open_segments) == (("close", 40, 55), ())


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("label,start,end\na,1,30\nb,31,60\nc,61,90\n", {"time_unit": "frames"}, (0, 30)),
        ("label,start,end\na,1,30\nb,31,60\nc,61,90\n", {"time_unit": "seconds"}, (1, 30)),
        ("label,start,end\na,2100,6100\nb,9350,11850\n", {"time_unit": "ms"}, (2.1, 6.1)),
        ("time,label\n1,a\n2.1,b\n7,a\n", {"format": "starts"}, (1, 2.1)),
        ("1.5 a\n4 b\n9 a\n", {"format": "starts"}, (1.5, 4)),
        ("video_01 1.5 4\nvideo_02 2 3\n", {"format": "thumos"}, (1.5, 4)),
        ("video_01 1.5 4\nvideo_02 2 3\n", {"format": "table"}, (1.5, 4)),
        ("id,label,start,end\np,a,1,2\np,a,4,5\nq,a,1,3\n", {"recording_column": "id"}, (1, 2)),
        ("session,trial,label,start,end\ns,t,a,1,2\n", {"recording_column": "trial"}, (1, 2)),
        ("coder,scorer,label,start,end\np,q,a,1,2\np,r,a,3,4\n", {"rater_column": "coder"}, (1, 2)),
        ("time,x,moving\n0,1.5,0\n1,2.5,1\n2,3.5,1\n", {"label_column": "moving"}, (1, 3)),
    ],
)
def test_ambiguous_table_error_names_option_that_resolves_it(
    read_content, content, options, expected
):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        read_content(content)
    segment = read_content(content, **options)[0].segments[0]
    assert (segment.start, segment.end) == expected


def test_nearly_periodic_events_are_not_samples(read_content):
    content = "time,label\n1,strike\n2.05,strike\n3.02,strike\n4.11,strike\n5.1,strike\n"
    with pytest.raises(InputError, match="--format points"):
        read_content(content)
    assert len(read_content(content, format="points")[0].points) == 5


@pytest.mark.parametrize(
    "content",
    [
        "nose_x,nose_y,nose_z,M_00,M_01,fnum\n.3,1.4,3.4,1,0,0\n.5,1.2,3.1,1,0,1\n.7,1.1,3,1,0,2\n",
        "id,verified,actions,length\nA,Yes,c1@1-4;c2@5-7,10\nB,No,c3@0-6,8\nC,Yes,,9\n",
        "time\tknee\ttoe\n0\t1.5\t0\n0.1\t2.5\t0\n0.2\t3.5\t0\n",
        "0.0\t0.12\t9.81\n0.1\t0.15\t9.79\n0.2\t-0.3\t9.83\n",
        "time,activity\n" + "".join(f"{i},{i * 37 % 101}\n" for i in range(40)),
    ],
    ids=["pose", "packed actions", "locked joint", "headerless sensor", "activity counts"],
)
def test_other_table_is_not_read_as_labels(read_content, content):
    with pytest.raises(InputError, match=r"not recognised|measurements"):
        read_content(content)


def test_intervals_packed_in_one_cell(read_content, list_segments):
    content = "id,verified,actions,length\nA,Yes,c1 1 4;c2 5 7.5,10\nB,No,c1 0.5 6,8\n"
    assert {a.recording: list_segments(a) for a in read_content(content)} == {
        "A": [("c1", 1, 4), ("c2", 5, 7.5)],
        "B": [("c1", 0.5, 6)],
    }


def test_epoch_nanoseconds_and_local_dates(read_content):
    (annotation,) = read_content(
        "label,starttime,endtime\na,1700000000000000000,1700000020000000000\n"
    )
    assert (annotation.segments[0].duration, annotation.time_zone) == (20, "UTC")
    content = "label,start,end\na,1971-01-01 02:00:00,1971-01-01 02:00:05\n"
    assert read_content(content)[0].time_zone is None
    assert read_content(content, time_zone="+02:00")[0].segments[0].start == 365 * 86400


def test_raters_are_separate_and_share_the_recording_id(read_content, list_segments):
    first, second = read_content(
        "file;Experimenter;from;to;type;ID\nm1_A.csv;A;2;6;float;m1\nm1_B.csv;B;4;8;float;m1\n"
        "m1_B.csv;B;9;NA;NA;m1\nm1_B.csv;B;11;NA;float;m1\n"
    )
    assert [(a.recording, a.rater) for a in (first, second)] == [("m1", "A"), ("m1", "B")]
    assert (list_segments(first), first.diagnostics.problems) == ([("float", 2, 6)], [])
    assert [p.split(", ")[1][:6] for p in second.diagnostics.problems] == ["line 4", "line 5"]


def test_label_studio_annotators_are_raters(read_content):
    def make_entry(user, end):
        return {
            "completed_by": user,
            "result": [{"value": {"start": 1, "end": end, "labels": ["a"]}}],
        }

    task = {"data": {}, "annotations": [make_entry(7, 2), make_entry({"email": "bo"}, 3)]}
    assert {a.rater: a.segments[0].end for a in read_content(task)} == {"7": 2, "bo": 3}


@pytest.mark.parametrize("name", ["animal", "subject", "Subject ID", "participant_name"])
def test_one_subject_for_each_recording_is_its_group(read_content, name):
    header = f"recording,{name},group,label,start,end\n"
    annotations = read_content(header + "a,P0,drug,x,0,1\nb,P1,drug,x,0,1\nc,P0,sham,x,0,1\n")
    assert [a.group for a in resolve_subjects(annotations, Diagnostics())] == ["P0", "P1", "P0"]
    (annotation,) = read_content(header + "a,P0,drug,x,0,1\na,P1,drug,x,0,1\n")
    assert [segment.track for segment in annotation.segments] == ["P0", "P1"]


def test_equivalent_subject_columns_need_no_option(read_content):
    content = "recording,animal_id,animal_name,label,start,end\na,1,Rex,x,0,1\nb,2,Bo,x,0,1\n"
    assert [a.subjects for a in read_content(content)] == [("1",), ("2",)]
    with pytest.raises(InputError, match="--group-column"):
        read_content(content + "c,2,Max,x,0,1\n")


def test_boris_variables_name_the_rater_and_the_animal(read_content, list_segments):
    header = BORIS_HEADER.replace("Subject", "subject,observer,Subject")
    (annotation,) = read_content(f"{header}\na,10,M12,Ann,resident,groom,STATE,5,9\n")
    assert list_segments(annotation, True) == [("groom", 5, 9, "resident")]
    assert (annotation.rater, annotation.subjects) == ("Ann", ("M12",))


def test_boris_frame_indices_are_kept_if_they_contradict_the_rate(read_content):
    content = f"{BORIS_HEADER},Image index start,Image index stop\na,20,,run,STATE,0.5,4,"
    assert read_content(content + "10,80\n")[0].frame_indices == ()
    assert read_content(content + "15,120\n")[0].frame_indices == ((0.5, 15), (4, 120))


def test_boris_creation_date_and_observation_interval(read_content, list_segments):
    project = make_boris_project(m1=[(1_700_000_002, "", "groom"), (1_700_000_105, "", "groom")])
    observation = project["observations"]["m1"]
    observation |= {"media_creation_date_as_offset": True, "observation time interval": [1, 8]}
    creation_times = {"C:\\films\\a.mp4": 1_700_000_000, "b.mp4": 1_700_000_100}
    observation["media_info"]["media_creation_time"] = creation_times
    (annotation,) = read_content(project)
    assert list_segments(annotation) == [("groom", 2, 5)]
    assert list_unlabelled(annotation) == [(0, 1), (8, 10)]


def test_cvat_project_frames_restart_in_each_task(read_content, list_segments):
    task = "<task><id>{0}</id><name>v{0}</name><size>3</size><stop_frame>2</stop_frame></task>"
    tags = ["", '<tag label="groom"/>', ""]
    images = "".join(f'<image id="{i}" task_id="{i // 3}">{tags[i % 3]}</image>' for i in range(6))
    meta = f"<meta><project><tasks>{task.format(0)}{task.format(1)}</tasks></project></meta>"
    annotations = read_content(f"<annotations>{meta}{images}</annotations>")
    assert list(map(list_segments, annotations)) == [[("groom", 1, 2)]] * 2


def test_repetition_may_start_before_the_previous_stop_is_listed(read_content, list_segments):
    (annotation,) = read_content("time,label,status\n1,a,START\n3,a,START\n3,a,STOP\n4,a,STOP\n")
    assert (list_segments(annotation), annotation.diagnostics.problems) == (
        [("a", 1, 3), ("a", 3, 4)],
        [],
    )


@pytest.mark.parametrize("format_name", ["table", "boris", "elan", "labelstudio", "audacity"])
@settings(max_examples=5)
@given(st.sets(st.integers(0, 200), min_size=3, max_size=8).map(sorted))
def test_repetitions_and_points_round_trip(tmp_path_factory, format_name, frames):
    segments = tuple(Segment("squat", a / 10, b / 10) for a, b in pairwise(frames))
    points = (PointEvent("clap", frames[1] / 10),)
    original = Annotation("m1", "m1", segments, points)
    paths = write_annotations([original], tmp_path_factory.mktemp("out"), format_name, fps=10)
    (actual,) = read_annotations(paths[0])
    assert actual.segments == segments
    assert actual.points == (() if format_name == "labelstudio" else points)


@pytest.mark.parametrize("format_name", ["table", "boris", "elan"])
def test_raters_round_trip(tmp_path, format_name):
    originals = [Annotation("m1", "m1", (Segment("a", i, 5),), rater=r) for i, r in enumerate("AB")]
    (path,) = write_annotations(originals, tmp_path, format_name)
    actual = [(a.recording, a.rater, a.segments) for a in read_annotations(path)]
    assert actual == [(a.recording, a.rater, a.segments) for a in originals]
    with pytest.raises(InputError, match="--rater"):
        write_annotations(originals, tmp_path, "audacity")
