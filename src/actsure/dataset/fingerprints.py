"""Small summaries of a recording's content, computed while its features are in memory."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Fingerprint

_SAMPLED_FRAMES = 64
_SAMPLED_CHANNELS = 8
_FILE_CHUNKS, _FILE_CHUNK_BYTES = 32, 2**16
_HASH_LENGTH = 32
_DESCRIPTOR_SIZE = 16
_MIN_BLOCK_FRAMES, _MAX_BLOCKS = 8, 256


def sample_indices(length: int, max_count: int) -> NDArray[np.int64]:
    """Return at most ``max_count`` evenly spaced indices below ``length``."""
    count = min(length, max_count)
    return (2 * np.arange(count) + 1) * length // max(2 * count, 1)


def hash_values(values: NDArray[Any]) -> str:
    """Hash a (time, channel) array, independently of its dtype and memory order.

    The hash covers every frame of a few channels and every channel of a few frames. Model files
    store it, so its definition must not change.
    """
    digest = hashlib.sha256(repr(values.shape).encode())
    channels = (values[:, index] for index in sample_indices(values.shape[1], _SAMPLED_CHANNELS))
    for part in (values[sample_indices(len(values), _SAMPLED_FRAMES)], *channels):
        # Adding zero turns -0.0 into 0.0.
        digest.update(np.ascontiguousarray(part, "<f4") + np.float32(0))
    return digest.hexdigest()[:_HASH_LENGTH]


def hash_file(path: Path) -> str:
    """Hash a file's size and evenly spaced chunks of it, which cover a small file completely."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as stream:
        for offset in range(0, size, max(_FILE_CHUNK_BYTES, size // _FILE_CHUNKS)):
            stream.seek(offset)
            digest.update(stream.read(_FILE_CHUNK_BYTES))
    return digest.hexdigest()[:_HASH_LENGTH]


def compute_fingerprint(values: NDArray[Any]) -> Fingerprint:
    """Summarise a (time, channel) array in a size that does not grow with its length."""
    frames = sample_indices(max(len(values) - 1, 1), _SAMPLED_FRAMES)
    next_frames = np.minimum(frames + 1, len(values) - 1)
    constant_fraction = (values[frames] == values[next_frames]).mean(axis=0, dtype=np.float32)

    channels = sample_indices(values.shape[1], _SAMPLED_CHANNELS)
    window = np.arange(-(-_DESCRIPTOR_SIZE // len(channels)))
    start_count = max(len(values) - len(window) + 1, 1)
    block_size = max(_MIN_BLOCK_FRAMES, -(-start_count // _MAX_BLOCKS))
    signal = np.zeros(start_count + -start_count % block_size)
    signal[start_count:] = -np.inf
    for channel in channels:
        signal[:start_count] += values[:start_count, channel]
    peaks = signal.reshape(-1, block_size).argmax(axis=1) + np.arange(0, len(signal), block_size)
    peaks = peaks[(peaks > 0) & (peaks < start_count - 1)]
    anchors = np.concatenate([[0, start_count - 1], peaks[np.argsort(-signal[peaks])]])
    window_frames = np.minimum(anchors[:, None] + window, len(values) - 1)
    descriptors = values[window_frames[..., None], channels].reshape(len(anchors), -1)
    return Fingerprint(anchors, np.asarray(descriptors, np.float32), constant_fraction)
