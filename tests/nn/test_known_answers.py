"""The networks against outputs recorded from the authors' code."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from actsure.nn import ASRFLoss, SegmentationLoss, relabel_between_boundaries
from actsure.nn.asrf import compute_boundary_targets
from actsure.nn.backbone import TrackLogits
from actsure.nn.checkpoints import import_network
from actsure.nn.losses import split_targets

PARAMETER_COUNTS = {"ms-tcn": 21_956, "ms-tcn2": 29_252, "asrf": 37_960, "asformer": 39_428}
VIDEOS = ["t5_", "t37_", "t203_"]


def load_reference(shared, name, **options):
    directory = shared / "specs/known-answers"
    state = torch.load(directory / f"{name}.pt", weights_only=True)
    return import_network(state, name, **options)[1], np.load(directory / f"{name}.npz")


def create_asrf_loss(answers):
    labels = [answers[f"{video}labels"] for video in VIDEOS]
    segment_count = sum(1 + np.count_nonzero(np.diff(video)) for video in labels)
    return ASRFLoss([np.bincount(np.concatenate(labels)).tolist()], [segment_count])


def stack_logits(output):
    return torch.stack(output.stages).mT.detach()


@pytest.mark.parametrize("video", VIDEOS)
@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_logits_losses_and_gradients_match_authors(shared, name, video):
    network, answers = load_reference(shared, name)
    assert sum(parameter.numel() for parameter in network.parameters()) == PARAMETER_COUNTS[name]
    x = torch.tensor(answers[f"{video}x"].T, requires_grad=True)
    labels = torch.tensor(answers[f"{video}labels"]).long()
    loss = create_asrf_loss(answers) if name == "asrf" else SegmentationLoss()

    output = network(x)
    assert_allclose(stack_logits(output), answers[f"{video}logits"], atol=2e-4)
    with torch.no_grad():
        assert_allclose(stack_logits(network(x)), answers[f"{video}logits"], atol=2e-4)
        track_loss = loss.create_track_loss(0, split_targets(labels, None, output)[0], x)
        terms = [
            [
                track_loss(TrackLogits.from_logits(logits.t()[None]), *factors).item()
                for factors in ((1, 0), (0, 1))
            ]
            for logits in output.stages
        ]
    expected = np.stack([answers[f"{video}ce"], answers[f"{video}smooth"]], 1)
    assert_allclose(terms, expected, atol=1e-4)

    total = loss(output, labels, x)
    assert total.item() == pytest.approx(answers[f"{video}total"], abs=1e-4)
    total.backward()
    gradient = answers[f"{video}grad_x"]
    assert_allclose(x.grad.t(), gradient, atol=2e-4 * np.abs(gradient).max())


@pytest.mark.parametrize("video", VIDEOS)
def test_sliding_attention_matches_authors(shared, video):
    network, answers = load_reference(shared, "asformer", attention="sliding")
    output = network(torch.tensor(answers[f"{video}x"].T))
    assert_allclose(stack_logits(output), answers[f"{video}logits_sliding"], atol=2e-4)


@pytest.mark.parametrize("video", VIDEOS)
@torch.no_grad()
def test_asrf_boundaries_match_authors(shared, video):
    network, answers = load_reference(shared, "asrf")
    loss = create_asrf_loss(answers)
    assert_allclose(loss.class_weight, answers["class_weight"], rtol=1e-6)
    assert_allclose(loss.boundary_weight, answers["pos_weight"], rtol=1e-6)
    output = network(torch.tensor(answers[f"{video}x"].T))
    (track,) = split_targets(torch.tensor(answers[f"{video}labels"]), None, output)
    targets = compute_boundary_targets(track)[:, None]
    assert_array_equal(targets[:, 0], answers[f"{video}boundary_target"])
    assert_allclose(
        torch.cat(output.boundaries, 1).t(), answers[f"{video}boundary_logits"], atol=2e-4
    )
    assert_allclose(
        loss.compute_boundary_losses(output, targets, track.weights[:, :, None]),
        answers[f"{video}bce"],
        atol=1e-4,
    )
    refined = relabel_between_boundaries(output.stages[-1], output.boundaries[-1][:, 0])
    assert_array_equal(refined, answers[f"{video}refined"])


@pytest.mark.parametrize("case", range(7))
def test_asrf_refinement_matches_authors(shared, case):
    answers = load_reference(shared, "asrf")[1]
    refined = relabel_between_boundaries(
        torch.tensor(answers[f"refine{case}_logits"].T),
        torch.tensor(answers[f"refine{case}_boundary_logits"]),
    )
    # Case 6 is the authors' tie-breaking bug, which is not reproduced.
    expected = [2, 2, 2, 1, 1, 1, 1] if case == 6 else answers[f"refine{case}_refined"]
    assert_array_equal(refined, expected)
