"""Reading of per-frame labels, frame ranges and one-hot tables."""

import subprocess
import sys

import pandas as pd
import pytest

from actsure.errors import InputError
from actsure.io.annotations.reader import read_annotations

WALK_REAR = [("walk", 0, 2), ("rear up", 2, 3)]


@pytest.mark.parametrize(
    "content",
    [
        "walk\nwalk\nrear up\n",
        "walk\nwalk\nrear up",
        "walk\r\nwalk \r\nrear up\r\n\r\n",
        "\ufeffwalk\nwalk\nrear up\n",
        "walk\nwalk\nrear up\n".encode("utf-16"),
        "label\nwalk\nwalk\nrear up\n",
        "Frame\tPhase\n0\twalk\n1\twalk\n2\trear up\n",
        "frame,x,behaviour\n1,0.5,walk\n2,0.7,walk\n3,0.1,rear up\n",
        "0 walk\n1 walk\n2 rear up\n",
        "1-2 walk  \n3-3 rear up\n",
        "0-1 walk\n2-2 rear up\n",
    ],
)
def test_read_per_frame_labels(read_content, list_segments, content):
    (annotation,) = read_content(content)
    assert list_segments(annotation) == WALK_REAR
    assert (annotation.recording, annotation.unit, annotation.duration) == ("m1", "frames", 3)
    assert annotation.per_frame


@pytest.mark.parametrize(
    "label", ["3", "001", "cut, slice", "<b>x</b>", "=1+1", "[noise]", "1-2 x"]
)
def test_label_text_is_preserved(read_content, list_segments, label):
    assert list_segments(read_content(f"{label}\n{label}\n{label}\n7\n")[0]) == [
        (label, 0, 3),
        ("7", 3, 4),
    ]


def test_read_single_quoted_column(read_content, list_segments):
    assert list_segments(read_content('"walk",\n"walk",\n"rear up",\n', "m1.csv")[0]) == WALK_REAR


def test_read_per_frame_data_frame(list_segments):
    frame = pd.DataFrame({"anything": ["walk", "walk", "rear up"]})
    assert list_segments(read_annotations(frame)[0]) == WALK_REAR


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("walk\n\nwalk\n", "line 2 is empty"),
        ("\nwalk\nwalk\n", "line 1 is empty"),
        ("walk,rear\n0,1\n\n1,0\n", "line 3 is empty"),
        ("Frame\tPhase\n0\ta\n1\ta\n2\ta\n5\tb\n", "line 5: 5 follows 2"),
        ("time,label\n1,a\n2,b\n7,a\n30,c\n", "not evenly spaced"),
        (",a,b\n0,0,1\n1,2,0\n2,1,0\n3,1,0\n", "line 3, column a: '2' is not 0, 1 or -1"),
        ("1-30 SIL\n31 take\n", "line 2"),
        ("0 take\n1 open\n2 pour\n", "lists classes"),
        ("0.25\n0.5\n", "measurements"),
        (" \n", "is empty"),
        ("### Frame level recognition: ###\n", "no labels"),
    ],
)
def test_invalid_frame_file_error_names_cause(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_read_mstcn_prediction_without_suffix(read_content, list_segments):
    (annotation,) = read_content("### Frame level recognition: ###\na a b", "S1_take.2")
    assert (annotation.recording, list_segments(annotation)) == (
        "S1_take.2",
        [("a", 0, 2), ("b", 2, 3)],
    )


def test_caltech_streams_are_tracks(read_content, list_segments):
    (annotation,) = read_content(
        "Caltech Behavior Annotator - Annotation File\r\n\r\nConfiguration file:\r\nbase\tz\r\n\r\n"
        "S1:\tstart\tend\ttype\r\n------\r\n   \t1\t4\tbase\r\n   \t5\t9\tsocial\r\n"
        "S2:\tstart\tend\ttype\r\n------\r\n   \t1\t9\tbase\r\n"
    )
    assert list_segments(annotation, True) == [
        ("base", 0, 4, "S1"),
        ("base", 0, 9, "S2"),
        ("social", 4, 9, "S1"),
    ]
    assert (annotation.per_frame, annotation.duration) == (True, 9)


def test_ranges_with_gaps_have_no_duration(read_content, list_segments):
    (annotation,) = read_content("<take><bread> (10-20) [0]\n<open><jam,lid> (31-40) [1]\n")
    assert (list_segments(annotation), annotation.duration) == (
        [("take", 9, 20), ("open", 30, 40)],
        None,
    )


@pytest.mark.parametrize(
    "content",
    [
        ",walk,rear\n0,1,0\n1,1,1\n2,0,1\n3,0,0\n",
        "walk\trear\n1\t0\n1\t1\n0\t1\n0\t0\n",
        "walk;rear;frame\n1,0;0,0;0\n1,0;1,0;1\n0,0;1,0;2\n0,0;0,0;3\n",
        "frame,walk,rear\n0,1,\n1,1,1\n2,,1\n3,,\n",
        "walk,rear\nTRUE,FALSE\nTRUE,TRUE\nFALSE,TRUE\nFALSE,FALSE\n",
        "nose_x,nose_y,nose_p,moving,speed,Low_prob_detections_0.1,walk,rear\n"
        "2,5,.9,1,2.5,0,1,0\n3,6,.8,0,3.5,1,1,1\n4,7,.7,1,4.5,0,0,1\n5,8,.6,1,2.5,0,0,0\n",
    ],
)
def test_read_onehot_table(read_content, list_segments, content):
    (annotation,) = read_content(content, "m1.csv")
    assert list_segments(annotation) == [("walk", 0, 2), ("rear", 1, 3)]
    assert (annotation.columns, annotation.duration, annotation.per_frame) == (
        ("walk", "rear"),
        4,
        True,
    )


def test_read_single_onehot_column(read_content, list_segments):
    assert list_segments(read_content("groom\n0\n1\n1\n0\n", "m1.csv")[0]) == [("groom", 1, 3)]


def test_minus_one_is_unlabelled(read_content):
    (annotation,) = read_content(",background,walk\n0,1,0\n1,-1,-1\n2,-1,-1\n3,0,1\n")
    assert [(span.start, span.end) for span in annotation.unlabelled] == [(1, 3)]


def test_read_timestamped_labels(read_content, list_segments):
    (annotation,) = read_content("time_ms,x,label\n0,1,a\n500,2,a\n1000,3,b\n")
    assert (annotation.unit, list_segments(annotation)) == ("seconds", [("a", 0, 1), ("b", 1, 1.5)])


def test_reading_text_does_not_import_torch_or_table_libraries(tmp_path):
    (tmp_path / "a.txt").write_text("walk\nwalk\n")
    (tmp_path / "b.csv").write_text("label,start,end\nwalk,0,1\n")
    script = (
        "import sys, pathlib, actsure.io.annotations.writer\n"
        "from actsure.io.annotations.reader import read_annotations\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir(): read_annotations(path)\n"
        "assert not {'torch', 'pandas', 'pyarrow', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("names", [("start", "end"), ("action", "rest"), ("7", "001")])
def test_onehot_labels_may_equal_reserved_column_names(read_content, list_segments, names):
    (annotation,) = read_content(f",{names[0]},{names[1]}\n0,1,0\n1,1,0\n2,0,1\n")
    assert list_segments(annotation) == [(names[0], 0, 2), (names[1], 2, 3)]
