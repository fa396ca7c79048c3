"""The examples of docs/python.md run, and docs/api.md matches the docstrings."""

import re
import runpy
from pathlib import Path

import pytest

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (DOCS_DIRECTORY / "python.md").read_text(encoding="utf-8"), re.DOTALL
)


@pytest.mark.parametrize(
    ("index", "metric", "minimum"),
    [(0, "accuracy", 90), (1, "spearman", 0.9), (2, "accuracy", 90), (3, "accuracy", 90)],
)
def test_python_example_runs_and_learns(index, metric, minimum, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    exec(EXAMPLES[index], namespace)
    assert namespace[metric] > minimum


def test_api_reference_is_current():
    expected = runpy.run_path(str(DOCS_DIRECTORY / "build_api.py"))["render_reference"]()
    actual = (DOCS_DIRECTORY / "api.md").read_text(encoding="utf-8")
    assert actual == expected, "Run python docs/build_api.py"
