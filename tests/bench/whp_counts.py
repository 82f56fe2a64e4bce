"""Counts what a Linux guest's work costs the whp engine, on the double under Wine.
docs/internals/whp.md explains the table."""

import argparse
import json
import os
import shutil
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.system.rig import extend_initrd

from .shell import BenchError, Shell
from .systems import MEMORY_MIB, ROOT, output_of

BUILD = ROOT / "out/win-release"
PATIENCE = 600  # seconds

Counts = dict[str, float]


class Row(NamedTuple):
    title: str
    workload: str = ""
    repetitions: int = 1
    arguments: str = ""
    is_each: bool = False  # its figures are for one repetition


ROWS = {
    "boot": Row("A boot"),
    "touch": Row("Touching 1 GiB after a boot", "touch", 1024),
    "read-1": Row("A disk read at depth 1", "read-1", 2000, "/dev/nvme0n1", True),
    "read-32": Row("A disk read at depth 32", "read-32", 8000, "/dev/nvme0n1", True),
    "round-trip": Row("A network round trip", "round-trip", 2000, "10.0.2.2 {port}", True),
    "share": Row("A small request to a share", "share", 2000, "/share", True),
    "wake": Row("A wake-up between vCPUs", "wake", 4000, is_each=True),
    "shootdown": Row("A TLB shootdown", "shootdown", 4000, is_each=True),
    "idle": Row("An idle minute", "idle", 60),
    "touch-restored": Row("Touching 1 GiB after a restore", "touch", 1024),
}

# The engine's counters that add up to each column.
COLUMNS = {
    "Exits": ["exits"],
    "API calls": ["exits", "register_calls", "cancel_calls", "populate_calls"],
    "First touches": ["exits_first_touch"],
    "Wake-ups": ["sleeps", "doorbells"],
    "Timer interrupts": ["timer_interrupts"],
}


class Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        while byte := self.request.recv(1):
            self.request.send(byte)


class Host:
    """Berth's Windows programs with the double beside them, and what the guest needs."""

    def __init__(self, work: Path, port: int) -> None:
        self.work, self.port = work, port
        self.environment = os.environ | {"BERTH_STATE": str(work / "state")}
        self.environment.pop("BERTH_URL", None)
        self.console: Shell | None = None
        for folder in ("bin", "share", "guest"):
            (work / folder).mkdir()
        for file in ("bin/berth.exe", "bin/berthd.exe", "whp-double/WinHvPlatform.dll"):
            shutil.copy(BUILD / file, work / "bin")
        guest, source = work / "guest", Path(__file__).with_name("workloads") / "counted.c"
        output_of(ROOT / "out/share/berth/recipes/busybox", guest)
        output_of("gcc", "-O2", "-D_GNU_SOURCE", "-static", source, "-o", guest / "counted")
        extend_initrd(guest / "initrd", {"counted": guest / "counted"}, guest / "initrd")
        (guest / "disk").write_bytes(os.urandom(32 << 20))

    def command(self, program: str, *arguments: object) -> list[str]:
        words = (ROOT / "tests/wine", self.work / f"bin/{program}.exe", *arguments)
        return [str(word) for word in words]

    def berth(self, *arguments: object) -> str:
        return output_of(*self.command("berth", *arguments), env=self.environment)

    @contextmanager
    def daemon(self) -> Iterator[None]:
        command = self.command("berthd")
        with subprocess.Popen(command, env=self.environment, stderr=subprocess.PIPE) as daemon:
            try:
                if not any(b"listening" in line for line in daemon.stderr or ()):
                    raise BenchError("berthd did not start")
                yield
            finally:
                daemon.kill()

    def start(self) -> Shell:
        if self.console:
            self.console.close()
        self.berth("start", "vm")
        self.console = Shell(self.command("berth", "console", "vm"), PATIENCE, self.environment)
        return self.console

    @contextmanager
    def guest(self, *flags: str) -> Iterator[Shell]:
        """A guest that has just booted."""
        guest = self.work / "guest"
        self.berth(
            *("create", "vm", "--engine", "whp", "--cpus", 2, "--memory", f"{MEMORY_MIB}M"),
            *("--kernel", guest / "kernel", "--initrd", guest / "initrd", "--disk", guest / "disk"),
            *("--append", "console=ttyS0 quiet", "--allow-host", self.port, *flags),
        )
        try:
            console = self.start()
            console.expect("BusyBox guest ready")
            yield console
        finally:
            self.berth("rm", "--force", "vm")
            if self.console:
                self.console.close()

    def counters(self) -> Counter[str]:
        counters = Counter[str](json.loads(self.berth("stats", "vm", "--json"))["counters"])
        counters["sleeps"] = counters["halts"] - counters["halt_polls_successful"]
        return counters

    def cost(self, command: str) -> Counter[str]:
        assert self.console
        before = self.counters()
        self.console.run(command)
        return self.counters() - before

    def count(self, row: str) -> Counts:
        """The second dry run gives the cost of the command itself, which is subtracted."""
        _, workload, repetitions, arguments, is_each = ROWS[row]
        arguments = arguments.format(port=self.port)
        _, dry, full = (
            self.cost(f"/counted {workload} {n} {arguments}") for n in (0, 0, repetitions)
        )
        divisor = repetitions if is_each else 1
        return {name: count / divisor for name, count in (full - dry).items()}


def measure(host: Host, rows: list[str]) -> Iterator[tuple[str, Counts]]:
    """A guest with a share has its own boot, and each guest touches its memory only once."""
    settle = "until ip route | grep -q default; do sleep 0.1; done; sleep 5"
    with_share = [row for row in ("share", "touch") if row in rows]
    plain = [row for row in ROWS if row in rows and row not in ("boot", *with_share)]
    if plain or "boot" in rows:
        with host.guest() as console:
            yield "boot", dict(host.counters())
            console.run(settle)
            for row in plain:
                if row == "touch-restored":
                    host.berth("save", "vm")
                    host.start().run("sleep 5")
                yield row, host.count(row)
    if with_share:
        with host.guest("--share", f"{host.work / 'share'}:/share") as console:
            console.run(f"{settle}; until grep -q /share /proc/mounts; do sleep 0.1; done")
            for row in with_share:
                yield row, host.count(row)


def print_table(table: dict[str, Counts], rows: list[str]) -> None:
    print(f"| | {' | '.join(COLUMNS)} |")
    print("|---" * (1 + len(COLUMNS)) + "|")
    for row in rows:
        title, *_, is_each = ROWS[row]
        sums = (sum(table[row].get(name, 0) for name in names) for names in COLUMNS.values())
        print(f"| {title} | {' | '.join(f'{n:,.{2 * is_each}f}' for n in sums)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-whp", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    rows = parser.parse_args().rows
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the guest is removed
    table = {}
    with (
        tempfile.TemporaryDirectory(prefix="bench.", dir=ROOT / "out") as work,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = Host(Path(work), server.server_address[1])
        with host.daemon():
            for row, counts in measure(host, rows):
                table[row] = counts
                details = ", ".join(f"{name} {n:g}" for name, n in counts.items() if n >= 0.01)
                print(f"{row}: {details}", file=sys.stderr, flush=True)
        server.shutdown()
    print_table(table, rows)


main()
