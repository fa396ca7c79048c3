"""Choosing between the pose and sensor modalities for tables with x, y and z columns."""

from collections.abc import Sequence
from dataclasses import replace

from actsure.errors import Decision, Diagnostics, InputError
from actsure.io.tables.table import normalise_column_name
from actsure.modalities.base import Input, ReadContext, get_modality

_TABLE_MODALITIES = ("pose", "sensor")


def assign_table_modalities(
    inputs: Sequence[Input], context: ReadContext, diagnostics: Diagnostics
) -> list[Input]:
    """Return ``inputs`` with each such table's modality. Ambiguous ones become problems.

    The model decides first, then the options, then the first table that has the same keypoints.
    """
    if not any(item.modality.name in _TABLE_MODALITIES for item in inputs):
        return list(inputs)
    from actsure.io.pose.evidence import Verdict
    from actsure.io.pose.reader import detect_table_signature

    options, required = context.options, None
    has_table_model = bool(context.recipe and context.recipe.kind in _TABLE_MODALITIES)
    # With several streams, an option may be meant for another one, so evidence comes first.
    overrides_evidence = has_table_model or not context.has_other_streams
    if context.recipe and has_table_model:
        required = Verdict("pose" if context.recipe.kind == "pose" else "sensor", "the model")
    elif options.channels:
        required = Verdict("sensor", "--channels")
    elif options.vertical_axis or options.keypoint_map:
        required = Verdict("pose", "--vertical-axis" if options.vertical_axis else "--keypoint-map")
    verdicts: dict[frozenset[str], tuple[Verdict, str]] = {}
    assigned = []
    for item in inputs:
        is_resolved = item.modality.name not in _TABLE_MODALITIES or (
            overrides_evidence and required and required.modality == item.modality.name
        )
        signature = None if is_resolved else detect_table_signature(item.content)
        if signature is None or signature.format == "deeplabcut":
            assigned.append(item)
            continue
        names = frozenset(map(str.casefold, signature.header.keypoints if signature.header else ()))
        is_sensor = signature.judge(use_values=False).modality == "sensor"
        if is_sensor and not _shares_keypoint(names, context):
            assigned.append(item)  # Opening it reports that the model takes poses.
            continue
        if names not in verdicts:
            verdict = (overrides_evidence and required) or signature.judge(use_values=True)
            verdicts[names] = verdict if verdict.modality else required or verdict, item.location
        verdict, location = verdicts[names]
        with diagnostics.catch_errors():
            if verdict.modality is None:
                raise InputError(
                    f"{location}: the x and y columns may be keypoints or sensor axes: "
                    f"{verdict.evidence}. For a pose, give --vertical-axis x, y or z (z for a 2D "
                    "view from above). For sensors, name the columns with --channels."
                )
            decision = Decision(item.location, "modality", verdict.modality, verdict.evidence)
            diagnostics.decisions.append(decision)
            assigned.append(replace(item, modality=get_modality(verdict.modality)))
    return assigned


def _shares_keypoint(names: frozenset[str], context: ReadContext) -> bool:
    """Return False if a pose model has none of the keypoints ``names``, and no map renames them."""
    details = context.recipe.details if context.recipe and context.recipe.kind == "pose" else {}
    if not details or context.options.keypoint_map or "keypoint_map" in details:
        return True
    keys = [normalise_column_name(part) for part in details.get("parts", ())]
    return any(key in normalise_column_name(name) for name in names for key in keys)
