"""Saving into an output directory that already holds results."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reviews

from actsure import InputError, load_predictions
from actsure.core.options import ReadOptions
from actsure.core.score import Score
from actsure.report.predictions import Predictions
from actsure.review.state import Review
from actsure.storage.results import read_run


def make_predictions(data_directory, *names, seed=0, has_items=True, **fields):
    """The results of a joint model. ``seed`` selects the input files' content."""
    items = [reviews.make_reviewable_prediction(data_directory, name, seed) for name in names]
    scores = [Score(name, 10.0 + seed + int(name[1:])) for name in names]
    return Predictions(
        items if has_items else [], **{"scores": scores, "model_hash": "first"} | fields
    )


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {p.relative_to(directory).as_posix(): p.read_bytes() for p in paths if p.name[0] != "."}


def read_names(path):
    return pd.read_csv(path)["recording"].unique().tolist()


@pytest.fixture
def output(tmp_path):
    make_predictions(tmp_path, "r0", "r1").save(tmp_path / "out")
    return tmp_path / "out"


@settings(max_examples=8)
@given(st.lists(st.sets(st.sampled_from(["r0", "r1", "r10"]), min_size=1), min_size=2, max_size=3))
def test_separate_saves_equal_one_save_of_all_recordings(tmp_path_factory, batches):
    directory = tmp_path_factory.mktemp("batches")
    for names in batches:
        make_predictions(directory, *sorted(names)).save(directory / "separate", to="audacity")
    all_names = sorted(set().union(*batches))
    make_predictions(directory, *all_names).save(directory / "combined", to="audacity")
    assert list(read_run(directory / "separate").recordings) == all_names
    actual, expected = (read_files(directory / name) for name in ("separate", "combined"))
    del actual["run.json"], expected["run.json"]
    assert actual == expected


def test_scorer_results_are_added(tmp_path):
    for name in ("r1", "r0", "r1"):
        make_predictions(tmp_path, name, has_items=False).save(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/scores.csv")["score"].tolist() == [10, 11]
    with pytest.raises(InputError, match="already holds results for r1"):
        make_predictions(tmp_path, "r1", seed=1, has_items=False).save(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("r2", {"model_hash": "second"}, "another model"),
        ("r2", {"level": 0.8}, "--level 0.9, not 0.8"),
        ("r1", {"seed": 1}, "another file of that name"),
        ("R1", {}, "another file of that name"),
    ],
)
def test_conflict_is_rejected_and_changes_nothing(output, tmp_path, name, fields, message):
    expected = read_files(output)
    with pytest.raises(InputError, match=message):
        make_predictions(tmp_path / "other", name, **fields).save(output)
    assert read_files(output) == expected


def test_other_array_of_the_same_name_is_rejected(tmp_path):
    first, second = (
        replace(reviews.make_reviewable_prediction(tmp_path, seed=n), source="r0") for n in (0, 1)
    )
    for _ in range(2):
        Predictions([first], model_hash="first").save(tmp_path / "out")
    with pytest.raises(InputError, match="already holds results for r0"):
        Predictions([second], model_hash="first").save(tmp_path / "out")


def test_overwrite_replaces_only_conflicting_results(output, tmp_path):
    make_predictions(tmp_path / "other", "r1", seed=3).save(output, overwrite=True)
    assert pd.read_csv(output / "scores.csv")["score"].tolist() == [10, 14]
    make_predictions(tmp_path, "r2", model_hash="second").save(output, overwrite=True)
    assert read_names(output / "totals.csv") == read_names(output / "scores.csv") == ["r2"]
    assert [path.name for path in output.glob("frames/*/*")] == ["r2.npz"]


def test_every_export_format_covers_every_recording(output, tmp_path):
    for name, export_format in (("r2", "elan"), ("r3", "audacity"), ("r4", None)):
        make_predictions(tmp_path, name).save(output, to=export_format)
    for export_format in ("elan", "audacity"):
        stems = sorted(path.stem for path in (output / export_format).iterdir())
        assert stems == ["r0", "r1", "r2", "r3", "r4"]


@pytest.mark.parametrize("export_format", ["elan", "audacity"])
def test_edited_export_of_an_earlier_recording_is_kept(tmp_path, export_format):
    make_predictions(tmp_path, "r0").save(tmp_path / "out", to=export_format)
    (export_path,) = (tmp_path / "out" / export_format).iterdir()
    export_path.write_text("edited")
    make_predictions(tmp_path, "r1").save(tmp_path / "out")
    assert export_path.read_text() == "edited"
    assert read_names(tmp_path / "out/totals.csv") == ["r0", "r1"]


def test_each_recording_keeps_its_read_options(output, tmp_path):
    make_predictions(tmp_path, "r2", read_options=ReadOptions(time_column="t")).save(output)
    run = read_run(output)
    assert [run.get_read_options(name).time_column for name in run.recordings] == [None, None, "t"]


def test_corrections_survive_added_recordings_and_retraining(output, tmp_path):
    reviews.submit_decision(Review(output), "cut", 8, 11)
    make_predictions(tmp_path, "r2").save(output)
    assert ("cut", 4, 11) in reviews.read_segments(output / "segments.csv")
    expected = read_files(output)
    with pytest.raises(InputError, match="also predict r1, r2"):
        make_predictions(tmp_path, "r0", model_hash="second").save(output)
    retrained = make_predictions(tmp_path, "r0", "r1", "r2", model_hash="second", scores=())
    retrained.save(output)
    assert ("cut", 4, 11) in reviews.read_segments(output / "segments.csv")
    assert read_run(output).model_hash == "second"
    assert read_files(output / "previous/1") == expected


def test_directory_without_model_hash_is_extended_with_a_note(output, tmp_path):
    document = json.loads((output / "run.json").read_text())
    for key in ("model_hash", "settings", "earlier_exports", "failed"):
        del document[key]
    (output / "run.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="probably of another model"):
        make_predictions(tmp_path, "r0", scores=[Score("r0", 99.0)]).save(output)
    make_predictions(tmp_path, "r2").save(output)
    assert read_names(output / "segments.csv") == ["r0", "r1", "r2"]
    assert "do not record their model" in read_run(output).notes[0]


def test_missing_frames_of_an_earlier_recording_are_reported(output, tmp_path):
    (output / "frames/actions/r0.npz").unlink()
    with pytest.raises(InputError, match=r"r0\.npz is missing"):
        make_predictions(tmp_path, "r2").save(output)
    make_predictions(tmp_path, "r0", "r2").save(output)
    assert len(load_predictions(output)) == 3


def test_cross_validation_and_predictions_do_not_replace_each_other(output, tmp_path, crossval):
    with pytest.raises(InputError, match="holds predictions"):
        crossval().save(output)
    directory = tmp_path / "crossval"
    for recording_count in (2, 2, 3):
        crossval(recording_count).save(directory)
    (archive,) = (directory / "previous").iterdir()
    assert (len(load_predictions(archive)), len(load_predictions(directory))) == (2, 3)
    with pytest.raises(InputError, match="holds a cross-validation"):
        make_predictions(tmp_path, "r5").save(directory)


def test_concurrent_saves_keep_every_recording(tmp_path):
    names = [f"r{index}" for index in range(4)]
    results = [make_predictions(tmp_path, name) for name in names]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda result: result.save(tmp_path / "out"), results))
    assert read_names(tmp_path / "out/totals.csv") == names


@pytest.mark.parametrize("has_earlier_run", [True, False])
def test_interruption_at_any_rename_loses_nothing(output, tmp_path, monkeypatch, has_earlier_run):
    rename, result = Path.replace, make_predictions(tmp_path, "r2")
    earlier_names = ["r0", "r1"] if has_earlier_run else []
    for allowed_count in count():
        directory, call_counter = tmp_path / f"interrupted{allowed_count}", count()
        if has_earlier_run:
            shutil.copytree(output, directory)

        def rename_or_interrupt(source, target, counter=call_counter, limit=allowed_count):
            if ".actsure-" not in str(target) and next(counter) == limit:
                raise KeyboardInterrupt
            return rename(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", rename_or_interrupt)
            try:
                result.save(directory)
                break
            except KeyboardInterrupt:
                pass
        if has_earlier_run:
            assert [item.recording for item in load_predictions(directory)][:2] == earlier_names
        result.save(directory)
        for table_name in ("segments.csv", "scores.csv"):
            assert read_names(directory / table_name) == [*earlier_names, "r2"]
    assert allowed_count >= 8


def test_report_failure_keeps_the_results(output, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("actsure.report.predictions.render_page", lambda _: 1 / 0)
    make_predictions(tmp_path, "r2").save(output)
    assert len(load_predictions(output)) == 3 and not (output / "report.html").exists()
    assert "The results are saved" in caplog.text and "ZeroDivisionError" in caplog.text


LIMITED_PROGRAM = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (32_000_000 * 1024,) * 2)
import actsure, actsure.report.figures
actsure.report.figures._BUNDLED_SCRIPT_PATH = Path("vega.js")
predictions = actsure.load_predictions("out")
predictions.save("unbundled")
Path("vega.js").write_text("/* bundled script */")
predictions.save("bundled")
assert "<table" in predictions._repr_html_()
try:
    actsure.figures(predictions).timeline("r0").to_svg()
except actsure.InputError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced on Linux only")
def test_report_is_written_under_an_address_space_limit(output, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTSURE_CACHE", str(tmp_path / "empty"))
    stdout = subprocess.check_output([sys.executable, "-c", LIMITED_PROGRAM], cwd=tmp_path)
    assert b"ulimit -v" in stdout
    assert b"/* bundled script */" in (tmp_path / "bundled/report.html").read_bytes()
    report = (tmp_path / "unbundled/report.html").read_text(encoding="utf-8")
    assert "The report has no figures" in report and "<td>8.0 to 10.0</td>" in report
