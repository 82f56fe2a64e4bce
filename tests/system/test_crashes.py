"""What a crashed worker leaves, and the bundle that carries it. test_trial_whp.py has Windows'."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from harness import BIN, CAN_OPEN_KVM, GUESTS, Berth, eventually, is_alive


def crashes(berth):
    files = sorted(berth.state.glob("crashes/*/crash.json"))
    return [json.loads(file.read_text()) for file in files]


def strike(berth, how):
    pid = berth.show("vm")["worker"]["pid"]
    os.kill(pid, how)
    return pid


def test_a_crash_leaves_its_signal_and_a_backtrace(berth):
    berth.boot_guest("vm", "echo", "--engine", "soft", until="ready")
    strike(berth, signal.SIGSEGV)
    reason = berth.wait_stopped("vm")
    assert reason["code"] == "worker_lost" and "signal 11 (SIGSEGV)" in reason["message"]
    [crash] = crashes(berth)
    assert crash["ending"] == "signal 11 (SIGSEGV)" and crash["dump"]["cause"] == 11
    offsets = re.findall(r"berthd\+(\w+)", " ".join(crash["dump"]["backtrace"]))
    assert "worker_main" in subprocess.getoutput(f"addr2line -fie {BIN}/berthd {' '.join(offsets)}")
    assert crash["dump"]["modules"]["berthd"] in subprocess.getoutput(f"readelf -n {BIN}/berthd")


def test_a_worker_that_crashes_with_no_daemon_leaves_its_dump(berth):
    berth.boot_guest("vm", "echo", "--engine", "soft", until="ready")
    pid = berth.show("vm")["worker"]["pid"]
    berth.stop_daemon()
    os.kill(pid, signal.SIGABRT)
    eventually(lambda: not is_alive(pid))
    berth.start_daemon()
    assert berth.wait_stopped("vm")["code"] == "worker_lost"
    assert [crash["dump"]["cause"] for crash in crashes(berth)] == [signal.SIGABRT]


def test_only_crashes_are_kept_and_only_the_latest(berth):
    berth.boot_guest("vm", "echo", "--engine", "soft")
    berth("save", "vm")
    berth("restore", "vm")
    berth("kill", "vm")
    assert crashes(berth) == [] and not list(berth.state.glob("vms/vm/*.dump"))
    for how in [signal.SIGBUS] + [signal.SIGKILL] * 16:
        berth("start", "vm")
        strike(berth, how)
        berth.wait_stopped("vm")
    assert [crash["ending"] for crash in crashes(berth)] == ["signal 9 (SIGKILL)"] * 16


def test_a_forged_dump_is_not_believed(berth):
    berth.boot_guest("vm", "echo", "--engine", "soft")
    (berth.state / "vms/vm/worker.dump").write_bytes(b"DMP1" + b"\xff" * (1 << 20))
    strike(berth, signal.SIGKILL)
    berth.wait_stopped("vm")
    assert ["dump" in crash for crash in crashes(berth)] == [False]


def test_the_bundle_has_the_facts_and_no_secret(berth, tmp_path):
    kinds = ["variable", "other", "user-data", "typed", "append", "label", "memory", "name"]
    secret = {kind: "s" + os.urandom(8).hex() for kind in kinds}
    berth.stop_daemon()
    berth.environment |= {"BERTH_PLANTED": secret["variable"], "MESA_PLANTED": secret["other"]}
    berth.start_daemon()
    secret["token"] = berth.call("POST", "/v1/tokens", {"name": "t", "role": "admin"})["secret"]
    (tmp_path / "data").write_text(f"#cloud-config\npassword: {secret['user-data']}\n")
    (tmp_path / "initrd").write_text(secret["memory"] * 4096)
    flags = ["--user-data", tmp_path / "data", "--cloud-init", "on", "--engine", "soft"]
    flags += ["--initrd", tmp_path / "initrd", "--append", secret["append"]]
    name = secret["name"]
    berth.boot_guest(name, "echo", *flags, "--label", f"key={secret['label']}")
    berth.type(name, secret["typed"])
    berth.wait_for(name, secret["typed"])
    os.kill(berth.show(name)["worker"]["pid"], signal.SIGSEGV)
    berth.wait_stopped(name)

    berth("doctor", "--bundle", tmp_path / "bundle")
    text = (tmp_path / "bundle").read_text()
    for kind, value in (secret | {"folder": str(berth.state)}).items():
        for form in (
            value.encode(),
            value.encode().hex().encode(),
            base64.b64encode(value.encode()),
        ):
            assert form[: max(12, len(form) - 4)].decode() not in text, kind
    bundle = json.loads(text)
    assert bundle["system"]["release"] == os.uname().release
    assert re.fullmatch(r"00000000\.00:( \w{8}){4}", bundle["cpuid"][0])
    assert bundle["worker"]["confinement"]["Seccomp"] == "2"
    assert bundle["selftest"]["engines"][-1]["first_touch_ns"] > 0
    assert [crash["dump"]["cause"] for crash in bundle["crashes"]] == [signal.SIGSEGV]
    if CAN_OPEN_KVM:
        assert bundle["hypervisor"]["capabilities"] and bundle["worker"]["hypervisor"]["cpuid"]


@pytest.fixture
def copied(tmp_path):
    """A daemon that is installed in `tmp_path`, without test guests."""
    (tmp_path / "bin").mkdir()
    berth = Berth(tmp_path / "state")
    berth.start_daemon(executable=shutil.copy(BIN / "berthd", tmp_path / "bin"))
    yield berth
    berth.close()


def test_there_is_a_bundle_when_the_selftest_fails(copied, tmp_path):
    (guests := tmp_path / "share/berth/selftest").mkdir(parents=True)
    shutil.copy(GUESTS / "triple_fault.elf", guests / "probe.elf")
    engine = copied.call("POST", "/v1/host/bundle")["selftest"]["engines"][-1]
    details = {guest["name"]: guest["detail"] for guest in engine["guests"]}
    assert not engine["passed"]
    assert "triple fault" in details["probe"] and "is missing" in details["trial"]


def test_a_worker_that_cannot_start_is_named_with_its_exit_code(copied, tmp_path):
    (tmp_path / "new").write_text("#!/bin/sh\nexit 42\n")
    (tmp_path / "new").chmod(0o755)
    (tmp_path / "new").replace(tmp_path / "bin/berthd")
    copied("create", "vm", "--kernel", GUESTS / "echo.elf", "--engine", "soft")
    assert "exit code 42" in copied.fails("start", "vm")
    doctor = copied.run("doctor")
    assert doctor.returncode == 1
    assert re.search(rb"soft: not usable: no VM can start: .*exit code 42", doctor.stdout)
