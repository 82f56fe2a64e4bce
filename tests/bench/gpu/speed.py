"""The rows that compare the guest with the host."""

import json
import statistics
import time
from collections.abc import Iterator

from ..shell import BenchError
from . import server
from .sides import Guest, Host

HEADINGS = ["Work", "Unit", "Berth", "Native", "Of native"]
REQUESTS, TOKENS = 8, 128

Row = list[str]


class Speed:
    def __init__(self, guest: Guest, samples: int) -> None:
        self.guest, self.samples = guest, samples
        self.sides: list[Guest | Host] = [guest, Host(guest)]
        self.has_compiled = False

    def rate(self, side: Guest | Host, work: str, samples: int) -> float:
        report = json.loads(side.bench(f"-m model.gguf {work} -r {samples} -o jsonl"))
        if self.guest.card not in report["gpu_info"]:
            raise BenchError(f"llama.cpp did not use {self.guest.card}, but {report['gpu_info']!r}")
        return float(statistics.median(report["samples_ts"]))

    def load_time(self, side: Guest | Host) -> float:
        self.guest.shell("echo 1 >/proc/sys/vm/drop_caches")
        start = time.perf_counter()
        self.rate(side, "-p 0 -n 1 --no-warmup", 1)
        return time.perf_counter() - start

    def server_rate(self, side: Guest | Host) -> float:
        def once(port: int) -> float:
            start = time.perf_counter()
            server.answers([port] * REQUESTS, TOKENS)
            return REQUESTS * TOKENS / (time.perf_counter() - start)

        with side.serving(REQUESTS) as port:
            once(port)  # compiles its shaders
            return statistics.median(once(port) for _ in range(self.samples))

    def load_rows(self, model: str) -> Iterator[Row]:
        rows = [] if self.has_compiled else [("loading and compiling shaders", 1)]
        self.has_compiled = True
        for title, samples in [*rows, ("loading", self.samples)]:
            times = ([self.load_time(side) for _ in range(samples)] for side in self.sides)
            yield [f"{model}, {title}", "s", *(f"{statistics.median(t):.2f}" for t in times), ""]

    def rate_rows(self, model: str) -> Iterator[Row]:
        for side in self.sides:  # the first program on a card reads low, natively too
            self.rate(side, "-p 512 -n 0", 1)
        for title, work in ("prompt", "-p 512 -n 0"), ("generation", f"-p 0 -n {TOKENS}"):
            rates = (self.rate(side, work, self.samples) for side in self.sides)
            yield rate_row(f"{model}, {title}", *rates)

    def server_rows(self, model: str) -> Iterator[Row]:
        title = f"{model}, `llama-server` with {REQUESTS} requests at once"
        yield rate_row(title, *map(self.server_rate, self.sides))


def rate_row(title: str, ours: float, native: float) -> Row:
    return [title, "tokens/s", f"{ours:,.0f}", f"{native:,.0f}", f"{ours / native:.0%}"]
