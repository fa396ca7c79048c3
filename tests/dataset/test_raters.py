"""Several raters stay apart, however they arrive."""

import numpy as np
import pandas as pd
import pytest
from support.synthetic_datasets import SMALL_OPTIONS, make_arrays, make_recording, write_file

import actsure
from actsure import Features, InputError, load_dataset
from actsure.core.config import TrainSettings
from actsure.segmentation.feature_store import FeatureStore
from actsure.segmentation.recipes import choose_preprocessing
from actsure.segmentation.targets import Targets

SPANS = {"anna": (2, 6), "ben": (4, 8)}


def make_table(names=("m1",), spans=SPANS):
    rows = [(name, rater, "sit", *span) for name in names for rater, span in spans.items()]
    return pd.DataFrame(rows, columns=["recording", "rater", "label", "start", "end"])


def write_files(root, pattern):
    for rater, (start, end) in SPANS.items():
        write_file(root / pattern.format(rater), f"label,start,end\nsit,{start},{end}\n")
    return root


def write_elan(root, pattern, attribute="ANNOTATOR"):
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{t}" TIME_VALUE="{t}000"/>' for t in range(9))
    tiers = "".join(
        f'<TIER TIER_ID="{pattern.format(rater, index)}" {attribute}="{rater}"><ANNOTATION>'
        f'<ALIGNABLE_ANNOTATION ANNOTATION_ID="a{index}" TIME_SLOT_REF1="t{start}" '
        f'TIME_SLOT_REF2="t{end}"><ANNOTATION_VALUE>sit</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION></TIER>"
        for index, (rater, (start, end)) in enumerate(SPANS.items())
    )
    content = f"<TIME_ORDER>{slots}</TIME_ORDER>{tiers}"
    return write_file(root / "m1.eaf", f"<ANNOTATION_DOCUMENT>{content}</ANNOTATION_DOCUMENT>")


def write_observations(root):
    header = "Observation id,Media file,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
    rows = (f"m1_{rater},m1.mp4,,sit,STATE,{a},{b}\n" for rater, (a, b) in SPANS.items())
    return write_file(root / "boris.csv", header + "".join(rows))


def get_spans(labels):
    runs = labels[0]
    return tuple(runs.edges[np.flatnonzero(runs.class_indices == 1)[0] :][:2].tolist())


@pytest.mark.parametrize(
    ("write_labels", "is_ambiguous"),
    [
        (lambda _: make_table(), False),
        (write_observations, False),
        (lambda root: write_elan(root, "posture_{}"), False),
        (lambda root: write_elan(root, "tier{1}"), True),
        (lambda root: write_files(root / "coders", "{}/m1.csv"), False),
        (lambda root: write_files(root, "{}/m1.csv"), True),
        (lambda root: write_files(root, "m1_{}.csv"), True),
        (lambda root: write_files(root, "{}_m1.csv"), True),
    ],
    ids=[
        "column",
        "boris",
        "elan",
        "elan-other-names",
        "coders",
        "directories",
        "suffix",
        "prefix",
    ],
)
def test_raters_are_kept_apart(tmp_path, write_labels, is_ambiguous):
    labels, data = write_labels(tmp_path), make_arrays("m1")
    if is_ambiguous:
        with pytest.raises(InputError, match="--label-sets raters"):
            load_dataset(data, labels, gaps="background")
        assert len(load_dataset(data, labels, gaps="background", label_sets="tracks").tracks) == 2
    label_sets = "raters" if is_ambiguous else None
    recording = load_dataset(data, labels, gaps="background", label_sets=label_sets)["m1"]
    assert {rater: get_spans(runs) for rater, runs in recording.rater_labels.items()} == SPANS
    recording = load_dataset(data, labels, gaps="background", rater="Ben")["m1"]
    assert (get_spans(recording.labels), recording.rater_labels) == (SPANS["ben"], {})
    pair = actsure.compute_agreement(labels)["pairs"][-1]
    assert (pair["rater_a"], pair["rater_b"], pair["label"], pair["f1"]) == (
        "anna",
        "ben",
        "sit",
        0.5,
    )


def test_tiers_without_annotators_are_raters_on_request(tmp_path):
    labels, data = write_elan(tmp_path, "{}", "PARTICIPANT"), make_arrays("m1")
    assert len(load_dataset(data, labels, gaps="background").tracks) == 2
    dataset = load_dataset(data, labels, gaps="background", label_sets="raters")
    assert list(dataset["m1"].rater_labels) == list(SPANS)


def test_unknown_rater_is_rejected():
    with pytest.raises(InputError, match="The raters are anna, ben"):
        load_dataset(make_arrays("m1"), make_table(), rater="carl")


def test_soft_targets_count_each_rater_only_where_labelled(tmp_path):
    table = make_table()
    table.loc[2] = ["m1", "ben", "unlabelled", 0, 3]
    dataset = load_dataset(make_arrays("m1"), table, gaps="background")
    preprocessing = choose_preprocessing(TrainSettings(), dataset)
    store = FeatureStore.write(tmp_path / "store", dataset, preprocessing)
    probabilities = Targets.from_dataset(dataset, store).rows.probabilities
    indices = store.grids[0].get_indices([1.5, 2.5, 3.5, 5.5, 7.5, 9.5])
    assert probabilities[indices, 1].tolist() == [0, 1, 0.5, 1, 0.5, 0]


def test_calibration_labels_rotate_among_raters():
    names = ["m1", "m2", "m3"]
    dataset = load_dataset(make_arrays(*names), make_table(names), gaps="background")
    assert [get_spans(r.labels) for r in dataset] == [SPANS[n] for n in ("anna", "ben", "anna")]


def test_evaluation_scores_against_each_rater():
    prediction = {"m1": ["background"] * 2 + ["sit"] * 4 + ["background"] * 4}
    dataset = load_dataset(make_arrays("m1"), make_table(), gaps="background")
    for labels in (make_table(), dataset):
        result = actsure.evaluate(prediction, labels, fps=1, gaps="background")
        assert [result["raters"][rater]["accuracy"] for rater in SPANS] == [100, 60]
        assert (result["accuracy"], result["recordings"]) == (80, 1)
        assert "each of 2 raters" in result["rules"]["statement"]


def test_cross_validation_uses_all_raters_and_paper_recipe_asks_for_one(tmp_path):
    names = ["m1", "m2", "m3", "m4"]
    data = {name: Features(make_recording(100, seed)[0], 10) for seed, name in enumerate(names)}
    dataset = load_dataset(data, make_table(names), gaps="background")
    with pytest.raises(InputError, match="--rater anna"):
        actsure.train(dataset, recipe="paper", epochs=1)
    options = SMALL_OPTIONS | {"members": 2, "epochs": 1, "jobs": 1}
    result = actsure.cross_validate(dataset, folds=2, **options)
    assert {name: row["recordings"] for name, row in result["raters"].items()} == {
        "anna": 4,
        "ben": 4,
    }
    actsure.write_report(result, tmp_path / "report.html")
    assert "the model ranks" in (tmp_path / "report.html").read_text(encoding="utf-8")
