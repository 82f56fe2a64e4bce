"""Runs cmocka programs, then pytest, and prints one total.

    run.py [PROGRAMS...] [-- PYTEST'S ARGUMENTS...]

A test that is skipped for a reason that allowed_skips.txt does not list counts as failed.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

PROGRAM_SECONDS = 600
WINE = str(Path(__file__).with_name("wine"))
ALLOWED_SKIPS = Path(__file__).with_name("allowed_skips.txt")


def is_allowed_skip(reason: str) -> bool:
    lines = ALLOWED_SKIPS.read_text().splitlines()
    return any(fnmatchcase(reason, line) for line in lines if line and not line.startswith("#"))


@dataclass
class Results:
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)  # a line each, for the end of the log

    def fail(self, description: str) -> None:
        self.counts["failed"] += 1
        self.failures.append(f"FAILED {description}")

    def skip(self, test: str, reason: str) -> None:
        if is_allowed_skip(reason):
            self.counts["skipped"] += 1
        else:
            self.fail(f"{test}: skipped for a reason that is not in {ALLOWED_SKIPS.name}: {reason}")

    def __str__(self) -> str:
        return ", ".join(f"{self.counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


@contextmanager
def wine_kept_running() -> Iterator[None]:
    """Debian's Wine shuts down with its last program, and drops one that starts at that moment."""
    with subprocess.Popen([WINE, "cmd"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout
        shell.stdout.readline()
        yield


def run_cmocka(program: Path) -> Results:
    """A test gives its reason to skip as the last line that it prints."""
    on_wine = program.suffix == ".exe"
    name = program.stem + " under Wine" * on_wine
    command = ["timeout", str(PROGRAM_SECONDS), *([WINE] if on_wine else []), str(program)]
    process = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    results = Results()
    _, *sections = re.split(r"\[ RUN +\] ", process.stdout)
    for section in sections:
        test, _, rest = section.partition("\n")
        verdict = re.search(rf"\[ +(OK|SKIPPED|FAILED) +\] {re.escape(test)}$", rest, re.MULTILINE)
        if not verdict or verdict[1] == "FAILED":
            results.fail(f"{name}: {test}")
        elif verdict[1] == "OK":
            results.counts["passed"] += 1
        else:
            reason = rest[: verdict.start()].strip().rpartition("\n")[2].removeprefix("skipped: ")
            print(f"SKIPPED {name}: {test}: {reason}")
            results.skip(f"{name}: {test}", reason)
    # A sanitizer may object after the last test, and a program may die before its first.
    if not results.failures and (process.returncode != 0 or not sections):
        results.fail(f"{name}: status {process.returncode} after {len(sections)} tests")
    if results.failures:
        print(process.stdout)
    print(f"{name} ({results})", flush=True)
    return results


def run_pytest(arguments: list[str]) -> Results:
    with tempfile.NamedTemporaryFile(suffix=".xml") as report:
        options = ["-ra", f"--junitxml={report.name}"]
        status = subprocess.call([sys.executable, "-m", "pytest", *options, *arguments])
        cases = list(ElementTree.fromstring(report.read() or "<none/>").iter("testcase"))
    results = Results()
    for case in cases:
        test = f"{case.get('classname')}::{case.get('name')}"
        marks = {child.tag: child for child in case}
        if marks.keys() & {"failure", "error"}:
            results.fail(test)
        elif "skipped" in marks:
            results.skip(test, marks["skipped"].get("message", ""))
        else:
            results.counts["passed"] += 1
    if status != 0 and not results.failures:
        results.fail(f"pytest: status {status}")
    return results


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    programs = [Path(name) for name in arguments[:split]]
    with wine_kept_running() if any(path.suffix == ".exe" for path in programs) else nullcontext():
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = list(pool.map(run_cmocka, programs))
        if "--" in arguments:
            parts.append(run_pytest(arguments[split + 1 :]))
    total = Results()
    for part in parts:
        total.counts += part.counts
        total.failures += part.failures
    print(*total.failures, total, sep="\n")
    return 1 if total.failures or not total.counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
