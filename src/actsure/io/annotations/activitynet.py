"""ActivityNet and THUMOS JSON: segments in seconds, grouped by video."""

from typing import Any

from actsure.core.annotation import Annotation
from actsure.errors import InputError
from actsure.io.annotations.builder import AnnotationBuilder, parse_label, parse_number
from actsure.io.annotations.source import AnnotationFile
from actsure.io.tables.cells import parse_positive_number
from actsure.io.tables.reader import parse_split_name


def _get_videos(document: Any) -> dict[str, dict[str, Any]]:
    match document:
        case {"database": dict(videos)} | {"results": dict(videos)}:
            pass
        case dict():
            videos = {
                k: v
                for k, v in document.items()
                if isinstance(v, list) or (isinstance(v, dict) and "annotations" in v)
            }
        case _:
            videos = {}
    return {k: v if isinstance(v, dict) else {"annotations": v} for k, v in videos.items()}


def is_activitynet(document: Any) -> bool:
    return any(
        isinstance(entry, dict) and "segment" in entry
        for video in _get_videos(document).values()
        if isinstance(video.get("annotations"), list)
        for entry in video["annotations"]
    )


def read_activitynet(source: AnnotationFile) -> list[Annotation]:
    label_key = source.use_option("label_column") or "label"
    annotations = []
    for name, video in _get_videos(source.json).items():
        builder = AnnotationBuilder(name, str(source))
        for entry_number, entry in enumerate(video["annotations"], 1):
            location = f"{source}, {name}, annotation {entry_number}"
            if not isinstance(entry["segment"], list) or len(entry["segment"]) != 2:
                raise InputError(f"{location}: the segment is not [start, end]. Correct it.")
            start, end = (parse_number(time, location) for time in entry["segment"])
            builder.add_interval(location, parse_label(entry[label_key], location), start, end)
        duration = parse_positive_number(video.get("duration", video.get("duration_second")))
        rate, split = parse_positive_number(video.get("fps")), parse_split_name(video.get("subset"))
        annotations.append(builder.build(duration=duration, rate=rate, split=split))
    return annotations
