"""Learn what happened when, and how well it was done, in videos, pose tracks and sensor files.

>>> import actsure
>>> model = actsure.train("videos/", "project.boris")  # doctest: +SKIP
>>> model.predict("new.mp4").to_frame()  # doctest: +SKIP

Names are imported on first use, so that torch is loaded only when it is needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actsure.api.agreement import compute_agreement as compute_agreement
    from actsure.api.checkpoint_import import import_checkpoint as import_checkpoint
    from actsure.api.cross_validation import cross_validate as cross_validate
    from actsure.api.evaluation import evaluate as evaluate
    from actsure.api.example_study import write_example_study as write_example_study
    from actsure.api.labelling import label_recordings as label_recordings
    from actsure.api.model import Model as Model
    from actsure.api.model import load_model as load_model
    from actsure.api.rendering import render_videos as render_videos
    from actsure.api.study import compute_summary as compute_summary
    from actsure.api.study import sample_audit_spans as sample_audit_spans
    from actsure.api.suggestion import suggest_spans as suggest_spans
    from actsure.api.training import train as train
    from actsure.core.dataset import Dataset as Dataset
    from actsure.core.features import Features as Features
    from actsure.core.prediction import Prediction as Prediction
    from actsure.core.score import Score as Score
    from actsure.core.segmentation import PointEvent as PointEvent
    from actsure.core.segmentation import Segment as Segment
    from actsure.core.segmentation import Segmentation as Segmentation
    from actsure.dataset.loading import extract_features as extract_features
    from actsure.dataset.loading import load_dataset as load_dataset
    from actsure.errors import InputError as InputError
    from actsure.metrics.agreement import Agreement as Agreement
    from actsure.metrics.evaluation import Evaluation as Evaluation
    from actsure.metrics.scores import ScoreEvaluation as ScoreEvaluation
    from actsure.metrics.summary import SegmentEvaluation as SegmentEvaluation
    from actsure.modalities.base import Modality as Modality
    from actsure.modalities.base import register_modality as register_modality
    from actsure.report.figures import Figures as Figures
    from actsure.report.figures import SummaryFigures as SummaryFigures
    from actsure.report.loading import load_predictions as load_predictions
    from actsure.report.predictions import CrossValidation as CrossValidation
    from actsure.report.predictions import Predictions as Predictions
    from actsure.report.predictions import figures as figures
    from actsure.report.predictions import write_report as write_report
    from actsure.study.audit_planning import Audit as Audit
    from actsure.study.results import Summary as Summary

__version__ = "0.1.0"

_MODULES_BY_NAME = {
    "train": "api.training",
    "cross_validate": "api.cross_validation",
    "evaluate": "api.evaluation",
    "compute_agreement": "api.agreement",
    "label_recordings": "api.labelling",
    "suggest_spans": "api.suggestion",
    "render_videos": "api.rendering",
    "write_example_study": "api.example_study",
    "compute_summary": "api.study",
    "sample_audit_spans": "api.study",
    "load_dataset": "dataset.loading",
    "extract_features": "dataset.loading",
    "load_model": "api.model",
    "import_checkpoint": "api.checkpoint_import",
    "load_predictions": "report.loading",
    "write_report": "report.predictions",
    "figures": "report.predictions",
    "register_modality": "modalities.base",
    "Model": "api.model",
    "Predictions": "report.predictions",
    "Prediction": "core.prediction",
    "Evaluation": "metrics.evaluation",
    "Agreement": "metrics.agreement",
    "SegmentEvaluation": "metrics.summary",
    "ScoreEvaluation": "metrics.scores",
    "CrossValidation": "report.predictions",
    "Summary": "study.results",
    "Audit": "study.audit_planning",
    "Figures": "report.figures",
    "SummaryFigures": "report.figures",
    "Dataset": "core.dataset",
    "Features": "core.features",
    "Segmentation": "core.segmentation",
    "Segment": "core.segmentation",
    "PointEvent": "core.segmentation",
    "Score": "core.score",
    "Modality": "modalities.base",
    "InputError": "errors",
}
_PUBLIC_PACKAGES = ("modalities", "nn")
__all__ = list(_MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_PACKAGES:
        return import_module(f"actsure.{name}")
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'actsure' has no attribute '{name}'")
    return getattr(import_module(f"actsure.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_PUBLIC_PACKAGES, "__version__"]
