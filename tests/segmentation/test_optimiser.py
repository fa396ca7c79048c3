"""The optimiser against ``torch.optim``, and Muon's update against the singular values."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from actsure import nn
from actsure.segmentation.optimiser import Optimiser, orthogonalise


def compute_gradients(network):
    generator = torch.Generator().manual_seed(0)
    output = network.eval()(torch.randn(40, 3, generator=generator))
    nn.SegmentationLoss()(output, torch.arange(40) // 20).backward()


@pytest.mark.parametrize("reference_class", [torch.optim.Adam, torch.optim.AdamW])
def test_adam_matches_torch(reference_class):
    torch.manual_seed(0)
    actual = nn.MSTCN2(3, 2, width=4, stages=2, layers=2)
    actual.unused = torch.nn.Parameter(torch.ones(2))
    expected, is_decoupled = deepcopy(actual), reference_class is torch.optim.AdamW
    optimiser = Optimiser(actual, 0.1, is_decoupled=is_decoupled, uses_muon=False)
    reference = reference_class(expected.parameters(), 0.01, weight_decay=0.1)
    for _ in range(3):
        compute_gradients(actual)
        optimiser.step(torch.tensor(0.01))
        compute_gradients(expected)
        reference.step()
        reference.zero_grad()
    assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_orthogonalisation_keeps_singular_vectors_and_equalises_values(scale):
    torch.manual_seed(0)
    batches = [scale * torch.randn(3, rows, 16) * torch.logspace(0, -1, 16) for rows in (48, 32)]
    for batch, result in zip(batches, orthogonalise(batches), strict=True):
        left, _, right = torch.linalg.svd(batch, full_matrices=False)
        values = left.mT @ result @ right.mT
        diagonal = values.diagonal(dim1=1, dim2=2)
        assert_close(values, diagonal.diag_embed(), atol=1e-3, rtol=0)
        assert diagonal.min() > 0.64 and diagonal.max() < 1.36


def test_orthogonalisation_of_rank_deficient_matrices_is_bounded():
    torch.manual_seed(0)
    rank_one, zeros = orthogonalise(
        [torch.randn(50, 96, 1) * torch.randn(32), torch.zeros(1, 8, 32)]
    )
    assert torch.linalg.matrix_norm(rank_one, 2).max() < 1.36 and not zeros.any()


def test_muon_takes_a_step_of_bounded_spectral_norm_against_the_gradient():
    torch.manual_seed(0)
    network = nn.MSTCN(3, 2, width=4, stages=1, layers=2)
    taps = network.extractor.layers.taps
    compute_gradients(network)
    initial, gradient = taps.detach().clone(), taps.grad.clone()
    Optimiser(network, 0, is_decoupled=True, uses_muon=True).step(torch.tensor(0.01))
    step = (taps.detach() - initial).flatten(1, 2)
    assert_close(step, -0.02 * orthogonalise([gradient.flatten(1, 2)])[0], atol=1e-4, rtol=0)
    assert all(weight.grad is None for weight in network.parameters())
