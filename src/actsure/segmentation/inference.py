"""Running ensemble members on recordings: long ones chunk by chunk, and short ones together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from actsure.core.headers import SegmenterHeader
from actsure.estimators.models import MAX_PROBE_SAMPLES, compute_window_features
from actsure.nn import Batch, Output
from actsure.nn.uarl import NOISE_PERIOD
from actsure.runtime.devices import ComputeContext
from actsure.runtime.progress import ProgressCallback
from actsure.segmentation.member import Member
from actsure.segmentation.preprocessing import ScaledRows, get_centre_rows

MIN_CHUNK_LENGTH = 2**13
# The time steps of a batch of short recordings. A pass has a fixed cost of about 300.
MAX_BATCH_LENGTH = 2**11
_MAX_BATCH_PADDING = 300
# Without a floor, one zero would make the geometric mean of all estimators zero.
_PROBABILITY_FLOOR = np.float32(1e-4)
_SMOOTHING_RADIUS = 4


@dataclass(frozen=True, eq=False)
class EnsembleOutput:
    """The pooled output of ensemble members on one recording.

    Attributes
    ----------
    probabilities
        Shape (estimator, time, class): the networks', then any trees'. The tracks' classes are
        concatenated.
    spread
        Shape (time,): UARL's root mean square deviation, or NaN without UARL.
    boundary_logits
        Shape (time, track), or (time, 0) if the backbone predicts no boundaries.
    disagreement_mask
        Shape (member, track, sampled time step): where a linear probe and its network predict
        different classes. Empty without probes.
    """

    probabilities: NDArray[np.float32]
    spread: NDArray[np.float32]
    boundary_logits: NDArray[np.float32]
    disagreement_mask: NDArray[np.bool_]

    def compute_log_probabilities(self) -> NDArray[np.float32]:
        return np.log(self.probabilities + _PROBABILITY_FLOOR)

    @property
    def disagreement_rate(self) -> float:
        """The mean over members of the highest rate among the tracks, or NaN without probes."""
        mask = self.disagreement_mask
        return float(mask.mean(2).max(1).mean()) if mask.size else np.nan


class _Chunk(NamedTuple):
    """The time steps of ``rows`` that are read, and those of ``output`` that they fill."""

    rows: ScaledRows
    output: EnsembleOutput
    input_slice: slice
    output_slice: slice

    @property
    def length(self) -> int:
        return int(self.input_slice.stop - self.input_slice.start)


def run_inference(
    members: Sequence[Member], rows: ScaledRows, header: SegmenterHeader, context: ComputeContext
) -> EnsembleOutput:
    """Run either one member, or all the members that ``header`` describes, on one recording."""
    return run_batched_inference(members, [rows], header, context)[0]


def run_batched_inference(
    members: Sequence[Member],
    recordings: Sequence[ScaledRows],
    header: SegmenterHeader,
    context: ComputeContext,
    report_progress: ProgressCallback = lambda _: None,
) -> list[EnsembleOutput]:
    """As `run_inference`, for several recordings."""
    outputs = [_allocate_output(members, rows, header) for rows in recordings]
    chunks = [
        _Chunk(rows, output, *slices)
        for rows, output in zip(recordings, outputs, strict=True)
        for slices in _split_into_chunks(len(output.spread), header.architecture.receptive_field)
    ]
    for member in members:
        member.network.to(context.device).eval()
    context.run_in_threads(
        [partial(_run_batch, members, header, context, batch) for batch in _group_chunks(chunks)],
        report_progress,
    )
    return outputs


def _allocate_output(
    members: Sequence[Member], rows: ScaledRows, header: SegmenterHeader
) -> EnsembleOutput:
    """Preallocate: small results allocated between large freed blocks would fragment the heap."""
    architecture = header.architecture
    step_count = math.ceil(len(rows) / header.preprocessing.stack_size)
    estimator_count = 2 if members[0].trees else 1
    boundary_track_count = len(architecture.classes) if architecture.spec.has_boundaries else 0
    probe_step_count = len(_get_probe_steps(step_count))
    return EnsembleOutput(
        np.empty((estimator_count, step_count, sum(architecture.classes)), np.float32),
        np.empty(step_count, np.float32),
        np.empty((step_count, boundary_track_count), np.float32),
        np.empty((len(members), len(members[0].probes), probe_step_count), bool),
    )


def _get_probe_steps(step_count: int) -> NDArray[np.int64]:
    return np.arange(0, step_count, 1 + step_count // MAX_PROBE_SAMPLES)


def split_by_track(
    values: NDArray[np.float32], header: SegmenterHeader
) -> list[NDArray[np.float32]]:
    """Split the last axis, which holds the classes of all tracks."""
    return np.split(values, np.cumsum(header.architecture.classes)[:-1], axis=-1)


def _split_into_chunks(
    step_count: int, receptive_field: int | None
) -> Iterator[tuple[slice, slice]]:
    """Yield each chunk's input time steps, and those for which its output is exact."""
    if receptive_field is None:
        yield slice(0, step_count), slice(0, step_count)
        return
    # UARL's noise is periodic in the time index, so chunks start at multiples of its period.
    margin, chunk_length = (
        NOISE_PERIOD * math.ceil(length / NOISE_PERIOD)
        for length in (receptive_field, MIN_CHUNK_LENGTH + 8 * receptive_field)
    )
    for start in range(0, step_count, chunk_length):
        end = min(start + chunk_length, step_count)
        yield slice(max(0, start - margin), min(end + margin, step_count)), slice(start, end)


def _group_chunks(chunks: Sequence[_Chunk]) -> list[list[_Chunk]]:
    """Batch short chunks, unless a chunk's padding would cost more than a pass of its own."""
    batches: list[list[_Chunk]] = []
    for chunk in sorted(chunks, key=lambda chunk: -chunk.length):
        if (
            batches
            and (len(batches[-1]) + 1) * batches[-1][0].length <= MAX_BATCH_LENGTH
            and batches[-1][0].length - chunk.length <= _MAX_BATCH_PADDING
        ):
            batches[-1].append(chunk)
        else:
            batches.append([chunk])
    return batches


@torch.no_grad()
def _run_batch(
    members: Sequence[Member],
    header: SegmenterHeader,
    context: ComputeContext,
    chunks: Sequence[_Chunk],
) -> None:
    stack_size = header.preprocessing.stack_size
    sequences = [
        rows.read_time_steps(steps.start, steps.stop, stack_size, context.dtype)
        for rows, _, steps, _ in chunks
    ]
    batch = Batch.from_features(sequences).to(context.device)
    by_member = [
        list(map(_read_network_output, member.network.forward_batch(batch), chunks, strict=True))
        for member in members
    ]
    del sequences, batch
    for chunk, results in zip(chunks, zip(*by_member, strict=True), strict=True):
        _complete_chunk(members, header, chunk, *map(np.stack, zip(*results, strict=True)))


def _read_network_output(
    network_output: Output, chunk: _Chunk
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Store any boundary logits, and return the probabilities and UARL's variances, or NaN."""
    _, output, input_slice, output_slice = chunk
    crop = slice(output_slice.start - input_slice.start, output_slice.stop - input_slice.start)
    if network_output.boundaries and output.boundary_logits.size:
        output.boundary_logits[output_slice] = network_output.boundaries[-1][crop].cpu().numpy()
    probabilities = network_output.probabilities[crop].cpu().numpy()
    if network_output.distribution is None:
        return probabilities, np.full(len(probabilities), np.nan, np.float32)
    return probabilities, network_output.distribution.spread[crop].square().cpu().numpy()


def _complete_chunk(
    members: Sequence[Member],
    header: SegmenterHeader,
    chunk: _Chunk,
    network_probabilities: NDArray[np.float32],
    variances: NDArray[np.float32],
) -> None:
    """Add the trees and probes to the networks' results, whose first axis is the member."""
    (rows, output, _, output_slice), stack_size = chunk, header.preprocessing.stack_size
    shape = len(members), *output.probabilities[:, output_slice].shape
    probabilities = np.empty(shape, np.float32)
    probabilities[:, 0] = network_probabilities
    if members[0].trees:
        probabilities[:, 1] = _run_trees(members, rows, header, output_slice)
    if members[0].probes:
        probe_steps = _get_probe_steps(len(output.spread))
        probe_slice = slice(*np.searchsorted(probe_steps, [output_slice.start, output_slice.stop]))
        steps = probe_steps[probe_slice]
        probe_input = rows[steps * stack_size]
        tracks = split_by_track(probabilities[:, 0, steps - output_slice.start], header)
        for track_index, track in enumerate(tracks):
            probed = [member.probes[track_index].predict_classes(probe_input) for member in members]
            output.disagreement_mask[:, track_index, probe_slice] = probed != track.argmax(2)
    output.probabilities[:, output_slice] = _pool_members(probabilities, header)
    output.spread[output_slice] = np.sqrt(variances.mean(0))


def _run_trees(
    members: Sequence[Member], rows: ScaledRows, header: SegmenterHeader, output_slice: slice
) -> NDArray[np.float32]:
    """Return probabilities, shape (member, time, class), with any kernel's, smoothed over time."""
    start = max(0, output_slice.start - _SMOOTHING_RADIUS)
    time_steps = slice(start, output_slice.stop + _SMOOTHING_RADIUS)
    centres = get_centre_rows(len(rows), header.preprocessing.stack_size, time_steps)
    probabilities = torch.empty(len(members), len(centres), sum(header.architecture.classes))
    offset = 0
    for features in compute_window_features(rows, centres, header.tree_window_lengths):
        block = probabilities[:, offset : offset + len(features)]
        for member, member_block in zip(members, block, strict=True):
            logits = (torch.from_numpy(trees.predict_logits(features)) for trees in member.trees)
            torch.cat([track.softmax(1) for track in logits], 1, out=member_block)
            if member.kernels:
                outputs = [kernel.predict_probabilities(features) for kernel in member.kernels]
                member_block.lerp_(torch.from_numpy(np.hstack(outputs)).float(), 0.5)
        offset += len(features)
    smoothed = gaussian_filter1d(probabilities.numpy(), 1, axis=1, radius=_SMOOTHING_RADIUS)
    return smoothed[:, output_slice.start - start : output_slice.stop - start]


def _pool_members(
    probabilities: NDArray[np.float32], header: SegmenterHeader
) -> NDArray[np.float32]:
    """Return each class's geometric mean over the members that were trained on that class.

    Unlike an arithmetic mean, it keeps the sharpness of single members, to which calibration is
    fitted.
    """
    if len(probabilities) == 1:
        return probabilities[0]
    class_indices = np.arange(probabilities.shape[-1])
    weights = np.array(
        [~np.isin(class_indices, unseen) for unseen in header.unseen_classes], np.float32
    )
    weights[:, ~weights.any(0)] = 1
    weights /= weights.sum(0)
    weighted_logs = np.log(probabilities + _PROBABILITY_FLOOR) * weights[:, None, None]
    return np.exp(weighted_logs.sum(0)) - _PROBABILITY_FLOOR
