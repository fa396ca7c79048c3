"""Writing H.264 and AAC in MP4, as browsers and QuickTime play it."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from actsure.io.audio import SAMPLE_RATE
from actsure.io.files import write_atomically
from actsure.io.video import open_video

_AUDIO_CHUNK_SECONDS = 10
_KEYFRAME_SECONDS = 4
_ENCODER_OPTIONS = {
    "preset": "ultrafast",
    "crf": "24",
    "x264-params": "deblock=0,0:colormatrix=smpte170m:colorprim=bt709:transfer=bt709",
}


def write_mp4(
    path: Path,
    frames: Iterator[av.VideoFrame],
    rate: Fraction,
    duration: float,
    comment: str,
    read_samples: Callable[[float, float], NDArray[np.int16]] | None = None,
) -> None:
    """Write ``frames``, which are BT.601 YUV 4:2:0, atomically.

    ``read_samples`` returns the mono samples between two times, which count from the first frame.
    """
    first_frame = next(frames)
    with (
        write_atomically(path) as temporary_path,
        av.open(temporary_path, "w", container_options={"movflags": "+faststart"}) as container,
    ):
        container.metadata["comment"] = comment
        video = container.add_stream("libx264", rate, _ENCODER_OPTIONS)
        assert isinstance(video, av.VideoStream)
        video.cctx.height, video.cctx.width = first_frame.height, first_frame.width
        video.cctx.pix_fmt, video.cctx.thread_count = "yuv420p", 1
        video.cctx.gop_size = max(1, round(_KEYFRAME_SECONDS * rate))
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono") if read_samples else None
        audio_end = 0.0
        for index, frame in enumerate(chain([first_frame], frames)):
            while read_samples and audio and audio_end < min(duration, (index + 1) / float(rate)):
                start, audio_end = audio_end, min(duration, audio_end + _AUDIO_CHUNK_SECONDS)
                container.mux(
                    audio.encode(_build_audio_frame(read_samples(start, audio_end), start))
                )
            frame.pts, frame.time_base = index, 1 / rate
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            container.mux(audio.encode())


def _build_audio_frame(samples: NDArray[np.int16], start: float) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(
        np.pad(samples, (0, int(not len(samples))))[None], "s16", "mono"
    )
    frame.sample_rate, frame.pts = SAMPLE_RATE, round(start * SAMPLE_RATE)
    return frame


def read_comment(path: Path) -> str:
    with open_video(path) as (container, _):
        return container.metadata.get("comment", "")
