"""A shell at the other end of a process's pipes, such as a guest's serial console."""

import os
import re
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\r")


class BenchError(Exception):
    """One figure could not be measured."""


class Shell:
    def __init__(
        self,
        command: Sequence[str | Path],
        timeout: float,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.timeout = timeout
        self.unread = ""
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=environment,
        )

    def send(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")

    def expect(self, pattern: str) -> re.Match[str]:
        """Reads up to the end of the pattern's first match."""
        assert self.process.stdout
        deadline = time.monotonic() + self.timeout
        while not (match := re.search(pattern, self.unread, re.DOTALL)):
            wait = deadline - time.monotonic()
            if wait <= 0 or not select.select([self.process.stdout], [], [], wait)[0]:
                raise BenchError(f"no answer in {self.timeout:g} s after {self.unread[-400:]!r}")
            data = os.read(self.process.stdout.fileno(), 65536)
            if not data:
                raise BenchError(f"the console closed after {self.unread[-400:]!r}")
            self.unread = ESCAPE.sub("", self.unread + data.decode(errors="replace"))
        self.unread = self.unread[match.end() :]
        return match

    def timed(self, command: str) -> tuple[float, str]:
        """Runs a command that must succeed; gives its output and its time by the host's clock."""
        # The quotes keep the echo of this line from matching.
        self.send(f"echo '<'begin; {{ {command}; }} </dev/null 2>&1; echo '<'end $?")
        self.expect(r"<begin\n")
        start = time.perf_counter()
        match = self.expect(r"\A(.*?)<end (\d+)\n")
        seconds = time.perf_counter() - start
        if match[2] != "0":
            raise BenchError(f"`{command}` exited with {match[2]}: {match[1][-400:]!r}")
        return seconds, match[1]

    def run(self, command: str) -> str:
        return self.timed(command)[1]

    def number(self, command: str, pattern: str = r"([\d.]+)") -> float:
        """The number that the pattern's group finds in a command's output."""
        output = self.run(command)
        if not (match := re.search(pattern, output, re.MULTILINE)):
            raise BenchError(f"`{command}` printed no figure: {output[-400:]!r}")
        return float(match[1])

    def close(self) -> None:
        with self.process:
            self.process.kill()
