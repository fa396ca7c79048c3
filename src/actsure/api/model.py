"""A trained model: prediction, saving and loading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from actsure.core.dataset import Recording
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.headers import ScorerHeader, SegmenterHeader
from actsure.core.options import Axis, ReadOptions, build_config, check_level
from actsure.core.prediction import Prediction
from actsure.core.score import Score
from actsure.dataset.arguments import list_paths
from actsure.dataset.encoding import encode_recordings, relocate_encoders
from actsure.dataset.labels.corrections import Corrections
from actsure.dataset.loading import (
    DataInput,
    KeypointMapInput,
    LabelInput,
    Names,
    PathInput,
    ScoreInput,
    StreamOffsetInput,
    load_segments,
    open_recordings,
)
from actsure.dataset.occurrences import resolve_each_labels
from actsure.errors import Diagnostics, InputError, format_names, is_out_of_memory, log_note
from actsure.io.files import check_output
from actsure.modalities import get_modality
from actsure.modalities.streams import list_stream_recipes
from actsure.nn.backbone import Backbone
from actsure.report.predictions import Predictions, describe_recordings
from actsure.report.results import Settings, compute_model_hash, get_model_settings
from actsure.runtime.devices import choose_device, use_default_torch_state
from actsure.runtime.options import Precision, Runtime
from actsure.scoring.occurrences import (
    TrackSegments,
    get_phase_labels,
    load_difficulties,
    select_spans_to_score,
)
from actsure.scoring.scorer import Scorer
from actsure.segmentation.segmenter import Segmenter
from actsure.storage.corrections import read_decisions
from actsure.storage.model_file import read_model_file, write_model_file
from actsure.storage.results import CORRECTIONS_FILE


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A segmenter, a scorer or both, as returned by ``train`` and ``load_model``."""

    segmenter: Segmenter | None
    scorer: Scorer | None = None

    @property
    def header(self) -> SegmenterHeader | ScorerHeader:
        """The header of the segmenter, or else of the scorer. Both have the same input format."""
        return self._parts[0].header

    @property
    def _parts(self) -> list[Segmenter | Scorer]:
        return [part for part in (self.segmenter, self.scorer) if part]

    @property
    def description(self) -> str:
        """The method, in one line."""
        return "; ".join(part.header.description for part in self._parts)

    def __repr__(self) -> str:
        return f"Model({self.description})"

    @property
    def settings(self) -> Settings:
        """Every resolved setting, by model part."""
        return get_model_settings(part.header for part in self._parts)

    def compute_hash(self) -> str:
        """Return the hash of the model's tensors, which identifies it in ``run.json``."""
        return compute_model_hash(self._get_tensors())

    def _get_tensors(self) -> dict[str, NDArray[Any]]:
        return {name: tensor for part in self._parts for name, tensor in part.to_tensors().items()}

    @use_default_torch_state()
    def predict(
        self,
        data: DataInput,
        *,
        level: float = DEFAULT_LEVEL,
        samples: int | None = None,
        difficulty: float | ScoreInput | None = None,
        each: Names | None = None,
        labels: LabelInput | None = None,
        reviewed: PathInput | None = None,
        keep_going: bool = False,
        # Recordings
        fps: float | None = None,
        encoder: PathInput | None = None,
        channel_axis: int | None = None,
        time_column: str | None = None,
        sensor_time_unit: str | None = None,
        channels: Names | None = None,
        date_format: str | None = None,
        time_zone: str | None = None,
        vertical_axis: Axis | None = None,
        keypoint_map: KeypointMapInput | None = None,
        stream: Sequence[DataInput] | PathInput | None = None,
        stream_offset: StreamOffsetInput | None = None,
        # Machine
        device: str | None = None,
        precision: Precision | None = None,
        threads: int | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        worker_timeout: float | None = None,
    ) -> Predictions:
        """Segment or score recordings. Each result is independent of the other recordings.

        The keywords that are not described here are the options of ``actsure predict``.

        Parameters
        ----------
        data
            As for ``load_dataset``.
        samples
            The number of samples that UARL draws, instead of the model's. 0 uses the mean.
        difficulty
            For a scorer that uses it: a table, a mapping by name, or one number for all.
        each
            Score every occurrence of this label instead of each recording. Several labels are
            the phases of one action, starting with its first phase.
        labels
            Annotations that give the scorer its occurrences and phases, instead of a segmenter.
        reviewed
            An output directory with corrections. The scorer takes its occurrences and phases from
            the corrected segments. ``actsure predict`` gives its own output directory.
        keep_going
            Skip invalid recordings, and list their problems in the result's ``failed``. An error
            is then raised only if no recording is valid.
        encoder
            The path of a copy of the model's video encoder, verified by SHA-256.
        """
        keywords = locals()
        check_level(level)
        read_options, runtime = build_config(ReadOptions, keywords), build_config(Runtime, keywords)
        segmenter, input_format = self._get_segmenter(samples), self.header.input_format
        if read_options.encoder is not None:
            input_format = relocate_encoders(input_format, read_options.encoder)
            read_options = replace(read_options, encoder=None)
        recipe = input_format.recipe
        runtime.check_network_options(
            bool(segmenter) or get_modality(recipe.kind).uses_network(recipe)
        )
        is_calibrated = self.scorer or (segmenter and segmenter.header.calibration)
        if level != DEFAULT_LEVEL and not is_calibrated:
            raise InputError(
                f"--level {level} has no effect: this model is not calibrated. Omit it."
            )
        check_device(runtime)
        each = [each] if isinstance(each, str) else each or ()
        self._check_scoring_options(bool(each), difficulty is not None, labels is not None)
        each = each or (self.scorer.header.each if self.scorer else ())

        # Validate all inputs before the expensive step of encoding videos.
        diagnostics = Diagnostics(keep_going=keep_going)
        table_paths = [*list_paths(difficulty), *list_paths(labels)]
        recordings, input_notes = open_recordings(
            data,
            read_options,
            runtime,
            input_format,
            table_paths,
            diagnostics,
            has_labels=labels is not None,
        )
        segments, difficulties = None, None
        if labels is not None:
            segments = load_segments(data, labels, read_options, input_format, diagnostics.problems)
        if each and (tracks := segments[0] if segments else segmenter and segmenter.header.tracks):
            resolve_each_labels(each, tracks)
        if difficulty is not None:
            difficulties = load_difficulties(difficulty, [r.name for r in recordings])

        recordings = encode_recordings(recordings, recipe, runtime, diagnostics)
        items, warnings = [], []
        if segmenter:
            items = segmenter.predict(recordings, runtime, level, diagnostics)
            predicted_names = {prediction.recording for prediction in items}
            recordings = [r for r in recordings if r.name in predicted_names]
            warnings = segmenter.list_warnings(level)
        settings = dict(replace(self, segmenter=segmenter).settings)
        if self.scorer:
            # A review makes the scores follow these labels, unless they came from ``labels``.
            settings["scorer"] = {**settings["scorer"], "each": [] if segments else list(each)}
            if reviewed is not None and items and not segments:
                decisions = read_decisions(Path(reviewed) / CORRECTIONS_FILE)
                corrections = Corrections.from_decisions(
                    decisions, items[0].tracks, describe_recordings(recordings)
                )
                segments = get_segments(list(map(corrections.apply_to, items)))
        scores, score_notes = self._predict_scores(
            recordings, items, segments, each, difficulties, level, diagnostics
        )
        for message in warnings + score_notes:
            log_note(message)
        failure_notes = [f"Left out: {problem}" for problem in diagnostics.problems]
        result = Predictions(
            items,
            method=self.description,
            notes=[*input_notes, *warnings, *score_notes, *failure_notes],
            scores=scores,
            level=level,
            input_format=input_format,
            read_options=read_options.to_storable(),
            failed=diagnostics.problems,
            settings=settings,
            scored_recordings=describe_recordings(() if segmenter else recordings),
            model_hash=self.compute_hash(),
        )
        return replace(result, semantics=segmenter.header.semantics) if segmenter else result

    def _get_segmenter(self, sample_count: int | None) -> Segmenter | None:
        if sample_count is None:
            return self.segmenter
        if not self.segmenter:
            raise InputError("--samples is for models that segment. Leave it out.")
        return self.segmenter.with_samples(sample_count)

    def _check_scoring_options(
        self, has_each: bool, has_difficulty: bool, has_labels: bool
    ) -> None:
        if not self.scorer:
            if has_each or has_difficulty or has_labels:
                raise InputError(
                    "--each, --difficulty and --labels are for models that score. Leave them "
                    "out, or train with --scores."
                )
            return
        if self.scorer.header.target.difficulty != has_difficulty:
            raise InputError(
                "This scorer was trained without difficulty. Leave --difficulty out."
                if has_difficulty
                else "This scorer was trained with difficulty. Give each recording's with "
                "--difficulty TABLE, or train with --no-difficulty."
            )
        if has_each and not (self.segmenter or has_labels):
            raise InputError(
                "--each needs segments, and this model only scores. Give them with --labels, or "
                "train with both --labels and --scores."
            )

    def _predict_scores(
        self,
        recordings: Sequence[Recording],
        items: Sequence[Prediction],
        segments: TrackSegments | None,
        each: Sequence[str],
        difficulties: Mapping[str, Sequence[Score]] | None,
        level: float,
        diagnostics: Diagnostics,
    ) -> tuple[list[Score], list[str]]:
        """Return the scores and the notes about them. ``segments`` override those of ``items``."""
        if not self.scorer:
            return [], []
        segments = segments or get_segments(items)
        clips, notes = select_spans_to_score(recordings, segments, each, difficulties)
        clip_diagnostics = Diagnostics(keep_going=True)
        scores, warnings = self.scorer.predict(
            clips,
            level,
            get_phase_labels(segments, each),
            clip_diagnostics,
            segmenter_predictions=items,
        )
        diagnostics.report_failures(
            clip_diagnostics.problems, has_results=bool(scores or self.segmenter)
        )
        if not (scores or self.segmenter):
            raise InputError(
                " ".join(["There is nothing to score.", *notes, *diagnostics.problems])
            )
        return scores, notes + warnings

    def save(self, path: PathInput, *, overwrite: bool = False) -> None:
        """Write one safetensors file at exactly ``path``, replacing one only with ``overwrite``."""
        check_output(Path(path), overwrite)
        write_model_file(Path(path), [part.header for part in self._parts], self._get_tensors())


def check_device(runtime: Runtime) -> None:
    """Reject an unavailable device before any long work. Cluster workers check their devices."""
    if not runtime.scheduler:
        choose_device(runtime.device)


def get_segments(predictions: Sequence[Prediction]) -> TrackSegments | None:
    labels = {prediction.recording: prediction.labels for prediction in predictions}
    return (predictions[0].tracks, labels) if predictions else None


@use_default_torch_state()
def load_model(path: PathInput, *, backbone: type[Backbone] | None = None) -> Model:
    """Load a model file. It holds no code, and none is run.

    Parameters
    ----------
    backbone
        The class that was given to ``train``, if the model has a custom backbone.
    """
    segmenter_header, scorer_header, tensors = read_model_file(Path(path))
    if header := segmenter_header or scorer_header:
        for recipe in list_stream_recipes(header.input_format.recipe):
            get_modality(recipe.kind, location=path)  # Raises if unregistered.
    if backbone and not segmenter_header:
        raise InputError(f"{path} only scores, so it has no backbone. Leave backbone out.")
    try:
        model = Model(
            Segmenter.from_tensors(segmenter_header, tensors, backbone, path)
            if segmenter_header
            else None,
            Scorer.from_tensors(scorer_header, tensors) if scorer_header else None,
        )
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{path} is damaged: its weights do not fit. Copy it again.") from error
    if unused_names := sorted(tensors.keys() - model._get_tensors().keys()):
        raise InputError(
            f"{path} has tensors that its header does not use: {format_names(unused_names)}. "
            "Copy it again, or upgrade actsure."
        )
    return model
