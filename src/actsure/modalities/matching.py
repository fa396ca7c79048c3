"""Matching an input to the feature recipe of the training files."""

from collections.abc import Mapping, Sequence
from typing import Any

from actsure.core.features import FeatureRecipe
from actsure.errors import InputError, format_names, suggest_name
from actsure.io.tables.table import normalise_column_name


def get_recipe_details(
    recipe: FeatureRecipe, modality_name: str, version: int, location: object
) -> Mapping[str, Any]:
    """Return ``recipe.details``, after checking its modality and version."""
    if recipe.kind != modality_name:
        raise InputError(
            f"{location} holds {modality_name} data, but the training files hold "
            f"{recipe.kind} data. Give files of one kind."
        )
    if recipe.details.get("version") != version:
        raise InputError(
            f"{location}: the model takes {modality_name} features of version "
            f"{recipe.details.get('version')}, and this release extracts version {version}. Use "
            "the release of actsure that trained the model, or train it again."
        )
    return recipe.details


def match_names(
    expected_names: Sequence[str], actual_names: Sequence[str], item_type: str, location: object
) -> tuple[list[int], list[str]]:
    """Return the index of each expected name in ``actual_names``, and a note on the extra names.

    A name without an exact match may match after normalisation of case and punctuation.
    """
    exact_indices = {name: index for index, name in enumerate(actual_names)}
    indices_by_key: dict[str, list[int]] = {}
    for index, name in enumerate(actual_names):
        if name not in expected_names:
            indices_by_key.setdefault(normalise_column_name(name), []).append(index)
    indices, missing_names = [], []
    for name in expected_names:
        candidates = (
            [exact_indices[name]]
            if name in exact_indices
            else indices_by_key.pop(normalise_column_name(name), [])
        )
        if len(candidates) > 1:
            raise InputError(
                f"{location}: {format_names(actual_names[index] for index in candidates)} "
                f"could each be the {item_type} '{name}'. Rename them."
            )
        indices += candidates
        if not candidates:
            missing_names.append(name)
    extra_names = [name for index, name in enumerate(actual_names) if index not in indices]
    if missing_names:
        noun = f"{item_type}s" if len(missing_names) > 1 else item_type
        raise InputError(
            f"{location} lacks the {noun} {format_names(map(repr, missing_names))} of the training "
            f"files; it has {format_names(actual_names) or 'none'}."
            f"{suggest_name(missing_names[0], extra_names)} "
            "Add or rename what is missing, or train without it."
        )
    notes = [f"Left out {item_type}s that the training files lack: {format_names(extra_names)}."]
    return indices, notes if extra_names else []
