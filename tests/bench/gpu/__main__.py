import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..gguf import MODELS
from ..shell import BenchError
from ..systems import ROOT, Berth, Settings
from . import __doc__ as description
from . import forks, speed
from .sides import Guest

PARTS = ["loading", "rates", "server", "forks"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-gpu ARGS=", description=description)
    parser.add_argument("--models", default="3b,7b", help=f"of {', '.join(MODELS)}, with commas")
    parser.add_argument(
        "--parts", default=",".join(PARTS), help="of %(default)s; the last two use the last model"
    )
    parser.add_argument("--gpu", default="auto", help="part of a card's name")
    parser.add_argument("--flags", default="--cpus 8 --memory 8G", help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=5, help="the median of this many")
    parser.add_argument("--guest", type=Path, help="what a recipe made, instead of llm")
    options = parser.parse_args()
    options.models, options.parts = options.models.split(","), options.parts.split(",")
    if unknown := {*options.models} - {*MODELS} | {*options.parts} - {*PARTS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}; see --help")
    return options


def print_rows(rows: Iterable[list[str]]) -> None:
    for cells in rows:
        print("|", " | ".join(cells), "|", flush=True)


def print_headings(headings: list[str]) -> None:
    print()
    print_rows([headings, ["---"] * len(headings)])


def measure(guest: Guest, options: argparse.Namespace) -> None:
    print(f"{guest.card}, on the {guest.engine} engine")
    print_headings(speed.HEADINGS)
    rows, title = speed.Speed(guest, options.samples), ""
    for name in options.models:
        (guest.folder / "model.gguf").unlink(missing_ok=True)
        MODELS[name].write(guest.folder / "model.gguf")
        os.sync()  # or writing it back would go on under the first rows
        title = name.upper()
        if "loading" in options.parts:
            print_rows(rows.load_rows(title))
        if "rates" in options.parts:
            print_rows(rows.rate_rows(title))
    if "server" in options.parts:
        print_rows(rows.server_rows(title))
    if "forks" in options.parts:
        print_headings(forks.HEADINGS)
        copies = forks.Forks(guest, options.samples)
        print_rows(copies.rows())
        print(f"\n{copies.summary}")


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the guests are removed
    with tempfile.TemporaryDirectory(prefix="bench.", dir=ROOT / "out") as folder:
        image = options.guest or Path(folder) / "image"
        if not options.guest:
            recipe = ROOT / "out/share/berth/recipes/llm"
            subprocess.run([recipe, image], check=True, stdout=sys.stderr)
        berth = Berth(Settings(Path(folder), image.resolve(), False, 0, ()))
        try:
            measure(Guest(berth, options.gpu, options.flags), options)
        except BenchError as error:
            print(f"bench-gpu: {error}", file=sys.stderr)
            return 1
        finally:
            if names := berth.berth("ls", "--quiet").split():
                berth.berth("rm", "--force", *names)
            berth.close()
    return 0


sys.exit(main())
