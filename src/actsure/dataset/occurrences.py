"""The occurrences of scored actions among a recording's segments."""

from collections.abc import Sequence

from actsure.core.run_length import IGNORE_INDEX, RunLengthLabels
from actsure.core.score import Score
from actsure.core.segmentation import Track
from actsure.dataset.labels.normalisation import normalise_name
from actsure.errors import InputError, format_names, suggest_name


def resolve_each_labels(each: Sequence[str], tracks: Sequence[Track]) -> tuple[int, list[int]]:
    """Return the index of the first track that has all labels in ``each``, and their class indices.

    A label may be written as ``TRACK:LABEL``. An exact spelling has priority over a normalised one.
    """
    for track_index, track in enumerate(tracks):
        lookup = {
            convert(spelling): class_index
            for convert in (normalise_name, str)
            for class_index, label in enumerate(track.labels)
            for spelling in (label, f"{track.name}:{label}")
        }
        class_indices = [
            lookup.get(name, lookup.get(normalise_name(name), IGNORE_INDEX)) for name in each
        ]
        if IGNORE_INDEX not in class_indices:
            return track_index, class_indices
    labels = [label for track in tracks for label in track.labels]
    problem = "them all." if len(each) > 1 else f"that label.{suggest_name(each[0], labels)}"
    raise InputError(
        f"--each {format_names(each)}: no track has {problem} "
        f"Choose from {format_names(labels, 12)}."
    )


def find_occurrences(
    recording_name: str, runs: RunLengthLabels, class_indices: Sequence[int]
) -> list[Score]:
    """Return a placeholder score for each occurrence of the phases ``class_indices``.

    Adjacent segments of these classes are one occurrence, until the first class recurs. Time
    without data separates occurrences, as its two sides cannot be known to belong together.
    """
    spans: list[list[float]] = []
    edges = runs.edges.round(6).tolist()
    for class_index, start, end in zip(runs.class_indices.tolist(), edges, edges[1:], strict=False):
        if class_index in class_indices[1:] and spans and spans[-1][1] == start:
            spans[-1][1] = end
        elif class_index in class_indices:
            spans.append([start, end])
    return [Score(recording_name, 0.0, start=start, end=end) for start, end in spans]
