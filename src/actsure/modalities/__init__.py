"""The types of input (video, pose, sensor, array), and the interface for adding another."""

from actsure.core.features import FeatureRecipe
from actsure.modalities.base import (
    Input,
    Modality,
    ReadContext,
    detect_modality,
    get_modality,
    register_modality,
    unregister_modality,
)

__all__ = [
    "FeatureRecipe",
    "Input",
    "Modality",
    "ReadContext",
    "detect_modality",
    "get_modality",
    "register_modality",
    "unregister_modality",
]
