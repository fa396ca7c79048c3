"""Deferred extraction: choosing a recipe for videos, and encoding them once it is known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from actsure.core.dataset import Dataset, InputFormat, Recording
from actsure.core.features import FeatureRecipe, Features
from actsure.core.options import ReadOptions
from actsure.errors import Diagnostics
from actsure.modalities import get_modality
from actsure.modalities.cache import read_cached_features
from actsure.modalities.streams import combine_streams, list_stream_recipes
from actsure.modalities.video.weights import relocate_encoder
from actsure.runtime.options import Runtime
from actsure.storage.streams import decode_layout, encode_layout


def get_default_recipe(
    recordings: Sequence[Recording], options: ReadOptions, default_close_up: bool = False
) -> FeatureRecipe | None:
    """Return the recipe of any deferred recordings, at their modality's preferred feature rate."""
    deferred = [recording for recording in recordings if recording.modality.is_deferred]
    if not deferred:
        return None
    recipes = {
        index: get_modality(streams[0].modality.name).resolve_recipe(
            options, min(stream.grid.rate for stream in streams), default_close_up
        )
        for index, streams in enumerate(zip(*(r.streams.values() for r in deferred), strict=True))
        if streams[0].modality.is_deferred
    }
    if not (layout := decode_layout(deferred[0].input_format.recipe)):
        return recipes[0]
    formats = tuple(
        stream.replace_recipe(recipes[index]) if index in recipes else stream
        for index, stream in enumerate(layout.streams)
    )
    rate = max(recipe.details["rate"] for recipe in recipes.values())
    return encode_layout(replace(layout, streams=formats, rate=rate)).recipe


def _set_feature_rate(recipe: FeatureRecipe, rate: float) -> FeatureRecipe:
    if not (layout := decode_layout(recipe)):
        return replace(recipe, details={**recipe.details, "rate": float(rate)})
    formats = tuple(
        stream.replace_recipe(
            _set_feature_rate(item.recipe, min(rate, item.min_frame_rate or rate))
        )
        if get_modality(item.recipe.kind).is_deferred and not item.channels
        else stream
        for stream, item in zip(layout.streams, layout.input_formats, strict=True)
    )
    return encode_layout(replace(layout, streams=formats, rate=float(rate))).recipe


def relocate_encoders(input_format: InputFormat, location: str) -> InputFormat:
    """As `relocate_encoder`, for each stream that has an encoder."""
    layout = decode_layout(input_format.recipe)
    if not (layout and any("encoder" in item.recipe.details for item in layout.input_formats)):
        return relocate_encoder(input_format, location)
    formats = tuple(
        replace(stream, input_format=relocate_encoder(item, location))
        if "encoder" in item.recipe.details
        else stream
        for stream, item in zip(layout.streams, layout.input_formats, strict=True)
    )
    return encode_layout(replace(layout, streams=formats))


def encode_recordings(
    recordings: Sequence[Recording],
    recipe: FeatureRecipe | None,
    runtime: Runtime,
    diagnostics: Diagnostics | None = None,
) -> list[Recording]:
    """Extract the deferred streams now. Failures are omitted if ``diagnostics.keep_going``."""
    if recipe is None or not any(recording.modality.is_deferred for recording in recordings):
        return list(recordings)
    for index, stream_recipe in enumerate(list_stream_recipes(recipe)):
        recordings = _encode_stream(recordings, index, stream_recipe, runtime, diagnostics)
    layout = decode_layout(recipe)
    return combine_streams(recordings, layout) if layout else list(recordings)


def _encode_stream(
    recordings: Sequence[Recording],
    index: int,
    recipe: FeatureRecipe,
    runtime: Runtime,
    diagnostics: Diagnostics | None,
) -> list[Recording]:
    items = {recording: list(recording.streams.items())[index] for recording in recordings}
    deferred = {r: item for r, item in items.items() if item[1].modality.is_deferred}
    if not deferred:
        return list(recordings)
    streams = [stream for _, stream in deferred.values()]
    entries = get_modality(streams[0].modality.name).extract_to_cache(
        [Path(stream.source) for stream in streams], recipe, runtime, diagnostics
    )
    encoded = {}
    for (recording, (key, stream)), entry in zip(deferred.items(), entries, strict=True):
        if entry:
            stream = replace(stream, read_features=partial(read_cached_features, entry))
            encoded[recording] = replace(recording, streams={**recording.streams, key: stream})
    return [encoded.get(r, r) for r in recordings if r in encoded or r not in deferred]


def encode_on_demand(recording: Recording, recipe: FeatureRecipe, runtime: Runtime) -> Recording:
    """Return a deferred recording that extracts its features when they are first read."""
    read_features = partial(_encode_recording, recording, recipe, runtime)
    if stream := recording.combined_stream:
        return replace(recording, combined_stream=replace(stream, read_features=read_features))
    return recording.replace_stream(replace(recording.stream, read_features=read_features))


def _encode_recording(recording: Recording, recipe: FeatureRecipe, runtime: Runtime) -> Features:
    return encode_recordings([recording], recipe, runtime)[0].features


def encode_dataset(dataset: Dataset, rate: float, runtime: Runtime) -> Dataset:
    """Return a data set of a deferred modality, with its features extracted at ``rate`` Hz."""
    recipe = _set_feature_rate(dataset.input_format.recipe, rate)
    recordings = encode_recordings(dataset.recordings, recipe, runtime)
    features = recordings[0].features
    input_format = replace(dataset.input_format, channels=features.channels, recipe=recipe)
    if layout := decode_layout(features.recipe):  # It has the channel count of each stream.
        input_format = encode_layout(layout)
    return replace(dataset, recordings=tuple(recordings), input_format=input_format)
