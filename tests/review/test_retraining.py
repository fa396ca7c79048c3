"""A reviewed directory as labels: only checked time counts, and it overrides other labels."""

import shlex

import pytest
from support import reviews, synthetic_datasets
from support.reviews import submit_decision

import actsure
from actsure import InputError
from actsure.core.segmentation import Track
from actsure.metrics.evaluation import evaluate_segments
from actsure.report.predictions import CrossValidation, Predictions
from actsure.review.state import Review


def write_reviewed_directory(tmp_path, **options):
    review = Review(reviews.write_output_directory(tmp_path, ("r0", "r1", "r2"), **options))
    track = review.run.tracks[0]
    submit_decision(review, "cut", 8, 11, track=track.name)
    submit_decision(review, track.labels[0], 2, 3, "r1", track.name)
    submit_decision(review, "stir", 3, 4, "r1", track.name)
    submit_decision(review, None, 4, 9, "r1", track.name)
    return review.directory


def load_labels(tmp_path, labels, **options):
    dataset = actsure.load_dataset(tmp_path / "data", labels, fps=10, **options)
    segmentations = {
        segmentation.recording: segmentation for segmentation in dataset.segmentations()
    }
    return {
        name: [(s.label, s.start, s.end) for s in segmentation]
        for name, segmentation in segmentations.items()
    }, dataset


def test_only_checked_time_is_labelled(tmp_path):
    labels, dataset = load_labels(tmp_path, write_reviewed_directory(tmp_path))
    assert labels == {"r0": [("cut", 8, 11)], "r1": [("background", 2, 3), ("stir", 3, 4)]}
    assert dataset.tracks == (Track("actions", ("cut", "background", "stir"), "background"),)


@pytest.mark.parametrize("order", [1, -1])
def test_corrections_merge_with_differently_spelt_labels(tmp_path, order):
    for name in ("r0", "r2"):
        table = "tier,label,start,end\nkitchen,Cut,0,2\nkitchen,mix,5,19\n"
        synthetic_datasets.write_file(tmp_path / f"labels/{name}_annot.csv", table)
    labels, dataset = load_labels(
        tmp_path, [tmp_path / "labels", write_reviewed_directory(tmp_path)][::order]
    )
    assert labels["r0"][2:5] == [("mix", 5, 8), ("Cut", 8, 11), ("mix", 11, 19)]
    assert labels["r0"][1] == ("background", 2, 5)
    assert labels["r1"] == [("background", 2, 3), ("stir", 3, 4)]
    assert [track.name for track in dataset.tracks] == ["actions"]


def test_overlap_track_is_corrected_separately(tmp_path):
    table = synthetic_datasets.write_file(
        tmp_path / "r0.csv", "label,start,end\nwalk,0,20\ncut,1,2\ncut,17,19\n"
    )
    directory = write_reviewed_directory(
        tmp_path, track=Track("actions-2", ("background", "cut", "mix"), "background")
    )
    dataset = load_labels(tmp_path, [table, directory])[1]
    assert set(synthetic_datasets.get_frame_labels(dataset, "r0", 0)) == {"walk"}
    assert synthetic_datasets.get_frame_labels(dataset, "r0", 1)[79:81] == ["background", "cut"]
    assert set(synthetic_datasets.get_frame_labels(dataset, "r1", 0)) == {None}


def test_background_name_is_preserved(tmp_path):
    directory = write_reviewed_directory(
        tmp_path, track=Track("actions", ("SIL", "cut", "mix"), "SIL")
    )
    for options in ({}, {"background": "SIL"}):
        assert load_labels(tmp_path, directory, **options)[1].tracks[0].background == "SIL"


def test_mismatched_frame_rate_or_track_is_rejected(tmp_path):
    directory = write_reviewed_directory(tmp_path)
    with pytest.raises(InputError, match="same --fps"):
        actsure.load_dataset(tmp_path / "data", directory, fps=5)
    table = synthetic_datasets.write_file(
        tmp_path / "r0.csv", "tier,label,start,end\nA,x,0,20\nB,y,0,20\n"
    )
    with pytest.raises(InputError, match="corrects the track 'actions'"):
        load_labels(tmp_path, [table, directory])
    labels = load_labels(tmp_path, [table, directory], track="B")[0]
    assert labels["r0"] == [("y", 0, 8), ("cut", 8, 11), ("y", 11, 20)]


def test_unchecked_predictions_require_an_explicit_table(tmp_path):
    directory = reviews.write_output_directory(tmp_path)
    with pytest.raises(InputError, match="nobody has checked"):
        load_labels(tmp_path, directory)
    assert len(load_labels(tmp_path, directory / "segments.csv")[0]["r0"]) == 5


def test_reviewed_recordings_join_the_training_partition(tmp_path):
    layout = synthetic_datasets.write_layout(tmp_path / "first", split_count=1)
    review = Review(reviews.write_output_directory(tmp_path, ["new"]))
    submit_decision(review, "cut", 8, 11, "new")
    dataset = actsure.load_dataset([layout, tmp_path / "data"], [layout, review.directory], fps=10)
    assert dataset.splits["1"].train == ("r1", "r3", "new")


def test_closing_advice_works_after_a_cross_validation(tmp_path, run_cli):
    items = [reviews.make_reviewable_prediction(tmp_path / "data", f"r{n}", n) for n in range(2)]
    table = synthetic_datasets.write_file(
        tmp_path / "labels.csv",
        "recording,label,start,end,split\nr0,cut,1,19,test\nr1,mix,1,19,train\n",
    )
    truth = actsure.load_dataset(tmp_path / "data", table, fps=10)
    directory, predictions = tmp_path / "out", Predictions(items)
    CrossValidation(evaluate_segments(predictions, truth), predictions, truth).save(directory)
    submit_decision(Review(directory), "stir", 8, 11)
    lines = run_cli("review", directory, "--update").out.splitlines()
    added_options, (_, command, _, *arguments) = (shlex.split(x) for x in lines if x[:2] == "  ")
    options = "--fps", 10, "--epochs", 1, *synthetic_datasets.SMALL_FLAGS, "-o", tmp_path / "model"
    run_cli("train", tmp_path / "data", "--labels", table, *added_options, *options)
    run_cli(command, tmp_path / "model", *arguments)
    assert "stir" in Review(directory).run.tracks[0].labels
    assert (directory / "previous/1/metrics.json").is_file()
