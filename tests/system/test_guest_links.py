"""The network, the agent and shared folders, with one stock Debian guest on an island."""

import base64
import hashlib
import random
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Berth, eventually
from island import OUTSIDE_IPV4, OUTSIDE_IPV6, Island, NameServer

DATA = random.Random(1).randbytes(3 << 20)
ECHO = """socket(S, PF_INET, SOCK_STREAM, 0); bind(S, pack_sockaddr_in(7, INADDR_ANY));
listen(S, 64); socket(U, PF_INET, SOCK_DGRAM, 0); bind(U, pack_sockaddr_in(7, INADDR_ANY));
exit if fork; close STDOUT; close STDERR;
if (fork) { while ($from = recv(U, $_, 9000, 0)) { send(U, $_, 0, $from) } }
while (accept(C, S)) { sysread(C, $_, 99); syswrite(C, $_); close C }"""


@pytest.fixture(scope="module")
def island(tmp_path_factory):
    made = Island(tmp_path_factory.mktemp("island"))
    yield made
    made.close()


@pytest.fixture(scope="module")
def name_server(island):
    island.resolv_conf.write_text("nameserver 127.0.0.54\n")
    server = NameServer(island, "127.0.0.54", {"build.corp.test": "192.0.2.7"})
    yield server
    server.socket.close()


@pytest.fixture(scope="module")
def vm(tmp_path_factory, island, name_server, linux_guest):
    """The service, with the running guest "vm"."""
    berth, debian = Berth(tmp_path_factory.mktemp("state")), linux_guest("debian")
    berth.wrapper = island.enter
    berth.start_daemon()
    try:
        berth.boot("vm", *debian.flags, "--image", debian.disk, "--cpus", 2, "--memory", "512M")
        berth("wait", "vm", "--timeout", 280)
        yield berth
    finally:
        berth.close()
        shutil.rmtree(berth.state)


def sh(berth, script, *flags, **options):
    return berth("exec", "vm", *flags, "--", "bash", "-ec", script, **options).strip()


def test_a_booted_guest_has_sent_nothing_on_its_own(vm, island, name_server):
    assert "10.0.2.15/24" in sh(vm, "systemctl is-system-running --wait || true; ip address")
    assert (island.attempts_to_leave(), name_server.asked) == (0, [])


def test_exec_passes_bytes_arguments_and_settings(vm):
    result = vm.run("exec", "vm", "--", "sh", "-c", "tee /dev/stderr; exit 3", input=DATA)
    assert (result.returncode, result.stdout == DATA, result.stderr == DATA) == (3, True, True)
    assert vm("exec", "vm", "printf", "%s|", "a b", "", "$x;'ü") == "a b||$x;'ü|"
    flags = ("--user", "nobody", "--dir", "/var", "-e", "A=b=c", "--tty")
    assert sh(vm, "test -t 0; echo $(id -un) $PWD $A", *flags) == "nobody /var b=c"
    assert vm.run("exec", "vm", "no-such-program").returncode == 127
    assert vm.run("exec", "vm", "--timeout", "1s", "sleep", 100).returncode == 124


def test_many_commands_run_at_once(vm):
    script = "touch /run/met.$N; until [ $(ls /run/met.* | wc -l) = 8 ]; do sleep 1; done; echo $N"
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda n: sh(vm, script, "-e", f"N={n}"), range(8))
        assert list(map(int, outputs)) == list(range(8))


def test_the_agent_can_restart_while_a_command_runs(vm):
    restart = "systemctl restart berth-agent; sleep 2; systemctl show -P NRestarts berth-agent"
    assert sh(vm, restart) == "0"
    assert sh(vm, "echo again") == "again"


def test_signals_reach_the_command_and_a_second_one_gives_up(vm):
    script = "trap 'echo caught' INT; echo $$; while :; do sleep 100 || true; done"
    with vm.popen("exec", "vm", "bash", "-c", script, stdout=subprocess.PIPE) as command:
        pid = int(command.stdout.readline())
        command.send_signal(signal.SIGINT)
        assert command.stdout.readline() == b"caught\n"
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130
    eventually(lambda: vm.run("exec", "vm", "test", "-e", f"/proc/{pid}").returncode == 1)


def test_plain_http_runs_commands(vm):
    script = {"command": ["sh", "-c", "cat; echo $A >&2; exit 4"], "env": {"A": "é"}, "stdin": "in"}
    outcome = vm.call("POST", "/v1/vms/vm/exec", script)
    assert (outcome["exit_code"], outcome["stdout"], outcome["stderr"]) == (4, "in", "é\n")
    encoded = base64.b64encode(DATA[:600001]).decode()
    binary = {"command": ["cat"], "stdin": encoded, "encoding": "base64"}
    assert vm.call("POST", "/v1/vms/vm/exec", binary)["stdout"] == encoded
    assert vm.request("POST", "/v1/vms/vm/exec", {"command": ["/no"]}).json["code"] == "exec_failed"


@pytest.mark.parametrize("address", [OUTSIDE_IPV4, OUTSIDE_IPV6])
def test_tcp_goes_out_and_comes_back_whole(vm, island, address):
    sh(vm, "until ip -6 route | grep -q default; do sleep 0.2; done", "--timeout", 60)
    with island.listen(address) as server, ThreadPoolExecutor() as pool:
        script = f"exec 3<>/dev/tcp/{address}/{server.getsockname()[1]}; cat >&3; sha1sum <&3"
        guest = pool.submit(sh, vm, script, input=DATA)
        with server.accept()[0] as peer, peer.makefile("rb") as reader:
            peer.sendall(reader.read(len(DATA))[::-1])
        assert guest.result().startswith(hashlib.sha1(DATA[::-1]).hexdigest())


def test_only_allowed_ports_of_the_host_are_open(vm, island):
    with island.listen("127.0.0.1") as server:
        port = server.getsockname()[1]
        knock = ("exec", "vm", "bash", "-c", f": </dev/tcp/10.0.2.2/{port}")
        assert b"refused" in vm.run(*knock).stderr
        vm("set", "vm", "--allow-host", port)
        vm(*knock)
        vm("set", "vm", "--allow-host=")
        assert b"refused" in vm.run(*knock).stderr


def test_published_ports_change_while_the_guest_runs(vm, island):
    vm("exec", "vm", "perl", "-MSocket", "-e", ECHO)
    vm("set", "vm", "--publish", 7, "--publish", "7/udp")
    tcp, udp = [(port["host_address"], port["host_port"]) for port in vm.show("vm")["ports"]]
    callers = [island.open_socket() for _ in range(8)]
    for number, caller in enumerate(callers):
        caller.connect(tcp)
        caller.sendall(b"%d" % number)
    for number, caller in enumerate(callers):
        with caller:
            assert caller.recv(9) == b"%d" % number
    with island.open_socket(socket.SOCK_DGRAM) as caller:
        caller.sendto(DATA[:4000], udp)
        assert caller.recv(9000) == DATA[:4000]
    with island.listen("127.0.0.1") as holder:
        taken = holder.getsockname()[1]
        assert f"{taken}/tcp: address already in use" in vm.fails(
            "set", "vm", f"--publish={taken}:7"
        )
    assert vm.show("vm")["ports"][0]["host_port"] == tcp[1]
    vm("set", "vm", "--publish=")
    island.listen(*tcp).close()


def test_names_follow_the_hosts_resolver(vm, island, name_server):
    look_up = "getent ahostsv4 build.corp.test | head -1"
    assert sh(vm, look_up).startswith("192.0.2.7 ")
    vpn = NameServer(island, "127.0.0.56", {"build.corp.test": "192.0.2.8"})
    with vpn.socket, island.open_socket(socket.SOCK_DGRAM) as dead:
        dead.bind(("127.0.0.55", 53))
        island.resolv_conf.write_text(
            "options timeout:1\nnameserver 127.0.0.55\nnameserver 127.0.0.56\n"
        )
        assert sh(vm, look_up).startswith("192.0.2.8 ")
        assert vm.run("exec", "vm", "getent", "hosts", "absent.corp.test").returncode == 2


def test_a_restored_guest_carries_on(vm, island, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    new.mkdir()
    (new / "file").write_text("new")
    vm("set", "vm", "--share", f"{old}:/old", "--publish", 22)
    ports = vm.show("vm")["ports"]
    with island.listen(OUTSIDE_IPV4) as server:
        target = f"/dev/tcp/{OUTSIDE_IPV4}/{server.getsockname()[1]}"
        sh(vm, f"(echo before; cat <{target} || echo reset) >/old/log 2>/dev/null &")
        with server.accept()[0], vm.popen("exec", "vm", "yes", stdout=subprocess.PIPE) as busy:
            busy.stdout.readline()
            vm("save", "vm")
            busy.communicate()
            assert busy.returncode == 125
        vm("set", "vm", "--share", f"{old}:/old", "--share", f"{new}:/new")
        time.sleep(3)
        vm("restore", "vm")
        before = time.time()
        clock, text = sh(vm, "echo $EPOCHREALTIME; cat /new/file").split()
        assert before - 1 < float(clock) < time.time() + 1 and text == "new"
        eventually(lambda: (old / "log").read_text() == "before\nreset\n")
        sh(vm, f": <{target}")
    assert vm.show("vm")["ports"] == ports


def test_automatic_ports_are_distinct_and_a_taken_one_is_named(berth):
    with ThreadPoolExecutor(20) as pool:
        flags = ("--publish", 22, "--publish", "53/udp")
        list(pool.map(lambda n: berth.boot_guest(f"vm{n}", "echo", *flags), range(20)))
    ports = [port for n in range(20) for port in berth.show(f"vm{n}")["ports"]]
    assert len({(port["protocol"], port["host_port"]) for port in ports}) == 40
    taken = ports[0]["host_port"]
    berth("save", "vm1")
    berth("set", "vm1", "--publish", f"{taken}:22")
    assert f"port {taken}/tcp: address already in use" in berth.fails("restore", "vm1")
    berth("kill", "vm1")
    assert f"port {taken}/tcp: address already in use" in berth.fails("start", "vm1")


def test_waiting_for_a_guest_without_an_agent_quotes_its_console(berth):
    berth.boot_guest("vm", "echo", "--network", "none", until="ready")
    message = berth.fails("wait", "vm", "--timeout", 1)
    assert "did not answer" in message and "ready" in message
    assert "need the network" in berth.fails("set", "vm", "--publish", 22)
