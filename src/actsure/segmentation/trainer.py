"""The training loop of one network, with its optimiser, learning rate schedule and checkpoints."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actsure.errors import InputError, log_note
from actsure.nn import Batch, SegmentationLoss
from actsure.nn.registry import Network, build_loss, build_network
from actsure.runtime.devices import ComputeContext
from actsure.runtime.options import retain_freed_memory
from actsure.runtime.progress import ProgressCallback
from actsure.segmentation.checkpoint import Checkpoint
from actsure.segmentation.config import TrainingConfig
from actsure.segmentation.optimiser import Optimiser
from actsure.segmentation.samplers import BatchSampler

_WARMUP_FRACTION = 0.1
# As in the authors' ReduceLROnPlateau: the relative gain that counts, and the epochs without one.
_PLATEAU_THRESHOLD, _MAX_PLATEAU_EPOCHS = 1e-4, 3


@dataclass
class _ScheduleState:
    step_index: int = 0
    best_loss: float = math.inf
    plateau_epoch_count: int = 0
    plateau_factor: float = 1.0


class Trainer:
    """A network with its loss, optimiser and learning rate schedule."""

    def __init__(
        self,
        network: Network,
        loss: SegmentationLoss,
        config: TrainingConfig,
        steps_per_epoch: int,
        device: torch.device,
    ) -> None:
        self.network, self.loss = network.to(device).train(), loss.to(device)
        self.optimiser = Optimiser(
            network,
            config.weight_decay,
            is_decoupled=config.optimiser != "Adam",
            uses_muon=config.optimiser == "Muon",
        )
        self._config, self._step_count = config, config.epochs * steps_per_epoch
        self._schedule = _ScheduleState()
        self._learning_rate_tensor = torch.zeros((), device=device)

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step."""
        step_index, factor = self._schedule.step_index, self._schedule.plateau_factor
        if self._config.schedule == "linear":
            warmup = (step_index + 1) / (_WARMUP_FRACTION * self._step_count)
            factor = min(1, warmup, (1 - step_index / self._step_count) / (1 - _WARMUP_FRACTION))
        return factor * self._config.learning_rate

    def step(self, batch: Batch) -> Tensor:
        """Take one optimiser step, and return the loss."""
        self._learning_rate_tensor.fill_(self.learning_rate)
        self._schedule.step_index += 1
        loss = self.loss.compute_batch_loss(self.network.forward_batch(batch), batch)
        loss.backward()
        self.optimiser.step(self._learning_rate_tensor)
        return loss.detach()

    def end_epoch(self, epoch_loss: float) -> None:
        if not math.isfinite(epoch_loss):
            raise InputError(
                f"Training diverged: the loss is {epoch_loss}. Lower --learning-rate, or use the "
                "default recipe, which scales the features."
            )
        if self._config.schedule != "plateau":
            return
        state = self._schedule
        state.plateau_epoch_count += 1
        if epoch_loss < state.best_loss * (1 - _PLATEAU_THRESHOLD):
            state.best_loss, state.plateau_epoch_count = epoch_loss, 0
        elif state.plateau_epoch_count > _MAX_PLATEAU_EPOCHS:
            state.plateau_factor, state.plateau_epoch_count = state.plateau_factor / 2, 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "schedule": asdict(self._schedule),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self._schedule = _ScheduleState(**state["schedule"])


def train_network(
    config: TrainingConfig,
    sampler: BatchSampler,
    context: ComputeContext,
    report_progress: ProgressCallback,
) -> tuple[Network, Checkpoint]:
    """Train a network, or resume its training. The caller discards the final checkpoint.

    Every epoch has its own seed, so a resumed run gives the same weights as an uninterrupted one.
    """
    device, dtype = context.device, context.dtype
    with use_training_state(device):
        torch.manual_seed(config.seed)
        network = build_network(
            config.architecture,
            seed=config.seed,
            channel_masking=config.channel_masking,
            dropout=config.dropout,
        )
        loss = build_loss(config.architecture, config.loss_weights, sampler.iterate_labels())
        trainer = Trainer(network, loss, config, len(sampler), device)
        # The code checksum does not cover a custom backbone, so the key includes its structure.
        shapes = {name: tuple(weight.shape) for name, weight in network.named_parameters()}
        checkpoint = Checkpoint(
            config, sampler.cache_key, network, shapes, dtype, device.type, torch.get_num_threads()
        )
        first_epoch = 0
        if state := checkpoint.load():
            first_epoch = state["epochs"]
            trainer.load_state_dict(state)
            log_note(
                f"Resuming an interrupted training after epoch {first_epoch} of {config.epochs}."
            )
        for epoch in range(first_epoch, config.epochs):
            rng = np.random.default_rng([config.seed, epoch])
            torch.manual_seed(int(rng.integers(2**62)))
            epoch_loss = torch.zeros((), device=device)
            for step, batch in enumerate(sampler.sample_epoch(rng), start=1):
                epoch_loss += trainer.step(batch.to(device, dtype))
                report_progress((epoch + step / len(sampler)) / config.epochs)
            trainer.end_epoch(epoch_loss.item())
            if checkpoint.is_save_due or epoch + 1 == config.epochs:
                checkpoint.save({"epochs": epoch + 1, **trainer.state_dict()})
    return network.eval(), checkpoint


@contextmanager
def use_training_state(device: torch.device) -> Iterator[None]:
    """Preserve the caller's random state, and flush denormals, which are slow on some CPUs."""
    with (
        torch.random.fork_rng([device.index or 0] if device.type == "cuda" else []),
        retain_freed_memory(),
    ):
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
