"""Video decoding and encoding.

Frames are located by timestamp, because headers often misstate the frame count and frame rate.
"""

from array import array
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from actsure.core.timebase import Grid, check_rate
from actsure.errors import InputError
from actsure.io.files import check_file, write_atomically

RGBFrame = NDArray[np.uint8]
"""RGB, with shape (height, width, 3)."""

# FFmpeg detects formats by content: a playlist named x.mp4 would open other files or URLs.
_OPEN_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,ogg,mxf,dv",
    "protocol_whitelist": "file",
    # Read AVI by its index. Otherwise damaged chunks are skipped and later frames shift in time.
    "fflags": "+sortdts",
}
_INDEXED_CONTAINERS = ("mov", "matroska")  # Exact seeking; one frame per packet.
# AVColorSpace values that FFmpeg can scale. Some cameras write "reserved", which it rejects.
_SUPPORTED_COLOUR_SPACES = (0, 1, 2, 4, 5, 6, 7, 9)
_MAX_CONCEALED_SECONDS = 0.5  # An undecodable span up to this long repeats the previous frame.
_MAX_GAP_SECONDS = 1.0  # A longer span without timestamps is missing data, not a variable rate.


@dataclass(frozen=True, eq=False)
class VideoInfo:
    """The frame timing of a video.

    Attributes
    ----------
    grid
        The nominal frame rate, and the frame count at that rate from the first frame to the end.
    timestamps, keyframe_timestamps
        The ascending timestamps of all frames and of the keyframes.
    time_base
        The timestamp unit, in seconds.
    pixel_aspect
        The ratio of pixel width to pixel height.
    """

    path: Path
    grid: Grid
    notes: tuple[str, ...]
    timestamps: NDArray[np.int64]
    keyframe_timestamps: NDArray[np.int64]
    time_base: float
    pixel_aspect: float = 1.0

    def get_frame_indices(self, seconds: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index of the frame displayed at each time, clipped to the valid range."""
        # Add a tolerance, because Matroska rounds timestamps to milliseconds.
        half_tick = min(self.time_base, 1e-3) / 2
        ticks = np.floor((seconds + half_tick + 1e-6) / self.time_base).astype(np.int64)
        return (np.searchsorted(self.timestamps, self.timestamps[0] + ticks, "right") - 1).clip(0)

    def compute_gap_mask(self) -> NDArray[np.bool_]:
        """Return, for each frame, whether a span of missing data follows it."""
        intervals = np.diff(self.timestamps, append=self.timestamps[-1]) * self.time_base
        return intervals > 1 / self.grid.rate + _MAX_GAP_SECONDS


def probe_video(path: Path) -> VideoInfo:
    """Read the frame timing from the packets, without decoding them."""
    with open_video(path) as (container, stream):
        time_base, pixel_aspect = float(stream.time_base), float(stream.sample_aspect_ratio or 1)
        timestamps, keyframe_timestamps, is_damaged = _read_timestamps(container, stream, path)
        rate = _estimate_frame_rate(stream, timestamps, time_base, path)
        span_seconds = float(timestamps[-1] - timestamps[0]) * time_base
        grid = Grid.from_duration(span_seconds + 1 / rate - min(time_base, 0.25 / rate), rate)
        declared_seconds = (stream.duration or 0) * time_base
        if not declared_seconds and len(container.streams) == 1:
            start_seconds = float(timestamps[0]) * time_base
            declared_seconds = (container.duration or 0) / av.time_base - start_seconds
    if grid.length > 1000 * len(timestamps) + 1_000_000:
        raise InputError(
            f"{path} has {len(timestamps):,} frames with timestamps that span {span_seconds:,.0f} "
            "s. The timestamps are damaged. Export the video again at a constant frame rate."
        )
    notes = []
    if declared_seconds > grid.duration + max(0.5, 3 / rate):
        notes.append(
            f"{path} is truncated: it should last {declared_seconds:.1f} s, and stops after "
            f"{grid.duration:.1f} s. The available frames are used."
        )
    elif is_damaged:
        notes.append(f"{path} is damaged or truncated. The readable frames are used.")
    if abs(grid.length - len(timestamps)) > max(2, grid.length / 100):
        notes.append(
            f"{path} has a variable frame rate ({len(timestamps):,} frames in {grid.duration:.1f} "
            f"s, nominally {rate:.5g} per second). Its timestamps are used."
        )
    return VideoInfo(
        path, grid, tuple(notes), timestamps, keyframe_timestamps, time_base, pixel_aspect
    )


def read_video_frames(
    video: VideoInfo, frame_indices: NDArray[np.intp], size: int, *, square: bool = True
) -> Generator[tuple[RGBFrame, bool]]:
    """Decode frames, applying the display rotation and mirroring.

    Parameters
    ----------
    frame_indices
        Ascending frame indices, shape (frame,).
    size
        The side length of the output, in pixels.
    square
        If false, keep the aspect ratio and limit the longest side to ``size``.

    Yields
    ------
    image
        RGB, shape (height, width, 3).
    is_valid
        False if the frame is undecodable, and replaced by a neighbouring or black frame.
    """
    scaler = VideoReformatter()
    with closing(iterate_video_frames(video, frame_indices)) as frames:
        for frame, is_valid in frames:
            if frame is None:
                yield np.zeros((size, size, 3), np.uint8), False
                continue
            width, height = (
                (size, size) if square else _compute_scaled_size(frame, video.pixel_aspect, size)
            )
            colour_space = get_source_colour_space(frame)
            scaled = scaler.reformat(
                frame, width, height, "rgb24", colour_space, interpolation="BICUBIC", threads=1
            )
            yield orient_image(np.asarray(scaled.to_ndarray(), np.uint8), frame), is_valid


def iterate_video_frames(
    video: VideoInfo, frame_indices: NDArray[np.intp]
) -> Generator[tuple[av.VideoFrame | None, bool]]:
    """As `read_video_frames`, without conversion. Frames are ``None`` if none can be decoded."""
    with closing(_decode_frames(video, frame_indices)) as decoded_frames:
        upcoming = current = next(decoded_frames, None)
        if current is None:
            yield from ((None, False) for _ in frame_indices)
            return
        for timestamp in video.timestamps[frame_indices].tolist():
            while upcoming is not None and upcoming[0] <= timestamp:
                current, upcoming = upcoming, next(decoded_frames, None)
            span_end = upcoming[0] if upcoming else int(video.timestamps[-1])
            undecoded_seconds = (span_end - min(timestamp, current[0])) * video.time_base
            yield current[1], timestamp == current[0] or undecoded_seconds <= _MAX_CONCEALED_SECONDS


def get_source_colour_space(frame: av.VideoFrame) -> Colorspace | None:
    """Return the colour space to assume, or ``None`` if the frame's own can be converted."""
    return None if frame.colorspace in _SUPPORTED_COLOUR_SPACES else Colorspace.DEFAULT


def orient_image(image: RGBFrame, frame: av.VideoFrame) -> RGBFrame:
    """Apply the display matrix. If it mirrors, ``rotation`` is the angle after a vertical flip."""
    if side_data := frame.side_data.get("DISPLAYMATRIX"):
        matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
        image = image[::-1] if np.linalg.det(matrix[:2, :2]) < 0 else image
    return np.rot90(image, round(frame.rotation / 90))


def _compute_scaled_size(frame: av.VideoFrame, pixel_aspect: float, size: int) -> tuple[int, int]:
    width = frame.width * pixel_aspect
    scale = min(1, size / max(width, frame.height))
    return max(1, round(width * scale)), max(1, round(frame.height * scale))


def write_video(path: Path, frames: Iterable[RGBFrame], fps: float) -> None:
    """Write RGB frames of equal size as H.264 (VP9 in WebM), at a constant frame rate."""
    check_rate(fps, "The frame rate")
    images = iter(frames)
    first_image = next(images, None)
    if first_image is None:
        raise InputError(f"There are no frames to write to {path}. Give at least one.")
    height, width = first_image.shape[:2]
    is_webm = path.suffix.lower() == ".webm"
    codec, options = ("libvpx-vp9", {}) if is_webm else ("libx264", {"preset": "veryfast"})
    rate = Fraction(fps).limit_denominator(1001)
    with write_atomically(path) as temporary_path, av.open(temporary_path, "w") as container:
        stream = container.add_stream(codec, rate, {"crf": "18", **options})
        assert isinstance(stream, VideoStream)
        stream.cctx.width, stream.cctx.height = width, height
        stream.cctx.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        stream.cctx.thread_count = 1  # Makes the output reproducible across machines.
        for image in chain([first_image], images):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    check_file(path)
    try:
        container = av.open(path, container_options=_OPEN_OPTIONS)
    except av.FFmpegError as error:
        cause = (
            error.strerror
            if isinstance(error, PermissionError)
            else "it is not a video, or recording stopped before its index was written"
        )
        raise InputError(
            f"{path} cannot be opened: {cause}. Copy it again, repair it, or export it as MP4."
        ) from error
    with container:
        cover_art = av.stream.Disposition.attached_pic
        streams = [
            stream for stream in container.streams.video if not stream.disposition & cover_art
        ]
        if not streams:
            raise InputError(f"{path} has no video stream, only audio or data. Give a video.")
        if streams[0].cctx is None:
            raise InputError(f"{path} uses a codec that cannot be read. Export it as H.264 MP4.")
        yield container, streams[0]


def _iterate_packets(
    container: InputContainer, stream: VideoStream
) -> Iterator[tuple[int | None, av.Packet]]:
    """Yield (timestamp, packet) until the end of the stream or the first demuxing error."""
    in_decoding_order = container.format.name == "avi"  # AVI stores no presentation times.
    with suppress(av.FFmpegError):
        for packet in container.demux(stream):
            if packet.size:
                yield packet.dts if in_decoding_order or packet.pts is None else packet.pts, packet


def _read_timestamps(
    container: InputContainer, stream: VideoStream, path: Path
) -> tuple[NDArray[np.int64], NDArray[np.int64], bool]:
    timestamps, keyframe_timestamps, is_damaged = array("q"), array("q"), False
    for timestamp, packet in _iterate_packets(container, stream):
        is_damaged |= packet.is_corrupt
        if timestamp is None or packet.is_corrupt:
            continue
        if packet.is_keyframe:
            keyframe_timestamps.append(timestamp)
        if not packet.is_discard:  # Discarded packets are outside the edit list.
            timestamps.append(timestamp)
    if np.any(np.diff(keyframe_timestamps) < 0):
        raise InputError(
            f"The timestamps of {path} run backwards, as when recordings are concatenated "
            "as bytes. Give the parts separately, or join them with a video editor."
        )
    sorted_timestamps = np.sort(timestamps)
    sorted_timestamps = np.delete(
        sorted_timestamps, np.flatnonzero(sorted_timestamps[1:] == sorted_timestamps[:-1])
    )
    if keyframe_timestamps:  # Frames before the first keyframe cannot be decoded.
        first_index = np.searchsorted(sorted_timestamps, keyframe_timestamps[0])
        sorted_timestamps = sorted_timestamps[first_index:]
    if not len(sorted_timestamps):
        raise InputError(f"{path} contains no complete frame. Copy or export it again.")
    return sorted_timestamps, np.asarray(keyframe_timestamps, np.int64), is_damaged


def _estimate_frame_rate(
    stream: VideoStream, timestamps: NDArray[np.int64], time_base: float, path: Path
) -> float:
    declared_rates = [float(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate]
    if len(timestamps) > 1:
        median_rate = 1 / (float(np.median(np.diff(timestamps), overwrite_input=True)) * time_base)
        return next(
            (rate for rate in declared_rates if abs(rate / median_rate - 1) < 0.1), median_rate
        )
    if not declared_rates:
        raise InputError(f"{path} is a single image with no frame rate. Give a video.")
    return declared_rates[0]


def _decode_frames(
    video: VideoInfo, frame_indices: NDArray[np.intp]
) -> Generator[tuple[int, av.VideoFrame]]:
    """Yield (timestamp, frame) in order for the requested frames and any others decoded."""
    requested = set(video.timestamps[frame_indices].tolist())
    # Start one keyframe early: streams with intra refresh need several frames for a full image.
    keyframe_index = np.searchsorted(video.keyframe_timestamps, min(requested), "right") - 2
    seek_timestamp = int(video.keyframe_timestamps[keyframe_index]) if keyframe_index > 0 else None
    with open_video(video.path) as (container, stream):
        decoder = stream.cctx
        decoder.thread_count = 1
        is_indexed = container.format.name.startswith(_INDEXED_CONTAINERS)
        if is_indexed and seek_timestamp is not None:
            with suppress(av.FFmpegError):
                container.seek(seek_timestamp, stream=stream)
        # A gap may be lost packets, including reference frames. MP4 indexes every packet.
        can_lose_packets = not container.format.name.startswith("mov")
        timestamps_after_gap = set(
            video.timestamps[1:][video.compute_gap_mask()[:-1] & can_lose_packets].tolist()
        )
        frame_index, corrupt_span = -1, range(0)
        for timestamp, packet in chain(_iterate_packets(container, stream), [(None, None)]):
            if packet is not None:
                if seek_timestamp is not None and (
                    timestamp is None or timestamp < seek_timestamp or not packet.is_keyframe
                ):
                    continue
                seek_timestamp = None
                if timestamp not in requested and decoder.codec.intra_only:
                    continue
                if is_indexed and decoder.name == "h264":
                    decoder.skip_frame = "DEFAULT" if timestamp in requested else "NONREF"
                if timestamp in timestamps_after_gap and not packet.is_keyframe:
                    corrupt_span = _extend_corrupt_span(video, corrupt_span, timestamp)
            try:
                decoded_frames = decoder.decode(packet)
            except av.FFmpegError:
                corrupt_span = _extend_corrupt_span(video, corrupt_span, timestamp)
                continue
            for frame in decoded_frames:
                frame_index = _compute_frame_index(
                    video, frame, container, decoder.reorder_depth, frame_index
                )
                frame_timestamp = int(video.timestamps[frame_index])
                if frame.is_corrupt:
                    corrupt_span = _extend_corrupt_span(video, corrupt_span, frame_timestamp)
                if frame_timestamp not in corrupt_span:
                    yield frame_timestamp, frame


def _extend_corrupt_span(video: VideoInfo, span: range, timestamp: int | None) -> range:
    """Add the frames from ``timestamp`` to the next keyframe, which inherit decoding errors."""
    if timestamp is None:
        return span
    keyframe_index = video.keyframe_timestamps.searchsorted(timestamp, "right")
    has_keyframe = keyframe_index < len(video.keyframe_timestamps)
    stop = int(
        video.keyframe_timestamps[keyframe_index] if has_keyframe else video.timestamps[-1] + 1
    )
    if span and timestamp <= span.stop:
        return range(min(span.start, timestamp), max(span.stop, stop))
    return range(timestamp, stop)


def _compute_frame_index(
    video: VideoInfo,
    frame: av.VideoFrame,
    container: InputContainer,
    delay: int,
    previous_index: int,
) -> int:
    # An AVI frame carries the DTS of the packet that was decoded `delay` packets after it.
    timestamp, delay = (frame.dts, delay) if container.format.name == "avi" else (frame.pts, 0)
    frame_index = (
        previous_index + 1
        if timestamp is None
        else int(video.timestamps.searchsorted(timestamp)) - delay
    )
    return min(max(frame_index, 0), len(video.timestamps) - 1)
