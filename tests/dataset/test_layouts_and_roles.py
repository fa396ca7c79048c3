"""Directory layouts, the roles of columns in score and group tables, and their evidence."""

import numpy as np
import pandas as pd
import pytest

import actsure
from actsure import InputError
from actsure.core.options import DataOptions, ReadOptions
from actsure.dataset.inputs import find_inputs
from actsure.dataset.inspection import inspect_path
from actsure.dataset.loading import write_extracted_features
from actsure.dataset.splits import select_training_set
from actsure.errors import Diagnostics
from actsure.runtime.options import Runtime

NAMES = [f"{number:03d}" for number in range(1, 13)]
POSE = "scorer,n,n,n\nbodyparts,nose,nose,nose\ncoords,x,y,likelihood\n0,1,2,1\n1,2,3,1\n"


def write_sensors(directory, names, **columns):
    for index, name in enumerate(names):
        path = directory / f"{name}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        values = np.random.default_rng(index).normal(size=(40, 2)).round(3)
        table = {"time": np.arange(40) / 10, "acc": values[:, 0], "emg": values[:, 1], **columns}
        pd.DataFrame(table).to_csv(path, index=False)
    return directory


def load_scores(table, **options):
    rng = np.random.default_rng(0)
    clips = {name: actsure.Features(rng.normal(size=(5, 1)), 1) for name in NAMES}
    return actsure.load_dataset(clips, scores=pd.DataFrame(table), **options)


@pytest.mark.parametrize("counter", ["id", "trial", "Number", ""])
@pytest.mark.parametrize(
    ("heading", "suffix"),
    [("video_name", ".csv"), ("Clip ID", ""), ("Aufnahme", ".mp4"), ("x", "")],
)
def test_row_counter_is_not_the_recording_column(counter, heading, suffix):
    names = [name + suffix for name in NAMES[::-1]]
    table = {counter: range(1, 13), heading: names, "score": range(120, 0, -10)}
    assert load_scores(table)["001"].scores[0].score == 10


def test_two_columns_that_name_all_recordings_need_the_option():
    table = {"id": NAMES, "trial": NAMES[::-1], "score": range(12)}
    with pytest.raises(InputError, match=r"id, trial. Give --recording-column"):
        load_scores(table)
    assert load_scores(table, recording_column="trial")["001"].scores[0].score == 11


@pytest.mark.parametrize("heading", ["subject_id", "Participant No.", "AnimalID", "patient"])
def test_subject_column_wins_over_treatment_group(heading):
    table = {"recording": NAMES, "group": ["a", "b"] * 6, heading: [*"pqrstu"] * 2}
    dataset = load_scores(table | {"score": range(12)})
    assert [recording.group for recording in dataset] == table[heading]
    scores = {"recording": NAMES, "score": range(12)}
    assert load_scores(scores, groups=pd.DataFrame(table))["007"].group == "p"


@pytest.mark.parametrize("values", [["a", "b"] * 6, ["control", "low", "mid", "high"] * 3])
def test_group_column_of_treatments_is_asked_about(values):
    table = {"recording": NAMES, "group": values, "score": range(12)}
    with pytest.raises(InputError, match="may be treatments"):
        load_scores(table)
    assert load_scores(table, group_column="group")["001"].group == values[0]
    assert load_scores(table, group_column="none")["001"].group is None


def test_split_column_is_found_by_its_values_or_the_option():
    table = {"recording": NAMES, "score": range(12), "usage": ["Train"] * 11 + ["Test"]}
    assert load_scores(table).splits["1"].test == ("012",)
    table["second"] = table["usage"][::-1]
    with pytest.raises(InputError, match="--split-column"):
        load_scores(table)
    assert load_scores(table, split_column="second").splits["1"].test == ("001",)


@pytest.mark.parametrize(
    "options",
    [
        {"group_column": "cage"},
        {"split_column": "fold"},
        {"recording_column": "clip"},
        {"time_zone": "UTC"},
        {"date_format": "%d/%m/%Y"},
        {"vertical_axis": "z"},
        {"channels": "x"},
        {"rater": "A"},
    ],
)
def test_option_that_cannot_apply_is_rejected(options):
    with pytest.raises(InputError, match=next(iter(options)).replace("_", "-")):
        load_scores({"recording": NAMES, "score": range(12)}, **options)


def test_deeplabcut_directory_gives_one_filtered_file_for_each_video(tmp_path):
    for stem in ("aDLC_Resnet50_boxshuffle1_10", "b_superanimal_topviewmouse_hrnet_w32"):
        for ending in (".csv", "_filtered.csv", "_skeleton.csv", "_labeled.mp4", "_meta.pickle"):
            (tmp_path / f"{stem}{ending}").write_text(POSE)
    diagnostics = Diagnostics()
    inputs = find_inputs(tmp_path, diagnostics)
    assert [(i.name, i.content.name[-13:]) for i in inputs] == [(n, "_filtered.csv") for n in "ab"]
    assert not diagnostics.problems
    assert "_filtered files of a, b" in diagnostics.notes[-1]


def test_repeated_file_names_keep_their_subdirectories(tmp_path):
    names = [f"sub-0{subject}/day{day}/walk" for subject in (1, 2) for day in (1, 2)]
    data = write_sensors(tmp_path / "data", names)
    (data / "subjects.csv").write_text("name,sex\nsub-01,f\nsub-02,m\n")
    for paths in (data, sorted(data.glob("sub-*")), sorted(data.glob("*/*/*"))):
        assert [item.name for item in find_inputs(paths, Diagnostics())] == names
    dataset = actsure.load_dataset(data, scores=dict(zip(names, range(4), strict=True)))
    assert [recording.group for recording in dataset] == ["sub-01"] * 2 + ["sub-02"] * 2
    output = tmp_path / "features"
    write_extracted_features(
        data, output, ReadOptions(), Runtime(), overwrite=False, diagnostics=Diagnostics()
    )
    assert list(actsure.extract_features(output)) == names


def test_subdirectories_without_evidence_are_asked_about(tmp_path):
    names = ["ann/run", "ann/walk", "bob/run", "bob/walk"]
    data, scores = write_sensors(tmp_path, names), dict(zip(names, range(4), strict=True))
    with pytest.raises(InputError, match="may be subjects"):
        actsure.load_dataset(data, scores=scores)
    for keyword, expected in (("directory", "ann"), ("stem", "run"), ("none", None)):
        assert actsure.load_dataset(data, scores=scores, group_column=keyword)[0].group == expected


def test_test_subdirectory_stays_out_of_training(tmp_path):
    data = write_sensors(tmp_path, ["train/a", "train/b", "test/c"])
    assert actsure.load_dataset(data, scores={"a": 1, "b": 2, "c": 3}).splits["1"].test == ("c",)


@pytest.mark.parametrize(("heading", "option"), [("label", None), ("doing", "doing")])
def test_sensor_table_is_its_own_label_file(tmp_path, heading, option):
    data = write_sensors(tmp_path, "ab", **{heading: ["graze"] * 10 + ["walk"] * 30})
    dataset = actsure.load_dataset(data, data, label_column=option)
    assert dataset.input_format.columns == ("acc", "emg")
    segments = dataset.segmentations()[1]
    assert [(s.label, round(s.duration, 6)) for s in segments] == [("graze", 1), ("walk", 3)]


def test_inspect_lists_each_decision_once_with_its_files(tmp_path):
    data = write_sensors(tmp_path / "data", NAMES)
    pd.DataFrame({"clip": NAMES, "score": range(12)}).to_csv(tmp_path / "scores.csv")
    description = inspect_path(data, scores=tmp_path / "scores.csv", options=DataOptions())
    decisions = {item["subject"]: item for item in description["decisions"]}
    assert decisions["recording column"]["value"] == "clip"
    assert (decisions["rate"]["value"], len(decisions["rate"]["files"])) == (
        "10 Hz",
        12,
    )


def test_labelled_sensor_table_may_start_with_a_text_column(tmp_path):
    for seed, name in enumerate("ab"):
        values = np.random.default_rng(seed).normal(size=40)
        columns = {"animal": f"cow_{name}", "time": np.arange(40) / 10, "acc": values}
        table = pd.DataFrame(columns | {"label": ["graze"] * 10 + ["walk"] * 30})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    dataset = actsure.load_dataset(tmp_path, tmp_path)
    assert dataset.input_format.columns == ("acc",)
    assert [recording.group for recording in dataset] == ["cow_a", "cow_b"]


def test_score_header_may_mix_tabs_and_spaces(tmp_path):
    data = write_sensors(tmp_path / "data", ["0", "1"])
    path = tmp_path / "scores.txt"
    path.write_text("Video_Name\tPart_Score   Total_Score\tPenalty\n0\t5\t11\t0\n1\t6\t11.4\t0\n")
    dataset = actsure.load_dataset(data, scores=path, score_column="Total_Score")
    assert [recording.scores[0].score for recording in dataset] == [11, 11.4]


def test_start_and_end_columns_may_have_a_prefix(tmp_path, caplog):
    data = write_sensors(tmp_path, "a")
    labels = pd.DataFrame({"label": ["sit", "walk"], "label_start": [0, 1], "label_end": [1, 4]})
    segments = actsure.load_dataset(data, {"a": labels}).segmentations()[0]
    assert [(s.label, s.start, s.end) for s in segments] == [("sit", 0, 1), ("walk", 1, 4)]
    assert "overrules" not in caplog.text


def test_group_column_of_doses_is_asked_about(tmp_path):
    data = write_sensors(tmp_path, NAMES)
    doses = [f"{5 * (index % 4)} mg/kg" for index in range(12)]
    scores = pd.DataFrame({"recording": NAMES, "group": doses, "score": range(12)})
    with pytest.raises(actsure.InputError, match="may be treatments"):
        actsure.load_dataset(data, scores=scores)


@pytest.mark.parametrize(
    ("heading", "options"), [("split", {}), ("Set", {}), ("part", {"split_column": "part"})]
)
def test_groups_table_marks_test_recordings(heading, options):
    groups = pd.DataFrame(
        {
            "recording": NAMES,
            "person": [f"p{index // 2}" for index in range(12)],
            heading: ["train"] * 8 + ["Test"] * 4,
        }
    )
    dataset = load_scores({"recording": NAMES, "score": range(12)}, groups=groups, **options)
    (split,) = dataset.splits.values()
    assert (split.train, split.test) == (tuple(NAMES[:8]), tuple(NAMES[8:]))


def test_one_subject_may_be_in_both_partitions():
    groups = pd.DataFrame(
        {"recording": NAMES, "person": "p", "split": ["train"] * 8 + ["test"] * 4}
    )
    dataset = load_scores({"recording": NAMES, "score": range(12)}, groups=groups)
    assert select_training_set(dataset).names == tuple(NAMES[:8])
