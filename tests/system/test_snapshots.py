"""Snapshot trees and forks, on a bare-metal guest that keeps digits in memory and on its disks."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ledger
import pytest
from harness import GUESTS, Berth, eventually
from ledger import (
    EMPTY,
    SLOTS,
    Contents,
    assert_whole,
    digits_in,
    read,
    remove,
    restore,
    snapshots,
    take,
)

RELEASED = Path(__file__).with_name("released_folders")


@pytest.fixture
def disk(berth, tmp_path):
    """The user's file of a running VM named a."""
    return ledger.boot(berth, "a", tmp_path)


def test_a_tree_is_listed_and_each_snapshot_restores_what_it_had(berth, disk):
    read(berth, "a", "a1")
    berth("snapshot", "take", "a", "root")
    read(berth, "a", "b2")
    berth("snapshot", "take", "--live", "a", "left")
    berth("snapshot", "restore", "a", "root")
    assert read(berth, "a", "c3") == Contents("10300000", "10300000")
    berth("kill", "a")
    berth("snapshot", "take", "a", "cold")
    berth("set", "a", "--cpus", 2, "--disk-size", "2M", "--label", "kept=yes")
    berth("snapshot", "restore", "a", "left")
    berth("snapshot", "take", "a", "leaf")
    rows = [row.rstrip()[:10].rstrip() for row in berth("snapshot", "ls", "a").splitlines()]
    assert rows == ["NAME", "root", "  left", "    leaf *", "  cold"]
    assert read(berth, "a") == Contents("12000000", "12000000")
    assert (berth.show("a")["cpus"], berth.show("a")["labels"]) == (1, {"kept": "yes"})
    assert restore(berth, "a", "cold")["state"] == "stopped"
    berth("start", "a")
    assert read(berth, "a") == Contents(EMPTY, "10300000")
    assert_whole(berth)


def test_mistakes_are_named_and_change_nothing(berth, disk):
    take(berth, "a", "s")
    for method, target, body, status, code in [
        ("POST", "a/snapshots", {"name": "s"}, 409, "snapshot_exists"),
        ("POST", "a/snapshots", {"name": "../s"}, 400, "invalid_name"),
        ("POST", "a/snapshots/t/restore", None, 404, "snapshot_not_found"),
        ("DELETE", "a/snapshots/t", None, 404, "snapshot_not_found"),
        ("POST", "a/fork", {"name": "A"}, 409, "vm_exists"),
        ("POST", "a/fork", {"name": "b", "snapshot": "t"}, 404, "snapshot_not_found"),
        ("POST", "a/fork", {"name": "b", "snapshot": 1}, 400, "invalid_field"),
        ("POST", "a/fork", {"name": "b", "cpus": 2}, 400, "invalid_field"),
        ("POST", "a/fork", {}, 400, "missing_field"),
    ]:
        reply = berth.request(method, f"/v1/vms/{target}", body)
        assert (reply.status, reply.json["code"]) == (status, code)
    assert berth("ls", "-q") == "a\n" and snapshots(berth, "a") == {"s": None}


@pytest.mark.parametrize("state", ["running", "paused", "saved", "stopped"])
def test_a_users_file_is_frozen_and_gets_the_writes_back(berth, disk, state):
    read(berth, "a", "a1b1")
    take(berth, "a", "one")
    frozen = disk.read_bytes()
    read(berth, "a", "b0c2")
    take(berth, "a", "two", live=True)
    read(berth, "a", "d3")
    if leave := {"paused": "pause", "saved": "save", "stopped": "kill"}.get(state):
        berth(leave, "a")
    remove(berth, "a", "one")
    assert disk.read_bytes() == frozen and berth.show("a")["frozen_files"] == [str(disk)]
    remove(berth, "a", "two")
    assert digits_in(disk) == "10230000" and "frozen_files" not in berth.show("a")
    assert berth.show("a")["state"] == state
    if state != "running":
        berth("resume" if state == "paused" else "start", "a")
    assert read(berth, "a", "e4!").disk == digits_in(disk) == "10234000"
    assert len(ledger.record(berth, "a")["overlays"]["boot"]) == 1
    assert_whole(berth)


@pytest.mark.parametrize("cluster", ["4k", "2M"])
def test_a_users_qcow2_file_is_merged_into_as_qemu_reads_it(berth, tmp_path, cluster):
    disk, raw = tmp_path / "disk.qcow2", tmp_path / "raw"
    qemu_img = ["qemu-img", "create", "-qf", "qcow2", "-o", f"cluster_size={cluster}"]
    subprocess.run([*qemu_img, disk, "4M"], check=True)
    berth.boot_guest("a", "ledger", "--disk", disk, until="ready")
    for step, keys in enumerate(["", "a1b2", "b0c3"]):
        read(berth, "a", keys)
        take(berth, "a", f"s{step}")
    for step in range(3):
        remove(berth, "a", f"s{step}")
    assert read(berth, "a", "d4").disk == "10340000"
    berth("rm", "--force", "a")
    subprocess.run(["qemu-img", "check", "-q", disk], check=True)
    subprocess.run(["qemu-img", "convert", disk, raw], check=True)
    assert digits_in(raw) == "10340000"


def test_a_frozen_file_is_guarded_and_one_that_changed_is_refused(berth, disk):
    take(berth, "a", "s")
    berth("kill", "a")
    berth("create", "other", "--kernel", GUESTS / "ledger.elf", "--disk", disk)
    assert "frozen under VM a" in berth.fails("start", "other")
    times = disk.stat()
    disk.touch()
    for command in (["start", "a"], ["snapshot", "restore", "a", "s"], ["verify", "a"]):
        assert f"{disk} has changed" in berth.fails(*command)
    os.utime(disk, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert restore(berth, "a", "s")["state"] == "running"


def test_removing_a_vm_merges_its_writes_unless_a_fork_needs_the_file(berth, disk):
    read(berth, "a", "a1")
    berth("fork", "a", "b")
    read(berth, "a", "b2")
    berth("kill", "a")
    assert "frozen under VM b" in berth.fails("rm", "a")
    berth("rm", "--force", "b")
    eventually(lambda: digits_in(disk) == "12000000")
    berth("start", "a")
    take(berth, "a", "s")
    read(berth, "a", "c3")
    berth("rm", "--force", "a")
    assert digits_in(disk) == "12300000"


def test_writes_that_are_damaged_are_dropped_only_by_force(berth, disk):
    take(berth, "a", "one")
    read(berth, "a", "a1")
    take(berth, "a", "two")
    berth("kill", "a")
    [_, frozen] = ledger.record(berth, "a")["overlays"][str(disk)]
    with (berth.state / "vms/a" / frozen).open("ab") as file:
        file.write(b"x")
    assert "--force drops them" in berth.fails("rm", "a")
    berth("rm", "--force", "a")
    assert berth("ls", "-q") == ""


def test_forks_go_their_own_ways_and_outlive_their_parent(berth, disk):
    read(berth, "a", "a1")
    take(berth, "a", "s")
    read(berth, "a", "b2")
    with ThreadPoolExecutor() as pool:
        flags = {"now": [], "then": ["--snapshot", "s"], "also": ["--snapshot", "s"]}
        list(pool.map(lambda name: berth("fork", "a", name, *flags[name]), flags))
    assert berth.show("then")["forked_from"] == {"vm": "a", "snapshot": "s"}
    assert read(berth, "a", "c3") == Contents("12300000", "12300000")
    remove(berth, "a", "s")
    berth("rm", "--force", "a")
    berth.restart_daemon()
    assert read(berth, "now", "d4") == Contents("12040000", "12040000")
    assert read(berth, "then", "e5") == Contents("10005000", "10005000")
    berth("kill", "also")
    berth("fork", "also", "cold")
    assert read(berth, "cold") == Contents(EMPTY, "10000000") and digits_in(disk) == "10000000"
    assert_whole(berth)


def test_a_fork_leaves_its_parents_ports_free(berth):
    def port(name):
        return berth.show(name)["ports"][0]["host_port"]

    berth.boot_guest("a", "echo", "--publish", 80, until="ready")
    first = port("a")
    take(berth, "a", "s")
    berth("save", "a")
    berth("fork", "a", "b")
    restore(berth, "a", "s")
    assert port("b") != first == port("a")


def test_a_retried_fork_makes_no_second_vm(berth, disk):
    def fork():
        return berth.request("POST", "/v1/vms/a/fork", {"name": "b"}, {"Idempotency-Key": "k"})

    first = fork()
    berth.restart_daemon()
    assert (first.status, fork().json["id"]) == (201, first.json["id"])
    assert berth("ls", "-q") == "a\nb\n" and len(berth.workers()) == 2


def test_a_fork_that_cannot_start_is_not_left_behind(berth, disk):
    berth.environment["BERTH_MEMORY_LIMIT"] = "20M"
    berth.restart_daemon()
    assert "BERTH_MEMORY_LIMIT" in berth.fails("fork", "a", "b")
    assert berth("ls", "-q") == "a\n"
    assert_whole(berth)


def test_a_child_stores_only_changes_and_removal_frees_what_was_overwritten(berth, disk):
    everything = "".join(f"{slot}1" for slot in SLOTS)
    read(berth, "a", everything)
    first = take(berth, "a", "first")["size"]
    read(berth, "a", "a2")
    assert take(berth, "a", "second")["size"] < first / 2
    read(berth, "a", "b3c3d3e3f3")
    take(berth, "a", "third")
    berth("kill", "a")
    before = ledger.space(berth)
    remove(berth, "a", "first")
    remove(berth, "a", "second")
    assert ledger.space(berth) < before - (6 << 18)  # six slots of memory were overwritten
    restore(berth, "a", "third")
    assert read(berth, "a") == Contents("23333311", "23333311")


def test_a_long_chain_keeps_few_layers(berth, disk):
    contents, expected = Contents(), []
    for step in range(40):
        slot, digit = SLOTS[step * 3 % 8], step % 10
        expected.append(contents := contents.written(slot, digit))
        read(berth, "a", f"{slot}{digit}")
        take(berth, "a", f"s{step}")
    assert max(map(len, ledger.record(berth, "a")["overlays"].values())) <= 12
    for step in (39, 0, 11, 12, 25):
        restore(berth, "a", f"s{step}")
        assert read(berth, "a") == expected[step]
    assert_whole(berth)


def test_verify_names_damage_and_the_snapshots_that_it_spoils(berth, disk):
    for name, keys in [("one", "a1"), ("two", "b2")]:
        read(berth, "a", keys)
        take(berth, "a", name)
    restore(berth, "a", "one")
    assert "all intact" in berth("verify", "a")
    two = ledger.record(berth, "a")["snapshots"][1]
    for name in (two["overlays"]["boot"][0], two["state"]["memory"][-1], two["state"]["file"]):
        path = berth.state / "vms/a" / name
        whole = path.read_bytes()
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        [damage] = berth.call("POST", "/v1/vms/a/verify")["damage"]
        assert (damage["file"], damage["snapshots"]) == (str(path), ["two"])
        assert not damage["present"] and "damage" in berth.fails("verify", "a")
        berth.fails("export", "a", disk.with_suffix(".berth"))
        path.write_bytes(whole)
    path.write_bytes(b"")
    read(berth, "a", "c3")
    berth.fails("snapshot", "restore", "a", "two")
    assert read(berth, "a") == Contents("10300000", "10300000")
    remove(berth, "a", "two")
    assert_whole(berth)


def test_folders_may_have_any_letters_and_long_paths(tmp_path):
    folder = tmp_path / "Größe und 雪" / ("lång " * 30) / ("é" * 100)
    folder.mkdir(parents=True)
    with contextlib.closing(Berth(folder / "state")) as berth:
        berth.start_daemon()
        disk = ledger.boot(berth, "a", folder)
        read(berth, "a", "a1")
        berth("snapshot", "take", "a", "s")
        berth("fork", "a", "b")
        berth("export", "b", folder / "b ü.berth")
        berth("rm", "--force", "b")
        berth("import", folder / "b ü.berth")
        berth("start", "b")
        assert read(berth, "b") == read(berth, "a") == Contents("10000000", "10000000")
        disk.touch()
        assert str(disk) in berth.fails("snapshot", "restore", "a", "s")


def unpack_release(berth, name):
    berth.stop_daemon()
    subprocess.run(["tar", "-xf", RELEASED / f"{name}.tar.xz", "-C", berth.state], check=True)
    berth.start_daemon()


def test_a_folder_from_before_snapshots_still_opens(berth):
    """Its VM was saved twice, with a digit written before each time."""
    unpack_release(berth, "records-1")
    take(berth, "old", "s")
    berth("fork", "old", "new")
    berth("start", "old")
    assert read(berth, "old", "c3") == Contents("12300000", "12300000")
    assert read(berth, "new") == Contents("12000000", "12000000")
    assert_whole(berth)


def test_a_folder_with_snapshots_and_a_fork_still_opens(berth):
    """released_folders/make says what it holds."""
    unpack_release(berth, "records-2")
    assert_whole(berth)
    assert snapshots(berth, "parent") == {"root": None, "cold": "root", "live": "root"}
    berth("import", berth.state / "parent.berth", "imported")
    for name, digits in [("parent", "10340000"), ("fork", "10305000"), ("imported", "10340000")]:
        berth("start", name)
        assert read(berth, name) == Contents(digits, digits)
    for name in ("parent", "imported"):
        remove(berth, name, "root")
        restore(berth, name, "live")
        assert read(berth, name) == Contents("10300000", "10300000")
        berth("fork", name, f"{name}-cold", "--snapshot", "cold")
        assert read(berth, f"{name}-cold") == Contents(EMPTY, "12000000")
