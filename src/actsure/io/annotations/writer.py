"""Writing of annotations: the format registry, output paths, and the plain text formats."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.options import check_choice
from actsure.core.segmentation import BACKGROUND, SEGMENT_COLUMNS, UNFAMILIAR_COLUMN, Segmentation
from actsure.core.timebase import check_rate
from actsure.errors import InputError, format_names, log_note, raise_problems
from actsure.io.annotations.boris import format_boris_project
from actsure.io.annotations.elan import format_elan
from actsure.io.annotations.export import (
    convert_to_frames,
    list_spans,
    list_tracks,
    log_dropped_points,
    log_placeholder,
    name_unlabelled_spans,
    select_track,
)
from actsure.io.annotations.frame_lists import MSTCN_HEADING
from actsure.io.annotations.label_studio import format_label_studio
from actsure.io.files import escape_directory_name, escape_file_name, write_text
from actsure.io.tables.reader import TABLE_SUFFIXES, convert_to_tsv, format_csv
from actsure.io.tables.sheets import escape_label

MAX_FRAMES = 50_000_000


_RECORDING_COLUMNS = (UNFAMILIAR_COLUMN, "split", "group", "rater")
_FORMATS_BY_SUFFIX = {
    ".csv": "table",
    ".tsv": "table",
    ".boris": "boris",
    ".eaf": "elan",
    ".json": "labelstudio",
}


def _format_segment_table(*annotations: Annotation) -> str:
    """Format the native segment table, with each of ``_RECORDING_COLUMNS`` that has a value."""
    extras = [c for c in _RECORDING_COLUMNS if any(getattr(a, c) is not None for a in annotations)]
    if names := [a.recording for a in annotations if not (list_spans(a) or a.points)]:
        log_note(f"The table has no row for {format_names(names)}, in which nothing is labelled.")
    rows = (
        [*row, *(getattr(a, name) for name in extras)]
        for a in annotations
        for row in Segmentation(a.recording, a.segments, a.unlabelled, points=a.points).list_rows()
    )
    return format_csv([*SEGMENT_COLUMNS, *extras], rows)


def _format_audacity(annotation: Annotation) -> str:
    """Format a label track. Point events have zero length, and unlabelled spans have no text."""
    rows = [(span.start, span.end, span.label) for span in annotation.segments]
    # A file without any text would be read as segments labelled 'region'.
    placeholder = "" if rows else log_placeholder([annotation], "an Audacity track without labels")
    rows += [(span.start, span.end, placeholder or "") for span in annotation.unlabelled]
    rows += [(point.time, point.time, point.label) for point in annotation.points]
    for _, _, label in rows:
        if "\t" in label or len(label.splitlines()) > 1:
            raise InputError(
                f"The label {label!r} contains a tab or a line break, which Audacity "
                "cannot store. Rename it, or use --to table."
            )
    return "".join(f"{float(a)}\t{float(b)}\t{escape_label(text)}\n" for a, b, text in sorted(rows))


def _format_frame_labels(annotation: Annotation) -> str:
    runs = _compute_label_runs(annotation)
    for label, _ in runs:
        if len(label.splitlines()) != 1:
            raise InputError(f"The label {label!r} is not one line. Rename it, or use --to table.")
    return "".join(f"{label}\n" * length for label, length in runs)


def _format_mstcn(annotation: Annotation) -> str:
    runs = _compute_label_runs(annotation)
    for label, _ in runs:
        if len(label.split()) != 1:
            raise InputError(
                f"The label {label!r} holds a space, which separates the frames of an MS-TCN "
                "prediction. Rename it, or use --to frames."
            )
    return MSTCN_HEADING + "\n" + "".join(f"{label} " * length for label, length in runs).rstrip()


def _format_onehot(annotation: Annotation) -> str:
    """Use DeepEthogram's layout: an unnamed index, background first, -1 for unlabelled frames."""
    labels = annotation.columns
    flags = np.zeros((_count_frames(annotation), len(labels)), np.int8)
    for segment in annotation.segments:
        flags[int(segment.start) : int(segment.end), labels.index(segment.label)] = 1
    empty_mask = flags.sum(axis=1) == 0
    flags[empty_mask, 0] = 1
    for span in annotation.unlabelled:
        frames = slice(int(span.start), int(span.end))
        flags[frames][empty_mask[frames]] = -1
    return format_csv(["", *labels], ([frame, *row.tolist()] for frame, row in enumerate(flags)))


def _count_frames(annotation: Annotation) -> int:
    log_dropped_points(annotation, "a per-frame file")
    starts = {(segment.label, segment.start) for segment in annotation.segments}
    if count := sum((segment.label, segment.end) in starts for segment in annotation.segments):
        log_note(
            f"{annotation.recording}: a per-frame file cannot separate repetitions that touch, so "
            f"{count} boundaries are lost. --to table keeps them."
        )
    frame_count = int(max([annotation.duration or 0, *(s.end for s in list_spans(annotation))]))
    if not 0 < frame_count <= MAX_FRAMES:
        raise InputError(
            f"{annotation.recording} would have {frame_count:,} frames; 1 to {MAX_FRAMES:,} can be "
            "written. Check that it has labels, that its times count from its start, and --fps."
        )
    return frame_count


def _compute_label_runs(annotation: Annotation) -> list[tuple[str, int]]:
    frame_count = _count_frames(annotation)
    log_placeholder([annotation], "a list of frame labels")
    runs, previous_end, previous_label = [], 0, BACKGROUND
    for span in sorted(list_spans(annotation), key=lambda span: span.start):
        start, end = int(span.start), int(span.end)
        if start < previous_end and span.label != previous_label:
            raise InputError(
                f"{annotation.source}: '{previous_label}' and '{span.label}' overlap at frame "
                f"{start} of {annotation.recording}, and this format has one label per frame. Use "
                "--to onehot, or put them on separate tracks."
            )
        runs += [(BACKGROUND, start - previous_end), (span.label, end - max(start, previous_end))]
        previous_end, previous_label = max(previous_end, end), span.label
    runs.append((BACKGROUND, frame_count - previous_end))
    return [(escape_label(label), length) for label, length in runs if length > 0]


@dataclass(frozen=True)
class Writer:
    """The description of an output format.

    Attributes
    ----------
    formatter
        From one file's annotations to its text, and that of the file with ``companion_suffix``.
    scope
        The content of one file: all recordings, one recording, or one track of a recording.
    stem
        The default file stem, if ``scope`` is ``all``.
    """

    formatter: Callable[..., str | tuple[str, str]]
    suffix: str
    unit: Literal["seconds", "frames"]
    scope: Literal["all", "recording", "track"]
    stem: str = ""
    companion_suffix: str = ""

    @property
    def per_frame(self) -> bool:
        """Whether the format has one entry per frame."""
        return self.unit == "frames" and self.scope == "track"


WRITERS = {
    "table": Writer(_format_segment_table, ".csv", "seconds", "all", "segments"),
    "boris": Writer(format_boris_project, ".boris", "seconds", "all", "project"),
    "elan": Writer(format_elan, ".eaf", "seconds", "recording"),
    "labelstudio": Writer(format_label_studio, ".json", "frames", "all", "tasks", ".config.xml"),
    "audacity": Writer(_format_audacity, ".txt", "seconds", "track"),
    "frames": Writer(_format_frame_labels, ".txt", "frames", "track"),
    "onehot": Writer(_format_onehot, ".csv", "frames", "track"),
    "mstcn": Writer(_format_mstcn, "", "frames", "track"),
}


def check_format(format_name: str | None) -> None:
    check_choice("--to", format_name, list(WRITERS))


def get_format_for_suffix(path: Path) -> str:
    """Return the format implied by the suffix of ``path``. Other suffixes need ``--to``."""
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise InputError(
            f"The suffix of {path} does not determine the output format. End it in "
            f"{format_names(_FORMATS_BY_SUFFIX)}, or give --to with one of {format_names(WRITERS)}."
        )
    return _FORMATS_BY_SUFFIX[path.suffix.lower()]


def list_output_paths(
    annotations: Sequence[Annotation], path: Path, format_name: str
) -> list[Path]:
    """Return the paths that ``write_annotations`` would write, without writing them."""
    paths = list(_assign_paths(annotations, path, format_name))
    suffix = WRITERS[format_name].companion_suffix
    return [*paths, paths[0].with_suffix(suffix)] if suffix else paths


def _assign_paths(
    annotations: Sequence[Annotation], path: Path, format_name: str
) -> dict[Path, list[Annotation]]:
    """Return each file's annotations."""
    check_format(format_name)
    if not annotations:
        raise InputError(f"There are no annotations to write to {path}. Check the input.")
    writer, stores_raters = WRITERS[format_name], format_name in ("table", "boris", "elan")
    counts = Counter((a.recording, stores_raters and a.rater) for a in annotations)
    if duplicates := [name for (name, _), count in counts.items() if count > 1]:
        raise InputError(
            f"Several recordings or raters share the name {format_names(duplicates)}. Rename the "
            "recordings, or choose a rater with --rater."
        )
    tracks = _split_tracks(annotations, writer) if writer.scope == "track" else {"": annotations}
    files = defaultdict(list)
    for track, parts in tracks.items():
        directory = path / escape_directory_name(track) if len(tracks) > 1 else path
        for part in parts:
            stem = writer.stem or escape_file_name(part.recording)
            files[str(directory / f"{stem}{writer.suffix}")].append(part)
    # Names that differ only in letter case are one file on Windows and macOS.
    if (collision := Counter(map(str.casefold, files)).most_common(1)[0])[1] > 1:
        raise InputError(
            "Two recordings or tracks differ only in letter case, and would share "
            f"{collision[0]}. Rename one."
        )
    if len(files) > 1 or not path.suffix or path.is_dir():
        return {Path(name): parts for name, parts in files.items()}
    # Other programs rely on the suffix.
    suffix, expected_suffix = path.suffix.lower(), writer.suffix or ".txt"
    is_compatible = suffix == expected_suffix or {suffix, expected_suffix} < {
        ".csv",
        ".tsv",
        ".txt",
    }
    if suffix in (*_FORMATS_BY_SUFFIX, *TABLE_SUFFIXES) and not is_compatible:
        raise InputError(f"{path} has the suffix of another format. End it in {expected_suffix}.")
    return {path: files.popitem()[1]}


def _split_tracks(
    annotations: Sequence[Annotation], writer: Writer
) -> dict[str, Sequence[Annotation]]:
    parts_by_track = defaultdict(list)
    labels_by_track = defaultdict[str, dict[str, None]](lambda: {BACKGROUND: None})
    for annotation in annotations:
        if writer.unit == "frames" and annotation.duration is None:
            # All tracks of a recording must have the same frame count.
            duration = max((span.end for span in list_spans(annotation)), default=None)
            annotation = replace(annotation, duration=duration)
        for track in list_tracks(annotation):
            parts_by_track[track].append(part := select_track(annotation, track))
            labels_by_track[track] |= dict.fromkeys(
                [*part.columns, *(s.label for s in part.segments)]
            )
    # All one-hot tables of a track have the same columns, so that they form one data set.
    return {
        track: [replace(part, columns=tuple(labels_by_track[track])) for part in parts]
        for track, parts in parts_by_track.items()
    }


def write_annotations(
    annotations: Sequence[Annotation], path: Path, format_name: str, *, fps: float | None = None
) -> list[Path]:
    """Write annotations, and return the paths. If any annotation is invalid, nothing is written.

    Parameters
    ----------
    path
        The output file, if it has a suffix and one file suffices. Otherwise a directory for
        ``<recording>.<suffix>``, with one subdirectory per track if the format stores one track per
        file and there are several.
    format_name
        A key of ``WRITERS``.
    fps
        The frame rate for converting seconds to frames, or frames without a rate to seconds.
    """
    problems = [problem for a in annotations for problem in a.diagnostics.problems]
    problems += [
        f"{annotation.source}: '{start.label}' of {annotation.recording} starts at "
        f"{start.time:g} and has no end. Add a last row with the label 'end' at that time."
        for annotation in annotations
        for start in annotation.open_segments
        if start.label
    ]
    raise_problems(problems)
    if fps is not None:
        check_rate(fps, "--fps")
    files = _assign_paths(name_unlabelled_spans(annotations), path, format_name)
    writer, texts = WRITERS[format_name], {}
    convert_unit = convert_to_frames if writer.unit == "frames" else Annotation.to_seconds
    for target, parts in files.items():
        text = writer.formatter(*(convert_unit(part, fps) for part in parts))
        if isinstance(text, tuple):
            texts[target], texts[target.with_suffix(writer.companion_suffix)] = text
        else:
            is_tsv = writer.suffix == ".csv" and target.suffix.lower() == ".tsv"
            texts[target] = convert_to_tsv(text) if is_tsv else text
    if len({target.parent for target in texts}) > 1:
        log_note("This format stores one track per file, so each track has its own subdirectory.")
    if writer.per_frame and (names := [a.recording for a in annotations if a.duration is None]):
        log_note(
            f"No duration is declared for {format_names(names)}, "
            "so the frames end at the last label."
        )
    for target, text in texts.items():
        try:
            write_text(target, text)
        except OSError as error:
            raise InputError(
                f"{target} cannot be written: {error.strerror}. Choose another output."
            ) from error
    return list(texts)
