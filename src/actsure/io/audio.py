"""The sound track of a video."""

from contextlib import suppress

import av
import numpy as np
from numpy.typing import NDArray

from actsure.io.video import VideoInfo, open_video

SAMPLE_RATE = 32_000
_PREROLL_SECONDS = 1.0  # A decoder needs some packets after a seek.


def has_audio(video: VideoInfo) -> bool:
    with open_video(video.path) as (container, _):
        return bool(container.streams.audio)


def read_audio(video: VideoInfo, start: float, end: float) -> NDArray[np.int16]:
    """Return mono samples at ``SAMPLE_RATE``, for seconds counted from the first video frame.

    Time without decodable sound is silent.
    """
    samples = np.zeros(round((end - start) * SAMPLE_RATE), np.int16)
    origin = float(video.timestamps[0]) * video.time_base + start
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with open_video(video.path) as (container, _), suppress(av.FFmpegError):
        if start > _PREROLL_SECONDS:
            container.seek(int((origin - _PREROLL_SECONDS) * av.time_base))
        offset = None
        for frame in container.decode(audio=0) if container.streams.audio else ():
            # Rounded timestamps would cause clicks, so only a real gap moves the offset.
            position = None if frame.time is None else round((frame.time - origin) * SAMPLE_RATE)
            if offset is None or (position is not None and position - offset > SAMPLE_RATE // 20):
                offset = position or 0
            for resampled in resampler.resample(frame):
                block = resampled.to_ndarray()[0]
                target = samples[max(0, offset) : max(0, offset + len(block))]
                target[:] = block[max(0, -offset) :][: len(target)]
                offset += len(block)
            if offset >= len(samples):
                break
    return samples
