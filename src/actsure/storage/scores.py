"""The scores in an output directory: two CSV tables, and scores.json with every field."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actsure.core.score import (
    ATTRIBUTION_COLUMNS,
    Attribution,
    Score,
    list_attribution_rows,
    tabulate_scores,
)
from actsure.io.tables.reader import write_table
from actsure.storage.schema import Converter, DocumentFormat, Key, Schema, make_list_codec

SCORES_FILE = "scores.csv"
SHARES_FILE = "shares.csv"
_JSON_FILE = "scores.json"


def _decode_attribution(cells: Sequence[Any]) -> Attribution:
    label, seconds, points = cells
    return Attribution(label=label, seconds=seconds, points=points)


_ATTRIBUTION = Converter(
    lambda attribution: [attribution.label, attribution.seconds, attribution.points],
    _decode_attribution,
)
_SCORE = Schema(
    Score,
    recording="recording",
    score="score",
    low="low",
    high="high",
    spread="spread",
    start="start",
    end="end",
    difficulty="difficulty",
    marks="marks",
    task="task",
    baseline="baseline",
    shares=Key("shares", make_list_codec(_ATTRIBUTION)),
    distribution="distribution",
    unfamiliar=Key("unfamiliar", default=None),
    in_training=Key("in_training", default=False),
    fold_offset=Key("fold_offset", default=None),
    fold_scale=Key("fold_scale", default=None),
)
_SCORE_LIST = make_list_codec(_SCORE)
_SCORES_FORMAT = DocumentFormat(
    Converter(
        lambda scores: {"scores": _SCORE_LIST.encode(scores)},
        lambda document: _SCORE_LIST.decode(document["scores"]),
    ),
    version=1,
)


def write_scores(directory: Path, scores: Sequence[Score]) -> None:
    write_table(directory / SCORES_FILE, *tabulate_scores(scores))
    if rows := list_attribution_rows(scores):
        write_table(directory / SHARES_FILE, ATTRIBUTION_COLUMNS, rows)
    _SCORES_FORMAT.write(directory / _JSON_FILE, scores)


def read_saved_scores(directory: Path) -> list[Score]:
    """Read the scores with their shares and distributions. Empty if there is no scores.json."""
    path = directory / _JSON_FILE
    return _SCORES_FORMAT.read(path) if path.is_file() else []
