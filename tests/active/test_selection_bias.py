"""Which labelled time is a fair sample, and what is extrapolated from short spans."""

from dataclasses import replace

import numpy as np
import pytest
from support.synthetic_bouts import LABELS, RATE, make_bouts, reveal_labels

import actsure
from actsure.active.interface import SuggestedSpan
from actsure.core.annotation import LabelledSpan
from actsure.metrics.unbiased_labels import UnbiasedLabels, measure_labelled_seconds
from actsure.segmentation.dataset_statistics import measure_segment_durations
from actsure.uncertainty.span_calibration import SpanResiduals, extrapolate_scores


@pytest.fixture(scope="module")
def dataset():
    values, class_indices = make_bouts(0, 1000)
    return actsure.load_dataset({"r": values}, {"r": np.array(LABELS)[class_indices]}, fps=RATE)


def keep_spans(dataset, rows):
    """Return ``dataset`` with labels in ``rows`` of start, end, method and probability only."""
    labels = reveal_labels(dataset, [SuggestedSpan("r", *row) for row in rows])["r"]
    spans = tuple(LabelledSpan(a, b, "actions", None, *selection) for a, b, *selection in rows)
    recording = replace(dataset["r"], labels=tuple(labels), labelled_spans=spans)
    return replace(dataset, recordings=(recording,))


@pytest.mark.parametrize(
    ("rows", "expected_exhaustive", "expected_random"),
    [
        ([(0, 10, "model", None), (10, 13, "random", 0.003), (20, 25, "manual", None)], 0, 3),
        ([(0, 500, "exhaustive", 1), (490, 510, "model", None)], 500, 0),
        ([(0, 990, "model", None), (990, 1000, "random", 0.01)], 0, 10),
        ([(0, 1000, "model", None)], 1000, 0),
        # Two uniform samples, and then two strata.
        ([(0, 3, "random", 0.003), (10, 40, "random", 0.03)], 0, 33),
        ([(0, 3, "random", 0.01), (10, 40, "random", 0.5)], 0, 0),
    ],
)
def test_unbiased_labels_follow_selection_method(
    dataset, rows, expected_exhaustive, expected_random
):
    labels = UnbiasedLabels.from_dataset(keep_spans(dataset, rows))
    assert measure_labelled_seconds(labels.exhaustive) == pytest.approx([expected_exhaustive])
    assert measure_labelled_seconds(labels.random) == pytest.approx([expected_random])


def test_segment_durations_are_not_truncated_by_spans(dataset):
    rows = [(start, start + 1, "random", 0.25) for start in range(0, 1000, 4)]
    expected, actual = map(measure_segment_durations, (dataset, keep_spans(dataset, rows)))
    assert actual.is_extrapolated and not expected.is_extrapolated
    assert actual.medians == pytest.approx(expected.medians, rel=0.3)
    assert actual.long == pytest.approx(expected.long, rel=0.3)


# A calibrated model's half-widths are about a quarter of the spans' deviation. The last are not.
@pytest.mark.parametrize(
    ("recording_std", "span_count", "half_width"),
    [(0, 3, 0.08), (0.1, 1, 0.08), (0.15, 3, 0.08), (0.25, 6, 0.08), (0.15, 15, 0.02)],
)
def test_extrapolated_intervals_cover_error_of_new_recordings(
    recording_std, span_count, half_width
):
    rng, half_widths, coverages = np.random.default_rng(0), np.full(3, half_width), []
    for _ in range(20):
        bias = rng.normal(0, 0.03, 3)
        effects = rng.normal(bias, recording_std, (220, 3))
        residuals = [
            SpanResiduals(
                3 * rng.normal(effect, 0.3, (span_count, 3)), np.full(span_count, 3.0), half_widths
            )
            for effect in effects[:20]
        ]
        bounds = half_widths * np.quantile(extrapolate_scores(residuals, True), 0.9, axis=0)
        assert bounds.max() < 0.8
        coverages.append(np.mean(np.abs(effects[20:]) <= bounds))
    assert np.mean(coverages) >= 0.85
