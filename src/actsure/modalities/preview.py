"""What the review page shows of a recording, and the default: a plot of its channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actsure.core.features import FeatureRecipe, Features
from actsure.core.timebase import Grid

if TYPE_CHECKING:
    from actsure.io.video import VideoInfo

_MAX_SAMPLED_ROWS = 3000
_MAX_POINTS = 1000
_MAX_LINE_CHANNELS = 12  # More channels are drawn as a heat map.
_MAX_CHANNELS = 64


class Drawing(Protocol):
    def render_span(self, start: float, end: float) -> dict[str, Any]:
        """Return the JSON document that the review page draws for a span, in seconds."""


@dataclass(frozen=True)
class Preview:
    """A video, a drawing, or both.

    ``time_scale`` is video seconds per recording second. The video starts at ``video_offset`` on
    the recording's clock.
    """

    video: VideoInfo | None = None
    drawing: Drawing | None = None
    time_scale: float = 1.0
    video_offset: float = 0.0


@dataclass(frozen=True)
class SignalDrawing:
    """The channels with the largest range. ``ranges`` has shape (2, channel): low and high."""

    features: Features
    channel_indices: NDArray[np.intp]
    ranges: NDArray[np.float64]

    @classmethod
    def from_features(cls, features: Features) -> SignalDrawing:
        sample = sample_rows(features.values).astype(np.float64)
        ranges = np.quantile(sample, [0.001, 0.999], axis=0)
        indices = np.sort(np.argsort(ranges[0] - ranges[1], kind="stable")[:_MAX_CHANNELS])
        return cls(features, indices, ranges[:, indices])

    @classmethod
    def from_streams(cls, parts: Sequence[Features]) -> SignalDrawing:
        """Draw the channels of all ``parts`` over the first one's span, at the highest rate."""
        grid = parts[0].grid.resample(max(part.rate for part in parts))
        centres = grid.to_seconds(np.arange(grid.length) + 0.5)
        blocks, missing, names, units = [], np.zeros(grid.length, bool), list[str](), list[Any]()
        for number, part in enumerate(parts, start=1):
            indices = part.grid.get_indices(centres)
            blocks.append(part.values[indices])
            missing |= (centres < part.grid.start) | (centres > part.grid.end)
            missing |= False if part.missing is None else part.missing[indices]
            names += [f"{number}: {n}" if len(parts) > 1 else n for n in _list_channel_names(part)]
            units += _list_units(part)
        recipe = FeatureRecipe(details={"units": units})
        return cls.from_features(
            Features(np.hstack(blocks), grid.rate, grid.start, tuple(names), recipe, missing)
        )

    def render_span(self, start: float, end: float) -> dict[str, Any]:
        """Give each point the minimum and maximum of its time steps, so that no peak is lost."""
        features = self.features
        indices = select_frames(features.grid, start, end, _MAX_POINTS)
        stop = max(int(features.grid.to_edges(np.nan_to_num(end))), int(indices[-1]) + 1)
        values = features.values[indices[0] : stop, self.channel_indices].astype(np.float64)
        # Six significant digits of the range keep the document small.
        digits = 6 - int(np.log10(np.abs(self.ranges).max(axis=0).min().clip(1e-12)))
        minima = np.minimum.reduceat(values, indices - indices[0]).T
        maxima = np.maximum.reduceat(values, indices - indices[0]).T
        names, units, missing = (
            _list_channel_names(features),
            _list_units(features),
            features.missing,
        )
        return {
            "signal": {
                "time": features.grid.to_seconds(indices).tolist(),
                "isExact": len(indices) == stop - indices[0],
                "names": [names[index] for index in self.channel_indices],
                "units": [units[index] for index in self.channel_indices],
                "ranges": self.ranges.T.tolist(),
                "lines": len(self.channel_indices) <= _MAX_LINE_CHANNELS,
                "channelCount": features.channels,
                "minima": minima.round(digits).tolist(),
                "maxima": maxima.round(digits).tolist(),
                "missing": [] if missing is None else missing[indices].tolist(),
            }
        }


def _list_channel_names(features: Features) -> Sequence[str]:
    return features.columns or [f"channel {index}" for index in range(features.channels)]


def _list_units(features: Features) -> Sequence[str | None]:
    units = features.recipe.details.get("units") or ()
    return units if len(units) == features.channels else [None] * features.channels


def select_frames(grid: Grid, start: float, end: float, max_count: int) -> NDArray[np.int64]:
    """Return at most ``max_count`` evenly spaced frame indices in a span, and at least one."""
    first, stop = grid.to_edges(np.nan_to_num([start, end])).tolist()
    first = min(first, grid.length - 1)
    return np.arange(first, max(stop, first + 1), max(1, -(-(stop - first) // max_count)))


def sample_rows(values: NDArray[Any]) -> NDArray[Any]:
    """Return enough evenly spaced rows to estimate quantiles."""
    return values[:: len(values) // _MAX_SAMPLED_ROWS + 1]
