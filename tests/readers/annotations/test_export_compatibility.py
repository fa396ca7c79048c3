"""Requirements of BORIS, ELAN, Label Studio and spreadsheets on exported files."""

import csv
import json
import wave
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import synthetic_datasets

from actsure.core.annotation import Annotation
from actsure.core.segmentation import Segment
from actsure.errors import InputError
from actsure.io.annotations.reader import read_annotations
from actsure.io.annotations.writer import WRITERS, write_annotations
from actsure.io.tables.sheets import escape_label, unescape_label
from actsure.io.video import write_video

MEDIA_KEYS = ("length", "fps", "hasVideo", "hasAudio")


def build_annotation(*segments, **fields):
    return Annotation("m1", "labels.csv", segments, **{"rate": 10} | fields)


def convert_to_boris(run_cli, directory, media_name, end=3):
    labels = f"recording,label,start,end\n{media_name},groom,1,{end}\n"
    output = run_cli(
        "convert",
        synthetic_datasets.write_file(directory / "l.csv", labels),
        "-o",
        directory / "p.boris",
    )
    return json.loads((directory / "p.boris").read_text())["observations"]["a"], output.err


def get_media_info(observation):
    (location,) = observation["file"]["1"]
    return location, *(observation["media_info"][key][location] for key in MEDIA_KEYS)


@pytest.mark.parametrize(("end", "expected_seconds"), [(3, 4), (4.001, 4.001)])
def test_boris_media_info_comes_from_the_video(tmp_path, run_cli, end, expected_seconds):
    write_video(tmp_path / "a.mp4", np.zeros((100, 16, 16, 3), np.uint8), 25)
    observation, _ = convert_to_boris(run_cli, tmp_path, "a.mp4", end)
    expected = str(tmp_path / "a.mp4"), expected_seconds, 25, True, False
    assert get_media_info(observation) == expected


def test_boris_media_info_of_audio_has_no_frame_rate(tmp_path, run_cli):
    with wave.open(str(tmp_path / "a.wav"), "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(2 * 8000 * 5))
    observation, _ = convert_to_boris(run_cli, tmp_path, "a.wav")
    assert get_media_info(observation)[1:] == (5, 0, False, True)


def test_boris_media_info_falls_back_to_annotation_fields(tmp_path):
    annotation = build_annotation(Segment("a", 0, 1), media=("absent.mp4",), duration=9)
    (path,) = write_annotations([annotation], tmp_path, "boris")
    observation = json.loads(path.read_text())["observations"]["m1"]
    assert get_media_info(observation) == ("absent.mp4", 9, 10, True, False)


@pytest.mark.parametrize("content", [None, "not a video"])
def test_boris_links_no_media_of_unknown_duration(tmp_path, run_cli, content):
    if content:
        synthetic_datasets.write_file(tmp_path / "a.mp4", content)
    observation, messages = convert_to_boris(run_cli, tmp_path, "a.mp4")
    assert (observation["type"], observation["file"]) == ("LIVE", {})
    assert "needs the duration of" in messages


@pytest.mark.parametrize("name", ["my film.mp4", "café.mp4", "rat #2.mp4", "100%25.mp4"])
def test_elan_link_is_a_literal_path(tmp_path, name):
    video = tmp_path / "día #1" / name
    annotation = build_annotation(Segment("a", 0, 1), media=(str(video),))
    (path,) = write_annotations([annotation], tmp_path, "elan")
    link = ElementTree.parse(path).find("HEADER/MEDIA_DESCRIPTOR")
    assert link.get("MEDIA_URL") == "file:///" + video.as_posix().lstrip("/")
    assert link.get("MIME_TYPE") == "video/mp4"
    assert read_annotations(path)[0].media == (name,)


def test_elan_tab_media_name_may_contain_hash(read_content):
    text = '"#file:///films/rat #2.mp4 -- offset: 0"\n\nactions\t\t1.000\t2.500\t1.500\twalk\n'
    assert read_content(text)[0].media == ("rat #2.mp4",)


def test_label_studio_added_region_keeps_its_track(tmp_path, list_segments):
    annotation = build_annotation(Segment("groom", 1, 3, "r1"), Segment("groom", 2, 4, "r2"))
    tasks_path, config_path = write_annotations([annotation], tmp_path, "labelstudio")
    (control,) = ElementTree.parse(config_path).findall("TimelineLabels")
    assert [label.get("value") for label in control] == ["r1: groom", "r2: groom"]
    (task,) = json.loads(tasks_path.read_text())
    new_region = {
        "from_name": control.get("name"),
        "value": {"ranges": [{"start": 51, "end": 60}], "timelinelabels": ["r2: groom"]},
    }
    task["annotations"] = [{"result": [*task["predictions"][0]["result"], new_region]}]
    tasks_path.write_text(json.dumps([task]))
    expected = [*list_segments(annotation, True), ("groom", 5, 6, "r2")]
    assert list_segments(read_annotations(tasks_path)[0], True) == expected


def test_label_studio_rejects_value_matching_two_tracks(tmp_path):
    annotation = build_annotation(Segment("b: c", 0, 1, "a"), Segment("c", 0, 1, "a: b"))
    with pytest.raises(InputError, match="two tracks"):
        write_annotations([annotation], tmp_path, "labelstudio")


@pytest.mark.parametrize("export_format", ["table", "onehot", "frames", "audacity", "mstcn"])
@pytest.mark.parametrize("label", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=1", "a,=1+1"])
@pytest.mark.parametrize("suffix", [".csv", ".txt"])
def test_formula_is_escaped_and_round_trips(tmp_path, list_segments, export_format, label, suffix):
    annotation = build_annotation(Segment(label, 0, 1), Segment("b", 1, 2))
    (path,) = write_annotations([annotation], tmp_path / f"m1{suffix}", export_format)
    for delimiter in ",\t":
        rows = csv.reader(path.read_text().splitlines(), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
    assert list_segments(read_annotations(path)[0].to_seconds(10)) == list_segments(annotation)


@given(st.text("'\"=+-@,;\ta1", max_size=8))
def test_unescape_label_inverts_escape_label(label):
    assert unescape_label(escape_label(label)) == label


@pytest.mark.parametrize("export_format", WRITERS)
def test_placeholder_does_not_collide_with_existing_label(tmp_path, export_format):
    annotation = build_annotation(Segment("unlabelled", 0, 1), unlabelled=(Segment("", 1, 2),))
    path = write_annotations([annotation], tmp_path, export_format)[0]
    segments = read_annotations(path)[0].to_seconds(10).segments
    assert [(span.start, span.end) for span in segments if span.label == "unlabelled"] == [(0, 1)]
