"""The scoring heads and their losses, against the papers' formulas."""

import math

import pytest
import torch

from actsure import nn


def test_dae_layer_shapes_match_authors():
    shapes = {
        name: tuple(parameter.shape)
        for name, parameter in nn.DAE(1024).state_dict().items()
        if "weight" in name
    }
    assert shapes == {
        "fc1.weight": (256, 1024),
        "fch.weight": (128, 256),
        "fc2_mean.weight": (1, 128),
        "fc2_logvar.weight": (1, 128),
    }


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("sampled", 9 + 4),
        ("combined", 9 + 4 + 9),
        ("weighted", 0.6 * 9 / 4 + 0.4 * math.log(4)),
        ("gaussian", 0.5 * 9 / 4 + 0.5 * math.log(4)),
    ],
)
def test_dae_loss_matches_formula(kind, expected):
    torch.manual_seed(0)
    predicted = nn.Gaussian(torch.zeros(50_000, 1), torch.full((50_000, 1), math.log(4)))
    assert nn.DAELoss(kind)(predicted, torch.full((50_000,), 3.0)) == pytest.approx(
        expected, rel=0.02
    )


@pytest.mark.parametrize(
    ("kind", "deviation"), [("combined", 0), ("weighted", 1.225), ("gaussian", 1)]
)
def test_dae_loss_converges_to_expected_deviation(kind, deviation):
    torch.manual_seed(0)
    log_variance, targets = torch.ones(1, requires_grad=True), torch.tensor([-1.0, 1]).repeat(100)
    optimiser = torch.optim.SGD([log_variance], 0.5)
    for _ in range(200):
        optimiser.zero_grad()
        predicted = nn.Gaussian(torch.zeros(200, 1), log_variance.expand(200, 1))
        nn.DAELoss(kind)(predicted, targets).backward()
        optimiser.step()
    assert predicted.deviation[0].item() == pytest.approx(
        deviation, abs=0.01 if deviation else 0.15
    )


def test_difficulty_scaling_and_mark_trimming():
    scaled = nn.Gaussian(torch.tensor([[2.0]]), torch.zeros(1, 1)).times(torch.tensor([3.0]))
    assert (scaled.mean.item(), scaled.deviation.item()) == pytest.approx((6, 3))
    assert nn.combine_marks(torch.tensor([9.5, 9, 9.5, 9, 8.5, 9.5, 8.5]), trim=2) == 27.5


def test_usdl_loss_matches_formula():
    densities = [math.exp(-((index - 1) ** 2) / 2) for index in range(5)]
    expected = (
        sum(
            density / sum(densities) * math.log(5 * density / sum(densities))
            for density in densities
        )
        / 5
    )
    uniform = torch.full((3, 6, 5), -math.log(5))
    assert nn.USDLLoss(1, 5, width=1)(uniform, torch.full((3, 6), 2.0)) == pytest.approx(
        6 * expected
    )


def test_incremental_loss_matches_formula():
    cumulative_scores, score = torch.tensor([[1.0, 4, 5]]), torch.tensor([6.0])
    assert nn.IncrementalLoss()(cumulative_scores, score) == pytest.approx(2 / 3)
    assert nn.IncrementalLoss(final=True)(cumulative_scores, score) == 1
