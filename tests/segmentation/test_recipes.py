"""The recipes' rules, on data with and without each measured property."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_datasets import SMALL_OPTIONS

import actsure
from actsure import Features, Segment, Segmentation
from actsure.core.config import Preprocessing, TrainSettings
from actsure.core.features import FeatureRecipe
from actsure.dataset.splits import assign_folds
from actsure.segmentation import preprocessing
from actsure.segmentation.preprocessing import preprocess_features
from actsure.segmentation.recipes import configure_paper_recipe
from actsure.segmentation.samplers import WindowSampler
from actsure.segmentation.training import prepare_ensemble


def generate_recordings(channel_count=6, segment_length=100, signal=3.0, hold_length=1):
    """Return four recordings at 30 Hz, whose noise is constant for ``hold_length`` frames."""
    rng, data = np.random.default_rng(0), []
    class_indices = np.arange(12 * segment_length) // segment_length % 3
    for _ in range(4):
        noise = rng.normal(size=(len(class_indices) // hold_length, channel_count))
        values = noise.repeat(hold_length, 0) + signal * np.eye(channel_count)[class_indices]
        data.append(Features(values, 30))
    return data, [np.array(["a", "b", "c"])[class_indices]] * 4


@pytest.fixture
def prepare(tmp_path):
    """A function from the arguments of ``load_dataset`` to an untrained ensemble."""

    def prepare_from_data(data, labels, **options):
        dataset = actsure.load_dataset(data, labels, **options)
        return prepare_ensemble(dataset, TrainSettings(), tmp_path / "features")

    return prepare_from_data


@pytest.mark.parametrize(
    ("channel_count", "segment_length", "rate", "stack_size", "upsampling_factor"),
    [
        (6, 4, 30, 1, 1),
        (6, 6, 15, 2, 1),
        (6, 100, 30 / 9, 9, 4),
        (60, 100, 30 / 8, 2, 4),
        (200, 16, 10, 1, 3),
    ],
)
def test_rate_and_stack_size_follow_segment_length_and_channel_count(
    prepare, channel_count, segment_length, rate, stack_size, upsampling_factor
):
    config = prepare(*generate_recordings(channel_count, segment_length)).config
    assert config.preprocessing.rate == pytest.approx(rate)
    assert config.preprocessing.stack_size == stack_size
    assert config.upsampling_factor == upsampling_factor


@pytest.mark.parametrize(
    ("class_count", "options", "expected"),
    [
        (16, {}, (32, "Muon")),
        (17, {}, (48, "Muon")),
        (25, {}, (64, "Muon")),
        (3, {"recipe": "robust"}, (48, "Muon")),
        (3, {"width": 20}, (20, "Muon")),
        (3, {"backbone": "asformer"}, (64, "AdamW")),
    ],
)
def test_width_and_optimiser_follow_classes_recipe_and_backbone(
    tmp_path, class_count, options, expected
):
    labels = [f"label{index}" for index in range(class_count) for _ in range(20)]
    values = np.random.default_rng(0).normal(size=(len(labels), 2))
    dataset = actsure.load_dataset(Features(values, 10), labels)
    config = prepare_ensemble(dataset, TrainSettings(**options), tmp_path / "features").config
    assert (config.architecture.width, config.optimiser) == expected


def test_requested_rate_is_kept(prepare):
    actual = prepare(*generate_recordings(), rate=7).config.preprocessing
    assert (actual.rate, actual.stack_size) == (7, 4)


@pytest.mark.parametrize(
    ("hold_length", "expected_rate", "expected_channels"), [(1, 30, 200), (50, None, 100)]
)
def test_fast_signals_get_activity_channels(prepare, hold_length, expected_rate, expected_channels):
    config = prepare(*generate_recordings(100, hold_length=hold_length)).config
    assert config.preprocessing.activity_rate == expected_rate
    assert config.architecture.channels == expected_channels


@pytest.mark.parametrize(
    ("channel_count", "signal", "expected"), [(100, 3, True), (100, 0.1, False), (6, 3, False)]
)
def test_robust_recipe_is_selected_only_for_wide_separable_features(
    prepare, channel_count, signal, expected
):
    config = prepare(*generate_recordings(channel_count, signal=signal)).config
    assert (config.recipe == "robust") == config.is_recipe_inferred == expected
    assert (config.augmentation.cutmix_fraction > 0) == (not config.tree_window_lengths) == expected


def test_robust_recipe_is_not_selected_for_separable_postures_that_vary_by_subject(prepare):
    data, labels = generate_recordings(100, signal=30)
    rng, class_indices = np.random.default_rng(1), np.unique(labels[0], return_inverse=True)[1]
    # Three channels separate the classes; ten others have a posture for each subject and class.
    for features in data:
        features.values[:, 3:13] += rng.normal(size=(3, 10))[class_indices]
    assert prepare(data, labels).config.recipe == "default"


@pytest.mark.parametrize("modality", ["sensor", "pose"])
def test_robust_recipe_is_not_selected_for_extracted_features(prepare, modality):
    data, labels = generate_recordings(100)
    data = [replace(features, recipe=FeatureRecipe(modality)) for features in data]
    assert prepare(data, labels).config.recipe == "default"


@pytest.mark.parametrize(("recipe", "is_inferred"), [("default", True), ("robust", False)])
def test_selection_of_the_robust_recipe_is_reported(caplog, recipe, is_inferred):
    options = SMALL_OPTIONS | {"epochs": 1, "recipe": recipe}
    model = actsure.train(*generate_recordings(100), **options)
    assert model.header.training["recipe"] == "robust" and "robust recipe" in model.description
    assert ("Selected --recipe robust" in caplog.text) == is_inferred
    assert ("selected from the data" in model.description) == is_inferred


@pytest.mark.parametrize("channel_count", [3, 70])
def test_robust_recipe_gives_the_same_model_for_csv_and_npy(tmp_path, channel_count):
    data, labels = generate_recordings(channel_count, segment_length=20)
    names, hashes = "abcd", set()
    for name, features in zip(names, data, strict=True):
        values = (np.round(64 * features.values) / 64).astype(np.float32)  # Exact in decimal.
        np.save(tmp_path / f"{name}.npy", values)
        pd.DataFrame(values).add_prefix("x").to_csv(tmp_path / f"{name}.csv", index=False)
    for suffix in ("csv", "npy"):
        model = actsure.train(
            sorted(tmp_path.glob(f"*.{suffix}")),
            dict(zip(names, labels, strict=True)),
            **SMALL_OPTIONS | {"fps": 30, "recipe": "robust", "epochs": 2},
        )
        assert model.segmenter.members[0].probes
        hashes.add(model.compute_hash())
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("backbone", "uarl", "epochs", "schedule", "weight_decay"),
    [
        ("mstcn", False, 50, "constant", 0),
        ("mstcn2", False, 100, "constant", 0),
        ("mstcn2", True, 200, "constant", 0),
        ("asrf", False, 50, "constant", 0),
        ("asformer", False, 120, "plateau", 1e-5),
    ],
)
def test_paper_recipe_has_the_published_settings(
    layout, backbone, uarl, epochs, schedule, weight_decay
):
    settings = TrainSettings(recipe="paper", backbone=backbone, uarl=uarl)
    config = configure_paper_recipe(settings, actsure.load_dataset(layout, fps=500))
    assert (config.epochs, config.schedule, config.weight_decay) == (epochs, schedule, weight_decay)
    assert (config.learning_rate, config.preprocessing) == (5e-4, Preprocessing(500))
    assert (config.member_count, config.window_length, config.tree_window_lengths) == (1, None, ())
    assert len(config.architecture.dilations) == 4


def test_sparsely_labelled_recordings_are_excluded_from_statistics_and_calibration(prepare):
    rng = np.random.default_rng(0)
    data = {name: Features(rng.normal(size=(900, 2)), 30) for name in "abcd"}
    dense = tuple(Segment("xy"[index % 2], 3 * index, 3 * index + 3) for index in range(10))
    sparse = tuple(Segment("x", 3 * index, 3 * index + 0.2) for index in range(10))
    labels = [Segmentation(name, dense if name in "ab" else sparse) for name in data]
    groups = {"a": "one", "b": "two", "c": "two", "d": "three"}
    ensemble = prepare(data, labels, groups=groups, gaps="unlabelled")
    assert sorted(ensemble.folds.recording_indices) == [[], [], [0], [1, 2]]
    assert ensemble.folds.calibration_mask.tolist() == [True, True, False, False]
    assert ensemble.config.preprocessing.rate == 30 / 8


@pytest.mark.parametrize("frame_rate", [50, 100, 200])
def test_activity_is_independent_of_the_frame_rate(frame_rate):
    times = np.arange(10 * frame_rate) / frame_rate
    sine = Features(np.sin(2 * np.pi * 4 * times)[:, None], frame_rate)
    rows = preprocess_features(sine, Preprocessing(2, average=True, activity_rate=100))
    assert rows.values[:, 1].mean() == pytest.approx(4 * 4 / 100, rel=0.03)


@given(st.integers(1, 50), st.sampled_from([2, 3, 7, 25]), st.integers(1, 40))
def test_activity_is_independent_of_the_block_size(frame_count, rate, block_size):
    features = Features(np.random.default_rng(frame_count).normal(size=(frame_count, 2)), 10)
    differences = np.abs(np.diff(features.values, axis=0, prepend=features.values[:1]))
    expected = Features(np.hstack([features.values, differences]), 10).resample(rate)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preprocessing, "_BLOCK_VALUE_COUNT", block_size)
        actual = preprocess_features(features, Preprocessing(rate, average=True, activity_rate=10))
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-5)


def test_track_without_training_labels_is_rejected():
    rng = np.random.default_rng(0)
    data = {name: Features(rng.normal(size=(100, 2)), 10) for name in "ab"}
    legs = Segment("x", 0, 5, "legs"), Segment("y", 5, 10, "legs")
    labels = [Segmentation("a", legs), Segmentation("b", (*legs, Segment("z", 0, 10, "arms")))]
    with pytest.raises(actsure.InputError, match="labels on track 'arms'"):
        actsure.cross_validate(data, labels, gaps="unlabelled", folds=2)


def test_channels_are_standardised_in_any_units(prepare):
    values = np.random.default_rng(0).normal(size=(600, 4)) * [1, 1000, 1, 0] + [0, 0, 1e4, 7]
    store = prepare(Features(values, 10), ["a"] * 300 + ["b"] * 300).store
    rows = store.read_rows(np.arange(600))
    assert rows.mean(0) == pytest.approx([0] * 4, abs=1e-3)
    assert rows.std(0) == pytest.approx([1, 1, 1, 0], abs=1e-3)


def test_windows_contain_no_row_of_a_held_out_recording(prepare):
    ensemble = prepare(*generate_recordings(100))
    store = ensemble.store
    assert ensemble.config.augmentation.cutmix_fraction
    stored_rows = np.memmap(store.path, np.float32, "r+").reshape(-1, store.channel_count)
    stored_rows[store.get_slice(1)] = np.nan
    sampler = WindowSampler(store, ensemble.targets, [0, 2, 3], ensemble.config)
    for seed in range(30):
        batches = sampler.sample_epoch(np.random.default_rng(seed))
        assert all(batch.features.isfinite().all() for batch in batches)


def test_windows_keep_features_and_targets_aligned(prepare):
    ensemble = prepare(*generate_recordings(3, segment_length=50, signal=100))
    sampler = WindowSampler(ensemble.store, ensemble.targets, range(4), ensemble.config)
    matches = [
        batch.features[0].unflatten(1, (-1, 3)).mean(1).argmax(1) == batch.targets[0, :, 0]
        for seed in range(20)
        for batch in sampler.sample_epoch(np.random.default_rng(seed))
    ]
    assert torch.cat(matches).float().mean() > 0.98


@given(st.lists(st.integers(0, 6), min_size=1, max_size=25), st.integers(1, 6), st.integers(0, 99))
def test_folds_partition_the_groups(groups, member_count, seed):
    is_present = np.random.default_rng(seed).integers(0, 2, (len(groups), 4))
    class_totals = is_present * [1, 10, 100, 1] + [0, 0, 0, 1]
    folds = assign_folds([str(group) for group in groups], member_count, class_totals)
    fold_count = min(member_count, len(set(groups)))
    assert len(folds) == member_count
    assert sum(map(bool, folds)) == (fold_count if fold_count > 1 else 0)
    if fold_count > 1:
        assert sorted(index for fold in folds for index in fold) == list(range(len(groups)))
        assert sum(len({groups[index] for index in fold}) for fold in folds) == len(set(groups))


def test_recordings_with_a_rare_label_are_in_different_folds():
    class_totals = np.array([[100, 0]] * 6 + [[100, 5]] * 2)
    folds = assign_folds(list("abcdefgh"), 4, class_totals)
    assert sorted(len({6, 7} & set(fold)) for fold in folds) == [0, 0, 1, 1]
