"""Time and peak memory of actsure's networks, relative to ``nn.Conv1d`` reference networks.

    python benchmarks/network_speed.py [--backbone mstcn2] [--channels 128] [--threads 2]

A training step is forward, loss, backward and Adam. Every recording has a different length, as in
real data, so the cost of compiling kernels for a new shape is included. Each implementation runs
in a separate process, and they alternate on each recording. With one thread, times are processor
times, which other programs disturb less.
"""

import argparse
import multiprocessing
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import plain
import torch
from measurement import get_peak_megabytes

from actsure.core.architecture import create_architecture
from actsure.core.config import Preprocessing
from actsure.core.run_length import RunLengthLabels
from actsure.nn import Batch
from actsure.nn.registry import build_loss, build_network
from actsure.runtime.devices import has_bfloat16
from actsure.runtime.options import configure_dedicated_process
from actsure.segmentation.config import TrainingConfig
from actsure.segmentation.trainer import Trainer, use_training_state

CLASS_COUNT = 19
CPU = torch.device("cpu")


class Measurement(NamedTuple):
    """``increase_megabytes`` is the growth of the peak memory since a warm-up on a tiny input."""

    seconds: float
    max_megabytes: float
    increase_megabytes: float


class ReferenceImplementation:
    def __init__(self, backbone, channels):
        self.network = plain.NETWORKS[backbone](channels, CLASS_COUNT)
        self.optimiser = torch.optim.Adam(self.network.parameters(), 5e-4)

    def prepare_input(self, x):
        return x[None]

    def train_step(self, x, labels):
        self.optimiser.zero_grad()
        plain.compute_loss(self.network, x, labels).backward()
        self.optimiser.step()


class ActsureImplementation:
    def __init__(self, backbone, channels, uarl=False, dtype=torch.float32):
        configure_dedicated_process()
        architecture = create_architecture(backbone, channels, (CLASS_COUNT,), uarl=uarl)
        config = TrainingConfig("paper", architecture, Preprocessing(15), 1, 5e-4)
        labels = RunLengthLabels.from_frames(np.arange(CLASS_COUNT).repeat(100))
        self.network, self.dtype = build_network(architecture), dtype
        loss = build_loss(architecture, None, [[labels]])
        self.trainer = Trainer(self.network, loss, config, 1, CPU)

    def prepare_input(self, x):
        return x.t().to(self.dtype)

    def train_step(self, x, labels):
        self.trainer.step(Batch.from_sequence(x, labels))


def time_recording(implementation, task, x):
    """Return the seconds that ``task`` takes on ``x``, shape (channel, time)."""
    labels = torch.arange(x.shape[1]) // 60 % CLASS_COUNT
    x = implementation.prepare_input(x)
    implementation.network.train(task == "train")
    get_time = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    start_time = get_time()
    if task == "train":
        implementation.train_step(x, labels)
    else:
        with torch.no_grad():
            implementation.network(x)
    return get_time() - start_time


def serve_measurements(connection, factory, task, channels, threads):
    """Reply to each length received on ``connection`` with a ``Measurement``."""
    torch.set_num_threads(threads)
    implementation = factory()
    uses_trainer = isinstance(implementation, ActsureImplementation) and task == "train"
    with use_training_state(CPU) if uses_trainer else nullcontext():
        time_recording(implementation, task, torch.randn(channels, 20))
        baseline = get_peak_megabytes()
        connection.send(None)
        while length := connection.recv():
            seconds = time_recording(implementation, task, torch.randn(channels, length))
            connection.send((seconds, get_peak_megabytes(), get_peak_megabytes() - baseline))


def measure_implementations(factories, task, channels, lengths, threads):
    """Return each implementation's ``Measurement``, with the seconds summed over ``lengths``."""
    context, connections = multiprocessing.get_context("forkserver"), {}
    for name, factory in factories.items():
        connections[name], child_connection = context.Pipe()
        arguments = child_connection, factory, task, channels, threads
        context.Process(target=serve_measurements, args=arguments, daemon=True).start()
    for connection in connections.values():
        connection.recv()
    measurements = defaultdict(list)
    for length in lengths:
        for name, connection in connections.items():
            time.sleep(0.03)  # The previous process's threads spin briefly.
            connection.send(int(length))
            measurements[name].append(Measurement(*connection.recv()))
    for connection in connections.values():
        connection.send(None)
    time.sleep(2)
    return {
        name: series[-1]._replace(seconds=sum(item.seconds for item in series))
        for name, series in measurements.items()
    }


def print_comparison(backbone, channels, options, baselines):
    factories = {name: partial(factory, backbone, channels) for name, factory in baselines.items()}
    for dtype in [torch.float32, torch.bfloat16] if has_bfloat16(CPU) else [torch.float32]:
        name = str(dtype).removeprefix("torch.")
        factories[name] = partial(ActsureImplementation, backbone, channels, False, dtype)
        factories[f"{name} + UARL"] = partial(
            ActsureImplementation, backbone, channels, True, dtype
        )
    lengths = np.linspace(options.shortest, options.longest, options.recordings)
    lengths = np.random.default_rng(0).permutation(lengths)
    by_task = [
        measure_implementations(factories, task, channels, lengths, options.threads)
        for task in ("train", "predict")
    ]
    baseline_name = next(iter(factories))
    for name in factories:
        cells = [backbone, str(channels), name]
        for results in by_task:
            seconds = results[name].seconds
            cells.append(f"{seconds:.2f} s ({results[baseline_name].seconds / seconds:.2f}x)")
        cells += [f"{results[name].increase_megabytes:.0f} MB" for results in by_task]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_prediction_memory(backbone, channels, options):
    factories = {"actsure": partial(ActsureImplementation, backbone, channels, True)}
    results = measure_implementations(
        factories, "predict", channels, [options.long], options.threads
    )
    peak = results["actsure"].max_megabytes
    print(f"{backbone} + UARL, {channels} channels: {peak:.0f} MB for the process")


def main(baselines):
    """Print speed ratios relative to the first of ``baselines``."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", nargs="+", default=list(plain.NETWORKS))
    parser.add_argument("--channels", nargs="+", type=int, default=[128, 2048])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--shortest", type=int, default=500)
    parser.add_argument("--longest", type=int, default=6000)
    parser.add_argument("--recordings", type=int, default=12)
    parser.add_argument("--long", type=int, metavar="FRAMES", help="only one prediction's memory")
    options = parser.parse_args()
    if not options.long:
        print("| Network | Channels | Version | Train | Predict | Train peak | Predict peak |")
        print("|---" * 7 + "|")
    for backbone in options.backbone:
        for channels in options.channels:
            if options.long:
                print_prediction_memory(backbone, channels, options)
            else:
                print_comparison(backbone, channels, options, baselines)


if __name__ == "__main__":
    main({"plain": ReferenceImplementation})
