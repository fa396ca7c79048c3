"""Label Studio tasks: timeline regions of video, audio and time series."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement

from actsure.core.annotation import Annotation
from actsure.core.segmentation import DEFAULT_TRACK
from actsure.errors import InputError, format_names, log_note
from actsure.io.annotations.builder import AnnotationBuilder, parse_label, parse_number
from actsure.io.annotations.columns import read_times
from actsure.io.annotations.export import (
    format_xml,
    list_spans,
    log_dropped_points,
    log_placeholder,
)
from actsure.io.annotations.source import AnnotationFile
from actsure.io.media import get_media_name, get_media_stem, is_file_name
from actsure.io.tables.cells import is_number, parse_positive_number
from actsure.io.tables.table import Table

JsonObject = dict[str, Any]
type _Region = tuple[str, str, JsonObject]  # The control's name, the region's type and its value.

_REGION_TYPES = ("timelinelabels", "timeserieslabels", "labels")
_EDGES = ("start", "end")
_MIN_UNIX_TIME = 1e9
_PLACEHOLDER_KEY = "unlabelled_label"


def _normalise_tasks(document: Any) -> Iterator[JsonObject]:
    """Convert any Label Studio export variant to the task structure of the full JSON export."""
    for task in document if isinstance(document, list) else [document]:
        match task:
            case {"annotation": dict(annotation)}:  # A webhook's payload.
                config = (task.get("project") or {}).get("label_config")
                yield {**task.get("task", {}), "annotations": [annotation], "config": config}
            case {"result": _}:
                nested_task = task["task"] if isinstance(task.get("task"), dict) else {}
                yield {**nested_task, "annotations": [task]}
            case {"annotations": list()} | {"completions": list()} | {"data": _}:
                yield task
            case {"annotation_id": _}:  # JSON-MIN.
                pairs = ((k, v) for k in task if isinstance(task[k], list) for v in task[k])
                results = [{"from_name": k, "value": v} for k, v in pairs if isinstance(v, dict)]
                entry = {"result": results, "completed_by": task.get("annotator")}
                yield {"data": task, "annotations": [entry]}


def is_label_studio(document: Any) -> bool:
    return any(
        "data" in task
        or any(isinstance(a, dict) and "result" in a for a in task.get("annotations", ()))
        for task in _normalise_tasks(document)
    )


def read_label_studio(source: AnnotationFile) -> list[Annotation]:
    tasks, parsed_tasks, skipped_names = list(_normalise_tasks(source.json)), [], []
    for task_number, task in enumerate(tasks, 1):
        data = task.get("data") or {}
        media = tuple(islice(_iterate_media(data), 1))
        name = data.get("recording")
        if not (isinstance(name, str) and name and not is_file_name(name)):
            default_name = source.stem if len(tasks) == 1 else f"task {task_number}"
            name = get_media_stem(media[0]) if media else default_name
        if not (regions_by_rater := _select_regions(task, name, source)):
            skipped_names.append(name)
        for rater, regions in regions_by_rater.items():
            builder = AnnotationBuilder(name, str(source), fields={"rater": rater, "media": media})
            parsed_tasks.append((task, builder, regions))
    if skipped_names:
        source.add_note(f"{format_names(skipped_names)} is not annotated, and is skipped.")
    if not (controls := {region[0] for *_, regions in parsed_tasks for region in regions}):
        raise InputError(
            f"{source} contains no regions on a timeline. Label with TimelineLabels, "
            "TimeSeriesLabels or Labels on audio, and export as JSON."
        )
    return [_read_task(*parsed, source, len(controls) > 1) for parsed in parsed_tasks]


def _iterate_media(data: JsonObject) -> Iterator[str]:
    for value in (value for value in data.values() if isinstance(value, str)):
        # Local storage puts the path in the query string; uploads get an 8-digit hex prefix.
        if is_file_name(name := get_media_name(unquote(value.partition("?d=")[2]) or value)):
            yield re.sub(r"^[0-9a-f]{8}-", "", name) if "/upload/" in value else name


def _select_regions(
    task: JsonObject, name: str, source: AnnotationFile
) -> dict[str | None, list[_Region]]:
    """Return each rater's last annotation, or only those marked as ground truth."""
    entries = task.get("annotations") or task.get("completions") or []
    entries = [entry for entry in entries if not entry.get("was_cancelled")]
    predictions = (entry for entry in task.get("predictions") or [] if isinstance(entry, dict))
    if not entries and (entries := list(predictions)):
        source.add_note(f"{name} has only predictions, which are read as its labels.")
    regions_by_rater: dict[str | None, list[_Region]] = {}
    for entry in [entry for entry in entries if entry.get("ground_truth")] or entries:
        user = entry.get("completed_by")
        user = user.get("email") or user.get("id") if isinstance(user, dict) else user
        regions_by_rater[None if user is None else str(user)] = regions = []
        for result in entry["result"]:
            value = result.get("value") or {}
            kind = next((kind for kind in _REGION_TYPES if kind in value), result.get("type"))
            # Exclude text spans, which also have a start and an end.
            if kind in _REGION_TYPES and "text" not in value and {"ranges", "start"} & {*value}:
                regions.append((str(result.get("from_name", "")), kind, value))
    if len(entries) > len(regions_by_rater):
        source.add_note(
            f"{name} was labelled {len(entries)} times. The one marked as ground truth is read, "
            "or else each rater's last."
        )
    return regions_by_rater


def _read_task(
    task: JsonObject,
    builder: AnnotationBuilder,
    regions: list[_Region],
    source: AnnotationFile,
    use_control_names: bool,
) -> Annotation:
    location, data = f"{source}, {builder.recording}", task.get("data") or {}
    match = re.search(r'framerate="([\d.]+)"', task.get("config") or "", re.I)
    rate = parse_positive_number(match[1] if match else data.get("fps", data.get("framerate")))
    declared_tracks = data.get("tracks") if "recording" in data else None
    tracks = list(map(str, declared_tracks)) if isinstance(declared_tracks, list) else []
    for control, kind, value in regions:
        if kind == "timeserieslabels":
            spans = [_parse_series_span(value, source, builder)]
        elif kind == "labels":
            spans = [(parse_number(value["start"], location), parse_number(value["end"], location))]
        elif rate := rate or source.use_option("label_fps"):
            # The rate is that of the labelling interface, not of the video, so convert to seconds.
            ranges = ([parse_number(r[key], location) for key in _EDGES] for r in value["ranges"])
            spans = [((start - 1) / rate, end / rate) for start, end in ranges]
        else:
            raise InputError(
                f"{location} counts frames at the frameRate of the project's Video tag (24 unless "
                "set), which the export omits. Give it as --label-fps."
            )
        control_track = control if use_control_names or "recording" in data else ""
        labels = value.get(kind) or [""]
        for entry in labels if isinstance(labels, list) else [labels]:
            track, label = _split_label(parse_label(entry, location), tracks, control_track)
            label = "" if label == data.get(_PLACEHOLDER_KEY) else label
            for start, end in spans:
                builder.add_interval(location, label, start, end, track)
    return builder.build(rate=rate)


def _parse_series_span(
    value: JsonObject, source: AnnotationFile, builder: AnnotationBuilder
) -> tuple[float, float]:
    location = f"{source}, {builder.recording}"
    cells = [str(value["start"]), str(value["start" if value.get("instant") else "end"])]
    if is_number(cells[0]) and float(cells[0]) < _MIN_UNIX_TIME and not source.options.time_unit:
        raise InputError(
            f"{location} gives values of the series' time column, whose unit the export omits. "
            "Give --time-unit seconds, ms or frames."
        )
    table = Table(location, list(_EDGES), [cells], [1], decisions=source.diagnostics.decisions)
    builder.set_clock(times := read_times(table, (0, 1), source))
    start, end = times.seconds[:, 0].tolist()
    return start, end + (times.unit == "frames" and not value.get("instant"))


def _split_label(value: str, tracks: Sequence[str], default_track: str = "") -> tuple[str, str]:
    """Return the track and label of ``track: label``, or ``default_track`` if it names none."""
    track = max((track for track in tracks if value.startswith(f"{track}: ")), key=len, default="")
    return (track, value.removeprefix(f"{track}: ")) if track else (default_track, value)


def format_label_studio(*annotations: Annotation) -> tuple[str, str]:
    """Format annotations in frames as tasks with predictions, and their labelling interface.

    Label Studio assigns every new region to the first ``TimelineLabels``, so only one is used.
    With several tracks, each of its values is ``track: label``.
    """
    pairs = dict.fromkeys((span.track, span.label) for a in annotations for span in list_spans(a))
    tracks = list(dict.fromkeys(track for track, _ in pairs))
    values = {pair: ": ".join(pair) if tracks[1:] else pair[1] for pair in pairs}
    for pair, value in values.items():
        if tracks[1:] and _split_label(value, tracks) != pair:
            raise InputError(
                f"In Label Studio, '{value}' could belong to two tracks. Rename the track "
                f"'{pair[0]}' or its label '{pair[1]}'."
            )
    control_name = tracks[0] if len(tracks) == 1 else DEFAULT_TRACK
    video_name = "video_" if control_name == "video" else "video"
    shared_data: JsonObject = {"tracks": tracks} if tracks[1:] else {}
    if placeholder := log_placeholder(annotations, "Label Studio"):
        shared_data[_PLACEHOLDER_KEY] = placeholder
    tasks = []
    for annotation in annotations:
        log_dropped_points(annotation, "Label Studio's timeline")
        if annotation.rate is None:
            log_note(f"{annotation.recording} has no rate. Set the Video tag's frameRate manually.")
        results = [
            {
                "id": f"r{index}",
                "type": "timelinelabels",
                "from_name": control_name,
                "to_name": video_name,
                "value": {
                    "ranges": [{"start": int(span.start) + 1, "end": int(span.end)}],
                    "timelinelabels": [values[span.track, span.label]],
                },
            }
            for index, span in enumerate(list_spans(annotation))
        ]
        video = annotation.media[0] if annotation.media else ""
        data = {"video": video, "recording": annotation.recording, "fps": annotation.rate}
        predictions = [{"model_version": "actsure", "result": results}]
        tasks.append({"data": data | shared_data, "predictions": predictions})
    view = Element("View")
    video_tag = SubElement(view, "Video", name=video_name, value="$video")
    if None not in (rates := {annotation.rate for annotation in annotations}):
        video_tag.set("frameRate", str(rates.pop()) if len(rates) == 1 else "$fps")
    control = SubElement(view, "TimelineLabels", name=control_name, toName=video_name)
    control.extend([Element("Label", value=value) for value in values.values()])
    return json.dumps(tasks, indent=1), format_xml(view)
