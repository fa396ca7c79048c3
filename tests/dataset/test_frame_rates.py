"""The frame rate of pose files and tables: from a video, metadata, the model or ``--fps``."""

import pickle
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest
from support.pose_files import make_random_walk, write_deeplabcut, write_sleap_hdf5

from actsure import InputError, extract_features, load_dataset
from actsure.core.options import ReadOptions
from actsure.dataset.inspection import inspect_path
from actsure.dataset.loading import open_recordings
from actsure.io.video import write_video
from actsure.runtime.options import Runtime

STEM = "m1DLC_resnet50_ratsshuffle1_1000"
LABELS = np.repeat(["rest", "walk"], 30)
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["u", "v"])


@pytest.fixture
def pose_path(tmp_path):
    return write_deeplabcut(tmp_path / f"{STEM}_filtered.csv", {None: make_random_walk()})


def write_blank_video(path, fps, frame_count=60):
    write_video(path, np.zeros((frame_count, 16, 16, 3), np.uint8), fps)


def write_metadata(directory, fps):
    metadata = {"data": {"fps": fps, "config": PurePosixPath("config.yaml")}}
    (directory / f"{STEM}_meta.pickle").write_bytes(pickle.dumps(metadata))


def read_rate(data, model_format=None, **options):
    recordings, _ = open_recordings(data, ReadOptions(**options), Runtime(), model_format)
    return recordings[0].grid.rate


def test_pose_without_rate_needs_fps_and_error_gives_training_rate(pose_path):
    model_format = load_dataset(pose_path, [LABELS], fps=30).input_format
    with pytest.raises(InputError, match=r"No frame rate.*give --fps 30"):
        read_rate(pose_path, model_format)
    assert read_rate(pose_path, model_format, fps=60) == 60
    write_metadata(pose_path.parent, np.float64(60))
    assert read_rate(pose_path, model_format) == 60


def test_pose_takes_exact_rate_of_video(pose_path):
    write_blank_video(pose_path.with_name("m1.mp4"), 30000 / 1001)
    assert read_rate(pose_path) == read_rate(pose_path, fps=30) == pytest.approx(29.97, abs=1e-3)
    assert inspect_path(pose_path.parent)["recordings"][0]["seconds"] == 2.002
    with pytest.raises(InputError, match=r"--fps is 25, but .*m1\.mp4 states 29\.97 Hz"):
        read_rate(pose_path, fps=25)


def test_sleap_export_finds_its_video(tmp_path):
    path = tmp_path / "labels.v001.000_m1.analysis.h5"
    write_sleap_hdf5(path, {"track_0": make_random_walk()})
    write_blank_video(tmp_path / "m1.mp4", 50)
    assert read_rate(path) == 50


def test_conflicting_video_and_metadata_need_fps(pose_path):
    write_blank_video(pose_path.with_name("m1.mp4"), 30)
    write_metadata(pose_path.parent, 60)
    with pytest.raises(InputError, match=r"states 30 Hz and .* states 60 Hz"):
        read_rate(pose_path)
    assert read_rate(pose_path, fps=60) == 60


def test_shorter_video_and_damaged_metadata_state_no_rate(pose_path):
    write_blank_video(pose_path.with_name("m1.mp4"), 15, frame_count=30)
    pose_path.with_name(f"{STEM}_meta.pickle").write_bytes(b"\x80\x04damaged")
    with pytest.raises(InputError, match="No frame rate"):
        read_rate(pose_path)


def test_table_without_times_needs_fps_but_array_takes_training_rate():
    model_format = load_dataset(TABLE.assign(time=np.arange(60) / 10), LABELS).input_format
    with pytest.raises(InputError, match=r"--time-column.*give --fps 10"):
        read_rate(TABLE, model_format)
    assert read_rate(TABLE, model_format, fps=25) == 25
    assert read_rate(TABLE.to_numpy(), model_format) == 10


def test_table_takes_video_rate_only_with_one_row_per_frame(tmp_path):
    write_blank_video(tmp_path / "a.mp4", 20)
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    assert read_rate(tmp_path / "a.csv") == 20
    pd.concat([TABLE] * 2).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="No frame rate"):
        read_rate(tmp_path / "a.csv")


def test_rate_of_mostly_empty_table_is_that_of_its_values():
    table = TABLE.reindex(np.arange(600) / 10).assign(time=np.arange(600) / 50)
    assert extract_features(table.reset_index(drop=True))["0"].rate == 5
