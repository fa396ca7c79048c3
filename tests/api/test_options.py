"""Every training option takes effect and is recorded, or is rejected."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import actsure
from actsure import InputError
from actsure.core.config import TrainSettings
from actsure.nn import MSTCN, ASRFLoss, SegmentationLoss
from actsure.nn.losses import UARLWeights
from actsure.papers.uarl import PaperRun

TINY = {"stages": 2, "layers": 2, "width": 4, "epochs": 2, "threads": 1, "jobs": 1}
PAPER = TINY | {"recipe": "paper"}


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(0)
    return {f"r{index}": rng.normal(size=(200, 3)).astype(np.float32) for index in range(4)}


@pytest.fixture(scope="module")
def dataset(arrays):
    labels = dict.fromkeys(arrays, (["a"] * 4 + ["b"] * 4) * 25)
    return actsure.load_dataset(arrays, labels, fps=10, channel_axis=1)


def train_weights(dataset, **options):
    tensors = actsure.train(dataset, **options).segmenter.to_tensors()
    return np.concatenate([values.ravel() for values in tensors.values()])


@pytest.mark.parametrize("uarl", [False, True])
@pytest.mark.parametrize("backbone", ["mstcn", "mstcn2", "asrf", "asformer"])
def test_every_accepted_option_changes_weights(dataset, backbone, uarl):
    terms = ["pre", "s_pre", "rec", "s_unc", "reg"] if uarl else ["pre", "s_pre"]
    changes = [{"loss_weight": {term: 0.5}} for term in terms]
    changes += [{"learning_rate": 0.01}, {"dilations": [1, 3]}]
    if uarl:
        changes.append({"samples": 2})
    if backbone == "asformer":
        changes += [{"attention": "sliding"}, {"channel_masking": 0.9}]
    options = PAPER | {"backbone": backbone, "uarl": uarl, "epochs": 1}
    baseline = train_weights(dataset, **options)
    assert np.array_equal(baseline, train_weights(dataset, **options))
    for change in changes:
        assert not np.array_equal(baseline, train_weights(dataset, **options | change)), change


def test_zero_smoothing_weight_without_uarl_leaves_cross_entropy():
    x, labels = torch.randn(30, 3), torch.arange(30) % 2
    output = MSTCN(3, 2, stages=3, layers=2)(x)
    expected = sum(torch.nn.functional.cross_entropy(logits, labels) for logits in output.stages)
    actual = SegmentationLoss(uarl=UARLWeights(s_pre=0))(output, labels)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"uarl": False, "samples": 4}, "--samples applies only to UARL"),
        ({"uarl": False, "loss_weight": {"rec": 1}}, "rec applies only to UARL"),
        ({"uarl": False, "loss_weight": {"s_unc": 1}}, "s_unc applies only to UARL"),
        ({"uarl": False, "loss_weight": {"reg": 1}}, "reg applies only to UARL"),
        ({"uarl": False, "loss_weight": {"pre": 0}}, "no loss that uses the labels"),
        ({"attention": "shared"}, "--attention applies only to --backbone asformer"),
        ({"backbone": "asrf", "channel_masking": 0.3}, "--channel-masking applies only"),
        ({"recipe": "paper", "members": 2}, "trains one network"),
        ({"layers": 4, "dilations": [1, 2]}, "--dilations disagrees"),
        ({"method": "svr"}, "--method has no effect without --scores"),
        ({"worker_timeout": 5}, "--worker-timeout needs --scheduler"),
    ],
)
def test_inapplicable_segmenter_option_is_rejected(dataset, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        actsure.train(dataset, **options)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"method": "svr", "epochs": 3}, "--epochs has no effect on --method svr"),
        ({"method": "svr", "learning_rate": 0.1}, "--learning-rate has no effect"),
        ({"precision": "bfloat16"}, "--precision bfloat16 applies only"),
        ({"recipe": "robust"}, "--recipe robust has no effect without --labels"),
        ({"width": 64}, "--width has no effect without --labels"),
    ],
)
def test_inapplicable_scorer_option_is_rejected(arrays, options, expected_message):
    scores = {name: float(index) for index, name in enumerate(arrays)}
    with pytest.raises(InputError, match=expected_message):
        actsure.train(arrays, scores=scores, fps=10, channel_axis=1, **options)


def test_options_that_agree_with_other_settings_are_accepted(dataset):
    options = PAPER | {"uarl": False}
    agreeing = {"members": 1, "loss_weight": {"rec": 0}, "dilations": [[1, 2, 4], [1, 2]]}
    assert np.array_equal(
        train_weights(dataset, **options), train_weights(dataset, **options | agreeing)
    )


def test_benchmark_run_takes_only_options_of_its_backbone_and_variant():
    common = TrainSettings(recipe="paper", backbone="asformer", samples=3, attention="sliding")
    plain = PaperRun("mstcn", "plain", 0, "1").resolve_settings(common)
    with_uarl = PaperRun("asformer", "uarl", 0, "1").resolve_settings(common)
    assert (plain.samples, plain.attention) == (None, None)
    assert (with_uarl.samples, with_uarl.attention) == (3, "sliding")


def test_header_records_every_resolved_setting(dataset, tmp_path):
    options = {"learning_rate": 0.00123, "epochs": 1, "backbone": "asrf", "recipe": "paper"}
    model = actsure.train(dataset, output=tmp_path / "model", threads=1, **options)
    training = actsure.load_model(tmp_path / "model").header.training
    assert training == model.header.training
    assert training["overrides"] == {"epochs": 1, "learning_rate": 0.00123}
    assert (training["learning_rate"], training["dropout"]) == (0.00123, 0.5)
    assert training["loss_weights"]["s_pre"] == ASRFLoss([[1]], [1]).smoothing
    assert (training["architecture"]["samples"], training["architecture"]["width"]) == (50, 64)
    assert (training["precision"], training["members"]) == ("float32", 1)
    assert "learning_rate=0.00123" in model.description


@contextmanager
def use_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "create_context",
    [
        torch.no_grad,
        torch.inference_mode,
        partial(torch.autocast, "cpu"),
        partial(use_default_dtype, torch.float64),
        partial(torch.device, "meta"),
    ],
)
def test_training_is_independent_of_callers_torch_state(dataset, create_context):
    options = TINY | {"members": 1}
    expected_weights = train_weights(dataset, **options)
    expected_metrics = actsure.cross_validate(dataset, folds=2, **PAPER).to_dict()
    with create_context():
        grad_enabled = torch.is_grad_enabled()
        assert np.array_equal(train_weights(dataset, **options), expected_weights)
        assert actsure.cross_validate(dataset, folds=2, **PAPER).to_dict() == expected_metrics
        assert torch.is_grad_enabled() == grad_enabled
