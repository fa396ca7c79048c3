"""An output directory and a design, from which recordings are read one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from actsure.core.score import Score
from actsure.core.timebase import Grid
from actsure.dataset.checked_scores import correct_scores
from actsure.dataset.labels.corrections import Corrections
from actsure.errors import InputError
from actsure.storage.results import Run, read_predictions
from actsure.storage.scores import read_saved_scores
from actsure.study.design import Design, load_design
from actsure.study.outcomes import TrackView, build_views


@dataclass(frozen=True, eq=False)
class Study:
    """``scores`` include the corrections, and one that a person set has an interval of width 0."""

    directory: Path
    run: Run
    design: Design
    corrections: Corrections
    scores: list[Score]

    def iterate_views(self) -> Iterator[list[TrackView]]:
        """Yield the corrected tracks of each recording of the design."""
        for name in self.design.recordings:
            (raw,) = read_predictions(self.directory, self.run, [name])
            yield build_views(raw, self.corrections.apply_to(raw))


def load_study(
    directory: Path, run: Run, design: Any, compare_by: str | None, skip_unlisted: bool
) -> Study:
    corrections = Corrections.from_directory(directory, run)
    predicted_scores = read_saved_scores(directory)
    if not (predicted_scores or (run.tracks and any(n.startswith("frames/") for n in run.files))):
        raise InputError(
            f"{directory} holds no predictions. Name a directory that `actsure predict` or "
            "`actsure crossval` wrote."
        )
    rows = correct_scores(
        predicted_scores, run, corrections, lambda name: read_predictions(directory, run, [name])[0]
    )
    scores = [
        score
        if (value := row.checked_value) is None
        else replace(score, low=value, high=value, spread=0.0)
        for row in rows
        if (score := row.score)
    ]
    grids: dict[str, Grid | None] = {name: info.grid for name, info in run.recordings.items()}
    grids |= {score.recording: None for score in scores if score.recording not in grids}
    return Study(
        directory, run, load_design(design, grids, compare_by, skip_unlisted), corrections, scores
    )
