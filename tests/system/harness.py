"""A Berth of the test's own: its state folder, daemon, command line and API."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from contract import check_reply

BIN = Path(os.environ.get("BERTH_BIN", Path(__file__).parents[2] / "out/bin")).resolve()
GUESTS = Path(__file__).parents[2] / "out/guests"
CAN_OPEN_KVM = os.access("/dev/kvm", os.R_OK | os.W_OK)
PATIENCE = 300  # seconds; only there to end a test that hangs
PROGRESS_PERIOD = 5  # seconds, after which a command logs its progress
# What any VM gets on some AMD hosts, and what a busy host causes.
NOT_OUR_WARNINGS = (
    "amd_pstate|CPPC|RDSEED32|hrtimer: interrupt took|clocksource: Long readout|DL replenish lagged"
)

PF_EXITING = 4  # in the flags of /proc/PID/stat

T = TypeVar("T")


def eventually(probe: Callable[[], T], timeout: float = PATIENCE / 5) -> T:
    """The probe's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.02)
    return result


def kernel_warnings(log: str, about: str = "") -> list[str]:
    """The warnings and errors in what `dmesg -r` printed that match the pattern."""
    assert re.search("^<[5-7]>", log, re.M), f"this is no kernel's log: {log}"
    lines = re.findall("^<[0-4]>.*", log, re.M)
    return [x for x in lines if re.search(about, x) and not re.search(NOT_OUR_WARNINGS, x)]


def is_alive(pid: int) -> bool:
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        return any((task / "stat").read_text().rpartition(") ")[2][0] != "Z" for task in threads)
    except OSError:
        return Path(f"/proc/{pid}").exists()


def is_dying(pid: int) -> bool:
    """Whether the process has been killed or has called exit. On a busy host it lasts a while."""
    try:
        status, stat = (Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "stat"))
    except OSError:
        return True
    masks = re.findall(r"^(?:Sig|Shd)Pnd:\s*(\w+)", status, re.M)
    is_killed = any(int(mask, 16) >> signal.SIGKILL - 1 & 1 for mask in masks)
    return is_killed or bool(int(stat.rpartition(") ")[2].split()[6]) & PF_EXITING)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class LinuxGuest:
    """What a recipe builds. The files are shared between tests: never write to them."""

    kernel: Path
    initrd: Path
    disk: Path
    append: str

    @property
    def flags(self) -> list[Path | str]:
        """For `berth create`; add `--image` with `disk` if the guest needs it."""
        return ["--kernel", self.kernel, "--initrd", self.initrd, "--append", self.append]


class Command(subprocess.Popen[Any]):
    def __exit__(self, *failure: Any) -> None:
        if failure[0]:  # or a failed test would wait for it for ever
            self.kill()
        super().__exit__(*failure)


class Berth:
    def __init__(self, state: Path) -> None:
        self.state = state
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("BERTH_")}
        self.environment["BERTH_STATE"] = str(state)
        self.environment["BERTH_MEMORY_LIMIT"] = "1T"  # tests touch little of their guests' memory
        self.daemon: subprocess.Popen[bytes] | None = None
        self.wrapper: list[str] = []  # a command that becomes the daemon, such as nsenter

    def start_daemon(self, **options: Any) -> None:
        command: list[str | Path] = [*self.wrapper, BIN / "berthd"]
        self.daemon = subprocess.Popen(command, env=self.environment, **options)
        eventually(self.answers)

    def answers(self) -> bool:
        assert self.daemon and self.daemon.poll() is None, "berthd ended"
        try:
            self.connect().close()
        except OSError:
            return False
        return True

    def stop_daemon(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Also one that the command line started. Workers carry on."""
        for pid in self.daemons():
            with contextlib.suppress(ProcessLookupError):  # a child that it was just starting
                os.kill(pid, how)
            # A worker that it was just starting holds its socket and its lock a little longer.
            eventually(lambda: not is_alive(pid) and self._listener() != pid)  # noqa: B023
        if self.daemon:
            status, self.daemon = self.daemon.wait(PATIENCE), None
            assert status == (0 if how == signal.SIGTERM else -how), "berthd crashed"

    def _listener(self) -> int | None:
        """The process that opened the socket, if that still takes connections."""
        with contextlib.suppress(OSError), self._connect_to_socket() as connection:
            return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        return None

    def restart_daemon(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.stop_daemon(how)
        self.start_daemon()

    def daemons(self) -> list[int]:
        return self._processes(lambda arguments: arguments[1:2] in ([], [b"--config"]))

    def workers(self) -> list[int]:
        """All but the spare, which belongs to no VM yet. A call that ends a worker returns once
        that has let go of its files and has been killed."""
        return [pid for pid in self._all_workers() if not self._is_spare(pid) and not is_dying(pid)]

    def spares(self) -> list[int]:
        return [pid for pid in self._all_workers() if self._is_spare(pid)]

    def _all_workers(self) -> list[int]:
        return self._processes(lambda arguments: b"--worker" in arguments)

    def _is_spare(self, pid: int) -> bool:
        """Its dump moves when a VM takes it, and so does the name of its pipe on Windows."""
        folder = self.state.resolve() / "spare"
        try:
            dump = Path(os.readlink(f"/proc/{pid}/fd/0"))
            arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        except OSError:
            return False
        with contextlib.suppress(OSError):
            return (folder / "worker.sock").read_bytes() in arguments
        return dump.parent == folder

    def standalone_services(self) -> list[int]:
        return self._processes(lambda arguments: arguments[1:2] == [b"--standalone"])

    def _processes(self, matches: Callable[[list[bytes]], bool]) -> list[int]:
        """Only those of this state folder, which the test itself caused to run."""
        found = []
        marker = b"BERTH_STATE=" + os.fsencode(self.state)
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                arguments = (folder / "cmdline").read_bytes().rstrip(b"\0").split(b"\0")
                if (
                    arguments[0].endswith((b"berthd", b"berthd.exe"))
                    and matches(arguments)
                    and marker in (folder / "environ").read_bytes().split(b"\0")
                ):
                    found.append(int(folder.name))
        return found

    def close(self) -> None:
        try:
            self.stop_daemon()
        finally:
            for pid in self.workers():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def popen(self, *arguments: object, **options: Any) -> subprocess.Popen[Any]:
        return Command(self._command(arguments), env=self.environment, **options)

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[Any]:
        """Captures bytes, whatever the exit status."""
        options.setdefault("timeout", PATIENCE)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = self._command(arguments)
        return subprocess.run(command, env=self.environment, capture_output=True, **options)

    @staticmethod
    def _command(arguments: tuple[object, ...]) -> list[str]:
        return [str(BIN / "berth"), *map(str, arguments)]

    def __call__(self, *arguments: object, **options: Any) -> str:
        """Runs a command that must succeed, and returns its output."""
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return str(result.stdout.decode(errors="replace"))

    def fails(self, *arguments: object, **options: Any) -> str:
        """Runs a command that must fail with one line, and returns that."""
        start = time.monotonic()
        result = self.run(*arguments, **options)
        message = str(result.stderr.decode(errors="replace"))
        if time.monotonic() - start >= PROGRESS_PERIOD:
            message = re.sub(r"\A((?!berth: ).*\n)+(?=berth: )", "", message)
        assert result.returncode > 0, f"status {result.returncode}: {result.stdout!r}"
        assert message.startswith("berth: ") and message.count("\n") == 1, message
        return message

    def connect(self) -> socket.socket:
        return self._connect_to_socket()

    def _connect_to_socket(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE)
        folder = os.open(self.state, os.O_PATH)
        try:
            connection.connect(f"/proc/self/fd/{folder}/berth.sock")
        except OSError:
            connection.close()
            raise
        finally:
            os.close(folder)
        return connection

    @contextlib.contextmanager
    def stream(
        self, method: str, target: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        """A reply to read bit by bit. A dict or a list is sent as JSON."""
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = self.connect()
            data = json.dumps(body).encode() if isinstance(body, dict | list) else body
            connection.request(method, target, data, headers or {})
            with connection.getresponse() as response:
                yield response

    def request(
        self, method: str, target: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Reply:
        """Any call; its reply is checked against openapi.yaml."""
        with self.stream(method, target, body, headers) as response:
            reply = Reply(response.status, response.headers, response.read())
        check_reply(method, target, reply.status, reply.headers.get("Content-Type", ""), reply.body)
        return reply

    def call(self, method: str, target: str, body: Any = None) -> Any:
        """A call that must succeed; returns its JSON, if any."""
        reply = self.request(method, target, body)
        assert reply.status < 300, reply.body
        return reply.json if reply.body else None

    def show(self, name: str) -> Any:
        return self.call("GET", f"/v1/vms/{name}")

    def boot(self, name: str, *flags: object, until: str | None = None) -> None:
        """Creates and starts a VM, and waits for some text in its serial log."""
        self("create", name, *flags)
        self("start", name)
        if until:
            self.wait_for(name, until)

    def boot_guest(self, name: str, guest: str, *flags: object, until: str | None = None) -> None:
        """As boot(), for one of the bare-metal programs in tests/guests."""
        self.boot(name, "--kernel", GUESTS / f"{guest}.elf", "--memory", "64M", *flags, until=until)

    def add_image(self, name: str, guest: LinuxGuest) -> None:
        """What `image build` would make of the guest's recipe, which runs on Linux only."""
        self("create", "template", "--image", guest.disk, *guest.flags)
        self("image", "commit", "template", name)
        self("rm", "template")

    def wait_for(self, name: str, text: str, timeout: int = PATIENCE - 10) -> None:
        self("wait", name, "--log", text, "--timeout", timeout)

    def wait_stopped(self, name: str) -> Any:
        """Returns the reason: its code, message and console."""
        return self.call("GET", f"/v1/vms/{name}/wait?for=stopped&timeout={PATIENCE - 10}")[
            "reason"
        ]

    def log(self, name: str) -> str:
        return self.request("GET", f"/v1/vms/{name}/logs").body.decode(errors="replace")

    def type(self, name: str, text: str) -> None:
        self.call("POST", f"/v1/vms/{name}/console", text.encode())

    def shell(self, name: str, command: str, timeout: int = PATIENCE - 10) -> str:
        """Runs one line at a Linux guest's serial prompt. It must succeed; returns its output."""
        mark = os.urandom(4).hex()
        self.type(name, f"echo '<'{mark}; {command}; echo :$?:{mark}'>'\n")
        self.wait_for(name, f":{mark}>", timeout)
        told = self.log(name).replace("\r", "").partition(f"<{mark}\n")[2]
        output, _, status = told.partition(f":{mark}>")[0].rpartition(":")
        assert status == "0", f"{command!r} ended with {status}: {output}"
        return output
