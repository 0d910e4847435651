"""Put the plugin's library into the wheel. MINXLA_PJRT_LIBRARY may name one that is built."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libminxla_pjrt.so"


def build(folder: str) -> str:
    """Build the library with cargo, and say where it is."""
    if not shutil.which("cargo"):
        raise SystemExit("minxla-pjrt is built with cargo, which is not on PATH: install Rust")
    command = [
        "cargo",
        "build",
        "--profile=wheel",
        "--locked",
        "--message-format=json-render-diagnostics",
    ]
    log = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    files: list[str] = [
        it for line in log.splitlines() for it in json.loads(line).get("filenames", [])
    ]
    return next(it for it in files if it.endswith(LIBRARY))


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        library = os.environ.get("MINXLA_PJRT_LIBRARY") or build(self.root)
        stripped = Path(self.scratch.name, LIBRARY)
        subprocess.run(["strip", "-o", stripped, library], check=True)
        build_data["force_include"][str(stripped)] = f"minxla_pjrt/{LIBRARY}"
        # The library does not link to Python, so one wheel serves every version.
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
