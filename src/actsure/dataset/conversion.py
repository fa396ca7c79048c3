"""Converting annotations between formats, preserving times, labels and track names."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.options import LabelOptions
from actsure.core.segmentation import Segment
from actsure.core.timebase import round_to_edge
from actsure.dataset.labels.loader import list_label_paths, load_labels, resolve_segments_path
from actsure.dataset.labels.pairing import merge_annotations
from actsure.errors import Diagnostics
from actsure.io.annotations.writer import (
    WRITERS,
    check_format,
    get_format_for_suffix,
    list_output_paths,
    write_annotations,
)
from actsure.io.files import check_output
from actsure.storage.results import SEGMENTS_FILE, RecordingInfo, read_run


def prepare_export(
    annotation: Annotation, recording: RecordingInfo, format_name: str
) -> Annotation:
    """Add the media to a prediction; for per-frame formats, convert it to the media's frames."""
    grid, timestamps = recording.grid, recording.clock.frame_edges
    annotation = replace(annotation, rate=grid.rate, duration=grid.end, media=(recording.source,))
    if not WRITERS[format_name].per_frame:
        return annotation

    def convert_to_frames(spans: tuple[Segment, ...]) -> tuple[Segment, ...]:
        times = np.array([(span.start, span.end) for span in spans])
        frames = (
            round_to_edge(np.interp(times, timestamps, np.arange(len(timestamps))))
            if timestamps
            else grid.to_edges(times)
        )
        return tuple(
            Segment(span.label, start, end, span.track)
            for span, (start, end) in zip(spans, frames.tolist(), strict=True)
            if start < end
        )

    return replace(
        annotation,
        segments=convert_to_frames(annotation.segments),
        unlabelled=convert_to_frames(annotation.unlabelled),
        unit="frames",
        duration=len(timestamps) - 1 if timestamps else grid.length,
    )


def convert_annotations(
    source: Path,
    output: Path,
    to: str | None,
    fps: float | None,
    options: LabelOptions,
    overwrite: bool,
) -> list[Path]:
    """Write the annotations in ``source`` to ``output`` in format ``to``; return the paths."""
    check_format(to)
    format_name = to or get_format_for_suffix(output)
    diagnostics = Diagnostics()
    source = resolve_segments_path(source)
    annotations = load_labels(source, options, diagnostics).annotations
    for annotation in annotations:
        diagnostics.extend(annotation.diagnostics)
    annotations = _merge_by_recording(annotations, diagnostics)
    diagnostics.raise_or_log()
    first_path = next(iter(list_label_paths(source)))
    if first_path.name == SEGMENTS_FILE and (run := read_run(first_path.parent)):
        annotations = [
            prepare_export(a, run.recordings[a.recording], format_name)
            if a.recording in run.recordings
            else a
            for a in annotations
        ]
    for path in list_output_paths(annotations, output, format_name):
        check_output(path, overwrite)
    return write_annotations(annotations, output, format_name, fps=fps)


def _merge_by_recording(
    annotations: list[Annotation], diagnostics: Diagnostics
) -> list[Annotation]:
    """Merge the tracks of each recording and rater that has several files."""
    by_recording = defaultdict(list)
    for annotation in annotations:
        key = annotation.recording, annotation.unit, annotation.rater
        by_recording[key].append(replace(annotation, reviewed=()))
    merged = []
    for (name, *_), parts in by_recording.items():
        with diagnostics.catch_errors():
            merged.append(merge_annotations(name, parts))
    return merged
