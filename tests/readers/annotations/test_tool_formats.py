"""Reading of BORIS, ELAN, Label Studio, VIA, CVAT and ActivityNet files."""

import gzip
import json

import pytest
from support.tool_files import (
    ACTIVITYNET,
    AGGREGATED,
    BORIS,
    CVAT,
    ELAN,
    TABULAR,
    TIMELINE,
    VIA,
    VIA_EXPORT,
    make_boris_project,
    make_label_studio_task,
)

from actsure.errors import InputError

TWO_SUBJECTS = [("groom", 1, 3, "r1"), ("sniff", 2, 4, "r2")]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (BORIS, "p.boris"),
        (gzip.compress(json.dumps(BORIS).encode()), "p.boris.gz"),
        (AGGREGATED, "p.csv"),
        (TABULAR, "p.csv"),
    ],
    ids=["project", "gzip", "aggregated", "tabular"],
)
def test_boris_subjects_are_tracks(read_content, list_segments, content, name):
    annotation = read_content(content, name)[0]
    assert (annotation.recording, list_segments(annotation, True)) == ("m1", TWO_SUBJECTS)
    assert (annotation.media, annotation.duration, annotation.diagnostics.problems) == (
        ("a.mp4", "b.mp4"),
        10,
        [],
    )


def test_boris_export_lists_rate_and_duration_per_media_file(read_content):
    (annotation,) = read_content(AGGREGATED)
    assert (annotation.rate, annotation.media_durations) == (30, (4, 6))


def test_unclosed_state_error_names_behaviour_and_start(read_content):
    annotation = read_content(BORIS)[1]
    assert "'groom' of r1 starts at 7.5 and never stops" in annotation.diagnostics.problems[0]
    assert [(point.label, point.time, point.track) for point in annotation.points] == [
        ("bite", 1, "actions")
    ]
    (annotation,) = read_content(TABULAR.replace("r1,groom,START", "r1,rear,START"))
    assert "'groom' stops at 3 but never started" in annotation.diagnostics.problems[0]
    assert "line 8: 'rear' of r1 starts at 1" in annotation.diagnostics.problems[1]


def test_stop_after_media_end_is_not_clipped(read_content, list_segments):
    (annotation,) = read_content(make_boris_project(m1=[(9, "", "groom"), (10.004, "", "groom")]))
    assert (list_segments(annotation), annotation.duration) == ([("groom", 9, 10.004)], 10)


def test_boris_pairs_by_modifier_and_subtracts_offset(read_content, list_segments):
    events = [
        (time, "", "groom", modifier)
        for time, modifier in [(11, "a"), (12, "b"), (13, "a "), (14, "b")]
    ]
    assert list_segments(read_content(make_boris_project(10, m1=events))[0]) == [
        ("groom", 1, 3),
        ("groom", 2, 4),
    ]


def test_elan_interpolates_unaligned_slots_and_follows_references(read_content, list_segments):
    (annotation,) = read_content(ELAN, "m1.eaf")
    expected = [("lift", 1, 2, "phase"), ("hand", 2, 3, "hand"), ("hold", 2, 3, "phase")]
    assert (list_segments(annotation, True), annotation.media) == (expected, ("m 1.mp4",))


@pytest.mark.parametrize(
    "content",
    [
        "r1\t\t1000\t3000\t2000\tgroom\nr2\t7\t2000\t4000\t2000\tsniff\n",
        'r1\tA\t"1.000"\t"3.000"\tgroom\nr2\tB\t"2.000"\t"4.000"\tsniff\n',
        '"#file:///m1.mp4 -- offset: 0, duration: 9"\n\n'
        "r1\t\t00:00:01.000\t1000\t00:00:03.000\t3000\tgroom\n"
        "r2\t\t00:00:02.000\t2000\t00:00:04.000\t4000\tsniff\n",
        "Begin Time - msec\tEnd Time - msec\tr1\tr2\n1000\t3000\tgroom\t\n2000\t4000\t\tsniff\n",
        VIA_EXPORT,
    ],
)
def test_read_export_with_two_tiers(read_content, list_segments, content):
    (annotation,) = read_content(content)
    assert (annotation.recording, list_segments(annotation, True)) == ("m1", TWO_SUBJECTS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ([TIMELINE], {}),
        (
            make_label_studio_task(
                "labels", {"start": 1, "end": 2}, audio="/data/upload/1/0a1b2c3d-m1.wav"
            ),
            {},
        ),
        (
            make_label_studio_task("timeserieslabels", {"start": 1000, "end": 2000}),
            {"time_unit": "ms"},
        ),
        ([{"annotation_id": 1, "label": [{"start": 1, "end": 2, "labels": ["walk"]}]}], {}),
    ],
)
def test_read_label_studio_variants(read_content, list_segments, content, options):
    (annotation,) = read_content(content, "m1.json", **options)
    assert (annotation.recording, list_segments(annotation, True)) == (
        "m1",
        [("walk", 1, 2, "actions")],
    )


def test_label_studio_frames_without_rate_require_label_fps(read_content, list_segments):
    with pytest.raises(InputError, match="--label-fps"):
        read_content({**TIMELINE, "data": {}})
    (annotation,) = read_content({**TIMELINE, "data": {}}, label_fps=5)
    assert (list_segments(annotation), annotation.ignored_options) == ([("walk", 2, 4)], ())


def test_via_resolves_options_and_reports_shapes(read_content, list_segments):
    (annotation,) = read_content(VIA)
    assert list_segments(annotation, True) == [("groom", 1, 3, "r1"), ("lick", 1, 3, "r1")]
    assert "1 shapes" in annotation.diagnostics.notes[0]


def test_cvat_tags_cover_the_frames_that_a_task_skips(read_content, list_segments):
    (annotation,) = read_content(CVAT)
    assert (annotation.recording, list_segments(annotation)) == (
        "m1",
        [("walk", 10, 16), ("walk", 19, 20)],
    )
    assert [(span.start, span.end) for span in annotation.unlabelled] == [(0, 10)]


def test_read_activitynet(read_content, list_segments):
    (annotation,) = read_content(ACTIVITYNET)
    assert (list_segments(annotation), annotation.duration, annotation.split) == (
        [("a", 1, 3)],
        9,
        "test",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY x "y">]><annotations>&x;</annotations>', "entities"),
        (ELAN[:300], "truncated"),
        (ELAN.replace('ANNOTATION_REF="2"', 'ANNOTATION_REF="3"'), "refers to no annotation"),
        (ELAN.replace(' TIME_VALUE="2500"', ""), "has no time"),
        (json.dumps(BORIS)[:200], "truncated"),
        ("[" * 100_000, "nested too deeply"),
        ('{"m1": [], "m1": [1]}', "twice"),
        ({"name": "x"}, "contains no annotations"),
        ({"observations": {"a": {}}, "behaviors_conf": {}}, "'events' is missing"),
        ({"m1": [{"segment": [0, float("nan")], "label": "a"}]}, "finite times"),
        (make_label_studio_task("timeserieslabels", {"start": 4, "end": 9}), "--time-unit"),
        ('<annotations><image id="0"/></annotations>', "no tags"),
    ],
    ids=range(12),
)
def test_invalid_document_error_names_cause(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


@pytest.mark.parametrize("separator", ".,")
def test_elan_milliseconds_with_thousands_separators(read_content, list_segments, separator):
    rows = "A\tA\t630\t1.120\t490\t0\nA\tA\t2.690\t1.003.920\t1.001.230\tx\n"
    assert list_segments(read_content(rows.replace(".", separator))[0]) == [
        ("0", 0.63, 1.12),
        ("x", 2.69, 1003.92),
    ]


def test_elan_export_error_locates_invalid_cell(read_content):
    with pytest.raises(InputError, match="line 2, column start: 'about 4000'"):
        read_content(
            "A\t\t100\t900\t800\tx\nA\t\tabout 4000\t5000\t1000\ty\nA\t\t6000\t7000\t1000\tz\n"
        )


def test_elan_tier_annotator_is_the_rater(read_content):
    content = ELAN.replace('TIER_ID="phase"', 'TIER_ID="phase" ANNOTATOR="Ann"')
    content = content.replace('TIER_ID="hand"', 'TIER_ID="hand" ANNOTATOR=""')
    assert read_content(content, "m1.eaf")[0].rater == "Ann"
    annotations = read_content(content.replace('ANNOTATOR=""', 'ANNOTATOR="Bo"'), "m1.eaf")
    tracks = {a.rater: {segment.track for segment in a.segments} for a in annotations}
    assert tracks == {"Ann": {"phase"}, "Bo": {"hand"}}
