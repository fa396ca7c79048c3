"""The backbone registry, and backbones that a user defines."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from actsure import InputError, nn
from actsure.core.architecture import BACKBONES, create_architecture
from actsure.core.config import TrainSettings
from actsure.nn.registry import build_network, load_network


class Extractor(torch.nn.Module):
    def __init__(self, channels, hidden_size):
        super().__init__()
        self.scale = torch.full((channels,), 2.0)  # Not in the state_dict.
        self.gru = torch.nn.GRU(channels, hidden_size)

    def forward(self, x):
        return self.gru(x * self.scale)[0]


class Recurrent(nn.Backbone):
    def __init__(self, channels, classes, hidden_size=6):
        super().__init__(Extractor(channels, hidden_size), hidden_size, classes)


def test_registry_entry_defines_options_defaults_and_receptive_field(monkeypatch):
    spec = nn.BackboneSpec("GRU", Recurrent, uarl_samples=3)
    monkeypatch.setitem(BACKBONES, "gru", spec)
    architecture = TrainSettings(backbone="gru").build_architecture(4, (3,))
    assert (architecture.dilations, architecture.receptive_field) == ((), None)
    assert build_network(architecture, dropout=0.3).get_sample_count(100) == 3
    with pytest.raises(InputError, match=r"--layers applies only to .* not gru"):
        TrainSettings(backbone="gru", layers=3)


@pytest.mark.parametrize("name", BACKBONES)
def test_receptive_field_bounds_dependence_on_input(name):
    torch.manual_seed(0)
    architecture = create_architecture(name, 2, (3,), width=8, stages=2, layers=2)
    x = torch.randn(201, 2, requires_grad=True)
    output = build_network(architecture).eval()(x)
    sum(logits[100, 0] for logits in output.stages + output.boundaries).backward()
    max_distance = (x.grad.any(1).nonzero() - 100).abs().max()
    if architecture.receptive_field is None:
        assert max_distance == 100
    else:
        assert 0 < max_distance <= architecture.receptive_field < 100


def test_subclass_inherits_options_but_not_receptive_field():
    class Extended(nn.MSTCN):
        pass

    class Declared(nn.MSTCN):
        spec = replace(nn.MSTCN.spec, title="Mine", receptive_field=lambda architecture: 5)

    architecture = create_architecture(Extended, 2, (3,), stages=1, layers=2)
    assert build_network(architecture).dilations == ((1, 2),)
    assert (architecture.spec.title, architecture.receptive_field) == ("Extended", None)
    assert create_architecture(Declared, 2, (3,)).receptive_field == 5


@pytest.mark.parametrize("uarl", [False, True])
def test_custom_backbone_reloads_with_callers_class(uarl):
    architecture = create_architecture(
        Recurrent, 4, (3, 2), backbone_config={"hidden_size": 5}, uarl=uarl
    )
    network, x = build_network(architecture).eval(), torch.randn(20, 4)
    stored = replace(
        architecture, custom_backbone=replace(architecture.custom_backbone, backbone_class=None)
    )
    random_state = torch.get_rng_state()
    loaded = load_network(stored.bind_backbone_class(Recurrent, "a.model"), network.state_dict())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_close(loaded(x).stages, network(x).stages, atol=0, rtol=0)
    assert_close(loaded(x.bfloat16()).probabilities, network(x).probabilities, atol=0.02, rtol=0)


def test_loading_rejects_missing_or_wrong_class():
    architecture = create_architecture(Recurrent, 4, (3,))
    with pytest.raises(InputError, match=r"load_model\(path, backbone=Recurrent\)"):
        architecture.bind_backbone_class(None, "a.model")
    with pytest.raises(InputError, match="Recurrent, not MSTCN"):
        architecture.bind_backbone_class(nn.MSTCN, "a.model")
    with pytest.raises(InputError, match="built-in backbone mstcn"):
        create_architecture("mstcn", 4, (3,)).bind_backbone_class(Recurrent, "a.model")
    with pytest.raises(InputError, match=r"does not match the model's weights\. size mismatch"):
        load_network(architecture, Recurrent(4, 3, hidden_size=7).state_dict())


class OverridesForward(Recurrent):
    def forward(self, x):
        return super().forward(2 * x)


class IgnoresClasses(Recurrent):
    def __init__(self, channels, classes):
        super().__init__(channels, 7)


@pytest.mark.parametrize(
    ("backbone", "config", "expected_message"),
    [
        (torch.nn.Linear, None, "subclass of actsure.nn.Backbone"),
        (Recurrent(4, 3), None, "an instance of Recurrent"),
        (Recurrent, {"hidden_size": object()}, "JSON"),
        (Recurrent, {"depth": 2}, "unexpected keyword argument 'depth'"),
        ("mstcn", {"width": 2}, "applies only to a backbone class"),
        (OverridesForward, None, "overrides forward"),
        (IgnoresClasses, None, r"predicts \(7,\)"),
    ],
)
def test_invalid_custom_backbone_is_rejected(backbone, config, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_network(create_architecture(backbone, 4, (3,), backbone_config=config, uarl=True))


def test_extractor_with_wrong_output_shape_is_rejected():
    with pytest.raises(ValueError, match=r"returned \(9, 5\)\. Expected .* \(9, 6\)"):
        nn.Backbone(torch.nn.Linear(4, 5), width=6, classes=3)(torch.zeros(9, 4))
