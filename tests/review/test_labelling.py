"""A directory of labels: its definitions, raters, selection methods, exports and resumption."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reviews
from support.reviews import read_segments, submit_decision

import actsure
from actsure import InputError
from actsure.api.labelling import open_directory, open_labelling
from actsure.core.annotation import LabelledSpan
from actsure.core.options import ReadOptions
from actsure.core.segmentation import Track
from actsure.core.timebase import Grid
from actsure.dataset.labels.checked import read_checked_labels
from actsure.dataset.labels.corrections import Corrections
from actsure.io.audio import SAMPLE_RATE, read_audio
from actsure.io.video import probe_video
from actsure.report.predictions import Predictions
from actsure.review.definitions import DefinitionEdit, complete_definition
from actsure.review.navigation import NextSpanRequest, select_next_span
from actsure.review.outputs import update_labels
from actsure.review.span_ranking import ReviewSpan
from actsure.review.span_view import build_span_view
from actsure.review.state import Review
from actsure.review.workspace import Viewer
from actsure.storage.corrections import CheckedPoint, CheckedSpan, Decision, Selection


@pytest.fixture
def labelling(tmp_path):
    return reviews.create_labelling(tmp_path, export_formats=("boris", "elan"))


def edit_definition(labelling, action, track="actions", **fields):
    labelling.edit_definition(DefinitionEdit(str(labelling.version), action, track, **fields))


def list_keys(labelling):
    return {
        definition.name: {label.name: label.key for label in definition.labels}
        for definition in labelling.list_definitions()
    }


def test_renaming_keeps_keys_and_applies_to_earlier_decisions(labelling, tmp_path):
    for name in ("typo", "cut", "mix"):
        edit_definition(labelling, "add_label", name=name)
    submit_decision(labelling, "cut", 0, 2)
    edit_definition(labelling, "remove_label", label="typo")
    edit_definition(labelling, "rename_label", label="cut", name="slice")
    edit_definition(labelling, "rename_label", label="mix", name="cut")
    edit_definition(labelling, "add_track", name="voice")
    edit_definition(labelling, "rename_track", name="hands")
    submit_decision(labelling, "cut", 2, 4, track="hands")
    submit_decision(labelling, "background", 2, 4, track="voice")
    assert list(list_keys(open_directory(labelling.directory)).items()) == [
        ("hands", {"background": "0", "slice": "2", "cut": "3"}),
        ("voice", {"background": "0"}),
    ]
    (segmentation,) = actsure.load_dataset(
        tmp_path / "data", labelling.directory, fps=10
    ).segmentations()
    assert [(s.track, s.label) for s in segmentation][:2] == [("hands", "slice"), ("hands", "cut")]


@pytest.mark.parametrize(
    ("action", "fields", "expected_message"),
    [
        ("add_label", {"name": "Cut"}, "'cut' exists already"),
        ("add_label", {"name": "a\0"}, "1 to 200 characters"),
        ("add_label", {"name": "unlabelled"}, "without a label"),
        ("rename_label", {"label": "background", "name": "x"}, "stays as it is"),
        ("remove_label", {"label": "cut"}, "in use"),
        ("add_track", {"name": "Actions"}, "exists already"),
    ],
)
def test_invalid_definition_is_rejected(labelling, action, fields, expected_message):
    submit_decision(labelling, "cut", 0, 2)
    with pytest.raises(InputError, match=expected_message):
        edit_definition(labelling, action, **fields)


def test_each_of_many_labels_has_a_distinct_key():
    definition = complete_definition(None, Track("t", tuple(map(str, range(100)))))
    assert len({label.key for label in definition.labels} - {""}) == 100


def test_only_accepted_spans_carry_their_selection(labelling, tmp_path):
    submit_decision(labelling, "cut", 1, 2, rater="Ada")
    submit_decision(
        labelling, "mix", 4, 11, rater="Ada", selection=Selection(5, 10, "random", 0.25)
    )
    submit_decision(labelling, "cut", 6, 7, rater="Ada")
    submit_decision(
        labelling, None, 12, 15, rater="Ada", selection=Selection(12, 15, "random", 0.5)
    )
    dataset = actsure.load_dataset(tmp_path / "data", labelling.directory, fps=10)
    assert dataset["r0"].labelled_spans == tuple(
        LabelledSpan(start, end, "actions", "Ada", method, probability)
        for start, end, method, probability in [
            (1, 2, "manual", None),
            (4, 5, "manual", None),
            (5, 10, "random", 0.25),
            (10, 11, "manual", None),
        ]
    )


def test_pass_in_time_order_is_exhaustive_only_once_complete(tmp_path):
    Predictions([reviews.make_prediction_with_missing_time(tmp_path / "data")]).save(
        tmp_path / "out"
    )
    review, request, steps = Review(tmp_path / "out"), NextSpanRequest(length=5), []
    while span := select_next_span(review, Viewer(mode="recording"), request):
        submit_decision(review, "cut", span.start, span.end, selection=span.selection)
        (annotation,) = read_checked_labels(review.log.path)
        steps.append(
            (span.start, span.end, *{s.selection_method for s in annotation.labelled_spans})
        )
    assert steps == [(0, 5, "manual"), (5, 8, "manual"), (11, 16, "manual"), (16, 20, "exhaustive")]


def test_second_rater_answers_the_same_spans_blind(labelling):
    selection = Selection(0, 10, "random", 0.5)
    spans = CheckedSpan("cut", 0, 4), CheckedSpan("background", 4, 10)
    submit_decision(labelling, "cut", 0, 10, rater="Ada", selection=selection, spans=spans)
    viewer = Viewer("Bob", "second_opinion")
    span = select_next_span(labelling, viewer, NextSpanRequest())
    assert (span.recording, span.selection) == ("r0", selection)
    view = build_span_view(labelling, ReviewSpan("r0", "actions", 0, 10), viewer)
    assert [segment["label"] for segment in view["lanes"][0]["segments"]] == [None]
    spans = CheckedSpan("cut", 0, 2), CheckedSpan("background", 2, 10)
    submit_decision(
        labelling, "cut", 0, 10, rater="Bob", tab="two", selection=selection, spans=spans
    )
    assert select_next_span(labelling, viewer, NextSpanRequest()) is None
    pairs = actsure.compute_agreement(labelling.directory).to_dict()["pairs"]
    (pair,) = (pair for pair in pairs if pair["label"] == "cut")
    # They agree on 80% of the time, and would on 0.4 * 0.2 + 0.6 * 0.8 by chance.
    assert (pair["rater_a"], pair["rater_b"]) == ("Ada", "Bob")
    assert pair["kappa"] == pytest.approx((0.8 - 0.56) / (1 - 0.56), abs=1e-3)


def test_other_tracks_of_a_span_come_before_the_next_span(labelling):
    edit_definition(labelling, "add_label", name="cut")
    edit_definition(labelling, "add_track", name="voice")
    first = select_next_span(labelling, Viewer(), NextSpanRequest())
    submit_decision(labelling, "cut", first.start, first.end, first.recording)
    assert select_next_span(labelling, Viewer(), NextSpanRequest(previous=first)) == replace(
        first, track="voice"
    )


@pytest.mark.parametrize("name", ["segments.csv", "boris", "elan"])
def test_exports_keep_repetitions_points_and_unlabelled_time(labelling, tmp_path, name):
    points = {"point_span": (0, 6), "points": (CheckedPoint("tap", 5),)}
    spans = CheckedSpan("cut", 0, 4), CheckedSpan("mix", 4, 6)
    submit_decision(labelling, "cut", 0, 6, rater="Ada", spans=spans, splits=(2,), **points)
    assert update_labels(labelling) == []
    for labels in (labelling.directory, labelling.directory / name):
        (actual,) = actsure.load_dataset(tmp_path / "data", labels, fps=10).segmentations()
        assert [(s.label, s.start, s.end) for s in actual] == [
            ("cut", 0, 2),
            ("cut", 2, 4),
            ("mix", 4, 6),
        ]
        assert [(point.label, point.time) for point in actual.points] == [("tap", 5)]
    labelling.undo_decision("u", "one", Viewer("Ada"))
    update_labels(labelling)
    assert not [
        path for path in labelling.directory.rglob("*.*") if path.suffix in (".eaf", ".csv")
    ]


def test_reopening_resumes_and_rejects_other_files(labelling, tmp_path, run_cli):
    submit_decision(labelling, "cut", 0, 2)
    assert (
        json.loads(run_cli("review", labelling.directory, "--update", "--json").out)["checked"] == 2
    )
    assert read_segments(labelling.directory / "segments.csv")[0] == ("cut", 0, 2)
    resumed = open_labelling(tmp_path / "data/r1.npy", labelling.directory, ReadOptions())
    assert (list(resumed.recordings), list(resumed.run.recordings)) == (["r1"], ["r0", "r1"])
    with pytest.raises(InputError, match="another frame rate"):
        open_labelling(tmp_path / "data", labelling.directory, ReadOptions(fps=5, channel_axis=1))
    predictions = reviews.write_output_directory(tmp_path / "other")
    with pytest.raises(InputError, match="holds predictions"):
        open_labelling(tmp_path / "data", predictions, ReadOptions(fps=10, channel_axis=1))


def test_closing_advice_keeps_the_names_of_nested_recordings(tmp_path, run_cli, monkeypatch):
    labelling = reviews.create_labelling(tmp_path, ("s1/day1/t1", "s1/day2/t1"))
    submit_decision(labelling, "cut", 0, 2, "s1/day2/t1")
    monkeypatch.chdir(tmp_path)
    assert "actsure train data --labels labels" in run_cli("review", "labels", "--update").out


def test_sound_is_read_on_the_clock_of_the_frames(tmp_path):
    video = probe_video(reviews.write_video_with_tone(tmp_path / "clip.mov"))
    loud_indices = np.flatnonzero(np.abs(read_audio(video, 1.5, 6)) > 8000)
    assert (1.5 + loud_indices[[0, -1]] / SAMPLE_RATE).tolist() == pytest.approx([2, 3], abs=0.01)


_EDIT = st.tuples(st.sampled_from("ab"), st.integers(0, 18), st.integers(1, 6), st.booleans())


@given(st.lists(_EDIT, max_size=8))
def test_repetitions_match_a_frame_by_frame_reference(edits):
    grid, track = Grid(1, 24), Track("t", ("a", "b"))
    frames, splits, decisions = [None] * 24, set(), []
    for index, (label, start, length, is_split) in enumerate(edits):
        frames[start : start + length] = label * length
        splits = splits - set(range(start, start + length + 1)) | ({start} if is_split else set())
        spans = (CheckedSpan(label, start, start + length),)
        decision = Decision(str(index), "", "", "r", "", grid, "t", None, (0, 1), spans)
        decisions.append(replace(decision, splits=(start,) if is_split else ()))
    corrections = Corrections.from_decisions(
        decisions, [track], {d.recording: d for d in decisions}
    )
    expected = [
        edge
        for edge in range(1, 24)
        if frames[edge] != frames[edge - 1] or (frames[edge] and edge in splits)
    ]
    assert corrections.get_decided_labels("r", track, grid).edges[1:-1].tolist() == expected
