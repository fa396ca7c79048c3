"""Validating a data set: all pairing and checking that precedes the encoding of videos."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actsure.core.annotation import Annotation
from actsure.core.dataset import InputFormat, Recording, Split
from actsure.core.options import DataOptions
from actsure.core.segmentation import Track
from actsure.dataset.arguments import GROUPS_FILE, is_data_frame, is_path
from actsure.dataset.duplicates import find_duplicates
from actsure.dataset.groups import (
    GROUP_KEYWORDS,
    check_groups_are_subjects,
    find_groups,
    find_path_groups,
    find_test_names,
)
from actsure.dataset.inputs import get_ordered_names
from actsure.dataset.labels.attachment import align_labels, attach_labels
from actsure.dataset.labels.label_sets import LabelContext
from actsure.dataset.labels.loader import (
    LoadedLabels,
    load_labels,
    name_by_position,
)
from actsure.dataset.labels.pairing import (
    Pairing,
    merge_metadata,
    pair_annotations,
    report_unpaired,
)
from actsure.dataset.leakage import find_leaks
from actsure.dataset.option_checks import (
    check_column_options,
    check_date_options,
    find_unused_read_options,
    find_unused_target_options,
)
from actsure.dataset.scores import (
    convert_to_annotation,
    find_span_problems,
    load_score_rows,
    pair_training_scores,
)
from actsure.dataset.shared_files import list_label_files, list_unlabelled_inputs
from actsure.dataset.splits import find_predefined_splits, find_sibling_entries, get_directory_split
from actsure.dataset.streams import StreamInputs, find_streams, open_streams
from actsure.errors import Diagnostics, InputError, format_names
from actsure.io.scores import ScoreRow
from actsure.modalities import Input
from actsure.modalities.streams import select_stream
from actsure.runtime.options import Runtime


@dataclass
class ValidationResult:
    """A data set as far as it could be loaded, with its problems in ``diagnostics``.

    Attributes
    ----------
    inputs
        Every input that was found, including those without labels or scores.
    recordings
        The inputs that were opened, with their labels, scores and groups.
    pairing
        The annotations of each input; ``None`` if there are no labels.
    scores, groups
        By recording name.
    duplicates
        The names in each set of recordings that have the same content.
    """

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    inputs: list[Input] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    pairing: Pairing | None = None
    tracks: tuple[Track, ...] = ()
    scores: dict[str, list[ScoreRow]] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    duplicates: list[list[str]] = field(default_factory=list)


def validate_dataset(
    data: Any,
    labels: Any = None,
    *,
    scores: Any = None,
    groups: Any = None,
    options: DataOptions,
    runtime: Runtime,
    model_format: InputFormat | None = None,
) -> ValidationResult:
    """Find, pair and check recordings, labels and scores. Problems are collected, not raised.

    The first four arguments are those of ``load_dataset``. With a trained model's
    ``model_format``, recordings are read in that format, and get no groups or splits.
    """
    if labels is None and scores is None:
        labels = find_sibling_entries(data, "groundTruth") or None
    group_keyword = options.score_options.group_column
    if group_keyword in GROUP_KEYWORDS:
        if groups is not None:
            raise InputError(f"--groups and --group-column {group_keyword} conflict. Give one.")
        options = replace(
            options,
            label_options=replace(options.label_options, group_column=None),
            score_options=replace(options.score_options, group_column=None),
        )
    else:
        group_keyword = None
    if groups is None and not group_keyword:
        roots = (data, labels, scores if is_path(scores) else None)
        groups = next((p for root in roots for p in find_sibling_entries(root, GROUPS_FILE)), None)
    excluded_columns: list[str] = []
    notes: list[str] = []
    while True:
        pipeline = _Pipeline(
            data, labels, scores, groups, options, runtime, model_format, group_keyword
        )
        leaked_columns = pipeline.run(excluded_columns)
        if not leaked_columns:
            pipeline.diagnostics.notes[:0] = notes
            return pipeline.result
        # Reading again keeps those columns out of the recipe, the hashes and the missing mask.
        excluded_columns += leaked_columns
        notes.append(f"Not used as features: {format_names(leaked_columns.values())}.")


@dataclass
class _Pipeline:
    """One validation pass. Each step of `run` adds to ``result``."""

    data: Any
    labels: Any
    scores: Any
    groups: Any
    options: DataOptions
    runtime: Runtime
    model_format: InputFormat | None
    group_keyword: str | None
    result: ValidationResult = field(default_factory=ValidationResult)
    streams: StreamInputs = field(default_factory=StreamInputs)

    @property
    def diagnostics(self) -> Diagnostics:
        return self.result.diagnostics

    @property
    def pairs(self) -> dict[str, list[Annotation]]:
        return self.result.pairing.pairs if self.result.pairing else {}

    @property
    def table_paths(self) -> set[Path]:
        return {Path(table).resolve() for table in (self.groups, self.scores) if is_path(table)}

    def run(self, excluded_columns: Sequence[str]) -> dict[str, str]:
        """Run all steps, and describe by name the columns to exclude in another pass."""
        self._find_inputs()
        self._pair_scores()
        if self.labels is None and not self.result.scores:
            self._open_without_targets()
            self._check_shared_options()
            return {}
        loaded_labels = self._pair_labels()
        self._open_recordings(excluded_columns)
        annotations = self._attach_labels(loaded_labels)
        self._attach_scores()
        self.diagnostics.decisions += [
            d for a in loaded_labels.annotations for d in a.diagnostics.decisions
        ]
        self._attach_groups(annotations)
        self._check_shared_options()
        if self.model_format or not (recordings := self.result.recordings):
            return {}
        return {
            column: description
            for index in range(len(recordings[0].streams))
            for column, description in self._check_leaks(
                [select_stream(r, index) for r in recordings]
            ).items()
        }

    def _find_inputs(self) -> None:
        label_options, tables = self.options.label_options, self.table_paths
        label_paths = list_label_files(self.labels, self.data, label_options, tables)
        self.streams = find_streams(
            self.data,
            self.options.read_options,
            self.diagnostics,
            self.model_format,
            {*tables, *(path.resolve() for path in label_paths)},
        )
        self.result.inputs = self.streams.first
        self.diagnostics.problems += find_unused_target_options(
            self.labels, self.scores, self.options
        )

    def _pair_scores(self) -> None:
        if self.scores is None:
            return
        ordered_names = get_ordered_names(self.result.inputs)
        names, diagnostics = ordered_names or [i.name for i in self.result.inputs], self.diagnostics
        with diagnostics.catch_errors():
            options = self.options.score_options
            rows = load_score_rows(self.scores, options, names=names, diagnostics=diagnostics)
            self.result.scores = pair_training_scores(
                names, rows, diagnostics, is_ordered=ordered_names is not None
            )

    def _check_shared_options(self) -> None:
        """Report the options for recordings, labels and scores alike that none of them used."""
        diagnostics = self.diagnostics
        if self.labels is not None or self.result.scores or not diagnostics.problems:
            check_column_options(self.options.score_options, diagnostics)
        check_date_options(self.result.recordings, self.options.read_options, diagnostics)

    def _open_without_targets(self) -> None:
        result, read_options = self.result, self.options.read_options
        result.recordings = open_streams(
            self.streams, read_options, self.runtime, self.diagnostics, allow_missing_rate=True
        )
        self._find_duplicates()
        if not self.diagnostics.problems:
            self.diagnostics.problems += find_unused_read_options(result.recordings, read_options)

    def _pair_labels(self) -> LoadedLabels:
        if self.labels is None:
            return LoadedLabels()
        result, diagnostics = self.result, self.diagnostics
        paths = list_unlabelled_inputs(self.labels, self.streams, self.table_paths)
        labels = name_by_position(self.labels, get_ordered_names(result.inputs))
        context = LabelContext([item.name for item in result.inputs], self.options.semantics.track)
        loaded_labels = load_labels(labels, self.options.label_options, diagnostics, paths, context)
        locations = {item.name: item.location for item in result.inputs}
        result.pairing = pair_annotations(list(locations), loaded_labels.annotations, diagnostics)
        report_unpaired(result.pairing, locations, diagnostics, has_scores=bool(result.scores))
        return loaded_labels

    def _open_recordings(self, excluded_columns: Sequence[str]) -> None:
        result, pairs = self.result, self.pairs
        inputs = [i for i in result.inputs if i.name in pairs or i.name in result.scores]
        label_columns = (
            name
            for item in inputs
            for annotation in pairs.get(item.name, ())
            if annotation.source.startswith(item.location)
            for name in annotation.label_columns
        )
        excluded_columns = [*dict.fromkeys([*excluded_columns, *label_columns])]
        result.recordings = open_streams(
            replace(self.streams, first=inputs),
            self.options.read_options,
            self.runtime,
            self.diagnostics,
            annotations={name: annotations[0] for name, annotations in pairs.items()},
            model_format=self.model_format,
            excluded_columns=excluded_columns,
        )
        if not self.diagnostics.problems:
            uses_fps = any(a.unit == "frames" or a.rate for parts in pairs.values() for a in parts)
            self.diagnostics.problems += find_unused_read_options(
                result.recordings, self.options.read_options, labels_use_fps=uses_fps
            )

    def _attach_labels(self, loaded_labels: LoadedLabels) -> list[Annotation]:
        """Give the recordings their labels, and return one annotation for each labelled one."""
        result, options, diagnostics = self.result, self.options, self.diagnostics
        annotations = align_labels(result.recordings, self.pairs, options, diagnostics)
        if annotations:
            with diagnostics.catch_errors():
                result.recordings, result.tracks = attach_labels(
                    result.recordings, annotations, loaded_labels, options, diagnostics
                )
        # If any rater's file marks a recording as test data, it is.
        by_name: dict[str, Annotation] = {}
        for annotation in annotations:
            first = by_name.setdefault(annotation.recording, annotation)
            by_name[annotation.recording] = merge_metadata(first, annotation)
        return [*by_name.values()]

    def _attach_scores(self) -> None:
        result = self.result
        self.diagnostics.problems += find_span_problems(result.recordings, result.scores)
        result.recordings = [
            replace(r, scores=tuple(row.score for row in result.scores.get(r.name, ())))
            for r in result.recordings
        ]

    def _attach_groups(self, annotations: list[Annotation]) -> None:
        """Find the duplicates, groups and predefined splits."""
        result, diagnostics = self.result, self.diagnostics
        with diagnostics.catch_errors():
            annotations = _merge_score_metadata(annotations, result.scores)
        if self.model_format or not annotations:
            return
        self._find_duplicates()
        test_names = {i.name for i in result.inputs if get_directory_split(i.directories) == "test"}
        with diagnostics.catch_errors():
            result.groups = self._find_groups(annotations)
            names, options = [a.recording for a in annotations], self.options.score_options
            test_names |= find_test_names(self.groups, names, options, diagnostics)
        annotations = [
            replace(a, split="test") if a.recording in test_names else a for a in annotations
        ]
        with diagnostics.catch_errors():
            result.splits = find_predefined_splits(
                self.data, self.labels, annotations, {*self.pairs, *result.scores}, diagnostics
            )
        originals = {name: names[0] for names in result.duplicates for name in names}
        result.recordings = [
            replace(r, group=result.groups.get(r.name), duplicate_group=originals.get(r.name))
            for r in result.recordings
        ]

    def _find_groups(self, annotations: list[Annotation]) -> dict[str, str]:
        options, keyword, groups = self.options.score_options, self.group_keyword, {}
        if keyword is None:
            groups = find_groups(
                self.groups,
                annotations,
                self.diagnostics,
                get_ordered_names(self.result.inputs),
                recording_column=options.recording_column,
                group_column=options.group_column,
            )
            is_table = is_path(self.groups) or is_data_frame(self.groups)
            if is_table or self.groups is None:
                check_groups_are_subjects(
                    groups, self.diagnostics.decisions, is_group_table=is_table
                )
        if groups or keyword == "none":
            return groups
        names = {annotation.recording for annotation in annotations}
        inputs = [item for item in self.result.inputs if item.name in names]
        return find_path_groups(inputs, keyword, self.diagnostics)

    def _find_duplicates(self) -> None:
        self.result.duplicates = duplicates = find_duplicates(self.result.recordings)
        if duplicates:
            name_sets = format_names(f"({format_names(names)})" for names in duplicates)
            self.diagnostics.notes.append(
                "Duplicate recordings, which have the same content and stay in one fold: "
                f"{name_sets}."
            )

    def _check_leaks(self, recordings: Sequence[Recording]) -> dict[str, str]:
        """Describe, by name, the leaking columns that can be dropped. Report any other leak."""
        if not (leaks := find_leaks(recordings, self.result.tracks)):
            return {}
        recording = recordings[0]
        columns = recording.stream.input_format.columns
        descriptions = {
            channel: f"'{columns[channel]}' repeats {target}"
            if columns
            else f"channel {channel} (counted from 0) repeats {target}"
            for channel, target in leaks.items()
        }
        has_other_channels = len(leaks) < recording.stream.input_format.channels
        if has_other_channels and columns and recording.modality.is_generic_table:
            return {columns[channel]: text for channel, text in descriptions.items()}
        summary = format_names(descriptions.values())
        if has_other_channels or self.result.scores or self.streams.further:
            self.diagnostics.problems.append(
                f"In {recording.stream.location} and the other recordings, {summary}. A model "
                "would only copy that. Remove it from the features."
            )
        else:
            self.diagnostics.notes.append(
                f"There is no other channel, so these are used as features: {summary}."
            )
        return {}


def _merge_score_metadata(
    annotations: Iterable[Annotation], scores: dict[str, list[ScoreRow]]
) -> list[Annotation]:
    """Merge in the score table's splits and groups. ``test`` in either input takes precedence."""
    merged = {annotation.recording: annotation for annotation in annotations}
    for name, rows in scores.items():
        scored = convert_to_annotation(name, rows)
        annotation = merged.get(name, scored)
        split = "test" if scored.split == "test" else annotation.split or scored.split
        merged[name] = replace(annotation, split=split, group=annotation.group or scored.group)
    return list(merged.values())
