"""VGG Image Annotator 3: project files and both CSV exports."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from actsure.core.annotation import Annotation
from actsure.errors import InputError
from actsure.io.annotations.builder import AnnotationBuilder, parse_label, parse_number
from actsure.io.annotations.source import AnnotationFile
from actsure.io.files import decode_json, reject_malformed
from actsure.io.media import get_media_name, get_media_stem
from actsure.io.tables.reader import build_table
from actsure.io.tables.sheets import parse_delimited_text

_HEADER = re.compile(r"# *CSV_HEADER *= *([^\r\n]*)", re.I)
_ATTRIBUTES = re.compile(r"# *ATTRIBUTE *= *(?=\{)")
_CHECKBOX_TYPE = "2"

type _Entry = tuple[str, str, Sequence[Any], object, dict[str, Any]]


def read_via_project(source: AnnotationFile) -> list[Annotation]:
    project, entries = source.json, []
    for key, entry in project["metadata"].items():
        file = project["file"][str(project["view"][str(entry["vid"])]["fid_list"][0])]["fname"]
        entries.append((f"{source}, entry {key}", file, entry["z"], entry.get("xy"), entry["av"]))
    return _build_annotations(entries, project["attribute"], source)


def read_via_export(source: AnnotationFile) -> list[Annotation]:
    if (header := _HEADER.search(source.text)) is None:
        raise InputError(f"{source} has no '# CSV_HEADER =' line. Export it from VIA again.")
    match = _ATTRIBUTES.search(source.text)
    problem = f"{source}: the '# ATTRIBUTE =' line is malformed, as after saving in a spreadsheet"
    with reject_malformed(problem, "Export the file from VIA again, or use the project file."):
        attributes = json.JSONDecoder().raw_decode(source.text, match.end())[0] if match else {}
    # Replace comments with empty lines, which preserves the line numbers.
    lines = [""] * len(source.text[: header.end()].splitlines())
    lines += ["" if x.startswith("#") else x for x in source.text.splitlines()[len(lines) :]]
    table = build_table(parse_delimited_text("\n".join(lines), str(source)), None)
    names = re.findall(r"\w+", header[1].lower())
    table, columns = replace(table, header=names), {name: i for i, name in enumerate(names)}
    locations = list(map(table.format_location, range(len(table))))

    def decode_column(name: str) -> Iterator[Any]:
        return map(decode_json, table.get_cells(columns[name]), locations, strict=True)

    times: Iterable[Any]
    if "temporal_coordinates" in columns:
        times, shapes = decode_column("temporal_coordinates"), decode_column("spatial_coordinates")
    else:
        starts, ends = table.parse_numbers(
            *(columns[f"temporal_segment_{e}"] for e in ("start", "end"))
        )
        times, shapes = zip(starts, ends, strict=True), (end is None for end in ends)
    files, values = (names[0] for names in decode_column("file_list")), decode_column("metadata")
    rows = zip(locations, files, times, shapes, values, strict=True)
    entries = ((at, file, [] if shape else z, shape, av) for at, file, z, shape, av in rows)
    return _build_annotations(entries, attributes, source)


def _build_annotations(
    entries: Iterable[_Entry], attributes: dict[str, Any], source: AnnotationFile
) -> list[Annotation]:
    """An entry has a location, a file, times, a shape if any, and values by attribute id."""
    builders: dict[str, AnnotationBuilder] = {}
    names = (a["aname"] for a in attributes.values() if a.get("anchor_id") == "FILE1_Z2_XY0")
    default_track, skipped_count = next(names, ""), 0
    for location, file, raw_times, shape, values in entries:
        if len(times := [parse_number(time, location) for time in raw_times]) <= bool(shape):
            skipped_count += 1
            continue
        builder = builders.setdefault(file, AnnotationBuilder(get_media_stem(file), str(source)))
        for key, value in (values or {default_track: ""}).items():
            attribute, text = attributes.get(key, {}), parse_label(value, location)
            options, track = attribute.get("options") or {}, attribute.get("aname", key)
            is_checkbox = options and str(attribute.get("type")) == _CHECKBOX_TYPE
            for choice in text.split(",") if is_checkbox else [text]:
                label = parse_label(options.get(choice, choice), location)
                builder.add_interval(location, label, times[0], times[-1], track)
    if not builders:
        raise InputError(f"{source} contains no temporal segments. Mark some on VIA's timeline.")
    if skipped_count:
        source.add_note(f"{skipped_count} shapes or whole-file entries are skipped.")
    if not attributes and any(s.label.isdigit() for b in builders.values() for s in b.segments):
        source.add_note("options are given by number. VIA's project file has their names.")
    return [builder.build(media=(get_media_name(file),)) for file, builder in builders.items()]
