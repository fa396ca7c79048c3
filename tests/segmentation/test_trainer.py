"""The training loop: learning rate schedules, resuming, precision and the paper's batches."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.synthetic_datasets import SMALL_OPTIONS, make_recording

import actsure
from actsure.core.architecture import create_architecture
from actsure.core.config import Preprocessing
from actsure.nn import Batch, SegmentationLoss
from actsure.nn.registry import build_network
from actsure.runtime.devices import ComputeContext
from actsure.runtime.options import Runtime, get_cache_directory
from actsure.segmentation import checkpoint, training
from actsure.segmentation.config import TrainingConfig
from actsure.segmentation.samplers import RecordingSampler
from actsure.segmentation.trainer import Trainer

OPTIONS = {"fps": 10, "split": 1, "epochs": 6, **SMALL_OPTIONS}


def create_trainer(schedule, step_count):
    architecture = create_architecture("mstcn", 2, (2,), stages=1, layers=1, width=2)
    config = TrainingConfig("default", architecture, Preprocessing(10), 1, 0.5, schedule)
    network = build_network(architecture)
    return Trainer(network, SegmentationLoss(), config, step_count, torch.device("cpu"))


def flatten_weights(model):
    network = model.segmenter.members[0].network
    return torch.cat([weights.flatten() for weights in network.parameters()])


def test_linear_schedule_warms_up_for_a_tenth_and_then_decays():
    trainer, factors = create_trainer("linear", 100), []
    batch = Batch.from_sequence(torch.zeros(4, 2), torch.zeros(4, 1, dtype=torch.int64))
    for _ in range(100):
        factors.append(trainer.learning_rate / 0.5)
        trainer.step(batch)
    actual = [factors[step] for step in (0, 4, 9, 10, 55, 99)]
    assert actual == pytest.approx([0.1, 0.5, 1, 1, 0.5, 1 / 90])


def test_plateau_schedule_halves_after_four_epochs_without_improvement():
    trainer, learning_rates = create_trainer("plateau", 1), []
    for loss in [5, 4, 4, 4, 3.9999, 4, 4, 3, *[3.5] * 9, 2, 2]:
        trainer.end_epoch(loss)
        learning_rates.append(trainer.learning_rate)
    assert learning_rates == [0.5] * 5 + [0.25] * 6 + [0.125] * 4 + [0.0625] * 4


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "paper"}, {"recipe": "paper", "backbone": "asformer"}]
)
def test_interrupted_training_resumes_to_the_same_weights(layout, monkeypatch, caplog, options):
    expected = actsure.train(layout, **OPTIONS | options)
    step_count, original_step = 0, Trainer.step

    def interrupt_eighth_step(*arguments):
        nonlocal step_count
        step_count += 1
        if step_count == 8:
            raise KeyboardInterrupt
        return original_step(*arguments)

    monkeypatch.setattr(Trainer, "step", interrupt_eighth_step)
    monkeypatch.setattr(checkpoint, "_SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        actsure.train(layout, **OPTIONS | options)
    actual = actsure.train(layout, **OPTIONS | options)
    assert "after epoch 3 of 6" in caplog.text and step_count == 8 + 6
    assert torch.equal(flatten_weights(actual), flatten_weights(expected))
    assert not list((get_cache_directory() / "training").iterdir())


def test_training_and_loading_do_not_import_the_torch_compiler(layout):
    program = (
        "import actsure, sys;"
        f"actsure.train('.', output='model', **{OPTIONS | {'epochs': 1}});"
        "actsure.load_model('model');"
        "sys.exit('torch._dynamo' in sys.modules or 'sympy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=layout, check=False).returncode == 0


def test_paper_recipe_selects_frames_at_a_lower_rate():
    values, labels = make_recording(60, 1)  # The label changes at frames 13, 33 and 53.
    dataset = actsure.load_dataset(values, labels, fps=30)
    sampler = RecordingSampler(
        dataset, Preprocessing(15), ComputeContext.from_runtime(Runtime("cpu"))
    )
    (batch,) = sampler.sample_epoch(np.random.default_rng(0))
    assert np.array_equal(batch.features[0], values[::2])
    assert batch.targets[0, :, 0].tolist() == [0] * 7 + [1] * 10 + [2] * 10 + [0] * 3
    assert batch.boundaries[0, :, 0].nonzero().flatten().tolist() == [0, 6, 16, 26]


@pytest.mark.parametrize(
    ("backbone", "recording_count", "step_count", "channel_count", "expected"),
    [
        ("mstcn2", 50, 5800, 2048, True),
        ("asformer", 50, 5800, 2048, False),
        ("mstcn2", 500, 1100, 2048, False),
        ("mstcn2", 50, 5800, 6, False),
    ],
)
def test_paper_recipe_prefers_bfloat16_for_long_and_wide_inputs(
    backbone, recording_count, step_count, channel_count, expected
):
    architecture = create_architecture(backbone, channel_count, (2,))
    config = TrainingConfig("paper", architecture, Preprocessing(1), 1, 5e-4)
    recordings = [SimpleNamespace(grid=SimpleNamespace(duration=step_count))] * recording_count
    assert training.benefits_from_bfloat16(config, recordings, Runtime("cpu")) == expected
