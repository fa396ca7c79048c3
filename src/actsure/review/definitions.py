"""The labels that the page offers on each track, their keyboard keys, and edits of them."""

import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from actsure.core.segmentation import BACKGROUND, UNLABELLED_SPELLINGS, Track
from actsure.dataset.labels.normalisation import normalise_name
from actsure.errors import InputError
from actsure.storage.corrections import LabelDefinition, TrackDefinition

_MAX_NAME_LENGTH = 200
# Commands take the lower-case letters. After these keys come sequences of a prefix and a key.
_SINGLE_KEYS = (*"1234567890", *string.ascii_uppercase)
_KEYS = tuple(prefix + key for prefix in ("", ",", ".") for key in _SINGLE_KEYS)
_BACKGROUND_KEY = "0"


@dataclass(frozen=True)
class DefinitionEdit:
    """A change of ``track``. ``label`` is an existing label, and ``name`` the new name."""

    id: str
    action: Literal["add_label", "rename_label", "remove_label", "add_track", "rename_track"]
    track: str = ""
    label: str = ""
    name: str = ""
    is_point: bool = False


def clean_name(name: str, role: str) -> str:
    """Return ``name`` with single spaces. ``role`` says what it names, for the error message."""
    name = " ".join(name.split())
    if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
        raise InputError(f"A {role} is a line of 1 to {_MAX_NAME_LENGTH} characters.")
    return name


def create_definition(track_name: str) -> TrackDefinition:
    """Return the definition of a new track, whose only label is the background."""
    return TrackDefinition("", "", track_name, (LabelDefinition(BACKGROUND, _BACKGROUND_KEY),))


def convert_to_track(definition: TrackDefinition) -> Track:
    return Track(
        definition.name,
        tuple(label.name for label in definition.labels if not label.is_point),
        BACKGROUND,
        tuple(label.name for label in definition.labels if label.is_point),
    )


def complete_definition(definition: TrackDefinition | None, track: Track) -> TrackDefinition:
    """Add the labels of ``track`` that ``definition`` lacks. Defined labels keep their keys."""
    labels = list(definition.labels) if definition else []
    for name in (*track.labels, *track.point_labels):
        if all(label.name != name for label in labels):
            labels.append(LabelDefinition(name, _find_free_key(labels), name in track.point_labels))
    return TrackDefinition("", "", track.name, tuple(labels))


def _find_free_key(labels: Sequence[LabelDefinition]) -> str:
    used_keys = {label.key for label in labels}
    return next((key for key in _KEYS if key not in used_keys), "")


def _check_unique_name(name: str, existing_names: Collection[str], role: str) -> None:
    # Training merges names that differ only in case or punctuation.
    for existing in existing_names:
        if existing == name or (len(name) > 1 and normalise_name(existing) == normalise_name(name)):
            raise InputError(f"The {role} '{existing}' exists already. Choose another name.")


def apply_edit(
    edit: DefinitionEdit,
    definitions: Sequence[TrackDefinition],
    fixed_labels: Collection[str],
    used_labels: Collection[str],
) -> TrackDefinition:
    """Return the definition that results from ``edit``.

    ``fixed_labels`` can be neither renamed nor removed, and ``used_labels`` cannot be removed.
    """
    by_name = {definition.name: definition for definition in definitions}
    if edit.action != "add_track" and edit.track not in by_name:
        raise InputError(f"There is no track '{edit.track}'. Reload the page.")
    if edit.action in ("add_track", "rename_track"):
        name = clean_name(edit.name, "track name")
        if edit.action == "add_track":
            _check_unique_name(name, by_name, "track")
            return create_definition(name)
        _check_unique_name(name, by_name.keys() - {edit.track}, "track")
        return replace(by_name[edit.track], name=name, previous_name=edit.track)
    definition = by_name[edit.track]
    others = tuple(label for label in definition.labels if label.name != edit.label)
    if edit.action != "add_label" and (edit.label in fixed_labels or others == definition.labels):
        raise InputError(
            f"'{edit.label}' is not a label that was added here, so it stays as it is."
        )
    if edit.action == "remove_label":
        if edit.label in used_labels:
            raise InputError(f"'{edit.label}' is in use. Rename it, or undo its uses first.")
        return replace(definition, labels=others)
    name = clean_name(edit.name, "label")
    _check_unique_name(name, [label.name for label in others], "label")
    if name.casefold() in UNLABELLED_SPELLINGS:
        raise InputError(f"'{name}' means time without a label. Use “Can't tell” for that.")
    if edit.action == "add_label":
        added = LabelDefinition(name, _find_free_key(definition.labels), edit.is_point)
        return replace(definition, labels=(*definition.labels, added))
    labels = [replace(x, name=name) if x.name == edit.label else x for x in definition.labels]
    return replace(definition, labels=tuple(labels), renamed_labels={edit.label: name})
