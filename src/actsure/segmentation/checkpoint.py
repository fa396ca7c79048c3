"""Checkpoints of unfinished trainings, cached under a hash of everything that determines them."""

import hashlib
import pickle
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actsure.errors import log_note
from actsure.io.files import write_atomically
from actsure.runtime.options import compute_code_checksum, get_cache_directory

_SAVE_INTERVAL_SECONDS = 3
_MAX_AGE_SECONDS = 30 * 24 * 3600


def update_checksum(arrays: Iterable[NDArray[Any]], checksum: int) -> int:
    """Add ``arrays`` to a running CRC-32."""
    for array in arrays:
        checksum = zlib.crc32(array.ravel("K").view(np.uint8).data, checksum)
    return checksum


class Checkpoint:
    """A file of training state, named by a hash of the code and the ``repr`` of ``key_parts``."""

    def __init__(self, *key_parts: object) -> None:
        key = hashlib.sha256(repr((compute_code_checksum(), torch.__version__, key_parts)).encode())
        self.path: Path = get_cache_directory() / "training" / f"{key.hexdigest()[:32]}.state"
        self._next_save_time = 0.0

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or ``None`` if it is absent or unreadable."""
        self._delete_expired_checkpoints()
        try:
            return torch.load(self.path, map_location="cpu", weights_only=True)
        except OSError, RuntimeError, EOFError, pickle.UnpicklingError:
            return None

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save(self, state: dict[str, Any]) -> None:
        self._next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
        try:
            with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as stream:
                torch.save(state, stream)
        except (OSError, RuntimeError) as error:
            self._next_save_time = float("inf")
            log_note(f"Training continues, but could not be resumed after an interruption: {error}")

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _delete_expired_checkpoints(self) -> None:
        with suppress(OSError):
            for path in self.path.parent.iterdir():
                if path.stat().st_mtime < time.time() - _MAX_AGE_SECONDS:
                    path.unlink()
