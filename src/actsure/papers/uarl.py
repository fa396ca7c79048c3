"""The UARL paper's tables, and the training runs behind them. Each run is saved when it ends."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from actsure.api.training import TrainingOptions, load_training_dataset
from actsure.core.architecture import BACKBONE_OPTIONS, BACKBONES
from actsure.core.config import UARL_ONLY_TERMS, TrainSettings
from actsure.core.dataset import Dataset
from actsure.core.defaults import DEFAULT_ATTENTION, DEFAULT_CHANNEL_MASKING, DEFAULT_WIDTH
from actsure.core.options import Keywords, check_choice
from actsure.dataset.splits import make_cross_validation_splits
from actsure.errors import InputError, log_note
from actsure.io.files import check_writable, escape_file_name, read_text, write_text
from actsure.metrics.held_out import evaluate_held_out
from actsure.metrics.segments import METRIC_CONVENTIONS
from actsure.metrics.summary import METRICS
from actsure.runtime.options import Runtime
from actsure.runtime.progress import ProgressCallback
from actsure.runtime.workers import run_tasks
from actsure.segmentation.checkpoint import update_checksum
from actsure.segmentation.targets import check_single_rater
from actsure.segmentation.training import encode_splits, train_paper_segmenter

SAMPLE_COUNTS = (0, 10, 20, 30, 40, 50)
ABLATED_BACKBONE = "mstcn2"

# The UARL terms that each variant switches off. The paper's table 4 adds them one by one.
VARIANTS: dict[str, tuple[str, ...] | None] = {
    "plain": None,
    "uarl": (),
    "no-rec": ("rec",),
    "pre": ("reg", "rec", "s_unc"),
    "pre-reg": ("rec", "s_unc"),
    "pre-reg-rec": ("s_unc",),
}
TABLES = {
    "backbones": ("plain", "uarl"),
    "terms": ("pre", "pre-reg", "pre-reg-rec", "uarl"),
    "rec": ("no-rec", "uarl"),
    "samples": ("uarl",),
}
_TRAINED_SAMPLE_COUNT = "own"  # The key, in a run file, of the metrics without an override.

type _RowKey = tuple[str, str, str]
"""A row's backbone, variant, and number of samples in prediction."""

_TERM_TITLES = {
    "pre": "L_pre and L_s-pre",
    "pre-reg": "those and L_reg",
    "pre-reg-rec": "those and L_rec",
    "uarl": "those and L_s-unc (all five)",
}


@dataclass(frozen=True)
class PaperRun:
    backbone: str
    variant: str
    seed: int
    fold: str

    def get_path(self, output_directory: Path) -> Path:
        return (
            output_directory
            / "runs"
            / escape_file_name("{}_{}_{}_{}.json".format(*asdict(self).values()))
        )

    def resolve_settings(self, common_settings: TrainSettings) -> TrainSettings:
        """Apply the options in ``common_settings`` that this run's backbone and variant have."""
        disabled_terms = VARIANTS[self.variant]
        has_uarl = disabled_terms is not None
        zero_weights = dict.fromkeys(
            UARL_ONLY_TERMS if disabled_terms is None else disabled_terms, 0.0
        )
        option_names = BACKBONES[self.backbone].options
        return replace(
            common_settings,
            backbone=self.backbone,
            uarl=has_uarl,
            samples=common_settings.samples if has_uarl else None,
            loss_weight={**common_settings.loss_weight, **zero_weights},
            attention=common_settings.attention if "attention" in option_names else None,
            channel_masking=common_settings.channel_masking
            if "channel_masking" in option_names
            else None,
            seed=self.seed,
        )


def _execute_missing_runs(
    data: Sequence[Path],
    output_directory: Path,
    backbones: Sequence[str],
    tables: Sequence[str],
    seeds: int,
    scorer: str,
    keywords: Keywords,
) -> list[dict[str, Any]]:
    """Execute the runs that are missing from ``output_directory``, and return all its runs.

    Several data directories are the folds of one data set, for features that differ by fold.
    """
    check_writable(output_directory)
    if keywords.get("recipe", "paper") != "paper":
        raise InputError("The paper's tables are made with --recipe paper. Leave --recipe out.")
    variants = [
        (backbone, variant)
        for table in tables
        for backbone in backbones
        if backbone == ABLATED_BACKBONE or table in ("backbones", "rec")
        for variant in TABLES[table]
    ]
    # Validate with the backbone that accepts most options: a later call may add its runs here.
    general_backbone = max(
        BACKBONES, key=lambda name: len(set(BACKBONE_OPTIONS) & set(BACKBONES[name].options))
    )
    options = TrainingOptions.from_keywords(
        {"recipe": "paper", **keywords, "backbone": general_backbone}
    )
    common_settings, runtime = options.segmenter, options.runtime
    folds: dict[str, tuple[Dataset, Dataset]] = {}
    for number, path in enumerate(data, start=1):
        dataset = load_training_dataset(path, None, None, None, options)
        check_single_rater(dataset)
        splits = make_cross_validation_splits(dataset)
        names = [name if len(data) == 1 else f"{number}.{name}" for name in splits]
        folds |= zip(
            names, encode_splits(dataset, splits.values(), common_settings, runtime), strict=True
        )
    defaults = {
        "width": DEFAULT_WIDTH,
        "attention": DEFAULT_ATTENTION,
        "channel_masking": DEFAULT_CHANNEL_MASKING,
    }
    shared_settings = {
        **{
            key: defaults.get(key) if value is None else value
            for key, value in asdict(common_settings).items()
            if key not in ("backbone", "backbone_config", "uarl", "seed")
        },
        "scorer": scorer,
        "data": {
            name: list(map(_compute_checksum, partitions)) for name, partitions in folds.items()
        },
    }
    _save_or_check_settings(output_directory / "settings.json", shared_settings)

    runs = dict.fromkeys(
        PaperRun(backbone, variant, seed, fold)
        for seed in range(seeds)
        for backbone, variant in variants
        for fold in folds
    )
    pending_runs = [run for run in runs if not run.get_path(output_directory).exists()]
    if len(pending_runs) < len(runs):
        log_note(f"{len(runs) - len(pending_runs)} of the {len(runs)} runs are done already.")
    runtime = replace(runtime, threads=runtime.threads or 1)
    tasks = [
        partial(
            _execute_run, run, *folds[run.fold], common_settings, runtime, scorer, output_directory
        )
        for run in pending_runs
    ]
    run_tasks(tasks, runtime, "Training", uses_device=True)
    return [_read_json(path) for path in sorted((output_directory / "runs").glob("[!.]*.json"))]


def _compute_checksum(dataset: Dataset) -> int:
    checksum = zlib.crc32(repr(dataset.tracks).encode())
    for recording in dataset:
        checksum = zlib.crc32(repr(recording.grid).encode(), checksum)
        labels = (part for runs in recording.labels for part in (runs.edges, runs.class_indices))
        checksum = update_checksum((recording.features.values, *labels), checksum)
    return checksum


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged. Delete it, and it will be recreated.") from error


def _save_or_check_settings(path: Path, settings: Mapping[str, Any]) -> None:
    """Save ``settings``, or check that they equal the saved ones, so that runs are comparable."""
    text = json.dumps(settings, indent=2)
    if not path.exists():
        write_text(path, text)
    saved_settings = _read_json(path)
    if changed_keys := [
        key for key, value in json.loads(text).items() if saved_settings.get(key) != value
    ]:
        raise InputError(
            f"{path.parent} holds runs with other {', '.join(changed_keys)}. Use a new directory."
        )


def _execute_run(
    run: PaperRun,
    training: Dataset,
    test: Dataset,
    common_settings: TrainSettings,
    runtime: Runtime,
    scorer: str,
    output_directory: Path,
    report: ProgressCallback,
) -> None:
    model, checkpoint = train_paper_segmenter(
        training, run.resolve_settings(common_settings), runtime, report
    )
    models = {_TRAINED_SAMPLE_COUNT: model}
    if (run.backbone, run.variant) == (ABLATED_BACKBONE, "uarl"):
        models |= {str(count): model.with_samples(count) for count in SAMPLE_COUNTS}
    local_runtime = replace(runtime, scheduler=None, worker_timeout=None, jobs=1)
    metrics = {
        name: evaluate_held_out(segmenter.predict(list(test), local_runtime), test, scorer).metrics
        for name, segmenter in models.items()
    }
    result = {**asdict(run), "epochs": model.header.training["epochs"], "figures": metrics}
    write_text(run.get_path(output_directory), json.dumps(result, indent=2))
    checkpoint.discard()


def _define_table_rows() -> dict[str, dict[str, _RowKey]]:
    ablated_title = BACKBONES[ABLATED_BACKBONE].title
    return {
        "Backbones with and without UARL": {
            spec.title + suffix: (backbone, variant, _TRAINED_SAMPLE_COUNT)
            for backbone, spec in BACKBONES.items()
            for variant, suffix in (("plain", ""), ("uarl", " + UARL"))
        },
        f"Loss terms ({ablated_title} + UARL)": {
            title: (ABLATED_BACKBONE, variant, _TRAINED_SAMPLE_COUNT)
            for variant, title in _TERM_TITLES.items()
        },
        "L_rec off and on": {
            f"{spec.title} + UARL{suffix}": (backbone, variant, _TRAINED_SAMPLE_COUNT)
            for backbone, spec in BACKBONES.items()
            for variant, suffix in (("no-rec", ", no L_rec"), ("uarl", ""))
        },
        f"Samples in prediction, on the same weights ({ablated_title} + UARL)": {
            str(count or "0 (the mean)"): (ABLATED_BACKBONE, "uarl", str(count))
            for count in SAMPLE_COUNTS
        },
    }


def summarise_runs(runs: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, dict[str, Any]]]:
    """By table and row: the mean over folds, then its mean and deviation over seeds.

    A seed counts only if all its folds are done.
    """
    folds = {run["fold"] for run in runs}
    by_seed: dict[_RowKey, dict[int, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    epochs = {}
    for run in runs:
        for samples, metrics in run["figures"].items():
            key = run["backbone"], run["variant"], samples
            by_seed[key][run["seed"]].append([metrics[name] for name in METRICS])
            epochs[key] = run["epochs"]

    def summarise_row(key: _RowKey) -> dict[str, Any] | None:
        means = [np.mean(rows, axis=0) for rows in by_seed[key].values() if len(rows) == len(folds)]
        if not means:
            return None
        deviation = np.std(means, axis=0, ddof=1).tolist() if len(means) > 1 else None
        return {
            "epochs": epochs[key],
            "seeds": len(means),
            "mean": dict(zip(METRICS, np.mean(means, axis=0).tolist(), strict=True)),
            "deviation": deviation and dict(zip(METRICS, deviation, strict=True)),
        }

    tables = {
        title: {name: row for name, key in rows.items() if (row := summarise_row(key))}
        for title, rows in _define_table_rows().items()
    }
    return {title: rows for title, rows in tables.items() if len(rows) > 1}


def run_benchmark(
    data: Sequence[Path],
    output_directory: Path,
    backbones: Sequence[str] | None,
    tables: Sequence[str] | None,
    seeds: int,
    scorer: str,
    keywords: Keywords,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Execute the missing runs, and write ``tables.md`` from all runs in the directory."""
    tables = tables or list(TABLES)
    unused_backbones = set(backbones or ()) - {ABLATED_BACKBONE}
    backbones = backbones or list(BACKBONES)
    for option, values, choices in (
        ("--backbone", backbones, BACKBONES),
        ("--table", tables, TABLES),
        ("--scorer", [scorer], METRIC_CONVENTIONS),
    ):
        for value in values:
            check_choice(option, value, list(choices))
    if unused_backbones and not {"backbones", "rec"} & set(tables):
        raise InputError(
            f"Those tables are made with --backbone {ABLATED_BACKBONE} only. Leave out --backbone "
            f"{min(unused_backbones)}."
        )
    summaries = summarise_runs(
        _execute_missing_runs(data, output_directory, backbones, tables, seeds, scorer, keywords)
    )
    write_text(output_directory / "tables.md", format_markdown(summaries))
    return summaries


def format_markdown(tables: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    lines = ["Means over folds; ± is the standard deviation over seeds."]
    for title, rows in tables.items():
        lines += ["", f"### {title}", "", f"| | {' | '.join(METRICS.values())} | Epochs | Seeds |"]
        lines.append("|---" * (len(METRICS) + 3) + "|")
        for name, row in rows.items():
            cells = [
                f"{row['mean'][key]:.1f}"
                + (f" ± {row['deviation'][key]:.1f}" if row["deviation"] else "")
                for key in METRICS
            ]
            lines.append(f"| {name} | {' | '.join(cells)} | {row['epochs']} | {row['seeds']} |")
    return "\n".join(lines) + "\n"
