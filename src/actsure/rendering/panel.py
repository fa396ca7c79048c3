"""The panel below the image: each track's current label and its timelines, and a clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Score
from actsure.core.segmentation import Track
from actsure.core.timebase import Grid
from actsure.dataset.labels.timing import EARLIEST_DATE
from actsure.io.video import RGBFrame
from actsure.rendering.canvas import (
    MUTED,
    SHADE,
    SURFACE,
    TEXT,
    Colour,
    create_image,
    draw_text,
    parse_colour,
    rasterise_text,
)
from actsure.report.charts.theme import ORANGE, choose_text_colour
from actsure.report.formatting import (
    format_clock,
    format_confidence,
    format_interval,
    format_number,
)

_REFERENCE_WIDTH = 640
# In pixels at the reference width.
_MARGIN, _HEADER_HEIGHT, _LABEL_HEIGHT, _STRIP_HEIGHT, _OVERVIEW_HEIGHT = 6, 22, 32, 16, 6
_MIN_VISIBLE_SECONDS, _MIN_VISIBLE_FRAMES = 12, 60
_POINT_DISPLAY_SECONDS = 0.5
_CLOCK_CHARACTERS = " -.:0123456789"


@dataclass(frozen=True, eq=False)
class TrackContent:
    """One track's corrected labels.

    Attributes
    ----------
    confidence
        Shape (run,). NaN where there is none to display.
    checked
        Shape (span, 2): the time that a person has checked.
    colours
        By label, then by point label.
    """

    track: Track
    runs: RunLengthLabels
    confidence: NDArray[np.float64]
    checked: NDArray[np.float64]
    colours: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class PanelContent:
    """All that is drawn of one recording's results."""

    recording: str
    grid: Grid
    tracks: Sequence[TrackContent]
    scores: Sequence[Score] = ()
    score_decimals: int = 2
    is_unfamiliar: bool = False


def compute_pixels_per_second(grid: Grid, width: int) -> float:
    """Return the scale of everything that scrolls. The present is at the centre."""
    return width / max(_MIN_VISIBLE_SECONDS, _MIN_VISIBLE_FRAMES / grid.rate)


class Panel:
    """Draws into ``image``, and redraws text only when it changes."""

    def __init__(self, content: PanelContent, width: int) -> None:
        self._content, self._scale = content, max(0.75, width / _REFERENCE_WIDTH)
        self._margin = margin = self._to_pixels(_MARGIN)
        header_height = self._to_pixels(_HEADER_HEIGHT)
        heights = [*map(self._to_pixels, (_LABEL_HEIGHT, _STRIP_HEIGHT, _OVERVIEW_HEIGHT))]
        track_height = sum(heights) + 2 * margin
        self.image = create_image(
            header_height + margin + track_height * len(content.tracks), width
        )
        self._renderers = [
            _TrackRenderer(content, track, self.image[top : top + track_height], heights, margin)
            for track, top in zip(
                content.tracks, range(margin, len(self.image), track_height), strict=False
            )
        ]
        grid = content.grid
        self._origin = grid.start if grid.start > EARLIEST_DATE else 0.0
        self._glyphs = _rasterise_clock_glyphs(header_height)
        clock_length = max(len(format_clock(t - self._origin)) for t in (grid.start, grid.end))
        clock_width = clock_length * self._glyphs["0"].shape[1]
        footer = self.image[-header_height:, margin:-margin]
        self._clock_row, self._title_row = footer[:, -clock_width:], footer[:, : -clock_width - 1]
        self._score_text: str | None = None

    def _to_pixels(self, size: int) -> int:
        return 2 * round(size * self._scale / 2)  # Chroma planes need an even height.

    def draw(self, start: float, midpoint: float) -> RGBFrame:
        """Show the frame that begins at ``start``. Its label is the one at ``midpoint``."""
        for renderer in self._renderers:
            renderer.draw(start, midpoint)
        clock = np.hstack([self._glyphs[char] for char in format_clock(start - self._origin)])
        self._clock_row[:, -clock.shape[1] :] = clock
        self._clock_row[:, : -clock.shape[1]] = SURFACE
        if (score_text := self._format_score(midpoint)) != self._score_text:
            self._score_text = score_text
            self._draw_title(score_text)
        return self.image

    def _draw_title(self, score_text: str) -> None:
        row, gap = self._title_row, 3 * self._margin
        row[:] = SURFACE
        flag = "unfamiliar: check by eye" * self._content.is_unfamiliar
        for text, colour in ((score_text, TEXT), (flag, parse_colour(ORANGE))):
            row = row[:, draw_text(row, text, colour) + gap :] if text else row
        draw_text(row, self._content.recording, MUTED)

    def _format_score(self, time: float) -> str:
        decimals = self._content.score_decimals
        for score in self._content.scores:
            if score.start is None or score.end is None or score.start <= time < score.end:
                interval = format_interval(score.low, score.high, decimals)
                detail = "unfamiliar" if score.unfamiliar else interval
                return f"Score {format_number(score.score, decimals)}" + f" ({detail})" * bool(
                    detail
                )
        return ""


def _rasterise_clock_glyphs(height: int) -> dict[str, RGBFrame]:
    digit_width = rasterise_text("0", height).shape[1] + 1
    glyphs = {}
    for character in _CLOCK_CHARACTERS:
        width = digit_width if character.isdigit() else digit_width * 2 // 3
        glyphs[character] = create_image(height, width)
        draw_text(glyphs[character], character)
    return glyphs


class _TrackRenderer:
    """Draws one track: its label, a timeline that scrolls, and one of the entire recording."""

    def __init__(
        self,
        panel: PanelContent,
        content: TrackContent,
        image: RGBFrame,
        heights: Sequence[int],
        margin: int,
    ) -> None:
        self._content, self._grid, self._margin = content, panel.grid, margin
        self._title = content.track.name if len(panel.tracks) > 1 else ""
        label_height, strip_height, overview_height = heights
        strip_top, width = label_height + margin, image.shape[1]
        self._label_row = image[:label_height, margin:-margin]
        self._strip = image[strip_top : strip_top + strip_height]
        self._overview = image[strip_top + strip_height + margin // 2 :][:overview_height]
        self._pixels_per_second = compute_pixels_per_second(panel.grid, width)
        self._strip_rows = self._rasterise_rows(self._pixels_per_second, width // 2 + 1)
        self._overview_rows = self._rasterise_rows(width / panel.grid.duration, 0)[:, :width]
        self._state: tuple[int, bool, int] | None = None

    def _rasterise_rows(self, pixels_per_second: float, padding: int) -> RGBFrame:
        """Return two rows of pixels over the recording: with point events, and without."""
        content, grid, runs = self._content, self._grid, self._content.runs
        colours = [*map(parse_colour, content.colours.values()), SHADE]
        palette = np.array(colours, np.uint8)
        times = (
            grid.start + (np.arange(grid.duration * pixels_per_second) + 0.5) / pixels_per_second
        )
        class_indices = runs.get_nearest_classes(times)
        has_label = (class_indices != IGNORE_INDEX) & content.track.has_segments
        rows = np.stack([palette[np.where(has_label, class_indices, -1)]] * 2)

        def get_columns(seconds: NDArray[np.float64], offset: int = 0) -> NDArray[np.int64]:
            columns = ((seconds - grid.start) * pixels_per_second).astype(np.int64) + offset
            return columns.clip(0, len(times) - 1)

        if padding:
            rows[:, get_columns(runs.touching_edges)] = SURFACE
        point_colours = palette[runs.points.label_indices + len(content.track.labels)]
        for offset in (-2, 2):
            rows[0, get_columns(runs.points.times, offset)] = SURFACE
        for offset in (-1, 0, 1):
            rows[0, get_columns(runs.points.times, offset)] = point_colours
        margin = create_image(2, padding)
        return np.hstack([margin, rows, margin, margin])

    def draw(self, start: float, midpoint: float) -> None:
        width, elapsed = self._strip.shape[1], start - self._grid.start
        left = round(elapsed * self._pixels_per_second) + 1
        for image, rows, cursor in (
            (self._strip, self._strip_rows[:, left : left + width], width // 2),
            (self._overview, self._overview_rows, int(elapsed / self._grid.duration * width)),
        ):
            split = len(image) * 2 // 3
            image[:split], image[split:] = rows
            image[:, max(0, cursor - 2) : cursor + 2] = SURFACE
            image[:, max(0, cursor - 1) : cursor + 1] = TEXT
        runs = self._content.runs
        run_index = int(runs.edges[1:-1].searchsorted(midpoint, "right"))
        is_checked = bool(self._content.checked.ravel().searchsorted(midpoint, "right") % 2)
        point_index = int(runs.points.times.searchsorted(midpoint, "right")) - 1
        display_seconds = max(_POINT_DISPLAY_SECONDS, 1 / self._grid.rate)
        if point_index >= 0 and midpoint - runs.points.times[point_index] > display_seconds:
            point_index = -1
        if (state := (run_index, is_checked, point_index)) != self._state:
            self._state = state
            self._draw_labels(*state)

    def _draw_labels(self, run_index: int, is_checked: bool, point_index: int) -> None:
        content, row = self._content, self._label_row
        class_index, points = content.runs.class_indices[run_index], content.runs.points
        row[:] = SURFACE
        if self._title:
            row = self._draw_item(row, self._title, MUTED, max_fraction=0.25)
        if class_index == IGNORE_INDEX:
            row = self._draw_item(row, "no data", MUTED)
        elif content.track.has_segments:
            confidence = np.nan if is_checked else content.confidence[run_index]
            row = self._draw_label(row, class_index, confidence)
        if is_checked:
            row = self._draw_item(row, "checked", MUTED)
        if point_index >= 0:
            label_index = len(content.track.labels) + points.label_indices[point_index]
            self._draw_label(row, label_index, points.confidence[point_index])

    def _draw_label(self, row: RGBFrame, label_index: int, confidence: float) -> RGBFrame:
        label, colour = list(self._content.colours.items())[label_index]
        text_colour = parse_colour(choose_text_colour(colour))
        row = self._draw_item(row, label, text_colour, parse_colour(colour), max_fraction=0.75)
        return row if np.isnan(confidence) else self._draw_item(row, format_confidence(confidence))

    def _draw_item(
        self,
        row: RGBFrame,
        text: str,
        colour: Colour = TEXT,
        background: Colour = SURFACE,
        max_fraction: float = 1.0,
    ) -> RGBFrame:
        """Draw ``text`` in a box at the left of ``row``, and return the rest of the row."""
        text_width = rasterise_text(text, len(row)).shape[1]
        box = row[:, : min(text_width + 2 * self._margin, int(row.shape[1] * max_fraction))]
        box[:] = background
        draw_text(box[:, self._margin : -self._margin], text, colour)
        return row[:, box.shape[1] + self._margin :]
