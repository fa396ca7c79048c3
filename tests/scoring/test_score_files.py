"""Score file readers and score metrics."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.stats import spearmanr
from support.synthetic_datasets import (
    DirectoryCreatingPayload,
    get_frame_labels,
    make_arrays,
    write_file,
)

import actsure
from actsure import InputError, Score
from actsure.core.options import ScoreOptions
from actsure.dataset.scores import load_score_rows
from actsure.metrics.scores import _compute_weighted_spearman, bootstrap_spearman, compute_spearman


def load_rows(scores, **options):
    return load_score_rows(scores, ScoreOptions(**options))


@pytest.mark.parametrize(
    "text",
    [
        "recording,score\n001,7.5\n002,8\n",
        "Results\n\nVideo;Final Score\n001.mp4;7,5\n\n002.mp4;8\n",
        "attempt\tSCORE\n1\t7.5\n2\t8\n",
        "001,7.5\n002,8\n",
    ],
)
def test_score_table_variants_are_read(tmp_path, text):
    dataset = actsure.load_dataset(
        make_arrays("001", "002"), scores=write_file(tmp_path / "s.csv", text)
    )
    assert [r.scores for r in dataset] == [(Score("001", 7.5),), (Score("002", 8),)]


@pytest.mark.parametrize(
    "scores",
    [
        [1.234, 8],
        np.array([1.234, 8]),
        {0: 1.234, 1: 8},
        pd.Series([1.234, 8]),
        [Score("0", 1.234), Score("1", 8)],
    ],
)
def test_scores_are_read_from_python_objects(scores):
    assert [row.score for row in load_rows(scores)] == [Score("0", 1.234), Score("1", 8)]


def test_optional_columns_are_read(tmp_path):
    text = "clip,grs,DD,Judge 10,Judge 2,Split,Surgeon,start,end\na,9,2,5,4,Test,B,1:00,1:30\n"
    (row,) = load_rows(write_file(tmp_path / "s.csv", text), score_column="GRS")
    assert row.score == Score("a", 9, start=60, end=90, difficulty=2, marks=(4, 5))
    assert (row.split, row.group) == ("test", "B")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_mtl_aqa_annotations_and_split_are_read(tmp_path, protocol, caplog):
    dive = {
        "difficulty": np.float64(3.2),
        "final_score": 43.2,
        "start_frame": np.int32(7),
        "end_frame": 99,
    }
    dives = {(4, 49): dive | {"judge_scores": np.array([4.5] * 6 + [45])}, (np.int64(1), 7): dive}
    (tmp_path / "dives.pkl").write_bytes(pickle.dumps(dives, protocol))
    (tmp_path / "test_split_0.pkl").write_bytes(pickle.dumps([(1, 7)], protocol))
    first, second = load_rows(tmp_path / "dives.pkl")
    assert first.score == Score("04_49", 43.2, difficulty=3.2, marks=(4.5,) * 7)
    assert (first.split, second.split, second.score.recording, second.frames) == (
        "train",
        "test",
        "01_07",
        (7, 99),
    )
    assert "a mark of 45" in caplog.text


def test_pickle_with_code_is_rejected(tmp_path):
    (tmp_path / "dives.pkl").write_bytes(
        pickle.dumps(DirectoryCreatingPayload(tmp_path / "created"))
    )
    with pytest.raises(InputError, match="could run code"):
        load_rows(tmp_path / "dives.pkl")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("scale", [1, 100])
def test_aqa7_lists_are_read_at_either_scale(tmp_path, scale):
    for partition, rows in {"train": [[1, 1, 76.5], [2, 1, 15.25]], "test": [[1, 12, 80]]}.items():
        matrix = np.array(rows) * [1, 1, scale]
        savemat(
            tmp_path / f"split_4_{partition}_list.mat", {f"consolidated_{partition}_list": matrix}
        )
    path = tmp_path / "split_4_test_list.mat"
    assert [row.score.recording for row in load_rows(path)] == [
        "diving_001",
        "gym_vault_001",
        "diving_012",
    ]
    dataset = actsure.load_dataset(make_arrays("001", "012"), scores=path, task="Diving")
    assert dataset.to_frame().score.tolist() == [76.5, 80] and dataset.splits["1"].test == ("012",)


def test_jigsaws_ratings_gestures_and_kinematics_are_read(tmp_path):
    values = np.random.default_rng(0).normal(size=(90, 76))
    (tmp_path / "kinematics").mkdir()
    for trial in ("Knot_Tying_B001", "Knot_Tying_C002"):
        np.savetxt(tmp_path / f"kinematics/{trial}.txt", values, "%12.6f")
        write_file(tmp_path / f"transcriptions/{trial}.txt", "3 40 G1 \n41 88 G12 \n")
    text = "Knot_Tying_B001\t\tN\t13\t2\t2\t2\t2\t2\t3\t\n\nKnot_Tying_C002 E 6 1 1 1 1 1 1\n"
    metadata_path = write_file(tmp_path / "meta_file_Knot_Tying.txt", text)
    dataset = actsure.load_dataset(
        tmp_path / "kinematics",
        tmp_path / "transcriptions",
        scores=metadata_path,
        gaps="unlabelled",
    )
    first = dataset[0]
    assert (first.group, first.scores[0].score, first.scores[0].marks) == (
        "B",
        13,
        (2, 2, 2, 2, 2, 3),
    )
    assert first.grid.rate == 30 and first.features.values == pytest.approx(values, abs=1e-5)
    assert first.features.columns[18] == "surgeon left gripper angle"
    assert (
        get_frame_labels(dataset, first.name)
        == [None] * 2 + ["G1"] * 38 + ["G12"] * 48 + [None] * 2
    )
    cameras = make_arrays("Knot_Tying_B001_capture1", "Knot_Tying_B001_capture2")
    assert actsure.load_dataset(cameras, scores=metadata_path).names == (
        "Knot_Tying_B001_capture1",
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 3)), min_size=2))
def test_weighted_spearman_matches_scipy_on_repeated_pairs(rows):
    first, second, counts = np.array(rows).T
    if np.ptp(first) and np.ptp(second):
        expected = spearmanr(first.repeat(counts), second.repeat(counts))[0]
        assert _compute_weighted_spearman(first, second, counts[None])[0] == pytest.approx(expected)
    else:
        assert compute_spearman(first, second) is None


def test_bootstrap_has_theoretical_width_and_resamples_groups():
    first, second = np.random.default_rng(0).normal(size=(2, 100))
    width = np.ptp(bootstrap_spearman(first, second))
    assert width == pytest.approx(2 * 1.96 / 99**0.5, rel=0.2)
    copies = (first.repeat(4), second.repeat(4), np.arange(100).repeat(4))
    assert np.ptp(bootstrap_spearman(*copies)) == pytest.approx(width)


def test_score_metrics_match_manual_calculation():
    predicted = [Score("a", 1, 0, 2), Score("b", 4, 2, 6), Score("c", 6, 3, 9)]
    result = actsure.evaluate(predicted, scores={"a": 1, "b": 3, "c": 11, "d": 5})
    assert result["relative_l2"] == pytest.approx(100 * (0 + 0.01 + 0.25) / 3)
    expected = {
        "spearman": 1,
        "mean_error": 2,
        "coverage": 200 / 3,
        "width": 4,
        "width_error_spearman": 1,
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["not_predicted"] == ["d"]


def test_tasks_are_averaged_and_not_pooled():
    truth = pd.DataFrame(
        {"recording": list("abcdef"), "score": [1, 2, 3, 71, 72, 73], "task": list("xxxyyy")}
    )
    result = actsure.evaluate(truth.assign(score=[1, 3, 2, 73, 71, 72]), scores=truth)
    assert result["spearman"] == pytest.approx(0) and result["tasks"]["x"]["spearman"] == 0.5


@pytest.mark.parametrize("split_name", ["held-out", "Holdout", "Test set"])
def test_synonyms_of_test_split_are_recognised(tmp_path, split_name):
    rows = load_rows(
        write_file(tmp_path / "s.csv", f"clip,score,split\na,1,{split_name}\nb,2,Training\nc,3,\n")
    )
    assert [row.split for row in rows] == ["test", "train", None]
