"""UARL against the paper's equations, computed directly from materialised samples."""

import plain
import pytest
import torch
from torch.testing import assert_close

from actsure import nn
from actsure.nn.losses import _UARLTerms
from actsure.nn.uarl import NOISE_PERIOD


def compute_reference_loss(network, x, labels, weights):
    """Return the loss without L_rec, and the last stage's logits."""
    backbone = network.backbone
    features = backbone.extractor(x)
    mean = network.mean_head(features)
    variance = network.log_variance_head(features).clamp(-10, 10).exp()
    noise = network.draw_noise(network.samples)[torch.arange(len(x)) % NOISE_PERIOD].permute(
        2, 0, 1
    )
    samples = mean + variance.sqrt() * noise
    logits = samples @ backbone.classifier.weight.t() + backbone.classifier.bias
    tracks = logits.split(backbone.classes, 2)
    probabilities = torch.cat([track.softmax(2).mean(0) for track in tracks], 1)
    stages = backbone.refine(probabilities.log(), features).stages
    total = weights.s_unc * (variance[1:] - variance[:-1]).norm(dim=1).mean()
    total += weights.reg * 0.5 * (mean**2 + variance - 1 - variance.log()).sum(1).mean()
    for stage in (logits, *(refined[None] for refined in stages[1:])):
        for track, track_logits in enumerate(stage.split(backbone.classes, 2)):
            total += plain.compute_stage_loss(track_logits.mT, labels[:, track]) / len(tracks)
    return total, stages[-1]


@pytest.mark.parametrize(("length", "classes"), [(3, (4,)), (45, (4, 2)), (900, (30,))])
def test_loss_and_gradients_match_equations(length, classes):
    torch.manual_seed(0)
    network = nn.UARL(nn.MSTCN2(5, classes, width=8, layers=2, stages=2), samples=50).eval()
    network.backbone.classifier.weight.data *= (
        8  # Large enough for the smoothing term to be truncated.
    )
    x = torch.randn(length, 5)
    labels = torch.stack([torch.arange(length) // 4 % count for count in classes], 1)
    weights = nn.UARLWeights(rec=0, s_unc=0.3, reg=0.02)
    expected, logits = compute_reference_loss(network, x, labels, weights)
    output = network(x)
    actual = nn.SegmentationLoss(uarl=weights)(output, labels)

    assert_close(output.stages[-1], logits, atol=1e-4, rtol=1e-4)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(loss, list(network.parameters())) for loss in (actual, expected)
    ]
    assert_close(*gradients, atol=2e-4, rtol=2e-3)
    with torch.no_grad():
        assert_close(network(x).stages[-1], logits, atol=1e-4, rtol=1e-4)


def test_sample_logits_have_correct_gradient():
    torch.manual_seed(0)
    network = nn.UARL(nn.Backbone(torch.nn.Identity(), 4, 3), samples=5).eval()
    x, grad_output = torch.randn(20, 4, requires_grad=True), torch.randn(20, 3, 5)
    logits = network(x).distribution.samples[0].logits.permute(2, 1, 0)
    noise = network.draw_noise(5)[torch.arange(20) % NOISE_PERIOD]
    samples = x[:, :, None] + (network.log_variance_head(x) / 2).exp()[:, :, None] * noise
    classifier = network.backbone.classifier
    expected = classifier.weight @ samples + classifier.bias[:, None]
    assert_close(logits, expected)
    assert_close(
        *(torch.autograd.grad((output * grad_output).sum(), x) for output in (logits, expected))
    )


def test_closed_form_l_rec_equals_sampling():
    torch.manual_seed(0)
    tensors = [torch.randn(3, 4, requires_grad=True) for _ in range(3)]
    features, mean, log_variance = tensors
    only_rec = nn.UARLWeights(rec=1, s_unc=0, reg=0)
    closed_form = _UARLTerms.apply(*tensors, torch.ones(3, 1), only_rec)
    sampled = (mean + (log_variance / 2).exp() * torch.randn(200_000, 3, 4) - features).abs().mean()
    assert_close(closed_form, sampled, atol=3e-3, rtol=0)
    assert_close(
        *(torch.autograd.grad(loss, tensors) for loss in (closed_form, sampled)), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("term", ["pre", "rec", "s_pre", "s_unc", "reg"])
def test_loss_is_linear_in_each_term_weight(term):
    torch.manual_seed(0)
    output = nn.UARL(nn.MSTCN(5, 3, width=8, layers=2, stages=1))(torch.randn(30, 5))
    zero_weights = dict.fromkeys(["pre", "rec", "s_pre", "s_unc", "reg"], 0)
    losses = [
        nn.SegmentationLoss(uarl=nn.UARLWeights(**zero_weights | {term: weight}))(
            output, torch.arange(30) // 10
        )
        for weight in (0, 1, 3)
    ]
    assert losses[0] == 0 < losses[1]
    assert_close(losses[2], 3 * losses[1])


@pytest.mark.parametrize("backbone", [nn.MSTCN, nn.MSTCN2, nn.ASRF, nn.ASFormer])
def test_zero_samples_reproduce_backbone(backbone):
    torch.manual_seed(0)
    network, x = nn.UARL(backbone(5, 4, width=8, layers=3), samples=0).eval(), torch.randn(40, 5)
    for actual, expected in zip(network(x).stages, network.backbone(x).stages, strict=True):
        assert_close(actual.softmax(1), expected.softmax(1))
    uarl_parameters = [*network.mean_head.parameters(), *network.log_variance_head.parameters()]
    assert sum(parameter.numel() for parameter in uarl_parameters) == 2 * (8 * 8 + 8)


def test_evaluation_noise_depends_only_on_seed_and_time_index():
    torch.manual_seed(0)
    network, x = nn.UARL(nn.Backbone(torch.nn.Identity(), 4, 3)).eval(), torch.randn(60, 4)
    expected = network(x).probabilities
    assert_close(network(x[:25]).probabilities, expected[:25])
    network.seed = 1
    assert (network(x).probabilities - expected).abs().max() > 1e-3


def test_default_sample_count_depends_on_backbone_and_length():
    network = nn.UARL(nn.MSTCN2(2, 2))
    assert [network.get_sample_count(length) for length in (100, 10_000, 25_000, 10**7)] == [
        50,
        50,
        20,
        4,
    ]
    assert network.eval().get_sample_count(10**7) == 50
    assert nn.UARL(nn.ASFormer(2, 2)).get_sample_count(100) == 10
    assert nn.UARL(nn.ASFormer(2, 2), samples=33).get_sample_count(10**7) == 33
