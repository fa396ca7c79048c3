"""The layout of the features of several streams, which are concatenated on one time grid."""

from dataclasses import dataclass, replace
from typing import Literal

from actsure.core.dataset import InputFormat
from actsure.core.features import FeatureRecipe

COMBINED_MODALITY = "streams"


@dataclass(frozen=True)
class StreamFormat:
    """What a model requires of one of its streams.

    Attributes
    ----------
    name
        Its training files' common name ending or directory. Empty for data in memory.
    offset
        ``--stream-offset`` in training: seconds, ``"table"``, or None if the clocks aligned it.
    activity_rate
        If set, each channel's mean absolute difference at this rate is a further channel. It
        preserves oscillations that averaging to the combined rate would remove.
    copy_count
        How often its channels are repeated. None until every stream's channel count is known.
    """

    input_format: InputFormat
    name: str = ""
    offset: float | Literal["table"] | None = None
    activity_rate: float | None = None
    copy_count: int | None = None

    @property
    def channel_names(self) -> list[str]:
        """The stream's channels in the combined features."""
        names = list(self.input_format.columns or map(str, range(self.input_format.channels)))
        names += [f"{name} (activity)" for name in names if self.activity_rate]
        numbers = range(2, (self.copy_count or 1) + 1)
        return names + [f"{name} (copy {number})" for number in numbers for name in names]

    def replace_recipe(self, recipe: FeatureRecipe) -> StreamFormat:
        return replace(self, input_format=replace(self.input_format, recipe=recipe))


@dataclass(frozen=True)
class StreamLayout:
    """The streams in channel order, combined at ``rate`` Hz, or else at the first one's rate."""

    streams: tuple[StreamFormat, ...]
    rate: float | None = None

    @property
    def input_formats(self) -> list[InputFormat]:
        return [stream.input_format for stream in self.streams]

    @property
    def channel_counts(self) -> list[int]:
        return [len(stream.channel_names) for stream in self.streams]

    def balance_widths(self) -> StreamLayout:
        """Repeat each narrow stream up to half the width of the widest, unless that is decided.

        Trees sample channels, augmentation drops them and ridge regression weights them equally, so
        a stream's influence follows its width. Scaling it up instead does not help the first two.
        """
        counts = self.channel_counts
        if self.streams[0].copy_count or not all(counts):
            return self
        streams = (
            replace(stream, copy_count=max(1, max(counts) // (2 * count)))
            for stream, count in zip(self.streams, counts, strict=True)
        )
        return replace(self, streams=tuple(streams))
