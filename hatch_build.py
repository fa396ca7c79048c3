"""Bundle Vega's script into the package, so that writing a report does not start V8.

V8 cannot start under the address-space limits (``ulimit -v``) that clusters set on their jobs.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SCRIPT_PATH = "src/actsure/report/templates/vega.js"
BUNDLER = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"


class VegaBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # V8 aborts its process on failure. An install under such a limit must still succeed.
        bundler = subprocess.run([sys.executable, "-c", BUNDLER], capture_output=True, check=False)
        if bundler.returncode:
            self.app.display_warning(
                f"vl-convert exited with status {bundler.returncode}, so the first report will "
                "bundle Vega's script."
            )
            return
        Path(self.root, SCRIPT_PATH).write_bytes(bundler.stdout)
        build_data["artifacts"].append(SCRIPT_PATH)
