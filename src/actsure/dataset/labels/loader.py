"""Loading annotations from files, directories and in-memory objects."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Number
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.dataset import Dataset
from actsure.core.options import LabelOptions
from actsure.core.run_length import iterate_runs
from actsure.core.segmentation import Segment, Segmentation
from actsure.dataset.arguments import (
    GROUPS_FILE,
    decode_text,
    index_by_name,
    is_data_frame,
    is_path,
    list_paths,
)
from actsure.dataset.labels.checked import read_checked_labels
from actsure.dataset.labels.label_sets import LabelContext, resolve_label_sets
from actsure.dataset.labels.raters import resolve_raters
from actsure.dataset.labels.viewed_spans import apply_viewed_spans
from actsure.errors import Diagnostics, InputError, format_names, suggest_name
from actsure.io.annotations.frame_lists import MSTCN_HEADING
from actsure.io.annotations.reader import (
    ANNOTATION_SUFFIXES,
    list_ignored_option_problems,
    read_annotations,
    resolve_subjects,
)
from actsure.io.mstcn_layout import find_entry, read_mapping
from actsure.storage.results import (
    CORRECTIONS_FILE,
    RUN_FILE,
    SEGMENTS_FILE,
    list_user_files,
    read_run,
)

_NON_LABEL_FILES = {GROUPS_FILE, "mapping.txt", "readme", "readme.txt", "license", "license.txt"}
_MAX_DIRECTORY_DEPTH = 5  # One more than for recordings: a directory for each rater.
_FLOAT_PATTERN = re.compile(r"-?\d{1,15}\.(0+|\d{6,}e\+0\d)")


@dataclass
class LoadedLabels:
    """All annotations, and in ``mapping`` the labels of ``mapping.txt``, if there is one."""

    annotations: list[Annotation] = field(default_factory=list)
    mapping: tuple[str, ...] = ()


def is_frame_labels(labels: Any) -> bool:
    """Return whether ``labels`` lists one recording's frame labels, not paths or recordings."""
    if not (isinstance(labels, list | tuple) and labels):
        return False
    first = labels[0]
    if not isinstance(first, str):
        return first is None or isinstance(first, Number | bytes)
    return labels.count(first) > 1 or not (
        Path(first).exists() or Path(first).suffix in ANNOTATION_SUFFIXES
    )


def name_by_position(labels: Any, ordered_names: Sequence[str] | None) -> Any:
    """Key a list of per-frame label sequences by the recordings at the same positions."""
    if (
        ordered_names
        and isinstance(labels, list | tuple)
        and len(labels) == len(ordered_names)
        and not is_frame_labels(labels)
        and not any(is_path(x) or is_data_frame(x) or isinstance(x, Segmentation) for x in labels)
    ):
        return dict(zip(ordered_names, labels, strict=True))
    return labels


def convert_segmentation(segmentation: Segmentation) -> Annotation:
    """Return the annotation that has the segments of ``segmentation``."""
    name = segmentation.recording
    source = f"The segmentation of {name}"
    return Annotation(
        name,
        source,
        segmentation.segments,
        segmentation.points,
        unlabelled=segmentation.unlabelled,
        unfamiliar=segmentation.unfamiliar,
    )


def _convert_dataset(dataset: Dataset) -> list[Annotation]:
    """Return an annotation for each labelled recording and rater."""
    return [
        replace(
            convert_segmentation(Segmentation.from_runs(r.name, dataset.tracks, runs)), rater=rater
        )
        for r in dataset.labelled
        for rater, runs in r.rater_labels.items() or [(None, r.labels)]
    ]


def convert_frame_labels(name: str, labels: Any) -> Annotation:
    """Convert one label for each frame to an annotation. ``None`` and NaN are unlabelled."""
    source = f"The labels of recording {name}"
    if getattr(labels, "ndim", 1) != 1 or not hasattr(labels, "__len__") or len(labels) == 0:
        raise InputError(f"{source} must be one label for each frame, a table, or a Segmentation.")
    segments: list[Segment] = []
    unlabelled: list[Segment] = []
    for label, start, end in _iterate_label_runs(labels):
        (segments if label else unlabelled).append(Segment(label, start, end))
    return Annotation(
        name,
        source,
        tuple(segments),
        unit="frames",
        duration=len(labels),
        per_frame=True,
        unlabelled=tuple(unlabelled),
    )


def _iterate_label_runs(labels: Any) -> Iterator[tuple[str, int, int]]:
    """Yield (label, start, end). For speed, only the first frame of each run is formatted."""
    edges: Sequence[int]
    dtype = None if np.ma.isMaskedArray(labels) else getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufUS":
        values = np.asarray(labels)
        run_starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        texts, edges = values[run_starts].tolist(), [*run_starts.tolist(), len(values)]
    else:
        texts, edges = (
            labels.tolist() if hasattr(labels, "tolist") else labels,
            range(len(labels) + 1),
        )
    return ((text, edges[a], edges[b]) for text, a, b in iterate_runs(map(_format_label, texts)))


def _format_label(label: object) -> str:
    if isinstance(label, bytes):
        return decode_text(label)
    text = str(label)
    return "" if text in ("None", "nan", "<NA>") and not isinstance(label, str) else text


def list_label_paths(labels: Any) -> dict[Path, str | None]:
    """Map each label file under ``labels`` to the path of its subdirectory, if it is in one."""
    paths: dict[Path, str | None] = {}
    for path in list_paths(labels):
        if not path.is_dir():
            paths[path] = None
            continue
        files = _list_label_files(find_entry(path, "groundTruth") or path)
        files += [corrections] if (corrections := path / CORRECTIONS_FILE).is_file() else []
        paths |= (
            dict.fromkeys(files)
            if files or (path / RUN_FILE).is_file()
            else _list_nested_label_files(path)
        )
    return paths


def resolve_segments_path(path: Path) -> Path:
    """Return the segment table if ``path`` is an output directory, for uses other than training."""
    is_output_directory = (path / RUN_FILE).is_file() and list_label_paths(path).keys() <= {
        path / CORRECTIONS_FILE
    }
    return path / SEGMENTS_FILE if is_output_directory else path


def resolve_segments_paths(labels: Any) -> Any:
    """Apply `resolve_segments_path` to each path: checked time alone would truncate actions."""
    if isinstance(labels, list | tuple) and not is_frame_labels(labels):
        return [resolve_segments_paths(item) for item in labels]
    return resolve_segments_path(Path(labels)) if is_path(labels) else labels


def check_labels_not_overwritten(labels: Any, output: Path, overwrite: bool) -> None:
    """Raise if writing to ``output`` would replace an earlier result that ``labels`` names."""
    run = None if overwrite else read_run(output)
    replaced_paths = {(output / name).resolve() for name in run.files} if run else set()
    for path in list_label_paths(labels):
        if path.resolve() in replaced_paths:
            raise InputError(
                f"The results would replace {path}, which is given as labels. Choose another "
                "output directory, or give --overwrite."
            )


def _list_label_files(directory: Path) -> list[Path]:
    """List the label files in ``directory``, excluding actsure's own outputs."""
    return [path for path in list_user_files(directory) if _is_label_file(path)]


def _list_nested_label_files(root: Path) -> dict[Path, str | None]:
    """List the label files in the shallowest subdirectories that have any, on each branch."""
    paths: dict[Path, str | None] = {}
    directories = [root]
    for _ in range(_MAX_DIRECTORY_DEPTH):
        children = [path for parent in directories for path in sorted(parent.iterdir())]
        directories = []
        for directory in (p for p in children if p.is_dir() and not p.name.startswith(".")):
            files = _list_label_files(find_entry(directory, "groundTruth") or directory)
            paths |= dict.fromkeys(files, unquote(directory.relative_to(root).as_posix()))
            if not files and not (directory / RUN_FILE).is_file():
                directories.append(directory)
    return paths


def _is_label_file(path: Path) -> bool:
    # Label Studio's configuration is written beside its tasks.
    if path.name.casefold() in _NON_LABEL_FILES or path.name.endswith(".config.xml"):
        return False
    if path.suffix.casefold() in ANNOTATION_SUFFIXES:
        return True
    # MS-TCN's prediction files have no suffix.
    with path.open("rb") as stream:
        return MSTCN_HEADING.encode() in stream.read(64)


def load_labels(
    labels: Any,
    options: LabelOptions,
    diagnostics: Diagnostics,
    excluded_paths: Collection[Path] = (),
    context: LabelContext = LabelContext(),  # noqa: B008
) -> LoadedLabels:
    """Load every annotation in ``labels``: paths, tables, segmentations or frame labels.

    Files whose resolved paths are in ``excluded_paths`` are skipped. Each annotation gets its
    rater, and ``options.rater`` and ``options.labelled_spans`` are applied.
    """
    directories: dict[str, str] = {}
    loaded = LoadedLabels()
    if isinstance(labels, Dataset):
        labels, loaded.annotations = [], _convert_dataset(labels)
    elif is_frame_labels(labels):
        labels = [labels]
    for name, value in index_by_name(labels):
        annotations: list[Annotation] = []
        if is_path(value):
            annotations = _read_files(
                Path(value), options, diagnostics, excluded_paths, directories
            )
            exported_tracks = _list_exported_tracks(Path(value)) if directories else []
            context = replace(context, track_names=[*context.track_names, *exported_tracks])
            with diagnostics.catch_errors():
                loaded.mapping = loaded.mapping or _read_sibling_mapping(Path(value))
        else:
            with diagnostics.catch_errors():
                annotations = _convert_object(name, value, options)
        if isinstance(labels, Mapping) and len({a.recording for a in annotations}) == 1:
            annotations = [replace(a, recording=name, media=()) for a in annotations]
        loaded.annotations += map(_normalise_float_labels, annotations)
    loaded.annotations = resolve_subjects(loaded.annotations, diagnostics)
    diagnostics.problems += list_ignored_option_problems(loaded.annotations)
    if loaded.mapping:
        loaded.annotations = [_apply_mapping(a, loaded.mapping) for a in loaded.annotations]
    annotations, loaded.annotations = loaded.annotations, []
    with diagnostics.catch_errors():
        annotations = resolve_label_sets(annotations, directories, options, context, diagnostics)
        annotations = resolve_raters(
            annotations,
            options,
            diagnostics,
            track_names=context.track_names,
            expects_raters=context.expects_raters,
        )
        if options.labelled_spans:
            annotations = apply_viewed_spans(annotations, options.labelled_spans, diagnostics)
        loaded.annotations = annotations
    return loaded


def _list_exported_tracks(path: Path) -> list[str]:
    """Return the tracks of the output directory that ``path`` is an export in, if any."""
    run = read_run(path.absolute().parent) if path.is_dir() else None
    return [track.name for track in run.tracks] if run else []


def _read_files(
    root: Path,
    options: LabelOptions,
    diagnostics: Diagnostics,
    excluded_paths: Collection[Path],
    directories: dict[str, str],
) -> list[Annotation]:
    """Read the files under ``root``, and add their subdirectories to ``directories`` by source."""
    paths = {
        path: directory
        for path, directory in list_label_paths(root).items()
        if not (excluded_paths and path.resolve() in excluded_paths)
    }
    if not paths:
        diagnostics.problems.append(_describe_missing_labels(root))
    annotations = []
    for path, directory in paths.items():
        with diagnostics.catch_errors():
            items = _read_source(path, options)
            directories |= {annotation.source: directory for annotation in items if directory}
            annotations += items
    return annotations


def _describe_missing_labels(path: Path) -> str:
    if not (path / RUN_FILE).is_file():
        return f"{path} holds no annotation files. Check the path."
    return (
        f"{path} holds predictions that nobody has checked. Check some with `actsure review`, "
        f"or name {path / SEGMENTS_FILE} to take them all as labels."
    )


def _read_source(source: Any, options: LabelOptions) -> list[Annotation]:
    if isinstance(source, Path) and source.suffix == Path(CORRECTIONS_FILE).suffix:
        return read_checked_labels(source)
    return read_annotations(source, options)


def _read_sibling_mapping(path: Path) -> tuple[str, ...]:
    root = path.absolute().parent if path.name.casefold() == "groundtruth" else path
    mapping = find_entry(root, "mapping.txt")
    return read_mapping(mapping) if mapping else ()


def _convert_object(name: str, value: Any, options: LabelOptions) -> list[Annotation]:
    if isinstance(value, Segmentation):
        return [convert_segmentation(value)]
    if not is_data_frame(value):
        return [replace(convert_frame_labels(name, value), rate=options.label_fps)]
    annotations = _read_source(value, options)
    has_name_column = any(str(column).casefold() == "recording" for column in value.columns)
    return (
        annotations
        if has_name_column or len({a.recording for a in annotations}) > 1
        else [replace(annotation, recording=name) for annotation in annotations]
    )


def _normalise_float_labels(annotation: Annotation) -> Annotation:
    """Rename class indices that were saved as floats: ``2.0`` becomes ``2``."""
    floats = {s.label for s in annotation.segments if _FLOAT_PATTERN.fullmatch(s.label)}
    renames = {label: str(int(float(label))) for label in floats if float(label).is_integer()}
    if not (renames and annotation.per_frame):
        return annotation
    segments = (replace(s, label=renames.get(s.label, s.label)) for s in annotation.segments)
    return replace(annotation, segments=tuple(segments))


def _apply_mapping(annotation: Annotation, mapping: Sequence[str]) -> Annotation:
    """Rename labels and class indices to the names in ``mapping``. Any other is a problem."""
    used_labels = {segment.label for segment in annotation.segments}
    if used_labels.issubset(mapping) or annotation.reviewed:
        return annotation
    names = {str(index): name for index, name in enumerate(mapping)}
    names |= {name.casefold(): name for name in mapping} | {name: name for name in mapping}
    renames = {
        label: names.get(label) or names.get(label.strip().casefold()) for label in used_labels
    }
    if undeclared := sorted(label for label in used_labels if renames[label] is None):
        problem = (
            f"{annotation.source} has {format_names(map(repr, undeclared))}, which mapping.txt "
            f"does not list.{suggest_name(undeclared[0], mapping)} "
            "Correct the label, or add it there."
        )
        diagnostics = annotation.diagnostics
        problems = [*diagnostics.problems, problem]
        return replace(annotation, diagnostics=replace(diagnostics, problems=problems))
    segments = (replace(s, label=renames[s.label] or s.label) for s in annotation.segments)
    return replace(annotation, segments=tuple(segments))
