"""The results of predicting and of cross-validating, as tables, figures and files."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from actsure.core.dataset import Dataset, InputFormat, Recording
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.options import LabelSemantics, ReadOptions
from actsure.core.prediction import TOTAL_COLUMNS, Prediction
from actsure.core.score import ATTRIBUTION_COLUMNS, Score, build_score_frame, list_attribution_rows
from actsure.core.segmentation import build_segment_frame
from actsure.dataset.checked_scores import correct_scores
from actsure.dataset.labels.corrections import Corrections
from actsure.errors import InputError, format_names, log_note
from actsure.io.files import create_staging_directory, lock_file, write_text
from actsure.metrics.agreement import Agreement
from actsure.metrics.evaluation import Evaluation
from actsure.metrics.scores import ScoreEvaluation
from actsure.metrics.summary import SegmentEvaluation
from actsure.metrics.timeline import build_timelines
from actsure.report.figures import Figures, SummaryFigures
from actsure.report.merging import RunContent, merge_results
from actsure.report.output_directory import (
    METRICS_FILE,
    REPORT_FILE,
    check_existing_outputs,
    check_outputs,
    commit_outputs,
    replace_outputs,
    write_export,
    write_score_tables,
    write_tables,
)
from actsure.report.page import (
    render_agreement_page,
    render_page,
    render_summary,
    render_summary_page,
)
from actsure.report.results import Results, Settings, pair_with_truth
from actsure.report.summary_sections import insert_summary
from actsure.storage.results import (
    RUN_FILE,
    RecordingInfo,
    Run,
    build_run,
    compute_fingerprint,
    write_frames,
)
from actsure.storage.scores import write_scores
from actsure.study.files import read_current_summary
from actsure.study.results import Summary

if TYPE_CHECKING:
    import pandas as pd

type Result = Predictions | Prediction | Sequence[Prediction] | Evaluation | CrossValidation


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Sequence[Prediction]):
    """One ``Prediction`` for each recording, by index or by name, with its segments and scores.

    Attributes
    ----------
    items
        The segmenter's output, without scores. Empty if the model only scores.
    scores
        Every ``Score``, of all recordings.
    notes
        The notes that were logged during prediction.
    failed
        The problems of the recordings that ``keep_going`` skipped.
    settings
        Every resolved setting, by model part.
    model_hash
        The hash that identifies the model.
    scored_recordings
        If the model only scores, the file of each recording, which a review displays.
    """

    items: Sequence[Prediction]
    semantics: LabelSemantics = field(default_factory=LabelSemantics)
    method: str = ""
    notes: Sequence[str] = ()
    scores: Sequence[Score] = ()
    level: float = DEFAULT_LEVEL
    input_format: InputFormat | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    failed: Sequence[str] = ()
    settings: Settings = field(default_factory=dict)
    model_hash: str = ""
    scored_recordings: Mapping[str, RecordingInfo] = field(default_factory=dict)

    @cached_property
    def _by_name(self) -> dict[str, Prediction]:
        scores_by_name = defaultdict(list)
        for score in self.scores:
            scores_by_name[score.recording].append(score)
        by_name = {item.recording: item for item in self.items}
        for name, scores in scores_by_name.items():
            if name in by_name:
                by_name[name] = replace(by_name[name], scores=tuple(scores))
            else:
                by_name[name] = Prediction.from_scores(scores, self.level)
        return by_name

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the recordings."""
        return tuple(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self._by_name.values())

    def __contains__(self, key: object) -> bool:
        return key in self._by_name if isinstance(key, str) else super().__contains__(key)

    @overload
    def __getitem__(self, key: int | str) -> Prediction: ...
    @overload
    def __getitem__(self, key: slice) -> list[Prediction]: ...
    def __getitem__(self, key: int | str | slice) -> Prediction | list[Prediction]:
        return self._by_name[key] if isinstance(key, str) else list(self)[key]

    def __repr__(self) -> str:
        return f"Predictions({len(self)} recordings)"

    def _repr_html_(self) -> str:
        return render_summary(_build_results(self))

    def to_frame(self) -> pd.DataFrame:
        """The content of ``segments.csv``; from a model that only scores, of ``scores.csv``."""
        if not self.items:
            return self.score_frame()
        return build_segment_frame(prediction.segmentation for prediction in self.items)

    def score_frame(self) -> pd.DataFrame:
        """The content of ``scores.csv``."""
        return build_score_frame(self.scores)

    def shares(self) -> pd.DataFrame:
        """The content of ``shares.csv``: the points that each phase adds to each score."""
        import pandas as pd

        return pd.DataFrame(list_attribution_rows(self.scores), columns=list(ATTRIBUTION_COLUMNS))

    def totals(self) -> pd.DataFrame:
        """The content of ``totals.csv``."""
        import pandas as pd

        rows = [row for prediction in self.items for row in prediction.totals()]
        return pd.DataFrame(rows, columns=list(TOTAL_COLUMNS))

    def save(
        self, folder: str | os.PathLike[str], *, to: str | None = None, overwrite: bool = False
    ) -> None:
        """Write the tables, the frame probabilities and the report.

        ``to`` adds an export, in a subdirectory named after its format. The recordings are added to
        those that the same model saved there earlier. Conflicting results, and files that actsure
        did not write, are replaced only with ``overwrite``.
        """
        _save_result(self, Path(folder), to, overwrite)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Out-of-fold predictions and their metrics, such as ``result["f1@50"]``.

    Attributes
    ----------
    evaluation, score_evaluation
        The evaluation of the segments and of the scores, or ``None`` without such ground truth.
    predictions
        The out-of-fold predictions.
    truth
        The tested recordings, with their ground truth.
    """

    evaluation: SegmentEvaluation | None
    predictions: Predictions
    truth: Dataset
    score_evaluation: ScoreEvaluation | None = None

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, Any]:
        """The content of ``metrics.json``."""
        metrics = Evaluation(self.evaluation, self.score_evaluation).to_dict()
        return metrics | {"method": self.predictions.method, "notes": list(self.predictions.notes)}

    def to_frame(self) -> pd.DataFrame:
        """The metrics as a table."""
        return Evaluation(self.evaluation, self.score_evaluation).to_frame()

    def _repr_html_(self) -> str:
        return render_summary(_build_results(self))

    def save(
        self, folder: str | os.PathLike[str], *, to: str | None = None, overwrite: bool = False
    ) -> None:
        """As ``Predictions.save``, with ``metrics.json``."""
        _save_result(self, Path(folder), to, overwrite)


def describe_recordings(recordings: Iterable[Recording]) -> dict[str, RecordingInfo]:
    """Return what ``run.json`` stores of each recording, by name."""
    return {
        r.name: RecordingInfo(r.source, r.grid, r.clock, None, compute_fingerprint(r.source))
        for r in recordings
    }


def write_report(result: Result | Agreement | Summary, path: str | os.PathLike[str]) -> None:
    """Write one HTML file that opens offline.

    ``result`` is what ``Model.predict``, ``evaluate``, ``cross_validate``, ``compute_summary``
    or ``compute_agreement`` returns.
    """
    write_text(Path(path), render_report(result))


def render_report(result: Result | Agreement | Summary) -> str:
    if isinstance(result, Agreement):
        return render_agreement_page(result)
    if isinstance(result, Summary):
        return insert_summary(render_summary_page(), result)
    return render_page(_build_results(result))


@overload
def figures(result: Result) -> Figures: ...
@overload
def figures(result: Summary) -> SummaryFigures: ...
def figures(result: Result | Summary) -> Figures | SummaryFigures:
    """The report's figures, to show in a notebook or to save as SVG or PNG.

    >>> figures(predictions).timeline("rat1", start=60, end=90).save("rat1.svg")  # doctest: +SKIP
    """
    if isinstance(result, Summary):
        return SummaryFigures(result)
    return Figures(_build_results(result))


def _build_results(result: Result) -> Results:
    """Convert any public result to the input of the report."""
    match result:
        case CrossValidation():
            predictions = result.predictions
            evaluation = Evaluation(result.evaluation, result.score_evaluation)
        case Evaluation():
            method = result.segments.method if result.segments else ""
            predictions, evaluation = Predictions((), method=method, notes=result.notes), result
        case Predictions():
            predictions, evaluation = result, Evaluation()
        case Prediction():
            return _build_results([result])
        case list() | tuple() if all(isinstance(item, Prediction) for item in result):
            scores = [score for item in result for score in item.scores]
            return _build_results(Predictions([p for p in result if p.tracks], scores=scores))
        case _:
            raise TypeError("Give what Model.predict, evaluate or cross_validate returns.")
    timelines = (
        evaluation.segments.timelines
        if evaluation.segments
        else [timeline for item in predictions.items for timeline in build_timelines(item)]
    )
    # Predefined splits may test a recording twice.
    unique_timelines = {(t.recording, t.track.name): t for t in timelines}
    return Results(
        list(unique_timelines.values()),
        pair_with_truth(predictions.scores, evaluation.scores),
        evaluation.segments,
        evaluation.scores,
        evaluation.scores.level if evaluation.scores else predictions.level,
        predictions.method,
        predictions.notes,
        predictions.settings,
    )


def _save_result(
    result: Predictions | CrossValidation, directory: Path, to: str | None, overwrite: bool
) -> None:
    check_outputs(directory, to, overwrite, scored=isinstance(result, CrossValidation))
    predictions = result.predictions if isinstance(result, CrossValidation) else result
    items, semantics, scores = predictions.items, predictions.semantics, predictions.scores
    if any(prediction.checked for prediction in items):
        raise InputError(
            "These predictions hold corrections, and a directory stores uncorrected ones. Save "
            "those of load_predictions(folder, corrected=False), or export with `actsure convert`."
        )
    if to and not items:
        raise InputError("--to exports segments, and this model only scores. Leave it out.")
    scored_names = {score.recording for score in scores}
    scored = {k: v for k, v in predictions.scored_recordings.items() if k in scored_names}
    run = replace(
        build_run(items, semantics) if items else Run(scored, (), semantics, {}),
        level=predictions.level,
        method=predictions.method,
        notes=predictions.notes,
        input_format=predictions.input_format,
        read_options=predictions.read_options,
        export=to,
        directory=str(directory.absolute()),
        model_hash=predictions.model_hash,
        settings=predictions.settings,
        failed=predictions.failed,
    )
    metrics = result.to_dict() if isinstance(result, CrossValidation) else None
    directory.mkdir(parents=True, exist_ok=True)
    with lock_file(directory / RUN_FILE):
        content = _commit_results(directory, RunContent(run, items, scores), metrics, overwrite)
        if isinstance(result, Predictions):
            notes = content.run.notes
            result = replace(result, items=content.items, scores=content.scores, notes=notes)
        _commit_report(result, directory, content.run)


def _commit_results(
    directory: Path, new_content: RunContent, metrics: dict[str, Any] | None, overwrite: bool
) -> RunContent:
    """Save all but the report. Return what the directory now holds, with corrections applied."""
    if not overwrite:
        check_existing_outputs(directory, is_cross_validation=metrics is not None)
    merged = None if metrics else merge_results(directory, new_content, overwrite)
    content = merged or new_content
    corrections = Corrections.from_directory(directory, content.run)
    run = replace(content.run, reviewed=bool(corrections.decisions or corrections.score_decisions))
    if reviewed_names := {recording for recording, _ in corrections.decisions}:
        log_note(
            f"The corrections of {format_names(sorted(reviewed_names))} are applied to the tables."
        )
    corrected = [corrections.apply_to(item) for item in content.items]
    items_by_name = {item.recording: item for item in content.items}
    score_rows = correct_scores(content.scores, run, corrections, items_by_name.__getitem__)
    with create_staging_directory(directory) as staging_directory:
        for item in new_content.items:
            write_frames(staging_directory, item)
        if corrected:
            write_tables(staging_directory, corrected, run, corrections)
            write_export(staging_directory, corrected, run)
        if content.scores:
            write_scores(staging_directory, content.scores)
        if score_rows and run.reviewed:
            write_score_tables(staging_directory, score_rows)
        if metrics:
            write_text(staging_directory / METRICS_FILE, json.dumps(metrics, indent=2) + "\n")
        run = commit_outputs(
            directory,
            staging_directory,
            run,
            overwrite=overwrite,
            extends_earlier_run=merged is not None,
        )
    return RunContent(run, corrected, [score for row in score_rows if (score := row.score)])


def _commit_report(result: Predictions | CrossValidation, directory: Path, run: Run) -> None:
    """The results are saved by now, so no failure here may discard the caller's result."""
    try:
        # Only with overwrite can a report still exist: one that the user edited.
        (directory / REPORT_FILE).unlink(missing_ok=True)
        with create_staging_directory(directory) as staging_directory:
            page = render_report(result)
            if summary := read_current_summary(directory, run):
                page = insert_summary(page, summary)
            write_text(staging_directory / REPORT_FILE, page)
            replace_outputs(directory, staging_directory, run)
    except Exception as error:
        log_note(
            f"The results are saved in {directory}, but {REPORT_FILE} could not be written "
            f"({type(error).__name__}: {error}). To write it from the saved results, call "
            "actsure.write_report(actsure.load_predictions(DIRECTORY), PATH)."
        )
