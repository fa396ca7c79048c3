"""Model format 1: its migration to format 2, and the view that ``inspect --json`` prints.

Each table maps a key of format 2 to that of format 1. Decoding migrates, and encoding gives the
view. A key has a default only if some files of format 1 lack it.
"""

import re
from collections.abc import Mapping
from typing import Any

from actsure.storage.schema import Converter, Key, KeyMap, make_list_codec


def _make_table(keys: Mapping[str, str | Key], added: Mapping[str, Any]) -> Converter:
    """``added`` has the values that format 1 implies for keys that are new in format 2."""
    key_map = KeyMap(keys)
    return Converter(key_map.encode, lambda document: {**key_map.decode(document), **added})


_STREAM = _make_table(
    {
        "channel_count": "channels",
        "feature_recipe": Key("recipe", KeyMap({"modality": "kind", "parameters": "details"})),
        "channel_names": "columns",
        "frame_rate": "fps",
        "channel_axis": "channel_axis",
        "min_frame_rate": Key("min_frame_rate", default=None),
    },
    added={"name": "main", "offset": 0.0},
)
_STREAMS = Converter(
    lambda streams: _STREAM.encode(streams[0]), lambda stream: [_STREAM.decode(stream)]
)
_ARCHITECTURE_KEYS = KeyMap(
    {
        "backbone": "backbone",
        "channel_count": "channels",
        "class_counts": "classes",
        "dilations": "dilations",
        "width": "width",
        "attention": "attention",
        "boundary_stage_count": "boundary_stages",
        "uarl": "uarl",
        "uarl_sample_count": "samples",
        "custom_backbone": Key("custom_backbone", default=None),
    }
)


def _encode_architecture(architecture: Mapping[str, Any]) -> dict[str, Any]:
    """Include ``custom_backbone``, which format 1 lacks, only if there is one."""
    document = _ARCHITECTURE_KEYS.encode(architecture)
    if document["custom_backbone"] is None:
        del document["custom_backbone"]
    return document


ARCHITECTURE = Converter(_encode_architecture, _ARCHITECTURE_KEYS.decode)
PREPROCESSING = KeyMap(
    {
        "feature_rate": "rate",
        "average_pooling": "average",
        "stack_size": "stack",
        "activity_rate": "activity",
        "centring_fraction": "centring",
    }
)
_TRACK = _make_table(
    {"name": "name", "labels": "labels", "background": "background"},
    added={"task": "segmentation"},
)
_LABEL_SEMANTICS = KeyMap(
    {
        "background_labels": "background",
        "unlabelled_labels": "unlabelled",
        "gaps": "gaps",
        "selected_tracks": "track",
    }
)
# Format 1 had these as constants in the code. They must not follow the current defaults.
_DECODER = {"noise_span": 0.4, "frame_reward": 1.6, "segment_cost": 0.35, "background_cost": 0.02}
_TRACK_CALIBRATION = KeyMap(
    {
        "median_segment_duration": "usual_bout",
        "estimator_weights": "weights",
        "class_biases": "biases",
        "segment_count": "held_out_bouts",
        "confidence_coefficients": "confidence",
        "boundary_nonconformity": "boundary_misses",
        "duration_nonconformity": "time_misses",
        "count_nonconformity": "bout_misses",
        "class_weights": Key("class_weights", default=[]),
        "duration_nonconformity_by_label": Key("time_misses_by_label", default=[]),
        "count_nonconformity_by_label": Key("bout_misses_by_label", default=[]),
        "decoder": Key("decoder", default=_DECODER),
    }
)
_STATISTIC_LIMITS = KeyMap(
    {
        "channel_distance": "distance",
        "inverse_std": "stillness",
        "error_probability": "doubt",
        "disagreement_rate": "discord",
    }
)
_CALIBRATION = KeyMap(
    {
        "tracks": Key("tracks", make_list_codec(_TRACK_CALIBRATION)),
        "statistic_limits": Key("familiar", _STATISTIC_LIMITS),
        "recording_count": "held_out_recordings",
        "is_grouped": "grouped",
        "novelty_limits": Key("novelty_limits", default={}),
    }
)
SEGMENTER = _make_table(
    {
        "architecture": Key("architecture", ARCHITECTURE),
        "tracks": Key("tracks", make_list_codec(_TRACK)),
        "streams": Key("input_format", _STREAMS),
        "preprocessing": Key("rows", PREPROCESSING),
        "label_semantics": Key("meanings", _LABEL_SEMANTICS),
        "seed": "seed",
        "training": "training",
        "unseen_classes": "unseen",
        "tree_window_lengths": "summaries",
        "upsampling_factor": "detail",
        "calibration": Key("calibration", _CALIBRATION),
        "training_hashes": Key("training_hashes", default=[]),
    },
    added={"fine_tuned_layers": []},
)
_SCORER_CONFIG = KeyMap(
    {
        "method": "method",
        "loss": "loss",
        "use_difficulty": "difficulty",
        "recipe": "recipe",
        "epochs": "epochs",
        "learning_rate": "learning_rate",
        "seed": "seed",
    }
)
_TARGET = KeyMap(
    {
        "uses_difficulty": "difficulty",
        "multiplies_by_difficulty": "factor",
        "mark_rule": Key("rule", KeyMap({"trim_count": "trim", "factor": "factor"})),
        "output_count": "outputs",
    }
)
SCORER = _make_table(
    {
        "config": Key("settings", _SCORER_CONFIG),
        "target": Key("target", _TARGET),
        "streams": Key("input_format", _STREAMS),
        "feature_rate": "rate",
        "duration_range": "seconds",
        "bin_count": "bins",
        "effective_sample_size": "independent",
        "scored_labels": "each",
        "training": "training",
        "trims_zeros": Key("trims_zeros", default=True),
        "difficulty_range": Key("difficulty_range", default=None),
        "missing_fraction": Key("missing_fraction", default=0.0),
        "training_hashes": Key("training_hashes", default=[]),
    },
    added={"fine_tuned_layers": []},
)

# Patterns of format 1 and their replacements. All other tensor names are unchanged.
_TENSOR_NAMES = {
    r"expert\.(\d+\.\d+)\.columns": r"trees.\1.feature_indices",
    r"expert\.(\d+\.\d+)\.thresholds": r"trees.\1.thresholds",
    r"expert\.(\d+\.\d+)\.leaves": r"trees.\1.leaf_values",
    r"expert\.(\d+\.\d+)\.(weights|biases)": r"linear_probe.\1.\2",
    r"scaling\.mean": "stream.0.scaling.mean",
    r"scaling\.deviation": "stream.0.scaling.std",
    r"scorer\.mean": "scorer.phases.mean",
    r"scorer\.deviation": "scorer.phases.std",
    r"scorer\.templates": "scorer.phases.templates",
    r"scorer\.usual": "scorer.pooled.mean",
    r"scorer\.variation": "scorer.pooled.std",
    r"scorer\.farthest": "scorer.pooled.max_distance",
    r"scorer\.errors": "scorer.nonconformity",
    r"scorer\.reference_statistics": "scorer.novelty.reference_statistics",
    r"scorer\.novelty_thresholds": "scorer.novelty.thresholds",
}


def migrate_format1[Tensor](
    header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors of a format 1 model in format 2."""
    tables = {"segmenter": SEGMENTER, "scorer": SCORER}
    parts = {name: table.decode(header[name]) for name, table in tables.items() if name in header}
    renamed_tensors = {_migrate_tensor_name(name): tensor for name, tensor in tensors.items()}
    return {"format_version": 2, **parts}, renamed_tensors


def _migrate_tensor_name(name: str) -> str:
    for pattern, replacement in _TENSOR_NAMES.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(replacement)
    return name
