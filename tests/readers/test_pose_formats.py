"""Pose formats other than DeepLabCut's tables and SLEAP's analysis files."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import pose_formats
from support.pose_formats import BODY, POSE_WRITERS, make_body_points, make_wide_frame

from actsure.errors import InputError
from actsure.io.pose.mediapipe import POSE_LANDMARKS
from actsure.io.pose.reader import is_pose_file, read_pose

POINTS = make_body_points()


def get_coordinates(pose, names=BODY):
    keys = [part.casefold() for part in pose.parts]
    return pose.tracklets[0].coordinates[:, [keys.index(name) for name in names]]


@pytest.mark.parametrize(
    ("name", "frame_rate", "vertical_axis", "metres_per_unit"),
    [
        ("plain", None, None, None),
        ("long", None, None, None),
        ("anipose", None, None, None),
        ("trc", 50, None, 0.001),
        ("vicon", 50, "+z", 0.001),
        ("c3d", 50, "+z", 0.001),
        ("nwb", None, None, 1),
    ],
)
def test_3d_formats_give_the_same_points(
    tmp_path, name, frame_rate, vertical_axis, metres_per_unit
):
    points = POINTS.copy()
    points[3, 2] = np.nan
    pose = read_pose(POSE_WRITERS[name][0](tmp_path, points))
    assert_allclose(get_coordinates(pose), points / (1000 if name == "nwb" else 1), rtol=1e-6)
    notes = [note for note in pose.notes if "the sections devices" not in note]
    assert (len(pose.parts), len(pose.frames), notes) == (6, 40, [])
    assert (pose.frame_rate, pose.vertical_axis) == (frame_rate, vertical_axis)
    assert pose.metres_per_unit == metres_per_unit
    first_time = pose.frames[0] if pose.timestamps is None else pose.timestamps[0]
    assert first_time == 0


@pytest.mark.parametrize("name", ["plain", "long", "anipose", "trc", "vicon", "mediapipe table"])
def test_separator_encoding_and_letter_case_do_not_matter(tmp_path, name):
    write, keypoint_count = POSE_WRITERS[name]
    path = write(tmp_path, make_body_points(12, keypoint_count))
    expected, text = read_pose(path), path.read_text()
    with_semicolons = text.replace("\t" if name == "trc" else ",", ";")
    for content in (
        with_semicolons.replace(".", ",").encode(),
        with_semicolons.replace(";", "\t").encode("utf-16"),
        text.upper().encode("utf-8-sig"),
        f"Study 4\n\n{text.lower()}".replace("\n", "\r\n").encode(),
    ):
        path.write_bytes(content)
        actual = read_pose(path)
        assert_array_equal(actual.tracklets[0].coordinates, expected.tracklets[0].coordinates)
        assert actual.frame_rate == expected.frame_rate
        assert actual.vertical_axis == expected.vertical_axis


@pytest.mark.parametrize(
    "pattern", ["{name}.{field}", "{name}{field}", "{field}_{name}", "{name} pos {field} (mm)"]
)
def test_coordinate_columns_are_found_in_usual_spellings(pattern):
    pose = read_pose(make_wide_frame(POINTS, pattern=pattern, confidence=0.5))
    assert_array_equal(get_coordinates(pose), POINTS)
    assert_array_equal(pose.tracklets[0].likelihood, 0.5)


def test_deeplabcut_3d_table(tmp_path):
    columns = pd.MultiIndex.from_product(
        [["DLC_3D"], BODY, list("xyz")], names=["scorer", "bodyparts", "coords"]
    )
    pd.DataFrame(POINTS.reshape(40, -1), columns=columns).to_csv(tmp_path / "a.csv")
    assert_array_equal(get_coordinates(read_pose(tmp_path / "a.csv")), POINTS)


def test_columns_in_other_length_units_are_converted():
    frame = make_wide_frame(POINTS, pattern="{name}_{field} [mm]")
    frame["head_z [m]"] = frame.pop("head_z [mm]") / 1000
    assert_allclose(get_coordinates(read_pose(frame)), POINTS)


@pytest.mark.parametrize("layout", ["columns", "rows", "instances"])
def test_individuals_are_separated(layout):
    people = {"person1": POINTS, "person2": POINTS + 900}
    if layout == "columns":
        frames = [make_wide_frame(points).add_prefix(f"{n}_") for n, points in people.items()]
        frame = pd.concat(frames, axis=1)
    elif layout == "rows":
        frames = [make_wide_frame(points).assign(person=n) for n, points in people.items()]
        frame = pd.concat(frames).reset_index(names="frame")
    else:  # SLEAP's frame table, in which the tracks change columns.
        tables = [make_wide_frame(p, pattern="{name}.{field}") for p in people.values()]
        first, second = (t.assign(track=name) for t, name in zip(tables, people, strict=True))
        first.iloc[::2], second.iloc[::2] = second.iloc[::2].copy(), first.iloc[::2].copy()
        frame = first.add_prefix("inst0.").join(second.add_prefix("inst1."))
        frame = frame.reset_index(names="frame_idx")
    pose = read_pose(frame)
    assert [tracklet.name for tracklet in pose.tracklets] == list(people)
    assert_array_equal([t.coordinates for t in pose.tracklets], list(people.values()))


def test_sleap_project_prefers_corrected_instances(tmp_path):
    pose = read_pose(pose_formats.write_sleap_project(tmp_path, POINTS[:10], corrected_frame=4))
    expected = POINTS[:10, :, :2].copy()
    expected[4] = [[index + 1, 9] for index in range(6)]
    assert (pose.parts, pose.tracklets[0].name, pose.frame_rate) == (tuple(BODY), "resident", 50)
    assert_array_equal(get_coordinates(pose), expected)


def test_openpose_people_are_linked_whatever_their_order(tmp_path):
    first, second = make_body_points(20, 25), make_body_points(20, 25, seed=1) + 1500
    first[8:11] = np.nan
    directory = pose_formats.write_openpose(tmp_path, first, second)
    for path in (directory, next(directory.iterdir())):
        pose = read_pose(path)
        assert_array_equal(pose.tracklets[0].coordinates, np.delete(first, [8, 9, 10], 0)[..., :2])
        assert_array_equal(pose.tracklets[1].coordinates, second[..., :2])
    assert (pose.parts[8], pose.vertical_axis) == ("MidHip", "-y")


@pytest.mark.parametrize("layout", ["named", "numbered", "tasks", "lists", "keyed", "lines"])
def test_mediapipe_dumps_give_the_same_pose(tmp_path, layout):
    points = make_body_points(5, 33)
    rows, path = pose_formats.make_mediapipe_landmarks(points), tmp_path / "a.json"
    if layout == "named":
        path = pose_formats.write_mediapipe_table(tmp_path, points)
    elif layout == "numbered":
        path = tmp_path / "a.csv"
        make_wide_frame(points, range(1, 34), "{field}{name}", v=1.0).to_csv(path, index=False)
    elif layout == "tasks":
        path = pose_formats.write_mediapipe_json(tmp_path, points)
    elif layout == "lists":
        path.write_text(json.dumps({"fps": 30, "frames": rows}))
    elif layout == "keyed":
        named = [dict(zip(POSE_LANDMARKS, row, strict=True)) for row in rows]
        path.write_text(json.dumps({f"frame_{i}": row for i, row in enumerate(named)}))
    else:
        path = tmp_path / "a.jsonl"
        path.write_text("\n".join(json.dumps({"landmark": row}) for row in rows))
    assert is_pose_file(path)
    pose = read_pose(path)
    assert (pose.parts, pose.vertical_axis) == (POSE_LANDMARKS, "-y")
    assert (pose.parts[11], pose.parts[24], pose.parts[32]) == (
        *("left_shoulder", "right_hip", "right_foot_index"),
    )
    assert_array_equal(pose.tracklets[0].coordinates, points)


def test_c3d_default_screen_axis_is_no_evidence(tmp_path):
    assert read_pose(pose_formats.write_c3d(tmp_path, POINTS, "+Y")).vertical_axis is None


@pytest.mark.parametrize("name", ["c3d", "nwb", "sleap project", "mediapipe json"])
@pytest.mark.parametrize("fraction", [0.01, 0.7])
def test_truncated_file_is_rejected(tmp_path, name, fraction):
    write, keypoint_count = POSE_WRITERS[name]
    path = write(tmp_path, make_body_points(40, keypoint_count))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=path.name):
        read_pose(path)


def test_trc_times_must_fit_its_rate(tmp_path):
    path = pose_formats.write_trc(tmp_path, POINTS)
    path.write_text(path.read_text().replace("50\t50", "100\t100"))
    with pytest.raises(InputError, match=r"line 8.*DataRate of 100"):
        read_pose(path)


def test_table_of_several_videos_is_rejected():
    frame = make_wide_frame(POINTS).assign(frame=np.arange(40) % 20, video=np.arange(40) // 20)
    with pytest.raises(InputError, match="several recordings in column video"):
        read_pose(frame)
