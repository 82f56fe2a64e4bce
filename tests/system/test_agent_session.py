"""The agent's own side of the protocol, run on the host with no guest around it."""

import contextlib
import os
import random
import signal
import socket
import struct
import subprocess
import threading

import pytest
from harness import BIN, eventually, is_alive

AGENT = BIN.parent / "share/berth/debian/usr/local/sbin/berth-agent"
STDIN, STDOUT, STDERR, EXIT, ERROR, SIGNAL, TERMINAL, TAKEN = range(8)
ARGUMENT, VARIABLE, USER, DIRECTORY, TIMEOUT, START = range(16, 22)


class Session:
    def __init__(self, script, *frames):
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.agent = subprocess.Popen([AGENT, "--session"], stdin=theirs)
        self.socket.settimeout(120)
        self.reader = self.socket.makefile("rb")
        for argument in ("sh", "-c", script) if isinstance(script, str) else script:
            self.send(ARGUMENT, argument.encode())
        for frame in (*frames, (START,)):
            self.send(*frame)

    def send(self, kind, payload=b""):
        self.socket.sendall(struct.pack(">B3xI", kind, len(payload)) + payload)

    def receive(self):
        kind, size = struct.unpack(">B3xI", self.reader.read(8))
        return kind, self.reader.read(size)

    def finish(self):
        """Gives the output, the errors and the last frame."""
        got = {STDOUT: bytearray(), STDERR: bytearray(), TAKEN: bytearray()}
        while (frame := self.receive())[0] in got:
            got[frame[0]] += frame[1]
        self.close()
        last = struct.unpack(">3I", frame[1]) if frame[0] == EXIT else frame[1]
        return got[STDOUT], got[STDERR], last

    def close(self):
        self.reader.close()
        self.socket.close()
        assert self.agent.wait(120) == 0


def test_streams_stay_whole_for_a_client_that_ignores_the_window():
    generator = random.Random(1)
    pieces = [generator.randbytes(generator.choice([1, 999, 1 << 18])) for _ in range(90)]
    session = Session("tee /dev/stderr; exit 7")
    sender = threading.Thread(target=lambda: [session.send(STDIN, p) for p in [*pieces, b""]])
    sender.start()
    assert session.finish() == (b"".join(pieces), b"".join(pieces), (7, 0, 0))
    sender.join()


def test_a_signal_overtakes_input_that_is_not_read():
    session = Session("echo; exec sleep 100")
    assert session.receive() == (STDOUT, b"\n")
    session.send(STDIN, bytes(1 << 18))
    session.send(SIGNAL, struct.pack(">I", signal.SIGTERM))
    assert session.finish()[2] == (143, 15, 0)


@pytest.mark.parametrize(
    ("trap", "ending"), [("", signal.SIGTERM), ("trap '' TERM;", signal.SIGKILL), ("", None)]
)
def test_a_timeout_or_a_hang_up_ends_the_whole_process_group(trap, ending):
    frames = [(TIMEOUT, struct.pack(">I", 2000))] if ending else []
    session = Session(f"{trap} sleep 100 & echo $!; wait", *frames)
    child = int(session.receive()[1])
    if ending:
        assert session.finish()[2] == (124, ending, 1)
    else:
        session.close()
    eventually(lambda: not is_alive(child))


def test_a_background_process_neither_delays_the_exit_nor_dies():
    session = Session("sleep 300 & echo $!")
    child = int(session.receive()[1])
    try:
        assert session.receive() == (EXIT, bytes(12)) and is_alive(child)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
    session.close()


def test_a_terminal_has_the_size_that_was_asked_for():
    session = Session("stty size; read _; stty size", (TERMINAL, struct.pack(">II", 30, 100)))
    assert session.receive()[1].startswith(b"30 100")
    session.send(TERMINAL, struct.pack(">II", 40, 120))
    session.send(STDIN, b"\n")
    assert session.finish()[0].split() == [b"40", b"120"]


@pytest.mark.parametrize(
    ("command", "frames", "code", "cause"),
    [
        (["no-such-program"], [], 127, b"'no-such-program'"),
        (["/dev/null"], [], 126, b"Permission denied"),
        (["true"], [(DIRECTORY, b"/no/such")], 125, b"'/no/such'"),
        (["true"], [(USER, b"no-such-user")], 125, b"no such user"),
        ([], [], 125, b"no command"),
        (["x" * 200000] * 21, [], 125, b"over 4 MiB"),
    ],
)
def test_a_command_that_cannot_start_says_why(command, frames, code, cause):
    last = Session(command, *frames).finish()[2]
    assert last[:4] == struct.pack(">I", code) and cause in last
