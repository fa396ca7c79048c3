"""The optimised networks against ``nn.Conv1d`` reference networks with the same weights."""

import plain
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close

from actsure import nn
from actsure.nn.attention import apply_windowed_attention
from actsure.nn.checkpoints import import_network
from actsure.nn.layers import apply_residual_layers, draw_dropout_masks

BACKBONES = {"mstcn": nn.MSTCN, "mstcn2": nn.MSTCN2, "asrf": nn.ASRF, "asformer": nn.ASFormer}
# For 2048 channels and 11, 19 and 48 classes, as in the authors' code.
PARAMETER_COUNTS = {
    "mstcn": (796_780, 800_396, 813_504),
    "mstcn2": (994_220, 997_836, 1_010_944),
    "asrf": (1_292_784, 1_296_400, 1_309_508),
    "asformer": (1_130_860, 1_134_476, 1_147_584),
}


def create_loss(name, labels, classes):
    if name != "asrf":
        return nn.SegmentationLoss()
    segment_count = 1 + int((labels[1:] != labels[:-1]).sum())
    return nn.ASRFLoss([labels.bincount(minlength=classes).tolist()], [segment_count])


@pytest.mark.parametrize("name", BACKBONES)
def test_parameter_counts_match_published_networks(name):
    networks = (BACKBONES[name](2048, classes) for classes in (11, 19, 48))
    assert (
        tuple(sum(parameter.numel() for parameter in network.parameters()) for network in networks)
        == PARAMETER_COUNTS[name]
    )


@pytest.mark.parametrize("length", [2, 13, 150])
@pytest.mark.parametrize("name", BACKBONES)
def test_loss_and_gradients_match_reference_network(name, length):
    torch.manual_seed(length)
    reference = plain.NETWORKS[name](7, 4, width=8, layers=5).eval()
    network = import_network(reference.state_dict(), name)[1].double()
    x, labels = torch.randn(length, 7).double(), torch.arange(length) // 5 % 4
    expected = plain.compute_loss(reference.float(), x.t()[None].float(), labels)
    expected.backward()
    loss = create_loss(name, labels, 4)(network(x), labels, x)
    loss.backward()

    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    # Importing the gradients as if they were weights converts them to the stacked layout.
    gradients = {key: parameter.grad for key, parameter in reference.named_parameters()}
    for key, expected_gradient in import_network(gradients, name)[1].state_dict().items():
        actual_gradient = network.get_parameter(key).grad.float()
        assert_close(actual_gradient, expected_gradient, atol=3e-4, rtol=2e-3, msg=key)


@given(st.integers(1, 140), st.integers(1, 70), st.booleans())
def test_attention_matches_reference_soft_mask(length, window, sliding):
    # Scores this large give a masked key a significant weight, unlike a hard mask.
    inputs = 4 * torch.randn(3, length, 4, generator=torch.Generator().manual_seed(length)).double()
    expected = plain.apply_chunked_attention(*inputs.mT, window, sliding).t()
    assert_close(apply_windowed_attention(*inputs, window, sliding), expected, atol=1e-4, rtol=1e-4)


def test_attention_over_several_batches_of_tiles():
    inputs = torch.randn(3, 5000, 4, generator=torch.Generator().manual_seed(0))
    expected = plain.apply_chunked_attention(*inputs.mT, 512, sliding=True).t()
    assert_close(apply_windowed_attention(*inputs, 512, True), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("has_pointwise", [True, False])
def test_gradients_with_dropout(has_pointwise):
    torch.manual_seed(0)
    shapes = [(9, 3), (2, 3, 3, 3), (2, 3), (2, 3, 3), (2, 3)][: 5 if has_pointwise else 3]
    tensors = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    masks = draw_dropout_masks(tensors[0], 2, 0.5)

    def apply_layers(hidden, *weights):
        return apply_residual_layers(hidden, weights, [(-1, 1), (-4, 20)], masks)

    assert torch.autograd.gradcheck(apply_layers, tensors)
    with torch.no_grad():
        without_graph = apply_layers(*tensors)
    assert_close(without_graph, apply_layers(*tensors))


def test_dropout_masks_are_unbiased_and_uncorrelated():
    torch.manual_seed(0)
    masks = torch.stack(draw_dropout_masks(torch.empty(2000, 64), 10, 0.5)).flatten(1)
    assert masks.unique().tolist() == [0, 2]
    assert_close(masks.mean(1), torch.ones(10), atol=0.01, rtol=0)
    assert_close(masks.corrcoef(), torch.eye(10), atol=0.015, rtol=0)


@pytest.mark.parametrize("name", BACKBONES)
def test_bfloat16_is_close_and_keeps_float32_weights(name):
    torch.manual_seed(0)
    network = nn.UARL(BACKBONES[name](6, 3, width=16, layers=3), samples=4).eval()
    x, labels = torch.randn(40, 6), torch.arange(40) // 14
    results = []
    for features in (x, x.bfloat16()):
        network.zero_grad()
        output = network(features)
        create_loss(name, labels, 3)(output, labels, features).backward()
        gradient = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
        results.append((output.probabilities, gradient))
    assert_close(results[1][0], results[0][0], atol=0.02, rtol=0)
    assert results[1][1].dtype == torch.float32
    assert torch.cosine_similarity(results[0][1], results[1][1], dim=0) > 0.99


@pytest.mark.parametrize("name", BACKBONES)
def test_single_frame_has_finite_gradients(name):
    network, labels = nn.UARL(BACKBONES[name](6, 3, width=8, layers=2)), torch.tensor([1])
    x = torch.ones(1, 6)
    create_loss(name, labels, 3)(network(x), labels, x).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert network.backbone.classifier.bias.grad[1] < 0


def test_dilations_set_the_receptive_field():
    torch.manual_seed(0)
    network = nn.MSTCN(2, 3, dilations=[[3], [10]]).eval()
    x = torch.randn(60, 2, requires_grad=True)
    network(x).stages[-1][30, 0].backward()
    assert x.grad.any(1).nonzero().flatten().tolist() == [17, 20, 23, 27, 30, 33, 37, 40, 43]


@pytest.mark.parametrize("name", BACKBONES)
def test_loss_ignores_unlabelled_frames(name):
    torch.manual_seed(0)
    stages = [torch.randn(30, 3, requires_grad=True) for _ in range(2)]
    boundaries, x = [torch.randn(30, 1) for _ in range(2)], torch.randn(30, 4)
    labels = torch.arange(30) // 7 % 3
    loss = create_loss(name, labels, 3)
    labelled_output = nn.Output(
        [logits[:20] for logits in stages], (3,), [logits[:20] for logits in boundaries]
    )
    expected = loss(labelled_output, labels[:20], x[:20])
    labels[20:] = -1
    actual = loss(nn.Output(stages, (3,), boundaries), labels, x)
    actual.backward()
    assert_close(actual, expected)
    assert not stages[0].grad[20:].any()


@pytest.mark.parametrize("attention", ["shared", "sliding"])
def test_attention_memory_grows_linearly(attention):
    network = nn.ASFormer(3, 2, width=8, stages=1, layers=6, attention=attention)

    def count_saved_values(length):
        sizes = []
        with saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), id):
            network(torch.zeros(length, 3))
        return sum(sizes)

    assert count_saved_values(5000) == pytest.approx(5 * count_saved_values(1000), rel=0.1)


def test_asformer_rejects_unknown_attention():
    with pytest.raises(ValueError, match="Did you mean 'sliding'"):
        nn.ASFormer(4, 2, attention="slidng")
