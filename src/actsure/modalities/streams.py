"""The features of several streams, resampled to one time grid and concatenated."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Recording, Stream
from actsure.core.features import FeatureRecipe, Features, compute_group_means, pool_missing
from actsure.core.streams import COMBINED_MODALITY, StreamLayout
from actsure.core.timebase import Grid, is_same_rate
from actsure.modalities.base import Modality, get_modality
from actsure.storage.streams import decode_layout, encode_layout


class CombinedModality(Modality):
    """The traits of combined features. It matches no file: each stream has its own modality."""

    name = COMBINED_MODALITY
    has_raw_signals = True
    sample_offset = 0.5

    def __init__(self, *, is_deferred: bool = False) -> None:
        self.is_deferred = is_deferred

    def uses_network(self, recipe: FeatureRecipe) -> bool:
        return any(get_modality(r.kind).uses_network(r) for r in list_stream_recipes(recipe))

    def is_same_recipe(self, first: FeatureRecipe, second: FeatureRecipe) -> bool:
        first_recipes, second_recipes = map(list_stream_recipes, (first, second))
        return len(first_recipes) == len(second_recipes) and all(
            one.kind == other.kind and get_modality(one.kind).is_same_recipe(one, other)
            for one, other in zip(first_recipes, second_recipes, strict=True)
        )


def list_stream_recipes(recipe: FeatureRecipe) -> list[FeatureRecipe]:
    """Return the recipe of each stream that ``recipe`` combines, or else ``recipe`` itself."""
    layout = decode_layout(recipe)
    return [item.recipe for item in layout.input_formats] if layout else [recipe]


def combine_streams(recordings: Sequence[Recording], layout: StreamLayout) -> list[Recording]:
    """Return ``recordings``, whose ``features`` are then those of all streams."""
    input_format = encode_layout(layout)
    combined = []
    for recording in recordings:
        streams = tuple(recording.streams.values())
        stream = replace(
            recording.stream,
            modality=CombinedModality(is_deferred=any(s.modality.is_deferred for s in streams)),
            read_features=partial(read_combined_features, streams, layout),
            input_format=input_format,
        )
        combined.append(replace(recording, combined_stream=stream))
    return combined


def select_stream(recording: Recording, index: int) -> Recording:
    """Return a recording that has only the stream at ``index``, on the first stream's clock."""
    if recording.combined_stream is None:
        return recording
    key, stream = list(recording.streams.items())[index]
    if stream.offset and stream.read_features:
        stream = replace(stream, read_features=partial(_read_shifted_features, stream))
    return replace(
        recording, streams={key: stream}, combined_stream=None, fingerprint=stream.fingerprint
    )


def _read_shifted_features(stream: Stream) -> Features:
    features = stream.features
    return replace(features, start=features.start + stream.offset)


def read_combined_features(streams: Sequence[Stream], layout: StreamLayout) -> Features:
    """Return all channels over the first stream's span. Time that one stream lacks is missing."""
    grid = streams[0].grid.resample(layout.rate or streams[0].grid.rate)
    centres = grid.to_seconds(np.arange(grid.length) + 0.5).clip(max=streams[0].grid.end)
    blocks, formats, missing = [], [], np.zeros(grid.length, bool)
    for stream, stream_format in zip(streams, layout.streams, strict=True):
        features = stream.features
        values, stream_missing = _resample_to_grid(features, stream.offset, grid)
        blocks.append([values])
        if stream_format.activity_rate:
            activity = _compute_activity(features, stream_format.activity_rate)
            blocks[-1].append(_resample_to_grid(activity, stream.offset, grid)[0])
        if stream_missing is not None:
            missing |= stream_missing
        # Devices that start and stop together still differ by up to one frame.
        times, margin = centres - stream.offset, 1 / stream.grid.rate
        missing |= (times < stream.grid.start - margin) | (times > stream.grid.end + margin)
        input_format = replace(stream_format.input_format, channels=features.channels)
        formats.append(replace(stream_format, input_format=input_format))
    layout = replace(layout, streams=tuple(formats)).balance_widths()
    combined_format = encode_layout(layout)
    copies = (block * (s.copy_count or 1) for block, s in zip(blocks, layout.streams, strict=True))
    return Features(
        np.concatenate([values for block in copies for values in block], axis=1, dtype=np.float32),
        grid.rate,
        grid.start,
        columns=combined_format.columns,
        recipe=combined_format.recipe,
        missing=missing if missing.any() else None,
        epoch=streams[0].clock.epoch,
        time_zone=streams[0].clock.time_zone,
    )


def _resample_to_grid(
    features: Features, offset: float, grid: Grid
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Return values and mask on ``grid``: means of a faster stream, else its concurrent frames."""
    source = replace(features.grid, start=features.start + offset)
    values, missing = features.values, features.missing
    if source == grid:
        return values, missing
    if source.rate < grid.rate or is_same_rate(source.rate, grid.rate):
        indices = source.get_indices(grid.to_seconds(np.arange(grid.length) + 0.5))
        return values[indices], None if missing is None else missing[indices]
    edges = source.to_edges(grid.to_seconds(np.arange(grid.length + 1)))
    starts = edges[:-1].clip(max=source.length - 1)
    end = max(edges[-1], starts[-1] + 1)
    return (
        compute_group_means(values[:end], starts),
        pool_missing(None if missing is None else missing[:end], starts),
    )


def _compute_activity(features: Features, activity_rate: float) -> Features:
    """Return absolute differences at the training rate. A slower file's are scaled to that rate."""
    source = features.resample(min(activity_rate, features.rate))
    values = source.values.astype(np.float32, copy=False)
    differences = np.diff(values, axis=0, prepend=values[:1])
    np.abs(differences, out=differences)
    differences *= source.rate / activity_rate
    return Features(differences, source.rate, source.start)
