"""Imports run one way, and commands that need no network do not import torch."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import actsure

LAYERS = [
    "errors",
    "core",
    "runtime",
    "io",
    "storage",
    "modalities",
    "dataset",
    "estimators",
    "metrics",
    "uncertainty",
    "study",
    "report",
    "active",
    "review",
    "rendering",
    "nn",
    "segmentation",
    "scoring",
    "api",
    "papers",
    "cli",
]
PACKAGE = Path(actsure.__file__).parent


def list_imports(path):
    """Yield the dotted name, split, of everything that ``path`` imports from actsure."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("actsure."):
            yield from ((*node.module.split(".")[1:], alias.name) for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_layer_imports_only_earlier_layers(layer):
    imported = {name[0] for path in (PACKAGE / layer).rglob("*.py") for name in list_imports(path)}
    assert imported and imported <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_imports_have_no_cycle():
    assert {p.parent.name for p in PACKAGE.glob("*/__init__.py")} == set(LAYERS[1:])
    order = TopologicalSorter()
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE).with_suffix("").parts
        for imported in list_imports(path):
            depth = [*map(str.__eq__, module, imported, strict=False), False].index(False) + 1
            order.add(module[:depth], imported[:depth])
    order.prepare()  # Raises CycleError, which names the cycle.


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "train --help",
        "evaluate groundTruth --labels .",
        "inspect . --fps 10",
        "convert groundTruth/r0.txt -o r0.eaf --fps 10",
    ],
)
def test_command_runs_without_torch(layout, command):
    program = "import sys; sys.modules['torch'] = None; from actsure.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, *command.split()],
        cwd=layout,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def test_lazy_public_names_resolve():
    for name in actsure.__all__:
        assert getattr(actsure, name).__name__ == name
