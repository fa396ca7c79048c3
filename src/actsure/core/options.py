"""Options for reading recordings, labels and scores. Fields are named after the keywords."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from actsure.core.timebase import check_rate
from actsure.errors import InputError, suggest_name

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Axis = Literal["x", "y", "z", "+x", "+y", "+z", "-x", "-y", "-z"]
Gaps = Literal["background", "unlabelled"]
Trim = Literal["start", "end"]

type Keywords = Mapping[str, object]
"""The arguments of a public function by keyword. ``None`` means that one was not given."""


def format_flag(keyword: str) -> str:
    """Return the command-line spelling of ``keyword``."""
    return "--" + keyword.replace("_", "-")


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if value is not None and value not in choices:
        names = list(map(str, choices))
        suggestion = suggest_name(str(value), names)
        raise InputError(f"{option} is '{value}'.{suggestion} Use one of {', '.join(names)}.")


def check_range(option: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{option} is {value}. Give a value from {minimum} to {maximum}.")


def check_level(level: float) -> None:
    if not 0.5 <= level <= 0.99:
        raise InputError(f"--level is {level:g}. Give a fraction from 0.5 to 0.99, such as 0.9.")


def describe_unused_options(names: Iterable[str], missing_option: str) -> list[str]:
    """Return a problem for each of ``names``, which apply only with ``missing_option``."""
    return [
        f"{format_flag(name)} has no effect without {missing_option}. Add that, or leave it out."
        for name in sorted(names)
    ]


def check_unused_options(names: Iterable[str], missing_option: str) -> None:
    """Raise the first problem of `describe_unused_options`, if any."""
    if problems := describe_unused_options(names, missing_option):
        raise InputError(problems[0])


def _store_as_tuples(config: object, *names: str) -> None:
    """Replace each of the fields ``names``, one value or a sequence of them, by a tuple."""
    for name in names:
        value = getattr(config, name)
        is_sequence = isinstance(value, Sequence) and not isinstance(value, str)
        object.__setattr__(config, name, tuple(value) if is_sequence else (value,))


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading recordings and extracting their features."""

    fps: float | None = None
    rate: float | None = None
    channel_axis: int | None = None
    encoder: str | None = None
    time_column: str | None = None
    sensor_time_unit: str | None = None
    close_up: bool | None = None
    channels: Sequence[str] = ()
    date_format: str | None = None
    time_zone: str | None = None
    vertical_axis: Axis | None = None
    keypoint_map: str | Mapping[str, str] | None = None
    stream: Sequence[Any] = ()
    stream_offset: Sequence[Any] = ()

    def __post_init__(self) -> None:
        _store_as_tuples(self, "channels", "stream", "stream_offset")
        check_choice("--vertical-axis", self.vertical_axis, get_args(Axis))
        for option, rate in (("--fps", self.fps), ("--rate", self.rate)):
            if rate is not None:
                check_rate(rate, option)
        check_choice("--channel-axis", self.channel_axis, (0, 1))

    def to_storable(self) -> ReadOptions:
        """Return a copy for ``run.json``: paths are absolute, and objects are only named."""

        def describe_value(value: object) -> object:
            if isinstance(value, str) and Path(value).exists():
                return str(Path(value).absolute())
            return value if isinstance(value, str | float | int) else "(in memory)"

        return replace(
            self,
            stream=list(map(describe_value, self.stream)),
            stream_offset=list(map(describe_value, self.stream_offset)),
        )


@dataclass(frozen=True)
class LabelSemantics:
    """The selected tracks, and which labels and gaps are background or unlabelled."""

    background: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    gaps: Gaps | None = None
    track: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("background", "unlabelled", "track"):
            _store_as_tuples(self, name)
            object.__setattr__(self, name, tuple(map(str, getattr(self, name))))
        check_choice("--gaps", self.gaps, get_args(Gaps))


@dataclass(frozen=True)
class LabelOptions:
    """Options for reading annotation files."""

    format: str | None = None
    time_unit: str | None = None
    label_column: str | None = None
    trim: Trim | None = None
    label_fps: float | None = None
    date_format: str | None = None
    time_zone: str | None = None
    recording_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    rater_column: str | None = None
    rater: str | None = None
    label_sets: str | None = None
    labelled_spans: Sequence[str] = ()

    def __post_init__(self) -> None:
        _store_as_tuples(self, "labelled_spans")
        if self.label_fps is not None:
            check_rate(self.label_fps, "--label-fps")
        check_choice("--trim", self.trim, get_args(Trim))
        check_choice("--label-sets", self.label_sets, ("raters", "tracks", "recordings"))


@dataclass(frozen=True)
class ScoreOptions:
    """Options for reading score tables."""

    score_column: str | None = None
    task: str | None = None
    score_range: Sequence[float] | None = None
    recording_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None


@dataclass(frozen=True)
class DataOptions:
    """All options for loading a data set."""

    read_options: ReadOptions = field(default_factory=ReadOptions)
    label_options: LabelOptions = field(default_factory=LabelOptions)
    semantics: LabelSemantics = field(default_factory=LabelSemantics)
    score_options: ScoreOptions = field(default_factory=ScoreOptions)

    def __post_init__(self) -> None:
        if self.label_options.labelled_spans and self.semantics.gaps == "unlabelled":
            raise InputError(
                "--gaps unlabelled contradicts --labelled-spans, inside which gaps are background. "
                "Leave --gaps out."
            )

    @property
    def specified_names(self) -> set[str]:
        """The keywords that were given a value."""
        values = [item for config in vars(self).values() for item in vars(config).items()]
        return {name for name, value in values if value not in (None, ())}

    @classmethod
    def from_keywords(cls, keywords: Keywords) -> DataOptions:
        return cls(
            build_config(ReadOptions, keywords),
            build_config(LabelOptions, keywords),
            build_config(LabelSemantics, keywords),
            build_config(ScoreOptions, keywords),
        )


def get_field_names(*config_types: type[DataclassInstance]) -> set[str]:
    return {entry.name for config_type in config_types for entry in fields(config_type)}


# An option that several types of input share is unused only if all of them are absent.
LABEL_ONLY_NAMES = get_field_names(LabelOptions, LabelSemantics) - get_field_names(
    ReadOptions, ScoreOptions
)
SCORE_ONLY_NAMES = get_field_names(ScoreOptions) - get_field_names(LabelOptions)


def get_specified_names(keywords: Keywords) -> set[str]:
    return {name for name, value in keywords.items() if value is not None}


def build_config[Config: DataclassInstance](
    config_type: type[Config], keywords: Keywords
) -> Config:
    """Build a config from the keywords that name its fields. The other fields keep defaults."""
    names = get_field_names(config_type) & get_specified_names(keywords)
    return config_type(
        **{
            name: _convert_to_builtin(keywords[name], keeps_arrays=name == "stream")
            for name in names
        }
    )


def _convert_to_builtin(value: object, keeps_arrays: bool = False) -> object:
    """Convert NumPy values and paths to the built-in types that a model header can store."""
    if isinstance(value, np.generic | np.ndarray):
        return value if keeps_arrays else value.tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_builtin(item, keeps_arrays) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_convert_to_builtin(item, keeps_arrays) for item in value]
    return str(value) if isinstance(value, PurePath) else value
