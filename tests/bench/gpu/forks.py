"""The rows about a snapshot of a loaded llama-server."""

import json
import shutil
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ..shell import BenchError
from ..systems import output_of
from . import server
from .sides import Guest, host_port

HEADINGS = ["Work", "The command, s", "To the first token, s", "More on the card, MiB"]
SNAPSHOT, FORKS, TOKENS = "loaded", 16, 32

Row = list[str]


def card_use() -> int | None:
    """In MiB, over all of NVIDIA's cards and all processes; None on other hosts."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ("--query-gpu=memory.used", "--format=csv,noheader,nounits")
    return sum(map(int, output_of("nvidia-smi", *query).split()))


def growth(before: int | None) -> str:
    after = card_use()
    return "" if before is None or after is None else f"{after - before:,}"


class Forks:
    def __init__(self, guest: Guest, samples: int) -> None:
        self.guest, self.berth, self.samples = guest, guest.berth, samples
        self.expected: list[str] = []
        self.summary = ""

    def fork(self, name: str, *flags: str) -> str:
        return self.berth("fork", self.guest.name, name, "--snapshot", SNAPSHOT, "--json", *flags)

    def remove(self, *names: str) -> None:
        self.berth("rm", "--force", *names)

    def check(self, answer: str, topic: int) -> None:
        if not answer or not self.expected[topic].startswith(answer):
            raise BenchError(f"a copy answers {answer!r}, and its origin {self.expected[topic]!r}")

    def timed(self, *command: str) -> tuple[float, float]:
        start = time.perf_counter()
        port = host_port(self.berth(*command, "--json"))
        returned = time.perf_counter()
        self.check(server.answer(port, 0, 1), 0)
        return returned - start, time.perf_counter() - start

    def fork_row(self, title: str, *flags: str) -> Row:
        times, more = [], ""
        for _ in range(self.samples):
            before = card_use()
            times.append(
                self.timed("fork", self.guest.name, "copy", "--snapshot", SNAPSHOT, *flags)
            )
            more = growth(before)
            self.remove("copy")
        return [title, *medians(times), more]

    def restore_row(self) -> Row:
        times = []
        for _ in range(self.samples):
            self.berth("save", self.guest.name)
            times.append(self.timed("start", self.guest.name))
        return ["`start` after `save`", *medians(times), ""]

    def crowd_row(self) -> Row:
        names, before = [f"copy{n}" for n in range(FORKS)], card_use()
        start = time.perf_counter()
        with ThreadPoolExecutor(FORKS) as pool:
            forks = list(pool.map(lambda name: self.fork(name, "--share-gpu-memory"), names))
        returned, ports = time.perf_counter(), [*map(host_port, forks)]
        server.answers(ports, 1)
        times = medians([(returned - start, time.perf_counter() - start)])
        if server.answers(ports, TOKENS) != self.expected:
            raise BenchError("a fork that shares GPU memory answers unlike its origin")
        more = growth(before)
        self.remove(*names)
        return [f"{FORKS} such forks at once, each with its own prompt", *times, more]

    def snapshot_take(self, port: int) -> None:
        self.expected = [server.answer(port, topic, TOKENS) for topic in range(FORKS)]
        if len(set(self.expected)) < FORKS // 2:
            raise BenchError("the model's answers hardly depend on the prompt, and prove nothing")
        start = time.perf_counter()
        taken = json.loads(self.berth("snapshot", "take", self.guest.name, SNAPSHOT, "--json"))
        seconds = time.perf_counter() - start
        used = json.loads(self.berth("stats", self.guest.name, "--json"))["counters"]["gpu_memory"]
        self.summary = f"The snapshot took {seconds:.1f} s and has {taken['size'] >> 20:,} MiB. "
        self.summary += f"The guest had {used >> 20:,} MiB of GPU memory."

    def rows(self) -> Iterator[Row]:
        with self.guest.serving(1) as port:
            self.snapshot_take(port)
            yield self.fork_row("`fork`")
            yield self.fork_row("`fork --share-gpu-memory`, the first", "--share-gpu-memory")
            self.fork("first", "--share-gpu-memory")
            yield self.fork_row("`fork --share-gpu-memory`, each later one", "--share-gpu-memory")
            self.remove("first")
            yield self.crowd_row()
            yield self.restore_row()


def medians(times: list[tuple[float, float]]) -> list[str]:
    return [f"{statistics.median(column):.2f}" for column in zip(*times, strict=True)]
