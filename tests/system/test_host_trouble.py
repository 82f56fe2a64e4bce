"""A daemon that is short of descriptors, faces a stopped worker, has its clock set, or is held up
by a client, keeps every guest and every deadline."""

import contextlib
import http.client
import json
import os
import random
import resource
import signal
import subprocess
import time

import ledger
import pytest
from harness import BIN, GUESTS, PATIENCE, eventually
from ledger import Contents, assert_whole, read, refusal, states, take
from preload import preload

YEAR = 365 * 86400
WRITTEN = Contents("10000000", "10000000")


def workers_of(berth):
    vms = berth.call("GET", "/v1/vms")["vms"]
    return {vm["name"]: (vm["state"], vm.get("worker", {}).get("pid")) for vm in vms}


def states_if_answered(berth):
    with (
        contextlib.suppress(OSError, KeyError, http.client.HTTPException),
        contextlib.closing(http.client.HTTPConnection("localhost")) as connection,
    ):
        connection.sock = berth.connect()
        connection.sock.settimeout(0.2)
        connection.request("GET", "/v1/vms")
        return {vm["state"] for vm in json.load(connection.getresponse())["vms"]}
    return set()


def test_a_daemon_that_starts_short_of_descriptors_harms_no_guest(berth, tmp_path):
    ledger.boot(berth, "a", tmp_path)
    read(berth, "a", "a1")
    take(berth, "a", "s")
    for name in "bcdef":
        berth("fork", "a", name)
    before = workers_of(berth)
    most = len(os.listdir(f"/proc/{berth.daemon.pid}/fd"))
    berth.stop_daemon()
    for limit in range(most - 12, most + 3):
        command = ["prlimit", f"--nofile={limit}:{limit}", BIN / "berthd"]
        with subprocess.Popen(command, env=berth.environment) as daemon:
            with contextlib.suppress(subprocess.TimeoutExpired):
                daemon.wait(0.2)
            seen = states_if_answered(berth)
            daemon.kill()
        assert not seen & {"stopped", "broken"}, limit
        assert len(berth.workers()) == len(before), limit
    berth.start_daemon()
    eventually(lambda: workers_of(berth) == before)
    assert [read(berth, name) for name in before] == [WRITTEN] * len(before)
    assert_whole(berth)


@pytest.mark.parametrize("call", ["save", "snapshots", "snapshots/s/restore", "fork"])
def test_a_call_that_runs_out_of_descriptors_loses_no_guest(berth, tmp_path, call):
    ledger.boot(berth, "a", tmp_path)
    read(berth, "a", "a1")
    take(berth, "a", "s")
    pid, body = berth.daemon.pid, {"name": "new"} if call in ("snapshots", "fork") else None
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    for spare in range(40):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = berth.connect()
            connection.request("GET", "/v1/vms/a")
            connection.getresponse().read()
            used = len(os.listdir(f"/proc/{pid}/fd"))
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (used + spare, usual[1]))
            connection.request("POST", f"/v1/vms/a/{call}", body and json.dumps(body))
            has_worked = connection.getresponse().status < 400
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
        if eventually(lambda: {"running", "saved"} & {states(berth)["a"]}) == {"saved"}:
            berth("restore", "a")
        assert read(berth, "a") == WRITTEN
        if has_worked:
            break
        eventually(lambda: set(states(berth)) == {"a"})
    assert has_worked and spare > 0
    berth.restart_daemon()
    assert_whole(berth)


def test_a_stopped_worker_is_not_taken_for_dead_and_is_adopted_later(berth, tmp_path):
    ledger.boot(berth, "a", tmp_path)
    take(berth, "a", "s")
    read(berth, "a", "a1")
    before = workers_of(berth)
    os.kill(before["a"][1], signal.SIGSTOP)
    berth.restart_daemon(signal.SIGKILL)
    for method, target in [("POST", "a/start"), ("DELETE", "a")]:
        refusal(berth, method, target)
        assert states(berth)["a"] not in ("stopped", "broken")
    assert berth.workers() == [before["a"][1]]
    os.kill(before["a"][1], signal.SIGCONT)
    eventually(lambda: workers_of(berth) == before)
    assert read(berth, "a") == WRITTEN
    take(berth, "a", "later")
    assert_whole(berth)


@pytest.fixture
def clock(berth, tmp_path):
    """Its first integer is added to the daemon's wall clock."""
    offset = preload("clock_step", berth.environment, tmp_path)
    berth.restart_daemon()
    return offset


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_setting_the_clock_changes_neither_expiry_nor_autostart(berth, clock, step, restarts):
    echo = str(GUESTS / "echo.elf")
    ledger.create(berth, "long", kernel=echo, ttl=3600)
    ledger.create(berth, "auto", kernel=echo, autostart=True)
    berth("start", "long")
    began = time.monotonic()
    ledger.create(berth, "short", ttl=2)
    if restarts:
        berth.stop_daemon()
    clock[0] = step
    if restarts:
        berth.start_daemon()
    eventually(lambda: "short" not in states(berth))
    assert time.monotonic() - began >= 2
    assert states(berth) == {"long": "running", "auto": "stopped"}


def test_a_guests_clock_follows_the_hosts_sleep(berth, clock, busybox):
    """To a process, a sleep is a step of the wall clock that the monotonic clock does not take."""
    berth.boot("a", *busybox.flags, "--memory", "256M", "--network", "none", until="busybox# ")
    berth("wait", "a")
    berth.boot_guest("paused", "echo")
    berth("pause", "paused")

    def years_ahead(seconds):
        return round((int(seconds) - time.time()) / YEAR)

    clock[0] = YEAR
    eventually(lambda: years_ahead(berth.shell("a", "date +%s")) == 1)
    assert states(berth) == {"a": "running", "paused": "paused"}
    berth.stop_daemon()
    clock[0] = 2 * YEAR
    berth.start_daemon()  # which has seen no step
    assert years_ahead(berth("exec", "a", "--", "date", "+%s")) == 2


@pytest.fixture
def stalled_export(berth, tmp_path):
    """The reply to an export of a running VM named a, which nobody reads."""
    (tmp_path / "noise").write_bytes(bytes(1 << 20) + random.Random(3).randbytes(31 << 20))
    ledger.create(berth, "a", image=str(tmp_path / "noise"))
    berth("start", "a")
    read(berth, "a", "a1")
    with berth.stream("GET", "/v1/vms/a/export") as reply:
        yield reply


@pytest.mark.parametrize("command", ["host save", "save a"])
def test_a_stalled_export_gives_way(berth, stalled_export, command):
    berth(*command.split(), timeout=PATIENCE / 5)
    assert states(berth) == {"a": "saved"}
    with pytest.raises(http.client.IncompleteRead):
        stalled_export.read()
    berth("restore", "a")
    assert read(berth, "a") == WRITTEN
    assert_whole(berth)


def test_a_change_of_settings_that_fails_leaves_the_disks_size(berth, tmp_path):
    def size():
        overlay = berth.state / "vms/a" / ledger.record(berth, "a")["overlays"]["boot"][0]
        return int.from_bytes(overlay.read_bytes()[24:32], "big")  # in qcow2's header

    ledger.boot(berth, "a", tmp_path)
    berth("kill", "a")
    refusal(berth, "PATCH", "a", {"disk_size": "8M", "publish": [{"guest_port": 80}]})
    (obstacle := berth.state / "vms/a/vm.json.new").mkdir()  # so the record cannot be written
    refusal(berth, "PATCH", "a", {"disk_size": "8M"})
    with contextlib.suppress(FileNotFoundError):
        obstacle.rmdir()
    berth("start", "a")
    berth("kill", "a")
    assert size() == 1 << 20
    berth("set", "a", "--disk-size", "2M")
    berth("start", "a")
    assert size() == 2 << 20
