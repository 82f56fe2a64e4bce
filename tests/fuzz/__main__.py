"""Runs the fuzzers one after another: a fixed number of inputs each, or for so many seconds."""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from . import seeds

HERE = Path(__file__).parent
OUT = HERE.parents[1] / "out"

# Inputs in the short run, its seeds included: about three seconds' worth.
SHORT_RUNS = {
    "appliance": 2000,
    "archive": 600,
    "cpu": 6000,
    "devices": 3000,
    "disk": 1200,
    "messages": 6000,
    "network": 2000,
    "renderer": 120,
    "state": 200,
    "venus": 20000,
}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target: str, seconds: int, scratch: Path) -> bool:
    for number, seed in enumerate(getattr(seeds, target)()):
        (scratch / str(number)).write_bytes(seed)
    kept = OUT / "fuzz" / target
    (kept / "corpus").mkdir(parents=True, exist_ok=True)
    command: list[str | Path] = [OUT / f"linux-fuzz/bin/fuzz_{target}", f"-artifact_prefix={kept}/"]
    command += [
        "-timeout=60",
        "-malloc_limit_mb=2048",
        "-rss_limit_mb=3072",
        "-print_final_stats=1",
    ]
    if seconds:
        command += [f"-max_total_time={seconds}", kept / "corpus", scratch]
    else:
        command += ["-seed=1", f"-runs={SHORT_RUNS[target]}", scratch]
    command += [folder for folder in [HERE / "found" / target] if folder.exists()]
    environment = os.environ | {
        "BERTH_FUZZ_GUEST": str(OUT / "guests/echo.elf"),
        "CMOCKA_TEST_ABORT": "1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    before = cpu_seconds()
    with (kept / "log").open("wb") as file:
        status = subprocess.call(command, env=environment, stdout=file, stderr=file)
    log = (kept / "log").read_text(errors="replace")
    if status:
        print(
            *[line for line in log.splitlines() if not re.match(r'#\d|"|\tNEW', line)][-60:],
            sep="\n",
        )
    runs, edges = (re.findall(r"^#(\d+)\s.*cov: (\d+)", log, re.M) or [("0", "0")])[-1]
    verdict = "FAILED" if status else "passed"
    print(f"{target}: {verdict}, {runs} inputs, {edges} edges, {cpu_seconds() - before:.0f} CPU s")
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(SHORT_RUNS))
    parser.add_argument("--seconds", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(SHORT_RUNS):
        parser.error(f"no fuzzer {unknown.pop()}; there are {', '.join(SHORT_RUNS)}")
    failures = 0
    for target in options.targets:
        with tempfile.TemporaryDirectory() as scratch:
            failures += not fuzz(target, options.seconds, Path(scratch))
        sys.stdout.flush()
    return 1 if failures else 0


sys.exit(main())
