"""VMs that are saved when idle, and woken by a caller or a command."""

import itertools
import signal
import socket
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually

SERVER = ["sh", "-c", "echo page >/tmp/index.html; httpd -f -h /tmp"]


@pytest.fixture
def web(tiny):
    """The service, with a web server "web" that is a job, and may be idle for a second."""
    flags = ["--name", "web", "--memory", "128M", "-p", 80, "-p", "7/udp", "-p", 9]
    tiny("run", "tiny", "-d", *flags, "--idle-save", "1s", "--", *SERVER)
    await_sleep(tiny)
    yield tiny
    tiny("rm", "--force", "web")


def await_sleep(berth):
    eventually(lambda: berth.show("web").get("reason", {}).get("code") == "idle")


def address_of(berth, index=0):
    return "127.0.0.1", berth.show("web")["ports"][index]["host_port"]


def fetch(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open("http://{}:{}/".format(*address), timeout=60) as reply:
        return reply.read()


def test_no_caller_is_lost_while_a_vm_falls_asleep_and_wakes(web):
    address = address_of(web)
    assert web.workers() == []
    assert fetch(address) == b"page\n"
    # These callers come as soon as the save has begun.
    with web.stream("GET", "/v1/events") as events:
        for _ in itertools.islice((line for line in events if b'"saving"' in line), 3):
            with ThreadPoolExecutor(4) as pool:
                assert set(pool.map(fetch, [address] * 8)) == {b"page\n"}
    assert address_of(web) == address


def test_a_burst_of_callers_does_not_overflow_the_servers_backlog(web):
    """BusyBox's is 9. A handshake that Linux must answer with a cookie can stall for a minute."""
    address = address_of(web)
    callers = [socket.create_connection(address, 60) for _ in range(60)]
    for caller in callers:
        caller.sendall(b"GET / HTTP/1.0\r\n\r\n")
    for caller in callers:
        with caller:
            assert caller.makefile("rb").read().endswith(b"page\n")
    names, values = map(str.split, web("exec", "web", "cat", "/proc/net/netstat").splitlines()[:2])
    assert values[names.index("SyncookiesSent")] == "0"


def test_the_ports_outlast_the_daemon_and_close_with_the_vm(web):
    address = address_of(web)
    for _ in range(2):
        web.restart_daemon(signal.SIGKILL)  # asleep at first, and then running
        await_sleep(web)
        eventually(lambda: socket.socket().connect_ex(address) == 0)
        assert fetch(address) == b"page\n"
    await_sleep(web)
    web("kill", "web")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_commands_jobs_and_open_connections_keep_it_awake(web):
    def stays_awake():
        pid = web.show("web")["worker"]["pid"]
        time.sleep(2.2)
        return web.show("web").get("worker", {}).get("pid") == pid

    assert web("exec", "web", "sh", "-c", "sleep 2.2; echo done") == "done\n"
    job = web("exec", "web", "-d", "sleep", 1000).strip()
    assert stays_awake()
    web("job", "kill", job)
    with socket.create_connection(address_of(web)):
        assert stays_awake()
    await_sleep(web)


def test_a_datagram_wakes_it_and_is_answered(web, echo):
    web("cp", echo, "web:/echo")
    web("exec", "web", "chmod", "+x", "/echo")  # a file of Windows's has no mode
    web("exec", "web", "-d", "--", "/echo", "udp", 7)
    await_sleep(web)
    with socket.socket(type=socket.SOCK_DGRAM) as caller:
        caller.settimeout(60)
        caller.sendto(b"hello", address_of(web, 1))
        assert caller.recv(9) == b"hello"


def test_a_caller_is_turned_away_if_the_vm_cannot_wake(web):
    address, state = address_of(web), next((web.state / "vms/web").glob("saved*state"))
    state.rename(web.state / "aside")
    with pytest.raises(ConnectionResetError), socket.create_connection(address, 60) as caller:
        caller.recv(1)
    (web.state / "aside").rename(state)
    assert fetch(address) == b"page\n"


def test_the_setting_can_go_and_come_and_the_ports_stay(web):
    address = address_of(web)
    web("set", "web", "--idle-save=")
    assert (web.show("web")["state"], fetch(address)) == ("running", b"page\n")
    web("set", "web", "--idle-save", "1s")
    await_sleep(web)
    assert fetch(address) == b"page\n"
    await_sleep(web)
    web("stop", "web")
