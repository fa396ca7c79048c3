"""Temporal pooling: one fixed-length vector for a clip of any length.

Every entry is a weighted mean over time steps. The vector therefore decomposes exactly over any
partition of the clip, which is how a score is attributed to labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from actsure.scoring.clips import Clip, Floats

type PoolingTerm = tuple[Floats, Floats]
"""Weights (window, time) that sum to 1 over time, and the values (time, channel) to pool."""

WINDOW_COUNT = 10
_WINDOW_FRACTION = 16 / 103

_PHASE_COUNT = 8
_MAX_Z_SCORE = 5
_MAX_TEMPLATE_CLIPS = 300
_MAX_ALIGNMENT_STEPS = 64
_EM_ITERATIONS = 5
_EMISSION_SCALE = 4.0  # Log-likelihood per unit of mean squared standardised distance.
_TRANSITIONS = (
    np.eye(_PHASE_COUNT) + 0.3 * np.eye(_PHASE_COUNT, k=1) + 0.003 * np.eye(_PHASE_COUNT, k=2)
)
_INITIAL_WEIGHTS = 0.02 ** np.arange(_PHASE_COUNT)


@dataclass(frozen=True, eq=False)
class WindowPooler:
    """The papers' sampling: ten overlapping, evenly spaced windows."""

    def compute_terms(self, clip: Clip) -> list[PoolingTerm]:
        step_count = len(clip.values)
        # Ten time steps or fewer are taken to be window features from a video encoder.
        length = 1.0 if step_count <= WINDOW_COUNT else step_count * _WINDOW_FRACTION
        starts = np.linspace(0, step_count - length, WINDOW_COUNT)[:, None]
        cumulative = (np.arange(step_count + 1) - starts).clip(0, length)
        return [((np.diff(cumulative) / length).astype(np.float32), clip.values)]


@dataclass(frozen=True, eq=False)
class PhasePooler:
    """Pools levels, residuals, changes and durations over the clip and over each of its phases.

    Phases are the states of a left-to-right hidden Markov model that is fitted without labels.
    Absolute residuals from the templates capture errors in either direction, and absolute changes
    between time steps capture smoothness.

    Attributes
    ----------
    mean, std
        Shape (channel,): the standardisation.
    templates
        Shape (phase, channel): the mean standardised features of each phase.
    """

    mean: Floats
    std: Floats
    templates: Floats

    @classmethod
    def fit(cls, clips: Iterable[Clip], clip_count: int) -> PhasePooler:
        """Fit the standardisation to all ``clips``, and the templates to at most 300 of them."""
        stride = -(-clip_count // _MAX_TEMPLATE_CLIPS)
        means, variances, sequences = [], [], []
        for index, clip in enumerate(clips):
            means.append(clip.values.mean(0, np.float64))
            variances.append(clip.values.var(0, np.float64))
            if index % stride == 0:
                sequences.append(_downsample_steps(clip.values))
        mean = np.mean(means, 0)
        std = np.sqrt(np.mean(variances, 0) + np.var(means, 0))
        # A channel that is constant in training is ignored, even if it varies in new clips.
        std[std <= 1e-6 * np.abs(mean)] = np.inf
        scaling = mean.astype(np.float32), std.astype(np.float32)
        templates = _fit_templates([_standardise_values(values, *scaling) for values in sequences])
        return cls(*scaling, templates)

    def compute_terms(self, clip: Clip) -> list[PoolingTerm]:
        """Return the terms in the order of `get_block_sizes`."""
        levels, step_count = _standardise_values(clip.values, self.mean, self.std), len(clip.values)
        posteriors = _compute_phase_posteriors(levels, self.templates)
        residuals = np.abs(levels - posteriors.T @ self.templates)
        changes = np.abs(np.diff(levels, axis=0, prepend=levels[:1]))
        lengths = posteriors.sum(1, keepdims=True)
        uniform_weights = np.full((1, step_count), 1 / step_count, np.float32)
        terms = [
            (weights, values)
            for values in (levels, residuals, changes)
            for weights in (uniform_weights, posteriors / lengths)
        ]
        # Durations are repeated at every time step, so that each label gets its fraction of them.
        phase_lengths = lengths[:, 0] * (clip.step_count / step_count)
        ones = np.ones((step_count, 1), np.float32)
        for log_lengths in (np.log([clip.step_count]), np.log1p(phase_lengths)):
            terms.append((uniform_weights, ones * log_lengths.astype(np.float32)))
        return terms


def get_block_sizes(channel_count: int) -> dict[str, int]:
    """Return the pooled length of each term of `PhasePooler`, by its name in ``train --json``."""
    sizes = {
        name + suffix: window_count * channel_count
        for name in ("levels", "departures", "changes")
        for suffix, window_count in (("", 1), (" by phase", _PHASE_COUNT))
    }
    return sizes | {"time": 1, "time by phase": _PHASE_COUNT}


def pool_terms(terms: Iterable[PoolingTerm]) -> Floats:
    """Return the concatenated weighted means of ``terms``."""
    return np.concatenate([(weights @ values).ravel() for weights, values in terms])


def compute_contribution(
    terms: Iterable[PoolingTerm], step_mask: NDArray[np.bool_], baseline: Floats
) -> Floats:
    """Return how far the time steps in ``step_mask`` move the pooled vector from ``baseline``."""
    masked_terms = [(weights[:, step_mask], values[step_mask]) for weights, values in terms]
    fractions = [np.repeat(weights.sum(1), values.shape[1]) for weights, values in masked_terms]
    return pool_terms(masked_terms) - np.concatenate(fractions) * baseline


def _standardise_values(values: Floats, mean: Floats, std: Floats) -> Floats:
    return ((values - mean) / std).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def _get_bin_edges(step_count: int) -> NDArray[np.int64]:
    bin_count = min(step_count, _MAX_ALIGNMENT_STEPS)
    return np.arange(bin_count + 1) * step_count // bin_count


def _downsample_steps(values: Floats) -> Floats:
    """Average over at most 64 equal bins, so that alignment is independent of the rate."""
    if len(values) <= _MAX_ALIGNMENT_STEPS:
        return values
    return np.array([part.mean(0) for part in np.split(values, _get_bin_edges(len(values))[1:-1])])


def _align_uniformly(step_count: int) -> Floats:
    """Return posteriors (phase, time) for phases of equal duration."""
    positions = (np.arange(step_count) + 0.5) * _PHASE_COUNT / step_count - 0.5
    distances = np.abs(positions.clip(0, _PHASE_COUNT - 1) - np.arange(_PHASE_COUNT)[:, None])
    return (1 - distances).clip(1e-6).astype(np.float32)


def _compute_phase_posteriors(values: Floats, templates: Floats) -> Floats:
    """Run forward-backward on standardised ``values``. The result has shape (phase, time)."""
    bins = _downsample_steps(values)
    log_likelihoods = (2 * bins @ templates.T - (templates**2).sum(1)).astype(np.float64)
    log_likelihoods *= _EMISSION_SCALE / values.shape[1]
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True)) + 1e-30
    joint = _run_forward_pass(likelihoods, _INITIAL_WEIGHTS, _TRANSITIONS) * likelihoods
    joint *= _run_forward_pass(likelihoods[::-1], _INITIAL_WEIGHTS[::-1], _TRANSITIONS.T)[::-1]
    # A phase that the clip skips falls back on the uniform alignment.
    posteriors = joint.T / (joint.sum(1) + 1e-300) + 1e-3 * _align_uniformly(len(bins))
    posteriors = (posteriors / posteriors.sum(0)).astype(np.float32)
    return np.repeat(posteriors, np.diff(_get_bin_edges(len(values))), axis=1)


def _run_forward_pass(likelihoods: Floats, prior: Floats, transitions: Floats) -> Floats:
    """Return each step's phase probabilities, conditioned on the preceding steps."""
    priors = np.empty_like(likelihoods)
    for step, likelihood in enumerate(likelihoods):
        priors[step] = prior
        prior = (prior * likelihood) @ transitions
        prior /= prior.sum()
    return priors


def _fit_templates(sequences: Sequence[Floats]) -> Floats:
    """Return each phase's mean (phase, channel), by expectation maximisation."""

    def compute_means(posteriors: Sequence[Floats]) -> Floats:
        pairs = zip(posteriors, sequences, strict=True)
        return np.mean([p / p.sum(1, keepdims=True) @ values for p, values in pairs], 0)

    templates = compute_means([_align_uniformly(len(values)) for values in sequences])
    for _ in range(_EM_ITERATIONS):
        templates = compute_means([_compute_phase_posteriors(v, templates) for v in sequences])
    return templates
