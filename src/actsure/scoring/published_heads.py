"""The published heads. Their input is the mean of ten windows, or the sequence for the LSTM.

The paper recipe trains them on raw features and scores. The default recipe standardises both.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actsure.core.config import ScoreSettings
from actsure.nn.scoring_heads import DAEMT, MUSDL, DAELoss, IncrementalLoss, ScoreLSTM, USDLLoss
from actsure.scoring.clips import Floats
from actsure.scoring.pooling import WINDOW_COUNT

_MAX_DISCRETE_BIN_COUNT = 32
_DEFAULT_BIN_COUNT = 101
_FINAL_LABEL_FRACTION = 400 / 3900  # Of the LSTM's training steps, as published.
_WARMUP_STEPS = 20


class PublishedHead(nn.Module):
    """Maps pooled windows to each output's mean and standard deviation, in the targets' units.

    Attributes
    ----------
    centre, scale
        The standardisation of the features.
    offset, unit
        The standardisation of the targets.
    """

    centre: Tensor
    scale: Tensor
    offset: Tensor
    unit: Tensor

    def __init__(
        self, settings: ScoreSettings, channel_count: int, output_count: int, bin_count: int
    ) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("centre", torch.zeros(channel_count))
        self.register_buffer("offset", torch.zeros(1))
        self.register_buffer("scale", torch.ones(channel_count))
        self.register_buffer("unit", torch.ones(1))
        self.network: nn.Module
        if settings.is_dae:
            self.network = DAEMT(channel_count, output_count)
        elif bin_count:
            self.network = MUSDL(channel_count, output_count, bin_count)
        elif settings.method == "lstm":
            self.network = ScoreLSTM(channel_count)
        else:
            self.network = nn.Linear(channel_count, 1)

    def prepare_inputs(self, features: Tensor) -> Tensor:
        """Convert ``features`` (clip, window * channel) to the input of ``network``."""
        windows = (features.unflatten(1, (WINDOW_COUNT, -1)) - self.centre) / self.scale
        if self.settings.method == "lstm":
            return windows
        mean = windows.mean(1)
        return functional.normalize(mean) if self.settings.method == "svr" else mean

    def forward(self, features: Tensor, _difficulties: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(self.prepare_inputs(features))
        if self.settings.is_dae:
            mean, std = output.mean, output.deviation
        elif isinstance(self.network, MUSDL):
            probabilities, bin_values = output.exp(), torch.linspace(0, 1, output.shape[-1])
            mean = probabilities @ bin_values
            std = (probabilities * (bin_values - mean[..., None]) ** 2).sum(-1).sqrt() + 1e-4
            if self.settings.recipe == "paper":
                mean = bin_values[probabilities.argmax(-1)]
        else:
            mean, std = output[:, -1:], torch.ones(len(output), 1)
        return self.offset + self.unit * mean, self.unit * std


def choose_bins(targets: Floats, settings: ScoreSettings) -> tuple[int, float]:
    """Return USDL's bin count, and the standard deviation of its soft targets in bins.

    If ``targets`` take few discrete values, each has one bin. Other methods have 0 bins.
    """
    if settings.method not in ("usdl", "musdl"):
        return 0, 0
    for step, published_std in ((1, 1), (0.5, 5)):
        bin_count = round(np.ptp(targets) / step) + 1
        if not (targets % step).any() and 1 < bin_count <= _MAX_DISCRETE_BIN_COUNT:
            return bin_count, published_std if settings.recipe == "paper" else 1
    return _DEFAULT_BIN_COUNT, 5


def fit_published_head(
    features: Floats, targets: Floats, folds: Floats, settings: ScoreSettings
) -> PublishedHead:
    """Train on ``features`` (clip, window * channel) and ``targets`` (clip, output).

    ``folds`` (clip,) are used only to select SVR's hyperparameters.
    """
    bin_count, soft_target_std = choose_bins(targets, settings)
    windows = torch.from_numpy(features).unflatten(1, (WINDOW_COUNT, -1))
    head = PublishedHead(settings, windows.shape[2], targets.shape[1], bin_count)
    is_paper = settings.recipe == "paper"
    if not is_paper:
        vectors = windows.flatten(0, 1) if settings.method == "lstm" else windows.mean(1)
        head.centre[:], std = vectors.mean(0), vectors.std(0, correction=0)
        head.scale[:] = torch.where(std > 1e-6 * head.centre.abs(), std, torch.inf)
    if bin_count:
        head.offset[:], head.unit[:] = float(targets.min()), float(np.ptp(targets)) or 1
    elif not (is_paper and settings.is_dae):
        # The published LSTM accumulates the score from 0, so its targets are not centred.
        head.offset[:] = 0 if is_paper and settings.method == "lstm" else float(targets.mean())
        head.unit[:] = float(targets.std()) or 1
    inputs = head.prepare_inputs(torch.from_numpy(features))
    scaled_targets = (torch.tensor(targets, dtype=torch.float32) - head.offset) / head.unit
    if isinstance(head.network, nn.Linear):
        _fit_svr(head.network, inputs.numpy(), scaled_targets[:, 0].numpy(), folds)
    elif settings.is_dae:
        _fit_network(head, inputs, scaled_targets, DAELoss(settings.dae_loss))
    else:
        criterion = USDLLoss(0, 1, soft_target_std) if bin_count else IncrementalLoss()
        _fit_network(head, inputs, scaled_targets, criterion)
    return head.eval()


def resolve_optimiser_settings(settings: ScoreSettings, clip_count: int) -> dict[str, Any]:
    """Return the values that gradient descent uses on ``clip_count`` clips; none for SVR."""
    is_paper, method = settings.recipe == "paper", settings.method
    if method == "svr":
        return {}
    batch_size = (8 if settings.is_dae or method == "lstm" else 4) if is_paper else 32
    batch_count = math.ceil(clip_count / batch_size)
    return {
        "epochs": settings.epochs or (100 if is_paper else max(20, math.ceil(200 / batch_count))),
        "learning_rate": settings.learning_rate or (1e-4 if is_paper else 1e-3),
        "batch_size": batch_size,
        "weight_decay": 0.0 if method in ("usdl", "lstm") else 1e-5,
    }


def _fit_network(
    head: PublishedHead, inputs: Tensor, targets: Tensor, criterion: nn.Module
) -> None:
    config = resolve_optimiser_settings(head.settings, len(inputs))
    epochs, batch_size = config["epochs"], config["batch_size"]
    step_count = epochs * math.ceil(len(inputs) / batch_size)

    def compute_rate_factor(step: int) -> float:
        if head.settings.recipe == "paper":
            return 1
        return min((step + 1) / _WARMUP_STEPS, 1, 2 * (1 - step / step_count))

    optimiser = torch.optim.Adam(
        head.parameters(), config["learning_rate"], weight_decay=config["weight_decay"], fused=True
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, compute_rate_factor)
    permutations = (torch.randperm(len(inputs)) for _ in range(epochs))
    batches = (batch for permutation in permutations for batch in permutation.split(batch_size))
    for step, batch in enumerate(batches):
        if isinstance(criterion, IncrementalLoss):
            criterion.final = step >= step_count * (1 - _FINAL_LABEL_FRACTION)
        criterion(head.network(inputs[batch]), targets[batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        scheduler.step()


def _fit_svr(layer: nn.Linear, inputs: Floats, targets: Floats, folds: Floats) -> None:
    """Fit a linear SVR, with cross-validated hyperparameters, and copy it into ``layer``."""
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.svm import SVR

    centre = inputs.mean(0)
    scale = float(np.sqrt(inputs.var(0).sum())) or 1
    scaled = ((inputs - centre) / scale).astype(np.float64)
    search = GridSearchCV(
        SVR(kernel="precomputed"),
        {"C": [0.03, 0.3, 3], "epsilon": [0.1, 0.4]},
        scoring="neg_mean_squared_error",
        cv=PredefinedSplit(folds % 3),
    )
    has_several_folds = len(set((folds % 3).tolist())) > 1
    svr = (search if has_several_folds else search.estimator).fit(scaled @ scaled.T, targets)
    svr = getattr(svr, "best_estimator_", svr)
    weights = svr.dual_coef_ @ scaled[svr.support_] / scale
    state = {"weight": weights, "bias": svr.intercept_ - weights @ centre}
    layer.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
