"""Saving and restoring whole machines, and what becomes of a state that is not as it was saved."""

import ctypes
import os
import random
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import eventually

PROMPT = "busybox# "
TELL_COUNT = "\x0e"
RELEASES = Path(__file__).with_name("released_states")
SMALL_SIZES = [
    struct.pack("<II", 0, size) for size in (1, 2, 4, 8)
]  # the end of an integer's header


def saved_files(berth, name):
    return {path.name: path for path in (berth.state / "vms" / name).glob("saved.*")}


def cycle(berth, name):
    berth.call("POST", f"/v1/vms/{name}/save")
    berth.call("POST", f"/v1/vms/{name}/restore")


def reseal(records):
    """A state file with good checksums around any records."""
    digest = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    digest.argtypes, digest.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    header = struct.pack("<8sIIQQ", b"BerthSav", 1, 0, len(records), digest(records, len(records)))
    return header + struct.pack("<Q", digest(header, len(header))) + records


@pytest.fixture
def saved(berth):
    """The files of a small saved VM named a."""
    berth.boot_guest("a", "echo", until="ready")
    berth("save", "a")
    return saved_files(berth, "a")


def test_a_missing_cpu_feature_is_refused_by_name(berth, saved):
    here = berth.call("GET", "/v1/host")["cpu"]["features"]
    lacking = [name for name in ("avx512", "avx-ifma", "avx-vnni") if name not in here]
    whole = saved["saved.state"].read_bytes()
    for name in [*lacking[:1], "from-the-future"]:
        edited = reseal(
            whole[40:].replace(b"halt-polling".ljust(16, b"\0"), name.encode().ljust(16, b"\0"))
        )
        saved["saved.state"].write_bytes(edited)
        assert name in berth.fails("restore", "a")
        assert saved["saved.state"].read_bytes() == edited
    saved["saved.state"].write_bytes(reseal(whole[40:]))
    berth("restore", "a")


@pytest.mark.parametrize("file", ["saved.state", "saved.memory"])
def test_a_spoiled_file_is_refused_by_cause_and_kept(berth, saved, file):
    whole = saved[file].read_bytes()
    for spoiled, code in [
        (b"", "state_truncated"),
        (whole[:-1], "state_truncated"),
        (whole + b"\0", "state_damaged"),
        (whole[:20] + bytes([whole[20] ^ 1]) + whole[21:], "state_damaged"),
    ]:
        saved[file].write_bytes(spoiled)
        assert berth.request("POST", "/v1/vms/a/restore").json["code"] == code
        assert berth.show("a")["state"] == "saved"
        assert saved[file].read_bytes() == spoiled
    saved[file].write_bytes(whole)
    berth("restore", "a")
    berth.type("a", "still here")
    berth.wait_for("a", "still here")


def test_damage_inside_memory_stops_the_guest_and_is_kept(berth, saved):
    memory = bytearray(saved["saved.memory"].read_bytes())
    memory[-1] ^= 1
    saved["saved.memory"].write_bytes(memory)
    restored = berth.run("restore", "a")
    if restored.returncode:  # the check was done before the guest could run
        assert b"checksum" in restored.stderr
    else:
        assert eventually(lambda: berth.show("a").get("reason"))["code"] == "state_damaged"
    berth.restart_daemon()
    berth.fails("save", "a")
    berth.fails("resume", "a")
    assert saved_files(berth, "a") == saved and saved["saved.memory"].read_bytes() == memory
    berth("kill", "a")
    berth("start", "a")


@pytest.mark.parametrize("archive", sorted(RELEASES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_every_releases_state_still_restores(berth, tmp_path, archive):
    """docs/internals/saved-state.md says how each was made."""
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    disks = [f"--disk={tmp_path}/disk,readonly,controller={name}" for name in ("nvme", "scsi")]
    berth.boot_guest("a", "echo", "--cpus", 2, *disks, until="ready")
    berth("save", "a")
    subprocess.run(["tar", "-xf", archive, "-C", berth.state / "vms/a"], check=True)
    berth("restore", "a")
    berth.type("a", TELL_COUNT)
    berth.wait_for("a", "echoed 7.")


def test_crafted_states_never_end_the_worker(berth, saved):
    """Checksums are no defence against a state that was made to be bad."""
    records, choice = saved["saved.state"].read_bytes()[40:], random.Random(1)
    memory = saved["saved.memory"].read_bytes()
    record = (berth.state / "vms/a/vm.json").read_bytes()
    values = [at for at in range(12, len(records) - 8) if records[at - 8 : at] in SMALL_SIZES]
    outcomes = set()
    for _ in range(int(os.environ.get("BERTH_ROUNDS", 100))):
        edited = bytearray(records)
        for at in choice.sample(values, 2):
            edited[at + choice.randrange(records[at - 4])] = choice.choice([0, 1, 0x7F, 0x80, 0xFF])
        saved["saved.state"].write_bytes(reseal(bytes(edited)))
        reply = berth.request("POST", "/v1/vms/a/restore")
        assert reply.status in (200, 422), reply.body
        outcomes.add(reply.status)
        if reply.status == 200:
            assert berth.call("POST", "/v1/vms/a/kill")["reason"]["code"] != "worker_lost"
            berth.stop_daemon()
            (berth.state / "vms/a/vm.json").write_bytes(record)
            saved["saved.memory"].write_bytes(memory)
            berth.start_daemon()
    assert outcomes == {200, 422}


@pytest.fixture(scope="module")
def linux(shared_berth, busybox):
    """Memory on both sides of the hole below 4 GiB, and a disk on each controller."""
    flags = ["--cpus", 2, "--memory", "3G", "--image", busybox.disk, "--controller", "scsi"]
    extra = shared_berth.state / "extra"
    extra.write_bytes(bytes(8 << 20))
    shared_berth.boot("linux", *busybox.flags, *flags, "--disk", extra, until=PROMPT)
    return shared_berth


def test_a_later_save_stores_only_what_changed(linux):
    linux.shell("linux", "head -c 30000000 /dev/urandom >/tmp/a && md5sum /tmp/a >/tmp/sums")
    cycle(linux, "linux")
    linux.shell("linux", "head -c 1000000 /dev/urandom >/tmp/b && md5sum /tmp/b >>/tmp/sums")
    cycle(linux, "linux")
    sizes = {name: path.stat().st_size for name, path in saved_files(linux, "linux").items()}
    assert 1000000 < sizes["saved.memory.1"] < 30000000 < sizes["saved.memory"] < 1 << 30
    assert linux.shell("linux", "md5sum -c /tmp/sums").count("OK") == 2


def test_freed_memory_goes_back_to_the_host_and_out_of_the_state(linux):
    def private_mib():
        status = Path(f"/proc/{linux.show('linux')['worker']['pid']}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) >> 10

    linux.shell("linux", "dd if=/dev/urandom of=/tmp/part bs=1M count=1")
    linux.shell("linux", "for n in $(seq 200); do echo /tmp/part; done | xargs cat >/tmp/big")
    full = private_mib()
    linux.shell("linux", "rm /tmp/big")
    eventually(lambda: private_mib() < full - 150)
    cycle(linux, "linux")
    assert (
        max(
            path.stat().st_size
            for name, path in saved_files(linux, "linux").items()
            if name != "saved.memory"
        )
        < 100 << 20
    )


@pytest.mark.parametrize("source", ["tsc", "kvm-clock"])
def test_the_wall_clock_catches_up_and_the_monotonic_one_does_not_jump(linux, source):
    choice = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
    linux.shell("linux", f"echo {source} >{choice} && grep -qx {source} {choice}")
    look = "cut -d' ' -f1 /proc/uptime; for n in 1 2; do taskset $n date +%s; done"
    began = time.monotonic()
    before = float(linux.shell("linux", look).split()[0])
    linux("save", "linux")
    away = 30 if "BERTH_ROUNDS" in os.environ else 3
    time.sleep(away)
    linux("restore", "linux")
    earliest = int(time.time()) - 1
    after, *walls = map(float, linux("exec", "linux", "--", "sh", "-c", look).split())
    assert before <= after <= before + time.monotonic() - began - away + 0.02
    assert all(earliest <= wall <= time.time() + 1 for wall in walls) and len(walls) == 2
    linux.shell("linux", "! dmesg | grep -iE 'stall|lockup|unstable'")


def test_printing_a_panic_is_not_one_and_a_restored_guest_can_reboot_and_save(linux):
    words = "Kernel panic - not syncing: a joke"
    linux.shell("linux", f"echo '{words}'; echo '---[ end {words} ]---'")
    linux.shell("linux", f"echo '{words}'")
    linux.type("linux", "reboot -f\n")
    eventually(lambda: linux.log("linux").count("BusyBox guest ready") == 2, 200)
    assert linux.show("linux")["worker"]["reboots"] == 1
    cycle(linux, "linux")
    assert sorted(name.split(".")[1] for name in saved_files(linux, "linux")) == ["memory", "state"]
    linux.type("linux", "echo c >/proc/sysrq-trigger\n")
    reason = linux.wait_stopped("linux")
    assert reason["code"] == "panic" and "sysrq triggered crash" in reason["message"]


@pytest.mark.parametrize("then", ["panic=0", "panic=-1"], ids=["hang", "reboot"])
def test_a_panic_before_any_driver_is_reported(berth, busybox, then):
    berth.boot("a", "--kernel", busybox.kernel, "--cpus", 2, "--append", f"{busybox.append} {then}")
    reason = berth.wait_stopped("a")
    assert reason["code"] == "panic" and "Unable to mount root fs" in reason["message"]
