"""Calibration of all tracks of an ensemble on its out-of-fold outputs, and their metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from actsure.core.dataset import Dataset
from actsure.core.headers import SegmenterHeader
from actsure.metrics.held_out import HeldOutPair, compute_out_of_fold_metrics
from actsure.segmentation.inference import EnsembleOutput
from actsure.segmentation.segmenter import build_posteriors
from actsure.uncertainty.auxiliary_calibration import calibrate_auxiliary_track
from actsure.uncertainty.calibration import CalibrationCase, calibrate_track, make_calibration_case
from actsure.uncertainty.events import predict_points
from actsure.uncertainty.span_calibration import (
    calibrate_event_counts_on_spans,
    calibrate_track_on_spans,
)


def calibrate_tracks(
    header: SegmenterHeader,
    training_set: Dataset,
    outputs: Mapping[int, EnsembleOutput],
    missing_spans: Sequence[NDArray[np.float64]],
    is_sampled: bool,
) -> SegmenterHeader:
    """Return ``header`` with every track calibrated, and with the out-of-fold metrics.

    ``outputs`` and ``missing_spans`` are by index into ``training_set``. ``is_sampled`` means
    that its labels are random spans.
    """
    calibration, groups = header.calibration, training_set.get_split_groups()
    assert calibration
    if not outputs:
        return header

    def build_cases(header: SegmenterHeader) -> list[Sequence[CalibrationCase]]:
        """Return the cases by track."""
        by_recording = []
        for index, output in outputs.items():
            recording = training_set[index]
            posteriors = build_posteriors(output, recording, header, missing_spans[index])
            pairs = zip(posteriors, recording.labels, strict=True)
            by_recording.append([make_calibration_case(*pair, groups[index]) for pair in pairs])
        return list(zip(*by_recording, strict=True))

    cases_by_track = build_cases(header)
    if calibration.auxiliary_tracks:
        # The user's tracks are calibrated on segments that these have split into repetitions.
        auxiliary_tracks = tuple(
            calibrate_auxiliary_track(cases, index)
            for cases in cases_by_track
            for index in range(len(cases[0].posterior.auxiliary_outputs))
        )
        calibration = replace(calibration, auxiliary_tracks=auxiliary_tracks)
        cases_by_track = build_cases(replace(header, calibration=calibration))
        if is_sampled:
            auxiliary_tracks = tuple(
                calibrate_event_counts_on_spans(cases, index)
                for cases in cases_by_track
                for index in range(len(cases[0].posterior.auxiliary_outputs))
            )
            calibration = replace(calibration, auxiliary_tracks=auxiliary_tracks)

    track_calibrations, pairs_by_track = [], []
    for track, initial, cases in zip(
        header.tracks, calibration.tracks, cases_by_track, strict=True
    ):
        calibrate = calibrate_track_on_spans if is_sampled else calibrate_track
        fitted, predictions = calibrate(cases, initial)
        track_calibrations.append(fitted if track.has_segments else initial)
        pairs = []
        for index, case, runs in zip(outputs, cases, predictions, strict=True):
            predicted, _ = predict_points(case.posterior, runs, len(track.point_labels), None)
            pairs.append(HeldOutPair(case.truth, predicted, training_set[index].grid))
        pairs_by_track.append(pairs)
    header = replace(header, calibration=replace(calibration, tracks=tuple(track_calibrations)))
    tolerance = max((track.event_tolerance for track in calibration.auxiliary_tracks), default=0)
    if metrics := compute_out_of_fold_metrics(header.tracks, pairs_by_track, tolerance):
        if (
            is_sampled
        ):  # Spans truncate segments, so only the metrics of frames hold for recordings.
            for row in (metrics["metrics"], metrics["baseline"]):
                row.pop("f1@50", None)
                row.pop("edit", None)
        header = replace(header, training={**header.training, "out_of_fold": metrics})
    return header
