"""Planning an audit: its sample for a budget, and the interval widths to expect from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from actsure.errors import InputError
from actsure.study.audit_estimation import compute_bound_distance
from actsure.study.audit_files import AUDIT_COLUMNS, AuditPlan, list_audit_rows
from actsure.study.audit_sampling import (
    AuditSample,
    SamplingFrame,
    build_sampling_frame,
    draw_sequence,
    tile_window,
)
from actsure.study.inputs import Study
from actsure.study.outcomes import MIN_SECONDS, Floats
from actsure.study.subjects import SubjectLayout

if TYPE_CHECKING:
    import pandas as pd

_MAX_SPAN_COUNT = 20_000_000
# The errors of a span's time steps do not all have one sign, as `SamplingFrame` takes them to.
_ERROR_VARIANCE_FRACTION = 0.8


class ExpectedWidth(NamedTuple):
    """The width of a label's sample interval at the budget, and the minutes that a target needs."""

    track: str
    label: str
    width_seconds: float | None
    minutes_for_target: float | None


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of ``sample_audit_spans``.

    Attributes
    ----------
    rows
        Those of ``audit.csv``. Empty if no budget was given.
    minutes
        The total duration of the spans.
    factors
        The design's columns by which the sample is stratified.
    expected_widths
        What the model's probabilities predict for the interval of ``quantity``.
    """

    rows: Sequence[tuple[object, ...]]
    minutes: float
    factors: Sequence[str]
    quantity: str
    expected_widths: Sequence[ExpectedWidth]

    def __repr__(self) -> str:
        return f"Audit({len(self.rows)} spans, {self.minutes:.3g} minutes)"

    def to_frame(self) -> pd.DataFrame:
        """The content of ``audit.csv``."""
        import pandas as pd

        return pd.DataFrame(list(self.rows), columns=list(AUDIT_COLUMNS))

    def to_dict(self) -> dict[str, Any]:
        """Return what ``actsure audit --json`` prints."""
        return {
            "spans": len(self.rows),
            "minutes": self.minutes,
            "stratified_by": list(self.factors),
            "quantity": self.quantity,
            "expected_widths": [row._asdict() for row in self.expected_widths],
        }


@dataclass(frozen=True, eq=False)
class AuditSequence:
    """Every span of a study in the order of drawing, and its rows of the sampling ``frame``."""

    study: Study
    sample: AuditSample
    frame: SamplingFrame
    order: NDArray[np.int64]

    @classmethod
    def draw(cls, study: Study, plan: AuditPlan) -> AuditSequence:
        design, random = study.design, np.random.default_rng(plan.seed)
        if np.diff(design.windows).sum() / plan.span_seconds > _MAX_SPAN_COUNT:
            raise InputError(
                f"--span-seconds {plan.span_seconds:g} divides the windows into more than "
                f"{_MAX_SPAN_COUNT:,} spans. Give longer ones."
            )
        frames = []
        for index, views in enumerate(study.iterate_views()):
            grid = views[0].corrected.grid
            spans = tile_window(design.windows[index], grid, plan.span_seconds, random)
            frames.append(build_sampling_frame(index, views, spans))
        frame = SamplingFrame.concatenate(frames)
        if not len(frame.spans):
            raise InputError("The design's windows have no input data. Correct start and end.")
        strata = np.array([plan.strata[name] for name in design.recordings])
        order, draw_indices, probabilities = draw_sequence(frame, strata, random)
        names = np.array(design.recordings, object)[frame.recording_indices].tolist()
        arrays = frame.spans, strata[frame.recording_indices], draw_indices, probabilities
        return cls(study, AuditSample(names, *arrays).select(order), frame, order)

    @cached_property
    def cumulative_minutes(self) -> Floats:
        return np.cumsum(np.diff(self.sample.spans)) / 60

    def count_spans(self, minutes: float) -> int:
        """Return how many leading spans fit into ``minutes``."""
        return int(np.searchsorted(self.cumulative_minutes, minutes + MIN_SECONDS))

    @cached_property
    def _coefficients(self) -> Floats:
        """Shape (span,): the weight of each span in the planned mean or difference."""
        design, strata = self.study.design, self.sample.strata
        layout = SubjectLayout.from_design(design)
        indices = self.frame.recording_indices[self.order]
        if design.factor:
            weights = layout.compute_coefficients(np.ones((len(design.recordings), 1), bool))
            return weights[indices, 0] * (strata < 2)
        recording_counts = np.bincount(strata[np.unique(indices, return_index=True)[1]])
        return (strata < 2) / recording_counts[strata]

    def predict_widths(self, span_count: int) -> Floats:
        """Return each label's expected interval width, in seconds, from the first spans."""
        sample = self.sample
        counts = np.bincount(sample.strata[:span_count], minlength=sample.strata.max() + 1)
        probabilities = np.ones(len(sample))
        for stratum, count in enumerate(counts):
            mask = sample.strata == stratum
            if count < mask.sum():
                scaled = max(count, 1) * sample.draw_probabilities[mask]
                for _ in range(8):  # Spans that are certain pass their excess on to the others.
                    scaled *= max(count, 1) / np.minimum(scaled, 1).sum()
                probabilities[mask] = np.minimum(scaled, 1)
        factors = self._coefficients**2 * (1 / probabilities - 1)
        variances = _ERROR_VARIANCE_FRACTION * factors @ self.frame.deviations[self.order] ** 2
        # The allowance for one unseen error is most of the width if the model is accurate.
        potentials = np.sqrt(factors / probabilities) * self.frame.data_seconds[self.order]
        max_error = probabilities @ potentials**2 / (probabilities @ potentials).clip(1e-300)
        quantile = stdtrit(max(1, span_count - 1), (1 + self.study.run.level) / 2)
        return 2 * compute_bound_distance(variances, 0, max_error, quantile)

    def find_required_minutes(self, width_seconds: float) -> Floats:
        """Return the minutes at which each label's expected width falls to ``width_seconds``."""
        counts = np.unique(np.geomspace(1, len(self.sample), 60).round().astype(int))
        widths = np.array([self.predict_widths(count) for count in counts])[::-1]
        minutes = self.cumulative_minutes[counts - 1][::-1]
        return np.array([np.interp(width_seconds, column, minutes) for column in widths.T])

    def describe(
        self, span_count: int, factors: Sequence[str], target_width: float | None
    ) -> Audit:
        """Return the result for the first ``span_count`` spans."""
        keys = [(track.name, label) for track in self.study.run.tracks for label in track.labels]
        widths = self.predict_widths(span_count).round(2).tolist() if span_count else None
        minutes = (
            self.find_required_minutes(target_width).round(2).tolist() if target_width else None
        )
        empty_column = [None] * len(keys)
        is_difference = self.sample.strata.max() > 0
        return Audit(
            list_audit_rows(self.sample.select(np.arange(span_count))),
            round(float(self.cumulative_minutes[span_count - 1]), 3) if span_count else 0.0,
            factors,
            "the difference between the first two groups" if is_difference else "the mean",
            [
                ExpectedWidth(*key, *cells)
                for key, *cells in zip(
                    keys, widths or empty_column, minutes or empty_column, strict=True
                )
            ],
        )
