"""Daemons and workers that die at bad moments, and disks that fill."""

import json
import os
import random
import resource
import signal
import subprocess
import time

import pytest
from harness import BIN, GUESTS, PATIENCE, eventually

TELL_COUNT, POWER_OFF = "\x0e", "\x04"


def test_workers_outlive_the_daemon_and_are_found_again(berth):
    for name in ("running", "paused", "ending"):
        berth.boot_guest(name, "echo", until="ready")
    berth("pause", "paused")
    before = berth.call("GET", "/v1/vms")
    berth.restart_daemon(signal.SIGKILL)
    assert berth.call("GET", "/v1/vms") == before
    berth.type("ending", POWER_OFF)
    berth.restart_daemon(signal.SIGKILL)
    assert berth.wait_stopped("ending")["code"] == "power_off"
    berth("resume", "paused")
    for name in ("running", "paused"):
        berth("stop", name)


@pytest.mark.parametrize("daemon_sees_it", [True, False])
def test_a_dead_worker_is_reported(berth, daemon_sees_it):
    berth.boot_guest("a", "echo", until="ready")
    worker = berth.show("a")["worker"]["pid"]
    if not daemon_sees_it:
        berth.stop_daemon()
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not berth.workers())
    berth("wait", "a", "--for", "stopped")
    assert berth.show("a")["reason"]["code"] == "worker_lost"
    berth("start", "a")


def test_a_worker_that_hangs_over_a_restart_can_be_killed(berth):
    berth.boot_guest("a", "echo", until="ready")
    os.kill(berth.show("a")["worker"]["pid"], signal.SIGSTOP)
    berth.restart_daemon()
    berth("rm", "--force", "a")
    eventually(lambda: not berth.workers())


# What may be true after the daemon died during each call, and what leads up to that call.
INTERRUPTED = {
    "start": ({"stopped", "running"}, ["kill"]),
    "save": ({"running", "saved"}, []),
    "restore": ({"saved", "running"}, ["save"]),
    "stop": ({"running", "stopped"}, []),
    "remove": ({"running", None}, []),
}


@pytest.mark.parametrize("action", INTERRUPTED)
def test_the_daemon_dies_during_a_call(berth, tmp_path, action):
    outcomes, preparation = INTERRUPTED[action]
    call = "DELETE /v1/vms/a?force" if action == "remove" else f"POST /v1/vms/a/{action}"
    disk = tmp_path / "disk"
    disk.write_bytes(bytes(1 << 20))
    generator = random.Random(action)
    span = None  # how long the call takes here, learnt by letting the first one finish
    for _ in range(7):
        berth.boot_guest("a", "echo", "--disk", disk, until="ready")
        berth.type("a", "abc")
        berth.wait_for("a", "abc")
        for command in preparation:
            berth(command, "a")
        with berth.connect() as client:
            began = time.monotonic()
            client.sendall(f"{call} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            if span:
                time.sleep(generator.uniform(0, span))
            else:
                assert client.recv(100).startswith(b"HTTP/1.1 20")
                span = time.monotonic() - began
            berth.restart_daemon(signal.SIGKILL)

        def state():
            return berth.request("GET", "/v1/vms/a").json.get("state")

        eventually(lambda: state() in outcomes)
        if action in ("save", "restore"):
            if state() == "saved":
                berth("restore", "a")
            berth.type("a", TELL_COUNT)
            berth.wait_for("a", "echoed 3.")
        assert berth.request("DELETE", "/v1/vms/a?force").status in (204, 404)
        eventually(lambda: not berth.workers())
        eventually(lambda: not [*berth.state.glob("vms/*"), *berth.state.glob("scratch/*")])


def test_an_accepted_removal_is_finished_by_the_next_daemon(berth):
    berth.boot_guest("a", "echo", until="ready")
    os.kill(worker := berth.show("a")["worker"]["pid"], signal.SIGSTOP)
    with berth.popen("rm", "-f", "a", stderr=subprocess.DEVNULL):
        eventually(lambda: berth.request("GET", "/v1/vms/a").json.get("state") != "running")
        berth.restart_daemon(signal.SIGKILL)
    if worker in berth.workers():
        os.kill(worker, signal.SIGCONT)
    eventually(lambda: berth("ls", "-q") == "" and not berth.workers())


def test_a_half_written_save_is_never_used(berth):
    berth.boot_guest("a", "echo", until="ready")
    os.kill(worker := berth.show("a")["worker"]["pid"], signal.SIGSTOP)
    with berth.popen("save", "a", stderr=subprocess.DEVNULL):
        eventually(lambda: berth.show("a")["state"] == "saving")
        for name in ("saved.state", "saved.memory"):
            (berth.state / "vms/a" / name).write_bytes(b"cut off")
        berth.stop_daemon()
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not berth.workers())
    berth.start_daemon()
    assert berth.show("a")["reason"]["code"] == "worker_lost"
    assert "stopped" in berth.fails("restore", "a")
    assert not list(berth.state.glob("vms/a/saved*"))


def limit_file_size(pid, size):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_no_room_for_a_record_or_a_state_loses_nothing(berth):
    """A limit on file sizes stands in for a full disk."""
    berth.boot_guest("a", "echo", until="ready")
    before = berth.show("a")
    for pid in (berth.daemon.pid, before["worker"]["pid"]):
        limit_file_size(pid, 100)
        assert "cannot save" in berth.fails("save", "a")
        if pid == berth.daemon.pid:
            assert berth.request("PATCH", "/v1/vms/a", {"labels": {"k": "v"}}).status == 507
        limit_file_size(pid, resource.RLIM_INFINITY)
        assert berth.show("a") == before
    berth.restart_daemon()
    assert berth.show("a") == before
    limit_file_size(berth.daemon.pid, 100)
    berth("kill", "a")
    berth("rm", "a")


@pytest.mark.parametrize(
    ("text", "code"),
    [("{ cut off", "damaged_record"), ('{"version": 1}', "damaged_record"), (None, "newer_record")],
)
def test_a_record_that_cannot_be_read_is_shown_and_kept(berth, text, code):
    for name in "ab":
        berth("create", name, "--kernel", GUESTS / "echo.elf")
    record = berth.state / "vms/a/vm.json"
    text = text or json.dumps({**json.loads(record.read_text()), "version": 99})
    record.write_text(text)
    berth.restart_daemon()
    assert (berth.show("a")["state"], berth.show("a")["reason"]["code"]) == ("broken", code)
    assert "broken" in berth.fails("start", "a")
    assert "--force" in berth.fails("rm", "a")
    assert record.read_text() == text
    berth("rm", "--force", "a")
    assert berth("ls", "-q") == "b\n"


def test_a_second_daemon_leaves_the_first_alone(berth):
    second = subprocess.run(
        [BIN / "berthd"], env=berth.environment, capture_output=True, timeout=PATIENCE
    )
    assert second.returncode != 0 and b"another berthd" in second.stderr
    assert berth.call("GET", "/v1/host")["pid"] == berth.daemon.pid
    assert int((berth.state / "berthd.pid").read_text()) == berth.daemon.pid
