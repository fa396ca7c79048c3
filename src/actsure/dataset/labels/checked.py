"""The time that raters checked in a page, as annotations for training and for export."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from actsure.core.annotation import Annotation, LabelledSpan, SelectionMethod
from actsure.core.points import NO_POINTS
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Segmentation, Track
from actsure.core.timebase import Grid
from actsure.dataset.labels.corrections import Corrections, filter_active_decisions
from actsure.dataset.labels.overlay import find_labelled_time, rasterise_spans
from actsure.errors import InputError
from actsure.io.files import check_file
from actsure.storage.corrections import Decision, Selection, read_decisions
from actsure.storage.results import RecordingInfo, read_run

type Recordings = Mapping[str, RecordingInfo | Decision]


def build_checked_annotations(
    corrections: Corrections,
    recordings: Recordings,
    source: str,
    edit_method: SelectionMethod = "model",
) -> list[Annotation]:
    """Return an annotation for each recording with checked time. Other time is unlabelled.

    ``edit_method`` is the selection method of checked time outside the accepted spans.
    """
    annotations = []
    for name in dict.fromkeys(recording for recording, _ in corrections.decisions):
        grid, tracks = recordings[name].grid, corrections.tracks
        decided = [corrections.get_decided_labels(name, track, grid) for track in tracks]
        labels = [
            replace(
                merge_unlabelled_runs(runs),
                points=corrections.overlay_points(NO_POINTS, name, track),
            )
            for track, runs in zip(tracks, decided, strict=True)
        ]
        checked = Segmentation.from_runs(name, tracks, labels)
        if not (checked or checked.points):
            continue
        labelled_spans = tuple(
            span
            for track, runs in zip(tracks, decided, strict=True)
            if (decisions := corrections.decisions.get((name, track.name)))
            for span in _iterate_labelled_spans(decisions, runs, grid, edit_method)
        )
        annotations.append(
            Annotation(
                name,
                source,
                checked.segments,
                checked.points,
                duration=grid.end,
                unlabelled=checked.unlabelled,
                reviewed=tracks,
                labelled_spans=labelled_spans,
            )
        )
    indices = {name: index for index, name in enumerate(recordings)}
    return sorted(annotations, key=lambda annotation: indices[annotation.recording])


def merge_unlabelled_runs(decided: RunLengthLabels) -> RunLengthLabels:
    """Return ``decided`` with its unclear time as unlabelled."""
    edges = decided.edges
    return RunLengthLabels.from_edges(edges, decided.class_indices.clip(IGNORE_INDEX), edges[:-1])


def _iterate_labelled_spans(
    decisions: Sequence[Decision], runs: RunLengthLabels, grid: Grid, edit_method: SelectionMethod
) -> Iterator[LabelledSpan]:
    """Divide the labelled time of ``runs`` by the selection that first covered it."""
    track = decisions[0].track
    selections = [decision.selection for decision in decisions if decision.selection]
    # A pass in time order is a fair sample only once it has reached the end.
    is_complete = any(s.method == "exhaustive" for s in selections) and _is_covered(
        selections, grid
    )
    spans = [
        (max(selection.start, grid.start), min(selection.end, grid.end), index)
        for index, selection in enumerate(selections)
        if selection.start < grid.end and selection.end > grid.start and not is_complete
    ]
    indices = rasterise_spans(grid.start, grid.end, spans[::-1], IGNORE_INDEX)
    for start, end in find_labelled_time(runs).tolist():
        part = indices.clip(start, end)
        edges = part.edges.tolist()
        for index, low, high in zip(part.class_indices.tolist(), edges, edges[1:], strict=False):
            method, probability = edit_method, None
            if is_complete:
                method, probability = "exhaustive", 1.0
            elif index >= 0 and selections[index].method == "exhaustive":
                method = "manual"
            elif index >= 0:
                method = selections[index].method
                probability = selections[index].inclusion_probability
            yield LabelledSpan(low, high, track, None, method, probability)


def _is_covered(selections: Sequence[Selection], grid: Grid) -> bool:
    """Return whether ``selections`` cover ``grid``."""
    covered_until = grid.start
    for start, end in sorted((selection.start, selection.end) for selection in selections):
        if start <= covered_until + 0.5 / grid.rate:
            covered_until = max(covered_until, end)
    return covered_until >= grid.end - 0.5 / grid.rate


def build_rater_annotations(
    corrections: Corrections, recordings: Recordings, source: str, edit_method: SelectionMethod
) -> list[Annotation]:
    """Return an annotation for each recording and rater, in the order of their last decisions."""
    timestamps: dict[str | None, str] = {}
    for decision in (d for decisions in corrections.decisions.values() for d in decisions):
        timestamps[decision.rater] = max(decision.timestamp, timestamps.get(decision.rater, ""))
    return [
        replace(
            annotation,
            rater=rater,
            labelled_spans=tuple(replace(s, rater=rater) for s in annotation.labelled_spans),
        )
        for rater in sorted(timestamps, key=timestamps.__getitem__)
        for annotation in build_checked_annotations(
            corrections.select_rater(rater), recordings, source, edit_method
        )
    ]


def is_labelling_log(path: Path) -> bool:
    """Return whether ``label``, rather than ``review``, wrote the corrections file ``path``."""
    run = read_run(path.parent)
    return run is not None and not run.tracks


def read_checked_labels(path: Path) -> list[Annotation]:
    """Read all checked time in a corrections file, even of recordings no longer predicted."""
    check_file(path)
    decisions = [d for d in filter_active_decisions(read_decisions(path)) if not d.score]
    run = read_run(path.parent)
    recordings: dict[str, RecordingInfo | Decision] = {d.recording: d for d in decisions}
    recordings |= run.recordings if run else {}
    model_tracks = run.tracks if run else ()
    tracks = model_tracks or [Track(name, ()) for name in dict.fromkeys(d.track for d in decisions)]
    annotations = build_rater_annotations(
        Corrections.from_decisions(decisions, tracks, recordings),
        recordings,
        str(path),
        "manual" if is_labelling_log(path) else "model",
    )
    if not annotations:
        raise InputError(
            f"{path} holds no checked time of these recordings. Check some with `actsure review` "
            "or `actsure label`."
        )
    return annotations
