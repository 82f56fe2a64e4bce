"""The daemon gives up on a worker that does nothing, and on no other."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, eventually
from preload import preload
from stalls import ASLEEP, BUSY, MODE, OFF, SECONDS


def test_a_call_to_a_stopped_worker_fails_by_name_and_is_not_served_later(berth):
    berth.boot_guest("a", "echo", until="ready")
    os.kill(pid := berth.show("a")["worker"]["pid"], signal.SIGSTOP)
    assert f"kill -CONT {pid}" in berth.fails("pause", "a")
    os.kill(pid, signal.SIGCONT)
    berth.type("a", "still here")
    berth.wait_for("a", "still here")
    assert berth.show("a")["state"] == "running"


@pytest.mark.parametrize("mode", [BUSY, ASLEEP], ids=["working", "hanging"])
def test_a_long_save_is_given_up_only_if_the_worker_does_nothing(berth, tmp_path, mode):
    """While a write stalls, the daemon's seconds pass 100 times as fast."""
    stall = preload("stalls", berth.environment, tmp_path)
    berth.restart_daemon()
    berth.boot_guest("a", "echo", until="ready")
    stall[MODE] = mode
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(berth.request, "POST", "/v1/vms/a/save")
        try:
            if mode == BUSY:
                eventually(lambda: stall[SECONDS] > 300 or saving.done())
            else:
                assert "has done no work" in saving.result(PATIENCE).json["detail"]
        finally:
            stall[MODE] = OFF
        assert (saving.result(PATIENCE).status == 200) == (mode == BUSY)
    if mode == BUSY:
        berth("restore", "a")
    eventually(lambda: berth.show("a")["state"] == "running")
    berth.type("a", "still here")
    berth.wait_for("a", "still here")
