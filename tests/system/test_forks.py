"""Several forks from one capture, and forks that do not wait for their parent's housekeeping."""

import json
import signal

import ledger
import pytest
from harness import eventually
from ledger import Contents, assert_whole, read, record, refusal, take
from preload import preload

READS, DELAY_MS, IS_HELD = range(3)  # as in slow_layers.c
LARGE_MIB = 200


@pytest.fixture
def parent(berth, tmp_path):
    ledger.boot(berth, "a", tmp_path)
    read(berth, "a", "a1")


@pytest.mark.parametrize("flags", [[], ["--snapshot", "s"]])
def test_several_forks_come_from_one_capture(berth, parent, flags):
    take(berth, "a", "s")
    forks = json.loads(berth("fork", "a", "z", "y", "x", "--label", "k=v", "--json", *flags))
    assert [(vm["name"], vm["state"]) for vm in forks] == [(name, "running") for name in "zyx"]
    assert all(vm["labels"] == {"k": "v"} for vm in forks) and len({vm["id"] for vm in forks}) == 3
    assert len({record(berth, name)["state"]["file"] for name in "xyz"}) == 1
    assert read(berth, "x", "b2") == Contents("12000000", "12000000")
    assert read(berth, "y") == read(berth, "a") == Contents("10000000", "10000000")
    assert json.loads(berth("fork", "a", "one", "--json", *flags))["name"] == "one"
    assert_whole(berth)


def test_a_bad_name_is_refused_before_any_work(berth, parent):
    before = record(berth, "a")
    for body, code in [
        ({}, "missing_field"),
        ({"names": []}, "invalid_field"),
        ({"names": "b"}, "invalid_field"),
        ({"names": ["b", 1]}, "invalid_field"),
        ({"names": ["b", "B"]}, "invalid_field"),
        ({"names": [f"b{i}" for i in range(257)]}, "invalid_field"),
        ({"names": ["b", "../c"]}, "invalid_name"),
        ({"names": ["b", "a"]}, "vm_exists"),
        ({"names": ["b"], "name": "c"}, "unknown_field"),
        ({"names": ["b"], "snapshot": "none"}, "snapshot_not_found"),
    ]:
        assert refusal(berth, "POST", "a/forks", body)[0] == code, body
    assert berth("ls", "-q") == "a\n" and record(berth, "a") == before


def test_if_one_fork_fails_none_is_kept(berth, parent):
    berth.environment["BERTH_MEMORY_LIMIT"] = "50M"  # for the parent and two more
    berth.restart_daemon()
    message = berth.fails("fork", "a", "b", "c", "d")
    assert "BERTH_MEMORY_LIMIT" in message and "none of the forks is kept" in message
    assert berth("ls", "-q") == "a\n"
    assert_whole(berth)
    berth("fork", "a", "b", "c")


def test_a_retried_call_makes_no_more_forks(berth, parent):
    def fork(key):
        body = {"names": ["b", "c"]}
        return berth.request("POST", "/v1/vms/a/forks", body, {"Idempotency-Key": key})

    first = [vm["id"] for vm in fork("k").json["vms"]]
    berth.restart_daemon()
    assert [vm["id"] for vm in fork("k").json["vms"]] == first
    assert fork("other").json["code"] == "vm_exists"


def test_forks_in_quick_succession_keep_the_chain_short(berth, parent):
    for i in range(40):
        berth.call("POST", "/v1/vms/a/fork", {"name": f"b{i}"})
    assert read(berth, "b39") == Contents("10000000", "10000000")
    eventually(lambda: len(record(berth, "a")["overlays"]["boot"]) <= 12)
    assert_whole(berth)


@pytest.fixture
def slow(berth, tmp_path):
    """The integers of slow_layers.c, with a running VM named a whose overlay is large."""
    shared = preload("slow_layers", berth.environment, tmp_path)
    berth.restart_daemon()
    ledger.create(berth, "a", image=str(ledger.blank(tmp_path / "image")))
    with (berth.state / "vms/a/boot.qcow2").open("ab") as overlay:
        overlay.write(b"x" * (LARGE_MIB << 20))
    berth("start", "a")
    read(berth, "a", "a1")
    return shared


def checksum_in(berth, name):
    return record(berth, name).get("checksums", {}).get("boot.qcow2")


@pytest.mark.parametrize("crashes", [False, True])
def test_checksums_follow_a_fork_and_are_computed_once(berth, slow, crashes):
    slow[IS_HELD] = 1
    berth("fork", "a", "b", "c", "d")
    eventually(lambda: slow[READS])
    assert read(berth, "b") == Contents("10000000", "10000000") and not checksum_in(berth, "a")
    if crashes:
        berth.restart_daemon(signal.SIGKILL)
    slow[IS_HELD] = 0
    eventually(lambda: all(checksum_in(berth, name) for name in "abcd"))
    assert len({checksum_in(berth, name) for name in "abcd"}) == 1
    assert slow[READS] < 1.5 * LARGE_MIB
    assert_whole(berth)
    ledger.damage(berth.state / "vms/a/boot.qcow2", 100 << 20)
    assert "checksum" in berth.fails("verify", "c")


def test_checksums_are_there_after_verify(berth, slow):
    berth("fork", "a", "b")
    berth("verify", "b")
    assert checksum_in(berth, "b")


def test_checksums_and_merges_give_way_to_a_fork(berth, slow):
    def fork_during_a_read(name):
        eventually(lambda: slow[READS])
        berth("fork", "a", name)
        assert slow[READS] < LARGE_MIB / 2
        slow[DELAY_MS] = 0
        eventually(lambda: all(checksum_in(berth, vm) for vm in ["a", name]))

    slow[DELAY_MS] = 50
    berth("fork", "a", "b")
    fork_during_a_read("c")
    eventually(lambda: checksum_in(berth, "b"))
    berth("rm", "--force", "b")
    read(berth, "a", "b2")
    slow[READS], slow[DELAY_MS] = 0, 50
    berth("rm", "--force", "c")  # so the parent's layers can merge
    fork_during_a_read("d")
    assert read(berth, "d") == Contents("12000000", "12000000")
    berth("rm", "--force", "d")
    eventually(lambda: len(record(berth, "a")["overlays"]["boot"]) == 2)
    assert read(berth, "a") == Contents("12000000", "12000000")
    assert_whole(berth)
