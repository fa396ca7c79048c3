"""The description of a trained segmenter or scorer, without its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from actsure.core.architecture import Architecture
from actsure.core.calibration import Calibration
from actsure.core.config import Preprocessing, ScoreSettings
from actsure.core.dataset import InputFormat
from actsure.core.options import LabelSemantics
from actsure.core.score import MarkRule
from actsure.core.segmentation import Track
from actsure.core.streams import COMBINED_MODALITY


def _describe_streams(input_format: InputFormat) -> list[str]:
    recipes = (
        [stream["feature_recipe"] for stream in input_format.recipe.details.get("streams", ())]
        if input_format.recipe.kind == COMBINED_MODALITY
        else []
    )
    names = [recipe["parameters"].get("encoder") or recipe["modality"] for recipe in recipes]
    return [f"on {len(names)} streams ({' + '.join(names)})"] if names else []


@dataclass(frozen=True)
class SegmenterHeader:
    """Everything that defines a segmenter, except its tensors.

    Attributes
    ----------
    seed
        The seed of UARL's noise in the first member.
    training
        The resolved training settings and out-of-fold metrics. Prediction does not use them.
    unseen_classes
        For each ensemble member, the classes that were absent from its training data, as indices
        into the concatenated classes of all tracks.
    tree_window_lengths
        The lengths of the windows whose statistics the boosted trees take. Empty without trees.
    upsampling_factor
        The number of output time steps for each time step of the network.
    calibration
        If ``None``, the prediction is the most probable class of each time step.
    training_hashes
        The content hash of each training recording.
    """

    architecture: Architecture
    tracks: tuple[Track, ...]
    input_format: InputFormat
    preprocessing: Preprocessing
    semantics: LabelSemantics = field(default_factory=LabelSemantics)
    seed: int = 0
    training: Mapping[str, Any] = field(default_factory=dict)
    unseen_classes: tuple[tuple[int, ...], ...] = ((),)
    tree_window_lengths: tuple[int, ...] = ()
    upsampling_factor: int = 1
    calibration: Calibration | None = None
    training_hashes: tuple[str, ...] = ()

    @property
    def rate(self) -> float | None:
        """The network's time steps per second. ``None`` is the frame rate of each input."""
        return self.preprocessing.rate

    @property
    def member_count(self) -> int:
        return len(self.unseen_classes)

    @property
    def description(self) -> str:
        """A one-line summary of the method, for reports."""
        training, calibration = self.training, self.calibration
        method = self.architecture.spec.title
        if self.architecture.uarl:
            method += " with UARL"
        if self.member_count > 1:
            method = f"An ensemble of {self.member_count} times {method}"
            if self.tree_window_lengths:
                method += " and boosted trees"
        parts = [method]
        if encoder := self.input_format.recipe.details.get("encoder"):
            parts.append(f"on features of {encoder}")
        parts += _describe_streams(self.input_format)
        if self.rate:
            parts.append(f"at {self.rate:.4g} time steps per second")
        if "epochs" in training:
            recipe = f"{training['recipe']} recipe"
            if training.get("is_recipe_inferred"):
                recipe += " (selected from the data)"
            if overrides := training.get("overrides"):
                assignments = (f"{name}={value}" for name, value in overrides.items())
                recipe += f" modified by {', '.join(assignments)}"
            parts.append(f"{recipe}, {training['epochs']} epochs, seed {self.seed}")
        if calibration and any(track.calibration_bout_count for track in calibration.tracks):
            parts.append(f"calibrated on {calibration.calibration_recording_count} recordings")
        return ", ".join(parts)


@dataclass(frozen=True)
class ScoreTarget:
    """What a scoring head predicts, and how that is converted to a score.

    Attributes
    ----------
    difficulty
        Whether the difficulty is required.
    multiplies_by_difficulty
        Whether the output is multiplied by the difficulty. If not, that is only an input.
    mark_rule, output_count
        With one output for each judge or rating item: how marks are combined, and their number.
    """

    difficulty: bool = False
    multiplies_by_difficulty: bool = False
    mark_rule: MarkRule | None = None
    output_count: int = 1


@dataclass(frozen=True)
class ScorerHeader:
    """Everything that defines a scorer, except its tensors.

    Attributes
    ----------
    rate
        The feature rate, in time steps per second.
    duration_range
        The durations of the shortest and the longest training clip, in seconds.
    bin_count
        The number of score bins of USDL and MUSDL.
    effective_sample_size
        The equivalent number of independent calibration clips, which grouping reduces.
    each
        The labels whose occurrences were scored in training, if any.
    training
        The resolved training settings and out-of-fold metrics. Prediction does not use them.
    trims_zeros
        Whether all-zero frames at either end of a clip are padding.
    difficulty_range
        The lowest and highest difficulty in training, if it was used and recorded.
    missing_fraction
        The 90th percentile of the training clips' fractions of missing frames.
    training_hashes
        The content hash of each training recording.
    """

    settings: ScoreSettings
    target: ScoreTarget
    input_format: InputFormat
    rate: float
    duration_range: tuple[float, float]
    bin_count: int = 0
    effective_sample_size: float = 0.0
    each: tuple[str, ...] = ()
    training: Mapping[str, Any] = field(default_factory=dict)
    trims_zeros: bool = True
    difficulty_range: tuple[float, float] | None = None
    missing_fraction: float = 0.0
    training_hashes: tuple[str, ...] = ()

    @property
    def uses_ridge_head(self) -> bool:
        return self.settings.is_dae and self.settings.recipe == "default"

    @property
    def description(self) -> str:
        """A one-line summary of the method, for reports."""
        settings, target, details = self.settings, self.target, self.input_format.recipe.details
        method = f"{settings.method.upper()} scorer"
        if target.mark_rule:
            method += f" with a head for each of {target.output_count} marks"
        parts = [method, "with difficulty" if target.difficulty else "without difficulty"]
        if encoder := details.get("encoder"):
            features = "close-up features" if "close_up" in details else "features"
            parts.append(f"on {features} of {encoder}")
        parts += _describe_streams(self.input_format)
        parts.append(f"at {self.rate:.4g} time steps per second")
        return ", ".join([*parts, f"{settings.recipe} recipe", f"seed {settings.seed}"])
