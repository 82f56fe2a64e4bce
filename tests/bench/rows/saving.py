"""Saving and restoring a 4 GiB guest that holds 1 GiB of random data."""

import contextlib
import functools
import itertools
import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..row import GUESTS, Row
from ..shell import BenchError
from ..systems import Berth, Machine, System

Figures = dict[str, float]
FILL = "head -c {}M /dev/urandom >/dev/shm/{}"


def timed(action: Callable[..., object], *arguments: str | Path) -> float:
    started = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - started) * 1000


def write_and_sync(path: Path, size: int) -> None:
    chunk = os.urandom(1 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(size >> 20):
            file.write(chunk)
        os.fsync(file.fileno())


def uncache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def berth_round(system: Berth) -> Figures:
    def restore_and_exec() -> tuple[float, float]:
        restore = timed(system.berth, "restore", "bench")
        return restore, restore + timed(system.berth, "exec", "bench", "--", "true")

    system.shell(Machine(berth_flags=("--memory", "4G"))).run(FILL.format(1024, "first"))
    figures = {"save": timed(system.berth, "save", "bench")}
    memory = system.settings.work / "state/vms/bench/saved.memory"
    plain = system.settings.work / "plain"
    figures["write"] = timed(lambda: write_and_sync(plain, memory.stat().st_size))
    plain.unlink()
    figures["restore"], figures["exec"] = restore_and_exec()
    system.berth("exec", "bench", "--", "sh", "-c", FILL.format(64, "second"))
    figures["save-again"] = timed(system.berth, "save", "bench")
    for layer in memory.parent.glob("saved.*"):
        uncache(layer)
    _, figures["exec-cold"] = restore_and_exec()
    return figures


@contextlib.contextmanager
def monitor(path: Path) -> Iterator[Callable[..., dict[str, str]]]:
    with socket.socket(socket.AF_UNIX) as connection:
        while connection.connect_ex(str(path)):
            time.sleep(0.001)
        lines = connection.makefile()

        def ask(command: str, **arguments: object) -> dict[str, str]:
            connection.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            for reply in map(json.loads, lines):
                if "return" in reply:
                    return dict(reply["return"])
                if "error" in reply:
                    raise BenchError(reply["error"]["desc"])
            raise BenchError("QEMU ended")

        ask("qmp_capabilities")
        yield ask


def qemu_round(system: System) -> Figures:
    state, control = system.settings.work / "qemu.state", system.settings.work / "qemu.sock"
    flags = ("-m", "4G", "-qmp", f"unix:{control},server=on,wait=off")
    system.shell(Machine(qemu_flags=flags)).run(FILL.format(1024, "first"))
    with monitor(control) as ask:
        ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        started = time.perf_counter()
        ask("stop")
        ask("migrate", uri=f"file:{state}")
        while (status := ask("query-migrate")["status"]) != "completed":
            if status == "failed":
                raise BenchError("QEMU could not save")
            time.sleep(0.005)
        with state.open("rb") as file:
            os.fsync(file.fileno())
        figures = {"save": (time.perf_counter() - started) * 1000}
    system.start(Machine(qemu_flags=(*flags, "-incoming", f"file:{state}")))
    with monitor(control) as ask:
        while ask("query-status")["status"] == "inmigrate":
            time.sleep(0.002)
        ask("cont")
        figures["restore"] = (time.perf_counter() - system.started) * 1000
    state.unlink()
    return figures


@functools.cache
def round_of(system: System, sample: int) -> Figures:
    """One round gives a sample of every row."""
    try:
        return berth_round(system) if isinstance(system, Berth) else qemu_round(system)
    finally:
        system.stop()


def row(name: str, title: str, goal: str = "", systems: tuple[str, ...] = ("berth",)) -> Row:
    samples = {system: itertools.count() for system in systems}

    def measure(system: System) -> float:
        return round_of(system, next(samples[system.name]))[name]

    return Row(name, title, "ms", measure, goal, systems)


ROWS = [
    row("save", "First save", "1.3× the next row", GUESTS),
    row("write", "The host writes and syncs as many bytes"),
    row("save-again", "A later save, with 64 MiB changed"),
    row("restore", "Restore to running", "100 ms; 5×", GUESTS),
    row("exec", "Restore to a finished exec"),
    row("exec-cold", "The same, with the state not in the host's cache"),
]
