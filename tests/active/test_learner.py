"""The learner of the labelling page, with ground truth standing in for the user."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.synthetic_bouts import LABELS, RATE, make_bouts, reveal_labels

import actsure
from actsure.active.interface import SuggestedSpan
from actsure.active.learner import ActiveLearner
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track


def make_dataset(recording_count=3, **options):
    bouts = {f"r{seed}": make_bouts(seed, **options) for seed in range(recording_count)}
    return actsure.load_dataset(
        {name: values for name, (values, _) in bouts.items()},
        {name: np.array(LABELS)[indices] for name, (_, indices) in bouts.items()},
        fps=RATE,
    )


def label_spans(learner, dataset, batch_sizes):
    spans = []
    for batch_size in batch_sizes:
        for _ in range(batch_size):
            spans.append(learner.select_next_span(spans))
        learner.fit(dataset.tracks, reveal_labels(dataset, spans), spans)
    return spans


def is_overlapping(first, second):
    return first.recording == second.recording and (
        min(first.end, second.end) - max(first.start, second.start) > 2e-3
    )


def get_true_labels(dataset, name, times):
    class_indices = dataset[name].labels[0].get_classes_at(np.asarray(times))
    return np.array(dataset.tracks[0].labels)[class_indices]


@pytest.fixture(scope="module")
def dataset():
    return make_dataset()


@pytest.fixture(scope="module")
def unfitted_learner(dataset):
    return ActiveLearner(dataset.recordings)


@pytest.mark.parametrize("channel_count", [4, 40, 300])
def test_predictions_cover_span_and_match_truth(channel_count):
    dataset = make_dataset(2, channel_count=channel_count, noise=0.5)
    learner = ActiveLearner(dataset.recordings)
    assert learner.predict_span("r0", 0, 5) == {}
    learner.fit(dataset.tracks, {"r1": dataset["r1"].labels})
    segments = learner.predict_span("r0", 10.3, 110)["actions"]
    assert [s.start for s in segments] + [110] == [10.3] + [s.end for s in segments]
    times = np.arange(10.35, 110, 0.1)
    predicted = [next(s.label for s in segments if s.end > time) for time in times]
    assert np.mean(predicted == get_true_labels(dataset, "r0", times)) > 0.85


def test_track_without_two_labelled_classes_has_no_prediction(dataset):
    learner = ActiveLearner(dataset.recordings)
    tracks = [*dataset.tracks, Track("posture", ("up", "down"))]
    constant = RunLengthLabels(np.array([0.0, 5, 120]), np.array([1, -1]))
    learner.fit(tracks, {"r0": [dataset["r0"].labels[0], constant]}, [SuggestedSpan("r0", 0, 5)])
    assert list(learner.predict_span("r1", 0, 3)) == ["actions"]
    learner.fit([], {}, [])
    assert learner.predict_span("r1", 0, 3) == {}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.floats(0, 119), st.floats(0.01, 60)), max_size=5))
def test_selection_is_disjoint_and_within_budget(unfitted_learner, ranges):
    excluded = [
        SuggestedSpan(f"r{index}", start, start + length) for index, start, length in ranges
    ]
    spans = unfitted_learner.select_spans(excluded, 31)
    assert sum(span.end - span.start for span in spans) == pytest.approx(30)
    assert not any(is_overlapping(*pair) for pair in combinations(spans, 2))
    assert not any(is_overlapping(span, other) for span in spans for other in excluded)


def test_selection_ends_when_all_time_is_excluded(unfitted_learner):
    spans = unfitted_learner.select_spans([], 1e6)
    assert sum(span.end - span.start for span in spans) == pytest.approx(360)
    assert unfitted_learner.select_next_span(spans) is None


def test_selection_avoids_missing_time():
    missing = np.arange(600) % 100 < 35
    features = actsure.Features(make_bouts(0, 60)[0], RATE, missing=missing)
    dataset = actsure.load_dataset({"r0": features}, {"r0": ["a"] * 300 + ["b"] * 300})
    spans = ActiveLearner(dataset.recordings).select_spans([], 60)
    assert spans
    assert not any(missing[round(s.start * RATE) : round(s.end * RATE)].any() for s in spans)


def test_random_spans_are_included_with_stated_probability():
    recordings = make_dataset(1, seconds=36).recordings
    weights = np.zeros(12)
    for seed in range(300):
        for span in ActiveLearner(recordings, seed).select_spans([], 27):
            if span.selection_method == "random":
                assert span.inclusion_probability == 3 / 12
                weights[round(span.start / 3)] += 1 / span.inclusion_probability / 300
    assert weights == pytest.approx(1, abs=0.3)


def test_model_selection_oversamples_rare_label():
    dataset = make_dataset(4, seconds=600, fractions=(0.6, 0.37, 0.03))
    spans = label_spans(ActiveLearner(dataset.recordings), dataset, [15, 15, 15])
    labels = [
        get_true_labels(dataset, span.recording, np.arange(span.start + 0.05, span.end, 0.1))
        for span in spans
        if span.selection_method == "model"
    ]
    assert np.mean(np.concatenate(labels) == "jump") > 3 * 0.03


def test_similar_spans_have_label_of_query(dataset, unfitted_learner):
    runs = dataset["r0"].labels[0]
    is_jump = runs.class_indices == dataset.tracks[0].labels.index("jump")
    query = SuggestedSpan("r0", *runs.edges[(runs.lengths * is_jump).argmax() + np.arange(2)])
    matches = unfitted_learner.find_similar_spans("r0", query.start, query.start + 3, 4)
    assert len(matches) == 4
    assert not any(is_overlapping(*pair) for pair in combinations(matches, 2))
    for match in matches:
        assert get_true_labels(dataset, match.recording, match.start + 1.5) == "jump"


def test_performance_is_measured_on_unseen_random_spans(dataset):
    learner = ActiveLearner(dataset.recordings)
    spans = label_spans(learner, dataset, [60])
    f1_by_label = {item.label: item.f1 for item in learner.performance.labels}
    assert min(f1_by_label["rest"], f1_by_label["walk"]) > 0.8
    assert learner.performance.curve[-1] == pytest.approx((135, 1), abs=0.1)

    # A classifier that had seen a span would reproduce labels that the features do not predict.
    noise = make_dataset(noise=1000)
    learner = ActiveLearner(noise.recordings)
    learner.fit(noise.tracks, reveal_labels(noise, spans), spans)
    assert max(item.f1 or 0 for item in learner.performance.labels) < 0.7

    selected = [replace(span, selection_method="model") for span in spans]
    learner.fit(noise.tracks, reveal_labels(noise, spans), selected)
    assert {item.f1 for item in learner.performance.labels} == {None}
    assert learner.performance.is_improving is None
