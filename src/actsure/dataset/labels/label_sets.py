"""Deciding what several label sets for one recording name are: raters, tracks or recordings.

A label set is a subdirectory, a file or a BORIS observation.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from actsure.core.annotation import Annotation
from actsure.core.options import LabelOptions
from actsure.dataset.labels.normalisation import (
    have_common_labels,
    move_to_track,
    normalise_name,
    split_words,
)
from actsure.dataset.labels.pairing import (
    RecordingNames,
    find_common_tracks,
    get_recording_key,
    is_named_after_file,
)
from actsure.dataset.labels.raters import RATER_PATTERN
from actsure.errors import Decision, Diagnostics, InputError, format_names

_SEPARATOR = re.compile(r"[\s._-]+")


@dataclass(frozen=True)
class LabelContext:
    """What the caller knows of the labels, as evidence for the role of label sets.

    Attributes
    ----------
    recording_names
        The recordings that the labels will be paired with, if they are known.
    track_names
        Names that are known to be tracks.
    expects_raters
        Whether the caller compares raters.
    """

    recording_names: Sequence[str] = ()
    track_names: Collection[str] = ()
    expects_raters: bool = False


@dataclass(frozen=True)
class _Member:
    """An annotation and its label set. ``origin`` is the plural noun for the type of set."""

    annotation: Annotation
    set_name: str = ""
    origin: str = ""


def resolve_label_sets(
    annotations: Sequence[Annotation],
    directories: Mapping[str, str],
    options: LabelOptions,
    context: LabelContext,
    diagnostics: Diagnostics,
) -> list[Annotation]:
    """Return ``annotations`` with the recording, rater or track that their label set implies.

    ``directories`` maps the source of each file in a subdirectory to that subdirectory's path.
    """
    if options.label_sets == "recordings" and not directories:
        raise InputError("--label-sets recordings is for subdirectories of labels. Leave it out.")
    lookup = RecordingNames(context.recording_names)
    data_directories = {name.rpartition("/")[0].casefold() for name in context.recording_names}
    members = [
        _name_by_directory(a, directories[a.source], lookup, data_directories, options)
        if a.source in directories and not a.reviewed
        else _Member(a)
        for a in annotations
    ]
    members = _name_duplicates(_name_by_affix(members, lookup, options, context))
    for origin in dict.fromkeys(member.origin for member in members if member.origin):
        indices = [index for index, member in enumerate(members) if member.origin == origin]
        sets = [members[index] for index in indices]
        if (role := _choose_role(sets, options, context)) is None:
            continue
        names = format_names(dict.fromkeys(member.set_name for member in sets))
        diagnostics.decisions.append(
            Decision(sets[0].annotation.source, f"the {origin} {names}", *role)
        )
        for index, member in zip(indices, sets, strict=True):
            annotation, name = member.annotation, member.set_name
            members[index] = _Member(
                move_to_track(annotation, name)
                if role[0] == "tracks"
                else replace(annotation, rater=annotation.rater or name)
            )
    return [member.annotation for member in members]


def _name_by_directory(
    annotation: Annotation,
    directory: str,
    lookup: RecordingNames,
    data_directories: Collection[str],
    options: LabelOptions,
) -> _Member:
    """Split a file's path into the parts that name its recording, and those that name its set."""
    parts, name = directory.split("/"), get_recording_key(annotation)
    for index in range(len(parts)):
        tail = "/".join(parts[index:])
        path_name = f"{tail}/{name}"
        is_recording = options.label_sets == "recordings" or tail.casefold() in data_directories
        if "/" not in name and (is_recording or lookup.find_by_path(path_name)):
            renamed = replace(annotation, recording=path_name)
            return _Member(renamed, "/".join(parts[:index]), "subdirectories" if index else "")
    # A directory for each recording, as in m1/labels.csv or m1/anna.csv.
    is_unknown = is_named_after_file(annotation) and not lookup.find_name(name)
    if is_unknown and (recording := lookup.find_name(directory)):
        return _Member(replace(annotation, recording=recording), name, "files")
    return _Member(annotation, directory, "subdirectories")


def _name_by_affix(
    members: list[_Member], lookup: RecordingNames, options: LabelOptions, context: LabelContext
) -> list[_Member]:
    """Split names such as ``m1_anna`` and ``m1_ben`` into a recording and a label set."""
    is_requested = bool(options.label_sets or options.rater or context.expects_raters)
    keys = [get_recording_key(member.annotation) for member in members]
    exact_names = {normalise_name(lookup.find_name(key) or key) for key in keys}
    splits = {}
    for index, (member, key) in enumerate(zip(members, keys, strict=True)):
        annotation = member.annotation
        if not is_named_after_file(annotation) or annotation.reviewed or lookup.find_name(key):
            continue
        for recording, affix in _list_splits(key):
            is_rater = bool(RATER_PATTERN.fullmatch(affix))
            is_numbered = any(map(str.isdigit, affix))
            if context.recording_names:
                is_match = lookup.find_name(recording) and (is_rater or not is_numbered)
            else:
                has_number = any(map(str.isdigit, recording)) or affix == options.rater
                is_match = is_rater or (is_requested and has_number and not is_numbered)
            if is_match and normalise_name(recording) not in exact_names:
                splits[index] = recording, affix
                break
    if max(Counter(name for name, _ in set(splits.values())).values(), default=0) < 2:
        return members
    return [
        _Member(replace(member.annotation, recording=split[0]), split[1], "files")
        if (split := splits.get(index))
        else member
        for index, member in enumerate(members)
    ]


def _list_splits(name: str) -> list[tuple[str, str]]:
    """Return each (remainder, affix) of ``name``: those that name a rater, then the shortest."""
    name_pairs = [
        (name[: match.start()], name[match.end() :]) for match in _SEPARATOR.finditer(name)
    ]
    splits = [split for a, b in name_pairs if a and b for split in ((a, b), (b, a))]
    return sorted(splits, key=lambda s: (not RATER_PATTERN.fullmatch(s[1]), len(split_words(s[1]))))


def _name_duplicates(members: list[_Member]) -> list[_Member]:
    """Name the sets of annotations that label the same track of a recording, by one rater."""
    origin = ""
    members = list(members)
    for indices in _group_by_recording(members):
        group = [members[index] for index in indices]
        annotations = [member.annotation for member in group]
        if len({member.set_name for member in group}) > 1 or not find_common_tracks(annotations):
            continue
        is_one_file = len({a.source for a in annotations}) == 1
        origin = "observations" if is_one_file else "files"
        names = _remove_common_parts(
            [a.recording if is_one_file else a.source for a in annotations]
        )
        if len(set(names)) == len(names):
            for index, annotation, name in zip(indices, annotations, names, strict=True):
                members[index] = _Member(annotation, name, origin)
    # A recording that only one set labels belongs to the set whose name it has.
    set_names = {member.set_name for member in members if origin and member.origin == origin}
    for index, member in enumerate(members if set_names else ()):
        annotation = member.annotation
        text = annotation.recording if origin == "observations" else annotation.source
        matches = set_names & {*split_words(text), *Path(text).parts, Path(text).stem}
        if len(matches) == 1 and member.origin != origin and not annotation.reviewed:
            members[index] = _Member(annotation, matches.pop(), origin)
    return members


def _group_by_recording(members: Sequence[_Member]) -> list[list[int]]:
    """Return the indices of each group of several members with the same recording and rater."""
    groups = defaultdict(list)
    for index, member in enumerate(members):
        annotation = member.annotation
        if not annotation.reviewed:
            key = normalise_name(get_recording_key(annotation))
            groups[key, annotation.rater, annotation.group].append(index)
    return [indices for indices in groups.values() if len(indices) > 1]


def _remove_common_parts(texts: Sequence[str]) -> list[str]:
    """Return what distinguishes each text: its own path parts, or else its own words."""
    paths = [Path(text) for text in texts]
    parts = [[*path.parent.parts, path.stem] for path in paths]
    if len({tuple(items[:-1]) for items in parts}) == 1:
        has_one_stem = len({path.stem for path in paths}) == 1
        parts = [split_words(path.name if has_one_stem else path.stem) for path in paths]
    common = {part for part in parts[0] if all(part in items for items in parts)}
    common -= {part for part in common if RATER_PATTERN.fullmatch(part)}
    return [
        "_".join(part for part in items if part not in common) or path.stem
        for items, path in zip(parts, paths, strict=True)
    ]


def _choose_role(
    members: Sequence[_Member], options: LabelOptions, context: LabelContext
) -> tuple[str, str] | None:
    """Return the role of the members' sets and the evidence, or ``None`` if they need no role."""
    origin, names = members[0].origin, list(dict.fromkeys(m.set_name for m in members))
    keys = set(map(normalise_name, names))
    if options.label_sets in ("raters", "tracks"):
        return options.label_sets, "--label-sets"
    if options.rater and normalise_name(options.rater) in keys:
        return "raters", "--rater names one"
    groups = [[members[index] for index in indices] for indices in _group_by_recording(members)]
    pairs = [
        (first.annotation, second.annotation)
        for group in groups
        for first, second in combinations(group[:20], 2)
        if first.set_name != second.set_name
        and (origin == "subdirectories" or find_common_tracks([m.annotation for m in group]))
    ]
    if not pairs:
        return None
    directory = Path(members[0].annotation.source).absolute().parent
    root_name = directory.parent.name if origin == "subdirectories" else directory.name
    if all(map(RATER_PATTERN.search, names)):
        return "raters", "their names"
    if keys <= set(map(normalise_name, context.track_names)):
        return "tracks", "tracks have these names"
    by_set = defaultdict(list)
    for member in members:
        by_set[member.set_name].append(member.annotation)
    are_alike = any(have_common_labels(*pair) for pair in combinations(by_set.values(), 2))
    if origin == "subdirectories" and not are_alike:
        return "tracks", "they have different labels"
    if are_alike and RATER_PATTERN.fullmatch(root_name):
        return "raters", f"their directory is named {root_name}"
    if are_alike and context.expects_raters:
        return "raters", "raters are compared, and they have the same labels"
    if are_alike and origin == "observations" and any(_overlap_in_time(*pair) for pair in pairs):
        return "raters", "they label the same time of one media file with the same labels"
    first, second = pairs[0]
    subjects = (
        " If they are subjects or visits, give --label-sets recordings."
        if origin == "subdirectories" and not context.recording_names
        else ""
    )
    raise InputError(
        f"Recording {get_recording_key(first)} is labelled twice: in {first.source} "
        f"('{first.recording}') and in {second.source} ('{second.recording}'). If the {origin} "
        f"{format_names(names)} are raters, give --label-sets raters, or choose one with --rater "
        f"NAME. If they are tracks, give --label-sets tracks.{subjects} If one is a copy or an "
        "earlier version, keep one."
    )


def _overlap_in_time(first: Annotation, second: Annotation) -> bool:
    times = [
        [time for s in a.segments for time in (s.start, s.end)] + [p.time for p in a.points]
        for a in (first, second)
    ]
    return all(times) and max(map(min, times)) < min(map(max, times))
