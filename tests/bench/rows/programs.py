"""Ordinary programs on one vCPU. Their output must be the same wherever they run."""

from collections.abc import Callable
from pathlib import Path

from ..row import Row
from ..shell import BenchError
from ..systems import System


def program(
    name: str, title: str, command: str, add_files: Callable[[Path], None] | None = None
) -> Row:
    outputs: set[str] = set()

    def measure(system: System) -> float:
        seconds, output = system.shell().timed(f"(set -o pipefail; {command} | cksum)")
        outputs.add(output)
        if len(outputs) > 1:
            outputs.remove(output)
            raise BenchError("its output differs from an earlier run's")
        return seconds

    return Row(name, title, "s", measure, "33%", add_files=add_files, warm_up=True)


def add_source(folder: Path) -> None:
    functions = (
        f"""long function{n}(long *cells, int count, char *text) {{
            long sum = {n};
            for (int i = 0; i < count; i++)
                for (int j = i; j < count; j += {n % 5 + 1})
                    switch ((cells[i] ^ cells[j]) % {n % 4 + 3}) {{
                    case 0: sum += cells[j] * {n + 7}; break;
                    case 1: cells[i] = sum / {n + 3} + strlen(text); break;
                    case 2: sum ^= snprintf(text, 20, "%ld", labs(sum)); break;
                    default: cells[j] <<= sum & 3;
                    }}
            return sum;
        }}\n"""
        for n in range(40)
    )
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
    (folder / "source.c").write_text(headers + "".join(functions))


ROWS = [
    program("xz", "xz", "head -c 1200K /usr/bin/python3 | xz -6 -T1"),
    program("sqlite", "sqlite", "sqlite3 :memory: <orders.sql"),
    program("awk", "awk floating point", "mawk -f mandelbrot.awk"),
    program("python", "Python", "python3 -I words.py"),
    program("gcc", "gcc -O2", "gcc -O2 -S -o - source.c", add_source),
]
