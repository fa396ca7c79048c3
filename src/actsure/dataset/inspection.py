"""The output of ``actsure inspect``: a description of a data set, a file or a model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.options import (
    DataOptions,
    LabelOptions,
    ScoreOptions,
    describe_unused_options,
    format_flag,
    get_field_names,
    get_specified_names,
)
from actsure.core.run_length import IGNORE_INDEX
from actsure.core.score import Score
from actsure.dataset.inputs import CHECKPOINT_SUFFIXES
from actsure.dataset.labels.loader import list_label_paths, load_labels, resolve_segments_path
from actsure.dataset.option_checks import check_column_options
from actsure.dataset.scores import (
    check_difficulties,
    check_training_scores,
    is_score_file,
    load_score_rows,
    pair_scores,
)
from actsure.dataset.validation import ValidationResult, validate_dataset
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.annotations.reader import contains_measurements
from actsure.modalities import detect_modality
from actsure.runtime.options import Runtime
from actsure.storage.model_file import (
    count_parameters,
    describe_header,
    is_model_file,
    read_model_file,
)

_SAMPLED_FILE_COUNT = 20
_ANNOTATION_KEYWORDS = get_field_names(LabelOptions) - {"trim", "labelled_spans"} | {"fps"}


def inspect_path(
    path: Path,
    labels: Any = None,
    *,
    scores: Any = None,
    groups: Any = None,
    options: DataOptions | None = None,
) -> dict[str, Any]:
    """Return a JSON-compatible description with ``problems`` and ``notes``. No video is encoded."""
    options = options or DataOptions()
    fps = options.read_options.fps
    tables = {"labels": labels, "scores": scores, "groups": groups}
    names = options.specified_names | get_specified_names(tables)
    if path.is_file() and is_model_file(path):
        return _add_unused_options(_describe_model(path), names, "a model")
    label_description = None
    if labels is None and scores is None:
        if path.is_file() and is_score_file(path):
            description = _describe_score_table(path, options.score_options)
            unused_names = names - get_field_names(ScoreOptions)
            return _add_unused_options(description, unused_names, "a score table alone")
        if not options.read_options.stream and _is_label_candidate(path, options.label_options):
            diagnostics = Diagnostics()
            loaded = load_labels(resolve_segments_path(path), options.label_options, diagnostics)
            label_description = _describe_annotations(loaded.annotations, diagnostics, fps)
            # A question about the subdirectories means that their files were read as labels.
            if loaded.annotations or any("--label-sets" in p for p in diagnostics.problems):
                unused_names = names - _ANNOTATION_KEYWORDS
                return _add_unused_options(label_description, unused_names, "annotations alone")
    result = validate_dataset(
        path, labels, scores=scores, groups=groups, options=options, runtime=Runtime()
    )
    description = _describe_dataset(result, fps)
    if result.pairing is None and scores is None:
        description["problems"] += describe_unused_options(
            names & {"groups"}, "--labels or --scores"
        )
    if label_description and not description["recordings"]:
        # The path is valid as neither labels nor recordings, so report both errors.
        has_modality = any(map(detect_modality, list_label_paths(path)))
        description["problems"] = [
            *(f"As labels: {problem}" for problem in label_description["problems"]),
            *(f"As a recording: {problem}" for problem in description["problems"] if has_modality),
        ]
    return description


def _add_unused_options(
    description: dict[str, Any], names: Iterable[str], content: str
) -> dict[str, Any]:
    """Return ``description`` with a problem for each of ``names``, which ``content`` ignores."""
    problems = [
        f"{format_flag(name)} has no effect on {content}. Leave it out." for name in sorted(names)
    ]
    return description | {"problems": description["problems"] + problems}


def _describe_score_table(path: Path, options: ScoreOptions) -> dict[str, Any]:
    diagnostics = Diagnostics()
    description = {}
    with diagnostics.catch_errors():
        rows = load_score_rows(path, options, diagnostics=diagnostics)
        pair_scores([row.score.recording for row in rows], rows, diagnostics)
        description["scores"] = _describe_scores([row.score for row in rows], diagnostics)
    check_column_options(options, diagnostics)
    return description | _describe_diagnostics(diagnostics)


def _describe_diagnostics(diagnostics: Diagnostics) -> dict[str, Any]:
    """Return the notes and problems, and each distinct decision with the files that it concerns."""
    files: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    first_evidence: dict[tuple[str, str], str] = {}
    for decision in diagnostics.decisions:
        first = first_evidence.setdefault((decision.subject, decision.value), decision.evidence)
        # Later files are read like the first, which is the one that has the evidence.
        evidence = first if "training files" in decision.evidence else decision.evidence
        files[decision.subject, decision.value, evidence][decision.file] = None
    return {
        "decisions": [
            {"subject": subject, "value": value, "evidence": evidence, "files": list(names)}
            for (subject, value, evidence), names in files.items()
        ],
        "notes": list(dict.fromkeys(diagnostics.notes)),
        "problems": diagnostics.problems,
    }


def _is_label_candidate(path: Path, options: LabelOptions) -> bool:
    if not path.exists() or (path / "features").is_dir() or path.suffix in CHECKPOINT_SUFFIXES:
        return False
    files = [file for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file()]
    files = files or [*islice(filter(Path.is_file, path.rglob("*")), _SAMPLED_FILE_COUNT)]
    with suppress(InputError):
        return all(
            ((modality := detect_modality(file)) is None or modality.is_generic_table)
            and not contains_measurements(file, options.label_column)
            for file in files
        )
    return True


def _describe_model(path: Path) -> dict[str, Any]:
    segmenter, scorer, tensors = read_model_file(path)
    headers = [header for header in (segmenter, scorer) if header]
    first_header = describe_header(headers[0])
    model = {
        "description": "; ".join(header.description for header in headers),
        "parameters": count_parameters(tensors),
        **(first_header if segmenter else {"input_format": first_header["input_format"]}),
        **({"scorer": describe_header(scorer)} if scorer else {}),
    }
    return {"model": model, "notes": [], "problems": []}


def _describe_annotations(
    annotations: Sequence[Annotation], diagnostics: Diagnostics, fps: float | None
) -> dict[str, Any]:
    converted = [a.to_seconds(fps) if a.rate or fps else a for a in annotations]
    lengths: dict[tuple[str, str, str, str], list[float]] = defaultdict(list)
    for annotation in converted:
        diagnostics.extend(annotation.diagnostics)
        for segment in annotation.segments:
            key = segment.track, segment.label, annotation.unit, annotation.rater or ""
            lengths[key].append(segment.duration)
        for point in annotation.points:
            lengths[point.track, point.label, "points", annotation.rater or ""].append(0.0)
        if names := format_names(f"'{s.label}'" for s in annotation.open_segments if s.label):
            diagnostics.notes.append(
                f"{annotation.source}: {names} lasts until the recording ends, so its last segment "
                "is not in the totals."
            )
    return {
        "annotations": [
            {
                "recording": a.recording,
                "file": a.source,
                "rater": a.rater,
                "segments": len(a.segments),
                "points": len(a.points),
            }
            for a in annotations
        ],
        "labels": [_describe_label(*key, values) for key, values in sorted(lengths.items())],
        **_describe_diagnostics(diagnostics),
    }


def _describe_label(
    track: str, label: str, unit: str, rater: str, lengths: Sequence[float]
) -> dict[str, Any]:
    return {
        "track": track,
        "label": label,
        "rater": rater or None,
        "bouts": len(lengths),
        "total": round(float(np.sum(lengths)), 3),
        "median": round(float(np.median(lengths)), 3) if lengths else None,
        "unit": unit,
    }


def _describe_resolved_labels(result: ValidationResult) -> list[dict[str, Any]]:
    """Describe each label, for each rater if a recording has several."""
    has_raters = any(recording.rater_labels for recording in result.recordings)
    by_rater = defaultdict(list)
    for recording in (r for r in result.recordings if r.labels):
        raters = {span.rater or "" for span in recording.labelled_spans}
        only_rater = raters.pop() if has_raters and len(raters) == 1 else ""
        for rater, labels in (recording.rater_labels or {only_rater: recording.labels}).items():
            by_rater[rater].append(labels)
    rows = []
    for (index, track), rater in product(enumerate(result.tracks), sorted(by_rater)):
        track_runs = [labels[index] for labels in by_rater[rater]]
        class_indices = np.concatenate([runs.class_indices for runs in track_runs])
        lengths = np.concatenate([runs.lengths for runs in track_runs])
        names = dict(enumerate(track.labels)) | (
            {IGNORE_INDEX: "(unlabelled)"} if IGNORE_INDEX in class_indices else {}
        )
        rows += [
            _describe_label(
                track.name, name, "seconds", rater, lengths[class_indices == i].tolist()
            )
            for i, name in names.items()
        ]
        counts = sum(runs.points.count_labels(len(track.point_labels)) for runs in track_runs)
        rows += [
            _describe_label(track.name, name, "points", rater, [0.0] * count)
            for name, count in zip(track.point_labels, np.ravel(counts), strict=True)
        ]
    return rows


def _describe_scores(scores: Sequence[Score], diagnostics: Diagnostics) -> list[dict[str, Any]]:
    if not scores:
        return []
    with diagnostics.catch_errors():
        check_training_scores(scores)
    difficulties = [score.difficulty for score in scores if score.difficulty is not None]
    if difficulties:
        with diagnostics.catch_errors():
            check_difficulties(scores)
    columns = {
        "score": [score.score for score in scores],
        "difficulty": difficulties,
        "marks": [mark for score in scores for mark in score.marks],
    }
    return [
        {
            "column": name,
            "given": len(values),
            "lowest": min(values),
            "median": float(np.median(values)),
            "highest": max(values),
        }
        for name, values in columns.items()
        if values
    ]


def _describe_dataset(result: ValidationResult, fps: float | None) -> dict[str, Any]:
    pairs = result.pairing.pairs if result.pairing else {}
    opened = {recording.name: recording for recording in result.recordings}
    originals = {name: names[0] for names in result.duplicates for name in names[1:]}
    recordings = []
    for item in result.inputs:
        recording = opened.get(item.name)
        grid = recording.grid if recording and (fps or recording.stream.has_frame_rate) else None
        sources = dict.fromkeys(annotation.source for annotation in pairs.get(item.name, ()))
        if recording or result.pairing or result.scores:
            recordings.append(
                {
                    "recording": item.name,
                    "file": item.location,
                    "kind": " + ".join(s.modality.name for s in recording.streams.values())
                    if recording
                    else item.modality.name,
                    "rows": recording and recording.grid.length,
                    "seconds": grid and round(grid.duration, 3),
                    "fps": grid and round(grid.rate, 5),
                    "channels": (recording and recording.input_format.channels) or None,
                    "labels": ", ".join(sources) or None,
                    "scores": len(result.scores.get(item.name, ())) or None,
                    "group": result.groups.get(item.name),
                    "duplicate_of": originals.get(item.name),
                }
            )
    return {
        "recordings": recordings,
        "labels": _describe_resolved_labels(result),
        "scores": _describe_scores(
            [row.score for rows in result.scores.values() for row in rows], result.diagnostics
        ),
        "splits": [
            {"split": name, "train": len(split.train), "test": len(split.test)}
            for name, split in result.splits.items()
        ],
        "duplicates": result.duplicates,
        "unused_labels": [a.recording for a in result.pairing.unused] if result.pairing else [],
        **_describe_diagnostics(result.diagnostics),
    }
