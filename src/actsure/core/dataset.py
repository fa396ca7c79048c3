"""Recordings, their streams, and the data set that pairs them with labels and scores."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from actsure.core.annotation import LabelledSpan
from actsure.core.features import FeatureRecipe, Features, ModalityTraits
from actsure.core.options import LabelSemantics
from actsure.core.run_length import RunLengthLabels
from actsure.core.score import Score, build_score_frame
from actsure.core.segmentation import Segmentation, Track, build_segment_frame
from actsure.core.timebase import Clock, Grid

if TYPE_CHECKING:
    import pandas as pd

MAIN_STREAM = "main"


@dataclass(frozen=True)
class InputFormat:
    """The format of a stream's features, which a model requires of its input.

    Attributes
    ----------
    channels
        The channel count. It is 0 until a deferred modality's features are extracted.
    fps, channel_axis
        Those of the training files, if all of them agree.
    min_frame_rate
        The lowest frame rate of the training files in Hz, if any states one.
    """

    channels: int
    recipe: FeatureRecipe = field(default_factory=FeatureRecipe)
    columns: tuple[str, ...] | None = None
    fps: float | None = None
    channel_axis: int | None = None
    min_frame_rate: float | None = None


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A summary of features, with which the duplicate and leakage checks reread few files.

    Attributes
    ----------
    anchors
        Frame indices: the first, the last, then the peak of each block, highest first. Peaks
        depend on the content alone, so a trimmed copy has the same ones.
    descriptors
        Shape (anchor, value): the sampled channels in a short window from each anchor.
    constant_fraction
        For each channel, the fraction of sampled frames that equal the next frame.
    """

    anchors: NDArray[np.int64]
    descriptors: NDArray[np.float32]
    constant_fraction: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Stream:
    """One synchronised input of a recording.

    Attributes
    ----------
    source
        The file's absolute path, or the recording's name for data in memory.
    grid
        The input's frames. A video's features have fewer time steps.
    read_features
        Returns the features; None until a deferred modality has a recipe. Arrays on disk are
        read on every call, so that a data set may be larger than memory.
    offset
        The seconds to add to its times, to put them on the clock of the first stream.
    location
        How messages refer to the input.
    has_frame_rate
        False if the rate of ``grid`` is assumed, rather than stated by or for the file.
    is_bare_array
        Whether the input is an array without timestamps.
    is_timed
        Whether the input has timestamps, rather than frames that are counted from its start.
    """

    modality: ModalityTraits
    source: str
    grid: Grid
    clock: Clock
    read_features: Callable[[], Features] | None = None
    offset: float = 0.0
    input_format: InputFormat = field(default_factory=lambda: InputFormat(0))
    location: str = ""
    has_frame_rate: bool = True
    is_bare_array: bool = False
    is_timed: bool = False
    fingerprint: Fingerprint | None = None

    @property
    def features(self) -> Features:
        assert self.read_features, f"{self.source} has no features before a recipe is resolved."
        return self.read_features()


@dataclass(frozen=True, eq=False)
class Recording:
    """One trial: its streams and its ground truth.

    ``source``, ``grid`` and ``clock`` are those of the first stream. ``features``, ``modality`` and
    ``input_format`` describe all streams together.

    Attributes
    ----------
    streams
        By name. The first defines the recording's clock.
    labels
        One item for each track of the data set, in seconds. Empty if there are only scores.
    scores
        One for the entire recording, or one for each scored span.
    content_hash
        Equal for equal content under any name; for tables and arrays, in any file format.
    duplicate_group
        A key shared with the data set's exact, rounded and trimmed copies of this recording.
    labelled_spans
        The labelled time of all tracks, with its rater and selection method.
    fingerprint
        None for a deferred modality.
    rater_labels
        By rater, if several labelled the recording. ``labels`` then holds one of them, on which
        calibration is fitted.
    combined_stream
        If there are several streams, their concatenation on the first one's clock.
    """

    name: str
    streams: Mapping[str, Stream]
    labels: tuple[RunLengthLabels, ...] = ()
    group: str | None = None
    scores: tuple[Score, ...] = ()
    content_hash: str = ""
    duplicate_group: str | None = None
    labelled_spans: tuple[LabelledSpan, ...] = ()
    fingerprint: Fingerprint | None = None
    rater_labels: Mapping[str, tuple[RunLengthLabels, ...]] = field(default_factory=dict)
    combined_stream: Stream | None = None

    @property
    def stream(self) -> Stream:
        """The first stream."""
        return next(iter(self.streams.values()))

    @property
    def modality(self) -> ModalityTraits:
        return (self.combined_stream or self.stream).modality

    @property
    def input_format(self) -> InputFormat:
        return (self.combined_stream or self.stream).input_format

    @property
    def source(self) -> str:
        return self.stream.source

    @property
    def grid(self) -> Grid:
        return self.stream.grid

    @property
    def clock(self) -> Clock:
        return self.stream.clock

    @property
    def features(self) -> Features:
        return (self.combined_stream or self.stream).features

    def replace_stream(self, stream: Stream) -> Recording:
        """Return a copy whose first stream is ``stream``."""
        return replace(self, streams={**self.streams, next(iter(self.streams)): stream})


@dataclass(frozen=True)
class Split:
    """The names of the training recordings and of the test recordings."""

    train: tuple[str, ...]
    test: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled or scored recordings, validated for training. Returned by ``load_dataset``.

    It is a sequence of recordings, indexed by position or by name. Videos are encoded on first use.

    Attributes
    ----------
    splits
        The predefined splits, by name.
    rate
        The requested feature rate in Hz, if any.
    """

    recordings: tuple[Recording, ...]
    tracks: tuple[Track, ...]
    input_format: InputFormat
    splits: Mapping[str, Split] = field(default_factory=dict)
    semantics: LabelSemantics = field(default_factory=LabelSemantics)
    rate: float | None = None

    def __len__(self) -> int:
        return len(self.recordings)

    def __iter__(self) -> Iterator[Recording]:
        return iter(self.recordings)

    def __getitem__(self, key: SupportsIndex | str) -> Recording:
        if isinstance(key, str):
            return {recording.name: recording for recording in self}[key]
        return self.recordings[key]

    def __repr__(self) -> str:
        return f"Dataset({len(self)} recordings, tracks={[track.name for track in self.tracks]})"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(recording.name for recording in self)

    @property
    def min_frame_rate(self) -> float:
        """The lowest frame rate of the recordings, in Hz."""
        return min(recording.grid.rate for recording in self)

    @property
    def labelled(self) -> Dataset:
        return self.subset(recording.name for recording in self if recording.labels)

    @property
    def scored(self) -> Dataset:
        return self.subset(recording.name for recording in self if recording.scores)

    def get_split_groups(self) -> list[str]:
        """Return a key for each recording. Equal keys stay in one partition of every split.

        Recordings share a key if they are connected through subjects or duplicate content.
        """
        subjects = [recording.group or recording.name for recording in self]
        keys = [
            [("subject", subject), ("content", recording.duplicate_group or recording.name)]
            for subject, recording in zip(subjects, self, strict=True)
        ]
        return [subjects[index] for index in merge_groups(keys)]

    def subset(self, names: Iterable[str]) -> Dataset:
        """Return the recordings in ``names``, in that order and without predefined splits."""
        by_name = {recording.name: recording for recording in self}
        return replace(self, recordings=tuple(by_name[name] for name in names), splits={})

    def segmentations(self) -> list[Segmentation]:
        """Return the ground truth of each labelled recording."""
        return [Segmentation.from_runs(r.name, self.tracks, r.labels) for r in self.labelled]

    def to_frame(self) -> pd.DataFrame:
        """Return the labels as a segment table, or the scores if there are no labels."""
        if not self.tracks:
            return build_score_frame(score for recording in self for score in recording.scores)
        return build_segment_frame(self.segmentations())


def get_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key that compares runs of digits by value, so that 2 precedes 10."""
    return [
        (len(token.lstrip("0")) if token.isdigit() else 0, token.lstrip("0"))
        for token in re.split(r"(\d+)", name)
    ]


def merge_groups(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """Return, for each item, the lowest index that it is connected to through shared keys.

    >>> merge_groups([["a"], ["b"], ["c"], ["c", "a"]])
    [0, 1, 0, 0]
    """
    parents = list(range(len(keys)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_index: dict[Hashable, int] = {}
    for index, item_keys in enumerate(keys):
        for key in item_keys:
            roots = find_root(index), find_root(first_index.setdefault(key, index))
            parents[max(roots)] = min(roots)
    return [find_root(index) for index in range(len(keys))]
