"""Video probing, decoding and encoding."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.io.video import probe_video, read_video_frames, write_video


def draw_number(number):
    """Return an image that encodes ``number`` as a 4 x 4 grid of bits."""
    bits = (number >> np.arange(15, -1, -1) & 1).reshape(4, 4)
    return np.kron(bits, np.full((16, 24), 255)).astype(np.uint8)[..., None].repeat(3, 2)


def decode_numbers(video, frame_indices):
    images = read_video_frames(video, np.asarray(frame_indices), 32)
    cells = [image[4::8, 4::8, 1].ravel() > 127 for image, _ in images]
    return (np.array(cells) @ (1 << np.arange(15, -1, -1))).tolist()


def write_numbered_video(
    path, timestamps, codec="libx264", rate=25, options=None, rotation=0, muxer_options=None
):
    """Write a video whose frame i encodes i, at ``timestamps[i]`` frame periods."""
    with av.open(path, "w", options=muxer_options) as container:
        stream = container.add_stream(codec, rate, {"g": "10", **(options or {})})
        stream.cctx.height, stream.cctx.width = np.rot90(draw_number(0), -rotation // 90).shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for number, timestamp in enumerate(timestamps):
            image = np.ascontiguousarray(np.rot90(draw_number(number), -rotation // 90))
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = timestamp, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


B_FRAMES = {"bf": "3", "b_strategy": "0", "sc_threshold": "0"}
MPEG_B_FRAMES = {"bf": "2", "sc_threshold": "1000000000"}


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        (".mp4", "libx264", B_FRAMES),
        (".mp4", "libx264", {**B_FRAMES, "x264-params": "open-gop=1"}),
        (".mov", "libx265", {"x265-params": "log-level=none:pools=none"}),
        (".mkv", "libx264", B_FRAMES),
        (".ts", "libx264", B_FRAMES),
        (".flv", "libx264", B_FRAMES),
        (".avi", "libx264", B_FRAMES),
        (".avi", "mpeg4", MPEG_B_FRAMES),
        (".avi", "mpeg4", {}),
        (".avi", "mjpeg", {}),
        (".mpg", "mpeg2video", MPEG_B_FRAMES),
        (".wmv", "wmv2", {}),
        (".webm", "libvpx", {}),
    ],
)
def test_requested_frames_are_decoded_in_each_container(tmp_path, suffix, codec, options):
    video = probe_video(
        write_numbered_video(tmp_path / f"a{suffix}", range(70), codec, options=options)
    )
    assert (video.grid, video.notes) == (Grid(25, 70), ())
    for frame_indices in (range(70), range(1, 70, 3), range(39, 70), [69]):
        assert decode_numbers(video, frame_indices) == list(frame_indices)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.webm", "take 1: 50%d é.mp4"])
def test_written_videos_keep_an_ntsc_rate_and_their_length(tmp_path, name):
    write_video(tmp_path / name, map(draw_number, range(47)), 30000 / 1001)
    video = probe_video(tmp_path / name)
    assert video.grid == Grid(30000 / 1001, 47)
    assert decode_numbers(video, video.get_frame_indices(video.grid.times)) == list(range(47))


def test_frame_lookup_handles_variable_rate_and_start_offset(tmp_path):
    timestamps = [*range(100, 125), 130, 135, *range(150, 175)]
    video = probe_video(write_numbered_video(tmp_path / "a.mkv", timestamps))
    assert video.grid == Grid(25, 75)
    assert "variable frame rate" in video.notes[0]
    frame_indices = video.get_frame_indices(np.array([-1, 0.99, 1.19, 1.2, 1.99, 2.0, 9]))
    assert decode_numbers(video, frame_indices) == [0, 24, 24, 25, 26, 27, 51]


def test_frames_outside_edit_list_are_excluded(tmp_path):
    video = probe_video(write_numbered_video(tmp_path / "a.mp4", range(-4, 26)))
    assert (video.grid, video.notes) == (Grid(25, 26), ())
    assert decode_numbers(video, range(26)) == list(range(4, 30))


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_display_rotation_is_applied(tmp_path, rotation):
    video = probe_video(write_numbered_video(tmp_path / "a.mp4", range(8), rotation=rotation))
    assert decode_numbers(video, range(8)) == list(range(8))


@pytest.mark.parametrize(
    ("name", "codec", "muxer_options"),
    [("a.mp4", "mjpeg", {"movflags": "faststart"}), ("a.mkv", "mjpeg", None)],
)
def test_truncated_video_yields_available_frames_and_note(tmp_path, name, codec, muxer_options):
    path = write_numbered_video(tmp_path / name, range(100), codec, muxer_options=muxer_options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    video = probe_video(path)
    assert 30 < video.grid.length < 70
    assert "should last 4.0 s" in video.notes[0]
    assert decode_numbers(video, range(video.grid.length)) == list(range(video.grid.length))


def test_frames_that_cannot_be_decoded_are_marked(tmp_path):
    path = write_numbered_video(tmp_path / "a.mov", range(100), "mjpeg")
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux()]
    content = bytearray(path.read_bytes())
    content[starts[30] : starts[80]] = bytes(starts[80] - starts[30])
    path.write_bytes(content)
    is_valid = [is_valid for _, is_valid in read_video_frames(probe_video(path), np.arange(100), 8)]
    assert np.flatnonzero(~np.array(is_valid)).tolist() == list(range(30, 80))


def test_concatenated_streams_are_rejected(tmp_path):
    path = write_numbered_video(tmp_path / "a.ts", range(40))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="run backwards"):
        probe_video(path)


def test_playlist_is_rejected(tmp_path):
    write_numbered_video(tmp_path / "other.mp4", range(5))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        probe_video(tmp_path / "a.mp4")


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(InputError, match="no video stream"):
        probe_video(tmp_path / "a.mp4")


def test_samples_read_as_expected(shared):
    directory = shared / "formats" / "video"
    for name, expected in json.loads((directory / "expected.json").read_text())["files"].items():
        if not expected["frames"]:
            with pytest.raises(InputError, match="no video stream" if "audio" in name else "index"):
                probe_video(directory / name)
            continue
        video = probe_video(directory / name)
        assert video.grid.duration == pytest.approx(expected["duration_s"]), name
        assert bool(video.notes) == (name in ("truncated.mp4", "vfr.mp4")), name
        frame_indices = video.get_frame_indices(np.array(expected["frame_times_s"]))
        assert decode_numbers(video, frame_indices) == expected["pixel_code_ms"], name


def test_unsupported_colour_space_falls_back_to_default(tmp_path):
    path = write_numbered_video(
        tmp_path / "a.mkv", range(5), options={"x264-params": "colormatrix=bt2020c"}
    )
    with av.open(path) as container:
        assert next(container.decode(video=0)).colorspace == 10
    assert decode_numbers(probe_video(path), range(5)) == list(range(5))


def test_probe_video_accepts_metadata_that_is_not_utf8(tmp_path):
    path = write_numbered_video(tmp_path / "a.mkv", range(5))
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", "Käfi".encode("latin-1")))
    assert decode_numbers(probe_video(path), range(5)) == list(range(5))


def test_interlaced_transport_stream_is_decoded(tmp_path):
    path = write_numbered_video(tmp_path / "a.mts", range(20), options={"flags": "+ildct+ilme"})
    with av.open(path) as container:
        assert next(container.decode(video=0)).interlaced_frame
    video = probe_video(path)
    assert video.grid == Grid(25, 20)
    assert decode_numbers(video, range(20)) == list(range(20))


def test_relative_path_is_not_parsed_as_url_or_image_sequence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("take:%d.mp4")
    write_video(path, map(draw_number, range(5)), 25)
    assert decode_numbers(probe_video(path), range(5)) == list(range(5))


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_display_mirroring_is_applied(tmp_path, rotation):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.set_display_rotation(rotation, hflip=True)
        image = np.ascontiguousarray(np.rot90(np.fliplr(draw_number(11)), -rotation // 90))
        stream.cctx.height, stream.cctx.width = image.shape[:2]
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    assert decode_numbers(probe_video(tmp_path / "a.mp4"), [0]) == [11]
