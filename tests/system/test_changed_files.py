"""A guest's memory never continues over a file that has changed under it, or that is damaged."""

import os
import random
import re
import subprocess
from pathlib import Path

import ledger
import pytest
from ledger import Contents, boot_of, damage, read, refusal, restore, states, take, tamper

KINDS = ["written", "readonly", "backing", "image"]


def boot_over(berth, kind, folder):
    """Starts a VM named a, and returns the user's file that it has in that role."""
    file = ledger.blank(folder / "file")
    if kind == "backing":
        command = ["qemu-img", "create", "-qf", "qcow2", "-F", "raw", "-b", "file", "top"]
        subprocess.run(command, cwd=folder, check=True)
    settings = {
        "written": {"disks": [{"file": str(file)}]},
        "readonly": {"disks": [{"file": str(file), "readonly": True}]},
        "backing": {"disks": [{"file": str(folder / "top")}], "allow_backing": str(folder)},
        "image": {"image": str(file)},
    }
    ledger.create(berth, "a", **settings[kind])
    berth("start", "a")
    read(berth, "a", "" if kind == "readonly" else "a1")
    return file


def assert_refused_over(berth, file, target, body=None):
    code, message = refusal(berth, "POST", target, body)
    assert code == "image_changed" and str(file) in message, message
    assert re.search("`berth |create the VM again", message), message


def replace_by_twin(file):
    """Another file, of the same size and time."""
    twin, before = file.with_name("twin"), file.stat()
    twin.write_bytes(file.read_bytes()[:-1] + b"\1")
    os.utime(twin, ns=(before.st_atime_ns, before.st_mtime_ns))
    twin.replace(file)


@pytest.mark.parametrize("how", ["in place", "replaced"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_vm_is_refused_over_a_changed_file_and_keeps_its_state(berth, tmp_path, kind, how):
    file = boot_over(berth, kind, tmp_path)
    berth("save", "a")
    saved = set(berth.state.glob("vms/a/*.memory"))
    tamper(file, -1) if how == "in place" else replace_by_twin(file)
    assert_refused_over(berth, file, "a/start")
    berth.restart_daemon()
    assert_refused_over(berth, file, "a/fork", {"name": "b"})
    # Neither may give the change its blessing.
    berth.request("POST", "/v1/vms/a/snapshots", {"name": "s"})
    with berth.stream("GET", "/v1/vms/a/export") as reply:
        assert reply.status >= 400
    assert_refused_over(berth, file, "a/restore")
    assert states(berth) == {"a": "saved"} and all(path.exists() for path in saved) and saved
    if kind in ("written", "readonly"):
        berth("kill", "a")
        berth("start", "a")


@pytest.mark.parametrize("kind", KINDS)
def test_a_snapshot_is_refused_over_a_changed_file_and_the_vm_runs_on(berth, tmp_path, kind):
    file = boot_over(berth, kind, tmp_path)
    take(berth, "a", "s")
    present = read(berth, "a", "" if kind == "readonly" else "b2")
    tamper(file, -1)
    take_again = berth.request("POST", "/v1/vms/a/snapshots", {"name": "later"})
    assert take_again.status < 500
    assert_refused_over(berth, file, "a/snapshots/s/restore")
    assert_refused_over(berth, file, "a/fork", {"name": "b", "snapshot": "s"})
    assert states(berth) == {"a": "running"} and read(berth, "a") == present


@pytest.mark.parametrize("call", ["save", "snapshots", "fork"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_replaced_under_a_running_guest_is_never_taken_for_its_own(
    berth, tmp_path, kind, call
):
    """The guest still has the old file open. Either the call is refused, or going on is."""
    file = boot_over(berth, kind, tmp_path)
    before = read(berth, "a")
    replace_by_twin(file)
    body = None if call == "save" else {"name": "new"}
    if berth.request("POST", f"/v1/vms/a/{call}", body).status >= 400:
        assert read(berth, "a") == before
    else:
        assert call != "fork"
        assert_refused_over(
            berth, file, "a/restore" if call == "save" else "a/snapshots/new/restore"
        )


@pytest.mark.parametrize("holder", ["save", "snapshot"])
@pytest.mark.parametrize("offset", [100 << 20, -1])
def test_a_change_far_into_a_large_file_is_seen(berth, tmp_path, holder, offset):
    with (file := tmp_path / "large").open("wb") as large:
        large.write(bytes(1 << 20) + b"data" * (10 << 20))
        large.truncate(1 << 30)
    ledger.create(berth, "a", disks=[{"file": str(file)}])
    berth("start", "a")
    berth("save", "a") if holder == "save" else take(berth, "a", "s")
    tamper(file, offset)
    assert_refused_over(berth, file, "a/restore" if holder == "save" else "a/snapshots/s/restore")


@pytest.mark.parametrize("kind", KINDS)
def test_reading_linking_or_moving_a_file_is_no_change(berth, tmp_path, kind):
    """Backups and package managers do these, and each sets the file's time of change."""
    file = boot_over(berth, kind, tmp_path)
    boot = boot_of(berth, "a")
    berth("save", "a")
    file.read_bytes()
    os.link(file, tmp_path / "backup")
    file.chmod(0o600)
    file.rename(tmp_path / "elsewhere").rename(file)
    berth("restore", "a")
    assert boot_of(berth, "a") == boot


def refusal_to_write(berth, path):
    """Creating the VM may be refused, or else starting it."""
    definition = {"name": "other", "kernel": str(ledger.KERNEL), "disks": [{"file": str(path)}]}
    reply = berth.request("POST", "/v1/vms", {**definition, "memory": "16M"})
    if reply.status < 400:
        reply = berth.request("POST", "/v1/vms/other/start")
        berth("rm", "--force", "other")
    return reply.json.get("code"), reply.json.get("detail")


@pytest.mark.parametrize("holder", ["running", "saved", "snapshot", "fork"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_other_vm_writes_to_a_file_that_a_guest_relies_on(berth, tmp_path, kind, holder):
    file, name = boot_over(berth, kind, tmp_path), "b" if holder == "fork" else "a"
    if holder == "saved":
        berth("save", "a")
    elif holder == "snapshot":
        take(berth, "a", "s")
        berth("kill", "a")
    elif holder == "fork":
        berth("fork", "a", "b")
        berth("save", "b")
        berth("rm", "--force", "a")
    berth.restart_daemon()
    (tmp_path / "symbolic").symlink_to(file)
    os.link(file, tmp_path / "hard")
    for path in ("file", "symbolic", "hard", f"../{tmp_path.name}/file"):
        code, message = refusal_to_write(berth, tmp_path / path)
        assert code == "file_in_use" and f"VM {name}" in message, (path, message)
    berth("rm", "--force", name)
    assert refusal_to_write(berth, file) == (None, None)


def test_a_stopped_vm_holds_its_image_but_not_its_disk(berth, tmp_path):
    disk = ledger.boot(berth, "a", tmp_path)
    berth("kill", "a")
    assert refusal_to_write(berth, disk) == (None, None)
    code, message = refusal_to_write(berth, tmp_path / "a.image")
    assert code == "file_in_use" and "VM a" in message


def test_a_merge_does_not_write_under_another_vms_saved_guest(berth, tmp_path):
    file = boot_over(berth, "written", tmp_path)
    take(berth, "a", "s")
    read(berth, "a", "b2")
    ledger.create(berth, "reader", disks=[{"file": str(file), "readonly": True}])
    berth("start", "reader")
    before = read(berth, "reader")
    berth("save", "reader")
    berth("snapshot", "rm", "a", "s")
    berth("restore", "reader")
    assert read(berth, "reader") == before
    assert read(berth, "a") == Contents("12000000", "12000000")


@pytest.fixture
def stored(berth, tmp_path):
    """A running VM named a over a stored image of 32 MiB, with the snapshots one and two."""
    noise = bytes(1 << 20) + random.Random(1).randbytes(31 << 20)
    (tmp_path / "noise").write_bytes(noise)
    berth("image", "import", tmp_path / "noise", "noise")
    ledger.create(berth, "a", image="noise")
    berth("start", "a")
    for keys, name in [("a1", "one"), ("b2", "two")]:
        read(berth, "a", keys)
        take(berth, "a", name)
    two, folder = ledger.record(berth, "a")["snapshots"][1], berth.state / "vms/a"
    return {
        "first memory": folder / two["state"]["memory"][0],
        "last memory": folder / two["state"]["memory"][-1],
        "overlay": folder / two["overlays"]["boot"][-1],
        "image": max(berth.state.glob("images/noise/*"), key=lambda path: path.stat().st_size),
    }


@pytest.mark.parametrize("part", ["first memory", "last memory", "overlay", "image"])
def test_no_guest_runs_over_damage_and_it_goes_on_once_that_is_mended(berth, stored, part):
    read(berth, "a", "c3")
    berth("save", "a")
    file = stored[part]
    offset = file.read_bytes().index(b"\1" * 4096) if part == "overlay" else -1
    damage(file, offset)
    for _ in range(2):
        for target, body in [
            ("a/restore", None),
            ("a/fork", {"name": "b"}),
            ("a/fork", {"name": "b", "snapshot": "two"}),
            ("a/snapshots/two/restore", None),
        ]:
            assert "damaged" in refusal(berth, "POST", target, body)[0]
            assert states(berth) == {"a": "saved"}
        berth.restart_daemon()
    damage(file, offset)
    berth("restore", "a")
    assert read(berth, "a") == Contents("12300000", "12300000")


@pytest.mark.parametrize("part", ["first memory", "last memory", "overlay"])
def test_damage_gets_no_good_checksum_from_a_merge(berth, stored, part):
    berth("kill", "a")
    damage(stored[part], stored[part].read_bytes().index(b"\1" * 4096) if part == "overlay" else -1)
    berth("snapshot", "rm", "a", "one")
    assert "damaged" in refusal(berth, "POST", "a/snapshots/two/restore")[0]


def test_damage_is_not_blessed_by_a_link_that_berth_makes_or_removes(berth, stored):
    berth("fork", "a", "b", "--snapshot", "two")
    berth("save", "b")
    berth("kill", "a")
    damage(stored["image"], -1)
    berth.request("POST", "/v1/vms", {"name": "c", "image": "noise", "kernel": str(ledger.KERNEL)})
    berth("rm", "a")
    berth("image", "rm", "noise")
    assert "damaged" in refusal(berth, "POST", "b/restore")[0]


def test_files_that_have_not_changed_are_not_read_again(berth, stored):
    def mebibytes_read_by(action):
        def total():
            counters = Path(f"/proc/{berth.daemon.pid}/io").read_text()
            return int(re.search(r"rchar: (\d+)", counters)[1])

        before = total()
        action()
        return (total() - before) >> 20

    def work():
        berth("fork", "a", "b", "--snapshot", "two")
        ledger.create(berth, "c", image="noise")
        restore(berth, "a", "one")
        berth("rm", "--force", "b", "c")
        berth("save", "a")
        berth("restore", "a")

    assert mebibytes_read_by(work) < 30
    berth.restart_daemon()
    assert mebibytes_read_by(work) < 30
    stored["image"].chmod(stored["image"].stat().st_mode)
    assert 30 <= mebibytes_read_by(work) < 60
    assert mebibytes_read_by(work) < 30
