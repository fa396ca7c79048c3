"""ASRF (Ishikawa et al., WACV 2021): MS-TCN with a boundary branch, and its loss."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actsure.core.architecture import BACKBONES, DEFAULT_DROPOUT, Dilations
from actsure.core.config import UARLWeights
from actsure.core.defaults import DEFAULT_WIDTH
from actsure.core.run_length import RunLengthLabels
from actsure.nn.backbone import Classes, Output, TrackLogits
from actsure.nn.layers import Pointwise
from actsure.nn.layout import RowLayout
from actsure.nn.losses import (
    MAX_SMOOTHING_DIFFERENCE,
    SegmentationLoss,
    TrackLoss,
    TrackTargets,
    compute_cross_entropy,
    normalise_weights,
    split_targets,
)
from actsure.nn.mstcn import MSTCN, RefinementStage
from actsure.nn.uarl import get_block_size

_BOUNDARY_LOSS_WEIGHT = 0.1


class ASRF(MSTCN):
    """MS-TCN with a second branch that predicts segment boundaries.

    Parameters
    ----------
    channels, classes, width, stages, layers, dilations, dropout
        As for :class:`MSTCN`.
    boundary_stages
        The stage count of the boundary branch. By default, that of the class branch.
    """

    spec = BACKBONES["asrf"]
    supports_batches = True

    def __init__(
        self,
        channels: int,
        classes: Classes,
        *,
        width: int = DEFAULT_WIDTH,
        stages: int | None = None,
        layers: int | None = None,
        dilations: Dilations | None = None,
        dropout: float = DEFAULT_DROPOUT,
        boundary_stages: int | None = None,
    ) -> None:
        super().__init__(
            channels,
            classes,
            width=width,
            stages=stages,
            layers=layers,
            dilations=dilations,
            dropout=dropout,
        )
        track_count, stage_count = len(self.classes), len(self.dilations)
        self.boundary_head = Pointwise(self.width, track_count)
        self.boundary_refiners = nn.ModuleList(
            RefinementStage(
                track_count, self.width, self.dilations[min(index, stage_count - 1)], self.dropout
            )
            for index in range(1, boundary_stages or stage_count)
        )

    def refine(self, logits: Tensor, features: Tensor, *layout: RowLayout) -> Output:
        output = super().refine(logits, features, *layout)
        output.boundaries.append(self.boundary_head(features).float())
        for stage in self.boundary_refiners:
            probabilities = output.boundaries[-1].sigmoid().to(features.dtype)
            output.boundaries.append(stage(probabilities, *layout).float())
        return output


def relabel_between_boundaries(logits: Tensor, boundary_logits: Tensor) -> Tensor:
    """Split one track at its boundary peaks, and give each segment its majority class.

    Ties go to the larger sum of logits, then to the lower class index. Two bugs of the authors'
    code are not reproduced: it reuses the previous label if no tied sum is positive, and it skips
    the sigmoid if all boundary logits lie between 0 and 1.

    Parameters
    ----------
    logits, boundary_logits
        Shapes (time, class) and (time,).

    Returns
    -------
    Class indices, shape (time,).
    """
    class_count, probabilities = logits.shape[1], boundary_logits.sigmoid()
    inner = probabilities[1:-1]
    is_peak = torch.zeros_like(probabilities, dtype=torch.long)
    is_peak[1:-1] = (inner >= 0.5) & (inner > probabilities[:-2]) & (inner > probabilities[2:])
    segment_indices = is_peak.cumsum(0)
    sums = logits.new_zeros(int(segment_indices[-1]) + 1, class_count)
    sums.index_add_(0, segment_indices, logits)
    flat_indices = segment_indices * class_count + logits.argmax(1)
    counts = torch.bincount(flat_indices, minlength=sums.numel()).view_as(sums)
    sums.masked_fill_(counts < counts.amax(1, keepdim=True), -torch.inf)
    return sums.argmax(1)[segment_indices]


def compute_boundary_targets(targets: TrackTargets) -> Tensor:
    """Return each row's probability mass that changes class, and 1 at the first time step."""
    probabilities, shift = targets.probabilities, targets.weights.shape[1]
    unchanged = torch.minimum(probabilities[:, shift:], probabilities[:, :-shift]).sum(0)
    return 1 - functional.pad(unchanged, (shift, 0))


class _SimilaritySmoothing:
    """GS-TMSE for one track. As in the authors' code, labelled time steps count as adjacent."""

    def __init__(self, weights: Tensor, features: Tensor) -> None:
        (length, batch_size), is_labelled = weights.shape, weights > 0
        rows = torch.arange(length * batch_size, device=weights.device).view_as(weights)
        last_labelled = rows.masked_fill(~is_labelled, -1).cummax(0).values
        previous_rows = functional.pad(last_labelled[:-1], (0, 0, 1, 0), value=-1)
        is_later = is_labelled & (previous_rows >= 0)
        is_earlier = is_labelled & (rows < last_labelled[-1])
        self._previous_rows = torch.where(is_later, previous_rows, rows).flatten()
        # Shape (batch, 2, time).
        self._pair_masks = torch.stack([is_later.t(), is_earlier.t()], 1).to(weights.dtype)
        self._unlabelled_bias = -1e30 * (~is_labelled).to(weights.dtype)
        previous_weights = weights.flatten()[self._previous_rows].view_as(weights)
        pair_weights = normalise_weights(torch.minimum(weights, previous_weights) * is_later)
        self._weights = pair_weights * self._compute_similarity(features)

    def _compute_similarity(self, features: Tensor) -> Tensor:
        """Return ``exp(-distance / 2)`` to the previous labelled row, in cache-sized blocks."""
        # Gather along the axis that leaves the input's memory order as it is.
        row_axis = int(features.stride(0) < features.stride(1))
        values = features.t() if row_axis else features
        block_size = max(1, get_block_size(values.device) // len(features))
        squares = values.new_zeros(len(features), dtype=torch.float32)
        for block in values.split(block_size, 1 - row_axis):
            differences = block - block.index_select(row_axis, self._previous_rows)
            squares += differences.float().square().sum(1 - row_axis)
        return (-0.5 * squares.clamp_min(1e-30).sqrt()).exp()

    def __call__(self, logits: Tensor) -> Tensor:
        """Take (sample, class, row). As in the authors' code, the log-softmax runs over time."""
        values, limit = logits.flatten(0, 1), MAX_SMOOTHING_DIFFERENCE
        by_time = values.unflatten(1, self._unlabelled_bias.shape)
        shifted = by_time + self._unlabelled_bias
        exponentials = shifted.sub_(shifted.detach().amax(1, keepdim=True)).exp_()
        sums = torch.einsum("ktb,bpt->pkb", exponentials, self._pair_masks)
        later_normaliser, earlier_normaliser = sums.clamp_min(1e-30).log()[:, :, None]
        earlier = values.gather(1, self._previous_rows.expand_as(values)).view_as(by_time)
        differences = (by_time - earlier).sub_(later_normaliser - earlier_normaliser)
        squares = functional.hardtanh(differences, -limit, limit).square()
        return (squares.flatten(1) @ self._weights).mean()


class ASRFLoss(SegmentationLoss):
    """ASRF's class loss plus 0.1 times its boundary loss, each averaged over stages.

    Call it as :class:`SegmentationLoss`, with the network's input as ``features``.
    ``boundaries``, shape (time, track), replaces the boundaries derived from the targets.

    Parameters
    ----------
    frames
        For each track, the training frame count of each class. A class is weighted by the median
        count divided by its count, or by 0 if it never occurs.
    boundaries
        For each track, the training segment count. A boundary is weighted by frames per segment.
    smoothing, uarl
        As for :class:`SegmentationLoss`.
    """

    uses_features = True
    class_weight: Tensor
    boundary_weight: Tensor

    def __init__(
        self,
        frames: Sequence[Sequence[float]],
        boundaries: Sequence[float],
        smoothing: float = ASRF.spec.smoothing,
        uarl: UARLWeights | None = None,
    ) -> None:
        super().__init__(smoothing, uarl)
        by_track = [torch.tensor(counts, dtype=torch.float32) for counts in frames]
        class_weights = [
            torch.where(counts > 0, counts[counts > 0].median() / counts, 0.0)
            for counts in by_track
        ]
        totals = torch.stack([counts.sum() for counts in by_track])
        self.classes = [len(counts) for counts in by_track]
        self.register_buffer("class_weight", torch.cat(class_weights))
        self.register_buffer("boundary_weight", totals / torch.tensor(boundaries).clamp_min(1))

    @classmethod
    def from_labels(
        cls,
        labels: Iterable[Sequence[RunLengthLabels]],
        class_counts: Sequence[int],
        smoothing: float,
        uarl: UARLWeights | None,
    ) -> Self:
        """Count the frames and segments in ``labels``, which has each recording's tracks."""
        frames, boundaries = [], []
        for class_count, *recordings in zip(class_counts, *labels, strict=True):
            totals = [recording.compute_totals(class_count) for recording in recordings]
            frame_counts, segment_counts = np.sum(totals, axis=0)
            frames.append(frame_counts.tolist())
            boundaries.append(float(segment_counts.sum()))
        return cls(frames, boundaries, smoothing, uarl)

    def forward(
        self,
        output: Output,
        targets: Tensor,
        features: Tensor | None = None,
        boundaries: Tensor | None = None,
        *,
        weights: Tensor | None = None,
    ) -> Tensor:
        tracks = split_targets(targets, weights, output)
        if boundaries is None:
            boundaries = torch.stack([compute_boundary_targets(track) for track in tracks], 1)
        weights = torch.stack([track.weights for track in tracks], 2)
        class_loss = self.sum_stage_losses(output, tracks, features) / len(output.stages)
        boundary_losses = self.compute_boundary_losses(output, boundaries, weights)
        return class_loss + _BOUNDARY_LOSS_WEIGHT * boundary_losses.mean()

    def compute_boundary_losses(self, output: Output, targets: Tensor, weights: Tensor) -> Tensor:
        """Return each stage's binary cross-entropy. ``weights`` is (time, batch, track)."""
        logits = torch.stack(output.boundaries)
        targets = targets.reshape(logits.shape[1:]).expand_as(logits)
        losses = functional.binary_cross_entropy_with_logits(
            logits, targets, pos_weight=self.boundary_weight, reduction="none"
        )
        totals = (losses.view(-1, *weights.shape) * weights).sum((1, 3))
        return (totals / weights.sum((0, 2)).clamp_min(1e-30)).mean(1)

    def create_track_loss(
        self, track_index: int, targets: TrackTargets, features: Tensor | None
    ) -> TrackLoss:
        if features is None:
            raise TypeError("ASRFLoss needs the network's input: loss(output, targets, features).")
        class_weight, weights = self.class_weight.split(self.classes)[track_index], targets.weights
        weighted_targets = targets.probabilities * class_weight[:, None]
        totals = (weighted_targets.sum(0).view_as(weights) * weights).sum(0)
        weighted_targets *= normalise_weights(weights, totals)
        compute_smoothing = _SimilaritySmoothing(weights, features)

        def compute_loss(logits: TrackLogits, entropy_factor: float, smoothing: float) -> Tensor:
            cross_entropy = compute_cross_entropy(logits.log_probabilities, weighted_targets)
            return entropy_factor * cross_entropy + smoothing * compute_smoothing(logits.logits)

        return compute_loss
