"""Readers of the annotation files of MTL-AQA, AQA-7 and JIGSAWS."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from actsure.core.score import Score
from actsure.errors import InputError, log_note
from actsure.io.files import check_file, read_lines, reject_malformed
from actsure.io.safe_pickle import read_plain_pickle
from actsure.io.scores import ScoreRow
from actsure.io.tables.cells import parse_numbers

AQA7_SPORTS = (
    "diving",
    "gym_vault",
    "ski_big_air",
    "snowboard_big_air",
    "sync_diving_3m",
    "sync_diving_10m",
)
_SPLITS = ("train", "test")
_MAX_MARK = 10
_MAX_AQA7_SCORE = 200
_JIGSAWS_TRIAL = re.compile(r"(\w+)_([A-Z])\d{3}")


def read_mtl_aqa(path: Path) -> list[ScoreRow]:
    """Read a ``final_annotations_dict`` pickle, and the test list in its directory if present."""
    dives, test_path = read_plain_pickle(path), path.with_name("test_split_0.pkl")
    problem = f"{path} is not laid out like MTL-AQA's final_annotations_dict.pkl"
    with reject_malformed(problem, "Name that file, or give a table of scores."):
        test_keys = set(map(tuple, read_plain_pickle(test_path) if test_path.exists() else ()))
        return [_parse_dive(path, key, dive, key in test_keys) for key, dive in dives.items()]


def _parse_dive(path: Path, key: tuple[int, int], dive: dict[str, Any], is_test: bool) -> ScoreRow:
    name = "{:02d}_{:02d}".format(*map(int, key))
    marks = [float(mark) for mark in dive.get("judge_scores", ())]
    if invalid_marks := [mark for mark in marks if mark > _MAX_MARK]:
        log_note(
            f"{path}: dive {name} has a mark of {invalid_marks[0]:g}, read as "
            f"{invalid_marks[0] / 10:g}."
        )
    score = Score(
        name,
        float(dive["final_score"]),
        difficulty=float(dive["difficulty"]),
        marks=tuple(mark / 10 if mark in invalid_marks else mark for mark in marks),
    )
    frames = int(dive["start_frame"]), int(dive["end_frame"])
    return ScoreRow(score, f"{path}, dive {name}", "test" if is_test else "train", frames=frames)


def read_aqa7(path: Path) -> list[ScoreRow]:
    """Read an AQA-7 train or test list, and the other list if it is in the same directory."""
    check_file(path)
    paths = dict.fromkeys(path.with_name(re.sub("train|test", s, path.name)) for s in _SPLITS)
    rows = [row for list_path in filter(Path.exists, paths) for row in _read_aqa7_list(list_path)]
    if max((row.score.score for row in rows), default=0) > _MAX_AQA7_SCORE:
        log_note(f"{path} contains scores times 100. They are divided by 100.")
        return [replace(row, score=replace(row.score, score=row.score.score / 100)) for row in rows]
    return rows


def _read_aqa7_list(path: Path) -> list[ScoreRow]:
    from scipy.io import loadmat

    splits = {f"consolidated_{split}_list": split for split in _SPLITS}
    problem = f"{path} is not one of AQA-7's lists of sport, video and score"
    # A damaged MATLAB file can raise nearly any exception.
    with reject_malformed(problem, "Name split_4_train_list.mat, or give a table.", Exception):
        variables = loadmat(path, variable_names=list(splits))
        (key,) = splits.keys() & variables.keys()
        sports, matrix = dict(enumerate(AQA7_SPORTS, 1)), np.asarray(variables[key], float).tolist()
        scores = (Score(f"{int(video):03d}", y, task=sports[sport]) for sport, video, y in matrix)
        return [ScoreRow(s, f"{path}, row {row}", splits[key]) for row, s in enumerate(scores, 1)]


def is_jigsaws_meta(path: Path) -> bool:
    return path.name.casefold().startswith("meta_file") and path.suffix.casefold() == ".txt"


def read_jigsaws_meta(path: Path) -> list[ScoreRow]:
    """Read each trial's total rating and six items, with the surgeon as the group."""
    return [_parse_jigsaws_trial(line, location) for location, line in read_lines(path)]


def _parse_jigsaws_trial(line: str, location: str) -> ScoreRow:
    name, *cells = line.split()
    ratings = [r for r in parse_numbers(cells[1:], lambda _: location) if r is not None]
    if not (trial := _JIGSAWS_TRIAL.fullmatch(name)) or len(ratings) != 7:
        raise InputError(
            f"{location} is not a JIGSAWS trial such as Suturing_B001 with its level, total and "
            "six items. Copy the file again."
        )
    score = Score(name, ratings[0], marks=tuple(ratings[1:]), task=trial[1])
    return ScoreRow(score, location, group=trial[2], media=(f"{name}_capture1",))
