"""A directory of labels that is being made without a model: its recordings and its learner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from actsure.active.interface import Learner, SuggestedSpan
from actsure.core.dataset import Recording
from actsure.core.options import LabelSemantics, ReadOptions
from actsure.core.points import NO_POINTS
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import DEFAULT_TRACK, Segment
from actsure.dataset.labels.checked import merge_unlabelled_runs
from actsure.dataset.labels.corrections import (
    Corrections,
    filter_active_decisions,
    matches_recording,
)
from actsure.dataset.labels.overlay import rasterise_spans
from actsure.errors import InputError, format_names
from actsure.io.files import check_writable, lock_file
from actsure.report.predictions import describe_recordings
from actsure.review.definitions import convert_to_track, create_definition
from actsure.review.learning import BackgroundLearner
from actsure.review.workspace import EMPTY, Viewer, Workspace
from actsure.storage.corrections import Decision, TrackDefinition, read_decisions
from actsure.storage.results import (
    CORRECTIONS_FILE,
    RUN_FILE,
    SEGMENTS_FILE,
    Run,
    read_run,
    write_run,
)

LABELLING_METHOD = "Labelled in actsure label"
"""The ``Run.method`` that marks a directory of labels."""

_SUGGESTION_CACHE_SIZE = 256

type Suggestion = Mapping[str, Sequence[Segment]]


def read_labelling_run(directory: Path) -> Run | None:
    """Return the run of a directory of labels, or ``None`` for any other directory."""
    run = read_run(directory)
    return run if run and run.method == LABELLING_METHOD else None


def prepare_directory(
    directory: Path,
    recordings: Sequence[Recording],
    read_options: ReadOptions,
    export_formats: Sequence[str] = (),
) -> None:
    """Create a directory of labels, or add ``recordings`` and ``export_formats`` to one."""
    check_writable(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_file(directory / RUN_FILE):
        run = read_labelling_run(directory)
        if run is None and any((directory / name).exists() for name in (RUN_FILE, SEGMENTS_FILE)):
            raise InputError(
                f"{directory} holds predictions or other labels. Choose another output directory, "
                f"or correct predictions with `actsure review {directory}`."
            )
        run = run or Run({}, (), LabelSemantics(), {}, method=LABELLING_METHOD)
        added = describe_recordings(recordings)
        if changed_names := dict.fromkeys(
            decision.recording
            for decision in filter_active_decisions(read_decisions(directory / CORRECTIONS_FILE))
            if decision.recording in added
            and not matches_recording(decision, added[decision.recording])
        ):
            raise InputError(
                f"{directory} holds labels of {format_names(changed_names, 3)} that were made on "
                "another file of that name, or at another frame rate. Give the same files and "
                "--fps, or choose another output directory."
            )
        earlier = {
            name: replace(
                recording,
                source=run.resolve_source(name, directory),
                read_options=run.get_read_options(name),
            )
            for name, recording in run.recordings.items()
        }
        write_run(
            directory,
            replace(
                run,
                recordings=earlier | added,
                read_options=read_options,
                directory=str(directory.absolute()),
                earlier_exports=tuple(dict.fromkeys([*run.export_formats, *export_formats])),
            ),
        )


class Labelling(Workspace):
    """A directory that `prepare_directory` has written. Each rater sees only their own labels.

    ``encode_recordings`` returns ``recordings`` with readable features. It and ``create_learner``
    are called in the background.
    """

    def __init__(
        self,
        directory: Path,
        recordings: Sequence[Recording],
        create_learner: Callable[[Sequence[Recording]], Learner],
        encode_recordings: Callable[[Sequence[Recording]], Sequence[Recording]] = list,
    ) -> None:
        super().__init__(directory)
        self.run = self.read_current_run()
        self.opened_recordings = {recording.name: recording for recording in recordings}
        self.recordings = {name: self.run.recordings[name] for name in self.opened_recordings}
        self._base_labels = {
            name: rasterise_spans(recording.grid.start, recording.grid.end, [], EMPTY)
            for name, recording in self.recordings.items()
        }
        self._suggestions: dict[tuple[str, float, float, int], Suggestion] = {}
        self._offered_spans: dict[str, SuggestedSpan] = {}

        def prepare_learner() -> Learner:
            encoded = encode_recordings(recordings)
            for recording in encoded:
                self._base_labels[recording.name] = _mark_missing_time(recording)
            return create_learner(encoded)

        self.trainer = BackgroundLearner(prepare_learner, self._fit_learner)
        self.log.read_updates()
        self._update_corrections()

    def read_current_run(self) -> Run:
        if (run := read_labelling_run(self.directory)) is None:
            raise InputError(
                f"{self.directory} now holds predictions. Stop this page, and run `actsure review`."
            )
        return run

    def _reload_changes(self) -> None:
        if self.log.read_updates():
            self._update_corrections()
            self.trainer.request_fit()

    def _update_corrections(self) -> None:
        decisions, definitions = self.log.decisions, self.log.definitions
        names = dict.fromkeys([*definitions, *(d.track for d in decisions)]) or [DEFAULT_TRACK]
        tracks = [convert_to_track(self.get_stored_definition(name)) for name in names]
        self.corrections = Corrections.from_decisions(decisions, tracks, self.run.recordings)

    def get_stored_definition(self, track_name: str) -> TrackDefinition:
        return self.log.definitions.get(track_name) or create_definition(track_name)

    def get_base_labels(self, recording: str, track_index: int) -> RunLengthLabels:
        return self._base_labels[recording]

    def get_visible_corrections(self, viewer: Viewer) -> Corrections:
        return self.corrections.select_rater(viewer.rater)

    def is_visible(self, decision: Decision, viewer: Viewer) -> bool:
        return decision.rater == viewer.rater

    def _fit_learner(self, learner: Learner) -> None:
        with self._lock:
            corrections, decisions = self.corrections, filter_active_decisions(self.log.decisions)
        labels = {
            name: [
                merge_unlabelled_runs(
                    corrections.get_decided_labels(name, track, self.recordings[name].grid)
                ).with_points(corrections.overlay_points(NO_POINTS, name, track))
                for track in corrections.tracks
            ]
            for name in dict.fromkeys(name for name, _ in corrections.decisions)
            if name in self.recordings
        }
        accepted_spans = dict.fromkeys(
            SuggestedSpan(
                d.recording,
                s.start,
                s.end,
                "manual" if s.method == "exhaustive" else s.method,
                s.inclusion_probability,
            )
            for d in decisions
            if (s := d.selection) and d.recording in labels and any(x.label for x in d.spans)
        )
        learner.fit(corrections.tracks, labels, list(accepted_spans))

    def select_next_span(self, tab: str) -> SuggestedSpan | None:
        """Return a span that nobody has decided on, and that is not open in another tab."""
        self._offered_spans.pop(tab, None)
        decided_spans = [
            SuggestedSpan(decision.recording, decision.spans[0].start, decision.spans[-1].end)
            for (name, _), decisions in self.corrections.decisions.items()
            for decision in decisions
            if name in self.recordings and decision.spans
        ]
        span = None
        if learner := self.trainer.learner:
            # A tab may have been closed, so its span is offered when nothing else is left.
            span = learner.select_next_span([*decided_spans, *self._offered_spans.values()])
            span = span or learner.select_next_span(decided_spans)
        span = span or self._select_central_span()
        if span:
            self._offered_spans[tab] = span
        return span

    def _select_central_span(self) -> SuggestedSpan | None:
        """Return the middle of the longest undecided time, which needs no features."""
        gaps = [
            (end - start, name, start, end)
            for name in self.recordings
            for track in self.corrections.tracks
            for start, end in self.list_undecided_spans(name, track, self.corrections)
        ]
        if not gaps:
            return None
        _, name, start, end = max(gaps, key=lambda gap: gap[0])
        grid, radius = self.recordings[name].grid, self.get_span_length(name) / 4
        edges = grid.to_edges((start + end) / 2 + np.array([-radius, radius]))
        return SuggestedSpan(name, *grid.to_seconds(edges).clip(start, end).tolist())

    def get_suggestion(
        self, recording: str, start: float, end: float, model_version: int | None
    ) -> tuple[int, Suggestion]:
        """Return a model's version and its segments for a span.

        The version ``model_version`` is used while it is cached, so that what a rater is about to
        accept does not change under them.
        """
        if model_version is None or (recording, start, end, model_version) not in self._suggestions:
            model_version, learner = self.trainer.model_version, self.trainer.learner
            key = recording, start, end, model_version
            if key not in self._suggestions:
                self._suggestions[key] = learner.predict_span(*key[:3]) if learner else {}
            if len(self._suggestions) > _SUGGESTION_CACHE_SIZE:
                del self._suggestions[next(iter(self._suggestions))]
        return model_version, self._suggestions[recording, start, end, model_version]


def _mark_missing_time(recording: Recording) -> RunLengthLabels:
    """Return ``EMPTY`` over the recording, and ``IGNORE_INDEX`` where it has no data."""
    features, grid = recording.features, recording.grid
    missing = np.zeros(1, bool) if features.missing is None else features.missing
    runs = RunLengthLabels.from_frames(np.where(missing, IGNORE_INDEX, EMPTY))
    inner_edges = features.grid.to_seconds(runs.edges[1:-1]).clip(grid.start, grid.end)
    return RunLengthLabels.from_edges([grid.start, *inner_edges, grid.end], runs.class_indices)
