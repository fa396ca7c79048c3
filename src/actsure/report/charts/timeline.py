"""The timeline chart: predicted and true segments, boundary intervals and uncertainty curves."""

from collections.abc import Mapping, Sequence

from actsure.report.charts.theme import (
    AXIS_COLOUR,
    BLUE,
    CONFIDENCE_EXPRESSION,
    MUTED_COLOUR,
    SHADE_COLOUR,
    SURFACE_COLOUR,
    TEXT_COLOUR,
    Spec,
    build_calculations,
    build_chart,
    build_clock_expression,
    build_layer,
    build_name_parameters,
    build_parameters,
    choose_text_colour,
    encode_quantitative,
)
from actsure.report.charts.timeline_data import LaneLayout

_TICK_STEP_SECONDS = (
    *(0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(60, 120, 300, 600, 900, 1800, 3600),
)
_CONFIDENCE_FIELD = (
    f"Confidence: isValid(datum.confidence) ? {CONFIDENCE_EXPRESSION} : datum.undefined"
)
_FRAME_AXIS = {"title": "Frame", "grid": False, "tickMinStep": 1, "tickCount": {"expr": "width/80"}}
_SHADED_LANES = ("Wrong", "Checked", "Events", "True events")
_BOUNDARY_GRADIENT = {
    "gradient": "linear",
    "x2": 1,
    "y2": 0,
    "stops": [
        {"offset": offset, "color": f"rgba(255,255,255,{alpha})"}
        for offset, alpha in ((0, 0), (0.5, 0.9), (1, 0))
    ],
}


def build_timeline_chart(
    colours: Mapping[str, str], layout: LaneLayout, span: Sequence[float]
) -> Spec:
    """Return a timeline without data; ``build_timeline_data`` supplies it.

    The Vega parameter ``span`` is the visible time range, and ``selectedClass`` the index of the
    highlighted class, or -1.
    """
    height = max(bottom for _, bottom in layout.lanes.values())
    values = build_parameters(
        span=list(span),
        selectedClass=-1,
        colours=list(colours.values()),
        textColours=[choose_text_colour(colour) for colour in colours.values()],
        lanes=layout.lanes,
    )
    zoom_parameter = {"name": "pixelsPerSecond", "expr": "width / (span[1] - span[0])"}
    layers = [
        _build_lane_layers(layout),
        _build_band_layers(layout),
        _build_curve_layers(),
        _build_mask_layers(layout),
        *([_build_point_layer(layout)] if "Events" in layout.lanes else []),
    ]
    parameters = [*values, *build_name_parameters(colours), zoom_parameter]
    return build_chart(None, *layers, height=height, params=parameters)


def _format_time(layout: LaneLayout, expression: str) -> str:
    return build_clock_expression(expression) if layout.has_seconds else f"'frame ' + {expression}"


def _encode_time(field: str) -> Spec:
    scale = {"domain": {"expr": "span"}, "nice": False, "zero": False}
    return {"field": field, "type": "quantitative", "scale": scale}


def _encode_pixels(field: str) -> Spec:
    return encode_quantitative(field, scale=None)


def _calculate_box(start_expression: str, end_expression: str) -> list[Spec]:
    """Return the transforms that clip a span to the view and position it in its lane."""
    return build_calculations(
        start=f"max(span[0], {start_expression})",
        end=f"min(span[1], {end_expression})",
        top="lanes[datum.lane][0]",
        bottom="lanes[datum.lane][1]",
        middle="(datum.start + datum.end) / 2",
        centre="(datum.top + datum.bottom) / 2",
    )


def build_time_axis() -> Spec:
    """Return an axis in minutes and seconds over the Vega parameter ``span``."""
    min_step = "(span[1] - span[0]) * 75 / width"
    step_conditions = "".join(f"{min_step} <= {step} ? {step} : " for step in _TICK_STEP_SECONDS)
    step = f"({step_conditions}3600 * ceil({min_step} / 3600))"
    return {
        "title": None,
        "grid": False,
        "labelFlush": 24,
        "values": {"expr": f"sequence(ceil(span[0] / {step}) * {step}, span[1] + 1e-6, {step})"},
        "labelExpr": build_clock_expression("datum.value", f"({min_step} <= 0.5 ? 2 : 0)"),
    }


def _build_lane_layers(layout: LaneLayout) -> Spec:
    """Return the time axis, the lane titles and the lane backgrounds."""
    low, high = layout.spread_range
    titles = {
        "Uncertainty": ["Uncertainty", "0 to 1" if layout.is_calibrated else "raw, 0 to 1"],
        "Spread": ["Spread", f"{low:.2g} to {high:.2g}"],
    }
    lanes = [
        {"title": titles.get(name, name), "top": top, "bottom": bottom, "isCurve": name in titles}
        for name, (top, bottom) in layout.lanes.items()
    ]
    box = {
        "x": _encode_time("start")
        | {"axis": build_time_axis() if layout.has_seconds else _FRAME_AXIS},
        "x2": {"field": "end"},
        "y": _encode_pixels("top"),
        "y2": {"field": "bottom"},
    }
    title_encoding = {"x": {"value": -8}, "y": _encode_pixels("middle"), "text": {"field": "title"}}
    is_thin = "datum.bottom - datum.top < 12"
    return {
        "data": {"values": lanes},
        "transform": build_calculations(
            start="span[0]",
            end="span[1]",
            middle="(datum.top + datum.bottom) / 2 - 6 * datum.isCurve",
        ),
        "layer": [
            build_layer(
                "rect",
                box,
                {"filter": f"datum.isCurve || indexof({list(_SHADED_LANES)}, datum.title) >= 0"},
                color=SHADE_COLOUR,
            ),
            build_layer(
                "text",
                title_encoding,
                align="right",
                lineHeight=12,
                fontSize={"expr": f"{is_thin} ? 9 : 11"},
                color={"expr": f"{is_thin} || datum.isCurve ? '{MUTED_COLOUR}' : '{TEXT_COLOUR}'"},
            ),
        ],
    }


def _build_band_layers(layout: LaneLayout) -> Spec:
    """Return the segments of every lane, with their labels and tooltips."""

    def format_edge(index: str) -> str:
        edge, low, high = (
            _format_time(layout, f"datum.{name}[{index}]") for name in ("edges", "lows", "highs")
        )
        bounds = f"' (' + {low} + ' to ' + {high} + ')'"
        return f"{edge} + (datum.lows && isValid(datum.lows[{index}]) ? {bounds} : '')"

    is_label = "(datum.lane == 'Predicted' || datum.lane == 'True')"
    tooltip = (
        f"{{title: datum.lane + ({is_label} ? ': ' + names[datum.classIndex] : "
        "datum.texts ? ': ' + datum.texts[datum.index / 2] : ''), "
        f"Start: {format_edge('datum.index')}, "
        f"End: {format_edge('datum.index + 1')}, "
        f"{_CONFIDENCE_FIELD}}}"
    )
    vertical = {"y": _encode_pixels("top"), "y2": {"field": "bottom"}}
    opacity = {
        "expr": f"selectedClass < 0 || selectedClass == datum.classIndex || !{is_label} ? 1 : 0.12"
    }
    bands = build_layer(
        "rect",
        {"x": _encode_time("start"), "x2": {"field": "end"}, **vertical},
        color={"expr": f"{is_label} ? colours[datum.classIndex] : '{TEXT_COLOUR}'"},
        opacity=opacity,
        tooltip={"expr": f"(datum.end - datum.start) * pixelsPerSecond > 0.5 ? {tooltip} : null"},
    )
    confidence_fits = "isValid(datum.confidence) && datum.textWidth > 6.5 * length(datum.name) + 40"
    label_texts = build_layer(
        "text",
        {"x": _encode_time("middle"), "y": _encode_pixels("centre"), "text": {"field": "text"}},
        *build_calculations(
            textWidth="(datum.end - datum.start) * pixelsPerSecond - 6",
            name="shortNames[datum.classIndex]",
        ),
        {"filter": f"{is_label} && datum.textWidth > min(48, 6.5 * length(datum.name))"},
        *build_calculations(
            text=f"datum.name + ({confidence_fits} ? ' · ' + {CONFIDENCE_EXPRESSION} : '')",
        ),
        color={"expr": "textColours[datum.classIndex]"},
        limit={"expr": "datum.textWidth"},
        opacity=opacity,
        tooltip={"expr": tooltip},
    )
    score_texts = build_layer(
        "text",
        label_texts["encoding"],
        {"filter": "datum.texts && (datum.end - datum.start) * pixelsPerSecond > 24"},
        *build_calculations(text="datum.texts[datum.index / 2]"),
        color=SURFACE_COLOUR,
    )
    # Touching repetitions have one colour, as have their scores, so a line separates them.
    separators = build_layer(
        "rule",
        {"x": _encode_time("start"), **vertical},
        {
            "filter": "(datum.texts || datum.classes[datum.index - 1] === datum.classIndex) "
            "&& datum.start > span[0] && (datum.end - datum.start) * pixelsPerSecond > 3"
        },
        color=SURFACE_COLOUR,
    )
    boundaries = [_build_boundary_layers()] if "Bounds" in layout.lanes else []
    return {
        "data": {"name": "bands"},
        "transform": [
            *build_calculations(index="sequence(length(datum.classes))"),
            {"flatten": ["index"]},
            {
                "filter": "datum.classes[datum.index] >= 0 "
                "&& datum.edges[datum.index + 1] > span[0] "
                "&& datum.edges[datum.index] < span[1]"
            },
            *build_calculations(
                classIndex="datum.classes[datum.index]",
                confidence="datum.confidences ? datum.confidences[datum.index] : null",
            ),
            *_calculate_box("datum.edges[datum.index]", "datum.edges[datum.index + 1]"),
        ],
        "layer": [bands, separators, *boundaries, label_texts, score_texts],
    }


def _build_boundary_layers() -> Spec:
    """Return a gradient and a line for each boundary interval that is over 2 pixels wide."""
    horizontal = {"x": _encode_time("low"), "x2": {"field": "high"}}
    # The gradient covers only the bottom of the band, or wide intervals would hide its colour.
    vertical = {"y": _encode_pixels("gradientTop"), "y2": {"field": "bottom"}}
    return {
        "transform": [
            {
                "filter": "datum.lows "
                "&& (datum.highs[datum.index] - datum.lows[datum.index]) * pixelsPerSecond > 2"
            },
            *build_calculations(
                low="clamp(datum.lows[datum.index], span[0], span[1])",
                high="clamp(datum.highs[datum.index], span[0], span[1])",
                gradientTop="datum.bottom - 7",
                line="lanes.Bounds[0] + 2 + 3 * (datum.index % 3)",
            ),
        ],
        "layer": [
            build_layer("rect", horizontal | vertical, color=_BOUNDARY_GRADIENT),
            build_layer(
                "rule",
                horizontal | {"y": _encode_pixels("line")},
                color=MUTED_COLOUR,
                strokeWidth=1.5,
            ),
        ],
    }


def _build_point_layer(layout: LaneLayout) -> Spec:
    """Return a tick for each point event."""
    tooltip = (
        f"{{title: datum.lane + ': ' + names[datum.classIndex], "
        f"Time: {_format_time(layout, 'datum.time')}, "
        f"{_CONFIDENCE_FIELD}}}"
    )
    ticks = build_layer(
        "rule",
        {"x": _encode_time("time"), "y": _encode_pixels("top"), "y2": {"field": "bottom"}},
        {"flatten": ["time", "classIndex", "confidence"]},
        {"filter": "datum.time >= span[0] && datum.time <= span[1]"},
        *build_calculations(
            rowHeight="(lanes[datum.lane][1] - lanes[datum.lane][0]) / datum.rowCount",
            top="lanes[datum.lane][0] + datum.rowHeight * (datum.classIndex % datum.rowCount)",
            bottom="datum.top + datum.rowHeight",
        ),
        color={"expr": "colours[datum.classIndex]"},
        opacity={"expr": "selectedClass < 0 || selectedClass == datum.classIndex ? 1 : 0.12"},
        strokeWidth=2.5,
        tooltip={"expr": tooltip},
    )
    return ticks | {"data": {"name": "points"}}


def _build_mask_layers(layout: LaneLayout) -> Spec:
    """Return a dashed box for each span in which a lane has no value."""
    box = {
        "x": _encode_time("start"),
        "x2": {"field": "end"},
        "y": _encode_pixels("top"),
        "y2": {"field": "bottom"},
    }
    start, end = (_format_time(layout, field) for field in ("datum.starts", "datum.ends"))
    tooltip = {"expr": f"{{title: datum.text, Start: {start}, End: {end}}}"}
    style = {"stroke": AXIS_COLOUR, "strokeWidth": 0.7, "strokeDash": [3, 2]}
    return {
        "data": {"name": "masks"},
        "transform": [
            {"flatten": ["starts", "ends"]},
            {"filter": "datum.ends > span[0] && datum.starts < span[1]"},
            *_calculate_box("datum.starts", "datum.ends"),
            {"filter": "(datum.end - datum.start) * pixelsPerSecond > 1"},
        ],
        "layer": [
            build_layer("rect", box, fill=SURFACE_COLOUR, tooltip=tooltip, **style),
            build_layer(
                "text",
                {
                    "x": _encode_time("middle"),
                    "y": _encode_pixels("centre"),
                    "text": {"field": "text"},
                },
                {"filter": "(datum.end - datum.start) * pixelsPerSecond > 6 * length(datum.text)"},
                color=MUTED_COLOUR,
            ),
        ],
    }


def _build_curve_layers() -> Spec:
    """Return the uncertainty and spread curves of the current zoom level."""

    def get_point_index(time: str) -> str:
        return f"clamp(floor(({time} - datum.start) / datum.step), 0, length(datum.percents) - 1)"

    encoding = {"x": _encode_time("time"), "y": _encode_pixels("y"), "detail": {"field": "lane"}}
    colour = {"expr": f"datum.lane == 'Uncertainty' ? '{TEXT_COLOUR}' : '{BLUE}'"}
    duration = "(span[1] - span[0])"
    return {
        "data": {"name": "curves"},
        "transform": [
            {"filter": f"datum.minDuration < {duration} && {duration} <= datum.maxDuration"},
            *build_calculations(
                index=f"sequence({get_point_index('span[0]')}, {get_point_index('span[1]')} + 1)"
            ),
            {"flatten": ["index"]},
            *build_calculations(
                time="clamp(datum.start + (datum.index + 0.5) * datum.step, span[0], span[1])",
                floor="lanes[datum.lane][1]",
                y="lerp(reverse(lanes[datum.lane]), datum.percents[datum.index] / 100)",
            ),
        ],
        "layer": [
            build_layer("area", encoding | {"y2": {"field": "floor"}}, color=colour, opacity=0.22),
            build_layer("line", encoding, color=colour, strokeWidth=1, strokeJoin="round"),
        ],
    }
