"""Only --force drops a guest's writes or its memory, and it says what it dropped."""

import resource
import shutil

import ledger
import pytest
from harness import eventually
from ledger import EMPTY, Contents, assert_whole, digits_in, read, refusal, states, take, tamper

FROZEN, WRITTEN = "10000000", "12000003"


@pytest.fixture
def log(berth, tmp_path):
    """Gives what berthd has logged."""
    berth.stop_daemon()
    with (tmp_path / "log").open("w") as file:
        berth.start_daemon(stderr=file)
    return (tmp_path / "log").read_text


@pytest.fixture
def disk(berth, tmp_path):
    """The frozen file of a running VM named a, alone on its volume. Two overlays hold writes."""
    (tmp_path / "volume").mkdir()
    disk = ledger.blank(tmp_path / "volume/disk")
    ledger.create(berth, "a", disks=[{"file": str(disk)}])
    berth("start", "a")
    for keys, snapshot in [("a1", "one"), ("b2", "two")]:
        read(berth, "a", keys)
        take(berth, "a", snapshot)
    read(berth, "a", "h3")
    return disk


def unmount(berth, disk):
    away = disk.parent.rename(disk.parent.with_name("away"))
    return lambda: away.rename(disk.parent)


def leave_mount_point(berth, disk):
    undo = unmount(berth, disk)
    disk.parent.mkdir()
    return lambda: (shutil.rmtree(disk.parent), undo())


def make_unreadable(berth, disk):
    """Modes mean nothing to root, so a folder takes the file's place."""
    undo = leave_mount_point(berth, disk)
    disk.mkdir()
    return undo


def mount_another(berth, disk):
    undo = leave_mount_point(berth, disk)
    shutil.copy2(disk.parent.with_name("away") / disk.name, disk)
    tamper(disk, -1)
    return undo


def change(berth, disk):
    tamper(disk, -1)


def damage_overlay(berth, disk):
    overlay = berth.state / "vms/a" / ledger.record(berth, "a")["overlays"][str(disk)][-1]
    offset = overlay.read_bytes().index(b"\2" * 4096)
    ledger.damage(overlay, offset)
    return lambda: ledger.damage(overlay, offset)


def fork(berth, disk):
    berth("fork", "a", "b", "--snapshot", "one")
    return lambda: berth("rm", "--force", "b")


OBSTACLES = [
    unmount,
    leave_mount_point,
    make_unreadable,
    mount_another,
    change,
    damage_overlay,
    fork,
]


@pytest.mark.parametrize("state", ["running", "paused", "saved"])
def test_a_guest_with_memory_is_not_removed(berth, disk, state):
    if leave := {"paused": "pause", "saved": "save"}.get(state):
        berth(leave, "a")
    assert "--force" in berth.fails("rm", "a")
    assert states(berth) == {"a": state}
    if leave:
        berth("resume" if state == "paused" else "restore", "a")
    assert read(berth, "a") == Contents(WRITTEN, WRITTEN)


def test_a_broken_vm_is_removed_only_by_force(berth, disk):
    berth("kill", "a")
    berth.stop_daemon()
    (berth.state / "vms/a/vm.json").write_text("{ cut off")
    files = set(berth.state.glob("vms/a/*.qcow2"))
    berth.start_daemon()
    assert "--force" in berth.fails("rm", "a")
    assert states(berth) == {"a": "broken"} and files == set(berth.state.glob("vms/a/*.qcow2"))
    assert berth.call("DELETE", "/v1/vms/a?force=true&report=true")["dropped"]


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_writes_that_cannot_be_merged_keep_the_vm(berth, disk, obstacle):
    berth("kill", "a")
    undo = obstacle(berth, disk)
    for _ in range(2):
        message = berth.fails("rm", "a")
        assert "--force" in message and str(disk) in message
        assert states(berth)["a"] == "stopped" and len(ledger.snapshots(berth, "a")) == 2
        berth.restart_daemon()
    if undo:
        undo()
        assert digits_in(disk) == FROZEN
        berth("rm", "a")
        assert digits_in(disk) == WRITTEN


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_force_names_the_file_whose_writes_it_drops(berth, log, disk, obstacle):
    berth("kill", "a")
    undo = obstacle(berth, disk)
    earlier = len(log())
    result = berth.run("rm", "--force", "a")
    assert result.returncode == 0 and "a" not in states(berth)
    assert str(disk) in result.stderr.decode() and str(disk) in log()[earlier:]
    if obstacle is mount_another:
        assert digits_in(disk) == FROZEN  # the stranger is not written to
    if obstacle is fork:
        assert read(berth, "b") == Contents(FROZEN, FROZEN)
    if undo and obstacle is not damage_overlay:
        undo()
    assert digits_in(disk) == FROZEN


def test_force_merges_one_disk_when_the_other_is_away(berth, tmp_path):
    away, here = (ledger.blank(tmp_path / name) for name in ("away", "here"))
    ledger.create(berth, "a", disks=[{"file": str(away)}, {"file": str(here)}])
    take(berth, "a", "s")
    berth("start", "a")
    read(berth, "a", "a1")
    berth("kill", "a")
    away.rename(tmp_path / "elsewhere")
    berth.fails("rm", "a")
    assert digits_in(here) == EMPTY
    [dropped] = berth.call("DELETE", "/v1/vms/a?force=true&report=true")["dropped"]
    assert str(away) in dropped and digits_in(here) == "10000000"


def test_force_reports_a_saved_guest_and_nothing_where_nothing_is_lost(berth, disk):
    berth("save", "a")
    [dropped] = berth.call("DELETE", "/v1/vms/a?force=true&report=true")["dropped"]
    assert "saved" in dropped and digits_in(disk) == WRITTEN
    ledger.create(berth, "a", disks=[{"file": str(disk)}])
    assert berth.call("DELETE", "/v1/vms/a?force=true&report=true") == {"dropped": []}


def test_the_last_snapshot_goes_while_the_file_is_away_and_no_write_with_it(berth, disk):
    berth("kill", "a")
    undo = unmount(berth, disk)
    berth("snapshot", "rm", "a", "one")
    berth("snapshot", "rm", "a", "two")
    assert "--force" in berth.fails("rm", "a")
    undo()
    berth("rm", "a")
    assert digits_in(disk) == WRITTEN


def test_a_disk_that_was_taken_out_of_the_settings_still_gets_its_writes(berth, disk, tmp_path):
    berth("kill", "a")
    berth("set", "a", "--disk", ledger.blank(tmp_path / "other"))
    undo = unmount(berth, disk)
    assert "--force" in berth.fails("rm", "a")
    undo()
    berth("rm", "a")
    assert digits_in(disk) == WRITTEN


@pytest.mark.parametrize("obstacle", [unmount, mount_another])
def test_a_removal_that_is_cut_off_waits_for_its_file(berth, disk, obstacle):
    """A limit on file sizes stops the merge between the disk's first slots and its last."""
    berth("kill", "a")
    limit = (5 * ledger.SLOT_STRIDE, resource.RLIM_INFINITY)
    resource.prlimit(berth.daemon.pid, resource.RLIMIT_FSIZE, limit)
    berth.fails("rm", "a")
    assert states(berth) == {"a": "removing"} and digits_in(disk) != WRITTEN
    berth.stop_daemon()
    undo = obstacle(berth, disk)
    berth.start_daemon()
    berth.fails("rm", "a")
    assert states(berth) == {"a": "removing"}
    undo()
    berth.restart_daemon()
    eventually(lambda: not states(berth))
    assert digits_in(disk) == WRITTEN


def expire(berth, name):
    """Returns the state of a VM that expiry keeps."""
    berth("set", name, "--ttl", "1s")
    eventually(lambda: berth.show(name).get("reason", {}).get("code") == "expired")
    return berth.show(name)["state"]


def test_expiry_removes_a_live_vm_and_merges_its_writes(berth, disk, tmp_path):
    paused = ledger.boot(berth, "paused", tmp_path)
    read(berth, "paused", "a4")
    berth("pause", "paused")
    for name in states(berth):
        berth("set", name, "--ttl", "1s")
    eventually(lambda: not states(berth))
    assert (digits_in(disk), digits_in(paused)) == (WRITTEN, "40000000")
    assert_whole(berth)


@pytest.mark.parametrize("obstacle", [unmount, damage_overlay, fork])
def test_expiry_keeps_what_rm_would_and_finishes_later(berth, log, disk, obstacle):
    undo = obstacle(berth, disk)
    assert expire(berth, "a") in ("stopped", "saved") and "worker" not in berth.show("a")
    eventually(lambda: str(disk) in log())
    assert "--ttl" in berth.fails("start", "a")
    berth.restart_daemon()
    assert berth.show("a")["reason"]["code"] == "expired"
    undo()
    if obstacle is damage_overlay:
        berth.restart_daemon()  # rather than wait for its next try a third time
    eventually(lambda: not states(berth))
    assert digits_in(disk) == WRITTEN


def test_an_expired_saved_vm_goes_on_once_it_has_time_again(berth, disk):
    berth("save", "a")
    assert expire(berth, "a") == "saved"
    for call in ("start", "restore", "snapshots/one/restore"):
        assert "ttl" in refusal(berth, "POST", f"a/{call}")[1]
    berth("set", "a", "--ttl", "1h")
    assert berth.show("a").get("reason", {}).get("code") != "expired"
    berth("start", "a")
    assert read(berth, "a") == Contents(WRITTEN, WRITTEN)
