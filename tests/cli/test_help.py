"""The help of every command."""

import re
import subprocess
import sys

import pytest

from actsure.cli.main import COMMANDS


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_shows_no_python_types_or_braces(run_cli, command):
    text = run_cli(*command, "--help").out
    assert "Usage: actsure" in text
    assert not re.findall(r"<[\w\[]\S*|\{\S*|\.{4,}|default: None", text)


def test_train_help_lists_most_used_options_first(run_cli):
    flags = re.findall(r"--[a-z-]+", run_cli("train", "--help").out)
    assert flags[:4] == ["--output", "--labels", "--scores", "--fps"]


def test_help_does_not_import_numpy():
    program = "import sys; sys.modules['numpy'] = None; from actsure.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "train", "--help"], capture_output=True)
    assert result.returncode == 0, result.stderr
