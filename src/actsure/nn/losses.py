"""The segmentation loss on weighted, hard or soft targets: MS-TCN's terms and UARL's."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from actsure.core.architecture import BackboneSpec
from actsure.core.config import UARLWeights
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.nn.backbone import BatchOutput, Output, TrackLogits
from actsure.nn.batch import Batch
from actsure.nn.layout import interleave_sequences
from actsure.nn.uarl import get_block_size

MAX_SMOOTHING_DIFFERENCE = 4.0

TrackLoss = Callable[[TrackLogits, float, float], Tensor]
"""Returns cross-entropy times one factor plus smoothing times another, averaged over samples."""


class TrackTargets(NamedTuple):
    """One track's class probabilities, shape (class, row), and weights, shape (time, batch).

    Both are 0 where unlabelled.
    """

    probabilities: Tensor
    weights: Tensor


def split_targets(targets: Tensor, weights: Tensor | None, output: Output) -> list[TrackTargets]:
    """Split targets by track, and make them soft. Time steps of weight 0 become unlabelled."""
    logits, track_count = output.stages[-1], len(output.classes)
    is_soft = targets.is_floating_point()
    targets = targets.reshape(len(targets), -1)
    expected_shape = logits.shape if is_soft else (len(logits), track_count)
    if targets.shape != expected_shape:
        raise ValueError(
            f"targets has shape {tuple(targets.shape)}. Expected integer class indices of shape "
            f"{(len(logits), track_count)}, or probabilities of shape {tuple(logits.shape)}."
        )
    tracks = []
    for index, values in enumerate(targets.t().split(list(output.classes) if is_soft else 1)):
        track_weights = (values.any(0) if is_soft else values[0] >= 0).to(logits.dtype)
        if not is_soft:
            # Unlike a comparison, scattering rejects an index beyond the class count.
            zeros = logits.new_zeros(output.classes[index], len(logits))
            values = zeros.scatter_(0, values.clamp_min(0).long(), track_weights[None])
        if weights is not None:
            track_weights *= weights.reshape(len(logits), track_count)[:, index]
            values = values.masked_fill(track_weights == 0, 0)
        probabilities = values.to(logits.dtype).contiguous()
        tracks.append(TrackTargets(probabilities, track_weights.view(-1, output.batch_size)))
    return tracks


def normalise_weights(weights: Tensor, totals: Tensor | None = None) -> Tensor:
    """Turn (time, batch) into row weights that average over time, and then over the sequences.

    Each sequence's ``weights`` are divided by their sum, or by its entry of ``totals``.
    """
    totals = weights.sum(0) if totals is None else totals
    return (weights / (weights.shape[1] * totals).clamp_min(1e-30)).flatten()


def compute_pair_weights(weights: Tensor) -> Tensor:
    """Give each pair of adjacent time steps the smaller of their weights, and normalise."""
    return normalise_weights(torch.minimum(weights[1:], weights[:-1]))


def compute_cross_entropy(log_probabilities: Tensor, weighted_targets: Tensor) -> Tensor:
    """Average (sample, class, row) over samples, and sum with (class, row) as the weights."""
    return -(log_probabilities.mean(0) * weighted_targets).sum()


class _CrossEntropyAndSmoothing(torch.autograd.Function):
    """MS-TCN's two terms, with a custom backward: autograd would copy UARL's samples six times.

    The smoothing term is the truncated squared difference between adjacent time steps. Only the
    later time step receives a gradient, and the targets receive none.
    """

    @staticmethod
    def forward(
        ctx: Any, log_probabilities: Tensor, weighted_targets: Tensor, pair_weights: Tensor
    ) -> Tensor:
        values, limit = log_probabilities.flatten(0, 1), MAX_SMOOTHING_DIFFERENCE
        pair_count = pair_weights.shape[0]
        ctx.shift = shift = values.shape[1] - pair_count
        total = compute_cross_entropy(log_probabilities, weighted_targets)
        for block in values.split(max(1, get_block_size(values.device) // values.shape[1])):
            differences = (block[:, shift:] - block[:, :pair_count]).clamp_(-limit, limit)
            total += (differences.square_() @ pair_weights).sum()
        ctx.save_for_backward(log_probabilities, weighted_targets, pair_weights)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor) -> tuple[Tensor, None, None]:
        values, weighted_targets, pair_weights = ctx.saved_tensors
        shift, limit = ctx.shift, MAX_SMOOTHING_DIFFERENCE
        grad = values.new_empty(values.shape)
        grad[..., :shift] = 0
        differences = torch.sub(values[..., shift:], values[..., :-shift], out=grad[..., shift:])
        torch.ops.aten.hardtanh_backward.grad_input(grad, grad, -limit, limit, grad_input=grad)
        differences.mul_(2 * grad_total * pair_weights)
        grad.addcmul_(weighted_targets, grad_total, value=-1 / values.shape[0])
        return grad, None, None


class _UARLTerms(torch.autograd.Function):
    """The weighted sum of L_rec, L_s-unc and L_reg. Autograd would take three times as long.

    The first three inputs are those of a ``Distribution``, and ``weights`` is (time, batch).
    """

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        mean: Tensor,
        log_variance: Tensor,
        weights: Tensor,
        factors: UARLWeights,
    ) -> Tensor:
        shift, row_weights = weights.shape[1], normalise_weights(weights)
        offset, std = mean - features, (0.5 * log_variance).exp_()
        # E|sample - features| is the mean of a folded normal distribution. Its two coefficients
        # are also its derivatives with respect to the offset and to the standard deviation.
        ratio = torch.div(offset, std).mul_(math.sqrt(0.5))
        grad_offset = ratio.erf()
        # The limit avoids denormal results, which are slow.
        std_term = ratio.square_().clamp_max_(60).neg_().exp_().mul_(std)
        variance = std.square_()
        variance_change = variance[shift:] - variance[:-shift]
        change_norm = torch.linalg.vector_norm(variance_change, dim=1)
        pair_weights = factors.s_unc * compute_pair_weights(weights)
        rec_factor = factors.rec / mean.shape[1]
        terms = offset.mul_(grad_offset).add_(std_term, alpha=math.sqrt(2 / math.pi))
        divergence = torch.addcmul(variance, mean, mean).sub_(log_variance).sub_(1)
        terms.mul_(rec_factor).add_(divergence, alpha=factors.reg / 2)
        change_weights = torch.where(change_norm > 0, pair_weights / change_norm, 0)
        ctx.save_for_backward(
            mean, variance, variance_change, grad_offset, std_term, row_weights, change_weights
        )
        ctx.constants = shift, rec_factor, factors.reg
        return (row_weights @ terms).sum() + pair_weights @ change_norm

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor) -> tuple[Tensor | None, ...]:
        mean, variance, variance_change, grad_offset, std_term, *weights = ctx.saved_tensors
        shift, rec_factor, reg_factor = ctx.constants
        row_weights, change_weights = (grad_total * weight[:, None] for weight in weights)
        row_weights = row_weights.expand_as(mean).contiguous()
        grad_features = (grad_offset * row_weights).mul_(-rec_factor)
        grad_mean = grad_features.neg().addcmul_(mean, row_weights, value=reg_factor)
        grad_change, grad_variance = variance_change * change_weights, reg_factor / 2 * row_weights
        grad_variance[shift:] += grad_change
        grad_variance[:-shift] -= grad_change
        grad_log_variance = grad_variance.mul_(variance).sub_(row_weights, alpha=reg_factor / 2)
        grad_log_variance.addcmul_(std_term, row_weights, value=rec_factor / math.sqrt(2 * math.pi))
        return grad_features, grad_mean, grad_log_variance, None, None


class SegmentationLoss(nn.Module):
    """The loss of MS-TCN, MS-TCN++ and ASFormer: cross-entropy and smoothing, summed over stages.

    Each term is a weighted mean over time, and tracks are averaged. With UARL, its five terms
    replace the first stage's two.

    Parameters
    ----------
    smoothing
        The weight of the smoothing term.
    uarl
        The weights of UARL's terms. Without UARL, ``pre`` and ``s_pre`` apply to every stage.
    """

    uses_features = False

    def __init__(
        self, smoothing: float = BackboneSpec.smoothing, uarl: UARLWeights | None = None
    ) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.uarl = uarl or UARLWeights()
        self.sample_smoothing = smoothing if self.uarl.s_pre is None else self.uarl.s_pre

    @classmethod
    def from_labels(
        cls,
        labels: Iterable[Sequence[RunLengthLabels]],
        class_counts: Sequence[int],
        smoothing: float,
        uarl: UARLWeights | None,
    ) -> Self:
        """Create the loss for a training set. A subclass may derive weights from ``labels``."""
        return cls(smoothing, uarl)

    def forward(
        self,
        output: Output,
        targets: Tensor,
        features: Tensor | None = None,
        boundaries: Tensor | None = None,
        *,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of one sequence.

        Parameters
        ----------
        output
            The network's output.
        targets
            Class indices, shape (time,) or (time, track), with -1 where unlabelled. Or
            floating-point class probabilities, shape (time, class), all zeros where unlabelled.
        features, boundaries
            The network's input and the boundary targets. Only ``ASRFLoss`` uses them.
        weights
            Non-negative, shape (time,) or (time, track). 0 is the same as unlabelled.
        """
        return self.sum_stage_losses(output, split_targets(targets, weights, output), features)

    def compute_batch_loss(self, outputs: Sequence[Output], batch: Batch) -> Tensor:
        """Average the losses of the sequences. ``outputs`` is from ``network.forward_batch``."""
        if isinstance(outputs, BatchOutput):
            return self._compute_interleaved_loss(outputs.rows, batch)
        losses = [
            self(output, item.targets, item.features, item.boundaries, weights=item.weights)
            for output, item in zip(outputs, batch.unbind(), strict=True)
        ]
        return torch.stack(losses).mean()

    def _compute_interleaved_loss(self, output: Output, batch: Batch) -> Tensor:
        def interleave(values: Tensor | None, fill_value: int = 0) -> Tensor | None:
            if values is None:
                return None
            return interleave_sequences(values, batch.padding_mask, fill_value)

        return self(
            output,
            interleave(batch.targets, 0 if batch.targets.is_floating_point() else IGNORE_INDEX),
            interleave(batch.features if self.uses_features else None),
            interleave(batch.boundaries if output.boundaries else None),
            weights=interleave(batch.weights),
        )

    def sum_stage_losses(
        self, output: Output, tracks: Sequence[TrackTargets], features: Tensor | None
    ) -> Tensor:
        """Add up the classification terms of all stages, and UARL's terms."""
        stages, distribution, terms = output.stages, output.distribution, []
        # Each group has its tracks' logits, its stage count, and the factors of the two terms.
        groups: list[tuple[list[TrackLogits], int, float, float]] = []
        if distribution and distribution.samples:
            groups.append((distribution.samples, 1, self.uarl.pre, self.sample_smoothing))
            stages = stages[1:]
            weights = reduce(torch.maximum, (targets.weights for targets in tracks))
            fields = distribution.features, distribution.mean, distribution.log_variance
            terms.append(_UARLTerms.apply(*fields, weights, self.uarl))
        if stages:
            # The stages take the place of the samples, so that one call serves all of them.
            stacked = torch.stack([logits.t() for logits in stages])
            by_track = list(map(TrackLogits.from_logits, stacked.split(list(output.classes), 1)))
            factors: tuple[float, float] = self.uarl.pre, self.sample_smoothing
            if distribution:
                factors = 1, self.smoothing
            groups.append((by_track, len(stages), *factors))
        for track_index, targets in enumerate(tracks):
            track_loss = self.create_track_loss(track_index, targets, features)
            for by_track, stage_count, entropy_factor, smoothing_factor in groups:
                scale = stage_count / len(tracks)
                logits = by_track[track_index]
                terms.append(track_loss(logits, scale * entropy_factor, scale * smoothing_factor))
        return reduce(torch.add, terms)

    def create_track_loss(
        self, track_index: int, targets: TrackTargets, features: Tensor | None
    ) -> TrackLoss:
        """Precompute what all stages share, and return the function of one track's logits."""
        weighted_targets = targets.probabilities * normalise_weights(targets.weights)
        pair_weights = compute_pair_weights(targets.weights)

        def compute_loss(logits: TrackLogits, entropy_factor: float, smoothing: float) -> Tensor:
            values = logits.log_probabilities
            pair_factor = smoothing / values.shape[:2].numel()
            return _CrossEntropyAndSmoothing.apply(
                values, entropy_factor * weighted_targets, pair_factor * pair_weights
            )

        return compute_loss
