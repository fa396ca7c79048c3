"""Opening inputs as recordings, and checking that they fit one model."""

import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from actsure.core.annotation import Annotation
from actsure.core.dataset import MAIN_STREAM, InputFormat, Recording, Stream
from actsure.core.features import FeatureRecipe, Features
from actsure.core.options import ReadOptions
from actsure.core.streams import COMBINED_MODALITY
from actsure.core.timebase import is_same_rate
from actsure.dataset.fingerprints import compute_fingerprint, hash_file, hash_values
from actsure.errors import Decision, Diagnostics, InputError, format_names
from actsure.modalities import Input, ReadContext, get_modality
from actsure.modalities.cache import compute_file_hash
from actsure.modalities.frame_rate import DeclaredRate, MissingFrameRateError
from actsure.modalities.table_modality import assign_table_modalities
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback, show_progress
from actsure.runtime.workers import run_tasks
from actsure.storage.streams import decode_layout

# Smaller studies keep their features in memory, and write nothing to the cache.
MIN_CACHED_STUDY_BYTES = 2**25
_MAX_EXTRACTION_MEMORY_BYTES = 2**31  # For all local jobs together.


def open_inputs(
    inputs: Sequence[Input],
    options: ReadOptions,
    runtime: Runtime,
    diagnostics: Diagnostics,
    *,
    annotations: Mapping[str, Annotation] | None = None,
    model_format: InputFormat | None = None,
    allow_missing_rate: bool = False,
    excluded_columns: Sequence[str] = (),
    has_other_streams: bool = False,
) -> list[Recording]:
    """Return the recordings that can be opened. The others' problems go to ``diagnostics``.

    Each must fit ``model_format``, or without one the format of the first recording. Inputs of
    a deferred modality are only probed. `ReadContext` describes the other keywords.
    """
    layout = decode_layout(model_format.recipe) if model_format else None
    if layout and not all(map(has_combined_features, inputs[:1])):
        model_format = layout.input_formats[0]  # The review page shows only the first stream.
    recipe = model_format.recipe if model_format else None
    context = ReadContext(
        options,
        recipe,
        model_format,
        allow_missing_rate,
        tuple(excluded_columns),
        has_other_streams,
    )
    inputs = assign_table_modalities(inputs, context, diagnostics)
    pending = _enable_caching(_prepare_inputs(inputs, context, annotations or {}), runtime)
    recordings: list[Recording] = []
    inputs_without_rate: list[Input] = []

    def add_recording(item: Input, reference: Stream | None) -> None:
        with diagnostics.catch_errors():
            try:
                recordings.append(_open_input(item, context, reference, diagnostics))
            except MissingFrameRateError:
                inputs_without_rate.append(item)

    while pending and not (model_format or recordings):
        add_recording(pending.pop(0), None)
    reference = recordings[0].stream if recordings else None
    _fill_cache(pending, _apply_reference(context, reference), runtime)
    with show_progress("Reading") as report_progress:
        for index, item in enumerate(pending):
            report_progress(index / len(pending))
            add_recording(item, reference)
            if reference:
                reference = _update_reference(reference, recordings[-1].stream)
    if reference:
        recordings[0] = recordings[0].replace_stream(reference)

    if inputs_without_rate:
        diagnostics.problems.append(_describe_missing_rate(inputs_without_rate, model_format))
    has_bare_array = any(recording.stream.is_bare_array for recording in recordings)
    if context.training_fps and options.fps is None and has_bare_array:
        diagnostics.notes.append(
            f"Arrays without times were read at {context.training_fps:g} Hz, the frame rate of the "
            "training files. Give --fps if theirs differs."
        )
    return recordings


def has_combined_features(item: Input) -> bool:
    """Return whether ``item`` is what ``extract`` writes or returns for several streams."""
    if not item.modality.is_external:
        return False
    context = ReadContext(ReadOptions(fps=1.0, channel_axis=1))
    with suppress(InputError):
        return item.modality.extract(item, context).recipe.kind == COMBINED_MODALITY
    return False


def _prepare_inputs(
    inputs: Sequence[Input], context: ReadContext, annotations: Mapping[str, Annotation]
) -> list[Input]:
    """Let each modality prepare its inputs together, and keep the order of ``inputs``."""
    inputs_by_modality = defaultdict(list)
    for item in inputs:
        inputs_by_modality[item.modality].append(item)
    prepared: dict[Input, Input] = {}
    for modality, items in inputs_by_modality.items():
        prepared.update(zip(items, modality.prepare(items, context, annotations), strict=True))
    return [prepared[item] for item in inputs]


def _enable_caching(inputs: list[Input], runtime: Runtime) -> list[Input]:
    """Set the ``file_hash`` of cacheable files, if they are large or a cluster reads them."""
    files = [
        item
        for item in inputs
        if item.modality.memory_factor and isinstance(item.content, Path) and item.content.is_file()
    ]
    total_bytes = sum(item.content.stat().st_size for item in files)
    if total_bytes < MIN_CACHED_STUDY_BYTES and not runtime.scheduler:
        return inputs
    hashed = {}
    for item in files:
        with suppress(InputError):  # Extraction reports an unreadable file.
            hashed[item] = replace(item, file_hash=compute_file_hash(item.content))
    return [hashed.get(item, item) for item in inputs]


def _fill_cache(inputs: Sequence[Input], context: ReadContext, runtime: Runtime) -> None:
    """Extract the cacheable files that have no entry yet, in parallel."""
    uncached: dict[Input, Path] = {}
    for item in inputs:
        with suppress(InputError):  # Opening the input reports it.
            entry = item.modality.get_cache_entry(item, context)
            if entry and not zipfile.is_zipfile(entry):
                uncached[item] = entry
    if len(uncached) < 2:
        return
    peak_bytes = max(
        (item.modality.memory_factor or 1) * item.content.stat().st_size for item in uncached
    )
    job_limit = max(1, _MAX_EXTRACTION_MEMORY_BYTES // max(1, peak_bytes))
    # This process names and leases the entries, since it is the one that reads them.
    tasks = [partial(_run_cache_task, item, context, entry) for item, entry in uncached.items()]
    run_tasks(tasks, replace(runtime, threads=1), "Reading", max_jobs=job_limit)


def _run_cache_task(item: Input, context: ReadContext, entry: Path, _: ProgressCallback) -> None:
    with suppress(InputError):  # Opening the input reports it.
        item.modality.load_features(item, context, entry)


def _apply_reference(context: ReadContext, reference: Stream | None) -> ReadContext:
    return replace(context, recipe=reference.input_format.recipe) if reference else context


def _update_reference(reference: Stream, latest: Stream) -> Stream:
    input_format = reference.input_format
    recipe = get_modality(latest.modality.name).update_recipe(
        input_format.recipe, latest.input_format.recipe
    )
    return replace(reference, input_format=replace(input_format, recipe=recipe))


def _open_input(
    item: Input, context: ReadContext, reference: Stream | None, diagnostics: Diagnostics
) -> Recording:
    """Open one input. ``reference`` is the first recording's stream, in training."""
    expected_format = reference.input_format if reference else context.model_format
    if expected_format:
        _check_modality(item, expected_format, reference)
    stream, features = item.modality.probe(item, _apply_reference(context, reference), diagnostics)
    diagnostics.decisions += _describe_reading(item, stream, features, context)
    if features is None:
        return Recording(item.name, {MAIN_STREAM: stream}, content_hash=hash_file(item.content))
    diagnostics.notes += features.notes
    stream = replace(stream, fingerprint=compute_fingerprint(features.values))
    if expected_format:
        _check_features(stream, expected_format, reference)
    return Recording(
        item.name,
        {MAIN_STREAM: stream},
        content_hash=hash_values(features.values),
        fingerprint=stream.fingerprint,
    )


def _describe_reading(
    item: Input, stream: Stream, features: Features | None, context: ReadContext
) -> list[Decision]:
    """Return the reader's decisions, with the format and frame rate unless they are among them."""
    reader_decisions = (
        [replace(d, file=item.location) for d in features.decisions] if features else []
    )
    hints = item.hints if isinstance(item.hints, tuple) else getattr(item.hints, "rates", ())
    sources = [
        f"the {Path(hint.path).suffix} file of the same name"
        for hint in hints
        if isinstance(hint, DeclaredRate) and is_same_rate(hint.frame_rate, stream.grid.rate)
    ]
    if stream.is_timed or not (stream.is_bare_array or item.modality.memory_factor):
        sources = ["its timestamps"]
    elif context.options.fps and is_same_rate(context.options.fps, stream.grid.rate):
        sources.append("--fps")
    elif stream.has_frame_rate:
        sources.append("the file")
    evidence = "its suffix and content" if isinstance(item.content, Path) else "its type"
    decisions = [Decision(item.location, "format", item.modality.name, evidence)]
    for source in sources[:1]:
        decisions.append(Decision(item.location, "rate", f"{stream.grid.rate:.5g} Hz", source))
    if not (stream.has_frame_rate or context.options.fps):
        reader_decisions = [decision for decision in reader_decisions if decision.subject != "rate"]
    subjects = {decision.subject for decision in reader_decisions}
    return [
        decision for decision in decisions if decision.subject not in subjects
    ] + reader_decisions


def _check_modality(item: Input, expected_format: InputFormat, reference: Stream | None) -> None:
    actual, expected = item.modality.name, expected_format.recipe.kind
    if item.modality.is_external or actual == expected:
        return
    prefix = f"{item.location} is a {actual} file, but"
    if reference:
        raise InputError(
            f"{prefix} {reference.location} is not. Train on one kind of file, or give each "
            "further kind with --stream."
        )
    if get_modality(expected, "The model").is_external:
        raise InputError(
            f"{prefix} the model takes {expected_format.channels} channels of features that were "
            "made elsewhere, and actsure cannot make them. Give those features as .npy files, or "
            f"train a model on {actual} files."
        )
    raise InputError(
        f"{prefix} the model was trained on {expected} files. Give it {expected} files."
    )


def _check_features(stream: Stream, expected: InputFormat, reference: Stream | None) -> None:
    actual, reference_name = stream.input_format, reference.location if reference else "the model"
    if reference and reference.modality.is_deferred:
        raise InputError(
            f"{stream.location} is not a {reference.modality.name}, but {reference_name} is. "
            "Train on one kind of file."
        )
    if actual.channels != expected.channels:
        raise InputError(
            f"{stream.location} has {actual.channels} channels, but {reference_name} has "
            f"{expected.channels}. Make all features in the same way."
        )
    has_other_columns = actual.columns and expected.columns and actual.columns != expected.columns
    if has_other_columns or (
        stream.modality.is_external
        and not _are_recipes_compatible(actual.recipe, expected.recipe, stream.location)
    ):
        raise InputError(
            f"The features in {stream.location} were made in another way than those of "
            f"{reference_name}, or have other columns. Give the original file, or extract it with "
            "the same options."
        )


def _are_recipes_compatible(actual: FeatureRecipe, expected: FeatureRecipe, location: str) -> bool:
    """An external recipe states nothing, so it is compatible with any other."""
    modality, expected_modality = get_modality(actual.kind, location), get_modality(expected.kind)
    if modality.is_external or expected_modality.is_external:
        return True
    return actual.kind == expected.kind and modality.is_same_recipe(actual, expected)


def _describe_missing_rate(inputs: Sequence[Input], model_format: InputFormat | None) -> str:
    message = (
        f"No frame rate is stated in {format_names((item.location for item in inputs), 2)}. "
        "Give the frames per second with --fps"
    )
    if advice := inputs[0].modality.missing_rate_advice:
        message += f", or {advice}"
    if model_format and model_format.fps:
        return f"{message}. If it is that of the training files, give --fps {model_format.fps:g}."
    if model_format:
        return f"{message}. The model's training files had no common frame rate."
    return f"{message}."


def merge_input_formats(input_formats: Sequence[InputFormat]) -> InputFormat:
    """Return the first format, with its ``fps`` and ``channel_axis`` only if all agree on them."""
    first = input_formats[0]
    has_same_rate = all(
        first.fps and other.fps and is_same_rate(other.fps, first.fps) for other in input_formats
    )
    has_same_axis = all(other.channel_axis == first.channel_axis for other in input_formats)
    return replace(
        first,
        fps=first.fps if has_same_rate else None,
        channel_axis=first.channel_axis if has_same_axis else None,
    )


def merge_stream_formats(streams: Sequence[Stream]) -> InputFormat:
    """Return the format that a model requires of files like ``streams``."""
    frame_rates = [stream.clock.frame_rate for stream in streams if stream.clock.frame_rate]
    input_format = merge_input_formats([stream.input_format for stream in streams])
    return replace(input_format, min_frame_rate=min(frame_rates, default=None))
