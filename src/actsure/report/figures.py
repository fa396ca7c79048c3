"""Single figures for notebooks and papers, rendered by Vega through vl-convert.

vl-convert's V8 engine aborts the process if it cannot start, so call ``can_start_v8`` first.
"""

import base64
import json
import os
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import vl_convert

from actsure.core.dataset import get_natural_sort_key
from actsure.errors import InputError, format_names, suggest_name
from actsure.io.files import write_atomically, write_text
from actsure.report.charts import quality, scores, totals
from actsure.report.charts.scores import ScorePair
from actsure.report.charts.summary import LabelKey, SummaryCharts
from actsure.report.charts.theme import Spec, build_legend_layer, set_title
from actsure.report.charts.timeline import build_timeline_chart
from actsure.report.charts.timeline_data import LaneLayout, build_timeline_data, get_full_span
from actsure.report.results import Results
from actsure.runtime.options import get_cache_directory
from actsure.study.results import Summary

_TIMELINE_WIDTH = 900
_COMPARISON_WIDTH = 360
# hatch_build.py writes this file when the package is built.
_BUNDLED_SCRIPT_PATH = Path(__file__).parent / "templates" / "vega.js"
# V8 reserves 64 GiB for its C++ heap, and up to 3 GiB for code and thread stacks.
_V8_ADDRESS_SPACE_BYTES = 67 * 1024**3


@dataclass(frozen=True, repr=False)
class Figure:
    """A chart that displays itself in a notebook.

    Attributes
    ----------
    spec
        The Vega-Lite specification, including the data.
    """

    spec: Spec

    def to_svg(self) -> str:
        """Render the figure as an SVG document."""
        _check_v8()
        return vl_convert.vegalite_to_svg(self._serialise_spec())

    def to_png(self, scale: float = 3) -> bytes:
        """Render the figure as a PNG image, with ``scale`` pixels per chart unit."""
        _check_v8()
        return vl_convert.vegalite_to_png(self._serialise_spec(), scale=scale)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an SVG or PNG file, according to the suffix of ``path``."""
        suffix = Path(path).suffix.casefold()
        if suffix not in (".svg", ".png"):
            raise InputError(f"{path}: a figure is saved as .svg or .png. Change the suffix.")
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(
                self.to_png() if suffix == ".png" else self.to_svg().encode()
            )

    def to_data_url(self) -> str:
        """Render the figure as the source of an HTML image."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.to_svg().encode()).decode()}"

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _serialise_spec(self) -> str:
        """Return JSON without the control characters that XML forbids, which abort vl-convert."""
        escape_pattern = r"\\(?:(u00[01].|ufff[ef]|[bf])|.)"
        return re.sub(
            escape_pattern, lambda match: r"\ufffd" if match[1] else match[0], json.dumps(self.spec)
        )


@dataclass(frozen=True, repr=False)
class Figures:
    """The figures of a result. ``recording`` and ``track`` are optional if there is only one."""

    results: Results

    def timeline(
        self,
        recording: str | None = None,
        track: str | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
        spread: bool = False,
    ) -> Figure:
        """Plot the predicted segments, ground truth and uncertainty over time.

        Parameters
        ----------
        start, end
            The time range, in seconds. Default: the entire recording.
        spread
            Whether to add UARL's spread, as the UARL paper plots it. It does not locate errors.
        """
        results, track = self.results, self._select_track(track)
        timelines = {timeline.recording: timeline for timeline in results.timelines_by_track[track]}
        timeline = timelines[_select_name("recording", recording, timelines)]
        min_time, max_time = get_full_span(timeline)
        start = min_time if start is None else max(min_time, start)
        end = max_time if end is None else min(max_time, end)
        if start >= end:
            raise InputError(
                f"start and end must lie in that order between {min_time} and {max_time} s."
            )
        title = timeline.recording
        if len(results.timelines_by_track) > 1:
            title += f": {track}"
        if timeline.unfamiliar:
            title += " (unfamiliar)"
        layout = LaneLayout.from_timelines(
            results.timelines_by_track[track], results.scores, spread
        )
        colours = results.colours_by_track[track]
        observed_classes = {
            class_index
            for runs in filter(None, (timeline.predicted, timeline.truth))
            for class_index in (
                *(runs.class_indices.tolist() if timeline.track.has_segments else ()),
                *(runs.points.label_indices + len(timeline.track.labels)).tolist(),
            )
        }
        legend_colours = {
            label: colours[label]
            for index, label in enumerate(colours)
            if index in observed_classes
        }
        spec = set_title(build_timeline_chart(colours, layout, (start, end)), title)
        spec["layer"].append(build_legend_layer(legend_colours))
        _, score_pairs = results.by_recording[timeline.recording]
        datasets = build_timeline_data(timeline, layout, score_pairs)
        return Figure(spec | {"datasets": datasets, "width": _TIMELINE_WIDTH})

    def totals(
        self,
        recording: str | None = None,
        track: str | None = None,
        *,
        label: str | None = None,
        of: str = "seconds",
    ) -> Figure:
        """Plot totals with their prediction intervals.

        Parameters
        ----------
        label
            Plot this label in every recording. Default: every label of ``recording``.
        of
            ``"seconds"`` or ``"bouts"``.
        """
        track, of = self._select_track(track), _select_name("total", of, totals.TOTAL_TYPES)
        timelines = self.results.timelines_by_track[track]
        colours = self.results.colours_by_track[track]
        point_labels = list(colours)[len(timelines[0].track.labels) :]
        if of == "seconds" and (label in point_labels or not timelines[0].track.has_segments):
            raise InputError('Point events have counts, but no duration. Give of="bouts".')
        if label is None or recording is not None:
            recording = _select_name(
                "recording", recording, [timeline.recording for timeline in timelines]
            )
            timelines = [timeline for timeline in timelines if timeline.recording == recording]
        if label is None:
            spec = totals.build_label_chart(of, colours, timelines)
        else:
            timelines = sorted(
                timelines, key=lambda timeline: get_natural_sort_key(timeline.recording)
            )
            class_index = list(colours).index(_select_name("label", label, colours))
            spec = totals.build_recording_chart(of, colours, timelines, class_index)
        title = f"{spec['title']['text']}: {label or recording}"
        if len(self.results.timelines_by_track) > 1:
            title += f" ({track})"
        if label is None and timelines[0].unfamiliar:
            title += " (unfamiliar)"
        datasets = {"totals": totals.build_totals_rows(timelines)}
        return Figure(set_title(spec, title) | {"datasets": datasets})

    def folds(self) -> Figure:
        """Plot the segmentation metrics of each cross-validation fold."""
        evaluation = self.results.evaluation
        if not (evaluation and evaluation.folds):
            raise InputError("This result has no folds. Pass a result of cross_validate.")
        if not evaluation.metrics:
            raise InputError("This result has only point events, whose metrics pool all folds.")
        return Figure(quality.build_fold_chart(evaluation.folds))

    def confusion(self, track: str | None = None) -> Figure:
        """Plot the confusion matrix, normalised by true label."""
        metrics = self._get_metrics(self._select_track(track))
        return Figure(quality.build_confusion_chart(list(metrics["labels"]), metrics["confusion"]))

    def reliability(self, track: str | None = None) -> Figure:
        """Plot the accuracy of frames and segments against their predicted probability."""
        reliability = self._get_metrics(track)["reliability"]
        if not (reliability["frames"] or reliability["segments"]):
            raise InputError("These predictions have no probability or confidence.")
        return Figure(quality.build_reliability_chart(reliability))

    def review(self, track: str | None = None) -> Figure:
        """Plot the fraction of errors found against the fraction of time reviewed."""
        reliability = self._get_metrics(track)["reliability"]
        if not reliability["review"]:
            raise InputError("These predictions have no frame probabilities, or no errors.")
        return Figure(quality.build_review_chart(reliability))

    def scores(self) -> Figure:
        """Plot the predicted scores and their intervals, against the ground truth if available."""
        if not self.results.scores:
            raise InputError("This result has no scores.")
        return Figure(scores.build_overview_chart(self.results.scores, self.results.level))

    def distribution(self, recording: str | None = None, occurrence: int = 0) -> Figure:
        """Plot the calibrated distribution of a recording's score number ``occurrence``."""
        pair = self._select_score(recording, occurrence)
        if not pair[0].distribution:
            raise InputError(f"The score of {pair[0].recording} has no calibrated distribution.")
        decimals = scores.choose_score_decimals(self.results.scores)
        spec = scores.build_distribution_chart([pair], self.results.level, decimals)
        return self._build_score_figure(spec, pair)

    def shares(self, recording: str | None = None, occurrence: int = 0) -> Figure:
        """Plot the points that each phase adds to a recording's score number ``occurrence``."""
        pair = self._select_score(recording, occurrence)
        if not pair[0].shares:
            raise InputError("Shares come from a model trained with both labels and scores.")
        return self._build_score_figure(scores.build_attribution_chart(self.results.scores), pair)

    def _build_score_figure(self, spec: Spec, pair: ScorePair) -> Figure:
        datasets = scores.build_score_data(*pair, scores.choose_score_decimals(self.results.scores))
        title = f"{spec['title']['text']}: {scores.get_score_name(pair[0])}"
        return Figure(set_title(spec, title) | {"datasets": datasets})

    def _select_track(self, name: str | None) -> str:
        return _select_name("track", name, self.results.timelines_by_track)

    def _get_metrics(self, track: str | None) -> Mapping[str, Any]:
        """Return the metrics of ``track``, or of all tracks if it is ``None``."""
        evaluation = self.results.evaluation
        if not evaluation:
            raise InputError("This needs true labels. Pass a result of evaluate or cross_validate.")
        tracks = evaluation.tracks
        return (
            evaluation.to_dict() if track is None else tracks[_select_name("track", track, tracks)]
        )

    def _select_score(self, recording: str | None, occurrence: int) -> ScorePair:
        pairs_by_recording = {
            name: pairs for name, (_, pairs) in self.results.by_recording.items() if pairs
        }
        return pairs_by_recording[_select_name("scored recording", recording, pairs_by_recording)][
            occurrence
        ]


@dataclass(frozen=True, repr=False)
class SummaryFigures:
    """The figures of a summary. ``label`` and ``track`` are optional if there is only one."""

    summary: Summary

    def comparison(
        self, label: str | None = None, track: str | None = None, *, of: str | None = None
    ) -> Figure:
        """Plot each subject's value and the mean, by factor level.

        Parameters
        ----------
        of
            An ``outcome`` of ``comparison.csv``. Default: ``"seconds"``, or else the only one.
        """
        charts = SummaryCharts(self.summary)
        outcomes = charts.rows_by_outcome
        outcome = _select_name(
            "outcome", of or ("seconds" if "seconds" in outcomes else None), outcomes
        )
        key = _select_label(label, track, outcomes[outcome])
        spec = set_title(charts.build_comparison_chart(outcome), charts.get_label_title(key))
        datasets = charts.build_comparison_data(outcome, key)
        return Figure(spec | {"datasets": datasets, "width": _COMPARISON_WIDTH})

    def time_course(self, label: str | None = None, track: str | None = None) -> Figure:
        """Plot the percentage of time that ``label`` takes in each bin, by factor level."""
        charts = SummaryCharts(self.summary)
        if not charts.courses:
            raise InputError("This summary has no time bins. Compute it with bin_seconds.")
        titles = {key: title for title, courses in charts.courses.items() for key in courses}
        key = _select_label(label, track, titles)
        spec = set_title(charts.build_course_chart(titles[key]), charts.get_label_title(key))
        datasets = charts.build_course_data(charts.courses[titles[key]][key])
        return Figure(spec | {"datasets": datasets})


def _select_label(label: str | None, track: str | None, keys: Collection[LabelKey]) -> LabelKey:
    label = _select_name("label", label, dict.fromkeys(name for _, name in keys))
    return _select_name("track", track, [key[0] for key in keys if key[1] == label]), label


def _select_name(noun: str, name: str | None, names: Collection[str]) -> str:
    """Return ``name`` after validating it, or the only one of ``names`` if it is ``None``."""
    if not names:
        raise InputError(f"This result has no {noun}.")
    if name is None and len(names) > 1:
        raise InputError(f"Name the {noun}: {format_names(names)}.")
    if name is not None and name not in names:
        raise InputError(
            f"There is no {noun} '{name}'.{suggest_name(name, names)} Use {format_names(names)}."
        )
    return next(iter(names)) if name is None else name


def can_start_v8() -> bool:
    """Return whether RLIMIT_AS (``ulimit -v``) leaves enough address space for V8."""
    if sys.platform != "linux":
        return True
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return True
    mapped_page_count = int(Path("/proc/self/statm").read_text().split()[0])
    return limit - mapped_page_count * resource.getpagesize() >= _V8_ADDRESS_SPACE_BYTES


def _check_v8() -> None:
    if not can_start_v8():
        raise InputError(
            "Rendering a figure in Python needs 67 GiB of free address space, more than "
            "`ulimit -v` allows. Raise the limit, or save the figure from report.html."
        )


def load_vega_script() -> str | None:
    """Return Vega for the browser, or ``None`` if the build lacks it and V8 cannot start."""
    cache_path = get_cache_directory() / f"vega-{version('vl-convert-python')}.js"
    for path in (_BUNDLED_SCRIPT_PATH, cache_path):
        with suppress(OSError):
            return path.read_text(encoding="utf-8")
    if not can_start_v8():
        return None
    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(OSError):
        write_text(cache_path, script)
    return script
