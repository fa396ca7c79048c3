"""The sensor modality: tables and data frames with a column for each channel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from actsure.core.annotation import Annotation
from actsure.core.features import FeatureRecipe, Features
from actsure.io.sensor.columns import get_conversion_factor
from actsure.io.sensor.reader import SENSOR_SUFFIXES, TEXT_SUFFIXES, contains_samples
from actsure.modalities.base import Input, Modality, ReadContext
from actsure.modalities.frame_rate import RateFinder
from actsure.modalities.sensor.features import extract_sensor_features


class SensorModality(Modality):
    """A file's ``hints`` are the frame rates stated by the videos beside it."""

    name = "sensor"
    suffixes = tuple(SENSOR_SUFFIXES)
    option_names = ("time_column", "sensor_time_unit", "channels", "date_format", "time_zone")
    has_raw_signals = True
    is_generic_table = True
    priority = 10  # The lowest: tables beside other recordings are labels or metadata.
    memory_factor = 2
    missing_rate_advice = "name the time column with --time-column"

    def matches_file(self, path: Path) -> bool:
        suffix = path.suffix.casefold()
        return suffix in self.suffixes or (suffix in TEXT_SUFFIXES and contains_samples(path))

    def matches_value(self, value: object) -> bool:
        return isinstance(value, pd.DataFrame)

    def prepare(
        self, items: Sequence[Input], context: ReadContext, annotations: Mapping[str, Annotation]
    ) -> list[Input]:
        finder = RateFinder()
        return [
            replace(item, hints=finder.find_rates(item.content, is_pose=False))
            if isinstance(item.content, Path)
            else item
            for item in items
        ]

    def extract(self, item: Input, context: ReadContext) -> Features:
        return extract_sensor_features(
            item.content,
            fps=context.options.fps,
            recipe=context.recipe,
            time_column=context.options.time_column,
            time_unit=context.options.sensor_time_unit,
            channel_names=context.options.channels or (),
            has_other_streams=context.has_other_streams,
            date_format=context.options.date_format,
            time_zone=context.options.time_zone,
            declared_rates=item.hints or (),
            training_fps=context.training_fps,
            excluded_columns=context.excluded_columns,
        )

    def is_same_recipe(self, first: FeatureRecipe, second: FeatureRecipe) -> bool:
        """Ignore undeclared units, and the time options, which do not change the channels."""
        if any(first.details.get(key) != second.details.get(key) for key in ("version", "columns")):
            return False
        unit_pairs = zip(
            first.details.get("units", ()), second.details.get("units", ()), strict=False
        )
        return all(get_conversion_factor(*pair) == 1 for pair in unit_pairs if all(pair))

    def update_recipe(self, reference: FeatureRecipe, latest: FeatureRecipe) -> FeatureRecipe:
        """The first table that declares a channel's unit sets it for all later tables."""
        return latest
