"""The worker that is started ahead of the next fork."""

import json
import os
import signal

import ledger
import pytest
from harness import eventually, is_alive
from ledger import Contents, assert_whole, read, take

AS_SAVED = Contents("10000000", "10000000")


@pytest.fixture
def parent(berth, tmp_path):
    ledger.boot(berth, "a", tmp_path, engine="soft")
    read(berth, "a", "a1")
    take(berth, "a", "s")


def blocks_prepared(berth, name):
    return json.loads(berth("stats", name, "--json"))["counters"]["blocks_prepared"]


def fork_from_a_spare(berth, name, *flags):
    """A spare may not have been ready, so this forks until one was."""

    def was_prepared():
        berth("rm", "--force", name)
        eventually(berth.spares)
        berth("fork", "a", name, *flags)
        assert read(berth, name) == AS_SAVED
        return blocks_prepared(berth, name) > 0

    berth("fork", "a", name, *flags)
    assert read(berth, name) == AS_SAVED
    eventually(was_prepared)


@pytest.mark.parametrize("flags", [[], ["--snapshot", "s"]])
def test_a_fork_in_a_spare_is_a_vm_like_any_other(berth, parent, flags):
    fork_from_a_spare(berth, "b", *flags)
    worker = berth.call("GET", "/v1/vms/b")["worker"]
    assert worker["confinement"] == berth.call("GET", "/v1/vms/a")["worker"]["confinement"]
    assert worker["pid"] in berth.workers()
    berth.restart_daemon(signal.SIGKILL)
    assert read(berth, "b", "b2") == Contents("12000000", "12000000")
    berth("save", "b")
    berth("restore", "b")
    assert read(berth, "b") == Contents("12000000", "12000000")
    assert read(berth, "a") == AS_SAVED
    assert_whole(berth)


def test_a_fork_of_another_vm_gets_none_of_this_ones_code(berth, parent):
    fork_from_a_spare(berth, "b", "--snapshot", "s")
    eventually(berth.spares)
    berth("fork", "b", "c")
    assert read(berth, "c") == AS_SAVED and blocks_prepared(berth, "c") == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_spare_ends_with_the_daemon(berth, parent, how):
    fork_from_a_spare(berth, "b", "--snapshot", "s")
    eventually(berth.spares)
    spares = berth.spares()
    berth.restart_daemon(how)
    eventually(lambda: not any(map(is_alive, spares)))
    assert not (berth.state / "spare").exists()


def test_a_fork_does_without_a_spare_that_has_died(berth, parent):
    fork_from_a_spare(berth, "b", "--snapshot", "s")
    eventually(berth.spares)
    for pid in berth.spares():
        os.kill(pid, signal.SIGKILL)
    berth("fork", "a", "c", "--snapshot", "s")
    assert read(berth, "c") == AS_SAVED
    assert_whole(berth)
