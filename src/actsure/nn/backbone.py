"""The base class of all backbones (extractor, classifier and refiners), and their output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from actsure.core.architecture import BackboneSpec
from actsure.nn.batch import Batch
from actsure.nn.layers import Pointwise
from actsure.nn.layout import RowLayout, pack_rows

Classes = int | Sequence[int]
"""The class count, or the class count of each track."""


@dataclass
class TrackLogits:
    """One track's logits, shape (sample, class, time), split by ``log_softmax``.

    With time as the last axis, reductions over a few classes or samples are vectorised.
    """

    log_probabilities: Tensor
    log_normaliser: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor) -> TrackLogits:
        log_probabilities = logits.log_softmax(1)
        return cls(log_probabilities, logits[:, :1] - log_probabilities[:, :1])

    @property
    def logits(self) -> Tensor:
        return self.log_probabilities + self.log_normaliser


@dataclass
class Distribution:
    """UARL's Gaussian over the features of each time step.

    Attributes
    ----------
    features, mean, log_variance
        Shape (time, width).
    samples
        The logits of the samples, for each track. Empty when gradients are disabled.
    """

    features: Tensor
    mean: Tensor
    log_variance: Tensor
    samples: list[TrackLogits]

    @property
    def spread(self) -> Tensor:
        """The root mean square of the standard deviations, shape (time,). Not calibrated."""
        return self.log_variance.exp().mean(1).sqrt()

    def select_rows(self, rows: slice) -> Distribution:
        samples = [
            TrackLogits(track.log_probabilities[..., rows], track.log_normaliser[..., rows])
            for track in self.samples
        ]
        return Distribution(self.features[rows], self.mean[rows], self.log_variance[rows], samples)


@dataclass
class Output:
    """The output of a network for one sequence.

    Attributes
    ----------
    stages
        The float32 logits of each stage, shape (time, class), with the tracks concatenated.
        The last is the prediction. With UARL, the first is the log of the samples' mean
        probabilities.
    classes
        The class count of each track.
    boundaries
        ASRF's boundary logits for each stage, shape (time, track).
    distribution
        Set by UARL.
    batch_size
        Above 1, the time axis interleaves that many sequences, as in ``BatchOutput.rows``.
    """

    stages: list[Tensor]
    classes: tuple[int, ...]
    boundaries: list[Tensor] = field(default_factory=list)
    distribution: Distribution | None = None
    batch_size: int = 1

    @property
    def probabilities(self) -> Tensor:
        """The last stage's class probabilities, shape (time, class)."""
        return apply_track_softmax(self.stages[-1], self.classes)

    def select_rows(self, rows: slice) -> Output:
        return Output(
            [logits[rows] for logits in self.stages],
            self.classes,
            [logits[rows] for logits in self.boundaries],
            self.distribution and self.distribution.select_rows(rows),
        )


@dataclass(frozen=True, eq=False)
class BatchOutput(Sequence[Output]):
    """The outputs of a batch that ran in one pass. Indexing gives one sequence's, without padding.

    Attributes
    ----------
    rows
        All sequences' output. Time step ``t`` of sequence ``b`` is row ``t * len(self) + b``.
    """

    rows: Output
    batch: Batch

    @cached_property
    def _lengths(self) -> list[int]:
        return self.batch.get_lengths()

    def __len__(self) -> int:
        return self.rows.batch_size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        row_count = self._lengths[index] * len(self)
        return self.rows.select_rows(slice(index % len(self), row_count, len(self)))


def apply_track_softmax(logits: Tensor, class_counts: Sequence[int]) -> Tensor:
    """Normalise (time, class) logits separately for each track."""
    if len(class_counts) == 1:
        return logits.t().softmax(0).t()  # Over a short last axis, it takes twice as long.
    return torch.cat([track.softmax(0) for track in logits.t().split(list(class_counts))]).t()


def normalise_class_counts(classes: Classes) -> tuple[int, ...]:
    """Return the class count of each track."""
    return tuple(classes) if isinstance(classes, Sequence) else (int(classes),)


class Network(nn.Module):
    """A module whose ``forward`` maps one sequence, shape (time, channel), to an ``Output``."""

    supports_batches = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Not inherited: a subclass may add layers that would mix the sequences of a batch.
        cls.supports_batches = vars(cls).get("supports_batches", False)

    def forward(self, x: Tensor) -> Output:
        """Run all stages on ``x``, shape (time, channel)."""
        return self._forward_padded(x[None], None) if self.supports_batches else self._run_stages(x)

    def forward_batch(self, batch: Batch) -> Sequence[Output]:
        """Return the output that each sequence has alone, without padding.

        The built-in backbones run the batch in one pass, and others one sequence at a time.
        """
        if self.supports_batches:
            return BatchOutput(self._forward_padded(batch.features, batch.padding_mask), batch)
        return [self(item.features) for item in batch.unbind()]

    def _forward_padded(self, features: Tensor, padding_mask: Tensor | None) -> Output:
        rows, layout = pack_rows(features, padding_mask)
        output = self._run_stages(rows, layout)
        if layout.row_multiple > 1:
            output = output.select_rows(slice(features.shape[:2].numel()))
        output.batch_size = layout.batch_size
        return output

    def _run_stages(self, x: Tensor, *layout: RowLayout) -> Output:
        """``layout`` is passed only with ``supports_batches``, so others need not take it."""
        raise NotImplementedError


class Backbone(Network):
    """A segmentation network: a feature extractor, a linear classifier and refinement stages.

    ``actsure.train(..., backbone=TheClass, backbone_config={...})`` trains a subclass, which
    it constructs as ``TheClass(channels, classes, **backbone_config)``. The subclass may set
    the class attribute ``spec`` to a ``BackboneSpec`` with its training defaults.

    Parameters
    ----------
    extractor
        Maps (time, channel) to (time, width).
    width
        The extractor's output channel count.
    classes
        The class count, or the class count of each track.
    refiners
        Each maps the previous stage's probabilities to logits, both of shape (time, class).

    Examples
    --------
    >>> network = Backbone(nn.Linear(6, 16), width=16, classes=3)
    >>> network(torch.zeros(50, 6)).probabilities.shape
    torch.Size([50, 3])
    """

    spec = BackboneSpec("Backbone")

    def __init__(
        self, extractor: nn.Module, width: int, classes: Classes, refiners: Iterable[nn.Module] = ()
    ) -> None:
        super().__init__()
        self.width = width
        self.classes = normalise_class_counts(classes)
        self.extractor = extractor
        self.classifier = Pointwise(width, sum(self.classes))
        self.refiners = nn.ModuleList(refiners)

    def _run_stages(self, x: Tensor, *layout: RowLayout) -> Output:
        features = self.extract_features(x, *layout)
        return self.refine(self.classifier(features).float(), features, *layout)

    def extract_features(self, x: Tensor, *layout: RowLayout) -> Tensor:
        """Map (time, channel) to (time, width). Only the built-in backbones take ``layout``."""
        features = self._run_module(self.extractor, x, *layout)
        if not isinstance(features, Tensor) or features.shape != (len(x), self.width):
            actual = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise ValueError(
                f"The extractor of {type(self).__name__} returned {actual}. Expected a tensor "
                f"of shape (time, width) = {(len(x), self.width)}."
            )
        return features

    def refine(self, logits: Tensor, features: Tensor, *layout: RowLayout) -> Output:
        """Run the refinement stages on the first stage's ``logits``."""
        stages = [logits]
        for refiner in self.refiners:
            probabilities = apply_track_softmax(stages[-1], self.classes).to(features.dtype)
            stages.append(self._run_module(refiner, probabilities, *layout).float())
        return Output(stages, self.classes)

    def _run_module(self, module: nn.Module, x: Tensor, *layout: RowLayout) -> Tensor:
        """Use autocast for bfloat16 input, which standard layers with float32 weights reject."""
        if x.dtype != torch.bfloat16 or getattr(module, "casts_weights", False):
            return module(x, *layout)
        with torch.autocast(x.device.type, torch.bfloat16):
            return module(x)
