"""`berth run` of a container image: Debian 13 with Python, as a root tarball of 141 MB."""

import time
from pathlib import Path

from ..row import Row
from ..systems import ROOT, Berth, System, output_of

RUN = ("run", "python", "--engine", "soft")


def seconds_of(system: Berth, *arguments: str | Path) -> float:
    started = time.perf_counter()
    system.berth(*arguments)
    return time.perf_counter() - started


def import_image(system: System) -> float:
    assert isinstance(system, Berth)
    tarball = output_of(ROOT / "tests/tools/debian-root", "python3-pytest").strip()
    if "python" in system.berth("image", "ls", "--quiet").split():
        system.berth("image", "rm", "python")
    return seconds_of(system, "image", "import", tarball, "python")


def run_row(name: str, title: str, goal: str, *flags: str) -> Row:
    def measure(system: System) -> float:
        assert isinstance(system, Berth)
        if "python" not in system.berth("image", "ls", "--quiet").split():
            import_image(system)
        return seconds_of(system, *RUN, *flags, "--", "true")

    return Row(name, title, "s", measure, goal, ("berth",), warm_up=True)


ROWS = [
    Row("container-import", "Importing a container image", "s", import_image, systems=("berth",)),
    run_row("container-cold", "A cold `berth run` of it", "1.5", "--cold"),
    run_row("container-warm", "A warm one", ""),
]
