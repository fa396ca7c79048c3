"""The JSON documents that describe a directory to the page."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from actsure.active.interface import Performance
from actsure.core.points import NO_POINTS
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.segmentation import Track
from actsure.dataset.labels.corrections import Corrections
from actsure.errors import format_names
from actsure.report.charts.theme import assign_label_colours, choose_text_colour
from actsure.review.labelling import Labelling
from actsure.review.navigation import list_modes, list_pending_audit_spans, offer_ranked_span
from actsure.review.state import Review
from actsure.review.workspace import DEFAULT_VIEWER, Viewer, Workspace

_UPCOMING_SPAN_COUNT = 6


def build_state_view(workspace: Workspace, viewer: Viewer = DEFAULT_VIEWER) -> dict[str, Any]:
    """Return the tracks, progress and notices. In an audit, nothing that derives from a model."""
    state: dict[str, Any] = {
        "version": workspace.version,
        "command": "label" if isinstance(workspace, Labelling) else "review",
        "modes": list_modes(workspace, viewer),
        "raters": list(dict.fromkeys(d.rater for d in workspace.log.decisions if d.rater)),
        "tracks": _describe_tracks(workspace),
        "notices": [],
    }
    if viewer.is_audit:
        total = len(workspace.audit_spans)
        answered = total - len(list_pending_audit_spans(workspace))
        return state | {"audit": {"answered": answered, "total": total}}
    state["directory"] = workspace.directory.resolve().name
    if stale_names := workspace.corrections.stale_recordings:
        state["notices"].append(
            f"Earlier corrections of {format_names(stale_names, 3)} were made on other files, "
            "rates or tracks. They are kept, and not applied."
        )
    if isinstance(workspace, Review):
        return state | _describe_review(workspace)
    assert isinstance(workspace, Labelling)
    state["notices"] += filter(None, [workspace.trainer.error_message])
    return state | _describe_labelling(workspace, viewer)


def _describe_tracks(workspace: Workspace) -> list[dict[str, Any]]:
    definitions = workspace.list_definitions()
    tracks = [
        Track(track.name, tuple(label.name for label in definition.labels), track.background)
        for track, definition in zip(workspace.corrections.tracks, definitions, strict=True)
    ]
    # The model's labels come first, so that they have the colours of the report.
    colours = assign_label_colours([*workspace.run.tracks, *tracks])
    return [
        {
            "name": track.name,
            "background": track.background,
            "labels": [
                {
                    "name": label.name,
                    "key": label.key,
                    "isPoint": label.is_point,
                    "isFixed": label.name in workspace.list_fixed_labels(track.name),
                    "colour": colours[track.name][label.name],
                    "textColour": choose_text_colour(colours[track.name][label.name]),
                }
                for label in definition.labels
            ],
        }
        for track, definition in zip(tracks, definitions, strict=True)
    ]


def _describe_review(review: Review) -> dict[str, Any]:
    checked_count = sum(row.checked_value is not None for row in review.scores)
    return {
        "calibrated": review.calibrated,
        "progress": asdict(review.compute_progress()),
        "scoreProgress": {"checked": checked_count, "total": len(review.scores)},
        "unfamiliar": [name for name, entry in review.recordings.items() if entry.unfamiliar],
        "upcoming": [asdict(offer_ranked_span(s)) for s in review.rank_spans(_UPCOMING_SPAN_COUNT)],
    }


def _describe_labelling(labelling: Labelling, viewer: Viewer) -> dict[str, Any]:
    corrections, trainer = labelling.corrections, labelling.trainer
    # Seconds, or for a point label the number of events.
    amounts: dict[str, Counter[str]] = {track.name: Counter() for track in corrections.tracks}
    checked_seconds = 0.0
    for name, track_name in corrections.decisions:
        if name in labelling.recordings:
            index = labelling.get_track_index(name, track_name)
            track, runs = corrections.tracks[index], labelling.get_decided_labels(name, index)
            for class_index, length in zip(runs.class_indices, runs.lengths.tolist(), strict=True):
                if class_index >= 0:
                    amounts[track_name][track.labels[class_index]] += length
                    checked_seconds += length / len(corrections.tracks)
            points = corrections.overlay_points(NO_POINTS, name, track)
            amounts[track_name].update(track.point_labels[i] for i in points.label_indices)
    total_seconds = sum(_sum_data_seconds(labelling, name) for name in labelling.recordings)
    return {
        "progress": {"total": total_seconds, "checked": checked_seconds},
        "amounts": {name: list(counter.items()) for name, counter in amounts.items()},
        "learner": {"status": trainer.status, "modelVersion": trainer.model_version},
        "performance": asdict(trainer.learner.performance if trainer.learner else Performance()),
    }


def _sum_data_seconds(workspace: Workspace, recording: str) -> float:
    base = workspace.get_base_labels(recording, 0)
    return float(base.lengths[base.class_indices != IGNORE_INDEX].sum())


def compute_checked_fraction(
    workspace: Workspace, corrections: Corrections, recording: str
) -> float | None:
    """Return the labelled fraction of a recording's tracks, or ``None`` if it has no data."""
    total = _sum_data_seconds(workspace, recording) if corrections.tracks else 0
    if not total:
        return None
    checked, grid = 0.0, workspace.recordings[recording].grid
    for track in corrections.tracks:
        if (recording, track.name) in corrections.decisions:
            runs = corrections.get_decided_labels(recording, track, grid)
            checked += float(runs.lengths[runs.class_indices >= 0].sum())
    return round(checked / total / len(corrections.tracks), 9)


def build_recordings_view(
    workspace: Workspace, viewer: Viewer = DEFAULT_VIEWER
) -> list[dict[str, Any]]:
    """Return each recording's duration and progress."""
    corrections = workspace.get_visible_corrections(viewer)
    statuses = workspace.track_statuses if isinstance(workspace, Review) else {}
    return [
        {
            "recording": name,
            "start": recording.grid.start,
            "duration": recording.grid.duration,
            "checkedFraction": compute_checked_fraction(workspace, corrections, name),
            "left": sum(statuses[name, t.name].remaining_error for t in workspace.run.tracks),
            "isUnfamiliar": recording.unfamiliar is not None,
        }
        for name, recording in workspace.recordings.items()
    ]
