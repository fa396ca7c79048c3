"""Rendered videos, decoded again."""

import shutil
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from support import reviews
from support.pose_files import write_deeplabcut
from support.synthetic_predictions import TRACK, build_prediction, make_runs

from actsure import InputError, render_videos
from actsure.core.points import Points
from actsure.io.audio import SAMPLE_RATE, read_audio
from actsure.io.video import probe_video, write_video
from actsure.rendering.canvas import create_image, draw_text, rasterise_text
from actsure.report.predictions import Predictions
from actsure.review.state import Review

CUT, MIX, BACKGROUND = (0, 114, 178), (230, 159, 0), (227, 229, 232)
PANEL_HEIGHT = 94


def save_prediction(source, directory, track=TRACK, **fields):
    """Save 2 s at 10 Hz: cut, and from 1.2 s mix."""
    runs = replace(make_runs([0, 1.2, 2], [1, 2]), **fields)
    prediction = build_prediction(source.stem, [runs], np.zeros(20), [track])
    Predictions([replace(prediction, source=str(source))]).save(directory)
    return directory


def decode_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def get_label_colour(frame, top=-PANEL_HEIGHT):
    return pytest.approx(tuple(frame[top + 20, 7].tolist()), abs=25)


def write_phone_video(path):
    """Write a rotated video of odd size. Frame n has brightness 10 n, and a tone starts at 1 s."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 10, width=63, height=47, pix_fmt="yuv444p")
        video.set_display_rotation(90)
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        for index in range(20):
            image = np.full((47, 63, 3), 10 * index, np.uint8)
            image[:12, -12:] = 255, 0, 0
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        seconds = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
        samples = np.int16(9000 * np.sin(2000 * seconds) * (seconds >= 1))
        sound = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        sound.sample_rate, sound.pts = SAMPLE_RATE, 0
        container.mux([*audio.encode(sound), *audio.encode(), *video.encode()])


def test_video_keeps_its_timing_rotation_and_sound(tmp_path):
    (source := tmp_path / "data/a.mov").parent.mkdir()
    write_phone_video(source)
    (path,) = render_videos(save_prediction(source, tmp_path / "out"), tmp_path / "videos", jobs=1)
    frames = decode_frames(path)
    assert [round(frame[400, 240, 1] / 10) for frame in frames] == list(range(20))
    assert frames[0].shape[0] > frames[0].shape[1] and frames[0][40, 40, 0] > 230
    panel_top = -(len(frames[0]) - 640)
    assert [get_label_colour(frame, panel_top) for frame in frames] == [CUT] * 12 + [MIX] * 8
    with av.open(path) as container:
        video = container.streams.video[0]
        assert (video.cctx.name, video.cctx.pix_fmt) == ("h264", "yuv420p")
        assert video.average_rate == Fraction(10)
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    is_loud = np.abs(read_audio(probe_video(path), 0, 2)) > 4000
    assert is_loud.argmax() / SAMPLE_RATE == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("has_video", [False, True])
def test_poses_are_drawn_as_skeletons_over_any_video(tmp_path, has_video):
    (source := tmp_path / "data/a.csv").parent.mkdir()
    write_deeplabcut(source, {"rat": 40 + 60j + 10 * np.arange(20)[:, None] + [30, 15, 0]})
    if has_video:
        write_video(source.with_suffix(".mp4"), np.zeros((20, 240, 320, 3), np.uint8), 10)
    track = replace(TRACK, point_labels=("peck",))
    points = Points.from_times([0.5], [0])
    directory = save_prediction(source, tmp_path / "out", track, points=points)
    frames = decode_frames(*render_videos(directory, tmp_path / "videos", jobs=1))
    centres = [np.argwhere(frame[:480, :, 2] > 150).mean(axis=0) for frame in frames]
    assert (np.diff(centres, axis=0)[:, 1] > 15).all()
    if has_video:
        assert centres[5] == pytest.approx([2 * 60, 2 * 105], abs=4)
    event_colour = np.array([0, 158, 115])
    label_rows = np.array(frames)[:, 488]
    has_event = (np.abs(label_rows - event_colour).max(axis=-1) < 30).sum(axis=1) > 20
    assert np.flatnonzero(has_event).tolist() == [5, 6, 7, 8, 9]


def test_corrections_are_applied_and_confidence_needs_calibration(tmp_path):
    item = reviews.make_reviewable_prediction(tmp_path / "data")
    items = [item, replace(item, recording="flagged", unfamiliar="It is darker.")]
    Predictions(items).save(directory := tmp_path / "out")
    reviews.submit_decision(Review(directory), "cut", 8, 11)
    corrected, flagged = map(decode_frames, render_videos(directory, tmp_path / "videos", jobs=1))
    assert len(corrected) == 200
    assert [get_label_colour(corrected[n]) for n in (39, 40, 90)] == [BACKGROUND, CUT, CUT]
    assert get_label_colour(flagged[90]) == MIX
    beside_label = np.s_[-PANEL_HEIGHT : -PANEL_HEIGHT + 36, 60:200]
    assert corrected[190][beside_label].max() > 200 > flagged[190][beside_label].max()
    assert np.abs(corrected[50][:400].astype(int) - corrected[51][:400]).max() > 100


def test_render_resumes_finds_moved_media_and_replaces_no_input(tmp_path, run_cli):
    (source := tmp_path / "data/a.mp4").parent.mkdir()
    write_video(source, np.zeros((20, 24, 32, 3), np.uint8), 10)
    directory, output = save_prediction(source, tmp_path / "out"), tmp_path / "videos"
    with pytest.raises(InputError, match="holds the recordings"):
        render_videos(directory, source.parent, overwrite=True)
    moved = shutil.move(source.parent, tmp_path / "moved")
    with pytest.raises(InputError, match="is an input"):
        render_videos(directory, moved, media=moved, overwrite=True, jobs=1)
    assert "--media" in run_cli("render", directory, "-o", output, status=2).err
    assert "'b'" in run_cli("render", directory, "-o", output, "--recording", "b", status=2).err
    run_cli("render", directory, "-o", output, "--media", moved)
    modified_time = (output / "a.mp4").stat().st_mtime_ns
    run_cli("render", directory, "-o", output, "--media", moved)
    assert (output / "a.mp4").stat().st_mtime_ns == modified_time
    reviews.submit_decision(Review(directory), "mix", 0, 1, "a")
    printed = run_cli("render", directory, "-o", output, "--media", moved, status=2)
    assert "--overwrite" in printed.err and [path.name for path in output.iterdir()] == ["a.mp4"]


@pytest.mark.parametrize("text", ["Умывание", "περπάτημα", "<b>&\x07", "long name " * 30])
def test_any_text_is_drawn_within_its_row(text):
    assert 20 < draw_text(create_image(20, 200), text) <= 200
    assert not np.array_equal(rasterise_text(text, 20), rasterise_text(text[::-1], 20))
