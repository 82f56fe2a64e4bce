"""A pytest plugin that points the system tests at the installed Windows programs, with the engine
that BERTH_TEST_WINDOWS names.

On Linux, Wine stands in for Windows. Windows itself can run only test_windows_service.py.
"""

import contextlib
import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import pytest

pytest.register_assert_rewrite("contract", "harness")  # a plugin is loaded before conftest.py

import harness  # noqa: E402
from harness import PATIENCE, Berth, Reply, eventually  # noqa: E402
from windows_host import ENGINE, IS_WINE, Windows  # noqa: E402
from windows_skips import reason_to_skip  # noqa: E402

LinuxBerth = Berth


def unix_paths(text: bytes) -> bytes:
    """Wine's drive Z: is this machine's root."""
    return re.sub(rb"\bZ:/", b"/", text) if IS_WINE else text


class Authorized(socket.socket):
    """Adds the token to each request that has none, which on Linux's socket would need none."""

    token = ""

    def sendall(self, data: Any, *flags: Any) -> None:  # type: ignore[override]
        if re.match(rb"[^\n]* HTTP/1\.[01]\r\n", data) and b"\nAuthorization:" not in data:
            header = f"\r\nAuthorization: Bearer {self.token}\r\n"
            data = data.replace(b"\r\n", header.encode(), 1)
        super().sendall(data, *flags)


class WindowsBerth(Berth):
    """A daemon of the test's own. Its paths and process ids are reported as Linux knows them."""

    host: ClassVar[Windows]

    def __init__(self, state: Path) -> None:
        super().__init__(state)
        # With TMPDIR, Debian's Wine would start a second server, with an empty registry.
        self.environment.pop("TMPDIR", None)
        self.environment |= self.host.environment
        self.way: dict[str, str] = {}

    def start_daemon(self, **options: Any) -> None:
        if "executable" in options:
            pytest.skip("it moves the Linux program")
        socket_file = self.state / "berth.sock"
        socket_file.unlink(missing_ok=True)
        command = [*self.host.launcher, self.host.programs / "berthd.exe"]
        self.daemon = subprocess.Popen(command, env=self.environment, **options)
        # Asking for a token any earlier would start a second daemon.
        eventually(lambda: socket_file.exists() or self.daemon.poll() is not None)  # type: ignore[union-attr]
        self.way = {}
        eventually(self.answers)

    def stop_daemon(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Windows has no signal that asks for it, so it is always ended outright."""
        super().stop_daemon(signal.SIGKILL)
        self.way = {}

    def _command(self, arguments: tuple[object, ...]) -> list[str]:  # type: ignore[override]
        words = [*map(str, arguments)]
        if words[:1] in (["create"], ["run"]):
            words[1:1] = [] if "--engine" in words else ["--engine", ENGINE]
            # Wine's server makes all sockets, and is on no island.
            words[1:1] = ["--network", "none"] if self.wrapper else []
        return [*self.host.launcher, str(self.host.programs / "berth.exe"), *words]

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[Any]:
        options.setdefault("timeout", PATIENCE)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        # Wine gives a daemon that this starts the same standard error, so a pipe would never end.
        with tempfile.TemporaryFile() as errors:
            streams = {"stdout": subprocess.PIPE, "stderr": errors}
            command = self._command(arguments)
            result = subprocess.run(command, env=self.environment, **streams, **options)
            errors.seek(0)
            result.stderr = unix_paths(errors.read())
        if arguments[:1] not in (("exec",), ("run",), ("logs",)):
            result.stdout = self._translate(result.stdout)
        return result

    def connect(self) -> socket.socket:
        self.way = self.way or json.loads(self("token", "local", "--json"))
        port = int(self.way["url"].rpartition(":")[2])
        connection = Authorized()
        connection.token = self.way["token"]
        connection.settimeout(PATIENCE)
        try:
            connection.connect(("127.0.0.1", port))
        except OSError:
            connection.close()
            raise
        return connection

    def request(
        self, method: str, target: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Reply:
        reply = super().request(method, target, body, headers)
        if "json" in reply.headers.get("Content-Type", ""):
            reply.body = self._translate(reply.body)
        return reply

    def _translate(self, text: bytes) -> bytes:
        text = unix_paths(text)
        if b'"pid"' not in text or not IS_WINE:
            return text
        return json.dumps(json.loads(text, object_hook=self._with_unix_pid), indent=2).encode()

    def _with_unix_pid(self, value: dict[str, Any]) -> dict[str, Any]:
        """Tests signal these ids, so none of Windows' may get through."""
        if "state_folder" in value:
            value["pid"] = next(iter(self.daemons()), None)
        elif isinstance(value.get("worker"), dict):
            value["worker"]["pid"] = None
            with contextlib.suppress(OSError, IndexError, KeyError):
                pipe = (self.state / "vms" / value["name"] / "worker.sock").read_bytes()
                value["worker"]["pid"] = self._processes(lambda words: pipe in words)[0]
        return value


class ServiceBerth(WindowsBerth):
    """The command line as the installed service's users have it."""

    def __init__(self) -> None:
        super().__init__(self.host.drive / "ProgramData/Berth")
        self.environment = dict(self.host.environment)

    def _translate(self, text: bytes) -> bytes:
        return unix_paths(text)

    def control(self, *words: object) -> None:
        self.host.probe(*words)
        self.way = {}


if ENGINE:  # before conftest.py and the tests import the name
    harness.Berth = WindowsBerth  # type: ignore[misc]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if reason := reason_to_skip(item):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="module", autouse=True)
def ids_like_ntfs(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[None]:
    """Wine gives Linux's inode numbers as file ids. Like NTFS, tmpfs does not use one again."""
    with contextlib.ExitStack() as stack:
        if request.path.name.startswith("test_shares"):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(tmp_path_factory, "getbasetemp", lambda: folder)
        yield


@pytest.fixture(autouse=True)
def guest_locks_for_host(request: pytest.FixtureRequest) -> None:
    """Linux's processes do not meet Windows' locks, so the second guest takes the host's part."""
    if request.path.name == "test_shares_locks.py" and "host" in request.fixturenames:
        request.getfixturevalue("host").process = request.getfixturevalue("b").process


@pytest.fixture(scope="session", autouse=True)
def windows(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Windows]:
    """Windows with the MSI installed."""
    folder = tmp_path_factory.mktemp("windows")
    with contextlib.closing(Windows(folder / "prefix")) as WindowsBerth.host:
        WindowsBerth.host.boot()
        WindowsBerth.host.install()
        yield WindowsBerth.host
    shutil.rmtree(folder)
