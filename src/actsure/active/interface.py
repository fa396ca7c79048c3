"""The interface between the labelling page and its learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from actsure.core.annotation import SelectionMethod
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Segment, Track


@dataclass(frozen=True)
class SuggestedSpan:
    """A span of a recording, in seconds, and how it was selected for labelling."""

    recording: str
    start: float
    end: float
    selection_method: SelectionMethod = "manual"
    inclusion_probability: float | None = None


@dataclass(frozen=True)
class LabelPerformance:
    """A label's F1 by time (0 to 1), on spans that the model had not been trained on.

    ``f1`` and ``is_improving`` are ``None`` while too little has been tested.
    """

    track: str
    label: str
    f1: float | None
    tested_seconds: float
    is_improving: bool | None = None


@dataclass(frozen=True)
class Performance:
    """Prequential metrics. ``curve`` has pairs of labelled seconds and a metric from 0 to 1."""

    labels: tuple[LabelPerformance, ...] = ()
    is_improving: bool | None = None
    curve: tuple[tuple[float, float], ...] = ()


class Learner(Protocol):
    """`fit` runs in one thread, while other threads call the remaining methods."""

    @property
    def performance(self) -> Performance: ...

    def fit(
        self,
        tracks: Sequence[Track],
        labels: Mapping[str, Sequence[RunLengthLabels]],
        spans: Sequence[SuggestedSpan],
    ) -> None:
        """Train on all ``labels``. ``spans`` are the accepted spans, in order of acceptance."""

    def select_next_span(self, excluded: Sequence[SuggestedSpan]) -> SuggestedSpan | None:
        """Return the span most worth labelling that overlaps none of ``excluded``."""

    def predict_span(
        self, recording: str, start: float, end: float
    ) -> Mapping[str, Sequence[Segment]]:
        """Return the predicted segments by track name, for the tracks that have a model."""

    def find_similar_spans(
        self, recording: str, start: float, end: float, count: int
    ) -> list[SuggestedSpan]:
        """Return at most ``count`` disjoint spans, the most similar first."""
