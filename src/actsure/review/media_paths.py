"""Finding the file of a recording, and the video behind its poses or signals."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from actsure.core.score import Score
from actsure.core.timebase import Clock, Grid
from actsure.dataset.sources import open_inputs
from actsure.errors import Diagnostics, InputError
from actsure.io.files import list_files
from actsure.io.media import VIDEO_SUFFIXES, get_media_name, get_recording_name, get_video_stems
from actsure.modalities import Input, detect_modality
from actsure.runtime.options import Runtime
from actsure.storage.results import RecordingInfo, Run, compute_fingerprint


class MediaFinder:
    """The files of the run in ``directory``. ``search_paths`` are those of ``--media``."""

    def __init__(self, directory: Path, run: Run, search_paths: Sequence[Path]) -> None:
        self._directory, self._run = directory, run
        self._paths_by_stem = _index_paths(search_paths)

    def find_source(self, recording: str) -> Path:
        entry = self._run.recordings[recording]
        if Path(entry.source).is_absolute() and Path(entry.source).is_dir():
            return Path(entry.source)  # OpenPose writes a file for each frame.
        if not entry.fingerprint:
            raise InputError(
                f"No file is known for {recording}. If it has one, give --media and its directory."
                if not entry.source
                else f"{recording} was predicted from memory, so there is no file to show."
            )
        expected_path = Path(self._run.resolve_source(recording, self._directory))
        # The stored path may be that of another operating system.
        stem = _normalise_stem(Path(get_media_name(entry.source)).stem)
        candidates = [path for path in self._paths_by_stem[stem] if path.is_file()]
        for path in (expected_path, Path(entry.source), *candidates):
            if compute_fingerprint(str(path.absolute())) == entry.fingerprint:
                return path
        # A file under --media is accepted without a matching fingerprint: it may be a new export.
        exports = (p for p in candidates if p.suffix == expected_path.suffix or _is_video_file(p))
        if export := self._select_candidate(recording, exports):
            return export
        cause = (
            "has changed since it was predicted" if expected_path.exists() else "is no longer there"
        )
        raise InputError(f"{expected_path} {cause}. Give --media and its directory.")

    def find_video(self, recording: str, source: Path) -> Path | None:
        """Return the video that is named like ``source``, under ``--media`` or beside it."""
        siblings = list(filter(_is_video_file, list_files(source.parent)))
        for stem in dict.fromkeys([PurePosixPath(recording).name, *get_video_stems(source.stem)]):
            videos = filter(_is_video_file, self._paths_by_stem[_normalise_stem(stem)])
            sibling = next((path for path in siblings if path.stem == stem), None)
            if video := self._select_candidate(recording, videos) or sibling:
                return video
        return None

    def _select_candidate(self, recording: str, candidates: Iterable[Path]) -> Path | None:
        """Return ``None`` rather than a file that may belong to another recording of that stem."""
        name = PurePosixPath(recording)
        shared_parts = set(name.parts).intersection(
            *(p.parts for p in map(PurePosixPath, self._run.recordings) if p.name == name.name)
        )
        paths = [path for path in candidates if set(name.parts) - shared_parts <= set(path.parts)]
        source_parts = {*Path(self._run.recordings[recording].source).parts, *name.parts}
        overlaps = {path: len(source_parts.intersection(path.parent.parts)) for path in paths}
        best_paths = [path for path in paths if overlaps[path] == max(overlaps.values())]
        return best_paths[0] if len({path.parent for path in best_paths}) == 1 else None


def _index_paths(search_paths: Sequence[Path]) -> defaultdict[str, list[Path]]:
    paths_by_stem = defaultdict(list)
    for search_path in search_paths:
        if not search_path.exists():
            raise InputError(f"--media {search_path} does not exist. Check the path.")
        for path in sorted(search_path.rglob("*")) if search_path.is_dir() else [search_path]:
            paths_by_stem[_normalise_stem(path.stem)].append(path.absolute())
    return paths_by_stem


def locate_scored_recordings(
    run: Run, scores: Sequence[Score], search_paths: Sequence[Path]
) -> dict[str, RecordingInfo]:
    """Return the run's recordings, and those of ``scores``, which earlier releases did not list."""
    ends = {s.recording: s.end or 1.0 for s in scores if s.recording not in run.recordings}
    recordings = {
        name: RecordingInfo("", Grid(1, math.ceil(end)), Clock()) for name, end in ends.items()
    }
    paths_by_stem = _index_paths(search_paths if ends else ())
    inputs = [
        Input(name, modality, path)
        for name in ends
        for path in filter(Path.is_file, paths_by_stem[_normalise_stem(name)])
        if (modality := detect_modality(path))
    ]
    for opened in (
        open_inputs(
            inputs, run.read_options, Runtime(), Diagnostics(), model_format=run.input_format
        )
        if inputs
        else ()
    ):
        fingerprint = compute_fingerprint(opened.source)
        recordings[opened.name] = RecordingInfo(
            opened.source, opened.grid, opened.clock, None, fingerprint
        )
    return {**run.recordings, **recordings}


def _normalise_stem(stem: str) -> str:
    """Return the recording name in NFC, as macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", get_recording_name(stem))


def _is_video_file(path: Path) -> bool:
    return path.suffix.casefold() in VIDEO_SUFFIXES and path.is_file()
