"""The result of ``evaluate``, and the evaluation of predicted segments from any source."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actsure.core.annotation import Annotation
from actsure.core.dataset import Dataset
from actsure.core.defaults import DEFAULT_METRIC_CONVENTION
from actsure.core.features import FeatureRecipe
from actsure.core.options import LabelOptions, LabelSemantics, check_choice
from actsure.core.prediction import Prediction
from actsure.core.segmentation import BACKGROUND
from actsure.core.timebase import check_event_tolerance
from actsure.dataset.arguments import is_path
from actsure.dataset.labels.gaps import describe_long_gaps, find_long_gaps
from actsure.dataset.labels.label_sets import LabelContext
from actsure.dataset.labels.loader import LoadedLabels, list_label_paths, load_labels
from actsure.dataset.labels.normalisation import (
    group_labels_by_track,
    normalise_name,
    unify_spellings,
)
from actsure.dataset.labels.pairing import pair_annotations
from actsure.dataset.labels.raters import RaterMerger
from actsure.dataset.labels.tracks import (
    check_label_semantics,
)
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.annotations.export import is_placeholder
from actsure.metrics.alignment import AlignedPair, align_clocks, align_tracks, remove_subject_names
from actsure.metrics.evaluation_sample import select_evaluation_sample
from actsure.metrics.event_evaluation import add_event_metrics
from actsure.metrics.events import resolve_event_tolerance
from actsure.metrics.raters import compute_rater_metrics
from actsure.metrics.reliability import add_reliability
from actsure.metrics.scores import ScoreEvaluation
from actsure.metrics.segments import METRIC_CONVENTIONS
from actsure.metrics.summary import FINE_RATE, SegmentEvaluation, add_input_status, describe_rules
from actsure.metrics.timeline import Timeline, get_unfamiliar_reasons
from actsure.modalities import detect_modality
from actsure.storage.results import SEGMENTS_FILE, Run, build_run, read_predictions, read_run

if TYPE_CHECKING:
    import pandas as pd

_UNFAMILIAR_REASON = "The table of predictions marks it as unlike the training data."


@dataclass(frozen=True)
class Evaluation:
    """The metrics of segments, scores or both. ``result["f1@50"]`` reads a key of `to_dict`.

    Attributes
    ----------
    segments
        The segment metrics and their details; ``None`` if no labels were given.
    scores
        The score metrics and their details; ``None`` if no true scores were given.
    notes
        The notes that were logged while evaluating.
    """

    segments: SegmentEvaluation | None = None
    scores: ScoreEvaluation | None = None
    notes: Sequence[str] = ()

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    @property
    def metrics(self) -> dict[str, float | None]:
        """The main metrics of both parts by name, such as ``f1@50`` and ``spearman``."""
        segments, scores = self.segments, self.scores
        metrics = {**segments.metrics, **segments.event_metrics} if segments else {}
        return {**metrics, **(scores.metrics if scores else {})}

    @property
    def unfamiliar(self) -> dict[str, str]:
        """The reason for each recording whose segments or scores were flagged."""
        reasons = get_unfamiliar_reasons(self.scores.predicted if self.scores else ())
        return reasons | dict(self.segments.unfamiliar if self.segments else {})

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``metrics.json``.

        With both parts, all metrics are top-level keys, and the details of the scores are under
        ``scores``.
        """
        if self.segments and self.scores:
            details = {"scores": self.scores.to_dict()}
            return {**self.scores.metrics, **self.segments.to_dict(), **details}
        part = self.segments or self.scores
        return part.to_dict() if part else {}

    def to_frame(self) -> pd.DataFrame:
        """Return a column for each metric, with rows for folds, tracks, tasks and the total."""
        import pandas as pd

        return pd.concat([part.to_frame() for part in (self.segments, self.scores) if part], axis=1)

    def _repr_html_(self) -> str:
        return "".join(part._repr_html_() for part in (self.segments, self.scores) if part)


@dataclass(frozen=True)
class LoadedPredictions:
    """Predicted segments by recording, with the run's metadata if actsure predicted them.

    ``get_prediction`` reads one recording at a time, as all probabilities may not fit in memory.
    """

    annotations: dict[str, list[Annotation]]
    run: Run = field(default_factory=lambda: Run({}, (), LabelSemantics(), {}))
    get_prediction: Callable[[str], Prediction | None] = lambda _: None

    def get_label_context(self, semantics: LabelSemantics) -> LabelContext:
        tracks = group_labels_by_track(a for items in self.annotations.values() for a in items)
        return LabelContext(list(self.annotations), [*tracks, *semantics.track])

    def get_recipe(self, name: str) -> FeatureRecipe | None:
        """Return how recording ``name`` was read, as far as that is known."""
        if self.run.input_format:
            return self.run.input_format.recipe
        path = Path(self.run.recordings[name].source) if name in self.run.recordings else None
        modality = detect_modality(path) if path and path.is_file() else None
        return FeatureRecipe(modality.name) if modality else None


def evaluate_segments(
    predictions: Any,
    labels: Any,
    *,
    fps: float | None = None,
    scorer: str = DEFAULT_METRIC_CONVENTION,
    label_options: LabelOptions | None = None,
    semantics: LabelSemantics | None = None,
    event_tolerance: float | None = None,
) -> SegmentEvaluation:
    """Evaluate predicted segments over the recordings that were predicted.

    Parameters
    ----------
    predictions
        The result of ``Model.predict``, its output directory, or any valid ``labels``.
    labels
        As for ``load_dataset``, or a ``Dataset``.
    fps
        Needed only to compare frames with seconds when no input states a frame rate.
    scorer
        A key of ``METRIC_CONVENTIONS``.
    label_options
        How to read ``labels``.
    semantics
        Unset fields default to those of the ``Dataset``, or else of the model.
    event_tolerance
        The greatest distance, in seconds, between a predicted point event and its true one.

    >>> round(evaluate_segments(["a"] * 10, ["a"] * 8 + ["b"] * 2)["accuracy"])
    80
    """
    check_choice("--scorer", scorer, list(METRIC_CONVENTIONS))
    check_event_tolerance(event_tolerance)
    label_options, semantics = label_options or LabelOptions(), semantics or LabelSemantics()
    diagnostics = Diagnostics()
    loaded_predictions = load_predicted_segments(predictions, diagnostics)
    predicted, run = loaded_predictions.annotations, loaded_predictions.run
    context = loaded_predictions.get_label_context(semantics)
    loaded_labels = load_labels(labels, label_options, diagnostics, context=context)
    diagnostics.raise_or_log()

    pairs, unused = align_with_truth(
        loaded_predictions, loaded_labels, fps, label_options, semantics, diagnostics
    )
    semantics = resolve_semantics(semantics, labels, loaded_labels, run)
    if not semantics.track:
        pairs = remove_subject_names(pairs, loaded_labels.annotations)
    _check_ground_truth(pairs, semantics, diagnostics)
    tracks, label_pairs = align_tracks(pairs, loaded_labels, run.tracks, semantics, diagnostics)
    sample = select_evaluation_sample(pairs, label_pairs, tracks, labels)
    diagnostics.notes += sample.notes
    diagnostics.raise_or_log()
    if not sample.pairs:
        rules = describe_rules(scorer, tracks, semantics, True) | {"statement": sample.notes[0]}
        return add_reliability(SegmentEvaluation({}, {}, rules, 0), [])
    pairs, label_pairs = sample.pairs, sample.label_pairs
    truths = dict.fromkeys(pair.truth.recording for pair in pairs)

    in_frames = all(pair.grid.rate != FINE_RATE for pair in pairs)
    frame_pairs = []
    timelines: list[Timeline] = []
    keys = [(pair.truth.recording, pair.truth.rater) for pair in pairs]
    for (name, _), pair, label_pair in zip(keys, pairs, label_pairs, strict=True):
        frame_pairs.append(pair.convert_to_frames(label_pair, in_frames))
        prediction = loaded_predictions.get_prediction(name)
        timelines += pair.build_timelines(name, tracks, label_pair, prediction)
    evaluation = compute_rater_metrics(frame_pairs, keys, tracks, scorer, semantics, in_frames)
    evaluation = sample.qualify_metrics(evaluation)
    not_predicted = list(dict.fromkeys(annotation.recording for annotation in unused))
    evaluation = replace(evaluation, not_predicted=not_predicted, method=run.method)
    evaluation = add_reliability(evaluation, timelines)
    frame_rate = min(pair.grid.rate if pair.has_frame_rate else FINE_RATE for pair in pairs)
    evaluation = add_event_metrics(evaluation, resolve_event_tolerance(event_tolerance, frame_rate))
    _check_events(evaluation, event_tolerance)
    # A table without its output directory has the flag, but not the reason.
    flagged = {name: _UNFAMILIAR_REASON for name in truths if predicted[name][0].unfamiliar}
    evaluation = replace(evaluation, unfamiliar=flagged | dict(evaluation.unfamiliar))
    training_names = {name for name, recording in run.recordings.items() if recording.in_training}
    return add_input_status(evaluation, (name for name in truths if name in training_names))


def align_with_truth(
    loaded_predictions: LoadedPredictions,
    loaded_labels: LoadedLabels,
    fps: float | None,
    label_options: LabelOptions,
    semantics: LabelSemantics,
    diagnostics: Diagnostics,
) -> tuple[list[AlignedPair], list[Annotation]]:
    """Return a pair for each predicted recording and rater, and the annotations without one."""
    predicted, run = loaded_predictions.annotations, loaded_predictions.run
    truths, unused = _pair_truth(list(predicted), loaded_labels.annotations, diagnostics)
    pairs, merger = [], RaterMerger(loaded_labels.annotations)
    for name in truths:
        with diagnostics.catch_errors():
            recording, recipe = run.recordings.get(name), loaded_predictions.get_recipe(name)
            pairs += align_clocks(
                name,
                truths[name],
                predicted[name],
                recording,
                fps,
                label_options,
                diagnostics,
                recipe=recipe,
                merger=merger,
            )
    diagnostics.raise_or_log()

    return _unify_labels(pairs, loaded_labels, run, semantics, diagnostics), unused


def _check_events(evaluation: SegmentEvaluation, event_tolerance: float | None) -> None:
    if event_tolerance is not None and not evaluation.events:
        raise InputError(
            "--event-tolerance has no effect: neither the labels nor the predictions have point "
            "events. Omit it."
        )
    if evaluation.events and not all(timeline.has_frame_rate for timeline in evaluation.timelines):
        raise InputError(
            "Point events are matched in seconds, but the labels and predictions count in frames "
            "and state no rate. Give --fps."
        )


def load_predicted_segments(predictions: Any, diagnostics: Diagnostics) -> LoadedPredictions:
    """Load any valid ``predictions`` of `evaluate_segments`."""
    if is_path(predictions):
        return _read_predictions(Path(predictions), diagnostics)
    if isinstance(predictions, Prediction):
        predictions = [predictions]
    first = next(iter(predictions), None) if isinstance(predictions, Sequence) else None
    if not isinstance(first, Prediction):
        return LoadedPredictions(_load_annotations(predictions, diagnostics))
    # `Predictions` has these attributes; a plain list does not.
    run = build_run(predictions, getattr(predictions, "semantics", LabelSemantics()))
    return LoadedPredictions(
        _load_annotations([p.segmentation for p in predictions], diagnostics, has_run=True),
        replace(
            run,
            method=getattr(predictions, "method", ""),
            input_format=getattr(predictions, "input_format", None),
        ),
        {prediction.recording: prediction for prediction in predictions}.get,
    )


def _read_predictions(path: Path, diagnostics: Diagnostics) -> LoadedPredictions:
    path = path / SEGMENTS_FILE if (path / SEGMENTS_FILE).is_file() else path
    run = read_run(path.parent) if path.name == SEGMENTS_FILE else None
    if run is None:
        return LoadedPredictions(_load_annotations(path, diagnostics))

    def read_prediction(name: str) -> Prediction | None:
        has_frames = name in run.recordings and (path.parent / "frames").is_dir()
        return read_predictions(path.parent, run, [name])[0] if has_frames else None

    source: Any = path
    if run.reviewed:
        diagnostics.notes.append("The model's own predictions are scored, not the corrections.")
        source = [read_predictions(path.parent, run, [n])[0].segmentation for n in run.recordings]
    annotations = _load_annotations(source, diagnostics, has_run=True)
    return LoadedPredictions(annotations, run, read_prediction)


def _load_annotations(
    predictions: Any, diagnostics: Diagnostics, *, has_run: bool = False
) -> dict[str, list[Annotation]]:
    """Group by recording. Only actsure's output may have unlabelled spans, which hide errors."""
    by_recording, partial_names = defaultdict(list), []
    # Subdirectories of predictions are tracks.
    context = LabelContext(track_names=[*filter(None, list_label_paths(predictions).values())])
    for annotation in load_labels(
        predictions, LabelOptions(), diagnostics, (), context
    ).annotations:
        if not has_run and annotation.unfamiliar is None:
            segments = tuple(s for s in annotation.segments if not is_placeholder(s.label))
            if annotation.unlabelled or len(segments) < len(annotation.segments):
                partial_names.append(annotation.recording)
                annotation = replace(annotation, segments=segments, unlabelled=())
        by_recording[annotation.recording].append(annotation)
    if partial_names:
        diagnostics.notes.append(
            f"The predictions of {format_names(partial_names, 3)} have spans without a label, "
            "which are scored as background. If they are actsure's, evaluate its output "
            "directory, which records the time without input data."
        )
    return dict(by_recording)


def _pair_truth(
    names: list[str], annotations: list[Annotation], diagnostics: Diagnostics
) -> tuple[dict[str, list[Annotation]], list[Annotation]]:
    """Return each predicted recording's annotations, and those without a prediction."""
    pairing = pair_annotations(names, annotations, diagnostics)
    unused_names = [annotation.recording for annotation in pairing.unused]
    if not pairing.pairs:
        raise InputError(
            f"None of the predicted recordings ({format_names(names, 3)}) is named like the labels "
            f"({format_names(unused_names, 3)}). Check --labels."
        )
    if pairing.unlabelled:
        diagnostics.notes.append(
            f"Not scored, as they have no labels: {format_names(pairing.unlabelled)}."
        )
    return pairing.pairs, pairing.unused


def _unify_labels(
    pairs: list[AlignedPair],
    loaded_labels: LoadedLabels,
    run: Run,
    semantics: LabelSemantics,
    diagnostics: Diagnostics,
) -> list[AlignedPair]:
    """Unify label spellings, and reject labels that ``mapping.txt`` or the data lacks."""
    model_labels = (label for t in run.tracks for label in (*t.labels, *t.point_labels))
    declared = {*loaded_labels.mapping, *model_labels}
    annotations = unify_spellings(
        [a for pair in pairs for a in (pair.truth, pair.predicted)], declared, diagnostics
    )
    truths, predictions = annotations[::2], annotations[1::2]
    by_track = group_labels_by_track([*loaded_labels.annotations, *annotations])
    check_label_semantics(semantics, {name: labels | declared for name, labels in by_track.items()})
    true_labels, predicted_labels = (
        set[str]().union(*group_labels_by_track(items).values()) for items in (truths, predictions)
    )
    if true_labels and not true_labels & predicted_labels:
        diagnostics.notes.append(
            f"The ground truth ({format_names(sorted(true_labels), 4)}) and the predictions "
            f"({format_names(sorted(predicted_labels), 4)}) have no label in common."
        )
    undeclared = predicted_labels - declared - {BACKGROUND}
    if loaded_labels.mapping and undeclared:
        raise InputError(
            f"The predictions have {format_names(map(repr, sorted(undeclared)))}, which "
            "mapping.txt does not list. Check that they were made for these labels."
        )
    return [
        replace(pair, truth=truth, predicted=predicted)
        for pair, truth, predicted in zip(pairs, truths, predictions, strict=True)
    ]


def resolve_semantics(
    semantics: LabelSemantics, labels: Any, loaded_labels: LoadedLabels, run: Run
) -> LabelSemantics:
    """Fill the unset fields of ``semantics`` from the data set, or else from the model."""
    defaults = run.semantics
    if isinstance(labels, Dataset):
        backgrounds = [f"{t.name}:{t.background}" for t in labels.tracks if t.background]
        defaults = replace(labels.semantics, background=backgrounds)
    track_names = set(map(normalise_name, group_labels_by_track(loaded_labels.annotations)))
    if not track_names.issuperset(map(normalise_name, defaults.track)):
        defaults = replace(defaults, track=())
    return replace(defaults, **{name: value for name, value in vars(semantics).items() if value})


def _check_ground_truth(
    pairs: Sequence[AlignedPair], semantics: LabelSemantics, diagnostics: Diagnostics
) -> None:
    """Ask what long gaps mean."""
    gaps = []
    for pair in pairs if semantics.gaps is None else ():
        truth = pair.aligned_annotations[0]
        missing_spans = [(span.start, span.end) for span in pair.predicted.unlabelled]
        gaps += [(truth, gap) for gap in find_long_gaps(truth, missing_spans)]
    diagnostics.problems += describe_long_gaps(gaps)
