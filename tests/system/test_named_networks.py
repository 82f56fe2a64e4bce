"""Named networks, between BusyBox guests. No traffic leaves their workers."""

import hashlib
import random
import signal
import subprocess

import pytest
from harness import eventually

SMALL = ["--memory", "128M", "--network", "none"]
DATA = random.Random(1).randbytes(3 << 20)


def sh(berth, vm, script, **options):
    return berth("exec", vm, "--timeout", 100, "--", "sh", "-ec", script, **options).strip()


def ask(berth, vm, target):
    """What the server on the target's port 7 says, or None."""
    result = berth.run("exec", vm, "--", "nc", "-w", 30, target, 7)
    return result.stdout.decode().strip() if result.returncode == 0 else None


def address_of(berth, vm, family="ipv4"):
    return berth.show(vm)["addresses"][0][family]


def member_start(berth, name, *flags):
    berth("run", "tiny", "-d", "--name", name, *SMALL, *flags, "--", "nc", "-llp7", "-ehostname")
    eventually(lambda: ask(berth, name, "127.0.0.1"))


@pytest.fixture(scope="module")
def lab(tiny):
    """The members "a" and "b" of the network "lab", and "stranger" of another."""
    tiny("network", "create", "lab")
    tiny("network", "create", "other", "--subnet", "172.30.5.0/24")
    member_start(tiny, "a", "--join", "lab")
    member_start(tiny, "b", "--join", "lab,alias=db")
    member_start(tiny, "stranger", "--join", "other")
    return tiny


def test_members_find_each_other_by_name_and_a_stranger_reaches_none(lab):
    ipv4, ipv6 = address_of(lab, "b"), address_of(lab, "b", "ipv6")
    assert f"{ipv4}/24" in sh(lab, "b", "ip address")
    for target in "b", "B.lab", "db", ipv4, ipv6:
        assert ask(lab, "a", target) == "b", target
        assert ask(lab, "stranger", target) is None, target
    sh(lab, "a", f"ping -c1 -s4000 b; ping -c1 -s4000 {ipv6}")
    assert ask(lab, "a", "stranger") is None
    assert ask(lab, "a", address_of(lab, "stranger")) is None
    assert address_of(lab, "stranger") == "172.30.5.2"


def test_a_member_cannot_take_anothers_address_or_see_its_traffic(lab):
    member_start(lab, "spy", "--join", "lab")
    a, b = address_of(lab, "a"), address_of(lab, "b")
    received = "cat /sys/class/net/eth0/statistics/rx_bytes"
    sh(lab, "spy", f"ip address add {b}/24 dev eth0; ip link set eth0 promisc on")
    pings = "awk '/^Icmp: [0-9]/ {print $10}' /proc/net/snmp"
    before = int(sh(lab, "spy", received)), int(sh(lab, "a", pings))
    sh(lab, "spy", f"ping -c1 -I {address_of(lab, 'spy')} {a}")
    sh(lab, "spy", f"arping -U -c1 -I eth0 {b} || true; ! ping -c1 -W1 -I {b} {a}")
    assert int(sh(lab, "a", pings)) == before[1] + 1
    sh(lab, "a", "ping -c1 -s60000 b")
    assert ask(lab, "a", b) == "b"
    assert int(sh(lab, "spy", received)) - before[0] < 10000
    lab("rm", "--force", "spy")
    eventually(lambda: lab.run("exec", "a", "nslookup", "spy").returncode)


def test_a_connection_outlasts_the_daemon_and_its_peers_save(lab):
    lab("exec", "b", "-d", "--", "sh", "-c", "nc -lp 9 -e sh -c 'sha1sum >/tmp/sum'")
    eventually(lambda: ":9 " in sh(lab, "b", "netstat -ltn"))
    before = address_of(lab, "b")
    with lab.popen("exec", "a", "nc", "b", 9, stdin=subprocess.PIPE) as sender:
        for step in range(3):
            sender.stdin.write(DATA[step << 20 : (step + 1) << 20])
            sender.stdin.flush()
            if step == 0:
                lab("save", "b")
                assert ask(lab, "a", "b") is None
                lab("restore", "b")
        sender.stdin.close()
        assert sender.wait(100) == 0
    assert sh(lab, "b", "cat /tmp/sum").startswith(hashlib.sha1(DATA).hexdigest())
    assert address_of(lab, "b") == before

    loop = "while nc b 7 </dev/null >/dev/console; do sleep 0.1; done"
    job = lab("exec", "a", "-d", "--", "sh", "-c", loop).strip()
    lab.stop_daemon(signal.SIGKILL)
    log = lab.state / "vms/a/serial.log"
    answers = log.read_text().count("b")
    eventually(lambda: log.read_text().count("b") > answers + 3)
    lab.start_daemon()
    assert [x["state"] for x in lab.call("GET", "/v1/vms/a/jobs")["jobs"]] == ["running"] * 2
    lab("job", "kill", job)


def test_a_fork_gets_an_address_of_its_own_and_may_join_elsewhere(lab):
    lab("fork", "b", "c", "d")
    lab("fork", "b", "e", "--join", "other")
    assert len({address_of(lab, vm) for vm in "abcd"}) == 4
    assert address_of(lab, "b") not in sh(lab, "c", "ip address")
    assert [ask(lab, "c", target) for target in ("a", "b", "d", "db", "e")] == [*"abdb", None]
    assert (ask(lab, "a", "d"), ask(lab, "stranger", "e")) == ("d", "e")
    lab("rm", "--force", "c", "d", "e")


def test_networks_change_while_a_guest_runs(lab):
    lab("set", "stranger", "--join", "other", "--join", "lab")
    assert address_of(lab, "stranger") == "172.30.5.2"
    assert (ask(lab, "a", "stranger"), ask(lab, "stranger", "a")) == ("stranger", "a")
    held = lab.show("stranger")["addresses"][1]["ipv4"]
    lab("set", "stranger", "--join=")
    assert (ask(lab, "a", held), ask(lab, "stranger", address_of(lab, "a"))) == (None, None)
    lab("save", "stranger")
    lab("restore", "stranger")  # with its card, though nothing asks for one any more
    lab("set", "stranger", "--join", "other")
    assert "172.30.5.2/24" in sh(lab, "stranger", "ip address")


def test_addresses_come_back_after_a_network_manager_has_removed_them(lab):
    restart = "ip address flush dev eth0; ip address add 10.0.2.15/24 dev eth0"
    found = f"ip address | grep -q {address_of(lab, 'a')}/24"
    sh(lab, "a", f"{restart}; ip route add default via 10.0.2.2; until {found}; do sleep 0.1; done")
    assert ask(lab, "b", "a") == "a"


def test_a_guest_without_the_agent_is_a_member_too(lab, busybox):
    lab.boot("plain", *busybox.flags, *SMALL, "--memory=256M", "--join=other", until="busybox# ")
    lab("wait", "plain")
    lab.shell("plain", "(nc -llp7 -e echo plain &); killall -STOP berth-agent")
    lab("set", "plain", "--join", "lab")
    assert address_of(lab, "plain") not in lab.shell("plain", "ip address")
    assert lab.shell("plain", f"nc {address_of(lab, 'a')} 7 </dev/null").strip() == "a"
    assert ask(lab, "a", "plain") == "plain"
    lab("rm", "--force", "plain")


def test_networks_are_listed_and_removed_only_when_unused(berth):
    assert "berth network create lab" in berth.fails(
        "create", "vm", "--firmware=bios", "--join=lab"
    )
    berth("network", "create", "lab")
    assert "named lab exists" in berth.fails("network", "create", "LAB")
    for subnet in "10.0.2.0/24", "8.8.8.0/24", "10.1.0.0/16", "10.1.0.1/24", "10.201.0.0/24":
        assert "subnet" in berth.fails("network", "create", "more", "--subnet", subnet)
    assert "twice" in berth.fails("create", "vm", "--firmware=bios", "--join=lab", "--join=lab")
    berth.boot_guest("vm", "echo", "--network", "none")
    assert "without a network card" in berth.fails("set", "vm", "--join", "lab")
    berth("kill", "vm")
    berth("set", "vm", "--join", "lab")
    berth.restart_daemon()
    members = [{"vm": "vm", "address": "10.201.0.2"}]
    assert berth.call("GET", "/v1/networks") == {
        "networks": [{"name": "lab", "subnet": "10.201.0.0/24", "members": members}]
    }
    assert berth("network", "ls").split()[-3:] == ["lab", "10.201.0.0/24", "vm"]
    assert "VM vm is on the network" in berth.fails("network", "rm", "lab")
    berth("export", "vm", berth.state / "archive")
    berth("rm", "vm")
    berth("import", berth.state / "archive", "vm")
    assert berth.show("vm")["join"] == []
    berth("network", "rm", "lab")
    assert berth("network", "ls", "--quiet") == ""
