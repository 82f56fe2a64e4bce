"""Runs the given cmocka programs, then pytest on the given folders, and prints one total."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

PROGRAM_SECONDS = 600
WINE = str(Path(__file__).with_name("wine"))


def run_cmocka(program: Path) -> Counter[str]:
    on_wine = program.suffix == ".exe"
    command = ["timeout", str(PROGRAM_SECONDS), *([WINE] if on_wine else []), str(program)]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )

    def named(verdict: str) -> set[str]:
        return set(re.findall(rf"\[ +{verdict} +\] (\S+)$", result.stdout, re.MULTILINE))

    passed, skipped = named("OK"), named("SKIPPED")
    failed = len(named("RUN") - passed - skipped)
    # A sanitizer may object after the last test, and a program may die before its first.
    if result.returncode != 0 or not named("RUN"):
        failed = max(failed, 1)
    if failed:
        print(result.stdout)
    elif skipped:
        print(*(line for line in result.stdout.splitlines() if not line.startswith("[")), sep="\n")
    counts = Counter(passed=len(passed), failed=failed, skipped=len(skipped))
    print(f"{program.stem}{' under Wine' if on_wine else ''} ({describe(counts)})", flush=True)
    return counts


def run_pytest(folders: list[Path]) -> Counter[str]:
    with tempfile.NamedTemporaryFile(suffix=".xml") as report:
        options = ["-ra", "--durations=10", f"--junitxml={report.name}"]
        status = subprocess.call([sys.executable, "-m", "pytest", *options, *folders])
        cases = list(ElementTree.parse(report.name).iter("testcase"))
    counts: Counter[str] = Counter()
    for case in cases:
        marks = {child.tag for child in case}
        broke = marks & {"failure", "error"}
        counts["failed" if broke else "skipped" if "skipped" in marks else "passed"] += 1
    if status != 0:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped"))


def main(paths: list[Path]) -> int:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(run_cmocka, [path for path in paths if not path.is_dir()]))
    if folders := [path for path in paths if path.is_dir()]:
        results.append(run_pytest(folders))
    total = sum(results, Counter[str]())
    print(describe(total))
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main([Path(name) for name in sys.argv[1:]]))
