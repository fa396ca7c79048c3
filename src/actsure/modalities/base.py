"""The interface that every modality implements, and the registry of modalities."""

import pkgutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from actsure.core.annotation import Annotation
from actsure.core.dataset import InputFormat, Stream
from actsure.core.features import FeatureRecipe, Features, ModalityTraits
from actsure.core.options import ReadOptions
from actsure.core.timebase import Clock, Grid
from actsure.errors import Diagnostics, InputError, format_names
from actsure.modalities.cache import get_feature_entry, read_cached_features
from actsure.modalities.frame_rate import MissingFrameRateError
from actsure.modalities.preview import Preview, SignalDrawing
from actsure.runtime.options import Runtime, compute_code_checksum
from actsure.storage.features import write_features

# In order of detection. Each is imported on first use, as their readers import slowly.
_BUILT_IN_CLASSES = {
    "array": "actsure.modalities.array:ArrayModality",
    "video": "actsure.modalities.video:VideoModality",
    "pose": "actsure.modalities.pose:PoseModality",
    "sensor": "actsure.modalities.sensor:SensorModality",
    "streams": "actsure.modalities.streams:CombinedModality",
}

_registry: dict[str, Modality] = {}


@dataclass(frozen=True, eq=False)
class Input:
    """A file or an object in memory whose modality is detected, before it is read.

    Attributes
    ----------
    name
        The recording's name.
    content
        A ``Path``, or the array, data frame or ``Features``.
    position
        Its index in the caller's list or mapping. None for a file in a directory.
    hints
        What `Modality.prepare` inferred from the other inputs or the neighbouring files.
    file_hash
        The file's SHA-256, if its features are to be cached.
    directories
        The subdirectories that lead to the file, from the directory common to all inputs.
    video_path
        A video that is another stream of the same recording.
    """

    name: str
    modality: Modality
    content: Any
    position: int | None = None
    hints: Any = None
    file_hash: str | None = None
    directories: tuple[str, ...] = ()
    video_path: Path | None = None

    @property
    def location(self) -> str:
        """How messages refer to the input."""
        return str(self.content) if isinstance(self.content, Path) else f"Recording {self.name}"

    @property
    def source(self) -> str:
        return str(self.content.absolute()) if isinstance(self.content, Path) else self.name


@dataclass(frozen=True)
class ReadContext:
    """The settings under which inputs are read.

    Attributes
    ----------
    recipe
        The recipe to reproduce: the model's, or in training that of the first recording.
        None while the first recording is read.
    model_format
        The input format of the model, in prediction.
    allow_missing_rate
        Assume 1 Hz for an input without a frame rate, and that an array's longer axis is time
        if that is ambiguous. For describing inputs, never for training.
    excluded_columns
        The names of table columns that must not become channels.
    has_other_streams
        Whether options such as ``channels`` also describe the recording's other streams.
    """

    options: ReadOptions
    recipe: FeatureRecipe | None = None
    model_format: InputFormat | None = None
    allow_missing_rate: bool = False
    excluded_columns: tuple[str, ...] = ()
    has_other_streams: bool = False

    @property
    def training_fps(self) -> float | None:
        return self.model_format.fps if self.model_format else None


class Modality(ModalityTraits):
    """One type of input: how it is recognised, read, checked and previewed.

    A subclass sets ``name`` and ``suffixes`` and implements `extract`. Everything else, including
    the attributes of `ModalityTraits`, has a default. A subclass that sets ``is_deferred``
    implements `probe`, `resolve_recipe` and `extract_to_cache` instead of `extract`.

    Attributes
    ----------
    suffixes
        The file name suffixes that match, in lower case.
    priority
        A directory with files of several modalities is read as that with the highest priority.
    memory_factor
        The peak memory of `extract`, as a multiple of the file size. If set, large studies are
        cached and extracted in parallel.
    missing_rate_advice
        An alternative to ``--fps``, for the error about a missing frame rate.
    """

    suffixes: Sequence[str] = ()
    priority: int = 25
    memory_factor: int | None = None
    missing_rate_advice: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Register the modality in every worker process that receives one of its recordings."""
        return _restore_modality, (type(self), vars(self))

    def matches_file(self, path: Path) -> bool:
        return path.suffix.casefold() in self.suffixes

    def matches_directory(self, directory: Path) -> bool:
        """Return whether a directory is one recording, such as one with a file for each frame."""
        return False

    def matches_value(self, value: object) -> bool:
        """Return whether an object in memory has this modality."""
        return False

    def is_same_recording(self, first_path: Path, second_path: Path) -> bool:
        """Return whether two files with one recording name are interchangeable."""
        return first_path.samefile(second_path)

    def prepare(
        self, items: Sequence[Input], context: ReadContext, annotations: Mapping[str, Annotation]
    ) -> Sequence[Input]:
        """Return this modality's inputs, in order, with any ``hints`` that `extract` needs."""
        return items

    def extract(self, item: Input, context: ReadContext) -> Features:
        """Return the features of ``item.content``, reproducing ``context.recipe`` if it is set.

        Raises
        ------
        InputError
            If the input is invalid or does not fit the recipe.
        """
        raise NotImplementedError(f"The modality '{self.name}' does not implement extract.")

    def probe(
        self, item: Input, context: ReadContext, diagnostics: Diagnostics
    ) -> tuple[Stream, Features | None]:
        """Open ``item``. Return its stream, and its features unless extraction is deferred."""
        entry, has_frame_rate = self.get_cache_entry(item, context), True
        try:
            features = self.load_features(item, context, entry)
        except MissingFrameRateError:
            if not context.allow_missing_rate:
                raise
            context = replace(context, options=replace(context.options, fps=1.0))
            entry, has_frame_rate = self.get_cache_entry(item, context), False
            features = self.load_features(item, context, entry)
        # Features that are not cached stay in memory. The partial is picklable, unlike a lambda.
        read_features: Callable[[], Features] = partial(replace, features)
        if entry and zipfile.is_zipfile(entry):
            read_features = partial(read_cached_features, entry)
        stream = self.create_stream(item, features, read_features, context.options.channel_axis)
        return replace(stream, has_frame_rate=has_frame_rate), features

    def load_features(self, item: Input, context: ReadContext, entry: Path | None) -> Features:
        """Return the result of `extract`, through the cache if there is an ``entry``."""
        if entry:
            with suppress(InputError):  # An absent or damaged entry is extracted again.
                return read_cached_features(entry)
        features = self.extract(item, context)
        if features.recipe.kind != self.name:
            features = replace(features, recipe=replace(features.recipe, kind=self.name))
        if entry:
            with suppress(OSError):  # If the cache is full, the features stay in memory.
                write_features(features, entry)
        return features

    def get_cache_entry(self, item: Input, context: ReadContext) -> Path | None:
        """Return the path of the cached features, or None if ``item`` is not to be cached."""
        if item.file_hash is None:
            return None
        conditions = [
            compute_code_checksum(),
            str(item.content),
            asdict(replace(context.options, rate=None)),
            repr((item.hints, context.training_fps, context.excluded_columns)),
            context.has_other_streams,
        ]
        recipe = context.recipe or FeatureRecipe(self.name)
        return get_feature_entry(item.file_hash, recipe, conditions)

    def create_stream(
        self,
        item: Input,
        features: Features,
        read_features: Callable[[], Features],
        channel_axis: int | None,
    ) -> Stream:
        """Return the stream of an input whose ``features`` have been read."""
        # The rate of features that another modality extracted need not be the frame rate.
        fps = features.rate if features.recipe.kind == self.name else None
        is_timed = (
            any(decision.subject == "time column" for decision in features.decisions)
            or bool(features.recipe.details.get("timed"))
            or (features.start != 0 and not self.is_tracker_output)
        )
        return Stream(
            self,
            item.source,
            features.grid,
            Clock(fps, features.epoch, time_zone=features.time_zone),
            read_features,
            input_format=InputFormat(
                features.channels, features.recipe, features.columns, fps, channel_axis
            ),
            location=item.location,
            is_timed=is_timed,
        )

    def resolve_recipe(
        self, options: ReadOptions, min_frame_rate: float, default_close_up: bool
    ) -> FeatureRecipe:
        """Return a deferred modality's recipe, with its preferred rate in ``details["rate"]``."""
        raise NotImplementedError(f"The modality '{self.name}' does not defer extraction.")

    def extract_to_cache(
        self,
        paths: Sequence[Path],
        recipe: FeatureRecipe,
        runtime: Runtime,
        diagnostics: Diagnostics | None,
    ) -> list[Path | None]:
        """Extract a deferred modality's files. Return each one's ``.npz``, or None if it failed."""
        raise NotImplementedError(f"The modality '{self.name}' does not defer extraction.")

    def is_same_recipe(self, first: FeatureRecipe, second: FeatureRecipe) -> bool:
        """Return whether two recipes of this modality produce interchangeable features."""
        return first == second

    def update_recipe(self, reference: FeatureRecipe, latest: FeatureRecipe) -> FeatureRecipe:
        """Return the training recipe after a further file was read with the recipe ``latest``."""
        return reference

    def create_preview(
        self, path: Path, grid: Grid, read_features: Callable[[], Features]
    ) -> Preview:
        """Return what the review page shows of a file. The default plots its channels."""
        return Preview(drawing=SignalDrawing.from_features(read_features()))


def register_modality(modality: Modality) -> None:
    """Add a type of input to this process and to its workers.

    It is detected before the built-in modalities, and replaces a custom one of the same name.
    A model file stores only the name, so register the modality again before loading one.

    Parameters
    ----------
    modality
        An instance of a subclass of `Modality`, with a ``name``.
    """
    name = getattr(modality, "name", None)
    if not (isinstance(modality, Modality) and isinstance(name, str) and name):
        raise InputError(
            f"modality is {modality!r}. Give an instance of a Modality subclass that has a name."
        )
    if name in _BUILT_IN_CLASSES:
        raise InputError(f"'{name}' is the name of a built-in modality. Choose another name.")
    _registry[name] = modality


def unregister_modality(name: str) -> None:
    """Remove the custom modality ``name``, if it is registered."""
    _registry.pop(name, None)


def get_modality(name: str, location: object = "The input") -> Modality:
    """Return the modality ``name``. ``location`` is what requires it, for the error message."""
    if name not in _registry and name in _BUILT_IN_CLASSES:
        _registry[name] = pkgutil.resolve_name(_BUILT_IN_CLASSES[name])()
    if name not in _registry:
        raise InputError(
            f"{location} requires the modality '{name}', which is not registered (available: "
            f"{format_names(_list_names())}). Call actsure.register_modality with it first, or "
            "upgrade actsure."
        )
    return _registry[name]


def detect_modality(path: Path) -> Modality | None:
    """Return the modality of a file, or None if it is not a recording."""
    return next(
        (modality for modality in iterate_modalities() if modality.matches_file(path)), None
    )


def iterate_modalities() -> Iterator[Modality]:
    """Yield the modalities in order of detection, importing each only when it is reached."""
    return map(get_modality, _list_names())


def _list_names() -> list[str]:
    return [*(name for name in _registry if name not in _BUILT_IN_CLASSES), *_BUILT_IN_CLASSES]


def _restore_modality(modality_class: type[Modality], state: Mapping[str, Any]) -> Modality:
    modality = object.__new__(modality_class)
    vars(modality).update(state)
    _registry.setdefault(modality.name, modality)
    return modality
