"""ELAN annotation files (.eaf): reading and writing."""

import mimetypes
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement

from actsure.core.annotation import Annotation
from actsure.core.segmentation import Segment
from actsure.errors import InputError, log_note
from actsure.io.annotations.builder import AnnotationBuilder, parse_number
from actsure.io.annotations.export import (
    add_rater,
    convert_to_ticks,
    format_xml,
    list_tracks,
    locate_media,
    log_placeholder,
    make_unique,
    select_track,
)
from actsure.io.annotations.source import AnnotationFile
from actsure.io.media import get_media_name

_get_slots = itemgetter("TIME_SLOT_REF1", "TIME_SLOT_REF2")
# ELAN's annotations need a duration, so point events last 1 ms, on tiers of a separate type.
_SEGMENT_TYPE, _POINT_TYPE = "default-lt", "point-event"
_POINT_TIER_SUFFIX = re.compile(r" points( \d+)?'*$")
_DOCUMENT_ATTRIBUTES = {
    "FORMAT": "3.0",
    "VERSION": "3.0",
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}


def read_elan(source: AnnotationFile) -> list[Annotation]:
    root = source.xml
    header = root.find("HEADER")
    units = "milliseconds" if header is None else header.get("TIME_UNITS", "milliseconds")
    if units != "milliseconds":
        raise InputError(f"{source} counts in {units}. Open it in ELAN and save it again.")
    if source.options.time_unit == "ms":
        source.use_option("time_unit")
    times = _read_slot_times(root, str(source))
    entries_by_id = {e.attrib["ANNOTATION_ID"]: e for e in root.iterfind("TIER/ANNOTATION/*")}
    # Linked files play in parallel, and the first defines the time origin.
    media = root.findall("HEADER/MEDIA_DESCRIPTOR")[:1]
    origin = parse_number(media[0].get("TIME_ORIGIN") or 0, str(source)) if media else 0.0
    if origin:
        source.add_note(
            f"the media's offset of {origin / 1000:g} s is added, so that times count from its "
            "start."
        )
    raters = {tier: tier.get("ANNOTATOR", "").strip() for tier in root.iterfind("TIER")}
    # Tiers without an annotator belong to the only one, or else to no rater.
    names = set(raters.values()) - {""}
    default_rater = names.pop() if len(names) == 1 else None
    builders = {
        rater or default_rater: AnnotationBuilder(source.stem, str(source))
        for rater in [name for tier, name in raters.items() if len(tier)] or [""]
    }
    for tier in filter(len, raters):
        builder = builders[raters[tier] or default_rater]
        tier_name = tier.attrib["TIER_ID"].removesuffix(f" ({raters[tier]})")
        has_points = tier.get("LINGUISTIC_TYPE_REF") == _POINT_TYPE
        track = _POINT_TIER_SUFFIX.sub("", tier_name) if has_points else tier_name
        for entry in tier.iterfind("ANNOTATION/*"):
            location = f"{source}, tier '{tier_name}', annotation {entry.get('ANNOTATION_ID')}"
            slots = _get_slots(_find_aligned_ancestor(entry, entries_by_id, location).attrib)
            if not all(slot in times for slot in slots):
                raise InputError(f"{location} has no time. Align it in ELAN.")
            start, end = ((times[slot] + origin) / 1000 for slot in slots)
            label = entry.findtext("ANNOTATION_VALUE") or ""
            builder.add_interval(location, label, start, start if has_points else end, track)
    for builder in builders.values():
        builder.label_valueless_tracks()
    links = ((link.get("MEDIA_URL", ""), link.get("RELATIVE_MEDIA_URL", "")) for link in media)
    media_names = tuple(filter(None, (parse_media_link(*link) for link in links)))
    return [builder.build(media=media_names, rater=rater) for rater, builder in builders.items()]


def parse_media_link(url: str, relative_url: str = "") -> str:
    """Return the linked file's name. In ELAN's ``file:`` links, ``#`` and ``?`` belong to it.

    Other programs percent-encode ``url``, so it is decoded unless ``relative_url`` confirms it.
    """
    if not url.casefold().startswith("file:"):
        return get_media_name(url)
    name = get_media_name(url[len("file:") :])
    return name if name == get_media_name(relative_url) else unquote(name)


def _read_slot_times(root: Element, location: str) -> dict[str, float]:
    """Return milliseconds by slot id, interpolating unaligned slots linearly within their tier."""
    times = {
        slot.attrib["TIME_SLOT_ID"]: parse_number(slot.get("TIME_VALUE"), location)
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
        if slot.get("TIME_VALUE")
    }
    entries = (tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION") for tier in root.iterfind("TIER"))
    tiers = [dict(_get_slots(entry.attrib) for entry in tier) for tier in entries]
    # Repeat until no slot is added: a subdivision may precede the tier that aligns its outer slots.
    resolved_count = -1
    while resolved_count < (resolved_count := len(times)):
        for next_slots, first in [
            (tier, s) for tier in tiers for s in tier if tier[s] not in times
        ]:
            positions, slot = dict[str, int](), next_slots[first]
            while (
                first in times and slot in next_slots and not (slot in times or slot in positions)
            ):
                positions[slot], slot = len(positions) + 1, next_slots[slot]
            if first in times and slot in times:
                step = (times[slot] - times[first]) / (len(positions) + 1)
                times |= {name: times[first] + step * index for name, index in positions.items()}
    return times


def _find_aligned_ancestor(
    entry: Element, entries_by_id: dict[str, Element], location: str
) -> Element:
    """Follow references to an aligned annotation, caching the result in ``entries_by_id``."""
    visited_ids = set()
    while entry.tag == "REF_ANNOTATION":
        parent_id = entry.attrib["ANNOTATION_REF"]
        if parent_id in visited_ids or parent_id not in entries_by_id:
            raise InputError(f"{location} refers to no annotation with a time. Correct it in ELAN.")
        visited_ids.add(parent_id)
        entry = entries_by_id[parent_id]
    entries_by_id.update(dict.fromkeys(visited_ids, entry))
    return entry


def format_elan(*annotations: Annotation) -> str:
    """Format one recording: a tier per track and rater, and more for overlaps and points."""
    root = Element(
        "ANNOTATION_DOCUMENT",
        AUTHOR="",
        DATE=datetime.now().astimezone().isoformat(timespec="seconds"),
    )
    root.attrib |= _DOCUMENT_ATTRIBUTES
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    time_order, slot_times = SubElement(root, "TIME_ORDER"), dict[str, int]()
    for annotation in annotations:
        ticks = convert_to_ticks(annotation, 1000, "a millisecond")
        segment_tiers = _assign_tiers(ticks)
        for track, spans in (segment_tiers | _assign_point_tiers(ticks, segment_tiers)).items():
            name = add_rater(track, annotation, annotations)
            type_name = _SEGMENT_TYPE if track in segment_tiers else _POINT_TYPE
            tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF=type_name, TIER_ID=name)
            if rater := annotation.raters.get(spans[0].track if spans else track, annotation.rater):
                tier.set("ANNOTATOR", rater)
            for span in spans:
                entry = SubElement(SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION")
                entry.set("ANNOTATION_ID", f"a{len(slot_times) // 2 + 1}")
                for key, time in (("TIME_SLOT_REF1", span.start), ("TIME_SLOT_REF2", span.end)):
                    entry.set(key, slot := f"ts{len(slot_times) + 1}")
                    slot_times[slot] = int(time)
                SubElement(entry, "ANNOTATION_VALUE").text = span.label
    # ELAN requires the slots in time order.
    for slot in sorted(slot_times, key=slot_times.__getitem__):
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(slot_times[slot]))
    if media := locate_media(annotation):
        SubElement(header, "MEDIA_DESCRIPTOR", _format_media_link(media[0]))
    if media[1:]:
        log_note(
            f"{annotation.recording}: ELAN cannot play files in sequence, "
            "so only the first is linked."
        )
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(slot_times) // 2)
    for type_name in sorted({tier.attrib["LINGUISTIC_TYPE_REF"] for tier in root.iter("TIER")}):
        tier_type = SubElement(root, "LINGUISTIC_TYPE", GRAPHIC_REFERENCES="false")
        tier_type.attrib.update(LINGUISTIC_TYPE_ID=type_name, TIME_ALIGNABLE="true")
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + format_xml(root)


def _format_media_link(location: str) -> dict[str, str]:
    """ELAN opens the text after ``file:`` as a path, so nothing is percent-encoded."""
    name = get_media_name(location)
    path = Path(location).as_posix() if Path(location).is_absolute() else name
    return {
        "MEDIA_URL": f"file:{path}" if path.startswith("//") else f"file:///{path.lstrip('/')}",
        "MIME_TYPE": mimetypes.guess_file_type(name)[0] or "video/*",
        "RELATIVE_MEDIA_URL": f"./{name}",
    }


def _assign_point_tiers(
    annotation: Annotation, used_names: Collection[str]
) -> dict[str, list[Segment]]:
    """Return the point events as spans of one tick. Simultaneous ones need separate tiers."""
    tiers, counts = dict[str, list[Segment]](), Counter[tuple[str, float]]()
    for point in sorted(annotation.points, key=lambda point: point.time):
        counts[point.track, point.time] += 1
        tier_number = counts[point.track, point.time]
        name = f"{point.track} points" + (f" {tier_number}" if tier_number > 1 else "")
        span = Segment(point.label, point.time, point.time + 1, point.track)
        tiers.setdefault(make_unique(name, "'", used_names), []).append(span)
    return tiers


def _assign_tiers(annotation: Annotation) -> dict[str, list[Segment]]:
    tracks, tiers = list_tracks(annotation), dict[str, list[Segment]]()
    for track in tracks:
        part = select_track(annotation, track)
        # Write unlabelled time as empty values, unless the tier has no others: the reader would
        # then use the tier name as their label.
        placeholder = (
            "" if part.segments else log_placeholder([part], "an ELAN tier without values")
        )
        spans = [*part.segments, *(replace(s, label=placeholder or "") for s in part.unlabelled)]
        layers: list[list[Segment]] = [[]]
        for span in sorted(spans, key=lambda span: span.start):
            # Each span goes to the first layer in which it overlaps no other. The last is empty.
            next(x for x in layers if not x or x[-1].end <= span.start).append(span)
            layers += [[]] if layers[-1] else []
        tiers[track] = layers[0]
        if overlap_count := sum(not span.label for layer in layers[1:] for span in layer):
            log_note(
                f"{annotation.recording}: {overlap_count} unlabelled spans overlap a label of "
                f"'{track}', which an ELAN tier cannot store. --to table keeps them."
            )
        labelled_layers = ([span for span in layer if span.label] for layer in layers[1:])
        for tier_number, layer in enumerate(filter(None, labelled_layers), 2):
            tiers[name := make_unique(f"{track} {tier_number}", "'", [*tracks, *tiers])] = layer
            log_note(
                f"{annotation.recording}: an ELAN tier cannot store overlaps, so {len(layer)} "
                f"spans of '{track}' are on the tier '{name}'."
            )
    return tiers
