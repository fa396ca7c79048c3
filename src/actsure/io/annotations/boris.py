"""BORIS projects: reading and writing, and the media fields of its exports."""

import json
import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any

from actsure.core.annotation import Annotation
from actsure.core.segmentation import DEFAULT_TRACK, Segment
from actsure.errors import format_names, log_note
from actsure.io.annotations.builder import (
    Action,
    AnnotationBuilder,
    Event,
    group_by,
    parse_label,
    parse_number,
)
from actsure.io.annotations.columns import RATER_NAMES, find_last_column
from actsure.io.annotations.export import (
    add_rater,
    convert_to_ticks,
    list_spans,
    locate_media,
    log_placeholder,
    make_unique,
)
from actsure.io.annotations.source import AnnotationFile
from actsure.io.media import AUDIO_SUFFIXES, get_media_name, get_suffix
from actsure.io.subjects import SUBJECT_NAMES
from actsure.io.tables.cells import is_missing, parse_positive_number
from actsure.io.tables.roles import match_columns
from actsure.io.tables.table import Table

_PLACEHOLDER_DESCRIPTION = "No behaviour: actsure reads this state as unlabelled time."
_MEDIA_KEYS = ("length", "fps", "hasVideo", "hasAudio")
type _MediaInfo = tuple[float, float, bool, bool]


def _set_media(
    builder: AnnotationBuilder, media: list[str], raw_durations: list[Any], frame_rates: list[Any]
) -> None:
    """``media`` are the files of player 1; other players are other views."""
    durations = tuple(filter(None, map(parse_positive_number, raw_durations)))
    has_durations = bool(durations) and len(durations) == len(raw_durations)
    unique_rates = set(map(parse_positive_number, frame_rates))
    builder.fields.update(
        media=tuple(map(get_media_name, media)),
        media_durations=durations if has_durations and len(durations) == len(media) else (),
        duration=sum(durations) if has_durations else None,
        rate=unique_rates.pop() if len(unique_rates) == 1 else None,
    )


def finish_boris_export(builder: AnnotationBuilder, table: Table, rows: list[int]) -> Annotation:
    """Add an observation's media, which old tabular exports list above the table."""

    def get_unique_cells(*names: str) -> list[str]:
        column = find_last_column(table, names)
        cells = [] if column is None else [table.rows[row][column] for row in rows]
        return [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]

    def parse_first_player(cells: list[str]) -> list[str]:
        text = re.split(r"\||player #2", cells[0])[0].removeprefix("player #1:") if cells else ""
        return [part.strip() for part in text.split(";") if part.strip()]

    media = (
        parse_first_player([c for c in get_unique_cells("Source") if c.startswith("player #")])
        or [row[1] for row in table.preamble if row[1:] and row[0].casefold() == "player #1"]
        or get_unique_cells("Media file", "Media file path", "Media file name")
    )
    media = [name for name in media if name and name != "LIVE"]
    durations = parse_first_player(get_unique_cells("Media duration (s)", "Total length"))
    frame_rates = parse_first_player(get_unique_cells("FPS (frame/s)", "FPS"))
    _set_media(builder, media, durations if media else [], frame_rates)
    builder.recording = table.get_metadata("Observation id") or builder.recording
    builder.fields["rater"] = builder.fields["rater"] or table.get_metadata(*RATER_NAMES)
    cells = [*get_unique_cells("Time offset (s)"), table.get_metadata("Time offset (s)") or "0"]
    offset = parse_number(cells[0].replace(",", "."), f"{table.source}, offset") if media else 0
    return builder.build(offset)


def read_boris_project(source: AnnotationFile) -> list[Annotation]:
    ethogram = {str(b["code"]).strip(): b for b in source.json["behaviors_conf"].values()}
    annotations = []
    for name, observation in source.json["observations"].items():
        builder = AnnotationBuilder(name, str(source))
        location = f"{source}, observation '{name}'"
        if observation.get("type") == "IMAGES":
            builder.diagnostics.problems.append(
                f"{location} is of type IMAGES. Only MEDIA and LIVE observations are read."
            )
            annotations.append(builder.build())
        else:
            _read_variables(builder, observation.get("independent_variables") or {}, source)
            annotations.append(_read_observation(builder, observation, ethogram, location))
    return annotations


def _read_variables(
    builder: AnnotationBuilder, variables: dict[str, Any], source: AnnotationFile
) -> None:
    """Take the rater and the group from the independent variables that name them."""
    table = Table(str(source), list(variables), [], [])
    for role, names in (("rater", RATER_NAMES), ("group", SUBJECT_NAMES)):
        requested = getattr(source.options, f"{role}_column")
        for column in match_columns(table, [requested] if requested else names)[:1]:
            source.use_option(f"{role}_column")
            source.record_decision(role, table.header[column], "an independent variable")
            builder.fields[role] = str(variables[table.header[column]]).strip() or None
    builder.recording = builder.recording.removesuffix(f" ({builder.fields.get('rater')})")
    if group := builder.fields.get("group"):
        builder.fields["subjects"] = (group,)


def _read_observation(
    builder: AnnotationBuilder, observation: dict[str, Any], ethogram: dict[str, Any], location: str
) -> Annotation:
    players = observation.get("file") or {}
    media = (players.get("1") or []) if isinstance(players, dict) else players
    media = [media] if isinstance(media, str) else media
    media_info = observation.get("media_info") or {}
    durations, frame_rates, creation_times = (
        [(media_info.get(key) or {}).get(name) for name in media]
        for key in ("length", "fps", "media_creation_time")
    )
    _set_media(builder, media, durations, frame_rates)
    offset = parse_number(observation.get("time offset") or 0, location) if media else 0
    # With this setting, BORIS adds the creation time of the file that is playing.
    has_dates = observation.get("media_creation_date_as_offset") and media
    origins = [parse_number(time, location) for time in creation_times] if has_dates else [0]
    media_starts = [0, *accumulate(builder.fields["media_durations"])]
    # Stored times already run on across the files.
    shifts = [origin + start for origin, start in zip(origins, media_starts, strict=False)]
    events, frame_indices, undefined_labels = [], [], dict[str, None]()
    for raw_time, subject, code, modifiers, *rest in observation["events"]:
        time, label = parse_number(raw_time, location), parse_label(code, location).strip()
        if has_dates:
            time = round(time - origins[max(bisect_right(shifts, time - offset) - 1, 0)], 3)
        if (behaviour := ethogram.get(label)) is None:
            undefined_labels[label] = None
            continue
        if rest[1:] and isinstance(rest[1], int):
            frame_indices.append((time, rest[1]))
        action: Action = "toggle" if "state" in behaviour["type"].casefold() else "point"
        label = "" if behaviour.get("description") == _PLACEHOLDER_DESCRIPTION else label
        track = parse_label(subject, location) if subject else ""
        events.append(Event(location, time, track, label, str(modifiers or ""), action))
    if undefined_labels:
        builder.diagnostics.problems.append(
            f"{location} uses {format_names(undefined_labels)}, which the ethogram lacks. "
            "Add each in BORIS, as a state or a point event."
        )
    builder.add_events(events)
    builder.frame_indices = frame_indices
    builder.fields.setdefault("subjects", tuple(dict.fromkeys(e.track for e in events if e.track)))
    start, end = observation.get("observation time interval") or (0, 0)
    builder.restrict_to(float(start), float(end), builder.fields["duration"], offset)
    return builder.build(offset)


def format_boris_project(*annotations: Annotation) -> str:
    """Format a project with one observation per recording and one subject per track."""
    placeholder = log_placeholder(annotations, "BORIS")
    types = {span.label: "State event" for a in annotations for span in list_spans(a)}
    point_labels = (point.label for annotation in annotations for point in annotation.points)
    codes = {label: make_unique(label or "point", " point", types) for label in point_labels}
    for label, code in codes.items():
        types[code] = "Point event"
        if code != label:
            log_note(
                f"A BORIS behaviour is a state or a point, so the points '{label}' are '{code}'."
            )
    timestamp = datetime.now().isoformat(timespec="seconds")
    observations = {
        add_rater(a.recording, a, annotations): _format_observation(a, codes, timestamp)
        for a in annotations
    }
    subjects = dict.fromkeys(e[1] for o in observations.values() for e in o["events"] if e[1])
    empty_fields = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
    rater_variable = {"label": "rater", "type": "text"}
    rater_variable |= dict.fromkeys(("description", "default value", "possible values"), "")
    project = {
        "project_format_version": "7.0",
        "project_name": "actsure",
        "project_date": timestamp,
        "project_description": "",
        "time_format": "hh:mm:ss",
        "subjects_conf": {
            index: {"key": "", "name": name, "description": ""}
            for index, name in enumerate(subjects)
        },
        "behaviors_conf": {
            index: {"type": types[code], "code": code, "modifiers": {}, **empty_fields}
            | ({"description": _PLACEHOLDER_DESCRIPTION} if code == placeholder else {})
            for index, code in enumerate(types)
        },
        "observations": observations,
        "behavioral_categories": [],
        "behavioral_categories_config": {},
        "independent_variables": {0: rater_variable} if any(a.rater for a in annotations) else {},
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
    }
    return json.dumps(project)


def _format_observation(
    annotation: Annotation, codes: dict[str, str], timestamp: str
) -> dict[str, Any]:
    """``codes`` are the behaviours' names by the label of their point events."""
    ticks = convert_to_ticks(annotation, 1000, "a millisecond")
    events = [(t, s.track, s.label) for s in _merge_overlaps(ticks) for t in (s.start, s.end)]
    events += [(point.time, point.track, codes[point.label]) for point in ticks.points]
    events.sort(key=lambda event: event[0])
    media = _describe_media(annotation)
    info = {key: {name: media[name][i] for name in media} for i, key in enumerate(_MEDIA_KEYS)}
    for name in media if len(media) == 1 and events else ():
        # BORIS omits events after the end of the media, and rounding can move the last event there.
        info["length"][name] = max(info["length"][name], events[-1][0] / 1000)
    players = {player: list(media) if player == 1 else [] for player in range(1, 9)}
    return {
        "type": "MEDIA" if media else "LIVE",
        "date": timestamp,
        "description": "",
        "time offset": 0.0,
        "file": players if media else {},
        "media_info": info | {"offset": {"1": 0.0}},
        "independent_variables": {"rater": annotation.rater} if annotation.rater else {},
        "events": [
            [time / 1000, "" if track == DEFAULT_TRACK else track, code, "", ""]
            for time, track, code in events
        ],
    }


def _describe_media(annotation: Annotation) -> dict[str, _MediaInfo]:
    """Describe each playable file from its header, or else from the fields of ``annotation``.

    BORIS requires each file's duration, and computes time budgets from the stored value.
    """
    locations, durations, media = locate_media(annotation), annotation.media_durations, {}
    if len(durations) != len(locations):
        durations = ((annotation.duration or 0) * (len(locations) == 1),) * len(locations)
    for location, seconds in zip(locations, durations, strict=True):
        is_audio = get_suffix(location) in AUDIO_SUFFIXES
        declared = seconds, annotation.rate or 0, not is_audio, is_audio
        media[location] = _read_media_header(Path(location)) or declared
    if unreadable := [location for location, info in media.items() if not info[0]]:
        log_note(
            f"{annotation.recording}: BORIS needs the duration of {format_names(unreadable)}, "
            "which is not found or not readable, so the observation has no media. To link it, "
            f"put it in the directory of {annotation.source} and convert again."
        )
    return {} if unreadable else media


def _read_media_header(path: Path) -> _MediaInfo | None:
    import av  # Slow to import, and no other annotation format needs it.

    # A playlist named like a video must not make FFmpeg open other files or URLs.
    options = {"protocol_whitelist": "none"}
    if path.is_absolute() and path.is_file():
        with (
            suppress(av.FFmpegError, OSError),
            path.open("rb") as stream,
            av.open(stream, "r", container_options=options) as file,
        ):
            if file.duration:
                videos, has_audio = file.streams.video, bool(file.streams.audio)
                frame_rate = float(videos[0].average_rate or 0) if videos else 0
                return file.duration / av.time_base, frame_rate, bool(videos), has_audio
    return None


def _merge_overlaps(annotation: Annotation) -> list[Segment]:
    """Merge overlaps of one label and track: BORIS requires alternating starts and stops."""
    spans, merged = sorted(list_spans(annotation), key=lambda span: span.start), []
    for first, *others in group_by(lambda span: (span.track, span.label), spans).values():
        merged.append(first)
        for span in others:
            if span.start < merged[-1].end:
                merged[-1] = replace(merged[-1], end=max(span.end, merged[-1].end))
            else:
                merged.append(span)
    if merged_count := len(spans) - len(merged):
        log_note(
            f"{annotation.recording}: {merged_count} segments overlap another of the same label, "
            "which BORIS cannot store, and are merged with it."
        )
    return sorted(merged, key=lambda span: span.start)
