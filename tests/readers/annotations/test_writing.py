"""Writing of annotations: round trips, reported losses and output paths."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actsure.core.annotation import Annotation, PointEvent
from actsure.core.segmentation import SEGMENT_COLUMNS, Segment
from actsure.errors import Diagnostics, InputError
from actsure.io.annotations.reader import read_annotations
from actsure.io.annotations.writer import (
    WRITERS,
    get_format_for_suffix,
    list_output_paths,
    write_annotations,
)

NTSC_FRAME_RATE = 30000 / 1001
TWO_TRACKS = (Segment("groom", 1, 3, "r1"), Segment("sniff", 2, 4, "r2"))


def build_annotation(*segments, name="m1", **fields):
    return Annotation(name, "in.csv", tuple(segments), **fields)


def write_and_read(original, directory, format_name, fps=None):
    return read_annotations(write_annotations([original], directory, format_name, fps=fps)[0])[0]


LABELS = st.sampled_from(["walk", "<b>x</b>", "=1+1", "001", "走路", "a&b", "-x", "it's", "a,b"])


@pytest.mark.parametrize("format_name", WRITERS)
@given(
    runs=st.lists(st.tuples(LABELS, st.integers(3, 40)), min_size=1, unique_by=lambda run: run[0])
)
def test_every_writer_round_trips(tmp_path_factory, list_segments, format_name, runs):
    segments, frame = [], 0
    for label, length in runs:
        segments.append(Segment(label, frame / 25, (frame + length) / 25))
        frame += length
    original = build_annotation(*segments, rate=25, duration=frame / 25)
    actual = write_and_read(
        original, tmp_path_factory.getbasetemp() / format_name, format_name
    ).to_seconds(25)
    assert (actual.recording, list_segments(actual, True)) == ("m1", list_segments(original, True))


@pytest.mark.parametrize("format_name", ["table", "boris", "elan", "labelstudio"])
def test_tracks_keep_their_names(tmp_path, list_segments, format_name):
    original = build_annotation(*TWO_TRACKS, rate=10)
    assert list_segments(write_and_read(original, tmp_path, format_name), True) == list_segments(
        original, True
    )


def test_segment_table_preserves_all_fields(tmp_path):
    original = build_annotation(
        Segment(
            "walk",
            1 / NTSC_FRAME_RATE,
            17999 / NTSC_FRAME_RATE,
            "r1",
            0.9,
            "=rear",
            0.0,
            0.1,
            600.001,
            600.7,
        ),
        name="001.mp4",
        points=(PointEvent("bite", 1.234, "r2"),),
        unlabelled=(Segment("", 700, 800, "r1"),),
        split="test",
        group="007",
    )
    actual = write_and_read(original, tmp_path, "table")
    assert (
        replace(actual, source="in.csv", diagnostics=Diagnostics(actual.diagnostics.problems))
        == original
    )
    assert (tmp_path / "segments.csv").read_text().startswith(",".join(SEGMENT_COLUMNS))


@pytest.mark.parametrize("format_name", ["frames", "onehot", "mstcn"])
def test_rounding_error_is_within_half_frame_at_ntsc_rate(tmp_path, format_name):
    walks = [Segment("walk", start + 0.123, start + 3.456) for start in range(0, 600, 7)]
    actual = write_and_read(
        build_annotation(*walks, duration=600.6), tmp_path, format_name, NTSC_FRAME_RATE
    )
    assert actual.duration == 18_000
    restored = [
        segment
        for segment in actual.to_seconds(NTSC_FRAME_RATE).segments
        if segment.label == "walk"
    ]
    for before, after in zip(walks, restored, strict=True):
        assert (
            max(abs(before.start - after.start), abs(before.end - after.end))
            < 0.51 / NTSC_FRAME_RATE
        )


def test_frames_need_a_rate_only_to_become_seconds(tmp_path, list_segments):
    original = build_annotation(Segment("a", 2, 4), unit="frames", duration=5)
    (path,) = write_annotations([original], tmp_path / "m1.txt", "frames")
    assert path.read_text().split() == ["background", "background", "a", "a", "background"]
    with pytest.raises(InputError, match="--fps"):
        write_annotations([original], tmp_path, "table")
    assert list_segments(write_and_read(original, tmp_path, "table", 2)) == [("a", 1, 2)]


@pytest.mark.parametrize("format_name", WRITERS)
def test_points_and_unlabelled_time_are_kept_or_reported(tmp_path, caplog, format_name):
    original = build_annotation(
        Segment("walk", 0, 1),
        points=(PointEvent("bite", 0.5),),
        unlabelled=(Segment("", 1, 2),),
        duration=2,
    )
    actual = write_and_read(original, tmp_path, format_name, 10)
    assert bool(actual.points) != ("point events" in caplog.text)
    assert actual.unlabelled or "has the label 'unlabelled'" in caplog.text


def test_overlaps_are_preserved_or_rejected(tmp_path, caplog, list_segments):
    original = build_annotation(Segment("a", 0, 2), Segment("b", 1, 3), rate=1)
    for format_name in ("table", "boris", "labelstudio", "audacity", "onehot", "elan"):
        assert list_segments(
            write_and_read(original, tmp_path / format_name, format_name)
        ) == list_segments(original)
    assert "tier 'actions 2'" in caplog.text
    with pytest.raises(InputError, match="'a' and 'b' overlap at frame 1"):
        write_annotations([original], tmp_path / "frames", "frames")


def test_elan_reports_overlapping_unlabelled_span_and_adds_no_tier(tmp_path, caplog):
    original = build_annotation(Segment("a", 0, 2), unlabelled=(Segment("", 1, 3),))
    (path,) = write_annotations([original], tmp_path, "elan")
    assert path.read_text().count("<TIER ") == 1
    assert "unlabelled" in caplog.text and "overlaps" not in caplog.text


def test_boris_merges_overlapping_but_not_adjacent_segments(tmp_path, caplog, list_segments):
    original = build_annotation(Segment("a", 0, 2), Segment("a", 1, 3), Segment("a", 3, 4))
    assert list_segments(write_and_read(original, tmp_path, "boris")) == [("a", 0, 3), ("a", 3, 4)]
    assert "merged" in caplog.text


def test_segment_shorter_than_frame_is_reported(tmp_path, caplog):
    write_and_read(
        build_annotation(Segment("a", 0, 1), Segment("b", 1, 1.01)), tmp_path, "frames", 10
    )
    assert "less than a frame" in caplog.text


def test_media_is_linked(tmp_path):
    video_path = tmp_path / "my film.mp4"
    original = build_annotation(*TWO_TRACKS, media=(str(video_path),), rate=25, duration=9)
    for format_name in ("boris", "elan", "labelstudio"):
        assert write_and_read(original, tmp_path / format_name, format_name).media == (
            "my film.mp4",
        )
    assert f'/{video_path.as_posix().lstrip("/")}"' in (tmp_path / "elan" / "m1.eaf").read_text()
    project = json.loads((tmp_path / "boris" / "project.boris").read_text())
    assert project["observations"]["m1"]["media_info"]["length"] == {str(video_path): 9}
    assert 'frameRate="25"' in (tmp_path / "labelstudio" / "tasks.config.xml").read_text()


def test_onehot_tables_share_their_columns(tmp_path):
    annotations = [build_annotation(Segment(name, 0, 3), name=name) for name in "ab"]
    for path in write_annotations(annotations, tmp_path, "onehot", fps=1):
        assert read_annotations(path)[0].columns == ("background", "a", "b")


@pytest.mark.parametrize(
    ("format_name", "output", "files"),
    [
        ("table", "x.csv", ["x.csv"]),
        ("boris", "out", ["out/project.boris"]),
        ("labelstudio", "x.json", ["x.json", "x.config.xml"]),
        ("elan", "out", ["out/m1.eaf", "out/%2E.%2Fm2.eaf"]),
        ("mstcn", "out", ["out/r1/m1", "out/r1/%2E.%2Fm2", "out/r2/m1"]),
    ],
)
def test_list_output_paths_matches_written_files(tmp_path, format_name, output, files):
    annotations = [build_annotation(*TWO_TRACKS), build_annotation(TWO_TRACKS[0], name="../m2")]
    planned_paths = list_output_paths(annotations, tmp_path / output, format_name)
    assert planned_paths == [tmp_path / name for name in files]
    assert not list(tmp_path.iterdir())
    assert write_annotations(annotations, tmp_path / output, format_name, fps=5) == planned_paths


@pytest.mark.parametrize(
    ("second", "format_name", "message"),
    [
        (
            build_annotation(name="m2", diagnostics=Diagnostics(["never stops"])),
            "table",
            "never stops",
        ),
        (build_annotation(Segment("rear up", 0, 1), name="m2"), "mstcn", "holds a space"),
        (build_annotation(Segment("a\nb", 0, 1), name="m2"), "audacity", "line break"),
        (build_annotation(Segment("a\x1b", 0, 1), name="m2"), "elan", "control character"),
        (build_annotation(Segment("a", 1.7e9, 1.8e9), name="m2"), "frames", "would have"),
        (build_annotation(Segment("a", 0, 1), name="M1"), "elan", "letter case"),
        (build_annotation(Segment("a", 0, 1)), "boris", "Several recordings"),
        (build_annotation(name="m2"), "eaf", "--to"),
    ],
)
def test_invalid_annotation_writes_no_file(tmp_path, second, format_name, message):
    with pytest.raises(InputError, match=message):
        write_annotations(
            [build_annotation(Segment("a", 0, 1)), second], tmp_path, format_name, fps=5
        )
    assert not list(tmp_path.iterdir())


def test_get_format_for_suffix():
    assert [get_format_for_suffix(Path(name)) for name in ("x.CSV", "x.eaf")] == ["table", "elan"]
    with pytest.raises(InputError, match="--to"):
        get_format_for_suffix(Path("x.txt"))


def test_output_format_must_match_suffix(tmp_path):
    original = build_annotation(Segment('a,"b"', 1, 2))
    write_annotations([original], tmp_path / "x.tsv", get_format_for_suffix(Path("x.tsv")))
    assert (tmp_path / "x.tsv").read_text().startswith("recording\ttrack\tlabel\t")
    assert read_annotations(tmp_path / "x.tsv")[0].segments == original.segments
    for name, format_name in [("x.xlsx", "table"), ("x.csv", "elan"), ("x.json", "audacity")]:
        with pytest.raises(InputError, match="suffix of another format"):
            write_annotations([original], tmp_path / name, format_name)
