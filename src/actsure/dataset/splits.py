"""Predefined splits and folds. No group or duplicate content crosses a split."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actsure.core.annotation import Annotation
from actsure.core.dataset import Dataset, Split, get_natural_sort_key
from actsure.core.defaults import DEFAULT_FOLD_COUNT
from actsure.dataset.arguments import list_paths
from actsure.errors import Diagnostics, InputError, format_names, log_note
from actsure.io.mstcn_layout import find_entry, read_splits
from actsure.io.tables.reader import parse_split_name


def assign_folds(
    groups: Sequence[Hashable], fold_count: int, class_counts: NDArray[np.int64] | None = None
) -> list[list[int]]:
    """Assign complete groups to folds, each to the fold that it unbalances least.

    Larger groups are assigned first, and equal ones in order of first occurrence.

    Parameters
    ----------
    groups
        The group of each item.
    fold_count
        Folds beyond the number of groups are empty. With fewer than two groups or folds, all are.
    class_counts
        Shape (item, class). Stratifies: each class is balanced, instead of the number of items.
        A group whose counts are all zero is in no fold.

    Returns
    -------
    The item indices of each fold.

    Examples
    --------
    >>> assign_folds(["a", "b", "b", "c"], 2)
    [[1, 2], [0, 3]]
    """
    indices_by_group = defaultdict(list)
    for index, group in enumerate(groups):
        indices_by_group[group].append(index)
    group_indices = list(indices_by_group.values())
    if class_counts is None:
        weights = np.array([[len(indices)] for indices in group_indices], np.float64)
    else:
        group_indices = [indices for indices in group_indices if class_counts[indices].any()]
        totals = class_counts.sum(0).clip(1)
        weights = np.array([class_counts[indices].sum(0) / totals for indices in group_indices])
    folds: list[list[int]] = [[] for _ in range(fold_count)]
    used_fold_count = min(fold_count, len(group_indices))
    if used_fold_count < 2:
        return folds
    fold_weights = np.zeros((used_fold_count, weights.shape[1]))
    for position in np.argsort(-weights.max(1), kind="stable"):
        # The small size term breaks ties, so that no fold stays empty.
        costs = fold_weights @ weights[position] + 1e-9 * fold_weights.sum(1)
        fold_index = int(costs.argmin())
        fold_weights[fold_index] += weights[position]
        folds[fold_index] += group_indices[position]
    return folds


def make_cross_validation_splits(
    dataset: Dataset, split: object = None, folds: int | None = None
) -> Mapping[str, Split]:
    """Return the predefined splits, or else ``folds`` folds of the training recordings."""
    predefined = {name: s for name, s in _select_splits(dataset, split).items() if s.test}
    if predefined and folds is None:
        test_names = [name for s in predefined.values() for name in s.test]
        if len(set(test_names)) < len(test_names):
            raise InputError("The data's splits share test recordings. Run each with --split K.")
        return {name: _validate_split(dataset, name, s) for name, s in predefined.items()}
    training = select_training_set(dataset, split)
    pairs = zip(training.names, training.get_split_groups(), strict=True)
    sorted_pairs = sorted(pairs, key=lambda pair: get_natural_sort_key(pair[1]))
    groups = [group for _, group in sorted_pairs]
    group_count = len(set(groups))
    fold_count = min(DEFAULT_FOLD_COUNT, group_count) if folds is None else folds
    if not 2 <= fold_count <= group_count:
        raise InputError(
            f"{fold_count} folds cannot be made of {group_count} recordings or groups. "
            "Cross-validation needs at least 2 folds, and a recording or group for each. "
            "Duplicate recordings count as one."
        )
    splits = {}
    for fold_number, indices in enumerate(assign_folds(groups, fold_count), start=1):
        test = tuple(sorted_pairs[index][0] for index in indices)
        splits[str(fold_number)] = Split(_exclude_names(training.names, test), test)
    return splits


def select_training_set(dataset: Dataset, split: object = None) -> Dataset:
    """Return ``dataset`` without the test recordings of its predefined split."""
    splits = _select_splits(dataset, split)
    if not splits:
        return dataset
    if len(splits) > 1:
        raise InputError(
            f"The data has splits {format_names(splits)}. Choose one with --split K, "
            "or train on everything with --split all."
        )
    ((name, selected_split),) = splits.items()
    training = dataset.subset(_validate_split(dataset, name, selected_split).train)
    log_note(
        f"Using the {len(training)} training recordings of split {name}, and leaving out "
        f"{len(dataset) - len(training)}. --split all uses everything."
    )
    return training


def _select_splits(dataset: Dataset, split: object) -> dict[str, Split]:
    if split is None:
        return dict(dataset.splits)
    name = str(split)
    if name == "all":
        return {}
    if name not in dataset.splits:
        hint = f"It has {format_names(dataset.splits)}." if dataset.splits else "Omit the option."
        raise InputError(f"--split {name}: the data has no such split. {hint}")
    return {name: dataset.splits[name]}


def _exclude_names(names: Iterable[str], excluded: Iterable[str]) -> tuple[str, ...]:
    excluded_set = set(excluded)
    return tuple(name for name in names if name not in excluded_set)


def _validate_split(dataset: Dataset, name: str, split: Split) -> Split:
    """Drop duplicates of test recordings from training, and reject a group in both partitions."""
    test = dataset.subset(split.test)
    duplicate_groups = {recording.duplicate_group for recording in test} - {None}
    duplicates = [
        recording.name
        for recording in dataset.subset(split.train)
        if recording.duplicate_group in duplicate_groups
    ]
    if duplicates:
        log_note(
            f"Split {name} does not train on duplicates of its test recordings: "
            f"{format_names(duplicates)}."
        )
    train = _exclude_names(split.train, duplicates)
    if not train:
        raise InputError(f"Split {name} leaves no recording to train on. Give --split all.")
    test_groups = {recording.group for recording in test} - {None}
    training_groups = {recording.group for recording in dataset.subset(train)}
    # A study of one subject can be split only within that subject.
    if (common_groups := training_groups & test_groups) and len(training_groups | test_groups) > 1:
        raise InputError(
            f"The data's split {name} has {format_names(sorted(map(str, common_groups)))} in both "
            "training and test. Correct the split or the groups, or ignore it with --split all."
        )
    return Split(train, split.test)


def find_sibling_entries(inputs: Any, name: str) -> list[Path]:
    """Return the entries called ``name`` in the directories of ``inputs``, or beside its files."""
    entries: dict[Path, Path] = {}
    paths = list_paths(inputs)
    for directory in dict.fromkeys(path if path.is_dir() else path.parent for path in paths):
        entry = find_entry(directory, name)
        if not entry and directory.absolute().name.casefold() in ("features", "groundtruth"):
            entry = find_entry(directory.absolute().parent, name)
        if entry:
            entries.setdefault(entry.resolve(), entry)
    return list(entries.values())


def find_predefined_splits(
    data: Any,
    labels: Any,
    annotations: Sequence[Annotation],
    paired_names: Collection[str],
    diagnostics: Diagnostics,
) -> dict[str, Split]:
    """Return the splits in the bundles of an MS-TCN layout, or else those of ``annotations``."""
    directories = {
        path.resolve(): path
        for inputs in (labels, data)
        for path in find_sibling_entries(inputs, "splits")
        if path.is_dir()
    }
    splits: dict[str, Split] = {}
    for directory in directories.values():
        bundles = read_splits(directory)
        if not bundles:
            diagnostics.notes.append(
                f"{directory} has no train.split<k>.bundle, so it is not used."
            )
        bundle_names = {name for split in bundles.values() for name in (*split.train, *split.test)}
        missing_names = sorted(bundle_names - set(paired_names))
        # If data names single files or another feature directory, a subset may be intended.
        data_paths = (path.resolve() for path in list_paths(data))
        if missing_names and directory.resolve().parent in data_paths:
            diagnostics.problems.append(
                f"{directory} lists {format_names(missing_names)}, whose features or labels are "
                "missing. Add the files, or remove the names from the bundles."
            )
        for split_name, split in bundles.items():
            previous = splits.get(split_name, Split((), ()))
            train, test = (
                tuple(name for name in partition if name in paired_names)
                for partition in (split.train, split.test)
            )
            splits[split_name] = Split(previous.train + train, previous.test + test)
    # Recordings labelled only in a review are in no bundle, and are training data.
    reviewed_names = [annotation.recording for annotation in annotations if annotation.reviewed]
    for split_name, split in splits.items():
        extra_names = _exclude_names(reviewed_names, (*split.train, *split.test))
        splits[split_name] = Split((*split.train, *extra_names), split.test)
    return splits or _get_annotated_split(annotations, diagnostics)


def get_directory_split(directories: Sequence[str]) -> str | None:
    """Return ``test`` or ``train`` if a recording lies in a subdirectory that is named so."""
    names = set(map(parse_split_name, directories))
    return next((name for name in ("test", "train") if name in names), None)


def _get_annotated_split(
    annotations: Sequence[Annotation], diagnostics: Diagnostics
) -> dict[str, Split]:
    # CVAT exports a task without a subset as "default".
    known_values = {"train", "test", "default"}
    if other_values := sorted({a.split for a in annotations if a.split} - known_values):
        diagnostics.notes.append(
            f"Recordings marked {format_names(map(repr, other_values))} are trained on, "
            "unlike 'test'."
        )
    test = tuple(a.recording for a in annotations if a.split == "test")
    train = tuple(a.recording for a in annotations if a.split != "test")
    return {"1": Split(train, test)} if test else {}
