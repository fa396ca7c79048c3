"""Several streams of each recording: finding them, pairing them by name, and opening them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actsure.core.annotation import Annotation
from actsure.core.dataset import MAIN_STREAM, Dataset, InputFormat, Recording, Stream
from actsure.core.options import ReadOptions
from actsure.core.streams import COMBINED_MODALITY, StreamFormat, StreamLayout
from actsure.dataset.arguments import is_path, list_paths, pair_by_position
from actsure.dataset.inputs import (
    expand_patterns,
    find_inputs,
    get_ordered_names,
    get_preferred_modality,
)
from actsure.dataset.recording_tables import pair_names
from actsure.dataset.sources import has_combined_features, merge_stream_formats, open_inputs
from actsure.dataset.stream_offsets import Offsets, load_offsets, resolve_offset
from actsure.dataset.stream_order import (
    are_swapped,
    describe_stream_count,
    get_stream_name,
    have_swapped_rates,
    make_order_error,
)
from actsure.errors import Diagnostics, InputError, format_names, suggest_name
from actsure.io.tables.table import normalise_column_name
from actsure.modalities import Input, get_modality
from actsure.modalities.streams import combine_streams
from actsure.runtime.options import Runtime
from actsure.storage.streams import MAX_STREAM_COUNT, decode_layout

_MAX_ACTIVITY_CHANNELS = 64  # Wider arrays are embeddings, not signals.
_MIN_ACTIVITY_RATE_RATIO = 1.5


@dataclass(frozen=True)
class FurtherStream:
    """The inputs of one ``--stream``, by the name of their recording."""

    location: str
    inputs: Mapping[str, Input]
    unpaired_names: Sequence[str] = ()
    offsets: Offsets = None


@dataclass(frozen=True)
class StreamInputs:
    """The inputs of the first stream, which name the recordings, and those of the others."""

    first: list[Input] = field(default_factory=list)
    further: Sequence[FurtherStream] = ()


def find_streams(
    data: Any,
    options: ReadOptions,
    diagnostics: Diagnostics,
    model_format: InputFormat | None = None,
    excluded_paths: Collection[Path] = (),
) -> StreamInputs:
    """Find the inputs in ``data`` and in ``options.stream``. ``excluded_paths`` are resolved."""
    if isinstance(data, Dataset):
        data, options = _unpack_dataset(data, options)
    if len(options.stream) >= MAX_STREAM_COUNT:
        raise InputError(
            f"--stream is given {len(options.stream)} times, over the limit of "
            f"{MAX_STREAM_COUNT - 1}. Each value is one stream of all recordings: a directory, or "
            "in Python also a list or a mapping."
        )
    sources = list(map(expand_patterns, [data, *options.stream]))
    formats = _get_stream_formats(model_format, len(sources))
    excluded = {*excluded_paths, *(p.resolve() for p in list_paths(options.stream_offset))}
    stream_files = {path.resolve() for source in sources[1:] for path in list_paths(source)}
    first = find_inputs(
        sources[0],
        diagnostics,
        preferred_modality=get_preferred_modality(options, formats[0]),
        excluded_paths=excluded | stream_files,
    )
    names = [item.name for item in first]
    offsets = load_offsets(options.stream_offset, len(options.stream), names)
    further, earlier = [], list(first)
    for number, source in enumerate(sources[1:], start=2):
        roots = {path.resolve() for path in list_paths(source) if path.is_dir()}
        files = {i.content.resolve(): i for i in earlier if isinstance(i.content, Path)}
        stream_inputs = find_inputs(
            source,
            diagnostics,
            preferred_modality=get_preferred_modality(options, formats[number - 1]),
            excluded_paths=excluded | files.keys(),
            # The directory of an earlier stream contributes files of another modality.
            used_modalities={i.modality for p, i in files.items() if p.parent in roots},
        )
        value = options.stream[number - 2]
        location = f"--stream {value}" if is_path(value) else f"stream {number}"
        stream = _pair_stream(first, stream_inputs, source, location)
        further.append(replace(stream, offsets=offsets[number - 2]))
        earlier += stream_inputs
    return StreamInputs(first, further)


def _unpack_dataset(dataset: Dataset, options: ReadOptions) -> tuple[Any, ReadOptions]:
    """Return a data set's first stream by name, and ``options`` with its further streams."""
    if options.stream or options.stream_offset:
        raise InputError("The data set is loaded already. Give its streams to load_dataset.")
    streams = list(zip(*(recording.streams.values() for recording in dataset), strict=True))
    first, *others = [
        {
            name: stream.source if stream.modality.is_deferred else stream.features
            for name, stream in zip(dataset.names, items, strict=True)
        }
        for items in streams or [()]
    ]
    starts = [
        {name: s.grid.start + s.offset for name, s in zip(dataset.names, items, strict=True)}
        for items in streams[1:]
    ]
    return first, replace(options, stream=others, stream_offset=starts)


def _get_stream_formats(model_format: InputFormat | None, count: int) -> list[InputFormat | None]:
    if not model_format:
        return [None] * count
    layout = decode_layout(model_format.recipe)
    if not layout and count > 1:
        raise InputError("The model was trained on one stream. Leave --stream out.")
    if layout and count not in (1, len(layout.streams)):
        raise InputError(describe_stream_count(layout, count))
    return [*layout.input_formats] if layout and count > 1 else [model_format]


def _pair_stream(
    first: Sequence[Input], stream_inputs: Sequence[Input], source: Any, location: str
) -> FurtherStream:
    is_unnamed = not (isinstance(source, Mapping) or list_paths(source))
    ordered_names = get_ordered_names(first)
    # Objects in a list pair by position, as does one named file with one named file.
    if stream_inputs and (
        is_unnamed
        or (len(first) == len(stream_inputs) == 1 and stream_inputs[0].position is not None)
    ):
        ordered_names = [first[0].name] if len(first) == 1 else ordered_names
        items = sorted(stream_inputs, key=lambda item: item.position or 0)
        paired = pair_by_position(items, ordered_names, location.capitalize())
    else:
        indices = pair_names([item.name for item in first], [item.name for item in stream_inputs])
        for name, rows in indices.items():
            if len(rows) > 1:
                locations = format_names(stream_inputs[row].location for row in rows)
                raise InputError(f"{locations} each match the recording {name}. Keep one.")
        paired = {name: stream_inputs[row] for name, (row,) in indices.items()}
    used = set(paired.values())
    return FurtherStream(
        location,
        {name: replace(item, name=name) for name, item in paired.items()},
        [item.name for item in stream_inputs if item not in used],
    )


def open_streams(
    inputs: StreamInputs,
    options: ReadOptions,
    runtime: Runtime,
    diagnostics: Diagnostics,
    *,
    annotations: Mapping[str, Annotation] | None = None,
    model_format: InputFormat | None = None,
    allow_missing_rate: bool = False,
    excluded_columns: Sequence[str] = (),
) -> list[Recording]:
    """As `open_inputs`, for all streams. A recording is returned only if each one opens."""
    layout = decode_layout(model_format.recipe) if model_format else None
    if layout and not inputs.further and not all(map(has_combined_features, inputs.first[:1])):
        raise InputError(describe_stream_count(layout, 1))
    columns = _select_complete_recordings(inputs, diagnostics)
    if layout and inputs.further and columns[0]:
        _check_against_model(columns, inputs.further, layout)
    formats = _get_stream_formats(model_format, len(columns))
    # Cache keys must not depend on the other streams, which may be objects.
    options = replace(options, stream=(), stream_offset=())
    opened = [
        {
            recording.name: recording
            for recording in open_inputs(
                items,
                options,
                runtime,
                diagnostics,
                annotations=annotations,
                model_format=input_format,
                allow_missing_rate=allow_missing_rate,
                excluded_columns=excluded_columns,
                has_other_streams=bool(inputs.further),
            )
        }
        for items, input_format in zip(columns, formats, strict=True)
    ]
    if not inputs.further:
        return list(opened[0].values())
    recordings = []
    for name, recording in opened[0].items():
        if all(name in by_name for by_name in opened):
            with diagnostics.catch_errors():
                others = [by_name[name].stream for by_name in opened[1:]]
                recordings.append(
                    _align_streams(
                        recording, others, inputs, options, allow_missing_rate, diagnostics
                    )
                )
    if not recordings:
        return []
    _check_channels_exist(recordings[0], options.channels, diagnostics)
    if layout and have_swapped_rates(recordings[0], layout):
        raise make_order_error(layout)
    if not layout:
        all_streams = [[r.stream for r in by_name.values()] for by_name in opened]
        layout = _create_layout(all_streams, columns, inputs.further)
    return combine_streams(recordings, layout)


def _select_complete_recordings(
    inputs: StreamInputs, diagnostics: Diagnostics
) -> list[list[Input]]:
    """Return each stream's inputs for the recordings that have all streams. Report the others."""
    for stream in inputs.further:
        if names := [item.name for item in inputs.first if item.name not in stream.inputs]:
            unpaired = format_names(stream.unpaired_names, 3)
            diagnostics.problems.append(
                f"{stream.location} has no file for {format_names(names)}"
                f"{f', and none of its other files ({unpaired}) matches' if unpaired else ''}."
                f"{suggest_name(names[0], stream.unpaired_names)} Every recording needs every "
                "stream: add a file with the recording's name, or leave the recording out."
            )
    rows = [
        [item, *(stream.inputs[item.name] for stream in inputs.further)]
        for item in inputs.first
        if all(item.name in stream.inputs for stream in inputs.further)
    ]
    for row in rows:
        if videos := [item.content for item in row if item.modality.is_encoded and len(row) > 1]:
            row[:] = [replace(item, video_path=videos[0]) for item in row]
    return [[row[index] for row in rows] for index in range(1 + len(inputs.further))]


def _check_against_model(
    columns: Sequence[Sequence[Input]], further: Sequence[FurtherStream], layout: StreamLayout
) -> None:
    """Reject streams in another order than in training, and an offset that was left out."""
    if are_swapped(columns, layout):
        raise make_order_error(layout)
    for stream, stream_format in zip(further, layout.streams[1:], strict=True):
        if stream.offsets is None and stream_format.offset not in (None, 0):
            raise InputError(
                f"In training, {stream.location} was aligned by --stream-offset "
                f"({stream_format.offset}), which depends on the recording. Give these "
                "recordings' offset, or --stream-offset clock if their clocks agree."
            )


def _check_channels_exist(
    recording: Recording, channels: Sequence[str], diagnostics: Diagnostics
) -> None:
    """Each table takes those of ``--channels`` that it has, so one may be in none of them."""
    columns = [name for s in recording.streams.values() for name in s.input_format.columns or ()]
    keys = set(map(normalise_column_name, columns))
    for item in channels:
        for name in [] if normalise_column_name(item) in keys else item.split(","):
            if normalise_column_name(name) not in keys:
                diagnostics.problems.append(
                    f"No stream of {recording.name} has the column '{name}'."
                    f"{suggest_name(name, columns)} Correct --channels."
                )


def _align_streams(
    recording: Recording,
    others: Sequence[Stream],
    inputs: StreamInputs,
    options: ReadOptions,
    allow_missing_rate: bool,
    diagnostics: Diagnostics,
) -> Recording:
    streams = {MAIN_STREAM: recording.stream}
    for number, (stream, further) in enumerate(zip(others, inputs.further, strict=True), start=2):
        start = further.offsets
        if isinstance(start, dict):
            if recording.name not in start:
                raise InputError(
                    f"--stream-offset has no value for {recording.name} of {further.location}. "
                    "Add its row."
                )
            start = start[recording.name]
        # An assumed rate, with which files are only described, cannot place a stream.
        if (
            not allow_missing_rate
            or options.fps
            or (stream.has_frame_rate and recording.stream.has_frame_rate)
        ):
            seconds = start if isinstance(start, float) else None
            offset = resolve_offset(
                recording.stream, stream, seconds, options.time_zone, diagnostics
            )
            stream = replace(stream, offset=offset)
        streams[f"stream {number}"] = stream
    return replace(recording, streams=streams)


def _create_layout(
    all_streams: Sequence[Sequence[Stream]],
    columns: Sequence[Sequence[Input]],
    further: Sequence[FurtherStream],
) -> StreamLayout:
    formats = list(map(merge_stream_formats, all_streams))
    if any(item.recipe.kind == COMBINED_MODALITY for item in formats):
        raise InputError("These features combine several streams already. Leave --stream out.")
    rates = [min(stream.grid.rate for stream in streams) for streams in all_streams]
    are_signals = [
        get_modality(item.recipe.kind).has_raw_signals and item.channels <= _MAX_ACTIVITY_CHANNELS
        for item in formats
    ]
    offsets = [None, *(stream.offsets for stream in further)]
    stream_formats = []
    for index, offset in enumerate(offsets):
        # Among signals alone, training itself decides whether activity channels are needed.
        is_averaged = rates[index] > _MIN_ACTIVITY_RATE_RATIO * rates[0] or not all(are_signals)
        stream_formats.append(
            StreamFormat(
                formats[index],
                get_stream_name(columns[index]),
                "table" if isinstance(offset, dict) else offset if offset != "clock" else None,
                rates[index] if are_signals[index] and is_averaged else None,
            )
        )
    return StreamLayout(tuple(stream_formats)).balance_widths()
