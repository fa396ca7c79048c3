"""Charts of total time and bout counts, with prediction intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from actsure.core.segmentation import Track
from actsure.metrics.segments import mask_unlabelled
from actsure.metrics.timeline import Timeline
from actsure.report.charts.theme import (
    LEGEND_SEPARATOR,
    MUTED_COLOUR,
    ORANGE,
    SURFACE_COLOUR,
    TEXT_COLOUR,
    TRUTH_MARK_STYLE,
    Spec,
    build_calculations,
    build_chart,
    build_layer,
    build_name_parameters,
    build_parameters,
    build_value_fields,
    encode_named,
    encode_quantitative,
    round_for_json,
)
from actsure.report.formatting import format_percent, shorten_names

SECONDS_DECIMALS = 1
TOTAL_TYPES = ("seconds", "bouts")
_MAX_NAMED_RECORDINGS = 40
_BAR_STEP_PIXELS = 20
_UNFAMILIAR_MARK = "(!)"
_TITLES = {"seconds": "Time budget", "bouts": "Bout counts"}
_LABEL_TRANSFORMS = [
    *build_calculations(classIndex="sequence(length(names))"),
    {"flatten": ["classIndex"]},
]
# A label without segments can still have an estimated time. It is drawn from this total.
_MIN_PRESENT_TOTAL = 0.5
_PRESENCE_FILTER = {
    "filter": "datum.bouts[datum.classIndex][0] || datum.bouts[datum.classIndex][3] "
    f"|| datum.seconds[datum.classIndex][0] >= {_MIN_PRESENT_TOTAL}"
}


def list_total_types(track: Track) -> tuple[str, ...]:
    """Return those of ``TOTAL_TYPES`` that apply to ``track``. Point events have only counts."""
    return TOTAL_TYPES if track.has_segments else ("bouts",)


def build_totals_rows(timelines: Sequence[Timeline]) -> list[Spec]:
    """Return each recording's data: (estimate, low, high, truth) by total type and label."""
    short_names = shorten_names(timeline.recording for timeline in timelines)
    return [*map(_build_totals_row, timelines, short_names, strict=True)]


def build_totals_array(timeline: Timeline) -> NDArray[np.float64]:
    """Return (estimate, low, high, truth) or NaN, with shape (total type, label, 4)."""
    estimates, bounds, truth = timeline.comparable_totals
    if timeline.unfamiliar:
        bounds = np.full_like(bounds, np.nan)
    table = np.concatenate([estimates[..., None], bounds, truth[..., None]], axis=-1)
    if not timeline.track.has_segments:
        table[:] = np.nan
    point_totals = timeline.point_totals
    return np.concatenate([table, [np.full_like(point_totals, np.nan), point_totals]], axis=1)


def _build_totals_row(timeline: Timeline, short_name: str) -> Spec:
    runs = timeline.predicted
    runs = mask_unlabelled(runs, timeline.truth) if timeline.truth else runs
    table = build_totals_array(timeline)
    return {
        "classes": np.flatnonzero((table[..., 0] >= _MIN_PRESENT_TOTAL).any(axis=0)).tolist(),
        "name": timeline.recording,
        "shortName": short_name,
        "unfamiliar": bool(timeline.unfamiliar),
        "decoded": round_for_json(runs.compute_totals(len(timeline.track.labels))[0], 3),
        **dict(zip(TOTAL_TYPES, round_for_json(table, 3), strict=True)),
    }


def build_label_chart(
    total_type: str, colours: Mapping[str, str], timelines: Sequence[Timeline]
) -> Spec:
    """Return one recording's totals, omitting labels that are neither predicted nor true."""
    transforms = [*_LABEL_TRANSFORMS, _PRESENCE_FILTER]
    spec = _build_bar_chart(total_type, colours, timelines, encode_named("classIndex"), transforms)
    return spec | {"height": {"step": _BAR_STEP_PIXELS}}


def build_recording_chart(
    total_type: str, colours: Mapping[str, str], timelines: Sequence[Timeline], class_index: int
) -> Spec:
    """Return one class's total in every recording: named if there are few, else sorted by value."""
    shows_names = len(timelines) <= _MAX_NAMED_RECORDINGS
    y_encoding = encode_named("title", labelExpr="datum.value") | {"sort": None}
    transforms = build_calculations(
        classIndex="selectedClass",
        title=f"(datum.unfamiliar ? '{_UNFAMILIAR_MARK} ' : '') + datum.shortName",
    )
    if not shows_names:
        transforms.append(_PRESENCE_FILTER)
        y_encoding = encode_named("name", "The recordings that have it, by size", labels=False)
        y_encoding |= {"sort": {"field": "value", "order": "descending"}}
    spec = _build_bar_chart(total_type, colours, timelines, y_encoding, transforms, shows_names)
    if any(timeline.unfamiliar for timeline in timelines):
        legend_entry = (
            f"{_UNFAMILIAR_MARK} unfamiliar" if shows_names else "orange outline: unfamiliar"
        )
        spec["title"]["subtitle"] = [*spec["title"]["subtitle"], legend_entry]
    height = {"step": _BAR_STEP_PIXELS} if shows_names else 360
    return spec | {
        "height": height,
        "params": spec["params"] + build_parameters(selectedClass=class_index),
    }


def build_overview_chart(
    total_type: str, colours: Mapping[str, str], timelines: Sequence[Timeline]
) -> Spec:
    """Return each label's total in every recording as points, and the mean as a tick."""
    unit, is_sparse = get_unit(total_type, timelines), len(timelines) <= _MAX_NAMED_RECORDINGS
    x = encode_quantitative("value", unit, axis=_build_value_axis(total_type))
    # The golden ratio spreads consecutive recordings evenly over their row.
    offset = encode_quantitative("offset", scale={"domain": [-0.5, 1.5]})
    points = build_layer(
        "point",
        {"x": x, "yOffset": offset},
        {"window": [{"op": "row_number", "as": "rowNumber"}]},
        *build_calculations(
            offset="datum.rowNumber * 0.618 % 1",
            classIndex="sequence(length(names))" if is_sparse else "datum.classes",
        ),
        {"flatten": ["classIndex"]},
        *_build_value_transforms(total_type),
        fill={"expr": f"datum.unfamiliar ? '{SURFACE_COLOUR}' : colours[datum.classIndex]"},
        stroke={"expr": f"datum.unfamiliar ? '{ORANGE}' : '{MUTED_COLOUR}'"},
        strokeWidth={"expr": "datum.unfamiliar ? 1.5 : 0.5"},
        size=50 if is_sparse else 14,
        opacity=0.85 if is_sparse else 0.6,
        tooltip=_build_tooltip(total_type, unit),
    )
    type_index = TOTAL_TYPES.index(total_type)
    mean_values = np.mean([build_totals_array(t)[type_index, :, 0] for t in timelines], axis=0)
    mean_rows = [
        {"classIndex": class_index, "value": value}
        for class_index, value in enumerate(round_for_json(mean_values, 3))
        if value is not None
    ]
    means = build_layer("tick", {"x": x}, color=TEXT_COLOUR, thickness=2, size=22, opacity=1)
    legend_entries = ["• a recording" + ("" if is_sparse else " that has it"), "| mean of all"]
    if any(timeline.unfamiliar for timeline in timelines):
        legend_entries.append("○ unfamiliar")
    return build_chart(
        _TITLES[total_type],
        points | {"data": {"name": "totals"}},
        means | {"data": {"values": mean_rows}},
        subtitle=LEGEND_SEPARATOR.join(legend_entries),
        encoding={"y": encode_named("classIndex", grid=True)},
        height={"step": 30, "for": "position"},
        params=_build_label_parameters(colours),
    )


def get_unit(total_type: str, timelines: Sequence[Timeline]) -> str:
    if total_type == "bouts":
        return "Bouts"
    return "Seconds" if timelines[0].has_frame_rate else "Frames"


def _build_value_axis(total_type: str) -> Spec:
    ticks = {"expr": "clamp(domain('x')[1], 1, 5)"} if total_type == "bouts" else 5
    return {"tickCount": ticks, "format": ",~f"}


def _build_value_transforms(total_type: str) -> list[Spec]:
    values = {
        field: f"datum.{total_type}[datum.classIndex][{index}]"
        for index, field in enumerate(("value", "low", "high", "truth"))
    }
    return [*build_calculations(**values), {"filter": "isValid(datum.value)"}]


def _build_label_parameters(colours: Mapping[str, str]) -> list[Spec]:
    return build_name_parameters(colours) + build_parameters(colours=list(colours.values()))


def _build_tooltip(total_type: str, unit: str, has_estimates: bool = False) -> Spec:
    number_format = f"',.{SECONDS_DECIMALS if total_type == 'seconds' else 0}f'"
    segment_sum = f", 'In segments': format(datum.decoded[datum.classIndex], {number_format})"
    fields = build_value_fields(unit, "datum.value", number_format) + segment_sum * has_estimates
    title = "datum.name + (datum.unfamiliar ? ' (unfamiliar): ' : ': ') + names[datum.classIndex]"
    return {"expr": f"{{title: {title}, {fields}}}"}


def _has_bounds(timeline: Timeline, total_type: str) -> bool:
    bounds = [timeline.totals.bounds[TOTAL_TYPES.index(total_type)]] if timeline.totals else []
    if total_type == "bouts":
        bounds.append(timeline.point_totals[:, 1:3])
    return any(np.isfinite(values).any() for values in bounds)


def _build_bar_chart(
    total_type: str,
    colours: Mapping[str, str],
    timelines: Sequence[Timeline],
    y_encoding: Spec,
    transforms: list[Spec],
    is_sparse: bool = True,
) -> Spec:
    """Return bars, intervals and true values. ``is_sparse=False`` uses thin marks."""
    bounded_timelines = (
        timeline
        for timeline in timelines
        if not timeline.unfamiliar and _has_bounds(timeline, total_type)
    )
    level = next((timeline.level for timeline in bounded_timelines), None)
    has_truth = any(timeline.truth for timeline in timelines)
    unit, axis = get_unit(total_type, timelines), _build_value_axis(total_type)
    has_estimates = total_type == "seconds" and any(
        timeline.totals and not timeline.unfamiliar for timeline in timelines
    )
    tooltip = _build_tooltip(total_type, unit, has_estimates)
    bars = build_layer(
        "bar",
        {"x": encode_quantitative("value", unit, axis=axis, stack=None)},
        color={"expr": "colours[datum.classIndex]"},
        stroke={"expr": f"datum.unfamiliar ? '{ORANGE}' : null"},
        fillOpacity={"expr": "datum.unfamiliar ? 0.35 : 1"},
        height={"band": 0.7 if is_sparse else 1},
        opacity=1 if is_sparse else 0.4,
        tooltip=tooltip,
    )
    intervals = build_layer(
        "rule",
        {"x": encode_quantitative("low", unit), "x2": {"field": "high"}},
        color=TEXT_COLOUR,
        strokeWidth=1.5 if is_sparse else min(1, 100 / len(timelines)),
        tooltip=tooltip,
    )
    interval_outline = build_layer(
        "rule", intervals["encoding"], color=SURFACE_COLOUR, strokeWidth=3.5, opacity=0.75
    )
    truth = build_layer(
        "point",
        {"x": encode_quantitative("truth", unit)},
        **TRUTH_MARK_STYLE,
        size=60 if is_sparse else 10,
        strokeWidth=1.2 if is_sparse else 0.6,
        opacity=1,
        tooltip=tooltip,
    )
    legend_entries = [f"— {format_percent(level)} interval"] if level else []
    if has_truth:
        legend_entries.append("◊ true")
    segment_sums = build_layer(
        "tick",
        {"x": encode_quantitative("in_segments", unit)},
        *build_calculations(in_segments="datum.decoded[datum.classIndex]"),
        color=TEXT_COLOUR,
        opacity=1,
        size=_BAR_STEP_PIXELS * 0.7,
        tooltip=tooltip,
    )
    layers = [bars, interval_outline, intervals] if is_sparse else [bars, intervals]
    if has_estimates and is_sparse:
        layers.append(segment_sums)
        legend_entries.append("| in segments")
    return build_chart(
        _TITLES[total_type],
        *layers,
        truth,
        subtitle=LEGEND_SEPARATOR.join(legend_entries),
        data={"name": "totals"},
        transform=[*transforms, *_build_value_transforms(total_type)],
        encoding={"y": y_encoding},
        params=_build_label_parameters(colours),
    )
