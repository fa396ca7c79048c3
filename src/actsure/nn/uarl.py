"""UARL (Chen et al., IJCAI 2022): a Gaussian over the features, classified by sampling.

The classifier is linear, so it is applied to the noise first, and the feature samples are never
materialised: a sample's logits are those of the mean plus one matrix product. The remaining work
runs in blocks of samples that fit the CPU cache, with a custom backward pass.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from actsure.nn.backbone import Backbone, Distribution, Network, Output, TrackLogits
from actsure.nn.layers import Pointwise
from actsure.nn.layout import RowLayout

# The noise repeats with this period in time. No loss term spans more than two time steps, so the
# expected loss is unchanged. It is prime, so that no power-of-two dilation is a multiple of it.
NOISE_PERIOD = 7

_CPU_BLOCK_SIZE = 2**18
_ACCELERATOR_BLOCK_SIZE = 2**25
_MAX_LENGTH_WITH_ALL_SAMPLES = 10_000
_MIN_SAMPLE_COUNT = 4


def get_block_size(device: torch.device) -> int:
    """Return how many values to process at once: on a CPU, about as many as fit its cache."""
    return _CPU_BLOCK_SIZE if device.type == "cpu" else _ACCELERATOR_BLOCK_SIZE


def iterate_sample_blocks(shape: Sequence[int], device: torch.device) -> Iterator[slice]:
    """Split the first axis of ``shape``, (sample, class, row), into blocks."""
    size = max(1, get_block_size(device) // math.prod(shape[1:]))
    return (slice(start, start + size) for start in range(0, shape[0], size))


class _PhaseOrder(NamedTuple):
    """The rows sorted by their time step modulo ``NOISE_PERIOD``, and padded to whole periods.

    ``rows`` has the row at each position, and ``positions`` the position of each row.
    """

    rows: Tensor
    positions: Tensor

    @classmethod
    def create(cls, row_count: int, batch_size: int, device: torch.device) -> _PhaseOrder:
        indices = torch.arange(row_count + -row_count % (NOISE_PERIOD * batch_size), device=device)
        rows = indices.view(-1, NOISE_PERIOD, batch_size).transpose(0, 1).flatten()
        positions = indices.view(NOISE_PERIOD, -1, batch_size).transpose(0, 1).flatten()
        return cls(rows, positions[:row_count])


class _ClassifySamples(torch.autograd.Function):
    """Classify ``mean + std * noise`` for one track (equations 5 to 7).

    ``mean_logits`` is (class, row), ``std`` is (row, width), and ``projected_noise``, the noise
    times the classifier's weight, is (period, sample, class, width). Returns the mean
    probabilities, (class, row), and the fields of ``TrackLogits``, empty without ``keep_samples``.
    """

    @staticmethod
    def forward(
        ctx: Any,
        mean_logits: Tensor,
        std: Tensor,
        projected_noise: Tensor,
        order: _PhaseOrder,
        keep_samples: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        shape = projected_noise.shape[1], *mean_logits.shape
        sample_count, class_count, row_count = shape
        std = functional.pad(std, (0, 0, 0, len(order.rows) - row_count))
        std = std.index_select(0, order.rows).view(NOISE_PERIOD, -1, std.shape[1])
        probability_sums = torch.zeros_like(mean_logits)
        stored_count = row_count if keep_samples else 0
        log_probabilities = mean_logits.new_empty(sample_count, class_count, stored_count)
        log_normaliser = mean_logits.new_empty(sample_count, 1, stored_count)
        for block in iterate_sample_blocks(shape, std.device):
            offsets = torch.bmm(projected_noise[:, block].flatten(1, 2), std.mT).transpose(0, 1)
            offsets = offsets.to(torch.float32, memory_format=torch.contiguous_format).flatten(1)
            logits = offsets.index_select(1, order.positions).view(-1, class_count, row_count)
            logits += mean_logits
            if keep_samples:
                normalised = torch.log_softmax(logits, 1, out=log_probabilities[block])
                torch.sub(logits[:, :1], normalised[:, :1], out=log_normaliser[block])
                probabilities = torch.exp(normalised, out=logits)
            else:
                probabilities = logits.softmax(1)
            probability_sums += probabilities.sum(0)
        ctx.save_for_backward(std, projected_noise, log_probabilities, *order)
        ctx.set_materialize_grads(False)
        return probability_sums.div_(sample_count), log_probabilities, log_normaliser

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any,
        grad_mean_probabilities: Tensor | None,
        grad_log_probabilities: Tensor | None,
        grad_log_normaliser: Tensor | None,
    ) -> tuple[Tensor | None, ...]:
        std, projected_noise, log_probabilities, rows, positions = ctx.saved_tensors
        sample_count, class_count, row_count = log_probabilities.shape
        rows = rows.clamp_max(row_count - 1)  # Any row serves for padding, where std is 0.
        grad_mean_logits = log_probabilities.new_zeros(class_count, row_count)
        grad_std, grad_noise = torch.zeros_like(std), torch.empty_like(projected_noise)
        if grad_mean_probabilities is None:
            grad_probabilities = torch.zeros_like(grad_mean_logits)
        else:
            grad_probabilities = grad_mean_probabilities.contiguous() / sample_count
        for block in iterate_sample_blocks(log_probabilities.shape, std.device):
            probabilities = log_probabilities[block].exp()
            if grad_log_probabilities is None:
                grad = probabilities * grad_probabilities
            else:
                grad = grad_log_probabilities[block].addcmul(probabilities, grad_probabilities)
            grad_sum = grad.sum(1, keepdim=True)
            if grad_log_normaliser is not None:
                grad_sum -= grad_log_normaliser[block]
            grad.addcmul_(probabilities, grad_sum, value=-1)
            grad_mean_logits += grad.sum(0)
            by_phase = grad.flatten(0, 1).index_select(1, rows).unflatten(1, (NOISE_PERIOD, -1))
            by_phase = by_phase.transpose(0, 1).to(std.dtype)
            grad_std.baddbmm_(by_phase.mT, projected_noise[:, block].flatten(1, 2))
            grad_noise[:, block] = torch.bmm(by_phase, std).unflatten(1, (-1, class_count))
        grad_std = grad_std.flatten(0, 1).index_select(0, positions)
        return grad_mean_logits, grad_std, grad_noise, None, None


class UARL(Network):
    """Model each time step's features as a Gaussian, and refine its samples' mean prediction.

    Parameters
    ----------
    backbone
        A built-in backbone, or any network wrapped in :class:`Backbone`.
    samples
        The sample count per time step; 0 classifies the mean. By default the backbone's count,
        which training reduces in proportion on sequences of over 10,000 time steps.
    seed
        In evaluation mode, the noise depends only on ``seed`` and on the time step's index.
    """

    def __init__(self, backbone: Backbone, samples: int | None = None, seed: int = 0) -> None:
        super().__init__()
        self.backbone = backbone
        self.supports_batches = backbone.supports_batches and type(self) is UARL
        self.samples = samples
        self.seed = seed
        self.mean_head = Pointwise(backbone.width, backbone.width)
        # On the meta device, nn.init.eye_ would import torch's compiler.
        self.mean_head.weight.detach().zero_().fill_diagonal_(1)
        nn.init.zeros_(self.mean_head.bias)
        # Random initialisation: from zeros, the variance would stay constant over time.
        self.log_variance_head = Pointwise(backbone.width, backbone.width)

    def get_sample_count(self, length: int) -> int:
        """Return the samples per time step for a sequence of ``length`` time steps."""
        if self.samples is not None:
            return self.samples
        default_count = self.backbone.spec.uarl_samples
        if not self.training:
            return default_count
        scaled_count = default_count * _MAX_LENGTH_WITH_ALL_SAMPLES // length
        return min(default_count, max(_MIN_SAMPLE_COUNT, scaled_count))

    def draw_noise(self, sample_count: int) -> Tensor:
        """Return noise of shape (period, width, sample). Time step ``t`` uses ``t % period``."""
        shape, device = (NOISE_PERIOD, self.backbone.width), self.mean_head.weight.device
        if not sample_count:
            return torch.zeros(*shape, 1, device=device)
        if self.training:
            return torch.randn(*shape, sample_count, device=device)
        generator = torch.Generator().manual_seed(self.seed)
        return torch.randn(*shape, sample_count, generator=generator).to(device)

    def _run_stages(self, x: Tensor, *layout: RowLayout) -> Output:
        features = self.backbone.extract_features(x, *layout)
        batch_size = layout[0].batch_size if layout else 1
        mean = self.mean_head(features)
        log_variance = functional.hardtanh(self.log_variance_head(features).float(), -10, 10)
        std = (0.5 * log_variance).exp().to(features.dtype)
        noise = self.draw_noise(self.get_sample_count(len(x) // batch_size))
        noise = noise.mT.contiguous()[:, :, None]
        order = _PhaseOrder.create(len(x), batch_size, x.device)
        classifier, class_counts = self.backbone.classifier, list(self.backbone.classes)
        keep_samples = torch.is_grad_enabled()
        track_probabilities, samples = [], []
        for mean_logits, weight in zip(
            classifier(mean).float().t().contiguous().split(class_counts),
            classifier.weight.split(class_counts),
            strict=True,
        ):
            probabilities, *fields = _ClassifySamples.apply(
                mean_logits, std, (noise * weight).to(std.dtype), order, keep_samples
            )
            track_probabilities.append(probabilities)
            if keep_samples:
                samples.append(TrackLogits(*fields))
        logits = torch.cat(track_probabilities).clamp_min(1e-30).log().t()
        output = self.backbone.refine(logits, features, *layout)  # Equation 13.
        output.distribution = Distribution(features.float(), mean.float(), log_variance, samples)
        return output
