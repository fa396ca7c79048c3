"""Serving a recording's frames, sound and drawing to the page."""

import io
import struct
import threading
import wave
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from actsure.core.dataset import InputFormat, Recording
from actsure.core.features import Features
from actsure.core.timebase import Grid
from actsure.dataset.sources import open_inputs
from actsure.dataset.streams import find_streams, open_streams
from actsure.errors import Diagnostics, InputError, raise_problems
from actsure.modalities import Input, detect_modality, get_modality
from actsure.modalities.preview import Preview, SignalDrawing
from actsure.modalities.streams import select_stream
from actsure.review.media_paths import MediaFinder
from actsure.runtime.options import Runtime
from actsure.storage.results import Run
from actsure.storage.streams import decode_layout

_PREVIEW_CACHE_SIZE = 4
_MAX_FRAME_COUNT = 1200
_AUDIO_CHUNK_SECONDS = 20
_MAX_IMAGE_SIZE = 960
_DURATION_TOLERANCE = 0.02


class PreviewProvider:
    """The previews of a run's recordings.

    Parameters
    ----------
    directory
        The run's output directory.
    search_paths
        The files and directories of ``--media``, searched after a recording's stored path.
    opened_recordings
        Those that have been read already, by name. They may have no file.
    """

    def __init__(
        self,
        directory: Path,
        run: Run,
        search_paths: Sequence[Path] = (),
        opened_recordings: Mapping[str, Recording] | None = None,
    ) -> None:
        self._directory, self.run = directory, run
        self._opened_recordings = opened_recordings or {}
        self._lock = threading.Lock()
        self._load_cached_preview = lru_cache(_PREVIEW_CACHE_SIZE)(self._load_preview)
        self._finder = MediaFinder(directory, run, search_paths)

    def describe_span(self, recording: str, start: float, end: float) -> dict[str, Any]:
        """Return the preview of a span. A missing file is no error: labels remain editable."""
        try:
            preview = self.get_preview(recording)
        except (InputError, OSError) as error:
            return {"missing": str(error)}
        drawing = preview.drawing.render_span(start, end) if preview.drawing else {}
        return {"video": self._describe_video(preview), **drawing}

    def _describe_video(self, preview: Preview) -> dict[str, Any] | None:
        if preview.video is None:
            return None
        from actsure.io.audio import has_audio

        return {
            "rate": preview.video.grid.rate * preview.time_scale,
            "length": preview.video.grid.length,
            "timeScale": preview.time_scale,
            "offset": preview.video_offset,
            "audioChunkSeconds": _AUDIO_CHUNK_SECONDS if has_audio(preview.video) else None,
        }

    def iterate_frames(
        self, recording: str, first: int, count: int, stride: int
    ) -> Iterator[bytes]:
        """Yield each video frame as its index (uint32), its size (uint32) and a JPEG image.

        Frames are decoded as for extraction, so every codec works and the times are the model's.
        """
        from PIL import Image

        from actsure.io.video import read_video_frames

        video = self.get_preview(recording).video
        if not (video and 0 <= first < video.grid.length and count > 0 and 0 < stride < 2**20):
            raise InputError(f"There is no video frame {first}, or count or stride is invalid.")
        stop = min(video.grid.length, first + min(count, _MAX_FRAME_COUNT) * stride)
        indices = np.arange(first, stop, stride)
        frame_indices = video.get_frame_indices(video.grid.to_seconds(indices))
        frames = read_video_frames(video, frame_indices, _MAX_IMAGE_SIZE, square=False)
        for index, (image, _) in zip(indices.tolist(), frames, strict=True):
            buffer = io.BytesIO()
            Image.fromarray(image).save(buffer, "JPEG", quality=85)
            yield struct.pack("<II", index, buffer.tell()) + buffer.getvalue()

    def encode_audio(self, recording: str, chunk_index: int) -> bytes:
        """Return one chunk of the video's sound as a WAV file."""
        from actsure.io.audio import SAMPLE_RATE, read_audio

        video = self.get_preview(recording).video
        if not (video and 0 <= chunk_index <= video.grid.end / _AUDIO_CHUNK_SECONDS):
            raise InputError(f"There is no sound for chunk_index {chunk_index}.")
        start, buffer = chunk_index * _AUDIO_CHUNK_SECONDS, io.BytesIO()
        with wave.open(buffer, "wb") as stream:
            stream.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            stream.writeframes(read_audio(video, start, start + _AUDIO_CHUNK_SECONDS).tobytes())
        return buffer.getvalue()

    def get_preview(self, recording: str) -> Preview:
        if recording not in self.run.recordings:
            raise InputError(f"There is no recording '{recording}' here. Reload the page.")
        with self._lock:
            return self._load_cached_preview(recording)

    def _load_preview(self, recording: str) -> Preview:
        opened, entry = self._opened_recordings.get(recording), self.run.recordings[recording]
        if opened and not Path(entry.source).is_absolute():
            preview = Preview(drawing=SignalDrawing.from_features(opened.stream.features))
            return _add_streams(preview, opened)
        path = self._finder.find_source(recording)
        modality = detect_modality(path) if path.is_file() else get_modality("pose")
        modality = modality or get_modality("array")
        input_format = opened.stream.input_format if opened else self._get_first_format()
        # A plain table may have been read as either type.
        if input_format and {modality.name, input_format.recipe.kind} == {"pose", "sensor"}:
            modality = get_modality(input_format.recipe.kind)
        item = Input(recording, modality, path)
        opened = opened or self._open_streams(item)
        preview = modality.create_preview(
            path,
            entry.grid,
            lambda: opened.stream.features if opened else self._read_features(item),
        )
        preview = _add_streams(preview, opened) if opened else preview
        # Without the further streams, a video's offset is unknown.
        if preview.video or (not opened and self.run.get_read_options(recording).stream_offset):
            return preview
        if video_path := self._finder.find_video(recording, path):
            return _attach_video(preview, video_path, entry.grid, modality.is_tracker_output)
        return preview

    def _get_first_format(self) -> InputFormat | None:
        input_format = self.run.input_format
        layout = decode_layout(input_format.recipe) if input_format else None
        return layout.input_formats[0] if layout else input_format

    def _open_streams(self, item: Input) -> Recording | None:
        """Return the recording of ``item``, if it has further streams that can be opened."""
        options, diagnostics = self.run.get_read_options(item.name), Diagnostics()
        if not options.stream:
            return None
        # Files pair by name, and a table of offsets is checked, against all recordings.
        sources = {n: self.run.resolve_source(n, self._directory) for n in self.run.recordings}
        with diagnostics.catch_errors():
            data = {name: Path(source) for name, source in sources.items()}
            inputs = find_streams(data | {item.name: item.content}, options, diagnostics)
            for recording in open_streams(
                replace(inputs, first=[item]),
                options,
                Runtime(),
                diagnostics,
                model_format=self.run.input_format,
            ):
                return recording
        return None

    def _read_features(self, item: Input) -> Features:
        diagnostics, grid = Diagnostics(), self.run.recordings[item.name].grid
        options = self.run.get_read_options(item.name)
        recordings = open_inputs(
            [item],
            replace(options, fps=grid.rate, stream=(), stream_offset=()),
            Runtime(),
            diagnostics,
            model_format=self._get_first_format() if options.stream else self.run.input_format,
            allow_missing_rate=True,
            has_other_streams=bool(options.stream),
        )
        raise_problems(diagnostics.problems)
        return recordings[0].features


def _add_streams(preview: Preview, recording: Recording) -> Preview:
    """Add the first further video, and unless there are poses, the channels of all signals."""
    streams = list(recording.streams.values())
    if len(streams) < 2:
        return preview
    videos = [stream for stream in streams if stream.modality.name == "video"]
    if videos and not preview.video:
        from actsure.io.video import probe_video

        video = probe_video(Path(videos[0].source))
        preview = replace(preview, video=video, video_offset=videos[0].offset)
    signals = [
        select_stream(recording, index).features
        for index, stream in enumerate(streams)
        if stream.modality.name not in ("pose", "video")
        and isinstance(preview.drawing, SignalDrawing | None)
    ]
    return replace(preview, drawing=SignalDrawing.from_streams(signals)) if signals else preview


def _attach_video(preview: Preview, path: Path, grid: Grid, shares_frames: bool) -> Preview:
    """Add the video at ``path``, if it has the duration of ``grid``."""
    from actsure.io.video import probe_video

    video = probe_video(path)
    time_scale = grid.rate / video.grid.rate if shares_frames else 1.0
    tolerance = max(1.0, _DURATION_TOLERANCE * video.grid.end)
    if abs(video.grid.end - grid.end * time_scale) > tolerance:
        return preview
    return replace(preview, video=video, time_scale=time_scale)
