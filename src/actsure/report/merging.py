"""Merging new predictions with the results that an output directory already contains."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from actsure.core.dataset import get_natural_sort_key
from actsure.core.prediction import Prediction
from actsure.core.score import Score
from actsure.errors import InputError, format_names
from actsure.io.files import escape_file_name, lock_file
from actsure.report.output_directory import METRICS_FILE
from actsure.storage.corrections import read_decisions
from actsure.storage.results import (
    CORRECTIONS_FILE,
    RUN_FILE,
    Run,
    compute_fingerprint,
    read_predictions,
    read_run,
)
from actsure.storage.scores import read_saved_scores

# Another device, precision or thread count changes a model's outputs by less than these.
_PROBABILITY_TOLERANCE = 0.01
_SCORE_RELATIVE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class RunContent:
    """A run with its predictions and scores."""

    run: Run
    items: Sequence[Prediction]
    scores: Sequence[Score]

    @property
    def recording_names(self) -> set[str]:
        return {*self.run.recordings, *(score.recording for score in self.scores)}


def check_mergeable(
    directory: Path, sources: Mapping[str, str], *, model_hash: str, method: str, level: float
) -> None:
    """Raise, before predicting, the conflicts of ``merge_results`` that need no prediction.

    ``sources`` maps each input's recording name to its absolute path.
    """
    with lock_file(directory / RUN_FILE):
        earlier = _read_earlier_content(directory)
    if not earlier:
        return
    run = replace(earlier.run, model_hash=model_hash, method=method, level=level)
    if reason := _describe_run_conflict(earlier.run, run):
        _check_replaceable(directory, earlier, sources, reason)
        return
    changed_names = [
        name
        for name, recording in earlier.run.recordings.items()
        if name in sources and recording.fingerprint != compute_fingerprint(sources[name])
    ]
    _reject_recording_conflicts(directory, changed_names)


def merge_results(directory: Path, new: RunContent, overwrite: bool) -> RunContent | None:
    """Return ``new`` with the directory's other recordings, or ``None`` if it replaces them all.

    Raises ``InputError`` if an earlier result would be lost and ``overwrite`` is false.
    """
    earlier = _read_earlier_content(directory)
    if not earlier:
        return None
    reason = _describe_run_conflict(earlier.run, new.run)
    new_names = new.recording_names
    if not reason:
        other_inputs, other_outputs = _find_recording_conflicts(directory, earlier, new)
        if other_outputs and not (earlier.run.model_hash and new.run.model_hash):
            reason = (
                f"different results for {format_names(other_outputs, 3)}, probably of another model"
            )
    if reason:
        if not overwrite:
            _check_replaceable(directory, earlier, new_names, reason)
        return None
    if not overwrite:
        _reject_recording_conflicts(directory, other_inputs + other_outputs)
    retained_names = earlier.recording_names - new_names - {*other_inputs}
    try:
        return _combine_contents(directory, earlier, new, retained_names)
    except InputError as error:
        if overwrite:
            return None
        raise InputError(
            f"No recording can be added to {directory}: {error} To replace all its results, "
            "give --overwrite."
        ) from error


def _read_earlier_content(directory: Path) -> RunContent | None:
    """Return ``None`` if the directory has no results. ``items`` is left empty."""
    run = read_run(directory)
    if run is None or not run.files:
        return None
    scores = read_saved_scores(directory) if "scores.json" in run.files else []
    # An interrupted save can leave scores of recordings that run.json does not list yet.
    return RunContent(
        run, (), [score for score in scores if score.recording in run.recordings or not run.tracks]
    )


def _describe_run_conflict(earlier: Run, run: Run) -> str | None:
    if METRICS_FILE in earlier.files:
        return "a cross-validation"
    has_other_hash = len({earlier.model_hash, run.model_hash} - {""}) > 1
    descriptions = [
        (candidate.method, candidate.tracks, candidate.semantics) for candidate in (earlier, run)
    ]
    if has_other_hash or descriptions[0] != descriptions[1]:
        return "the results of another model"
    if earlier.level != run.level:
        return f"intervals at --level {earlier.level:g}, not {run.level:g}"
    samples = [
        candidate.settings.get("segmenter", {}).get("samples") for candidate in (earlier, run)
    ]
    if None not in samples and samples[0] != samples[1]:
        return f"results for --samples {samples[0]}, not {samples[1]}"
    return None


def _check_replaceable(
    directory: Path, earlier: RunContent, new_names: Collection[str], reason: str
) -> None:
    """Allow the retraining loop only: a reviewed directory that is predicted again in full."""
    advice = ""
    if read_decisions(directory / CORRECTIONS_FILE):
        omitted_names = sorted(
            earlier.recording_names.difference(new_names), key=get_natural_sort_key
        )
        if not omitted_names:
            return
        advice = (
            f" also predict {format_names(omitted_names, 3)} (the corrections are then applied),"
        )
    earlier_names = sorted(earlier.recording_names, key=get_natural_sort_key)
    raise InputError(
        f"{directory} holds {reason}. Choose another output directory,{advice} or give --overwrite "
        f"to delete the results of {format_names(earlier_names, 3)}."
    )


def _reject_recording_conflicts(directory: Path, names: Sequence[str]) -> None:
    if names:
        raise InputError(
            f"{directory} already holds results for {format_names(names, 3)}, from another file "
            "of that name or with other options. Rename the input, choose another output "
            "directory, or give --overwrite to replace those results only."
        )


def _find_recording_conflicts(
    directory: Path, earlier: RunContent, new: RunContent
) -> tuple[list[str], list[str]]:
    """Return the earlier recordings whose input differs, and those whose output alone differs."""
    new_names = {_normalise_name(name): name for name in new.recording_names}
    items = {item.recording: item for item in new.items}
    earlier_scores, new_scores = _group_scores(earlier.scores), _group_scores(new.scores)
    # A review changes which occurrences are scored.
    reviewed_names = {d.recording for d in read_decisions(directory / CORRECTIONS_FILE)}
    other_inputs, other_outputs = [], []
    for name in sorted(earlier.recording_names, key=get_natural_sort_key):
        if _normalise_name(name) not in new_names:
            continue
        identities = {
            (recording.fingerprint, recording.grid)
            for recording in (earlier.run.recordings.get(name), new.run.recordings.get(name))
            if recording
        }
        has_same_scores = _are_scores_close(earlier_scores[name], new_scores[name])
        if new_names[_normalise_name(name)] != name or len(identities) > 1:
            other_inputs.append(name)
        elif not (has_same_scores or (name in items and name in reviewed_names)) or (
            name in items and _would_change_probabilities(directory, earlier.run, items[name])
        ):
            other_outputs.append(name)
    return other_inputs, other_outputs


def _normalise_name(name: str) -> str:
    """Return a key that is equal for names that share one file on Windows and macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def _group_scores(scores: Iterable[Score]) -> defaultdict[str, list[Score]]:
    grouped = defaultdict(list)
    for score in scores:
        grouped[score.recording].append(score)
    return grouped


def _are_scores_close(first: Sequence[Score], second: Sequence[Score]) -> bool:
    return len(first) == len(second) and all(
        math.isclose(a.score, b.score, rel_tol=_SCORE_RELATIVE_TOLERANCE)
        for a, b in zip(first, second, strict=True)
    )


def _would_change_probabilities(directory: Path, run: Run, prediction: Prediction) -> bool:
    """Detect a changed input that the fingerprint misses: it samples files and skips arrays."""
    try:
        (stored,) = read_predictions(directory, run, [prediction.recording])
    except InputError:
        return False  # Predicting again is how a missing or damaged file is repaired.
    return not all(
        probabilities.shape == stored.probabilities[track].shape
        and np.allclose(
            probabilities, stored.probabilities[track], atol=_PROBABILITY_TOLERANCE, equal_nan=True
        )
        for track, probabilities in prediction.probabilities.items()
    )


def _combine_contents(
    directory: Path, earlier: RunContent, new: RunContent, retained_names: Collection[str]
) -> RunContent:
    old_run, run = earlier.run, new.run
    export = run.export or old_run.export
    earlier_exports = tuple(name for name in old_run.export_formats if name != export)
    run = replace(run, export=export, earlier_exports=earlier_exports)
    if not retained_names:
        return replace(new, run=run)
    retained = {
        name: replace(
            recording,
            source=old_run.resolve_source(name, directory),
            read_options=old_run.get_read_options(name),
        )
        for name, recording in old_run.recordings.items()
        if name in retained_names
    }
    # A recording that an earlier run skipped may have been predicted since.
    notes = [text for text in old_run.notes if not text.endswith(tuple(old_run.failed))]
    if run.model_hash and not old_run.model_hash:
        sorted_names = sorted(retained_names, key=get_natural_sort_key)
        notes.append(
            f"The earlier results of {format_names(sorted_names, 3)} do not record their model's "
            "hash. Its method and labels match this model's."
        )
    retained_stems = set(map(escape_file_name, retained))
    retained_files = {
        name: checksum
        for name, checksum in old_run.files.items()
        if "/" in name and not retained_stems.isdisjoint([Path(name).stem, Path(name).name])
    }
    recordings = {**retained, **run.recordings}
    run = replace(
        run,
        recordings={
            name: recordings[name] for name in sorted(recordings, key=get_natural_sort_key)
        },
        files=retained_files,
        notes=list(dict.fromkeys([*notes, *run.notes])),
    )
    items = [*read_predictions(directory, old_run, retained), *new.items]
    scores = [
        *(score for score in earlier.scores if score.recording in retained_names),
        *new.scores,
    ]
    return RunContent(
        run,
        sorted(items, key=lambda item: get_natural_sort_key(item.recording)),
        sorted(scores, key=lambda score: get_natural_sort_key(score.recording)),
    )
