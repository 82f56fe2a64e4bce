"""The NAT and exec. All traffic goes to a server on the host's loopback, or in another VM."""

import json
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..row import GUESTS, Row
from ..shell import BenchError
from ..systems import ROOT, Berth, Machine, System, output_of

RECEIVED = r"([\d.]+) Mbits/sec +receiver\s+iperf Done"
GREETER = """$s = IO::Socket::INET->new(LocalPort => 7, Listen => 9); exit if fork; \
print {$s->accept} "hello" while 1"""
SLIRP4NETNS_MTUS = (1500, 16384, 32768, 65520)


@cache
def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    options = {"stdout": subprocess.PIPE, **options}
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def announced(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """As running(), once the process has printed something."""
    with running(*command, **options) as process:
        if not process.stdout or not process.stdout.read(1):
            raise BenchError(f"{command[0]} did not start")
        yield process


@contextmanager
def iperf_client(system: System, flags: str) -> Iterator[str]:
    """Gives the client's command, while a server waits for it."""
    port, seconds = free_port(), 2 if system.quick else 5
    with announced("iperf3", "-s1", "-i0", "-B", "127.0.0.1", "-p", port, "--forceflush"):
        yield f"timeout 60 iperf3 -c 10.0.2.2 -p {port} -t {seconds} -i0 -fm {flags}"


def through_guest(name: str, title: str, flags: str, goal: str) -> Row:
    def measure(system: System) -> float:
        shell = system.shell(Machine(berth_flags=("--allow-host", str(free_port()))))
        shell.run("until ip route | grep -q default; do sleep 0.1; done")
        with iperf_client(system, flags) as command:
            return shell.number(command, RECEIVED)

    return Row(name, title, "Mbit/s", measure, goal, GUESTS)


def from_namespace(system: System, flags: str, slirp4netns_mtu: int = 0) -> float:
    with ExitStack() as stack:
        unshare = ("unshare", "--map-root-user", "--net", "sh", "-c", "echo; exec sleep 600")
        pid = stack.enter_context(announced(*unshare)).pid
        enter = ["nsenter", "--user", "--net", "--preserve-credentials", "--target", str(pid)]
        if slirp4netns_mtu:
            options = ("--configure", f"--mtu={slirp4netns_mtu}", "--ready-fd=1", pid, "card")
            stack.enter_context(announced("slirp4netns", *options, stderr=subprocess.DEVNULL))
        else:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            script = Path(__file__).parents[1] / "tap_guest.py"
            subprocess.run([*enter, sys.executable, str(script)], stdin=theirs.fileno(), check=True)
            tap = stack.enter_context(open(socket.recv_fds(ours, 1, 1)[1][0], "rb", 0))
            stack.enter_context(running(ROOT / "out/bin/tap_card", free_port(), stdin=tap))
        output = output_of(*enter, *stack.enter_context(iperf_client(system, flags)).split())
    if not (match := re.search(RECEIVED, output)):
        raise BenchError(f"iperf3 printed no figure: {output[-400:]!r}")
    return float(match[1])


@cache
def best_mtu(system: System, flags: str) -> int:
    """Chosen apart from the samples, as the best of several is also the luckiest."""
    return max(
        SLIRP4NETNS_MTUS,
        key=lambda mtu: statistics.median(from_namespace(system, flags, mtu) for _ in range(3)),
    )


def without_cpu(name: str, title: str, flags: str, goal: str) -> Row:
    def slirp4netns(system: System) -> float:
        return from_namespace(system, flags, best_mtu(system, flags))

    return Row(
        *(name, f"{title}, no CPU (native: slirp4netns)", "Mbit/s"),
        measure=partial(from_namespace, flags=flags),
        goal=goal,
        systems=("berth",),
        warm_up=True,
        beside={"native": slirp4netns},
    )


def between_vms(system: System) -> float:
    """The server is a fork of the client's guest."""
    assert isinstance(system, Berth)
    shell = system.shell()
    system.berth("network", "create", "bench")
    try:
        system.berth("set", "bench", "--join", "bench")
        system.berth("fork", "bench", "server")
        system.berth("exec", "server", "--", "iperf3", "--server", "--daemon")
        shell.run("until : 2>/dev/null </dev/tcp/server/5201; do sleep 0.1; done; sleep 3")
        return shell.number(f"iperf3 -c server -t {2 if system.quick else 5} -i0 -fm", RECEIVED)
    finally:
        system.berth("rm", "--force", "server")
        system.berth("set", "bench", "--join=")
        system.berth("network", "rm", "bench")


def wake_time(system: System) -> float:
    """From connecting to the port of a guest that was saved as idle, until its server answers."""
    assert isinstance(system, Berth)
    shell = system.shell(Machine(berth_flags=("--publish", "7")))
    shell.run(f"perl -MIO::Socket -e '{GREETER}'")
    system.berth("set", "bench", "--idle-save", "1s")
    System.stop(system)  # only its console, which would keep it awake
    while (vm := json.loads(system.berth("show", "bench", "--json")))["state"] != "saved":
        time.sleep(0.2)
    time.sleep(1)
    start = time.perf_counter()
    with socket.create_connection(("127.0.0.1", vm["ports"][0]["host_port"]), 30) as caller:
        if caller.recv(9) != b"hello":
            raise BenchError("the guest's server did not answer")
        return (time.perf_counter() - start) * 1000


def exec_time(system: System) -> float:
    assert isinstance(system, Berth)
    system.shell()
    start = time.perf_counter()
    for _ in range(10):
        system.berth("exec", "bench", "true")
    return (time.perf_counter() - start) * 100


ROWS = [
    through_guest("upload", "Upload, one connection", "", "10×"),
    through_guest("upload8", "Upload, eight connections", "-P8", "10×"),
    through_guest("download", "Download, one connection", "-R", "5×"),
    without_cpu("nat", "Upload, one connection", "", "100% of native"),
    without_cpu("nat8", "Upload, eight connections", "-P8", "as one"),
    without_cpu("nat-download", "Download", "-R", "100% of native"),
    Row("vm-to-vm", "From VM to VM", "Mbit/s", between_vms, "as an upload", ("berth",)),
    Row("wake-up", "An idle VM answers its first caller", "ms", wake_time, "200", ("berth",)),
    Row("command", "berth exec true", "ms", exec_time, systems=("berth",), warm_up=True),
]
