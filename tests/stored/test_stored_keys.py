"""``keys.json`` pins every key and tensor name that is written. Add to it, and never rename."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors

import actsure
from actsure.core.config import ScoreSettings, TrainSettings
from actsure.nn.registry import build_network
from actsure.scoring.published_heads import PublishedHead
from actsure.scoring.ridge import RidgeDAE
from actsure.storage.corrections import CorrectionsFile, read_decisions
from actsure.storage.features import write_features
from actsure.storage.results import read_run
from actsure.storage.schema import Schema

DIRECTORY = Path(__file__).parent
RUNTIME = {"threads": 1, "jobs": 1, "precision": "float32", "device": "cpu"}


def list_keys(document, prefix=""):
    """List the dotted path of every leaf. A list's items share their path."""
    if isinstance(document, dict) and document:
        children = [(value, f"{prefix}.{key}") for key, value in document.items()]
    elif isinstance(document, list) and document:
        children = [(value, prefix) for value in document]
    else:
        return [prefix.removeprefix(".")]
    return sorted({path for child in children for path in list_keys(*child)})


def list_name_patterns(names):
    return sorted({re.sub(r"(?<![^.])\d+\.", "N.", name) for name in names})


def collect_model_keys(directory):
    names = ("format2", "format2_kernel", "format1/array_linear_rule", "format1/scorer_dae-mt")
    headers, tensor_names = [], []
    for index, name in enumerate(names):
        actsure.load_model(DIRECTORY / name / "model").save(directory / f"model{index}")
        with safetensors.safe_open(directory / f"model{index}", "numpy") as stored:
            headers.append(json.loads(stored.metadata()["actsure"]))
            tensor_names += stored.keys()
    for header in headers:
        for part in header.keys() & {"segmenter", "scorer"}:
            header[part]["training"] = {}  # Loading and saving copy it verbatim.
    module_prefixes = ("network.", "scorer.head.")
    array_names = [name for name in tensor_names if not name.startswith(module_prefixes)]
    return {"header": list_keys(headers), "tensors": list_name_patterns(array_names)}


def collect_training_keys(_directory):
    values, labels = np.random.default_rng(0).normal(size=(40, 2)), ["a"] * 20 + ["b"] * 20
    options = {"recipe": "paper", "epochs": 1, "stages": 1, "layers": 2, "width": 4}
    model = actsure.train(values, labels, fps=10, **options, **RUNTIME)
    return list_keys(model.header.training)


def collect_result_keys(directory):
    model = actsure.load_model(DIRECTORY / "format2/model")
    model.predict(DIRECTORY / "format2/input.npy", **RUNTIME).save(directory)
    run, scores = (
        json.loads((directory / name).read_text()) for name in ("run.json", "scores.json")
    )
    with np.load(directory / "frames/actions/input.npz") as frames:
        return {
            "run.json": list_keys(run | {"files": {}}),
            "scores.json": list_keys(scores),
            "frames": sorted(frames),
        }


def collect_correction_keys(directory):
    path = directory / "corrections.jsonl"
    CorrectionsFile(path).add(read_decisions(DIRECTORY / "format1/reviewed/results" / path.name)[0])
    return list_keys(json.loads(path.read_text()))


def collect_feature_keys(directory):
    features = actsure.extract_features(
        DIRECTORY / "format1/pose_single_keypoint/input0.csv", fps=10
    )
    write_features(features["input0"], directory / "pose.npz")
    masked = actsure.Features(np.zeros((2, 1)), 10, missing=np.array([True, False]))
    write_features(masked, directory / "masked.npz")
    with np.load(directory / "pose.npz") as pose, np.load(directory / "masked.npz") as archive:
        return {"arrays": sorted(archive), "about": list_keys(json.loads(str(pose["about"])))}


def collect_parameter_names(_directory):
    modules = {"ridge_dae": RidgeDAE(4, 1)}
    for backbone in ("mstcn", "mstcn2", "asrf", "asformer"):
        for uarl in (False, True):
            settings = TrainSettings(backbone=backbone, uarl=uarl, stages=2, layers=2, width=8)
            name = f"{backbone}+uarl" if uarl else backbone
            modules[name] = build_network(settings.build_architecture(4, (3,)))
    for method, bin_count in {"dae": 0, "usdl": 5, "svr": 0, "lstm": 0}.items():
        modules[method] = PublishedHead(ScoreSettings(method=method), 4, 1, bin_count)
    return {name: list_name_patterns(module.state_dict()) for name, module in modules.items()}


COLLECTORS = {
    "model": collect_model_keys,
    "training": collect_training_keys,
    "results": collect_result_keys,
    "corrections": collect_correction_keys,
    "features": collect_feature_keys,
    "parameters": collect_parameter_names,
}


@pytest.mark.parametrize("name", COLLECTORS)
def test_written_keys_match_the_pinned_keys(tmp_path, name):
    assert COLLECTORS[name](tmp_path) == json.loads((DIRECTORY / "keys.json").read_text())[name]


def test_run_file_without_a_released_key_is_rejected(tmp_path):
    document = json.loads((DIRECTORY / "format1/reviewed/results/run.json").read_text())
    for key in document:
        incomplete = {name: value for name, value in document.items() if name != key}
        (tmp_path / "run.json").write_text(json.dumps(incomplete))
        with pytest.raises(actsure.InputError, match=f"damaged.*'{key}'"):
            read_run(tmp_path)


def test_schema_rejects_keywords_that_differ_from_the_fields():
    @dataclass
    class Record:
        renamed_field: int = 0

    with pytest.raises(TypeError, match=r"original_field.*renamed_field"):
        Schema(Record, original_field="key")
