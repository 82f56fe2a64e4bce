"""Saving, restoring and forking a 4 GiB guest that holds 1 GiB of random data."""

import contextlib
import functools
import itertools
import json
import os
import re
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..row import GUESTS, Row
from ..shell import BenchError
from ..systems import Berth, Machine, System

Figures = dict[str, float]
FILL = "dd if=/dev/urandom bs=1M count={} of=/dev/shm/{} iflag=fullblock conv=notrunc"
REWRITE = "while dd if=/dev/zero bs=1M count=256 of=/dev/shm/hot conv=notrunc; do :; done"
PLAIN_SIZE = 1280 << 20  # about what a first save holds
FORKS = 30
IDLE_SECONDS = 30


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


def private_mib(pid: int) -> float:
    """What a process does not share through files: its own pages, generated code, page tables."""
    text = "".join(Path(f"/proc/{pid}/{name}").read_text() for name in ("smaps_rollup", "status"))
    sizes = re.findall(r"^(?:Pss_Anon|Pss_Shmem|VmPTE):\s*(\d+)", text, re.MULTILINE)
    return sum(map(int, sizes)) / 1024


def filled(system: Berth, memory: str) -> None:
    system.shell(Machine(berth_flags=("--memory", memory))).run(FILL.format(1024, "first"))
    os.sync()


def in_guest(system: Berth, script: str) -> None:
    system.berth("exec", "bench", "--", "sh", "-c", script)


def berth_saves(system: Berth, memory: str) -> Figures:
    def restore_and_exec() -> tuple[float, float]:
        restore = timed(system.berth, "restore", "bench")
        return restore, restore + timed(system.berth, "exec", "bench", "--", "true")

    filled(system, memory)
    # First, and kept, so that neither finds the host's memory just freed by the other.
    plain = system.settings.work / "plain"
    written = timed(lambda: write_and_sync(plain, PLAIN_SIZE))
    figures = {"save": timed(system.berth, "save", "bench")}
    layer = system.settings.work / "state/vms/bench/saved.memory"
    figures["write"] = written * layer.stat().st_size / PLAIN_SIZE
    plain.unlink()
    os.sync()
    figures["restore"], figures["exec"] = restore_and_exec()
    in_guest(system, FILL.format(64, "second") + "; sleep 2")
    figures["save-again"] = timed(system.berth, "save", "bench")
    for file in layer.parent.glob("saved.*"):
        uncache(file)
    _, figures["exec-cold"] = restore_and_exec()
    return figures


def live_snapshot(system: Berth) -> Figures:
    filled(system, "4G")
    in_guest(system, f"setsid sh -c '{REWRITE}' >/dev/null 2>&1 & sleep 2")
    whole = timed(system.berth, "snapshot", "take", "--live", "bench", "busy")
    (busy,) = json.loads(system.berth("snapshot", "ls", "bench", "--json"))
    return {"live": whole, "live-pause": busy["pause_ms"]}


def many_forks(system: Berth) -> Figures:
    filled(system, "4G")
    in_guest(system, f"sleep {IDLE_SECONDS}")  # Linux is still handing back what its boot freed
    system.berth("snapshot", "take", "bench", "idle")
    system.berth("kill", "bench")

    def fork_and_exec(name: str) -> None:
        system.berth("fork", "bench", name, "--snapshot", "idle")
        forks.append(name)
        system.berth("exec", name, "--", "true")

    forks: list[str] = []
    try:
        times = []
        for index in range(FORKS):
            times.append(timed(fork_and_exec, f"fork{index}"))
            time.sleep(1)  # each checks its memory in the background
        time.sleep(IDLE_SECONDS)
        shown = [json.loads(system.berth("show", name, "--json")) for name in forks]
        memory = statistics.mean(private_mib(vm["worker"]["pid"]) for vm in shown)
        return {"fork": statistics.median(times), "fork-memory": memory}
    finally:
        if forks:
            system.berth("rm", "--force", *forks)


def fork_all(system: Berth, names: list[str], *flags: str) -> float:
    """The time until each has finished an exec. They are removed afterwards."""
    try:
        started = time.perf_counter()
        system.berth("fork", "bench", *names, *flags)
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(lambda name: system.berth("exec", name, "--", "true"), names))
        return (time.perf_counter() - started) * 1000
    finally:
        system.berth("rm", "--force", *names)


def fork_burst(system: Berth) -> Figures:
    filled(system, "4G")
    in_guest(system, f"sleep {IDLE_SECONDS}")
    system.berth("snapshot", "take", "bench", "idle")
    system.berth("kill", "bench")
    names = [f"fork{index}" for index in range(FORKS)]
    return {"fork-burst": fork_all(system, names, "--snapshot", "idle")}


def present_forks(system: Berth) -> Figures:
    """The first capture writes all memory, as a first save does, so the second one is timed."""
    filled(system, "4G")
    fork_all(system, ["first"])
    in_guest(system, "dd if=/dev/urandom of=/written bs=1M count=256 oflag=direct conv=fsync")
    return {"fork-present": fork_all(system, ["second"])}


def warm_runs(system: Berth) -> Figures:
    system.berth("image", "build", "debian")
    run = ("run", "debian", "--engine", "soft", "--", "true")
    system.berth(*run)
    return {"run-warm": statistics.median(timed(system.berth, *run) for _ in range(5))}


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


def qemu_saves(system: System, memory: str) -> Figures:
    state, control = system.settings.work / "qemu.state", system.settings.work / "qemu.sock"
    flags = ("-m", memory, "-qmp", f"unix:{control},server=on,wait=off")
    machine = Machine(qemu_flags=flags, qemu_controller="virtio-blk-pci")  # its NVMe cannot migrate
    system.shell(machine).run(FILL.format(1024, "first"))
    os.sync()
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

    def restore_and_exec() -> tuple[float, float]:
        console = system.start(replace(machine, qemu_flags=(*flags, "-incoming", f"file:{state}")))
        with monitor(control) as ask:
            while ask("query-status")["status"] == "inmigrate":
                time.sleep(0.002)
            ask("cont")
        running = time.perf_counter()
        console.run("/bin/true")
        return (running - system.started) * 1000, (time.perf_counter() - system.started) * 1000

    figures["restore"], figures["exec"] = restore_and_exec()
    uncache(state)
    _, figures["exec-cold"] = restore_and_exec()
    state.unlink()
    return figures


def saves(system: System, memory: str = "4G") -> Figures:
    return berth_saves(system, memory) if isinstance(system, Berth) else qemu_saves(system, memory)


def large_saves(system: System) -> Figures:
    return {"restore-16g": saves(system, "16G")["restore"]}


@functools.cache
def round_of(work: Callable[[System], Figures], system: System, sample: int) -> Figures:
    """One round gives a sample of several rows."""
    system.stop()
    try:
        return work(system)
    finally:
        system.stop()


def row(
    work: Callable[..., Figures],
    name: str,
    title: str,
    goal: str = "",
    systems: tuple[str, ...] = ("berth",),
    unit: str = "ms",
) -> Row:
    samples = {system: itertools.count() for system in systems}

    def measure(system: System) -> float:
        return round_of(work, system, next(samples[system.name]))[name]

    return Row(name, title, unit, measure, goal, systems)


ROWS = [
    row(saves, "save", "First save", "1.3× the next row", GUESTS),
    row(saves, "write", "The host writes and syncs as many bytes"),
    row(saves, "save-again", "A later save, with 64 MiB changed"),
    row(saves, "restore", "Restore to running", "100; 5×", GUESTS),
    row(saves, "exec", "Restore to a finished exec", "", GUESTS),
    row(saves, "exec-cold", "The same, with the state not in the host's cache", "", GUESTS),
    row(large_saves, "restore-16g", "Restore to running, with 16 GiB", "100; 5×", GUESTS),
    row(live_snapshot, "live", "Live snapshot, while 256 MiB are rewritten without end"),
    row(live_snapshot, "live-pause", "Its longest pause", "50"),
    row(many_forks, "fork", "Fork from a snapshot, to a finished exec", "100"),
    row(many_forks, "fork-memory", "Private memory of each of 30 idle forks", "20", unit="MiB"),
    row(fork_burst, "fork-burst", "30 forks at once, until each has finished an exec", "2,500"),
    row(present_forks, "fork-present", "Fork of the present after 256 MiB of writes, to an exec"),
    row(warm_runs, "run-warm", "A warm `berth run debian -- true`", "120"),
]
