"""The programs of the last release, built from this repository's history into the cache."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from harness import Berth, eventually

LAST_RELEASE = "46e7b32"
ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


def unpack_source(folder: Path | str) -> None:
    command = ["git", "archive", LAST_RELEASE]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip("the last release is not in this copy's git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)


def initrd_with_released_agent(initrd: Path, folder: Path) -> Path:
    """The BusyBox guest's initrd as that release built it, made in an empty folder."""
    unpack_source(folder)
    (folder / "sbin").mkdir()
    command = ["gcc", "-D_GNU_SOURCE", "-I.", "-O1", "-static", "-s", "-o", "sbin/berth-agent"]
    subprocess.run([*command, *map(str, folder.glob("guest/agent/*.c"))], cwd=folder, check=True)
    pack = ["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0"]
    added = subprocess.check_output(pack, input=b"sbin/berth-agent\n", cwd=folder)
    (folder / "initrd").write_bytes(initrd.read_bytes() + added)
    return folder / "initrd"


def kmk(source: Path, *arguments: str) -> None:
    """Not `make`, which would install that release's list of packages."""
    command = ["kmk", "-f", "Makefile.kmk", f"-j{os.cpu_count()}", "KBUILD_QUIET=1", *arguments]
    subprocess.run(command, cwd=source, env={**os.environ, "MAKEFLAGS": ""}, check=True)


def build_programs(source: Path) -> Path:
    kmk(source)
    return source / "out/bin"


def build_installer(source: Path) -> Path:
    kmk(source)
    shutil.copytree(source / "guest", source / "out/share/berth", dirs_exist_ok=True)
    kmk(source, "KBUILD_TARGET=win", "berthd", "berth")
    # It copies its licences from packages that need not be installed any more.
    builder = source / "packaging/windows/build-installer"
    builder.write_text(builder.read_text().replace("/usr/share/doc/$package/copyright", "LICENSE"))
    subprocess.run([builder, "out/win-release", "berth.msi"], cwd=source, check=True)
    return source / "berth.msi"


def cached(name: str, build: Callable[[Path], Path]) -> Path:
    path = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as source:
                unpack_source(source)
                build(Path(source)).rename(path)
    return path


def released_programs() -> Path:
    return cached(f"release-{LAST_RELEASE}", build_programs)


def released_installer() -> Path:
    return cached(f"release-{LAST_RELEASE}.msi", build_installer)


class ReleasedBerth(Berth):
    def __init__(self, state: Path) -> None:
        super().__init__(state)
        self.programs = released_programs()

    def start_daemon(self, **options: Any) -> None:
        self.daemon = subprocess.Popen([self.programs / "berthd"], env=self.environment, **options)
        eventually(self.answers)

    def _command(self, arguments: tuple[object, ...]) -> list[str]:  # type: ignore[override]
        return [str(self.programs / "berth"), *map(str, arguments)]
