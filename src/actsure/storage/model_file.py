"""The model file, format 2: safetensors with one JSON document as its header. Needs no torch."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from actsure.core.architecture import Architecture, CustomBackbone
from actsure.core.calibration import (
    AuxiliaryTrack,
    BinCalibration,
    Calibration,
    DecoderParameters,
    RecordingStatistics,
    TrackCalibration,
)
from actsure.core.config import MAX_UPSAMPLING_FACTOR, Preprocessing, ScoreSettings
from actsure.core.headers import ScorerHeader, ScoreTarget, SegmenterHeader
from actsure.core.options import LabelSemantics
from actsure.core.score import MarkRule
from actsure.core.segmentation import Track
from actsure.errors import InputError
from actsure.io.files import check_file, write_atomically
from actsure.storage import migration
from actsure.storage.schema import (
    HeaderSchema,
    Key,
    UnsupportedContentError,
    check_known_keys,
    check_version,
    make_list_codec,
)
from actsure.storage.streams import HEADER_STREAMS, INPUT_FORMAT_SCHEMA

FORMAT_VERSION = 2
_METADATA_KEY = "actsure"

# The prefixes of tensor names. The rest of a name is a key of an ``ArraySchema``, declared beside
# its class, or of a module's ``state_dict``.
NETWORK_PREFIX = "network.{}."  # Member index
TREES_PREFIX = "trees.{}.{}."  # Member index, track index
LINEAR_PROBE_PREFIX = "linear_probe.{}.{}."  # Member index, track index
SCALING_PREFIX = "stream.{}.scaling."  # Stream index
NOVELTY_PREFIX = "novelty."
FINE_TUNED_PREFIX = "encoder."
SCORER_HEAD_PREFIX = "scorer.head."
SCORER_PHASES_PREFIX = "scorer.phases."
SCORER_POOLED_PREFIX = "scorer.pooled."
SCORER_NOVELTY_PREFIX = "scorer.novelty."
SCORER_NONCONFORMITY_NAME = "scorer.nonconformity"


_ARCHITECTURE = HeaderSchema(
    Architecture,
    backbone="backbone",
    channels="channel_count",
    classes="class_counts",
    dilations="dilations",
    width="width",
    attention="attention",
    boundary_stages="boundary_stage_count",
    uarl="uarl",
    samples="uarl_sample_count",
    custom_backbone=Key(
        "custom_backbone",
        HeaderSchema(CustomBackbone, name="name", config="config", backbone_class=None),
    ),
)
_TRACK = HeaderSchema(
    Track,
    name="name",
    labels="labels",
    background="background",
    point_labels=Key("point_labels", default=(), omit_default=True),
).add_constants({"task": "segmentation"})
_PREPROCESSING = HeaderSchema(
    Preprocessing,
    rate="feature_rate",
    average="average_pooling",
    stack_size="stack_size",
    activity_rate="activity_rate",
    centring_fraction="centring_fraction",
)
_LABEL_SEMANTICS = HeaderSchema(
    LabelSemantics,
    background="background_labels",
    unlabelled="unlabelled_labels",
    gaps="gaps",
    track="selected_tracks",
)
_DECODER = HeaderSchema(
    DecoderParameters,
    noise_span="noise_span",
    frame_reward="frame_reward",
    segment_cost="segment_cost",
    background_cost="background_cost",
)
_BIN_CALIBRATION = HeaderSchema(
    BinCalibration,
    seconds="seconds",
    scores="nonconformity",
    scores_by_label="nonconformity_by_label",
)
_TRACK_CALIBRATION = HeaderSchema(
    TrackCalibration,
    median_bout_seconds="median_segment_duration",
    weights="estimator_weights",
    biases="class_biases",
    calibration_bout_count="segment_count",
    confidence="confidence_coefficients",
    boundary_scores="boundary_nonconformity",
    duration_scores="duration_nonconformity",
    bout_scores="count_nonconformity",
    class_weights="class_weights",
    duration_scores_by_label="duration_nonconformity_by_label",
    bout_scores_by_label="count_nonconformity_by_label",
    decoder=Key("decoder", _DECODER),
    bins=Key("bins", make_list_codec(_BIN_CALIBRATION), default=[], omit_default=True),
)
_STATISTIC_LIMITS = HeaderSchema(
    RecordingStatistics,
    distance="channel_distance",
    inverse_std="inverse_std",
    error_probability="error_probability",
    disagreement_rate="disagreement_rate",
)
_AUXILIARY_TRACK = HeaderSchema(
    AuxiliaryTrack,
    kind="kind",
    track_index="track_index",
    label_indices="label_indices",
    durations="durations",
    event_tolerance="event_tolerance",
    threshold="threshold",
    switch_cost="switch_cost",
    calibration=Key("calibration", _TRACK_CALIBRATION),
)
_CALIBRATION = HeaderSchema(
    Calibration,
    tracks=Key("tracks", make_list_codec(_TRACK_CALIBRATION)),
    statistic_limits=Key("statistic_limits", _STATISTIC_LIMITS),
    calibration_recording_count="recording_count",
    grouped="is_grouped",
    novelty_limits="novelty_limits",
    auxiliary_tracks=Key(
        "auxiliary_tracks", make_list_codec(_AUXILIARY_TRACK), default=[], omit_default=True
    ),
)
_SEGMENTER = HeaderSchema(
    SegmenterHeader,
    architecture=Key("architecture", _ARCHITECTURE),
    tracks=Key("tracks", make_list_codec(_TRACK)),
    input_format=Key("streams", HEADER_STREAMS),
    preprocessing=Key("preprocessing", _PREPROCESSING),
    semantics=Key("label_semantics", _LABEL_SEMANTICS),
    seed="seed",
    training="training",
    unseen_classes="unseen_classes",
    tree_window_lengths="tree_window_lengths",
    upsampling_factor="upsampling_factor",
    calibration=Key("calibration", _CALIBRATION),
    training_hashes="training_hashes",
).add_constants({"fine_tuned_layers": []})
_SCORER_CONFIG = HeaderSchema(
    ScoreSettings,
    method="method",
    loss="loss",
    difficulty="use_difficulty",
    recipe="recipe",
    epochs="epochs",
    learning_rate="learning_rate",
    seed="seed",
)
_TARGET = HeaderSchema(
    ScoreTarget,
    difficulty="uses_difficulty",
    multiplies_by_difficulty="multiplies_by_difficulty",
    mark_rule=Key("mark_rule", HeaderSchema(MarkRule, trim="trim_count", factor="factor")),
    output_count="output_count",
)
_SCORER = HeaderSchema(
    ScorerHeader,
    settings=Key("config", _SCORER_CONFIG),
    target=Key("target", _TARGET),
    input_format=Key("streams", HEADER_STREAMS),
    rate="feature_rate",
    duration_range="duration_range",
    bin_count="bin_count",
    effective_sample_size="effective_sample_size",
    each="scored_labels",
    training="training",
    trims_zeros="trims_zeros",
    difficulty_range="difficulty_range",
    missing_fraction="missing_fraction",
    training_hashes="training_hashes",
).add_constants({"fine_tuned_layers": []})


def write_model_file(
    path: Path,
    headers: Sequence[SegmenterHeader | ScorerHeader],
    tensors: Mapping[str, NDArray[Any]],
) -> None:
    document: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for header in headers:
        if isinstance(header, ScorerHeader):
            document["scorer"] = _SCORER.encode(header)
        else:
            document["segmenter"] = _SEGMENTER.encode(header)
    # safetensors copies an array's buffer and ignores its strides.
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    content = safetensors.numpy.save(contiguous, {_METADATA_KEY: json.dumps(document)})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def is_model_file(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(64)[8:].startswith(b'{"__metadata__":{"' + _METADATA_KEY.encode())


def read_model_file(
    path: Path,
) -> tuple[SegmenterHeader | None, ScorerHeader | None, dict[str, NDArray[Any]]]:
    """Return the headers and the tensors, named as in the current format."""
    check_file(path)
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            document = json.loads(stored.metadata()[_METADATA_KEY])
        check_version(document["format_version"], FORMAT_VERSION, path)
        tensors = safetensors.numpy.load_file(path)
        if document["format_version"] == 1:
            document, tensors = migration.migrate_format1(document, tensors)
        check_known_keys(document, {"format_version", "segmenter", "scorer"})
        scorer = _SCORER.decode(document["scorer"]) if "scorer" in document else None
        has_segmenter = "segmenter" in document or not scorer
        segmenter = _decode_segmenter(document["segmenter"]) if has_segmenter else None
        if any(name.startswith(FINE_TUNED_PREFIX) for name in tensors):
            raise UnsupportedContentError("tensors of fine-tuned encoder layers")
        return segmenter, scorer, tensors
    except InputError:
        raise
    except UnsupportedContentError as error:
        raise InputError(
            f"{path} has {error}, which this version cannot use. Upgrade actsure."
        ) from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not an actsure model ({error}). Copy it again; if it "
            "is a checkpoint of the authors' programs, convert it with `actsure convert`."
        ) from error


def _decode_segmenter(document: Mapping[str, Any]) -> SegmenterHeader:
    header = _SEGMENTER.decode(document)
    class_counts = header.architecture.classes
    auxiliary_tracks = header.calibration.auxiliary_tracks if header.calibration else ()
    expected_counts = [len(track.labels) for track in header.tracks]
    if class_counts != (*expected_counts, *(track.class_count for track in auxiliary_tracks)):
        raise ValueError(f"class_counts={class_counts} does not match the tracks' labels")
    if not (
        header.member_count
        and 1 <= header.upsampling_factor <= MAX_UPSAMPLING_FACTOR
        and min((1, *header.tree_window_lengths)) > 0
    ):
        raise ValueError("unseen_classes, upsampling_factor or tree_window_lengths is out of range")
    if header.calibration:
        estimator_count = 2 if header.tree_window_lengths else 1
        header.calibration.check_auxiliary_tracks(header.tracks)
        for class_count, track in zip(class_counts, header.calibration.all_tracks, strict=True):
            if (len(track.weights), len(track.biases)) != (estimator_count, class_count):
                raise ValueError("estimator_weights or class_biases has the wrong length")
    return header


def count_parameters(tensors: Mapping[str, NDArray[Any]]) -> int:
    """Count the values in the networks and in the scorer's head."""
    prefixes = (NETWORK_PREFIX.removesuffix("{}."), SCORER_HEAD_PREFIX)
    return sum(tensor.size for name, tensor in tensors.items() if name.startswith(prefixes))


# ``inspect --json``, a header's ``training`` and the ``settings`` of run.json use format 1's keys.


def describe_header(header: SegmenterHeader | ScorerHeader) -> dict[str, Any]:
    combined = {"streams": [INPUT_FORMAT_SCHEMA.encode(header.input_format)]}
    if isinstance(header, ScorerHeader):
        return migration.SCORER.encode(_SCORER.encode(header) | combined)
    description = migration.SEGMENTER.encode(_SEGMENTER.encode(header) | combined)
    for document, track in zip(description["tracks"], header.tracks, strict=True):
        if track.point_labels:
            document["point_labels"] = track.point_labels
    return description


def describe_architecture(architecture: Architecture) -> dict[str, Any]:
    return migration.ARCHITECTURE.encode(_ARCHITECTURE.encode(architecture))


def describe_preprocessing(preprocessing: Preprocessing) -> dict[str, Any]:
    return migration.PREPROCESSING.encode(_PREPROCESSING.encode(preprocessing))
