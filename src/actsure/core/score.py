"""Action quality scores, true or predicted, and the rule that combines judges' marks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actsure.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

ATTRIBUTION_COLUMNS = ("recording", "start", "end", "label", "seconds", "points", "unfamiliar")


class Attribution(NamedTuple):
    """The Shapley value, in ``points``, of the ``seconds`` of a clip that have one ``label``."""

    label: str
    seconds: float
    points: float


@dataclass(frozen=True)
class Score:
    """A recording's score, true or predicted.

    Attributes
    ----------
    low, high, spread
        The prediction interval and the standard deviation. ``None`` unless calibrated.
    start, end
        In seconds, if this is one occurrence in a longer recording.
    difficulty
        From the score table. A predicted score has one only if the model used it.
    marks
        One for each judge or rating item.
    task
        The sport or task, if the table has several.
    baseline, shares
        From a model that also segments: the score is ``baseline`` plus the points of ``shares``.
    distribution
        The calibrated distribution, as equally probable scores in ascending order.
    unfamiliar
        If the recording is out of distribution, a sentence that says why.
    in_training
        Whether the model was trained on this recording's content.
    fold_offset, fold_scale
        In a cross-validation: how the mean score and the mean spread of this fold's model differ
        from those of all folds' models. Pooled rank correlations remove them.
    """

    recording: str
    score: float
    low: float | None = None
    high: float | None = None
    spread: float | None = None
    start: float | None = None
    end: float | None = None
    difficulty: float | None = None
    marks: tuple[float, ...] = field(default=(), repr=False)
    task: str | None = field(default=None, repr=False)
    baseline: float | None = field(default=None, repr=False)
    shares: tuple[Attribution, ...] = field(default=(), repr=False)
    distribution: tuple[float, ...] = field(default=(), repr=False)
    unfamiliar: str | None = field(default=None, repr=False)
    in_training: bool = field(default=False, repr=False)
    fold_offset: float | None = field(default=None, repr=False)
    fold_scale: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise InputError(f"The score of {self.recording} is {self.score}. Give a number.")

    @property
    def seconds(self) -> float | None:
        """The duration of the occurrence, or ``None`` for a complete recording."""
        return None if self.start is None or self.end is None else self.end - self.start

    @property
    def title(self) -> str:
        """The recording name and the start time, for messages."""
        return self.recording if self.start is None else f"{self.recording} at {self.start:g} s"

    def sample(self, count: int = 1000, *, seed: int | None = None) -> NDArray[np.float64]:
        """Return ``count`` samples from the calibrated distribution."""
        if not self.distribution:
            raise InputError(
                f"The score of {self.recording} has no calibrated distribution to sample. "
                + (self.unfamiliar or "Predict it with a model of the default recipe.")
            )
        levels = (np.arange(len(self.distribution)) + 0.5) / len(self.distribution)
        return np.interp(np.random.default_rng(seed).random(count), levels, self.distribution)


@dataclass(frozen=True)
class MarkRule:
    """A score is ``factor`` times the sum of the marks, without the ``trim`` lowest and highest.

    >>> float(MarkRule(trim=2)(np.array([9.5, 9, 9.5, 9, 8.5, 9.5, 8.5])))
    27.5
    """

    trim: int = 0
    factor: float = 1.0

    def __call__(self, marks: NDArray[Any]) -> NDArray[Any]:
        """Combine ``marks`` over their last axis."""
        return self.factor * np.sort(marks)[..., self.get_summed_slice(marks.shape[-1])].sum(-1)

    def get_summed_slice(self, mark_count: int) -> slice:
        """Return the slice of the sorted marks that is summed."""
        return slice(self.trim, mark_count - self.trim)


def tabulate_scores(scores: Iterable[Score]) -> tuple[list[str], list[list[Any]]]:
    """Return the header and rows of ``scores.csv``, without unused optional columns."""
    scores = list(scores)
    columns = ["recording", "score", "low", "high", "spread"]
    columns += [
        name
        for name in ("start", "end", "difficulty")
        if any(getattr(score, name) is not None for score in scores)
    ]
    judge_count = max((len(score.marks) for score in scores), default=0)
    mark_columns = [f"judge_{index + 1}" for index in range(judge_count)]
    rows = [
        [
            *(getattr(score, name) for name in columns),
            *(score.marks or [None] * judge_count),
            score.unfamiliar is not None,
        ]
        for score in scores
    ]
    return [*columns, *mark_columns, "unfamiliar"], rows


def list_attribution_rows(scores: Iterable[Score]) -> list[tuple[Any, ...]]:
    """Return the rows of ``shares.csv``. The points in a score's rows sum to that score."""
    return [
        (score.recording, score.start, score.end, *attribution, score.unfamiliar is not None)
        for score in scores
        if score.shares
        for attribution in (("(baseline)", None, score.baseline), *score.shares)
    ]


def build_score_frame(scores: Iterable[Score]) -> pd.DataFrame:
    """Return the table of ``scores.csv`` as a data frame."""
    import pandas as pd

    header, rows = tabulate_scores(scores)
    return pd.DataFrame(rows, columns=header).astype(dict.fromkeys(header[1:-1], float))
