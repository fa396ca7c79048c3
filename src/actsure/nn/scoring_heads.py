"""The scoring heads and their losses.

DAE (Zhang et al., arXiv 2111.11029) predicts a normal distribution of the score. USDL and MUSDL
(Tang et al., CVPR 2020) predict a distribution over bins. The LSTM head is that of Parmar and
Morris (CVPR Workshops 2017).
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from actsure.core.config import Loss
from actsure.core.options import check_choice
from actsure.core.score import MarkRule

_MAX_LOG_VARIANCE = 30.0  # Its exponential is finite in float32.


class Gaussian(NamedTuple):
    """A normal distribution. ``mean`` and ``log_variance`` have shape (clip, output)."""

    mean: Tensor
    log_variance: Tensor

    @property
    def deviation(self) -> Tensor:
        """The standard deviation."""
        return (self.log_variance / 2).exp()

    def sample(self, *shape: int) -> Tensor:
        """Draw reparameterised, differentiable samples of shape (*shape, clip, output)."""
        noise = torch.randn(*shape, *self.mean.shape, device=self.mean.device)
        return self.mean + self.deviation * noise

    def times(self, difficulty: Tensor) -> Gaussian:
        """Scale the distribution by ``difficulty``, shape (clip,), as the released DAE-MT does."""
        factor = difficulty[:, None]
        return Gaussian(self.mean * factor, self.log_variance + 2 * factor.log())


class DAE(nn.Module):
    """Maps (clip, channel) to a ``Gaussian``. Layer names match the authors' checkpoints.

    Parameters
    ----------
    channels
        The input channel count.
    widths
        The sizes of the two hidden layers.

    Examples
    --------
    >>> DAE(1024)(torch.zeros(8, 1024)).sample(100).shape
    torch.Size([100, 8, 1])
    """

    def __init__(self, channels: int, widths: Sequence[int] = (256, 128)) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, widths[0])
        self.fch = nn.Linear(widths[0], widths[1])
        self.fc2_mean = nn.Linear(widths[1], 1)
        self.fc2_logvar = nn.Linear(widths[1], 1)

    def forward(self, features: Tensor) -> Gaussian:
        hidden = self.fch(self.fc1(features).relu()).relu()
        log_variance = self.fc2_logvar(hidden).clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)
        return Gaussian(self.fc2_mean(hidden), log_variance)


class DAEMT(nn.Module):
    """DAE-MT as in the paper: one DAE for each judge or rating item. See ``combine_marks``."""

    def __init__(self, channels: int, marks: int = 7) -> None:
        super().__init__()
        self.heads = nn.ModuleList(DAE(channels) for _ in range(marks))

    def forward(self, features: Tensor) -> Gaussian:
        means, log_variances = zip(*(head(features) for head in self.heads), strict=True)
        return Gaussian(torch.cat(means, 1), torch.cat(log_variances, 1))


def combine_marks(marks: Tensor, trim: int = 0) -> Tensor:
    """Sum the last axis without its ``trim`` lowest and highest marks (2 for seven judges)."""
    return marks.sort().values[..., MarkRule(trim).get_summed_slice(marks.shape[-1])].sum(-1)


class DAELoss(nn.Module):
    """DAE's loss on targets of shape (clip, output), summed over outputs and averaged over clips.

    Parameters
    ----------
    kind
        ``gaussian`` is the negative log-likelihood. ``sampled`` is the squared error of a sample,
        as first released, and ``combined`` adds that of the mean; both drive the variance to
        zero. ``weighted`` is the later paper's, whose standard deviation is 1.22 times too large.
    """

    def __init__(self, kind: Loss = "gaussian") -> None:
        super().__init__()
        check_choice("The loss", kind, get_args(Loss))
        self.kind = kind

    def forward(self, predicted: Gaussian, targets: Tensor) -> Tensor:
        targets = targets.reshape(predicted.mean.shape)
        squared_errors = (predicted.mean - targets) ** 2
        if self.kind in ("sampled", "combined"):
            terms = (predicted.sample() - targets) ** 2
            if self.kind == "combined":
                terms = terms + squared_errors
        else:
            weight, log_variance = 0.6 if self.kind == "weighted" else 0.5, predicted.log_variance
            terms = weight * squared_errors * (-log_variance).exp() + (1 - weight) * log_variance
        return terms.sum(1).mean()


class USDL(nn.Module):
    """Maps (clip, channel) to log-probabilities of shape (clip, 1, bin)."""

    def __init__(self, channels: int, bins: int = 101) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(channels, 256),
            nn.ReLU(),
            nn.Linear(256, 128),
            nn.ReLU(),
            nn.Linear(128, bins),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features).log_softmax(-1)[:, None]


class MUSDL(nn.Module):
    """One USDL for each judge or rating item. The output has shape (clip, mark, bin)."""

    def __init__(self, channels: int, marks: int = 7, bins: int = 21) -> None:
        super().__init__()
        self.heads = nn.ModuleList(USDL(channels, bins) for _ in range(marks))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([head(features) for head in self.heads], 1)


class USDLLoss(nn.Module):
    """The KL divergence from a discretised Gaussian centred on each target.

    As in the authors' code, it is averaged over bins and clips, and summed over marks.

    Parameters
    ----------
    low, high
        The scores of the first and the last bin.
    width
        The Gaussian's standard deviation, in bins.
    """

    def __init__(self, low: float, high: float, width: float = 5.0) -> None:
        super().__init__()
        self.low, self.high, self.width = low, high, width

    def forward(self, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        clip_count, mark_count, bin_count = log_probabilities.shape
        targets = targets.reshape(clip_count, mark_count, 1)
        positions = (bin_count - 1) * (targets - self.low) / (self.high - self.low)
        z_scores = (torch.arange(bin_count, device=positions.device) - positions) / self.width
        log_targets = (-0.5 * z_scores**2).log_softmax(-1)
        divergence = functional.kl_div(
            log_probabilities, log_targets, reduction="sum", log_target=True
        )
        return divergence / (clip_count * bin_count)


class ScoreLSTM(nn.Module):
    """Maps (clip, step, channel) to the cumulative score, (clip, step). The last is the score."""

    def __init__(self, channels: int, width: int = 256, dropout: float = 0.5) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(channels, width, batch_first=True)
        self.output = nn.Linear(width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.lstm(self.dropout(features))[0])[..., 0]


class IncrementalLoss(nn.Module):
    """Squared error against i/n of the score at step i of n; with ``final``, at the last only."""

    def __init__(self, *, final: bool = False) -> None:
        super().__init__()
        self.final = final

    def forward(self, cumulative_scores: Tensor, targets: Tensor) -> Tensor:
        step_count = cumulative_scores.shape[1]
        fractions = torch.arange(1, step_count + 1, device=cumulative_scores.device) / step_count
        squared_errors = (cumulative_scores - targets.reshape(-1, 1) * fractions) ** 2
        return (squared_errors[:, -1] if self.final else squared_errors).mean()
