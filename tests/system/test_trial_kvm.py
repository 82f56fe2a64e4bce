"""The trial on this machine's KVM: how its verdict is kept and used, and a host in trouble.
test_trial_whp.py has the hypervisors that are broken."""

import contextlib
import json
import os
import resource
import signal
from pathlib import Path

import ledger
import pytest
from harness import CAN_OPEN_KVM, GUESTS, PATIENCE, eventually

pytestmark = pytest.mark.skipif(not CAN_OPEN_KVM, reason="/dev/kvm is not accessible")
MACHINE = ["--kernel", GUESTS / "echo.elf", "--memory", "64M", "--engine", "kvm"]


def stored(berth):
    return json.loads((berth.state / "verdict.json").read_text())


def restart_with(berth, verdict):
    berth.stop_daemon()
    (berth.state / "verdict.json").write_text(json.dumps(verdict))
    berth.start_daemon()


def turn_off(berth, name):
    restart_with(berth, stored(berth) | {"fallbacks": [{"name": name, "effect": "", "reason": ""}]})


def test_a_verdict_is_kept_until_the_host_or_berth_changes(berth):
    berth.boot("vm", *MACHINE)
    verdict = stored(berth)
    assert verdict["fallbacks"] == [] and "failure" not in verdict
    assert list((berth.state / "scratch").iterdir()) == [] and len(berth.workers()) == 1

    def is_kept(**changes):
        host = verdict["host"] | {k: verdict["host"][k] | v for k, v in changes.items()}
        restart_with(berth, verdict | {"host": host, "time": "2001-01-01T00:00:00Z"})
        berth("kill", "vm")
        berth("start", "vm")
        return stored(berth)["time"].startswith("2001")

    assert is_kept()
    assert not is_kept(system={"release": "5.16"})
    assert not is_kept(berth={"size": 1})


def test_what_is_off_is_hidden_from_guests_unless_the_user_insists(berth):
    berth.boot("old", *MACHINE, until="ready")
    berth("save", "old")
    turn_off(berth, "tsc-deadline")
    for name, flags in [("plain", []), ("insists", ["--cpu-feature", "TSC_deadline=on"])]:
        berth.boot_guest(name, "timers", "--engine", "kvm", *flags)
        berth.wait_stopped(name)
        assert "PASS" in berth.log(name)
        assert ("TSC deadline" in berth.log(name)) == bool(flags)
    assert "the saved guest uses tsc-deadline" in berth.fails("restore", "old")
    berth("set", "old", "--engine", "soft")
    berth("restore", "old")


def test_a_cached_boot_is_not_used_once_one_of_its_features_is_off(berth, tmp_path):
    machine = {"image": str(ledger.blank(tmp_path / "image")), "append": "agent", "engine": "kvm"}

    def boot_of(name):
        ledger.create(berth, name, **machine)
        ledger.start_warm(berth, name)
        return ledger.boot_of(berth, name)

    first = boot_of("a")
    turn_off(berth, "x2apic")
    assert first != boot_of("b") == boot_of("c")
    assert len(list(berth.state.glob("warm/*"))) == 2


def test_a_full_disk_leaves_no_verdict_and_the_precautions_on(berth, tmp_path):
    berth.stop_daemon()
    with (tmp_path / "log").open("w") as log:
        berth.start_daemon(stderr=log)
    resource.prlimit(berth.daemon.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    berth.boot("vm", *MACHINE, until="ready")
    assert not (berth.state / "verdict.json").exists()
    assert "kvm runs without dirty-tracking: it is untried" in (tmp_path / "log").read_text()


def guest_runner(berth):
    """A worker whose guest has begun to run."""
    for pid in berth.workers():
        with contextlib.suppress(OSError):
            files = [str(file.readlink()) for file in Path(f"/proc/{pid}/fd").iterdir()]
            if any("kvm-vcpu" in file for file in files) and sum("socket" in f for f in files) > 2:
                return pid
    return None


def test_a_run_that_a_busy_host_holds_up_turns_nothing_off(berth):
    def hold_up():
        if not (pid := guest_runner(berth)):
            return False
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            return True

    berth("create", "vm", *MACHINE)
    with berth.popen("start", "vm") as start:
        eventually(hold_up)
        assert start.wait(PATIENCE) == 0
    assert stored(berth)["fallbacks"] == [] and "failure" not in stored(berth)


def test_a_trials_worker_ends_with_the_daemon(berth):
    berth("create", "vm", *MACHINE)
    with berth.popen("start", "vm"):
        eventually(lambda: guest_runner(berth))
        berth.stop_daemon(signal.SIGKILL)
        eventually(lambda: not guest_runner(berth))
