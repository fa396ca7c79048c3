"""The learner behind ``actsure label`` and ``actsure suggest``."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from actsure.active.classifier import LabelledSteps, TrackClassifier, predict_steps
from actsure.active.feature_index import FeatureIndex
from actsure.active.interface import Performance, SuggestedSpan
from actsure.active.performance import PrequentialEvaluator
from actsure.active.selection import POOL_SIZE, CandidatePool, SpanSelector
from actsure.core.calibration import TrackCalibration
from actsure.core.dataset import Recording
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import Segment, Track
from actsure.core.timebase import TIME_TOLERANCE, Grid
from actsure.estimators.kernel import Matrix, compute_squared_distances
from actsure.uncertainty.posterior import TrackPosterior, upsample

# A span is decoded with this many mean bouts on each side, up to a limit in time steps.
_CONTEXT_BOUTS, _MAX_CONTEXT_STEPS = 2, 150
# Of durations with a long tail, as bouts have.
_MEDIAN_TO_MEAN_RATIO = 0.7
_SHARPENING_EXPONENT = 1.5
_MIN_PREDICTIONS_PER_BOUT, _MAX_STRIDE = 12, 3
_SPANS_PER_POOL = POOL_SIZE // 4


@dataclass(frozen=True, eq=False)
class _State:
    classifiers: Mapping[Track, TrackClassifier]
    pool: CandidatePool


class ActiveLearner:
    """Implements `Learner`. `fit` replaces the state at once, so other threads need no lock."""

    def __init__(
        self, recordings: Sequence[Recording], seed: int = 0, span_seconds: float | None = None
    ) -> None:
        self._index, self._seed = FeatureIndex(recordings, span_seconds), seed
        self._selector = SpanSelector(self._index, seed)
        self._evaluator = PrequentialEvaluator(self._index, seed)
        self._state = _State({}, self._selector.build_pool([], self._index.find_overlapping([])))
        self._is_compiled = False
        self.performance = Performance()

    @property
    def span_seconds(self) -> float:
        return self._index.span_seconds

    @property
    def has_classifier(self) -> bool:
        return bool(self._state.classifiers)

    def fit(
        self,
        tracks: Sequence[Track],
        labels: Mapping[str, Sequence[RunLengthLabels]],
        spans: Sequence[SuggestedSpan] = (),
    ) -> None:
        """Train on all ``labels``. ``spans`` are the accepted spans, in order of acceptance."""
        index, classifiers = self._index, {}
        if not self._is_compiled:
            self._compile_loops()
        labelled = [LabelledSteps.from_labels(index, labels, i) for i in range(len(tracks))]
        for track, steps in zip(tracks, labelled, strict=True):
            if classifier := TrackClassifier.fit(index, steps, len(track.labels), self._seed):
                classifiers[track] = classifier
        excluded_mask = index.find_overlapping(list_labelled_spans(labels))
        pool = self._selector.build_pool([*classifiers.values()], excluded_mask, self._state.pool)
        self._state = _State(classifiers, pool)
        spans = [span for span in spans if span.recording in index.recording_indices]
        self.performance = self._evaluator.evaluate(tracks, labelled, spans)

    def select_next_span(self, excluded: Sequence[SuggestedSpan]) -> SuggestedSpan | None:
        """Return the span most worth labelling that overlaps none of ``excluded``."""
        excluded_mask = self._index.find_overlapping(excluded)
        selections = self._selector.select_spans(self._state.pool, excluded_mask, 1)
        return next(iter(self._selector.describe_selections(selections, excluded_mask)), None)

    def select_spans(
        self, excluded: Sequence[SuggestedSpan], budget_seconds: float
    ) -> list[SuggestedSpan]:
        """Return spans in order of selection, until the next would exceed ``budget_seconds``."""
        index, selector, state = self._index, self._selector, self._state
        initial_mask, durations = index.find_overlapping(excluded), np.diff(index.span_times)[:, 0]
        excluded_mask, pool, selections = initial_mask.copy(), state.pool, list[tuple[int, bool]]()
        while not excluded_mask.all():
            if selections:
                pool = selector.build_pool([*state.classifiers.values()], excluded_mask)
            count = 1 + math.ceil(min(_SPANS_PER_POOL, budget_seconds / index.span_seconds))
            for span_index, is_random in selector.select_spans(pool, excluded_mask, count):
                budget_seconds -= durations[span_index]
                if budget_seconds < -TIME_TOLERANCE:
                    return selector.describe_selections(selections, initial_mask)
                selections.append((span_index, is_random))
                excluded_mask[span_index] = True
        return selector.describe_selections(selections, initial_mask)

    def predict_span(
        self, recording: str, start: float, end: float
    ) -> Mapping[str, Sequence[Segment]]:
        """Return the predicted segments by track name, for the tracks that have a model."""
        index, classifiers = self._index, self._state.classifiers
        if not classifiers or recording not in index.recording_indices:
            return {}
        position = index.recording_indices[recording]
        frames, offset = index.recordings[position].grid, index.offsets[position]
        bout_steps = max(classifier.bout_steps for classifier in classifiers.values())
        margin = min(_MAX_CONTEXT_STEPS, math.ceil(_CONTEXT_BOUTS * bout_steps))
        first, last = index.get_step_range(SuggestedSpan(recording, start, end))
        first, last = max(offset, first - margin), min(index.offsets[position + 1], last + margin)
        grid = Grid(
            index.rate, int(last - first), float(index.grids[position].to_seconds(first - offset))
        )
        min_bout_steps = min(classifier.bout_steps for classifier in classifiers.values())
        stride = int(np.clip(min_bout_steps // _MIN_PREDICTIONS_PER_BOUT, 1, _MAX_STRIDE))
        coarse_grid = grid.resample(grid.rate / stride)
        steps = (first + stride // 2 + stride * np.arange(coarse_grid.length)).clip(max=last - 1)
        predictions, segments = predict_steps(index, [*classifiers.values()], steps), {}
        for (track, classifier), coarse in zip(classifiers.items(), predictions, strict=True):
            probabilities = upsample(coarse, coarse_grid, grid)
            runs = _decode_track(track, probabilities, classifier.bout_steps, grid)
            inner_edges = frames.to_seconds(frames.to_edges(grid.to_seconds(runs.edges[1:-1])))
            runs = runs.move_edges(np.r_[start, inner_edges.clip(start, end), end])
            edges = runs.edges.tolist()
            segments[track.name] = [
                Segment(track.labels[class_index], edges[run], edges[run + 1], track.name)
                for run, class_index in enumerate(runs.class_indices)
            ]
        return segments

    def find_similar_spans(
        self, recording: str, start: float, end: float, count: int
    ) -> list[SuggestedSpan]:
        """Return at most ``count`` disjoint spans of about that length, the most similar first."""
        index, query = self._index, SuggestedSpan(recording, start, end)
        length = max(1, round((end - start) / index.span_seconds))
        if recording not in index.recording_indices or length > len(index.span_times):
            return []
        # Compare the mean embedding of ``length`` consecutive candidates with that of the query.
        edges = np.linspace(start, end, length + 1).tolist()
        parts = map(SuggestedSpan, [recording] * length, edges[:-1], edges[1:], strict=True)
        target = np.mean([index.embed_span(part) for part in parts], 0)[None]
        sums = np.cumulative_sum(index.embeddings, axis=0, dtype=float, include_initial=True)
        means = ((sums[length:] - sums[:-length]) / length).astype(np.float32)
        distances = compute_squared_distances(means, target)[:, 0]
        is_break = (np.diff(index.span_recordings) != 0) | (
            index.span_times[1:, 0] != index.span_times[:-1, 1]
        )
        run_ids, is_taken = np.append(0, is_break.cumsum()), index.find_overlapping([query])
        matches: list[SuggestedSpan] = []
        for first in np.argsort(distances).tolist():
            last = first + length - 1
            if len(matches) == count:
                break
            if run_ids[first] == run_ids[last] and not is_taken[first : last + 1].any():
                is_taken[first : last + 1] = True
                matches.append(replace(index.get_span(first), end=index.get_span(last).end))
        return matches

    def _compile_loops(self) -> None:
        """Run Numba's loops on arbitrary labels, so that no first label or request waits for it."""
        steps = np.arange(min(4, self._index.offsets[-1]))
        if classifier := TrackClassifier.fit(self._index, LabelledSteps(steps, steps % 2), 2, 0):
            (probabilities,) = predict_steps(self._index, [classifier], steps)
            _decode_track(Track("", ("a", "b")), probabilities, 1, Grid(1, len(steps)))
        self._is_compiled = True


def list_labelled_spans(labels: Mapping[str, Sequence[RunLengthLabels]]) -> list[SuggestedSpan]:
    """Return the time that is labelled on any track."""
    return [
        SuggestedSpan(name, *runs.edges[run : run + 2].tolist())
        for name, track_labels in labels.items()
        for runs in track_labels
        for run in np.flatnonzero(runs.class_indices != IGNORE_INDEX)
    ]


def _decode_track(
    track: Track, probabilities: Matrix, bout_steps: float, grid: Grid
) -> RunLengthLabels:
    smoothed = gaussian_filter1d(probabilities, 1, axis=0)
    log_probabilities = _SHARPENING_EXPONENT * np.log(smoothed + 1e-9)
    bout_seconds = _MEDIAN_TO_MEAN_RATIO * bout_steps / grid.rate
    calibration = TrackCalibration.make_uncalibrated(track, bout_seconds, 1)
    return TrackPosterior(
        log_probabilities[None].astype(np.float32),
        grid,
        grid,
        grid.end,
        track.background_index,
        calibration,
    ).decode()
