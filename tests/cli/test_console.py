"""Output in the encoding that Windows gives a pipe."""

import os
import subprocess
import sys


def test_name_outside_console_encoding_is_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("label,start,end\nrest,0,1\n")
    command = [sys.executable, "-m", "actsure", "convert", "a.csv", "-o", "\u9f20.eaf"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 0 and rb"\u9f20.eaf" in result.stdout, result.stderr
