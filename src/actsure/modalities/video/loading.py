"""Selecting the precision of an encoder and loading it. Only neural encoders import torch."""

from collections.abc import Mapping
from typing import Any

from actsure.modalities.cache import memoise_text
from actsure.modalities.video.descriptors import QuickEncoder
from actsure.modalities.video.encoder import Encoder, ResolvedPrecision
from actsure.modalities.video.weights import EncoderFiles, locate_encoder
from actsure.runtime.options import Runtime


def resolve_precision(details: Mapping[str, Any], runtime: Runtime) -> ResolvedPrecision:
    """Return the precision in which this machine runs the network of a recipe's ``details``."""
    import torch

    from actsure.modalities.video.networks import InferenceContext, choose_precision
    from actsure.modalities.video.pretrained import is_int8_accurate

    precision = choose_precision(runtime)
    if precision != "int8":
        return precision

    def select_precision() -> str:
        files, context = locate_encoder(details), InferenceContext.create(runtime, "float32")
        with context.activate():
            is_accurate = is_int8_accurate(files, context, bool(details.get("close_up")))
        return "int8" if is_accurate else "float32"

    key = [{**details, "rate": None}, torch.__version__, torch.backends.cpu.get_cpu_capability()]
    selected_precision = memoise_text("precisions", key, "int8|float32", select_precision)
    return "int8" if selected_precision == "int8" else "float32"


def load_encoder(
    files: EncoderFiles, runtime: Runtime, precision: ResolvedPrecision, close_up: bool = False
) -> Encoder:
    if files.kind == "quick":
        return QuickEncoder()
    from actsure.modalities.video.i3d import load_i3d
    from actsure.modalities.video.networks import InferenceContext
    from actsure.modalities.video.pretrained import load_pretrained

    context = InferenceContext.create(runtime, precision)
    with context.activate():
        if files.kind == "i3d":
            return load_i3d(files, context)
        return load_pretrained(files, context, close_up)
