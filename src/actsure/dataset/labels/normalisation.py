"""Normalising label and track names: spelling variants, and tracks named after subjects."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from actsure.core.annotation import Annotation, PointEvent
from actsure.core.dataset import get_natural_sort_key
from actsure.core.segmentation import BACKGROUND, DEFAULT_TRACK, Segment
from actsure.errors import Diagnostics, format_names

_NEUTRAL_LABELS = {BACKGROUND, "other", "none", "sil", "unlabelled", "unlabeled"}


def normalise_name(name: str) -> str:
    """Return a comparison key that ignores letter case, spacing and Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def select_named_labels(specs: Iterable[str], track: str, labels: Collection[str]) -> set[str]:
    """Return the ``labels`` of ``track`` that match ``specs``: ``LABEL`` or ``TRACK:LABEL``."""
    selected = set()
    for spec in specs:
        spellings = [(label, form) for label in labels for form in (label, f"{track}:{label}")]
        exact_matches = {label for label, form in spellings if form == spec}
        selected |= exact_matches or {
            label for label, form in spellings if normalise_name(form) == normalise_name(spec)
        }
    return selected


def split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)


def list_events(annotation: Annotation) -> list[Segment | PointEvent]:
    """Return everything in ``annotation`` that has a label: segments, then point events."""
    open_segments = (start for start in annotation.open_segments if start.label)
    return [*annotation.segments, *open_segments, *annotation.points]


def get_track_names(annotation: Annotation) -> set[str]:
    return set(map(attrgetter("track"), list_events(annotation)))


def group_labels_by_track(annotations: Iterable[Annotation]) -> dict[str, set[str]]:
    """Return the labels of segments and point events by track, with tracks in natural order."""
    by_track = defaultdict(set)
    for annotation in annotations:
        for track, label in set(map(attrgetter("track", "label"), list_events(annotation))):
            by_track[track].add(label)
    return dict(sorted(by_track.items(), key=lambda item: get_natural_sort_key(item[0])))


def have_common_labels(first: Iterable[Annotation], second: Iterable[Annotation]) -> bool:
    """Return whether two label sets share at least half of the smaller one's action labels."""
    labels = [
        set(map(normalise_name, set().union(*group_labels_by_track(annotations).values())))
        - _NEUTRAL_LABELS
        for annotations in (first, second)
    ]
    return 2 * len(labels[0] & labels[1]) >= max(1, min(map(len, labels)))


def transform_events(annotation: Annotation, transform: Callable[[Any], Any]) -> Annotation:
    """Apply ``transform`` to each span and point event. It returns ``None`` to drop one."""
    names = "segments", "unlabelled", "points", "open_segments"
    fields: dict[str, Any] = {
        name: tuple(filter(None, map(transform, getattr(annotation, name)))) for name in names
    }
    return replace(annotation, **fields)


def select_tracks(annotation: Annotation, names: Collection[str]) -> Annotation:
    return transform_events(annotation, lambda event: event if event.track in names else None)


def rename_tracks(annotation: Annotation, get_new_name: Callable[[str], str]) -> Annotation:
    renamed = transform_events(annotation, lambda e: replace(e, track=get_new_name(e.track)))
    return replace(renamed, raters={get_new_name(t): r for t, r in annotation.raters.items()})


def _find_renames(
    names: Iterable[str], fixed_names: Collection[str], noun: str, diagnostics: Diagnostics
) -> dict[str, str]:
    """Map each variant to the most common spelling. Single letters (birdsong) keep their case."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for name, _ in Counter(names).most_common():
        spellings[name.strip() if len(name.strip()) == 1 else normalise_name(name)].append(name)
    renames: dict[str, str] = {}
    for key, variants in spellings.items():
        canonical = next((name for name in variants if name in fixed_names), variants[0].strip())
        canonical = BACKGROUND if key == BACKGROUND and canonical not in fixed_names else canonical
        renames |= {
            name: canonical for name in variants if name != canonical and name not in fixed_names
        }
        if len(variants) > 1 and not set(variants) <= set(fixed_names):
            diagnostics.notes.append(
                f"The {noun}s {', '.join(map(repr, variants))} are read as {canonical!r}."
            )
    by_case = Counter(key.casefold() for key in spellings)
    for key in (key for key, count in by_case.items() if count > 1):
        diagnostics.notes.append(f"'{key}' and '{key.upper()}' are kept apart, as two {noun}s.")
    return renames


def unify_spellings(
    annotations: Sequence[Annotation], fixed_names: Collection[str], diagnostics: Diagnostics
) -> list[Annotation]:
    """Unify names that differ only in case or spacing, except for ``fixed_names``.

    A segment with an empty label takes the name of its track, as is conventional in ELAN.
    """
    events = [event for annotation in annotations for event in list_events(annotation)]
    labels = _find_renames((e.label for e in events), fixed_names, "label", diagnostics)
    tracks = _find_renames((e.track for e in events), (), "track", diagnostics)
    if not (labels or tracks) and all(event.label for event in events):
        return list(annotations)

    def rename_labels(annotation: Annotation) -> Annotation:
        return transform_events(
            annotation, lambda e: replace(e, label=labels.get(e.label, e.label) or e.track)
        )

    return [
        rename_labels(rename_tracks(a, lambda track: tracks.get(track, track) or DEFAULT_TRACK))
        for a in annotations
    ]


def find_missing_columns(annotations: Sequence[Annotation]) -> list[str]:
    """Report label columns that a one-hot table lacks, which would be learnt as absent labels."""
    tables = [annotation for annotation in annotations if annotation.columns]
    columns = {normalise_name(column): column for table in tables for column in table.columns}
    counts = Counter(key for table in tables for key in set(map(normalise_name, table.columns)))
    return [
        f"{table.source} lacks the column '{columns[key]}', which {counts[key]} of the other "
        "tables have. Add it, with zeros if that never happens."
        for table in tables
        for key in sorted(columns.keys() - set(map(normalise_name, table.columns)))
    ]


def move_to_track(annotation: Annotation, track: str = DEFAULT_TRACK) -> Annotation:
    """Return ``annotation`` with all of its segments and point events on ``track``."""
    return rename_tracks(annotation, lambda _: track)


def merge_subject_tracks(
    annotations: list[Annotation], diagnostics: Diagnostics
) -> list[Annotation]:
    """Merge per-subject tracks, from which the network would learn to identify recordings."""
    counts = Counter(track for a in annotations for track in get_track_names(a))
    if _has_one_subject_each(annotations):
        diagnostics.notes.append(
            f"Each recording has one subject ({format_names(counts, 4)}), so they share a track."
        )
        return [move_to_track(annotation) for annotation in annotations]
    from_files = [annotation for annotation in annotations if not annotation.reviewed]
    if len(counts) > 2 and max(counts.values()) <= len(from_files) / 2:
        diagnostics.problems.append(
            f"The tracks ({format_names(counts, 6)}) differ from recording to recording, so none "
            "can be learnt. Name them by role, such as resident and intruder, or choose with "
            "--track."
        )
    covered = [get_track_names(a) | {span.track for span in a.unlabelled} for a in from_files]
    for track in counts:
        pairs = zip(from_files, covered, strict=True)
        if names := dict.fromkeys(a.recording for a, tracks in pairs if track not in tracks):
            diagnostics.notes.append(
                f"Track '{track}' is one long gap in {format_names(names, 4)}."
            )
    return annotations


def _has_one_subject_each(annotations: Sequence[Annotation]) -> bool:
    """Return whether every recording has at most one track, and tracks have labels in common."""
    label_sets = group_labels_by_track(annotations).values()
    has_common_labels = sum(map(len, label_sets)) > len(set().union(*label_sets))
    tracks_by_recording: dict[str, set[str]] = defaultdict(set)
    for annotation in annotations:
        tracks_by_recording[annotation.recording] |= get_track_names(annotation)
    return has_common_labels and all(len(tracks) <= 1 for tracks in tracks_by_recording.values())
