"""``--audit-labels``: the answers to an audit in an annotation file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.options import DataOptions
from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.segmentation import BACKGROUND, Track
from actsure.dataset.labels.alignment import align_annotation
from actsure.dataset.labels.label_sets import LabelContext
from actsure.dataset.labels.loader import load_labels
from actsure.dataset.labels.normalisation import group_labels_by_track, unify_spellings
from actsure.dataset.labels.overlay import rasterise_spans
from actsure.dataset.labels.pairing import pair_annotations
from actsure.dataset.labels.raters import RaterMerger
from actsure.dataset.labels.timing import Timebase
from actsure.dataset.labels.tracks import AlignedAnnotation, check_label_semantics, resolve_tracks
from actsure.errors import Diagnostics, InputError, format_names, suggest_name
from actsure.metrics.evaluation import LoadedPredictions, resolve_semantics
from actsure.metrics.segments import mask_unlabelled
from actsure.storage.results import Run
from actsure.study.audit_answers import TrackAnswers, convert_labels
from actsure.study.audit_completion import check_current_draw, infer_answered_spans
from actsure.study.audit_sampling import AuditSample
from actsure.study.design import group_indices
from actsure.study.inputs import Study


def load_label_answers(
    labels: Any, options: DataOptions, study: Study, sample: AuditSample
) -> tuple[dict[str, TrackAnswers], list[str]]:
    """Return the labels of the sampled recordings by name, and notes."""
    run, tracks = study.run, study.corrections.tracks
    diagnostics, rows_by_name = Diagnostics(), group_indices(sample.recordings)
    context = LabelContext(list(run.recordings), [track.name for track in tracks])
    loaded = load_labels(labels, options.label_options, diagnostics, context=context)
    diagnostics.raise_or_log()
    if any(annotation.reviewed for annotation in loaded.annotations):
        raise InputError(
            "--audit-labels names a reviewed directory, whose corrections were not made blind. "
            "Leave it out to use the audit's answers from `actsure review`."
        )
    annotations = _align_annotations(loaded.annotations, list(rows_by_name), options, run)
    if not options.label_options.labelled_spans:
        check_current_draw(study, sample, annotations)
    declared = {label for track in tracks for label in (*track.labels, *track.point_labels)}
    annotations = unify_spellings(annotations, declared, diagnostics)
    semantics = resolve_semantics(options.semantics, labels, loaded, run)
    file_labels = group_labels_by_track(annotations)
    check_label_semantics(options.semantics, {k: v | declared for k, v in file_labels.items()})
    resolved = resolve_tracks(
        [AlignedAnnotation.from_grid(a, run.recordings[a.recording].grid) for a in annotations],
        semantics,
        diagnostics,
        loaded.mapping,
        {track.name: track.labels for track in tracks},
        [track.name for track in tracks if track.name in file_labels],
    )
    diagnostics.raise_or_log()
    pairs, notes = _match_tracks(resolved.tracks, tracks)

    answered_mask = np.ones(len(sample), bool)
    has_background = any(target.background for target in pairs.values())
    has_explicit_gaps = options.semantics.gaps or options.label_options.labelled_spans
    if has_background and not has_explicit_gaps and semantics.gaps != "unlabelled":
        backgrounds = {BACKGROUND, *(track.background for track in resolved.tracks)}
        marks_background = any(backgrounds & names for names in file_labels.values())
        answered_mask, span_notes = infer_answered_spans(
            study, sample, annotations, marks_background
        )
        notes += span_notes

    answers: dict[str, TrackAnswers] = {}
    for annotation, runs_by_track in zip(annotations, resolved.labels, strict=True):
        name, by_track = annotation.recording, {}
        grid, rows = run.recordings[name].grid, rows_by_name[name]
        spans = [(start, end, 0) for start, end in sample.spans[rows[answered_mask[rows]]].tolist()]
        mask = rasterise_spans(grid.start, grid.end, spans, IGNORE_INDEX)
        for index, target in pairs.items():
            source, runs = resolved.tracks[index], runs_by_track[index]
            if source.background and not target.background and not has_explicit_gaps:
                # A model without background was trained on labels that leave no gaps.
                is_gap = runs.class_indices == source.background_index
                runs = replace(
                    runs, class_indices=np.where(is_gap, IGNORE_INDEX, runs.class_indices)
                )
            runs = convert_labels(runs, source, target)
            masked = mask_unlabelled(runs, mask)
            by_track[target.name] = RunLengthLabels(masked.edges, masked.class_indices, runs.points)
        answers[name] = by_track
    return answers, notes


def _align_annotations(
    annotations: Sequence[Annotation], names: Sequence[str], options: DataOptions, run: Run
) -> list[Annotation]:
    """Return an annotation in seconds for each of ``names``: an empty one if the file has none."""
    diagnostics = Diagnostics()
    pairing = pair_annotations(list(run.recordings), annotations, diagnostics)
    for name, annotation in pairing.find_near_matches():
        raise InputError(
            f"{annotation.source} labels '{annotation.recording}', and the audit has '{name}'. If "
            "these are one recording, give it that name."
        )
    if pairing.pairs.keys().isdisjoint(names):
        raise InputError(
            f"None of the audited recordings ({format_names(names, 3)}) is named like the labels "
            f"({format_names(dict.fromkeys(a.recording for a in annotations), 3)}). Check "
            "--audit-labels."
        )
    merger, predictions, aligned = RaterMerger(annotations), LoadedPredictions({}, run), []
    for name in names:
        info, fps = run.recordings[name], options.read_options.fps
        timebase = Timebase(name, info.grid, info.clock, fps, predictions.get_recipe(name))
        with diagnostics.catch_errors():
            parts = [
                align_annotation(annotation, timebase, options.label_options, diagnostics)
                for annotation in pairing.pairs.get(name, ())
            ]
            merged = merger.merge(name, parts, info.grid) if parts else [Annotation(name, "")]
            if len(merged) > 1:
                raters = format_names(annotation.rater for annotation in merged)
                raise InputError(f"--audit-labels has the raters {raters}. Give --rater.")
            if options.label_options.labelled_spans and not parts:
                merged = [replace(merged[0], viewed_spans=())]
            aligned += merged
    diagnostics.raise_or_log()
    return aligned


def _match_tracks(
    sources: Sequence[Track], targets: Sequence[Track]
) -> tuple[Mapping[int, Track], list[str]]:
    """Return the model's track for each index into the file's ``sources``, and notes."""
    by_name = {track.name: track for track in targets}
    pairs = {i: by_name[track.name] for i, track in enumerate(sources) if track.name in by_name}
    if not pairs:
        raise InputError(
            f"--audit-labels has the tracks {format_names(track.name for track in sources)}, and "
            f"the predictions have {format_names(by_name)}. Give them the same names, or give "
            "--track."
        )
    notes = []
    for index, target in pairs.items():
        source, model_labels = sources[index], (*target.labels, *target.point_labels)
        names = [
            name for name in (*source.labels, *source.point_labels) if name != source.background
        ]
        unknown = [name for name in names if name not in model_labels]
        if not unknown:
            continue
        hint = "".join(suggest_name(name, set(model_labels) - set(names)) for name in unknown[:3])
        message = f"--audit-labels has {format_names(map(repr, unknown))}, which the model lacks."
        if hint or unknown == names:
            raise InputError(
                f"{message}{hint} Its labels are {format_names(model_labels, 20)}. Rename them "
                "in the file, or give --background or --unlabelled."
            )
        notes.append(f"{message} That time counts for none of the model's labels.")
    return pairs, notes
