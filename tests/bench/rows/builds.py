"""A real build on two vCPUs, with its many short processes."""

import tempfile
from pathlib import Path

from ..row import Row
from ..shell import BenchError
from ..systems import ROOT, System, output_of

results: set[str] = set()


def add_lua(folder: Path) -> None:
    (folder / "lua").mkdir()
    with tempfile.TemporaryDirectory() as download:
        fetch = ("trixie", "source", "--tar-only", "--download-only", "-q", "lua5.4")
        output_of("env", "-C", download, ROOT / "guest/debian-apt", *fetch)
        (archive,) = Path(download).glob("*.orig.tar.*z")
        output_of("tar", "-xf", archive, "--strip-components=1", "-C", folder / "lua")


def build(system: System) -> float:
    shell = system.shell()
    shell.run("rm -rf /tmp/lua && cp -r lua /tmp/lua")
    seconds, _ = shell.timed("make -s -j2 -C /tmp/lua/src all")
    results.add(result := shell.run("cksum </tmp/lua/src/lua"))
    if len(results) > 1:
        results.remove(result)
        raise BenchError("its program differs from an earlier run's")
    return seconds


ROWS = [
    Row("make", "Lua, built with `make -j2`", "s", build, "50%", add_files=add_lua, warm_up=True)
]
