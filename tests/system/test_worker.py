"""The worker's channel, as a daemon of another version, or a broken one, would use it."""

import contextlib
import json
import os
import socket
import struct
import subprocess

import pytest
from harness import BIN, GUESTS, PATIENCE


class Worker:
    def __init__(self, folder):
        self.folder = os.open(folder, os.O_PATH)
        command = [BIN / "berthd", "--worker", folder / "socket"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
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

    def start(self, **config):
        with (GUESTS / "echo.elf").open("rb") as kernel:
            return self.call("start", [kernel.fileno()], config={"kernel": 0, **config})


@pytest.fixture
def worker(tmp_path):
    made = Worker(tmp_path)
    with made.process:
        yield made
        made.process.kill()
    os.close(made.folder)


def test_an_older_daemons_few_settings_are_enough(worker):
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
    assert worker.call("pause", protocol=2)["error"]["code"] == "worker_too_old"
    assert worker.call("save", state=0, memory=-1)["error"]["code"] == "invalid_request"
    with open("/dev/full", "wb") as full:
        assert (
            worker.call("save", [full.fileno()], state=0, memory=0)["error"]["code"] == "no_space"
        )
    assert worker.call("status")["result"]["state"] == "running"
    assert len(os.listdir(f"/proc/{worker.process.pid}/fd")) == before


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"colour": "red"}, "colour"),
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
