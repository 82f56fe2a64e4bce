"""Prints the table of counts that docs/internals/benchmarks.md explains. It runs in the Intel rig
or, with --here and as root, on this machine's own KVM."""

import argparse
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.system.rig import SHARE, Rig, berth_files, extend_initrd, newer_qemu, virtiofsd

from ..systems import ROOT, output_of

HERE = Path(__file__).parent
SYSTEMS = ["berth", "qemu"]
COUNTS = ["Exits", "Of them, to user space", "Faults", "Wake-ups"]

# The script's name for a row: its title, and whether its figures are for one repetition.
ROWS = {
    "boot": ("A boot", False),
    "touch": ("Touching 1 GiB after a boot", False),
    "touch-restored": ("The same after a restore", False),
    "read-1": ("A disk read at depth 1", True),
    "read-32": ("A disk read at depth 32", True),
    "round-trip": ("A network round trip", True),
    "share": ("A small request to a share", True),
    "wake": ("A wake-up between vCPUs", True),
    "shootdown": ("A TLB shootdown", True),
    "idle": ("An idle minute", False),
}

# The rig's own drive takes one request at a time, so a guest at depth 32 would mostly idle, and the
# row would count its timer. This one has an SSD's queue, and its latency in the rig's slower time.
DRIVE_FLAGS = "null_blk.gb=1 null_blk.irqmode=2 null_blk.completion_nsec=1000000"

Table = dict[tuple[str, str], list[float]]  # by row and system


def wrap(kit: Path, name: str, command: list[str | Path]) -> list[Path]:
    """Puts an unpacked program's command in the kit, and gives the files that it needs."""
    (kit / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    (kit / name).chmod(0o755)
    loader, program = command[:3], command[3]
    libraries = re.findall(r"=> (/\S+) \(0x", output_of(*loader, "--list", program))
    return [*(word for word in command if isinstance(word, Path)), *map(Path, libraries)]


def make_kit(kit: Path) -> list[Path]:
    """Fills a folder with what the script runs, and gives the files that it needs elsewhere."""
    for source in (HERE / "tally.c", HERE.parent / "workloads/counted.c"):
        flags = ["-O2", "-D_GNU_SOURCE", "-static", "-pthread"]
        output_of("gcc", *flags, source, "-o", kit / source.stem)
    environment = os.environ | {"BERTH_KERNEL_MODULES": "virtio_blk"}
    output_of(SHARE / "recipes/busybox", kit, env=environment)
    extend_initrd(kit / "initrd", {"bin/counted": kit / "counted"}, kit / "initrd")
    (kit / "disk").write_bytes(os.urandom(32 << 20))
    (kit / "script").write_bytes((HERE / "script").read_bytes())
    return wrap(kit, "qemu", newer_qemu()) + wrap(kit, "virtiofsd", virtiofsd())


def measure(options: argparse.Namespace, work: Path) -> str:
    kit = work / "kit"
    kit.mkdir()
    needed = make_kit(kit)
    command = ["sh", str(kit / "script"), " ".join(options.systems), " ".join(options.rows)]
    if options.here:
        environment = os.environ | {"PATH": f"{ROOT / 'out/bin'}:{os.environ['PATH']}"}
        return subprocess.check_output(command, env=environment, text=True)
    files = berth_files() | {str(path): path for path in [kit, *needed]}
    # This rig's clock goes by instructions, so a busy machine adds no timer interrupts to a row.
    rig = Rig("intel", files, memory=2048, modules=["null_blk"], kernel_flags=DRIVE_FLAGS)
    steps = f"ln -sf /dev/nullb0 {shlex.quote(str(kit))}/disk\nstep counts {shlex.join(command)}"
    with contextlib.redirect_stdout(sys.stderr):
        step = rig.run(steps, options.logs or work, timeout=3600)
    return step["counts"].output


def parse(output: str) -> Table:
    """A line has the row, the system, the repetitions, and the four totals before and after."""
    runs = defaultdict(list)
    for row, system, numbers in re.findall(r"^counts (\S+) (\S+) ([\d ]+)$", output, re.M):
        repetitions, *totals = map(int, numbers.split())
        runs[row, system].append(
            (repetitions, [b - a for a, b in zip(totals[:4], totals[4:], strict=True)])
        )
    table = {}
    for (row, system), [*dry_runs, (repetitions, counts)] in runs.items():
        overhead = dry_runs[-1][1] if dry_runs else [0] * len(COUNTS)
        divisor = repetitions if ROWS[row][1] else 1
        if repetitions:
            table[row, system] = [
                max(0, a - b) / divisor for a, b in zip(counts, overhead, strict=True)
            ]
    return table


def print_table(table: Table, systems: list[str], rows: list[str]) -> None:
    print(f"| {' / '.join(systems)} | {' | '.join(COUNTS)} |")
    print("|---" * (1 + len(COUNTS)) + "|")
    for row in rows:
        title, is_each = ROWS[row]
        by_count = zip(*(table[row, system] for system in systems), strict=True)
        cells = [" / ".join(f"{n:,.{2 * is_each}f}" for n in figures) for figures in by_count]
        print(f"| {title} | {' | '.join(cells)} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-counts", description=__doc__)
    parser.add_argument("--here", action="store_true", help="use this machine's own KVM")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--logs", type=Path, help="a folder in which the rig leaves its logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        table = parse(measure(options, Path(work)))
    whole = [row for row in options.rows if all((row, name) in table for name in options.systems)]
    print_table(table, options.systems, whole)
    for row in options.rows:
        if row not in whole:
            print(f"{row} could not be measured", file=sys.stderr)
    return int(whole != options.rows)


sys.exit(main())
