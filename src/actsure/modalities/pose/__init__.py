"""The pose modality: keypoints of animals and people, in 2D or 3D."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from actsure.core.annotation import Annotation
from actsure.core.features import Features
from actsure.core.timebase import Grid
from actsure.io.pose import openpose
from actsure.io.pose.reader import detect_table_signature, is_pose_file
from actsure.modalities.base import Input, Modality, ReadContext
from actsure.modalities.frame_rate import DeclaredRate, MissingFrameRateError, RateFinder
from actsure.modalities.preview import Preview

_MAX_OTHER_PATHS = 4
_MAX_PROBED_ENTRIES = 50


class _Hints(NamedTuple):
    """The rates stated beside an input; and for the first, a sample of the other training files."""

    rates: tuple[DeclaredRate, ...] = ()
    other_paths: tuple[Path, ...] = ()


class PoseModality(Modality):
    name = "pose"
    option_names = (
        *("vertical_axis", "keypoint_map"),
        *("time_column", "sensor_time_unit", "date_format", "time_zone"),
    )
    is_tracker_output = True
    priority = 30  # Above video: poses in the same directory were tracked from the videos.
    memory_factor = 10
    missing_rate_advice = "put each video or _meta.pickle beside its pose file"

    def matches_file(self, path: Path) -> bool:
        return is_pose_file(path)

    def matches_directory(self, directory: Path) -> bool:
        """Match the per-frame files of one video. Those of several are matched as files."""
        entries = islice(directory.glob("*"), _MAX_PROBED_ENTRIES)
        has_frames = any(openpose.get_video_name(path) is not None for path in entries)
        return has_frames and len(openpose.list_frame_files(directory)) == 1

    def is_same_recording(self, first_path: Path, second_path: Path) -> bool:
        # DeepLabCut saves both a CSV and an H5 file, and OpenPose a file for each frame.
        first, second = (openpose.get_video_name(p) or p.stem for p in (first_path, second_path))
        if first == second:
            return first_path.parent.samefile(second_path.parent)
        return super().is_same_recording(first_path, second_path)

    def get_cache_entry(self, item: Input, context: ReadContext) -> Path | None:
        """The key covers only one file's content, so inputs that need others are not cached."""
        has_frame_files = isinstance(item.content, Path) and (
            item.content.is_dir() or openpose.get_video_name(item.content) is not None
        )
        if has_frame_files or isinstance(context.options.keypoint_map, str):
            return None
        return super().get_cache_entry(item, context)

    def prepare(
        self, items: Sequence[Input], context: ReadContext, annotations: Mapping[str, Annotation]
    ) -> list[Input]:
        finder = RateFinder()
        paths = [item.content for item in items[1:] if isinstance(item.content, Path)]
        other_paths = () if context.recipe else tuple(paths[:: len(paths) // _MAX_OTHER_PATHS + 1])
        prepared: list[Input] = []
        for item in items:
            rates: tuple[DeclaredRate, ...] = ()
            if isinstance(path := item.content, Path):
                if video_name := openpose.get_video_name(path):
                    path = path.with_stem(video_name)
                rates = finder.find_rates(path, is_pose=True, video_path=item.video_path)
            prepared.append(replace(item, hints=_Hints(rates, () if prepared else other_paths)))
        return prepared

    def extract(self, item: Input, context: ReadContext) -> Features:
        from actsure.modalities.pose.features import extract_pose_features
        from actsure.modalities.pose.vertical import MissingVerticalAxisError

        hints = item.hints or _Hints()
        if not (context.options.fps or hints.rates):
            signature = detect_table_signature(item.content)
            if signature and signature.format == "deeplabcut":
                raise MissingFrameRateError  # Before the file is read, which is slow.
        extract = partial(
            extract_pose_features,
            item.content,
            fps=context.options.fps,
            recipe=context.recipe,
            declared_rates=hints.rates,
            other_paths=hints.other_paths,
        )
        try:
            return extract(options=context.options)
        except MissingVerticalAxisError as error:
            if not context.allow_missing_rate:
                raise
            features = extract(options=replace(context.options, vertical_axis="+z"))
            decisions = tuple(d for d in features.decisions if d.subject != "vertical axis")
            return replace(features, notes=(*features.notes, str(error)), decisions=decisions)

    def create_preview(
        self, path: Path, grid: Grid, read_features: Callable[[], Features]
    ) -> Preview:
        from actsure.modalities.pose.preview import PoseDrawing

        return Preview(drawing=PoseDrawing.from_file(path, grid, read_features))
