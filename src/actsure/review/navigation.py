"""Which span the page shows next, in each mode."""

import math
from dataclasses import dataclass, replace

from actsure.dataset.checked_scores import ReviewedScore
from actsure.dataset.labels.audit import AuditSpan, list_unanswered_tracks
from actsure.dataset.labels.corrections import Corrections, filter_active_decisions
from actsure.review.labelling import Labelling
from actsure.review.span_ranking import ReviewSpan
from actsure.review.state import Review
from actsure.review.workspace import Mode, Viewer, Workspace
from actsure.storage.corrections import Selection


@dataclass(frozen=True)
class OfferedSpan:
    """A span to display. ``selection`` is stored if the rater answers it as a whole."""

    recording: str
    track: str
    start: float
    end: float
    selection: Selection | None = None


@dataclass(frozen=True)
class NextSpanRequest:
    """Where the page is.

    Attributes
    ----------
    previous
        The span that has just been answered, whose other tracks come first.
    recording, start, length
        For going through a recording: where to continue, and the span length in seconds.
    """

    tab: str = ""
    previous: OfferedSpan | None = None
    recording: str | None = None
    start: float = -math.inf
    length: float | None = None


def list_modes(workspace: Workspace, viewer: Viewer) -> list[Mode]:
    """Return the modes that the directory supports. The first is that in which the page opens."""
    modes: list[Mode] = ["suggested", "recording"] if workspace.corrections.tracks else []
    if isinstance(workspace, Review) and workspace.predicted_scores:
        modes.append("scores")
    decisions = (d for items in workspace.corrections.decisions.values() for d in items)
    if any(decision.selection and decision.rater != viewer.rater for decision in decisions):
        modes.append("second_opinion")
    return ["audit", *modes] if list_pending_audit_spans(workspace) else modes


def list_pending_audit_spans(workspace: Workspace) -> list[OfferedSpan]:
    """Return the unanswered spans in file order. A row index stands for the recording's name."""
    if not workspace.audit_spans:
        return []
    answers = workspace.get_visible_corrections(Viewer(mode="audit"))
    return [
        _offer_selection(str(span.row_index), track_names[0], make_blind_selection(span))
        for span in workspace.audit_spans
        if (track_names := list_unanswered_tracks(span, answers))
    ]


def make_blind_selection(span: AuditSpan) -> Selection:
    """Omit the inclusion probability, which depends on the stratum and on the prediction."""
    return replace(span.selection, inclusion_probability=None)


def _offer_selection(recording: str, track: str, selection: Selection) -> OfferedSpan:
    return OfferedSpan(recording, track, selection.start, selection.end, selection)


def offer_ranked_span(span: ReviewSpan) -> OfferedSpan:
    return _offer_selection(span.recording, span.track, Selection(span.start, span.end, "model"))


def select_next_span(
    workspace: Workspace, viewer: Viewer, request: NextSpanRequest
) -> OfferedSpan | None:
    """Return ``None`` if nothing is left in ``viewer.mode``."""
    if viewer.is_audit:
        return next(iter(list_pending_audit_spans(workspace)), None)
    corrections = workspace.get_visible_corrections(viewer)
    if viewer.mode == "recording":
        return _select_sequential_span(workspace, corrections, request)
    if viewer.mode == "second_opinion":
        return _select_rated_span(workspace, viewer.rater)
    if isinstance(workspace, Review):
        if viewer.mode == "scores":
            return _select_unchecked_score(workspace, request.previous)
        return next(map(offer_ranked_span, workspace.rank_spans(1)), None)
    assert isinstance(workspace, Labelling)
    if (previous := request.previous) and previous.selection:
        workspace.get_recording(previous.recording)
        if span := _find_undecided_track(
            workspace, corrections, previous.recording, previous.selection
        ):
            return span
    if (selected := workspace.select_next_span(request.tab)) is None:
        return None
    selection = Selection(
        selected.start, selected.end, selected.selection_method, selected.inclusion_probability
    )
    span = _find_undecided_track(workspace, corrections, selected.recording, selection)
    return span or _offer_selection(selected.recording, corrections.tracks[0].name, selection)


def _find_undecided_track(
    workspace: Workspace, corrections: Corrections, recording: str, selection: Selection
) -> OfferedSpan | None:
    tolerance = 0.51 / workspace.recordings[recording].grid.rate
    for track in corrections.tracks:
        if any(
            min(end, selection.end) - max(start, selection.start) > tolerance
            for start, end in workspace.list_undecided_spans(recording, track, corrections)
        ):
            return _offer_selection(recording, track.name, selection)
    return None


def _select_sequential_span(
    workspace: Workspace, corrections: Corrections, request: NextSpanRequest
) -> OfferedSpan | None:
    """Return the first time from ``request.start`` on that is not answered, else any before it."""
    name = request.recording or next(iter(workspace.recordings))
    grid = workspace.get_recording(name).grid
    gaps = []
    for index, track in enumerate(corrections.tracks):
        # Single edits do not count: the rest of their span, and its point events, are unchecked.
        key = name, track.name
        answers = {key: [d for d in corrections.decisions.get(key, ()) if d.selection]}
        answered = Corrections(corrections.tracks, answers)
        for start, end in workspace.list_undecided_spans(name, track, answered):
            is_ahead = end > request.start + 0.5 / grid.rate
            gaps.append(
                (not is_ahead, max(start, request.start) if is_ahead else start, index, end)
            )
    if not gaps:
        return None
    _, start, track_index, gap_end = min(gaps)
    length = max(request.length or workspace.get_span_length(name), 2 / grid.rate)
    end = float(grid.to_seconds(grid.to_edges(start + length)))
    end = gap_end if gap_end < end + length / 4 else end
    selection = Selection(start, end, "exhaustive")
    return _offer_selection(name, corrections.tracks[track_index].name, selection)


def _select_rated_span(workspace: Workspace, rater: str | None) -> OfferedSpan | None:
    """Return the first span that another rater has labelled, and ``rater`` has not answered."""
    decisions = [
        decision
        for decision in filter_active_decisions(workspace.log.decisions)
        if (decision.recording, decision.track) in workspace.corrections.decisions
        and decision.recording in workspace.recordings
        and not decision.is_audit
    ]
    answered = {(d.recording, d.track, d.selection) for d in decisions if d.rater == rater}
    for decision in decisions:
        key = decision.recording, decision.track, decision.selection
        if decision.selection and key not in answered and any(s.label for s in decision.spans):
            return _offer_selection(decision.recording, decision.track, decision.selection)
    return None


def _select_unchecked_score(review: Review, previous: OfferedSpan | None) -> OfferedSpan | None:
    """Return the least certain unchecked clip. After ``previous`` was skipped, the next one."""

    def get_spread(row: ReviewedScore) -> float:
        score = row.predicted
        return math.inf if not score or score.unfamiliar else score.spread or 0.0

    track = next((track.name for track in review.run.tracks), "")
    spans, unchecked_indices = [], []
    for index, row in enumerate(sorted(review.scores, key=get_spread, reverse=True)):
        grid = review.recordings[row.recording].grid
        start, end = (grid.start, grid.end) if row.end is None else (row.start or 0.0, row.end)
        spans.append(OfferedSpan(row.recording, track, start, end))
        unchecked_indices += [index] if row.checked_value is None else []
    previous_index = spans.index(previous) if previous in spans else -1
    later_indices = [index for index in unchecked_indices if index > previous_index]
    return next((spans[index] for index in later_indices or unchecked_indices), None)
