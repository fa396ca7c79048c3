"""Reading of DeepLabCut and SLEAP files."""

import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support.pose_files import (
    PARTS,
    make_deeplabcut_frame,
    make_random_walk,
    write_deeplabcut,
    write_fixed_store,
    write_sleap_csv,
    write_sleap_hdf5,
    write_table_store,
)
from support.synthetic_datasets import DirectoryCreatingPayload

from actsure.errors import InputError
from actsure.io.pose.reader import is_pose_file, read_pose
from actsure.modalities.pose.features import extract_pose_features

TWO_ANIMALS = {"left": make_random_walk(0), "right": make_random_walk(1)}
DATA_FRAME = make_deeplabcut_frame(TWO_ANIMALS)
SLEAP_HEADER = "track,frame_idx,instance.score,a.x,a.y,a.score\n"
DEEPLABCUT_HEADER = "scorer,s,s,s\nbodyparts,a,a,a\ncoords,x,y,likelihood\n"
WRITERS = {
    "plain.csv": DATA_FRAME.to_csv,
    "semicolons.csv": lambda path: DATA_FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "titled.tsv": lambda path: path.write_text("Day 1\n\n" + DATA_FRAME.to_csv(sep="\t")),
    "named_index.csv": DATA_FRAME.rename_axis("frame").to_csv,
    "merged_cells.xlsx": DATA_FRAME.to_excel,
    "fixed.h5": lambda path: write_fixed_store(path, DATA_FRAME),
    "table.h5": lambda path: write_table_store(path, DATA_FRAME),
    "sleap.h5": lambda path: write_sleap_hdf5(path, TWO_ANIMALS),
    "sleap.csv": lambda path: write_sleap_csv(path, TWO_ANIMALS),
}


def read_pose_text(tmp_path, text):
    path = tmp_path / "tracks.csv"
    path.write_text(text)
    return read_pose(path)


@pytest.mark.parametrize("name", WRITERS)
def test_every_layout_gives_the_same_points(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert is_pose_file(tmp_path / name)
    pose = read_pose(tmp_path / name)
    assert (pose.parts, pose.span) == (PARTS, range(60))
    assert [tracklet.name for tracklet in pose.tracklets] == list(TWO_ANIMALS)
    for tracklet in pose.tracklets:
        assert_allclose(tracklet.points, TWO_ANIMALS[tracklet.name])
        assert_allclose(tracklet.likelihood, 0.9)


@pytest.mark.parametrize("content", [b"time,x,y\n0,1,2\n", b"", b"\0\1\2", b'"a,b\n1,2\n', b"PAR1"])
def test_other_files_are_not_pose(tmp_path, content):
    (tmp_path / "other.csv").write_bytes(content)
    assert not is_pose_file(tmp_path / "other.csv")


def test_all_missing_point_encodings_are_recognised(tmp_path):
    rows = "0,0,0,0\n1,,,1.0\n2,-1,-1,-1\n3,0,0,0.8\n4,5,6,\n5,inf,1,1\n"
    (tracklet,) = read_pose_text(tmp_path, DEEPLABCUT_HEADER + rows).tracklets
    assert tracklet.frames.tolist() == [3, 4]
    assert tracklet.points.ravel().tolist() == [0, 5 + 6j]
    assert_allclose(tracklet.likelihood.ravel(), [0.8, 1])


def test_individual_named_single_is_read_as_landmarks(tmp_path):
    landmarks = {"feeder": np.full(60, 5 + 7j)}
    pose = read_pose(write_deeplabcut(tmp_path / "a.csv", TWO_ANIMALS, landmarks=landmarks))
    assert (len(pose.tracklets), pose.parts, pose.landmarks) == (2, PARTS, ("feeder",))
    assert (pose.scene.points == 5 + 7j).all()


def test_sleap_axis_order_is_not_inferred_from_shape(tmp_path):
    points = make_random_walk(frames=3)
    path = write_sleap_hdf5(tmp_path / "a.h5", {"": points})
    assert_allclose(read_pose(path).tracklets[0].points, points)
    with h5py.File(path, "r+") as file:
        tracks = file.pop("tracks")[...]
        file["tracks"] = tracks.transpose(3, 0, 2, 1)
        file["tracks"].attrs["dims"] = json.dumps(["frame", "track", "node", "xy"])
    assert_allclose(read_pose(path).tracklets[0].points, points)


def test_corrected_instance_overrides_prediction(tmp_path):
    pose = read_pose_text(tmp_path, SLEAP_HEADER + "1,2,0.9,1,1,0.9\n1,2,,7,7,\n1,0,0.9,3,3,0.9\n")
    (tracklet,) = pose.tracklets
    assert (tracklet.name, tracklet.frames.tolist()) == ("1", [0, 2])
    assert tracklet.points.ravel().tolist() == [3 + 3j, 7 + 7j]
    assert "best of several" in pose.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scorer,s,s\nbodyparts,a,a\ncoords,x,y\nlabeled-data/v/img0.png,1,2\n", "hand-labelled"),
        ("scorer,,,s,s\nbodyparts,,,a,a\ncoords,,,x,y\ndata,v,img0.png,1,2\n", "hand-labelled"),
        ("scorer,s,s\nbodyparts,a,a\ncoords,x,likelihood\n0,1,1\n", "no y column for 'a'"),
        (DEEPLABCUT_HEADER, "no frames"),
        (DEEPLABCUT_HEADER + "0,1,2,1\n\n1,one,2,1\n", "line 6, column a x: 'one'"),
        (DEEPLABCUT_HEADER + "0,1,2,1\n1,1,2,1\n0,1,2,1\n", "line 6: frame 0 follows frame 1"),
        (DEEPLABCUT_HEADER + "0,1,2,1\n0.5,1,2,1\n", "line 5: the frame number is 0.5"),
        (SLEAP_HEADER, "no instances"),
        (SLEAP_HEADER + "t,0,1,1,2,1\nt,9000000000,1,1,2,1\n", "line 3: frame 9,000,000,000"),
        (SLEAP_HEADER + ",0,1,1,2,1\n,0,1,8,9,1\n", "no tracks to distinguish them"),
        ("time,x\n0,1\n", "no columns such as nose_x"),
    ],
)
def test_invalid_pose_table_error_names_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_pose_text(tmp_path, text)


def test_pickled_code_is_not_run(tmp_path):
    path = write_table_store(
        tmp_path / "a.h5", DATA_FRAME, names=[DirectoryCreatingPayload(tmp_path / "created")]
    )
    with pytest.raises(InputError, match="can run code"):
        read_pose(path)
    assert not (tmp_path / "created").exists()


def test_links_to_other_files_are_not_followed(tmp_path):
    other = write_sleap_hdf5(tmp_path / "other.h5", TWO_ANIMALS)
    path = write_sleap_hdf5(tmp_path / "a.h5", TWO_ANIMALS)
    with h5py.File(path, "r+") as file:
        del file["tracks"]
        file["tracks"] = h5py.ExternalLink(other, "tracks")
    with pytest.raises(InputError, match="external link"):
        read_pose(path)


def test_oversized_declared_array_is_rejected(tmp_path):
    path = write_sleap_hdf5(tmp_path / "a.h5", TWO_ANIMALS)
    with h5py.File(path, "r+") as file:
        del file["tracks"]
        file.create_dataset("tracks", (2, 2, 3, 10**10), "f8", chunks=(1, 1, 1, 100))
    with pytest.raises(InputError, match="over the limit"):
        read_pose(path)


@pytest.mark.parametrize("name", ["plain.csv", "sleap.csv", "table.h5"])
@given(fraction=st.floats(0, 1))
def test_truncated_file_is_read_or_rejected(tmp_path_factory, name, fraction):
    path = tmp_path_factory.getbasetemp() / f"cut_{name}"
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction**3)])
    try:
        assert len(extract_pose_features(path, fps=30).values) <= 60
    except InputError as error:
        assert path.name in str(error)


def list_samples(shared, tracker):
    directory = shared / "formats" / tracker
    files = json.loads((directory / "expected.json").read_text())["files"]
    return [(directory / name, expected) for name, expected in files.items()]


def get_first_frame(pose):
    nan_points = np.full(len(pose.parts), np.nan)
    return np.array(
        [
            tracklet.points[0] if tracklet.frames[0] == 0 else nan_points
            for tracklet in pose.tracklets
        ],
        complex,
    )


def count_missing_points(pose):
    visible_count = sum(np.isfinite(tracklet.points).sum() for tracklet in pose.tracklets)
    return len(pose.span) * len(pose.tracklets) * len(pose.parts) - visible_count


def test_public_deeplabcut_samples(shared):
    for path, expected in list_samples(shared, "deeplabcut"):
        assert is_pose_file(path)
        if expected.get("index_columns") == 3:
            with pytest.raises(InputError, match="hand-labelled"):
                read_pose(path)
            continue
        pose = read_pose(path)
        assert (len(pose.span), list(pose.parts)) == (expected["frames"], expected["bodyparts"])
        assert [tracklet.name for tracklet in pose.tracklets] == (expected["individuals"] or [""])
        assert count_missing_points(pose) == expected["points_at_exactly_0_0"]
        x, y, likelihood = np.reshape(expected["first_row"], (-1, 3)).T
        assert_allclose(np.nan_to_num(get_first_frame(pose)).ravel(), x + 1j * y)
        assert_allclose(
            np.ravel([tracklet.likelihood[0] for tracklet in pose.tracklets]), likelihood, rtol=1e-6
        )


def test_public_sleap_samples(shared):
    for path, expected in list_samples(shared, "sleap"):
        assert is_pose_file(path)
        pose = read_pose(path)
        assert (len(pose.span), list(pose.parts)) == (expected["frames"], expected["bodyparts"])
        assert [tracklet.name for tracklet in pose.tracklets] == (expected["track_names"] or [""])
        assert 2 * count_missing_points(pose) == expected["nan_cells"]
        assert_allclose(get_first_frame(pose), np.array(expected["first_frame"], float) @ [1, 1j])
