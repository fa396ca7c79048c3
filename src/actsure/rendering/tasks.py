"""Rendering one recording of an output directory."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from actsure import __version__
from actsure.core.timebase import Grid
from actsure.errors import InputError
from actsure.io.audio import has_audio, read_audio
from actsure.io.files import check_output
from actsure.modalities.preview import Preview, SignalDrawing
from actsure.rendering.canvas import SURFACE
from actsure.rendering.encoding import read_comment, write_mp4
from actsure.rendering.images import MIN_WIDTH, iterate_images
from actsure.rendering.panel import Panel, PanelContent
from actsure.rendering.planes import PlaneConverter, stack_planes
from actsure.review.media import PreviewProvider
from actsure.storage.results import Run

_MAX_FRAME_RATE, _MAX_SIGNAL_FRAME_RATE = 60.5, 30.5
_MAX_RATE_DENOMINATOR = 1001
_PROGRESS_INTERVAL_FRAMES = 100


@dataclass(frozen=True)
class RenderTask:
    """A picklable task that writes ``path``, and returns the problem if it cannot."""

    directory: Path
    run: Run
    media: Sequence[Path]
    content: PanelContent
    path: Path
    overwrite: bool

    def __call__(self, report_progress: Callable[[float], None]) -> str | None:
        try:
            self._render(report_progress)
        except InputError as error:
            return f"{self.content.recording}: {error}"
        return None

    def _render(self, report_progress: Callable[[float], None]) -> None:
        provider, grid = PreviewProvider(self.directory, self.run, self.media), self.content.grid
        preview = provider.get_preview(self.content.recording)
        video = preview.video
        if video and self.path.exists() and self.path.samefile(video.path):
            raise InputError(f"{self.path} is an input. Choose another output directory.")
        comment = self._compute_content_digest(preview)
        with suppress(InputError):
            if not self.overwrite and read_comment(self.path) == comment:
                return
        check_output(self.path, self.overwrite)
        rate = _choose_frame_rate(preview, grid)
        output_grid = Grid.from_duration(grid.duration, float(rate), grid.start)
        read_samples = None
        # A video that plays at another speed than it was filmed has no matching audio.
        if video and abs(preview.time_scale - 1) < 1e-3 and has_audio(video):
            read_samples = partial(_read_samples, preview, grid.start - preview.video_offset)
        frames = _compose_frames(preview, self.content, output_grid, report_progress)
        write_mp4(self.path, frames, rate, grid.duration, comment, read_samples)

    def _compute_content_digest(self, preview: Preview) -> str:
        """Return a text that differs if the video would, so that a repeated command resumes."""
        content = self.content
        fingerprint = self.run.recordings[content.recording].fingerprint
        video_size = preview.video and preview.video.path.stat().st_size
        details = fingerprint, video_size, content.scores, content.is_unfamiliar
        digest = hashlib.sha256(ascii(details).encode())
        for track in content.tracks:
            runs, points = track.runs, track.runs.points
            digest.update(ascii((track.track, track.colours)).encode())
            for values in (runs.edges, runs.class_indices, points.times, points.label_indices):
                digest.update(values.tobytes())
            digest.update(track.confidence.tobytes() + track.checked.tobytes())
        return f"actsure {__version__} {digest.hexdigest()[:32]}"


def _read_samples(preview: Preview, origin: float, start: float, end: float) -> NDArray[np.int16]:
    assert preview.video
    return read_audio(preview.video, origin + start, origin + end)


def _choose_frame_rate(preview: Preview, grid: Grid) -> Fraction:
    """Return the input's rate, divided by an integer if players could not show every frame."""
    rate = preview.video.grid.rate * preview.time_scale if preview.video else grid.rate
    is_signal = isinstance(preview.drawing, SignalDrawing) and not preview.video
    rate /= math.ceil(rate / (_MAX_SIGNAL_FRAME_RATE if is_signal else _MAX_FRAME_RATE))
    return max(Fraction(rate).limit_denominator(_MAX_RATE_DENOMINATOR), Fraction(1, 1000))


def _compose_frames(
    preview: Preview,
    content: PanelContent,
    output_grid: Grid,
    report_progress: Callable[[float], None],
) -> Iterator[av.VideoFrame]:
    """Yield the images of the input, stacked above the panel."""
    times = output_grid.times
    half_frame = 0.5 / max(output_grid.rate, content.grid.rate)
    image_stacks = iterate_images(preview, content.grid, times)
    first_images = next(image_stacks)
    width = max(MIN_WIDTH, *(planes[0].shape[1] for planes in first_images))
    panel, converter = Panel(content, width), PlaneConverter()
    for index, images in enumerate(chain([first_images], image_stacks)):
        time = float(times[index])
        panel_planes = converter.convert_image(panel.draw(time, time + half_frame))
        yield stack_planes([*images, panel_planes], width, SURFACE)
        if index % _PROGRESS_INTERVAL_FRAMES == 0:
            report_progress(index / len(times))
