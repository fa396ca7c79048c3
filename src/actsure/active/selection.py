"""Which candidate spans to label next: a fixed fraction at random, the others by greedy coverage.

The seed orders all candidates at random. Random spans are taken in that order, and the model does
not select from the leading `_RESERVED_FRACTION` of it. The random spans are therefore a uniform
sample of all time, and not just of the easy time that the model has left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from actsure.active.classifier import TrackClassifier, predict_steps
from actsure.active.feature_index import FeatureIndex
from actsure.active.interface import SuggestedSpan
from actsure.estimators.kernel import Matrix, compute_squared_distances

RANDOM_SPAN_PERIOD = 3
"""One span in this many is sampled at random."""

POOL_SIZE = 1200
_RESERVED_FRACTION = 1 / RANDOM_SPAN_PERIOD
_SAMPLE_POSITIONS = np.array([1, 3, 5]) / 6
_MAX_COMPARED_SPANS = 2000
# Of the squared distances between candidates. Diverse spans cover wider neighbourhoods.
_BANDWIDTH_QUANTILE, _DIVERSE_BANDWIDTH_QUANTILE = 0.02, 0.1
_RARITY_EXPONENT = 0.5


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """A subset of the candidates, which bounds the time of a selection.

    Attributes
    ----------
    informativeness
        Shape (span,): the value of labelling a span, or one like it.
    similarities
        Shape (span, span), from 0 to 1.
    """

    span_indices: NDArray[np.int64]
    informativeness: Matrix
    similarities: Matrix
    bandwidth: float


class SpanSelector:
    """Selects candidates of a `FeatureIndex`. It has no state that a selection changes."""

    def __init__(self, index: FeatureIndex, seed: int) -> None:
        self._index, self._seed = index, seed
        self._random_order = np.random.default_rng(seed).permutation(len(index.span_times))
        self._is_reserved = np.argsort(self._random_order) < _RESERVED_FRACTION * len(
            self._random_order
        )

    def build_pool(
        self,
        classifiers: Sequence[TrackClassifier],
        excluded_mask: NDArray[np.bool_],
        previous: CandidatePool | None = None,
    ) -> CandidatePool:
        """Score the best of ``previous`` and other candidates at random, so all are searched."""
        rng = np.random.default_rng([self._seed, int(excluded_mask.sum())])
        priorities = rng.random(len(excluded_mask))
        if previous and classifiers:
            best = np.argsort(-previous.informativeness)[: POOL_SIZE // 4]
            priorities[previous.span_indices[best]] = 1
        available = np.flatnonzero(~excluded_mask & ~self._is_reserved)
        indices = np.sort(available[np.argsort(-priorities[available])[:POOL_SIZE]])
        embeddings = self._index.embeddings[indices]
        distances = compute_squared_distances(embeddings, embeddings)
        positive = distances[::8][distances[::8] > 1e-4]
        quantile = _BANDWIDTH_QUANTILE if classifiers else _DIVERSE_BANDWIDTH_QUANTILE
        bandwidth = float(np.quantile(positive, quantile)) if len(positive) else 1.0
        informativeness = self._compute_informativeness(classifiers, indices)
        return CandidatePool(indices, informativeness, np.exp(distances / -bandwidth), bandwidth)

    def select_spans(
        self, pool: CandidatePool, excluded_mask: NDArray[np.bool_], count: int
    ) -> list[tuple[int, bool]]:
        """Return at most ``count`` span indices, each with whether it was sampled at random."""
        excluded_mask, selections = excluded_mask.copy(), list[tuple[int, bool]]()
        excluded = np.flatnonzero(excluded_mask)
        compared = self._index.embeddings[excluded[:: 1 + len(excluded) // _MAX_COMPARED_SPANS]]
        distances = compute_squared_distances(self._index.embeddings[pool.span_indices], compared)
        coverage = np.exp(distances.min(1, initial=np.inf) / -pool.bandwidth)
        random_indices = (index for index in self._random_order if not excluded_mask[index])
        for position in range(len(excluded), min(len(excluded) + count, len(excluded_mask))):
            is_available = ~excluded_mask[pool.span_indices]
            is_random = (position + 1) % RANDOM_SPAN_PERIOD == 0 or not is_available.any()
            if is_random:
                span_index = next(random_indices)
            else:
                gains = (pool.similarities - coverage).clip(0) @ pool.informativeness
                best = np.where(is_available, gains, -1).argmax()
                span_index = pool.span_indices[best]
                coverage = np.maximum(coverage, pool.similarities[best])
            excluded_mask[span_index] = True
            selections.append((int(span_index), is_random))
        return selections

    def describe_selections(
        self, selections: Sequence[tuple[int, bool]], excluded_mask: NDArray[np.bool_]
    ) -> list[SuggestedSpan]:
        """Return the spans. A probability is that of being among these random spans."""
        random_count = sum(is_random for _, is_random in selections)
        probability = random_count / max(1, int((~excluded_mask).sum()))
        return [
            replace(
                self._index.get_span(span_index),
                selection_method="random" if is_random else "model",
                inclusion_probability=probability if is_random else None,
            )
            for span_index, is_random in selections
        ]

    def _compute_informativeness(
        self, classifiers: Sequence[TrackClassifier], span_indices: NDArray[np.int64]
    ) -> Matrix:
        """Return each span's Gini impurity, in which rarely labelled classes weigh more."""
        if not (classifiers and len(span_indices)):
            return np.ones(len(span_indices), np.float32)
        starts, ends = self._index.span_steps[span_indices].T[..., None]
        steps = (starts + (ends - starts) * _SAMPLE_POSITIONS).astype(np.int64).ravel()
        impurities = np.zeros(len(steps), np.float32)
        predictions = predict_steps(self._index, classifiers, steps)
        for classifier, probabilities in zip(classifiers, predictions, strict=True):
            weights = (classifier.class_fractions + np.float32(0.01)) ** -_RARITY_EXPONENT
            weights /= weights @ classifier.class_fractions
            impurities += probabilities * (1 - probabilities) @ weights
        return impurities.reshape(len(span_indices), -1).mean(1) ** 2
