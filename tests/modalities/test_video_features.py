"""Video extraction, its cache, and the quick encoder."""

import os
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext

import av
import numpy as np
import pytest
from readers.test_video import write_numbered_video

import actsure
from actsure.core.dataset import InputFormat
from actsure.core.features import FeatureRecipe
from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.io.video import write_video
from actsure.modalities import cache
from actsure.modalities.video import descriptors
from actsure.modalities.video import features as video
from actsure.modalities.video.descriptors import QuickEncoder
from actsure.modalities.video.features import (
    cache_video_features,
    check_video_frame_rate,
    resolve_video_recipe,
)
from actsure.runtime.options import Runtime
from actsure.storage.features import read_array

SINGLE_JOB = Runtime(jobs=1)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTSURE_CACHE", str(tmp_path / "cache"))


def render_blob(x, y):
    rows, columns = np.ogrid[:64, :64]
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 30).astype(np.float32)


def colourise_frame(grey):
    return (grey[..., None] * [200, 150, 100] + 30).astype(np.uint8)


def write_circling_video(path, frame_count=60, speed=0.2):
    angles = np.arange(frame_count) * speed
    write_video(
        path,
        (
            colourise_frame(render_blob(32 + 15 * np.cos(angle), 32 + 15 * np.sin(angle)))
            for angle in angles
        ),
        30,
    )
    return path


def extract_videos(*paths, rate=10, runtime=SINGLE_JOB):
    files = cache_video_features(paths, resolve_video_recipe("quick", rate), runtime)
    return [read_array(file) for file in files]


class BrightnessEncoder:
    size, offsets, batch_size = 8, (-0.1, 0.0, 0.1), 3

    def encode(self, clips):
        return clips.mean((2, 3, 4), dtype=np.float32)


@pytest.mark.parametrize(
    ("rate", "expected_frames"),
    [(5, range(3, 30, 6)), (15, range(1, 30, 2)), (60, np.arange(60) // 2)],
)
def test_time_step_samples_frame_at_its_midpoint(tmp_path, monkeypatch, rate, expected_frames):
    monkeypatch.setattr(video, "_load_cached_encoder", lambda *_: BrightnessEncoder())
    write_video(
        tmp_path / "a.mp4", (np.full((32, 32, 3), 8 * index, np.uint8) for index in range(30)), 30
    )
    (features,) = extract_videos(tmp_path / "a.mp4", rate=rate)
    assert features.grid == Grid(rate, rate)
    assert features.recipe == resolve_video_recipe("quick", rate)
    expected = (np.array(expected_frames)[:, None] + [-3, 0, 3]).clip(0, 29)
    np.testing.assert_array_equal(np.round(features.values / 8), expected)


def test_features_are_cached_by_content_and_recipe(tmp_path, monkeypatch):
    path, recipe = write_circling_video(tmp_path / "a.mp4"), resolve_video_recipe("quick", 10)
    (first,) = cache_video_features([path], recipe, SINGLE_JOB)
    assert cache_video_features([path], resolve_video_recipe("quick", 5), SINGLE_JOB) != [first]
    assert cache_video_features(
        [write_circling_video(tmp_path / "b.mp4", speed=0.1)], recipe, SINGLE_JOB
    ) != [first]
    first.write_bytes(first.read_bytes()[:500])
    assert extract_videos(path)[0].grid.length == 20
    monkeypatch.delattr(video, "_extract_videos")
    assert cache_video_features([path.rename(tmp_path / "c.mov")], recipe, SINGLE_JOB) == [first]


def test_memoised_hash_is_invalidated_when_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MIN_MEMOISED_FILE_BYTES", 1)
    (path := tmp_path / "a").write_text("one")
    first = cache.compute_file_hash(path)
    assert cache.compute_file_hash(path) == first
    path.write_text("two")
    os.utime(path, (1, 1))
    assert cache.compute_file_hash(path) != first


def test_features_do_not_depend_on_other_videos_chunks_or_jobs(tmp_path, monkeypatch):
    path = write_circling_video(tmp_path / "a.mp4", 150)
    (expected,) = extract_videos(path)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(video, "_CHUNK_STEPS", 16)
    _, actual = extract_videos(
        write_circling_video(tmp_path / "b.mp4", speed=0.1), path, runtime=Runtime(jobs=2)
    )
    np.testing.assert_array_equal(actual.values, expected.values)
    assert not list(tmp_path.rglob("*.part"))


def test_interrupted_extraction_keeps_finished_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "_CHUNK_STEPS", 16)
    path, calls, encode = write_circling_video(tmp_path / "a.mp4", 144), [], QuickEncoder.encode

    def interrupt_third_call(self, clips):
        calls.append(len(clips))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return encode(self, clips)

    monkeypatch.setattr(QuickEncoder, "encode", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        extract_videos(path)
    assert extract_videos(path)[0].grid.length == 48
    assert len(calls) == 4


def test_peak_memory_does_not_grow_with_frame_count(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "_load_cached_encoder", lambda *_: BrightnessEncoder())
    monkeypatch.setattr(BrightnessEncoder, "size", 128)
    peaks = []
    for frame_count in (30, 300):
        path = write_circling_video(tmp_path / f"{frame_count}.mp4", frame_count)
        tracemalloc.start()
        extract_videos(path, rate=30)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_all_unreadable_videos_are_reported_before_extraction(tmp_path):
    (tmp_path / "b.mp4").write_text("not a video")
    with pytest.raises(InputError, match=r"(?s)2 problems.*b\.mp4.*c\.mp4"):
        extract_videos(
            write_circling_video(tmp_path / "a.mp4"), tmp_path / "b.mp4", tmp_path / "c.mp4"
        )
    assert not list(tmp_path.rglob("*.npz"))


def test_undecodable_span_is_missing_and_undecodable_video_is_rejected(tmp_path, caplog):
    path = write_circling_video(tmp_path / "a.mp4", 90)
    with av.open(path) as container:
        spans = [(packet.pos, packet.size) for packet in container.demux() if packet.size]

    def zero_packets_from(frame):
        content, start, end = bytearray(path.read_bytes()), spans[frame][0], sum(spans[-1])
        content[start:end] = bytes(end - start)
        path.write_bytes(content)

    zero_packets_from(30)
    missing = extract_videos(path)[0].missing
    assert (missing[:10].any(), missing[11:].all()) == (False, True)
    assert "marked as missing" in caplog.text
    zero_packets_from(0)
    with pytest.raises(InputError, match=r"a\.mp4 cannot be decoded"):
        extract_videos(path)


def test_unwritable_cache_error_names_environment_variable(tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    with pytest.raises(InputError, match="ACTSURE_CACHE"):
        extract_videos(write_circling_video(tmp_path / "a.mp4"))


@pytest.mark.parametrize(
    ("kind", "details", "expected_message"),
    [
        ("array", {}, "training files hold array data"),
        ("video", {"version": 99}, "version 99"),
        ("video", {"encoder": "a/b", "revision": "main"}, "no revision for a/b"),
        ("video", {"encoder": "gone.pt", "sha256": "0" * 64}, "does not exist"),
    ],
)
def test_unreproducible_recipe_is_rejected(tmp_path, kind, details, expected_message):
    recipe = FeatureRecipe(kind, {**resolve_video_recipe("quick", 10).details, **details})
    with pytest.raises(InputError, match=expected_message):
        cache_video_features([write_circling_video(tmp_path / "a.mp4")], recipe, SINGLE_JOB)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("qiuck", "Did you mean 'quick'"), ("models/i3d.pt", "not a file"), ("", "not a file")],
)
def test_unknown_encoder_is_rejected(name, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_video_recipe(name, 10)


def test_quick_encoder_works_offline_without_torch_and_is_suggested(tmp_path):
    script = """
import sys
from pathlib import Path
sys.modules["torch"] = sys.modules["transformers"] = None
from actsure.modalities.video.features import Runtime, cache_video_features, resolve_video_recipe
cache_video_features([Path(sys.argv[1])], resolve_video_recipe("quick", 10), Runtime())
try:
    resolve_video_recipe(None, 10)
except ValueError as error:
    print(error)
"""
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-c", script, write_circling_video(tmp_path / "a.mp4")]
    message = subprocess.check_output(command, env=offline, text=True)
    assert f"hf download {video.DEFAULT_ENCODER}" in message
    assert "--encoder quick" in message


def test_describe_motion_separates_pan_from_subject_motion():
    def render_texture(shift):
        rows, columns = np.ogrid[:64, :64]
        return (0.5 + np.sin((columns - shift) / 3) / 4 + np.sin(rows / 4) / 4).astype(np.float32)

    pan = descriptors.describe_motion(render_texture(0)[None], render_texture(1)[None])[0]
    assert np.sinh(pan[:2]) == pytest.approx([1, 0], abs=0.15)
    upward_motion = descriptors.describe_motion(
        render_blob(20, 31)[None], render_blob(20, 30)[None]
    )[0]
    assert np.sinh(upward_motion[:4]) == pytest.approx([0, 0, 0, -1], abs=0.15)


def test_describe_region_shape_is_translation_invariant():
    left, right = descriptors.describe_region(
        np.array([render_blob(20, 31.5), render_blob(43, 31.5)])
    )
    assert left[1:3] == pytest.approx([-11.5 / 31.5, 0], abs=1e-3)
    assert right[1:3] == pytest.approx([11.5 / 31.5, 0], abs=1e-3)
    np.testing.assert_allclose(left[3:], right[3:], atol=1e-3)


@pytest.mark.parametrize("level", [0, 255])
def test_quick_features_of_blank_frames_are_finite(level):
    assert np.isfinite(QuickEncoder().encode(np.full((2, 3, 64, 64, 3), level, np.uint8))).all()


def flip_byte(path, fraction):
    content = bytearray(path.read_bytes())
    content[int(len(content) * fraction)] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.97])
def test_damaged_cache_entry_is_regenerated(tmp_path, fraction):
    (expected,) = extract_videos(path := write_circling_video(tmp_path / "a.mp4"))
    flip_byte(next(tmp_path.rglob("*.npz")), fraction)
    np.testing.assert_array_equal(extract_videos(path)[0].values, expected.values)


def test_damaged_chunk_of_interrupted_run_is_regenerated(tmp_path, monkeypatch):
    (expected,) = extract_videos(path := write_circling_video(tmp_path / "a.mp4"))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(video, "_CHUNK_STEPS", 16)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(video, "_merge_chunks", lambda *_: sys.exit())
        extract_videos(path)
    flip_byte(next(tmp_path.rglob("*.0.part")), 0.5)
    np.testing.assert_array_equal(extract_videos(path)[0].values, expected.values)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *((suffix, "libx264") for suffix in (".mp4", ".mkv", ".ts", ".avi")),
        *((".avi", "mjpeg"), (".avi", "mpeg4"), (".webm", "libvpx")),
    ],
)
def test_damaged_span_is_missing_and_later_frames_keep_their_time(tmp_path, suffix, codec):
    options = {"sc_threshold": "0", "bf": "0"} if codec == "libx264" else {}
    muxer_options = None if suffix in (".mp4", ".ts", ".avi") else {"cluster_size_limit": "1"}
    path = write_numbered_video(
        tmp_path / f"a{suffix}", range(150), codec, options=options, muxer_options=muxer_options
    )
    (expected,) = extract_videos(path, rate=25)
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux()]
    content = bytearray(path.read_bytes())
    content[offsets[45] : offsets[95]] = bytes(offsets[95] - offsets[45])
    path.write_bytes(content)
    (actual,) = extract_videos(path, rate=25)
    assert (actual.grid, expected.missing) == (expected.grid, None)
    assert actual.missing[45:95].all()
    assert not actual.missing[:43].any()
    assert not actual.missing[110:].any()
    intact_mask = ~actual.missing
    intact_mask[43:45] = False  # A transport stream also loses the packets that were incomplete.
    np.testing.assert_array_equal(actual.values[intact_mask], expected.values[intact_mask])


@pytest.mark.parametrize(("gap_frames", "is_missing"), [(20, False), (75, True)])
def test_only_long_timestamp_gap_is_missing(tmp_path, gap_frames, is_missing):
    timestamps = [*range(50), *range(50 + gap_frames, 100 + gap_frames)]
    (features,) = extract_videos(write_numbered_video(tmp_path / "a.mp4", timestamps), rate=25)
    assert (features.missing is not None) == is_missing
    if is_missing:  # The quick encoder also looks 7 frames back.
        assert np.flatnonzero(features.missing).tolist() == list(range(49, 50 + gap_frames + 7))


@pytest.mark.parametrize(
    ("frame_rate", "training_rate", "feature_rate", "is_rejected"),
    [
        (5, 15, 15, True),
        (5, 30, 5, True),
        (5, None, 15, True),
        (5, 5, 5, False),
        (14.985, 15, 15, False),
        (24, 60, 30, False),
    ],
)
def test_check_video_frame_rate_rejects_lower_rate_than_in_training(
    frame_rate, training_rate, feature_rate, is_rejected
):
    model_format = InputFormat(
        1, resolve_video_recipe("quick", feature_rate), min_frame_rate=training_rate
    )
    with pytest.raises(InputError, match=r"5 Hz.*at least 15 Hz") if is_rejected else nullcontext():
        check_video_frame_rate("a.mp4", frame_rate, model_format)


def test_close_up_is_rejected_where_it_cannot_apply(tmp_path):
    with pytest.raises(InputError, match="--close-up needs an image network"):
        actsure.extract_features(
            write_circling_video(tmp_path / "a.mp4"), encoder="quick", close_up=True
        )
    with pytest.raises(InputError, match="--close-up is for videos"):
        actsure.extract_features([np.zeros((50, 2))], fps=10, channel_axis=1, close_up=True)
