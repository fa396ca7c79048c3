"""The result of ``compute_summary``: its rows, and the tables that they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from actsure.core.options import check_choice

if TYPE_CHECKING:
    import pandas as pd

type TableContent = tuple[Sequence[str], Sequence[Sequence[object]]]

ALL_LEVELS = "all"
"""The ``factor_level`` of the means when no factor is compared."""


class BinRow(NamedTuple):
    """A row of ``summary.csv``: one label in one time bin of one recording.

    A bout counts in the bin in which it starts, and ``latency_seconds`` counts from
    ``bin_start``. Every outcome is ``None`` in a bin without data.
    """

    recording: str
    track: str
    label: str
    bin_start: float
    bin_end: float
    seconds: float | None
    seconds_low: float | None
    seconds_high: float | None
    bouts: int | None
    latency_seconds: float | None
    mean_bout_seconds: float | None
    unlabelled_seconds: float
    unfamiliar: bool
    audit_adjusted: bool


class TransitionRow(NamedTuple):
    """A row of ``transitions.csv``. ``probability`` is conditional on ``from_label``."""

    recording: str
    track: str
    from_label: str
    to_label: str
    transitions: int
    probability: float
    unfamiliar: bool


class SubjectRow(NamedTuple):
    """A row of ``subjects.csv``: the mean over one subject's recordings at one factor level.

    ``change`` is the difference from the same subject's mean at the reference level.
    """

    track: str
    label: str
    outcome: str
    factor: str
    factor_level: str
    subject: str
    value: float
    low: float | None
    high: float | None
    recordings: int
    unfamiliar: bool
    audit_adjusted: bool
    change: float | None = None
    change_low: float | None = None
    change_high: float | None = None


class MeanRow(NamedTuple):
    """A row of ``means.csv``: the mean over the subjects at one factor level."""

    track: str
    label: str
    outcome: str
    factor: str
    factor_level: str
    mean: float | None
    sample_low: float | None
    sample_high: float | None
    population_low: float | None
    population_high: float | None
    audit_adjusted: bool
    subjects: int
    note: str


class ComparisonRow(NamedTuple):
    """A row of ``comparison.csv``. ``note`` explains empty cells and further assumptions."""

    track: str
    label: str
    outcome: str
    factor: str
    factor_level: str
    reference_level: str
    difference: float | None
    sample_low: float | None
    sample_high: float | None
    population_low: float | None
    population_high: float | None
    audit_adjusted: bool
    subjects: int
    reference_subjects: int
    paired_subjects: int
    note: str


class AuditStatus(NamedTuple):
    """The progress of an audit, and whether its answers adjust the results."""

    span_count: int
    answered_count: int
    answered_minutes: float
    stratum_count: int
    is_applied: bool


@dataclass(frozen=True, repr=False)
class Summary:
    """The tables of a study. ``to_frame(name)`` returns one as a data frame.

    Attributes
    ----------
    level
        The confidence level of all intervals.
    factor, factor_levels
        The compared column of the design and its values, the reference first. Without a
        comparison they are ``""`` and ``("all",)``.
    bin_seconds
        ``None`` if each window is one bin.
    design_columns, design_cells
        The design's columns other than ``recording``, and each analysed recording's cells.
    recording_levels
        The factor level of each analysed recording.
    bins, transitions, subjects, means, comparisons
        The rows of the tables. In the last three, ``outcome`` is ``seconds``, ``bouts``,
        ``latency_seconds``, ``mean_bout_seconds``, ``score`` (with empty ``track`` and ``label``),
        or with unequal windows also ``percent_time`` and ``bouts_per_minute``.
    unfamiliar
        The reason for each flagged recording.
    audit
        ``None`` without ``audit.csv``.
    notes
        The assumptions and omissions that apply to all rows.
    methods
        A paragraph that describes this analysis.
    """

    level: float
    factor: str
    factor_levels: tuple[str, ...]
    bin_seconds: float | None
    design_columns: tuple[str, ...]
    design_cells: Mapping[str, tuple[str | float | None, ...]]
    recording_levels: Mapping[str, str]
    bins: list[BinRow]
    transitions: list[TransitionRow]
    subjects: list[SubjectRow]
    means: list[MeanRow]
    comparisons: list[ComparisonRow]
    unfamiliar: Mapping[str, str] = field(default_factory=dict)
    audit: AuditStatus | None = None
    notes: Sequence[str] = ()
    methods: str = ""

    def __repr__(self) -> str:
        return f"Summary({len(self.design_cells)} recordings, {len(self.comparisons)} comparisons)"

    def _repr_html_(self) -> str:
        # The report is a later layer, which imports this module.
        return str(import_module("actsure.report.summary_sections").render_summary_html(self))

    def get_tables(self) -> dict[str, TableContent]:
        """Return the header and rows of each table, by the stem of its file name."""
        columns, cells = self.design_columns, self.design_cells
        # The design's columns follow the outcomes, and precede the flags.
        split = BinRow._fields.index("unlabelled_seconds")
        return {
            "summary": (
                (*BinRow._fields[:split], *columns, *BinRow._fields[split:]),
                [row[:split] + cells[row.recording] + row[split:] for row in self.bins],
            ),
            "comparison": (ComparisonRow._fields, self.comparisons),
            "means": (MeanRow._fields, self.means),
            "subjects": (SubjectRow._fields, self.subjects),
            "transitions": (
                (*TransitionRow._fields, *columns),
                [row + cells[row.recording] for row in self.transitions],
            ),
        }

    def to_frame(self, name: str = "summary") -> pd.DataFrame:
        """Return ``summary``, ``comparison``, ``means``, ``subjects`` or ``transitions``."""
        import pandas as pd

        tables = self.get_tables()
        check_choice("name", name, list(tables))
        header, rows = tables[name]
        return pd.DataFrame(list(map(tuple, rows)), columns=list(header))

    def to_dict(self) -> dict[str, Any]:
        """Return what ``actsure summary --json`` prints."""
        return {
            "level": self.level,
            "factor": self.factor or None,
            "recordings": len(self.design_cells),
            "means": [row._asdict() for row in self.means],
            "comparisons": [row._asdict() for row in self.comparisons],
            "unfamiliar": dict(self.unfamiliar),
            "audit": self.audit and self.audit._asdict(),
            "notes": list(self.notes),
            "methods": self.methods,
        }
