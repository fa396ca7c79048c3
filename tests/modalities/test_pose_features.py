"""Pose features, and matching keypoints and animals to a recipe."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.pose_files import (
    limit_visibility,
    make_deeplabcut_frame,
    make_random_walk,
    write_deeplabcut,
    write_sleap_csv,
    write_sleap_hdf5,
)

from actsure.core.features import FeatureRecipe
from actsure.errors import InputError
from actsure.modalities.pose.features import extract_pose_features

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FIRST_TRACK, SECOND_TRACK = make_random_walk(0), make_random_walk(3)
BODY = np.array([20, 0, -20])


@pytest.fixture(scope="module")
def pose_extractor(tmp_path_factory):
    directory = tmp_path_factory.mktemp("poses")

    def extract(animals, recipe=None, fps=30, write=write_deeplabcut, **options):
        path = directory / ("a.h5" if write is write_sleap_hdf5 else "a.csv")
        return extract_pose_features(write(path, animals, **options), fps=fps, recipe=recipe)

    return extract


def get_channel(features, name):
    return features.values[:, features.columns.index(name)]


def get_length_channel(features, name):
    return np.exp(get_channel(features, name)) - 0.1


@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    parts=st.integers(1, 5),
    scale=st.sampled_from([0.001, 1, 10]),
    angle=st.floats(0, 6.3),
    shift=st.complex_numbers(max_magnitude=1e3),
)
def test_features_are_invariant_to_translation_rotation_and_scale(
    pose_extractor, seed, parts, scale, angle, shift
):
    missing_mask = np.random.default_rng(seed).random((2, 60, parts)) < 0.3
    points = np.where(
        missing_mask, np.nan, [make_random_walk(seed + index, parts=parts) for index in range(2)]
    )

    def extract(transform):
        animals = dict(zip("ab", transform(points), strict=True))
        landmarks = {"feeder": transform(np.full(60, 90 + 40j))}
        return pose_extractor(
            animals, parts=[f"p{index}" for index in range(parts)], landmarks=landmarks
        ).values

    if parts == 1:  # Without a body length, lengths stay in the file's units.
        scale = 1
    transformed = extract(lambda array: array * scale * np.exp(1j * angle) + shift)
    assert_allclose(transformed, extract(lambda array: array), atol=1e-4)


@pytest.mark.parametrize("fps", [10, 30, 120])
def test_speed_is_in_body_lengths_per_second(pose_extractor, fps):
    reversing_points = 1j * (BODY - 80 * np.arange(fps)[:, None] / fps) + 500
    features = pose_extractor({None: reversing_points}, fps=fps)
    assert features.rate == fps
    assert_allclose(np.sinh(get_channel(features, "animal1: speed")), 2, rtol=1e-5)
    assert_allclose(np.sinh(get_channel(features, "animal1: forward speed")), -2, rtol=1e-5)
    assert_allclose(get_channel(features, "animal1: turn"), 0, atol=1e-5)
    assert_allclose(get_length_channel(features, "animal1: neck to nose"), 0.5, rtol=1e-5)


def test_turn_channel_measures_angular_velocity(pose_extractor):
    turning = 100 + BODY * np.exp(1.5j * np.arange(60)[:, None] / 30)
    assert_allclose(
        np.sinh(get_channel(pose_extractor({None: turning}), "animal1: turn")), 1.5, rtol=0.01
    )


def test_neighbour_channels_describe_pursuit(pose_extractor):
    stationary = np.tile(400 + 50j + BODY, (30, 1))
    chaser = 100 + 50j + BODY + 4 * np.arange(30)[:, None]
    features = pose_extractor({"resident": chaser, "intruder": stationary})
    assert get_length_channel(features, "resident: neighbour distance")[0] == pytest.approx(7.5)
    assert get_length_channel(features, "resident: nose to neighbour tail")[0] == pytest.approx(6.5)
    assert_allclose(np.sinh(get_channel(features, "resident: neighbour approach")), 3, rtol=1e-5)
    assert_allclose(get_channel(features, "resident: neighbour facing"), 1)
    assert_allclose(get_channel(features, "intruder: neighbour facing"), -1)


def test_missing_and_low_likelihood_points_are_flagged_and_ignored(tmp_path):
    points = np.tile(100 + 50j + BODY, (30, 1))
    points[5:10] = np.nan
    points[20, 0] = 9000
    frame = make_deeplabcut_frame({None: points})
    frame.iloc[20, 2] = 0.01
    frame.to_csv(tmp_path / "a.csv")
    features = extract_pose_features(tmp_path / "a.csv", fps=30)
    assert np.flatnonzero(get_channel(features, "animal1: seen") == 0).tolist() == [5, 6, 7, 8, 9]
    assert get_channel(features, "animal1: nose likelihood")[20] == pytest.approx(0.01)
    assert_allclose(get_channel(features, "animal1: speed"), 0, atol=1e-6)
    assert_allclose(get_length_channel(features, "animal1: nose to tail"), 1, rtol=1e-5)
    assert features.missing is None


def test_frame_numbers_determine_start_and_missing_mask(tmp_path):
    make_deeplabcut_frame({None: FIRST_TRACK}).drop([*range(30), *range(40, 45)]).to_csv(
        tmp_path / "a.csv"
    )
    features = extract_pose_features(tmp_path / "a.csv", fps=30)
    assert (features.start, len(features.values)) == (1.0, 30)
    assert np.flatnonzero(features.missing).tolist() == [10, 11, 12, 13, 14]


def test_keypoints_match_by_name(pose_extractor):
    trained = pose_extractor({None: FIRST_TRACK})
    recipe = FeatureRecipe(**json.loads(json.dumps(asdict(trained.recipe))))
    assert recipe == trained.recipe == pose_extractor({None: SECOND_TRACK}).recipe
    shuffled = pose_extractor(
        {None: FIRST_TRACK[:, [2, 0, 1, 1]]}, recipe, parts=["TAIL", " Nose", "neck", "ear"]
    )
    assert_array_equal(shuffled.values, trained.values)
    assert (shuffled.columns, shuffled.recipe) == (trained.columns, recipe)
    assert shuffled.notes == ("Left out body parts that the training files lack: ear.",)
    with pytest.raises(InputError, match="lacks the body part 'tail'"):
        pose_extractor({None: FIRST_TRACK[:, :2]}, recipe, parts=["nose", "neck"])


def test_named_animals_match_by_name(pose_extractor):
    trained = pose_extractor({"male": FIRST_TRACK, "female": SECOND_TRACK})
    swapped = pose_extractor(
        {"pup": FIRST_TRACK, "Female": SECOND_TRACK, "MALE": FIRST_TRACK}, trained.recipe
    )
    assert_array_equal(swapped.values, trained.values)
    assert "pup" in swapped.notes[0]
    with pytest.raises(InputError, match="no animal called female"):
        pose_extractor({"male": FIRST_TRACK, "pup": SECOND_TRACK}, trained.recipe)


@pytest.mark.parametrize("write", [write_sleap_csv, write_sleap_hdf5, write_deeplabcut])
def test_numbered_animals_match_by_order(pose_extractor, write):
    trained = pose_extractor({"individual1": FIRST_TRACK, "individual2": SECOND_TRACK})
    other = pose_extractor({"track_10": SECOND_TRACK, "track_3": FIRST_TRACK}, write=write)
    assert other.recipe == trained.recipe
    assert_allclose(other.values, trained.values, atol=1e-5)
    with pytest.raises(InputError, match="only 1 of the 2 animals"):
        pose_extractor({"track_0": FIRST_TRACK}, trained.recipe, write=write)


@pytest.mark.parametrize("write", [write_sleap_csv, write_sleap_hdf5])
def test_fragments_are_merged_and_surplus_detections_dropped(pose_extractor, write):
    expected = pose_extractor({"track_0": FIRST_TRACK, "track_1": SECOND_TRACK}, write=write)
    fragments = {
        "track_0": limit_visibility(FIRST_TRACK, 0, 20),
        "track_1": limit_visibility(SECOND_TRACK, 0, 20),
        "track_2": limit_visibility(FIRST_TRACK + 900, 5, 8),
        "track_3": limit_visibility(SECOND_TRACK, 20, 60),
        "track_4": limit_visibility(FIRST_TRACK, 20, 45),
        "track_5": limit_visibility(FIRST_TRACK, 45, 60),
    }
    merged = pose_extractor(fragments, write=write)
    assert merged.recipe == expected.recipe
    assert_allclose(merged.values, expected.values, atol=1e-5)
    assert "Joined 6 tracks into 2" in merged.notes[0]
    assert "left out 3 surplus" in merged.notes[0]


def test_pooled_channels_are_invariant_to_identity_swap(pose_extractor):
    first, other = (
        pose_extractor({"a": FIRST_TRACK, "b": SECOND_TRACK}),
        pose_extractor({"a": SECOND_TRACK, "b": FIRST_TRACK}),
    )
    pooled = [name.startswith(("lowest", "highest")) for name in first.columns]
    assert_allclose(first.values[:, pooled], other.values[:, pooled], atol=1e-3)


@pytest.mark.parametrize(("animals", "max_channels"), [(1, 180), (2, 800), (5, 650), (20, 600)])
def test_channel_count_is_bounded(pose_extractor, animals, max_channels):
    tracks = {f"fish{index}": make_random_walk(index, 5, 35) for index in range(animals)}
    assert (
        pose_extractor(tracks, parts=[f"p{index}" for index in range(35)]).channels <= max_channels
    )


def test_undetected_animal_is_reported(pose_extractor):
    assert pose_extractor({"a": FIRST_TRACK, "b": limit_visibility(SECOND_TRACK, 0, 0)}).notes == (
        "Never seen: b.",
    )


def test_invalid_pose_or_recipe_is_rejected(pose_extractor):
    with pytest.raises(InputError, match="--fps"):
        pose_extractor({None: FIRST_TRACK}, fps=None)
    with pytest.raises(InputError, match="no point with a likelihood"):
        pose_extractor({None: FIRST_TRACK}, likelihood=0.01)
    with pytest.raises(InputError, match="no point with a likelihood"):
        pose_extractor(
            {"1": limit_visibility(FIRST_TRACK, 0, 0), "2": limit_visibility(FIRST_TRACK, 0, 0)},
            write=write_sleap_hdf5,
        )
    with pytest.raises(InputError, match="training files hold sensor data"):
        pose_extractor({None: FIRST_TRACK}, FeatureRecipe("sensor"))
    with pytest.raises(InputError, match="version 99"):
        pose_extractor({None: FIRST_TRACK}, FeatureRecipe("pose", {"version": 99}))


def test_numbered_tracks_beside_named_animals_are_excluded(pose_extractor):
    tracks = {
        "male": FIRST_TRACK,
        "female": SECOND_TRACK,
        "track_7": limit_visibility(FIRST_TRACK + 500, 3, 6),
    }
    features = pose_extractor(tracks, write=write_sleap_csv)
    assert features.recipe.details["animals"] == ["female", "male"]
    assert features.notes == ("Left out the surplus tracks: track_7.",)


def test_single_skipped_frame_is_interpolated(tmp_path):
    points = BODY + 4.0 * np.arange(60)[:, None] + 100j
    make_deeplabcut_frame({None: points}).drop([20]).to_csv(tmp_path / "a.csv")
    features = extract_pose_features(tmp_path / "a.csv", fps=30)
    assert features.missing is None and get_channel(features, "animal1: seen").all()
    assert_allclose(np.sinh(get_channel(features, "animal1: speed")), 3, rtol=1e-5)


def test_pose_tracked_on_every_fifth_frame_is_rejected(tmp_path):
    make_deeplabcut_frame({None: FIRST_TRACK})[::5].to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"one in 5 frames.*--fps 6"):
        extract_pose_features(tmp_path / "a.csv", fps=30)


def test_single_keypoint_speed_does_not_depend_on_activity(pose_extractor):
    def generate_path(moving_frames):
        return (100 + 100j + 2 * np.arange(200).clip(max=moving_frames))[:, None]

    inactive = pose_extractor({None: generate_path(20)}, parts=["centre"])
    active = pose_extractor({None: generate_path(200)}, inactive.recipe, parts=["centre"])
    for features in (inactive, active):
        assert np.sinh(get_channel(features, "animal1: speed")[10]) == pytest.approx(60, rel=1e-5)

    details = {key: value for key, value in inactive.recipe.details.items() if key != "unit_length"}
    legacy = pose_extractor(
        {None: generate_path(200)}, FeatureRecipe("pose", details), parts=["centre"]
    )
    expected_speed = 60 / generate_path(200).std()
    assert np.sinh(get_channel(legacy, "animal1: speed")[10]) == pytest.approx(
        expected_speed, rel=1e-5
    )


def test_pose_without_body_length_is_rejected_by_recipe_that_needs_one(pose_extractor):
    recipe = pose_extractor({None: FIRST_TRACK}).recipe
    assert "unit_length" not in recipe.details
    with pytest.raises(InputError, match="body length"):
        pose_extractor({None: FIRST_TRACK * [1, np.nan, np.nan]}, recipe)
