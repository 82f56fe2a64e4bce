"""The kernel's paths, wake-ups and timers, and what the guest costs its host."""

import os
import re
import subprocess
import time
from pathlib import Path

from ..row import GUESTS, Row
from ..shell import BenchError
from ..systems import MEMORY_MIB, Machine, System

PARALLEL_CPUS = min(8, len(os.sched_getaffinity(0)))


def add_probe(folder: Path) -> None:
    source, program = folder / "probe.c", folder / "probe"
    command = ["gcc", "-O2", "-D_GNU_SOURCE", "-static", "-pthread", "-o", program, source]
    subprocess.run(list(map(str, command)), check=True)


def probe(name: str, title: str, goal: str) -> Row:
    def measure(system: System) -> float:
        seconds, count = system.shell().timed(f"./probe {name} {1 if system.quick else 2}")
        return int(count) / seconds

    return Row(name, title, "1/s", measure, goal, add_files=add_probe)


def timer_lateness(system: System) -> float:
    loops = 1000 if system.quick else 5000
    command = f"cyclictest -q -p 90 -i 1000 -l {loops} -h 2000 | grep -v '\\s0*$'"
    seen = 0
    for late, count in re.findall(r"^(\d+)\s+(\d+)\s*$", system.shell().run(command), re.MULTILINE):
        seen += int(count)
        if seen >= loops / 2:
            return float(late)
    raise BenchError("half the timers were more than 2 ms late")


def idle_load(system: System) -> float:
    system.shell().run("sync; sleep 1")
    process_clock = ~system.pid << 3 | 2  # what clock_getcpuclockid() gives
    seconds = 3 if system.quick else 10
    before = time.clock_gettime(process_clock)
    time.sleep(seconds)
    return 100 * (time.clock_gettime(process_clock) - before) / seconds


def memory_overhead(system: System) -> float:
    system.shell()
    maps = Path(f"/proc/{system.pid}/smaps").read_text()
    sizes = [
        (int(size), int(used))
        for size, used in re.findall(r"^Size: +(\d+).*?^Pss: +(\d+)", maps, re.DOTALL | re.M)
    ]
    others = [used for size, used in sizes if not 0 <= size // 1024 - MEMORY_MIB < 4]
    if len(others) != len(sizes) - 1:
        raise BenchError("cannot tell which mapping is the guest's RAM")
    return sum(others) / 1024


def parallel_gain(system: System) -> float:
    shell = system.shell(Machine(cpus=PARALLEL_CPUS))
    job = "mawk -f mandelbrot.awk >/dev/null"
    one, _ = shell.timed(job)
    together, _ = shell.timed(f"seq {PARALLEL_CPUS} | xargs -P0 -n1 sh -c '{job}'")
    return PARALLEL_CPUS * one / together


ROWS = [
    probe("spawn", "Starting processes", "3×"),
    probe("fault", "Page faults", "3×"),
    probe("syscall", "System calls", "3×"),
    probe("wake", "Two threads waking each other", "5×"),
    Row("timer", "Median timer lateness", "µs", timer_lateness, "under 70", GUESTS),
    Row("idle", "Idle guest", "% of a core", idle_load, "under 1", GUESTS),
    Row("memory", "Memory beyond guest RAM", "MiB", memory_overhead, systems=GUESTS),
    Row("parallel", f"{PARALLEL_CPUS} jobs on {PARALLEL_CPUS} vCPUs", "×", parallel_gain, "6 on 8"),
]
