"""``audit``, and the summaries that its answers adjust."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.study_directories import (
    add_decisions,
    generate_truth,
    make_prediction,
    miss_bouts,
    select_row,
    tabulate_labels,
)

from actsure import InputError, Predictions, compute_summary, sample_audit_spans
from actsure.storage.results import list_user_files
from actsure.study.audit_estimation import AuditEstimator, SpanErrors
from actsure.study.audit_sampling import AuditSample, SamplingFrame, draw_sequence

RANDOM = np.random.default_rng(0)
TRUTHS = {f"r{index}": generate_truth(RANDOM) for index in range(8)}
DESIGN = pd.DataFrame({"recording": list(TRUTHS), "treatment": ["vehicle", "drug"] * 4})
TRUE_TOTALS = np.array([truth.compute_totals(3) for truth in TRUTHS.values()])
TRUE_DIFFERENCES = TRUE_TOTALS[1::2].mean(0) - TRUE_TOTALS[::2].mean(0)


@pytest.fixture(scope="module")
def biased_directory(tmp_path_factory):
    """The model misses 70% of the drug group's bouts, and flags r1."""
    directory, random = tmp_path_factory.mktemp("biased"), np.random.default_rng(1)
    predictions = [
        make_prediction(
            name,
            miss_bouts(random, truth, 0.7 * (index % 2)),
            0.02,
            **({"unfamiliar": "Dark."} if index == 1 else {}),
        )
        for index, (name, truth) in enumerate(TRUTHS.items())
    ]
    Predictions(predictions).save(directory)
    return directory


@pytest.fixture
def directory(biased_directory, tmp_path):
    return shutil.copytree(biased_directory, tmp_path / "out")


def draw_audit(directory, minutes=4, **options):
    return sample_audit_spans(
        directory, budget_minutes=minutes, design=DESIGN, **options
    ).to_frame()


def summarise(directory, labels=None, **options):
    options = {"design": DESIGN, "compare_by": "treatment", "audit_labels": labels} | options
    summary = compute_summary(directory, **options)
    return summary, select_row(summary, "comparisons", label="cut", outcome="seconds")


def list_spans(audit):
    return list(audit[["recording", "start", "end"]].itertuples(index=False))


def test_audit_removes_a_bias_in_one_group(directory, tmp_path, run_cli):
    DESIGN.to_csv(design := tmp_path / "design.csv", index=False)
    tabulate_labels(TRUTHS).to_csv(labels := tmp_path / "labels.csv", index=False)
    unaudited = summarise(directory)[1]
    assert unaudited.sample_low is None and unaudited.difference < TRUE_DIFFERENCES[0, 1] - 25
    output = run_cli("audit", directory, "--budget-minutes", 4, "--design", design).out
    assert "stratified by treatment" in output
    text = (directory / "audit.csv").read_text()
    assert text.startswith("recording,start,end,inclusion_probability,") and "drug" not in text
    assert list_user_files(directory) == []

    options = "--design", design, "--compare-by", "treatment", "--audit-labels", labels
    assert "Adjusted by" in run_cli("summary", directory, *options, "--bin-seconds", 50).out
    row = pd.read_csv(directory / "comparison.csv").query("label == 'cut'").iloc[0]
    assert row.audit_adjusted and row.sample_high - row.sample_low < 30
    assert row.population_low <= row.sample_low < TRUE_DIFFERENCES[0, 1] < row.sample_high
    bins = pd.read_csv(directory / "summary.csv")
    assert (bins.seconds >= 0).all() and (bins.seconds <= bins.bin_end - bins.bin_start).all()
    means = bins.query("label == 'cut'").groupby("treatment").seconds.sum() / 4
    assert means.drug - means.vehicle == pytest.approx(row.difference, abs=1e-4)


def test_audit_of_all_time_is_exact(directory):
    assert (draw_audit(directory, 100).inclusion_probability == 1).all()
    summary, row = summarise(directory, tabulate_labels(TRUTHS))
    assert row[6:9] == pytest.approx([TRUE_DIFFERENCES[0, 1]] * 3, abs=1e-4)
    expected = stats.ttest_ind(TRUE_TOTALS[1::2, 0, 1], TRUE_TOTALS[::2, 0, 1], equal_var=False)
    assert row[9:11] == pytest.approx(tuple(expected.confidence_interval(0.9)), abs=1e-3)
    seconds = summary.to_frame().seconds.to_numpy().reshape(8, 3)
    np.testing.assert_allclose(seconds, TRUE_TOTALS[:, 0], atol=1e-3)
    bouts = select_row(summary, "comparisons", label="cut", outcome="bouts")
    assert bouts.sample_low < TRUE_DIFFERENCES[1, 1] < bouts.sample_high < bouts.sample_low + 3


def test_every_way_of_answering_a_prefix_gives_the_same_result(directory, tmp_path):
    prefix = draw_audit(directory, 2)
    expected = summarise(directory, tabulate_labels(TRUTHS))[1]
    assert list_spans(draw_audit(directory, 5))[: len(prefix)] == list_spans(prefix)
    prefix.to_csv(tmp_path / "viewed.csv", index=False)
    for labels, options in (
        (tabulate_labels(TRUTHS, prefix, first_class=0), {}),
        (tabulate_labels(TRUTHS, prefix), {"labelled_spans": tmp_path / "viewed.csv"}),
        (None, {}),
    ):
        if labels is None:
            add_decisions(directory, TRUTHS, list_spans(prefix), is_audit=True)
        summary, actual = summarise(directory, labels, **options)
        assert actual[6:11] == pytest.approx(expected[6:11], abs=1e-3)
        assert any("unfinished" in note for note in summary.notes)
    # Here the spans after the last labelled one cannot be told from unviewed ones.
    summary = summarise(directory, tabulate_labels(TRUTHS, prefix))[0]
    assert len(prefix) - 6 < summary.audit.answered_count <= len(prefix)


def test_skipped_spans_widen_the_interval_and_are_named(directory):
    audit = draw_audit(directory)
    has_cut = [1 in TRUTHS[n].clip(a, b).class_indices for n, a, b in list_spans(audit)]
    answered = audit[~(np.array(has_cut) & (audit.stratum == 1))]
    add_decisions(directory, TRUTHS, list_spans(answered), is_audit=True)
    summary, row = summarise(directory)
    assert row.difference < TRUE_DIFFERENCES[0, 1] - 15 < TRUE_DIFFERENCES[0, 1] < row.sample_high
    assert any("skipped" in note for note in summary.notes)


def test_corrections_cannot_bias_the_audit(directory):
    audit, labels = draw_audit(directory), tabulate_labels(TRUTHS)
    expected = summarise(directory, labels)[1]
    add_decisions(directory, TRUTHS, [("r3", 0, 120)], is_audit=False)
    summary, row = summarise(directory, labels)
    assert select_row(summary, "bins", recording="r3", label="cut")[5:8] == pytest.approx(
        [TRUE_TOTALS[3, 0, 1]] * 3
    )
    assert row.sample_low < TRUE_DIFFERENCES[0, 1] < row.sample_high
    add_decisions(directory, TRUTHS, list_spans(audit), is_audit=False)
    summary, row = summarise(directory, labels)
    assert row == expected and any("are not applied" in note for note in summary.notes)


def test_second_audit_keeps_answers(directory):
    first = draw_audit(directory, 1, seed=1)
    second = draw_audit(directory, 1, seed=2)
    assert list_spans(pd.read_csv(directory / "previous/audit-1/audit.csv")) == list_spans(first)
    add_decisions(directory, TRUTHS, list_spans(second)[:3], is_audit=True)
    summary, row = summarise(directory)
    assert not row.audit_adjusted and any("adjusts nothing yet" in note for note in summary.notes)
    with pytest.raises(InputError, match="has answers"):
        draw_audit(directory, 1, seed=3)
    assert list_spans(draw_audit(directory, 0.5)) == list_spans(second)
    assert list_spans(draw_audit(directory, 2))[: len(second)] == list_spans(second)
    assert summarise(directory)[0].audit.answered_count == 3


def test_audit_must_cover_the_analysed_windows_and_match_the_labels(directory):
    sample_audit_spans(directory, budget_minutes=2, design=DESIGN.assign(start=10, end=60))
    audit, labels = pd.read_csv(directory / "audit.csv"), tabulate_labels(TRUTHS)
    assert audit.start.min() >= 10 and audit.end.max() <= 60
    with pytest.raises(InputError, match="did not sample all analysed time"):
        summarise(directory, labels)
    design = DESIGN.assign(start=20, end=60)
    assert summarise(directory, labels, design=design)[1].audit_adjusted
    with pytest.raises(InputError, match=r"'cutt'.*Did you mean 'cut'"):
        summarise(directory, labels.replace({"cut": "cutt"}), design=design)
    audit[1:].to_csv(directory / "audit.csv", index=False)
    with pytest.raises(InputError, match="Only the last rows may be removed"):
        summarise(directory, labels, design=design)
    with pytest.raises(InputError, match="fewer than 5 spans"):
        draw_audit(directory, 0.1, overwrite=True)


def test_planned_minutes_give_the_target_width(directory, run_cli):
    plan = json.loads(run_cli("audit", directory, "--target-width", 4, "--json").out)
    assert plan["spans"] == 0 and not (directory / "audit.csv").exists()
    minutes = plan["expected_widths"][1]["minutes_for_target"]
    audit = sample_audit_spans(directory, budget_minutes=minutes)
    assert audit.minutes <= minutes
    assert audit.expected_widths[1].width_seconds == pytest.approx(4, rel=0.05)


def make_frame(deviations):
    count = len(deviations)
    spans = np.arange(count)[:, None] + [0.0, 1]
    return SamplingFrame(
        np.arange(count) % 2, spans, np.ones(count), deviations[:, None], np.ones(count, bool)
    )


def draw_rows(frame, count, random):
    """Return the first ``count`` rows of a new sequence, and their inclusion probabilities."""
    order, *arrays = draw_sequence(frame, np.arange(2), random)
    sample = AuditSample([""] * len(order), frame.spans, frame.recording_indices, *arrays)
    return order[:count], sample.select(order[:count]).compute_inclusion_probabilities()


def make_estimator(strata, probabilities, errors):
    ones, zeros = np.ones_like(errors), np.zeros_like(errors)
    span_errors = SpanErrors(errors, ones, zeros, zeros, ones, ones / 100, zeros, zeros, zeros)
    return AuditEstimator(strata, strata, probabilities, span_errors)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(2, 40))
def test_inclusion_probabilities_are_valid_for_every_prefix(seed, count):
    random = np.random.default_rng(seed)
    probabilities = draw_rows(make_frame(random.random(40) ** 4), count, random)[1]
    assert ((probabilities > 0) & (probabilities <= 1)).all()
    assert count < 40 or (probabilities == 1).all()


def test_estimates_are_unbiased_and_cover_common_and_rare_errors():
    random = np.random.default_rng(0)
    deviations = random.random(4000) ** 4
    # The errors of the last two columns are rare, and are where the model is confident.
    rates = np.column_stack([deviations, *(np.outer([0.02, 0.004], deviations < 0.1))])
    errors, frame = (random.random((4000, 3)) < rates) * 1.0, make_frame(deviations)
    results = []
    for _ in range(600):
        rows, probabilities = draw_rows(frame, 100, random)
        estimator = make_estimator(rows % 2, probabilities, errors[rows])
        adjustment = estimator.compute_adjustment(np.ones((2, 3)), 0.9)
        residual = errors.sum(0) - adjustment.value
        results.append([residual, (-adjustment.below <= residual) & (residual <= adjustment.above)])
    residuals, coverage = np.moveaxis(results, 1, 0)
    assert (np.abs(residuals.mean(0)) < 3 * residuals.std(0) / 600**0.5).all()
    assert (coverage.mean(0) >= 0.87).all() and coverage.mean(0)[0] < 0.95


def test_large_uniform_sample_gives_the_t_interval():
    errors = np.random.default_rng(0).normal(size=(2000, 1))
    estimator = make_estimator(np.zeros(2000, int), np.full(2000, 1e-6), errors)
    adjustment = estimator.compute_adjustment(np.full((1, 1), 1e-6 / 2000), 0.9)
    expected = stats.ttest_1samp(errors[:, 0], 0).confidence_interval(0.9)
    actual = adjustment.value - adjustment.below, adjustment.value + adjustment.above
    assert np.ravel(actual) == pytest.approx(tuple(expected), abs=3e-4)


@pytest.fixture(scope="module")
def sparse_study(tmp_path_factory):
    """Return 30 recordings' truths and directory. The model is right, but unsure of each cut."""
    directory, random = tmp_path_factory.mktemp("sparse"), np.random.default_rng(2)
    truths = {f"r{index:02}": generate_truth(random, 40, (0.8, 0.2, 0)) for index in range(30)}
    predictions = [make_prediction(name, truth, 0.001) for name, truth in truths.items()]
    for prediction in predictions:
        probabilities = prediction.probabilities["actions"]
        probabilities[probabilities[:, 1] > 0.5] = 0.2, 0.8, 0
    Predictions(predictions).save(directory)
    return truths, directory


def test_empty_spans_of_a_finished_audit_count_as_background(sparse_study):
    truths, directory = sparse_study
    for minutes in (0.4, 100):
        audit = sample_audit_spans(directory, budget_minutes=minutes).to_frame()
        summary = compute_summary(directory, audit_labels=tabulate_labels(truths, audit))
        assert summary.audit.answered_count == len(audit)
    summary = compute_summary(directory, audit_labels=tabulate_labels(truths, audit[:100]))
    assert 90 < summary.audit.answered_count < 100


def test_recordings_that_a_rater_did_not_reach_are_unanswered(sparse_study):
    truths, directory = sparse_study
    audit = sample_audit_spans(directory, budget_minutes=4).to_frame()
    viewed = audit[audit.recording < "r18"]
    summary = compute_summary(directory, audit_labels=tabulate_labels(truths, viewed))
    assert summary.audit.answered_count <= len(viewed)
    row = select_row(summary, "means", label="cut", outcome="seconds")
    expected = np.mean([truth.compute_totals(3)[0][1] for truth in truths.values()])
    assert row.mean == pytest.approx(expected, rel=0.15)


def test_labels_of_an_earlier_draw_are_rejected(directory):
    labels = tabulate_labels(TRUTHS, draw_audit(directory, 2, seed=1))
    expected = summarise(directory, labels)[1]
    draw_audit(directory, 2, seed=2)
    with pytest.raises(InputError, match=r"answers the earlier audit in .*audit-1"):
        summarise(directory, labels)
    shutil.copytree(directory / "previous/audit-1", directory, dirs_exist_ok=True)
    assert summarise(directory, labels)[1] == expected


def test_forecast_includes_the_allowance_for_unseen_errors(tmp_path):
    predictions = [make_prediction(name, truth, 1e-4) for name, truth in TRUTHS.items()]
    Predictions(predictions).save(tmp_path)
    audit = sample_audit_spans(tmp_path, budget_minutes=2, design=DESIGN)
    row = summarise(tmp_path, tabulate_labels(TRUTHS))[1]
    actual_width = row.sample_high - row.sample_low
    assert audit.expected_widths[1].width_seconds == pytest.approx(actual_width, rel=0.25)
