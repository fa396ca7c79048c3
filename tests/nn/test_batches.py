"""Padded batches, target weights and soft targets."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from actsure import nn
from actsure.core.architecture import BACKBONES, create_architecture
from actsure.core.run_length import RunLengthLabels
from actsure.nn import layout
from actsure.nn.registry import build_loss, build_network

CLASSES = (3, 2)

for_each_network = pytest.mark.parametrize(
    ("backbone", "uarl"), [(name, uarl) for name in BACKBONES for uarl in (False, True)]
)


def create_targets(length):
    targets = torch.stack([torch.arange(length) // 4 % count for count in CLASSES], 1)
    targets[2, 0] = -1
    return targets


def create_network_and_loss(backbone, uarl):
    torch.manual_seed(0)
    architecture = create_architecture(backbone, 5, CLASSES, width=8, stages=2, layers=3, uarl=uarl)
    labels = [[RunLengthLabels.from_frames(track) for track in create_targets(17).t().numpy()]]
    return build_network(architecture), build_loss(architecture, None, labels)


def create_batch(lengths):
    return nn.Batch.collate(
        [
            nn.Batch.from_sequence(torch.randn(length, 5), create_targets(length + 3)[:length])
            for length in lengths
        ]
    )


def encode_one_hot(targets):
    by_track = zip(targets.t(), CLASSES, strict=True)
    return torch.cat(
        [track[:, None] == torch.arange(count) for track, count in by_track], 1
    ).float()


def get_loss_and_gradients(value, network):
    return value, torch.autograd.grad(value, list(network.parameters()))


@pytest.mark.parametrize("is_soft", [False, True])
@for_each_network
def test_padding_changes_no_output_loss_or_gradient(backbone, uarl, is_soft):
    network, loss = create_network_and_loss(backbone, uarl)
    encode = encode_one_hot if is_soft else torch.clone
    sequences = [
        (torch.randn(length, 5), encode(create_targets(length)), torch.rand(length, 2))
        for length in (9, 30, 17)
    ]
    batch = nn.Batch.collate([nn.Batch.from_sequence(*sequence) for sequence in sequences])
    batch.features[batch.padding_mask] = torch.nan
    batch.targets[batch.padding_mask] = batch.weights[batch.padding_mask] = 1
    batch.features.requires_grad_()

    outputs = network.eval().forward_batch(batch)
    actual = loss.compute_batch_loss(outputs, batch)
    losses = []
    for output, (features, targets, weights) in zip(outputs, sequences, strict=True):
        unpadded = network(features)
        assert_close((output.stages, output.boundaries), (unpadded.stages, unpadded.boundaries))
        losses.append(loss(unpadded, targets, features, weights=weights))

    (grad_features,) = torch.autograd.grad(actual, batch.features, retain_graph=True)
    assert grad_features.isfinite().all() and not grad_features[batch.padding_mask].any()
    assert_close(
        get_loss_and_gradients(actual, network),
        get_loss_and_gradients(torch.stack(losses).mean(), network),
    )


@for_each_network
def test_padding_values_change_nothing_in_training_mode(backbone, uarl):
    network, loss = create_network_and_loss(backbone, uarl)
    batch, results = create_batch((9, 30, 17)), []
    for padding_value in (0, torch.nan):
        batch.features[batch.padding_mask] = padding_value
        torch.manual_seed(1)
        value = loss.compute_batch_loss(network.forward_batch(batch), batch)
        results.append(get_loss_and_gradients(value, network))
    assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("lengths", [(70,), (130,), (1, 50, 22)])
@for_each_network
def test_rows_appended_for_bfloat16_change_nothing(backbone, uarl, lengths, monkeypatch):
    """In float32, so that rounding errors cannot hide a missing row."""
    network, loss = create_network_and_loss(backbone, uarl)
    batch, results = create_batch(lengths), []
    for is_rounded in (False, True):
        monkeypatch.setattr(layout, "needs_few_shapes", lambda _, result=is_rounded: result)
        outputs = network.eval().forward_batch(batch)
        value = loss.compute_batch_loss(outputs, batch)
        results.append((outputs[-1].stages, get_loss_and_gradients(value, network)))
    assert_close(*results)


def test_bfloat16_products_have_few_row_counts(monkeypatch):
    network, row_counts, original = nn.MSTCN2(5, 3, width=8, layers=8), set(), torch.Tensor.addmm_

    def record_row_count(output, *arguments):
        row_counts.add(len(output))
        return original(output, *arguments)

    monkeypatch.setattr(torch.Tensor, "addmm_", record_row_count)
    with torch.no_grad():
        for length in (201, 230, 255):
            network(torch.zeros(length, 5, dtype=torch.bfloat16))
    assert row_counts == {64, 192, 256}


def test_subclass_with_its_own_layers_runs_one_sequence_at_a_time():
    class CumulativeMSTCN(nn.MSTCN):
        def extract_features(self, x):
            return super().extract_features(x).cumsum(0)

    network = nn.UARL(CumulativeMSTCN(5, CLASSES, width=4, layers=2)).eval()
    batch = create_batch((9, 30))
    assert_close(network.forward_batch(batch)[0].stages, network(batch.features[0, :9]).stages)


@for_each_network
def test_training_step_reads_no_tensor_value(backbone, uarl):
    """On the meta device, reading a value or mixing devices fails."""
    network, loss = create_network_and_loss(backbone, uarl)
    batch = create_batch((9, 30)).to(torch.device("meta"))
    loss.to("meta").compute_batch_loss(network.to("meta").forward_batch(batch), batch).backward()
    assert {parameter.grad.device.type for parameter in network.parameters()} == {"meta"}


@for_each_network
def test_equivalent_targets_give_same_loss_and_gradients(backbone, uarl):
    network, loss = create_network_and_loss(backbone, uarl)
    features, targets = torch.randn(30, 5), create_targets(30)
    masked_targets = targets.clone()
    masked_targets[10:15] = -1
    mask = (masked_targets >= 0).float()

    def compute_result(*arguments):
        batch = nn.Batch.from_sequence(features, *arguments)
        value = loss.compute_batch_loss(network.eval().forward_batch(batch), batch)
        return get_loss_and_gradients(value, network)

    unbatched = loss(network.eval()(features), masked_targets, features)
    expected = get_loss_and_gradients(unbatched, network)
    assert_close(compute_result(masked_targets), expected, atol=0, rtol=0)
    assert_close(compute_result(targets, mask), expected, atol=0, rtol=0)
    assert_close(compute_result(targets, 0.01 * mask), expected)
    assert_close(compute_result(encode_one_hot(masked_targets)), expected)
    assert_close(compute_result(encode_one_hot(targets), mask), expected)


def test_weighted_soft_loss_matches_formula():
    torch.manual_seed(0)
    logits = torch.randn(12, 3, requires_grad=True)
    targets, weights = torch.randn(12, 3).softmax(1), torch.rand(12)
    log_probabilities = logits.log_softmax(1)
    cross_entropy = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    smoothing = (log_probabilities[1:] - log_probabilities[:-1].detach()).square().clamp(max=16)
    pair_weights = torch.minimum(weights[1:], weights[:-1])
    expected = weights @ cross_entropy / weights.sum()
    expected = expected + 0.15 * pair_weights @ smoothing.mean(1) / pair_weights.sum()
    actual = nn.SegmentationLoss()(nn.Output([logits], (3,)), targets, weights=weights)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(value, logits) for value in (actual, expected)))


def test_asrf_applies_class_weights_to_soft_targets():
    torch.manual_seed(0)
    logits, targets = torch.randn(12, 3), torch.randn(12, 3).softmax(1)
    loss = nn.ASRFLoss([[1, 2, 4]], [2], smoothing=0)
    # Boundary logits of -100 against targets of 0 make the boundary loss vanish.
    output = nn.Output([logits], (3,), [torch.full((12, 1), -100.0)])
    weighted = targets * torch.tensor([2, 1, 0.5])
    expected = -(weighted * logits.log_softmax(1)).sum() / weighted.sum()
    assert_close(loss(output, targets, logits, torch.zeros(12, 1)), expected)


@for_each_network
def test_unlabelled_sequence_has_zero_loss_and_gradients(backbone, uarl):
    network, loss = create_network_and_loss(backbone, uarl)
    features = torch.randn(9, 5)
    for targets in (torch.full((9, 2), -1), torch.zeros(9, sum(CLASSES))):
        value = loss(network(features), targets, features)
        assert not any(gradient.any() for gradient in get_loss_and_gradients(value, network)[1])
        assert value == 0


def test_invalid_batch_is_rejected():
    batch = nn.Batch.from_sequence(torch.zeros(3, 5), torch.zeros(3, dtype=torch.long))
    with pytest.raises(ValueError, match="only at the end"):
        replace(batch, padding_mask=torch.tensor([[False, True, False]]))
    with pytest.raises(ValueError, match=r"Batch.weights has shape \(1, 2, 1\)"):
        replace(batch, weights=torch.ones(1, 2, 1))
    with pytest.raises(ValueError, match="None in all batches"):
        nn.Batch.collate([batch, replace(batch, weights=torch.ones(1, 3, 1))])
    with pytest.raises(ValueError, match="Expected integer class indices"):
        nn.SegmentationLoss()(nn.Output([torch.zeros(3, 4)], (4,)), torch.zeros(3))
