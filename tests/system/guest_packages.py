"""Debian's packages for a guest that has no network."""

import subprocess
from pathlib import Path

from harness import Berth
from manual import ROOT


def fetch_packages(berth: Berth, vm: str, folder: Path, *packages: str | Path) -> None:
    """Downloads what apt in the guest would, into the folder."""
    berth("cp", f"{vm}:/var/lib/dpkg/status", folder / "status")
    (folder / "partial").mkdir()
    places = ["-o", f"Dir::State::Status={folder}/status", "-o", f"Dir::Cache::Archives={folder}"]
    install = ["-o", "Dir::Cache::pkgcache=", "install", "--yes", "--download-only", *packages]
    subprocess.run([ROOT / "guest/debian-apt", "trixie", *places, *install], check=True)
