"""``suggest_spans``: the labelling page's selection as a batch, for labelling in another tool."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path

import pandas as pd

from actsure.active.learner import ActiveLearner, list_labelled_spans
from actsure.core.dataset import Dataset, Recording
from actsure.core.defaults import DEFAULT_SEED
from actsure.core.options import Axis, DataOptions, Gaps, Trim, build_config, check_range
from actsure.core.run_length import RunLengthLabels
from actsure.core.segmentation import Track
from actsure.dataset.encoding import encode_recordings, get_default_recipe
from actsure.dataset.loading import (
    DataInput,
    KeypointMapInput,
    LabelInput,
    Names,
    PathInput,
    StreamOffsetInput,
    open_recordings,
)
from actsure.dataset.option_checks import find_unused_target_options
from actsure.dataset.shared_files import list_label_files
from actsure.dataset.sources import merge_stream_formats
from actsure.dataset.splits import find_predefined_splits, select_training_set
from actsure.dataset.validation import validate_dataset
from actsure.errors import Diagnostics, InputError, log_note, raise_problems
from actsure.io.files import check_output
from actsure.io.spans import SPAN_COLUMNS
from actsure.io.tables.reader import write_table
from actsure.modalities.video.weights import QUICK
from actsure.runtime.options import Precision, Runtime


def suggest_spans(
    data: DataInput,
    labels: LabelInput | None = None,
    *,
    budget_minutes: float,
    output: PathInput | None = None,
    span_seconds: float | None = None,
    split: int | str | None = None,
    seed: int = DEFAULT_SEED,
    overwrite: bool = False,
    # Recordings
    fps: float | None = None,
    encoder: PathInput | None = None,
    close_up: bool | None = None,
    channel_axis: int | None = None,
    time_column: str | None = None,
    sensor_time_unit: str | None = None,
    channels: Names | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    vertical_axis: Axis | None = None,
    keypoint_map: KeypointMapInput | None = None,
    stream: Sequence[DataInput] | PathInput | None = None,
    stream_offset: StreamOffsetInput | None = None,
    # Labels
    background: Names | None = None,
    unlabelled: Names | None = None,
    gaps: Gaps | None = None,
    track: Names | None = None,
    trim: Trim | None = None,
    format: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    label_fps: float | None = None,
    recording_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    rater_column: str | None = None,
    rater: str | None = None,
    label_sets: str | None = None,
    labelled_spans: Sequence[PathInput] | PathInput | None = None,
    # Machine
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    worker_timeout: float | None = None,
) -> pd.DataFrame:
    """Select the unlabelled spans that are most worth labelling next.

    Every third span is sampled at random, so that ``train`` can calibrate. The keywords that are
    not described here are as for ``train``.

    Parameters
    ----------
    data, labels
        As for ``load_dataset``. Time outside the rows of ``labels`` is unlabelled, unless it lies
        in ``labelled_spans`` or ``gaps`` is ``"background"``.
    budget_minutes
        The total duration of the spans.
    output
        A CSV file to write. Once labelled, it serves as ``labelled_spans``.
    span_seconds
        The duration of each span. Default: 3 s, or 6 frames if that is longer.
    encoder
        The video encoder. Default: ``"quick"``.

    Returns
    -------
    The columns ``recording``, ``start``, ``end``, ``selection_method`` (``model`` or ``random``)
    and ``inclusion_probability``, in order of recording and time.
    """
    keywords = locals()

    options, runtime = DataOptions.from_keywords(keywords), build_config(Runtime, keywords)
    check_range("--seed", seed, 0, 2**32 - 1)
    for flag, value in (("--budget-minutes", budget_minutes), ("--span-seconds", span_seconds)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag} is {value}. Give a positive number.")
    if output:
        _check_span_file(Path(output), options, overwrite)
    recordings, tracks, labels_by_name = _load_inputs(data, labels, split, options, runtime)
    learner = ActiveLearner(recordings, seed, span_seconds)
    if labels_by_name:
        learner.fit(tracks, labels_by_name)
    if labels_by_name and not learner.has_classifier:
        log_note(
            "The labels have fewer than two classes, so the spans are selected for diversity "
            "alone. If the time between their rows is background, give --labelled-spans or "
            "--gaps background."
        )
    labelled = list_labelled_spans(labels_by_name)
    spans = learner.select_spans(labelled, 60 * budget_minutes)
    if not spans:
        raise InputError(
            f"--budget-minutes {budget_minutes:g} is shorter than a span of "
            f"{learner.span_seconds:g} s. Raise it, or lower --span-seconds."
            if learner.select_next_span(labelled)
            else f"Every span of {learner.span_seconds:g} s overlaps labelled or missing time. "
            "Add recordings, or lower --span-seconds."
        )
    if learner.select_next_span([*labelled, *spans]) is None:
        log_note("These are all the spans that have data and no labels.")
    order = {recording.name: index for index, recording in enumerate(recordings)}
    spans.sort(key=lambda span: (order[span.recording], span.start))
    rows = [astuple(replace(s, start=round(s.start, 7), end=round(s.end, 7))) for s in spans]
    if output:
        write_table(Path(output), SPAN_COLUMNS, rows)
    return pd.DataFrame(rows, columns=list(SPAN_COLUMNS)).astype({SPAN_COLUMNS[-1]: float})


def _check_span_file(path: Path, options: DataOptions, overwrite: bool) -> None:
    if path.suffix.casefold() != ".csv":
        raise InputError(f"-o is {path}, but the spans are written as CSV. End its name in .csv.")
    if path.resolve() in (Path(item).resolve() for item in options.label_options.labelled_spans):
        raise InputError(
            f"-o would replace {path}, which records the time that was labelled. Give a new name."
        )
    check_output(path, overwrite)


def _load_inputs(
    data: DataInput,
    labels: LabelInput | None,
    split: object,
    options: DataOptions,
    runtime: Runtime,
) -> tuple[list[Recording], Sequence[Track], Mapping[str, Sequence[RunLengthLabels]]]:
    """Return all training recordings with their features, the tracks, and the labels by name."""
    read_options, labelled, model_format, splits = options.read_options, [], None, {}
    tracks: Sequence[Track] = ()
    if labels is None:
        raise_problems(find_unused_target_options(None, None, options))
    else:
        if not (options.semantics.gaps or options.label_options.labelled_spans):
            options = replace(options, semantics=replace(options.semantics, gaps="unlabelled"))
        # No split is made here, so subjects need not be told from the directories.
        if not options.score_options.group_column:
            options = replace(
                options, score_options=replace(options.score_options, group_column="none")
            )
        validation = validate_dataset(data, labels, options=options, runtime=runtime)
        validation.diagnostics.raise_or_log()
        labelled, tracks, splits = validation.recordings, validation.tracks, validation.splits
        if not labelled[0].modality.is_deferred:
            # It omits any columns that hold the labels.
            model_format = merge_stream_formats([r.combined_stream or r.stream for r in labelled])
    label_paths = list_label_files(labels, data, options.label_options, set())
    recordings, _ = open_recordings(
        data, read_options, runtime, model_format, label_paths, has_labels=labels is not None
    )
    names = [recording.name for recording in recordings]
    splits = find_predefined_splits(data, labels, [], names, Diagnostics()) or {
        name: replace(item, train=tuple(n for n in names if n not in item.test))
        for name, item in splits.items()
    }
    dataset = Dataset(tuple(recordings), (), recordings[0].input_format, splits)
    recordings = list(select_training_set(dataset, split))
    recipe = get_default_recipe(
        recordings, replace(read_options, encoder=read_options.encoder or QUICK)
    )
    return (
        encode_recordings(recordings, recipe, runtime),
        tracks,
        {r.name: r.labels for r in labelled if r.labels},
    )
