"""Outward rules, names, resets and limits of the NAT, with a BusyBox guest on an island."""

import contextlib
import json
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Berth, eventually
from island import OUTSIDE_IPV4, OUTSIDE_IPV6, PRIVATE_IPV4, Island, NameServer

MANY = [f"198.51.100.{number}" for number in range(1, 101)]


@pytest.fixture(scope="module")
def island(tmp_path_factory):
    with contextlib.closing(Island(tmp_path_factory.mktemp("island"))) as made:
        yield made


@pytest.fixture(scope="module")
def name_server(island):
    island.resolv_conf.write_text("nameserver 127.0.0.54\n")
    island.hosts.write_text("".join(f"{address} many.test lots.test\n" for address in MANY))
    zone = {"www.good.test": OUTSIDE_IPV4, "lan.good.test": PRIVATE_IPV4, "bad.test": OUTSIDE_IPV4}
    server = NameServer(island, "127.0.0.54", zone)
    with server.socket:
        yield server


@pytest.fixture(scope="module")
def service(tmp_path_factory, island, name_server, root_tarball):
    with contextlib.closing(Berth(tmp_path_factory.mktemp("state"))) as berth:
        berth.wrapper = island.enter
        berth.start_daemon()
        berth("image", "import", root_tarball, "tiny")
        yield berth
    shutil.rmtree(berth.state)


@pytest.fixture
def vm(service):
    """The service, with a fresh guest "vm"."""
    service("create", "vm", "--image", "tiny", "--memory", "128M")
    service("start", "vm", "--warm")
    yield service
    service("rm", "--force", "vm")


def sh(berth, script):
    return berth("exec", "vm", "--timeout", 100, "--", "sh", "-ec", script).strip()


def reaches(berth, host, server):
    result = berth.run("exec", "vm", "nc", "-w", 30, host, server.getsockname()[1], "-e", "true")
    if result.returncode == 0:
        server.accept()[0].close()
    return result.returncode == 0


def published(berth, island, index=0, kind=socket.SOCK_STREAM):
    port = berth.show("vm")["ports"][index]
    family = socket.AF_INET6 if ":" in port["host_address"] else socket.AF_INET
    caller = island.open_socket(kind, family)
    caller.connect((port["host_address"], port["host_port"]))
    return caller


def serve(berth, port, *command):
    berth("exec", "vm", "-d", "--", *command)
    eventually(lambda: f":{port} " in sh(berth, "netstat -ltun"))


def test_rules_open_only_what_they_name_and_refusals_are_shown(vm, island, name_server):
    with (
        island.listen("0.0.0.0") as server,
        island.listen("0.0.0.0") as other,
        vm.stream("GET", "/v1/events") as events,
    ):
        port = server.getsockname()[1]
        vm("set", "vm", "--allow-net", f"*.good.test:{port}")
        name_server.asked.clear()
        assert not reaches(vm, OUTSIDE_IPV4, server)  # until the guest has got it for the name
        assert reaches(vm, "www.good.test", server) and reaches(vm, OUTSIDE_IPV4, server)
        assert not reaches(vm, "www.good.test", other)
        assert not reaches(vm, "lan.good.test", server)
        assert not reaches(vm, "bad.test", server)
        vm.run("exec", "vm", "nslookup", "-type=txt", "bad.test")
        assert set(name_server.asked) == {"www.good.test", "lan.good.test"}
        seen = (json.loads(line[5:]) for line in events if line.startswith(b"data:"))
        refusals = (event for event in seen if event["type"] == "refused")
        keys = "cause", "protocol", "address", "port", "name"
        assert [tuple(map(next(refusals).get, keys)) for _ in range(4)] == [
            ("no_rule", "tcp", OUTSIDE_IPV4, port, None),
            ("no_rule", "tcp", OUTSIDE_IPV4, other.getsockname()[1], "www.good.test"),
            ("private", "tcp", PRIVATE_IPV4, port, "lan.good.test"),
            ("no_rule", "dns", None, None, "bad.test"),
        ]
        counters = vm.call("GET", "/v1/vms/vm/stats")["counters"]
        assert counters["net_refused_connections"] == 3 and counters["net_refused_names"] >= 2

        vm("save", "vm")
        vm("restore", "vm")
        assert reaches(vm, OUTSIDE_IPV4, server)
        vm("set", "vm", "--allow-net", "10.9.0.0/16")
        assert reaches(vm, PRIVATE_IPV4, other) and not reaches(vm, OUTSIDE_IPV4, server)
        vm("set", "vm", "--allow-net=")
        assert reaches(vm, "bad.test", other)
    assert "no address, range or name" in vm.fails("set", "vm", "--allow-net", "https://a.test")


@pytest.mark.parametrize(
    ("address", "target", "change"),
    [
        ("127.0.0.1", "10.0.2.2", "--allow-host="),
        (OUTSIDE_IPV4, OUTSIDE_IPV4, "--allow-net=www.good.test:1"),
        (OUTSIDE_IPV6, OUTSIDE_IPV6, "--allow-net=0.0.0.0/0"),
    ],
)
def test_a_withdrawn_permission_ends_its_connections_on_both_sides(
    vm, island, address, target, change
):
    sh(vm, "until ip -6 route | grep -q default; do sleep 0.1; done")
    with island.listen(address) as server:
        port = server.getsockname()[1]
        vm("set", "vm", "--allow-host", port, "--allow-net", address)
        command = ["exec", "vm", "nc", target, port, "-e", "sh", "-c", "cat; echo $? >/tmp/status"]
        with vm.popen(*command, stdin=subprocess.DEVNULL), server.accept()[0] as peer:
            peer.settimeout(60)
            vm("set", "vm", "--allow-host", port, "--allow-net", address, "--allow-net", "a.test")
            peer.sendall(b"kept")
            assert peer.recv(9) == b"kept"
            vm("set", "vm", change)
            with pytest.raises(ConnectionResetError):
                peer.recv(9)
    assert sh(vm, "cat /tmp/status") == "1"


@pytest.mark.parametrize("port", ["7", "[::1]::7"])
@pytest.mark.parametrize("end", ["reset", "unpublish", "save", "crash"])
def test_a_caller_never_takes_a_failure_for_a_clean_end(vm, island, port, end):
    vm("set", "vm", "--publish", port)
    # A program that ends with input unread resets its connection.
    serve(vm, 7, "nc", "-lp7", "-e", "sh", "-c", "echo part; exec sleep 1000")
    with published(vm, island) as caller:
        caller.sendall(b"unread")
        assert caller.recv(9) == b"part\n"
        if end == "reset":
            sh(vm, "killall sleep")
        elif end == "unpublish":
            vm("set", "vm", "--publish=")
        elif end == "save":
            vm("save", "vm")
        else:
            subprocess.run(["kill", f"-{signal.SIGKILL:d}", str(vm.show("vm")["worker"]["pid"])])
        with pytest.raises(ConnectionResetError):
            caller.recv(9)


def test_a_reset_reaches_a_guest_that_only_writes(vm, island):
    with island.listen(OUTSIDE_IPV4) as server, ThreadPoolExecutor() as pool:
        script = f"nc {OUTSIDE_IPV4} {server.getsockname()[1]} -e yes || echo failed"
        guest = pool.submit(sh, vm, script)
        with server.accept()[0] as peer:
            peer.settimeout(1)
            with contextlib.suppress(TimeoutError):  # until every buffer on the way is full
                peer.sendall(bytes(64 << 20))
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert guest.result() == "failed"


def test_ports_are_published_over_ipv6_and_in_ranges(vm, island, echo):
    vm("cp", echo, "vm:/echo")
    flags = ["-p", "[::1]:7000-7002:7-9", "-p", "7000-7002:7-9", "-p", "[::1]::7/udp"]
    vm("set", "vm", *flags)
    assert "[::1]:7000-7002:7-9,7000-7002:7-9,[::1]:" in vm("ls").replace(", ", ",")
    serve(vm, 9, "/echo", "tcp", 9)
    data = bytes(range(256)) * 8192
    for index in 2, 5:
        with published(vm, island, index) as caller, ThreadPoolExecutor() as pool:
            answer = pool.submit(caller.makefile("rb").read)
            caller.sendall(data)
            caller.shutdown(socket.SHUT_WR)
            assert answer.result() == data
    serve(vm, 7, "/echo", "udp", 7)
    with published(vm, island, 6, socket.SOCK_DGRAM) as caller:
        caller.send(data[:4000])
        assert caller.recv(9000) == data[:4000]
    assert "same length" in vm.fails("set", "vm", "--publish", "7000-7001:7-9")


@pytest.mark.parametrize("address", [OUTSIDE_IPV4, OUTSIDE_IPV6])
def test_pings_large_datagrams_and_uploads_work_in_both_families(vm, island, echo, address):
    sh(vm, "until ip -6 route | grep -q default; do sleep 0.1; done")
    sh(vm, f"ping -c1 {address}; ping -c1 -s4000 {address}")
    vm("cp", echo, "vm:/echo")
    data = random.Random(1).randbytes(60000)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with island.open_socket(socket.SOCK_DGRAM, family) as server, ThreadPoolExecutor() as pool:
        server.bind((address, 0))
        command = "exec", "vm", "--timeout", 100, "/echo", "ask", server.getsockname()[1], address
        guest = pool.submit(vm.run, *command, input=data)
        asked, sender = server.recvfrom(65536)
        server.sendto(asked[::-1], sender)
        assert guest.result().stdout == data[::-1]

    with island.listen(address) as server, ThreadPoolExecutor() as pool:
        port = server.getsockname()[1]
        guest = pool.submit(sh, vm, f"nc {address} {port} -e dd if=/dev/zero bs=1M count=32")
        with server.accept()[0] as peer:
            time.sleep(0.3)  # so that the window closes
            assert len(peer.makefile("rb").read()) == 32 << 20
        guest.result()
    assert sh(vm, "awk '/Icmp6InPktTooBigs/ {print $2}' /proc/net/snmp6") == "0"

    vm("set", "vm", "--allow-net", f"[{OUTSIDE_IPV6}]:1", "--allow-net", f"{OUTSIDE_IPV4}:1")
    sh(vm, f"! ping -c1 -W1 {address}")


def test_connections_are_limited_and_their_memory_comes_back(vm, island, echo):
    def counter(name):
        return vm.call("GET", "/v1/vms/vm/stats")["counters"][name]

    def worker_mib():
        status = Path(f"/proc/{vm.show('vm')['worker']['pid']}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) >> 10

    vm("cp", echo, "vm:/echo")
    serve(vm, 7, "/echo", "udp", 7)
    before = worker_mib()
    with island.listen("127.0.0.1") as server:
        server.listen(2000)
        port = server.getsockname()[1]
        vm("set", "vm", "--allow-host", port, "--publish", "7/udp")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with vm.popen("exec", "vm", "/echo", "hold", port, **pipes) as holder:
            assert holder.stdout.readline() == b"1024\n"
            assert (counter("net_connections"), counter("net_refused_connections")) == (1024, 1)
            assert 64 < worker_mib() - before < 320 + 32
    with published(vm, island, 0, socket.SOCK_DGRAM) as caller:
        caller.send(b"still there")
        assert caller.recv(99) == b"still there"
    eventually(lambda: counter("net_connections") == 0)
    eventually(lambda: worker_mib() - before < 32)


def test_a_name_keeps_all_its_addresses_its_alias_and_its_other_records(vm, echo):
    def query(name):
        labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
        return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, 1, 1)

    asked = query(b"lots.test")
    vm("cp", echo, "vm:/echo")
    datagram = vm.run("exec", "vm", "/echo", "ask", 53, "10.0.2.3", input=asked).stdout
    assert datagram[2] & 2 and 400 < len(datagram) <= 512
    stream = struct.pack(">H", len(asked)) + asked
    answer = vm.run("exec", "vm", "nc", "10.0.2.3", 53, input=stream).stdout
    assert struct.unpack(">5H", answer[:10]) == (len(answer) - 2, 7, 0x8180, 1, 1 + len(MANY))
    assert b"\0\5\0\1\0\0\0\5\0\x0b\4many\4test\0" in answer
    assert all(socket.inet_aton(address) in answer for address in MANY)
    assert f'text = "{OUTSIDE_IPV4}"' in sh(vm, "nslookup -type=txt bad.test")
