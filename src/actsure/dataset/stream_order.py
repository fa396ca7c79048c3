"""Recognising streams that are absent or in another order than in training."""

import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from actsure.core.dataset import Recording
from actsure.core.streams import StreamLayout
from actsure.errors import InputError
from actsure.modalities import Input


def describe_stream_count(layout: StreamLayout, count: int) -> str:
    return (
        f"The model takes {len(layout.streams)} streams, but the number given is {count}. Give "
        f"{_describe_order(layout)}."
    )


def _describe_order(layout: StreamLayout) -> str:
    first, *others = (
        f"the {s.input_format.recipe.kind} files{f' ({s.name!r} in training)' if s.name else ''}"
        for s in layout.streams
    )
    return f"{first} as the input, then {', then '.join(f'--stream with {o}' for o in others)}"


def get_stream_name(items: Sequence[Input]) -> str:
    """Return the last word that all file names share, as in ``a_gyro``, or else their directory."""
    if not all(isinstance(item.content, Path) for item in items):
        return ""
    paths = [Path(item.source) for item in items]
    endings = {re.split(r"[\W_]", path.stem)[-1] if "_" in path.stem else "" for path in paths}
    if len(endings) == 1 and min(endings).isalpha() and not items[0].modality.is_tracker_output:
        return min(endings)
    depth = len(items[0].directories)
    return paths[0].parents[min(depth, len(paths[0].parents) - 1)].name


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text.casefold()))


def are_swapped(columns: Sequence[Sequence[Input]], layout: StreamLayout) -> bool:
    """Return whether the modalities or the names show that two streams changed positions."""
    actual = [items[0].modality.name for items in columns]
    expected = [item.recipe.kind for item in layout.input_formats]
    given_words = [_split_words(get_stream_name(items)) for items in columns]
    words = [_split_words(stream.name) for stream in layout.streams]
    return (actual != expected and sorted(actual) == sorted(expected)) or any(
        (words[i] - words[j]) & (given_words[j] - given_words[i])
        and (words[j] - words[i]) & (given_words[i] - given_words[j])
        for i, j in combinations(range(len(columns)), 2)
    )


def have_swapped_rates(recording: Recording, layout: StreamLayout) -> bool:
    actual = [round(stream.grid.rate) for stream in recording.streams.values()]
    expected = [round(item.fps or 0) for item in layout.input_formats]
    return actual != expected and sorted(actual) == sorted(expected)


def make_order_error(layout: StreamLayout) -> InputError:
    return InputError(
        f"The streams are in another order than in training. Give {_describe_order(layout)}."
    )
