"""The two places where llama.cpp runs. Both get GGML_ and LLAMA_ variables from the caller."""

import json
import os
import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import native_llama
from ..shell import BenchError
from ..systems import Berth, output_of
from . import server

GUEST_PORT = 8080
SERVER = "-m model.gguf -c 4096"


def host_port(vm: str) -> int:
    """Of a VM as `--json` describes it."""
    return int(json.loads(vm)["ports"][0]["host_port"])


class Guest:
    name = "bench"

    def __init__(self, berth: Berth, gpu: str, flags: str) -> None:
        image, self.folder = berth.settings.image, berth.settings.work / "share"
        self.berth = berth.berth
        self.folder.mkdir()
        self.berth(
            *("create", self.name, f"--gpu={gpu}", "--image", image / "disk"),
            *("--kernel", image / "kernel", "--initrd", image / "initrd"),
            *("--append", (image / "append").read_text().strip(), "--publish", str(GUEST_PORT)),
            *("--share", f"{self.folder}:/models", *shlex.split(flags)),
        )
        worker = json.loads(self.berth("start", self.name, "--json"))["worker"]
        self.card, self.engine = worker["gpu"]["name"], worker["engine"]
        self.berth("wait", self.name, "--timeout", "300")

    def shell(self, script: str, *arguments: str) -> str:
        variables = {k: v for k, v in os.environ.items() if k.startswith(("GGML_", "LLAMA_"))}
        variables["GGML_VK_VISIBLE_DEVICES"] = "0"  # or ggml would pass over a software device
        flags = [f"--env={name}={value}" for name, value in variables.items()]
        place = ("exec", self.name, "--dir", "/models", *flags)
        return self.berth(*place, "--", "sh", "-c", script, "sh", *arguments)

    def bench(self, arguments: str) -> str:
        return self.shell(f"llama-bench {arguments}")

    @contextmanager
    def serving(self, slots: int) -> Iterator[int]:
        command = f"llama-server {SERVER} --host 0.0.0.0 --port {GUEST_PORT} -np {slots}"
        self.shell(f"setsid {command} </dev/null >/tmp/server.log 2>&1 &")
        port = host_port(self.berth("show", self.name, "--json"))
        server.await_model(port)
        yield port
        self.shell("kill $(pidof llama-server); while pidof llama-server; do sleep 0.1; done")


class Host:
    """Runs the guest's own programs."""

    def __init__(self, guest: Guest) -> None:
        self.folder, self.programs = guest.folder, guest.folder / "llama"
        self.programs.mkdir()
        guest.shell(native_llama.EXPORT, "/models/llama")
        for self.device in range(len(json.loads(guest.berth("doctor", "--json"))["gpus"])):
            if guest.card in self.bench("--list-devices"):
                return
        raise BenchError(f"llama.cpp on the host does not see {guest.card}")

    def command(self, program: str, arguments: str) -> list[str | Path]:
        cache = f"XDG_CACHE_HOME={self.programs}"  # no shaders yet, as in a new VM
        place: list[str | Path] = ["env", "-C", self.folder, cache]
        place.append(f"GGML_VK_VISIBLE_DEVICES={self.device}")
        return [*place, *native_llama.command(self.programs, program), *arguments.split()]

    def bench(self, arguments: str) -> str:
        return output_of(*self.command("llama-bench", arguments))

    @contextmanager
    def serving(self, slots: int) -> Iterator[int]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        arguments = f"{SERVER} --host 127.0.0.1 --port {port} -np {slots}"
        command, quiet = self.command("llama-server", arguments), subprocess.DEVNULL
        with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
            try:
                server.await_model(port)
                yield port
            finally:
                process.terminate()
