"""The rater and selection method of labelled time, and their effect on calibration."""

import pandas as pd
import pytest
from support.reviews import submit_decision, write_output_directory
from support.synthetic_datasets import SMALL_OPTIONS, make_arrays, write_file

import actsure
from actsure.core.annotation import LabelledSpan
from actsure.review.state import Review

ELAN_FILE = """<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds"/><TIME_ORDER>
<TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="b" TIME_VALUE="4000"/>
</TIME_ORDER><TIER TIER_ID="hands" ANNOTATOR="Ada"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="a" TIME_SLOT_REF2="b">
<ANNOTATION_VALUE>cut</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION>
</ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""


def write_label_table(path, names):
    rows = "".join(f"{name},cut,4,8\n{name},mix,8,11\n{name},cut,16,20\n" for name in names)
    return write_file(path, "recording,label,start,end\n" + rows)


def test_labelled_time_of_annotation_is_exhaustive():
    labels = pd.DataFrame({"label": ["cut", "mix", "cut"], "start": [0, 2, 7], "end": [2, 5, 9]})
    dataset = actsure.load_dataset(make_arrays("m"), labels, gaps="unlabelled")
    assert dataset["m"].labelled_spans == (
        LabelledSpan(0, 5, "actions", None, "exhaustive", 1),
        LabelledSpan(7, 9, "actions", None, "exhaustive", 1),
    )


def test_rater_is_read_from_elan_tier(tmp_path):
    labels = write_file(tmp_path / "m.eaf", ELAN_FILE)
    dataset = actsure.load_dataset(make_arrays("m"), labels, gaps="background")
    assert dataset["m"].labelled_spans == (LabelledSpan(0, 10, "actions", "Ada"),)


def test_reviewed_time_is_model_selected(tmp_path):
    output_directory = write_output_directory(tmp_path)
    review = Review(output_directory)
    for name in ("r0", "r1"):
        submit_decision(review, "mix", 8, 11, name)
    labels = [write_label_table(tmp_path / "labels.csv", ["r0"]), output_directory]
    dataset = actsure.load_dataset(tmp_path / "data", labels, fps=10)
    reviewed_span = LabelledSpan(8, 11, "actions", None, "model", None)
    assert dataset["r0"].labelled_spans == (LabelledSpan(0, 20), reviewed_span)
    assert dataset["r1"].labelled_spans == (reviewed_span,)


@pytest.mark.parametrize(("file_count", "expected_count"), [(2, 2), (0, 3)])
def test_review_only_recording_calibrates_only_without_others(tmp_path, file_count, expected_count):
    names = ["r0", "r1", "r2"]
    labels = [write_output_directory(tmp_path, names)]
    review = Review(labels[0])
    # Checking all of the time makes the labelled fraction equal to that of the other recordings.
    for name in names[file_count:]:
        submit_decision(review, "cut", 0, 10, name)
        submit_decision(review, "mix", 10, 20, name)
    if file_count:
        labels.append(write_label_table(tmp_path / "labels.csv", names[:file_count]))
    options = SMALL_OPTIONS | {"members": 2, "epochs": 1, "jobs": 1}
    model = actsure.train(tmp_path / "data", labels, fps=10, **options)
    assert model.header.calibration.calibration_recording_count == expected_count


def test_only_listed_spans_are_labelled(tmp_path):
    header = "recording,start,end,selection_method,inclusion_probability\n"
    spans = [
        write_file(tmp_path / "1.csv", header + "a,1,4,random,0.25\nb,2,3,model,\n"),
        write_file(tmp_path / "2.csv", "Recording;Start;End\na;6,5;8\n"),
    ]
    rows = "a,cut,2,5\na,cut,9,10\nc,cut,0,10\n"
    labels = write_file(tmp_path / "labels.csv", "recording,label,start,end\n" + rows)
    dataset = actsure.load_dataset(make_arrays("a", "b", "c"), labels, labelled_spans=spans)
    assert {
        s.recording: [(x.label, x.start, x.end) for x in s] for s in dataset.segmentations()
    } == {
        "a": [("background", 1, 2), ("cut", 2, 4), ("background", 6.5, 8)],
        "b": [("background", 2, 3)],
    }
    assert dataset["a"].labelled_spans == (
        LabelledSpan(1, 4, "actions", None, "random", 0.25),
        LabelledSpan(6.5, 8, "actions", None, "manual", None),
    )
    predictions = {name: ["cut"] * 20 for name in "ab"}
    result = actsure.evaluate(predictions, labels, fps=2, labelled_spans=spans)
    assert result["accuracy"] == pytest.approx(100 * 2 / 3)  # Only the random span counts.


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [("a,4,1,", "line 2: a span needs"), ("a,1,4,1.5", "is 1.5"), ("a,1,40,", "from 1 to 40 s")],
)
def test_invalid_span_is_rejected(tmp_path, row, expected_message):
    spans = write_file(tmp_path / "s.csv", f"recording,start,end,inclusion_probability\n{row}\n")
    labels = write_file(tmp_path / "a.csv", "label,start,end\ncut,2,5\n")
    with pytest.raises(actsure.InputError, match=expected_message):
        actsure.load_dataset(make_arrays("a"), labels, labelled_spans=spans)
