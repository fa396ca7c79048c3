"""A trained scorer: prediction, attribution to labels, and conversion to and from tensors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actsure.core.dataset import Recording
from actsure.core.defaults import DEFAULT_LEVEL
from actsure.core.headers import ScorerHeader
from actsure.core.prediction import Prediction
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Attribution, Score
from actsure.errors import Diagnostics, InputError, format_names
from actsure.nn.registry import skip_weight_allocation
from actsure.runtime.devices import limit_task_threads
from actsure.scoring.calibration import ScoreCalibration
from actsure.scoring.clips import Clip, Floats, extract_clip, iterate_clips
from actsure.scoring.novelty import (
    ActivityDetector,
    ClipDetector,
    PooledDetector,
    find_timing_anomaly,
)
from actsure.scoring.pooling import (
    PhasePooler,
    PoolingTerm,
    WindowPooler,
    compute_contribution,
    pool_terms,
)
from actsure.scoring.published_heads import PublishedHead
from actsure.scoring.ridge import RidgeDAE
from actsure.scoring.targets import convert_to_scores, get_difficulties
from actsure.storage.model_file import (
    SCORER_HEAD_PREFIX,
    SCORER_NONCONFORMITY_NAME,
    SCORER_NOVELTY_PREFIX,
    SCORER_PHASES_PREFIX,
    SCORER_POOLED_PREFIX,
)
from actsure.storage.schema import ArraySchema, select_by_prefix
from actsure.uncertainty.novelty import flag_novelty, format_novelty_flag

type PhaseLabels = tuple[Sequence[str], RunLengthLabels]
"""A track's label names, and one recording's segments on that track, in seconds."""

_PERMUTATION_COUNT = 8
_SPAN_TOLERANCE = 1e-6  # The start and end of an occurrence are rounded to microseconds.

_PHASE_POOLER = ArraySchema(PhasePooler, mean="mean", std="std", templates="templates")
_POOLED_DETECTOR = ArraySchema(PooledDetector, mean="mean", std="std", max_distance="max_distance")
_CLIP_DETECTOR = ArraySchema(
    ClipDetector, reference_statistics="reference_statistics", thresholds="thresholds"
)


@dataclass(frozen=True, eq=False)
class Scorer:
    """A trained scorer.

    Attributes
    ----------
    pooled_detector
        Its ``mean`` is also the baseline of attributions.
    head
        A PyTorch module.
    calibration
        ``None`` under the paper recipe.
    clip_detector
        ``None`` if the model file has none.
    fitted_scores
        The predictions for the training clips, which cross-validation needs. They are not saved.
    """

    header: ScorerHeader
    pooler: PhasePooler | WindowPooler
    pooled_detector: PooledDetector
    head: RidgeDAE | PublishedHead
    calibration: ScoreCalibration | None
    clip_detector: ClipDetector | None = None
    fitted_scores: Sequence[Score] = ()

    def predict(
        self,
        recordings: Sequence[Recording],
        level: float = DEFAULT_LEVEL,
        phase_labels: Mapping[str, PhaseLabels] | None = None,
        diagnostics: Diagnostics | None = None,
        *,
        segmenter_predictions: Sequence[Prediction],
        check_difficulty: bool = True,
    ) -> tuple[list[Score], list[str]]:
        """Predict each recording's ``scores``, of which only the span and difficulty are read.

        Parameters
        ----------
        phase_labels
            By recording name, the labels to attribute each score to.
        diagnostics
            With ``keep_going``, it collects the errors of single clips, which otherwise raise.
        segmenter_predictions
            The output of the same model's segmenter, if any. Every score of a recording that it
            flagged is flagged too.
        check_difficulty
            Whether a difficulty far outside the training range is an error. If not, it marks the
            score as unfamiliar.

        Returns
        -------
        The scores, and notes for the user.
        """
        scores, failures = [], Diagnostics()
        training_hashes = set(self.header.training_hashes)
        predictions_by_name = {item.recording: item for item in segmenter_predictions}
        # One clip at a time on one thread is fast, and makes a score independent of its batch.
        with limit_task_threads(1):
            for recording, clip in self._iterate_valid_clips(recordings, failures):
                with failures.catch_errors():
                    anomaly = self._find_difficulty_anomaly(clip.score.difficulty)
                    if anomaly and check_difficulty:
                        raise InputError(
                            f"{clip.score.title}: {anomaly}. Correct it, or train on such clips."
                        )
                    terms = self.pooler.compute_terms(clip)
                    labels = (phase_labels or {}).get(recording.name)
                    score = self._predict_clip(clip, terms, level, labels)
                    score = replace(score, in_training=recording.content_hash in training_hashes)
                    anomaly = anomaly or find_timing_anomaly(self.header, clip, recording.grid.rate)
                    prediction = predictions_by_name.get(recording.name)
                    flag = (
                        format_novelty_flag(anomaly or _find_gap_anomaly(clip, prediction))
                        or self._flag_features(clip, terms)
                        or (prediction.unfamiliar if prediction else None)
                    )
                    scores.append(_mark_unfamiliar(score, flag) if flag else score)
        (diagnostics or Diagnostics()).report_failures(failures.problems, has_results=True)
        return scores, self._list_notes(scores, level)

    def predict_uncalibrated(self, recordings: Iterable[Recording]) -> tuple[Floats, Floats]:
        """Return the head's mean and standard deviation for each score of ``recordings``."""
        clips = iterate_clips(recordings, self.header.rate, self.header.trims_zeros)
        results = [
            self._run_head(pool_terms(self.pooler.compute_terms(clip))[None], clip.score)
            for clip in clips
        ]
        _, means, stds = zip(*results, strict=True)
        return np.concatenate(means), np.concatenate(stds)

    def _list_notes(self, scores: Sequence[Score], level: float) -> list[str]:
        notes = []
        if flagged := [score for score in scores if score.unfamiliar]:
            notes.append(
                f"Marked as unfamiliar: {format_names((score.title for score in flagged), 4)}. "
                f"{flagged[0].title}: {flagged[0].unfamiliar}"
            )
        if not self.calibration:
            notes.append("The paper recipe does not calibrate, so the scores have no intervals.")
        elif self.calibration.compute_half_width(level) is None:
            notes.append(
                f"{len(self.calibration.nonconformity_scores)} training clips are too few for "
                f"intervals at level {level:g}, so those are empty. Lower --level, or score more "
                "clips."
            )
        return notes

    def _find_difficulty_anomaly(self, difficulty: float | None) -> str | None:
        if not self.header.target.difficulty or difficulty is None:
            return None
        if self.header.difficulty_range:
            low, high = self.header.difficulty_range
            qualifier = ""
        elif isinstance(self.head, RidgeDAE):
            # Without a stored range, the input scaling still has the mean and standard deviation.
            mean, std = self.head.centre[-1].item(), self.head.scale[-1].item()
            half_range = 2 * std if np.isfinite(std) else 0
            low, high, qualifier = max(0, mean - half_range), mean + half_range, "about "
        else:
            return None
        margin = max((high - low) / 2, high / 10)
        if max(low - margin, low / 2) <= difficulty <= high + margin:
            return None
        return (
            f"its difficulty is {difficulty:g}, but training had {qualifier}"
            f"{round(low, 3)} to {round(high, 3)}"
        )

    def _flag_features(self, clip: Clip, terms: list[PoolingTerm]) -> str | None:
        input_format, pooled = self.header.input_format, pool_terms(terms)
        columns = input_format.columns or range(clip.values.shape[1])
        channel_names = [f"channel {column!r}" for column in columns]
        flag = flag_novelty(self.clip_detector, clip.values, channel_names)
        if not self.clip_detector and self.header.uses_ridge_head:
            fallback = ActivityDetector(self.pooled_detector, input_format)
            flag = flag_novelty(fallback, pooled, channel_names)
        return flag or flag_novelty(self.pooled_detector, pooled, channel_names)

    def _iterate_valid_clips(
        self, recordings: Sequence[Recording], diagnostics: Diagnostics
    ) -> Iterator[tuple[Recording, Clip]]:
        for recording in recordings:
            if not recording.scores:
                continue
            with diagnostics.catch_errors():
                features = recording.features.resample(self.header.rate)
                for score in recording.scores:
                    with diagnostics.catch_errors():
                        yield recording, extract_clip(features, score, self.header.trims_zeros)

    def _run_head(self, features: Floats, score: Score) -> tuple[Floats, Floats, Floats]:
        """Return the outputs, score means and score deviations for variants of one clip."""
        target = self.header.target
        difficulty = get_difficulties([score]) if target.difficulty else np.ones(1)
        with torch.no_grad():
            inputs = torch.tensor(features), torch.full([len(features)], difficulty.item())
            means, stds = (output.double().numpy() for output in self.head(*inputs))
        if not np.isfinite(means + stds).all():
            raise InputError(
                f"{score.title} has values so large that the scorer overflows. "
                "Check that its units are those of the training files."
            )
        score_stds = abs(convert_to_scores(target, stds, difficulty))
        return means, convert_to_scores(target, means, difficulty), score_stds

    def _predict_clip(
        self, clip: Clip, terms: list[PoolingTerm], level: float, labels: PhaseLabels | None
    ) -> Score:
        target, calibration = self.header.target, self.calibration
        (marks,), (mean,), (std,) = self._run_head(pool_terms(terms)[None], clip.score)
        fields: dict[str, Any] = {}
        if target.mark_rule:
            fields["marks"] = tuple(map(_round_value, marks))
        if calibration:
            fields["spread"] = _round_value(std * calibration.std)
            fields["distribution"] = tuple(map(_round_value, mean + std * calibration.quantiles))
            if (half_width := calibration.compute_half_width(level)) is not None:
                fields["low"] = _round_value(mean - std * half_width)
                fields["high"] = _round_value(mean + std * half_width)
        if labels:
            fields["baseline"], fields["shares"] = self._attribute_score(clip, terms, labels)
        return Score(
            clip.score.recording,
            _round_value(mean),
            start=clip.score.start,
            end=clip.score.end,
            difficulty=clip.score.difficulty if target.difficulty else None,
            **fields,
        )

    def _attribute_score(
        self, clip: Clip, terms: list[PoolingTerm], labels: PhaseLabels
    ) -> tuple[float, tuple[Attribution, ...]]:
        """Return the mean training clip's score, and each label's sampled Shapley value."""
        label_names, runs = labels
        names = dict(enumerate(label_names)) | {IGNORE_INDEX: "(unlabelled)"}
        class_indices, baseline = runs.get_nearest_classes(clip.times), self.pooled_detector.mean
        masks = {index: class_indices == index for index in dict.fromkeys(class_indices.tolist())}
        contributions = np.array(
            [compute_contribution(terms, mask, baseline) for mask in masks.values()]
        )
        generator = np.random.default_rng(0)
        permutations = [generator.permutation(len(masks)) for _ in range(_PERMUTATION_COUNT // 2)]
        permutations += [permutation[::-1] for permutation in permutations]
        shapley_values = np.zeros(len(masks))
        for permutation in permutations:
            features = np.vstack([baseline, contributions[permutation]]).cumsum(0)
            scores = self._run_head(features, clip.score)[1]
            shapley_values[permutation] += np.diff(scores) / _PERMUTATION_COUNT
        return _round_value(scores[0]), tuple(
            Attribution(names[index], _round_value(mask.sum() / clip.rate), _round_value(value))
            for (index, mask), value in zip(masks.items(), shapley_values, strict=True)
        )

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        """Return the arrays of the model file, by their stored names."""
        arrays = {
            SCORER_HEAD_PREFIX + name: tensor.numpy()
            for name, tensor in self.head.state_dict().items()
        }
        if isinstance(self.pooler, PhasePooler):
            arrays |= _PHASE_POOLER.encode(self.pooler, SCORER_PHASES_PREFIX)
        arrays |= _POOLED_DETECTOR.encode(self.pooled_detector, SCORER_POOLED_PREFIX)
        if self.clip_detector:
            arrays |= _CLIP_DETECTOR.encode(self.clip_detector, SCORER_NOVELTY_PREFIX)
        if self.calibration:
            arrays[SCORER_NONCONFORMITY_NAME] = self.calibration.nonconformity_scores
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, header: ScorerHeader, tensors: Mapping[str, NDArray[Any]]) -> Scorer:
        """Build a scorer from a model file's ``tensors``.

        Raises ``KeyError``, ``ValueError`` or ``RuntimeError`` if they do not match ``header``.
        """
        channel_count, output_count = header.input_format.channels, header.target.output_count
        head: RidgeDAE | PublishedHead
        pooler: PhasePooler | WindowPooler = WindowPooler()
        with skip_weight_allocation():
            if header.uses_ridge_head:
                head = RidgeDAE(channel_count, output_count)
                pooler = _PHASE_POOLER.decode(tensors, SCORER_PHASES_PREFIX)
            else:
                head = PublishedHead(header.settings, channel_count, output_count, header.bin_count)
        state = {key: torch.tensor(tensors[SCORER_HEAD_PREFIX + key]) for key in head.state_dict()}
        head.load_state_dict(state, assign=True)
        calibration = clip_detector = None
        if sample_size := header.effective_sample_size:
            calibration = ScoreCalibration(tensors[SCORER_NONCONFORMITY_NAME], sample_size)
        if select_by_prefix(tensors, SCORER_NOVELTY_PREFIX):
            clip_detector = _CLIP_DETECTOR.decode(tensors, SCORER_NOVELTY_PREFIX)
        pooled_detector = _POOLED_DETECTOR.decode(tensors, SCORER_POOLED_PREFIX)
        return cls(header, pooler, pooled_detector, head.eval(), calibration, clip_detector)


def _find_gap_anomaly(clip: Clip, prediction: Prediction | None) -> str | None:
    """Describe an occurrence that overlaps or adjoins time without data.

    The segmenter works at its own rate, so the gaps of ``prediction`` can be wider than the clip's.
    """
    start, end = clip.score.start, clip.score.end
    if start is None or end is None:
        return None
    gaps = prediction.segmentation.unlabelled if prediction else ()
    if clip.touches_missing_time or any(
        max(gap.start - end, start - gap.end) <= _SPAN_TOLERANCE for gap in gaps
    ):
        return "it touches time without data, so it may be only a part of an occurrence"
    return None


def _mark_unfamiliar(score: Score, flag: str) -> Score:
    """Remove the uncertainty, whose calibration is invalid out of distribution."""
    return replace(score, low=None, high=None, spread=None, distribution=(), unfamiliar=flag)


def _round_value(value: Any) -> float:
    """Round to float32's seven significant digits."""
    return float(f"{value:.7g}")
