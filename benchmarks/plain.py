"""Reference networks and losses built from ``nn.Conv1d``, with the authors' parameter names.

They are the baseline of the speed benchmark and the oracle of the tests. The input has shape
(1, channel, time), and the output is a list of each stage's logits, shape (1, class, time).
"""

import math

import torch
from torch import nn
from torch.nn import functional


def create_dilated_conv(width, dilation):
    return nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)


class ResidualLayer(nn.Module):
    def __init__(self, width, dilation, pointwise):
        super().__init__()
        self.conv_dilated = create_dilated_conv(width, dilation)
        self.pointwise = pointwise
        self.add_module(pointwise, nn.Conv1d(width, width, 1))

    def forward(self, hidden):
        update = self.get_submodule(self.pointwise)(self.conv_dilated(hidden).relu())
        return hidden + functional.dropout(update, 0.5, self.training)


def create_residual_layers(width, layers, pointwise):
    return nn.Sequential(*(ResidualLayer(width, 2**index, pointwise) for index in range(layers)))


def create_stage(channels, classes, width, layers, pointwise="conv_1x1"):
    modules = nn.Sequential()
    modules.add_module(pointwise, nn.Conv1d(channels, width, 1))
    modules.add_module("layers", create_residual_layers(width, layers, pointwise))
    modules.add_module("conv_out", nn.Conv1d(width, classes, 1))
    return modules


def run_refiners(first, stages, activation=lambda logits: logits.softmax(1)):
    outputs = [first]
    for stage in stages:
        outputs.append(stage(activation(outputs[-1])))
    return outputs


class MSTCN(nn.Module):
    def __init__(self, channels, classes, width=64, layers=10):
        super().__init__()
        self.stage1 = create_stage(channels, classes, width, layers)
        self.stages = nn.ModuleList(create_stage(classes, classes, width, layers) for _ in range(3))

    def forward(self, x):
        return run_refiners(self.stage1(x), self.stages)


class DualStage(nn.Module):
    def __init__(self, channels, classes, width, layers):
        super().__init__()
        self.conv_1x1_in = nn.Conv1d(channels, width, 1)
        self.conv_dilated_1 = nn.ModuleList(
            create_dilated_conv(width, 2**index) for index in range(layers)[::-1]
        )
        self.conv_dilated_2 = nn.ModuleList(
            create_dilated_conv(width, 2**index) for index in range(layers)
        )
        self.conv_fusion = nn.ModuleList(nn.Conv1d(2 * width, width, 1) for _ in range(layers))
        self.conv_out = nn.Conv1d(width, classes, 1)

    def forward(self, x):
        hidden = self.conv_1x1_in(x)
        branches = self.conv_dilated_1, self.conv_dilated_2, self.conv_fusion
        for decreasing, increasing, fusion in zip(*branches, strict=True):
            update = fusion(torch.cat([decreasing(hidden), increasing(hidden)], 1)).relu()
            hidden = hidden + functional.dropout(update, 0.5, self.training)
        return self.conv_out(hidden)


class MSTCN2(nn.Module):
    def __init__(self, channels, classes, width=64, layers=10):
        super().__init__()
        self.PG = DualStage(channels, classes, width, layers + 1)
        self.Rs = nn.ModuleList(create_stage(classes, classes, width, layers) for _ in range(3))

    def forward(self, x):
        return run_refiners(self.PG(x), self.Rs)


class ASRF(nn.Module):
    def __init__(self, channels, classes, width=64, layers=10):
        super().__init__()
        self.conv_in = nn.Conv1d(channels, width, 1)
        self.shared_layers = create_residual_layers(width, layers, "conv_in")
        self.conv_cls = nn.Conv1d(width, classes, 1)
        self.conv_bound = nn.Conv1d(width, 1, 1)
        self.asb, self.brb = (
            nn.ModuleList(create_stage(size, size, width, layers, "conv_in") for _ in range(3))
            for size in (classes, 1)
        )

    def forward(self, x):
        hidden = self.shared_layers(self.conv_in(x))
        self.boundaries = run_refiners(self.conv_bound(hidden), self.brb, torch.sigmoid)
        return run_refiners(self.conv_cls(hidden), self.asb)


def apply_chunked_attention(query, key, value, window, sliding=False):
    """Attend from each chunk to its keys, with the soft mask. All have shape (channel, time)."""
    margin, length = window // 2, query.shape[1]
    padding, span = -length % window, window + 2 * margin

    def unfold_chunks(values):
        return (
            functional.pad(values, (margin, margin + padding))
            .unfold(1, span, window)
            .transpose(0, 1)
        )

    key_indices, query_indices = torch.arange(span), torch.arange(window)[:, None]
    visible_mask = (
        (key_indices >= query_indices) & (key_indices < query_indices + window)
        if sliding
        else key_indices < 2 * window - 1
    )
    mask = unfold_chunks(torch.ones(1, length)) * visible_mask.expand(window, span)
    chunks = functional.pad(query, (0, padding)).t().reshape(-1, window, len(query))
    energy = chunks @ unfold_chunks(key) / math.sqrt(len(query)) + torch.log(mask + 1e-6)
    result = (energy.softmax(-1) * mask) @ unfold_chunks(value).mT
    return result.flatten(0, 1)[:length].t()


class AttentionBlock(nn.Module):
    def __init__(self, width, window, alpha):
        super().__init__()
        self.window, self.alpha = window, alpha
        self.feed_forward = nn.ModuleDict(
            {"layer": nn.Sequential(create_dilated_conv(width, window), nn.ReLU())}
        )
        self.att_layer = nn.ModuleDict(
            {f"{name}_conv": nn.Conv1d(width, width // 2, 1) for name in ("query", "key", "value")}
            | {"conv_out": nn.Conv1d(width // 2, width, 1)}
        )
        self.conv_1x1 = nn.Conv1d(width, width, 1)

    def forward(self, hidden, memory):
        activation, attention = self.feed_forward.layer(hidden), self.att_layer
        normalised = functional.instance_norm(activation)
        value = attention.value_conv(normalised if memory is None else memory)[0]
        query, key = attention.query_conv(normalised)[0], attention.key_conv(normalised)[0]
        attended = attention.conv_out(
            apply_chunked_attention(query, key, value, self.window)[None].relu()
        )
        update = self.conv_1x1(activation + self.alpha * attended)
        return hidden + functional.dropout(update, 0.5, self.training)


class AttentionStage(nn.Module):
    def __init__(self, channels, classes, width, layers, alpha):
        super().__init__()
        self.conv_1x1 = nn.Conv1d(channels, width, 1)
        self.layers = nn.ModuleList(
            AttentionBlock(width, 2**index, alpha) for index in range(layers)
        )
        self.conv_out = nn.Conv1d(width, classes, 1)

    def forward(self, x, memory):
        hidden = self.conv_1x1(x)
        for block in self.layers:
            hidden = block(hidden, memory)
        return self.conv_out(hidden), hidden


class ASFormer(nn.Module):
    def __init__(self, channels, classes, width=64, layers=10):
        super().__init__()
        self.encoder = AttentionStage(channels, classes, width, layers, 1)
        self.decoders = nn.ModuleList(
            AttentionStage(classes, classes, width, layers, math.exp(-3 * index))
            for index in range(3)
        )

    def forward(self, x):
        logits, hidden = self.encoder(functional.dropout1d(x, 0.3, self.training), None)
        outputs = [logits]
        for decoder in self.decoders:
            logits, hidden = decoder(logits.softmax(1), hidden)
            outputs.append(logits)
        return outputs


NETWORKS = {"mstcn": MSTCN, "mstcn2": MSTCN2, "asrf": ASRF, "asformer": ASFormer}


def compute_stage_loss(logits, labels):
    """Return cross-entropy plus smoothing for (sample, class, time) logits."""
    later, earlier = logits[:, :, 1:].log_softmax(1), logits.detach()[:, :, :-1].log_softmax(1)
    entropy = functional.cross_entropy(logits, labels.expand(len(logits), -1))
    return entropy + 0.15 * (later - earlier).square().clamp(max=16).mean()


def compute_asrf_loss(outputs, boundaries, x, labels):
    frame_counts = labels.bincount(minlength=outputs[0].shape[1]).float()
    weight = torch.where(
        frame_counts > 0, frame_counts[frame_counts > 0].median() / frame_counts, 0
    )
    targets = functional.pad((labels[1:] != labels[:-1]).float(), (1, 0), value=1)
    total = 0
    for logits, boundary in zip(outputs, boundaries, strict=True):
        similarity = torch.exp(-(x[0, :, 1:] - x[0, :, :-1]).norm(dim=0) / 2)
        differences = logits[0, :, 1:].log_softmax(1) - logits[0, :, :-1].log_softmax(1)
        total += functional.cross_entropy(logits, labels[None], weight)
        total += (similarity * differences.square().clamp(max=16)).mean()
        total += 0.1 * functional.binary_cross_entropy_with_logits(
            boundary[0, 0], targets, pos_weight=len(labels) / targets.sum()
        )
    return total / len(outputs)


def compute_loss(network, x, labels):
    outputs = network(x)
    if isinstance(network, ASRF):
        return compute_asrf_loss(outputs, network.boundaries, x, labels)
    return sum(compute_stage_loss(logits, labels) for logits in outputs)
