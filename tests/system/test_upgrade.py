"""This daemon takes over the state folder and the running workers of the last release."""

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import socket
import urllib.request

import ledger
import pytest
import shares
import system_calls
from gpu_rig import GpuRig, waiting_for_orders
from harness import PATIENCE, Berth, eventually
from ledger import Contents, assert_whole, digits_in, read, remove, restore, snapshots, take
from release import ReleasedBerth


@pytest.fixture
def old(tmp_path_factory):
    with contextlib.closing(ReleasedBerth(tmp_path_factory.mktemp("state"))) as released:
        released.start_daemon()
        yield released
    shutil.rmtree(released.state)


@pytest.fixture
def upgrade(old):
    """Replaces the daemon, and checks that the new one lists the same VMs on the same workers."""

    def facts(berth):
        names = ("name", "id", "state", "ports", "snapshot", "frozen_files", "labels")
        return [
            (vm.get("worker", {}).get("pid"), *map(vm.get, names))
            for vm in berth.call("GET", "/v1/vms")["vms"]
        ]

    def replace(while_down=lambda: None, changes=()):
        before = [vm for vm in facts(old) if vm[1] not in changes]
        old.stop_daemon()
        for pid in old.workers():
            assert os.readlink(f"/proc/{pid}/exe") == str((old.programs / "berthd").resolve())
        while_down()
        new.start_daemon()
        eventually(lambda: [vm for vm in facts(new) if vm[1] not in changes] == before)
        return new

    with contextlib.closing(Berth(old.state)) as new:
        yield replace


def both(digits):
    return Contents(digits, digits)


def test_a_released_worker_takes_snapshots_forks_and_merges(old, upgrade, tmp_path):
    disk = ledger.boot(old, "a", tmp_path)
    read(old, "a", "a1")
    take(old, "a", "old")
    read(old, "a", "b2")
    berth = upgrade()
    [worker] = berth.workers()
    take(berth, "a", "paused")
    read(berth, "a", "c3")
    take(berth, "a", "live", live=True)
    berth("fork", "a", "b")
    berth("export", "a", tmp_path / "a.berth")
    assert read(berth, "b", "h8") == both("12300008")
    berth("rm", "--force", "b")
    read(berth, "a", "d4")
    for name in ("paused", "old", "live"):
        remove(berth, "a", name)
    assert digits_in(disk) == "12340000" and "frozen_files" not in berth.show("a")
    assert read(berth, "a", "e5!") == both(digits_in(disk)) == both("12345000")
    assert berth.workers() == [worker]
    berth("save", "a")
    berth("restore", "a")
    berth("import", tmp_path / "a.berth", "c")
    restore(berth, "c", "old")
    assert (read(berth, "a"), read(berth, "c")) == (both("12345000"), both("10000000"))
    assert_whole(berth)


def test_vms_in_every_state_go_on_with_all_that_they_wrote(old, upgrade, tmp_path):
    names = ("paused", "saved", "stopped", "parent")
    disks = {name: ledger.boot(old, name, tmp_path, ttl=3600) for name in names}
    for name in names:
        read(old, name, "a1")
    for name in ("stopped", "parent"):
        take(old, name, "s")
        read(old, name, "b2")
    for fork in ("fork", "saved-fork"):
        old("fork", "parent", fork)
        read(old, fork, "c3")
    old("pause", "paused")
    old("save", "saved")
    old("save", "saved-fork")
    old("kill", "stopped")
    berth = upgrade()
    assert_whole(berth)
    berth("resume", "paused")
    for name in ("saved", "saved-fork", "stopped"):
        berth("start", name)
    found = {name: read(berth, name, "h8") for name in ledger.states(berth)}
    assert found == {
        "paused": both("10000008"),
        "saved": both("10000008"),
        "stopped": Contents("00000008", "12000008"),
        "parent": both("12000008"),
        "fork": both("12300008"),
        "saved-fork": both("12300008"),
    }
    assert snapshots(berth, "stopped") == {"s": None}
    restore(berth, "stopped", "s")
    assert read(berth, "stopped") == both("10000000")
    berth("kill", *found)
    assert "depends on that file" in berth.fails("rm", "parent")
    berth("rm", "fork", "saved-fork", *names)
    expected = ["10000008", "10000008", "10000000", "12000008"]
    assert [digits_in(disks[name]) for name in names] == expected


def test_what_the_release_did_not_record_is_guarded_too(old, upgrade, tmp_path):
    disk = ledger.boot(old, "saved", tmp_path)
    old("save", "saved")
    ledger.create(old, "used", image=str(ledger.blank(tmp_path / "image")), append="agent")
    old("start", "used")
    read(old, "used", "a7")
    old("kill", "used")
    (old.state / "vms/used/serial.log").unlink()
    expiring = ledger.boot(old, "expiring", tmp_path)
    take(old, "expiring", "s")
    read(old, "expiring", "a1")
    old("set", "expiring", "--ttl", "2s")
    berth = upgrade(changes=["expiring"])

    ledger.start_warm(berth, "used")
    assert read(berth, "used").disk == "70000000" and not list(berth.state.glob("warm/*"))
    berth("set", "saved", "--label", "a=b")  # waits until the VM is taken over
    ledger.tamper(disk, -1)
    assert ledger.refusal(berth, "POST", "saved/restore")[0] == "image_changed"
    eventually(lambda: "expiring" not in ledger.states(berth))
    assert digits_in(expiring) == "10000000"


def test_a_released_worker_serves_the_small_calls(old, upgrade):
    old.boot_guest("a", "echo", "--keyboard", "on", until="ready")
    old.boot("firmware", "--firmware", "bios", "--memory", "64M")
    for name in ("killed", "lost"):
        old.boot_guest(name, "echo", until="ready")
    lost = old.show("lost")["worker"]["pid"]
    berth = upgrade(lambda: os.kill(lost, signal.SIGKILL), changes=["lost"])
    assert berth.wait_stopped("lost")["code"] == "worker_lost"
    berth("pause", "a")
    berth("resume", "a")
    berth.type("a", "typed")
    berth.wait_for("a", "typed")
    berth.call("POST", "/v1/vms/a/keys", {"text": ""})
    assert berth.call("GET", "/v1/vms/a/stats")["counters"]["halts"] > 0
    eventually(lambda: berth.request("GET", "/v1/vms/firmware/screenshot").body[1:4] == b"PNG")
    berth("stop", "a")
    assert berth.show("a")["reason"]["code"] == "power_off"
    berth("kill", "killed", "firmware")
    eventually(lambda: not berth.workers())


def test_a_saved_bios_vm_keeps_its_screen_until_it_boots_again(old, upgrade):
    old.boot("vm", "--firmware", "bios", "--memory", "64M")
    eventually(lambda: old.request("GET", "/v1/vms/vm/screenshot").body[1:4] == b"PNG")
    old("save", "vm")
    berth = upgrade()
    berth("restore", "vm")
    assert berth.request("GET", "/v1/vms/vm/screenshot").body[1:4] == b"PNG"
    assert "through the BIOS" in berth.fails("screenshot", "vm", "--text")
    berth("kill", "vm")
    berth("start", "vm")
    berth("wait", "vm", "--screen", "No bootable device")


def test_a_released_workers_ports_and_shares_stay_and_change(old, upgrade, busybox, tmp_path):
    def fetch(port):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/word", timeout=PATIENCE) as reply:
            return reply.read().decode()

    for word in ("first", "second"):
        (tmp_path / word).mkdir()
        (tmp_path / word / "word").write_text(word)
    first, second = (["--share", f"{tmp_path / word}:/{word}"] for word in ("first", "second"))
    old.boot("a", *busybox.flags, "--memory", "192M", "--publish", 80, *first)
    old("exec", "a", "--", "httpd", "-h", "/first")
    berth = upgrade()
    [worker] = berth.workers()
    port = berth.show("a")["ports"][0]["host_port"]
    assert fetch(port) == "first"

    with socket.create_server(("127.0.0.1", 0)) as server:
        allowed = ["--allow-host", server.getsockname()[1]]
        berth("set", "a", "--publish", 81, *first, *second, *allowed)
    berth("exec", "a", "--", "sh", "-c", "cp /second/word /first/copy; httpd -p 81 -h /second")
    assert (tmp_path / "first/copy").read_text() == "second"
    assert fetch(berth.show("a")["ports"][0]["host_port"]) == "second"
    berth("set", "a", "--publish=", "--share=", "--allow-host=")
    assert berth.run("exec", "a", "--", "cat", "/second/word").returncode == 1
    assert not berth.show("a").get("ports") and berth.workers() == [worker]


def test_a_vm_saved_with_shared_files_open_continues(old, upgrade, busybox, tmp_path):
    share, fixed = tmp_path / "rw", tmp_path / "ro"
    shares.fill(share, {"work/file": "old", "work/log": "1", "gone": "", "lock": ""})
    shares.fill(share, dict.fromkeys(names := [f"many/{n:03}" for n in range(400)], ""))
    shares.fill(fixed, {"file": "fixed"})
    flags = ("--share", f"{share}:/s", "--share", f"{fixed}:/ro:ro")
    guest = shares.boot(old, "a", busybox, system_calls.build(tmp_path), *flags)
    with contextlib.closing(guest):
        process = guest.process("job")
        file, log = process.open("work/file"), process.open("work/log", os.O_WRONLY | os.O_APPEND)
        gone, lock = process.open("gone"), process.open("lock")
        read_only, many = (process.open(path, os.O_RDONLY) for path in ("/ro/file", "many"))
        entries = process.next_entries(many)
        process("unlink", "gone")
        process("flock", lock, fcntl.LOCK_EX)
        process("chdir", "work")
        old("save", "a")
        shares.fill(share, {"work/log": "12", "gone": "another"})
        guest.berth = berth = upgrade()
        berth("restore", "a")
        guest.reconnect()

        assert (process.read(file), process.read(read_only)) == (b"old", b"fixed")
        process.write(file, b"new")
        process.write(log, b"3")
        process("flock", lock, fcntl.LOCK_UN)
        assert process.error("write", gone, b"bad", 3) == errno.ESTALE
        while part := process.next_entries(many):
            entries += part
        assert sorted(f"many/{name}" for name, _ in entries) == names
        with guest.saved():
            (share / "work").rename(share / "moved")
        process.write(log, b"4")
        process.write_file("made", b"text")
        assert shares.files_in(share / "moved") == {"file": "new", "log": "1234", "made": "text"}
        assert guest.sh("cat gone moved/log") == "another1234"


def test_a_vulkan_program_that_the_release_saved_goes_on(old, upgrade, linux_guest, tmp_path):
    def job(berth, name="vm"):
        return berth("exec", name, "--", "sh", "-c", "echo >/run/orders; head -n1 /run/answers")

    rig = GpuRig(tmp_path)
    rig.add_guest_files()
    old.environment |= rig.environment
    old.restart_daemon()
    rig.boot(old, "vm", linux_guest("llm"), "--memory", "1G")
    start = f"{waiting_for_orders('./compute serve')}; head -n2 /run/answers"
    assert "correct" in old("exec", "vm", "--dir", "/gpu", "--", "sh", "-c", start)
    old("snapshot", "take", "vm", "ready")

    new = upgrade()
    new.environment |= rig.environment
    new.restart_daemon()
    assert job(new) == "correct\n"
    new("snapshot", "restore", "vm", "ready")
    assert job(new) == job(new) == "correct\n"
    new("fork", "vm", "twin", "--snapshot", "ready", "--share-gpu-memory")
    assert job(new, "twin") == job(new) == "correct\n"
