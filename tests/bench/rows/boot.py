"""From the start command until the console shows a given text."""

import time
from collections.abc import Callable

from ..row import GUESTS, Row
from ..systems import Machine, System


def boot(machine: Machine, text: str) -> Callable[[System], float]:
    def measure(system: System) -> float:
        system.start(machine).expect(text)
        return time.perf_counter() - system.started

    return measure


FIRST_PROCESS = boot(Machine(append="rdinit=/bin/sh"), r"# ")
LOGIN_PROMPT = boot(Machine(), r" login: ")

ROWS = [
    Row("init", "Boot to the first process", "s", FIRST_PROCESS, "3×", GUESTS),
    Row("login", "Boot to the login prompt", "s", LOGIN_PROMPT, "3×", GUESTS),
]
