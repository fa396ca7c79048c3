"""From users' videos, pose tracks and sensor tables to segments."""

import json
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from support.pose_files import write_deeplabcut
from support.synthetic_datasets import (
    SMALL_FLAGS,
    SMALL_OPTIONS,
    get_frame_labels,
    make_recording,
    write_file,
    write_lines,
)

import actsure
from actsure.io.video import write_video
from actsure.segmentation.targets import sample_class_indices

GROOM_TABLE = "label,start,end\ngroom,2.0,4.0\n"


def write_test_video(path, start=2, end=4, seconds=10, fps=30):
    """Write a video that is bright from ``start`` to ``end`` seconds."""
    path.parent.mkdir(exist_ok=True)
    intensities = (200 if start <= frame / fps < end else 40 for frame in range(seconds * fps))
    write_video(path, (np.full((32, 48, 3), intensity, np.uint8) for intensity in intensities), fps)
    return path


def test_targets_and_predictions_keep_label_times(tmp_path):
    video, labels = (
        write_test_video(tmp_path / "m.mp4"),
        write_file(tmp_path / "m.csv", GROOM_TABLE),
    )
    dataset = actsure.load_dataset(video, labels, encoder="quick", rate=5, gaps="background")
    model = actsure.train(dataset, jobs=1)
    labels = sample_class_indices(dataset[0], dataset[0].features.grid, 0.5)
    assert np.flatnonzero(labels).tolist() == list(range(10, 20))
    assert model.predict(video)[0].segmentation.segments[1] == actsure.Segment("groom", 2, 4)


def test_train_on_four_videos_and_predict_the_fifth(tmp_path, run_cli):
    directory = tmp_path / "videos"
    for number in range(1, 6):
        write_test_video(directory / f"m{number}.mp4", number, number + 3, fps=10)
    for number in range(1, 5):
        write_file(directory / f"m{number}.csv", f"label,start,end\ngroom,{number},{number + 3}\n")
    options = ["--encoder", "quick", "--gaps", "background", "--jobs", 1, *SMALL_FLAGS]
    assert (
        "(m5)"
        in run_cli(
            "train", directory, "--labels", directory, "-o", tmp_path / "model", *options
        ).err
    )
    assert "features of quick" in run_cli("inspect", tmp_path / "model").out
    run_cli("predict", tmp_path / "model", directory / "m5.mp4", "-o", tmp_path / "out")
    segments = pd.read_csv(tmp_path / "out/segments.csv")
    assert segments.query("label == 'groom'")[["start", "end"]].to_numpy().tolist() == [[5, 8]]
    assert "m5" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_model_trained_on_extracted_features_accepts_videos(tmp_path, run_cli):
    video = write_test_video(tmp_path / "m.mp4")
    run_cli("extract", video, "-o", tmp_path / "features", "--encoder", "quick", "--rate", 5)
    with np.load(tmp_path / "features/m.npz") as stored:
        assert stored["time"] == pytest.approx(np.arange(50) / 5) and len(stored["values"]) == 50
    ranges = write_file(tmp_path / "m.txt", "1-60 rest\n61-120 groom\n121-300 rest\n")
    with pytest.raises(actsure.InputError, match="--label-fps"):
        actsure.train(tmp_path / "features", ranges)
    model = actsure.train(tmp_path / "features", ranges, fps=30, epochs=100, **SMALL_OPTIONS)
    assert model.predict(video)[0].segmentation.segments[1] == actsure.Segment("groom", 2, 4)


def test_frame_labels_of_variable_rate_video_follow_timestamps(tmp_path):
    timestamps = [*range(0, 2000, 40), *range(2000, 4000, 200), *range(4000, 5000, 40)]
    with av.open(tmp_path / "m.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=32, time_base=Fraction(1, 1000))
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    labels = ["rest"] * 50 + ["groom"] * 10 + ["rest"] * 25
    dataset = actsure.load_dataset(tmp_path / "m.mkv", labels, encoder="quick")
    assert dataset.segmentations()[0].segments[1] == actsure.Segment("groom", 2, 4)
    actsure.train(dataset, epochs=1, **SMALL_OPTIONS).predict(dataset).save(
        tmp_path / "out", to="frames"
    )
    assert len((tmp_path / "out/frames/m.txt").read_text().splitlines()) == len(labels)


def test_inspect_lists_pairs_unused_labels_and_every_problem(tmp_path, run_cli):
    for name in ("m1", "m2", "m3"):
        write_test_video(tmp_path / f"videos/{name}.mp4", seconds=4, fps=5)
    write_file(tmp_path / "labels/m1.csv", "label,start,end\ngroom,0,1\ngroom,2,4\n")
    write_file(tmp_path / "labels/m_2.csv", GROOM_TABLE)
    write_file(tmp_path / "labels/m3.csv", "label,start,end\ngroom,0,40\n")
    arguments = tmp_path / "videos", "--labels", tmp_path / "labels"
    description = json.loads(run_cli("inspect", *arguments, "--json", status=2).out)
    assert [row["labels"] is not None for row in description["recordings"]] == [True, False, True]
    assert description["unused_labels"] == ["m_2"]
    assert [(row["label"], row["bouts"], row["total"]) for row in description["labels"]] == [
        ("background", 1, 1),
        ("groom", 2, 3),
    ]
    name_problem, time_problem = description["problems"]
    assert "rename 'm_2' to 'm2'" in name_problem and "past the end" in time_problem
    error = run_cli(
        "train", *arguments, "-o", tmp_path / "model", "--encoder", "quick", status=2
    ).err
    assert name_problem in error and time_problem in error


def test_inspect_distinguishes_labels_from_recordings(tmp_path, run_cli):
    labels = write_file(tmp_path / "m.csv", GROOM_TABLE)
    assert json.loads(run_cli("inspect", labels, "--json").out)["labels"][0]["total"] == 2
    sensor = write_file(tmp_path / "s.csv", "time,x\n0,1.5\n0.5,2.5\n1.0,0.5\n")
    assert json.loads(run_cli("inspect", sensor, "--json").out)["recordings"][0]["fps"] == 2
    write_file(sensor, "time,x\n0,1\n0.5,2\n1.0,3\n0,4\n0,5\n")
    assert "line 5" in run_cli("inspect", sensor, status=2).out


def write_pose(path, parts, scale=1):
    """Write an animal that alternates between two seconds of rest and two of walking."""
    distance = np.cumsum(np.arange(160) // 20 % 2) * 3.0
    offsets = {"nose": 20, "neck": 10 + 2j, "tail": 0}
    points = scale * (50 + 50j + distance[:, None] + [offsets[part] for part in parts])
    return write_deeplabcut(path, {None: points}, parts=parts, likelihood=1.0)


def test_pose_matches_keypoints_by_name_and_ignores_scale(tmp_path):
    pose_path = write_pose(tmp_path / "mDLC_resnet50_x.csv", ["nose", "neck", "tail"])
    model = actsure.train(
        pose_path, (["rest"] * 20 + ["walk"] * 20) * 4, fps=10, epochs=100, **SMALL_OPTIONS
    )
    expected = model.predict(pose_path, fps=10)["m"].segmentation.segments
    assert [segment.label for segment in expected] == ["rest", "walk"] * 4
    for parts, scale in ((["tail", "nose", "neck"], 1), (["nose", "neck", "tail"], 10)):
        assert (
            model.predict(write_pose(tmp_path / "n.csv", parts, scale), fps=10)[
                0
            ].segmentation.segments
            == expected
        )
    with pytest.raises(actsure.InputError, match="tail"):
        model.predict(write_pose(tmp_path / "n.csv", ["nose", "neck"]), fps=10)


def test_sensor_tables_keep_their_clock(tmp_path):
    values, labels = make_recording(200, 0)
    table = pd.DataFrame(values, columns=list("abcde")).assign(time=100 + np.arange(200) / 10)
    table.to_csv(tmp_path / "s.csv", index=False)
    model = actsure.train(tmp_path / "s.csv", labels, epochs=100, **SMALL_OPTIONS)
    predictions = model.predict(table.iloc[:, ::-1])
    assert predictions[0].segmentation.segments[1] == actsure.Segment("cut", 102, 104)
    assert actsure.evaluate(predictions, labels)["accuracy"] == 100


def test_intervals_become_exactly_as_many_frames_as_the_recording(tmp_path, run_cli):
    fps = 30000 / 1001
    table = write_file(
        tmp_path / "m.csv", f"label,start,end\nrest,0,100.02\ngroom,100.02,{18000 / fps}\n"
    )
    run_cli("convert", table, "-o", tmp_path / "m.txt", "--to", "frames", "--fps", fps)
    assert len((tmp_path / "m.txt").read_text().splitlines()) == 18000
    run_cli("convert", tmp_path / "m.txt", "-o", tmp_path / "back.csv", "--fps", fps)
    assert pd.read_csv(tmp_path / "back.csv")["end"].tolist() == pytest.approx(
        [100.02, 600.6], abs=0.5 / fps
    )
    assert (
        "--overwrite"
        in run_cli("convert", tmp_path / "m.txt", "-o", table, "--fps", fps, status=2).err
    )


def test_observation_over_two_videos_is_split_between_them(tmp_path):
    rows = [
        "Observation id,Source,Media duration (s),Subject,Behavior,Behavior type,Start (s),Stop (s)"
    ]
    rows += ["day,player #1:a.mp4;b.mp4,4.000;4.000,r1,groom,STATE,3,5"]
    data = {name: actsure.Features(np.zeros((4, 2)), 1) for name in "ab"}
    dataset = actsure.load_dataset(
        data, write_lines(tmp_path / "export.csv", rows), gaps="background"
    )
    assert [get_frame_labels(dataset, name).index("groom") for name in "ab"] == [3, 0]


def test_only_training_labels_choose_the_rate_of_videos(tmp_path):
    write_test_video(tmp_path / "a.mp4", seconds=4)
    write_test_video(tmp_path / "b.mp4", start=0.1, end=0.2, seconds=4)
    rows = [
        "a,rest,0,2,train",
        "a,groom,2,4,train",
        "b,rest,0,0.1,test",
        "b,groom,0.1,0.2,test",
        "b,rest,0.2,4,test",
    ]
    labels = write_lines(tmp_path / "labels.csv", ["recording,label,start,end,split", *rows])
    options = {"encoder": "quick", "epochs": 1, "jobs": 1, **SMALL_OPTIONS}
    assert actsure.train(tmp_path, labels, **options).header.rate == 5
    assert actsure.train(tmp_path, labels, split="all", **options).header.rate == 30
