"""Clips: the features of the span that one score refers to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Recording
from actsure.core.features import Features
from actsure.core.score import Score
from actsure.errors import InputError
from actsure.modalities import get_modality

type Floats = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Clip:
    """A scored span, without its padding and its time steps without data.

    Attributes
    ----------
    score
        Identifies the recording and the span, and holds the difficulty.
    values
        Shape (time, channel).
    times
        Shape (time,): the midpoint of each time step, in seconds.
    missing_count
        The number of time steps without data. They count towards the duration.
    touches_missing_time
        Whether a time step without data lies in the span or directly beside it.
    """

    score: Score
    values: NDArray[np.float32]
    times: NDArray[np.float64]
    rate: float
    missing_count: int = 0
    touches_missing_time: bool = False

    @property
    def step_count(self) -> int:
        return len(self.values) + self.missing_count

    @property
    def duration(self) -> float:
        return self.step_count / self.rate

    @property
    def missing_fraction(self) -> float:
        return self.missing_count / self.step_count


def iterate_clips(
    recordings: Iterable[Recording], rate: float, trims_zeros: bool
) -> Iterator[Clip]:
    """Yield a clip for each score of ``recordings``, loading one recording at a time."""
    for recording in recordings:
        if recording.scores:
            features = recording.features.resample(rate)
            yield from (extract_clip(features, score, trims_zeros) for score in recording.scores)


def extract_clip(features: Features, score: Score, trims_zeros: bool) -> Clip:
    """Return the span of ``score``. With ``trims_zeros``, all-zero ends are padding."""
    grid = features.grid
    start, end = 0, grid.length
    if score.start is not None and score.end is not None:
        start, end = grid.to_edges([score.start, score.end]).tolist()
        start = min(start, grid.length - 1)
    indices = np.arange(start, max(end, start + 1))
    step_count, touches_missing_time = len(indices), False
    if features.missing is not None:
        touches_missing_time = bool(features.missing[max(start - 1, 0) : end + 1].any())
        indices = indices[~features.missing[indices]]
    if not len(indices):
        raise InputError(
            f"{score.recording} has no data in the span to be scored, which starts at "
            f"{score.start or 0:g} s. Remove that span."
        )
    values = features.values[indices].astype(np.float32, copy=False)
    is_encoded = get_modality(features.recipe.kind).is_encoded
    content = _find_content(values, is_encoded) if is_encoded or trims_zeros else slice(None)
    times = grid.to_seconds(indices[content] + 0.5)
    missing_count = step_count - len(indices)
    return Clip(score, values[content], times, grid.rate, missing_count, touches_missing_time)


def _find_content(values: NDArray[np.float32], is_encoded: bool) -> slice:
    """Return the slice without padding: a repeated frame in encoded video, otherwise zeros."""

    def count_leading_padding(steps: NDArray[np.float32]) -> int:
        # An encoder's output for one frame differs by rounding between batch sizes.
        is_padding = np.isclose(steps, steps[0], 1e-4, 1e-6).all(1) if is_encoded else ~steps.any(1)
        count = int(is_padding.argmin())
        return count if count > 1 else 0

    start, end = count_leading_padding(values), len(values) - count_leading_padding(values[::-1])
    return slice(start, end) if start < end else slice(None)
