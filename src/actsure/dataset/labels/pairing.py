"""Pairing annotations with recordings by name, and merging a recording's annotations."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product, takewhile
from pathlib import Path
from urllib.parse import unquote

from actsure.core.annotation import Annotation
from actsure.core.segmentation import Segment
from actsure.dataset.labels.normalisation import list_events, normalise_name
from actsure.errors import Diagnostics, InputError, format_names, suggest_name
from actsure.io import media
from actsure.io.media import get_recording_name


@dataclass(frozen=True)
class Pairing:
    """The result of `pair_annotations`.

    Attributes
    ----------
    pairs
        Each recording's annotations, which may come from several files.
    unlabelled, unused
        The recordings without annotations, and the annotations without a recording.
    """

    pairs: dict[str, list[Annotation]]
    unlabelled: list[str]
    unused: list[Annotation]

    def find_near_matches(self) -> list[tuple[str, Annotation]]:
        """Return unpaired items whose names differ only in punctuation or leading zeros."""
        by_key = {_strip_formatting(name): name for name in self.unlabelled}
        return [
            (by_key[key], a)
            for a in self.unused
            if (key := _strip_formatting(a.recording)) in by_key
        ]


def _strip_formatting(name: str) -> str:
    return re.sub(r"[\W_]+", "", re.sub(r"(?<!\d)0+(?=\d)", "", name)).casefold()


def _remove_media_suffix(name: str) -> str:
    """Return the recording name of ``name``, which tables often give as a media path."""
    return get_recording_name(media.get_media_stem(name) if media.is_file_name(name) else name)


def _list_common_suffixes(names: Sequence[str]) -> list[str]:
    """Return the empty suffix, then each common suffix that starts at a separator."""
    reversed_columns = zip(*map(reversed, names), strict=False)
    common_columns = takewhile(lambda column: len(set(column)) == 1, reversed_columns)
    common_suffix = "".join(column[0] for column in common_columns)[::-1]
    starts = [match.start() for match in re.finditer(r"[\s._-]+\D", common_suffix)]
    # In a single name, a numbered suffix such as "_day2" identifies the recording.
    suffixes = (common_suffix[start:] for start in reversed(starts))
    return ["", *(suffix for suffix in suffixes if len(names) > 1 or not _is_numbered(suffix))]


def _is_numbered(suffix: str) -> bool:
    return any(map(str.isdigit, suffix))


def _flatten_path(name: str) -> str:
    return re.sub(r"[\s/\\._-]+", "/", normalise_name(unquote(name)))


class RecordingNames:
    """Finds a recording by name: exactly if possible, else ignoring letter case.

    A recording named by its path, such as ``s1/trial1``, is also found by a longer path, and
    with another separator, but never by its last part alone.
    """

    def __init__(self, names: Sequence[str], suffix: str = "") -> None:
        stripped = {name.removesuffix(suffix): name for name in names}
        # SLEAP puts its project's name and a counter before the video's name, and DeepLabCut's
        # suffix _DLC_3D leaves an underscore after it.
        aliases = {re.sub(r"^.*\.\d{3}_|\.analysis$|_$", "", name): name for name in names}
        normalised = {normalise_name(key): name for key, name in (aliases | stripped).items()}
        self.by_key = normalised | stripped
        flat_counts = Counter(map(_flatten_path, stripped))
        self.by_flat_path = {
            key: name
            for form, name in stripped.items()
            if flat_counts[key := _flatten_path(form)] == 1
        }
        self.has_paths = any("/" in unquote(name) for name in names)

    def find_name(self, name: str) -> str | None:
        if name in self.by_key or not self.by_key:
            return self.by_key.get(name)
        if self.has_paths:
            *directories, last = re.split(r"[/\\]", unquote(name))
            for start, stem in product(
                range(len(directories) + 1), (last, _remove_media_suffix(last))
            ):
                if match := self.find_by_path("/".join([*directories[start:], stem])):
                    return match
        keys = (
            key
            for form in (name, _remove_media_suffix(name))
            for key in (form, normalise_name(form))
        )
        return next((self.by_key[key] for key in keys if key in self.by_key), None)

    def find_by_path(self, path: str) -> str | None:
        """Return the recording whose name has all parts of ``path``, with any separators."""
        return self.by_key.get(path) or self.by_flat_path.get(_flatten_path(path))


def _choose_suffixes(names: Sequence[str], others: Sequence[str]) -> tuple[str, str]:
    """Return the suffixes whose removal pairs most names. "_day1" never matches "_day2"."""
    candidates = product(_list_common_suffixes(names), _list_common_suffixes(others))

    def count_pairs(suffixes: tuple[str, str]) -> int:
        lookup = RecordingNames(names, suffixes[0])
        return len({lookup.find_name(other.removesuffix(suffixes[1])) for other in others} - {None})

    return max(
        (suffixes for suffixes in candidates if not all(map(_is_numbered, suffixes))),
        key=count_pairs,
    )


def pair_annotations(
    names: Sequence[str], annotations: Sequence[Annotation], diagnostics: Diagnostics
) -> Pairing:
    """Pair ``annotations`` with the recording ``names``. Reviews never have a suffix removed."""
    pairing = _pair_files(names, [a for a in annotations if not a.reviewed], diagnostics)
    pairs, unused, lookup = pairing.pairs, pairing.unused, RecordingNames(names)
    for annotation in (a for a in annotations if a.reviewed):
        name = lookup.find_name(annotation.recording)
        (pairs.setdefault(name, []) if name else unused).append(annotation)
    return Pairing(pairs, [name for name in names if name not in pairs], unused)


def report_unpaired(
    pairing: Pairing, locations: Mapping[str, str], diagnostics: Diagnostics, *, has_scores: bool
) -> None:
    """Report what is unpaired in a data set. ``locations`` has each recording's file by name."""
    for name, annotation in pairing.find_near_matches():
        diagnostics.problems.append(
            f"{locations[name]} has no labels, and '{annotation.recording}' in {annotation.source} "
            f"has no recording. If they belong together, rename '{annotation.recording}' to "
            f"'{name}'."
        )
    unused_names = [annotation.recording for annotation in pairing.unused]
    if pairing.unlabelled and (pairing.pairs or unused_names):
        diagnostics.notes.append(
            f"Left out{' of segmentation' if has_scores else ''}, as they have no labels: "
            f"{len(pairing.unlabelled)} of the recordings ({format_names(pairing.unlabelled)})."
            f"{suggest_name(pairing.unlabelled[0], unused_names)}"
        )
    if unused_names and locations:
        diagnostics.notes.append(
            f"Labels that have no recording: {len(unused_names)} ({format_names(unused_names)})."
        )
        if not pairing.pairs:
            diagnostics.problems.append(
                f"None of the recordings ({format_names(locations, 3)}) is named like the labels "
                f"({format_names(unused_names, 3)}). Give each label file the name of its "
                "recording, or name it in the table's 'recording' column or as the observation."
            )


def _pair_files(
    names: Sequence[str], annotations: Sequence[Annotation], diagnostics: Diagnostics
) -> Pairing:
    recording_suffix, suffix = suffixes = _choose_suffixes(
        names, [a.recording for a in annotations]
    )
    if all(suffixes) or any(map(_is_numbered, suffixes)):
        diagnostics.notes.append(
            f"Pairing each 'NAME{recording_suffix}' with the labels of 'NAME{suffix}'."
        )
    lookup = RecordingNames(names, recording_suffix)
    pairs: dict[str, list[Annotation]] = defaultdict(list)
    unused: list[Annotation] = []
    source_counts = Counter(source for source, _ in {(a.source, a.recording) for a in annotations})
    # Label names that are paths with the same last part cannot all mean one recording.
    stem_counts = Counter(name.rpartition("/")[2] for name in {a.recording for a in annotations})
    for observation in annotations:
        parts = [observation]
        if any(map(lookup.find_name, observation.media)):
            with diagnostics.catch_errors():
                parts = split_by_media(observation)
        for annotation in parts:
            stem, is_path = annotation.recording.removesuffix(suffix), "/" in annotation.recording
            if is_path and stem_counts[annotation.recording.rpartition("/")[2]] > 1:
                name = lookup.find_name(stem) if lookup.has_paths else lookup.find_by_path(stem)
                (pairs[name] if name else unused).append(annotation)
                continue
            by_name = lookup.find_name(stem)
            if annotation.group and lookup.has_paths:
                by_name = by_name or lookup.find_name(f"{annotation.group}/{stem}")
            by_media = lookup.find_name(annotation.media[0]) if len(annotation.media) == 1 else None
            # A copied file may link to old media, while an observation's name may be anything.
            name = (
                (by_name or by_media) if is_named_after_file(annotation) else (by_media or by_name)
            )
            if (
                not name
                and observation.media
                and len(parts) == source_counts[annotation.source] == 1
            ):
                name = lookup.find_name(Path(annotation.source).stem)
            (pairs[name] if name else unused).append(annotation)
    # Pair a single recording with a single annotation, unless that explicitly names another.
    if len(names) == len(annotations) == len(unused) == 1 and (
        is_named_after_file(unused[0]) or "0" in (names[0], unused[0].recording)
    ):
        diagnostics.notes.append(f"Taking {unused[0].source} as the labels of {names[0]}.")
        return Pairing({names[0]: unused}, [], [])
    return Pairing(dict(pairs), [name for name in names if name not in pairs], unused)


def is_named_after_file(annotation: Annotation) -> bool:
    return annotation.recording == Path(annotation.source).stem


def get_recording_key(annotation: Annotation) -> str:
    """Return the name of the recording that ``annotation`` labels, if no recordings are known."""
    is_observation = len(annotation.media) == 1 and not is_named_after_file(annotation)
    if is_observation and "/" not in annotation.recording:
        return _remove_media_suffix(annotation.media[0])
    return annotation.recording


def is_file_per_class(annotations: Sequence[Annotation]) -> bool:
    """Return whether each annotation has one label, which names its file, as in THUMOS."""
    labels = [{event.label for event in list_events(annotation)} for annotation in annotations]
    return len(set().union(*labels)) == len(labels) and all(
        len(names) == 1 and normalise_name(min(names)) in normalise_name(Path(a.source).stem)
        for a, names in zip(annotations, labels, strict=True)
    )


def find_common_tracks(annotations: Sequence[Annotation]) -> list[str]:
    """Return the tracks on which several annotations have segments, or several have points."""
    counts = Counter(
        key
        for a in annotations
        for key in {(s.track, False) for s in a.segments} | {(p.track, True) for p in a.points}
    )
    tracks = sorted({track for (track, _), count in counts.items() if count > 1})
    return [] if tracks and is_file_per_class(annotations) else tracks


def close_open_segments(annotation: Annotation, end: float) -> Annotation:
    """End the open segments at ``end``. Those without a label become unlabelled time."""
    spans = [
        Segment(s.label, s.time, end, s.track) for s in annotation.open_segments if s.time < end
    ]
    return replace(
        annotation,
        segments=(*annotation.segments, *(span for span in spans if span.label)),
        unlabelled=(*annotation.unlabelled, *(span for span in spans if not span.label)),
        open_segments=(),
    )


def split_by_media(annotation: Annotation) -> list[Annotation]:
    """Split an observation of consecutive media files into one annotation for each file."""
    files = annotation.media
    if len(files) < 2:
        return [annotation]
    if len(annotation.media_durations) != len(files):
        raise InputError(
            f"{annotation.source}: '{annotation.recording}' runs over {len(files)} media files, "
            "and does not say how long each is. Use the project file, or one observation a file."
        )
    starts = accumulate(annotation.media_durations, initial=0.0)
    parts = []
    for name, start, duration in zip(files, starts, annotation.media_durations, strict=False):
        shifted = close_open_segments(annotation.shift_times(shift=-start), duration)
        parts.append(
            replace(
                shifted,
                recording=_remove_media_suffix(name),
                segments=clip_spans(shifted.segments, 0, duration),
                unlabelled=clip_spans(shifted.unlabelled, 0, duration),
                points=tuple(point for point in shifted.points if 0 <= point.time < duration),
                duration=duration,
                frame_indices=tuple(p for p in shifted.frame_indices if 0 <= p[0] < duration),
                media=(name,),
                media_durations=(duration,),
            )
        )
    return parts


def clip_spans(spans: Sequence[Segment], start: float, end: float) -> tuple[Segment, ...]:
    """Clip ``spans`` to the range from ``start`` to ``end``, dropping those outside it."""
    return tuple(
        s
        if start <= s.start and s.end <= end
        else replace(s, start=max(s.start, start), end=min(s.end, end))
        for s in spans
        if s.start < end and s.end > start
    )


def merge_metadata(first: Annotation, other: Annotation) -> Annotation:
    """Return ``first`` with the split and group of either. ``test`` takes precedence."""
    split = "test" if other.split == "test" else first.split or other.split
    return replace(first, split=split, group=first.group or other.group)


def merge_annotations(name: str, annotations: Sequence[Annotation]) -> Annotation:
    """Merge annotations in seconds that label different tracks. Reviews become ``corrections``."""
    reviews = tuple(a for a in annotations if a.reviewed)
    files = [a for a in annotations if not a.reviewed]
    first, *others = files or [replace(reviews[0], segments=(), unlabelled=(), points=())]
    allows_common_tracks = not (others and find_common_tracks(files))
    for other in others:
        if not allows_common_tracks and (tracks := find_common_tracks([first, other])):
            raise InputError(
                f"Recording {name} is labelled twice on track '{min(tracks)}': in {first.source} "
                f"('{first.recording}') and in {other.source} ('{other.recording}'). Keep one."
            )
        first = replace(
            merge_metadata(first, other),
            segments=first.segments + other.segments,
            points=first.points + other.points,
            open_segments=first.open_segments + other.open_segments,
            unlabelled=first.unlabelled + other.unlabelled,
            raters={**other.raters, **first.raters},
            per_frame=first.per_frame and other.per_frame,
            unfamiliar=first.unfamiliar or other.unfamiliar,
        )
    return replace(first, recording=name, corrections=reviews)
