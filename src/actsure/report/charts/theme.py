"""The colours and style that all charts share, and builders for Vega-Lite specifications.

User-supplied text enters a chart only as data or as a parameter value, never in an expression.
"""

import textwrap
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from actsure.core.segmentation import Track
from actsure.report.formatting import MAX_DISPLAYED_CONFIDENCE, shorten_names

# The first seven are Okabe and Ito's colour-blind-safe palette. Each later colour maximises the
# Oklab distance to all earlier ones, for normal vision and three dichromacies (Machado et al.).
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"),
    *("#780040", "#705000", "#382888", "#48e0a0", "#984880", "#8880e8", "#98b080"),
    *("#006850", "#98d0d8", "#5848a8", "#687858", "#404868", "#c8c868", "#404008"),
    *("#907090", "#d0a0b0", "#a0f088", "#a03840", "#a88050", "#a85800", "#e888d8"),
    *("#582068", "#f08048", "#6080c0", "#880808", "#f0c0f8", "#803088", "#00a0b8"),
    *("#703838", "#f8c0b0", "#686098", "#d87070", "#7068d0", "#788820", "#c0b8f8"),
    *("#f8b838", "#b09810", "#9850b0", "#78a0f8", "#78b058", "#80c888"),
)
_BACKGROUND_COLOUR = "#e3e5e8"


Spec = dict[str, Any]

TEXT_COLOUR, MUTED_COLOUR = "#1d232a", "#5a6470"
SURFACE_COLOUR, SHADE_COLOUR, GRID_COLOUR, AXIS_COLOUR = "#fff", "#f4f5f7", "#eef0f2", "#b4bac2"
HEAT_COLOURS = (SURFACE_COLOUR, "#6aaed6", "#08306b")
BLUE, ORANGE = "#0072b2", "#d55e00"
DARK_COLOURS = {
    TEXT_COLOUR: "#e6e9ed",
    MUTED_COLOUR: "#a3adb8",
    SURFACE_COLOUR: "#1c2127",
    SHADE_COLOUR: "#272d35",
    GRID_COLOUR: "#2d343d",
    AXIS_COLOUR: "#606a76",
    _BACKGROUND_COLOUR: "#747c86",
    HEAT_COLOURS[1]: "#1f4a70",
    HEAT_COLOURS[2]: "#2a72b5",
}
"""The replacement of each neutral colour in the page's dark theme."""

SQUARE_CHART_HEIGHT = 280
LEGEND_SEPARATOR = "\N{NO-BREAK SPACE}" * 3
TRUTH_MARK_STYLE: Spec = {"shape": "diamond", "fill": SURFACE_COLOUR, "stroke": TEXT_COLOUR}
CONFIDENCE_EXPRESSION = f"format(min(datum.confidence, {MAX_DISPLAYED_CONFIDENCE}), '.0%')"
# Vega does not wrap titles. This many characters fit a phone.
_TITLE_LINE_LENGTH = 56

_THEME = {
    "font": "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif",
    "aria": False,
    "background": SURFACE_COLOUR,
    "view": {"stroke": None},
    "title": {
        "anchor": "start",
        "color": TEXT_COLOUR,
        "fontSize": 13,
        "subtitleColor": MUTED_COLOUR,
        "subtitleFontSize": 11,
        "offset": 8,
    },
    "axis": {
        "domainColor": AXIS_COLOUR,
        "tickColor": AXIS_COLOUR,
        "gridColor": GRID_COLOUR,
        "labelColor": MUTED_COLOUR,
        "labelFontSize": 11,
        "labelLimit": 0,
        "titleColor": MUTED_COLOUR,
        "titleFontWeight": "normal",
        "titleFontSize": 12,
    },
    "legend": {
        "title": None,
        "orient": "top",
        "offset": 4,
        "labelColor": TEXT_COLOUR,
        "labelFontSize": 11,
        "labelLimit": 0,
    },
}


def list_chart_labels(track: Track) -> list[str]:
    """Return the labels, then the point labels, with distinct names. Charts index this list."""
    names = (f"{label} (point)" if label in track.labels else label for label in track.point_labels)
    return [*track.labels, *names]


def assign_label_colours(tracks: Iterable[Track]) -> dict[str, dict[str, str]]:
    """Return colours by track and label. A label has the same colour on every track."""
    tracks = list(tracks)
    labels = dict.fromkeys(
        label for track in tracks for label in list_chart_labels(track) if label != track.background
    )
    colours = dict(zip(labels, cycle(PALETTE)))
    return {
        track.name: {
            label: _BACKGROUND_COLOUR if label == track.background else colours[label]
            for label in list_chart_labels(track)
        }
        for track in tracks
    }


def choose_text_colour(background_colour: str) -> str:
    """Return black or white, whichever has more contrast with ``background_colour``."""
    red, green, blue = ((value / 255) ** 2.2 for value in bytes.fromhex(background_colour[1:]))
    return "#000000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.18 else "#ffffff"


def wrap_title(text: str) -> list[str]:
    """Split ``text`` into lines, at a ``LEGEND_SEPARATOR`` if it has one."""
    if LEGEND_SEPARATOR in text:
        entries = (
            entry.replace(" ", "\N{NO-BREAK SPACE}") for entry in text.split(LEGEND_SEPARATOR)
        )
        text = f"{LEGEND_SEPARATOR} ".join(entries)
    return textwrap.wrap(text, _TITLE_LINE_LENGTH)


def set_title(spec: Spec, title: str) -> Spec:
    """Return a copy of ``spec`` with another title and the same subtitle."""
    return spec | {"title": spec.get("title", {}) | {"text": wrap_title(title)}}


def build_chart(title: str | None, *layers: Spec, subtitle: str = "", **properties: Any) -> Spec:
    """Return a top-level specification. Without a ``width``, it adapts to its container."""
    responsive_size = {"width": 560, "autosize": {"type": "fit-x", "contains": "padding"}}
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "config": _THEME,
        **({"title": {"text": title, "subtitle": wrap_title(subtitle) or ""}} if title else {}),
        **({} if "width" in properties else responsive_size),
        "layer": list(layers),
        **properties,
    }


def build_layer(mark: str, encoding: Spec, *transform: Spec, **style: Any) -> Spec:
    return {"mark": {"type": mark, **style}, "encoding": encoding, "transform": list(transform)}


def encode_quantitative(field: str, title: str | None = None, **properties: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **properties}


def encode_named(field: str, title: str | None = None, **axis: Any) -> Spec:
    """Encode an index on an ordinal axis whose labels come from the parameter ``shortNames``."""
    labels = {
        "labelExpr": "shortNames[datum.value]",
        "labelColor": TEXT_COLOUR,
        "ticks": False,
        "domain": False,
    }
    axis = labels | {"labelPadding": 6} | axis
    return {"field": field, "type": "ordinal", "title": title, "axis": axis}


def build_calculations(**expressions: str) -> list[Spec]:
    return [{"calculate": expression, "as": name} for name, expression in expressions.items()]


def build_parameters(**values: Any) -> list[Spec]:
    return [{"name": name, "value": value} for name, value in values.items()]


def build_name_parameters(names: Iterable[str]) -> list[Spec]:
    """Return ``names`` for tooltips, and ``shortNames`` for axes and marks."""
    names = list(names)
    return build_parameters(names=names, shortNames=shorten_names(names))


def build_clock_expression(seconds: str, decimals: str = "2") -> str:
    """Return ``format_clock`` as a Vega expression of the expressions ``seconds``, ``decimals``."""
    rounded = f"(round(abs({seconds}) * pow(10, {decimals})) / pow(10, {decimals}))"
    return (
        f"(({seconds} < 0 ? '-' : '') + ({rounded} >= 3600 ? floor({rounded} / 3600) + ':' : '') "
        f"+ slice(utcFormat(round(1000 * {rounded}), {rounded} >= 3600 ? '%M:%S.%L' : '%-M:%S.%L'),"
        f" 0, {decimals} ? {decimals} - 3 : -4))"
    )


def build_value_fields(title: str, value: str, number_format: str) -> str:
    """Return the tooltip fields of ``value``, its interval and its truth. Vega omits undefined."""

    def format_value(expression: str) -> str:
        return f"format({expression}, {number_format})"

    interval = f"{format_value('datum.low')} + ' to ' + {format_value('datum.high')}"
    return (
        f"'{title}': {format_value(value)}, "
        f"Interval: isValid(datum.low) ? {interval} : datum.undefined, "
        f"True: isValid(datum.truth) ? {format_value('datum.truth')} : datum.undefined"
    )


def build_legend_layer(colours: Mapping[str, str], column_count: int = 5) -> Spec:
    """Return a layer that has only a colour key."""
    scale = {"domain": shorten_names(colours), "range": list(colours.values())}
    legend = {"orient": "bottom", "columns": column_count, "offset": 10}
    legend |= {"symbolType": "square", "symbolOpacity": 1}
    encoding = {"color": {"field": "label", "scale": scale, "legend": legend}}
    return build_layer("square", encoding) | {"data": {"values": []}}


def build_diagonal(low: float, high: float) -> Spec:
    encoding = {
        "x": {"datum": low},
        "y": {"datum": low},
        "x2": {"datum": high},
        "y2": {"datum": high},
    }
    return build_layer("rule", encoding, color="#9aa2ac", strokeDash=[4, 4]) | {
        "data": {"values": [{}]}
    }


def round_for_json(values: ArrayLike, digits: int) -> list[Any]:
    """Round to ``digits`` decimals, with ``int`` for integral values and ``None`` for NaN."""
    rounded = np.asarray(values, np.float64).round(digits)
    json_values, is_integer = rounded.astype(object), rounded == rounded.round()
    json_values[is_integer] = rounded[is_integer].astype(np.int64)
    json_values[np.isnan(rounded)] = None
    return list(json_values.tolist())
