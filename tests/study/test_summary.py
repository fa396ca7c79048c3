"""``summary`` without an audit: bins, designs, comparisons, scores and stale files."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.study_directories import add_decisions, generate_truth, make_prediction, select_row
from support.synthetic_predictions import TRACK, make_runs

from actsure import InputError, Predictions, Score, compute_summary
from actsure.core.points import Points
from actsure.storage.results import read_run
from actsure.study.files import list_stale_files, read_current_summary
from actsure.study.outcomes import Outcomes, build_views, make_bins, measure_outcomes
from actsure.study.subjects import compute_difference_variance

# Background, cut from 5 s, background from 15, no data from 20, cut from 33, background from 36.
RUNS = make_runs([0, 5, 15, 20, 33, 36, 45], [0, 1, 0, -1, 1, 0])


def save_cut_durations(directory, durations, error_probability=0.0, **fields_by_name):
    """Save recordings r0, r1, ... of 60 s, each with one bout of cut."""
    predictions = [
        make_prediction(
            f"r{index}",
            make_runs([0, 2, 2 + duration, 60], [0, 1, 0]),
            error_probability,
            **fields_by_name.get(f"r{index}", {}),
        )
        for index, duration in enumerate(durations)
    ]
    Predictions(predictions).save(directory)
    return [prediction.recording for prediction in predictions]


def compare_cut(directory, design, outcome="seconds"):
    summary = compute_summary(directory, design=pd.DataFrame(design), compare_by="group")
    return select_row(summary, "comparisons", label="cut", outcome=outcome)


def test_bins_count_each_bout_once_and_report_unlabelled_time(tmp_path, run_cli):
    Predictions([make_prediction("=001", RUNS)]).save(tmp_path)
    run_cli("summary", tmp_path, "--bin-seconds", 10)
    text = (tmp_path / "summary.csv").read_text()
    assert text.startswith(
        "recording,track,label,bin_start,bin_end,seconds,seconds_low,seconds_high,bouts,"
        "latency_seconds,mean_bout_seconds,unlabelled_seconds,unfamiliar,audit_adjusted\n'=001,"
    )
    table = pd.read_csv(tmp_path / "summary.csv").set_index("label")
    columns = ["bin_end", "seconds", "bouts", "latency_seconds", "mean_bout_seconds"]
    expected = [
        [10, 5, 1, 5, 10, 0],
        [20, 5, 0, np.nan, np.nan, 0],
        [30, np.nan, np.nan, np.nan, np.nan, 10],
        [40, 3, 1, np.nan, 3, 3],
        [45, 0, 0, np.nan, np.nan, 0],
    ]
    np.testing.assert_allclose(table.loc["cut", [*columns, "unlabelled_seconds"]], expected)
    assert table.loc["mix"].latency_seconds.isna().all()
    transitions = pd.read_csv(tmp_path / "transitions.csv")
    assert transitions[["from_label", "to_label", "transitions"]].to_numpy().tolist() == [
        ["background", "cut", 1],
        ["cut", "background", 2],
    ]
    # 13 s of cut in 32 s with data, extended to the window of 45 s.
    means = pd.read_csv(tmp_path / "means.csv").set_index(["label", "outcome"])
    assert means["mean"]["cut", "seconds"] == pytest.approx(13 * 45 / 32)


def test_window_clips_bouts_and_repetitions_and_point_events_count(tmp_path):
    track = replace(TRACK, point_labels=("beep",))
    runs = make_runs([0, 4, 6, 8, 20], [0, 1, 1, 0]).with_points(Points.from_times([1, 7, 20], 0))
    Predictions([make_prediction("001", runs, track=track)]).save(tmp_path / "out")
    (tmp_path / "design.csv").write_text(
        "Study 3\nRecording;Start (s);End;label;dose\n1;5,0;;x;-1\n"
    )
    summary = compute_summary(tmp_path / "out", design=tmp_path / "design.csv")
    cut, beep = (select_row(summary, "bins", label=label) for label in ("cut", "beep"))
    assert (cut.bin_start, cut.seconds, cut.bouts, *cut[9:11]) == (5, 3, 2, 0, 1.5)
    assert (beep.seconds, beep.bouts, beep.latency_seconds) == (None, 2, 2)
    assert select_row(summary, "transitions", to_label="cut").from_label == "cut"
    frame = summary.to_frame()
    assert frame.iloc[0, 11:15].to_dict() == {
        "start": 5,
        "end": 20,
        "design_label": "x",
        "dose": -1,
    }


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(0, 9), st.floats(10, 20), st.floats(0.3, 30))
def test_bins_sum_to_their_window(seed, start, end, bin_seconds):
    prediction = make_prediction("r", generate_truth(np.random.default_rng(seed), 20), 0.2)
    window = np.array([start, end])
    spans = np.vstack([window, [0, 20], make_bins(window, bin_seconds)])
    outcomes = Outcomes(*measure_outcomes(build_views(prediction, prediction), spans))
    for values in (outcomes.seconds, outcomes.bouts):
        np.testing.assert_allclose(values[2:].sum(0), values[0], atol=1e-4)
    np.testing.assert_allclose(outcomes.seconds[1], prediction.estimate_seconds("actions"), 1e-5)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("recording,group\nr0,a\nr11,b\n", "no recording named 'r11'.*Did you mean 'r1'"),
        ("recording,group\nr0,a\n", "no row for r1.*--skip-unlisted"),
        ("recording,group\nr0,a\nr1,b\nr1,a\n", "line 4 lists r1 again"),
        ("recording,group,end\nr0,a,50\nr1,b,90\n", "line 3: the window from 0 to 90 s is outside"),
        ("recording,group,start,end\nr0,a,9,5\nr1,b,,\n", "line 2: .* is empty"),
        ("recording,group,end (min)\nr0,a,1\nr1,b,2\n", "from 0 to 120 s is outside"),
        ("recording,group\nr0,a\nr1,\n", "line 3, column group has no value"),
        ("recording,group\nr0,Drug\nr1,drug\n", "'Drug' and 'drug'"),
        ("recording,group\nr0,WT\nr1,wt\n", "'WT' and 'wt'"),
        ("recording,group\nr0,0\nr1,0.0\n", "'0' and '0.0'"),
        ("recording,group,rat\nr0,a,1\nr1,b,01\n", "'1' and '01'"),
        ("recording,group\nr0,a\nr1,#REF!\n", "column group has no value"),
        ("recording,group,ID\nr0,a,7\nr1,b,7\n", "ID repeats values.*Name it 'subject'"),
        ("recording,group,start,Duration (s)\nr0,Aa,1,9\nr1,aa,1,9\n", "Add the column 'end'"),
        ("recording,group\nr0,a\nr1,a\n", "nothing to compare"),
        ("recording,groups\nr0,a\nr1,b\n", "no column 'group'.*Did you mean 'groups'"),
        ("recording,group,rat,person\nr0,a,1,1\nr1,b,2,1\n", "Name exactly one 'subject'"),
    ],
)
def test_invalid_design_is_rejected(text, expected_message, tmp_path, two_recordings):
    (tmp_path / "design.csv").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        compute_summary(two_recordings, design=tmp_path / "design.csv", compare_by="group")


@pytest.fixture(scope="module")
def two_recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two_recordings")
    save_cut_durations(directory, [10, 20])
    return directory


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"compare_by": "group"}, "--compare-by needs --design"),
        ({"bin_seconds": 0}, "--bin-seconds is 0"),
        ({"gaps": "background"}, "--gaps has no effect without --audit-labels"),
        ({"audit_labels": "labels.csv"}, "Run `actsure audit` first"),
    ],
)
def test_inapplicable_option_is_rejected(options, expected_message, two_recordings):
    with pytest.raises(InputError, match=expected_message):
        compute_summary(two_recordings, **options)


def test_checked_recordings_give_the_standard_t_intervals(tmp_path):
    durations = np.array([10, 14, 9, 21, 17, 25, 16, 36.0])
    names = save_cut_durations(tmp_path, [5] * 8)
    truths = {n: make_runs([0, d, 60], [1, 0]) for n, d in zip(names, durations, strict=True)}
    add_decisions(tmp_path, truths, [(name, 0, 60) for name in names], is_audit=False)
    design = {"recording": names, "group": [*"vvvvdddd"]}
    for subjects, expected in (
        ("abcdefgh", stats.ttest_ind(durations[4:], durations[:4], equal_var=False)),
        ("abcdabcd", stats.ttest_rel(durations[4:], durations[:4])),
        ("aaabcdee", stats.ttest_ind([17, 25, 26], [11, 21], equal_var=False)),
    ):
        row = compare_cut(tmp_path, design | {"subject": [*subjects]})
        assert (row.factor_level, row.reference_level, row.audit_adjusted) == ("d", "v", False)
        assert row.sample_low == row.difference == row.sample_high
        assert row[9:11] == pytest.approx(tuple(expected.confidence_interval(0.9)), abs=1e-5)
    constant = compare_cut(tmp_path, design, "bouts")
    assert constant[6:11] == (0, 0, 0, None, None) and "the same value" in constant.note


def test_partly_paired_interval_covers_at_its_level():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(12, 4000)) * 2 + random.normal(size=(2, 12, 4000))
    first[:2], second[-3:] = np.nan, np.nan
    variances, degrees = compute_difference_variance(first, second)
    differences = np.nanmean(first, 0) - np.nanmean(second, 0)
    is_covered = np.abs(differences) <= stats.t.ppf(0.95, degrees) * np.sqrt(variances)
    assert 0.88 < is_covered.mean() < 0.94


def test_unaudited_interval_allows_for_shrinkage_and_is_empty_with_a_flag(tmp_path):
    names = save_cut_durations(tmp_path, [10, 11, 30, 31, 40, 41], 0.2, r5={"unfamiliar": "Dark."})
    design = pd.DataFrame({"recording": names, "group": [*"aabbcc"]})
    summary = compute_summary(tmp_path, design=design, compare_by="group")
    row, flagged = (
        select_row(summary, "comparisons", label="cut", outcome="seconds", factor_level=level)
        for level in "bc"
    )
    # Probabilities of 0.8 and 0.1 shrink the true difference of 20 s by a factor of 0.7.
    assert row.difference == pytest.approx(14, abs=1e-3)
    assert row.sample_high - row.difference > row.difference - row.sample_low + 5
    assert row.population_low <= row.sample_low < 20 < row.sample_high <= row.population_high
    assert flagged.difference > 0 and flagged[7:11] == (None,) * 4 and "r5" in flagged.note
    assert summary.unfamiliar == {"r5": "Dark."}
    assert select_row(summary, "bins", recording="r5", label="cut").seconds_low is None
    absent = select_row(
        summary, "comparisons", label="mix", outcome="latency_seconds", factor_level="b"
    )
    assert absent.difference is None


def test_dropouts_add_no_bouts_to_a_comparison(tmp_path):
    interrupted = make_runs([0, 10, 20, 21, 30, 31, 40, 100], [0, 1, -1, 1, -1, 1, 0])
    runs = {"a": make_runs([0, 10, 40, 100], [0, 1, 0]), "b": interrupted}
    Predictions([make_prediction(*item) for item in runs.items()]).save(tmp_path)
    design = {"recording": [*runs], "group": [*runs]}
    assert compare_cut(tmp_path, design, "bouts").difference == pytest.approx(2 / 98, abs=1e-5)
    assert compare_cut(tmp_path, design, "mean_bout_seconds").difference == pytest.approx(-2)


def test_unequal_windows_add_rates(two_recordings):
    design = {"recording": ["r0", "r1"], "group": ["a", "b"], "end": [20, 40]}
    assert compare_cut(two_recordings, design).difference == pytest.approx(10)
    assert compare_cut(two_recordings, design, "percent_time").difference == pytest.approx(0)
    assert compare_cut(two_recordings, design, "bouts_per_minute").difference == pytest.approx(-1.5)


def test_uncalibrated_bins_have_no_interval_and_a_note(tmp_path):
    Predictions([make_prediction("r", RUNS, 0.2, is_calibrated=False)]).save(tmp_path)
    summary = compute_summary(tmp_path, bin_seconds=20)
    row = select_row(summary, "bins", label="cut", bin_start=0)
    assert (row.seconds, row.seconds_low) == (10, None)
    assert any("no calibration" in note for note in summary.notes)


def test_scores_of_one_patient_have_only_a_sample_interval(tmp_path, run_cli):
    scores = [
        Score(name, value, value - 3, value + 3, 1e-3)
        for name, value in (("a", 50), ("b", 54), ("c", 60), ("d", 64))
    ]
    Predictions([], scores=scores).save(tmp_path / "out")
    design = tmp_path / "design.csv"
    design.write_text("recording,patient,visit\na,Ada,1\nb,Ada,1\nc,Ada,2\nd,Ada,2\n")
    arguments = "summary", tmp_path / "out", "--design", design, "--compare-by", "visit"
    (row,) = json.loads(run_cli(*arguments, "--json").out)["comparisons"]
    assert (row["outcome"], row["difference"], row["population_low"]) == ("score", 10, None)
    assert row["sample_low"] == pytest.approx(10 - 3 * 1.8**0.5) and "single subject" in row["note"]
    subjects = pd.read_csv(tmp_path / "out/subjects.csv")
    assert subjects[["value", "low"]].to_numpy().tolist() == [[52, 49], [62, 59]]
    assert subjects.change[1] == 10 and subjects.change_low[1] == pytest.approx(10 - 3 * 2**0.5)
    assert "2 - 1" in run_cli(*arguments).out
    assert "has only scores" in run_cli(*arguments, "--bin-seconds", 5, status=2).err


def test_summary_is_stale_after_a_correction_or_a_prediction(tmp_path):
    save_cut_durations(tmp_path, [10, 20])
    summary = compute_summary(tmp_path)
    assert read_current_summary(tmp_path, read_run(tmp_path)).means == summary.means
    assert summary.methods[:30] in (tmp_path / "report.html").read_text(encoding="utf-8")
    add_decisions(tmp_path, {"r0": make_runs([0, 60], [1])}, [("r0", 40, 50)], is_audit=False)
    assert "summary.csv" in list_stale_files(tmp_path, read_run(tmp_path))
    assert select_row(compute_summary(tmp_path), "bins", recording="r0", label="cut").seconds == 20

    Predictions([make_prediction("r2", RUNS)]).save(tmp_path)
    assert not (tmp_path / "summary.csv").exists()
    assert summary.methods[:30] not in (tmp_path / "report.html").read_text(encoding="utf-8")
    (tmp_path / "means.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        compute_summary(tmp_path)
    compute_summary(tmp_path, overwrite=True)
    assert (tmp_path / "means.csv").read_text().startswith("track,")
