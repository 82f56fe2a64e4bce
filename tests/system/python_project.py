"""The manual's first container command, with a real Python and a project for it to test."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from containers import debian_root
from harness import Berth
from registry import Registry, make_image


@contextlib.contextmanager
def python_registry(folder: Path) -> Iterator[Registry]:
    """It has library/python:3.13, which is Debian's Python with pytest."""
    with contextlib.closing(Registry(folder / "registry")) as registry:
        image = make_image(folder / "image", [debian_root("python3-pytest")], command=["python3"])
        registry.push(image, "library/python:3.13")
        yield registry


def check_pytest_runs(berth: Berth, image: str, folder: Path) -> None:
    folder.mkdir()
    (folder / "test_it.py").write_text(
        "def test_writes(): open('report', 'w').write('made')\ndef test_fails(): assert 0\n"
    )
    result = berth.run("run", "-v", ".:/src", "-w", "/src", image, "--", "pytest", cwd=folder)
    assert result.returncode == 1 and b"1 failed, 1 passed" in result.stdout, result
    assert (folder / "report").read_text() == "made"
