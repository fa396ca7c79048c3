"""Evaluation charts: metrics by fold, confusion, reliability and the review curve."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from actsure.metrics.reliability import REVIEW_FRACTIONS
from actsure.metrics.summary import METRICS
from actsure.report.charts.theme import (
    AXIS_COLOUR,
    BLUE,
    HEAT_COLOURS,
    ORANGE,
    SQUARE_CHART_HEIGHT,
    TEXT_COLOUR,
    Spec,
    build_calculations,
    build_chart,
    build_diagonal,
    build_layer,
    build_name_parameters,
    encode_named,
    encode_quantitative,
)


def build_fold_chart(metrics_by_fold: Mapping[str, Mapping[str, Any]]) -> Spec:
    """Return each metric's value in every fold, and its mean."""
    rows = [
        {"fold": name, "metricIndex": metric_index, "value": fold[key]}
        for name, fold in metrics_by_fold.items()
        for metric_index, key in enumerate(METRICS)
        if key in fold
    ]
    value = encode_quantitative(
        "value", "Percent", scale={"zero": False, "padding": 12}, axis={"tickCount": 5}
    )
    tooltip = [
        {"field": "fold", "title": "Fold"},
        encode_quantitative("value", "Percent", format=".1f"),
    ]
    return build_chart(
        "By fold",
        build_layer("circle", {"x": value, "tooltip": tooltip}, color=BLUE, size=70, opacity=0.6),
        build_layer(
            "tick",
            {"x": value | {"aggregate": "mean"}},
            color=TEXT_COLOUR,
            thickness=2,
            size=16,
            opacity=1,
        ),
        subtitle="A dot for each fold, and a tick for their mean",
        data={"values": rows},
        encoding={"y": encode_named("metricIndex", grid=True)},
        height={"step": 28},
        params=build_name_parameters(list(METRICS.values())),
    )


def build_confusion_chart(
    labels: Sequence[str], confusion_seconds: Sequence[Sequence[float]]
) -> Spec:
    """Return the confusion matrix, normalised by true label (row)."""
    matrix = np.array(confusion_seconds)
    fractions = matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-300)
    observed_classes = np.flatnonzero(matrix.sum(0) + matrix.sum(1)).tolist()
    cells = [
        {"truth": row, "predicted": column, "fraction": round(float(fractions[row, column]), 4)}
        for row, column in np.argwhere(matrix).tolist()
    ]
    step = int(np.clip(380 / len(observed_classes), 17, 36))
    tooltip = {
        "expr": "{True: names[datum.truth], Predicted: names[datum.predicted], "
        "'Fraction of the true time': format(datum.fraction, '.1%')}"
    }
    colour_scale = {"domain": [0, 1], "type": "sqrt", "range": list(HEAT_COLOURS)}
    colour_scale["interpolate"] = "rgb"
    return build_chart(
        "Confusion",
        build_layer(
            "rect",
            {"color": encode_quantitative("fraction", scale=colour_scale, legend=None)},
            tooltip=tooltip,
        ),
        build_layer(
            "text",
            {"text": encode_quantitative("percent")},
            {"filter": "datum.fraction >= 0.005"},
            *build_calculations(percent="round(100 * datum.fraction)"),
            color={"expr": f"datum.fraction > 0.45 ? 'white' : '{TEXT_COLOUR}'"},
            fontSize=11 if step > 24 else 9,
            tooltip=tooltip,
        ),
        subtitle="Percent of each true label's time",
        data={"values": cells},
        encoding={
            "x": encode_named("predicted", "Predicted", labelAngle=-45)
            | {"scale": {"domain": observed_classes}},
            "y": encode_named("truth", "True") | {"scale": {"domain": observed_classes}},
        },
        width={"step": step},
        height={"step": step},
        view={"stroke": AXIS_COLOUR},
        params=build_name_parameters(list(labels)),
    )


def _encode_fraction(field: str, title: str) -> Spec:
    return encode_quantitative(
        field, title, scale={"domain": [0, 1]}, axis={"format": ".0%", "tickCount": 5}
    )


def _encode_series(names: Sequence[str]) -> Spec:
    scale = {"domain": list(names), "range": [BLUE, ORANGE]}
    return {"field": "series", "scale": scale, "legend": {"symbolType": "circle"}}


def build_reliability_chart(reliability: Mapping[str, Any]) -> Spec:
    """Return the accuracy of frames and segments against their predicted probability."""
    calibrated = (reliability["frames"] or {}).get("calibrated")
    titles = {"frames": "Frames" if calibrated else "Frames, raw", "segments": "Segments"}
    metrics_by_series = {
        title: reliability[key] for key, title in titles.items() if reliability[key]
    }
    rows = [
        bin_metrics | {"series": title}
        for title, metrics in metrics_by_series.items()
        for bin_metrics in metrics["bins"]
    ]
    encoding = {
        "x": _encode_fraction("stated", "Predicted probability"),
        "y": _encode_fraction("right", "Accuracy"),
        "color": _encode_series(list(metrics_by_series)),
    }
    size = encode_quantitative("share", scale={"domain": [0, 1], "range": [14, 420]}, legend=None)
    tooltip = [
        encode_quantitative(key, title, format=".1%")
        for key, title in (
            ("stated", "Probability"),
            ("right", "Accuracy"),
            ("share", "Fraction of data"),
        )
    ]
    return build_chart(
        "Reliability",
        build_diagonal(0, 1),
        # A bin may contain few segments, so only the frame bins are connected.
        build_layer(
            "line", encoding, {"filter": "datum.series != 'Segments'"}, strokeWidth=1.2, opacity=0.6
        ),
        build_layer("circle", encoding | {"size": size, "tooltip": tooltip}, opacity=0.9),
        subtitle="Below the diagonal is overconfident; small dots have little data",
        data={"values": rows},
        height=SQUARE_CHART_HEIGHT,
    )


def build_review_chart(reliability: Mapping[str, Any]) -> Spec:
    """Return the fraction of errors found against the fraction of time reviewed."""
    rows = [
        {"time": time, "caught": caught}
        for time, caught in zip(
            REVIEW_FRACTIONS.tolist(), reliability["review"]["curve"], strict=True
        )
    ]
    encoding = {
        "x": _encode_fraction("time", "Time reviewed, least confident first"),
        "y": _encode_fraction("caught", "Errors detected"),
    }
    tooltip = [encode_quantitative(key, key.title(), format=".0%") for key in ("time", "caught")]
    return build_chart(
        "Errors detected against review time",
        build_diagonal(0, 1),
        build_layer("line", encoding, color=BLUE, strokeWidth=2),
        build_layer("circle", encoding | {"tooltip": tooltip}, fillOpacity=0, size=120),
        subtitle="The dashed line is a review at random",
        data={"values": rows},
        height=SQUARE_CHART_HEIGHT,
    )
