"""The worker's channel, as a daemon of another version, or a broken one, would use it."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BIN, GUESTS, PATIENCE, eventually
from preload import preload
from stalls import IS_STALLED, MODE, OFF, UNTIL_CANCELLED


class Worker:
    def __init__(self, folder, environment):
        self.folder = os.open(folder, os.O_PATH)
        command = [BIN / "berthd", "--worker", folder / "socket"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        assert self.process.stdout.readline() == b"ready\n"

    def send(self, frame, files=()):
        """The reply, or None if the worker hangs up."""
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(PATIENCE)
            connection.connect(f"/proc/self/fd/{self.folder}/socket")
            socket.send_fds(connection, [frame], files)
            with contextlib.suppress(ConnectionError):
                connection.shutdown(socket.SHUT_WR)
                if reply := stream.read():
                    return json.loads(reply[4:])

    def call(self, name, files=(), protocol=1, **arguments):
        text = json.dumps({"protocol": protocol, "call": name, "arguments": arguments}).encode()
        return self.send(struct.pack("<I", len(text)) + text, files)

    def snapshot(self, state, memory, parent=None, **arguments):
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open(path, "w+b")) for path in (state, memory)]
            if parent:
                files.append(stack.enter_context(open(parent, "rb")))
                arguments["parent"] = 2
            numbers = [file.fileno() for file in files]
            return self.call("snapshot", numbers, state=0, memory=1, **arguments)

    def start(self, guest="echo", files=(), **config):
        with (GUESTS / f"{guest}.elf").open("rb") as kernel:
            return self.call("start", [kernel.fileno(), *files], config={"kernel": 0, **config})


@pytest.fixture
def environment():
    return dict(os.environ)


@pytest.fixture
def stall(environment, tmp_path):
    return preload("stalls", environment, tmp_path)


@pytest.fixture
def worker(tmp_path, environment, stall):
    made = Worker(tmp_path, environment)
    with made.process:
        yield made
        made.process.kill()
    os.close(made.folder)


def test_a_worker_announces_its_version_and_takes_any_daemons(worker):
    assert worker.call("status", protocol=99)["result"]["protocol"] > 1


def test_settings_that_are_left_out_have_their_defaults(worker):
    assert worker.call("pause")["error"]["code"] == "wrong_state"
    assert worker.start(memory=64 << 20)["result"]["state"] == "running"
    assert worker.start()["error"]["code"] == "wrong_state"
    assert worker.call("quit")["result"]["reason"] == "killed"
    assert worker.process.wait(PATIENCE) == 0


def test_bad_and_unknown_requests_leave_the_guest_running_and_no_file_open(worker):
    worker.start()
    before = len(os.listdir(f"/proc/{worker.process.pid}/fd"))
    for frame in [b"\1", b"\xff" * 4, b"\2\0\0\0[]", b"\x09\0\0\0{}"] * 5:
        assert worker.send(frame, [worker.folder]) is None
    assert worker.send(b"\2\0\0\0{}")["error"]["code"] == "invalid_request"
    assert worker.call("teleport", [worker.folder])["error"]["code"] == "worker_too_old"
    assert worker.call("snapshot", state=0, memory=-1)["error"]["code"] == "invalid_request"
    with open("/dev/full", "wb") as full:
        reply = worker.call("snapshot", [full.fileno()], state=0, memory=0, suspend=True)
    assert reply["error"]["code"] == "no_space"
    assert worker.call("status")["result"]["state"] == "running"
    assert len(os.listdir(f"/proc/{worker.process.pid}/fd")) == before


def test_a_share_from_the_start_is_let_go_when_it_is_removed(worker):
    lender, share = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with lender:
        with share:
            shares = [{"id": 1, "folder": 1, "mount_point": "/share"}]
            assert "result" in worker.start(files=[share.fileno()], links={"shares": shares})
        lender.setblocking(False)
        pytest.raises(BlockingIOError, lender.recv, 1)
        assert "result" in worker.call("relink", config={})
        assert lender.recv(1) == b""


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"colour": "red"}, "colour"),
        ({"x" + "é" * 600: 1}, "xéé"),  # the message is cut inside a letter
        ({"initrd": 1}, "initrd"),
        ({"append": "x" * 2048}, "append"),
        ({"disks": [{}] * 17}, "disks"),
        ({"cpus": 65}, "vCPUs"),
        ({"engine": "steam"}, "steam"),
    ],
)
def test_a_failed_start_names_the_setting_and_ends_the_worker(worker, config, named):
    assert named in worker.start(**config)["error"]["message"]
    assert worker.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("live", [False, True])
def test_a_failed_snapshot_leaves_the_guest_running_and_its_parent_usable(worker, tmp_path, live):
    worker.start()
    eventually(lambda: worker.call("stats")["result"]["counters"]["halts"] > 5)  # it has set up
    first, pages = tmp_path / "first", tmp_path / "pages"
    assert worker.snapshot(first, pages, live=live)["result"]["pause_us"] > 0
    whole, before = pages.stat().st_size, len(os.listdir(f"/proc/{worker.process.pid}/fd"))
    for files in [("/dev/full", pages), (tmp_path / "second", "/dev/full")]:
        assert worker.snapshot(*files, first, live=live)["error"]["code"] == "no_space"
    assert (
        worker.snapshot(tmp_path / "child", pages, first, live=live)["result"]["state"] == "running"
    )
    assert pages.stat().st_size < whole
    assert "result" in worker.snapshot(tmp_path / "orphan", pages, "/dev/null", live=live)
    assert pages.stat().st_size == whole
    eventually(lambda: len(os.listdir(f"/proc/{worker.process.pid}/fd")) <= before)


@pytest.mark.parametrize("call", ["pause", "snapshot", "quit"])
def test_calls_are_served_during_a_live_snapshot_which_then_ends(worker, stall, tmp_path, call):
    worker.start("churn", memory=64 << 20, cpus=2)
    stall[MODE] = UNTIL_CANCELLED
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(worker.snapshot, tmp_path / "a", tmp_path / "b", live=True)
        try:
            eventually(lambda: stall[IS_STALLED])
            assert "snapshot" in worker.call("status")["result"]
            files = (tmp_path / "c", tmp_path / "d")
            assert "result" in (
                worker.snapshot(*files) if call == "snapshot" else worker.call(call)
            )
            assert call != "pause" or not taking.done()
        finally:
            stall[MODE] = OFF
        reply = taking.result()
    assert "result" in reply if call == "pause" else "cut short" in reply["error"]["message"]
    if call == "quit":
        assert worker.process.wait(PATIENCE) == 0
    else:
        status = worker.call("status")["result"]
        assert status["state"] == ("paused" if call == "pause" else "running")
        assert "snapshot" not in status


def test_a_check_of_memory_can_be_put_off_and_a_quit_hurried(worker, environment, tmp_path):
    files = [tmp_path / "state", tmp_path / "memory"]
    worker.start(memory=64 << 20)
    assert "result" in worker.snapshot(*files)
    assert worker.call("quit", hurry=True)["result"]["reason"] == "killed"
    assert worker.process.wait(PATIENCE) == 0

    restored = Worker(tmp_path, environment)
    with restored.process, files[0].open("rb") as state, files[1].open("rb") as memory:
        try:
            saved = {"state": 1, "layers": [{"file": 2}], "check_later_ms": 3_600_000}
            restored.start(files=[state.fileno(), memory.fileno()], memory=64 << 20, saved=saved)
            time.sleep(1)
            assert restored.call("status")["result"]["verifying"]
            # A save does not wait for that time, and still checks first.
            assert "result" in restored.snapshot(tmp_path / "state2", tmp_path / "memory2")
            assert not restored.call("status")["result"].get("verifying")
        finally:
            restored.process.kill()
            os.close(restored.folder)
