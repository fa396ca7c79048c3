"""The array modality: features that were extracted elsewhere, in files or in memory.

The channel axis of an array without timestamps is inferred from evidence or requested from the
user, never guessed.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from actsure.core.annotation import Annotation
from actsure.core.dataset import InputFormat, Stream
from actsure.core.features import Features, check_values
from actsure.core.timebase import FRAME_TOLERANCE
from actsure.errors import Diagnostics, InputError
from actsure.io.mstcn_layout import is_layout_features
from actsure.io.sensor.reader import is_kinematics, read_kinematics
from actsure.modalities.base import Input, Modality, ReadContext
from actsure.modalities.frame_rate import MissingFrameRateError
from actsure.storage.features import ARRAY_SUFFIXES, BareArray, make_bare_array, read_array

Shape = tuple[int, ...]

_MAX_LENGTH_ERROR = 0.1


@dataclass(frozen=True)
class _AxisHints:
    """The evidence for a bare array's channel axis, and the axis that it implies in training."""

    shape: Shape
    in_mstcn_layout: bool
    annotation: Annotation | None = None
    channel_axis: int | None = None


class ArrayModality(Modality):
    """Only an array without timestamps has ``hints``."""

    name = "array"
    suffixes = ARRAY_SUFFIXES
    is_external = True
    has_raw_signals = True
    priority = 40  # The highest: arrays beside other recordings were extracted from them.

    def matches_file(self, path: Path) -> bool:
        return super().matches_file(path) or is_kinematics(path)

    def matches_value(self, value: object) -> bool:
        return isinstance(value, Features | np.ma.MaskedArray) or type(value) is np.ndarray

    def prepare(
        self, items: Sequence[Input], context: ReadContext, annotations: Mapping[str, Annotation]
    ) -> list[Input]:
        hints_by_name = {}
        for item in items:
            with suppress(InputError):  # probe reports it.
                if isinstance(array := _load_array(item), BareArray):
                    in_layout = isinstance(item.content, Path) and is_layout_features(item.content)
                    annotation = annotations.get(item.name)
                    hints_by_name[item.name] = _AxisHints(array.values.shape, in_layout, annotation)
        for name, axis in _infer_training_axes(hints_by_name, _get_frame_rate(context)).items():
            if axis is None and context.allow_missing_rate:
                axis = int(np.argmin(hints_by_name[name].shape))
            hints_by_name[name] = replace(hints_by_name[name], channel_axis=axis)
        return [replace(item, hints=hints_by_name.get(item.name)) for item in items]

    def extract(self, item: Input, context: ReadContext) -> Features:
        return _read_features(item, _get_frame_rate(context), _resolve_axis(item, context))

    def probe(
        self, item: Input, context: ReadContext, diagnostics: Diagnostics
    ) -> tuple[Stream, Features]:
        """Keep no features in memory: the stream reads the array again on every use."""
        features, axis = self.extract(item, context), _resolve_axis(item, context)
        read_features = partial(
            _read_features, replace(item, hints=None), _get_frame_rate(context), axis
        )
        stream = self.create_stream(item, features, read_features, axis)
        is_bare = item.hints is not None
        return replace(stream, has_frame_rate=not is_bare, is_bare_array=is_bare), features


def _get_frame_rate(context: ReadContext) -> float | None:
    fallback = 1.0 if context.allow_missing_rate else None
    return context.options.fps or context.training_fps or fallback


def _load_array(item: Input) -> Features | BareArray:
    if isinstance(item.content, Path):
        return (read_kinematics if is_kinematics(item.content) else read_array)(item.content)
    if isinstance(item.content, Features):
        return item.content
    return make_bare_array(item.content, item.location)


def _read_features(item: Input, fps: float | None, channel_axis: int | None) -> Features:
    array = _load_array(item)
    if isinstance(array, Features):
        return array
    if fps is None:
        raise MissingFrameRateError
    if channel_axis is None:
        raise _make_ambiguous_axis_error(item.location, array.values.shape)
    values = array.values.T if channel_axis == 0 else array.values
    try:
        return Features(values, fps)
    except InputError:
        check_values(np.ma.filled(values, 0), item.location)  # Raises again, naming the file.
        raise


def _resolve_axis(item: Input, context: ReadContext) -> int | None:
    hints: _AxisHints | None = item.hints
    if context.options.channel_axis is not None or hints is None:
        return context.options.channel_axis
    if context.model_format:
        return _infer_axis_from_model(item.location, hints, context.model_format)
    return hints.channel_axis


def _make_ambiguous_axis_error(location: str, shape: Shape) -> InputError:
    return InputError(
        f"{location} has shape {shape}, and either axis could be time. "
        "Give --channel-axis 0 if it is channel by time, or 1 if it is time by channel."
    )


def _infer_axis_from_model(location: str, hints: _AxisHints, model_format: InputFormat) -> int:
    candidates = [axis for axis in (0, 1) if hints.shape[axis] == model_format.channels]
    if not candidates:
        raise InputError(
            f"{location} has shape {hints.shape}, but the model takes {model_format.channels} "
            "channels. Extract its features in the same way as those of the training files."
        )
    if len(candidates) == 1 or hints.in_mstcn_layout or model_format.channels == 1:
        return candidates[0]
    if model_format.channel_axis is None:
        raise _make_ambiguous_axis_error(location, hints.shape)
    return model_format.channel_axis


def _infer_training_axes(
    hints_by_name: Mapping[str, _AxisHints], fps: float | None
) -> dict[str, int | None]:
    """Infer each array's channel axis from its annotation, then from the other arrays."""
    axes = {name: _infer_axis_from_labels(hints, fps) for name, hints in hints_by_name.items()}
    resolved = {
        (axis, hints_by_name[name].shape[axis]) for name, axis in axes.items() if axis is not None
    }
    axis_sizes = [set(hints.shape) for hints in hints_by_name.values()]
    channel_counts = {size for _, size in resolved} or set.intersection(*axis_sizes or [set()])
    for name, hints in hints_by_name.items():
        if axes[name] is not None:
            continue
        candidates = [axis for axis in (0, 1) if hints.shape[axis] in channel_counts]
        if len(candidates) != 1:
            candidates = [axis for axis, size in resolved if hints.shape[axis] == size]
        if len(candidates) == 1:
            axes[name] = candidates[0]
        elif hints.annotation and hints.annotation.per_frame:
            # The labels fit neither axis, so the mismatch is reported against the closer one.
            errors = _compute_length_errors(hints.shape, hints.annotation, fps)
            axis = int(errors[1] < errors[0])
            # Labels at a lower rate may be as few as the channels by chance.
            is_close = errors[axis] <= _MAX_LENGTH_ERROR * hints.shape[1 - axis]
            is_longer = hints.shape[1 - axis] > hints.shape[axis]
            axes[name] = axis if errors[0] != errors[1] and (is_close or is_longer) else None
    return axes


def _infer_axis_from_labels(hints: _AxisHints, fps: float | None) -> int | None:
    shape, annotation = hints.shape, hints.annotation
    candidates = [0, 1]
    if annotation and annotation.per_frame and annotation.unit == "frames":
        errors = _compute_length_errors(shape, annotation, fps)
        candidates = [axis for axis in (0, 1) if errors[axis] == min(*errors, FRAME_TOLERANCE)]
    elif annotation and annotation.segments and fps:
        end = max(segment.end for segment in annotation.segments)
        frame_count = _count_frames(end, annotation, fps)
        candidates = [
            axis for axis in (0, 1) if frame_count <= shape[1 - axis] + FRAME_TOLERANCE
        ] or [int(shape[0] > shape[1])]
    if hints.in_mstcn_layout and (0 in candidates or not candidates):
        return 0
    return candidates[0] if len(candidates) == 1 else None


def _compute_length_errors(shape: Shape, annotation: Annotation, fps: float | None) -> list[float]:
    """For each channel axis, return the difference between the frame and label counts."""
    frame_count = _count_frames(annotation.duration or 0, annotation, fps)
    return [abs(shape[1 - axis] - frame_count) for axis in (0, 1)]


def _count_frames(length: float, annotation: Annotation, fps: float | None) -> float:
    """Convert ``length`` from the unit of ``annotation`` to frames at ``fps``."""
    label_rate = 1.0 if annotation.unit == "seconds" else annotation.rate
    return length * fps / label_rate if fps and label_rate else length
