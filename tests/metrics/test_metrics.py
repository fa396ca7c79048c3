import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actsure import evaluate
from actsure.core.run_length import RunLengthLabels
from actsure.dataset.labels.loader import convert_frame_labels
from actsure.metrics.segments import METRIC_CONVENTIONS, THRESHOLDS, count_matches

PUBLISHED_METRICS = {
    1: (85.71, 80.00, 66.43, 76.93, 75.91),
    2: (85.20, 83.75, 69.31, 79.48, 76.83),
    3: (89.14, 89.14, 82.40, 84.68, 81.21),
    4: (90.84, 89.31, 74.05, 86.31, 77.10),
}


def count_one(truth, predicted, background, scorer):
    return count_batch([(truth, predicted)], background, scorer)


def count_batch(recordings, background, scorer):
    label_sequences = (
        [*map(RunLengthLabels.from_frames, sequence)] for sequence in zip(*recordings, strict=True)
    )
    return count_matches(
        *label_sequences,
        5,
        background,
        METRIC_CONVENTIONS[scorer],
        METRIC_CONVENTIONS[scorer].short_last_end,
    )


def compute_reference_counts(truth, predicted, threshold, shorten_last):
    """Return F1's counts, computed directly from the definition, with class 0 as background."""

    def list_segments(frames):
        ends = np.cumsum([len(list(run)) for _, run in groupby(frames)]).tolist()
        runs = [(frames[start], start, end) for start, end in zip([0, *ends], ends, strict=False)]
        return [
            (c, start, end - (shorten_last and end == len(frames))) for c, start, end in runs if c
        ]

    true, matched, false_positives = list_segments(truth), set(), 0
    for class_index, start, end in list_segments(predicted):
        overlaps = [
            (c == class_index)
            * (min(b, end) - max(a, start))
            / max(max(b, end) - min(a, start), 1e-9)
            for c, a, b in true
        ]
        if overlaps and max(overlaps) >= threshold and np.argmax(overlaps) not in matched:
            matched.add(np.argmax(overlaps))
        else:
            false_positives += 1
    return [len(matched), false_positives, len(true) - len(matched)]


FRAME_LABELS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(1, 9)), min_size=1, max_size=9
).map(lambda runs: [class_index for class_index, length in runs for _ in range(length)])


@given(FRAME_LABELS, FRAME_LABELS, st.sampled_from(list(METRIC_CONVENTIONS)))
def test_counts_match_reference_implementation(truth, predicted, scorer):
    predicted = (predicted * len(truth))[: len(truth)]
    counts = count_one(truth, predicted, 0, scorer)
    shorten_last = METRIC_CONVENTIONS[scorer].short_last_end
    expected = [
        compute_reference_counts(truth, predicted, threshold, shorten_last)
        for threshold in THRESHOLDS
    ]
    assert counts.matches.tolist() == [expected]
    assert counts.confusion.trace() == np.equal(truth, predicted).sum()


@given(
    st.lists(
        st.tuples(FRAME_LABELS, FRAME_LABELS, st.integers(0, 2), st.integers(0, 2)), min_size=2
    )
)
def test_batched_counts_match_individual_counts(cases):
    recordings = [
        (truth + [-1] * unlabelled, (predicted * 99)[: len(truth) + unlabelled + surplus])
        for truth, predicted, unlabelled, surplus in cases
    ]
    batched = count_batch(recordings, 0, "mstcn")
    individual = [count_one(*label_sequences, 0, "mstcn") for label_sequences in recordings]
    for name in ("accuracy", "edit", "matches"):
        assert getattr(batched, name).tolist() == [getattr(a, name)[0].tolist() for a in individual]
    assert (batched.bouts == sum(counts.bouts for counts in individual)).all()


@given(FRAME_LABELS, FRAME_LABELS, FRAME_LABELS)
def test_predictions_in_unlabelled_time_do_not_affect_counts(truth, predicted, other):
    predicted, unlabelled = (predicted * len(truth))[: len(truth)], [-1] * len(other)
    first, second = (
        count_one(
            [*unlabelled, *truth, *unlabelled, *truth],
            [*filler, *predicted, *filler, *predicted],
            0,
            "mstcn",
        )
        for filler in (other, [1] * len(other))
    )
    assert (first.edit, first.matches.tolist()) == (second.edit, second.matches.tolist())
    assert first.confusion.sum() == 2 * len(truth)


@pytest.mark.parametrize("scorer", METRIC_CONVENTIONS)
def test_known_answers(shared, scorer):
    answers = json.loads((shared / "specs/known-answers/metrics.json").read_text())
    cases = {case["name"]: case for case in answers["cases"]}
    for name, case in cases.items():
        if (expected := case[scorer]) is None:
            continue
        counts = count_one(case["truth"], case["prediction"], case["background"], scorer)
        assert 100 * counts.confusion.trace() / counts.confusion.sum() == pytest.approx(
            expected["acc"], abs=1e-4
        ), name
        assert counts.edit[0] == pytest.approx(
            100 if expected["edit"] is None else expected["edit"], abs=1e-4
        ), name
        for row, expected_counts in zip(
            counts.matches[0].tolist(), (expected["counts"] or {}).values(), strict=False
        ):
            assert expected_counts is None or row == [
                expected_counts["tp"],
                expected_counts["fp"],
                expected_counts["fn"],
            ], name
    for group in answers["sets"]:
        truth, predicted = (
            {name: cases[name][sequence] for name in group["cases"]}
            for sequence in ("truth", "prediction")
        )
        background = cases[group["cases"][0]]["background"]
        background_label = None if background is None else str(background)
        metrics = evaluate(
            predicted, truth, scorer=scorer, background=background_label
        ).segments.metrics
        expected = group[scorer]
        assert list(metrics.values()) == pytest.approx(
            [*expected["f1"].values(), expected["edit"], expected["acc"]], abs=1e-4
        )


@pytest.mark.parametrize("split", PUBLISHED_METRICS)
def test_released_predictions_reproduce_published_metrics(shared, run_cli, split):
    directory = shared / "data/gtea_release"
    output = run_cli(
        "evaluate", directory / f"predictions/split_{split}", "--labels", directory, "--json"
    )
    metrics = json.loads(output.out)
    assert list(metrics.values())[:5] == pytest.approx(PUBLISHED_METRICS[split], abs=0.005)
    assert (metrics["recordings"], len(metrics["not_predicted"])) == (7, 21)


@given(FRAME_LABELS, st.sampled_from([np.int8, float, str, object]))
def test_label_array_and_list_convert_equally(labels, dtype):
    array = np.array(labels, dtype)
    if dtype is float:
        array[array == 0] = np.nan
    assert convert_frame_labels("r", array) == convert_frame_labels("r", array.tolist())


def test_masked_frames_are_unlabelled():
    actual = convert_frame_labels("r", np.ma.masked_equal([1, 1, -1, -1, 2], -1))
    assert [(s.start, s.end) for s in actual.unlabelled] == [(2, 4)]
