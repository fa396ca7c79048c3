"""``evaluate``, for segments, scores or both."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from actsure.core.dataset import Dataset
from actsure.core.defaults import DEFAULT_METRIC_CONVENTION
from actsure.core.options import (
    LABEL_ONLY_NAMES,
    SCORE_ONLY_NAMES,
    DataOptions,
    Gaps,
    Trim,
    check_unused_options,
    get_specified_names,
)
from actsure.core.prediction import Prediction
from actsure.dataset.arguments import is_path
from actsure.dataset.loading import (
    GroupInput,
    LabelInput,
    Names,
    PathInput,
    ScoreInput,
)
from actsure.errors import InputError, record_notes
from actsure.io.files import check_output, write_text
from actsure.metrics.agreement import Agreement
from actsure.metrics.evaluation import Evaluation, evaluate_segments
from actsure.metrics.score_evaluation import evaluate_scores
from actsure.report.output_directory import METRICS_FILE, REPORT_FILE

# report.predictions is slow to import, and evaluating files does not need it.
if TYPE_CHECKING:
    from actsure.report.predictions import CrossValidation

type PredictionInput = Prediction | Sequence[Prediction] | CrossValidation | LabelInput | ScoreInput

_AGREEMENT_FILES = "agreement.html", "agreement.json"
_LABEL_KEYWORDS = LABEL_ONLY_NAMES | {
    "fps",
    "scorer",
    "event_tolerance",
    "date_format",
    "time_zone",
}
_SCORE_KEYWORDS = SCORE_ONLY_NAMES | {"groups"}


def evaluate(
    predictions: PredictionInput,
    labels: LabelInput | Dataset | None = None,
    *,
    scores: ScoreInput | Dataset | None = None,
    groups: GroupInput | None = None,
    scorer: str | None = None,
    fps: float | None = None,
    # Labels
    background: Names | None = None,
    unlabelled: Names | None = None,
    gaps: Gaps | None = None,
    track: Names | None = None,
    trim: Trim | None = None,
    format: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    label_fps: float | None = None,
    recording_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    rater_column: str | None = None,
    rater: str | None = None,
    label_sets: str | None = None,
    labelled_spans: Sequence[PathInput] | PathInput | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    event_tolerance: float | None = None,
    # Scores
    score_column: str | None = None,
    score_range: Sequence[float] | None = None,
    task: str | None = None,
) -> Evaluation:
    """Compute the metrics of any program's predictions, over the predicted recordings.

    The keywords that are not described here are the options of ``actsure evaluate``. For actsure's
    predictions, ``background``, ``unlabelled``, ``gaps`` and ``track`` default to the model's.

    Parameters
    ----------
    predictions
        The result of ``Model.predict`` or ``cross_validate``, the directory that it was saved to,
        or anything that ``labels`` or ``scores`` may be.
    labels, scores
        The ground truth, as for ``load_dataset``, or a ``Dataset``.
    groups
        With ``scores``: each recording's subject, for the confidence interval of Spearman.
    fps
        Needed only to compare frames with seconds if neither input states a frame rate.

    Examples
    --------
    >>> round(evaluate([1, 3, 2, 4], scores=[1, 2, 2, 4])["spearman"], 3)
    0.949
    """
    keywords = locals()
    if isinstance(labels, Dataset) and not labels.tracks:
        labels, scores = None, labels
    if labels is None and scores is None:
        raise InputError("There is nothing to compare with. Give --labels or --scores.")
    if scores is None:
        check_unused_options(get_specified_names(keywords) & _SCORE_KEYWORDS, "--scores")
    if labels is None:
        check_unused_options(get_specified_names(keywords) & _LABEL_KEYWORDS, "--labels")
    options = DataOptions.from_keywords(keywords)
    if not is_path(predictions):
        predictions = unwrap_predictions(predictions, needs_segments=labels is not None)
    segment_evaluation, score_evaluation = None, None
    with record_notes() as notes:
        if scores is not None:
            score_evaluation = evaluate_scores(predictions, scores, groups, options.score_options)
        if labels is not None:
            segment_evaluation = evaluate_segments(
                predictions,
                labels,
                fps=options.read_options.fps,
                scorer=DEFAULT_METRIC_CONVENTION if scorer is None else scorer,
                label_options=options.label_options,
                semantics=options.semantics,
                event_tolerance=event_tolerance,
            )
    return Evaluation(segment_evaluation, score_evaluation, notes)


def unwrap_predictions(predictions: PredictionInput, *, needs_segments: bool) -> PredictionInput:
    """Return the predictions of a cross-validation, and any other input unchanged."""
    from actsure.report.predictions import CrossValidation, Predictions

    if isinstance(predictions, CrossValidation):
        predictions = predictions.predictions
    if needs_segments and isinstance(predictions, Predictions) and not predictions.items:
        raise InputError("These predictions have no segments. Give scores instead of labels.")
    return predictions


def save_evaluation(result: Evaluation | Agreement, output: Path, overwrite: bool) -> Path:
    """Write the report and return its path. A directory as ``output`` gets the metrics too."""
    from actsure.report.predictions import write_report

    is_html_file = output.suffix.casefold() in (".html", ".htm")
    # An agreement has its own names, so that it may be saved beside the predictions.
    is_agreement = isinstance(result, Agreement)
    page_name, metrics_name = _AGREEMENT_FILES if is_agreement else (REPORT_FILE, METRICS_FILE)
    report_path = output if is_html_file else output / page_name
    check_output(report_path, overwrite)
    if not is_html_file:
        check_output(output / metrics_name, overwrite)
        write_text(output / metrics_name, json.dumps(result.to_dict(), indent=2) + "\n")
    write_report(result, report_path)
    return report_path
