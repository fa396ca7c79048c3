"""Importing the state dicts saved by the authors' MS-TCN, MS-TCN++, ASRF and ASFormer code."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from actsure.core.architecture import (
    BACKBONES,
    Architecture,
    Attention,
    Dilations,
    resolve_dilations,
)
from actsure.core.defaults import DEFAULT_ATTENTION
from actsure.errors import InputError, format_names
from actsure.nn.backbone import Network
from actsure.nn.registry import load_network

_TAP_ORDER = [1, 0, 2]  # The centre tap is first.


@dataclass(frozen=True)
class _KeyPrefixes:
    """The key prefixes of one implementation: the first stage's modules, then the refiners."""

    project: str
    layers: str
    classifier: str
    refiners: str
    pointwise: str = "conv_1x1"


_KEY_PREFIXES: dict[str, _KeyPrefixes] = {
    "mstcn": _KeyPrefixes("stage1.conv_1x1", "stage1.layers", "stage1.conv_out", "stages"),
    "mstcn2": _KeyPrefixes("PG.conv_1x1_in", "PG.conv_fusion", "PG.conv_out", "Rs"),
    "asrf": _KeyPrefixes("conv_in", "shared_layers", "conv_cls", "asb", "conv_in"),
    "asformer": _KeyPrefixes("encoder.conv_1x1", "encoder.layers", "encoder.conv_out", "decoders"),
}


def import_network(
    state: Mapping[str, Tensor],
    location: object,
    *,
    attention: Attention = DEFAULT_ATTENTION,
    dilations: Dilations | None = None,
) -> tuple[Architecture, Network]:
    """Infer the architecture from the keys and shapes of ``state``, and load the weights.

    A checkpoint records neither ``attention`` nor non-default ``dilations``. ``location`` names
    the file in error messages.
    """
    backbone = next(
        (name for name, prefixes in _KEY_PREFIXES.items() if f"{prefixes.project}.weight" in state),
        None,
    )
    if backbone is None:
        raise InputError(
            f"{location} is not a checkpoint of MS-TCN, MS-TCN++, ASRF or ASFormer: its keys are "
            f"{format_names(state, 3)}. Give the weights that one of those programs saved, such as "
            "epoch-50.model or final_model.prm."
        )
    reader = _CheckpointReader(state, backbone)
    try:
        architecture = reader.infer_architecture(attention, dilations)
        weights = reader.read_weights()
        network = load_network(architecture, weights)
    except InputError:
        raise
    except (KeyError, RuntimeError, IndexError, ValueError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else "has weights of other shapes"
        raise InputError(
            f"{location} looks like {backbone} but {problem}. Only the published architectures, "
            "with any number of stages and layers, can be converted."
        ) from error
    if reader.unread_keys:
        extra_keys = format_names(sorted(reader.unread_keys), 3)
        raise InputError(
            f"{location} looks like {backbone} but also holds {extra_keys}. "
            "Only the published architectures can be converted."
        )
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{location} holds NaN or infinite weights. Convert an earlier epoch.")
    return architecture, network


class _CheckpointReader:
    """Reads ``nn.Conv1d`` weights, (out, in, kernel), into the stacked layout of ``layers.py``."""

    def __init__(self, state: Mapping[str, Tensor], backbone: str) -> None:
        self.state = state
        self.backbone = backbone
        self.prefixes = _KEY_PREFIXES[backbone]
        self.unread_keys = set(state)

    def count_children(self, prefix: str) -> int:
        matches = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in self.state)
        return len({match[1] for match in matches if match})

    def infer_architecture(self, attention: Attention, dilations: Dilations | None) -> Architecture:
        prefixes = self.prefixes
        refiner_prefixes = [
            f"{prefixes.refiners}.{stage}.layers"
            for stage in range(self.count_children(prefixes.refiners))
        ]
        depths = [self.count_children(prefix) for prefix in (prefixes.layers, *refiner_prefixes)]
        default_dilations = [[2**layer for layer in range(depth)] for depth in depths]
        by_stage = resolve_dilations(
            BACKBONES[self.backbone], len(depths), dilations=dilations or default_dilations
        )
        if list(map(len, by_stage)) != depths:
            raise InputError(f"The checkpoint's stages have {depths} layers. Correct --dilations.")
        width, channels, _ = self.state[f"{prefixes.project}.weight"].shape
        class_count = len(self.state[f"{prefixes.classifier}.weight"])
        boundary_stages = 1 + self.count_children("brb") if self.backbone == "asrf" else None
        return Architecture(
            self.backbone, channels, (class_count,), by_stage, width, attention, boundary_stages
        )

    def read_weights(self) -> dict[str, Tensor]:
        prefixes = self.prefixes
        read_first_layers = self.read_dual_layers if self.backbone == "mstcn2" else self.read_layers
        modules = {
            "extractor.project": self.read_linear(prefixes.project),
            "extractor.layers": read_first_layers(prefixes.layers),
            "classifier": self.read_linear(prefixes.classifier),
        }
        branches = {"refiners": prefixes.refiners}
        if self.backbone == "asrf":
            modules["boundary_head"] = self.read_linear("conv_bound")
            branches["boundary_refiners"] = "brb"
        for target_name, source_name in branches.items():
            for index in range(self.count_children(source_name)):
                target, source = f"{target_name}.{index}", f"{source_name}.{index}"
                modules[f"{target}.0.project"] = self.read_linear(f"{source}.{prefixes.pointwise}")
                modules[f"{target}.0.layers"] = self.read_layers(f"{source}.layers")
                modules[f"{target}.1"] = self.read_linear(f"{source}.conv_out")
        return {
            f"{module_name}.{name}": tensor.contiguous()
            for module_name, tensors in modules.items()
            for name, tensor in tensors.items()
        }

    def read_convolution(self, name: str, kernel_size: int) -> tuple[Tensor, Tensor]:
        """Return the weight, (in, out) or for kernel size 3 (tap, in, out), and the bias."""
        weight, bias = self.state[f"{name}.weight"].float(), self.state[f"{name}.bias"].float()
        self.unread_keys -= {f"{name}.weight", f"{name}.bias"}
        if weight.shape[2] != kernel_size:
            raise ValueError(name)
        return weight.permute(2, 1, 0)[_TAP_ORDER if kernel_size == 3 else 0], bias

    def read_linear(self, name: str) -> dict[str, Tensor]:
        weight, bias = self.read_convolution(name, 1)
        return {"weight": weight.t(), "bias": bias}

    def read_stacked(
        self, target_name: str, get_name: Callable[[int], str], layer_count: int
    ) -> dict[str, Tensor]:
        kernel_size = 3 if target_name == "taps" else 1
        weights, biases = zip(
            *(self.read_convolution(get_name(index), kernel_size) for index in range(layer_count)),
            strict=True,
        )
        return {target_name: torch.stack(weights), f"{target_name}_bias": torch.stack(biases)}

    def read_layers(self, prefix: str) -> dict[str, Tensor]:
        def read_parameter(target_name: str, source_name: str) -> dict[str, Tensor]:
            return self.read_stacked(
                target_name,
                lambda index: f"{prefix}.{index}.{source_name}",
                self.count_children(prefix),
            )

        if self.backbone != "asformer":
            taps = read_parameter("taps", "conv_dilated")
            return taps | read_parameter("mix", self.prefixes.pointwise)
        query, key = (
            read_parameter("query_key", f"att_layer.{module_name}_conv")
            for module_name in ("query", "key")
        )
        return (
            read_parameter("taps", "feed_forward.layer.0")
            | read_parameter("mix", "conv_1x1")
            | {name: torch.cat([query[name], key[name]], -1) for name in query}
            | read_parameter("value", "att_layer.value_conv")
            | read_parameter("widen", "att_layer.conv_out")
        )

    def read_dual_layers(self, prefix: str) -> dict[str, Tensor]:
        layer_count = self.count_children(prefix)
        decreasing = self.read_stacked("taps", "PG.conv_dilated_1.{}".format, layer_count)
        increasing = self.read_stacked("taps", "PG.conv_dilated_2.{}".format, layer_count)
        weights = self.read_stacked("fusion", f"{prefix}.{{}}".format, layer_count)
        weights["fusion"] = weights["fusion"].unflatten(1, (2, -1))
        return weights | {
            name: torch.stack([decreasing[name], increasing[name]], 1) for name in decreasing
        }
