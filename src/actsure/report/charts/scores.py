"""Score charts: an overview of all scores, and one score's distribution and phase shares."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from actsure.core.score import Score
from actsure.report.charts.theme import (
    BLUE,
    LEGEND_SEPARATOR,
    MUTED_COLOUR,
    ORANGE,
    TEXT_COLOUR,
    TRUTH_MARK_STYLE,
    Spec,
    build_chart,
    build_diagonal,
    build_layer,
    build_name_parameters,
    build_value_fields,
    encode_named,
    encode_quantitative,
)
from actsure.report.formatting import (
    choose_decimals,
    format_clock,
    format_number,
    format_percent,
    shorten_names,
)

ScorePair = tuple[Score, Score | None]
"""A predicted score and its ground truth, if available."""

_MAX_NAMED_RECORDINGS = 30


def choose_score_decimals(scores: Sequence[ScorePair]) -> int:
    """Return the decimals with which all scores of a result are displayed."""
    return choose_decimals(score.score for score, _ in scores)


def get_score_name(score: Score) -> str:
    """Return the recording's name and, for an occurrence, its start."""
    if score.start is None:
        return score.recording
    return f"{score.recording} at {format_clock(score.start)}"


def _build_tooltip(decimals: int) -> Spec:
    fields = build_value_fields("Predicted", "datum.score", f"',.{decimals}f'")
    return {"expr": f"{{title: datum.title, {fields}}}"}


def _round_significant(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.8g}")


def _build_row(score: Score, truth: Score | None) -> Spec:
    values = {"score": score.score, "low": score.low, "high": score.high}
    values["truth"] = truth.score if truth else None
    row = {
        "name": score.recording,
        "title": get_score_name(score),
        "unfamiliar": score.unfamiliar is not None,
    }
    return row | {key: _round_significant(value) for key, value in values.items()}


def _compute_domain(scores: Sequence[ScorePair]) -> list[float]:
    values = [
        (score.score, score.low, score.high, truth and truth.score) for score, truth in scores
    ]
    low, high = np.nanquantile(np.array(values, np.float64), [0, 1]).tolist()
    margin = 0.04 * (high - low) or 1
    return [low - margin, high + margin]


def _format_interval_name(confidence_level: float | None) -> str:
    return f"{format_percent(confidence_level)} interval" if confidence_level else "interval"


def build_overview_chart(scores: Sequence[ScorePair], confidence_level: float | None) -> Spec:
    """Return predicted against true scores or, without ground truth, the sorted predictions."""
    rows, occurrence_counts = [], Counter[str]()
    for score, truth in scores:
        rows.append(_build_row(score, truth) | {"occurrence": occurrence_counts[score.recording]})
        occurrence_counts[score.recording] += 1
    evaluated_pairs = [pair for pair in scores if pair[1]]
    displayed_pairs = evaluated_pairs or scores
    rows = [row for row in rows if row["truth"] is not None or not evaluated_pairs]
    rows.sort(key=lambda row: row["score"])
    rows = [row | {"rank": rank} for rank, row in enumerate(rows)]
    domain = _compute_domain(displayed_pairs)
    scale = {"domain": domain, "nice": False, "zero": False}
    rank_scale = {"domain": [-0.5, len(rows) - 0.5], "nice": False, "zero": False}
    x = encode_quantitative("rank", "In rising order", scale=rank_scale, axis={"grid": False})
    names = [str(row["title"]) for row in rows] if len(rows) <= _MAX_NAMED_RECORDINGS else []
    if names:
        x["axis"] = encode_named("rank", labelAngle=-45, grid=False)["axis"]
        x["axis"]["values"] = list(range(len(names)))
    encoding = {
        "x": encode_quantitative("truth", "True score", scale=scale, axis={"tickCount": 6})
        if evaluated_pairs
        else x,
        "y": encode_quantitative("score", "Predicted score", scale=scale, axis={"tickCount": 6}),
    }
    is_uncovered = "isValid(datum.truth) && isValid(datum.low)"
    is_uncovered += " && (datum.truth < datum.low || datum.truth > datum.high)"
    colour = {"expr": f"{is_uncovered} ? '{ORANGE}' : '{BLUE}'"}
    interval_encoding = encoding | {"y": encoding["y"] | {"field": "low"}, "y2": {"field": "high"}}
    legend = []
    if any(score.low is not None for score, _ in displayed_pairs):
        suffix = "; orange ones miss the truth" if evaluated_pairs else ""
        legend.append(f"Lines: {_format_interval_name(confidence_level)}s{suffix}")
    if any(score.unfamiliar for score, _ in displayed_pairs):
        legend.append("Hollow points: unfamiliar recordings")
    tooltip = _build_tooltip(choose_score_decimals(scores))
    point_style = {"size": 60 if names else 28, "opacity": 0.85, "tooltip": tooltip}
    return build_chart(
        "Predicted against true" if evaluated_pairs else "Predicted scores",
        *([build_diagonal(*domain)] if evaluated_pairs else []),
        build_layer(
            "rule",
            interval_encoding,
            color=colour,
            opacity=float(np.clip(5 / len(rows) ** 0.5, 0.1, 0.8)),
        ),
        build_layer(
            "circle", encoding, {"filter": "!datum.unfamiliar"}, color=colour, **point_style
        ),
        build_layer("point", encoding, {"filter": "datum.unfamiliar"}, color=ORANGE, **point_style),
        subtitle=". ".join(legend),
        data={"values": rows},
        height=380 if evaluated_pairs else 260,
        params=build_name_parameters(names),
    )


def build_score_data(score: Score, truth: Score | None, decimals: int) -> Spec:
    """Return the data sets of ``build_distribution_chart`` and ``build_attribution_chart``."""
    short_names = shorten_names(attribution.label for attribution in score.shares)
    steps = [
        {
            "label": attribution.label,
            "shortLabel": short_name,
            "seconds": round(attribution.seconds, 3),
            "points": _round_significant(attribution.points),
            "text": format_number(attribution.points, decimals, signed=True),
        }
        for attribution, short_name in zip(score.shares, short_names, strict=True)
    ]
    baseline, total = (format_number(value, decimals) for value in (score.baseline, score.score))
    details = {
        "quantiles": [round(value, decimals + 1) for value in score.distribution],
        "equation": f"Baseline {baseline} + these points = {total}" if steps else "",
    }
    return {"score": [_build_row(score, truth) | details], "steps": steps}


def build_distribution_chart(
    scores: Sequence[ScorePair], confidence_level: float | None, decimals: int
) -> Spec:
    """Return the chart of one score's distribution, on an axis that covers all ``scores``."""
    low, high = _compute_domain(scores)
    for quantiles in filter(None, (score.distribution for score, _ in scores)):
        tail = (quantiles[-1] - quantiles[0]) / 5
        low, high = min(low, quantiles[0] - tail), max(high, quantiles[-1] + tail)
    scale = {"domain": [low, high], "nice": False, "zero": False}

    def encode_score(field: str) -> Spec:
        return encode_quantitative(
            field, "Score", scale=scale, axis={"tickCount": 6, "grid": False}
        )

    y_encoding = {"y": {"value": 84}}
    density = build_layer(
        "area",
        {"x": encode_score("value"), "y": encode_quantitative("density", axis=None, stack=None)},
        {"flatten": ["quantiles"]},
        {"density": "quantiles", "extent": [low, high], "steps": 240},
        color=BLUE,
        opacity=0.3,
    )
    interval_encoding = {"x": encode_score("low"), "x2": {"field": "high"}, **y_encoding}
    truth_style = TRUTH_MARK_STYLE | {"strokeWidth": 1.2}
    legend = ["• predicted", f"— {_format_interval_name(confidence_level)}"]
    if any(truth for _, truth in scores):
        legend.append("◊ true")
    return build_chart(
        "Distribution",
        density,
        build_layer(
            "rule",
            interval_encoding,
            color=TEXT_COLOUR,
            strokeWidth=2,
            tooltip=_build_tooltip(decimals),
        ),
        build_layer(
            "circle",
            {"x": encode_score("score"), **y_encoding},
            color=TEXT_COLOUR,
            size=70,
            opacity=1,
        ),
        build_layer(
            "point", {"x": encode_score("truth"), **y_encoding}, size=80, opacity=1, **truth_style
        ),
        subtitle=LEGEND_SEPARATOR.join(legend),
        data={"name": "score"},
        height=92,
    )


def build_attribution_chart(scores: Sequence[ScorePair]) -> Spec:
    """Return one score's gain or loss in each phase, on an axis that covers all ``scores``."""
    limit = max(abs(attribution.points) for score, _ in scores for attribution in score.shares) or 1
    # The margin holds the text beside the longest bar.
    scale = {"domain": [-1.5 * limit, 1.5 * limit], "nice": False}
    encoding = {
        "x": encode_quantitative("points", "Points", scale=scale, axis={"tickCount": 5}),
        "y": encode_named("shortLabel", labelExpr="datum.value") | {"sort": None},
    }
    tooltip = "{title: datum.label, Points: datum.text, Seconds: format(datum.seconds, ',.1f')}"
    bars = build_layer(
        "bar",
        encoding,
        color={"expr": f"datum.points < 0 ? '{ORANGE}' : '{BLUE}'"},
        height={"band": 0.7},
        tooltip={"expr": tooltip},
    )
    texts = build_layer(
        "text",
        encoding | {"text": {"field": "text"}},
        align={"expr": "datum.points < 0 ? 'right' : 'left'"},
        dx={"expr": "datum.points < 0 ? -4 : 4"},
        color=TEXT_COLOUR,
    )
    zero = {"x": {"datum": 0, "type": "quantitative"}}
    equation = build_layer(
        "text", zero | {"y": {"value": -8}, "text": {"field": "equation"}}, color=MUTED_COLOUR
    )
    baseline = {
        "data": {"name": "score"},
        "layer": [build_layer("rule", zero, color=MUTED_COLOUR), equation],
    }
    return build_chart(
        "Each phase's share", bars, texts, baseline, data={"name": "steps"}, height={"step": 20}
    )
