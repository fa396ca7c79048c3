"""The self-contained HTML report, and its summary for notebooks."""

from typing import Any

from actsure.core.run_length import IGNORE_INDEX
from actsure.errors import format_count, log_note
from actsure.metrics.agreement import Agreement, compute_evaluation_agreement
from actsure.metrics.summary import SegmentEvaluation
from actsure.report import estimates, methods, text
from actsure.report.agreement import build_agreement_section
from actsure.report.charts import quality, scores
from actsure.report.charts.theme import list_chart_labels, set_title
from actsure.report.figures import Figures, can_start_v8, load_vega_script
from actsure.report.page_data import build_page_data
from actsure.report.results import PROVENANCE_KEY, Results
from actsure.report.templating import get_template

_MAX_NOTEBOOK_TIMELINES = 6
_NO_FIGURES_MESSAGE = (
    "The report has no figures: actsure was built without Vega's script, and "
    "`ulimit -v` prevents bundling it now. Install actsure without that limit."
)


def render_page(results: Results) -> str:
    """Return the report as an HTML document that makes no network requests."""
    vega_script = load_vega_script()
    if vega_script is None:
        log_note(_NO_FIGURES_MESSAGE)
    evaluation, timelines = results.evaluation, results.timelines
    return _render_template(
        "page.html",
        results,
        format_count=format_count,
        checked_time=text.describe_checked_time(results),
        notes=results.notes,
        recording_count=len(results.by_recording),
        track_count=len(results.timelines_by_track),
        mean_tables={
            name: estimates.tabulate_mean_totals(track_timelines)
            for name, track_timelines in results.timelines_by_track.items()
        },
        label_colours=results.label_colours,
        has_points=any(timeline.track.point_labels for timeline in timelines),
        label_options=_list_label_options(results),
        is_partly_labelled=any(
            timeline.truth and IGNORE_INDEX in timeline.truth.class_indices
            for timeline in timelines
        ),
        score_section=_build_score_section(results) if results.scores else None,
        headlines=list(text.list_headlines(results)),
        interval_statement=methods.describe_intervals(results),
        has_truth=bool(evaluation or results.score_evaluation),
        training_sections=_list_training_sections(results),
        accuracy_section=_build_accuracy_section(evaluation) if evaluation else None,
        uncertainty_section=_build_uncertainty_section(evaluation) if evaluation else None,
        agreement_section=build_agreement_section(compute_evaluation_agreement(evaluation))
        if evaluation and evaluation.raters
        else None,
        fallback_table=None if vega_script else estimates.tabulate_totals(timelines),
        method_statement=methods.build_method_statement(results),
        settings_tables=[text.tabulate_settings(*item) for item in results.settings.items()],
        page_data=build_page_data(results),
        vega_script=vega_script,
        no_figures_message=_NO_FIGURES_MESSAGE,
    )


def render_agreement_page(agreement: Agreement) -> str:
    """Return the report's section on agreement as a document of its own."""
    template = get_template("agreement_page.html")
    return template.render(agreement_section=build_agreement_section(agreement))


def render_summary_page() -> str:
    """Return a report that has only the slots of a study's summary."""
    page_data, template = build_page_data(Results()), get_template("summary_page.html")
    return template.render(page_data=page_data, vega_script=load_vega_script())


def render_summary(results: Results) -> str:
    """Return the main tables and the first timelines as HTML without scripts, for a notebook."""
    timelines = results.timelines[:_MAX_NOTEBOOK_TIMELINES]
    images = []
    if can_start_v8():
        figures = Figures(results)
        charts = [figures.scores()] if results.scores else []
        charts += [figures.timeline(t.recording, t.track.name) for t in timelines]
        images = [chart.to_data_url() for chart in charts]
    tables = [*map(estimates.tabulate_mean_totals, results.timelines_by_track.values())]
    if len(results.by_recording) == 1 or not images:
        tables = [estimates.tabulate_totals(timelines)]
    if evaluation := results.evaluation:
        tables += [
            text.tabulate_accuracy(evaluation),
            text.tabulate_events(evaluation.events),
            text.tabulate_calibration(evaluation),
            text.tabulate_intervals(evaluation),
        ]
    if results.score_evaluation:
        tables.append(text.tabulate_score_metrics(results.score_evaluation))
    is_truncated = bool(images) and len(results.timelines) > len(timelines)
    return _render_template(
        "notebook.html", results, tables=tables, images=images, is_truncated=is_truncated
    )


def _render_template(name: str, results: Results, **context: Any) -> str:
    """Render a template with ``context``, and the title and warnings of ``results``."""
    training_names = results.in_training
    context |= {
        "title": text.describe_recordings(results),
        "unfamiliar_reasons": results.unfamiliar,
        "overlap_warning": text.describe_training_overlap(training_names) if training_names else "",
    }
    return get_template(name).render(context)


def _list_label_options(results: Results) -> list[tuple[int, int, str]]:
    """Return the track index, class index and title of each label, with background last."""
    options = []
    for track_index, timelines in enumerate(results.timelines_by_track.values()):
        track = timelines[0].track
        prefix = f"{track.name}: " if len(results.timelines_by_track) > 1 else ""
        names = list_chart_labels(track)
        labels = [label for label in names if label != track.background]
        for label in filter(None, [*labels, track.background if track.has_segments else None]):
            options.append((track_index, names.index(label), prefix + label))
    return options


def _build_score_section(results: Results) -> dict[str, Any]:
    evaluation = results.score_evaluation
    return {
        "chart": scores.build_overview_chart(results.scores, results.level),
        "scores": estimates.tabulate_scores(results.scores),
        "table": text.tabulate_score_metrics(evaluation).transpose() if evaluation else None,
        "statement": evaluation.rules["statement"] if evaluation else "",
    }


def _list_training_sections(results: Results) -> list[dict[str, Any]]:
    """Return each model part's out-of-fold metrics, unless there is ground truth to report."""
    if results.evaluation or results.score_evaluation:
        return []
    return [
        {
            "part": part,
            "table": text.tabulate_out_of_fold(out_of_fold),
            "not_learnt": out_of_fold.get("not_learnt", ()),
        }
        for part, settings in results.settings.items()
        if (out_of_fold := settings.get(PROVENANCE_KEY, {}).get("out_of_fold"))
    ]


def _build_accuracy_section(evaluation: SegmentEvaluation) -> dict[str, Any]:
    folds = evaluation.folds
    return {
        "table": text.tabulate_accuracy(evaluation),
        "event_table": text.tabulate_events(evaluation.events),
        "fold_chart": quality.build_fold_chart(folds) if evaluation.spread else None,
        "statement": evaluation.rules["statement"],
        "unpredicted_count": len(evaluation.not_predicted),
        "tracks": [
            (
                name,
                set_title(
                    quality.build_confusion_chart(list(metrics["labels"]), metrics["confusion"]),
                    f"Confusion: {name}" if len(evaluation.tracks) > 1 else "Confusion",
                ),
                text.tabulate_labels(evaluation, name),
            )
            for name, metrics in evaluation.tracks.items()
        ],
    }


def _build_uncertainty_section(evaluation: SegmentEvaluation) -> dict[str, Any] | None:
    """Return ``None`` if the predictions have no probabilities, confidences or intervals."""
    reliability = evaluation.reliability
    tables = [text.tabulate_calibration(evaluation), text.tabulate_intervals(evaluation)]
    if not any(table.rows for table in tables):
        return None
    charts = []
    if reliability["frames"] or reliability["segments"]:
        charts.append(quality.build_reliability_chart(reliability))
    if reliability["review"]:
        charts.append(quality.build_review_chart(reliability))
    return {
        "charts": charts,
        "tables": tables,
        "statement": evaluation.rules["reliability"],
    }
