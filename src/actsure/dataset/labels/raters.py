"""Raters: matching their tracks, selecting one, and keeping their labels apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from pathlib import Path

from actsure.core.annotation import Annotation
from actsure.core.dataset import get_natural_sort_key, merge_groups
from actsure.core.options import LabelOptions
from actsure.core.segmentation import DEFAULT_TRACK, Segment
from actsure.core.timebase import Grid
from actsure.dataset.labels.normalisation import (
    get_track_names,
    have_common_labels,
    normalise_name,
    rename_tracks,
    select_tracks,
    split_words,
)
from actsure.dataset.labels.pairing import get_recording_key, merge_annotations
from actsure.errors import Decision, Diagnostics, InputError, format_names, suggest_name

RATER_PATTERN = re.compile(
    r"(?<![^\W_])(?:rater|coder|annotator|observer|scorer|labell?er|experimenter)"
    r"(?:[\s._-]?[^\W_]+)?",
    re.IGNORECASE,
)
UNNAMED_RATER = "unnamed"


def resolve_raters(
    annotations: Sequence[Annotation],
    options: LabelOptions,
    diagnostics: Diagnostics,
    *,
    track_names: Collection[str] = (),
    expects_raters: bool = False,
) -> list[Annotation]:
    """Give raters' tiers of the same thing one track name, and apply ``options.rater``.

    Tiers in ``track_names`` are known to be tracks.
    """
    annotations = list(annotations)
    if options.label_sets != "tracks":
        if not any(annotation.rater for annotation in annotations):
            annotations = _split_rater_tracks(annotations, options, diagnostics)
        annotations = _match_tracks_by_name(_unify_rater_names(annotations), diagnostics)
        if not options.rater:
            are_raters = expects_raters or options.label_sets == "raters"
            annotations = _match_tracks_by_labels(annotations, are_raters, track_names, diagnostics)
    raters = list_raters(annotations)
    if options.label_sets == "raters" and not raters and annotations:
        raise InputError("--label-sets is raters, but there is one set of labels. Leave it out.")
    if options.rater is None or not annotations:
        return annotations
    key = normalise_name(str(options.rater))
    if key not in map(normalise_name, raters):
        raise InputError(
            f"--rater {options.rater}: there is no such rater."
            f"{suggest_name(str(options.rater), raters)} The raters are {format_names(raters, 20)}."
            if raters
            else f"--rater {options.rater}: the labels name no rater. Give --rater-column if a "
            "column does, or leave --rater out."
        )
    return [
        annotation
        for annotation in annotations
        if (normalise_name(annotation.rater) == key if annotation.rater else annotation.reviewed)
    ]


def list_raters(annotations: Sequence[Annotation]) -> list[str]:
    """Return the raters' names in natural order."""
    return sorted({a.rater for a in annotations if a.rater}, key=get_natural_sort_key)


def _unify_rater_names(annotations: list[Annotation]) -> list[Annotation]:
    spellings: dict[str, str] = {}
    return [
        replace(a, rater=spellings.setdefault(normalise_name(a.rater), a.rater)) if a.rater else a
        for a in annotations
    ]


def _split_rater_tracks(
    annotations: list[Annotation], options: LabelOptions, diagnostics: Diagnostics
) -> list[Annotation]:
    """Split annotations whose track names state the rater, such as ``gesture_coder2``."""
    tracks = {track for a in annotations if not a.reviewed for track in get_track_names(a)}
    raters = {track: match[0] for track in tracks if (match := RATER_PATTERN.search(track))}
    evidence = "their names"
    if len(set(raters.values())) < 2 and options.label_sets == "raters":
        raters, evidence = {track: track for track in tracks}, "--label-sets"
    if len(set(raters.values())) < 2:
        return annotations
    subject = f"the tracks {format_names(sorted(raters))}"
    diagnostics.decisions.append(Decision(annotations[0].source, subject, "raters", evidence))
    parts = []
    for annotation in annotations:
        by_rater = defaultdict(set)
        for track in sorted(get_track_names(annotation)):
            by_rater[raters.get(track)].add(track)
        parts += [
            replace(select_tracks(annotation, names), rater=rater)
            for rater, names in by_rater.items()
        ] or [annotation]
    return parts


def _remove_rater_name(track: str, rater: str) -> str:
    """Return ``track`` without the rater's name or initials, or the suffix of ELAN's tier copy."""
    words = split_words(rater.casefold())
    excluded = {*words, "".join(words), "".join(word[0] for word in words), "cp"}
    remainder = split_words(RATER_PATTERN.sub("", track))
    return "_".join(word for word in remainder if word.casefold() not in excluded) or DEFAULT_TRACK


def _match_tracks_by_name(
    annotations: list[Annotation], diagnostics: Diagnostics
) -> list[Annotation]:
    """Rename ``gesture_anna`` and ``gesture_ben`` to ``gesture``."""
    by_name = defaultdict(set)
    for annotation in annotations:
        for track in get_track_names(annotation) if annotation.rater else ():
            by_name[_remove_rater_name(track, annotation.rater or "")].add(
                (annotation.rater, track)
            )
    renames = {
        key: name
        for name, keys in by_name.items()
        if len({track for _, track in keys}) > 1 and len({rater for rater, _ in keys}) == len(keys)
        for key in keys
    }
    return _apply_renames(annotations, renames, "their names differ by the rater's", diagnostics)


def _match_tracks_by_labels(
    annotations: list[Annotation],
    are_raters: bool,
    track_names: Collection[str],
    diagnostics: Diagnostics,
) -> list[Annotation]:
    """Join tracks with the same labels, of raters who share no track in a recording."""
    by_recording = defaultdict(list)
    for annotation in annotations:
        if annotation.rater:
            by_recording[get_recording_key(annotation)].append(annotation)
    links = []
    for first, second in (p for group in by_recording.values() for p in combinations(group, 2)):
        first_tracks, second_tracks = get_track_names(first), get_track_names(second)
        if first.rater == second.rater or first_tracks & second_tracks:
            continue
        for a, b in product(sorted(first_tracks), sorted(second_tracks)):
            if not have_common_labels([select_tracks(first, {a})], [select_tracks(second, {b})]):
                continue
            if are_raters:
                links.append([(first.rater, a), (second.rater, b)])
            elif not {a, b} & set(track_names):
                raise InputError(
                    f"{first.source}: the tracks '{a}' by {first.rater} and '{b}' by "
                    f"{second.rater} have the same labels. If both label the same thing, give "
                    "--label-sets raters, or choose one with --rater NAME. Otherwise give "
                    "--label-sets tracks."
                )
    groups = defaultdict(set)
    for link, root in zip(links, merge_groups(links), strict=True):
        groups[root].update(link)
    renames: dict[tuple[str | None, str], str] = {}
    for keys in groups.values():
        tracks = sorted(track for _, track in keys)
        if len({rater for rater, _ in keys}) < len(keys):
            raise InputError(
                f"The tracks {format_names(tracks)} have the same labels, so it is unclear which "
                "of them correspond. Name each like TRACK_RATER, as in left_anna and left_ben."
            )
        words = [w for w in split_words(tracks[0]) if all(w in split_words(t) for t in tracks)]
        name = "_".join(words) or (DEFAULT_TRACK if len(groups) == 1 else tracks[0])
        renames |= dict.fromkeys(keys, name)
    return _apply_renames(annotations, renames, "they have the same labels", diagnostics)


def _apply_renames(
    annotations: list[Annotation],
    renames: Mapping[tuple[str | None, str], str],
    evidence: str,
    diagnostics: Diagnostics,
) -> list[Annotation]:
    """``renames`` has the new track name by (rater, track)."""
    if not renames:
        return annotations
    for name in sorted(set(renames.values())):
        tracks = format_names(sorted({key[1] for key in renames if renames[key] == name}))
        diagnostics.decisions.append(
            Decision(annotations[0].source, f"the tracks {tracks}", f"one track, {name}", evidence)
        )

    def get_track_name(rater: str | None, track: str) -> str:
        return renames.get((rater, track), track)

    return [rename_tracks(a, partial(get_track_name, a.rater)) for a in annotations]


class RaterMerger:
    """Merges a recording's annotations into one for each rater, given those of all recordings."""

    def __init__(self, annotations: Sequence[Annotation]) -> None:
        self._tracks_by_rater: dict[str | None, set[str]] = defaultdict(set)
        for annotation in annotations:
            self._tracks_by_rater[annotation.rater] |= get_track_names(annotation)

    def merge(self, name: str, parts: Sequence[Annotation], grid: Grid) -> list[Annotation]:
        """Return one annotation, unless several raters label the same track.

        In that case each has a ``rater``, and is unlabelled on the tracks that the rater did not
        work on. Reviews correct every rater's files; without files, each rater's are separate.
        """
        files = [part for part in parts if not part.reviewed]
        by_rater = defaultdict(list)
        for part in files or parts:
            by_rater[part.rater].append(part)
        if len(by_rater) == 1:
            return [merge_annotations(name, parts)]
        scopes = {rater: self._get_scope(items) for rater, items in by_rater.items()}
        track_counts = Counter(track for scope in scopes.values() for track in scope)
        if files and max(track_counts.values(), default=0) < 2:
            raters = {track: rater for rater in filter(None, scopes) for track in scopes[rater]}
            return [replace(merge_annotations(name, parts), rater=None, raters=raters)]
        reviews = [part for part in parts if part.reviewed and files]
        all_tracks = set().union(*self._tracks_by_rater.values())
        annotations = []
        for rater, items in by_rater.items():
            merged = merge_annotations(name, items + reviews)
            other_tracks = sorted(all_tracks - scopes[rater])
            spans = tuple(Segment("", grid.start, grid.end, track) for track in other_tracks)
            annotations.append(
                replace(merged, rater=rater or UNNAMED_RATER, unlabelled=merged.unlabelled + spans)
            )
        return sorted(annotations, key=lambda a: get_natural_sort_key(a.rater or ""))

    def _get_scope(self, parts: Sequence[Annotation]) -> set[str]:
        """Return the tracks that one rater worked on. Only ELAN lists them for each recording."""
        tracks = set().union(*map(get_track_names, parts))
        if tracks and all(Path(part.source).suffix.casefold() == ".eaf" for part in parts):
            return tracks
        return tracks | self._tracks_by_rater[parts[0].rater] or {DEFAULT_TRACK}
