"""Fixtures for shared folders: a folder, and the host and two guests that work in it."""

import contextlib
import copy
import errno
import itertools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import system_calls
from harness import Berth, LinuxGuest, eventually
from system_calls import NUMBERS, Process

ON_WINDOWS = bool(os.environ.get("BERTH_TEST_WINDOWS"))
GONE = (errno.ENOENT, errno.ESTALE)
JOB, OTHER = (1000, 1000), (1001, 1001)  # the guests' users "job" and "other"
MACHINE = ("--memory", "256M", "--cpus", 2, "--network", "none")
# A user namespace takes root's powers from the service, and leaves it the owner of what tests make.
WRAPPERS = {
    "user": ["unshare", "--map-user=4000", "--map-group=4000"],
    "root": ["unshare", "--map-root-user"] if os.getuid() else [],
}
FURNISH = """cat >/bin/system_calls; chmod 755 /bin/system_calls; chmod 1777 /tmp
    for user in root:x:0:0 job:x:1000:1000 other:x:1001:1001; do
        echo $user::/tmp:/bin/sh >>/etc/passwd
        echo ${user%:*}: >>/etc/group
    done"""
# A process talks through FIFOs, so that it outlives its command, which a save would kill.
START = """mkfifo $0.in $0.out; umask 022
    setsid system_calls <>$0.in 1<>$0.out 2>/dev/null &"""
CONNECT = """[ ! -e $0.relays ] || kill -KILL $(cat $0.relays) 2>/dev/null
    cat $0.out & echo $$ $! >$0.relays; echo; exec cat >$0.in"""

numbers = itertools.count()
either_service = pytest.mark.parametrize("service", list(WRAPPERS), indirect=True)


class GuestProcess(Process):
    def __init__(self, guest: "Guest", user: str) -> None:
        self.guest, self.fifos = guest, f"/tmp/process{next(numbers)}"
        guest.exec("--user", user, "--", "sh", "-c", START, self.fifos)
        super().__init__(self.relay())
        self.read_line()
        self.pid = self("getpid")

    def relay(self) -> subprocess.Popen[bytes]:
        command = ("exec", self.guest.name, "--", "sh", "-c", CONNECT, self.fifos)
        return self.guest.berth.popen(*command, **self.PIPES, stderr=subprocess.DEVNULL)

    def reconnect(self) -> None:
        self.disconnect()
        self.link = self.relay()
        self.read_line()

    def copy_in(self, fork: "Guest") -> "GuestProcess":
        twin = copy.copy(self)
        twin.guest = fork
        twin.link = twin.relay()
        fork.processes.append(twin)
        twin.read_line()
        return twin

    def begin_waiting(self, name: str, *arguments: Any) -> None:
        """Starts a call, and returns once the process sleeps in it."""
        self.begin(name, *arguments)
        eventually(self.is_waiting)

    def is_waiting(self) -> bool:
        call = self.guest.sh(f"cat /proc/{self.pid}/syscall").split()[0]
        return call == str(NUMBERS[self.pending[0]])


class Guest:
    """A running VM. Its commands and processes start in `folder`."""

    def __init__(self, berth: Berth, name: str, folder: str = "/s") -> None:
        self.berth, self.name, self.folder = berth, name, folder
        self.processes: list[GuestProcess] = []
        self.has_more_shares = False

    def exec(self, *arguments: object, **options: Any) -> str:
        return self.berth("exec", self.name, "--dir", self.folder, *arguments, **options)

    def sh(self, script: str, user: str = "root", **options: Any) -> str:
        return self.exec("--user", user, "--", "sh", "-ec", script, **options).strip()

    def catch_up(self) -> None:
        """Once a new command starts, the guest sees all earlier changes."""
        self.berth("exec", self.name, "true")

    def process(self, user: str = "root") -> GuestProcess:
        self.processes.append(GuestProcess(self, user))
        return self.processes[-1]

    def reconnect(self) -> None:
        for process in self.processes:
            process.reconnect()

    @contextlib.contextmanager
    def saved(self) -> Iterator[None]:
        self.berth("save", self.name)
        try:
            yield
        finally:
            self.berth("restore", self.name)
        self.reconnect()

    @contextlib.contextmanager
    def forked(self) -> Iterator["Guest"]:
        self.berth("fork", self.name, "fork")
        fork = Guest(self.berth, "fork", self.folder)
        try:
            yield fork
        finally:
            fork.disconnect()
            self.berth("rm", "--force", "fork")

    def also_share(self, *shares: str) -> None:
        """Sets the shares that it has besides /s, until it is closed."""
        flags = [f"--share={share}" for share in (f"{share_of(self.berth)}:/s", *shares)]
        self.berth("set", self.name, *flags)
        self.has_more_shares = bool(shares)

    def disconnect(self) -> None:
        while self.processes:
            self.processes.pop().disconnect()

    def close(self) -> None:
        pids = [process.pid for process in self.processes]
        self.disconnect()
        if pids:
            self.berth.run("exec", self.name, "--", "kill", "-KILL", *pids)
        if self.has_more_shares:
            self.also_share()


class Host:
    """Gives processes like a guest's."""

    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder
        self.processes: list[Process] = []

    def process(self) -> Process:
        link = subprocess.Popen([self.program], cwd=self.folder, umask=0o22, **Process.PIPES)
        self.processes.append(Process(link))
        return self.processes[-1]

    def catch_up(self) -> None:
        pass

    def close(self) -> None:
        while self.processes:
            self.processes.pop().disconnect()


def share_of(berth: Berth) -> Path:
    return berth.state.with_name("share")


def boot(berth: Berth, name: str, linux: LinuxGuest, program: Path, *flags: object) -> Guest:
    berth.boot(name, *linux.flags, *MACHINE, *flags)
    berth("exec", name, "--", "sh", "-ec", FURNISH, input=program.read_bytes())
    return Guest(berth, name)


def remove_tree(folder: Path) -> None:
    """Also one with read-only folders."""
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
    subprocess.run(["rm", "-r", "-f", folder], check=True)


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return system_calls.build(tmp_path_factory.mktemp("program"))


@pytest.fixture(scope="module")
def service(
    request: pytest.FixtureRequest,
    tmp_path_factory: pytest.TempPathFactory,
    busybox: LinuxGuest,
    program: Path,
) -> Iterator[Berth]:
    """The VMs "a" and "b", which have the folder "share" beside the state folder as /s. The service
    is an ordinary user's, but see `either_service`."""
    root = tmp_path_factory.mktemp("shares")
    berth = Berth(root / "state")
    berth.wrapper = WRAPPERS[
        getattr(request, "param", os.environ.get("BERTH_TEST_SERVICE", "user"))
    ]
    berth.state.mkdir()
    (root / "share").mkdir()
    with contextlib.closing(berth):
        berth.start_daemon()
        boot(berth, "a", busybox, program, "--share", f"{root / 'share'}:/s")
        berth("fork", "a", "b")
        yield berth
    remove_tree(root)


@pytest.fixture
def folder(service: Berth) -> Path:
    """An empty folder in the share."""
    path = share_of(service) / f"test{next(numbers)}"
    path.mkdir()
    return path


@pytest.fixture
def host(program: Path, folder: Path) -> Iterator[Host]:
    with contextlib.closing(Host(program, folder)) as made:
        yield made


@pytest.fixture
def a(service: Berth, folder: Path) -> Iterator[Guest]:
    with contextlib.closing(Guest(service, "a", f"/s/{folder.name}")) as guest:
        yield guest


@pytest.fixture
def b(service: Berth, folder: Path) -> Iterator[Guest]:
    with contextlib.closing(Guest(service, "b", f"/s/{folder.name}")) as guest:
        yield guest


def fill(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder: Path) -> dict[str, str]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def on_host(folder: Path, script: str) -> str:
    """Runs a script without the user's locale or git's settings."""
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["sh", "-ec", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()
