"""Where training windows lie, and how they are batched."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actsure
from actsure import Features
from actsure.core.config import TrainSettings
from actsure.segmentation.samplers import WindowSampler
from actsure.segmentation.training import prepare_ensemble
from actsure.segmentation.windows import count_windows, plan_windows


@given(
    st.lists(st.integers(1, 900), min_size=1, max_size=20),
    st.integers(1, 4),
    st.integers(20, 200),
    st.integers(1, 800),
)
def test_windows_stay_in_their_regions_and_fill_the_planned_batches(
    lengths, stack_size, window_length, batch_length
):
    ends = np.cumsum(np.add(lengths, 7))
    regions = np.stack([ends - lengths, ends], 1)
    plan = plan_windows(regions, window_length * stack_size, batch_length * stack_size)
    batches = list(plan.sample(np.random.default_rng(0), 0.2, stack_size))
    assert sorted(len(batch.starts) for batch in batches) == sorted(plan.batch_sizes)
    assert sum(plan.batch_sizes) == count_windows(regions, window_length * stack_size).sum()
    starts, speeds, step_counts, sampled_regions = map(np.concatenate, zip(*batches, strict=True))
    assert set(map(tuple, sampled_regions)) == set(map(tuple, regions))
    assert (step_counts <= window_length).all() and (step_counts >= 1).all()
    assert (starts >= sampled_regions[:, 0] - stack_size).all()
    assert (starts + (step_counts - 2) * stack_size * speeds <= sampled_regions[:, 1]).all()


def test_short_recordings_share_batches_with_little_padding():
    lengths = np.random.default_rng(0).integers(20, 200, 300)
    regions = np.stack([lengths.cumsum() - lengths, lengths.cumsum()], 1)
    batches = list(plan_windows(regions, 1024, 1024).sample(np.random.default_rng(0), 0.2, 1))
    padded_total = sum(len(batch.starts) * batch.step_counts.max() for batch in batches)
    assert len(batches) == round(lengths.sum() / 1024)
    assert padded_total < 1.1 * lengths.sum()


@pytest.fixture
def count_sampled_steps(tmp_path):
    """A function from a frame count to the time steps of a training, and the labelled ones."""

    def count_steps(frame_count):
        starts = np.linspace(0, frame_count / 10, 14)[1:-1].round()
        rows = [("r", "xy"[index % 2], start, start + 3) for index, start in enumerate(starts)]
        dataset = actsure.load_dataset(
            {"r": Features(np.random.default_rng(0).normal(size=(frame_count, 2)), 10)},
            pd.DataFrame(rows, columns=["recording", "label", "start", "end"]),
            gaps="unlabelled",
        )
        ensemble = prepare_ensemble(dataset, TrainSettings(), tmp_path / str(frame_count))
        sampler = WindowSampler(ensemble.store, ensemble.targets, [0], ensemble.config)
        items = [
            item
            for batch in sampler.sample_epoch(np.random.default_rng(0))
            for item in batch.unbind()
        ]
        labelled_counts = [int((item.targets[:, 0] >= 0).sum()) for item in items]
        return ensemble.config.epochs * sum(len(item.features) for item in items), labelled_counts

    return count_steps


def test_scattered_labels_cost_the_same_in_a_longer_recording(count_sampled_steps):
    (expected, _), (actual, labelled_counts) = map(count_sampled_steps, (20_000, 200_000))
    assert actual == expected
    assert len(labelled_counts) == 12 and min(labelled_counts) >= 5
