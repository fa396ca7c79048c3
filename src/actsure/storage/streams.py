"""A stream layout as a feature recipe, and as the ``streams`` of a model header."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from actsure.core.dataset import MAIN_STREAM, InputFormat
from actsure.core.features import FeatureRecipe
from actsure.core.streams import COMBINED_MODALITY, StreamFormat, StreamLayout
from actsure.errors import InputError
from actsure.storage.schema import Converter, HeaderSchema, Key, UnsupportedContentError

MAX_STREAM_COUNT = 16
_MAX_CHANNEL_COUNT = 10**6

INPUT_FORMAT_SCHEMA = HeaderSchema(
    InputFormat,
    channels="channel_count",
    recipe=Key(
        "feature_recipe", HeaderSchema(FeatureRecipe, kind="modality", details="parameters")
    ),
    columns="channel_names",
    fps="frame_rate",
    channel_axis="channel_axis",
    min_frame_rate="min_frame_rate",
)
_SINGLE_STREAM = {"name": MAIN_STREAM, "offset": 0.0}
_STREAM_KEYS = ("name", "offset", "activity_rate", "copy_count")


def _encode_stream(stream: StreamFormat) -> dict[str, Any]:
    values = stream.name, stream.offset, stream.activity_rate, stream.copy_count
    document = INPUT_FORMAT_SCHEMA.encode(stream.input_format)
    return document | dict(zip(_STREAM_KEYS, values, strict=True))


def _decode_stream(document: Mapping[str, Any]) -> StreamFormat:
    others = {key: value for key, value in document.items() if key not in _STREAM_KEYS}
    input_format = INPUT_FORMAT_SCHEMA.decode(others)
    values = {key: document[key] for key in _STREAM_KEYS}
    stream = msgspec.convert({"input_format": input_format, **values}, StreamFormat)
    copy_count = 1 if stream.copy_count is None else stream.copy_count
    if input_format.recipe.kind == COMBINED_MODALITY or not (
        copy_count > 0 and copy_count * max(1, input_format.channels) <= _MAX_CHANNEL_COUNT
    ):
        raise ValueError("a stream has an invalid modality, channel_count or copy_count")
    return stream


def encode_layout(layout: StreamLayout) -> InputFormat:
    """Return the format of the combined features, whose recipe contains ``layout``."""
    details = {"rate": layout.rate, "streams": list(map(_encode_stream, layout.streams))}
    columns = tuple(
        f"stream {number}: {name}"
        for number, stream in enumerate(layout.streams, start=1)
        for name in stream.channel_names
    )
    is_complete = all(layout.channel_counts)
    return replace(
        layout.streams[0].input_format,
        channels=len(columns) if is_complete else 0,
        recipe=FeatureRecipe(COMBINED_MODALITY, msgspec.json.decode(msgspec.json.encode(details))),
        columns=columns if is_complete else None,
        channel_axis=None,
    )


def decode_layout(recipe: FeatureRecipe) -> StreamLayout | None:
    """Return the layout in ``recipe``, or None if it is the recipe of a single stream."""
    if recipe.kind != COMBINED_MODALITY:
        return None
    try:
        documents = msgspec.convert(recipe.details["streams"], list[dict[str, Any]])
        if not 2 <= len(documents) <= MAX_STREAM_COUNT:
            raise ValueError(f"it has {len(documents)} streams")
        rate = msgspec.convert(recipe.details["rate"], float | None)
        return StreamLayout(tuple(map(_decode_stream, documents)), rate)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The stored description of the streams is damaged or from a later release ({error}). "
            "Copy the file again, or upgrade actsure."
        ) from error


def _encode_header_streams(input_format: InputFormat) -> list[dict[str, Any]]:
    layout = decode_layout(input_format.recipe)
    if layout is None:
        return [INPUT_FORMAT_SCHEMA.encode(input_format) | _SINGLE_STREAM]
    first, *others = map(_encode_stream, layout.streams)
    return [first | {"combined_rate": layout.rate}, *others]


def _decode_header_streams(document: Any) -> InputFormat:
    first, *others = map(dict, msgspec.convert(document, list[dict[str, Any]]))
    if others:
        rate = msgspec.convert(first.pop("combined_rate"), float | None)
        if len(others) >= MAX_STREAM_COUNT:
            raise UnsupportedContentError(f"{len(document)} input streams")
        return encode_layout(StreamLayout(tuple(map(_decode_stream, [first, *others])), rate))
    for key, supported_value in _SINGLE_STREAM.items():
        if (value := first.pop(key)) != supported_value:
            raise UnsupportedContentError(f"{key}={value} (supported: {supported_value})")
    return INPUT_FORMAT_SCHEMA.decode(first)


HEADER_STREAMS = Converter(_encode_header_streams, _decode_header_streams)
