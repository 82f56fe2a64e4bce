"""The daemon or the workers are killed, or the disk fills, at a chosen step of an operation.

A few of the steps are tried, and others for each commit: see seed.py. BERTH_ROUNDS=1000 tries every
one."""

import contextlib
import http.client
import mmap
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ledger
import pytest
from harness import PATIENCE, eventually
from ledger import Contents, assert_whole, digits_in, read, snapshots, states
from seed import seed

STEPS, CHOSEN, FILLS, IS_STRUCK = range(4)
UNTIL_RESERVE_GOES = 2
KEPT = {"one": Contents("11110000", "11110000"), "two": Contents("22201000", "22201000")}
PRESENT = Contents("32201300", "32201300")

# The snapshots that there are beforehand, and the call.
OPERATIONS = {
    "save": (["one"], "POST", "a/save", None),
    "snapshot": ([], "POST", "a/snapshots", {"name": "new"}),
    "live snapshot": (["one"], "POST", "a/snapshots", {"name": "new", "live": True}),
    "restore": (["one", "two"], "POST", "a/snapshots/one/restore", None),
    "merge": (["one", "two"], "DELETE", "a/snapshots/one", None),
    "merge back": (["two"], "DELETE", "a/snapshots/two", None),
    "fork": ([], "POST", "a/fork", {"name": "b"}),
    "remove": (["one"], "DELETE", "a?force", None),
}


@pytest.fixture(scope="module")
def plan(shared_berth, tmp_path_factory):
    """The integers that faults.c shares, once the daemon runs under it."""
    folder = tmp_path_factory.mktemp("faults")
    source = Path(__file__).with_name("faults.c")
    subprocess.run(
        ["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", folder / "faults.so"], check=True
    )
    (folder / "plan").write_bytes(bytes(16))
    shared_berth.environment |= {
        "LD_PRELOAD": str(folder / "faults.so"),
        "BERTH_TEST_FAULTS": str(folder / "plan"),
    }
    shared_berth.restart_daemon()
    with (folder / "plan").open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("i")


def prepare(berth, folder, names):
    disk = ledger.boot(berth, "a", folder)
    for name, keys in [("one", "a1b1c1d1"), ("two", "a2b2c2d0e1")]:
        assert read(berth, "a", keys) == KEPT[name]
        if name in names:
            berth.call("POST", "/v1/vms/a/snapshots", {"name": name})
    assert read(berth, "a", "a3f3!") == PRESENT
    return disk


def attempt(berth, method, target, body):
    """Whether the call says that it worked."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        return berth.request(method, f"/v1/vms/{target}", body).status < 300
    return False


def strike(berth, plan, fault, step, call):
    """Returns whether the call worked, and how many steps it took."""
    plan[STEPS], plan[FILLS], plan[CHOSEN] = 0, fault == "full", step
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(attempt, berth, *call)
        while not outcome.done() and not (plan[IS_STRUCK] and fault != "full"):
            time.sleep(0.001)
        plan[CHOSEN] = 0
        if plan[IS_STRUCK] and fault == "daemon":
            berth.stop_daemon(signal.SIGKILL)
        for worker in berth.workers() if plan[IS_STRUCK] and fault == "worker" else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
        plan[IS_STRUCK] = False
        worked, steps = outcome.result(PATIENCE), plan[STEPS]
    if not berth.daemon:
        berth.start_daemon()
    elif fault == "full" and "removing" in states(berth).values():
        berth.restart_daemon()  # rather than wait for its next try
    return worked, steps


def check_contents(berth, name, allowed, may_have_stopped):
    berth.request(
        "PATCH", f"/v1/vms/{name}", {}
    )  # takes the VM's lock, so that the state is settled
    state = berth.show(name)["state"]
    assert state in ("running", "saved") or (may_have_stopped and state == "stopped")
    if state != "running":
        berth.call("POST", f"/v1/vms/{name}/start")
    allowed = [each.stopped().started() for each in allowed] if state == "stopped" else allowed
    assert (found := read(berth, name)) in allowed
    assert read(berth, name, "h9") == found.written("h", 9)


def check(berth, disk, operation, worked, fault):
    eventually(lambda: "removing" not in states(berth).values())
    names = states(berth)
    assert_whole(berth)
    if operation == "remove" and not names:
        assert digits_in(disk) == PRESENT.disk
        return
    assert not (worked and operation == "remove")
    if (worked and operation == "fork") or "b" in names:
        check_contents(berth, "b", [PRESENT], fault == "worker")
        berth.call("DELETE", "/v1/vms/b?force")

    before, _, target, _ = OPERATIONS[operation]
    after = {*before, "new"} if "snapshot" in operation else set(before)
    after -= {target.rpartition("/")[2]}
    kept = snapshots(berth, "a")
    assert set(kept) in ([after] if worked else [after, set(before)])
    allowed = [KEPT["one"], *([] if worked else [PRESENT])] if operation == "restore" else [PRESENT]
    check_contents(berth, "a", allowed, fault == "worker")
    for name in kept:
        berth.call("POST", f"/v1/vms/a/snapshots/{name}/restore")
        assert read(berth, "a") == KEPT.get(name, PRESENT)
    last = read(berth, "a")
    berth.call("DELETE", "/v1/vms/a?force")
    assert digits_in(disk) == last.disk


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_vm_is_in_its_old_state_or_its_new_one(shared_berth, plan, tmp_path, operation):
    berth, chosen_seed = shared_berth, seed()
    before, *call = OPERATIONS[operation]
    for name in states(berth):  # of a test that failed
        berth("rm", "--force", name)

    def trial(fault, step):
        disk = prepare(berth, tmp_path, before)
        worked, steps = strike(berth, plan, fault, step, call)
        print(f"{operation}: {fault} at step {step}, worked: {worked}")
        check(berth, disk, operation, worked, fault)
        assert_whole(berth)
        return worked, steps

    worked, steps = trial(None, 0)
    assert worked and steps > 10
    choice = random.Random(f"{operation} {chosen_seed}")
    count = min(steps, int(os.environ.get("BERTH_ROUNDS", 2)))
    for fault in ("daemon", "worker", "full"):
        for step in sorted(choice.sample(range(1, steps + 1), count)):
            trial(fault, step)


@pytest.mark.parametrize("verb", ["rename", "clone"])
def test_a_saved_vm_is_whole_under_each_name_that_is_left(shared_berth, plan, tmp_path, verb):
    berth = shared_berth
    after = ["b"] if verb == "rename" else ["a", "b"]

    def trial(fault, step):
        prepare(berth, tmp_path, ["one"])
        berth("save", "a")
        worked, steps = strike(berth, plan, fault, step, ["POST", f"a/{verb}", {"name": "b"}])
        print(f"{verb}: {fault} at step {step}, worked: {worked}")
        eventually(lambda: "removing" not in states(berth).values())
        names = list(states(berth))
        assert names in ([after] if worked else [after, ["a"]])
        assert_whole(berth)
        assert snapshots(berth, names[0]) == {"one": None}
        for name in names:
            check_contents(berth, name, [PRESENT], False)
        berth("rm", "--force", *names)
        return steps

    steps = trial(None, 0)
    count = min(steps, int(os.environ.get("BERTH_ROUNDS", 2)))
    assert count
    for step in random.Random(f"{verb} {seed()}").sample(range(1, steps + 1), count):
        trial("daemon", step)


def test_a_snapshot_can_be_removed_from_a_full_disk(shared_berth, plan, tmp_path):
    prepare(shared_berth, tmp_path, ["one", "two"])
    plan[FILLS], plan[IS_STRUCK] = UNTIL_RESERVE_GOES, True
    try:
        assert shared_berth.request("POST", "/v1/vms/a/snapshots", {"name": "s"}).status == 507
        shared_berth.call("DELETE", "/v1/vms/a/snapshots/one")
    finally:
        plan[IS_STRUCK] = False
    assert snapshots(shared_berth, "a") == {"two": None} and read(shared_berth, "a") == PRESENT
    shared_berth("rm", "--force", "a")


def test_a_forced_removal_from_a_full_disk_works_or_changes_nothing(shared_berth, plan, tmp_path):
    berth = shared_berth
    disk = prepare(berth, tmp_path, [])
    berth("fork", "a", "b")
    try:
        plan[FILLS], plan[IS_STRUCK] = UNTIL_RESERVE_GOES, True
        berth("rm", "--force", "a")  # with no snapshot, and writes that the fork keeps out
        berth("rm", "--force", "b")
        assert digits_in(disk) == PRESENT.disk

        disk = prepare(berth, tmp_path, ["one"])
        plan[FILLS], plan[IS_STRUCK] = True, True  # something else takes the reserve's room
        assert berth.request("DELETE", "/v1/vms/a?force").status == 507
    finally:
        plan[IS_STRUCK] = False
    time.sleep(3)  # past the deadline of a kill
    assert berth.show("a")["state"] == "running" and read(berth, "a") == PRESENT
    berth("rm", "--force", "a")
    assert digits_in(disk) == PRESENT.disk
