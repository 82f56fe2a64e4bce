import argparse
import importlib
import json
import os
import pkgutil
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from . import rows as row_modules
from .chart import draw_chart
from .row import Figures, Row, rounded
from .shell import BenchError
from .systems import ROOT, SYSTEMS, Settings, System


def all_rows() -> dict[str, list[Row]]:
    names = [module.name for module in pkgutil.iter_modules(row_modules.__path__)]
    return {name: importlib.import_module(f".{name}", row_modules.__name__).ROWS for name in names}


def parse_options() -> tuple[argparse.Namespace, list[Row]]:
    modules = all_rows()
    listing = "\n".join(
        f"  {module}: {', '.join(row.name for row in rows)}" for module, rows in modules.items()
    )
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        epilog=f"rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--rows", default=",".join(modules), help="rows or groups, with commas")
    parser.add_argument("--systems", default=",".join(SYSTEMS), help="default: %(default)s")
    parser.add_argument("--quick", action="store_true", help="one short sample of each row")
    parser.add_argument("--samples", type=int, help="the median of this many; default: 5")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one step")
    parser.add_argument("--flags", default="", help="more machine flags for Berth")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    options.systems = options.systems.split(",")
    options.samples = options.samples or (1 if options.quick else 5)
    wanted = set(options.rows.split(","))
    known = {*modules, *(row.name for rows in modules.values() for row in rows)}
    if unknown := (wanted - known) | (set(options.systems) - set(SYSTEMS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; see --help")
    return options, [row for name in modules for row in modules[name] if wanted & {name, row.name}]


def make_image(work: Path, rows: list[Row]) -> Path:
    files = work / "files/bench"
    shutil.copytree(Path(__file__).with_name("workloads"), files)
    for add_files in {row.add_files for row in rows if row.add_files}:
        add_files(files)
    environment = {**os.environ, "BERTH_FILES": str(files.parent)}
    recipe = ROOT / "out/share/berth/recipes/bench"
    subprocess.run([recipe, work / "image"], env=environment, check=True, stdout=sys.stderr)
    return work / "image"


def measure(system: System, rows: list[Row], samples: int) -> dict[str, Figures]:
    """By column. The samples of a row's columns take turns, so that noise hits them alike."""
    results: dict[str, Figures] = {}
    for row in rows:
        if system.name not in row.systems:
            continue
        columns = {system.name: row.measure, **(row.beside if system.name == "berth" else {})}
        try:
            count = samples + row.warm_up
            rounds = [[sample(system) for sample in columns.values()] for _ in range(count)]
        except (BenchError, BrokenPipeError) as error:
            results.setdefault(system.name, {})[row.name] = None
            print(f"{system.name} {row.name}: failed: {error}", file=sys.stderr, flush=True)
            system.stop()
            continue
        for column, values in zip(columns, zip(*rounds[row.warm_up :], strict=True), strict=True):
            results.setdefault(column, {})[row.name] = statistics.median(values)
            outcome = f"{' '.join(map(rounded, values))} {row.unit}"
            print(f"{column} {row.name}: {outcome}", file=sys.stderr, flush=True)
    return results


def table_line(row: Row, results: dict[str, Figures]) -> list[str]:
    def figure(system: str) -> str:
        if row.name not in results.get(system, {}):
            return ""
        value = results[system][row.name]
        return "failed" if value is None else rounded(value)

    def speed_against(system: str, style: str) -> str:
        ours, theirs = (results.get(name, {}).get(row.name) for name in ("berth", system))
        if not ours or not theirs:
            return ""
        return style.format(ours / theirs if row.more_is_better else theirs / ours)

    ratios = [speed_against("qemu", "{:.1f}×"), speed_against("native", "{:.0%}")]
    ratios.append(speed_against("disk", "{:.0%}"))
    return [row.title, row.unit, *map(figure, (*SYSTEMS, "disk")), *ratios, row.goal]


def print_table(rows: list[Row], results: dict[str, Figures]) -> None:
    heads = ["Work", "Unit", "Berth", "QEMU", "Native", "Guest's disk"]
    heads += ["Against QEMU", "Of native", "Of the disk", "Goal"]
    cells = zip(heads, *(table_line(row, results) for row in rows), strict=True)
    columns = [column for column in cells if any(column[1:])]
    lines = [list(line) for line in zip(*columns, strict=True)]
    widths = [max(map(len, column)) for column in columns]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def main() -> int:
    options, rows = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the guests are removed
    results: dict[str, Figures] = {}
    with tempfile.TemporaryDirectory(prefix="bench.", dir=ROOT / "out") as folder:
        work = Path(folder)
        flags = tuple(shlex.split(options.flags))
        settings = Settings(work, make_image(work, rows), options.quick, options.timeout, flags)
        for name in options.systems:
            system = SYSTEMS[name](settings)
            try:
                results |= measure(system, rows, options.samples)
            finally:
                system.close()
    print_table(rows, results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if draw_chart(rows, results, chart := ROOT / "out/bench.svg"):
        print(f"The chart is in {chart}", file=sys.stderr)
    return 1 if any(None in figures.values() for figures in results.values()) else 0


sys.exit(main())
