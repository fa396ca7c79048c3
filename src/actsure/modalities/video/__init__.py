"""The video modality. Its decoder and encoders are imported only when a video is read."""

from collections.abc import Callable, Sequence
from pathlib import Path

from actsure.core.dataset import InputFormat, Stream
from actsure.core.features import FeatureRecipe, Features
from actsure.core.options import ReadOptions
from actsure.core.timebase import Clock, Grid
from actsure.errors import Diagnostics, InputError
from actsure.io.media import VIDEO_SUFFIXES
from actsure.modalities.base import Input, Modality, ReadContext
from actsure.modalities.preview import Preview
from actsure.modalities.video import weights
from actsure.runtime.options import Runtime

_DEFAULT_FEATURE_RATE = 15


class VideoModality(Modality):
    name = "video"
    suffixes = tuple(VIDEO_SUFFIXES)
    option_names = ("encoder", "close_up")
    is_deferred = True
    is_encoded = True
    sample_offset = 0.5
    priority = 20

    def uses_network(self, recipe: FeatureRecipe) -> bool:
        return bool(recipe.details.get("encoder", weights.QUICK) != weights.QUICK)

    def probe(
        self, item: Input, context: ReadContext, diagnostics: Diagnostics
    ) -> tuple[Stream, None]:
        from actsure.io.video import probe_video

        video = probe_video(item.content)
        diagnostics.notes += video.notes
        if context.model_format:
            from actsure.modalities.video.features import check_video_frame_rate

            check_video_frame_rate(item.content, video.grid.rate, context.model_format)
        stream = Stream(
            self,
            item.source,
            video.grid,
            Clock.from_video(
                video.grid, (video.timestamps - video.timestamps[0]) * video.time_base
            ),
            input_format=InputFormat(0, FeatureRecipe(self.name)),
            location=item.location,
        )
        return stream, None

    def resolve_recipe(
        self, options: ReadOptions, min_frame_rate: float, default_close_up: bool
    ) -> FeatureRecipe:
        from actsure.modalities.video.features import resolve_video_recipe

        rate = options.rate or min(min_frame_rate, _DEFAULT_FEATURE_RATE)
        close_up = default_close_up if options.close_up is None else options.close_up
        recipe = resolve_video_recipe(options.encoder, rate, close_up)
        if options.close_up and not recipe.details.get("close_up"):
            raise InputError(
                f"--close-up needs an image network, but --encoder {options.encoder} encodes the "
                "full frame. Omit --close-up, or choose another encoder."
            )
        return recipe

    def extract_to_cache(
        self,
        paths: Sequence[Path],
        recipe: FeatureRecipe,
        runtime: Runtime,
        diagnostics: Diagnostics | None,
    ) -> list[Path | None]:
        from actsure.modalities.video.features import cache_video_features

        return cache_video_features(paths, recipe, runtime, diagnostics)

    def is_same_recipe(self, first: FeatureRecipe, second: FeatureRecipe) -> bool:
        return weights.is_same_recipe(first, second)

    def create_preview(
        self, path: Path, grid: Grid, read_features: Callable[[], Features]
    ) -> Preview:
        from actsure.io.video import probe_video

        return Preview(probe_video(path))
