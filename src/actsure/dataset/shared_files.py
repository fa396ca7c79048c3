"""Telling labels from recordings where ``data`` and ``labels`` name the same files."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from actsure.core.options import LabelOptions
from actsure.dataset.arguments import list_paths
from actsure.dataset.labels.loader import list_label_paths, load_labels
from actsure.dataset.streams import StreamInputs
from actsure.errors import Diagnostics
from actsure.io.annotations.reader import contains_measurements
from actsure.modalities import detect_modality


def list_label_files(
    labels: Any, data: Any, options: LabelOptions, tables: Set[Path]
) -> list[Path]:
    """List the files that contain labels and are not recordings. ``tables`` are neither."""
    paths = [path for path in list_label_paths(labels) if path.resolve() not in tables]
    label_roots = {path.resolve() for path in list_paths(labels)}
    shared_roots = [root for root in list_paths(data) if root.resolve() in label_roots]
    if not shared_roots:
        return paths
    probe_options = replace(options, rater=None, label_sets=None, labelled_spans=())
    label_paths, labelled_series, has_recordings = list[Path](), list[Path](), False
    for path in paths:
        modality = detect_modality(path)
        if (modality and modality.is_tracker_output) or contains_measurements(
            path, options.label_column
        ):
            has_recordings = True
        elif annotations := load_labels(path, probe_options, Diagnostics()).annotations:
            is_series = modality and annotations[0].label_columns
            (labelled_series if is_series else label_paths).append(path)
        else:
            has_recordings |= modality is not None
    # Beside other recordings, such as videos, a table with a row for each frame is only labels.
    files = (p for root in list_paths(data) for p in (root.iterdir() if root.is_dir() else [root]))
    known_paths = {path.resolve() for path in paths}
    has_recordings = has_recordings or any(
        path.is_file() and path.resolve() not in known_paths and detect_modality(path)
        for path in files
        if not path.name.startswith(".") and path.suffix.casefold() not in (".csv", ".txt")
    )
    return label_paths + labelled_series if has_recordings else label_paths


def list_unlabelled_inputs(labels: Any, inputs: StreamInputs, tables: Set[Path]) -> set[Path]:
    """Return the resolved paths of ``tables``, and of the recordings that are not labels too."""
    items = [*inputs.first, *(item for stream in inputs.further for item in stream.inputs.values())]
    paths = {item.content.resolve() for item in items if isinstance(item.content, Path)}
    label_paths = {path.resolve() for path in list_label_paths(labels)} - tables
    first_paths = {
        item.content.resolve() for item in inputs.first if isinstance(item.content, Path)
    }
    # Only where no separate label file exists are the labels in the recordings' own columns.
    return {*tables, *(paths if label_paths - paths else paths - first_paths)}
