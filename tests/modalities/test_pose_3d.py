"""Heights, landmarks, keypoint maps, and the choice between the pose and sensor modalities."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import pose_formats
from support.pose_files import make_deeplabcut_frame, make_random_walk, write_deeplabcut
from support.pose_formats import BODY, make_body_points, make_wide_frame

import actsure
from actsure.core.options import ReadOptions
from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.modalities.pose.features import extract_pose_features
from actsure.modalities.pose.preview import PoseDrawing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

POINTS = make_body_points(60)


def extract(source, recipe=None, fps=50, **options):
    source = make_wide_frame(source) if isinstance(source, np.ndarray) else source
    return extract_pose_features(source, fps=fps, recipe=recipe, options=ReadOptions(**options))


def get_channel(features, name):
    return features.values[:, features.columns.index(f"animal1: {name}")]


def move_points(points, angle, shift):
    cosine, sine = np.cos(angle), np.sin(angle)
    return points @ [[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]] + shift


@settings(max_examples=12)
@given(
    angle=st.floats(0, 6.3),
    shift=st.tuples(*[st.floats(-1e4, 1e4)] * 3),
    scale=st.sampled_from([0.001, 1]),
    names=st.sampled_from([tuple(BODY), tuple("abdehk")]),
)
def test_features_are_invariant_to_rotation_shift_and_unit(angle, shift, scale, names):
    points = np.where(np.random.default_rng(0).random((60, 6, 1)) < 0.1, np.nan, POINTS)
    expected = extract(make_wide_frame(points, names), vertical_axis="+z")
    actual = extract(
        make_wide_frame(move_points(points, angle, shift) * scale, names), vertical_axis="+z"
    )
    assert actual.recipe == expected.recipe
    assert_allclose(actual.values, expected.values, atol=1e-4)


@pytest.mark.parametrize(
    ("axis", "order", "signs"),
    [
        ("y", [1, 2, 0], 1),
        ("x", [2, 0, 1], 1),
        ("y", [0, 2, 1], [1, -1, 1]),
        ("-z", [1, 0, 2], [1, 1, -1]),
    ],
)
def test_any_vertical_axis_gives_the_same_features(axis, order, signs):
    expected = extract(POINTS, vertical_axis="z")
    actual = extract(POINTS[..., order] * signs, vertical_axis=axis)
    assert_allclose(actual.values, expected.values, atol=1e-4)
    assert_array_equal(extract(POINTS[..., order] * signs, actual.recipe).values, actual.values)


def test_heights_and_heading_of_an_upright_body():
    points = np.array(list(BODY.values())) + np.arange(50)[:, None, None] * np.array([14.0, 0, 0])
    points[30:35, :, 2] += 350
    features = extract(points, vertical_axis="z")
    body_length = np.hypot(700, 30)
    head_height = get_channel(features, "height") + get_channel(features, "head above")
    assert_allclose(head_height[[0, 32]] * body_length, [1650, 2000], 1e-5)
    assert_allclose(np.sinh(get_channel(features, "forward speed")) * body_length, 700, 1e-5)


def test_side_view_keeps_height_and_ignores_mirroring():
    image = POINTS[..., [0, 2]] * [1, -1]
    features = extract(image, vertical_axis="y")
    assert features.recipe.details["vertical_axis"] == "-y"
    assert (get_channel(features, "head above") > get_channel(features, "pelvis above")).all()
    assert_allclose(extract(image * [-1, 1], features.recipe).values, features.values, atol=1e-4)


def test_unknown_axis_and_other_dimensions_are_errors():
    with pytest.raises(InputError, match="--vertical-axis"):
        extract(POINTS)
    with pytest.raises(InputError, match="2D keypoints, but the training files have 3D"):
        extract(POINTS[..., :2], extract(POINTS, vertical_axis="z").recipe)


def test_single_keypoint_is_converted_to_the_training_unit():
    frame = make_wide_frame(POINTS, ["head"], "{name}_{field} (mm)")
    expected = extract(frame, vertical_axis="z")
    actual = extract(
        make_wide_frame(POINTS / 1000, ["head"], "{name}_{field} (m)"), expected.recipe
    )
    assert_allclose(actual.values, expected.values, atol=1e-3)


def test_channel_count_is_bounded():
    names = [*BODY, *(f"face_{index}" for index in range(194))]
    features = extract(make_wide_frame(make_body_points(10, 200), names), vertical_axis="z")
    assert features.channels < 460
    assert "animal1: left_foot above" in features.columns


def test_stationary_keypoints_are_landmarks_of_the_recipe(tmp_path):
    mouse, parts = make_random_walk(frames=120), ["nose", "neck", "tail", "tl", "br"]
    corners = np.array([0, 600 + 600j]) + np.random.default_rng(0).normal(0, 0.5, (120, 2))
    paths = {
        name: write_deeplabcut(
            tmp_path / f"{name}.csv", {None: np.c_[points, corners]}, parts=parts
        )
        for name, points in (("active", mouse), ("asleep", corners[:, :1] + mouse[0]))
    }
    features = extract(paths["active"])
    alone = extract(write_deeplabcut(tmp_path / "alone.csv", {None: mouse}))
    assert features.recipe.details["stationary"] == ["br", "tl"]
    assert_array_equal(features.values[:, : alone.channels], alone.values)
    reach = (np.exp(get_channel(features, "landmark tl reach")) - 0.1) * 40
    assert_allclose(reach, np.abs(mouse[:, 0]), rtol=0.03)
    assert extract(paths["asleep"], features.recipe).columns == features.columns
    first = extract_pose_features(paths["asleep"], fps=50, other_paths=[paths["active"]])
    assert first.recipe == features.recipe


def test_still_body_parts_are_not_landmarks():
    points = np.tile(POINTS[0], (60, 1, 1))
    points[:, 2:4] = POINTS[:, 2:4]
    assert "stationary" not in extract(points, vertical_axis="z").recipe.details


def test_padded_animals_do_not_count(tmp_path):
    animals = {f"animal{index}": make_random_walk(index) for index in range(4)}
    frame = make_deeplabcut_frame(animals)
    frame.iloc[:, 18:], frame.iloc[2:, 9:18] = -1.0, -1.0
    frame.to_csv(tmp_path / "a.csv")
    expected = extract(write_deeplabcut(tmp_path / "b.csv", {None: animals["animal0"]}))
    assert_array_equal(extract(tmp_path / "a.csv").values, expected.values)


def test_frame_numbers_and_times_place_the_rows():
    frame = make_wide_frame(POINTS[..., :2]).drop([*range(5), *range(20, 30)])
    for table in (frame.assign(frame=frame.index), frame.assign(time=frame.index / 10)):
        features = extract(table, fps=10)
        assert (features.start, len(features.values)) == (0.5, 55)
        assert np.flatnonzero(features.missing).tolist() == list(range(15, 25))


def test_uneven_times_are_resampled():
    times = np.arange(200) / 20 + np.random.default_rng(0).uniform(0, 0.03, 200)
    points = np.array([[40.0, 5], [0, 5]]) + times[:, None, None] * [80, 0]
    features = extract(make_wide_frame(points, ["nose", "tail"]).assign(time=times), fps=None)
    assert features.rate == 20
    assert_allclose(np.sinh(get_channel(features, "speed"))[3:-3], 2, rtol=1e-4)


def test_keypoint_map_renames_the_input(tmp_path):
    expected = extract(POINTS, vertical_axis="z")
    mapping = {"skull": "head", "head": "pelvis"}
    renamed = make_wide_frame(POINTS, [*mapping, *list(BODY)[2:]])
    with pytest.raises(InputError, match=r"lacks the body part 'pelvis'.*--keypoint-map"):
        extract(renamed, expected.recipe)
    (tmp_path / "map.csv").write_text("Model;Input\nhead;Skull\npelvis;head\n")
    for keypoint_map in (mapping, str(tmp_path / "map.csv")):
        actual = extract(renamed, expected.recipe, keypoint_map=keypoint_map)
        assert_array_equal(actual.values, expected.values)
    trained = extract(renamed, vertical_axis="z", keypoint_map=mapping)
    assert_array_equal(extract(renamed, trained.recipe).values, expected.values)
    with pytest.raises(InputError, match="names none of the keypoints"):
        extract(renamed, expected.recipe, keypoint_map={"a": "b"})


def test_preview_shows_the_head_above_the_feet(tmp_path):
    path = pose_formats.write_plain(tmp_path, POINTS[..., [0, 2, 1]] * [1, -1, 1])
    drawing = PoseDrawing.from_file(path, Grid(50, 60), lambda: extract(path, vertical_axis="y"))
    points = np.array(drawing.render_span(0, 1)["pose"]["animals"][0]["points"])
    assert (points[:, 0, 1] < points[:, 4, 1] - 1000).all()


NOISE = np.random.default_rng(0).normal(0, 0.2, (60, 2, 3))


@pytest.mark.parametrize(
    ("points", "names", "options", "expected_modality"),
    [
        (POINTS, ["acc", "gyro", "mag"], {}, "sensor"),
        (NOISE + np.array([0, 0, 1]), ["back", "thigh"], {}, "sensor"),
        (POINTS[..., :2], ["left_eye", "right_eye"], {}, "sensor"),
        (NOISE, ["s1", "s2"], {}, "sensor"),
        (POINTS[..., :2], ["hip", "knee"], {}, "pose"),
        (POINTS[..., :2], ["p1", "p2", "p3"], {}, "pose"),
        (POINTS[..., :2], ["hip", "knee"], {"channels": "hip_x,hip_y"}, "sensor"),
        (POINTS, ["acc", "gyro", "mag"], {"vertical_axis": "z"}, "pose"),
        (NOISE, ["wrist", "ankle"], {}, None),
    ],
)
def test_table_modality_follows_evidence(tmp_path, points, names, options, expected_modality):
    make_wide_frame(points, names).to_csv(tmp_path / "a.csv", index=False)
    labels = pd.DataFrame(
        {"recording": "a", "label": ["walk", "sit"], "start": [0, 3], "end": [3, 6]}
    )
    if expected_modality is None:
        with pytest.raises(InputError, match=r"--vertical-axis.*--channels"):
            actsure.load_dataset(tmp_path, labels=labels, fps=10)
    else:
        dataset = actsure.load_dataset(tmp_path, labels=labels, fps=10, **options)
        assert dataset.input_format.recipe.kind == expected_modality


@pytest.fixture(scope="module")
def squat_study():
    recordings = {name: make_body_points(200, seed=seed) for seed, name in enumerate("abc")}
    for points in recordings.values():
        points[80:140, :4, 2] -= 400
    labels = pd.DataFrame({"recording": list("abc"), "label": "squat", "start": 8, "end": 14})
    options = {"labels": labels, "fps": 10, "gaps": "background", "epochs": 1, "members": 1}
    return recordings["a"], {n: make_wide_frame(p) for n, p in recordings.items()}, options


def test_rotated_and_shifted_copy_gives_the_same_prediction(squat_study):
    points, frames, options = squat_study
    model = actsure.train(frames, vertical_axis="z", **options)
    moved = make_wide_frame(move_points(points, 2.0, [500, -9000, 300]))
    first, second = model.predict({"first": frames["a"], "second": moved}, fps=10)
    assert_allclose(first.probabilities["actions"], second.probabilities["actions"], atol=1e-3)
    with pytest.raises(InputError, match="sensor file, but the model was trained on pose"):
        model.predict({"imu": make_wide_frame(points, ["acc", "gyro"])}, fps=10)


def test_sensor_model_keeps_reading_its_table_as_channels(squat_study, tmp_path):
    _, frames, options = squat_study
    model = actsure.train(frames, channels=list(frames["a"]), **options)
    frames["a"].assign(head_score=1).to_csv(tmp_path / "a.csv", index=False)
    first, second = model.predict({"first": frames["a"], "second": tmp_path / "a.csv"}, fps=10)
    assert_allclose(first.probabilities["actions"], second.probabilities["actions"], atol=1e-5)


@pytest.mark.parametrize(
    ("order", "signs", "expected"), [([0, 1, 2], 1, "+z"), ([0, 2, 1], [1, -1, 1], "-y")]
)
def test_vertical_axis_is_inferred_from_travel_on_a_floor(order, signs, expected):
    points = make_body_points(400) * [3, 3, 1]
    actual = extract(points[..., order] * signs)
    assert actual.recipe.details["vertical_axis"] == expected
    assert_allclose(actual.values, extract(points, vertical_axis="z").values, atol=1e-4)
    with pytest.raises(InputError, match=r"level in x.*--vertical-axis"):
        extract(points[..., [2, 0, 1]], actual.recipe)


@pytest.mark.parametrize("velocity", [(0, 0, 0), (0, 0, 30)], ids=["lying", "swimming"])
def test_posture_alone_is_no_evidence_of_the_vertical_axis(velocity):
    noise = np.random.default_rng(0).normal(0, 4, (200, len(BODY), 3))
    points = noise + list(BODY.values()) + np.arange(200)[:, None, None] * np.array(velocity)
    with pytest.raises(InputError, match="--vertical-axis"):
        extract(points)


def test_recipe_stores_the_time_column_and_unit():
    frame = make_wide_frame(POINTS)
    untitled = frame.assign(tick=np.arange(len(frame)) * 20)
    options = {"time_column": "tick", "sensor_time_unit": "ms", "vertical_axis": "z"}
    recipe = extract(untitled, fps=None, **options).recipe
    assert extract(untitled, recipe, fps=None).rate == 50
    assert extract(frame.assign(time=np.arange(len(frame)) / 25), recipe, fps=None).rate == 25
