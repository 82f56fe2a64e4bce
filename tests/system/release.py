"""The programs of the last release, built from this repository's history into the cache."""

import fcntl
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pytest
from harness import Berth, eventually

LAST_RELEASE = "46e7b32"
ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


def build(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip("the last release is not in this copy's git history")
    with tempfile.TemporaryDirectory(dir=CACHE) as source:
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
        # Not `make`, which would install that release's list of packages.
        command = ["kmk", "-f", "Makefile.kmk", f"-j{os.cpu_count()}", "KBUILD_QUIET=1"]
        subprocess.run(command, cwd=source, env={**os.environ, "MAKEFLAGS": ""}, check=True)
        Path(source, "out/bin").rename(folder)


def released_programs() -> Path:
    folder = CACHE / f"release-{LAST_RELEASE}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            build(folder)
    return folder


class ReleasedBerth(Berth):
    def __init__(self, state: Path) -> None:
        super().__init__(state)
        self.programs = released_programs()

    def start_daemon(self, **options: Any) -> None:
        self.daemon = subprocess.Popen([self.programs / "berthd"], env=self.environment, **options)
        eventually(self.answers)

    def _command(self, arguments: tuple[object, ...]) -> list[str]:  # type: ignore[override]
        return [str(self.programs / "berth"), *map(str, arguments)]
