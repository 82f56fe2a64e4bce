"""The MSIs that tests upgrade from and to. Making them needs Linux, so `installers.py FOLDER` makes
all for another machine, where BERTH_TEST_INSTALLERS names that folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from windows_host import BUILD

BUILDER = Path(__file__).parents[2] / "packaging/windows/build-installer"


def make_later(installer: Path, **variables: str) -> None:
    """Today's programs, as a later version."""
    with tempfile.TemporaryDirectory() as build:
        Path(build, "bin").symlink_to(BUILD / "bin")
        command = [str(BUILDER), build, str(installer), "99.0.0"]
        subprocess.run(command, env=os.environ | variables, check=True)


def make_failing(installer: Path) -> None:
    """The same, but it fails after it has removed the installed version and copied its files."""
    make_later(installer)
    change = "UPDATE CustomAction SET Target = '--service fail' WHERE Action = 'SetUp'"
    subprocess.run(["msibuild", installer, "-q", change], check=True)


def make_released(installer: Path) -> None:
    import release  # which Windows cannot import

    shutil.copy(release.released_installer(), installer)


MAKERS = {"later": make_later, "failing": make_failing, "released": make_released}


def installer_of(kind: str, folder: Path) -> Path:
    installer = Path(os.environ.get("BERTH_TEST_INSTALLERS", folder)).absolute() / f"{kind}.msi"
    if not installer.exists():
        MAKERS[kind](installer)  # type: ignore[operator]
    return installer


if __name__ == "__main__":
    for name in MAKERS:
        installer_of(name, Path(sys.argv[1]))
