"""Distributing labels that overlap over layers, within which none do."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from operator import attrgetter

from actsure.core.segmentation import Segment


def find_overlapping_labels(segments: Iterable[Segment], tolerance: float) -> set[tuple[str, str]]:
    """Return the pairs of labels that overlap in one recording by more than ``tolerance``."""
    pairs = set()
    active_ends: dict[str, float] = {}
    max_end = -math.inf
    for segment in sorted(segments, key=attrgetter("start")):
        threshold = segment.start + tolerance
        if max_end > threshold:
            active_ends = {label: end for label, end in active_ends.items() if end > threshold}
            if segment.duration > tolerance:
                pairs |= {(label, segment.label) for label in active_ends if label != segment.label}
        active_ends[segment.label] = max(segment.end, active_ends.get(segment.label, segment.end))
        max_end = max(max_end, segment.end)
    return pairs


def assign_layers(
    durations: Mapping[str, float],
    overlaps: Iterable[tuple[str, str]],
    reference_layers: Sequence[Collection[str]],
) -> dict[str, int]:
    """Give each label, longest first, the first layer without an overlapping label.

    The search starts at the label's index in ``reference_layers``, so that ground truth gets the
    same layers as a model's predictions.
    """
    conflicts = defaultdict(set)
    for first, second in overlaps:
        conflicts[first].add(second)
        conflicts[second].add(first)
    preferred = {label: layer for layer, labels in enumerate(reference_layers) for label in labels}
    layers: dict[str, int] = {}
    for label in sorted(durations, key=lambda key: (key not in preferred, -durations[key], key)):
        occupied = {layers[other] for other in conflicts[label] if other in layers}
        layers[label] = next(i for i in count(preferred.get(label, 0)) if i not in occupied)
    return layers
